"""Small problems that are made to have several modes, with their posteriors written from the definitions.

A problem is a prior, a noise model and a group term. Each of the three bends the data towards its own trouble: a
prior in conflict with them, levels that disagree in mean and spread, bad leverage points, slopes on calendar years.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats

from bayesformula import Fit, blm, noise, priors
from bayesformula.arrays import Floats

N = 24


@dataclass
class Point:
    """The model at S values of its unknowns: y = intercept + x·slopes + effects + errors."""

    unknowns: dict[str, Floats]
    log_prior: Floats
    rows: dict[str, Floats]  # by their names in a summary
    slope_root: Floats  # (S, k, k), of their prior covariance
    effects: list[Floats]  # columns (S, N, m) whose coefficients are N(0, 1)
    sd: Floats  # (S, N)
    whiten: Callable[[Floats], Floats] = lambda columns: columns
    log_det: Floats | float = 0.0  # of `whiten`
    df: Floats | None = None

    def scale(self, name: str, distribution: Any) -> Floats:
        """A positive unknown that is held as its log, with its prior."""
        value = np.exp(self.unknowns[name])
        self.log_prior += distribution.logpdf(value) + self.unknowns[name]
        return value

    def correlation(self, name: str) -> Floats:
        """An unknown that is uniform on (−1, 1), held as its atanh."""
        self.log_prior -= 2 * np.log(np.cosh(self.unknowns[name]))
        return np.tanh(self.unknowns[name])


@dataclass
class Problem:
    """The data, the arguments of `blm`, and the steps that fill in a `Point`."""

    rng: Generator
    data: pd.DataFrame
    heavy_tails: bool
    slopes: list[str] = field(default_factory=lambda: ["x"])
    group_terms: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    box: dict[str, tuple[float, float]] = field(default_factory=lambda: {"sigma": (-3, 5)})
    steps: list[Callable[[Point], None]] = field(default_factory=list)

    def log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def fit(self, **settings: Any) -> Fit:
        formula = f"y ~ {' + '.join(self.slopes)}{self.group_terms}"
        return blm(formula, self.data, method="gibbs", progress=False, **self.options, **settings)

    def evaluate(self, points: Floats) -> tuple[Floats, dict[str, Floats]]:
        """The log posterior, and a draw of each row of the summary given each point."""
        size = len(points)
        k = len(self.slopes)
        unknowns = dict(zip(self.box, points.T, strict=True))
        sigma = np.exp(unknowns["sigma"])
        vague = np.tile(1e4 * np.eye(k), (size, 1, 1))
        at = Point(unknowns, np.zeros(size), {"sigma": sigma}, vague, [], np.tile(sigma[:, None], N))
        for step in self.steps:
            step(at)
        x = self.data[self.slopes].to_numpy()
        integrated = self._normal_errors(at, x) if at.df is None else self._t_errors(at, x)
        return at.log_prior + at.log_det - np.log(at.sd).sum(axis=1) + integrated, at.rows

    def _normal_errors(self, at: Point, x: Floats) -> Floats:
        """Least squares on the rows stacked over the prior, by QR. The intercept has no prior row."""
        size = len(at.sd)
        y = np.broadcast_to((self.data["y"].to_numpy())[:, None], (size, N, 1))
        columns = np.concatenate([np.ones((size, N, 1)), x @ at.slope_root, *at.effects, y], axis=2)
        m = columns.shape[2] - 1
        prior_rows = np.broadcast_to(np.eye(m + 1)[1:-1], (size, m - 1, m + 1))
        stacked = np.concatenate([at.whiten(columns / at.sd[..., None]), prior_rows], axis=1)
        upper = np.linalg.qr(stacked, mode="r")
        pivots = np.abs(np.diagonal(upper, axis1=1, axis2=2))
        drawn = upper[:, :m, m] + self.rng.standard_normal((size, m))
        for j in reversed(range(m)):
            drawn[:, j] = (drawn[:, j] - np.vecdot(upper[:, j, j + 1 : m], drawn[:, j + 1 :])) / upper[:, j, j]
        slopes = (at.slope_root @ drawn[:, 1 : 1 + len(self.slopes), None])[..., 0]
        at.rows |= {"Intercept": drawn[:, 0], **dict(zip(self.slopes, slopes.T, strict=True))}
        return -np.log(pivots[:, :m]).sum(axis=1) - pivots[:, m] ** 2 / 2

    def _t_errors(self, at: Point, x: Floats) -> Floats:
        """Nothing integrates out, so the coefficients are unknowns too. A group term has three intercepts."""
        slope = at.unknowns["x"]
        at.rows["x"] = slope
        total = stats.norm.logpdf(slope, 0, at.slope_root[:, 0, 0])
        if at.effects:
            means = np.column_stack([at.unknowns[f"mean {level}"] for level in range(3)])
            sd = at.rows["sd(Intercept|g)"]
            total -= 2 * np.log(sd) + 3 * means.var(axis=1) / (2 * sd**2)
            intercepts = means[:, self.data["g"]]
        else:
            at.rows["Intercept"] = at.unknowns["Intercept"]
            intercepts = at.unknowns["Intercept"][:, None]
        errors = self.data["y"].to_numpy() - intercepts - slope[:, None] * x[:, 0]
        white = at.whiten((errors / at.sd)[..., None])[..., 0]
        df = at.df[:, None]
        return total + N * stats.t.logpdf(0, at.df) - ((df + 1) / 2 * np.log1p(white**2 / df)).sum(axis=1)


# Priors


def flat(problem: Problem) -> None:
    problem.data["y"] += problem.data["x"]


def _conflict(problem: Problem) -> float:
    """Give the data a slope, and return a prior sd that is several to many times smaller."""
    slope = problem.log_uniform(3, 30)
    problem.data["y"] += slope * problem.data["x"]
    return slope / problem.log_uniform(4, 20)


def _independent(problem: Problem, sds: Callable[[Point], Floats]) -> None:
    def step(at: Point) -> None:
        at.slope_root = np.eye(len(problem.slopes)) * np.reshape(sds(at), (len(at.sd), 1, -1))

    problem.steps.append(step)


def _second_slope(problem: Problem) -> None:
    """A near copy of x, such that the two together explain far more than either."""
    difference = problem.rng.normal(size=N)
    problem.data["x2"] = problem.data["x"] + difference / problem.log_uniform(1, 30)
    problem.data["y"] += problem.rng.uniform(0, 3) * difference
    problem.slopes.append("x2")


def normal(problem: Problem) -> None:
    sd = _conflict(problem)
    problem.options["prior"] = priors.Normal(sd=sd)
    _independent(problem, lambda at: np.full(len(at.sd), sd))


def normal_inverse_gamma(problem: Problem) -> None:
    sd = _conflict(problem)
    scale = problem.log_uniform(0.01, 100)
    problem.options["prior"] = priors.NormalInverseGamma(0, cov=sd**2, shape=3, scale=scale)

    def sds(at: Point) -> Floats:
        at.log_prior -= 6 * at.unknowns["sigma"] + scale / at.rows["sigma"] ** 2
        return sd * at.rows["sigma"]

    _independent(problem, sds)


def student(problem: Problem) -> None:
    scale = _conflict(problem) / problem.log_uniform(1, 300)
    df = problem.rng.choice([3.0, 7.0, 15.0])
    problem.options["prior"] = priors.StudentT(df, scale=scale)
    problem.box["v"] = (-3, 20)
    _independent(problem, lambda at: scale * np.sqrt(at.scale("v", stats.invgamma(df / 2, scale=df / 2))))


def _zellner(problem: Problem, prior: priors.Prior, g: Any) -> None:
    _conflict(problem)
    problem.options["prior"] = prior
    if g is not None:
        problem.box["g"] = (-6, 14)

    def sds(at: Point) -> Floats:
        ratio = N if g is None else at.scale("g", g)
        return at.rows["sigma"] * np.sqrt(ratio / N) / problem.data["x"].std(ddof=0)

    _independent(problem, sds)


def g_prior(problem: Problem) -> None:
    _zellner(problem, priors.GPrior(), None)


def jzs(problem: Problem) -> None:
    r = problem.log_uniform(1e-3, 1)
    _zellner(problem, priors.JZS(r=r), stats.invgamma(0.5, scale=N * r**2 / 2))


def hyper_g(problem: Problem) -> None:
    _zellner(problem, priors.HyperG(4), stats.lomax(1))


def anova(problem: Problem) -> None:
    r = problem.log_uniform(1e-3, 1)
    _zellner(problem, priors.Anova(continuous=r), stats.invgamma(0.5, scale=N * r**2 / 2))


def _faint(problem: Problem) -> None:
    """A slope of doubtful significance, on a column whose units are far from the prior's."""
    problem.data["y"] += problem.rng.uniform(0.5, 2) * problem.data["x"]
    problem.data["x"] /= problem.log_uniform(1, 1e3)
    problem.box["tau"] = (-5, 10)


