"""A multivariate t distribution that stands in for the posterior of a few unknowns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
from scipy import special

from bayesformula.arrays import Floats
from bayesformula.numerics.optimise import maximise

#: A log density at points (m, d).
LogDensity = Callable[[Floats], Floats]

_DF = 6.0  # tails heavier than the exponential ones of a log scale, at little cost where the target is normal
_WIDEST = 2.0  # the largest sd of a Laplace approximation, which on a plateau would have no limit
_FIRST_STEP = 0.02  # of the second differences, before the posterior's spread is known
_SECOND_STEP = 0.5  # and then in posterior sds, which suits thin ridges and wide plateaus alike
MANY_UNKNOWNS = 10  # with fewer, a few hundred draws give a good covariance
_SHORTENINGS = np.array([1, 0.7, 0.4, 0.2, 0.1, 0])
_DFS = (_DF, 15.0, 40.0)
_PRIOR_DRAWS = 10  # for each unknown: the number of draws that the old fit counts as in a refit


@dataclass(frozen=True)
class TProposal:
    """``centre + root @ t``, for a standard multivariate t."""

    centre: Floats
    root: Floats
    inverse_root: Floats
    df: float = _DF

    @classmethod
    def of(cls, centre: Floats, cov: Floats, df: float = _DF) -> "TProposal":
        """With scale matrix `cov`."""
        variances, axes = np.linalg.eigh(cov)
        sds = np.sqrt(np.maximum(variances, 1e-14))
        return cls(centre, axes * sds, (axes / sds).T, df)

    @classmethod
    def laplace(cls, log_density: LogDensity, start: Floats) -> "TProposal":
        """Laplace's approximation at the mode above `start`."""
        modes = maximise(lambda points, _: log_density(points), start[None])
        return cls.at_mode(log_density, modes[0])

    @classmethod
    def at_mode(cls, log_density: LogDensity, mode: Floats) -> "TProposal":
        """With the inverse of the negative Hessian as its scale matrix."""
        rough = cls.of(mode, _inverse_curvature(log_density, mode, _FIRST_STEP * np.eye(len(mode))))
        return rough.curved_like(log_density)

    def curved_like(self, log_density: LogDensity) -> "TProposal":
        """Return it with the inverse of the negative Hessian at its centre as its scale matrix."""
        return self.of(self.centre, _inverse_curvature(log_density, self.centre, _SECOND_STEP * self.root), self.df)

    def refitted(self, points: Floats) -> "TProposal":
        """Moved to the mean and covariance of some draws (m, d), as far as their number warrants.

        In many dimensions, the noise in a short run's covariance is worse than the error of Laplace's, and needlessly
        heavy tails waste most tries, while the mean soon does better than the mode. So the move of the centre, and then
        that of the covariance and the df, are those that best predict each half of the draws from the other.
        """
        if len(points) < 2:
            return self
        trust = len(points) / (len(points) + _PRIOR_DRAWS * len(self.centre))
        if len(self.centre) < MANY_UNKNOWNS or len(points) < 4:
            return self._moved(points, trust, trust, _DF)
        first, second = np.array_split(points, 2)

        def held_out(choice: tuple[float, float, float]) -> float:
            pairs = [(first, second), (second, first)]
            return float(sum(self._moved(seen, *choice).log_density(unseen).mean() for seen, unseen in pairs))

        shift = max(product(_SHORTENINGS, [0.0], [self.df]), key=held_out)[0]
        return self._moved(points, *max(product([shift], trust * _SHORTENINGS, _DFS), key=held_out))

    def _moved(self, points: Floats, shift: float, trust: float, df: float) -> "TProposal":
        centre = shift * points.mean(axis=0) + (1 - shift) * self.centre
        if not trust:
            return replace(self, centre=centre, df=df)
        cov = trust * np.atleast_2d(np.cov(points.T)) + (1 - trust) * self.root @ self.root.T
        return TProposal.of(centre, cov, df)

    @property
    def log_volume(self) -> float:
        """log |root|."""
        return float(np.linalg.slogdet(self.root)[1])

    def standardised(self, points: Floats) -> Floats:
        """The t that gives each point."""
        return (points - self.centre) @ self.inverse_root.T

    def log_density(self, points: Floats) -> Floats:
        d = len(self.centre)
        distance = np.square(self.standardised(points)).sum(axis=-1)
        constant = special.gammaln((self.df + d) / 2) - special.gammaln(self.df / 2) - d / 2 * np.log(self.df * np.pi)
        return np.asarray(constant - self.log_volume - (self.df + d) / 2 * np.log1p(distance / self.df))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        scale = np.sqrt(self.df / rng.chisquare(self.df, (size, 1)))
        return np.asarray(self.centre + scale * rng.standard_normal((size, len(self.centre))) @ self.root.T)


def _inverse_curvature(log_density: LogDensity, mode: Floats, steps: Floats) -> Floats:
    """The inverse of the negative Hessian H, from second differences along the columns of `steps`.

    Along a step a, 2f(0) − f(a) − f(−a) = aᵀHa. The same along a + b gives aᵀHb.
    """
    d = len(mode)
    if not d:
        return np.zeros((0, 0))
    pairs = list(combinations(range(d), 2))
    offsets = np.vstack([steps.T, *(steps[:, i] + steps[:, j] for i, j in pairs)])
    values = log_density(mode + np.vstack([np.zeros(d), offsets, -offsets]))
    differences = np.nan_to_num(2 * values[0] - values[1:].reshape(2, -1).sum(axis=0), posinf=0, neginf=0)
    in_steps = np.diag(differences[:d])
    for (i, j), difference in zip(pairs, differences[d:], strict=True):
        in_steps[i, j] = in_steps[j, i] = (difference - differences[i] - differences[j]) / 2
    inverse_steps = np.linalg.inv(steps)
    precisions, axes = np.linalg.eigh(inverse_steps.T @ in_steps @ inverse_steps)
    return np.asarray(axes / np.maximum(np.abs(precisions), _WIDEST**-2) @ axes.T)
