"""The map from standard normal w to the unknowns, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from bayesformula import families, priors
from bayesformula.design import build_design
from bayesformula.engines.latent.generalised import density
from bayesformula.engines.latent.generalised.target import GeneralisedTarget
from bayesformula.engines.latent.generalised.terms import absolute
from bayesformula.engines.latent.target import State
from bayesformula.model import Model
from bayesformula.numerics.copula import Copula

GROUPS = [
    "",
    "+ (1 | g)",
    "+ (1 + x | g)",
    "+ (1 | g) + (0 + x | g)",
    "+ (1 + x | top) + (1 | g) + (1 + x | low)",
    "+ (1 | low) + (1 + x | h) + (1 | top)",
]


def target_of(formula, family=None, prior=None):
    rng = np.random.default_rng(0)
    low = rng.permutation(np.arange(96) % 24)
    data = pd.DataFrame({"x": rng.normal(size=96), "low": low, "g": low // 3, "top": low // 6})
    data = data.assign(h=rng.integers(5, size=96), y=rng.poisson(2, 96))
    design = build_design(formula, data)
    model = Model.of(design, (family or families.Poisson()).for_response(design), prior or priors.Lasso(), {})
    return GeneralisedTarget.of(model).with_every_row()


def normals(target, rng):
    """Return the approximation at three values of the scales, and the point of its expansion."""
    point = target.first_point() + 0.1 * rng.standard_normal(target.size)
    theta, local = (one + 0.5 * rng.standard_normal((3, one.size)) for one in target.first_scales())
    return target.approximation(State(theta[:1], local[:1], point[None])).given(theta, local), point


def mean_and_root(normal, which):
    one = normal.approximation.given(normal.theta[[which]], normal.local[[which]])
    mean = one.whitening.at(np.zeros((1, one.approximation.width)))
    return one, mean[0], (one.whitening.at(np.eye(mean.size)) - mean).T


@pytest.mark.parametrize("groups", GROUPS)
def test_it_is_a_newton_step_with_the_inverse_hessian_as_covariance(groups):
    target = target_of(f"y ~ x {groups}")
    normal, point = normals(target, np.random.default_rng(1))
    one, mean, root = mean_and_root(normal, 1)
    gradient = target.gradient(point[None], one.precision)[0]
    steps = 1e-5 * np.eye(target.size)
    hessian = (target.gradient(point - steps, one.precision) - target.gradient(point + steps, one.precision)) / 2e-5
    assert_allclose(root @ root.T, np.linalg.inv(hessian), atol=1e-6)
    assert_allclose(mean, point + np.linalg.solve(hessian, gradient), atol=1e-6)


@pytest.mark.parametrize("most_crossed", [0, 64])
@pytest.mark.parametrize("groups", [*GROUPS, "+ (1 + x | g) + (1 + x | h) + (1 | h:top)"])
def test_its_inverse_transpose_and_jacobian_are_exact_also_for_wide_terms(monkeypatch, groups, most_crossed):
    monkeypatch.setattr(density, "MOST_CROSSED", most_crossed)
    rng = np.random.default_rng(2)
    normal, _ = normals(target_of(f"y ~ x {groups}", families.NegativeBinomial()), rng)
    _, mean, root = mean_and_root(normal, 2)
    w, normal = rng.standard_normal((3, len(mean))), normal.whitening
    assert_allclose(normal.at(w)[2], mean + root @ w[2], atol=1e-9)
    assert_allclose(normal.whitened(normal.at(w)), w, atol=1e-9)
    assert_allclose(normal.pulled_back(w)[2], w[2] @ root, atol=1e-9)
    assert normal.log_jacobian[2] == pytest.approx(np.linalg.slogdet(root)[1])


def test_the_gradient_counts_a_sigma_that_scales_the_prior():
    target = target_of("censored(y, lower=1) ~ x + (1 + x | g)", families.Gaussian(), priors.JZS())
    normal, point = normals(target, np.random.default_rng(3))
    precision = target.precision(normal.theta[:1], normal.local[:1])
    expected = optimize.approx_fprime(point, lambda x: target.log_density(x[None], precision)[0], 1e-7)
    assert target.follows_sigma.any()
    assert_allclose(target.gradient(point[None], precision)[0], expected, atol=1e-3)


def test_a_copula_has_the_density_of_its_draws():
    rng = np.random.default_rng(4)
    skewed = np.log(rng.standard_exponential((2000, 2))) @ [[1, 0.7], [0, 1]]
    copula = Copula.fitted(skewed, 2000)
    n = rng.standard_normal((20_000, 2))
    drawn, _ = copula.at(n)
    assert_allclose(copula.standardised(drawn)[0], n, atol=1e-9)
    first = drawn[:, 0]
    second = drawn[:, 1] - 0.7 * first
    weights = np.exp(first - np.exp(first) + second - np.exp(second) - copula.log_density(drawn))
    assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / len(weights) ** 0.5)
    assert weights.std() < 0.5


def test_a_curvature_that_overflows_as_it_is_scaled_counts_as_not_finite():
    with np.errstate(all="ignore"):
        assert np.isnan(absolute(np.array([[1.5e308, 1e308, 0], [1e308, 1.5e308, 1], [0, 1, 1]]))).all()
