"""The diagnostics equal arviz-stats', and leave the process as they found it."""

import warnings

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose

from bayesformula.distributions.sampled import Empirical


@pytest.mark.parametrize("sweeps", [8, 16, 49, 52, 100, 101, 102, 1000])
def test_they_equal_the_library_s_own(sweeps):
    rng = np.random.default_rng(0)
    walks = rng.standard_normal((4, sweeps, 7)).cumsum(axis=1)
    walks[..., 1] = np.round(walks[..., 1] / 3)  # ties
    walks[..., 2] = rng.standard_cauchy((4, sweeps)) * [[1], [1], [1], [9]]  # only the spreads differ
    walks[..., 3] = np.diff(rng.standard_normal((4, sweeps + 1)))  # draws that alternate
    walks[..., 4] = rng.standard_normal((4, sweeps))
    walks[..., 5] = rng.random((4, sweeps)) < 0.3  # no draw lies above the 95% point
    walks[..., 6] = 7
    ours, by_chain = Empirical(walks.reshape(-1, 7), 4), walks[..., :6].transpose(2, 0, 1)
    assert_allclose(ours.r_hat, [*array_stats.rhat(by_chain), np.nan])
    assert_allclose(ours.ess_bulk, [*array_stats.ess(by_chain), np.nan])
    assert_allclose(ours.ess_tail, [*array_stats.ess(by_chain, method="tail", prob=(0.05, 0.95)), np.nan])
    assert_allclose(ours.mcse, [*array_stats.mcse(by_chain), np.nan])


@pytest.mark.parametrize("size", [1, 2, 41, 4000])
def test_intervals_are_numpy_s_quantiles(size):
    values = np.random.default_rng(0).standard_normal((size, 3))
    values[0, 2] = np.nan
    assert_allclose(Empirical(values, 1).interval(0.05), np.quantile(values, [0.025, 0.975], axis=0))


def test_diagnosing_many_scalars_leaves_warnings_on():
    before = list(warnings.filters)
    draws = Empirical(np.random.default_rng(0).standard_normal((4000, 100)), 4)
    assert min(draws.ess_bulk.min(), draws.ess_tail.min()) > 400
    assert warnings.filters == before
