"""The columns of a table as numbers, both to be imputed and to predict each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.design.columns import Column
from bayesformula.errors import BayesFormulaError, quoted, warn
from bayesformula.imputation.regression import Predictors
from bayesformula.numerics.projection import indicators

_MOST_LEVELS = 30  # of a factor with gaps, which needs a regression for each level; one with more is called wide
_FEWEST_GROUPS = 10  # from whose means a regression can learn anything
_NEARLY_NORMAL = 0.95  # the correlation of a number with its normal scores, above which those add little
_MOST_INDICATORS = 300  # of any factor but the widest, as their time grows with the cube of that number


@dataclass(frozen=True, eq=False)
class Variable:
    """A column as standardised numbers, or as the codes of its levels. A gap holds any value.

    The `values` may go on past the table's rows, with further ones that a gap may take.
    """

    name: str
    values: Floats | Integers
    gaps: Booleans
    levels: int  # 0 for numbers

    @classmethod
    def of(cls, column: Column, gaps: Booleans | None, *, factor: bool = False) -> "Variable":
        """Numbers count as levels if the column is declared a `factor`, or has only two values."""
        gaps = np.zeros(len(column.values), bool) if gaps is None else gaps
        if gaps.all():
            raise BayesFormulaError(f"{column.name!r} has no observed value to impute from. Drop that column.")
        raw = column.values
        if column.kind == "time":
            raw = pd.to_numeric(pd.Series(column.labels)).to_numpy(float)[raw]
        seen = raw[: len(gaps)][~gaps]
        if np.isinf(seen).any():
            raise BayesFormulaError(f"{column.name!r} has infinite values. Correct them, or replace them with NaN.")
        distinct = np.unique(seen)
        if column.kind in ("number", "time") and len(distinct) > 2 and not factor:
            return cls(column.name, (raw - seen.mean(dtype=float)) / seen.std(dtype=float), gaps, 0)
        if gaps.any() and len(distinct) > _MOST_LEVELS:
            raise BayesFormulaError(
                f"{column.name!r} has gaps and {len(distinct)} levels, and at most {_MOST_LEVELS} can be imputed. "
                "Merge its levels, convert it if it holds numbers, or drop that column or those rows."
            )
        return cls(column.name, distinct.searchsorted(raw).clip(max=len(distinct) - 1), gaps, len(distinct))

    @cached_property
    def observed(self) -> Integers:
        """The rows that have a value."""
        return np.flatnonzero(~self.gaps)

    @cached_property
    def donors(self) -> Integers:
        """The positions of the `values` that a gap may take."""
        return np.append(self.observed, np.arange(len(self.gaps), len(self.values)))

    @property
    def wide(self) -> bool:
        return self.levels > _MOST_LEVELS

    @cached_property
    def columns(self) -> Floats:
        """Its columns as a predictor. Every level has a centred indicator, so that none is the reference."""
        if not self.levels:
            return self.values[:, None].astype(float)
        chosen = self.values[:, None] == np.arange(self.levels)
        return np.asarray(chosen - chosen[self.observed].mean(axis=0))

    @cached_property
    def normal_scores(self) -> Floats | None:
        """Those of a number that is far from normal. Where it is a curve in another column, they are nearer a line."""
        seen = np.sort(self.values[self.observed])
        ranks = (seen.searchsorted(self.values) + seen.searchsorted(self.values, "right") + 1) / 2
        scores = special.ndtri(ranks / (len(seen) + 1))
        if self.levels or np.corrcoef(scores[self.observed], self.values[self.observed])[0, 1] > _NEARLY_NORMAL:
            return None
        return np.asarray(scores[:, None] - scores[self.observed].mean())


def piled_at_the_ends(seen: Floats | Integers, imputed: Floats | Integers) -> int:
    """Count the imputed values at an end of the range that was observed only once. Many such must lie beyond it."""
    lone = [end for end in (seen.min(), seen.max()) if np.sum(seen == end) == 1]
    return int(np.isin(imputed, lone).sum())


def usable(variables: Sequence[Variable]) -> list[Variable]:
    """Identifiers are left out, and so is a second factor of very many levels, with a warning."""
    kept = [one for one in variables if one.gaps.any() or one.levels < len(one.values)]
    by_width = sorted(kept, key=lambda one: -one.levels)
    if unused := [one.name for one in by_width[1:] if one.levels > _MOST_INDICATORS]:
        warn(
            f"The imputations take no account of {quoted(unused)}, and so understate the differences between those "
            f"levels: only one factor may have over {_MOST_INDICATORS}. Merge their levels, or drop those columns."
        )
    return [one for one in kept if one.name not in unused]


def predictors_of(sources: dict[Variable, Integers], n: int, further: Sequence[Floats] = ()) -> Predictors:
    """Each variable takes its values from its `sources` rows, and each of the `further` arrays is one more predictor.

    Their means by level of the finest grouping are predictors too. Otherwise a subject with no observed value would
    get one that is unrelated to the subject's other columns.
    """
    groupings = (one for one in sources if one.levels >= _FEWEST_GROUPS and not one.gaps.any())
    finest = max(groupings, key=lambda one: one.levels, default=None)
    blocks = [*(one.columns[rows] for one, rows in sources.items() if one is not finest), *further]
    z = np.zeros((n, 0))
    if finest is not None:
        codes = finest.values.astype(int)
        groups = indicators([codes], [finest.levels])
        sizes = np.bincount(codes)[:, None]
        blocks += [(groups.T @ block / sizes)[codes] for block in blocks if block.shape[1] <= _MOST_LEVELS]
        if finest.wide:
            z = groups
        else:
            blocks.append(finest.columns)
    widths = [1, *(block.shape[1] for block in blocks), z.shape[1]]
    return Predictors(np.hstack([np.ones((n, 1)), *blocks]), z, np.arange(len(widths)).repeat(widths))
