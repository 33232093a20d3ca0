"""The audit's scenarios: realistic designs, each with a fixed truth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special, stats

from bayesformula import families, noise, priors

Array = np.ndarray
Columns = Callable[[Generator, int], dict[str, Any]]


class Response(NamedTuple):
    """A distribution of the response given η and the rows, and how R fits it by maximum likelihood."""

    family: Any
    draw: Callable[[Generator, Array, pd.DataFrame], dict[str, Any]]
    mean: Callable[[Array], Array] | None
    peer: str
    left: str = "y"
    continuous: bool = False
    rows: str = "{}"  # what the summary calls a slope of η


def _normal(rng: Generator, eta: Array, rows: pd.DataFrame) -> Array:
    """Add the errors that the rows bring, or else standard normal ones."""
    return eta + np.asarray(rows.get("error", rng.normal(size=len(eta))))


def _binary(inverse: Callable[[Array], Array]) -> Any:
    """Rows with a standard normal ``error`` are correlated through it, and keep their own probabilities."""
    return lambda rng, eta, rows: {"y": 1 * (special.ndtr(_normal(rng, 0 * eta, rows)) < inverse(eta))}


def _censored(family: str, error: Callable[[Generator, int], Array], seen: float) -> Response:
    """Follow-up ends when a share of the rows have had their event."""

    def draw(rng: Generator, eta: Array, rows: pd.DataFrame) -> dict[str, Any]:
        latent = eta + error(rng, len(eta))
        end = np.quantile(latent, seen)
        y = np.minimum(latent, end)
        return {"y": y if family == "gaussian" else np.exp(y), "event": 1 * (latent < end)}

    return Response(family, draw, None, f"survreg(f, d, dist = '{family}')", "Surv(y, event)")


def _weibull(sigma: float, seen: float) -> Response:
    return _censored("weibull", lambda rng, n: sigma * np.log(rng.exponential(size=n)), seen)


def _normal_times(family: str, seen: float) -> Response:
    return _censored(family, lambda rng, n: rng.normal(size=n), seen)


def _ordinal(*cuts: float) -> Response:
    def draw(rng: Generator, eta: Array, rows: pd.DataFrame) -> dict[str, Any]:
        return {"y": np.digitize(eta + rng.logistic(size=len(eta)), cuts)}

    return Response("ordinal", draw, None, "polr(update(f, factor(.) ~ .), d, Hess = TRUE)")


def _choices(*others: float) -> Response:
    """η is the log odds of level 1 against level 0. Each further level has some log odds less η/2."""

    def draw(rng: Generator, eta: Array, rows: pd.DataFrame) -> dict[str, Any]:
        utilities = np.column_stack([0 * eta, eta, *(one - eta / 2 for one in others)])
        return {"y": (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)}

    return Response("categorical", draw, None, "nnet::multinom(f, d, Hess = TRUE, trace = FALSE)", rows="1[{}]")


def _plain(family: Any, draw: Callable[[Generator, Array], Array], mean: Any, peer: str, **more: Any) -> Response:
    return Response(family, lambda rng, eta, rows: {"y": draw(rng, mean(eta))}, mean, peer, **more)


def _gamma(shape: float) -> Response:
    return _plain(
        "gamma", lambda rng, mu: rng.gamma(shape, mu / shape), np.exp, "glm(f, Gamma('log'), d)", continuous=True
    )


def _uneven(family: Any, dispersion: Callable[[pd.DataFrame], Any], peer: str) -> Response:
    """Draw gamma amounts with a dispersion for each row, or the counts of which those are the means."""

    def draw(rng: Generator, eta: Array, rows: pd.DataFrame) -> dict[str, Any]:
        scale = np.asarray(dispersion(rows)) * (1 if getattr(family, "variance", "") == "linear" else np.exp(eta))
        y = rng.gamma(np.exp(eta) / scale, scale)
        return {"y": y if isinstance(family, families.Gamma) else rng.poisson(y)}

    fixed = (family.dispersion or "~ 1").replace("(1 | g)", "g")
    return Response(family, draw, np.exp, f"glmmTMB(f, d, {peer}, dispformula = {fixed})")


NORMAL = Response(None, lambda *given: {"y": _normal(*given)}, lambda eta: eta, "lm(f, d)", continuous=True)
LOGGED = Response(None, lambda *given: {"y": np.exp(_normal(*given))}, lambda eta: eta, "lm(f, d)", "log(y)")
LOGIT = Response("binomial", _binary(special.expit), special.expit, "glm(f, binomial, d)")
PROBIT = Response(families.Binomial("probit"), _binary(special.ndtr), special.ndtr, "glm(f, binomial('probit'), d)")
POISSON = _plain("poisson", lambda rng, mu: rng.poisson(mu), np.exp, "glm(f, poisson, d)")
NEGATIVE_BINOMIAL = _plain(
    "negativebinomial", lambda rng, mu: rng.poisson(rng.gamma(1.5, mu / 1.5)), np.exp, "glm.nb(f, d)"
)
ZERO_INFLATED = _plain(
    families.ZeroInflated("poisson", zero="~ rare"),
    lambda rng, mu: rng.poisson(mu / 0.7) * (rng.random(len(mu)) < 0.7),
    lambda eta: 0.7 * np.exp(eta),
    "glmmTMB(f, d, poisson, ziformula = ~ rare)",
)
ZEROS_BY_GROUP = Response(
    families.ZeroInflated("poisson", zero="~ x + (1 | g)"),
    lambda rng, eta, rows: {
        "y": rng.poisson(np.exp(eta)) * (rng.logistic(size=len(eta)) > rows["x"] + rows["shock"] - 1)
    },
    None,
    "glmmTMB(f, d, poisson, ziformula = ~ x + (1 | g))",
)
ZEROS_AT_ONE_END = Response(
    families.ZeroInflated("negativebinomial", zero="~ x + dose"),
    lambda rng, eta, rows: {
        "y": rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, len(eta)))
        * (rng.logistic(size=len(eta)) > 0.5 - 2.5 * rows["dose"])
    },
    None,
    "glmmTMB(f, d, nbinom2, ziformula = ~ x + dose)",
)
HURDLE_GAMMA = Response(
    families.Hurdle("gamma"),
    lambda rng, eta, rows: {"y": rng.gamma(2, np.exp(eta) / 2) * (rng.logistic(size=len(eta)) > 1.5 - rows["x"])},
    None,
    "glmmTMB(f, d, ziGamma('log'), ziformula = ~ .)",
)


def _positive_counts(rng: Generator, eta: Array, rows: pd.DataFrame) -> dict[str, Any]:
    """The dispersion is 2, so that the counts lie near the log series, and 60% of the rows are zero."""
    count = stats.nbinom(0.5, 1 / (1 + 2 * np.exp(eta)))
    return {"y": count.isf(rng.random(len(eta)) * count.sf(0)) * (rng.random(len(eta)) < 0.4)}


HURDLE_COUNTS = Response(
    families.Hurdle("negativebinomial"),
    _positive_counts,
    lambda eta: 0.4 * np.exp(eta) / (1 - (1 + 2 * np.exp(eta)) ** -0.5),
    "glmmTMB(f, d, truncated_nbinom2, ziformula = ~ .)",
)
SPREAD_BY_GROUP = Response(
    None,
    lambda rng, eta, rows: {"y": eta + np.exp(0.3 * rows["x"] + rows["shock"]) * rng.normal(size=len(eta))},
    lambda eta: eta,
    "glmmTMB(f, d, dispformula = ~ x + g)",
)
BETA = _plain(
    "beta",
    lambda rng, mu: rng.beta(20 * mu, 20 * (1 - mu)).clip(1e-9, 1 - 1e-9),
    special.expit,
    "glmmTMB(f, d, beta_family())",
    continuous=True,
)
SHOCKED_COUNTS = Response(
    "poisson", lambda rng, eta, rows: {"y": rng.poisson(np.exp(eta + rows["error"] / 2 - 1 / 8))}, np.exp, POISSON.peer
)


@dataclass(frozen=True)
class Scenario:
    """η is `base`, plus each of the `slopes` times its column, plus any column ``hidden``.

    Every scenario has a normal column ``idle``, with no effect, and by default the formula tests it.
    """

    name: str
    response: Response
    rows: int
    columns: Columns
    slopes: dict[str, float]
    terms: str = ""  # of the formula, beside those of the slopes and the tested one
    base: float = 0.0
    null: str | None = "idle"  # a term with no effect
    others: dict[str, float] = field(default_factory=dict)  # further rows of the summary, with their true values
    options: dict[str, Any] = field(default_factory=dict)  # that say what the data are; none is a setting
    peer: str = ""
    observed: Callable[[Generator, pd.DataFrame], pd.DataFrame] | None = None  # what the analyst gets to see
    imputed: bool = False
    sets: int = 200

    @property
    def formula(self) -> str:
        fixed, bar, absorbed = self.terms.rpartition("| ") if "(" not in self.terms else (self.terms, "", "")
        terms = [*self.slopes, self.null, fixed if bar else self.terms]
        right = " + ".join(dict.fromkeys(filter(None, terms))) or "1"
        return f"{self.response.left} ~ {right}{f' | {absorbed}' if bar else ''}"

    def eta(self, rows: pd.DataFrame) -> Array:
        effects = (value * rows.eval(name.removeprefix("I").replace(":", "*")) for name, value in self.slopes.items())
        return np.asarray(sum(effects, self.base + rows.get("hidden", np.zeros(len(rows)))))

    def draw(self, rng: Generator) -> pd.DataFrame:
        rows = pd.DataFrame(self.columns(rng, self.rows))
        rows["idle"] = rng.normal(size=len(rows))
        return rows.assign(**self.response.draw(rng, self.eta(rows), rows))


# Columns


def _with(*parts: Columns, **each: Callable[[Generator, int], Any]) -> Columns:
    """Join some columns. By default x is standard normal, and half of the rows are treated."""

    def columns(rng: Generator, n: int) -> dict[str, Any]:
        found = {"x": rng.normal(size=n), "treated": np.arange(n) % 2}
        for part in parts:
            found |= part(rng, n)
        return found | {name: draw(rng, n) for name, draw in each.items()}

    return columns


def _many(count: int, correlation: float = 0.0, skewed: bool = False) -> Columns:
    def columns(rng: Generator, n: int) -> dict[str, Any]:
        x = np.sqrt(1 - correlation) * rng.normal(size=(count, n)) + np.sqrt(correlation) * rng.normal(size=n)
        return {f"v{j}": column for j, column in enumerate(np.exp(x) if skewed else x)}

    return columns


def _nulls(count: int) -> str:
    return " + ".join(f"v{j}" for j in range(count))


def _spread(count: int, total: float) -> dict[str, float]:
    """Return slopes of both signs and all sizes, which together give η the sd `total`."""
    values = special.ndtri((np.arange(count) + 0.5) / count)
    return {f"v{j}": value for j, value in enumerate(total * values / np.linalg.norm(values))}


def _first(count: int) -> Any:
    return lambda rng, n: 1 * (np.arange(n) < count)


def _levels(count: int, sd: float, slope_sd: float = 0.0) -> Columns:
    def columns(rng: Generator, n: int) -> dict[str, Any]:
        g = np.arange(n) * count // n
        x = rng.normal(size=n)
        hidden = rng.normal(0, sd, count)[g] + rng.normal(0, slope_sd, count)[g] * x
        return {"g": [f"g{level}" for level in g], "x": x, "hidden": hidden}

    return columns


def _shocks(count: int, sd: float) -> Columns:
    """Give each of some groups an effect that is no part of η, as one in the zeros or in the spread is."""

    def columns(rng: Generator, n: int) -> dict[str, Any]:
        g = np.arange(n) * count // n
        return {"g": [f"g{level}" for level in g], "shock": rng.normal(0, sd, count)[g]}

    return columns


def _near_copies(rng: Generator, n: int) -> dict[str, Any]:
    x, gap = rng.normal(size=(2, n))
    return {"x": x + 0.05 * gap, "z": x}


def _crossed_factors(rng: Generator, n: int) -> dict[str, Any]:
    cell = np.concatenate([np.arange(12).repeat(2), rng.choice(12, n - 24, p=special.softmax(-np.arange(12) / 3))])
    a, b = np.divmod(cell, 3)
    return {"a": np.array(list("pqrs"))[a], "b": np.array(list("uvw"))[b], "hidden": 0.4 * a - 0.5 * b}


def _clusters(count: int, treated: int, uneven: bool = True) -> Columns:
    """The errors, x and the idle column each have a level for the cluster."""

    def columns(rng: Generator, n: int) -> dict[str, Any]:
        sizes = 4 + rng.lognormal(2.3, 1, count).astype(int) if uneven else np.full(count, n // count)
        g = np.repeat(range(count), sizes)
        late = np.concatenate([np.arange(size) % 2 for size in sizes])

        def shared(by: Array) -> Array:
            return 0.6 * rng.normal(size=by.max() + 1)[by] + 0.8 * rng.normal(size=len(g))

        design = {"g": g, "late": late, "treated": 1 * (g < treated), "placebo": 1 * (g >= count - treated)}
        return design | {"x": shared(g), "error": shared(g), "shock": shared(2 * g + late)}

    return columns


def _differences(rng: Generator, n: int) -> dict[str, Any]:
    found = _clusters(10, 3)(rng, n)
    return found | {"policy": found["treated"] * found["late"], "error": found["error"] + found["shock"]}


def _panel(rng: Generator, n: int) -> dict[str, Any]:
    g, year = np.divmod(np.arange(n), 12)
    x, error = (rng.normal(size=n) + rng.normal(size=n // 12)[g] + rng.normal(size=12)[year] for _ in range(2))
    return {"g": g, "year": year, "x": x, "error": error}


def _firms(periods: int, plants: int = 0, treated: float = 0.5) -> Columns:
    """x goes with each firm's effect. The second factor is the period, or else one of some `plants` at random."""

    def columns(rng: Generator, n: int) -> dict[str, Any]:
        g, second = np.divmod(np.arange(n), periods)
        second = rng.integers(plants, size=n) if plants else second
        hidden = rng.normal(0, 0.7, g.max() + 1)[g] + rng.normal(0, 0.3, second.max() + 1)[second]
        return {
            "g": [f"g{level}" for level in g],
            "second": [f"s{level}" for level in second],
            "x": hidden / 2 + rng.normal(size=n),
            "treated": 1 * (rng.random(n) < treated),
            "hidden": hidden,
            "error": rng.normal(size=n),
        }

    return columns


