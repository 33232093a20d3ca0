"""When two values are the same level. Factors, groupings, series, updates, effects and plots all ask here.

Values match by value, whatever their storage, and failing that as text: 3, 3.0 and "3" are one level.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesformula.arrays import Integers
from bayesformula.design.columns import Column, as_text, clean, flagged
from bayesformula.design.misreads import check_spelling, warn_of_padding
from bayesformula.errors import BayesFormulaError, quoted


class UnseenLevel(BayesFormulaError):
    """New rows hold a level that the training rows did not."""


def unseen_level(label: str, values: list[Any], levels: pd.Index) -> UnseenLevel:
    """The refusal of values that are not among the fitted levels."""
    return UnseenLevel(
        f"{label} was fitted with the levels {quoted(levels, 12)}, not {quoted(values)}. "
        "Correct those rows or leave them out."
    )


def find_levels(column: Column) -> tuple[Integers, pd.Index]:
    """Codes, −1 where missing, and observed levels: categories in their order, anything else sorted."""
    present = slice(None) if column.missing is None else ~column.missing
    if column.values.dtype == np.int64 and column.labels is None and _are_codes(column.values):
        codes = column.values
        labels = pd.RangeIndex(codes.max() + 1)
    elif column.labels is None:
        codes, distinct = pd.factorize(column.values)
        labels = pd.Index(distinct)
    else:
        codes = column.values
        labels = column.labels
    used = np.flatnonzero(np.bincount(codes[present], minlength=len(labels)))
    merged, levels = pd.factorize(_tidy(labels[used]), sort=column.kind != "category")
    renumbered = np.zeros(len(labels), dtype=np.intp)
    renumbered[used] = merged
    found = np.full(len(codes), -1, dtype=np.intp)
    found[present] = renumbered[codes[present]]
    return found, levels


def _are_codes(values: Integers) -> bool:
    """Whether whole numbers are so small that they can be counted in a table, which is quicker than hashing them."""
    return len(values) > 0 and values.min() >= 0 and values.max() <= len(values)


def locate(values: Sequence[Any], levels: pd.Index) -> Integers:
    """The position of each value among `levels`, or −1."""
    known = levels.tolist()
    found = np.full(len(values), -1, dtype=np.intp)
    # The later keys are slower, and are tried only on what is left.
    for key in (lambda value: value, _canonical, lambda value: as_text(_canonical(value))):
        left = np.flatnonzero(found < 0)
        if len(left):
            positions = {key(level): position for position, level in enumerate(known)}
            found[left] = [positions.get(key(values[i]), -1) for i in left.tolist()]
    return found


def recode(column: Column, levels: pd.Index) -> tuple[Integers, list[Any]]:
    """A column's codes among `levels`, and its unseen values, which are numbered on from there."""
    codes, own = find_levels(column)
    found = locate(own.tolist(), levels)
    unseen = found < 0
    found[unseen] = len(levels) + np.arange(unseen.sum())
    return np.append(found, -1)[codes], own[unseen].tolist()


def codes_among(values: pd.Series, levels: pd.Index) -> Integers:
    """Return the codes of a Series among `levels`, as `recode` gives them."""
    return recode(clean(str(values.name), values), levels)[0]


def in_zone(name: str, times: pd.DatetimeIndex, zone: datetime.tzinfo | None) -> pd.DatetimeIndex:
    """The same instants in the fitted time zone. Times with a zone and times without cannot be matched."""
    if not isinstance(zone, datetime.tzinfo | None):  # pandas would take text from a file for a path to open
        raise BayesFormulaError(f"The stored time zone of {name!r} is damaged. Save the fit again.")
    if (times.tz is None) != (zone is None):
        raise BayesFormulaError(
            f"{name!r} holds times in {times.tz or 'no time zone'}, but the model was fitted to times in "
            f"{zone or 'no time zone'}. Convert it; dt.tz_localize adds or removes a time zone."
        )
    return times if zone is None else times.tz_convert(zone)


