"""Factors and groupings: what is learned about each from the training rows, and its replay on other rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesformula.arrays import Integers
from bayesformula.design.bases import Basis
from bayesformula.design.coding import Coding, code_levels, code_numbers
from bayesformula.design.columns import Column, recategorised
from bayesformula.design.evaluation import Result, State, evaluate, refuse_row_dependence
from bayesformula.design.expressions import Expression
from bayesformula.design.formula import MAX_COEFFICIENTS, too_wide
from bayesformula.design.functions import Declared
from bayesformula.design.levels import find_crossed_levels, find_levels, locate, recode
from bayesformula.design.rows import Rows
from bayesformula.design.text import refuse_misread, refuse_stray_spaces, warn_of_case
from bayesformula.errors import BayesFormulaError, quoted, suggestion

MOST_LEVELS_COUNTED = MAX_COEFFICIENTS + 1  # where the rows are not in memory
_FEW_ROWS = 100  # beyond this, a level for every row can only be an identifier


class UnseenLevel(BayesFormulaError):
    """New rows hold a level that the training rows did not."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """An expression, with all that it needs to give the same values on other rows."""

    expression: Expression
    state: State
    inputs: Mapping[str, Column]  # without rows: they record each column's kind and categories

    @classmethod
    def learn(cls, expression: Expression, rows: Rows, earlier: "Recipe | None") -> tuple["Recipe", Result]:
        """Evaluate on the training rows. An `earlier` recipe's state is kept."""
        state = earlier.state if earlier else {}
        result = evaluate(expression, rows.columns, state, learn=not earlier)
        refuse_undefined(expression, result, rows)
        if not earlier:
            replay = partial(evaluate, expression, state=state, learn=False)
            refuse_row_dependence(expression, rows.columns, result, replay)
        inputs = {name: rows.columns[name].emptied() for name in expression.columns.values()}
        return cls(expression, state, inputs), result

    def replay(self, rows: Rows, *, as_levels: bool = False) -> Column | Basis:
        """Evaluate on other rows."""
        if as_levels and self.expression.subject is not None:
            return rows.columns[self.expression.subject]  # levels are matched by value, whatever the dtype
        columns = {name: conformed(rows.columns[name], like) for name, like in self.inputs.items()}
        result = evaluate(self.expression, columns, self.state, learn=False)
        refuse_undefined(self.expression, result, rows)
        return result.values if isinstance(result, Declared) else result


@dataclass(frozen=True, eq=False)
class Factor:
    """A factor in formulaic's sense: numbers or levels, with the two ways to code it."""

    recipe: Recipe
    levels: pd.Index | None
    full: Coding
    reduced: Coding | None = None  # beside an intercept, if the full coding would span it

    def apply(self, rows: Rows) -> NDArray[Any]:
        """Its numbers, of shape (n,) or (n, k), or its level codes, on new rows."""
        label = self.recipe.expression.label
        if not rows.n:
            return np.empty((0, len(self.full.names))) if self.levels is None else np.empty(0, dtype=np.intp)
        result = self.recipe.replay(rows, as_levels=self.levels is not None)
        if self.levels is None:
            return _numbers(label, result)
        codes, unseen = recode(*find_levels(_one_column(label, result)), self.levels)
        if unseen:
            raise _unseen(label, unseen, self.levels)
        return codes


@dataclass(frozen=True, eq=False)
class Grouping:
    """What stands after the bar of a group term."""

    name: str
    parts: tuple[Recipe, ...]
    levels: pd.Index

    def apply(self, rows: Rows) -> Integers:
        """Its level codes on new rows. Unseen levels are numbered on from the known ones."""
        if not rows.n:
            return np.empty(0, dtype=np.intp)
        columns = [_one_column(self.name, part.replay(rows, as_levels=True)) for part in self.parts]
        codes, unseen = recode(*find_crossed_levels(self.name, columns), self.levels)
        if unseen:
            _check_spelling(self.name, pd.Index([*self.levels.tolist(), *unseen], dtype=object))
        return codes


def learn_factor(recipe: Recipe, result: Result, count: Callable[[], int]) -> tuple[Factor, NDArray[Any]]:
    """A predictor and its values, from those of the training rows, which `count` counts, or a digest of them."""
    label = recipe.expression.label
    if isinstance(result, Basis):
        if not result.labels:
            raise BayesFormulaError(f"{label} gives no columns. Raise its degree or df, or drop it.")
        codings = code_numbers(label, result.labels, result.spans_intercept)
        return Factor(recipe, None, *codings), _numbers(label, result)
    if isinstance(result, Column) and result.kind == "number":
        return Factor(recipe, None, Coding((label,))), result.values
    if isinstance(result, Column):
        refuse_misread(result)
    declared = result if isinstance(result, Declared) else Declared(result)
    _refuse_level_count(label, declared.values, count())
    codes, levels = _arranged(label, declared)
    _check_spelling(label, levels)
    is_truth = isinstance(result, Column) and result.kind == "truth"
    return Factor(recipe, levels, *code_levels(label, levels.tolist(), declared.contrasts, is_truth)), codes


def learn_number(recipe: Recipe, result: Result) -> tuple[Factor, NDArray[Any]]:
    """The response or an offset, and its values on the training rows."""
    label = recipe.expression.label
    if isinstance(result, Declared):
        raise BayesFormulaError(f"{label} is a factor, but the response and offsets must be numbers.")
    return Factor(recipe, None, Coding((label,))), _numbers(label, _one_column(label, result))


