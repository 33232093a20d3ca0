"""The sampler as an engine: what it needs from a model, and which models it refuses."""

import numpy as np

from bayesformula.blocks.error_model import ErrorModel
from bayesformula.design import not_on_partitions
from bayesformula.engines.base import Engine, normal_likelihood
from bayesformula.engines.gibbs.posterior import GibbsPosterior
from bayesformula.engines.gibbs.problem import Problem
from bayesformula.engines.gibbs.rows import on_all_rows
from bayesformula.engines.gibbs.run import Run
from bayesformula.engines.gibbs.sampling import sample
from bayesformula.engines.gibbs.zero_spread import zero_spread
from bayesformula.errors import ImproperPosteriorError
from bayesformula.families.base import Family
from bayesformula.families.gaussian.family import Gaussian
from bayesformula.families.gaussian.likelihood import NormalLikelihood
from bayesformula.model import Model
from bayesformula.normal.solution import Spectrum
from bayesformula.numerics.divergence import DivergenceError, TiedResponse
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.posterior import Cost, Fitter, Posterior
from bayesformula.posterior.settings import DEFAULT_DRAWS, Settings
from bayesformula.printing import progress_bar

_CELLS_PER_SECOND = 20_000  # of the matrix that each of 1,000 sweeps works through


class GibbsEngine(Engine):
    """Any prior, noise model and group terms under the Gaussian family."""

    methods = ("gibbs",)

    def applies(self, model: Model) -> str | None:
        return "gibbs" if isinstance(model.likelihood, NormalLikelihood) else None

    def fit(self, model: Model, fitter: Fitter) -> Posterior:
        _require_rows(model)
        require_residuals(model)
        require_few_ties(model)
        try:
            return GibbsPosterior(model, fitter, run_chains(fitter.settings, _problem(model)))
        except DivergenceError:
            if cause := zero_spread(model):
                raise ImproperPosteriorError(cause) from None
            raise

    def cost(self, model: Model, fitter: Fitter) -> Cost:
        _require_rows(model)
        p = len(model.spec.names)
        cells = p * (p if model.normal else model.design.n)
        return Cost((1 + cells / _CELLS_PER_SECOND) * (fitter.settings.draws or DEFAULT_DRAWS) / DEFAULT_DRAWS, True)


def run_chains(settings: Settings, problem: Problem) -> Run:
    with one_blas_thread(), progress_bar(settings.progress, "Sampling", " sweeps") as bar:
        return sample(problem, settings.draws, settings.chains, settings.generator(), bar)


def require_few_ties(model: Model) -> None:
    """Heavy tails follow the majority, so a response that is mostly one value would show no effect of anything."""
    likelihood = normal_likelihood(model)
    if not likelihood.tails.heavy or model.bound.sigma.known or not model.design.in_memory:
        return
    commonest = np.unique(likelihood.target, return_counts=True)[1].max()
    if commonest > max(model.design.n / 2, 1):
        raise TiedResponse


def require_residuals(model: Model) -> None:
    """The sampler works from cross-products, in which a nearly perfect fit is a perfect one."""
    bound = model.bound
    if bound.sigma.proper or model.design.n < len(model.spec.names):
        return
    spectrum = Spectrum.of(model.regressors.data, bound)
    holds_sigma_up = any(block.scaled and not block.variances.size for block in spectrum.prior.blocks)
    explained = float(spectrum.signal @ spectrum.signal)
    if spectrum.df <= 0 or spectrum.rss + explained == 0:
        raise DivergenceError
    if spectrum.df > len(spectrum.signal) and spectrum.rss <= 1e-12 * explained and not holds_sigma_up:
        raise DivergenceError


def require_normal_tails(family: Family) -> None:
    """For a Dask frame, whose rows the sampler cannot reweight."""
    if isinstance(family, Gaussian) and any(noise.stage == "tails" for noise in family.noise):
        raise not_on_partitions(
            "Sampling under noise.StudentT, as a Bayes factor or marginal likelihood needs too,",
            "For estimates, pass method='variational'.",
        )


def _require_rows(model: Model) -> None:
    if not model.design.in_memory:
        require_normal_tails(model.family)


def _problem(model: Model) -> Problem:
    if not model.normal:
        return on_all_rows(model)
    data = model.regressors.data
    return Problem(model.bound, ErrorModel(np.ones(len(data.y))), (), data.x, data.y, data.n, data.log_det)
