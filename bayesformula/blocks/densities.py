"""Coordinates with any continuous prior density, bounded or not, and their update under a normal likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats
from bayesformula.blocks.variances import Variances
from bayesformula.numerics.algebra import cholesky, times
from bayesformula.numerics.slice_step import first_in_slice, nested_steps

_WIDTH = 16.0  # of the widest slice of a local, which spans seven orders of magnitude of its value
_HALVINGS = 40  # so that the posterior may be 10¹¹ times narrower than the prior
_ANGLE_HALVINGS = 12
_GAP = 10.0  # a fall in the log density between two peaks, beyond which chains may never cross
_PRESSED = 3.0  # a coordinate within up to so many conditional sds of a bound may count as pressed against it


@dataclass(frozen=True)
class Density:
    """A ``scipy.stats`` distribution of `anchor` + z, for `k` coordinates, with a map from ℝ to z."""

    distribution: Any
    k: int

    @cached_property
    def anchor(self) -> float:
        """The point that stays put when the prior is widened: a lone bound, the nearest to zero, or the median."""
        lower, upper = map(float, self.distribution.support())
        finite = [bound for bound in (lower, upper) if np.isfinite(bound)]
        if len(finite) == 2:
            return min(max(0.0, lower), upper)
        return finite[0] if finite else float(self.distribution.median())

    @cached_property
    def bounds(self) -> tuple[float, float]:
        lower, upper = self.distribution.support()
        return float(lower - self.anchor), float(upper - self.anchor)

    @cached_property
    def median(self) -> float:
        return float(self.distribution.median() - self.anchor)

    @cached_property
    def spread(self) -> float:
        """The interquartile range."""
        return float(np.ptp(self.quantile([0.25, 0.75])))

    @cached_property
    def has_gap(self) -> bool:
        """Whether the density all but vanishes between two peaks, so that no step along a gradient could cross."""
        with np.errstate(all="ignore"):
            heights = self.log_density(self.value(np.linspace(-4, 4, 400))[0])
        beside = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
        return bool(np.any(heights < beside - _GAP))

    def quantile(self, probabilities: Floats | list[float]) -> Floats:
        """Return quantiles of `anchor` + z, which SciPy's two interfaces call ``ppf`` and ``icdf``."""
        return np.asarray((getattr(self.distribution, "ppf", None) or self.distribution.icdf)(probabilities))

    def log_density(self, z: Floats) -> Floats:
        """It is −inf on a bound, where the density itself may be infinite."""
        lower, upper = self.bounds
        found = self.distribution.logpdf(self.anchor + z)
        return np.where((z > lower) & (z < upper) & (found < np.inf), found, -np.inf)

    def value(self, local: Floats) -> tuple[Floats, Floats]:
        """z and log dz/dlocal: by the logistic function between two bounds, exp beyond one, and else sinh."""
        lower, upper = self.bounds
        if np.isfinite(upper - lower):
            log_slope = np.log(upper - lower) + special.log_expit(local) + special.log_expit(-local)
            return lower + (upper - lower) * special.expit(local), log_slope
        if np.isfinite(lower) or np.isfinite(upper):
            return self.median * np.exp(local), np.log(abs(self.median)) + local
        return self.spread * np.sinh(local), np.log(self.spread / 2) + np.logaddexp(local, -local)

    def local(self, z: Floats) -> Floats:
        """The inverse of `value`."""
        lower, upper = self.bounds
        if np.isfinite(upper - lower):
            return np.asarray(np.log(z - lower) - np.log(upper - z))
        if np.isfinite(lower) or np.isfinite(upper):
            return np.asarray(np.log(z / self.median))
        return np.asarray(np.arcsinh(z / self.spread))


