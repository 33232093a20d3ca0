"""Pareto-smoothed importance sampling, for draws that come in chunks and are too many to keep.

Smoothing changes only a row's 3√S largest weights, and needs only the sum of the others.
"""

from collections.abc import Callable, Iterable

import numpy as np

from bayesformula.arrays import Floats, chunks, log_sum

FEWEST_DRAWS = 25  # which leave just enough for the tail
_LIGHT_TAILED = 0.3  # of 4,000 weights, none is over 12 times their mean
_MANY_ROWS = 5000  # beyond which light-tailed weights are left as they are, since smoothing would hardly change them
_SHORTEST_TAIL = 5  # weights, below which no shape can be fitted
FINITE_VARIANCE = 0.5  # the Pareto k below which the weights have a variance


def k_limit(draws: int) -> float:
    """The largest Pareto k at which so many draws give a reliable estimate (Vehtari et al., 2024)."""
    return float(min(1 - 1 / np.log10(draws), 0.7))


def smoothed(
    log_likelihoods: Iterable[Floats], draws: int, n: int, advance: Callable[[int], None]
) -> tuple[Floats, Floats]:
    """Each row's elpd and Pareto k, from chunks (some draws, n). `advance` is told of each chunk of rows.

    With weights wₛ = 1/p(yᵢ | draw s), the largest of them replaced by quantiles of a generalised Pareto
    distribution, elpdᵢ = log(Σ wₛ·p(yᵢ | draw s) / Σ wₛ) (Vehtari, Gelman and Gabry, 2017).

    Where no shape is fitted, k is −∞ if the weights are all much alike, and +∞ if they are not to be trusted.
    """
    tail = int(3 * draws**0.5) if draws > 225 else draws // 5
    lowest, log_rest = _condensed(log_likelihoods, tail + 1, n)
    elpd = np.empty(n)
    k = np.empty(n)
    for rows in chunks(n, 400 * tail):
        ordered = np.sort(lowest[rows], axis=1)
        with np.errstate(all="ignore"):
            log_total = np.logaddexp(log_rest[rows], log_sum(-ordered, 1))
            # In a heavy tail, the largest weight is about draws^k times the mean.
            implied = 1 - (ordered[:, 0] + log_total) / np.log(draws)
            light = implied < _LIGHT_TAILED
            elpd[rows] = np.log(draws) - log_total
            k[rows] = np.where(light, -np.inf, np.inf)
            # A tail with one value throughout has no shape to estimate.
            varies = np.isfinite(ordered[:, 0]) & (ordered[:, _SHORTEST_TAIL - 1] > ordered[:, 0] + 1e-10)
            fitted = np.flatnonzero(varies & ~(light & (n > _MANY_ROWS)))
            if len(fitted):
                smooth, shape = _smoothed_tail(-ordered[fitted, tail::-1])
                # A draw outside the tail adds wₛ·p(yᵢ | draw s) = 1 above the line.
                above = np.log(draws - tail + np.exp(smooth + ordered[fitted, tail - 1 :: -1]).sum(axis=1))
                below = np.logaddexp(log_rest[rows][fitted], log_sum(np.hstack([smooth, -ordered[fitted, tail:]]), 1))
                # A chain's repeated draws can tie a quarter of the tail, and then no shape fits.
                fits = np.isfinite(shape) & ~np.isnan(below)
                # The fitted shape ignores scale, so a few clusters of nearly equal weights look like a heavy tail.
                used = fits & ~(light[fitted] & (shape > FINITE_VARIANCE))
                elpd[rows][fitted[used]] = (above - below)[used]
                k[rows][fitted[used]] = shape[used]
        advance(len(ordered))
    return elpd, k


def _smoothed_tail(log_weights: Floats) -> tuple[Floats, Floats]:
    """Return the smoothed tail and its shape, from each row's increasing log weights, the first being the threshold.

    The generalised Pareto distribution is fitted as by Zhang and Stephens (2009): its b = −shape/scale is a posterior
    mean over a grid. The shape is then drawn towards 1/2 as if by ten more weights.
    """
    weights = np.exp(log_weights - log_weights[:, -1:])
    excess = weights[:, 1:] - weights[:, :1]
    n = excess.shape[1]
    size = 30 + int(n**0.5)
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * excess[:, [int(n / 4 + 0.5) - 1]])
    shapes = np.log1p(-grid[..., None] * excess[:, None]).mean(axis=2)
    profile = n * (np.log(-grid / shapes) - shapes - 1)
    b = np.vecdot(np.exp(profile - log_sum(profile, 1)[:, None]), grid)[:, None]
    fitted = np.log1p(-b * excess).mean(axis=1, keepdims=True)
    shape = (n * fitted + 5) / (n + 10)
    quantiles = weights[:, :1] - fitted / b * np.expm1(-shape * np.log1p(-(np.arange(n) + 0.5) / n)) / shape
    return np.log(np.minimum(quantiles, 1)) + log_weights[:, -1:], shape[:, 0]


def _condensed(log_likelihoods: Iterable[Floats], kept: int, n: int) -> tuple[Floats, Floats]:
    """Each row's lowest values, shape (n, kept), and the log of the summed weights of all its others."""
    held = np.empty((n, kept + kept // 2))
    used = 0
    log_rest = np.full(n, -np.inf)

    def shed() -> None:
        for rows in chunks(n, used):
            held[rows, :used].partition(kept - 1, axis=1)
            log_rest[rows] = np.logaddexp(log_rest[rows], log_sum(-held[rows, kept:used], 1))

    for chunk in log_likelihoods:
        while len(chunk):
            if used == held.shape[1]:
                shed()
                used = kept
            count = min(len(chunk), held.shape[1] - used)
            held[:, used : used + count] = chunk[:count].T
            chunk = chunk[count:]
            used += count
    shed()
    return held[:, :kept], log_rest
