"""Priors whose keys name the rows of a further formula or of one category, such as ``zero[x]`` and ``bus[x]``."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from bayesformula.blocks.base import prefixed, unprefixed
from bayesformula.design import Spec
from bayesformula.errors import BayesFormulaError
from bayesformula.priors.base import Prior
from bayesformula.priors.by_term import ByTerm, Share
from bayesformula.priors.choice import TermMapping, term_name
from bayesformula.priors.defaults import Weak
from bayesformula.priors.informative import Distribution, Normal, StudentT
from bayesformula.priors.smooths import beside_smooths


def keys_of(prior: Prior) -> set[str]:
    """Return the keys of a mapping of priors, or of the mappings in one prior's arguments."""
    if isinstance(prior, TermMapping):
        return {key for keys, _ in prior.entries for key in keys}
    return {key for values in vars(prior).values() if isinstance(values, Mapping) for key in values}


def by_prefix(prior: Prior, spec: Spec, prefixes: Collection[str]) -> dict[str, Prior]:
    """Return what a prior says of the main formula, under ``""``, and of each prefix that its keys name, without it."""

    def split(key: str) -> tuple[str, str]:
        prefix, rest = unprefixed(key, () if key in spec.names else prefixes)
        if prefix in spec.stated_further and rest not in spec.further[prefix].layout.names:
            rest = rest if rest == "*" else unprefixed(term_name(key, spec, prefixes), prefixes)[1]
        return prefix, rest

    def keyed(one: Any) -> dict[str, list[tuple[str, str, float]]]:
        arguments = vars(one).items() if isinstance(one, Normal | StudentT) else ()
        return {name: [(*split(k), v) for k, v in by.items()] for name, by in arguments if isinstance(by, Mapping)}

    def keeping(one: Any, *wanted: str) -> Any:
        changes = {name: {k: v for p in wanted for its, k, v in by if its == p} for name, by in keyed(one).items()}
        return replace(one, **changes) if changes else one

    if isinstance(prior, TermMapping):
        entries: dict[str, list[tuple[tuple[str, ...], Prior]]] = {}
        for keys, one in prior.entries:
            for prefix in dict.fromkeys(its for its, _ in map(split, keys)):
                own = tuple(rest for its, rest in map(split, keys) if its == prefix)
                entries.setdefault(prefix, []).append((own, keeping(one, "", prefix) if prefix else one))
        return {prefix: TermMapping(tuple(own)) for prefix, own in entries.items()}
    if not (named := sorted({its for by in keyed(prior).values() for its, _, _ in by} - {""})):
        return {"": prior}
    inherited = [""] if spec.categories else []  # a plain key speaks of every category
    return {prefix: keeping(prior, *inherited, prefix) for prefix in ("", *named)}


def placed_in_main(prior: Prior, spec: Spec, default: Prior) -> Prior:
    """Return `Prior.placed`, with a share of its own for whatever a key says of a single category."""
    parts = by_prefix(prior, spec, spec.categories[1:]) if spec.categories else {"": prior}
    main = parts.pop("", default)
    own = []
    for level, one in parts.items():
        if isinstance(one, TermMapping):
            own += [_share(level, key, its, spec) for keys, its in one.entries for key in keys]
        else:
            own.append(Share(_plain_terms(spec), one, level, whole=True, replaces=level))
    return _placed(main, own, spec, default)


def placed_in_further(prior: Prior, name: str, spec: Spec, default: Prior) -> Prior:
    """Do the same in a further formula's own `spec`, where a key may name one of the columns of a term."""
    own = []
    if isinstance(prior, TermMapping):
        columns = {spec.names[j] for term in spec.terms if len(term.columns) > 1 for j in term.columns}
        own = [_share(name, key, one, spec) for keys, one in prior.entries for key in keys if key in columns]
        rest = [(tuple(key for key in keys if key not in columns), one) for keys, one in prior.entries]
        prior = TermMapping(tuple(entry for entry in rest if entry[0]))
    # A test needs a vague prior for what its models share, also where the default is not one.
    return _placed(prior.placed(spec, default), own, spec, default).placed(spec, Weak())


def _placed(prior: Prior, own: list[Share], spec: Spec, default: Prior) -> Prior:
    prior = prior.placed(spec, default)
    if own:
        others = Share(_plain_terms(spec), prior, "the others", whole=True)
        prior = ByTerm((*(prior.shares if isinstance(prior, ByTerm) else [others]), *own))
    return beside_smooths(prior, spec, default)


def _plain_terms(spec: Spec) -> tuple[str, ...]:
    return tuple(term.name for term in spec.terms if term not in spec.smooths)


def _share(prefix: str, key: str, prior: Prior, spec: Spec) -> Share:
    row = prefixed(prefix, key)
    if not isinstance(prior, Normal | StudentT | Distribution):
        raise BayesFormulaError(
            f"{prior} treats all levels alike, so it cannot be the prior of {row!r} alone. Name the term without its "
            "level, or use priors.Normal, priors.StudentT or a scipy.stats distribution."
        )
    for term in spec.terms:
        if key in spec.names[term.columns.start : term.columns.stop] and term not in spec.smooths:
            return Share((term.name,), prior, row, replaces=prefix, column=key)
    return Share(_plain_terms(spec) if key == "*" else (term_name(key, spec),), prior, row, replaces=prefix)