@dataclass(frozen=True)
class Densities(Variances):
    """Each local is its coordinate's value, mapped to the real line. Given the locals, z has those means and v = 0."""

    densities: tuple[Density, ...]

    @property
    def local_size(self) -> int:
        return sum(density.k for density in self.densities)

    @property
    def direct(self) -> Booleans:
        return np.ones(self.local_size, bool)

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return np.full(1, -np.inf)

    def means(self, local: Floats) -> Floats:
        return _joined([density.value(part)[0] for density, part in self._split(local)])

    def log_density(self, theta: Floats, z: Floats) -> Floats:
        return np.asarray(_joined([density.log_density(part) for density, part in self._split(z)]).sum(axis=-1))

    def plain_local(self) -> Floats:
        return self.near(np.zeros(self.local_size), 0.5**_HALVINGS * self._spreads)

    def start_local(self, chains: int, rng: np.random.Generator) -> Floats:
        return self._at_quantiles(rng.uniform(0.1, 0.9, (chains, self.local_size)))

    def log_local_prior(self, local: Floats) -> Floats:
        return np.asarray(self.log_local_densities(local).sum(axis=-1))

    def draw_local_prior(self, size: int, rng: np.random.Generator) -> Floats:
        return self._at_quantiles(rng.random((size, self.local_size)))

    @cached_property
    def bounds(self) -> Floats:
        """The least and the greatest value of each of z, shape (2, k)."""
        return self._each([density.bounds for density in self.densities]).T

    def reach(self, tail: float) -> Floats:
        """The `bounds`, or where there are none the quantiles that leave so small a `tail`."""
        quantiles = self.means(self._at_quantiles(np.repeat([[tail], [1 - tail]], self.local_size, axis=1)))
        return np.where(np.isfinite(self.bounds), self.bounds, quantiles)

    def near(self, z: Floats, margins: Floats) -> Floats:
        """The locals of the values nearest to `z` that have some density, and keep about `margins` from any bound."""
        lower, upper = self.bounds
        margins = np.minimum(margins, self._spreads / 2)
        with np.errstate(all="ignore"):
            z = np.clip(z, lower + margins, upper - margins)
            local = _joined([density.local(part) for density, part in self._split(z)])
            return np.where(np.isfinite(self.log_local_densities(local)), local, 0.0)

    def slide(self, local: Floats, precision: Floats, score: Floats, rng: np.random.Generator) -> Floats:
        """New locals (C, k) under the likelihood exp(scoreᵀz − zᵀ·precision·z/2), with a matrix for each chain.

        Steps in one coordinate serve a posterior that is pressed against a bound, and joint steps serve collinear
        coordinates. One that is pressed would keep joint steps short, so a second joint step leaves such ones alone.
        """
        with np.errstate(all="ignore"):
            local = self._one_by_one(local, precision, score, rng)
            if self.local_size > 1:
                local = self._jointly(local, precision, score, np.zeros(local.shape), rng)
            if self.local_size > 2 and np.isfinite(self.bounds).any():
                sds = (np.diagonal(precision, axis1=1, axis2=2) + self._spreads**-2) ** -0.5
                local = self._jointly(local, precision, score, _PRESSED * sds * rng.random(local.shape), rng)
        return local

    def _one_by_one(self, local: Floats, precision: Floats, score: Floats, rng: np.random.Generator) -> Floats:
        """A slice step for each local in turn. Its tries depend on no other, so one call gives all their densities."""
        tried = local + _WIDTH * nested_steps(local.shape, _HALVINGS, rng)
        values = self.means(tried)
        steps = values - values[-1]
        log_densities = self.log_local_densities(tried) - np.diagonal(precision, axis1=1, axis2=2) * steps**2 / 2
        gradient = score - times(precision, values[-1])
        depths = rng.standard_exponential(local.shape)
        chains = np.arange(len(local))
        choices = np.empty(local.shape, int)
        for j in range(self.local_size):
            choices[:, j] = first_in_slice(log_densities[..., j] + gradient[:, j] * steps[..., j], depths[:, j])
            gradient -= precision[:, j] * steps[choices[:, j], chains, j, None]
        return np.asarray(np.take_along_axis(tried, choices[None], axis=0)[0])

    def _jointly(
        self, local: Floats, precision: Floats, score: Floats, margins: Floats, rng: np.random.Generator
    ) -> Floats:
        """An elliptical slice step (Murray, Adams and MacKay, 2010) of the coordinates clear of their `margins`.

        The ellipse is that of the likelihood times a normal stand-in for the prior, and the slice is of the prior over
        that stand-in. A coordinate that moves must stay clear, so that the same ones could move back.
        """
        z = self.means(local)
        free = self._clearance(z) >= margins
        weights = self._spreads**-2
        identity = np.eye(self.local_size)
        joint = np.where(free[:, None] & free[..., None], precision + weights * identity, identity)
        gradient = free * (score - times(precision, z) + weights * (self._medians - z))
        noise = times(cholesky(joint), free * rng.standard_normal(z.shape))
        try:
            solved = np.linalg.solve(joint, np.stack([gradient, noise], axis=-1))
        except np.linalg.LinAlgError:  # at a start far from the posterior
            return local
        angles = 2 * np.pi * nested_steps((len(z),), _ANGLE_HALVINGS, rng)[..., None]
        tried = z + solved[..., 0] * (1 - np.cos(angles)) + solved[..., 1] * np.sin(angles)
        log_ratio = _joined([density.log_density(part) for density, part in self._split(tried)])
        log_ratio += weights * (tried - self._medians) ** 2 / 2
        log_ratio[free & (self._clearance(tried) < margins)] = -np.inf
        choice = first_in_slice(log_ratio.sum(axis=-1), rng.standard_exponential(len(z)))
        moved = _joined([density.local(part) for density, part in self._split(tried[choice, np.arange(len(z))])])
        return np.where(free & (choice < len(tried) - 1)[:, None], moved, local)

    def _clearance(self, z: Floats) -> Floats:
        return np.asarray(np.minimum(z - self.bounds[0], self.bounds[1] - z))

    def log_local_densities(self, local: Floats) -> Floats:
        """Return the log density of each local by itself."""
        found = []
        for density, part in self._split(local):
            z, log_slope = density.value(part)
            found.append(density.log_density(z) + log_slope)
        return _joined(found)

    def _at_quantiles(self, probabilities: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return _joined([one.local(one.quantile(p) - one.anchor) for one, p in self._split(probabilities)])

    @cached_property
    def _medians(self) -> Floats:
        return self._each([density.median for density in self.densities])

    @cached_property
    def _spreads(self) -> Floats:
        return self._each([density.spread for density in self.densities])

    def _each(self, values: Sequence[Any]) -> Floats:
        return np.repeat(values, [density.k for density in self.densities], axis=0)

    def _split(self, values: Floats) -> list[tuple[Density, Floats]]:
        parts = []
        start = 0
        for density in self.densities:
            parts.append((density, values[..., start : start + density.k]))
            start += density.k
        return parts


def _joined(parts: Sequence[Floats]) -> Floats:
    return np.concatenate(parts, axis=-1)
