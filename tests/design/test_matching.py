"""A value means the same to factors, groupings, series, updates, effects and plots, however it is stored."""

import datetime
import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesformula import BayesFormulaError, blm, bma, compare, noise
from bayesformula.design import build_design
from bayesformula.noise.timeline import Timeline
from bayesformula.presentation.plots.strands import effect_and_rows

DAYS = pd.date_range("2022-03-26", periods=3)
PARIS = DAYS.tz_localize("Europe/Paris")
DOSES = np.array([0.1, 0.2, 0.3])
TOWNS = ["Cr\u00e9teil", "N\u00eemes", "Paris"]
DECOMPOSED = ["Cre\u0301teil", "Ni\u0302mes", "Paris"]
TWINS = {
    "numbers and text": ([1, 2, 3], ["1", "2", "3"]),
    "integers and floats": ([1, 2, 3], [1.0, 2.0, 3.0]),
    "long identifiers": (2**60 + np.arange(3), 2**60 + np.arange(3, dtype="uint64")),
    "booleans and numbers": ([False, True, True], [0, 1, 1]),
    "single and double": (DOSES.astype("float32"), DOSES),
    "widened singles": (DOSES.astype("float32").astype(float), DOSES),
    "encodings": (TOWNS, DECOMPOSED),
    "encoded categories": (pd.Categorical(DECOMPOSED), TOWNS),
    "categories and text": (pd.Categorical([1, 2, 3]), ["1", "2", "3"]),
    "zones": (PARIS, PARIS.tz_convert("Asia/Tokyo")),
    "units": (DAYS.as_unit("s"), DAYS.as_unit("ns")),
    "dates": (pd.Categorical(DAYS.date), DAYS),
}


def table(values):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"v": values}).iloc[np.arange(24) % 3].reset_index(drop=True)
    return frame.assign(s=np.repeat(["p", "q"], 12), x=rng.normal(size=24), y=rng.normal(size=24))


@pytest.fixture(params=[(name, way) for name in TWINS for way in (1, -1)], ids=str)
def twins(request):
    name, way = request.param
    return [table(values) for values in TWINS[name][::way]]


def test_factors_and_groupings_know_their_levels(twins):
    old, new = twins
    design = build_design("y ~ C(v) + (1 | v) + (1 | s:v)", old)
    other = design.for_new(new)
    assert_array_equal(other.x(), design.x())
    for term in design.spec.groups:
        assert_array_equal(other.group(term)[0], design.group(term)[0])


def test_series_keep_their_rows(twins):
    old, new = twins
    design = build_design("y ~ 1", old, columns=["v"])
    timeline = Timeline.of(design, None, "v")
    assert_array_equal(timeline.placed(design.for_new(new[1:]))[0], timeline.placed(design)[0][1:])


@pytest.mark.parametrize("added", ["p", "r"])
def test_an_update_brings_no_second_spelling(twins, added):
    old, new = twins
    if old["v"].dtype.kind == "i" and new["v"].dtype.kind == "O":
        with pytest.raises(BayesFormulaError, match="so far it held numbers"):
            blm("y ~ C(v) + s", old).update(new)
        return
    found = blm("y ~ C(v) + s", old).update(new.assign(s=added, y=old.x))
    wanted = blm("y ~ C(v) + s", pd.concat([old, old.assign(s=added, y=old.x)]))
    pd.testing.assert_frame_equal(found.marginal_means("v"), wanted.marginal_means("v"))


def test_at_and_plots_find_the_levels(twins):
    old, new = twins
    fit = blm("y ~ C(v) + x", old)
    assert_allclose(fit.marginal_means("v", at={"v": new["v"].iloc[1]}), fit.marginal_means("v").iloc[1:2])
    (strand,) = effect_and_rows(fit.posterior, "v", None, 0.05).strands
    assert_array_equal(strand.x, pd.factorize(old["v"])[0])


def test_text_in_a_formula_matches_either_encoding():
    town = DECOMPOSED[1]
    for term in (f"I(v == '{town}')", "I(v == town)"):
        assert build_design(f"y ~ {term}", table(DECOMPOSED)).x()[:, 1].sum() == 8


