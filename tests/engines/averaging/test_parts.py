"""The integral over g against adaptive quadrature, and the counts of models against listing them."""

from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from bayesformula import priors
from bayesformula.engines.averaging.problem import UnknownG
from bayesformula.engines.averaging.space import ModelSpace
from bayesformula.numerics.quadrature import integrate


@pytest.mark.parametrize(
    "prior", [priors.JZS(), priors.JZS(0.01), priors.JZS(20), priors.HyperG(2.1), priors.HyperG(30)], ids=str
)
@pytest.mark.parametrize(("df", "k"), [(4, 1), (4, 3), (30, 12), (200, 150), (20_000, 2), (10**7, 22)])
def test_the_integral_over_g(prior, df, k):
    unknown = prior.g_prior(df + 1)[1]
    evidence = UnknownG(df, unknown, k, 1e-12)
    q = np.append(np.exp(-np.geomspace(0.01 / df, 27, 15)), 1.0)
    sizes = np.full(len(q), k)
    found = np.column_stack([evidence.log_bayes_factor(sizes, q), *evidence.kappa(sizes, q)])
    for share, (log_bayes_factor, mean, variance) in zip(q, found, strict=True):

        def log_joint(u, share=share):
            likelihood = (df - k) * np.log1p(np.exp(u)) - df * np.log1p(np.exp(u) * share)
            return unknown.log_prior(u[:, None]) + likelihood / 2

        total, first, second = (
            integrate(lambda u, power=power: log_joint(u) - power * np.logaddexp(0, u), 0.0).log_integral
            for power in range(3)
        )
        assert log_bayes_factor == pytest.approx(total, abs=1e-5)
        assert_allclose([mean, variance + mean**2], np.exp([first - total, second - total]), rtol=1e-4)


@pytest.mark.parametrize("room", [0, 3, 100])
@pytest.mark.parametrize("seed", range(4))
def test_counts_and_prior_inclusion(room, seed):
    rng = np.random.default_rng(seed)
    every = [set(factors) for order in (1, 2, 3) for factors in combinations(range(5), order)]
    terms = [every[j] for j in np.sort(np.argsort(rng.random(25) * [len(t) for t in every])[:11])]
    needs = tuple(tuple(j for j, other in enumerate(terms) if other < term) for term in terms)
    widths, log_prior = rng.integers(1, 4, 11), rng.normal(size=12)
    least = max(widths[[j, *own]].sum() for j, own in enumerate(needs))
    space = ModelSpace(widths, needs, log_prior, least + room)
    models = np.array(list(product([False, True], repeat=11)))
    valid = np.all([~models[:, j] | models[:, list(own)].all(axis=1) for j, own in enumerate(needs)], axis=0)
    models = models[valid & (models @ widths <= space.capacity)]
    assert np.exp(space.log_count) == pytest.approx(len(models))
    assert_allclose(special.expit(space.prior_log_odds()), special.softmax(log_prior[models.sum(axis=1)]) @ models)


def test_all_pairs_of_many_factors_are_counted():
    mains = 14
    needs = (*[()] * mains, *combinations(range(mains), 2))
    space = ModelSpace(np.ones(len(needs), int), needs, np.zeros(len(needs) + 1), 1000)
    size = np.arange(mains + 1)
    counts = special.comb(mains, size) * 2.0 ** special.comb(size, 2)
    assert space.log_count == pytest.approx(np.log(counts.sum()))
    pair = counts @ special.comb(size, 2) / special.comb(mains, 2) / 2 / counts.sum()
    assert_allclose(special.expit(space.prior_log_odds()[mains:]), pair)
