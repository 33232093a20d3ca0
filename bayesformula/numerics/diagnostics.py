"""How well chains have mixed, by Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

The numbers are those of arviz-stats. It takes one scalar at a time, which would be a third of a quick fit's time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from bayesformula.arrays import Floats, Integers, chunks

R_HAT_LIMIT = 1.01
ESS_LIMIT = 400

_TAILS = (0.05, 0.95)
_SHORTEST = 4  # draws in half a chain, below which nothing is estimated


class Mixing(NamedTuple):
    """Both are of the normal scores of each scalar's ranks, in chains that are split in half."""

    r_hat: Floats
    ess_bulk: Floats


def mixing(values: Floats, chains: int) -> Mixing:
    """Diagnose draws (S, m), one chain after another. Here and below, a scalar that never changes gets NaN."""
    r_hat, ess = np.full((2, values.shape[1]), np.nan)
    for columns, by_chain in _varying(values, chains):
        split = _split(by_chain)
        folded = np.abs(split - np.median(split, axis=(1, 2), keepdims=True))
        scores = _normal_scores(split)
        r_hat[columns] = np.fmax(_r_hat(scores), _r_hat(_normal_scores(folded)))
        ess[columns] = _ess(scores)
    return Mixing(r_hat, ess)


def effective_sizes(values: Floats, chains: int) -> Floats:
    """Return each scalar's effective number of draws for estimating its mean."""
    ess = np.full(values.shape[1], np.nan)
    for columns, by_chain in _varying(values, chains):
        ess[columns] = _ess(_split(by_chain))
    return ess


def tail_sizes(values: Floats, chains: int) -> Floats:
    """Return the smaller of those for estimating the probabilities below its 5% and 95% points."""
    ess = np.full(values.shape[1], np.nan)
    for columns, by_chain in _varying(values, chains):
        quantiles = np.quantile(by_chain, _TAILS, axis=(1, 2), keepdims=True)
        ess[columns] = np.min([_ess(_split(by_chain <= one).astype(float)) for one in quantiles], axis=0)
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
    for part in chunks(len(varying), 16 * len(values)):
        yield varying[part], values[: chains * length, varying[part]].T.reshape(-1, chains, length)


def _split(by_chain: Floats) -> Floats:
    half = by_chain.shape[-1] // 2
    return np.concatenate([by_chain[..., :half], by_chain[..., -half:]], axis=1)


def _normal_scores(split: Floats) -> Floats:
    """Return Blom's scores Φ⁻¹((rank − 3/8)/(S + 1/4)), with ties at their mean rank."""
    size = split[0].size
    scores = np.empty(split.shape)
    by_twice_rank = special.ndtri((np.arange(2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
    for draws, found in zip(split, scores, strict=True):
        _, places, counts = np.unique(draws, return_inverse=True, return_counts=True)
        found[:] = by_twice_rank[2 * np.cumsum(counts) - counts + 1][places.reshape(draws.shape)]
    return scores


@np.errstate(all="ignore")
def _r_hat(split: Floats) -> Floats:
    """Return the root of the pooled variance over that within the chains."""
    between, within = split.mean(axis=2).var(axis=1, ddof=1), split.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt(between / within + 1 - 1 / split.shape[2]))


@np.errstate(all="ignore")
def _ess(split: Floats) -> Floats:
    """Sum the autocorrelations in pairs while those are positive, and make them monotone (Geyer, 1992)."""
    _, chains, n = split.shape
    means = split.mean(axis=2, keepdims=True)
    padded = fft.next_fast_len(2 * n, real=True)
    spectra = fft.rfft(split - means, padded)
    covariances = fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=1), padded)[:, :n] / n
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
    return np.asarray(chains * n / time)
