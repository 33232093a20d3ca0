"""Errors that are correlated within series and independent between them, and the forecasts that follow."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.error_model import CompressedRows, Correlation, Filter, Forecast, Influence
from bayesformula.noise.band import Band, apply, below_diagonal, solve

#: Of rows within their series: whole steps, or any numbers where time is continuous.
Times: TypeAlias = np.ndarray


@dataclass(frozen=True)
class SerialCorrelation(Correlation, ABC):
    """A subclass gives the covariance within a series, through `band` and `covariances`."""

    codes: Integers  # of each row's series
    times: Times

    @abstractmethod
    def band(self, series: Integers, times: Times) -> Band:
        """The filter for any rows that are sorted by series and time."""

    @abstractmethod
    def covariances(self, theta: Floats, first: Times, second: Times) -> Floats:
        """Return those of m pairs of errors in one series, over σ²; shape (S, m)."""

    def sds(self, theta: Floats, times: Times) -> Floats:
        """Return those of errors about which nothing else is known, over σ; shape (S, rows)."""
        return np.sqrt(self.covariances(theta, times, times))

    def remembered(self, series: Integers, times: Times, ends: Integers) -> Integers:
        """Return the first row that a forecast needs of each sorted series, which stops before its place in `ends`."""
        return np.append(0, ends)[:-1]

    @property
    def series(self) -> Integers:
        return self.codes

    @cached_property
    def sequence(self) -> Integers:
        return np.lexsort((self.times, self.codes))

    def whiten(self, theta: Floats, values: Floats) -> tuple[Floats, Floats]:
        white, log_det = self._band.whiten(theta, values[..., self._sort])
        return white[..., self._unsort], log_det

    def compressed(self, columns: Floats) -> CompressedRows:
        return self._band.compressed(columns[:, self._sort])

    def filter(self, n: int) -> Filter:
        band = self._band
        earlier = np.maximum(np.arange(n) - np.arange(len(band.entries))[:, None], 0)
        return Filter(band.weights, band.entries, self.sequence[earlier], band.cost)

    def moments(self, theta: Floats, past_errors: Floats, rows: slice | Integers) -> tuple[Floats, Floats]:
        return np.zeros(1), self.sds(theta, self.times[rows])

    def unwhiten(self, theta: Floats, past_errors: Floats, white: Floats) -> Floats:
        white = white[:, self._sort]
        return np.vstack([solve(band, white[part]) for part, band in self._band.in_parts(theta)])[:, self._unsort]

    def influence(self, theta: Floats, white: Floats, precisions: Floats) -> Influence:
        precisions = np.broadcast_to(precisions, white.shape)[:, self._sort]
        weighted = precisions * white[:, self._sort]
        own, precision, score = np.empty((3, *white.shape))
        for part, band in self._band.in_parts(theta):
            own[part] = band[:, 0]
            precision[part] = below_diagonal(band**2, precisions[part])
            score[part] = below_diagonal(band, weighted[part])
        return Influence(*(values[:, self._unsort] for values in (own, precision, score)))

    @cached_property
    def last_rows(self) -> dict[int, Integers]:
        """Return the last rows of each series, which hold all that its past says about its future."""
        series = self.codes[self.sequence]
        ends = np.flatnonzero(np.diff(series, append=-1)) + 1
        starts = self.remembered(series, self.times[self.sequence], ends)
        return {int(series[start]): self.sequence[start:end] for start, end in zip(starts, ends, strict=True)}

    @cached_property
    def _band(self) -> Band:
        return self.band(self.codes[self.sequence], self.times[self.sequence])

    @cached_property
    def _sort(self) -> Integers | slice:
        return slice(None) if np.all(np.diff(self.sequence) == 1) else self.sequence

    @cached_property
    def _unsort(self) -> Integers | slice:
        return self._sort if isinstance(self._sort, slice) else np.argsort(self.sequence)


def gaps(series: Integers, times: Times) -> tuple[Times, Integers]:
    """The time since the last row of its series, for each row that has one; and those rows."""
    order = np.lexsort((times, series))
    follows = np.diff(series[order]) == 0
    return np.diff(times[order])[follows], order[1:][follows]


@dataclass(frozen=True)
class Unrelated(Forecast):
    """New rows that continue no series, and form none."""

    fitted: SerialCorrelation
    times: Times

    def moments(self, theta: Floats, past_errors: Floats, rows: slice | Integers) -> tuple[Floats, Floats]:
        return np.zeros(1), self.fitted.sds(theta, self.times[rows])

    def unwhiten(self, theta: Floats, past_errors: Floats, white: Floats) -> Floats:
        return white * self.fitted.sds(theta, self.times)


@dataclass(frozen=True)
class Continuation(Forecast):
    """New rows. Those after the end of their series continue it; the others start afresh."""

    fitted: SerialCorrelation
    codes: Integers
    times: Times
    continues: bool

    @cached_property
    def past(self) -> Integers:
        return np.sort(self._last_rows(np.unique(self.codes[self._later])))

    def moments(self, theta: Floats, past_errors: Floats, rows: slice | Integers) -> tuple[Floats, Floats]:
        """Given covariances c with the past errors e, an error's mean is (Wc)ᵀWe, and its variance |Wc|² less."""
        times = self.times[rows]
        variance = self.fitted.covariances(theta, times, times)
        mean = np.zeros(variance.shape)
        later = np.flatnonzero(self._later[rows])
        if not len(later):
            return mean, np.sqrt(variance)
        continued, series = np.unique(self.codes[rows][later], return_inverse=True)
        old = self._last_rows(continued)
        old_series = np.searchsorted(continued, self.fitted.codes[old])
        old_times = self.fitted.times[old]
        # All series are worked on at once, in a column for their first new rows, one for their second, and so on.
        column = pd.Series(series).groupby(series).cumcount().to_numpy()
        table = np.full((column.max() + 1, len(continued)), times[later[0]])
        table[column, series] = times[later]
        pairs = (table[:, old_series].ravel(), np.tile(old_times, len(table)))
        starts = np.flatnonzero(np.diff(old_series, prepend=-1))
        errors = past_errors[:, None, np.searchsorted(self.past, old)]
        for part, band in self.fitted.band(old_series, old_times).in_parts(theta, len(pairs[0])):
            white = apply(band, self.fitted.covariances(theta[part], *pairs).reshape(len(band), len(table), len(old)))
            mean[part, later] = np.add.reduceat(white * apply(band, errors[part]), starts, axis=-1)[:, column, series]
            variance[part, later] -= np.add.reduceat(white**2, starts, axis=-1)[:, column, series]
        return mean, np.sqrt(np.maximum(variance, 0))

    def unwhiten(self, theta: Floats, past_errors: Floats, white: Floats) -> Floats:
        """The past errors are whitened, the new values put after them, and the filter undone."""
        # A series' later rows join its past, and its other rows form a series of their own.
        old = self.past
        series = np.concatenate([2 * self.fitted.codes[old] + 1, 2 * self.codes + self._later])
        times = np.concatenate([self.fitted.times[old], self.times])
        points, positions = np.unique(np.column_stack([series, times]), axis=0, return_inverse=True)
        of_old, of_new = np.split(positions.ravel(), [len(old)])
        errors = np.empty(white.shape)
        for part, band in self.fitted.band(points[:, 0], points[:, 1]).in_parts(theta):
            joined: Floats = np.zeros((len(band), 1, len(points)))
            joined[:, 0, of_old] = past_errors[part]
            joined = apply(band, joined)
            joined[:, 0, of_new] = white[part]
            errors[part] = solve(band, joined[:, 0])[:, of_new]
        return errors

    def afresh(self) -> Forecast:
        return replace(self, continues=False)

    @cached_property
    def _later(self) -> Booleans:
        ends = {code: self.fitted.times[rows[-1]] for code, rows in self.fitted.last_rows.items()}
        return np.asarray(self.continues & (self.times > pd.Series(self.codes).map(ends).to_numpy(float)))

    def _last_rows(self, codes: Integers) -> Integers:
        return np.concatenate([np.zeros(0, int), *(self.fitted.last_rows[code] for code in codes)])
