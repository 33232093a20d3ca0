"""A quick sample of benchmarks/stress.py, and the responses that leave an sd nothing to measure."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hard_problems import hard_problem
from scipy import special, stats
from stress import judge

from bayesformula import BayesFormulaError, ConvergenceWarning, blm, noise, priors
from bayesformula.engines.latent.chains import ModeJumping
from bayesformula.engines.latent.gaussian.target import GaussianTarget
from bayesformula.numerics.t_proposal import TProposal


@pytest.mark.parametrize("number", [*range(8), 134])  # one for each noise model, and outliers within a lab
def test_hard_problems_agree_with_brute_force(number):
    outcome = judge(hard_problem(number)[1])
    assert outcome.verdict == "right", outcome.detail


def two_labs(first, second):
    rng = np.random.default_rng(5)
    y = np.concatenate([rng.normal(0, first, 36), rng.normal(8, second, 18)])
    return pd.DataFrame({"lab": ["p"] * 36 + ["q"] * 18, "x": rng.normal(size=54), "y": y})


def share_near_second_lab(data):
    """P(intercept > 4) on a grid, with σ integrated out."""
    mean, standard = np.meshgrid(np.linspace(-3, 9, 2401), np.linspace(-4, 4, 201))
    z = (data["lab"] == "q").to_numpy(float)
    sd = np.exp(standard[..., None] * (z - z.mean()) / z.std())
    squares = np.square((data["y"].to_numpy() - mean[..., None]) / sd).sum(axis=-1)
    return special.softmax(-(standard**2) / 2 - len(data) / 2 * np.log(squares))[mean > 4].sum()


@pytest.mark.parametrize("second", [0.15, 0.4, 0.6])
def test_each_lab_gets_its_share(second):
    data = two_labs(2, second)
    fit = blm("y ~ 1", data, noise=noise.Heteroscedastic("~ lab"))
    wanted = share_near_second_lab(data)
    error = np.sqrt(abs(wanted * (1 - wanted)) / fit.summary_frame().loc["Intercept", "ess_bulk"])
    assert (fit.sample()["Intercept"] > 4).mean() == pytest.approx(wanted, abs=4.5 * error + 1e-3)


def test_one_start_would_miss_the_mode(monkeypatch):
    monkeypatch.setattr(GaussianTarget, "_start_count", lambda target: 1)
    data = two_labs(2, 0.15)
    assert share_near_second_lab(data) > 0.9
    assert blm("y ~ 1", data, noise=noise.Heteroscedastic("~ lab")).params["Intercept"] < 4


def complaint(*arguments, **options):
    """The refusal or the warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        with pytest.raises((BayesFormulaError, ConvergenceWarning)) as caught:
            blm(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("slope", [0, 2])
def test_a_level_without_spread_is_named(slope):
    data = two_labs(2, 0).eval(f"y = y + {slope} * x")
    message = complaint("y ~ lab + x", data, noise=noise.Heteroscedastic("~ lab"))
    assert "18 responses where lab is q" in message
    assert "Refit with draws" not in message


def test_groups_without_spread_are_named():
    data = pd.DataFrame({"g": np.arange(40) % 8}).eval("y = sin(g)")
    assert "Within each group" in complaint("y ~ (1 | g)", data, priors.Reference(sigma=priors.HalfNormal(1)))


@pytest.mark.parametrize(("formula", "df"), [("y ~ x", None), ("y ~ x", 4), ("y ~ x + (1 | g)", None)])
def test_t_errors_on_a_response_that_is_mostly_one_value_are_refused(formula, df):
    data = pd.DataFrame({"x": np.arange(90) % 2, "g": np.arange(90) % 9, "y": 1.0 * (np.arange(90) % 7 < 2)})
    with pytest.raises(BayesFormulaError, match="tied"):
        blm(formula, data, priors.Reference(sigma=priors.InverseGamma(3, 1)), noise=noise.StudentT(df))


def test_a_jump_never_lands_where_round_off_makes_a_peak(monkeypatch):
    draw, log_marginal, jump, lowest = TProposal.draw, GaussianTarget.log_marginal, ModeJumping.jump, []

    def sometimes_far(self, size, rng):
        theta = draw(self, size, rng)
        theta[rng.random(size) < 0.01, 0] = -40
        return theta

    def with_false_peak(self, state):
        return np.where(state.theta[:, 0] == -40, 1e6, log_marginal(self, state))

    monkeypatch.setattr(TProposal, "draw", sometimes_far)
    monkeypatch.setattr(GaussianTarget, "log_marginal", with_false_peak)
    monkeypatch.setattr(
        ModeJumping, "jump", lambda self, state: (jump(self, state), lowest.append(state.theta[:, 0].min()))
    )
    blm("y ~ 1", two_labs(2, 0.4), noise=noise.Heteroscedastic("~ lab"))
    assert min(lowest) > -40


@pytest.mark.parametrize("formula", ["y ~ x | level", "y ~ 0 + x + (1 | level)"])
def test_a_level_with_two_rows_far_apart_follows_each_half_of_the_time(formula):
    rng = np.random.default_rng(0)
    level = np.r_[0, 0, np.repeat(np.arange(1, 21), 6)]
    x = rng.normal(size=len(level)) * (level > 0)
    y = x + 15 * rng.normal(size=21)[level] + rng.normal(size=len(level))
    y[:2] = -30, 30
    fit = blm(formula, pd.DataFrame({"level": level, "x": x, "y": y}), noise=noise.StudentT(4))
    first, second = fit.row_weights.iloc[:2]
    assert first / (first + second) == pytest.approx(0.5, abs=0.06)  # four errors, at 1,000 effective draws


def test_the_evidence_counts_both_modes_of_each_such_level():
    rng = np.random.default_rng(0)
    pairs = 40 * rng.normal(size=(30, 1)) + rng.normal(size=(30, 2))
    pairs[:3] = rng.normal([-30, 30], size=(3, 2))
    data = pd.DataFrame({"pair": np.repeat(np.arange(30), 2), "y": pairs.ravel()})
    prior, of_sd = priors.Normal(0, 1e-3, sigma=1.0), priors.HalfNormal(50)
    fit = blm("y ~ 0 + one + (1 | pair)", data.assign(one=1.0), prior, noise=noise.StudentT(4), group_prior=of_sd)
    effects, sds = np.arange(-250, 250, 0.1), np.arange(10, 150.0)
    by_effect = stats.t.pdf(pairs[..., None] - effects, 4).prod(axis=1)
    by_sd = np.log(0.1 * by_effect @ stats.norm.pdf(effects[:, None], 0, sds)).sum(axis=0)
    found = fit.posterior.evidence
    assert found.error < 0.2
    assert found.log == pytest.approx(special.logsumexp(by_sd + stats.halfnorm.logpdf(sds, 0, 50)), abs=4 * found.error)
