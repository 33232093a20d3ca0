"""A model and its statistics without some rows, and the rows without which it is not determined."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import splu

from bayesformula.arrays import Booleans, Floats, Integers, placed
from bayesformula.design import Design
from bayesformula.design.batches import Batches, Memory
from bayesformula.errors import ImproperPosteriorError
from bayesformula.model.model import Model
from bayesformula.model.statistics import statistics_of
from bayesformula.numerics.algebra import rank, solve_upper, triangle
from bayesformula.numerics.projection import Projection
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics, sufficient_statistics

#: Below this share of a whole, what is left after a subtraction has lost too many digits.
CANCELLED = 1e-6
_NOTHING_LEFT = 1e-10  # of the information about a flat direction
_Split = tuple[SufficientStatistics, SufficientStatistics]


@dataclass(frozen=True)
class Apart:
    """Some sets of rows held apart, so that leaving out any one of them does not read the others again."""

    model: Model
    sets: Integers  # a code for each row, which is −1 for those that always stay

    @classmethod
    def singly(cls, model: Model, rows: Booleans) -> "Apart":
        return cls(model, np.where(rows, rows.cumsum() - 1, -1))

    def each(self) -> Iterator[_Split]:
        """Yield the statistics of each set, and of all other rows. Halving the sets reads a row only log₂ times."""
        held = self.sets[self.sets >= 0]
        if not len(held):
            return
        order, ends = np.argsort(held), np.append(0, np.bincount(held).cumsum())
        x, y, weights = (np.concatenate(parts)[order] for parts in zip(*self._chunks(self.sets >= 0), strict=True))

        def of(sets: range) -> SufficientStatistics:
            rows = slice(ends[sets.start], ends[sets.stop])
            return sufficient_statistics(lambda: [(x[rows], y[rows], weights[rows])])

        def among(sets: range, rest: SufficientStatistics | None) -> Iterator[_Split]:
            if len(sets) == 1:
                assert rest is not None
                yield of(sets), rest
                return
            halves = sets[: len(sets) // 2], sets[len(sets) // 2 :]
            for half, other in (halves, halves[::-1]):
                yield from among(half, rest.merged(of(other)) if rest else of(other))

        yield from among(range(len(ends) - 1), self._rest)

    def indispensable(self, combinations: Floats | None = None) -> Booleans:
        """Which single rows have leverage exactly 1 in the columns of X, or in some combinations of them."""

        def rank_of(data: SufficientStatistics | None) -> int:
            return rank(data.x if combinations is None else data.x @ combinations) if data else 0

        count = self.sets.max() + 1
        if not count:
            return np.zeros(0, bool)
        full = rank_of(self.model.statistics)
        if self.model.absorbed or rank_of(self._rest) == full - count:
            return np.ones(count, bool)
        return np.array([rank_of(others) < full for _, others in self.each()])

    @cached_property
    def _rest(self) -> SufficientStatistics | None:
        return sufficient_statistics(lambda: self._chunks(self.sets < 0)) if self.sets.min() < 0 else None

    def _chunks(self, wanted: Booleans) -> Iterator[RowChunk]:
        for rows, (x, y, weights) in placed(self.model.family.rows(self.model.design)):
            here = wanted[rows]
            if here.any():
                yield x[here], y[here], weights[here]


def without(whole: Model, dropped: Booleans) -> tuple[Model, float]:
    """Return the model as if some rows were missing, under the prior that all gave, and what its log evidence lacks.

    An evidence gives absorbed effects a flat prior of density |DᵀWD|^½, which falls as rows are dropped.
    """
    memory = Memory({})  # of all that the priors of the family's own parameters learn from the rows
    _ = whole.family.bind(replace(whole.design, memory=memory)).blocks
    rows, kept = whole.design.rows, np.flatnonzero(~dropped)
    values, codes = ({name: one[kept] for name, one in each.items()} for each in (rows.values, rows.codes))
    gapped = replace(rows.take(kept), input_index=rows.input_index, positions=rows.positions[kept])
    batches = Batches((replace(gapped, unmasked=rows.unmasked, values=values, codes=codes),))
    design = Design(whole.spec, batches, memory=memory)
    model = replace(whole, design=design, statistics=statistics_of(design, whole.family))
    flat = whole.predictors[""].bound.flat[: len(whole.spec.names)]
    sizes = np.linalg.norm(whole.statistics.x @ flat, axis=0)
    lost = np.linalg.norm(model.statistics.x @ flat, axis=0) < _NOTHING_LEFT * sizes
    if lost.any() or rank(model.statistics.x @ flat) < rank(whole.statistics.x @ flat):
        raise ImproperPosteriorError("Only these rows determine a flat coefficient.")
    if model.statistics.absorbed_rank < whole.statistics.absorbed_rank:
        raise ImproperPosteriorError("Only these rows connect some absorbed levels.")
    groups = []
    for group in whole.groups:
        levels, renumbered = np.unique(group.codes[kept], return_inverse=True)
        groups.append(replace(group, levels=len(levels), codes=renumbered, values=group.values[kept]))
    vars(model).update(prior=whole.prior, predictors=whole.predictors, further=whole.further, groups=tuple(groups))
    model.require_proper()
    if not whole.absorbed or not model.absorbed:
        return model, 0.0
    before, after = (
        _log_det(one.projection, whole.absorbed.projection.identified) for one in (whole.absorbed, model.absorbed)
    )
    return model, (before - after) / 2


def _log_det(projection: Projection, levels: Booleans) -> float:
    """Return log |DᵀWD| over some levels whose columns are independent."""
    gram = projection.indicators()[:, levels].T @ projection.indicators(weights=projection.weights)[:, levels]
    return float(np.log(np.abs(splu(gram.tocsc(), "MMD_AT_PLUS_A", 0.0).U.diagonal())).sum())


def sole_levels(codes: Integers, levels: Integers) -> Integers:
    """Return, for each code, the level in which all its rows lie, or −1 if they lie in several."""
    found = np.full(codes.max() + 1, -1)
    found[codes] = levels
    found[codes[found[codes] != levels]] = -1
    return found


def indispensable_levels(model: Model, levels: Integers) -> Booleans:
    """Return the levels that alone determine a flat coefficient, as their block of the hat matrix has eigenvalue 1."""
    units = np.vstack(list(_in_flat_units(model)))
    found = np.bincount(levels, np.square(units).sum(axis=1)) > 1 - CANCELLED
    for j in np.flatnonzero(found):
        found[j] = np.linalg.norm(units[levels == j], 2) ** 2 > 1 - _NOTHING_LEFT
    for codes in model.design.absorbed_codes() if model.absorbed else ():
        found |= np.isin(np.arange(len(found)), sole_levels(codes, levels))
    return found


def leverage_one(model: Model) -> Booleans:
    """The rows without which the flat coefficients, or σ beside them, are not determined."""
    design = model.design
    flat = model.predictors[""].bound.flat
    sigma = model.bound.sigma
    if (
        sigma.conjugate
        and design.n - model.statistics.absorbed_rank - 1 - flat.shape[1] + 2 * sigma.conjugate.shape <= 0
    ):
        return np.ones(design.n, bool)
    leverage = np.concatenate([np.square(units).sum(axis=1) for units in _in_flat_units(model)])
    if model.absorbed is not None:
        leverage += model.absorbed.projection.leverages
    found = leverage > 1 - CANCELLED
    found[found] = Apart.singly(model, found).indispensable(flat)
    if model.profile:  # whose effects need a count above zero in every level
        for codes in design.absorbed_codes():
            found |= (design.y > 0) & (np.bincount(codes, design.y > 0) == 1)[codes]
    return found


def _in_flat_units(model: Model) -> Iterator[Floats]:
    """Yield chunks of √wᵢ·R⁻ᵀxᵢ, where R is the R factor of the flat columns. Its squared length is the leverage."""
    flat = model.predictors[""].bound.flat[: len(model.spec.names)]
    flat = flat[:, flat.any(axis=0)]
    directions = solve_upper(triangle(model.statistics.x @ flat), flat.T, transposed=True).T
    return (x @ directions * np.sqrt(weights)[:, None] for x, _, weights in model.rows())
