"""Where a design's rows are: in memory, in the partitions of a Dask frame, or left out of a stored fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NoReturn, TypeVar

from bayesformula.arrays import Integers
from bayesformula.design.columns import InputTable
from bayesformula.design.partitioned.partitions import Partitions, concatenated, is_partitioned
from bayesformula.design.rows import Counts, Rows, Selection, join_rows, shares
from bayesformula.errors import BayesFormulaError, asked

_Value = TypeVar("_Value")


def not_stored(what: str | None = None) -> BayesFormulaError:
    """The refusal of something that needs the rows, which by default is what the user has called."""
    return BayesFormulaError(
        f"{what or asked()} needs the fitted rows, and this fit was saved with rows=False. Use the original fit, or a "
        "file saved with rows=True."
    )


@dataclass(frozen=True, eq=False)
class Memory:
    """Summaries of the fitted rows by name, such as some columns' means. Names and contents are part of the format."""

    facts: dict[str, Any]
    instead_of_rows: bool = False


@dataclass(frozen=True, eq=False)
class Withheld:
    """A `Source` that knows how many rows there were, and refuses to read them."""

    kinds: Rows  # the columns, without rows
    counts: Counts

    @property
    def weighted(self) -> bool:
        return self.kinds.weighted

    def holds_numbers(self, name: str) -> bool:
        return self.kinds.holds_numbers(name)

    def emptied(self) -> Rows:
        return self.kinds

    def reduced(self, *_: object) -> NoReturn:
        raise not_stored()

    mapped = take = reduced


Source = Rows | Partitions | Withheld  # the usable rows of one table; `Rows` describes the methods that they share


def not_on_partitions(what: str, instead: str = "") -> BayesFormulaError:
    """The refusal of something that needs all the rows in one place."""
    use = f"{instead} Or use" if instead else "Use"
    return BayesFormulaError(
        f"{what} needs all the rows in memory, and these are in a Dask frame. {use} "
        "data.compute() in its place, or a sample such as data.sample(frac=0.01, random_state=0).compute()."
    )


def open_source(data: Any, table: InputTable, selection: Selection, *, may_be_empty: bool) -> Source:
    """The usable rows of `data`, whose `header` is `table`."""
    if is_partitioned(data):
        return Partitions.of(data, table, selection, may_be_empty=may_be_empty)
    rows = selection.rows(table)
    if not may_be_empty:
        rows.counts.require_rows()
    return rows


@dataclass(frozen=True, eq=False)
class Batches:
    """Rows as they arrived. They are joined only on demand, so that an update need not touch the old ones."""

    parts: tuple[Source, ...]

    @cached_property
    def in_memory(self) -> bool:
        return all(isinstance(part, Rows) for part in self.parts)

    @cached_property
    def counts(self) -> Counts:
        return sum((part.counts for part in self.parts), Counts())

    @property
    def weighted(self) -> bool:
        return any(part.weighted for part in self.parts)

    @cached_property
    def whole(self) -> Rows:
        return join_rows(self.held)

    @property
    def held(self) -> list[Rows]:
        """The batches, which must all be in memory."""
        if not self.in_memory:
            raise self.refusal(asked())
        return [part for part in self.parts if isinstance(part, Rows)]

    def refusal(self, what: str, instead: str = "") -> BayesFormulaError:
        """Return the refusal of `what`, which needs all the rows in memory."""
        withheld = any(isinstance(part, Withheld) for part in self.parts)
        return not_stored(what) if withheld else not_on_partitions(what, instead)

    def reduced(self, of_rows: Callable[[Rows], _Value], merge: Callable[[_Value, _Value], _Value]) -> _Value:
        """Merge a function of each stretch of rows, in one pass and in their order. There must be rows."""
        values = (part.reduced(of_rows, merge) for part in self.parts)
        return reduce(merge, [value for value in values if value is not None])

    def mapped(self, of_rows: Callable[[Rows], Any]) -> Any:
        """Return a Series or frame from each stretch of rows, end to end, as a lazy Dask result."""
        return concatenated([part.mapped(of_rows) for part in self.parts])

    def take(self, positions: Integers) -> Rows:
        """Return some of the used rows in memory, with nothing evaluated. The positions increase."""
        pieces = zip(self.parts, shares(positions, (part.counts for part in self.parts)), strict=True)
        return join_rows([part.take(share) for part, share in pieces if len(share)])
