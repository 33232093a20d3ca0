"""Cross-products that are kept by stratum and lag, so that a new θ of the errors needs no pass over the rows.

A whitened row is Σₗ fₗ·xₗ over a few rows x. Each factor f is a weight of the correlation's filter over the sd of a
stratum, and many rows share theirs. So the cross-products are Σ f·f′·P over the distinct pairs of factors, where the
sums P of x·x′ᵀ do not depend on θ.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.blocks.error_model import ErrorModel, Filter, Thetas
from bayesformula.numerics.solver.nested import Products
from bayesformula.numerics.solver.plan import Plan, cluster_sums

_MOST_CELLS = 1 << 23  # that are held, or are worked through at once: 64 MB
_DENSE_SPEED = 8  # how many times as fast a dense product goes through its entries as a sparse one
_PER_FACTOR = 12  # element-wise operations, with an exponential and a logarithm


@dataclass(frozen=True, eq=False)
class StratumProducts:
    """The sums P have a row for each pair of factors."""

    plan: Plan
    errors: ErrorModel
    filter: Filter
    entries: Integers  # of each factor, among the filter's weights
    rows: Integers  # one of each factor's stratum
    counts: Integers  # of the rows whose own factor it is
    pairs: Integers  # (2, pairs)
    of_tiers: list[Floats | sparse.csr_array]  # each (pairs, b·(a + c)·J)
    of_dense: Floats  # (pairs, c²)

    @classmethod
    def of(cls, plan: Plan, errors: ErrorModel, columns: Floats) -> "StratumProducts | None":
        """Sum up weighted columns that begin with those of `Plan.columns`. It returns None if they would not fit."""
        n = columns.shape[1]
        band = errors.correlation.filter(n)
        if band is None:
            return None
        used = band.entries > 0
        if np.square(used.sum(axis=0)).sum() * max(plan.nested_width, 1) * len(columns) > _MOST_CELLS:
            return None
        keys = band.entries * n + np.broadcast_to(errors.spread.strata, n)[band.sources]
        _, firsts, factors = np.unique(keys, return_index=True, return_inverse=True)
        first, second, row = np.nonzero(used[:, None] & used)
        left, right = band.sources[first, row], band.sources[second, row]
        ordered = np.sort([factors[first, row], factors[second, row]], axis=0)
        distinct, pair = np.unique(ordered[0] * len(firsts) + ordered[1], return_inverse=True)
        if len(distinct) * (len(columns) - plan.nested_width) ** 2 > _MOST_CELLS:
            return None
        of_tiers = []
        for tier in plan.tiers:
            products = (columns[: tier.width, None, left] * columns[:, right]).reshape(-1, len(row))
            cells = np.arange(len(products))[:, None] * tier.clusters + tier.cluster[left]
            places = np.tile(pair, len(products)), cells.ravel()
            sums = sparse.csr_array((products.ravel(), places), (len(distinct), len(products) * tier.clusters))
            of_tiers.append(sums.toarray() if np.prod(sums.shape) < _DENSE_SPEED * sums.nnz else sums)
            columns = columns[tier.width :]
        of_dense = np.zeros((len(distinct), len(columns) ** 2))
        for part in chunks(len(row), len(columns) ** 2):
            products = columns.T[left[part], :, None] * columns.T[right[part], None]
            present, codes = np.unique(pair[part], return_inverse=True)
            of_dense[present] += cluster_sums(codes, len(present)) @ products.reshape(len(products), -1)
        of_factors = band.entries.flat[firsts], band.sources.flat[firsts], np.bincount(factors[0], None, len(firsts))
        return cls(plan, errors, band, *of_factors, np.array(np.divmod(distinct, len(firsts))), of_tiers, of_dense)

    @property
    def cost(self) -> float:
        """Roughly the element-wise operations for one θ. The size of a sparse array is its number of entries."""
        of_tiers = sum(sums.shape[1] + sums.size / (1 if sparse.issparse(sums) else 20) for sums in self.of_tiers)
        of_dense = self.of_dense.shape[1] + self.of_dense.size / 20
        return float(self.filter.cost + _PER_FACTOR * len(self.rows) + 3 * self.pairs.shape[1] + of_tiers + of_dense)

    def at(self, thetas: Thetas, log_det: float) -> Products:
        """Return the products at some θ, given the `log_det` of the weights."""
        leading = thetas["spread"].shape[:-1]
        spread, correlation = (
            thetas[name].reshape(np.prod(leading, dtype=int), -1) for name in ("spread", "correlation")
        )
        factors = self.filter.weights(correlation)[:, self.entries] / np.exp(
            self.errors.spread.log_sd(spread, self.rows)
        )
        weights = factors[:, self.pairs[0]] * factors[:, self.pairs[1]]
        nested, further = [], []
        a = self.plan.nested_width
        for tier, sums in zip(self.plan.tiers, self.of_tiers, strict=True):
            found = (weights @ sums).reshape(*leading, tier.width, -1, tier.clusters)
            nested.append(found[..., :a, :])
            further.append(found[..., a:, :])
            a -= tier.width
        own = self.counts > 0
        log_dets = log_det + (np.log(factors[:, own]) @ self.counts[own]).reshape(leading)
        c = self.plan.crossed.width + self.plan.dense + 1
        return Products(self.plan, nested, further, (weights @ self.of_dense).reshape(*leading, c, c), log_dets)
