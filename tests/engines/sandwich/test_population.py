"""Averages under a survey design, against the linearised variance of weighted means."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaWarning, blm, load, noise, priors

RNG = np.random.default_rng(0)
N, DF = 900, 27
DATA = pd.DataFrame(
    {"psu": np.arange(N) % 30, "x": RNG.normal(size=N), "d": RNG.integers(2, size=N), "w": RNG.uniform(1, 5, N)}
).assign(
    stratum=lambda d: d["psu"] % 3,
    y=lambda d: 5 + (1 + 2 * d["d"]) * d["x"] + np.sin(d["psu"]) + RNG.normal(size=N),
    hit=lambda d: 1 * (d["y"] > 5),
    grade=lambda d: np.digitize(d["y"], [4, 6]),
)
DESIGN = noise.Survey("w", "psu", "stratum")
W = DATA["w"].to_numpy() / DATA["w"].sum()


def design_sd(influence):
    """This is the sd of the t whose scale is the standard error of a total."""
    totals = pd.Series(np.asarray(influence)).groupby([DATA["stratum"], DATA["psu"]]).sum()
    return np.sqrt(sum(len(part) * part.var() for _, part in totals.groupby("stratum")) * DF / (DF - 2))


def of_mean(values, within=1.0):
    weights = W * within / (W * within).sum()
    return weights * (values - weights @ values)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("hit", "binomial")])
def test_the_average_prediction_is_the_survey_s_mean(response, family):
    fit = blm(f"{response} ~ d + x", DATA, "reference", family=family, noise=DESIGN)
    values = DATA[response]
    assert_allclose(fit.avg_predictions().summary_frame().iloc[0, :2], [W @ values, design_sd(of_mean(values))], 1e-4)
    wanted = [design_sd(of_mean(values, DATA["d"] == d)) for d in (0, 1)]
    assert_allclose(fit.avg_predictions(by="d").summary_frame()["sd"], wanted, rtol=1e-4)


def test_given_rows_are_fixed():
    fit = blm("y ~ x", DATA, noise=DESIGN)
    wanted = fit.contrast({"Intercept": 1, "x": W @ DATA["x"]})["sd"]
    assert_allclose(fit.avg_predictions(data=DATA.drop(columns="y")).summary_frame()["sd"], wanted)


def test_the_survey_s_own_rows_speak_of_the_population_in_any_order():
    fit = blm("y ~ d + x", DATA, "reference", noise=DESIGN)
    shuffled = DATA.sample(frac=1, random_state=0)
    assert_allclose(fit.avg_predictions(data=shuffled).summary_frame()["sd"], design_sd(of_mean(DATA["y"])), 1e-4)
    domain = fit.avg_predictions(data=shuffled[shuffled["d"] == 1]).summary_frame()["sd"]
    assert_allclose(domain, design_sd(of_mean(DATA["y"], DATA["d"] == 1)), 1e-4)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_comparisons_and_slopes_add_their_rows_to_the_coefficients(family):
    response = "y" if family == "gaussian" else "hit"
    fit = blm(f"{response} ~ d * x", DATA, "reference", family=family, noise=DESIGN)

    def at(d):
        x = np.column_stack([np.ones(N), np.broadcast_to(d, N), DATA["x"], d * DATA["x"]])
        eta = x @ fit.params.to_numpy()
        return (x, eta, np.ones(N)) if family == "gaussian" else (x, special.expit(eta), stats.logistic.pdf(eta))

    x, mean, slope = at(DATA["d"])
    of_beta = (x * (W * (DATA[response].to_numpy() - mean))[:, None]) @ np.linalg.inv((x.T * W * slope) @ x)
    sides = [at(d) for d in (1, 0)]
    one, other = (of_mean(mean) + of_beta @ (W * slope @ x) for x, mean, slope in sides)
    top, bottom = (W @ mean for _, mean, _ in sides)
    for comparison, influence in [("difference", one - other), ("lift", one / bottom - other * top / bottom**2)]:
        found = fit.avg_comparisons("d", comparison=comparison).summary_frame()["sd"]
        assert_allclose(found, design_sd(influence), rtol=1e-4)
    if family == "gaussian":
        influence = fit.params["d:x"] * of_mean(DATA["d"]) + of_beta @ [0, 0, 1, W @ DATA["d"]]
        assert_allclose(fit.avg_slopes("x").summary_frame()["sd"], design_sd(influence), rtol=1e-6)


def test_categories_are_drawn_jointly():
    answer = blm("grade ~ d * x", DATA, family="ordinal", noise=DESIGN).avg_slopes("x", by="d")
    size = 20_000
    draws = answer.sample(size)
    assert_allclose(draws[0].sum(axis=1), 0, atol=1e-5)
    assert_allclose(
        draws.std(), answer.summary_frame()["sd"], rtol=4 * np.sqrt(1.15 / 2 / size)
    )  # t's kurtosis adds 13%


def test_a_prior_and_a_file_keep_the_design_variance(tmp_path):
    wanted = design_sd(of_mean(DATA["y"]))
    fit = blm("y ~ x", DATA, priors.Normal(sd=100), noise=DESIGN)
    fit.save(tmp_path / "fit")
    found = load(tmp_path / "fit").avg_predictions().summary_frame()
    assert_allclose(found, fit.avg_predictions().summary_frame())
    assert wanted * np.sqrt((DF - 2) / DF) < found["sd"].item() < wanted * 1.001


def test_a_fixed_effect_for_each_cluster_leaves_the_slope_its_interval():
    with pytest.warns(BayesFormulaWarning, match="cannot estimate the variance of 'Intercept'"):
        fit = blm("y ~ x + C(psu)", DATA, noise=DESIGN)
    assert fit.conf_int().loc["x"].notna().all()
