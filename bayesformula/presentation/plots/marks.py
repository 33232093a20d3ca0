"""Pieces that several plots draw."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from bayesformula.arrays import Floats
from bayesformula.presentation.plots.style import GREY

Handle: TypeAlias = Artist | tuple[Artist, ...]

_NOTE_POINTS = 8
_CHARACTERS_PER_INCH = 16  # at that size


def percent(alpha: float) -> str:
    """An interval's probability, such as ``95%``."""
    return f"{100 * (1 - alpha):.10g}%"


def figures(value: float, digits: int = 3) -> str:
    """A number to some significant figures, with a true minus sign as on the axes."""
    whole = 10 ** (digits - 1) - 0.05 <= abs(value) < 1e6
    return (f"{value:.0f}" if whole else f"{value:#.{digits}g}" if value else "0").replace("-", "−")


def sample_note(shown: int, n: int) -> str:
    """What to say where not every row is drawn."""
    return f"Points: {shown:,} of {n:,} rows, a random sample and the extremes." if shown < n else ""


def note(under: Axes | Figure, *sentences: str) -> None:
    """Small print below a figure, or below the label of a panel's x axis."""
    text = " ".join(filter(None, sentences))
    if not text:
        return
    if isinstance(under, Figure):
        lines = textwrap.fill(text, int(_CHARACTERS_PER_INCH * under.get_figwidth()))
        under.supxlabel(lines, x=0.01, ha="left", fontsize=_NOTE_POINTS, color=GREY)
        return
    lines = textwrap.fill(text, max(30, int(_CHARACTERS_PER_INCH * 0.85 * _inches(under)[0])))
    place: dict[str, Any] = {"xycoords": under.xaxis.label, "textcoords": "offset points", "ha": "center"}
    under.annotate(lines, (0.5, 0), (0, -5), va="top", fontsize=_NOTE_POINTS, color=GREY, **place)


def legend(over: Axes | Figure, entries: Mapping[str, Handle]) -> None:
    """A key above a figure or a panel, where it hides nothing."""
    width = over.get_figwidth() if isinstance(over, Figure) else _inches(over)[0]
    fits = sum(len(text) + 7 for text in entries) < 15 * width
    options: dict[str, Any] = {
        "frameon": False,
        "fontsize": "small",
        "handlelength": 1.6,
        "columnspacing": 1.4,
    }
    options["ncols"] = len(entries) if fits else max(1, int(15 * width / (max(map(len, entries)) + 7)))
    if isinstance(over, Figure):
        over.legend(entries.values(), entries, loc="outside upper center", **options)
    else:
        over.legend(entries.values(), entries, loc="lower center", bbox_to_anchor=(0.5, 1), **options)


def side_legend(
    ax: Axes, handles: Sequence[Handle], names: Sequence[str], title: str | None = None
) -> Artist:
    """A key to the right of a panel."""
    small: dict[str, Any] = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}
    return ax.legend(
        handles, names, title=title, loc="upper left", bbox_to_anchor=(1, 1), alignment="left", **small
    )


def dots(ax: Axes, x: Floats, y: Floats, colour: str, among: int | None = None, **options: Any) -> Artist:
    """A cloud of rows, finer and fainter the more of them there are."""
    crowding = np.log10(max(among or len(x), 10))
    size, opacity = np.interp(crowding, [1.5, 3.6], [4.2, 2.2]), np.interp(crowding, [1.5, 3.6], [0.8, 0.35])
    options = {"marker": "o", "alpha": opacity, "rasterized": len(x) > 1000, **options}
    return ax.plot(x, y, linestyle="", color=colour, markersize=size, markeredgewidth=0, **options)[0]


def label_rows(ax: Axes, names: Sequence[str]) -> float:
    """Name the rows 0, 1, … from the top down, in type small enough to fit. Returns its size."""
    size = min(FontProperties(size="small").get_size_in_points(), 0.8 * 72 * _inches(ax)[1] / len(names))
    ax.set_yticks(range(len(names)), names)
    ax.tick_params(axis="y", length=0, labelsize=size)
    ax.set_ylim(len(names) - 0.4, -0.6)
    return float(size)


def label_points(ax: Axes, x: Floats, y: Floats, names: Sequence[str]) -> None:
    """Write each name beside its point, on the roomier side, moving down any that would collide."""
    width, height = _inches(ax)
    ax.autoscale_view()
    places, line = ax.transLimits.transform(np.column_stack([x, y])), 0.15 / height
    boxes: list[tuple[float, float, float]] = []  # left, right and middle, as shares of the panel
    for j in np.argsort(-np.abs(places[:, 1] - 0.5)):
        (across, up), length = places[j], (0.075 * len(names[j]) + 0.1) / width
        side = 1 if across + length < 1 and across < 0.75 else -1
        left, right = sorted([across, across + side * length])
        level, step = up, -line / 4 if up > 0.5 else line / 4
        while any(left < b and a < right and abs(level - middle) < line for a, b, middle in boxes):
            level += step
        boxes.append((left, right, level))
        ax.annotate(
            names[j],
            (x[j], y[j]),
            (across + side * 0.07 / width, level),
            textcoords="axes fraction",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=_NOTE_POINTS,
            arrowprops=None
            if level == up
            else {"arrowstyle": "-", "color": GREY, "lw": 0.5, "shrinkA": 0, "relpos": (side < 0, 0.5)},
        ).set_in_layout(False)


def few_ticks(ax: Axes, most: int = 4) -> None:
    """Numbers along the x axis that stay apart in a narrow panel."""
    ax.xaxis.set_major_locator(ticker.MaxNLocator(most, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="x", scilimits=(-3, 4))


def without_heights(ax: Axes) -> None:
    """Drop the y axis of a density, whose numbers tell nothing."""
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def _inches(ax: Axes) -> tuple[float, float]:
    box = ax.get_window_extent()
    return box.width / ax.figure.dpi, box.height / ax.figure.dpi
