"""The posterior odds of a region, also where no draw reaches it or leaves it.

The posterior is multiplied by a soft wall g(β), which lies between 1/2 and 1 for each bound that holds and falls
quickly beyond. A second run samples that, and has evidence m′. Then P(region | y) = (m′/m)·E′[1(region)/g].
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from bayesformula.arrays import Floats
from bayesformula.distributions.region import Region, odds_of
from bayesformula.engines.laplace.problem import Problem
from bayesformula.engines.laplace.sampling import sample
from bayesformula.engines.laplace.terms import Expansion, Term
from bayesformula.families.latent import Normal
from bayesformula.numerics.diagnostics import effective_size
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.convergence import convergence_notes

if TYPE_CHECKING:
    from bayesformula.engines.laplace.posterior import LaplacePosterior

_mills = Normal().reverse_hazard  # φ/Φ
_ENOUGH_DRAWS = 200  # on the rarer side, for counting to do
_SOFTNESS = (1.0, 0.25, 0.05)  # of the walls that are tried in turn


@dataclass(frozen=True, eq=False)
class _Walls(Term):
    """Σ log Φ(v), for ``v = matrix @ dense + shift``."""

    matrix: Floats
    shift: Floats

    def log_density(self, points: Floats) -> Floats:
        return np.asarray(special.log_ndtr(self._values(points)).sum(axis=1))

    def gradient(self, points: Floats) -> Floats:
        gradient = np.zeros(points.shape)
        gradient[:, : self.matrix.shape[1]] = _mills(self._values(points)) @ self.matrix
        return gradient

    def expanded(self, points: Floats) -> Expansion:
        values = self._values(points)
        weights = np.clip(_mills(values) * (values + _mills(values)), 0, 1).mean(axis=0)
        value = float(self.log_density(points).mean())
        curvature = self.matrix.T @ (weights[:, None] * self.matrix)
        return Expansion(points.mean(axis=0), value, self.gradient(points).mean(axis=0), curvature)

    def _values(self, points: Floats) -> Floats:
        return points[:, : self.matrix.shape[1]] @ self.matrix.T + self.shift


def log_odds(posterior: "LaplacePosterior", region: Region) -> LogEstimate:
    """By counting draws where that will do."""
    counted = posterior.draws.log_odds(region)
    if len(posterior.draws.trace) > _ENOUGH_DRAWS * (1 + np.exp(min(abs(counted.log), 50))):
        return counted
    parts = [region] if counted.log < 0 else list(region.outside())
    masses = [mass for j, part in enumerate(parts) if (mass := _mass(posterior, part, j))]
    if not masses:
        return counted
    odds = odds_of(masses)
    if counted.error <= odds.error:
        return counted
    return odds if counted.log < 0 else -odds


def _mass(posterior: "LaplacePosterior", region: Region, stream: int) -> LogEstimate | None:
    """None where no wall brings a draw inside, as when the prior rules the region out."""
    problem = Problem.of(posterior.model)
    found = None
    for attempt, softness in enumerate(_SOFTNESS):
        walls = _walls(problem, posterior.draws.trace.coefficients, region, softness)
        run = sample(replace(problem, factors=(walls,)), posterior.fitter.related(0, stream, attempt).settings)
        inside = np.asarray(region.holds(run.sampled.trace.coefficients @ region.rows.T).all(axis=1))
        if inside.any():
            weights = np.zeros(len(inside))
            weights[inside] = np.exp(-walls.log_density(problem.seen(run.dense[inside])))
            error = weights.std() / weights.mean() / np.sqrt(effective_size(weights.reshape(run.chains, -1)))
            found = run, LogEstimate(float(np.log(weights.mean())), float(error))
        if inside.sum() >= min(_ENOUGH_DRAWS, len(inside) / 20):
            break
    if found is None:
        return None
    run, share = found
    return (
        run.evidence().minus(posterior.evidence).minus(-share).noting(convergence_notes(posterior.model, run.sampled))
    )


def _walls(problem: Problem, coefficients: Floats, region: Region, softness: float) -> _Walls:
    """At z sds from the mean, a normal density falls by e in sd/z. A wall as soft leaves about a fifth inside."""
    bounded = np.isfinite(region.width)
    rows = np.vstack([region.rows, -region.rows[bounded]])
    lower = np.concatenate([region.lower, -(region.lower + region.width)[bounded]])
    values = coefficients @ rows.T
    sds = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
    lengths = sds / np.maximum((lower - values.mean(axis=0)) / sds, 1)
    lengths = softness * np.minimum(lengths, np.concatenate([region.width, region.width[bounded]]))
    matrix = np.zeros((len(rows), problem.dense))
    matrix[:, : problem.coordinates.size] = rows @ problem.coordinates.matrix
    return _Walls(matrix / lengths[:, None], (rows @ problem.coordinates.centre - lower) / lengths)
