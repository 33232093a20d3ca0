"""The scales of a Gaussian model that lack a variance. See `engines.finite_moments`."""

from collections.abc import Iterator

import numpy as np

from bayesformula.blocks.prior import dense
from bayesformula.distributions.sampled import HeavyScale
from bayesformula.engines.finite_moments import HIGHEST, heavy_group_scales
from bayesformula.engines.gibbs.problem import Problem


def heavy_scales(problem: Problem) -> Iterator[HeavyScale]:
    """The scales that lack a variance."""
    prior = problem.prior
    flat_sds = sum(min(sd.decay, 0) for group in problem.groups for sd in group.sds)
    order = problem.df + prior.sigma.decay + flat_sds
    if order <= HIGHEST:
        scaled = [group.sd_name(name) for group in problem.groups if group.scaled for name in group.names]
        moved = np.hstack([prior.flat, *(dense(block.basis) for block in prior.blocks if block.scaled)])
        yield HeavyScale(order, ("sigma", *scaled), np.eye(len(prior.centre)) if prior.scaled else moved)
    yield from heavy_group_scales(problem.groups, prior.flat, lambda _: problem.x)
