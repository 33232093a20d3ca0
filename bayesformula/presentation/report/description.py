"""The model in words and symbols. Priors and noise models describe themselves, through their docstrings."""

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from bayesformula import priors
from bayesformula.errors import quoted
from bayesformula.model import Model
from bayesformula.presentation import summary

_MOST_LISTED = 60


class Part(NamedTuple):
    """One part of the model: as the package writes it, and in sentences."""

    name: str
    code: list[str]
    words: list[str]


def parts(model: Model) -> Iterator[Part]:
    bound, flat = model.bound, model.bound.flat_names
    some_flat = (
        [f"Flat: {quoted(flat, 12)}."] if 0 < len(flat) < len(model.spec.names) and flat != ("Intercept",) else []
    )
    yield Part("Coefficients β", [str(model.prior)], [*explained(model.prior), *some_flat])
    yield _errors(model)
    if bound.sigma.known:
        yield Part("Error scale σ", [], [f"Known: σ = {bound.sigma.known:g}."])
    else:
        public = hasattr(priors, type(bound.sigma).__name__)
        yield Part("Error scale σ", [str(bound.sigma)] * public, [_opening(type(bound.sigma))])
    if model.spec.groups:
        words = f"Normal about zero, and independent between the levels of {summary.groupings(model)}."
        yield Part("Group effects u", list(summary.group_priors(model)), [words])


def columns(model: Model) -> dict[str, str]:
    """The columns that the right side reads: those taken as numbers together, then each that has levels."""
    variables = model.spec.variables
    numeric = [name for name, levels in variables.items() if levels is None]
    return ({"Numeric": _listed(numeric, _MOST_LISTED)} if numeric else {}) | {
        f"Levels of {name}": _listed(levels, 12) for name, levels in variables.items() if levels is not None
    }


def _listed(items: Sequence[object], most: int) -> str:
    return ", ".join(map(str, items[:most])) + f" and {len(items) - most:,} more" * (len(items) > most)


def _errors(model: Model) -> Part:
    words = [sentence for noise in model.noise for sentence in explained(noise)]
    if model.design.weighted:
        words.append("Each row’s variance is divided by its weight w.")
    if not model.noise:
        words.insert(0, f"Independent and normal: ε ~ N(0, σ²{'/w' * model.design.weighted}).")
    return Part("Errors ε", list(map(str, model.noise)), words)


def explained(described: Any) -> Iterator[str]:
    """Its opening line, that of any prior which it builds on, and what its repr leaves out."""
    yield _opening(type(described))
    for name in re.findall(r"`([A-Z]\w+)`", _docstring(type(described)).partition("\n")[0]):
        if hasattr(priors, name):
            yield f"{name} is {_opening(getattr(priors, name))}"
    for field in fields(described):
        if field.name != "sigma" and (text := _setting(described, field.name)):
            yield f"{field.name}: {text}"


def _setting(described: object, name: str) -> str:
    value = getattr(described, name)
    if value is None or value is True:
        entry = re.search(rf"^{name} : .*\n((?:    .*\n?)+)", _docstring(type(described)), re.MULTILINE)
        start = "By default" if value is None else "^"
        sentence = entry and re.search(rf"{start}.*?\.(?= |$)", " ".join(entry[1].split()))
        return sentence[0].replace("`", "") if sentence else ""
    if f"{name}=<" not in repr(described) or np.ndim(value) > 1 or len(value) > _MOST_LISTED:
        return ""
    items = (f"{key} = {item}" for key, item in value.items()) if hasattr(value, "items") else map(str, value)
    return f"{', '.join(items)}."


def _opening(kind: type) -> str:
    return " ".join(_docstring(kind).partition("\n\n")[0].split()).replace("`", "")


def _docstring(kind: type) -> str:
    return inspect.cleandoc(kind.__doc__ or "")
