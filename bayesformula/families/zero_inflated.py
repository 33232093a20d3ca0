"""Counts of which some are replaced by zero."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import special

from bayesformula.arrays import Floats
from bayesformula.blocks.base import Block, Known
from bayesformula.blocks.prior import dense
from bayesformula.blocks.variances import Variances
from bayesformula.design import Design, not_on_partitions
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError
from bayesformula.families.base import Rows
from bayesformula.families.counts import CountFamily, CountLikelihood
from bayesformula.families.dispersion import PRIOR_IN_WORDS
from bayesformula.families.latent import Logistic
from bayesformula.families.negative_binomial import NegativeBinomial
from bayesformula.families.poisson import Poisson
from bayesformula.families.rowwise import Distribution, RowwiseLikelihood
from bayesformula.families.support import TINY
from bayesformula.numerics.algebra import first_dependency
from bayesformula.numerics.sufficient import sufficient_statistics
from bayesformula.priors import Weak
from bayesformula.priors.base import Regressors, ends_of

_START = -1.0  # a logit: about a quarter of the rows
_LOGISTIC = Logistic()


@dataclass(frozen=True, repr=False)
class ZeroInflated(CountFamily):
    """A count that is replaced by 0 with a probability π, whose logit is linear in some columns.

    The formula describes the count's log mean η, so the mean of the response is (1 − π)·exp(η). At the columns'
    means π is uniform, and their slopes are ``Weak()``.

    Parameters
    ----------
    family : Poisson, NegativeBinomial or the name of one
    zero : str, default "~ 1"
        The terms of logit π, such as ``"~ age + sex"``. It always has an intercept.
    """

    family: Poisson | NegativeBinomial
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
    def side_formulas(self) -> tuple[str, ...]:
        return () if "".join(self.zero.split()) in ("~1", "1") else (self.zero,)

    def distribution(self, design: Design) -> Distribution:
        count = self.family.distribution(design)
        side = next(iter(self.side_formulas), None)
        names = () if side is None else design.spec.sides[side].names[1:]
        means, basis = design.learned(
            "means and basis of the zeros' columns", partial(self._means_and_basis, design, side)
        )
        unknowns = _WithZeros(count.block, names, means, basis, self.zero_prior.widening(flat=1))
        return _ZeroInflated(design, count, side, unknowns)

    def _means_and_basis(self, design: Design, side: str | None) -> tuple[Floats, Floats]:
        if side is None or not design.spec.sides[side].terms:
            return np.zeros(0), np.zeros((0, 0))
        design = replace(design, spec=replace(design.spec, layout=design.spec.sides[side]))
        data = sufficient_statistics(lambda: ((x, y, weights) for x, y, _, weights in design.chunks()))
        data = replace(data, n=data.root[0, 0] ** 2, ends=ends_of(design))
        return data.means[1:], dense(self.zero_prior.bind(Regressors(design, data, Known(1.0))).basis)[1:]

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)

    def check(self, design: Design) -> None:
        names, columns = _columns(design, next(iter(self.side_formulas), None))
        if found := first_dependency(np.column_stack([np.ones(design.n), columns - columns[0]])):
            raise ImproperPosteriorError(
                f"In zero={self.zero!r}, {names[found[0] - 1]!r} is the same in every row or follows from the other "
                "columns. Remove it."
            )

    def require_partitionable(self) -> None:
        raise not_on_partitions("The ZeroInflated family")


def _columns(design: Design, side: str | None) -> tuple[tuple[str, ...], Floats]:
    return ((), np.zeros((design.n, 0))) if side is None else design.side(side)


@dataclass(frozen=True, eq=False)
class _WithZeros(Block):
    """θ holds the count's own, then logit π at the columns' means, then the coordinates z of the slopes' prior.

    The slopes are ``basis @ z``, and the scale of z is integrated out.
    """

    count: Block
    names: tuple[str, ...]
    means: Floats
    basis: Floats
    variances: Variances

    @property
    def size(self) -> int:
        return self.count.size + 1 + len(self.names)

    def split(self, theta: Floats) -> tuple[Floats, Floats]:
        """The count's entries, and those of π."""
        return theta[..., : self.count.size], theta[..., self.count.size :]

    def start(self) -> Floats:
        return np.concatenate([self.count.start(), [_START], np.zeros(len(self.names))])

    def log_prior(self, theta: Floats) -> Floats:
        own, zero = self.split(theta)
        of_slopes = self.variances.log_marginal(zero[..., 1:]) if self.names else 0.0
        return np.asarray(self.count.log_prior(own) + _LOGISTIC.log_pdf(zero[..., 0]) + of_slopes)

    def draw_prior(self, size: int, rng: np.random.Generator) -> Floats:
        log_variances = self.variances.log_variances(self.variances.draw_prior(size, rng), np.zeros(0))
        z = np.exp(log_variances / 2) * rng.standard_normal((size, len(self.names)))
        return np.column_stack([self.count.draw_prior(size, rng), rng.logistic(size=size), z])

    def report(self, theta: Floats) -> dict[str, Floats]:
        own, zero = self.split(theta)
        slopes = zero[..., 1:] @ self.basis.T
        rows = self.count.report(own) | {"zero[Intercept]": zero[..., 0] - slopes @ self.means}
        return rows | {f"zero[{name}]": slopes[..., j] for j, name in enumerate(self.names)}

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        slopes = np.reshape([rows[f"zero[{name}]"] for name in self.names], (len(self.names), len(sigma)))
        at_means = rows["zero[Intercept]"] + self.means @ slopes
        return np.column_stack([self.count.from_rows(rows, sigma), at_means, np.linalg.solve(self.basis, slopes).T])


