"""The Bayes factor of k further columns under a g-prior, beside flat ones and under normal errors.

It needs only the residual sum of squares ``rss`` of the larger model, and the ``extra`` that the smaller adds along
each of k axes. Along axis j the prior's variance is g·dⱼ times that of the estimate, and dⱼ is 1 for balanced cells:

    p(y | g, σ) ∝ ∏(1 + g·dⱼ)^(−1/2) · σ^−df · exp(−(rss + Σ extraⱼ/(1 + g·dⱼ)) / 2σ²),

where df is the smaller model's residual degrees of freedom, and g = 0 gives that model.
"""

from collections.abc import Callable

import numpy as np

from bayesformula.arrays import Floats, chunks, log_sum
from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.variances import Variances
from bayesformula.numerics.divergence import DivergenceError
from bayesformula.numerics.quadrature import integrate

_FINE_STEP = 0.25  # in log g, at which the first scan usually settles the integral


def log_bayes_factor(rss: float, extra: Floats, d: Floats, df: int, g: Variances, sigma: ScalePrior) -> float:
    """Return the log Bayes factor of the larger model over the smaller. `g` is the prior of log g."""
    log_likelihood = _over_sigma(sigma, df, rss, float(extra.sum()))

    def log_joint(log_g: Floats) -> Floats:
        log_inflations = np.logaddexp(0, log_g[:, None] + np.log(d))
        unexplained = np.exp(-log_inflations) @ extra
        return np.asarray(g.log_prior(log_g[:, None]) - log_inflations.sum(axis=1) / 2 + log_likelihood(unexplained))

    grid = integrate(log_joint, float(g.start()[0]), step=_FINE_STEP if sigma.known or sigma.conjugate else 1.0)
    return grid.log_integral - float(log_likelihood(extra.sum(keepdims=True))[0])


def seconds(p: int) -> float:
    """Return about how long it takes to factorise p columns on one ordinary core."""
    return 6e-10 * p**3


def _over_sigma(prior: ScalePrior, df: int, rss: float, extra: float) -> Callable[[Floats], Floats]:
    """log ∫ σ^−df·exp(−(rss + added)/2σ²)·p(σ) dσ but for a constant, as a function of `added` ≤ `extra`."""
    if known := prior.known:
        return lambda added: -added / (2 * known**2)
    if conjugate := prior.conjugate:
        least = rss + 2 * conjugate.scale
        if least <= 0 or df + 2 * conjugate.shape <= 0:
            raise DivergenceError
        return lambda added: -(df / 2 + conjugate.shape) * np.log1p(added / least)

    def log_terms(log_sigma: Floats, squares: Floats | float) -> Floats:
        return np.asarray(prior.log_density(log_sigma) - df * log_sigma - squares * np.exp(-2 * log_sigma) / 2)

    # The posterior of σ moves steadily with the sum of squares, so one lattice between the extremes serves all.
    low = integrate(lambda u: log_terms(u, rss), np.log(rss / df) / 2 if rss else 0.0)
    high = integrate(lambda u: log_terms(u, rss + extra), np.log((rss + extra) / df) / 2)
    step = min(low.step, high.step)
    lattice = np.arange(low.nodes[0], high.nodes[-1] + step, step)

    def log_integral(added: Floats) -> Floats:
        parts = chunks(len(added), len(lattice))
        return np.concatenate([log_sum(log_terms(lattice, rss + added[part, None]), axis=1) for part in parts])

    return log_integral
