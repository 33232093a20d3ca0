"""The mean response over two numeric columns, as contours."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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


def surface(
    posterior: Posterior, names: list[str], alpha: float, at: At | None, points: bool, ax: Axes | None
) -> Figure:
    """Draw the mean beside the width of its interval, or on the user's axes the mean alone.

    The surface covers the range of both columns, or of their values in `at`.
    """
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
    lower, upper, centre = table[["mean_ci_lower", "mean_ci_upper", "mean"]].to_numpy().T.reshape(3, _LINES, -1)
    if centre.shape[1] < 2 or values.min() == values.max():
        raise BayesFormulaError("A surface needs a range of each column. In at=, give each two values or none.")
    across = places(table.iloc[: centre.shape[1], 0])

    def contours(panel: Axes, heights: Floats, title: str, colours: str) -> None:
        filled = panel.contourf(across, places(lines), np.ma.masked_invalid(heights), _LEVELS, cmap=colours)
        panel.figure.colorbar(filled, ax=panel).ax.tick_params(labelsize="small")
        panel.set(xlabel=style.label(first, 30), ylabel=style.label(second, 30))
        panel.set_title(title, fontsize="small")
        marks.few_ticks(panel, 5, dated=across.dtype.kind == "M")

    shown = ["mean", "width"] if ax is None else ["mean"]
    whole, panels = style.panel_each(ax, shown, 2, style.WIDTH, 3.9)
    if ax is None:
        contours(panels[1], upper - lower, f"Width of its {marks.coverage(alpha)} interval", "Greys")
        panels[1].set_ylabel("")
    centre = np.where(np.isfinite(centre), centre, (lower + upper) / 2)
    contours(panels[0], centre, f"Mean of {style.label(model.spec.response, 30)}", "viridis")
    notes = []
    if points:
        x, z = (places(posterior.shown.model.design.frame[name]) for name in (first, second))
        rows = shown_rows(x.astype(float), z.astype(float))
        for panel in panels:
            marks.dots(panel, x[rows], z[rows], "black", 20 * len(rows), scalex=False, scaley=False)
        notes += ["Points show where the data lie.", marks.sample_note(posterior, len(rows))]
    if len(grid.axes) > 2:
        notes.append("Other variables are set as in marginal_means().")
    if model.spec.groups:
        notes.append("The mean is that of an average group.")
    return marks.finished(whole, *notes)
