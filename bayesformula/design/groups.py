"""Group terms, and the groupings that they vary by."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesformula.arrays import Integers
from bayesformula.blocks.base import prefixed
from bayesformula.design.columns import Column
from bayesformula.design.evaluation import Result, one_column, undeclared
from bayesformula.design.factors import Factor, source_of
from bayesformula.design.formula import Bar
from bayesformula.design.layout import Layout
from bayesformula.design.levels import GroupLevels
from bayesformula.design.recipes import Recipe
from bayesformula.design.rows import Rows
from bayesformula.errors import BayesFormulaError, quoted


@dataclass(frozen=True)
class GroupTerm:
    """Correlated effects that vary by group.

    ``(x || g)`` is split into one such term per coefficient, and ``(1 | a/b)`` into ``a`` and ``a:b``.

    Attributes
    ----------
    name
        As printed: ``"(1 + x | g)"``.
    grouping
        ``"g"`` or ``"a:b"``.
    coefficients
        The names of the effects, such as ``("Intercept", "x")``.
    levels
        The observed levels; text such as ``"a1:b2"`` for ``a:b``.
    predictor
        The further linear predictor that it belongs to, such as ``"zero"``; empty for the main one.
    category
        In the main predictor, the level of a categorical response that this stands for.
    """

    name: str
    grouping: str
    coefficients: tuple[str, ...]
    levels: pd.Index = field(compare=False, repr=False)
    source: str = field(compare=False, repr=False)  # as a formula writes it
    bar: Bar = field(compare=False, repr=False)  # what it was split from
    layout: Layout = field(compare=False, repr=False)
    columns: slice = field(compare=False, repr=False)  # its share of the layout
    predictor: str = ""
    category: str = ""

    @property
    def prefix(self) -> str:
        """What its rows are marked with."""
        return self.predictor or self.category

    @property
    def label(self) -> str:
        """The grouping as ``group_prior=`` and ``group_effects`` name it: ``site``, or ``zero[site]``."""
        return prefixed(self.prefix, self.grouping)

    def within(self, predictor: str) -> "GroupTerm":
        """Return a term of the main formula as one of a further predictor."""
        return replace(self, name=prefixed(predictor, self.name), predictor=predictor, category="")


@dataclass(frozen=True, eq=False)
class Grouping:
    """What stands after the bar of a group term."""

    name: str
    parts: tuple[Recipe, ...]
    groups: GroupLevels
    levels: pd.Index  # their labels
    with_empty: GroupLevels | None = None  # these and the absorbed ones that were left out, whose mean is 0

    def apply(self, rows: Rows) -> Integers:
        """Return its level codes on new rows. Unseen levels are numbered on from the known ones; empty ones have −1."""
        if not rows.n or not self.parts:
            return len(self.levels) + np.arange(rows.n)
        codes = self.groups.codes(columns := self.columns(rows))
        if self.with_empty and (unseen := codes >= len(self.levels)).any():
            return np.where(unseen & (self.with_empty.codes(columns) < len(self.with_empty.combinations[0])), -1, codes)
        return codes

    def columns(self, rows: Rows) -> list[Column]:
        """Return the value of each of its parts on some rows."""
        return [_column(part, part.replay(rows, as_levels=True)) for part in self.parts]

    def including(self, columns: Sequence[Column]) -> "Grouping":
        """Return it with the unseen levels of some `columns` after its own."""
        groups = self.groups.including(columns)
        return replace(self, groups=groups, levels=groups.labels())


def learn_grouping(name: str, parts: list[tuple[Recipe, Result]]) -> tuple[Grouping, Integers]:
    """A grouping and its level codes on the training rows."""
    groups, codes = GroupLevels.learn([_column(recipe, result) for recipe, result in parts])
    levels = groups.labels()
    if len(levels) < 2:
        raise BayesFormulaError(f"The grouping {name} has one level, {quoted(levels)}. Drop its term.")
    if not levels.is_unique:
        raise BayesFormulaError(
            f"In {name}, different groups share the label {quoted(levels[levels.duplicated()])}. "
            "Take the colons out of the levels."
        )
    return Grouping(name, tuple(recipe for recipe, _ in parts), groups, levels), codes


def _column(recipe: Recipe, result: Result) -> Column:
    return one_column(recipe.expression.label, undeclared(result))


def group_terms(bar: Bar, factors: Mapping[str, Factor], groupings: Mapping[str, Grouping]) -> Iterator[GroupTerm]:
    """The terms of one bar: itself, or for ``||`` one for each coefficient."""
    grouping = groupings[bar.grouping_name]
    layout = Layout.of(bar.terms, bar.intercept, factors)
    after = ":".join(part.expression.source for part in grouping.parts)
    sources = [source_of(term, factors) for term in bar.terms]
    lead = str(int(bar.intercept))

    def term(effects: list[str], source: str, columns: slice) -> GroupTerm:
        name = f"({' + '.join(effects)} | {grouping.name})"
        return GroupTerm(name, grouping.name, layout.names[columns], grouping.levels, source, bar, layout, columns)

    whole = f"({' + '.join([lead, *sources])} {'|' if bar.correlated else '||'} {after})"
    if bar.correlated:
        yield term([lead, *(fixed.name for fixed in layout.terms)], whole, slice(None))
        return
    # The column of one level cannot be written on its own, so with factors the source stays whole.
    separable = all(factors[label].reduced is None for label in layout.factors)
    separable &= len(layout.names) == bar.intercept + len(sources)
    if separable:
        if bar.intercept:
            yield from group_terms(Bar((), True, bar.grouping, True), factors, groupings)
        for slope in bar.terms:
            yield from group_terms(Bar((slope,), False, bar.grouping, True), factors, groupings)
        return
    for i, name in enumerate(layout.names):
        yield term(["1"] if bar.intercept and i == 0 else ["0", name], whole, slice(i, i + 1))


def refuse_shared_effects(groups: Iterable[GroupTerm]) -> None:
    """Refuse two terms that let one coefficient vary by one grouping."""
    seen: dict[tuple[str, frozenset[str], str], GroupTerm] = {}
    for term in groups:
        for name in term.coefficients:
            other = seen.setdefault((term.predictor, frozenset(term.grouping.split(":")), name), term)
            if other is not term:
                raise BayesFormulaError(
                    f"{other.name} and {term.name} both let {name} vary by {term.grouping}. Keep it in one; "
                    "(0 + x | g) is a slope without an intercept."
                )
