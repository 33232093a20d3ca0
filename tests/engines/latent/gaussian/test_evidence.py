"""Sampled evidence against dense integration, under the default improper priors."""

import dense
import numpy as np
import pytest
from scipy import special, stats

from bayesformula import blm, noise, priors

DATA = dense.example(n=18).assign(id=np.arange(18) // 3)
Y, ONES = DATA["y"].to_numpy(), np.ones((18, 1))
A = ((DATA["a"] - DATA["a"].mean()) / DATA["a"].std(ddof=0)).to_numpy()
LOG_SIGMAS = np.linspace(-2.5, 2, 46)


def over_sigma(cov):
    """log p(y) for y ~ N(intercept, σ²·cov), where p(σ²) = 1/σ²."""
    df, unit = len(Y) - 1, dense.log_normal_flat(0 * Y, cov, ONES)
    half_squares = unit - dense.log_normal_flat(Y, cov, ONES)
    return unit + special.gammaln(df / 2) - df / 2 * np.log(half_squares)


def integral(log_integrand, low, high, nodes=200):
    """By the midpoint rule."""
    step = (high - low) / nodes
    return special.logsumexp([log_integrand(low + step * (i + 0.5)) for i in range(nodes)]) + np.log(step)


def assert_close(found, error, expected):
    assert 0 < error < 0.03
    assert found == pytest.approx(expected, abs=4 * error)


def assert_evidence(fit, expected):
    assert_close(fit.log_marginal_likelihood, fit.log_marginal_likelihood_error, expected)


def test_autoregression():
    lags = np.abs(np.subtract.outer(np.arange(18), np.arange(18)))
    expected = integral(lambda rho: over_sigma(rho**lags / (1 - rho**2)) - np.log(2), -1, 1)
    assert_evidence(blm("y ~ 1", DATA, noise=noise.AR()), expected)


def test_heteroscedastic():
    expected = integral(lambda gamma: over_sigma(np.diag(np.exp(2 * gamma * A))) + stats.norm.logpdf(gamma), -2, 2)
    assert_evidence(blm("y ~ 1", DATA, noise=noise.Heteroscedastic("~ a")), expected)


def test_the_bayes_factor_of_a_lasso_slope():
    def joint(log_variance):  # Laplace(0, σ/2) is N(0, σ²v) with v ~ Exponential(rate 2)
        v = np.exp(log_variance)
        return over_sigma(np.eye(18) + v * np.outer(A, A)) + stats.expon.logpdf(v, scale=0.5) + log_variance

    found = blm("y ~ a", DATA, priors.Lasso(2)).bayes_factor(drop="a")
    assert_close(found.log, found.error, integral(joint, -20, 5) - over_sigma(np.eye(18)))


def test_the_bayes_factor_of_a_group_term_under_its_default_prior():
    same = np.equal.outer(DATA["id"].to_numpy(), DATA["id"].to_numpy())

    def joint(log_ratio):
        ratio = np.exp(log_ratio)  # of the sd to σ
        return over_sigma(np.eye(18) + ratio**2 * same) + np.log(2) + stats.t.logpdf(ratio, 3) + log_ratio

    found = blm("y ~ 1 + (1 | id)", DATA).bayes_factor(drop="(1 | id)")
    assert_close(found.log, found.error, integral(joint, -12, 4, 50) - over_sigma(np.eye(18)))


def test_t_errors():
    intercepts, log_sigmas, df = np.meshgrid(
        Y.mean() + np.arange(-3, 3, 0.15), LOG_SIGMAS, 1 + np.exp(np.arange(-8, 6, 0.5)), sparse=True
    )
    log_prior = stats.gamma.logpdf(df, 2, scale=10) - stats.gamma.logsf(1, 2, scale=10) + np.log(df - 1)
    log_likelihood = sum(stats.t.logpdf(y, df, intercepts, np.exp(log_sigmas)) for y in Y)
    expected = special.logsumexp(log_prior + log_likelihood) + np.log(2 * 0.15 * 0.1 * 0.5)
    assert_evidence(blm("y ~ 1", DATA, noise=noise.StudentT()), expected)


def test_spike_and_slab_against_every_model():
    x = dense.matrix(DATA)[:, 1:]
    x, subsets = x / x.std(axis=0), np.array(list(np.ndindex(2, 2, 2)))
    joint = [
        over_sigma(np.eye(18) + 0.7**2 * x * inside[[0, 1, 2, 2]] @ x.T)
        + special.betaln(1 + inside.sum(), 4 - inside.sum())
        for inside in subsets
    ]
    fit = blm(dense.FORMULA, DATA, priors.SpikeSlab(slab_scale=0.7))
    assert_evidence(fit, special.logsumexp(joint))

    inside = fit.sample()[["a", "b", "g[T.q]"]].to_numpy() != 0
    error = stats.sem(inside.reshape(40, -1, 3).mean(axis=1))
    assert list(fit.inclusion.index) == ["a", "b", "g"]
    assert np.all(np.abs(fit.inclusion["posterior"] - special.softmax(joint) @ subsets) < 4 * error)


@pytest.mark.parametrize("prior", [priors.JZS(), priors.Ridge(), priors.Normal(sd=1)], ids=str)
def test_the_sampler_agrees_with_quadrature(prior):
    sampled, integrated = (blm(dense.FORMULA, DATA, prior, weights="w", method=m) for m in ("gibbs", "auto"))
    assert_evidence(sampled, integrated.log_marginal_likelihood)
    frame = sampled.summary_frame()
    assert np.all(np.abs(frame["mean"] - integrated.summary_frame()["mean"]) < 4 * frame["mcse"])
