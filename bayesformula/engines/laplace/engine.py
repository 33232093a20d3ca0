"""The engine's three methods."""

from dataclasses import dataclass

from bayesformula.blocks.widening import at_narrowest
from bayesformula.engines.base import Engine
from bayesformula.engines.laplace import separation
from bayesformula.engines.laplace.condensed import FEWEST_ROWS
from bayesformula.engines.laplace.posterior import LaplacePosterior
from bayesformula.engines.laplace.problem import Problem
from bayesformula.engines.laplace.sampling import sample
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.model import Model
from bayesformula.posterior import Cost, Fitter, Posterior
from bayesformula.posterior.settings import DEFAULT_DRAWS

# Seconds on one ordinary core, for the default number of draws.
_PER_FIT = 0.03
_PER_ROW = 1e-4  # with exact weights
_PER_CONDENSED_CELL = 1e-7
_HAMILTONIAN = 15  # times as much


@dataclass(frozen=True)
class LaplaceEngine(Engine):
    """Any prior and group terms, under a family whose rows are independent given η.

    Under ``"auto"``, one that fails its check hands over to the next: ``"laplace"``, ``"importance"``, ``"hmc"``.
    """

    method: str

    @property
    def methods(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.method,)

    def applies(self, model: Model) -> str | None:
        if not isinstance(model.likelihood, RowwiseLikelihood):
            return None
        return self.method if self.method == "hmc" or _nearly_normal(model) else None

    def fit(self, model: Model, fitter: Fitter) -> Posterior:
        problem = Problem.of(model)
        # Wide data are always separated, and sparse priors are made for those. So they lose only their evidence.
        dense = [block for block in model.bound.blocks if not block.variances.local_size]
        if separation.has_infinite_evidence(model, problem.distribution, dense):
            raise separation.refusal(model)
        return LaplacePosterior(model, fitter, sample(problem, fitter.settings))

    def cost(self, model: Model, fitter: Fitter) -> Cost:
        n = model.design.n
        p = len(model.spec.names)
        densities = 1 + 2 * any(block.size for block in model.likelihood.blocks.values())
        # A series is rarely close enough with fewer rows than this.
        exact = n if model.spec.groups or n < max(FEWEST_ROWS, 300 * p) else 0
        seconds = (_PER_FIT * (1 + p / 30) + densities * _PER_ROW * exact) * (
            1 if _nearly_normal(model) else _HAMILTONIAN
        )
        draws = (fitter.settings.draws or DEFAULT_DRAWS) / DEFAULT_DRAWS
        return Cost(seconds * max(1, (1 + draws) / 2) + densities * _PER_CONDENSED_CELL * n * p, True)


def _nearly_normal(model: Model) -> bool:
    """Whether the posterior may be, given at most one unknown scale."""
    if model.spec.groups:
        return False
    variances = at_narrowest(model.bound).variances  # a widening scale is integrated out
    return variances.size <= 1 and not variances.local_size
