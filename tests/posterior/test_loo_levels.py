"""Leaving out the levels of a column, against dense algebra and against fits without each level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, bma, compare, families, load, noise, priors
from bayesformula.posterior import loo_levels


@pytest.fixture
def panel():
    """Twelve sites of two wards, seen at six times, with some rows missing and in no order."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": np.repeat(np.arange(12), 6), "t": np.tile(np.arange(6), 12)})
    data = data.assign(ward=data["t"] % 2, x=rng.normal(size=72), w=rng.uniform(0.5, 2, 72))
    data["size"] = rng.normal(size=12)[data["site"]]
    eta = 0.5 * data["x"] + data["size"] + rng.normal(size=12)[data["site"]]
    data["y"], data["count"] = eta + rng.normal(size=72), rng.poisson(np.exp(1 + eta / 2))
    data["kind"] = pd.qcut(data["y"], 3, labels=list("abc"))
    return data.sample(66, random_state=0)


def same(column):
    return 1.0 * np.equal.outer(column.to_numpy(), column.to_numpy())


def by_grid(data, by, x, covariances, log_prior=0.0):
    """Each level's log density under flat coefficients and a grid of covariance matrices, as a ratio of evidences."""

    def evidence(rows):
        cov, z = covariances[:, rows][:, :, rows], np.column_stack([x, data["y"]])[rows]
        cross = z.T @ np.linalg.solve(cov, z)
        of_x = np.linalg.slogdet(cross[:, :-1, :-1])[1]
        total = np.linalg.slogdet(2 * np.pi * cov)[1] + of_x + np.exp(np.linalg.slogdet(cross)[1] - of_x)
        return special.logsumexp(log_prior - total / 2)

    levels = np.unique(data[by])
    return evidence(np.ones(len(data), bool)) - np.array([evidence((data[by] != one).to_numpy()) for one in levels])


def line(data):
    return np.column_stack([np.ones(len(data)), data["x"], data["t"]])


SIGMAS = np.exp(np.linspace(-1, 1.5, 80))[:, None, None]


@pytest.mark.parametrize("correlated", [None, "t", "site"])
def test_an_exact_fit_with_weights_and_a_known_covariance(panel, correlated):
    matrix = np.eye(66) + (0.6 * same(panel[correlated]) if correlated else 0)
    errors = noise.Covariance(matrix) if correlated else None
    score = blm("y ~ x + t", panel, weights="w", noise=errors).loo(by="t")
    covariance = matrix / np.sqrt(np.outer(panel["w"], panel["w"]))
    assert_allclose(score.pointwise, by_grid(panel, "t", line(panel), SIGMAS**2 * covariance), atol=1e-6)
    assert score.method == "exact LOO"
    assert score.pointwise.index.name == "t"
    assert ("errors that correlate" in str(score)) == (correlated == "site")


def test_the_prior_is_held_fixed_and_a_log_response_has_its_jacobian(panel):
    prior = priors.Normal(sd={"Intercept": 2, "x": 1, "t": 1}, sigma=1.5)
    score = blm("e ~ x + t", panel.assign(e=np.exp(panel["y"])), prior, family="lognormal").loo(by="t")
    cov, y = line(panel) * [4, 1, 1] @ line(panel).T + 2.25 * np.eye(66), panel["y"].to_numpy()
    for t, found in score.pointwise.items():
        rest = (panel["t"] != t).to_numpy()
        others = stats.multivariate_normal.logpdf(y[rest], cov=cov[rest][:, rest])
        assert found == pytest.approx(stats.multivariate_normal.logpdf(y, cov=cov) - others - y[~rest].sum())


@pytest.mark.parametrize("absorbed", ["site", "site + ward"])
@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_absorbed_factors_that_cross_the_levels_are_learned(panel, absorbed, method):
    dummies = " + ".join(f"C({name})" for name in absorbed.split(" + "))
    wanted = blm(f"y ~ x + t + {dummies}", panel, weights="w").loo(by="t").pointwise
    found = blm(f"y ~ x + t | {absorbed}", panel, weights="w", method=method).loo(by="t").pointwise
    assert_allclose(found, wanted, atol=1e-8 if method == "exact" else 0.05)


