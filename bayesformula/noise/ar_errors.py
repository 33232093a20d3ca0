"""The three autoregressions: in whole steps, with a season, and in continuous time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers
from bayesformula.noise import ar_filter
from bayesformula.noise.band import Band
from bayesformula.noise.serial import SerialCorrelation, Times, gaps

_OPERATIONS_PER_GAP = 30  # two exponentials, a root and a logarithm


@dataclass(frozen=True)
class Autoregression(SerialCorrelation):
    """θ = atanh of the partial autocorrelations, and then of any seasonal coefficient. σ is the innovation sd."""

    order: int
    season: int = 0

    advice = "Try a higher order of AR or its season=, check its by=, or look for a curve that the formula lacks."

    @property
    def size(self) -> int:
        return self.order + bool(self.season)

    def log_prior(self, theta: Floats) -> Floats:
        """A uniform tanh θ gives θ the density 1 / (2·cosh² θ)."""
        return np.asarray((np.log(2) - 2 * np.logaddexp(theta, -theta)).sum(axis=-1))

    def report(self, theta: Floats) -> dict[str, Floats]:
        coefficients = ar_filter.autoregression(theta[..., : self.order])[0]
        rows = {f"ar[{j + 1}]": coefficients[..., j] for j in range(self.order)}
        if self.season:
            rows["ar[season]"] = np.tanh(theta[..., -1])
        return rows

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        coefficients = np.reshape([rows[f"ar[{j + 1}]"] for j in range(self.order)], (self.order, len(sigma))).T
        seasonal = [rows["ar[season]"]] if self.season else []
        return np.arctanh(np.column_stack([ar_filter.partial_autocorrelations(coefficients), *seasonal]))

    def band(self, series: Integers, times: Times) -> Band:
        covariances = partial(_autocovariances, self.season)
        return ar_filter.stationary_band(covariances, series, times, self.order + self.season)

    def covariances(self, theta: Floats, first: Times, second: Times) -> Floats:
        lags, which = np.unique(np.abs(first - second), return_inverse=True)
        return np.asarray(_autocovariances(self.season, lags, theta)[..., which])

    def remembered(self, series: Integers, times: Times, ends: Integers) -> Integers:
        # Each series gains one step, and the rows that this step depends on are the answer.
        longer_series = np.insert(series, ends, series[ends - 1])
        longer_times = np.insert(times, ends, times[ends - 1] + 1)
        added = np.arange(len(ends))
        starts = ar_filter.stretch_starts(longer_series, longer_times, self.order + self.season)
        return np.asarray(starts[ends + added] - added)


def _autocovariances(season: int, lags: Integers, theta: Floats) -> Floats:
    return ar_filter.autocovariances(ar_filter.multiplied(theta, season) if season else theta, lags)


@dataclass(frozen=True)
class ContinuousAutoregression(SerialCorrelation):
    """Errors a distance d apart have correlation ρᵈ. θ is the logit of that at the median gap, and σ their sd.

    This is the Ornstein–Uhlenbeck process. Given the last error e, the next is N(r·e, σ²(1 − r²)) with r = ρᵈ.
    """

    advice = "Check the by= of AR, add a group term for each series, or look for a curve that the formula lacks."

    @property
    def size(self) -> int:
        return 1

    @cached_property
    def median_gap(self) -> float:
        """Any will do for the last rows alone, which only forecast."""
        distances = gaps(self.codes, self.times)[0]
        return float(np.median(distances)) if len(distances) else 1.0

    def log_prior(self, theta: Floats) -> Floats:
        return np.asarray((special.log_expit(theta) + special.log_expit(-theta))[..., 0])

    def report(self, theta: Floats) -> dict[str, Floats]:
        return {"ar[1]": np.exp(special.log_expit(theta[..., 0]) / self.median_gap)}

    def unlisted_rows(self, theta: Floats) -> dict[str, Floats]:
        """ρ itself underflows where rows are minutes apart, since distances count in days."""
        return {"log ar[1]": special.log_expit(theta[..., 0]) / self.median_gap}

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        at_gap = rows["log ar[1]"][:, None] * self.median_gap
        return np.asarray(at_gap - np.log(-np.expm1(at_gap)))

    def band(self, series: Integers, times: Times) -> Band:
        # The first row of a series is infinitely far from the last.
        distances = np.append(np.inf, np.where(np.diff(series) == 0, np.diff(times), np.inf))
        distinct, which = np.unique(distances / self.median_gap, return_inverse=True)
        entries = np.array([1 + which, np.where(np.isinf(distances), 0, 1 + len(distinct) + which)])
        return Band(partial(_markov_weights, distinct), entries, _OPERATIONS_PER_GAP * len(distinct))

    def covariances(self, theta: Floats, first: Times, second: Times) -> Floats:
        return np.asarray(np.exp(special.log_expit(theta) * np.abs(first - second) / self.median_gap))

    def remembered(self, series: Integers, times: Times, ends: Integers) -> Integers:
        return ends - 1


def _markov_weights(distances: Floats, theta: Floats) -> Floats:
    """A zero, then 1/√(1 − r²) for each distance, then −r/√(1 − r²)."""
    log_r = special.log_expit(theta) * distances
    own = (-np.expm1(2 * log_r)) ** -0.5
    return np.concatenate([np.zeros_like(theta), own, -np.exp(log_r) * own], axis=-1)
