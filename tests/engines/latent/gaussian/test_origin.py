"""Group slopes on a column that is far from zero."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesformula import blm, priors

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

RNG = np.random.default_rng(3)
PANEL = pd.DataFrame({"g": np.arange(72) // 6, "t": np.arange(72) % 6, "z": RNG.uniform(-9, -7, 72)})
PANEL["y"] = RNG.normal(size=72) + RNG.normal(size=12)[PANEL["g"]] + RNG.normal(size=12)[PANEL["g"]] * PANEL["t"]


@pytest.mark.parametrize("first", [1990, 1.7e9])
def test_moving_the_column_moves_only_the_intercepts(first):
    near, far = (blm("y ~ t + (t | g)", PANEL.assign(t=PANEL["t"] + start)) for start in (0, first))
    rows = ["t", "sigma", "sd(t|g)"]
    ours, theirs = (fit.summary_frame().loc[rows] for fit in (near, far))
    np.testing.assert_array_less(abs(ours["mean"] - theirs["mean"]), 4.5 * np.hypot(ours["mcse"], theirs["mcse"]))
    draws = far.sample()
    assert_allclose(draws["sd(Intercept|g)"], first * draws["sd(t|g)"], rtol=0.01)
    assert_allclose(far.fittedvalues, near.fittedvalues, atol=0.1)  # about 6 Monte Carlo errors
    errors = np.hypot(near.posterior.evidence.error, far.posterior.evidence.error)
    assert far.posterior.evidence.log == pytest.approx(near.posterior.evidence.log, abs=4.5 * errors)
    assert f"sd(Intercept|g) at t = {first:.10g}" in " ".join(str(far.summary()).split())


def group(formula, **options):
    return blm(formula, PANEL.assign(t=PANEL["t"] + 2), draws=16, **options).model.groups[0]


def test_the_default_prior_speaks_of_the_first_of_even_steps_and_else_of_the_mean():
    term = group("y ~ (t + z | g)")
    root = term.root_in_units(term.draw_prior(5000, np.random.default_rng(0)), np.ones(5000))
    sd_there = np.linalg.norm(np.array([1, 2, PANEL["z"].mean()]) @ root, axis=1)
    assert stats.kstest(np.square(sd_there / PANEL["y"].std(ddof=0)), stats.f(1, 3).cdf).pvalue > 1e-4


def test_a_given_prior_speaks_of_the_intercept_at_zero():
    term = group("y ~ (t + z | g)", group_prior=priors.HalfNormal(200))
    assert term.origin.any()
    theta = term.draw_prior(5000, np.random.default_rng(0))
    rows = term.rows(theta, np.ones(5000))
    assert stats.kstest(rows["sd(Intercept|g)"], stats.halfnorm(scale=200).cdf).pvalue > 1e-4
    assert stats.kstest(rows["cor(Intercept,t|g)"], stats.beta(1.5, 1.5, -1, 2).cdf).pvalue > 1e-4

    # The density of θ is that of the summary's rows times a Jacobian. LKJ(1) on three effects is 2/π².
    def reported(at):
        return np.column_stack(list(term.rows(at, np.ones(len(at))).values()))

    for one in theta[:5]:
        jacobian = (reported(one + 1e-5 * np.eye(6)) - reported(one - 1e-5 * np.eye(6))) / 2e-5
        wanted = stats.halfnorm.logpdf(reported(one[None])[0, :3], scale=200).sum() + np.log(2 / np.pi**2)
        assert term.log_prior(one) == pytest.approx(wanted + np.linalg.slogdet(jacobian)[1], abs=1e-4)
