"""The Gaussian and log-normal families where the response is censored."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.blocks.base import ScalePrior
from bayesformula.design import Design, not_on_partitions
from bayesformula.distributions.draws import Draws
from bayesformula.families.base import Family, Rows
from bayesformula.families.generalised import GeneralisedFamily
from bayesformula.families.latent import Normal
from bayesformula.families.links import LOG, Link
from bayesformula.families.location_scale import LocationScale, LocationScaleLikelihood
from bayesformula.families.rowwise import OWN, Distribution, RowwiseLikelihood
from bayesformula.families.support import bounded_exp, require_positive
from bayesformula.numerics.sufficient import SufficientStatistics
from bayesformula.printing import Part
from bayesformula.priors.base import Regressors, Sigma


@dataclass(frozen=True, repr=False)
class Censored(GeneralisedFamily):
    """Stands in for the `uncensored` family, whose σ and precision weights it keeps."""

    uncensored: Family

    weighing = "precisions"

    def __repr__(self) -> str:
        return f"{self.uncensored} with censoring"

    @property
    def stated(self) -> Family:
        return self.uncensored

    @property
    def scale(self) -> Link:
        return self.uncensored.scale

    @property
    def ratios(self) -> str | None:
        return self.uncensored.ratios

    @property
    def sigma_prior(self) -> ScalePrior:
        return self.uncensored.sigma_prior

    def with_sigma(self, sigma: Sigma) -> Family:
        return replace(self, uncensored=self.uncensored.with_sigma(sigma))

    def distribution(self, design: Design) -> Distribution:
        return _Normal(design, Normal(), self.scale == LOG, self.sigma_prior)

    def bind(self, design: Design) -> RowwiseLikelihood:
        return (_LogNormalLikelihood if self.scale == LOG else _Likelihood).of(self, design)

    def check(self, design: Design) -> None:
        design.require_in_memory("A censored response")

    def check_rows(self, design: Design) -> None:
        if self.scale == LOG:
            require_positive(design, "LogNormal")

    def require_partitionable(self) -> None:
        raise not_on_partitions("A censored response")


class _Normal(LocationScale):
    """Row i has the sd σ/√wᵢ."""

    @property
    def linear(self) -> bool:  # type: ignore[override]
        return not self.logged

    @property
    def typical_sd(self) -> float:
        return self.spread

    @property
    def copies(self) -> Floats:
        return np.ones(self.design.n)

    @property
    def counts(self) -> Floats:
        return self.design.weights

    def sd(self, theta: Floats, rows: Rows) -> Floats:
        sigma = super().sd(theta, rows)
        return sigma / np.sqrt(self.design.weights[rows]) if self.design.weighted else sigma

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return bounded_exp(eta + self.sd(theta, rows) ** 2 / 2) if self.logged else eta

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        variance = np.broadcast_to(self.sd(theta, rows) ** 2, eta.shape)
        return (bounded_exp(variance) - 1) * self.mean(theta, eta, rows) ** 2 if self.logged else variance


class _Likelihood(LocationScaleLikelihood):
    title = "Bayesian censored regression"
    symbols = "y = {} + ε"
    has_unit_sigma = False
    words = "The errors ε are normal with sd σ. Of a censored row it is known only that y lies at or past its bound."
    if_misshapen = "Look for a missing term. If y is positive, compare() family='gaussian', 'lognormal' and 'weibull'."

    def regressors(self, statistics: SufficientStatistics) -> Regressors:
        variance = self.design.n / statistics.root[0, 0] ** 2
        recorded_sd = partial(_recorded_sd, self.distribution)
        return Regressors(self.design, statistics, self.sigma, variance, recorded_sd, self.distribution.null_sd)

    def precisions(self, typical: Draws) -> Floats:
        return self.design.weights

    def draw_blocks(self, sigma: Floats, rng: np.random.Generator) -> tuple[dict[str, Floats], Floats]:
        return {OWN: np.log(sigma)[:, None][:, : self.distribution.block.size]}, sigma

    def residual_variance(self, draws: Draws) -> Floats | None:
        return None if self.design.weighted else super().residual_variance(draws)

    def describe(self) -> list[Part]:
        return [*super().describe(), Part("Error scale σ", [], [self.sigma.describe() or str(self.sigma)])]

    def weights_in_words(self) -> str:
        return "Each row’s variance is divided by its weight."


class _LogNormalLikelihood(_Likelihood):
    title = "Bayesian censored log-normal regression"
    symbols = "log y = {} + ε"


def _recorded_sd(distribution: LocationScale) -> float:
    return distribution.design.learned("response sd", lambda: float(distribution.response.recorded.std()) or 1.0)
