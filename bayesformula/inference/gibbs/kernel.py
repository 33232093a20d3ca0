"""One Metropolis move for a few unknowns, which weighs several proposals in a single array operation.

Proposals follow a t distribution fitted to the target (multi-proposal preconditioned Crank–Nicolson).
At a step of 1 they are independent of the current point, so a good fit gives nearly independent
draws; at small steps the move is a random walk, so a poor fit is still safe.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import optimize, special

from bayesformula.arrays import Floats, Integers

_DF = 6.0


@dataclass(frozen=True)
class Ellipsoid:
    """A multivariate t: ``centre + root @ t``."""

    centre: Floats
    root: Floats
    inverse_root: Floats
    df: float = _DF

    @classmethod
    def of(cls, centre: Floats, cov: Floats, df: float = _DF) -> "Ellipsoid":
        variances, axes = np.linalg.eigh(cov)
        sds = np.sqrt(np.maximum(variances, 1e-14))
        return cls(centre, axes * sds, (axes / sds).T, df)

    @classmethod
    def at_mode(cls, log_density: Callable[[Floats], Floats], start: Floats) -> "Ellipsoid":
        """Laplace's approximation. `log_density` takes points of shape (m, d)."""
        d, eye = len(start), np.eye(len(start))

        def slope(point: Floats) -> tuple[float, Floats]:
            values = log_density(point + 1e-4 * np.vstack([np.zeros(d), eye, -eye]))
            if not np.isfinite(values).all():
                return 1e100, np.zeros(d)
            return -float(values[0]), (values[d + 1 :] - values[1 : d + 1]) / 2e-4

        # Short stages keep the line search away from scales at which the algebra fails.
        mode = start
        for _ in range(12):
            bounds = list(zip(mode - 3, mode + 3, strict=True))
            found = optimize.minimize(slope, mode, jac=True, method="L-BFGS-B", bounds=bounds, options={"gtol": 1e-2})
            mode, moved = found.x, np.abs(found.x - mode).max()
            if moved < 2.9:
                break
        pairs = list(combinations(range(d), 2))
        offsets = 0.02 * np.vstack([eye, *(eye[i] + eye[j] for i, j in pairs)])
        values = log_density(mode + np.vstack([np.zeros(d), offsets, -offsets]))
        bends = np.nan_to_num((2 * values[0] - values[1:].reshape(2, -1).sum(axis=0)) / 0.02**2, posinf=0, neginf=0)
        curvature = np.diag(bends[:d])
        for (i, j), bend in zip(pairs, bends[d:], strict=True):
            curvature[i, j] = curvature[j, i] = (bend - bends[i] - bends[j]) / 2
        precisions, axes = np.linalg.eigh(curvature)
        return cls.of(mode, axes / np.maximum(precisions, 0.25) @ axes.T)

    def refitted(self, points: Floats) -> "Ellipsoid":
        """Moved to the mean and covariance of some draws (m, d), as far as their number warrants."""
        trust = len(points) / (len(points) + 10 * len(self.centre))
        cov = trust * np.atleast_2d(np.cov(points.T)) + (1 - trust) * self.root @ self.root.T
        return Ellipsoid.of(trust * points.mean(axis=0) + (1 - trust) * self.centre, cov)

    def standardised(self, points: Floats) -> Floats:
        return (points - self.centre) @ self.inverse_root.T

    def log_density(self, points: Floats) -> Floats:
        d, distance = len(self.centre), np.square(self.standardised(points)).sum(axis=-1)
        constant = special.gammaln((self.df + d) / 2) - special.gammaln(self.df / 2) - d / 2 * np.log(self.df * np.pi)
        return np.asarray(constant - np.linalg.slogdet(self.root)[1] - (self.df + d) / 2 * np.log1p(distance / self.df))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        stretch = np.sqrt(self.df / rng.chisquare(self.df, (size, 1)))
        return np.asarray(self.centre + stretch * rng.standard_normal((size, len(self.centre))) @ self.root.T)


@dataclass
class Kernel:
    """Moves the entries `positions` of θ. Its `shape` and `step` change during warm-up only."""

    positions: Integers
    proposals: int
    shape: Ellipsoid
    step: float = 1.0
    taken: float = 0.0  # the recent share of moves

    def move(
        self, theta: Floats, log_density: Callable[[Floats], Floats], rng: np.random.Generator
    ) -> tuple[Floats, Integers]:
        """A new θ for each of C chains, and its place among the (1 + proposals, C) points weighed."""
        chains, d, df = len(theta), len(self.positions), self.shape.df
        current = self.shape.standardised(theta[:, self.positions])
        # Given this stretch, the t distribution is a normal, which the two half-steps below preserve.
        stretch = np.sqrt((df + np.square(current).sum(axis=-1)) / rng.chisquare(df + d, chains))[:, None]
        uniform = rng.random((3, chains))
        step = self.step * np.where(uniform[0] < 0.1, 0.3, 1.0)[:, None]
        # A lone proposal that is seldom rejected leans to the far side, which makes up for those rejections.
        leans = (step == 1) & (self.proposals == 1 and self.taken > 0.65)
        step = np.where(leans, 0.7, step)
        points = stretch * step * rng.standard_normal((self.proposals + 1, chains, d))
        keep = np.sqrt(1 - step**2)
        points[1:] += np.where(leans, -keep, keep) * (keep * current + points[0])
        points[0] = current
        candidates = np.repeat(theta[None], self.proposals + 1, axis=0)
        candidates[1:, :, self.positions] = self.shape.centre + points[1:] @ self.shape.root.T

        log_weights = log_density(candidates) + (df + d) / 2 * np.log1p(np.square(points).sum(axis=-1) / df)
        log_weights[~np.isfinite(log_weights)] = -1e300
        weights = np.exp(log_weights - log_weights.max(axis=0))
        # Choose among the proposals, then accept by Metropolis: this leaves more often than choosing among all.
        cumulative, every = np.cumsum(weights[1:], axis=0), np.arange(chains)
        choice = 1 + (cumulative < uniform[1] * cumulative[-1]).sum(axis=0)
        choice[uniform[2] * (cumulative[-1] - weights[choice, every] + weights[0]) >= cumulative[-1]] = 0
        return candidates[choice, every], choice

    def tune(self, choice: Integers) -> None:
        """Shorten the step while fewer than 3 moves in 10 are taken."""
        self.taken += 0.05 * (float(np.mean(choice > 0)) - self.taken)
        self.step = float(np.clip(self.step * np.exp(0.2 * (np.mean(choice > 0) - 0.3)), 1e-3, 1.0))
