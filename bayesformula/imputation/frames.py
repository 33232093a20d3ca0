"""Completed frames, and what they remember of their imputation."""

import base64
import json
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.design.columns import Column, InputTable, as_frame

_KEY = "bayesformula.impute"  # in the attrs of a pandas frame, which its copies inherit


class Memory(NamedTuple):
    """It is kept as JSON, which pandas copies, compares and writes to Parquet without trouble."""

    names: list[str]  # the names of all the columns
    gaps: dict[str, str]  # the packed flags of each column that was filled
    checksums: list[int]  # these tell whether any frame's column has been edited since
    known: list[str]  # the features of the model that the values were drawn under

    @classmethod
    def recalled(cls, frames: Sequence[Any]) -> "Memory | None":
        """It is None unless every frame comes from `impute`, with the same gaps."""
        texts = {getattr(frames, "memory", None) or getattr(frame, "attrs", {}).get(_KEY) for frame in frames}
        if None in texts:
            return None
        first, *others = (cls(*json.loads(str(text))) for text in texts)
        if any((one.gaps, one.known) != (first.gaps, first.known) for one in others):
            return None
        return first._replace(checksums=[number for one in (first, *others) for number in one.checksums])

    def flags(self, name: str, n: int) -> Booleans:
        """Which of a column's `n` rows were filled."""
        return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(self.gaps[name])), np.uint8), count=n) > 0


class Frames(list[Any]):
    """A list of completed frames. It and its slices hold the memory, for which only pandas frames have a place."""

    memory: str | None = None

    def remembering(self, memory: Memory) -> "Frames":
        self.memory = json.dumps(memory)
        for frame in self:
            if isinstance(frame, pd.DataFrame):
                frame.attrs[_KEY] = self.memory
        return self

    def __getitem__(self, which: Any) -> Any:
        found = super().__getitem__(which)
        if isinstance(which, slice):
            found = Frames(found)
            found.memory = self.memory
        return found


def packed(gaps: Booleans) -> str:
    return base64.b64encode(zlib.compress(np.packbits(gaps).tobytes())).decode()


def checksum(column: Column) -> int:
    """It changes with the column's name, values or order."""
    hashes = pd.util.hash_pandas_object(column.series(), index=False).to_numpy()
    return zlib.crc32(hashes.tobytes(), zlib.crc32(column.name.encode()))


def filled(data: Any, sources: dict[str, Integers], further: dict[str, Floats] | None = None) -> Any:
    """Some columns of a copy take their values from other rows, which keeps every dtype.

    Sources past the last row stand for a column's `further` numbers, and a source of −1 leaves a gap.
    """
    table = InputTable(data)
    further = {name: values for name, values in (further or {}).items() if len(values)}
    foreign = nw.from_native(data, eager_only=True, pass_through=True)
    if isinstance(foreign, nw.DataFrame) and not table.is_pandas:
        for name, rows in sources.items():
            series = partial(nw.new_series, name, backend=foreign.implementation)
            pool = foreign.select(name)
            if name in further:
                pool = nw.concat([pool, series(further[name]).cast(pool.schema[name]).to_frame()])
            foreign = foreign.with_columns(pool[rows.clip(0)][name])
            if rows.min() < 0:
                foreign = foreign.with_columns(nw.when(series(rows >= 0)).then(nw.col(name)).alias(name))
        return foreign.to_native()
    frame: pd.DataFrame = as_frame(data).copy()
    for name, rows in sources.items():
        column = frame.iloc[:, table.names[name]]
        if name in further:
            column = pd.concat([column, pd.Series(further[name]).astype(column.dtype)], ignore_index=True)
        frame.isetitem(table.names[name], column.take(rows).mask(rows < 0).set_axis(frame.index))
    return frame
