"""The independence sampler, for a posterior that one fixed proposal can follow.

No proposal depends on the last, so all are weighed together, which saves most of the overhead of calling NumPy. The
weights give the evidence, and drive Metropolis chains (Tierney, 1994) whose diagnostics show any that is too large.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers, log_sum, spaced
from bayesformula.engines.latent.modes import Modes
from bayesformula.engines.latent.run import Run, effects_stride, with_effects
from bayesformula.engines.latent.target import Approximation, State, Target
from bayesformula.numerics.copula import Copula
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.t_proposal import TProposal
from bayesformula.posterior.settings import DEFAULT_DRAWS, MOST_EFFECTS, TEST_ERROR, Settings

MOST_SCALES = 8  # entries of θ; with more, the weights are seldom even

_PILOT = 800  # proposals, from whose weights the next are adapted
_ADAPTATIONS = 4
_GOOD = 0.7  # an efficiency, the effective share of the proposals, that needs no adaptation
_POOR = 0.15  # below which sweeps cost less
_FEWEST_EFFECTIVE = 3  # proposals, to which w is fitted
_NOISE_MARGIN = 1.5  # since with hundreds of unknowns even a little noise that is fitted spoils the weights
_MOST_TRUST = 0.9  # in a weighted covariance, which may be singular

_BEYOND = 1.4  # times as far out as the highest 2.5% of a scale's draws, where the approximation is probed
_PROBES = 48
_DOUBTFUL_TAIL = 1.2  # the tail's length times the log ratios' spread there; fits that cut it short had 1.8 or more

_CHEAP = 2e5  # operations for each kept draw that cost little beside the rest of a fit
_KEPT_TIME = 2.7  # the autocorrelation time to which costlier proposals are thinned, which passes the diagnostics
_MOST_THINNING = 4  # of those, beyond which sweeps cost less
_MANY_EFFECTS = 1000  # for each of which that rises as much again, since sweeps slow down
_LONGEST_STAY = 25  # kept draws that the heaviest proposal may be expected to fill
_SHORT_STAY = 15  # and beyond which more proposals are weighed first
_MOST_REPEATS = 30  # of one point, or 1% of a long run; by bad luck there can be enough to decide an interval's end
_BRIEF_DRAWS = 400  # of a run that is made for its evidence alone

# A share of the proposals have t tails, which keeps the weights bounded (Hesterberg, 1995).
_HEAVY_SHARE = 0.1
_HEAVY_DF = 3


def applies(target: Target, settings: Settings) -> bool:
    """Return whether it is worth a try, and whether a batch of proposals fits in memory with their effects."""
    batch = (settings.draws or DEFAULT_DRAWS) * settings.chains
    return target.suits_independence and batch * target.effect_count <= MOST_EFFECTS // 2


def sample(modes: Modes, settings: Settings, rng: np.random.Generator, insist: bool = False) -> Run | None:
    """Return None if there are several modes, or if the weights are poor and the caller does not `insist`."""
    if len(modes.each) > 1:
        return None
    target = modes.target
    proposal, pilot, efficiency = _piloted(modes, settings, rng, insist)
    if not pilot.efficiency or (pilot.efficiency < _POOR and not insist):
        return None
    effects = max(proposal.approximation.width - target.dense, 0)
    if effects and _loses_a_tail(proposal.approximation, pilot, rng):
        return None
    if settings.brief and (run := _brief_run(modes, proposal, pilot, settings, rng)):
        return run

    # A chain's autocorrelation time is about 2/efficiency − 1. Cheap proposals are thinned to about independent draws.
    time = 2 / max(efficiency, _POOR) - 1
    first = int(np.clip(_CHEAP / target.cost, np.ceil(time / _KEPT_TIME), round(time) + 1))
    last = max(2 * first, _MOST_THINNING * (1 + effects // _MANY_EFFECTS))
    step = 1 if effects else first  # which bounds the effects that are held at once
    for thinning, state, repeats, weights in _thinned(proposal, pilot, range(step, last + 1, step), settings, rng):
        heaviest = weights.shares.max() * len(weights.logs)
        if not weights.efficiency or (heaviest > _LONGEST_STAY * last and not insist):
            return None
        is_last = thinning + step > last
        # Many effects spread the weights by chance, and there a heavy one is no sign of a tail that is missed.
        even = heaviest < thinning * (_LONGEST_STAY if is_last or effects else _SHORT_STAY)
        even = even and weights.efficiency > _POOR / 2 and repeats <= max(_MOST_REPEATS, len(state) / 100)
        if (even and thinning >= first) or (insist and is_last):
            run = _run(modes, state, settings.chains, weights.evidence if even else None, rng)
            resolved = target.is_resolved(run.trace.theta).all()
            if (insist and is_last) or (resolved and (settings.draws or run.sampled.converged)):
                return run
    return None


def _thinned(
    proposal: "_Proposal", pilot: "_Weighted", thinnings: range, settings: Settings, rng: np.random.Generator
) -> Iterator[tuple[int, State, int, "_Weights"]]:
    """Yield each thinning, the chains' states, the most that any is repeated, and the weights of all proposals so far.

    The chains run through one more batch each time, and their earlier draws are thinned to make room for its share.
    """
    draws, chains, step = settings.draws or DEFAULT_DRAWS, settings.chains, thinnings.step
    size = chains * max(step * draws, 2 * _PILOT // chains)  # a short run is judged on more than it needs
    places = np.arange(chains * draws).reshape(chains, draws)
    kept, numbers, logs = pilot.state, np.zeros(0, int), np.zeros(0)
    for batches, thinning in enumerate(thinnings, 1):
        batch = proposal.weighted(size, rng) if batches > 1 else pilot.followed_by(proposal, size - _PILOT, rng)
        count = draws // batches
        held = _chains(batch.logs, chains, rng)[:, step - 1 :: step][:, spaced(draws, count)].ravel()
        earlier = places[:, spaced(draws, draws - count)].ravel()
        order = np.argsort(np.append(earlier // draws, np.arange(len(held)) // max(count, 1)), kind="stable")
        kept = State.joined([kept.take(earlier), batch.state.take(held)]).take(order)
        numbers, logs = np.append(numbers[earlier], len(logs) + held)[order], np.append(logs, batch.logs)
        yield thinning, replace(kept), int(np.bincount(numbers).max()), _Weights(logs)


def _piloted(
    modes: Modes, settings: Settings, rng: np.random.Generator, insist: bool
) -> tuple["_Proposal", "_Weighted", float]:
    """Adapt the proposal while that helps. Return it, its last pilot, and the higher of the last two efficiencies."""
    (mode,) = modes.each
    dense = min(mode.approximation.width, modes.target.dense)
    trend = np.zeros((1 + len(mode.proposal.centre), dense))
    proposal = _Proposal(mode.approximation, mode.proposal, None, trend, np.eye(dense))
    drawn, before = proposal.weighted(_PILOT, rng), 0.0
    # Far fewer effective proposals than unknowns show nothing to adapt to.
    hopeless = 0 if insist else dense / _PILOT / 4
    for _ in range(_ADAPTATIONS):
        if not hopeless < drawn.efficiency < _GOOD or (settings.brief and drawn.evidence.error < TEST_ERROR):
            break
        before = drawn.efficiency
        proposal = proposal.adapted(drawn, rng)
        drawn = proposal.weighted(_PILOT, rng)
        if _POOR < drawn.efficiency < 1.2 * before:
            break
    return proposal, drawn, max(drawn.efficiency, before)


def _loses_a_tail(approximation: Approximation, pilot: "_Weighted", rng: np.random.Generator) -> bool:
    """Return whether some scale has a long upper tail in which the approximation is poor, as under rare events.

    Proposals there would nearly all get too little weight, so that no weight shows what they miss.
    """
    theta = pilot.state.theta[rng.choice(len(pilot.w), _PILOT, p=pilot.shares)]
    middle = np.median(theta, axis=0)
    for j, upper in enumerate(np.quantile(theta, 0.975, axis=0)):
        far = np.tile(middle + _BEYOND * (theta[theta[:, j] >= upper].mean(axis=0) - middle), (_PROBES, 1))
        log_ratios = approximation.at(far, far[:, :0], rng.standard_normal((_PROBES, approximation.width)))[1]
        if not (upper - middle[j]) * (np.quantile(log_ratios, 0.9) - np.median(log_ratios)) < _DOUBTFUL_TAIL:
            return True
    return False


def _brief_run(
    modes: Modes, proposal: "_Proposal", drawn: "_Weighted", settings: Settings, rng: np.random.Generator
) -> Run | None:
    """Add just enough proposals to a pilot for the evidence. The few draws serve only to reweight that."""
    shortfall = settings.effort * (drawn.evidence.error / TEST_ERROR) ** 2
    if shortfall > 1:
        drawn = drawn.followed_by(proposal, int(len(drawn.w) * (1.3 * shortfall - 1)), rng)
    held = _chains(drawn.logs, 1, rng)[0, spaced(len(drawn.w), _BRIEF_DRAWS)]
    if drawn.evidence.error < TEST_ERROR and modes.target.is_resolved(drawn.state.theta[held]).all():
        return _run(modes, drawn.state.take(held), 1, drawn.evidence, rng)
    return None


def _run(modes: Modes, state: State, chains: int, evidence: LogEstimate | None, rng: np.random.Generator) -> Run:
    target = modes.target
    state.points = target.completed(state, False, rng)
    length = len(state) // chains
    whole = with_effects(chains, length, effects_stride(target, chains, length))
    held = state.take(whole) if state.points.shape[1] > target.dense else None
    trace = replace(state, points=state.points[:, : target.dense])
    return Run(target, chains, trace, whole, held, int(rng.integers(2**63)), modes, None, evidence)


def _chains(log_weights: Floats, chains: int, rng: np.random.Generator) -> Integers:
    """Return which proposal each chain holds after each step. Each has an equal share of the proposals to itself.

    A chain at x takes x′ with probability min(1, w(x′)/w(x)). It starts at one of its proposals that is chosen by its
    weight, which leaves next to nothing to warm up.
    """
    own = log_weights.tolist()
    thresholds = (log_weights + rng.standard_exponential(len(own))).tolist()  # log w′ − log(uniform)
    steps = len(own) // chains
    starts = (log_weights + rng.gumbel(size=len(own))).reshape(chains, steps).argmax(axis=1)
    held = []
    for chain, start in enumerate(starts.tolist()):
        now = chain * steps + start
        for proposal in range(chain * steps, (chain + 1) * steps):
            if thresholds[proposal] > own[now]:
                now = proposal
            held.append(now)
    return np.reshape(held, (chains, steps))


@dataclass(frozen=True)
class _Weights:
    logs: Floats

    @cached_property
    def shares(self) -> Floats:
        """The weights over their sum."""
        return np.asarray(special.softmax(self.logs))

    @property
    def efficiency(self) -> float:
        return float(np.nan_to_num(1 / np.square(self.shares).sum() / len(self.logs)))

    @property
    def evidence(self) -> LogEstimate:
        error = np.sqrt(max(1 / self.efficiency - 1, 0) / len(self.logs))
        return LogEstimate(float(log_sum(self.logs) - np.log(len(self.logs))), float(error))


@dataclass(frozen=True)
class _Weighted(_Weights):
    state: State
    w: Floats

    def followed_by(self, proposal: "_Proposal", size: int, rng: np.random.Generator) -> "_Weighted":
        """Return these and some more proposals."""
        more = proposal.weighted(size, rng)
        state = State.joined([self.state, more.state])
        return _Weighted(np.append(self.logs, more.logs), state, np.vstack([self.w, more.w]))


@dataclass(frozen=True)
class _Proposal:
    """θ is t, or once adapted mostly from a copula. Given θ, ``w = [1, θ] @ trend + root @ t`` for a standard t.

    That is the dense unknowns' part of w. The effects' part is standard normal.
    """

    approximation: Approximation
    wide: TProposal
    close: Copula | None
    trend: Floats
    root: Floats

    def weighted(self, size: int, rng: np.random.Generator) -> _Weighted:
        """Draw and weigh some proposals."""
        theta = self.wide.draw(size, rng)
        if self.close:
            theta = np.where(rng.random((size, 1)) < _HEAVY_SHARE, theta, self.close.draw(size, rng))
        log_proposal = self.wide.log_density(theta)
        if self.close:
            log_proposal = _mixed(self.close.log_density(theta), log_proposal)
        t = rng.standard_normal((size, len(self.root)))
        heavy = rng.random(size) < _HEAVY_SHARE
        t[heavy] *= np.sqrt(_HEAVY_DF / rng.chisquare(_HEAVY_DF, (heavy.sum(), 1)))
        w = self.trend[0] + theta @ self.trend[1:] + t @ self.root.T
        standard = TProposal(np.zeros(len(self.root)), np.eye(len(self.root)), np.eye(len(self.root)), _HEAVY_DF)
        log_proposal += _mixed(_log_normal(t), standard.log_density(t)) - np.log(np.diag(self.root)).sum()
        local = np.zeros((size, 0))
        of_effects = rng.standard_normal((size, self.approximation.width - w.shape[1]))
        points, log_ratios = self.approximation.at(theta, local, np.hstack([w, of_effects]))
        log_weights = np.nan_to_num(log_ratios + _log_normal(w) - log_proposal, nan=-np.inf, neginf=-np.inf)
        return _Weighted(log_weights, State(theta, local, points), w)

    def adapted(self, sample: _Weighted, rng: np.random.Generator) -> "_Proposal":
        """Move towards the weighted draws, as far as their effective number warrants."""
        shares, theta = sample.shares, sample.state.theta
        effective = sample.efficiency * len(shares)
        found = self
        if theta.size:
            resampled = theta[rng.choice(len(theta), 10 * _PILOT, p=shares)]
            cov = np.cov(resampled.T) + self.wide.root @ self.wide.root.T / (2 if self.close else 1)
            close = Copula.fitted(resampled, effective, long_lower_tails=True)
            found = replace(self, wide=TProposal.of(resampled.mean(axis=0), cov), close=close)
        if not sample.w.size:
            return found
        roots = np.sqrt(shares)[:, None]
        columns = np.column_stack([np.ones(len(theta)), theta])
        change = np.linalg.lstsq(columns * roots, (sample.w - columns @ self.trend) * roots)[0]
        residuals = (sample.w - columns @ (self.trend + change)) * roots
        if not effective > _FEWEST_EFFECTIVE:
            return found
        inverse, size = np.linalg.inv(self.root), len(self.root)
        gain = np.square(columns * roots @ change @ inverse.T).sum()
        misfit = np.square(inverse @ residuals.T @ residuals @ inverse.T - np.eye(size)).sum()
        trust = _signal(misfit, size * (size + 1) / effective)
        cov = trust * residuals.T @ residuals + (1 - trust) * self.root @ self.root.T
        trend = self.trend + change * _signal(gain, change.size / effective)
        return replace(found, trend=trend, root=np.linalg.cholesky(cov))


def _signal(squares: float, noise: float) -> float:
    """Return the share of a sum of squares that its noise leaves unexplained (James and Stein, 1961), short of all."""
    return float(np.clip(1 - _NOISE_MARGIN * noise / max(squares, noise), 0, _MOST_TRUST))


def _mixed(log_close: Floats, log_heavy: Floats) -> Floats:
    return np.asarray(np.logaddexp(np.log1p(-_HEAVY_SHARE) + log_close, np.log(_HEAVY_SHARE) + log_heavy))


def _log_normal(values: Floats) -> Floats:
    return np.asarray(-(np.vecdot(values, values) + values.shape[1] * np.log(2 * np.pi)) / 2)
