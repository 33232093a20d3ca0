"""Crossed effects that are too many for the dense system, integrated out from sparse cross-products.

Scaling each level's own block of the effects' precision to I leaves A = I + E, with a sparse E. Conjugate gradients
give A⁻¹b. Their coefficients also give Gauss's quadrature for bᵀ·log(A)·b, whose mean over vectors b of random signs
is log|A| (Ubaru, Chen and Saad, 2017). D are the dense columns, of which the response is the last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from bayesformula.arrays import Floats, chunks
from bayesformula.numerics.algebra import cholesky, invert_lower
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.solver.nested import Elimination
from bayesformula.numerics.solver.plan import LatentTerm, Plan

_TOLERANCE = 1e-6  # of a residual, beside its right side; a quadratic form errs by the square of this
_PROBE_TOLERANCE = 1e-4
_MOST_STEPS = 2000
_TYPICAL_STEPS = 15

_FEW_PROBES = 2  # at each θ, and always the same, so that the density is smooth
_PROBES_AT_A_TIME = 32  # at one θ, to mend the error of the few
_MOST_PROBES = 256
_GOOD_ERROR = 0.03  # of the log evidence


@dataclass(frozen=True, eq=False)
class SparseProducts:
    """All that a quadratic log likelihood needs of the rows, for N effects of terms whose levels are independent."""

    terms: Sequence[LatentTerm]
    effects: sparse.csr_array  # ZᵀZ, (N, N)
    mixed: Floats  # ZᵀD, (N, D + 1)
    dense: Floats  # DᵀD
    log_det: float  # of the whitening of the rows

    @classmethod
    def weighted(
        cls, terms: Sequence[LatentTerm], values: Sequence[Floats], columns: Floats, weights: Floats
    ) -> "SparseProducts":
        """Multiply out independent rows, whose dense `columns` have shape (D + 1, rows)."""
        root = np.sqrt(weights)[:, None]
        z = sparse.hstack([term.columns(own * root) for term, own in zip(terms, values, strict=True)], format="csr")
        white = columns.T * root
        return cls(terms, sparse.csr_array(z.T @ z), z.T @ white, white.T @ white, float(np.log(root).sum()))

    @property
    def cost(self) -> float:
        """Roughly the element-wise operations in `eliminate` for one θ."""
        return float(_TYPICAL_STEPS * (len(self.dense) + _FEW_PROBES + 4) * (self.effects.nnz + 10 * len(self.mixed)))

    def eliminate(self, roots: Sequence[Floats]) -> Elimination:
        """Integrate every effect out, so that none can be drawn. The log determinant lacks a small `correction`."""
        leading = roots[0].shape[:-2]
        gram = np.full((*leading, *self.dense.shape), np.nan)
        log_det = np.full(leading, np.nan)
        for index in np.ndindex(leading):
            scaling, coupling, of_levels = self._scaled([root[index] for root in roots])
            try:
                gram[index] = self.dense - _inverse_form(coupling, scaling.T @ self.mixed)
                log_det[index] = of_levels + _log_determinants(coupling, self._few_probes).mean() / 2
            except np.linalg.LinAlgError:  # scales so extreme have no weight
                continue
        return Elimination(Plan.of((), len(self.dense) - 1, 1), {}, [], gram, self.log_det - log_det)

    def correction(self, roots: Sequence[Floats]) -> LogEstimate:
        """Return what the log determinant of `eliminate` lacks at one θ, and very nearly at all that are plausible."""
        coupling = self._scaled(roots)[1]
        rng = np.random.default_rng(1)  # sub-models share the probes, so that their errors mostly cancel
        found = np.zeros(0)
        error = np.inf
        while len(found) < _MOST_PROBES and error > _GOOD_ERROR:
            probes = self._signs(_PROBES_AT_A_TIME, rng)
            for part in chunks(_PROBES_AT_A_TIME, len(probes)):
                found = np.append(found, _log_determinants(coupling, probes[:, part]) / 2)
            error = found.std(ddof=1) / np.sqrt(len(found))
        used = _log_determinants(coupling, self._few_probes).mean() / 2
        return LogEstimate(float(used - found.mean()), float(error))

    def _scaled(self, roots: Sequence[Floats]) -> tuple[sparse.csr_array, sparse.csr_array, float]:
        """Return T = ΛL⁻ᵀ, E = TᵀZᵀZT and Σ log|L|, where LLᵀ is each level's own block of the precision of ũ."""
        parts = []
        log_det = 0.0
        for term, root, own in zip(self.terms, roots, self._own, strict=True):
            prior = 1.0 if term.precision is None else term.precision.diagonal()[:, None, None]
            lower = cholesky(root.T @ own @ root + prior * np.eye(term.q))
            log_det += np.log(np.diagonal(lower, axis1=1, axis2=2)).sum()
            levels = np.arange(term.levels + 1)
            parts.append(sparse.bsr_array((root @ invert_lower(lower).mT, levels[:-1], levels)).tocsr())
        scaling = sparse.block_diag(parts, format="csr")
        return scaling, scaling.T.tocsr() @ self._between @ scaling, log_det

    @cached_property
    def _own(self) -> list[Floats]:
        """Each term's diagonal blocks of ZᵀZ, of shape (levels, q, q)."""
        found = []
        first = 0
        for term in self.terms:
            positions = first + np.arange(term.size).reshape(-1, term.q)
            i, j = np.broadcast_arrays(positions[:, :, None], positions[:, None, :])
            found.append(np.asarray(self.effects[i.flatten(), j.flatten()]).reshape(i.shape))
            first += term.size
        return found

    @cached_property
    def _between(self) -> sparse.csr_array:
        """ZᵀZ without its diagonal blocks."""
        term = np.repeat(np.arange(len(self.terms)), [term.size for term in self.terms])
        entries = self.effects.tocoo()
        kept = term[entries.row] != term[entries.col]
        return sparse.csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), shape=entries.shape)

    @cached_property
    def _few_probes(self) -> Floats:
        return self._signs(_FEW_PROBES, np.random.default_rng(0))

    def _signs(self, count: int, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.choice([-1.0, 1.0], (len(self.mixed), count)))


