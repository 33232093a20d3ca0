"""What a prior is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, sparse

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.blocks.variances import Variances
from bayesformula.design import GroupTerm, Spec
from bayesformula.printing import Described
from bayesformula.priors.regressors import Regressors as Regressors
from bayesformula.priors.scales import scale_prior

Sigma: TypeAlias = float | ScalePrior | None

#: Ends the description of a prior on the slopes alone.
FLAT_INTERCEPT = "An intercept is flat."
_ROUND_OFF = 1e-9  # of the largest part of a direction


class Shared(NamedTuple):
    """What a model shares with a smaller one: the coefficients ``centre + directions @ a``."""

    centre: Floats  # (p,)
    directions: Floats  # (p, f)
    names: tuple[str, ...]  # of the f coordinates a

    @classmethod
    def everything(cls, spec: Spec) -> "Shared":
        p = len(spec.names)
        return cls(np.zeros(p), np.eye(p), spec.names)

    def among(self, columns: Integers, x: Floats, borrowed: bool) -> "Shared":
        """The part that lies within some columns of `x`. A `borrowed` first column, the intercept, is always shared."""
        own = columns[int(borrowed) :]
        weighed = np.abs(self.directions) * np.linalg.norm(x, axis=0)[:, None]
        used = weighed > _ROUND_OFF * weighed.max(axis=0, initial=0)
        inside = used[own].any(axis=0) & ~np.delete(used, columns, axis=0).any(axis=0)
        directions = self.directions[own][:, inside]
        names = tuple(self.names[j] for j in np.flatnonzero(inside))
        if borrowed:
            return Shared(self.centre[columns], linalg.block_diag(1.0, directions), ("Intercept", *names))
        return Shared(self.centre[columns], directions, names)


class Prior(Described, ABC):
    """A prior on the coefficients and σ. Subclasses are frozen dataclasses that implement `bind`."""

    sigma: Sigma = None
    #: Whether it depends on the design only through the space that its columns span.
    spans_only = False
    #: Whether, in a test, it depends on what the model shares with the smaller one.
    partial = False
    #: Whether, as the prior of some terms, it must see the intercept to centre them.
    needs_intercept = True
    #: Whether it binds to the columns of smooths too. A model wraps any other in one that does.
    covers_smooths = False

    def __post_init__(self) -> None:
        scale_prior(self.sigma, "sigma")

    @abstractmethod
    def bind(self, regressors: Regressors) -> BoundPrior:
        """The prior in terms of one design's coefficients."""

    @property
    def stated(self) -> "Prior":
        """As a user would write it."""
        return self

    def placed(self, spec: Spec, default: "Prior") -> "Prior":
        """As the prior of a model with these terms, whose family has that `default`."""
        return self

    def resolved(self, regressors: Regressors) -> "Prior":
        """The same prior with the defaults that depend on the data filled in."""
        return self

    def check(self, spec: Spec, bound: BoundPrior) -> None:
        """Refuse it if some of it does nothing in the model that the user wrote."""

    def marginal(self, full: Spec, part: Spec) -> "Prior":
        """The prior of a sub-model's coefficients."""
        return self

    def for_tests(self, asked: "Prior | None" = None) -> "Prior":
        """The prior of the Bayes factors of a fit under this one, given any that the user `asked` for."""
        return asked or self

    def beside(self, shared: Shared) -> "Prior":
        """A `partial` prior in one test."""
        return self

    def widened(self, multiple: float) -> "Prior":
        """With the sd of every proper coefficient multiplied."""
        return _Widened(self, multiple)

    def group_scale(self, term: GroupTerm) -> ScalePrior | None:
        """A prior on a group term's sd, in units of σ, in place of the default."""
        return None

    def describe(self) -> str:
        """What it says of the coefficients, in sentences for a report."""
        return ""

    def lines(self) -> list[str]:
        """As the package writes it, with a line for each part."""
        return [str(self)]

    def cautions(self) -> list[str]:
        """What a summary must say about results under this prior."""
        return []

    def independent(
        self,
        regressors: Regressors,
        proper: Booleans,
        scales: Floats,
        variances: Variances | None = None,
        scaled: bool = True,
    ) -> BoundPrior:
        """Coefficient j is N(0, σ²·scaleⱼ²·vⱼ) where `proper`, and flat elsewhere. Unless `scaled`, σ is left out."""
        p = len(proper)
        k = len(scales)
        flat = np.zeros((p, p - k))
        flat[~proper] = np.eye(p - k)
        flat_names = tuple(regressors.spec.names[j] for j in np.flatnonzero(~proper))
        basis = sparse.csc_array((scales, np.flatnonzero(proper), np.arange(k + 1)), shape=(p, k))
        block = PriorBlock(basis, variances or Variances(), scaled)
        return BoundPrior(np.zeros(p), flat, flat_names, regressors.sigma, (block,))


class Vague(Prior):
    """A prior too wide for a Bayes factor, which in a test serves only what both models contain."""

    @abstractmethod
    def on_span(self, regressors: Regressors, span: Shared) -> BoundPrior:
        """The prior of the sub-model that has only some combinations of the columns."""

    def bind(self, regressors: Regressors) -> BoundPrior:
        return self.on_span(regressors, Shared.everything(regressors.spec))

    def when_shared(self) -> "Vague":
        """Return the prior that a test gives to what both models contain."""
        return self


def on_slopes(standardize: bool) -> str:
    """The sentences that end the description of a prior with a flat intercept."""
    return f"Slopes are taken per sd of their columns. {FLAT_INTERCEPT}" if standardize else FLAT_INTERCEPT


@dataclass(frozen=True, repr=False)
class _Widened(Prior):
    """`prior` with the sd of every proper coefficient multiplied by `multiple`."""

    prior: Prior
    multiple: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "spans_only", self.prior.spans_only)
        object.__setattr__(self, "needs_intercept", self.prior.needs_intercept)

    def bind(self, regressors: Regressors) -> BoundPrior:
        return self.prior.bind(regressors).widened(self.multiple)

    def resolved(self, regressors: Regressors) -> Prior:
        return replace(self, prior=self.prior.resolved(regressors))

    def marginal(self, full: Spec, part: Spec) -> Prior:
        return replace(self, prior=self.prior.marginal(full, part))

    def group_scale(self, term: GroupTerm) -> ScalePrior | None:
        return self.prior.group_scale(term)
