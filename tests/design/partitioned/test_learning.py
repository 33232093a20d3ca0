"""A Dask frame teaches a formula what the same rows in pandas do."""

import pickle
import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm
from bayesformula.design.columns import clean
from bayesformula.design.partitioned.pooling import Moments


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "x * g + flag + C(dose)",
        "0 + relevel(g, 'n') + C(h, Sum) + offset(log(x))",
        "scale(x) + center(z) + standardize(w) + scale(dose, center=False)",
        "poly(x, 5) + poly(scale(z), 2):h + poly(w, 2, raw=True)",
        "bs(x, knots=c(4, 6)) + ns(z, knots=c(0))",
        "I((x - mean(x)) / sd(x)) + I(z / z.abs().max()) + I(w / np.std(w) + len(w)) + I(dose / dose.sum())",
        "cut(x, c(0, mean(x), 20)) + I(dose > mean(dose)) + g.str.upper() + factor(round(w))",
        "I(x / var(x)) + exp(flag) + cut(z, seq(-9, 9, 9))",
        "I((day - day.min()).dt.days) + I(g == 'k')",
    ],
)
def test_terms(data, split, assert_same, terms):
    got, want = (blm(f"y ~ {terms}", frame, weights="w") for frame in (split(data), data))
    assert_same(got, want)
    new = data.tail(12)
    pd.testing.assert_series_equal(got.predict(new), want.predict(new), rtol=1e-9)
    counts = [(fit.model.design.counts.missing, fit.model.design.counts.zero_weight) for fit in (got, want)]
    assert counts[0] == counts[1]


def test_moments_keep_their_digits_far_from_zero():
    values = np.random.default_rng(0).exponential(size=600)
    parts = [Moments.of(clean("x", pd.Series(part + 1e8)), 4) for part in np.split(values, [1, 3, 400])]
    whole = parts[0].merged(parts[1]).merged(parts[2].merged(parts[3]))
    for power in range(8):
        assert whole.weights @ (whole.nodes - 1e8) ** power == pytest.approx(np.sum(values**power), rel=1e-6)


@pytest.mark.parametrize(
    ("terms", "passes"),
    [
        ("x + log(w) + x:z", 1),
        ("x * g + C(dose) + I(z > 0)", 2),
        ("scale(x) + poly(z, 3) + g", 2),
        ("poly(scale(x), 2)", 3),
    ],
)
def test_passes_over_the_data(data, split, terms, passes):
    frame = split(data.assign(w=data["w"] + 1))
    fit = blm(f"y ~ {terms}", frame)
    str(fit.summary())
    fit.bayes_factor("y ~ 1")
    fit.get_prediction().summary_frame()
    assert len(frame.reads) == passes * frame.npartitions


def test_what_comes_to_the_client_does_not_grow_with_the_rows(data, split):
    sizes = []

    def measuring(*arguments, **options):
        results = dask.get(*arguments, **options)
        sizes[-1] += len(pickle.dumps(results))
        return results

    for copies in (1, 50):
        sizes.append(0)
        with dask.config.set(scheduler=measuring):
            fit = blm("y ~ poly(x, 2) + g + I(z - z.mean())", split(pd.concat([data] * copies), (0, 90)))
            fit.marginal_means("g")
    assert 0 < sizes[1] < 1.1 * sizes[0]


def test_only_the_needed_columns_are_read(data):
    asked = set()

    def read(number, columns=None):
        asked.update(columns or data.columns)
        return data[columns or data.columns]

    blm("y ~ x + g", dd.from_map(read, [0], meta=data.iloc[:0]), weights="w")
    assert asked == {"y", "x", "g", "w"}


def test_known_categories_keep_their_order(data, split, assert_same):
    data["g"] = pd.Categorical(data["g"], ["o", "unused", "k", "n", "m"])
    assert_same(blm("y ~ g", split(data)), blm("y ~ g", data))


def test_unknown_categories_do_not_depend_on_the_partitions(data, split, assert_same):
    formula = "y ~ g + I(g.cat.codes * x)"
    assert_same(blm(formula, split(data).astype({"g": "category"})), blm(formula, data.astype({"g": "category"})))


