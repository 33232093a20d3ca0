"""Values as JSON and arrays. Whatever JSON lacks becomes an object whose key ``"$"`` names its kind.

Priors, families, noise models and contrasts become the calls that a user would write. No other class is ever made.
"""

import datetime
import math
import zoneinfo
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts

from bayesformula import families, noise, priors
from bayesformula.arguments import made_with
from bayesformula.blocks.base import Known
from bayesformula.design.functions import Vector
from bayesformula.errors import BayesFormulaError
from bayesformula.printing import is_from_scipy, scipy_call
from bayesformula.priors.by_term import ByTerm
from bayesformula.priors.choice import TermMapping
from bayesformula.priors.from_scipy import ScaleDensity
from bayesformula.priors.informative import Distribution
from bayesformula.storage import format_1

KIND = "$"
_MASKED = [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)] + ["Float32", "Float64", "boolean"]
_DTYPES = ("object", "str", "string", *_MASKED)  # of an index that is stored as a list; any other is inferred
# The input rows may be far more than those that were used and stored. A range that numbers them is never written out.
_ROW_NUMBERS = ("data", "rows", "index")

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


@dataclass
class Encoder:
    """It collects the arrays that it meets, by the names of their files."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    _names: dict[int, str] = field(default_factory=dict)

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            value = value.item()
        if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if type(value) is list:
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping) and all(isinstance(key, str) and key != KIND for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            name = self._names.setdefault(id(value), f"arrays/{len(self._names)}.npy")
            self.arrays[name] = value
            return {KIND: "array", "file": name}
        kind, parts = _taken_apart(value)
        return {KIND: kind, **self.encode(parts)}


@dataclass
class Decoder:
    """It calls only the makers that are listed here, whatever the file says.

    A few bytes can stand for a long range, or for one more copy of an array. So it adds up the numbers that it hands
    out, and refuses more than its `allowance`.
    """

    array: Callable[[str], np.ndarray]
    allowance: int

    def decode(self, value: Any, place: tuple[str, ...] = ()) -> Any:
        """The value that some JSON stands for. Its `place` lists the keys that lead to it."""
        if isinstance(value, list):
            return [self.decode(item, place) for item in value]
        if not isinstance(value, dict):
            return value
        if place == _ROW_NUMBERS and value.keys() == {KIND, "values", "name"} and value["values"][KIND] == "range":
            ends = (value["values"][end] for end in ("start", "stop", "step"))
            return pd.RangeIndex(*ends, name=self.decode(value["name"]))
        parts = {key: self.decode(item, (*place, key)) for key, item in value.items() if key != KIND}
        if KIND not in value:
            return parts
        if value[KIND] == "array":
            array = self.array(parts["file"])
            self._spend(max(array.size, *array.shape, 0))
            return array
        if value[KIND] not in _MAKERS:
            raise ValueError(f"it holds a value of the unknown kind {value[KIND]!r}")
        made = _MAKERS[value[KIND]](**parts)
        if isinstance(made, range):
            self._spend(len(made))
        return made

    def _spend(self, numbers: int) -> None:
        self.allowance -= numbers
        if self.allowance < 0:
            raise ValueError("its ranges and arrays stand for far more numbers than it holds")


def _taken_apart(value: Any) -> tuple[str, dict[str, Any]]:
    """A kind, and the arguments of its maker."""
    if value is pd.NA or value is pd.NaT:
        return "missing", {"time": value is pd.NaT}
    match value:
        case float():
            return "float", {"text": str(value)}
        case Decimal():
            return "decimal", {"text": str(value)}
        case UUID():
            return "uuid", {"text": str(value)}
        case bytes():
            return "bytes", {"hexadecimal": value.hex()}
        case Vector():
            return "vector", {"items": list(value)}
        case tuple():
            return "tuple", {"items": list(value)}
        case range():
            return "range", {"start": value.start, "stop": value.stop, "step": value.step}
        case Mapping():
            return "mapping", {"keys": list(value), "values": list(value.values())}
        case datetime.datetime() | datetime.timedelta() | np.datetime64() | np.timedelta64() | pd.Period():
            return "element", {"of": pd.Index([value])}
        case pd.Interval():
            return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
        case datetime.date():
            return "date", {"text": value.isoformat()}
        case datetime.time():
            return "time", {"text": value.isoformat()}
        case datetime.tzinfo():
            return "zone", _zone_apart(value)
        case np.ndarray():
            return "labels", {"values": pd.Index(value.ravel(), tupleize_cols=False), "shape": list(value.shape)}
        case pd.Series():
            return "series", {"values": value.to_numpy(), "index": value.index}
        case pd.DataFrame():
            return "frame", {"values": value.to_numpy(), "index": value.index, "columns": value.columns}
        case pd.MultiIndex():
            return "multi-index", {"levels": list(value.levels), "codes": list(value.codes), "names": list(value.names)}
        case pd.Index():
            kind, parts = _index_apart(value)
            return kind, {**parts, "name": value.name}
    return _object_apart(value)


def _index_apart(index: pd.Index) -> tuple[str, dict[str, Any]]:
    match index:
        case pd.RangeIndex():
            return "index", {"values": range(index.start, index.stop, index.step)}
        case pd.CategoricalIndex():
            return "categories", {"codes": index.codes, "categories": index.categories, "ordered": bool(index.ordered)}
        case pd.DatetimeIndex():
            return "times", {"ticks": index.asi8, "unit": index.unit, "zone": index.tz, "regular": bool(index.freq)}
        case pd.TimedeltaIndex():
            return "durations", {"ticks": index.asi8, "unit": index.unit}
        case pd.PeriodIndex():
            return "periods", {"ordinals": index.asi8, "frequency": index.freqstr}
        case pd.IntervalIndex():
            return "intervals", {"left": index.left, "right": index.right, "closed": index.closed}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        return "index", {"values": index.to_numpy()}
    return "index", {"values": index.tolist(), "dtype": str(index.dtype)}


def _zone_apart(zone: datetime.tzinfo) -> dict[str, Any]:
    """Return a zone's name in the IANA database, which zoneinfo, pytz and dateutil each keep, or its fixed offset."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return {"name": name}
    if (offset := zone.utcoffset(None)) is not None:
        return {"offset": offset.total_seconds()}
    name = getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    if name not in zoneinfo.available_timezones():
        raise BayesFormulaError(f"The time zone {zone} cannot be stored. Convert to a named one, with dt.tz_convert.")
    return {"name": name}


