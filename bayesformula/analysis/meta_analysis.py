"""A meta-analysis: rows are studies' estimates with known variances, and group intercepts let their effects differ."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesformula.arrays import Floats
from bayesformula.distributions.sampled import Empirical
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model
from bayesformula.model.responses import of_fitted_rows
from bayesformula.posterior import Posterior
from bayesformula.posterior.settings import Purpose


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


@dataclass(frozen=True)
class Forest:
    """Each array has rows centre, lower and upper."""

    studies: list[str]
    own: Floats  # (3, k): from each study alone
    shrunken: Floats | None  # (3, k): the posterior of its true effect; None where all share one
    pooled: Floats  # (3,)
    new_study: Floats | None  # (3,): the true effect of another


def forest(posterior: Posterior, alpha: float) -> Forest:
    """With moderators, the pooled effect and the new study are at their averages over the studies."""
    model = posterior.model
    design = model.design
    variances = sampling_variances(model)
    if variances is None:
        raise BayesFormulaError(
            "plot.forest needs a meta-analysis, whose rows have known variances: blm('y ~ 1 + (1 | study)', data, "
            "priors.Reference(sigma=1), weights=1 / variances). For other grouped fits, see plot.groups()."
        )
    reach = -special.ndtri(alpha / 2) * np.sqrt(variances)
    own = np.array([design.y, design.y - reach, design.y + reach])
    x = design.x().mean(axis=0, keepdims=True)
    mean = posterior.linear(x, design.offset.mean())
    pooled = np.concatenate([mean.interval(1.0)[0], *mean.interval(alpha)])
    if not model.spec.groups:
        return Forest(list(map(str, design.index)), own, None, pooled, None)
    draws = posterior.draws.joint
    responses = of_fitted_rows(model)
    spread = responses(design.in_new_groups()).unseen_sd(draws, slice(1))
    normal = special.ndtri((posterior.generator(Purpose.PREDICTION).permutation(len(draws)) + 0.5) / len(draws))
    new = draws.coefficients @ x.T + design.offset.mean() + spread * normal[:, None]
    return Forest(_names(model), own, _summary(responses(design).eta(draws), alpha), pooled, _summary(new, alpha)[:, 0])


def _names(model: Model) -> list[str]:
    """By the finest grouping. Several estimates from one study are numbered."""
    term = max(model.spec.groups, key=lambda term: len(term.levels))
    names = pd.Series(term.levels[model.design.group(term)[0]]).astype(str)
    numbers = names.groupby(names).cumcount() + 1
    return list(names.mask(names.duplicated(keep=False), names + " (" + numbers.astype(str) + ")"))


def _summary(draws: Floats, alpha: float) -> Floats:
    return np.array([np.median(draws, axis=0), *Empirical(draws, 1).interval(alpha)])
