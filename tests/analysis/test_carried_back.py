"""Predictions of y from a model of log(y) or sqrt(y), against simulation, least squares and the log-normal family."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, blm, load, noise

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"x": RNG.normal(size=120), "g": np.arange(120) // 10, "t": np.arange(120)})
DATA["y"] = np.exp(2 + 0.3 * DATA["x"] + RNG.normal(0, 0.3, 12)[DATA["g"]] + RNG.normal(0, 0.3, 120))
NEW = pd.DataFrame({"x": [-1.0, 2.0], "g": [3, 11], "t": [120, 121]})
UNDONE = {"log": np.exp, "log10": lambda z: 10**z, "log1p": np.expm1, "sqrt": np.square}
OBSERVATION = ["obs_ci_lower", "obs_ci_upper"]


@pytest.mark.parametrize("name", UNDONE)
def test_the_interval_of_an_observation_is_exact_also_from_a_file_and_in_partitions(name, tmp_path):
    fit = blm(f"{name}(y) ~ x", DATA)
    ends = smf.ols(f"np.{name}(y) ~ x", DATA).fit().get_prediction(NEW).conf_int(obs=True)
    table = fit.get_prediction(NEW, back_transform=True).summary_frame()
    assert_allclose(table[OBSERVATION], UNDONE[name](ends))
    assert_allclose(table["mean"], fit.avg_predictions(data=NEW, by="g", back_transform=True).summary_frame()["mean"])
    fit.save(tmp_path / "model.fit", rows=False)
    lazy = load(tmp_path / "model.fit").get_prediction(dd.from_pandas(NEW, npartitions=2), back_transform=True)
    assert_allclose(lazy.summary_frame().compute(), table)


@pytest.mark.parametrize(
    ("name", "right", "options"),
    [
        *((name, "x + (1 | g)", {}) for name in UNDONE),
        ("log", "x", {"noise": noise.AR(time="t")}),
        ("sqrt", "x", {"noise": noise.Heteroscedastic("~ x + (1 | g)")}),
        ("log1p", "x | g", {}),
    ],
)
def test_the_mean_and_sd_are_those_of_simulated_responses(name, right, options):
    fit, size = blm(f"{name}(y) ~ {right}", DATA, draws=250, **options), 40_000
    new = NEW.assign(g=[3, 99]) if "(1 | g)" in right else NEW
    simulated = UNDONE[name](fit.simulate(new, size))
    found = fit.get_prediction(new, back_transform=True)
    assert np.all(np.abs(found.predicted_mean - simulated.mean(axis=0)) < 4 * found.se_obs / np.sqrt(size))
    squares = (simulated - simulated.mean(axis=0)) ** 2
    assert np.all(np.abs(found.se_obs**2 - squares.mean(axis=0)) < 4 * squares.std(axis=0) / np.sqrt(size))
    below = (simulated[..., None] < found.conf_int(obs=True, alpha=0.2).to_numpy()).mean(axis=0)
    assert_allclose(below, [[0.1, 0.9]] * 2, atol=4 * np.sqrt(0.1 * 0.9 / 1000))


@pytest.mark.parametrize(
    ("data", "options"), [(DATA, {"noise": noise.Clustered("g")}), ([DATA, DATA.assign(x=DATA["x"][::-1].array)], {})]
)
def test_a_logarithm_carried_back_is_the_log_normal_model(data, options):
    ours = blm("log(y) ~ x", data, **options).get_prediction(NEW, back_transform=True).summary_frame()
    theirs = blm("y ~ x", data, family="lognormal", **options).get_prediction(NEW).summary_frame()
    assert_allclose(ours[OBSERVATION], theirs[OBSERVATION])
    assert np.all(np.abs(ours["mean"] - theirs["mean"]) < 4 * theirs["mean_se"] * np.sqrt(2 / 4000))


@pytest.mark.parametrize("name", UNDONE)
def test_the_quantiles_of_a_mixture_over_frames_carry_over(name):
    fit = blm(f"{name}(y) ~ x", [DATA, DATA.assign(x=DATA["x"][::-1].array)])
    ends = fit.get_prediction(NEW).conf_int(obs=True)
    assert_allclose(fit.get_prediction(NEW, back_transform=True).conf_int(obs=True), UNDONE[name](ends))


def test_what_cannot_be_carried_back_is_refused():
    for fit, options, words in [
        (blm("log(y + 1) ~ x", DATA), {}, "back_transform undoes"),
        (blm("log(y) ~ x", DATA, noise=noise.StudentT(4), draws=100), {}, "normal errors"),
        (blm("log(y) ~ x", DATA), {"scale": "link"}, "one of them"),
    ]:
        with pytest.raises(BayesFormulaError, match=words):
            fit.predict(NEW, back_transform=True, **options)
