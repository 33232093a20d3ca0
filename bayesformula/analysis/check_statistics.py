"""The statistics of the predictive checks.

Each takes standardised residuals of shape (draws, n), in time order where the noise model has one. It gives a
column for every place where its fault may lie, such as each predictor or each lag.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, sparse, special

from bayesformula.analysis.estimates import fitted_links
from bayesformula.arrays import Floats, Integers, varies
from bayesformula.design import Design, Spec
from bayesformula.distributions.draws import Draws
from bayesformula.families.likelihood import FITTED
from bayesformula.families.rowwise import OWN, RowwiseLikelihood
from bayesformula.model import Model
from bayesformula.model.panel import given_totals
from bayesformula.model.responses import linear_predictors, of_replicates
from bayesformula.posterior import Posterior

_LONGEST_LAG = 400  # a year of days, with some to spare
_SMALL_LEVELS = 0.1  # the mean of 1/rows over the levels, below which Levene's statistic has the sd of a χ² to 2%
_SMOOTHED = 20  # distinct values, from which a note offers a smooth and not a parabola
COUNT_STATISTICS = ["dispersion", "zeros"]


class Residuals:
    """Standardised residuals, with what several statistics need of them."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        self.n = values.shape[1]

    @cached_property
    def scores(self) -> Floats:
        """The residuals, scaled to mean 0 and variance 1 in each draw."""
        return _scores(self.values)

    @cached_property
    def size_scores(self) -> Floats:
        """Their absolute values, scaled in the same way."""
        return _scores(np.abs(self.values))


class Statistic(NamedTuple):
    """A function with a column for each of its `places`. A check takes the largest."""

    of: Callable[[Residuals], Floats]
    places: Sequence[str] = ("",)
    shuffled: bool = False  # whether its replicates are the residuals in a random order, and not fresh normal ones
    #: Its replicates where rows are very many, from standard normals with a column for each place and one more.
    limit: Callable[[Floats], Floats] | None = None


def statistics(posterior: Posterior, fitted: Floats | None = None) -> dict[str, Statistic]:
    """Return the statistics that apply to the model, by name. One that is undefined for its rows gives NaN.

    The `fitted` values are by default those of the main η.
    """
    design = posterior.model.design
    order = posterior.model.likelihood.sequence
    fitted = (fitted_links(posterior) if fitted is None else fitted)[order]
    # Rows that were left out keep their places, or else each would put a season out of step.
    times = design.positions - design.positions[0]
    if not isinstance(order, slice) or times[-1] >= 2 * design.n:
        times = np.arange(design.n)
    n = design.n
    found = {
        "skewness": Statistic(_skewness, limit=_normal(6 / n)),
        "kurtosis": Statistic(_excess_kurtosis, limit=_normal(24 / n)),
        "outlier": Statistic(_largest, limit=lambda z: -special.ndtri(-np.expm1(special.log_ndtr(z[:, 1:]) / n) / 2)),
        "heteroscedasticity": _spread_trend(fitted),
        "autocorrelation": Statistic(_lag_one, limit=_normal(1 / n)),
        "curvature": _curvature({FITTED: fitted} | {name: x[order] for name, x in numeric_predictors(design).items()}),
        "seasonality": _seasonality(times),
    }
    factors = {name: codes[order] for name, codes in _factors(design).items()}
    groupings = {term.grouping: design.group(term)[0][order] for term in design.spec.groups}
    groupings |= {name: codes[order] for name, codes in zip(design.spec.absorbed, design.absorbed_codes(), strict=True)}
    if repeating := _with_rows_to_spare(factors | groupings, 0.75):
        found["autocorrelation_within"] = _within_levels(repeating)
    if posterior.model.family.dispersed:  # whose formula may take any column that the model reads
        every = [design, *design.further.values()]
        factors = {name: codes[order] for one in every for name, codes in _factors(one).items()} | groupings
        numbers = {name: x[order] for one in every for name, x in numeric_predictors(one).items() if varies(x)}
        if numbers:
            found["predictor_spread"] = _predictor_spread(numbers, design.spec)
    if comparable := _with_rows_to_spare(factors, 0.5):
        found["level_spread"] = _level_spread(comparable)
    return found


def _scores(values: Floats) -> Floats:
    centred = values - values.mean(axis=-1, keepdims=True)
    centred *= np.sqrt(values.shape[-1] / np.vecdot(centred, centred)[..., None])
    return np.asarray(centred)


def _normal(variance: Floats | float) -> Callable[[Floats], Floats]:
    """Return the limit of a statistic whose places are independent, with mean zero."""
    return lambda z: z[:, 1:] * np.sqrt(variance)


