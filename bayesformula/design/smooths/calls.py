"""``s()`` and ``gp()`` as a formula calls them. Each learns its basis once, into `_state`, and replays it."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import stateful_transform

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.design.bases import Declared, TransformState
from bayesformula.design.columns import Column, clean
from bayesformula.design.formula import MAX_COEFFICIENTS
from bayesformula.design.levels import find_levels, recode, unseen_level
from bayesformula.design.misreads import check_spelling, refuse_misread
from bayesformula.design.smooths import low_rank
from bayesformula.design.smooths.smooth import Smooth, SmoothBasis
from bayesformula.errors import BayesFormulaError, suggestion

# mypy: disable-error-code="untyped-decorator"

# The default k by the number of inputs. The prior decides how much of a basis is used, so they are generous.
_SPLINE_SIZES = {1: 25, 2: 60}
_WAVE_SIZES = {1: 40, 2: 60}
_ANCHORS = 300
_LARGEST = 1000  # a larger k is a slip
_FEWEST_VALUES = 4  # a curve through three is a factor in disguise
_MOST_POINTS = 10_000  # distinct ones that a basis is learned from


@stateful_transform
def s(
    *inputs: Any, k: Any = None, by: Any = None, bs: str | None = None, period: Any = None, _state: TransformState
) -> SmoothBasis:
    """A penalised cubic spline of one input, or a thin-plate spline of two."""
    points = _points(inputs, "s")
    if "smooth" not in _state:
        d = points.shape[1]
        if d not in _SPLINE_SIZES:
            raise BayesFormulaError(f"s() takes one or two inputs, not {d}. Add several smooths, as in s(x, z) + s(w).")
        if bs not in (None, "tp", "cr", "cc"):
            raise BayesFormulaError(f"s() has no basis bs={bs!r}. Leave it out, or write bs='cc' for a cyclic curve.")
        cyclic = bs == "cc" or period is not None
        if cyclic and (d > 1 or bs not in (None, "cc")):
            raise BayesFormulaError("A cyclic smooth has one input and bs='cc', as in s(hour, bs='cc', period=24).")
        size = _size(k, _SPLINE_SIZES[d], 4 if cyclic or d > 1 else 3, _state)
        _state.update(_learn_spline(points, size, _cycle(points, period) if cyclic else None))
        _learn_by(by, _state)
    return _columns(points, by, _state)


@stateful_transform
def gp(
    *inputs: Any,
    k: Any = None,
    by: Any = None,
    kernel: str = "matern",
    sd: Any = None,
    length: Any = None,
    _state: TransformState,
) -> SmoothBasis:
    """A Gaussian process of the Euclidean distance between inputs."""
    points = _points(inputs, "gp")
    if "smooth" not in _state:
        if not isinstance(kernel, str) or kernel not in low_rank.KERNELS:
            raise BayesFormulaError(f"gp() has no kernel {kernel!r}. {suggestion(kernel, low_rank.KERNELS)}")
        d = points.shape[1]
        if length is None and d not in _WAVE_SIZES:
            raise BayesFormulaError(f"gp() can learn its length for one or two inputs, not {d}. Give length=.")
        size = _size(k, _WAVE_SIZES[d] if length is None else _ANCHORS, 3, _state)
        _state.update(_learn_process(points, size, kernel, _positive(sd, "sd"), _positive(length, "length")))
        _learn_by(by, _state)
    return _columns(points, by, _state)


# Learning. All but the centring depends on the distinct inputs alone, so a row that is repeated or counted twice
# gives the same prior.


def _learn_spline(points: Floats, k: int, cycle: tuple[float, float] | None) -> TransformState:
    distinct = _distinct(points)
    d = points.shape[1]
    state: TransformState = {"range": _range(points), "lines": d if cycle is None else 0, "first_line": 1}
    if d == 2:
        state |= {"smooth": "plate", "origin": distinct.mean(axis=0), "unit": distinct.std(axis=0)}
        inputs = Smooth(state).standardised(distinct)
        state["knots"], state["weights"] = low_rank.plate_weights(inputs, k)
    else:
        origin, unit = cycle or (distinct.min(), np.ptp(distinct))
        state |= {"smooth": "cyclic" if cycle else "natural", "origin": float(origin), "unit": float(unit)}
        inputs = Smooth(state).standardised(distinct)
        # Rounding merges values that differ by round-off alone, as they may once they are wrapped.
        inputs = np.unique(inputs.round(9) if cycle is None else (inputs.round(9) % 1).round(9))[:, None]
        if len(inputs) < _FEWEST_VALUES - bool(cycle):
            raise ValueError(f"it has only {len(inputs)} clearly distinct values to bend through")
        state["knots"] = low_rank.place_knots(inputs[:, 0], k, bool(cycle))
        state["weights"] = low_rank.cubic_weights(state["knots"], bool(cycle))
    state |= {"k": min(k, len(inputs) + bool(cycle)), "complete": k >= len(inputs), "bends": state["weights"].shape[1]}

    # The penalised columns lose their straight part, and are scaled to a mean square of 1 under unit coefficients.
    smooth = Smooth(state)
    state["mean"] = smooth.standardised(points).mean(axis=0)
    plane = np.column_stack([np.ones(len(inputs)), (inputs - state["mean"]) * (cycle is None)])
    shapes = smooth.shapes(inputs)
    trend = np.linalg.lstsq(plane, shapes, rcond=None)[0]
    size = np.sqrt(np.square(shapes - plane @ trend).sum(axis=1).mean())
    state["weights"] = state["weights"] / size
    state["trend"] = trend / size
    # Then they are centred, so that the curve sums to zero over the rows.
    every = smooth.standardised(points)
    sums = (Smooth(state).shapes(every[rows]).sum(axis=0) for rows in chunks(len(every), len(state["knots"])))
    state["trend"][0] = sum(sums) / len(every)
    return state


def _learn_process(points: Floats, k: int, kernel: str, sd: float | None, length: float | None) -> TransformState:
    d = points.shape[1]
    low, high = ends = _range(points)
    state: TransformState = {"smooth": "process", "kernel": kernel, "sd": sd, "length": length, "k": k, "range": ends}
    state |= {"origin": (low + high) / 2, "unit": float((high - low).max()), "mean": np.zeros(d)}
    smooth = Smooth(state)
    inputs = smooth.standardised(_distinct(points))
    if length is None:
        state["knots"], state["weights"] = low_rank.choose_frequencies(k, d)
        state["complete"] = False
    else:
        anchors = low_rank.choose_anchors(inputs, low_rank.KERNELS[kernel], length / smooth.unit, k)
        state["knots"], state["weights"] = anchors
        state["complete"] = bool(len(state["knots"]) < k or len(inputs) < k / 2)
        state["k"] = len(state["knots"])
    width = smooth.shapes(inputs[:1]).shape[1]
    return state | {"bends": width, "lines": 0, "first_line": 1, "trend": np.zeros((1 + d, width))}


def _learn_by(by: Any, state: TransformState) -> None:
    """A factor gives a curve for each level. A number multiplies the curve, which then keeps its constant."""
    state |= {"levels": None, "by_size": 1.0}
    if by is None:
        return
    column = _by_column(by, len(by.values if isinstance(by, Declared) else np.atleast_1d(by)))
    if column.kind == "number" and not isinstance(by, Declared):
        if not np.ptp(column.values):
            raise ValueError("by= is the same in every row")
        state["by_size"] = float(np.sqrt(np.mean(np.square(column.values, dtype=float))))
        if state["smooth"] != "process":
            state |= {"first_line": 0, "lines": state["lines"] + 1}
        return
    if not isinstance(by, Declared):
        refuse_misread(column)
    state["levels"] = find_levels(column)[1].tolist()
    check_spelling(column.name, state["levels"])
    if len(state["levels"]) * (state["bends"] + state["lines"]) > MAX_COEFFICIENTS:
        raise ValueError(f"{len(state['levels']):,} levels of by= are too many for a curve each")


def _columns(points: Floats, by: Any, state: TransformState) -> SmoothBasis:
    smooth = Smooth(state)
    curve: Integers = np.zeros(len(points), np.intp)
    multiplier = np.ones(len(points))
    if by is not None:
        column = _by_column(by, len(points))
        if smooth.levels is None:
            multiplier = column.values / state["by_size"]
        else:
            curve, unseen = recode(column, pd.Index(smooth.levels))
            if unseen:
                raise unseen_level("The by= of a smooth", unseen, pd.Index(smooth.levels))
    return smooth.columns(points, curve, multiplier)


# Arguments


def _points(inputs: tuple[Any, ...], function: str) -> Floats:
    """Return a smooth's inputs as a matrix of numbers, with dates and durations in days."""
    columns = []
    for values in inputs:
        if not isinstance(values, Declared) and np.ndim(values) != 1:
            raise ValueError("its inputs must be columns; name any other argument, as in k=20")
        series = None if isinstance(values, Declared) else pd.Series(values)
        if series is None or series.dtype.kind not in "iufmM":
            raise ValueError(
                f"a smooth needs numbers, and this is a factor. Give a factor a term of its own, or a curve for each "
                f"level with {function}(x, by=g)"
            )
        if series.dtype.kind == "M":
            series = series - pd.Timestamp(0, tz=series.dt.tz)
        columns.append(series / pd.Timedelta(days=1) if series.dtype.kind == "m" else series)
    points = np.column_stack(columns).astype(float)
    if not np.isfinite(points).all():
        raise ValueError(f"its input is infinite or undefined in {(~np.isfinite(points)).any(axis=1).sum()} rows")
    return points


