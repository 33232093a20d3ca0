"""What a sampled fit reports: seeds, diagnostics, group effects, predictions and row weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from threadpoolctl import threadpool_limits

from bayesformula import BayesFormulaError, ConvergenceWarning, blm, noise, priors
from bayesformula.distributions import sampled
from bayesformula.engines.latent import chains
from bayesformula.engines.latent.gaussian.target import GaussianTarget
from bayesformula.numerics.kernel import Kernel

_rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": _rng.normal(size=30), "g": _rng.permutation(np.resize(list("dbeac"), 30))})
DATA = DATA.assign(y=1 + DATA["x"] + DATA["g"].isin(["a", "d"]) + _rng.normal(size=30)).set_axis(range(100, 130))


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_the_seed_alone_decides_the_numbers():
    # Large enough for BLAS to split its products between threads.
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(1500, 61))).add_prefix("x")

    def numbers(threads, seed):
        with threadpool_limits(threads):
            fit = blm("x0 ~ .", wide, "lasso", draws=50, seed=seed)
            return np.append(fit.sample(), [fit.log_marginal_likelihood, *fit.predict(wide[:3])])

    one = numbers(threads=1, seed=7)
    assert np.array_equal(one, numbers(threads=2, seed=7))
    assert not np.any(one == numbers(threads=1, seed=8))


def test_too_few_draws_give_a_warning_with_a_remedy_and_are_not_extended():
    with pytest.warns(ConvergenceWarning, match=r"'Intercept'.*draws="):
        fit = blm("y ~ x", DATA, "horseshoe", draws=20)
    assert len(fit.sample()) == 4 * 20


def test_the_default_run_is_extended_until_it_passes(monkeypatch):
    assert len(blm("y ~ x", DATA, method="gibbs").sample()) == 4000
    monkeypatch.setattr(sampled, "ESS_LIMIT", 5500)  # more than 4,000 independent draws are worth
    fit = blm("y ~ x", DATA, method="gibbs")
    assert len(fit.sample()) == 8000
    assert fit.summary_frame()["ess_bulk"].min() >= 5500


def test_chains_start_apart_so_that_stuck_ones_warn_at_the_limit(monkeypatch):
    monkeypatch.setattr(chains, "MOST_DRAWS", 2000)
    monkeypatch.setattr(GaussianTarget, "suits_independence", False)
    monkeypatch.setattr(Kernel, "move", lambda self, theta, density, *rest: _stay(theta, density))
    with pytest.warns(ConvergenceWarning, match=r"sd\(Intercept\|g\)"):
        fit = blm("y ~ x + (1 | g)", DATA)
    assert len(fit.sample()) == 8000


def _stay(theta, density):
    density(theta[None])
    return theta, np.zeros(len(theta), int)


def test_one_chain_has_diagnostics_too():
    frame = blm("y ~ x", DATA, "jzs", method="gibbs", chains=1).summary_frame()
    exact = blm("y ~ x", DATA, "jzs").summary_frame()
    assert np.isfinite(frame).all(axis=None)
    assert np.all(np.abs(frame["mean"] - exact["mean"]) < 4 * frame["mcse"])


# With known sds the posterior of the coefficients and group effects is one normal distribution.

SIGMA, GROUP_SD, LEVELS = 0.9, 0.7, list("abcde")


def columns(rows):
    """Of the coefficients, then of each level's intercept and slope."""
    fixed = np.column_stack([np.ones(len(rows)), rows["x"]])
    return np.hstack([fixed, *(fixed * (rows[["g"]] == level).to_numpy() for level in LEVELS)])


COV = np.linalg.inv(columns(DATA).T @ columns(DATA) / SIGMA**2 + np.diag([0, 0, *[GROUP_SD**-2] * 10]))
MEAN = COV @ columns(DATA).T @ DATA["y"] / SIGMA**2


@pytest.fixture(scope="module")
def grouped():
    return blm("y ~ x + (1 + x || g)", DATA, priors.Reference(sigma=SIGMA), group_prior=GROUP_SD)


def assert_normal(means, lower, upper, expected_mean, expected_sd):
    """Within four standard errors of 4,000 independent draws. The intervals hold 80%."""
    for ends, probability in ((lower, 0.1), (upper, 0.9)):
        below = stats.norm.cdf(ends, expected_mean, expected_sd)
        assert_allclose(below, probability, atol=4 * np.sqrt(0.1 * 0.9 / 4000))
    assert_allclose((means - expected_mean) / expected_sd, 0, atol=4 / np.sqrt(4000))


def test_group_effects(grouped):
    frame = grouped.group_effects("g", alpha=0.2)
    assert list(frame.index) == [(level, name) for level in LEVELS for name in ("Intercept", "x")]
    assert_normal(frame["mean"], frame["lower"], frame["upper"], MEAN[2:], np.sqrt(np.diag(COV))[2:])
    with pytest.raises(BayesFormulaError, match="no grouping 'h'"):
        grouped.group_effects("h")


