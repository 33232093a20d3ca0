"""Numbers as cells: at least three significant figures, and no rounding that changes their meaning."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from bayesformula.printing import exp_text

if TYPE_CHECKING:
    import pandas as pd


class Number(NamedTuple):
    """A number as it is shown, and the value that CSV holds in its place, if there is one."""

    text: str
    value: float | None = None
    on_point: bool = True  # whether it lines up with its column's decimal points


Cell: TypeAlias = str | Number

UNDEFINED = Number("n/a")

_FIXED = range(-4, 7)  # the powers of ten that are written without an exponent
_MOST_FIGURES = 17  # that a float has


def number(value: float, spread: float = 0.0) -> Number:
    """Show three significant figures, and on to the third of the `spread`: 1000000.4123 ± 0.0213 is not 1000000."""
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


def aligned(values: Iterable[float], spread: float = 0.0) -> list[Number]:
    """Values that share a `spread`, and so their decimals, unless one is so small that it needs more."""
    return [number(value, spread) for value in values]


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


def spread(sd: float, lower: float, upper: float) -> float:
    """The interval gives the scale where heavy tails leave no sd."""
    return sd if math.isfinite(sd) else (upper - lower) / 4


def estimate_columns(frame: "pd.DataFrame", alpha: float) -> dict[str, Sequence[Number]]:
    """Return a ``summary_frame``'s mean, sd and interval under their headings. Each row has the decimals of its sd."""
    values = {name: frame[name].tolist() for name in ("mean", "sd", "lower", "upper")}
    spreads = list(map(spread, values["sd"], values["lower"], values["upper"]))
    headings = ["mean", "sd", percent(alpha / 2), percent(1 - alpha / 2)]
    return {name: list(map(number, column, spreads)) for name, column in zip(headings, values.values(), strict=True)}


def median_columns(frame: "pd.DataFrame", spreads: Iterable[float], alpha: float) -> dict[str, Sequence[Number]]:
    """Return the median and interval of quantities that may have no mean. Each row has its spread's decimals."""
    headings = {"median": "median", "lower": percent(alpha / 2), "upper": percent(1 - alpha / 2)}
    spreads = list(spreads)
    return {heading: list(map(number, frame[name], spreads)) for name, heading in headings.items()}


def with_true_minus(text: str) -> str:
    """Replace the hyphen of a number that is typeset. An exponent keeps its own."""
    return re.sub(r"(?<!e)-", "−", text)


def _power(value: float) -> int:
    """Return the power of ten after rounding, so that 9.996 counts as 10.0."""
    return int(f"{value:.2e}".partition("e")[2])
