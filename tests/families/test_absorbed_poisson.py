"""Absorbed factors under Poisson, against maximum likelihood with dummies, grids and closed forms."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, compare, impute, load, noise, priors
from bayesformula.numerics.profile import Panel, fitted_exactly
from bayesformula.numerics.projection import Projection

FORMULA = "y ~ x + d + offset(o) | firm + year"


def panel(firms=40, years=6, level=0.5, seed=0):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    own, n = rng.normal(level, 1, firms)[firm], len(firm)
    data = pd.DataFrame({"firm": firm, "year": year, "x": own / 2 + rng.normal(size=n), "d": rng.integers(2, size=n)})
    data = data.assign(o=rng.normal(0, 0.3, n), w=rng.integers(1, 4, n), k=rng.integers(4, size=n))
    return data.assign(y=rng.poisson(np.exp(own + 0.1 * year + 0.3 * data["x"] + 0.2 * data["d"] + data["o"])))


def poisson(formula, data, *arguments, **options):
    return blm(formula, data, *arguments, family="poisson", **options)


def with_counts(data):
    return data[data.groupby("firm")["y"].transform("sum") > 0]


def dummies(data, terms="x + d + C(firm) + C(year)", **options):
    return smf.glm(f"y ~ {terms}", data, offset=data["o"], family=sm.families.Poisson(), **options).fit(tol=1e-12)


def stored(fit, rows):
    fit.save(file := io.BytesIO(), rows=rows)
    return load(io.BytesIO(file.getvalue()))


def on_a_grid(data, slopes):
    """Return each row's share of its firm's means, shape (slopes, rows), and the multinomial log likelihood."""
    means = np.exp(np.outer(slopes, data["x"]) + data["o"].to_numpy())
    shares = means / (means @ np.equal.outer(*[data["firm"].to_numpy()] * 2))
    return shares, np.log(shares) @ data["y"].to_numpy()


# The posterior


def test_one_factor_has_the_skewed_posterior_of_the_multinomial():
    """Of pairs with one event each, 9 have it in the exposed row and 2 in the other."""
    data = pd.DataFrame({"firm": np.arange(22) // 2, "x": [1, 0] * 11, "y": [1, 0] * 9 + [0, 1] * 2})
    fit = poisson("y ~ x | firm", data, "reference")
    row = fit.summary_frame().loc["x"]
    assert fit.method != "laplace"
    assert abs(row["mean"] - (special.digamma(9) - special.digamma(2))) < 4 * row["mcse"]
    below = stats.beta(9, 2).cdf(special.expit(row[["lower", "upper"]].to_numpy(float)))
    assert_allclose(below, [0.025, 0.975], atol=4 * np.sqrt(0.025 * 0.975 / row["ess_tail"]))


@pytest.mark.parametrize("factors", ["firm", "firm + year", "firm + year + k"])
def test_ample_counts_agree_with_maximum_likelihood(factors):
    data = panel(level=4)
    fit = poisson(f"y ~ x + d + offset(o) | {factors}", data, weights="w")
    wanted = dummies(data, "x + d + " + " + ".join(f"C({one})" for one in factors.split(" + ")), freq_weights=data["w"])
    frame, errors = fit.summary_frame(), wanted.bse[["x", "d"]]
    assert fit.method == "laplace"
    assert np.all(np.abs(frame["mean"] - wanted.params[["x", "d"]]) < 4 * frame["mcse"])
    assert_allclose(frame["sd"], errors, rtol=4 / np.sqrt(2 * frame["ess_bulk"].min()))
    ours, theirs = (
        fit.get_prediction(data[:12]).summary_frame(),
        wanted.get_prediction(data[:12], offset=data["o"][:12]),
    )
    assert np.all(np.abs(ours["mean"] - theirs.predicted_mean) < 0.1 * theirs.se_mean)
    assert_allclose(ours["mean_se"], theirs.se_mean, rtol=0.06)


def test_the_profile_is_right_far_from_its_mode_among_weakly_connected_factors():
    rng = np.random.default_rng(1)
    worker = np.arange(240) // 4
    plant = (worker // 4 + (rng.random(240) < 0.15)) % 15
    x = rng.normal(size=(240, 1))
    y = 1.0 + rng.poisson(np.exp(x[:, 0]))
    levels = Projection([worker, plant], [60, 15], np.ones(240))
    slopes = np.array([[-3.0], [0.0], [0.5], [0.6], [4.0]])
    (given,) = Panel(x, y, np.zeros(240), levels).fitted(np.zeros(1)).given(slopes)
    columns = levels.matrix.toarray()[:, levels.identified]
    for slope, found in zip(slopes, given.log_likelihood, strict=True):
        wanted = sm.GLM(y, columns, sm.families.Poisson(), offset=x @ slope).fit(tol=1e-12)
        assert found - special.gammaln(y + 1).sum() == pytest.approx(wanted.llf, abs=2e-3)


def test_the_bayes_factor_and_the_predictions_of_one_factor_are_exact():
    data = with_counts(panel(12, 4, level=-0.5))
    fit = poisson("y ~ x + offset(o) | firm", data, priors.Normal(sd=0.5))
    slopes = np.linspace(-3, 3, 1201)
    shares, heights = on_a_grid(data, slopes)
    weights = np.exp(heights - heights[600]) * stats.norm.pdf(slopes, 0, 0.5) * 0.005
    found = fit.bayes_factor(drop="x")
    assert abs(found.log - np.log(weights.sum())) < 4 * found.error + 1e-3
    totals = data.groupby("firm")["y"].transform("sum").to_numpy()
    mean = weights @ shares / weights.sum() * totals
    sd = np.sqrt(weights @ shares**2 / weights.sum() * totals * (totals + 1) - mean**2)
    table = fit.get_prediction().summary_frame()
    assert np.all(np.abs(table["mean"] - mean) < 4 * sd / np.sqrt(2000))
    assert_allclose(table["mean_se"], sd, rtol=4 * np.sqrt(3 / 2000))  # a gamma of shape 1 has the kurtosis 9


def test_loo_is_that_of_refits_and_has_no_score_for_the_only_count_of_a_level():
    data = with_counts(panel(12, 4, level=0)).reset_index(drop=True)
    with pytest.warns(BayesFormulaWarning, match="no left-out prediction"):
        found = poisson("y ~ x + offset(o) | firm", data, "reference").loo().pointwise
    slopes = np.linspace(-2, 3, 501)

    def evidence(rows):
        totals = rows.groupby("firm")["y"].sum()
        constant = special.gammaln(totals).sum() - special.gammaln(rows["y"] + 1).sum()
        return special.logsumexp(on_a_grid(rows, slopes)[1]) + constant

    wanted = np.array([evidence(data) - evidence(data.drop(row)) for row in data.index])
    assert_array_equal(np.isnan(found), ~np.isfinite(wanted))
    assert_allclose(found.dropna(), wanted[np.isfinite(wanted)], atol=0.06)


def test_a_smooth_and_a_sparse_prior_go_beside_the_factors():
    data = panel(level=2)
    for formula, prior in [("y ~ d + s(x) + offset(o) | firm + year", None), (FORMULA, "horseshoe")]:
        row, wanted = poisson(formula, data, prior).summary_frame().loc["d"], dummies(data)
        assert abs(row["mean"] - wanted.params["d"]) < 0.3 * wanted.bse["d"]


# The sandwich


@pytest.mark.parametrize(
    "design", [noise.Clustered("firm"), noise.Clustered("k"), noise.Clustered(), noise.Survey("w", cluster="firm")]
)
@pytest.mark.filterwarnings("ignore:.*cannot estimate the variance")
def test_a_sandwich_is_that_of_dummies_for_any_amount(design):
    data = with_counts(panel())
    data = data.assign(y=data["y"] * 1e6 * np.random.default_rng(0).gamma(2, size=len(data)))
    fit = poisson(FORMULA, data, "reference", noise=design)
    wanted = poisson("y ~ x + d + offset(o) + C(firm) + C(year)", data, "reference", noise=design)
    columns = ["mean", "lower", "upper"]
    assert_allclose(fit.summary_frame()[columns], wanted.summary_frame().loc[["x", "d"], columns], rtol=1e-5)
    for one in (fit, stored(fit, True), stored(fit, False)):
        assert one.predict(data).sum() == pytest.approx(fit.predict().sum())
    if isinstance(design, noise.Clustered):
        assert_allclose(fit.predict(), dummies(data).fittedvalues, rtol=1e-6)


def test_cr1_counts_the_coefficients_as_fixest_does():
    data = with_counts(panel())
    fit, wanted = poisson(FORMULA, data, "reference", noise=noise.Clustered("firm", kind="CR1")), dummies(data)
    totals = pd.DataFrame(wanted.model.score_obs(wanted.params)).groupby(data["firm"].to_numpy()).sum().to_numpy()
    n, clusters = len(data), len(totals)
    factor = clusters / (clusters - 1) * (n - 1) / (n - 2 - 6)
    errors = np.sqrt(factor * np.square(totals @ wanted.cov_params()[["x", "d"]].to_numpy()).sum(axis=0))
    assert_allclose(fit.summary_frame()["sd"] * np.sqrt((clusters - 3) / (clusters - 1)), errors, rtol=1e-6)


def test_a_sandwich_answers_only_where_the_effects_cancel():
    fit = poisson(FORMULA, panel(), noise=noise.Clustered("firm"))
    ratio = fit.avg_comparisons("d", comparison="ratio").summary_frame()[["lower", "upper"]]
    assert_allclose(ratio, np.exp(fit.conf_int().loc[["d"]]), rtol=1e-5)
    for call in (
        fit.get_prediction,
        lambda: fit.avg_comparisons("d"),
        lambda: fit.avg_comparisons("year", comparison="ratio"),
    ):
        with pytest.raises(BayesFormulaError, match=r"no variance.*comparison='ratio'"):
            call().summary_frame()


# Rows that say nothing


@pytest.mark.parametrize("sizes", [[8], [8, 6], [5, 4, 4]])
def test_the_zeros_that_the_effects_fit_are_those_of_a_linear_programme(sizes):
    beyond_empty_levels = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        codes = np.array([rng.integers(size, size=24) for size in sizes])
        positive, left = rng.random(24) < 0.35, np.ones(24, bool)
        columns = Projection(list(codes), sizes, np.ones(24)).matrix.toarray()
        # It maximises Σ s within [0, 1], with Dγ = 0 in the positive rows and Dγ ≥ s in the zeros.
        bounds = [(None, None)] * sum(sizes) + [(0, 1 - one) for one in positive]
        rows = np.hstack([-columns, np.eye(24)])
        costs = np.append(np.zeros(sum(sizes)), -np.ones(24))
        wanted = optimize.linprog(costs, rows, np.zeros(24), rows[positive], 0 * left[positive], bounds).x[-24:] > 0.5
        while left.any():
            own = [np.unique(one[left], return_inverse=True)[1] for one in codes]
            levels = Projection(own, [one.max() + 1 for one in own], np.ones(left.sum()))
            if not (found := fitted_exactly(levels, positive[left])).any():
                break
            left[left] = ~found
        assert_array_equal(~left, wanted)
        beyond_empty_levels += wanted.sum() > (columns @ (positive @ columns == 0) > 0).sum()
    assert beyond_empty_levels or len(sizes) == 1


@pytest.mark.parametrize("design", [None, noise.Clustered("firm")])
def test_levels_with_only_zeros_are_left_out_and_predict_zero(design):
    data = panel(level=-1)
    data["y"] *= data["year"] != 2
    kept = with_counts(data).query("year != 2")
    fit = poisson(FORMULA, data, noise=design)
    assert fit.nobs == len(kept)
    if design is None:
        assert f"without the {len(data) - len(kept)} that" in str(fit.avg_predictions())
    assert_allclose(fit.params, poisson(FORMULA, kept, noise=design).params)
    for one in (fit, stored(fit, True), stored(fit, False)):
        assert f"{len(data) - len(kept)} zeros" in str(one.summary())
        assert_array_equal(one.predict(data) > 0, data.index.isin(kept.index))
        assert one.predict(data).sum() == pytest.approx(data["y"].sum())
        with pytest.raises(BayesFormulaError, match="'firm' that was not fitted"):
            one.predict(data.assign(firm=99))


def test_an_update_brings_back_the_zeros_of_a_level_that_gains_a_count():
    data = panel(level=-1.5)
    first = stored(poisson(FORMULA, data.query("year < 3"), noise=noise.Clustered("firm")), True)
    found, wanted = first.update(data.query("year >= 3")), poisson(FORMULA, data, noise=noise.Clustered("firm"))
    assert found.nobs == wanted.nobs
    assert_allclose(found.summary_frame(), wanted.summary_frame(), rtol=1e-5)


def test_a_predictor_that_separates_with_the_effects_is_named():
    """Neither its values nor its sign set the zeros apart, until each firm's constant is taken off."""
    data = with_counts(panel(level=0))
    data = data.assign(z=data["firm"] % 3 + ((data["y"] == 0) & (data["k"] == 0)))
    with pytest.raises(BayesFormulaError, match="factors, 'z' can predict the zeros"):
        poisson("y ~ x + z | firm + year", data, "reference")
    with pytest.warns(BayesFormulaWarning, match="'z' can predict.*Only the prior"):
        assert poisson("y ~ x + z | firm + year", data).conf_int().loc["z"].max() < 0


