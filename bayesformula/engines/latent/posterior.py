"""A run as a posterior: its evidence, the odds of a region, and the ladder of methods for leaving rows out."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesformula.distributions.region import Region, odds_of
from bayesformula.distributions.sampled import Sampled
from bayesformula.engines.latent.evidence import log_evidence
from bayesformula.engines.latent.run import Run
from bayesformula.errors import Note
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.posterior.base import Inclusion, Posterior, inclusion_of
from bayesformula.posterior.convergence import convergence_notes
from bayesformula.posterior.loo import LeftOut
from bayesformula.posterior.settings import Purpose

ENOUGH_INSIDE = 200  # draws on the rarer side of a region, for counting to do


@dataclass(frozen=True, eq=False, repr=False)
class RunPosterior(Posterior):
    """What any posterior that ends in a `Run` has."""

    run: Run

    @property
    def draws(self) -> Sampled:
        return self.run.sampled

    def generator(self, purpose: Purpose) -> np.random.Generator:
        return self.run.generator(purpose)

    @property
    def inclusion(self) -> Inclusion | None:
        return inclusion_of(self.model, self.run.trace.local)


class SampledPosterior(RunPosterior):
    """A run of the model's own target."""

    @property
    def ran_chains(self) -> bool:
        return True

    @cached_property
    def evidence(self) -> LogEstimate:
        """Even weights of independent proposals give it, whatever the chains through them are like."""
        with one_blas_thread(), np.errstate(all="ignore"):
            return self.run.evidence or log_evidence(self.run).noting(self.warnings)

    @cached_property
    def warnings(self) -> tuple[Note, ...]:
        return convergence_notes(self.model, self.draws, self.cause_of_failure)

    def cause_of_failure(self) -> str | None:
        """Say why the chains fail, where more draws would not mend that."""
        return None

    def log_odds(self, region: Region) -> LogEstimate:
        """Count the draws where that will do. Otherwise find the mass of the rarer side, part by part."""
        counted = self.draws.log_odds(region)
        found = counted
        if len(self.draws.trace) <= ENOUGH_INSIDE * (1 + np.exp(min(abs(counted.log), 50))):
            parts = [region] if counted.log < 0 else list(region.outside())
            if masses := [mass for j, part in enumerate(parts) if (mass := self.far_mass(part, j))]:
                odds = odds_of(masses) if counted.log < 0 else -odds_of(masses)
                found = counted if counted.error <= odds.error else odds
        return found.noting(self.warnings)

    @abstractmethod
    def far_mass(self, region: Region, stream: int) -> LogEstimate | None:
        """Return the log probability of a region that few draws reach, or None if it cannot be found."""

    def left_out(self) -> LeftOut:
        """Climb the ladder of methods until no row is in doubt."""
        for found in self.left_out_methods():
            if not len(doubtful_rows(found)):
                break
        return found

    @abstractmethod
    def left_out_methods(self) -> Iterator[LeftOut]:
        """Yield the results of ever more costly methods."""


def doubtful_rows(found: LeftOut) -> np.ndarray:
    """Return the rows whose Pareto k is too high, the worst first."""
    assert found.pareto_k is not None
    rows = np.flatnonzero(found.pareto_k > found.k_limit)
    return rows[np.argsort(-found.pareto_k[rows])]
