"""A dense system whose cross-products never change, and in which some blocks of columns are orthogonal to each other.

Smooths for the levels of a factor are such blocks. A block whose unknowns share one prior scale keeps that prior when
it is rotated to its eigenvectors. The cross-products of all those unknowns are then diagonal, and eliminating them
leaves only the r others to be factorised.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.numerics.solver.dense import ByColumns, Conditional, picked
from bayesformula.numerics.solver.nested import Index

_ORTHOGONAL = 1e-13  # a correlation between two columns that is round-off


class Diagonalised(NamedTuple):
    """The cross-products of the m rotated columns, and of the r others, of which the response is the last."""

    gram: Floats  # before the rotation
    own: Integers  # (m,): where the rotated unknowns lie among the k proper ones
    others: Integers  # and where the other proper ones do
    eigenvalues: Floats  # (m,)
    mixed: Floats  # (r, m)
    rest: Floats  # (r, r)
    back: Floats  # turns the rotated unknowns and then the others into the original ones

    @classmethod
    def of(cls, gram: Floats, shear: Floats, blocks: Iterable[slice]) -> "Diagonalised":
        """Choose among some `blocks` of proper unknowns, the largest first.

        Making their columns orthogonal to the flat ones took out a `shear` (f, k) and tied them together, so the
        chosen blocks get that back.
        """
        f, k = shear.shape
        back = np.eye(len(gram))
        back[:f, f:-1] = shear
        raw = back.T @ gram @ back
        tied = np.abs(raw) > _ORTHOGONAL * np.sqrt(np.outer(raw.diagonal(), raw.diagonal()))
        chosen = np.zeros(len(gram), bool)
        for block in sorted(blocks, key=lambda block: block.start - block.stop):
            own = slice(f + block.start, f + block.stop)
            if not tied[own, chosen].any():
                chosen[own] = True
                back[:, own] = back[:, own] @ np.linalg.eigh(raw[own, own])[1]
        back = np.hstack([back[:, chosen], np.eye(len(gram))[:, ~chosen]])
        rotated, m = back.T @ gram @ back, chosen.sum()
        positions = np.arange(k)[chosen[f:-1]], np.arange(k)[~chosen[f:-1]]
        eigenvalues = np.maximum(rotated.diagonal()[:m], 0)
        return cls(gram, *positions, eigenvalues, rotated[m:, :m].copy(), rotated[m:, m:].copy(), back[:-1, :-1])

    @property
    def cost(self) -> float:
        """Roughly the element-wise operations of a factorisation for one θ."""
        r, m = self.mixed.shape
        return float(m * (20 + r + r**2 / 20) + r**2 * (4 + r / 60))


class ByEigenvalues(Conditional):
    """The rotated unknowns are eliminated one by one, and the others form a small dense system.

    Given those others, a rotated unknown with eigenvalue λ and prior scale s has the variance σ²s²/(1 + s²λ).
    """

    def __init__(self, system: Diagonalised, scales: Floats) -> None:
        self.width = len(system.back)
        self._system, self._scales = system, scales
        priors = np.square(scales[..., system.own])
        inflations = 1 + priors * system.eigenvalues
        self._variances = priors / inflations
        left = system.rest - (system.mixed * self._variances[..., None, :]) @ system.mixed.T
        self._rest = ByColumns(left, scales[..., system.others])
        self.log_det = self._rest.log_det + np.log(inflations).sum(axis=-1) / 2
        self.squares = self._rest.squares

    def at(self, noise: Floats, which: Index | None = None) -> Floats:
        mixed, variances = self._system.mixed, picked(self._variances, which, 1)
        rest = self._rest.at(noise[:, mixed.shape[1] :], which)
        own = variances * (mixed[-1] - rest @ mixed[:-1]) + np.sqrt(variances) * noise[:, : mixed.shape[1]]
        return np.asarray(np.hstack([own, rest]) @ self._system.back.T)

    def covariance(self, loadings: Floats) -> Floats:
        return ByColumns(self._system.gram, self._scales).covariance(loadings)
