"""Joint draws, and the marginal distributions of scalars. S counts draws, p coefficients and m scalar quantities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy import sparse

from bayesformula.arrays import Floats, spaced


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

    def mapped(self, matrix: sparse.csr_array, shift: Floats) -> Self:
        """Return ``matrix @ these + shift``."""

    def plus(self, other: Self) -> Self:
        """Add m other scalars of the same fit."""


@dataclass(frozen=True)
class Draws:
    """Joint draws of everything that the distribution of the response depends on."""

    coefficients: Floats  # (S, p): of every linear predictor, the main formula's first
    error_scale: Floats | None  # (S,): σ, also when it is known; None under a family whose priors have no σ
    parameters: Mapping[str, Floats] = field(default_factory=dict)  # the reported rows after β, each (S,)
    thetas: Mapping[str, Floats] = field(default_factory=dict)  # unconstrained values by block, (S, size)
    effects: tuple[Floats, ...] = ()  # per group term, (S, levels, q); then all the absorbed ones, (S, levels, 1)

    def __len__(self) -> int:
        return len(self.coefficients)

    @property
    def sigma(self) -> Floats:
        """σ, for code that knows the family to have one."""
        assert self.error_scale is not None
        return self.error_scale

    @property
    def unit(self) -> Floats:
        """The unit of the priors that are `scaled`, which is σ, or 1 on the scale of a link."""
        return np.ones(len(self)) if self.error_scale is None else self.error_scale

    @cached_property
    def centre(self) -> "Draws":
        """Their mean, as one draw."""
        return self.mapped(lambda values: values.mean(axis=0, keepdims=True))

    def linear(self, matrix: Floats, shift: Floats | float = 0.0) -> Floats:
        """Return ``matrix @ β + shift`` for each draw. A narrower matrix speaks of the leading coefficients."""
        return self.coefficients[:, : matrix.shape[1]] @ matrix.T + shift

    def take(self, which: slice | np.ndarray) -> "Draws":
        """Return some of the draws."""
        return self.mapped(lambda values: values[which])

    def thinned(self, size: int) -> "Draws":
        """Return evenly spaced draws, moved so that they keep the mean of all."""
        which = spaced(len(self), size)
        return self.mapped(lambda values: values[which] + (values.mean(axis=0) - values[which].mean(axis=0)))

    def mapped(self, function: Callable[[Floats], Floats]) -> "Draws":
        """Return a function of each array, whose first axis runs over the draws."""
        return Draws(
            function(self.coefficients),
            None if self.error_scale is None else function(self.error_scale),
            {name: function(values) for name, values in self.parameters.items()},
            {name: function(values) for name, values in self.thetas.items()},
            tuple(map(function, self.effects)),
        )


def without_missing(cov: Floats, moments: Floats) -> Floats:
    """A covariance matrix with inf and NaN put in for the scalars whose `moments` end before the second."""
    missing = np.flatnonzero(moments <= 2)
    cov[missing, :] = np.nan
    cov[:, missing] = np.nan
    cov[missing, missing] = np.inf
    return cov
