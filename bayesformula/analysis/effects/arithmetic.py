"""Nonlinear functions of quantities, and several quantities as one: exact where that can be, else in each draw.

Under a sandwich a function is replaced by its tangent (the delta method), on a scale that keeps it within its range.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesformula.analysis.effects.quantities import (
    Computed,
    Drawn,
    OfParts,
    Pairing,
    Pooled,
    Quantities,
    Scaled,
    fits_of,
    one_in_each_row,
)
from bayesformula.arrays import Floats
from bayesformula.distributions.draws import Marginals
from bayesformula.errors import BayesFormulaError, warn
from bayesformula.families.links import LOG, LOG1P, Link, Linked

Operand = Quantities | float

SURELY = 0.995  # the probability from which a quantity counts as positive: its 99% interval then excludes zero
MAY_DIVIDE_BY_ZERO = (
    "What a ratio divides by may be zero or negative, or change its sign, so the ratio can mislead, and its mean and "
    "sd mean nothing. A difference is safe."
)
_STEP = 1e-5  # of an interquartile range, for a central difference
_REACH = 1.5 / _STEP  # steps, which come to about two sds
_LEAST_STEP = 1e-9  # of the value itself, which leaves the difference seven digits
_RANGE = "probability() shows how much lies outside the function's range. Choose other rows, or take a difference."

#: These functions increase over the whole line, so quantiles pass through them exactly.
_INCREASING: dict[object, Link] = {
    np.exp: LOG,
    np.expm1: LOG1P,
    special.expit: Link("logit", special.expit, special.logit),
}


def applied(function: np.ufunc, *operands: Operand) -> Quantities:
    """Return an elementwise function of numbers and of quantities that have the same number of rows."""
    quantities = [one for one in operands if isinstance(one, Quantities)]
    first, last = operands[0], operands[-1]
    if function in (np.negative, np.positive):
        return quantities[0].scaled(function(1.0))
    if function in (np.add, np.subtract):
        sign = function(0.0, 1.0)
        if not isinstance(last, Quantities):
            return quantities[0].scaled(1.0, sign * last)
        return first + last.scaled(sign) if isinstance(first, Quantities) else last.scaled(sign, first)
    if function is np.multiply and len(quantities) == 1:
        return quantities[0].scaled(next(one for one in operands if not isinstance(one, Quantities)))
    if function is np.divide and not isinstance(last, Quantities):
        if not last:
            raise BayesFormulaError("it divides by zero. Check the number.")
        return quantities[0].scaled(1 / last)
    if frames := _frames(operands):
        return Pooled.of([applied(function, *frame) for frame in frames])
    if function in _INCREASING:
        return through(quantities[0], _INCREASING[function])
    if not any(one.by_gradients for one in quantities):
        return _finite(Computed.of(partial(_with_numbers, function, operands), quantities, len(quantities[0])))
    if function is np.divide and all(np.min(_positive(one)) > SURELY for one in operands):
        logs = (applied(np.log, one) if isinstance(one, Quantities) else float(np.log(one)) for one in operands)
        return through(applied(np.subtract, *logs), LOG)
    return _tangent(function, operands)


def through(quantities: Quantities, link: Link) -> Quantities:
    """Return the inverse of a link, applied to quantities on its scale."""
    if isinstance(quantities, Joined):
        return replace(quantities, parts=[through(part, link) for part in quantities.parts])
    if isinstance(quantities, Drawn | Computed):
        return _finite(Computed.of(link.inverse, [quantities], len(quantities)))
    inner = reduce(operator.add, quantities.terms)
    return Transformed(quantities.index, [inner], link, np.ones(len(inner)), np.zeros(len(inner)))


def joined(parts: Sequence[Quantities]) -> Quantities:
    """Return the rows of several quantities, one after another, with their joint distribution."""
    if frames := _frames(parts):
        return Pooled.of([joined(frame) for frame in frames])
    flat = [one for part in parts for one in (part.parts if isinstance(part, Joined) else [part])]
    return Joined(pd.RangeIndex(sum(map(len, flat))), flat) if len(flat) > 1 else flat[0]


def _frames(operands: Sequence[Operand]) -> list[list[Any]]:
    """Return the operands in each completed frame, if they all come from one fit to such frames."""
    quantities = [one for one in operands if isinstance(one, Quantities)]
    mixtures = [one for one in quantities if isinstance(one, Pooled)]
    if len(mixtures) < len(quantities) or len(fits_of(mixtures)) > 1:
        return []
    count = len(mixtures[0].parts)
    each = (one.parts if isinstance(one, Pooled) else [one] * count for one in operands)
    return [list(frame) for frame in zip(*each, strict=True)]


def _with_numbers(function: np.ufunc, operands: Sequence[Operand], *values: Floats) -> Floats:
    draws = iter(values)
    return np.asarray(function(*(next(draws) if isinstance(one, Quantities) else one for one in operands)))


def _positive(operand: Operand) -> Floats | float:
    return operand.exceeds(0.0) if isinstance(operand, Quantities) else float(operand > 0)


def _finite(computed: Computed) -> Computed:
    if not np.isfinite(computed.draws).all():
        share = np.mean(~np.isfinite(computed.draws), axis=0).max()
        raise BayesFormulaError(f"it is infinite or undefined in {100 * share:.3g}% of some row's draws. {_RANGE}")
    return computed


def _centre(quantities: Quantities) -> tuple[Floats, Floats]:
    """Return the point about which a function is expanded, and a step that is small beside the spread."""
    table = quantities.table(0.5, diagnose=False)
    centre = table["mean"].fillna((table["lower"] + table["upper"]) / 2).to_numpy()
    step = np.fmax(_STEP * (table["upper"] - table["lower"]).to_numpy(), _LEAST_STEP * np.abs(centre))
    return centre, np.where(step > 0, step, _LEAST_STEP)


def _tangent(function: Callable[..., Floats], operands: Sequence[Operand]) -> Quantities:
    varying = {j: one for j, one in enumerate(operands) if isinstance(one, Quantities)}
    points = [_centre(one) if isinstance(one, Quantities) else (one, 0.0) for one in operands]

    def moved(which: int, steps: float) -> Floats:
        return function(*(centre + steps * step * (j == which) for j, (centre, step) in enumerate(points)))

    with np.errstate(all="ignore"):
        value = moved(0, 0)
        slopes = {j: (moved(j, 1) - moved(j, -1)) / (2 * points[j][1]) for j in varying}
        rises = [[moved(j, end + 1) - moved(j, end) for end in (-_REACH, _REACH)] for j in varying]
    if not np.isfinite([value, *slopes.values()]).all():
        raise BayesFormulaError(f"it is infinite or undefined at some row's estimate. {_RANGE}")
    if not all(np.all(lower * upper >= 0) for lower, upper in rises):
        warn(
            "Under a sandwich a function goes by its gradient, and this one turns or is undefined within the interval "
            "of its argument, so its own interval is wrong. Apply it to the draws of sample() instead."
        )
    about_zero = (term for j, one in varying.items() for term in one.scaled(slopes[j], -slopes[j] * points[j][0]).terms)
    return reduce(operator.add, about_zero).scaled(1.0, value)


@dataclass(frozen=True, eq=False)
class Transformed(OfParts):
    """The quantities ``factor * link.inverse(part) + shift`` of one part, whose quantiles carry over exactly."""

    link: Link
    factor: Floats
    shift: Floats

    @cached_property
    def terms(self) -> Sequence[Quantities]:
        if self.by_gradients:
            return _tangent(self.of_part, self.parts).terms
        return [Computed.of(self.of_part, self.parts, len(self))]

    def of_part(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return self.factor * self.link.inverse(values) + self.shift

    def at(self, pairing: Pairing) -> Floats:
        return self.of_part(self.parts[0].at(pairing))

    def marginals(self) -> Iterator[Marginals]:
        """The mean and sd are the tangent's under a sandwich, and else those of the draws."""
        rows = slice(0)
        for part in self.parts[0].marginals():
            linked = Linked(part, self.link)
            rows = slice(rows.stop, rows.stop + len(part.mean))
            factor, shift = self.factor[rows], self.shift[rows]
            if self.by_gradients:
                yield Scaled(linked, factor, shift, factor * linked.mean + shift, np.abs(factor) * linked.sd)
            else:
                with np.errstate(over="ignore", invalid="ignore"):
                    moments = self.draws[:, rows].mean(axis=0), self.draws[:, rows].std(axis=0, ddof=1)
                yield Scaled(linked, factor, shift, *moments)

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        return self.of_part(self.parts[0].sample(size, rng))

    def mapped(self, matrix: sparse.csr_array, shift: Floats) -> Quantities:
        if not one_in_each_row(matrix) or not matrix.data.all():
            return reduce(operator.add, self.terms).mapped(matrix, shift)
        part = self.parts[0].take(matrix.indices)
        return Transformed(part.index, [part], self.link, matrix @ self.factor, matrix @ self.shift + shift)


