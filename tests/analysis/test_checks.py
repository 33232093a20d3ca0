"""Predictive checks flag a planted fault, and pass once the model describes it."""

import dense
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import signal, stats
from statsmodels.tsa.stattools import acf

from bayesformula import blm, noise, priors

N = 400
X = np.random.default_rng(0).uniform(1, 10, N)
# Evenly spaced quantiles in random order, so that only the planted fault stands out.
LEVELS = np.random.default_rng(1).permutation((np.arange(N) + 0.5) / N)
NORMAL = stats.norm.ppf(LEVELS)
GROUP = np.arange(N) // 20


def fitted(errors, extra="", **options):
    return blm(f"y ~ x {extra}", pd.DataFrame({"x": X, "g": GROUP, "y": 2 + 3 * X + errors}), **options)


@pytest.mark.parametrize(
    ("statistic", "errors", "named", "remedy"),
    [
        ("kurtosis", stats.t.ppf(LEVELS, 2.5), "StudentT", {"noise": noise.StudentT()}),
        ("heteroscedasticity", NORMAL * np.exp(X / 4), "Heteroscedastic", {"noise": noise.Heteroscedastic("~ x")}),
        ("heteroscedasticity", NORMAL * X, "Heteroscedastic", {"weights": X**-2}),
        ("autocorrelation", signal.lfilter([1], [1, -0.7], NORMAL), "AR", {"noise": noise.AR()}),
        ("autocorrelation", NORMAL + np.sin(GROUP * 5), "group", {"extra": "+ (1 | g)"}),
    ],
)
def test_the_note_names_a_remedy_that_works(statistic, errors, named, remedy):
    plain = fitted(errors).ppc(500)
    assert plain.loc[statistic, "p_value"] < 0.01
    assert named in plain.loc[statistic, "note"]
    assert (fitted(errors, **remedy).ppc(500)["note"] == "").all()


def test_unequal_spread_between_levels_is_traced_to_its_factor():
    data = pd.DataFrame({"x": X, "a": np.resize(list("pqr"), N), "b": np.resize(list("uv"), N)})
    data["y"] = 3 * X + NORMAL * np.where(data["b"] == "u", 1, 2)
    row = (fit := blm("y ~ x + a + b", data)).ppc(500).loc["level_spread"]
    assert "noise.Heteroscedastic('~ b')" in row["note"]
    levene = stats.levene(*(part for _, part in fit.resid.groupby(data["b"])), center="mean").statistic
    ratio = N * levene / (N - 2 + levene)
    # A posterior draw moves each size by about 1/√n of the sd, and this score by far less than its own sd of 1.
    assert row["observed"] == pytest.approx((np.cbrt(ratio) - 7 / 9) / np.sqrt(2 / 9), abs=0.2)
    # A normal score, of which the larger of two is kept.
    assert row["upper"] == pytest.approx(stats.norm.ppf(0.975**0.5), abs=4 * 0.11)
    assert (blm("y ~ x + a + b", data, noise=noise.Heteroscedastic("~ b")).ppc(500)["note"] == "").all()


def test_the_note_does_not_prescribe_what_is_fitted():
    note = fitted(signal.lfilter([1], [1, -1.2, 0.7], NORMAL), noise=noise.AR()).ppc(200).loc["autocorrelation", "note"]
    assert "higher order" in note
    assert "noise.AR()" not in note


def test_the_statistics_are_those_of_the_residuals():
    fit = fitted(stats.gamma.ppf(LEVELS, 3))
    z = fit.resid / fit.resid.std()
    wanted = [stats.skew(z), stats.kurtosis(z), z.abs().max(), np.corrcoef(z.abs(), X)[0, 1], z.autocorr()]
    # A posterior draw moves the residuals by about 1/√n of their sd, and these by less.
    assert list(fit.ppc()["observed"][:5]) == pytest.approx(wanted, abs=N**-0.5)
    assert "skewed to the right" in fit.ppc().loc["skewness", "note"]


def test_spread_has_no_trend_without_predictors():
    table = blm("y ~ 1", {"y": NORMAL}).ppc(200)
    assert list(table.index[table["p_value"].isna()]) == ["heteroscedasticity", "curvature"]