def ridge(problem: Problem) -> None:
    _faint(problem)
    problem.options["prior"] = priors.Ridge(standardize=False)
    _independent(problem, lambda at: at.rows["sigma"] * at.scale("tau", stats.halfcauchy))


def lasso(problem: Problem) -> None:
    _faint(problem)
    problem.options["prior"] = priors.Lasso(standardize=False)
    problem.box["v"] = (-5, 3)

    def sds(at: Point) -> Floats:
        return at.rows["sigma"] * at.scale("tau", stats.halfcauchy) * np.sqrt(at.scale("v", stats.expon(scale=2)))

    _independent(problem, sds)


def horseshoe(problem: Problem) -> None:
    _faint(problem)
    problem.options["prior"] = priors.Horseshoe(1.0, standardize=False)
    problem.box["lambda"] = (-5, 10)
    _independent(
        problem, lambda at: at.rows["sigma"] * at.scale("tau", stats.halfcauchy) * at.scale("lambda", stats.halfcauchy)
    )


def spike_slab(problem: Problem) -> None:
    """A term is in where its standard normal unknown is positive."""
    _second_slope(problem)
    slab = problem.log_uniform(3, 300)
    problem.options["prior"] = priors.SpikeSlab(0.5, slab, standardize=False)
    problem.box |= {f"in {name}": (-3, 3) for name in problem.slopes}

    def sds(at: Point) -> Floats:
        switches = np.column_stack([at.unknowns[f"in {name}"] for name in problem.slopes])
        at.log_prior -= np.square(switches).sum(axis=1) / 2
        return slab * at.rows["sigma"][:, None] * (switches > 0)

    _independent(problem, sds)


