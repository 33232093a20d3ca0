"""Low-rank bases for smooths, on standardised inputs of shape (n, d).

A penalised spline is written so that the penalty is the plain sum of squares of its coefficients. That is the
mixed-model form of a smooth (Wood, 2017, section 5.8).

A Gaussian process has unit variance, and its inputs span at most −1/2 to 1/2. The last column of its basis carries the
variance that the others miss. So far from the data, where they say nothing, the process has its prior sd.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist

from bayesformula.arrays import Floats

_CENTRES_PER_COLUMN = 4  # of a thin-plate spline, which keeps only the smoothest combinations of its centres
_TIE = 9  # decimals to which distances are compared, so that round-off does not choose among equal ones
_MISSED_AT_DATA = 1e-6  # of the variance; an sd of a thousandth of the process's
_MISSED_NEARBY = 1e-3  # between and just beyond the data, where the posterior is wider
_GRID_POINTS = 900
#: By the number of inputs, the distance at which fast waves repeat. A surface cannot afford as many as a curve.
_PERIODS = {1: 2.0, 2: 1.5}
_SLOW_SPACING = 0.1  # of the frequencies near zero, over that of the fast ones; long lengths need them close
_SLOW_COUNT = 3.0  # about how many frequencies are closer


def place_knots(distinct: Floats, k: int, cyclic: bool) -> Floats:
    """Place at most k knots from 0 to 1, among sorted values in that range.

    Half follow the values and half are even, so that neither a dense bulk nor a long tail goes without.
    """
    values = np.union1d(distinct, [0.0, 1.0]) if cyclic else distinct
    if len(values) <= k:
        return values
    share = (np.linspace(0, 1, len(values)) + values) / 2
    return np.asarray(np.interp(np.linspace(0, 1, k), share, values))


def cubic_weights(knots: Floats, cyclic: bool) -> Floats:
    """The values at the knots of cubic splines fⱼ for which ∫fᵢ″fⱼ″ is 1 if i = j, and else 0.

    f″ is a broken line through its values γ at the knots, so ∫f″² = γᵀMγ with M tridiagonal.
    """
    from scipy.interpolate import make_interp_spline

    gaps = np.diff(knots)
    spans = np.append(gaps, 0) + np.append(0, gaps)
    mass = np.diag(spans / 3) + np.diag(gaps / 6, 1) + np.diag(gaps / 6, -1)
    each = np.eye(len(knots))
    # The ends of a cyclic spline agree in f″ and f′. Those of a natural one have f″ = 0.
    free = linalg.null_space([each[0] - each[-1], spans]) if cyclic else each[:, 1:-1]
    root = np.linalg.cholesky(free.T @ mass @ free)
    curvatures = linalg.solve_triangular(root, free.T, lower=True).T
    values = make_interp_spline(knots, curvatures, k=1).antiderivative(2)(knots)
    values -= values[0]
    values -= knots[:, None] * values[-1]
    return np.asarray(values)


def natural(points: Floats, knots: Floats, weights: Floats) -> Floats:
    """Evaluate natural cubic splines, which are straight beyond the outer knots."""
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(knots, weights, bc_type="natural")
    inside = np.clip(points, 0, 1)
    values: Floats = spline(inside[:, 0])
    beyond = np.flatnonzero(points != inside)
    values[beyond] += (points - inside)[beyond] * spline(knots[[0, -1]], nu=1)[(points[beyond, 0] > 1).astype(int)]
    return values


def cyclic(points: Floats, knots: Floats, weights: Floats) -> Floats:
    """Evaluate periodic cubic splines with period 1."""
    from scipy.interpolate import CubicSpline

    return np.asarray(CubicSpline(knots, weights, bc_type="periodic")(points[:, 0]))


def plate_weights(distinct: Floats, k: int) -> tuple[Floats, Floats]:
    """The centres, and their weights in each of the k − 3 smoothest thin-plate splines of unit energy (Wood, 2003).

    The energy of Σδᵢη(|x − cᵢ|) is δᵀEδ, where Eᵢⱼ = η(|cᵢ − cⱼ|) and δ is orthogonal to every plane.
    """
    centres = _spread_out(distinct, _CENTRES_PER_COLUMN * k)
    free = linalg.null_space(np.vstack([np.ones(len(centres)), centres.T]))
    energies, shapes = np.linalg.eigh(free.T @ _radial(centres, centres) @ free)
    kept = np.flatnonzero(energies > 1e-12 * energies[-1])[::-1][: k - 3]
    return centres, free @ shapes[:, kept] / np.sqrt(energies[kept])


def plate(points: Floats, knots: Floats, weights: Floats) -> Floats:
    """Thin-plate splines in two inputs."""
    return _radial(points, knots) @ weights


def _radial(points: Floats, centres: Floats) -> Floats:
    """Return the thin-plate kernel η(r) = r² log r, up to a factor."""
    squares = cdist(points, centres, "sqeuclidean")
    return np.asarray(squares * np.log(squares + np.finfo(float).tiny))


def _spread_out(points: Floats, most: int) -> Floats:
    """Some of the points, each the furthest from those before it."""
    if len(points) <= most:
        return points
    chosen = [0]
    nearest = np.full(len(points), np.inf)
    while len(chosen) < most:
        nearest = np.minimum(nearest, cdist(points[chosen[-1:]], points)[0])
        chosen.append(int(nearest.round(_TIE).argmax()))
    return points[chosen]


class Kernel(NamedTuple):
    """A stationary kernel with length scale 1, as in Rasmussen and Williams (2006), section 4.2."""

    title: str
    correlation: Callable[[Floats], Floats]  # of the distance
    log_spectrum: Callable[[Floats, int], Floats]  # the log density of a frequency ω, from |ω|² and its dimension


def _matern(distance: Floats) -> Floats:
    scaled = np.sqrt(5) * distance
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled))


def _t5_log_density(squares: Floats, d: int) -> Floats:
    constant = special.gammaln((5 + d) / 2) - special.gammaln(5 / 2) - d / 2 * np.log(5 * np.pi)
    return np.asarray(constant - (5 + d) / 2 * np.log1p(squares / 5))


def _squared_exponential(distance: Floats) -> Floats:
    return np.exp(-(distance**2) / 2)


def _normal_log_density(squares: Floats, d: int) -> Floats:
    return np.asarray(-(squares + d * np.log(2 * np.pi)) / 2)


KERNELS = {
    "matern": Kernel("Matérn 5/2", _matern, _t5_log_density),
    "squared_exponential": Kernel("squared exponential", _squared_exponential, _normal_log_density),
}


# A known length: the process given its values at some anchors


def choose_anchors(distinct: Floats, kernel: Kernel, length: float, most: int) -> tuple[Floats, Floats]:
    """Anchors, and weights that make the values there independent, by pivoted Cholesky.

    Each anchor is the point whose variance those before it miss most, among the data and a grid around them.
    """
    d = distinct.shape[1]
    sides = np.linspace(distinct.min(axis=0) - length, distinct.max(axis=0) + length, round(_GRID_POINTS ** (1 / d)))
    points = np.vstack([distinct, np.stack(np.meshgrid(*sides.T), axis=-1).reshape(-1, d)])
    allowed = np.where(np.arange(len(points)) < len(distinct), _MISSED_AT_DATA, _MISSED_NEARBY)
    missed = np.ones(len(points))
    root = np.zeros((most, len(points)))
    chosen: list[int] = []
    while len(chosen) < most and (missed > allowed).any():
        best = int((missed / allowed).round(3).argmax())
        before = root[: len(chosen)]
        left = kernel.correlation(cdist(points[[best]], points)[0] / length) - before[:, best] @ before
        root[len(chosen)] = left / np.sqrt(missed[best])
        missed -= root[len(chosen)] ** 2
        chosen.append(best)
    return points[chosen], linalg.solve_triangular(root[: len(chosen), chosen], np.eye(len(chosen)))


def anchored(points: Floats, anchors: Floats, weights: Floats, kernel: Kernel, length: float) -> Floats:
    columns = kernel.correlation(cdist(points, anchors) / length) @ weights
    missed = np.maximum(1 - np.square(columns).sum(axis=1), 0)
    # A square root with its corner rounded, so that the curve has a slope at the anchors.
    return np.column_stack([columns, missed / np.sqrt(missed + _MISSED_AT_DATA)])


# An unknown length: waves, whose variances follow the spectrum


def choose_frequencies(k: int, d: int) -> tuple[Floats, Floats]:
    """Nodes ω and weights of a quadrature for ``correlation(r) = ∫ spectrum(ω)·cos(ω·r) dω``.

    It is the midpoint rule in t, for ω = h·(t − a·b·tanh(t/b)). That is even far out and finer near zero, so that
    one basis serves both short and long lengths. It stops where the waves have k degrees of freedom over the data.
    """
    spacing = 2 * np.pi / _PERIODS[d]
    highest = np.pi * k if d == 1 else np.sqrt(4 * np.pi * k)
    count = int(highest / spacing + _SLOW_COUNT) + 1
    steps = np.arange(-count, count) + 0.5
    bend = np.tanh(steps / _SLOW_COUNT)
    nodes = spacing * (steps - (1 - _SLOW_SPACING) * _SLOW_COUNT * bend)
    widths = spacing * (1 - (1 - _SLOW_SPACING) * (1 - bend**2))
    cells = np.indices([len(steps)] * d).reshape(d, -1).T
    cells = cells[(nodes[cells[:, 0]] > 0) & (np.linalg.norm(nodes[cells], axis=1) <= highest)]
    return nodes[cells], 2 * widths[cells].prod(axis=1)  # each ω stands for −ω too


def waves(points: Floats, frequencies: Floats) -> Floats:
    """Return cosines and then sines. They fade before they would repeat the data, and the last column takes over."""
    reach = _PERIODS[points.shape[1]] / 2
    inside = np.clip(points, -reach, reach)
    kept = np.exp(-np.square(points - inside).sum(axis=1, keepdims=True))
    phases = inside @ frequencies.T
    return np.hstack([kept * np.cos(phases), kept * np.sin(phases), np.sqrt(1 - kept**2)])


def wave_log_variances(log_length: Floats, frequencies: Floats, weights: Floats, kernel: Kernel) -> Floats:
    """Return the log prior variances of the coefficients of `waves`, for log lengths of shape (..., 1)."""
    d = frequencies.shape[1]
    squares = np.square(frequencies).sum(axis=1) * np.exp(2 * log_length)
    each = np.log(weights) + d * log_length + kernel.log_spectrum(squares, d)
    return np.concatenate([each, each, np.zeros_like(log_length)], axis=-1)
