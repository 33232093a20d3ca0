"""The elimination of the finest tier by a table, for products that never change and when no effects are wanted.

Let a cluster's own columns Z have the products RᵀR, and RᵀT with all the later columns. Under effects of covariance Σ
it explains TᵀT − Tᵀ(I + RΣRᵀ)⁻¹T of those columns' products. Clusters with equal R, as in a balanced design, are of one
*kind* and share the inverse. The sum over all clusters is linear in the inverses, so it is one matrix product with a
table of the sums of T ⊗ T.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.numerics.algebra import cholesky, invert_lower
from bayesformula.numerics.solver.nested import Elimination, Products
from bayesformula.numerics.solver.plan import ByTerm, Tier, cluster_sums

_NULL = 1e-13  # an eigenvalue of the correlations of a cluster's own columns that is round-off
_MOST_CELLS = 1 << 23  # of the table: 64 MB
_PER_INVERSE = 400  # element-wise operations that cost as much as LAPACK's calls for one small matrix


@dataclass(frozen=True, eq=False)
class Tabulated:
    """The finest tier has b effects in each cluster, and K kinds of cluster."""

    tier: Tier
    later: Products  # of the tiers above and the dense system
    squares: Floats  # (b², b²·K): turns Σ into RΣRᵀ
    counts: Integers  # (K,)
    table: Floats  # (b²·K, cells): the dense system's c² cells, and then those of each cluster of the next tier
    total: Floats  # (cells,): the sum of TᵀT
    cost: float  # roughly the element-wise operations of a factorisation for one θ

    @classmethod
    def of(cls, products: Products) -> "Tabulated | None":
        """Return None where there is no tier whose clusters share one prior, or the table would save nothing."""
        plan = products.plan
        if not plan.tiers or plan.tiers[0].prior.shape[1] > 1:
            return None
        tier, nested, further = plan.tiers[0], products.nested[0], products.further[0]
        b, c, above = tier.width, further.shape[1], plan.nested_width - tier.width
        own, kinds, counts = np.unique(nested[:, :b].T, axis=0, return_inverse=True, return_counts=True)
        later_plan, parents = replace(plan, tiers=plan.tiers[1:]), len(tier.firsts)
        cells = c**2 + above * (above + c) * parents
        cost = later_plan.cost() + len(own) * (4 * b**2 + 6 + _PER_INVERSE * (b > 2)) + cells * (2 + own.size / 20)
        if cost > plan.cost() or own.size * cells > _MOST_CELLS:
            return None

        roots, inverse_roots = _roots(own)
        t = inverse_roots[kinds] @ np.concatenate([nested[:, b:], further], axis=1).transpose(2, 0, 1)
        by_kind = np.split(t[np.argsort(kinds), :, above:].reshape(-1, b * c), counts.cumsum()[:-1])
        of_dense = np.array([one.T @ one for one in by_kind]).reshape(-1, b, c, b, c).transpose(1, 3, 0, 2, 4)
        upwards = np.einsum("jia,jkm->jikam", t[..., :above], t).reshape(len(t), -1)
        upwards = cluster_sums(kinds * parents + tier.parent, len(own) * parents) @ upwards
        upwards = upwards.reshape(len(own), parents, b, b, -1).transpose(2, 3, 0, 4, 1)
        table = np.concatenate([part.reshape(b, b, len(own), -1) for part in (of_dense, upwards)], axis=-1)
        later = Products(later_plan, products.nested[1:], products.further[1:], products.dense, products.log_det)
        squares = np.einsum("kia,kjb->abijk", roots, roots).reshape(b**2, -1)
        return cls(tier, later, squares, counts, table.reshape(-1, cells), np.einsum("iikc->c", table), cost)

    def eliminate(self, roots: ByTerm) -> Elimination:
        """Return the dense system of `Products.eliminate`, but no factor from which effects could be drawn."""
        b, c, above = self.tier.width, len(self.later.dense), self.later.plan.nested_width
        root = self.tier.times(roots, np.eye(b))
        leading = root.shape[:-2]
        matrices = ((root @ root.mT).reshape(-1, b**2) @ self.squares).reshape(-1, b, b, len(self.counts))
        np.einsum("siik->sik", matrices)[:] += 1
        inverses, log_dets = _inverted(matrices)
        explained = (self.total - inverses.reshape(len(matrices), -1) @ self.table).reshape(*leading, -1)
        gram = self.later.dense - explained[..., : c**2].reshape(*leading, c, c)
        log_det = self.later.log_det - (log_dets @ self.counts).reshape(leading) / 2
        from_below = explained[..., c**2 :].reshape(*leading, above, above + c, len(self.tier.firsts))
        return replace(self.later, dense=gram, log_det=log_det).eliminate(roots, from_below)


def _roots(products: Floats) -> tuple[Floats, Floats]:
    """Return an R for each of some matrices RᵀR, and a generalised inverse of Rᵀ, whatever the columns' units."""
    lengths = np.sqrt(np.maximum(np.diagonal(products, axis1=1, axis2=2), 1e-300))[:, None]
    values, axes = np.linalg.eigh(products / lengths / lengths.mT)
    sds = np.sqrt(np.maximum(values, _NULL))[..., None]
    axes = axes.mT * (values > _NULL)[..., None]
    return axes * sds * lengths, axes / sds / lengths


def _inverted(matrices: Floats) -> tuple[Floats, Floats]:
    """Return the inverses of some matrices (S, b, b, K), and their log determinants."""
    if matrices.shape[1] == 1:
        return 1 / matrices, np.log(matrices[:, 0, 0])
    if matrices.shape[1] == 2:
        determinants = matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] ** 2
        inverses = matrices[:, ::-1, ::-1] * (1 / determinants)[:, None, None]
        inverses[:, 0, 1] = inverses[:, 1, 0] = -inverses[:, 0, 1]
        return inverses, np.log(determinants)
    inverse = invert_lower(cholesky(np.moveaxis(matrices, -1, 1)))
    return np.moveaxis(inverse.mT @ inverse, 1, -1), -2 * np.log(inverse.diagonal(0, -2, -1)).sum(axis=-1)
