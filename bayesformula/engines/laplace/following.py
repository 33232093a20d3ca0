"""A Gibbs sampler of a model whose rows change between its steps, as they do while gaps are imputed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design import Design
from bayesformula.engines.laplace.mode import climb, held, log_mass
from bayesformula.engines.laplace.normal import Normal
from bayesformula.engines.laplace.problem import Problem
from bayesformula.engines.laplace.structure import Structure
from bayesformula.families.rowwise import OWN
from bayesformula.linear_predictor import linear_predictor, with_further
from bayesformula.model import Model
from bayesformula.numerics.slice_step import slice_step

_WARM_UP = 15  # steps on the first rows, which take the scales and the family's θ away from their rough start
_WIDTH = 2.0  # of a slice step in an unconstrained unknown, such as the log of an sd
_HALVINGS = 9  # of that width, which then serves posterior sds down to a few thousandths


class Follower:
    """The prior and the coordinates stay those of the first rows.

    Given the family's θ, the scales and then the coefficients and effects come from Laplace's approximation, which is
    exact under normal errors. θ is drawn given those, since a joint mode would understate σ beside many effects.
    """

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self._problem = Problem.of(model)
        self._mode = self._problem.start()
        self._scales = self._problem.start_scales()
        for _ in range(_WARM_UP):
            self.redraw(model.design, rng)

    @np.errstate(all="ignore")
    def redraw(self, design: Design, rng: np.random.Generator) -> None:
        """Draw the parameters given these rows."""
        first, scales = self._problem, self._scales
        columns = zip(first.groups, map(design.group, design.spec.groups), strict=True)
        groups = tuple(replace(group, codes=codes, values=values) for group, (codes, values) in columns)
        problem = replace(first, distribution=first.distribution.on(design), groups=groups).exact()
        expansion = climb(problem, problem.expanded(self._mode[None]), scales, hold_own=True).structure.expansion
        structure = Structure.of(problem, held(problem, expansion), scales)
        for j in range(problem.thetas):
            mass = partial(_along, lambda tried: log_mass(Normal(structure, tried)), scales, j)
            scales[j] = slice_step(mass, scales[j], _WIDTH, _HALVINGS, rng)
        normal = Normal(structure, scales[None])
        point = normal.at(rng.standard_normal((1, problem.size)))[0]
        for j in range(problem.own.start, problem.own.stop):
            density = partial(_along, lambda tried: problem.log_density(tried, normal.precision), point, j)
            point[j] = slice_step(density, point[j], _WIDTH, _HALVINGS, rng)
        self._mode = expansion.point.copy()
        self._mode[problem.own] = point[problem.own]
        self._draw = replace(problem.draws(scales[None], point[None], rng), effects=problem.group_effects(point[None]))

    def eta(self, design: Design) -> Floats:
        """Each row's linear predictor at the latest draw."""
        return np.asarray(linear_predictor(design, self._draw.coefficients, self._draw.effects)[0])

    @np.errstate(all="ignore")
    def log_densities(self, design: Design, eta: Floats) -> Floats:
        """The log density of one copy of each row."""
        distribution = self._problem.distribution.on(design)
        every = with_further(eta[None], design, distribution.further, self._draw)
        return np.array(distribution.log_density(self._draw.thetas[OWN], every, slice(None))[0])

    def simulate(self, design: Design, count: int, rng: np.random.Generator) -> Floats:
        """Some responses for each row, shape (rows, count)."""
        distribution = self._problem.distribution.on(design)
        every = with_further(self.eta(design)[None], design, distribution.further, self._draw)
        return distribution.simulate(self._draw.thetas[OWN].repeat(count, axis=0), every.repeat(count, axis=-2), rng).T

    def rough_eta(self, design: Design) -> Floats:
        """Each row's response on the scale of η."""
        return self._problem.distribution.on(design).rough_eta()


def _along(log_density: Callable[[Floats], Floats], point: Floats, j: int, values: Floats) -> Floats:
    """The log density at a point whose entry j takes each of some values."""
    return log_density(np.where(np.arange(len(point)) == j, values[:, None], point))
