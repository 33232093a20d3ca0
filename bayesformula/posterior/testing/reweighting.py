"""The evidence of one model from the draws of another, which has another prior on the coefficients or more terms.

With the same likelihood, m₁(y) = m₀(y) · E₀[p₁(β | σ) / p₀(β | σ) | y]. A test's prior is nearly always much wider than
the likelihood, so those weights are even, and the larger model of a test needs no fit of its own.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks, log_sum, spaced
from bayesformula.blocks.prior import BoundPrior, dense
from bayesformula.blocks.variances import Variances, Widening
from bayesformula.distributions.draws import Draws
from bayesformula.model import Model
from bayesformula.numerics.algebra import unit_columns
from bayesformula.numerics.diagnostics import effective_size
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.pareto import FEWEST_DRAWS, smoothed
from bayesformula.posterior.base import Fitter, Posterior
from bayesformula.posterior.settings import TEST_ERROR

_LEAST_EFFICIENCY = 0.5  # of the weights: 1/(1 + their squared coefficient of variation)
_HIGHEST_K = 0.5  # Pareto's, below which the weights have a variance
_LIGHT_K = 0.3  # a largest weight under draws^k times their mean shows a light tail, with no need to fit its shape
_WEAK = 24.0  # a Wald χ² that costs at most 12 in log likelihood, which is as deep as the search for modes looks
_WEIGHED = 400  # draws, at which a sub-model's likelihood is worked out
_REWEIGHTED = 1000  # and those at which another prior is
_REACH = 40.0  # of the trapezoid rule over the log of a block's variance, either way
_TAIL_DF = 4  # of the t distribution that stands in for the posterior beyond its draws; few groups give such tails
_MOST_UNSEEN = 0.02  # of the evidence, out there


class Fitted(NamedTuple):
    """What tests keep of a fit. It is small enough to come back from another process."""

    evidence: LogEstimate
    relative: bool = False  # whether that is over the evidence of the fit that is tested
    coefficients: Floats = np.zeros((0, 0))  # (S, p): of the main formula, one chain after another, if it was sampled
    sigma: Floats = np.zeros(0)
    spread: Floats = np.zeros(0)  # the family's own
    chains: int = 0

    @classmethod
    def of(cls, posterior: Posterior, relative: bool = False) -> "Fitted":
        evidence = LogEstimate(0.0).noting(posterior.warnings) if relative else posterior.evidence
        if not relative and not evidence.error:
            return cls(evidence)
        trace, chains = posterior.draws.trace, posterior.draws.chains
        return cls(evidence, relative).with_draws(posterior.model, trace.take(_some(posterior, _REWEIGHTED)), chains)

    def with_draws(self, model: Model, draws: Draws, chains: int) -> "Fitted":
        main = draws.coefficients[:, : model.main_width]
        return self._replace(coefficients=main, sigma=draws.unit, spread=model.likelihood.spread(draws), chains=chains)


def fitted(fitter: Fitter, model: Model) -> Fitted:
    return Fitted.of(fitter.fit(model))


def without_weak_terms(source: Posterior, part: Model) -> Fitted | None:
    """Return a sub-model's evidence over the fit's, as the mean of p(y, θ | the sub-model)/p(y, θ) over the scales θ.

    This is a Savage–Dickey ratio with the coefficients integrated out (Verdinelli and Wasserman, 1995). It needs no
    search for modes if the terms left out are weak, since any mode of the sub-model then has weight in the fit too.
    """
    model, trace, chains = source.model, source.draws.trace, source.draws.chains
    if (columns := model.columns_of(part.spec)) is None or part.spec.groups != model.spec.groups or source.warnings:
        return None
    dropped = np.delete(trace.coefficients[:, model.spec.span("")], columns, axis=1)
    if not dropped.size or not _squared_distance(dropped) < _WEAK:
        return None
    which = _some(source, _WEIGHED)
    if (given := source.given_scales(part, which)) is None or (mean := _mean_weight(given[0], chains)) is None:
        return None
    if mean.error > TEST_ERROR:
        return None
    # Systematic resampling keeps the order of the draws, and so their autocorrelation.
    kept = np.searchsorted(np.cumsum(np.exp(given[0] - mean.log)), np.arange(len(which)) + 0.5)
    return Fitted(mean, True).with_draws(part, given[1].take(kept), chains)


def _some(posterior: Posterior, size: int) -> Integers:
    """Return the positions of about so many draws, or more if more were asked for, with as many from each chain."""
    chains = posterior.draws.chains
    return spaced(len(posterior.draws.trace), chains * math.ceil(size * posterior.settings.effort / chains))


def _mean_weight(logs: Floats, chains: int) -> LogEstimate | None:
    """Return the log of the mean of some chains' weights, or None unless they are even and have a variance."""
    log_mean = float(log_sum(logs) - np.log(len(logs)))
    weights = np.exp(logs - log_mean)
    if len(logs) < FEWEST_DRAWS or not np.mean(weights**2) < 1 / _LEAST_EFFICIENCY:
        return None
    heavy = weights.max() > len(logs) ** _LIGHT_K
    if heavy and smoothed([-logs[:, None]], len(logs), 1, lambda rows: None)[1][0] > _HIGHEST_K:
        return None
    return LogEstimate(log_mean, float(weights.std() / np.sqrt(effective_size(weights.reshape(chains, -1)))))


