"""The default priors: `Reference` in the normal linear model, and `Weak` outside it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np

from bayesformula.arrays import Floats, placed, weighted_median
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.blocks.variances import Variances, Widening
from bayesformula.design import Design, Spec, Term
from bayesformula.numerics.algebra import rank
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics, sufficient_statistics
from bayesformula.priors.base import FLAT_INTERCEPT, Prior, Regressors, Shared, Sigma, Vague
from bayesformula.priors.cells import Cells, gaps_within_sets, majority
from bayesformula.priors.partial import PartialJZS, orthonormal_complement

#: The degrees of freedom of the slopes' tails under complete separation, which leaves them a mean and an sd.
TAIL_DF = 3

_FAR = 9.0  # median distances from the median, which is 6 sds of a normal variable
_MEDIAN_ROWS = 5000  # which place a median to a fiftieth of an sd
_DIGITS = 8  # to which the values of two cells must agree for a sub-model to have merged them


@dataclass(frozen=True, repr=False)
class Reference(Vague):
    """Flat coefficients.

    With the default `sigma` and noise, credible intervals equal least-squares t-intervals. A flat prior has no
    Bayes factor, so tests use `PartialJZS`, which keeps the prior on σ.

    Parameters
    ----------
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    sigma: Sigma = None

    def on_span(self, regressors: Regressors, span: Shared) -> BoundPrior:
        return span.flat(regressors.sigma)

    def describe(self) -> str:
        return "Flat: every value is equally likely, so the data alone decide."

    def for_tests(self, asked: Prior | None = None) -> Prior:
        return asked or PartialJZS(sigma=self.sigma)


@dataclass(frozen=True, repr=False)
class Weak(Vague):
    """A flat intercept, and slopes that together move the linear predictor η by about `scale`.

    Any two levels of a factor also differ by about `scale`, however few their rows. The data may widen this prior, but
    never narrow it. No coding, unit or origin of the predictors changes it. Tests use `PartialJZS`.

    Parameters
    ----------
    scale : float, default 2.5
        On the scale of the link. Under the Gaussian, log-normal and Weibull families it is in units of the σ of a fit
        with an intercept alone, which without censoring is the sd of y or of log y.
    sigma : float or scale prior, optional
        A known σ, or its prior, where the family has one.
    intercept_sd : float, optional
        It makes the intercept proper: η at the columns' means is then normal with this sd, about the rows' mean of a
        rough η such as log(y + ½).

    Notes
    -----
    The slopes are N(0, λ²·scale²·P⁻¹), and Pr(λ > s) = s^−ν for s ≥ 1, with ν = 3 plus the number of flat intercepts or
    cuts. For η = Xβ, βᵀPβ = K·var(η) + 2·Σ (a level's mean of η − the mean of those over its term)².

    The sum is over the levels of each term that has only factors and two-valued columns. K counts each such term once,
    and every other column. In var(η), a row that lies d > 9 median distances from a numeric predictor's median has its
    weight divided by (d/9)². Where a share s > ½ of the rows lie at one end of a number, as the controls do of a dose,
    βᵀPβ also has 2s − 1 times the square of that slope's effect from them to the mean of the others.

    Under a conditional likelihood, var(η) and the differences between levels are those within the sets.

    λ is 1 under normal errors with absorbed factors, ``Clustered`` or ``Survey``. No row's weight is divided beside
    absorbed factors, or in a fit that was stored without its rows.
    """

    scale: float = 2.5
    _: KW_ONLY
    sigma: Sigma = None
    intercept_sd: float | None = None

    _positive = ("scale", "intercept_sd")

    #: Whether a row also lies far out if it is further from a variable's median than all the rows on the other side.
    trims_skew = False

    def bind(self, regressors: Regressors) -> BoundPrior:
        regressors.require_independent(regressors.data.x, regressors.spec.names, "Weak()")
        return super().bind(regressors)

    def on_span(self, regressors: Regressors, span: Shared) -> BoundPrior:
        data = regressors.data
        within = replace(data, root=np.column_stack([data.root[:, 0], data.x @ span.directions, data.y])).constant
        constant = np.zeros((span.directions.shape[1], 0)) if within is None else within[:, None]
        intercept = Shared(span.centre, span.directions @ constant, ("Intercept",)[: constant.shape[1]])
        blocks = [self.of_slopes(regressors, span.directions, constant)] if len(constant) > constant.shape[1] else []
        if self.intercept_sd and intercept.names:
            level = data.root[0, -1] / data.root[0, 0] - data.means @ span.centre
            blocks.append(PriorBlock(self.intercept_sd * intercept.directions, Variances(), scaled=False))
            intercept = Shared(span.centre + level * intercept.directions[:, 0], intercept.directions[:, :0], ())
        return intercept.flat(regressors.sigma, *blocks)

    def of_slopes(self, regressors: Regressors, directions: Floats, constant: Floats) -> PriorBlock:
        """Return the block of what some `directions` span beyond their `constant`, which takes the slopes' means."""
        basis = directions @ orthonormal_complement(_precision_root(regressors, directions, self.trims_skew), constant)
        flat = constant.shape[1] * regressors.spec.log_odds + regressors.cuts
        variances = Variances() if regressors.spec.absorbed and regressors.normal_errors else self.widening(flat)
        return PriorBlock(basis * self.scale * regressors.null_sd(), variances, scaled=False)

    def widening(self, flat: int) -> Variances:
        """Return the prior of λ beside some flat intercepts or cuts, each of which makes its tail heavier."""
        return Widening(TAIL_DF + flat)

    def for_tests(self, asked: Prior | None = None) -> Prior:
        chosen = asked or PartialJZS(sigma=self.sigma)
        return chosen.over(self) if isinstance(chosen, PartialJZS) else chosen

    def describe(self) -> str:
        normal = self.intercept_sd and f"The intercept is normal about the data's level, with sd {self.intercept_sd:g}."
        return (
            f"Weakly informative. {normal or FLAT_INTERCEPT} All slopes together move the linear predictor by about "
            f"{self.scale:g}, and any two levels of a factor differ by about as much. Where the family has an error "
            "scale, that is in units of the scale of a fit with an intercept alone. The data may widen this prior."
        )


