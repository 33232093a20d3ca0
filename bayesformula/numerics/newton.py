"""Newton's method with step halving, for the mode of one log density or of each of a batch.

The loop knows nothing of how a step is found, so it serves dense and structured solvers alike. For a gradient g and
a precision H, which is minus the Hessian, the step is H⁻¹g. Its length in posterior sds is √(gᵀH⁻¹g), the Newton
decrement, and it promises a gain of half that length squared.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from bayesformula.arrays import Floats

MOST_STEPS = 100
_MOST_HALVINGS = 60  # which bring any step down to the round-off of its own size
_ROUND_OFF = 1e-9  # relative to a log density, whose terms can be a million times as large as their sum
_LEAST_CURVATURE = 1e-12  # relative to the greatest, so that the step along a flat direction is finite


class Step(NamedTuple):
    """A Newton step, or one for each point of a batch."""

    change: Floats  # (..., d)
    length: Floats | float  # (...), in posterior sds


class Iterate(Protocol):
    """A point of a search, or a batch of them, with the log density there.

    The loop asks for `step` only at points that it has accepted, so that is best a cached property.
    """

    @property
    def point(self) -> Floats:
        """The point has shape (..., d)."""

    @property
    def height(self) -> Floats | float:
        """The log density has shape (...) and may lack a constant. NaN or −∞ rules a point out."""

    @property
    def step(self) -> Step:
        """The step may be a shortened Newton step, or any other along which the log density rises."""


_Iterate = TypeVar("_Iterate", bound=Iterate)


def ascend(
    evaluate: Callable[[Floats], _Iterate], start: _Iterate, tolerance: float, steps: int = MOST_STEPS
) -> _Iterate:
    """Climb from `start`, and return the last iterate that was accepted.

    A point stops where its step is no longer than `tolerance` or not finite, where no part of its step gains, or
    after `steps` steps. So the caller tells convergence by the length of the result's step, which has not been taken.

    Parameters
    ----------
    evaluate : callable
        The function that gives the iterate at a point. Each trial point costs one call.
    start : Iterate
        The iterate at the starting point, which a caller often has at hand.
    tolerance : float
        The length of a step, in posterior sds, at which to stop.
    steps : int
        The most steps to take.
    """
    current = start
    stuck = np.zeros(start.point.shape[:-1], bool)
    for _ in range(steps):
        change, length = current.step
        moving = (length > tolerance) & np.isfinite(change).all(axis=-1) & ~stuck
        if not moving.any():
            break
        # A gain that round-off would hide cannot be checked, so such a step need only not lose more than that.
        height = np.fmax(current.height, -np.inf)
        round_off = _ROUND_OFF * abs(height)
        floor = np.where(length < (2 * round_off) ** 0.5, height - round_off, height)
        change = np.where(moving[..., None], change, 0.0)
        for _ in range(_MOST_HALVINGS):
            tried = evaluate(current.point + change)
            lower = moving & ~np.greater(tried.height, floor)
            if not lower.any():
                break
            change[lower] /= 2
        else:
            stuck = stuck | lower
            if not (moving & ~stuck).any():
                break
            tried = evaluate(current.point + np.where(stuck[..., None], 0.0, change))
        current = tried
    return current


def dense_step(gradient: Floats, precision: Floats) -> Step:
    """Return the Newton step of a concave log density, for gradients (..., d) and precisions (..., d, d)."""
    change = np.linalg.solve(precision, gradient[..., None])[..., 0]
    return Step(change, np.sqrt(np.abs(np.vecdot(change, gradient))))


def uphill_step(gradient: Floats, precision: Floats) -> Step:
    """Return a step that rises even where the log density is not concave, and is Newton's where it is.

    Each eigenvalue of the precision is replaced by its absolute value.
    """
    values, axes = np.linalg.eigh(precision)
    least = _LEAST_CURVATURE * np.abs(values).max(axis=-1, keepdims=True, initial=np.finfo(float).tiny)
    slopes = (gradient[..., None, :] @ axes)[..., 0, :]
    along = slopes / np.maximum(np.abs(values), least)
    return Step((axes @ along[..., None])[..., 0], np.sqrt(np.vecdot(along, slopes)))
