"""Each coefficient's prior under its posterior."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesformula.analysis import estimates
from bayesformula.analysis.plot_data import densities as data
from bayesformula.analysis.plot_data.selection import Which, clearest, named
from bayesformula.arrays import Integers
from bayesformula.blocks.base import ScalePrior
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.posterior import Posterior
from bayesformula.presentation.plots import marks, style

_MOST_PANELS = 43  # of coefficients; with that of σ they fill eleven rows
_FEW_PANELS = 15  # shown where there are more coefficients than that
_TITLES = 92  # characters in a row of panels


def updating(posterior: Posterior, which: Which, alpha: float, ax: Axes | None, rng: np.random.Generator) -> Figure:
    model = posterior.model
    p = model.spec.listed
    names = estimates.row_names(posterior)
    parameters = list(posterior.parameters())
    chosen = _by_default(posterior, parameters) if which is None else named(which, names, model)
    unknown = estimates.summary_frame(posterior, alpha)["lower"].isna().to_numpy()[chosen]
    lacking = quoted([names[j] for j in chosen[unknown]], 4) if unknown.any() else ""
    if unknown.all() or (which is not None and lacking):
        raise BayesFormulaError(f"There is no interval or density of {lacking}, as summary() explains. Name others.")
    chosen = chosen[~unknown]
    whole, axes = _layout([names[j] for j in chosen], ax)
    columns = chosen[chosen < p]
    shapes = dict(zip(columns, data.coefficient_updating(posterior, columns, alpha, rng), strict=True))
    others = {j: data.parameter_updating(posterior, parameters[j - p], alpha) for j in chosen[chosen >= p]}
    priors = [one.prior for one in shapes.values() if one.prior]
    for panel, j in zip(axes, chosen, strict=True):
        if j < p:
            _updating(panel, shapes[j], _about_prior(shapes[j], alpha) if posterior.has_one_prior else "")
        else:
            _updating(panel, others[j], _about_scale(data.scale_priors(posterior).get(parameters[j - p])))
    key: dict[str, marks.Handle] = {
        "Prior": Line2D([], [], color=style.RED, linestyle="--"),
        "Posterior": Line2D([], [], color=style.BLUE),
        f"{marks.coverage(alpha)} interval": Patch(color=style.SKY, alpha=0.45, linewidth=0),
    }
    if not priors and not any(one.prior for one in others.values()):
        del key["Prior"]
    marks.legend(whole, key)
    borrowed = bool(priors) and model.bound.scaled_coordinates.any() and not model.bound.sigma.proper
    spiked = any(shape.at_zero for one in shapes.values() for shape in (one.prior, one.posterior) if shape)
    notes = [f"Prior: {style.label(model.prior, 100)}."]
    if borrowed:
        notes.append("It scales with sigma, whose own prior is improper, so it is drawn at sigma's posterior.")
    if spiked:
        notes.append("A spike's height is the probability of exactly zero, on a scale of 0 to 1.")
    if which is None:
        notes.append(marks.selection_note(len(columns) + int(unknown.sum()), p, marks.CLEAREST))
    if lacking:
        notes.append(f"Left out for lack of an interval: {style.label(lacking, 100)}.")
    marks.note(whole, *notes)
    return style.finished(whole)


def _by_default(posterior: Posterior, parameters: list[str]) -> Integers:
    """Positions among the summary's rows: the coefficients and σ or, without either, the other parameters."""
    p = posterior.model.spec.listed
    if not p and not parameters:
        raise BayesFormulaError("The model has no coefficients or other parameters to plot. Add a term to see one.")
    shown = clearest(posterior, np.arange(p), p if p <= _MOST_PANELS else _FEW_PANELS)
    if "sigma" in parameters:
        return np.append(shown, p + parameters.index("sigma"))
    return shown if p else np.arange(min(len(parameters), _MOST_PANELS))


def _layout(names: list[str], ax: Axes | None) -> tuple[Axes | Figure, list[Axes]]:
    """What holds the key and the note, and a titled panel for each name."""
    count = len(names)
    style.require_room(ax, names)
    across = _panels_across(names)
    if ax is None:
        height = (1.6 if across < 3 else 1) + 1.45 * math.ceil(count / across)
        figure = style.new_figure(min(style.WIDTH, 1.5 + 2.75 * across), height)
        axes = style.panels(figure, count, across, wspace=0.1)
    else:
        axes = [style.one_panel(ax)]
    for panel, title in zip(axes, style.labels(names, _TITLES // max(across, 2)), strict=True):
        panel.set_title(title, fontsize="small", pad=15)
    for panel in axes[::across]:
        panel.set_ylabel("Density", fontsize="small")
    return figure if ax is None else ax, axes


def _panels_across(names: list[str]) -> int:
    """Four panels make a square, and long titles leave room for one fewer in a row."""
    if len(names) == 4:
        return 2
    across = 3 if len(names) <= _FEW_PANELS else 4
    if across * max(map(len, names)) > _TITLES:
        across -= 1
    return min(across, len(names))


def _about_prior(one: data.Updating, alpha: float) -> str:
    if one.prior is None or one.prior.interval is None:
        return "flat prior"
    if one.prior.at_zero:
        return f"P(0): {marks.probability(one.prior.at_zero)} → {marks.probability(one.posterior.at_zero)}"
    low, high = (marks.roughly(end) for end in one.prior.interval)
    return f"prior {marks.coverage(alpha)} ≈ {low} to {high}"


def _about_scale(prior: ScalePrior | None) -> str:
    if prior is None:
        return "prior not drawn"
    return style.label(prior, 36) if prior.proper else "improper prior"


def _updating(ax: Axes, one: data.Updating, about_prior: str) -> None:
    grid = one.grid
    after = one.posterior
    ax.plot(grid, after.density, color=style.BLUE, linewidth=1.3)
    if after.interval:
        inside = (grid >= after.interval[0]) & (grid <= after.interval[1])
        ax.fill_between(grid, after.density, where=inside, color=style.SKY, alpha=0.45, linewidth=0)
    top = after.density.max()
    if one.prior:
        ax.plot(grid, one.prior.density, "--", color=style.RED, linewidth=1.3, zorder=3)
        top = max(top, min(one.prior.density.max(), 3 * top or np.inf))
    spike: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "solid_capstyle": "butt", "zorder": 4}
    for shape, colour, marker, width in ((one.prior, style.RED, "", 3.5), (after, style.BLUE, "^", 1.5)):
        if shape and shape.at_zero and grid[0] <= 0 <= grid[-1]:
            (line,) = ax.plot([0, 0], [0, shape.at_zero], c=colour, lw=width, marker=marker, **spike)
            line.set(clip_on=False, markevery=[1], markersize=5)
    # Beside a spike, a slab that holds little of the probability must look small.
    ax.set(xlim=grid[[0, -1]], ylim=(0, 1.08 * (top or 1.0) / max(1 - after.at_zero, 0.25)))
    ax.annotate(about_prior, (0.5, 1), (0, 4), ax.transAxes, "offset points", ha="center", size=7.5, c=style.GREY)
    marks.few_ticks(ax, 5)
    marks.without_heights(ax)