def test_levels_that_only_left_out_zeros_connect_are_refused():
    data = panel(8, 4, level=2).assign(year=lambda rows: rows["year"] + 4 * (rows["firm"] > 3))
    bridge = data[:1].assign(year=5, y=0)
    fit = poisson(FORMULA, pd.concat([data, bridge], ignore_index=True))
    assert fit.nobs == len(data)
    with pytest.raises(BayesFormulaError, match="no chain of fitted rows"):
        fit.predict(bridge)


# Checks and refusals


def test_overdispersion_is_noted_with_its_remedy_and_sparse_counts_are_not():
    data = panel(200, 4, level=-1)
    fit = poisson(FORMULA, data)
    assert "Clustered" not in str(fit.summary())
    assert fit.ppc(size=200).loc[["dispersion", "zeros"], "p_value"].between(0.01, 0.99).all()
    data = panel(level=2)
    fit = poisson(FORMULA, data.assign(y=data["y"] * data["w"]))
    assert "noise.Clustered" in str(fit.summary())
    assert "noise.Clustered" in fit.ppc(size=100).loc["dispersion", "note"]


def test_two_factors_with_small_levels_are_warned_of():
    data = panel(300, 3, level=1).assign(k=np.random.default_rng(0).integers(200, size=900))
    with pytest.warns(BayesFormulaWarning, match="both have many small levels"):
        poisson("y ~ x | firm + k", data)


