"""Labels and constants keep their types."""

import datetime
import json
from decimal import Decimal

import dateutil.tz
import numpy as np
import pandas as pd
import pytest

from bayesformula import families, noise, priors
from bayesformula.storage.values import Decoder, Encoder


def again(value):
    encoder = Encoder()
    text = json.dumps(encoder.encode(value), allow_nan=False)
    return Decoder(encoder.arrays.__getitem__, 10**6).decode(json.loads(text))


DAYS = pd.date_range("2024-03-29", periods=4, tz="Europe/Oslo", name="day")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 20, 3, name=("a", 1)),
        pd.Index([3, 1, 1], dtype="uint8"),
        pd.Index([0.5, np.nan, np.inf]),
        pd.Index([True, False]),
        pd.Index(["a", None, "\ud800🙂"], dtype=object),
        pd.Index(["a", None], dtype="string"),
        pd.Index(["007", "NA"]),
        pd.Index([1, None], dtype="Int32"),
        pd.Index([1, "1", (1, 2), b"1", Decimal("1.10"), datetime.time(3), datetime.date(2024, 1, 1)], dtype=object),
        pd.Index([2**70, 1]),
        DAYS,
        DAYS.tz_localize(None).as_unit("s").insert(1, pd.NaT),
        DAYS.tz_convert(datetime.timezone(datetime.timedelta(hours=-3.5)))[[0, 3, 1]],
        DAYS.tz_convert("UTC")[[0, 3, 1]],
        pd.to_timedelta([1, 5], "h"),
        pd.period_range("2024Q1", periods=3, freq="Q"),
        pd.interval_range(0, 3, closed="left"),
        pd.CategoricalIndex(pd.cut([1, 5, 99], [0, 2, 9])),
        pd.MultiIndex.from_product([["b", "a"], DAYS], names=["firm", None]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_an_index(index):
    pd.testing.assert_index_equal(again(index), index, exact=True)


def test_a_time_zone_of_dateutil_comes_back_by_its_name():
    assert list(again(DAYS.tz_convert(dateutil.tz.gettz("Asia/Tokyo"))).astype(str)) == list(
        DAYS.tz_convert("Asia/Tokyo").astype(str)
    )


@pytest.mark.parametrize(
    "value",
    [
        {"$": "array"},
        {1: (2, [3]), ("a", "b"): range(3)},
        -np.inf,
        DAYS[2],
        pd.Timedelta("90min"),
        pd.Period("2024-02"),
    ],
)
def test_a_constant(value):
    assert again(value) == value
    assert type(again(value)) is type(value)


@pytest.mark.filterwarnings("ignore:Normal has no sd")
def test_every_public_object_that_has_defaults():
    made = 0
    for module in (priors, families, noise):
        for name in module.__all__:
            try:
                value = getattr(module, name)()
            except (TypeError, ValueError):
                continue
            assert vars(again(value)) == vars(value)
            made += 1
    assert made > 20
