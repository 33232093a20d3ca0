"""The states that the Hamiltonian sweep moves, and their move along a funnel.

A few events leave the intercept of a survival model as uncertain as σ is large, and rare events do the same to group
effects and their sd. No one preconditioner suits both ends of such a funnel, so chains would cut its long tail short.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesformula.arrays import Booleans, Floats
from bayesformula.engines.latent.generalised.approximation import GivenScales
from bayesformula.engines.latent.target import State
from bayesformula.numerics.kernel import Kernel
from bayesformula.numerics.t_proposal import TProposal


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


class Funnel:
    """As a scale s changes, each entry of x has a mean a + b·s, and an sd ∝ s^power.

    The move changes s and keeps each entry's standard score, with a, b and the powers fitted to the warm-up.
    """

    def __init__(self, position: int, log_scale: Callable[[Floats], Floats] = np.positive) -> None:
        """The unknown at some `position` among θ and then x has a `log_scale`, which by default is itself."""
        self.position = position
        self.log_scale = log_scale
        self.kernel = Kernel(np.zeros(1, int), 1, TProposal.of(np.zeros(1), np.eye(1)), skewed=True)

    def log_scales(self, visited: State) -> Floats:
        return self.log_scale(self._unknown(visited.theta, visited.points))

    def refit(self, visited: State) -> None:
        self.kernel.refit(self._unknown(visited.theta, visited.points))
        logs = self.log_scales(visited)
        columns, weights = np.hstack([np.ones_like(logs), np.exp(logs)]), np.exp(-np.maximum(logs, np.median(logs)))
        self._a, self._b = trend = np.linalg.lstsq(columns * weights, visited.points * weights)[0]
        sizes = np.log(np.abs(visited.points - columns @ trend) + 1e-300)
        self._powers = np.clip(((logs - logs.mean()) * sizes).mean(axis=0) / logs.var(), 0, 1)

    def move(self, walkers: Walkers, rng: np.random.Generator, tune: bool) -> None:
        given = walkers.given
        place = self.position - given.theta.shape[1]  # in x, unless it is negative
        proposed = []

        def log_density(candidates: Floats) -> Floats:
            before, after = map(self.log_scale, candidates)
            log_stretches = self._powers * (after - before)
            deviations = walkers.points - self._a - self._b * np.exp(before)
            points = self._a + self._b * np.exp(after) + deviations * np.exp(log_stretches)
            if place < 0:
                theta = given.theta.copy()
                theta[:, [place]] = candidates[1]
                proposed.append(Walkers.at_points(given.approximation.given(theta, given.local), points))
            else:
                points[:, [place]], log_stretches[:, place] = candidates[1], 0.0
                proposed.append(Walkers.at_points(given, points))
            return np.array([walkers.log_joint, proposed[0].log_joint + log_stretches.sum(axis=1)])

        choice = self.kernel.move(self._unknown(given.theta, walkers.points), log_density, rng, tune)[1]
        walkers.adopt(proposed[0], choice > 0)

    def _unknown(self, theta: Floats, points: Floats) -> Floats:
        place = self.position - theta.shape[1]
        return (theta if place < 0 else points)[:, [place]]
