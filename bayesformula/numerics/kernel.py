"""One Metropolis move for a few unknowns, which weighs several proposals in a single array operation.

In the standard coordinates of a t distribution q that is fitted to the target p, a move from x₀ is:

1. s² ~ (df + |x₀|²)/χ²(df + d). Given s, q is N(0, s²I) (Nishihara, Murray and Adams, 2014).
2. m = √(1 − h²)·x₀ + h·s·ε, and xᵢ = √(1 − h²)·m + h·s·εᵢ for each try. Both half-steps are preconditioned
   Crank–Nicolson, and leave x₀, x₁, ... exchangeable under q (Glatt-Holtz, Holbrook, Krometis and Mondaini, 2024).
3. With wᵢ = p(xᵢ)/q(xᵢ) and W their sum over the tries, choose try j with probability wⱼ/W, and accept it with
   probability min(1, W/(W − wⱼ + w₀)) (multiple-try Metropolis: Liu, Liang and Wong, 2000).

At a step h = 1 the tries are independent of x₀, so a good fit gives nearly independent draws. At small steps the
move is a random walk, so a poor fit is still safe. The log of an sd that may be near zero is too skewed for any t
distribution, so the coordinates may instead be the normal scores of a copula.
"""

from dataclasses import dataclass

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.numerics.copula import Copula
from bayesformula.numerics.t_proposal import LogDensity, TProposal

# Some moves take a shorter step, which frees a chain from a place where q is much too thin.
_SHORT_SHARE = 0.1
_SHORT_STEP = 0.3

# A lone try that is seldom rejected is overrelaxed: the second half-step changes sign, so that the try has
# correlation −(1 − h²) ≈ −0.5 with x₀. That makes up for the positive correlation that rejections cause.
_OVERRELAX_ABOVE = 0.65  # acceptance rate
_OVERRELAXED_STEP = 0.7

_TARGET_ACCEPTANCE = 0.3  # near the best for a random walk in a few dimensions
_ADAPTATION_RATE = 0.2  # of log h; a step ten times too long is mended in some forty moves
_SHORTEST_STEP = 1e-3
_MEMORY = 20  # moves that the acceptance rate averages over

_COPULA_DF = 15  # a copula has heavy tails of its own
_EFFECTIVE_SHARE = 0.25  # of a warm-up's draws


@dataclass
class Kernel:
    """It moves the entries `positions` of θ, in the coordinates of its `copula` or else of its `proposal`."""

    positions: Integers
    tries: int
    proposal: TProposal
    step: float = 1.0
    acceptance: float = 0.0
    skewed: bool = False  # whether a refit brings a copula
    copula: Copula | None = None

    def move(
        self, theta: Floats, log_density: LogDensity, rng: np.random.Generator, tune: bool = False
    ) -> tuple[Floats, Integers]:
        """Return a new θ for each of C chains, and its place among the (1 + tries, C) points that were weighed.

        To `tune` is to adapt the step to the share of chains that moved, by Robbins and Monro's rule.
        """
        candidates, log_proposal = self._candidates(theta, rng)
        choice = _choose(log_density(candidates) - log_proposal, rng)
        if tune:
            moved = float(np.mean(choice > 0))
            self.acceptance += (moved - self.acceptance) / _MEMORY
            self.step = min(max(self.step * np.exp(_ADAPTATION_RATE * (moved - _TARGET_ACCEPTANCE)), _SHORTEST_STEP), 1)
        return candidates[choice, np.arange(len(theta))], choice

    def refit(self, theta: Floats) -> None:
        """Fit q to some draws."""
        points = theta[:, self.positions]
        if self.skewed:
            self.copula = Copula.fitted(points, _EFFECTIVE_SHARE * len(points), long_lower_tails=True)
        else:
            self.proposal = self.proposal.refitted(points)

    def _candidates(self, theta: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return θ and then the tries, of shape (1 + tries, C, size), and log q at each but for a constant."""
        own = theta[:, self.positions]
        df = _COPULA_DF if self.copula else self.proposal.df
        points = self._with_tries(
            self.copula.standardised(own)[0] if self.copula else self.proposal.standardised(own), df, rng
        )
        log_proposal = -(df + len(self.positions)) / 2 * np.log1p(np.vecdot(points, points) / df)
        if self.copula:
            values, log_jacobian = self.copula.at(points)
            log_proposal -= log_jacobian
        else:
            values = self.proposal.centre + points @ self.proposal.root.T
        candidates = np.repeat(theta[None], self.tries + 1, axis=0)
        candidates[1:, :, self.positions] = values[1:]
        return candidates, log_proposal

    def _with_tries(self, current: Floats, df: float, rng: np.random.Generator) -> Floats:
        """Return x₀ and then the tries of steps 1 and 2, in shape (1 + tries, C, d)."""
        chains, d = current.shape
        scale = np.sqrt((df + np.vecdot(current, current)) / rng.chisquare(df + d, chains))[:, None]
        step = self.step * np.where(rng.random((chains, 1)) < _SHORT_SHARE, _SHORT_STEP, 1.0)
        sign = np.ones(1)
        if self.tries == 1 and self.acceptance > _OVERRELAX_ABOVE:
            sign = np.where(step == 1, -1.0, 1.0)
            step = np.where(step == 1, _OVERRELAXED_STEP, step)
        kept = np.sqrt(1 - step**2)
        points = scale * step * rng.standard_normal((self.tries + 1, chains, d))
        midpoint = kept * current + points[0]
        points[1:] += sign * kept * midpoint
        points[0] = current
        return np.asarray(points)


def _choose(log_weights: Floats, rng: np.random.Generator) -> Integers:
    """Choose as in step 3, which leaves x₀ more often than a choice among all the points would."""
    chains = log_weights.shape[1]
    if len(log_weights) == 2:  # a lone try leaves Metropolis's rule
        gain = log_weights[1] - np.fmax(log_weights[0], -np.inf)
        return np.asarray((gain > -rng.standard_exponential(chains)) & np.isfinite(log_weights[1]), int)
    log_weights[~np.isfinite(log_weights)] = -1e300
    weights = np.exp(log_weights - log_weights.max(axis=0))
    cumulative = np.cumsum(weights[1:], axis=0)
    total = cumulative[-1]
    for_choice, for_acceptance = rng.random((2, chains))
    choice = 1 + (cumulative < for_choice * total).sum(axis=0)
    reverse_total = total - weights[choice, np.arange(chains)] + weights[0]
    return np.where((for_acceptance * reverse_total < total) & (log_weights[1:].max(axis=0) > -1e300), choice, 0)
