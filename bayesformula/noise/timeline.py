"""Which series each row belongs to and at which step, with times and dates read as whole steps or as distances."""

import datetime
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design
from bayesformula.design.columns import clean
from bayesformula.design.levels import GroupLevels, in_zone
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.noise.base import column_codes

_Tick = Literal["number", "period", "duration", "month", "business day", "day", "instant"]
_MICROSECONDS_A_DAY = 86_400e6
_WANDER = 4  # days by which a month's first, last or nth business day moves about


@dataclass(frozen=True)
class Clock:
    """How one column counts time: in ticks of some kind, `step` of them to a step."""

    name: str
    tick: _Tick
    step: int = 1
    frequency: str | None = None  # of periods
    zone: datetime.tzinfo | None = None
    time_of_day: pd.Timedelta | None = None  # of dates that have a zone

    @classmethod
    def of(cls, times: pd.Series, series: Integers) -> "Clock":
        """Numbers and periods count for themselves; the frequency of dates and durations is read off them."""
        values = _typed(times)
        clock = cls(str(times.name), _tick(values), frequency=_frequency(values), zone=getattr(values, "tz", None))
        if clock.tick in ("number", "period"):
            return clock
        if clock.zone is not None and clock.tick != "instant":
            clock = replace(clock, time_of_day=_times_of_day(values)[0])
        ticks = clock.ticks(times)
        order = np.lexsort((ticks, series))
        within_series = (np.diff(series[order]) == 0) & (series[order][1:] >= 0)
        gaps = np.diff(ticks[order])[within_series]
        gaps = gaps[gaps > 0]
        if not len(gaps):
            return clock
        step = int(np.gcd.reduce(gaps))
        if gaps.min() > step:
            raise BayesFormulaError(
                f"The times in {clock.name!r} have no regular frequency. Round them to one, "
                "give time= a column of whole step numbers, or pass continuous=True."
            )
        return replace(clock, step=step)

    def ticks(self, times: pd.Series) -> Integers:
        """Each time as a whole number of ticks."""
        values = _typed(times)
        kind = self.tick if self.tick in ("number", "period", "duration") else "date"
        _require_kind(self.name, values, kind, self.frequency)
        if kind == "date":
            values = in_zone(self.name, values, self.zone)
        if self.time_of_day is not None:  # midnight in another zone could be meant for either of two days
            self.require(times, _times_of_day(values) == self.time_of_day)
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

    def steps(self, times: pd.Series, elapsed: Integers) -> Integers:
        """Return the steps, from the ticks that have `elapsed` at some times."""
        steps, remainder = np.divmod(elapsed, self.step)
        self.require(times, remainder == 0)
        return np.asarray(steps)

    def require(self, times: pd.Series, on_step: np.ndarray) -> None:
        """Refuse the times that lie between steps."""
        if not np.all(on_step):
            raise BayesFormulaError(
                f"The time column {self.name!r} must count whole steps, but {quoted(times[~np.asarray(on_step)], 3)} "
                "lie between them. Rescale or round it so that neighbouring rows differ by one step, or pass "
                "continuous=True."
            )


@dataclass(frozen=True)
class ContinuousClock:
    """Numbers and periods measure time for themselves, and dates and durations in days."""

    name: str
    kind: str
    frequency: str | None
    zone: datetime.tzinfo | None

    @classmethod
    def of(cls, times: pd.Series) -> "ContinuousClock":
        values = _typed(times)
        return cls(str(times.name), _kind(values), _frequency(values), getattr(values, "tz", None))

    def ticks(self, times: pd.Series) -> np.ndarray:
        """Dates and durations stay whole microseconds until an origin is taken off, which keeps their digits."""
        values = _typed(times)
        _require_kind(self.name, values, self.kind, self.frequency)
        if self.kind == "number":
            if not np.isfinite(values).all():
                raise BayesFormulaError(f"The time column {self.name!r} has infinite values. Leave those rows out.")
            return np.asarray(values, float)
        if self.kind == "date":
            values = in_zone(self.name, values, self.zone)
        return np.asarray(values.asi8 if self.kind == "period" else values.as_unit("us").asi8)

    def steps(self, times: pd.Series, elapsed: np.ndarray) -> Floats:
        return np.asarray(elapsed / (_MICROSECONDS_A_DAY if self.kind in ("date", "duration") else 1.0))


def _require_kind(name: str, values: pd.Index, kind: str, frequency: str | None) -> None:
    if (_kind(values), _frequency(values)) != (kind, frequency):
        raise BayesFormulaError(f"The time column {name!r} must hold the same kind of values as when fitted.")