@dataclass(frozen=True, eq=False, repr=False)
class _ZeroInflated(Distribution):
    """P(y) = π·[y = 0] + (1 − π)·P_count(y).

    Derivatives follow from the probability w that a row came from the count, which is 1 unless it is a zero.
    """

    count: Distribution
    side: str | None
    unknowns: _WithZeros

    discrete = True

    def on(self, design: Design) -> Self:
        return replace(self, design=design, count=self.count.on(design))

    @property
    def block(self) -> Block:
        return self.unknowns

    @cached_property
    def _columns(self) -> Floats:
        """Those that the entries of θ for π multiply."""
        centred = _columns(self.design, self.side)[1] - self.unknowns.means
        return np.column_stack([np.ones(self.design.n), centred @ self.unknowns.basis])

    def rough_eta(self) -> Floats:
        return self.count.rough_eta()

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, logit = self._parts(theta, rows)
        log_odds = self.count.log_density(own, eta, rows)  # over 1 − π
        zeros = np.flatnonzero(self.observed[rows] == 0)
        log_odds[:, zeros] = np.logaddexp(log_odds[:, zeros], logit[:, zeros])
        return log_odds + _LOGISTIC.log_sf(logit)

    def score(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, logit = self._parts(theta, rows)
        return self._from_count(own, logit, eta, rows) * self.count.score(own, eta, rows)

    def curvature(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, logit = self._parts(theta, rows)
        share = self._from_count(own, logit, eta, rows)
        return share * (self.count.curvature(own, eta, rows) - (1 - share) * self.count.score(own, eta, rows) ** 2)

    def theta_scores(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, logit = self._parts(theta, rows)
        share = self._from_count(own, logit, eta, rows)
        of_count = share[..., None] * self.count.theta_scores(own, eta, rows)
        of_zeros = (special.expit(-logit) - share)[..., None] * self._columns[rows]
        return np.concatenate([of_count, of_zeros], axis=-1)

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, logit = self._parts(theta, rows)
        return _LOGISTIC.cdf(-logit) * self.count.mean(own, eta, rows)

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, logit = self._parts(theta, rows)
        replaced = _LOGISTIC.cdf(logit)
        return (1 - replaced) * (self.count.variance(own, eta, rows) + replaced * self.count.mean(own, eta, rows) ** 2)

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        own, logit = self._parts(theta, rows)
        replaced = _LOGISTIC.cdf(logit)
        return np.asarray(replaced * (value >= 0) + (1 - replaced) * self.count.cdf(own, eta, rows, value))

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        own, logit = self._parts(theta, rows)
        replaced = _LOGISTIC.cdf(logit)
        among_counts = np.maximum(probability - replaced, TINY) / np.maximum(1 - replaced, 2 * TINY)
        return np.where(probability > replaced, self.count.quantile(own, eta, rows, among_counts), 0.0)

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        own, logit = self._parts(theta, slice(None))
        return np.where(rng.random(eta.shape) < _LOGISTIC.cdf(logit), 0.0, self.count.simulate(own, eta, rng))

    def _parts(self, theta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """The count's θ, and logit π."""
        own, zero = self.unknowns.split(theta)
        return own, zero @ self._columns[rows].T

    def _from_count(self, own: Floats, logit: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.where(self.observed[rows] > 0, 1.0, special.expit(self.count.log_density(own, eta, rows) - logit))


@dataclass(frozen=True, eq=False, repr=False)
class _Likelihood(CountLikelihood):
    distribution: _ZeroInflated

    title = "Bayesian zero-inflated regression"
    if_zeros = "Add to zero= the predictors that the zeros follow."

    @property
    def _dispersed(self) -> bool:
        return bool(self.distribution.count.block.size)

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
