"""The search for the posterior's modes, and the mixture that stands in for the posterior about them.

Chains that start at one mode agree with each other whether or not that mode matters, and r_hat cannot tell. So the
search climbs from widely different starts, and weighs each distinct end point by Laplace's method. A second mode is a
second explanation of the data: σ or a group sd, the prior or the likelihood, these rows as outliers or those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.groups import group_block
from bayesformula.engines.latent.target import Approximation, State, Target
from bayesformula.numerics.divergence import Unresolved
from bayesformula.numerics.t_proposal import TProposal

# How far scattered starts lie from a plausible θ, either way.
_REACH = 2.5  # for correlations, to ±0.99, and for unequal spread, to 2.5 prior sds
_GROUP_SD_REACH = 5.0  # in the log of an sd, which starts at half the response's
_PRIOR_REACH = 40.0  # in the log of a variance: columns may be in units 10⁸ times off the prior's
_SIGMA_REACH = 8.0  # in log σ, and only downwards from the response's sd
LOCAL_REACH = 24.0  # upwards in the log of a local scale, which frees a coefficient from its prior
_MOST_TERMS = 40  # included at a start, since each one that then leaves costs a factorisation

_ROUNDS = (2, 4, 8)  # updates of the latent unknowns between optimisations of θ
_LOCALS_DIFFER = 2.5  # sds within a start; a smaller difference between starts is put down to chance
_LEAST_LOCAL_SD = 0.3  # so that an indicator which never changed does not count as known

# Two end points are one mode unless they lie far apart, or have a valley between them.
FAR = 4.0  # in sds of the higher one's Laplace approximation
_NEAR = 0.5  # in the same sds, within which no valley fits
_VALLEY = 1.5  # in log density; the ordinary moves cross a shallower one
_PATH = np.linspace(0, 1, 9)[1:-1]  # where a valley is looked for

NEGLIGIBLE = 12.0  # a mode this far below the best in log mass is left out
_TOO_LOW = 25.0  # and one this far below in log density is not even weighed, as no width makes up for it
_MOST_MODES = 8
_EVEN_SHARE = 0.5  # of a mixture goes evenly to all modes, since their masses are known only roughly


@dataclass(frozen=True, eq=False)
class Mode:
    """About one mode θ has a t distribution, the locals are normal, and x has its `approximation` given those."""

    state: State  # of length 1
    proposal: TProposal
    approximation: Approximation
    log_mass: float  # roughly, and relative to the highest mode's


@dataclass(frozen=True, eq=False)
class Modes:
    """The mixture Q = Σ πₘqₘ over all modes that have weight, the one with most mass first."""

    target: Target
    each: Sequence[Mode]
    local_sd: Floats  # of each local, within a mode

    @cached_property
    def log_shares(self) -> Floats:
        """log π."""
        by_mass = special.softmax([mode.log_mass for mode in self.each])
        return np.asarray(np.log(_EVEN_SHARE / len(self.each) + (1 - _EVEN_SHARE) * by_mass))

    def log_parts(self, state: State) -> Floats:
        """Return log πₘqₘ/p at some states, up to a constant, in shape (modes, states)."""
        of_theta = np.array([mode.proposal.log_density(state.theta) for mode in self.each])
        of_locals = np.array([np.square((state.local - mode.state.local) / self.local_sd).sum(1) for mode in self.each])
        distinct = self.each if self.each[0].approximation.width else self.each[:1]
        ratios = np.array([mode.approximation.log_ratios(state) for mode in distinct])
        # A point that a mode's approximation puts beyond floating point has no density under it.
        return np.where(np.isfinite(ratios), self.log_shares[:, None] + of_theta - of_locals / 2 - ratios, -np.inf)

    def labels(self, state: State) -> Integers:
        """Return the mode that each state most probably belongs to."""
        return self.log_parts(state).argmax(axis=0) if len(self.each) > 1 else np.zeros(len(state), int)

    def refitted(self, visited: State) -> "Modes":
        """Fit each mode's part to the draws that belong to it, if they are enough."""
        labels = self.labels(visited)
        found = list(self.each)
        for m, mode in enumerate(self.each):
            own = visited.take(labels == m)
            found[m] = replace(mode, proposal=mode.proposal.refitted(own.theta))
            if len(own) > 2 * self.target.dense:
                found[m] = replace(found[m], approximation=self.target.approximation(own))
        return replace(self, each=found)


def scattered_scales(target: Target, count: int, may_free: bool, rng: np.random.Generator) -> State:
    """Return starts that try every scale both far too small and far too large. They have no points yet.

    The first has the plausible θ, and the others form a Latin hypercube around it. If the data could identify them,
    a share of the coefficients, from none to all, `may_free` itself from its local scales.
    """
    theta = np.tile(target.start(), (count, 1))
    uniform = rng.permuted(np.tile(np.linspace(-1, 1, count - 1)[:, None], theta.shape[1]), axis=0)
    offsets = _REACH * uniform
    sigma = target.spans.get("sigma", slice(0))
    offsets[:, sigma] = _SIGMA_REACH * np.minimum(uniform[:, sigma], 0)
    prior = target.spans["prior"]
    offsets[:, prior] = _PRIOR_REACH * uniform[:, prior] ** 3  # most stay near
    for term, group in enumerate(target.groups):
        sds = target.positions([group_block(term)])[: len(group.unknown)]
        offsets[:, sds] = _GROUP_SD_REACH * uniform[:, sds]
    theta[1:] += offsets

    variances = target.prior.variances
    local = variances.start_local(count, rng)
    share = np.resize([0.0, 1.0, 0.5, 0.5], count)[:, None]
    uniform = rng.random(local.shape)
    included = uniform < share * min(1, _MOST_TERMS / max(variances.indicators.sum(), 1))
    freed = (uniform < share) & ~variances.direct & may_free
    return State(theta, np.where(variances.indicators, included, local + LOCAL_REACH * freed), np.zeros((count, 0)))


