"""Predictive scores on the exact and quadrature routes.

At one node u of the fit's grid, a row with residual r and leverage 1 − q is predicted from the others
with error r/q and variance σ²/q. Dividing the node's weight by that density gives the posterior of u
without the row. The few rows for which this loses digits or leaves the grid are solved afresh.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, chunks, log_sum, placed
from bayesformula.distributions.marginals import t_cdf, t_log_density
from bayesformula.engines.base import normal_likelihood
from bayesformula.model import Model
from bayesformula.model.rows_apart import CANCELLED, Apart, leverage_one, without
from bayesformula.normal.solution import Solution, Spectrum
from bayesformula.numerics.divergence import DivergenceError
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics

_NEGLIGIBLE = 1e-9  # the weight of a node at the edge of the grid
_ENDLESS = 1e-4  # its share of an integral that does not converge


class _Chunk(NamedTuple):
    """A chunk is m rows at K nodes."""

    rows: slice
    residual: Floats  # (K, m)
    unexplained: Floats  # (K, m): 1 − leverage
    log_jacobian: Floats  # (m,)
    limit: tuple[Floats, Floats]  # (m,) each: the residual and 1 − leverage of least squares


class _LeftOut(NamedTuple):
    """Each of m rows is predicted without itself."""

    elpd: Floats  # (m,)
    t: Floats  # (K, m): the error over its scale
    log_weights: Floats  # (K, m)
    trusted: Booleans  # (m,)


def within(model: Model, solution: Solution, variance: bool = True) -> tuple[Floats, Floats]:
    """Each row's log density under the whole posterior, and if wanted the variance of its log likelihood."""
    nodes = _Nodes(model, solution)
    density = np.empty(model.design.n)
    spread = np.zeros(model.design.n)
    df = nodes.solution.df
    weights = nodes.solution.grid.weights
    log_sigma = np.log(nodes.sigma)
    for chunk in map(partial(_given_all_rows, model.absorbed.unexplained if model.absorbed else None), nodes.chunks()):
        z = chunk.residual / nodes.sigma
        leverage = np.maximum(1 - chunk.unexplained, 0)
        each = t_log_density(df, z / np.sqrt(1 + leverage)) - np.log1p(leverage) / 2 - log_sigma
        total = log_sum(terms := nodes.log_weights + each)
        # Where the model can pass through a row, its density grows like 1/σ, and may have no mean.
        endless = len(terms) > 1 and terms[nodes.edges].max(axis=0) > total + np.log(_ENDLESS)
        density[chunk.rows] = np.where(endless, np.inf, total + chunk.log_jacobian)
        if variance:
            # Given σ the error is normal, and 1/σ² is gamma or known.
            means = -log_sigma - (z**2 + leverage) / 2
            given = leverage * (leverage / 2 + z**2) + z**2 * (z**2 / 2 - 1) / df
            of_sigma = special.polygamma(1, df / 2) / 4 if np.isfinite(df) else 0.0
            spread[chunk.rows] = weights @ (given + (means - weights @ means) ** 2) + of_sigma
    return density, spread


def _given_all_rows(unexplained: Floats | None, chunk: _Chunk) -> _Chunk:
    """Let any absorbed effects be learned from each row too, and not only from the others."""
    if unexplained is None:
        return chunk
    share = unexplained[chunk.rows]
    return chunk._replace(
        residual=chunk.residual * np.sqrt(share),
        unexplained=chunk.unexplained * share,
        log_jacobian=chunk.log_jacobian - np.log(share) / 2,
    )


def left_out(model: Model, solution: Solution) -> Floats:
    """log p(yᵢ | the other rows); NaN where those leave the posterior improper."""
    elpd, wanted = _from_nodes(model, solution, lambda chunk: chunk.elpd)
    for row, others in _afresh(model, wanted):
        elpd[row] = solution.log_evidence - others.log_evidence
    return elpd


def normal_scores(model: Model, solution: Solution) -> Floats:
    """Return the normal quantile of each row's place in its left-out predictive distribution; else 0."""
    scores, wanted = _from_nodes(model, solution, lambda one: _normal_score(solution.df - 1, one.t, one.log_weights))
    rows = dict(zip(np.flatnonzero(wanted).tolist(), _picked(model, wanted), strict=False))
    for row, others in _afresh(model, wanted):
        x, y = rows[row]
        error = others.posterior.linear(-x[None], y, noise=np.ones(1))
        with np.errstate(divide="ignore"):
            log_weights = np.log(error.weights)[:, None]
        scores[row] = _normal_score(error.df, error.location / error.scale, log_weights)[0]
    return np.where(np.isnan(scores), 0.0, scores)


