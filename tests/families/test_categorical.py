"""Unordered categories, against statsmodels, quadrature, and the same model with its levels in another order."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, noise, priors, summary_table
from bayesformula.analysis.effects.curve import effect_curve

LEVELS = ["bike", "bus", "car"]


def simulated(n, bend=0.0, sd=0.0):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=n), "f": rng.choice(["a", "b", "c"], n), "g": np.arange(n) % 10})
    utility = np.outer(data["x"], [0, 0.7, 1.4]) + np.outer(data["x"] ** 2, [0, 0, bend])
    utility += rng.normal(0, sd, (10, 3))[data["g"]] + rng.gumbel(size=(n, 3))
    return data.assign(y=np.array(LEVELS)[utility.argmax(axis=1)])


DATA = simulated(150, sd=0.7)
SEPARATED = pd.DataFrame({"x": np.arange(12.0), "y": list("ababab" + "cdcdcd")})


def fitted(formula="y ~ x + f", data=DATA, prior=None, **options):
    return blm(formula, data, prior, family="categorical", **options)


def reordered(data):
    return data.assign(y=pd.Categorical(data["y"], LEVELS[::-1]))


def test_many_rows_give_the_maximum_likelihood_fit():
    data = simulated(20_000)
    peer = sm.MNLogit(data["y"], sm.add_constant(data["x"])).fit(disp=False)
    fit = fitted("y ~ x", data)
    assert list(fit.params.index) == ["bus[Intercept]", "bus[x]", "car[Intercept]", "car[x]"]
    errors = np.ravel(peer.bse.T)
    assert_allclose((fit.params - np.ravel(peer.params.T)) / errors, 0, atol=4.5 / np.sqrt(3000))
    assert_allclose(fit.bse, errors, rtol=4.5 / np.sqrt(2 * 3000))
    assert fit.df_resid == peer.df_resid


def test_few_rows_give_the_posterior_and_the_evidence_of_quadrature():
    """The slopes' prior has the correlation 1/2, and the intercepts are flat."""
    data = DATA[:14]
    fit = fitted("y ~ x", data, priors.Ridge(1, standardize=False), draws=4000)
    axes = [np.linspace(-6, 6, 33), np.linspace(-4.8, 4.8, 25)] * 2
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 4)
    logs = stats.multivariate_normal(cov=[[1, 0.5], [0.5, 1]]).logpdf(grid[:, [1, 3]])
    for x, y in zip(data["x"], data["y"], strict=True):
        eta = [0 * logs, grid[:, 0] + x * grid[:, 1], grid[:, 2] + x * grid[:, 3]]
        logs += eta[LEVELS.index(y)] - np.logaddexp.reduce(eta)
    frame = fit.summary_frame()
    np.testing.assert_array_less(abs(frame["mean"] - special.softmax(logs) @ grid), 4.5 * frame["mcse"])
    evidence = special.logsumexp(logs) + sum(np.log(axis[1] - axis[0]) for axis in axes)
    assert fit.log_marginal_likelihood == pytest.approx(evidence, abs=4.5 * fit.log_marginal_likelihood_error)


@pytest.mark.parametrize(
    ("formula", "prior"),
    [
        ("y ~ x + f", None),
        ("y ~ f + s(x, k=8)", None),
        ("y ~ f + (1 | g)", None),
        ("y ~ x + f", "lasso"),
        ("y ~ f", "anova"),
    ],
)
def test_no_level_is_special(formula, prior):
    data = DATA[:40]
    fits = [fitted(formula, one, prior) for one in (data, reordered(data))]
    first, second = (fit.get_prediction(data[:5]).summary_frame().sort_index() for fit in fits)
    effective = min(fit.summary_frame()["ess_bulk"].min() for fit in fits)
    np.testing.assert_array_less(abs(first["mean"] - second["mean"]), 4.5 * first["mean_se"] * np.sqrt(2 / effective))
    one, other = (fit.bayes_factor(drop="f") for fit in fits)
    assert one.log == pytest.approx(other.log, abs=4.5 * np.hypot(one.error, other.error))


