"""Any table that users hand in, with every dtype reduced to five kinds of column, so that storage never matters."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesformula.arrays import Booleans, Integers
from bayesformula.errors import BayesFormulaError, quoted, suggestion

Kind = Literal["number", "boolean", "text", "category", "time"]
_WORDS = {
    "number": "numbers",
    "boolean": "true or false values",
    "text": "text",
    "category": "categories",
    "time": "dates or durations",
}
_TITLE_ROWS = "If the file has title rows above its header, read it again with skiprows= or header=."


@dataclass(frozen=True, eq=False)
class Column:
    """A cleaned column.

    Numbers and booleans are held as they are. The other kinds are codes into `labels`, whose order has
    a meaning only for categories. Where `missing` is true, `values` holds a filler.
    """

    name: str
    kind: Kind
    values: NDArray[Any]
    labels: Any = None  # a pandas Index
    missing: Booleans | None = None
    ordered: bool = False

    def take(self, positions: Integers | None = None) -> "Column":
        """A copy of some rows, or of all."""
        rows = slice(None) if positions is None else positions
        values = self.values.copy() if positions is None else self.values[positions]
        values.flags.writeable = False
        return replace(self, values=values, missing=None if self.missing is None else flagged(self.missing[rows]))

    def emptied(self) -> "Column":
        """The column's kind, with any categories or the dtype of its dates, and without its rows."""
        labels = None
        if self.kind == "category":
            labels = self.labels
        elif self.kind == "time":
            labels = self.labels[[]]
        return Column(self.name, self.kind, np.empty(0), labels, ordered=self.ordered)

    def compacted(self) -> "Column":
        """A column without gaps, less the labels that none of its rows has. Categories stay."""
        if self.labels is None or self.kind == "category":
            return self
        used, codes = np.unique(self.values, return_inverse=True)
        return replace(self, values=codes, labels=self.labels[used])

    def series(self, index: pd.Index | None = None) -> pd.Series:
        """A new Series of the values, with pandas' own marks for the missing ones."""
        values: Any = self.values
        if self.kind == "category":
            values = pd.Categorical.from_codes(values, self.labels, ordered=self.ordered)
        elif self.labels is not None:
            values = self.labels.array.take(values, allow_fill=True)
        elif self.missing is not None and values.dtype.kind != "f":
            values = pd.array(values)
            values[self.missing] = pd.NA
        return pd.Series(values, index=index, name=self.name, copy=True)

    def plain(self) -> "Column":
        """The column as it would be had it not been declared categorical."""
        return clean(self.name, self.series().astype(object)) if self.kind == "category" else self

    def observed(self) -> Any:
        """The distinct values that occur, as an Index."""
        values = self.values if self.missing is None else self.values[~self.missing]
        if self.labels is None:
            return pd.Index(pd.unique(values))
        return self.labels[np.bincount(values, minlength=len(self.labels)) > 0]

    @property
    def contents(self) -> str:
        """The column's kind in words, for a message."""
        return _WORDS[self.kind]

    def describe(self) -> str:
        """The kind and the first few values, for a message."""
        return f"{self.contents} ({quoted(self.observed()[:3])})"


def clean(name: str, series: pd.Series) -> Column:
    """Classify a Series by what it holds. The result may share its memory until `Column.take`."""
    dtype = series.dtype
    if isinstance(dtype, pd.SparseDtype):
        return clean(name, series.sparse.to_dense())
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        return clean(name, _from_dictionary(series))
    if isinstance(dtype, pd.ArrowDtype) and str(dtype.pyarrow_dtype) == "string_view":  # which pandas cannot read
        return clean(name, series.array.__arrow_array__().to_pandas())
    if isinstance(dtype, pd.ArrowDtype) and getattr(dtype.pyarrow_dtype, "extension_name", "") == "arrow.uuid":
        return clean(name, pd.Series(series.array.__arrow_array__().to_pylist(), dtype=object))
    if isinstance(dtype, pd.CategoricalDtype):
        codes, labels = _tidy_text(series.array.codes, dtype.categories)
        return Column(name, "category", codes, labels, flagged(codes < 0), bool(dtype.ordered))
    if dtype.kind in "biuf":
        return _from_numbers(name, series)
    try:
        codes, labels = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise BayesFormulaError(
            f"{name!r} holds several values in a cell, such as {series.iloc[0]!r}. Give each its own column."
        ) from error
    if isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex) and len(labels):
        return Column(name, "time", codes, labels, flagged(codes < 0))
    return _from_objects(name, *_tidy_text(codes, labels.astype(object)))


def flagged(flags: Booleans) -> Booleans | None:
    """The flags, or None if none is set."""
    return flags if flags.any() else None


