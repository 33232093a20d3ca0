"""The mode of x given the scales, by Newton's method, and the refusal of a posterior that has none."""

from dataclasses import replace

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.engines.laplace.normal import Normal
from bayesformula.engines.laplace.problem import Problem
from bayesformula.engines.laplace.structure import Structure
from bayesformula.engines.laplace.terms import Expansion
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError, quoted

#: Lengths of a Newton step, in posterior sds, at which to stop. The approximation is centred at the step's end.
NEAR = 0.3
EXACT = 1e-4

_MOST_STEPS = 100
_MOST_HALVINGS = 30
_FURTHER = 10.0  # posterior sds
_LEAST_FALL = 1e-3  # of the log density that far from a mode; for a normal it is 50
_UNFINISHED = 0.01  # the length of the next step, in posterior sds
_RUN_OFF = 12.0  # in the log of a scale, or in typical sds of η
_HELD = 1e8  # a curvature that keeps an unknown where it is


def climb(
    problem: Problem,
    expansion: Expansion,
    scales: Floats,
    tolerance: float = NEAR,
    *,
    steps: int = _MOST_STEPS,
    hold_own: bool = False,
) -> Normal:
    """The approximation at the mode above an expansion's point. Each trial point costs one pass over the rows."""

    def approximation(expansion: Expansion) -> Normal:
        used = held(problem, expansion) if hold_own else expansion
        return Normal(Structure.of(problem, used, scales), scales[None])

    normal = approximation(expansion)
    for _ in range(steps):
        if not np.linalg.norm(normal.whitened(expansion.point[None])) > tolerance:
            break
        higher = _higher(normal, expansion)
        if higher is None:
            break
        expansion = higher
        normal = approximation(expansion)
    return Normal(Structure.of(problem, expansion, scales), scales[None]) if hold_own else normal


def log_mass(normal: Normal) -> Floats:
    """Laplace's approximation of the log density of each of its scales, but for a constant."""
    centres = normal.at(np.zeros((len(normal.scales), normal.problem.size)))
    total = normal.problem.log_density(centres, normal.precision) + normal.log_jacobian
    return np.where(total < np.inf, total, -np.inf)


def _higher(normal: Normal, expansion: Expansion) -> Expansion | None:
    """After a Newton step, which is halved until it gains."""
    step = normal.at(np.zeros((1, normal.problem.size))) - expansion.point
    height = _height(normal, expansion)
    for _ in range(_MOST_HALVINGS):
        tried = normal.problem.expanded(expansion.point + step)
        if _height(normal, tried) > height and np.isfinite(tried.curvature).all():
            return tried
        step /= 2
    return None


def _height(normal: Normal, expansion: Expansion) -> float:
    """The log density but for a constant, under the prior that the approximation has."""
    problem = normal.problem
    precision = problem.at_sigma(normal.precision, normal.structure.expansion.point)
    return float(expansion.value - problem.times(precision, expansion.point[None])[0] @ expansion.point / 2)


def held(problem: Problem, expansion: Expansion) -> Expansion:
    """The expansion with so much curvature in the family's θ that a step leaves it where it is."""
    stiff = _HELD * (np.arange(problem.dense) >= problem.own.start)
    return replace(expansion, curvature=expansion.curvature + np.diag(stiff))


def proper_mode(problem: Problem, start: Floats | None = None) -> Normal:
    """Of a problem without group terms, at its starting scales.

    Under separation Newton's steps never shorten, but the curvature along them vanishes. So a step of many sds in
    their direction, which at a mode would lower the density, leaves it as high.
    """
    expansion = problem.expanded((problem.start() if start is None else start)[None])
    normal = climb(problem, expansion, problem.start_scales(), EXACT)
    point = normal.structure.expansion.point[None]
    w = normal.whitened(point)
    if not np.isfinite(w).all():
        raise BayesFormulaError(
            f"The likelihood of {problem.model.spec.response!r} is beyond floating point. Look for extreme values in "
            "the response and the offset, which is on the scale of the link, as in offset(log(exposure))."
        )
    if np.linalg.norm(w) > _UNFINISHED:
        _refuse_running_off(problem, point[0] - problem.start())
    if w.any():
        further = normal.at(w - _FURTHER * w / np.linalg.norm(w))
        if _height(normal, problem.expanded(further)) > _height(normal, normal.structure.expansion) - _LEAST_FALL:
            raise _unbounded(problem, (further - point)[0])
    return normal


def _refuse_running_off(problem: Problem, travelled: Floats) -> None:
    """Where the search has ended with the density still rising, as it does along a curve for separated categories."""
    if np.linalg.norm(travelled[: problem.coordinates.flat]) > _RUN_OFF * problem.distribution.typical_sd:
        raise _unbounded(problem, travelled)
    if np.abs(travelled[problem.own]).max(initial=0) > _RUN_OFF:
        raise _no_spread(problem)


def _unbounded(problem: Problem, direction: Floats) -> BayesFormulaError:
    model = problem.model
    moved = np.abs(problem.coordinates.matrix @ direction[: problem.coordinates.size]) * model.statistics.sds
    if moved.max(initial=0) > 1e-3 * np.abs(direction).max():
        names = quoted(np.array(model.spec.names)[moved > 0.01 * moved.max()], 4)
        return ImproperPosteriorError(
            f"{model.spec.response!r} is predicted perfectly in some rows by {names} (separation), as when a level "
            f"has no events. The likelihood keeps rising as a coefficient grows, so {model.prior} leaves the posterior "
            "improper. Use the default prior, priors.Weak(), or another that is proper for those coefficients."
        )
    return _no_spread(problem)


def _no_spread(problem: Problem) -> BayesFormulaError:
    model = problem.model
    return ImproperPosteriorError(
        f"The values of {model.spec.response!r} do not bound the intercept or a parameter of {model.family}, so the "
        "posterior is improper. That happens when they are all alike, all censored or fitted exactly. Add rows, or "
        "choose another family."
    )
