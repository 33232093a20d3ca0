"""Priors that name the rows of one level of a categorical response, such as ``bus[x]``."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bayesformula.design import Spec
from bayesformula.errors import BayesFormulaError
from bayesformula.priors.base import Prior
from bayesformula.priors.by_term import ByTerm, Share
from bayesformula.priors.choice import TermMapping, term_name
from bayesformula.priors.informative import Distribution, Normal, StudentT


def placed_by_row(prior: Prior, spec: Spec, default: Prior) -> Prior:
    """Return `Prior.placed`, with a share of its own for whatever a key says of a single level."""
    own: list[Share] = []
    terms = tuple(term.name for term in spec.terms if term not in spec.smooths)
    if spec.categories and isinstance(prior, TermMapping):
        own = [_share(key, one, spec) for keys, one in prior.entries for key in keys if _split(key, spec)[0]]
        rest = [(tuple(key for key in keys if not _split(key, spec)[0]), one) for keys, one in prior.entries]
        prior = TermMapping(tuple(entry for entry in rest if entry[0]))
    elif spec.categories and isinstance(prior, Normal | StudentT):
        mappings = {name: values for name, values in vars(prior).items() if isinstance(values, Mapping)}
        for level in sorted({_split(key, spec)[0] for values in mappings.values() for key in values} - {""}):
            own.append(Share(terms, _for_level(prior, mappings, level, spec), level, whole=True, category=level))
        prior = _for_level(prior, mappings, "", spec) if own else prior
    prior = prior.placed(spec, default)
    if not own:
        return prior
    shares = prior.shares if isinstance(prior, ByTerm) else [Share(terms, prior, "the others", whole=True)]
    return ByTerm((*shares, *own))


def _split(key: str, spec: Spec) -> tuple[str, str]:
    """Return the level that a key names, if any, and the rest of the key."""
    for level in () if key in spec.names else spec.categories[1:]:
        if key.startswith(f"{level}[") and key.endswith("]"):
            return level, key[len(level) + 1 : -1]
    return "", key


def _share(key: str, prior: Prior, spec: Spec) -> Share:
    if not isinstance(prior, Normal | StudentT | Distribution):
        raise BayesFormulaError(
            f"{prior} treats all levels alike, so it cannot be the prior of {key!r} alone. Name the term without its "
            "level, or use priors.Normal, priors.StudentT or a scipy.stats distribution."
        )
    level, name = _split(key, spec)
    for term in spec.terms:
        if name in spec.names[term.columns.start : term.columns.stop] and term not in spec.smooths:
            return Share((term.name,), prior, key, category=level, column=name)
    return Share((term_name(name, spec),), prior, key, category=level)


def _for_level(prior: Any, mappings: Mapping[str, Mapping[str, float]], level: str, spec: Spec) -> Any:
    """Keep the keys of a prior's mappings that name no level, and then those that name this one."""
    changes = {}
    for name, values in mappings.items():
        entries = [(*_split(key, spec), value) for key, value in values.items()]
        changes[name] = {key: value for wanted in ("", level) for its, key, value in entries if its == wanted}
    return replace(prior, **changes)
