"""The expressions of a formula in a file, and the decision whether they may run.

A file holds an expression as the user wrote it, never as code. Unless the file is trusted, loading translates that
text in a `ClosedScope`, and `design.interpreter` works out its value. Neither hands any of it to Python.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from bayesformula.design.formula import Expression
from bayesformula.design.input_table import InputTable
from bayesformula.design.interpreter import is_closed
from bayesformula.design.parsing.reader import written_expressions
from bayesformula.design.parsing.scope import CLOSED, NUMPY, ClosedScope, resolve
from bayesformula.design.parsing.translation import read_expression
from bayesformula.errors import BayesFormulaError
from bayesformula.storage.archive import Declined


def expression_record(expression: Expression) -> dict[str, Any]:
    """The record of an expression, with what the caller's variables meant in it."""
    record: dict[str, Any] = {"label": expression.label, "source": expression.source}
    if expression.code is None:
        return record | {"column": expression.subject}
    constants = {}
    of_numpy = {}
    functions = []
    for name, value in expression.bound.values():
        if not callable(value):
            constants[name] = value
        elif value is CLOSED.get(name) or value is resolve(name, {}, called=True):
            continue
        elif NUMPY.get(own := getattr(value, "__name__", "")) is value:  # as after `from numpy import hypot`
            of_numpy[name] = own
        else:
            functions.append(name)
    return record | {"constants": constants, "numpy": of_numpy, "functions": functions}


@dataclass(frozen=True)
class Permission:
    """What the caller of `load` lets a formula run."""

    functions: Mapping[str, Any]
    trusted: bool

    def expression(self, record: Mapping[str, Any], table: InputTable) -> Expression:
        """The expression of a record, unless it needs more than is permitted."""
        if "column" in record:
            return replace(Expression.of_column(record["column"]), label=record["label"])
        given = {name: self._function(name, record["label"]) for name in record["functions"]}
        of_numpy = {name: NUMPY[own] for name, own in record["numpy"].items()}
        scope = {**record["constants"], **of_numpy, **given}
        read = read_expression if self.trusted else _closed
        return replace(read(record["source"], table, scope), label=record["label"])

    def require_closed(self, formulas: Iterable[str], expressions: Iterable[Expression], table: InputTable) -> None:
        """Judge whole formulas too. Loading never runs their text, but a user may pass it on, as ``fit.formula``."""
        if not self.trusted:
            scope = dict(item for expression in expressions for item in expression.bound.values())
            for source in {source for formula in formulas for source in written_expressions(formula)}:
                _closed(source, table, scope)

    def _function(self, name: str, label: str) -> Any:
        if name not in self.functions:
            raise Declined(
                f"The stored formula has {label}, and a file holds no code for the function {name!r}. Pass it, as in "
                f"load(path, functions={{{name!r}: {name}}})."
            )
        return self.functions[name]


def _closed(source: str, table: InputTable, scope: Mapping[str, object]) -> Expression:
    with suppress(BayesFormulaError):  # as for a name that the scope lacks
        expression = read_expression(source, table, ClosedScope(scope))
        if expression.code is None or is_closed(expression.code, {*expression.columns, *expression.bound}):
            return expression
    raise Declined(
        f"The stored formula has {source.strip()}, which is Python beyond the operators, functions and methods that "
        "load() works out by itself, and so could do anything. If you trust where the file came from, pass "
        "trusted=True."
    )
