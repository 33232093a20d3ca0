"""Repeated measures with a free covariance between visits."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.error_model import Forecast
from bayesformula.design import Design
from bayesformula.design.batches import not_stored
from bayesformula.design.columns import as_text
from bayesformula.design.formula import spelled
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError, quoted
from bayesformula.noise.base import ForNew, Noise, Series
from bayesformula.noise.columns import require_column_name
from bayesformula.noise.serial import Continuation, Unrelated, gaps
from bayesformula.noise.timeline import Timeline
from bayesformula.noise.visits import VisitCovariance, rough_root
from bayesformula.numerics.algebra import rank, unit_columns

_MOST_VISITS = 20  # which have 210 unknowns


@dataclass(frozen=True, repr=False)
class Unstructured(Noise):
    """Repeated measures: each visit has its own sd, and the visits of one subject correlate freely.

    This is the mixed model for repeated measures (MMRM) of clinical trials. Each sd is HalfStudentT(3, sd(y)), or has
    the scale prior that ``sigma=`` names. The correlation matrix is LKJ(1). Any visit may be missing, and results hold
    if that depends only on what was observed. The summary has rows ``sigma[v1]`` and ``cor(v1,v2)``, and no ``sigma``.

    A visit that a fitted subject missed is predicted from that subject's other residuals. All other rows, and all rows
    with ``groups=False``, get the regression line and their visit's sd.

    Parameters
    ----------
    time : str
        The column that names the visit, with at most 20 levels.
    by : str
        The column that names the subject.
    """

    time: str
    by: str
    stage = "correlation"

    def __post_init__(self) -> None:
        require_column_name(self.time, "Unstructured's time")
        require_column_name(self.by, "Unstructured's by")
        if self.time == self.by:
            raise BayesFormulaError(f"time and by are both {self.by!r}. Name the visit in time, and the subject in by.")

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.by,)

    @property
    def formulas(self) -> dict[str, str | None]:
        """Visits are a factor, so that new rows and effects match them as they do any levels."""
        return {"visits": f"~ C({spelled(self.time)})"}

    @property
    def series(self) -> Series:
        return Series(self.time, self.by)

    def bind(self, design: Design) -> VisitCovariance:
        if design.rows_withheld:
            names = tuple(map(as_text, self._visits(design.emptied()).categories.tolist()))
            return VisitCovariance(np.zeros(0, int), np.zeros(0, int), names, np.eye(len(names)), 1.0)
        visits = self._visits(design)
        subjects = Timeline.of(design, None, self.by).placed(design)[0]
        self._require_visits(design, subjects, visits)
        root = np.sqrt(design.weights)
        x = unit_columns(design.x() * root[:, None])[0]
        y = (design.y - design.offset) * root
        residuals = y - x @ np.linalg.lstsq(x, y)[0] if x.shape[1] < design.n / 2 else y - y.mean()
        # A regression on m subjects has an sd near 1/√m, so the posterior sds of θ are at most about a half.
        unit = min(1.0, 2 / np.sqrt(visits.value_counts().min()))
        codes = visits.codes.astype(int)
        names = tuple(map(as_text, visits.categories.tolist()))
        return VisitCovariance(subjects, codes, names, rough_root(_wide(subjects, codes, residuals)), unit)

    def for_new(self, design: Design) -> ForNew:
        timeline = Timeline.of(design, None, self.by)
        fitted = self.bind(design)
        return partial(self._forecast, timeline, fitted, design.learned("missed visits", lambda: _missed(fitted)))

    def for_unrelated(self, design: Design) -> ForNew:
        return partial(self._unrelated, self.bind(design))

    def check(self, design: Design) -> None:
        fitted = self.bind(design)
        for term in design.spec.groups:
            levels = design.group(term)[0]
            pairs = len(np.unique(np.column_stack([levels, fitted.codes]), axis=0))
            if "Intercept" in term.coefficients and pairs == len(np.unique(levels)) == len(np.unique(fitted.codes)):
                raise BayesFormulaError(
                    f"{self} already lets the rows of one {self.by!r} correlate in any way, so the data cannot tell "
                    f"{term.name} apart from it. Leave that term out."
                )
        self._require_spread(_wide(fitted.codes, fitted.times, design.y - design.offset), fitted.names)

    def describe(self) -> str:
        return (
            f"Normal. Each level of {self.time!r} has its own sd, and the rows of one level of {self.by!r} correlate "
            "freely, with every correlation matrix equally likely (LKJ(1)). Missing visits are taken to be missing "
            "at random."
        )

    def _visits(self, design: Design) -> pd.Categorical:
        (label,) = design.spec.further["visits"].layout.factors
        return pd.Categorical(design.factor(label))

    def _forecast(self, timeline: Timeline, fitted: VisitCovariance, unseen: Integers, new: Design) -> Forecast:
        k = len(fitted.names)
        subjects = timeline.placed(new)[0]
        visits = self._visits(new).codes.astype(int)
        missed = np.isin(subjects * k + visits, unseen)
        if missed.any() and not len(fitted.codes):
            raise not_stored("Unless groups=False, the prediction of a visit that a fitted subject missed")
        return Continuation(fitted, subjects, np.where(missed, visits + k, visits), continues=True)

    def _unrelated(self, fitted: VisitCovariance, new: Design) -> Forecast:
        return Unrelated(fitted, self._visits(new).codes.astype(int))

    def _require_visits(self, design: Design, subjects: Integers, visits: pd.Categorical) -> None:
        if len(visits.categories) > _MOST_VISITS:
            raise BayesFormulaError(
                f"{self.time!r} has {len(visits.categories):,} distinct values, and noise.Unstructured takes at most "
                f"{_MOST_VISITS} visits. Check that time comes first and by second. For times of measurement, use "
                f"noise.AR(1, time={self.time!r}, by={self.by!r}, continuous=True), or round them to planned visits."
            )
        distances, rows = gaps(subjects, visits.codes.astype(int))
        if not len(distances):
            raise BayesFormulaError(
                f"No level of {self.by!r} has two rows, so there is no correlation to learn. Name the subject in by, "
                "and give each visit a row of its own."
            )
        repeated = rows[distances == 0]
        if len(repeated):
            subject = design.column(self.by).iloc[design.positions[repeated[:1]]]
            raise BayesFormulaError(
                f"A visit is repeated: {self.by!r} {quoted(subject)} has more than one row where {self.time!r} is "
                f"{quoted(visits[repeated[:1]])} ({len(repeated):,} extra row(s) in all). Keep or average one row for "
                "each visit. If subjects are numbered within centres or arms, give them unique labels."
            )

    def _require_spread(self, responses: Floats, names: tuple[str, ...]) -> None:
        """A visit that is constant, or follows from the earlier ones, would have an sd of zero."""
        for j, name in enumerate(names):
            for first in (j, 0):
                complete = pd.DataFrame(responses[:, first : j + 1]).dropna().to_numpy()
                centred = complete - complete[:1]
                if len(complete) > j - first + 1 and rank(centred) == rank(centred[:, :-1]):
                    cause = "is the same for all subjects" if first == j else "follows exactly from the earlier visits"
                    raise ImproperPosteriorError(
                        f"Where {self.time!r} is {name!r} the response {cause}, so its sd would fall to zero. That "
                        "happens to a change from baseline at the baseline, and to values carried forward. Leave "
                        "those rows out; a baseline belongs among the predictors."
                    )


def _missed(fitted: VisitCovariance) -> Integers:
    """K·subject + visit, for each of the K visits that a fitted subject lacks."""
    k = len(fitted.names)
    return np.setdiff1d(np.unique(fitted.codes)[:, None] * k + np.arange(k), fitted.codes * k + fitted.times)


def _wide(subjects: Integers, visits: Integers, values: Floats) -> Floats:
    """A row for each subject and a column for each visit, with NaN where it is missing."""
    table = np.full((subjects.max() + 1, visits.max() + 1), np.nan)
    table[subjects, visits] = values
    return table
