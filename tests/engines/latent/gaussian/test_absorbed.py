"""Absorbed factors in a sampled fit give the posterior of their flat dummies."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from bayesformula import BayesFormulaError, blm, load, noise, priors
from bayesformula.engines.latent.gaussian.columns import Columns

RNG = np.random.default_rng(0)
N = 150
DATA = pd.DataFrame({"f": np.arange(N) // 6, "t": np.arange(N) % 6, "g": RNG.integers(9, size=N)})
DATA = DATA.assign(x=RNG.normal(size=N) + DATA["f"] / 10, z=RNG.normal(size=N), w=RNG.uniform(0.5, 2, N))
DATA["y"] = 1e4 + DATA["x"] + RNG.normal(0, 3, 25)[DATA["f"]] + RNG.normal(size=9)[DATA["g"]] + RNG.standard_t(4, N)
DATA["y"] += DATA["t"] / 3
NEW = DATA.iloc[[3, 40, 77]].assign(x=[0.0, 1.0, 5.0])

#: The terms, the absorbed factors, and the options.
CASES = {
    "group term": ("x + z + (1 | g)", "f", {}),
    "slopes, two factors, weights": ("x + z + (1 + z | g)", "f + t", {"weights": "w"}),
    "blocked": ("x + z + (1 | g)", "f + t", {}),
    "lasso": ("x + z", "f + t", {"prior": {("x", "z"): priors.Lasso()}}),
    "t errors": ("x + z", "f + t", {"noise": noise.StudentT()}),
    "everything": (
        "x + z + (1 | g)",
        "f",
        {"prior": {("x", "z"): priors.Lasso()}, "noise": [noise.StudentT(4), noise.AR(time="t", by="f")]},
    ),
    "unequal spread": ("x + z", "f", {"noise": noise.Heteroscedastic("~ z")}),
}


@cache
def fits(name):
    terms, factors, options = CASES[name]
    dummies = " + ".join(f"C({factor})" for factor in factors.split(" + "))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Columns, "blocked", name == "blocked")
        absorbed = blm(f"y ~ {terms} | {factors}", DATA, **options)
    return absorbed, blm(f"y ~ {terms} + {dummies}", DATA, **options)


@pytest.mark.parametrize("name", CASES)
def test_the_posterior_is_that_of_the_dummies(name):
    ours, theirs = (fit.summary_frame() for fit in fits(name))
    theirs = theirs.loc[ours.index]
    assert (np.abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours["mcse"], theirs["mcse"])).all()
    errors = np.hypot(ours["ess_tail"] ** -0.5, theirs["ess_tail"] ** -0.5)
    assert (np.abs(np.log(ours["sd"] / theirs["sd"])) < 4 * errors)[["x", "z", "sigma"]].all()


@pytest.mark.parametrize("name", CASES)
def test_so_are_predictions_and_fit(name):
    """Each fit has an ESS over 400, so a difference has a Monte Carlo error under 0.071 posterior sds."""
    new = NEW.assign(t=6) if name == "everything" else NEW
    ours, theirs = (fit.get_prediction(new).summary_frame() for fit in fits(name))
    assert (np.abs(ours["mean"] - theirs["mean"]) < 4 * 0.071 * theirs["mean_se"]).all()
    assert np.abs(np.log(ours["mean_se"] / theirs["mean_se"])).max() < 4 * 0.05
    ours, theirs = fits(name)
    assert np.abs(ours.fittedvalues - theirs.fittedvalues).mean() < 0.071
    assert ours.df_resid == theirs.df_resid
    assert ours.rsquared == pytest.approx(theirs.rsquared, abs=0.01)


@pytest.mark.filterwarnings("ignore:Pareto k")
@pytest.mark.parametrize("name", ["group term", "lasso", "t errors"])
def test_so_are_tests_and_scores(name):
    ours, theirs = (fit.bayes_factor(drop="z", prior=priors.Normal(sd={"z": 0.5})) for fit in fits(name))
    assert ours.log == pytest.approx(theirs.log, abs=4 * np.hypot(ours.error, theirs.error) + 1e-6)
    ours, theirs = (fit.loo().pointwise for fit in fits(name))
    assert np.abs(ours - theirs).mean() < 0.02


@pytest.mark.parametrize("factors", ["f", "f + t"])
def test_the_evidence_is_on_the_scale_of_the_exact_method(factors):
    """A group term of no size, or tails of no weight, change nothing."""
    prior = priors.Normal(sd=1)
    exact = blm(f"y ~ x | {factors}", DATA, prior, weights="w").posterior.evidence.log
    for formula, options in (("x + (1 | g)", {"group_prior": 1e-6}), ("x", {"noise": noise.StudentT(1e7)})):
        found = blm(f"y ~ {formula} | {factors}", DATA, prior, weights="w", **options).posterior.evidence
        assert found.log == pytest.approx(exact, abs=4 * found.error + 1e-4)


@pytest.mark.parametrize("name", ["group term", "lasso", "t errors"])
def test_every_result_is_there_and_is_stored(name, tmp_path):
    fit, dummies = fits(name)
    assert "Absorbed" in fit.summary().as_text()
    answers = [
        lambda one: one.avg_predictions().summary_frame(),
        lambda one: one.avg_predictions(at={"x": [0, 2]}, groups=False).summary_frame(),
        lambda one: one.avg_comparisons("z").summary_frame(),
        lambda one: one.avg_slopes("x").summary_frame(),
        lambda one: one.marginal_means("x", at={"x": [0, 2]}),
        lambda one: one.get_prediction(NEW, groups=False).summary_frame().rename(columns={"mean_se": "sd"}),
    ]
    for answer in [*answers, *[lambda one: one.group_effects("g")] * (name == "group term")]:
        ours, theirs = answer(fit), answer(dummies)
        assert (np.abs(ours["mean"] - theirs["mean"]) < 4 * 0.071 * theirs["sd"]).all()
        assert np.abs(np.log(ours["sd"] / theirs["sd"])).max() < 4 * 0.05
    assert fit.simulate(NEW, 4000).mean(axis=0) == pytest.approx(fit.predict(NEW), abs=0.2)
    fit.to_arviz()
    fit.report(tmp_path / "report.html")
    fit.ppc()
    fit.plot.effect("x")
    for rows in (True, False):
        fit.save(tmp_path / f"{rows}.blm", rows=rows)
        pd.testing.assert_series_equal(load(tmp_path / f"{rows}.blm").predict(NEW), fit.predict(NEW))


def test_rows_that_join_unconnected_levels_are_refused():
    data = DATA.assign(t=DATA["t"] + 6 * (DATA["f"] > 12))
    fit = blm("y ~ x | f + t", data, noise=noise.StudentT(4))
    for call in (fit.predict, lambda rows: fit.get_prediction(rows).summary_frame()):
        with pytest.raises(BayesFormulaError, match="no chain of fitted rows connects"):
            call(pd.DataFrame({"x": [0.0], "f": [0], "t": [8]}))
