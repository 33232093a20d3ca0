"""Weighted least squares on the indicators D of some factors, which are never built as a dense matrix.

The factor with most levels has a diagonal block N in DᵀWD, so it is eliminated by taking means. What is left for the
others is the Schur complement S = D₂ᵀWD₂ − CᵀN⁻¹C, where C = D₁ᵀWD₂ is the sparse table of the factors' cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from bayesformula.arrays import Booleans, Floats, Integers, chunks
from bayesformula.errors import BayesFormulaError

_MOST_DIRECT = 2000  # rows of S that are factorised in a fit, in about 0.2 s; more go by conjugate gradients
_MOST_INVERTED = 6000  # rows of S that are inverted for the variances of many rows, in 300 MB
_MOST_SOLVED = 200  # rows whose variances are found one by one where S is larger still
_DENSE_SHARE = 0.05  # of C's cells, above which a dense product is the quicker
_PIVOT = 1e-11  # the share of a level's weight that must be left for it to count in the rank
_RESIDUAL = 1e-13  # at which conjugate gradients stop, relative to the right side before any cancels
_FEWEST_STEPS = 12  # of conjugate gradients that are worth trying; factors that cross at random need about ten
_UNDETERMINED = 1e-5  # far above the error of a solve, and far below a null vector's entries, which are about 1


def indicators(codes: Sequence[Integers], sizes: Sequence[int], weights: Floats | None = None) -> sparse.csr_array:
    """D, with the levels of the factors end to end; or WD."""
    columns = np.column_stack([own + start for own, start in zip(codes, np.cumsum([0, *sizes[:-1]]), strict=True)])
    starts = np.arange(0, columns.size + 1, len(codes))
    entries = np.ones(columns.size) if weights is None else weights.repeat(len(codes))
    return sparse.csr_array((entries, columns.ravel(), starts), shape=(len(columns), sum(sizes)))


@dataclass(frozen=True, eq=False)
class Projection:
    """On the factors' L levels. Where D lacks full rank, a solution sets the effects of some levels to zero."""

    codes: Sequence[Integers]  # for each factor, the one with most levels first
    sizes: Sequence[int]
    weights: Floats

    def indicators(self, rows: slice | Integers = slice(None), weights: Floats | None = None) -> sparse.csr_array:
        """Some rows of D, each times any weight."""
        return indicators([codes[rows] for codes in self.codes], self.sizes, weights)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """D."""
        return self.indicators()

    def reweighted(self, weights: Floats) -> "Projection":
        """Return it under other weights, which connect the same levels."""
        other = Projection(self.codes, self.sizes, weights)
        vars(other).update(_free=self._free)
        return other

    @cached_property
    def by_cell(self) -> "Projection":
        """With the rows that share all their levels made one, which leaves DᵀWD as it is."""
        order = np.lexsort(self.codes)
        starts = np.flatnonzero(np.any([np.diff(codes[order], prepend=-1) for codes in self.codes], axis=0))
        cells = [codes[order[starts]] for codes in self.codes]
        return Projection(cells, self.sizes, np.add.reduceat(self.weights[order], starts))

    @cached_property
    def level_weights(self) -> Floats:
        """The diagonal of DᵀWD."""
        return np.concatenate([np.bincount(codes, self.weights) for codes in self.codes])

    @property
    def rank(self) -> int:
        """Of D. It is an upper bound unless `rank_is_exact`."""
        return int(self.identified.sum())

    @cached_property
    def identified(self) -> Booleans:
        """Which levels have columns that span D. The effects of the others can be set to zero."""
        further = self._free[self._factor[1]] if len(self.sizes) > 2 and self.rank_is_exact else self._free
        return np.isin(np.arange(sum(self.sizes)), np.append(np.arange(self.sizes[0]), self.sizes[0] + further))

    @property
    def rank_is_exact(self) -> bool:
        """Connected components settle the rank of two factors. That of more needs S factorised."""
        return len(self.sizes) <= 2 or len(self._free) <= _MOST_DIRECT

    def solve(self, totals: Floats, once: bool = False) -> Floats:
        """Effects α with DᵀWD·α = totals, both of shape (L, k). To solve only `once`, S may need no factor."""
        first = self.sizes[0]
        means = totals[:first] / self.level_weights[:first, None]
        effects = np.zeros(totals.shape)
        if len(self._free):
            further = self._solve_further(totals[first + self._free], self._cells.T @ means, once)
            effects[first + self._free] = further
            means -= self._cells @ further / self.level_weights[:first, None]
        effects[:first] = means
        return effects

    def errors(self, size: int, rng: np.random.Generator) -> Floats:
        """Draws of N(0, (DᵀWD)⁻), shape (size, L): the effects that fit pure noise."""
        cells = self.by_cell
        root = cells.indicators().T.multiply(np.sqrt(cells.weights)).tocsr()
        drawn = np.empty((size, sum(self.sizes)))
        for part in chunks(size, len(cells.weights), at_least=4):
            drawn[part] = self.solve(root @ rng.standard_normal((len(cells.weights), part.stop - part.start))).T
        return drawn

    def determines(self, shares: sparse.csr_array) -> Booleans:
        """Whether the rows determine each sum ``shares @ α``, as they do not across disconnected sets of levels."""
        return np.asarray(np.abs(shares @ self._null_vector) < _UNDETERMINED)

    def variances(self, shares: sparse.csr_array) -> Floats:
        """dᵀ(DᵀWD)⁻d for each row d of `shares`."""
        found = np.empty(shares.shape[0])
        for part in chunks(len(found), shares.shape[1]):
            dense = shares[part].toarray().T
            found[part] = (dense * self.solve(dense)).sum(axis=0)
        return found

    def row_variances(self, codes: Sequence[Integers]) -> Floats:
        """The same for rows with one level of each factor: 1/N + eᵀS⁻e, where e = d₂ − CᵀN⁻¹d₁."""
        if len(self._free) > _MOST_DIRECT and len(codes[0]) <= _MOST_SOLVED:
            return self.variances(indicators(codes, self.sizes))
        variances = 1 / self.level_weights[codes[0]]
        if not len(self._free):
            return variances
        order = np.argsort(codes[0], kind="stable")  # so that a chunk meets few levels of the first factor
        for part in chunks(len(order), len(self._free)):
            rows = order[part]
            levels, which = np.unique(codes[0][rows], return_inverse=True)
            means = self._cells[levels].multiply(1 / self.level_weights[levels, None]).tocsr()
            solved = means @ self._inverse
            variances[rows] += means.multiply(solved).sum(axis=1)[which]
            places = [self._places[start + own[rows]] for start, own in zip(self._starts, codes[1:], strict=True)]
            for one in places:
                with_others = sum(self._inverse[one, other] * (other >= 0) for other in places)
                variances[rows] += (with_others - 2 * solved[which, one]) * (one >= 0)
        return variances

    @cached_property
    def leverages(self) -> Floats:
        """The diagonal of the hat matrix of D."""
        return np.minimum(self.weights * self.row_variances(self.codes), 1.0)

    # The further factors, which are all but the first

    @property
    def _starts(self) -> Integers:
        return np.cumsum([0, *self.sizes[1:]])[:-1]

    def _table(self, i: int, j: int) -> sparse.csr_array:
        """The weight in each cell of two factors."""
        if i == j:
            return sparse.diags_array(np.bincount(self.codes[i], self.weights), format="csr")
        places = (self.codes[i].astype(np.int32), self.codes[j].astype(np.int32))  # which halves the indices' memory
        return sparse.csr_array((self.weights, places), shape=(self.sizes[i], self.sizes[j]))

    @cached_property
    def _with_first(self) -> list[sparse.csr_array]:
        """Each one's table with the first factor."""
        return [self._table(0, j) for j in range(1, len(self.sizes))]

    @cached_property
    def _free(self) -> Integers:
        """Their levels, less one in each connected component that they form with an earlier factor.

        Within a component a constant can move between the two factors (Abowd, Creecy and Kramarz, 2002).
        """
        free = np.ones(sum(self.sizes[1:]), bool)
        for j, start in enumerate(self._starts, 1):
            tables = [self._with_first[j - 1], *(self._table(i, j) for i in range(1, j))]
            free[start + max(map(_one_in_each_component, tables), key=len)] = False
        return np.flatnonzero(free)

    @cached_property
    def _places(self) -> Integers:
        """Each of their levels' position among the free ones, or −1."""
        places = np.full(sum(self.sizes[1:]), -1)
        places[self._free] = np.arange(len(self._free))
        return places

    @cached_property
    def _cells(self) -> sparse.csr_array:
        """C."""
        return sparse.hstack(self._with_first, format="csr")[:, self._free]

    @cached_property
    def _among_further(self) -> sparse.csr_array:
        """D₂ᵀWD₂."""
        further = range(1, len(self.sizes))
        blocks = [[self._table(i, j) for j in further] for i in further]
        return sparse.block_array(blocks, format="csr")[self._free][:, self._free]

    @cached_property
    def _factor(self) -> tuple[Floats, Integers]:
        """The pivoted Cholesky factor of S, and the free levels that it keeps."""
        scaled = self._cells.copy()
        scaled.data /= np.sqrt(self.level_weights[: self.sizes[0]]).repeat(np.diff(scaled.indptr))
        schur = self._among_further.toarray()
        if scaled.nnz > _DENSE_SHARE * scaled.shape[0] * scaled.shape[1]:
            for part in chunks(*scaled.shape):
                dense = scaled[part].toarray()
                schur -= dense.T @ dense
        else:
            schur -= (scaled.T @ scaled).toarray()
        roots = np.sqrt(self._among_further.diagonal())
        upper, pivots, rank, _ = linalg.lapack.dpstrf(schur / np.outer(roots, roots), tol=_PIVOT)
        if rank and upper[0, 0] ** 2 <= _PIVOT:  # LAPACK does not hold its first pivot to the tolerance
            rank = 0
        kept = pivots[:rank] - 1
        return np.triu(upper[:rank, :rank]) * roots[kept], kept

    @cached_property
    def _inverse(self) -> Floats:
        """S⁻."""
        if len(self._free) > _MOST_INVERTED:
            raise BayesFormulaError(
                f"This needs the variance of the absorbed effects in every row, which is out of reach where those "
                f"beside the largest factor have over {_MOST_INVERTED:,} levels. predict() gives means, and "
                f"get_prediction() intervals for up to {_MOST_SOLVED} new rows at a time."
            )
        return self._by_factor(np.eye(len(self._free)))

    @cached_property
    def _null_vector(self) -> Floats:
        """Effects that change no fitted row, and are otherwise in general position."""
        effects = np.random.default_rng(0).standard_normal((sum(self.sizes), 1))
        rows = self.indicators()
        return np.asarray(effects - self.solve(rows.T @ (self.weights[:, None] * (rows @ effects))))[:, 0]

    def _solve_further(self, totals: Floats, of_first: Floats, once: bool) -> Floats:
        """S⁻(totals − of_first)."""
        right, direct = totals - of_first, len(self._free) <= _MOST_DIRECT
        steps = 0 if direct else 10 * len(self._free)
        if direct and once and len(self.sizes) == 2:  # the rank of more factors needs S factorised anyway
            # These steps take as long as forming S, in which a pair of cells costs six times a cell of one column.
            pairs = np.sum(np.diff(self._cells.indptr).astype(float) ** 2)
            steps = min(int(6 * pairs / (self._cells.nnz * right.shape[1])), len(self._free) // 10)
        if steps >= _FEWEST_STEPS or not direct:
            sizes = np.linalg.norm(totals, axis=0) + np.linalg.norm(of_first, axis=0)
            if (solution := self._by_iteration(right, _RESIDUAL * sizes, steps)) is not None:
                return solution
        if not direct:
            raise BayesFormulaError(
                "The absorbed factors are too weakly connected for their effects to be found. Absorb fewer of them, "
                "or their interaction, as in | a:b."
            )
        return self._by_factor(right)

    def _by_factor(self, right: Floats) -> Floats:
        upper, kept = self._factor
        solution = np.zeros(right.shape)
        solution[kept] = linalg.cho_solve((upper, False), right[kept], check_finite=False)
        return solution

    def _by_iteration(self, right: Floats, tolerances: Floats, steps: int) -> Floats | None:
        """Solve all columns by conjugate gradients, in steps that are linear in the cells; None if those run out."""
        cells, among = self._cells, self._among_further
        first, diagonal = self.level_weights[: self.sizes[0], None], among.diagonal()[:, None]
        solution, direction = np.zeros((2, *right.shape))
        residual, before = right.copy(), np.ones(right.shape[1])
        for _ in range(steps):
            live = np.flatnonzero(np.linalg.norm(residual, axis=0) > tolerances)
            if not len(live):
                return np.asarray(solution)
            scaled = residual[:, live] / diagonal
            now = np.sum(residual[:, live] * scaled, axis=0)
            direction[:, live] = heading = scaled + now / before[live] * direction[:, live]
            image = among @ heading - cells.T @ (cells @ heading / first)
            length = now / np.sum(heading * image, axis=0)
            solution[:, live] += length * heading
            residual[:, live] -= length * image
            before[live] = now
        return None


def _one_in_each_component(table: sparse.csr_array) -> Integers:
    """The heaviest column in each connected component of the graph that joins a table's rows to its columns."""
    rows, columns = table.shape
    starts = np.pad(table.indptr, (0, columns), "edge")
    graph = sparse.csr_array((table.data, table.indices + rows, starts), shape=(rows + columns,) * 2)
    components = csgraph.connected_components(graph, directed=False)[1][rows:]
    order = np.argsort(-table.sum(axis=0), kind="stable")
    return np.asarray(order[np.unique(components[order], return_index=True)[1]])
