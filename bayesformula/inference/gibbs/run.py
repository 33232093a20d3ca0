"""Warm-up, the kept sweeps, and their extension while the diagnostics fail."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesformula.arrays import Floats, Integers, blocks
from bayesformula.inference.gibbs.problem import Problem, group_block
from bayesformula.inference.gibbs.sweep import State, Sweep
from bayesformula.inference.quadrature import DivergenceError
from bayesformula.posterior import Draws, Sampled

DEFAULT_DRAWS = 1000
MOST_DRAWS = 8000  # per chain, when the default is extended
# Warm-up windows. After each short one the kernels are aimed at the mode again, as latent unknowns have
# moved it; after each long one they are fitted to its draws.
_AIMING, _FITTING = (3, 6, 15), (40, 60, 100)
_MOST_EFFECTS = 25_000_000  # numbers held; beyond this only some of the draws keep their group effects
_MOST_VALUES = 40_000_000  # numbers held, beyond which a run is not extended

#: Told how many sweeps are newly done, and how many are now planned.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Run:
    """The kept states. The first two axes are chains and sweeps."""

    problem: Problem
    theta: Floats
    local: Floats
    dense: Floats
    effects: tuple[Floats, ...]  # under heavy tails, for the sweeps in `joint_sweeps`
    joint_sweeps: Integers
    precisions: Floats | None  # the mean of ω
    entropy: int  # for whatever is drawn after the run

    def generator(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.entropy, purpose])

    @cached_property
    def posterior(self) -> Sampled:
        draws = self.problem.draws(merged(self.theta), merged(self.dense))
        further = self.problem.prior.variances.report_local(merged(self.local), self.generator(0))
        draws = replace(draws, parameters={**draws.parameters, **further})
        return Sampled(draws, len(self.theta), self.problem.prior.sigma.known is not None, self.joint)

    def joint(self) -> Draws:
        """The draws of `joint_sweeps`, with their group effects."""
        chains, sweeps = self.theta.shape[:2]
        draws = self.posterior.trace.take((sweeps * np.arange(chains)[:, None] + self.joint_sweeps).ravel())
        if self.effects or not self.problem.groups:
            return replace(draws, effects=tuple(map(merged, self.effects)))
        # With normal errors no step needs the effects, so they are drawn only now, if at all.
        theta, dense = (merged(values[:, self.joint_sweeps]) for values in (self.theta, self.dense))
        effects = tuple(
            np.empty((len(theta), group.levels, len(group.names))) for group in self.problem.groups
        )
        partition, rng = self.problem.partition, self.generator(1)
        for part in blocks(
            len(theta), int(self.problem.cost + partition.cost(partition.cells, dense.shape[1]))
        ):
            for held, drawn in zip(
                effects, self.problem.draw_effects(theta[part], dense[part], rng), strict=True
            ):
                held[part] = drawn
        return replace(draws, effects=effects)


def merged(values: Floats) -> Floats:
    """Chains and sweeps as one axis."""
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def sample(
    problem: Problem, draws: int | None, chains: int, rng: np.random.Generator, progress: Progress
) -> Run:
    """Run the chains. With `draws` None, their length doubles until they pass or reach the limit."""
    # Proposals far out in the tails overflow; they get weight zero.
    with np.errstate(all="ignore"):
        _require_proper(problem)
        sweep, planned = Sweep(problem, rng), draws or DEFAULT_DRAWS
        warm_up = sum(_AIMING) * _has_latents(problem) + sum(_FITTING)
        state = _warmed_up(sweep, chains, lambda: progress(1, warm_up + planned))
        record = _Record(problem, chains)
        while True:
            while len(record.states) < planned:
                sweep(state)
                record.add(state)
                progress(1, warm_up + planned)
            run = record.run(int(rng.integers(2**63)))
            too_long = 2 * planned > MOST_DRAWS or 2 * (run.local.size + run.dense.size) > _MOST_VALUES
            if draws is not None or too_long or run.posterior.converged:
                return run
            planned *= 2
            sweep.refit(merged(run.theta), merged(run.local))


def _has_latents(problem: Problem) -> bool:
    return problem.prior.variances.local_size > 0 or problem.errors.tails.heavy


def _warmed_up(sweep: Sweep, chains: int, tick: Callable[[], None]) -> State:
    state, problem = sweep.scattered(chains), sweep.problem
    for length in (_AIMING if _has_latents(problem) else ()) + _FITTING:
        visited = []
        for _ in range(length):
            sweep(state)
            visited.append((state.theta.copy(), state.local.copy()))
            tick()
        if length in _AIMING:
            sweep.aim(state)
        else:
            sweep.refit(*map(np.concatenate, zip(*visited[length // 5 :], strict=True)))
        _require_spread(problem, state)
    sweep.tuning = False
    return state


class _Record:
    def __init__(self, problem: Problem, chains: int) -> None:
        self.problem, self.states = problem, list[tuple[Floats, Floats, Floats]]()
        self.effects, self.stride, self.precisions = list[tuple[Floats, ...]](), 1, np.zeros(1)
        self.per_sweep = chains * sum(group.levels * len(group.names) for group in problem.groups)

    def add(self, state: State) -> None:
        if len(self.states) % self.stride == 0:
            self.effects.append(state.effects)
            if len(self.effects) * self.per_sweep > _MOST_EFFECTS and len(self.effects) >= 200:
                self.effects, self.stride = self.effects[::2], 2 * self.stride
        self.states.append((state.theta.copy(), state.local.copy(), state.dense))
        if state.precisions is not None:
            self.precisions = self.precisions + state.precisions.mean(axis=0)

    def run(self, entropy: int) -> Run:
        theta, local, dense = (np.stack(values, axis=1) for values in zip(*self.states, strict=True))
        effects = tuple(np.stack(values, axis=1) for values in zip(*self.effects, strict=True))
        precisions = self.precisions / len(self.states) if self.problem.errors.tails.heavy else None
        sweeps = np.arange(0, len(self.states), self.stride)
        return Run(self.problem, theta, local, dense, effects, sweeps, precisions, entropy)


class ImproperScale(DivergenceError):
    """The posterior of a scale with an improper prior does not fall off."""

    def __init__(self, block: str, towards_zero: bool) -> None:
        super().__init__(block, towards_zero)
        self.block, self.towards_zero = block, towards_zero


def _require_proper(problem: Problem) -> None:
    """Follow each scale with an improper prior far out: the density of its log must fall by about 1 a step."""
    start, local = problem.start(), np.ones(problem.prior.variances.local_size)
    ends = [("sigma", 0, -1), ("sigma", 0, 1)] if not problem.prior.sigma.proper else []
    for term, group in enumerate(problem.groups):
        name = group_block(term)
        unknown = enumerate(group.unknown, problem.spans[name].start)
        ends += [(name, position, 1) for position, j in unknown if not group.sds[j].proper]
    for name, position, direction in ends:
        theta = np.tile(start, (2, 1))
        theta[:, position] += direction * np.array([9.0, 10.0])
        collapsed = problem.collapse(theta, local, problem.whitened(theta, None))
        inner, outer = problem.log_likelihood(theta, collapsed) + problem.log_prior(theta, [name])
        if outer > inner - 0.3:
            raise ImproperScale(name, direction < 0)


def _require_spread(problem: Problem, state: State) -> None:
    """Heavy tails let σ sink without end once the model passes exactly through enough of the rows."""
    if problem.errors.tails.heavy and not problem.prior.sigma.proper:
        resolution = np.median(np.abs(problem.y) * np.sqrt(problem.errors.weights)) or problem.sigma(
            problem.start()
        )
        if not np.all(problem.sigma(state.theta) > 1e-11 * resolution):
            raise ImproperScale("sigma", True)
