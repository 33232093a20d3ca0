"""The `Posterior` contract, with all that follows from draws and a family. Engines override what they do better."""

from bayesformula.posterior.base import Cost, Fitter, Posterior

__all__ = ["Cost", "Fitter", "Posterior"]