def _zone(name: str | None = None, offset: float = 0.0) -> datetime.tzinfo:
    """zoneinfo vouches for the name, and pandas gives the zone that it would give a user."""
    if name is None:
        return datetime.timezone(datetime.timedelta(seconds=offset))
    zone: datetime.tzinfo = pd.DatetimeTZDtype(tz=zoneinfo.ZoneInfo(name).key).tz
    return zone


def _index(values: Any, name: Any, dtype: str | None = None) -> pd.Index:
    return pd.Index(values, dtype if dtype in _DTYPES else None, name=name, tupleize_cols=False)


def _times(ticks: np.ndarray, unit: str, zone: datetime.tzinfo | None, regular: bool, name: Any) -> pd.Index:
    """Ticks count from 1970, in UTC if there is a zone."""
    times = pd.DatetimeIndex(_required(ticks, np.ndarray).astype(f"M8[{unit}]"))
    if zone is not None:
        times = times.tz_localize("UTC").tz_convert(_required(zone, datetime.tzinfo))
    return pd.DatetimeIndex(times, freq="infer" if regular else None, name=name)


def _required(value: Any, kind: type) -> Any:
    """pandas would take text for the path of a time zone to open, and repeat one value to fill a long index."""
    if not isinstance(value, kind):
        raise ValueError(f"it has a {type(value).__name__} in the place of a {kind.__name__}")
    return value


def _object_apart(value: Any) -> tuple[str, dict[str, Any]]:
    """Return a public object's kind, and its maker's arguments. Defaults are spelled out, as they may change."""
    match value:
        case TermMapping():
            return "mapping", {"keys": [terms for terms, _ in value.entries], "values": [p for _, p in value.entries]}
        case ByTerm():  # another fit's prior
            return _object_apart(TermMapping(tuple((one.terms, one.prior) for one in value.shares if one.terms)))
        case Distribution() | ScaleDensity():
            return _scipy_apart(value.distribution)
        case _ if is_from_scipy(value):
            return _scipy_apart(value)
        case Known():
            return "float", {"text": repr(float(value.value))}
        case contrasts.CustomContrasts():
            arguments = {"contrasts": value.contrasts, "names": value.contrast_names}
        case _ if type(value) in _NAMES:
            arguments = made_with(value)
        case _:
            raise BayesFormulaError(
                f"The fit holds a {type(value).__name__}, which cannot be stored without code. A file takes numbers, "
                "text, dates, arrays, and the package's own priors, families and noise models. Pickle this fit instead."
            )
    return "object", {"name": _NAMES[type(value)], "arguments": arguments}


