"""The smaller models of a test: those with fewer terms, and those whose coefficients are held to linear equalities."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from bayesformula.arrays import Booleans, Floats, Integers, placed
from bayesformula.blocks.base import ScalePrior, prefixed
from bayesformula.blocks.prior import BoundPrior, dense
from bayesformula.blocks.variances import Variances
from bayesformula.design import Design, GroupTerm, Spec, Term
from bayesformula.design.revising import rewritten
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model.groups import grouping_key
from bayesformula.model.model import Model
from bayesformula.model.statistics import compressed, statistics_of
from bayesformula.numerics.algebra import least_squares, rank, solve_upper, unit_columns
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics
from bayesformula.priors.base import Prior, Regressors, Shared
from bayesformula.priors.zellner import InverseGammaG

# Rough times on one ordinary core. They only decide whether a summary waits for its Bayes factors.
_SECONDS_PER_MODEL = 1e-3
_SECONDS_PER_TERM = 2e-5
_SECONDS_PER_CELL = 1e-8  # to build a column from the rows
_SECONDS_PER_PRODUCT = 1e-10  # in the cross-products


def containing(spec: Spec, term: Term) -> list[Term]:
    """Return the interactions that contain a term, in its own formula."""
    interactions = spec.of_predictor(term.predictor).interactions
    return [other.within(term.predictor) for other in interactions if set(term.factors) < set(other.factors)]


def lacking(model: Model, dropped: Collection[Term | GroupTerm]) -> Design:
    """Return the design without some terms, of any of the formulas."""
    spec = model.spec
    terms, groups = (
        [one for one in spec.terms if one not in dropped],
        [one for one in spec.groups if one not in dropped],
    )
    whole = model.design.with_spec(further=spec.further_without(dropped))
    design = whole.restricted(terms, intercept=spec.intercept, groups=groups)
    if not spec.intercept and "Intercept" in model.bound.flat_names:
        # The prior found a constant among the columns, as in `0 + g`. Dropping g must not take it away.
        columns = model.columns_of(design.spec)
        statistics = statistics_of(design, model.family) if columns is None else model.statistics.select(columns)
        if statistics.constant is None:
            return whole.restricted(terms, intercept=True, groups=groups)
    return design


def without(model: Model, drop: str | Sequence[str]) -> Design:
    """Return the design without the terms that are named."""
    asked = drop if isinstance(drop, list | tuple) else [str(drop)]
    dropped = [model.spec.term(name, model.defaults) for name in asked]
    for term in (term for term in dropped if isinstance(term, Term)):
        if names := [other.name for other in containing(model.spec, term) if other not in dropped]:
            raise BayesFormulaError(
                f"Cannot drop {term.name!r} while {quoted(names)} still contains it. "
                f"Use drop={[term.name, *names]!r}, or see bayes_factors()."
            )
    return lacking(model, dropped)


def lost(model: Model, part: Spec) -> dict[int, Term | GroupTerm]:
    """Return the terms that a sub-model lacks, by their places among the model's fixed and group terms."""
    kept = {term.name for term in part.terms_of(model.defaults)} | {term.name for term in part.groups}
    every: list[Term | GroupTerm] = [*model.spec.terms, *model.spec.groups, *model.terms[len(model.spec.terms) :]]
    return {j: term for j, term in enumerate(every) if term.name not in kept}


def changed(model: Model, part: Spec) -> list[str]:
    """Name the further formulas in which a sub-model has other columns."""
    return [name for name in model.defaults if part.further[name].layout.names != model.spec.further[name].layout.names]


