"""Posteriors of up to four unknowns by the midpoint rule, on a grid that adapts to them.

It shares nothing with the package, and uses no optimiser and no random numbers. The first grid is finest near some
landmarks, such as the values that made the data. Each later grid shares out its cells by the last one's marginal
densities f: a cell of width h errs by h³|f″|/24, so widths in proportion to |f″|^(−1/3) make the errors equal. That
serves a narrow mode as well as a wide one.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, ndimage, special

Floats = NDArray[np.float64]

_PASSES = (0.6, 0.6, 0.7, 1.0)  # each grid's share of the cells along an axis
_FINEST = 1e-3  # the width, in an axis's coordinate, to which the first grid resolves a landmark
_KEPT = 0.12  # the share of the cells that stay as in the first grid, lest a mode be lost for good
_SUBDIVISIONS = 16  # of each cell, in the table of a distribution function


class Axis(NamedTuple):
    """An unknown, whose grid is laid out in a coordinate u that makes its tails short."""

    value: Callable[[Floats], Floats]  # at u, rising
    log_jacobian: Callable[[Floats], Floats]
    limits: tuple[float, float]  # of u
    landmarks: Floats  # values of u
    cells: int

    @classmethod
    def real(cls, cells: int, *landmarks: float, unit: float = 1.0) -> "Axis":
        """The unknown is unit·sinh(u), out to ±10⁶."""
        limit = np.arcsinh(1e6 / unit)
        near = np.arcsinh(np.divide(landmarks, unit))
        return cls(lambda u: unit * np.sinh(u), lambda u: np.logaddexp(u, -u), (-limit, limit), near, cells)

    @classmethod
    def positive(cls, cells: int, *landmarks: float, least: float = 0.0) -> "Axis":
        """The unknown is least + exp(u), from 10⁻⁸ to 10⁶ above that."""
        return cls(lambda u: least + np.exp(u), lambda u: u, (-18.4, 13.8), np.log(landmarks), cells)


class Marginal(NamedTuple):
    """The distribution function of one unknown, as a table."""

    values: Floats
    probabilities: Floats
    coarser: Floats  # the probabilities by the last grid but one, whose errors are about twice as large

    def cdf(self, value: Floats) -> Floats:
        return np.interp(value, self.values, self.probabilities)

    def quantile(self, probability: Floats) -> Floats:
        return np.interp(probability, self.probabilities, self.values)

    def error(self, value: Floats) -> Floats:
        """Estimate the error of `cdf` by its difference from the coarser grid's."""
        return np.abs(self.cdf(value) - np.interp(value, self.values, self.coarser))

    def clipped_moments(self, low: float, high: float) -> tuple[float, float, float]:
        """Return the mean and sd of the unknown when it is held between two bounds, and the error of that mean."""
        middles = np.clip((self.values[1:] + self.values[:-1]) / 2, low, high)
        mass = np.diff(self.probabilities)
        mean = mass @ middles
        return mean, np.sqrt(mass @ (middles - mean) ** 2), abs(np.diff(self.coarser) @ middles - mean)


def marginals(log_density: Callable[..., Floats], axes: Sequence[Axis], fineness: float = 1.0) -> list[Marginal]:
    """Return each unknown's marginal. The density takes one array for each axis, shaped so that they broadcast."""
    first = [_first_shares(axis) for axis in axes]
    shares = first
    cdfs: list[interpolate.PchipInterpolator] = []
    for part in _PASSES:
        counts = [round(axis.cells * part * fineness) for axis in axes]
        edges = [np.interp(np.linspace(0, 1, n + 1), share, u) for n, (u, share) in zip(counts, shares, strict=True)]
        masses = _masses(log_density, axes, edges)
        coarser = cdfs
        cdfs = [interpolate.PchipInterpolator(u, np.append(0, m.cumsum())) for u, m in zip(edges, masses, strict=True)]
        shares = list(map(_adapted_shares, edges, masses, first))
    tables = [np.interp(np.arange(0, len(u) - 0.999, 1 / _SUBDIVISIONS), np.arange(len(u)), u) for u in edges]
    return [
        Marginal(axis.value(u), fine(u), coarse(u))
        for axis, u, fine, coarse in zip(axes, tables, cdfs, coarser, strict=True)
    ]


def _masses(log_density: Callable[..., Floats], axes: Sequence[Axis], edges: list[Floats]) -> list[Floats]:
    """Return the posterior probabilities of the cells along each axis."""
    middles = np.ix_(*((u[1:] + u[:-1]) / 2 for u in edges))
    widths = np.ix_(*map(np.diff, edges))
    with np.errstate(all="ignore"):
        total = log_density(*(axis.value(u) for axis, u in zip(axes, middles, strict=True)))
    total = total + sum(axis.log_jacobian(u) + np.log(h) for axis, u, h in zip(axes, middles, widths, strict=True))
    total = np.fmax(total - np.nanmax(total), -100)
    mass = np.exp(total)
    mass /= mass.sum()
    return [np.einsum(mass, range(len(axes)), [j]) for j in range(len(axes))]


def _first_shares(axis: Axis) -> tuple[Floats, Floats]:
    """Return some values of u, and the share of the first grid's cells that lie below each."""
    low, high = axis.limits
    around = [landmark + _FINEST * np.sinh(np.linspace(-12, 12, 200)) for landmark in axis.landmarks]
    u = np.unique(np.concatenate([np.linspace(low, high, 200), *around]).clip(low, high))
    share = 0.4 * u + np.arcsinh((u[:, None] - axis.landmarks) / _FINEST).mean(axis=1)
    return u, (share - share[0]) / np.ptp(share)


def _adapted_shares(edges: Floats, mass: Floats, first: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    """Return the like for the next grid, from the masses of this one's cells."""
    widths = np.diff(edges)
    middles = edges[:-1] + widths / 2
    curvature = np.gradient(np.gradient(mass / widths, middles), middles)
    wanted = np.cbrt(np.minimum(np.abs(curvature) * widths**3, 4 * ndimage.maximum_filter1d(mass, 3)))
    share = np.append(0, ndimage.gaussian_filter1d(wanted, 1.0).cumsum())
    u = np.union1d(edges, first[0])
    return u, (1 - _KEPT) * np.interp(u, edges, share / share[-1]) + _KEPT * np.interp(u, *first)


def normal_weights(nodes: Floats, mean: Floats, sd: Floats) -> Floats:
    """Return weights w, with the nodes along a last axis, such that E g(u) = Σ w·g(nodes) for u ~ N(mean, sd²).

    That is exact, for any sd, if g is linear between the nodes and constant beyond them. So the integrals over a
    group's effect, for a whole grid of means and sds, are one matrix product.
    """
    z = (nodes - mean[..., None]) / sd[..., None]
    tail = special.ndtr(-np.abs(z))
    below = np.where(z < 0, tail, 1 - tail)
    mass = np.where(z[..., :-1] < 0, np.diff(below), -np.diff(tail))
    moment = -np.diff(np.exp(-(z**2) / 2)) / np.sqrt(2 * np.pi) - z[..., :-1] * mass  # about the cell's lower end
    upper = np.clip(moment / np.diff(z), 0, mass)
    weights = np.concatenate([below[..., :1], upper], axis=-1)
    weights[..., :-1] += mass - upper
    weights[..., -1] += np.where(z[..., -1] > 0, tail[..., -1], 1 - tail[..., -1])
    return weights
