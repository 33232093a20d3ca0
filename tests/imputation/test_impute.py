"""What `impute` keeps, and whether its draws are proper."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, impute


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    n = 50
    columns = {
        "income": np.exp(rng.normal(size=n)).astype("float32"),
        "children": pd.array(rng.poisson(2, n), "Int64"),
        "owner": pd.array(rng.random(n) < 0.5, "boolean"),
        "town": rng.choice(["Ayr", "Bath", "Cork"], n),
        "grade": pd.Categorical(rng.choice(["low", "high"], n), ["low", "mid", "high"], ordered=True),
        "born": pd.Timestamp("1990-01-01", tz="UTC") + pd.to_timedelta(rng.integers(0, 9000, n), "D"),
        "always": 1.0,
    }
    frame = pd.DataFrame(columns)
    return frame.mask(rng.random(frame.shape) < 0.2).assign(name=[f"p{i}" for i in range(n)]).set_axis([0, 1] * 25)


def test_gaps_get_values_of_their_own_column_and_all_else_stays(table):
    before = table.copy()
    for frame in impute(table, m=2):
        pd.testing.assert_frame_equal(frame.mask(table.isna().to_numpy()), before)
        assert all(frame[name].isin(table[name].dropna()).all() for name in table)
    pd.testing.assert_frame_equal(table, before)


def test_polars_and_arrow_tables_stay_what_they_are(table):
    polars = pytest.importorskip("polars").from_pandas(table[["income", "children", "town"]])
    for data in (polars, polars.to_arrow()):
        frames = impute(data, m=2)
        assert frames[0].schema == data.schema
        assert blm("income ~ children + town", frames).nobs == 50


def test_a_mean_is_no_better_known_for_imputing_it():
    """With nothing to predict from, the pooled sd must be that of the observed half alone."""
    values = np.random.default_rng(1).exponential(size=200)
    data = pd.DataFrame({"y": np.append(values, np.full(200, np.nan))})
    frames = impute(data, m=400)
    between = np.var([frame["y"].mean() for frame in frames])
    assert between + values.var() / 400 == pytest.approx(values.var() / 200, rel=4 * np.sqrt(2 / 400) / 2)


def test_a_share_is_no_better_known_for_imputing_it():
    data = pd.DataFrame({"g": ["a"] * 30 + ["b"] * 50 + ["c"] * 20 + [None] * 100})
    shares = np.array([(frame["g"] == "a").mean() for frame in impute(data, m=300)])
    assert shares.var() + 0.21 / 200 == pytest.approx(0.21 / 100, rel=4 * np.sqrt(2 / 300) / 2)


def test_gaps_that_depend_on_the_response_bias_nothing():
    rng = np.random.default_rng(2)
    n = 2000
    g = rng.random(n) < 0.5
    x = rng.normal(g, 1)
    full = pd.DataFrame({"g": np.where(g, "u", "v"), "x": x, "y": x + g + rng.normal(size=n)})
    lost = rng.random((2, n)) < 0.6 * special.expit(2 * (full["y"].to_numpy() - 1))
    data = full.assign(x=full["x"].mask(lost[0]), g=full["g"].mask(lost[1]))
    wanted = blm("y ~ x + g", full).params
    fit = blm("y ~ x + g", impute(data, m=10))
    assert_allclose((fit.params - wanted) / fit.bse, 0, atol=3)
    assert abs(blm("y ~ x + g", data).params - wanted).div(fit.bse).max() > 4


def test_more_columns_than_rows():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(12, 15)))
    first, second = impute(data.mask(rng.random(data.shape) < 0.1), m=2)
    assert first.notna().all(axis=None)
    assert not first.equals(second)


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"x": [np.nan, np.nan]}, {}, "no observed value"),
        ({"x": [1, np.inf, np.nan]}, {}, "infinite"),
        ({"x": [*map(str, range(40)), None]}, {}, "40 levels"),
        ({"x": []}, {}, "no rows"),
        ({"x": [1, np.nan]}, {"m": 1}, "m must"),
    ],
)
def test_refusals(columns, options, words):
    with pytest.raises(BayesFormulaError, match=words):
        impute(columns, **options)


def test_a_second_very_wide_factor_is_named():
    rows = np.arange(1600)
    data = pd.DataFrame({"pupil": (rows // 2).astype(str), "item": (rows % 400).astype(str), "x": rows % 7})
    with pytest.warns(BayesFormulaWarning, match="no account of 'item'"):
        impute(data.assign(x=data["x"].mask(rows < 5)), m=2)


def test_gaps_beyond_the_observed_range_are_named():
    x = np.linspace(0, 1, 200)
    with pytest.warns(BayesFormulaWarning, match="'y' seem to lie beyond its observed range"):
        impute({"x": x, "y": np.where(x < 0.6, x + np.random.default_rng(4).normal(0, 0.05, 200), np.nan)}, m=2)


def test_progress_is_shown_on_request(table, capsys):
    impute(table, m=2, progress=True)
    assert "Imputing" in capsys.readouterr().err


def line(n=1000):
    rng = np.random.default_rng(5)
    x, z, error = rng.normal(size=(3, n))
    return pd.DataFrame({"x": x, "z": z, "y": x + z + error}), rng


def assert_keeps_the_slope(full, data):
    """The pooled sd exceeds that of the difference from the full data, and half of the rows would give √2 of theirs."""
    fit, wanted = blm("y ~ x + z", impute(data, m=8)), blm("y ~ x + z", full)
    assert abs(fit.params["x"] - wanted.params["x"]) < 3 * fit.bse["x"]
    assert fit.bse["x"] < 2 * wanted.bse["x"]


@pytest.mark.parametrize("same_gaps", [True, False])
@pytest.mark.parametrize("derived", ["(18 * x).round()", "x + z", "exp(x)", "(x // 1).astype('str')"])
def test_a_derived_column_costs_no_slope(derived, same_gaps):
    full, rng = line()
    lost = rng.random((2, len(full))) < 0.5
    copy = full.eval(derived, engine="python").mask(lost[0 if same_gaps else 1])
    assert_keeps_the_slope(full, full.assign(copy=copy, x=full["x"].mask(lost[0]))[["copy", "x", "z", "y"]])


@pytest.mark.parametrize(("numbers", "levels"), [(150, 2), (0, 30), (0, 190), (0, 500)])
def test_idle_columns_cost_no_slope(numbers, levels):
    full, rng = line()
    idle = pd.DataFrame(rng.normal(size=(1000, numbers))).assign(g=(np.arange(1000) % levels).astype(str))
    assert_keeps_the_slope(full, full.assign(x=full["x"].mask(rng.random(1000) < 0.5)).join(idle))


def test_a_site_without_any_value_costs_no_slope():
    full, _ = line()
    site = np.arange(1000) % 4
    assert_keeps_the_slope(full, full.assign(site=site.astype(str), x=full["x"].mask(site == 3)))


def test_a_column_of_subjects_stays_constant_within_each_and_keeps_its_slope():
    subjects, rng = line(300)
    which = np.arange(1200) // 4
    full = subjects.iloc[which].assign(id=which.astype(str), y=lambda rows: rows["y"] + rng.normal(size=1200))
    frames = impute(full.assign(x=full["x"].mask(which % 5 < 2)), m=5)
    assert frames[0].groupby("id")["x"].std().max() < 0.1
    means = blm("y ~ x + z", [frame.groupby("id").mean() for frame in frames])
    assert abs(means.params["x"] - blm("y ~ x + z", full).params["x"]) < 3 * means.bse["x"]


def test_order_units_and_labels_change_nothing():
    full, rng = line(400)
    kind = pd.Series(np.array(["a", "b", "c"])[np.digitize(full["z"] + rng.normal(size=400), [-0.5, 0.5])])
    data = full.assign(kind=kind).mask(rng.random((400, 4)) < [0.3, 0, 0, 0.3])
    other = data.assign(x=1e6 + 1e3 * data["x"], kind=data["kind"].map({"a": "z", "b": "b", "c": "c"})).iloc[::-1, ::-1]
    m = 30
    first, second = (blm("y ~ x + z + kind", impute(one, m=m)) for one in (data, other))
    assert 1e3 * second.params["x"] == pytest.approx(first.params["x"], abs=4 * first.bse["x"] * np.sqrt(2 / m))
    wanted = -first.params["kind[T.b]"]
    assert second.params["kind[T.z]"] == pytest.approx(wanted, abs=4 * first.bse["kind[T.b]"] * np.sqrt(2 / m))


@pytest.mark.parametrize("lacking", [["job"], ["town"], ["job", "town", "x"]])
def test_factors_of_many_levels_keep_their_effects(lacking):
    full, rng = line()
    job, town = rng.integers(30, size=1000), rng.integers(190, size=1000)
    full["y"] += rng.normal(size=30)[job] + rng.normal(size=190)[town]
    full = full.assign(job=job.astype(str), town=town.astype(str))
    lost = rng.random((1000, len(lacking))) < 0.5 * special.expit(full[["y"]].to_numpy())
    frames = impute(full.assign(**full[lacking].mask(lost)), m=8)
    fit, wanted = (blm("y ~ x + z | job + town", one).summary_frame() for one in (frames, full))
    rows = ["x", "z", "sigma"]
    assert_allclose(((fit["mean"] - wanted["mean"]) / fit["sd"])[rows], 0, atol=3)


def test_a_share_among_many_levels_is_no_better_known_for_imputing_it():
    data = pd.DataFrame({"g": [*map(str, np.arange(400) % 40), *[None] * 400]})
    shares = np.array([(frame["g"].astype(int) < 12).mean() for frame in impute(data, m=300)])
    assert shares.var() + 0.21 / 800 == pytest.approx(0.21 / 400, rel=4 * np.sqrt(2 / 300) / 2)


@pytest.mark.parametrize("regions", [4, 20])
def test_a_town_stays_within_its_region(regions):
    rng = np.random.default_rng(6)
    town = rng.integers(60, size=900)
    data = pd.DataFrame({"town": town, "region": town % regions}).astype(str).mask(rng.random((900, 2)) < 0.3)
    first, second = (frame.astype(int) for frame in impute(data, m=2))
    assert (first["town"] % regions == first["region"])[data["region"].notna()].mean() > 0.98
    assert (first != second)["region"][data.isna().all(axis=1)].mean() > 0.5


@pytest.mark.parametrize("levels", [14, 40])
def test_a_factor_of_many_levels_keeps_the_slope_of_a_rare_indicator(levels):
    """To take the indicator as normal within each level would shrink its slope by a fifth."""
    rng = np.random.default_rng(7)
    n, codes = 5000, rng.integers(levels, size=5000)
    effects = np.linspace(-1.5, 1.5, levels)[codes]
    x, rare = 0.6 * effects + rng.normal(size=n), rng.binomial(1, special.expit(1.5 * effects - 2))
    full = pd.DataFrame({"y": effects + x + rare + rng.normal(size=n), "x": x, "rare": rare, "g": codes.astype(str)})
    lost = rng.random(n) < special.expit((full["y"] - full["y"].mean()) / full["y"].std() - 0.6)
    formula = "y ~ x + rare + C(g)"
    fit = blm(formula, impute(full.assign(g=full["g"].mask(lost)), formula, m=5))
    assert fit.params["rare"] == pytest.approx(blm(formula, full).params["rare"], abs=2 * fit.bse["rare"])


@pytest.mark.parametrize("levels", [3, 40])
def test_skewed_errors_beside_an_incomplete_factor_keep_sigma(levels):
    """A regression of the factor that took no account of the skew would leave σ about 5% too low."""
    rng = np.random.default_rng(8)
    n, ratios = 3000, []
    for _ in range(4):
        codes, z = rng.integers(levels, size=n), rng.normal(size=n)
        y = 4 * codes / levels + z + rng.exponential(size=n)
        full = pd.DataFrame({"g": [f"g{code}" for code in codes], "z": z, "y": y})
        data = full.assign(g=full["g"].mask(rng.random(n) < 0.05 + 0.6 * full["y"].rank(pct=True)))
        sigmas = [blm("y ~ g + z", one).summary_frame().loc["sigma", "mean"] for one in (impute(data, m=4), full)]
        ratios.append(sigmas[0] / sigmas[1])
    assert np.mean(ratios) == pytest.approx(1, abs=0.025)  # one ratio has an sd of about 0.016


@pytest.mark.parametrize("lacking", [["school"], ["district"], ["school", "district"]])
@pytest.mark.parametrize(("schools", "formula"), [(18, None), (40, None), (18, "y ~ (1 | school)")])
def test_a_school_stays_within_its_district(schools, formula, lacking):
    rng = np.random.default_rng(9)
    school = np.arange(600) % schools
    full = pd.DataFrame({"school": school, "district": school % 6}).astype(str)
    lost = rng.random((600, len(lacking))) < 0.3
    lost[:schools] = False  # so that every school is seen with its district
    data = full.assign(y=rng.normal(school % 6), **full[lacking].mask(lost))
    for frame in impute(data, formula, m=2):
        assert (frame["school"].astype(int) % 6 == frame["district"].astype(int)).all()


def test_a_few_pupils_of_other_districts_do_not_undo_the_nesting():
    rng = np.random.default_rng(10)
    school = rng.integers(18, size=600)
    data = pd.DataFrame({"school": school, "district": (school + (np.arange(600) < 5)) % 6}).astype(str)
    frame = impute(data.assign(school=data["school"].mask(np.arange(600) >= 400)), m=2)[0].astype(int)[400:]
    assert (frame["school"] % 6 == frame["district"]).mean() > 0.95
