"""Rows and terms of further formulas in contrasts, hypotheses, priors and tests, against grids and separate fits."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, compare, families, load, noise, priors

HURDLE = families.Hurdle("poisson")
INFLATED = families.ZeroInflated("poisson", zero="~ x")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x, w = rng.normal(size=(2, 150))
    y = rng.poisson(np.exp(1.2 + 0.2 * w)) * (rng.random(150) > special.expit(-0.4 + 0.5 * x))
    columns = {"x": x, "w": w, "f": rng.choice(list("abc"), 150), "site": np.arange(150) % 15, "t": np.arange(150)}
    return pd.DataFrame({**columns, "y": y, "none": 1 * (y == 0), "size": np.exp(0.15 * x) * rng.normal(size=150)})


@pytest.fixture(scope="module")
def hurdle(data):
    return blm("y ~ x * f + w", data, family=HURDLE)


def agree(found, log, error=0.0):
    assert found.log == pytest.approx(log, abs=4 * np.hypot(found.error, error) + 0.01)


def near(fit, row, grid, weights):
    mean = (weights * grid).sum()
    frame = fit.summary_frame()
    assert frame.loc[row, "mean"] == pytest.approx(mean, abs=4 * frame.loc[row, "mcse"])
    assert frame.loc[row, "sd"] == pytest.approx(np.sqrt((weights * (grid - mean) ** 2).sum()), rel=0.07)


def stored(fit, rows):
    file = io.BytesIO()
    fit.save(file, rows=rows)
    file.seek(0)
    return load(file)


def inflated_grid(data, slopes, column):
    """Return the levels of logit π, and the log likelihood by level and slope with a flat log mean integrated out."""
    levels, means = np.linspace(-2, 1, 46), np.linspace(0.85, 1.6, 31)
    y = data["y"].to_numpy()
    logit = levels[:, None, None] + slopes[:, None] * column
    each = []
    for mean in means:
        counts = special.log_expit(-logit) + stats.poisson.logpmf(y, np.exp(mean))
        each.append(np.logaddexp(counts, np.where(y == 0, special.log_expit(logit), -np.inf)).sum(axis=-1))
    return levels[:, None], special.logsumexp(each, axis=0)


# Tests of terms


@pytest.mark.parametrize("options", [{}, {"noise": noise.Clustered("site")}])
@pytest.mark.parametrize("prior", [None, "partialjzs"])
def test_the_terms_of_a_hurdles_zeros_are_tested_as_in_a_logistic_regression(data, options, prior):
    found = blm("y ~ x * f + w", data, family=HURDLE, **options).bayes_factors(prior)
    wanted = blm("none ~ x * f + w", data, family="binomial", **options).bayes_factors(prior)
    for term, (_, log, error) in wanted.iterrows():
        own = found.loc[f"zero[{term}]"]
        assert own["log_bayes_factor"] == pytest.approx(log, abs=4 * np.hypot(error, own["error"]) + 1e-4)


@pytest.mark.parametrize(("right", "drop"), [("s(x, k=5)", ["s(x, k=5)"]), ("x + (1 | site)", ["x", "(1 | site)"])])
def test_so_are_their_smooths_and_group_terms(data, right, drop):
    fit = blm("y ~ 1", data, family=families.Hurdle("poisson", zero=f"~ {right}"))
    wanted = blm(f"none ~ {right}", data, family="binomial").bayes_factor(drop=drop)
    agree(fit.bayes_factor(drop=[f"zero[{term}]" for term in drop]), wanted.log, wanted.error)


def test_a_test_of_both_formulas_is_the_product_of_a_hurdles_two(hurdle):
    main, zero, both = (hurdle.bayes_factor(drop=drop) for drop in ("w", "zero[w]", ["w", "zero[w]"]))
    agree(both, main.log + zero.log, np.hypot(main.error, zero.error))
    assert "zero[w]" in both.against
    assert "zero[w]" not in main.against
    null = hurdle.hypothesis("w = 0 & zero[w] = 0")
    agree(both, -null.log_bayes_factor, null.error)


def test_the_summary_and_the_sensitivity_list_every_formulas_terms(hurdle):
    assert "zero[x:f] " in hurdle.summary().as_text().partition("Bayes factors for each term")[2]
    assert "zero[f[" not in hurdle.summary(drop="zero[f]").as_text()
    wide = hurdle.bayes_factor(drop="zero[w]", prior=priors.PartialJZS(scale=2))
    table = hurdle.sensitivity([4])
    agree(wide, table.loc[4, "zero[w]"], table.attrs["error"]["zero[w]"][4])


def test_the_default_test_of_extra_zeros_matches_a_grid(data):
    """The slope of a standardised column is t₃ with the scale 0.5/√2. A symmetric column has no tail to trim."""
    data = data.assign(x=stats.norm.ppf(data["x"].rank() / 151))
    slopes = np.linspace(-1, 2, 121)
    levels, log = inflated_grid(data, slopes, data["x"].to_numpy() / data["x"].std(ddof=0))
    log += stats.logistic.logpdf(levels)
    wanted = special.logsumexp(log + stats.t.logpdf(slopes, 3, 0, 0.5 / 2**0.5), b=0.025) - special.logsumexp(
        log[:, 40]
    )
    fit = blm("y ~ 1", data, family=INFLATED)
    agree(fit.bayes_factor(drop="zero[x]"), wanted)
    assert fit.hypothesis("zero[x] = 0").log_bayes_factor == pytest.approx(-wanted, abs=0.06)
    table = compare({"with": fit, "without": blm("y ~ 1", data, family=families.ZeroInflated("poisson"))})
    assert -table["log_bayes_factor"].diff().iloc[1] == pytest.approx(wanted, abs=0.06)


@pytest.mark.parametrize("sd", [None, 0.1])
def test_a_term_of_the_spread_matches_a_grid(data, sd):
    """Given the slope, the intercept and σ integrate out in closed form."""
    slopes = np.linspace(-0.3, 0.6, 181)
    weights = np.exp(-2 * slopes[:, None] * (data["x"] - data["x"].mean()).to_numpy())
    y = data["size"].to_numpy()
    squares = weights @ y**2 - (weights @ y) ** 2 / weights.sum(axis=1)
    log = -np.log(weights.sum(axis=1)) / 2 - 149 / 2 * np.log(squares)
    joint = log + stats.norm.logpdf(slopes, 0, sd or 1 / data["x"].std(ddof=0))
    fit = blm("size ~ 1", data, sd and {"log_sigma[x]": priors.Normal(sd=sd)}, noise=noise.Heteroscedastic("~ x"))
    near(fit, "log_sigma[x]", slopes, special.softmax(joint))
    agree(fit.bayes_factor(drop="log_sigma[x]"), special.logsumexp(joint, b=0.005) - log[60])
    above = special.softmax(joint) @ np.sign(np.round(slopes - 0.1, 9)) / 2 + 0.5
    assert fit.hypothesis("log_sigma[x] > 0.1").probability == pytest.approx(above, abs=0.04)


def test_beside_correlated_errors_the_spread_has_probabilities_and_compares(data):
    errors = noise.AR(1, time="t")
    fit = blm("size ~ w", data, noise=[noise.Heteroscedastic("~ x"), errors])
    with pytest.raises(BayesFormulaError, match="compare"):
        fit.bayes_factor(drop="log_sigma[x]")
    assert list(fit.bayes_factors().index) == ["w"]
    assert fit.hypothesis("log_sigma[x] > 0").probability == fit.summary_frame().loc["log_sigma[x]", "p_positive"]
    assert compare({"uneven": fit, "even": blm("size ~ w", data, noise=errors)})["log_bayes_factor"].notna().all()


def test_fits_that_differ_in_a_further_formula_compare_as_in_its_test(data, hurdle):
    smaller = blm("y ~ x * f + w", data, family=families.Hurdle("poisson", zero="~ x * f"))
    table = compare({"smaller": smaller, "larger": hurdle})
    agree(hurdle.bayes_factor(drop="zero[w]"), table["log_bayes_factor"].diff().iloc[1], table["error"].max())


# Contrasts and hypotheses


@pytest.mark.parametrize("options", [{}, {"noise": noise.Clustered("site", kind="CR1")}])
def test_contrasts_and_covariances_follow_the_draws(data, options):
    """The row zero[Intercept] is a level plus a multiple of the slope, and so is no coefficient in β."""
    fit = blm("y ~ w", data.assign(x=data["x"] + 3), family=INFLATED, **options)
    draws = fit.sample()
    values = draws["zero[Intercept]"] + 3 * draws["zero[x]"] - draws["w"]
    found = fit.contrast(["zero[Intercept] + 3 * zero[x] - w", {"zero[Intercept]": 1, "zero[x]": 3, "w": -1}])
    assert_allclose(found[["mean", "sd"]], [[values.mean(), values.std()]] * 2, rtol=0.05)
    chance = fit.hypothesis("zero[Intercept] + 3 * zero[x] - w > -0.6").probability
    assert chance == pytest.approx((values > -0.6).mean(), abs=0.04)
    weights = pd.Series({"Intercept": 0, "w": -1, "zero[Intercept]": 1, "zero[x]": 3})
    assert weights @ fit.cov_params(further=True) @ weights == pytest.approx(values.var(), rel=0.1)
    assert_allclose(fit.conf_int(further=True), fit.summary_frame()[["lower", "upper"]])
    assert list(fit.conf_int().index) == list(fit.cov_params().index) == ["Intercept", "w"]


def test_an_equality_across_formulas_is_a_ratio_of_densities(data):
    prior = {("x", "zero[x]"): priors.Normal(sd=0.5)}
    fit = blm("y ~ x", data, prior, family=HURDLE, draws=4000)
    gap = fit.sample().eval("`zero[x]` - x")
    wanted = stats.norm.logpdf(0.3, gap.mean(), gap.std()) - stats.norm.logpdf(0.3, 0, 0.5 * 2**0.5)
    assert fit.hypothesis("zero[x] - x = 0.3").log_bayes_factor == pytest.approx(wanted, abs=0.08)
    with pytest.raises(BayesFormulaError, match="Normal"):  # the gamma's default test is in units of its spread
        blm("y ~ x", data, family=families.Hurdle("gamma")).hypothesis("zero[x] = x")


def test_by_default_an_equality_across_formulas_has_a_joint_t_prior(data):
    """The standardised slopes are bivariate t₃ with the scale 0.5/√2. Tied, they are conditioned given its g."""
    slopes, levels = np.linspace(-0.8, 1.6, 241), np.linspace(-1.5, 2, 141)
    eta = levels[:, None, None] + slopes[:, None] * data["x"].to_numpy()
    y, above = data["y"].to_numpy(), data["y"].to_numpy() > 0
    of_zeros = special.logsumexp((~above * eta - np.logaddexp(0, eta)).sum(axis=2), axis=0)
    mean = np.exp(eta[..., above])
    of_counts = special.logsumexp((y[above] * np.log(mean) - np.log(np.expm1(mean))).sum(axis=2), axis=0)
    variances = 0.125 / np.array([data["x"][above].var(ddof=0), data["x"].var(ddof=0)])
    apart = stats.multivariate_t(shape=np.diag(variances), df=3).logpdf(np.dstack(np.meshgrid(slopes, slopes)))
    tied = stats.t.logpdf(slopes, 3, 0, (1 / variances).sum() ** -0.5)
    wanted = special.logsumexp(of_zeros + of_counts + tied) - special.logsumexp(
        of_zeros[:, None] + of_counts + apart, b=0.01
    )
    found = blm("y ~ x", data, family=HURDLE).hypothesis("zero[x] = x")
    assert found.log_bayes_factor == pytest.approx(wanted, abs=0.01 + 4 * found.error)


def test_plots_show_the_further_rows(hurdle):
    labels = [one.get_text() for one in hurdle.plot.coefficients(standardize=True).axes[0].get_yticklabels()]
    assert {"w", "zero[w]"} <= set(labels)
    assert "zero[Intercept]" not in labels
    figure = hurdle.plot.posterior("zero[f]")
    assert [len(axes.lines) for axes in figure.axes] == [2, 2]  # the prior and the posterior
    plt.close("all")


# Priors


@pytest.mark.parametrize("zero", ["~ 1", "~ x"])
def test_a_prior_for_the_intercept_of_extra_zeros_holds_where_the_columns_are_zero(data, zero):
    data = data.assign(x=data["x"] + 1)
    slopes = np.linspace(0, 1, 81)[1:] - 1 / 160 if "x" in zero else np.zeros(1)
    levels, log = inflated_grid(data, slopes, data["x"].to_numpy())
    weights = special.softmax(log + stats.norm.logpdf(levels, -0.2, 0.2) + stats.halfnorm.logpdf(slopes, scale=0.3))
    prior = {"zero[Intercept]": priors.Normal(-0.2, 0.2)} | (
        {"zero[x]": stats.halfnorm(scale=0.3)} if "x" in zero else {}
    )
    fit = blm("y ~ 1", data, prior, family=families.ZeroInflated("poisson", zero=zero))
    near(fit, "zero[Intercept]", levels, weights)
    assert_allclose(stored(fit, False).predict(data), fit.predict(data))


@pytest.mark.parametrize("prior", ["jzs", "ridge", "lasso", "horseshoe", "spikeslab", "anova", stats.expon(scale=0.2)])
def test_any_prior_of_a_hurdles_zeros_is_that_of_a_logistic_regression(data, prior):
    fit = blm("y ~ x + f", data, {"zero[*]": prior}, family=HURDLE)
    wanted = blm("none ~ x + f", data, {"*": prior}, family="binomial").summary_frame()
    found = fit.summary_frame().loc[[f"zero[{row}]" for row in wanted.index]].set_axis(wanted.index)
    assert (abs(found["mean"] - wanted["mean"]) < 4.5 * np.hypot(found["mcse"], wanted["mcse"])).all()
    for rows in (True, False):
        assert_allclose(stored(fit, rows).summary_frame()["mean"], fit.summary_frame()["mean"])


@pytest.mark.parametrize("options", [{}, {"noise": noise.Clustered("site")}])
@pytest.mark.parametrize(
    "prior",
    [
        {"zero[f[T.b]]": priors.Normal(1, 0.001)},
        {"zero[ f ]": priors.Normal({"zero[f[T.b]]": 1}, {"f[T.b]": 0.001, "*": 2})},
        priors.Normal({"zero[f[T.b]]": 1}, {"zero[f[T.b]]": 0.001, "*": 2}),
    ],
)
def test_a_key_names_one_column_of_one_formula(data, prior, options):
    fit = blm("y ~ f", data, prior, family=HURDLE, **options)
    for one in (fit, fit.update(data.iloc[::-2]), blm("y ~ f", data, fit.prior, family=HURDLE, **options)):
        frame = one.summary_frame()
        assert frame.loc["zero[f[T.b]]", "mean"] == pytest.approx(1, abs=0.003)
        assert (frame["sd"].drop("zero[f[T.b]]") > 0.05).all()


def test_a_clustered_prior_multiplies_the_sandwich_as_in_a_logistic_regression(data):
    options = {"noise": noise.Clustered("site")}
    fit = blm(
        "y ~ 1", data, {"zero[x]": priors.Normal(sd=0.2)}, family=families.Hurdle("poisson", "~ x + w"), **options
    )
    wanted = blm("none ~ x + w", data, {"x": priors.Normal(sd=0.2)}, family="binomial", **options)
    for term in ("x", "w"):
        assert fit.bayes_factor(drop=f"zero[{term}]").log == pytest.approx(wanted.bayes_factor(drop=term).log, abs=1e-4)
    assert_allclose(fit.contrast("zero[x]")[["mean", "sd"]], wanted.contrast("x")[["mean", "sd"]], rtol=1e-3)


def test_prior_draws_and_descriptions_follow_a_further_prior(data):
    prior = {("Intercept", "zero[Intercept]"): priors.Normal(sd=2), "zero[x]": priors.Normal(1, 0.3)}
    fit = blm("y ~ x", data, prior, family=HURDLE)
    draws = fit.sample(4000, prior=True)
    assert_allclose(draws[["zero[Intercept]", "zero[x]"]].std(), [2, 0.3], rtol=0.05)
    assert "Prior of zero: x ~ Normal(mean=1, sd=0.3)" in fit.summary().as_text()
    fit.report(page := io.StringIO())
    assert "Coefficients of zero" in page.getvalue()


@pytest.mark.parametrize(
    ("prior", "family", "pattern"),
    [
        ({"zero[w]": "jzs"}, INFLATED, r"no term 'zero\[w\]'.*zero\[x\]"),
        (priors.Normal(sd={"zero[w]": 1}), INFLATED, r"no term 'zero\[w\]'"),
        ({"zero[x]": "jzs"}, "poisson", r"no term 'zero\[x\]'"),
        ({"zero[x]": "jzs", ("w", "zero[ x ]"): "ridge"}, INFLATED, "twice"),
        ({"zero[Intercept]": "reference"}, INFLATED, "cannot be flat"),
        ({"zero[*]": priors.Ridge("evidence")}, INFLATED, "whole model"),
        ({"zero[site]": "jzs"}, families.Hurdle("poisson", "~ (1 | site)"), "group_prior"),
        ({"zero[sd(Intercept|site)]": "jzs"}, families.Hurdle("poisson", "~ (1 | site)"), "group_prior"),
        ({"log_dispersion[Intercept]": stats.norm()}, families.NegativeBinomial(dispersion="~ x"), "slopes alone"),
    ],
)
def test_keys_that_name_nothing_are_refused(data, prior, family, pattern):
    with pytest.raises(BayesFormulaError, match=pattern):
        blm("y ~ x + w", data, prior, family=family)
