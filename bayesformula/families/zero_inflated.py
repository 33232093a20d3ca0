"""Counts of which some are replaced by zero."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import Block, Concatenated
from bayesformula.design import Design, not_on_partitions
from bayesformula.errors import BayesFormulaError
from bayesformula.families.base import Rows
from bayesformula.families.counts import CountFamily, CountLikelihood
from bayesformula.families.dispersion import PRIOR_IN_WORDS, precision
from bayesformula.families.distribution import Derivatives, Distribution
from bayesformula.families.links import Logistic
from bayesformula.families.logarithms import softplus, softplus_sum
from bayesformula.families.negative_binomial import NegativeBinomial
from bayesformula.families.poisson import Poisson
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.families.support import TINY, bounded_exp
from bayesformula.linear_predictor import LinearPredictor
from bayesformula.priors import Weak

_START = -1.0  # a logit: about a quarter of the rows
_LOGISTIC = Logistic()


@dataclass(frozen=True, repr=False)
class ZeroInflated(CountFamily):
    """A count that is replaced by 0 with a probability π, whose logit follows a formula of its own.

    The formula describes the count's log mean η, so the mean of the response is (1 − π)·exp(η). At the columns'
    means π is uniform, and their slopes are ``Weak()``.

    Parameters
    ----------
    family : Poisson, NegativeBinomial or the name of one
    zero : str, default "~ 1"
        The right side of logit π, such as ``"~ age + s(day) + (1 | site)"``, with the grammar of the main formula. It
        always has an intercept. Its rows are called ``zero[age]`` and ``zero[sd(Intercept|site)]``.
    """

    family: Poisson | NegativeBinomial | Any  # a name becomes its family
    zero: str = "~ 1"

    zero_prior = Weak()

    def __post_init__(self) -> None:
        by_name = {"poisson": Poisson(), "negativebinomial": NegativeBinomial()}
        given: object = self.family
        if isinstance(given, str):
            object.__setattr__(self, "family", by_name.get(given, given))
        if not isinstance(self.family, Poisson | NegativeBinomial):
            raise BayesFormulaError(f"ZeroInflated takes Poisson() or NegativeBinomial(), not {given!r}.")
        if not isinstance(self.zero, str):
            raise BayesFormulaError(f"zero must be a right side such as '~ x', not {self.zero!r}.")

    @property
    def ratios(self) -> str:
        return "Rate ratios of the count"

    @property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        if "".join(self.zero.split()) in ("~1", "1"):
            return ()
        return (LinearPredictor("zero", self.zero, self.zero_prior, centred=True),)

    def distribution(self, design: Design) -> Distribution:
        return _ZeroInflated(design, self.family.distribution(design))

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)

    def require_partitionable(self) -> None:
        raise not_on_partitions("The ZeroInflated family")


class _ZeroLevel(Block):
    """θ is logit π at the columns' means. It is standard logistic, so that π is uniform there."""

    @property
    def size(self) -> int:
        return 1

    def start(self) -> Floats:
        return np.array([_START])

    def log_prior(self, theta: Floats) -> Floats:
        return _LOGISTIC.log_pdf(theta[..., 0])

    def draw_prior(self, size: int, rng: np.random.Generator) -> Floats:
        return rng.logistic(size=(size, 1))

    def report(self, theta: Floats) -> dict[str, Floats]:
        return {"zero[Intercept]": theta[..., 0]}

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        return rows["zero[Intercept]"][:, None]


