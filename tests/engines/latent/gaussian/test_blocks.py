"""Each block of the sampler against importance sampling from the prior, on a few rows.

The reference weighs draws from an independent simulator by a dense likelihood, so it tests the whole
joint distribution. Every case also plants a fault in its block, which the same comparison must catch.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from generative import Case, draw_world, predictors
from generative_curves import Process, Spline
from scipy import special, stats

from bayesformula import noise, priors
from bayesformula.blocks.densities import Densities
from bayesformula.blocks.groups import Group
from bayesformula.blocks.variances import Variances
from bayesformula.engines.latent.gaussian import sweep
from bayesformula.engines.latent.gaussian.target import GaussianTarget
from bayesformula.noise import band
from bayesformula.numerics.kernel import Kernel
from bayesformula.numerics.solver.dense import ByColumns, ByRows

# Many short chains give the Monte Carlo error directly, but often miss the r_hat limit.
pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

CHAINS, DRAWS, PRIOR_DRAWS = 32, 200, 100_000
LIMIT = 5  # standard errors, for some 400 comparisons with 31 degrees of freedom
CONJUGATE, HALF_NORMAL = priors.InverseGamma(3, 3), priors.HalfNormal(1.5)


@dataclass(frozen=True)
class Fault:
    """A wrong version of one method of the class that `owner` finds in a model."""

    owner: Callable
    method: str
    wrong: Callable  # takes the true method, then its arguments

    def plant(self, monkeypatch, model):
        owner = self.owner(model)
        right = getattr(owner, self.method)
        monkeypatch.setattr(owner, self.method, lambda *arguments: self.wrong(right, *arguments))


def variances(model):
    return type(model.bound.variances)


def variances_of_curve(model):
    return type(model.bound.blocks[-1].variances)


def tilted_prior(owner, position=0):
    """As when the Jacobian of a logarithm is counted twice."""
    return Fault(owner, "log_prior", lambda right, self, theta: right(self, theta) + theta[..., position])


def overdispersed(conditional):
    return Fault(lambda _: conditional, "at", lambda right, self, noise, *which: right(self, 1.3 * noise, *which))


SHRUNK_COEFFICIENTS = Fault(
    variances, "refresh", lambda right, self, theta, local, z, rng: right(self, theta, local, 0.6 * z, rng)
)
WRONG_SIGMA_IN_SELECTION = Fault(
    variances, "select", lambda right, self, local, gram, sigma, rng: right(self, local, gram, 1.5 * sigma, rng)
)
HALVED_PRECISIONS = Fault(
    lambda model: type(model.likelihood.tails), "draw_precisions", lambda right, *given: right(*given) / 2
)
NO_DETERMINANT = Fault(
    lambda model: type(model.likelihood.errors.correlation),
    "whiten",
    lambda right, *given: (right(*given)[0], 0 * right(*given)[1]),
)
# Without gaps or other stages, the sampler whitens a few compressed rows in place of them all.
NO_COMPRESSED_DETERMINANT = replace(NO_DETERMINANT, owner=lambda _: band._Compressed)
TWO_ROWS_TOO_MANY = Fault(
    lambda _: sweep, "scaled_by_sigma", lambda right, *given: (right(*given)[0] + 2, right(*given)[1])
)
TEMPERED_KERNEL = Fault(
    lambda _: Kernel,
    "move",
    lambda right, self, theta, density, *rest: right(self, theta, lambda at: 0.7 * density(at), *rest),
)
WRONG_SIGMA_PRIOR = Fault(
    lambda model: type(model.bound.sigma), "log_density", lambda right, self, u: right(self, u) + u
)


def small(prior, *noises, terms="a + b", n=8, **more):
    return Case(prior, noises, terms, method="gibbs", n=n, **more)


def grouped(prior, *groups, noises=()):
    return small(prior, *noises, terms="a", groups=groups, group_prior=priors.HalfNormal(0.7))


class LogDensityOnly(Variances):
    """The variances of one t coefficient with 2 degrees of freedom, and no update of their own."""

    local_size = 1

    def log_local_prior(self, local):
        return (-local - np.exp(-local)).sum(axis=-1)

    def log_variances(self, theta, local):
        return local


class SlicedT(priors.StudentT):
    def bind(self, regressors):
        bound = super().bind(regressors)
        return replace(bound, blocks=(replace(bound.blocks[0], variances=LogDensityOnly()),))


def horseshoe(model):
    return type(model.bound.blocks[0].variances)


def eager_switch(right, *given):
    proposed, log_odds = right(*given)
    return proposed, log_odds + 2


WIDE = small(
    {("b", "x0", "x1", "x2", "x3", "x4"): priors.Horseshoe(0.3, sigma=CONJUGATE), ("a",): stats.uniform(0, 2)},
    terms="a + b + x0 + x1 + x2 + x3 + x4",
    n=6,
)
NORMAL = priors.Normal(0.3, sd=0.6, sigma=HALF_NORMAL)
CASES = {
    "lasso": (small(priors.Lasso(sigma=CONJUGATE)), SHRUNK_COEFFICIENTS),
    "lasso, fixed penalty": (small(priors.Lasso(2.0, sigma=1.0), weighted=True), SHRUNK_COEFFICIENTS),
    "horseshoe": (small(priors.Horseshoe(0.5, sigma=CONJUGATE)), SHRUNK_COEFFICIENTS),
    "t prior": (small(priors.StudentT(2, 0.1, 0.15, sigma=HALF_NORMAL)), SHRUNK_COEFFICIENTS),
    "spike and slab": (small(priors.SpikeSlab(sigma=CONJUGATE), terms="a + f"), WRONG_SIGMA_IN_SELECTION),
    "r2d2": (small(priors.R2D2(0.4, 7, sigma=CONJUGATE)), SHRUNK_COEFFICIENTS),
    "default update, beside a spike and slab": (
        small({("a",): SlicedT(2, 0.1, 0.15), ("b",): priors.SpikeSlab(sigma=HALF_NORMAL)}, noise.StudentT(4)),
        replace(SHRUNK_COEFFICIENTS, owner=lambda _: LogDensityOnly),
    ),
    "bounded densities": (
        small(
            {("a", "b"): stats.halfnorm(), ("x0",): stats.beta(0.5, 2), ("x1",): priors.Ridge(9, sigma=CONJUGATE)},
            terms="a + b + x0 + x1",
        ),
        Fault(
            lambda _: Densities,
            "slide",
            lambda right, self, local, precision, score, rng: right(self, local, precision, 0.7 * score, rng),
        ),
    ),
    "wide horseshoe, beside a density": (WIDE, Fault(horseshoe, "switch", eager_switch)),
    "anova": (
        small(priors.Anova(sigma=CONJUGATE), terms="f + a", groups=(("1", "g"),)),
        Fault(variances, "log_prior", lambda right, self, theta: right(self, theta + 1.5)),
    ),
    "jzs": (small(priors.JZS(sigma=CONJUGATE), weighted=True), tilted_prior(variances)),
    "hyper-g": (small(priors.HyperG(sigma=priors.Exponential(1))), tilted_prior(variances)),
    "ridge": (small(priors.Ridge(sigma=priors.HalfCauchy(1))), tilted_prior(variances)),
    "conjugate sigma": (small(priors.GPrior(3, sigma=CONJUGATE)), overdispersed(ByColumns)),
    "other sigma": (small(NORMAL), WRONG_SIGMA_PRIOR),
    "kernel": (small(priors.JZS(sigma=priors.HalfStudentT(3, 1))), TEMPERED_KERNEL),
    "more columns than rows": (
        small(priors.Lasso(3.0, sigma=CONJUGATE), terms="a + b + x0 + x1 + x2 + x3", n=5),
        overdispersed(ByRows),
    ),
    "t noise, scaled prior": (small(priors.Lasso(sigma=CONJUGATE), noise.StudentT(3)), HALVED_PRECISIONS),
    "t noise, scaled groups": (
        small(priors.Anova(0.3, 0.4, sigma=HALF_NORMAL), noise.StudentT(), terms="f", groups=(("1", "g"),)),
        TWO_ROWS_TOO_MANY,
    ),
    "t noise, learned df": (
        small(NORMAL, noise.StudentT()),
        tilted_prior(lambda model: type(model.likelihood.tails)),
    ),
    "spline": (
        small(NORMAL, terms="a", curves=(Spline(("z",), period=20),)),
        Fault(variances_of_curve, "log_prior", lambda right, self, theta: right(self, theta - 2)),
    ),
    "process, learned sd": (
        small(NORMAL, terms="a", curves=(Process("z", length=2),)),
        tilted_prior(variances_of_curve),
    ),
    "process, learned length": (
        small(NORMAL, terms="a", curves=(Process("z", sd=0.7),)),
        tilted_prior(variances_of_curve, -1),
    ),
    "ar": (small(NORMAL, noise.AR(2, "t"), terms="a"), NO_COMPRESSED_DETERMINANT),
    "heteroscedastic": (
        small(priors.JZS(sigma=CONJUGATE), noise.Heteroscedastic("~ z"), terms="a", weighted=True),
        tilted_prior(lambda model: type(model.likelihood.errors.spread)),
    ),
    "three correlated effects": (grouped(NORMAL, ("1 + a + x0", "g")), tilted_prior(lambda _: Group, -1)),
    "far slope": (grouped(NORMAL, ("1 + a + I(x0 + 8)", "g")), tilted_prior(lambda _: Group, -1)),
    "lkj": (
        small(
            NORMAL,
            terms="a",
            groups=(("1 + z", "g"),),
            group_prior=priors.Group({"Intercept": priors.HalfNormal(0.7), "z": priors.Exponential(4)}, lkj=3),
        ),
        Fault(lambda _: Group, "log_prior", lambda right, self, theta: right(replace(self, lkj=1), theta)),
    ),
    "crossed groups": (grouped(priors.JZS(sigma=CONJUGATE), ("1", "g"), ("1", "h")), tilted_prior(lambda _: Group)),
    "everything": (
        grouped(
            priors.SpikeSlab(0.5, sigma=HALF_NORMAL),
            ("1", "g"),
            noises=(noise.StudentT(4), noise.AR(1, "t"), noise.Heteroscedastic("~ z")),
        ),
        NO_DETERMINANT,
    ),
}


@dataclass(frozen=True)
class Reference:
    data: pd.DataFrame
    cuts: pd.DataFrame  # each parameter's 10%, 50% and 90% points
    below: np.ndarray  # the probability of each, which is larger at a spike
    variance: np.ndarray  # of `below`
    log_evidence: float
    evidence_error: float


@cache
def reference(name):
    case, rng = CASES[name][0], np.random.default_rng(0)
    data = predictors(case.n, rng)
    data["y"] = 2 + 1.2 * data["a"] + rng.standard_normal(len(data))
    world = draw_world(case, data, PRIOR_DRAWS, rng)
    # The flat intercept is proposed from a t distribution about its least-squares estimate.
    errors = data["y"].to_numpy()[: case.n] - world.mean[:, : case.n]
    ones, standard = world.whiten(np.ones_like(errors)), rng.standard_t(4, PRIOR_DRAWS)
    sd = 1 / np.linalg.norm(ones, axis=1)
    shift = sd**2 * (ones * world.whiten(errors)).sum(axis=1) + sd * standard
    log_weights = world.log_likelihood(errors - shift[:, None]) - stats.t.logpdf(standard, 4) + np.log(sd)
    weights = special.softmax(log_weights)
    assert 1 / (weights @ weights) > 500, "too few prior draws are plausible"

    draws = pd.DataFrame(world.parameters).assign(Intercept=world.parameters["Intercept"] + shift)
    cuts = draws.iloc[rng.choice(PRIOR_DRAWS, 2000, p=weights)].quantile([0.1, 0.5, 0.9])
    inside = draws.to_numpy() <= cuts.to_numpy()[:, None]
    below = weights @ inside
    variance = weights**2 @ (inside - below[:, None]) ** 2
    log_evidence = special.logsumexp(log_weights) - np.log(PRIOR_DRAWS)
    return Reference(data, cuts, below, variance, log_evidence, np.sqrt(weights @ weights - 1 / PRIOR_DRAWS))


def sampled(name, draws=DRAWS):
    return CASES[name][0].fit(reference(name).data, chains=CHAINS, draws=draws)


sampled_once = cache(sampled)


def discrepancy(fit, expected):
    """The largest difference between the two distribution functions, in standard errors."""
    draws = fit.sample()
    assert set(draws) == set(expected.cuts)
    inside = draws[expected.cuts.columns].to_numpy() <= expected.cuts.to_numpy()[:, None]
    by_chain = inside.reshape(len(inside), CHAINS, len(draws) // CHAINS, -1).mean(axis=2)
    error = np.sqrt(by_chain.var(axis=1, ddof=1) / CHAINS + expected.variance)
    return np.max(np.abs(by_chain.mean(axis=1) - expected.below) / error)


@pytest.mark.parametrize("name", CASES)
def test_the_posterior_is_the_prior_times_the_likelihood(name):
    assert discrepancy(sampled_once(name), reference(name)) < LIMIT


@pytest.mark.parametrize("name", CASES)
def test_the_evidence_is_the_likelihood_averaged_over_the_prior(name):
    fit, expected = sampled_once(name), reference(name)
    error = np.hypot(fit.log_marginal_likelihood_error, expected.evidence_error)
    assert error < 0.05
    assert fit.log_marginal_likelihood == pytest.approx(expected.log_evidence, abs=4 * error)


@pytest.mark.parametrize("name", CASES)
def test_a_planted_fault_is_caught(name, monkeypatch):
    CASES[name][1].plant(monkeypatch, sampled_once(name).model)
    if name == "kernel":  # which only the collapsed sweep uses
        monkeypatch.setattr(GaussianTarget, "suits_independence", False)
    assert discrepancy(sampled(name), reference(name)) > LIMIT


@pytest.mark.parametrize("name", ["anova", "jzs", "other sigma", "ar", "heteroscedastic", "lkj", "crossed groups"])
def test_the_collapsed_sweep_agrees_where_it_is_only_the_fallback(name, monkeypatch):
    monkeypatch.setattr(GaussianTarget, "suits_independence", False)
    assert discrepancy(sampled(name), reference(name)) < LIMIT


def test_switches_of_scales_keep_the_posterior_where_rows_outnumber_coefficients(monkeypatch):
    monkeypatch.setattr(sweep, "_MANY_LOCALS", 1)
    monkeypatch.setattr(sweep, "_SWITCHING_SHARE", 0.6)
    fit = sampled("horseshoe", 3 * DRAWS)  # the planted fault is slight, so it takes more draws to see
    assert discrepancy(fit, reference("horseshoe")) < LIMIT
    Fault(lambda model: type(model.bound.variances), "switch", eager_switch).plant(monkeypatch, fit.model)
    assert discrepancy(sampled("horseshoe", 3 * DRAWS), reference("horseshoe")) > LIMIT
