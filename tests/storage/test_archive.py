"""A file that is not as it was saved gives a refusal and nothing else."""

import io
import json
import tracemalloc
from random import Random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stored_files import members, opened, saved, zipped
from stored_kinds import fitted

from bayesformula import BayesFormulaError, blm, load, noise
from bayesformula.storage import archive

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
LONG = {"$": "range", "start": 0, "stop": 2**28, "step": 1}
RANDOMS = st.integers(0, 2**32).map(Random)
KINDS = st.sampled_from(["exact", "quadrature", "ar", "survey", "average", "imputations"])


@seeded
@given(KINDS, st.floats(0.001, 1, exclude_max=True))
def test_a_file_cut_anywhere_says_so(name, share):
    raw = saved(name)
    with pytest.raises(BayesFormulaError, match="cut short"):
        opened(raw[: int(share * len(raw))])


@seeded
@given(KINDS, RANDOMS, st.integers(1, 40), st.integers(0, 40))
def test_changed_bytes_are_refused_or_change_no_number(name, random, removed, added):
    raw = saved(name)
    at = random.randrange(len(raw))
    try:
        loaded = opened(raw[:at] + random.randbytes(random.choice([removed, added])) + raw[at + removed :])
    except BayesFormulaError:
        return
    assert loaded.summary_frame().equals(opened(raw).summary_frame())


def changed(**entries):
    contents = members(saved("exact"))
    return zipped(contents | {"fit.json": json.dumps(json.loads(contents["fit.json"]) | entries).encode()})


def test_a_newer_file_is_told_from_a_foreign_one():
    with pytest.raises(BayesFormulaError, match=r"format version 3.*Upgrade"):
        opened(changed(format=3, model={"$": "something new"}))
    with pytest.raises(BayesFormulaError, match="not a stored fit"):
        opened(zipped({"fit.json": b"{}"}))
    with pytest.raises(BayesFormulaError, match="no file"):
        load("absent.fit")


def test_an_edit_is_noticed_though_the_archive_was_packed_again():
    contents = members(saved("exact"))
    opened(zipped(contents, checksums=False))
    contents["arrays/3.npy"] = contents["arrays/3.npy"][:-3] + b"???"
    with pytest.raises(BayesFormulaError, match="changed after it was saved"):
        opened(zipped(contents, checksums=False))


def test_only_public_classes_are_made():
    for name in ("priors.chosen", "builtins.dict"):
        with pytest.raises(BayesFormulaError, match="does not have"):
            opened(changed(model={"$": "object", "name": name, "arguments": {}}))
    with pytest.raises(BayesFormulaError, match="no continuous distribution"):
        opened(changed(model={"$": "scipy", "name": "describe", "args": [], "kwds": {}}))


@pytest.mark.parametrize(("shape", "kind", "cause"), [((10**8,), "<f8", "claims"), ((0,), "|O", "only numbers")])
def test_an_array_is_judged_by_its_header(shape, kind, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": kind, "fortran_order": False, "shape": shape})
    raw = zipped(members(saved("exact")) | {"arrays/0.npy": header.getvalue()})
    tracemalloc.start()
    with pytest.raises(BayesFormulaError, match=cause):
        opened(raw)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


@pytest.mark.parametrize(
    "many",
    [
        [{"$": "tuple", "items": {"$": "range", "start": 0, "stop": 2**19, "step": 1}}] * 500,
        [{"$": "labels", "values": {"$": "index", "values": LONG, "name": None}, "shape": [-1]}],
        [{"$": "durations", "ticks": {"$": "array", "file": "zeros.npy"}, "unit": "s", "name": None}] * 5000,
    ],
)
def test_a_small_file_cannot_stand_for_much_memory(many):
    zeros = io.BytesIO()
    np.save(zeros, np.zeros(100_000, np.int8))
    raw = zipped(members(changed(saved_by=many)) | {"zeros.npy": zeros.getvalue()})
    tracemalloc.start()
    with pytest.raises(BayesFormulaError, match="far more numbers"):
        opened(raw)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8


def test_a_series_cannot_claim_endless_gaps(tmp_path):
    blm("y ~ 1", {"y": [np.nan, 1, 3, 2, 5, 4, 4, 2]}, noise=noise.AR(), draws=16).save(tmp_path / "model.fit")
    contents = members((tmp_path / "model.fit").read_bytes())
    document = json.loads(contents["fit.json"])
    document["data"][0]["rows"]["index"]["values"]["stop"] = 10**8
    with pytest.raises(BayesFormulaError, match="gaps in a series of 7 rows"):
        opened(zipped(contents | {"fit.json": json.dumps(document).encode()}))


def test_a_few_rows_of_a_long_table_are_stored(tmp_path):
    data = pd.DataFrame({"y": np.nan, "x": np.nan}, pd.RangeIndex(3_000_000))
    data.iloc[::100_000] = np.random.default_rng(0).normal(size=(30, 2))
    blm("y ~ x", data).save(tmp_path / "model.fit")
    assert load(tmp_path / "model.fit").resid.index.equals(data.dropna().index)


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_TEXT"])
def test_the_limits_hold_both_ways(limit, monkeypatch, tmp_path):
    raw = saved("exact")
    monkeypatch.setattr(archive, limit, 1000)
    with pytest.raises(BayesFormulaError, match="over the limit of 1,000"):
        opened(raw)
    with pytest.raises(BayesFormulaError, match="over the limit of 1,000"):
        fitted("exact").save(tmp_path / "model.fit")


def test_a_failed_save_leaves_the_earlier_file_alone(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    path = tmp_path / "model.fit"
    fitted("exact").save(path)
    earlier, memory = path.read_bytes(), io.BytesIO()
    monkeypatch.setattr(archive.npy, "write_array", full)
    for target in (path, memory):
        with pytest.raises(OSError, match="No space"):
            fitted("quadrature").save(target)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == earlier
    assert not memory.getvalue()
