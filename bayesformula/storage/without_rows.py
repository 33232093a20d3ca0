"""What a spec and a projection hold of single rows, which ``save(rows=False)`` must leave out or refuse."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from bayesformula.design import Design, Spec
from bayesformula.design.batches import not_stored
from bayesformula.design.columns import Column, clean
from bayesformula.design.recipes import Recipe
from bayesformula.design.smooths.smooth import Smooth
from bayesformula.errors import BayesFormulaError
from bayesformula.numerics.projection import Projection
from bayesformula.storage.expressions import expression_record

_LONGEST_SUMMARY = 11  # values, as the deciles are
_FEWEST_ROWS_A_VALUE = 2  # on average; with fewer, a list of a column's values is a list of its rows


def spec_without_rows(design: Design) -> Spec:
    """The spec, less the values of every column whose levels have no estimates, as ``id`` in ``I(id == "A")``."""
    spec = design.spec
    smooths = {term: one for name in ("", *spec.further) for term, one in spec.of_predictor(name).smooths.items()}
    for term, smooth in smooths.items():
        _refuse_knots_at_rows(term.name, smooth, design.n)
    estimated = {one.recipe.expression.subject for one in spec.factors.values() if one.levels is not None}
    estimated |= {part.expression.subject for one in spec.groupings.values() for part in one.parts}
    for term, smooth in smooths.items():  # a column with a curve for each of its levels
        estimated |= {name for name in spec.read_by(term) if smooth.levels == list(spec.column_levels.get(name, ()))}
    levels = {name: values for name, values in spec.column_levels.items() if name in estimated}

    def bare(recipe: Recipe) -> Recipe:
        if any(isinstance(kept, np.ndarray) and kept.size > _LONGEST_SUMMARY for kept in recipe.state.values()):
            cause = f"{recipe.expression.label} has learned many values from the fitted rows"
            raise _would_keep(cause, "Compute that part first, and write its result in the formula")
        inputs = {name: _kind(like, recipe, levels.get(name), design.n) for name, like in recipe.inputs.items()}
        return replace(recipe, inputs=inputs)

    return replace(
        spec,
        numbers={label: replace(one, recipe=bare(one.recipe)) for label, one in spec.numbers.items()},
        factors={label: replace(one, recipe=bare(one.recipe)) for label, one in spec.factors.items()},
        groupings={name: replace(one, parts=tuple(map(bare, one.parts))) for name, one in spec.groupings.items()},
        column_levels=levels,
    )


def _refuse_knots_at_rows(name: str, smooth: Smooth, n: int) -> None:
    kind = smooth.state["smooth"]
    if kind == "plate":
        remedy = "Fit gp() of the same inputs in its place, whose basis keeps only their ranges"
    elif kind == "process" and smooth.state["length"] is not None:
        remedy = "Leave length= out, so that its basis keeps only the inputs' ranges"
    elif kind != "process" and smooth.complete and _FEWEST_ROWS_A_VALUE * smooth.k > n:
        remedy = f"Give it a k= of at most {smooth.k - 2}, so that its knots lie between the rows"
    else:
        return
    raise _would_keep(f"{name} has its knots at the inputs of fitted rows", remedy)


def _kind(like: Column, recipe: Recipe, levels: pd.Index | None, n: int) -> Column:
    """A column's kind with as few of its categories as give the expression the same values."""
    expression = recipe.expression
    if like.kind != "category":
        return like
    if expression.subject is None and (
        like.ordered or re.search(r"\.cat\b", expression.source) or expression_record(expression)["functions"]
    ):
        if _FEWEST_ROWS_A_VALUE * len(like.labels) > n:
            cause = f"{expression.label} may depend on all {len(like.labels):,} categories of {like.name!r}"
            raise _would_keep(cause, "Compute the term as a column first")
        return like
    if levels is not None:
        return replace(like, labels=like.labels[like.labels.isin(levels)])
    return like if expression.subject and like.ordered else clean(like.name, pd.Series(like.labels)).emptied()


def _would_keep(cause: str, remedy: str) -> BayesFormulaError:
    return BayesFormulaError(f"{cause}, which a file with rows=False would list. {remedy}; or save with rows=True.")


def cells_record(projection: Projection, weighted: bool) -> dict[str, Any]:
    """Which levels of the absorbed factors occur together, and how often.

    A panel has one row in each cell, so there the cells' weights would be the rows', and are left out.
    """
    cells = projection.by_cell
    return {"cells": list(cells.codes), "cell_weights": None if weighted and len(cells.sizes) > 1 else cells.weights}


def restored_cells(record: Mapping[str, Any], spec: Spec) -> Projection:
    """The projection that `cells_record` describes."""
    if record["cell_weights"] is None:
        return _Cells(record["cells"], spec.absorbed_sizes, np.ones(len(record["cells"][0])))
    return Projection(record["cells"], spec.absorbed_sizes, record["cell_weights"])


class _Cells(Projection):
    """Cells without their weights. They give the rank and the sums that are determined, but no variance."""

    def errors(self, *_: object) -> NoReturn:
        raise not_stored()

    def variances(self, *_: object) -> NoReturn:
        raise not_stored()

    def row_variances(self, *_: object) -> NoReturn:
        raise not_stored()
