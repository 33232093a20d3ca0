"""The order in which the effects of latent terms are eliminated.

A *tier* divides the rows into J clusters, and holds the terms whose levels each lie within one cluster. Their b effects
in one cluster meet no other cluster's, so they are eliminated cluster by cluster. Each cluster lies within one of the
next tier, which leaves no fill-in (Papaspiliopoulos, Stumpf-Fétizon and Zanella, 2023). The terms that remain are
*crossed*, and join the dense unknowns. Where those would be too many, the largest are set apart as *wide*.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from bayesformula.arrays import Floats, Integers

#: One array for each term, by its number.
ByTerm: TypeAlias = Sequence[Floats] | Mapping[int, Floats]

_PER_TIER = 500  # element-wise operations that cost as much as a tier's calls into NumPy, for each θ of a usual batch
_CONSTRAINT_SD = 1e-4  # its square is the relative error of the posterior, and also leaves it eight digits


@dataclass(frozen=True, eq=False)
class LatentTerm:
    """Each level has q effects u = Λũ, where the root Λ is the same for all levels and depends on θ.

    Each of the q entries of ũ has the same `precision` among the levels, which by default is the identity. A zero on
    its diagonal makes a level's effect flat. A matrix that is not diagonal ties levels together, as a map does.
    """

    codes: Integers  # of each row's level
    levels: int
    q: int
    precision: sparse.csr_array | None = None

    def constrained(self, rows: Floats) -> "LatentTerm":
        """Return the term whose ũ also obey ``rows @ ũ = 0``, as a sum to zero does, to within a tiny prior sd."""
        among = sparse.eye_array(self.levels) if self.precision is None else self.precision
        directions = np.linalg.qr(rows.T)[0]
        return replace(self, precision=sparse.csr_array(among + directions @ directions.T / _CONSTRAINT_SD**2))

    @property
    def size(self) -> int:
        return self.levels * self.q

    @cached_property
    def independent(self) -> bool:
        """Whether the prior leaves its levels independent, as elimination by cluster needs."""
        return self.precision is None or self.precision.count_nonzero() == np.count_nonzero(self.precision.diagonal())

    def columns(self, values: Floats) -> sparse.csr_array:
        """Return its columns of Z, from each row's values of shape (rows, q)."""
        positions = (self.q * self.codes.astype(int)[:, None] + np.arange(self.q)).ravel()
        starts = self.q * np.arange(len(values) + 1)
        return sparse.csr_array((values.ravel(), positions, starts), shape=(len(values), self.size))


class Placement(NamedTuple):
    """A term's effects lie among a tier's columns effect by effect, with a slot for each level of a cluster."""

    term: int
    span: slice
    slots: int
    slot: Integers  # of each level
    cluster: Integers  # of each level


