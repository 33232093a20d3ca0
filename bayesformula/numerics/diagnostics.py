"""How well chains have mixed, by Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

The numbers are those of arviz-stats. It takes one scalar at a time, which would be a third of a quick fit's time.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, special

from bayesformula.arrays import Floats, Integers, chunks

R_HAT_LIMIT = 1.01
ESS_LIMIT = 400

_TAILS = (0.05, 0.95)
_SHORTEST = 4  # draws in half a chain, below which nothing is estimated
_FIRST_LAGS = 24  # autocorrelations that are summed directly, which is enough for chains that mix well


class Mixing(NamedTuple):
    """The diagnostics of each scalar, in chains that are split in half."""

    r_hat: Floats  # of the normal scores of its ranks, or of its distances from the median, whichever is larger
    ess_bulk: Floats  # of the former scores
    ess_tail: Floats  # the smaller of those for the probabilities below its 5% and 95% points


def mixing(values: Floats, chains: int) -> Mixing:
    """Diagnose draws (S, m), one chain after another. Here and below, a scalar that never changes gets NaN."""
    found = np.full((3, values.shape[1]), np.nan)
    for columns, by_chain in _varying(values, chains):
        split = _split(by_chain)
        scores, ordered = _normal_scores(split)
        middle = ordered.shape[1] // 2
        folded = np.abs(split - (ordered[:, middle - 1, None, None] + ordered[:, middle, None, None]) / 2)
        if split.size < by_chain.size:  # the tails count the middle draw of a chain of odd length
            ordered = np.sort(by_chain.reshape(len(columns), -1))
        below = [split <= ordered[:, int(tail * (ordered.shape[1] - 1)), None, None] for tail in _TAILS]
        bulk, *tails = _ess(np.concatenate([scores, *below])).reshape(3, -1)
        found[:, columns] = np.fmax(_r_hat(scores), _r_hat(_normal_scores(folded)[0])), bulk, np.minimum(*tails)
    return Mixing(*found)


def effective_sizes(values: Floats, chains: int) -> Floats:
    """Return each scalar's effective number of draws for estimating its mean."""
    ess = np.full(values.shape[1], np.nan)
    for columns, by_chain in _varying(values, chains):
        ess[columns] = _ess(_split(by_chain))
    return ess


def effective_size(by_chain: Floats) -> float:
    """Return the effective number of some draws (chains, sweeps) for estimating their mean."""
    ess = effective_sizes(by_chain.reshape(-1, 1), len(by_chain))[0]
    return float(ess if ess > 0 else by_chain.size)


def _varying(values: Floats, chains: int) -> Iterator[tuple[Integers, Floats]]:
    """Yield a few columns at a time, with their draws as (columns, chains, sweeps)."""
    chains = max(chains, 2)  # a lone chain is compared with its own other half
    length = len(values) // chains
    varying = np.flatnonzero((np.ptp(values, axis=0) > 0) & (length >= 2 * _SHORTEST))
    for part in chunks(len(varying), 32 * len(values)):
        yield varying[part], values.T[varying[part], : chains * length].reshape(-1, chains, length)


def _split(by_chain: Floats) -> Floats:
    half = by_chain.shape[-1] // 2
    return np.concatenate([by_chain[..., :half], by_chain[..., -half:]], axis=1)


def _normal_scores(split: Floats) -> tuple[Floats, Floats]:
    """Return Blom's scores, with ties at their mean rank, and each scalar's draws in order."""
    size = split[0].size
    order = (split.reshape(-1, size).argsort() + np.arange(0, split.size, size)[:, None]).ravel()
    ordered = split.take(order)
    differs = np.ones(split.size + 1, bool)
    differs[1:-1] = ordered[1:] != ordered[:-1]
    differs[::size] = True
    edges = np.flatnonzero(differs)  # of the runs of equal draws
    counts = np.diff(edges)
    scores = np.empty(split.size)
    scores[order] = _by_twice_rank(size)[2 * (edges[:-1] % size) + counts + 1].repeat(counts)
    return scores.reshape(split.shape), ordered.reshape(-1, size)


@lru_cache(maxsize=4)
def _by_twice_rank(size: int) -> Floats:
    """Return Φ⁻¹((rank − 3/8)/(S + 1/4)) for the ranks 0, 1/2, 1, ... among S draws."""
    return np.asarray(special.ndtri((np.arange(2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)))


@np.errstate(all="ignore")
def _r_hat(split: Floats) -> Floats:
    """Return the root of the pooled variance over that within the chains."""
    between, within = split.mean(axis=2).var(axis=1, ddof=1), split.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt(between / within + 1 - 1 / split.shape[2]))


@np.errstate(all="ignore")
def _ess(split: Floats, lags: int | None = _FIRST_LAGS) -> Floats:
    """Sum the autocorrelations in pairs while those are positive, and make them monotone (Geyer, 1992).

    Scalars for which the first `lags` do not reach that far are done again with all of them.
    """
    _, chains, n = split.shape
    means = split.mean(axis=2, keepdims=True)
    covariances = _lagged_products(split, means, lags) / (chains * n)
    within = covariances[:, :1]
    correlations = 1 - (within * n / (n - 1) - covariances) / (within + means.var(axis=1, ddof=1))
    correlations[:, 0] = 1
    even, odd = (correlations[:, first::2][:, : (n - 1) // 2] for first in (0, 1))
    pairs = even + odd
    counted = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    # The even half of the first pair that is left out lessens the error for chains that alternate.
    last = np.arange(len(pairs)), counted.sum(axis=1)
    time = 2 * np.sum(np.minimum.accumulate(pairs[:, :-1], axis=1), axis=1, where=counted) - 1
    time += np.where(pairs[last] >= 0, even[last], np.maximum(even[last], 0))
    time = np.where(np.ptp(split, axis=(1, 2)) > 0, np.maximum(time, 1 / np.log10(chains * n)), 1.0)
    ess: Floats = chains * n / time
    if lags and (unfinished := counted.all(axis=1)).any():
        ess[unfinished] = _ess(split[unfinished], None)
    return ess


def _lagged_products(split: Floats, means: Floats, lags: int | None) -> Floats:
    """Return Σ (xₜ − mean)(xₜ₊ₖ − mean) over all chains: directly for the first lags k, or for all by the FFT."""
    scalars, chains, n = split.shape
    if lags is None:
        padded = fft.next_fast_len(2 * n, real=True)
        spectra = fft.rfft(split - means, padded)
        return np.asarray(fft.irfft((spectra.real**2 + spectra.imag**2).sum(axis=1), padded)[:, :n])
    spaced = np.zeros((scalars, chains, n + lags))  # the zeros keep each chain apart from the next
    np.subtract(split, means, out=spaced[..., :n])
    shifted = sliding_window_view(spaced.reshape(scalars, -1), spaced[0].size - lags + 1, axis=1)
    return np.asarray(np.vecdot(shifted, shifted[:, :1]))
