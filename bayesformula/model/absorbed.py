"""Absorbed factors. Their flat effects are integrated out by taking their fit from every column.

The rest is then the same regression on the residuals, with rank(D) fewer degrees of freedom (Frisch, Waugh and Lovell).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from bayesformula.arrays import Floats, Integers, placed
from bayesformula.design import Design, Spec
from bayesformula.design.revising import without
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError, quoted
from bayesformula.families.base import Family
from bayesformula.families.poisson import Poisson
from bayesformula.numerics.algebra import rank, triangle
from bayesformula.numerics.projection import Projection
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics, sufficient_statistics

_EXPLAINED = 1e-7  # of a column's spread: less than this is left only by round-off
_PERFECT = 1e-12  # likewise of the response's size
_LEAST_LEFT = 1e-3  # of a sum of squares, so that a difference of cross-products loses at most three digits
_MOST_DUMMIES = 1500  # levels of a plain factor, which take a few seconds; the time grows with their cube


@dataclass(frozen=True)
class WithinStatistics(SufficientStatistics):
    """Of the rows less their fit on the absorbed factors."""

    raw: SufficientStatistics  # of the rows as they are
    projection: Projection
    on_levels: Floats  # (L, p + 1): the effects that fit each column of [X, y]

    @property
    def absorbed_rank(self) -> int:
        return self.projection.rank

    @property
    def unabsorbed(self) -> SufficientStatistics:
        return replace(self.raw, ends=self.ends)

    @property
    def means(self) -> Floats:
        return self.raw.means

    @property
    def sds(self) -> Floats:
        """Those that a prior would standardise by beside the factors' dummies."""
        return self.raw.sds

    @cached_property
    def constant(self) -> None:
        return None

    def select(self, columns: Sequence[int] | Integers) -> "WithinStatistics":
        root = super().select(columns).root
        return replace(self, root=root, raw=self.raw.select(columns), on_levels=self.on_levels[:, [*columns, -1]])

    def within(self, chunks: Iterable[RowChunk]) -> Iterator[RowChunk]:
        """The fitted rows, less their fit."""
        return _less_fit(chunks, self.projection, self.on_levels)

    @property
    def unexplained(self) -> Floats:
        """1 − each row's leverage in the absorbed factors; tiny, but not zero, for a row that they fit exactly."""
        return np.maximum(1 - self.projection.leverages, _PERFECT)

    def effects(self, coefficients: Floats) -> Floats:
        """The mean of the absorbed effects given each of S draws of β, shape (S, L)."""
        return self.on_levels[:, -1] - coefficients @ self.on_levels[:, :-1].T

    def with_levels(self, x: Floats, offset: Floats, shares: sparse.csr_array) -> tuple[Floats, Floats]:
        """``x @ β + offset + shares @ effects(β)``, as a matrix and a shift."""
        fitted = shares @ self.on_levels
        return x - fitted[:, :-1], offset + fitted[:, -1]

    @cached_property
    def typical_shares(self) -> sparse.csr_array:
        """One row that weighs each factor's levels equally; by their weights where that average is undetermined."""
        projection = self.projection
        equal = sparse.csr_array(np.repeat(1 / np.array(projection.sizes), projection.sizes)[None])
        if projection.determines(equal).all():
            return equal
        return sparse.csr_array(projection.level_weights[None] / projection.weights.sum())


def informative(design: Design, family: Family) -> Design:
    """Leave out the rows that say nothing once the factors are absorbed: see `Family.uninformative`."""
    if not design.spec.absorbed:
        return design
    family.check_rows(design)
    uninformative = family.uninformative(design)
    if uninformative is None or not uninformative.any():
        return design
    if uninformative.all():
        raise ImproperPosteriorError(
            f"The absorbed {quoted(design.spec.absorbed)} fit {design.spec.response} exactly in all {design.n} rows, "
            "so nothing is left to learn from. Absorb only factors within whose levels the response varies."
        )
    return informative(without(design, uninformative, isinstance(family, Poisson)), family)


def projection_of(design: Design) -> Projection:
    """On its absorbed factors."""
    weights = design.weights if design.sampling_weights is None else design.sampling_weights
    return Projection(design.absorbed_codes(), design.spec.absorbed_sizes, weights)


def within_statistics(design: Design, chunks: Callable[[], Iterable[RowChunk]]) -> WithinStatistics:
    """Of any columns on the design's rows."""
    raw = sufficient_statistics(chunks)
    projection = projection_of(design)
    means = raw.root[0, 1:] / raw.root[0, 0]  # taken off first, to keep the digits of years and timestamps
    totals = np.zeros((sum(projection.sizes), len(means)))
    for rows, (x, y, weights) in placed(chunks()):
        centred = np.empty((len(y), len(means)))
        np.subtract(x, means[:-1], out=centred[:, :-1])
        centred[:, -1] = y - means[-1]
        totals += projection.indicators(rows, weights).T @ centred
    on_levels = projection.solve(totals, once=True)
    within = _by_difference(raw, totals.T @ on_levels, projection.level_weights @ on_levels**2)
    on_levels[: projection.sizes[0]] += means
    within = within or sufficient_statistics(lambda: _less_fit(chunks(), projection, on_levels))
    if np.linalg.norm(within.y) <= _PERFECT * np.linalg.norm(raw.y):
        within.y[:] = 0.0
    return WithinStatistics(within.root, within.n, within.log_det, raw, projection, on_levels)