@dataclass(frozen=True, eq=False)
class Tier:
    """Some terms whose levels each lie within one cluster of the rows. Clusters are the last axis of its arrays."""

    terms: Sequence[LatentTerm]  # all of the plan's
    placements: tuple[Placement, ...]  # of its own
    cluster: Integers  # of each row
    parent: Integers  # (J,): the cluster of the next tier that holds each of these, in increasing order

    @classmethod
    def of(cls, terms: Sequence[LatentTerm], own: Sequence[int], cluster: Integers, above: Integers) -> "Tier":
        """Number the clusters in the order of those `above`, and give each level of the `own` terms a slot."""
        parent = _of_each(cluster, above, int(cluster.max()) + 1)
        order = np.argsort(parent, kind="stable")
        cluster = np.argsort(order)[cluster]
        placements = []
        start = 0
        for term in own:
            of_level = _of_each(terms[term].codes, cluster, terms[term].levels)
            by_cluster = np.argsort(of_level, kind="stable")
            slot = np.empty_like(by_cluster)
            slot[by_cluster] = np.arange(len(slot)) - np.searchsorted(of_level[by_cluster], of_level[by_cluster])
            slots = int(slot.max()) + 1
            placements.append(Placement(term, slice(start, start + slots * terms[term].q), slots, slot, of_level))
            start = placements[-1].span.stop
        return cls(terms, tuple(placements), cluster, parent[order])

    @property
    def width(self) -> int:
        """b, the number of effects in one cluster."""
        return int(self.placements[-1].span.stop) if self.placements else 0

    @property
    def clusters(self) -> int:
        return len(self.parent)

    @cached_property
    def indicator(self) -> sparse.csr_array:
        """The (J, rows) matrix that sums rows by cluster."""
        return cluster_sums(self.cluster, self.clusters)

    @cached_property
    def firsts(self) -> Integers:
        """Where the clusters of each parent begin."""
        return np.unique(self.parent, return_index=True)[1]

    @cached_property
    def positions(self) -> Integers:
        """Where its (b, J) effects lie among those of all terms. An empty slot has −1."""
        found = np.full((self.width, self.clusters), -1)
        for one in self.placements:
            term = self.terms[one.term]
            first = sum(earlier.size for earlier in self.terms[: one.term])
            rows = one.span.start + one.slots * np.arange(term.q) + one.slot[:, None]
            found[rows, one.cluster[:, None]] = first + np.arange(term.size).reshape(-1, term.q)
        return found

    @cached_property
    def prior(self) -> Floats:
        """The prior precision of each of ũ, shape (b, J); or (b, 1) where all are 1."""
        given = [(one, matrix) for one in self.placements if (matrix := self.terms[one.term].precision) is not None]
        found = np.ones((self.width, self.clusters if given else 1))
        for one, matrix in given:
            found[one.span].reshape(-1, one.slots, self.clusters)[:, one.slot, one.cluster] = matrix.diagonal()
        return found

    def columns(self, values: ByTerm, rows: slice = slice(None)) -> Floats:
        """Return Zᵀ of shape (b, rows), in which the columns of different clusters lie on top of each other."""
        count = len(self.cluster[rows])
        columns = np.zeros((self.width, count))
        for one in self.placements:
            own = columns[one.span].reshape(-1, one.slots, count)
            slot = one.slot[self.terms[one.term].codes[rows]]
            if one.slots == 1:
                own[:, 0] = values[one.term][rows].T
            else:
                own[:, slot, np.arange(count)] = values[one.term][rows].T
        return columns

    def times(self, matrices: ByTerm, values: Floats, nested: bool = False) -> Floats:
        """Multiply the effects of each level by its term's (..., q, q) matrix, in values of shape (..., b, m).

        `nested` values have one more leading axis than the matrices, just before b.
        """
        parts = []
        for one in self.placements:
            matrix = matrices[one.term][..., None, :, :] if nested else matrices[one.term]
            own = values[..., one.span, :]
            if matrix.shape[-1] == 1:  # BLAS is slow at multiplying by a single number
                parts.append(matrix * own)
            else:
                found = matrix @ own.reshape(*own.shape[:-2], matrix.shape[-1], -1)
                parts.append(found.reshape(*found.shape[:-2], *own.shape[-2:]))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-2)


