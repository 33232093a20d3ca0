"""Starting weights for the rows under heavy tails.

A cluster of bad leverage points holds a fit that starts from least squares. So iteratively reweighted least
squares is run on the fixed terms from many elemental subsets, as in Rousseeuw and Leroy (1987).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from bayesformula.arrays import CHUNK_CELLS, Floats
from bayesformula.blocks.error_model import Tails
from bayesformula.numerics.algebra import RANK_TOLERANCE, unit_columns
from bayesformula.numerics.solver.plan import LatentTerm

_MOST_SUBSETS = 40  # with two coefficients and 40% outliers, all are spoiled once in 17,000 times
_OPERATIONS = 5_000_000  # per step, over all subsets; large data get fewer
_MOST_STARTS = 6  # that are handed on
_FEWEST_STEPS = 15  # which lets the tails' θ be chosen three times
_MOST_STEPS = 200
_SETTLED = 2e-3  # the relative change of σ in one step
_RESOLUTION = 1e-11  # a residual this small beside a typical response counts as zero
_FAR = 6  # median absolute deviations, at which a row's starting weight is halved
_ROWS_FOR_A_MEDIAN = 5  # in a typical level


class RobustStarts(NamedTuple):
    """M distinct fits, the likeliest first."""

    theta: Floats  # (M, size), of the tails
    precisions: Floats  # (M, n)
    unbounded: bool  # whether so many rows fit exactly that the likelihood grows without end as σ falls


def robust_starts(x: Floats, y: Floats, tails: Tails, known_sigma: float | None) -> RobustStarts:
    """For weighted rows. Priors are left out: the search for modes needs only to be told where to look."""
    n = len(y)
    if 2 * x.shape[1] >= n:  # the rows cannot outvote each other
        return RobustStarts(tails.start()[None], _closeness(y[:, None])[None], False)
    left, singular, _ = np.linalg.svd(unit_columns(x)[0], full_matrices=False)
    basis = left[:, singular > RANK_TOLERANCE]
    p = basis.shape[1]

    cross_products = _weighted_products(basis)
    precisions = _first_weights(x, y, p)
    grid = tails.start() + np.arange(-4.0, 4.0)[: 8 if tails.size else 1, None]
    theta = np.tile(grid[0], (len(precisions), 1))
    theta[0] = grid[-1]  # least squares starts with light tails, and the others with heavy ones
    resolution = _RESOLUTION * np.median(np.abs(y[y != 0]).tolist() or 1)
    sigma = np.full(len(theta), resolution)
    unbounded = False
    for step in range(_MOST_STEPS):
        gram = cross_products(precisions) + 1e-14 * np.eye(p)
        coefficients = np.linalg.solve(gram, (precisions * y @ basis)[..., None])[..., 0]
        errors = y - coefficients @ basis.T
        # As σ falls, the posterior goes like σ^(df·(n − exact) − (exact − p)) (Fernández and Steel, 1999).
        exact = (np.abs(errors) < resolution).sum(axis=1)
        unbounded |= bool(np.any(exact - p >= (n - exact) * tails.lowest_df))

        before = sigma
        if known_sigma:
            sigma = np.full(len(theta), known_sigma)
        elif step:
            sigma = np.sqrt(np.vecdot(precisions, errors**2) / (n - p))
        else:
            sigma = np.median(np.abs(errors), axis=1)
        sigma = np.maximum(sigma, resolution)
        z = errors / sigma[:, None]
        if tails.size and step % 5 == 4:
            theta = grid[np.argmax([tails.log_density_sum(one, z) + tails.log_prior(one) for one in grid], axis=0)]
        precisions = tails.precision_moments(theta, z)[0]
        if step >= _FEWEST_STEPS and np.all(np.abs(sigma / before - 1) < _SETTLED):
            break

    log_mass = tails.log_density_sum(theta, z) + tails.log_prior(theta)
    log_mass -= (n - p) * np.log(sigma) + np.linalg.slogdet(gram)[1] / 2
    kept = _distinct(np.argsort(-log_mass), coefficients, gram / sigma[:, None, None] ** 2)[:_MOST_STARTS]
    return RobustStarts(theta[kept], precisions[kept], unbounded)


def within_levels(columns: Floats, terms: Sequence[LatentTerm]) -> Floats:
    """Take off each level's medians, so that random effects do not drown the outliers."""
    for term in terms:
        if np.median(np.bincount(term.codes)) >= _ROWS_FOR_A_MEDIAN:
            medians = [ndimage.median(column, term.codes, np.arange(term.levels)) for column in columns.T]
            columns = columns - np.transpose(medians)[term.codes]
    return columns


def _weighted_products(basis: Floats) -> Callable[[Floats], Floats]:
    """XᵀWX for each of some weights (M, n). If the rows' own products can be held, one multiplication gives all."""
    n, p = basis.shape
    if n * p**2 > CHUNK_CELLS:
        return lambda weights: (basis.T * weights[:, None, :]) @ basis
    of_rows = (basis[:, :, None] * basis[:, None, :]).reshape(n, p**2)
    return lambda weights: (weights @ of_rows).reshape(len(weights), p, p)


def _first_weights(x: Floats, y: Floats, p: int) -> Floats:
    """All rows; those near the medians; those with the commonest response; and random subsets of p + 1."""
    n = len(y)
    rng = np.random.default_rng(0)  # the starts belong to the data, not to the user's seed
    count = min(_OPERATIONS // (n * (p + 4) ** 2), _MOST_SUBSETS)
    subsets = [rng.permutation(n) <= p for _ in range(count)]
    values, counts = np.unique(y, return_counts=True)
    central = _closeness(y[:, None]) * _closeness(x)
    return np.array([np.ones(n), central, y == values[counts.argmax()], *subsets], float)


def _closeness(columns: Floats) -> Floats:
    """Weights that fall quickly once a row lies far from the median of any column."""
    deviations = np.abs(columns - np.median(columns, axis=0))
    typical = np.median(deviations, axis=0)
    distance = (deviations[:, typical > 0] / typical[typical > 0]).max(axis=1, initial=0)
    return np.asarray(1 / (1 + (distance / _FAR) ** 4))


def _distinct(order: np.ndarray, coefficients: Floats, information: Floats) -> list[int]:
    """The fits that lie outside the confidence ellipsoids of all those before them."""
    limit = 9 + 2 * coefficients.shape[1]  # about the 99.9% point of χ²(p)
    kept: list[int] = []
    for i in order:
        gaps = coefficients[i] - coefficients[kept]
        if np.all(np.einsum("mi,mij,mj->m", gaps, information[kept], gaps) > limit):
            kept.append(i)
    return kept
