"""The normal distribution of the dense system given all scales, for many scales at once.

Some k of its unknowns are *proper*: in units of σ, they have priors N(0, scales²). The others are flat, or have their
prior in the cross-products already. Both forms give `log_det`, half the log determinant of the posterior precision of
the unknowns over their scales, and `squares`, the penalised residual sum of squares.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg.lapack import dtrtrs

from bayesformula.arrays import Floats
from bayesformula.numerics.algebra import cholesky, invert_lower, solve_upper, times
from bayesformula.numerics.solver.nested import Index

_SAME_RATIO = 1e-13  # round-off in the exponential of a sum
_SYSTEMS_PER_ROW = 4  # from which substitution on a whole stack is quicker than LAPACK on each of its systems


class Conditional(ABC):
    """The methods take one leading axis, of length S or 1, unless `which` picks S positions from several."""

    log_det: Floats
    squares: Floats
    #: The number of standard normal values that make one draw.
    width: int

    @abstractmethod
    def at(self, noise: Floats, which: Index | None = None) -> Floats:
        """Turn standard normal values (S, width), times σ, into draws. Zeros give the mean."""

    @abstractmethod
    def covariance(self, loadings: Floats) -> Floats:
        """Return the covariance over σ² of m combinations (m, k) of the proper unknowns, shape (S, m, m)."""


class ByColumns(Conditional):
    """It factorises S·[X y]ᵀ[X y]·S + diag(1 for each proper unknown), where S = diag(scales).

    The last pivot is then the root of `squares`, and the others multiply to exp(`log_det`). The proper unknowns come
    last but for some that come `after`. Those with a scale of zero throughout cost nothing.
    """

    def __init__(self, gram: Floats, scales: Floats, after: int = 0) -> None:
        self.width = gram.shape[-1] - 1
        self._proper = slice(self.width - after - scales.shape[-1], self.width - after)
        self._kept: slice | np.ndarray = slice(None)
        if not scales.all():
            active = scales.reshape(-1, scales.shape[-1]).any(axis=0)
            self._kept = np.delete(np.arange(self.width), self._proper.start + np.flatnonzero(~active))
            columns = np.append(self._kept, self.width)
            gram = gram[..., columns[:, None], columns]
            scales = scales[..., active]
        proper = slice(self._proper.start, self._proper.start + scales.shape[-1])
        self.scales = np.ones((*(scales.shape[:-1] if scales.size else gram.shape[:-2]), gram.shape[-1]))
        self.scales[..., proper] = scales if scales.size else 1.0
        matrix = gram * self.scales[..., None, :]
        matrix *= self.scales[..., None]
        diagonal = np.einsum("...ii->...i", matrix)  # a view
        diagonal[..., proper] += 1
        # Padding the response's entry keeps the matrix positive definite when the fit is perfect.
        padding = np.abs(gram[..., -1, -1]) + 1e-300
        diagonal[..., -1] += padding
        self.lower = cholesky(matrix, overwrite=True)
        pivots = np.diagonal(self.lower, axis1=-2, axis2=-1)
        self.log_det = np.log(pivots[..., :-1]).sum(axis=-1)
        self.squares = np.maximum(pivots[..., -1] ** 2 - padding, 0.0)

    def at(self, noise: Floats, which: Index | None = None) -> Floats:
        lower, scales = picked(self.lower, which, 2), picked(self.scales, which, 1)
        draws = np.zeros(noise.shape)
        right = noise[:, self._kept] + lower[:, -1, :-1]
        draws[:, self._kept] = _back_substituted(lower, right) * scales[:, :-1]
        return draws

    def covariance(self, loadings: Floats) -> Floats:
        whole = np.zeros((self.width, len(loadings)))
        whole[self._proper] = loadings.T
        root = np.linalg.solve(self.lower[..., :-1, :-1], self.scales[..., :-1, None] * whole[self._kept])
        return np.asarray(root.mT @ root)

    def row_by_row(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the residual of each of some rows (S, c, n), and its leverage |L⁻¹Sx|²."""
        inverse = invert_lower(self.lower[..., :-1, :-1]) * self.scales[..., None, :-1]
        units = inverse @ rows[:, :-1][:, self._kept]
        return rows[:, -1] - (self.lower[..., -1:, :-1] @ units)[:, 0], np.einsum("scn,scn->sn", units, units)


