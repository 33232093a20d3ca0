"""Learn from rows that are in partitions: the kinds and levels of the columns, and the transforms' state.

Each partition is reduced to digests, which are columns with one row for each distinct value. Levels are then
learned from the merged digests by the code that learns them from a table, with the same refusals.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bayesformula.design.bases import Basis, Declared
from bayesformula.design.batches import Batches
from bayesformula.design.columns import Column
from bayesformula.design.evaluation import Result, State, refuse_row_dependence
from bayesformula.design.formula import MAX_COEFFICIENTS, Expression
from bayesformula.design.levels import find_levels, recategorised, stack
from bayesformula.design.partitioned.pooling import Request, advance, needs_all_rows
from bayesformula.design.recipes import Recipe, conformed, refuse_undefined
from bayesformula.design.rows import Rows
from bayesformula.design.weights import Tally
from bayesformula.errors import BayesFormulaError

Columns = Mapping[str, Column]
_Progress = Result | Request | BayesFormulaError
_EXAMPLES = 3  # values kept of a column that has no levels, for messages
_MOST_PROBE_ROWS = 200  # kept to test that an expression reads only its own row
_MOST_LEVELS = MAX_COEFFICIENTS + 1  # enough to refuse the factor


def scan(
    batches: Batches, expressions: Sequence[Expression], states: Mapping[str, State], tally: Tally
) -> tuple[Columns, dict[str, tuple[Recipe, Result]]]:
    """The digests of the columns, and for each expression its recipe and the digest of its values.

    Numbers, and fixed functions of them, take no pass. Levels and any number of transforms side by side take
    one. `states` holds what is learned already.
    """
    names = list(dict.fromkeys(name for one in expressions for name in one.reads))
    declared = {one.subject for one in expressions if one.subject and one.code}
    computed = {one.label: one for one in expressions if one.subject is None}
    states = {one.label: dict(states.get(one.label, {})) for one in expressions}
    results: dict[str, Result] = {}

    columns = None if declared else _promised_numbers(batches, names)
    if columns is not None:
        for label, expression in computed.items():
            if (result := _numbers_at_once(expression, columns, states[label])) is not None:
                results[label] = result
    known: Columns = {}
    while (pending := [one for one in computed.values() if one.label not in results]) or columns is None:
        task = partial(_read, names, frozenset(declared), known, tally, [(one, states[one.label]) for one in pending])
        found = batches.reduced(task, _Findings.merged)
        if not known:
            # Numbers in one partition may prove to be levels, if there is text in another.
            levelled = {name for name in found.uneven if found.columns[name].kind != "number"}
            if not found.had_numbers & levelled <= declared:
                declared |= levelled
                columns = None
                continue
            columns = found.columns
        for expression in pending:
            label = expression.label
            if known or found.uneven.isdisjoint(expression.reads):
                states[label], result = found.readings[label].concluded(expression, states[label])
                if result is not None:
                    results[label] = result
        assert columns is not None
        known = {name: column.emptied() for name, column in columns.items()}

    def learned(expression: Expression) -> tuple[Recipe, Result]:
        assert columns is not None
        state = states[expression.label]
        result = results.get(expression.label) or advance(expression, columns, state)
        assert not isinstance(result, Request)
        return Recipe.of(expression, state, columns), result

    return columns, {one.label: learned(one) for one in expressions}


def _promised_numbers(batches: Batches, names: Sequence[str]) -> Columns | None:
    """Stand-ins for the columns, if their dtypes are all numbers. Any later pass holds them to that."""
    for part in batches.parts:
        if not all(map(part.holds_numbers, names)):
            return None
    return {name: Column(name, "number", np.ones(_EXAMPLES)) for name in names}


def _numbers_at_once(expression: Expression, columns: Columns, state: State) -> Result | None:
    """The value on a few rows, if it shows that the other rows have nothing to add."""
    if expression.rowwise:
        with suppress(BayesFormulaError):
            result = advance(expression, columns, state)
            if isinstance(result, Basis) or (isinstance(result, Column) and result.kind == "number"):
                return result
    return None


@dataclass(frozen=True)
class _Reading:
    """How far one expression got, and a few of the rows that it read."""

    expression: Expression
    progress: _Progress
    probe_rows: Columns

    def merged(self, other: "_Reading") -> "_Reading":
        for one in (self, other):
            if isinstance(one.progress, BayesFormulaError):
                return one
        both = {name: stack([column, other.probe_rows[name]]) for name, column in self.probe_rows.items()}
        progress = _merged_progress(self.progress, other.progress) or needs_all_rows(self.expression)
        return _Reading(self.expression, progress, _probe_rows(self.expression, both, _MOST_PROBE_ROWS))

    def concluded(self, expression: Expression, state: State) -> tuple[State, Result | None]:
        """The new state, and the digest of the values unless they take another pass."""
        if isinstance(self.progress, BayesFormulaError):
            raise self.progress
        # What looks only at its own row within each partition may not across them.
        _require_own_row(expression, self.probe_rows, state, advance(expression, self.probe_rows, state))
        if not isinstance(self.progress, Request):
            return state, self.progress
        state = self.progress.answered(expression, state)
        return state, _numbers_at_once(expression, self.probe_rows, state)


@dataclass(frozen=True)
class _Findings:
    """The digests of the columns and expressions that one pass over the partitions gives."""

    columns: Columns
    uneven: frozenset[str]  # columns whose kind or categories differ between partitions
    had_numbers: frozenset[str]  # or dates: those of which only examples are kept
    readings: Mapping[str, _Reading]

    def merged(self, other: "_Findings") -> "_Findings":
        pairs = {name: (column, other.columns[name]) for name, column in self.columns.items()}
        return _Findings(
            {name: _merged_digest(*pair) for name, pair in pairs.items()},
            self.uneven | other.uneven | {name for name, pair in pairs.items() if not _alike(*pair)},
            self.had_numbers | other.had_numbers,
            {label: reading.merged(other.readings[label]) for label, reading in self.readings.items()},
        )


def _read(
    names: Sequence[str],
    declared: frozenset[str],
    known: Columns,
    tally: Tally,
    pending: Sequence[tuple[Expression, State]],
    rows: Rows,
) -> _Findings:
    """One partition's findings. Once the columns are `known`, they are conformed and not digested again."""
    columns = {name: rows.columns[name] for name in names if not known}
    return _Findings(
        {name: _digest(column, name in declared) for name, column in columns.items()},
        frozenset(),
        frozenset(name for name, column in columns.items() if column.kind in ("number", "time")),
        {expression.label: _reading(expression, state, known, tally, rows) for expression, state in pending},
    )