def _from_numbers(name: str, series: pd.Series) -> Column:
    kind: Kind = "boolean" if series.dtype.kind == "b" else "number"
    native = getattr(series.dtype, "numpy_dtype", series.dtype)
    if native.kind == "f":
        # float32 stays narrow so that, as a level, its 0.1 is still 0.1.
        wanted = np.float32 if native.itemsize <= 4 else np.float64
        values = series.to_numpy() if series.dtype == wanted else series.to_numpy(wanted, na_value=np.nan)
        return Column(name, kind, values, missing=flagged(np.isnan(values)))
    if isinstance(series.dtype, np.dtype):
        return Column(name, kind, series.to_numpy(native.newbyteorder("=")))
    values = series.to_numpy(native, na_value=native.type(0).item())
    return Column(name, kind, values, missing=flagged(series.isna().to_numpy()))


def _from_dictionary(series: pd.Series) -> pd.Series:
    """An unordered Arrow dictionary lists values as it meets them, which must not pick the baseline."""
    array = series.array.__arrow_array__()
    chunks = array.chunks or [array.combine_chunks()]
    values = pd.concat(map(_decoded, chunks), ignore_index=True)
    if not array.type.ordered:
        return values.astype("category")
    order = pd.concat([chunk.dictionary.to_pandas() for chunk in chunks]).dropna().unique()
    return pd.Series(pd.Categorical(values, order, ordered=True))


def _decoded(chunk: Any) -> pd.Series:
    """Arrow cannot decode a dictionary of the string views that polars gives it, so pandas does."""
    codes = np.asarray(chunk.indices.cast("int64").fill_null(-1))
    return pd.Series(chunk.dictionary.to_pandas().array.take(codes, allow_fill=True))


def _tidy_text(codes: Integers, labels: pd.Index) -> tuple[Integers, pd.Index]:
    """Blank labels become missing, and two Unicode encodings of one label become one."""
    items = labels.tolist()
    tidy = [None if isinstance(item, str | bytes) and not item.strip() else composed(item) for item in items]
    if tidy == items:
        return codes, labels
    renumbered, distinct = pd.factorize(pd.Series(tidy, dtype=object))
    return np.append(renumbered, -1)[codes], distinct


def _from_objects(name: str, codes: Integers, labels: pd.Index) -> Column:
    missing = flagged(codes < 0)
    items = labels.tolist()
    types = set(map(type, items))

    def all_are(*classes: type) -> bool:
        return all(issubclass(found, classes) for found in types)

    if not items:
        return Column(name, "number", np.full(len(codes), np.nan), missing=missing)
    if all_are(str):
        return Column(name, "text", codes, labels, missing)
    if all_are(datetime.date, np.datetime64, datetime.timedelta, np.timedelta64, datetime.time, pd.Period):
        if all(found is datetime.date for found in types):
            items = [datetime.datetime.combine(item, datetime.time()) for item in items]
        return Column(name, "time", codes, pd.Index(items), missing)
    if all_are(bool, np.bool_):
        return Column(name, "boolean", np.array(items, dtype=bool)[codes], missing=missing)
    if all_are(Real, Decimal, np.bool_):
        floats = np.array([*items, np.nan], dtype=float)
        # Long identifiers, which databases give as decimals, would merge as floats.
        if all_are(Integral, Decimal) and np.isfinite(floats[:-1]).all() and all(int(one) == one for one in items):
            if max(map(abs, items)) < 2**63:
                return Column(name, "number", np.array(items, dtype=np.int64)[codes], missing=missing)
            if len(np.unique(floats)) < len(floats):
                raise BayesFormulaError(
                    f"{name!r} holds whole numbers too long to tell apart. Convert identifiers with astype(str), "
                    "and amounts with astype(float)."
                )
        return Column(name, "number", floats[codes], missing=flagged(np.isnan(floats[codes])))
    if any(issubclass(found, complex) for found in types):
        raise BayesFormulaError(f"{name!r} holds complex numbers. Use their real part or their size.")
    if all_are(pd.Interval):
        labels = pd.Index(items)
        order = labels.argsort()
        return Column(name, "category", np.append(np.argsort(order), -1)[codes], labels[order], missing, True)
    texts = pd.Index([as_text(item) for item in items], dtype=object)
    if not texts.is_unique:
        raise BayesFormulaError(
            f"{name!r} holds {quoted(texts[texts.duplicated()])} both as text and as another type. "
            "Convert the column to one type, with pandas.to_numeric or astype(str)."
        )
    return Column(name, "text", codes, texts, missing)


def as_text(item: object) -> str:
    """A value as a label, in which 2.0 is 2 and a midnight is its date."""
    if isinstance(item, bytes):
        item = item.decode(errors="backslashreplace")
    if isinstance(item, float) and item.is_integer():
        return str(int(item))
    if isinstance(item, datetime.datetime):
        return str(item).removesuffix(" 00:00:00")
    return str(composed(item))


