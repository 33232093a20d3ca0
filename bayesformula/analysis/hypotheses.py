"""Order and equality hypotheses on linear combinations of the coefficients: their regions, and their odds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from bayesformula.analysis.combinations import Combination, Comparison, as_arrays
from bayesformula.arrays import Floats, chunks
from bayesformula.blocks.base import Known
from bayesformula.blocks.prior import BoundPrior
from bayesformula.distributions.mixture import Components, Mixture, Scalar
from bayesformula.distributions.region import Region, drawn_mass, log_odds, mixture_mass
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model
from bayesformula.model.submodels import constrained, involves_flat, on_one_scale
from bayesformula.normal.solution import unknown_scalars
from bayesformula.numerics.algebra import triangle
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior import Posterior

_FEWEST_DRAWS = 2000  # of the prior's scales, which give a probability to about 1%
_MOST_DRAWS = 20_000
_MOST_NUMBERS = 10_000_000  # held for the local scales: 80 MB
_LINEAR_REACH = 8  # the distance in a log scale over which quadrature's nodes stay evenly spaced
_WIDEST = 150  # a log scale beyond which every probability is at its limit


class ContradictionError(ArithmeticError):
    """No coefficients satisfy all the comparisons, or only those on a boundary."""


class _Bound(NamedTuple):
    """A lower bound sorts after those that are looser. At the same value, a strict one is the tighter."""

    value: Fraction | float
    strict: bool


_UNBOUNDED = _Bound(-math.inf, True)


def simplified(comparisons: Sequence[Comparison], p: int) -> tuple[list[Combination], Region]:
    """Independent combinations that are zero, and the region that the inequalities leave given them."""
    zeros: list[Combination] = []
    for difference, relation in comparisons:
        if relation == "=":
            rest = _reduced(difference, zeros)
            if rest.weights:
                zeros.append(rest)
            elif rest.constant:
                raise ContradictionError
    inequalities = [Comparison(_reduced(one.difference, zeros), one.relation) for one in comparisons]
    region = _region([one for one in inequalities if one.relation != "="], p)
    if np.any(region.width <= 0) or not _has_interior(region):
        raise ContradictionError
    return zeros, region


def _reduced(combination: Combination, zeros: Sequence[Combination]) -> Combination:
    """Eliminate the combinations that are zero from another, by Gaussian elimination in exact fractions."""
    for zero in zeros:
        pivot = min(zero.weights)
        combination -= zero * (combination.weights.get(pivot, 0) / zero.weights[pivot])
    return combination


def _region(inequalities: Sequence[Comparison], p: int) -> Region:
    """Return the region, with one row for all the inequalities that are multiples of one direction."""
    # For each direction, the lower bound on it and the lower bound on its negative.
    bounds: dict[tuple[tuple[int, Fraction], ...], list[_Bound]] = {}
    for difference, relation in inequalities:
        strict = relation == ">"
        if difference.weights:
            lead = difference.weights[min(difference.weights)]
            key = tuple(sorted((j, weight / lead) for j, weight in difference.weights.items()))
            ends = bounds.setdefault(key, [_UNBOUNDED, _UNBOUNDED])
            side = 0 if lead > 0 else 1
            ends[side] = max(ends[side], _Bound(-difference.constant / abs(lead), strict))
        elif difference.constant < 0 or (strict and not difference.constant):
            raise ContradictionError

    directions = []
    for key, ends in bounds.items():
        direction = Combination(dict(key))
        if ends[0] == _UNBOUNDED:  # a region's lower bounds are finite
            direction *= -1
            ends.reverse()
        directions.append(direction)
    return Region(
        as_arrays(directions, p)[0],
        np.array([float(low.value) for low, _ in bounds.values()]),
        np.array([float(-high.value - low.value) for low, high in bounds.values()]),
        np.array([[not end.strict for end in ends] for ends in bounds.values()], bool).reshape(-1, 2),
    )


def _has_interior(region: Region) -> bool:
    """Tell whether all bounds can hold strictly, by a linear programme for their largest slack."""
    if len(region) < 2:
        return True
    two_sided = np.isfinite(region.width)
    used = region.rows[:, region.rows.any(axis=0)]
    used = used / np.abs(used).max(axis=0)
    if np.linalg.matrix_rank(used) == len(region):
        return True
    rows = np.vstack([used, -used[two_sided]])
    lower = np.concatenate([region.lower, -(region.lower + region.width)[two_sided]])
    found = optimize.linprog(
        np.append(np.zeros(rows.shape[1]), -1),
        np.column_stack([-rows, np.linalg.norm(rows, axis=1)]),
        -lower / (np.abs(lower).max() or 1.0),
        bounds=[(None, None)] * rows.shape[1] + [(None, 1)],
    )
    return bool(found.status != 0 or -found.fun > 1e-12)


def log_bayes_factor(
    posterior: Posterior, statement: str, rows: Floats, values: Floats, region: Region
) -> tuple[LogEstimate, float, tuple[str, ...]]:
    """Return a statement's log Bayes factor against its complement, its prior log odds, and notes on them.

    It has the equalities ``rows @ β = values``. For inequalities alone it is their posterior odds over their prior
    odds (Klugkist, Laudy and Hoijtink, 2005).
    """
    if len(rows):
        factor, notes = _equality(posterior, statement, rows, values, region)
        return factor, 0.0, notes
    before, notes = _prior_odds(posterior.model, posterior, region)
    return posterior.log_odds(region).minus(before), before.log, notes


def _equality(
    full: Posterior, statement: str, rows: Floats, values: Floats, region: Region
) -> tuple[LogEstimate, tuple[str, ...]]:
    """The constrained model over the full one, times the change in the probability of any inequalities."""
    model = full.model
    held = constrained(model, rows, values)
    if held is None and rows[:, model.main_width :].any():  # it may tie two formulas
        if (held := constrained(joint := on_one_scale(model), rows, values)) is None:
            raise BayesFormulaError(
                f"{statement!r} ties coefficients whose priors have scales of their own, which leaves the tied model "
                "without a prior. Test it under normal ones, as in prior={('x', 'zero[x]'): priors.Normal(sd=1)}."
            )
        full = full.fitter.related(0, 0).fit(joint)
    if held is None:
        raise BayesFormulaError(
            f"{statement!r} ties coefficients that each have a scale of their own under {model.prior}, "
            "which leaves the tied model without a prior. Test it with prior='jzs', or fit the tied model, "
            "as in I(x1 + x2), and use compare()."
        )
    tied = full.fitter.related(0, 0, len(rows)).fit(held)
    factor = tied.evidence.minus(full.evidence)
    notes: tuple[str, ...] = ("An equality is a model of its own, weighed against the full one at even odds.",)
    if model.bound.variances.selects:
        notes += ("The full model itself lets terms be zero: see inclusion for the odds of that.",)
    if len(region):
        before, more = _prior_odds(held, full, region)
        change = _as_mass(tied.log_odds(region)).minus(_as_mass(before))
        factor = factor.minus(-change)
        notes += more
    return factor, notes


def _as_mass(odds: LogEstimate) -> LogEstimate:
    return LogEstimate(float(special.log_expit(odds.log)), odds.error * float(special.expit(-odds.log)), odds.notes)


def _prior_odds(model: Model, full: Posterior, region: Region) -> tuple[LogEstimate, tuple[str, ...]]:
    """Return a region's prior odds, and a note if an improper σ had to be held at its median in the `full` model."""
    bound = involved(model.bound, region)
    if bound.dispersed_coordinates.any():
        spread = float(np.median(model.likelihood.spread(full.draws.trace)))
        blocks = tuple(replace(block, basis=block.basis * spread**block.dispersed) for block in bound.blocks)
        note = (
            "This prior is in units of the family's spread. The prior probability of bounds in the data's units is "
            f"taken with that at its posterior median, {spread:.4g}."
        )
        return prior_odds(replace(bound, blocks=blocks), region), () if is_scale_free(bound, region) else (note,)
    if bound.sigma.proper or not bound.scaled_coordinates.any() or is_scale_free(bound, region):
        return prior_odds(bound, region), ()
    # An interval that holds nothing starts at the median.
    sigma = float(full.parameters()["sigma"].interval(1.0)[0][0])
    note = (
        "This prior is in units of sigma, which has no proper prior. The prior probability of bounds in "
        f"the data's units is therefore taken with sigma at its posterior median, {sigma:.4g}."
    )
    return prior_odds(replace(bound, sigma=Known(sigma)), region), (note,)