@dataclass(frozen=True, eq=False)
class GroupLevels:
    """The observed combinations of one or more columns. Unlike a factor's levels, new rows may add to them."""

    by_column: tuple[pd.Index, ...]
    combinations: tuple[Integers, ...]  # for each column, its code in each group

    @classmethod
    def learn(cls, columns: Sequence[Column]) -> tuple["GroupLevels", Integers]:
        """The groups of some rows, and each row's code. Only a lone column may have gaps, whose code is −1."""
        codes, levels = zip(*map(find_levels, columns), strict=True)
        for column, own in zip(columns, levels, strict=True):
            if column.labels is not None:
                check_spelling(column.name, own.tolist())
        if len(columns) == 1:
            return cls(levels, (np.arange(len(levels[0])),)), codes[0]
        joint = joint_codes(*codes)
        rows = np.empty(joint.max() + 1, dtype=np.intp)  # one of each group
        rows[joint] = np.arange(len(joint))
        return cls(levels, tuple(own[rows] for own in codes)), joint

    def labels(self) -> pd.Index:
        """A lone column's levels, or text such as ``a1:b2``."""
        if len(self.by_column) == 1:
            return self.by_column[0]
        parts = (levels[codes].tolist() for levels, codes in zip(self.by_column, self.combinations, strict=True))
        return pd.Index([":".join(map(as_text, group)) for group in zip(*parts, strict=True)])

    def codes(self, columns: Sequence[Column]) -> Integers:
        """The codes of other rows. Unseen groups are numbered on from the known ones."""
        codes = [_group_codes(column, levels) for column, levels in zip(columns, self.by_column, strict=True)]
        if len(codes) == 1:
            return codes[0]
        joint = joint_codes(*map(np.concatenate, zip(self.combinations, codes, strict=True)))
        known, new = np.split(joint, [len(self.combinations[0])])
        return np.asarray(pd.Index(np.append(known, np.setdiff1d(new, known))).get_indexer(new))

    def including(self, columns: Sequence[Column]) -> "GroupLevels":
        """Return these groups, followed by the unseen ones of other rows."""
        groups, firsts = np.unique(self.codes(columns), return_index=True)
        firsts = firsts[groups >= len(self.combinations[0])]
        by_column, combinations = [], []
        for column, levels, known in zip(columns, self.by_column, self.combinations, strict=True):
            codes, unseen = recode(column, levels)
            by_column.append(pd.Index([*levels, *unseen]))
            combinations.append(np.append(known, codes[firsts]))
        return GroupLevels(tuple(by_column), tuple(combinations))


def _group_codes(column: Column, levels: pd.Index) -> Integers:
    """An unseen group is no error, so near misses are caught here."""
    codes, unseen = recode(column, levels)
    if unseen:
        if isinstance(levels, pd.DatetimeIndex) and isinstance(times := pd.Index(unseen), pd.DatetimeIndex):
            in_zone(column.name, times, levels.tz)
        check_spelling(column.name, [*levels.tolist(), *unseen])
        warn_of_padding(column.name, unseen, levels.tolist())
    return codes


def joint_codes(*codes: Integers) -> Integers:
    """Codes from 0 for the combinations that occur, in dictionary order."""
    joint = np.zeros(len(codes[0]), np.int64)
    for inner in codes:
        joint = joint * (inner.max() + 1) + inner
        joint = (np.bincount(joint) > 0).cumsum()[joint] - 1 if _are_codes(joint) else pd.factorize(joint, sort=True)[0]
    return joint


def is_constant_within(values: NDArray[Any], codes: Integers) -> bool:
    """Whether all the rows that share a code have the same values."""
    example = np.zeros(codes.max() + 1, int)
    example[codes] = np.arange(len(codes))
    return np.array_equal(values, values[example[codes]])