class ByRows(Conditional):
    """It works among n rows that are fewer than the k proper unknowns (Bhattacharya, Chakraborty and Mallick, 2016).

    With Φ the proper ones among the whitened columns (..., c, n) times their scales, the rows have covariance
    σ²(ΦΦᵀ + I). The flat unknowns follow by generalised least squares. For the others, draw z and e from their priors,
    and add Φᵀ(ΦΦᵀ + I)⁻¹(residual − Φz − e) to z.
    """

    def __init__(self, white: Floats, scales: Floats) -> None:
        proper = slice(-1 - scales.shape[-1], -1)
        n = white.shape[-1]
        self.width = white.shape[-2] - 1 + n
        self._scales = scales
        self._columns = np.broadcast_to(white[..., proper, :], (*scales.shape, n))
        tries_share_columns = scales.ndim == 3 and white.ndim <= 3
        products = _shared_products if tries_share_columns else _row_products
        self.lower = cholesky(products(self._columns, scales) + np.eye(n))
        others = np.delete(white, proper, axis=-2)
        self._others = np.broadcast_to(others, (*scales.shape[:-1], *others.shape[-2:])).copy()
        for index in np.ndindex(scales.shape[:-1]):
            self._others[index] = dtrtrs(self.lower[index].T, self._others[index].T, trans=1)[0].T
        self._flat = ByColumns(self._others @ self._others.mT, scales[..., :0])
        self.log_det = self._flat.log_det + np.log(np.diagonal(self.lower, axis1=-2, axis2=-1)).sum(axis=-1)
        self.squares = self._flat.squares

    def at(self, noise: Floats, which: Index | None = None) -> Floats:
        flat, proper, errors = np.split(noise.copy(), np.cumsum([self._flat.width, self._scales.shape[-1]]), axis=1)
        flat = self._flat.at(flat, which)
        indices = np.ndindex(len(noise)) if which is None else zip(*which, strict=True)
        for z, error, a, index in zip(proper, errors, flat, indices, strict=True):
            upper = self.lower[index].T
            others = self._others[index]
            residual = others[-1] - a @ others[:-1]
            z *= self._scales[index]
            simulated = dtrtrs(upper, z @ self._columns[index] + error, trans=1)[0]
            z += self._scales[index] ** 2 * (self._columns[index] @ dtrtrs(upper, residual - simulated)[0])
        return np.hstack([flat, proper])

    def covariance(self, loadings: Floats) -> Floats:
        """By Woodbury's identity it is the prior's, less what the rows see of it."""
        loadings = loadings * self._scales[:, None]
        seen = self.precision_root() @ (loadings * self._scales[:, None] @ self._columns).mT
        return np.asarray(loadings @ loadings.mT - seen.mT @ seen)

    def precision_root(self) -> Floats:
        """Return a root B of the rows' precision matrix BᵀB, with the flat directions projected out."""
        root = invert_lower(self.lower)
        flat = np.linalg.qr(self._others[:, :-1].mT)[0]
        return np.asarray(root - flat @ (flat.mT @ root))


def response_less(gram: Floats, known: Floats) -> Floats:
    """Return the cross-products of [X, y − X·known] from those of [X, y]. `known` (..., k) is for the last k of X."""
    weights = np.zeros((*known.shape[:-1], gram.shape[-1]))
    weights[..., -1 - known.shape[-1] : -1] = -known
    weights[..., -1] = 1.0
    products = times(gram, weights)
    products[..., -1] = np.vecdot(products, weights)
    shifted = np.broadcast_to(gram, (*products.shape, products.shape[-1])).copy()
    shifted[..., -1] = products
    shifted[..., -1, :] = products
    return shifted


def column_less(columns: Floats, known: Floats) -> Floats:
    """Do as `response_less` for the columns themselves, of shape (..., c, n)."""
    response = columns[..., -1, :] - times(columns[..., -1 - known.shape[-1] : -1, :].mT, known)
    shifted = np.broadcast_to(columns, (*response.shape[:-1], *columns.shape[-2:])).copy()
    shifted[..., -1, :] = response
    return shifted


def picked(values: Floats, which: Index | None, axes: int) -> Floats:
    """Return an array with one leading axis before its last `axes`. It may have had fewer than `which` addresses."""
    leading = values.ndim - axes
    if not leading:
        return values[None]
    return values if which is None else values[which[-leading:]]


def _back_substituted(lower: Floats, right: Floats) -> Floats:
    """Return L⁻ᵀ·right for each of S vectors, where L is `lower` without its last row and column."""
    size = right.shape[1]
    if len(lower) == 1 and lower.diagonal(0, 1, 2).all():
        return solve_upper(lower[0, :-1, :-1].T, right.T).T
    if len(right) >= _SYSTEMS_PER_ROW * size:
        for i in reversed(range(size)):
            right[:, i] /= lower[:, i, i]
            right[:, :i] -= lower[:, i, :i] * right[:, i, None]
        return right
    # A last entry of zero lets LAPACK take each whole matrix, which saves a copy.
    padded = np.zeros((len(right), size + 1))
    padded[:, :-1] = right
    return np.array([dtrtrs(one.T, vector)[0][:-1] for one, vector in zip(lower, padded, strict=True)])


def _row_products(columns: Floats, scales: Floats) -> Floats:
    """Return ΦΦᵀ, from columns (..., k, n) and their scales (..., k)."""
    n = columns.shape[-1]
    products = np.empty((*scales.shape[:-1], n, n))
    for index in np.ndindex(scales.shape[:-1]):  # one at a time, so that Φ stays in the processor's cache
        scaled = columns[index] * scales[index][:, None]
        products[index] = scaled.T @ scaled
    return products


def _shared_products(columns: Floats, scales: Floats) -> Floats:
    """Return ΦΦᵀ for scales (tries, chains, k), where a chain's tries have the same columns.

    A move of a global scale multiplies most scales by one factor, so those columns' product is needed only once.
    """
    ratios = scales / scales[0]
    middle = scales.shape[-1] // 2
    common = np.partition(ratios, middle)[..., middle, None]
    alike = (np.abs(ratios - common) <= _SAME_RATIO * common).all(axis=(0, 1))
    if not alike.any():
        return _row_products(columns, scales)
    shared = _row_products(columns[0], scales[0] * alike)
    own = columns[0][:, ~alike]
    own = np.broadcast_to(own, (len(scales), *own.shape))
    return np.asarray(common[..., None] ** 2 * shared + _row_products(own, scales[..., ~alike]))
