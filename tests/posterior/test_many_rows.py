"""Predictions for many rows take shortcuts. They must agree with those for few rows, which use every draw."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

from bayesformula import BayesFormulaWarning, blm, families, impute, noise, priors
from bayesformula.distributions.marginals import t_cdf
from bayesformula.model.responses import of_replicates
from bayesformula.posterior import expansion
from bayesformula.posterior.predictor import FEW_ROWS

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

ASKED = 120  # rows that are also predicted by themselves
INFLATED = families.ZeroInflated(families.Poisson(), zero="~ x + (1 | g)")


def table(kind: str, n: int, seed: int = 0, levels: int = 25) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    g, h, trials = rng.integers(levels, size=n), rng.integers(8, size=n), rng.integers(1, 6, n)
    effects = np.random.default_rng(1).normal(size=(3, levels))
    eta = 0.5 * x - 0.3 * z + 0.6 * effects[0, g] + 0.3 * effects[1, h] + 0.2 * effects[2, g] * x
    y = {
        "normal": eta + np.exp(0.3 * z) * rng.standard_t(5, n),
        "positive": np.exp(eta) * rng.weibull(1.5, n),
        "share": rng.beta(20 * special.expit(eta), 20 * special.expit(-eta)),
        "binary": 1 * (eta + rng.logistic(size=n) > 0),
        "trials": rng.binomial(trials, special.expit(eta)),
        "count": rng.poisson(np.exp(1 + eta)) * (rng.logistic(size=n) > 0.5 * x - 1 + effects[1, g]),
        "ordinal": np.digitize(eta + rng.logistic(size=n), [-1, 0.3, 1.5]),
    }[kind]
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h, "trials": trials, "year": 2000 + x})


@pytest.fixture
def declined(monkeypatch):
    """The share of rows that each expansion left to the draws."""
    shares = []
    original = expansion.Expansion.table

    def recorded(self, *arguments):
        found = original(self, *arguments)
        shares.append(np.isnan(found[:, 0]).mean())
        return found

    monkeypatch.setattr(expansion.Expansion, "table", recorded)
    return shares


def assert_agrees(fit, new, groups=True, alpha=0.05, error=0.03):
    """An end of an interval has a Monte Carlo error of about 0.05, in units of its change with its normal score."""
    alone = fit.get_prediction(new[-ASKED:], groups=groups)
    few, nearer = alone.summary_frame(alpha), alone.summary_frame(2 * alpha)
    many = fit.get_prediction(new, groups=groups).summary_frame(alpha)[-len(few) :]
    means = np.ravel(fit.predict(new, groups=groups))[-len(few) :]
    sd = few["mean_se"]
    assert np.all(np.abs(means - np.ravel(fit.predict(new[-ASKED:], groups=groups))) <= error * sd)
    assert np.all(np.abs(many["mean"] - few["mean"]) <= error * sd)
    np.testing.assert_allclose(many["mean_se"], sd, rtol=0.06)
    for end in few.columns[2:]:
        reach = np.abs(few[end] - nearer[end]) / (special.ndtri(alpha) - special.ndtri(alpha / 2))
        least = sd if end.startswith("mean") else (few["obs_ci_upper"] - few["obs_ci_lower"]) / 4
        gaps = np.abs(many[end] - few[end])
        if end.startswith("obs") and fit.model.likelihood.discrete:  # an end may lie on either side of one step
            gaps = np.maximum(gaps - (1 / new["trials"][-ASKED:] if fit.model.spec.trials else 1), 0)
        assert np.all(gaps <= 0.22 * np.maximum(reach, least) + 1e-12), end
        assert np.mean(gaps / np.maximum(np.maximum(reach, least), 1e-12)) < 0.07, end


@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        ("normal", "y ~ x + z + (1 + x | g) + (1 | h)", {}),
        ("normal", "y ~ year + I(year**2) + z", {"noise": [noise.StudentT(), noise.Heteroscedastic("~ z")]}),
        ("normal", "y ~ x + z | g + h", {"noise": noise.StudentT(5)}),
        ("positive", "y ~ x + z", {"family": "lognormal"}),
        ("positive", "y ~ x + z + (1 | g)", {"family": "weibull"}),
        ("positive", "y ~ s(x) + z", {"family": "gamma"}),
        ("share", "y ~ x + z", {"family": "beta"}),
        ("binary", "y ~ x + z + (1 | g)", {"family": families.Binomial("probit")}),
        ("trials", "cbind(y, trials - y) ~ x + z", {"family": "binomial"}),
        ("count", "y ~ x + z + offset(z**2 / 20)", {"family": "negativebinomial"}),
        ("count", "y ~ x + z + (1 | g)", {"family": INFLATED}),
        ("ordinal", "y ~ x + z + (1 | g)", {"family": "ordinal"}),
    ],
)
def test_the_shortcuts_are_taken_and_agree_with_every_draw(kind, formula, options, declined):
    fit = blm(formula, table(kind, 800), **options)
    new = table(kind, FEW_ROWS + 200, seed=2)
    for groups in (True, False, "new") if "| g)" in formula else (True,):
        assert_agrees(fit, new, groups)
    assert np.mean(declined) < 0.4


@pytest.mark.parametrize("formula", ["cbind(y, trials - y) ~ x + z", "y ~ x + z + offset(log(trials))"])
def test_large_counts_share_intervals_that_stay_whole(formula):
    data, new = (table("binary", n).assign(trials=lambda rows: rows.index % 300 + 100) for n in (300, FEW_ROWS + 200))
    data["y"] = np.random.default_rng(0).binomial(data["trials"], special.expit(data["x"] / 3))
    fit = blm(formula, data, family="binomial" if "cbind" in formula else "poisson")
    assert_agrees(fit, new)
    counts = fit.get_prediction(new).conf_int(obs=True).mul(new["trials"] if "cbind" in formula else 1, axis=0)
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)


def test_unseen_levels_may_lie_among_seen_ones_at_any_alpha():
    fit = blm("y ~ x + z + (1 + x | g)", table("count", 600), family="poisson")
    new = table("count", FEW_ROWS + 200, seed=2)
    new.loc[::3, "g"] += 100
    assert_agrees(fit, new, alpha=0.2)


def test_copies_of_a_few_rows_get_every_draw_once(declined):
    data = table("ordinal", 200).assign(x=lambda rows: rows["x"].round())
    fit = blm("y ~ x + (1 | h)", data, family="ordinal")
    many = fit.get_prediction(pd.concat([data] * 11)).summary_frame()
    np.testing.assert_allclose(many, np.tile(fit.get_prediction(data).summary_frame(), (11, 1)), rtol=1e-9)
    assert not declined


def test_rows_without_a_variance_are_not_copies_if_their_weights_differ():
    fit = blm("y ~ C(h)", table("normal", 200), noise=noise.StudentT(1.5), weights="trials")
    new = table("normal", FEW_ROWS + 200, seed=2)
    many, few = (fit.get_prediction(rows, weights="trials").summary_frame() for rows in (new, new[-ASKED:]))
    np.testing.assert_allclose(many[-ASKED:], few, rtol=1e-9)


@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        ("normal", "y ~ x + z + (1 + x | g)", {"noise": noise.Heteroscedastic("~ z")}),
        ("normal", "y ~ x + z | g", {"noise": noise.StudentT(5)}),
        ("positive", "y ~ x + z", {"family": "lognormal"}),
        ("binary", "y ~ x + z + (1 | g)", {"family": "binomial"}),
        ("count", "y ~ x + z", {"family": "negativebinomial", "noise": noise.Clustered("g")}),
    ],
)
def test_the_sd_of_a_new_observation_agrees_with_every_draw(kind, formula, options, declined):
    fit, new = blm(formula, table(kind, 800), **options), table(kind, FEW_ROWS + 200, seed=2)
    for groups in (True, False) if "| g)" in formula else (True,):
        many, few = (fit.get_prediction(rows, groups=groups).se_obs[-ASKED:] for rows in (new, new[-ASKED:]))
        np.testing.assert_allclose(many, few, rtol=0.005)
    assert min(declined) < 0.4


def test_more_draws_tighten_the_checks(declined):
    fit = blm("y ~ x + z", table("binary", FEW_ROWS + 200), family="binomial", draws=4000)
    predictor = fit.posterior.predictor()
    assert predictor.tolerance == 0.5
    for one in (predictor, replace(predictor, tolerance=1e-3)):
        one.of_mean(of_replicates(fit.model), 0.05)
    assert declined[0] < 0.1 < 0.9 < declined[1]


def test_a_sandwich_shares_the_intervals_of_new_observations():
    fit = blm("y ~ x + z", table("count", 500), family="negativebinomial", noise=noise.Clustered("g"))
    assert_agrees(fit, table("count", FEW_ROWS + 200, seed=2))


def _hard_cases():
    binary, count, normal = (table(kind, 40) for kind in ("binary", "count", "normal"))
    yield pytest.param("y ~ x + z", binary.assign(y=1 * (binary["x"] > 0)), {"family": "binomial"}, 1, id="separation")
    yield pytest.param("y ~ x + z", count.assign(y=1 * (count.index < 2)), {"family": "poisson"}, 1, id="few events")
    yield pytest.param("y ~ x + z", table("positive", 40), {"family": "gamma"}, 15, id="far extrapolation")
    yield pytest.param("y ~ x + z", normal[:6], {"noise": noise.StudentT()}, 1, id="heavy tails")
    yield pytest.param("y ~ x + z", table("positive", 8), {"family": "weibull"}, 1, id="few times")
    yield pytest.param("y ~ x + z", table("ordinal", 30), {"family": "ordinal"}, 2, id="few ratings")
    nothing = normal.assign(y=normal["year"].to_numpy()[::-1])
    yield pytest.param(
        "y ~ 0 + x + z", nothing.assign(y=nothing["y"] - 2000), {"prior": priors.SpikeSlab()}, 1, id="spikes"
    )


@pytest.mark.parametrize(("formula", "data", "options", "stretch"), list(_hard_cases()))
@pytest.mark.filterwarnings("ignore:A few far draws")
def test_rows_that_are_far_from_normal_get_every_draw(formula, data, options, stretch, declined):
    fit = blm(formula, data, **options)
    new = table("normal", FEW_ROWS + 200, seed=2)
    assert_agrees(fit, new.assign(x=stretch * new["x"]))
    assert max(declined) > 0.1


@pytest.mark.parametrize(("kind", "family"), [("binary", "binomial"), ("positive", "lognormal")])
def test_completed_frames_share_one_set_of_draws(kind, family, declined):
    data = table(kind, 300)[["y", "x", "z"]]
    data.loc[::4, "x"] = np.nan
    fit = blm("y ~ x + z", impute(data, m=5), family=family)
    assert_agrees(fit, table(kind, FEW_ROWS + 200, seed=2))
    assert len(declined) == 2


def test_frames_whose_parameters_mean_different_things_are_not_merged():
    frames = [table("normal", 200).assign(z=lambda data, k=k: data["z"] + 3 * k) for k in range(2)]
    fit = blm("y ~ x", frames, noise=noise.Heteroscedastic("~ z"))
    assert_agrees(fit, table("normal", FEW_ROWS + 200, seed=2))


@pytest.mark.parametrize("df", [100, 750.5, 1e6])
def test_the_quick_t_cdf_keeps_its_digits_far_into_the_tail(df):
    z = np.linspace(-0.99, 0.99, 201) * min(np.sqrt(df), 30)
    np.testing.assert_allclose(t_cdf(df, z), special.stdtr(df, z), rtol=1e-7)


@pytest.mark.parametrize("copies", [1, 3000])
def test_a_mean_that_a_few_far_draws_rule_is_warned_of(copies):
    data = pd.DataFrame({"x": np.linspace(-1, 1, 12), "y": np.resize([1.0, 4.0, 0.5], 12)})
    fit = blm("y ~ x", data, family="gamma")
    fit.get_prediction(data).summary_frame()
    far = pd.DataFrame({"x": np.linspace(40, 0, copies)})
    with pytest.warns(BayesFormulaWarning, match="few far draws"):
        means = fit.predict(far)
    with pytest.warns(BayesFormulaWarning, match="few far draws"):
        assert means[0] > fit.get_prediction(far).summary_frame()["mean_ci_upper"][0]
