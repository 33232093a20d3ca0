"""A prior that conflicts with the data gives the posterior two modes. The sampler must find the one that counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesformula import blm, families, noise, priors

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=60), "e": RNG.normal(size=60), "g": np.arange(60) % 6}).eval("y = 50 * x + e")


def assert_mean(fit, row, wanted):
    found = fit.summary_frame().loc[row]
    assert found["mean"] == pytest.approx(wanted, abs=4.5 * found["mcse"])


@pytest.mark.parametrize("scale", [0.1, 1e-4])
def test_a_t_prior_gives_way(scale):
    slopes, centred = np.linspace(45, 55, 2001), DATA - DATA.mean()
    squares = np.square(centred["y"].to_numpy() - slopes[:, None] * centred["x"].to_numpy()).sum(axis=1)
    wanted = special.softmax(stats.t.logpdf(slopes, 3, scale=scale) - 59 / 2 * np.log(squares)) @ slopes
    assert_mean(blm("y ~ x", DATA, priors.StudentT(3, scale=scale)), "x", wanted)


@pytest.mark.parametrize("errors", [noise.StudentT(), noise.AR()])
def test_it_does_so_under_other_noise(errors):
    assert blm("y ~ x", DATA, priors.StudentT(3, scale=0.01), noise=errors).params["x"] == pytest.approx(50, abs=0.5)


@pytest.mark.parametrize("prior", [priors.Normal(sd=1.5), priors.Normal(sd=2.42), priors.Normal(sd=3)])
def test_a_normal_prior_agrees_with_quadrature(prior):
    assert_mean(blm("y ~ x", DATA, prior, method="gibbs"), "x", blm("y ~ x", DATA, prior).params["x"])


def test_a_shrinkage_prior_on_tiny_columns_finds_the_signal():
    data, prior = DATA.eval("x = x * 1e-6"), priors.Ridge(standardize=False)
    assert_mean(blm("y ~ x", data, prior, method="gibbs"), "x", blm("y ~ x", data, prior).params["x"])


def test_a_tight_group_prior_with_heavy_tails_gives_way():
    data = DATA.assign(y=DATA["e"] + 30 * np.sin(DATA["g"]))
    frame = blm("y ~ 1 + (1 | g)", data, group_prior=priors.HalfCauchy(1e-4)).summary_frame()
    assert frame.loc["sigma", "upper"] < 2 < frame.loc["sd(Intercept|g)", "lower"]


def many_responses():
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=200), np.arange(200) % 20
    eta = x + 0.3 * rng.normal(size=20)[g]
    y = eta + 0.5 * rng.normal(size=200)
    counts = rng.poisson(np.exp(1 + eta))
    columns = {
        "count": counts,
        "some": counts * (rng.random(200) < 0.7),
        "event": 1 * (eta + rng.logistic(size=200) > 0),
    }
    return pd.DataFrame({"x": x, "g": g, "y": y, "positive": np.exp(y), "grade": np.digitize(y, [-1, 0, 1]), **columns})


#: In each, the slope is 1 or more.
MODELS = {
    "groups": ("y ~ x + (1 | g)", {}),
    "t errors": ("y ~ x", {"noise": noise.StudentT()}),
    "serial errors": ("y ~ x", {"noise": noise.AR()}),
    "clustered": ("y ~ x", {"noise": noise.Clustered("g")}),
    "censored": ("censored(y, lower=-1) ~ x", {}),
    "binomial": ("event ~ x", {"family": "binomial"}),
    "clustered binomial": ("event ~ x", {"family": "binomial", "noise": noise.Clustered("g")}),
    "poisson, groups": ("count ~ x + (1 | g)", {"family": "poisson"}),
    "negative binomial": ("count ~ x", {"family": "negativebinomial"}),
    "zero-inflated": ("some ~ x", {"family": families.ZeroInflated("poisson", zero="~ x")}),
    "gamma": ("positive ~ x", {"family": "gamma"}),
    "weibull": ("positive ~ x", {"family": "weibull"}),
    "ordinal": ("grade ~ x", {"family": "ordinal"}),
}


def conflicts(formula, prior, **options):
    fit = blm(formula, many_responses(), prior, **options)
    return [sentence for sentence in fit.posterior.cautions() if "prior conflicts" in sentence]


@pytest.mark.parametrize("name", MODELS)
def test_a_conflict_is_reported_under_every_model_and_a_sound_prior_is_not_blamed(name):
    formula, options = MODELS[name]
    (said,) = conflicts(formula, priors.Normal(sd={"x": 0.02}), **options)
    assert "'x' far outside" in said
    assert not conflicts(formula, priors.Normal(sd={"x": 2}), **options)


@pytest.mark.parametrize("name", ["groups", "censored", "poisson, groups"])
def test_so_is_an_estimate_beyond_a_bound(name):
    formula, options = MODELS[name]
    assert conflicts(formula, {"x": stats.uniform(-1, 1.5)}, **options)
    assert not conflicts(formula, {"x": stats.uniform(-1, 4)}, **options)


@pytest.mark.parametrize("name", ["groups", "censored"])
def test_so_is_a_sigma_that_its_prior_denies(name):
    formula, options = MODELS[name]
    (said,) = conflicts(formula, priors.Normal(sd=2, sigma=priors.HalfNormal(0.1)), **options)
    assert "the residual sd is" in said
    assert not conflicts(formula, priors.Normal(sd=2, sigma=priors.HalfNormal(1)), **options)
