"""Any number of values, reduced to a few that merge and have the same low moments."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design.columns import Column


@dataclass(frozen=True)
class Moments:
    """A Gauss rule: `size` weighted nodes whose powers up to 2·size − 1 sum as the values' own do.

    Unlike sums of powers, it loses no digits to cancellation. If there are at most `size` distinct values,
    they are the nodes. Text and dates have only `n`, `low` and `high`.
    """

    n: float  # the values, each as often as it counts
    low: Any
    high: Any
    total: float  # kept apart, so that it is exact for whole numbers
    size: int
    nodes: Floats
    weights: Floats

    @classmethod
    def of(cls, column: Column, size: int = 2, counts: Floats | None = None) -> "Moments":
        """The moments of a column with some rows and no gaps. By default each row counts once."""
        n = len(column.values) if counts is None else float(counts.sum())
        if column.labels is not None:
            observed = column.observed()
            return cls(n, observed.min(), observed.max(), np.nan, size, np.zeros(0), np.zeros(0))
        values = column.values.astype(float, copy=False)
        total = values.sum() if counts is None else values @ counts
        rule = _gauss_rule(values, np.ones(len(values)) if counts is None else counts, size)
        return cls(n, values.min(), values.max(), total, size, *rule)

    def merged(self, other: "Moments") -> "Moments":
        """Of both sets of values."""
        rule = _gauss_rule(np.r_[self.nodes, other.nodes], np.r_[self.weights, other.weights], self.size)
        low = min(self.low, other.low)
        high = max(self.high, other.high)
        return Moments(self.n + other.n, low, high, self.total + other.total, self.size, *rule)

    @property
    def mean(self) -> float:
        return self.total / self.n

    def variance(self, ddof: float = 0, about: Any = None) -> float:
        """About the mean, unless another point is given."""
        deviations = self.nodes - (self.mean if about is None else about)
        return float(self.weights @ deviations**2 / (self.n - ddof))

    def recurrence(self) -> tuple[Floats, Floats]:
        """α and the squared norms of the monic polynomials that are orthogonal over the values."""
        diagonal, beside = _jacobi(self.nodes - self.mean, self.weights, len(self.nodes))
        return diagonal + self.mean, self.n * np.cumprod(np.append(1.0, beside**2), dtype=float)


def _gauss_rule(nodes: Floats, weights: Floats, size: int) -> tuple[Floats, Floats]:
    if len(np.unique(nodes[: 10 * size])) <= size:  # the first few nearly always spare sorting them all
        distinct, codes = np.unique(nodes, return_inverse=True)
        if len(distinct) <= size:
            return distinct, np.bincount(codes, weights).astype(float)
    centre = np.average(nodes, weights=weights)
    diagonal, beside = _jacobi(nodes - centre, weights, size)
    roots, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))  # Golub and Welsch
    return roots + centre, weights.sum() * vectors[0] ** 2


def _jacobi(nodes: Floats, weights: Floats, size: int) -> tuple[Floats, Floats]:
    """The diagonals of the Jacobi matrix, by Lanczos' process."""
    basis = np.zeros((size, len(nodes)))
    diagonal = np.zeros(size)
    beside = np.zeros(size)
    vector = np.sqrt(weights / weights.sum())
    for k in range(size):
        basis[k] = vector
        vector = nodes * vector
        diagonal[k] = basis[k] @ vector
        for _ in range(2):  # once leaves rounding errors that grow
            vector -= (basis[: k + 1] @ vector) @ basis[: k + 1]
        beside[k] = np.linalg.norm(vector)
        vector /= beside[k] or 1.0
    return diagonal, beside[:-1]
