"""A run of the sampler as a posterior. Given the scales the coefficients are normal, which sharpens several results."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesformula.distributions.region import Region
from bayesformula.distributions.sampled import Sampled
from bayesformula.engines.conflict import conflicts
from bayesformula.engines.gibbs import bridge
from bayesformula.engines.gibbs.loo.scores import left_out
from bayesformula.engines.gibbs.run import Run, merged
from bayesformula.engines.gibbs.tail_odds import log_odds
from bayesformula.engines.gibbs.zero_spread import zero_spread
from bayesformula.errors import Note
from bayesformula.normal.solution import Spectrum
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.posterior.base import Inclusion, Posterior, inclusion_of
from bayesformula.posterior.convergence import convergence_notes
from bayesformula.posterior.loo import LeftOut
from bayesformula.posterior.settings import Purpose


@dataclass(frozen=True, eq=False, repr=False)
class RunPosterior(Posterior):
    """What any posterior that ends in a `Run` has."""

    run: Run

    @property
    def draws(self) -> Sampled:
        return self.run.posterior

    def generator(self, purpose: Purpose) -> np.random.Generator:
        return self.run.generator(purpose)

    @property
    def inclusion(self) -> Inclusion | None:
        return inclusion_of(self.model, merged(self.run.local))


class GibbsPosterior(RunPosterior):
    @property
    def method(self) -> str:
        return "gibbs"

    @property
    def ran_chains(self) -> bool:
        return True

    @cached_property
    def evidence(self) -> LogEstimate:
        with one_blas_thread():
            return bridge.log_evidence(self.run).noting(self.warnings)

    @cached_property
    def warnings(self) -> tuple[Note, ...]:
        return convergence_notes(self.model, self.draws, lambda: zero_spread(self.model))

    def cautions(self) -> list[str]:
        return conflicts(self.model, lambda: Spectrum.of(self.model.regressors.data, self.model.bound))

    def log_odds(self, region: Region) -> LogEstimate:
        return log_odds(self, region).noting(self.warnings)

    def left_out(self) -> LeftOut:
        return left_out(self)
