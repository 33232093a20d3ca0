"""`impute`."""

import zlib
from typing import Any

import narwhals as nw
import pandas as pd

from bayesformula.arguments import MOST_CELLS, count, generator
from bayesformula.arrays import Integers
from bayesformula.design import is_partitioned, not_on_partitions
from bayesformula.design.input_table import InputTable, as_frame
from bayesformula.errors import BayesFormulaError
from bayesformula.imputation.chain import Variable, completed, usable
from bayesformula.numerics.threads import one_blas_thread

_MOST_FRAMES = 1000  # whose mean is within a thirtieth of an sd, however much is missing


def impute(data: Any, m: int = 20, seed: int | None = 0) -> list[Any]:
    """Complete a table `m` times by chained equations. `blm` takes the list, and mixes the frames' posteriors.

    Every column predicts every other, by main effects alone, and values are taken to be missing at random. Keep the
    response among the columns. A numeric column is drawn from a linear regression with the residuals of similar
    rows, and a factor, or any column of two values, from a multinomial logistic one. Each draw first takes the
    regression's parameters from their posterior. A gap only ever gets a value that its column holds elsewhere.

    Parameters
    ----------
    data : DataFrame
        Also a dict of columns, or a polars or Arrow table. It is not modified.
    m : int, default 20
        The number of completed frames, at most 1,000.
    seed : int or None, default 0
        None draws fresh entropy.

    Returns
    -------
    list
        Tables like `data`, with its index, dtypes and observed values. A dict gives pandas frames.
    """
    m = count(m, "m", at_least=2, at_most=_MOST_FRAMES)
    if is_partitioned(data):
        raise not_on_partitions("impute()")
    table = InputTable(data)
    if not len(table.index):
        raise BayesFormulaError("The data have no rows. Check any filter that made them.")
    if m * len(table.index) * len(table.names) > MOST_CELLS:
        raise BayesFormulaError(
            f"{m:,} completed copies of this table would hold over {MOST_CELLS:,} values. Ask for fewer with m=, or "
            "pass only the columns that the analysis needs."
        )
    variables = usable([Variable.of(table.column(name)) for name in table.names])
    # Tables with other gaps get other random numbers, so that two studies' imputations are independent.
    streams = generator(seed, tuple(zlib.crc32(one.gaps.tobytes()) for one in variables if one.gaps.any())).spawn(m)
    with one_blas_thread():
        return [_filled(data, table, completed(variables, rng) if variables else {}) for rng in streams]


def _filled(data: Any, table: InputTable, sources: dict[str, Integers]) -> Any:
    """A copy in which some columns take their values from other rows, which keeps every dtype."""
    foreign = nw.from_native(data, eager_only=True, pass_through=True)
    if isinstance(foreign, nw.DataFrame) and not table.is_pandas:
        return foreign.with_columns(*(foreign.select(name)[rows][name] for name, rows in sources.items())).to_native()
    frame: pd.DataFrame = as_frame(data).copy()
    for name, rows in sources.items():
        column = frame.iloc[:, table.names[name]]
        frame.isetitem(table.names[name], column.take(rows).set_axis(frame.index))
    return frame
