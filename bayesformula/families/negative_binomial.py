"""Counts that vary more than their mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import Block
from bayesformula.design import Design
from bayesformula.families.base import Rows
from bayesformula.families.counts import (
    CountFamily,
    CountLikelihood,
    count_cdf,
    count_quantile,
    poisson_draws,
    quantile_guess,
    small_count_quantile,
)
from bayesformula.families.dispersion import PRIOR_IN_WORDS, Dispersion, precision
from bayesformula.families.distribution import Derivatives, Distribution
from bayesformula.families.rowwise import RowwiseLikelihood

_NEARLY_POISSON = 1e3  # a shape above which the series for differences of log Γ and of ψ are exact to round-off


@dataclass(frozen=True, repr=False)
class NegativeBinomial(CountFamily):
    """The response is a count with mean μ and variance μ + dispersion·μ², and log μ = η.

    √dispersion ~ HalfStudentT(3, 1). The dispersion is statsmodels' ``alpha``, and one over R's ``theta``.
    """

    def distribution(self, design: Design) -> Distribution:
        return _NegativeBinomial(design)

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)


class _Likelihood(CountLikelihood):
    title = "Bayesian negative binomial regression"
    symbols = "y ~ NegativeBinomial(μ, dispersion), log μ = {}"
    words = f"A count with mean μ and variance μ + dispersion·μ². {PRIOR_IN_WORDS}"
    if_misshapen = "Look for a missing term or offset, or a mix of populations."
    if_zeros = "Try family=families.ZeroInflated(families.NegativeBinomial())."


class _NegativeBinomial(Distribution):
    """With the shape r = 1/dispersion, P(y) = (μ/(r + μ))^y (r/(r + μ))^r / ((r + y) B(r, y + 1))."""

    discrete = True
    unimodal = True

    @property
    def block(self) -> Block:
        return Dispersion()

    @cached_property
    def _distinct(self) -> tuple[Floats, Integers]:
        """Counts repeat, so their gamma functions are taken once for each value."""
        return np.unique(self.observed, return_inverse=True)

    def rough_eta(self) -> Floats:
        return np.asarray(np.log(self.observed + 0.5))

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        shape, y = precision(theta), self.observed[rows]
        constants = self._constants(shape).take(self._distinct[1][rows], axis=1)
        return constants + y * eta - (y + shape) * np.log1p(np.exp(eta) / shape)

    def log_likelihood(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        shape, copies = precision(theta), self.copies[rows]
        logs = np.exp(eta)
        logs /= shape
        np.log1p(logs, out=logs)
        totals = copies * self.observed[rows]
        of_means = eta @ totals - logs @ totals - shape[:, 0] * (logs @ copies)
        return np.asarray(np.fmax(of_means, -np.inf) + self._constants(shape) @ self._tallies(rows))  # μ may overflow

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        values, codes = self._distinct
        shape = precision(theta)
        score, logs = self._score_and_logs(shape, eta, rows)
        in_theta = 2 * (score + shape * (logs - _digamma_rise(shape, values).take(codes[rows], axis=1)))
        return Derivatives(score, in_theta[..., None], self.curvature(theta, eta, rows) if curvature else None)

    def gradient(self, theta: Floats, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        shape, copies = precision(theta), self.copies[rows]
        score, logs = self._score_and_logs(shape, eta, rows)
        in_shape = _digamma_rise(shape, self._distinct[0]) @ self._tallies(rows) - logs @ copies
        return score, 2 * (score @ copies - shape[:, 0] * in_shape)[:, None]

    def curvature(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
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

    def _constants(self, shape: Floats) -> Floats:
        """Return the part of the log density that is free of η, for each distinct count."""
        return _log_gamma_rise(shape, self._distinct[0]) - self._log_factorials

    @cached_property
    def _log_factorials(self) -> Floats:
        return np.asarray(special.gammaln(self._distinct[0] + 1))

    def _tallies(self, rows: Rows) -> Floats:
        """Return how many copies of the rows have each distinct count."""
        values, codes = self._distinct
        return np.asarray(np.bincount(codes[rows], self.copies[rows], len(values)), float)

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.exp(eta)

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        mean = np.exp(eta)
        return np.asarray(mean + mean**2 / precision(theta))

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        shape, mean = precision(theta), np.exp(eta)
        return count_cdf(value, *_series(shape, mean), _cdf, shape, mean)

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        mean = np.exp(eta)
        shape = precision(theta)
        found = small_count_quantile(probability, *_series(shape, mean))
        large = np.isnan(found)
        probability, shape, mean = (np.broadcast_to(each, found.shape)[large] for each in (probability, shape, mean))
        guess = quantile_guess(special.ndtri(probability), mean, mean + mean**2 / shape)
        found[large] = count_quantile(_cdf, probability, guess, shape, mean)
        return found

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        shape = precision(theta)
        return poisson_draws(rng.gamma(shape, np.exp(eta) / shape), rng)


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
    rise: Floats = special.gammaln(total) - special.gammaln(shape) - count * np.log(shape)
    if (large := shape > _NEARLY_POISSON).any():
        return np.where(large, (total - 0.5) * np.log1p(count / shape) - count - count / (12 * shape * total), rise)
    return rise


def _digamma_rise(shape: Floats, count: Floats) -> Floats:
    """Return ψ(r + y) − ψ(r), which for a large r comes from ψ(x) = log x − 1/(2x) − 1/(12x²) + …"""
    total = shape + count
    rise: Floats = special.digamma(total) - special.digamma(shape)
    if (large := shape > _NEARLY_POISSON).any():
        series = np.log1p(count / shape) + count / (2 * shape * total) + (shape**-2 - total**-2) / 12
        return np.where(large, series, rise)
    return rise