def learn_grouping(name: str, parts: list[tuple[Recipe, Result]]) -> tuple[Grouping, Integers]:
    """A grouping and its level codes on the training rows."""
    columns = [_one_column(name, r.values if isinstance(r, Declared) else r) for _, r in parts]
    codes, levels = find_crossed_levels(name, columns)
    if len(levels) < 2:
        raise BayesFormulaError(f"The grouping {name} has one level, {quoted(levels)}. Drop its group term.")
    for column in columns:
        if column.labels is not None:
            _check_spelling(column.name, column.observed())
    return Grouping(name, tuple(recipe for recipe, _ in parts), levels), codes


def _unseen(label: str, values: list[Any], levels: pd.Index) -> UnseenLevel:
    return UnseenLevel(
        f"{label} was fitted with the levels {quoted(levels, 12)}, not {quoted(values)}. "
        "Correct those rows or leave them out."
    )


def _one_column(label: str, result: Column | Basis) -> Column:
    if isinstance(result, Column):
        return result
    if result.values.shape[1] != 1:
        raise BayesFormulaError(f"{label} gives {result.values.shape[1]} columns. Only one will do here.")
    return Column(label, "number", result.values[:, 0])


def _numbers(label: str, result: Column | Basis) -> NDArray[Any]:
    if isinstance(result, Column) and result.labels is not None:
        refuse_misread(result, factor_allowed=False)
        raise BayesFormulaError(
            f"{label!r} holds {result.describe()} where the model needs numbers. Convert the column, or "
            "compare it with one level, as in I(g == 'a')."
        )
    return result.values[:, 0] if result.values.shape[1:] == (1,) else result.values


def _refuse_level_count(label: str, column: Column, n: int) -> None:
    observed = column.observed()
    if len(observed) > MAX_COEFFICIENTS:
        raise too_wide(label, f"has {len(observed):,} levels" + " or more" * (len(column.values) < n))
    if len(observed) == n > _FEW_ROWS:
        raise BayesFormulaError(
            f"{label} has a level for every row ({quoted(observed, 3)}), like an identifier. Drop the term."
        )


def _arranged(label: str, declared: Declared) -> tuple[Integers, pd.Index]:
    """Codes and levels, in the order that the formula asks for."""
    codes, levels = find_levels(declared.values)
    if len(levels) < 2:
        raise BayesFormulaError(
            f"{label} has only one level, {quoted(levels)}, in the rows used. Drop the term, or add rows."
        )
    order = list(range(len(levels)))
    if declared.order is not None:
        order = [i for i in dict.fromkeys(locate(declared.order, levels).tolist()) if i >= 0]
        if len(order) < len(levels):
            raise BayesFormulaError(f"{label} does not list the level {quoted(levels.delete(order))}. Add it.")
    if declared.first is not None:
        order.insert(0, order.pop(_reference(label, declared.first, levels[order])))
    return np.argsort(order)[codes], levels[order]


def _reference(label: str, ref: Any, levels: pd.Index) -> int:
    """The position of relevel's `ref`. In R, text names a level and a number counts from one."""
    named = int(locate([ref], levels)[0]) if pd.api.types.is_scalar(ref) else -1
    if type(ref) in (int, float) and ref in range(1, len(levels) + 1):
        if named not in (-1, ref - 1):
            raise BayesFormulaError(f"In {label}, {ref} may be a level or a position. Write ref='{ref}'.")
        return int(ref) - 1
    if named < 0:
        raise BayesFormulaError(f"In {label}, {ref!r} is not a level. {suggestion(ref, levels)}")
    return named


def _check_spelling(name: str, levels: pd.Index) -> None:
    refuse_stray_spaces(name, levels.tolist())
    warn_of_case(name, levels.tolist())


def conformed(column: Column, like: Column) -> Column:
    """A new column as the kind that it was in training."""
    if like.kind == "category":
        known = recategorised(column, like.labels, like.ordered)
        if len(known.labels) > len(like.labels):
            raise _unseen(like.name, known.labels[len(like.labels) :].tolist(), like.labels)
        return known
    column = column.plain()
    if column.kind == like.kind:
        return column
    if (like.kind, column.kind) == ("number", "truth"):
        return Column(like.name, "number", column.values.astype(float))
    if (like.kind, column.kind) == ("truth", "number") and np.isin(column.values, (0, 1)).all():
        return Column(like.name, "truth", column.values.astype(bool))
    if like.kind == "number":
        refuse_misread(column, factor_allowed=False)
    raise BayesFormulaError(
        f"{like.name!r} holds {column.describe()}, but the model was fitted to {like.contents}. Convert it."
    )


def refuse_undefined(expression: Expression, result: Result, rows: Rows) -> None:
    """Refuse a computed value that is missing or infinite."""
    if expression.subject is not None:
        return
    value = result.values if isinstance(result, Declared) else result
    faulty = ~np.isfinite(value.values).reshape(rows.n, -1).all(axis=1)
    if isinstance(value, Column) and value.missing is not None:
        faulty |= value.missing
    if faulty.any():
        first = np.flatnonzero(faulty)[:3]
        inputs = {name: rows.columns[name].take(first).series() for name in expression.columns.values()}
        where = " and ".join(f"{name!r} is {quoted(values)}" for name, values in inputs.items())
        raise BayesFormulaError(
            f"{expression.label} is infinite or undefined in {faulty.sum()} of {rows.n} rows, as where "
            f"{where} (rows {quoted(rows.input_index[rows.positions[first]])}). Change the term, or leave "
            "those rows out."
        )
