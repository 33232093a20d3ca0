"""The distribution of the errors, as three stages that each noise model may take over.

Errors are divided by their own sd (`Spread`, and the weights), made uncorrelated (`Correlation`),
and what is left, over σ, is independent with some `Tails`. The base classes change nothing.
Rows are always the last axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import Block, ScalePrior
from bayesformula.distributions.marginals import t_log_density

_UNSEEN = 1e-12  # of a row's own precision: what later rows add below this is round-off


class Spread(Block):
    """Unequal standard deviations."""

    def log_sd(self, theta: Floats, rows: slice | Integers = slice(None)) -> Floats:
        """Each row's log sd less log σ, broadcastable to (..., rows)."""
        return np.zeros(1)

    @property
    def strata(self) -> Integers:
        """A code for each row, or one for all, which is equal for rows that have the same sd whatever θ is."""
        return np.zeros(1, int)


class Forecast:
    """How the errors of some rows to be predicted depend on each other and on fitted rows."""

    @property
    def past(self) -> Integers:
        """The fitted rows that matter. `past_errors`, below, are theirs: (S, len(past))."""
        return np.zeros(0, int)

    def moments(self, theta: Floats, past_errors: Floats, rows: slice | Integers) -> tuple[Floats, Floats]:
        """The mean and the sd over σ of each error by itself, broadcastable to (S, rows)."""
        return np.zeros(1), np.ones(1)

    def unwhiten(self, theta: Floats, past_errors: Floats, white: Floats) -> Floats:
        """Joint errors (S, n) from independent ones."""
        return white

    def afresh(self) -> "Forecast":
        """The same rows as if no fitted row had been observed."""
        return self


class Influence(NamedTuple):
    """How row i's error enters the whitened values w = We, whose precisions are ω."""

    own: Floats  # Wᵢᵢ
    precision: Floats  # Σ ωⱼWⱼᵢ² over the other rows j
    score: Floats  # Σ ωⱼWⱼᵢwⱼ over the other rows j


class CompressedRows(ABC):
    """A few rows that, once whitened, have the cross-products of all the whitened rows."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the element-wise operations for one θ, those cross-products included."""

    @abstractmethod
    def whiten(self, theta: Floats) -> tuple[Floats, Floats]:
        """Columns of shape (..., c, m), and log |W| of all the rows."""


class Filter(NamedTuple):
    """Whitened row i is the sum over lags l of ``weights(θ)[entries[l, i]]`` times row ``sources[l, i]``."""

    weights: Callable[[Floats], Floats]  # the first is zero
    entries: Integers
    sources: Integers  # at lag 0, each row itself
    cost: float  # roughly the element-wise operations in `weights` for one θ


