"""Find a model's term from the text that a user gives for it."""

import re
from collections.abc import Mapping, Sequence

from bayesformula.design.factors import Factor, source_of
from bayesformula.design.formula import STRING
from bayesformula.design.groups import GroupTerm
from bayesformula.design.layout import Term


def terms_named(text: str, terms: Sequence[Term | GroupTerm], factors: Mapping[str, Factor]) -> list[Term | GroupTerm]:
    """The terms that match in the strictest way in which any does."""
    tight = _squeezed(text)
    for matches in (
        lambda term: term.name == text,
        lambda term: _spells(tight, term, factors),
        lambda term: isinstance(term, Term) and _names_columns(tight, term, factors),
        lambda term: isinstance(term, GroupTerm) and _parts(term.label) == _parts(tight),
    ):
        if found := list(filter(matches, terms)):
            return found
    return []


def _spells(text: str, term: Term | GroupTerm, factors: Mapping[str, Factor]) -> bool:
    if isinstance(term, GroupTerm):
        name = _squeezed(term.name)
        if term.predictor and text.startswith(f"{term.predictor}["):
            text, name = (one[len(term.predictor) + 1 : -1] for one in (text, name))
        return "|" in text and _bar(text) == _bar(name)
    return _parts(text) in (_parts(term.name), _parts(source_of(term.factors, factors)))


def _names_columns(text: str, term: Term, factors: Mapping[str, Factor]) -> bool:
    """Whether they agree once ``C()`` and its kin are taken off both."""
    bare = [re.sub(r"^(?:C|factor|as\.factor)\(([^(),]*)\)$", r"\1", part) for part in _parts(text)]
    expressions = (factors[label].recipe.expression for label in term.factors)
    return sorted(bare) == sorted(_squeezed(one.subject or one.label) for one in expressions)


def _squeezed(text: str) -> str:
    """Text without the differences of spacing and quoting that do not change a term."""
    tight = re.sub(rf"({STRING})|[\s`]+", lambda match: match[1] or "", text)
    return tight.replace('"', "'").replace("**", "^")


def _parts(text: str) -> list[str]:
    return sorted(_squeezed(text).split(":"))


def _bar(text: str) -> tuple[set[str], list[str]]:
    """A group term's effects and grouping, so that ``x|g`` equals ``(1+x|g)``."""
    effects, _, grouping = (text[1:-1] if text.startswith("(") else text).rpartition("|")
    return set(effects.replace("-1", "+0").split("+")) - {"1", ""}, _parts(grouping)
