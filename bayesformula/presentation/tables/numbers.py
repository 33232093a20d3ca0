"""Numbers as cells: at least three significant figures, and no rounding that changes their meaning."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from bayesformula.arguments import count
from bayesformula.printing import exp_text

if TYPE_CHECKING:
    import pandas as pd


class Number(NamedTuple):
    """A number as it is shown, and the value that CSV holds in its place, if there is one."""

    text: str
    value: float | None = None
    on_point: bool = True  # whether it lines up with its column's decimal points


Cell: TypeAlias = str | Number
Writer: TypeAlias = Callable[[float, float, int | None], Number]

UNDEFINED = Number("n/a")

_FIXED = range(-4, 7)  # the powers of ten that are written without an exponent
_MOST_FIGURES = 17  # that a float has
_MOST_ZEROS = 15  # beyond which even a paper's table is better read with an exponent
_NEGLIGIBLE = 1e-3  # of the spread


def number(value: float, spread: float = 0.0, digits: int | None = None) -> Number:
    """Show `digits` decimals, or else three significant figures and on to the third of the `spread`.

    So 1000000.4123 ± 0.0213 is not shown as 1000000.
    """
    if digits is not None:
        return fixed(value, digits)
    value = float(value)
    if math.isnan(value):
        return UNDEFINED
    if not value or math.isinf(value):
        return Number(f"{value:z.0f}", value)
    first = _power(value)
    last = min(first, _power(spread)) - 2 if 0 < spread < math.inf else first - 2
    last = max(last, first + 1 - _MOST_FIGURES)
    if first in _FIXED or last <= 0 < first:
        return Number(f"{value:.{max(-last, 0)}f}", value)
    return Number(f"{value:.{first - last}e}", value)


def without_exponent(value: float, spread: float, digits: int | None) -> Number:
    """Write a `number` out in full, as journals do. One that is tiny beside its `spread` gets no more decimals."""
    if digits is None and abs(value) < _NEGLIGIBLE * spread < math.inf and _power(spread) > -_MOST_ZEROS:
        digits = max(2 - _power(spread), 0)
    shown = number(value, spread, digits)
    if "e" in shown.text and abs(_power(value)) <= _MOST_ZEROS:
        return shown._replace(text=f"{Decimal(shown.text):f}")
    return shown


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
    """exp(`log`), also beyond the range of a float. They differ too widely in size to line up on a point."""
    if math.isnan(log):
        return UNDEFINED
    return Number(exp_text(log), math.exp(log) if abs(log) < 700 else None, on_point=False)


def percent(share: float) -> str:
    """Write a share such as ``97.5%``, with every digit that tells it from 100%."""
    return f"{100 * share:.14g}%"


def estimate_columns(
    frame: "pd.DataFrame", alpha: float, digits: int | None = None, median: bool = False, write: Writer = number
) -> dict[str, Sequence[Number]]:
    """Return a frame's means, sds and intervals under their headings, or its medians and intervals.

    Each row has the decimals of its sd, or else of its interval. A frame without sds holds ratios, whose intervals can
    be far wider than they are.
    """
    digits = None if digits is None else count(digits, "digits", 0, 30)
    widths = frame["upper"] - frame["lower"]
    if "sd" in frame:
        spreads = frame["sd"].where((frame["sd"] < math.inf) & (not median), widths / 4)
    else:
        spreads = widths.clip(upper=frame["median"])
    headings = {"median": "median"} if median else {"mean": "mean", "sd": "sd"}
    headings |= {"lower": percent(alpha / 2), "upper": percent(1 - alpha / 2)}
    return {heading: list(map(write, frame[name], spreads, repeat(digits))) for name, heading in headings.items()}


def with_true_minus(text: str) -> str:
    """Replace the hyphen of a number that is typeset. An exponent keeps its own."""
    return re.sub(r"(?<!e)-", "−", text)


def _power(value: float) -> int:
    """Return the power of ten after rounding, so that 9.996 counts as 10.0."""
    return int(f"{value:.2e}".partition("e")[2])