def _distinct(points: Floats) -> Floats:
    """Return the distinct points in order, evenly thinned if they are very many."""
    values = [np.unique(column) for column in points.T]
    distinct = values[0][:, None] if len(values) == 1 else np.unique(points, axis=0)
    fewest = min(map(len, values))
    if len(distinct) < _FEWEST_VALUES or fewest < 2:
        raise ValueError(
            f"an input has only {fewest} distinct values, and a curve needs {_FEWEST_VALUES} or more. Enter it as a "
            "numeric predictor, or as a factor with C()"
        )
    kept = np.linspace(0, len(distinct) - 1, min(len(distinct), _MOST_POINTS)).round().astype(int)
    return np.asarray(distinct[kept])


def _range(points: Floats) -> Floats:
    return np.array([points.min(axis=0), points.max(axis=0)])


def _by_column(by: Any, n: int) -> Column:
    values = by.values if isinstance(by, Declared) else by
    if np.shape(values) != (n,):
        raise ValueError("by= must be one column, written without quotes")
    return clean("by", pd.Series(values))


def _cycle(points: Floats, period: Any) -> tuple[float, float]:
    """Where a cycle starts, and its length."""
    if period is None:
        return float(points.min()), float(np.ptp(points))
    if np.shape(period) == (2,):
        return float(period[0]), _positive(period[1] - period[0], "period") or 0.0
    return float(points.min()), _positive(period, "period") or 0.0


def _positive(value: Any, name: str) -> float | None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf):
        raise ValueError(f"{name}= must be a positive number")
    return None if value is None else float(value)


def _size(k: Any, default: int, least: int, state: TransformState) -> int:
    if k is not None and (np.ndim(k) or k not in range(least, _LARGEST + 1)):
        raise ValueError(f"k= must be a whole number from {least} to {_LARGEST}")
    state["given_k"] = k is not None
    return int(k or state.get("grown", default))
