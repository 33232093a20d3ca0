"""The Newton loop, on functions whose modes are known."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from bayesformula.numerics.newton import Step, ascend, dense_step, uphill_step


class LogCosh:
    """The log density is −Σ log cosh(x − 1). A full Newton step from over 1.09 away ends further away still."""

    def __init__(self, point, constant=0.0):
        self.point = point
        self.height = constant - np.logaddexp(point - 1, 1 - point).sum(axis=-1)

    @property
    def step(self):
        precision = np.cosh(self.point - 1)[..., None] ** -2.0 * np.eye(self.point.shape[-1])
        return dense_step(-np.tanh(self.point - 1), precision)


class TwoModes:
    """The log density is −(x² − 1)², which is convex about zero, and NaN beyond 1.5."""

    def __init__(self, point):
        self.point = point
        self.height = -((point[0] ** 2 - 1) ** 2) if abs(point[0]) < 1.5 else np.nan

    @property
    def step(self):
        assert np.isfinite(self.height)
        return uphill_step(4 * self.point * (1 - self.point**2), 12 * self.point[None] ** 2 - 4)


def test_halving_reaches_a_mode_that_full_steps_run_away_from():
    found = ascend(LogCosh, LogCosh(np.array([9.0, -4.0])), 1e-10)
    assert_allclose(found.point, 1, atol=1e-10)


def test_each_point_of_a_batch_ends_where_it_would_alone():
    starts = np.array([[9.0, -4.0], [1.0, 1.0], [1.5, 0.7]])
    alone = [ascend(LogCosh, LogCosh(start), 0.01).point for start in starts]
    assert_array_equal(ascend(LogCosh, LogCosh(starts), 0.01).point, alone)


def test_round_off_in_the_height_does_not_stop_the_last_steps():
    evaluate = partial(LogCosh, constant=-1e9)
    assert_allclose(ascend(evaluate, evaluate(np.array([1.9])), 1e-12).point, 1, atol=1e-12)


def test_a_convex_start_and_a_trial_point_without_a_density():
    for start in (0.01, 0.57, -0.58):
        assert_allclose(ascend(TwoModes, TwoModes(np.array([start])), 1e-9).point, np.sign(start), atol=1e-9)


def test_a_point_whose_step_never_gains_or_is_not_finite_stays_while_the_others_climb():
    class Misled(LogCosh):
        @property
        def step(self):
            change, length = super().step
            return Step(change * [[-1], [np.nan], [1]], length)

    found = ascend(Misled, Misled(np.full((3, 1), 2.0)), 1e-9)
    assert_allclose(found.point[:, 0], [2, 2, 1], atol=1e-9)


def test_the_number_of_steps_is_bounded():
    start = LogCosh(np.array([1.8]))
    assert_array_equal(ascend(LogCosh, start, 0.0, steps=1).point, start.point + start.step.change)
