"""The expressions of a formula in a file, and the decision whether they may run.

A file holds an expression as the user wrote it, never as code. Unless the file is trusted, loading translates that
text in a `ClosedScope`, and `design.interpreter` works out its value. Neither hands any of it to Python.

A few sums tell whether the functions that are passed to `load` are still those that the model was fitted with.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design import Design, Spec
from bayesformula.design.bases import Basis
from bayesformula.design.columns import Column, InputTable, as_text
from bayesformula.design.formula import Expression
from bayesformula.design.parsing.reader import written_expressions
from bayesformula.design.parsing.scope import CLOSED, NUMPY, ClosedScope, StoredFormula, resolve
from bayesformula.design.parsing.translation import read_closed, read_expression
from bayesformula.families.base import Family
from bayesformula.model.statistics import statistics_of
from bayesformula.numerics.sufficient import SufficientStatistics
from bayesformula.storage.archive import Declined

_SAME = 1e-6  # a relative change that round-off cannot explain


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


def computed_record(design: Design) -> dict[str, Floats]:
    """The values of each expression that calls a user's function, reduced to their length and a few weighted sums."""
    found = {}
    for recipe in design.spec.recipes():
        if expression_record(recipe.expression).get("functions"):
            result = recipe.replay(design.rows)
            values = result.values if isinstance(result, Basis) or result.labels is None else _hashed(result)
            columns = values.reshape(design.n, -1).astype(float)
            waves = np.cos(np.outer(np.sqrt([0, 2, 3, 5]), np.arange(design.n)))
            found[recipe.expression.label] = np.vstack([np.linalg.norm(columns, axis=0), waves @ columns])
    return found


def _hashed(column: Column) -> Floats:
    """A number in the place of each label, the same whichever way the labels are ordered."""
    hashes = [zlib.crc32(as_text(label).encode(errors="surrogatepass")) for label in column.labels]
    return np.take(np.array(hashes, float), column.values)


def gives_fitted_values(
    design: Design, family: Family, statistics: SufficientStatistics, data: Mapping[str, Any]
) -> bool:
    """Whether the restored rows agree with the record of the `data`."""
    if "computed" not in data:  # version 0.2.0 kept only the cross-products of the fixed terms and the response
        return _same_products(statistics, statistics_of(design, family))
    now = computed_record(design)
    return all(
        then.shape == now[label].shape and np.allclose(now[label], then, rtol=_SAME, atol=_SAME * then[0])
        for label, then in data["computed"].items()
        if label in now
    )


def _same_products(fitted: SufficientStatistics, now: SufficientStatistics) -> bool:
    means = [one.root[0] * np.sign(one.root[0, 0]) for one in (fitted, now)]
    products = [one.root[1:].T @ one.root[1:] for one in (fitted, now)]
    sizes = np.sqrt(np.diag(products[0])) + _SAME * np.abs(means[0])
    moved = np.abs(means[0] - means[1]) > _SAME * sizes
    reshaped = np.abs(products[0] - products[1]) > _SAME * np.outer(sizes, sizes)
    return not (moved.any() or reshaped.any())
