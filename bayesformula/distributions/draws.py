"""Joint draws, and the marginal distributions of scalars. S counts draws, p coefficients and m scalar quantities."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from bayesformula.arrays import Floats


class Marginals(Protocol):
    """The separate distributions of m scalars. Every result has shape (m,)."""

    @property
    def mean(self) -> Floats:
        """NaN or inf where no mean exists."""

    @property
    def sd(self) -> Floats:
        """inf or NaN where no variance exists."""

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """The quantiles at alpha/2 and 1 − alpha/2."""

    def exceeds(self, value: Floats | float) -> Floats:
        """The probability of being greater than `value`."""


class Joint(Protocol):
    """m scalars have a joint distribution that is not held as draws."""

    def marginals(self) -> Marginals:
        """These have no Monte Carlo error."""

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        """Joint draws have shape (size, m)."""


@dataclass(frozen=True)
class Draws:
    """Joint draws of everything that the distribution of the response depends on."""

    coefficients: Floats  # (S, p): of every linear predictor, the main formula's first
    sigma: Floats  # (S,): also when it is known, and 1 under a family that has none
    parameters: Mapping[str, Floats] = field(default_factory=dict)  # the reported rows after β, each (S,)
    thetas: Mapping[str, Floats] = field(default_factory=dict)  # unconstrained values by block, (S, size)
    effects: tuple[Floats, ...] = ()  # per group term, (S, levels, q); then all the absorbed ones, (S, levels, 1)

    def __len__(self) -> int:
        return len(self.sigma)

    def linear(self, matrix: Floats, shift: Floats | float = 0.0) -> Floats:
        """Return ``matrix @ β + shift`` for each draw. A narrower matrix speaks of the leading coefficients."""
        return self.coefficients[:, : matrix.shape[1]] @ matrix.T + shift

    def take(self, which: slice | np.ndarray) -> "Draws":
        """Some of the draws."""
        return Draws(
            self.coefficients[which],
            self.sigma[which],
            {name: values[which] for name, values in self.parameters.items()},
            {name: values[which] for name, values in self.thetas.items()},
            tuple(values[which] for values in self.effects),
        )


def without_missing(cov: Floats, moments: Floats) -> Floats:
    """A covariance matrix with inf and NaN put in for the scalars whose `moments` end before the second."""
    missing = np.flatnonzero(moments <= 2)
    cov[missing, :] = np.nan
    cov[:, missing] = np.nan
    cov[missing, missing] = np.inf
    return cov
