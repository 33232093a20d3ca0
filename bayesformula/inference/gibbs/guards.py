"""Checks that there is a posterior to sample, and that floating point can resolve it."""

import numpy as np

from bayesformula.inference.gibbs.problem import Problem
from bayesformula.inference.gibbs.state import State
from bayesformula.inference.groups import group_block
from bayesformula.inference.quadrature import DivergenceError

# Round-off in the log density is about 1e-16 times the response's sum of squares over σ².
_MOST_SIGNAL = 1e14


class ImproperScale(DivergenceError):
    """The posterior of a scale with an improper prior does not fall off."""

    def __init__(self, block: str, towards_zero: bool) -> None:
        super().__init__(block, towards_zero)
        self.block, self.towards_zero = block, towards_zero


class Unresolved(DivergenceError):
    """σ is too small beside the response's spread for cross-products to resolve it."""


def require_proper(problem: Problem) -> None:
    """Follow each scale with an improper prior far out: the density of its log must fall by about 1 a step."""
    proper, precisions = problem.prior.sigma.proper, problem.columns.typical_precisions
    if precisions is not None and problem.columns.peaks.unbounded and not proper:
        raise ImproperScale("sigma", True)
    ends = [] if proper else [("sigma", 0, -np.log(_MOST_SIGNAL / problem.n) / 2), ("sigma", 0, 10.0)]
    for term, group in enumerate(problem.groups):
        unknown = enumerate(group.unknown, problem.spans[group_block(term)].start)
        ends += [(group_block(term), position, 10.0) for position, j in unknown if not group.sds[j].proper]
    for name, position, distance in ends:
        theta = np.tile(problem.start(), (2, 1))
        theta[:, position] += [distance - np.sign(distance), distance]
        local = np.ones(problem.prior.variances.local_size)
        collapsed = problem.collapse(theta, local, problem.whitened(theta, precisions))
        inner, outer = problem.log_likelihood(theta, collapsed) + problem.log_prior(theta, [name])
        if outer > inner - 0.3:
            raise ImproperScale(name, distance < 0)


def require_resolved(problem: Problem, state: State) -> None:
    """Check where the chains are now."""
    theta = state.theta
    resolved = (
        problem.columns.wide or problem.columns.response_squares < _MOST_SIGNAL * np.median(problem.sigma(theta)) ** 2
    )
    if not (resolved and np.isfinite(theta).all() and np.isfinite(state.dense).all()):
        # Heavy tails let σ sink without end once the model passes exactly through enough of the rows.
        sinks = problem.errors.tails.heavy and not problem.prior.sigma.proper
        raise ImproperScale("sigma", True) if sinks else Unresolved()
