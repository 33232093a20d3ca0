"""The posterior of the sampled route: draws, with their diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Booleans, Floats, Integers, padded
from bayesformula.distributions.draws import Draws, Marginals, without_missing
from bayesformula.distributions.region import Region
from bayesformula.numerics.diagnostics import (
    ESS_LIMIT,
    R_HAT_LIMIT,
    Mixing,
    effective_size,
    effective_sizes,
    mixing,
)
from bayesformula.numerics.log_estimate import LogEstimate

_ROUND_OFF = 1e-9  # of the terms of a sum that cancels


@dataclass(frozen=True)
class Empirical:
    """m scalars as draws of shape (S, m), one chain after another."""

    values: Floats
    chains: int
    moments: Floats | float = np.inf  # they exist below this order

    @property
    def mean(self) -> Floats:
        return np.where(np.greater(self.moments, 1), self.values.mean(axis=0), np.nan)

    @property
    def sd(self) -> Floats:
        return np.where(np.greater(self.moments, 2), self.values.std(axis=0, ddof=1), np.inf)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        # NumPy sorts several times as fast as it selects the few draws that np.quantile needs.
        ordered = np.array(self.values.T, float, order="C")
        ordered.sort()
        share, place = np.modf(np.array([alpha / 2, 1 - alpha / 2]) * (len(self.values) - 1))
        below, above = (ordered.take(place.astype(int) + step, axis=-1, mode="clip") for step in (0, 1))
        lower, upper = np.where(np.isnan(ordered[..., -1:]), np.nan, below + share * (above - below)).T
        return lower, upper

    def exceeds(self, value: Floats | float) -> Floats:
        return np.where(np.isnan(self.values[0]), np.nan, (self.values > value).mean(axis=0))

    @property
    def r_hat(self) -> Floats:
        """Like the other diagnostics, NaN for a scalar that never changes."""
        return self._mixing.r_hat

    @property
    def ess_bulk(self) -> Floats:
        return self._mixing.ess_bulk

    @property
    def ess_tail(self) -> Floats:
        return self._mixing.ess_tail

    @cached_property
    def mcse(self) -> Floats:
        """The Monte Carlo standard error of `mean`."""
        return self.sd / np.sqrt(effective_sizes(self.values, self.chains))

    @property
    def failures(self) -> Booleans:
        return (self.r_hat >= R_HAT_LIMIT) | (self.ess_bulk < ESS_LIMIT) | (self.ess_tail < ESS_LIMIT)

    @cached_property
    def _mixing(self) -> Mixing:
        return mixing(self.values, self.chains)


@dataclass(frozen=True, kw_only=True)
class _OneOfMany(Empirical):
    """One scalar among several that are diagnosed together, which costs far less than one by one."""

    many: Empirical
    column: int

    @cached_property
    def _mixing(self) -> Mixing:
        return Mixing(*(values[[self.column]] for values in self.many._mixing))


class HeavyScale(NamedTuple):
    """A scale that has moments only below some order, as has all that grows with it."""

    order: float
    rows: tuple[str, ...]  # of the summary
    directions: Floats  # (p, m): of β


@dataclass(frozen=True)
class Sampled:
    """The distribution of all parameters, as draws."""

    trace: Draws  # all of them, one chain after another; they may lack their group effects
    chains: int
    with_effects: Callable[[], Draws] | None = None  # the `joint` draws, which are made only if needed
    heavy: tuple[HeavyScale, ...] = ()

    @cached_property
    def joint(self) -> Draws:
        """Draws with their group effects, one chain after another; a regular subset if those are very many."""
        return self.with_effects() if self.with_effects else self.trace

    @cached_property
    def places_of_joint(self) -> Integers:
        """Each of the `joint` draws has the parameters of the draw at this position in the `trace`."""
        trace, joint = (
            np.column_stack([one.coefficients, *one.parameters.values()]) for one in (self.trace, self.joint)
        )
        places = {draw.tobytes(): place for place, draw in enumerate(trace)}
        return np.array([places[draw.tobytes()] for draw in joint])

    @cached_property
    def centre(self) -> Floats:
        return np.asarray(self.trace.coefficients.mean(axis=0))

    def cov(self) -> Floats:
        centred = self.trace.coefficients - self.centre
        return without_missing(centred.T @ centred / (len(centred) - 1), self._moments_of(None))

    def linear(self, matrix: Floats | None = None, shift: Floats | float = 0.0) -> Empirical:
        if matrix is None and not np.any(shift):
            return self._coefficients
        values = self.trace.coefficients + shift if matrix is None else self.trace.linear(matrix, shift)
        return Empirical(values, self.chains, self._moments_of(matrix))

    def moments_of_row(self, name: str) -> float:
        """The order below which a parameter has moments."""
        return min((scale.order for scale in self.heavy if name in scale.rows), default=np.inf)

    def parameters(self) -> dict[str, Marginals]:
        return dict(self._parameters)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        return self.joint.take(evenly(len(self.joint), size, rng))

    def log_odds(self, region: Region) -> LogEstimate:
        """From the share of draws inside, which may be none or all."""
        inside = region.holds(self.trace.coefficients @ region.rows.T).all(axis=1).astype(float)
        share = float(inside.mean())
        if share in (0, 1):
            return LogEstimate(np.inf if share else -np.inf, np.inf)
        # By the delta method, the log odds of a share p have variance 1/(ESS·p·(1 − p)).
        size = effective_size(inside.reshape(self.chains, -1))
        return LogEstimate(float(np.log(share / (1 - share))), float((size * share * (1 - share)) ** -0.5))

    @property
    def converged(self) -> bool:
        # The few parameters mix slowest, so a run that fails seldom needs the many coefficients checked.
        return not any(one.failures.any() for one in (*self._parameters.values(), self._coefficients))

    @property
    def least_ess(self) -> float:
        """The smallest bulk ESS, or the number of draws if nothing varies."""
        sizes = np.concatenate([one.ess_bulk for one in (self._coefficients, *self._parameters.values())])
        return float(np.fmin.reduce(sizes, initial=len(self.trace)))

    def failures(self) -> Booleans:
        """Which of the coefficients, and then the parameters, fail their diagnostics."""
        every = [self._coefficients, *self._parameters.values()]
        return np.concatenate([one.failures for one in every])

    @cached_property
    def _coefficients(self) -> Empirical:
        return Empirical(self.trace.coefficients, self.chains, self._moments_of(None))

    @cached_property
    def _parameters(self) -> dict[str, Empirical]:
        rows = self.trace.parameters
        many = Empirical(np.array(list(rows.values())).T, self.chains)
        return {
            name: _OneOfMany(values[:, None], self.chains, self.moments_of_row(name), many=many, column=column)
            for column, (name, values) in enumerate(rows.items())
        }

    def _moments_of(self, matrix: Floats | None) -> Floats:
        moments: Floats = np.full(self.trace.coefficients.shape[1] if matrix is None else len(matrix), np.inf)
        for order, _, directions in self.heavy:
            rows = np.eye(len(directions)) if matrix is None else padded(matrix, len(directions))
            involved = np.abs(rows @ directions) > _ROUND_OFF * (np.abs(rows) @ np.abs(directions))
            moments = np.minimum(moments, np.where(involved.any(axis=1), order, np.inf))
        return moments


def evenly(available: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """`size` positions in random order, none repeated before all are used."""
    return np.resize(rng.permutation(available), size)
