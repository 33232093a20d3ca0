"""Factorisations, triangular solves and rank, also for empty matrices and stacks of them."""

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats

# Columns scaled to unit length count as dependent below this singular value. NIST's Filip has 6e-10.
RANK_TOLERANCE = 1e-12
_CLEARLY_INDEPENDENT = 1e4 * RANK_TOLERANCE  # LAPACK's estimate of the condition is not wrong by such a factor
_SMALL = 16  # rows, up to which substitution on a whole stack is quicker than LAPACK on each matrix
_STACKED = 4  # matrices for each row, from which that holds
_LARGE = 32  # rows, from which LAPACK's Cholesky in place is quicker than NumPy's, which copies each matrix twice
_NEGLIGIBLE_SHARE = 1e-7  # of the largest coefficient in a dependency; smaller ones are round-off


def triangle(matrix: Floats) -> Floats:
    """The R of a QR decomposition."""
    return np.asarray(np.linalg.qr(matrix, mode="r")) if matrix.size else matrix[:0]


def cholesky(matrices: Floats, overwrite: bool = False) -> Floats:
    """Lower Cholesky factors of a stack of matrices, NaN for any that is not positive definite."""
    if matrices.shape[-1] >= _LARGE:
        factors = np.array(matrices, float, order="C", copy=None if overwrite else True)
        for factor in factors.reshape(-1, *factors.shape[-2:]):
            if linalg.lapack.dpotrf(factor.T, overwrite_a=True)[1]:
                factor[:] = np.nan
        return factors
    try:
        return np.asarray(np.linalg.cholesky(matrices))
    except np.linalg.LinAlgError:
        return np.stack([cholesky(one) for one in matrices]) if matrices.ndim > 2 else matrices * np.nan


def times(matrices: Floats, vectors: Floats) -> Floats:
    """Each of a stack of matrices times its vector."""
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def solve_upper(upper: Floats, right: Floats, transposed: bool = False) -> Floats:
    """``upper⁻¹ @ right`` by back-substitution."""
    if not right.size:
        return np.zeros(right.shape)
    if not upper.diagonal().all():
        raise np.linalg.LinAlgError("singular matrix")
    # LAPACK's routine wakes OpenBLAS's threads however small the system is, which costs far more than solving it.
    solution = linalg.blas.dtrsm(1.0, upper.T, right.reshape(len(right), -1), lower=True, trans_a=not transposed)
    return np.asarray(solution).reshape(right.shape)


def invert_lower(lower: Floats) -> Floats:
    """Of a stack of lower triangular matrices. NaN passes through without an exception."""
    size = lower.shape[-1]
    if size <= 1:
        return 1 / lower
    if size > _SMALL or lower.size < _STACKED * size**3:
        inverses = [linalg.lapack.dtrtri(one.T)[0].T for one in lower.reshape(-1, size, size)]
        return np.reshape(inverses, lower.shape)
    result = np.zeros_like(lower)
    for i in range(size):
        result[..., i, i] = 1.0
        result[..., i, :i] = -(lower[..., i, None, :i] @ result[..., :i, :i])[..., 0, :]
        result[..., i, :] /= lower[..., i, i, None]
    return result


def least_squares(matrix: Floats, right: Floats) -> Floats:
    """The coefficients of each column of `right`, for a `matrix` of full rank.

    With [matrix, right] = QR they are R₁₁⁻¹R₁₂, so that Q is never formed.
    """
    p = matrix.shape[1]
    factor = triangle(np.hstack([matrix, right]))
    return solve_upper(factor[:p, :p], factor[:p, p:]) if p else np.zeros((0, right.shape[1]))


def rank(matrix: Floats) -> int:
    """The rank, judged on columns of unit length so that their units do not matter."""
    if not matrix.size:
        return 0
    scaled = unit_columns(matrix)[0]
    square = triangle(scaled if len(scaled) >= scaled.shape[1] else scaled.T)
    if linalg.lapack.dtrcon(square)[0] > _CLEARLY_INDEPENDENT:
        return len(square)
    return int(np.sum(linalg.svdvals(square) > RANK_TOLERANCE))


def first_dependency(matrix: Floats) -> tuple[int, list[int]] | None:
    """The first column that is a combination of earlier ones, and those others; None at full rank."""
    if rank(matrix) == matrix.shape[1]:
        return None
    # Bisection on the number of leading columns.
    independent = 0
    dependent = matrix.shape[1]
    while dependent - independent > 1:
        middle = (independent + dependent) // 2
        if rank(matrix[:, :middle]) == middle:
            independent = middle
        else:
            dependent = middle
    scaled = unit_columns(matrix[:, :dependent])[0]
    share = np.abs(np.linalg.lstsq(scaled[:, :-1], scaled[:, -1], rcond=None)[0])
    return independent, np.flatnonzero(share > _NEGLIGIBLE_SHARE * share.max(initial=0)).tolist()


def unit_columns(matrix: Floats) -> tuple[Floats, Floats]:
    """The matrix with columns of length 1, and the lengths that they were divided by."""
    norms = np.linalg.norm(matrix, axis=0)
    norms[norms == 0] = 1.0
    return matrix / norms, norms
