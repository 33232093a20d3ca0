"""Markov chains for any target: the warm-up, the move between modes, and the run that doubles until it passes.

On small data NumPy's overhead outweighs the arithmetic, so a chain may be several walks that run side by side and are
then put end to end. Each has a warm-up of its own, and walks that disagree show as autocorrelation in their chain.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from bayesformula.arrays import Floats, Integers, log_sum
from bayesformula.engines.latent.modes import Modes
from bayesformula.engines.latent.run import Run, effects_stride, with_effects
from bayesformula.engines.latent.target import State, Sweep, Target
from bayesformula.numerics.diagnostics import ESS_LIMIT
from bayesformula.posterior.settings import DEFAULT_DRAWS, MOST_DRAWS, Settings
from bayesformula.printing import progress_bar

# Chains start at every mode whose log mass is within this of the highest. Should the jumps fail, r_hat then does too.
_PLAUSIBLE = 5.0

_EXTRA_WINDOWS = 8  # at most, while the chains have not settled
_FEWEST_STATES = 300  # from the last windows, to which the proposals are fitted
_DRIFT = 0.7  # in posterior sds: a change of the mean between windows that shows that they have not settled
_KEPT_TIME = 4.0  # the autocorrelation time of the kept draws, to which thinning brings it
_HOPEFUL = 1.75  # times that, since the slowest of many noisy estimates overstates it
_MOST_VALUES = 40_000_000  # numbers held, beyond which a run is not extended

#: It is called after each sweep, with the number of sweeps that are still planned.
Tick = Callable[[int], None]


def sample(modes: Modes, settings: Settings, rng: np.random.Generator) -> Run:
    """Tune the moves at each plausible mode, and run chains that are dealt out among those."""
    target = modes.target
    count = settings.chains * target.walks(settings.draws or DEFAULT_DRAWS, settings.chains)
    with _ticking(settings) as tick:
        plausible = [mode for mode in modes.each if mode.log_mass > -_PLAUSIBLE]
        sweeps, states = zip(*(target.sweep(mode.state, mode.proposal, count, rng) for mode in plausible), strict=True)
        if len(modes.each) == 1:
            return _kept(target, sweeps[0], states[0], settings, rng, tick, modes)
        for sweep, state in zip(sweeps, states, strict=True):
            warm_up(target, sweep, state, tick)
        jumping = ModeJumping(modes, sweeps, rng)
        # The walks of one chain start at the same mode, so that chains disagree unless the jumps work.
        origins = np.arange(count) * settings.chains // count % len(states)
        state = State.joined(states).take(origins * count + np.arange(count))
        return _kept(target, jumping, state, settings, rng, tick)


def sample_from(target: Target, sweep: Sweep, state: State, settings: Settings, rng: np.random.Generator) -> Run:
    """Run chains that have been started already, and that cannot jump between modes."""
    with _ticking(settings) as tick:
        return _kept(target, sweep, state, settings, rng, tick)


@contextmanager
def _ticking(settings: Settings) -> Iterator[Tick]:
    done = 0
    with progress_bar(settings.progress, "Sampling", " sweeps") as advance:

        def tick(left: int) -> None:
            nonlocal done
            done += 1
            advance(1, done + left)

        yield tick


def warm_up(target: Target, sweep: Sweep, state: State, tick: Tick) -> float:
    """Sweep with steps that adapt (Robbins and Monro, 1951), and after each window fit the proposals to its draws.

    It returns the autocorrelation time in the last window.
    """
    history: list[State] = []
    earlier = None
    for window in range(len(sweep.windows) + _EXTRA_WINDOWS):
        length = sweep.windows[min(window, len(sweep.windows) - 1)]
        for done in range(length):
            sweep(state, gain=min(len(state) ** 0.5 / 2, 1.5) / (1 + window + done / 5))
            history.append(state.copy())
            tick(DEFAULT_DRAWS)
        target.require_resolved(state)
        watched = np.array([np.hstack([one.theta, one.points[:, : target.dense]]) for one in history[-length:]])
        settled = earlier is not None and not _drifted(earlier, watched)
        recent = length + len(earlier) if earlier is not None and settled else length - length // 4
        if window + 1 >= len(sweep.windows):
            # Slow chains look like drifting ones. A fit to their last window alone would be too narrow.
            recent = max(recent, 2 * len(history) // 3)
        pooled = history[-recent:]
        sweep.refit(State.joined(pooled), time := _autocorrelation_time(watched))
        long_enough = window + 1 >= len(sweep.windows) and len(history) >= sweep.least_times * time
        if settled and long_enough and len(pooled) * len(state) >= _FEWEST_STATES:
            break
        earlier = watched
    return time


def _drifted(before: Floats, after: Floats) -> bool:
    """Judge by the root mean square of the worst three, so that the noise of many unknowns does not count."""
    change = np.abs(after.mean(axis=(0, 1)) - before.mean(axis=(0, 1))) / (after.std(axis=(0, 1)) + 1e-90)
    return bool(change.size and np.sqrt(np.mean(np.sort(change)[-3:] ** 2)) > _DRIFT)


def _autocorrelation_time(states: Floats) -> float:
    """Return that of the slowest unknown in (sweeps, chains, unknowns), as if it were a first-order autoregression."""
    lag = 2  # at which a move that overshoots cannot hide a slow part
    jumps = np.square(states[lag:] - states[:-lag]).mean(axis=(0, 1))
    correlations = np.nan_to_num(1 - jumps / (2 * states.var(axis=(0, 1))))
    slowest = np.clip(correlations.max(initial=0), 0, 0.99) ** (1 / lag)
    return float((1 + slowest) / (1 - slowest))


class ModeJumping(Sweep):
    """A Metropolis move from one mode to another, and then the sweep of one of the modes, each in its turn.

    The proposal is the mixture Q of `Modes`, and a move from x to x′ is accepted with probability
    min(1, [p(x′)/Q(x′)] / [p(x)/Q(x)]), as in the independence sampler (Tierney, 1994). The locals are too many to
    draw afresh, so they keep their offsets from the mode that they leave. That mode is drawn with probability
    ∝ πₘqₘ(x), which leaves the ratio as it is.
    """

    windows = (20, 40)

    def __init__(self, modes: Modes, sweeps: Sequence[Sweep], rng: np.random.Generator) -> None:
        self.modes = modes
        self.sweeps = sweeps
        self.rng = rng
        self.most_thinning = max(sweep.most_thinning for sweep in sweeps)
        self._turns = np.full(len(sweeps), 1 / len(sweeps))
        self._waiting: list[Sweep] = []  # the sweeps that are due before the next jump

    def __call__(self, state: State, gain: float = 0.0) -> None:
        if not self._waiting:
            self.jump(state)
            sweep = self.sweeps[self.rng.choice(len(self.sweeps), p=self._turns)]
            self._waiting = [sweep] * sweep.between_jumps
        self._waiting.pop()(state)

    def refit(self, visited: State, autocorrelation_time: float) -> None:
        self.modes = self.modes.refitted(visited)
        stays = np.bincount(self.modes.labels(visited), minlength=len(self.sweeps))[: len(self.sweeps)]
        self._turns = np.sqrt(stays + 1) / np.sqrt(stays + 1).sum()

    def jump(self, state: State) -> None:
        """Move the chains that accept."""
        modes = self.modes
        before = modes.log_parts(state)
        source = self._draw_rows(before)
        goal = self._draw_rows(np.broadcast_to(modes.log_shares[:, None], before.shape))
        of_modes = np.vstack([mode.state.local for mode in modes.each])
        new = State(state.theta.copy(), state.local + of_modes[goal] - of_modes[source], state.points.copy())
        new.local[:, modes.target.prior.variances.indicators] %= 2  # one in which the two modes differ is flipped
        for m in np.unique(goal):
            mode, going = modes.each[m], goal == m
            new.theta[going] = mode.proposal.draw(going.sum(), self.rng)
            if mode.approximation.width:
                w = self.rng.standard_normal((going.sum(), mode.approximation.width))
                new.points[going] = mode.approximation.at(new.theta[going], new.local[going], w)[0]
        after = log_sum(modes.log_parts(new))
        taken = np.isfinite(after) & (np.log(self.rng.random(len(state))) < log_sum(before) - after)
        taken = (taken & modes.target.is_resolved(new.theta))[:, None]
        state.theta = np.where(taken, new.theta, state.theta)
        state.local = np.where(taken, new.local, state.local)
        state.points = np.where(taken, new.points, state.points)
        state.precisions = None  # they were integrated out

    def _draw_rows(self, log_weights: Floats) -> Integers:
        """Draw a row for each column, with probability ∝ its weight, by the Gumbel-max method."""
        return np.asarray(np.argmax(log_weights + self.rng.gumbel(size=log_weights.shape), axis=0))


def _kept(
    target: Target,
    sweep: Sweep,
    state: State,
    settings: Settings,
    rng: np.random.Generator,
    tick: Tick,
    modes: Modes | None = None,
) -> Run:
    """Warm up and run. Unless the settings name a number of draws, that doubles until they pass or reach the limit."""
    time = warm_up(target, sweep, state, tick)
    # A run that can be extended loses nothing by a hopeful start.
    hope = 1 if settings.draws or sweep.has_long_tail else _HOPEFUL
    thinning = min(int(np.ceil(time / _KEPT_TIME / hope)), sweep.most_thinning)
    walks = len(state)
    length = (settings.draws or DEFAULT_DRAWS) * settings.chains // walks
    has_effects = state.points.shape[1] > target.dense
    trace: list[State] = []
    held: list[State] = []
    stride = 1
    while True:
        wider = effects_stride(target, walks, length)
        held, stride = held[:: wider // stride], wider
        while len(trace) < length:
            for _ in range(thinning):
                sweep(state)
            if has_effects and len(trace) % stride == 0:
                held.append(state.copy())
            trace.append(State(state.theta, state.local, state.points[:, : target.dense]).copy())
            tick(length - len(trace))
        target.require_resolved(state)
        kept = _end_to_end(trace)
        kept.points = target.completed(kept, False, rng)
        states = kept, with_effects(walks, length, stride), _end_to_end(held) if held else None
        modes = sweep.modes if isinstance(sweep, ModeJumping) else modes
        run = Run(target, settings.chains, *states, int(rng.integers(2**63)), modes, sweep)
        draws = len(run.trace) // settings.chains
        too_long = 2 * draws > MOST_DRAWS or 2 * (run.trace.local.size + run.trace.points.size) > _MOST_VALUES
        if settings.draws or too_long or run.sampled.converged or _far_too_slow(run, draws):
            return run
        length *= 2
        sweep.refit(run.states, thinning * len(run.trace) / run.sampled.least_ess)
        if run.sampled.least_ess < ESS_LIMIT:
            thinning = min(2 * thinning, sweep.most_thinning)


def _far_too_slow(run: Run, draws: int) -> bool:
    """Return whether even the longest run would have far too few effective draws, as a second one confirms."""
    return draws > DEFAULT_DRAWS and run.sampled.least_ess * MOST_DRAWS / draws < ESS_LIMIT / 4


def _end_to_end(sweeps: Sequence[State]) -> State:
    """Return the states of some sweeps, one walk after another."""
    parts = zip(*((one.theta, one.local, one.points) for one in sweeps), strict=True)
    return State(*(np.stack(part, axis=1).reshape(len(sweeps) * len(sweeps[0]), part[0].shape[1]) for part in parts))
