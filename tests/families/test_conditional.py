"""The conditional likelihood, against enumeration, quadrature and the differences of pairs."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, compare, families, impute, noise, priors
from bayesformula.blocks.prior import dense
from bayesformula.numerics.symmetric import Sets


def fitted(formula, data, *prior, **options):
    return blm(formula, data, *prior, family="binomial", **options)


def panel(sets=60, size=5):
    rng = np.random.default_rng(0)
    g = np.arange(sets * size) // size
    x, f = rng.normal(size=len(g)) + g % 3, rng.choice(list("abc"), len(g))
    y = 1 * (0.8 * x + (f == "b") - 2 * (g % 3) + 1 > rng.logistic(size=len(g)))
    return pd.DataFrame({"g": g, "town": g // 3, "t": np.arange(len(g)) % size, "x": x, "f": f, "y": y})


def pairs(cases, controls, alike):
    """Return pairs in which only the case is exposed, only the control, or neither."""
    x = [1, 0] * cases + [0, 1] * controls + [0, 0] * alike
    return pd.DataFrame({"g": np.arange(len(x)) // 2, "y": [1, 0] * (len(x) // 2), "x": x})


def assert_alike(one, other):
    first, second = (fit.summary_frame() for fit in (one, other))
    gaps = np.abs(first["mean"].to_numpy() - second["mean"].to_numpy())
    assert np.all(gaps < 4.5 * np.hypot(first["mcse"].to_numpy(), second["mcse"].to_numpy()))
    first, second = (fit.bayes_factors().to_numpy() for fit in (one, other))
    assert np.all(np.abs(first[:, 1] - second[:, 1]) < 4.5 * np.hypot(first[:, 2], second[:, 2]))


@pytest.mark.parametrize("spread", [1, 30, 1000])
def test_the_recursion_agrees_with_enumeration(spread):
    rng = np.random.default_rng(1)
    codes = rng.permutation(np.repeat(np.arange(30), rng.integers(2, 7, 30)))
    n, trials = len(codes), rng.integers(1, 3, len(codes))
    successes = rng.binomial(trials, 0.5)
    eta, x = spread * rng.normal(size=(2, n)), rng.normal(size=(n, 3))
    log_likelihood, score, information = np.zeros(2), np.zeros((2, n)), np.zeros((3, 3))
    for own in (np.flatnonzero(codes == code) for code in range(30)):
        successes[own[:2]] = 0, trials[own[1]]
        choices = itertools.combinations(np.repeat(own, trials[own]), successes[own].sum())
        outcomes = np.array([np.bincount(choice, minlength=n) for choice in choices])
        log_likelihood += eta[:, own] @ successes[own] - special.logsumexp(eta @ outcomes.T, axis=1)
        chances = special.softmax(eta @ outcomes.T, axis=1)
        score[:, own] = successes[own] - (chances @ outcomes)[:, own]
        information += sum(np.cov(outcomes @ x, rowvar=False, aweights=one, bias=True) for one in chances)
    sets = Sets(codes, trials, successes)
    assert_allclose(eta @ (sets.signs * sets.counted) - sets.log_normalisers(eta).sum(axis=1), log_likelihood)
    assert_allclose(sets.scores(eta), score, atol=1e-10)
    assert_allclose(sets.information(eta, x), information, atol=1e-10)


def test_large_strata_have_the_noncentral_hypergeometric_likelihood():
    table = pd.DataFrame({"g": [0, 0, 1, 1], "x": [1, 0] * 2, "k": [210, 90, 60, 140], "n": [300, 200, 250, 600]})
    fit = fitted("cbind(k, n - k) ~ x | g", table, priors.Normal(sd=1))
    grid = np.linspace(-0.5, 1.5, 201)
    density = stats.norm.pdf(grid)
    for (k, other), (n, m) in zip(*(table[name].to_numpy().reshape(2, 2) for name in "kn"), strict=True):
        density *= stats.nchypergeom_fisher.pmf(k, n + m, n, k + other, np.exp(grid))
    row = fit.summary_frame().loc["x"]
    assert row["mean"] == pytest.approx(density @ grid / density.sum(), abs=4.5 * row["mcse"])
    error = fit.log_marginal_likelihood_error + 0.01  # a series is right to within Monte Carlo error
    assert fit.log_marginal_likelihood == pytest.approx(np.log(density.sum() / 100), abs=4.5 * error)
    with pytest.raises(BayesFormulaError, match=r"C\(g\)"):
        fitted("cbind(20 * k, 20 * (n - k)) ~ x | g", table)


@pytest.mark.parametrize("alike", [0, 1000])
def test_separated_pairs_have_a_posterior_and_a_test_that_concordant_ones_hardly_move(alike):
    """Weak() has P = 1 + var(x) within the pairs. The test is that of two equal groups, a t₃ of scale √½."""
    fit = fitted("y ~ x | g", pairs(6, 0, alike))
    grid = np.sinh(np.linspace(-8, 8, 2001))[:, None]
    likelihood = special.expit(grid[:, 0]) ** 6 * np.gradient(grid[:, 0])
    sds = 2.5 / np.sqrt(1 + 6 / 4 / (6 + alike)) * ((np.arange(2000) + 0.5) / 2000) ** (-1 / 3)
    mass = likelihood * stats.norm.pdf(grid, 0, sds).mean(axis=1)
    below = mass[grid[:, 0] < 3].sum() / mass.sum()
    error = np.sqrt(below * (1 - below) / fit.summary_frame().loc["x", "ess_bulk"])
    assert np.mean(fit.sample()["x"] < 3) == pytest.approx(below, abs=4.5 * error)
    test = fit.bayes_factor(drop="x")
    wanted = np.log(2**6 * likelihood @ stats.t.pdf(grid[:, 0], 3, scale=np.sqrt(0.5)))
    assert test.log == pytest.approx(wanted, abs=4.5 * test.error)


def test_separation_under_other_priors():
    with pytest.raises(BayesFormulaError, match="separation"):
        fitted("y ~ x | g", pairs(6, 0, 3), "reference")
    for controls in (0, 2):
        cautions = fitted("y ~ x | g", pairs(6, controls, 3), "jzs").posterior.cautions()
        assert any("not their means" in text for text in cautions) == (not controls)


@pytest.mark.parametrize("prior", [None, "ridge"])
def test_a_constant_within_each_set_changes_nothing(prior):
    data = panel().assign(d=lambda rows: 1 * (rows["f"] == "c"))
    shifts = np.random.default_rng(2).normal(0, 500, 60)[data["g"]]
    moved = data.assign(x=data["x"] + shifts, d=data["d"] - shifts).iloc[::-1]
    fits = [fitted("y ~ x + d | g", rows, prior) for rows in (data, moved)]
    bases = [dense(fit.model.bound.basis) for fit in fits]
    assert_allclose(*(basis @ basis.T for basis in bases), rtol=1e-6, atol=1e-9)
    assert_alike(*fits)


def test_counted_rows_are_rows_written_out():
    data = panel().assign(x=lambda rows: rows["x"].round())
    weighted = data.groupby(["g", "x", "y"]).size().rename("n").reset_index()
    counted = data.groupby(["g", "x"])["y"].agg(k="sum", n="size").reset_index()
    plain = fitted("y ~ x | g", data)
    assert_alike(plain, fitted("y ~ x | g", weighted, weights="n"))
    assert_alike(plain, fitted("cbind(k, n - k) ~ x | g", counted))
    with pytest.warns(BayesFormulaWarning, match="not copies of the set"):
        fitted("y ~ x | g", data, weights=1 + data["g"] % 2)


def test_sets_are_left_out_whole():
    fit = fitted("y ~ x | g", pairs(9, 4, 2), "reference", draws=4000)
    loo = fit.loo()
    assert (loo.by, len(loo.pointwise)) == ("g", 15)
    assert_allclose(loo.pointwise, np.log(np.repeat([8 / 12, 3 / 12, 0.5], [9, 4, 2])), atol=0.04)
    assert fit.waic().pointwise.index.equals(loo.pointwise.index)
    assert fit.to_arviz()["log_likelihood"]["y"].shape[-1] == 15
    assert "level of g" in compare({"x": fit, "none": fitted("y ~ 1 | g", pairs(9, 4, 2))}).attrs["predicts"]
    with pytest.raises(BayesFormulaError, match="same sets"):
        compare([fit, fitted("y ~ x", pairs(9, 4, 2))])
    with pytest.raises(BayesFormulaError, match="splits the sets"):
        fit.loo(by="x")


def test_replicates_keep_the_totals_and_residuals_are_normal_though_cases_come_first():
    data = panel(600).sort_values(["g", "y"], ascending=False)
    fit = fitted("y ~ x + f | g", data)
    design = fit.model.design
    assert fit.nobs == 5 * data.groupby("g")["y"].nunique().eq(2).sum()
    assert_allclose((fit.simulate(size=5) - design.y) @ design.absorbed_indicators(), 0)
    assert fit.ppc(200)["p_value"].between(0.01, 0.99).all()


def test_a_sandwich_sums_the_scores_of_whole_sets():
    data = pairs(30, 12, 6).sample(frac=1, random_state=0).assign(town=lambda rows: rows["g"] % 8)
    fit = fitted("y ~ x | g", data, "reference", noise=noise.Clustered("town", kind="CR1"))
    scores = np.bincount(np.arange(42) % 8, np.repeat([12 / 42, -30 / 42], [30, 12]))
    se = np.sqrt(8 / 7 * scores @ scores) / (30 * 12 / 42)
    assert_allclose(fit.conf_int().loc["x"], np.log(30 / 12) + se * stats.t.ppf([0.025, 0.975], 7), rtol=1e-6)
    differences = data.assign(x=data["x"] * (2 * data["y"] - 1)).groupby(["g", "town"])["x"].sum().reset_index()
    for design in (noise.Clustered("town"), noise.Survey("w", cluster="town")):
        sets, rows = (
            fitted(formula, table.assign(w=1 + table["g"] % 3), "reference", noise=design)
            for formula, table in (("y ~ x | g", data), ("y ~ 0 + x", differences.assign(y=1)))
        )
        assert_allclose(sets.conf_int(), rows.conf_int(), rtol=1e-5)


def test_a_smooth_is_drawn_as_log_odds_ratios():
    data = panel(300).assign(z=lambda rows: np.random.default_rng(3).uniform(-2, 2, len(rows)))
    data["y"] = 1 * (1.5 * np.cos(2 * data["z"]) + data["g"] % 3 - 1 > np.random.default_rng(4).logistic(size=1500))
    fit = fitted("y ~ s(z) | g", data)
    (ax,) = fit.plot.effect("z").axes
    z, curve = ax.lines[-1].get_data()
    assert ax.get_ylabel() == "Log odds ratio"
    assert np.std(curve - 1.5 * np.cos(2 * z)) < 0.3
    assert 4 < fit.edf.sum() < 10


@pytest.mark.parametrize(
    ("formula", "options", "remedy"),
    [
        ("y ~ x | g + t", {}, r"C\(t\)"),
        ("y ~ x + (1 | t) | g", {}, "Clustered"),
        ("y ~ x | g", {"family": families.Binomial("probit")}, r"\(1 \| g\)"),
        ("y ~ x + town | g", {}, "'town'.*Remove it"),
        ("I(town > 3) ~ x | g", {}, "town > 3.*response varies"),
        ("y ~ x | g", {"weights": np.full(300, 1.5)}, "Survey"),
        ("y ~ x | g", {"noise": noise.Clustered()}, "Cluster by 'g'"),
        ("y ~ x | g", {"noise": noise.Survey(1 + np.arange(300), cluster="g")}, "sampling weight"),
    ],
)
def test_refusals_name_a_remedy(formula, options, remedy):
    with pytest.raises(BayesFormulaError, match=remedy):
        blm(formula, panel(), **{"family": "binomial"} | options)


def test_what_has_no_meaning_within_sets_is_refused():
    data = panel()
    fit = fitted("y ~ x + x:town + C(t) | g", data)
    assert len(fit.slopes("x", by="town", at={"town": [0, 9]})) == 2
    with pytest.raises(BayesFormulaError, match="'town' is constant within sets"):
        fit.slopes("town")
    with pytest.raises(BayesFormulaError, match="complete rows"):
        fitted("y ~ x | g", impute(data.assign(x=data["x"].mask(data.index % 7 == 0)), m=2))


def test_choice_probabilities_are_a_softmax_within_new_sets():
    fit = fitted("y ~ x | g", panel())
    new = pd.DataFrame({"g": [900, 3, 900, 3, 900], "x": [0.0, 1, 2, 0, -1], "kind": list("abbaa")})
    odds = np.exp(np.outer(fit.sample()["x"], new["x"]))
    wanted = (odds / (odds @ np.equal.outer(*[new["g"].to_numpy()] * 2))).mean(axis=0)
    assert_allclose(fit.choice_probabilities(new).summary_frame()["mean"], wanted)
    shares = fit.choice_probabilities(new, by="kind").summary_frame()["mean"]
    assert_allclose(shares, pd.Series(wanted).groupby(new["kind"]).sum() / 2)
