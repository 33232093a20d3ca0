"""A random-effects meta-analysis with a known sd between studies, whose posterior is normal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, blm, noise, priors
from bayesformula.analysis.estimates import intraclass_correlations
from bayesformula.presentation.plots.meta_analysis import pooled_effect, true_effects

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
    shrunken = true_effects(fit.posterior, 0.05)
    _, new_study = pooled_effect(fit.posterior, np.arange(9), [], 0.05)
    own_share = TAU**2 / (TAU**2 + 1 / studies["w"])
    assert_allclose(shrunken[0], mean + own_share * (studies["y"] - mean), atol=QUANTILE_ERROR * TAU / 2)
    sd = np.sqrt(variance + TAU**2)
    assert_allclose(new_study, mean + Z * sd * np.array([0, -1, 1]), atol=QUANTILE_ERROR * sd)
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


def diamonds(ax):
    """The lower end, centre and upper end of each."""
    return np.array([patch.get_xy()[:3, 0] for patch in ax.patches])


@pytest.mark.parametrize("tau", [0, TAU])
def test_subgroups_under_a_covariance_are_generalised_least_squares(studies, tau):
    data = studies.assign(arm=np.resize(["$_^$", "b"], 9))
    errors = studies["w"].to_numpy() ** -0.5
    matrix = np.outer(errors, errors) * (0.5 + 0.5 * np.eye(9))
    known = {"prior": priors.Reference(sigma=1), "noise": noise.Covariance(matrix)}
    fit = blm("y ~ arm + (1 | study)", data, group_prior=tau, **known) if tau else blm("y ~ arm", data, **known)
    figure = fit.plot.forest(by="arm", order="y")
    figure.canvas.draw()
    x = pd.get_dummies(data["arm"]).to_numpy(float)
    weighted = np.linalg.solve(matrix + tau**2 * np.eye(9), x)
    cov = np.linalg.inv(x.T @ weighted)
    rows = np.vstack([np.eye(2), x.mean(axis=0)])
    means, sds = rows @ cov @ weighted.T @ data["y"], np.sqrt(np.diag(rows @ cov @ rows.T))
    scores = (diamonds(figure.axes[0]) - means[:, None]) / sds[:, None]
    assert_allclose(scores, [[-Z, 0, Z]] * 3, atol=QUANTILE_ERROR if tau else 1e-5)
    intervals, squares = figure.axes[0].collections[:2]
    assert_allclose(np.array(intervals.get_segments())[:, 1, 0], data["y"] + Z * errors, atol=1e-6)
    assert list(np.argsort(squares.get_offsets()[:, 1])) == list(data.sort_values(["arm", "y"]).index)
    assert np.corrcoef(squares.get_sizes(), data["w"])[0, 1] == pytest.approx(1)


def test_a_subgroup_that_is_a_grouping_keeps_its_effect(studies):
    data = studies.assign(lab=np.arange(9) // 3, y=studies["y"] + np.arange(9) // 3)
    fit = blm("y ~ 1 + (1 | lab/study)", data, priors.Reference(sigma=1), weights="w", group_prior=TAU)
    labs = np.eye(3)[data["lab"]]
    # The flat intercept is a normal one with a vast variance.
    between = 1e6 + TAU**2 * np.eye(3)
    means = between @ labs.T @ np.linalg.solve(labs @ between @ labs.T + np.diag(TAU**2 + 1 / data["w"]), data["y"])
    assert_allclose(diamonds(fit.plot.forest(by="lab").axes[0])[:3, 1], means, atol=QUANTILE_ERROR * TAU / 2)


def test_the_funnel_is_about_the_pooled_effect(fit, studies):
    mean, variance = pooled(studies)
    (ax,) = fit.plot.funnel().axes
    region, points = ax.collections
    assert_allclose(points.get_offsets(), np.c_[studies["y"], studies["w"] ** -0.5])
    assert ax.get_ylim()[1] == 0
    x, error = region.get_paths()[0].vertices.T
    assert_allclose(np.abs(x - mean), Z * error, atol=QUANTILE_ERROR * np.sqrt(variance) / 2)
    x, error = ax.lines[-1].get_xydata().T
    assert_allclose(
        x, mean + Z * np.sqrt(variance + TAU**2 + error**2), atol=QUANTILE_ERROR * np.sqrt(variance + TAU**2)
    )


def test_a_funnel_of_residuals_takes_out_the_moderators(studies):
    x = np.arange(9.0)
    fit = blm("y ~ x", studies.assign(x=x), priors.Reference(sigma=1), weights="w")
    line = np.polyval(np.polyfit(x, studies["y"], 1, w=studies["w"] ** 0.5), x)
    points = fit.plot.funnel(residuals=True, exponentiate=True).axes[0].collections[-1]
    assert_allclose(points.get_offsets()[:, 0], np.exp(studies["y"] - line))


@pytest.mark.parametrize("arguments", [{"by": "region"}, {"order": "region"}, {"by": ["study"]}])
def test_a_forest_is_split_and_ordered_only_by_columns_that_the_model_reads(fit, arguments):
    with pytest.raises(BayesFormulaError, match=f"{next(iter(arguments))} must be a column that the model reads"):
        fit.plot.forest(**arguments)
