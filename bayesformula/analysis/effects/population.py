"""The rows that an effect is averaged over: how much each counts, and the subgroup that it belongs to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesformula.analysis.effects.reference_grid import Axis, ReferenceGrid, require_few
from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design, is_partitioned, not_on_partitions
from bayesformula.design.columns import Column, InputTable, clean
from bayesformula.design.levels import find_levels, locate
from bayesformula.design.partitioned.partitions import header
from bayesformula.design.weights import DefaultWeights, read_weights, weights_columns
from bayesformula.errors import BayesFormulaError, quoted, suggestion
from bayesformula.families.base import Counting

_MOST_VALUES = 100  # of a number that makes subgroups; with more, it is surely a measurement


@dataclass(frozen=True, eq=False)
class Members:
    """Rows in memory, each with its `counts` and the number of its subgroup."""

    design: Design
    counts: Floats
    codes: Integers
    subgroups: int

    def take(self, positions: Integers, counts: Floats) -> "Members":
        """Some of the rows, which stand for others by their new `counts`."""
        return Members(self.design.take(positions), counts, self.codes[positions], self.subgroups)

    def totals(self) -> Floats:
        """The counts of each subgroup."""
        return np.bincount(self.codes, self.counts, self.subgroups).astype(float)

    def adder(self, factors: Floats | float = 1.0) -> sparse.csc_array:
        """The matrix, (subgroups, rows), that sums a value of each row times its count and its factor."""
        n = self.design.n
        return sparse.csc_array((self.counts * factors, self.codes, np.arange(n + 1)), shape=(self.subgroups, n))

    def distinct(self, columns: Sequence[str]) -> "Members":
        """One row for each combination of the subgroup and some columns, unless few rows are alike."""
        frame = self.design.frame
        kinds = self.codes
        for name in columns:
            codes, values = pd.factorize(frame[name])
            kinds = pd.factorize(kinds * len(values) + codes)[0]
            if 2 * kinds.max() > self.design.n:
                return self
        kinds = pd.factorize(kinds)[0]  # numbered in the order of their first rows
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1))
        return self.take(firsts, np.bincount(kinds, self.counts).astype(float))


@dataclass(frozen=True, eq=False)
class Split:
    """The levels of one name in ``by=``, and a function that gives each row's, or −1 where it is missing."""

    labels: pd.Index
    codes: Callable[[Design], Integers]


@dataclass(frozen=True, eq=False)
class Census:
    """Turns rows into `Members`. For a Dask frame it holds no rows, so it can go to each partition."""

    counting: Counting | None
    splits: Sequence[Split]

    @property
    def shape(self) -> list[int]:
        return [len(split.labels) for split in self.splits]

    def __call__(self, design: Design) -> Members:
        counts = np.ones(design.n) if self.counting is None else self.counting.of(design)
        codes: Integers = np.zeros(design.n, int)
        for split in self.splits:
            own = split.codes(design)
            counts = np.where(own < 0, 0.0, counts)
            codes = codes * len(split.labels) + own.clip(min=0)
        return Members(design, counts, codes, int(np.prod(self.shape)))


def counting_in(data: Any, rows: Design, fitted: Counting | None) -> Counting | None:
    """Return how the `rows` of ``data=`` count: equally, unless they have the columns that the fitted rows count by."""
    if fitted is None or not weights_columns(weights := DefaultWeights(fitted.source, 0.0), header(data)):
        return None
    rows.require_in_memory(f"Counting the rows of data= by their {fitted.name}")
    counts = read_weights(weights, InputTable(data))[rows.positions]
    return fitted._replace(of=lambda _: counts)


def counting_by(weights: Any, data: Any, rows: Design) -> Counting:
    """Return how the `rows` count by ``weights=``, which is a column or a value for each row of `data` or of the fit.

    The weights define a population, so a row that has one may not drop out of it.
    """
    rows.require_in_memory("weights=")
    positions = rows.positions
    if data is None and (isinstance(weights, str) or np.size(weights) == rows.n):
        own = {} if rows.spec.weights_column is None else {rows.spec.weights_column: rows.rows.weights}
        table, positions = InputTable(rows.frame.assign(**own)), np.arange(rows.n)
        if isinstance(weights, str) and weights not in table.names:
            raise BayesFormulaError(f"weights names {weights!r}, which the model does not read. Pass data= too.")
    else:
        table = InputTable(pd.DataFrame(index=rows.rows.input_index) if data is None else data)
    counts = read_weights(weights, table)
    dropped = np.bincount(positions, minlength=len(counts)) == 0
    counts = np.where(dropped & (data is None), 0.0, counts)
    if (missing := np.isnan(counts)).any():
        raise BayesFormulaError(
            f"The weights are missing in rows {quoted(table.index[missing])}. Fill them in; a zero leaves a row out."
        )
    if (lost := dropped & (counts > 0)).any():
        raise BayesFormulaError(
            f"Rows {quoted(table.index[lost])} of data have {counts[lost].sum() / counts.sum():.2%} of the weight, but "
            f"lack a value ({rows.counts.worst_gaps()}). Fill it in, or drop them for the rest of the population."
        )
    if not counts.any():
        raise BayesFormulaError("The weights are all zero, so there is nothing to average. Give some positive ones.")
    shares = counts[positions] / counts.max()
    return Counting(f"weights {weights!r}" if isinstance(weights, str) else "given weights", lambda _: shares, None)


