"""Each quick form of the algebra against the plain one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesformula import blm, noise
from bayesformula.engines.latent.gaussian import sweep, target
from bayesformula.engines.latent.gaussian.strata import StratumProducts
from bayesformula.numerics.solver.dense import ByColumns
from bayesformula.numerics.solver.diagonal import ByEigenvalues
from bayesformula.numerics.solver.nested import Products

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

BY_LEVEL, BY_NUMBER = noise.Heteroscedastic("~ f"), noise.Heteroscedastic("~ z + offset(x / 10)")


@pytest.fixture(scope="module")
def panel():
    """Sixty subjects in twelve centres, with some of five visits missing, and the rows in random order."""
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(300), 5)
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=["x", "z", "y"])
    data = data.assign(id=subject, t=visit, centre=subject % 12, f=rng.choice(list("abc"), 300))
    data["y"] += np.sin(2 * data["x"]) + rng.normal(size=60)[subject]
    return data.assign(w=rng.uniform(0.5, 2, 300), item=rng.integers(6, size=300)).sample(270, random_state=0)


@pytest.mark.parametrize(
    ("groups", "errors"),
    [
        ("", [BY_NUMBER]),
        ("+ (x | id)", [BY_LEVEL]),
        ("+ (1 | id) + (x | centre) + (1 | item)", [BY_NUMBER]),
        ("+ (1 | id)", [noise.AR(2, "t", "id")]),
        ("+ (x | id)", [BY_LEVEL, noise.AR(1, "t", "id", continuous=True)]),
        ("+ (1 | centre)", [noise.Unstructured("t", "id")]),
    ],
)
def test_products_by_stratum_and_lag_are_those_of_the_whitened_rows(panel, groups, errors):
    run = blm(f"y ~ x + f {groups}", panel, noise=errors, weights="w", draws=16).posterior.run
    columns, thetas = run.target.columns, run.target.split(run.trace.theta.reshape(4, 16, -1))
    roots = np.sqrt(columns.errors.weights)
    kept = StratumProducts.of(columns.plan, columns.errors, columns.unwhitened * roots)
    found = kept.at(thetas, np.log(roots).sum())
    expected = Products.of(columns.plan, *columns.errors.whiten(thetas, columns.unwhitened))
    for one, other in zip([*found.nested, *found.further], [*expected.nested, *expected.further], strict=True):
        assert_allclose(one, other, atol=1e-9)
    assert_allclose(found.dense, expected.dense, atol=1e-9)
    assert_allclose(found.log_det, expected.log_det, atol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ f + s(x, by=f) + z", "y ~ f + s(x, by=f) + s(z, k=6)"])
def test_diagonalised_smooths_have_the_conditional_of_the_dense_system(panel, formula):
    run = blm(formula, panel, weights="w", draws=16).posterior.run
    system = run.target.columns.diagonalised
    assert len(system.own) > 60
    scales = run.target.scales(run.trace.theta[-1:], run.trace.local[-1:])
    quick, plain = ByEigenvalues(system, scales), ByColumns(system.gram, scales)
    assert_allclose([quick.log_det, quick.squares], [plain.log_det, plain.squares], rtol=1e-9)
    found, expected = (one.at(np.eye(one.width + 1, one.width, k=-1)) for one in (quick, plain))
    assert_allclose(found[0], expected[0], atol=1e-8)
    found, expected = found - found[0], expected - expected[0]
    assert_allclose(found.T @ found, expected.T @ expected, atol=1e-8)


@pytest.mark.parametrize("errors", [None, BY_LEVEL])
def test_the_conditional_means_of_the_effects_average_to_those_of_their_draws(panel, errors):
    posterior = blm("y ~ x + (x | id) + (1 | item)", panel, noise=errors).posterior
    for mean, drawn in zip(posterior.mean_effects, posterior.draws.joint.effects, strict=True):
        assert np.all(np.abs(mean[0] - drawn.mean(axis=0)) < 0.15 * drawn.std(axis=0))


def test_unreported_scales_that_move_less_often_keep_their_posterior(panel, monkeypatch):
    def run():
        return blm("y ~ s(x) + s(z)", panel, draws=2000).posterior.run

    monkeypatch.setattr(target, "_MOST_OPERATIONS", 0)
    monkeypatch.setattr(sweep, "_COSTLY", 0)
    monkeypatch.setattr(sweep, "_UNREPORTED_TIME", 12)
    quick = run()
    monkeypatch.setattr(target, "_MOST_OPERATIONS", np.inf)
    independent = run()
    assert quick.sweep._sweeps_per_move > 1
    assert independent.sweep is None
    found, expected = (np.hstack([one.trace.theta, one.trace.points]) for one in (quick, independent))
    shares = np.array([0.1, 0.5, 0.9])[:, None]
    below = (found < np.quantile(expected, shares.ravel(), axis=0)[:, None]).mean(axis=1)
    assert np.abs(below - shares).max() < 0.06
