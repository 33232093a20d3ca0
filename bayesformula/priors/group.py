"""The prior on the covariance of a grouping's effects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from bayesformula.arguments import number
from bayesformula.blocks.base import ScalePrior
from bayesformula.design import GroupTerm
from bayesformula.printing import Described
from bayesformula.priors.scales import scale_prior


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