@dataclass(frozen=True, eq=False)
class Joined(OfParts):
    """The rows of each part in turn. Each keeps its own kind, so an exact row stays exact beside a drawn one."""

    @cached_property
    def terms(self) -> Sequence[Quantities]:
        return self._sum(sparse.eye_array(len(self), format="csr")).terms

    def at(self, pairing: Pairing) -> Floats:
        return np.hstack([part.at(pairing) for part in self.parts])

    def marginals(self) -> Iterator[Marginals]:
        for part in self.parts:
            yield from part.marginals()

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        """A transformed part is drawn on its link's scale, together with the others, and is then carried back."""
        inner = Joined(self.index, [part.parts[0] if isinstance(part, Transformed) else part for part in self.parts])
        each = np.hsplit(reduce(operator.add, inner.terms).sample(size, rng), self._starts[1:-1])
        pairs = zip(self.parts, each, strict=True)
        return np.hstack([part.of_part(values) if isinstance(part, Transformed) else values for part, values in pairs])

    def mapped(self, matrix: sparse.csr_array, shift: Floats) -> Quantities:
        if not one_in_each_row(matrix):
            return self._sum(matrix).scaled(1.0, shift)
        owners = np.searchsorted(self._starts, matrix.indices, side="right")
        runs = np.split(np.arange(len(shift)), np.flatnonzero(np.diff(owners)) + 1)
        return joined([self._sum(matrix[rows]).scaled(1.0, shift[rows]) for rows in runs])

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.parts))]

    def _sum(self, matrix: sparse.csr_array) -> Quantities:
        """Return ``matrix @ these`` as a sum over the parts that it reads."""
        blocks = [matrix[:, start:stop] for start, stop in pairwise(self._starts)]
        read = [j for j, block in enumerate(blocks) if block.nnz] or [0]
        return reduce(operator.add, (self.parts[j].mapped(blocks[j], np.zeros(matrix.shape[0])) for j in read))
