"""Changes that are made in every row before μ is taken: a column is set, moved by a step, or differentiated."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from bayesformula.analysis.effects.reference_grid import Axis, ReferenceGrid
from bayesformula.arrays import Floats
from bayesformula.design import Design
from bayesformula.design.columns import Column, clean
from bayesformula.errors import BayesFormulaError

_STEP = 1e-4  # of a column's reach: central differences are then right to about eight figures
_ONE_SIDED = 2.0**-8  # of that step, since the error of a one-sided difference falls only in proportion to it
_STEEP = 3.0  # a term's range over the column's reach, times this, is a slope that calls for a check of the step
_AGREEMENT = 1e-5  # between the differences over a step and over half of it
_SHRINKAGE = 16
_MOST_TRIES = 10  # of ever smaller steps


@dataclass(frozen=True)
class Differencing:
    """The steps by which one numeric column is differentiated."""

    column: str
    reach: float  # which keeps steps from the mean inside the data, however skewed
    ends: tuple[float, float]  # of the fitted values
    ranges: Mapping[str, Floats]  # over the fitted rows, of each numeric factor that is computed from the column

    @classmethod
    def of(cls, grid: ReferenceGrid, column: str) -> "Differencing":
        spec = grid.design.spec
        if any(part.expression.subject == column for name in spec.absorbed for part in spec.groupings[name].parts):
            raise BayesFormulaError(
                f"{column!r} is absorbed, so the response jumps between its levels and has no slope in it. The "
                "coefficients of its interactions are differences between slopes. For the slopes themselves, move "
                f"{column!r} before the '|'."
            )
        values = grid.data[column].astype(float)
        mean = grid.outline.centre(values)
        reach = min(grid.outline.sd(values), mean - values.min(), values.max() - mean)
        recipes = (factor.recipe for factor in grid.factors if factor.levels is None)
        labels = [one.expression.label for one in recipes if column in one.inputs and not one.expression.subject]
        held = grid.outline.landmarks.rows.values
        ranges = {label: np.ptp(held[label].reshape(len(values), -1).astype(float), axis=0) for label in labels}
        return cls(column, reach if reach > 0 else abs(values[0]) or 1.0, (values.min(), values.max()), ranges)

    def steps(self, points: Floats) -> Floats:
        """Return a step for each point: an exact power of two that stays clear of zero, where a logarithm fails."""
        near_zero = (self.ends[0] >= 0) & (points > 0)
        steps = _STEP * np.where(near_zero, points.clip(_STEP * self.reach, self.reach), self.reach)
        return _resolved(2.0 ** np.floor(np.log2(steps)), points)

    def parts(self, design: Design) -> list[tuple[Design, Floats | float]]:
        """(μ(x + h) − μ(x − h)) / 2h. A factor that is computed from x, such as ``I(x > 0)``, keeps its level.

        Past the ends of the fitted values a term may be undefined, so there the difference is taken inwards. Where a
        term is steep, as ``log1p(x)`` is at zero if x runs to thousands, h shrinks until halving it changes nothing.
        """
        points = design.frame[self.column].to_numpy(float)
        steps = self.steps(points)
        low, high = self.ends
        down = ~((low <= points) & (points - steps <= low) & bool(self.ranges))
        up = ~((points <= high) & (points + steps >= high) & bool(self.ranges)) | ~down
        steps = np.where(up & down, steps, _resolved(steps * _ONE_SIDED, points))

        def around(steps: Floats) -> tuple[Design, Design, Floats]:
            above, below = points + up * steps, points - down * steps
            moved = (Column(self.column, "number", values) for values in (above, below))
            first, second = (design.with_columns([column], keep_levels=True) for column in moved)
            return first, second, above - below

        for _ in range(_MOST_TRIES):
            above, below, widths = whole = around(steps)
            unsettled = {label: np.zeros(design.n, bool) for label in self.ranges}
            for label, extent in self.ranges.items():
                slope = _slope(label, *whole)
                steep = np.abs(slope) > _STEEP * extent / self.reach
                if steep.any():
                    change = np.abs(slope - _slope(label, *around(steps / 2)))
                    unsettled[label] = np.any(steep & (change > _AGREEMENT * np.abs(slope)), axis=1)
            if not any(rows.any() for rows in unsettled.values()):
                return [(above, 1 / widths), (below, -1 / widths)]
            steps = np.where(np.any(list(unsettled.values()), axis=0), shrunk(steps, points), steps)
        label, rows = next(item for item in unsettled.items() if item[1].any())
        raise BayesFormulaError(
            f"{label} jumps, or is infinitely steep, where {self.column!r} is {points[rows][0]:.6g}, so it has no "
            f"slope there. Use avg_comparisons({self.column!r}, step=...)."
        )


def shrunk(steps: Floats, points: Floats) -> Floats:
    """The next steps to try, where these were too long."""
    return _resolved(steps / _SHRINKAGE, points)


def _resolved(steps: Floats, points: Floats) -> Floats:
    """Steps no shorter than floats can tell apart at those points."""
    return np.asarray(np.maximum(steps, 4 * np.spacing(np.abs(points))))


def _slope(label: str, above: Design, below: Design, widths: Floats) -> Floats:
    """The difference quotient of each column of one factor or offset, shape (rows, columns)."""
    rise = above.rows.values[label].astype(float) - below.rows.values[label]
    return np.asarray(rise.reshape(len(widths), -1) / widths[:, None])


@dataclass(frozen=True)
class Scenario:
    """Some columns take one value in every row. Then one may be moved by a step, or differentiated."""

    values: Mapping[str, Column] = field(default_factory=dict)  # each of one row
    step: tuple[str, float | pd.Timedelta] | None = None
    slope: Differencing | None = None

    @classmethod
    def crossing(cls, axes: Sequence[Axis]) -> list["Scenario"]:
        """Return a scenario for each combination of the axes' values, in the order of `crossed`."""
        along = [
            [{name: clean(name, values.iloc[[j]]) for name, values in axis.settings.items()} for j in range(len(axis))]
            for axis in axes
        ]
        return [cls(dict(ChainMap(*reversed(chosen)))) for chosen in product(*along)]

    @property
    def columns(self) -> set[str]:
        """The columns that the scenario changes."""
        changed = set(self.values)
        if self.step:
            changed.add(self.step[0])
        if self.slope:
            changed.add(self.slope.column)
        return changed

    def parts(self, design: Design) -> list[tuple[Design, Floats | float]]:
        """Changed rows, each with a factor. A row's quantity is the sum of its μ in each part, times that factor."""
        try:
            if self.values:
                first = np.zeros(design.n, np.intp)
                design = design.with_columns([column.take(first) for column in self.values.values()])
            if self.step:
                name, size = self.step
                values = design.frame[name]
                design = design.with_columns(
                    [clean(name, (values if values.dtype.kind in "mM" else values.astype(float)) + size)]
                )
            return self.slope.parts(design) if self.slope else [(design, 1.0)]
        except BayesFormulaError as cause:
            raise BayesFormulaError(
                f"The formula cannot be evaluated once {' and '.join(map(repr, sorted(self.columns)))} is changed in "
                f"every row. Choose other values with at=, or other rows with data=. The cause: {cause}"
            ) from None
