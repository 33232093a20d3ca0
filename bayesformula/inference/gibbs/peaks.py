"""Where the likelihood peaks under heavy tails.

A cluster of bad leverage points gives it two peaks, and a sampler that starts from least squares never
leaves the wrong one. So reweighted least squares is run from many starts, on the fixed terms alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from bayesformula.arrays import Floats
from bayesformula.inference.algebra import RANK_TOLERANCE, unit_columns
from bayesformula.inference.error_model import Tails
from bayesformula.inference.groups import Group

_OPERATIONS = 5_000_000  # per step, over all starts
NEGLIGIBLE = 15.0  # a peak this far below the best in log mass is left out


class Peaks(NamedTuple):
    """M peaks, the highest first."""

    coefficients: Floats  # (M, columns)
    sigma: Floats
    theta: Floats  # of the tails
    precisions: Floats  # (M, n)
    log_mass: Floats  # roughly, and relative to the first
    unbounded: bool  # whether so many rows fit exactly that the likelihood grows without end as σ falls


def find_peaks(x: Floats, y: Floats, tails: Tails, known_sigma: float | None) -> Peaks:
    """For weighted rows. Priors are left out: the sampler needs only to be told where to look."""
    n, (scaled, norms) = len(y), unit_columns(x)
    calm = _calm(y[:, None])
    if 2 * x.shape[1] >= n:  # the rows cannot outvote each other
        return Peaks(np.zeros((1, x.shape[1])), np.ones(1), tails.start()[None], calm[None], np.zeros(1), False)
    left, singular, right = np.linalg.svd(scaled, full_matrices=False)
    kept = singular > RANK_TOLERANCE
    basis, to_coefficients, p = left[:, kept], right[kept] / singular[kept, None] / norms, int(kept.sum())

    # The starts belong to the data, not to the user's seed.
    rng, (values, counts) = np.random.default_rng(0), np.unique(y, return_counts=True)
    subsets = [rng.permutation(n) <= p for _ in range(min(_OPERATIONS // (n * (p + 4) ** 2), 40))]
    precisions = np.array([np.ones(n), calm * _calm(x), y == values[counts.argmax()], *subsets], float)
    grid = tails.start() + np.arange(-4.0, 4.0)[: 8 if tails.size else 1, None]
    theta, lowest_df = grid[[-1] + [0] * (len(precisions) - 1)], tails.df(grid[0] - 30).item()
    sigma, resolution, unbounded = (np.zeros(len(theta)), 1e-11 * np.median(np.abs(y[y != 0]).tolist() or 1), False)
    for step in range(200):
        weighted = basis.T * precisions[:, None, :]
        gram = weighted @ basis + 1e-14 * np.eye(p)
        eta = np.linalg.solve(gram, weighted @ y[:, None])[..., 0]
        errors, before = y - eta @ basis.T, sigma
        exact = (np.abs(errors) < resolution).sum(axis=1)
        unbounded |= bool(np.any(exact - p >= (n - exact) * lowest_df))
        spread = np.sqrt(np.vecdot(precisions, errors**2) / (n - p)) if step else np.median(np.abs(errors), axis=1)
        sigma = np.maximum(np.full(len(eta), known_sigma) if known_sigma else spread, resolution)
        z = errors / sigma[:, None]
        if tails.size and step % 5 == 4:
            theta = grid[np.argmax([tails.log_density_sum(one, z) + tails.log_prior(one) for one in grid], axis=0)]
        precisions = tails.precision_moments(theta, z)[0]
        if step >= 15 and np.all(np.abs(sigma / np.maximum(before, resolution) - 1) < 2e-3):
            break

    log_mass = tails.log_density_sum(theta, z) - (n - p) * np.log(sigma) - np.linalg.slogdet(gram)[1] / 2
    log_mass += tails.log_prior(theta)
    found: list[int] = []
    for i in np.argsort(-log_mass):
        apart = ((eta[i] - eta[j]) @ gram[j] @ (eta[i] - eta[j]) > (9 + 2 * p) * sigma[j] ** 2 for j in found)
        if log_mass[i] > log_mass.max() - NEGLIGIBLE and all(apart):
            found.append(i)
    log_mass = log_mass[found] - log_mass.max()
    return Peaks(eta[found] @ to_coefficients, sigma[found], theta[found], precisions[found], log_mass, unbounded)


def within_levels(columns: Floats, groups: Sequence[Group]) -> Floats:
    """Less each level's medians, so that group effects do not drown the peaks. Small levels have no use for it."""
    for group in groups:
        if np.median(np.bincount(group.codes)) >= 5:
            medians = [ndimage.median(column, group.codes, np.arange(group.levels)) for column in columns.T]
            columns = columns - np.transpose(medians)[group.codes]
    return columns


def _calm(columns: Floats) -> Floats:
    """Weights that fall quickly once a row lies far from the median of any column."""
    deviations = np.abs(columns - np.median(columns, axis=0))
    typical = np.median(deviations, axis=0)
    far = (deviations[:, typical > 0] / (6 * typical[typical > 0])).max(axis=1, initial=0)
    return np.asarray(1 / (1 + far**4))
