"""Whether the functions that are passed to `load` are still those that the model was fitted with."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design import Design
from bayesformula.design.bases import Basis
from bayesformula.design.columns import Column, as_text
from bayesformula.families.base import Family
from bayesformula.model.model import statistics_of
from bayesformula.numerics.sufficient import SufficientStatistics
from bayesformula.storage.expressions import expression_record

_SAME = 1e-6  # a relative change that round-off cannot explain


def computed_record(design: Design) -> dict[str, Floats]:
    """The values of each expression that calls a user's function, reduced to their length and a few weighted sums."""
    found = {}
    for recipe in design.spec.recipes():
        if expression_record(recipe.expression).get("functions"):
            result = recipe.replay(design.rows)
            values = result.values if isinstance(result, Basis) or result.labels is None else _hashed(result)
            columns = values.reshape(design.n, -1).astype(float)
            waves = np.cos(np.outer(np.sqrt([0, 2, 3, 5]), np.arange(design.n)))
            found[recipe.expression.label] = np.vstack([np.linalg.norm(columns, axis=0), waves @ columns])
    return found


def _hashed(column: Column) -> Floats:
    """A number in the place of each label, the same whichever way the labels are ordered."""
    hashes = [zlib.crc32(as_text(label).encode(errors="surrogatepass")) for label in column.labels]
    return np.take(np.array(hashes, float), column.values)


def gives_fitted_values(
    design: Design, family: Family, statistics: SufficientStatistics, data: Mapping[str, Any]
) -> bool:
    """Whether the restored rows agree with the record of the `data`."""
    if "computed" not in data:  # version 0.2.0 kept only the cross-products of the fixed terms and the response
        return _same_products(statistics, statistics_of(design, family))
    now = computed_record(design)
    return all(
        then.shape == now[label].shape and np.allclose(now[label], then, rtol=_SAME, atol=_SAME * then[0])
        for label, then in data["computed"].items()
        if label in now
    )


def _same_products(fitted: SufficientStatistics, now: SufficientStatistics) -> bool:
    means = [one.root[0] * np.sign(one.root[0, 0]) for one in (fitted, now)]
    products = [one.root[1:].T @ one.root[1:] for one in (fitted, now)]
    sizes = np.sqrt(np.diag(products[0])) + _SAME * np.abs(means[0])
    moved = np.abs(means[0] - means[1]) > _SAME * sizes
    reshaped = np.abs(products[0] - products[1]) > _SAME * np.outer(sizes, sizes)
    return not (moved.any() or reshaped.any())
