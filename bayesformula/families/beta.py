"""Shares that lie between 0 and 1, and are no count of trials."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from operator import add

import numpy as np
from scipy import special

from bayesformula.arrays import Floats
from bayesformula.blocks.base import Block
from bayesformula.design import Design
from bayesformula.families.base import Rows
from bayesformula.families.dispersion import PRIOR_IN_WORDS, Dispersion, precision, require_spread
from bayesformula.families.distribution import Derivatives, Distribution
from bayesformula.families.links import Link, of_probability
from bayesformula.families.rowwise import RowwiseFamily, RowwiseLikelihood
from bayesformula.families.support import TINY, bounded_exp, require_values

_NEARLY_ONE = np.nextafter(1, 0)


@dataclass(frozen=True, repr=False)
class Beta(RowwiseFamily):
    """The response is beta with shapes μ/dispersion and (1 − μ)/dispersion, and logit μ = η.

    √dispersion ~ HalfStudentT(3, 1). The dispersion is one over the precision φ of R's ``betareg``.
    """

    @property
    def link_function(self) -> Link:
        return of_probability("logit")

    @property
    def ratios(self) -> str:
        return "Odds ratios of the mean"

    def distribution(self, design: Design) -> Distribution:
        return _Beta(design)

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)

    def check_rows(self, design: Design) -> None:
        super().check_rows(design)
        remedy = (
            "Divide a percentage by 100. For successes out of trials use family='binomial', and for a share that "
            "reaches its ends, censored(y, lower=0, upper=1) under family='gaussian'."
        )
        require_values(design, (design.y > 0) & (design.y < 1), "Beta needs values strictly between 0 and 1", remedy)


class _Likelihood(RowwiseLikelihood):
    title = "Bayesian beta regression"
    symbols = "y ~ Beta(μ/dispersion, (1 − μ)/dispersion), logit μ = {}"
    words = f"A share with mean μ and variance μ(1 − μ)·dispersion/(1 + dispersion). {PRIOR_IN_WORDS}"

    def require_proper(self, flat_intercept: bool) -> None:
        require_spread(self)


class _Beta(Distribution):
    """The shapes are a = μφ and b = (1 − μ)φ, where φ = 1/dispersion."""

    unimodal = True

    @property
    def block(self) -> Block:
        return Dispersion()

    @property
    def per_spread(self) -> Callable[[], float]:
        return partial(_slope_of_logit, self.design)

    @cached_property
    def _logs(self) -> Floats:
        """The logarithms of y and of 1 − y."""
        return np.array([np.log(self.observed), np.log1p(-self.observed)])

    def rough_eta(self) -> Floats:
        """Shares very near an end are drawn in, as their logits say little about the mean."""
        return np.asarray(special.logit(np.clip(self.observed, 1e-4, 1 - 1e-4)))

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        a, b = _shapes(theta, eta)
        log_y, log_rest = self._logs[:, rows]
        log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(precision(theta))
        return np.asarray((a - 1) * log_y + (b - 1) * log_rest - log_beta)

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        total = precision(theta)
        a, b = _shapes(theta, eta)
        log_y, log_rest = self._logs[:, rows]
        in_a, in_b = log_y - special.digamma(a), log_rest - special.digamma(b)
        slope = a * b / total  # of a in η, and of −b
        score = slope * (in_a - in_b)
        both = special.digamma(total)
        in_theta = -2 * (a * (in_a + both) + b * (in_b + both))
        if not curvature:
            return Derivatives(score, in_theta[..., None])
        # The trigamma function is ψ′(x) = 1/x² + ψ′(x + 1), and the first term would overflow by itself.
        information = (a**2 + b**2) / total**2 + slope**2 * (_trigamma(a + 1) + _trigamma(b + 1))
        return Derivatives(score, in_theta[..., None], information + score * (a - b) / total)

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.asarray(special.expit(eta))

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.asarray(special.expit(eta) * special.expit(-eta) / (1 + precision(theta)))

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        return np.asarray(special.betainc(*_shapes(theta, eta), np.clip(value, 0, 1)))

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        return np.asarray(np.clip(special.betaincinv(*_shapes(theta, eta), probability), TINY, _NEARLY_ONE))

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(np.clip(rng.beta(*_shapes(theta, eta)), TINY, _NEARLY_ONE))


def _slope_of_logit(design: Design) -> float:
    """Return 1/√(ȳ(1 − ȳ)), which takes √dispersion to about the sd of logit y."""
    total, count = design.learned("total and count of the response", partial(design.combined, _total_and_count, add))
    return float((total / count * (1 - total / count)) ** -0.5)


def _total_and_count(design: Design) -> Floats:
    return np.array([design.weights @ design.y, design.weights.sum()])


def _trigamma(x: Floats) -> Floats:
    """Return ψ′(x) for x ≥ 1 to eight digits, from its asymptotic series at x + 5. SciPy's is much slower."""
    inverse = 1 / (x + 5)
    square = inverse**2
    series = inverse + square * (1 / 2 + inverse * (1 / 6 - square * (1 / 30 - square / 42)))
    return np.asarray(series + sum(1 / np.square(x + k) for k in range(5)))


def _shapes(theta: Floats, eta: Floats) -> tuple[Floats, Floats]:
    total = precision(theta)
    odds = bounded_exp(eta)
    rest = total / (1 + odds)
    return odds * rest, rest
