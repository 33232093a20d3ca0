"""The marginal likelihood of a run, by bridge sampling (Meng and Wong, 1996).

At each mode, a proposal for θ and the locals is fitted to the first half of each chain, and x follows from the normal
approximation. Their mixture is bridged to the second half. Thousands of slightly skewed effects leave the two with no
overlap. Then both ends are annealed towards the other (Neal, 2001), and the bridge joins the two sets of weights
(Bennett, 1976; Crooks, 2000).
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, log_sum
from bayesformula.engines.latent.run import Run
from bayesformula.engines.latent.target import Approximation, State
from bayesformula.errors import BayesFormulaError
from bayesformula.numerics.copula import Copula
from bayesformula.numerics.diagnostics import effective_size
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.settings import Purpose

_BUDGET = 3e8  # element-wise operations at the draws, of which costly models use only some
_DRAWS_PER_SQUARE = 2  # of the number of scales, whatever they cost, since a proposal fits many less well
_FEWEST_DRAWS = 16  # where x integrates out
_FEWEST_WITH_POINTS = 500  # where it does not
_PROPOSALS_PER_DRAW = 2  # they are independent, and cost no sweep
_FEWEST_AT_A_MODE = 30  # draws, to which its part of the proposal is fitted
_AUTOCORRELATION_TIME = 4

_GOOD_ERROR = 0.04  # at 4,000 draws in all
_ANNEALED_DRAWS = 250
_MOST_RUNGS = 32  # at which annealing costs about four fits
_BRACKET = 40.0  # beyond the extreme log ratios, where the estimating equation has surely changed sign
_CLOSE = 1e-10  # the width at which its root counts as found
_HALVINGS = 100


def log_evidence(run: Run) -> LogEstimate:
    """Return log p(y), with its standard error."""
    rng = run.generator(Purpose.EVIDENCE)
    target, states = run.target, run.states
    by_chain = np.arange(len(states)).reshape(run.chains, -1)
    earlier, later = np.array_split(by_chain, 2, axis=1)
    parts = _parts(run, states.take(earlier.ravel()))
    exact = not parts[0].approximation.width

    def some(count: float) -> State:
        return states.take(later[:, :: max(1, int(later.size / max(count, 4 * run.chains)))].ravel())

    def bridged(draws: State) -> tuple[LogEstimate, float]:
        at_draws = _log_weights(parts, draws)
        if not np.isfinite(at_draws).all():
            raise BayesFormulaError(
                "The marginal likelihood is beyond floating point at some draws, as when a scale runs off to zero or "
                "infinity. Look at plot.trace(), and give that scale a tighter prior."
            )
        counts = rng.multinomial(_PROPOSALS_PER_DRAW * len(draws), [part.share for part in parts])
        proposed = [part.draw(count, rng) for part, count in zip(parts, counts, strict=True) if count]
        at_proposals = proposed[0][1] if len(parts) == 1 else _log_weights(parts, State.joined(p[0] for p in proposed))
        return bridge(at_draws.reshape(run.chains, -1), at_proposals), float(at_draws.var())

    scales = states.theta.shape[1] + states.local.shape[1]
    count = max(_BUDGET / target.cost, _DRAWS_PER_SQUARE * scales**2, _FEWEST_DRAWS if exact else _FEWEST_WITH_POINTS)
    found, variance = bridged(some(count))
    good = _GOOD_ERROR * min((4000 / len(run.trace)) ** 0.25, 2)
    if not exact and count < later.size and good < found.error < 4 * good:
        found, variance = bridged(some(later.size))
    if run.sweep and run.sweep.anneals and len(parts) == 1 and found.error > 1.5 * good:
        draws, part = some(_ANNEALED_DRAWS), parts[0]
        proposed = part.draw(len(draws), rng)[0]
        rungs = int(np.clip(variance, 4, _MOST_RUNGS))
        powers = np.arange(1, rungs + 1) / (rungs + 1)
        down = run.sweep.annealed(part.approximation, draws, powers[::-1], rng) - part.log_density(draws)
        up = run.sweep.annealed(part.approximation, proposed, powers, rng) - part.log_density(proposed)
        found = min(found, bridge(down.reshape(run.chains, -1), up), key=lambda one: one.error)
    return found.minus(-target.correction(states.theta.mean(axis=0)))


@dataclass(frozen=True)
class _Part:
    """The proposal at one mode: a copula for θ and the local scales, and independent indicators."""

    share: float
    approximation: Approximation
    copula: Copula
    is_indicator: Booleans  # among θ and the locals
    chances: Floats
    thetas: int

    @classmethod
    def fitted(cls, run: Run, own: State, share: float) -> "_Part":
        thetas = own.theta.shape[1]
        scales = np.hstack([own.theta, own.local])
        is_indicator = np.append(np.zeros(thetas, bool), run.target.prior.variances.indicators)
        copula = Copula.fitted(scales[:, ~is_indicator], len(own) / _AUTOCORRELATION_TIME)
        chances = (scales[:, is_indicator].sum(axis=0) + 1) / (len(own) + 2)
        return cls(share, run.target.approximation(own), copula, is_indicator, chances, thetas)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[State, Floats]:
        """Return some proposals, and their log weights if this is the only part."""
        scales = np.empty((size, len(self.is_indicator)))
        scales[:, ~self.is_indicator] = self.copula.draw(size, rng)
        scales[:, self.is_indicator] = rng.random((size, len(self.chances))) < self.chances
        theta, local = np.split(scales, [self.thetas], axis=1)
        points, log_ratios = self.approximation.at(theta, local, rng.standard_normal((size, self.approximation.width)))
        state = State(theta, local, points)
        return state, log_ratios - self.log_density(state)

    def log_density(self, state: State) -> Floats:
        """Return that of θ and the locals."""
        scales = np.hstack([state.theta, state.local])
        chances = np.where(scales[:, self.is_indicator] > 0, self.chances, 1 - self.chances)
        return np.asarray(self.copula.log_density(scales[:, ~self.is_indicator]) + np.log(chances).sum(axis=1))


def _parts(run: Run, earlier: State) -> list[_Part]:
    labels = run.modes.labels(earlier) if run.modes else np.zeros(len(earlier), int)
    counts = np.bincount(labels)
    visited = np.flatnonzero(counts >= min(_FEWEST_AT_A_MODE, counts.max()))
    return [_Part.fitted(run, earlier.take(labels == m), counts[m] / counts[visited].sum()) for m in visited]


def _log_weights(parts: list[_Part], state: State) -> Floats:
    """Return the log of the joint density over that of the mixture."""
    distinct = parts if parts[0].approximation.width else parts[:1]
    log_ratios = np.array([part.approximation.log_ratios(state) for part in distinct])
    log_parts = np.array([np.log(part.share) + part.log_density(state) for part in parts]) - log_ratios
    found = -log_sum(np.where(np.isfinite(log_ratios), log_parts, -np.inf))
    return np.where(np.isfinite(found), found, -np.inf)


def bridge(at_draws: Floats, at_proposals: Floats) -> LogEstimate:
    """Return the optimal bridge, from log(joint/proposal) at draws (chains, sweeps) and at independent proposals.

    With l = joint/proposal and k the effective draws per proposal, the evidence Z solves
    k·mean(Z/(Z + k·l)) over the draws = mean(k·l/(Z + k·l)) over the proposals.
    The error is Frühwirth-Schnatter's (2004), which counts the autocorrelation of the chains.
    """
    at_proposals = np.nan_to_num(at_proposals, nan=-np.inf, neginf=-np.inf)
    if np.ptp(at_draws) < 1e-9 and np.ptp(at_proposals) < 1e-9:  # nothing was left to integrate over
        return LogEstimate(float(at_draws.mean()))
    odds = np.log(effective_size(at_draws) / at_proposals.size)

    def shares(log_evidence: float) -> tuple[Floats, Floats]:
        return special.expit(log_evidence - at_draws - odds), special.expit(at_proposals + odds - log_evidence)

    def imbalance(log_evidence: float) -> float:
        of_draws, of_proposals = shares(log_evidence)
        return float(np.exp(odds) * of_draws.mean() - of_proposals.mean())

    # The imbalance rises with Z, and is nearly constant between ratios that lie far apart, where interpolation would
    # crawl. So the sorted ratios are bisected first, and then the gap that holds the root, in a fixed number of steps.
    ratios = np.sort(np.append(at_draws, at_proposals[np.isfinite(at_proposals)])) + odds
    marks = [ratios[0] - _BRACKET, *ratios, ratios[-1] + _BRACKET]
    place = bisect_left(marks, 0.0, 1, len(marks) - 1, key=imbalance)
    low, high = marks[place - 1], marks[place]
    for _ in range(_HALVINGS):
        estimate = low / 2 + high / 2
        if not high - low > _CLOSE:
            break
        low, high = (estimate, high) if imbalance(estimate) < 0 else (low, estimate)
    of_draws, of_proposals = shares(estimate)
    variance = of_draws.var() / of_draws.mean() ** 2 / effective_size(of_draws)
    variance += of_proposals.var() / of_proposals.mean() ** 2 / at_proposals.size
    gap = at_draws.min() - at_proposals.max()  # if it is positive, the evidence may lie anywhere within it
    return LogEstimate(float(estimate), float(np.fmax(np.sqrt(variance), gap / 2)))
