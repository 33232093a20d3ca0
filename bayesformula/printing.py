"""What the package prints: short forms of numbers and of the objects that describe a model, and the progress bar."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from numbers import Real
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

_QUIET_SECONDS = 2


def exp_text(log_value: float) -> str:
    """Write exp(`log_value`) to three significant figures, also beyond the range of a float."""
    if not math.isfinite(log_value):
        return f"{np.exp(log_value):g}"
    if math.log(1e-3) <= log_value < math.log(99_999.5):
        value = math.exp(log_value)
        return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"
    exponent = math.floor(log_value / math.log(10))
    digits = round(10 ** (log_value / math.log(10) - exponent), 2)
    return f"1.00e{exponent + 1:+03d}" if digits == 10 else f"{digits:.2f}e{exponent:+03d}"


class Part(NamedTuple):
    """One part of a model in a report: as the package writes it, and in sentences."""

    name: str
    code: list[str]
    words: list[str]


class Described:
    """A dataclass that prints as its call, with long values abridged and idle options left out."""

    def __repr__(self) -> str:
        this: Any = self
        shown = [
            f"{field.name}={_abridged(value)}"
            for field in fields(this)
            if field.repr
            and (value := getattr(self, field.name)) is not None
            and not (field.kw_only and type(value) is type(field.default) and value == field.default)
            and not (value is True and field.default is True)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def heading(*priors: object) -> str:
    """Names priors in a frame's corner, briefly enough that pandas still prints all the columns."""
    whole = ", ".join(map(str, priors))
    families = dict.fromkeys(getattr(prior, "in_brief", type(prior).__name__) for prior in priors)
    return f"under {whole if len(whole) <= 24 else ', '.join(families)}"


def is_from_scipy(value: object) -> bool:
    """Whether it is any kind of distribution of ``scipy.stats``, usable or not."""
    return any(kind.__module__.startswith("scipy.stats") for kind in type(value).__mro__)


def scipy_call(given: Any) -> str:
    """Write a distribution of ``scipy.stats`` on one line, with short numbers."""
    if not hasattr(given, "dist"):  # only a frozen one would print as an address
        line = " ".join(re.sub(r",?\n *(?=[\])])|(?<=[\[(])\n *", "", str(given)).split())
        return re.sub(r"\d+\.\d*(e[-+]\d+)?", lambda number: _short(float(number[0])), line)
    arguments = [*map(_short, given.args), *(f"{name}={_short(value)}" for name, value in given.kwds.items())]
    return f"stats.{given.dist.name}({', '.join(arguments)})"


def _short(value: Any) -> str:
    return str(value) if np.ndim(value) else f"{value:.4g}"


def _abridged(value: object) -> str:
    if is_from_scipy(value):
        return scipy_call(value)
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{float(value):.0f}" if 1000 <= abs(float(value)) < 1e9 else f"{float(value):.3g}"
    if isinstance(value, Mapping):
        items = [f"{key!r}: {_abridged(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}" if len(items) <= 4 else f"<{len(items)} values>"
    shape = np.asarray(value).shape
    if len(shape) == 1 and shape[0] <= 4:
        return "[" + ", ".join(map(_abridged, np.asarray(value).tolist())) + "]"
    if shape:
        return f"<{shape[0]} values>" if len(shape) == 1 else f"<{shape[0]}x{shape[1]} matrix>"
    return repr(value)


class _Bar(tqdm):  # type: ignore[misc]
    """A bar of text, which a notebook shows too, and with no need of widgets."""

    monitor_interval = 0  # no thread outlives the bar


# tqdm's own lock comes from multiprocessing, and making it would fix the program's start method.
_Bar.set_lock(RLock())


@contextmanager
def progress_bar(wanted: bool | None, description: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """A function of the steps newly done and those now planned.

    By default the bar shows once work has lasted two seconds, in a terminal or notebook only.
    """
    delay = 0 if wanted else _QUIET_SECONDS
    with _Bar(desc=description, unit=unit, disable=not _shown(wanted), delay=delay, leave=False, miniters=0) as bar:

        def advance(done: int, planned: int) -> None:
            bar.total = planned
            bar.update(done)

        yield advance


def _shown(wanted: bool | None) -> bool:
    stream = sys.stderr
    if stream is None or getattr(stream, "closed", False):  # as in a windowed program or a service
        return False
    if wanted is not None:
        return wanted
    in_notebook = type(stream).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(stream, "isatty") and stream.isatty())
