"""Names for array types, the one rule for working through large arrays in chunks, and small numeric helpers."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Booleans: TypeAlias = NDArray[np.bool_]
_Chunk = TypeVar("_Chunk", bound=tuple[Floats, ...])

CHUNK_CELLS = 1 << 20  # 8 MB of floats


def chunks(length: int, width: int, at_least: int = 1) -> Iterator[slice]:
    """Slices of ``range(length)``, each so short that `width` floats per item stay near `CHUNK_CELLS`."""
    step = max(at_least, CHUNK_CELLS // max(width, 1))
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def placed(chunks: Iterable[_Chunk]) -> Iterator[tuple[slice, _Chunk]]:
    """Each chunk of some columns, with its place among the rows."""
    start = 0
    for chunk in chunks:
        yield slice(start, start + len(chunk[1])), chunk
        start += len(chunk[1])


def varies(values: Floats) -> bool:
    """Whether they differ by more than round-off."""
    return bool(np.ptp(values) > 1e-12 * np.abs(values).max())


def log_sum(values: Floats, axis: int = 0) -> Floats:
    """Return log Σ exp(values). SciPy's takes several times as long."""
    peak = values.max(axis=axis, keepdims=True)
    return np.asarray(peak.squeeze(axis) + np.log(np.exp(values - peak).sum(axis=axis)))


def spaced(available: int, size: int) -> Integers:
    """Evenly spaced positions among those `available`: `size` of them, or all."""
    size = min(size, available)
    return np.arange(size) * available // size


def weighted_median(values: Floats, counts: Floats) -> float:
    """Return the median of the values, as if each were written out as often as it counts."""
    order = np.argsort(values)
    below = counts[order].cumsum() / counts.sum()
    return float(values[order[below.searchsorted([0.5 - 1e-12, 0.5 + 1e-12])]].mean())


def padded(matrix: Floats, width: int) -> Floats:
    """Return a matrix with columns of zeros added on the right, up to some width."""
    return matrix if matrix.shape[1] == width else np.pad(matrix, [(0, 0), (0, width - matrix.shape[1])])
