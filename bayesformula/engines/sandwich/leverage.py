"""CR2 (Bell and McCaffrey, 2002), and the degrees of freedom that it leaves each contrast.

Let Q be an orthonormal basis of the working rows, e their residuals, and c a contrast in Q's coordinates:

    M_g = Q_gᵀQ_g      A_g = (I − M_g)^−½      u_g = A_g Q_gᵀe_g      V = Σ u_g u_gᵀ
    d_g = cᵀM_g c      b_g = M_g A_g c         df = (Σd)² / (Σd² + Σ_{g≠h} (b_gᵀb_h)²)

That is Satterthwaite's df, were the working rows independent. Two cheaper sums bound its denominator from above:
Σ d_g·cᵀM_g A_g²c, which is exact for a balanced design, and |c|²·cᵀKc, with K = Σ M_g²A_g².
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.engines.sandwich.working import Widening, WorkingRows, absorbed_leverage
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.noise.sampling import Clusters

_ONE = 1 - 1e-6  # a leverage above this counts as 1, since round-off would swamp the df of every contrast
_NEARLY_ONE = 0.95  # takes its place where the leverage of absorbed factors is approximate
_SLIGHT = 1e-3  # below this leverage A = I + M/2 to six digits, which needs no eigenvectors
_NO_RANK = 1e-13  # an eigenvalue that is zero but for round-off
_MOST_LOST = 0.1  # of a contrast's variance may go unseen, at which a 95% interval still covers 94%
_AMPLE_DF = 10_000  # a lower bound above this will do, as t's 97.5% point is then within 0.013% of the normal's
_DECIMALS = 10  # of a df, so that a balanced design has exactly 2, and no sd that round-off made finite
_PADDING = 1.25  # clusters whose sizes differ by less than this factor are worked as one array
_MOST_KEPT = 30_000_000  # numbers in the clusters' rows, which is 240 MB
_MOST_WORK = 2e9  # multiplications for the exact df of all the coefficients, or of one test: about a second
_MOST_ASKED = 5e8  # contrasts times kept numbers, in one call
_MOST_SIDE = 2500  # of a square matrix of cross-products, which is 50 MB
_MOST_IN_QUARTIC = 24  # parameters, whose quartic form takes 720 kB


class Block(NamedTuple):
    """Some clusters of like size. Each one's rows are turned until they are orthogonal, which leaves M_g as it is."""

    rows: Floats  # (clusters, r, columns of Q), padded with zeros
    spare: Floats  # (clusters, r): 1 less each eigenvalue of M_g
    copies: Floats  # (clusters,): how many identical clusters each stands for


