"""The approximations against the sampler."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, noise, priors


def simulated(n, slopes, df=np.inf):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, len(slopes))) + 0.5 * rng.normal(size=(n, 1)) + 10
    w = rng.uniform(0.5, 2, n)
    errors = rng.normal(size=n) if np.isinf(df) else rng.standard_t(df, n)
    return pd.DataFrame(x).add_prefix("x").assign(w=w, g=rng.choice(list("abc"), n), y=x @ slopes + errors / w**0.5)


def assert_near(approximate, sampled, rows):
    """Within 4 Monte Carlo errors of each other, and the 5% of an sd that the approximation may cost."""
    ours, theirs = (fit.summary_frame().loc[rows] for fit in (approximate, sampled))
    noise_in_sds = 4 * np.sqrt(1 / ours["ess_bulk"] + 1 / theirs["ess_bulk"])
    np.testing.assert_array_less(abs(ours["mean"] - theirs["mean"]) / theirs["sd"], 0.05 + noise_in_sds)
    np.testing.assert_array_less(abs(ours["sd"] / theirs["sd"] - 1), 0.05 + noise_in_sds / np.sqrt(2))


@pytest.mark.parametrize(
    ("prior", "df"), [(None, None), (priors.Reference(sigma=1), 3), (priors.Normal({"x0": 0.97}, {"x0": 0.03}), 3)]
)
def test_t_errors(prior, df):
    data = simulated(1500, [1, -0.5], df=3)
    data.loc[:4, "y"] += 1e4
    fits = [
        blm("y ~ x0 + x1 + g", data, prior, noise=noise.StudentT(df), weights="w", method=m)
        for m in ("variational", "gibbs")
    ]
    assert_near(*fits, fits[1].summary_frame().index)
    assert_allclose(fits[0].row_weights, fits[1].row_weights, atol=0.03)


def test_spike_and_slab_gives_the_samplers_inclusion_probabilities():
    data = simulated(600, [1, 0, 0.1], df=4)
    fits = [
        blm("y ~ x0 + x1 + x2", data, "spikeslab", noise=noise.StudentT(4), method=m) for m in ("variational", "gibbs")
    ]
    assert_near(*fits, ["x0", "x2"])
    least = min(fit.summary_frame()["ess_bulk"].min() for fit in fits)
    assert_allclose(*(fit.inclusion["posterior"] for fit in fits), atol=4 * np.sqrt(2 * 0.25 / least))


def test_evidence_comes_from_the_sampler():
    data = simulated(120, [1, 0], df=4)
    ours, theirs = (
        blm("y ~ x0 + x1", data, "jzs", noise=noise.StudentT(4), method=m) for m in ("variational", "gibbs")
    )
    assert ours.log_marginal_likelihood == theirs.log_marginal_likelihood


def test_few_rows_warn():
    with pytest.warns(BayesFormulaWarning, match="few"):
        blm("y ~ x0", simulated(40, [1], df=4), noise=noise.StudentT(4), method="variational")


@pytest.mark.parametrize("options", [{}, {"noise": [noise.StudentT(), noise.AR()]}])
def test_other_models_are_refused(options):
    with pytest.raises(BayesFormulaError, match="auto"):
        blm("y ~ x0", simulated(40, [1]), method="variational", **options)
