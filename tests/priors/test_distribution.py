"""A ``scipy.stats`` prior under both samplers, against a grid."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, load, priors
from bayesformula.storage.values import Decoder

# Many short chains are quick, but often miss the r_hat limit.
pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")


def log_likelihood(family, y, eta):
    """With a flat intercept, and any σ, integrated out, but for a constant."""
    if family == "poisson":
        return eta @ y - y.sum() * special.logsumexp(eta, axis=-1)
    return -(len(y) - 1) / 2 * np.log((y - eta).var(axis=-1))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("slope", [0.5, -0.5], ids=["collinear", "pressed"])
def test_bounded_slopes_match_a_grid(family, slope):
    rng = np.random.default_rng(0)
    a, other = rng.standard_normal((2, 40))
    data = pd.DataFrame({"a": a, "b": a + other / 5, "y": rng.poisson(np.exp(1 + slope * a))})
    on_a = stats.halfnorm(scale=0.5)
    on_b = stats.uniform(0, 1)
    fit = blm("y ~ a + b", data, {"a": on_a, "b": on_b}, family=family, draws=250, chains=16)

    edges = np.linspace(0, 1, 201) ** 3
    middles = (edges[1:] + edges[:-1]) / 2
    slopes = np.stack(np.meshgrid(3 * middles, middles, indexing="ij"), axis=-1)
    masses = np.outer(np.diff(on_a.cdf(3 * edges)), np.diff(on_b.cdf(edges)))
    y = data["y"].to_numpy()
    logs = np.log(masses) + log_likelihood(family, y, slopes @ data[["a", "b"]].to_numpy().T)
    frame = fit.summary_frame().loc[["a", "b"]]
    assert (abs(frame["mean"] - np.tensordot(special.softmax(logs), slopes, 2)) < 4 * frame["mcse"]).all()
    found = fit.bayes_factor("y ~ 1")
    wanted = special.logsumexp(logs) - log_likelihood(family, y, np.zeros(len(y)))
    assert found.log == pytest.approx(wanted, abs=4 * found.error + 0.005)  # the grid's own error


def slight_slope():
    rng = np.random.default_rng(1)
    x = rng.normal(size=48)
    return pd.DataFrame({"x": x, "y": rng.poisson(np.exp(0.5 + 0.2 * x)), "g": np.arange(48) % 6})


DATA = slight_slope()
GAMMA = stats.make_distribution(stats.gamma)
STORABLE = [
    stats.Normal(mu=0.1, sigma=1 / 3),
    1 - 2 * stats.truncate(stats.Normal(), 0, 2),
    stats.Mixture([stats.Normal(mu=0, sigma=0.1), stats.Uniform(a=-1, b=2)], weights=[2 / 3, 1 / 3]),
]


def restored(fit):
    fit.save(file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("variable", [*STORABLE, GAMMA(a=2) / 5])
def test_a_random_variable_matches_a_grid(family, variable):
    fit = blm("y ~ x", DATA, {"x": variable}, family=family)
    slopes = np.linspace(-2, 2, 4001)
    heights = log_likelihood(family, DATA["y"].to_numpy(), np.outer(slopes, DATA["x"]))
    weights = np.exp(heights - heights[2000]) * variable.pdf(slopes) / 1000
    row = fit.summary_frame().loc["x"]
    assert row["mean"] == pytest.approx(np.average(slopes, weights=weights), abs=4 * row["mcse"])
    test = fit.bayes_factor(drop="x")
    assert test.log == pytest.approx(np.log(weights.sum()), abs=4 * test.error + 0.002)  # the grid's own error


@pytest.mark.parametrize("variable", STORABLE)
def test_a_random_variable_is_stored_and_drawn_from(variable):
    prior = {"x": variable, "Intercept": priors.Normal(sd=1e-9, sigma=stats.truncate(stats.Normal() * 1e-9, lb=0))}
    fit = blm("y ~ x", DATA.assign(y=DATA["y"] * 1e-9, x=DATA["x"] * 1e-9), prior, draws=50)
    loaded = restored(fit)
    assert str(loaded.summary()) == str(fit.summary())
    drawn = loaded.simulate({"x": [1.0]}, size=1000, prior=True)
    assert stats.kstest(np.ravel(drawn), variable.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "stored",
    [
        {"$": "random variable", "name": "Normal", "arguments": [[[0.0]] * 9, [1.0] * 9]},
        {"$": "random variable", "name": "make_distribution", "arguments": []},
        {"$": "scipy", "name": "norm", "args": [[[0.0]] * 9, [1.0] * 9], "kwds": {}},
    ],
)
def test_a_file_makes_only_listed_distributions_of_single_numbers(stored):
    with pytest.raises((TypeError, KeyError)):
        Decoder(np.zeros, 100).decode(stored)


def test_a_random_variable_prints_on_one_line_and_one_that_holds_code_is_not_stored():
    assert "Mixture([Normal(mu=0, sigma=0.1), Uniform(a=-1, b=2)], " in str(priors.chosen(STORABLE[2]))
    with pytest.raises(BayesFormulaError, match=r"Gamma\(a=2\) cannot be stored.*stats.gamma"):
        restored(blm("y ~ x", DATA, GAMMA(a=2), draws=50))


@pytest.mark.parametrize(
    ("given", "own"),
    [(stats.halfcauchy(scale=2), priors.HalfCauchy(2)), (stats.truncate(stats.Normal(), lb=0), priors.HalfNormal(1))],
)
def test_the_prior_of_an_sd_may_come_from_scipy(given, own):
    first, second = (blm("y ~ x", DATA, priors.Normal(sd=1, sigma=one)) for one in (given, own))
    assert first.bayes_factor(drop="x").log == pytest.approx(second.bayes_factor(drop="x").log, abs=1e-6)
    first, second = (blm("y ~ x + (1 | g)", DATA, group_prior=one) for one in (given, own))
    assert first.model.groups[0].sds[0].decay == own.decay
    rows = [fit.summary_frame().loc["sd(Intercept|g)"] for fit in (restored(first), second)]
    assert rows[0]["mean"] == pytest.approx(rows[1]["mean"], abs=4 * np.hypot(rows[0]["mcse"], rows[1]["mcse"]))


@pytest.mark.parametrize("given", [stats.Normal(), stats.uniform(0, 5), stats.Mixture([GAMMA(a=20), GAMMA(a=20) / 20])])
def test_the_prior_of_an_sd_must_be_positive_and_unbounded_with_one_peak(given):
    with pytest.raises(BayesFormulaError, match="all the positive numbers"):
        priors.Reference(sigma=given)


def test_a_gap_is_refused_where_the_sampler_cannot_cross_it():
    apart = stats.Mixture([stats.Uniform(a=-0.1, b=0.1), stats.Uniform(a=0.3, b=1)])
    slopes = blm("y ~ x", DATA, {"x": apart}).sample()["x"]
    assert slopes.min() < 0.1 < 0.3 < slopes.max()
    with pytest.raises(BayesFormulaError, match="gap"):
        blm("y ~ x", DATA, {"x": apart}, family="poisson")
