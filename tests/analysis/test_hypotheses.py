"""Hypotheses, against closed forms, brute-force integrals and models fitted under the constraint."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, noise, priors
from bayesformula.distributions.region import log_tail

FORMULA = "y ~ x + z + w"
KNOWN = priors.Normal(mean={"z": 0.3}, sd=0.7, sigma=1.5)


def simulated(n, slopes, seed=0):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(n, 3)) + rng.normal(size=(n, 1))
    frame = pd.DataFrame(columns, columns=["x", "z", "w"])
    frame["a"], frame["g"] = np.array(list("pqr"))[np.arange(n) % 3], np.arange(n) % 8
    return frame.assign(y=columns @ slopes + rng.normal(size=n))


@pytest.fixture(scope="module")
def weak():
    return simulated(40, [0.4, 0.2, 0])


@pytest.fixture(scope="module")
def strong():
    return simulated(80, [3, 1.5, 0])


def assert_agrees(result, wanted):
    assert result.error < 0.2
    assert result.log_bayes_factor == pytest.approx(wanted, abs=4 * result.error + 1e-6)


def log_t_tail(df, z):
    """By integrating the density relative to its value at z."""
    t = stats.t(df)
    unit = (df + z**2) / ((df + 1) * z)
    rest = integrate.quad(lambda s: np.exp(t.logpdf(z + unit * s) - t.logpdf(z)), 0, np.inf)[0]
    return t.logpdf(z) + np.log(rest * unit)


@pytest.mark.parametrize(("df", "z"), [(5, 3), (30, 1e15), (1000, 200), (1e6, 40), (1e6, 5000)])
def test_the_t_tail_beyond_underflow(df, z):
    assert log_tail(df, np.array([z], float))[0] == pytest.approx(log_t_tail(df, z), rel=1e-8)


@pytest.mark.parametrize(
    ("statement", "holds"),
    [
        ("x > z > w", lambda x, z, w: (x > z) & (z > w)),
        ("0.1 < x < 0.5, w <= 0.2 & z > 0", lambda x, z, w: (x > 0.1) & (x < 0.5) & (w < 0.2) & (z > 0)),
        ("x > 0 & 2 * x > 0.2 & -x > -0.6", lambda x, z, w: (x > 0.1) & (x < 0.6)),
        ("x > z > w > x - 0.5", lambda x, z, w: (x > z) & (z > w) & (w > x - 0.5)),
        ("x > -0.2 and z > -0.2 and x + z > 0", lambda x, z, w: (x > -0.2) & (z > -0.2) & (x + z > 0)),
    ],
)
def test_regions_against_counting(weak, statement, holds):
    fit, size, rng = blm(FORMULA, weak, KNOWN), 400_000, np.random.default_rng(1)
    after = holds(*rng.multivariate_normal(fit.params, fit.cov_params(), size).T[1:]).mean()
    before = holds(*rng.normal([0, 0.3, 0], 0.7, (size, 3)).T).mean()
    result = fit.hypothesis(statement)
    for found, counted in ((result.probability, after), (result.prior_probability, before)):
        error = np.sqrt(counted * (1 - counted) / size) + found * result.error
        assert found == pytest.approx(counted, abs=4 * error)
    odds = special.logit(result.probability) - special.logit(result.prior_probability)
    assert result.log_bayes_factor == pytest.approx(odds)


def test_every_order_of_exchangeable_coefficients_is_equally_likely():
    frame = pd.DataFrame(np.random.default_rng(2).normal(size=(30, 8)), columns=list("yabcdefg"))
    result = blm("y ~ .", frame, priors.Normal(sd=1)).hypothesis("a > b > c > d > e > f > g")
    assert np.log(result.prior_probability) == pytest.approx(-math.lgamma(8), abs=4 * result.error)
    assert result.error < 0.01


def jzs_parts(frame, names):
    """Over a fine grid of log g: log weights, and the slopes' t location and scale matrix."""
    n, x, y = len(frame), (frame[names] - frame[names].mean()).to_numpy(), frame["y"] - frame["y"].mean()
    inverse, g = np.linalg.inv(x.T @ x), np.exp(np.arange(-5, 45, 0.1))
    estimate, shrinkage = inverse @ x.T @ y, g / (1 + g)
    squares = y @ y - shrinkage * (estimate @ x.T @ y)
    log_prior = stats.invgamma.logpdf(g, 0.5, scale=n / 16) + np.log(g)
    log_weights = special.log_softmax(log_prior - len(names) / 2 * np.log1p(g) - (n - 1) / 2 * np.log(squares))
    return (log_weights, shrinkage[:, None] * estimate, (shrinkage * squares / (n - 1))[:, None, None] * inverse)


