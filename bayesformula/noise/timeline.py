"""Which series each row belongs to, and at which step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesformula.arrays import Integers
from bayesformula.design import Design
from bayesformula.design.columns import clean
from bayesformula.design.levels import GroupLevels
from bayesformula.noise.clock import Clock, ContinuousClock
from bayesformula.noise.columns import column_codes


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
