"""Which rows a table of parameters lists, and under which names: ``keep=``, ``drop=`` and ``rename=``."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

from bayesformula.analysis.effects.reference_grid import listed
from bayesformula.analysis.estimates import row_names
from bayesformula.design import Spec, Term
from bayesformula.errors import BayesFormulaError, quoted, suggestion
from bayesformula.posterior import Posterior
from bayesformula.presentation.tables import Row, Summary

Chosen: TypeAlias = str | Sequence[str] | None
Renaming: TypeAlias = Mapping[str, object] | None


@dataclass(frozen=True)
class Listing:
    """Which rows of coefficients, other parameters and terms are shown, and under which labels."""

    hidden: frozenset[str]
    labels: Mapping[str, str]
    notes: list[str]  # what is left out

    @classmethod
    def of(cls, fits: Sequence[Posterior], keep: Chosen, drop: Chosen, rename: Renaming) -> "Listing":
        """A name must mean something in one of the fits. `keep` hides only coefficients."""
        hidden = _named(fits, drop, "drop")
        if keep is not None:
            hidden |= {name for fit in fits for name in fit.model.spec.names} - _named(fits, keep, "keep")
        rows = dict.fromkeys(name for fit in fits for name in row_names(fit))
        if hidden and hidden.issuperset(rows):
            raise BayesFormulaError("keep and drop leave no row to show. Keep at least one.")
        left_out: dict[str, None] = {}
        covered = set()
        for spec in (fit.model.spec for fit in fits):
            for term in spec.terms:
                if hidden.issuperset(own := [spec.names[j] for j in term.columns]):
                    left_out[term.name] = None
                    covered.update(own)
        omitted = [*(name for name in rows if name in hidden - covered), *left_out]
        notes = [f"In the model, but left out of the table: {quoted(omitted, 20)}."] if omitted else []
        return cls(frozenset([*hidden, *left_out]), _labels(fits, rename), notes)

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


def fixed_term(spec: Spec, name: str) -> Term | None:
    """Return the fixed term that a name stands for, however it is spelled, or None."""
    with suppress(BayesFormulaError):
        if isinstance(term := spec.term(name), Term):
            return term
    return None


def _unknown(fits: Sequence[Posterior], argument: str, name: str) -> BayesFormulaError:
    known = [one for fit in fits for one in (*(term.name for term in fit.model.spec.terms), *row_names(fit))]
    return BayesFormulaError(
        f"{argument} names {name!r}, which is no term or row of the table. {suggestion(name, known)}"
    )


def _named(fits: Sequence[Posterior], chosen: Chosen, argument: str) -> set[str]:
    """The rows that some names stand for. A term stands for its coefficients."""
    rows = {name for fit in fits for name in row_names(fit)}
    found = set()
    for name in map(str, [] if chosen is None else listed(chosen)):
        own = rows & {name}
        for spec in (fit.model.spec for fit in fits):
            if term := fixed_term(spec, name):
                own.update(spec.names[j] for j in term.columns)
        if not own:
            raise _unknown(fits, argument, name)
        found |= own
    return found


def _labels(fits: Sequence[Posterior], rename: Renaming) -> dict[str, str]:
    """A new name for a factor or for one of its columns also shows in the interactions that hold it."""
    if not isinstance(rename, Mapping | None):
        raise BayesFormulaError(f"rename must map names to new ones, as in rename={{'x': 'Dose'}}, not {rename!r}.")
    if not rename:
        return {}
    given = {str(old): str(new) for old, new in rename.items()}
    known = {name for fit in fits for name in row_names(fit)}
    labels: dict[str, str] = {}
    for spec in (fit.model.spec for fit in fits):
        terms = {old: term.name for old in given if (term := fixed_term(spec, old))}
        names = {name: given[old] for old, name in terms.items()} | given
        known |= {*terms, *spec.layout.factors}
        labels |= {t.name: names.get(t.name, ":".join(names.get(one, one) for one in t.factors)) for t in spec.terms}
        for columns, product in spec.layout.products:
            parts = [[_part(name, label, names) for name in coding.names] for label, coding in product]
            joined = (":".join(reversed(backwards)) for backwards in itertools.product(*reversed(parts)))
            labels |= {old: names.get(old, new) for old, new in zip(spec.names[columns], joined, strict=True)}
    for name in given:
        if name not in known:
            raise _unknown(fits, "rename", name)
    return labels | given


def _part(name: str, factor: str, names: Mapping[str, str]) -> str:
    if name in names or factor not in names:
        return names.get(name, name)
    return names[factor] + name.removeprefix(factor)
