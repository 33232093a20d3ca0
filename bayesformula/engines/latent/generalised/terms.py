"""The terms of the log density that are not normal, and their quadratic expansions.

A point x holds the coordinates of the coefficients, then the family's own θ, then each group term's effects. The
first two parts are called dense. `points` has shape (S, size).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from bayesformula.arrays import Booleans, Floats
from bayesformula.blocks.base import Block
from bayesformula.numerics.solver.whitening import Working

#: Of a central difference. It is wide enough to be taken of a slope that is itself a difference.
STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Expansion:
    """``value + gradient·δ − δᵀHδ/2`` for δ = x − point. About several points, each part is their mean."""

    point: Floats
    value: float
    gradient: Floats
    curvature: Floats  # the dense block of H
    working: Working | None = None  # which gives the rest of H, where there are group terms

    def plus(self, other: "Expansion", sign: float = 1.0) -> "Expansion":
        """With another about the same point, which involves no group effects."""
        return replace(
            self,
            value=self.value + sign * other.value,
            gradient=self.gradient + sign * other.gradient,
            curvature=self.curvature + sign * other.curvature,
        )

    def without(self, left_out: Booleans) -> "Expansion":
        """Return the expansion in the other entries of x, with some dense ones held at the point."""
        dense = ~left_out[: len(self.curvature)]
        working = self.working and self.working._replace(columns=self.working.columns[:, dense])
        curvature = self.curvature[np.ix_(dense, dense)]
        return Expansion(self.point[~left_out], self.value, self.gradient[~left_out], curvature, working)


class Term(ABC):
    """A summand of the log density."""

    @property
    def rows(self) -> int:
        """How many an evaluation works through."""
        return 0

    @abstractmethod
    def log_density(self, points: Floats) -> Floats:
        """Shape (S,)."""

    @abstractmethod
    def gradient(self, points: Floats) -> Floats:
        """Shape (S, size). Only the efficiency of the sampler depends on it."""

    @abstractmethod
    def expanded(self, points: Floats) -> Expansion:
        """About some points."""


@dataclass(frozen=True, eq=False)
class OwnPrior(Term):
    """The prior of the family's θ."""

    block: Block
    span: slice

    def log_density(self, points: Floats) -> Floats:
        return self.block.log_prior(points[:, self.span])

    def gradient(self, points: Floats) -> Floats:
        gradient = np.zeros(points.shape)
        gradient[:, self.span] = self._slopes(points[:, self.span])
        return gradient

    def expanded(self, points: Floats) -> Expansion:
        own = points[:, None, self.span]
        steps = STEP * np.eye(self.block.size)
        curvature = np.zeros((self.span.stop, self.span.stop))
        differences = self._slopes(own - steps) - self._slopes(own + steps)
        curvature[self.span, self.span] = differences.mean(axis=0) / (2 * STEP)
        value = float(self.log_density(points).mean())
        return Expansion(points.mean(axis=0), value, self.gradient(points).mean(axis=0), curvature)

    def _slopes(self, own: Floats) -> Floats:
        steps = STEP * np.eye(self.block.size)
        values = self.block.log_prior(own[..., None, :] + np.vstack([steps, -steps]))
        return (values[..., : len(steps)] - values[..., len(steps) :]) / (2 * STEP)


def absolute(matrix: Floats) -> Floats:
    """A symmetric matrix with its negative eigenvalues reflected, in units that give it a diagonal of ones."""
    units = np.sqrt(np.abs(np.diag(matrix)))
    units[units == 0] = 1.0
    scaled = (matrix + matrix.T) / 2 / np.outer(units, units)
    if not np.isfinite(scaled).all():
        return matrix * np.nan
    values, axes = np.linalg.eigh(scaled)
    return np.asarray((axes * np.abs(values)) @ axes.T * np.outer(units, units))
