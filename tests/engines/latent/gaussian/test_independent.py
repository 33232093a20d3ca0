"""The independence sampler under heavy tails and for a few scales, against the collapsed sweep and grids."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesformula import blm, noise, priors
from bayesformula.engines.latent import independence
from bayesformula.engines.latent.gaussian.target import GaussianTarget
from bayesformula.numerics.t_proposal import TProposal

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

LEVELS, ROWS = 12, 4


def is_independent(fit):
    return fit.posterior.run.sweep is None


def skewed(n):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, n)
    return pd.DataFrame({"x": x, "y": 1 + 0.4 * x + rng.gumbel(size=n) ** 3 / 8 + rng.normal(size=n), "w": 1 + x**2})


def test_the_posterior_and_evidence_are_those_of_a_grid():
    data = skewed(80)
    fit = blm("y ~ 1", data, noise=noise.StudentT(3), draws=5000)
    assert is_independent(fit)
    mean, log_sigma = np.meshgrid(np.linspace(0, 2.5, 201), np.linspace(-1, 1, 201))
    log_joint = stats.t.logpdf(data["y"].to_numpy()[:, None, None], 3, mean, np.exp(log_sigma)).sum(axis=0)
    weights = special.softmax(log_joint)
    summary = fit.summary_frame()
    for row, values in {"Intercept": mean, "sigma": np.exp(log_sigma)}.items():
        centre = np.sum(weights * values)
        sd = np.sqrt(np.sum(weights * (values - centre) ** 2))
        assert summary.loc[row, "mean"] == pytest.approx(centre, abs=4 * summary.loc[row, "mcse"])
        assert summary.loc[row, "sd"] == pytest.approx(sd, rel=4 / np.sqrt(summary.loc[row, "ess_bulk"]))
    # p(σ²) = 1/σ² is a density of 2 for log σ.
    log_evidence = special.logsumexp(log_joint) + np.log(2 * 0.0125 * 0.01)
    assert fit.log_marginal_likelihood == pytest.approx(log_evidence, abs=4 * fit.log_marginal_likelihood_error)


@pytest.mark.parametrize("prior", [priors.JZS(), priors.Normal(0, sd=0.2, sigma=priors.HalfNormal(2))])
def test_both_samplers_give_one_posterior(prior, monkeypatch):
    def fitted():
        return blm("y ~ x", skewed(300), prior, noise=noise.StudentT(), weights="w", chains=16, draws=250)

    ours = fitted()
    assert is_independent(ours)
    monkeypatch.setattr(GaussianTarget, "suits_independence", False)
    general = fitted()
    tables = [fit.sample().to_numpy() for fit in (ours, general)]
    cuts = np.quantile(np.vstack(tables), [0.05, 0.5, 0.95], axis=0)[:, None]
    shares = [(table <= cuts).reshape(3, 16, 250, -1).mean(axis=2) for table in tables]
    error = np.sqrt(sum(share.var(axis=1, ddof=1) for share in shares) / 16)
    assert np.max(np.abs(shares[0].mean(axis=1) - shares[1].mean(axis=1)) / error) < 4.5
    assert np.abs(ours.row_weights - general.row_weights).mean() < 0.02


def test_a_level_with_few_rows_is_left_to_the_collapsed_sweep():
    fit = blm("y ~ x + rare", skewed(300).assign(rare=np.arange(300) < 3), noise=noise.StudentT(), draws=16)
    assert not is_independent(fit)


def test_gross_outliers_do_not_overflow_the_likelihood():
    tails = noise.StudentT(3).bind(None)
    white = np.random.default_rng(1).standard_t(3, (2, 5003)) * [[1], [1e30]]
    for rows in (white[:1], white):
        found = tails.log_density_sum(np.zeros((len(rows), 0)), rows)
        assert found == pytest.approx(stats.t.logpdf(rows, 3).sum(axis=1), rel=1e-12)


def panel(sd):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(LEVELS), ROWS)
    return pd.DataFrame({"g": g, "y": rng.normal(0, sd, LEVELS)[g] + rng.normal(size=len(g))})


def fitted(data, **options):
    return blm("y ~ 0 + (1 | g)", data, priors.Reference(sigma=1.0), group_prior=priors.HalfCauchy(1), **options)


@pytest.mark.parametrize("sd", [0.0, 0.6, 3.0])
def test_both_tails_of_a_group_sd_are_those_of_a_grid(sd):
    data = panel(sd)
    fit = fitted(data, chains=40, draws=1000)
    draws = fit.sample()["sd(Intercept|g)"].to_numpy()
    assert is_independent(fit)
    sds = np.exp(np.linspace(-12, 4, 3201))
    means = data.groupby("g")["y"].mean().to_numpy()
    log_likelihood = stats.norm.logpdf(means[:, None], 0, np.sqrt(sds**2 + 1 / ROWS)).sum(axis=0)
    mass = special.softmax(log_likelihood + stats.halfcauchy.logpdf(sds) + np.log(sds))
    levels = np.array([0.002, 0.025, 0.5, 0.975, 0.998])
    cuts = np.interp(levels, mass.cumsum() - mass / 2, sds)
    shares = (draws.reshape(40, -1, 1) < cuts).mean(axis=1)
    assert np.max(np.abs(shares.mean(axis=0) - levels) / stats.sem(shares)) < 4


def test_a_proposal_that_misses_is_left_to_the_collapsed_sweep(monkeypatch):
    right = independence._Proposal.weighted

    def too_narrow(self, size, rng):
        return right(replace(self, wide=TProposal.of(np.array([-2.0]), np.array([[0.001]])), close=None), size, rng)

    monkeypatch.setattr(independence._Proposal, "weighted", too_narrow)
    fit = fitted(panel(0.6))
    assert fit.summary_frame()["r_hat"].max() < 1.01
    assert not is_independent(fit)


def test_the_chains_share_no_proposal():
    sds = fitted(panel(0.6)).sample()["sd(Intercept|g)"].to_numpy().reshape(4, -1)
    assert len(np.unique(sds)) == sum(len(np.unique(chain)) for chain in sds)
