"""The response along one variable, over the data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesformula.analysis import plot_rows
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model
from bayesformula.presentation.plots import marks, style

_MOST_STRANDS = 2 * len(style.PALETTE)
_MOST_NAMED = 60


def effect(model: Model, variable: str, by: str | None, alpha: float, ax: Axes | None) -> Figure:
    from bayesformula.analysis.effects import effect_curve

    curve = effect_curve(model, variable, by, alpha)
    strands = plot_rows.strands(curve, by)
    if len(strands) > _MOST_STRANDS:
        raise BayesFormulaError(
            f"by={by!r} has {len(strands)} levels, more than the {_MOST_STRANDS} that one plot can tell apart. "
            f"Leave it out, or see slopes() and marginal_means() with by={by!r}."
        )
    points = plot_rows.effect_points(model, curve, variable, by)
    draw = _along_number if model.spec.variables[variable] is None else _across_levels
    ax, key = draw(ax, strands, points, variable, style.label(model.spec.response))
    entries = dict(
        zip(
            [f"Mean, {marks.percent(alpha)} interval", f"{marks.percent(alpha)} of new rows"],
            key,
            strict=True,
        )
    )
    data = "Partial residuals" if points.partial else "Data"
    if by is not None:  # the key to the strands must outlive the second legend
        _name_strands(ax, by, [strand[by].iloc[0] for strand in strands])
    marks.legend(
        ax, entries | {data: Line2D([], [], color=style.GREY, marker="o", markersize=3.5, linestyle="")}
    )
    marks.note(
        ax,
        "Other numbers are at their means and other factors averaged; each point is the line plus a row's residual."
        * points.partial,
        "Group effects are zero." * bool(model.spec.groups),
        "New rows have weight 1." * model.design.weighted,
        marks.sample_note(len(points.y), model.design.n),
    )
    return style.finished(ax)


def _look(j: int) -> tuple[str, Any, Any]:
    """A strand's colour, marker and dashes."""
    return tuple(options[j % len(options)] for options in (style.PALETTE, style.MARKERS, style.DASHES))  # type: ignore[return-value]


def _along_number(
    ax: Axes | None, strands: list[pd.DataFrame], points: plot_rows.EffectPoints, variable: str, response: str
) -> tuple[Axes, list[Artist | tuple[Artist, ...]]]:
    ax, alone = style.one_panel(ax, height=4.6), len(strands) == 1
    for j, strand in enumerate(strands):
        (colour, marker, dashes), x, own = _look(j), strand[variable].to_numpy(float), points.strand == j
        if alone:
            ax.fill_between(
                x, strand["obs_ci_lower"], strand["obs_ci_upper"], color=colour, alpha=0.1, linewidth=0
            )
        else:  # several wide bands would be mud
            ax.plot(
                x, strand[["obs_ci_lower", "obs_ci_upper"]].to_numpy(), color=colour, alpha=0.5, linewidth=0.6
            )
        ax.fill_between(
            x,
            strand["mean_ci_lower"],
            strand["mean_ci_upper"],
            color=colour,
            alpha=0.3 if alone else 0.2,
            linewidth=0,
        )
        marks.dots(ax, points.x[own], points.y[own], style.GREY if alone else colour, len(own), marker=marker)
        ax.plot(x, strand["mean"], color=colour, linestyle=dashes, linewidth=1.8, zorder=3)
    ax.set(xlabel=style.label(variable, 60), ylabel=response)
    colour = style.BLUE if alone else style.GREY
    wide = (
        Patch(color=colour, alpha=0.1, linewidth=0) if alone else Line2D([], [], color=colour, linewidth=0.6)
    )
    return ax, [
        (Patch(color=colour, alpha=0.3, linewidth=0), Line2D([], [], color=colour, linewidth=1.8)),
        wide,
    ]


def _across_levels(
    ax: Axes | None, strands: list[pd.DataFrame], points: plot_rows.EffectPoints, variable: str, response: str
) -> tuple[Axes, list[Artist | tuple[Artist, ...]]]:
    names = style.labels(strands[0][variable], 30)
    upright = len(names) * (max(map(len, names)) + 2) <= 64 or len(names) > _MOST_NAMED
    ax = style.one_panel(
        ax, height=4.6 if upright else max(3.5, 1.8 + style.ROW * len(names) * len(strands) ** 0.5)
    )
    lines, turn = (ax.vlines, 1) if upright else (ax.hlines, -1)
    slot, jitter = 0.8 / len(strands), np.random.default_rng(0).uniform(-0.25, 0.25, len(points.x))
    weight = min(1.0, 30 / (len(names) * len(strands))) ** 0.6
    for j, strand in enumerate(strands):
        (colour, marker, _), own = _look(j), points.strand == j
        shift = (j - (len(strands) - 1) / 2) * slot
        at, cloud = np.arange(len(names)) + shift, (points.x + shift + slot * jitter)[own]
        lines(
            at, strand["obs_ci_lower"], strand["obs_ci_upper"], color=colour, alpha=0.15, linewidth=9 * weight
        )
        marks.dots(
            ax,
            *(cloud, points.y[own])[::turn],
            style.GREY if len(strands) == 1 else colour,
            4 * len(own),
            marker=marker,
        )
        lines(
            at, strand["mean_ci_lower"], strand["mean_ci_upper"], color=colour, linewidth=3 * weight, zorder=3
        )
        ax.plot(
            *(at, strand["mean"])[::turn],
            marker,
            color=colour,
            markerfacecolor="white",
            markersize=6 * weight,
            markeredgewidth=1.4 * weight,
            zorder=4,
        )
    title = style.label(variable, 40)
    if not upright:
        marks.label_rows(ax, names)
    elif len(names) <= _MOST_NAMED:
        ax.set_xlim(-0.6, len(names) - 0.4)
        ax.set_xticks(range(len(names)), names)
    else:
        ax.set_xticks([0, len(names) - 1], [names[0], names[-1]])
        title = f"{title}: {len(names):,} levels in order"
    ax.set(**dict(zip(("xlabel", "ylabel"), (title, response)[::turn], strict=True)))
    colour = style.BLUE if len(strands) == 1 else style.GREY
    mean = Line2D([], [], color=colour, linewidth=3, marker="o", markerfacecolor="white", markeredgewidth=1.4)
    return ax, [mean, Patch(color=colour, alpha=0.15, linewidth=0)]


def _name_strands(ax: Axes, by: str, values: list[object]) -> None:
    looks = map(_look, range(len(values)))
    handles = [Line2D([], [], color=c, marker=m, linestyle=d, markersize=4.5) for c, m, d in looks]
    names = style.labels([f"{value:.4g}" if isinstance(value, float) else value for value in values], 22)
    key = ax.legend(
        handles,
        names,
        title=style.label(by, 22),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        alignment="left",
    )
    ax.add_artist(key).set_clip_on(False)
