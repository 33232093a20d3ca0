"""Small problems under the other families that are made to have two modes or a long tail.

Each posterior is written from the definitions in docs/models.md with NumPy and SciPy alone, for `grids` to integrate.
A kind of problem is a function from a random generator to a `FamilyProblem`.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from grids import Axis, Floats, Marginal, marginals, normal_weights
from numpy.random import Generator
from scipy import optimize, special, stats

from bayesformula import Fit, blm, families, noise, priors

_CELLS = {2: 300, 3: 110}  # along each axis of a grid, by the number of unknowns
_WITH_SIGMA = {"gaussian": families.Gaussian, "lognormal": families.LogNormal}


@dataclass
class FamilyProblem:
    """The arguments of `blm`, and the log posterior of the unknowns, but for a constant."""

    formula: str
    data: pd.DataFrame
    options: dict[str, Any]
    log_density: Callable[..., Floats]
    axes: dict[str, Axis]  # by their rows in a summary; a name that begins with "_" is no row

    def fit(self, **settings: Any) -> Fit:
        return blm(self.formula, self.data, progress=False, **self.options, **settings)

    def brute_force(self, fineness: float = 1.0) -> dict[str, Marginal]:
        found = marginals(self.log_density, list(self.axes.values()), fineness)
        return {name: one for name, one in zip(self.axes, found, strict=True) if not name.startswith("_")}


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _one_of(rng: Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


# Priors


class Student(NamedTuple):
    """A t prior about zero, for a slope or folded for an sd. It is normal where `df` is infinite."""

    df: float
    scale: float

    @classmethod
    def charging(cls, df: float, value: float, cost: float) -> "Student":
        """Return the prior whose mass near `value` is about exp(−cost) times that near zero."""
        squared = 2 * cost if df == np.inf else df * np.expm1(2 * cost / df)
        return cls(df, float(f"{abs(value) / min(np.sqrt(squared), 1e5):.3g}"))

    def log_density(self, value: Floats) -> Floats:
        squares = (value / self.scale) ** 2
        return -squares / 2 if self.df == np.inf else -(self.df + 1) / 2 * np.log1p(squares / self.df)

    def for_slope(self) -> priors.Prior:
        scale = {"x": self.scale}
        return priors.Normal(sd=scale) if self.df == np.inf else priors.StudentT(self.df, scale=scale)

    def for_sd(self) -> Any:
        return priors.HalfNormal(self.scale) if self.df == np.inf else priors.HalfStudentT(self.df, self.scale)


_DEFAULT_GROUP_SD = Student(3, 2.5)


def _log_weak(slope: Floats, precision: float) -> Floats:
    """The default prior of one slope beside a flat intercept is N(0, λ²·2.5²/precision), with P(λ > s) = s⁻⁴.

    With t = 1/λ and q = precision·(slope/2.5)²/2, its density is proportional to ∫ t⁴·exp(−q·t²) dt over (0, 1).
    """
    q = np.maximum(precision * (slope / 2.5) ** 2 / 2, 1e-20)
    return np.log(special.gammainc(2.5, q)) - 2.5 * np.log(q)


# Responses


@dataclass
class Response:
    """Some rows of a family. Its `scale` is σ or the dispersion, and is ignored by a family that has neither."""

    family: str
    y: Floats  # the log of a time
    seen: Any = field(init=False)  # false for a row that is censored on the right

    def __post_init__(self) -> None:
        self.seen = np.ones(len(self.y), bool)

    @classmethod
    def drawn(cls, rng: Generator, family: str, eta: Floats, scale: float = 1.0) -> "Response":
        match family:
            case "binomial":
                y = rng.binomial(1, special.expit(eta))
            case "poisson":
                y = rng.poisson(np.exp(eta))
            case "negativebinomial":
                y = rng.poisson(np.exp(eta) * rng.gamma(1 / scale, scale, len(eta)))
            case "gamma":
                y = np.exp(eta) * rng.gamma(1 / scale, scale, len(eta))
            case "weibull":
                y = eta + scale * np.log(rng.exponential(size=len(eta)))
            case _:
                y = eta + scale * rng.normal(size=len(eta))
        return cls(family, y.astype(float))

    def censor(self, limit: Floats | float) -> None:
        self.seen = self.y < limit
        self.y = np.minimum(self.y, limit)

    @property
    def scale_name(self) -> str | None:
        if self.family in ("binomial", "poisson"):
            return None
        return "dispersion" if self.family in ("negativebinomial", "gamma") else "sigma"

    @property
    def left_side(self) -> str:
        return "y" if self.seen.all() else "Surv(y, seen)" if self._is_time else "censored(y, upper=limit)"

    def frame(self, **columns: Any) -> pd.DataFrame:
        y = np.exp(self.y) if self._is_time else self.y
        return pd.DataFrame({"y": y, "seen": self.seen, "limit": np.where(self.seen, y.max() + 1, y), **columns})

    def log_scale_prior(self, scale: Floats) -> Floats:
        """The root of a dispersion is half-t with 3 df, and p(σ) ∝ 1/σ."""
        if self.scale_name == "dispersion":
            return Student(3, 1).log_density(np.sqrt(scale)) - np.log(scale) / 2
        return -np.log(scale)

    def log_density(self, row: int, eta: Floats, scale: Floats | float = 1.0) -> Floats:
        y, shape = self.y[row], 1 / scale
        match self.family:
            case "binomial":
                return special.log_expit((2 * y - 1) * eta)
            case "poisson":
                return y * eta - np.exp(eta) - special.gammaln(y + 1)
            case "negativebinomial":
                return _log_negative_binomial(y, eta, scale)
            case "gamma":
                excess = np.log(y) - eta
                return shape * (excess - np.exp(excess)) + (shape * np.log(shape) - special.gammaln(shape))
        z = (y - eta) * shape
        if self.family == "weibull":
            return z - np.exp(z) - np.log(scale) if self.seen[row] else -np.exp(z)
        return -(z**2) / 2 - np.log(scale) if self.seen[row] else special.log_ndtr(-z)

    def log_likelihood(self, x: Floats, intercept: Floats, slope: Floats, scale: Floats | float = 1.0) -> Floats:
        _, rows, copies = np.unique([x, self.y, self.seen], axis=1, return_index=True, return_counts=True)
        each = (self.log_density(row, intercept + slope * x[row], scale) for row in rows)
        return sum(count * one for count, one in zip(copies, each, strict=True))

    @property
    def _is_time(self) -> bool:
        return self.family in ("lognormal", "weibull")


def _log_negative_binomial(y: float, eta: Floats, dispersion: Floats) -> Floats:
    constant = -special.betaln(1 / dispersion, y + 1) - np.log(y + 1 / dispersion) + y * np.log(dispersion)
    return constant + y * eta - (y + 1 / dispersion) * np.log(1 + dispersion * np.exp(eta))


# One slope


def _regression(response: Response, x: Floats, prior: Student, *modes: Floats, cells: int = 0) -> FamilyProblem:
    """Return y ~ x under a flat intercept. Each of the `modes` is a likely intercept, slope and scale."""
    intercepts, slopes, scales = np.transpose(modes)
    cells = cells or _CELLS[3 if response.scale_name else 2]
    axes = {"Intercept": Axis.real(cells, *intercepts), "x": Axis.real(cells, *slopes, unit=min(prior.scale, 1))}
    if response.scale_name:
        axes[response.scale_name] = Axis.positive(cells, *scales)

    def log_density(intercept: Floats, slope: Floats, *scale: Floats) -> Floats:
        total = response.log_likelihood(x, intercept, slope, *scale) + prior.log_density(slope)
        return total + response.log_scale_prior(*scale) if scale else total

    options = {"family": response.family, "prior": prior.for_slope()}
    return FamilyProblem(f"{response.left_side} ~ x", response.frame(x=x), options, log_density, axes)


def _in_conflict(rng: Generator, response: Response, x: Floats, truth: Floats) -> FamilyProblem:
    """Return a regression whose prior charges about as much for the true slope as the likelihood gains by it."""

    def height(intercept: float, slope: float, scale: float) -> float:
        return float(response.log_likelihood(x, intercept, slope, scale))

    null = optimize.minimize(lambda at: -height(at[0], 0, np.exp(at[1])), [truth[0], 1.0], method="Nelder-Mead")
    cost = max(height(*truth) + null.fun + rng.uniform(-7, 1), 3)
    df = _one_of(rng, np.inf, *(df for df in (1, 3, 7, 30) if cost < 9 * df))
    prior = Student.charging(df, truth[1], cost)
    return _regression(response, x, prior, truth, np.array([null.x[0], 0, np.exp(null.x[1])]))


def _evenly(n: int) -> Floats:
    return np.linspace(-1.7, 1.7, n)


def censored_conflict(family: str, rng: Generator) -> FamilyProblem:
    """Either a steep slope fits the rows closely, or the prior holds it near zero and σ is large."""
    x = _evenly(rng.integers(8, 20))
    slope = _one_of(rng, -1, 1) * _log_uniform(rng, 2, 12)
    truth = np.array([rng.normal(), slope, abs(slope) / _log_uniform(rng, 4, 200)])
    response = Response.drawn(rng, family, truth[0] + slope * x, truth[2])
    response.censor(np.quantile(response.y, rng.uniform(0.7, 0.95)))
    return _in_conflict(rng, response, x, truth)


def few_events(family: str, rng: Generator) -> FamilyProblem:
    """All but three to six rows are censored, which leaves σ and the intercept a long tail."""
    x = _evenly(5).repeat(rng.integers(3, 6))
    truth = np.array([rng.normal(), rng.normal(0, 0.7), _log_uniform(rng, 0.3, 2)])
    events = rng.integers(3, 7)
    response = Response.drawn(rng, family, truth[0] + truth[1] * x, truth[2])
    response.censor(np.sort(response.y)[events - 1 : events + 1].mean())
    prior = Student(_one_of(rng, np.inf, 3, 7), _log_uniform(rng, 0.3, 5))
    return _regression(response, x, prior, truth, cells=160)  # the long tail is a ridge across two axes


def conflict(family: str, rng: Generator) -> FamilyProblem:
    """A heavy-tailed prior may give way or hold. Where a dispersion can take up the misfit, so may a normal one."""
    x = _evenly(rng.integers(20, 70) if family == "binomial" else rng.integers(8, 20))
    intercept, slope = {
        "binomial": (rng.normal(0, 0.5), rng.uniform(1.5, 3)),
        "poisson": (rng.uniform(0, 1.5), rng.uniform(0.5, 1.2)),
        "negativebinomial": (rng.uniform(2, 4), rng.uniform(1, 2.5)),
        "gamma": (rng.normal(), rng.uniform(1, 3)),
    }[family]
    truth = np.array([intercept, slope, _log_uniform(rng, 0.002, 0.2)])
    response = Response.drawn(rng, family, intercept + slope * x, truth[2])
    return _in_conflict(rng, response, x, truth)


def separation(rng: Generator) -> FamilyProblem:
    """A number splits the outcomes, or one of two levels has no events, so only the prior bounds the slope."""
    n = 2 * rng.integers(4, 25)
    link = _one_of(rng, "logit", "logit", "probit", "cloglog")
    if rng.random() < 0.5:
        x = _evenly(n)
        y = np.arange(n) >= rng.integers(2, n - 1)
        x = x - x[y][0] + rng.uniform(-0.1, 0.2)  # a cut far from zero would make a ridge that no grid resolves
        precision = x.var()
    else:
        x = np.repeat([0.0, 1.0], n // 2)
        y = np.arange(n) < rng.integers(1, n // 2)
        precision = x.var() + 1
    prior = _one_of(rng, None, Student(np.inf, _log_uniform(rng, 2, 50)), Student(_one_of(rng, 3, 7), 2.5))
    log_chance = {
        "logit": lambda event, eta: special.log_expit(eta if event else -eta),
        "probit": lambda event, eta: special.log_ndtr(eta if event else -eta),
        "cloglog": lambda event, eta: np.log(-np.expm1(-np.exp(eta))) if event else -np.exp(eta),
    }[link]

    def log_density(intercept: Floats, slope: Floats) -> Floats:
        total = sum(log_chance(event, intercept + slope * value) for event, value in zip(y, x, strict=True))
        return total + (_log_weak(slope, precision) if prior is None else prior.log_density(slope))

    options = {"family": families.Binomial(link=link), "prior": prior and prior.for_slope()}
    axes = {"Intercept": Axis.real(_CELLS[2], 0), "x": Axis.real(_CELLS[2], -3, 3)}
    return FamilyProblem("y ~ x", pd.DataFrame({"x": x, "y": 1 * y}), options, log_density, axes)


def zero_inflation(rng: Generator) -> FamilyProblem:
    """The extra zeros lie at both ends of x, and a logit that is linear in x can explain only one end's."""
    levels = np.arange(-2.0, 3.0)
    x = levels.repeat(rng.integers(40, 200))
    mean = _log_uniform(rng, 1.2, 2.5)
    extra = rng.uniform(0.3, 0.5) * (np.abs(x) == 2)
    overdispersed = rng.random() < 0.4
    family = "negativebinomial" if overdispersed else "poisson"
    response = Response.drawn(rng, family, np.full(len(x), np.log(mean)), 0.1)
    y = response.y * (rng.random(len(x)) > extra)
    # Neither end may be much the more probable, so they hold the same counts but for a few.
    same = np.sum(x == 2) - 6
    y[-same:] = y[:same]
    response.y = np.arange(y.max() + 1)  # so that each distinct count is worked out once
    tallies = [np.bincount(y[x == level].astype(int)) for level in levels]

    def log_density(intercept: Floats, other: Floats, at_end: Floats, zero_slope: Floats) -> Floats:
        """The `other` unknown of the count is its dispersion, or else its slope.

        The data fix the logit at the end that has the extra zeros, so the grid is over that and not the intercept.
        """
        zero_intercept = at_end - 2 * np.hypot(zero_slope, 0.3)
        of_count = response.log_scale_prior(other) if overdispersed else _log_weak(other, x.var())
        of_zeros = stats.logistic.logpdf(zero_intercept) + _log_weak(zero_slope, x.var())
        of_both = 0.0
        for level, tally in zip(levels, tallies, strict=True):
            given = (intercept, other) if overdispersed else (intercept + other * level,)
            logit = zero_intercept + zero_slope * level
            of_count = of_count + sum(n * response.log_density(k, *given) for k, n in enumerate(tally) if k and n)
            of_zeros = of_zeros + tally[1:].sum() * special.log_expit(-logit)
            chance = special.expit(logit) + special.expit(-logit) * np.exp(response.log_density(0, *given))
            of_both = of_both + tally[0] * np.log(chance)
        return of_count + of_zeros + of_both

    axes = {"Intercept": Axis.real(44, np.log(mean), unit=10)}
    axes |= {"dispersion": Axis.positive(50, 0.1)} if overdispersed else {"x": Axis.real(70, -0.15, 0.15)}
    axes |= {"_at_end": Axis.real(50, -0.5, -2), "zero[x]": Axis.real(100, -2, 0, 2)}
    options = {"family": families.ZeroInflated(family, zero="~ x")}
    formula = "y ~ 1" if overdispersed else "y ~ x"
    return FamilyProblem(formula, pd.DataFrame({"x": x, "y": y}), options, log_density, axes)