def _canonical(value: Any) -> Any:
    """One form of a value, however it was stored."""
    if isinstance(value, str | bytes):
        return as_text(value)
    if isinstance(value, datetime.date | np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(value)
    if isinstance(value, float | np.floating | Decimal) and value % 1:
        return _as_typed(float(value))
    return value


def _tidy(labels: pd.Index) -> pd.Index:
    """One label per number, however it was stored: 2.0 is 2, and 0.1 + 0.2 is 0.3."""
    if labels.dtype.kind in "iu":
        return pd.Index(labels.to_numpy() if labels.dtype == np.int64 else labels.tolist())
    if labels.dtype.kind != "f":
        return labels
    values = labels.to_numpy()
    if (values == np.round(values)).all() and (np.abs(values) < 2**63).all():
        return pd.Index(values.astype(np.int64))
    if values.dtype == np.float32:
        return pd.Index([float(str(value)) for value in values])
    return pd.Index([_as_typed(value) for value in values.tolist()])


def _as_typed(value: float) -> float:
    """The decimal that a float stands for. A double keeps 15 digits, and one that was once a float32 keeps 7."""
    short = float(f"{value:.7g}")
    # Binary fractions such as 1/4096 are exact in float32 too, but end within nine digits.
    if value % 1 and float(f"{value:.9g}") != value and float(np.float32(short)) == value:
        return short
    return float(f"{value:.15g}")


def stack(parts: Sequence[Column]) -> Column:
    """Columns end to end. The first settles the storage: categories keep their order, and new ones follow."""
    first = parts[0]
    parts = [part for part in parts if len(part.values)] or [first]
    if all(_plain_alike(part, first) for part in parts):
        return replace(first, values=np.concatenate([part.values for part in parts]))
    if all(part.kind == "text" for part in parts) or all(_same_categories(part, first) for part in parts):
        return _stack_labelled(parts)
    whole = clean(first.name, pd.concat([_written_like(part, first) for part in parts], ignore_index=True))
    if first.kind == "time" and whole.kind == "time":
        return replace(whole, labels=_in_unit_of(whole.labels, first.labels))
    if first.kind != "category":
        return whole
    widest = max((part.labels for part in (first, *parts) if part.kind == "category"), key=len)
    return recategorised(whole, widest if first.labels.isin(widest).all() else first.labels, first.ordered)


def recategorised(column: Column, labels: pd.Index, ordered: bool) -> Column:
    """The column as categories that start with `labels`, in their order."""
    codes, unseen = recode(column, labels)
    categories = labels.append(pd.Index(unseen)) if unseen else labels
    return Column(column.name, "category", codes, categories, column.missing, ordered)


def _plain_alike(one: Column, other: Column) -> bool:
    """Whether NumPy can join them. It would round signed and unsigned identifiers to floats."""
    exact = {one.values.dtype.kind, other.values.dtype.kind} != {"i", "u"}
    return one.kind == other.kind and one.labels is None and one.missing is None and exact


def _same_categories(one: Column, other: Column) -> bool:
    return one.kind == other.kind == "category" and bool(one.labels.equals(other.labels))


def _stack_labelled(parts: Sequence[Column]) -> Column:
    renumbered, labels = pd.factorize(parts[0].labels.append([part.labels for part in parts[1:]]))
    lookups = np.split(renumbered, np.cumsum([len(part.labels) for part in parts[:-1]]))
    codes = np.concatenate([np.append(new, -1)[part.values] for new, part in zip(lookups, parts, strict=True)])
    if parts[0].kind == "text":
        labels = labels.astype(object)  # as `clean` gives them
    return replace(parts[0], values=codes, labels=labels, missing=flagged(codes < 0))


def _written_like(part: Column, first: Column) -> pd.Series:
    """The values as objects, each as the `first` column would hold it."""
    if first.labels is None:
        return part.series().astype(object)
    codes, levels = find_levels(part.plain())
    if isinstance(first.labels, pd.DatetimeIndex) and isinstance(levels, pd.DatetimeIndex):
        levels = in_zone(first.name, levels, first.labels.tz)
    known = first.labels.tolist()
    found = locate(levels.tolist(), first.labels)
    items = [known[i] if i >= 0 else level for i, level in zip(found, levels, strict=True)]
    if first.kind == "text":  # codes such as "7" may arrive as numbers in a later table
        items = [as_text(item) for item in items]
    return pd.Series([*items, None], dtype=object).iloc[codes]


def _in_unit_of(times: pd.Index, first: pd.Index) -> pd.Index:
    """Return the times in the first table's unit, unless that would round them."""
    if times.dtype.kind not in "mM" or times.dtype.kind != first.dtype.kind:
        return times
    converted = times.as_unit(first.unit)
    return converted if (converted == times).all() else times
