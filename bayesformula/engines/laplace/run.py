"""What either sampler leaves."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.distributions.draws import Draws
from bayesformula.distributions.sampled import Sampled
from bayesformula.engines.finite_moments import heavy_group_scales
from bayesformula.engines.laplace.problem import Problem
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.settings import Purpose


@dataclass(frozen=True, eq=False)
class Run(ABC):
    """The kept states, one chain after another."""

    problem: Problem
    chains: int
    scales: Floats  # (S, scales)
    dense: Floats  # (S, dense)
    whole: Integers  # the states that are held with their group effects
    points: Floats  # (len(whole), size)
    entropy: int  # for whatever is drawn after the run

    #: Whether the evidence is as doubtful as the chains are.
    evidence_from_chains = True

    @property
    @abstractmethod
    def method(self) -> str:
        """As in ``fit.method``."""

    @abstractmethod
    def evidence(self) -> LogEstimate:
        """The log of the integral of the problem's density."""

    def generator(self, purpose: Purpose) -> np.random.Generator:
        return np.random.default_rng([self.entropy, purpose.value])

    @cached_property
    def sampled(self) -> Sampled:
        trace = self.problem.draws(self.scales, self.dense, self.generator(Purpose.LOCAL_ROWS))
        if not self.problem.groups:
            return Sampled(trace, self.chains)
        model = self.problem.model
        heavy = heavy_group_scales(model.groups, model.bound.flat, model.columns)
        return Sampled(trace, self.chains, self._joint, tuple(heavy))

    def _joint(self) -> Draws:
        return replace(self.sampled.trace.take(self.whole), effects=self.problem.group_effects(self.points))
