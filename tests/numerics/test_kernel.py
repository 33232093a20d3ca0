"""The Metropolis kernel leaves its target alone, however badly its proposals fit."""

import numpy as np
import pytest
from scipy import stats

from bayesformula.numerics.copula import Copula
from bayesformula.numerics.kernel import Kernel
from bayesformula.numerics.t_proposal import TProposal

CHAINS = 20_000
POOR_FIT = TProposal.of(np.array([1.5, -1.0]), np.array([[0.5, 0.2], [0.2, 2.0]]))


def log_density(theta):
    """exp(θ₀) ~ Gamma(2) and θ₂ ~ N(θ₀, 1). θ₁ is not the kernel's to move."""
    return 2 * theta[..., 0] - np.exp(theta[..., 0]) - (theta[..., 2] - theta[..., 0]) ** 2 / 2


def p_value_after_moves(kernel):
    """Chains that start from the target stay independent draws from it."""
    rng = np.random.default_rng(0)
    first = np.log(rng.gamma(2, size=CHAINS))
    theta = start = np.column_stack([first, np.arange(CHAINS), rng.normal(first)])
    for _ in range(5):
        theta = kernel.move(theta, log_density, rng)[0]
    assert np.array_equal(theta[:, 1], np.arange(CHAINS))
    assert np.mean(theta[:, 0] != start[:, 0]) > 0.5
    return min(
        stats.kstest(np.exp(theta[:, 0]), stats.gamma(2).cdf).pvalue,
        stats.kstest(theta[:, 2] - theta[:, 0], stats.norm.cdf).pvalue,
    )


@pytest.mark.parametrize("step", [0.3, 1.0])
@pytest.mark.parametrize("proposals", [1, 2, 8])
def test_the_target_is_invariant(proposals, step):
    assert p_value_after_moves(Kernel(np.array([0, 2]), proposals, POOR_FIT, step)) > 1e-4


def test_the_target_is_invariant_when_a_lone_proposal_is_overrelaxed():
    good_fit = TProposal.of(np.array([0.42, 0.42]), np.array([[0.64, 0.64], [0.64, 1.64]]))
    assert p_value_after_moves(Kernel(np.array([0, 2]), 1, good_fit, acceptance=1.0)) > 1e-4


@pytest.mark.parametrize("proposals", [1, 4])
def test_the_target_is_invariant_in_the_scores_of_a_copula(proposals):
    poor = Copula.fitted(np.random.default_rng(1).gumbel(size=(200, 2)), 200)
    assert p_value_after_moves(Kernel(np.array([0, 2]), proposals, POOR_FIT, 0.7, copula=poor)) > 1e-4


def test_a_planted_fault_is_caught(monkeypatch):
    right = TProposal.standardised
    monkeypatch.setattr(TProposal, "standardised", lambda self, points: 0.9 * right(self, points))
    assert p_value_after_moves(Kernel(np.array([0, 2]), 2, POOR_FIT, 0.3)) < 1e-4


def test_the_proposal_is_a_multivariate_t():
    points = POOR_FIT.draw(CHAINS, np.random.default_rng(0))
    expected = stats.multivariate_t([1.5, -1.0], [[0.5, 0.2], [0.2, 2.0]], df=POOR_FIT.df)
    np.testing.assert_allclose(POOR_FIT.log_density(points), expected.logpdf(points))
    assert stats.kstest(points.sum(axis=1), stats.t(POOR_FIT.df, 0.5, np.sqrt(2.9)).cdf).pvalue > 1e-4
