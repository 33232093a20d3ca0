"""The blocked sampler: its algebra against one dense covariance matrix, and its draws against the collapsed sweep's."""

from dataclasses import replace
from functools import cache

import dense
import numpy as np
import pandas as pd
import pytest
from generative import Case, predictors
from scipy import linalg

from bayesformula import BayesFormulaError, blm, priors
from bayesformula.engines.latent.gaussian.blocked import BlockedSweep, Hierarchy
from bayesformula.engines.latent.gaussian.columns import Columns
from bayesformula.engines.latent.gaussian.target import GaussianTarget

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

CHAINS = 16
DRAWS = 120
LIMIT = 5  # standard errors, for some 150 comparisons
NORMAL = priors.Normal(0.3, sd=1, sigma=priors.HalfNormal(2))
CASES = {
    "crossed slopes, weights": Case(NORMAL, groups=(("1 + a", "g"), ("1 + year", "h")), weighted=True, n=60),
    "nested slopes": Case(priors.JZS(), terms="a", groups=(("1 + a", "g"), ("0 + b", "g"), ("1", "g:k")), n=60),
    "scaled, with a shared parent": Case(priors.Anova(), terms="f", groups=(("1", "g:k"), ("1", "h:k"), ("1", "k"))),
    "locals": Case(
        {("a",): priors.Lasso(), ("b",): priors.SpikeSlab()}, terms="a + b", groups=(("1", "g"), ("1", "h"))
    ),
}


@cache
def rows(name):
    rng = np.random.default_rng(3)
    data = predictors(CASES[name].n, rng)
    signal = 0.5 * data["a"] + rng.normal(size=20)[data["g"]] + rng.normal(size=4)[data["h"]]
    return data.assign(y=signal + rng.normal(size=len(data)), year=2000 + data["z"])


def fitted(name, by_blocks, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Columns, "blocked", by_blocks)
        patch.setattr(Columns, "bearable", False)
        return CASES[name].fit(rows(name), **({"chains": CHAINS, "draws": DRAWS} | settings))


fitted_once = cache(fitted)


def is_blocked(fit):
    return isinstance(fit.posterior.run.sweep, BlockedSweep)


def discrepancy(first, second):
    """Between the shares of two fits' draws below some cuts, of all parameters and each term's first effects."""
    tables = [
        np.hstack([fit.sample(), *(u[:, 0] for u in fit.posterior.draws.joint.effects)]) for fit in (first, second)
    ]
    cuts = np.quantile(np.vstack(tables), [0.15, 0.5, 0.85], axis=0)[:, None]
    shares = [(table <= cuts).reshape(3, CHAINS, DRAWS, -1).mean(axis=2) for table in tables]
    error = np.sqrt(sum(share.var(axis=1, ddof=1) for share in shares) / CHAINS)
    return np.max(np.abs(shares[0].mean(axis=1) - shares[1].mean(axis=1)) / error)


@pytest.mark.parametrize("name", CASES)
def test_both_sweeps_give_one_posterior_and_evidence(name):
    ours = fitted_once(name, True)
    general = fitted_once(name, False)
    assert is_blocked(ours)
    assert discrepancy(ours, general) < LIMIT
    difference = ours.posterior.evidence.minus(general.posterior.evidence)
    assert abs(difference.log) < 4 * difference.error < 0.4


def test_a_planted_fault_is_caught(monkeypatch):
    name = "scaled, with a shared parent"
    right = Hierarchy.given_coefficients
    monkeypatch.setattr(
        Hierarchy, "given_coefficients", lambda *given: replace(one := right(*given), count=one.count - 4)
    )
    assert discrepancy(fitted(name, True), fitted_once(name, False)) > LIMIT


