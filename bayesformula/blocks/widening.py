"""A normal prior that the data may widen, but never narrow."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.prior import BoundPrior
from bayesformula.blocks.variances import Variances


@dataclass(frozen=True)
class Widening(Variances):
    """All coordinates z are N(0, λ²), with Pr(λ > s) = s^−ν for s ≥ 1.

    θ is standard logistic, and log λ = log(1 + exp θ)/ν. With λ integrated out, k coordinates have the density
    ν/2·(2π)^(−k/2)·γ(a, h)/hᵃ, where a = (k + ν)/2, h = |z|²/2 and γ is the lower incomplete gamma function.
    """

    nu: float

    @property
    def size(self) -> int:
        return 1

    @property
    def common(self) -> bool:
        return False  # θ is not the log variance itself

    @property
    def decay(self) -> float:
        return self.nu

    def sharing(self, k: int) -> Integers:
        return np.zeros(k, int)

    def log_prior(self, theta: Floats) -> Floats:
        return np.asarray(special.log_expit(theta[..., 0]) + special.log_expit(-theta[..., 0]))

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return np.asarray(2 / self.nu * np.logaddexp(0, theta))

    def log_marginal(self, z: Floats) -> Floats:
        return np.asarray(np.log(self.nu / 2) - z.shape[-1] / 2 * np.log(2 * np.pi) + self._log_integral(z))

    def score(self, z: Floats) -> Floats:
        return -z * self._moment(z, 1)[..., None]

    def curvature(self, z: Floats) -> Floats:
        mean = float(self._moment(z, 1))
        variance = min(float(self._moment(z, 2)) - mean**2, mean / max(float(z @ z), 1e-300))
        return np.asarray(mean * np.eye(len(z)) - variance * np.outer(z, z))

    def _moment(self, z: Floats, power: int) -> Floats:
        """Return the mean of a power of 1/λ² given z."""
        return np.asarray(np.exp(self._log_integral(z, power) - self._log_integral(z)))

    def _log_integral(self, z: Floats, power: int = 0) -> Floats:
        """Return log ∫ t^(a − 1)·exp(−ht) dt over (0, 1). Kummer's series serves where γ(a, h) would underflow."""
        a = (z.shape[-1] + self.nu) / 2 + power
        h = np.vecdot(z, z) / 2
        low, high = np.fmin(h, a), np.maximum(h, a)
        near = np.log(special.hyp1f1(1, a + 1, low) / a) - low
        far = special.gammaln(a) + np.log(special.gammainc(a, high)) - a * np.log(high)
        return np.asarray(np.where(h < a, near, far))


def at_narrowest(bound: BoundPrior) -> BoundPrior:
    """Return the prior with λ = 1 in each of its widening blocks."""
    blocks = (
        replace(one, variances=Variances()) if isinstance(one.variances, Widening) else one for one in bound.blocks
    )
    return replace(bound, blocks=tuple(blocks))
