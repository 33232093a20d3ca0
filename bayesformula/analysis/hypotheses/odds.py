"""The prior and posterior odds of a statement about coefficients."""

from dataclasses import replace

import numpy as np
from scipy import special

from bayesformula.analysis.combinations import Combination, as_arrays
from bayesformula.analysis.hypotheses.prior_masses import involved, is_scale_free, prior_odds
from bayesformula.arrays import Floats
from bayesformula.blocks.base import Known
from bayesformula.distributions.region import Region
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model
from bayesformula.model.constrained import constrained, involves_flat
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior import Posterior


def log_bayes_factor(
    posterior: Posterior, statement: str, zeros: list[Combination], region: Region
) -> tuple[LogEstimate, float, tuple[str, ...]]:
    """Of a statement against its complement; its prior log odds; and what else they rest on.

    For inequalities alone it is their posterior odds over their prior odds (Klugkist, Laudy and Hoijtink, 2005).
    """
    if zeros:
        factor, notes = _equality(posterior, statement, zeros, region)
        return factor, 0.0, notes
    before, notes = _prior_odds(posterior.model, posterior, region)
    return posterior.log_odds(region).minus(before), before.log, notes


def _equality(
    full: Posterior, statement: str, zeros: list[Combination], region: Region
) -> tuple[LogEstimate, tuple[str, ...]]:
    """The constrained model over the full one, times the change in the probability of any inequalities."""
    model = full.model
    rows, constants = as_arrays(zeros, len(model.spec.names))
    held = constrained(model, rows, -constants)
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
    """With a note if they depend on an improper σ, which is then held at its median in the `full` model."""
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
        f"There is no Bayes factor, since the prior is flat for {quoted(model.spec.names[j] for j in flat)}. "
        "Test under one that is not, such as prior=priors.Normal(sd={'Intercept': 10, '*': 1}) in your units."
    )