def nested(model: Model, formula: str) -> Design:
    """The design of a formula, which must describe a special case of the model."""
    design = rewritten(model.design, formula)
    effects = {(grouping_key(term.label), name) for term in model.spec.groups for name in term.coefficients}
    foreign = [
        term.name
        for term in design.spec.groups
        if any((grouping_key(term.label), name) not in effects for name in term.coefficients)
    ]
    smoothed = [set(model.spec.read_by(term)) for term in model.spec.smooths]
    foreign += [
        term.name
        for term in design.spec.smooths
        if not any(reads.issuperset(design.spec.read_by(term)) for reads in smoothed)
    ]
    if model.columns_of(design.spec) is None:
        both, names = _straight_side_by_side(model, design)
        p = len(model.straight())
        own = rank(both[:, :p])
        if rank(both) > own:
            names = (*names, "its offset")
            foreign += [name for j, name in enumerate(names, p) if rank(both[:, [*range(p), j]]) > own]
    if foreign:
        raise BayesFormulaError(
            f"{formula!r} is not a sub-model of {model.spec.formula!r}, which cannot reproduce {quoted(foreign)}. "
            "Fit both models and use compare()."
        )
    return design


def shared_with(model: Model, part: Design, predictor: str = "") -> Shared:
    """Return the coefficients of one formula that reproduce a sub-model's columns and offset."""
    p, spec, ours = (
        len(model.spec.of_predictor(predictor).names),
        part.spec.of_predictor(predictor),
        model.straight(predictor),
    )
    columns = model.columns_of(part.spec, predictor)
    if columns is not None:
        theirs = _straight(model, part, predictor)
        if np.isin(kept := [columns[j] for j in theirs], ours).all():
            return Shared(np.zeros(p), np.eye(p)[:, kept], tuple(spec.names[j] for j in theirs))
    both, names = _straight_side_by_side(model, part, predictor)
    coefficients = np.zeros((p, len(names) + 1))
    coefficients[ours] = least_squares(*np.hsplit(both, [len(ours)]))
    return Shared(coefficients[:, -1], coefficients[:, :-1], names)


def shared_by_formula(model: Model, part: Design) -> dict[str, Shared]:
    """Return `shared_with` for the main formula, and for each further one that has `changed`."""
    return {name: shared_with(model, part, name) for name in ("", *changed(model, part.spec))}


def stacked(model: Model, shared: Mapping[str, Shared]) -> Shared:
    """Return what two models share in all of β. That is the whole of any further formula that is not named."""
    further = {name: shared.get(name) or Shared.everything(model.spec.of_predictor(name)) for name in model.further}
    parts = [("", shared[""])] * model.spec.log_odds + list(further.items())
    names = tuple(prefixed(predictor, name) for predictor, one in parts for name in one.names)
    directions = linalg.block_diag(*(one.directions for _, one in parts))
    return Shared(np.concatenate([one.centre for _, one in parts]), directions, names)


def prior_within(model: Model, part: Model) -> BoundPrior | None:
    """Return a sub-model's prior in terms of the model's own β, or None if it has other smooths or predictors."""
    if part.further.keys() != model.further.keys():
        return None
    bound = part.bound
    if part.spec.structure == model.spec.structure:
        return bound
    centre, moved, _ = stacked(model, shared_by_formula(model, part.design))
    if moved.shape[1] != part.width:
        return None
    blocks = tuple(replace(block, basis=moved @ dense(block.basis)) for block in bound.blocks)
    return replace(bound, centre=centre + moved @ bound.centre, flat=moved @ bound.flat, blocks=blocks)


def may_recode(model: Model) -> bool:
    """Whether dropping a term can change how another is coded, so that columns are built from the rows."""
    spec = model.spec
    present = {frozenset(term.factors) for term in spec.terms}
    if spec.intercept or spec.layout.implied_intercept:
        present.add(frozenset())
    return any(
        frozenset(term.factors) - {name} not in present
        for term in spec.terms
        for name in term.factors
        if spec.factors[name].levels is not None
    ) or (not spec.intercept and model.statistics.constant is not None)


def seconds(model: Model) -> float:
    """Estimate from its size how long one ordinary core takes to build a sub-model."""
    p = len(model.spec.names)
    recoding = model.design.n * p * (_SECONDS_PER_CELL + _SECONDS_PER_PRODUCT * p) if may_recode(model) else 0.0
    return _SECONDS_PER_MODEL + _SECONDS_PER_TERM * len(model.spec.terms) + recoding


def _straight(model: Model, part: Design, predictor: str) -> Integers:
    """Return a sub-model's `straight` columns, without building it unless it has smooths."""
    spec = part.spec.of_predictor(predictor)
    return model.submodel(part).straight(predictor) if spec.smooths else np.arange(len(spec.names))


