"""A model of any other family as the driver sees it, with the starts from which its modes are sought."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.blocks.groups import group_block
from bayesformula.distributions.draws import Draws
from bayesformula.distributions.sampled import HeavyScale
from bayesformula.engines.latent.finite_moments import heavy_group_scales
from bayesformula.engines.latent.generalised.approximation import (
    EXACT,
    NEAR,
    Expanded,
    NewtonPoint,
    averaged,
    conditional_mode,
)
from bayesformula.engines.latent.generalised.density import Density
from bayesformula.engines.latent.generalised.sweep import HamiltonianSweep
from bayesformula.engines.latent.independence import MOST_SCALES
from bayesformula.engines.latent.modes import LOCAL_REACH, scattered_scales
from bayesformula.engines.latent.target import State, Sweep, Target
from bayesformula.families.rowwise import OWN
from bayesformula.numerics.divergence import ImproperScale
from bayesformula.numerics.optimise import maximise
from bayesformula.numerics.t_proposal import LogDensity, TProposal

_OPERATIONS_PER_ROW = 100  # in a log ratio
_MOST_WITH_SCALES = 100  # dense unknowns, beyond which a factorisation for each independent proposal costs too much

_NEWTON_STEPS = 30
_ROUNDS = 6  # of the search for the mode of θ, each of which ends in a new mode of x
_LEAST_GAIN = 0.02  # in log density, of a step of θ
_SETTLED = 0.2  # in log density: the gain of a round that is the last
_FAR_OUT = 10.0  # in the log of an sd, where its density has reached its limiting slope
_LEAST_FALL = 0.5  # of the log density in one unit out there; an integrable one falls by 1 or more

_FEW_ROWS = 500  # up to which every kind of start is tried, needed or not
_SCATTERED = 3  # starts that scatter the scales, on so few rows
_SCANNED = np.array([-8.0, -6, -4.5, -3, -2, -1, 0, 1, 2, 3, 4.5, 6, 8])  # along each entry of θ, from its mode
_MOST_PEAKS = 4  # of those scans
_LOOSE = 1e3  # times its prior sd, under which a coefficient follows the data
_RANDOM_CELLS = 500_000  # rows by unknowns, in all the random starts
_RANDOM_PAIRS = (2, 8)
_RANDOM_REACH = (0.5, 1.0, 0.25)  # in the sds that a single row would leave

_MOST_WALKERS = 32
_SHORTEST_WALK = 50
#: Rows that cost one walker as much as a sweep's overhead does. Each walker adds a warm-up, and shortens the walks.
_OVERHEAD_ROWS = 8000


class GeneralisedTarget(Density, Target):
    """It serves any prior and group terms."""

    @property
    def cost(self) -> float:
        return _OPERATIONS_PER_ROW * (self._rows + self.size) + self.dense**3 / 20

    @property
    def _rows(self) -> int:
        """The number of rows that one evaluation works through."""
        return sum(term.rows for term in self.likelihood)

    def approximation(self, state: State) -> Expanded:
        return averaged(self, state)

    # The search for modes

    def at_first_scales(self, point: Floats) -> State:
        """Return the mode of x given plausible scales, above a point that may lack its effects."""
        return self._given_scales(*self.first_scales(), np.pad(point, (0, self.size - len(point))))

    def other_points(self, first: State, rng: np.random.Generator) -> Iterator[State]:
        """Yield where the data alone would put the coefficients, and random points if the likelihood can have modes.

        A prior that conflicts with the data has a mode of its own, where σ or a dispersion takes up the misfit.
        """
        n = self.distribution.design.n
        given = self.approximation(first).given(first.theta, first.local)
        k = self.proper.stop - self.proper.start
        # Without a conflict, the squared length of the step towards the data alone is at most about χ²(k).
        if k and (n <= _FEW_ROWS or self.by_data_alone(first, steps=0).step.length ** 2 > 2 * k + 4):
            point, seen = self.by_data_alone(first).point.copy(), self.seen(first.points)[0]
            if self.warp:
                point[self.warp.span] = self.warp.densities.near(
                    point[self.warp.span], np.abs(point - seen)[self.warp.span] / 100
                )
            yield State(first.theta.copy(), first.local + LOCAL_REACH * ~self.prior.variances.indicators, point[None])
        if not self.distribution.unimodal:
            pairs = int(np.clip(_RANDOM_CELLS // (2 * n * self.dense), *_RANDOM_PAIRS))
            w = np.zeros((pairs, self.size))
            w[:, : self.dense] = rng.standard_normal((pairs, self.dense))
            w *= (np.resize(_RANDOM_REACH, pairs) * n**0.5 / np.linalg.norm(w, axis=1))[:, None]
            for point in given.whitening.at(np.vstack([w, -w])):
                yield self._given_scales(first.theta, first.local, point)

    def by_data_alone(self, state: State, steps: int = _NEWTON_STEPS) -> NewtonPoint:
        """Climb from one state under a prior that hardly holds the coefficients, which no warp then bounds."""
        precision = self.precision(state.theta, state.local)
        loose = precision._replace(sds=_LOOSE * np.maximum(precision.sds, 1))
        alone = replace(self, priors=(), warp=None) if self.priors or self.warp else self
        return conditional_mode(alone, loose, self.seen(state.points)[0], NEAR, steps, self._held)

    def other_scales(self, first: State, rng: np.random.Generator) -> Iterator[State]:
        """Yield any further peak of the density along each entry of θ, and on few rows some scattered scales."""
        d = first.theta.shape[1]
        scanned = first.theta + _SCANNED[:, None, None] * np.eye(d)
        heights = self.near(first)(scanned.reshape(-1, d)).reshape(-1, d) if d else np.zeros((len(_SCANNED), 0))
        padded = np.pad(heights, [(1, 1), (0, 0)], constant_values=-np.inf)
        peaks = (heights > np.maximum(padded[2:], padded[:-2])) & (np.abs(_SCANNED) > 1)[:, None]
        for theta in scanned[peaks][np.argsort(-heights[peaks])][:_MOST_PEAKS]:
            yield self._given_scales(theta[None], first.local, first.points[0])
        if d and self.distribution.design.n <= _FEW_ROWS:
            for theta in scattered_scales(self, 1 + _SCATTERED, False, rng).theta[1:]:
                yield self._given_scales(theta[None], first.local, first.points[0])

    @property
    def has_latents(self) -> bool:
        return self.prior.variances.refreshes

    def update_latents(self, state: State, rng: np.random.Generator) -> None:
        """Move x towards its mode, and draw the local scales given a draw of x."""
        drawn = np.empty(state.points.shape)
        for j in range(len(state)):
            precision = self.precision(state.theta[[j]], state.local[[j]])
            mode = conditional_mode(self, precision, state.points[j], NEAR, 2, self._held)
            state.points[j] = mode.point
            drawn[j] = mode.whitening.at(rng.standard_normal((1, self.size)))[0]
        state.theta, state.local = self.refreshed(state.theta, state.local, drawn, rng)

    def climb(self, state: State) -> None:
        """Optimise θ under one expansion of the likelihood, and move that to the mode of x given θ, in turn."""
        for j in range(len(state)):
            one = state.take(np.array([j]))
            for _ in range(_ROUNDS):
                one.theta, gain = _maximum(self.near(one), one.theta) if one.theta.size else (one.theta, 0.0)
                one = self._given_scales(one.theta, one.local, one.points[0])
                if not gain > _SETTLED:
                    break
            state.theta[j], state.points[j] = one.theta[0], one.points[0]

    def log_heights(self, state: State) -> Floats:
        """Only the effects go to their mode, so that a valley between two values of the dense unknowns shows."""
        heights = np.empty(len(state))
        for j in range(len(state)):
            one = state.take(np.array([j]))
            given = self.approximation(one).given(one.theta, one.local)
            if self.groups:
                precision = self.at_sigma(given.precision, one.points[0])
                one.points += NewtonPoint.at(self, precision, slice(None), one.points[0]).step.change
            heights[j] = given.log_ratios(np.zeros(one.points.shape), one.points)[0]
        return heights

    def near(self, mode: State) -> LogDensity:
        return partial(self.approximation(mode).log_marginal, local=mode.local)

    def distances(self, mode: State, others: State) -> Floats:
        if not len(others):
            return np.zeros(0)
        both = State.joined([mode, others])
        w = self.approximation(mode).given(both.theta, both.local).whitening.whitened(both.points)[:, : self.dense]
        return np.asarray(np.linalg.norm(w[1:] - w[0], axis=1))

    @property
    def _held(self) -> slice:
        """With an effect for every row or two, the joint mode would leave the family no dispersion at all."""
        return self.own if 2 * self.effect_count > self.distribution.design.n else slice(0)

    def _given_scales(self, theta: Floats, local: Floats, point: Floats, tolerance: float = NEAR) -> State:
        mode = conditional_mode(self, self.precision(theta, local), point, tolerance, _NEWTON_STEPS, self._held)
        return State(theta.copy(), local.copy(), mode.point[None].copy())

    def require_proper_sds(self, state: State) -> None:
        """Follow each group sd with an improper prior far out, where the density of its log must fall."""
        for term, group in enumerate(self.groups):
            for position, j in enumerate(group.unknown, self.spans[group_block(term)].start):
                if group.sds[j].proper:
                    continue
                far = state.theta + np.outer([_FAR_OUT - 1, _FAR_OUT], np.arange(state.theta.size) == position)
                ends = (self._given_scales(theta[None], state.local, state.points[0], EXACT) for theta in far)
                inner, outer = self.log_heights(State.joined(ends))
                if outer > inner - _LEAST_FALL:
                    raise ImproperScale(group_block(term))

    # Sampling

    @property
    def suits_independence(self) -> bool:
        variances = self.prior.variances
        few = variances.size <= MOST_SCALES and self.dense <= _MOST_WITH_SCALES
        return not self.groups and not self.warp and not variances.local_size and (few or not variances.size)

    def walks(self, draws: int, chains: int) -> int:
        """With W walkers in all, the time is about (warm-up + draws/W)·(overhead + W·rows)."""
        rows = self._rows + self.size + self.dense**2
        best = min(np.sqrt(draws * chains / sum(HamiltonianSweep.windows) * _OVERHEAD_ROWS / rows), _MOST_WALKERS)
        most = max(min(round(best / chains), draws // _SHORTEST_WALK), 1)
        return max(walks for walks in range(1, most + 1) if draws % walks == 0)

    def sweep(self, mode: State, proposal: TProposal, count: int, rng: np.random.Generator) -> tuple[Sweep, State]:
        """The chains start with θ and any indicators scattered, and with x at its mode given those."""
        approximation = self.approximation(mode)
        theta = proposal.centre + np.clip(rng.standard_normal((count, len(proposal.centre))), -2, 2) @ proposal.root.T
        variances = self.prior.variances
        local = np.where(variances.indicators, variances.start_local(count, rng), mode.local)
        points, log_ratios = approximation.at(theta, local, np.zeros((count, self.size)))
        state = State.joined([State(theta, local, points), mode])
        return HamiltonianSweep(approximation, proposal, rng), state.take(
            np.where(log_ratios > -np.inf, range(count), -1)
        )

    # What is reported

    def draws(self, state: State) -> Draws:
        variances = self.prior.variances
        of_scales = self.split(state.theta)
        points = self.seen(state.points[:, : self.dense].copy())
        points[:, self.proper] *= variances.log_variances(of_scales["prior"], state.local) > -np.inf
        sigma = self.sigma(points)
        thetas = {OWN: self.coordinates.own(points)}
        coefficients = self.coordinates.coefficients(points)
        rows = self.model.family_rows(self.distribution.block.report(thetas[OWN]), coefficients)
        rows |= variances.report(of_scales["prior"])
        for term, group in enumerate(self.groups):
            thetas[group_block(term)] = of_scales[group_block(term)]
            rows |= group.rows(thetas[group_block(term)], sigma)
        return Draws(coefficients, sigma if self.model.likelihood.has_sigma else None, rows, thetas)

    def heavy_scales(self) -> Iterator[HeavyScale]:
        return heavy_group_scales(self.groups, self.prior.flat, self.model.columns)


def _maximum(log_density: LogDensity, theta: Floats) -> tuple[Floats, float]:
    """Return the local maximum above one θ, and how much higher that is."""
    found = maximise(lambda points, _: log_density(points), theta, _LEAST_GAIN)
    return found, float(np.diff(log_density(np.vstack([theta, found])))[0]) if (found != theta).any() else 0.0
