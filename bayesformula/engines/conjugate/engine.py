"""Which models have a closed form."""

import numpy as np

from bayesformula.engines.base import Engine
from bayesformula.engines.conjugate.posterior import ConjugatePosterior
from bayesformula.families.gaussian.likelihood import NormalLikelihood
from bayesformula.model import Model
from bayesformula.normal.solution import (
    Solution,
    Spectrum,
    factorisation_seconds,
    unknown_scalars,
)
from bayesformula.posterior import Cost, Fitter, Posterior


class ConjugateEngine(Engine):
    """Exact algebra, with quadrature over one unknown scalar if there is one."""

    methods = ("exact", "quadrature")

    def applies(self, model: Model) -> str | None:
        scalars = unknown_scalars(model.bound) if model.normal else np.inf
        return self.methods[int(scalars)] if scalars < len(self.methods) else None

    def fit(self, model: Model, fitter: Fitter) -> Posterior:
        solution = Solution(Spectrum.of(model.regressors.data, model.bound))
        return ConjugatePosterior(model, fitter, solution, solution.log_evidence)

    def cost(self, model: Model, fitter: Fitter) -> Cost:
        n = model.design.n
        p = len(model.spec.names)
        seconds = factorisation_seconds(p)
        if isinstance(model.likelihood, NormalLikelihood) and model.likelihood.correlated:
            seconds += 2e-11 * n**3 + 1e-10 * n**2 * p  # to factor the covariance and whiten the columns
        return Cost(seconds, False)
