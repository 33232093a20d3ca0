"""Learn a spec from the training rows: the only step that looks at all of them together."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from bayesformula.design.batches import Batches, not_on_partitions
from bayesformula.design.columns import Column
from bayesformula.design.evaluation import Result
from bayesformula.design.expressions import Expression
from bayesformula.design.factors import Factor, Grouping, Recipe, learn_factor, learn_grouping, learn_number
from bayesformula.design.formula import Bar, Factors, Formula
from bayesformula.design.layout import Layout
from bayesformula.design.levels import find_levels
from bayesformula.design.partitioned.survey import survey
from bayesformula.design.spec import GroupTerm, Spec
from bayesformula.design.text import refuse_stray_spaces
from bayesformula.errors import BayesFormulaError, quoted


@dataclass(frozen=True)
class Draft:
    """A formula that has been read against a table's names, but has learned nothing from its rows."""

    text: str
    formula: Formula
    sides: Mapping[str, Sequence[Factors]]
    expressions: Mapping[str, Expression]
    noise_columns: tuple[str, ...]
    weights_column: str | None
    data_columns: tuple[str, ...]

    @property
    def numbers(self) -> list[str]:
        """The labels of the response and the offsets."""
        assert self.formula.response is not None
        return [self.formula.response, *self.formula.offsets]

    @property
    def factors(self) -> list[str]:
        """The labels of all that makes columns."""
        beside = (label for terms in self.sides.values() for term in terms for label in term)
        return list(dict.fromkeys([*self.formula.factors(), *beside]))


def learn_spec(
    draft: Draft, batches: Batches, earlier: Spec | None = None, *, same_rows: bool = False
) -> tuple[Spec, Batches]:
    """The spec of a formula, and the rows; any that are in memory have its factors evaluated.

    Transforms keep the state that they have in an `earlier` spec. If that was learned from the `same_rows`,
    its factors are reused as they stand.
    """
    formula = draft.formula
    if formula.bars and not batches.in_memory:
        grouping = ":".join(formula.bars[0].grouping)
        raise not_on_partitions(f"The group term for {grouping}", f"Write it as a fixed factor, C({grouping}).")
    recipes = {recipe.expression.label: recipe for recipe in earlier.recipes()} if earlier else {}
    numbers, factors, groupings = (
        dict(getattr(earlier, part)) if same_rows else {} for part in ("numbers", "factors", "groupings")
    )
    new_numbers = [label for label in draft.numbers if label not in numbers]
    new_factors = [label for label in draft.factors if label not in factors]
    surveyed: Mapping[str, tuple[Recipe, Result]] = {}
    if batches.in_memory:
        rows = batches.whole
        columns, levels = rows.columns, {}
    else:
        states = {label: recipe.state for label, recipe in recipes.items()}
        wanted = [draft.expressions[label] for label in (*new_numbers, *new_factors)]
        columns, surveyed = survey(batches, wanted, states)
        rows, levels = (batches.parts[0].emptied(), dict(earlier.column_levels if earlier and same_rows else {}))
    values, codes = (dict(rows.values), dict(rows.codes)) if same_rows else ({}, {})

    def evaluated(label: str) -> tuple[Recipe, Result]:
        return surveyed.get(label) or Recipe.learn(draft.expressions[label], rows, recipes.get(label))

    for label in new_numbers:
        numbers[label], values[label] = learn_number(*evaluated(label))
    for label in new_factors:
        factors[label], values[label] = learn_factor(*evaluated(label), lambda: batches.counts.n)
    for bar in formula.bars:
        if (name := ":".join(bar.grouping)) not in groupings:
            groupings[name], codes[name] = learn_grouping(name, [evaluated(label) for label in bar.grouping])

    layout = Layout.of(formula.terms, formula.intercept, factors)
    groups = [term for bar in formula.bars for term in _group_terms(bar, factors, groupings)]
    _refuse_repeats(layout, groups)
    spec = Spec(
        formula=draft.text,
        response=draft.numbers[0],
        layout=layout,
        groups=tuple(groups),
        offsets=formula.offsets,
        sides={side: Layout.of(terms, True, factors) for side, terms in draft.sides.items()},
        noise_columns=draft.noise_columns,
        weights_column=draft.weights_column,
        data_columns=draft.data_columns,
        numbers=numbers,
        factors=factors,
        groupings=groupings,
        column_levels=levels | _column_levels(factors.values(), groupings.values(), columns),
    )
    return spec, Batches((replace(rows, values=values, codes=codes),)) if batches.in_memory else batches


