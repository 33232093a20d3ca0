"""Absorbed factors give the posterior of their flat dummies."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, bma, compare, noise, priors

RNG = np.random.default_rng(0)
N = 90
DATA = pd.DataFrame(
    {
        "firm": RNG.permutation(N) % 12,
        "year": RNG.integers(2001, 2006, N),
        "x": RNG.normal(size=N),
        "kind": RNG.choice(["a", "b", "c"], N),
        "w": RNG.uniform(0.5, 2, N),
    }
).assign(y=lambda d: 9 + 0.5 * d["x"] + np.sin(d["firm"]) + 0.2 * (d["year"] - 2003) + RNG.normal(size=N))
ABSORBED = "y ~ x * kind | firm + year"
DUMMIES = "y ~ x * kind + C(firm) + C(year)"
PRIORS = {
    "exact": None,
    "quadrature": priors.Normal(sd={"x": 0.2}),
    "sigma": priors.Reference(sigma=priors.HalfNormal(1)),
}


def pair(data=DATA, prior=None, **options):
    return (blm(formula, data, prior, weights="w", **options) for formula in (ABSORBED, DUMMIES))


@pytest.mark.parametrize("spread", [1, 1e6], ids=["modest effects", "effects that leave almost nothing"])
@pytest.mark.parametrize("reach", [200, 12], ids=["crossed at random", "a weakly connected band"])
def test_many_levels_keep_the_digits_of_the_dummies(reach, spread):
    rng = np.random.default_rng(1)
    a = np.arange(6000) % 220
    b = (a + rng.integers(reach, size=6000)) % 200
    x, errors = rng.normal(size=(2, 6000))
    data = pd.DataFrame({"a": a, "b": b, "x": x, "y": x + errors + spread * (np.sin(a) + np.cos(b))})
    fit = blm("y ~ x | a + b", data)
    columns = np.column_stack([x, np.eye(220)[a], np.eye(200)[b, 1:]])
    coefficients, rss, *_ = np.linalg.lstsq(columns, x + errors)
    assert_allclose(fit.params["x"], coefficients[0], rtol=1e-8)
    assert_allclose(fit.resid, x + errors - columns @ coefficients, atol=1e-6)
    assert_allclose(np.sum(fit.posterior.model.statistics.y[2:] ** 2), rss[0], rtol=1e-8)


@pytest.mark.parametrize("prior", PRIORS)
def test_results_are_those_of_the_dummies(prior):
    fit, dummies = pair(prior=PRIORS[prior])
    frame = fit.summary_frame()
    assert "Intercept" not in frame.index
    assert_allclose(frame, dummies.summary_frame().loc[frame.index], atol=1e-6)
    results = [
        lambda one: [one.df_resid, one.rsquared, one.bayes_factor(drop="x:kind", prior="partialjzs").log],
        lambda one: one.bayes_factors("partialjzs").loc[["x", "kind", "x:kind"], "log_bayes_factor"],
        lambda one: one.get_prediction().summary_frame(),
        lambda one: one.get_prediction(DATA[:9].assign(year=2002)).summary_frame(),
        lambda one: one.loo().pointwise,
        lambda one: [one.loo().p_eff, one.waic().elpd, one.waic().p_eff],
        lambda one: [one.posterior.leverage(), one.posterior.outlyingness()],
        lambda one: one.marginal_means("kind"),
        lambda one: one.marginal_means("kind", weights="proportional"),
        lambda one: one.pairwise("kind"),
        lambda one: one.avg_predictions("kind", by="year").summary_frame(),
        lambda one: one.avg_comparisons("year").summary_frame(),
        lambda one: one.avg_comparisons("kind").summary_frame(),
        lambda one: one.avg_slopes("x", by="firm").summary_frame(),
    ]
    if prior != "sigma":  # where a hypothesis leaves two unknown scales, and so needs sampling
        results.append(lambda one: one.hypothesis("x = 0.3").log_bayes_factor)
    for result in results:
        assert_allclose(result(fit), result(dummies), atol=1e-6)


def test_draws_hold_the_uncertainty_of_the_effects():
    fit, dummies = pair()
    size = 20_000
    simulated = fit.simulate(DATA[:5], size)
    wanted = dummies.get_prediction(DATA[:5])
    assert_allclose(simulated.std(axis=0), wanted.se_obs, rtol=4.5 / np.sqrt(2 * size))
    assert_allclose((simulated.mean(axis=0) - wanted.predicted_mean) / wanted.se_obs, 0, atol=4.5 / np.sqrt(size))
    shared = ["skewness", "kurtosis", "outlier", "heteroscedasticity"]
    assert_allclose(*(one.ppc().loc[shared, "p_value"] for one in (fit, dummies)), atol=4.5 * np.sqrt(0.5 / 4000))
    averages = fit.avg_predictions("kind")
    assert_allclose(averages.sample(size).std(), averages.summary_frame()["sd"], rtol=4.5 / np.sqrt(2 * size))


def test_lognormal_predictions_are_those_of_the_dummies():
    got, wanted = (one.get_prediction(DATA[:6]).summary_frame() for one in pair(family="lognormal"))
    assert_allclose(got.filter(like="obs"), wanted.filter(like="obs"))
    assert_allclose((got["mean"] - wanted["mean"]) / wanted["mean_se"], 0, atol=4.5 * np.sqrt(2 / 4000))


def test_loo_of_a_singleton_and_of_a_gross_outlier():
    data = DATA.assign(firm=DATA["firm"].mask(DATA.index == 0, 99), y=DATA["y"].mask(DATA.index == 1, 1e6))
    with pytest.warns(BayesFormulaWarning, match="no left-out prediction"):
        got, wanted = (one.loo().pointwise for one in pair(data))
    assert_allclose(got, wanted, rtol=1e-6)


def test_a_standardising_prior_sees_the_columns_as_they_are():
    ridge = blm("y ~ x | firm", DATA, priors.Ridge(30.0, sigma=1.0))
    normal = blm("y ~ x + C(firm)", DATA, priors.Normal(sd={"x": 30**-0.5 / DATA["x"].std(ddof=0)}, sigma=1.0))
    assert_allclose(ridge.conf_int(), normal.conf_int().loc[["x"]])


def test_a_smooth_beside_absorbed_factors():
    fit, dummies = (blm(f"y ~ s(x, k=5) {rest}", DATA, priors.Reference(sigma=1)) for rest in ("| firm", "+ C(firm)"))
    assert_allclose(fit.get_prediction().summary_frame(), dummies.get_prediction().summary_frame(), rtol=1e-6)
    assert_allclose(fit.edf, dummies.edf, rtol=1e-6)


def test_spellings_updates_and_comparisons():
    fit = blm("y ~ x + kind | firm + year", DATA)
    assert_allclose(blm("y ~ . - w | year + firm", DATA).params, fit.params)
    assert_allclose(blm(fit.formula, DATA[:30]).update(DATA[30:]).conf_int(), fit.conf_int())
    assert_allclose(pickle.loads(pickle.dumps(fit)).fittedvalues, fit.fittedvalues)
    assert blm("y ~ x | kind^year", DATA).df_resid == blm("y ~ x + kind:C(year)", DATA).df_resid
    assert_allclose(blm("y ~ 1 | firm", DATA).fittedvalues, DATA.groupby("firm")["y"].transform("mean"))
    wanted = fit.bayes_factor(drop="kind")
    assert wanted.against == "y ~ x | firm + year"
    assert fit.bayes_factor(". ~ . - kind").log == pytest.approx(wanted.log)
    logs = compare({"with": fit, "without": blm(wanted.against, DATA)})["log_bayes_factor"]
    assert logs["with"] - logs["without"] == pytest.approx(wanted.log)


def test_levels_that_no_rows_connect_are_not_predicted():
    data = DATA[(DATA["firm"] < 6) == (DATA["year"] < 2003)]
    fit = blm("y ~ x | firm + year", data)
    assert_allclose(fit.predict(data), fit.fittedvalues)
    for call in (lambda: fit.predict(data.assign(year=2001)), lambda: fit.avg_predictions("year")):
        with pytest.raises(BayesFormulaError, match="connects"):
            call()


def test_the_report_names_the_factors(tmp_path):
    blm("y ~ x | firm", DATA).report(tmp_path / "report.html")
    assert "firm (12 levels)" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + I(2.7 * firm + year) | firm + year", {}, "explain 'I"),
        ("y ~ x + I(x + year) | year", {}, "before it explain 'I"),
        ("y ~ x | C(w)", {}, "each level has one row"),
        ("I(firm + 2 * x) ~ x | firm", {}, "perfectly"),
        ("y ~ 1 + x | firm", {}, "parentheses"),
        ("y ~ x | firm | year", {}, "more than one"),
        ("y ~ x | firm[x]", {}, "slopes"),
        ("y ~ x | firm", {"noise": noise.Covariance(np.eye(N))}, "absorbed 'firm'.*Covariance"),
        ("y ~ x | firm", {"family": "gamma"}, "absorbed 'firm'.*Gamma"),
        ("y ~ x | firm", {"method": "hmc"}, "does not apply"),
    ],
)
def test_models_that_are_refused(formula, options, message):
    with pytest.raises(BayesFormulaError, match=message):
        blm(formula, DATA, **options)


def test_questions_that_are_refused():
    fit = blm("y ~ x | firm", DATA, "jzs")
    calls = {
        "absorbed 'firm' that was not fitted": lambda: fit.predict(DATA.assign(firm=99)),
        "absorb the same": lambda: fit.bayes_factor("y ~ x"),
        "no marginal likelihood": lambda: fit.log_marginal_likelihood,
        "bma takes no absorbed": lambda: bma("y ~ x | firm", DATA),
        "'year' is absorbed": lambda: blm("y ~ x:C(year) | year", DATA).marginal_means("year"),
        r"'y ~ x \| id'": lambda: blm("y ~ C(id)", {"y": np.arange(6000.0), "id": np.arange(6000) % 2000}),
    }
    for message, call in calls.items():
        with pytest.raises(BayesFormulaError, match=message):
            call()
