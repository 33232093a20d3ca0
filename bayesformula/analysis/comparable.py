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


class Matching(NamedTuple):
    """How one design's rows pair with another's."""

    order: Integers  # where each row of the first lies in the second
    certain: bool  # false if rows that tie in all that both read may have been swapped, and that would matter


def matching_rows(first: Design, second: Design, names: Names) -> Matching:
    """Pair the rows by label, by position or by their values. The responses must be the same."""
    if first.n != second.n:
        raise BayesFormulaError(
            f"{names} use different rows ({first.n} and {second.n} of them), and models compare only on the "
            "same data. Fit both to the same rows: a missing value or a weight of zero leaves a row out, so "
            "drop such rows first."
        )
    if first is second:
        return Matching(np.arange(first.n), True)
    frames = first.frame, second.frame
    numbers = [np.concatenate([first.y, second.y])]
    for name in frames[0].columns.intersection(frames[1].columns):
        both = pd.concat([frame[name] for frame in frames], ignore_index=True)
        numbers.append(both.to_numpy(float) if both.dtype.kind == "f" else pd.factorize(both)[0])
    # Failing all the shared columns, the response alone: a predictor may have been rescaled or corrected.
    for keys in (np.array(numbers), np.array(numbers[:1])):
        ours, theirs = keys[:, : first.n], keys[:, first.n :]
        for order in _orders(first.index, second.index):
            if _equal(ours, theirs[:, order]):
                return Matching(order, True)
        order = np.empty(first.n, int)
        order[np.lexsort(ours[::-1])] = np.lexsort(theirs[::-1])
        if _equal(ours, theirs[:, order]):
            ties = pd.DataFrame(ours.T).duplicated().sum()
            alike = any(_copies(design) == ties for design in (first, second))
            return Matching(order, not ties or alike)
    if first.spec.response != second.spec.response:
        raise BayesFormulaError(
            f"{names} have different responses, {first.spec.response} and {second.spec.response}, whose "
            "densities are in different units. Fit both to the same response."
        )
    raise BayesFormulaError(
        f"{names} differ in their rows, or in the values of the response {first.spec.response}. Fit both to "
        "the same frame, after dropping the rows that either would leave out."
    )


def unshared_improper_part(models: Mapping[Hashable, Model], orders: Mapping[Hashable, Integers]) -> str | None:
    """Why an arbitrary constant would remain in a Bayes factor, and the remedy; None if none would."""
    (first, reference), *others = models.items()
    for name, model in others:
        names = Names(first, name)
        if differing := reference.improper_parts ^ model.improper_parts:
            return (
                f"Only one of {names} has an improper prior on {quoted(sorted(differing))}, which leaves "
                "an arbitrary constant in their ratio. Give the models the same flat parts or none, for "
                "example by passing prior='jzs'."
            )
        ours, theirs = _flat_columns(reference), _flat_columns(model)
        if unlike := [part for part in ours if not _same_column(ours[part], theirs[part][orders[name]])]:
            return (
                f"{quoted(unlike)} has a flat prior in both {names}, but on different columns, so the priors "
                "do not cancel. Give it the same values in both, or a proper prior."
            )
    return None


def _orders(first: pd.Index, second: pd.Index) -> Iterator[Integers]:
    if first.is_unique and second.is_unique and (by_label := second.get_indexer(first)).min() >= 0:
        yield by_label
    yield np.arange(len(first))


def _copies(design: Design) -> int:
    """How many rows repeat an earlier one in all that the model reads."""
    frame = design.frame.reset_index(drop=True)
    return int(pd.concat([frame, pd.Series(design.weights)], axis=1, ignore_index=True).duplicated().sum())


def _flat_columns(model: Model) -> dict[str, Floats]:
    """The column that each flat coefficient multiplies, and that each flat sd scales."""
    design, bound = model.design, model.bound
    columns = np.vstack([x @ bound.flat for x, _, _ in design.chunks()])
    found = dict(zip(bound.flat_names, columns.T, strict=True))
    if not bound.sigma.proper and bound.sigma.conjugate and bound.sigma.conjugate.shape:
        found["sigma"] = design.weights**-0.5  # unlike 1/σ², a flat prior depends on σ's units
    for group in model.groups:
        for name, values in zip(group.names, group.values.T, strict=True):
            if (part := group.sd_name(name)) in model.improper_parts:
                found[part] = values
    return found


def _same_column(ours: Floats, theirs: Floats) -> bool:
    return bool(np.allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(ours).max()))


def _equal(ours: Floats, theirs: Floats) -> bool:
    """But for round-off, along the last axis."""
    median = np.median(ours, axis=-1, keepdims=True)
    spread = np.median(np.abs(ours - median), axis=-1, keepdims=True)
    return bool(np.all(np.abs(ours - theirs) <= 1e-9 * spread + 1e-13 * np.abs(ours)))
