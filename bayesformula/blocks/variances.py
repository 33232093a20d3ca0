"""The prior variances of one block of coordinates, and the updates of their local unknowns."""

from functools import cached_property

import numpy as np

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.base import Block, quantiles
from bayesformula.numerics.slice_step import slice_step

_LOCAL_WIDTH = 32.0  # of the widest slice, in the log of a variance
_LOCAL_HALVINGS = 10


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
        """Of z given the locals, shape (..., k); None unless some are `direct`, since they are then zero."""
        return None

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
        """For a scaled block with a spike and a tail, and an independent local for each coordinate; else None.

        It gives locals from the prior that put each log v on the other side of its threshold, and the log prior odds
        of that side.
        """
        return None