def test_dtypes_that_differ_between_partitions(data, joined, assert_same):
    data["part"] = data["dose"] / 10
    first = data.iloc[:50].astype({"dose": "Int8", "part": "float32", "g": "category", "flag": "boolean"})
    second = data.iloc[50:100].astype({"dose": float, "x": object, "g": object, "flag": object})
    blank = data.iloc[:2].assign(x=None, g=None)
    formula = "y ~ x + g + flag + C(part) + dose:x"
    assert_same(blm(formula, joined([first, blank, second, data.iloc[100:]])), blm(formula, data))


def test_a_factor_that_is_numbers_in_one_partition(data, joined, assert_same):
    first, second = data.iloc[:100].assign(g=np.arange(100) % 5), data.iloc[100:].astype({"g": object})
    second["g"] = second["g"] + second["h"]
    assert_same(blm("y ~ g", joined([first, second])), blm("y ~ g", pd.concat([first, second])))


def demeaned(x):
    return x - x.mean()


@pytest.mark.parametrize(
    "term",
    [
        "I(x.cumsum())",
        "I(x.rank())",
        "I(x - median(x))",
        "I(x > x.quantile(0.9))",
        "cut(x, quantile(x, c(0, 0.5, 1)), include.lowest=TRUE)",
        "I(x / x.cumsum().max())",
        "I(x - x[x > 3].mean())",
        "scale(x, center=w)",
        "demeaned(dose)",  # zero within each partition
        "I(x.groupby(place).transform('mean'))",  # x itself within each partition
    ],
)
def test_a_term_that_needs_other_rows_is_refused_by_name(data, split, term):
    with pytest.raises(BayesFormulaError) as refusal:
        blm(f"y ~ {term}", split(data.assign(place=np.arange(180) % 60), (0, 60, 120)))
    assert term in str(refusal.value)


@pytest.mark.parametrize("term", ["bs(x, df=5)", "ns(x, df=3)", "cr(x, df=4)"])
def test_knots_at_quantiles_are_refused(data, split, term):
    with pytest.raises(BayesFormulaError, match="Give the knots"):
        blm(f"y ~ {term}", split(data))


@pytest.mark.parametrize(
    ("formula", "change", "words"),
    [
        ("y ~ x", lambda d: {"x": d["x"].mask(d.index == 400, np.inf)}, "'x' is infinite in rows 400"),
        ("y ~ log(z)", lambda d: {}, r"log\(z\) is infinite or undefined"),
        ("y ~ scale(log(z))", lambda d: {}, "is infinite or undefined"),
        ("y ~ poly(dose, 3)", lambda d: {}, "only 3 distinct values"),
        ("y ~ x", lambda d: {"x": np.nan}, "Each of the 180 rows has a missing value: 180 in 'x'"),
        ("y ~ g", lambda d: {"g": "a"}, "only one level"),
        ("y ~ g", lambda d: {"g": d["g"].replace("k", "m ")}, "surrounding spaces"),
        ("y ~ g", lambda d: {"g": [f"id{i}" for i in range(180)]}, "a level for every row"),
        ("y ~ x", lambda d: {"x": d["dose"].astype(str)}, "numbers as text"),
        ("y ~ scale(g)", lambda d: {}, "'g' holds text"),
        ("y ~ day", lambda d: {}, "holds dates"),
        ("g ~ x", lambda d: {}, "needs numbers"),
        ("y ~ xx", lambda d: {}, "Did you mean 'x'"),
        ("y ~ x + I(2 * x + 1)", lambda d: {}, "linear combination"),
    ],
)
def test_the_refusals_are_those_of_pandas(data, split, formula, change, words):
    data = data.assign(**change(data))
    for frame in (data, split(data)):
        with pytest.raises(BayesFormulaError, match=words):
            blm(formula, frame)


def test_levels_that_look_alike_across_partitions_warn(data, split):
    with pytest.warns(BayesFormulaWarning, match="differ only by case"):
        blm("y ~ g", split(data.assign(g=data["g"].replace("k", "M"))))


def test_a_frame_that_changes_between_passes_is_refused(data):
    sizes = iter([100, 90])
    frame = dd.from_map(lambda _: data.iloc[: next(sizes)], [0], meta=data.iloc[:0])
    with pytest.raises(BayesFormulaError, match="persist"):
        blm("y ~ g", frame)


def test_pandas_never_imports_dask():
    fit = "bayesformula.blm('y ~ x', dict(x=[1, 2, 4], y=[1, 3, 2]))"
    script = f"import sys, bayesformula; {fit}.resid; sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
