"""The Hamiltonian sweep, which serves every family. Its moves are in w, where the posterior is nearly standard normal.

1. Hamiltonian steps move w given the scales.
2. The prior updates its local scales given x.
3. Up to five entries of θ at a time move given w, and so carry x with them. So do indicators of inclusion.
4. Where a spread is poorly known, it moves along the funnel that it forms with x.
"""

from dataclasses import dataclass

import numpy as np

from bayesformula.arrays import Booleans, Floats, Integers, chunks
from bayesformula.blocks.groups import group_block
from bayesformula.engines.latent.generalised.approximation import Expanded, GivenScales, averaged
from bayesformula.engines.latent.target import Approximation, State, Sweep
from bayesformula.numerics.kernel import Kernel
from bayesformula.numerics.t_proposal import TProposal

_QUARTER_TURN = np.pi / 2  # which takes a standard normal to an independent one
_LONGEST_PATH = 4.0  # in quarter turns
_MOST_STEPS = 48
_ACCEPTANCE = 0.78  # of the Hamiltonian steps
_BATCH = 5  # entries of θ that are proposed together, few enough that fresh values are often accepted
_MOST_FLIPS = 20  # of indicators, in a sweep
_SLOW = 4.0  # an autocorrelation time, in sweeps
_POORLY_KNOWN = 0.25  # the posterior sd of the log of a spread


@dataclass(eq=False)
class Walkers:
    """Some states with what the moves know of them. Their joint density is exp(log ratio − |w|²/2)."""

    given: GivenScales
    w: Floats
    points: Floats
    log_ratios: Floats

    @classmethod
    def at(cls, given: GivenScales, w: Floats) -> "Walkers":
        points = given.whitening.at(w)
        return cls(given, w, points, given.log_ratios(w, points))

    @classmethod
    def at_points(cls, given: GivenScales, points: Floats) -> "Walkers":
        w = given.whitening.whitened(points)
        return cls(given, w, points.copy(), given.log_ratios(w, points))

    @property
    def log_joint(self) -> Floats:
        """The log density in x, but for a constant."""
        return np.asarray(self.log_ratios - np.vecdot(self.w, self.w) / 2 - self.given.whitening.log_jacobian)

    def adopt(self, other: "Walkers", which: Booleans) -> None:
        self.w[which] = other.w[which]
        self.points[which] = other.points[which]
        self.log_ratios[which] = other.log_ratios[which]
        if other.given is not self.given:
            self.given.adopt(other.given, which)

    def metropolis(self, proposed: "Walkers", log_odds: Floats, rng: np.random.Generator) -> float:
        """Take each proposal with some odds, and return the mean probability of that."""
        chances = np.where(log_odds > -np.inf, np.exp(np.minimum(log_odds, 0)), 0.0)
        self.adopt(proposed, rng.random(len(chances)) < chances)
        return float(chances.mean())


@dataclass(eq=False)
class _Funnel:
    """As a log scale s changes, each entry of x has a mean a + b·exp(s), and an sd ∝ exp(power·s).

    A few events leave the intercept of a survival model as uncertain as σ is large, and no one preconditioner suits
    both ends. This move keeps each entry's standard score, with a, b and the powers fitted to the warm-up.
    """

    position: int  # of s among θ and then x
    kernel: Kernel
    trend: Floats  # a and b, (2, size)
    powers: Floats

    @classmethod
    def fitted(cls, visited: State, position: int, before: "_Funnel | None") -> "_Funnel":
        s = np.hstack([visited.theta, visited.points])[:, [position]]
        kernel = (
            before.kernel if before else Kernel(np.zeros(1, int), 1, TProposal.of(np.zeros(1), np.eye(1)), skewed=True)
        )
        kernel.refit(s)
        columns, weights = np.hstack([np.ones_like(s), np.exp(s)]), np.exp(-np.maximum(s, np.median(s)))
        trend = np.linalg.lstsq(columns * weights, visited.points * weights)[0]
        sizes = np.log(np.abs(visited.points - columns @ trend) + 1e-300)
        powers = ((s - s.mean()) * sizes).mean(axis=0) / s.var()
        return cls(position, kernel, trend, np.clip(powers, 0, 1))

    def move(self, walkers: Walkers, rng: np.random.Generator, tune: bool) -> None:
        given = walkers.given
        thetas = given.theta.shape[1]
        s = np.hstack([given.theta, walkers.points])[:, [self.position]]
        proposed = []

        def log_density(candidates: Floats) -> Floats:
            new = candidates[1]
            log_stretches = self.powers * (new - s)
            deviations = walkers.points - self.trend[0] - self.trend[1] * np.exp(s)
            points = self.trend[0] + self.trend[1] * np.exp(new) + deviations * np.exp(log_stretches)
            at = given
            if self.position < thetas:
                at = given.approximation.given(
                    np.where(np.arange(thetas) == self.position, new, given.theta), given.local
                )
            else:
                points[:, [self.position - thetas]], log_stretches[:, self.position - thetas] = new, 0.0
            proposed.append(Walkers.at_points(at, points))
            return np.array([walkers.log_joint, proposed[0].log_joint + log_stretches.sum(axis=1)])

        choice = self.kernel.move(s, log_density, rng, tune)[1]
        walkers.adopt(proposed[0], choice > 0)