@pytest.mark.parametrize("by", ["site", "t", "site:ward"])
def test_nested_effects_are_fresh_and_crossed_ones_learned(panel, by):
    known = {"site": priors.Group({"Intercept": 1.2, "x": 0.5}), "site:ward": 0.6, "t": 0.4}
    formula = "y ~ x + t + (x || site) + (1 | site:ward) + (1 | t)"
    score = blm(formula, panel, priors.Reference(sigma=1.0), group_prior=known).loo(by=by)
    panel["site:ward"] = 2 * panel["site"] + panel["ward"]
    cov = same(panel["site"]) * (1.44 + 0.25 * np.outer(panel["x"], panel["x"])) + np.eye(66)
    cov += 0.36 * same(panel["site:ward"]) + 0.16 * same(panel["t"])
    assert_allclose(score.pointwise, by_grid(panel, by, line(panel), cov[None]), atol=0.15)


@pytest.mark.parametrize("by", ["site", "t"])
def test_autocorrelated_errors_by_series_and_across_them(panel, by):
    errors = noise.AR(1, time="t", by="site")
    fit = blm("y ~ x + t + (1 | site)", panel, priors.Reference(sigma=1.0), noise=errors, group_prior=1.2)
    rho = np.linspace(-0.99, 0.99, 100)[:, None, None]
    lags = np.abs(np.subtract.outer(panel["t"].to_numpy(), panel["t"].to_numpy()))
    score = fit.loo(by=by)
    wanted = by_grid(panel, by, line(panel), same(panel["site"]) * (1.44 + rho**lags / (1 - rho**2)))
    assert_allclose(score.pointwise, wanted, atol=0.1)
    assert ("not a forecast" in str(score)) == (by == "t")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x + (x | site) + (1 | site:ward)", {"family": "poisson"}),
        ("count ~ x + (1 | site)", {"family": families.NegativeBinomial(), "weights": "w"}),
        ("kind ~ x + (1 | site)", {"family": "categorical"}),
        ("y ~ s(x) + (1 | site)", {"noise": [noise.StudentT(4), noise.Heteroscedastic("~ size")]}),
        ("y ~ x + (1 | site)", {"noise": noise.Heteroscedastic("~ (1 | site)")}),
    ],
)
def test_reweighted_draws_agree_with_refits(panel, formula, options):
    posterior, codes = blm(formula, panel, **options).posterior, panel["site"].to_numpy()
    found = loo_levels._from_draws(posterior, codes)
    for level, refitted in loo_levels.refitted(posterior, codes, np.argsort(found.pareto_k)[[0, 5]]):
        assert found.elpd[level] == pytest.approx(refitted, abs=0.12)


def test_an_outlying_level_is_refitted(panel, tmp_path):
    panel["y"] += 12 * (panel["site"] == 3)
    fit = blm("y ~ x + t + (1 | site)", panel, priors.Reference(sigma=1.0), group_prior=priors.HalfNormal(3))
    tau = np.linspace(0.03, 12, 200)
    wanted = by_grid(
        panel, "site", line(panel), np.eye(66) + tau[:, None, None] ** 2 * same(panel["site"]), -(tau**2) / 18
    )
    score = fit.loo(by="site")
    assert "refit" in score.method
    assert score.unreliable.empty
    assert_allclose(score.pointwise, wanted, atol=0.1)
    fit.save(tmp_path / "fit")
    assert_allclose(load(tmp_path / "fit").loo(by="site").pointwise, wanted, atol=0.1)


def test_a_model_average_is_scored_from_its_draws(panel):
    alone = blm("y ~ x + size + site", panel, priors.GPrior(66)).loo(by="site")
    average = bma("y ~ x + size + site", panel, priors.GPrior(66), model_prior=1 - 1e-9)
    with pytest.warns(BayesFormulaWarning, match=r"Pareto k is above .* of 12 levels"):
        score = average.loo(by="site")
    sound = score.pareto_k < 0.5
    assert_allclose(score.pointwise[sound], alone.pointwise[sound], atol=0.15)


