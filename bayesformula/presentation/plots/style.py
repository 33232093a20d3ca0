"""What all plots share: the figure, the colours, and users' labels kept as text.

A plot takes its axes from `one_panel` or `panels`, passes every word that came from a user through `label`
or `labels`, and returns `marks.finished`. Nothing here touches rcParams, so the user's own style still applies.
"""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager, pyplot
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from wcwidth import wcswidth

from bayesformula.errors import BayesFormulaError
from bayesformula.presentation.tables import escaping

# The colours of Okabe and Ito, which stay distinct under the common kinds of colour blindness.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
ORANGE = "#E69F00"
SKY = "#56B4E9"
GREY = "#707070"
LIGHT = "#E4E4E4"
PALETTE = (BLUE, RED, GREEN, PINK, ORANGE, SKY, "#444444")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("-", "--", "-.", ":")

WIDTH = 7.0  # inches: the text block of a page
ROW = 0.24  # inches for each labelled row


_off_screen = ContextVar("off_screen", default=False)


class PlotFigure(Figure):
    """A figure that a notebook shows once, and that a script can wait for."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        # When a cell ends, the inline backend shows every open figure, so one that is shown now must close.
        if "inline" in mpl.get_backend():
            pyplot.close(self)
        return {}

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()

    def show(self, warn: bool = True) -> None:
        """Call ``pyplot.show()``, which in a script waits for the windows to close."""
        pyplot.show()


@contextmanager
def off_screen() -> Iterator[None]:
    """Keep new figures from pyplot, so that they open no window and leave the user's current figure alone."""
    token = _off_screen.set(True)
    try:
        yield
    finally:
        _off_screen.reset(token)


def ink() -> Any:
    """The colour of text, which is not black in a dark style."""
    return mpl.rcParams["text.color"]


def look(j: int) -> tuple[str, Any, Any]:
    """The colour, marker and dashes of series j, which differ also when printed in grey."""
    return PALETTE[j % len(PALETTE)], MARKERS[j % len(MARKERS)], DASHES[j % len(DASHES)]


def new_figure(width: float = WIDTH, height: float = 4.0) -> Figure:
    """An empty figure with a size in inches, which lays itself out so that no text is cut off."""
    if not _off_screen.get():
        return pyplot.figure(figsize=(width, height), layout="constrained", FigureClass=PlotFigure)
    figure = Figure(figsize=(width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def panels(figure: Figure, count: int, columns: int, **options: Any) -> list[Axes]:
    """`count` axes, filling a grid row by row."""
    grid = figure.add_gridspec(math.ceil(count / columns), columns, **options)
    return [plain(figure.add_subplot(grid[j])) for j in range(count)]


def one_panel(ax: Axes | None, width: float = WIDTH, height: float = 4.0) -> Axes:
    """The user's axes, or else those of a new figure."""
    if ax is None:
        return panels(new_figure(width, height), 1, 1)[0]
    if not isinstance(ax, Axes):
        raise BayesFormulaError(
            f"ax must be one matplotlib Axes, not {type(ax).__name__}. Pass one panel, such as axes[0]."
        )
    return ax


def panel_each(
    ax: Axes | None, names: Sequence[str], across: int, width: float, height: float, **options: Any
) -> tuple[Axes | Figure, list[Axes]]:
    """Return what holds the key and the notes, and a panel for each name. The user's axes have room for one."""
    if ax is None:
        figure = new_figure(width, height)
        return figure, panels(figure, len(names), across, **options)
    if len(names) > 1:
        raise BayesFormulaError(f"ax holds one panel, not {len(names)}. Pick one, such as which={names[0]!r}.")
    return ax, [one_panel(ax)]


def plain(ax: Axes) -> Axes:
    """The axes without a box, with small numbers."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize="small")
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize("small")
    return ax


def with_fonts(drawn: Axes | Figure) -> Figure:
    """The whole figure, after giving each text in `drawn` a font that has its characters."""
    for text in drawn.findobj(Text):
        text.set_usetex(False)  # TeX would read % and _ as markup
        if not text.get_text().isascii():
            font = str(font_manager.findfont(text.get_fontproperties()))
            spare = {_family_with(c) for c in text.get_text() if c != "\n" and not _has(font, c)}
            text.set_fontfamily([*text.get_fontfamily(), *sorted(filter(None, spare))])
    figure: Any = drawn.figure
    whole: Figure = figure.figure  # the parent of a subfigure
    return whole


def label(value: object, width: int = 44) -> str:
    """`value` as text that matplotlib draws as it stands, with its middle left out beyond `width` characters.

    A character that no installed font has is written as its code, such as ``\\u7802``, since empty boxes
    would make different labels look alike.
    """
    return _literal(_shortened(_legible(value), width))


def labels(values: Iterable[object], width: int = 44) -> list[str]:
    """A `label` for each value, keeping what tells long ones apart."""
    texts = [_legible(value) for value in values]
    alike: dict[str, set[str]] = {}
    for text in texts:
        alike.setdefault(_shortened(text, width), set()).add(text)
    return [_literal(_told_apart(text, alike[_shortened(text, width)], width)) for text in texts]


def _told_apart(text: str, alike: set[str], width: int) -> str:
    if len(alike) == 1:
        return _shortened(text, width)
    width = _characters(text, width)
    head = width // 4
    shared = next(j for j in range(len(text) + 1) if len({other[j : j + 1] for other in alike}) > 1)
    resume = max(head, shared - head)
    rest = text[resume : resume + width - head - 2]
    if resume + len(rest) < len(text):
        rest += "…"
    return f"{text[:head]}…{rest}" if resume > head else text[:head] + rest


def _shortened(text: str, width: int) -> str:
    width = _characters(text, width)
    # The level tells one coefficient of a factor from the next, so the factor's name gives way first.
    level = len(text) - text.find("[") if text.endswith("]") and "[" in text else 0
    tail = max((width - 1) // 2, min(level, width - 1 - width // 6))
    return text if len(text) <= width else f"{text[: width - 1 - tail]}…{text[-tail:]}"


def _characters(text: str, width: int) -> int:
    """About how many of the text's characters fit, as East Asian ones take two places."""
    return max(4, int(width * len(text) // max(wcswidth(text), 1)))


def _legible(value: object) -> str:
    return "".join(c if c.isascii() or _family_with(c) else ascii(c)[1:-1] for c in escaping.text(str(value)))


def _literal(text: str) -> str:
    text = text.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else text
    return f" {text}" if text.startswith("_") else text  # a legend skips what starts with an underscore


@cache
def _family_with(character: str) -> str | None:
    """An installed family that has the character, upright and sans-serif for preference."""
    fonts = sorted(
        (font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name),
        key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.name),
    )
    usual = (font for font in fonts if font.style == "normal" and font.weight in (400, "normal"))
    return next((font.name for font in usual if _has(font.fname, character)), None)


def _has(path: str, character: str) -> bool:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # removed since matplotlib listed it, or a bitmap font
        return False
    return bool(font.get_char_index(ord(character)))
