"""The normal regression that all the models share, and what a g-prior makes of each model.

The flat columns are projected out, and the rest are scaled to length 1. A model with k slopes then leaves the share
q = 1 − R² unexplained. Given g, its Bayes factor against the model without slopes is

    (1 + g)^((df − k)/2) / (1 + g·q)^(df/2).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.variances import Variances
from bayesformula.engines.averaging.space import ModelSpace
from bayesformula.numerics.algebra import RANK_TOLERANCE, rank, solve_upper, triangle, unit_columns
from bayesformula.numerics.sufficient import SufficientStatistics

# Among dependent columns a pivot is round-off, but magnified by how uneven the dependence is.
_LEAST_PIVOT = 1e-9

PERFECT = 1e-28  # a smaller q is round-off
_TABLE_STEP = 1 / 64
_DEPTH = 30.0  # nodes this far below the peak carry under 1e-13 of it


@dataclass(frozen=True)
class Standardized:
    """Some columns and the response, net of the flat columns, and of length 1."""

    data: SufficientStatistics
    flat: Floats  # (p, f): the directions of β that every model has, under a flat prior
    columns: Integers  # those of the slopes
    prior_squares: float  # what the prior of σ adds to every residual sum of squares

    @property
    def capacity(self) -> int:
        """Return the most slopes that the rows can determine."""
        return self.data.n - int(self.flat.shape[1])

    @cached_property
    def lengths(self) -> Floats:
        """The columns, and last the response, were divided by these lengths."""
        return unit_columns(self._rows)[1]

    @cached_property
    def root(self) -> Floats:
        """Return the triangular factor of the scaled columns, with a row for the residual of even the largest model."""
        upper = triangle(self._rows / self.lengths)
        missing = min(len(self.columns), self.capacity) + 1 - len(upper)
        return np.asfortranarray(np.pad(upper, [(0, max(missing, 0)), (0, 0)]))

    @cached_property
    def tolerance(self) -> Floats:
        """A column counts as dependent on others where its pivot is no larger than this."""
        x = self.data.x[:, self.columns]
        together = np.column_stack([self.data.x @ self.flat, x])
        if rank(together) == together.shape[1]:
            return np.zeros(len(self.columns))
        round_off: Floats = RANK_TOLERANCE * np.linalg.norm(x, axis=0) / self.lengths[:-1]
        return round_off.clip(min=_LEAST_PIVOT)

    def independent(self, columns: Sequence[int]) -> bool:
        """Tell whether these columns of the data can be in one model."""
        own = np.flatnonzero(np.isin(self.columns, columns))
        pivots = np.abs(np.diag(triangle(self.root[:, own])))
        return len(own) <= self.capacity and bool(np.all(pivots > self.tolerance[own]))

    def linear(self, matrix: Floats) -> tuple[Floats, Floats, Floats]:
        """Express ``matrix @ β`` as loadings on the standardised slopes, a shift, and a variance over σ².

        The last two belong to the flat columns' least-squares fit, which is independent of the slopes.
        """
        f = self.flat.shape[1]
        top = self._factor[:f]
        level = solve_upper(top[:, :f], (matrix @ self.flat).T, transposed=True).T
        loadings = matrix[:, self.columns] - level @ top[:, f:-1]
        return loadings * (self.lengths[-1] / self.lengths[:-1]), level @ top[:, -1], np.square(level).sum(axis=1)

    def coefficients(self, slopes: Floats) -> Floats:
        """Return β in the data's units, given standardised slopes (..., k) and flat coordinates at their centre."""
        f = self.flat.shape[1]
        top = self._factor[:f]
        own = slopes * self.lengths[-1] / self.lengths[:-1]
        beta = solve_upper(top[:, :f], (top[:, -1] - own @ top[:, f:-1].T).T).T @ self.flat.T
        beta[..., self.columns] += own
        return beta

    @property
    def flat_root(self) -> Floats:
        """Given the slopes, β is `coefficients` plus this matrix times N(0, σ²I), for the standardised σ."""
        f = self.flat.shape[1]
        return np.asarray(self.flat @ solve_upper(self._factor[:f, :f], np.eye(f)) * self.lengths[-1])

    @cached_property
    def _factor(self) -> Floats:
        """Return the R factor of the flat columns, the others and the response."""
        return triangle(np.column_stack([self.data.x @ self.flat, self.data.x[:, self.columns], self.data.y]))

    @cached_property
    def _rows(self) -> Floats:
        f = self.flat.shape[1]
        return np.vstack([self._factor[f:, f:], np.append(np.zeros(len(self.columns)), np.sqrt(self.prior_squares))])


class GPriorEvidence(ABC):
    """Methods take k and q for many models. κ = 1/(1 + g) is the share that shrinkage takes."""

    df: float

    @abstractmethod
    def log_bayes_factor(self, k: Integers, q: Floats) -> Floats:
        """Return the log Bayes factors against the model without slopes."""

    @abstractmethod
    def kappa(self, k: Integers, q: Floats) -> tuple[Floats, Floats]:
        """Return the posterior mean and variance of κ."""

    @abstractmethod
    def nodes(self, k: int, q: Floats) -> tuple[Floats, Floats]:
        """Return J values of log g, and each model's posterior weights on them, shape (models, J)."""


@dataclass(frozen=True)
class FixedG(GPriorEvidence):
    df: float
    g: float

    def log_bayes_factor(self, k: Integers, q: Floats) -> Floats:
        return np.asarray(((self.df - k) * np.log1p(self.g) - self.df * np.log1p(self.g * q)) / 2)

    def kappa(self, k: Integers, q: Floats) -> tuple[Floats, Floats]:
        return np.full(len(q), 1 / (1 + self.g)), np.zeros(len(q))

    def nodes(self, k: int, q: Floats) -> tuple[Floats, Floats]:
        return np.log([self.g]), np.ones((len(q), 1))