@dataclass(frozen=True, eq=False)
class Leverages:
    """One way of clustering gives each contrast its df. Its matrices are (k, k), in Q's coordinates."""

    to_basis: Floats  # takes a whitened contrast to c
    seen: Floats  # Σ M_g, less what is `lost`
    lost: Floats  # the part of that sum with eigenvalues of 1, along which the residuals are zero
    ceiling: Floats  # K
    blocks: Sequence[Block] = ()  # none if they are too large or needless, or in a file without rows
    highest: float = 0.0  # leverage of a single row
    stored_quartic: Floats | None = None

    def record(self) -> dict[str, Any]:
        """Only sums over all the clusters are stored, and no fourth moments that could be solved for some rows.

        A row with leverage h may be one of 1/h in a level. Their k/h values must outnumber the k(k + 1)(k + 2)/6
        moments that involve the level's dummy.
        """
        k = len(self.seen)
        safe = self.highest * (k + 1) * (k + 2) < 6
        sums = {name: getattr(self, name) for name in ("to_basis", "seen", "lost", "ceiling")}
        return sums | {"stored_quartic": self.quartic if safe else None}

    def df(self, contrasts: Floats, patient: bool = False) -> Floats:
        """Each of m sets of q whitened contrasts, shape (m, k, q), has a df; NaN if the residuals miss part of it.

        For q > 1 it is that of the Wishart distribution with the same total variance as V, which is the HTZ test of
        Pustejovsky and Tipton (2018). Unless it is `patient`, a large request gets the bound from K.
        """
        c = np.linalg.qr(self.to_basis @ contrasts)[0]
        m, k, q = c.shape
        seen, lost, ceiling = (
            (np.tensordot(c, one, (1, 0)) * c.mT).sum(axis=(1, 2)) for one in (self.seen, self.lost, self.ceiling)
        )
        # One factor of Σd is written |c|² − lost. It is the same, or it allows for absorbed factors outside Q.
        numerator = (q + 1) * seen * (1 - lost / q)
        variance = 2 * q * ceiling
        wanted = (numerator < _AMPLE_DF * variance) & (lost <= _MOST_LOST)
        kept = sum(block.rows.size for block in self.blocks)
        if q == 1 and not patient and self.quartic is not None:
            first, second = np.triu_indices(k)
            for part in chunks(m, len(first)):
                squares = c[part, first, 0] * c[part, second, 0]
                variance[part] = np.where(wanted[part], 2 * np.vecdot(squares @ self.quartic, squares), variance[part])
        elif wanted.any() and kept and (patient or wanted.sum() * kept <= _MOST_ASKED):
            variance[wanted] = self._total_variance(c[wanted])
        df = np.maximum(numerator / np.maximum(variance, _NO_RANK**2), 1)
        return np.where(lost <= _MOST_LOST, df.round(_DECIMALS), np.nan)

    def _total_variance(self, c: Floats) -> Floats:
        """The entries of cᵀVc have the total variance Σ_gh tr(Γ_gh²) + (tr Γ_gh)², where Γ_gg = d_g and otherwise
        Γ_gh = −b_gᵀb_h. If the pairs are too much work, the first of the two bounds takes their place."""
        m, k, q = c.shape
        clusters, width = self._shape
        exact = clusters * width**2 * max(k, q**2) <= _MOST_WORK and width * q <= _MOST_SIDE
        most = max(len(rows) * (width if exact else rows.shape[1]) for rows, _, _ in self.blocks)
        total = np.zeros(m)
        for part in chunks(m, q * most + exact * (q * width) ** 2):
            cross = np.zeros((len(c[part]), width * q * exact, width * q * exact))
            for rows, spare, copies in self.blocks:
                plain = np.tensordot(rows[..., :k], c[part], (2, 1)).swapaxes(1, 2)  # (clusters, m, r, q)
                adjusted = plain / np.sqrt(spare)[:, None, :, None]
                if not exact:
                    total[part] += copies @ _paired(plain, adjusted)
                    continue
                b = (adjusted.mT.reshape(len(rows), -1, rows.shape[1]) @ rows).reshape(len(rows), -1, q, width)
                total[part] += copies @ (_paired(plain, plain) - _paired(b.mT, b.mT))
                flat = b.reshape(len(rows), -1, q * width).swapaxes(0, 1)
                cross += (flat.mT * copies) @ flat
            if exact:
                cross = cross.reshape(-1, q, width, q, width)
                total[part] += (cross * (cross + cross.swapaxes(1, 3))).sum(axis=(1, 2, 3, 4))
        return total

    @cached_property
    def quartic(self) -> Floats | None:
        """The df's denominator is a quadratic form in the products cᵢcⱼ with i ≤ j, whatever the number of clusters."""
        k = len(self.seen)
        if not self.blocks or k > _MOST_IN_QUARTIC:
            return self.stored_quartic
        clusters, width = self._shape
        if width * k > _MOST_SIDE or clusters * (width * k) ** 2 > 5 * _MOST_WORK:  # these products are the quicker
            return None
        first, second = np.triu_indices(k)

        def gram(forms: Floats, weights: Floats | float) -> Floats:
            folded = (forms[:, first, second] + forms[:, second, first]) / (1 + (first == second))
            return np.asarray((folded.T * weights) @ folded)

        quartic = np.zeros((len(first),) * 2)
        cross = np.zeros((width * k,) * 2)
        for block in self.blocks:
            for part in chunks(len(block.rows), width * k):
                rows, spare, copies = (one[part] for one in block)
                own = rows[..., :k]
                b = rows.mT @ (own / np.sqrt(spare)[..., None])
                quartic += gram(own.mT @ own, copies) - gram(b.mT @ b, copies)
                cross += (b.reshape(len(b), -1).T * copies) @ b.reshape(len(b), -1)
        return quartic + gram(cross.reshape(width, k, width, k).swapaxes(1, 2).reshape(-1, k, k), 1.0)

    @property
    def _shape(self) -> tuple[int, int]:
        """These are the numbers of clusters, and of Q's columns."""
        return sum(len(block.rows) for block in self.blocks), self.blocks[0].rows.shape[2]


def _paired(a: Floats, b: Floats) -> Floats:
    """This is tr(aᵀa·bᵀb) + tr(aᵀa)·tr(bᵀb), over the last two axes."""
    traces = np.square(a).sum(axis=(-2, -1)) * np.square(b).sum(axis=(-2, -1))
    if a.shape[-1] == 1:
        return np.asarray(2 * traces)
    products = np.square(a @ b.mT) if a.shape[-2] < a.shape[-1] else (a.mT @ a) * (b.mT @ b)  # the smaller
    return np.asarray(traces + products.sum(axis=(-2, -1)))


