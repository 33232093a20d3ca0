"""Cross-products of the columns, and the elimination of nested effects from them.

Elimination is the blocked Cholesky factorisation of penalised least squares, in the spherical effects ũ = Λ⁻¹u (Bates,
Mächler, Bolker and Walker, 2015). Arrays may have leading axes, shown as "...", for many values of θ at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.numerics.solver.plan import ByTerm, Plan, Tier, cluster_sums

#: Positions along the leading axes, as one array for each axis.
Index: TypeAlias = tuple[Integers, ...]


@dataclass(frozen=True, eq=False)
class Products:
    """All that a quadratic log likelihood needs of the rows. A tier has b effects, and with those above it a."""

    plan: Plan
    nested: Sequence[Floats]  # (..., b, a, J) for each tier: its columns times its own and those above
    further: Sequence[Floats]  # (..., b, c, J) for each tier: its columns times those of the dense system
    dense: Floats  # (..., c, c)
    log_det: Floats  # (...), of the whitening of the rows

    @classmethod
    def of(cls, plan: Plan, white: Floats, log_det: Floats, rows: slice | None = None) -> "Products":
        """Multiply out some whitened columns (..., a + c, rows), which begin with those of `Plan.columns`."""
        nested, further = [], []
        a = plan.nested_width
        for tier in plan.tiers:
            sums = tier.indicator if rows is None else cluster_sums(tier.cluster[rows], tier.clusters)
            found = np.empty((*white.shape[:-2], tier.width, white.shape[-2], tier.clusters))
            for i in range(tier.width):
                products = (white[..., i : i + 1, :] * white).reshape(-1, white.shape[-1])
                found[..., i, :, :] = (sums @ products.T).T.reshape(*white.shape[:-1], -1)
            nested.append(found[..., :a, :])
            further.append(found[..., a:, :])
            white = white[..., tier.width :, :]
            a -= tier.width
        return cls(plan, nested, further, white @ white.mT, log_det)

    @classmethod
    def weighted(cls, plan: Plan, values: ByTerm, columns: Floats, weights: Floats) -> "Products":
        """Multiply out independent rows, chunk by chunk so that the columns of crossed effects are never all held.

        The dense `columns`, of shape (D + 1, rows), end with the response.
        """

        def of_chunk(rows: slice) -> Products:
            white = np.vstack([plan.columns(values, rows), columns[:, rows]]) * np.sqrt(weights[rows])
            return cls.of(plan, white, np.zeros(()), None if white.shape[1] == len(weights) else rows)

        width = plan.nested_width + plan.crossed.width + len(columns)
        least = max([width, *(tier.clusters for tier in plan.tiers)])
        return reduce(add, map(of_chunk, chunks(len(weights), width, at_least=least)))

    def __add__(self, other: "Products") -> "Products":
        nested, further = list(map(add, self.nested, other.nested)), list(map(add, self.further, other.further))
        return Products(self.plan, nested, further, self.dense + other.dense, self.log_det + other.log_det)

    def eliminate(self, roots: ByTerm, from_below: Floats | None = None) -> "Elimination":
        """Integrate the nested effects out, given each term's root Λ of shape (..., q, q).

        What is left of the dense columns D is the Schur complement DᵀD − DᵀZΛ(ΛᵀZᵀZΛ + I)⁻¹ΛᵀZᵀD. Crossed effects come
        back as ũ, with their prior precision added. `from_below` is what finer tiers explain of these tiers' products.
        """
        plan = self.plan
        transposed = {one.term: roots[one.term].mT for tier in (*plan.tiers, plan.crossed) for one in tier.placements}
        gram, log_det = self.dense, self.log_det
        factors = []
        for tier, nested, further in zip(plan.tiers, self.nested, self.further, strict=True):
            b, a = nested.shape[-3:-1]
            below = None if from_below is None else from_below[..., :b, :, :]
            factors.append(rows := _tier_factor(tier, transposed, nested, further, below))
            gram = gram - (rows[..., a:, :] @ rows[..., a:, :].mT).sum(axis=-3)
            log_det = log_det - np.log(rows.diagonal(0, -3, -2)).sum((-2, -1))
            if a > b:
                upwards = np.einsum("...iaj,...ibj->...abj", rows[..., b:a, :], rows[..., b:, :])
                if from_below is not None:
                    upwards += from_below[..., b:, b:, :]
                from_below = np.add.reduceat(upwards, tier.firsts, axis=-1)
        if width := plan.crossed.width:
            top = plan.crossed.times(transposed, gram[..., :width, :])
            gram = np.broadcast_to(gram, (*top.shape[:-2], *gram.shape[-2:])).copy()
            gram[..., :width, :] = top
            gram[..., width:, :width] = top[..., width:].mT
            gram[..., :width, :width] = plan.crossed.times(transposed, top[..., :width].mT)
            gram[..., plan.crossed_prior.row, plan.crossed_prior.col] += plan.crossed_prior.data
        return Elimination(plan, {term: roots[term] for term in transposed}, factors, gram, log_det)


class Elimination(NamedTuple):
    """The nested effects' rows of the upper Cholesky factor, and the dense system that they leave.

    With U a cluster's own triangle and C the rest of its rows, its effects are u = ΛU⁻¹(v − C·later) for standard
    normal v. The later unknowns are the effects of the tiers above, those of the dense system, and −1 for the response.
    The methods take one leading axis, of length S or 1, and `system` holds crossed effects as u.
    """

    plan: Plan
    roots: dict[int, Floats]
    factors: list[Floats]  # (..., b, a + c, J) for each tier
    gram: Floats  # (..., c, c)
    log_det: Floats  # that of the whitening, less half that of the nested effects' posterior precision

    def take(self, which: Index) -> "Elimination":
        """Keep some positions along the leading axes, with what `effects` needs."""
        roots = {term: root[which] for term, root in self.roots.items()}
        return self._replace(roots=roots, factors=[factor[which] for factor in self.factors])

    def crossed_times(self, matrices: ByTerm, system: Floats) -> Floats:
        """Multiply the crossed effects among values of shape (S, c − 1, m) by their terms' matrices."""
        width = self.plan.crossed.width
        if not width:
            return system
        return np.concatenate([self.plan.crossed.times(matrices, system[:, :width]), system[:, width:]], axis=1)

    def effects(self, system: Floats, noise: Sequence[Floats], response: float = 1.0) -> list[Floats]:
        """Return each tier's effects (S, b, J) by back-substitution, given the dense system and each tier's v."""
        found: list[Floats] = []
        for tier, factor, values in reversed(list(zip(self.plan.tiers, self.factors, noise, strict=True))):
            values = values - self._from_later(len(found), factor, found, system, response)
            for i in reversed(range(tier.width)):
                values[:, i] /= factor[:, i, i]
                if i:
                    values[:, :i] -= factor[:, :i, i] * values[:, i, None]
            found.insert(0, tier.times(self.roots, values))
        return found

    def noise(self, system: Floats, effects: Sequence[Floats], inverse_roots: ByTerm) -> list[Floats]:
        """Return each tier's v. This is the inverse of `effects`."""
        found: list[Floats] = []
        for j, (tier, factor) in enumerate(zip(self.plan.tiers, self.factors, strict=True)):
            later = effects[j + 1 :]
            values = self._from_later(len(later), factor, later, system, 1.0)
            found.append(values + upper_times(factor, tier.times(inverse_roots, effects[j])))
        return found

    def forward(self, nested: Sequence[Floats], system: Floats) -> tuple[list[Floats], Floats]:
        """Pull a gradient in the effects and the dense system back to each tier's v, and to what that leaves."""
        transposed = {term: root.mT for term, root in self.roots.items()}
        found = []
        from_below = None
        a = self.plan.nested_width
        for tier, factor, values in zip(self.plan.tiers, self.factors, nested, strict=True):
            b = tier.width
            values = lower_solve(
                factor, tier.times(transposed, values if from_below is None else values - from_below[:, :b])
            )
            found.append(values)
            system = system - (factor[:, :, a:-1] @ values[..., None]).sum(axis=1)[..., 0]
            if a > b:
                upwards = (factor[:, :, b:a] * values[:, :, None]).sum(axis=1)
                upwards = upwards if from_below is None else upwards + from_below[:, b:]
                from_below = np.add.reduceat(upwards, tier.firsts, axis=-1)
            a -= b
        return found, system

    def row_by_row(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return what the nested effects leave of rows (S, a + c, n) with crossed effects as ũ, and their leverages."""
        transposed = {term: root.mT for term, root in self.roots.items()}
        leverages = np.zeros(rows.shape[::2])
        for tier, factor in zip(self.plan.tiers, self.factors, strict=True):
            own, rows = tier.times(transposed, rows[:, : tier.width]), rows[:, tier.width :].copy()
            for i in range(tier.width):
                of_rows = factor[:, i, i:].take(tier.cluster, axis=-1)
                unit = own[:, i] / of_rows[:, 0]
                own[:, i + 1 :] -= unit[:, None] * of_rows[:, 1 : tier.width - i]
                rows -= unit[:, None] * of_rows[:, tier.width - i :]
                leverages += unit**2
        return self.crossed_times(transposed, rows), leverages

    def _from_later(
        self, above: int, factor: Floats, later: Sequence[Floats], system: Floats, response: float
    ) -> Floats:
        """Return C·later for the tier that has so many others `above` it."""
        a = factor.shape[2] - system.shape[1] - 1
        total = (system[:, None, None, :] @ factor[:, :, a:-1])[:, :, 0]
        if response:
            total -= factor[:, :, -1]
        start = factor.shape[1]
        tiers = self.plan.tiers[len(self.plan.tiers) - above - 1 :]
        parent = tiers[0].parent
        for tier, effects in zip(tiers[1:], later, strict=True):
            total += (factor[:, :, start : start + tier.width] * effects[:, None, :, parent]).sum(axis=2)
            start += tier.width
            parent = tier.parent[parent]
        return np.asarray(total)


def lower_solve(factor: Floats, values: Floats) -> Floats:
    """Return U⁻ᵀ·values for each cluster, in place, for values of shape (S, b, J)."""
    b = values.shape[1]
    for i in range(b):
        values[:, i] /= factor[:, i, i]
        if i + 1 < b:
            values[:, i + 1 :] -= factor[:, i, i + 1 : b] * values[:, i, None]
    return values


def upper_times(factor: Floats, values: Floats) -> Floats:
    """Return U·values for each cluster."""
    b = values.shape[1]
    return np.stack([(factor[:, i, i:b] * values[:, i:]).sum(axis=1) for i in range(b)], axis=1)


def _tier_factor(tier: Tier, transposed: ByTerm, nested: Floats, further: Floats, explained: Floats | None) -> Floats:
    """Return each cluster's b rows of the upper Cholesky factor, from its products less what is `explained` already.

    With clusters as the last axis, every step is one array operation. Entries below the diagonal mean nothing.
    """
    b, a, clusters = nested.shape[-3:]
    root = transposed[tier.placements[0].term]
    rows = np.empty((*max(root.shape[:-2], further.shape[:-3], key=len), b, a + further.shape[-2], clusters))
    if b == 1 and explained is None:  # the commonest case takes a single pass over the products
        pivots = np.sqrt(root**2 * nested[..., 0, :] + tier.prior)
        multiples = (root / pivots)[..., None, :]
        np.multiply(nested, multiples, out=rows[..., :a, :])
        np.multiply(further, multiples, out=rows[..., a:, :])
        rows[..., 0, :] = pivots
        return rows
    rows[..., :a, :] = nested
    rows[..., a:, :] = further
    if explained is not None:
        rows -= explained
    rows = tier.times(transposed, rows.reshape(*rows.shape[:-2], -1)).reshape(rows.shape)
    rows[..., :b, :] = tier.times(transposed, rows[..., :b, :], nested=True)
    for i in range(b):
        rows[..., i, i, :] += tier.prior[i]
        rows[..., i, i:, :] /= np.sqrt(rows[..., i, i : i + 1, :])
        if i + 1 < b:
            rows[..., i + 1 :, i + 1 :, :] -= rows[..., i, i + 1 : b, None, :] * rows[..., i, None, i + 1 :, :]
    return rows


def as_points(plan: Plan, system: Floats, nested: Sequence[Floats]) -> Floats:
    """Return the points that hold the dense system's unknowns and each tier's, with zeros for any other terms."""
    if not plan.terms:
        return system
    parts = [system, *(values.reshape(len(system), -1) for values in nested), np.zeros((len(system), 1))]
    return np.concatenate(parts, axis=1).take(plan.sources, axis=1)


def as_parts(plan: Plan, points: Floats) -> tuple[Floats, list[Floats]]:
    """Undo `as_points`. An empty slot gets an arbitrary value, which affects no other."""
    if not plan.terms:
        return points, []
    nested = [points.take(positions, axis=1) for positions in plan.tier_positions]
    return points.take(plan.system_positions, axis=1), nested
