"""Autoregressions in whole steps, with a season and in continuous time, and their exact whitening filter under gaps.

Given `order` consecutive values, older ones add nothing. So each row is whitened against the rows
back to the last such run, by the Cholesky factor of that short stretch, and stretches with the same
pattern of gaps share one factor.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.error_model import Chart
from bayesformula.noise.band import Band
from bayesformula.noise.serial import SerialCorrelation, Times

_CURVED_ORDER = 4  # from which the partial autocorrelations of a persistent series are far from jointly normal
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
        coefficients = autoregression(theta[..., : self.order])[0]
        rows = {f"ar[{j + 1}]": coefficients[..., j] for j in range(self.order)}
        if self.season:
            rows["ar[season]"] = np.tanh(theta[..., -1])
        return rows

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        coefficients = np.reshape([rows[f"ar[{j + 1}]"] for j in range(self.order)], (self.order, len(sigma))).T
        seasonal = [rows["ar[season]"]] if self.season else []
        return np.arctanh(np.column_stack([partial_autocorrelations(coefficients), *seasonal]))

    @property
    def chart(self) -> Chart | None:
        return _Coefficients(self.order) if self.order >= _CURVED_ORDER else None

    def band(self, series: Integers, times: Times) -> Band:
        covariances = partial(_autocovariances, self.season)
        return stationary_band(covariances, series, times, self.order + self.season)

    def covariances(self, theta: Floats, first: Times, second: Times) -> Floats:
        lags, which = np.unique(np.abs(first - second), return_inverse=True)
        return np.asarray(_autocovariances(self.season, lags, theta)[..., which])

    def remembered(self, series: Integers, times: Times, ends: Integers) -> Integers:
        # Each series gains one step, and the rows that this step depends on are the answer.
        longer_series = np.insert(series, ends, series[ends - 1])
        longer_times = np.insert(times, ends, times[ends - 1] + 1)
        added = np.arange(len(ends))
        starts = stretch_starts(longer_series, longer_times, self.order + self.season)
        return np.asarray(starts[ends + added] - added)


@dataclass(frozen=True)
class _Coefficients(Chart):
    """The coordinates are the AR coefficients φ, in which the likelihood is nearly that of a linear regression."""

    order: int

    def coordinates(self, theta: Floats) -> Floats:
        return np.concatenate([autoregression(theta[..., : self.order])[0], theta[..., self.order :]], -1)

    def theta(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """|dφ/dψ| = ∏ (1 − ψₖ)^⌊k/2⌋·(1 + ψₖ)^⌊(k − 1)/2⌋ (Jones, 1987), and dψ/dθ = (1 − ψ)(1 + ψ)."""
        partials = partial_autocorrelations(coordinates[..., : self.order])
        lags = np.arange(1, self.order + 1)
        log_jacobian = -np.log1p(-partials) @ (lags // 2 + 1) - np.log1p(partials) @ ((lags - 1) // 2 + 1)
        return np.concatenate([np.arctanh(partials), coordinates[..., self.order :]], -1), log_jacobian


def _autocovariances(season: int, lags: Integers, theta: Floats) -> Floats:
    return autocovariances(multiplied(theta, season) if season else theta, lags)


@dataclass(frozen=True)
class ContinuousAutoregression(SerialCorrelation):
    """Errors a distance d apart have correlation ρᵈ. θ is the logit of that at the median gap, and σ their sd.

    This is the Ornstein–Uhlenbeck process. Given the last error e, the next is N(r·e, σ²(1 − r²)) with r = ρᵈ.
    """

    median_gap: float

    advice = "Check the by= of AR, add a group term for each series, or look for a curve that the formula lacks."

    @property
    def size(self) -> int:
        return 1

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


def autoregression(theta: Floats) -> tuple[Floats, Floats]:
    """AR coefficients, and autocovariances at lags up to the order, from partial autocorrelations tanh(θ).

    This is the Durbin–Levinson recursion run backwards, for innovations of variance 1. With partial
    autocorrelations ψ, and vₖ the variance left by k lags, each step sets

        γₖ = Σⱼ φⱼ·γₖ₋ⱼ + ψₖ·vₖ₋₁,    φⱼ ← φⱼ − ψₖ·φₖ₋ⱼ,    φₖ = ψₖ,    vₖ = vₖ₋₁·(1 − ψₖ²).
    """
    partials = np.tanh(theta)
    unexplained = np.cosh(theta) ** -2
    variance = 1 / unexplained.prod(axis=-1, keepdims=True)
    coefficients = theta[..., :0]
    covariances = variance
    for k in range(theta.shape[-1]):
        last = partials[..., k : k + 1]
        following = (coefficients * covariances[..., :0:-1]).sum(axis=-1, keepdims=True) + last * variance
        covariances = np.concatenate([covariances, following], axis=-1)
        coefficients = np.concatenate([coefficients - last * coefficients[..., ::-1], last], axis=-1)
        variance = variance * unexplained[..., k : k + 1]
    return coefficients, covariances


def autocovariances(theta: Floats, lags: Integers) -> Floats:
    """Return them at each of `lags`; shape (..., len(lags)).

    With the companion matrix C, which moves `order` consecutive values on by a step, γₕ is the first entry of
    Cʰ·(γ₀, γ₁, ...). Repeated squaring reaches any lag.
    """
    coefficients, first = autoregression(theta)
    order = theta.shape[-1]
    if lags.max(initial=0) <= order:
        return first[..., lags]
    power = np.broadcast_to(np.eye(order, k=-1), (*theta.shape, order)).copy()
    power[..., 0, :] = coefficients
    state = np.repeat(first[..., :-1, None], len(lags), axis=-1)
    for bit in range(int(lags.max()).bit_length()):
        state = np.where(lags >> bit & 1, power @ state, state)
        power = power @ power
    return state[..., 0, :]


def multiplied(theta: Floats, season: int) -> Floats:
    """The θ of the one autoregression (1 − Σ φⱼBʲ)(1 − ΦBˢ), for the lag operator B.

    The last of `theta` is atanh Φ.
    """
    plain = autoregression(theta[..., :-1])[0]
    seasonal = np.tanh(theta[..., -1:])
    order = plain.shape[-1]
    coefficients = np.zeros((*theta.shape[:-1], order + season))
    coefficients[..., :order] = plain
    coefficients[..., season - 1 : season] += seasonal
    coefficients[..., season:] -= seasonal * plain
    return np.arctanh(partial_autocorrelations(coefficients))


def partial_autocorrelations(coefficients: Floats) -> Floats:
    """Undo each step of `autoregression`: ψₖ = φₖ, and φⱼ ← (φⱼ + ψₖ·φₖ₋ⱼ)/(1 − ψₖ²)."""
    coefficients = coefficients.copy()
    for k in range(coefficients.shape[-1] - 1, 0, -1):
        last = coefficients[..., k : k + 1]
        coefficients[..., :k] = (coefficients[..., :k] + last * coefficients[..., k - 1 :: -1]) / (1 - last**2)
    return coefficients


def stationary_band(
    covariances: Callable[[Integers, Floats], Floats], series: Integers, time: Integers, order: int
) -> Band:
    """Return the filter of some sorted rows, given the autocovariances as a function of the lags and θ."""
    rows = np.arange(len(time))
    starts = stretch_starts(series, time, order)
    depth = rows - starts
    regular = (depth == order) & (time - time[starts] == order)
    stretches = {tuple(range(order + 1)): [rows[regular]]}
    others = rows[~regular]
    for members in np.split(others, np.flatnonzero(np.diff(starts[others])) + 1):
        start = starts[members[0]]
        stretches.setdefault(tuple(time[start : members[-1] + 1] - time[start]), []).append(members)

    # Later times leave earlier rows of a Cholesky factor alone, so padding lets patterns share a call.
    by_size = defaultdict(list)
    for times in stretches:
        by_size[max(len(times), order + 1).bit_length()].append(times)
    diagonal = np.zeros(len(time), int)
    distances = []
    used = 0
    for patterns in by_size.values():
        size = max(map(len, patterns))
        padded = np.array([[*times, *(times[-1] + 1 + np.arange(size - len(times)))] for times in patterns])
        distances.append(np.abs(padded[:, :, None] - padded[:, None, :]))
        for times in patterns:
            members = np.concatenate(stretches[times])
            diagonal[members] = used + depth[members] * (size + 1)
            used += size**2
    lags = np.unique(np.concatenate([stack.ravel() for stack in distances]))
    positions = [np.searchsorted(lags, stack) for stack in distances]
    return Band.of_factors(partial(covariances, lags), positions, diagonal, depth)


def stretch_starts(series: Integers, time: Integers, order: int) -> Integers:
    """Return the first of the earlier rows that each sorted row depends on, or itself if there is none."""
    rows = np.arange(len(time))
    earlier = np.maximum(rows - order, 0)
    after_run = (rows >= order) & (series[earlier] == series) & (time[rows - 1] - time[earlier] == order - 1)
    first = np.diff(series, prepend=series[0] - 1) != 0
    return np.maximum.accumulate(np.where(first, rows, np.where(after_run, earlier, 0)))