def test_overwhelming_evidence_is_finite_and_right():
    frame = simulated(3000, [3, 0, 0])
    log_weights, location, scale = jzs_parts(frame, ["x"])
    z = location[:, 0] / np.sqrt(scale[:, 0, 0])
    # The first two terms of the tail's expansion in 1/df.
    tails = stats.t.logpdf(z, 2999) + np.log((2999 + z**2) / (2999 * z)) + np.log1p(-1 / z**2)
    wanted = special.logsumexp((log_weights + tails)[z > 20])
    fit = blm("y ~ x", frame)
    assert wanted < -3000
    assert fit.hypothesis("x < 0").log_bayes_factor == pytest.approx(wanted, abs=1e-3)
    result = fit.hypothesis("x > 0")
    assert (result.probability, result.bayes_factor, result.error) == (1, np.inf, 0)
    assert result.log_bayes_factor == pytest.approx(-wanted, abs=1e-3)
    assert "1 - " in repr(result)
    assert "inf" not in repr(result)


def test_a_far_tail_comes_from_improbable_values_of_sigma(strong):
    x, y, n = strong["x"].to_numpy(), (strong["y"] - 1.5 * strong["z"]).to_numpy(), len(strong)
    # With sigma integrated out, the slope's density is the prior's times a power of the sum of squares.
    slopes = np.arange(-6, 6, 1e-4) + 5e-5
    log_density = -(slopes**2) / 2 - n / 2 * np.log(y @ y - 2 * slopes * (x @ y) + slopes**2 * (x @ x))
    wanted = special.logsumexp(log_density[slopes > 0]) - special.logsumexp(log_density[slopes < 0])
    fit = blm("y ~ 0 + x + offset(1.5 * z)", strong, priors.Normal(sd=1))
    assert wanted > 80
    assert fit.hypothesis("x > 0").log_bayes_factor == pytest.approx(wanted, abs=1e-5)


def test_two_bounds_far_in_the_tail(strong):
    log_weights, location, scale = jzs_parts(strong, ["x", "z"])
    nodes, weights = special.roots_legendre(60)
    points = -0.75 * (1 + np.stack(np.meshgrid(nodes, nodes), axis=-1))
    each = [stats.multivariate_t(m, s, 79).logpdf(points) for m, s in zip(location, scale, strict=True)]
    mass = special.logsumexp(log_weights[:, None, None] + each, b=0.75**2 * np.outer(weights, weights))
    before = 1 / 4 + np.arcsin(-strong["x"].corr(strong["z"])) / (2 * np.pi)
    fit = blm("y ~ x + z", strong, "jzs")
    result = fit.hypothesis("-1.5 < x < 0 & -1.5 < z < 0")
    posterior = result.log_bayes_factor + special.logit(result.prior_probability)
    assert mass < -100
    assert posterior == pytest.approx(mass, abs=4 * result.error)
    assert fit.hypothesis("x < 0 & z < 0").prior_probability == pytest.approx(before, rel=1e-4)


def test_an_interval_holds_an_improper_sigma_at_its_median(weak):
    fit = blm("y ~ x", weak, "jzs")
    result, sigma = fit.hypothesis("-0.1 < x < 0.2"), fit.summary_frame(1 - 1e-9)["lower"]["sigma"]
    cauchy = stats.cauchy(scale=priors.JZS().r * sigma / weak["x"].std(ddof=0))
    assert result.prior_probability == pytest.approx(cauchy.cdf(0.2) - cauchy.cdf(-0.1), rel=1e-6)
    assert f"median, {sigma:.4g}" in " ".join(repr(result).split())
    rescaled = blm("y ~ x", weak.assign(y=1e6 * weak["y"])).hypothesis("-1e5 < x < 2e5")
    assert rescaled.log_bayes_factor == pytest.approx(result.log_bayes_factor, abs=1e-6)
    assert not fit.hypothesis("x > 0").notes


@pytest.mark.parametrize("a", [2.01, 3])
def test_a_prior_with_a_very_long_tail(weak, a):
    fit = blm("y ~ x", weak, priors.HyperG(a, sigma=1))
    bound = 0.1 * np.linalg.norm(weak["x"] - weak["x"].mean())
    # Under this prior (1 + g)^(1 − a/2) is uniform.
    log_g = np.log(np.expm1(np.minimum(np.log((np.arange(1e5) + 0.5) / 1e5) / (1 - a / 2), 500)))
    wanted = stats.norm.sf(bound * np.exp(-log_g / 2)).mean()
    assert fit.hypothesis("x > 0.1").prior_probability == pytest.approx(wanted, abs=1e-5)
    assert np.isfinite(fit.hypothesis("x = 0").log_bayes_factor)


def test_round_off_is_not_passed_off_as_evidence(weak):
    with pytest.warns(BayesFormulaWarning, match="far beyond"):
        blm("y ~ x", weak, priors.Normal(sd=1)).hypothesis("x < 1e9")