class HamiltonianSweep(Sweep):
    """After each window of the warm-up the likelihood is expanded afresh, on average over the states.

    That is the normal approximation of variational inference (Opper and Archambeau, 2009), and beats the mode's where
    levels hold few rows.
    """

    windows = (10, 15, 25, 40)
    most_thinning = 5
    anneals = True

    def __init__(self, approximation: Expanded, proposal: TProposal, rng: np.random.Generator) -> None:
        self.approximation = approximation
        self.rng = rng
        self.step = _QUARTER_TURN / 2  # the longest that is accepted often enough
        self.path = _QUARTER_TURN
        cov = proposal.root @ proposal.root.T
        batches = np.array_split(np.arange(len(cov)), -(-len(cov) // _BATCH)) if len(cov) else []
        self.kernels = [
            Kernel(own, 1, TProposal.of(proposal.centre[own], cov[np.ix_(own, own)]), skewed=True) for own in batches
        ]
        self.indicators = np.flatnonzero(approximation.density.prior.variances.indicators)
        self.flip_rates = np.ones(len(self.indicators))  # about how often each is tried in a sweep
        self.funnels: dict[int, _Funnel] = {}
        self._walkers: Walkers | None = None

    def __call__(self, state: State, gain: float = 0.0) -> None:
        walkers = self._walkers
        if walkers is None or walkers.points is not state.points:
            walkers = Walkers.at_points(self.approximation.given(state.theta, state.local), state.points)
        accepted = self._hamiltonian(walkers, self.rng)
        self.step = min(self.step * np.exp(gain * (accepted - _ACCEPTANCE)), _QUARTER_TURN)
        density = self.approximation.density
        if density.prior.variances.refreshes:
            theta, local = density.refreshed(walkers.given.theta, walkers.given.local, walkers.points, self.rng)
            walkers = Walkers.at_points(self.approximation.given(theta, local), walkers.points)
        for j, kernel in enumerate(self.kernels):
            if j and j % 2 == 0:  # θ given w moves only as fast as w does
                self._hamiltonian(walkers, self.rng)
            self._move_theta(walkers, kernel, gain > 0)
        if len(self.indicators):
            shape = (min(int(self.flip_rates.sum()) + 1, _MOST_FLIPS), len(state))
            for positions in self.rng.choice(self.indicators, shape, p=self.flip_rates / self.flip_rates.sum()):
                self._flip(walkers, positions)
        for funnel in self.funnels.values():
            funnel.move(walkers, self.rng, gain > 0)
        self._walkers = walkers
        state.theta, state.local, state.points = walkers.given.theta, walkers.given.local, walkers.points

    def refit(self, visited: State, autocorrelation_time: float) -> None:
        for kernel in self.kernels:
            kernel.refit(visited.theta)
        inside = visited.local[:, self.indicators].mean(axis=0)
        self.flip_rates = 0.15 + 2 * np.sqrt(inside * (1 - inside))
        self.approximation = averaged(self.approximation.density, visited)
        self._walkers = None
        self._refit_funnels(visited, slow=autocorrelation_time > _SLOW)
        if not visited.theta.size and not visited.local.size and not self.approximation.density.groups:
            # A skewed posterior is wider than its mean curvature says, and takes a longer path to cross.
            w = self.approximation.given(visited.theta[:1], visited.local[:1]).whitening.whitened(visited.points)
            self.path = _QUARTER_TURN * float(np.clip(w.std(axis=0).max(), 1, _LONGEST_PATH))

    def _refit_funnels(self, visited: State, slow: bool) -> None:
        """A group sd has a move already, so it gets this one only where the chains are slow."""
        density = self.approximation.density
        spreads = [density.spans[group_block(term)].start for term, group in enumerate(density.groups) if group.unknown]
        spreads = [j for j in spreads if slow or j in self.funnels]
        if density.distribution.block.size and not density.distribution.ranks:
            spreads.append(visited.theta.shape[1] + density.own.start)
        sds = np.hstack([visited.theta, visited.points[:, : density.dense]]).std(axis=0)
        self.funnels = {j: _Funnel.fitted(visited, j, self.funnels.get(j)) for j in spreads if sds[j] > _POORLY_KNOWN}

    def annealed(self, approximation: Approximation, state: State, powers: Floats, rng: np.random.Generator) -> Floats:
        assert isinstance(approximation, Expanded)
        totals = np.empty(len(state))
        for part in chunks(len(state), approximation.cells):
            walkers = Walkers.at_points(approximation.given(state.theta[part], state.local[part]), state.points[part])
            totals[part] = walkers.log_ratios
            for power in powers:
                self._hamiltonian(walkers, rng, power)
                totals[part] += walkers.log_ratios
        return totals / (len(powers) + 1)

    def _hamiltonian(self, walkers: Walkers, rng: np.random.Generator, power: float = 1.0) -> float:
        """Move w given the scales, under exp(power·log ratio − |w|²/2), and return the mean chance of acceptance.

        The normal part of the dynamics is a rotation, which is exact, so only the ratio limits the step. The order is
        rotate, kick, rotate (Casas, Sanz-Serna and Shaw, 2022).
        """
        given = walkers.given
        steps = min(int(np.ceil(self.path / self.step - 0.2)), _MOST_STEPS)
        # Steps vary, lest a path be periodic. A few are much shorter, and get through where the density is steep.
        shape = (len(walkers.w), 1)
        angles = min(self.step, self.path / steps) * rng.uniform(0.75, 1.25, shape)
        angles *= np.where(rng.random(shape) < 0.08, 0.25, 1.0)
        half_turn = np.exp(-0.5j * angles)
        phase = walkers.w + 1j * rng.standard_normal(walkers.w.shape)  # position and momentum
        before = np.vecdot(phase, phase).real
        for _ in range(steps):
            phase *= half_turn
            w = phase.real.copy()
            gradient = given.approximation.density.gradient(given.whitening.at(w), given.precision)
            phase.imag += power * angles * (given.whitening.pulled_back(gradient) + w)
            phase *= half_turn
        proposed = Walkers.at(given, phase.real.copy())
        log_odds = power * (proposed.log_ratios - walkers.log_ratios) - (np.vecdot(phase, phase).real - before) / 2
        return walkers.metropolis(proposed, log_odds, rng)

    def _move_theta(self, walkers: Walkers, kernel: Kernel, tune: bool) -> None:
        proposed = []

        def log_density(candidates: Floats) -> Floats:
            proposed.append(Walkers.at(self.approximation.given(candidates[1], walkers.given.local), walkers.w))
            return np.array([walkers.log_ratios, proposed[0].log_ratios])

        choice = kernel.move(walkers.given.theta, log_density, self.rng, tune)[1]
        walkers.adopt(proposed[0], choice > 0)

    def _flip(self, walkers: Walkers, positions: Integers) -> None:
        """Put one term in or take it out, for each walker, by the position of its indicator among the locals."""
        local = walkers.given.local.copy()
        each = np.arange(len(local))
        local[each, positions] = 1 - local[each, positions]
        proposed = Walkers.at(self.approximation.given(walkers.given.theta, local), walkers.w)
        walkers.metropolis(proposed, proposed.log_ratios - walkers.log_ratios, self.rng)
