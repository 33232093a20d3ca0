"""The data seen from a prior's coordinates, rotated so that every one of them stands alone."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats, chunks
from bayesformula.blocks.prior import BoundPrior, PriorBlock, dense
from bayesformula.distributions.mixture import Unseen
from bayesformula.numerics.algebra import rank, solve_upper, triangle
from bayesformula.numerics.sufficient import SufficientStatistics

_FEW_COORDINATES = 100  # up to which a square rotation costs nothing


@dataclass(frozen=True)
class Spectrum:
    """With the flat coordinates integrated out, what is left of the model is

        signalⱼ ~ N(singularⱼ·ξⱼ, σ²),    ξⱼ ~ N(0, σ²t),    rss ~ σ²·χ²(df − len(signal)),

    so that everything is a short sum for any ratio t of prior to noise variance. Its `prior` is `folded`.
    """

    prior: BoundPrior
    top: Floats  # (f, f + k + 1): the flat coordinates' rows of the triangular factor
    rotation: Floats  # (k, k): z = rotation @ ξ. Where most are `unseen` it is (k, rank + 1), and ends in zeros.
    singular: Floats  # (rank,); the data say nothing about the other k − rank of the ξ
    signal: Floats  # (rank,)
    rss: float  # exactly zero for a perfect fit
    df: int  # the rows and pseudo-rows, less f
    log_constant: float  # the part of the log likelihood that involves neither t nor σ
    repeats: int = 1  # how many coordinates each singular value stands for

    @classmethod
    def of(cls, data: SufficientStatistics, prior: BoundPrior) -> "Spectrum":
        """The flat columns must be independent."""
        given = prior.flat.shape[1]
        prior = folded(prior)
        f = prior.flat.shape[1]
        rows = np.column_stack([prior.columns(data.x), data.y - data.x @ prior.centre])
        rows = np.vstack([rows, np.eye(f - given, rows.shape[1], given)])  # the pseudo-rows
        columns = rows[:, :-1]
        factor = triangle(rows)
        top = factor[:f]
        proper = factor[f:, f:-1]
        rest = factor[f:, -1]
        left, singular, rotation = _svd(proper, rank(columns) - f)
        signal = left.T @ rest
        rss = float(np.sum((rest - left @ signal) ** 2))
        z = rotation[:, : len(signal)] @ (signal / singular)
        a = solve_upper(top[:, :f], top[:, -1] - top[:, f:-1] @ z)
        terms = np.linalg.norm(data.y) + np.abs(np.concatenate([a, z])) @ np.linalg.norm(columns, axis=0)
        round_off = 4 * np.finfo(float).eps * terms + 1e-13 * np.linalg.norm(data.y[1:])
        if np.linalg.norm(rest) <= round_off:  # the flat columns alone fit perfectly
            signal = np.zeros_like(signal)
        df = data.n - data.absorbed_rank - given
        log_constant = data.log_det - np.log(np.abs(np.diag(top))).sum() - df / 2 * np.log(2 * np.pi)
        return cls(prior, top, rotation, singular, signal, rss if rss > round_off**2 else 0.0, df, log_constant)

    @cached_property
    def axes(self) -> tuple[Floats, Floats]:
        """An origin and directions with ``β = origin + directions @ ξ``, the f flat ξ first."""
        f = len(self.top)
        flat = solve_upper(self.top[:, :f], self.prior.flat.T, transposed=True).T
        proper = self.prior.basis @ self.rotation - flat @ (self.top[:, f:-1] @ self.rotation)
        origin = self.prior.centre + self.prior.flat @ solve_upper(self.top[:, :f], self.top[:, -1])
        return origin, np.hstack([flat, proper])

    @cached_property
    def unseen(self) -> Unseen | None:
        """With coordinates far more than rows, the many directions about which the data say nothing."""
        k, held = self.rotation.shape
        if held == k:
            return None
        f = len(self.top)
        return Unseen(self.prior.basis, self.axes[1][:, :f], self.top[:, f:-1], self.rotation[:, :-1])

    def constrained(self, rows: Floats) -> "Spectrum":
        """The model in which ``rows @ z = 0``, good for its evidence alone.

        All singular values must be equal, as under a g-prior: then a subspace needs no new factor.
        """
        estimate = self.rotation @ self.signal
        normals = np.linalg.qr(rows.T)[0]
        lost = normals.T @ estimate
        kept = np.array([np.linalg.norm(estimate - normals @ lost)])
        rss = self.rss + float(lost @ lost)
        repeats = len(estimate) - len(rows)
        prior = self.prior if repeats else replace(self.prior, blocks=(PriorBlock(self.prior.basis),))
        return replace(self, prior=prior, singular=self.singular[:1], signal=kept, rss=rss, repeats=repeats)

    def sums(self, log_ratio: Floats) -> tuple[Floats, Floats]:
        """L and Q at each log t, where log p(y | t, σ) = L − df·log σ − Q/(2σ²)."""
        log_scale = np.empty(len(log_ratio))
        squares = np.empty(len(log_ratio))
        for part in chunks(len(log_ratio), len(self.singular)):
            inflation = 1 + np.exp(log_ratio[part, None] + 2 * np.log(self.singular))
            log_scale[part] = self.log_constant - self.repeats * np.log(inflation).sum(axis=1) / 2
            squares[part] = self.rss + (1 / inflation) @ self.signal**2
        return log_scale, squares

    def moments(self, log_ratio: Floats) -> tuple[Floats, Floats]:
        """The posterior mean of ξ, and its variance over σ², at each log t; both (K, f + k)."""
        f = len(self.top)
        informed = slice(len(self.top), len(self.top) + len(self.singular))
        ratio = np.exp(log_ratio)[:, None]
        variance = np.repeat(ratio, f + self.rotation.shape[1], axis=1)
        variance[:, :f] = 1.0
        variance[:, informed] = 1 / (1 / ratio + self.singular**2)
        mean = np.zeros_like(variance)
        mean[:, informed] = variance[:, informed] * self.singular * self.signal
        return mean, variance


def folded(prior: BoundPrior) -> BoundPrior:
    """With the blocks of known ratio to σ counted among the flat coordinates, if any others remain.

    z ~ N(0, σ²) is a flat z and a pseudo-row 0 = z + error, constant and all (Theil and Goldberger, 1961).
    """
    blocks = prior.blocks
    if len(blocks) > 1 and (known := prior.sigma.known):
        blocks = tuple(one if one.scaled else replace(one, basis=one.basis / known, scaled=True) for one in blocks)
    others = tuple(block for block in blocks if not (block.scaled and block.variances.fixed))
    if len(others) in (0, len(blocks)):
        return prior if len(blocks) <= 1 else replace(prior, blocks=blocks)
    bases = [dense(block.basis) for block in blocks if block.scaled and block.variances.fixed]
    return replace(prior, flat=np.hstack([prior.flat, *bases]), blocks=others)


def _svd(matrix: Floats, known_rank: int) -> tuple[Floats, Floats, Floats]:
    """The first `known_rank` left vectors and singular values, and the `rotation` of right vectors."""
    m, k = matrix.shape
    if not matrix.size:
        return np.zeros((m, 0)), np.zeros(0), np.eye(k)
    wide = k > max(2 * m, _FEW_COORDINATES)
    left, singular, right = np.linalg.svd(matrix, full_matrices=not wide)
    right = right.T
    # With columns in very different units, only Jacobi's method keeps the small singular values.
    graded = known_rank and singular[known_rank - 1] < 1e-6 * singular[0]
    if graded and wide:
        singular, right, left, work, _, _ = linalg.lapack.dgejsv(matrix.T, joba=2, jobr=0)
        singular = singular * work[0] / work[1]
    elif graded:
        padded = np.vstack([matrix, np.zeros((max(k - m, 0), k))])
        singular, left, right, work, _, _ = linalg.lapack.dgejsv(padded, joba=0, jobr=0)
        singular = singular * work[0] / work[1]
        left = left[:m]
    if wide:
        right = np.column_stack([right[:, :known_rank], np.zeros(k)])
    return left[:, :known_rank], singular[:known_rank], right
