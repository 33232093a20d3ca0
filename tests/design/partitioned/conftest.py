"""Rows that drift, so that no partition resembles the whole, and ways to split them."""

from itertools import pairwise
from uuid import uuid4

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield


@pytest.fixture
def data():
    """The baseline level of g comes only at the end."""
    rng, n = np.random.default_rng(7), 180
    frame = pd.DataFrame(
        {
            "x": np.linspace(1, 9, n) + rng.uniform(size=n),
            "z": rng.normal(size=n) * np.linspace(0.3, 2, n),
            "g": [*rng.choice(["m", "n", "o"], n - 9), *["k"] * 9],
            "h": rng.choice(["u", "v"], n),
            "dose": np.repeat([3, 1, 2], n // 3),
            "flag": rng.uniform(size=n) < 0.4,
            "day": pd.date_range("2020-01-01", periods=n, freq="3D"),
            "w": rng.uniform(0.4, 3, n),
        },
        index=np.arange(n) * 2 + 100,
    )
    frame["y"] = 2 + 0.4 * frame["x"] - 0.3 * frame["z"] + (frame["g"] == "k") + rng.normal(size=n)
    frame.iloc[[5, 60, 61], frame.columns.get_loc("y")] = np.nan
    frame.iloc[[9, 120], frame.columns.get_loc("z")] = np.nan
    frame.iloc[[30, 31, 150], frame.columns.get_loc("w")] = 0
    return frame


@pytest.fixture
def joined():
    """A Dask frame of the given partitions, as they are. Its ``reads`` lists each time that one is read."""

    def join(parts, meta=None):
        reads = []

        def read(number, name):
            reads.append(number)
            return parts[number]

        meta = parts[-1].iloc[:0] if meta is None else meta
        # Without a name of its own, Dask may reuse an equal frame of an earlier test, with that one's reads.
        frame = dd.from_map(read, range(len(parts)), name=uuid4().hex, meta=meta, enforce_metadata=False)
        object.__setattr__(frame, "reads", reads)
        return frame

    return join


@pytest.fixture
def split(joined):
    """By default into ten partitions, among them empty ones, single rows, and one whose only row has a gap."""

    def by_edges(frame, edges=(0, 0, 1, 3, 5, 6, 6, 70, 130, 171)):
        return joined([frame.iloc[start:stop] for start, stop in pairwise([*edges, len(frame)])])

    return by_edges


@pytest.fixture
def assert_same():
    def check(got, want):
        assert (got.method, got.nobs) == (want.method, want.nobs)
        pd.testing.assert_frame_equal(got.summary_frame(), want.summary_frame(), rtol=1e-7, atol=1e-9)

    return check