# Noise models


def _add_noise(problem: Problem, model: Any, step: Callable[[Point], None]) -> None:
    problem.options.setdefault("noise", []).append(model)
    problem.steps.append(step)


def heteroscedastic(problem: Problem) -> None:
    """Labs that disagree about the mean: the fit can trust any one of them."""
    labs = problem.rng.integers(2, 4)
    lab = np.sort(np.concatenate([np.arange(4 * labs) % labs, problem.rng.integers(labs, size=N - 4 * labs)]))
    sds = np.exp(problem.rng.uniform(-2, 1, labs))
    problem.data["lab"] = np.array(list("abc"))[lab]
    problem.data["y"] += problem.rng.normal(0, 5, labs)[lab] + problem.data["e"] * (sds[lab] - 1)
    z = (lab[:, None] == np.arange(1, labs)).astype(float)
    names = [f"log_sigma[lab[T.{level}]]" for level in "bc"[: labs - 1]]
    problem.box |= dict.fromkeys(names, (-3, 3))

    def step(at: Point) -> None:
        standard = np.column_stack([at.unknowns[name] for name in names])
        at.log_prior -= np.square(standard).sum(axis=1) / 2
        gamma = standard / z.std(axis=0)
        at.sd = at.sd * np.exp(gamma @ (z - z.mean(axis=0)).T)
        at.rows |= dict(zip(names, gamma.T, strict=True))

    _add_noise(problem, noise.Heteroscedastic("~ lab"), step)


def autoregressive(problem: Problem) -> None:
    """A slow drift in x and y: either a slope explains it, or errors near a unit root do."""
    drift = problem.rng.normal(size=N).cumsum()
    problem.data["x"] = problem.data["x"] * problem.log_uniform(0.1, 1) + drift / drift.std()
    problem.data["y"] += problem.rng.normal(0, 6) * drift / drift.std()
    problem.box["ar"] = (-3, 4)

    def step(at: Point) -> None:
        rho = at.rows["ar[1]"] = at.correlation("ar")
        at.log_det = np.log1p(-(rho**2)) / 2
        rho = rho[:, None, None]
        at.whiten = lambda e: np.concatenate([np.sqrt(1 - rho**2) * e[:, :1], e[:, 1:] - rho * e[:, :-1]], axis=1)

    _add_noise(problem, noise.AR(), step)