_UNDEFINED = Statistic(lambda residuals: np.full(len(residuals.values), np.nan), limit=_normal(np.nan))


def _skewness(residuals: Residuals) -> Floats:
    return np.asarray(np.vecdot(np.square(residuals.scores), residuals.scores) / residuals.n)


def _excess_kurtosis(residuals: Residuals) -> Floats:
    squares = np.square(residuals.scores)
    return np.asarray(np.vecdot(squares, squares) / residuals.n - 3)


def _largest(residuals: Residuals) -> Floats:
    return np.asarray(np.abs(residuals.values).max(axis=1))


def _spread_trend(fitted: Floats) -> Statistic:
    """The correlation of the residuals' size with the fitted values."""
    if not varies(fitted):
        return _UNDEFINED
    direction = _scores(fitted) / len(fitted)
    return Statistic(lambda residuals: residuals.size_scores @ direction, limit=_normal(1 / len(fitted)))


def _lag_one(residuals: Residuals) -> Floats:
    return np.asarray(np.vecdot(residuals.scores[:, 1:], residuals.scores[:, :-1]) / residuals.n)


def _curvature(columns: Mapping[str, Floats]) -> Statistic:
    """|cor(residual, x² less its regression on x)|. Against fitted values this is Tukey's (1949) test."""
    return _correlations(_bends(columns), attrgetter("scores"))


def _predictor_spread(columns: Mapping[str, Floats], spec: Spec) -> Statistic:
    """|cor(size of the residual, x or its bend)|. Each place is the term that a formula for the spread would need."""
    columns = {spec.source(name): x for name, x in columns.items()}
    curves = {
        f"s({name})" if len(np.unique(columns[name])) >= _SMOOTHED else f"poly({name}, 2)": bend
        for name, bend in _bends(columns).items()
    }
    return _correlations(columns | curves, attrgetter("size_scores"))