def test_curves_seasons_and_runs_within_levels_are_measured_and_named():
    data = pd.DataFrame({"x": X, "z": np.cos(np.arange(N) ** 2), "unit": np.arange(N) % 8})
    data["y"] = 3 * X + 2 * data["z"] ** 2 + signal.lfilter([1], [1, *[0] * 7, -0.6], NORMAL)
    fit = blm("y ~ x + z + C(unit)", data)
    table = fit.ppc(500)
    bend = smf.ols("I(z**2) ~ z", data).fit().resid
    wanted = {
        "curvature": (abs(fit.resid.corr(bend)), "against z."),
        "seasonality": (acf(fit.resid, nlags=N // 3)[2:].max(), "Rows 8 apart"),
        "autocorrelation_within": (fit.resid.corr(fit.resid.groupby(data["unit"]).shift()), "C(unit)"),
    }
    for name, (value, words) in wanted.items():
        # A posterior draw adds about p/n = 2.5% to the residuals' variance.
        assert table.at[name, "observed"] == pytest.approx(value, abs=0.025)
        assert words in table.at[name, "note"]


def test_missing_rows_keep_a_season_in_step():
    y = np.resize(NORMAL[:12], N) + NORMAL
    note = blm("y ~ 1", {"y": np.where(X < 2.5, np.nan, y)}).ppc(300).at["seasonality", "note"]
    assert int(note.split()[1]) % 12 == 0


def test_true_models_pass():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": X[:90], "z": NORMAL[:90], "g": np.resize(list("abc"), 90)})
    tables = [blm("y ~ x + z + g", data.assign(y=data["x"] + rng.normal(size=90))).ppc(200) for _ in range(60)]
    rejected = sum(table["p_value"] < 0.1 for table in tables)
    assert rejected.max() <= stats.binom.ppf(0.999, 60, 0.1)


SKEWED = stats.lognorm.ppf(LEVELS, 1)


@pytest.mark.parametrize(
    ("response", "y", "said", "unsaid"),
    [
        ("y", 10 * SKEWED, "Try a log", "transformed"),
        ("y", 1.0 * (LEVELS > 0.93), "two values", "StudentT|Heteroscedastic|a log|square root"),
        ("y", stats.nbinom.ppf(LEVELS, 0.5, 0.2), "count", "StudentT|a log"),
        ("y", np.maximum(SKEWED - 1, 0), "often zero", "StudentT|a log"),
        ("y", SKEWED - 1, "negative", "a log|square root"),
        ("y", stats.beta.ppf(LEVELS, 1, 9), "between 0 and 1", "square root"),
        ("np.log(y)", np.exp(SKEWED), "transformed already", "a log|square root"),
        ("log_y", SKEWED, "transformed already", "a log|square root"),
    ],
)
def test_advice_suits_the_response(response, y, said, unsaid):
    notes = blm(f"{response} ~ x", {"x": X, "y": y, "log_y": y}).ppc(200)["note"]
    assert said in notes["skewness"]
    assert not notes.str.contains(unsaid).any()


def test_leverage_is_the_hat_matrix():
    data = dense.example()
    wanted = smf.ols(dense.FORMULA, data).fit().get_influence().hat_matrix_diag
    np.testing.assert_allclose(blm(dense.FORMULA, data).posterior.leverage(), wanted)


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        (priors.Normal(sd=0.1), "'x' far outside"),
        (priors.Ridge(1000), "'x' far outside"),
        (priors.Reference(sigma=0.3), "far above"),
        (priors.Reference(sigma=priors.HalfNormal(0.1)), "far above"),
        (priors.Reference(sigma=priors.InverseGamma(10, 1000)), "far below"),
        (priors.Normal(3, 0.1, sigma=1), None),
        (priors.Normal(sd=1000, sigma=priors.HalfNormal(1e6)), None),
        (priors.JZS(), None),
        (priors.Reference(sigma=priors.InverseGamma(0.001, 0.001)), None),
    ],
)
def test_conflict_between_prior_and_data(prior, words):
    notes = fitted(NORMAL, prior=prior).posterior.cautions()
    assert [words in note for note in notes] == ([True] if words else [])


@pytest.mark.parametrize("order", [["time"], ["arm", "time"]])
@pytest.mark.parametrize(("left", "family"), [("Surv(time, event)", "weibull"), ("log(time)", None), ("time", "gamma")])
def test_rows_sorted_by_their_response_have_no_order(left, family, order):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"time": rng.weibull(1.5, 120), "event": rng.random(120) < 0.7, "arm": np.arange(120) % 3})
    checks = blm(f"{left} ~ C(arm)", data.sort_values(order), family=family).ppc(size=100)
    assert not {"autocorrelation", "seasonality"} & set(checks.index)


def test_a_series_that_only_grows_keeps_its_order():
    data = {"t": np.arange(100), "y": np.random.default_rng(0).exponential(size=100).cumsum()}
    assert blm("y ~ t", data).ppc(size=200).loc["autocorrelation", "note"]


def test_outliers_and_clusters_are_no_season():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=240)
    rows = np.arange(240)
    cases = {"outliers": 15 * np.isin(rows, (30, 77)), "clusters": rng.normal(size=12)[rows // 20]}
    for added in cases.values():
        assert not blm("y ~ 1", {"y": errors + added}).ppc(size=300).loc["seasonality", "note"]
    season = errors + cases["clusters"] + 2 * np.sin(rows * np.pi / 6)
    assert int(blm("y ~ 1", {"y": season}).ppc(size=300).loc["seasonality", "note"].split()[1]) % 12 == 0


def test_so_does_a_panel_of_such_series():
    who, t = np.divmod(np.arange(240), 30)
    y = 3 * t + np.random.default_rng(0).normal(size=(8, 30)).cumsum(axis=1).ravel()
    assert blm("y ~ t + C(id)", {"id": who, "t": t, "y": y}).ppc(size=200).loc["autocorrelation_within", "note"]


def test_a_spike_that_recurs_is_a_season():
    y = np.random.default_rng(0).normal(size=260) + 8 * (np.arange(260) % 52 == 5)
    assert "Rows 52 apart" in blm("y ~ 1", {"y": y}).ppc(size=500).loc["seasonality", "note"]
