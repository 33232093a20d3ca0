"""A prior for each term, and `Weak`, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, compare, priors

N = 24
FORMULA = "y ~ a + b + c"
GRID = np.arange(-14, 14, 0.1)  # of the log of a scale


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    a, b, c, errors = rng.standard_normal((4, N))
    return pd.DataFrame({"a": a + 2, "b": b + a, "c": c - a, "g": np.arange(N) % 3, "y": 1 + a - b / 2 + errors})


def spread(x, flat=None):
    """The covariance that slopes give y: independent ones, or under a g-prior beside `flat` columns with g = 1."""
    x = np.asarray(x).reshape(N, -1)
    if flat is None:
        return x @ x.T
    x = x - flat @ np.linalg.lstsq(flat, x, rcond=None)[0]
    return x @ np.linalg.pinv(x)


def log_marginal(y, flat, cov):
    """Of y ~ N(flat @ a, cov) for a stack of covariances, with a flat."""
    solved = np.linalg.solve(cov, np.column_stack([flat, y])[None])
    gram = np.column_stack([flat, y]).T @ solved
    log_det = np.linalg.slogdet(gram[:, :-1, :-1])[1]
    squares = np.exp(np.linalg.slogdet(gram)[1] - log_det)
    return -(np.linalg.slogdet(cov)[1] + log_det + (len(y) - flat.shape[1]) * np.log(2 * np.pi) + squares) / 2


def over_sigma(y, flat, scaled, unscaled):
    """Under p(σ²) = 1/σ², where the covariance is σ²(I + scaled) + unscaled."""
    log_sigma = np.arange(-2.5, 4, 0.05)
    cov = np.exp(2 * log_sigma)[:, None, None] * (np.eye(len(y)) + scaled) + unscaled
    return special.logsumexp(log_marginal(y, flat, cov)) + np.log(2 * 0.05)


def ones_and(*columns):
    return np.column_stack([np.ones(N), *columns])


@pytest.mark.parametrize(("on_a", "method"), [("ridge", "exact"), ("normal", "quadrature")])
def test_fixed_blocks_keep_the_closed_form_and_its_loo(data, on_a, method):
    prior = priors.Ridge(4, standardize=False) if on_a == "ridge" else priors.Normal(sd=0.5)
    fit = blm(FORMULA, data, {"a": prior, "b": priors.GPrior(3)})
    flat = ones_and(data["c"])
    scaled = 3 * spread(data["b"], flat) + (on_a == "ridge") * spread(data["a"]) / 4
    unscaled = (on_a == "normal") * spread(data["a"]) / 4

    def evidence(rows):
        pairs = np.ix_(rows, rows)
        return over_sigma(data["y"].to_numpy()[rows], flat[rows], scaled[pairs], unscaled[pairs])

    rows = np.arange(N)
    assert fit.method == method
    assert fit.posterior.evidence.log == pytest.approx(evidence(rows), abs=1e-6)
    assert_allclose(fit.loo().pointwise, [evidence(rows) - evidence(np.delete(rows, i)) for i in rows], atol=1e-6)


def test_one_unknown_scale_beside_fixed_blocks_stays_on_quadrature(data):
    prior = {"a": priors.Normal(sd=0.5, sigma=1.2), ("b", "c"): priors.Ridge(standardize=False)}
    fit = blm(FORMULA, data, prior)
    cov = (
        1.2**2 * (np.eye(N) + np.exp(2 * GRID[:-60])[:, None, None] * spread(data[["b", "c"]])) + spread(data["a"]) / 4
    )
    logs = log_marginal(data["y"], ones_and(), cov) + stats.halfcauchy.logpdf(np.exp(GRID[:-60])) + GRID[:-60]
    assert fit.method == "quadrature"
    assert fit.log_marginal_likelihood == pytest.approx(special.logsumexp(logs) + np.log(0.1), abs=1e-4)
    assert fit.summary_frame().loc["log_penalty", "mean"] == pytest.approx(
        special.softmax(logs) @ (-2 * GRID[:-60]), abs=1e-3
    )


def log_jzs_test(data, flat, tested, scaled, unscaled):
    """Of one further column, whose g-prior gives y the covariance σ²·g·`tested`."""
    y = data["y"].to_numpy()
    log_g = np.arange(-4, 16, 0.5)
    prior = stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=N * 0.5**2 / 2 / 2) + log_g + np.log(0.5)
    larger = [over_sigma(y, flat, scaled + np.exp(one) * tested, unscaled) for one in log_g]
    return special.logsumexp(prior + larger) - over_sigma(y, flat, scaled, unscaled)


def test_a_flat_term_is_tested_by_default_while_the_others_keep_their_priors(data):
    table = blm(FORMULA, data, {"a": priors.Ridge(4, standardize=False)}).bayes_factors()
    ridge = spread(data["a"]) / 4
    flat = ones_and(data["c"])
    assert table.loc["b", "log_bayes_factor"] == pytest.approx(
        log_jzs_test(data, flat, spread(data["b"], flat), ridge, 0), abs=1e-3
    )
    flat = ones_and(data["b"], data["c"])
    own = over_sigma(data["y"], flat, ridge, 0) - over_sigma(data["y"], flat, 0, 0)
    assert table.loc["a", "log_bayes_factor"] == pytest.approx(own, abs=1e-6)


def test_weak_is_in_units_of_the_response_and_stays_on_shared_columns_in_a_test(data):
    def weak(columns, log_scale):
        variance = 0.3**2 * np.exp(2 * log_scale) * data["y"].var(ddof=0) / len(columns)
        return variance * N * spread(data[columns], ones_and())

    def widened(of_log_scale):
        nodes, weights = special.roots_laguerre(12)  # log λ is exponential with the rate 4
        return special.logsumexp([of_log_scale(node / 4) for node in nodes[:9]], b=weights[:9])

    def smaller(log_scale):
        return over_sigma(data["y"], ones_and(), 0, weak(["a", "c"], log_scale))

    def larger(log_scale):
        tested = spread(data["b"], ones_and(data["a"], data["c"]))
        return log_jzs_test(data, ones_and(), tested, 0, weak(["a", "c"], log_scale)) + smaller(log_scale)

    fit = blm(FORMULA, data, priors.Weak(0.3))
    whole = widened(lambda log_scale: over_sigma(data["y"], ones_and(), 0, weak(["a", "b", "c"], log_scale)))
    assert fit.log_marginal_likelihood == pytest.approx(whole, abs=4 * fit.log_marginal_likelihood_error + 1e-3)
    wanted = widened(larger) - widened(smaller)
    found = fit.bayes_factor(drop="b")
    assert found.log == pytest.approx(wanted, abs=4 * found.error + 1e-3)
    table = compare({"with": fit, "without": blm("y ~ a + c", data, priors.Weak(0.3))})
    assert np.diff(table["log_bayes_factor"])[0] == pytest.approx(-wanted, abs=4 * table["error"].max() + 1e-3)


def test_the_summary_states_each_prior_and_tells_like_rows_apart(data):
    fit = blm(FORMULA, data, {"a": "ridge", "b": "ridge"}, draws=600)
    assert {"log_penalty[a]", "log_penalty[b]"} < set(fit.summary_frame().index)
    assert all(line in str(fit.summary()) for line in ("c ~ Reference()", "a ~ Ridge()", "b ~ Ridge()"))


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
@pytest.mark.parametrize(
    ("prior", "conflicts"),
    [(priors.Normal(-5, sd=0.1), True), (stats.uniform(-5, 1), True), (stats.halfnorm(scale=1e5), False)],
)
def test_a_block_that_conflicts_with_the_data_is_named(data, prior, conflicts):
    fit = blm(FORMULA, data, {"a": prior, "b": priors.Ridge(1)}, draws=20)
    assert ("put 'a' far outside" in " ".join(str(fit.summary()).split())) == conflicts


def test_prior_draws_follow_each_terms_prior(data):
    prior = {"Intercept": priors.Normal(sd=1e-3, sigma=1e-3), "a": stats.uniform(1, 2)}
    drawn = blm("y ~ a", data.assign(y=2 * data["a"]), prior, draws=500).simulate(
        pd.DataFrame({"a": [1.0]}), 2000, prior=True
    )
    assert stats.kstest(np.ravel(drawn), stats.uniform(1, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        ({"d": "ridge"}, "names 'd'"),
        ({"a:b": "ridge", "b : a": "jzs"}, "'a:b' twice"),
        ({"a": stats.poisson(2)}, "'a'.*discrete"),
        ({"a": stats.Normal(mu=[0, 1], sigma=1)}, "arrays"),
        ({"a": stats.norm}, "Call it"),
        ({"a": stats.norm([0, 1])}, "arrays"),
        ({"a": stats.norm(0, -1)}, "no density"),
        ({"a": stats.multivariate_normal([0, 0])}, "one continuous variable"),
        ({"a": priors.Ridge(sigma=1), "b": priors.Ridge(sigma=2)}, "one sigma"),
        ({"a": priors.NormalInverseGamma(cov=1, shape=1, scale=1)}, "joint prior"),
        ({"a": priors.Ridge("evidence")}, "whole model"),
        ({"(1 | g)": "ridge"}, "group_prior"),
        ({"Intercept": "jzs"}, "leaves an intercept flat"),
        ({1: "ridge"}, "A key"),
    ],
)
def test_a_bad_mapping_is_refused_with_its_cause(data, prior, words):
    with pytest.raises(BayesFormulaError, match=words):
        blm("y ~ a * b + (1 | g)", data, prior)


def test_a_group_prior_that_names_no_effect_is_refused(data):
    with pytest.raises(BayesFormulaError, match="names 'b', which is no effect"):
        blm("y ~ a + (a | g)", data, group_prior=priors.Group({"b": 1}))
