"""Whitening filters that mix each row with a few rows before it, and what is cheap because of that.

With covariance LLᵀ, the filter is W = L⁻¹: its row i takes from an error what the earlier ones predict, and divides
by the sd that is left. Rows are sorted by series and time, and many share their weights.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.blocks.error_model import CompressedRows
from bayesformula.numerics.algebra import RANK_TOLERANCE, cholesky, invert_lower, triangle, unit_columns

_FEWEST_ALIKE = 8  # rows with the same weights, below which compressing them saves nothing


@dataclass(frozen=True)
class Band:
    """``band.at(θ)[..., l, i]`` is W[i, i − l]."""

    weights: Callable[[Floats], Floats]  # all the distinct ones for each θ, after a zero
    entries: Integers  # (width, n): positions among those
    cost: float  # roughly the element-wise operations in `weights` for one θ

    @classmethod
    def of_factors(
        cls, covariances: Callable[[Floats], Floats], patterns: Sequence[Integers], diagonal: Integers, depth: Integers
    ) -> "Band":
        """Return the filter whose W consists of rows of the inverse Cholesky factors of some small matrices.

        `patterns` are stacks (count, size, size) of positions among the `covariances`. Row i depends on `depth[i]`
        earlier ones, and its own weight lies at `diagonal[i]` when the factors are laid end to end.
        """
        back = np.arange(depth.max() + 1)[:, None]
        entries = np.where(back <= depth, 1 + diagonal - back, 0)
        cost = sum(stack.size * (10 + stack.shape[-1] / 10) for stack in patterns)
        return cls(_InverseFactors(covariances, tuple(patterns)), entries, cost)

    def at(self, theta: Floats) -> Floats:
        """The band for each θ, shape (..., width, n)."""
        return np.asarray(self.weights(theta)[..., self.entries])

    def in_parts(self, theta: Floats, width: int = 0) -> Iterator[tuple[slice, Floats]]:
        """The same for a few of S draws at a time, beside `width` other numbers each. Gaps can make a band dense."""
        for part in chunks(len(theta), self.entries.size + width):
            yield part, self.at(theta[part])

    def whiten(self, theta: Floats, values: Floats) -> tuple[Floats, Floats]:
        """W times values of shape (..., columns, n), and log |W|."""
        leading = np.broadcast_shapes(theta.shape[:-1], values.shape[:-2])
        theta = np.broadcast_to(theta, (*leading, theta.shape[-1])).reshape(-1, theta.shape[-1])
        shape = (*leading, *values.shape[-2:])
        values = np.broadcast_to(values, shape).reshape(len(theta), *shape[-2:])
        white = np.empty(values.shape)
        log_det = np.empty(len(theta))
        for part, band in self.in_parts(theta):
            white[part] = apply(band, values[part])
            log_det[part] = np.log(band[:, 0]).sum(axis=-1)
        return white.reshape(shape), log_det.reshape(leading)

    def compressed(self, columns: Floats) -> CompressedRows:
        """A few rows that have the same cross-products as `columns` (c, n) after whitening, whatever θ is.

        A whitened row is Σₗ wₗ·x[i − l]. Among rows with the same w, the cross-products depend on the data only through
        those of the lagged rows side by side, so their R factor will do.
        """
        _, first, kind, counts = np.unique(self.entries[0], return_index=True, return_inverse=True, return_counts=True)
        rare = np.flatnonzero(counts[kind] < _FEWEST_ALIKE)
        lagged = [self._lagged(columns, rare)]
        like = [rare]
        for common in np.flatnonzero(counts >= _FEWEST_ALIKE):
            lagged.append(self._shortened(columns, np.flatnonzero(kind == common)))
            like.append(np.full(len(lagged[-1]), first[common]))
        entries = self.entries[:, np.concatenate(like)].T
        return _Compressed(self, np.concatenate(lagged), entries, self.entries[0, first], counts)

    def _lagged(self, columns: Floats, rows: Integers) -> Floats:
        """Return each of some rows with those that it depends on, shape (rows, width, c)."""
        earlier = np.maximum(rows[:, None] - np.arange(len(self.entries)), 0)
        return np.asarray(columns.T[earlier] * (self.entries.T[rows, :, None] > 0))

    def _shortened(self, columns: Floats, rows: Integers) -> Floats:
        """Keep as many rows as the lagged ones' rank, which is low where predictors are constant within a series."""
        width = len(self.entries) * len(columns)
        root: Floats = np.zeros((0, width))
        for part in chunks(len(rows), width, at_least=width):
            root = triangle(np.vstack([root, self._lagged(columns, rows[part]).reshape(-1, width)]))
        scaled, norms = unit_columns(root)
        _, singular, axes = np.linalg.svd(scaled, full_matrices=False)
        short = (singular[:, None] * axes * norms)[singular > RANK_TOLERANCE]
        return np.asarray(short.reshape(len(short), len(self.entries), len(columns)))


@dataclass(frozen=True)
class _InverseFactors:
    covariances: Callable[[Floats], Floats]
    patterns: tuple[Integers, ...]

    def __call__(self, theta: Floats) -> Floats:
        covariances = self.covariances(theta)
        leading = theta.shape[:-1]
        factors = (invert_lower(cholesky(covariances[..., stack])) for stack in self.patterns)
        flat = [factor.reshape(*leading, stack.size) for factor, stack in zip(factors, self.patterns, strict=True)]
        return np.concatenate([np.zeros((*leading, 1)), *flat], axis=-1)


@dataclass(frozen=True)
class _Compressed(CompressedRows):
    band: Band
    lagged: Floats  # (m, width, c)
    entries: Integers  # (m, width)
    diagonal: Integers  # of each kind of row: where its own weight lies
    counts: Integers  # of each kind of row

    @property
    def cost(self) -> float:
        m, width, c = self.lagged.shape
        return float(self.band.cost + m * (2 * width + c * (2 + (width + c) / 20)))

    def whiten(self, theta: Floats) -> tuple[Floats, Floats]:
        weights = self.band.weights(theta)
        m, _, c = self.lagged.shape
        by_row = weights.reshape(-1, weights.shape[-1])[:, self.entries].transpose(1, 0, 2)
        white = np.ascontiguousarray((by_row @ self.lagged).transpose(1, 2, 0))
        return white.reshape(*theta.shape[:-1], c, m), np.log(weights[..., self.diagonal]) @ self.counts


def apply(band: Floats, values: Floats) -> Floats:
    """W times values of shape (..., columns, n)."""
    white = band[..., :1, :] * values
    for lag in range(1, band.shape[-2]):
        white[..., lag:] += band[..., lag : lag + 1, lag:] * values[..., :-lag]
    return white


def solve(band: Floats, white: Floats) -> Floats:
    """The inverse of `apply`, for S bands and values of shape (S, n)."""
    # Read upside down, the band is LAPACK's storage for the upper triangular Wᵀ.
    return np.array([linalg.lapack.dtbtrs(one[::-1], row, trans="T")[0] for one, row in zip(band, white, strict=True)])


def below_diagonal(band: Floats, values: Floats) -> Floats:
    """Σ W[j, i]·values[j] over j > i, for each row i."""
    total = np.zeros(np.broadcast_shapes(band[..., 0, :].shape, values.shape))
    for lag in range(1, band.shape[-2]):
        total[..., :-lag] += (band[..., lag, :] * values)[..., lag:]
    return total
