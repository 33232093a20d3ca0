"""The sandwich of families with several linear predictors, against statsmodels and dense algebra."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from engines.sandwich.test_cr2 import BY_G, ENDS, dense, halves, trial
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, families, load, noise, priors

LEVELS = ["bike", "bus", "car"]
RNG = np.random.default_rng(1)
DATA = trial(clusters=24, treated=8)
UTILITY = np.outer(DATA["x"], [0, 0.7, 1.4]) + RNG.normal(0, 0.5, (24, 3))[DATA["g"]]
DATA = DATA.assign(
    mode=np.array(LEVELS)[(UTILITY + RNG.gumbel(size=UTILITY.shape)).argmax(axis=1)],
    visits=RNG.poisson(np.exp(1.5 + DATA["y"] / 4)) * (RNG.random(len(DATA)) > special.expit(DATA["x"] - 1)),
    stratum=DATA["g"] % 3,
)
X = sm.add_constant(DATA[["d", "x"]]).to_numpy()
ZEROS = families.ZeroInflated("poisson", "~ d + x")
SURVEY = noise.Survey("w", "g", "stratum")


def modes(design=BY_G, prior="reference", data=DATA):
    return blm("mode ~ d + x", data, prior, family="categorical", noise=design)


def shares(beta, x=X):
    return special.softmax(np.pad(x @ np.reshape(beta, (2, -1)).T, [(0, 0), (1, 0)]), axis=1)


def working_rows(beta):
    """Return a least-squares problem with two rows for each choice, by the Cholesky factor of its covariance."""
    p = shares(beta)[:, 1:]
    roots = np.linalg.cholesky(p[:, :, None] * (np.eye(2) - p[:, None]))
    errors = pd.get_dummies(DATA["mode"]).to_numpy()[:, 1:] - p
    x = np.vstack([np.kron(root.T, row) for root, row in zip(roots, X, strict=True)])
    return x, np.linalg.solve(roots, errors[..., None]).ravel(), np.repeat(DATA["g"], 2)


def test_cr1_of_categories_matches_statsmodels():
    peer = sm.MNLogit(DATA["mode"], X).fit(disp=False)
    totals = pd.DataFrame(peer.model.score_obs(np.ravel(peer.params.T))).groupby(DATA["g"]).sum().to_numpy()
    influence = totals @ peer.cov_params().to_numpy()
    fit = modes(noise.Clustered("g", kind="CR1"))
    assert_allclose(fit.params, np.ravel(peer.params.T), rtol=1e-6)
    assert_allclose(fit.cov_params(), influence.T @ influence * 24 / 23 * 23 / 21, rtol=1e-5)


def test_a_survey_of_categories_has_the_linearised_variance():
    fit = modes(SURVEY)
    x, residuals, clusters = working_rows(fit.params)
    weighted = x * np.repeat(DATA["w"].to_numpy(), 2)[:, None]
    totals = pd.DataFrame(weighted * residuals[:, None]).groupby(clusters.to_numpy()).sum()
    assert_allclose(totals.sum(), 0, atol=1e-6)
    influence = (totals - totals.groupby(totals.index % 3).transform("mean")) @ np.linalg.inv(x.T @ weighted)
    frame = fit.summary_frame()
    assert_allclose(halves(frame), stats.t.ppf(0.975, frame["df"]) * np.sqrt(8 / 7 * (influence**2).sum()), rtol=1e-5)


def test_cr2_gives_every_row_contrast_and_average_of_categories_its_df():
    fit = modes()
    beta = fit.params.to_numpy()
    rows = working_rows(beta)

    def half_width(contrast):
        variance, df = dense(*rows, contrast)
        return stats.t.ppf(0.975, df) * np.sqrt(variance.item())

    def gradient(function):
        return [(function(beta + step) - function(beta - step)) / 2e-6 for step in 1e-6 * np.eye(6)]

    def effect(beta):
        treated, control = (shares(beta, np.where([0, 1, 0], d, X)) for d in (1, 0))
        return (treated - control).mean(axis=0)

    assert_allclose(halves(fit.summary_frame()), list(map(half_width, np.eye(6))), rtol=1e-5)
    assert_allclose(halves(fit.contrast("car[d] - bus[d]")), half_width([0, -1, 0, 0, 1, 0]), rtol=1e-5)
    found = fit.avg_comparisons("d").summary_frame()
    assert_allclose(found["mean"], effect(beta), rtol=1e-6)
    assert_allclose(halves(found), list(map(half_width, np.transpose(gradient(effect)))), rtol=1e-3)
    ends = special.logit(fit.get_prediction(DATA[:1]).summary_frame()[["mean_ci_lower", "mean_ci_upper"]])
    of_logits = np.transpose(gradient(lambda beta: special.logit(shares(beta)[0])))
    assert_allclose(np.diff(ends)[:, 0] / 2, list(map(half_width, of_logits)), rtol=1e-3)


@pytest.mark.parametrize("design", [BY_G, SURVEY])
def test_no_level_is_special(design):
    turned = DATA.assign(mode=pd.Categorical(DATA["mode"], LEVELS[::-1]))
    first, second = (modes(design, None, data) for data in (DATA, turned))
    assert_allclose(first.contrast("bus[d] - car[d]")[ENDS], second.contrast("bus[d]")[ENDS], rtol=1e-4)
    assert_allclose(first.bayes_factor(drop="d").log, second.bayes_factor(drop="d").log, rtol=1e-4)
    one, other = (fit.avg_slopes("x").summary_frame()[ENDS].sort_index() for fit in (first, second))
    assert_allclose(one, other, rtol=1e-3)


def test_a_test_under_a_normal_prior_is_the_ratio_of_densities_at_zero():
    """Under CR1 the estimates have one t density, so Savage and Dickey's ratio follows from draws of it."""
    design = noise.Clustered("g", kind="CR1")
    names = ["bus[d]", "car[d]"]
    plain = modes(design, None)
    density = stats.multivariate_t(plain.params[names], plain.cov_params().loc[names, names] * 21 / 23, 23)
    values = density.pdf(np.random.default_rng(0).normal(size=(200_000, 2)))
    wanted = np.log(values.mean() / density.pdf([0, 0]))
    found = modes(design, {"d": priors.Normal(sd=1)}).bayes_factor(drop="d").log
    assert found == pytest.approx(wanted, abs=4.5 * stats.sem(values) / values.mean())


