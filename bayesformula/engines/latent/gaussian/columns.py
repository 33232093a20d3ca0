"""The columns of a Gaussian model: their basis, their whitening and their cross-products.

The D dense unknowns are f flat and k proper coordinates. Nothing here knows how θ is laid out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from bayesformula.arrays import Floats
from bayesformula.blocks.error_model import CompressedRows, ErrorModel, Thetas
from bayesformula.blocks.groups import Group, contribution
from bayesformula.blocks.prior import BoundPrior
from bayesformula.engines.latent.gaussian.robust_starts import RobustStarts, robust_starts, within_levels
from bayesformula.engines.latent.gaussian.strata import StratumProducts
from bayesformula.numerics.algebra import solve_upper
from bayesformula.numerics.projection import Projection
from bayesformula.numerics.solver.crossed import SparseProducts
from bayesformula.numerics.solver.dense import ByColumns
from bayesformula.numerics.solver.diagonal import Diagonalised
from bayesformula.numerics.solver.nested import Elimination, Products
from bayesformula.numerics.solver.plan import LatentTerm, Plan, hierarchies
from bayesformula.numerics.solver.tabulated import Tabulated

_SHRUNKEN = 1.5  # a prior sd, in standard errors

# Element-wise operations in integrating all effects out by the plan, for one θ.
_CHEAP = 50_000  # up to which the collapsed sweep takes about a second
_BEARABLE = 3_000_000  # and about half a minute
_MANY_UNKNOWNS = 9  # in the group terms' θ, from which one move for all is seldom accepted
_WIDE_CLUSTER = 30  # effects
_WORTH_ROTATING = 0.8  # the share of those operations that may be left after diagonalising


class Whitened(NamedTuple):
    """Whitened columns (..., c, n), which a wide model uses in place of their products."""

    columns: Floats
    log_det: Floats


#: The whitened rows, in whichever form the solver takes them.
Data: TypeAlias = Products | Tabulated | SparseProducts | Elimination | Whitened


class _Orthogonal(NamedTuple):
    """The flat columns made orthonormal, then the proper ones and the response made orthogonal to them."""

    columns: Floats  # (f + k + 1, n)
    upper: Floats  # (f, f): the flat columns in the orthonormal basis
    shear: Floats  # (f, k + 1): what was taken out of the others, in that basis


@dataclass(frozen=True, eq=False)
class Columns:
    """`x` and `y` are the n rows, or with plain noise a few `compressed` ones that have their cross-products.

    Beside `absorbed` factors they are less their fit on those, which only moves the origin of the flat effects.
    """

    prior: BoundPrior
    errors: ErrorModel
    groups: Sequence[Group]
    x: Floats
    y: Floats
    n: int
    compressed: bool = False
    absorbed: Projection | None = None

    # The latent terms

    @cached_property
    def terms(self) -> list[LatentTerm]:
        """The group terms, and then the absorbed factors unless the rows are compressed."""
        return [LatentTerm(group.codes, group.levels, len(group.names)) for group in self.groups] + self._flat_terms[0]

    @cached_property
    def values(self) -> list[Floats]:
        """Each term's values in the rows, of shape (n, q)."""
        return [group.values @ group.to_formula for group in self.groups] + self._flat_terms[1]

    @cached_property
    def _flat_terms(self) -> tuple[list[LatentTerm], list[Floats]]:
        """A level that the others determine is cut off from its rows, and given a proper prior."""
        if self.absorbed is None or self.compressed:
            return [], []
        identified = np.split(self.absorbed.identified * 1.0, np.cumsum(self.absorbed.sizes)[:-1])
        pairs = list(zip(self.absorbed.codes, identified, strict=True))
        terms = [LatentTerm(codes, len(own), 1, sparse.diags_array(1 - own, format="csr")) for codes, own in pairs]
        return terms, [own[codes, None] for codes, own in pairs]

    @cached_property
    def plan(self) -> Plan:
        dense = self.prior.flat.shape[1] + self.prior.basis.shape[1]
        return Plan.cheapest(self.terms, dense, len(self.y), self.errors.correlation.series)

    @cached_property
    def wide(self) -> bool:
        """Whether the coefficients are drawn among the rows, which are fewer."""
        return self.prior.basis.shape[1] > len(self.y) and not self.terms and not self.prior.variances.selects

    @cached_property
    def blocked(self) -> bool:
        """Whether the errors are independent and normal with known weights, and crossed terms slow the plan down."""
        errors = self.errors
        if not errors.fixed or errors.tails.heavy or errors.correlation.series is not None:
            return False
        if len(hierarchies(self.terms)) < 2 or not all(sd.proper for group in self.groups for sd in group.sds):
            return False
        slow = self.plan.cost() > _CHEAP and (self.plan.crossed.width > 0 or self.plan.nested_width > _WIDE_CLUSTER)
        return slow or sum(group.size for group in self.groups) >= _MANY_UNKNOWNS

    @cached_property
    def bearable(self) -> bool:
        """Whether a sweep that follows the plan could be waited for."""
        return self.plan.cost() < _BEARABLE

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the effects are integrated out by iteration, and not by the plan."""
        return self.blocked and not self.bearable and self.plan.cost() > self.sparse_products.cost

    @cached_property
    def cost(self) -> float:
        """Roughly the element-wise operations in integrating x out for one θ, whitening included."""
        c, rows = self.plan.dense + 1, len(self.y)
        shortcut = self._compressed_for_correlation or self._by_stratum
        whitening = shortcut.cost if shortcut else self._whitening_cost
        if self.wide:
            return whitening + rows * c * (2 + rows / 20)
        if self.diagonalised:
            return self.diagonalised.cost
        constant = self._constant if self.errors.fixed and not self.errors.tails.heavy else None
        return whitening + (constant.cost if isinstance(constant, Tabulated | SparseProducts) else self.plan.cost())

    @property
    def _whitening_cost(self) -> float:
        """The part of that which a pass over the rows would take."""
        b = self.plan.nested_width
        width = b + self.plan.crossed.width + self.plan.dense + 1
        return 0 if self.errors.fixed else len(self.y) * width * (4 + 3 * b + width / 20)

    @cached_property
    def log_thresholds(self) -> Floats:
        """A proper coordinate is mostly shrunk away if its log prior variance over σ² is below this threshold."""
        columns = self.dense[self.prior.flat.shape[1] : -1]
        return np.asarray(2 * np.log(_SHRUNKEN) - np.log(np.maximum(columns**2 @ self._typical_weights, 1e-100)))

    # A first robust fit, under heavy tails

    @cached_property
    def robust_starts(self) -> RobustStarts:
        columns = within_levels(self._raw_columns(), self.terms) * np.sqrt(self.errors.weights)[:, None]
        starts = robust_starts(columns[:, :-1], columns[:, -1], self.errors.tails, self.prior.sigma.known)
        return starts._replace(unbounded=False) if self.terms else starts  # medians make ties of their own

    @cached_property
    def typical_precisions(self) -> Floats | None:
        """ω in the likeliest of those fits; None under normal errors, and where the rows are compressed ones."""
        if not self.errors.tails.heavy or self.compressed:
            return None
        return np.asarray(np.maximum(self.robust_starts.precisions[0], 1e-100))

    @cached_property
    def response_squares(self) -> float:
        """The response's entry in the cross-products, which sets the size of their round-off."""
        return float(self._typical_weights @ self.dense[-1] ** 2)

    @property
    def _typical_weights(self) -> Floats:
        """They include ω, lest one gross outlier drag the whole response away from the fit and cost its digits."""
        return self.errors.weights * (1.0 if self.typical_precisions is None else self.typical_precisions)

    # The basis of the dense unknowns

    @property
    def dense(self) -> Floats:
        """Their columns and the response, of shape (D + 1, rows)."""
        return self._orthogonal.columns

    def coefficients(self, points: Floats) -> Floats:
        """Return β at S points."""
        _, upper, shear = self._orthogonal
        orthonormal, z = np.split(points[:, : self.plan.dense], [len(upper)], axis=1)
        flat = solve_upper(upper, (orthonormal + shear[:, -1] - z @ shear[:, :-1].T).T).T
        return self.prior.coefficients(np.hstack([flat, z]))

    def residuals(self, points: Floats, but: Sequence[int] = ()) -> Floats:
        """Return y − Xβ − Zu in shape (S, n), with the effects of all terms `but` some."""
        residuals = self.dense[-1] - points[:, : self.plan.dense] @ self.dense[:-1]
        for j, (term, span) in enumerate(zip(self.terms, self.plan.spans, strict=True)):
            if j not in but:
                residuals -= contribution(points[:, span].reshape(len(points), -1, term.q), term.codes, self.values[j])
        return np.asarray(residuals)

    @cached_property
    def flat_log_det(self) -> float:
        """The log Jacobian of making the flat columns orthonormal.

        The flat prior of absorbed effects has density 1 in orthonormal coordinates already, as under the exact methods.
        """
        total = np.log(np.abs(np.diag(self._orthogonal.upper))).sum()
        terms, values = self._flat_terms
        if not terms:
            return float(total)
        given = terms, values, np.zeros((1, self.n)), self.errors.weights
        products = SparseProducts.weighted(*given) if self.is_sparse else None
        roots = [np.ones((1, 1))] * len(terms)
        if products and len(terms) > 1:
            return float(total + products.eliminate(roots).log_det - products.log_det + products.correction(roots).log)
        elimination = Products.weighted(Plan.cheapest(terms, 0, self.n), *given[1:]).eliminate(roots)
        return float(total + elimination.log_det - ByColumns(elimination.gram, np.zeros(0)).log_det)

    def _raw_columns(self) -> Floats:
        return np.column_stack([self.prior.columns(self.x), self.y - self.x @ self.prior.centre])

    @cached_property
    def _orthogonal(self) -> _Orthogonal:
        """Cross-products of these lose no digits to large means."""
        f = self.prior.flat.shape[1]
        root = np.sqrt(self._typical_weights)[:, None]
        columns = self._raw_columns() * root
        orthonormal, upper = np.linalg.qr(columns[:, :f])
        shear = orthonormal.T @ columns[:, f:]
        columns = np.hstack([orthonormal, columns[:, f:] - orthonormal @ shear]) / root
        return _Orthogonal(np.ascontiguousarray(columns.T), upper, shear)

    # Whitening and cross-products

    def whitened(self, thetas: Thetas, precisions: Floats | None) -> Data:
        """Return the rows under the noise's θ and the precisions ω. A `fixed` error model needs no θ."""
        if self.errors.fixed and precisions is None:
            return self._constant
        if self._compressed_for_correlation and precisions is None:
            white, log_det = self._compressed_for_correlation.whiten(thetas["correlation"])
            return Products.of(self.plan, white, log_det + self._log_det_of_weights)
        if self._by_stratum and precisions is None:
            return self._by_stratum.at(thetas, self._log_det_of_weights)
        white, log_det = self.white if self.errors.fixed else self.errors.whiten(thetas, self.unwhitened)
        if precisions is not None:
            white = white * np.sqrt(precisions)[..., None, :]
        return Whitened(white, log_det) if self.wide else Products.of(self.plan, white, log_det)

    @cached_property
    def unwhitened(self) -> Floats:
        """The plan's columns and then the dense ones."""
        return np.vstack([self.plan.columns(self.values), self.dense])

    @cached_property
    def white(self) -> tuple[Floats, Floats]:
        """Those under a `fixed` error model, and the log determinant of its whitening."""
        return self.errors.whiten({}, np.vstack([self.plan.columns(self.values), self.dense]))

    @cached_property
    def every_cluster(self) -> Products:
        """The products under a `fixed` error model. Clusters are not merged, so their effects can be drawn."""
        if self.errors.correlation.series is not None:
            return Products.of(self.plan, *self.white)
        products = Products.weighted(self.plan, self.values, self.dense, self.errors.weights)
        return replace(products, log_det=np.array(self._log_det_of_weights))

    @cached_property
    def sparse_products(self) -> SparseProducts:
        return SparseProducts.weighted(self.terms, self.values, self.dense, self.errors.weights)

    @cached_property
    def diagonalised(self) -> Diagonalised | None:
        """The cross-products in that form, where they never change and it saves work."""
        blocks = [part.z for part in self.prior.placed if part.variances.common]
        if not blocks or self.terms or self.wide or not self.errors.fixed or self.errors.tails.heavy:
            return None
        found = Diagonalised.of(self.every_cluster.dense, self._orthogonal.shear[:, :-1], blocks)
        return found if found.cost < _WORTH_ROTATING * self.plan.cost() and not self.prior.variances.selects else None

    @cached_property
    def _constant(self) -> Data:
        if self.wide:
            return Whitened(*self.white)
        return self.sparse_products if self.is_sparse else Tabulated.of(self.every_cluster) or self.every_cluster

    @cached_property
    def _compressed_for_correlation(self) -> CompressedRows | None:
        """Where only the correlation's θ changes the rows, a few can stand for all."""
        errors = self.errors
        if errors.fixed or errors.spread.size or errors.tails.heavy or self.plan.tiers or self.wide:
            return None
        return errors.correlation.compressed(self.unwhitened * np.sqrt(errors.weights))

    @cached_property
    def _by_stratum(self) -> StratumProducts | None:
        """Otherwise, under normal errors, products that are kept by stratum and lag may cost less than the rows."""
        errors = self.errors
        if errors.fixed or errors.tails.heavy or self.wide or self._compressed_for_correlation:
            return None
        found = StratumProducts.of(self.plan, errors, self.unwhitened * np.sqrt(errors.weights))
        return found if found and found.cost < self._whitening_cost else None

    @cached_property
    def _log_det_of_weights(self) -> float:
        return float(np.log(self.errors.weights).sum() / 2)
