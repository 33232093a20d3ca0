"""Which models have a sandwich posterior."""

from bayesformula.blocks.prior import BoundPrior
from bayesformula.engines.base import Engine
from bayesformula.engines.sandwich.least_squares import least_squares_sandwich
from bayesformula.engines.sandwich.mode import mode_sandwich
from bayesformula.engines.sandwich.posterior import SandwichPosterior
from bayesformula.engines.sandwich.testing import flattened, normal_prior
from bayesformula.errors import BayesFormulaError
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.model import Model
from bayesformula.posterior import Cost, Fitter, Posterior
from bayesformula.priors.base import Vague

_PASSES = 20  # over the rows, in a search for the mode
_PASSES_OF_CR2 = 4  # which take about as long as the clusters' leverages


def multiplying_prior(model: Model) -> BoundPrior | None:
    """Outside normal errors a vague prior places the mode. Any other multiplies the density about the default's."""
    if not isinstance(model.likelihood, RowwiseLikelihood):
        return normal_prior(model)
    if isinstance(model.given_prior, Vague):
        return None
    return normal_prior(flattened(model, lambda prior: prior == model.default_prior))


class SandwichEngine(Engine):
    """Every model with a sampling design."""

    methods = ("sandwich",)

    def takes(self, model: Model) -> bool:
        return model.sampling is not None

    def applies(self, model: Model) -> str | None:
        return "sandwich"

    def fit(self, model: Model, fitter: Fitter) -> Posterior:
        sampling = model.sampling
        assert sampling is not None
        if getattr(model.family, "sigma", None) is not None:
            raise BayesFormulaError(
                f"sigma= cannot go with noise.{sampling}, which takes every variance from the residuals. Leave it out."
            )
        likelihood = model.likelihood
        prior = multiplying_prior(model)
        if not isinstance(likelihood, RowwiseLikelihood):
            sandwich = least_squares_sandwich(model, sampling)
        else:
            about = model if isinstance(model.given_prior, Vague) else model.under(model.default_prior)
            normal_prior(about)
            model.regressors.require_independent(model.statistics.x, model.spec.names, str(sampling))
            sandwich = mode_sandwich(model, likelihood.distribution, about.bound, sampling)
        if sampling.weighs and len(sandwich.centre):
            sandwich = sandwich.wary_of_few_clusters(model)
        posterior = SandwichPosterior(model, fitter, sandwich.jointly(prior.flat) if prior else sandwich, prior)
        _ = posterior.product  # so that whatever it refuses is refused now
        return posterior

    def cost(self, model: Model, fitter: Fitter) -> Cost:
        p = len(model.spec.names)
        passes = _PASSES if isinstance(model.likelihood, RowwiseLikelihood) else 1
        passes += (
            _PASSES_OF_CR2 if model.sampling and (model.sampling.corrects_leverage or model.sampling.weighs) else 0
        )
        return Cost(passes * (1e-3 + model.design.n * p * (2e-8 + 2e-10 * p)), False)