def _bends(columns: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return each x² less its regression on x. A column with two values has none."""
    scores = {name: _scores(column) for name, column in columns.items() if varies(column)}
    bends = {name: x * (x - (x * x) @ x / len(x)) - 1 for name, x in scores.items()}
    return {name: bend for name, bend in bends.items() if bend.std() > 1e-6}


def _correlations(columns: Mapping[str, Floats], scores: Callable[[Residuals], Floats]) -> Statistic:
    """The size of the correlation of some scores of the residuals with each column."""
    if not columns:
        return _UNDEFINED
    directions = np.array([_scores(x) / len(x) for x in columns.values()]).T
    variances, axes = np.linalg.eigh(directions.T @ directions)
    root = (axes * np.sqrt(variances.clip(min=0))).T
    return Statistic(lambda given: abs(scores(given) @ directions), list(columns), limit=lambda z: abs(z[:, 1:] @ root))


def _seasonality(times: Integers) -> Statistic:
    """How far the autocorrelation peaks at each lag from 2 up to a third of the rows.

    Two things that are no season also raise it. A pair of outliers does so at the lag between them, so replicates are
    the same residuals shuffled. A trend, or rows in clusters, do so at every short lag, so any positive mean of the
    earlier lags is taken off. They also widen the sampling error, by a factor that Bartlett's formula gives from the
    part that decays from lag one. As much of that part as a later trough mirrors is a wave, and does not count.
    """
    span = int(times[-1]) + 1
    longest = min(span // 3, _LONGEST_LAG)
    if longest < 2:
        return _UNDEFINED
    length = fft.next_fast_len(span + longest, real=True)  # the padding keeps the end from wrapping to the start
    filled = slice(span) if span == len(times) else times

    def autocorrelations(residuals: Residuals) -> Floats:
        series = np.zeros((len(residuals.values), length), np.float32)  # which halves the time
        series[:, filled] = residuals.scores
        periodogram = np.square(np.abs(fft.rfft(series)))
        return peaks(fft.irfft(periodogram, length)[:, 1 : longest + 1] / residuals.n)

    def peaks(by_lag: Floats) -> Floats:
        lowest = np.minimum.accumulate(by_lag[:, :-1], axis=1)
        mirrored = (-lowest / np.abs(by_lag[:, :1])).clip(0, 1)
        widening = 1 + 2 * np.cumsum(lowest.clip(min=0) ** 2, axis=1) * (1 - mirrored) ** 2
        earlier = (np.cumsum(by_lag[:, :-1], axis=1) / np.arange(1, longest)).clip(min=0)
        return np.asarray((by_lag[:, 1:] - earlier) / np.sqrt(widening), float)

    lags = [str(lag) for lag in range(2, longest + 1)]
    return Statistic(autocorrelations, lags, shuffled=True, limit=lambda z: peaks(z / np.sqrt(span)))


def _within_levels(factors: Mapping[str, Integers]) -> Statistic:
    """The mean product of the scores of successive rows of one level, wherever those rows lie."""
    pairs = []
    for codes in factors.values():
        rows = np.argsort(codes, kind="stable")
        same = codes[rows[1:]] == codes[rows[:-1]]
        pairs.append((rows[:-1][same], rows[1:][same]))

    def correlations(residuals: Residuals) -> Floats:
        take = partial(np.take, residuals.scores, axis=1)
        return np.column_stack([np.vecdot(take(earlier), take(later)) / len(later) for earlier, later in pairs])

    return Statistic(correlations, list(factors), limit=_normal(1 / np.array([len(later) for _, later in pairs])))


def _level_spread(factors: Mapping[str, Integers]) -> Statistic:
    """Levene's χ², as a normal score by Wilson and Hilferty (1931), so that factors of any size compare."""
    indicators = [  # each of length 1
        sparse.csr_array((np.bincount(codes)[codes] ** -0.5, (codes, np.arange(len(codes)))))
        for codes in factors.values()
    ]
    df = np.array([levels.shape[0] - 1 for levels in indicators])

    def normal_scores(chi_squared: Floats) -> Floats:
        return np.asarray((np.cbrt(chi_squared / df) - 1 + 2 / (9 * df)) / np.sqrt(2 / (9 * df)))

    def of(residuals: Residuals) -> Floats:
        return normal_scores(np.column_stack([np.square(one @ residuals.size_scores.T).sum(0) for one in indicators]))

    def limit(z: Floats) -> Floats:
        return normal_scores(special.chdtri(df, special.ndtr(z[:, 1:])))

    large = all(np.mean(1 / np.bincount(codes)) < _SMALL_LEVELS for codes in factors.values())
    return Statistic(of, list(factors), limit=limit if large else None)


def numeric_predictors(design: Design) -> dict[str, Floats]:
    """The numeric predictors, both as the data hold them and as the formula transforms them."""
    spec = design.spec
    found = {}
    for label in spec.layout.factors:
        if spec.factors[label].levels is None and len(spec.factors[label].full.names) == 1:
            found[label] = np.ravel(design.factor(label))
    if others := [name for name, levels in spec.variables.items() if levels is None and name not in found]:
        for name, column in design.frame[others].select_dtypes("number").items():
            if np.isfinite(values := column.to_numpy(float, na_value=np.nan)).all():
                found[str(name)] = values
    return found


def _factors(design: Design) -> dict[str, Integers]:
    labels = [label for label in design.spec.layout.factors if design.spec.factors[label].levels is not None]
    return {label: pd.factorize(design.factor(label))[0] for label in labels}


def _with_rows_to_spare(factors: Mapping[str, Integers], share: float) -> dict[str, Integers]:
    """Keep the factors that have several levels, but no more than `share` of the number of rows."""
    return {name: codes for name, codes in factors.items() if 1 < len(np.unique(codes)) <= share * len(codes)}


def dispersion_scores(model: Model, draws: Draws, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield each row's score for its log dispersion, of the data and of a replicate; shape (2, draws, n).

    A score test has far more power than the size of a randomised residual, and it sees past the zeros of a hurdle.
    """
    assert isinstance(model.likelihood, RowwiseLikelihood)
    fitted, every = model.likelihood.distribution, slice(None)
    for some, eta in linear_predictors(model, draws):
        theta = some.thetas[OWN]
        replicates = (fitted.on(model.design.with_response(y)) for y in fitted.simulate(theta, eta, rng))
        again = [one.derivatives(theta[[s]], eta[..., [s], :], every)[1][0] for s, one in enumerate(replicates)]
        yield np.array([fitted.derivatives(theta, eta, every).theta_scores, again])[..., 0]


def count_statistics(model: Model, draws: Draws, rng: np.random.Generator) -> Floats:
    """The mean squared Pearson residual and the share of zeros, of the data and of a replicate; shape (2, S, 2)."""
    outcomes = of_replicates(model).outcomes
    found = []
    for some, eta in linear_predictors(model, draws):
        mean = outcomes.mean(some, eta, slice(None))
        variance = np.maximum(outcomes.variance(some, eta, slice(None)), np.finfo(float).eps ** 2)
        if model.absorbed:
            mean, replicate = given_totals(model.design, mean, rng)
            variance = np.maximum(mean, np.finfo(float).eps ** 2)
        else:
            replicate = outcomes.simulate(some, eta, rng)
        both = np.array([np.broadcast_to(model.design.y, eta.shape[-2:]), replicate])
        found.append(np.stack([(np.square(both - mean) / variance).mean(axis=-1), (both == 0).mean(axis=-1)], axis=-1))
    return np.concatenate(found, axis=1)
