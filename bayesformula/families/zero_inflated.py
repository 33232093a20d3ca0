"""Counts of which some are replaced by zero."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import Block, Concatenated
from bayesformula.design import Design, not_on_partitions
from bayesformula.errors import BayesFormulaError
from bayesformula.families.base import Dispersing, Reading
from bayesformula.families.choice import chosen
from bayesformula.families.counts import CountFamily, CountLikelihood
from bayesformula.families.distribution import Derivatives, Distribution
from bayesformula.families.likelihood import Rows
from bayesformula.families.links import LOG, Logistic, of_probability
from bayesformula.families.logarithms import softplus, softplus_sum
from bayesformula.families.negative_binomial import NegativeBinomial
from bayesformula.families.poisson import Poisson
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.families.support import bounded_exp
from bayesformula.families.zeros import WithZeros, kept_share
from bayesformula.linear_predictor import LinearPredictor
from bayesformula.priors import Prior, Weak
from bayesformula.priors.by_row import keys_of

_START = -1.0  # a logit: about a quarter of the rows
_LOGISTIC = Logistic()


@dataclass(frozen=True, repr=False)
class _ZeroSlopes(Weak):
    """Extra zeros often lie at the short end of a skewed predictor, and are gone before its long tail begins.

    That tail then says nothing of the slope, so it should neither narrow the prior nor move the centre.
    """

    trims_skew = True

    def __repr__(self) -> str:
        return "Weak()"


@dataclass(frozen=True, repr=False)
class ZeroInflated(CountFamily):
    """A count that is replaced by 0 with a probability π, whose logit follows a formula of its own.

    The formula describes the count's log mean η, so the mean of the response is (1 − π)·exp(η). At the columns'
    means π is uniform, and their slopes are ``Weak()``. In both, the long tail of a skewed predictor counts for less.
    A prior that names ``zero[Intercept]`` takes the place of the uniform one.

    Parameters
    ----------
    family : Poisson, NegativeBinomial or the name of one
    zero : str, default "~ 1"
        The right side of logit π, such as ``"~ age + s(day) + (1 | site)"``, with the grammar of the main formula. It
        always has an intercept. Its rows are called ``zero[age]`` and ``zero[sd(Intercept|site)]``.
    """

    family: Poisson | NegativeBinomial | Any  # a name becomes its family
    zero: str = "~ 1"
    _centred: bool = field(default=True, repr=False, kw_only=True)  # unless the prior names zero[Intercept]

    zero_prior: ClassVar[Weak] = _ZeroSlopes()
    main_part = " of the count"

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", chosen(self.family))
        if not isinstance(self.family, Poisson | NegativeBinomial):
            raise BayesFormulaError(f"ZeroInflated takes Poisson or NegativeBinomial. For {self.family}, see Hurdle.")
        if not isinstance(self.zero, str):
            raise BayesFormulaError(f"zero must be a right side such as '~ x', not {self.zero!r}.")

    @property
    def ratios(self) -> str:
        return "Rate ratios of the count"

    def for_prior(self, prior: Prior) -> Self:
        return replace(self, _centred="zero[Intercept]" not in keys_of(prior))

    @property
    def readings(self) -> dict[str, Reading]:
        zero = Reading("P({} is replaced by 0)", of_probability("logit"))
        return {"zero": zero, "count": Reading("{} unless replaced by 0", LOG, True), **self.family.readings}

    @property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        zero = LinearPredictor("zero", self.zero, self.zero_prior, self._centred, proper=not self._centred)
        return *self.family.predictors, *[zero] * self._varies

    @property
    def _varies(self) -> bool:
        return "".join(self.zero.split()) not in ("~1", "1") or not self._centred

    @property
    def dispersed(self) -> Dispersing | None:
        return self.family.dispersed

    def distribution(self, design: Design) -> Distribution:
        return _ZeroInflated(design, self.family.distribution(design), self._varies, self._centred)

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
class _ZeroInflated(WithZeros):
    """P(y) = π·[y = 0] + (1 − π)·P_count(y).

    Derivatives follow from the probability w that a row came from the count, which is 1 unless it is a zero.
    """

    count: Distribution
    varies: bool  # whether π has a formula, whose predictor then comes last
    centred: bool = True  # whether θ ends with the level of logit π, which is otherwise that predictor's intercept

    discrete = True

    @property
    def separable(self) -> bool:  # type: ignore[override]
        return self.varies

    @property
    def unaveraged(self) -> tuple[str, ...]:
        return self.count.unaveraged

    def on(self, design: Design) -> Self:
        return replace(self, design=design, count=self.count.on(design))

    @cached_property
    def block(self) -> Block:
        return Concatenated((self.count.block, _ZeroLevel())) if self.centred else self.count.block

    def rough_eta(self) -> Floats:
        return self.count.rough_eta()

    def _parts(self, theta: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the count's θ and predictors, and logit π, which is one column for all rows unless it `varies`."""
        own, level = (theta[:, :-1], theta[:, -1:]) if self.centred else (theta, np.zeros((1, 1)))
        return (own, eta[0] if len(eta) == 2 else eta[:-1], level + eta[-1]) if self.varies else (own, eta, level)

    @cached_property
    def _positions(self) -> Integers:
        return np.arange(self.design.n)

    def _among(
        self, zero: bool, own: Floats, inner: Floats, rows: Rows
    ) -> tuple[Integers, tuple[Floats, Floats, Rows]]:
        """Return which of some rows are zeros, or which are not, and the count's arguments for those."""
        at = np.flatnonzero((self.observed[rows] == 0) == zero)
        return at, (own, inner.take(at, axis=-1), self._positions[rows].take(at))

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, inner, logit = self._parts(theta, eta)
        log_odds = self.count.log_density(own, inner, rows)  # over 1 − π
        zeros = np.flatnonzero(self.observed[rows] == 0)
        at_zeros = _columns(logit, zeros)
        log_odds[:, zeros] = at_zeros + softplus(log_odds.take(zeros, axis=1) - at_zeros)
        return log_odds - softplus(logit)

    def log_likelihood(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        own, inner, logit = self._parts(theta, eta)
        copies = self.copies[rows]
        total = self.count.log_likelihood(*self._among(False, own, inner, rows)[1])
        zeros, arguments = self._among(True, own, inner, rows)
        at_zeros = _columns(logit, zeros)
        total += (at_zeros + softplus(self.count.log_density(*arguments) - at_zeros)) @ copies[zeros]
        return total - (softplus_sum(logit, copies) if self.varies else softplus(logit[:, 0]) * copies.sum())

    def gradient(self, theta: Floats, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """The count's own gradient is corrected at the zeros, by their 1 − w."""
        own, inner, logit = self._parts(theta, eta)
        copies = self.copies[rows]
        score, in_own = self.count.gradient(own, inner, rows)
        zeros, arguments = self._among(True, own, inner, rows)
        replaced = 1 / (1 + bounded_exp(self.count.log_density(*arguments) - _columns(logit, zeros)))
        score[..., zeros] *= 1 - replaced
        if own.size:
            in_own -= ((replaced * copies[zeros])[:, None] @ self.count.derivatives(*arguments).theta_scores)[:, 0]
        in_logit = np.broadcast_to(kept_share(logit), eta.shape[-2:]) - 1
        in_logit[:, zeros] += replaced
        if self.varies:
            score = np.concatenate([score.reshape(-1, *in_logit.shape), in_logit[None]])
        return score, np.column_stack([in_own, in_logit @ copies])[:, : theta.shape[1]]

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        own, inner, logit = self._parts(theta, eta)
        score, in_own, bend = self.count.derivatives(own, inner, rows, curvature)
        zeros, arguments = self._among(True, own, inner, rows)
        share = np.ones(eta.shape[-2:])
        share[:, zeros] = 1 / (1 + bounded_exp(_columns(logit, zeros) - self.count.log_density(*arguments)))
        kept = kept_share(logit)
        in_logit = kept - share
        in_theta = np.concatenate([share[..., None] * in_own, in_logit[..., None]], axis=-1)[..., : theta.shape[1]]
        score = score.reshape(-1, *share.shape)
        scores = np.concatenate([share * score, in_logit[None]]) if self.varies else (share * score).reshape(eta.shape)
        if bend is None:
            return Derivatives(scores, in_theta)
        # The log odds that a zero came from the count rise with its score, and fall with logit π.
        rises = np.concatenate([score, -np.ones((int(self.varies), *share.shape))])
        bends = -share * (1 - share) * rises[:, None] * rises
        bends[: len(score), : len(score)] += share * bend
        if self.varies:
            bends[-1, -1] += kept * (1 - kept)
        return Derivatives(scores, in_theta, bends if eta.ndim == 3 else bends[0, 0])

    def split(self, theta: Floats, eta: Floats) -> tuple[Distribution, Floats, Floats, Floats]:
        return self.count, *self._parts(theta, eta)


def _columns(logit: Floats, rows: Integers) -> Floats:
    """Return logit π in some rows. One column stands for them all."""
    return logit if logit.shape[1] == 1 else logit.take(rows, axis=1)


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
        return (
            "A count with mean λ, replaced by 0 with a probability π whose logit has the coefficients marked zero. "
            "By default π is uniform at the means of their columns, and their slopes are Weak()."
        )

    def equation(self, linear: str) -> str:
        count = "NegativeBinomial(λ, dispersion)" if self._dispersed else "Poisson(λ)"
        return f"y = 0 with probability π, else {count}, log λ = {linear}"