def _straight_side_by_side(model: Model, part: Design, predictor: str = "") -> tuple[np.ndarray, tuple[str, ...]]:
    """Return both models' columns less the penalised ones of smooths, and the names of the sub-model's."""
    full, own, theirs = (
        model.spec.of_predictor(predictor),
        part.of_predictor(predictor),
        _straight(model, part, predictor),
    )
    both = _side_by_side(full, own)[:, [*model.straight(predictor), *(len(full.names) + theirs), -1]]
    return both, tuple(own.spec.names[j] for j in theirs)


def _side_by_side(full: Spec, part: Design) -> np.ndarray:
    """Both models' columns and the difference of their offsets, compressed."""
    return part.combined(partial(_compressed_beside, full), SufficientStatistics.merged).x


def _compressed_beside(full: Spec, part: Design) -> SufficientStatistics:
    return compressed(part, partial(_chunks_beside, part.recoded(full), part))


def _chunks_beside(full: Design, part: Design) -> Iterator[RowChunk]:
    for rows, (x, y, offset, weights) in placed(full.chunks()):
        yield np.column_stack([x, part.x(rows), part.offset[rows] - offset]), y, weights


def constrained(model: Model, rows: Floats, values: Floats) -> Model | None:
    """The model given ``rows @ β = values``; None where that leaves the family of its prior.

    σ and the prior's scales keep their distributions, and β is conditioned given them. So it needs each
    equality to stay among coordinates that share a variance. A g-prior's constrained model has its own
    g-prior, centred at zero for every coefficient that no equality names.
    """
    loadings = rows @ model.bound.basis
    sets = model.bound.variances.sharing(loadings.shape[1])
    for block, part in zip(model.bound.blocks, model.bound.placed, strict=True):
        if block.by_coefficient and block.variances.fixed and not block.scaled:  # no scale sets these apart
            sets[part.z] = -1
    used = np.abs(loadings) > 1e-9 * np.abs(loadings).max(axis=1, keepdims=True)
    loadings = np.where(used, loadings, 0.0)
    members = [np.flatnonzero((sets == label) & used.any(axis=0)) for label in np.unique(sets[used.any(axis=0)])]
    ranks = [len(rows) if len(members) == 1 else _rank(loadings[:, some]) for some in members]
    if sum(ranks) > len(rows):
        return None
    bound = _without(model.bound, rows, values, list(zip(members, ranks, strict=True)))
    # A block that has lost every direction no longer has a scale to learn.
    blocks = (block if abs(block.basis).sum() else replace(block, variances=Variances()) for block in bound.blocks)
    bound = replace(bound, blocks=tuple(blocks))
    if model.prior.spans_only and model.spec.log_odds == 1:
        p = len(model.spec.names)
        bound = replace(bound, centre=np.append(_nearest_zero(model.statistics, rows[:, :p], values), bound.centre[p:]))
    return rebound(model, bound)


def on_one_scale(model: Model) -> Model:
    """Return the model with one g for its formulas' tested blocks, if they have one unit. Each keeps its margin."""
    bound = model.bound
    tested = [(one, one.variances) for one in bound.blocks if isinstance(one.variances, InverseGammaG)]
    if len({(one.dispersed, one.scaled and bound.sigma.known != 1, g.df) for one, g in tested}) != 1:
        return model
    basis = np.hstack([dense(one.basis) * np.sqrt(g.scale) for one, g in tested])
    others = (one for one in bound.blocks if not isinstance(one.variances, InverseGammaG))
    joint = replace(tested[0][0], basis=basis, variances=replace(tested[0][1], scale=1.0))
    return rebound(model, replace(bound, blocks=(*others, joint)))


