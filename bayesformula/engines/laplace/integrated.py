"""Widening priors with their scale integrated out, which leaves importance sampling one scale fewer to search."""

from dataclasses import dataclass, replace

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.blocks.variances import Variances
from bayesformula.blocks.widening import Widening
from bayesformula.engines.laplace.problem import Problem
from bayesformula.engines.laplace.terms import Expansion, Term
from bayesformula.model.constrained import rebound

_LOG_VARIANCE = 60.0  # of the normal prior that stands in, which is then flat to round-off


class _NearlyFlat(Variances):
    @property
    def common(self) -> bool:
        return False

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return np.full(1, _LOG_VARIANCE)


def integrated(problem: Problem) -> Problem:
    """Return the same posterior, with each widening block's closed-form density as a term."""
    bound = problem.model.bound
    blocks = list(bound.blocks)
    terms = []
    first = problem.proper.start
    for j, part in enumerate(bound.placed):
        if isinstance(part.variances, Widening):
            blocks[j] = replace(blocks[j], variances=_NearlyFlat())
            terms.append(_Marginal(part.variances, slice(first + part.z.start, first + part.z.stop), problem.dense))
    if not terms:
        return problem
    return replace(problem, model=rebound(problem.model, replace(bound, blocks=tuple(blocks))), priors=tuple(terms))


@dataclass(frozen=True, eq=False)
class _Marginal(Term):
    """The density of one block's coordinates, over that of their stand-in."""

    widening: Widening
    span: slice
    dense: int

    def log_density(self, points: Floats) -> Floats:
        z = points[:, self.span]
        return np.asarray(self.widening.log_marginal(z) + z.shape[1] * (_LOG_VARIANCE + np.log(2 * np.pi)) / 2)

    def gradient(self, points: Floats) -> Floats:
        gradient = np.zeros(points.shape)
        gradient[:, self.span] = self.widening.score(points[:, self.span])
        return gradient

    def expanded(self, points: Floats) -> Expansion:
        point = points.mean(axis=0)
        curvature = np.zeros((self.dense, self.dense))
        curvature[self.span, self.span] = self.widening.curvature(point[self.span])
        return Expansion(point, float(self.log_density(points).mean()), self.gradient(points).mean(axis=0), curvature)