class Chart(ABC):
    """Other coordinates for a block's θ, which need not cover the whole space."""

    @abstractmethod
    def coordinates(self, theta: Floats) -> Floats: ...

    @abstractmethod
    def theta(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """Return the inverse, which is NaN where there is none, and log |dθ/d coordinates|."""


class Correlation(Block, Forecast):
    """Correlated errors. As a `Forecast` it describes a replicate of its own rows."""

    #: Whether it has sds in the response's units, which take the place of σ.
    has_sds = False
    #: What to try if the residuals are still correlated.
    advice = "Check the Covariance matrix, or look for a curve or season that the formula lacks."

    def with_sd_prior(self, prior: ScalePrior) -> "Correlation":
        """Return it with that prior on each sd, if it `has_sds`."""
        return self

    @property
    def sigma_prior(self) -> ScalePrior | None:
        """The one that its sds imply."""
        return None

    @property
    def chart(self) -> Chart | None:
        """Coordinates in which the likelihood is more nearly normal than in θ."""
        return None

    def compressed(self, columns: Floats) -> CompressedRows | None:
        """Compress some columns (c, n), where that is possible."""
        return None

    def filter(self, n: int) -> Filter | None:
        """Return the whitening of the n rows in that form, if it mixes each with only a few others."""
        if self.series is not None:
            return None
        return Filter(lambda theta: np.tile([0.0, 1.0], (len(theta), 1)), np.ones((1, n), int), np.arange(n)[None], 0)

    @property
    def series(self) -> Integers | None:
        """A code per row, equal for rows that whitening may mix; None if it mixes none."""
        return None

    @property
    def sequence(self) -> Integers | slice:
        """The rows in their natural order."""
        return slice(None)

    def whiten(self, theta: Floats, values: Floats) -> tuple[Floats, Floats]:
        """W applied to values of shape (..., columns, n), and log |W| of shape (...)."""
        return values, np.zeros(())

    def influence(self, theta: Floats, white: Floats, precisions: Floats) -> Influence:
        """Return each row's influence, for S draws of the whitened values and their precisions, each (S, n)."""
        return Influence(np.ones(1), np.zeros(1), np.zeros(1))

    def given_others(self, theta: Floats, white: Floats) -> tuple[Floats, Floats]:
        """Turn whitened columns (S, c, n) into each row's surprise, given the rows on both sides of it.

        With precision matrix P = WᵀW, that is (Pe)ᵢ/√Pᵢᵢ for a column e. Also returns log √Pᵢᵢ.
        """
        if self.series is None:
            return white, np.zeros(1)
        flat = white.reshape(-1, white.shape[-1])
        own, precision, score = self.influence(np.repeat(theta, white.shape[1], 0), flat, np.ones(1))
        root = np.broadcast_to(np.sqrt(own**2 + precision), flat.shape)
        return ((own * flat + score) / root).reshape(white.shape), np.log(root[:: white.shape[1]])


class Tails(Block):
    """The distribution of whitened errors over σ: normal with random precisions ω, here always 1.

    θ has shape (..., size) and `white` has shape (..., n).
    """

    heavy = False

    @property
    def lowest_df(self) -> float:
        """The least `df` that the prior allows."""
        return np.inf

    def df(self, theta: Floats) -> Floats:
        """The order below which moments exist, with a last axis of length 1 to go with rows."""
        return np.full((*theta.shape[:-1], 1), np.inf)

    def log_density(self, theta: Floats, white: Floats) -> Floats:
        """Return it at each of `white`."""
        return t_log_density(np.inf, white)

    def log_density_sum(self, theta: Floats, white: Floats) -> Floats:
        """Sum it over the rows."""
        return self.log_density_of_squares(theta, np.square(white))

    def log_density_of_squares(self, theta: Floats, squares: Floats) -> Floats:
        """Return the same sum from the squares of `white`, which it may overwrite."""
        return np.asarray(-(squares.sum(axis=-1) + squares.shape[-1] * np.log(2 * np.pi)) / 2)

    def log_convolved(self, theta: Floats, gap: Floats, variance: Floats) -> Floats:
        """The log density at `gap` of an error plus an independent N(0, `variance`)."""
        return np.asarray(t_log_density(np.inf, gap / np.sqrt(1 + variance)) - np.log1p(variance) / 2)

    def quantile(self, theta: Floats, probability: Floats) -> Floats:
        """The inverse distribution function."""
        return np.asarray(special.ndtri(probability))

    def normal_scores(self, theta: Floats, white: Floats) -> Floats:
        """The standard normal values with the same tail probabilities."""
        return white

    def draw(self, theta: Floats, n: int, rng: np.random.Generator) -> Floats:
        """n independent errors for each θ."""
        return rng.standard_normal((*theta.shape[:-1], n))

    def draw_precisions(self, theta: Floats, white: Floats, rng: np.random.Generator) -> Floats:
        """ω given the errors."""
        return np.ones(1)

    def precision_moments(self, theta: Floats, white: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of ω given the errors."""
        return np.ones(1), np.zeros(1)

    def information(self, theta: Floats) -> Floats:
        """Fisher's information about the location in one error, shape (...)."""
        return np.ones(theta.shape[:-1])


Thetas = Mapping[str, Floats]  # θ by block name; a block without unknowns may be absent


def theta_of(thetas: Thetas, name: str, leading: tuple[int, ...] = ()) -> Floats:
    """One block's θ."""
    return thetas.get(name, np.zeros((*leading, 0)))


@dataclass(frozen=True)
class ErrorModel:
    """The three stages for the fitted rows."""

    weights: Floats
    spread: Spread = field(default_factory=Spread)
    correlation: Correlation = field(default_factory=Correlation)
    tails: Tails = field(default_factory=Tails)

    @property
    def blocks(self) -> dict[str, Block]:
        return {"spread": self.spread, "correlation": self.correlation, "tails": self.tails}

    @property
    def fixed(self) -> bool:
        """Whether whitening involves no unknowns."""
        return not (self.spread.size or self.correlation.size)

    def log_sd(self, thetas: Thetas) -> Floats:
        """Each row's log sd less log σ, weights included."""
        return self.spread.log_sd(theta_of(thetas, "spread")) + self._log_sd_by_weights

    @cached_property
    def _log_sd_by_weights(self) -> Floats:
        return np.asarray(-np.log(self.weights) / 2)

    def whiten(self, thetas: Thetas, values: Floats) -> tuple[Floats, Floats]:
        """The first two stages applied to values of shape (..., columns, n), and their log determinant."""
        scaling, log_sd_sum = self._scaling(self.log_sd(thetas)) if self.spread.size else self._scaling_by_weights
        white, log_det = self.correlation.whiten(theta_of(thetas, "correlation"), values * scaling)
        return white, log_det - log_sd_sum

    def white_over_sigma(self, thetas: Thetas, sigma: Floats, errors: Floats) -> Floats:
        """S draws of the errors, shape (S, n), on the scale that the `tails` describe."""
        return self.whiten(thetas, errors[:, None])[0][:, 0] / sigma[:, None]

    @staticmethod
    def _scaling(log_sd: Floats) -> tuple[Floats, Floats]:
        return np.exp(-log_sd)[..., None, :], log_sd.sum(axis=-1)

    @cached_property
    def _scaling_by_weights(self) -> tuple[Floats, Floats]:
        return self._scaling(self._log_sd_by_weights)

    def log_conditionals(
        self, thetas: Thetas, sigma: Floats, errors: Floats, rng: np.random.Generator | None
    ) -> Floats:
        """Return each error's log density given all the others, for S draws, shape (S, n).

        Without `rng` it is given only those before it, so that the sum over a series is its joint density.
        """
        white = self.white_over_sigma(thetas, sigma, errors)
        tails = theta_of(thetas, "tails", sigma.shape)
        log_density = self.tails.log_density(tails, white) - self.log_sd(thetas) - np.log(sigma)[:, None]
        if self.correlation.series is None:
            return np.asarray(log_density)
        precisions = self.tails.draw_precisions(tails, white, rng) if rng else np.ones(1)
        own, precision, score = self.correlation.influence(theta_of(thetas, "correlation"), white, precisions)
        if rng is None:
            return np.asarray(log_density + np.log(own))
        # Later rows see this one through a normal density, which multiplies its own and is normalised with it.
        seen = precision > _UNSEEN * own**2
        variance = own**2 / np.where(seen, precision, own**2)
        centre = -score * variance / own
        later = t_log_density(np.inf, centre / np.sqrt(variance)) - np.log(variance) / 2
        normaliser = self.tails.log_convolved(tails, white + centre, variance)
        return np.asarray(log_density + np.log(own) + np.where(seen, later - normaliser, 0.0))