def _group_terms(bar: Bar, factors: Mapping[str, Factor], groupings: Mapping[str, Grouping]) -> Iterator[GroupTerm]:
    grouping, layout = groupings[":".join(bar.grouping)], Layout.of(bar.terms, bar.intercept, factors)
    after = ":".join(part.expression.source for part in grouping.parts)
    sources = [":".join(factors[label].recipe.expression.source for label in term) for term in bar.terms]
    lead = str(int(bar.intercept))

    def term(effects: list[str], source: str, bar: Bar, columns: slice) -> GroupTerm:
        name = f"({' + '.join(effects)} | {grouping.name})"
        return GroupTerm(name, grouping.name, layout.names[columns], grouping.levels, source, bar, layout, columns)

    whole = f"({' + '.join([lead, *sources])} {'|' if bar.correlated else '||'} {after})"
    if bar.correlated:
        yield term([lead, *(fixed.name for fixed in layout.terms)], whole, bar, slice(None))
        return
    # The column of one level cannot be written on its own, so with factors the source stays whole.
    separable = all(factors[label].reduced is None for label in layout.factors)
    separable &= len(layout.names) == bar.intercept + len(sources)
    if separable:
        pieces = [((), True)] * bar.intercept + [((slope,), False) for slope in bar.terms]
        for terms, intercept in pieces:
            yield from _group_terms(Bar(terms, intercept, bar.grouping, True), factors, groupings)
        return
    for i, name in enumerate(layout.names):
        yield term(["1"] if bar.intercept and i == 0 else ["0", name], whole, bar, slice(i, i + 1))


def _refuse_repeats(layout: Layout, groups: list[GroupTerm]) -> None:
    for names in (layout.names, [term.name for term in layout.terms]):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise BayesFormulaError(f"Two coefficients would be called {quoted(repeated)}. Rename a column.")
    seen: dict[tuple[frozenset[str], str], GroupTerm] = {}
    for term in groups:
        for name in term.coefficients:
            other = seen.setdefault((frozenset(term.grouping.split(":")), name), term)
            if other is not term:
                raise BayesFormulaError(
                    f"{other.name} and {term.name} both let {name} vary by {term.grouping}. Keep it in one; "
                    "(0 + x | g) is a slope without an intercept."
                )


def _column_levels(
    factors: Iterable[Factor], groupings: Iterable[Grouping], columns: Mapping[str, Column]
) -> dict[str, pd.Index]:
    """The levels of each data column that acts as a factor, in the order that the model gives them."""
    levels: dict[str, pd.Index] = {}
    inside = []
    for factor in factors:
        subject = factor.recipe.expression.subject
        if subject is not None and factor.levels is not None:
            levels.setdefault(subject, factor.levels)
        inside += [name for name, like in factor.recipe.inputs.items() if like.kind not in ("number", "time")]
    for grouping in groupings:
        subjects = [part.expression.subject for part in grouping.parts]
        if len(subjects) == 1 and subjects[0] is not None:
            levels.setdefault(subjects[0], grouping.levels)
        inside += [subject for subject in subjects if subject is not None]
    for name in inside:
        if name not in levels and name in columns:
            levels[name] = find_levels(columns[name])[1]
            refuse_stray_spaces(name, levels[name].tolist())
    return levels