def _unequal_spread(rng: Generator, n: int) -> dict[str, Any]:
    x = rng.lognormal(0, 1, n)
    return {"x": x, "error": np.sqrt(1 + x) * rng.normal(size=n)}


def _studies(sd: float) -> Columns:
    def columns(rng: Generator, n: int) -> dict[str, Any]:
        se = np.geomspace(0.6, 1.5, n)
        return {"study": range(n), "precision": se**-2, "hidden": rng.normal(0, sd, n), "error": rng.normal(0, se)}

    return columns


def _meta_analysis(studies: int, sd: float) -> Scenario:
    return Scenario(
        f"{studies} studies, sd {sd:g} se",
        NORMAL._replace(continuous=False),
        studies,
        _studies(sd),
        {},
        "(1 | study)",
        base=0.5,
        null=None if sd else "(1 | study)",
        others={"Intercept": 0.5} | ({"sd(Intercept|study)": sd} if sd else {}),
        options={"prior": priors.Reference(sigma=1), "weights": "precision"},
        peer="rma(d$y, 1 / d$precision)",
        sets=100,
    )


def _series(rng: Generator, n: int) -> dict[str, Any]:
    lags = np.abs(np.subtract.outer(range(n), range(n)))
    return {"t": range(n), "x": np.linspace(-1, 1, n), "error": rng.multivariate_normal(np.zeros(n), 0.6**lags)}


