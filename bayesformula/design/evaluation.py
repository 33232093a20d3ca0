"""Run an expression on rows, so that each row's value depends on that row and on learned state alone."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesformula.arrays import Floats
from bayesformula.design.bases import Basis, Declared
from bayesformula.design.columns import Column, clean
from bayesformula.design.formula import Expression
from bayesformula.design.functions import widened
from bayesformula.design.interpreter import Caller, interpret
from bayesformula.design.misreads import refuse_misread
from bayesformula.design.smooths.smooth import SmoothBasis
from bayesformula.errors import BayesFormulaError

State = dict[int, Any]  # by the number of the call that learned it
Result = Column | Basis | Declared  # a Declared holds a Column


def evaluate(
    expression: Expression,
    columns: Mapping[str, Column],
    state: State,
    *,
    learn: bool,
    unlearned: Caller | None = None,
) -> Result:
    """The value of an expression on rows without gaps.

    While learning, transforms such as ``scale`` fill `state`, and so does any call that summarises the rows,
    such as ``x.mean()``. Afterwards both are replayed. If `unlearned` is given, it makes each call that
    `state` lacks, from the call's number, function and arguments, or returns NotImplemented to leave it be.
    """
    inputs = {alias: columns[name] for alias, name in expression.columns.items()}
    first = next(iter(inputs.values()))
    if expression.code is None:
        return first
    n = len(first.values)

    def call(number: int, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args = widened(function, args)
        if (
            unlearned
            and number not in state
            and (made := unlearned(number, function, args, kwargs)) is not NotImplemented
        ):
            return made
        if getattr(function, "__is_stateful_transform__", False):
            return function(*args, **kwargs, _state=state.setdefault(number, {}))
        if number in state:
            return state[number]
        value = function(*args, **kwargs)
        if learn and is_summary(value, n):
            state[number] = value
        return value

    namespace = {alias: value for alias, (_, value) in expression.bound.items()}
    namespace |= {alias: c if expression.subject else _operand(c) for alias, c in inputs.items()}
    try:
        with np.errstate(all="ignore"):  # the values are checked, with a better message
            value = interpret(expression.code, namespace, call, trusted=expression.trusted)
            return _result(expression.label, value, n)
    except BayesFormulaError:
        raise
    except Exception as error:
        for column in inputs.values():
            if not expression.subject and (column.kind == "text" or isinstance(error, TypeError)):
                refuse_misread(column, factor_allowed=False)
        held = "".join(f" {c.name!r} holds {c.describe()}." for c in inputs.values() if c.labels is not None)
        raise cannot_evaluate(expression, error, held) from error


def undeclared(result: Result) -> Column | Basis:
    """The values, without any wishes for their coding."""
    values: Column | Basis = result.values if isinstance(result, Declared) else result
    return values


def one_column(label: str, result: Column | Basis) -> Column:
    """The values as one column; several are refused."""
    if isinstance(result, Column):
        return result
    if result.values.shape[1] != 1:
        raise BayesFormulaError(f"{label} gives {result.values.shape[1]} columns. Only one will do here.")
    return Column(label, "number", result.values[:, 0])


def cannot_evaluate(expression: Expression, error: Exception, note: str = "") -> BayesFormulaError:
    """The refusal of an expression that has failed."""
    return BayesFormulaError(
        f"Cannot evaluate {expression.label}: {str(error).rstrip('.')}.{note} "
        "Correct the term, or compute it as a column first."
    )


def is_summary(value: Any, n: int) -> bool:
    """Whether a call has reduced `n` rows to a summary, such as their mean."""
    return pd.api.types.is_scalar(value) or (isinstance(value, np.ndarray) and n not in value.shape)


def refuse_row_dependence(
    expression: Expression,
    columns: Mapping[str, Column],
    whole: Result,
    replay: Callable[[Mapping[str, Column]], Result],
) -> None:
    """Refuse an expression that gives a row another value when it stands alone, as it may in a prediction."""
    if expression.subject or expression.rowwise:
        return
    inputs = {name: columns[name] for name in expression.reads}
    n = len(next(iter(inputs.values())).values)
    extremes = [pick(column.values) for column in inputs.values() for pick in (np.argmin, np.argmax)]
    probes = [[row] for row in {*extremes, *np.linspace(0, n - 1, 5).astype(int)}]
    for rows in map(np.array, [*probes, range(n - 1, -1, -max(2, n // 200))]):
        few = {name: column.take(rows) for name, column in inputs.items()}
        try:
            same = _agree(replay(few), whole, rows)
        except BayesFormulaError:
            same = False
        if not same:
            raise BayesFormulaError(
                f"{expression.label} depends on more than its own row of the data, so a prediction could not "
                "repeat it. Compute it as a column first, as a lag or a rank must be; center, scale, poly, bs, ns "
                "and cut may stay in the formula."
            )


def _agree(part: Result, whole: Result, rows: Any) -> bool:
    """Whether `part` is those rows of `whole`, undefined values included."""
    ours = undeclared(part)
    theirs = undeclared(whole)
    if type(ours) is not type(theirs):
        return False
    if (
        isinstance(ours, Column)
        and isinstance(theirs, Column)
        and (ours.labels is not None or theirs.labels is not None)
    ):
        return _items(ours) == _items(theirs.take(rows))
    found = _floats(ours)
    every = _floats(theirs)
    spread = np.where(np.isfinite(every), every, 0).std(axis=0)
    if found.shape != every[rows].shape:
        return False
    return bool(np.isclose(found, every[rows], rtol=1e-12, atol=1e-9 * spread, equal_nan=True).all())


def _items(column: Column) -> list[Any]:
    return [None if pd.isna(item) else item for item in column.series().tolist()]


def _floats(result: Column | Basis) -> Floats:
    if isinstance(result, SmoothBasis):  # its columns follow from these, but for round-off
        return np.column_stack([result.points, result.curve, result.multiplier])
    if isinstance(result, Column) and result.missing is not None:
        return np.where(result.missing, np.nan, result.values)
    return result.values.astype(float)


def _operand(column: Column) -> pd.Series:
    """Numbers go in as doubles, so that nothing overflows or rounds."""
    return pd.Series(column.values.astype(float), copy=False) if column.kind == "number" else column.series()


def _result(label: str, value: Any, n: int) -> Result:
    if isinstance(value, Declared):
        inner = _result(label, value.values, n)
        if not isinstance(inner, Column):
            raise ValueError("a factor is made of one column")
        return replace(value, values=inner)
    if isinstance(value, Column):
        return value
    value = getattr(value, "__wrapped__", value)  # formulaic's proxy, from a transform of the caller's
    if isinstance(value, dict):
        value = pd.DataFrame(value)
    if np.shape(value)[:1] != (n,):
        raise ValueError("it does not give one value per row")
    if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(pd.RangeIndex(n)):
        raise ValueError("it reorders or relabels the rows")
    if isinstance(value, Basis):
        return value
    if np.ndim(value) == 1:
        return clean(label, pd.Series(value))
    matrix = np.array(value, dtype=float)
    if matrix.ndim > 2:
        raise ValueError("it gives more than two dimensions")
    return Basis(matrix, tuple(getattr(value, "columns", range(matrix.shape[1]))))
