"""Rows that are counted by trials or weights give what the same rows give when they are written out."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesformula import blm, load, noise
from bayesformula.design import build_design

rng = np.random.default_rng(0)
CELLS = pd.DataFrame({"x": rng.gamma(2, size=40), "g": np.tile(["a", "b"], 20)})
CELLS["n"] = np.ceil(60 * np.exp(-CELLS["x"])).astype(int)
CELLS["k"] = rng.binomial(CELLS["n"], 0.2 + 0.1 * (CELLS["g"] == "b") * np.tanh(CELLS["x"]))
CELLS["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(CELLS["x"] * 100, "D")
WRITTEN = CELLS.loc[CELLS.index.repeat(CELLS["n"])]
WRITTEN = WRITTEN.assign(y=WRITTEN.groupby(level=0).cumcount() < WRITTEN["k"])

MOMENTS = ["scale(x)", "center(log(x))", "poly(x, 3)", "I((x - mean(x)) / x.std())"]
QUANTILES = ["ns(x, df=3)", "bs(scale(x), df=5)", "I(x > median(x))", "I((day - day.mean()).dt.days)"]


@pytest.mark.parametrize("term", MOMENTS + QUANTILES)
def test_a_transform_learns_from_the_rows_as_they_count(term):
    wanted = build_design(f"y ~ {term}", WRITTEN).for_new(CELLS).x()
    assert_allclose(build_design(f"cbind(k, n - k) ~ {term}", CELLS).x(), wanted, atol=1e-9)
    assert_allclose(build_design(f"k ~ {term}", CELLS, weights="n", weighing="copies").x(), wanted, atol=1e-9)
    assert_allclose(build_design(f"k ~ {term}", CELLS, weights="n").x(), build_design(f"k ~ {term}", CELLS).x())


@pytest.mark.parametrize("term", MOMENTS)
def test_so_it_does_in_partitions(term):
    formula = f"cbind(k, n - k) ~ {term}"
    in_parts = build_design(formula, dd.from_pandas(CELLS, npartitions=3))
    assert_allclose(in_parts.for_new(CELLS).x(), build_design(formula, CELLS).x(), atol=1e-9)


@pytest.mark.parametrize("partitions", [0, 3])
def test_a_reference_grid_is_at_the_counted_mean(partitions):
    cells = dd.from_pandas(CELLS, npartitions=partitions) if partitions else CELLS
    fit = blm("cbind(k, n - k) ~ g * x", cells, family="binomial")
    at = {"x": WRITTEN["x"].mean()}
    for table in (fit.pairwise, fit.marginal_means):
        assert_allclose(table("g")[["mean", "sd"]], table("g", at=at)[["mean", "sd"]])


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_survey_speaks_of_its_population(unit, tmp_path):
    weights = unit * CELLS["n"] / 7
    fit = blm("k ~ g * scale(x)", CELLS, noise=noise.Survey(weights))
    mean = WRITTEN["x"].mean()
    sd = WRITTEN["x"].std(ddof=0) * np.sqrt(40 / 39)
    assert_allclose(fit.model.design.x()[:, 2], (CELLS["x"] - mean) / sd)
    fit.save(tmp_path / "model.fit")
    for one in (fit, load(tmp_path / "model.fit")):
        assert_allclose(one.pairwise("g")["mean"], -fit.params["g[T.b]"])


def test_a_sum_speaks_of_the_table_and_a_response_is_scaled_like_a_predictor():
    shares = build_design("cbind(k, n - k) ~ I(n / sum(n)) + I(ns(x, df=2)[:, 0] * 0 + length(x))", CELLS).x()
    assert_allclose(shares[:, 1], CELLS["n"] / CELLS["n"].sum())
    assert_allclose(shares[:, 2], 40)
    assert blm("scale(k) ~ scale(x)", CELLS, noise=noise.Survey("n")).params["Intercept"] == pytest.approx(0, abs=1e-12)
