"""What a fit under each family gives: predictions, ratios, checks, comparisons, pictures and the report."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from statsmodels.duration.survfunc import SurvfuncRight

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, compare, families, priors
from bayesformula.presentation.plots import predictive
from bayesformula.presentation.plots.predictive import survival

N = 120
GRADES = ["poor", "fair", "good"]
RNG = np.random.default_rng(0)
X = RNG.normal(size=N)
LATENT = X + RNG.logistic(size=N)
TIMES = np.exp(0.5 * X) * RNG.weibull(1.5, N)
TRIALS = RNG.integers(1, 12, N)
DATA = pd.DataFrame(
    {
        "x": X,
        "g": np.arange(N) % 12,
        "answer": pd.Categorical.from_codes((LATENT > 0).astype(int), ["no", "maybe"]),
        "grade": pd.Categorical.from_codes(np.digitize(LATENT, [-1, 1]), GRADES, ordered=True),
        "trials": TRIALS,
        "cases": RNG.binomial(TRIALS, special.expit(X)),
        "count": RNG.poisson(np.exp(1 + 0.5 * X)),
        "spread": RNG.poisson(np.exp(1.5 + 0.5 * X) * RNG.exponential(size=N)),
        "holes": RNG.poisson(np.exp(1.5 + 0.3 * X)) * (RNG.random(N) < 0.7),
        "time": np.minimum(TIMES, 1.5),
        "event": TIMES < 1.5,
        "share": RNG.beta(5 * special.expit(X), 5 * special.expit(-X)),
    }
)
NEW = pd.DataFrame({"x": [-1, np.nan, 2]}, index=[5, 3, 9])


@cache
def fitted(response, family):
    return blm(f"{response} ~ x", DATA, family=family)


def eta_of(fit, x):
    draws = fit.sample()
    return draws, draws.get("Intercept", 0) + x * draws["x"]


def test_predictions_are_posterior_means_on_either_scale():
    fit = fitted("answer", "binomial")
    _, eta = eta_of(fit, 2)
    assert fit.predict(NEW)[9] == pytest.approx(special.expit(eta).mean())
    assert fit.predict(NEW, scale="link")[9] == pytest.approx(eta.mean())
    assert np.isnan(fit.predict(NEW)[3])
    assert_allclose(fit.resid, (DATA["answer"] == "maybe") - fit.fittedvalues)
    assert "answer is 'maybe'" in fit.summary().as_text()
    with pytest.raises(BayesFormulaError, match="scale"):
        fit.predict(scale="logit")


def test_a_new_proportion_is_out_of_its_trials():
    fit = fitted("cbind(cases, trials - cases)", "binomial")
    _, eta = eta_of(fit, -1)
    frame = fit.get_prediction(NEW, weights=[50, 50, 50]).summary_frame(0.2)
    cdf = stats.binom.cdf(np.arange(51)[:, None], 50, special.expit(eta)).mean(axis=1)
    ends = 50 * frame.loc[5, ["obs_ci_lower", "obs_ci_upper"]].to_numpy()
    assert_allclose(ends, ends.round())
    assert_allclose(ends, np.searchsorted(cdf, [0.1, 0.9]), atol=1.01)
    successes = fit.simulate(size=20) * TRIALS
    assert_allclose(successes, successes.round())


def test_ordinal_predictions_are_of_each_category():
    fit = fitted("grade", "ordinal")
    draws, eta = eta_of(fit, 2)
    fair = special.expit(draws["cut[fair|good]"] - eta) - special.expit(draws["cut[poor|fair]"] - eta)
    frame = fit.predict(NEW)
    assert list(frame.columns) == GRADES
    assert frame.loc[9, "fair"] == pytest.approx(fair.mean())
    assert frame.loc[3].isna().all()
    table = fit.get_prediction(NEW).summary_frame()
    assert_allclose(table.loc[(9, "fair")], [fair.mean(), fair.std(), *fair.quantile([0.025, 0.975])])
    with pytest.raises(BayesFormulaError, match="one mean"):
        _ = fit.resid


def test_ratios_are_quantiles_of_the_coefficients_alone():
    fit = fitted("spread", "negativebinomial")
    wanted = np.exp(fit.sample()[["Intercept", "x"]].quantile([0.5, 0.05, 0.95]).T)
    assert_allclose(fit.summary_frame(0.1, exponentiate=True), wanted)
    text = fit.summary(exponentiate=True).as_text()
    assert "Rate ratios" in text
    assert "dispersion" in text
    for unsuited in (fitted("answer", families.Binomial("probit")), fitted("share", "gaussian")):
        with pytest.raises(BayesFormulaError, match="exponentiate"):
            unsuited.summary_frame(exponentiate=True)


def test_checks_name_the_family_that_mends_the_counts():
    assert not fitted("count", "poisson").ppc(500).loc[["dispersion", "zeros"], "note"].any()
    assert "negativebinomial" in fitted("spread", "poisson").ppc(500).loc["dispersion", "note"]
    assert not fitted("spread", "negativebinomial").ppc(500).loc["dispersion", "note"]
    assert "ZeroInflated" in fitted("holes", "poisson").ppc(500).loc["zeros", "note"]
    assert not fitted("holes", families.ZeroInflated("poisson")).ppc(500).loc["zeros", "note"]
    assert not fitted("I(count + 30)", "poisson").ppc(500).loc["zeros", "note"]
    assert "dispersion" not in fitted("answer", "binomial").ppc(50).index


def test_a_summary_warns_of_plain_overdispersion():
    assert "overdispersed" in fitted("spread", "poisson").summary().notes[0]
    assert "overdispersed" not in fitted("count", "poisson").summary().as_text()


def test_a_table_of_frequencies_is_checked_as_its_copies():
    table = DATA.assign(x=DATA["x"].round())[["x", "count"]].value_counts().sort_index().rename("w").reset_index()
    fit = blm("count ~ x", table, family="poisson", weights="w")
    checks = fit.ppc(500)
    assert checks.loc["zeros", "observed"] == pytest.approx((DATA["count"] == 0).mean())
    assert "autocorrelation" not in checks.index
    assert not checks["note"].any()
    _, tally = predictive.count_frequencies(fit.posterior.shown, np.random.default_rng(0))
    assert_array_equal(tally[0, :4], np.bincount(DATA["count"])[:4])
    plt.close(fit.plot.residuals())


def test_rows_sorted_by_outcome_are_no_series():
    assert "autocorrelation" in fitted("answer", "binomial").ppc(50).index
    assert "autocorrelation" not in blm("answer ~ x", DATA.sort_values("answer"), family="binomial").ppc(50).index


def test_only_like_observations_compare():
    counts = fitted("count", "poisson")
    assert np.isfinite(compare({"a": counts, "b": fitted("count", "negativebinomial")})["log_bayes_factor"]).all()
    with pytest.raises(BayesFormulaError, match="probability and the other a density"):
        compare({"a": counts, "b": fitted("count", "gaussian")})
    with pytest.raises(BayesFormulaError, match="censored"):
        compare({"a": fitted("Surv(time, event)", "weibull"), "b": fitted("time", "lognormal")})
    with pytest.raises(BayesFormulaError, match="weights"):
        compare({"a": counts, "b": blm("count ~ x", DATA, family="poisson", weights="trials")})
    with pytest.warns(BayesFormulaWarning, match="logit and probit"):
        compare({"a": fitted("answer", "binomial"), "b": fitted("answer", families.Binomial("probit"))})


def test_with_nothing_censored_it_is_the_gaussian_fit():
    options = {"prior": priors.Weak(scale=0.1), "weights": "trials"}
    for family in ("gaussian", "lognormal"):
        bounded = blm("censored(share, upper=2) ~ x", DATA, family=family, **options)
        plain = blm("share ~ x", DATA, family=family, **options)
        ours = bounded.summary_frame()
        theirs = plain.summary_frame()
        assert np.all(np.abs(ours["mean"] - theirs["mean"]) < 4.5 * np.hypot(ours["mcse"], theirs["mcse"]))
        error = 4.5 * np.hypot(bounded.log_marginal_likelihood_error, plain.log_marginal_likelihood_error)
        assert bounded.log_marginal_likelihood == pytest.approx(plain.log_marginal_likelihood, abs=error)


def test_no_events_are_data_under_a_proper_intercept():
    prior = {"Intercept": priors.Normal(sd=2)}
    row = blm("y ~ 1", {"y": np.zeros(20)}, prior, family="binomial").summary_frame().loc["Intercept"]
    grid = np.linspace(-15, 5, 2001)
    density = stats.norm.pdf(grid, scale=2) * special.expit(-grid) ** 20
    assert row["mean"] == pytest.approx(np.average(grid, weights=density), abs=4.5 * row["mcse"])


def test_the_intraclass_correlation_is_on_the_latent_scale():
    fit = blm("answer ~ x + (1 | g)", DATA, family="binomial")
    variance = fit.sample()["sd(Intercept|g)"] ** 2
    table = next(table for table in fit.summary().tables if "latent scale" in (table.caption or ""))
    assert table.rows[0].cells[0].value == pytest.approx((variance / (variance + np.pi**2 / 3)).mean())
    plt.close(fit.plot.groups())


def test_the_survival_curve_is_kaplan_and_meiers():
    rng = np.random.default_rng(1)
    times = rng.integers(1, 15, 60).astype(float)
    censored = 1.0 * (rng.random(60) < 0.3)
    theirs = SurvfuncRight(times, 1 - censored)
    values, above = survival(times, censored)
    assert_allclose(above[np.searchsorted(values, theirs.surv_times)], theirs.surv_prob, atol=1e-12)
    # Censoring on the left is the same seen from the other side.
    values, above = survival(-times - censored / 2, -censored)
    below = 1 - np.append(1, above)[np.searchsorted(values, -theirs.surv_times)]
    assert_allclose(below, theirs.surv_prob, atol=1e-4)


@pytest.mark.parametrize(
    ("response", "family", "heights"),
    [
        ("answer", "binomial", "Share of events"),
        ("spread", "negativebinomial", "Rows (root scale)"),
        ("grade", "ordinal", "Rows"),
        ("Surv(time, event)", "weibull", "Share above"),
        ("share", "beta", "Density"),
    ],
)
def test_each_kind_of_response_has_its_picture(response, family, heights):
    figure = fitted(response, family).plot.ppc()
    assert figure.axes[0].get_ylabel() == heights
    assert figure.axes[0].has_data()
    plt.close(figure)


def test_arviz_gets_the_censoring():
    data = fitted("Surv(time, event)", "weibull").to_arviz()
    assert_array_equal(data["constant_data"]["censoring"], ~DATA["event"])


def test_the_report_speaks_of_the_family(tmp_path):
    fitted("count", "poisson").report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for words in ("Poisson regression", "log μ = Xβ", "Rate ratios", "quantile residuals", "as many zeros"):
        assert words in page


def test_prior_predictions_need_proper_cuts_and_share_one_sigma():
    with pytest.raises(BayesFormulaError, match="always improper"):
        fitted("grade", "ordinal").simulate(prior=True)
    prior = priors.NormalInverseGamma([0, 0], cov=np.eye(2), shape=2, scale=1)
    fit = blm("Surv(time, event) ~ x", DATA, prior, family="gaussian")
    drawn = fit.simulate({"x": [0]}, 4000, prior=True)[:, 0]
    assert stats.kstest(drawn, stats.t(4).cdf).pvalue > 1e-4


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_ratios_leave_out_the_basis_of_a_smooth():
    fit = blm("count ~ x + s(g, k=4)", DATA, family="poisson", draws=50)
    assert list(fit.summary_frame(exponentiate=True).index) == ["Intercept", "x"]
    assert "Rate ratios" in fit.summary(exponentiate=True).as_text()


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_anova_gives_the_same_slopes_a_prior_beside_cuts_as_beside_an_intercept():
    fits = [
        blm("answer ~ x * C(g % 3)", DATA.assign(answer=DATA["answer"].cat.codes), "anova", family=family, draws=16)
        for family in ("ordinal", "binomial")
    ]
    ordinal, binomial = (fit.model.bound.basis for fit in fits)
    assert_allclose(ordinal @ ordinal.T, binomial[1:] @ binomial[1:].T, atol=1e-10)


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_cuts_take_a_processs_constant_out_of_its_edf_as_an_intercept_does():
    data = DATA.assign(answer=DATA["answer"].cat.codes)
    ordinal, binomial = (blm("answer ~ gp(x, length=2, sd=2)", data, family=name) for name in ("ordinal", "binomial"))
    assert_allclose(ordinal.edf, binomial.edf, rtol=4 * np.sqrt(2 * 2 / 2000))  # two variances, of 2,000 draws each


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_counted_rows_give_a_group_slope_the_prior_of_their_copies():
    counted = blm("count ~ (0 + x | g)", DATA, family="poisson", weights="trials", draws=16)
    assert counted.model.groups[0].sds[0].scale == pytest.approx(2.5 / X.repeat(TRIALS).std())


def test_a_posterior_of_log_y_is_no_prior_for_y():
    prior = blm("time ~ x", DATA, family="lognormal").as_prior()
    assert blm("time ~ x", DATA, prior, family="lognormal").method == "exact"
    with pytest.raises(BayesFormulaError, match="different units"):
        blm("time ~ x", DATA, prior)


def test_the_cuts_of_an_ordinal_fit_use_up_degrees_of_freedom():
    x = np.random.default_rng(0).normal(size=60)
    data = pd.DataFrame({"x": x, "y": np.arange(60) % 4})
    assert blm("y ~ x", data, family="ordinal").df_resid == 60 - 1 - 3
