"""Fits with smooths against dense algebra, and all that is reported of them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from generative_curves import Spline
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, bma, compare, noise, priors, summary_table

RNG = np.random.default_rng(0)
N = 36
DATA = pd.DataFrame({"x": RNG.uniform(0, 6, N), "a": RNG.normal(size=N), "g": np.resize(["p", "q"], N)}).assign(
    y=lambda d: np.sin(d["x"]) + d["a"] + 0.4 * RNG.normal(size=N)
)
FULL = "y ~ s(x, k=40) + a"


@pytest.fixture(scope="module")
def fit():
    return blm(FULL, DATA)


def waves(cycles, n):
    rng = np.random.default_rng(1)
    x = rng.random(n)
    return pd.DataFrame({"x": x, "y": np.sin(2 * np.pi * cycles * x) + 0.3 * rng.normal(size=n)})


def test_one_smooth_is_the_smoothing_spline_averaged_over_its_penalty(fit):
    flat = np.column_stack([np.ones(N), DATA[["a", "x"]]])
    contrasts = np.linalg.svd(flat)[0][:, 3:]
    variances, axes = np.linalg.eigh(contrasts.T @ Spline(("x",)).covariance(DATA, N) @ contrasts)
    axes = contrasts @ axes
    signal = DATA["y"].to_numpy() @ axes
    log_tau = np.linspace(-15, 15, 3001)
    kept = 1 / (1 + np.exp(2 * log_tau)[:, None] * variances.clip(0))  # of each signal, in the residuals
    log_ratio = np.log(kept).sum(axis=1) / 2 - (N - 3) / 2 * np.log(kept @ signal**2 / (signal @ signal))
    log_joint = log_ratio + stats.halfcauchy.logpdf(np.exp(log_tau)) + log_tau + np.log(0.01)
    weights = special.softmax(log_joint)

    assert fit.method == "quadrature"
    assert_allclose(fit.resid, axes @ (weights @ kept * signal), atol=1e-5)
    line = blm("y ~ a + x", DATA)
    assert fit.bayes_factor(line.formula).log == pytest.approx(special.logsumexp(log_joint), abs=1e-4)
    table = compare({"curve": fit, "line": line})["log_bayes_factor"]
    assert table["curve"] - table["line"] == pytest.approx(special.logsumexp(log_joint), abs=1e-4)
    # The trace of the influence matrix, and a little for learning the penalty.
    assert 0 < fit.edf.iloc[0] - (1 + weights @ (1 - kept).sum(axis=1)) < 0.7


def test_a_known_process_has_the_dense_posterior_also_far_from_the_data():
    fit = blm("y ~ gp(x, sd=1.5, length=0.8)", DATA, priors.Reference(sigma=1))
    new = np.r_[np.linspace(-2, 8, 41), 50]
    scaled = np.sqrt(5) * abs(np.r_[DATA["x"], new][:, None] - DATA["x"].to_numpy()) / 0.8
    within, across = np.split(1.5**2 * (1 + scaled + scaled**2 / 3) * np.exp(-scaled), [N])
    precision = np.linalg.inv(within + np.eye(N))
    to_intercept = precision.sum(axis=0) / precision.sum()
    left = 1 - (across @ precision).sum(axis=1)
    gain = across @ precision + np.outer(left, to_intercept)
    variance = 1.5**2 - (across @ precision * across).sum(axis=1) + left**2 / precision.sum()
    influence = np.eye(N) - precision + np.outer(precision.sum(axis=1), to_intercept)
    found = fit.get_prediction({"x": new}).summary_frame()
    assert fit.method == "exact"
    assert_allclose(found["mean"], gain @ DATA["y"], atol=2e-3)
    assert_allclose(found["mean_se"], np.sqrt(variance), rtol=2e-3)
    assert fit.edf.iloc[0] == pytest.approx(np.trace(influence) - 1, abs=0.01)


def test_results_list_no_basis_coefficient(fit):
    listed = ["Intercept", "a"]
    assert list(fit.summary_frame().index) == list(fit.sample(5)) == [*listed, "sigma"]
    assert list(fit.bse.index) == list(fit.conf_int().index) == list(fit.cov_params()) == listed
    assert fit.contrast([0, 1])["mean"].iloc[0] == pytest.approx(fit.params["a"])
    assert fit.prior == priors.Reference()
    assert fit.df_resid == pytest.approx(N - 2 - fit.edf.sum(), abs=0.5)
    for table in (fit.summary(), summary_table({"curve": fit})):
        assert "s(x, k=40)" in table.as_text()
        assert f"{fit.edf.iloc[0]:.1f}" in table.as_text()
        assert "bend" not in table.as_text()


@pytest.mark.parametrize(
    "prior",
    [priors.Normal(mean=[0, 0], sd=[np.inf, 0.01], sigma=0.4), {"*": priors.Normal(sd=0.01, sigma=0.4)}],
    ids=["vector", "mapping"],
)
def test_a_prior_in_the_datas_units_leaves_the_smooth_alone(prior):
    fit = blm("y ~ s(x) + a", DATA, prior)
    moved = blm("y ~ s(x) + a", DATA.assign(x=DATA["x"] / 1e4), prior)
    assert abs(fit.params["a"]) < 0.05
    assert_allclose(fit.fittedvalues, moved.fittedvalues, atol=1e-6)
    assert fit.bayes_factor("y ~ x + a").log == pytest.approx(moved.bayes_factor("y ~ x + a").log, abs=1e-5)


def test_a_line_that_the_formula_has_already_is_not_counted_twice(fit):
    twice = blm(f"{FULL} + x", DATA)
    assert_allclose(twice.fittedvalues, fit.fittedvalues, atol=1e-6)
    assert twice.bayes_factor(drop="x").log == pytest.approx(0, abs=1e-6)
    assert twice.bayes_factor(drop="s(x, k=40)").log == pytest.approx(fit.bayes_factor("y ~ a + x").log, abs=1e-6)


def test_the_edf_from_draws_is_that_of_the_closed_form():
    """With so many degrees of freedom the t errors are normal, but they take the way through the rows."""
    exact = blm("y ~ s(x, k=12) + a", DATA)
    sampled = blm(exact.formula, DATA, noise=noise.StudentT(1e4))
    # A sum of about edf squares, each known to √(2/ESS), from an ESS of 1,000 or more.
    assert sampled.edf.iloc[0] == pytest.approx(exact.edf.iloc[0], abs=4 * np.sqrt(2 * 6 / 1000))
    pyplot.close(sampled.plot.trace())


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_each_level_learns_its_own_wiggliness():
    data = pd.concat([waves(2, 150).assign(g="wavy"), waves(0, 150).assign(g="flat")], ignore_index=True)
    edf = blm("y ~ g + s(x, by=g)", data, draws=250).edf
    assert edf["s(x, by=g)[flat]"] < 4
    assert edf["s(x, by=g)[wavy]"] > 8


def test_a_number_in_by_multiplies_the_curve():
    rng = np.random.default_rng(2)
    x, dose = rng.uniform(0, 6, (2, 300))
    fit = blm("y ~ s(x, by=dose)", {"x": x, "dose": dose, "y": dose * (2 + np.sin(x)) + rng.normal(size=300)})
    slopes = fit.slopes("dose", by="x", at={"x": [1, 3, 5]})
    assert (abs(slopes["mean"] - 2 - np.sin([1, 3, 5])) < 4 * slopes["sd"]).all()


@pytest.mark.parametrize(("cycles", "sign"), [(3, "it uses"), (25, "similar residuals")])
def test_a_given_basis_that_is_too_small_is_named(cycles, sign):
    with pytest.warns(BayesFormulaWarning, match=f"basis of s.x, k=10.*{sign}.*k=20"):
        fit = blm("y ~ s(x, k=10)", waves(cycles, 1000))
    assert "too small" in fit.summary().as_text()


def test_a_default_basis_grows_to_suit_the_data():
    fit = blm("y ~ s(x)", waves(12, 500))
    assert fit.summary_frame().loc["sigma", "mean"] == pytest.approx(0.3, abs=0.04)
    assert "enlarged" in fit.summary().as_text()


def test_update_keeps_the_basis_and_says_when_rows_leave_it(fit):
    more = DATA.assign(x=DATA["x"].to_numpy()[::-1], y=DATA["y"] + 0.1)
    updated = fit.update(dd.from_pandas(more, 2))
    assert_allclose(updated.predict(DATA), blm(FULL, pd.concat([DATA, more])).predict(DATA), atol=1e-6)
    with pytest.warns(BayesFormulaWarning, match="far beyond"):
        fit.update(more.assign(x=more["x"] + 6))


@pytest.mark.parametrize("variable", [("x", "a"), "s(x, a)"])
def test_a_surface_is_drawn_at_its_predictions(variable):
    fit = blm("y ~ s(x, a)", DATA)
    grid = pd.MultiIndex.from_product([np.linspace(-1, 2, 31), np.linspace(0, 1, 31)], names=["x", "a"])
    heights = fit.predict(grid.to_frame(index=False))
    figure = fit.plot.effect(variable, at={"x": [-1, 2], "a": [0, 1]})
    contours = figure.axes[0].collections[0]
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("x", "a")
    assert_allclose([contours.zmin, contours.zmax], [heights.min(), heights.max()])
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: blm(FULL, dd.from_pandas(DATA, 2)), r"s\(x, k=40\).*Dask"),
        (lambda fit: bma(FULL, DATA), "no smooths"),
        (lambda fit: blm(FULL, DATA, {"s(x, k=40)": priors.Normal(sd=1)}), "prior of its own"),
        (lambda fit: blm(FULL, DATA, noise=noise.Clustered()), r"no s\(\) or gp"),
        (lambda fit: fit.as_prior(), "smooth"),
        (lambda fit: fit.bayes_factor("y ~ s(a)"), "not a sub-model"),
        (lambda fit: blm("y ~ s(x, bs='cc')", DATA).bayes_factor("y ~ x"), "not a sub-model"),
        (lambda fit: blm("y ~ s(x) + g", DATA).plot.effect(["x", "g"]), "two numeric columns"),
    ],
)
def test_refusals(fit, call, cause):
    with pytest.raises(BayesFormulaError, match=cause):
        call(fit)


def test_a_number_declared_as_a_factor_in_by_has_levels():
    data = DATA.assign(k=(DATA["g"] == "q") * 5)
    numbered, named = (blm(f"y ~ s(x, k=6, by={by})", data, draws=100, chains=20) for by in ("C(k)", "g"))
    means = numbered.marginal_means("k")
    assert list(means.index) == [0, 5]
    assert_allclose(means["mean"], named.marginal_means("g")["mean"])


def test_a_basis_does_not_grow_until_it_can_pass_through_every_event():
    """Counting each row twenty times makes its error look like a bend."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"z": np.arange(40), "y": rng.weibull(1.5, 40), "event": True, "w": 20})
    with pytest.warns(BayesFormulaWarning, match="too small for the data"):
        fit = blm("Surv(y, event) ~ s(z)", data, family="weibull", weights="w")
    assert fit.summary_frame().loc["sigma", "lower"] > 0.1


def test_the_seed_does_not_decide_whether_a_basis_grows(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=500)
    data = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(1.2 + np.sin(5 * x)))})
    fits = [blm("y ~ s(x)", data, family="poisson", seed=seed) for seed in range(6)]
    k = fits[0].model.spec.smooths[fits[0].model.spec.terms[-1]].k
    shares = [fit.edf.iloc[0] / (k - 1) for fit in fits]
    monkeypatch.setattr("bayesformula.analysis.smooths._NEARLY_FULL", np.median(shares))  # half of the seeds pass it
    assert len({blm("y ~ s(x)", data, family="poisson", seed=seed).posterior.centre.size for seed in range(6)}) == 1
