"""A model whose coefficients are held to linear equalities."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.prior import BoundPrior, dense
from bayesformula.blocks.variances import Variances
from bayesformula.design import GroupTerm
from bayesformula.model.model import Model
from bayesformula.numerics.algebra import solve_upper, unit_columns
from bayesformula.priors.base import Prior, Regressors, Shared


def constrained(model: Model, rows: Floats, values: Floats) -> Model | None:
    """The model given ``rows @ β = values``; None where that leaves the family of its prior.

    σ and the prior's scales keep their distributions, and β is conditioned given them. So it needs each
    equality to stay among coordinates that share a variance. A g-prior's constrained model has its own
    g-prior, centred at zero for every coefficient that no equality names.
    """
    loadings = rows @ model.bound.basis
    sets = model.bound.variances.sharing(loadings.shape[1])
    used = np.abs(loadings) > 1e-9 * np.abs(loadings).max(axis=1, keepdims=True)
    loadings = np.where(used, loadings, 0.0)
    members = [np.flatnonzero((sets == label) & used.any(axis=0)) for label in np.unique(sets[used.any(axis=0)])]
    ranks = [len(rows) if len(members) == 1 else _rank(loadings[:, some]) for some in members]
    if sum(ranks) > len(rows):
        return None
    bound = _without(model.bound, rows, values, list(zip(members, ranks, strict=True)))
    # A block that has lost every direction no longer has a scale to learn.
    blocks = (block if abs(block.basis).sum() else replace(block, variances=Variances()) for block in bound.blocks)
    bound = replace(bound, blocks=tuple(blocks))
    if model.prior.spans_only:
        p = len(model.spec.names)
        bound = replace(bound, centre=np.append(_nearest_zero(model, rows[:, :p], values), bound.centre[p:]))
    return rebound(model, bound)


def unnamed(model: Model, equalities: Floats, values: Floats, inequalities: Floats) -> Shared:
    """Return the main coefficients that change no combination of a hypothesis, about a point where it holds."""
    p = len(model.spec.names)
    equalities, inequalities = equalities[:, :p], inequalities[:, :p]
    named = np.vstack([equalities, inequalities])
    k = _rank(named)
    _, upper, order = linalg.qr(unit_columns(named.T)[0].T, mode="economic", pivoting=True)
    directions = np.zeros((len(order), len(order) - k))
    directions[order[k:]] = np.eye(len(order) - k)
    directions[order[:k]] = -solve_upper(upper[:k, :k], upper[:k, k:])
    centre = _nearest_zero(model, equalities, values) if len(values) else np.zeros(len(order))
    return Shared(centre, directions, tuple(model.spec.names[j] for j in order[k:]))


def involves_flat(model: Model, rows: Floats) -> Booleans:
    """Whether each of ``rows @ β`` moves with a flat coordinate, beyond round-off."""
    sizes = unit_columns(model.stacked_statistics.x)[1][:, None]
    flat = model.bound.flat * sizes
    flat = np.where(np.abs(flat) > 1e-9 * np.abs(flat).max(axis=0, initial=0), model.bound.flat, 0.0)
    return np.asarray((np.abs(rows @ flat) > 1e-9 * (np.abs(rows) @ np.abs(flat))).any(axis=1))


def pinned(model: Model, rows: Floats, values: Floats) -> Model:
    """Some model with ``rows @ β = values`` and the same scales, for use as a proposal."""
    involved = np.flatnonzero((rows @ model.bound.basis).any(axis=0))
    return rebound(model, _without(model.bound, rows, values, [(involved, len(rows))]))


def rebound(model: Model, bound: BoundPrior) -> Model:
    """The same model with its bound prior exchanged."""
    return model.under(_Constrained(model.prior, bound))


@dataclass(frozen=True, repr=False, eq=False)
class _Constrained(Prior):
    """`prior`, already bound and constrained."""

    prior: Prior
    bound: BoundPrior

    covers_smooths = True

    def __repr__(self) -> str:
        return repr(self.prior)

    def bind(self, regressors: Regressors) -> BoundPrior:
        return self.bound

    def group_scale(self, term: GroupTerm) -> ScalePrior | None:
        return self.prior.group_scale(term)


def _without(bound: BoundPrior, rows: Floats, values: Floats, lost: list[tuple[Integers, int]]) -> BoundPrior:
    """Each set of coordinates loses some directions. They stay as columns of zeros, to keep the scales."""
    basis = dense(bound.basis)
    loadings = rows @ basis
    sizes = np.linalg.norm(basis, axis=1, keepdims=True)
    centre = bound.centre + basis @ _shortest(loadings, values - rows @ bound.centre)
    for members, rank in lost:
        directions = linalg.svd(unit_columns(loadings[:, members].T)[0])[0]
        directions[:, :rank] = 0.0
        rotated = basis[:, members] @ directions
        basis[:, members] = np.where(np.abs(rotated) > 1e-14 * sizes, rotated, 0.0)
    blocks = (replace(block, basis=basis[:, part.z]) for block, part in zip(bound.blocks, bound.placed, strict=True))
    return replace(bound, centre=centre, blocks=tuple(blocks))


def _nearest_zero(model: Model, rows: Floats, values: Floats) -> Floats:
    """The β with ``rows @ β = values`` that is shortest once the columns are standardised."""
    sds = np.where(model.statistics.sds > 0, model.statistics.sds, 1.0)
    return _shortest(rows / sds, values) / sds


def _shortest(rows: Floats, values: Floats) -> Floats:
    """The shortest solution, which is exactly zero where no row has a weight."""
    columns, norms = unit_columns(rows.T)
    found = np.linalg.lstsq(columns.T, values / norms, rcond=None)[0]
    return np.where(rows.any(axis=0), found, 0.0)


def _rank(rows: Floats) -> int:
    return int(np.linalg.matrix_rank(unit_columns(rows.T)[0], tol=1e-10))
