"""The cells of a term's factors and two-valued columns. Default priors treat them alike, however few their rows.

Everything here follows from the sufficient statistics. A term with its margins spans each cell's indicator, and so
the compressed columns can be split by cell without reading a row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design, Spec, Term
from bayesformula.numerics.algebra import rank, unit_columns
from bayesformula.numerics.sufficient import Ends, SufficientStatistics
from bayesformula.priors.base import Regressors, restricted

_EVEN = 1e-9  # the relative spread of the cells' weights, below which they are equal but for round-off
_DEPENDENT = 1e-11  # the reciprocal condition number at which the columns of the made-up rows lose their rank


@dataclass(frozen=True, eq=False)
class Cells:
    """A term and its margins on a few made-up rows in each cell, just enough to tell all their columns apart."""

    columns: Integers  # of the term and its margins, among the model's
    rows: Floats  # (R, 1 + len(columns)), after a column of ones; those of one cell are adjacent
    count: int  # of cells
    expansion: Floats  # (m, R): the compressed rows are ``expansion @ rows``

    @classmethod
    def of(cls, spec: Spec, data: SufficientStatistics, term: Term) -> "Cells | None":
        """Return None if the term has no cells, or if the formula lacks a margin that is needed to span them."""
        if (key := (spec.names, term)) not in data.derived:
            data.derived[key] = cls._made(spec, data, term)
        return cast("Cells | None", data.derived[key])

    @classmethod
    def _made(cls, spec: Spec, data: SufficientStatistics, term: Term) -> "Cells | None":
        choices: dict[str, Any] = {}
        for label in term.factors:
            if (levels := spec.factors[label].levels) is not None:
                choices[label] = np.arange(len(levels))
            elif (ends := data.ends.get(label)) and not ends.between and ends.low < ends.high:
                choices[label] = np.array([ends.low, ends.high])
        if not choices:
            return None
        numeric = {label: spec.factors[label] for label in term.factors if label not in choices}
        each = math.prod(1 + len((factor.reduced or factor.full).names) for factor in numeric.values())
        grid = np.meshgrid(*choices.values(), indexing="ij")
        values = {label: along.ravel().repeat(each) for label, along in zip(choices, grid, strict=True)}
        size = grid[0].size * each
        rng = np.random.default_rng(0)
        values |= {label: rng.standard_normal((size, len(factor.full.names))) for label, factor in numeric.items()}
        part, columns = restricted(spec, [*_margins(spec, term), term], intercept=False)
        rows = np.column_stack([np.ones(size), part.layout.matrix(values, size)])
        if each == 1 and size > rows.shape[1]:  # a lone product of indicators has two cells
            rows = np.unique(rows, axis=0)
        if len(rows) > rows.shape[1]:
            return None
        scaled, norms = unit_columns(rows)
        compressed = data.root[:, [0, *(columns + 1)]] / norms
        expansion, _, found, _ = linalg.lstsq(scaled.T, compressed.T, _DEPENDENT, lapack_driver="gelsy")
        return cls(columns, rows, len(rows) // each, expansion.T) if found == len(rows) else None

    @property
    def discrete(self) -> bool:
        """Whether the term has only factors and two-valued columns."""
        return len(self.rows) == self.count

    @cached_property
    def indicators(self) -> Floats:
        """Each cell's indicator in the compressed rows, shape (m, cells)."""
        return np.asarray(self.expansion.reshape(len(self.expansion), self.count, -1).sum(axis=2))

    @cached_property
    def weights(self) -> Floats:
        """The total weight of each cell."""
        return np.asarray(np.square(self.indicators).sum(axis=0))

    def balanced(self) -> Floats:
        """Return the compressed ones and `columns` under weights that give each cell the same total."""
        roots = np.sqrt(self.weights.mean() / self.weights).repeat(len(self.rows) // self.count)
        return np.asarray(self.expansion @ (roots[:, None] * self.rows))


def gaps_within_sets(indicators: Floats, x: Floats) -> Floats:
    """Return how far each level lies from the mean of the levels in some columns, which have lost their sets' means.

    It comes from their regression on the level's indicator within the sets, so sets that lack a contrast do not count.
    """
    squares = np.square(indicators[1:]).sum(axis=0)
    varying = squares > _EVEN * squares.max()
    return np.asarray(indicators[1:, varying].T @ x[1:] / squares[varying, None] * (1 - 1 / max(varying.sum(), 1)))


def ends_within_sets(design: Design) -> dict[str, Ends]:
    """Return the `Ends` of the numbers that have two values, once a constant is taken from each set."""
    (sets,) = design.absorbed_codes()
    found: dict[str, Ends] = {}
    for label in design.spec.layout.factors:
        if design.spec.factors[label].levels is None and len(design.spec.factors[label].full.names) == 1:
            values, least = design.factor(label)[:, 0], np.full(sets.max() + 1, np.inf)
            np.minimum.at(least, sets, values)
            steps = values - least[sets]
            steps[steps > (1 - _EVEN) * steps.max()] = steps.max()
            for ends in (Ends.of(one, design.weights) for one in (values, steps)):
                if not ends.between:
                    found.setdefault(label, ends)
    return found


def majority(spec: Spec, data: SufficientStatistics, term: Term, terms: Sequence[Term]) -> tuple[Any, float] | None:
    """Return the `Ends.majority` of a term that is one plain number, unless it is part of a curve among the `terms`."""
    label, *others = term.factors or ("",)
    if others or label not in data.ends or not (found := data.ends[label].majority):
        return None
    reads = set(spec.read_by(term))
    alike = (one for one in terms if len(one.factors) == 1 and not reads.isdisjoint(spec.read_by(one)))
    return found if list(alike) == [term] else None


def balancing(regressors: Regressors) -> Floats | None:
    """Return a matrix T for which XTβ measures β as if each term's cells had equal weight; None if they have.

    η is a sum of one part for each term, which is orthogonal to that term's margins. T stretches each part so that
    its sum of squares is the one that balanced cells would give. No coding of the factors changes that.
    """
    derived = regressors.data.derived
    if (key := regressors.spec.names) not in derived:
        derived[key] = _balancing(regressors)
    return cast("Floats | None", derived[key])


def _balancing(regressors: Regressors) -> Floats | None:
    spec = regressors.spec
    data = regressors.data.unabsorbed
    cells = {term: Cells.of(spec, data, term) for term in spec.terms}
    uneven = [term for term, one in cells.items() if one and np.ptp(one.weights) > _EVEN * one.weights.max()]
    if regressors.within_sets:
        uneven = [term for term, one in cells.items() if one and one.discrete]
    majorities = {term: found for term in spec.terms if (found := majority(spec, data, term, spec.terms))}
    uneven += majorities
    if not uneven or (data.constant is None and not regressors.centred and not spec.absorbed):
        return None
    tops = [term for term in spec.terms if any(term is one or term.contains(one) for one in uneven)]
    involved = dict.fromkeys(term for top in tops for term in (*_margins(spec, top), top))

    whole = data.root[:, :-1]  # the ones, and then X
    parts = {term: _beyond_margins(spec, whole, term) for term in involved}
    columns = [j + 1 for term in involved for j in term.columns]
    shares = _fitted(np.hstack([whole[:, :1], *(whole @ part for part in parts.values())]), whole[:, columns])[1:]
    stretched = np.eye(whole.shape[1])
    for term, part in parts.items():
        own, shares = np.split(shares, [part.shape[1]])
        if term in uneven:
            one = cells[term]
            stretch = (
                _cells_stretch(regressors, one, term, part) if one else _majority_stretch(data, term, *majorities[term])
            )
            stretched[:, columns] += part @ (stretch - np.eye(len(stretch))) @ own
    constant = np.zeros(len(spec.names)) if data.constant is None else data.constant
    return np.asarray(stretched[1:, 1:] + np.outer(constant, stretched[0, 1:]))


def _margins(spec: Spec, term: Term) -> list[Term]:
    return [other for other in spec.terms if other.factors and term.contains(other)]


def _fitted(columns: Floats, targets: Floats) -> Floats:
    """Return least-squares coefficients, where the columns may be dependent."""
    scaled, norms = unit_columns(columns)
    return np.asarray(linalg.lstsq(scaled, targets, _DEPENDENT, lapack_driver="gelsy")[0] / norms[:, None])


def _beyond_margins(spec: Spec, whole: Floats, term: Term) -> Floats:
    """Return orthonormal combinations of the ones and X that span what a term adds to its margins."""
    margins = [0, *(j + 1 for other in _margins(spec, term) for j in other.columns)]
    own = [j + 1 for j in term.columns]
    part = np.eye(whole.shape[1])[:, own]
    part[margins] = -_fitted(whole[:, margins], whole[:, own])
    part /= unit_columns(whole @ part)[1]
    added = rank(whole[:, margins + own]) - rank(whole[:, margins])
    _, lengths, axes = np.linalg.svd(whole @ part, full_matrices=False)
    return np.asarray(part @ axes[:added].T / lengths[:added])


def _cells_stretch(regressors: Regressors, cells: Cells, term: Term, part: Floats) -> Floats:
    if regressors.within_sets:
        root = regressors.data.root
        gaps = gaps_within_sets(cells.indicators, root[:, :-1] @ part)
        columns = gaps * root[0, 0] / np.sqrt(len(gaps))
    else:
        balanced = cells.balanced()
        margins = balanced[:, : -len(term.columns)]
        columns = balanced @ part[[0, *(cells.columns + 1)]]
        columns -= margins @ _fitted(margins, columns)
    _, lengths, axes = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(axes.T * lengths @ axes)


def _majority_stretch(data: SufficientStatistics, term: Term, value: float, share: float) -> Floats:
    """Return the sd of a number if the `share` of rows at one `value` were a half, over its sd as it is."""
    column = data.x[:, term.columns.start] / data.root[0, 0]
    mean = column[0] - value
    variance = column[1:] @ column[1:]
    others = 1 / (2 * (1 - share))  # times their weight
    return np.sqrt([[max(others * (variance + mean**2) - (others * mean) ** 2, variance) / variance]])
