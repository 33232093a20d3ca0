"""What a name in a formula means when it is not a column: a function or a constant, ours or the caller's."""

import copy
import inspect
import sys
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts

from bayesformula.design.columns import composed
from bayesformula.design.functions import CONSTANTS, FUNCTIONS, SMOOTHS

ABSENT = object()
_MODULES: dict[str, object] = {"np": np, "pd": pd, "contr": TRANSFORMS["contr"]}
# Their log, scale or Treatment, imported for other work, must not change what a formula means.
_LIBRARIES = {"cmath", "formulaic", "math", "numpy", "patsy", "scipy", "sklearn", "statistics", "statsmodels", "sympy"}


def _timestamp(*parts: Any) -> pd.Timestamp:
    """Call ``pd.Timestamp`` without its named arguments, of which ``tz`` can be a path that pandas opens."""
    return pd.Timestamp(*parts)


_NOT_UFUNCS = "where clip round around sinc i0 nan_to_num isclose mean median quantile percentile std var min max sum"
#: NumPy's elementwise functions and summaries, by their own names.
NUMPY: Mapping[str, Any] = {
    **{name: one for name, one in vars(np).items() if isinstance(one, np.ufunc) and not one.signature},
    **{name: vars(np)[name] for name in _NOT_UFUNCS.split()},
}
#: Every function that a `ClosedScope` offers, by the name that a formula gives it.
CLOSED: Mapping[str, Any] = {
    **FUNCTIONS,
    **{f"np.{name}": function for name, function in NUMPY.items()},
    **{f"contr.{name}": one for name, one in vars(_MODULES["contr"]).items() if not name.startswith("_")},
    **{"pd.Timestamp": _timestamp, "pd.Timedelta": pd.Timedelta, "pd.cut": pd.cut},
}


class ClosedScope(dict[str, object]):
    """The names of an untrusted formula: these, and those of `CLOSED`. A dot is part of a name, and opens nothing."""


class StoredFormula(str):
    """The text of a formula from an untrusted file. Wherever it is passed, it is read in its own closed `scope`."""

    scope: ClosedScope


def caller_scope() -> Mapping[str, object]:
    """The variables of the first stack frame outside the package."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] == "bayesformula":
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def resolve(name: str, scope: Mapping[str, object], *, called: bool) -> Any:
    """The function or constant that a dotted name stands for, or `ABSENT`. Constants are copied."""
    if isinstance(scope, ClosedScope):
        theirs = scope.get(name, ABSENT)
        ours = CLOSED.get(name, CONSTANTS.get(name, ABSENT))
    else:
        theirs = _follow(name, scope)
        ours = FUNCTIONS.get(name, _follow(name, _MODULES | CONSTANTS))
    if name in SMOOTHS and (callable(theirs) or not called):  # such short names are often the user's own
        ours = ABSENT
    if callable(theirs):
        return ours if ours is not ABSENT and _is_from_library(theirs) else theirs
    if called:
        return ours if callable(ours) else ABSENT
    return composed(copy.deepcopy(theirs)) if _is_constant(theirs) else ours


def is_in_module(name: str, scope: Mapping[str, object]) -> bool:
    """Whether a dotted name, such as ``np.sqrt``, starts with a module and exists in it."""
    root = name.partition(".")[0]
    if isinstance(scope, ClosedScope):
        return root != name and (name in scope or name in CLOSED)
    return any(
        inspect.ismodule(space.get(root)) and root != name and _follow(name, space) is not ABSENT
        for space in (scope, _MODULES)
    )


def _follow(name: str, space: Mapping[str, object]) -> Any:
    if name in space:
        return space[name]
    root, *attributes = name.split(".")
    value = space.get(root, ABSENT)
    for attribute in attributes:
        if value is ABSENT or isinstance(value, pd.DataFrame | pd.Series):
            return ABSENT
        value = getattr(value, attribute, ABSENT)
    return value


def _is_from_library(function: object) -> bool:
    module = getattr(function, "__module__", None) or type(function).__module__
    return module.partition(".")[0] in _LIBRARIES


def _is_constant(value: object) -> bool:
    """Scalars, and collections such as knots. One that stands in for a column is caught when evaluated."""
    return pd.api.types.is_scalar(value) or isinstance(value, list | tuple | range | dict | np.ndarray | Contrasts)
