"""The least-squares problem that stands for a model near its estimate.

Its rows U and residuals e give the scores as Uᵀe, and about the information as UᵀU. They are in the coordinates of
the sandwich's whitener R, in which the estimate's error is the total of the scores.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.design.levels import is_constant_within, joint_codes
from bayesformula.families.counts import CountFamily
from bayesformula.families.rowwise import Distribution, RowwiseLikelihood
from bayesformula.families.support import is_whole
from bayesformula.model import Model
from bayesformula.numerics.algebra import solve_upper
from bayesformula.numerics.projection import Projection, indicators

_LEAST_CURVATURE = 1e-12  # of the greatest, so that every score has a working residual
_MOST_LEVELS = 1000  # of the absorbed factors that cross clusters, whose basis then takes a quarter of a second
_MOST_CELLS = 5_000_000  # rows times those levels, whose clusters then take about a second
_ROUND_OFF = 1e-9  # as a share of a level's weight

#: Takes the positions of some rows and their U, of shape (rows, layers, k), to what stands for U in CR2.
Widening = Callable[[Integers, Floats], Floats]


def row_weights(model: Model, distribution: Distribution) -> Floats:
    """Each row's log density is multiplied by its copies and its sampling weight."""
    sampled = model.design.sampling_weights
    weights = distribution.copies * (1.0 if sampled is None else sampled)
    y = model.design.y
    if isinstance(model.family, CountFamily) and not is_whole(y, tolerance=0).all():
        # An amount has an arbitrary unit, and a small one would pass for few events and so give way to the prior.
        return weights / min(float(np.average(y, weights=weights)), 1.0)
    return weights


@dataclass(frozen=True, eq=False)
class WorkingRows:
    """A row with working weight w is √w·[x, ρ], and its residual is the score of η over √w.

    ρ regresses the scores of the family's parameters θ on that of η, so cuts that take an intercept's place have its
    leverage. What ρ leaves of those scores is a second layer of rows, whose outer products estimate their information.
    """

    model: Model
    axes: Floats  # (k, k): R⁻¹
    roots: Floats  # (n, layers): √w, and the root of the row's copies
    residuals: Floats  # (n, layers)
    rho: Floats  # (θ,)
    rest: Floats  # (n, θ)

    @classmethod
    def of(cls, model: Model, centre: Floats, whitener: Floats, sigma: float | None) -> "WorkingRows":
        axes = solve_upper(whitener, np.eye(len(centre)))
        if not isinstance(model.likelihood, RowwiseLikelihood):
            parts = [(weights, y - x @ centre) for x, y, weights in model.rows()]
            weights, errors = map(np.concatenate, zip(*parts, strict=True))
            roots = np.sqrt(weights)[:, None] / sigma
            return cls(model, axes, roots, roots * errors[:, None], np.zeros(0), np.zeros((len(roots), 0)))
        p = len(model.spec.names)
        distribution = model.likelihood.distribution
        eta = np.concatenate([x @ centre[:p] + offset for x, _, offset, _ in model.design.chunks()])
        at = centre[None, p:], eta[None], slice(None)
        weights = row_weights(model, distribution)
        of_eta, of_theta = distribution.score(*at)[0], distribution.theta_scores(*at)[0]
        curvature = np.abs(distribution.curvature(*at)[0])
        curvature = np.maximum(curvature, _LEAST_CURVATURE * curvature.max())
        rho = (weights * of_eta) @ of_theta / (weights @ of_eta**2 or 1.0)
        roots = np.sqrt(np.column_stack([weights * curvature, weights]))[:, : 1 + bool(len(rho))]
        residuals = np.column_stack([weights * of_eta / roots[:, 0], roots[:, 1:]])
        return cls(model, axes, roots, residuals, rho, of_theta - np.outer(of_eta, rho))

    def __call__(self, rows: Integers) -> Floats:
        """U has shape (rows, layers, k)."""
        x = self.model.design.x(rows)
        p = x.shape[1]
        if absorbed := self.model.absorbed:
            x = x - absorbed.projection.indicators(rows) @ absorbed.on_levels[:, :-1]
        layers = [x @ self.axes[:p]]
        if len(self.rho):
            layers = [layers[0] + self.rho @ self.axes[p:], self.rest[rows] @ self.axes[p:]]
        return np.asarray(np.stack(layers, axis=1) * self.roots[rows, :, None])

    def parts(self) -> list[Integers]:
        """The positions of all the rows come in chunks."""
        return [np.arange(part.start, part.stop) for part in chunks(len(self.roots), len(self.axes))]

    def scores(self) -> Floats:
        """Each row's scores have shape (k,)."""
        return np.vstack([np.einsum("ilk,il->ik", self(rows), self.residuals[rows]) for rows in self.parts()])


def absorbed_leverage(model: Model, clusters: Integers) -> tuple[Widening, bool]:
    """Absorbed factors have leverage too. This gives the way to allow for it, and whether that is exact.

    A factor within the clusters changes nothing in CR2 (Pustejovsky and Tipton, 2018). The dummies of the others,
    less their fit on those, join the columns. Where they are too many, each counts as if it were absorbed alone.
    """
    if model.absorbed is None:
        return partial(_stretched_cells, []), True
    whole = model.absorbed.projection

    def some(nested: bool) -> Projection:
        chosen = [j for j, codes in enumerate(whole.codes) if is_constant_within(clusters, codes) == nested]
        return Projection([whole.codes[j] for j in chosen], [whole.sizes[j] for j in chosen], whole.weights)

    nested, crossing = some(True), some(False)
    levels = sum(crossing.sizes)
    if not levels or levels > min(_MOST_LEVELS, _MOST_CELLS / len(clusters)):
        return partial(
            _stretched_cells, [_cells(clusters, codes, whole.weights) for codes in crossing.codes]
        ), not levels
    dummies = crossing.indicators().toarray() / np.sqrt(crossing.level_weights)
    if nested.sizes:
        dummies -= nested.indicators() @ nested.solve(nested.indicators().T @ (whole.weights[:, None] * dummies))
    dummies *= np.sqrt(whole.weights)[:, None]
    values, vectors = np.linalg.eigh(dummies.T @ dummies)
    basis = dummies @ (vectors[:, values > _ROUND_OFF] / np.sqrt(values[values > _ROUND_OFF]))
    return lambda rows, u: np.concatenate([u, basis[rows, None]], axis=2), True


def _cells(clusters: Integers, levels: Integers, weights: Floats) -> tuple[Integers, Floats, Floats]:
    """A cell is the rows of one level in one cluster. Its mean has the leverage s, its share of the level's weight.

    Each row gets its cell, its entry in the cell's unit vector, and (1 − s)^−½ − 1.
    """
    cells = joint_codes(clusters, levels)
    in_cell = np.bincount(cells, weights)[cells]
    left = 1 - in_cell / np.bincount(levels, weights)[levels]
    return cells, np.sqrt(weights / in_cell), np.where(left > _ROUND_OFF, left, 1.0) ** -0.5 - 1


def _stretched_cells(factors: list[tuple[Integers, Floats, Floats]], rows: Integers, u: Floats) -> Floats:
    """The rows of whole clusters are multiplied by (I − H)^−½, for the hat matrix H of each factor in turn."""
    for cells, entries, gains in factors:
        labels, codes = np.unique(cells[rows], return_inverse=True)
        sums = indicators([codes], [len(labels)]).T @ (entries[rows, None] * u[:, 0])
        u = u + ((gains[rows] * entries[rows])[:, None] * sums[codes])[:, None]
    return u