@dataclass(frozen=True, eq=False)
class Plan:
    """The *dense system* holds the crossed effects, the D dense unknowns and last the response: c columns in all."""

    terms: Sequence[LatentTerm]
    dense: int  # D
    tiers: tuple[Tier, ...]  # the finest first
    crossed: Tier  # with one cluster
    wide: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        terms: Sequence[LatentTerm],
        dense: int,
        rows: int,
        nested: Sequence[Sequence[int]] = (),
        crossed: Sequence[int] = (),
    ) -> "Plan":
        """Make the plan with a tier for each list of `nested` terms, whose clusters are the levels of its first."""
        return cls._by(terms, dense, rows, [(terms[own[0]].codes, own) for own in nested], crossed)

    @classmethod
    def cheapest(
        cls,
        terms: Sequence[LatentTerm],
        dense: int,
        rows: int,
        series: Integers | None = None,
        most_crossed: float = np.inf,
    ) -> "Plan":
        """Choose among all chains of nested groupings. Crossed effects beyond `most_crossed` become wide.

        Rows that share a code of `series` are mixed by whitening, so no cluster may split them.
        """
        groupings = [term.codes for term in terms if term.independent]
        if series is not None:
            groupings = [codes for codes in [*groupings, series] if is_nested(series, codes)]
        options = [cls._by(terms, dense, rows, chain, None) for chain in _chains(terms, groupings)]
        narrow = (plan for plan in options if all(_is_narrow(tier, most_crossed) for tier in plan.tiers))
        narrow = (plan for plan in narrow if plan.tiers or plan.crossed.width <= most_crossed or not groupings)
        best = min(narrow, key=lambda plan: plan.cost() + _PER_TIER * len(plan.tiers))
        crossed = sorted((one.term for one in best.crossed.placements), key=lambda term: terms[term].size)
        count = int(np.sum(np.cumsum([terms[term].size for term in crossed]) <= most_crossed))
        if count == len(crossed) or not best.tiers:
            return best
        return cls(terms, dense, best.tiers, _as_one_cluster(terms, crossed[:count], rows), tuple(crossed[count:]))

    @classmethod
    def _by(
        cls,
        terms: Sequence[LatentTerm],
        dense: int,
        rows: int,
        chain: Sequence[tuple[Integers, Sequence[int]]],
        crossed: Sequence[int] | None,
    ) -> "Plan":
        tiers: list[Tier] = []
        for codes, own in reversed(chain):
            above = tiers[0].cluster if tiers else np.zeros(rows, int)
            tiers.insert(0, Tier.of(terms, own, _renumbered(codes), above))
        if crossed is None:
            crossed = [term for term in range(len(terms)) if not any(term in own for _, own in chain)]
        return cls(terms, dense, tuple(tiers), _as_one_cluster(terms, crossed, rows))

    @cached_property
    def size(self) -> int:
        """The length of a point."""
        return self.dense + sum(term.size for term in self.terms)

    @cached_property
    def spans(self) -> list[slice]:
        """Where each term's effects lie in a point."""
        ends = np.cumsum([self.dense, *(term.size for term in self.terms)]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def nested_terms(self) -> list[int]:
        return [one.term for tier in self.tiers for one in tier.placements]

    @cached_property
    def nested_width(self) -> int:
        """The number of nested effects that one cluster of the finest tier meets."""
        return sum(tier.width for tier in self.tiers)

    @cached_property
    def slots(self) -> int:
        """The number of places for effects, which is more than that of the effects where clusters are uneven."""
        return sum(tier.width * tier.clusters for tier in (*self.tiers, self.crossed))

    @cached_property
    def system_positions(self) -> Integers:
        """Where the unknowns of the dense system lie in a point."""
        return np.concatenate([self.dense + self.crossed.positions[:, 0], np.arange(self.dense)])

    @cached_property
    def tier_positions(self) -> list[Integers]:
        """Where each tier's effects lie in a point. An empty slot has −1."""
        return [np.where(tier.positions < 0, -1, self.dense + tier.positions) for tier in self.tiers]

    @cached_property
    def sources(self) -> Integers:
        """Where each entry of a point lies among the dense system's and then the tiers'; −1 if it is in neither."""
        positions = np.concatenate([self.system_positions, *(one.ravel() for one in self.tier_positions)])
        found = np.full(self.size, -1)
        found[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        return found

    @cached_property
    def crossed_prior(self) -> sparse.coo_array:
        """The prior precision of the crossed ũ."""
        terms = (self.terms[one.term] for one in self.crossed.placements)
        blocks = [
            sparse.eye_array(term.size) if term.precision is None else sparse.kron(np.eye(term.q), term.precision)
            for term in terms
        ]
        return sparse.coo_array(sparse.block_diag(blocks, format="csr"))

    @cached_property
    def of_wide(self) -> dict[int, "Plan"]:
        """For each wide term, the plan of a model with that term and the dense system alone."""
        crossed = [one.term for one in self.crossed.placements]
        rows = len(self.crossed.cluster)
        return {term: Plan.of(self.terms, self.dense, rows, [[term]], crossed) for term in self.wide}

    def columns(self, values: ByTerm, rows: slice = slice(None)) -> Floats:
        """Return Zᵀ for some rows: the columns of each tier, and then the crossed ones."""
        return np.vstack([tier.columns(values, rows) for tier in (*self.tiers, self.crossed)])

    def cost(self) -> float:
        """Count the element-wise operations of one factorisation, roughly. BLAS does about 20 in the time of one."""
        c = self.crossed.width + self.dense + 1
        total = c**2 * (3 + c / 60)
        a = self.nested_width
        for tier in self.tiers:
            b = tier.width
            total += tier.clusters * b * (((b + 3) / 2 + a - b) * (a + c) + c**2 / 20)
            a -= b
        return total


def hierarchies(terms: Sequence[LatentTerm]) -> list[list[int]]:
    """Return lists of terms, each nested in the next, that together hold all. Several may share their coarser terms."""
    by_size = sorted(range(len(terms)), key=lambda term: -terms[term].levels)
    found: list[list[int]] = []
    for place, first in enumerate(by_size):
        if any(first in chain for chain in found):
            continue
        chain = [first]
        for term in by_size[place + 1 :]:
            if is_nested(terms[chain[-1]].codes, terms[term].codes):
                chain.append(term)
        found.append(chain)
    return found


def is_nested(inner: Integers, outer: Integers) -> bool:
    """Return whether all the rows of each `inner` code share one `outer` code."""
    return inner is outer or np.array_equal(_of_each(inner, outer, int(inner.max()) + 1)[inner], outer)


def cluster_sums(cluster: Integers, clusters: int) -> sparse.csr_array:
    """Return the (clusters, rows) matrix that sums rows by cluster."""
    return sparse.csr_array((np.ones(len(cluster)), (cluster, np.arange(len(cluster)))), shape=(clusters, len(cluster)))


def _chains(terms: Sequence[LatentTerm], groupings: Sequence[Integers]) -> Iterator[list[tuple[Integers, list[int]]]]:
    """Yield each grouping with none, some or all of those above it, and for each the terms that first fit in it."""
    yield []
    groupings = sorted(groupings, key=lambda codes: -int(codes.max()))
    within = [
        [j for j, term in enumerate(terms) if term.independent and is_nested(term.codes, codes)] for codes in groupings
    ]
    for first in range(len(groupings)):
        chain: list[tuple[Integers, list[int]]] = []
        for codes, inside in zip(groupings[first:], within[first:], strict=True):
            own = [term for term in inside if not any(term in taken for _, taken in chain)]
            if own and (not chain or is_nested(chain[-1][0], codes)):
                chain = [*chain, (codes, own)]
                yield chain


def _is_narrow(tier: Tier, most: float) -> bool:
    return tier.width <= most or all(one.slots == 1 for one in tier.placements)


def _as_one_cluster(terms: Sequence[LatentTerm], own: Sequence[int], rows: int) -> Tier:
    return Tier.of(terms, own, np.zeros(rows, int), np.zeros(rows, int))


def _of_each(inner: Integers, outer: Integers, size: int) -> Integers:
    """Return an `outer` code for each of `size` inner codes: that of its last row, or 0 if it has none."""
    found = np.zeros(size, int)
    found[inner] = outer
    return found


def _renumbered(codes: Integers) -> Integers:
    """Return codes without gaps."""
    return np.asarray((np.bincount(codes) > 0).cumsum()[codes] - 1)