def test_two_levels_are_a_logistic_regression():
    data = DATA[DATA["y"] != "bike"]
    ours, binomial = (blm("y ~ x + f + (1 | g)", data, family=name) for name in ("categorical", "binomial"))
    first, second = ours.summary_frame(), binomial.summary_frame().rename("car[{}]".format)
    assert list(first.index) == list(second.index)
    np.testing.assert_array_less(abs(first["mean"] - second["mean"]), 4.5 * np.hypot(first["mcse"], second["mcse"]))


def test_two_levels_take_clusters():
    data = DATA[DATA["y"] != "bike"]
    ours, binomial = (blm("y ~ x", data, family=one, noise=noise.Clustered("g")) for one in ("categorical", "binomial"))
    assert_allclose([ours.params, ours.bse], [binomial.params, binomial.bse], rtol=1e-5)


def test_a_bayes_factor_drops_a_term_from_every_level():
    larger, smaller = (fitted(formula, prior="ridge") for formula in ("y ~ x + f", "y ~ x"))
    found = larger.bayes_factor(drop="f")
    error = np.linalg.norm([found.error, *(fit.log_marginal_likelihood_error for fit in (larger, smaller))])
    assert found.log == pytest.approx(larger.log_marginal_likelihood - smaller.log_marginal_likelihood, abs=4.5 * error)


def test_rows_are_found_by_name_beside_a_smooth():
    fit = fitted("y ~ f + s(x, k=4)", draws=400)
    draws = fit.sample()
    assert_allclose(draws.mean(), fit.params, atol=0.1)
    difference = fit.contrast("car[f[T.b]] - bus[f[T.c]]")["mean"]
    assert_allclose(difference, fit.params["car[f[T.b]]"] - fit.params["bus[f[T.c]]"])
    assert fit.hypothesis("car[f[T.b]] < 3").probability > 0.99
    assert list(fit.edf.index) == ["bus[s(x, k=4)]", "car[s(x, k=4)]"]
    table = str(summary_table({"fit": fit}, keep="f", rename={"f": "town"}))
    assert "car[town[T.c]]" in table
    assert "\ncar[Intercept]" not in table


def test_the_edf_of_all_levels_add_up_to_the_effective_parameters():
    """Each must count the information that ties it to the other levels, or their sum would be a third too large."""
    fit = fitted("y ~ s(x, k=10)", simulated(1000, bend=0.5))
    assert 2 + fit.edf.sum() == pytest.approx(fit.loo().p_eff, rel=0.1)


@pytest.mark.parametrize(
    ("prior", "row"),
    [
        ({"car[x]": priors.Normal(1, 0.001)}, "car[x]"),
        ({"bus[f[T.c]]": stats.norm(1, 0.001), "x": "ridge"}, "bus[f[T.c]]"),
        ({"car[Intercept]": priors.Normal(1, 0.001)}, "car[Intercept]"),
        (priors.Normal(mean={"car[x]": 1}, sd={"car[x]": 0.001, "*": 2}), "car[x]"),
    ],
)
def test_a_prior_names_one_row(prior, row):
    fit = fitted(prior=prior)
    assert fit.params[row] == pytest.approx(1, abs=0.001)
    assert (fit.bse.drop(row) > 0.1).all()


def test_a_group_prior_names_every_level_or_one():
    fit = fitted("y ~ x + (1 | g)", group_prior={"g": priors.HalfNormal(0.01), "car[g]": priors.HalfNormal(2)})
    sds = fit.summary_frame().filter(like="sd(", axis=0)["mean"]
    assert dict(sds > 0.1) == {f"{level}[sd(Intercept|g)]": level == "car" for level in LEVELS}


def test_predictions_allow_for_the_effects_of_every_level():
    fit, new = fitted("y ~ x + (1 | g)"), DATA[:1]
    effects = np.array([fit.group_effects(f"{level}[g]")["mean"].iloc[0] for level in LEVELS])
    fixed = fit.params.to_numpy().reshape(2, 2) @ [1, new["x"][0]]
    assert_allclose(fit.predict(new, scale="link").iloc[0], fixed + effects[1:] - effects[0])
    draws = fit.sample()
    utility = np.array([draws.get(f"{k}[Intercept]", 0) + draws.get(f"{k}[x]", 0) * new["x"][0] for k in LEVELS[1:]])
    sds = np.array([draws[f"{level}[sd(Intercept|g)]"] for level in LEVELS])
    utility = np.pad(utility, [(1, 0), (0, 0)]) + sds * np.random.default_rng(0).normal(size=(100, *sds.shape))
    wanted = special.softmax(utility, axis=1).mean(axis=(0, 2))
    assert_allclose(fit.predict(new, groups=False).iloc[0], wanted, atol=0.005)  # as the Sobol points allow


