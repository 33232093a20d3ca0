"""Changes that should change no number, and text that should give a fit or a refusal, through `blm`."""

import contextlib
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm

seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)
models = st.sampled_from(
    [
        "{y} ~ {x} + {g} + {q}",
        "log({y}) ~ scale({x})*{g} + C({k})",
        "{y} - {z} ~ 0 + {h}:poly({x}, 2) + I({k}^2)",
        "{y} ~ ns({x}, df=2) + C({g}, Sum):{h} + offset({z})",
        "{y} ~ .",
    ]
)
NAMES = {name: name for name in "yxzkghq"}
AWKWARD = ["C", "I", "log", "np", "sigma", "Intercept", "class", "a b", "a.b", "a_b", "1", ".", "ｘ", "身長", "~"]


def with_gaps(data):
    return data.assign(x=data.x.mask(data.index == 4), g=data.g.mask(data.index == 9))


def numbers(model, data, names=NAMES):
    """The estimates of a fit, and its predictions with their intervals."""
    fit = blm(model.format(**names), data)
    return fit.summary_frame().to_numpy(), fit.get_prediction(data).summary_frame()


def assert_same(one, other):
    assert_allclose(one[0], other[0], rtol=1e-8, atol=1e-10)
    assert_allclose(one[1], other[1], rtol=1e-8)


@seeded
@given(
    models,
    st.lists(
        st.sampled_from(AWKWARD) | st.text(st.characters(exclude_characters="`:[(", codec="utf-8"), min_size=1),
        min_size=7,
        max_size=7,
        unique=True,
    ),
)
def test_renaming_columns(make_plots, model, names):
    data, renamed = with_gaps(make_plots()), dict(zip(NAMES, names, strict=True))
    backticked = {old: f"`{new}`" for old, new in renamed.items()}
    assert_same(numbers(model, data.rename(columns=renamed), backticked), numbers(model, data))


@seeded
@given(models, st.lists(st.text(st.characters(codec="utf-8"), max_size=5), min_size=3, max_size=3))
def test_relabelling_levels(make_plots, model, endings):
    data = with_gaps(make_plots())
    labels = {old: f"{old}_{ending}" for old, ending in zip("abc", endings, strict=True)}  # in the same order
    assert_same(numbers(model, data.assign(g=data.g.map(labels))), numbers(model, data))


@seeded
@given(models, st.permutations(range(36)))
def test_shuffling_rows(make_plots, model, order):
    data = with_gaps(make_plots())
    estimates, predictions = numbers(model, data.iloc[order])
    assert_same((estimates, predictions.sort_index()), numbers(model, data))


@seeded
@given(
    models,
    st.fixed_dictionaries(
        {
            "x": st.sampled_from(["object", "Float64", "float64[pyarrow]"]),
            "k": st.sampled_from(["int8", "uint8", "Int16", "float32", "object", "int32[pyarrow]"]),
            "g": st.sampled_from(["object", "string", "string[pyarrow]", "category"]),
            "q": st.sampled_from(["object", "boolean", "bool[pyarrow]", "int8", "float64"]),
        }
    ),
)
def test_changing_dtypes(make_plots, model, dtypes):
    data = with_gaps(make_plots())
    changed = data.astype(dtypes).assign(y=data.y.map(lambda value: Decimal(str(value))))
    assert_same(numbers(model, changed), numbers(model, data))


@seeded
@given(
    models.filter(lambda model: "." not in model),
    st.lists(st.sampled_from([*AWKWARD, "scale", "poly", "offset", "df", "X", 0, None]), min_size=1),
    st.sampled_from([np.nan, np.inf, "4,5", pd.Timestamp("2024-01-01"), 1j]),
)
def test_adding_unused_columns_and_empty_rows(make_plots, model, names, value):
    data = with_gaps(make_plots())
    wider = pd.concat([data, pd.DataFrame(value, data.index, names)], axis=1).reindex(range(38))
    estimates, predictions = numbers(model, wider)
    assert_same((estimates, predictions[:36]), numbers(model, data))


ATOMS = st.sampled_from([*NAMES, "0", "1", "2", ".", "'a'", "TRUE", "`x`", "w", "np", "-1", "0.5"])
CALLS = ["I", "C", "log", "scale", "poly", "bs", "ns", "cr", "offset", "c", "cut", "relevel", "mean", "Q", ""]
OPERATORS = ["+", "+", "-", "*", ":", "/", "^", "|", "||", "%in%", ",", "&", ">", "==", "~"]
trees = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(CALLS), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(CALLS), inner, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner)
    ),
    max_leaves=5,
)
texts = (
    trees.map("y ~ {}".format)
    | trees.map("{} ~ x".format)
    | st.text("yxgk~+-*:/^()[]{}`'\"%.,01 \\\n#", max_size=12).map("y ~ {}".format)
    | st.text(max_size=12)
)


@settings(seeded, max_examples=400)
@given(texts)
def test_any_text_gives_a_fit_or_a_refusal(make_plots, formula):
    with contextlib.suppress(BayesFormulaError), warnings.catch_warnings():
        warnings.simplefilter("ignore", BayesFormulaWarning)
        assert np.isfinite(blm(formula, make_plots(), draws=10).params).all()