def _precision_root(regressors: Regressors, directions: Floats, trims_skew: bool) -> Floats:
    """Return a root of P for the sub-model that has some `directions`, as its own formula would give it."""
    spec = regressors.spec
    data = regressors.data.unabsorbed
    sizes = np.abs(directions) * np.linalg.norm(data.x, axis=0)[:, None]
    directions = np.where(sizes > 10.0**-_DIGITS * sizes.max(axis=0), directions, 0.0)
    terms = [term for term in spec.terms if directions[term.columns].any()]
    damped = damped_statistics(regressors, terms, trims_skew)
    count = 0
    numeric: list[int] = []
    rows = []
    for term in terms:
        cells = Cells.of(spec, data, term)
        if cells and (levels := _levels(cells, directions)) is not None:
            means = levels.T @ data.x / np.square(levels).sum(axis=0)[:, None]
            gaps = gaps_within_sets(levels, data.x) if regressors.within_sets else means - means.mean(axis=0)
            rows.append(np.sqrt(2) * gaps @ directions)
            count += len(gaps) > 1  # a single level is a constant
            continue
        numeric += term.columns
        if found := majority(spec, data, term, terms) or (
            cells and len(term.factors) == 1 and not regressors.within_sets and _majority_of_trend(cells, directions)
        ):
            values, share = found
            gap = (damped.means[term.columns] - values) / (1 - share)
            rows.append(np.sqrt(2 * share - 1) * gap[None] @ directions[term.columns])
    count += rank(directions[numeric])
    x = damped.x[int(regressors.centred) :] / abs(damped.root[0, 0])
    return np.vstack([np.sqrt(count) * x @ directions, *rows])


def _levels(cells: Cells, directions: Floats) -> Floats | None:
    """Return the compressed indicators of the levels that a sub-model keeps apart; None if it has a trend in them."""
    if not cells.discrete:
        return None
    loadings = directions[cells.columns]
    if rank(loadings) == len(loadings):
        return cells.indicators
    values = cells.rows[:, 1:] @ loadings
    least = 10.0 ** (2 - _DIGITS) * np.abs(values).max(axis=0) + np.finfo(float).tiny  # round-off is no range
    values = (values - values[0]) / np.maximum(np.ptp(values, axis=0), least)
    distinct, merged = np.unique(values.round(_DIGITS), axis=0, return_inverse=True)
    if np.linalg.matrix_rank(distinct, 10.0 ** (2 - _DIGITS)) < len(distinct) - 1:
        return None
    return np.asarray(cells.indicators @ np.eye(len(distinct))[merged.ravel()])


