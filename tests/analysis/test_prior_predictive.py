"""Draws from the prior, against scipy's distributions and direct simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesformula import BayesFormulaError, blm, noise, priors
from bayesformula.analysis.prior_predictive import prior_coefficients, prior_draws, simulate_prior
from bayesformula.design import build_design
from bayesformula.families.gaussian.family import Gaussian
from bayesformula.model import Model
from bayesformula.model.groups import group_priors
from bayesformula.model.responses import of_new_rows

SIZE = 20_000
PROPER = priors.Normal(sd={"Intercept": 1, "*": 1}, sigma=1)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 40
    frame = pd.DataFrame({"x": rng.normal(2, 3, n), "z": rng.normal(size=n), "t": np.arange(n)})
    return frame.assign(y=frame["x"] + rng.normal(size=n), g=np.array(list("abcd"))[frame["t"] % 4])


def unfitted(formula, data, prior, models=(), group_prior=None):
    family = Gaussian().with_noise(models)
    design = build_design(formula, data, columns=family.columns, further=family.formulas)
    return Model.of(design, family, prior, group_priors(group_prior, design.spec))


def assert_follows(values, reference):
    """Against a distribution function, or against other draws."""
    assert stats.kstest(values, reference).pvalue > 1e-4


@pytest.mark.parametrize(
    ("prior", "power", "reference"),
    [
        (priors.HalfNormal(1e-8), 1, stats.halfnorm(scale=1e-8)),
        (priors.HalfCauchy(1e9), 1, stats.halfcauchy(scale=1e9)),
        (priors.Exponential(3), 1, stats.expon(scale=1 / 3)),
        (priors.HalfStudentT(3, 2), 2, stats.f(1, 3, scale=4)),
        (priors.InverseGamma(1e7, 1e9), 2, stats.invgamma(1e7, scale=1e9)),
        (priors.InverseGamma(0.1, 2), 2, stats.invgamma(0.1, scale=2)),
    ],
)
def test_scale_priors_however_narrow_or_wide(data, rng, prior, power, reference):
    draws = prior_draws(unfitted("y ~ 1", data, priors.Normal(sd=[1], sigma=prior)), SIZE, rng)
    assert_follows(draws.sigma**power, reference.cdf)


def direct(name, rng, x):
    """The slope of `y ~ 0 + x` when sigma is 2."""
    normal, cauchy = rng.normal(size=SIZE), np.abs(rng.standard_cauchy((2, SIZE)))
    unit, norm, shrinkage = 2 / x.std(), np.linalg.norm(x), rng.beta(1, 1.5, SIZE)
    return {
        "GPrior": 2 * np.sqrt(len(x)) / norm * normal,
        "JZS": 2 * priors.JZS().r * np.sqrt(len(x)) / norm * rng.standard_cauchy(SIZE),
        "HyperG": 2 / norm * np.sqrt(shrinkage / (1 - shrinkage)) * normal,
        "Ridge": unit * cauchy[0] * normal,
        "Lasso": unit * cauchy[0] * rng.laplace(size=SIZE),
        "Horseshoe": unit * 0.1 * cauchy[0] * cauchy[1] * normal,
        "SpikeSlab": unit * normal * (rng.random(SIZE) < 0.3),
        "StudentT": 1 + 5 * rng.standard_t(3, SIZE),
    }[name]


@pytest.mark.parametrize(
    "prior",
    [
        *(family(sigma=2) for family in (priors.GPrior, priors.JZS, priors.Ridge, priors.Lasso)),
        priors.HyperG(5, sigma=2),
        priors.Horseshoe(0.1, sigma=2),
        priors.SpikeSlab(0.3, sigma=2),
        priors.StudentT(3, 1, 5, sigma=2),
    ],
    ids=repr,
)
def test_each_family_of_coefficients(data, rng, prior):
    drawn = prior_draws(unfitted("y ~ 0 + x", data, prior), SIZE, rng).coefficients[:, 0]
    assert_follows(drawn, direct(type(prior).__name__, rng, data["x"].to_numpy()))


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_a_fit_samples_its_prior_in_the_columns_of_its_summary(data):
    prior = priors.Normal(mean=1, sd={"Intercept": 5, "x": 2}, sigma=priors.HalfNormal(3))
    fit = blm("y ~ x", data, prior, noise=noise.AR(), draws=50)
    draws = fit.sample(prior=True)
    assert list(draws) == list(fit.summary_frame().index)
    for name, law in {"x": stats.norm(1, 2), "sigma": stats.halfnorm(scale=3), "ar[1]": stats.uniform(-1, 2)}.items():
        assert stats.kstest(draws[name], law.cdf).pvalue > 0.001


def test_conjugate_coefficients_share_their_sigma(data, rng):
    prior = priors.NormalInverseGamma([1, 2], cov=[[4, 3], [3, 9]], shape=2, scale=3)
    draws = prior_draws(unfitted("y ~ x", data, prior), SIZE, rng)
    assert_follows((draws.coefficients @ [1, -1] + 1) / draws.sigma, stats.norm(0, np.sqrt(7)).cdf)


def test_a_learned_inclusion_is_uniform_and_ties_the_terms(data, rng):
    draws = prior_draws(unfitted("y ~ 0 + x + z + t", data, priors.SpikeSlab(sigma=1)), SIZE, rng)
    assert_follows(draws.parameters["inclusion"], stats.uniform.cdf)
    assert stats.chisquare(np.bincount((draws.coefficients != 0).sum(axis=1))).pvalue > 1e-4


def test_noise_parameters(data, rng):
    models = [noise.StudentT(), noise.AR(2), noise.Heteroscedastic("~ x + z")]
    drawn = prior_draws(unfitted("y ~ x", data, PROPER, models), SIZE, rng).parameters
    gamma, partial = stats.gamma(2, scale=10), stats.uniform(-1, 2).cdf
    assert_follows(drawn["df"], lambda df: 1 - gamma.sf(df) / gamma.sf(1))
    assert_follows(drawn["ar[2]"], partial)
    assert_follows(drawn["ar[1]"] / (1 - drawn["ar[2]"]), partial)
    assert_follows(drawn["log_sigma[x]"] * data["x"].std(ddof=0), stats.norm.cdf)


def test_group_effects_follow_their_own_covariance(data, rng):
    model = unfitted("y ~ x + (1 + x + z | g)", data, PROPER, group_prior=priors.HalfNormal(2))
    draws = prior_draws(model, SIZE, rng)
    sd_x, sd_z, correlation = (draws.parameters[name] for name in ("sd(x|g)", "sd(z|g)", "cor(x,z|g)"))
    assert_follows(sd_z, stats.halfnorm(scale=2).cdf)
    for name in ("cor(Intercept,x|g)", "cor(x,z|g)"):
        assert_follows(draws.parameters[name], stats.beta(1.5, 1.5, -1, 2).cdf)
    total = draws.effects[0][:, 2, 1] / sd_x + draws.effects[0][:, 2, 2] / sd_z
    assert_follows(total / np.sqrt(2 + 2 * correlation), stats.norm.cdf)


def test_responses_have_the_joint_distribution_of_the_prior(data):
    fit = blm("y ~ x + offset(z)", data, priors.Normal([3, 1], [2, 0.5], sigma=1.5))
    new = pd.DataFrame({"x": [1.0, np.nan, 4.0], "z": [10, 0, 20], "w": [1, 1, 4]})
    drawn = fit.simulate(new, SIZE, weights="w", prior=True)
    assert np.isnan(drawn[:, 1]).all()
    assert_follows(drawn[:, 0], stats.norm(14, np.sqrt(4 + 0.25 + 2.25)).cdf)
    assert_follows(drawn[:, 2] - drawn[:, 0], stats.norm(13, np.sqrt(9 * 0.25 + 2.25 * 1.25)).cdf)


def test_a_forecast_ignores_the_observed_residuals(data):
    drawn = []
    for shift in (0, 1000):
        model = unfitted("y ~ x", data.assign(y=data["y"] + shift), PROPER, [noise.AR(time="t")])
        new = model.design.for_new({"x": [0.0, 0.0], "t": [40, 41]})
        drawn.append(simulate_prior(model, of_new_rows(model, new)(new), SIZE, np.random.default_rng(2)))
    np.testing.assert_array_equal(*drawn)
    rng = np.random.default_rng(3)
    step = np.sqrt(2 / (1 + rng.uniform(-1, 1, SIZE))) * rng.normal(size=SIZE)
    assert_follows(drawn[0][:, 1] - drawn[0][:, 0], step)


@pytest.mark.parametrize(
    ("formula", "prior", "groups", "message"),
    [
        ("y ~ x", priors.Reference(), None, "'Intercept', 'x', 'sigma' flat"),
        ("y ~ x", priors.JZS(sigma=1), None, "'Intercept' flat.*Normal"),
        ("y ~ x", priors.Normal(sd=[1, 1]), None, "'sigma' flat.*sigma="),
        ("y ~ x + (1 | g)", PROPER, priors.Flat(), r"sd\(Intercept\|g\).*group_prior="),
        ("y ~ x", priors.Normal(sd=[1, 1], sigma=priors.InverseGamma(1e-3, 1e-3)), None, "so vague"),
    ],
)
def test_refusals(data, rng, formula, prior, groups, message):
    with pytest.raises(BayesFormulaError, match=message):
        prior_draws(unfitted(formula, data, prior, group_prior=groups), 100, rng)


def test_coefficients_alone_borrow_an_improper_sigma(data, rng):
    fit = blm("y ~ x", data, priors.GPrior(9))
    drawn = prior_coefficients(fit.posterior, SIZE, rng)
    assert np.isnan(drawn[:, 0]).all()
    unit = 3 / np.linalg.norm(data["x"] - data["x"].mean())
    assert_follows(drawn[:, 1], unit * fit.sample(SIZE)["sigma"] * rng.normal(size=SIZE))


def test_only_the_columns_that_make_up_a_flat_constant_are_flat(data, rng):
    drawn = prior_coefficients(blm("y ~ 0 + g + x", data, "jzs").posterior, 5, rng)
    assert np.isnan(drawn[0]).tolist() == [True] * 4 + [False]