NEW = pd.DataFrame({"x": [0.5, -2.0, 1.5, -1.0, 1.5], "g": ["e", "a", "new", "new", "newer"]})


def predictive_moments():
    """Rows that share an unseen level share its effects."""
    unseen = np.equal.outer(*[NEW["g"].to_numpy()] * 2) & ~NEW["g"].isin(LEVELS).to_numpy()
    between = GROUP_SD**2 * unseen * (1 + np.outer(NEW["x"], NEW["x"]))
    of_mean = columns(NEW) @ COV @ columns(NEW).T
    return columns(NEW) @ MEAN, of_mean, of_mean + between + SIGMA**2 * np.eye(len(NEW))


def test_prediction_for_seen_and_unseen_levels(grouped):
    frame, (mean, *covs) = grouped.get_prediction(NEW).summary_frame(alpha=0.2), predictive_moments()
    for kind, cov in zip(("mean", "obs"), covs, strict=True):
        ends = frame[f"{kind}_ci_lower"], frame[f"{kind}_ci_upper"]
        assert_normal(frame["mean"], *ends, mean, np.sqrt(np.diag(cov)))
    assert_allclose(grouped.predict(NEW), frame["mean"])
    assert_allclose(grouped.fittedvalues, grouped.predict(DATA))


def test_simulation_for_seen_and_unseen_levels(grouped):
    mean, _, cov = predictive_moments()
    deviations = grouped.simulate(NEW, size=4000) - mean
    products = deviations[:, :, None] * deviations[:, None, :]
    assert np.all(np.abs(products.mean(axis=0) - cov) < 4 * stats.sem(products))


def test_row_weights_are_the_mean_precisions():
    data = DATA.assign(y=DATA["y"] + 15 * (DATA.index == 107), x=DATA["x"].mask(DATA.index == 102))
    fit, used = blm("y ~ x", data, noise=noise.StudentT(3)), data.dropna()
    draws = fit.sample().to_numpy()
    white = (used["y"].to_numpy() - draws[:, :1] - draws[:, 1:2] * used["x"].to_numpy()) / draws[:, 2:]
    # Given a draw, a precision is Gamma(shape 2), whose variance is half its squared mean.
    given = 4 / (3 + white**2)
    error = np.sqrt(np.mean(given**2 / 2, axis=0) / len(given))
    assert fit.row_weights.index.equals(used.index)
    assert np.all(np.abs(fit.row_weights - given.mean(axis=0)) < 4 * error)
    assert fit.row_weights.idxmin() == 107


def test_row_weights_and_inclusion_need_their_models(grouped):
    with pytest.raises(BayesFormulaError, match="StudentT"):
        _ = grouped.row_weights
    with pytest.raises(BayesFormulaError, match="spikeslab"):
        _ = grouped.inclusion


def test_the_population_needs_no_grouping_and_has_the_variance_between_groups():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=60), np.arange(60) % 6
    data = {"x": x, "g": g, "y": x + rng.normal(0, 2, 6)[g] + rng.normal(size=60)}
    fit = blm("y ~ x + (x || g)", data, priors.Reference(sigma=1), group_prior=2)
    new, design = {"x": [0.0, 3.0]}, np.column_stack([np.ones(60), x])
    rows, precision = (
        np.array([[1, 0], [1, 3]]),
        np.linalg.inv(np.eye(60) + 4 * (g[:, None] == g) * (design @ design.T)),
    )
    cov = np.linalg.inv(design.T @ precision @ design)
    mean, variance = rows @ cov @ design.T @ precision @ data["y"], np.diag(rows @ cov @ rows.T)
    sd, prediction = np.sqrt(variance + 1 + 4 * np.array([1, 10])), fit.get_prediction(new, groups=False)
    simulated = fit.simulate(new, 4000, groups=False)
    # With every scale known, the 4,000 draws are independent.
    assert np.all(np.abs(prediction.predicted_mean - mean) < 4 * np.sqrt(variance / 4000))
    assert_allclose([prediction.se_obs, simulated.std(axis=0)], [sd, sd], rtol=4 / np.sqrt(2 * 4000))


@pytest.mark.parametrize("df", [1, 2.2])
def test_a_new_observation_has_the_variance_of_its_t_error(df):
    y = np.random.default_rng(0).normal(size=30)
    fit = blm("y ~ 1", {"y": y}, priors.Reference(sigma=2), noise=noise.StudentT(df))
    wanted = np.sqrt(fit.bse.iloc[0] ** 2 + 4 * stats.t.var(df)) if df > 2 else np.inf
    assert_allclose(fit.get_prediction().se_obs, wanted, rtol=1e-5)
