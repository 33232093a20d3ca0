"""Draws from the prior: of the parameters, and of the responses that they imply."""

from dataclasses import replace

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.blocks.groups import group_block
from bayesformula.blocks.prior import BoundPrior
from bayesformula.distributions.draws import Draws
from bayesformula.distributions.pooled import joined
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model
from bayesformula.model.responses import Responses
from bayesformula.model.submodels import involves_flat
from bayesformula.posterior import Posterior
from bayesformula.posterior.base import DEFAULT_SIZE
from bayesformula.posterior.pooled import draws_by_part


def prior_draws(model: Model, size: int, rng: np.random.Generator, with_effects: bool = True) -> Draws:
    """Joint draws of everything from a wholly proper prior. The model need not have been fitted."""
    if model.absorbed:
        raise BayesFormulaError(f"The absorbed {quoted(model.spec.absorbed)} are flat, so they cannot be drawn from.")
    if flat := model.likelihood.improper_parts:
        raise BayesFormulaError(
            f"Under {model.family}, the prior of {quoted(sorted(flat))} is always improper, so it cannot be drawn "
            "from. Check the fit with ppc(), and the prior with sensitivity()."
        )
    _require_proper(model)
    bound = model.bound
    with np.errstate(all="ignore"):
        sigma = _own_sigma(bound, size, rng)
        local = bound.variances.draw_local_prior(size, rng)
        thetas = {"prior": bound.variances.draw_prior(size, rng)}
        of_family, sigma = model.likelihood.draw_blocks(sigma, rng)
        thetas |= of_family
        thetas["sigma"] = np.zeros((size, 0)) if bound.sigma.known else np.log(sigma)[:, None]
        parameters = {} if bound.sigma.known or bound.sigma.implied else {"sigma": sigma}
        for name, block in {"prior": bound.variances, **model.likelihood.blocks}.items():
            parameters |= block.rows(thetas[name], sigma)
        effects = []
        for term, group in enumerate(model.groups):
            theta = group.draw_prior(size, rng)
            thetas[group_block(term)] = theta
            parameters |= group.rows(theta, sigma)
            standard = rng.standard_normal((size, group.levels if with_effects else 0, len(group.names)))
            effects.append(standard @ group.root_in_units(theta, sigma).swapaxes(1, 2))
        parameters |= bound.variances.report_local(local, rng)
        spread = model.likelihood.spread(Draws(np.zeros((size, 0)), sigma, thetas=thetas))
        coefficients = _coefficients(bound, thetas["prior"], local, sigma, spread, rng)
    _require_finite(model, coefficients, sigma, *effects)
    error_scale = sigma if model.likelihood.has_sigma else None
    return Draws(coefficients, error_scale, model.family_rows(parameters, coefficients), thetas, tuple(effects))


def sample_prior(posterior: Posterior, size: int | None, rng: np.random.Generator) -> Draws:
    """Return prior draws in the order of the summary's rows. Each completed frame's prior gives an equal share."""
    shares = draws_by_part(posterior, size or DEFAULT_SIZE, rng)
    draws = joined([prior_draws(part.model, count, rng, with_effects=False) for part, count in shares])
    draws = replace(draws, parameters={name: draws.parameters[name] for name in posterior.parameters()})
    return draws.take(rng.permutation(len(draws)))


def simulate_prior(model: Model, responses: Responses, size: int, rng: np.random.Generator) -> Floats:
    """Responses from the prior predictive distribution, shape (size, usable rows)."""
    return responses.afresh().simulate(prior_draws(model, size, rng), rng)


def prior_coefficients(posterior: Posterior, size: int, rng: np.random.Generator) -> Floats:
    """The coefficients alone, shape (size, p), with NaN for those that are flat.

    A prior in units of a σ that is itself improper has no scale of its own, so it borrows the posterior's σ.
    """
    model = posterior.model
    bound = model.bound
    with np.errstate(all="ignore"):
        sigma = _unit(posterior, size, rng)
        theta = bound.variances.draw_prior(size, rng)
        local = bound.variances.draw_local_prior(size, rng)
        dispersed = bound.dispersed_coordinates.any()
        spread = model.likelihood.spread(posterior.sample(size, rng)) if dispersed else np.ones(size)
        coefficients = _coefficients(bound, theta, local, sigma, spread, rng)
    _require_finite(model, coefficients)
    coefficients[:, involves_flat(model, np.eye(len(bound.centre)))] = np.nan
    return coefficients


def _unit(posterior: Posterior, size: int, rng: np.random.Generator) -> Floats:
    """The unit of the coefficients' prior: 1, or σ from its prior, or failing that from its posterior."""
    bound = posterior.model.bound
    if not bound.scaled_coordinates.any():
        return np.ones(size)
    if bound.sigma.proper:
        return _own_sigma(bound, size, rng)
    return posterior.sample(size, rng).unit


def _own_sigma(bound: BoundPrior, size: int, rng: np.random.Generator) -> Floats:
    known = bound.sigma.known
    return np.full(size, known) if known else np.exp(bound.sigma.draw_log_sd(size, rng))


def _coefficients(
    bound: BoundPrior, theta: Floats, local: Floats, sigma: Floats, spread: Floats, rng: np.random.Generator
) -> Floats:
    """Draw the coefficients given their scales, with the flat coordinates at zero."""
    z = rng.standard_normal((len(sigma), bound.basis.shape[1]))
    z *= np.exp(bound.variances.log_variances(theta, local) / 2) * bound.units(sigma)
    z[:, bound.dispersed_coordinates] *= spread[:, None]
    if (means := bound.variances.means(local)) is not None:
        z += means
    return np.asarray(bound.centre + z @ bound.basis.T)


def _require_proper(model: Model) -> None:
    bound = model.bound
    flat = list(bound.flat_names)
    remedies = []
    lines = [name for name in flat if any(term.name in name for term in model.spec.smooths)]
    if lines:
        remedies.append("each curve a fixed basis, such as ns(x, df=4), since the straight line in s(x) is flat")
    if further := [name for name in flat if name not in (*lines, *model.main_bound.flat_names)]:
        remedies.append(f"{quoted(further)} a prior under that key, such as priors.Normal(sd=2)")
    if len(flat) > len(lines) + len(further):
        remedies.append("every coefficient a spread, as in priors.Normal(sd={'Intercept': 10, '*': 1}, sigma=...)")
    if not bound.sigma.proper:
        flat.append("sigma")
        remedies.append("sigma a scale prior, such as sigma=priors.HalfNormal(1) inside the prior")
    if sds := sorted(name for name in model.improper_parts - set(flat) if name.startswith("sd(")):
        flat += sds
        remedies.append("the groups a scale prior, such as group_prior=priors.HalfNormal(1)")
    if flat:
        raise BayesFormulaError(
            f"Only a proper prior can be drawn from, and {model.stated} leaves {quoted(flat)} flat. "
            f"In the units of your data, give {'; and '.join(remedies)}."
        )


def _require_finite(model: Model, *drawn: Floats) -> None:
    if not all(np.all(np.abs(values) < 1e150) for values in drawn):
        raise BayesFormulaError(
            f"The prior is so vague that draws from it pass 1e150 (under {model.prior}). Give its scales "
            "lighter tails, such as priors.HalfNormal in place of an InverseGamma of tiny shape."
        )
