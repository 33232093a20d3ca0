"""The brute force of benchmarks/stress.py against closed forms, and that its verdicts can fail."""

import numpy as np
import pytest
from family_problems import KINDS, family_problem
from grids import Axis, marginals, normal_weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from stress import POINTS, cached_brute_force, faults, judge_family


def test_a_grid_weighs_a_narrow_mode_against_a_wide_one_and_follows_a_long_tail():
    def log_density(x, s):
        modes = np.log(0.1) + stats.norm.logpdf(x, 11, 0.003), np.log(0.9) + stats.norm.logpdf(x)
        return np.logaddexp(*modes) + stats.halfcauchy.logpdf(s)

    x, s = marginals(log_density, [Axis.real(110, 0, 11.005), Axis.positive(110, 1)])
    at = x.quantile(POINTS)
    assert_allclose(0.1 * stats.norm.cdf(at, 11, 0.003) + 0.9 * stats.norm.cdf(at), POINTS, atol=1e-3)
    assert_allclose(stats.halfcauchy.cdf(s.quantile(POINTS)), POINTS, atol=1e-3)


@pytest.mark.parametrize(("mean", "sd"), [(-3, 1e-6), (-3, 1), (-40, 20), (500, 1000), (9, 1)])
def test_the_integral_over_an_effect_holds_for_any_sd(mean, sd):
    def likelihood(u):
        return special.expit(u) ** 2 * special.expit(-u)

    nodes = np.linspace(-30, 30, 2001)
    low, high = max(mean - 9 * sd, -30), min(mean + 9 * sd, 30)
    wanted = integrate.quad(lambda u: likelihood(u) * stats.norm.pdf(u, mean, sd), low, high, epsabs=0)[0]
    assert normal_weights(nodes, np.array(mean), np.array(sd)) @ likelihood(nodes) == pytest.approx(wanted, rel=1e-3)


def test_right_draws_pass_and_planted_faults_are_caught():
    (truth,) = marginals(stats.lognorm(1).logpdf, [Axis.positive(200, 1)])
    draws = np.random.default_rng(0).lognormal(size=4000)
    assert not list(faults(draws, 4000, 4000, truth))
    assert "97.5% point" in "".join(faults(draws.clip(max=4), 4000, 1000, truth))
    assert "mean" in "".join(faults(draws + 0.2, 4000, 4000, truth))


def test_a_fit_is_right_by_its_own_posterior_and_a_silent_miss_by_another(tmp_path):
    number = list(KINDS).index("conflict_poisson")
    problem = family_problem(number)
    truth = cached_brute_force(number, problem, tmp_path)
    assert_array_equal(truth["x"], problem.brute_force()["x"])
    assert judge_family(problem, truth).verdict == "right"
    assert judge_family(problem, family_problem(number + len(KINDS)).brute_force()).verdict == "silent miss"


def test_three_events_keep_the_long_tail_that_independent_proposals_would_miss():
    problem = family_problem(141)
    truth = problem.brute_force()
    assert judge_family(problem, truth).verdict == "right"
    assert judge_family(problem, truth, method="importance").verdict == "refused"
