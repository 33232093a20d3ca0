"""The sandwich posterior, against statsmodels, dense algebra and direct integration."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, compare, load, noise, priors
from bayesformula.sklearn import BayesianRegressor

RNG = np.random.default_rng(0)
N, G = 800, 40
DATA = pd.DataFrame(
    {
        "firm": np.arange(N) % G,
        "year": RNG.integers(12, size=N),
        "x": RNG.normal(size=N),
        "z": RNG.normal(size=N),
        "kind": RNG.choice(["a", "b", "c"], N),
        "w": RNG.uniform(1, 4, N),
    }
).assign(
    region=lambda d: d["firm"] % 5,
    y=lambda d: (0.3 + 0.2 * np.sin(d["firm"])) * d["x"] + np.cos(d["firm"]) + np.sin(d["year"]) + RNG.normal(size=N),
    hit=lambda d: (d["y"] > 0).astype(int),
    amount=lambda d: np.exp(d["y"] / 2),
    grade=lambda d: np.digitize(d["y"], [-1, 1]),
)
BY_FIRM = noise.Clustered("firm")
CR1 = noise.Clustered("firm", "CR1")
SURVEY = noise.Survey("w", "firm", "region")


def assert_is_t(fit, centre, scale, df, rtol=1e-6):
    assert_allclose(fit.params, centre, rtol=rtol)
    assert_allclose(fit.cov_params(), np.asarray(scale) * df / (df - 2), rtol=rtol, atol=1e-10)
    assert_allclose(fit.conf_int()[1] - fit.params, stats.t.ppf(0.975, df) * np.sqrt(np.diag(scale)), rtol=rtol)


def clustered(model, by="firm", **options):
    return model.fit(cov_type="cluster", cov_kwds={"groups": DATA[by], **options})


def test_least_squares_matches_statsmodels():
    model = smf.wls("y ~ x + kind", DATA, weights=DATA["w"])
    for by, wanted, df in [("firm", clustered(model), G - 1), (None, model.fit(cov_type="HC1"), N - 4)]:
        fit = blm("y ~ x + kind", DATA, noise=noise.Clustered(by, "CR1"), weights="w")
        assert_is_t(
            fit, wanted.params[fit.params.index], wanted.cov_params().loc[fit.params.index, fit.params.index], df
        )


def test_two_ways_count_the_pairs_that_share_either_cluster():
    x = np.column_stack([np.ones(N), DATA["x"]])
    ols = sm.OLS(DATA["y"], x).fit()
    influence = ols.resid.to_numpy()[:, None] * x @ ols.normalized_cov_params.to_numpy()
    shared = np.equal.outer(*[DATA["firm"].to_numpy()] * 2) | np.equal.outer(*[DATA["year"].to_numpy()] * 2)
    scale = influence.T @ shared @ influence * 12 / 11 * (N - 1) / (N - 2)
    assert_is_t(blm("y ~ x", DATA, noise=noise.Clustered(["firm", "year"], "CR1")), ols.params, scale, 11)


def test_a_factor_within_the_clusters_counts_once():
    dummies = clustered(smf.ols("y ~ x + C(firm) + C(year)", DATA))
    scale = dummies.cov_params().loc[["x"], ["x"]] * dummies.df_resid / (N - 1 - 12)
    fit = blm("y ~ x | firm + year", DATA, noise=CR1)
    assert_is_t(fit, dummies.params["x"], scale, G - 1)
    assert_allclose(fit.resid, dummies.resid, atol=1e-9)
    assert_allclose(fit.avg_slopes("x").summary_frame()["sd"], fit.bse)
    for call in (fit.get_prediction().summary_frame, fit.simulate, fit.avg_predictions):
        with pytest.raises(BayesFormulaError, match="absorbed 'firm', 'year' no variance"):
            call()


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_survey_keeps_the_clusters_outside_a_subpopulation(family):
    data = DATA.assign(w=DATA["w"] * (DATA["firm"] > 2))
    x = np.column_stack([np.ones(N), DATA["x"]])
    law = {"gaussian": sm.families.Gaussian, "binomial": sm.families.Binomial}[family]()
    used = data["w"] > 0
    glm = sm.GLM(data["hit"][used], x[used], law, freq_weights=data["w"][used]).fit(tol=1e-13)
    mean = glm.predict(x)
    bread = np.linalg.inv(x.T * (data["w"].to_numpy() * law.variance(mean)) @ x)
    scores = pd.DataFrame(x * (data["w"] * (data["hit"] - mean)).to_numpy()[:, None])
    totals = scores.groupby([data["region"], data["firm"]]).sum()
    meat = sum(len(part) * np.cov(part.T) for _, part in totals.groupby("region"))
    fit = blm("hit ~ x", data, "reference", family=family, noise=SURVEY)
    assert_is_t(fit, glm.params, bread @ meat @ bread, G - 3 - 5)
    assert fit.avg_predictions().summary_frame()["mean"].item() == pytest.approx(
        np.average(mean, weights=data["w"]), abs=0.003
    )


@pytest.mark.parametrize("family", ["gaussian", "lognormal", "poisson", "gamma"])
def test_the_unit_of_survey_weights_changes_nothing(family):
    one, other = (blm("amount ~ x", DATA.assign(w=k * DATA["w"]), family=family, noise=SURVEY) for k in (1, 1e4))
    new = pd.DataFrame({"x": [0.0, 1.0]})
    assert_allclose(one.summary_frame(), other.summary_frame(), rtol=1e-5)
    assert_allclose(one.get_prediction(new).summary_frame(), other.get_prediction(new).summary_frame(), rtol=1e-2)
    assert_allclose(blm("amount ~ x", DATA[:500], family=family, noise=SURVEY).update(DATA[500:]).bse, one.bse)
    assert_allclose(pickle.loads(pickle.dumps(one)).predict(new), one.predict(new))


def test_poisson_takes_amounts():
    wanted = clustered(smf.glm("amount ~ x", DATA, family=sm.families.Poisson()), use_correction=False)
    fit = blm("amount ~ x", DATA, "reference", family="poisson", noise=CR1)
    assert_is_t(fit, wanted.params, wanted.cov_params() * G / (G - 1), G - 1, rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_the_response_does_not_matter(unit):
    scaled = DATA.assign(y=unit * DATA["y"], amount=unit * DATA["amount"])
    one, other = (blm("censored(y, lower=0) ~ x", data, noise=BY_FIRM).conf_int() for data in (DATA, scaled))
    assert_allclose(other / unit, one, rtol=1e-5)
    one, other = (blm("amount ~ x", data, family="poisson", noise=BY_FIRM).conf_int() for data in (DATA, scaled))
    assert_allclose(other.loc["x"], one.loc["x"], rtol=1e-3)  # the weak prior has 1/6,000 of the precision


def test_a_family_s_own_parameters_are_in_the_sandwich():
    model = OrderedModel(DATA["grade"], DATA[["x"]], distr="logit")
    mode = model.fit(method="newton", disp=False).params.to_numpy()
    bread = np.linalg.inv(model.hessian(mode))
    totals = pd.DataFrame(model.score_obs(mode)).groupby(DATA["firm"]).sum().to_numpy()
    scales = np.sqrt(np.diag(bread @ totals.T @ totals @ bread) * G / (G - 1))
    frame = blm("grade ~ x", DATA, "reference", family="ordinal", noise=CR1).summary_frame()
    wanted = np.transpose(stats.t.interval(0.95, G - 1, mode[:2], scales[:2]))
    assert_allclose((frame[["lower", "upper"]][:2] - wanted) / scales[:2, None], 0, atol=0.05)


def test_counting_weights_are_copies():
    table = DATA.groupby(["hit", "kind"]).size().rename("count").reset_index()
    options = {"family": "binomial", "noise": noise.Clustered()}
    counted = blm("hit ~ kind", table, weights="count", **options)
    assert_allclose(counted.conf_int(), blm("hit ~ kind", DATA, **options).conf_int(), rtol=1e-6)


def test_under_separation_a_level_keeps_the_variance_of_the_model():
    data = DATA.assign(hit=DATA["hit"].mask(DATA["kind"] == "c", 1))
    sandwich = blm("hit ~ kind", data, family="binomial", noise=BY_FIRM).posterior.sandwich
    own = np.linalg.norm(np.linalg.inv(sandwich.whitener)[-1])
    assert np.linalg.norm(sandwich.root[-1]) == pytest.approx(own, rel=0.1)  # the intercept's part is the clusters'
    with pytest.raises(BayesFormulaError, match="separation"):
        blm("hit ~ kind", data, "reference", family="binomial", noise=BY_FIRM)


def test_a_normal_prior_multiplies_the_t_density():
    ols = clustered(smf.ols("y ~ x + z", DATA))
    t = stats.t(G - 1, ols.params["x"], ols.bse["x"])
    grid = np.linspace(-1, 1, 4001)
    density = t.pdf(grid) * stats.norm.pdf(grid, 0.1, 0.1)
    fit = blm("y ~ x + z", DATA, priors.Normal(mean={"x": 0.1}, sd={"x": 0.1}), noise=CR1)
    mean = grid @ density / density.sum()
    assert fit.params["x"] == pytest.approx(mean)
    slope = ols.cov_params().loc["x", "z"] / ols.bse["x"] ** 2
    assert fit.params["z"] == pytest.approx(ols.params["z"] + slope * (mean - ols.params["x"]))
    wanted = np.log(np.trapezoid(density, grid) / t.pdf(0))
    assert_allclose([fit.bayes_factor(drop="x").log, -fit.hypothesis("x = 0").log_bayes_factor], wanted, rtol=1e-5)


@pytest.mark.parametrize(("term", "names"), [("x", ["x"]), ("kind", ["kind[T.b]", "kind[T.c]"])])
def test_the_default_bayes_factor_is_a_function_of_the_wald_statistic(term, names):
    ols = clustered(smf.ols("y ~ x + kind", DATA))
    wald = ols.params[names] @ np.linalg.solve(ols.cov_params().loc[names, names], ols.params[names])
    k = len(names)
    prior = stats.invgamma(0.5, scale=G * 0.25 / (k + 1) / 2)

    def integrand(log_g):
        g = np.exp(log_g)
        return g * prior.pdf(g) * (1 + g) ** (-k / 2) * ((G - 1 + wald) / (G - 1 + wald / (1 + g))) ** (G / 2)

    fit = blm("y ~ x + kind", DATA, noise=CR1)
    statement = ", ".join(f"{name} = 0" for name in names)
    found = [fit.bayes_factors().loc[term, "log_bayes_factor"], -fit.hypothesis(statement).log_bayes_factor]
    assert_allclose(found, np.log(integrate.quad(integrand, -10, 40)[0]), rtol=1e-5)
    larger = blm("y ~ x * kind", DATA, noise=CR1)
    assert larger.sensitivity([1, 2]).loc[1, term] == pytest.approx(found[0])
    assert special.expit(fit.hypothesis("x > 0").log_bayes_factor) > 0.999


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_mapping_tests_each_term_under_its_own_prior(family):
    options = {"family": family, "noise": BY_FIRM}
    fit, normal, default = (
        blm("hit ~ x + z", DATA, prior, **options)
        for prior in ({"x": priors.Normal(sd=0.2)}, priors.Normal(sd={"x": 0.2}), None)
    )
    assert_allclose(fit.conf_int(), normal.conf_int())
    wanted = [normal.bayes_factor(drop="x").log, default.bayes_factor(drop="z").log]
    assert_allclose(fit.bayes_factors()["log_bayes_factor"], wanted)
    assert_allclose(fit.sensitivity([1, 2]).loc[1], wanted)
    assert_allclose([-fit.hypothesis(f"{name} = 0").log_bayes_factor for name in "xz"], wanted)


def notes(formula, data, **options):
    return " ".join(str(blm(formula, data, **options).summary()).split())


def test_the_summary_says_when_to_doubt_cr1_and_surveys():
    plain = notes("y ~ x", DATA, noise=CR1)
    assert "firm (40)" in plain
    assert "to trust" not in plain
    few = notes("y ~ x", DATA, noise=noise.Clustered("region", "CR1"))
    assert "too few to trust" in few
    assert "Leave kind= out" in few
    assert "to trust" not in notes("y ~ x", DATA, noise=noise.Clustered("region"))
    assert "too uneven to trust" in notes("y ~ x", DATA.assign(firm=DATA["firm"].where(DATA.index < 400, 0)), noise=CR1)
    assert "for 'treated':" in notes("y ~ x + treated", DATA.assign(treated=1.0 * (DATA["firm"] < 2)), noise=CR1)
    with pytest.warns(BayesFormulaWarning, match="cannot estimate the variance"):
        blm("y ~ I(x * (firm > 9)) + C(firm)", DATA, noise=CR1)


def test_weights_that_look_like_population_counts_get_a_note():
    data = DATA.assign(people=1000 * DATA["w"])
    assert "noise.Survey" in notes("y ~ x", data, weights="people")
    assert "noise.Survey" not in notes("y ~ x", data, weights="w")
    assert "noise.Survey" not in notes("y ~ x", data, weights="people", noise=BY_FIRM)


def test_the_estimator_keeps_the_clusters_out_of_its_default_formula():
    estimator = BayesianRegressor(noise=BY_FIRM).fit(DATA[["x", "firm"]], DATA["y"])
    assert_allclose(estimator.fit_.conf_int(), blm("y ~ x", DATA, noise=BY_FIRM).conf_int())


def test_the_report_shows_the_design(tmp_path):
    blm("y ~ x | year", DATA, noise=SURVEY).report(tmp_path / "report.html")
    assert "Sampling design" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"noise": noise.Clustered("one")}, "one cluster of 'one'"),
        ("y ~ x", {"noise": noise.Survey("w", "firm", "first")}, "'first', the stratum True has one cluster"),
        ("y ~ x", {"noise": noise.Survey("w", "one")}, "one cluster"),
        ("y ~ x", {"noise": noise.Survey("x")}, "weights 'x'"),
        ("y ~ x", {"noise": noise.Clustered("frim")}, "firm"),
        ("y ~ x", {"noise": SURVEY, "weights": "w"}, "weights= cannot"),
        ("y ~ x", {"noise": [BY_FIRM, noise.StudentT()]}, "Keep one"),
        ("y ~ x + (1 | year)", {"noise": BY_FIRM}, "group term"),
        ("y ~ C(firm)", {"noise": BY_FIRM}, "cannot estimate the variance"),
        ("y ~ x", {"noise": BY_FIRM, "prior": "jzs"}, "JZS"),
        ("y ~ x", {"noise": BY_FIRM, "prior": priors.Reference(sigma=1)}, "sigma="),
        ("y ~ x", {"noise": BY_FIRM, "method": "gibbs"}, "does not apply"),
        ("y ~ x", {"cluster": "firm"}, r"noise\.Clustered"),
        ("y ~ x", {"cov_type": "HC1"}, r"noise\.Clustered\(\)"),
        ("y ~ x", {"freq_weights": "w"}, "repeat the rows"),
    ],
)
def test_models_that_are_refused(formula, options, message):
    with pytest.raises(BayesFormulaError, match=message):
        blm(formula, DATA.assign(one=1, first=DATA["firm"] == 0), **options)


def test_what_needs_independent_rows_is_refused():
    fit = blm("y ~ x + C(year)", DATA, noise=noise.Clustered("region"))
    for call in (fit.loo, fit.waic, fit.ppc, lambda: fit.log_marginal_likelihood, lambda: compare({1: fit, 2: fit})):
        with pytest.raises(BayesFormulaError, match=r"no meaning under noise\.Clustered"):
            call()
    with pytest.raises(BayesFormulaError, match="4 degrees of freedom"):
        fit.bayes_factor(drop="C(year)")


def test_a_narrow_weak_prior_in_a_mapping_multiplies_the_sandwich():
    def fitted(on_x):
        return blm("hit ~ x + z", DATA, {"x": on_x, "z": priors.Normal(sd=1)}, family="binomial", noise=BY_FIRM)

    same = priors.Normal(sd=0.05 / DATA["x"].std(ddof=0))
    assert_allclose(fitted(priors.Weak(0.05)).params, fitted(same).params, rtol=1e-6)


def test_a_process_with_nothing_to_learn_is_refused_too():
    with pytest.raises(BayesFormulaError, match=r"no s\(\) or gp\(\)"):
        blm("hit ~ gp(x, length=1, sd=0.1, k=3)", DATA, family="binomial", noise=BY_FIRM)


def test_a_cluster_without_weights_counts_in_the_design_however_they_are_given():
    data = DATA.assign(w=DATA["w"].where(DATA["firm"] % 8 > 0))
    zeros = blm("y ~ x", data, noise=noise.Survey(data["w"].fillna(0), "firm", "region"))
    for weights in ("w", data["w"]):
        fit = blm("y ~ x", data, noise=noise.Survey(weights, "firm", "region"))
        assert_allclose(fit.conf_int(), zeros.conf_int())


def test_a_survey_gives_a_quantity_of_few_clusters_their_df(tmp_path):
    """Two of 40 equal clusters are treated, which leaves the effect about one df. The variance stays the design's."""
    data = DATA.assign(treated=1.0 * (DATA["firm"] < 2), weight=1.0)
    fit = blm("y ~ x + treated", data, noise=noise.Survey("weight", cluster="firm"))
    own = blm("y ~ x + treated", data, noise=noise.Clustered("firm")).summary_frame()["df"]
    assert fit.summary_frame()["df"][["x", "treated"]].tolist() == pytest.approx([39, own["treated"]])
    robust = blm("y ~ x + treated", data, noise=noise.Clustered("firm", kind="CR1"))
    assert fit.bse["x"] == pytest.approx(robust.bse["x"] * np.sqrt(797 / 799))
    fit.save(tmp_path / "fit")
    assert load(tmp_path / "fit").contrast("x + treated").equals(fit.contrast("x + treated"))
    assert "df" not in blm("y ~ x", data, noise=noise.Survey("weight", cluster="firm")).summary_frame()


def test_a_rare_level_without_events_has_no_mode_under_a_flat_prior_however_many_rows_there_are():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.integers(2, size=3000), "rare": np.arange(3000) < 2, "g": np.arange(3000) % 20})
    data.loc[data["rare"], "y"] = 0
    with pytest.raises(BayesFormulaError, match="no mode"):
        blm("y ~ rare", data, "reference", family="binomial", noise=noise.Clustered("g"))