def test_curves_and_averages_treat_the_other_factors_alike_in_every_level():
    fit = fitted("y ~ x + f + (1 | g)")
    cells = pd.DataFrame({"x": DATA["x"].min(), "f": list("abc"), "g": 3})
    draws = fit.posterior.draws.joint
    x = dict.fromkeys(fit.model.spec.names, 1 / 3) | {"Intercept": 1, "x": cells["x"][0]}
    fixed = np.pad(draws.coefficients.reshape(-1, 2, 4) @ list(x.values()), [(0, 0), (0, 1)])
    effects = np.column_stack([one[:, 3, 0] for one in draws.effects])
    wanted = np.roll(special.softmax(fixed + effects, axis=1).mean(axis=0), 1)
    curves = [effect_curve(fit.posterior, "x", None, 0.05, {"g": 3}, category=k) for k in range(3)]
    assert_allclose([curve["mean"][0] for curve in curves], wanted)
    plain = fitted()
    balanced = plain.avg_predictions(data="balanced").summary_frame()["mean"]
    assert_allclose(balanced, plain.predict(cells.assign(x=DATA["x"].mean())).mean())


def test_checks_find_a_curve_in_one_level_and_nothing_else():
    assert not fitted(data=simulated(600)).ppc()["note"].any()
    checks = fitted(data=simulated(600, bend=1)).ppc()
    assert checks.loc["curvature", "p_value"] < 0.01
    assert "skewness" not in checks.index


def test_separated_sets_have_a_posterior_unless_the_prior_is_too_heavy():
    """No level is separated from all the others, but two are from the other two."""
    fit = fitted("y ~ x", SEPARATED)
    assert fit.predict(SEPARATED[:1])[["a", "b"]].sum(axis=None) > 0.95
    assert np.isfinite(fit.bayes_factor(drop="x").log)
    with pytest.raises(BayesFormulaError, match="complete separation"):
        fitted("y ~ x", SEPARATED, "jzs")
    fitted("y ~ x", SEPARATED.assign(y=list("abcd" * 3)), "jzs")


def test_many_levels_are_predicted_in_one_pass_as_they_are_one_by_one():
    data = DATA.assign(y=DATA["y"] + np.where(DATA["g"] % 2, "", " alone"))
    fit, new = fitted(data=data, draws=400), data.iloc[[0, 1, 0, 2]].reset_index()
    assert_allclose(fit.predict(new).stack(), fit.get_prediction(new).summary_frame()["mean"])
    assert fit.predict(new[:0]).shape == (0, 6)


def test_a_level_with_one_row_keeps_its_share():
    data = DATA.assign(y=DATA["y"].mask(DATA.index == 0, "airship"))
    assert fitted(data=data).predict()["airship"].sum() == pytest.approx(1, abs=4.5 / np.sqrt(1000))


def test_an_update_may_bring_a_level():
    assert list(fitted("y ~ x").update(DATA[:9].assign(y="airship")).predict(DATA[:1])) == ["airship", *LEVELS]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "x ~ f"}, "whole numbers"),
        ({"data": DATA.assign(y="bus")}, "'y' is 'bus' in every row"),
        ({"data": DATA.assign(y=DATA.index // 2)}, "'y' has 75 levels in 150 rows.*identifier"),
        ({"formula": "y ~ f + offset(x)"}, "make it a predictor"),
        ({"prior": {"bus[x]": "ridge"}}, "without its level"),
        ({"prior": {"bike[x]": priors.Normal(sd=1)}}, r"bike\[x\]"),
        ({"prior": priors.Normal(mean={"bus[x]": 1}, sd={"f": 1})}, "no spread"),
        ({"prior": priors.Ridge("evidence")}, "penalty=None"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(BayesFormulaError, match=message):
        fitted(**options)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "ordinal"])
def test_other_families_point_here(family):
    with pytest.raises(BayesFormulaError, match="'categorical'"):
        blm("y ~ x", DATA, family=family)
