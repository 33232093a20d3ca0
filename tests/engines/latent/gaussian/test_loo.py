"""Scores of sampled fits, against dense densities on grids."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from dense import FORMULA, example, log_normal_flat
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

from bayesformula import BayesFormulaWarning, blm, noise, priors
from bayesformula.engines.latent.gaussian import posterior as sampled
from bayesformula.engines.latent.gaussian.loo import Integrated
from bayesformula.engines.latent.gaussian.target import GaussianTarget
from bayesformula.numerics import pareto
from bayesformula.numerics.pareto import smoothed
from bayesformula.numerics.solver import plan

SEEDS = 6
short = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")


def integrating(posterior, everything):
    return Integrated(posterior.run, GaussianTarget.of(posterior.model, every_row=True), everything)


def same(values):
    return np.equal.outer(np.asarray(values), np.asarray(values))


def conditionals(y, cov, flat):
    """log p(yᵢ | the others), as ratios of densities."""
    others = (np.delete(np.arange(len(y)), i) for i in range(len(y)))
    rest = [log_normal_flat(y[rows], cov[np.ix_(rows, rows)], flat[rows]) for rows in others]
    return log_normal_flat(y, cov, flat) - np.array(rest)


def assert_matches_grid(score, log_posterior, log_conditionals):
    """1/p(yᵢ | the others) is the posterior mean of the reciprocal given the scales. The ESS is over 400."""
    weights, ratios = special.softmax(log_posterior), np.exp(-np.array(log_conditionals))
    mean = weights @ ratios
    error = np.sqrt(weights @ (ratios / mean - 1) ** 2 / 400)
    assert np.all(np.abs(score.pointwise + np.log(mean)) < 4 * error)


@pytest.fixture
def panel():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"id": np.repeat(np.arange(6), 4), "t": np.tile([0, 1, 2, 4], 6)})
    data = data.assign(x=rng.normal(size=24), w=rng.uniform(0.5, 2, 24), half=data["t"] // 2 > 0)
    data["y"] = data["x"] + rng.normal(0, 2, 6)[data["id"]] + rng.normal(size=24)
    return data.iloc[rng.permutation(24)[:22]]


def test_one_row_per_group_is_reliable():
    rng = np.random.default_rng(0)
    sds = rng.uniform(8, 16, 9)
    y = rng.normal(5, np.hypot(sds, 14))
    data = {"y": y, "study": np.arange(9)}
    options = {"weights": sds**-2, "group_prior": priors.HalfNormal(20)}
    score = blm("y ~ (1 | study)", data, priors.Reference(sigma=1), **options).loo()
    taus, ones = np.arange(0.25, 100, 0.5), np.ones((9, 1))
    covs = [np.diag(sds**2 + tau**2) for tau in taus]
    log_posterior = np.array([log_normal_flat(y, cov, ones) for cov in covs]) - taus**2 / 800
    assert_matches_grid(score, log_posterior, [conditionals(y, cov, ones) for cov in covs])
    assert score.pareto_k.max() < 0.7


def test_groups_with_unknown_sigma(panel):
    score = blm("y ~ x + (1 | id)", panel, group_prior=2, weights="w").loo()
    y, flat = panel["y"].to_numpy(), np.column_stack([np.ones(22), panel["x"]])
    covs = [np.diag(np.exp(2 * u) / panel["w"]) + 4 * same(panel["id"]) for u in np.arange(-1.5, 1.5, 0.05)]
    logs = [log_normal_flat(y, cov, flat) for cov in covs]
    assert_matches_grid(score, logs, [conditionals(y, cov, flat) for cov in covs])


def test_a_large_fit_integrates_out_only_its_local_effects(monkeypatch):
    rng = np.random.default_rng(0)
    g, x = np.arange(240) // 2, rng.normal(size=240)
    fit = blm("y ~ x + (1 | g)", {"y": x + rng.normal(0, 3, 120)[g] + rng.normal(size=240), "x": x, "g": g})
    wanted = fit.loo()
    monkeypatch.setattr(sampled, "OPERATIONS", 1)
    # Two coefficients add a variance near 2/240 to a row's log weights, and the ESS is over 400.
    assert np.sqrt(np.mean((fit.loo().pointwise - wanted.pointwise) ** 2)) < 4 * np.sqrt(2 / 240 / 400)


def test_ar_errors_are_predicted_from_both_sides(panel):
    fit = blm("y ~ x", panel, priors.Reference(sigma=1.5), noise=noise.AR(time="t", by="id"))
    y, flat = panel["y"].to_numpy(), np.column_stack([np.ones(22), panel["x"]])
    lags = np.abs(np.subtract.outer(*[panel["t"].to_numpy()] * 2))
    covs = [2.25 * same(panel["id"]) * phi**lags / (1 - phi**2) for phi in np.arange(-0.995, 1, 0.01)]
    logs = [log_normal_flat(y, cov, flat) for cov in covs]
    assert_matches_grid(fit.loo(), logs, [conditionals(y, cov, flat) for cov in covs])


def test_heavy_tails_with_one_row_per_group():
    y = np.array([-2.0, -0.5, 0.0, 0.4, 1.1, 2.5, 12.0])
    options = {"noise": noise.StudentT(3), "group_prior": 1.5}
    score = blm("y ~ (1 | g)", {"y": y, "g": np.arange(7)}, priors.Reference(sigma=1), **options).loo()
    mean, effect = np.arange(-10, 14, 0.1), np.arange(-12, 12, 0.1)
    each = stats.t.pdf(y[:, None, None] - mean[:, None] - effect, 3) @ stats.norm.pdf(effect, 0, 1.5) * 0.1
    # Integrating the intercept out of the weights can only lessen their variance.
    assert_matches_grid(score, np.log(each).sum(axis=0), np.log(each.T))


@short
@pytest.mark.filterwarnings("ignore:Pareto k")
@pytest.mark.usefixtures("one_stream")
@pytest.mark.parametrize("known", [False, True])
def test_heavy_tails_with_correlated_errors(known):
    """Six seeds cannot resolve the bias of 0.025 that 120 show beside the outlier under AR; see docs/limits.md."""
    y = np.array([0.3, 1.1, 0.6, 3.5, 0.2, -0.9, -0.4, 0.5])
    phi = np.array([0.6] if known else np.arange(-0.98, 1, 0.04))[:, None, None]
    mean, others = np.arange(-30, 30, 0.2)[:, None], np.arange(-40, 40, 0.2)

    def density(values):
        """Over φ, the intercept and the left-out row."""
        errors, first = [value - mean for value in values], np.sqrt(1 - phi**2)
        white = [first * errors[0], *(now - phi * before for before, now in pairwise(errors))]
        return first * math.prod(0.375 * (1 + each**2 / 4) ** -2.5 for each in white)

    without = [0.2 * density([*y[:i], others, *y[i + 1 :]]).sum() for i in range(len(y))]
    serial = noise.Covariance(linalg.toeplitz(0.6 ** np.arange(8)) / 0.64) if known else noise.AR()
    prior, errors = priors.Reference(sigma=1), [noise.StudentT(4), serial]
    results = [blm("y ~ 1", {"y": y}, prior, noise=errors, draws=500, seed=seed).loo() for seed in range(SEEDS)]
    scores = [result.pointwise for result in results]
    error = np.std(scores, axis=0, ddof=1) / np.sqrt(SEEDS)
    gap = np.mean(scores, axis=0) - np.log(density(y).sum() / without)
    # Pareto smoothing is biased upwards where k is high, so a row may miss only if loo() calls it unreliable.
    missed = np.flatnonzero(np.abs(gap) >= stats.t.isf(1e-4, SEEDS - 1) * error)
    assert set(missed) <= {row for result in results for row in result.unreliable}
    assert len(missed) <= (0 if known else 1)


@short
@pytest.mark.parametrize("everything", [True, False])
def test_each_draw_is_a_dense_conditional(panel, everything, monkeypatch):
    monkeypatch.setattr(plan, "_PER_TIER", 0)
    formula = "y ~ x + (1 + x | id) + (1 | id:half) + (1 | t)"
    errors = [noise.AR(time="t", by="id"), noise.Heteroscedastic("~ x")]
    posterior = blm(formula, panel, priors.Normal(0.3, 2), noise=errors, weights="w", draws=16, chains=1).posterior
    joint, x, t = posterior.draws.joint, panel["x"].to_numpy(), panel["t"].to_numpy()
    found = np.vstack(list(integrating(posterior, everything).log_densities(np.array([2, 9]), None)))
    for row, s in zip(found, [2, 9], strict=True):
        value = {name: values[s] for name, values in joint.parameters.items()}
        phi, a, b = value["ar[1]"], value["sd(Intercept|id)"], value["sd(x|id)"]
        sd = joint.sigma[s] * np.exp(value["log_sigma[x]"] * (x - x.mean())) / np.sqrt(panel["w"].to_numpy())
        cov = np.outer(sd, sd) * phi ** np.abs(t - t[:, None]) / (1 - phi**2) + a**2 + b**2 * np.outer(x, x)
        cov += a * b * value["cor(Intercept,x|id)"] * (x + x[:, None])
        cov = (cov + value["sd(Intercept|id:half)"] ** 2 * same(panel["half"])) * same(panel["id"])
        y = panel["y"].to_numpy()
        if everything:
            cov += value["sd(Intercept|t)"] ** 2 * same(t) + 4 * np.outer(x, x)
            assert_allclose(row, conditionals(y - 0.3 * x, cov, np.ones((22, 1))))
        elif sorted(posterior.target.columns.plan.nested_terms) == [0, 1]:
            y = y - joint.coefficients[s] @ [np.ones(22), x] - joint.effects[2][s, np.minimum(t, 3), 0]
            assert_allclose(row, conditionals(y, cov, np.ones((22, 0))))
        else:
            pytest.fail("The effects of id should be nested.")


@short
@pytest.mark.parametrize("p", [4, 20])
def test_each_draw_of_a_shrinkage_prior_is_a_dense_conditional(p):
    rng = np.random.default_rng(p)
    x, y, known = (rng.normal(size=(10, p)), rng.normal(size=10), 0.6 * np.eye(10) + 0.4 * same(np.arange(10) // 3))
    data, prior = pd.DataFrame(x).add_prefix("x").assign(y=y), priors.Horseshoe(standardize=False)
    posterior = blm("y ~ .", data, prior, noise=noise.Covariance(known), draws=16, chains=1).posterior
    scales = posterior.target.scales(posterior.run.trace.theta, posterior.run.trace.local)[5]
    cov = posterior.draws.joint.sigma[5] ** 2 * (known + (x * scales**2) @ x.T)
    (found,) = integrating(posterior, True).log_densities(np.array([5]), None)
    assert_allclose(found[0], conditionals(y, cov, np.ones((10, 1))))


def test_sampling_agrees_with_the_exact_scores():
    data = example(40)
    exact, drawn = (blm(FORMULA, data, "jzs", method=method) for method in ("auto", "gibbs"))
    # A row's log likelihood has variance p_eff, and the ESS is over 400.
    error = np.sqrt(exact.waic().pointwise_p_eff / 400)
    for name in ("loo", "waic"):
        assert np.all(np.abs(getattr(drawn, name)().pointwise - getattr(exact, name)().pointwise) < 4 * error)
    assert np.corrcoef(exact.posterior.outlyingness(), drawn.posterior.outlyingness())[0, 1] > 0.99
    assert "reliable" in repr(drawn.loo())


def test_a_variational_fit_is_scored_and_says_that_it_is_approximate():
    rng = np.random.default_rng(0)
    y = rng.standard_t(4, 200)
    score = blm("y ~ 1", {"y": y}, priors.Reference(sigma=1), noise=noise.StudentT(4), method="variational").loo()
    each = stats.t.logpdf(y - np.arange(-1, 1, 0.01)[:, None], 4)
    assert_matches_grid(score, each.sum(axis=1), each)
    assert "approximate" in repr(score)


def test_weights_that_never_vary_give_the_exact_answer():
    data, prior = example(), priors.Reference(sigma=1)
    score = blm(FORMULA, data, prior, method="gibbs").loo()
    assert_allclose(score.pointwise, blm(FORMULA, data, prior).loo().pointwise)
    assert score.pareto_k.isna().all()
    assert score.unreliable.empty


@pytest.mark.parametrize("outlier", [12, 1000])
def test_draws_are_moved_for_a_row_that_holds_up_sigma(outlier):
    data = example()
    data.loc[5, "y"] += outlier
    exact, drawn = (blm(FORMULA, data, "jzs", method=method).loo() for method in ("auto", "gibbs"))
    # The moved weights have a variance under 1, and the ESS is over 400.
    assert drawn.pointwise[5] == pytest.approx(exact.pointwise[5], abs=4 / 400**0.5)


def test_a_high_pareto_k_warns_with_the_row_and_a_remedy():
    data = example().rename(index={5: "far"})
    data.loc["far", "a"] = 500
    errors = [noise.StudentT(30), noise.Covariance(0.9 * np.eye(24) + 0.1)]
    with pytest.warns(BayesFormulaWarning, match="Pareto k .* of 24 rows .*'far'.*more draws"):
        score = blm("y ~ a", data, noise=errors).loo()
    assert "far" in score.unreliable
    assert "above 0.7" in repr(score)


def test_outlyingness_under_heavy_tails():
    data = example()
    data.loc[5, "y"] = -1000
    assert np.argmin(blm(FORMULA, data, noise=noise.StudentT(4)).posterior.outlyingness()) == 5


def test_a_row_of_leverage_one_has_no_prediction():
    data = example()
    data.loc[4, "g"] = "z"
    with pytest.warns(BayesFormulaWarning, match=r"no left-out prediction for row\(s\) 4,"):
        score = blm(FORMULA, data, method="gibbs").loo()
    assert np.flatnonzero(score.pointwise.isna()).tolist() == [4]


@pytest.mark.parametrize(("draws", "block"), [(50, 50), (200, 7), (4000, 333)])
def test_smoothing_in_blocks_equals_smoothing_all_the_draws(draws, block):
    from arviz_stats.base import array_stats

    logs = -np.square(np.random.default_rng(0).normal(1, np.linspace(0.5, 1.2, 9), (draws, 9))) / 2
    elpd, k = smoothed((logs[i : i + block] for i in range(0, draws, block)), draws, 9, lambda rows: None)
    wanted = array_stats.loo(logs.T[:, None])
    assert_allclose([elpd, k], wanted[:2], atol=1e-9)


def test_a_tail_with_many_tied_weights_is_left_unsmoothed():
    logs = -np.sort(np.random.default_rng(0).normal(0, 0.3, (4000, 1)), axis=0)
    logs[-220:-120] = logs[-170]
    elpd, k = smoothed([logs], 4000, 1, lambda rows: None)
    assert_allclose(elpd, -np.log(np.exp(-logs).mean()))
    assert k == -np.inf


def test_many_rows_smooth_only_the_weights_that_need_it(monkeypatch):
    logs = -np.square(np.random.default_rng(0).normal(0, [0.2, 1.2], (1000, 2))) / 2
    every = smoothed([logs], 1000, 2, lambda rows: None)
    monkeypatch.setattr(pareto, "_MANY_ROWS", 1)
    elpd, k = smoothed([logs], 1000, 2, lambda rows: None)
    assert_allclose(elpd, [-np.log(np.exp(-logs[:, 0]).mean()), every[0][1]])
    assert -np.inf == k[0] < 0.1 < k[1] == every[1][1]