def _squared_distance(draws: Floats) -> float:
    """Return that of zero from the mean of some draws, in their sds."""
    centred, lengths = unit_columns(draws - draws.mean(axis=0))
    centre = draws.mean(axis=0) / lengths
    return float(len(draws) * centre @ np.linalg.pinv(centred.T @ centred, hermitian=True) @ centre)


def reweighted(fit: Fitted, old: Model, new: Model) -> Fitted | None:
    """The evidence of `new`, which is the `old` model under another prior; None where the draws cannot be trusted."""
    if len(fit.sigma) < FEWEST_DRAWS or not _differ_in_coefficients_alone(old, new):
        return None
    before, after = old.main_bound, new.main_bound

    def log_weights(*draws: Floats) -> Floats:
        return log_density(after, *draws) - log_density(before, *draws)

    logs = log_weights(fit.coefficients, fit.sigma, fit.spread)
    if (mean := _mean_weight(logs, fit.chains)) is None:
        return None

    # The new prior is highest where a block is zero, and could make a mode there that no draw reached.
    coordinates = _coordinates(after, fit.coefficients)[0][:, after.flat.shape[1] :]
    for block, part in zip(after.blocks, after.placed, strict=True):
        z = coordinates[:, part.z]
        log_tail = min(-(_TAIL_DF + block.k) / 2 * np.log1p(_squared_distance(z) / _TAIL_DF), -np.log(len(logs)))
        without = fit.coefficients.mean(axis=0) - block.basis @ z.mean(axis=0)
        at_zero = log_weights(without[None], *np.median([fit.sigma, fit.spread], axis=1, keepdims=True))[0]
        if at_zero - mean.log + log_tail > np.log(_MOST_UNSEEN):
            return None
    return Fitted(fit.evidence.minus(-mean), fit.relative)


def log_density(prior: BoundPrior, coefficients: Floats, sigma: Floats, spread: Floats) -> Floats:
    """log p(β | σ, the family's spread) for S draws, where each block has one variance. That is integrated out."""
    coordinates, log_jacobian = _coordinates(prior, coefficients)
    z = coordinates[:, prior.flat.shape[1] :]
    total = np.full(len(sigma), -log_jacobian)
    for block, part in zip(prior.blocks, prior.placed, strict=True):
        unit = sigma**block.scaled * spread**block.dispersed
        total += _log_normal_mixture(block.variances, z[:, part.z] / unit[:, None]) - block.k * np.log(unit)
    return total


def _coordinates(prior: BoundPrior, coefficients: Floats) -> tuple[Floats, float]:
    """(a, z) for each β, and log |∂β/∂(a, z)|."""
    axes, lengths = unit_columns(np.hstack([prior.flat, dense(prior.basis)]))
    coordinates = np.linalg.solve(axes, (coefficients - prior.centre).T).T / lengths
    return coordinates, float(np.linalg.slogdet(axes)[1] + np.log(lengths).sum())


def _log_normal_mixture(variances: Variances, z: Floats) -> Floats:
    """log ∫ N(z; 0, eᵘI)·p(u) du for k coordinates. The integrand is no narrower than √(2/k)."""
    if isinstance(variances, Widening):
        return variances.log_marginal(z)
    k = z.shape[1]
    squares = np.vecdot(z, z)
    u = np.zeros(1)
    log_mass = np.zeros(1)
    if variances.size:
        step = 1 / np.sqrt(k + 8)
        u = variances.start()[0] + np.arange(-_REACH, _REACH, step)
        u = u[(np.exp(u) > squares.min() / k / 200) | (u == u[-1])]  # below that, exp(−|z|²/2eᵘ) leaves nothing
        log_mass = variances.log_prior(u[:, None]) + np.log(step)
    log_mass = log_mass - k / 2 * (u + np.log(2 * np.pi))
    parts = chunks(len(squares), len(u))
    return np.concatenate([log_sum(log_mass - squares[part, None] * np.exp(-u) / 2, axis=1) for part in parts])


def _differ_in_coefficients_alone(old: Model, new: Model) -> bool:
    """Tell whether only the coefficients' priors differ, and `log_density` can give both of those."""
    groups = [[(group.sds, group.scaled, group.lkj) for group in model.groups] for model in (old, new)]
    before, after = old.main_bound, new.main_bound
    if groups[0] != groups[1] or before.sigma != after.sigma or not after.blocks:
        return False
    return all(
        prior.flat.shape[1] + prior.basis.shape[1] == len(prior.centre)
        and all(block.variances.common or isinstance(block.variances, Widening) for block in prior.blocks)
        for prior in (before, after)
    )