def covariance(problem: Problem) -> None:
    matrix = 0.8 ** np.abs(np.subtract.outer(np.arange(N), np.arange(N)))
    inverse_root = np.linalg.inv(np.linalg.cholesky(matrix))

    def step(at: Point) -> None:
        at.whiten = lambda columns: inverse_root @ columns

    _add_noise(problem, noise.Covariance(matrix), step)


def t_errors(problem: Problem) -> None:
    """A cluster of outliers, often at high leverage."""
    bad = problem.rng.permutation(N) < problem.rng.integers(1, 9)
    problem.data.loc[bad, "x"] += problem.rng.choice([0, 4, 12])
    problem.data.loc[bad, "y"] -= problem.log_uniform(5, 30)
    df = problem.rng.choice([None, 1.5, 4.0])
    if df is None:
        problem.box["df"] = (-4, 4)

    def step(at: Point) -> None:
        if df is None:
            at.df = at.rows["df"] = 1 + np.exp(at.unknowns["df"])
            at.log_prior += stats.gamma.logpdf(at.df, 2, scale=10) + at.unknowns["df"]
        else:
            at.df = np.full(len(at.sd), df)

    _add_noise(problem, noise.StudentT(df), step)


# Group terms


def _indicators(problem: Problem, name: str, levels: int, sd: float) -> Floats:
    """Add a grouping, and intercepts that vary by it."""
    problem.data[name] = problem.rng.permutation(N) % levels
    problem.data["y"] += problem.rng.normal(0, sd, levels)[problem.data[name]]
    return np.eye(levels)[problem.data[name]]


def _group_sd(problem: Problem, at: Point, row: str, spread: float = 1.0) -> Floats:
    """With the prior that the problem gives, or else the default."""
    given = problem.options.get("group_prior")
    if given is None and isinstance(problem.options.get("prior"), priors.Anova):
        g = (np.exp(at.unknowns[row]) / at.rows["sigma"]) ** 2
        at.log_prior += stats.invgamma.logpdf(g, 0.5, scale=0.5) + np.log(g)
        return np.exp(at.unknowns[row])
    df = 3 if given is None else given.df
    scale = problem.data["y"].std(ddof=0) / spread if given is None else given.scale
    return at.scale(row, stats.t(df, scale=scale))


def _intercepts(problem: Problem, name: str, z: Floats) -> None:
    row = f"sd(Intercept|{name})"
    problem.group_terms += f" + (1 | {name})"
    problem.box[row] = (-8, 5)

    def step(at: Point) -> None:
        at.rows[row] = _group_sd(problem, at, row)
        at.effects.append(at.rows[row][:, None, None] * z)

    problem.steps.append(step)


def intercepts(problem: Problem) -> None:
    """The groups' means of x tell another story than x within groups."""
    z = _indicators(problem, "g", 3 if problem.heavy_tails else 6, 1)
    means = z @ problem.rng.normal(size=z.shape[1])
    problem.data["x"] = problem.data["x"] * problem.log_uniform(0.1, 1) + means
    problem.data["y"] += problem.rng.normal(0, 8) * means
    _intercepts(problem, "g", z)


def tight_intercepts(problem: Problem) -> None:
    """A group prior in conflict with the data."""
    df = problem.rng.choice([1.0, 3.0, 10.0])
    problem.options["group_prior"] = priors.HalfStudentT(df, problem.log_uniform(1e-3, 0.5))
    _intercepts(problem, "g", _indicators(problem, "g", 3 if problem.heavy_tails else 6, problem.log_uniform(2, 20)))


def crossed(problem: Problem) -> None:
    """Two groupings that nearly coincide, so that either can take the credit."""
    z = _indicators(problem, "g", 4, problem.log_uniform(2, 20))
    problem.data["h"] = np.where(np.arange(N) < 2, (problem.data["g"] + 1) % 4, problem.data["g"])
    problem.data.loc[0, "y"] += problem.rng.normal(0, 5)
    _intercepts(problem, "g", z)
    _intercepts(problem, "h", np.eye(4)[problem.data["h"]])


def nested(problem: Problem) -> None:
    z = _indicators(problem, "h", 8, problem.log_uniform(0.3, 20))
    problem.data["g"] = problem.data["h"] // 2
    _intercepts(problem, "g", np.eye(4)[problem.data["g"]])
    _intercepts(problem, "h", z)