def in_sample(data: Any, rows: Design, fitted: Design) -> sparse.csr_array | None:
    """Return the matrix that takes a value for each of the `rows` to the fitted rows; None if they are other rows.

    A row of ``data=`` is a fitted one if they agree in every column that the model reads, the response included. Most
    must be. They then stand in for the rest, such as those that lack a response.
    """
    if data is None:
        return sparse.eye_array(rows.n, format="csr")
    if not (fitted.in_memory and rows.in_memory) or not set(fitted.frame) <= set(header(data).names):
        return None
    table = InputTable(data)
    given = pd.DataFrame({name: table.column(name).take(rows.positions).series().array for name in fitted.frame})
    both = pd.concat([fitted.frame, given], ignore_index=True)
    kinds = both.groupby(list(both), dropna=False, observed=True).ngroup()
    # Equal rows pair off in their order.
    keys = pd.MultiIndex.from_arrays([kinds, kinds.groupby([kinds, kinds.index < fitted.n]).cumcount()])
    places = keys[: fitted.n].get_indexer(keys[fitted.n :])
    found = np.flatnonzero(places >= 0)
    if 2 * len(found) < rows.n:
        return None
    return sparse.csr_array((np.full(len(found), rows.n / len(found)), (places[found], found)), (fitted.n, rows.n))


def split_by(name: str, grid: ReferenceGrid, rows: Design, data: Any) -> Split:
    """Split by a factor that the model reads, or by any column of the `rows`, which come from `data` if it is given."""
    axis = grid.levels(name)
    column = _column(name, rows, data)
    if column is None:
        if axis is not None:
            return Split(axis.labels, partial(codes_along, axis))
        if not rows.in_memory:
            raise not_on_partitions(f"by={name!r}, which is no factor of the model,")
        known = rows.frame.columns if data is None else InputTable(data).names
        remedy = "Pass data= to split by a column that the model does not read. " if data is None else ""
        raise BayesFormulaError(f"by names {name!r}, which these rows lack. {remedy}{suggestion(name, known)}")
    codes, levels = find_levels(column)
    if axis is None and column.kind == "number" and len(levels) > _MOST_VALUES and not _whole(levels):
        raise BayesFormulaError(
            f"by={name!r} is a number with {len(levels):,} values. Set it with at={{{name!r}: [...]}}, or cut it "
            "into bands in a column of data=."
        )
    require_few(len(levels), f"The values of {name!r}")
    if axis is not None:  # the model's order, and then any unseen levels
        places = locate(levels.tolist(), axis.labels)
        order = np.argsort(np.where(places < 0, len(axis), places), kind="stable")
        codes = np.append(np.argsort(order), -1)[codes]
        levels = levels[order]
    return Split(pd.Index(levels.tolist(), name=name), lambda _: codes)


def codes_along(axis: Axis, design: Design) -> Integers:
    """Each row's position along a factor's axis, or −1."""
    if axis.name not in design.spec.reads(response=False, noise=True):
        own = pd.Series(design.factor(axis.name))
    else:
        own = design.frame[axis.name]
    codes, levels = find_levels(clean(axis.name, own))
    return locate(levels.tolist(), axis.labels)[codes]


def _column(name: str, rows: Design, data: Any) -> Column | None:
    """Return a column on the used rows, or None unless they are in memory and have it."""
    if not rows.in_memory or is_partitioned(data):
        return None
    if data is None:
        frame = rows.frame
        return clean(name, frame[name]) if name in frame else None
    table = InputTable(data)
    return table.column(name).take(rows.positions) if name in table.names else None


def _whole(values: pd.Index) -> bool:
    return bool(np.all(values.to_numpy(float) % 1 == 0))