def _visits(rng: Generator, n: int) -> dict[str, Any]:
    patient, visit = np.divmod(np.arange(n), 4)
    sds = np.array([1.0, 1.3, 1.7, 2.2])
    cov = (0.3 + 0.7 * 0.75 ** np.abs(np.subtract.outer(range(4), range(4)))) * np.outer(sds, sds)
    errors = rng.multivariate_normal(np.zeros(4), cov, n // 4).ravel()
    return {"patient": patient, "visit": visit, "exposure": visit * (patient % 2), "error": errors}


def _curve(
    name: str, truth: Callable[[Array, Array], Array], rows: int, term: str, theirs: str, **more: Any
) -> Scenario:
    """The inputs x and z are uniform on (0, 1)."""

    def columns(rng: Generator, n: int) -> dict[str, Any]:
        x, z = rng.random((2, n))
        return {"x": x, "z": z, "hidden": truth(x, z)}

    response = more.pop("response", NORMAL)
    knots = f"list(x = {more.pop('knots', 'NULL')})"
    peer = f"gam(y ~ {theirs} + idle, {response.family or 'gaussian'}, d, method = 'REML', knots = {knots})"
    return Scenario(name, response, rows, columns, {}, term, peer=peer, **{"sets": 100} | more)


def _two_peaks(x: Array, z: Array) -> Array:
    """Return half of the third function in Gu and Wahba's example."""
    return 0.1 * x**11 * (10 * (1 - x)) ** 6 + 5 * (10 * x) ** 3 * (1 - x) ** 10


def _two_hills(x: Array, z: Array) -> Array:
    def hill(across: float, up: float) -> Array:
        return np.exp(-(((x - across) / 0.3) ** 2) - ((z - up) / 0.4) ** 2)

    return 6 * hill(0.2, 0.3) + 4 * hill(0.7, 0.8)


# What the analyst sees


def _informative(rng: Generator, rows: pd.DataFrame) -> pd.DataFrame:
    """A row's chance of being sampled, from 0.1 to 0.9, grows with the product of x and its error."""
    chance = 0.1 + 0.8 * special.expit(rows["x"] * rows["error"] + rows["x"])
    return rows.assign(weight=1 / chance, stratum=rows["g"] % 4)[rng.random(len(rows)) < chance]


def _drop_out(rng: Generator, rows: pd.DataFrame) -> pd.DataFrame:
    """Patients who do badly at one visit tend to miss all the later ones."""
    returns = rng.random(len(rows)) < special.expit(1.8 + 1.5 * rows.groupby("patient")["y"].shift(fill_value=np.inf))
    return rows[returns.groupby(rows["patient"]).cummin()]


def _gaps(*names: str) -> Any:
    """About 40% of one column are lost, or less of several, and more where y is high."""

    def observed(rng: Generator, rows: pd.DataFrame) -> pd.DataFrame:
        chance = (0.1 + 0.6 * rows["y"].rank(pct=True)) / len(names) ** 0.5
        return rows.assign(**{name: rows[name].mask(rng.random(len(rows)) < chance) for name in names})

    return observed


def _one_site_without_x(rng: Generator, rows: pd.DataFrame) -> pd.DataFrame:
    site = np.arange(len(rows)) % 4
    x = rows["x"].mask((site == 3) | (rng.random(len(rows)) < 0.15))
    return rows.assign(x=x, site=np.array(list("ABCD"))[site], other_unit=(100 + 18 * x).round())


def _imputed(
    name: str, response: Response, columns: Columns, slopes: dict[str, float], *terms: str, **more: Any
) -> Scenario:
    return Scenario(
        name,
        response,
        400,
        columns,
        slopes,
        *terms,
        null=None,
        imputed=True,
        **{"observed": _gaps("x"), "sets": 60} | more,
    )


def _normal_column(rng: Generator, n: int) -> Array:
    return rng.normal(size=n)


def _skewed(sd: float) -> Any:
    return lambda rng, n: rng.lognormal(0, sd, n)


def _clustered(
    name: str, response: Response, columns: Columns, slopes: dict[str, float], by: Any = "g", **more: Any
) -> Scenario:
    """R's side has the usual CR1 or HC1 intervals."""
    clusters = f"d[c({', '.join(map(repr, np.atleast_1d(by).tolist()))})]" if by else "seq_len(nrow(d))"
    peer = f"clustered({response.peer}, {clusters})"
    options = {"noise": noise.Clustered(by)}
    return Scenario(
        name,
        response._replace(continuous=False),
        more.pop("rows", 0),
        columns,
        slopes,
        options=options,
        peer=peer,
        **{"sets": 400} | more,
    )


def _quantile(
    name: str, q: float, rows: int, columns: Columns, errors: Any = stats.norm, se: str = "nid", **more: Any
) -> Scenario:
    """The errors' q-quantile is zero, and their spread grows with x and with treatment. R's side ignores any design."""
    step = more.pop("step", 0.0)  # to which the response is rounded

    def draw(rng: Generator, eta: Array, rows: pd.DataFrame) -> dict[str, Any]:
        standard = errors.ppf(special.ndtr(_normal(rng, 0 * eta, rows))) - errors.ppf(q)
        y = eta + np.sqrt(1 + rows["x"] ** 2) * (1 + rows["treated"]) * standard
        return {"y": step * np.round(y / step) if step else y}

    response = Response(families.Quantile(q), draw, lambda eta: eta, f"quantile_fit(f, d, {q}, '{se}')")
    return Scenario(f"Quantile {q}, {name}", response, rows, columns, {"treated": 1, "x": 0.8}, sets=400, **more)


def _conditional(name: str, sets: int, size: int, slopes: dict[str, float], one_case: bool, **columns: Any) -> Scenario:
    """Each set has one case, or else has an effect that follows its x."""

    def draw(rng: Generator, eta: Array, rows: pd.DataFrame) -> dict[str, Any]:
        if not one_case:
            return {"y": 1 * (eta + rows.groupby("g")["x"].transform("mean") > rng.logistic(size=len(eta)))}
        utilities = (eta + rng.gumbel(size=len(eta))).reshape(sets, size)
        return {"y": 1 * (utilities == utilities.max(axis=1, keepdims=True)).ravel()}

    response = Response("binomial", draw, None, "clogit(update(f, . ~ . - factor(g) + strata(g)), d)")
    return Scenario(f"Conditional, {name}", response, sets * size, _with(_levels(sets, 1), **columns), slopes, "| g")


def _survey(name: str, response: Response, clusters: int, slope: float) -> Scenario:
    family = "quasibinomial" if response is LOGIT else "gaussian"
    return Scenario(
        name,
        response._replace(continuous=False),
        30 * clusters,
        _clusters(clusters, 0, uneven=False),
        {"x": slope},
        options={"noise": noise.Survey("weight", "g", "stratum")},
        peer=f"svyglm(f, svydesign(~g, strata = ~stratum, weights = ~weight, data = d), family = {family})",
        observed=_informative,
        sets=400,
    )


def _weighted_clusters(name: str, columns: Columns, slopes: dict[str, float], spread: float, **more: Any) -> Scenario:
    """Each cluster has its own weight, which is log-normal with the sd `spread`, and says nothing of its response."""

    def observed(rng: Generator, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(weight=rng.lognormal(0, spread, rows["g"].max() + 1)[rows["g"]])

    peer = "svyglm(f, svydesign(~g, weights = ~weight, data = d))"
    more |= {"options": {"noise": noise.Survey("weight", "g")}, "peer": peer, "observed": observed, "sets": 400}
    return Scenario(name, NORMAL._replace(continuous=False), 1000, columns, slopes, **more)


_LMER = "lmer(f, d)"
_SD = "sd(Intercept|g)"

#: The defaults were chosen on scenarios like these.
TUNED = [
    Scenario(
        "Logistic, a null level of 8 in 1,000", LOGIT, 1000, _with(rare=_first(8)), {"rare": 0}, base=-2.2, null="rare"
    ),
    Scenario("Logistic, 30 slopes, n 200", LOGIT, 200, _many(30), _spread(30, 2), sets=100),
    Scenario("Logistic, slope 20, n 1,000", LOGIT, 1000, _with(), {"x": 20}, sets=100),
    Scenario(
        "Logistic, treatment and 30 nulls, n 200", LOGIT, 200, _with(_many(30)), {"treated": 1}, _nulls(30), base=-0.5
    ),
    Scenario(
        "Logistic, very skewed x and 25 nulls",
        LOGIT,
        400,
        _with(_many(25), x=_skewed(2)),
        {"x": 0.2},
        _nulls(25),
        base=-1,
        sets=100,
    ),
    Scenario("Logistic, opposed pair, r 0.999", LOGIT, 200, _near_copies, {"x": 12, "z": -12}),
    Scenario("Poisson, 40 fixed effects, n 160", POISSON, 160, _levels(40, 0.7), {"x": 0.5}, "g", sets=100),
    Scenario("Weibull, 10 slopes, 36 events", _weibull(1, 0.6), 60, _many(10), _spread(10, 1), sets=100),
    Scenario("Ordinal, slope 15, n 300", _ordinal(-8, 8), 300, _with(), {"x": 15}, sets=100),
    Scenario("Normal, 98% censored", _normal_times("gaussian", 0.02), 600, _with(), {"x": 2}, sets=100),
    Scenario(
        "Normal, 60 groups, 90% censored",
        _normal_times("gaussian", 0.1),
        600,
        _levels(60, 1),
        {"x": 0.5},
        "(1 | g)",
        null=None,
        others={_SD: 1},
        peer="NULL",
        sets=40,
    ),
    _meta_analysis(3, 2),
    _curve("gp(x), n 30", lambda x, z: 3 * np.sin(8 * x), 30, "gp(x)", "s(x, bs = 'gp')", null=None, sets=40),
    _clustered("Linear, 3 of 50 uneven clusters treated", NORMAL, _clusters(50, 3), {"treated": 1}, null="placebo"),
    _clustered("Absorbed, 3 of 10 uneven clusters treated", NORMAL, _differences, {"policy": 1}, terms="late | g"),
    _clustered("Logistic, 5 of 10 uneven clusters treated", LOGIT, _clusters(10, 5), {"treated": 0.7}),
    _survey("Survey, linear, 100 clusters", NORMAL, 100, 3),
    _weighted_clusters(
        "Survey, 3 of 50 clusters exposed", _clusters(50, 3, False), {"treated": 1}, 0.3, null="placebo"
    ),
    _weighted_clusters("Survey, very unequal weights", _clusters(50, 25, False), {"treated": 1, "x": 1}, 1.5),
    _imputed("Gaps in x, of x:z", NORMAL, _with(z=_normal_column), {"x": 1, "z": 1, "x:z": 1}),
    _imputed("Gaps in x, of its square", NORMAL, _with(), {"x": 1, "I(x**2)": 1}),
    _imputed("Gaps in x, of log y", LOGGED, _with(z=_normal_column), {"x": 1, "z": 1}),
    Scenario(
        "Logistic, a null dose in 2% of rows",
        LOGIT,
        600,
        _with(dose=lambda rng, n: rng.integers(1, 6, n) * (np.arange(n) < 12)),
        {"dose": 0, "x": 1},
        base=-2,
        null="dose",
    ),
    _imputed("Gaps in x, Poisson", POISSON, _with(z=_normal_column), {"x": 0.7, "z": 0.3}, base=0.5),
    _imputed("Gaps in x, within 40 firms", NORMAL, _levels(40, 2), {"x": 1}, "| g"),
    _imputed("Gaps in x, beside 30 idle columns", NORMAL, _with(_many(30)), {"x": 1}),
    _imputed("Gaps in x, a site without it and a copy", NORMAL, _with(), {"x": 1}, observed=_one_site_without_x),
    Scenario("Poisson panel, 60 × 2, few events", POISSON, 120, _firms(2), {"x": 0.5}, "| g", base=-1),
    Scenario("Poisson panel, 30 × 6", POISSON, 180, _firms(6), {"x": 0.5}, "| g + second", base=0.5),
    Scenario("Poisson panel, 5% treated", POISSON, 240, _firms(6, treated=0.05), {"treated": 1}, "| g + second", -1),
    Scenario("Poisson panel, 80 workers in 25 plants", POISSON, 320, _firms(4, 25), {"x": 0.5}, "| g + second"),
    _clustered(
        "Poisson panel, 30 × 6, overdispersed",
        SHOCKED_COUNTS._replace(mean=None),
        _firms(6),
        {"x": 0.5},
        terms="| g + second",
        rows=180,
        base=1,
    ),
    _quantile("n 50", 0.5, 50, _with()),
    _quantile("n 100", 0.9, 100, _with()),
    _quantile("n 200, t₂ errors", 0.95, 200, _with(), stats.t(2)),
    _quantile("n 1,000, beside R's kernel", 0.99, 1000, _with(), se="ker"),
    _quantile("n 200, skewed x", 0.9, 200, _with(x=lambda rng, n: rng.lognormal(size=n))),
    _quantile("20 of 500 treated", 0.9, 500, _with(treated=_first(20))),
    _quantile("n 200, log-normal errors", 0.9, 200, _with(), stats.lognorm(1)),
    _quantile("n 300, 12 nulls", 0.9, 300, _with(_many(12)), terms=_nulls(12)),
    _quantile("n 2,000, rounded to half an sd", 0.75, 2000, _with(), step=0.5),
    _quantile("5 of 10 uneven clusters treated", 0.75, 0, _clusters(10, 5), options={"noise": noise.Clustered("g")}),
    _quantile(
        "survey, very unequal weights",
        0.9,
        400,
        _with(weight=lambda rng, n: rng.lognormal(0, 1, n)),
        options={"noise": noise.Survey("weight")},
    ),
]

#: No default was chosen on these.
FRESH = [
    _conditional("20 pairs, odds ratio 7", 20, 2, {"treated": 2, "x": 0.5}, True),
    _conditional(
        "200 sets of 4, 12 rows exposed",
        200,
        4,
        {"rare": 1.5},
        True,
        rare=lambda rng, n: _first(12)(rng, n)[rng.permutation(n)],
    ),
    _conditional("60 sets of 3, skewed x", 60, 3, {"x": 0.7}, True, x=lambda rng, n: rng.lognormal(0, 1.2, n)),
    _conditional("50 people with 4 rows", 50, 4, {"treated": 1, "x": 0.8}, False),
    Scenario("Linear, n 10", NORMAL, 10, _with(), {"treated": 1, "x": 0.5}, sets=400),
    Scenario(
        "Linear, a null level of 4 in 2,000",
        NORMAL,
        2000,
        _with(rare=_first(4), x=_skewed(1.5)),
        {"x": 0.1},
        null="rare",
        sets=400,
    ),
    Scenario("Linear, 40 correlated slopes, n 60", NORMAL, 60, _many(40, 0.8), _spread(40, 2)),
    Scenario("Linear, uneven factor by factor", NORMAL, 100, _with(_crossed_factors), {"x": 0.5}, "a + b", null="a:b"),
    Scenario(
        "Linear, AR errors, n 40",
        NORMAL._replace(continuous=False),
        40,
        _series,
        {"x": 1},
        options={"noise": noise.AR(time="t")},
        peer="gls(f, d, corAR1())",
        sets=100,
    ),
    Scenario(
        "Linear, t errors, n 50",
        NORMAL,
        50,
        _with(error=lambda rng, n: rng.standard_t(3, n)),
        {"treated": 1, "x": 0.5},
        options={"noise": noise.StudentT()},
        sets=100,
    ),
    Scenario("Logistic, n 30", LOGIT, 30, _with(), {"treated": 1.5, "x": 1}, base=-0.75),
    Scenario(
        "Logistic, n 20,000", LOGIT, 20_000, _with(_many(5, 0.5)), {"treated": 0.3} | _spread(5, 1), base=-2, sets=100
    ),
    Scenario(
        "Logistic, 12 events in 1,000", LOGIT, 1000, _with(_many(4)), {"treated": 1, "x": 0.7}, _nulls(4), base=-5.3
    ),
    Scenario(
        "Logistic, a strong rare exposure",
        LOGIT,
        500,
        _with(_many(8), rare=_first(12)),
        {"rare": 4},
        _nulls(8),
        base=-3,
    ),
    Scenario("Logistic, uneven factor by factor", LOGIT, 300, _with(_crossed_factors), {"x": 0.7}, "a + b", null="a:b"),
    Scenario("Logistic, 80 correlated slopes, n 500", LOGIT, 500, _many(80, 0.3), _spread(80, 2), sets=30),
    Scenario(
        "Logistic, 20 sites that differ greatly", LOGIT, 600, _with(_levels(20, 2.5)), {"treated": 0.8}, "g", sets=100
    ),
    Scenario("Probit, 12 skewed slopes, n 150", PROBIT, 150, _many(12, skewed=True), _spread(12, 0.6), sets=100),
    Scenario(
        "Poisson, a rate ratio of 150",
        POISSON,
        200,
        _with(_many(6), rare=_first(6)),
        {"rare": 5, "x": 0.3},
        _nulls(6),
        base=-2,
    ),
    Scenario(
        "Negative binomial, 8 nulls, n 60",
        NEGATIVE_BINOMIAL,
        60,
        _with(_many(8)),
        {"treated": 0.7, "x": 0.4},
        _nulls(8),
        base=1,
        sets=100,
    ),
    Scenario(
        "Zero-inflated, a rare level of zeros",
        ZERO_INFLATED,
        200,
        _with(rare=_first(6)),
        {"treated": 0.5, "x": 0.4},
        base=1,
        others={"zero[rare]": 0},
        sets=60,
    ),
    Scenario(
        "Zero-inflated, zeros at the short end of a skewed predictor",
        ZEROS_AT_ONE_END,
        400,
        _with(dose=lambda rng, n: rng.lognormal(size=n)),
        {"treated": 0.5, "x": 0.4},
        base=1,
        others={"zero[dose]": -2.5},
        sets=30,
    ),
    Scenario(
        "Zero-inflated, zeros in 15 groups",
        ZEROS_BY_GROUP,
        240,
        _with(_shocks(15, 1)),
        {"treated": 0.5, "x": 0.4},
        base=1,
        others={"zero[x]": 1, "zero[sd(Intercept|g)]": 1},
        sets=40,
    ),
    Scenario(
        "Hurdle gamma, 20 amounts in 90 rows",
        HURDLE_GAMMA,
        90,
        _with(),
        {"treated": 0.5, "x": 0.4},
        base=3,
        others={"zero[x]": -1},
        sets=100,
    ),
    Scenario(
        "Hurdle negative binomial, near the log series",
        HURDLE_COUNTS,
        150,
        _with(),
        {"treated": 0.5, "x": 0.4},
        others={"zero[x]": 0},
        sets=60,
    ),
    Scenario(
        "Linear, unequal spread in 12 groups",
        SPREAD_BY_GROUP,
        96,
        _with(_shocks(12, 0.6)),
        {"treated": 0.5, "x": 0.4},
        others={"log_sigma[x]": 0.3, "log_sigma[sd(Intercept|g)]": 0.6},
        options={"noise": noise.Heteroscedastic("~ x + (1 | g)")},
        sets=40,
    ),
    Scenario("Gamma, spread 1%, n 24", _gamma(1e4), 24, _with(), {"treated": 0.01, "x": 0.5}),
    Scenario("Gamma, skewed, n 40", _gamma(0.7), 40, _with(), {"treated": 1, "x": 0.5}),
    Scenario(
        "Dispersion, a level that is Poisson",
        _uneven(families.NegativeBinomial(dispersion="~ treated"), lambda d: 1e-8 + 0.6 * d["treated"], "nbinom2"),
        100,
        _with(),
        {"treated": 0.5, "x": 0.4},
        base=1,
        sets=40,
    ),
    Scenario(
        "Dispersion, a level of one row",
        _uneven(families.Gamma(dispersion="~ rare"), lambda d: 0.3, "Gamma('log')"),
        40,
        _with(rare=_first(1)),
        {"rare": 1, "x": 0.5},
        sets=40,
    ),
    Scenario(
        "Dispersion along a skewed predictor",
        _uneven(families.Gamma(dispersion="~ dose"), lambda d: 0.5 * np.exp(-0.4 * d["dose"]), "Gamma('log')"),
        80,
        _with(dose=lambda rng, n: rng.lognormal(size=n)),
        {"treated": 0.5, "x": 0.4},
        others={"log_dispersion[dose]": -0.4},
        sets=40,
    ),
    Scenario(
        "Dispersion 400 times as large in one arm",
        _uneven(families.Gamma(dispersion="~ treated"), lambda d: 0.001 * 400.0 ** d["treated"], "Gamma('log')"),
        40,
        _with(),
        {"treated": 0.5, "x": 0.4},
        others={"log_dispersion[treated]": np.log(400)},
        sets=40,
    ),
    Scenario(
        "Dispersion in 15 groups, linear variance",
        _uneven(
            families.NegativeBinomial(dispersion="~ x + (1 | g)", variance="linear"),
            lambda d: 2 * np.exp(0.5 * d["x"] + d["shock"]),
            "nbinom1",
        ),
        240,
        _with(_shocks(15, 1)),
        {"treated": 0.5, "x": 0.4},
        base=1.5,
        others={"log_dispersion[x]": 0.5, "log_dispersion[sd(Intercept|g)]": 1},
        sets=30,
    ),
    Scenario("Beta, near zero, n 50", BETA, 50, _with(), {"treated": 0.6, "x": 0.3}, base=-2.5, sets=100),
    Scenario(
        "Ordinal, 7 categories, n 60",
        _ordinal(-2, -1, 0, 1, 2, 3),
        60,
        _with(_many(4)),
        {"treated": 1.2, "x": 0.8},
        _nulls(4),
        sets=100,
    ),
    Scenario(
        "Categorical, 5 levels, one rare, n 120", _choices(0, -1, -3), 120, _with(), {"treated": 1, "x": 0.8}, sets=100
    ),
    Scenario("Categorical, 3 levels, slope 8, n 300", _choices(0), 300, _with(), {"x": 8}, sets=100),
    Scenario(
        "Log-normal, 90% censored",
        _normal_times("lognormal", 0.1),
        300,
        _with(_many(4)),
        {"treated": 0.8, "x": 0.5},
        _nulls(4),
        sets=100,
    ),
    Scenario("Weibull, shape 20, n 30", _weibull(0.05, 0.7), 30, _with(), {"treated": 0.1, "x": 0.03}, sets=100),
    Scenario(
        "Linear, 4 groups",
        NORMAL,
        40,
        _with(_levels(4, 1), level=_first(20)),
        {"level": 1, "x": 0.5},
        "(1 | g)",
        others={_SD: 1},
        peer=_LMER,
        sets=100,
    ),
    Scenario(
        "Linear, 10 groups that do not differ",
        NORMAL,
        60,
        _levels(10, 0),
        {"x": 10},
        null="(1 | g)",
        peer=_LMER,
        sets=100,
    ),
    Scenario(
        "Linear, random slopes in 8 groups",
        NORMAL,
        80,
        _levels(8, 1, 0.5),
        {"x": 1},
        "(1 + x | g)",
        null=None,
        others={_SD: 1, "sd(x|g)": 0.5},
        peer=_LMER,
        sets=100,
    ),
    Scenario(
        "Logistic, 8 groups",
        LOGIT,
        160,
        _with(_levels(8, 1), level=_first(80)),
        {"level": 1, "x": 0.7},
        "(1 | g)",
        null=None,
        others={_SD: 1},
        peer="glmer(f, d, binomial)",
        sets=60,
    ),
    Scenario(
        "Poisson, 20 groups that do not differ",
        POISSON,
        100,
        _levels(20, 0),
        {"x": 0.5},
        null="(1 | g)",
        peer="glmer(f, d, poisson)",
        sets=60,
    ),
    Scenario(
        "Drop-out over four visits",
        NORMAL._replace(continuous=False),
        480,
        _visits,
        {"exposure": 0.5},
        "C(visit)",
        null=None,
        options={"noise": noise.Unstructured("visit", "patient")},
        observed=_drop_out,
        peer="gls(f, d, corSymm(form = ~ 1 | patient), varIdent(form = ~ 1 | visit))",
        sets=60,
    ),
    _meta_analysis(6, 1),
    _meta_analysis(8, 0),
    _curve("s(x), two peaks, n 50", _two_peaks, 50, "s(x)", "s(x, k = 25)"),
    _curve("s(x), a line", lambda x, z: 2 * x, 200, "s(x)", "s(x, k = 25)"),
    _curve(
        "s(x), cyclic",
        lambda x, z: 2 * np.sin(2 * np.pi * x) + np.cos(4 * np.pi * x),
        200,
        "s(x, period=c(0, 1))",
        "s(x, bs = 'cc', k = 25)",
        knots="c(0, 1)",
    ),
    _curve("s(x, z), two hills", _two_hills, 300, "s(x, z)", "s(x, z, k = 60)", sets=40),
    _curve(
        "s(x), counts",
        lambda x, z: _two_peaks(x, z) / 2.5,
        200,
        "s(x)",
        "s(x, k = 25)",
        response=POISSON,
        null=None,
        sets=40,
    ),
    _clustered(
        "Poisson, 4 of 12 uneven clusters treated",
        SHOCKED_COUNTS,
        _clusters(12, 4),
        {"treated": 0.5, "x": 0.2},
        null="placebo",
        base=1,
    ),
    _clustered("Linear, 20 firms by 12 years", NORMAL, _panel, {"x": 1}, ["g", "year"], rows=240),
    _clustered("Linear, unequal spread along a skewed x", NORMAL, _unequal_spread, {"x": 1}, None, rows=40),
    _survey("Survey, logistic, 20 clusters", LOGIT, 20, 1),
    _imputed(
        "Gaps in x and treatment, logistic",
        LOGIT,
        _with(),
        {"treated": 1, "x": 1, "treated:x": -0.8},
        observed=_gaps("x", "treated"),
        sets=40,
    ),
]
