"""The posterior odds of a region in a sampled fit, also where no draw reaches it or leaves it.

Given the scales s that the sampler draws, the coefficients are normal, so P(region | s, y) is known however
small. Far in a tail the values of s that matter are themselves never drawn. They are then taken from a
second run, of the model pinned to the region's edge, whose likelihood L′ and evidence m′ give

    P(region | y) = (m′/m) · E′[P(region | s, y) · L(s)/L′(s)].
"""

import numpy as np

from bayesformula.analysis.hypotheses.boxes import Boxes
from bayesformula.analysis.hypotheses.constrained import pinned
from bayesformula.analysis.hypotheses.masses import drawn_mass, odds_of
from bayesformula.analysis.hypotheses.regions import Region
from bayesformula.arrays import Floats, chunks
from bayesformula.inference.gibbs.columns import Data, Whitened
from bayesformula.inference.gibbs.problem import Problem
from bayesformula.inference.gibbs.run import Purpose, merged
from bayesformula.inference.log_estimate import LogEstimate
from bayesformula.model import Model
from bayesformula.posterior.sampled import effective_size

_ENOUGH_DRAWS = 200  # on the rarer side, for counting to do
_GOOD_ERROR = 0.07
_BUDGET = 2e9  # element-wise operations, about two seconds


def counted_odds(model: Model, region: Region) -> LogEstimate:
    """From the share of draws inside, which may be none or all."""
    posterior = model.run.posterior
    inside = region.holds(posterior.trace.coefficients @ region.rows.T).all(axis=1).astype(float)
    share = float(inside.mean())
    if share in (0, 1):
        return LogEstimate(np.inf if share else -np.inf, np.inf)
    size = effective_size(inside.reshape(posterior.chains, -1))
    return LogEstimate(float(np.log(share / (1 - share))), float((size * share * (1 - share)) ** -0.5))


def sampled_odds(model: Model, region: Region) -> LogEstimate:
    """The log odds of a region whose rows involve no flat coordinate."""
    counted = counted_odds(model, region)
    if len(model.run.posterior.trace) > _ENOUGH_DRAWS * (1 + np.exp(min(abs(counted.log), 50))):
        return counted
    if counted.log < 0:
        return odds_of([_mass(model, region)])
    return -odds_of(_mass(model, part) for part in region.outside())


def _mass(model: Model, region: Region) -> LogEstimate:
    """From the fit's own scales, or where they serve poorly from a second run."""
    first = _average(model, model, region)
    edge = _nearest_edge(model, region) if first.error > _GOOD_ERROR else None
    if edge is None:
        return first
    proposal = pinned(model, *edge)
    ratio, full, held = _average(model, proposal, region), model.evidence, proposal.evidence
    error = float(np.linalg.norm([ratio.error, full.error, held.error]))
    return LogEstimate(ratio.log + held.log - full.log, error)


def _nearest_edge(model: Model, region: Region) -> tuple[Floats, Floats] | None:
    """The bounds that keep the region from the posterior's centre; None where nothing does."""
    values = model.run.posterior.trace.coefficients @ region.rows.T
    centred = values - values.mean(axis=0)
    sd = np.where(centred.any(axis=0), centred.std(axis=0), 1.0)
    correlation = (centred / sd).T @ (centred / sd) / len(values)
    np.fill_diagonal(correlation, 1.0)
    lower = (region.lower - values.mean(axis=0)) / sd
    pull = Boxes(lower[None], (region.width / sd)[None], correlation[None], np.inf).pull[0]
    binding = np.abs(pull) > 1e-6 * np.abs(pull).max()
    bounds = np.where(pull < 0, region.lower + region.width, region.lower)
    return (region.rows[binding], bounds[binding]) if binding.any() else None


def _average(model: Model, source: Model, region: Region) -> LogEstimate:
    """log E[P(region | s, y)·L(s)/L′(s)] over the scales s that `source` drew."""
    problem, run, rng = model.run.problem, source.run, source.run.generator(Purpose.HYPOTHESIS)
    chains, heavy = len(run.theta), problem.errors.tails.heavy
    cost = 3 * problem.columns.cost + heavy * len(problem.y) * (10 + problem.x.shape[1])
    kept = run.joint_sweeps if heavy else np.arange(run.theta.shape[1])
    thinned = slice(None, None, max(1, int(len(kept) / max(100, _BUDGET / cost / chains))))
    theta, local, dense = (merged(values[:, kept[thinned]]) for values in (run.theta, run.local, run.dense))
    effects = [merged(values[:, thinned]) for values in run.effects]

    mean, log_ratio = np.empty((len(theta), len(region))), np.zeros(len(theta))
    cov = np.empty((len(theta), len(region), len(region)))
    for part in chunks(len(theta), int(cost)):
        here, precisions = theta[part], None
        if heavy:
            residuals = run.problem.columns.residuals(dense[part], [u[part] for u in effects])
            precisions = problem.draw_precisions(here, residuals, rng)
        data = problem.whitened(here, precisions)
        mean[part], cov[part] = _moments(problem, here, local[part], data, region.rows)
        if source is not model:
            other = run.problem.collapse(here, local[part], run.problem.whitened(here, precisions))
            log_ratio[part] = problem.log_likelihood(here, problem.collapse(here, local[part], data))
            log_ratio[part] -= run.problem.log_likelihood(here, other)
    return drawn_mass(region, mean, cov, log_ratio, chains, rng)


def _moments(problem: Problem, theta: Floats, local: Floats, data: Data, rows: Floats) -> tuple[Floats, Floats]:
    """The posterior mean and covariance of ``rows @ β``, given each of S sets of scales."""
    scales = problem.scales(theta, local)
    k, loadings = scales.shape[-1], (rows @ problem.prior.basis) * scales[:, None]
    if isinstance(data, Whitened):
        # More coordinates than rows: work among the rows, less the flat columns.
        flat, rest = np.linalg.qr(data.columns[..., : -1 - k, :].mT)[0], data.columns[..., -1 - k :, :]
        rest = rest - rest @ flat @ flat.mT
        proper = rest[..., :-1, :] * scales[..., None]
        seen = loadings @ proper
        gain = np.linalg.solve(proper.mT @ proper + np.eye(rest.shape[-1]), seen.mT).mT
        mean, cov = gain @ rest[..., -1, :, None], loadings @ loadings.mT - gain @ seen.mT
    else:
        gram = data.eliminate(problem.columns.tiling, problem.roots(theta))[0]
        before = gram.shape[-1] - 1 - k
        scales = np.pad(scales, [(0, 0), (before, 0)], constant_values=1.0)
        loadings = np.pad(loadings, [(0, 0), (0, 0), (before, 0)])
        precision = gram[..., :-1, :-1] * scales[:, None] * scales[..., None]
        gain = np.linalg.solve(precision + np.diag(np.arange(before + k) >= before), loadings.mT).mT
        mean, cov = gain @ (scales * gram[..., -1, :-1])[..., None], gain @ loadings.mT
    return rows @ problem.prior.centre + mean[..., 0], cov * problem.sigma(theta)[:, None, None] ** 2
