"""A learned spec with more rows, or with another formula. Transforms keep their state either way."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from operator import or_
from typing import Any

import pandas as pd

from bayesformula.design.batches import Batches
from bayesformula.design.columns import Column
from bayesformula.design.formula import Expression, Formula
from bayesformula.design.input_table import InputTable
from bayesformula.design.layout import Term
from bayesformula.design.learning import Draft, learn_spec
from bayesformula.design.levels import UnseenLevel
from bayesformula.design.misreads import refuse_new_text
from bayesformula.design.parsing.reader import Reader
from bayesformula.design.parsing.scope import StoredFormula, caller_scope
from bayesformula.design.rows import Rows
from bayesformula.design.spec import Spec
from bayesformula.errors import BayesFormulaError, quoted


def extend(spec: Spec, batches: Batches, data: Any, weights: Any) -> tuple[Spec, Batches]:
    """The rows and then those of `data`. The spec is learned again only if they may change the coding."""
    weights = spec.weights_column if weights is None else weights
    if weights is None and batches.weighted:
        raise BayesFormulaError("The fit was given an array of weights. Pass weights= for the new rows too.")
    rows = spec.select(data, weights, response=True, noise=True)
    old = batches.parts
    kinds = dict(old[0].emptied().columns) if spec.noise_columns else {}
    kinds |= {name: like for recipe in spec.recipes() for name, like in recipe.inputs.items()}
    if isinstance(rows, Rows):
        # New rows may make a margin vary within the absorbed levels, and then it needs its columns.
        if not spec.layout.implied_margins and (applied := _applied(spec, kinds, rows)):
            return spec, Batches((*old, applied))
    elif not rows.reduced(partial(_has_new_levels, spec, kinds), or_):
        return spec, Batches((*old, rows))
    return learn_spec(_own_draft(spec), Batches((*old, rows)), spec)


def learn_again(spec: Spec, batches: Batches) -> Spec:
    """The same formula, with its transforms and levels learned from other rows."""
    return learn_spec(_own_draft(spec), batches)[0]


def enlarge(spec: Spec, batches: Batches, smooths: Iterable[Term]) -> tuple[Spec, Batches]:
    """Some smooths learn their basis again, with twice the k."""
    factors = dict(spec.factors)
    for term in smooths:
        smooth = spec.smooths[term]
        recipe = factors[term.name].recipe
        state = {call: {"grown": 2 * smooth.k} if one is smooth.state else one for call, one in recipe.state.items()}
        factors[term.name] = replace(factors[term.name], recipe=replace(recipe, state=state))
    return learn_spec(_own_draft(spec), batches, replace(spec, factors=factors))


def rewrite(spec: Spec, batches: Batches, text: str) -> tuple[Spec, Batches]:
    """Another formula for the same response and rows, in which a ``.`` stands for the spec's own side."""
    own = _formula_of(spec)
    known = _expressions_of(spec).values()
    bound = dict(item for expression in known for item in expression.bound.values())
    reader = Reader(InputTable(pd.DataFrame(columns=spec.data_columns)), ChainMap(bound, dict(caller_scope())), known)
    if isinstance(spec.formula, StoredFormula):
        reader.closed = spec.formula.scope
    formula = reader.read(text, response=spec.response, parent=own)
    if formula.response != spec.response:
        raise BayesFormulaError(
            f"{text!r} has the response {formula.response}, but this model's is {spec.response}. "
            "Models compare only on one response."
        )
    if set(map(frozenset, formula.absorbed)) != set(map(frozenset, own.absorbed)):
        raise BayesFormulaError(
            f"{text!r} must absorb the same factors as this model, {quoted(spec.absorbed) or 'which has none'}: their "
            "effects are flat, so they have no Bayes factor. To test one, write it as C(g) or (1 | g)."
        )
    if unread := sorted(set(reader.columns(formula.right_side())) - set(spec.reads(response=True, noise=True))):
        raise BayesFormulaError(
            f"{text!r} reads {quoted(unread)}, which this model does not. Fit that model too, and use compare()."
        )
    draft = _draft(spec, text, _ordered_like(formula, own), reader.expressions)
    new, batches = learn_spec(draft, batches, spec, same_rows=True)
    return new.restricted(new.terms, new.intercept, new.groups), batches  # which spells out the formula


def _formula_of(spec: Spec) -> Formula:
    terms = tuple(term.factors for term in spec.terms)
    bars = tuple(dict.fromkeys(term.bar for term in spec.groups))
    absorbed = tuple(tuple(part.expression.label for part in spec.groupings[name].parts) for name in spec.absorbed)
    return Formula(spec.response, terms, spec.intercept, spec.offsets, bars, absorbed)


def _expressions_of(spec: Spec) -> dict[str, Expression]:
    return {recipe.expression.label: recipe.expression for recipe in spec.recipes()}


def _own_draft(spec: Spec) -> Draft:
    return _draft(spec, spec.formula, _formula_of(spec), _expressions_of(spec))


def _draft(spec: Spec, text: str, formula: Formula, expressions: Mapping[str, Expression]) -> Draft:
    sides = {side: [term.factors for term in layout.terms] for side, layout in spec.sides.items()}
    columns = spec.noise_columns, spec.weights_column, spec.data_columns
    return Draft(text, formula, sides, expressions, *columns, spec.layout.implied_intercept, spec.weighing)


def _ordered_like(formula: Formula, model: Formula) -> Formula:
    """Each interaction in the order that `model` gives it, so that equal columns share a name."""
    order = {frozenset(term): term for term in (*model.terms, *(bar.grouping for bar in model.bars))}
    terms = tuple(order.get(frozenset(term), term) for term in formula.terms)
    bars = tuple(replace(bar, grouping=order.get(frozenset(bar.grouping), bar.grouping)) for bar in formula.bars)
    return replace(formula, terms=terms, bars=bars, absorbed=model.absorbed)


def _applied(spec: Spec, kinds: Mapping[str, Column], rows: Rows) -> Rows | None:
    """Further rows with the spec applied, or None if they bring new levels."""
    for name, column in rows.columns.items():
        refuse_new_text(kinds[name], column)
    try:
        rows = spec.apply(rows, response=True, noise=True)
    except UnseenLevel:
        return None
    return rows if all((rows.codes[term.grouping] < len(term.levels)).all() for term in spec.groups) else None


def _has_new_levels(spec: Spec, kinds: Mapping[str, Column], rows: Rows) -> bool:
    return _applied(spec, kinds, rows) is None
