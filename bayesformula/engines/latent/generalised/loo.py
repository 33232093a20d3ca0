"""Each row's density given the others, with the effect of its own level integrated out.

Where a level has few rows, leaving one out changes that effect too much for importance sampling. So it is integrated
by quadrature, for the term with the most levels (Merkle, Furr and Rabe-Hesketh, 2019):

    p(yᵢ | the others, a draw) = ∫ p(level's rows | v)·φ(v) dv / ∫ p(those but i | v)·φ(v) dv,

where v is the first of the level's effects in units of their prior.
"""

from collections.abc import Iterator

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks, log_sum
from bayesformula.blocks.groups import group_block
from bayesformula.distributions.draws import Draws
from bayesformula.families.rowwise import OWN, RowwiseLikelihood
from bayesformula.linear_predictor import shifted
from bayesformula.model import Model
from bayesformula.numerics.projection import indicators

# The nodes are close near the drawn effect, where the level's rows put it, and spread out as a sinh to cover the prior,
# which is all that is left of a level with one row. The trapezoid rule then keeps about four digits.
_NODES = np.linspace(-1, 1, 33)
_REACH = 8.0  # prior sds
_LEAST_LOG_DENSITY = -1e8  # so that one row's can be taken from a sum again
_OPERATIONS = 40  # for each node, row and draw


def cost(model: Model) -> float:
    """Return roughly the element-wise operations for one draw."""
    return _OPERATIONS * len(_NODES) * model.design.n


def log_densities(model: Model, draws: Draws, which: Integers, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield them for some of the draws, in chunks of shape (draws, n)."""
    for some in chunks(len(which), 4 * len(_NODES) * model.design.n):
        with np.errstate(all="ignore"):
            found = integrated(model, draws.take(which[some]))
        yield found


def integrated(model: Model, draws: Draws) -> Floats:
    """Return the log densities at S draws, in shape (S, n)."""
    assert isinstance(model.likelihood, RowwiseLikelihood)
    distribution = model.likelihood.distribution
    term = int(np.argmax([group.levels for group in model.groups]))
    group = model.groups[term]
    n = model.design.n
    of_level = indicators([group.codes], [group.levels])
    root = group.root_in_units(draws.thetas[group_block(term)], draws.unit)
    drawn = np.linalg.solve(root, draws.effects[term].mT)[:, 0]
    slopes = root[:, :, 0] @ group.values.T  # ∂η/∂v
    own = draws.thetas[OWN]
    eta = model.eta(draws)
    k = list(model.predictors).index(group.predictor)
    curvatures = distribution.curvature(own, eta, slice(None))
    curvatures = distribution.copies * np.maximum(curvatures[k, k] if distribution.further else curvatures, 0)
    near = 2 / np.sqrt(1 + (curvatures * slopes**2) @ of_level)
    angles = _NODES[:, None, None] * np.arcsinh(_REACH / near)
    shifts = near * np.sinh(angles)
    log_weights = np.log(np.cosh(angles)) - (drawn + shifts) ** 2 / 2
    moved = (shifted(eta, k, slopes * one[:, group.codes]) for one in shifts)
    rows = np.array([distribution.log_density(own, one, slice(None)) for one in moved])
    rows = np.fmax(rows * distribution.copies, _LEAST_LOG_DENSITY)
    levels = log_weights + (rows.reshape(-1, n) @ of_level).reshape(shifts.shape)
    return log_sum(levels)[:, group.codes] - log_sum(levels[..., group.codes] - rows)