def _from_nodes(model: Model, solution: Solution, of: Callable[[_LeftOut], Floats]) -> tuple[Floats, Booleans]:
    """Return each row's value, or NaN where the nodes do not give it; and which of those can be solved afresh."""
    determined = ~leverage_one(model)
    each = [(of(chunk), chunk.trusted) for chunk in _Nodes(model, solution).left_out()]
    values, trusted = map(np.concatenate, zip(*each, strict=True))
    return np.where(trusted & determined, values, np.nan), ~trusted & determined


@dataclass(frozen=True)
class _Nodes:
    """The fitted rows as each node of the fit's grid sees them."""

    model: Model
    solution: Solution

    @cached_property
    def log_weights(self) -> Floats:
        return self.solution.log_joint(self.solution.grid.nodes)[:, None] - self._log_total

    @cached_property
    def sigma(self) -> Floats:
        return self.solution.posterior.parts.sigma[:, None]

    @cached_property
    def edges(self) -> Booleans:
        """Return the nodes that lack a neighbour."""
        grid = self.solution.grid
        gaps = np.diff(grid.nodes, prepend=-np.inf, append=np.inf) > 1.5 * grid.step
        return np.asarray(gaps[1:] | gaps[:-1])

    @property
    def _log_total(self) -> float:
        return float(self.solution.log_evidence - np.log(self.solution.grid.step))

    @property
    def _spare(self) -> int:
        """Return the degrees of freedom that least squares would leave."""
        return self.solution.spectrum.df - len(self.solution.spectrum.singular)

    def chunks(self, saturated: Booleans | None = None) -> Iterator[_Chunk]:
        """Shrinkage is added to what least squares leaves, which for `saturated` rows is exactly zero."""
        spectrum = self.solution.spectrum
        start = 0
        f = len(spectrum.top)
        origin, directions = spectrum.axes
        lengths = np.concatenate([np.ones(f), spectrum.singular])
        axes = directions[:, : len(lengths)] / lengths
        log_ratio = self.solution.scales(self.solution.grid.nodes)[1]
        shrinkage = special.expit(-log_ratio[:, None] - 2 * np.log(spectrum.singular))
        for x, y, log_jacobian in conditional_rows(self.model):
            for part in chunks(len(y), 8 * len(log_ratio)):
                rows = slice(start + part.start, start + part.stop)
                unit = (x[part] @ axes).T
                residual = y[part] - x[part] @ origin - spectrum.signal @ unit[f:]
                squares = unit**2
                unexplained = np.maximum(1 - squares.sum(axis=0), 0)
                if saturated is not None:
                    residual[saturated[rows]] = unexplained[saturated[rows]] = 0.0
                yield _Chunk(
                    rows,
                    residual + (shrinkage * spectrum.signal) @ unit[f:],
                    unexplained + shrinkage @ squares[f:],
                    log_jacobian[part],
                    (residual, unexplained),
                )
            start += len(y)

    def left_out(self) -> Iterator[_LeftOut]:
        """Rows that are not `trusted` hold any number, or NaN."""
        df = self.solution.df
        saturated = np.zeros(self.model.design.n, bool)
        if len(self.solution.spectrum.singular):
            saturated = self._saturated()
        for chunk in self.chunks(saturated):
            with np.errstate(all="ignore"):
                precision = chunk.unexplained / self.sigma**2
                z = chunk.residual / chunk.unexplained * np.sqrt(precision)
                kept = 1 - z**2 / df  # the share of the sum of squares that is not this row's
                shrunk = (1 - 1 / df) / kept  # the estimate of σ², over the one without the row
                t = z * np.sqrt(shrunk)
                each = t_log_density(df - 1, t) + np.log(precision * shrunk) / 2
                total = log_sum(log_weights := self.log_weights - each)
                log_weights -= total
                trusted = (
                    np.isfinite(total)
                    & (kept.min(axis=0) > CANCELLED)
                    & (saturated[chunk.rows] | (chunk.limit[1] > CANCELLED))
                )
                if len(log_weights) > 1:
                    trusted &= self._resolves(log_weights) & ~self._may_hide_a_mode(*chunk.limit)
            yield _LeftOut(chunk.log_jacobian - total, t, log_weights, trusted)

    def _saturated(self) -> Booleans:
        """Return the rows that least squares fits exactly, whatever their response."""
        if not self._spare:
            return np.ones(self.model.design.n, bool)
        if len(self.solution.spectrum.top) > self.model.bound.flat.shape[1]:  # pseudo-rows pull on any row
            return np.zeros(self.model.design.n, bool)
        found = np.concatenate([chunk.limit[1] <= CANCELLED for chunk in self.chunks()])
        found[found] = Apart.singly(self.model, found).indispensable()
        return found

    def _resolves(self, log_weights: Floats) -> Booleans:
        """Tell whether a posterior ends within the grid, and is not much narrower than the one it was made for."""
        inside = log_weights[self.edges].max(axis=0) < np.log(_NEGLIGIBLE)
        sharpest = max(0.2, 1.1 * self.solution.grid.weights.max())
        return np.asarray(inside & (log_weights.max(axis=0) < np.log(sharpest)))

    def _may_hide_a_mode(self, residual: Floats, unexplained: Floats) -> Booleans:
        """Without a row that spoils least squares, a close fit may win, however far from the grid it lies."""
        share = np.minimum(residual**2 / unexplained / self.solution.spectrum.rss, 1.0)
        if self._spare == 1 and self.solution.prior.scaled:  # every row holds all of the one residual
            return np.zeros(len(share), bool)
        return np.asarray((share > 0.1) & (-self._spare * np.log1p(-share) > 20))