def censored_outliers(rng: Generator) -> FamilyProblem:
    """Under t errors, the line may follow most rows or a cluster of outliers at high leverage."""
    n = rng.integers(12, 20)
    bad = np.arange(n) < rng.integers(2, 6)
    x = np.where(bad, rng.normal(_one_of(rng, 1.5, 4, 10), 0.2, n), rng.normal(size=n))
    y = np.where(bad, -_log_uniform(rng, 5, 30), 2 * x) + rng.normal(0, _log_uniform(rng, 0.3, 1), n)
    response = Response("gaussian", y)
    response.censor(np.sort(y)[-3:-1].mean())
    df = _one_of(rng, None, 1.5, 4.0)
    slopes = (2, y[bad].mean() / x[bad].mean())

    def log_likelihood(intercept: Floats | float, slope: Floats, sigma: Floats, df: Floats) -> Floats:
        total = response.seen.sum() * (stats.t.logpdf(0, df) - np.log(sigma))
        for value, recorded, seen in zip(x, response.y, response.seen, strict=True):
            z = (recorded - intercept - slope * value) / sigma
            total = total + (-(df + 1) / 2 * np.log(1 + z**2 / df) if seen else np.log(special.stdtr(df, -z)))
        return total - np.log(sigma)

    def with_learned_df(slope: Floats, sigma: Floats, df: Floats) -> Floats:
        return log_likelihood(0.0, slope, sigma, df) + stats.gamma.logpdf(df, 2, scale=10)

    axes = {"x": Axis.real(120, *slopes), "sigma": Axis.positive(70, 0.5, 3)}
    if df is None:
        right_side, log_density, axes = "0 + x", with_learned_df, axes | {"df": Axis.positive(60, 1, 10, least=1)}
    else:
        right_side, log_density, axes = "x", partial(log_likelihood, df=df), {"Intercept": Axis.real(90, 0)} | axes
    options = {"prior": priors.Reference(), "noise": noise.StudentT(df)}
    return FamilyProblem(f"{response.left_side} ~ {right_side}", response.frame(x=x), options, log_density, axes)


