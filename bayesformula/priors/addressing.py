"""Which coefficients a number, mapping, vector or matrix in a prior speaks of."""

import pickle
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesformula.arguments import covariance_root
from bayesformula.arrays import Floats
from bayesformula.design import Spec, Term
from bayesformula.errors import BayesFormulaError, quoted, suggestion

Values: TypeAlias = float | Mapping[str, float] | ArrayLike

_MOST_SPELLED = 60


def checked(values: Values, name: str, *, spread: bool = False, matrix: bool = False) -> Values:
    """A private copy of an argument whose numbers are valid. A `spread` is positive, and inf means flat."""
    mapping = isinstance(values, Mapping | pd.Series)
    try:
        numbers = np.array([value for _, value in values.items()] if mapping else values, dtype=float)  # type: ignore[union-attr]
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.ndim == 2 and matrix and not mapping:
        covariance_root(_square(values, name).to_numpy(float) if isinstance(values, pd.DataFrame) else numbers, name)
        return values.copy() if isinstance(values, pd.DataFrame) else numbers
    if numbers.ndim > 1 or not np.all(numbers > 0 if spread else np.isfinite(numbers)):
        kind = "positive" if spread else "finite"
        raise BayesFormulaError(
            f"{name} must hold {kind} numbers: one for all slopes, a mapping by name, "
            f"or one per coefficient. Got {values!r}."
        )
    if not mapping:
        return numbers if numbers.ndim else float(numbers)
    labelled = dict(zip(values.keys(), numbers.tolist(), strict=True))  # type: ignore[union-attr]
    if len(labelled) < len(numbers):
        raise BayesFormulaError(f"{name} has a repeated label. Give each coefficient one value.")
    return labelled


def vector(values: Values | None, spec: Spec, name: str, default: float) -> Floats:
    """A value per coefficient. A coefficient's own name wins over its term's, and that over ``"*"``."""
    found = np.full(len(spec.names), default)
    if isinstance(values, Mapping):
        found[spec.intercept :] = values.get("*", default)
        named = {key: _positions(key, spec, name) for key in values if key != "*"}
        for key in sorted(named, key=lambda key: key in spec.names):
            found[named[key]] = values[key]
    elif np.ndim(values) == 1:  # type: ignore[arg-type]
        found[:] = _in_order(np.asarray(values), spec, name)
    elif values is not None:
        found[spec.intercept :] = values
    return found


def matrix(values: Values, spec: Spec, name: str) -> Floats:
    """A covariance over all coefficients, with inf on the diagonal for those that it leaves out."""
    if not isinstance(values, pd.DataFrame):
        return _in_order(np.asarray(values), spec, name)
    for label in values.index:
        if label not in spec.names:
            raise _unknown(label, spec.names, name)
    found = np.diag(np.full(len(spec.names), np.inf))
    where = [spec.names.index(label) for label in values.index]
    found[np.ix_(where, where)] = _square(values, name).to_numpy(float)
    return found


def kept(values: Values | None, full: Spec, part: Spec, name: str, default: float) -> Values | None:
    """The same argument for a sub-model: the values of the coefficients that it keeps."""
    if np.ndim(values) == 0 and not isinstance(values, Mapping):  # type: ignore[arg-type]
        return values
    if new := [label for label in part.names if label not in full.names]:
        raise BayesFormulaError(
            f"The sub-model has coefficients that the full model lacks ({quoted(new)}), so the prior's {name} "
            "says nothing of them. Test under a prior that does not name coefficients, such as prior='jzs'."
        )
    if np.ndim(values) == 2:  # type: ignore[arg-type]
        assert values is not None
        frame = pd.DataFrame(matrix(values, full, name), full.names, full.names)
        proper = [label for label in part.names if np.isfinite(frame.at[label, label])]
        margin: Values = frame.loc[proper, proper]
        return margin
    by_name = dict(zip(full.names, vector(values, full, name, default).tolist(), strict=True))
    return {label: by_name[label] for label in part.names}


def refuse_idle_means(mean: Values, spec: Spec, flat: Iterable[str], spread: str) -> None:
    """A mean that is meant for a coefficient does nothing unless it has a `spread` too."""
    if isinstance(mean, Mapping):
        mean = {key: value for key, value in mean.items() if key != "*"}
    elif np.ndim(mean) == 0 and len(set(flat) - {"Intercept"}) < len(spec.names) - spec.intercept:
        return  # one number speaks of the slopes that have a spread
    means = vector(mean, spec, "mean", 0.0)
    if idle := [name for name in flat if means[spec.names.index(name)]]:
        raise BayesFormulaError(
            f"The prior gives {quoted(idle)} a mean but no spread, and a flat prior has no mean. "
            f"Name it in {spread}= too, or take it out of mean=."
        )


def spelled(values: Values) -> str:
    """An argument in words, for a description."""
    if isinstance(values, Mapping):
        items = [f"{value:g} for {'other slopes' if key == '*' else key}" for key, value in values.items()]
    elif np.ndim(values) == 2:
        return "given as a matrix"
    elif np.ndim(values) == 1:
        items = [f"{value:g}" for value in np.asarray(values)]
    else:
        return f"{values:g} for every slope"
    shown = ", ".join(items[:_MOST_SPELLED])
    return f"{shown} and {len(items) - _MOST_SPELLED:,} more" if len(items) > _MOST_SPELLED else shown


def require_same_meaning(origin: Spec, spec: Spec) -> None:
    """Refuse a prior from another fit in which coefficients of the same name stood for other columns."""

    def learned(factor: Any) -> object:
        return None if factor.levels is None else factor.levels.tolist(), pickle.dumps(factor.recipe.state)

    if origin.response != spec.response:
        raise BayesFormulaError(
            f"The prior comes from a fit of {origin.response}, not {spec.response}. Use the same response."
        )
    if origin.left.logged != spec.left.logged and spec.left.form != "censored":
        raise BayesFormulaError(
            f"Of the prior's fit and this one, only one is of the logarithm of {spec.response}, so their coefficients "
            "are in different units. Give both family='lognormal', or neither."
        )
    shared = [(label, origin.factors[label], spec.factors[label]) for label in origin.factors if label in spec.factors]
    if changed := [label for label, before, now in shared if learned(before) != learned(now)]:
        raise BayesFormulaError(
            f"The prior comes from a fit in which {quoted(changed)} had other levels, or learned another centre, "
            "scale or basis, so its coefficients meant something else. Use that fit's update(rows) instead."
        )


def _positions(key: object, spec: Spec, name: str) -> list[int]:
    if key in spec.names:
        return [spec.names.index(str(key))]
    try:
        term = spec.term(str(key))
    except BayesFormulaError:
        term = None
    if not isinstance(term, Term):
        raise _unknown(key, [*spec.names, *(term.name for term in spec.terms)], name)
    return list(term.columns)


def _unknown(key: object, choices: Iterable[str], name: str) -> BayesFormulaError:
    return BayesFormulaError(f"The prior's {name} names {key!r}, which is not in the model. {suggestion(key, choices)}")


def _in_order(values: Floats, spec: Spec, name: str) -> Floats:
    if len(values) != len(spec.names):
        raise BayesFormulaError(
            f"The prior's {name} has length {len(values)}, but the model has {len(spec.names)} coefficients: "
            f"{quoted(spec.names)}. Give one value for each, or a mapping by name."
        )
    return values


def _square(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    if not frame.index.is_unique or sorted(map(str, frame.index)) != sorted(map(str, frame.columns)):
        raise BayesFormulaError(f"{name} must have the same coefficient names, once each, as index and as columns.")
    return frame[frame.index]