@pytest.mark.parametrize(
    ("formula", "options", "by", "message"),
    [
        ("y ~ x + (1 | site)", {}, "Site", "no predictor, grouping or series.*Did you mean 'site'"),
        ("y ~ x", {}, "y", "no predictor"),
        ("y ~ x", {}, ["x"], "name of one column"),
        ("y ~ 0 + one + x", {}, "one", "has one level"),
        ("y ~ x | site", {}, "site", "can predict no level of 'site'.*group term"),
        ("y ~ x + C(site)", {}, "site", "can predict no level of 'site'"),
        ("y ~ x + C(t) | site", {}, "t", "can predict no level of 't'"),
        ("y ~ x", {"noise": noise.Unstructured("t", "site")}, "t", "No row is left at t = 0.*by='site'"),
        ("y ~ x", {"noise": noise.Clustered("site")}, "site", "Cross-validation"),
    ],
)
def test_refusals(panel, formula, options, by, message):
    with pytest.raises(BayesFormulaError, match=message):
        blm(formula, panel.assign(one=1.0), **options).loo(by=by)


def test_a_level_that_alone_determines_a_coefficient_has_no_score(panel):
    with pytest.warns(BayesFormulaWarning, match=r"no left-out prediction for level\(s\) 4,"):
        score = blm("y ~ x + I(site == 4) + (1 | site)", panel).loo(by="site")
    assert score.pointwise.isna().tolist() == [site == 4 for site in range(12)]


@pytest.mark.parametrize(("response", "family"), [("rare", "poisson"), ("I(1 * (y > 0) + 2 * rare)", "ordinal")])
def test_a_level_with_every_event_or_the_whole_top_category_has_no_score(panel, response, family):
    panel["rare"] = 1 * ((panel["site"] == 4) & (panel["t"] < 3))
    with pytest.warns(BayesFormulaWarning, match=r"no left-out prediction for level\(s\) 4,"):
        score = blm(f"{response} ~ x + (1 | site)", panel, family=family).loo(by="site")
    assert score.pointwise.isna().tolist() == [site == 4 for site in range(12)]


def test_compare_scores_a_model_by_the_levels_of_another(panel):
    fits = {"pooled": blm("y ~ x + t", panel.sort_values("y")), "sites": blm("y ~ x + t + (1 | site)", panel)}
    table = compare(fits, by="site")
    pooled = by_grid(panel, "site", line(panel), SIGMAS**2 * np.eye(66))
    assert table.loc["pooled", "elpd"] == pytest.approx(pooled.sum())
    gaps = pooled - fits["sites"].loo(by="site").pointwise
    assert table["se_diff"].max() == pytest.approx(np.sqrt(12) * gaps.std())
    assert "a new level of site" in str(table.round(1))
    assert "by=" not in str(table)
    assert "a new level of site" in table._repr_html_()


def test_compare_refuses_levels_that_do_not_match(panel):
    other = panel.assign(site=panel["t"])
    with pytest.raises(BayesFormulaError, match="cannot be given the same levels of 'site'"):
        compare({"a": blm("y ~ site", panel), "b": blm("y ~ site", other)}, by="site")


def test_every_score_says_what_it_predicts(panel):
    plain, grouped = blm("y ~ x", panel), blm("y ~ x + (1 | site)", panel)
    serial = blm("y ~ x", panel, noise=noise.AR(1, time="t", by="site"))
    assert "a new row, given all the other rows" in str(plain.waic())
    assert "in a known level of site" in str(grouped.loo())
    assert "on both sides, which is not a forecast" in str(serial.loo())
    assert "judge forecasts" in compare({"plain": plain, "serial": serial}).attrs["predicts"]
    for formula, points in {"y ~ x": True, "y ~ x + size + (1 | site)": True, "y ~ x + t + (1 | site)": False}.items():
        assert ("by='site'" in str(compare([grouped, blm(formula, panel)]))) == points
