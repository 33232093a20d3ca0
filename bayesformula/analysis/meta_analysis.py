"""A meta-analysis: rows are studies' estimates with known variances, and group intercepts let their effects differ."""

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.model import Model


def pools_studies(model: Model) -> bool:
    """Whether the rows are estimates with known variances or covariances, whose true values vary by group."""
    likelihood = model.likelihood
    known = model.family.sigma_prior.known and (model.design.weighted or (likelihood.normal and likelihood.correlated))
    return bool(known and likelihood.linear and model.spec.groups)


def sampling_variances(model: Model) -> Floats | None:
    """Each row's, if the model is a meta-analysis."""
    sigma = model.family.sigma_prior.known
    likelihood = model.likelihood
    if not (sigma and likelihood.linear and likelihood.normal and model.design.weighted and model.design.in_memory):
        return None
    if any(term.coefficients != ("Intercept",) for term in model.spec.groups):
        return None
    return sigma**2 / model.design.weights


def typical_variance(model: Model) -> float | None:
    """The sampling variance of a typical study, against which I² is reckoned; None unless there are studies.

    It is (k − p) / tr(W − WX(XᵀWX)⁻¹XᵀW), which without moderators is that of Higgins and Thompson (2002).
    """
    return model.design.learned("typical sampling variance", lambda: _typical_variance(model))


def _typical_variance(model: Model) -> float | None:
    variances = sampling_variances(model)
    if variances is None:
        return None
    weighted = model.design.x() / np.sqrt(variances)[:, None]
    leverage = np.einsum("ij,ji->i", weighted, np.linalg.pinv(weighted))
    free = len(variances) - leverage.sum()
    return float(free / ((1 - leverage) / variances).sum()) if free > 0.5 else None
