"""An effect's curve, with the rows made comparable to it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesformula.analysis.effects import effect_curve
from bayesformula.analysis.effects.population import Census, codes_along
from bayesformula.analysis.effects.reference_grid import At, Axis, ReferenceGrid
from bayesformula.analysis.effects.transforms import Inverse, mean_name, no_inverse, transformed
from bayesformula.analysis.plot_data.residuals import typical_draw
from bayesformula.analysis.plot_data.selection import places, shown_rows
from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design
from bayesformula.errors import BayesFormulaError
from bayesformula.families.links import LOG
from bayesformula.model.responses import of_fitted_rows
from bayesformula.posterior import Posterior
from bayesformula.posterior.predictor import COLUMNS

_BINS = 20  # in which successes and failures are averaged
_LEAST_IN_A_BIN = 10  # rows


@dataclass(frozen=True)
class Strand:
    """One level of `by`. Places along the variable are numbers, dates or the positions of its levels."""

    level: object
    grid: NDArray[Any]
    curve: pd.DataFrame  # get_prediction's columns along the grid
    x: NDArray[Any]  # of the points
    y: Floats
    censoring: Floats | None = None  # of the points: 1 on the right, −1 on the left, and else 0


@dataclass(frozen=True)
class Effect:
    """The response along a variable."""

    variable: str
    response: str
    levels: pd.Index | None  # None for a number or a date
    by: str | None
    strands: list[Strand]
    partial: bool  # whether other predictors are held, so that a point is the curve with a row's residual
    probability: bool  # whether the curve is one, so that a new row has no band and the points are averages
    centre: str = "Mean"

    @property
    def shown(self) -> int:
        return sum(len(strand.y) for strand in self.strands)

    @property
    def censored(self) -> bool:
        return any(strand.censoring is not None and strand.censoring.any() for strand in self.strands)

    def carried_back(self, inverse: Inverse, response: str) -> "Effect":
        """Quantiles carry over, and the centre becomes the median of a new row."""
        strands = [
            replace(
                one,
                curve=pd.DataFrame(inverse.of_value(one.curve.to_numpy()), columns=COLUMNS),
                y=inverse.of_value(one.y),
            )
            for one in self.strands
        ]
        return replace(self, response=response, strands=strands, centre="Median")


def effect_and_rows(
    posterior: Posterior,
    variable: str,
    by: str | None,
    alpha: float,
    at: At | None = None,
    back_transform: bool = False,
    points: bool = True,
) -> Effect:
    """Residuals keep their group effects, as the curve's new rows do. Each category of a response has a strand."""
    model = posterior.model
    reference = ReferenceGrid.of_mean(posterior.stacked.design).held(at)
    column = reference.column(variable)
    binary = _is_binary(reference, column) and column not in reference.given  # nothing is known between its values
    axis = reference.factor(column) if binary or reference.names_levels(variable) else None
    outer = None if by is None else reference.factor(by)
    categories = model.likelihood.categories
    if categories is not None and by is not None:
        raise BayesFormulaError(
            f"Each category has a curve, so there is no room for by. Choose a level: at={{{by!r}: ...}}."
        )
    positions: list[int | None] = [None] if categories is None else list(range(len(categories)))
    curve = pd.concat([effect_curve(posterior, variable, by, alpha, at, position) for position in positions])
    # Tails too heavy for a mean still have a centre of symmetry.
    curve["mean"] = curve["mean"].fillna((curve["mean_ci_lower"] + curve["mean_ci_upper"]) / 2)
    if axis is not None and binary:
        curve = curve[curve.iloc[:, 0].isin(axis.labels.astype(float))]
    levels = [None] if outer is None else list(_labels(outer))
    if categories is not None:
        levels = list(categories)
    strands = []
    for level, rows in zip(levels, np.split(np.arange(len(curve)), len(levels)), strict=True):
        grid = places(curve.iloc[rows, 0]) if axis is None else np.arange(len(rows))
        strands.append(Strand(level, grid, curve.iloc[rows][COLUMNS], grid[:0], np.zeros(0)))
    own = {*([column] if axis is None else axis.settings), *(() if outer is None else outer.settings)}
    found = Effect(
        column if axis is None else axis.name,
        mean_name(model),
        None if axis is None else _labels(axis),
        None if outer is None else outer.name,
        strands,
        bool(model.spec.absorbed) or not own.issuperset(reference.axes.keys() - reference.computed.keys()),
        model.likelihood.of_probabilities,
    )
    if categories is not None:
        return replace(found, response="Probability", by=model.spec.response)
    if points:
        found = _with_points(posterior, found, reference, axis, outer)
    if not back_transform:
        return found
    inverse, name = transformed(model.spec)
    if inverse is None and model.likelihood.linear:
        raise no_inverse(model.spec, "")
    return found if inverse is None else found.carried_back(inverse, name)


