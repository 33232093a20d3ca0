"""`to_arviz`, under whichever ArviZ is installed."""

import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import stored_kinds
from dense import FORMULA, NAMES, example, matrix
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, priors
from bayesformula.presentation import arviz as bridge

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

plt.switch_backend("agg")


@pytest.fixture(scope="module")
def grouped():
    return blm("y ~ a + (1 + a || g)", example(60), chains=3)


def test_an_exact_fit_has_labelled_draws_and_their_log_likelihood():
    data = example(80).rename(index=lambda i: f"row {i}")
    fit = blm(FORMULA, data, weights="w")
    container = fit.to_arviz()
    draws = np.stack([container["posterior"][name] for name in [*NAMES, "sigma"]], axis=-1)
    sds = draws[..., -1:] / np.sqrt(data["w"].to_numpy())
    wanted = stats.norm.logpdf(data["y"], draws[..., :-1] @ matrix(data).T, sds)
    assert_allclose(container["log_likelihood"]["y"], wanted)
    assert container["observed_data"]["y"].sel(row="row 7") == data.at["row 7", "y"]
    errors = (container["posterior_predictive"]["y"].to_numpy() - draws[..., :-1] @ matrix(data).T) / sds
    assert stats.kstest(errors.ravel(), "norm").pvalue > 1e-4

    summary, own = az.summary(container, round_to="none"), fit.summary_frame()
    assert summary.index.tolist() == own.index.tolist()
    assert np.all(np.abs(summary["mean"] - own["mean"]) < 4 * own["sd"] / np.sqrt(4000))
    theirs = az.loo(container, pointwise=True)
    pointwise = theirs.elpd_i if hasattr(theirs, "elpd_i") else theirs.loo_i
    assert np.all(np.abs(fit.loo().pointwise - pointwise) < 6 * np.sqrt(fit.waic().pointwise_p_eff / 4000))


def test_a_sampled_fit_keeps_its_chains_and_group_effects(grouped):
    container, own = grouped.to_arviz(), grouped.summary_frame()
    posterior = container["posterior"]
    assert_array_equal(posterior["a"], grouped.sample()["a"].to_numpy().reshape(3, -1))
    assert_allclose(az.summary(container, round_to="none").loc[own.index, "r_hat"], own["r_hat"], atol=1e-3)
    assert float(posterior["a|g"].sel(g="q").mean()) == pytest.approx(grouped.group_effects("g").at[("q", "a"), "mean"])


@pytest.mark.filterwarnings("ignore:::arviz.*", "ignore::matplotlib.MatplotlibDeprecationWarning")
def test_arviz_plots_it(grouped):
    container = grouped.to_arviz().isel(draw=slice(100))
    az.plot_forest(container)
    az.plot_trace(container, var_names=["sigma", "Intercept|g"])
    if hasattr(az, "plot_ppc"):
        az.plot_ppc(container, num_pp_samples=5)
    else:
        az.plot_ppc_dist(container, num_samples=5)
    assert len(plt.get_fignums()) == 3
    plt.close("all")


@pytest.mark.parametrize(
    "index",
    [
        np.arange(24) % 3,
        pd.MultiIndex.from_product([range(12), ["u", "v"]]),
        pd.date_range("2020-01-01", periods=24, tz="UTC"),
        pd.period_range("2020", periods=24, freq="M"),
    ],
)
def test_awkward_names_and_indexes(index):
    data = example().rename(columns={"y": "row", "a": "chain", "b": "sigma"}).set_axis(index)
    container = blm("row ~ chain + sigma + I(sigma / chain)", data).to_arviz()
    assert len(az.summary(container)) == 5
    assert len(set(container["log_likelihood"]["row"]["row_"].to_numpy())) == 24


def test_many_rows_thin_the_draws_or_are_refused(monkeypatch):
    fit = blm(FORMULA, example(), priors.Reference(sigma=1))
    monkeypatch.setattr(bridge, "_MOST_CELLS", 24 * 400)
    with pytest.warns(BayesFormulaWarning, match="100 draws per chain"):
        assert fit.to_arviz()["log_likelihood"]["y"].shape == (4, 100, 24)
    monkeypatch.setattr(bridge, "_MOST_CELLS", 24)
    with pytest.raises(BayesFormulaError, match="memory"):
        fit.to_arviz()


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(BayesFormulaError, match=r"bayesformula\[arviz\]"):
        blm(FORMULA, example()).to_arviz()


@pytest.mark.parametrize("name", ["sample", "chain", "draw"])
def test_a_grouping_may_have_a_name_that_arviz_uses(name):
    data = {name: np.arange(60) % 6, "y": np.random.default_rng(0).normal(size=60)}
    draws = az.extract(blm(f"y ~ 1 + (1 | {name})", data).to_arviz())
    assert draws[f"Intercept|{name}"].dims == (f"{name}_", "sample")


@pytest.mark.parametrize(
    ("name", "observed"),
    [("poisson", "count"), ("logistic", "event"), ("binomial_groups", "wins"), ("ordinal", "grade")],
)
def test_discrete_responses_are_whole_numbers(name, observed):
    container = stored_kinds.fitted(name).to_arviz()
    (ours,), (simulated,) = (container[group].data_vars.values() for group in ("observed_data", "posterior_predictive"))
    wanted = stored_kinds.DATA[observed]
    assert ours.dtype.kind == simulated.dtype.kind == "i"
    assert ours.values.tolist() == (wanted.cat.codes if name == "ordinal" else wanted.astype(int)).tolist()
    assert abs(simulated.values.mean() - ours.values.mean()) < simulated.values.mean(axis=-1).std()


def test_censoring_is_in_the_form_that_its_checks_read():
    constants = stored_kinds.fitted("weibull").to_arviz()["constant_data"]
    assert constants["Surv(positive, event)"].values.tolist() == stored_kinds.DATA["event"].tolist()
    (floored,) = stored_kinds.fitted("censored").to_arviz()["posterior_predictive"].data_vars.values()
    shares = (floored.values == 0).mean(axis=-1)
    assert floored.values.min() == 0
    assert abs(shares.mean() - (stored_kinds.DATA["y"] <= 0).mean()) < shares.std()