def _reading(expression: Expression, state: State, known: Columns, tally: Tally, rows: Rows) -> _Reading:
    try:
        inputs = {name: rows.columns[name] for name in expression.reads}
        if known:
            inputs = {name: conformed(column, known[name], expression) for name, column in inputs.items()}
        progress = advance(expression, inputs, state)
        _require_own_row(expression, inputs, state, progress)
        refuse_undefined(expression, _values(progress), rows)
    except BayesFormulaError as refusal:  # it may be due to this partition's dtypes, so it waits
        return _Reading(expression, refusal, {})
    digest: _Progress
    if isinstance(progress, Request):
        digest = progress.pooled(tally(rows.columns, rows.weights) if progress.counted else None)
    else:
        digest = _digest_of_result(progress)
    return _Reading(expression, digest, _probe_rows(expression, inputs, 1))


def _values(progress: Result | Request) -> Result:
    """The result, or the argument of the call that waits."""
    values = progress.argument if isinstance(progress, Request) else progress
    assert isinstance(values, Column | Basis | Declared)
    return values


def _require_own_row(expression: Expression, inputs: Columns, state: State, whole: Result | Request) -> None:
    refuse_row_dependence(expression, inputs, _values(whole), lambda few: _values(advance(expression, few, state)))


def _probe_rows(expression: Expression, inputs: Columns, leading: int) -> Columns:
    """The first rows, and where the expression might look across rows, the extremes of each input."""
    kept = [0]
    if not expression.rowwise:
        kept = list(range(min(leading, len(next(iter(inputs.values())).values))))
        for column in inputs.values():
            order = column.values if column.labels is None else find_levels(column)[0]
            kept += [int(order.argmin()), int(order.argmax())]
    return {name: column.take(np.unique(kept)).compacted() for name, column in inputs.items()}


def _digest(column: Column, as_levels: bool) -> Column:
    if column.kind in ("number", "time") and not as_levels:
        return column.take(np.arange(min(len(column.values), _EXAMPLES))).compacted()
    if column.kind == "number":
        return replace(column, values=find_levels(column)[1].to_numpy()[:_MOST_LEVELS])
    return replace(column, values=pd.unique(column.values)[:_MOST_LEVELS]).compacted()


def _digest_of_result(result: Result) -> Result:
    if isinstance(result, Declared):
        return replace(result, values=_digest(result.values, True))
    return replace(result, values=result.values[:1].copy()) if isinstance(result, Basis) else _digest(result, False)


def _merged_progress(one: _Progress, other: _Progress) -> _Progress | None:
    """Merge two partitions' progress. Return None if they took different ways through the expression."""
    if isinstance(one, Request) and isinstance(other, Request) and one.number == other.number:
        return one.merged(other)
    if isinstance(one, Declared) and isinstance(other, Declared):
        same = all(_same_wish(getattr(one, wish), getattr(other, wish)) for wish in ("order", "first"))
        return replace(one, values=_merged_digest(one.values, other.values)) if same else None
    if isinstance(one, Column) and isinstance(other, Column):
        return _merged_digest(one, other)
    return one if isinstance(one, Basis) and isinstance(other, Basis) and one.labels == other.labels else None


def _same_wish(one: object, other: object) -> bool:
    return bool(np.array_equal(np.array(one, dtype=object), np.array(other, dtype=object)))


def _alike(one: Column, other: Column) -> bool:
    return one.kind == other.kind and (one.kind != "category" or bool(one.labels.equals(other.labels)))


def _merged_digest(one: Column, other: Column) -> Column:
    both = stack([one, other])
    # Categories that each partition found for itself must not make the baseline depend on the partitions.
    if not _alike(one, other) and _is_merely_sorted(one):
        if _is_merely_sorted(other):
            both = recategorised(both, one.labels.union(other.labels), False)
        elif other.kind != "category":
            both = both.plain()
    return _digest(both, True)


def _is_merely_sorted(column: Column) -> bool:
    return column.kind == "category" and not column.ordered and column.labels.is_monotonic_increasing