def _typed(times: pd.Series) -> pd.Index:
    values = pd.Index(times.to_numpy() if times.dtype.kind in "iuf" else times.tolist())
    kind = pd.api.types.infer_dtype(values)
    if kind in ("date", "datetime", "datetime64"):
        if values.dtype == object and len({getattr(value, "tzinfo", None) for value in values}) > 1:
            raise BayesFormulaError(
                f"The time column {times.name!r} mixes time zones. Put it in one, as with "
                "pd.to_datetime(column, utc=True).dt.tz_convert(zone)."
            )
        return pd.DatetimeIndex(values)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return values.astype(float)
    if isinstance(values, pd.PeriodIndex | pd.TimedeltaIndex):
        return values
    raise BayesFormulaError(
        f"The time column {times.name!r} must hold whole numbers or dates, not {quoted(times, 3)}. "
        "Convert it with pd.to_datetime or pd.to_numeric."
    )


def _kind(values: pd.Index) -> str:
    kinds = {pd.DatetimeIndex: "date", pd.PeriodIndex: "period", pd.TimedeltaIndex: "duration"}
    return kinds.get(type(values), "number")


def _frequency(values: pd.Index) -> str | None:
    return values.freqstr if isinstance(values, pd.PeriodIndex) else None


def _times_of_day(values: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    local = values.tz_localize(None)
    return local - local.normalize()


def _tick(values: pd.Index) -> _Tick:
    kind = _kind(values)
    if kind != "date":
        return kind  # type: ignore[return-value]
    if _times_of_day(values).nunique() > 1:
        return "instant"
    days = values.tz_localize(None).unique().sort_values()
    steady = min(np.ptp(days.day), np.ptp(days.days_in_month - days.day)) <= _WANDER
    if steady and not (days.year * 12 + days.month).has_duplicates:
        return "month"
    over_weekend = (days[:-1].day_of_week == 4) & ((days[1:] - days[:-1]).days == 3)
    return "business day" if over_weekend.any() and (days.day_of_week < 5).all() else "day"


@dataclass(frozen=True, eq=False)
class Timeline:
    """What the fitted rows settle: the series, the clock, and where each series counts from."""

    by: str | None
    series: GroupLevels | None  # without them, all rows are one series
    clock: Clock | ContinuousClock | None = None  # without one, row position counts
    origins: pd.Series | None = None  # ticks, by series

    @classmethod
    def of(cls, design: Design, time: str | None, by: str | None, continuous: bool = False) -> "Timeline":
        known = design.learned("timeline", lambda: cls._learn(design, time, by, continuous)._as_fact())
        levels = None if by is None else GroupLevels((known["series"],), (np.arange(len(known["series"])),))
        clock = known["clock"] and (ContinuousClock if continuous else Clock)(**known["clock"])
        return cls(by, levels, clock, known["origins"])

    def _as_fact(self) -> dict[str, Any]:
        series = self.series and self.series.labels()
        return {"series": series, "clock": self.clock and vars(self.clock), "origins": self.origins}

    @classmethod
    def _learn(cls, design: Design, time: str | None, by: str | None, continuous: bool) -> "Timeline":
        levels = None
        codes = np.zeros(len(design.rows.input_index), int)
        if by is not None:
            levels, codes = column_codes(design, by)
        if time is None:
            return cls(by, levels)
        # Rows that are left out still show the calendar: their steps are gaps.
        times = design.column(time)
        dated = times.notna().to_numpy()
        clock = ContinuousClock.of(times[dated]) if continuous else Clock.of(times[dated], codes[dated])
        ticks = pd.Series(clock.ticks(times.iloc[design.positions]))
        return cls(by, levels, clock, ticks.groupby(codes[design.positions]).first())

    def placed(self, rows: Design) -> tuple[Integers, np.ndarray]:
        """The series and the step of each used row. Unseen series get codes and origins of their own."""
        every = self._codes(rows)
        series = every[rows.positions]
        if self.clock is None:
            # A row that lacks its series label is still a step of the series around it.
            around = pd.Series(every).where(every >= 0).ffill().fillna(-1)
            return series, around.groupby(around).cumcount().to_numpy()[rows.positions]
        times = rows.column(self.clock.name).iloc[rows.positions]
        ticks = self.clock.ticks(times) if rows.n else np.zeros(0, int)
        origins = pd.concat([self.origins, pd.Series(ticks, series)]).groupby(level=0).first()
        return series, self.clock.steps(times, ticks - origins.loc[series].to_numpy())

    def _codes(self, rows: Design) -> Integers:
        """The series of all input rows; −1 where the label is missing."""
        if self.by is None or self.series is None:
            return np.zeros(len(rows.rows.input_index), int)
        return self.series.codes([clean(self.by, rows.column(self.by))])
