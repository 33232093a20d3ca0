"""The columns that several models of the same rows all span, which a comparison under `PartialJZS` leaves flat."""

from collections.abc import Hashable, Mapping

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.model import Model
from bayesformula.numerics.algebra import least_squares, triangle, unit_columns
from bayesformula.posterior.testing.base import Tests
from bayesformula.priors.base import Shared

_OUTSIDE = 1e-8  # the sine of the angle beyond which a column is not in a span


def shared_columns(tests: Mapping[Hashable, Tests], orders: Mapping[Hashable, Integers]) -> dict[Hashable, Shared]:
    """For each model under `PartialJZS`, what all share. Of any other, only the flat columns can be shared."""
    models = {name: one.model for name, one in tests.items()}
    partial = [name for name, one in tests.items() if one.partial]
    if not partial:
        return {}
    spans, offsets = _compressed(models, orders)
    names = {name: tuple(model.spec.names[j] for j in model.straight) for name, model in models.items()}
    for name, model in models.items():
        if name not in partial:
            spans[name] = spans[name] @ model.bound.flat
            names[name] = model.bound.flat_names
        else:
            spans[name] = spans[name][:, model.straight]
    smallest = min(models, key=lambda name: (spans[name].shape[1], name in partial))
    common, labels = _intersection(spans[smallest], names[smallest], list(spans.values()))
    found = {}
    for name in partial:
        # A smaller model's offset, as in `y ~ offset(x)` against `y ~ x`, is the value that is tested.
        gap = (offsets[smallest] - offsets[name])[:, None]
        centre = least_squares(spans[name], gap * _within(gap, spans[name]))[:, 0]
        places = np.eye(len(models[name].spec.names))[:, models[name].straight]
        found[name] = Shared(places @ centre, places @ least_squares(spans[name], common), labels)
    return found


def _compressed(
    models: Mapping[Hashable, Model], orders: Mapping[Hashable, Integers]
) -> tuple[dict[Hashable, Floats], dict[Hashable, Floats]]:
    """Each model's columns and offset, in a few rows that keep all their cross-products."""
    columns = [np.column_stack([model.design.x(), model.design.offset])[orders[name]] for name, model in models.items()]
    ends = np.cumsum([part.shape[1] for part in columns])
    parts = dict(zip(models, np.split(triangle(np.hstack(columns)), ends[:-1], axis=1), strict=True))
    return {name: part[:, :-1] for name, part in parts.items()}, {name: part[:, -1] for name, part in parts.items()}


def _intersection(columns: Floats, names: tuple[str, ...], spans: list[Floats]) -> tuple[Floats, tuple[str, ...]]:
    """A basis of what lies in all the spans, among some columns: those that do, and then any combinations."""
    basis = np.linalg.qr(columns)[0]
    outside = np.vstack([_residuals(basis, span) for span in spans])
    _, sines, combinations = np.linalg.svd(outside, full_matrices=False)
    common = basis @ combinations[sines < _OUTSIDE].T
    whole = _within(columns, common)
    missing = common.shape[1] - int(whole.sum())
    rest = np.linalg.svd(_residuals(common, columns[:, whole]), full_matrices=False)[0][:, :missing]
    labels = [name for name, kept in zip(names, whole, strict=True) if kept]
    return np.hstack([columns[:, whole], rest]), (*labels, *(f"shared column {j + 1}" for j in range(missing)))


def _residuals(columns: Floats, span: Floats) -> Floats:
    basis = np.linalg.qr(span)[0]
    return np.asarray(columns - basis @ (basis.T @ columns))


def _within(columns: Floats, span: Floats) -> np.ndarray:
    return np.asarray(np.linalg.norm(_residuals(unit_columns(columns)[0], span), axis=0) < _OUTSIDE)
