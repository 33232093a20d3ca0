"""Counts that vary more than their mean."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design, Spec
from bayesformula.errors import BayesFormulaError
from bayesformula.families.counts import (
    CountFamily,
    CountLikelihood,
    count_cdf,
    count_quantile,
    poisson_draws,
    quantile_guess,
    small_count_quantile,
)
from bayesformula.families.dispersion import Dispersed, DispersedFamily, main_of, precision, precision_at
from bayesformula.families.distribution import Distribution
from bayesformula.families.likelihood import Failure, Rows
from bayesformula.families.logarithms import digamma, log_gamma, trigamma
from bayesformula.families.rowwise import RowwiseLikelihood

_NEARLY_POISSON = 1e3  # a shape above which the series for differences of log Γ and of ψ are exact to round-off


@dataclass(frozen=True, repr=False)
class NegativeBinomial(DispersedFamily, CountFamily):
    """The response is a count with mean μ and variance μ + dispersion·μ², and log μ = η.

    √dispersion ~ HalfStudentT(3, 1). The dispersion is statsmodels' ``alpha``, and one over R's ``theta``.

    Parameters
    ----------
    dispersion : str, optional
        A right side for the log dispersion, such as ``"~ x + s(day) + (1 | site)"``, with the grammar of the main
        formula. The row ``dispersion`` is then that at the columns' means, and the slopes are ``log_dispersion[x]``.
    variance : {"quadratic", "linear"}, default "quadratic"
        With ``"linear"`` the variance is μ·(1 + dispersion), as under glmmTMB's ``nbinom1``.
    """

    variance: Literal["quadratic", "linear"] = field(default="quadratic", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.variance, str) or self.variance not in ("quadratic", "linear"):
            raise BayesFormulaError(f"variance must be 'quadratic' or 'linear', not {self.variance!r}.")

    def distribution(self, design: Design) -> Distribution:
        return _NegativeBinomial(design, self.dispersion is not None, self.variance == "linear")

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)

    def if_uneven(self, spec: Spec, failures: Mapping[str, Failure]) -> str:
        remedy = super().if_uneven(spec, failures)
        trend = failures.get("heteroscedasticity")
        if trend and trend.too_high == (self.variance == "linear"):
            other = replace(self, variance="quadratic" if trend.too_high else "linear")
            return f"{remedy} Or the variance may be {other.variance} in the mean: try families.{other}."
        return remedy


@dataclass(frozen=True, eq=False, repr=False)
class _Likelihood(CountLikelihood):
    family: NegativeBinomial

    title = "Bayesian negative binomial regression"
    symbols = "y ~ NegativeBinomial(μ, dispersion), log μ = {}"
    if_misshapen = "Look for a missing term or offset, or a mix of populations."

    @property
    def words(self) -> str:  # type: ignore[override]
        variance = "μ·(1 + dispersion)" if self.family.variance == "linear" else "μ + dispersion·μ²"
        return f"A count with mean μ and variance {variance}."

    @property
    def if_zeros(self) -> str:  # type: ignore[override]
        return f"Try family=families.ZeroInflated(families.{self.family})."


@dataclass(frozen=True, eq=False, repr=False)
class _NegativeBinomial(Dispersed):
    """A count y has the probability (μ/(r + μ))^y (r/(r + μ))^r / ((r + y) B(r, y + 1)).

    The shape r is 1/dispersion, or μ/dispersion under a linear variance.
    """

    linear_variance: bool = False

    discrete = True

    @property
    def unimodal(self) -> bool:  # type: ignore[override]
        """Under a linear variance the log density is not concave in η."""
        return super().unimodal and not self.linear_variance

    def parts(self, theta: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Return the main predictor and the shape."""
        if not self.linear_variance:
            return super().parts(theta, eta)
        return main_of(eta), precision_at(2 * theta[:, :1] + (-eta if eta.ndim == 2 else eta[1] - eta[0]))

    def _one_shape(self, eta: Floats) -> bool:
        """Tell whether all rows have the same shape, so that sums over them have quicker forms."""
        return eta.ndim == 2 and not self.linear_variance

    @cached_property
    def _distinct(self) -> tuple[Floats, Integers]:
        """Counts repeat, so their gamma functions are taken once for each value."""
        return np.unique(self.observed, return_inverse=True)

    def rough_eta(self) -> Floats:
        return np.asarray(np.log(self.observed + 0.5))

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        (eta, shape), y = self.parts(theta, eta), self.observed[rows]
        constants = self._by_row(_log_gamma_rise, shape, rows) - self._log_factorials[self._distinct[1][rows]]
        return constants + y * eta - (y + shape) * np.log1p(np.exp(eta) / shape)

    def log_likelihood(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        if not self._one_shape(eta):
            return np.asarray(np.fmax(super().log_likelihood(theta, eta, rows), -np.inf))  # μ may overflow
        shape, copies = precision(theta), self.copies[rows]
        constants = _log_gamma_rise(shape, self._distinct[0]) - self._log_factorials
        logs = np.exp(eta)
        logs /= shape
        np.log1p(logs, out=logs)
        totals = copies * self.observed[rows]
        of_means = eta @ totals - logs @ totals - shape[:, 0] * (logs @ copies)
        return np.asarray(np.fmax(of_means, -np.inf) + constants @ self._tallies(rows))  # μ may overflow

    def slopes_and_bends(self, eta: Floats, shape: Floats, rows: Rows, bends: int) -> list[Floats]:
        """They are found in η and −log r. Under a linear variance −log r = s − η, and the chain rule gives the rest."""
        score, logs = self._score_and_logs(shape, eta, rows)
        in_log = score + shape * (logs - self._by_row(_digamma_rise, shape, rows))
        if not bends:
            return [score - in_log if self.linear_variance else score, in_log]
        share = 1 / (1 + shape * np.exp(-eta))  # μ/(r + μ)
        mixed = score * share
        bend = shape * share + mixed
        if bends == 1 and not self.linear_variance:
            return [score, in_log, bend]
        in_shape = in_log - score + mixed - shape * share + self._by_row(_trigamma_fall, shape, rows)
        if self.linear_variance:
            return [score - in_log, in_log, bend - 2 * mixed + in_shape, mixed - in_shape, in_shape]
        return [score, in_log, bend, mixed, in_shape]

    def gradient(self, theta: Floats, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        if not self._one_shape(eta):
            return super().gradient(theta, eta, rows)
        shape, copies = precision(theta), self.copies[rows]
        score, logs = self._score_and_logs(shape, eta, rows)
        in_shape = _digamma_rise(shape, self._distinct[0]) @ self._tallies(rows) - logs @ copies
        return score, 2 * (score @ copies - shape[:, 0] * in_shape)[:, None]

    def curvature(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        if not self._one_shape(eta):
            return super().curvature(theta, eta, rows)
        shape = precision(theta)
        relative = np.exp(eta) / shape
        return np.asarray((self.observed[rows] + shape) * relative / (1 + relative) ** 2)

    def _score_and_logs(self, shape: Floats, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Return (y − μ)/(1 + μ/r) and log(1 + μ/r)."""
        relative = np.exp(eta)
        score = self.observed[rows] - relative
        relative /= shape
        logs = np.log1p(relative)
        relative += 1
        score /= relative
        return score, logs

    def _by_row(self, function: Callable[[Floats, Floats], Floats], shape: Floats, rows: Rows) -> Floats:
        """Return a function of each row's shape and count."""
        if shape.shape[1] != 1:
            return function(shape, self.observed[rows])
        values, codes = self._distinct
        return function(shape, values).take(codes[rows], axis=1)

    @cached_property
    def _log_factorials(self) -> Floats:
        return np.asarray(special.gammaln(self._distinct[0] + 1))

    def _tallies(self, rows: Rows) -> Floats:
        """Return how many copies of the rows have each distinct count."""
        values, codes = self._distinct
        return np.asarray(np.bincount(codes[rows], self.copies[rows], len(values)), float)

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.exp(main_of(eta))

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        shape, mean = self._shape_and_mean(theta, eta)
        return np.asarray(mean + mean**2 / shape)

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        shape, mean = self._shape_and_mean(theta, eta)
        return count_cdf(value, *_series(shape, mean), _cdf, shape, mean)

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        shape, mean = self._shape_and_mean(theta, eta)
        found = small_count_quantile(probability, *_series(shape, mean))
        large = np.isnan(found)
        probability, shape, mean = (np.broadcast_to(each, found.shape)[large] for each in (probability, shape, mean))
        guess = quantile_guess(special.ndtri(probability), mean, mean + mean**2 / shape)
        found[large] = count_quantile(_cdf, probability, guess, shape, mean)
        return found

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        shape, mean = self._shape_and_mean(theta, eta)
        return poisson_draws(rng.gamma(shape, mean / shape), rng)

    def _shape_and_mean(self, theta: Floats, eta: Floats) -> tuple[Floats, Floats]:
        eta, shape = self.parts(theta, eta)
        return shape, np.exp(eta)


def _series(shape: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
    """Return P(0), and the a and b of P(k) = (a + b/k)·P(k − 1)."""
    ratio = mean / (shape + mean)
    return np.exp(-shape * np.log1p(mean / shape)), ratio, (shape - 1) * ratio


def _cdf(count: Floats, shape: Floats, mean: Floats) -> Floats:
    """Once r is 1e8 times μ it is as good as Poisson, and a larger r would cost r/(r + μ) its digits."""
    shape = np.minimum(shape, 1e8 * np.maximum(mean, 1e-3))
    return np.asarray(special.betainc(shape, count + 1, shape / (shape + mean)))


def _log_gamma_rise(shape: Floats, count: Floats) -> Floats:
    """Return log Γ(r + y) − log Γ(r) − y·log r, which for a large r comes from Stirling's series."""
    total = shape + count
    rise: Floats = log_gamma(total) - log_gamma(shape) - count * np.log(shape)
    if (large := shape > _NEARLY_POISSON).any():
        return np.where(large, (total - 0.5) * np.log1p(count / shape) - count - count / (12 * shape * total), rise)
    return rise


def _digamma_rise(shape: Floats, count: Floats) -> Floats:
    """Return ψ(r + y) − ψ(r), which for a large r comes from ψ(x) = log x − 1/(2x) − 1/(12x²) + …"""
    total = shape + count
    rise: Floats = digamma(total) - digamma(shape)
    if (large := shape > _NEARLY_POISSON).any():
        series = np.log1p(count / shape) + count / (2 * shape * total) + (shape**-2 - total**-2) / 12
        return np.where(large, series, rise)
    return rise


def _trigamma_fall(shape: Floats, count: Floats) -> Floats:
    """Return r²·(ψ′(r) − ψ′(r + y)), which for a large r comes from ψ′(x) = 1/x + 1/(2x²) + 1/(6x³) + …"""
    total = shape + count
    ratio = shape / total
    series = count * ratio + (1 - ratio**2) / 2 + (1 - ratio**3) / (6 * shape)
    return np.where(shape > _NEARLY_POISSON, series, 1 - ratio**2 + shape**2 * (trigamma(shape) - trigamma(total)))
