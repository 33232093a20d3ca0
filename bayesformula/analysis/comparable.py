"""Whether two models describe the same data, and whether the improper parts of their priors cancel."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model


class Names(NamedTuple):
    """What the user calls two models."""

    first: Hashable
    second: Hashable

    def __str__(self) -> str:
        return f"{self.first!r} and {self.second!r}"


def matching_rows(first: Design, second: Design, names: Names) -> Integers:
    """Where each row of the first design lies in the second, which must hold the same responses."""
    if first.n != second.n:
        raise BayesFormulaError(
            f"{names} use different rows ({first.n} and {second.n} of them), and models compare only on the "
            "same data. Fit both to the same rows: a missing value or a weight of zero leaves a row out, so "
            "drop such rows first."
        )
    ours, theirs = _numbers(first, second)
    matches = (order for order in _orders(first, second, ours, theirs) if _equal(first.y, second.y[order]))
    order = next((order for order in matches if _equal(ours, theirs[:, order])), None)
    if order is not None:
        return order
    # A predictor may have been rescaled or corrected, so long as the rows can still be told apart.
    for order in _orders(first, second, first.y[None], second.y[None], ties=False):
        if _equal(first.y, second.y[order]):
            return order
    if _equal(np.sort(first.y), np.sort(second.y)):
        raise BayesFormulaError(
            f"{names} have the same response values in another order, but their rows cannot be matched. "
            "Fit both to one frame, or keep its index when sorting it."
        )
    if first.spec.response != second.spec.response:
        raise BayesFormulaError(
            f"{names} have different responses, {first.spec.response} and {second.spec.response}, whose "
            "densities are in different units. Fit both to the same response."
        )
    raise BayesFormulaError(
        f"{names} differ in their rows, or in the values of the response {first.spec.response}. Fit both to "
        "the same frame, after dropping the rows that either would leave out."
    )


def unshared_improper_part(
    models: Mapping[Hashable, Model], orders: Mapping[Hashable, Integers]
) -> str | None:
    """Why an arbitrary constant would remain in a Bayes factor, and the remedy; None if none would."""
    (first, reference), *others = models.items()
    for name, model in others:
        names = Names(first, name)
        if differing := reference.improper_parts ^ model.improper_parts:
            return (
                f"Only one of {names} has an improper prior on {quoted(sorted(differing))}, which leaves an "
                "arbitrary constant in their ratio. Give the models the same flat parts or none, for example "
                "by passing prior='jzs'."
            )
        ours, theirs = _flat_columns(reference), _flat_columns(model)
        if unlike := [part for part in ours if not _same_column(ours[part], theirs[part][orders[name]])]:
            return (
                f"{quoted(unlike)} has a flat prior in both {names}, but on different columns, so the priors "
                "do not cancel. Give it the same values in both, or a proper prior."
            )
    return None


def _numbers(first: Design, second: Design) -> tuple[Floats, Floats]:
    """The response and every column that both read, as rows of numbers that are equal where the values are."""
    if first is second:
        return first.y[None], first.y[None]
    ours, theirs = first.frame, second.frame
    pairs = [np.concatenate([first.y, second.y])]
    for name in ours.columns.intersection(theirs.columns):
        both = pd.concat([ours[name], theirs[name]], ignore_index=True)
        pairs.append(both.to_numpy(float) if both.dtype.kind == "f" else pd.factorize(both)[0].astype(float))
    return np.array(pairs)[:, : first.n], np.array(pairs)[:, first.n :]


def _orders(
    first: Design, second: Design, ours: Floats, theirs: Floats, ties: bool = True
) -> Iterator[Integers]:
    """Ways to match rows: by label, by position, and by sorting their values."""
    if first.index.is_unique and second.index.is_unique:
        by_label = second.index.get_indexer(first.index)
        if by_label.min() >= 0:
            yield by_label
    yield np.arange(first.n)
    if ties or len(np.unique(first.y)) == first.n:
        order = np.empty(first.n, int)
        order[np.lexsort(ours[::-1])] = np.lexsort(theirs[::-1])
        yield order


def _flat_columns(model: Model) -> dict[str, Floats]:
    """The column that each flat coefficient multiplies, and that each flat group sd scales."""
    design, bound = model.design, model.bound
    columns = np.vstack([x @ bound.flat for x, _, _ in design.blocks()])
    found = dict(zip(bound.flat_names, columns.T, strict=True))
    for group in model.groups:
        for name, values in zip(group.names, group.values.T, strict=True):
            if (part := f"sd({name}|{group.grouping})") in model.improper_parts:
                found[part] = values
    return found


def _same_column(ours: Floats, theirs: Floats) -> bool:
    return bool(np.allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(ours).max()))


def _equal(ours: Floats, theirs: Floats) -> bool:
    """But for round-off, along the last axis."""
    median = np.median(ours, axis=-1, keepdims=True)
    spread = np.median(np.abs(ours - median), axis=-1, keepdims=True)
    return bool(np.all(np.abs(ours - theirs) <= 1e-9 * spread + 1e-13 * np.abs(ours)))
