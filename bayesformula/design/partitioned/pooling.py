"""What ``scale``, ``poly``, ``mean`` and their like learn from rows that are in partitions, or that count unequally.

An expression runs on each partition until it reaches a call that needs all the rows. The `Moments` of that
call's argument are merged and give its state, and the next pass gets further.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesformula.arrays import Floats, Integers
from bayesformula.design import bases, functions
from bayesformula.design.bases import Basis, TransformState
from bayesformula.design.batches import not_on_partitions
from bayesformula.design.columns import Column, clean
from bayesformula.design.evaluation import Result, State, cannot_evaluate, evaluate, is_summary
from bayesformula.design.formula import Expression
from bayesformula.design.functions import FUNCTIONS
from bayesformula.design.smooths.smooth import Smooth
from bayesformula.errors import BayesFormulaError

_STAND_INS = 1002  # more than the widest basis has columns
_MOST_COPIES = 100_000  # rows that are written out; they place a quantile within about a thousandth of its share
_SPLINES = (bases.bs, bases.ns, bases.cr, bases.cc)


@dataclass(frozen=True)
class Moments:
    """A Gauss rule: `size` weighted nodes whose powers up to 2·size − 1 sum as the values' own do.

    Unlike sums of powers, it loses no digits to cancellation. If there are at most `size` distinct values,
    they are the nodes. Text and dates have only `n`, `low` and `high`.
    """

    n: float  # the values, each as often as it counts
    low: Any
    high: Any
    total: float  # kept apart, so that it is exact for whole numbers
    size: int
    nodes: Floats
    weights: Floats

    @classmethod
    def of(cls, column: Column, size: int = 2, counts: Floats | None = None) -> "Moments":
        """The moments of a column with some rows and no gaps. By default each row counts once."""
        n = len(column.values) if counts is None else float(counts.sum())
        if column.labels is not None:
            observed = column.observed()
            return cls(n, observed.min(), observed.max(), np.nan, size, np.zeros(0), np.zeros(0))
        values = column.values.astype(float, copy=False)
        total = values.sum() if counts is None else values @ counts
        rule = _gauss_rule(values, np.ones(len(values)) if counts is None else counts, size)
        return cls(n, values.min(), values.max(), total, size, *rule)

    def merged(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of values together."""
        rule = _gauss_rule(np.r_[self.nodes, other.nodes], np.r_[self.weights, other.weights], self.size)
        low = min(self.low, other.low)
        high = max(self.high, other.high)
        return Moments(self.n + other.n, low, high, self.total + other.total, self.size, *rule)

    @property
    def mean(self) -> float:
        return self.total / self.n

    def variance(self, ddof: float = 0, about: Any = None) -> float:
        """Return the variance about the mean, unless another point is given."""
        deviations = self.nodes - (self.mean if about is None else about)
        return float(self.weights @ deviations**2 / (self.n - ddof))

    def recurrence(self) -> tuple[Floats, Floats]:
        """Return α and the squared norms of the monic polynomials that are orthogonal over the values."""
        diagonal, beside = _jacobi(self.nodes - self.mean, self.weights, len(self.nodes))
        return diagonal + self.mean, self.n * np.cumprod(np.append(1.0, beside**2), dtype=float)


def _gauss_rule(nodes: Floats, weights: Floats, size: int) -> tuple[Floats, Floats]:
    if len(np.unique(nodes[: 10 * size])) <= size:  # the first few nearly always spare sorting them all
        distinct, codes = np.unique(nodes, return_inverse=True)
        if len(distinct) <= size:
            return distinct, np.bincount(codes, weights).astype(float)
    centre = np.average(nodes, weights=weights)
    diagonal, beside = _jacobi(nodes - centre, weights, size)
    roots, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))  # Golub and Welsch
    return roots + centre, weights.sum() * vectors[0] ** 2


def _jacobi(nodes: Floats, weights: Floats, size: int) -> tuple[Floats, Floats]:
    """The diagonals of the Jacobi matrix, by Lanczos' process."""
    basis = np.zeros((size, len(nodes)))
    diagonal = np.zeros(size)
    beside = np.zeros(size)
    vector = np.sqrt(weights / weights.sum())
    for k in range(size):
        basis[k] = vector
        vector = nodes * vector
        diagonal[k] = basis[k] @ vector
        for _ in range(2):  # once leaves rounding errors that grow
            vector -= (basis[: k + 1] @ vector) @ basis[: k + 1]
        beside[k] = np.linalg.norm(vector)
        vector /= beside[k] or 1.0
    return diagonal, beside[:-1]