def flat_reason(model: Model, rows: Floats) -> str | None:
    """Why there is no Bayes factor, if a row involves a flat coefficient."""
    named = np.flatnonzero(rows[involves_flat(model, rows)].any(axis=0))
    flat = named[involves_flat(model, 1.0 * (named[:, None] == np.arange(rows.shape[1])))]
    if not len(flat):
        return None
    return (
        f"There is no Bayes factor, since the prior is flat for {quoted(model.names[j] for j in flat)}. "
        "Test under one that is not, such as prior=priors.Normal(sd={'Intercept': 10, '*': 1}) in your units."
    )


def involved(bound: BoundPrior, region: Region) -> BoundPrior:
    """Keep only the blocks of the prior that a region speaks of, beyond round-off."""
    if len(bound.blocks) <= 1:
        return bound
    loadings = np.abs(region.rows @ bound.basis)
    used = (loadings > 1e-9 * loadings.max(axis=1, keepdims=True)).any(axis=0)
    blocks = (block for block, part in zip(bound.blocks, bound.placed, strict=True) if used[part.z].any())
    return replace(bound, blocks=tuple(blocks))


def is_scale_free(bound: BoundPrior, region: Region) -> bool:
    """Whether every bound passes through the prior's centre, so that the prior's width does not matter."""
    if len({block.scaled for block in bound.blocks}) > 1:  # σ then sets their ratio
        return False
    gaps = np.abs(region.lower - region.rows @ bound.centre)
    return bool(np.all((gaps <= 1e-12 * (np.abs(region.rows) @ np.abs(bound.centre))) & np.isinf(region.width)))


