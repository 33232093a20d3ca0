"""All that effects need of the data: a few landmark rows, and each column's mean and spread."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from bayesformula.design import Design, Spec
from bayesformula.design.columns import clean
from bayesformula.design.formula import MAX_COEFFICIENTS
from bayesformula.design.moments import Moments
from bayesformula.errors import BayesFormulaError

_OUTLINES: "WeakKeyDictionary[Design, Outline]" = WeakKeyDictionary()  # each takes a pass over a Dask frame


@dataclass(frozen=True)
class Outline:
    """The data in brief.

    Attributes
    ----------
    landmarks
        Rows in memory that hold every level, the ends of each numeric column and a value between them.
    means, sds
        Of the columns of numbers, over all rows. `means` also has those of dates.
    """

    landmarks: Design
    means: Mapping[str, object]
    sds: Mapping[str, float]
    mean_weight: float
    offset_sd: float


def outline(design: Design) -> Outline:
    """Of all the rows. Where they are in memory, they are their own landmarks."""
    if design not in _OUTLINES:
        part = design.combined(partial(_Part.of, thin=not design.in_memory), _Part.merged)
        landmarks = design if part.marks is None else design.take(part.marks.index.to_numpy())
        numbers = {name: one for name, one in part.columns.items() if name not in part.origins}
        means: dict[str, object] = {name: one.mean for name, one in numbers.items()}
        means |= {name: at + pd.Timedelta(part.columns[name].mean, "s") for name, at in part.origins.items()}
        sds = {name: one.variance() ** 0.5 for name, one in numbers.items()}
        found = Outline(landmarks, means, sds, part.weights / design.n, part.offset.variance() ** 0.5)
        if design.in_memory:
            return found
        _OUTLINES[design] = found
    return _OUTLINES[design]


@dataclass(frozen=True)
class _Part:
    """Of a stretch of rows. `marks` has the columns and level codes of its landmarks, indexed by position."""

    spec: Spec
    marks: pd.DataFrame | None
    columns: Mapping[str, Moments]
    origins: Mapping[str, object]  # from which dates and durations are counted, in seconds
    weights: float
    offset: Moments

    @classmethod
    def of(cls, design: Design, thin: bool) -> "_Part":
        spec, frame = design.spec, design.frame.reset_index(drop=True)
        frame = frame[spec.reads(response=False, noise=True)]
        columns, origins = {}, {}
        for name, values in frame.items():
            if values.dtype.kind in "mM":
                origins[name] = (
                    pd.Timedelta(0) if values.dtype.kind == "m" else pd.Timestamp(0, tz=values.dt.tz)
                )
                values = (values - origins[name]).dt.total_seconds()
            if values.dtype.kind in "iuf":
                columns[name] = Moments.of(clean(name, values))
        marks = None
        if thin:
            levelled = [label for label in spec.layout.factors if spec.factors[label].levels is not None]
            codes = {j: pd.Categorical(design.factor(label)).codes for j, label in enumerate(levelled)}
            marks = _landmarks(pd.concat([frame, pd.DataFrame(codes, frame.index)], axis=1), spec)
        offset = Moments.of(clean("offset", pd.Series(design.offset)))
        return cls(spec, marks, columns, origins, float(design.weights.sum()), offset)

    def merged(self, other: "_Part") -> "_Part":
        assert self.marks is not None
        assert other.marks is not None
        later = other.marks.set_axis(other.marks.index + self.offset.n)
        return _Part(
            self.spec,
            _landmarks(pd.concat([self.marks, later]), self.spec),
            {
                name: one.merged(other.columns[name])
                for name, one in self.columns.items()
                if name in other.columns
            },
            self.origins,
            self.weights + other.weights,
            self.offset.merged(other.offset),
        )


def _landmarks(frame: pd.DataFrame, spec: Spec) -> pd.DataFrame:
    kinds = {name: like.kind for recipe in spec.recipes() for name, like in recipe.inputs.items()}
    kept = np.arange(len(frame)) == 0
    for name, values in frame.items():
        if kinds.get(name) in ("number", "time") and name not in spec.column_levels:
            inside = (values > values.min()) & (values < values.max())
            kept[[values.argmin(), values.argmax(), inside.argmax()]] = True
            continue
        firsts = ~values.duplicated().to_numpy()
        if firsts.sum() > MAX_COEFFICIENTS:
            raise BayesFormulaError(
                f"{name!r} has over {MAX_COEFFICIENTS:,} distinct values, too many to average over on a Dask "
                "frame. Compute the terms that read it as columns, and fit again."
            )
        kept |= firsts
    return frame[kept]