def _majority_of_trend(cells: Cells, directions: Floats) -> tuple[Floats, float] | None:
    """Return the columns and share of a factor's level that is the majority at one end of a sub-model's trend."""
    loadings = directions[cells.columns]
    if rank(loadings) > 1:
        return None
    trend = cells.rows[:, 1:] @ loadings[:, np.abs(loadings).sum(axis=0).argmax()]
    level = cells.weights.argmax()
    share = cells.weights[level] / cells.weights.sum()
    return (cells.rows[level, 1:], share) if share > 0.5 and level in (trend.argmin(), trend.argmax()) else None


# Rows that lie far out count for less in var(η). Else they would make a skewed predictor's prior tight for all others.


def damped_statistics(regressors: Regressors, terms: Sequence[Term], trims_skew: bool) -> SufficientStatistics:
    """Return the statistics of the columns, with less weight on the rows that lie far out in some terms' variables."""
    design, columns = regressors.source
    variables = _variables(design.spec, terms)
    # A file without rows must not hold these statistics: their difference from the plain ones would give the far rows.
    if not variables or design.spec.absorbed or design.memory is not None:
        return regressors.data
    known = regressors.data.derived.setdefault(f"reaches {trims_skew}", {})
    known |= _reaches(design, [name for name in variables if name not in known], trims_skew)
    if not (reaches := {name: known[name] for name in variables if known[name]}):
        return regressors.data
    root = design.combined(partial(_downweighted, reaches), SufficientStatistics.merged).root
    return replace(regressors.data, root=root).select(columns)


def _variables(spec: Spec, terms: Sequence[Term]) -> list[str]:
    """Name the numbers in some terms: a factor such as ``log(x)``, or the column behind a curve or several factors."""
    labels = dict.fromkeys(label for term in terms for label in term.factors)
    numeric = {label: spec.factors[label] for label in labels if spec.factors[label].levels is None}
    uses = Counter(name for factor in numeric.values() for name in factor.recipe.inputs)
    found = []
    for label, factor in numeric.items():
        inputs = factor.recipe.inputs
        alone = len(factor.full.names) == 1 and all(uses[name] == 1 for name in inputs)
        found += [label] if alone else [name for name, like in inputs.items() if like.kind == "number"]
    return list(dict.fromkeys(found))


def _values(design: Design, name: str) -> Floats:
    rows = design.rows
    return np.asarray(rows.values[name] if name in rows.values else rows.columns[name].values, float).ravel()


def _reaches(design: Design, variables: Sequence[str], trims_skew: bool) -> dict[str, tuple[float, float] | None]:
    """Return each variable's median and the distance beyond which a row lies far out, or None if no row does."""
    reaches: dict[str, tuple[float, float] | None] = dict.fromkeys(variables)
    if not variables:
        return reaches
    some = design if design.in_memory and design.n <= _MEDIAN_ROWS else design.sample(_MEDIAN_ROWS)
    counts = np.ones(some.n) if some.row_counts is None else some.row_counts
    for name in variables:
        values = _values(some, name)
        centre = weighted_median(values, counts)
        if (others := values != centre).any():
            distance = weighted_median(np.abs(values - centre)[others], counts[others])
            every = _values(design, name) if design.in_memory else np.array([-np.inf, np.inf])
            short, long = sorted([every.max() - centre, centre - every.min()])
            reach = np.clip(short, distance, _FAR * distance) if trims_skew else _FAR * distance
            if long > reach:
                reaches[name] = centre, reach
    return reaches


def _downweighted(reaches: Mapping[str, tuple[float, float]], design: Design) -> SufficientStatistics:
    distances = np.ones(design.n)
    for name, (centre, reach) in reaches.items():
        np.maximum(distances, np.abs(_values(design, name) - centre) / reach, out=distances)
    shares = (1.0 if design.sampling_weights is None else design.sampling_weights) / distances**2

    def chunks() -> Iterator[RowChunk]:
        for rows, (x, _, _, weights) in placed(design.chunks()):
            yield x, np.zeros(len(x)), weights * shares[rows]

    return sufficient_statistics(chunks)
