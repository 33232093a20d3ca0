"""Priors, families, noise models and contrasts, as the calls that a user would write. No other class is ever made."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from formulaic.transforms import contrasts

from bayesformula import families, noise, priors
from bayesformula.blocks.base import Known
from bayesformula.errors import BayesFormulaError
from bayesformula.priors.by_term import ByTerm
from bayesformula.priors.choice import TermMapping
from bayesformula.priors.informative import Distribution
from bayesformula.storage import format_1

_PUBLIC: dict[str, Any] = {
    f"{module.__name__.rpartition('.')[2]}.{name}": getattr(module, name)
    for module in (priors, families, noise)
    for name in module.__all__
    if is_dataclass(getattr(module, name))
}
CONTRASTS: dict[str, Any] = {
    f"contrasts.{name}": getattr(contrasts, f"{name}Contrasts")
    for name in ("Treatment", "SAS", "Sum", "Helmert", "Diff", "Poly", "Custom")
}
_CLASSES = _PUBLIC | CONTRASTS | format_1.CLASSES
_NAMES = {kind: name for name, kind in _CLASSES.items()}


def taken_apart(value: Any) -> tuple[str, dict[str, Any]]:
    """A kind of `values`, and the arguments of its maker. Defaults are spelled out, as they may change."""
    match value:
        case TermMapping():
            return "mapping", {"keys": [terms for terms, _ in value.entries], "values": [p for _, p in value.entries]}
        case ByTerm():  # another fit's prior
            return taken_apart(TermMapping(tuple((one.terms, one.prior) for one in value.shares if one.terms)))
        case Distribution():
            return "scipy", _scipy_apart(value)
        case Known():
            return "float", {"text": repr(float(value.value))}
        case contrasts.CustomContrasts():
            arguments = {"contrasts": value.contrasts, "names": value.contrast_names}
        case _ if type(value) in _NAMES:
            arguments = {one.name: getattr(value, one.name) for one in fields(value) if one.init and one.repr}
        case _:
            raise BayesFormulaError(
                f"The fit holds a {type(value).__name__}, which cannot be stored without code. A file takes numbers, "
                "text, dates, arrays, and the package's own priors, families and noise models. Pickle this fit instead."
            )
    return "object", {"name": _NAMES[type(value)], "arguments": arguments}


def public_object(name: str, arguments: Mapping[str, Any]) -> Any:
    if name not in _CLASSES:
        raise ValueError(f"it names {name!r}, which this version of bayesformula does not have")
    return _CLASSES[name](**arguments)


def scipy_distribution(name: str, args: list[Any], kwds: Mapping[str, Any]) -> Any:
    if (family := _scipy_family(name)) is None:
        raise ValueError(f"scipy.stats has no continuous distribution {name!r}")
    return family(*args, **kwds)


def _scipy_apart(prior: Distribution) -> dict[str, Any]:
    frozen = prior.distribution
    if type(_scipy_family(frozen.dist.name)) is not type(frozen.dist):
        raise BayesFormulaError(
            f"The prior {prior} is not one of the named distributions of scipy.stats, so it cannot be stored without "
            "code. Use one of those, or pickle this fit instead."
        )
    return {"name": frozen.dist.name, "args": list(frozen.args), "kwds": frozen.kwds}


def _scipy_family(name: str) -> Any:
    from scipy import stats  # it is slow to import

    family = vars(stats).get(name)
    return family if isinstance(family, stats.rv_continuous) else None
