"""From the cheapest way to a posterior to the surest, each tried only if the one before fails its check."""

from dataclasses import replace

import numpy as np

from bayesformula.engines.laplace import chains, importance
from bayesformula.engines.laplace.condensed import CHECKED, FEWEST_ROWS, Check, condensed
from bayesformula.engines.laplace.integrated import integrated
from bayesformula.engines.laplace.mode import proper_mode
from bayesformula.engines.laplace.normal import Normal
from bayesformula.engines.laplace.problem import Problem
from bayesformula.engines.laplace.rows import Streamed
from bayesformula.engines.laplace.run import Run
from bayesformula.errors import BayesFormulaError
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.posterior.settings import DEFAULT_DRAWS, Settings


def sample(problem: Problem, settings: Settings) -> Run:
    """By the settings' method. Proposals far out in the tails overflow, and get a weight of zero."""
    rng = settings.generator()
    with one_blas_thread(), np.errstate(all="ignore"):
        if settings.method in ("auto", "laplace") and (run := _condensed_run(problem, settings, rng)):
            return run
        if settings.method == "laplace":
            raise BayesFormulaError(
                "method='laplace' does not apply to these data: they are too few for a normal approximation to be "
                "right to within Monte Carlo error. Use 'auto', which corrects it."
            )
        mode = proper_mode(integrated(replace(problem, groups=())).exact())
        return _run(problem.exact() if problem.groups else problem.given(*mode.problem.likelihood), mode, settings, rng)


def _condensed_run(problem: Problem, settings: Settings, rng: np.random.Generator) -> Run | None:
    if problem.groups or problem.warp or (settings.method == "auto" and problem.distribution.design.n < FEWEST_ROWS):
        return None
    draws = settings.chains * max(settings.draws or DEFAULT_DRAWS, DEFAULT_DRAWS)
    for mode in condensed(integrated(problem), draws, rng):
        run = _run(problem.given(*mode.problem.likelihood), mode, settings, rng)
        # Unknown scales, or rows that were kept, can take the posterior away from where the series was checked.
        if not run.scales.size and len(mode.problem.likelihood) == 1 and not problem.factors:
            return run
        if Check.of(problem, rng.choice(run.points, CHECKED), draws).passes(mode.problem):
            return run
    return None


def _run(problem: Problem, mode: Normal, settings: Settings, rng: np.random.Generator) -> Run:
    """The `mode` is that without group terms, and with any widening scale integrated out."""
    streamed = isinstance(problem.likelihood[0], Streamed)
    # With no unknowns there is nothing for Hamiltonian steps to move.
    if (settings.method != "hmc" or not problem.size) and not problem.groups and importance.applies(mode.problem):
        insist = streamed or settings.method == "importance"
        if run := importance.sample(mode, settings, rng, insist):
            return run
    if streamed:
        problem.model.design.require_in_memory(
            "Hamiltonian sampling, which this model needs as its posterior is far from normal,"
        )
    if settings.method in ("laplace", "importance"):
        raise BayesFormulaError(
            f"method={settings.method!r} does not apply to this model, whose posterior is too far from normal. "
            "Use 'hmc', or 'auto'."
        )
    return chains.sample(problem, mode.structure.expansion.point, settings, rng)
