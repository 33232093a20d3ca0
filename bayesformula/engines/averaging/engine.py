"""From the candidate models to their average."""

import numpy as np

from bayesformula.engines.averaging.candidates import Candidates
from bayesformula.engines.averaging.enumeration import MOST_TERMS, enumerate_models
from bayesformula.engines.averaging.generalised import GeneralisedAverage, corrected, reweighed
from bayesformula.engines.averaging.normal import NormalAverage
from bayesformula.engines.averaging.posterior import AveragedPosterior, LargestModel
from bayesformula.engines.averaging.search import Neighbourhoods, search_models
from bayesformula.engines.averaging.space import SearchResult
from bayesformula.engines.averaging.submodels import LaplaceNeighbourhoods, SubModels
from bayesformula.errors import BayesFormulaError
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.posterior import Fitter
from bayesformula.posterior.settings import DEFAULT_DRAWS, Purpose, Settings
from bayesformula.printing import progress_bar

_MOST_ENUMERATED = 22  # as a power of two; a model takes 32 bytes
_MOST_APPROXIMATED = 15  # likewise, where each model takes Newton steps over the rows
_NEARLY_PERFECT = 1e-12  # of 1 − R²


def average(candidates: Candidates, fitter: Fitter) -> AveragedPosterior:
    """Enumerate the models, or else search among them."""
    likelihood = candidates.model.likelihood
    if isinstance(likelihood, RowwiseLikelihood):
        with one_blas_thread():
            return _generalised(SubModels(candidates, likelihood.distribution), fitter)
    problem = candidates.problem
    if _enumerates(candidates, _MOST_ENUMERATED):
        result = enumerate_models(problem)
    else:
        result = _searched(Neighbourhoods(problem), fitter.settings)
    if problem.root[-1, -1] ** 2 < _NEARLY_PERFECT:
        # The best model may fit perfectly. If its evidence then diverges, fitting it is refused.
        best = result.models.included(result.models.best(1), len(problem.space))[0]
        fitter.fit(candidates.model.submodel(candidates.design(best)))
    return NormalAverage(LargestModel.like(candidates.model), fitter, candidates, result, average)


def _generalised(models: SubModels, fitter: Fitter) -> AveragedPosterior:
    candidates = models.candidates
    settings = fitter.settings
    candidates.model.design.require_in_memory(f"bma under {candidates.model.family}")
    # Flat coefficients that separate the outcomes leave every model improper. Fitting them alone is then refused.
    candidates.model.likelihood.require_proper(bool(candidates.flat.size))
    if candidates.always:
        fitter.fit(candidates.smallest)
    models.require_proper()
    if _enumerates(candidates, _MOST_APPROXIMATED):
        with progress_bar(settings.progress, "Weighing", " models") as bar:
            result = reweighed(enumerate_models(candidates.problem), models, bar)
    else:
        result = _searched(LaplaceNeighbourhoods(candidates.problem, models), settings)
    size = settings.chains * (settings.draws or DEFAULT_DRAWS)
    correction = corrected(result, models, size, settings.generator(Purpose.EVIDENCE))
    largest = LargestModel.like(candidates.model)
    return GeneralisedAverage(largest, fitter, candidates, correction.result, average, models, correction)


def _searched(neighbourhoods: Neighbourhoods, settings: Settings) -> SearchResult:
    with one_blas_thread(), progress_bar(settings.progress, "Searching", " sweeps") as bar:
        return search_models(neighbourhoods, settings.draws, settings.generator(), bar)


def _enumerates(candidates: Candidates, most: int) -> bool:
    """Decide whether every model is to be evaluated, where 2^`most` of them can be."""
    space = candidates.problem.space
    few = len(space) <= most or (len(space) <= MOST_TERMS and space.log_count < np.log(2) * most + 1e-9)
    if candidates.method == "enumeration" and not few:
        raise BayesFormulaError(
            f"method='enumeration' takes at most 2^{most} models, of at most {MOST_TERMS} terms. "
            "Use 'auto', or move terms into always=."
        )
    return few and (candidates.method != "search" or not len(space))
