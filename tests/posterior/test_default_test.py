"""`PartialJZS` against dense normal densities, integrated over g and σ on a grid."""

import dask.dataframe as dd
import dense
import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from scipy import linalg, special, stats

from bayesformula import blm, compare, noise, priors

N = 36
DATA = dense.example(N).assign(unit=np.arange(N) // 6)
LOG_G = np.arange(-8, 30, 0.5)
LOG_SIGMA = np.arange(-0.7, 1.8, 0.06)


def columns(side):
    return model_matrix(side, DATA).to_numpy(float)


def log_evidence(larger, shared, *, y=DATA["y"], cov=None, extra=0.0, sigma=None, scale=0.5):
    """With `shared` flat, and the rest of `larger` under the prior. `extra` is a covariance that σ does not scale."""
    cov = np.eye(N) if cov is None else cov
    root = np.linalg.cholesky(cov)
    white, flat = np.linalg.solve(root, larger), np.linalg.solve(root, shared)
    k = larger.shape[1] - shared.shape[1]
    further = root @ linalg.svd(white - flat @ np.linalg.lstsq(flat, white, rcond=None)[0])[0][:, :k]
    of_g = stats.invgamma(0.5, scale=N * scale**2 / (k + 1) / 2).logpdf(np.exp(LOG_G)) + LOG_G + np.log(0.5)
    sigmas = np.exp(LOG_SIGMA)
    of_sigma = sigma.logpdf(sigmas) + LOG_SIGMA if sigma else np.zeros(len(sigmas))
    logs = [
        dense.log_normal_flat(np.asarray(y), s**2 * (cov + g * further @ further.T) + extra, shared) + a + b
        for g, a in (zip(np.exp(LOG_G), of_g, strict=True) if k else [(0, 0)])
        for s, b in zip(sigmas, of_sigma, strict=True)
    ]
    return special.logsumexp(logs)


def wanted(larger, smaller, **options):
    shared = columns(smaller)
    return log_evidence(columns(larger), shared, **options) - log_evidence(shared, shared, **options)


@pytest.mark.parametrize(
    ("larger", "smaller"),
    [("a + b + g", "a"), ("a * g", "a:g"), ("poly(a, 2) + b", "a"), ("a + b", "I(a + b)"), ("a", "0 + a")],
)
def test_any_special_case_is_a_sub_model(larger, smaller):
    found = blm(f"y ~ {larger}", DATA).bayes_factor(f"y ~ {smaller}")
    assert found.log == pytest.approx(wanted(larger, smaller), abs=1e-3)


def test_type_two_tests_under_weights_a_covariance_and_a_prior_on_sigma():
    matrix = linalg.toeplitz(0.4 ** np.arange(N))
    options = {"cov": matrix / np.sqrt(np.outer(DATA["w"], DATA["w"])), "sigma": stats.halfnorm(scale=0.8)}
    prior = priors.Reference(sigma=priors.HalfNormal(0.8))
    fit = blm("y ~ g + a * b + a:g", DATA, prior, weights="w", noise=noise.Covariance(matrix))
    logs = fit.bayes_factors()["log_bayes_factor"]
    assert logs["b"] == pytest.approx(wanted("a * g + b", "a * g", **options), abs=1e-3)
    assert logs["a:b"] == pytest.approx(wanted("a * g + a * b", "a * g + b", **options), abs=1e-3)
    assert fit.bayes_factor(drop="a:g").log == pytest.approx(logs["a:g"])


def test_an_offset_or_an_equality_moves_the_prior_to_the_value_tested():
    fit = blm("y ~ a + b", DATA)
    log = wanted("a + b", "b", y=DATA["y"] - DATA["a"])
    assert fit.bayes_factor("y ~ b + offset(a)").log == pytest.approx(log, abs=1e-3)
    assert fit.hypothesis("a = 1").log_bayes_factor == pytest.approx(-log, abs=1e-3)
    assert compare([fit, blm("y ~ b + offset(a)", DATA)])["log_bayes_factor"].diff().iloc[1] == pytest.approx(
        -log, abs=1e-3
    )


def test_the_intercept_can_be_tested():
    data = DATA.assign(y=DATA["y"] - 5.5)
    fit = blm("y ~ 1", data)
    log = fit.bayes_factor("y ~ 0").log
    t = data["y"].mean() / data["y"].sem()
    g = np.exp(LOG_G)
    logs = -np.log1p(g) / 2 - N / 2 * (np.log1p(t**2 / (1 + g) / (N - 1)) - np.log1p(t**2 / (N - 1)))
    logs += stats.invgamma(0.5, scale=N / 16).logpdf(g) + LOG_G
    assert log == pytest.approx(special.logsumexp(logs) + np.log(0.5), abs=1e-3)
    assert fit.hypothesis("Intercept = 0").log_bayes_factor == pytest.approx(-log)


def test_a_sampled_test():
    fit = blm("y ~ a + g + (1 | unit)", DATA, group_prior=0.7)
    unit = DATA["unit"].to_numpy()
    extra = 0.49 * (unit == unit[:, None])
    found = fit.bayes_factor(drop="g")
    assert found.log == pytest.approx(wanted("a + g", "a", extra=extra), abs=4 * found.error + 1e-3)
    found = fit.bayes_factor(drop="(1 | unit)")
    x = columns("a + g")
    assert found.log == pytest.approx(log_evidence(x, x, extra=extra) - log_evidence(x, x), abs=4 * found.error + 1e-3)


def test_compare_finds_what_is_shared_under_any_spelling():
    sides = ["a + b + g", "I(a + b) + I(a * b)", "0 + g + I(2 * a + 2 * b)"]
    shuffled = DATA.sample(frac=1, random_state=0)
    table = compare([blm(f"y ~ {side}", data) for side, data in zip(sides, [DATA, shuffled, DATA], strict=True)])
    logs = np.array([log_evidence(columns(side), columns("I(a + b)")) for side in sides])
    np.testing.assert_allclose(table["log_bayes_factor"], logs - logs.max(), atol=1e-3)


def test_beside_a_fit_with_a_proper_prior_only_its_flat_columns_are_shared():
    table = compare([blm("y ~ a", DATA), blm("y ~ a + b", DATA, "jzs")])
    log = blm("y ~ a + b", DATA, "jzs").bayes_factor("y ~ 1").log - blm("y ~ a", DATA).bayes_factor("y ~ 1").log
    assert table["log_bayes_factor"].diff().iloc[1] == pytest.approx(log)


def test_a_dask_frame_gets_the_same_tests():
    here, there = (blm("y ~ a * g + b", data) for data in (DATA, dd.from_pandas(DATA, 3)))
    pd.testing.assert_frame_equal(here.bayes_factors(), there.bayes_factors())
    assert here.bayes_factor("y ~ I(a + b)").log == pytest.approx(there.bayes_factor("y ~ I(a + b)").log)


@pytest.mark.parametrize("prior", ["jzs", "gprior", "ridge", "anova"])
def test_the_unit_of_the_rows_precision_changes_sigma_alone(prior):
    formula = "y ~ g" if prior == "anova" else dense.FORMULA
    plain = blm(formula, DATA, prior, weights="w")
    for options in ({"weights": 400 * DATA["w"]}, {"noise": noise.Covariance(np.diag(1 / DATA["w"]) / 400)}):
        fit = blm(formula, DATA, prior, **options)
        pd.testing.assert_frame_equal(fit.conf_int(), plain.conf_int())
        pd.testing.assert_frame_equal(fit.bayes_factors(), plain.bayes_factors())
        assert fit.summary_frame().at["sigma", "mean"] == pytest.approx(20 * plain.summary_frame().at["sigma", "mean"])
