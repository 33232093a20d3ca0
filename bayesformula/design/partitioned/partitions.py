"""The rows of a Dask frame, which stay where they are. No other file knows Dask, and this one imports it late."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any, Generic, TypeVar

import pandas as pd

from bayesformula.arrays import Integers
from bayesformula.design.columns import InputTable
from bayesformula.design.rows import Counts, Rows, Selection, join_rows, shares
from bayesformula.design.weights import DefaultWeights, weights_columns
from bayesformula.errors import BayesFormulaError

_Value = TypeVar("_Value")
_FAN_IN = 8  # results merged by one task: the tree stays shallow, and no task holds many


def is_partitioned(data: Any) -> bool:
    """Whether the data are a Dask frame."""
    return hasattr(type(data), "map_partitions") and hasattr(type(data), "iterrows")


def header(data: Any) -> InputTable:
    """The table, or the columns of a Dask frame without their rows."""
    return InputTable(data._meta if is_partitioned(data) else data)


@dataclass(frozen=True, eq=False)
class Partitions:
    """A `Source` that selects the usable rows anew in each task."""

    frame: Any  # only the columns that are read
    selection: Selection
    may_be_empty: bool
    _counted: list[Counts] = field(default_factory=list)  # by partition; any pass finds them

    @classmethod
    def of(cls, frame: Any, table: InputTable, selection: Selection, *, may_be_empty: bool) -> "Partitions":
        """The usable rows of a frame whose `header` is `table`. None is read yet."""
        weights = selection.weights
        if not isinstance(weights, str | DefaultWeights | None):
            raise BayesFormulaError(
                "With a Dask frame, weights must be the name of a column. Add one with data.assign(w=...), "
                "and pass weights='w'."
            )
        selection.rows(table)  # refuses an absent column now
        read = {*selection.columns, *weights_columns(weights, table)}
        labels = [frame.columns[position] for position in sorted(table.names[name] for name in read)]
        return cls(frame[labels], selection, may_be_empty)

    @property
    def weighted(self) -> bool:
        return self.selection.weights is not None

    @property
    def counts(self) -> Counts:
        if not self._counted:
            self.reduced(_nothing, _nothing)
        return sum(self._counted, Counts())

    def holds_numbers(self, name: str) -> bool:
        return name in self._numeric

    def emptied(self) -> Rows:
        return self.selection.rows(header(self.frame))

    def reduced(self, of_rows: Callable[[Rows], _Value], merge: Callable[[_Value, _Value], _Value]) -> _Value | None:
        return self._pass([of_rows] * len(self._parts), merge)

    def mapped(self, of_rows: Callable[[Rows], Any]) -> Any:
        task = partial(_of_partition, self.selection, of_rows)
        return self.frame.map_partitions(task, meta=of_rows(self.emptied()), enforce_metadata=False)

    def take(self, positions: Integers) -> Rows:
        if not self.counts.n or not len(positions):
            return self.emptied()
        tasks = [partial(Rows.take, positions=one) if len(one) else None for one in shares(positions, self._counted)]
        taken = self._pass(tasks, _joined)
        assert taken is not None
        return taken

    @cached_property
    def _numeric(self) -> set[str]:
        dtypes = list(self.frame.dtypes)
        return {name for name, i in header(self.frame).names.items() if dtypes[i].kind in "iuf"}

    @cached_property
    def _parts(self) -> list[Any]:
        return list(self.frame.to_delayed())

    def _pass(
        self, tasks: Sequence[Callable[[Rows], _Value] | None], merge: Callable[[_Value, _Value], _Value]
    ) -> _Value | None:
        """Run a task on each partition that has one, and merge the results in a tree that keeps their order."""
        from dask import delayed

        level = [
            delayed(partial(_visit, self.selection, task, number))(part)
            for number, (task, part) in enumerate(zip(tasks, self._parts, strict=True))
            if task is not None
        ]
        combine = delayed(partial(_combine, merge))
        while len(level) > 1:
            level = [combine(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
        outcome: _Outcome[_Value] = level[0].compute()
        if outcome.refusal is not None:
            raise outcome.refusal
        self._record(outcome.counts)
        return outcome.value

    def _record(self, counted: dict[int, Counts]) -> None:
        if not self._counted:
            self._counted.extend(counted.values())
        if any(counts != self._counted[number] for number, counts in counted.items()):
            raise BayesFormulaError(
                "The Dask frame gave other rows than when it was first read. If it is random, seed it or call "
                "its persist(); if its files have changed, fit again."
            )
        if not self.may_be_empty:
            self.counts.require_rows()


def concatenated(results: Sequence[Any]) -> Any:
    """Dask and pandas results end to end, as one Dask result."""
    import dask.dataframe as dd

    if len(results) == 1:
        return results[0]
    lazy = (
        dd.from_pandas(one, npartitions=1, sort=False) if isinstance(one, pd.Series | pd.DataFrame) else one
        for one in results
    )
    return dd.concat([one.clear_divisions() for one in lazy])


@dataclass(frozen=True)
class _Outcome(Generic[_Value]):
    """A refusal travels as a value, so that the first is the one raised and no worker logs a failure."""

    counts: dict[int, Counts]
    value: _Value | None = None
    refusal: BayesFormulaError | None = None


def _of_partition(selection: Selection, of_rows: Callable[[Rows], Any], part: pd.DataFrame) -> Any:
    return of_rows(selection.rows(InputTable(part)))


def _visit(
    selection: Selection, of_rows: Callable[[Rows], _Value], number: int, part: pd.DataFrame
) -> _Outcome[_Value]:
    try:
        rows = selection.rows(InputTable(part))
        return _Outcome({number: rows.counts}, of_rows(rows) if rows.n else None)
    except BayesFormulaError as refusal:
        return _Outcome({}, refusal=type(refusal)(f"In partition {number}: {refusal}"))


def _combine(merge: Callable[[_Value, _Value], _Value], *outcomes: _Outcome[_Value]) -> _Outcome[_Value]:
    if refused := [outcome for outcome in outcomes if outcome.refusal is not None]:
        return refused[0]
    counts = {number: one for outcome in outcomes for number, one in outcome.counts.items()}
    values = [outcome.value for outcome in outcomes if outcome.value is not None]
    try:
        return _Outcome(counts, reduce(merge, values) if values else None)
    except BayesFormulaError as refusal:
        return _Outcome({}, refusal=refusal)


def _nothing(*_: object) -> None:
    return None


def _joined(first: Rows, second: Rows) -> Rows:
    return join_rows([first, second])