# One group term


def _grouped(
    response: Response, groups: Any, x: Floats | None, effects: Floats, sd_prior: Student, slope_prior: Student | None
) -> FamilyProblem:
    """Return y ~ 1 + (1 | g), or given x, y ~ 0 + x + (0 + x | g). The true `effects` include their mean."""
    name, right_side = ("Intercept", "1 + (1 | g)") if x is None else ("x", "0 + x + (0 + x | g)")
    column = np.ones(len(groups)) if x is None else x
    # The effects' nodes are even over the range of the true ones, and ever further apart beyond it.
    beyond = 4 * np.sinh(np.linspace(0, 4, 70)[1:])
    low, high = min(effects.min(), 0) - 3, max(effects.max(), 0) + 3
    nodes = np.concatenate([low - beyond[::-1], np.linspace(low, high, 400), high + beyond])
    rows = pd.DataFrame({"y": response.y, "x": column, "seen": response.seen})
    alike: dict[bytes, list[Any]] = {}  # the rows of the groups that hold the same values
    for _, own in rows.groupby(groups):
        alike.setdefault(own.sort_values("y").to_numpy(float).tobytes(), []).append(own.index)
    sigma_prior = Student(3, 5) if response.scale_name == "sigma" else None

    def log_density(mean: Floats, sd: Floats, *scale: Floats) -> Floats:
        weights = normal_weights(nodes, mean.reshape(-1, 1), sd.reshape(1, -1))
        given = [one.ravel() for one in scale]
        total = 0.0
        for own, *copies in alike.values():
            each = sum(response.log_density(row, nodes[:, None] * column[row], *given) for row in own)
            peak = np.nanmax(each, axis=0)
            integral = weights.reshape(-1, len(nodes)) @ np.exp(np.fmax(each - peak, -300))
            total = total + (1 + len(copies)) * (np.log(integral) + peak)
        total = total.reshape(np.broadcast(mean, sd, *scale).shape) + sd_prior.log_density(sd)
        if scale:
            total += sigma_prior.log_density(*scale) if sigma_prior else response.log_scale_prior(*scale)
        return total + slope_prior.log_density(mean) if slope_prior else total

    cells = 72 if response.scale_name else 100
    axes = {
        name: Axis.real(cells, 0, effects.mean()),
        f"sd({name}|g)": Axis.positive(cells, sd_prior.scale, np.sqrt(np.mean(effects**2))),
    }
    if response.scale_name:
        axes[response.scale_name] = Axis.positive(cells, 0.3, 3)
    options = {
        "family": _WITH_SIGMA[response.family](sigma=sigma_prior.for_sd()) if sigma_prior else response.family,
        "prior": slope_prior and slope_prior.for_slope(),
        "group_prior": None if sd_prior is _DEFAULT_GROUP_SD else sd_prior.for_sd(),
    }
    data = response.frame(x=column, g=groups)
    return FamilyProblem(f"{response.left_side} ~ {right_side}", data, options, log_density, axes)


