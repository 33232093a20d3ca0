"""The joint density of a model's unknowns.

They are of two kinds. The scales are θ of the prior's variances, θ of each group term, and the prior's locals. Given
those, a point x (see `terms`) has a normal prior with precision P, apart from its flat coordinates and the family's θ.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Booleans, Floats
from bayesformula.blocks.groups import Group, group_block
from bayesformula.distributions.draws import Draws
from bayesformula.engines.laplace.coordinates import Coordinates
from bayesformula.engines.laplace.rows import Effects, Rows, Streamed
from bayesformula.engines.laplace.small_matrices import upper_and_inverse
from bayesformula.engines.laplace.terms import Expansion, OwnPrior, Term, absolute
from bayesformula.engines.laplace.warped import Warp, Warped, unwarped
from bayesformula.families.distribution import Distribution
from bayesformula.families.rowwise import OWN, RowwiseLikelihood
from bayesformula.model import Model

#: Rows of a Dask frame that are brought into memory.
MOST_HELD = 50_000
#: Stands for a variance of zero. Its coordinate then moves no η, and needs no case of its own.
_LEAST_LOG_VARIANCE = -460.0
#: Of the greatest curvature. It is added for flat coordinates, so that separation does not break a factorisation.
_RIDGE = 1e-13


class Precision(NamedTuple):
    """P for S values of the scales. Where σ is unknown, the parts that it scales are those for σ = 1."""

    diagonal: Floats  # (S, dense)
    blocks: tuple[Floats, ...]  # (S, q, q) for each group term
    log_constant: Floats  # (S,): the log prior of the scales, and the normalising constant of that of x


@dataclass(frozen=True, eq=False)
class Problem:
    """A model, with the terms that stand for its likelihood."""

    model: Model
    distribution: Distribution
    coordinates: Coordinates
    groups: tuple[Group, ...]
    likelihood: tuple[Term, ...] = ()
    factors: tuple[Term, ...] = ()  # that multiply the posterior, to move it into one of its tails
    priors: tuple[Term, ...] = ()  # that take the place of some of the normal prior
    warp: Warp | None = None  # where some coefficients have a density of their own

    @classmethod
    def of(cls, model: Model) -> "Problem":
        """With no likelihood yet."""
        assert isinstance(model.likelihood, RowwiseLikelihood)
        distribution = model.likelihood.distribution
        if not model.design.in_memory and model.design.n <= MOST_HELD:
            distribution = distribution.on(model.design.take(np.arange(model.design.n)))
        coordinates = Coordinates.of(model, distribution.location)
        normal, warp = unwarped(model, coordinates)
        return cls(normal, distribution, coordinates, model.groups, warp=warp)

    def given(self, *likelihood: Term) -> "Problem":
        return replace(self, likelihood=likelihood)

    def exact(self) -> "Problem":
        """With every row."""
        if not self.distribution.design.in_memory:
            return self.given(Streamed(self.distribution, self.coordinates))
        return self.given(Rows.of(self.distribution, self.coordinates, self.effects))

    # The layout of a point

    @cached_property
    def proper(self) -> slice:
        return slice(self.coordinates.flat, self.coordinates.size)

    @cached_property
    def own(self) -> slice:
        return slice(self.coordinates.size, self.dense)

    @cached_property
    def dense(self) -> int:
        return self.coordinates.size + self.distribution.block.size

    @cached_property
    def effects(self) -> tuple[Effects, ...]:
        found: list[Effects] = []
        for group in self.groups:
            found.append(Effects.of(group, found[-1].span.stop if found else self.dense))
        return tuple(found)

    @cached_property
    def size(self) -> int:
        return int(self.effects[-1].span.stop) if self.effects else self.dense

    def start(self) -> Floats:
        point = np.zeros(self.size)
        point[self.own] = self.distribution.block.start()
        if self.warp:
            point[self.warp.span] = self.warp.start
        return point

    def seen(self, points: Floats) -> Floats:
        """The points as the likelihood and the `factors` see them."""
        return self.warp(points) if self.warp else points

    # The layout of the scales

    @cached_property
    def theta_spans(self) -> list[slice]:
        """Of the prior's variances, and then of each group term."""
        ends = np.cumsum([0, self.model.bound.variances.size, *(group.size for group in self.groups)]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def thetas(self) -> int:
        """Their number in all. The locals follow."""
        return int(self.theta_spans[-1].stop)

    def start_scales(self) -> Floats:
        """With every term in the model."""
        variances = self.model.bound.variances
        parts = [variances.start()]
        for group in self.groups:
            unit = 1.0 if group.scaled or group.predictor else self.distribution.typical_sd / 2
            parts.append(group.start() + np.log(unit) * (np.arange(group.size) < len(group.unknown)))
        return np.concatenate([*parts, variances.indicators.astype(float)])

    def log_variances(self, scales: Floats) -> Floats:
        return self.model.bound.variances.log_variances(scales[:, self.theta_spans[0]], scales[:, self.thetas :])

    # The normal prior

    def sigma(self, points: Floats) -> Floats:
        known = self.model.bound.sigma.known
        return np.full(len(points), known) if known else np.exp(points[:, self.own.start])

    @cached_property
    def follows_sigma(self) -> Booleans:
        """Which entries of a point have a prior in units of a σ, or of another spread, that is itself in the point."""
        bound = self.model.bound
        unknown = not bound.sigma.known
        follows = np.zeros(self.size, bool)
        follows[self.proper] = bound.dispersed_coordinates | (bound.scaled_coordinates & unknown)
        for group, effects in zip(self.groups, self.effects, strict=True):
            follows[effects.span] = group.dispersed or (group.scaled and unknown)
        return follows

    def precision(self, scales: Floats) -> Precision:
        bound = self.model.bound
        sigma = bound.sigma.known or 1.0
        log_variances = np.zeros((len(scales), self.proper.stop - self.proper.start))
        log_variances += np.maximum(self.log_variances(scales), _LEAST_LOG_VARIANCE)
        log_variances += 2 * np.log(sigma) * bound.scaled_coordinates
        diagonal = np.zeros((len(scales), self.dense))
        diagonal[:, self.proper] = np.exp(-log_variances)
        total = self.coordinates.log_jacobian - (log_variances + np.log(2 * np.pi)).sum(axis=1) / 2
        if bound.variances.size:
            total += bound.variances.log_prior(scales[:, self.theta_spans[0]])
        if bound.variances.local_size:
            total += bound.variances.log_local_prior(scales[:, self.thetas :])
        blocks = []
        for group, span in zip(self.groups, self.theta_spans[1:], strict=True):
            root = group.root(scales[:, span]) * (sigma if group.scaled else 1.0)
            upper, inverse = upper_and_inverse(root @ root.mT)
            blocks.append(inverse.mT @ inverse)
            log_det = np.log(np.sqrt(2 * np.pi) * upper.diagonal(0, 1, 2)).sum(axis=1)
            total += group.log_prior(scales[:, span]) - group.levels * log_det
        return Precision(diagonal, tuple(blocks), total)

    def at_sigma(self, precision: Precision, point: Floats) -> Precision:
        """P at the σ of one point."""
        if not self._followers:
            return precision
        factors = np.where(self.follows_sigma, np.exp(-2 * point[self.own.start]), 1.0)
        blocks = (block * factors[one.span.start] for block, one in zip(precision.blocks, self.effects, strict=True))
        return Precision(precision.diagonal * factors[: self.dense], tuple(blocks), precision.log_constant)

    def times(self, precision: Precision, points: Floats) -> Floats:
        """Px."""
        product = np.empty(points.shape)
        product[:, : self.dense] = precision.diagonal * points[:, : self.dense]
        for block, one in zip(precision.blocks, self.effects, strict=True):
            effects = points[:, one.span].reshape(len(points), -1, one.q)
            product[:, one.span] = (effects * block if one.q == 1 else effects @ block).reshape(len(points), -1)
        return product

    # The joint density

    def log_density(self, points: Floats, precision: Precision) -> Floats:
        """log p(y, x, scales); −inf where that is beyond floating point."""
        total = self.log_prior(points, precision) + sum(term.log_density(points) for term in self._terms)
        return np.where(total < np.inf, total, -np.inf)

    def log_prior(self, points: Floats, precision: Precision) -> Floats:
        """Of the scales, and of the normal part of x."""
        total = precision.log_constant - np.vecdot(points, self._pull(points, precision)) / 2
        return np.asarray(total - self._followers * points[:, self.own.start] if self._followers else total)

    def gradient(self, points: Floats, precision: Precision) -> Floats:
        pull = self._pull(points, precision)
        gradient: Floats = sum(term.gradient(points) for term in self._terms) - pull
        if self._followers:
            gradient[:, self.own.start] += (points * pull) @ self.follows_sigma - self._followers
        return gradient

    def expanded(self, points: Floats) -> Expansion:
        """Of all but the normal prior, with a curvature that is nowhere negative."""
        found = reduce(Expansion.plus, (term.expanded(points) for term in self._terms))
        curvature = absolute(found.curvature) if self.distribution.block.size else found.curvature.copy()
        flat = np.arange(self.coordinates.flat)
        curvature[flat, flat] += _RIDGE * curvature[flat, flat].max(initial=0)
        own = np.arange(self.own.start, self.dense)
        curvature[own, own] += _RIDGE * curvature[own, own].max(initial=0)
        return replace(found, curvature=curvature)

    def _pull(self, points: Floats, precision: Precision) -> Floats:
        pull = self.times(precision, points)
        if self._followers:
            pull[:, self.follows_sigma] *= np.exp(-2 * points[:, [self.own.start]])
        return pull

    @cached_property
    def _followers(self) -> int:
        return int(self.follows_sigma.sum())

    @cached_property
    def _terms(self) -> tuple[Term, ...]:
        block = self.distribution.block
        terms = (*self.likelihood, *self.factors, *self.priors, *([OwnPrior(block, self.own)] if block.size else []))
        return (Warped(terms, self.warp),) if self.warp else terms

    # Draws

    def draws(self, scales: Floats, points: Floats, rng: np.random.Generator) -> Draws:
        """As the rest of the package sees them, without their group effects."""
        variances = self.model.bound.variances
        points = self.seen(points[:, : self.dense].copy())
        points[:, self.proper] *= self.log_variances(scales) > -np.inf
        sigma = self.sigma(points)
        thetas = {OWN: self.coordinates.own(points)}
        coefficients = self.coordinates.coefficients(points)
        rows = self.model.family_rows(self.distribution.block.report(thetas[OWN]), coefficients)
        rows |= variances.report(scales[:, self.theta_spans[0]])
        for term, (group, span) in enumerate(zip(self.groups, self.theta_spans[1:], strict=True)):
            thetas[group_block(term)] = scales[:, span]
            rows |= group.rows(scales[:, span], sigma)
        rows |= variances.report_local(scales[:, self.thetas :], rng)
        return Draws(coefficients, sigma, rows, thetas)

    def group_effects(self, points: Floats) -> tuple[Floats, ...]:
        """In the formula's terms, each of shape (S, levels, q)."""
        pairs = zip(self.groups, self.effects, strict=True)
        return tuple(points[:, one.span].reshape(len(points), -1, one.q) @ group.to_formula.T for group, one in pairs)