def test_binary_fractions_keep_their_digits():
    values = [2.0**-12, 1234567.2, 1234567.25]
    assert build_design("y ~ (1 | v)", table(values)).spec.groups[0].levels.tolist() == values


def test_a_no_break_space_does_not_split_a_level():
    with pytest.raises(BayesFormulaError, match="no-break"):
        build_design("y ~ v", table(["Le Mans", "Le\u00a0Mans", "Paris"]))


@pytest.mark.parametrize(("n", "slack"), [(100, 0), (101, 0), (30_000, 0.0005)])
def test_the_median_weight_of_partitions(n, slack):
    data = pd.DataFrame({"y": 1.0, "w": np.random.default_rng(0).lognormal(size=n)})
    found = build_design("y ~ 1", dd.from_pandas(data, npartitions=3), weights="w").median_weight
    assert data["w"].quantile(0.5 - slack) - 1e-12 <= found <= data["w"].quantile(0.5 + slack) + 1e-12


def test_a_grouping_has_one_order():
    design = build_design("y ~ (1 | s:v) + (0 + x | v:s)", table(TOWNS))
    assert [term.grouping for term in design.spec.groups] == ["s:v", "s:v"]


@pytest.mark.parametrize(("old", "new", "cause"), [(PARIS, DAYS, "time zone"), (TOWNS, ["Paris "] * 3, "spaces")])
def test_near_misses_are_not_taken_for_new_groups_or_series(old, new, cause):
    with pytest.raises(BayesFormulaError, match=cause):
        build_design("y ~ (1 | s:v)", table(old)).for_new(table(new))
    design = build_design("y ~ 1", table(old), columns=["v"])
    with pytest.raises(BayesFormulaError, match=cause):
        Timeline.of(design, None, "v").placed(design.for_new(table(new)))


def steps(times, new=None, y=1.0):
    design = build_design("y ~ 1", {"t": times, "y": y}, columns=["t"])
    return Timeline.of(design, "t", None).placed(design if new is None else design.for_new({"t": new}))[1]


@pytest.mark.parametrize("frequency", ["h", "D", "B", "MS"])
@pytest.mark.parametrize("zone", ["UTC", "America/Denver", datetime.timezone(datetime.timedelta(hours=9))])
def test_steps_are_counted_in_the_fitted_zone(frequency, zone):
    times = pd.date_range("2022-03-01", periods=40, freq=frequency, tz="Europe/Paris")
    assert steps(times[:20], times[20:].tz_convert(zone).as_unit("s")).tolist() == list(range(20, 40))


@pytest.mark.parametrize(("zone", "cause"), [(None, "time zone"), ("Asia/Tokyo", "between")])
def test_a_day_in_another_calendar_is_refused(zone, cause):
    with pytest.raises(BayesFormulaError, match=cause):
        steps(PARIS, pd.date_range("2022-04-01", periods=2, tz=zone))


def test_weekends_that_are_left_out_are_gaps():
    days = pd.date_range("2022-03-07", periods=21)
    weekday = days.day_of_week < 5
    assert_array_equal(steps(days, y=np.where(weekday, 1, np.nan)), np.flatnonzero(weekday))


@pytest.mark.parametrize("convert", [pl.DataFrame.to_dict, lambda frame: pa.table({"g": frame["g"].to_arrow()})])
def test_an_enum_keeps_its_order(convert):
    frame = pl.DataFrame({"g": pl.Series(["low", "high"] * 3, dtype=pl.Enum(["low", "high"]))})
    column = convert(frame)["g"]
    ordered = isinstance(column, pl.Series) or column.type.ordered  # polars 1 does not tell Arrow
    assert build_design("y ~ g", {"g": column, "y": range(6)}).spec.names[1] == ("g[T.high]" if ordered else "g[T.low]")


