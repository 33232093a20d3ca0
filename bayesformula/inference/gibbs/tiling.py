"""How the rows fall into J independent cells, so that most group effects are eliminated cell by cell.

The terms nested in one grouping are *local*: a cell has b of their effects, and no other cell sees
them. Crossed terms are *shared*, and join the coefficients in one dense system.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.inference.groups import Group


@dataclass(frozen=True)
class Place:
    """Where a term's effects lie among the local columns, or among the shared ones."""

    term: int
    offset: int
    slots: int  # levels per cell
    slot: Integers  # of each level
    cell: Integers  # of each level

    def span(self, effect: int) -> slice:
        """The columns of one of the term's q effects."""
        return slice(self.offset + effect * self.slots, self.offset + (effect + 1) * self.slots)


@dataclass(frozen=True)
class Tiling:
    groups: Sequence[Group]
    cells: int
    cell: Integers  # of each row
    local: tuple[Place, ...]
    shared: tuple[Place, ...]

    @classmethod
    def cheapest(cls, groups: Sequence[Group], series: Integers | None, n: int, dense: int) -> "Tiling":
        """Cells may not split a series, whose rows whitening mixes. `dense` counts the other columns."""
        candidates = [group.codes for group in groups] + ([] if series is None else [series])
        options = [
            cls._by(groups, codes, np.ones(len(groups), bool))
            for codes in (np.unique(codes, return_inverse=True)[1] for codes in candidates)
            if series is None or _owners(series, codes) is not None
        ]
        options.append(cls._by(groups, np.zeros(n, int), np.zeros(len(groups), bool)))
        return min(options, key=lambda option: option.cost(option.cells, dense))

    @classmethod
    def _by(cls, groups: Sequence[Group], cell: Integers, may_be_local: np.ndarray) -> "Tiling":
        places: dict[bool, list[Place]] = {True: [], False: []}
        width = {True: 0, False: 0}
        for term, group in enumerate(groups):
            owners = _owners(group.codes, cell) if may_be_local[term] else None
            local = owners is not None
            owners = np.zeros(group.levels, int) if owners is None else owners
            order = np.argsort(owners, kind="stable")
            slot = np.empty_like(order)
            slot[order] = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
            places[local].append(Place(term, width[local], int(slot.max()) + 1, slot, owners))
            width[local] += places[local][-1].slots * len(group.names)
        return cls(groups, int(cell.max()) + 1, cell, tuple(places[True]), tuple(places[False]))

    def width(self, places: Sequence[Place]) -> int:
        return sum(place.slots * len(self.groups[place.term].names) for place in places)

    def cost(self, cells: int, dense: int) -> float:
        """Roughly the element-wise operations in one elimination; BLAS does about 20 in the time of one."""
        b, c = self.width(self.local), self.width(self.shared) + dense
        return cells * b * ((b + 3) * (b + c) / 2 + c**2 / 20) + c**2 * (3 + c / 60)

    def columns(self, places: Sequence[Place], rows: slice) -> Floats:
        """Z for some terms and rows, transposed. Local columns of different cells lie on top of each other."""
        count = len(self.cell[rows])
        columns = np.zeros((self.width(places), count))
        for place in places:
            group = self.groups[place.term]
            slot = place.slot[group.codes[rows]]
            for j in range(len(group.names)):
                columns[place.span(j).start + slot, np.arange(count)] = group.values[rows, j]
        return columns


def rotate(matrix: Floats, axis: int, places: Sequence[Place], roots: Sequence[Floats]) -> None:
    """Multiply one axis by Λᵀ in place, which turns the columns of effects u = Λũ into those of ũ."""
    view = np.moveaxis(matrix, axis, -1)
    for place in places:
        root = roots[place.term]
        root = root.reshape(*root.shape[:-2], *[1] * (view.ndim - root.ndim + 2), *root.shape[-2:])
        for i in range(root.shape[-1]):
            target = view[..., place.span(i)]
            target *= root[..., i, i]
            for j in range(i + 1, root.shape[-1]):
                target += root[..., j, i] * view[..., place.span(j)]


def _owners(inner: Integers, outer: Integers) -> Integers | None:
    """The one `outer` code of each `inner` code, or None if some have several."""
    owners = np.zeros(int(inner.max()) + 1, int)
    owners[inner] = outer
    return owners if np.array_equal(owners[inner], outer) else None
