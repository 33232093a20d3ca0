"""Priors and noise models say in words what they are, with their own values."""

import numpy as np
import pytest

from bayesformula import noise, priors

CASES = [
    (priors.Reference(), "Flat"),
    (priors.Normal({"a": 0.37}, sd={"a": 2, "*": 41}), "0.37 for a. Sd: 2 for a, 41 for other slopes"),
    (priors.NormalInverseGamma([1, 2], cov=np.eye(2), shape=1, scale=1), "1, 2. Variance over σ²: given as a matrix"),
    (priors.StudentT(37, scale=np.arange(1, 101)), "59, 60 and 40 more"),
    (priors.GPrior(37), "g is 37"),
    (priors.JZS(0.37), "r = 0.37"),
    (priors.PartialJZS(0.37), "r = 0.37/"),
    (priors.HyperG(3.7), "−1.85"),
    (priors.Anova(random=0.37), "group term, with r = 0.37"),
    (priors.Ridge(37, standardize=False), "is 37. An intercept"),
    (priors.Lasso(), "HalfCauchy(1). Slopes are taken per sd"),
    (priors.Horseshoe(0.37), "HalfCauchy(0.37)"),
    (priors.R2D2(0.37, 10), "Beta(3.7, 6.3)"),
    (priors.Weak(0.37), "by about 0.37"),
    (priors.SpikeSlab(0.37), "is 0.37"),
    (priors.HalfNormal(37), "37"),
    (priors.HalfCauchy(37), "37"),
    (priors.HalfStudentT(3, 37), "3 degrees of freedom and scale 37"),
    (priors.Exponential(0.25), "mean 4"),
    (priors.InverseGamma(3, 37), "shape 3 and scale 37"),
    (priors.Flat(), "Flat"),
    (noise.AR(2, "day", "shop"), "'day' counts the steps, and each level of 'shop'"),
    (noise.AR(0, season=12), "a multiple of the one 12 steps before"),
    (noise.Covariance(np.eye(2)), "known"),
    (noise.Heteroscedastic(" ~ log(z)"), "linear in log(z),"),
    (noise.StudentT(37), "are 37"),
    (noise.Unstructured("visit", "patient"), "level of 'visit' has its own sd, and the rows of one level of 'patient'"),
    (noise.Clustered(["firm", "year"]), "share their 'firm' or 'year'"),
    (noise.Survey("w", "school", "county"), "Clusters of 'school' were sampled independently within each 'county'"),
]


@pytest.mark.parametrize(("part", "words"), CASES, ids=[type(part).__name__ for part, _ in CASES])
def test_a_description_has_the_values(part, words):
    assert words in part.describe()


def test_every_family_is_described():
    families = {getattr(module, name) for module in (priors, noise) for name in module.__all__}
    assert families - {type(part) for part, _ in CASES} == {priors.Prior, priors.Group, noise.Noise}
