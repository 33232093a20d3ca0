"""The ``weights`` argument, as one number for each row of a table."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesformula.arrays import Floats
from bayesformula.design.columns import Column, InputTable, clean
from bayesformula.design.evaluation import evaluate, undeclared
from bayesformula.design.formula import LETTER, Expression
from bayesformula.design.misreads import refuse_misread
from bayesformula.design.response import cbind
from bayesformula.errors import BayesFormulaError, quoted

#: What weights mean: the precision of a row, its number of copies, or its share of a population.
Weighing = Literal["precisions", "copies", "survey"]


@dataclass(frozen=True)
class Trials:
    """The trials of a ``cbind`` response, which weigh its rows."""

    expression: Expression

    @classmethod
    def of(cls, response: Expression) -> "Trials | None":
        """Return the trials of a response, or None unless it is a ``cbind``."""
        return cls(response) if response.uses(cbind) else None

    def counted(self, columns: Mapping[str, Column]) -> Floats:
        """Return each row's trials, or NaN. A negative count adds its size, so that its row stays to be refused."""
        counts = undeclared(evaluate(self.expression, columns, {}, learn=False)).values
        trials = np.abs(counts).reshape(len(counts), -1).sum(axis=1, dtype=float)
        for name in self.expression.reads:
            if (missing := columns[name].missing) is not None:
                trials[missing] = np.nan
        return np.asarray(trials)

    def known(self, columns: Mapping[str, Column], n: int) -> Floats:
        """The trials of n new rows, which may lack columns or values that cancel, as k does in ``cbind(k, n - k)``.

        Two different numbers stand in for what is lacking. Where they give different totals, the result is NaN.
        """
        totals = []
        for stand_in in (0.0, 1.0):
            filled = {name: _filled(columns.get(name), name, n, stand_in) for name in self.expression.reads}
            counts = undeclared(evaluate(self.expression, filled, {}, learn=False)).values
            totals.append(counts.reshape(n, -1).sum(axis=1, dtype=float))
        return np.where(np.isclose(totals[0], totals[1], rtol=1e-12, atol=0), totals[0], np.nan)

    def sources(self, table: InputTable) -> list[str]:
        """The columns that it reads of a table, if those are enough to give the trials."""
        present = [name for name in self.expression.reads if name in table.names]
        if len(present) == len(self.expression.reads):
            return present
        example = {name: Column(name, "number", np.full(1, 2.0)) for name in present}
        with suppress(BayesFormulaError):
            if np.isfinite(self.known(example, 1)).all():
                return present
        return []


def _filled(column: Column | None, name: str, n: int, stand_in: float) -> Column:
    if column is None:
        return Column(name, "number", np.full(n, stand_in))
    if column.missing is None or column.labels is not None:
        return column
    return Column(name, "number", np.where(column.missing, stand_in, column.values))


@dataclass(frozen=True)
class Tally:
    """How many observations each row stands for, wherever the rows are summarised, as by ``scale(x)``."""

    weighing: Weighing
    trials: Trials | None

    def __call__(self, columns: Mapping[str, Column], weights: Floats | None) -> Floats | None:
        """Return each row's count, or None if each counts once. A survey's weights are scaled to a mean of 1."""
        counts = None if self.weighing == "precisions" else weights
        if counts is not None and self.weighing == "survey":
            counts = counts / counts.mean()
        if self.trials is None:
            return counts
        return self.trials.counted(columns) * (1.0 if counts is None else counts)


@dataclass(frozen=True)
class DefaultWeights:
    """The weights of new rows that were given none: a row's own from `source` if positive, and else `typical`."""

    source: str | Trials | None
    typical: float

    def own(self, table: InputTable) -> Floats:
        """Return the weights that the table holds, or zeros if it lacks the source."""
        names = weights_columns(self, table)
        if not names or not len(table.index):
            return np.zeros(len(table.index))
        if isinstance(self.source, Trials):
            return self.source.known({name: table.column(name) for name in names}, len(table.index))
        return read_weights(self.source, table)


def weights_columns(weights: Any, table: InputTable) -> list[str]:
    """The columns of the table that the weights come from, if any."""
    source = weights.source if isinstance(weights, DefaultWeights) else weights
    if isinstance(source, Trials):
        return source.sources(table)
    return [source] if isinstance(source, str) and source in table.names else []


def read_weights(weights: Any, table: InputTable) -> Floats:
    """A weight per row, NaN where it is missing, from a column name, a Series or an array."""
    if isinstance(weights, DefaultWeights):
        own = weights.own(table)
        return np.where(own > 0, own, weights.typical)
    if isinstance(weights, str):
        _refuse_formula(weights, table)
        column = table.column(weights)
        what = f"The weights {weights!r}"
    else:
        column = clean("weights", _aligned(weights, table))
        what = "The weights"
    column = column.plain()
    if column.kind not in ("number", "boolean"):
        refuse_misread(column, factor_allowed=False)
        raise BayesFormulaError(f"{what} hold {column.describe()}. Give numbers.")
    values: Floats = column.series().to_numpy(dtype=float, na_value=np.nan)
    faulty = (values < 0) | np.isinf(values)
    if faulty.any():
        raise BayesFormulaError(
            f"{what} hold {quoted(values[faulty], 3)} (rows {quoted(table.index[faulty], 3)}). "
            "Give finite weights that are positive, or zero to leave a row out."
        )
    return values


def _refuse_formula(text: str, table: InputTable) -> None:
    """Refuse arithmetic on columns, which R's ``weights=`` takes, and show it as Python."""
    if text in table.names or not re.search(r"[/*^+~(]", text):
        return
    python = re.sub(r"\s*/\s*", " / ", text.strip("~ ").replace("^", "**"))
    remedy = re.sub(f"{LETTER}+", lambda word: f'data["{word[0]}"]' if word[0] in table.names else word[0], python)
    if remedy != python:
        raise BayesFormulaError(
            f"weights is a column's name or an array, and the data have no column {text!r}. Write weights={remedy}."
        )


def _aligned(weights: Any, table: InputTable) -> pd.Series:
    if isinstance(weights, pd.Series):
        if weights.index.equals(table.index):
            return weights
        # Rows numbered from 0 may have been renumbered since the weights were taken from them.
        renumbered = table.index.equals(pd.RangeIndex(len(table.index))) and (
            len(weights) != len(table.index) or not table.is_pandas
        )
        alike = weights.index.nlevels == table.index.nlevels and weights.index.is_unique and table.index.is_unique
        if alike and not renumbered and table.index.isin(weights.index).all():
            return weights.reindex(table.index)
        raise BayesFormulaError(
            "The weights are a Series whose index does not match the data's row for row. Make them a "
            "column and pass its name, or pass weights.to_numpy() to match by position."
        )
    array = weights if isinstance(weights, np.ndarray) else np.asarray(weights, dtype=object)
    if array.shape != (len(table.index),):
        raise BayesFormulaError(
            f"The weights have shape {array.shape}, but the data have {len(table.index)} rows. "
            "Give a column name, or one weight per row."
        )
    return pd.Series(array)
