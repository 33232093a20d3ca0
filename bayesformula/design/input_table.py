"""One view of every kind of table that users hand in: column names, an index, and columns on request."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from bayesformula.arrays import Floats
from bayesformula.design.columns import Column, clean
from bayesformula.design.text import refuse_misread
from bayesformula.errors import BayesFormulaError, quoted, suggestion


class InputTable:
    """A pandas, polars or Arrow table, or a dict of columns. Only the columns asked for are converted."""

    def __init__(self, data: Any) -> None:
        labels, self.index, self._fetch = _open(data)
        self.names = {str(label): position for position, label in enumerate(labels)}
        self._is_pandas = isinstance(data, pd.DataFrame)
        self._counts = Counter(map(str, labels))

    def column(self, name: str) -> Column:
        """The cleaned column of that name."""
        if name not in self.names:
            raise self.absent(name)
        if self._counts[name] > 1:
            raise BayesFormulaError(
                f"The data have {self._counts[name]} columns called {name!r}. Rename or drop all but one."
            )
        return clean(name, self._fetch(self.names[name]))

    def absent(self, name: str) -> BayesFormulaError:
        """The refusal of a name that is not a column."""
        if name in self.index.names:
            return BayesFormulaError(f"{name!r} is in the index, not a column. Pass data.reset_index().")
        if len(self.names) == 1 and name in re.split(r"\s*[;,|\t]\s*| +", only := next(iter(self.names))):
            return BayesFormulaError(
                f"The data have no column {name!r}, only {only!r}. If that is a whole header line, read the "
                "file again with the right sep=."
            )
        return BayesFormulaError(f"The data have no column {name!r}. {suggestion(name, self.names)}")

    def weights(self, weights: Any) -> Floats:
        """A weight per row, NaN where it is missing, from a column name, a Series or an array."""
        if isinstance(weights, str):
            column, what = self.column(weights), f"The weights {weights!r}"
        else:
            column, what = clean("weights", self._aligned(weights)), "The weights"
        column = column.plain()
        if column.kind not in ("number", "truth"):
            refuse_misread(column, factor_allowed=False)
            raise BayesFormulaError(f"{what} hold {column.describe()}. Give numbers.")
        values: Floats = column.series().to_numpy(dtype=float, na_value=np.nan)
        faulty = (values < 0) | np.isinf(values)
        if faulty.any():
            raise BayesFormulaError(
                f"{what} hold {quoted(values[faulty], 3)} (rows {quoted(self.index[faulty], 3)}). "
                "Give finite weights that are positive, or zero to leave a row out."
            )
        return values

    def _aligned(self, weights: Any) -> pd.Series:
        if isinstance(weights, pd.Series):
            if weights.index.equals(self.index):
                return weights
            # Rows numbered from 0 may have been renumbered since the weights were taken from them.
            renumbered = self.index.equals(pd.RangeIndex(len(self.index))) and (
                len(weights) != len(self.index) or not self._is_pandas
            )
            unique = weights.index.is_unique and self.index.is_unique
            if unique and not renumbered and self.index.isin(weights.index).all():
                return weights.reindex(self.index)
            raise BayesFormulaError(
                "The weights are a Series whose index does not match the data's row for row. Make them a "
                "column and pass its name, or pass weights.to_numpy() to match by position."
            )
        array = weights if isinstance(weights, np.ndarray) else np.asarray(weights, dtype=object)
        if array.shape != (len(self.index),):
            raise BayesFormulaError(
                f"The weights have shape {array.shape}, but the data have {len(self.index)} rows. "
                "Give a column name, or one weight per row."
            )
        return pd.Series(array)


def _open(data: Any) -> tuple[Sequence[object], pd.Index, Callable[[int], pd.Series]]:
    """Column labels, the row index, and a function from a column's position to its values."""
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "to_series"):
        if find_spec("pyarrow") is None:
            raise BayesFormulaError("Reading a polars table needs pyarrow. Install bayesformula[polars].")
        return data.columns, pd.RangeIndex(len(data)), lambda i: _from_polars(data.to_series(i))
    if library == "pyarrow" and hasattr(data, "column_names"):
        return data.column_names, pd.RangeIndex(len(data)), lambda i: _from_arrow(data.column(i))
    frame = _frame(data)
    labels = list(frame.columns)
    if frame.columns.is_unique and frame.columns.nlevels == 1:
        return labels, frame.index, lambda i: frame[labels[i]]  # several times quicker than iloc
    return labels, frame.index, lambda i: frame.iloc[:, i]


def _from_polars(series: Any) -> pd.Series:
    array = series.to_arrow()
    if type(series.dtype).__name__ == "Enum":  # polars 1 does not tell Arrow that its order counts
        array = type(array).from_arrays(array.indices, array.dictionary, ordered=True)
    return _from_arrow(array)


def _from_arrow(array: Any) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def _frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        one_row = data and all(map(pd.api.types.is_scalar, data.values()))
        try:
            return pd.DataFrame([dict(data)] if one_row else dict(data))
        except (TypeError, ValueError) as error:
            raise BayesFormulaError(
                f"The data are not a table ({error}). Give one-dimensional columns of one length."
            ) from error
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    remedy = {
        "str": "Give a frame of rows; read a file with pandas.read_csv first. For another formula, call blm again.",
        "LazyFrame": "Call its collect() first.",
        "Series": "For one row of a frame, write data.iloc[[i]]; for one column, data[[name]].",
    }.get(type(data).__name__, "Give a pandas, polars or Arrow table, or a dict of columns.")
    raise BayesFormulaError(f"The data must be a table with named columns, not {type(data).__name__}. {remedy}")