def composed(value: Any) -> Any:
    """Text in Unicode's composed form (NFC), also inside a list, tuple or dict. Other values are unchanged."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if type(value) in (list, tuple):
        return type(value)(map(composed, value))
    if type(value) is dict:
        return {composed(key): composed(item) for key, item in value.items()}
    return value


class InputTable:
    """A pandas, polars or Arrow table, or a dict of columns. Only the columns asked for are converted."""

    def __init__(self, data: Any) -> None:
        labels, self.index, self._fetch = _open(data)
        names = [_name(label) for label in labels]
        self.names = {name: position for position, name in enumerate(names)}
        self.is_pandas = isinstance(data, pd.DataFrame)
        self._counts = Counter(names)

    def column(self, name: str) -> Column:
        """The cleaned column of that name."""
        if name not in self.names:
            raise self.absent(name)
        if self._counts[name] > 1:
            raise BayesFormulaError(
                f"The data have {self._counts[name]} columns called {name!r}. Rename or drop all but one."
            )
        return clean(name, self._fetch(self.names[name]))

    def absent(self, name: str, remedy: str = "") -> BayesFormulaError:
        """The refusal of a name that is not a column. The nearest one is offered, unless there is a `remedy`."""
        if name in self.index.names:
            return BayesFormulaError(f"{name!r} is in the index, not a column. Pass data.reset_index().")
        blank = [label for label in self.names if re.fullmatch(r"Unnamed: [1-9]\d*", label)]
        if blank and 2 * (len(blank) + ("Unnamed: 0" in self.names)) >= len(self.names):
            return BayesFormulaError(
                f"The data have no column {name!r}, and {quoted(blank, 3)} had no heading. {_TITLE_ROWS}"
            )
        if len(self.names) == 1 and name in re.split(r"\s*[;,|\t]\s*| +", only := next(iter(self.names))):
            return BayesFormulaError(
                f"The data have no column {name!r}, only {only!r}. If that is a whole header line, read the "
                "file again with the right sep=."
            )
        if len(self.names) == 1 and len(self.index) and self.index.nlevels > 1:  # the header was one cell wide
            return BayesFormulaError(f"The data have no column {name!r}, only {quoted(self.names)}. {_TITLE_ROWS}")
        if not remedy and set(parts := re.split(r"\s*[:^]\s*", name)) <= set(self.names):
            remedy = f"For the combinations, make one with data.groupby({parts}).ngroup()."
        return BayesFormulaError(f"The data have no column {name!r}. {remedy or suggestion(name, self.names)}")


def _name(label: object) -> str:
    """A column's label as text. As in pandas, ``("x", "")`` under a MultiIndex is ``x``."""
    return str(label[0] if isinstance(label, tuple) and set(label[1:]) <= {""} else label)


def _open(data: Any) -> tuple[Sequence[object], pd.Index, Callable[[int], pd.Series]]:
    """Column labels, the row index, and a function from a column's position to its values."""
    library = _library(data)
    if library == "polars" and hasattr(data, "to_series"):
        return data.columns, pd.RangeIndex(len(data)), lambda i: _from_polars(data.to_series(i))
    if library == "pyarrow" and hasattr(data, "column_names"):
        return data.column_names, pd.RangeIndex(len(data)), lambda i: _from_arrow(data.column(i))
    frame = as_frame(data)
    labels = list(frame.columns)
    if frame.columns.is_unique and frame.columns.nlevels == 1:
        return labels, frame.index, lambda i: frame[labels[i]]  # several times quicker than iloc
    return labels, frame.index, lambda i: frame.iloc[:, i]


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _for_pandas(column: Any) -> Any:
    """A column of a dict. Left to itself, pandas would lose the order of categories and round long integers."""
    if _library(column) == "polars" and hasattr(column, "dtype"):
        return _from_polars(column).array
    if _library(column) == "pyarrow" and hasattr(column, "null_count"):
        return _from_arrow(column).array
    return column


def _from_polars(series: Any) -> pd.Series:
    if find_spec("pyarrow") is None:
        raise BayesFormulaError("Reading a polars table needs pyarrow. Install bayesformula[polars].")
    if type(series.dtype).__name__ in ("Int128", "UInt128", "Object"):  # which Arrow cannot hold
        return pd.Series(series.to_list(), dtype=object)
    array = series.to_arrow()
    if type(series.dtype).__name__ == "Enum":  # polars 1 does not tell Arrow that its order counts
        array = type(array).from_arrays(array.indices, array.dictionary, ordered=True)
    return _from_arrow(array)


def _from_arrow(array: Any) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        one_row = data and all(map(pd.api.types.is_scalar, data.values()))
        columns = {name: _for_pandas(column) for name, column in data.items()}
        try:
            return pd.DataFrame([columns] if one_row else columns)
        except (TypeError, ValueError) as error:
            raise BayesFormulaError(
                f"The data are not a table ({error}). Give one-dimensional columns of one length."
            ) from error
    is_records = isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data)
    if is_records or (isinstance(data, np.ndarray) and data.dtype.names):
        return pd.DataFrame(data)
    remedy = {
        "str": "Give a frame of rows; read a file with pandas.read_csv first. For another formula, call blm again.",
        "LazyFrame": "Call its collect() first.",
        "Series": "For one row of a frame, write data.iloc[[i]]; for one column, data[[name]].",
    }.get(type(data).__name__, "Give a pandas, polars or Arrow table, or a dict of columns.")
    raise BayesFormulaError(f"The data must be a table with named columns, not {type(data).__name__}. {remedy}")
