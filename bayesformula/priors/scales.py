"""Priors on a standard deviation or on a grouping's covariance, for ``sigma=`` and ``group_prior=``."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, Protocol

import numpy as np
from scipy import special

from bayesformula.arguments import number, require_instance
from bayesformula.arrays import Floats
from bayesformula.blocks.base import Conjugate, Known, ScalePrior
from bayesformula.design import GroupTerm
from bayesformula.errors import BayesFormulaError
from bayesformula.printing import Described, is_from_scipy
from bayesformula.priors.from_scipy import ScaleDensity


class Checked(Described):
    """A prior whose arguments are checked when it is made."""

    #: The arguments that must be positive numbers. One whose default is None may be None.
    _positive: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name in self._positive:
            if (value := getattr(self, name)) is not None or getattr(type(self), name, 0) is not None:
                number(value, f"{type(self).__name__}'s {name}")


def half_t_log_density(log_value: Floats, df: float, scale: Floats | float = 1.0) -> Floats:
    """The log density of the logarithm of a half-t variable."""
    u = log_value - np.log(scale * np.sqrt(df))
    return np.asarray(np.log(2) - special.betaln(df / 2, 0.5) + u - (df + 1) / 2 * np.logaddexp(0, 2 * u))


@dataclass(frozen=True, repr=False)
class HalfNormal(Checked, ScalePrior):
    """The sd is the absolute value of a N(0, scale²) variable.

    Parameters
    ----------
    scale : float
        In the units of the sd.
    """

    scale: float

    _positive = ("scale",)

    def describe(self) -> str:
        return f"Half-normal with scale {self.scale:.3g}."

    def log_density(self, log_sd: Floats) -> Floats:
        u = log_sd - np.log(self.scale)
        return np.asarray(np.log(2 / np.pi) / 2 + u - np.exp(2 * u) / 2)


@dataclass(frozen=True, repr=False)
class HalfCauchy(Checked, ScalePrior):
    """The sd has density ∝ 1 / (1 + (sd/scale)²).

    Parameters
    ----------
    scale : float
        The prior median of the sd.
    """

    scale: float

    _positive = ("scale",)
    decay = 1.0

    def describe(self) -> str:
        return f"Half-Cauchy with median {self.scale:.3g}."

    def log_density(self, log_sd: Floats) -> Floats:
        return half_t_log_density(log_sd, 1, self.scale)


@dataclass(frozen=True, repr=False)
class HalfStudentT(Checked, ScalePrior):
    """The sd has density ∝ (1 + (sd/scale)²/df)^−(df+1)/2.

    Parameters
    ----------
    df : float
        Degrees of freedom.
    scale : float
        In the units of the sd.
    """

    df: float
    scale: float

    _positive = ("df", "scale")

    def describe(self) -> str:
        return f"Half-t with {self.df:g} degrees of freedom and scale {self.scale:.3g}."

    @property
    def decay(self) -> float:
        return self.df

    def log_density(self, log_sd: Floats) -> Floats:
        return half_t_log_density(log_sd, self.df, self.scale)


@dataclass(frozen=True, repr=False)
class Exponential(Checked, ScalePrior):
    """The sd has density rate·exp(−rate·sd).

    Parameters
    ----------
    rate : float
        One over the prior mean of the sd.
    """

    rate: float

    _positive = ("rate",)

    def describe(self) -> str:
        return f"Exponential with mean {1 / self.rate:.3g}."

    def log_density(self, log_sd: Floats) -> Floats:
        u = log_sd + np.log(self.rate)
        return np.asarray(u - np.exp(u))


class _ConjugateScale(ScalePrior):
    def log_density(self, log_sd: Floats) -> Floats:
        assert self.conjugate is not None
        shape, scale, log_constant = self.conjugate
        return np.asarray(np.log(2) + log_constant - 2 * shape * log_sd - scale * np.exp(-2 * log_sd))


@dataclass(frozen=True, repr=False)
class InverseGamma(Checked, _ConjugateScale):
    """The variance v has density ∝ v^−(shape+1)·exp(−scale/v).

    Parameters
    ----------
    shape : float
        Half the number of observations that the prior is worth.
    scale : float
        Half their sum of squares, in the units of the variance.
    """

    shape: float
    scale: float

    _positive = ("shape", "scale")

    def describe(self) -> str:
        return f"Its square is inverse-gamma with shape {self.shape:.3g} and scale {self.scale:.3g}."

    @property
    def conjugate(self) -> Conjugate:
        return Conjugate(self.shape, self.scale, self.shape * np.log(self.scale) - special.gammaln(self.shape))


@dataclass(frozen=True, repr=False)
class Flat(Described, _ConjugateScale):
    """The sd has density 1 on (0, ∞), which is improper."""

    proper = False

    def describe(self) -> str:
        return "Flat: every positive value is equally likely."

    @property
    def conjugate(self) -> Conjugate:
        return Conjugate(-0.5, 0.0, -np.log(2))


@dataclass(frozen=True, repr=False)
class Jeffreys(Described, _ConjugateScale):
    """p(σ²) = 1/σ², the default."""

    proper = False

    def describe(self) -> str:
        return "p(σ²) ∝ 1/σ², which makes every order of magnitude equally likely."

    @property
    def conjugate(self) -> Conjugate:
        return Conjugate(0.0, 0.0, 0.0)


def scale_prior(value: object, name: str) -> ScalePrior:
    """The prior that a ``sigma=`` or ``group_prior=`` argument stands for."""
    if value is None:
        return Jeffreys()
    if isinstance(value, ScalePrior):
        return value
    if isinstance(value, Real):
        return Known(number(value, name))
    if is_from_scipy(value):
        return ScaleDensity(value)
    require_instance(value, name)
    raise BayesFormulaError(
        f"{name} must be a positive number or a scale prior such as priors.HalfNormal(1), not {value!r}."
    )


class _HasTypicalSd(Protocol):
    @property
    def typical_sd(self) -> float: ...


@dataclass(frozen=True, repr=False)
class Group(Described):
    """For ``group_prior=``: a prior on each effect's sd, and LKJ(lkj) on their correlation matrix R.

    Parameters
    ----------
    sd : float, scale prior or mapping, optional
        One for every effect, or by the name of an effect or its term, such as ``"Intercept"``; ``"*"`` stands for the
        remaining slopes. A number is a known sd. What it leaves out keeps the default.
    lkj : float, default 1
        R has density ∝ det(R)^(lkj − 1). At 1 it is uniform, and larger values favour weaker correlations.
    """

    sd: float | ScalePrior | Mapping[str, float | ScalePrior] | None = None
    lkj: float = 1

    #: Whether the default speaks of the intercept at the slopes' values nearest to zero, as it does in format 1.
    near_zero = False

    def __post_init__(self) -> None:
        number(self.lkj, "Group's lkj")
        if isinstance(self.sd, Mapping):
            object.__setattr__(self, "sd", dict(self.sd))
        for one in self.sd.values() if isinstance(self.sd, Mapping) else [self.sd]:
            scale_prior(one, "Group's sd")

    def default_scale(self, likelihood: "_HasTypicalSd") -> float:
        """Return the scale of the default prior of an intercept's sd."""
        return likelihood.typical_sd

    def of_effects(self, term: GroupTerm) -> list[ScalePrior | None]:
        """The prior of each effect's sd; None where it gives none."""
        given = self.sd if isinstance(self.sd, Mapping) else dict.fromkeys(term.coefficients, self.sd)
        found = [None if name == "Intercept" else given.get("*") for name in term.coefficients]
        slopes = {term.layout.names[j]: slope.name for slope in term.layout.terms for j in slope.columns}
        found = [given.get(slopes.get(name, name), one) for name, one in zip(term.coefficients, found, strict=True)]
        found = [given.get(name, one) for name, one in zip(term.coefficients, found, strict=True)]
        return [None if one is None else scale_prior(one, "Group's sd") for one in found]