def test_a_proper_sigma_is_averaged_over(weak):
    result = blm("y ~ x", weak, priors.NormalInverseGamma(1, cov=2, shape=3, scale=6)).hypothesis("x > 2")
    assert result.prior_probability == pytest.approx(stats.t(6, 1, 2).sf(2))
    assert not result.notes


def test_a_narrow_interval_and_an_equality_meet_in_the_density_ratio(weak):
    fit = blm(FORMULA, weak, KNOWN)
    rows, values = np.array([[0, 1, -1, 0], [0, 0, 0, 1]]), [0, 0.1]
    after = stats.multivariate_normal(rows @ fit.params, rows @ fit.cov_params().to_numpy() @ rows.T)
    wanted = after.logpdf(values) - stats.multivariate_normal([-0.3, 0], 0.49 * rows @ rows.T).logpdf(values)
    result = fit.hypothesis("x = z, w == 0.1, x + w = z + 0.1")
    assert result.log_bayes_factor == pytest.approx(wanted)
    assert result.probability == pytest.approx(special.expit(wanted))
    assert_agrees(fit.hypothesis("-1e-12 < x - z < 1e-12 & 0.1 < w < 0.10000000001"), wanted)


@pytest.mark.parametrize("prior", ["gprior", "jzs", "hyperg"])
@pytest.mark.parametrize(
    ("statement", "formula"),
    [
        ("x = 2 * z", "y ~ I(2 * x + z) + w"),
        ("x = 0.25 & w = 0", "y ~ z + offset(0.25 * x)"),
        ("x = z = w = 0", "y ~ 1"),
    ],
)
def test_an_equality_has_its_own_g_prior(weak, prior, statement, formula):
    full, part = blm(FORMULA, weak, prior), blm(formula, weak, prior)
    assert_agrees(full.hypothesis(statement), part.log_marginal_likelihood - full.log_marginal_likelihood)


def test_an_equality_with_an_order(weak):
    full, part = blm(FORMULA, weak, "jzs"), blm("y ~ I(x + z) + w", weak, "jzs")
    sign = np.log(2 * part.summary_frame()["p_positive"].iloc[1])
    assert_agrees(full.hypothesis("x = z > 0"), part.log_marginal_likelihood - full.log_marginal_likelihood + sign)


def test_the_coding_of_a_factor_does_not_matter(weak):
    cells, treated = blm("y ~ 0 + a + x", weak), blm("y ~ a + x", weak)
    for one, other in [("a[q] = a[p]", "a[T.q] = 0"), ("a[r] > a[q] > a[p]", "a[T.r] > a[T.q] > 0"), ("x = 0",) * 2]:
        result = cells.hypothesis(one)
        assert result.log_bayes_factor == pytest.approx(
            treated.hypothesis(other).log_bayes_factor, abs=1e-6 + 6 * result.error
        )


@pytest.mark.parametrize(
    ("formula", "prior"),
    [("y ~ x + a", "ridge"), ("y ~ x + a", priors.Lasso(2)), ("y ~ x + a", "anova"), ("y ~ a + (1 | g)", "gprior")],
)
def test_a_term_at_zero_is_the_model_without_it(weak, formula, prior):
    fit = blm(formula, weak, prior)
    result, dropped = fit.hypothesis("a[T.q] = a[T.r] = 0"), fit.bayes_factor(drop="a")
    assert result.log_bayes_factor == pytest.approx(-dropped.log, abs=4 * np.hypot(result.error, dropped.error) + 1e-6)


@pytest.fixture(scope="module")
def both_routes(strong):
    return blm(FORMULA, strong, "jzs", method="gibbs"), blm(FORMULA, strong, "jzs")


@pytest.mark.parametrize("statement", ["w > 0", "w > 0.3", "x > z > w", "x < 0 & z < 0", "-0.1 < z < 0.1"])
def test_sampling_agrees_with_quadrature_however_far_out(both_routes, statement):
    sampled, exact = (fit.hypothesis(statement) for fit in both_routes)
    assert sampled.error > 0
    # The two take sigma's median from different routes.
    assert_agrees(
        sampled,
        exact.log_bayes_factor + special.logit(exact.prior_probability) - special.logit(sampled.prior_probability),
    )


def test_a_far_tail_under_heavy_tailed_errors_and_prior():
    frame = simulated(30, [3, 0, 0])
    slopes, log_sigma = np.arange(-5, 5, 0.005) + 0.0025, np.arange(-2, 4, 0.05)[:, None]
    errors = (frame["y"].to_numpy() - np.outer(slopes, frame["x"])) / np.exp(log_sigma)[..., None]
    log_density = -2.5 * np.log1p(errors**2 / 4).sum(axis=-1) - 30 * log_sigma + stats.t.logpdf(slopes, 3)
    wanted = special.logsumexp(log_density[:, slopes > 0]) - special.logsumexp(log_density[:, slopes < 0])
    fit = blm("y ~ 0 + x", frame, priors.StudentT(3, scale=1), noise=noise.StudentT(4))
    assert wanted > 25
    assert_agrees(fit.hypothesis("x > 0"), wanted)


