"""Refusals, the summary, the plots and pickling."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, bma, priors


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ a", {"prior": "ridge"}, "g-prior"),
        ("y ~ a", {"prior": priors.JZS(sigma=2)}, "InverseGamma"),
        ("y ~ a", {"prior": priors.GPrior(sigma=priors.HalfNormal(1))}, "InverseGamma"),
        ("y ~ a + (1 | g)", {}, "group terms"),
        ("y ~ a", {"model_prior": 1}, "model_prior"),
        ("y ~ a", {"model_prior": "flat"}, "model_prior"),
        ("y ~ a", {"always": ["b"]}, "no term 'b'"),
        ("y ~ a", {"always": 3}, "list of terms"),
        ("y ~ a", {"method": "gibbs"}, "search"),
        ("y ~ a", {"draws": 1}, "draws"),
        ("y ~ 0", {}, "no terms"),
        ("y ~ a + I(2 * a)", {"always": ["a", "I(2 * a)"]}, "linear combination"),
        ("y ~ a:g + a:h", {}, "Add 'a'"),
        ("y ~ 0 + a + I(1 - a) + b", {}, "add up to a constant"),
        ("I(0 * y + 0.1) ~ a", {}, "same in every row"),
        ("exact ~ a + b + c", {}, "perfectly"),
    ],
)
def test_refusals(trial, formula, options, words):
    with pytest.raises(BayesFormulaError, match=words):
        bma(formula, trial.eval("exact = 2 * a + 1e4"), **options)


def test_enumeration_has_a_limit(regression):
    with pytest.raises(BayesFormulaError, match="at most"):
        bma("y ~ .", regression(50, 23, [1.0]), method="enumeration")


def test_one_row_is_too_few(trial):
    with pytest.raises(BayesFormulaError, match="too few"):
        bma("y ~ 1", trial[:1])


@pytest.mark.parametrize("form", ["text", "html", "latex", "csv", "markdown"])
def test_the_summary_in_every_format(trial, form):
    result = bma("y ~ a + b + g", trial, always="b")
    text = getattr(result.summary(alpha=0.1), f"as_{form}")()
    assert all(word in text for word in ("Intercept", "T.q", "beta-binomial", "enumeration", "95"))
    assert "nan" not in text.lower()
    assert f"{result.inclusion.loc['g', 'posterior']:.3f}"[:-1] in text


def test_long_models_are_shown_by_their_differences(regression):
    data = regression(200, 7, np.ones(6)).rename(columns=lambda name: name.replace("x", "predictor"))
    text = bma("y ~ .", data).summary().as_text()
    assert "best + predictor6" in text
    assert max(map(len, text.splitlines())) <= 78


@pytest.mark.parametrize("method", ["enumeration", "search"])
def test_pickling(trial, method):
    result = bma("y ~ scale(a) + g", trial, method=method)
    restored = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(restored.summary_frame(), result.summary_frame())
    assert_allclose(restored.predict(trial[:3]), result.predict()[:3])
    assert repr(restored) == f"<Average 'y ~ scale(a) + g': 36 rows, 4 models, JZS(r=0.354), {method}>"


def test_a_dask_frame_gives_the_same_average_and_lazy_predictions(trial):
    frame = pytest.importorskip("dask.dataframe").from_pandas(trial, npartitions=3)
    spread, usual = (bma("y ~ a * g + b", data, weights="w") for data in (frame, trial))
    assert_allclose(spread.inclusion, usual.inclusion, rtol=1e-8)
    assert "36" in spread.summary().as_text()
    assert_allclose(spread.predict().compute(), usual.predict())
    intervals = spread.get_prediction(frame).summary_frame().compute()
    assert_allclose(intervals, usual.get_prediction(trial).summary_frame(), rtol=1e-6)


def test_the_bars_are_the_inclusion_probabilities(trial):
    result = bma("y ~ a + `$b_^$` + g", trial.rename(columns={"b": "$b_^$"}))
    figure = result.plot.inclusion()
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    widths = [bar.get_width() for bar in figure.axes[0].patches]
    assert_allclose(widths, result.inclusion["posterior"].sort_values(ascending=False))


def test_the_map_of_models_has_areas_of_probability_by_sign(trial):
    result = bma("y ~ I(-a) + g", trial)
    ax = Figure().add_subplot()
    assert result.plot.models(ax=ax) is ax.figure
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["In, negative", "In, several coefficients", "Out"]
    widths = [sum(np.ptp(path.vertices[:, 0]) for path in cells.get_paths()) for cells in ax.collections[:2]]
    assert_allclose(widths, result.inclusion["posterior"])
