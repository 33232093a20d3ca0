"""Sampled tests come from the one fit or from brief runs, and agree with quadrature and with full runs."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesformula import blm, compare, families, load, noise, priors
from bayesformula.engines.choice import Chooser
from bayesformula.engines.latent import evidence, restricted
from bayesformula.posterior.testing import ratios

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")


def rows(n=160):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(50, 9, n), "f": np.resize(list("pqr"), n), "g": np.arange(n) // 8})
    data["y"] = 0.02 * data["x"] + 0.3 * (data["f"] == "q") + rng.normal(size=n)[data["g"]] + rng.normal(size=n)
    return data.assign(event=data["y"] > 1)


@pytest.fixture
def fits(monkeypatch):
    """The formula of each model that is fitted."""
    found = []
    right = Chooser.fit
    monkeypatch.setattr(Chooser, "fit", lambda self, model: found.append(model.spec.formula) or right(self, model))
    return found


def agrees_with_full_runs(fit, monkeypatch, prior=None):
    found = fit.bayes_factors(prior=prior)
    related = Chooser.related
    with monkeypatch.context() as patched:
        patched.setattr(ratios.RatioTests, "_without_a_run", lambda *_: None)
        patched.setattr(Chooser, "integrator", lambda *_: None)
        patched.setattr(Chooser, "related", lambda self, *stream, **_: related(self, *stream))
        expected = fit.bayes_factors(prior=prior or "partialjzs")
    assert (found["error"] < 0.06).all()
    misses = (found - expected)["log_bayes_factor"] / np.hypot(found["error"], expected["error"])
    assert misses.abs().max() < 4
    return found["log_bayes_factor"]


def binary(case):
    rng = np.random.default_rng(1)
    x = rng.normal(size={"strong": 400, "few events": 300}.get(case, 30))
    latent = {"strong": 2.5 * x, "few events": x - 4.5, "small": 0.7 * x, "separated": 1e9 * x}[case]
    return pd.DataFrame({"x": x, "y": (latent + rng.logistic(size=len(x)) > 0).astype(int)})


def by_quadrature(data, unit=None):
    """The intercept is flat, and the slope of the standardised x is t with 3 df and the scale 0.5/√2."""
    x = ((data["x"] - data["x"].mean()) / (unit or data["x"].std(ddof=0))).to_numpy()
    signs = 2 * data["y"].to_numpy() - 1
    nodes, step = np.linspace(-9, 9, 301, retstep=True)
    values, log_widths = 0.5 * np.sinh(nodes), np.log(0.5 * np.cosh(nodes) * step)

    def at_slope(slope):
        return special.logsumexp(special.log_expit(signs * (values[:, None] + slope * x)).sum(axis=1) + log_widths)

    log_prior = stats.t(3, scale=0.5 / np.sqrt(2)).logpdf(values) + log_widths
    return special.logsumexp([at_slope(slope) for slope in values] + log_prior) - at_slope(0.0)


@pytest.mark.parametrize("case", ["strong", "few events", "small", "separated"])
def test_a_logistic_test_matches_quadrature(case, fits):
    data = binary(case)
    found, expected = blm("y ~ x", data, family="binomial").bayes_factor(drop="x"), by_quadrature(data)
    assert found.log == pytest.approx(expected, abs=4 * found.error + 0.005)
    assert found.error < 0.06
    assert case == "separated" or len(fits) == 1
    assert case != "strong" or expected > 50


def test_the_error_of_a_test_allows_for_the_tail_beside_a_level_with_no_events():
    data = pd.DataFrame({"x": 1.0 * (np.arange(100) < 12), "y": 1 * (np.arange(100) >= 65)})
    found = [blm("y ~ x", data, family="binomial", seed=seed).bayes_factor(drop="x") for seed in range(12)]
    scores = (np.array([one.log for one in found]) - by_quadrature(data, unit=0.5)) / [one.error for one in found]
    assert np.mean(np.square(scores)) < 2.2  # the 99th percentile of χ²(12)/12


def responses(n):
    rng = np.random.default_rng(2)
    data = rows(n).assign(z=rng.normal(size=n))
    eta = data["z"] + 0.4 * (data["f"] == "q")
    time = np.exp(eta) * rng.weibull(1.5, n)
    data["count"] = rng.poisson(rng.gamma(2, np.exp(eta)))
    data["grade"] = np.digitize(2 * eta + rng.logistic(size=n), [-1, 0, 2])
    return data.assign(amount=time, time=np.minimum(time, 2), died=time < 2, w=data["y"] + 2 * eta)


@pytest.mark.parametrize(
    ("formula", "family", "prior"),
    [
        ("count ~ z * f", "poisson", None),
        ("count ~ z + f:x", "negativebinomial", None),
        ("count ~ 0 + f + z", "poisson", None),
        ("grade ~ z + f + x", "ordinal", None),
        ("Surv(time, died) ~ z + f", "weibull", None),
        ("Surv(time, died) ~ z + f", "weibull", "jzs"),
        ("amount ~ z + f", "gamma", None),
        ("count ~ z + f", "poisson", priors.Normal(mean=0.2, sd=0.5)),
    ],
)
def test_a_glm_needs_no_further_run(formula, family, prior, fits, monkeypatch):
    fit = blm(formula, responses(400), family=family)
    fit.bayes_factors(prior=prior)
    assert len(fits) == 1
    assert agrees_with_full_runs(fit, monkeypatch, prior).max() > 50


def test_the_plateau_of_a_dispersion_is_left_to_full_runs(fits):
    """Direct integration erred by three times its stated error on such counts."""
    data = responses(90)
    data["count"] = np.random.default_rng(0).poisson(np.exp(1.3 + 0.4 * data["z"]))
    found = blm("count ~ z + x", data, family="negativebinomial").bayes_factors()
    assert len(fits) >= 3
    assert (found["error"] < 0.06).all()


def test_another_offset_leaves_the_shared_prior_as_it_is(monkeypatch):
    data = responses(200)
    smaller = "Surv(time, died) ~ f + offset(z)"
    integrated = blm("Surv(time, died) ~ f + z", data, family="weibull").bayes_factor(smaller)
    monkeypatch.setattr(Chooser, "integrator", lambda *_: None)
    sampled = blm("Surv(time, died) ~ f + z", data, family="weibull").bayes_factor(smaller)
    assert sampled.log == pytest.approx(integrated.log, abs=4 * np.hypot(sampled.error, integrated.error))


def test_a_weak_prior_cancels_in_a_test_against_an_offset():
    data = responses(400)
    data["y"] = data["w"] + 20 * data["z"]
    larger, smaller = "y ~ f + z", "y ~ f + offset(22 * z)"
    flat, weak = (blm(larger, data, prior).bayes_factor(smaller) for prior in (None, "weak"))
    assert weak.log == pytest.approx(flat.log, abs=4 * weak.error + 0.02)
    table = compare([blm(formula, data, "weak") for formula in (smaller, larger)])
    assert table["log_bayes_factor"].diff().iloc[1] == pytest.approx(flat.log, abs=4 * table["error"].max() + 0.02)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ z * f + (1 | g)", {}),
        ("w ~ z + f + (1 | g)", {}),
        ("w ~ s(z) + x", {}),
        ("w ~ z + f", {"noise": noise.StudentT(4)}),
        ("w ~ z + f", {"noise": noise.AR(1)}),
        ("censored(w, lower=0) ~ z + f", {}),
        ("censored(w, lower=0) ~ z + f", {"noise": noise.Heteroscedastic("~ x")}),
        ("count ~ z + f + (1 | g)", {"family": "poisson"}),
        ("count ~ z + f", {"family": families.ZeroInflated(families.Poisson(), zero="~ 1")}),
    ],
)
def test_reweighted_draws_and_brief_runs_give_what_full_runs_do(formula, options, monkeypatch):
    fit = blm(formula, responses(160), **options)
    agrees_with_full_runs(fit, monkeypatch, "partialjzs" if fit.model.further else None)  # log_sigma has its own prior


def test_an_offset_in_place_of_a_slope_is_integrated_too(fits):
    data = responses(160)
    found = blm("count ~ z + f", data, family="poisson").bayes_factor("count ~ f + offset(z)")
    assert len(fits) == 1
    expected = blm("count ~ z + f + offset(z)", data, family="poisson").bayes_factor(drop="z")
    assert found.log == pytest.approx(expected.log, abs=4 * np.hypot(found.error, expected.error))


def test_weak_terms_of_a_mixed_model_need_no_run_and_strong_ones_a_brief_one(fits):
    fit = blm("w ~ z + idle + (1 | g)", responses(400).assign(idle=np.cos(np.arange(400))))
    fit.bayes_factor(drop="idle")
    assert len(fits) == 1
    assert fit.bayes_factor(drop="z").log > 50
    assert len(fits) == 2


@pytest.mark.parametrize(
    ("formula", "options", "shown"),
    [
        ("count ~ z * f", {"family": "poisson"}, True),
        ("count ~ z + f", {"family": "poisson", "prior": "jzs"}, True),
        ("count ~ z + f", {"family": families.ZeroInflated(families.Poisson())}, False),
        ("count ~ s(z)", {"family": "poisson"}, False),
        ("w ~ z + f", {"noise": noise.StudentT(4)}, False),
    ],
)
def test_a_summary_runs_no_sampler_and_does_not_depend_on_earlier_calls(formula, options, shown, fits, tmp_path):
    fit = blm(formula, responses(160), **options)
    text = fit.summary().as_text()
    fit.save(tmp_path / "fit")
    assert load(tmp_path / "fit").summary().as_text() == text
    assert len(fits) == 1
    assert ("log BF" in text) == shown != ("call bayes_factors()" in text)
    logs = fit.bayes_factors()["log_bayes_factor"]
    assert fit.summary().as_text() == text
    assert not shown or all(f"{log:.2f}" in text for log in logs)


def test_a_stored_run_may_be_longer_than_one_made_again(tmp_path):
    fit = blm("y ~ x + f + (1 | g)", rows(), draws=2000)
    fit.save(tmp_path / "fit")
    stored = load(tmp_path / "fit")
    vars(stored.posterior)["_refitted"] = blm(fit.formula, rows()).posterior
    found, expected = stored.bayes_factor(drop="f"), fit.bayes_factor(drop="f")
    assert found.log == pytest.approx(expected.log, abs=4 * np.hypot(found.error, expected.error))


def test_weights_that_fail_their_check_are_left_to_a_run(fits, monkeypatch):
    monkeypatch.setattr(restricted, "_UNPAIRED_ERROR", 1e-9)
    fit = blm("y ~ x", binary("small"), family="binomial")
    assert "call bayes_factors()" in fit.summary().as_text()
    assert len(fits) == 1
    found = fit.bayes_factor(drop="x")
    assert len(fits) > 1
    assert found.log == pytest.approx(by_quadrature(binary("small")), abs=4 * found.error + 0.005)


@pytest.mark.parametrize("far", [1e30, 1e300])
def test_the_bridge_is_found_beside_ratios_that_lie_far_out(far):
    rng = np.random.default_rng(0)
    at_draws, at_proposals = rng.normal(0.5, 1, (4, 500)), rng.normal(-0.5, 1, 4000)  # of a log evidence of 0
    at_proposals[:2] = far, -far
    found = evidence.bridge(at_draws, at_proposals)
    assert found.log == pytest.approx(0, abs=4 * found.error)
    assert found.error < 0.03


def test_a_prior_that_is_narrower_than_the_likelihood_gets_a_fit_of_its_own(fits):
    data = rows(48).assign(x=lambda frame: frame["g"] % 2, y=lambda frame: frame["y"] + 30 * np.sin(frame["g"] ** 2))
    blm("y ~ x + (1 | g)", data, draws=250).bayes_factor(drop="x")
    assert fits.count("y ~ x + (1 | g)") == 2


SCRIPT = """
import numpy as np, pandas as pd
from bayesformula import blm, noise
from bayesformula.posterior.testing import ratios

print("started")
def twice(x):
    return 2 * x
data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("xzy"))
alone = blm("y ~ twice(x) + z", data, noise=noise.StudentT()).bayes_factors()
ratios._WORTH_PROCESSES = 1e-9
side_by_side = blm("y ~ twice(x) + z", data, noise=noise.StudentT()).bayes_factors()
print(np.allclose(alone, side_by_side, rtol=1e-9))
"""


def test_a_script_without_a_guard_gets_the_same_tests_from_several_processes(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["started", "True"]


def test_a_large_glm_reweights_its_larger_models_and_streams_its_rows(fits, monkeypatch):
    monkeypatch.setattr(ratios, "_MOST_WORK", 0)
    monkeypatch.setattr(restricted, "_MOST_HELD", 0)
    fit = blm("count ~ z + f", responses(400), family="poisson")
    assert "call bayes_factors()" in fit.summary().as_text()
    fit.bayes_factors()
    assert len(fits) == 1
    agrees_with_full_runs(fit, monkeypatch)
