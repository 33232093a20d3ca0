"""The blocked sweep, for crossed terms under normal errors. Given the effects of all other terms, each hierarchy of
nested terms in turn moves:

1. its part of θ given the coefficients, with its own effects integrated out, and with the first hierarchy σ;
2. if it is the last, the prior's θ and indicators, with the coefficients integrated out too;
3. the coefficients and its effects together.

Drawing the coefficients afresh with every term is what keeps the mixing from slowing as the levels grow
(Papaspiliopoulos, Roberts and Zanella, 2020). This sweep cannot jump between modes, so its search only has to tell
whether there are several.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.blocks.groups import group_block
from bayesformula.engines.latent.gaussian.density import Density
from bayesformula.engines.latent.gaussian.local_scales import refresh_locals, select_terms
from bayesformula.engines.latent.gaussian.sweep import MANY_SCALES, scaled_by_sigma, shorten_warm_up
from bayesformula.engines.latent.gaussian.target import GaussianTarget
from bayesformula.engines.latent.modes import (
    FAR,
    NEGLIGIBLE,
    by_height,
    has_valley,
    scattered_scales,
    share_locals,
    typical_locals,
)
from bayesformula.engines.latent.target import State, Sweep
from bayesformula.numerics.kernel import Kernel
from bayesformula.numerics.optimise import Objective, maximise
from bayesformula.numerics.solver.nested import Elimination, Products
from bayesformula.numerics.solver.plan import Plan, hierarchies
from bayesformula.numerics.t_proposal import TProposal

_STARTS = 8
_ROUNDS = 4  # of climbing
_SETTLING = 4  # sweeps after each, in which the effects of crossed terms share out what they explain

# Tries cost little beside the rest of a sweep while they take fewer element-wise operations than this, in all chains.
_FREE_OPERATIONS = 1_000_000
_TRIES_PER_UNKNOWN = 0.7


class _Response(NamedTuple):
    """These are each chain's cross-products with the response, less the other terms' effects."""

    tiers: list[Floats]  # with each tier's columns, (C, q, 1, J)
    dense: Floats  # (C, c): with the dense columns, and last with itself


class Hierarchy:
    """The densities and draws of some terms, each nested in the next."""

    def __init__(self, density: Density, terms: list[int], with_sigma: bool) -> None:
        columns = density.columns
        plan = Plan.of(columns.terms, columns.plan.dense, columns.n, [[term] for term in terms])
        self.density = density
        self.terms = terms
        self.products = Products.weighted(plan, columns.values, columns.dense, columns.errors.weights)
        self.blocks = ["sigma"] * with_sigma + [group_block(term) for term in terms if term < len(density.groups)]
        self.others = [term for term in range(len(columns.terms)) if term not in terms]
        self.cost = replace(plan, dense=0).cost()
        every = columns.sparse_products
        own = np.concatenate([tier.positions.ravel() for tier in plan.tiers])
        rest = np.setdiff1d(np.arange(len(every.mixed)), own)
        self._between = every.effects[own][:, rest]
        self._among_others = every.effects[rest][:, rest]
        self._others_mixed = every.mixed[rest]
        self._ends = np.cumsum([tier.positions.size for tier in plan.tiers])[:-1]

    def roots(self, theta: Floats) -> dict[int, Floats]:
        return {term: self.density.root(theta, term) for term in self.terms}

    def response(self, state: State) -> _Response:
        spans = self.products.plan.spans
        effects = np.hstack([state.points[:, :0], *(state.points[:, spans[term]] for term in self.others)])
        taken = np.split((self._between @ effects.T).T, self._ends, axis=1)
        pairs = zip(self.products.further, taken, strict=True)
        tiers = [further[:, -1:] - part.reshape(len(state), len(further), 1, -1) for further, part in pairs]
        explained = effects @ self._others_mixed
        dense = self.products.dense[-1] - explained
        dense[:, -1] += np.vecdot(effects, (self._among_others @ effects.T).T) - explained[:, -1]
        return _Response(tiers, dense)

    def given_coefficients(self, state: State, response: _Response) -> "_GivenCoefficients":
        """Return the density that step 1 moves under."""
        dense = state.points[:, : self.products.plan.dense]
        pairs = zip(self.products.further, response.tiers, strict=True)
        residuals = [own - dense[:, None, None] @ further[:, :-1] for further, own in pairs]
        fitted = dense @ self.products.dense[:-1, :-1]
        squares = response.dense[:, -1] + np.vecdot(dense, fitted - 2 * response.dense[:, :-1])
        count, scaled = scaled_by_sigma(self.density, state, self.others)
        flat = sum(int(np.sum(tier.prior == 0)) for tier in self.products.plan.tiers)
        return _GivenCoefficients(self, residuals, squares + scaled, self.density.columns.n + count - flat)

    def eliminated(self, state: State, response: _Response) -> Elimination:
        """Integrate its effects out at each chain's own scales, as steps 2 and 3 need."""
        further = []
        for constant, own in zip(self.products.further, response.tiers, strict=True):
            further.append(np.repeat(constant[None], len(state), axis=0))
            further[-1][:, :, -1:] = own
        gram = np.repeat(self.products.dense[None], len(state), axis=0)
        gram[:, -1] = response.dense
        gram[:, :, -1] = response.dense
        return replace(self.products, further=further, dense=gram).eliminate(self.roots(state.theta))

    def draw(self, state: State, elimination: Elimination, rng: np.random.Generator) -> None:
        """Make step 3."""
        density = self.density
        plan, sigma = elimination.plan, density.sigma(state.theta)[:, None]
        collapsed = density.collapse(state.theta, state.local, elimination)
        dense = density.points(collapsed, sigma * rng.standard_normal((len(state), plan.dense)))
        noise = [sigma[..., None] * rng.standard_normal((len(state), *tier.positions.shape)) for tier in plan.tiers]
        state.points[:, : plan.dense] = dense
        for term, tier, effects in zip(self.terms, plan.tiers, elimination.effects(dense, noise), strict=True):
            by_level = effects.take(tier.placements[0].cluster, axis=2)
            state.points[:, plan.spans[term]] = by_level.mT.reshape(len(state), -1)


