"""Times and dates as counts of whole steps."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from bayesformula.arrays import Integers
from bayesformula.errors import BayesFormulaError, quoted

_Tick = Literal["number", "period", "duration", "month", "business day", "day", "instant"]


@dataclass(frozen=True)
class Clock:
    """How one column counts time: in ticks of some kind, `step` of them to a step."""

    name: str
    tick: _Tick
    step: int = 1
    frequency: str | None = None  # of periods

    @classmethod
    def of(cls, times: pd.Series, series: Integers) -> "Clock":
        """Numbers and periods count for themselves; the frequency of dates and durations is read off them."""
        values = _typed(times)
        clock = cls(str(times.name), _tick(values), frequency=_frequency(values))
        ticks = clock.ticks(times)
        order = np.lexsort((ticks, series))
        gaps = np.diff(ticks[order])[np.diff(series[order]) == 0]
        gaps = gaps[gaps > 0]
        if clock.tick in ("number", "period") or not len(gaps):
            return clock
        step = int(np.gcd.reduce(gaps))
        if gaps.min() > step:
            raise BayesFormulaError(
                f"The times in {clock.name!r} have no regular frequency. Round them to one, "
                "or give time= a column of whole step numbers."
            )
        return cls(clock.name, clock.tick, step)

    def ticks(self, times: pd.Series) -> Integers:
        """Each time as a whole number of ticks."""
        values = _typed(times)
        family = self.tick if self.tick in ("number", "period", "duration") else "date"
        if (_family(values), _frequency(values)) != (family, self.frequency):
            raise BayesFormulaError(f"The time column {self.name!r} must hold the same kind of values as when fitted.")
        if self.tick == "number":
            self.require(times, np.isfinite(values) & (values == np.round(values)))
            return np.asarray(values, np.int64)
        if self.tick == "period":
            return np.asarray(values.asi8)
        if self.tick in ("duration", "instant"):
            return np.asarray(values.as_unit("us").asi8)
        if self.tick == "month":
            return np.asarray(values.year * 12 + values.month, np.int64)
        days = values.tz_localize(None).to_numpy().astype("datetime64[D]")
        if self.tick == "day":
            return np.asarray(days.astype(np.int64))
        self.require(times, np.is_busday(days))
        return np.asarray(np.busday_count(np.datetime64("1970-01-01"), days))

    def require(self, times: pd.Series, on_step: np.ndarray) -> None:
        """Refuse the times that lie between steps."""
        if not np.all(on_step):
            raise BayesFormulaError(
                f"The time column {self.name!r} must count whole steps, but {quoted(times[~np.asarray(on_step)], 3)} "
                "lie between them. Rescale or round it so that neighbouring rows differ by one step."
            )


def _typed(times: pd.Series) -> pd.Index:
    values = pd.Index(times.to_numpy() if times.dtype.kind in "iuf" else times.tolist())
    kind = pd.api.types.infer_dtype(values)
    if kind in ("date", "datetime", "datetime64"):
        return pd.DatetimeIndex(values)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return values.astype(float)
    if isinstance(values, pd.PeriodIndex | pd.TimedeltaIndex):
        return values
    raise BayesFormulaError(
        f"The time column {times.name!r} must hold whole numbers or dates, not {quoted(times, 3)}. "
        "Convert it with pd.to_datetime or pd.to_numeric."
    )


def _family(values: pd.Index) -> str:
    families = {pd.DatetimeIndex: "date", pd.PeriodIndex: "period", pd.TimedeltaIndex: "duration"}
    return families.get(type(values), "number")


def _frequency(values: pd.Index) -> str | None:
    return values.freqstr if isinstance(values, pd.PeriodIndex) else None


def _tick(values: pd.Index) -> _Tick:
    family = _family(values)
    if family != "date":
        return family  # type: ignore[return-value]
    local = values.tz_localize(None)
    if (local - local.normalize()).nunique() > 1:
        return "instant"
    days = local.unique().sort_values()
    # A month's first, last or nth business day wanders by a few days.
    steady = min(np.ptp(days.day), np.ptp(days.days_in_month - days.day)) <= 4
    if steady and not (days.year * 12 + days.month).has_duplicates:
        return "month"
    over_weekend = (days[:-1].day_of_week == 4) & ((days[1:] - days[:-1]).days == 3)
    return "business day" if over_weekend.any() and (days.day_of_week < 5).all() else "day"