def test_more_coefficients_than_rows():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame(rng.normal(size=(12, 20))).add_prefix("x").assign(y=lambda d: 9 * d["x0"] + d["x1"])
    # A t prior of very many degrees of freedom is the normal one, but sampled.
    scales = {name: np.sqrt(5) / frame[name].std(ddof=0) for name in frame.columns[:-1]}
    exact = blm("y ~ .", frame, priors.Normal(sd=scales, sigma=1)).hypothesis("x0 > -5")
    sampled = blm("y ~ .", frame, priors.StudentT(1e8, scale=scales, sigma=1)).hypothesis("x0 > -5")
    assert exact.log_bayes_factor > 10
    assert_agrees(sampled, exact.log_bayes_factor)


def test_a_point_mass_counts_on_the_closed_side(weak):
    fit = blm("y ~ w", weak.assign(y=weak["y"] - 0.3 * weak["w"]), priors.SpikeSlab(0.4))
    strict, closed = fit.hypothesis("w > 0"), fit.hypothesis("w >= 0")
    assert strict.prior_probability == pytest.approx(0.2, rel=4 * strict.error)
    assert closed.prior_probability == pytest.approx(0.8, rel=4 * closed.error / 5)
    left_out = 1 - fit.inclusion["posterior"]["w"]
    assert closed.probability - strict.probability == pytest.approx(left_out, abs=4 * 0.5 / np.sqrt(4000))
    with pytest.raises(BayesFormulaError, match="scale of their own"):
        blm("y ~ x + w", weak, "spikeslab").hypothesis("x = w")


def test_a_flat_coefficient_has_a_probability_but_no_bayes_factor(weak):
    fit = blm(FORMULA, weak, priors.Normal(sd={"x": 1}))
    result = fit.hypothesis("z > 0")
    assert result.probability == pytest.approx(fit.summary_frame()["p_positive"]["z"])
    assert "no Bayes factor" in repr(result)
    with pytest.raises(BayesFormulaError, match="flat for 'z'"):
        _ = result.log_bayes_factor
    with pytest.raises(BayesFormulaError, match="flat for 'z'"):
        fit.hypothesis("x = z")


def test_a_bound_on_a_size_is_an_interval_unless_a_coefficient_has_that_name(weak):
    fit, bent = blm(FORMULA, weak), blm("y ~ x + abs(x)", weak, priors.Normal(sd=1))
    for short, long in [("abs(x) < 0.3", "-0.3 < x < 0.3"), ("x > abs(z - w)", "x > z - w & x > w - z")]:
        assert fit.hypothesis(short).log_bayes_factor == fit.hypothesis(long).log_bayes_factor
    assert bent.hypothesis("abs(x) > 0").probability == pytest.approx(bent.summary_frame()["p_positive"]["abs(x)"])


def test_the_result_names_its_prior_and_owes_nothing_to_the_seed(weak):
    first, second = (blm(FORMULA, weak, seed=seed).hypothesis("x > z > 0") for seed in (1, None))
    assert first == second == pickle.loads(pickle.dumps(first))
    assert "JZS" in repr(first)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        *((text, "contradict") for text in ("0.1 < x < -0.1", "x > z > w > x", "x = 0 & x = 1", "x = z & x > z")),
        *((text, "contradict") for text in ("0 <= x <= 0", "x > 1, z > 1, x + z < 2", "x > x")),
        *((text, "whatever") for text in ("x = x", "x + 1 > x")),
        *((text, "must compare") for text in ("x", "x, z > 0")),
        *((text, "opposite") for text in ("x != 0", "x > 0 | z > 0")),
        ("1 > 0", "two numbers"),
        ("x > 0 &", "missing"),
        ("sigma > 1", r"derive\('sigma'\)"),
        ("exp(x) > 1", "derive.* of 'x'"),
        *((text, "from above") for text in ("abs(x) > 1", "0 < abs(x) < 1", "abs(x) = 1", "abs(x) < abs(z)")),
        *((text, "from above") for text in ("2 * abs(x) < 1", "abs(x) - z < 1")),
        ("abs(x) < -1", "contradict"),
        ("Intercept = 0", "flat"),
    ],
)
def test_refusals(weak, statement, message):
    with pytest.raises(BayesFormulaError, match=message):
        blm(FORMULA, weak, "jzs").hypothesis(statement)
