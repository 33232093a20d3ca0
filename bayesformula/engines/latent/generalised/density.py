"""The joint density of a model's unknowns, under a family whose rows are independent given η.

θ holds the scales: those of the prior's variances, and then of each group term. Given those and the prior's locals, a
point x (see `terms`) has a normal prior with precision P, apart from its flat coordinates and the family's own
unknowns.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from bayesformula.arrays import Booleans, Floats
from bayesformula.blocks.base import Block
from bayesformula.blocks.groups import Group, group_block
from bayesformula.blocks.prior import BoundPrior
from bayesformula.engines.latent.generalised.absorbed import Profiled
from bayesformula.engines.latent.generalised.coordinates import Coordinates
from bayesformula.engines.latent.generalised.priors import Warp, Warped, integrated, unwarped
from bayesformula.engines.latent.generalised.rows import Effects, Rows, Streamed
from bayesformula.engines.latent.generalised.terms import Expansion, OwnPrior, Term, absolute
from bayesformula.engines.latent.target import Layout
from bayesformula.families.distribution import Distribution
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.model import Model
from bayesformula.numerics.algebra import invert_lower
from bayesformula.numerics.solver.plan import LatentTerm, Plan

#: Rows of a Dask frame that are brought into memory.
MOST_HELD = 50_000
#: Crossed effects are factorised exactly up to this number, beyond which that costs more than the likelihood.
MOST_CROSSED = 64
#: The largest 1/(1 − R²) among a level's effects. Beyond it, round-off in their prior makes peaks of its own.
_MOST_INFLATION = 1e12
#: It stands for a variance of zero, whose coordinate then moves no η and needs no case of its own.
_LEAST_LOG_VARIANCE = -460.0
#: This share of the greatest curvature is added for flat coordinates, so that separation breaks no factorisation.
_RIDGE = 1e-13


class Precision(NamedTuple):
    """P for S values of the scales. Where σ is unknown, the parts that it scales are those for σ = 1."""

    sds: Floats  # (S, k), of the proper coordinates
    roots: tuple[Floats, ...]  # (S, q, q) for each group term
    blocks: tuple[Floats, ...]  # the inverses of their covariance matrices
    log_constant: Floats  # (S,): the log prior of the scales, and the normalising constant of that of x


@dataclass(frozen=True, eq=False)
class Density(Layout):
    """A model, with the terms that stand for its likelihood."""

    model: Model
    prior: BoundPrior  # in which normal stand-ins may have the place of the `priors` and the `warp`
    distribution: Distribution
    coordinates: Coordinates
    groups: tuple[Group, ...]
    likelihood: tuple[Term, ...] = ()
    factors: tuple[Term, ...] = ()  # that multiply the posterior, to move it into one of its tails
    priors: tuple[Term, ...] = ()  # that take the place of some of the normal prior
    warp: Warp | None = None  # where some coefficients have a density of their own

    @classmethod
    def of(cls, model: Model) -> Self:
        """It has no likelihood yet."""
        assert isinstance(model.likelihood, RowwiseLikelihood)
        distribution = model.likelihood.distribution
        if not model.design.in_memory and model.design.n <= MOST_HELD:
            distribution = distribution.on(model.design.take(np.arange(model.design.n)))
        coordinates = Coordinates.of(model, distribution.location)
        prior, warp = unwarped(model, coordinates)
        return cls(model, prior, distribution, coordinates, model.groups, warp=warp)

    def given(self, *likelihood: Term) -> Self:
        return replace(self, likelihood=likelihood)

    def with_every_row(self) -> Self:
        if not self.distribution.design.in_memory or self.model.profile:
            return self.given(self.streamed)
        return self.given(Rows.of(self.distribution, self.coordinates, self.of_groups))

    @cached_property
    def streamed(self) -> Streamed | Profiled:
        """The likelihood without group terms, in a form that holds no columns of its own."""
        if self.model.profile:
            return Profiled(self.model.profile, self.coordinates)
        return Streamed(self.distribution, self.coordinates)

    def integrated(self) -> Self:
        """Integrate out the scale of any widening prior."""
        prior, priors = integrated(self.prior, self.coordinates.flat, self.dense)
        return replace(self, prior=prior, priors=(*self.priors, *priors))

    def plain(self) -> Self:
        """Integrate out the scale of any widening prior, and leave out the group terms."""
        return replace(self.integrated(), groups=())

    @property
    def rows(self) -> int:
        """The number of rows that one evaluation works through."""
        return sum(term.rows for term in self.likelihood)

    # The layout of a point

    @cached_property
    def proper(self) -> slice:
        return slice(self.coordinates.flat, self.coordinates.size)

    @cached_property
    def own(self) -> slice:
        """Where the family's own unknowns lie."""
        return slice(self.coordinates.size, self.dense)

    @cached_property
    def dense(self) -> int:
        return self.coordinates.size + self.distribution.block.size

    @cached_property
    def of_groups(self) -> tuple[Effects, ...]:
        found: list[Effects] = []
        for group in self.groups:
            found.append(Effects.of(group, found[-1].span.stop if found else self.dense))
        return tuple(found)

    @cached_property
    def terms(self) -> list[LatentTerm]:
        return [LatentTerm(group.codes, group.levels, len(group.names)) for group in self.groups]

    @cached_property
    def size(self) -> int:
        return self.dense + sum(term.size for term in self.terms)

    def plan(self, rows: int, dense: int) -> Plan:
        """Return the plan for so many dense unknowns and working rows, which may repeat the model's rows."""
        if (rows, dense) not in self._plans:
            terms = [replace(term, codes=np.resize(term.codes, rows)) for term in self.terms]
            self._plans[rows, dense] = Plan.cheapest(terms, dense, rows, most_crossed=MOST_CROSSED)
        return self._plans[rows, dense]

    @cached_property
    def _plans(self) -> dict[tuple[int, int], Plan]:
        return {}

    def first_point(self) -> Floats:
        point = np.zeros(self.size)
        point[self.own] = self.distribution.block.start()
        if profile := self.model.profile:
            point[:] = np.linalg.lstsq(self.coordinates.matrix, profile.coefficients - self.coordinates.centre)[0]
        if self.warp:
            point[self.warp.span] = self.warp.start
        return point

    def seen(self, points: Floats) -> Floats:
        """Return the points as the likelihood and the `factors` see them."""
        return self.warp(points) if self.warp else points

    # The scales

    @cached_property
    def blocks(self) -> dict[str, Block]:
        blocks: dict[str, Block] = {"prior": self.prior.variances}
        for term, group in enumerate(self.groups):
            unit = 1.0 if group.scaled or group.predictor else self.distribution.typical_sd / 2
            blocks[group_block(term)] = replace(group, typical=unit * group.typical)
        return blocks

    def first_scales(self) -> tuple[Floats, Floats]:
        """Return one plausible θ, and locals that leave every term in the model."""
        return self.start()[None], self.prior.variances.indicators[None].astype(float)

    # The normal prior

    def sigma(self, points: Floats) -> Floats:
        known = self.prior.sigma.known
        return np.full(len(points), known) if known else np.exp(points[:, self.own.start])

    @cached_property
    def follows_sigma(self) -> Booleans:
        """Which entries of a point have a prior in units of a σ, or of another spread, that is itself in the point."""
        unknown = not self.prior.sigma.known
        follows = np.zeros(self.size, bool)
        follows[self.proper] = self.prior.dispersed_coordinates | (self.prior.scaled_coordinates & unknown)
        for group, effects in zip(self.groups, self.of_groups, strict=True):
            follows[effects.span] = group.dispersed or (group.scaled and unknown)
        return follows

    @cached_property
    def followers(self) -> int:
        """The number of those."""
        return int(self.follows_sigma.sum())

    def precision(self, theta: Floats, local: Floats) -> Precision:
        variances = self.prior.variances
        thetas = self.split(theta)
        sigma = self.prior.sigma.known or 1.0
        log_variances = np.zeros((len(theta), self.proper.stop - self.proper.start))
        log_variances += np.maximum(variances.log_variances(thetas["prior"], local), _LEAST_LOG_VARIANCE)
        log_variances += 2 * np.log(sigma) * self.prior.scaled_coordinates
        total = self.coordinates.log_jacobian - (log_variances + np.log(2 * np.pi)).sum(axis=1) / 2
        if variances.size:
            total += variances.log_prior(thetas["prior"])
        if variances.local_size:
            total += variances.log_local_prior(local)
        roots, blocks = [], []
        for term, group in enumerate(self.groups):
            own = thetas[group_block(term)]
            roots.append(group.root(own) * (sigma if group.scaled else 1.0))
            inverse = invert_lower(roots[-1])
            blocks.append(inverse.mT @ inverse)
            log_det = np.log(np.sqrt(2 * np.pi) * roots[-1].diagonal(0, 1, 2)).sum(axis=1)
            total += group.log_prior(own) - group.levels * log_det
            if len(group.names) > 1:
                inflation = np.vecdot(roots[-1], roots[-1]) * blocks[-1].diagonal(0, 1, 2)
                total[~(inflation.max(axis=1) < _MOST_INFLATION)] = -np.inf
        return Precision(np.exp(log_variances / 2), tuple(roots), tuple(blocks), total)

    def at_sigma(self, precision: Precision, point: Floats) -> Precision:
        """Return P at the σ of one point."""
        if not self.followers:
            return precision
        units = np.where(self.follows_sigma, np.exp(point[self.own.start]), 1.0)
        of_terms = [units[one.span.start] for one in self.of_groups]
        roots = tuple(root * unit for root, unit in zip(precision.roots, of_terms, strict=True))
        blocks = tuple(block / unit**2 for block, unit in zip(precision.blocks, of_terms, strict=True))
        return Precision(precision.sds * units[self.proper], roots, blocks, precision.log_constant)

    def times(self, precision: Precision, points: Floats) -> Floats:
        """Return Px."""
        product = np.zeros(points.shape)
        product[:, self.proper] = points[:, self.proper] / precision.sds**2
        for block, one in zip(precision.blocks, self.of_groups, strict=True):
            effects = points[:, one.span].reshape(len(points), -1, one.q)
            product[:, one.span] = (effects * block if one.q == 1 else effects @ block).reshape(len(points), -1)
        return product

    def pull(self, points: Floats, precision: Precision, of: Floats | None = None) -> Floats:
        """Return P times each point, or times its row `of` some others, at that point's own σ."""
        pull = self.times(precision, points if of is None else of)
        if self.followers:
            pull[:, self.follows_sigma] *= np.exp(-2 * points[:, [self.own.start]])
        return pull

    def refreshed(
        self, theta: Floats, local: Floats, points: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return θ and the locals after the prior's own update given x, which leaves the likelihood as it is."""
        z = points[:, self.proper] / self.prior.units(self.sigma(points))
        theta, span = theta.copy(), self.spans["prior"]
        theta[:, span], local = self.prior.variances.refresh(theta[:, span], local, z, rng)
        return theta, local

    # The joint density

    def log_density(self, points: Floats, precision: Precision, log_likelihood: Floats | None = None) -> Floats:
        """Return log p(y, x, scales), or −inf where that is beyond floating point. The likelihood may be known."""
        total = self.log_prior(points, precision)
        if log_likelihood is None:
            total += self.log_terms(points)
        else:
            total += log_likelihood + sum(term.log_density(points) for term in self._terms[len(self.likelihood) :])
        return np.where(total < np.inf, total, -np.inf)

    def log_terms(self, points: Floats) -> Floats:
        """Return all of that but the normal prior."""
        return np.asarray(sum(term.log_density(points) for term in self._terms))

    def log_prior(self, points: Floats, precision: Precision) -> Floats:
        """Return that of the scales, and of the normal part of x."""
        total = precision.log_constant - np.vecdot(points, self.pull(points, precision)) / 2
        return np.asarray(total - self.followers * points[:, self.own.start] if self.followers else total)

    def gradient(self, points: Floats, precision: Precision) -> Floats:
        pull = self.pull(points, precision)
        gradient: Floats = sum(term.gradient(points) for term in self._terms) - pull
        if self.followers:
            gradient[:, self.own.start] += (points * pull) @ self.follows_sigma - self.followers
        return gradient

    def expanded(self, points: Floats) -> Expansion:
        """Expand all but the normal prior, with a curvature that is nowhere negative.

        The latest expansion about a single point is kept, as asking for it again is common.
        """
        latest: Expansion | None = self.latest.get("expansion")
        if latest and len(points) == 1 and np.array_equal(latest.point, points[0]):
            return latest
        found = reduce(Expansion.plus, (term.expanded(points) for term in self._terms))
        may_be_indefinite = self.distribution.block.size or self.distribution.further
        curvature = absolute(found.curvature) if may_be_indefinite else found.curvature.copy()
        for part in (np.arange(self.coordinates.flat), np.arange(self.own.start, self.dense)):
            curvature[part, part] += _RIDGE * curvature[part, part].max(initial=0)
        found = replace(found, curvature=curvature)
        if len(points) == 1:
            self.latest["expansion"] = found
        return found

    @cached_property
    def latest(self) -> dict[str, Any]:
        """The results that were last worked out, by their kind."""
        return {}

    @cached_property
    def _terms(self) -> tuple[Term, ...]:
        block = self.distribution.block
        terms = (*self.likelihood, *self.factors, *self.priors, *([OwnPrior(block, self.own)] if block.size else []))
        return (Warped(terms, self.warp),) if self.warp else terms
