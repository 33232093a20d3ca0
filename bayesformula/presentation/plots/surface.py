"""The mean response over two numeric columns, as contours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bayesformula.analysis.effects.curve import effect_curve
from bayesformula.analysis.effects.reference_grid import At, ReferenceGrid
from bayesformula.arrays import Floats
from bayesformula.design import Spec
from bayesformula.errors import BayesFormulaError
from bayesformula.posterior import Posterior
from bayesformula.presentation.plots import marks, style
from bayesformula.presentation.plots.selection import places, shown_rows

_LINES = 31  # values of each column; contours between them look smooth
_LEVELS = 12


@dataclass(frozen=True)
class Surface:
    """Heights have a row for each value of the second column."""

    columns: tuple[str, str]
    grids: tuple[NDArray[Any], NDArray[Any]]
    centre: Floats
    lower: Floats
    upper: Floats
    rows: tuple[NDArray[Any], NDArray[Any]]  # where some of the data lie
    others: bool  # whether other variables are held or averaged


def plotted_columns(spec: Spec, variable: Any, by: Any, at: At | None) -> list[Any]:
    """The one column of a curve, or the two of a surface: a pair, a smooth's name, or `by` in the same smooth."""
    if isinstance(variable, list | tuple):
        return list(variable)
    for term in spec.smooths:
        inputs = spec.smoothed_columns(term)
        if str(variable).replace(" ", "") == term.name.replace(" ", ""):
            return inputs
        if len(inputs) == 2 and inputs in ([variable, by], [by, variable]) and by not in (at or {}):
            return [variable, by]
    return [variable]


def _heights(posterior: Posterior, names: list[Any], alpha: float, at: At | None) -> Surface:
    """Over the range of both columns, or of their values in `at`."""
    model = posterior.model
    grid = ReferenceGrid.of_mean(model.design).held(at)
    if len(names) != 2 or any(grid.names_levels(name) for name in names):
        raise BayesFormulaError(f"A surface needs two numeric columns, not {names!r}. Give a factor as by=.")
    if model.likelihood.categories is not None:
        raise BayesFormulaError(
            f"Under {model.family} there is a surface for each category. Draw curves at some values of the second "
            f"column, with by={names[1]!r} and at={{{names[1]!r}: [...]}}."
        )
    first, second = map(grid.column, names)
    values = grid.given[second].settings[second] if second in grid.given else grid.data[second]
    lines = values.min() + (values.max() - values.min()) * pd.Series(np.linspace(0, 1, _LINES))
    table = effect_curve(posterior, first, second, alpha, {**(at or {}), second: lines}, points=_LINES)
    lower, upper, centre = (
        table[name].to_numpy().reshape(_LINES, -1) for name in ("mean_ci_lower", "mean_ci_upper", "mean")
    )
    if centre.shape[1] < 2 or values.min() == values.max():
        raise BayesFormulaError("A surface needs a range of each column. In at=, give each two values or none.")
    frame = posterior.shown.model.design.frame
    x = places(frame[first])
    z = places(frame[second])
    shown = shown_rows(x.astype(float), z.astype(float))
    return Surface(
        (first, second),
        (places(table.iloc[: centre.shape[1], 0]), places(lines)),
        np.where(np.isfinite(centre), centre, (lower + upper) / 2),
        lower,
        upper,
        (x[shown], z[shown]),
        len(grid.axes) > 2,
    )


def surface(
    posterior: Posterior, names: list[str], alpha: float, at: At | None, points: bool, ax: Axes | None
) -> Figure:
    """The mean beside the width of its interval; on the user's axes, the mean alone."""
    found = _heights(posterior, names, alpha, at)
    response = posterior.model.spec.response
    whole: Axes | Figure
    if ax is None:
        whole = style.new_figure(height=3.9)
        left, right = style.panels(whole, 2, 2)
        _contours(right, found, found.upper - found.lower, f"Width of its {marks.coverage(alpha)} interval", "Greys")
        right.set_ylabel("")
        panels = [left, right]
    else:
        whole = left = style.one_panel(ax)
        panels = [left]
    _contours(left, found, found.centre, f"Mean of {style.label(response, 30)}", "viridis")
    notes = []
    if points:
        for panel in panels:
            marks.dots(panel, *found.rows, "black", 20 * len(found.rows[0]), scalex=False, scaley=False)
        notes += ["Points show where the data lie.", marks.sample_note(posterior, len(found.rows[0]))]
    if found.others:
        notes.append("Other variables are set as in marginal_means().")
    if posterior.model.spec.groups:
        notes.append("The mean is that of an average group.")
    marks.note(whole, *notes)
    return style.finished(whole)


def _contours(ax: Axes, found: Surface, heights: Floats, title: str, colours: str) -> None:
    filled = ax.contourf(*found.grids, np.ma.masked_invalid(heights), _LEVELS, cmap=colours)
    ax.figure.colorbar(filled, ax=ax).ax.tick_params(labelsize="small")
    ax.set(xlabel=style.label(found.columns[0], 30), ylabel=style.label(found.columns[1], 30))
    ax.set_title(title, fontsize="small")
    marks.few_ticks(ax, 5, dated=found.grids[0].dtype.kind == "M")