@dataclass(frozen=True, eq=False)
class Request:
    """A call that waits for the moments of its first argument over all rows."""

    number: int
    learner: Callable[[Moments], Any]
    size: int
    argument: Column | Moments
    counted: bool  # whether rows count by their trials and weights; ``sum`` and ``length`` speak of the table itself

    def pooled(self, counts: Floats | None) -> "Request":
        """The request without the rows, which count as often as `counts` says."""
        assert isinstance(self.argument, Column)
        return replace(self, argument=Moments.of(self.argument, self.size, counts))

    def merged(self, other: "Request") -> "Request":
        """Return one request with the moments of two pooled ones."""
        assert isinstance(self.argument, Moments)
        assert isinstance(other.argument, Moments)
        return replace(self, argument=self.argument.merged(other.argument))

    def answered(self, expression: Expression, state: State) -> State:
        """The state with what this call learns."""
        assert isinstance(self.argument, Moments)
        try:
            with np.errstate(all="ignore"):
                return {**state, self.number: self.learner(self.argument)}
        except _AtQuantiles:
            raise BayesFormulaError(
                f"{expression.label} places its knots at quantiles, or centres its columns, which cannot be "
                "done exactly on a Dask frame. Give the knots themselves and no df, as in "
                "bs(x, knots=c(10, 20)); the column's quantile() finds approximate ones."
            ) from None
        except (TypeError, ValueError) as error:
            raise cannot_evaluate(expression, error) from error