def test_without_predictors_the_means_are_those_of_the_margins():
    data = with_counts(panel())
    wanted = data.groupby("firm")["y"].transform("mean")
    for design in (None, noise.Clustered("firm")):
        assert_allclose(poisson("y ~ 1 | firm", data, noise=design).predict(), wanted)


def test_imputations_are_sound_beside_levels_with_only_zeros():
    data = panel(60, level=-0.5).drop(columns=["w", "k", "d"])
    frames = impute(data.assign(x=data["x"].mask(data.index % 11 == 0)), m=3)
    found, whole = (poisson("y ~ x + offset(o) | firm", rows).summary_frame().loc["x"] for rows in (frames, data))
    assert abs(found["mean"] - whole["mean"]) < whole["sd"]
    with pytest.raises(BayesFormulaError, match="Drop the rows that lack the response"):
        poisson("y ~ x | firm", [data, data.assign(y=data["y"] + (data["year"] == 0))])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x + I(firm % 2) | firm", "explain 'I.firm % 2.' entirely"),
        ("y ~ x + (1 | k) | firm", r"group term \(1 \| k\).*Clustered\('k'\)"),
        ("I(0 * y) ~ x | firm", "exactly in all 240 rows"),
    ],
)
def test_refusals(formula, words):
    with pytest.raises(BayesFormulaError, match=words):
        poisson(formula, panel())


def test_loo_by_level_is_refused():
    with pytest.raises(BayesFormulaError, match="Leave it out to score each row"):
        poisson("y ~ x + C(k) | firm", panel()).loo(by="k")


def test_compare_says_why_a_panel_has_fewer_rows():
    data = panel(level=-1.5)
    with pytest.raises(BayesFormulaError, match=r"different rows.*absorbed level is left out"):
        compare({"absorbed": poisson("y ~ x | firm", data), "pooled": poisson("y ~ x", data)})