@dataclass(frozen=True, eq=False, repr=False)
class _ZeroInflated(Distribution):
    """P(y) = π·[y = 0] + (1 − π)·P_count(y).

    Derivatives follow from the probability w that a row came from the count, which is 1 unless it is a zero.
    """

    count: Distribution

    discrete = True
    separable = True

    def on(self, design: Design) -> Self:
        return replace(self, design=design, count=self.count.on(design))

    @cached_property
    def block(self) -> Block:
        return Concatenated((self.count.block, _ZeroLevel()))

    def rough_eta(self) -> Floats:
        return self.count.rough_eta()

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, log_mean, logit = _parts(theta, eta)
        log_odds = self.count.log_density(own, log_mean, rows)  # over 1 − π
        zeros = np.flatnonzero(self.observed[rows] == 0)
        at_zeros = _columns(logit, zeros)
        log_odds[:, zeros] = at_zeros + softplus(log_odds.take(zeros, axis=1) - at_zeros)
        return log_odds - softplus(logit)

    def log_likelihood(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, log_mean, logit = _parts(theta, eta)
        copies, is_zero = self.copies[rows], self.observed[rows] == 0
        zeros, others = np.flatnonzero(is_zero), np.flatnonzero(~is_zero)
        total = self.count.log_likelihood(own, log_mean.take(others, axis=1), self._positions[rows].take(others))
        at_zeros = _columns(logit, zeros)
        log_odds = softplus(_log_zero(own, log_mean.take(zeros, axis=1)) - at_zeros)
        log_odds += at_zeros
        total += log_odds @ copies[zeros]
        return total - (softplus(logit[:, 0]) * copies.sum() if eta.ndim == 2 else softplus_sum(logit, copies))

    def gradient(self, theta: Floats, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """The count's gradient is corrected at the zeros. There its score in θ is 2·(score in η − log P_count(0))."""
        own, log_mean, logit = _parts(theta, eta)
        copies, zeros = self.copies[rows], np.flatnonzero(self.observed[rows] == 0)
        score, in_own = self.count.gradient(own, log_mean, rows)
        log_zero, at_zeros = _log_zero(own, log_mean.take(zeros, axis=1)), score.take(zeros, axis=1)
        share = 1 / (1 + bounded_exp(_columns(logit, zeros) - log_zero))
        score[:, zeros] = share * at_zeros
        if own.size:
            in_own -= 2 * ((1 - share) * (at_zeros - log_zero)) @ copies[zeros, None]
        kept = 1 / (1 + bounded_exp(logit))
        if eta.ndim == 2:
            in_level = (kept[:, 0] - 1) * copies.sum() + (1 - share) @ copies[zeros]
            return score, np.column_stack([in_own, in_level])
        scores = np.ones(eta.shape)
        scores[0], scores[1][:, zeros] = score, share
        return scores, np.column_stack([in_own, np.subtract(kept, scores[1], out=scores[1]) @ copies])

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        own, log_mean, logit = _parts(theta, eta)
        score, in_own, bend = self.count.derivatives(own, log_mean, rows, curvature)
        zeros = np.flatnonzero(self.observed[rows] == 0)
        share = np.ones(log_mean.shape)
        share[:, zeros] = 1 / (1 + bounded_exp(_columns(logit, zeros) - _log_zero(own, log_mean.take(zeros, axis=1))))
        kept = 1 / (1 + bounded_exp(logit))
        in_logit = kept - share
        in_theta = np.concatenate([share[..., None] * in_own, in_logit[..., None]], axis=-1)
        scores = share * score if eta.ndim == 2 else np.stack([share * score, in_logit])
        if bend is None:
            return Derivatives(scores, in_theta)
        doubt = share * (1 - share)
        bend = share * bend - doubt * score**2
        if eta.ndim == 2:
            return Derivatives(scores, in_theta, bend)
        return Derivatives(
            scores, in_theta, np.array([[bend, doubt * score], [doubt * score, kept * (1 - kept) - doubt]])
        )

    @cached_property
    def _positions(self) -> Integers:
        return np.arange(self.design.n)

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, log_mean, logit = _parts(theta, eta)
        return _LOGISTIC.cdf(-logit) * self.count.mean(own, log_mean, rows)

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, log_mean, logit = _parts(theta, eta)
        replaced = _LOGISTIC.cdf(logit)
        mean = self.count.mean(own, log_mean, rows)
        return (1 - replaced) * (self.count.variance(own, log_mean, rows) + replaced * mean**2)

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        own, log_mean, logit = _parts(theta, eta)
        replaced = _LOGISTIC.cdf(logit)
        return np.asarray(replaced * (value >= 0) + (1 - replaced) * self.count.cdf(own, log_mean, rows, value))

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        own, log_mean, logit = _parts(theta, eta)
        replaced = _LOGISTIC.cdf(logit)
        among_counts = np.maximum(probability - replaced, TINY) / np.maximum(1 - replaced, 2 * TINY)
        return np.where(probability > replaced, self.count.quantile(own, log_mean, rows, among_counts), 0.0)

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        own, log_mean, logit = _parts(theta, eta)
        return np.where(rng.random(log_mean.shape) < _LOGISTIC.cdf(logit), 0.0, self.count.simulate(own, log_mean, rng))


def _parts(theta: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the count's θ and log mean, and logit π, which is the same in all rows unless it has a predictor."""
    own, level = theta[:, :-1], theta[:, -1:]
    return (own, eta, level) if eta.ndim == 2 else (own, eta[0], level + eta[1])


def _columns(logit: Floats, rows: Integers) -> Floats:
    """Return logit π in some rows. One column stands for them all."""
    return logit if logit.shape[1] == 1 else logit.take(rows, axis=1)


def _log_zero(own: Floats, log_mean: Floats) -> Floats:
    """Return log P_count(0). The count is negative binomial if it has a θ, and else Poisson."""
    if not own.size:
        return -np.exp(log_mean)
    shape = precision(own)
    return -shape * np.log1p(np.exp(log_mean) / shape)


@dataclass(frozen=True, eq=False, repr=False)
class _Likelihood(CountLikelihood):
    family: ZeroInflated

    title = "Bayesian zero-inflated regression"
    if_zeros = "Add to zero= the predictors that the zeros follow."

    @property
    def _dispersed(self) -> bool:
        return isinstance(self.family.family, NegativeBinomial)

    @property
    def if_wider(self) -> str:  # type: ignore[override]
        return super().if_wider if self._dispersed else "Try family=families.ZeroInflated(families.NegativeBinomial())."

    @property
    def words(self) -> str:  # type: ignore[override]
        said = (
            "A count with mean λ, replaced by 0 with a probability π whose logit has the coefficients marked zero. "
            "At the means of their columns π is uniform, and their slopes are Weak()."
        )
        return f"{said} {PRIOR_IN_WORDS}" if self._dispersed else said

    def equation(self, linear: str) -> str:
        count = "NegativeBinomial(λ, dispersion)" if self._dispersed else "Poisson(λ)"
        return f"y = 0 with probability π, else {count}, log λ = {linear}"