@pytest.mark.parametrize("title", ["Harvest,,", ",,", "Harvest"])
def test_title_rows_are_named(title):
    with pytest.raises(BayesFormulaError, match="title rows"):
        blm("y ~ x", pd.read_csv(io.StringIO(f"{title}\ny,x,z\n1,2,3\n")))


@pytest.mark.parametrize("prepare", [lambda d, name: d, lambda d, name: d.dropna(subset=name)])
def test_fits_that_lost_different_rows_are_not_compared(prepare):
    data = table(TOWNS).assign(y=np.arange(24) // 6, z=np.arange(24.0) ** 2)
    data.loc[1, "x"] = np.nan
    data.loc[4, "z"] = np.nan
    with pytest.raises(BayesFormulaError, match="different rows"):
        compare([blm(f"y ~ v + {name}", prepare(data, name)) for name in "xz"])


def test_other_rows_with_the_same_tally_are_not_compared():
    data = table(TOWNS).assign(y=np.r_[np.arange(12), np.arange(12)[::-1]] % 2)
    with pytest.raises(BayesFormulaError, match="differ in their rows"):
        compare({"a": blm("y ~ x", data[:12]), "b": blm("y ~ x", data[12:])})


@pytest.mark.parametrize("errors", [None, noise.StudentT(5)])
def test_computed_factors_are_averaged_as_columns_would_be(errors):
    data = table(TOWNS).assign(t=np.arange(24)).eval("phase = t % 4")
    computed = blm("y ~ v + t + C(t %% 4)", data, noise=errors, draws=600)
    stored = blm("y ~ v + t + C(phase)", data, noise=errors, draws=600)
    assert_allclose(computed.marginal_means("v"), stored.marginal_means("v"))
    assert_allclose(computed.pairwise("C(t %% 4)"), stored.pairwise("phase"))
    assert_allclose(computed.marginal_means("v", at={"t": 5}), stored.marginal_means("v", at={"t": 5, "phase": 1}))
    for ours, theirs in (("v", "v"), ("C(t %% 4)", "phase")):
        (found,) = effect_and_rows(computed.posterior, ours, None, 0.05).strands
        (wanted,) = effect_and_rows(stored.posterior, theirs, None, 0.05).strands
        assert_allclose(found.y, wanted.y)
        assert_allclose(found.curve.iloc[:, 1:], wanted.curve.iloc[:, 1:])


def test_partial_residuals_lie_about_the_exact_curve():
    data = table(TOWNS).assign(w=np.geomspace(1e-3, 1e3, 24))
    fit = blm("y ~ s * log(w) + I(w > 2) + x", data)
    wanted = data["y"] - fit.params["x"] * (data["x"] - data["x"].mean())
    assert_allclose(np.concatenate([one.y for one in effect_and_rows(fit.posterior, "w", "s", 0.05).strands]), wanted)


@pytest.mark.parametrize("kind", ["plain", "average", "covariance"])
def test_new_rows_take_their_own_weight_or_the_median(kind):
    data = table(TOWNS).assign(w=np.linspace(100, 900, 24))
    errors = noise.Covariance(7 * np.eye(24)) if kind == "covariance" else None
    fit = bma("y ~ x", data, weights="w") if kind == "average" else blm("y ~ x", data, weights="w", noise=errors)
    assert_allclose(fit.get_prediction(data).summary_frame(), fit.get_prediction().summary_frame())
    new = data[:3].assign(w=[0, np.nan, 500])
    wanted = fit.get_prediction(new, weights=[500] * 3).summary_frame()
    for rows in (new, new[["x"]]):
        assert_allclose(fit.get_prediction(rows).summary_frame(), wanted)
    if kind != "average":
        assert_allclose(fit.simulate(new, size=5), fit.simulate(new, size=5, weights=[500] * 3))


def test_absurd_sizes_are_refused():
    with pytest.raises(BayesFormulaError, match="at most 60"):
        noise.AR(61)
    with pytest.raises(BayesFormulaError, match="at most 500,000"):
        blm("y ~ x", table(TOWNS)).pairwise("x", at={"x": range(1001)})
