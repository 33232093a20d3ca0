"""Polynomial and spline bases. Each learns its knots or moments once, into `_state`, and replays them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS, stateful_transform

from bayesformula.arrays import Floats

# mypy: disable-error-code="untyped-decorator"

TransformState = dict[str, Any]
_WIDEST = 1000  # columns; a larger df is a slip, and would exhaust memory before it was noticed


@dataclass(frozen=True, eq=False)
class Basis:
    """Labelled columns. If they sum to one they span the intercept, and the first gives way to it."""

    values: Floats
    labels: tuple[object, ...]
    spans_intercept: bool = False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.values, dtype=dtype)

    def __getitem__(self, key: Any) -> Any:
        return self.values[key]


@dataclass(frozen=True, eq=False)
class Declared:
    """Values that a formula declares to be a factor, with its wishes for their order and coding."""

    values: Any
    contrasts: Any = None
    order: Any = None
    first: Any = None
    ordered: bool = False


@stateful_transform
def poly(x: Any, degree: int = 1, *, raw: bool = False, _state: TransformState) -> Basis:
    """Orthogonal polynomials, or plain powers."""
    x = _checked(x, degree, "degree", _state)
    values = np.asarray(TRANSFORMS["poly"](x, int(degree), raw=raw, _state=_state))
    start = 0 if raw else 1  # formulaic's labels
    return Basis(values, tuple(range(start, start + int(degree))))


@stateful_transform
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    _state: TransformState,
    **options: Any,
) -> Basis:
    """B-splines, whose end pieces carry on beyond the data. Takes R's arguments and formulaic's."""
    x = _checked(x, degree if df is None else df, "df", _state)
    options = {"include_intercept": intercept, "extrapolation": "extend", **options}
    if Boundary_knots is not None:
        options["lower_bound"], options["upper_bound"] = sorted(Boundary_knots)
    low = options.get("lower_bound")
    high = options.get("upper_bound")
    knots = None if knots is None else np.sort(np.ravel(knots)).tolist()
    if "knots" not in _state:  # knots are placed among the values inside the bounds
        inside = x[(x >= (-np.inf if low is None else low)) & (x <= (np.inf if high is None else high))]
        TRANSFORMS["bs"](inside, df, knots, degree, _state=_state, **options)
        _check_knots(_state["knots"])
    columns = TRANSFORMS["bs"](x, df, knots, degree, _state=_state, **options)
    return _from_columns(columns, options["include_intercept"])


@stateful_transform
def ns(
    x: Any, df: int | None = None, knots: Any = None, *, Boundary_knots: Any = None, _state: TransformState
) -> Basis:
    """Natural cubic splines: B-splines with no curvature at the boundary knots, and straight beyond them."""
    from scipy.interpolate import BSpline

    x = _checked(x, 1 if df is None else df, "df", _state)
    if "knots" not in _state:
        low, high = (x.min(), x.max()) if Boundary_knots is None else sorted(Boundary_knots)
        if knots is None:
            knots = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, int(df or 1) + 1)[1:-1])
        _state["knots"] = np.r_[[low] * 4, np.sort(np.ravel(knots)), [high] * 4]
        _check_knots(_state["knots"])
        if _state["knots"][4] == low or _state["knots"][-5] == high:
            raise ValueError("a knot falls on the edge of the data; give fewer df, or the knots themselves")
    knots = _state["knots"]
    without_first = np.eye(len(knots) - 4)[:, 1:]
    curvature = BSpline(knots, without_first, 3)(knots[[0, -1]], nu=2)
    free = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    spline = BSpline(knots, without_first @ free, 3)
    inside = np.clip(x, knots[0], knots[-1])
    values = spline(inside) + (x - inside)[:, None] * spline(inside, nu=1)
    return Basis(values, tuple(range(1, values.shape[1] + 1)))


@stateful_transform
def cr(x: Any, df: int | None = None, *, _state: TransformState, **options: Any) -> Basis:
    """Natural cubic regression splines, as in mgcv."""
    return _cubic("cr", x, df, _state, options)


@stateful_transform
def cc(x: Any, df: int | None = None, *, _state: TransformState, **options: Any) -> Basis:
    """Cyclic cubic regression splines, as in mgcv."""
    return _cubic("cc", x, df, _state, options)


def _cubic(name: str, x: Any, df: int | None, state: TransformState, options: dict[str, Any]) -> Basis:
    x = _checked(x, 1 if df is None else df - 1, "df", state)
    columns = TRANSFORMS[name](x, df=df, _state=state, **options)
    return _from_columns(columns, options.get("constraints") is None)


def _from_columns(columns: Any, spans_intercept: bool) -> Basis:
    return Basis(np.column_stack(list(columns.values())), tuple(columns), spans_intercept)


def _checked(x: Any, size: Any, argument: str, state: TransformState) -> Floats:
    values = np.asarray(x)
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise ValueError("its first argument must be one column of numbers")
    if np.ndim(size) or size != int(size) or not 0 <= size <= _WIDEST:
        raise ValueError(f"{argument} must be a whole number, at most {_WIDEST}")
    if not state.get("checked") and (distinct := len(np.unique(values))) <= size:
        raise ValueError(f"there are only {distinct} distinct values, so {argument} must be lower")
    state["checked"] = True
    return values.astype(float)


def _check_knots(knots: Any) -> None:
    if (np.diff(knots) < 0).any():
        raise ValueError(f"the knots must lie within the range of the data, {knots[0]:g} to {knots[-1]:g}")