def _inverse_form(coupling: sparse.csr_array, right: Floats) -> Floats:
    """Return BᵀA⁻¹B for columns B. With solutions X and residuals R, BᵀX + XᵀR errs only to second order in R."""
    solutions, residuals, _, _ = _conjugate_gradients(coupling, right, _TOLERANCE)
    return np.asarray(right.T @ solutions + solutions.T @ residuals)


def _log_determinants(coupling: sparse.csr_array, probes: Floats) -> Floats:
    """Return an unbiased estimate of log|A| from each column of signs.

    The first two terms of log A = E − E²/2 + ... have known traces, so only the small remainder is left to chance.
    """
    _, _, steps, ratios = _conjugate_gradients(coupling, probes, _PROBE_TOLERANCE)
    forms = np.empty(probes.shape[1])
    for j, (step, ratio) in enumerate(zip(steps.T, ratios[:-1].T, strict=True)):
        diagonal = 1 / step + np.append(0, ratio / step[:-1])
        nodes, vectors = linalg.eigh_tridiagonal(diagonal, np.sqrt(ratio) / step[:-1], check_finite=False)
        forms[j] = len(probes) * vectors[0] ** 2 @ np.log(nodes)
    once = coupling @ probes
    return np.asarray(forms - _dots(probes, once) + (_dots(once, once) - coupling.data @ coupling.data) / 2)


def _conjugate_gradients(
    coupling: sparse.csr_array, right: Floats, tolerance: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the solutions, their residuals, and each iteration's step α and ratio β (Hestenes and Stiefel, 1952)."""
    solutions = np.zeros(right.shape)
    residuals = np.array(right, order="C")
    directions = residuals.copy()
    squares = _dots(residuals, residuals)
    enough = tolerance**2 * squares
    steps = []
    ratios = []
    for _ in range(_MOST_STEPS):
        images = coupling @ directions
        images += directions
        step = np.divide(squares, _dots(directions, images), out=np.ones(len(squares)), where=squares > 0)
        solutions += step * directions
        residuals -= step * images
        before = squares
        squares = _dots(residuals, residuals)
        ratio = np.divide(squares, before, out=np.zeros(len(squares)), where=before > 0)
        steps.append(step)
        ratios.append(ratio)
        if not np.any(squares > enough):
            return solutions, residuals, np.array(steps), np.array(ratios)
        directions *= ratio
        directions += residuals
    raise linalg.LinAlgError


def _dots(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", first, second))
