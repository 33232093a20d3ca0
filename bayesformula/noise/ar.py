"""Autoregressive errors."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
import pandas as pd

from bayesformula.arguments import count, flag
from bayesformula.arrays import Integers
from bayesformula.blocks.error_model import Forecast
from bayesformula.design import Design
from bayesformula.errors import BayesFormulaError, quoted, warn
from bayesformula.noise.ar_errors import Autoregression, ContinuousAutoregression
from bayesformula.noise.base import ForNew, Noise, Series, require_column_name
from bayesformula.noise.serial import Continuation, SerialCorrelation, Times, Unrelated, gaps
from bayesformula.noise.timeline import Timeline

_FEWEST_UNITS = 4  # stretches of rows that suggest a panel
_HIGHEST_ORDER = 60  # a year of weeks fits; each lag adds a sampled parameter, and the filter costs order³


@dataclass(frozen=True, repr=False)
class AR(Noise):
    """Stationary autoregressive errors: eₜ = Σ ar[j]·eₜ₋ⱼ + N(0, σ²).

    The likelihood is exact and no row is discarded. The partial autocorrelations are uniform on
    (−1, 1). A missing row or step is a gap, never closed up. New rows whose `time` is after the end of
    their series are forecast from its last residuals; all others get the stationary distribution.

    Parameters
    ----------
    order : int, default 1
        At most 60, together with any `season`. Beside a season it may be 0.
    time : str, optional
        A column of whole step numbers, or of dates at a regular frequency. By default, row position.
    by : str, optional
        A column that separates independent series.
    continuous : bool, default False
        Times at any spacing, for order 1. Errors a distance d apart have correlation ρᵈ, where dates and durations
        count in days. At the median gap between a series' successive rows it is uniform on (0, 1). The row ``ar[1]``
        is ρ, and σ is then the sd of the errors themselves.
    season : int, optional
        The steps in a season, s. With the lag operator B, (1 − Σ ar[j]·Bʲ)(1 − Φ·Bˢ)·eₜ ~ N(0, σ²). Φ is uniform on
        (−1, 1), and its row is ``ar[season]``.

    Notes
    -----
    The frequency of dates is read off them: months, quarters, weeks, days, business days or any fixed interval. Rows
    that are left out still count towards it. So weekends that are absent from the data make business days, and
    weekends that are present with a missing value or a zero weight are gaps. Rows that are always several steps apart
    are refused; count in units of that spacing.

    A time may not repeat within a series. Values of `by` match as a factor's levels do. Without `time` or `by`, rows
    that look like a panel give a warning. New times are converted to the fitted time zone, and must then fall on a
    step. A seasonal fit is slower where gaps leave no unbroken run of order + season steps, since each row then
    depends on all the earlier ones.
    """

    order: int = 1
    time: str | None = None
    by: str | None = None
    _: KW_ONLY
    continuous: bool = False
    season: int | None = None
    stage = "correlation"

    def __post_init__(self) -> None:
        season = 0 if self.season is None else count(self.season, "AR's season", at_least=2)
        order = count(self.order, "AR's order", at_least=0 if season else 1)
        if order + season > _HIGHEST_ORDER:
            raise BayesFormulaError(
                f"AR's order, with any season, may be at most {_HIGHEST_ORDER}, not {order + season:,}. Choose a lower "
                "one, and put a long season in the formula, as in C(month)."
            )
        if flag(self.continuous, "continuous"):
            if order != 1 or season:
                raise BayesFormulaError(
                    "continuous=True is for order 1 without a season. Leave those out, or give time= whole steps."
                )
            if self.time is None:
                raise BayesFormulaError("continuous=True needs each row's time. Name its column in time=.")
        for name in ("time", "by"):
            if getattr(self, name) is not None:
                require_column_name(getattr(self, name), f"AR's {name}")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.time, self.by) if name is not None)

    @property
    def series(self) -> Series:
        return Series(self.time, self.by)

    def bind(self, design: Design) -> SerialCorrelation:
        if design.rows_withheld:
            return self._stage(*self._last_steps(design))
        series, times = self._timeline(design).placed(design)
        distances, rows = gaps(series, times)
        if np.any(distances == 0):
            repeated = design.column(str(self.time)).iloc[design.positions[rows[distances == 0]]]
            remedy = f"Each series in {self.by!r} needs distinct times" if self.by else "Pass by= to separate series"
            raise BayesFormulaError(
                f"The time column {self.time!r} repeats {quoted(repeated.unique(), 3)} within a series. "
                f"{remedy}; average rows that share a time."
            )
        if not len(distances):
            raise BayesFormulaError(
                f"No series has two rows under {self}, so the data say nothing of their correlation. Check by=."
            )
        if self.continuous:
            return ContinuousAutoregression(series, times, design.learned("median gap", lambda: np.median(distances)))
        spacing = np.gcd.reduce(distances)
        if spacing != 1:
            raise BayesFormulaError(
                f"Rows are always a multiple of {spacing} steps apart under {self}, so the data say too little about "
                "one step. Give time= a column in which neighbouring rows differ by 1, and check by=."
            )
        if self.season and np.bincount(series[rows], distances).max() < self.season:
            raise BayesFormulaError(
                f"No series is longer than one season under {self}, so the data say nothing of it. Leave season out."
            )
        return self._stage(series, times)

    def for_new(self, design: Design) -> ForNew:
        index = pd.RangeIndex(0) if design.rows_withheld else design.rows.input_index
        return partial(_forecast, self._timeline(design), self.bind(design), index)

    def for_unrelated(self, design: Design) -> ForNew:
        return partial(_unrelated, self.bind(design))

    def check(self, design: Design) -> None:
        if self.columns:
            return
        for name, levels in design.spec.variables.items():
            # In a panel the rows of each unit lie together. Two or three stretches are rather phases of one series.
            if levels is not None and _FEWEST_UNITS <= len(levels) <= design.n / 3:
                codes = pd.factorize(design.frame[name])[0]
                if np.all(np.diff(codes) >= 0):
                    warn(
                        f"{self} takes all rows as one series, which runs on from each level of {name!r} into the "
                        f"next. If each level is a series of its own, pass by={name!r}; if not, pass time=."
                    )
                    return

    def describe(self) -> str:
        series = "" if self.by is None else f", and each level of {self.by!r} is a series of its own"
        if self.continuous:
            return (
                f"Errors have sd σ, and a correlation that falls exponentially with their distance in {self.time!r}"
                f"{series}. At the median gap between rows it has a uniform prior on (0, 1)."
            )
        steps = "Row position counts the steps" if self.time is None else f"{self.time!r} counts the steps"
        if not self.order:
            return (
                f"A seasonal autoregression: each error is a multiple of the one {self.season} steps before, plus an "
                f"innovation of scale σ. {steps}{series}. That multiple has a uniform prior on (−1, 1)."
            )
        lags = "the one before" if self.order == 1 else f"the {self.order} before"
        seasonal = ""
        if self.season:
            seasonal = (
                f" It is multiplied by a seasonal factor at lag {self.season}, whose coefficient has that prior too."
            )
        return (
            f"A stationary autoregression: each error is a linear function of {lags}, plus an innovation of scale σ. "
            f"{steps}{series}. Each partial autocorrelation has a uniform prior on (−1, 1).{seasonal}"
        )

    def remember(self, design: Design) -> None:
        self._last_steps(design)

    def last_rows(self, design: Design) -> Integers:
        if self.time is None:  # then nothing is forecast
            return super().last_rows(design)
        return np.concatenate(list(self.bind(design).last_rows.values()))

    def _last_steps(self, design: Design) -> tuple[Integers, Times]:
        """The series and the time of each row that a forecast continues."""

        def of_rows() -> tuple[Integers, Times]:
            fitted = self.bind(design)
            rows = np.concatenate(list(fitted.last_rows.values()))
            return fitted.codes[rows], fitted.times[rows]

        return design.learned("last steps", of_rows)

    def _stage(self, series: Integers, times: Times) -> SerialCorrelation:
        if self.continuous:
            return ContinuousAutoregression(series, times, 1.0)  # any unit will do for rows that only forecast
        return Autoregression(series, times, self.order, self.season or 0)

    def _timeline(self, design: Design) -> Timeline:
        return Timeline.of(design, self.time, self.by, self.continuous)


def _unrelated(fitted: SerialCorrelation, new: Design) -> Forecast:
    return Unrelated(fitted, np.zeros(new.n, int))  # a stationary series has one sd at all times


def _forecast(timeline: Timeline, fitted: SerialCorrelation, index: pd.Index, new: Design) -> Forecast:
    if timeline.clock is None and _follows(new.rows.input_index, index):
        warn(
            "By their index these rows follow the fitted ones, but without time= they get the regression line, "
            "not a forecast from the last residuals. To forecast, refit with a column of times in noise.AR(time=)."
        )
    return Continuation(fitted, *timeline.placed(new), continues=timeline.clock is not None)


def _follows(new: pd.Index, fitted: pd.Index) -> bool:
    ordered = new.dtype == fitted.dtype and (fitted.dtype.kind in "iM" or isinstance(fitted, pd.PeriodIndex))
    return bool(ordered and len(new) and new.min() > fitted.max())
