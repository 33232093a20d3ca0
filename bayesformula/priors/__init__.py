"""Priors on the coefficients, and scale priors for ``sigma=`` and ``group_prior=``."""

from bayesformula.namespace import show_public_names
from bayesformula.priors.anova import Anova
from bayesformula.priors.base import Prior
from bayesformula.priors.choice import PriorLike as PriorLike
from bayesformula.priors.choice import read_prior
from bayesformula.priors.defaults import Reference, Weak
from bayesformula.priors.global_local import R2D2, Horseshoe
from bayesformula.priors.informative import Normal, NormalInverseGamma, StudentT
from bayesformula.priors.partial import PartialJZS
from bayesformula.priors.scales import Exponential, Flat, Group, HalfCauchy, HalfNormal, HalfStudentT, InverseGamma
from bayesformula.priors.shrinkage import Lasso, Ridge, SpikeSlab
from bayesformula.priors.zellner import JZS, GPrior, HyperG

__all__ = [
    "JZS",
    "R2D2",
    "Anova",
    "Exponential",
    "Flat",
    "GPrior",
    "Group",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "Horseshoe",
    "HyperG",
    "InverseGamma",
    "Lasso",
    "Normal",
    "NormalInverseGamma",
    "PartialJZS",
    "Prior",
    "Reference",
    "Ridge",
    "SpikeSlab",
    "StudentT",
    "Weak",
]
show_public_names(__name__)


def chosen(prior: PriorLike | None) -> Prior:
    """The prior that a ``prior=`` argument stands for."""
    public = {name.lower(): globals()[name] for name in __all__ if Prior in globals()[name].__mro__[1:]}
    return Reference() if prior is None else read_prior(prior, public)
