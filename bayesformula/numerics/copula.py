"""A stand-in for the posterior of the scales: normal scores, each bent to the quantiles of some draws.

The log of an sd that may be near zero is very skewed, which no normal or t distribution follows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesformula.arrays import Floats

_FITTED = np.array([-1.6, -0.8, 0.0, 0.8, 1.6])  # the normal scores of the quantiles that are matched
# Beyond them each stretch is steeper than the last, which gives tails no lighter than exponential ones.
_TAIL_WIDTHS = np.array([0.8, 0.8, 0.8, 1.0, 100.0])
_TAIL_SLOPES = np.array([1.25, 1.8, 3.0, 5.0, 10.0])
# The log of an sd that may be zero has a long, low tail, which can begin below the lowest quantile that is matched.
_LONG_SLOPES = np.array([2.2, 3.5, 5.0, 6.0, 10.0])
_TAIL = _FITTED[-1] + np.cumsum(_TAIL_WIDTHS)
_KNOTS = np.concatenate([-_TAIL[::-1], _FITTED, _TAIL])
_PRIOR_DRAWS = 30  # that a normal shape counts as


@dataclass(frozen=True)
class Copula:
    """Each unknown is a piecewise linear function of one entry of ``root @ n``, for standard normal n."""

    values: Floats  # (d, knots)
    root: Floats
    inverse_root: Floats

    @classmethod
    def fitted(cls, draws: Floats, effective: float, long_lower_tails: bool = False) -> "Copula":
        """To draws (S, d), which are worth some `effective` number of independent ones.

        With `long_lower_tails`, a chain with no other move does not stick where the log of an sd is very low.
        """
        d = draws.shape[1]
        if not d:
            return cls(np.zeros((0, len(_KNOTS))), np.eye(0), np.eye(0))
        quantiles = np.quantile(draws, special.ndtr(_FITTED), axis=0).T
        trust = effective / (effective + _PRIOR_DRAWS)
        sds = np.maximum(draws.std(axis=0), 1e-4)  # lest a chain that has not moved freeze
        slopes = trust * np.diff(quantiles) / np.diff(_FITTED) + (1 - trust) * sds[:, None]
        values = _values(quantiles[:, len(_FITTED) // 2], slopes, _LONG_SLOPES if long_lower_tails else _TAIL_SLOPES)
        scores = cls(values, np.eye(d), np.eye(d)).standardised(draws)[0]
        scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-12)
        between = scores.T @ scores * (1 - np.eye(d))
        # Correlations shrink by the share of their size that sampling noise explains (Ledoit and Wolf, 2004).
        noise = np.clip(d * (d - 1) / effective / max(np.square(between).sum(), 1e-12), 0.01, 1)
        root = np.linalg.cholesky(np.eye(d) + (1 - noise) * between)
        return cls(values, root, np.linalg.inv(root))

    def at(self, n: Floats) -> tuple[Floats, Floats]:
        """The unknowns, and log |∂unknowns/∂n|."""
        scores = n @ self.root.T
        piece = np.searchsorted(_KNOTS[1:-1], scores)
        starts, slopes = self._pieces(piece)
        return starts + slopes * (scores - _KNOTS[piece]), self._log_jacobian(slopes)

    def standardised(self, unknowns: Floats) -> tuple[Floats, Floats]:
        """The inverse of `at`, with the same Jacobian."""
        piece = (unknowns[..., None] > self.values[:, 1:-1]).sum(axis=-1)
        starts, slopes = self._pieces(piece)
        return (_KNOTS[piece] + (unknowns - starts) / slopes) @ self.inverse_root.T, self._log_jacobian(slopes)

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        return self.at(rng.standard_normal((size, len(self.values))))[0]

    def log_density(self, unknowns: Floats) -> Floats:
        n, log_jacobian = self.standardised(unknowns)
        return np.asarray(-(np.vecdot(n, n) + n.shape[-1] * np.log(2 * np.pi)) / 2 - log_jacobian)

    def _pieces(self, piece: np.ndarray) -> tuple[Floats, Floats]:
        which = np.arange(len(self.values))
        return self.values[which, piece], self._slopes[which, piece]

    @cached_property
    def _slopes(self) -> Floats:
        return np.asarray(np.diff(self.values) / np.diff(_KNOTS))

    def _log_jacobian(self, slopes: Floats) -> Floats:
        return np.asarray(np.log(slopes * self.root.diagonal()).sum(axis=-1))


def _values(medians: Floats, slopes: Floats, lower: Floats) -> Floats:
    slopes = np.hstack([slopes[:, :1] * lower[::-1], slopes, slopes[:, -1:] * _TAIL_SLOPES])
    values = np.hstack([np.zeros((len(slopes), 1)), np.cumsum(slopes * np.diff(_KNOTS), axis=1)])
    return np.asarray(values - values[:, [len(_KNOTS) // 2]] + medians[:, None])