def advance(expression: Expression, columns: Mapping[str, Column], state: State) -> Result | Request:
    """The expression's value on some rows, or else the first call that `state` has no answer for."""
    call = _Call(expression, len(columns[expression.reads[0]].values))

    def unlearned(number: int, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if request := call.request(number, function, args, kwargs):
            raise _Waiting(request)
        if function is FUNCTIONS["censored"]:
            raise not_on_partitions("A censored response")
        if any(function is FUNCTIONS[name] for name in functions.SMOOTHS):
            raise BayesFormulaError(
                f"{expression.label} learns its basis from all its rows at once, and a Dask frame is read a partition "
                "at a time. Fit a sample that spans its range in memory, and pass the other rows to update(); or "
                "write a spline with given knots, as in bs(x, knots=c(10, 20))."
            )
        if getattr(function, "__is_stateful_transform__", False):
            raise needs_all_rows(expression)
        value = function(*args, **kwargs)
        operands = (getattr(function, "__self__", None), *args, *kwargs.values())
        if is_summary(value, call.n) and any(map(call.by_row, operands)):
            raise needs_all_rows(expression)
        return value

    try:
        return evaluate(expression, columns, state, learn=False, unlearned=unlearned)
    except _Waiting as waiting:
        request: Request = waiting.args[0]
        return request


def counted_state(expression: Expression, columns: Mapping[str, Column], counts: Floats, plain: State) -> State:
    """What an expression would learn if each row in memory were written out as often as it counts.

    The `plain` state, of rows that count once, shows which calls learn. Those that need only moments get them exactly.
    Quantiles and knots are learned from copies of the rows, which are fewer than the counts if those are very large.
    Smooths are left out, since their bases follow the distinct inputs.
    """
    learning = {number for number, learned in plain.items() if not Smooth.among({number: learned})}
    if not learning:
        return plain
    state, exact = _learned(expression, columns, counts, np.ones(len(counts), int))
    if not learning <= exact:
        most = max(_MOST_COPIES, 4 * len(counts))
        whole = counts.sum() <= most and np.array_equal(counts, counts.round())
        copies = np.maximum((counts if whole else counts * most / counts.sum()).round(), 1).astype(int)
        state, _ = _learned(expression, columns, counts, copies)
    return {number: learned for number, learned in state.items() if number in learning}


def _learned(
    expression: Expression, columns: Mapping[str, Column], counts: Floats, copies: Integers
) -> tuple[State, set[int]]:
    """The state from some copies of each row, which share its count; and the calls that took moments."""
    rows = np.repeat(np.arange(len(counts)), copies)
    call = _Call(expression, len(rows))
    state: State = {}
    exact = set()

    def unlearned(number: int, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with suppress(ValueError):  # dates have no moments, so their mean is learned from the copies
            if function not in _SPLINES and (request := call.request(number, function, args, kwargs)):
                shares = (counts if request.counted else 1.0) / copies
                state.update(request.pooled(shares[rows]).answered(expression, state))
                exact.add(number)
        return NotImplemented

    evaluate(
        expression,
        {name: columns[name].take(rows) for name in expression.reads},
        state,
        learn=True,
        unlearned=unlearned,
    )
    return state, exact


@dataclass(frozen=True)
class _Call:
    """Reads the calls of an expression that is evaluated on `n` rows."""

    expression: Expression
    n: int

    def by_row(self, value: Any) -> bool:
        """Whether a value has an entry for each row, unlike a constant."""
        if isinstance(value, np.ndarray):
            constant = any(value is one for _, one in self.expression.bound.values())
            return value.shape[:1] == (self.n,) and not constant
        return isinstance(value, pd.Series | pd.DataFrame | pd.Index | Basis)

    def request(self, number: int, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request | None:
        """The request of a call that can be learned from the moments of one column; else None."""
        owner = getattr(function, "__self__", None)
        first, *rest = (owner, *args) if self.by_row(owner) else args or (None,)
        learner = _learner(function, owner) if self.by_row(first) else None
        if not learner or getattr(first, "shape", None) != (self.n,) or not _takes(learner, rest, kwargs):
            return None
        column = clean(self.expression.label, pd.Series(np.asarray(first)))
        if column.labels is not None and (learner not in _ANY_KIND or _is_categorical(first)):
            raise ValueError("it needs numbers")
        size = _poly_size(*rest, **kwargs) if learner is _poly else 2
        return Request(number, partial(_learn, learner, rest, kwargs), size, column, learner not in (_sum, _length))


def needs_all_rows(expression: Expression) -> BayesFormulaError:
    """The refusal of a summary that cannot be merged from the partitions' own."""
    return BayesFormulaError(
        f"{expression.label} needs all its rows at once, and a Dask frame is read a partition at a time. Compute "
        "that part first and write its value in the formula, or make the term a column. These are learned "
        "exactly, from one whole column: scale, center, poly, mean, sd, var, sum, len, min and max."
    )


class _Waiting(BayesFormulaError):
    """Carries a `Request` out of the evaluation."""


class _AtQuantiles(Exception):
    """A spline learns more from the values than their range."""


def _takes(learner: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> bool:
    """Whether the further arguments are constants that the learner knows."""
    try:
        inspect.signature(learner).bind(None, *args, **kwargs)
    except TypeError:
        return False
    return not any(isinstance(value, pd.Series) for value in (*args, *kwargs.values()))


def _is_categorical(values: Any) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype)


def _learn(learner: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], moments: Moments) -> Any:
    return learner(moments, *args, **kwargs)


def _learner(function: Any, owner: Any) -> Callable[..., Any] | None:
    if isinstance(owner, pd.Series):
        return _SERIES_METHODS.get(function.__name__)
    if isinstance(owner, np.ndarray):
        function = getattr(np, function.__name__, None)
    return next((learner for known, learner in _LEARNERS if function is known), None)


# Each learner takes the arguments of the function that it stands for.


def _mean(x: Moments, *, na_rm: bool = True) -> Any:
    return np.float64(x.mean)


def _sum(x: Moments) -> Any:
    return x.total


def _length(x: Moments) -> int:
    return round(x.n)


def _min(x: Moments, *, na_rm: bool = True) -> Any:
    return x.low


def _max(x: Moments, *, na_rm: bool = True) -> Any:
    return x.high


def _var(x: Moments, *, ddof: float = 0, na_rm: bool = True) -> Any:
    return np.float64(x.variance(ddof))


def _sd(x: Moments, *, ddof: float = 0, na_rm: bool = True) -> Any:
    return np.sqrt(x.variance(ddof))


def _scale(x: Moments, center: Any = True, scale: Any = True, ddof: float = 1) -> TransformState:
    centre: Any = None
    if center is not False:
        centre = x.mean if center is True else np.array(center)
    if scale is True:
        scale = np.sqrt(x.variance(ddof, about=0.0 if centre is None else centre))
    return {"ddof": ddof, "center": centre, "scale": None if scale is False else np.array(scale)}


def _center(x: Moments) -> TransformState:
    return _scale(x, scale=False)


def _standardize(x: Moments, center: Any = True, rescale: Any = True, ddof: float = 0) -> TransformState:
    return _scale(x, center, rescale, ddof)


def _poly_size(degree: Any = 1, **_: Any) -> int:
    return min(max(int(degree), 1), _STAND_INS) + 1


def _poly(x: Moments, degree: int = 1, *, raw: bool = False) -> TransformState:
    state: TransformState = {}
    bases.poly(x.nodes, degree, raw=True, _state=state)  # for its refusals
    alpha, norms2 = x.recurrence()
    return state if raw else state | {"alpha": dict(enumerate(alpha)), "norms2": dict(enumerate(norms2))}


def _spline(function: Any, x: Moments, *args: Any, **kwargs: Any) -> TransformState:
    """Learn a spline from two sets of values that share only their range. If they agree, only the range matters."""
    states: list[TransformState] = [{}, {}]
    for power, state in enumerate(states, 1):
        inner = x.low + (x.high - x.low) * np.linspace(0, 1, _STAND_INS)[:-1] ** power
        function(np.append(inner, x.high), *args, **kwargs, _state=state)
    if not all(np.array_equal(value, states[1][key]) for key, value in states[0].items()):
        raise _AtQuantiles
    return states[0]


_ANY_KIND = (_length, _min, _max)
_SERIES_METHODS: Mapping[str, Callable[..., Any]] = {
    **{"mean": _mean, "sum": _sum, "count": _length, "min": _min, "max": _max},
    **{"std": partial(_sd, ddof=1), "var": partial(_var, ddof=1)},
}
_LEARNERS: tuple[tuple[Any, Callable[..., Any]], ...] = (
    *((np.mean, _mean), (np.sum, _sum), (np.min, _min), (np.max, _max), (np.std, _sd), (np.var, _var)),
    *((functions.mean, _mean), (functions.sd, partial(_sd, ddof=1)), (len, _length)),
    (functions.var, partial(_var, ddof=1)),
    *((functions.smallest, _min), (functions.largest, _max), (bases.poly, _poly)),
    *((FUNCTIONS["scale"], _scale), (FUNCTIONS["center"], _center), (FUNCTIONS["standardize"], _standardize)),
    *((spline, partial(_spline, spline)) for spline in _SPLINES),
)
