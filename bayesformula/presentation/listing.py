"""Which rows a table of parameters lists, and under which names: ``keep=``, ``drop=`` and ``rename=``."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from bayesformula.analysis.effects.answer import label_text
from bayesformula.analysis.effects.reference_grid import listed
from bayesformula.analysis.estimates import row_names
from bayesformula.blocks.base import prefixed, unprefixed
from bayesformula.design import Spec, Term
from bayesformula.errors import BayesFormulaError, quoted, suggestion
from bayesformula.posterior import Posterior
from bayesformula.presentation.footnotes import in_words
from bayesformula.presentation.tables import Row, Summary

Chosen: TypeAlias = str | Sequence[str] | None
Renaming: TypeAlias = Mapping[Any, object] | None
#: The pieces of a label that belongs to no parameter, such as ``("Clusters", ": ", "state")``.
Label: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    """Which rows of coefficients, other parameters and terms are shown, and under which labels."""

    hidden: frozenset[str]
    labels: Mapping[str, str]
    notes: list[str]  # what is left out

    @classmethod
    def of(
        cls,
        fits: Sequence[Posterior],
        keep: Chosen,
        drop: Chosen,
        rename: Renaming,
        answers: Sequence[Label] = (),
        facts: Collection[Label] = (),
    ) -> "Listing":
        """Read the choices, for a table of some fits' parameters that may also have rows of `answers` and `facts`.

        `keep` hides only coefficients and answers. Any piece of its label stands for an answer, and its heading for a
        fact, which so stays when the coefficients of its factor are dropped.
        """
        rows = {row: {row, unprefixed(row, fit.model.spec.categories)[1]} for fit in fits for row in row_names(fit)}
        rows |= {"".join(label): {"".join(label), *label} for label in answers}
        every = {"".join(label): {"".join(label), label[0]} for label in facts} | rows
        hidden = _named(fits, every, drop, "drop")
        if keep is not None:
            coefficients = (name for fit in fits for name in fit.model.names[: fit.model.main_width])
            hidden |= {*coefficients, *map("".join, answers)} - _named(fits, every, keep, "keep")
        if hidden and hidden.issuperset(rows):
            raise BayesFormulaError("keep and drop leave no row to show. Keep at least one.")
        terms = [(term.name, rows_of(fit.model.spec, term)) for fit in fits for term in fit.model.terms]
        left_out = dict.fromkeys(name for name, own in terms if own <= hidden)
        alone = hidden.difference(*(own for _, own in terms if own <= hidden))
        labels = _labels(fits, rename, [*answers, *facts])
        omitted = [labels.get(name, name) for name in (*(name for name in rows if name in alone), *left_out)]
        notes = [f"Estimated but not shown: {in_words(quoted(omitted, 20))}."] if omitted else []
        return cls(frozenset([*hidden, *left_out]), labels, notes)

    def rows(self, rows: Iterable[Row]) -> list[Row]:
        """A row that continues another follows it, and a rule moves to the next row that is shown."""
        shown: list[Row] = []
        ruled = False
        name = ""
        for row in rows:
            name = name if row.continues else row.label
            ruled = ruled or row.ruled
            if name not in self.hidden:
                shown.append(self._renamed(row, name)._replace(ruled=ruled and bool(shown)))
                ruled = False
        return shown

    def applied(self, summary: Summary) -> Summary:
        """Apply the listing to each table of a summary. A table that keeps no row goes."""
        tables = [replace(table, rows=rows) for table in summary.tables if (rows := self.rows(table.rows))]
        return replace(summary, tables=tables, notes=[*self.notes, *summary.notes])

    def _renamed(self, row: Row, name: str) -> Row:
        label = self.labels.get(name, name) + row.label.removeprefix(name)
        return row._replace(label=label, parts=[self._renamed(part, name) for part in row.parts])


def rows_of(spec: Spec, term: Term) -> set[str]:
    """Return the names of a term's coefficients, in all the categories."""
    return set(spec.rows_of(spec.columns_named(term)))


def fixed_term(spec: Spec, name: str) -> Term | None:
    """Return the fixed term that a name stands for, however it is spelled, or None."""
    with suppress(BayesFormulaError):
        if isinstance(term := spec.term(name, spec.stated_further), Term):
            return term
    return None


def new_names(rename: Renaming, known: Collection[str], fits: Sequence[Posterior] = ()) -> dict[str, str]:
    """Return ``rename=`` as text. Each of its keys must be `known`, or spell a term of one of the fits."""
    if not isinstance(rename, Mapping | None):
        raise BayesFormulaError(f"rename must map names to new ones, as in rename={{'x': 'Dose'}}, not {rename!r}.")
    names = {label_text(old): str(new) for old, new in (rename or {}).items()}
    for old in names:
        if old not in known and not any(fixed_term(fit.model.spec, old) for fit in fits):
            raise _unknown(fits, known, "rename", old)
    return names


def _unknown(fits: Sequence[Posterior], rows: Iterable[str], argument: str, name: str) -> BayesFormulaError:
    known = [*(term.name for fit in fits for term in fit.model.terms), *rows]
    return BayesFormulaError(f"{argument} names {name!r}, which the table lacks. {suggestion(name, known)}")


def _named(fits: Sequence[Posterior], rows: Mapping[str, set[str]], chosen: Chosen, argument: str) -> set[str]:
    """Return the rows that some names stand for. `rows` has each one's names, and a term names its coefficients."""
    found = set()
    for name in map(label_text, [] if chosen is None else listed(chosen)):
        own = {row for row, names in rows.items() if name in names}
        for spec in (fit.model.spec for fit in fits):
            if term := fixed_term(spec, name):
                own |= rows_of(spec, term)
        if not own:
            raise _unknown(fits, rows, argument, name)
        found |= own
    return found


def _labels(fits: Sequence[Posterior], rename: Renaming, others: Sequence[Label]) -> dict[str, str]:
    """A new name for a factor or for one of its columns also shows in its interactions, in every formula."""
    if rename is None:
        return {}
    known = [name for fit in fits for name in (*row_names(fit), *fit.model.spec.layout.factors)]
    given = new_names(rename, [*known, *(name for label in others for name in (*label, "".join(label)))], fits)
    labels = {"".join(label): "".join(given.get(piece, piece) for piece in label) for label in others}
    for whole, mark in ((fit.model.spec, mark) for fit in fits for mark in ("", *fit.model.spec.stated_further)):
        spec = whole.of_predictor(mark)
        names = {term.name: new for key, new in given.items() if (term := fixed_term(spec, key))} | given
        for term in spec.terms:
            product_name = ":".join(names.get(one, one) for one in term.factors)
            labels[prefixed(mark, term.name)] = prefixed(mark, names.get(term.name, product_name))
        for columns, product in spec.layout.products:
            parts = [[_part(name, label, names) for name in coding.names] for label, coding in product]
            joined = (":".join(reversed(backwards)) for backwards in itertools.product(*reversed(parts)))
            new = [prefixed(mark, names.get(*pair)) for pair in zip(spec.names[columns], joined, strict=True)]
            old = [prefixed(mark, name) for name in spec.names[columns]]
            labels |= dict(zip(spec.rows_of(old), spec.rows_of(new), strict=True))
    return labels | given


def _part(name: str, factor: str, names: Mapping[str, str]) -> str:
    if name in names or factor not in names:
        return names.get(name, name)
    return names[factor] + name.removeprefix(factor)