def _public_object(name: str, arguments: Mapping[str, Any]) -> Any:
    if name not in _CLASSES:
        raise ValueError(f"it names {name!r}, which this version of bayesformula does not have")
    return _CLASSES[name](**arguments)


def _scipy_distribution(name: str, args: list[Any], kwds: Mapping[str, Any]) -> Any:
    if (family := _scipy_family(name)) is None:
        raise ValueError(f"scipy.stats has no continuous distribution {name!r}")
    return family(*map(float, args), **{key: float(one) for key, one in kwds.items()})


def _scipy_apart(given: Any) -> tuple[str, dict[str, Any]]:
    """A frozen distribution is stored by its name, and a random variable by the steps that built it."""
    name = type(given).__name__
    if hasattr(given, "dist") and type(_scipy_family(given.dist.name)) is type(given.dist):
        return "scipy", {"name": given.dist.name, "args": list(given.args), "kwds": given.kwds}
    if name not in _VARIABLES or not type(given).__module__.startswith("scipy."):
        raise BayesFormulaError(
            f"The prior {scipy_call(given)} cannot be stored without code. Use one of the named distributions of "
            "scipy.stats, such as stats.gamma(2), or build it from stats.Normal, Uniform and Logistic by shifts, "
            "scales, stats.truncate and stats.Mixture."
        )
    return "random variable", {"name": name, "arguments": [getattr(given, one) for one in _VARIABLES[name][1]]}


def _random_variable(name: str, arguments: list[Any]) -> Any:
    from scipy import stats  # it is slow to import

    return _VARIABLES[name][0](stats, *arguments)


def _scipy_family(name: str) -> Any:
    from scipy import stats  # it is slow to import

    family = vars(stats).get(name)
    return family if isinstance(family, stats.rv_continuous) else None


#: SciPy's random variables by class: how each is made from ``scipy.stats`` and some of its attributes, and those.
#: Their parameters are single numbers, since arrays of a few bytes could broadcast to any size.
_VARIABLES: dict[str, tuple[Callable[..., Any], list[str]]] = {
    "StandardNormal": (lambda stats: stats.Normal(), []),
    "Normal": (lambda stats, mu, sigma: stats.Normal(mu=float(mu), sigma=float(sigma)), ["mu", "sigma"]),
    "Uniform": (lambda stats, a, b: stats.Uniform(a=float(a), b=float(b)), ["a", "b"]),
    "Logistic": (lambda stats: stats.Logistic(), []),
    "Mixture": (lambda stats, parts, weights: stats.Mixture(parts, weights=weights), ["components", "weights"]),
    "TruncatedDistribution": (lambda stats, x, a, b: stats.truncate(x, float(a), float(b)), ["_dist", "lb", "ub"]),
    "ShiftedScaledDistribution": (lambda _, x, loc, scale: x * float(scale) + float(loc), ["_dist", "loc", "scale"]),
}
_MAKERS: dict[str, Callable[..., Any]] = {
    "missing": lambda time: pd.NaT if time else pd.NA,
    "float": lambda text: float(text),
    "decimal": lambda text: Decimal(text),
    "uuid": lambda text: UUID(text),
    "bytes": lambda hexadecimal: bytes.fromhex(hexadecimal),
    "vector": lambda items: Vector(items),
    "tuple": lambda items: tuple(items),
    "range": lambda start, stop, step: range(start, stop, step),
    "mapping": lambda keys, values: dict(zip(keys, values, strict=True)),
    "element": lambda of: of[0],
    "interval": pd.Interval,
    "date": lambda text: datetime.date.fromisoformat(text),
    "time": lambda text: datetime.time.fromisoformat(text),
    "zone": _zone,
    "labels": lambda values, shape: values.to_numpy().reshape(shape),
    "series": lambda values, index: pd.Series(_required(values, np.ndarray), index),
    "frame": lambda values, index, columns: pd.DataFrame(_required(values, np.ndarray), index, columns),
    "multi-index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "index": _index,
    "categories": lambda name, **parts: pd.CategoricalIndex(pd.Categorical.from_codes(**parts), name=name),
    "times": _times,
    "durations": lambda ticks, unit, name: pd.TimedeltaIndex(
        _required(ticks, np.ndarray).astype(f"m8[{unit}]"), name=name
    ),
    "periods": lambda ordinals, frequency, name: pd.PeriodIndex.from_ordinals(ordinals, freq=frequency, name=name),
    "intervals": lambda left, right, closed, name: pd.IntervalIndex.from_arrays(left, right, closed, name),
    "object": _public_object,
    "scipy": _scipy_distribution,
    "random variable": _random_variable,
}