@dataclass(frozen=True)
class _GivenCoefficients:
    """The log density of a hierarchy's part of θ, given each chain's coefficients and other effects."""

    hierarchy: Hierarchy
    residuals: Sequence[Floats]  # their products with each tier's columns
    squares: Floats  # of the residuals, and of all else that has σ as its scale
    count: Floats  # of those

    def __call__(self, theta: Floats, chains: Integers | slice = slice(None)) -> Floats:
        """Weigh θ of shape (..., C, size), or with a chain named for each."""
        hierarchy = self.hierarchy
        further, dense = [one[chains] for one in self.residuals], self.squares[chains, None, None]
        elimination = replace(hierarchy.products, further=further, dense=dense).eliminate(hierarchy.roots(theta))
        sigma = hierarchy.density.sigma(theta)
        squares = np.maximum(elimination.gram[..., 0, 0], 0)
        log_likelihood = elimination.log_det - self.count[chains] * np.log(sigma) - squares / (2 * sigma**2)
        return np.asarray(hierarchy.density.log_prior(theta, hierarchy.blocks) + log_likelihood)

    def in_chunks(self, theta: Floats, chains: Integers) -> Floats:
        """Weigh many points (m, size)."""
        return np.concatenate(
            [self(theta[part], chains[part]) for part in chunks(len(theta), int(self.hierarchy.cost))]
        )


def _of_prior(density: Density, theta: Floats, local: Floats, elimination: Elimination) -> Floats:
    """Return the log density that step 2 moves under."""
    collapsed = density.collapse(theta, local, elimination._replace(log_det=np.zeros(())))
    return density.log_prior(theta, ["prior"]) + density.log_likelihood(theta, collapsed)


class _Part(NamedTuple):
    """Some of θ, and its log density given the rest of each chain's state."""

    hierarchy: Hierarchy | None  # None for the prior's
    positions: Integers
    objective: Objective
    cost: float


