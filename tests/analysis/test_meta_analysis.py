"""A random-effects meta-analysis with a known sd between studies, whose posterior is normal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, blm, priors
from bayesformula.analysis.estimates import intraclass_correlations
from bayesformula.presentation.plots.forest import study_intervals

TAU = 0.4
Z = 1.959964
QUANTILE_ERROR = 4 * 0.043  # sds: four times the error of a 2.5% quantile of 4,000 draws


@pytest.fixture(scope="module")
def studies():
    rng = np.random.default_rng(1)
    variance = rng.uniform(0.02, 0.4, 9)
    return pd.DataFrame(
        {"study": list("abcdefghi"), "y": rng.normal(-0.5, np.sqrt(variance + TAU**2)), "w": 1 / variance}
    )


@pytest.fixture(scope="module")
def fit(studies):
    return blm("y ~ 1 + (1 | study)", studies, priors.Reference(sigma=1), weights="w", group_prior=TAU)


def pooled(studies):
    weights = 1 / (1 / studies["w"] + TAU**2)
    return np.average(studies["y"], weights=weights), 1 / weights.sum()


def test_a_new_group_widens_the_interval_of_the_mean_but_not_twice(fit, studies):
    mean, variance = pooled(studies)
    row = fit.get_prediction({"study": ["a"], "w": [4]}, groups="new").summary_frame().iloc[0]
    for kind, sd in {"mean": np.sqrt(variance + TAU**2), "obs": np.sqrt(variance + TAU**2 + 1 / 4)}.items():
        ends = row[[f"{kind}_ci_lower", f"{kind}_ci_upper"]]
        assert_allclose(ends, [mean - Z * sd, mean + Z * sd], atol=QUANTILE_ERROR * sd)
    with pytest.raises(BayesFormulaError, match="'new'"):
        fit.predict(groups="old")


def test_the_share_between_studies_is_higgins_and_thompsons(fit, studies):
    w = studies["w"]
    typical = 8 * w.sum() / (w.sum() ** 2 - (w**2).sum())
    assert_allclose(intraclass_correlations(fit.posterior)["study"].mean, TAU**2 / (TAU**2 + typical))
    assert "I-squared" in fit.summary().as_text()


def test_the_forest_plot_has_each_study_twice(fit, studies):
    mean, variance = pooled(studies)
    found = study_intervals(fit.posterior, 0.05)
    assert_allclose(found.own[2], studies["y"] + Z / np.sqrt(studies["w"]), atol=1e-6)
    own_share = TAU**2 / (TAU**2 + 1 / studies["w"])
    assert_allclose(found.shrunken[0], mean + own_share * (studies["y"] - mean), atol=QUANTILE_ERROR * TAU / 2)
    sd = np.sqrt(variance + TAU**2)
    assert_allclose(found.new_study, mean + Z * sd * np.array([0, -1, 1]), atol=QUANTILE_ERROR * sd)
    figure = fit.plot.forest(exponentiate=True)
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == [
        *"abcdefghi",
        "Pooled effect",
        "New study",
    ]
    with pytest.raises(BayesFormulaError, match="known variances"):
        blm("y ~ 1", studies).plot.forest()


def test_the_forest_plots_numbers_share_their_decimals(fit, studies):
    texts = [text.get_text().replace("−", "-") for text in fit.plot.forest().axes[0].texts]
    half = Z / np.sqrt(studies["w"])
    expected = [f"{y:z.2f}  [{y - h:z.2f}, {y + h:z.2f}]" for y, h in zip(studies["y"], half, strict=True)]
    assert texts[: len(studies)] == expected
