"""The prior's density of the parameters as results report them: of σ and not log σ, for one."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from bayesformula.arrays import Floats
from bayesformula.blocks.base import Block, LogSigma, prefixed
from bayesformula.blocks.groups import group_block
from bayesformula.blocks.variances import Process, Wiggliness
from bayesformula.distributions.draws import Draws
from bayesformula.model import Model

_STEP = 1e-5  # of the central differences for a Jacobian
_BISECTIONS = 2.0 ** np.arange(6, -40, -1)  # steps that find any θ within ±128
_JACOBIANS = 200  # held at a time


def log_prior(model: Model, draws: Draws) -> dict[str, Floats]:
    """Return terms by name that sum to the log prior of each draw but for a constant; none if that has no closed form.

    Scales that no row reports are integrated out, as are the penalised coefficients of smooths.
    """
    with np.errstate(all="ignore"):
        terms = dict(_terms(model, draws))
    return terms if all(np.isfinite(one).all() for one in terms.values()) else {}


def _terms(model: Model, draws: Draws) -> Iterator[tuple[str, Floats]]:
    bound, sigma = model.bound, draws.unit
    z, log_units = _standardised(model, draws)
    of_coefficients = np.zeros(len(draws))
    names = iter(bound.variances.report(bound.variances.start()))
    for part in bound.placed:
        theta: Floats = np.zeros((len(draws), part.variances.size))
        if own := [next(names) for _ in part.variances.report(theta)]:
            theta = _inverted(part.variances, np.column_stack([draws.parameters[name] for name in own]))
            yield _span(own), _of_rows(part.variances, theta, sigma)
        if not isinstance(part.variances, Wiggliness | Process):
            found = part.variances.log_density(theta, z[:, part.z])
            of_coefficients += np.nan if found is None else found - log_units[:, part.z].sum(axis=1)
    yield "coefficients", of_coefficients

    rows = {name: block.rows(draws.thetas[name], sigma) for name, block in model.blocks.items() if block.size}
    if "sigma" in draws.parameters and not any("sigma" in one for one in rows.values()):
        yield "sigma", _of_rows(LogSigma(bound.sigma, 1.0), np.log(sigma)[:, None], sigma)
    for name, reported in rows.items():
        yield _span(reported), _of_rows(model.blocks[name], draws.thetas[name], sigma)
    for j, (group, effects) in enumerate(zip(model.groups, draws.effects, strict=False)):
        root = group.root_in_units(draws.thetas[group_block(j)], sigma)
        squares = np.square(np.linalg.solve(root, effects.mT)).sum(axis=(1, 2))
        name = prefixed(group.prefix, f"{_span(group.names)}|{group.grouping}")
        yield name, -squares / 2 - group.levels * np.linalg.slogdet(root)[1]


def _standardised(model: Model, draws: Draws) -> tuple[Floats, Floats]:
    """Return the prior's proper coordinates z, each in its unit such as σ, and the logarithms of those units."""
    bound = model.bound
    directions = sparse.hstack([sparse.csr_array(bound.flat), sparse.csr_array(bound.basis)], format="csr")
    # A coefficient that the prior holds fixed says nothing of z, and a centred intercept follows from the slopes.
    follow = [model.spec.span(name).start for name, one in model.further.items() if one.centred]
    free = np.setdiff1d(directions.nonzero()[0], follow)
    z = np.full((len(draws), directions.shape[1]), np.nan)
    if len(free) == z.shape[1]:  # else the prior has more coordinates than the coefficients determine
        z = splu(directions[free].tocsc()).solve((draws.coefficients - bound.centre).T[free]).T
    units = bound.units(draws.unit) * np.where(bound.dispersed_coordinates, model.likelihood.spread(draws)[:, None], 1)
    return z[:, bound.flat.shape[1] :] / units, np.log(units)


def _of_rows(block: Block, theta: Floats, sigma: Floats) -> Floats:
    """Return the log density of a block's rows: that of θ, less log |∂rows/∂θ|. One row more than θ stands for σ."""

    def rows(points: Floats) -> Floats:
        return np.stack(list(block.rows(points[..., :-1], np.exp(points[..., -1])).values()), axis=-1)

    points = np.column_stack([theta, np.log(sigma)])
    steps = _STEP * np.eye(rows(points[:1]).size, points.shape[1])
    chunks = np.array_split(points[:, None], 1 + len(points) // _JACOBIANS)
    log_jacobians = [np.linalg.slogdet((rows(one + steps) - rows(one - steps)) / (2 * _STEP))[1] for one in chunks]
    return np.asarray(block.log_joint_prior(theta, sigma) - np.concatenate(log_jacobians))


def _inverted(block: Block, values: Floats) -> Floats:
    """Return the θ that a block reports as these values, each of which is monotone in one entry of θ."""

    def rows(theta: Floats) -> Floats:
        return np.column_stack(list(block.report(theta).values()))

    theta = np.zeros((len(values), block.size))
    rising = np.sign(rows(theta + 1) - rows(theta))
    for step in _BISECTIONS:
        theta += step * rising * np.sign(values - rows(theta))
    return theta


def _span(names: Iterable[str]) -> str:
    first, *others = names
    return f"{first} to {others[-1]}" if others else first
