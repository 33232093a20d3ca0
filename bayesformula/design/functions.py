"""The functions and constants that every formula may use, with the meanings that they have in R."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from bayesformula.design import bases


@dataclass(frozen=True, eq=False)
class Declared:
    """Values that a formula declares to be a factor, with its wishes for their order and coding."""

    values: Any
    contrasts: Any = None
    order: Any = None
    first: Any = None


def categorical(values: Any, contrasts: Any = None, *, levels: Any = None) -> Declared:
    declared = values if isinstance(values, Declared) else Declared(values)
    return replace(
        declared,
        contrasts=declared.contrasts if contrasts is None else contrasts,
        order=declared.order if levels is None else list(levels),
    )


def factor(values: Any, levels: Any = None) -> Declared:
    return categorical(values, levels=levels)


def relevel(values: Any, ref: Any) -> Declared:
    return replace(categorical(values), first=ref)


def cut(x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True) -> Any:
    if np.ndim(breaks) == 0:
        raise ValueError("give the break points themselves, as in cut(x, c(0, 5, 10))")
    edges = sorted(breaks)
    index = np.searchsorted(edges, x, side="left" if right else "right") - 1
    opens, closes = ["(" if right else "["] * len(edges[1:]), ["]" if right else ")"] * len(edges[1:])
    if include_lowest:
        opens[0], closes[-1] = "[", "]"
        index[np.asarray(x) == edges[0]], index[np.asarray(x) == edges[-1]] = 0, len(edges) - 2
    names = [f"{opens[i]}{edges[i]:.15g},{edges[i + 1]:.15g}{closes[i]}" for i in range(len(edges) - 1)]
    index[index == len(names)] = -1
    return pd.Series(pd.Categorical.from_codes(index, names if labels is None else labels))


def identity(x: Any) -> Any:
    return x


def combine(*values: Any) -> list[Any]:
    return [item for value in values for item in (list(value) if np.ndim(value) else [value])]


def as_numeric(x: Any) -> Any:
    if pd.Series(x).dtype.kind not in "biuf":
        raise ValueError("as.numeric takes numbers and truth values only; convert the column beforehand")
    return x * 1.0


def log(x: Any, base: Any = None) -> Any:
    return np.log(x * 1.0) if base is None else np.log(x * 1.0) / np.log(base)


def exp10(x: Any) -> Any:
    return 10.0**x


def rounded(x: Any, digits: int = 0) -> Any:
    return np.round(x, digits)


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    return np.where(test, yes, no)


def pmin(*values: Any) -> Any:
    return reduce(np.minimum, values)


def pmax(*values: Any) -> Any:
    return reduce(np.maximum, values)


# Gaps are gone before any function runs, so R's na.rm changes nothing.
def mean(x: Any, *, na_rm: bool = True) -> Any:
    return np.mean(x)


def median(x: Any, *, na_rm: bool = True) -> Any:
    return np.median(x)


def sd(x: Any, *, na_rm: bool = True) -> Any:
    return np.std(x, ddof=1)


def smallest(*values: Any, na_rm: bool = True) -> Any:
    return min(np.min(value) for value in values)


def largest(*values: Any, na_rm: bool = True) -> Any:
    return max(np.max(value) for value in values)


def operate(name: str, *operands: Any) -> Any:
    """Apply an operator as R does: arithmetic in doubles, and logic row by row."""
    if name in ("and_", "or_", "invert"):
        if any(np.asarray(operand).dtype != bool for operand in operands):
            raise ValueError("&, | and ! need true or false values, such as x > 0")
        return np.logical_not(*operands) if name == "invert" else reduce(getattr(operator, name), operands)
    if {True, False} <= {_is_text(operand) for operand in operands}:  # Python would repeat it, or say False
        raise ValueError("it mixes text with numbers")
    if name == "in":
        return pd.Series(operands[0]).isin(combine(operands[1]))
    return getattr(operator, name)(*(_doubles(operand) for operand in operands))


def _doubles(operand: Any) -> Any:
    narrow = np.ndim(operand) and getattr(getattr(operand, "dtype", None), "kind", "O") in "biuf"
    return operand.astype(float) if narrow else operand


def _is_text(operand: Any) -> bool | None:
    """Whether the values are text or numbers; None if neither."""
    first = next(iter(operand), None) if np.ndim(operand) else operand
    return True if isinstance(first, str) else False if isinstance(first, int | float | np.number) else None


FACTOR_MAKERS = (categorical, factor, relevel)
_FROM_NUMPY = ("sqrt", "exp", "exp2", "expm1", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")
_FROM_FORMULAIC = ("center", "scale", "standardize", "Treatment", "Sum", "Helmert", "Diff", "Poly")

FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in (*_FROM_NUMPY, "abs", "sign", "floor", "trunc", "sum")},
    **{name: TRANSFORMS[name] for name in _FROM_FORMULAIC},
    **{"C": categorical, "factor": factor, "as.factor": factor, "relevel": relevel, "cut": cut},
    **{"poly": bases.poly, "bs": bases.bs, "ns": bases.ns, "cr": bases.cr, "cs": bases.cr, "cc": bases.cc},
    **{"I": identity, "offset": identity, "c": combine, "as.numeric": as_numeric, "ifelse": ifelse},
    **{"log": log, "exp10": exp10, "round": rounded, "ceiling": np.ceil, "pmin": pmin, "pmax": pmax},
    **{"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "asinh": np.arcsinh},
    **{"mean": mean, "median": median, "sd": sd, "min": smallest, "max": largest, "len": len},
    **{"int": int, "float": float, "str": str, "bool": bool, "list": list, "range": range},
}
CONSTANTS: Mapping[str, object] = {
    **{"TRUE": True, "FALSE": False, "T": True, "F": False, "NULL": None, "pi": np.pi, "Inf": np.inf},
    **{"np": np, "pd": pd, "contr": TRANSFORMS["contr"]},
}
REMEDIES = {
    "lag": "Make the lagged column first, with the column's shift(); for serial errors, see noise.AR.",
    "cbind": "A model has one response: fit each on its own.",
    "interaction": "Write a:b.",
    "s": "Write a spline of fixed size, such as ns(x, df=4).",
    "Error": "Write group terms, such as (1 | id).",
    "ln": "Write log.",
}
