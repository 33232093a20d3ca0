"""A run of either sampler as a posterior."""

from dataclasses import dataclass
from functools import cached_property

from bayesformula.distributions.region import Region
from bayesformula.distributions.sampled import Sampled
from bayesformula.engines.laplace import separation
from bayesformula.engines.laplace.loo import left_out
from bayesformula.engines.laplace.run import Run
from bayesformula.engines.laplace.tail_odds import log_odds
from bayesformula.errors import Note
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.base import Inclusion, Posterior, inclusion_of
from bayesformula.posterior.convergence import convergence_notes
from bayesformula.posterior.loo import LeftOut


@dataclass(frozen=True, eq=False, repr=False)
class LaplacePosterior(Posterior):
    run: Run

    @property
    def method(self) -> str:
        return self.run.method

    @property
    def ran_chains(self) -> bool:
        return True

    @property
    def draws(self) -> Sampled:
        return self.run.sampled

    @cached_property
    def evidence(self) -> LogEstimate:
        if self._separated:
            raise separation.refusal(self.model)
        return self.run.evidence().noting(self.warnings if self.run.evidence_from_chains else ())

    def cautions(self) -> list[str]:
        if not self._separated:
            return []
        return [
            "The terms can separate the outcomes completely, so the data do not bound the size of the slopes, and "
            f"the tails of {self.model.prior} are too heavy to. Trust their signs and order, but not their means. "
            "A prior of fixed scale, such as priors.Lasso(penalty=1), bounds them."
        ]

    @cached_property
    def _separated(self) -> bool:
        """Under the blocks with local scales. The others were checked before the fit."""
        sparse = [block for block in self.model.bound.blocks if block.variances.local_size]
        return separation.has_infinite_evidence(self.model, self.run.problem.distribution, sparse)

    @cached_property
    def warnings(self) -> tuple[Note, ...]:
        return convergence_notes(self.model, self.draws)

    @property
    def inclusion(self) -> Inclusion | None:
        return inclusion_of(self.model, self.run.scales[:, self.run.problem.thetas :])

    def log_odds(self, region: Region) -> LogEstimate:
        return log_odds(self, region).noting(self.warnings)

    def left_out(self) -> LeftOut:
        return left_out(self)
