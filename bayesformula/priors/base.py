"""What a prior is, and what it may know of the model that it is bound to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, sparse

from bayesformula.arguments import flag
from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.blocks.variances import Variances
from bayesformula.design import Design, GroupTerm, Spec, Term
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError, quoted
from bayesformula.numerics.algebra import first_dependency, rank, unit_columns
from bayesformula.numerics.sufficient import Ends, SufficientStatistics
from bayesformula.priors.scales import Checked, scale_prior

#: The intercept, where a prior is to treat it as one more slope.
INTERCEPT = Term("Intercept", (), range(1))

_MANY_ROWS = 50_000  # beyond which a search for ties takes noticeable time
_PROBED_ROWS = 100  # among which a value that half of all rows share is sure to repeat
Sigma: TypeAlias = float | ScalePrior | None

#: Ends the description of a prior on the slopes alone.
FLAT_INTERCEPT = "An intercept is flat."
_ROUND_OFF = 1e-9  # of the largest part of a direction


def one() -> float:
    """Return the unit of a link's scale."""
    return 1.0


@dataclass(frozen=True)
class Regressors:
    """The fixed columns as a prior sees them: their design, and their compressed rows with the response."""

    design: Design
    data: SufficientStatistics  # under the known precision of the rows: the weights, and any known error covariance
    sigma: ScalePrior  # the family's
    typical_variance: float = 1.0  # of a row's error, over σ²: one over the mean of those precisions
    response_sd: Callable[[], float] = one  # where η has the response's units; it may read the rows
    null_sd: Callable[[], float] = one  # the error scale in a fit of an intercept alone, where the family has one
    normal_errors: bool = True
    # Where the family's θ begins with the log of a spread, this times that spread is about the sd of an error in η.
    per_spread: Callable[[], float] | None = None
    cuts: int = 0  # flat constants that stand beside the columns, and are no coefficients
    controls: Floats | None = None  # the flat columns of other priors, but for an intercept, in the rows of `data`
    _whole: tuple[Design, Integers] | None = None

    @property
    def spec(self) -> Spec:
        return self.design.spec

    @property
    def centred(self) -> bool:
        """Whether cuts take up the columns' means, as an intercept would."""
        return self.cuts > 0

    @property
    def within_sets(self) -> bool:
        """Whether the likelihood is conditional, so that the `data` know of nothing but differences within its sets."""
        return bool(self.spec.absorbed) and not self.data.absorbed_rank

    @property
    def source(self) -> tuple[Design, Integers]:
        """The design that can build these columns from its rows, and where they lie among its own."""
        return self._whole or (self.design, np.arange(len(self.spec.names)))

    @property
    def slopes(self) -> Booleans:
        """Which coefficients are not the intercept."""
        return np.arange(len(self.spec.names)) >= self.spec.intercept

    def only(self, terms: Sequence[Term], intercept: bool) -> tuple["Regressors", Integers]:
        """Some terms as if they were the whole model, but coded as they are here; and where their columns lie."""
        spec, columns = restricted(self.spec, terms, intercept)
        design, places = self.source
        view = replace(self.design, spec=spec)
        return replace(self, design=view, data=self.data.select(columns), _whole=(design, places[columns])), columns

    def net_of_controls(self, centred: bool = False) -> Floats:
        """The compressed columns, made orthogonal to the `controls`, and to the constant if either says `centred`."""
        first = int(centred or self.centred)  # the first row holds the means
        x = self.data.x[first:]
        if self.controls is None:
            return x
        controls = unit_columns(self.controls[first:])[0]
        span = np.linalg.svd(controls, full_matrices=False)[0][:, : rank(controls)]
        return np.asarray(x - span @ (span.T @ x))

    def slope_scales(self, standardize: bool) -> Floats:
        """Return, for each slope, the value in the data's units of a coefficient of 1 as the prior sees it."""
        if not standardize:
            return np.ones(self.slopes.sum())
        constant = self.slopes & (self.data.sds == 0)
        if constant.any():
            raise BayesFormulaError(
                f"Cannot standardize {quoted(np.array(self.spec.names)[constant])}: the same in every row. "
                "Remove it from the formula, or pass standardize=False."
            )
        return 1 / self.data.sds[self.slopes]

    def require_independent(self, columns: Floats, names: tuple[str, ...], prior: str) -> None:
        """Refuse coefficients that the data cannot tell apart, under a `prior` that cannot either."""
        remedy = "or use a prior that shrinks, such as prior='ridge'."
        if self.data.n < len(names):
            raise ImproperPosteriorError(
                f"{self.data.n} rows cannot determine {len(names)} coefficients under {prior}. "
                f"Remove terms, add rows, {remedy}"
            )
        if found := first_dependency(columns):
            others = [names[j] for j in found[1]]
            cause = f"is a linear combination of {quoted(others)}"
            if others in ([], ["Intercept"]):
                cause = "is the same in every row" if others else "is zero in every row (an empty cell?)"
            raise ImproperPosteriorError(
                f"Column {names[found[0]]!r} {cause}, so {prior} cannot determine its coefficient. "
                f"Remove the redundant term or merge levels, {remedy}"
            )