def _on_years(problem: Problem, correlated: bool) -> None:
    z = _indicators(problem, "g", 4, problem.log_uniform(0.5, 5))
    t = problem.data.groupby("g").cumcount().to_numpy()
    first = problem.rng.choice([-50, 20, 2000])
    year = problem.data["year"] = first + t
    problem.data["y"] += z @ problem.rng.normal(0, problem.log_uniform(0.3, 3), 4) * t
    problem.group_terms += " + (year | g)" if correlated else " + (year || g)"
    problem.box |= {"sd(Intercept|g)": (-3, 4), "sd(year|g)": (-9, 2)}
    origin = 0
    if correlated:
        problem.box["cor"] = (-3, 3)
        origin = year.min()
    slope_columns = z * (year - origin)[:, None]

    def step(at: Point) -> None:
        intercept = _group_sd(problem, at, "sd(Intercept|g)")
        slope = at.rows["sd(year|g)"] = _group_sd(problem, at, "sd(year|g)", year.std())
        rho = at.correlation("cor") if correlated else np.zeros(len(slope))
        shared = rho * slope
        own = np.sqrt(1 - rho**2) * slope
        at.effects.append(intercept[:, None, None] * z + shared[:, None, None] * slope_columns)
        at.effects.append(own[:, None, None] * slope_columns)
        at.rows["sd(Intercept|g)"] = np.hypot(intercept - origin * shared, origin * own)

    problem.steps.append(step)


def slopes_on_years(problem: Problem) -> None:
    _on_years(problem, correlated=True)


def uncorrelated_slopes(problem: Problem) -> None:
    _on_years(problem, correlated=False)


PRIORS = (
    flat,
    normal,
    student,
    normal_inverse_gamma,
    g_prior,
    jzs,
    hyper_g,
    anova,
    ridge,
    lasso,
    horseshoe,
    spike_slab,
)
NOISES = (
    (),
    (heteroscedastic,),
    (autoregressive,),
    (t_errors,),
    (covariance,),
    (heteroscedastic, autoregressive),
    (t_errors, heteroscedastic),
    (t_errors, autoregressive),
)
GROUPS = ((), (intercepts,), (tight_intercepts,), (crossed,), (nested,), (slopes_on_years,), (uncorrelated_slopes,))
_MOST_UNKNOWNS = 6  # that brute force can manage


def hard_problem(number: int) -> tuple[str, Problem]:
    """A description and a problem. Its parts are drawn again until brute force can do their combination."""
    rng = np.random.default_rng(number)
    while True:
        prior = PRIORS[rng.integers(len(PRIORS))]
        noises = NOISES[number % len(NOISES)]
        groups = GROUPS[rng.integers(len(GROUPS))]
        if not _is_written(prior, noises, groups):
            continue
        x, e = rng.normal(size=(2, N))
        problem = Problem(rng, pd.DataFrame({"x": x, "e": e, "y": e}), heavy_tails=t_errors in noises)
        parts = [*noises, *groups, prior]
        for part in parts:
            part(problem)
        if problem.heavy_tails:
            _add_coefficients(problem)
        if len(problem.box) <= _MOST_UNKNOWNS:
            return ", ".join(part.__name__ for part in parts), problem


def _is_written(prior: Callable, noises: tuple, groups: tuple) -> bool:
    """Whether the steps above give the combination's posterior."""
    if t_errors in noises:
        slopes_are_easy = prior in (flat, normal, student, normal_inverse_gamma, g_prior, jzs, hyper_g)
        if not slopes_are_easy or groups not in GROUPS[:3]:
            return False
    if covariance in noises and prior in (g_prior, jzs, hyper_g, anova):  # their XᵀX is then another
        return False
    return prior is not anova or groups in GROUPS[:5]


def _add_coefficients(problem: Problem) -> None:
    y = problem.data["y"]
    x = problem.data["x"]
    slope = np.polyfit(x, y, 1)[0]
    reach = 3 * y.std() / x.std()
    problem.box["x"] = (min(slope, 0) - reach, max(slope, 0) + reach)
    names = [f"mean {level}" for level in range(3)] if problem.group_terms else ["Intercept"]
    problem.box |= dict.fromkeys(names, (y.min(), y.max()))