@pytest.mark.parametrize("name", list(CASES)[:3])
def test_the_sparse_marginal_likelihood(name):
    run = fitted_once(name, True).posterior.run
    target = GaussianTarget(replace(run.target.columns))
    vars(target.columns)["is_sparse"] = True
    x, y = target.columns.x, target.columns.y
    theta = run.trace.theta[-1:]
    local = run.trace.local[-1:]
    sigma = target.sigma(theta)[0]
    proper = x @ target.prior.basis * target.scales(theta, local)
    cov = np.diag(1 / target.errors.weights) + proper @ proper.T
    for group, root in zip(target.groups, target.roots(theta), strict=True):
        values = group.values @ group.to_formula @ root[0]
        z = linalg.khatri_rao(np.eye(group.levels)[group.codes].T, values.T).T
        cov += z @ z.T
    centred = y - x @ target.prior.centre
    expected = dense.log_normal_flat(centred, sigma**2 * cov, x @ target.prior.flat)

    found = target.log_likelihood(theta, target.collapse(theta, local, target.whitened(theta, None)))[0]
    correction = target.correction(theta[0])
    assert correction.error < 0.2
    assert found + correction.log == pytest.approx(expected, abs=1e-7 + 4 * correction.error)


def test_many_crossed_levels_have_the_evidence_and_loo_of_dense_algebra(monkeypatch):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"s": rng.integers(90, size=900), "i": rng.integers(50, size=900), "x": rng.normal(size=900)})
    data["y"] = 0.1 * data["x"] + 0.4 * rng.normal(size=90)[data["s"]] + 0.6 * rng.normal(size=50)[data["i"]]
    data["y"] += rng.normal(size=900)
    monkeypatch.setattr(Columns, "blocked", False)
    by_dense = blm("y ~ x + (1 | s) + (1 | i)", data, "jzs", draws=250)
    monkeypatch.setattr(Columns, "blocked", True)
    monkeypatch.setattr(Columns, "is_sparse", True)
    by_sparse = blm("y ~ x + (1 | s) + (1 | i)", data, "jzs", draws=250, seed=1)
    assert is_blocked(by_sparse)
    found = by_sparse.posterior.evidence
    elpd = by_sparse.posterior.left_out().elpd
    monkeypatch.undo()
    difference = found.minus(by_dense.posterior.evidence)
    assert abs(difference.log) < 4 * difference.error < 0.4
    assert np.abs(elpd - by_dense.posterior.left_out().elpd).mean() < 0.01


def test_many_crossed_levels_with_an_effect_for_each_row_are_refused():
    rng = np.random.default_rng(6)
    data = pd.DataFrame({name: rng.integers(800, size=3000) for name in "si"}).assign(row=np.arange(3000))
    with pytest.raises(BayesFormulaError, match="sigma is improper"):
        blm("y ~ (1 | s) + (1 | i) + (1 | row)", data.assign(y=rng.normal(size=3000)))


def test_a_second_mode_hands_the_model_to_the_collapsed_sweep(monkeypatch):
    """A tight prior holds a group sd small, against data that want it large."""
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"g": np.arange(48) // 4, "h": np.arange(48) % 4})
    data["y"] = 1.5 * rng.normal(size=12)[data["g"]] + rng.normal(size=48)
    monkeypatch.setattr(Columns, "blocked", True)

    def fit_under(scale):
        prior = {"g": priors.HalfStudentT(3, scale)}
        return blm("y ~ (1 | g) + (1 | h)", data, group_prior=prior, draws=16)

    assert is_blocked(fit_under(1.0))
    assert not is_blocked(fit_under(0.01))


def test_a_slope_far_outside_a_heavy_tailed_prior_is_found(monkeypatch):
    """There is a second, far lower mode, where the slope is shrunk away and σ takes up its signal."""
    data = rows("locals").assign(y=lambda frame: frame["y"] + 12 * frame["a"])
    monkeypatch.setattr(Columns, "blocked", True)
    for seed in range(3):
        fit = blm("y ~ a + (1 | g) + (1 | h)", data, priors.StudentT(7, scale=0.05), draws=16, seed=seed)
        assert fit.sample()["a"].min() > 10
