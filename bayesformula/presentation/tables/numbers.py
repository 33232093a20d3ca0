"""Numbers as cells: at least three significant figures, and no rounding that changes their meaning."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from bayesformula.presentation.tables.table import Number
from bayesformula.printing import exp_text

if TYPE_CHECKING:
    import pandas as pd

UNDEFINED = Number("n/a")

_FIXED = range(-3, 7)  # the powers of ten that are written without an exponent
_MOST_FIGURES = 17  # that a float has
_PADDED_FIGURES = 8  # beyond which digits are not added merely to line up


def number(value: float) -> Number:
    """One value, to three significant figures."""
    return aligned([value])[0]


def aligned(values: Iterable[float], spreads: Iterable[float] | None = None) -> list[Number]:
    """Values with one number of decimals, as far as their sizes allow.

    Each also reaches the second figure of its spread, so that 1000000.41 ± 0.02 is not shown as 1000000.
    """
    values = [float(value) for value in values]
    spreads = [0.0] * len(values) if spreads is None else spreads
    places = [_places(value, spread) for value, spread in zip(values, spreads, strict=True)]
    shared = max((own for _, own in places if own <= 2 - _FIXED.start), default=0)
    return [_written(value, *own, shared) for value, own in zip(values, places, strict=True)]


def whole(value: float) -> Number:
    """A count."""
    return fixed(value, 0)


def fixed(value: float, decimals: int) -> Number:
    """A value whose scale is known, such as r_hat or a log Bayes factor."""
    return UNDEFINED if math.isnan(value) else Number(f"{value:z.{decimals}f}", float(value))


def probability(value: float, certain: bool = False, decimals: int = 3) -> Number:
    """Only a probability that is `certain`, by construction, is shown as 0 or 1."""
    least = 10.0**-decimals
    if not certain and (value < least or value > 1 - least):
        return Number(f"<{least:.{decimals}f}" if value < 0.5 else f">{1 - least:.{decimals}f}", float(value))
    return fixed(value, decimals)


def bayes_factor(log: float) -> Number:
    """exp(`log`), also beyond the range of a float."""
    if math.isnan(log):
        return UNDEFINED
    return Number(exp_text(log), math.exp(log) if abs(log) < 700 else None)


def percent(share: float) -> str:
    """Such as ``97.5%``, with every digit that tells it from 100%."""
    return f"{100 * share:.14g}%"


def spread(sd: float, lower: float, upper: float) -> float:
    """For `aligned`. The interval gives the scale where heavy tails leave no sd."""
    return sd if math.isfinite(sd) else (upper - lower) / 4


def estimate_columns(frame: "pd.DataFrame", alpha: float) -> dict[str, Sequence[Number]]:
    """The columns of a ``summary_frame``, under their printed headings."""
    mean, sd, lower, upper, p_positive = (
        frame[name].tolist() for name in ("mean", "sd", "lower", "upper", "p_positive")
    )
    n = len(mean)
    cells = aligned([*mean, *sd, *lower, *upper], [*map(spread, sd, lower, upper)] * 4)
    headings = ["mean", "sd", percent(alpha / 2), percent(1 - alpha / 2)]
    columns: dict[str, Sequence[Number]] = {name: cells[j * n : (j + 1) * n] for j, name in enumerate(headings)}
    return columns | {"P(>0)": [probability(p) for p in p_positive]}


def _places(value: float, spread: float) -> tuple[int, int]:
    """The power of ten of the first figure, and the decimals that are needed."""
    if not value or not math.isfinite(value):
        return 0, 0
    first = _power(value)
    needed = max(2 - first, 1 - _power(spread)) if 0 < spread < math.inf else 2 - first
    return first, min(needed, _MOST_FIGURES - 1 - first)


def _power(value: float) -> int:
    """After rounding, so that 9.996 counts as 10.0."""
    return int(f"{value:.2e}".partition("e")[2])


def _written(value: float, first: int, needed: int, shared: int) -> Number:
    if math.isnan(value):
        return UNDEFINED
    if first in _FIXED or (first > 0 and needed >= 0):
        return Number(f"{value:z.{max(needed, min(shared, _PADDED_FIGURES - 1 - first), 0)}f}", value)
    return Number(f"{value:.{first + needed}e}", value)