@dataclass(frozen=True)
class UnknownG(GPriorEvidence):
    """The evidence under an unknown g comes from integrals that are tabulated once for each model size k.

    They are smooth in log(1 − df·log q), which resolves both R² near 1/df and R² near 1.
    """

    df: float
    prior: Variances  # of log g
    most_slopes: int
    least_q: float

    def log_bayes_factor(self, k: Integers, q: Floats) -> Floats:
        log_q = np.log(np.maximum(q, PERFECT))
        found = self._interpolated(k, log_q, 0) - (self.df - k) / 2 * log_q
        # With no slopes, or no residuals, g drops out.
        return np.where((k == 0) | ((k == self.df) & (q <= PERFECT)), 0.0, found)

    def kappa(self, k: Integers, q: Floats) -> tuple[Floats, Floats]:
        mean, variance = np.exp(self._interpolated(k, np.log(np.maximum(q, PERFECT)), slice(1, 3)))
        return mean, variance

    def nodes(self, k: int, q: Floats) -> tuple[Floats, Floats]:
        if k == 0:
            return np.zeros(1), np.ones((len(q), 1))
        log_g, log_terms = self._trapezoid(k, np.maximum(q, PERFECT))
        return log_g, special.softmax(log_terms, axis=1)

    def _trapezoid(self, k: int, q: Floats) -> tuple[Floats, Floats]:
        """Return a lattice of log g that serves every q, and the logs of the rule's terms."""

        def log_joint(log_g: Floats, q: Floats) -> Floats:
            shared = self.prior.log_prior(log_g[:, None]) + (self.df - k) / 2 * np.logaddexp(0, log_g)
            return np.asarray(shared - self.df / 2 * np.log1p(q[:, None] * np.exp(log_g)))

        # No peak is sharper than a log-gamma density whose shape is the rate of the right tail.
        decay = k / 2 - np.diff(self.prior.log_prior(np.array([[200.0], [201.0]])))[0]
        step = 0.7 / np.sqrt(decay + 3)
        wide = np.arange(-100.0, 200.0, step)
        # The posterior moves to the right as q falls, so the two extremes bound all others.
        ends = log_joint(wide, np.array([q.min(), q.max()]))
        ends = np.vstack([ends, ends - 2 * np.logaddexp(0, wide)])  # the second moment of κ
        high = np.flatnonzero((ends > ends.max(axis=1, keepdims=True) - _DEPTH).any(axis=0))
        log_g = wide[high[0] : high[-1] + 1]
        return log_g, log_joint(log_g, q) + np.log(step)

    @cached_property
    def _log_q(self) -> Floats:
        """Return the table's nodes, with spare ones at both ends."""
        last = np.log1p(-self.df * np.log(max(self.least_q, PERFECT))) / _TABLE_STEP
        return np.asarray(-np.expm1(np.arange(-1, last + 4) * _TABLE_STEP) / self.df)

    @cached_property
    def _table(self) -> tuple[Floats, np.ndarray]:
        """The table holds three functions by k and node. Flags say which k have been filled in."""
        return np.zeros((3, self.most_slopes + 1, len(self._log_q))), np.arange(self.most_slopes + 1) == 0

    def _tabulate(self, k: int) -> Floats:
        log_g, log_terms = self._trapezoid(k, np.exp(self._log_q))
        peak = log_terms.max(axis=1)
        weights = np.exp(log_terms - peak[:, None])
        kappa = special.expit(-log_g)
        total = weights.sum(axis=1)
        mean = weights @ kappa / total
        variance = np.einsum("ij,ij->i", weights, (kappa - mean[:, None]) ** 2) / total
        steady = peak + np.log(total) + (self.df - k) / 2 * self._log_q
        return np.array([steady, np.log(mean), np.log(variance)])

    def _interpolated(self, k: Integers, log_q: Floats, which: int | slice) -> Floats:
        """Read the table by the cubic through the four nearest nodes."""
        table, filled = self._table
        if not filled[k].all():
            for size in np.unique(k[~filled[k]]):
                table[:, size] = self._tabulate(int(size))
                filled[size] = True
        position = np.log1p(-self.df * log_q) / _TABLE_STEP
        cell = np.minimum(position.astype(int), table.shape[2] - 4)
        t = position - cell
        first = k * table.shape[2] + cell
        values = table.reshape(3, -1)[which]
        a, b, c, d = (values.take(first + shift, axis=-1) for shift in range(4))
        return np.asarray(b + t * (c - b + (t - 1) * ((t + 1) * (d - a + 3 * (b - c)) / 6 + (a + c) / 2 - b)))


class LeastSquares(NamedTuple):
    """The fit of one model, whose columns are QR."""

    inverse: Floats  # R⁻¹
    rotated: Floats  # Qᵀy
    rss: float

    @property
    def estimate(self) -> Floats:
        return self.inverse @ self.rotated


@dataclass(frozen=True)
class AveragingProblem:
    """A regression without flat columns, whose p columns and response have length 1."""

    root: Floats  # (rows, p + 1): upper triangular, with the response last
    tolerance: Floats  # (p,): a column with no more than this left of it depends on the others
    space: ModelSpace
    evidence: GPriorEvidence

    def least_squares(self, columns: Booleans) -> LeastSquares:
        k = int(columns.sum())
        factor = triangle(self.root[:, np.append(columns, True)])
        return LeastSquares(
            solve_upper(factor[:k, :k], np.eye(k)), factor[:k, k], float(np.square(factor[k:, k]).sum())
        )