def unnamed(model: Model, equalities: Floats, values: Floats, inequalities: Floats, predictor: str) -> Shared:
    """Return one formula's coefficients that change no combination of a hypothesis, about a point where it holds."""
    spec, span = (
        model.spec.of_predictor(predictor),
        model.spec.span(predictor) if predictor else slice(model.main_width),
    )
    named = np.vstack([equalities, inequalities])[:, span].reshape(-1, len(spec.names))  # of all the categories
    k = _rank(named)
    _, upper, order = linalg.qr(unit_columns(named.T)[0].T, mode="economic", pivoting=True)
    directions = np.zeros((len(order), len(order) - k))
    directions[order[k:]] = np.eye(len(order) - k)
    directions[order[:k]] = -solve_upper(upper[:k, :k], upper[:k, k:])
    centre: Floats = np.zeros(len(order))
    if len(values) and model.spec.log_odds == 1:
        data = model.further[predictor].regressors.data if predictor else model.statistics
        share = np.square(equalities[:, span]).sum(axis=1) / np.square(equalities).sum(axis=1)  # of all the formulas
        centre = _nearest_zero(data, equalities[:, span], values * share)
    return Shared(centre, directions, tuple(spec.names[j] for j in order[k:]))


def involves_flat(model: Model, rows: Floats) -> Booleans:
    """Whether each of ``rows @ β`` moves with a flat coordinate, beyond round-off."""
    sizes = unit_columns(model.stacked_statistics.x)[1][:, None]
    flat = model.bound.flat * sizes
    flat = np.where(np.abs(flat) > 1e-9 * np.abs(flat).max(axis=0, initial=0), model.bound.flat, 0.0)
    return np.asarray((np.abs(rows @ flat) > 1e-9 * (np.abs(rows) @ np.abs(flat))).any(axis=1))


def pinned(model: Model, rows: Floats, values: Floats) -> Model:
    """Some model with ``rows @ β = values`` and the same scales, for use as a proposal."""
    involved = np.flatnonzero((rows @ model.bound.basis).any(axis=0))
    return rebound(model, _without(model.bound, rows, values, [(involved, len(rows))]))


def rebound(model: Model, bound: BoundPrior) -> Model:
    """The same model with its bound prior exchanged."""
    return model.under(_Constrained(model.prior, bound))


@dataclass(frozen=True, repr=False, eq=False)
class _Constrained(Prior):
    """`prior`, already bound and constrained."""

    prior: Prior
    bound: BoundPrior

    covers_smooths = True

    def __repr__(self) -> str:
        return repr(self.prior)

    def bind(self, regressors: Regressors) -> BoundPrior:
        return self.bound

    def group_scale(self, term: GroupTerm) -> ScalePrior | None:
        return self.prior.group_scale(term)


def _without(bound: BoundPrior, rows: Floats, values: Floats, lost: list[tuple[Integers, int]]) -> BoundPrior:
    """Each set of coordinates loses some directions. They stay as columns of zeros, to keep the scales."""
    basis = dense(bound.basis)
    loadings = rows @ basis
    sizes = np.linalg.norm(basis, axis=1, keepdims=True)
    centre = bound.centre + basis @ _shortest(loadings, values - rows @ bound.centre)
    for members, count in lost:
        directions = linalg.svd(unit_columns(loadings[:, members].T)[0])[0]
        directions[:, :count] = 0.0
        rotated = basis[:, members] @ directions
        basis[:, members] = np.where(np.abs(rotated) > 1e-14 * sizes, rotated, 0.0)
    blocks = (replace(block, basis=basis[:, part.z]) for block, part in zip(bound.blocks, bound.placed, strict=True))
    return replace(bound, centre=centre, blocks=tuple(blocks))


def _nearest_zero(data: SufficientStatistics, rows: Floats, values: Floats) -> Floats:
    """The β with ``rows @ β = values`` that is shortest once the columns are standardised."""
    sds = np.where(data.sds > 0, data.sds, 1.0)
    return _shortest(rows / sds, values) / sds


def _shortest(rows: Floats, values: Floats) -> Floats:
    """The shortest solution, which is exactly zero where no row has a weight."""
    columns, norms = unit_columns(rows.T)
    found = np.linalg.lstsq(columns.T, values / norms, rcond=None)[0]
    return np.where(rows.any(axis=0), found, 0.0)


def _rank(rows: Floats) -> int:
    return int(np.linalg.matrix_rank(unit_columns(rows.T)[0], tol=1e-10))
