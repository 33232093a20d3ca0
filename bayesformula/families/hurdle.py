"""A response that is zero with a probability of its own, and else follows a family of positive values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import Block, ScalePrior
from bayesformula.design import Design
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError
from bayesformula.families.base import Family, Picture, Rows
from bayesformula.families.beta import Beta
from bayesformula.families.choice import chosen
from bayesformula.families.counts import CountFamily, Truncated
from bayesformula.families.distribution import Derivatives, Distribution
from bayesformula.families.gamma import Gamma
from bayesformula.families.gaussian.by_row import GaussianByRow
from bayesformula.families.gaussian.family import LogNormal
from bayesformula.families.links import Link
from bayesformula.families.logarithms import softplus, softplus_sum
from bayesformula.families.negative_binomial import NegativeBinomial
from bayesformula.families.poisson import Poisson
from bayesformula.families.rowwise import RowwiseFamily, RowwiseLikelihood
from bayesformula.families.support import TINY, bounded_exp, is_whole, require_values
from bayesformula.linear_predictor import LinearPredictor
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics
from bayesformula.priors.base import Prior, Regressors, Sigma


@dataclass(frozen=True, repr=False)
class Hurdle(RowwiseFamily):
    """The response is 0 with a probability π, and otherwise a positive count, amount or share.

    The main formula describes the rows above zero, and its priors are those that `family` would have on those rows
    alone. The zeros are a logistic regression of their own. The mean is (1 − π)·E[y | y > 0]. A row counts as many
    times as its weight, also under ``LogNormal``.

    Parameters
    ----------
    family : Poisson, NegativeBinomial, Gamma, LogNormal, Beta, or the name of one
        The distribution above zero. A count loses its zero, so its mean there is above exp(η).
    zero : str, optional
        The right side of logit π, such as ``"~ age + s(day) + (1 | site)"``. It always has an intercept. By default it
        is the main formula's, less any offset and with group effects of its own. Its rows are called ``zero[age]``.
    """

    family: Poisson | NegativeBinomial | Gamma | LogNormal | Beta | Any  # a name becomes its family
    zero: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", chosen(self.family))
        if not isinstance(self.family, Poisson | NegativeBinomial | Gamma | LogNormal | Beta):
            raise BayesFormulaError(
                f"Hurdle takes the family Poisson, NegativeBinomial, Gamma, LogNormal or Beta, not {self.family}."
            )
        if not isinstance(self.zero, str | None):
            raise BayesFormulaError(f"zero must be a right side such as '~ x', not {self.zero!r}.")

    @property
    def above_zero(self) -> RowwiseFamily:
        """The family of the positive rows, in the form that has a density for each row."""
        return GaussianByRow(self.family) if isinstance(self.family, LogNormal) else self.family

    @property
    def link_function(self) -> Link:
        return self.family.link_function

    @property
    def ratios(self) -> str:
        return f"{self.family.ratios} {'before truncation' if isinstance(self.family, CountFamily) else 'above zero'}"

    @property
    def default_prior(self) -> Prior:
        return self.family.default_prior

    @property
    def sigma_prior(self) -> ScalePrior:
        return self.family.sigma_prior

    def with_sigma(self, sigma: Sigma) -> Family:
        return replace(self, family=self.family.with_sigma(sigma))

    def for_response(self, design: Design) -> Family:
        """Beside a ``gp()``, the default prior of σ is learned from the positive rows."""
        if not design.spec.has_process:
            return self
        self.check(design)
        return replace(self, family=self.family.for_response(design.above_zero))

    @property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        return *self.family.predictors, LinearPredictor("zero", self.zero)

    def informing(self, design: Design, predictor: str = "") -> Design:
        return design if predictor == "zero" else design.above_zero

    def rows(self, design: Design) -> Iterator[RowChunk]:
        return self.above_zero.rows(design.above_zero)

    def distribution(self, design: Design) -> Distribution:
        inner = self.above_zero.distribution(design)
        return _Hurdle(design, Truncated(design, inner) if inner.discrete else inner)

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)

    def check(self, design: Design) -> None:
        self.check_rows(design)
        name = design.spec.response
        if not design.y.any():
            raise BayesFormulaError(f"{name!r} is 0 in every row, so nothing lies above the hurdle. Check the column.")
        if design.y.all():
            less_one = " If a zero could not be recorded, model the count less 1." * isinstance(
                self.family, CountFamily
            )
            raise BayesFormulaError(
                f"{name!r} has no zeros, so it needs no hurdle. Use family={self.family}.{less_one}"
            )

    def check_rows(self, design: Design) -> None:
        super().check_rows(design)
        remedy = "Correct those rows, or make them NaN if they stand for missing values."
        require_values(design, design.y >= 0, "Hurdle needs a response from 0 up", remedy)
        if isinstance(self.family, Beta):
            remedy = "Divide a percentage by 100. If shares reach 1 but not 0, model 1 − y. If they reach both, use "
            remedy += "censored(y, lower=0, upper=1) under family='gaussian', or family='binomial' with their trials."
            require_values(design, design.y < 1, "Hurdle(Beta()) needs shares from 0 to below 1", remedy)
        elif isinstance(self.family, CountFamily):
            remedy = "For an amount, use family=families.Hurdle('gamma'); for a rate, model its count with an offset."
            require_values(design, is_whole(design.y), f"Hurdle({self.family}) needs whole numbers", remedy)


@dataclass(frozen=True, eq=False, repr=False)
class _Hurdle(Distribution):
    """The last predictor is logit π. The others, and θ, belong to the `inner` distribution above zero."""

    inner: Distribution

    def __post_init__(self) -> None:
        alone = len(self.further) == 1
        object.__setattr__(self, "discrete", self.inner.discrete)
        object.__setattr__(self, "unimodal", alone)
        object.__setattr__(self, "separable", alone or self.inner.separable)

    def on(self, design: Design) -> Self:
        return replace(self, design=design, inner=self.inner.on(design))

    @cached_property
    def positive(self) -> Distribution:
        """The `inner` one on the rows above zero, which are all that it can score."""
        return self.inner.on(self.design.above_zero)

    @property
    def block(self) -> Block:
        return self.positive.block

    def null_sd(self) -> float:
        return self.positive.null_sd()

    @property
    def typical_sd(self) -> float:
        return self.positive.typical_sd

    @property
    def per_spread(self) -> Callable[[], float] | None:
        return self.positive.per_spread

    @property
    def unaveraged(self) -> tuple[str, ...]:
        return tuple(name for name in self.inner.unaveraged if name != "zero")

    def rough_eta(self) -> Floats:
        rough = self.positive.rough_eta()
        return np.where(self.observed > 0, rough[self._ranks], rough.mean())

    @cached_property
    def _ranks(self) -> Integers:
        return np.cumsum(self.observed > 0) - 1

    def _above_zero(self, theta: Floats, eta: Floats, rows: Rows) -> tuple[Integers, tuple[Floats, Floats, Rows]]:
        """Return which of some rows are above zero, and the arguments of `positive` for those."""
        at = np.flatnonzero(self.observed[rows])
        every = isinstance(rows, slice) and len(at) == self.positive.design.n
        return at, (theta, _inner(eta).take(at, axis=-1), slice(None) if every else self._ranks[rows][at])

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        at, arguments = self._above_zero(theta, eta, rows)
        found = -softplus(eta[-1] * np.where(self.observed[rows] > 0, 1, -1))
        found[:, at] += self.positive.log_density(*arguments)
        return found

    def log_likelihood(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        copies = self.copies[rows]
        of_zeros = eta[-1] @ (copies * (self.observed[rows] == 0)) - softplus_sum(eta[-1], copies)
        return of_zeros + self.positive.log_likelihood(*self._above_zero(theta, eta, rows)[1])

    def gradient(self, theta: Floats, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        at, arguments = self._above_zero(theta, eta, rows)
        score, in_theta = self.positive.gradient(*arguments)
        return self._scores(eta, rows, at, score), in_theta

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        at, arguments = self._above_zero(theta, eta, rows)
        score, own, bend = self.positive.derivatives(*arguments, curvature)
        in_theta = np.zeros((*eta.shape[1:], theta.shape[1]))
        in_theta[:, at] = own
        scores = self._scores(eta, rows, at, score)
        if bend is None:
            return Derivatives(scores, in_theta)
        bends = np.zeros((len(eta), *eta.shape))
        bends[:-1, :-1, :, at] = bend
        odds = bounded_exp(eta[-1])
        bends[-1, -1] = odds / (1 + odds) ** 2
        return Derivatives(scores, in_theta, bends)

    def _scores(self, eta: Floats, rows: Rows, at: Integers, of_positive: Floats) -> Floats:
        scores = np.zeros(eta.shape)
        scores[:-1, :, at] = of_positive
        scores[-1] = _positive_share(eta) - (self.observed[rows] > 0)
        return scores

    def cdf_bounds(self, theta: Floats, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """The cdf jumps from 0 to π at zero, so the quantile residual of a zero is drawn from within that jump."""
        at, arguments = self._above_zero(theta, eta, rows)
        lower, upper = np.zeros(eta.shape[1:]), special.expit(eta[-1])
        zero = upper[:, at]
        lower[:, at], upper[:, at] = (zero + (1 - zero) * one for one in self.positive.cdf_bounds(*arguments))
        return lower, upper

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return _positive_share(eta) * self.inner.mean(theta, _inner(eta), rows)

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        arguments = theta, _inner(eta), rows
        between = special.expit(eta[-1]) * self.inner.mean(*arguments) ** 2
        return np.asarray(_positive_share(eta) * (self.inner.variance(*arguments) + between))

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        above = _positive_share(eta) * self.inner.cdf(theta, _inner(eta), rows, value)
        return np.asarray(special.expit(eta[-1]) * (value >= 0) + above)

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        beyond = probability - special.expit(eta[-1])
        among = np.clip(beyond / _positive_share(eta), TINY, 1)
        return np.where(beyond > 0, self.inner.quantile(theta, _inner(eta), rows, among), 0.0)

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        return (rng.random(eta.shape[1:]) < _positive_share(eta)) * self.inner.simulate(theta, _inner(eta), rng)


def _inner(eta: Floats) -> Floats:
    """Return the predictors of the distribution above zero."""
    return eta[0] if len(eta) == 2 else eta[:-1]


def _positive_share(eta: Floats) -> Floats:
    """Return 1 − π."""
    return 1 / (1 + bounded_exp(eta[-1]))


@contextmanager
def _among_positive_rows(design: Design, remedy: str = "") -> Iterator[None]:
    """Say of a refusal that it speaks of the rows above zero."""
    try:
        yield
    except ImproperPosteriorError as error:
        raise ImproperPosteriorError(
            f"The main formula is fitted to the rows where {design.spec.response!r} is above zero. Among those: "
            f"{error} {remedy}".strip()
        ) from None


class _PositiveRegressors(Regressors):
    def require_independent(self, columns: Floats, names: tuple[str, ...], prior: str) -> None:
        remedy = "A factor with a level that has only zeros can stay in zero=, and be (1 | g) in the main formula."
        with _among_positive_rows(self.design, remedy):
            super().require_independent(columns, names, prior)


@dataclass(frozen=True, eq=False, repr=False)
class _Likelihood(RowwiseLikelihood):
    family: Hurdle

    title = "Bayesian hurdle regression"

    @cached_property
    def _positive(self) -> RowwiseLikelihood:
        """The inner family on the rows above zero, which has the defaults and the words for those."""
        return self.family.above_zero.bind(self.design.above_zero)

    @property
    def has_sigma(self) -> bool:  # type: ignore[override]
        return isinstance(self.family.family, LogNormal)

    @property
    def counts(self) -> bool:  # type: ignore[override]
        return self.discrete

    @property
    def picture(self) -> Picture:  # type: ignore[override]
        return "rootogram" if self.discrete else "density"

    def regressors(self, statistics: SufficientStatistics) -> Regressors:
        found = replace(super().regressors(statistics), design=self.design.above_zero)
        if self.has_sigma:
            found = replace(found, normal_errors=True, response_sd=found.null_sd)
        return _PositiveRegressors(**vars(found))

    def require_proper(self, flat_intercept: bool) -> None:
        with _among_positive_rows(self.design):
            self._positive.require_proper(flat_intercept)
        if self.discrete and flat_intercept and self.design.y.max() < 2:
            raise ImproperPosteriorError(
                f"{self.design.spec.response!r} is never above 1, so the count's flat intercept falls without bound. "
                "Use family='binomial', which is all that is left of the hurdle."
            )

    @property
    def words(self) -> str:  # type: ignore[override]
        return (
            "The response is 0 with a probability π, whose logit has the coefficients marked zero. The other rows "
            f"follow {self.family.family}{', given that it is not 0' * self.discrete}. {self._positive.words}"
        )

    def equation(self, linear: str) -> str:
        return f"y = 0 with probability π, else {self._positive.equation(linear)}{', given y > 0' * self.discrete}"
