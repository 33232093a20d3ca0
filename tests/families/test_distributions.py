"""Each family's distribution against SciPy's, and its derivatives against differences."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from bayesformula import blm, families, noise, priors
from bayesformula.analysis.prior_predictive import prior_draws
from bayesformula.design import build_design
from bayesformula.families.distribution import Distribution
from bayesformula.families.links import Student
from bayesformula.families.logarithms import log_normal_cdf, softplus, softplus_sum
from bayesformula.linear_predictor import shifted

N = 12
ALL = slice(None)
RNG = np.random.default_rng(0)
ETA = RNG.normal(0.3, 0.8, (3, N))
SEVERAL = np.stack([ETA, *np.random.default_rng(5).normal(0, 0.4, (2, *ETA.shape))])
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "binary": np.arange(N) % 2,
        "trials": np.arange(N) + 4,
        "count": [0, 0, 1, 4, 2, 0, 7, 3, 11, 0, 1, 5],
        "amount": RNG.gamma(2, size=N),
        "share": RNG.beta(2, 3, N),
        "grade": [1, 2, 4, 5] * 3,
        "event": np.arange(N) % 3 > 0,
        "w": RNG.uniform(0.5, 2, N),
    }
)


class Mixed(NamedTuple):
    """A count that is replaced by zero."""

    count: object
    replaced: np.ndarray

    def logpmf(self, y):
        return np.log(self.replaced * (y == 0) + (1 - self.replaced) * self.count.pmf(y))

    def cdf(self, y):
        return (y >= 0) * self.replaced + (1 - self.replaced) * self.count.cdf(y)

    def ppf(self, p):
        return np.where(p <= self.replaced, 0, self.count.ppf((p - self.replaced) / (1 - self.replaced)))

    def mean(self):
        return (1 - self.replaced) * self.count.mean()

    def var(self):
        return (1 - self.replaced) * (self.count.var() + self.count.mean() ** 2) - self.mean() ** 2


class Positive(NamedTuple):
    """A count given that it is not zero."""

    count: object

    def pmf(self, y):
        return (y > 0) * self.count.pmf(y) / self.count.sf(0)

    def cdf(self, y):
        return np.maximum(1 - self.count.sf(y) / self.count.sf(0), 0)

    def ppf(self, p):
        return self.count.isf((1 - p) * self.count.sf(0))

    def mean(self):
        return self.count.mean() / self.count.sf(0)

    def var(self):
        return (self.count.var() + self.count.mean() ** 2) / self.count.sf(0) - self.mean() ** 2


def hurdle(reference):
    """The last predictor is the logit of a zero."""
    return lambda eta, rows: Mixed(
        Positive(reference(eta[0] if len(eta) == 2 else eta[:2], rows)), special.expit(eta[-1])
    )


class Graded:
    """The grades 1, 2, 4 and 5."""

    values = np.array([1, 2, 4, 5])

    def __init__(self, cdf, eta, rows):
        cuts = np.array([np.full_like(eta, -np.inf), *(cut - eta for cut in rows.values()), np.full_like(eta, np.inf)])
        self.masses = np.diff(cdf(cuts), axis=0)
        self.grades = self.values[:, None, None]

    def logpmf(self, y):
        return np.log((self.masses * (self.grades == y)).sum(axis=0))

    def cdf(self, y):
        return (self.masses * (self.grades <= y)).sum(axis=0)

    def ppf(self, p):
        return self.values[(self.masses.cumsum(axis=0) < p).sum(axis=0)]

    def mean(self):
        return (self.masses * self.grades).sum(axis=0)

    def var(self):
        return (self.masses * self.grades**2).sum(axis=0) - self.mean() ** 2


class Chosen(Graded):
    """The same values with no order, and the log odds of the last three against the first."""

    def __init__(self, eta, _):
        self.masses = special.softmax([0 * eta[0], *eta], axis=0)
        self.grades = self.values[:, None, None]


def negative_binomial(eta, rows):
    return stats.nbinom(1 / rows["dispersion"], 1 / (1 + rows["dispersion"] * np.exp(eta)))


def linear_negative_binomial(eta, rows):
    return stats.nbinom(np.exp(eta) / rows["dispersion"], 1 / (1 + rows["dispersion"]))


def gamma(eta, rows):
    return stats.gamma(1 / rows["dispersion"], scale=rows["dispersion"] * np.exp(eta))


def beta(eta, rows):
    return stats.beta(special.expit(eta) / rows["dispersion"], special.expit(-eta) / rows["dispersion"])


def uneven(reference):
    """The second predictor adds to the log dispersion."""
    return lambda eta, rows: reference(eta[0], {"dispersion": rows["dispersion"] * np.exp(eta[1])})


def replaced(rows, shift=0):
    return special.expit(rows["zero[Intercept]"] + shift)


class Case(NamedTuple):
    family: families.Family
    response: str
    reference: Callable  # of η and the summary's rows
    units: object = 1  # of the reference's variable, in a unit of the response
    weights: str | None = None
    noise: tuple = ()


TRIALS = DATA["trials"].to_numpy()
OUT_OF = "cbind(count, trials - count)"
BOUNDED = "censored(amount, lower=1, upper=3)"
CASES = {
    "logit": Case(families.Binomial(), "binary", lambda eta, _: stats.bernoulli(special.expit(eta))),
    "trials": Case(families.Binomial(), OUT_OF, lambda eta, _: stats.binom(TRIALS, special.expit(eta)), TRIALS),
    "probit": Case(families.Binomial("probit"), OUT_OF, lambda eta, _: stats.binom(TRIALS, special.ndtr(eta)), TRIALS),
    "binary probit": Case(families.Binomial("probit"), "binary", lambda eta, _: stats.bernoulli(special.ndtr(eta))),
    "cloglog": Case(
        families.Binomial("cloglog"),
        "I(count / trials)",
        lambda eta, _: stats.binom(TRIALS, stats.gumbel_l.cdf(eta)),
        TRIALS,
        "trials",
    ),
    "poisson": Case(families.Poisson(), "count", lambda eta, _: stats.poisson(np.exp(eta))),
    "negative binomial": Case(families.NegativeBinomial(), "count", negative_binomial),
    "inflated poisson": Case(
        families.ZeroInflated(families.Poisson()),
        "count",
        lambda eta, rows: Mixed(stats.poisson(np.exp(eta)), replaced(rows)),
    ),
    "inflated negative binomial": Case(
        families.ZeroInflated(families.NegativeBinomial(), zero="~ x"),
        "count",
        lambda eta, rows: Mixed(negative_binomial(eta[0], rows), replaced(rows, eta[1])),
    ),
    "gamma": Case(families.Gamma(), "amount", gamma),
    "beta": Case(families.Beta(), "share", beta),
    "linear variance": Case(families.NegativeBinomial(variance="linear"), "count", linear_negative_binomial),
    "uneven negative binomial": Case(families.NegativeBinomial(dispersion="~ x"), "count", uneven(negative_binomial)),
    "uneven linear variance": Case(
        families.NegativeBinomial(dispersion="~ x", variance="linear"), "count", uneven(linear_negative_binomial)
    ),
    "uneven gamma": Case(families.Gamma(dispersion="~ x"), "amount", uneven(gamma)),
    "uneven beta": Case(families.Beta(dispersion="~ x"), "share", uneven(beta)),
    "hurdle poisson": Case(families.Hurdle("poisson"), "count", hurdle(lambda eta, _: stats.poisson(np.exp(eta)))),
    "hurdle negative binomial": Case(families.Hurdle("negativebinomial"), "count", hurdle(negative_binomial)),
    "hurdle uneven linear variance": Case(
        families.Hurdle(families.NegativeBinomial(dispersion="~ x", variance="linear")),
        "count",
        hurdle(uneven(linear_negative_binomial)),
    ),
    "weibull": Case(
        families.Weibull(),
        "Surv(amount, event)",
        lambda eta, rows: stats.weibull_min(1 / rows["sigma"], scale=np.exp(eta)),
    ),
    "bounded weibull": Case(
        families.Weibull(),
        "censored(amount, 1, 3)",
        lambda eta, rows: stats.weibull_min(1 / rows["sigma"], scale=np.exp(eta)),
    ),
    "tobit": Case(
        families.Gaussian(),
        "censored(amount, lower=1, upper=3)",
        lambda eta, rows: stats.norm(eta, rows["sigma"] / np.sqrt(DATA["w"].to_numpy())),
        weights="w",
    ),
    "known sigma": Case(families.Gaussian(sigma=2), "Surv(amount, event)", lambda eta, _: stats.norm(eta, 2)),
    "lognormal": Case(
        families.LogNormal(),
        "censored(amount, lower=1, upper=3)",
        lambda eta, rows: stats.lognorm(rows["sigma"], scale=np.exp(eta)),
    ),
    "t": Case(
        families.Gaussian(sigma=2), BOUNDED, lambda eta, rows: stats.t(rows["df"], eta, 2), noise=(noise.StudentT(),)
    ),
    "unequal spread": Case(
        families.LogNormal(),
        BOUNDED,
        lambda eta, rows: stats.lognorm(rows["sigma"] * np.exp(eta[1]), scale=np.exp(eta[0])),
        noise=(noise.Heteroscedastic("~ x"),),
    ),
    "t with unequal spread": Case(
        families.Gaussian(),
        BOUNDED,
        lambda eta, rows: stats.t(rows["df"], eta[0], rows["sigma"] * np.exp(eta[1]) / np.sqrt(DATA["w"].to_numpy())),
        weights="w",
        noise=(noise.StudentT(), noise.Heteroscedastic("~ x")),
    ),
    "ordinal": Case(families.Ordinal(), "grade", lambda eta, rows: Graded(special.expit, eta, rows)),
    "ordinal probit": Case(families.Ordinal("probit"), "grade", lambda eta, rows: Graded(special.ndtr, eta, rows)),
    "categorical": Case(families.Categorical(), "grade", Chosen),
}


def distribution_of(case):
    family = case.family.with_noise(case.noise) if case.noise else case.family
    design = build_design(f"{case.response} ~ x", DATA, weights=case.weights, further=family.formulas)
    return family.for_response(design).distribution(family.laid_out(design))


def predictors_of(distribution):
    return SEVERAL[: 1 + len(distribution.further)] if distribution.further else ETA


@pytest.fixture(params=CASES)
def bound(request):
    """A distribution, some values of its θ and its predictors, the same in SciPy, and the units of that."""
    case = CASES[request.param]
    ours = distribution_of(case)
    theta = ours.block.start() + np.random.default_rng(1).normal(0, 0.3, (len(ETA), ours.block.size))
    rows = {name: values[:, None] for name, values in ours.block.report(theta).items()}
    eta = predictors_of(ours)
    return ours, theta, eta, case.reference(eta, rows), case.units


def test_density_and_residual_bounds(bound):
    ours, theta, eta, theirs, units = bound
    y = np.round(ours.observed * units) if ours.discrete else ours.observed
    wanted = theirs.logpmf(y) if ours.discrete else theirs.logpdf(y)
    lower = theirs.cdf(y - ours.discrete)
    upper = theirs.cdf(y)
    censoring = ours.design.response.censoring
    if censoring is not None:
        assert censoring.any()
        wanted = np.select([censoring > 0, censoring < 0], [theirs.logsf(y), theirs.logcdf(y)], wanted)
        lower = np.where(censoring < 0, 0, lower)
        upper = np.where(censoring > 0, 1, upper)
    assert_allclose(ours.log_density(theta, eta, ALL), wanted, rtol=1e-9, atol=1e-12)
    assert_allclose(ours.cdf_bounds(theta, eta, ALL), [lower, upper], atol=1e-12)
    some = np.array([1, 4, 5])
    assert_allclose(ours.log_density(theta, eta[..., some], some), wanted[:, some], rtol=1e-9, atol=1e-12)


def test_cdf_quantiles_and_moments(bound):
    ours, theta, eta, theirs, units = bound
    for probability in (0.001, 0.3, 0.6, 0.9999):
        wanted = theirs.ppf(probability)
        assert_allclose(ours.quantile(theta, eta, ALL, np.full((3, 1), probability)) * units, wanted, rtol=1e-9)
        assert_allclose(ours.cdf(theta, eta, ALL, wanted / units), theirs.cdf(wanted), rtol=1e-9)
    assert_allclose(ours.mean(theta, eta, ALL) * units, theirs.mean(), rtol=1e-9)
    assert_allclose(ours.variance(theta, eta, ALL) * units**2, theirs.var(), rtol=1e-9)


def test_simulations_follow_the_cdf(bound):
    ours, theta, eta, theirs, units = bound
    size = 4000
    drawn = ours.simulate(theta.repeat(size, axis=0), eta.repeat(size, axis=-2), np.random.default_rng(2))
    for probability in (0.3, 0.8):
        at = theirs.ppf(probability)
        below = (drawn.reshape(3, size, N) * units <= at[:, None] + 1e-9).mean(axis=1)
        assert_allclose(below, theirs.cdf(at), atol=4.5 * 0.5 / np.sqrt(size))


def test_derivatives_agree_with_the_default_differences(bound):
    ours, theta, eta, *_ = bound
    found, wanted = ours.derivatives(theta, eta, ALL, True), Distribution.derivatives(ours, theta, eta, ALL, True)
    for mine, theirs, tolerance in zip(found, wanted, [1e-7, 1e-7, 1e-5], strict=True):
        assert mine.shape == theirs.shape
        assert_allclose(mine, theirs, rtol=10 * tolerance, atol=tolerance)


def test_the_curvature_is_the_derivative_of_the_score(bound):
    ours, theta, eta, *_ = bound
    curvature = ours.curvature(theta, eta, ALL)
    for k, wanted in enumerate(curvature if ours.further else [curvature]):
        below, above = (ours.derivatives(theta, shifted(eta, k, step), ALL).score for step in (-1e-5, 1e-5))
        assert_allclose(wanted, (below - above) / 2e-5, rtol=1e-6, atol=1e-7)


def test_the_gradient_sums_the_derivatives_of_some_rows(bound):
    ours, theta, eta, *_ = bound
    some = np.array([0, 1, 4, 5, 9])
    score, theta_scores, _ = ours.derivatives(theta, eta, ALL)
    found = ours.gradient(theta, eta[..., some], some)
    assert_allclose(found[0], score[..., some], atol=1e-12)
    assert_allclose(found[1], ours.copies[some] @ theta_scores[:, some], atol=1e-9)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("weights", [None, "trials"])
@pytest.mark.parametrize("stretch", [1, 20, 100])
def test_the_quick_sums_agree_with_each_row_also_far_out(name, weights, stretch):
    ours = distribution_of(CASES[name]._replace(weights=CASES[name].weights or weights))
    theta = ours.block.start() + np.random.default_rng(1).normal(0, 0.3, (len(ETA), ours.block.size))
    for rows in (np.arange(3 * N) % N, np.array([0]), np.array([2, 3])):
        eta = shifted(predictors_of(ours), 0, (stretch - 1) * ETA)[..., rows]
        wanted = ours.log_density(theta, eta, rows) @ ours.copies[rows]
        assert_allclose(ours.log_likelihood(theta, eta, rows), wanted, rtol=1e-12, atol=1e-11)
        if stretch < 100:
            summed = Distribution.gradient(ours, theta, eta, rows)
            for mine, theirs in zip(ours.gradient(theta, eta, rows), summed, strict=True):
                assert_allclose(mine, theirs, rtol=1e-9, atol=1e-9)


def test_the_quick_logarithms_keep_their_digits():
    z = np.concatenate([np.linspace(-12, 12, 100_001), [-1e9, -800, -40, 40, 800, 1e9, -np.inf, np.inf, np.nan]])
    assert_allclose(log_normal_cdf(z), special.log_ndtr(z), rtol=1e-9)
    assert_allclose(log_normal_cdf(z), special.log_ndtr(z), rtol=1e-14, atol=2e-14)
    for some in (z[:-9], z[:-1]):
        assert_allclose(softplus(some), np.logaddexp(0, some), rtol=1e-14)
    for shift in (0, 60, 800):
        some = shift + z[None, :-9:1000]
        assert_allclose(softplus_sum(some, np.ones(101)), np.logaddexp(0, some).sum(), rtol=1e-14)


@pytest.mark.parametrize("shape", [0.01, 999, 1001, 1e5, 1e9])
def test_the_negative_binomial_keeps_its_digits_at_any_shape(shape):
    ours = distribution_of(CASES["negative binomial"])
    y = ours.observed
    rise = [np.log1p(np.arange(count) / shape).sum() for count in y]
    wanted = rise - special.gammaln(y + 1) + y * ETA - (y + shape) * np.log1p(np.exp(ETA) / shape)
    assert_allclose(ours.log_density(np.full((3, 1), -np.log(shape) / 2), ETA, ALL), wanted, rtol=0, atol=1e-11)


def test_what_is_called_unimodal_is_concave_in_eta(bound):
    ours, theta, eta, *_ = bound
    if ours.unimodal and "Beta" not in type(ours).__name__:  # whose log density is linear in η far out
        for shift in (-8, 0, 8):
            curvature = ours.curvature(theta, eta + shift, ALL)
            assert ((np.linalg.eigvalsh(curvature.T) if ours.further else curvature) >= 0).all()


@pytest.mark.parametrize("far", [-40, 40])
def test_far_tails_stay_finite(bound, far):
    ours, theta, eta, *_ = bound
    eta = shifted(eta, 0, far)
    for values in (ours.log_density(theta, eta, ALL), *ours.derivatives(theta, eta, ALL, True)):
        assert np.isfinite(values).all()


@pytest.mark.parametrize(("df", "z"), [(3, -1e6), (300, -100), (1e4, -45), (1e6, -60)])
def test_the_log_cdf_of_t_keeps_its_digits_where_the_cdf_underflows(df, z):
    at = stats.t.logpdf(z, df)
    rate = (df + 1) * -z / (df + z**2)
    relative = integrate.quad(lambda u: np.exp(stats.t.logpdf(z - u / rate, df) - at) / rate, 0, np.inf)[0]
    found = Student(np.array([[df]])).log_cdf(np.array([[z]], float))
    assert found.item() == pytest.approx(at + np.log(relative), abs=1 / z**2 + 1e-7)


def test_a_vanishing_dispersion_gives_poisson():
    ours = distribution_of(CASES["negative binomial"])
    theta = np.full((3, 1), -16.0)
    y = ours.observed
    mean = np.exp(ETA)
    assert_allclose(ours.log_density(theta, ETA, ALL), stats.poisson.logpmf(y, mean), rtol=1e-9)
    assert_allclose(ours.cdf(theta, ETA, ALL, y), stats.poisson.cdf(y, mean), rtol=1e-6)
    assert_allclose(
        ours.derivatives(theta, ETA, ALL).theta_scores[..., 0], np.exp(-32) * ((y - mean) ** 2 - y), atol=1e-13
    )


@pytest.mark.parametrize("mean", [1e-6, 1e4, 1e9])
def test_quantiles_of_very_small_and_large_counts(mean):
    probability = np.array([[1e-4], [0.5], [0.999]])
    eta = np.full((3, N), np.log(mean))
    theta = np.log([[0.1], [1], [3]])
    ours = distribution_of(CASES["negative binomial"])
    found = ours.quantile(theta, eta, ALL, probability)
    theirs = negative_binomial(eta, {"dispersion": np.exp(2 * theta)})
    assert np.all(theirs.cdf(found) >= probability * (1 - 1e-7))
    assert np.all(theirs.cdf(found - 1) < probability * (1 + 1e-7))


def test_the_root_of_the_dispersion_is_half_t():
    block = distribution_of(CASES["gamma"]).block
    mass = integrate.quad(lambda theta: np.exp(block.log_prior(np.array([theta]))), -np.inf, np.log(0.7))[0]
    assert mass == pytest.approx(2 * stats.t.cdf(0.7, 3) - 1)


def test_cuts_are_flat():
    block = distribution_of(CASES["ordinal"]).block
    theta = np.array([0.3, -0.7, 1.1])
    cuts = np.array(list(block.report(theta + 1e-6 * np.vstack([np.eye(3), -np.eye(3)])).values()))
    assert np.all(np.diff(cuts, axis=0) > 0)
    assert block.log_prior(theta) == pytest.approx(np.linalg.slogdet((cuts[:, :3] - cuts[:, 3:]) / 2e-6)[1])


def test_the_zeros_have_a_uniform_probability_and_weak_slopes():
    prior = priors.Normal(sd={"Intercept": 1})
    model = blm("count ~ 1", DATA, prior, family=CASES["inflated negative binomial"].family).model
    size = 20_000
    rows = prior_draws(model, size, np.random.default_rng(3)).parameters
    x = DATA["x"].to_numpy()
    gaps = x - np.median(x)
    weights = 1 / np.maximum(1, np.abs(gaps) / min(gaps.max(), -gaps.min())) ** 2  # the longer tail counts for less
    at_means = rows["zero[Intercept]"] + rows["zero[x]"] * np.average(x, weights=weights)
    assert stats.kstest(special.expit(at_means), "uniform").pvalue > 1e-4
    rng = np.random.default_rng(4)
    wanted = rng.normal(0, 2.5 / np.sqrt(np.cov(x, aweights=weights, ddof=0)), size) * stats.pareto(4).rvs(size, rng)
    assert stats.kstest(rows["zero[x]"], wanted).pvalue > 1e-4
