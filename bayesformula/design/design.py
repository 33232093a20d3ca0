"""A spec together with the usable rows of one table: all that the rest of the package sees of the data."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import starmap
from operator import add
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesformula.arrays import Floats, Integers, blocks
from bayesformula.design.expressions import Expression
from bayesformula.design.factors import UnseenLevel
from bayesformula.design.formula import Factors, Formula, Reader
from bayesformula.design.layout import Term
from bayesformula.design.learning import learn_spec
from bayesformula.design.rows import Rows, join_rows, select_rows
from bayesformula.design.scope import caller_scope
from bayesformula.design.spec import GroupTerm, Spec
from bayesformula.design.tables import Table
from bayesformula.design.text import refuse_new_text
from bayesformula.errors import BayesFormulaError, quoted

_Sum = TypeVar("_Sum")
_Array = TypeVar("_Array", bound=NDArray[Any])


def build_design(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    scope: Mapping[str, object] | None = None,
    columns: Sequence[str] = (),
    side_formulas: Sequence[str] = (),
) -> "Design":
    """Read a formula and a table.

    Parameters
    ----------
    formula
        Such as ``"y ~ x + C(g) + (1 | id)"``.
    data
        A pandas, polars or Arrow table, or a dict of columns. It is neither changed nor kept.
    weights
        A column name, an array, or a Series, which is aligned by its index.
    scope
        Where the formula finds functions and constants. By default, among the caller's variables.
    columns, side_formulas
        Further columns and one-sided formulas that a noise model needs. A gap in them leaves the row out.
    """
    table = Table(data)
    reader = Reader(table, caller_scope() if scope is None else scope)
    parsed = reader.read(formula)
    if parsed.response is None:
        raise BayesFormulaError(f"The formula {formula!r} has no response. Write it as 'response ~ terms'.")
    sides = {side: _read_side(reader, side, parsed.response) for side in side_formulas}
    labels = [parsed.response, *parsed.right_side()]
    labels += [label for terms in sides.values() for term in terms for label in term]
    names = [name for label in labels for name in reader.expressions[label].columns.values()]
    rows = select_rows(table, names, [str(name) for name in columns], weights, may_be_empty=False)
    by_name = weights if isinstance(weights, str) else None
    spec, rows = learn_spec(formula, parsed, sides, reader.expressions, rows, by_name, tuple(table.names))
    return Design(spec, _Batches((rows,)))


def _read_side(reader: Reader, text: str, response: str) -> tuple[Factors, ...]:
    side = reader.read(text, response=response)
    if side.response != response or side.offsets or side.bars or not side.terms:
        raise BayesFormulaError(f"{text!r} must be a right side with plain terms only, such as '~ x + g'.")
    return side.terms


@dataclass(frozen=True, eq=False)
class _Batches:
    """Rows as they arrived. They are joined only on demand, so that an update need not touch the old ones."""

    parts: tuple[Rows, ...]

    @cached_property
    def whole(self) -> Rows:
        return join_rows(self.parts)

    def since(self, start: int) -> tuple[Rows, int]:
        """The last batches, enough to hold the rows from `start` on, and that row's position in them."""
        first = 0
        while first + 1 < len(self.parts) and start >= self.parts[first].n:
            start, first = start - self.parts[first].n, first + 1
        return join_rows(self.parts[first:], with_columns=False), start


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A spec with the usable rows of one table. It owns copies, and its arrays are read-only."""

    spec: Spec
    _batches: _Batches

    def __repr__(self) -> str:
        return f"Design({self.spec.formula!r}, n={self.n})"

    @property
    def _rows(self) -> Rows:
        return self._batches.whole

    @cached_property
    def n(self) -> int:
        """The number of rows used."""
        return sum(part.n for part in self._batches.parts)

    @property
    def n_zero_weight(self) -> int:
        """The number of complete rows left out for a weight of zero."""
        return sum(part.n_zero_weight for part in self._batches.parts)

    @property
    def n_missing(self) -> int:
        """The number of rows left out for a missing value."""
        return sum(len(part.input_index) for part in self._batches.parts) - self.n - self.n_zero_weight

    @property
    def weighted(self) -> bool:
        """Whether weights were given."""
        return any(part.weights is not None for part in self._batches.parts)

    @property
    def input_index(self) -> pd.Index:
        """The index of all input rows."""
        return self._rows.input_index

    @property
    def positions(self) -> Integers:
        """The positions of the used rows among the input rows."""
        return _read_only(self._rows.positions)

    @cached_property
    def index(self) -> pd.Index:
        """The index of the used rows."""
        return self.input_index if self.n == len(self.input_index) else self.input_index[self.positions]

    @cached_property
    def y(self) -> Floats:
        """The response, with no offset subtracted; NaN in new data."""
        return _read_only(self._response(self._rows))

    @cached_property
    def offset(self) -> Floats:
        """The sum of the offsets, or zeros."""
        return _read_only(self._offset(self._rows))

    @cached_property
    def weights(self) -> Floats:
        """The weights, or ones."""
        return _read_only(np.ones(self.n) if self._rows.weights is None else self._rows.weights)

    @property
    def frame(self) -> pd.DataFrame:
        """A new frame of the cleaned columns that the model reads, on the used rows."""
        names = [*self.spec.reads(response=True, noise=True), *self.spec.noise_columns]
        held = self._rows.columns
        frame = pd.DataFrame(
            {name: held[name].series() for name in names if name in held}, index=range(self.n)
        )
        return frame.set_axis(self.index)

    def x(self, rows: slice = slice(None)) -> Floats:
        """Rows of the fixed terms' matrix, built afresh."""
        return self.spec.layout.matrix(self._rows.values, self.n, rows)

    def blocks(self, start: int = 0) -> Iterator[tuple[Floats, Floats, Floats]]:
        """New arrays of x, y less the offset, and the weights, over blocks of the rows from `start` on.

        Every block but the last has at least twice as many rows as columns.
        """
        rows, start = self._batches.since(start)
        p = len(self.spec.names)
        for block in blocks(rows.n - start, p + 2, at_least=2 * p):
            part = slice(start + block.start, start + block.stop)
            x = self.spec.layout.matrix(rows.values, rows.n, part)
            weights = np.ones(len(x)) if rows.weights is None else rows.weights[part].copy()
            yield x, self._response(rows, part) - self._offset(rows, part), weights

    def total(self, of_block: Callable[[Floats, Floats, Floats], _Sum]) -> _Sum:
        """The sum of a function over the `blocks`."""
        return reduce(add, starmap(of_block, self.blocks()))

    def group(self, term: GroupTerm) -> tuple[Integers, Floats]:
        """A group term's level codes, of shape (n,), and its values, of shape (n, q).

        In new data, each unseen level has a code of its own, from ``len(term.levels)`` up.
        """
        values = term.layout.matrix(self._rows.values, self.n)[:, term.columns]
        return _read_only(self._rows.codes[term.grouping]), values

    def factor(self, name: str) -> Floats | pd.Categorical:
        """A factor on the used rows: numbers of shape (n, k), or levels. Truth values count as levels."""
        factor, values = self.spec.factors[name], self._rows.values[name]
        if factor.levels is not None:
            return pd.Categorical.from_codes(values, factor.levels)
        return _read_only(values.astype(float, copy=False).reshape(self.n, len(factor.full.names)))

    def side(self, formula: str) -> tuple[tuple[str, ...], Floats]:
        """The names and columns of a side formula, coded as beside an intercept, which is left out."""
        layout = self.spec.sides[formula]
        return layout.names[1:], layout.matrix(self._rows.values, self.n)[:, 1:]

    def column(self, name: str) -> pd.Series:
        """One of the `columns` asked for, on all input rows, so that gaps can be seen."""
        return self._rows.unmasked[str(name)].series(self.input_index)

    def for_new(self, data: Any, weights: Any = None, *, noise_columns: bool = True) -> "Design":
        """The same spec on new rows, which need no response. Those with a missing input are left out.

        With ``noise_columns=False``, the `columns` and side formulas are neither needed nor masked.
        """
        rows = self.spec.select(Table(data), weights, response=False, noise=noise_columns)
        return Design(self.spec, _Batches((self.spec.apply(rows, response=False, noise=noise_columns),)))

    def extended(self, data: Any, weights: Any = None) -> "Design":
        """These rows and then new ones, as one build would give them, but with the first transform state.

        Unless the new rows bring new levels, the old ones are not touched and the spec is the same object.
        """
        spec = self.spec
        weights = spec.weights_column if weights is None else weights
        if weights is None and self.weighted:
            raise BayesFormulaError(
                "The fit was given an array of weights. Pass weights= for the new rows too."
            )
        rows = spec.select(Table(data), weights, response=True, noise=True)
        for name, column in rows.columns.items():
            refuse_new_text(self._batches.parts[0].columns[name], column)
        try:
            applied = spec.apply(rows, response=True, noise=True)
            if all((applied.codes[term.grouping] < len(term.levels)).all() for term in spec.groups):
                return Design(spec, _Batches((*self._batches.parts, applied)))
        except UnseenLevel:
            pass
        return self._relearned(spec.formula, spec.parsed(), join_rows([self._rows, rows]), {})

    def restricted(self, terms: Iterable[Term], *, intercept: bool, groups: Iterable[GroupTerm]) -> "Design":
        """A sub-model on the same rows, coded as its own formula would be. No row is read."""
        return Design(self.spec.restricted(terms, intercept, groups), self._batches)

    def rewritten(self, formula: str) -> "Design":
        """Another formula for the same response, on exactly these rows and from the columns read here.

        As in R's ``update``, a ``.`` stands for this model's own side: ``". ~ . - x"``.
        """
        spec = self.spec
        known = [recipe.expression for recipe in spec.recipes()]
        bound = dict(item for expression in known for item in expression.bound.values())
        table = Table(pd.DataFrame(columns=spec.data_columns))
        reader = Reader(table, ChainMap(bound, dict(caller_scope())), known)
        parsed = reader.read(formula, response=spec.response, parent=spec.parsed())
        if parsed.response != spec.response:
            raise BayesFormulaError(
                f"{formula!r} has the response {parsed.response}, but this model's is {spec.response}. "
                "Models compare only on one response."
            )
        needed = {
            name for label in parsed.right_side() for name in reader.expressions[label].columns.values()
        }
        if unread := sorted(needed.difference(spec.reads(response=True, noise=True))):
            raise BayesFormulaError(
                f"{formula!r} reads {quoted(unread)}, which this model does not. Fit that model too, and use "
                "compare()."
            )
        design = self._relearned(formula, spec.respelled(parsed), self._rows, reader.expressions)
        # Restricting to everything spells the formula out.
        return design.restricted(design.spec.terms, intercept=parsed.intercept, groups=design.spec.groups)

    def _relearned(self, text: str, formula: Formula, rows: Rows, new: Mapping[str, Expression]) -> "Design":
        spec = self.spec
        expressions = {recipe.expression.label: recipe.expression for recipe in spec.recipes()} | dict(new)
        sides = {side: [term.factors for term in layout.terms] for side, layout in spec.sides.items()}
        spec, rows = learn_spec(
            text, formula, sides, expressions, rows, spec.weights_column, spec.data_columns, earlier=spec
        )
        return Design(spec, _Batches((rows,)))

    def _response(self, rows: Rows, part: slice = slice(None)) -> Floats:
        if self.spec.response not in rows.values:
            return np.full(len(rows.positions[part]), np.nan)
        return rows.values[self.spec.response][part].astype(float, copy=False).ravel()

    def _offset(self, rows: Rows, part: slice = slice(None)) -> Floats:
        offsets = (rows.values[label][part].ravel() for label in self.spec.offsets)
        return sum(offsets, np.zeros(len(rows.positions[part])))


def _read_only(array: _Array) -> _Array:
    array.flags.writeable = False
    return array
