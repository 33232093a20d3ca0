"""Positive amounts whose sd is proportional to their mean."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesformula.arrays import Floats
from bayesformula.design import Design
from bayesformula.families.dispersion import Dispersed, DispersedFamily, main_of, require_spread
from bayesformula.families.distribution import Distribution
from bayesformula.families.likelihood import Rows
from bayesformula.families.links import LOG, Link
from bayesformula.families.logarithms import digamma, log_gamma, trigamma
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.families.support import TINY, require_positive
from bayesformula.priors.base import one


@dataclass(frozen=True, repr=False)
class Gamma(DispersedFamily):
    """The response is gamma with mean μ and variance dispersion·μ², and log μ = η.

    √dispersion, which is the coefficient of variation, is HalfStudentT(3, 1).

    Parameters
    ----------
    dispersion : str, optional
        A right side for the log dispersion, such as ``"~ x + s(day) + (1 | site)"``, with the grammar of the main
        formula. The row ``dispersion`` is then that at the columns' means, and the slopes are ``log_dispersion[x]``.
    """

    @property
    def link_function(self) -> Link:
        return LOG

    def distribution(self, design: Design) -> Distribution:
        return _Gamma(design, self.dispersion is not None)

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)

    def check_rows(self, design: Design) -> None:
        super().check_rows(design)
        require_positive(design, "Gamma")


class _Likelihood(RowwiseLikelihood):
    title = "Bayesian gamma regression"
    symbols = "y ~ Gamma(μ, dispersion), log μ = {}"
    words = "A positive amount with mean μ and variance dispersion·μ²."
    if_wider = "Try family='lognormal', whose right tail is longer, and compare() the fits."
    if_misshapen = "Look for a missing term, or try family='lognormal' or 'weibull' and compare() the fits."

    def require_proper(self, flat_intercept: bool) -> None:
        require_spread(self)


class _Gamma(Dispersed):
    """The log density is a·(z − exp z + log a) − log Γ(a) − log y, for the shape a = 1/dispersion and z = log(y/μ)."""

    @property
    def per_spread(self) -> Callable[[], float]:
        return one

    @cached_property
    def _log_y(self) -> Floats:
        return np.log(self.observed)

    def rough_eta(self) -> Floats:
        return self._log_y

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        eta, shape = self.parts(theta, eta)
        z = self._log_y[rows] - eta
        constant = shape * (np.log(shape) - 1) - log_gamma(shape)
        return np.asarray(shape * (z - np.expm1(z)) + constant - self._log_y[rows])

    def slopes_and_bends(self, eta: Floats, shape: Floats, rows: Rows, bends: int) -> list[Floats]:
        z = self._log_y[rows] - eta
        excess = np.expm1(z)
        score = shape * excess
        in_log = shape * (excess - z - (np.log(shape) - digamma(shape)))
        found = [score, in_log]
        if bends:
            found.append(shape * np.exp(z))
        if bends > 1:
            found += [score, in_log + 1 + shape * (shape * trigamma(shape) - 1)]
        return found

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.exp(main_of(eta))

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        eta, shape = self.parts(theta, eta)
        return np.exp(2 * eta) / shape

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        eta, shape = self.parts(theta, eta)
        return np.asarray(special.gammainc(shape, shape * np.maximum(value, 0) * np.exp(-eta)))

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        eta, shape = self.parts(theta, eta)
        return np.asarray(np.maximum(special.gammaincinv(shape, probability) / shape * np.exp(eta), TINY))

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        eta, shape = self.parts(theta, eta)
        return np.maximum(rng.gamma(shape, np.exp(eta) / shape), TINY)
