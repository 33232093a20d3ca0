"""Maximise a log density from many starts at once.

SciPy's optimisers take one start at a time. On small models a call of the density costs far more than a further
point in that call, so climbing together makes thirty starts little dearer than one.
"""

from collections.abc import Callable

import numpy as np

from bayesformula.arrays import Floats, Integers

#: The log density at points (m, d), given the number of the start that each belongs to.
Objective = Callable[[Floats, Integers], Floats]

_GRADIENT_STEP = 1e-5  # of a forward difference, in unknowns that are logs and the like
_CURVATURE_STEP = 1e-2  # of a second difference, which loses twice the digits
_LONGEST_STEP = 3.0  # in any unknown, so as not to pass over a mode or reach scales at which the algebra fails
_STEP_LENGTHS = np.array([4.0, 1.0, 0.25, 0.02])  # tried together, as multiples of the quasi-Newton step
_LEAST_GAIN = 1e-3  # in log density; a start that gains less has arrived
_MOST_ITERATIONS = 100


def maximise(
    objective: Objective, starts: Floats, least_gain: float = _LEAST_GAIN, slopes: Objective | None = None
) -> Floats:
    """Return the local maximum above each start. A start at which the density cannot be evaluated stays where it is.

    This is BFGS (Nocedal and Wright, 2006, chapter 6). Gradients are differences, unless `slopes` gives them.
    """
    points = starts.copy()
    count, d = points.shape
    axes = np.eye(d)

    def around(which: Integers, offsets: Floats) -> Floats:
        """The log density (starts, offsets) near some of the points."""
        nearby = points[which, None] + offsets
        values = objective(nearby.reshape(nearby.shape[0] * nearby.shape[1], d), np.repeat(which, nearby.shape[1]))
        return np.where(np.isfinite(values), values, -np.inf).reshape(len(which), -1)

    values = around(np.arange(count), _CURVATURE_STEP * np.vstack([np.zeros(d), axes, -axes]))
    heights = values[:, 0].copy()
    if not d:
        return points
    curvature = (2 * values[:, :1] - values[:, 1 : d + 1] - values[:, d + 1 :]) / _CURVATURE_STEP**2
    inverse_hessian = axes / np.maximum(np.abs(_finite(curvature)), 1.0)[:, None]
    gradient = np.zeros((count, d))
    step = np.zeros((count, d))
    active = np.flatnonzero(np.isfinite(heights))
    for _ in range(_MOST_ITERATIONS):
        if not len(active):
            break
        if slopes:
            new_gradient = _finite(slopes(points[active], active))
        else:
            new_gradient = _finite((around(active, _GRADIENT_STEP * axes) - heights[active, None]) / _GRADIENT_STEP)
        inverse_hessian[active] = _updated(inverse_hessian[active], step[active], gradient[active] - new_gradient)
        gradient[active] = new_gradient

        direction = (inverse_hessian[active] @ new_gradient[..., None])[..., 0]
        longest = _LONGEST_STEP / np.maximum(np.abs(direction).max(axis=1, keepdims=True), 1e-12)
        lengths = np.minimum(_STEP_LENGTHS * np.minimum(longest, 1.0), longest)
        trials = lengths[..., None] * direction[:, None]
        values = around(active, trials)
        gain = values.max(axis=1) - heights[active]
        step[active] = trials[np.arange(len(active)), values.argmax(axis=1)]

        improved = active[gain > 0]
        points[improved] += step[improved]
        heights[improved] += gain[gain > 0]
        active = active[gain > least_gain]
    return points


def _updated(inverse_hessian: Floats, step: Floats, change: Floats) -> Floats:
    """H ← (I − ρsyᵀ)H(I − ρysᵀ) + ρssᵀ with ρ = 1/yᵀs, for a step s and a fall y in the gradient.

    Where the density curves the wrong way, ρ = 0 leaves H as it is.
    """
    product = np.vecdot(step, change)
    rho = np.divide(1, product, out=np.zeros_like(product), where=product > 1e-10)[:, None, None]
    left = np.eye(step.shape[1]) - rho * step[:, :, None] * change[:, None, :]
    return np.asarray(left @ inverse_hessian @ left.mT + rho * step[:, :, None] * step[:, None, :])


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)