def test_a_test_needs_a_degree_of_freedom_for_each_level():
    few = blm("mode ~ C(t)", DATA[DATA["g"] < 6], family="categorical", noise=noise.Clustered("g", kind="CR1"))
    with pytest.raises(BayesFormulaError, match="8 coefficients"):
        few.bayes_factor(drop="C(t)")


def test_cr1_of_inflated_zeros_matches_statsmodels():
    """Many copies of each cluster leave the priors next to no say."""
    data = pd.concat([DATA] * 20)
    x = np.tile(X, (20, 1))
    peer = sm.ZeroInflatedPoisson(data["visits"].to_numpy(), x, x).fit(method="bfgs", gtol=1e-7, disp=False)
    scores = sm.tools.numdiff.approx_fprime(peer.params, peer.model.loglikeobs, centered=True)
    totals = pd.DataFrame(scores).groupby(data["g"].to_numpy()).sum().to_numpy()
    influence = totals @ np.linalg.inv(sm.tools.numdiff.approx_hess(peer.params, peer.model.loglike))
    frame = blm("visits ~ d + x", data, family=ZEROS, noise=noise.Clustered("g", kind="CR1")).summary_frame()
    assert_allclose(frame["mean"], np.roll(peer.params, 3), atol=0.002)
    assert_allclose(frame["sd"], np.roll(np.linalg.norm(influence, axis=0), 3) * np.sqrt(24 / 21), rtol=0.005)


def test_the_rows_of_the_zeros_have_their_own_df_at_any_origin():
    frame = blm("visits ~ d + x", DATA, family=ZEROS, noise=BY_G).summary_frame()
    assert_allclose(halves(frame) / frame["sd"], stats.t.ppf(0.975, frame["df"]) / stats.t.std(frame["df"]))
    assert frame["df"].between(5, 23).all()
    moved = blm("visits ~ d + x", DATA.assign(x=DATA["x"] + 2000), family=ZEROS, noise=BY_G)
    assert_allclose(moved.summary_frame().filter(regex="[dx]", axis=0), frame.filter(regex="[dx]", axis=0), rtol=1e-4)
    at_zero = moved.derive("zero[Intercept] + 2000 * zero[x]").summary_frame()
    assert_allclose(at_zero[ENDS], frame.loc[["zero[Intercept]"], ENDS], rtol=1e-4)


@pytest.mark.parametrize("design", [BY_G, SURVEY])
def test_a_hurdle_has_the_errors_and_df_of_its_two_parts(design):
    data = DATA.assign(spent=np.exp(DATA["y"]) * (DATA["visits"] > 0))
    whole = blm("spent ~ d + x", data, family=families.Hurdle("gamma"), noise=design).summary_frame()
    zeros = blm("I(spent == 0) ~ d + x", data, family="binomial", noise=design).summary_frame()
    amounts = blm("spent ~ d + x", data[data["spent"] > 0], family="gamma", noise=design).summary_frame()
    assert_allclose(whole.drop("dispersion"), pd.concat([amounts.drop("dispersion"), zeros]), rtol=1e-4)


@pytest.mark.parametrize("design", [BY_G, SURVEY, noise.Clustered("g", kind="CR1")])
def test_far_draws_of_a_sigma_with_few_df_rule_no_mean(design):
    logs = DATA["y"].where(DATA.index != DATA["visits"].idxmax(), -25)
    data = DATA.assign(spent=np.exp(logs) * (DATA["visits"] > 0))
    whole = blm("spent ~ d + x", data, family=families.Hurdle("lognormal"), noise=design)
    amounts = blm("spent ~ d + x", data[data["spent"] > 0], family="lognormal", noise=design)
    sigma = whole.summary_frame().loc["sigma"]
    assert sigma["mean"] == pytest.approx(np.sqrt(sigma["lower"] * sigma["upper"]))
    at_estimate = np.exp(X[:3] @ amounts.params + sigma["mean"] ** 2 / 2)
    assert_allclose(whole.predict(data[:3], part="positive"), at_estimate, rtol=1e-3)
    assert_allclose(np.log(amounts.predict(data[:3])), np.log(at_estimate), atol=0.05 * sigma["mean"] ** 2)


@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize(("response", "family"), [("mode", "categorical"), ("visits", ZEROS)])
def test_a_stored_fit_gives_the_same_numbers(tmp_path, rows, response, family):
    fit = blm(f"{response} ~ d + x", DATA, family=family, noise=BY_G)
    fit.save(tmp_path / "fit", rows=rows)
    stored = load(tmp_path / "fit")
    assert_allclose(stored.summary_frame().iloc[:3], fit.summary_frame().iloc[:3])
    assert_allclose(stored.summary_frame()["df"], fit.summary_frame()["df"])
    assert_allclose(stored.predict(DATA[:5]), fit.predict(DATA[:5]))
