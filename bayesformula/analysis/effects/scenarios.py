"""Changes that are made in every row before μ is taken: a column is set, moved by a step, or differentiated."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np
import pandas as pd

from bayesformula.analysis.effects.reference_grid import Axis, ReferenceGrid
from bayesformula.arrays import Booleans, Floats
from bayesformula.design import Design
from bayesformula.design.columns import Column, clean
from bayesformula.errors import BayesFormulaError

_STEP = 1e-4  # of a column's reach: central differences are then right to about eight figures
_ONE_SIDED = 2.0**-8  # of that step, since the error of a one-sided difference falls only in proportion to it
_STEEP = 3.0  # a term's range over the column's reach, times this, is a slope that calls for a check of the step
_AGREEMENT = 1e-5  # between the differences over a step and over half of it
_SHRINKAGE = 16
_CORNER = 1e-4  # slopes from the left and the right that differ by more, at every step, show a corner
_MOST_TRIES = 10  # of ever smaller steps
_MOST_TRIES_AT_A_POINT = 6  # with more, round-off could hide a corner

_Sides = tuple[Design, Design, Floats]  # the rows after a step up and after one down, and the distances between


@dataclass(frozen=True)
class Differencing:
    """The steps by which one numeric column is differentiated."""

    column: str
    reach: float  # which keeps steps from the mean inside the data, however skewed
    ends: tuple[float, float]  # of the fitted values
    ranges: Mapping[str, Floats]  # over the fitted rows, of each factor that follows the column
    at_a_point: bool  # whether all rows have one value, where a corner or a jump leaves no slope to average

    @classmethod
    def of(cls, grid: ReferenceGrid, column: str, at_a_point: bool) -> "Differencing":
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
        recipes = (factor.recipe for factor in grid.factors if factor.levels is None or at_a_point)
        labels = [one.expression.label for one in recipes if column in one.inputs and not one.expression.subject]
        held = grid.outline.landmarks.rows.values
        ranges = {label: np.ptp(held[label].reshape(len(values), -1).astype(float), axis=0) for label in labels}
        reach = reach if reach > 0 else abs(values[0]) or 1.0
        return cls(column, reach, (values.min(), values.max()), ranges, at_a_point)

    def parts(self, design: Design) -> list[tuple[Design, Floats | float]]:
        """(μ(x + h) − μ(x − h)) / 2h. A factor that is computed from x, such as ``I(x > 0)``, keeps its level.

        The step is a power of two that stays clear of zero, where a logarithm fails. Past the ends of the fitted values
        a term may be undefined, so among many rows the difference is taken inwards there. The step shrinks wherever
        the slope has not settled.
        """
        points = design.frame[self.column].to_numpy(float)
        low, high = self.ends
        reach = np.where((low >= 0) & (points > 0), points.clip(_STEP * self.reach, self.reach), self.reach)
        steps = _resolved(2.0 ** np.floor(np.log2(_STEP * reach)) / (_SHRINKAGE if self.at_a_point else 1), points)
        inwards = bool(self.ranges) and not self.at_a_point
        down = ~((low <= points) & (points - steps <= low) & inwards)
        up = ~((points <= high) & (points + steps >= high) & inwards) | ~down
        steps = np.where(up & down, steps, _resolved(steps * _ONE_SIDED, points))

        def around(share: float, behind: float = 1) -> _Sides:
            above, below = points + share * up * steps, points - share * behind * down * steps
            moved = (Column(self.column, "number", values) for values in (above, below))
            first, second = (design.with_columns([column], keep_levels=not self.at_a_point) for column in moved)
            return first, second, above - below

        for left in reversed(range(_MOST_TRIES_AT_A_POINT if self.at_a_point else _MOST_TRIES)):
            try:
                sides = cache(around)
                above, below, widths = sides(1)
                unsettled = {label: self._unsettled(label, sides) for label in self.ranges}
            except BayesFormulaError:  # a step may reach where a term is undefined
                if not left:
                    raise
                unsettled = {self.column: np.ones(design.n, bool)}
            if not any(rows.any() for rows in unsettled.values()):
                return [(above, 1 / widths), (below, -1 / widths)]
            steps = np.where(np.any(list(unsettled.values()), axis=0), _resolved(steps / _SHRINKAGE, points), steps)
        label, rows = next(item for item in unsettled.items() if item[1].any())
        fault = "has a corner or a jump" if self.at_a_point else "jumps, or is infinitely steep,"
        raise BayesFormulaError(
            f"{label} {fault} where {self.column!r} is {points[rows][0]:.6g}, so it has no slope there. Use "
            f"avg_comparisons({self.column!r}, step=...), or take the slope on each side with at=."
        )

    def _unsettled(self, label: str, around: Callable[..., _Sides]) -> Booleans:
        """Find the rows in which a factor needs a shorter step.

        At a point, the slope to the right must be the central one. Among many rows only a steep slope is checked, as
        that of ``log1p(x)`` at zero if x runs to thousands, and halving the step must leave it as it is.
        """
        slope, typical = _slope(label, *around(1)), self.ranges[label] / self.reach
        if self.at_a_point:
            faults = np.abs(slope - _slope(label, *around(1, 0))) > _CORNER * (np.abs(slope) + typical)
        elif (faults := np.abs(slope) > _STEEP * typical).any():
            faults &= np.abs(slope - _slope(label, *around(0.5))) > _AGREEMENT * np.abs(slope)
        return np.asarray(faults.any(axis=1))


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
    def crossing(cls, axes: Sequence[Axis], changes: Sequence["Scenario"]) -> list["Scenario"]:
        """Return each of some `changes` at each combination of the axes' values, in the order of `crossed`."""
        along = [
            [{name: clean(name, values.iloc[[j]]) for name, values in axis.settings.items()} for j in range(len(axis))]
            for axis in axes
        ]
        points = (dict(ChainMap(*reversed(chosen))) for chosen in product(*along))
        return [cls(values, one.step, one.slope) for values in points for one in changes]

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
        except BayesFormulaError as cause:
            raise BayesFormulaError(
                f"The formula cannot be evaluated once {' and '.join(map(repr, sorted(self.columns)))} is changed in "
                f"every row. Choose other values with at=, or other rows with data=. The cause: {cause}"
            ) from None
        return self.slope.parts(design) if self.slope else [(design, 1.0)]


UNCHANGED = (Scenario(),)
