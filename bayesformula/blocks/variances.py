"""The prior variances of one block of coordinates: the contract, and those of the default prior and of smooths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.base import Block, ScalePrior, quantiles
from bayesformula.numerics.slice_step import slice_step

_LOCAL_WIDTH = 32.0  # of the widest slice, in the log of a variance
_LOCAL_HALVINGS = 10


# The log of a learned length is normal, about 0.3 of the inputs' range. 95% lies between 1/24 and twice that range.
TYPICAL_LENGTH = 0.3
LOG_LENGTH_SD = 1.0
_NEGLIGIBLE = -80.0  # a log variance, relative to the process's, below which sums of squares would underflow


class Variances(Block):
    """The prior variances v of a block's k coordinates z. In the base class they all equal exp(θ), or 1.

    Besides θ, it may have `local_size` local unknowns. An engine moves θ. The locals are updated here: scales in
    `refresh`, and zeros and ones in `select`. The defaults serve independent copies of one local, one for each
    label of `sharing`.
    """

    #: Whether there are locals of zeros and ones, which `select` updates.
    selects = False

    @property
    def local_size(self) -> int:
        return 0

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        """log v, broadcastable to (..., k); −inf where a coordinate is exactly zero."""
        return theta if self.size else np.zeros(1)

    def means(self, local: Floats) -> Floats | None:
        """Return the means of z given the locals, shape (..., k). They are zero, and None, unless some are `direct`."""
        return None

    def log_density(self, theta: Floats, z: Floats) -> Floats | None:
        """Return log p(z | the θ that it reports) but for a constant, or None if hidden scales leave no closed form."""
        if self.local_size or len(self.report(theta)) != self.size:
            return None
        log_variances = self.log_variances(theta, np.zeros(0))
        return np.asarray(-(log_variances + z**2 * np.exp(-log_variances)).sum(axis=-1) / 2)

    # The density of z, shape (..., k), where v is `fixed` or a subclass integrates it out in closed form

    def log_marginal(self, z: Floats) -> Floats:
        return np.asarray(-(np.vecdot(z, z) + z.shape[-1] * np.log(2 * np.pi)) / 2)

    def score(self, z: Floats) -> Floats:
        """Return the gradient of `log_marginal`."""
        return -z

    def curvature(self, z: Floats) -> Floats:
        """Return minus its Hessian at one point, with zero along any direction where that would be negative."""
        return np.eye(len(z))

    # What it declares

    @property
    def common(self) -> bool:
        """Whether one variance, exp(θ) or 1, serves all coordinates, as the exact and quadrature routes need."""
        return self.size <= 1 and not self.local_size

    @property
    def fixed(self) -> bool:
        """Whether it has no unknowns."""
        return not self.size and not self.local_size

    @property
    def decay(self) -> float:
        """P(sd > t) falls like t^−decay, for the sd that θ sets or else for each local one; inf by default."""
        return np.inf

    def sharing(self, k: int) -> Integers:
        """A label from 0 up for each coordinate, equal among those that always have the same variance."""
        return np.zeros(k, int) if self.common else np.arange(k)

    @property
    def indicators(self) -> Booleans:
        """Which locals are zeros and ones. The others range over the real line."""
        return np.full(self.local_size, self.selects)

    @property
    def direct(self) -> Booleans:
        """Which locals are not scales, but give the values of coordinates that have a density of their own."""
        return np.zeros(self.local_size, bool)

    @cached_property
    def collapses(self) -> bool:
        """Whether `BoundPrior.select` has any locals to update."""
        return self.selects or bool(self.direct.any())

    @property
    def refreshes(self) -> bool:
        """Whether `refresh` has any locals to update."""
        return bool(self.local_size) and not self.collapses

    # The prior of the locals

    def plain_local(self) -> Floats:
        """Locals that leave every term in the model and every mean at about zero, shape (local_size,)."""
        return np.ones(self.local_size)

    def start_local(self, chains: int, rng: np.random.Generator) -> Floats:
        """Scattered starting values, shape (chains, local_size)."""
        return rng.standard_normal((chains, self.local_size))

    def log_local_prior(self, local: Floats) -> Floats:
        """The normalised log density of the locals, which must not depend on θ; shape (...)."""
        return np.zeros(local.shape[:-1])

    def draw_local_prior(self, size: int, rng: np.random.Generator) -> Floats:
        """Locals from `log_local_prior`, a row per draw."""
        uniform = rng.random((size, self.local_size))
        return quantiles(lambda one: self.log_local_prior(one[:, None]), uniform) if uniform.size else uniform

    def report_local(self, local: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """Further rows for the summary, drawn given the locals."""
        return {}

    # Their updates

    def refresh(self, theta: Floats, local: Floats, z: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """A new θ and locals for each chain, given its z, which a scaled block gets in units of σ.

        By default each local takes one slice step under p(local)·∏ N(z; 0, v), over the coordinates that it governs.
        """
        if not self.refreshes:
            return theta, local
        labels = self.sharing(z.shape[-1])
        order = np.argsort(labels, kind="stable")
        firsts = np.searchsorted(labels[order], np.arange(self.local_size))

        def log_density(tried: Floats) -> Floats:
            log_variances = self.log_variances(theta, tried)
            of_z = -(log_variances + z**2 * np.exp(-log_variances)) / 2
            return self.log_local_prior(tried[..., None]) + np.add.reduceat(of_z[..., order], firsts, axis=-1)

        return theta, slice_step(log_density, local, _LOCAL_WIDTH, _LOCAL_HALVINGS, rng)

    def select(self, local: Floats, gram: Floats, sigma: float, rng: np.random.Generator) -> Floats:
        """New locals for one chain, with z integrated out. Engines call it through `BoundPrior.select`.

        `gram` holds the cross-products of the columns of z and the response, net of all other effects.
        """
        return local

    def switch(
        self, theta: Floats, local: Floats, log_threshold: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats] | None:
        """Return None, unless the block is scaled and has a spike, a tail and an independent local per coordinate.

        It gives locals from the prior that put each log v on the other side of its threshold, and the log prior odds
        of that side.
        """
        return None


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
        return 2 * self.log_scale(theta)

    def log_scale(self, theta: Floats) -> Floats:
        """Return log λ."""
        return np.asarray(np.logaddexp(0, theta) / self.nu)

    def log_density(self, theta: Floats, z: Floats) -> Floats:
        return self.log_marginal(z)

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


@dataclass(frozen=True)
class Wiggliness(Variances):
    """θ = log τ², the variance of every coefficient of a spline."""

    prior: ScalePrior  # of τ

    @property
    def size(self) -> int:
        return 1

    def log_prior(self, theta: Floats) -> Floats:
        return np.asarray(self.prior.log_density(theta[..., 0] / 2) - np.log(2))


@dataclass(frozen=True)
class Process(Variances):
    """θ holds a Gaussian process's log sd and then its log length, each in its own unit and only if it is learned."""

    name: str
    sd: ScalePrior | None  # None where it is known, and is the unit
    spectrum: Callable[[Floats], Floats] | None  # from log lengths (..., 1) to log variances; None for a known length
    sd_unit: float
    length_unit: float

    @property
    def size(self) -> int:
        return (self.sd is not None) + (self.spectrum is not None)

    @property
    def common(self) -> bool:
        return not self.size

    def sharing(self, k: int) -> Integers:
        return np.arange(k) if self.spectrum else np.zeros(k, int)

    def start(self) -> Floats:
        both = np.array([0.0, np.log(TYPICAL_LENGTH)])
        return both[[self.sd is not None, self.spectrum is not None]]

    def log_prior(self, theta: Floats) -> Floats:
        total = np.zeros(theta.shape[:-1])
        if self.sd:
            total += self.sd.log_density(theta[..., 0])
        if self.spectrum:
            score = (theta[..., -1] - np.log(TYPICAL_LENGTH)) / LOG_LENGTH_SD
            total -= score**2 / 2 + np.log(LOG_LENGTH_SD * np.sqrt(2 * np.pi))
        return total

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        shape = np.maximum(self.spectrum(theta[..., -1:]), _NEGLIGIBLE) if self.spectrum else np.zeros(1)
        return shape + 2 * theta[..., :1] if self.sd else shape

    def report(self, theta: Floats) -> dict[str, Floats]:
        rows: dict[str, Floats] = {}
        if self.sd:
            rows[f"sd({self.name})"] = self.sd_unit * np.exp(theta[..., 0])
        if self.spectrum:
            rows[f"length({self.name})"] = self.length_unit * np.exp(theta[..., -1])
        return rows