def rare_events(rng: Generator) -> FamilyProblem:
    """Few of many small groups have any event, so a large sd with a very low intercept fits nearly as well."""
    family = _one_of(rng, "binomial", "binomial", "poisson")
    count, size = rng.integers(20, 80), rng.integers(2, 5)
    groups = np.arange(count).repeat(size)
    while True:
        effects = rng.normal(rng.uniform(-5, -3), rng.uniform(1, 3), count).clip(max=1.5)
        response = Response.drawn(rng, family, effects[groups])
        totals = np.bincount(groups, response.y)
        if 2 <= np.sum((totals > 0) & (totals < size)) <= 8:
            break
    prior = _one_of(rng, _DEFAULT_GROUP_SD, _DEFAULT_GROUP_SD, Student(1, 2.5), Student(np.inf, 10))
    return _grouped(response, groups, None, effects, prior, None)


def sd_or_scale(rng: Generator) -> FamilyProblem:
    """The groups differ, but a tight prior on their sd may leave that to the dispersion or to σ."""
    family = _one_of(rng, "negativebinomial", "gamma", "gaussian", "lognormal")
    count, size = rng.integers(5, 10), rng.integers(2, 4)
    groups = np.arange(count).repeat(size)
    sd, spread = rng.uniform(1, 2), rng.uniform(0.25, 0.5)
    effects = 3 + sd * stats.zscore(rng.normal(size=count))
    response = Response.drawn(rng, family, effects[groups], spread if family in _WITH_SIGMA else spread**2)
    if family in _WITH_SIGMA:
        response.censor(np.quantile(response.y, 0.85))
    gain = count * (size - 1) * np.log(sd / spread) * rng.uniform(0.4, 1)
    prior = _one_of(rng, *(Student.charging(df, sd, gain) for df in (3, 10, np.inf)), Student(3, 2.5))
    return _grouped(response, groups, None, effects, prior, None)