def ends_of(design: Design) -> dict[str, Ends]:
    """Return the `Ends` of each plain number in the fixed terms, for rows that are in memory."""
    spec = design.spec
    weights = design.weights if design.row_counts is None else design.row_counts
    found = {}
    for label in spec.layout.factors:
        if spec.factors[label].levels is None and len(spec.factors[label].full.names) == 1:
            values = design.factor(label)[:, 0]
            if design.n <= _MANY_ROWS or design.row_counts is not None or _has_ties(values):
                found[label] = Ends.of(values, weights)
    return found


def shared_ends(ends: Mapping[str, Ends]) -> dict[str, Ends]:
    """Keep only the values that priors need: both of a two-valued number, and that of a majority."""
    kept = {}
    for label, one in ends.items():
        if not one.between:
            kept[label] = one
        elif found := one.majority:
            kept[label] = Ends(found[0], found[0], found[1], 0.0, 1 - found[1])
    return kept


def _has_ties(values: Floats) -> bool:
    """Look at a few rows. Their places are irregular, as a fixed stride could skip all of a panel's baselines."""
    probe = values[np.random.default_rng(0).choice(len(values), _PROBED_ROWS, replace=False)]
    return len(np.unique(probe)) < len(probe)


def restricted(spec: Spec, terms: Sequence[Term], intercept: bool) -> tuple[Spec, Integers]:
    """The spec of `Regressors.only`, and its columns."""
    columns = [0] if intercept else []
    laid = []
    for term in terms:
        laid.append(replace(term, columns=range(len(columns), len(columns) + len(term.columns))))
        columns += term.columns
    place = {column: position for position, column in enumerate(columns)}
    products = tuple(
        (slice(place[span.start], place[span.start] + span.stop - span.start), product)
        for span, product in spec.layout.products
        if span.start in place
    )
    names = tuple(spec.names[j] for j in columns)
    layout = replace(spec.layout, intercept=intercept, terms=tuple(laid), names=names, products=products)
    return replace(spec, layout=layout), np.array(columns, int)


class Shared(NamedTuple):
    """What a model shares with a smaller one: the coefficients ``centre + directions @ a``."""

    centre: Floats  # (p,)
    directions: Floats  # (p, f)
    names: tuple[str, ...]  # of the f coordinates a

    @classmethod
    def everything(cls, spec: Spec) -> "Shared":
        p = len(spec.names)
        return cls(np.zeros(p), np.eye(p), spec.names)

    @classmethod
    def constant(cls, regressors: Regressors) -> "Shared":
        """Return the combination of the columns that makes up the constant, or no direction if there is none."""
        p = len(regressors.spec.names)
        if (constant := regressors.data.constant) is None:
            return cls(np.zeros(p), np.zeros((p, 0)), ())
        return cls(np.zeros(p), constant[:, None], ("Intercept",))

    def flat(self, sigma: ScalePrior, *blocks: PriorBlock) -> BoundPrior:
        """Return the prior that is flat along these directions, with any `blocks` beside them."""
        return BoundPrior(self.centre, self.directions, self.names, sigma, blocks)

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


class Prior(Checked, ABC):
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
        super().__post_init__()

    @abstractmethod
    def bind(self, regressors: Regressors) -> BoundPrior:
        """The prior in terms of one design's coefficients."""

    @property
    def stated(self) -> "Prior":
        """The prior as a user would write it, without what a model has wrapped around it."""
        return self

    def placed(self, spec: Spec, default: "Prior") -> "Prior":
        """Return this prior as that of a model with these terms, whose family has that `default`."""
        return self

    def resolved(self, regressors: Regressors) -> "Prior":
        """The same prior with the defaults that depend on the data filled in."""
        return self

    def of_rows(self, regressors: Regressors) -> list[tuple[str, BoundPrior]]:
        """Return the priors that take the place of `bind` for some coefficients of single categories."""
        return []

    def check(self, spec: Spec, bound: BoundPrior) -> None:
        """Refuse it if some of it does nothing in the model that the user wrote."""

    def marginal(self, full: Spec, part: Spec) -> "Prior":
        """The prior of a sub-model's coefficients."""
        return self

    def for_tests(self, asked: "Prior | None" = None) -> "Prior":
        """The prior of the Bayes factors of a fit under this one, given any that the user `asked` for."""
        return asked or self

    def beside(self, shared: Shared) -> "Prior":
        """Return a `partial` prior for one test, whose two models have `shared` in common."""
        return self

    def widened(self, multiple: float) -> "Prior":
        """Return this prior with the sd of every proper coefficient multiplied."""
        return _Widened(self, multiple)

    def group_scale(self, term: GroupTerm) -> ScalePrior | None:
        """A prior on a group term's sd, in units of σ, in place of the default."""
        return None

    def describe(self) -> str:
        """What it says of the coefficients, in sentences for a report."""
        return ""

    def lines(self) -> list[str]:
        """Write the prior as a call, with a line for each part."""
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


class Shrinkage(Prior):
    """A prior that leaves the intercept flat, and shrinks the slopes, by default those of standardised columns."""

    standardize = True

    def __post_init__(self) -> None:
        super().__post_init__()
        flag(self.standardize, "standardize")

    @property
    def closing_words(self) -> str:
        """The sentences that end its description."""
        return f"Slopes are taken per sd of their columns. {FLAT_INTERCEPT}" if self.standardize else FLAT_INTERCEPT


@dataclass(frozen=True, repr=False)
class _Widened(Prior):
    """Another prior, with the sd of every proper coefficient multiplied by `multiple`."""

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