def corrected(working: WorkingRows, clusters: Clusters) -> tuple[Floats, tuple[Leverages, ...]]:
    """CR2 gives the variance of the whitened scores' total, and the leverages of each way of clustering.

    Two ways a and b give V_ab + (V_a − V_ab)₊ + (V_b − V_ab)₊, where ab is their cells and ₊ drops negative
    eigenvalues. So no contrast is surer than under either way alone, as it can be under V_a + V_b − V_ab.
    """
    likelihood = working.model.likelihood
    to_basis = np.eye(len(working.axes))  # least squares' whitened rows are orthonormal already
    if isinstance(likelihood, RowwiseLikelihood) or working.model.design.sampling_weights is not None:
        flat = (working(rows).reshape(-1, len(to_basis)) for rows in working.parts())
        values, vectors = np.linalg.eigh(sum(u.T @ u for u in flat))
        to_basis = np.sqrt(values.clip(min=_NO_RANK))[:, None] * vectors.T
    copies = likelihood.distribution.copies if isinstance(likelihood, RowwiseLikelihood) and not clusters.ways else None
    each = [_one_way(working, one.codes, copies, to_basis) for one in clusters.partitions]
    *ways, (variance, _) = each
    for excess in [own - variance for own, _ in ways]:
        values, vectors = np.linalg.eigh(excess)
        variance = variance + (vectors * values.clip(min=0)) @ vectors.T
    return variance, tuple(leverages for _, leverages in ways or each)


def _one_way(
    working: WorkingRows, codes: Integers, copies: Floats | None, to_basis: Floats
) -> tuple[Floats, Leverages]:
    k = len(to_basis)
    widening, exact = absorbed_leverage(working.model, codes)
    variance, seen, lost, ceiling = np.zeros((4, k, k))
    blocks: list[Block] = []
    kept = 0
    highest = 0.0
    for rows, residuals, counts in _by_size(working, codes, copies, np.linalg.inv(to_basis), widening):
        scores = np.einsum("grk,gr->gk", rows, residuals)
        highest = max(highest, np.square(rows[..., :k]).sum(axis=2).max())
        rows, values = _turned(rows)
        one = values > (_ONE if exact else _NEARLY_ONE)
        lost += rows[one][:, :k].T @ rows[one][:, :k]
        rows[one] = 0.0
        spare = np.where(one, 1.0, 1 - values)
        # An eigenvalue λ adds ((1 − λ)^−½ − 1)/λ times its part of M to A.
        gains = np.einsum("grk,gk->gr", rows, scores) / (spare + np.sqrt(spare))
        adjusted = (scores + np.einsum("grk,gr->gk", rows, gains))[:, :k]
        variance += (adjusted.T * counts) @ adjusted
        flat = (rows[..., :k] * np.sqrt(counts)[:, None, None]).reshape(-1, k)
        seen += flat.T @ flat
        ceiling += (flat.T * (1 / spare - 1).ravel()) @ flat
        kept += rows.size
        blocks = [*blocks, Block(rows, spare, counts)] if kept <= _MOST_KEPT else []
    needed = np.linalg.eigvalsh(ceiling).max(initial=0) * _AMPLE_DF > 1
    return to_basis.T @ variance @ to_basis, Leverages(to_basis, seen, lost, ceiling, blocks if needed else (), highest)


def _by_size(
    working: WorkingRows, codes: Integers, copies: Floats | None, orthonormal: Floats, widening: Widening
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Clusters of like size come together, as Q_g, e_g and their copies. A counted row is that many lone rows."""
    sizes = np.bincount(codes)
    classes = np.ceil(np.log(sizes) / np.log(_PADDING)).astype(int)
    order = np.argsort(codes, kind="stable")
    starts = np.cumsum(sizes) - sizes
    width = widening(order[:1], working(order[:1])).size
    for size in np.unique(classes):
        alike = np.flatnonzero(classes == size)
        longest = sizes[alike].max()
        for part in chunks(len(alike), longest * width):
            some = alike[part]
            filled = np.arange(longest) < sizes[some, None]
            rows = order[(starts[some, None] + np.arange(longest))[filled]]
            basis = widening(rows, np.tensordot(working(rows), orthonormal, 1))
            padded = np.zeros((*filled.shape, basis.shape[1], basis.shape[2] + 1))
            padded[filled] = np.concatenate([basis, working.residuals[rows, :, None]], axis=2)
            counts = np.ones(len(some)) if copies is None else copies[rows]
            padded = padded.reshape(len(some), -1, padded.shape[-1]) / np.sqrt(counts)[:, None, None]
            yield padded[..., :-1], padded[..., -1], counts


def _turned(rows: Floats) -> tuple[Floats, Floats]:
    """Each cluster gets orthogonal rows with the same M, and M's eigenvalues, from the smaller of QQᵀ and QᵀQ.

    Where all the leverage is slight the rows stay, and M's trace bounds each eigenvalue.
    """
    traces = np.einsum("grk,grk->g", rows, rows)
    if rows.shape[1] == 1 or traces.max() < _SLIGHT:
        return rows.copy(), np.repeat(traces[:, None], rows.shape[1], axis=1)
    if rows.shape[1] <= rows.shape[2]:
        values, vectors = np.linalg.eigh(rows @ rows.mT)
        rows = vectors.mT @ rows
    else:
        values, vectors = np.linalg.eigh(rows.mT @ rows)
        rows = vectors.mT * np.sqrt(values.clip(min=0))[..., None]
    needed = values.max(axis=0) > _NO_RANK
    return rows[:, needed], values[:, needed]