def find_modes(target: Target, ends: State, rng: np.random.Generator) -> Modes:
    """Climb from some starts, and return all the modes that they lead to and that have weight."""
    local_sd: Floats = np.ones(ends.local.shape[1])
    if target.has_latents:
        for updates in _ROUNDS:
            ends = ends.take(by_height(target.log_heights(ends), np.inf))
            visited = np.empty((updates, *ends.local.shape))
            for local in visited:
                target.update_latents(ends, rng)
                local[:] = ends.local
            ends.local = typical_locals(target, visited)
            target.climb(ends)
        working = by_height(target.log_heights(ends), np.inf)
        ends = ends.take(working)
        local_sd = share_locals(target, ends, visited[:, working])
    target.climb(ends)
    return Modes(target, _weighed(target, ends), local_sd)


def by_height(heights: Floats, depth: float = _TOO_LOW) -> Integers:
    """Return the end points at which the algebra works, the highest first, down to some `depth` below that one."""
    finite = np.flatnonzero(np.isfinite(heights))
    if not len(finite):
        raise Unresolved
    order = finite[np.argsort(-heights[finite])]
    return np.asarray(order[heights[order] >= heights[order[0]] - depth])


def typical_locals(target: Target, visited: Floats) -> Floats:
    """Return the mean of the locals over some updates, and for an indicator its commoner value."""
    mean = visited.mean(axis=0)
    return np.asarray(np.where(target.prior.variances.indicators, mean.round(), mean))


def share_locals(target: Target, ends: State, visited: Floats) -> Floats:
    """Give all end points the highest one's locals, but for real differences. Otherwise noise would set their heights.

    It returns the sd of each local within an end point, from those `visited` (updates, ends, locals).
    """
    local_sd = np.maximum(np.sqrt(visited.var(axis=0, ddof=1).mean(axis=0)), _LEAST_LOCAL_SD)
    highest = ends.local[np.argmax(target.log_heights(ends))]
    ends.local = np.where(np.abs(ends.local - highest) > _LOCALS_DIFFER * local_sd, ends.local, highest)
    return np.asarray(local_sd)


def has_valley(target: Target, ends: State, heights: Floats, top: int, lower: Integers) -> Booleans:
    """Return whether the density dips on the straight path from each of the `lower` end points to the `top` one."""
    if not len(lower):
        return np.zeros(0, bool)
    path = ends.take(np.repeat(lower, len(_PATH)))
    share = np.tile(_PATH, len(lower))[:, None]
    path.theta += share * (ends.theta[top] - path.theta)
    path.points += share * (ends.points[top] - path.points)
    # The indicators that differ change one after another.
    indicators = target.prior.variances.indicators
    differs = indicators & (path.local != ends.local[top])
    changed = differs.cumsum(axis=1) <= share * (differs.sum(axis=1, keepdims=True) + 1)
    path.local += np.where(indicators, changed, share) * (ends.local[top] - path.local)
    if path.precisions is not None and ends.precisions is not None:
        path.precisions *= (ends.precisions[top] / path.precisions) ** share
    lowest = target.log_heights(path).reshape(len(lower), len(_PATH)).min(axis=1)
    return np.asarray(lowest < heights[lower] - _VALLEY)


def _weighed(target: Target, ends: State) -> list[Mode]:
    """Take the highest end point, set aside all that belong to its mode, and repeat. Mass is height times volume."""
    heights = target.log_heights(ends)
    waiting = by_height(heights)
    found: list[tuple[State, TProposal, float]] = []
    while len(waiting) and len(found) < _MOST_MODES:
        top, others = ends.take(waiting[:1]), ends.take(waiting[1:])
        proposal = TProposal.at_mode(target.near(top), top.theta[0])
        found.append((top, proposal, float(heights[waiting[0]] + proposal.log_volume)))
        apart = np.maximum(np.linalg.norm(proposal.standardised(others.theta), axis=1), target.distances(top, others))
        distinct = apart > FAR
        in_doubt = ~distinct & ((apart > _NEAR) | (others.local != top.local).any(1) | (top.precisions is not None))
        distinct[in_doubt] = has_valley(target, ends, heights, waiting[0], waiting[1:][in_doubt])
        waiting = waiting[1:][distinct]
    found.sort(key=lambda mode: -mode[2])
    highest = found[0][2]
    kept = (mode for mode in found if mode[2] > highest - NEGLIGIBLE)
    return [Mode(state, proposal, target.approximation(state), mass - highest) for state, proposal, mass in kept]
