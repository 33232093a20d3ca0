"""The sampler as an engine: which of its methods apply to a model, and about how long they take."""

from dataclasses import dataclass

from bayesformula.blocks.prior import at_narrowest
from bayesformula.engines.base import Engine
from bayesformula.engines.latent.gaussian.guards import require_normal_tails
from bayesformula.engines.latent.gaussian.posterior import GaussianPosterior
from bayesformula.engines.latent.generalised.posterior import GeneralisedPosterior
from bayesformula.engines.latent.generalised.series import FEWEST_ROWS
from bayesformula.families.gaussian.likelihood import NormalLikelihood
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.model import Model
from bayesformula.posterior import Cost, Fitter, Posterior
from bayesformula.posterior.settings import DEFAULT_DRAWS

# Seconds on one ordinary core, for the default number of draws.
_CELLS_PER_SECOND = 20_000  # of the matrix that each of 1,000 collapsed sweeps works through
_PER_FIT = 0.03
_PER_ROW = 1e-4  # with exact weights
_PER_SERIES_CELL = 1e-7
_HAMILTONIAN = 15  # times as much


@dataclass(frozen=True)
class LatentEngine(Engine):
    """It serves any family, prior, noise model and group terms.

    Its `method` is ``"gibbs"`` under normal or t errors. Under other families it is ``"laplace"``, ``"importance"`` or
    ``"hmc"``, and with ``"auto"`` one that fails its check hands over to the next.
    """

    method: str

    @property
    def methods(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.method,)

    def takes(self, model: Model) -> bool:
        return model.sampling is None

    def applies(self, model: Model) -> str | None:
        if self.method == "gibbs":
            return self.method if isinstance(model.likelihood, NormalLikelihood) else None
        if not isinstance(model.likelihood, RowwiseLikelihood):
            return None
        return self.method if self.method == "hmc" or _nearly_normal(model) else None

    def fit(self, model: Model, fitter: Fitter) -> Posterior:
        if self.method != "gibbs":
            return GeneralisedPosterior.of(model, fitter)
        _require_rows(model)
        return GaussianPosterior.of(model, fitter)

    def cost(self, model: Model, fitter: Fitter) -> Cost:
        n, p = model.design.n, len(model.spec.names)
        draws = (fitter.settings.draws or DEFAULT_DRAWS) / DEFAULT_DRAWS
        if self.method == "gibbs":
            _require_rows(model)
            return Cost((1 + p * (p if model.normal else n) / _CELLS_PER_SECOND) * draws, True)
        densities = 1 + 2 * any(block.size for block in model.likelihood.blocks.values())
        # A series is rarely close enough with fewer rows than this.
        exact = n if model.spec.groups or n < max(FEWEST_ROWS, 300 * p) else 0
        seconds = _PER_FIT * (1 + p / 30) + densities * _PER_ROW * exact
        seconds *= (1 if _nearly_normal(model) else _HAMILTONIAN) * max(1, (1 + draws) / 2)
        return Cost(seconds + densities * _PER_SERIES_CELL * n * p, True)


def _require_rows(model: Model) -> None:
    if not model.design.in_memory:
        require_normal_tails(model.family)


def _nearly_normal(model: Model) -> bool:
    """Return whether the posterior may be, given at most one unknown scale."""
    if model.spec.groups:
        return False
    variances = at_narrowest(model.bound).variances  # a widening scale is integrated out
    return variances.size <= 1 and not variances.local_size
