"""The posterior odds of a region in a sampled fit, also where no draw reaches it or leaves it.

Given the scales s that the sampler draws, the coefficients are normal, so P(region | s, y) is known however
small. Far in a tail the values of s that matter are themselves never drawn. They are then taken from a
second run, of the model pinned to the region's edge, whose likelihood L′ and evidence m′ give

    P(region | y) = (m′/m) · E′[P(region | s, y) · L(s)/L′(s)].
"""

from typing import TYPE_CHECKING, cast

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.distributions.region import Boxes, Region, drawn_mass, odds_of
from bayesformula.engines.gibbs.given_scales import given_scales
from bayesformula.model.constrained import involves_flat, pinned
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.settings import Purpose

if TYPE_CHECKING:
    from bayesformula.engines.gibbs.posterior import RunPosterior

_ENOUGH_DRAWS = 200  # on the rarer side, for counting to do
_GOOD_ERROR = 0.07


def log_odds(posterior: "RunPosterior", region: Region) -> LogEstimate:
    """By counting draws where that will do, or where a row involves a flat coordinate."""
    counted = posterior.draws.log_odds(region)
    if involves_flat(posterior.model, region.rows).any():
        return counted
    if len(posterior.draws.trace) > _ENOUGH_DRAWS * (1 + np.exp(min(abs(counted.log), 50))):
        return counted
    if counted.log < 0:
        return odds_of([_mass(posterior, region)])
    return -odds_of(_mass(posterior, part) for part in region.outside())


def _mass(posterior: "RunPosterior", region: Region) -> LogEstimate:
    """From the fit's own scales, or where they serve poorly from a second run."""
    first = _average(posterior, posterior, region)
    edge = _nearest_edge(posterior, region) if first.error > _GOOD_ERROR else None
    if edge is None:
        return first
    fitter = posterior.fitter.related(0, 0, len(edge[0]), method="gibbs")
    proposal = cast("RunPosterior", fitter.fit(pinned(posterior.model, *edge)))
    ratio = _average(posterior, proposal, region)
    full = posterior.evidence
    held = proposal.evidence
    error = float(np.linalg.norm([ratio.error, full.error, held.error]))
    return LogEstimate(ratio.log + held.log - full.log, error, held.notes)


def _nearest_edge(posterior: "RunPosterior", region: Region) -> tuple[Floats, Floats] | None:
    """The bounds that keep the region from the posterior's centre; None where nothing does."""
    values = posterior.draws.trace.coefficients @ region.rows.T
    centred = values - values.mean(axis=0)
    sd = np.where(centred.any(axis=0), centred.std(axis=0), 1.0)
    correlation = (centred / sd).T @ (centred / sd) / len(values)
    np.fill_diagonal(correlation, 1.0)
    lower = (region.lower - values.mean(axis=0)) / sd
    pull = Boxes(lower[None], (region.width / sd)[None], correlation[None], np.inf).multipliers[0]
    binding = np.abs(pull) > 1e-6 * np.abs(pull).max()
    bounds = np.where(pull < 0, region.lower + region.width, region.lower)
    return (region.rows[binding], bounds[binding]) if binding.any() else None


def _average(posterior: "RunPosterior", source: "RunPosterior", region: Region) -> LogEstimate:
    """log E[P(region | s, y)·L(s)/L′(s)] over the scales s that `source` drew."""
    rng = source.run.generator(Purpose.HYPOTHESIS)
    normals = given_scales(posterior.run, source.run, region.rows, rng)
    return drawn_mass(region, *normals, source.draws.chains, rng)
