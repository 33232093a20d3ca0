"""Intervals are quantiles of the mixture over models and g, with its point mass."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import blm, bma
from bayesformula.engines.averaging import mixture
from bayesformula.engines.averaging.mixture import SpikedMixture
from bayesformula.engines.averaging.space import thin


@pytest.mark.parametrize("prior", ["gprior", "jzs", "hyperg"])
def test_coefficients(trial, brute_force, prior):
    result = bma("y ~ a + b + c + g", trial, prior, weights="w")
    wanted = brute_force("y ~ 1", ["a", "b", "c", "g"], trial, prior, weights="w")
    frame = result.summary_frame(alpha=0.2).drop("sigma")
    assert 0 < (frame[["lower", "upper"]] == 0).to_numpy().sum() < 8
    assert_allclose(result.conf_int(0.2), frame[["lower", "upper"]])
    for name, row in frame.iterrows():
        assert row["p_positive"] == pytest.approx(1 - wanted.cdf(name, 0.0), abs=1e-5)
        assert row["p_nonzero"] == pytest.approx(1 - wanted.cdf(name, 0.0) + wanted.cdf(name, -1e-200), abs=1e-5)
        for end, probability in ((row["lower"], 0.1), (row["upper"], 0.9)):
            assert wanted.cdf(name, end - 1e-200) - 1e-5 < probability < wanted.cdf(name, end) + 1e-5


@pytest.mark.parametrize("prior", ["gprior", "jzs"])
def test_predictions(trial, brute_force, prior):
    new = pd.DataFrame({"a": [1, np.nan, 12], "c": [0.5, 0, -1], "g": list("qpr"), "w": [1, 1, 0.1]}, list("xyz"))
    result = bma("y ~ a * g + offset(c)", trial, prior, weights="w")
    wanted = brute_force("y ~ offset(c)", ["a", "g", "a:g"], trial, prior, weights="w")
    frame = result.get_prediction(new, "w").summary_frame(alpha=0.1)
    assert frame.loc["y"].isna().all()
    assert_allclose(result.predict(new), frame["mean"])
    frame = frame.dropna()
    predictions = [fit.get_prediction(new.dropna(), "w") for fit in wanted.fits.values()]
    each = [next(one._predictor.marginals(one._responses(one._design))) for one in predictions]
    assert_allclose(frame["mean"], wanted.probability @ [mean.mean for mean, _ in each], rtol=1e-6)
    squares = [mean.sd**2 + (mean.mean - frame["mean"]) ** 2 for mean, _ in each]
    assert_allclose(frame["mean_se"], np.sqrt(wanted.probability @ squares), rtol=1e-6)
    for (j, kind), (end, above) in product(enumerate(["mean", "obs"]), [("lower", 0.95), ("upper", 0.05)]):
        value = frame[f"{kind}_ci_{end}"].to_numpy()
        assert_allclose(wanted.probability @ [pair[j].exceeds(value) for pair in each], above, atol=1e-5)


def test_the_fitted_rows_keep_their_weights_and_index(trial):
    data = trial.assign(a=trial["a"].mask(trial.index == 3))
    result = bma("y ~ a + b", data, weights="w")
    own = result.get_prediction().summary_frame()
    pd.testing.assert_frame_equal(own, result.get_prediction(data, "w").summary_frame().dropna())
    assert result.nobs == 35
    assert_allclose([result.fittedvalues, data["y"].drop(3) - result.resid], [own["mean"]] * 2)


def test_two_residual_rows_leave_intervals_but_no_sd(trial):
    result, fit = bma("y ~ a", trial[:4], "gprior", always="a"), blm("y ~ a", trial[:4])
    assert np.isinf(result.bse).all()
    assert_allclose(result.conf_int(), fit.conf_int(), rtol=1e-7)
    assert bma("y ~ a", trial[:2], "gprior").params.isna().all()


def test_a_thinned_mixture_is_within_its_stated_error(regression, monkeypatch):
    data = regression(30, 11, [0.5, 0.3])
    exact = bma("y ~ .", data, "gprior", model_prior="uniform").posterior.linear(np.eye(12))
    values = (exact.mean, *exact.interval(0.05))
    monkeypatch.setattr(mixture, "_MOST_MODELS", 400)
    thinned = bma("y ~ .", data, "gprior", model_prior="uniform").posterior
    assert len(thinned.mixture.of_models) <= 400
    assert 0.001 < thinned.mixture.of_models.error < 0.5 / np.sqrt(400)
    for value in values:
        assert_allclose(
            thinned.linear(np.eye(12)).exceeds(value), exact.exceeds(value), atol=thinned.mixture.of_models.error
        )


@pytest.mark.parametrize("prior", ["jzs", "hyperg"])
def test_short_rules_over_g_serve_light_models(regression, monkeypatch, prior):
    data = regression(25, 9, [0.5, 0.3])
    short = bma("y ~ .", data, prior).summary_frame().drop("sigma")
    monkeypatch.setattr(mixture, "_ORDERS", {})
    full = bma("y ~ .", data, prior).posterior.linear(np.eye(10))
    assert_allclose(full.exceeds(0.0), short["p_positive"], atol=1e-5)
    assert_allclose(full.exceeds(short["upper"].to_numpy()), 0.025, atol=1e-5)


def test_wide_terms_are_factorised_once_to_the_same_effect(trial, monkeypatch):
    apart = bma("y ~ a * g + b + c", trial, always="c").summary_frame()
    monkeypatch.setattr(mixture, "_WIDE", 2)
    assert_allclose(bma("y ~ a * g + b + c", trial, always="c").summary_frame(), apart, atol=1e-9)


def test_factors_that_are_too_large_to_keep_are_made_again(trial, monkeypatch):
    kept = bma("y ~ a * g + b", trial).summary_frame()
    monkeypatch.setattr(mixture, "CHUNK_CELLS", 0)
    pd.testing.assert_frame_equal(bma("y ~ a * g + b", trial).summary_frame(), kept)


def test_thinning_keeps_heavy_weights_and_every_running_total():
    weight = special.softmax(3 * np.random.default_rng(0).normal(size=5000))
    kept, pooled, _ = thin(weight, 300, 1e-9)
    spread, threshold = np.bincount(kept, pooled, len(weight)), pooled.min()
    assert len(kept) <= 300
    assert_allclose(spread[weight > threshold], weight[weight > threshold])
    assert np.abs(np.cumsum(spread - weight)).max() <= threshold / 2 * (1 + 1e-9)


def test_a_quantile_just_past_a_gap_between_modes():
    excess = np.geomspace(1e-8, 1e-5, 400)[:, None] * [-1, 1]
    weight, location = np.array([0.25, 0.75]) + excess, np.linspace(9, 30, 400)[:, None] * [0, 1]
    spiked = SpikedMixture(
        np.full(400, -99.0), np.arange(400).repeat(2), weight.ravel(), location.ravel(), np.ones(800), 1e7
    )
    lower = spiked.interval(0.5)[0] + 99
    assert_allclose((weight * stats.t.cdf(lower[:, None] - location, 1e7)).sum(axis=1), 0.25, atol=2e-9, rtol=0)


@pytest.mark.parametrize("df", [1, 3.5, 40, 1e7])
@pytest.mark.parametrize("alpha", [1e-6, 0.05, 0.9])
def test_quantiles_of_far_apart_parts(df, alpha):
    rng, m, parts = np.random.default_rng(1), 200, 5
    weight = rng.dirichlet(np.full(parts + 1, 0.3), m)
    location, scale = rng.normal(0, 10, (m, parts)), np.exp(rng.normal(-1, 2, (m, parts)))
    spiked = SpikedMixture(
        np.zeros(m), np.arange(m).repeat(parts), *(a.ravel() for a in (weight[:, 1:], location, scale)), df
    )
    for side, end in zip((1, -1), spiked.interval(alpha), strict=True):
        beyond = (weight[:, 1:] * stats.t.cdf(side * (end[:, None] - location) / scale, df)).sum(axis=1)
        assert np.all(beyond + weight[:, 0] * (side * end > 0) < alpha / 2 * (1 + 1e-5))
        assert np.all(beyond + weight[:, 0] * (side * end >= 0) > alpha / 2 * (1 - 1e-5))
