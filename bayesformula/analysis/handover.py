"""A posterior as the prior of the next study."""

import numpy as np
import pandas as pd

from bayesformula import priors
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model


def as_prior(model: Model) -> priors.Prior:
    if model.method != "exact":
        raise BayesFormulaError(
            f"as_prior() needs an exact fit: a posterior by {model.method} is in no family of priors. "
            "Use update(rows), which adds rows to any fit."
        )
    posterior, names = model.solution.posterior, list(model.spec.names)
    root, sigma = posterior.directions * np.sqrt(posterior.parts.variance[0]), float(posterior.parts.sigma[0])
    mean, cov = pd.Series(posterior.centre, names), pd.DataFrame(root @ root.T, names, names)
    if np.isinf(posterior.df):
        return priors.Normal(mean, cov=sigma**2 * cov, sigma=sigma, _origin=model.spec)
    shape = posterior.df / 2
    return priors.NormalInverseGamma(mean, cov=cov, shape=shape, scale=shape * sigma**2, _origin=model.spec)
