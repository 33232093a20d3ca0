"""The statistics of the predictive checks.

Each takes standardised residuals of shape (draws, n), in time order where the noise model has one. It gives a
column for every place where its fault may lie, such as each predictor or each lag.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, sparse

from bayesformula.analysis.estimates import fitted_links
from bayesformula.arrays import Floats, Integers, varies
from bayesformula.design import Design
from bayesformula.distributions.draws import Draws
from bayesformula.families.base import FITTED
from bayesformula.model import Model
from bayesformula.model.responses import linear_predictors, of_replicates
from bayesformula.posterior import Posterior

_LONGEST_LAG = 400  # a year of days, with some to spare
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


def statistics(posterior: Posterior) -> dict[str, Statistic]:
    """Return the statistics that apply to the model, by name. One that is undefined for its rows gives NaN."""
    design = posterior.model.design
    order = posterior.model.likelihood.sequence
    fitted = fitted_links(posterior)[order]
    # Rows that were left out keep their places, or else each would put a season out of step.
    times = design.positions - design.positions[0]
    if not isinstance(order, slice) or times[-1] >= 2 * design.n:
        times = np.arange(design.n)
    found = {
        "skewness": Statistic(_skewness),
        "kurtosis": Statistic(_excess_kurtosis),
        "outlier": Statistic(_largest),
        "heteroscedasticity": Statistic(partial(_spread_trend, fitted)),
        "autocorrelation": Statistic(_lag_one),
        "curvature": _curvature({FITTED: fitted} | {name: x[order] for name, x in numeric_predictors(design).items()}),
        "seasonality": _seasonality(times),
    }
    factors = {name: codes[order] for name, codes in _factors(design).items()}
    groupings = {term.grouping: design.group(term)[0][order] for term in design.spec.groups}
    groupings |= {name: codes[order] for name, codes in zip(design.spec.absorbed, design.absorbed_codes(), strict=True)}
    if repeating := _with_rows_to_spare(factors | groupings, 0.75):
        found["autocorrelation_within"] = _within_levels(repeating)
    if comparable := _with_rows_to_spare(factors, 0.5):
        found["level_spread"] = _level_spread(comparable)
    return found


def _scores(values: Floats) -> Floats:
    centred = values - values.mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.sqrt(np.vecdot(centred, centred)[..., None] / values.shape[-1]))


def _undefined(residuals: Residuals) -> Floats:
    return np.full(len(residuals.values), np.nan)


def _skewness(residuals: Residuals) -> Floats:
    return np.asarray(np.vecdot(np.square(residuals.scores), residuals.scores) / residuals.n)


def _excess_kurtosis(residuals: Residuals) -> Floats:
    squares = np.square(residuals.scores)
    return np.asarray(np.vecdot(squares, squares) / residuals.n - 3)


def _largest(residuals: Residuals) -> Floats:
    return np.asarray(np.abs(residuals.values).max(axis=1))


def _spread_trend(fitted: Floats, residuals: Residuals) -> Floats:
    """The correlation of the residuals' size with the fitted values."""
    if not varies(fitted):
        return _undefined(residuals)
    return np.asarray(residuals.size_scores @ _scores(fitted) / residuals.n)


def _lag_one(residuals: Residuals) -> Floats:
    return np.asarray(np.vecdot(residuals.scores[:, 1:], residuals.scores[:, :-1]) / residuals.n)


def _curvature(columns: Mapping[str, Floats]) -> Statistic:
    """|cor(residual, x² less its regression on x)|. Against fitted values this is Tukey's (1949) test."""
    bends = {}
    for name, column in columns.items():
        if varies(column):
            x = _scores(column)
            bend = x**2 - 1 - x * np.mean(x**3)
            if bend.std() > 1e-6:  # a column with two values cannot bend
                bends[name] = bend / bend.std()
    if not bends:
        return Statistic(_undefined)
    directions = np.array(list(bends.values())).T
    return Statistic(lambda residuals: np.abs(residuals.scores @ directions) / residuals.n, list(bends))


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
        return Statistic(_undefined)
    length = fft.next_fast_len(span + longest, real=True)  # the padding keeps the end from wrapping to the start
    filled = slice(span) if span == len(times) else times

    def autocorrelations(residuals: Residuals) -> Floats:
        series = np.zeros((len(residuals.values), length), np.float32)  # which halves the time
        series[:, filled] = residuals.scores
        periodogram = np.square(np.abs(fft.rfft(series)))
        by_lag = fft.irfft(periodogram, length)[:, 1 : longest + 1] / residuals.n
        lowest = np.minimum.accumulate(by_lag[:, :-1], axis=1)
        mirrored = (-lowest / np.abs(by_lag[:, :1])).clip(0, 1)
        widening = 1 + 2 * np.cumsum(lowest.clip(min=0) ** 2, axis=1) * (1 - mirrored) ** 2
        earlier = (np.cumsum(by_lag[:, :-1], axis=1) / np.arange(1, longest)).clip(min=0)
        return np.asarray((by_lag[:, 1:] - earlier) / np.sqrt(widening), float)

    return Statistic(autocorrelations, [str(lag) for lag in range(2, longest + 1)], shuffled=True)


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

    return Statistic(correlations, list(factors))


def _level_spread(factors: Mapping[str, Integers]) -> Statistic:
    """Levene's χ², as a normal score by Wilson and Hilferty (1931), so that factors of any size compare."""
    indicators = [  # each of length 1
        sparse.csr_array((np.bincount(codes)[codes] ** -0.5, (codes, np.arange(len(codes)))))
        for codes in factors.values()
    ]

    def normal_scores(residuals: Residuals) -> Floats:
        scores = []
        for levels in indicators:
            df = levels.shape[0] - 1
            chi_squared = np.square(levels @ residuals.size_scores.T).sum(axis=0)
            scores.append((np.cbrt(chi_squared / df) - 1 + 2 / (9 * df)) / np.sqrt(2 / (9 * df)))
        return np.column_stack(scores)

    return Statistic(normal_scores, list(factors))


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


def count_statistics(model: Model, draws: Draws, rng: np.random.Generator) -> Floats:
    """The mean squared Pearson residual and the share of zeros, of the data and of a replicate; shape (2, S, 2)."""
    outcomes = of_replicates(model).outcomes
    found = []
    for some, eta in linear_predictors(model, draws):
        mean = outcomes.mean(some, eta, slice(None))
        variance = np.maximum(outcomes.variance(some, eta, slice(None)), np.finfo(float).eps ** 2)
        both = np.array([np.broadcast_to(model.design.y, eta.shape[-2:]), outcomes.simulate(some, eta, rng)])
        found.append(np.stack([(np.square(both - mean) / variance).mean(axis=-1), (both == 0).mean(axis=-1)], axis=-1))
    return np.concatenate(found, axis=1)