def large_random_slopes(rng: Generator) -> FamilyProblem:
    """A few groups have slopes far from zero, which their mean's prior denies and their sd's wide prior allows."""
    family = _one_of(rng, "binomial", "poisson", "gamma", "gaussian")
    count, size = rng.integers(3, 7), 8 if family == "binomial" else 3
    groups = np.arange(count).repeat(size)
    x = rng.uniform(-0.5, 0.5, len(groups))
    effects = rng.normal(rng.uniform(4, 8), _log_uniform(rng, 0.1, 1), count)
    response = Response.drawn(rng, family, effects[groups] * x, 0.3)
    if family == "gaussian":
        response.censor(np.quantile(response.y, 0.85))
    sd_prior = _one_of(rng, Student(1, _log_uniform(rng, 0.1, 10)), Student(3, 10), Student(np.inf, 50))
    slope_prior = Student.charging(np.inf, effects.mean(), count * rng.uniform(1, 3))
    return _grouped(response, groups, x, effects, sd_prior, slope_prior)


def slopes_on_years(rng: Generator) -> FamilyProblem:
    """Under normal errors, a given prior speaks of the intercepts at year zero, far from the few rows.

    Either the slopes hardly vary, or the intercepts have a huge sd and a correlation near −1. At the mean year a
    group's intercept is `shared`·z + `own`·z′, where its slope is sd·z. The grid is over those three and σ.
    """
    count, size = rng.integers(3, 7), rng.integers(3, 6)
    t = np.arange(size) - (size - 1) / 2
    centre = _one_of(rng, 50, 300, 2000) + (size - 1) / 2
    slopes = rng.normal(0, _log_uniform(rng, 0.5, 5), (count, 1))
    y = rng.normal(0, _log_uniform(rng, 0.5, 3), (count, 1)) + slopes * t + rng.normal(size=(count, size))
    prior = _one_of(
        rng, Student(1, _log_uniform(rng, 1, 30)), Student(3, _log_uniform(rng, 3, 100)), Student(np.inf, centre)
    )
    lines = np.array([y.mean(axis=1), y @ t / (t @ t)])
    rss = np.sum((y - lines[0, :, None] - lines[1, :, None] * t) ** 2)
    squares = np.cov(lines) * (count - 1)

    def log_joint(sigma: Floats, sd: Floats, shared: Floats, own: Floats, of_zero: bool) -> Floats:
        """The groups' least-squares lines are independent normals about a flat mean, and the correlation is uniform."""
        of_level, of_slope = own**2 + sigma**2 / size, sigma**2 / (t @ t)
        determinant = of_level * (sd**2 + of_slope) + shared**2 * of_slope
        form = (sd**2 + of_slope) * squares[0, 0] - 2 * shared * sd * squares[0, 1]
        form = form + (of_level + shared**2) * squares[1, 1]
        at_zero = np.hypot(own, shared - centre * sd)
        log_prior = prior.log_density(at_zero) + prior.log_density(sd) + np.log(own / at_zero**2)
        log_odds = 2 * np.log((own**2 + shared**2 + 1) / at_zero**2)
        log_prior = log_prior + special.log_expit(log_odds if of_zero else -log_odds)
        of_residuals = -(count * (size - 2) + 1) * np.log(sigma) - rss / (2 * sigma**2)
        return log_prior + of_residuals - ((count - 1) * np.log(determinant) + form / determinant) / 2

    def log_density(sigma: Floats, sd: Floats, gap: Floats, own: Floats) -> Floats:
        """The mass lies along two ridges, where the intercepts' sd is least at year zero and at the mean year.

        Smooth odds split the density between them, and each part is integrated over the `gap` from its own ridge.
        """
        return np.logaddexp(log_joint(sigma, sd, centre * sd + gap, own, True), log_joint(sigma, sd, gap, own, False))

    axes = {
        "sigma": Axis.positive(50, 1, 3),
        "sd(year|g)": Axis.positive(90, 1 / centre, 1),
        "_gap": Axis.real(64, 0, unit=0.1),
        "_own": Axis.positive(40, 1),
    }
    data = pd.DataFrame({"y": y.ravel(), "year": np.tile(centre + t, count), "g": np.arange(count).repeat(size)})
    return FamilyProblem("y ~ year + (year | g)", data, {"group_prior": prior.for_sd()}, log_density, axes)


_CENSORED = ("gaussian", "lognormal", "weibull")
KINDS: dict[str, Callable[[Generator], FamilyProblem]] = {
    "zero_inflation": zero_inflation,
    **{f"censored_conflict_{family}": partial(censored_conflict, family) for family in _CENSORED},
    **{f"few_events_{family}": partial(few_events, family) for family in _CENSORED},
    **{f"conflict_{name}": partial(conflict, name) for name in ("binomial", "poisson", "negativebinomial", "gamma")},
    "separation": separation,
    "rare_events": rare_events,
    "sd_or_scale": sd_or_scale,
    "large_random_slopes": large_random_slopes,
    "slopes_on_years": slopes_on_years,
    "censored_outliers": censored_outliers,
}


def family_kind(number: int) -> str:
    """The kinds take turns."""
    return list(KINDS)[number % len(KINDS)]


def family_problem(number: int) -> FamilyProblem:
    kind = family_kind(number)
    return KINDS[kind](np.random.default_rng([zlib.crc32(kind.encode()), number // len(KINDS)]))
