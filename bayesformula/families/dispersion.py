"""The dispersion that the negative binomial, gamma and beta families learn, which may follow a formula."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.blocks.base import Block
from bayesformula.blocks.variances import Variances
from bayesformula.design import Spec
from bayesformula.design.factors import source_of
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError
from bayesformula.families.base import Dispersing, Reading
from bayesformula.families.distribution import Derivatives, Distribution
from bayesformula.families.likelihood import Failure, Rows
from bayesformula.families.links import LOG
from bayesformula.families.rowwise import RowwiseFamily, RowwiseLikelihood
from bayesformula.linear_predictor import LinearPredictor
from bayesformula.priors import Weak
from bayesformula.priors.scales import half_t_log_density

#: The name of the linear predictor that adds to each row's log dispersion.
LOG_DISPERSION = "log_dispersion"

_TYPICAL = 0.5  # a root of the dispersion, near its prior median
_FURTHEST = 200.0  # of a log dispersion from zero, so that 1/dispersion and its square stay within the range of a float
_LEAST = -28.0  # of one row's, below which round-off in a gamma or beta density would make false modes


@dataclass(frozen=True, repr=False)
class DispersedFamily(RowwiseFamily):
    """A family with a dispersion, whose logarithm may be linear in the centred columns of a formula."""

    dispersion: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        given: object = self.dispersion
        if given is not None and not (isinstance(given, str) and given.strip().startswith("~")):
            raise BayesFormulaError(
                f"dispersion takes a formula without a response, such as '~ x', not {given!r}. Leave it out to learn "
                "one dispersion for all rows."
            )
        if "".join(str(given).split()) == "~1":
            object.__setattr__(self, "dispersion", None)

    @property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        if self.dispersion is None:
            return ()
        return (LinearPredictor(LOG_DISPERSION, self.dispersion, _NormalTails(), centred=True, typical_sd=1.0),)

    @property
    def readings(self) -> dict[str, Reading]:
        return {"dispersion": Reading("dispersion of {}", LOG)} if self.dispersion else {}

    @property
    def dispersed(self) -> Dispersing:
        return self

    def dispersion_in_words(self) -> str:
        said = "The root of the dispersion is half-t with 3 df and scale 1"
        if self.dispersion is None:
            return f"{said}."
        return (
            f"{said}, at the means of the columns in {self.dispersion!r}, in which its log is linear. By default those "
            "slopes are normal: together they move the log by about 2.5, and so do any two levels of a factor."
        )

    def if_uneven(self, spec: Spec, failures: Mapping[str, Failure]) -> str:
        """The formula gains the offending columns, or if there are none, the terms behind the fitted values."""
        places = [failure.place for failure in failures.values() if failure.place]
        terms = [f"(1 | {spec.source(one)})" if one in spec.grouped_by else one for one in places]
        terms = [spec.source(one) if one in spec.factors else one for one in terms]
        terms = terms or [source_of(term.factors, spec.factors) for term in spec.terms if term.factors]
        present = self.dispersion.strip()[1:].strip().split(" + ") if self.dispersion else []
        if not (added := [term for term in terms if term not in present]):
            return "Try an interaction or a smooth in dispersion=, or a missing term in the main formula."
        kept = [term for term in present if not {f"s({term})", f"poly({term}, 2)"} & set(added)]
        return f"Try families.{replace(self, dispersion='~ ' + ' + '.join(kept + added))}."


@dataclass(frozen=True, repr=False)
class _NormalTails(Weak):
    """The data may not widen this `Weak` prior.

    Where a level's rows are tied, the likelihood grows exponentially as its log dispersion falls. Only normal tails
    keep the posterior proper then.
    """

    def __repr__(self) -> str:
        return "Weak() with normal tails"

    def widening(self, flat: int) -> Variances:
        return Variances()


@dataclass(frozen=True, eq=False, repr=False)
class Dispersed(Distribution):
    """A row's log dispersion is s = 2θ, plus the second predictor if there is one.

    Subclasses give their derivatives in the main η and in s, and those in θ follow.
    """

    varies: bool = False  # whether the dispersion has a formula, so that `eta` holds two predictors

    @property
    def unimodal(self) -> bool:  # type: ignore[override]
        """Rows that lie far off may be put down to their mean or to their dispersion, if that has a formula."""
        return not self.varies

    @property
    def unaveraged(self) -> tuple[str, ...]:
        """The mean does not depend on the dispersion."""
        return (LOG_DISPERSION,)

    @property
    def block(self) -> Block:
        return Dispersion()

    def parts(self, theta: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Return the main predictor, and 1/dispersion, which broadcasts to (S, rows)."""
        if eta.ndim == 2:
            return eta, precision(theta)
        return eta[0], precision_at(2 * theta[:, :1] + eta[1], _LEAST)

    def of_part(self, name: str, theta: Floats, eta: Floats) -> tuple[Distribution | None, Floats, Floats]:
        return (None, theta, 1 / Dispersed.parts(self, theta, eta)[1]) if name == "dispersion" else (self, theta, eta)

    @abstractmethod
    def slopes_and_bends(self, eta: Floats, precision: Floats, rows: Rows, bends: int, /) -> list[Floats]:
        """Return ∂/∂η and ∂/∂s of the log density, and then the first 0, 1 or 3 of −∂²/∂η², −∂²/∂η∂s and −∂²/∂s²."""

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        wanted = curvature * (1 if eta.ndim == 2 else 3)
        score, in_log, *bends = self.slopes_and_bends(*self.parts(theta, eta), rows, wanted)
        if eta.ndim == 2:
            return Derivatives(score, 2 * in_log[..., None], bends[0] if curvature else None)
        matrix = np.array([bends[:2], bends[1:]]) if curvature else None
        return Derivatives(np.stack([score, in_log]), 2 * in_log[..., None], matrix)


def main_of(eta: Floats) -> Floats:
    """Return the main predictor, whether or not the dispersion has one."""
    return eta if eta.ndim == 2 else eta[0]


@dataclass(frozen=True)
class Dispersion(Block):
    """θ = log √dispersion, and √dispersion ~ HalfStudentT(3, 1)."""

    @property
    def size(self) -> int:
        return 1

    def start(self) -> Floats:
        return np.log([_TYPICAL])

    def log_prior(self, theta: Floats) -> Floats:
        return half_t_log_density(theta[..., 0], 3)

    def report(self, theta: Floats) -> dict[str, Floats]:
        return {"dispersion": np.exp(2 * theta[..., 0])}

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        return np.log(rows["dispersion"])[:, None] / 2


def precision(theta: Floats) -> Floats:
    """Return 1/dispersion where it has no formula, shape (S, 1). Its derivative in θ is −2 times itself."""
    return precision_at(2 * theta[:, :1])


def precision_at(log_dispersion: Floats, least: float = -_FURTHEST) -> Floats:
    """Return 1/dispersion, kept within the range of a float."""
    return np.exp(-np.clip(log_dispersion, least, _FURTHEST))


def require_spread(likelihood: RowwiseLikelihood) -> None:
    """Refuse a continuous response that never varies, whose dispersion would fall to zero."""
    values = likelihood.distinct_values()
    if len(values) == 1 and likelihood.design.n > 1 and not likelihood.design.spec.offsets:
        raise ImproperPosteriorError(
            f"{likelihood.design.spec.response!r} is {values.pop():g} in every row, so {likelihood.family} has no "
            "spread to learn. Check the column, or add rows."
        )
