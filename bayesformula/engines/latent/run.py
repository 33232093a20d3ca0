"""The kept states of any sampler, and the draws that the rest of the package sees."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesformula.arrays import Integers
from bayesformula.distributions.draws import Draws
from bayesformula.distributions.sampled import Sampled
from bayesformula.engines.latent.modes import Modes
from bayesformula.engines.latent.target import State, Sweep, Target
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.settings import MOST_EFFECTS, Purpose

_FEWEST_WITH_EFFECTS = 800  # states that keep their effects, however many those are


@dataclass(frozen=True, eq=False)
class Run:
    """The states lie one chain after another."""

    target: Target
    chains: int
    trace: State  # all of them, with only the dense part of each point
    whole: Integers  # those that have effects
    held: State | None  # the same with their effects, unless those are drawn only when they are needed
    entropy: int  # for whatever is drawn after the run
    modes: Modes | None = None  # where they were weighed
    sweep: Sweep | None = None  # None after independent proposals
    evidence: LogEstimate | None = None  # from the weights of independent proposals

    def generator(self, purpose: Purpose) -> np.random.Generator:
        return np.random.default_rng([self.entropy, purpose.value])

    @cached_property
    def sampled(self) -> Sampled:
        draws = self.target.draws(self.trace)
        further = self.target.prior.variances.report_local(self.trace.local, self.generator(Purpose.LOCAL_ROWS))
        draws = replace(draws, parameters={**draws.parameters, **further})
        return Sampled(draws, self.chains, self._with_effects, tuple(self.target.heavy_scales()))

    @property
    def states(self) -> State:
        """The `whole` states, with their effects unless the target is exact."""
        return self.held or self.trace.take(self.whole)

    @cached_property
    def joint(self) -> State:
        """The `whole` states with their effects."""
        states = self.states
        return replace(states, points=self.target.completed(states, True, self.generator(Purpose.EFFECTS)))

    def _with_effects(self) -> Draws:
        effects = self.target.effects(self.joint.points)
        return replace(self.sampled.trace.take(self.whole), effects=effects) if effects else self.sampled.trace


def effects_stride(target: Target, walks: int, length: int) -> int:
    """Return at which interval, a power of 2, the states of some walks keep their effects."""
    most = max(MOST_EFFECTS // max(target.effect_count, 1), _FEWEST_WITH_EFFECTS)
    stride = 1
    while walks * length > most * stride and 8 * stride < length:
        stride *= 2
    return stride


def with_effects(walks: int, length: int, stride: int) -> Integers:
    """Return the positions of those states."""
    return np.arange(walks * length).reshape(walks, length)[:, ::stride].ravel()
