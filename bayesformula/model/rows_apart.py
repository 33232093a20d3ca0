"""The statistics of all rows but one, and the rows without which a model is not determined."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from bayesformula.arrays import Booleans, Floats, Integers, placed
from bayesformula.model.model import Model
from bayesformula.numerics.algebra import rank, solve_upper, triangle
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics, sufficient_statistics

#: Below this share of a whole, what is left after a subtraction has lost too many digits.
CANCELLED = 1e-6


@dataclass(frozen=True)
class Apart:
    """Some rows held apart, so that leaving out any one of them does not read the others again."""

    model: Model
    rows: Integers  # increasing

    def without(self, position: int) -> SufficientStatistics:
        """All rows but the one at `position` among those held apart."""
        if self.model.absorbed is not None:
            return self.model.absorbed.without(int(self.rows[position]), self.model.rows())
        others = np.arange(len(self.rows)) != position
        x, y, weights = (values[others] for values in self._held)
        parts = [sufficient_statistics(lambda: [(x, y, weights)])] if len(y) else []
        return reduce(SufficientStatistics.merged, parts + ([self._rest] if self._rest else []))

    def indispensable(self, everything: SufficientStatistics, combinations: Floats | None = None) -> Booleans:
        """Which have leverage exactly 1 in the columns of X, or in some combinations of them."""

        def rank_of(data: SufficientStatistics | None) -> int:
            return rank(data.x if combinations is None else data.x @ combinations) if data else 0

        count = len(self.rows)
        if not count:
            return np.zeros(0, bool)
        full = rank_of(everything)
        if self.model.absorbed or rank_of(self._rest) == full - count:
            return np.ones(count, bool)
        return np.array([rank_of(self.without(position)) < full for position in range(count)])

    @cached_property
    def _held(self) -> list[Floats]:
        return [np.concatenate(parts) for parts in zip(*self._chunks(held=True), strict=True)]

    @cached_property
    def _rest(self) -> SufficientStatistics | None:
        return sufficient_statistics(lambda: self._chunks(held=False)) if len(self.rows) < self.model.design.n else None

    def _chunks(self, held: bool) -> Iterator[RowChunk]:
        wanted = np.full(self.model.design.n, not held)
        wanted[self.rows] = held
        for rows, (x, y, weights) in placed(self.model.family.rows(self.model.design)):
            here = wanted[rows]
            if here.any():
                yield x[here], y[here], weights[here]


def leverage_one(model: Model) -> Booleans:
    """The rows without which the flat coefficients, or σ beside them, are not determined."""
    design = model.design
    flat = model.predictors[""].bound.flat
    sigma = model.bound.sigma
    if (
        sigma.conjugate
        and design.n - model.statistics.absorbed_rank - 1 - flat.shape[1] + 2 * sigma.conjugate.shape <= 0
    ):
        return np.ones(design.n, bool)
    # hᵢ = wᵢ·|R⁻ᵀxᵢ|², with R the R factor of the flat columns.
    directions = solve_upper(triangle(model.statistics.x @ flat), flat.T, transposed=True).T
    leverage = np.concatenate([w * np.square(x @ directions).sum(axis=1) for x, _, w in model.rows()])
    if model.absorbed is not None:
        leverage += model.absorbed.projection.leverages
    found = leverage > 1 - CANCELLED
    found[found] = Apart(model, np.flatnonzero(found)).indispensable(model.statistics, flat)
    return found
