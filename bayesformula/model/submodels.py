"""The designs of a model's sub-models, and where their columns lie within the model's."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bayesformula.arrays import placed
from bayesformula.design import Design, GroupTerm, Spec, Term
from bayesformula.design.revising import rewritten
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model.groups import grouping_key
from bayesformula.model.model import Model, compressed, statistics_of
from bayesformula.numerics.algebra import least_squares, rank
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics
from bayesformula.priors.base import Shared

# Rough times on one ordinary core. They only decide whether a summary waits for its Bayes factors.
_SECONDS_PER_MODEL = 1e-3
_SECONDS_PER_TERM = 2e-5
_SECONDS_PER_CELL = 1e-8  # to build a column from the rows
_SECONDS_PER_PRODUCT = 1e-10  # in the cross-products


def containing(spec: Spec, term: Term) -> list[Term]:
    """The interactions that contain a term."""
    return [other for other in spec.interactions if other.contains(term)]


def keeping(model: Model, terms: Sequence[Term], groups: Sequence[GroupTerm] | None = None) -> Design:
    """With only these terms, and by default all group terms."""
    groups = model.spec.groups if groups is None else groups
    design = model.design.restricted(terms, intercept=model.spec.intercept, groups=groups)
    if "Intercept" in model.bound.flat_names and not model.spec.intercept:
        # The prior found a constant among the columns, as in `0 + g`. Dropping g must not take it away.
        columns = model.columns_of(design.spec)
        statistics = statistics_of(design, model.family) if columns is None else model.statistics.select(columns)
        if statistics.constant is None:
            return model.design.restricted(terms, intercept=True, groups=groups)
    return design


def without(model: Model, drop: str | Sequence[str]) -> Design:
    """Without the terms that are named."""
    spec = model.spec
    dropped = [spec.term(name) for name in (drop if isinstance(drop, list | tuple) else [str(drop)])]
    kept = [term for term in spec.terms if term not in dropped]
    for term in dropped:
        if isinstance(term, Term) and (names := [other.name for other in kept if other.contains(term)]):
            raise BayesFormulaError(
                f"Cannot drop {term.name!r} while {quoted(names)} still contains it. "
                f"Use drop={[term.name, *names]!r}, or see bayes_factors()."
            )
    return keeping(model, kept, [term for term in spec.groups if term not in dropped])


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
        p = len(model.straight)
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


def shared_with(model: Model, part: Design) -> Shared:
    """The coefficients of the model that reproduce a sub-model's columns and offset."""
    p = len(model.spec.names)
    columns = model.columns_of(part.spec)
    if columns is not None and not model.spec.smooths:
        return Shared(np.zeros(p), np.eye(p)[:, columns], part.spec.names)
    both, names = _straight_side_by_side(model, part)
    coefficients = np.zeros((p, len(names) + 1))
    coefficients[model.straight] = least_squares(*np.hsplit(both, [len(model.straight)]))
    return Shared(coefficients[:, -1], coefficients[:, :-1], names)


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
    """To build one sub-model on one ordinary core, reckoned from sizes."""
    p = len(model.spec.names)
    recoding = model.design.n * p * (_SECONDS_PER_CELL + _SECONDS_PER_PRODUCT * p) if may_recode(model) else 0.0
    return _SECONDS_PER_MODEL + _SECONDS_PER_TERM * len(model.spec.terms) + recoding


def _straight_side_by_side(model: Model, part: Design) -> tuple[np.ndarray, tuple[str, ...]]:
    """Without the bends of smooths, and with the names of the sub-model's remaining columns."""
    p = len(model.spec.names)
    theirs = model.submodel(part).straight if part.spec.smooths else np.arange(len(part.spec.names))
    both = _side_by_side(model.spec, part)[:, [*model.straight, *(p + theirs), -1]]
    return both, tuple(part.spec.names[j] for j in theirs)


def _side_by_side(full: Spec, part: Design) -> np.ndarray:
    """Both models' columns and the difference of their offsets, compressed."""
    return part.combined(partial(_compressed_beside, full), SufficientStatistics.merged).x


def _compressed_beside(full: Spec, part: Design) -> SufficientStatistics:
    return compressed(part, partial(_chunks_beside, part.recoded(full), part))


def _chunks_beside(full: Design, part: Design) -> Iterator[RowChunk]:
    for rows, (x, y, offset, weights) in placed(full.chunks()):
        yield np.column_stack([x, part.x(rows), part.offset[rows] - offset]), y, weights
