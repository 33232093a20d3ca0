"""The random effects of one group term, and the prior on their covariance."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import Block, ScalePrior, prefixed


@dataclass(frozen=True)
class Group(Block):
    """Each level has q effects ~ N(0, ΛΛᵀ), or N(0, σ²ΛΛᵀ) where `scaled`.

    θ holds the log of each unknown sd, then atanh of the partial correlations, whose prior is LKJ(`lkj`).

    θ and Λ describe the intercept at `origin`, which lies among the data. At year zero, an intercept is
    almost exactly −2000 slopes, and its posterior is a ridge too thin to find. Everything that is reported
    is in the formula's terms, with the intercept at zero.
    """

    grouping: str
    names: tuple[str, ...]  # of the q effects; an intercept comes first
    levels: int
    codes: Integers  # (n,)
    values: Floats  # (n, q)
    sds: tuple[ScalePrior, ...]
    typical: Floats  # (q,): where the sds start, in units of σ
    origin: Floats  # (q,): zero for the intercept itself, and throughout if there is none or the sds are known
    prior_at_origin: bool  # whether the prior, too, speaks of the intercept there
    scaled: bool = False
    lkj: float = 1.0
    dispersed: bool = False  # whether that σ is the family's own spread, as it can be in a test
    predictor: str = ""  # the further linear predictor that it belongs to, if not to the main one
    prefix: str = ""  # what its rows are marked with

    @cached_property
    def unknown(self) -> list[int]:
        """Which sds are learned."""
        return [j for j, prior in enumerate(self.sds) if prior.known is None]

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.names)), 2))

    @property
    def size(self) -> int:
        return len(self.unknown) + len(self._pairs)

    def start(self) -> Floats:
        return np.concatenate([np.log(self.typical[self.unknown]), np.zeros(len(self._pairs))])

    # The prior

    @cached_property
    def _prior_is_elsewhere(self) -> bool:
        """Whether the prior speaks of the intercept at zero, and θ of another."""
        return bool(self.origin.any()) and not self.prior_at_origin

    def log_prior(self, theta: Floats) -> Floats:
        total = np.zeros(theta.shape[:-1])
        log_sds = theta[..., : len(self.unknown)]
        if self._prior_is_elsewhere:
            # Moving the origin maps one covariance matrix to another with Jacobian 1, and a covariance matrix
            # has Jacobian ∝ ∏ sdⱼ^(q+1) in its log sds and correlations. Only the intercept's sd differs.
            # The determinant is the same too, so that of the correlations changes as that sd to the power −2.
            log_sds = np.log(np.linalg.norm(self.to_formula @ self.root(theta), axis=-1))
            total += (len(self.names) + 2 * self.lkj - 1) * (theta[..., 0] - log_sds[..., 0])
        for position, j in enumerate(self.unknown):
            total += self.sds[j].log_density(log_sds[..., position])
        if self._pairs:
            angles = np.abs(theta[..., len(self.unknown) :])
            total += self._log_constant - 2 * (angles + np.log1p(np.exp(-2 * angles))) @ self._shapes
        return total

    @cached_property
    def _log_constant(self) -> float:
        return float(np.sum(np.log(2) - special.betaln(self._shapes, self._shapes)))

    @cached_property
    def _shapes(self) -> Floats:
        """A partial correlation given j others is Beta(shape, shape) on (−1, 1) (Lewandowski et al., 2009)."""
        return np.array([self.lkj + (len(self.names) - 2 - j) / 2 for j, _ in self._pairs])

    def draw_prior(self, size: int, rng: np.random.Generator) -> Floats:
        shapes = self._shapes
        angles = special.logit(rng.beta(shapes, shapes, (size, len(shapes)))) / 2
        theta = np.column_stack([*(self.sds[j].draw_log_sd(size, rng) for j in self.unknown), angles])
        if self._prior_is_elsewhere:
            return self._theta_of(np.linalg.solve(self.to_formula, self.root(theta)))
        return theta

    def prior_subject(self, coefficient: str) -> str:
        """The sd that a coefficient's prior speaks of: its `sd_name`, and the origin if that matters."""
        if coefficient != self.names[0] or not (self.prior_at_origin and self.origin.any()):
            return self.sd_name(coefficient)
        places = [f"{name} = {value:.10g}" for name, value in zip(self.names, self.origin, strict=True) if value]
        return f"{self.sd_name(coefficient)} at {', '.join(places)}"

    # The covariance

    def root(self, theta: Floats) -> Floats:
        """Λ, lower triangular, shape (..., q, q)."""
        q = len(self.names)
        sds = np.exp(theta[..., : len(self.unknown)])
        if len(self.unknown) < q:
            learned = sds
            sds = np.tile([prior.known or 0.0 for prior in self.sds], (*theta.shape[:-1], 1))
            sds[..., self.unknown] = learned
        if q == 1:
            return sds[..., None]
        # Along a row, each partial correlation tanh(a) takes its share of the sd, and leaves 1/cosh(a) of it.
        rows, columns = self._below_diagonal
        angles = theta[..., len(self.unknown) :]
        root = np.ones((*theta.shape[:-1], q, q))
        root[..., 0] = sds
        root[..., rows, columns + 1] = 1 / np.cosh(angles)
        root = root.cumprod(axis=-1) * self._triangle
        root[..., rows, columns] *= np.tanh(angles)
        return np.asarray(root)

    @cached_property
    def _below_diagonal(self) -> Integers:
        """The row and the column of each partial correlation."""
        return np.transpose(self._pairs)[::-1]

    @cached_property
    def _triangle(self) -> Floats:
        return np.tri(len(self.names))

    def _theta_of(self, factor: Floats) -> Floats:
        """θ from any square roots (S, q, q) of the covariance, as if all sds were unknown."""
        root = np.linalg.qr(factor.mT).R.mT
        root = root * np.sign(np.diagonal(root, axis1=1, axis2=2))[:, None]
        angles = [np.arcsinh(root[:, i, j] / np.linalg.norm(root[:, i, j + 1 :], axis=1)) for j, i in self._pairs]
        return np.column_stack([np.log(np.linalg.norm(root, axis=2)), *angles])

    @cached_property
    def to_formula(self) -> Floats:
        """The (q, q) matrix that turns effects with the intercept at `origin` into the formula's."""
        matrix = np.eye(len(self.names))
        matrix[0] -= self.origin
        return matrix

    def root_in_units(self, theta: Floats, sigma: Floats) -> Floats:
        """A square root of the covariance of the formula's effects, in the data's units."""
        root = self.to_formula @ self.root(theta)
        return root * sigma[..., None, None] if self.scaled else root

    # The summary

    def sd_name(self, coefficient: str) -> str:
        """Return the summary's name for the sd of one effect."""
        return prefixed(self.prefix, f"sd({coefficient}|{self.grouping})")

    def rows(self, theta: Floats, sigma: Floats) -> dict[str, Floats]:
        """Summary rows for the unknown sds and the correlations."""
        root = self.root_in_units(theta, sigma)
        sds = np.linalg.norm(root, axis=-1)
        rows = {self.sd_name(self.names[j]): sds[..., j] for j in self.unknown}
        for j, i in self._pairs:
            covariance = (root[..., i, :] * root[..., j, :]).sum(axis=-1)
            rows[self._correlation_name(j, i)] = covariance / (sds[..., i] * sds[..., j])
        return rows

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        q = len(self.names)
        unit = sigma if self.scaled else np.ones(len(sigma))
        sds = [
            np.full(len(sigma), prior.known) if prior.known else rows[self.sd_name(name)] / unit
            for name, prior in zip(self.names, self.sds, strict=True)
        ]
        correlations = np.tile(np.eye(q), (len(sigma), 1, 1))
        for j, i in self._pairs:
            correlations[:, i, j] = correlations[:, j, i] = rows[self._correlation_name(j, i)]
        root = np.column_stack(sds)[:, :, None] * correlation_root(correlations)
        theta = self._theta_of(np.linalg.solve(self.to_formula, root))
        return theta[:, [*self.unknown, *range(q, theta.shape[1])]]

    def _correlation_name(self, j: int, i: int) -> str:
        return prefixed(self.prefix, f"cor({self.names[j]},{self.names[i]}|{self.grouping})")


def correlation_root(correlations: Floats) -> Floats:
    """Square roots of matrices (S, q, q), also of one that round-off has left singular."""
    values, vectors = np.linalg.eigh(correlations)
    return np.asarray(vectors * np.sqrt(np.maximum(values, np.finfo(float).eps))[:, None])


def contribution(effects: Floats, codes: Integers, values: Floats) -> Floats:
    """Zu for S draws of one term's effects, (S, levels, q); shape (S, n)."""
    return np.asarray(sum(effects[:, codes, j] * values[:, j] for j in range(values.shape[1])))


def group_block(term: int) -> str:
    """The name of a group term's part of θ."""
    return f"group {term}"