class BlockedSweep(Sweep):
    """`search` gives it a kernel for each hierarchy that has unknowns, and one for the prior's θ."""

    def __init__(self, target: GaussianTarget, rng: np.random.Generator) -> None:
        self.target = target
        self.rng = rng
        self.hierarchies = [Hierarchy(target, terms, not k) for k, terms in enumerate(hierarchies(target.terms))]
        self.kernels: dict[Hierarchy | None, Kernel] = {}

    def __call__(self, state: State, gain: float = 0.0) -> None:
        variances = self.target.prior.variances
        for hierarchy in self.hierarchies:
            response = hierarchy.response(state)
            if hierarchy in self.kernels:
                log_density = hierarchy.given_coefficients(state, response)
                state.theta = self.kernels[hierarchy].move(state.theta, log_density, self.rng, gain > 0)[0]
            elimination = hierarchy.eliminated(state, response)
            if hierarchy is self.hierarchies[-1] and None in self.kernels:
                of_prior = partial(_of_prior, self.target, local=state.local, elimination=elimination)
                state.theta = self.kernels[None].move(state.theta, of_prior, self.rng, gain > 0)[0]
            if hierarchy is self.hierarchies[-1] and variances.collapses:
                select_terms(self.target, state, elimination, self.rng)
            hierarchy.draw(state, elimination, self.rng)
        if variances.refreshes:
            refresh_locals(self.target, state, state.points, self.rng)

    def refit(self, visited: State, autocorrelation_time: float) -> None:
        for kernel in self.kernels.values():
            kernel.refit(visited.theta)

    def search(self, chains: int, walks: int = 1) -> tuple[State, bool]:
        """Return chains that are dealt out to the end points with weight, and whether those lie at several modes.

        Scattered starts climb by turns: each part of θ goes to its mode given the rest, and the effects are then drawn.
        The end points are compared by their marginal density, and the kernels are fitted at the highest.
        """
        target = self.target
        ends = scattered_scales(target, _STARTS, target.prior.basis.shape[1] < target.df, self.rng)
        ends.points = np.zeros((_STARTS, target.columns.plan.size))
        self(ends)
        for _ in range(_ROUNDS):
            ends = ends.take(np.sort(by_height(ends.points.sum(axis=1) + ends.theta.sum(axis=1), np.inf)))
            for part in self._parts(ends):
                ends.theta[:, part.positions] = maximise(part.objective, ends.theta[:, part.positions])
            visited = np.empty((_SETTLING, *ends.local.shape))
            for local in visited:
                self(ends)
                local[:] = ends.local
        if ends.local.size:
            ends.local = typical_locals(target, visited)
            share_locals(target, ends, visited)

        heights = target.log_heights(ends)
        order = by_height(heights)
        ends, heights = ends.take(order), heights[order]
        target.require_resolved(ends)
        far = np.asarray((ends.local != ends.local[0]).any(axis=1))
        for part in self._parts(ends):
            proposal = TProposal.laplace(partial(_of_first, part.objective), ends.theta[0, part.positions])
            far |= np.abs(proposal.standardised(ends.theta[:, part.positions])).max(axis=1) > FAR
            most = _TRIES_PER_UNKNOWN * (len(part.positions) - 1)
            tries = int(max(1, min(most, _FREE_OPERATIONS / (4 * part.cost))))
            self.kernels[part.hierarchy] = Kernel(
                part.positions, tries, proposal, skewed=len(part.positions) >= MANY_SCALES
            )
        apart = np.zeros(len(order), bool)
        apart[far] = has_valley(target, ends, heights, 0, np.flatnonzero(far))
        # Other modes come straight after the highest end point, so that even a few chains start at each.
        plausible = np.flatnonzero(heights > heights[0] - NEGLIGIBLE)[1:]
        order = np.append(0, plausible[np.argsort(~apart[plausible], kind="stable")])
        shorten_warm_up(self, chains * walks, target)
        return ends.take(np.resize(order, chains).repeat(walks)), bool(apart.any())

    def _parts(self, state: State) -> Iterator[_Part]:
        """Yield those that have unknowns, each given the state as it then is."""
        target = self.target
        for hierarchy in self.hierarchies:
            response = hierarchy.response(state)
            if len(positions := target.positions(hierarchy.blocks)):
                objective = partial(
                    _of_positions, state, positions, hierarchy.given_coefficients(state, response).in_chunks
                )
                yield _Part(hierarchy, positions, objective, hierarchy.cost)
        if len(positions := target.positions(["prior"])):
            elimination = hierarchy.eliminated(state, response)

            def log_density(theta: Floats, chains: Integers) -> Floats:
                return _of_prior(
                    target, theta, state.local[chains], elimination._replace(gram=elimination.gram[chains])
                )

            yield _Part(
                None, positions, partial(_of_positions, state, positions, log_density), elimination.gram[0].size * 10
            )


def _of_positions(
    state: State, positions: Integers, log_density: Objective, points: Floats, chains: Integers
) -> Floats:
    theta = state.theta[chains]
    theta[:, positions] = points
    return log_density(theta, chains)


def _of_first(objective: Objective, points: Floats) -> Floats:
    return objective(points, np.zeros(len(points), int))
