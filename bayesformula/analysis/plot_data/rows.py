"""What the plots show of the rows: residuals and replicates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesformula.analysis import residuals
from bayesformula.analysis.checks import Checks
from bayesformula.analysis.loo import outlyingness
from bayesformula.analysis.plot_data import smoothing
from bayesformula.analysis.prediction import Prediction
from bayesformula.analysis.prior_predictive import simulate_prior
from bayesformula.analysis.regression import mean_location
from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.model import Model
from bayesformula.posterior import Draws

MOST_ROWS = 4000
_EXTREMES = 10  # kept at each end of each quantity
_MOST_RANKS = 400
_CURVES = 40
RESPONSE_STATISTICS = ("mean", "sd", "minimum", "maximum")


def shown_rows(*quantities: Floats) -> Integers:
    """The rows that a plot draws: all, or else a random sample with the extremes of each quantity."""
    n = len(quantities[0])
    if n <= MOST_ROWS:
        return np.arange(n)
    kept = [np.random.default_rng(0).choice(n, MOST_ROWS, replace=False)]
    for values in quantities:
        ends = np.argpartition(values, [_EXTREMES, n - _EXTREMES])
        kept += [ends[:_EXTREMES], ends[-_EXTREMES:]]
    return np.unique(np.concatenate(kept))


def typical_draw(model: Model) -> Draws:
    """One draw that stands for the posterior: mean coefficients and effects, and median scales."""
    posterior = model.posterior
    draws = model.run.posterior.joint if model.sampled else posterior.draw(1000, np.random.default_rng(0))
    return Draws(
        posterior.centre[None],
        np.median(draws.sigma, keepdims=True),
        thetas={name: np.median(theta, axis=0, keepdims=True) for name, theta in draws.thetas.items()},
        effects=tuple(effects.mean(axis=0, keepdims=True) for effects in draws.effects),
    )


@dataclass(frozen=True)
class ResidualRows:
    """Each array but `notable` has a value for every row."""

    fitted: Floats
    residual: Floats  # standardised
    leverage: Floats | None  # None also where it is the same in every row
    order: Floats  # from 1; in time order under autoregressive errors
    notable: Integers  # the rows that the others predict worst

    @property
    def root_size(self) -> Floats:
        """√|residual|, which is nearly symmetric."""
        return np.asarray(np.sqrt(np.abs(self.residual)))


def residual_rows(model: Model, notable: int) -> ResidualRows:
    """With at most `notable` rows singled out, each at least 2 sds from its leave-one-out prediction."""
    n, leverage = model.design.n, residuals.leverage(model)
    order = np.empty(n)
    order[model.errors.correlation.sequence] = np.arange(1, n + 1)
    surprise = np.abs(outlyingness(model)) if notable else np.zeros(n)
    worst = np.flatnonzero(surprise >= 2)
    return ResidualRows(
        mean_location(model, model.design),
        next(residuals.standardised(model, typical_draw(model)))[0],
        None if leverage is None or np.ptp(leverage) <= 1e-6 * leverage.max() else leverage,
        order,
        worst[np.argsort(-surprise[worst], kind="stable")[:notable]],
    )


@dataclass(frozen=True)
class Quantiles:
    """The sorted standardised errors at some ranks. Each has rows lower, median and upper."""

    expected: Floats  # for a replicate
    observed: Floats  # for the data, over the posterior


def residual_quantiles(model: Model, alpha: float, rng: np.random.Generator) -> Quantiles:
    """At every rank, or else at ranks evenly spaced on the normal scale, which keeps all of both tails."""
    n, probabilities = model.design.n, np.array([alpha / 2, 0.5, 1 - alpha / 2])
    ranks = np.arange(n)
    if n > _MOST_RANKS:
        reach = -special.ndtri(0.5 / n)
        ranks = np.unique((n * special.ndtr(np.linspace(-reach, reach, _MOST_RANKS))).astype(int))
    draws = model.posterior.draw(_affordable_draws(n), rng)
    ordered = np.vstack([np.sort(chunk)[:, ranks] for chunk in residuals.standardised(model, draws)])
    expected = special.ndtri(special.betaincinv(ranks + 1, n - ranks, probabilities[:, None]))
    return Quantiles(expected, np.quantile(ordered, probabilities, axis=0))


@dataclass(frozen=True)
class Curves:
    """A curve over `grid` for the data, and one for each replicate."""

    grid: Floats
    observed: Floats
    replicated: Floats
    beyond: int = 0  # rows of the data that lie off the grid


def replicate_densities(model: Model, rng: np.random.Generator) -> Curves:
    """The densities of the response and of posterior replicates, all smoothed alike."""
    y, prediction = model.design.y, Prediction(model, None)
    draws = model.posterior.draw(_CURVES if len(y) < 200_000 else _CURVES // 4, rng)
    replicates = prediction.simulate(draws, rng)
    low, high = np.median(np.quantile(replicates, [0.001, 0.999], axis=1), axis=1)
    width = smoothing.bandwidth(y) or smoothing.bandwidth(replicates[0]) or (high - low) / 4 or 1.0
    # A wild row must not squeeze all the others into a spike.
    lower, upper = np.quantile(y, [0.1, 0.9])
    reach = 10 * max(upper - lower, width)
    low, high = max(min(y.min(), low), lower - reach), min(max(y.max(), high), upper + reach)
    grid = np.linspace(low - 3 * width, high + 3 * width, 600)
    curves = np.array([smoothing.density(values, grid, width) for values in (y, *replicates)])
    return Curves(grid, curves[0], curves[1:], int(np.sum((y < grid[0]) | (y > grid[-1]))))


def observed_spans(checks: Checks) -> Floats:
    """The 95% posterior interval of each statistic of the data, which depends on the parameters."""
    return np.asarray(np.quantile(checks.observed, [0.025, 0.975], axis=0))


def prior_replicates(model: Model, rng: np.random.Generator) -> tuple[Curves, Floats, Floats]:
    """Quantiles over a grid of probabilities, and the `RESPONSE_STATISTICS` of the data and of replicates."""
    y, grid = model.design.y, np.linspace(0, 1, 201)
    statistics, curves = [], list[Floats]()
    for replicates in _simulated_from_prior(model, rng):
        statistics.append(_response_statistics(replicates))
        curves += [np.quantile(one, grid) for one in replicates[: _CURVES - len(curves)]]
    return (
        Curves(grid, np.quantile(y, grid), np.array(curves)),
        _response_statistics(y[None])[0],
        np.vstack(statistics),
    )


def _affordable_draws(n: int) -> int:
    return int(np.clip(10_000_000 // n, 40, 1000))


def _simulated_from_prior(model: Model, rng: np.random.Generator) -> Iterator[Floats]:
    n, prediction = model.design.n, Prediction(model, None)
    for part in chunks(_affordable_draws(n), n, at_least=8):
        yield simulate_prior(prediction, part.stop - part.start, rng)


def _response_statistics(values: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):  # a vague prior can reach beyond the range of a float
        return np.column_stack([values.mean(axis=1), values.std(axis=1), values.min(axis=1), values.max(axis=1)])
