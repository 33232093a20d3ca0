"""Distributions of ``scipy.stats`` as priors: the frozen ones, and the random variables such as ``stats.Normal``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.densities import Density
from bayesformula.errors import BayesFormulaError
from bayesformula.printing import scipy_call

_LOG_SDS = np.linspace(-40, 40, 4001)  # at which the shape of a scale prior is inspected
_FAR_OUT = 20  # in log sd beyond the mode, where a tail that falls as a power has settled
_LIGHT_TAIL = 50  # a power beyond which a tail counts as lighter than any


def require_density(given: Any) -> None:
    """Refuse anything of ``scipy.stats`` but the distribution of one continuous variable."""
    example = "such as stats.halfnorm(scale=2)"
    kinds = {kind.__name__ for kind in type(getattr(given, "dist", given)).__mro__}
    if kinds & {"rv_discrete", "DiscreteDistribution"}:
        raise BayesFormulaError(
            f"The prior is discrete, and a parameter needs a density. Use a continuous distribution, {example}, or "
            "priors.SpikeSlab() to allow exact zeros."
        )
    if "rv_continuous" in kinds and not hasattr(given, "dist"):
        raise BayesFormulaError(f"The prior stats.{given.name} has no parameters yet. Call it, {example}.")
    if not kinds & {"rv_continuous", "ContinuousDistribution", "Mixture"}:
        raise BayesFormulaError(
            f"A prior from scipy.stats must be the distribution of one continuous variable, {example}, not "
            f"{type(given).__name__}. For correlated coefficients, use priors.Normal(cov=...)."
        )
    if np.ndim(given.median()):
        raise BayesFormulaError(
            f"The prior {scipy_call(given)} has arrays for parameters, but is the density of each coefficient. Give "
            "each term a key and a distribution of its own, or use priors.Normal(mean=..., sd=...)."
        )
    if not 0 < Density(given, 1).spread < np.inf:
        raise BayesFormulaError(
            f"The prior {scipy_call(given)} has no density. Check its parameters: a scale must be positive."
        )


@dataclass(frozen=True, repr=False)
class ScaleDensity(ScalePrior):
    """The sd has this distribution. Quadrature and the search for modes need it to have no bound and one peak."""

    distribution: Any

    def __post_init__(self) -> None:
        require_density(self.distribution)
        left, middle, right = self._heights[:-2], self._heights[1:-1], self._heights[2:]
        if self.distribution.support() != (0, np.inf) or np.sum((left < middle) & (middle >= right)) != 1:
            raise BayesFormulaError(
                f"The prior of an sd must cover all the positive numbers and no others, with one peak, and {self} "
                "does not. Use one such as stats.gamma(2, scale=1) or priors.HalfNormal(1)."
            )

    def __repr__(self) -> str:
        return scipy_call(self.distribution)

    @cached_property
    def _heights(self) -> Floats:
        return self.log_density(_LOG_SDS)

    @cached_property
    def decay(self) -> float:
        near, far = self.log_density(_LOG_SDS[self._heights.argmax()] + _FAR_OUT + np.arange(2.0)).tolist()
        return float(round(near - far, 3)) if near - far < _LIGHT_TAIL else np.inf

    def describe(self) -> str:
        return f"It has the density of {self}, whose median is {self.distribution.median():.3g}."

    def log_density(self, log_sd: Floats) -> Floats:
        with np.errstate(all="ignore"):
            found = self.distribution.logpdf(np.exp(log_sd)) + log_sd
        return np.where(found < np.inf, found, -np.inf)