def prior_odds(bound: BoundPrior, region: Region) -> LogEstimate:
    """The log odds. The rows must involve no flat coordinate, and σ must be proper if it matters."""
    scale_free = is_scale_free(bound, region)
    if scale_free or not bound.scaled_coordinates.any():
        bound = replace(bound, sigma=Known(1.0))
    if scale_free:
        bound = replace(bound, centre=0 * bound.centre)
        region = replace(region, lower=0 * region.lower)
    alike = bound.scaled or not bound.scaled_coordinates.any()
    if bound.variances.common and alike and unknown_scalars(bound) <= 1 and not bound.sigma.implied:
        mixture = _as_mixture(bound, region.rows)
        region = replace(region, rows=np.eye(len(region)))
        return log_odds(lambda part: mixture_mass(mixture, part), region)
    return log_odds(lambda part: _drawn_mass(bound, part), region)


def _as_mixture(bound: BoundPrior, rows: Floats) -> Mixture:
    """Return the prior of ``rows @ β``, given at most one unknown scalar u, the log of its variance or of σ.

    The mixture runs over t with u = start + c·sinh(t/c), since a prior's tails can be far longer than
    quadrature reaches.
    """
    variances = bound.variances
    conjugate = bound.sigma.conjugate
    directions = triangle((rows @ bound.basis).T).T  # the coordinates are alike, so a few can stand for all
    k = directions.shape[1]
    start = float(variances.start().sum())
    sigma = bound.sigma.known
    if conjugate:
        sigma = np.sqrt(conjugate.scale / conjugate.shape)

    def log_density(t: Floats) -> Floats:
        u = start + _LINEAR_REACH * np.sinh(t / _LINEAR_REACH)
        with np.errstate(all="ignore"):
            found = variances.log_prior(u[:, None]) if variances.size else bound.sigma.log_density(u)
        return np.where(u > start - _WIDEST, found + np.log(np.cosh(t / _LINEAR_REACH)), -np.inf)

    def components(t: Floats) -> Components:
        scale = np.exp(start + np.clip(_LINEAR_REACH * np.sinh(t / _LINEAR_REACH), -_WIDEST, _WIDEST))
        variance = np.broadcast_to(scale[:, None] if variances.size else 1.0, (len(t), k))
        return Components(np.zeros((len(t), k)), variance, np.full(len(t), sigma) if sigma else scale)

    origin = np.zeros(1)
    df = 2 * conjugate.shape if conjugate else np.inf
    scalar = Scalar(origin, 1.0, log_density, components, lambda t: {}) if unknown_scalars(bound) else None
    return Mixture(rows @ bound.centre, directions, np.ones(1), components(origin), df, np.zeros(k), scalar)


def _drawn_mass(bound: BoundPrior, region: Region) -> LogEstimate:
    """Return the region's log prior probability, averaged over draws of the prior's scales."""
    rng = np.random.default_rng(0)
    variances = bound.variances
    loadings = region.rows @ bound.basis
    size = int(np.clip(_MOST_NUMBERS // max(variances.local_size, 1), _FEWEST_DRAWS, _MOST_DRAWS))
    theta = variances.draw_prior(size, rng)
    local = variances.draw_local_prior(size, rng)
    known = bound.sigma.known
    log_sigma = np.full(size, np.log(known)) if known else bound.sigma.draw_log_sd(size, rng)
    cov = np.empty((size, len(region), len(region)))
    for part in chunks(size, loadings.size):
        log_variances = (
            variances.log_variances(theta[part], local[part]) + 2 * log_sigma[part, None] * bound.scaled_coordinates
        )
        cov[part] = (np.exp(np.minimum(log_variances, 2 * _WIDEST))[:, None] * loadings) @ loadings.T
    mean = np.tile(region.rows @ bound.centre, (size, 1))
    if (means := variances.means(local)) is not None:
        mean += means @ loadings.T
    return drawn_mass(region, mean, cov, np.zeros(size), 1, rng)