def _afresh(model: Model, wanted: Booleans) -> Iterator[tuple[int, Solution]]:
    """Return the model without each wanted row, under the same prior, where that is proper."""
    rows = np.flatnonzero(wanted).tolist()
    if model.likelihood.correlated or model.absorbed:
        remaining = (_statistics_without(model, row) for row in rows)
    else:
        remaining = (others for _, others in Apart.singly(model, wanted).each())
    for row, data in zip(rows, remaining, strict=True):
        solution = Solution(Spectrum.of(data, model.bound))
        try:
            _ = solution.grid
        except DivergenceError:
            continue
        yield row, solution


def _statistics_without(model: Model, row: int) -> SufficientStatistics:
    others, log_volume = without(model, np.arange(model.design.n) == row)
    return replace(others.regressors.data, log_det=others.regressors.data.log_det + log_volume)


def _picked(model: Model, wanted: Booleans) -> Iterator[tuple[Floats, float]]:
    start = 0
    for x, y, _ in conditional_rows(model):
        here = wanted[start : (start := start + len(y))]
        yield from zip(x[here], y[here], strict=True)


def _normal_score(df: float, t: Floats, log_weights: Floats) -> Floats:
    """Return the normal score of a point in a t mixture, from its distances. Logs let gross outliers rank."""
    with np.errstate(all="ignore"):
        sign = np.sign((np.exp(log_weights) * t).sum(axis=0))
        t = t * sign
        # This normal approximation serves many degrees of freedom, and tails that underflow.
        z = t if np.isinf(df) else np.sign(t) * np.sqrt((df - 0.5) * np.log1p(t**2 / df))
        log_tail = special.log_ndtr(-z)
        if df < 1000:
            log_tail = np.where(log_tail > -600, np.log(t_cdf(df, -t)), log_tail)
        return np.asarray(-sign * special.ndtri_exp(log_sum(log_weights + log_tail)))


def conditional_rows(model: Model) -> Iterator[RowChunk]:
    """Yield chunks of x, y and a log Jacobian, such that y − xβ is N(0, σ²) given all other rows.

    For errors whose covariance is known but for σ.
    """
    design = model.design
    likelihood = normal_likelihood(model)
    if not likelihood.correlated:
        unexplained = model.absorbed.unexplained if model.absorbed else None
        for rows, (x, y, weights) in placed(model.rows()):
            # The other rows fix the absorbed effects, which leaves an error of variance σ²/(weight·unexplained).
            share = 1.0 if unexplained is None else unexplained[rows]
            root = np.sqrt(weights / share)
            yield x * root[:, None], y * root, np.log(root * share)
        return
    white = likelihood.errors.whiten({}, np.vstack([design.x().T, likelihood.target])[None])[0]
    columns, log_root = likelihood.errors.correlation.given_others(np.zeros((1, 0)), white)
    yield columns[0, :-1].T, columns[0, -1], log_root[0] + np.log(design.weights) / 2
