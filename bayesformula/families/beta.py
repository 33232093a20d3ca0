"""Shares that lie between 0 and 1, and are no count of trials."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from operator import add

import numpy as np
from scipy import special

from bayesformula.arrays import Floats
from bayesformula.design import Design
from bayesformula.families.dispersion import Dispersed, DispersedFamily, main_of, require_spread
from bayesformula.families.distribution import Distribution
from bayesformula.families.likelihood import Rows
from bayesformula.families.links import Link, of_probability
from bayesformula.families.logarithms import digamma, log_gamma, trigamma
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.families.support import TINY, bounded_exp, require_values

_NEARLY_ONE = np.nextafter(1, 0)


@dataclass(frozen=True, repr=False)
class Beta(DispersedFamily):
    """The response is beta with shapes μ/dispersion and (1 − μ)/dispersion, and logit μ = η.

    √dispersion ~ HalfStudentT(3, 1). The dispersion is one over the precision φ of R's ``betareg``.

    Parameters
    ----------
    dispersion : str, optional
        A right side for the log dispersion, such as ``"~ x + s(day) + (1 | site)"``, with the grammar of the main
        formula. The row ``dispersion`` is then that at the columns' means, and the slopes are ``log_dispersion[x]``.
    """

    @property
    def link_function(self) -> Link:
        return of_probability("logit")

    @property
    def ratios(self) -> str:
        return "Odds ratios of the mean"

    def distribution(self, design: Design) -> Distribution:
        return _Beta(design, self.dispersion is not None)

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)

    def check_rows(self, design: Design) -> None:
        super().check_rows(design)
        remedy = (
            "Divide a percentage by 100. For successes out of trials use family='binomial'; for a share that reaches "
            "0, family=families.Hurdle('beta'); for one that reaches both ends, censored(y, lower=0, upper=1) under "
            "family='gaussian'."
        )
        require_values(design, (design.y > 0) & (design.y < 1), "Beta needs values strictly between 0 and 1", remedy)


class _Likelihood(RowwiseLikelihood):
    title = "Bayesian beta regression"
    symbols = "y ~ Beta(μ/dispersion, (1 − μ)/dispersion), logit μ = {}"
    words = "A share with mean μ and variance μ(1 − μ)·dispersion/(1 + dispersion)."

    def require_proper(self, flat_intercept: bool) -> None:
        require_spread(self)


class _Beta(Dispersed):
    """The shapes are a = μφ and b = (1 − μ)φ, where φ = 1/dispersion."""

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
        eta, total = self.parts(theta, eta)
        a, b = _shapes(eta, total)
        log_y, log_rest = self._logs[:, rows]
        log_beta = log_gamma(a) + log_gamma(b) - log_gamma(total)
        return np.asarray((a - 1) * log_y + (b - 1) * log_rest - log_beta)

    def slopes_and_bends(self, eta: Floats, total: Floats, rows: Rows, bends: int) -> list[Floats]:
        a, b = _shapes(eta, total)
        log_y, log_rest = self._logs[:, rows]
        in_a, in_b = log_y - digamma(a), log_rest - digamma(b)
        slope = a * b / total  # of a in η, and of −b
        score = slope * (in_a - in_b)
        both = digamma(total)
        in_log = -(a * (in_a + both) + b * (in_b + both))
        found = [score, in_log]
        if bends:
            # The 1/x² of the trigamma function is taken apart from the rest, as by itself it would overflow.
            of_a, of_b = trigamma(a), trigamma(b)
            found.append((a**2 + b**2) / total**2 + slope**2 * (of_a + of_b) + score * (a - b) / total)
        if bends > 1:
            found.append(score + (a - b) / total - slope * (a * of_a - b * of_b))
            found.append(in_log + 1 + a**2 * of_a + b**2 * of_b - total**2 * trigamma(total))
        return found

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.asarray(special.expit(main_of(eta)))

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        eta, total = self.parts(theta, eta)
        return np.asarray(special.expit(eta) * special.expit(-eta) / (1 + total))

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        return np.asarray(special.betainc(*_shapes(*self.parts(theta, eta)), np.clip(value, 0, 1)))

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        return np.asarray(
            np.clip(special.betaincinv(*_shapes(*self.parts(theta, eta)), probability), TINY, _NEARLY_ONE)
        )

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(np.clip(rng.beta(*_shapes(*self.parts(theta, eta))), TINY, _NEARLY_ONE))


def _slope_of_logit(design: Design) -> float:
    """Return 1/√(ȳ(1 − ȳ)), which takes √dispersion to about the sd of logit y."""
    total, count = design.learned("total and count of the response", partial(design.combined, _total_and_count, add))
    return float((total / count * (1 - total / count)) ** -0.5)


def _total_and_count(design: Design) -> Floats:
    return np.array([design.weights @ design.y, design.weights.sum()])


def _shapes(eta: Floats, total: Floats) -> tuple[Floats, Floats]:
    odds = bounded_exp(eta)
    rest = total / (1 + odds)
    return odds * rest, rest