def _with_points(
    posterior: Posterior, found: Effect, reference: ReferenceGrid, axis: Axis | None, outer: Axis | None
) -> Effect:
    """A row's residual is added to the curve or, under a log link, multiplies it."""
    model = posterior.shown.model
    design = model.design
    x = places(design.frame[found.variable]) if axis is None else _codes(design, axis)
    codes = np.zeros(design.n, int) if outer is None else _codes(design, outer)
    typical = typical_draw(posterior.shown)
    responses = of_fitted_rows(model)(design.in_new_groups())  # absorbed effects stay, and so leave the residuals
    fitted = responses.mean(typical, responses.eta(typical), slice(None))[0]
    rows = np.arange(design.n) if found.probability else shown_rows(design.y - fitted, x.astype(float))
    counts = Census(model.counting, ())(design).counts
    censoring = design.response.censoring
    strands = []
    for j, strand in enumerate(found.strands):
        its = rows[(codes[rows] == j) & (x[rows] >= strand.grid.min()) & (x[rows] <= strand.grid.max())]
        y = design.y[its]
        if found.partial and len(its):
            if axis is None and model.likelihood.linear and not model.spec.absorbed:
                level = [] if outer is None else [Axis(outer.labels[[j]], outer.settings.iloc[[j]], True)]
                height = _curve_at(posterior, reference, level, design.frame[found.variable].iloc[its])
            else:
                height = np.interp(x[its].astype(float), strand.grid.astype(float), strand.curve["mean"])
            y = height * y / fitted[its] if model.family.scale is LOG else height + y - fitted[its]
        if found.probability and len(its):
            strands.append(replace(strand, **_binned(x[its], y, counts[its], axis is not None)))
        else:
            strands.append(replace(strand, x=x[its], y=y, censoring=None if censoring is None else censoring[its]))
    return replace(found, strands=strands)


def _binned(x: NDArray[Any], y: Floats, counts: Floats, are_levels: bool) -> dict[str, Any]:
    """The means of x and y within each level, or within bins of about equally many rows."""
    numbers = x.astype(float)
    bins = int(np.clip(counts.sum() // _LEAST_IN_A_BIN, 1, _BINS))
    edges = np.unique(numbers) if are_levels else np.quantile(numbers, np.arange(1, bins) / bins)
    codes = np.unique(np.searchsorted(edges, numbers), return_inverse=True)[1]
    totals = np.bincount(codes, counts)
    middles = np.bincount(codes, counts * numbers) / totals
    return {
        "x": middles if x.dtype.kind != "M" else middles.astype(np.int64).astype(x.dtype),
        "y": np.bincount(codes, counts * y) / totals,
    }


def partners(posterior: Posterior, most_levels: int) -> dict[str, str | None]:
    """Each variable of the fixed terms, and the first factor of few levels or fellow in a smooth that it has."""
    spec = posterior.model.spec
    reference = ReferenceGrid.of_mean(posterior.shown.model.design)
    reads = [spec.read_by(term) for term in spec.terms]

    def splits(name: str) -> bool:
        levels = spec.variables[name]
        return _is_binary(reference, name) if levels is None else len(levels) <= most_levels

    def partner(variable: str) -> str | None:
        for inputs in map(spec.smoothed_columns, spec.smooths):
            if len(inputs) == 2 and variable == inputs[0]:
                return inputs[1]  # a surface
        others = (name for names in reads if variable in names for name in names if name != variable)
        if posterior.model.likelihood.categories is not None:
            return None  # each category has a curve already
        return next(filter(splits, others), None)

    return {variable: partner(variable) for variable in dict.fromkeys(name for names in reads for name in names)}


def _curve_at(posterior: Posterior, reference: ReferenceGrid, level: list[Axis], values: pd.Series) -> Floats:
    """The curve at the rows' own values, which may lie where it bends between the points that are drawn."""
    codes, distinct = pd.factorize(values)
    rows, offsets = reference.rows([*level, Axis.of(pd.Series(distinct, name=values.name))])
    return np.asarray((rows @ posterior.centre + offsets)[codes])


def _is_binary(reference: ReferenceGrid, column: str) -> bool:
    """Whether it enters as a number, but has only two values."""
    if reference.axes[column].is_factor:
        return False
    values = reference.data[column]
    return values.dtype.kind in "iuf" and values.nunique() == 2


def _labels(axis: Axis) -> pd.Index:
    """Whole numbers lose their decimal point."""
    return axis.labels.map(lambda label: str(label).removesuffix(".0") if isinstance(label, float) else label)


def _codes(design: Design, axis: Axis) -> Integers:
    """Each row's position along a factor's axis, or −1. Among chosen values of a number, it is the nearest."""
    if axis.is_factor:
        return codes_along(axis, design)
    values = places(design.frame[axis.name]).astype(float)
    return np.asarray(np.abs(values[:, None] - places(axis.settings[axis.name]).astype(float)).argmin(axis=1))
