"""The prior of the log odds of several categories against the first, from a prior on one set of coefficients.

Let each category have a utility, with independent coefficients of half the prior's variance. The log odds between any
two then have the prior's variance, whichever category is first. Where the utilities share their variances, m log odds
have the covariance (I + 11ᵀ)/2 ⊗ V, so that a block needs only m copies of its coordinates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bayesformula.blocks.inclusions import Inclusions
from bayesformula.blocks.prior import BoundPrior, PriorBlock, dense, joined


def across_categories(
    bound: BoundPrior, categories: Sequence[str], own: Sequence[tuple[str, BoundPrior]] = ()
) -> BoundPrior:
    """Return the prior of all the log odds. Some categories replace `bound` by their `own` for some coefficients."""
    places = np.arange(len(categories[1:]) * len(bound.centre)).reshape(len(categories) - 1, -1)
    apart = replace(bound, blocks=tuple(block for block in bound.blocks if block.by_coefficient))
    whole = joined([apart.embedded(columns, places.size) for columns in places])
    alike = (one for block in bound.blocks if not block.by_coefficient for one in _of_utilities(block, categories))
    whole = replace(whole, blocks=(*alike, *whole.blocks))
    for category, one in own:
        whole = whole.overridden(one.embedded(places[categories.index(category) - 1], places.size))
    return whole


def _of_utilities(block: PriorBlock, categories: Sequence[str]) -> Iterator[PriorBlock]:
    """Yield one block if the categories can share its one variance or its indicators, and else a block for each."""
    m, variances, basis = len(categories) - 1, block.variances, dense(block.basis)
    if isinstance(variances, Inclusions):
        variances = replace(variances, sizes=m * variances.sizes)
    elif m > 1 and (variances.local_size or variances.log_variances(variances.start(), np.zeros(0)).size > 1):
        for category, loadings in zip(categories, np.vstack([-np.ones(m), np.eye(m)]) / np.sqrt(2), strict=True):
            yield replace(block, basis=np.kron(loadings[:, None], basis), predictor=category)
        return
    root = np.linalg.cholesky((np.eye(m) + 1) / 2)
    yield replace(block, basis=np.vstack([np.kron(basis, row) for row in root]), variances=variances)
