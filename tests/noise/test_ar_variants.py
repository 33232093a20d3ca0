"""AR with a season, in continuous time and of high order, against dense covariance matrices."""

import numpy as np
import pandas as pd
import pytest
from generative import ar_coefficients, ar_covariance, with_season
from numpy.testing import assert_allclose
from scipy import signal

from bayesformula import BayesFormulaError, blm, noise
from bayesformula.design import build_design

RNG = np.random.default_rng(0)
STEPS = np.array([*range(30), 31, 32, 35, 36, 38, 2, 3, 4, 8, 9, 5])
PANEL = pd.DataFrame({"t": STEPS, "s": np.repeat(list("pqr"), [35, 5, 1]), "y": RNG.normal(size=41)})
NEW = pd.DataFrame({"t": [45, 39, 11, 6, 3], "s": ["p", "p", "q", "r", "unseen"]})


def seasonal(partials, factor, season):
    coefficients = with_season(ar_coefficients(np.array([partials])), [factor], season)
    model = noise.AR(len(partials), "t", "s", season=season)
    return model, np.arctanh([[*partials, factor]]), lambda t: ar_covariance(coefficients, t)[0], lambda t: t


def continuous():
    def warped(t):
        return t**1.5

    gap = PANEL.assign(t=warped(PANEL["t"])).groupby("s")["t"].diff().median()
    model = noise.AR(1, "t", "s", continuous=True)
    return model, np.log([[0.8 / 0.2]]), lambda t: 0.8 ** (abs(t[:, None] - t) / gap), warped


@pytest.mark.parametrize(
    ("model", "theta", "covariance", "clock"),
    [seasonal([0.6], 0.8, 4), seasonal([], -0.5, 12), seasonal([0.5, -0.3, 0.2], 0.7, 2), continuous()],
)
def test_filter_and_forecasts_are_those_of_the_dense_covariance(model, theta, covariance, clock):
    fitted, new = (rows.assign(t=clock(rows["t"])) for rows in (PANEL.sample(frac=1, random_state=0), NEW))
    both = pd.concat([fitted, new])
    cov = covariance(both["t"].to_numpy()) * np.equal.outer(*[both["s"].to_numpy()] * 2)
    n = len(fitted)
    precision = np.linalg.inv(cov[:n, :n])
    design = build_design("y ~ 1", fitted, columns=model.columns)
    errors = model.bind(design)

    columns = np.array([np.ones(n), fitted["y"]])
    for white, log_det in (errors.whiten(theta, columns), errors.compressed(columns).whiten(theta)):
        assert_allclose(white[0] @ white[0].T, columns @ precision @ columns.T)
        assert 2 * log_det[0] == pytest.approx(np.linalg.slogdet(precision)[1])

    forecast = model.for_new(design)(design.for_new(new))
    mean, sd = forecast.moments(theta, columns[1:, forecast.past], slice(None))
    gain = cov[n:, :n] @ precision
    assert_allclose(mean[0], gain @ columns[1], atol=1e-10)
    assert_allclose(sd[0] ** 2, np.diag(cov[n:, n:] - gain @ cov[:n, n:]))


def test_dates_count_in_days():
    days = np.cumsum(RNG.integers(1, 200, len(PANEL))) / 8
    dates = pd.Timestamp("2020-03-01", tz="Europe/Paris") + pd.to_timedelta(days, "D")
    errors = noise.AR(time="t", continuous=True)
    by_number, by_date = (
        errors.bind(build_design("y ~ 1", PANEL.assign(t=times), columns=["t"])) for times in (days, dates)
    )
    assert_allclose(by_date.times, by_number.times)
    assert "continuous=True" in str(errors)


def test_the_chart_of_coefficients_has_its_stated_jacobian():
    chart = noise.AR(5, season=6).bind(build_design("y ~ 1", PANEL)).chart
    theta = RNG.normal(0, 0.5, 6)
    back, log_jacobian = chart.theta(chart.coordinates(theta))
    slopes = (chart.coordinates(theta + 1e-6 * np.eye(6)) - chart.coordinates(theta - 1e-6 * np.eye(6))) / 2e-6
    assert_allclose(back, theta)
    assert log_jacobian == pytest.approx(-np.linalg.slogdet(slopes)[1], abs=1e-6)


def test_twelve_lags_of_a_seasonal_series_pass_their_diagnostics():
    coefficients = with_season(np.array([[0.4]]), [0.7], 12)[0]
    y = signal.lfilter([1], [1, *-coefficients], np.random.default_rng(1).normal(size=500))[-192:]
    assert len(blm("y ~ 1", {"y": y}, noise=noise.AR(12)).sample()) <= 8000  # a warning would be an error


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"continuous": True}, "time="),
        ({"order": 2, "time": "t", "continuous": True}, "order 1"),
        ({"time": "t", "continuous": True}, "repeats"),
        ({"season": 1}, "at least 2"),
        ({"season": 365}, "at most 60"),
        ({"season": 52}, "longer than one season"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(BayesFormulaError, match=words):
        blm("y ~ 1", PANEL, noise=noise.AR(**options))