def _by_difference(
    raw: SufficientStatistics, explained: Floats, squared_effects: Floats
) -> SufficientStatistics | None:
    """Take the factors' share from the centred cross-products, which saves a pass over the rows.

    The result is None if too little is left for its digits to be trusted. Round-off grows with the columns and with
    their effects, which are large and cancel where the factors are weakly connected.
    """
    gram = raw.root[1:, 1:].T @ raw.root[1:, 1:]
    sizes = np.sqrt(gram.diagonal() + squared_effects)
    gram -= explained
    if not sizes.all() or np.linalg.eigvalsh(gram / np.outer(sizes, sizes))[0] < _LEAST_LEFT:
        return None
    return replace(raw, root=linalg.block_diag(raw.root[0, 0], linalg.cholesky(gram)))


def _less_fit(chunks: Iterable[RowChunk], projection: Projection, on_levels: Floats) -> Iterator[RowChunk]:
    for rows, (x, y, weights) in placed(chunks):
        fitted = projection.indicators(rows) @ on_levels
        yield x - fitted[:, :-1], y - fitted[:, -1], weights


def require_determined(design: Design, absorbed: WithinStatistics | None, rows: slice | Integers = slice(None)) -> None:
    """Refuse rows that join levels which the fitted rows do not connect."""
    if (
        absorbed is not None
        and len(codes := design.absorbed_codes()) > 1
        and codes[0] is not absorbed.projection.codes[0]
    ):
        determined = absorbed.projection.determines(design.absorbed_indicators(rows))
        if not determined.all():
            raise disconnected(f"Rows {quoted(design.index[rows][~determined])}", design)


def disconnected(rows: str, design: Design) -> BayesFormulaError:
    return BayesFormulaError(
        f"{rows} join levels of the absorbed {quoted(design.spec.absorbed)} that no chain of fitted rows connects, "
        "so their sum is not determined. Leave those rows out."
    )


def refuse_explained(spec: Spec, statistics: WithinStatistics) -> None:
    """Refuse a column that the absorbed factors explain, alone or with earlier columns."""
    spare = statistics.n - statistics.absorbed_rank
    factors = quoted(spec.absorbed)
    if spare < 1:
        raise ImproperPosteriorError(
            f"The absorbed {factors} fit all {statistics.n} rows exactly, as when each level has one row. "
            "Absorb only factors whose levels repeat."
        )
    centred = statistics.raw.x[1:]
    alone = np.linalg.norm(statistics.x, axis=0) <= _EXPLAINED * np.linalg.norm(centred, axis=0)
    alone |= statistics.sds == 0
    for term in spec.smooths:  # whose prior holds the columns that say next to nothing
        alone[term.columns] = alone[term.columns].all()
    if alone.any():
        raise ImproperPosteriorError(
            f"The absorbed {factors} explain {quoted(np.array(spec.names)[alone].tolist())} entirely, as they do "
            "whatever is constant within their levels, so no effect of it can be learned. Remove it from the "
            "formula (its interactions may stay: write a:b in place of a*b). Unless the levels are matched sets or "
            "choosers, a group term, (1 | g), can also take the factor's place."
        )
    if len(spec.names) <= spare and rank(centred) == len(spec.names):
        left, whole = (np.abs(np.diag(triangle(columns))) for columns in (statistics.x, centred))
        for j in np.flatnonzero((left <= _EXPLAINED * whole)[: spec.listed]):
            raise ImproperPosteriorError(
                f"The absorbed {factors} and the columns before it explain {spec.names[j]!r} entirely, so its effect "
                "cannot be learned. Remove it, or merge its level with another that is to be the reference."
            )


def refuse_wide_factors(spec: Spec) -> None:
    """Refuse dummies by the thousand, which would take minutes and gigabytes."""
    for term in spec.terms:
        factor = spec.factors[term.factors[0]]
        if len(term.factors) == 1 and factor.levels is not None and len(factor.levels) > _MOST_DUMMIES:
            name = factor.recipe.expression.subject or term.name
            raise BayesFormulaError(
                f"{term.name} has {len(factor.levels):,} levels, and over {_MOST_DUMMIES:,} dummies are very slow to "
                f"fit. Absorb it, as in '{spec.response} ~ x | {name}', which under normal errors or Poisson "
                f"gives the same posterior at once; or write it as a group term, (1 | {name})."
            )
