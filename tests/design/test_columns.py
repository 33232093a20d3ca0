"""However values are stored, they give the design of their tidy twin, or a refusal that names them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesformula.design import build_design
from bayesformula.design.revising import extended
from bayesformula.errors import BayesFormulaError, BayesFormulaWarning

MODEL = "y ~ scale(x) + g + C(k) + q + I(h == 'u')"


def assert_same(design, tidy):
    assert design.spec.names == tidy.spec.names
    assert_allclose(np.c_[design.x(), design.y], np.c_[tidy.x(), tidy.y], atol=1e-12)


def with_gaps(data):
    """A gap in each column, on rows 0 to 6."""
    return data.mask(np.eye(*data.shape, dtype=bool))


CONVERSIONS = {
    "as they are": lambda d: d,
    "objects": lambda d: d.astype(object),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda d: d.astype({"g": "category", "h": "category", "k": "category"}),
    "decimals": lambda d: d.assign(x=d.x.map(lambda value: Decimal(str(value)))),
    "sparse": lambda d: d.astype({"x": "Sparse[float]"}),
    "blanks": lambda d: d.astype(object).fillna(" "),
    "bytes": lambda d: d.assign(g=d.g.str.encode("utf-8"), h=d.h.fillna("").str.encode("utf-8")),
    "records": lambda d: d.to_dict("records"),
    "two header rows": lambda d: d.set_axis(pd.MultiIndex.from_product([d.columns, [""]]), axis=1),
    "lists": lambda d: d.to_dict("list"),
    "polars": lambda d: pl.from_pandas(d.convert_dtypes()),
    "polars categories": lambda d: pl.from_pandas(d.convert_dtypes()).cast({"g": pl.Categorical}),
    "polars columns": lambda d: pl.from_pandas(d.convert_dtypes()).to_dict(),
    "arrow from polars": lambda d: pa.table(pl.from_pandas(d.convert_dtypes()).cast({"g": pl.Categorical})),
    "arrow": lambda d: pa.Table.from_pandas(d),
    "arrow dictionary": lambda d: pa.Table.from_pandas(d).set_column(4, "g", pa.array(d.g).dictionary_encode()),
}


@pytest.mark.parametrize("how", CONVERSIONS)
def test_storage_changes_nothing_in_training_or_prediction(plots, how):
    data, tidy = CONVERSIONS[how](with_gaps(plots)), build_design(MODEL, plots.drop([0, 1, 3, 4, 5, 6]))
    design = build_design(MODEL, data)
    assert_same(design, tidy)
    assert (design.n, design.counts.missing) == (30, 6)
    assert_allclose(tidy.for_new(data).x()[1:], tidy.x(), atol=1e-12)
    assert_allclose(design.for_new(plots[7:]).x(), tidy.x()[1:], atol=1e-12)
    assert_same(extended(tidy, data), extended(tidy, plots.drop([0, 1, 3, 4, 5, 6])))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float16", "float32", "Int8", "int8[pyarrow]"])
def test_narrow_types_neither_overflow_nor_round(plots, dtype):
    a = plots.k * 41.0
    design = build_design("y ~ 0 + log(a) + I(-a^11) + a:b", plots.assign(a=a.astype(dtype), b=a.astype(dtype)))
    assert_allclose(design.x(), np.c_[np.log(a), -(a**11), a * a], rtol=1e-14)


def test_numbers_as_levels_are_equal_when_they_print_alike(plots):
    design = build_design("y ~ C(k)", plots.assign(k=(plots.k / 10).astype("float32")))
    assert design.spec.names[1:] == ("C(k)[T.0.2]", "C(k)[T.0.3]")
    assert_array_equal(design.for_new({"k": [0.1 + 0.2, 0.2]}).x()[:, 1:], [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    "stored",
    [
        lambda d: d,
        lambda d: d.assign(id=d.id.map(Decimal)),
        pytest.param(
            lambda d: pl.from_pandas(d).cast({"id": pl.Int128}),
            marks=pytest.mark.skipif(not hasattr(pl, "Int128"), reason="This polars has no Int128."),
        ),
    ],
)
def test_long_identifiers_stay_apart(plots, stored):
    data = stored(plots.assign(id=plots.k + 2**60))
    assert len(build_design("y ~ (1 | id)", data).spec.groups[0].levels) == 3
    assert len(build_design("y ~ C(id)", data).spec.names) == 3


@pytest.mark.parametrize("convert", [lambda d: d, pa.Table.from_pandas, "polars"])
def test_declared_order_is_kept_and_unused_levels_go(plots, convert):
    order = ["none", "c", "a", "b"]
    data = plots.assign(g=pd.Categorical(plots.g, order, ordered=True))
    data = pl.from_pandas(plots).cast({"g": pl.Enum(order)}) if convert == "polars" else convert(data)
    design = build_design("y ~ g + I(g > 'a')", data)
    assert design.spec.names[1:3] == ("g[T.a]", "g[T.b]")
    assert_array_equal(design.for_new({"g": ["c", "b"]}).x()[:, 3], [0, 1])


@pytest.mark.parametrize("stray", ["4,5", "n/a", "1,200", "12%", " 3", "$4", "<0.5", "#DIV/0!", "see notes"])
@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y", "y ~ log(x)", "y ~ I(x > 3)", "y ~ I(2*x)", "y ~ ."])
def test_numbers_spoilt_by_text_are_refused(plots, stray, formula):
    data = plots.astype({"x": object})
    data.loc[20, "x"] = stray
    with pytest.raises(BayesFormulaError, match="'x' holds numbers as text") as caught:
        build_design(formula, data)
    assert repr(stray) in str(caught.value)


@pytest.mark.parametrize("form", ["{:.1f} kg", "€{:.2f}", "{:.0f}%", "({:.2f})", "{:.3e}", "USD {:.2f}"])
def test_formatted_numbers_are_refused_unless_declared_a_factor(plots, form):
    data = plots.assign(x=plots.x.map(form.format))
    with pytest.raises(BayesFormulaError, match=r"C\(x\)"):
        build_design("y ~ x", data)
    assert len(build_design("y ~ C(x)", data).spec.names) == data.x.nunique()


@pytest.mark.parametrize(
    "labels", [("18-24", "25-34", "35+"), ("10 mg", "20 mg", "5 mg"), ("Apr", "Jun", "May"), ("NA", "None", "x1")]
)
def test_ordinary_labels_are_not_taken_for_numbers_or_dates(plots, labels):
    assert len(build_design("y ~ g", plots.assign(g=np.array(labels)[plots.k - 1])).spec.names) == 3


DAYS = pd.Series(pd.date_range("2024-02-20", periods=36))
TIMES = [DAYS, DAYS.dt.date, DAYS.dt.tz_localize("UTC"), DAYS - DAYS[0], DAYS.dt.to_period("M")]
FORMS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y-%m-%dT%H:%M:%SZ", "%d %b %Y", "%B %d, %Y", "%H:%d"]


@pytest.mark.parametrize("when", [*TIMES, (DAYS - DAYS[0]).map(str), *map(DAYS.dt.strftime, FORMS)])
def test_dates_and_durations_need_a_unit(plots, when):
    with pytest.raises(BayesFormulaError, match=r"'when' holds dates.*unit"):
        build_design("y ~ when", plots.assign(when=when))


def test_dates_can_be_given_a_unit_or_be_levels(plots):
    data = plots.assign(when=DAYS, day=DAYS[plots.k].to_numpy())
    design = build_design("y ~ I((when - when.min()).dt.days) + C(day)", data)
    assert_array_equal(design.for_new(data[9:10].astype({"day": object})).x(), [[1, 9, 1, 0]])


HOURS = pd.Series(pd.date_range("2024-02-20", periods=36, freq="h", tz="UTC", unit="ms"))


@pytest.mark.parametrize("sent", [HOURS.dt.tz_convert("Asia/Tokyo"), HOURS.dt.as_unit("s"), HOURS.dt.as_unit("ns")])
def test_new_dates_are_read_in_the_fitted_zone_and_unit(plots, sent):
    design = build_design("y ~ 0 + when.dt.hour + when.astype('int64')", plots.assign(when=HOURS))
    hours = np.arange(36)
    assert_array_equal(design.for_new({"when": sent}).x(), np.c_[hours % 24, 1708387200_000 + 3600_000 * hours])


@pytest.mark.parametrize("sent", [HOURS.dt.tz_localize(None), HOURS - HOURS[0]])
def test_new_dates_that_do_not_convert_are_refused(plots, sent):
    with pytest.raises(BayesFormulaError, match=r"fitted to .*UTC"):
        build_design("y ~ when.dt.hour", plots.assign(when=HOURS)).for_new({"when": sent})


def test_new_durations_may_be_finer_than_the_fitted_ones(plots):
    design = build_design("y ~ wait.dt.total_seconds()", plots.assign(wait=plots.k.to_numpy("timedelta64[s]")))
    assert_array_equal(design.for_new({"wait": [pd.Timedelta("2500ms")]}).x(), [[1, 2.5]])


@pytest.mark.parametrize("grouping", ["k", "h:k"])
def test_groups_that_have_lost_their_leading_zeros_warn(plots, grouping):
    design = build_design(f"y ~ (1 | {grouping})", plots.assign(k=plots.k.map("{:03}".format)))
    design.for_new({"k": [10, 100], "h": "u"})
    with pytest.warns(BayesFormulaWarning, match="look like the fitted '(u:)?002'"):
        design.for_new({"k": [2], "h": "u"})


@pytest.mark.parametrize("term", ["g", "C(g)", "(1 | g)", "(1 | h:g)", "I(g == 'a')"])
def test_levels_that_differ_by_spaces_are_refused(plots, term):
    plots.loc[1, "g"] = "a "
    with pytest.raises(BayesFormulaError, match="'a', 'a '"):
        build_design(f"y ~ {term}", plots)


def test_levels_that_differ_by_case_fit_with_a_warning(plots):
    with pytest.warns(BayesFormulaWarning, match="'A', 'a'"):
        assert len(build_design("y ~ g", plots.replace({"g": {"b": "A"}})).spec.names) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(g=[1, "1", "a"] * 12), "both as text"),
        (lambda d: d.assign(g=[[1, 2]] * 36), "several values"),
        (lambda d: d.assign(x=d.x * 1j), "complex"),
        (lambda d: d.assign(g=d.k.astype(object) + 10**20), "too long"),
        (lambda d: d.assign(x=d.k.astype(str).str.encode("utf-8")), "numbers as text"),
        (lambda d: d.assign(g="a"), "one level"),
        (lambda d: d.assign(x=d.x.mask(d.index == 5, np.inf)), "'x' is infinite in rows 5"),
        (lambda d: d.assign(x=None), "36 in 'x'"),
        (lambda d: d[:0], "no rows"),
        (lambda d: d.rename(columns={"z": "x"}), "2 columns called 'x'"),
        (lambda d: d.rename(columns={"x": "x "}), "Did you mean 'x '"),
        (lambda d: d.set_index("g"), "reset_index"),
        (lambda d: {"y": [1, 2], "x": [1]}, "one length"),
        (lambda d: {"y;x;g": ["1;2;a"]}, "sep="),
        (lambda d: d.assign(x=["mm", *d.x[1:]], g=[None, *d.g[1:]]), "because of 'mm'"),
        (lambda d: "plots.csv", "read_csv"),
        (lambda d: pl.from_pandas(d).lazy(), "collect"),
    ],
)
def test_faulty_data_are_refused(plots, change, message):
    with pytest.raises(BayesFormulaError, match=message):
        build_design("y ~ x + g", change(plots))


def test_one_mask_covers_every_input(plots):
    data = with_gaps(plots).set_axis([*range(18)] * 2)
    weights = np.r_[np.ones(7), np.nan, 0, np.full(27, 2)]
    with pytest.warns(BayesFormulaWarning, match="keeps its intercept"):
        design = build_design(
            "y ~ x + offset(z) + (1 | k)", data, weights=weights, columns=["g"], further={"zero": "~ 0 + h"}
        )
    assert design.positions.tolist() == [6, *range(9, 36)]
    assert (design.counts.missing, design.counts.zero_weight) == (7, 1)
    assert design.index.equals(data.index[design.positions])
    assert design.column("g").isna().tolist() == data.g.isna().tolist()
    assert design.further["zero"].spec.names == ("Intercept", "h[T.v]")
    used = plots.iloc[design.positions]
    assert_allclose(np.c_[design.further["zero"].x()[:, 1:], design.offset], np.c_[used.h == "v", used.z])
    assert design.frame.x.tolist() == used.x.tolist()
    assert design.for_new(plots[["x", "z", "k"]], noise_columns=False).n == 36


def test_a_series_of_weights_is_aligned_by_its_index(plots):
    assert_array_equal(build_design("y ~ z", plots[5:], weights=plots.x[::-1]).weights, plots.x[5:])


@pytest.mark.parametrize(
    "weights", ["z", "g", [1, 2], 2.0, np.zeros(36), np.full(36, np.inf), pd.Series(1.0, range(1, 37))]
)
def test_faulty_weights_are_refused(plots, weights):
    with pytest.raises(BayesFormulaError, match="weight"):
        build_design("y ~ x", plots, weights=weights)


def test_a_design_owns_its_data(plots):
    arrays = {"y": plots.y.to_numpy(copy=True), "x": plots.x.to_numpy(copy=True), "w": np.ones(36)}
    design = build_design("y ~ x", pd.DataFrame(arrays, copy=False), weights=arrays["w"], columns=["x"])
    for array in arrays.values():
        array[:] = 0
    assert_array_equal(np.c_[design.y, design.x()[:, 1], design.column("x")], plots[["y", "x", "x"]])
    assert design.weights.all()


@pytest.mark.parametrize("renumber", [lambda d: d[3:].reset_index(drop=True), pl.from_pandas])
def test_weights_are_not_aligned_to_renumbered_rows(plots, renumber):
    shuffled = plots.sample(frac=1, random_state=0)
    with pytest.raises(BayesFormulaError, match="index does not match"):
        build_design("y ~ z", renumber(shuffled), weights=shuffled.x)


@pytest.mark.parametrize(
    "twins",
    [
        ("a b", "a  b"),
        ("a", "a."),
        ("a", "a\u200b"),
        ("a", "\x1b[1ma\x1b[0m"),
    ],
)
def test_levels_that_look_alike_fit_with_a_warning(plots, twins):
    with pytest.warns(BayesFormulaWarning, match="kept apart"):
        build_design("y ~ g", plots.replace({"g": dict(zip("ab", twins, strict=True))}))


@pytest.mark.parametrize(
    ("weights", "remedy"),
    [("1/x", 'weights=1 / data["x"].'), ("~ k / x^2", 'weights=data["k"] / data["x"]**2.'), ("xx", "mean 'x'?")],
)
def test_weights_written_as_a_formula_are_shown_as_python(plots, weights, remedy):
    with pytest.raises(BayesFormulaError) as caught:
        build_design("y ~ z", plots, weights=weights)
    assert str(caught.value).endswith(remedy)


def test_weights_without_the_levels_of_the_index_are_refused(plots):
    with pytest.raises(BayesFormulaError, match="index does not match"):
        build_design("y ~ z", plots.set_index("g", append=True), weights=plots.x)
