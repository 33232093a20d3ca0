"""The expressions of a formula in a file, and the decision whether they may run.

A file holds an expression as the user wrote it, never as code. Unless the file is trusted, loading translates that
text in a `ClosedScope`, and `design.interpreter` works out its value. Neither hands any of it to Python.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from bayesformula.design import Spec
from bayesformula.design.columns import InputTable
from bayesformula.design.formula import Expression
from bayesformula.design.parsing.reader import written_expressions
from bayesformula.design.parsing.scope import CLOSED, NUMPY, ClosedScope, StoredFormula, resolve
from bayesformula.design.parsing.translation import read_closed, read_expression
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
        if self.trusted:
            return replace(read_expression(record["source"], table, scope), label=record["label"])
        if expression := read_closed(record["source"], table, ClosedScope(scope)):
            return replace(expression, label=record["label"])
        raise _needs_trust(record["source"])

    def formula(self, spec: Spec, table: InputTable) -> str:
        """The text for ``fit.formula``. Loading never runs it, but a user may pass it on, so it is judged as a whole.

        A file keeps no constants or functions for terms that were subtracted. Where the text as it was written needs
        those, the same model is spelled out in its place.
        """
        if self.trusted:
            return spec.formula
        recipes = [*spec.recipes(), *(factor.recipe for factor in spec.factors.values())]
        scope = ClosedScope(item for recipe in recipes for item in recipe.expression.bound.values())

        def beyond(text: str) -> str | None:
            return next((one for one in written_expressions(text) if not read_closed(one, table, scope)), None)

        spelled_out = spec.restricted(spec.terms, spec.intercept, spec.groups).formula
        for source in filter(None, map(beyond, [spelled_out, *(one.formula for one in spec.further.values())])):
            raise _needs_trust(source)
        text = StoredFormula(spelled_out if beyond(spec.formula) else spec.formula)
        text.scope = scope
        return text

    def _function(self, name: str, label: str) -> Any:
        if name not in self.functions:
            raise Declined(
                f"The stored formula has {label}, and a file holds no code for the function {name!r}. Pass it, as in "
                f"load(path, functions={{{name!r}: {name}}})."
            )
        return self.functions[name]


def _needs_trust(source: str) -> Declined:
    return Declined(
        f"The stored formula has {source.strip()}, which is Python beyond the operators, functions and methods that "
        "load() works out by itself, and so could do anything. If you trust where the file came from, pass "
        "trusted=True."
    )
