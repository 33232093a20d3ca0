"""Logarithms that most of a sampler's time goes into, written in the functions that NumPy vectorises.

SciPy's ``log_expit`` and ``log_ndtr``, and NumPy's ``logaddexp``, take one value at a time, and are far slower.
"""

from functools import cache

import numpy as np
from scipy import special

from bayesformula.arrays import Floats

_LARGEST_EXPONENT = 700.0  # its exponential is still a float
_FACTORS = 16  # are multiplied before a logarithm is taken; they overflow only if they average over exp(44)
_REACH = 8  # of the table of log Φ, on each side of zero
_KNOTS = 512  # in each unit of that table, which makes a cubic about the nearest one exact to 1e-14


def softplus(z: Floats) -> Floats:
    """Return log(1 + exp z), with all its digits in both tails."""
    if z.max(initial=0) < _LARGEST_EXPONENT:
        return np.log1p(np.exp(z))
    return np.maximum(np.log1p(np.exp(np.minimum(z, _LARGEST_EXPONENT))), z)


def softplus_sum(z: Floats, weights: Floats) -> Floats:
    """Return ``softplus(z) @ weights``, for z of shape (S, rows)."""
    with np.errstate(over="ignore"):
        factors = np.exp(z)
    factors += 1
    total = log_product(factors, weights)
    return total if np.isfinite(total).all() else softplus(z) @ weights


def log_product(factors: Floats, powers: Floats) -> Floats:
    """Return ``log(factors) @ powers``, for factors of at least 1. Where it can, one logarithm serves several."""
    if (powers == 1).all():
        whole = len(powers) - len(powers) % _FACTORS
        with np.errstate(over="ignore"):
            products = factors[:, :whole].reshape(len(factors), _FACTORS, whole // _FACTORS).prod(axis=1)
        total: Floats = np.log(np.concatenate([products, factors[:, whole:]], axis=1)).sum(axis=1)
        if np.isfinite(total).all():
            return total
    return np.log(factors) @ powers


def log_normal_cdf(z: Floats) -> Floats:
    """Return log Φ(z), from its Taylor series about the nearest knot of a table, or beyond the table from SciPy."""
    within = np.clip(np.atleast_1d(z), -_REACH, _REACH)
    beyond = within != z
    within *= _KNOTS
    knots = np.rint(within)
    within -= knots
    with np.errstate(invalid="ignore"):  # a NaN may take any knot
        places = knots.astype(np.intp)
    places += _REACH * _KNOTS
    highest, *others = _taylor_coefficients()
    found = highest.take(places, mode="clip")
    for coefficients in others:
        found *= within
        found += coefficients.take(places, mode="clip")
    if beyond.any():
        found[beyond] = special.log_ndtr(np.atleast_1d(z)[beyond])
    return found.reshape(np.shape(z))


@cache
def _taylor_coefficients() -> list[Floats]:
    """Return them for each knot, from the cubic one down. The slope of log Φ is r = φ/Φ, and r′ = −r·(r + z)."""
    z = np.arange(-_REACH * _KNOTS, _REACH * _KNOTS + 1) / _KNOTS
    first = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    second = -first * (first + z)
    third = -second * (2 * first + z) - first
    return [third / (6 * _KNOTS**3), second / (2 * _KNOTS**2), first / _KNOTS, special.log_ndtr(z)]


def log_gamma(x: Floats) -> Floats:
    """Return log Γ(x) for x > 0 to 1e-10, from Stirling's series at z = x + 6 and Γ(z) = x(x + 1)…(x + 5)·Γ(x)."""
    if not _pays(x):
        return np.asarray(special.gammaln(x))
    z, pair = x + 6, x * (x + 5)
    square = 1 / (z * z)
    series = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / z
    return np.asarray((z - 0.5) * np.log(z) - z + series - np.log(pair * (pair + 4) * (pair + 6) / np.sqrt(2 * np.pi)))


def digamma(x: Floats) -> Floats:
    """Return ψ(x), as the derivative of `log_gamma`."""
    if not _pays(x):
        return np.asarray(special.digamma(x))
    z, pair = x + 6, x * (x + 5)
    square = 1 / (z * z)
    series = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))
    return np.asarray(np.log(z) - 0.5 / z - series - (2 * x + 5) * (1 / pair + 1 / (pair + 4) + 1 / (pair + 6)))


def trigamma(x: Floats) -> Floats:
    """Return ψ′(x + 1) = ψ′(x) − 1/x² for x ≥ 0 to eight digits, from its series at x + 6."""
    inverse = 1 / (x + 6)
    square = inverse**2
    series = inverse + square * (1 / 2 + inverse * (1 / 6 - square * (1 / 30 - square / 42)))
    return np.asarray(series + sum(1 / np.square(x + k) for k in range(1, 6)))


def _pays(x: Floats) -> bool:
    """Tell whether there are enough values for a series to beat SciPy, and none whose sixth power overflows."""
    return bool(x.size > 2000 and x.max() < 1e50)
