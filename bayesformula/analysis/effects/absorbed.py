"""Absorbed factors on a reference grid, where they are always averaged over."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from bayesformula.analysis.effects.reference_grid import Axis
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model


def refuse_absorbed(model: Model, axes: Iterable[Axis]) -> None:
    """Refuse to set a column that an absorbed factor reads, since its effect would not follow."""
    spec = model.spec
    read = {column for name in spec.absorbed for part in spec.groupings[name].parts for column in part.inputs}
    for column in (column for axis in axes for column in axis.settings if column in read):
        raise BayesFormulaError(
            f"{column!r} is absorbed, so a reference grid cannot set it. Use avg_predictions({column!r}), or write "
            f"C({column}) before the '|'."
        )


def averaged_levels(model: Model, weights: str, size: int) -> sparse.csr_array | None:
    """The shares of the absorbed levels in each of `size` marginal means; None if there are none."""
    if model.absorbed is None:
        return None
    shares = model.absorbed.typical_shares
    if weights == "proportional":
        counts = np.ones(model.design.n) if model.design.row_counts is None else model.design.row_counts
        shares = sparse.csr_array((counts @ model.design.absorbed_indicators() / counts.sum())[None])
    return shares[np.zeros(size, int)]
