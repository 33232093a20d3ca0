"""The package's refusals and warnings, and the wording that they share."""

import difflib
import sys
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_PACKAGE = str(Path(__file__).parent)


class BayesFormulaError(ValueError):
    """A refusal. Its message names the cause and the remedy."""


class ImproperPosteriorError(BayesFormulaError):
    """The data and the prior together leave some parameter undetermined, so there is no posterior."""


class UnavailableError(BayesFormulaError, AttributeError):
    """This result lacks the attribute. ``hasattr`` gives False for it."""


class BayesFormulaWarning(UserWarning):
    """A result that stands, but needs a second look."""


class ConvergenceWarning(BayesFormulaWarning):
    """A sampled fit has an r_hat of 1.01 or more, or an ess_bulk under 400."""


def warn(message: str, category: type[BayesFormulaWarning] = BayesFormulaWarning) -> None:
    """Warn at the line of the user's code that called into the package."""
    stack = enumerate(traceback.walk_stack(sys._getframe()), start=1)
    outermost = max(level for level, (frame, _) in stack if frame.f_code.co_filename.startswith(_PACKAGE))
    warnings.warn(message, category, stacklevel=outermost + 1)


def asked() -> str:
    """The name of the public function, method or attribute through which the user's code called into the package."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    *_, outermost = (code for code in codes if code.co_filename.startswith(_PACKAGE) and code.co_name[0].isalpha())
    return f"plot.{outermost.co_name}" if outermost.co_qualname.startswith("Plots.") else outermost.co_name


class Note(NamedTuple):
    """A warning as data, so that a result can keep it and a report can show it."""

    text: str
    category: type[BayesFormulaWarning] = BayesFormulaWarning


def warn_of(notes: Iterable[Note], said: Iterable[Note] = ()) -> None:
    """Give each note as a warning, once, unless it has been `said`."""
    old = set(said)
    for note in dict.fromkeys(notes):
        if note not in old:
            warn(*note)


def quoted(values: Iterable[object], limit: int = 6) -> str:
    """The first few values, quoted for a message: ``'a', 'b' and 3 more``."""
    items = [repr(str(value)) if isinstance(value, str) else str(value) for value in values]
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def suggestion(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest of `choices`, or else lists them."""
    folded = {str(choice).strip().casefold(): str(choice) for choice in choices}
    close = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    if close:
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from {quoted(folded.values(), limit=12)}." if folded else "There is none to choose."
