"""Posterior distributions over arrays: one interface, in closed form or as draws."""

from bayesformula.posterior.interface import Draws, Marginals, Posterior
from bayesformula.posterior.marginals import SigmaMixture, Tabulated, TMixture
from bayesformula.posterior.mixture import Components, Mixture, Scalar
from bayesformula.posterior.sampled import Empirical, Sampled

__all__ = [
    "Components",
    "Draws",
    "Empirical",
    "Marginals",
    "Mixture",
    "Posterior",
    "Sampled",
    "Scalar",
    "SigmaMixture",
    "TMixture",
    "Tabulated",
]
