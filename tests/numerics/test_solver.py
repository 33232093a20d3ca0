"""Each back end of the solver against one dense precision matrix."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from bayesformula.numerics.solver.crossed import SparseProducts
from bayesformula.numerics.solver.dense import ByColumns, ByRows
from bayesformula.numerics.solver.nested import Products
from bayesformula.numerics.solver.plan import LatentTerm, Plan
from bayesformula.numerics.solver.tabulated import Tabulated
from bayesformula.numerics.solver.whitening import Quadratic, Whitening, Working

N, D, K = 240, 4, 2  # rows, dense unknowns, and the proper ones among those
RNG = np.random.default_rng(0)
LOW = RNG.permutation(np.arange(N) % 47)
CODES = {"low": LOW, "mid": LOW // 4, "top": LOW // 16, "other": RNG.integers(9, size=N)}
CODES["beside"] = 2 * CODES["mid"] + np.arange(N) % 2  # within mid, and crossed with low
CHAIN = sparse.csr_array(sparse.diags_array([-0.4, 1.0, -0.4], offsets=[-1, 0, 1], shape=(9, 9)))
FLAT = sparse.csr_array((47, 47))

#: The terms as (grouping, q) or with a precision, and the tiers and crossed terms of a plan.
CASES = {
    "none": ([], [], []),
    "one": ([("low", 1)], [[0]], []),
    "slopes": ([("mid", 3)], [[0]], []),
    "three tiers": ([("top", 2), ("low", 2), ("mid", 1)], [[1], [2], [0]], []),
    "slots": ([("mid", 2), ("low", 2), ("beside", 1)], [[0, 1, 2]], []),
    "slots above": ([("mid", 1), ("low", 1), ("beside", 2)], [[1], [0, 2]], []),
    "crossed": ([("other", 2), ("low", 1), ("top", 1)], [[1]], [0, 2]),
    "all dense": ([("other", 2), ("top", 1)], [], [0, 1]),
    "flat": ([("low", 1, FLAT), ("other", 2)], [[0]], [1]),
    "tied levels": ([("low", 1), ("other", 2, CHAIN)], [[0]], [1]),
}


class Problem:
    """A least-squares problem with three values of its scales, and the dense algebra at the second."""

    def __init__(self, name):
        rng = np.random.default_rng(1)
        terms, nested, crossed = CASES[name]
        self.terms = [LatentTerm(CODES[by], CODES[by].max() + 1, q, *rest) for by, q, *rest in terms]
        self.plan = Plan.of(self.terms, D, N, nested, crossed)
        self.values = [rng.normal(1, 1, (N, term.q)) for term in self.terms]
        self.columns, self.weights = rng.normal(size=(D + 1, N)), rng.gamma(3, size=N)
        self.roots = [np.tril(rng.uniform(0.3, 1, (3, term.q, term.q))) for term in self.terms]
        self.scales = rng.uniform(0.1, 1, (3, K))

        z = [term.columns(values).toarray() for term, values in zip(self.terms, self.values, strict=True)]
        self.x = np.hstack([self.columns[:-1].T, *z]) * np.sqrt(self.weights)[:, None]
        self.y = self.columns[-1] * np.sqrt(self.weights)
        prior = [np.diag(np.append(np.zeros(D - K), self.scales[1] ** -2))]
        self.log_roots = np.log(self.scales[1]).sum()
        for term, root in zip(self.terms, self.roots, strict=True):
            among = np.eye(term.levels) if term.precision is None else term.precision.toarray()
            prior.append(np.kron(among, np.linalg.inv(root[1] @ root[1].T)))
            self.log_roots += term.levels * np.linalg.slogdet(root[1])[1]
        self.cov = np.linalg.inv(self.x.T @ self.x + linalg.block_diag(*prior))
        self.mean = self.cov @ self.x.T @ self.y
        self.log_det = self.log_roots - np.linalg.slogdet(self.cov)[1] / 2
        self.squares = self.y @ (self.y - self.x @ self.mean)

    def products(self, plan=None):
        return Products.weighted(plan or self.plan, self.values, self.columns, self.weights)

    def whitening(self, plan=None, which=slice(None)):
        point = np.random.default_rng(2).normal(size=self.x.shape[1])
        gradient = self.x.T @ (self.y - self.x @ point)
        working = Working(self.weights, self.columns[:-1].T, self.values) if self.terms else None
        curvature = self.x[:, :D].T @ self.x[:, :D]
        quadratic = Quadratic.of(plan or self.plan, point, gradient, curvature, working, [r[0] for r in self.roots])
        return Whitening(quadratic, [root[which] for root in self.roots], self.scales[which], after=0)


problem = cache(Problem)


def marginal(at, products):
    elimination = products.eliminate(at.roots)
    dense = ByColumns(elimination.gram, at.scales)
    return (dense.log_det - elimination.log_det)[1], dense.squares[1]


def mean_and_root(whitening):
    size = whitening.plan.size
    mean = whitening.at(np.zeros((1, size)))
    return mean[0], (whitening.at(np.eye(size)) - mean).T


@pytest.mark.parametrize("name", CASES)
def test_the_marginal_likelihood_under_a_given_plan_and_under_the_cheapest(name):
    at = problem(name)
    for plan in (at.plan, Plan.cheapest(at.terms, D, N)):
        assert marginal(at, at.products(plan)) == pytest.approx((at.log_det, at.squares), rel=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_the_whitening_has_the_mean_and_covariance(name):
    at = problem(name)
    mean, root = mean_and_root(at.whitening(which=[1]))
    assert_allclose(mean, at.mean, atol=1e-9)
    assert_allclose(root @ root.T, at.cov, atol=1e-9)


@pytest.mark.parametrize("most_crossed", [0, 4, np.inf])
@pytest.mark.parametrize("name", [name for name in CASES if name != "tied levels"])
def test_its_inverse_transpose_and_jacobian_are_exact_also_for_wide_terms(name, most_crossed):
    at = problem(name)
    plan = at.plan if most_crossed == np.inf else Plan.cheapest(at.terms, D, N, most_crossed=most_crossed)
    assert plan.wide or name != "crossed" or most_crossed == np.inf
    whitening = at.whitening(plan)
    mean, root = mean_and_root(at.whitening(plan, [2]))
    w = np.random.default_rng(3).normal(size=(3, plan.size))
    assert_allclose(whitening.at(w)[2], mean + root @ w[2], atol=1e-9)
    assert_allclose(whitening.whitened(whitening.at(w)), w, atol=1e-8)
    assert_allclose(whitening.pulled_back(w)[2], w[2] @ root, atol=1e-9)
    assert whitening.log_jacobian[2] == pytest.approx(np.linalg.slogdet(root)[1])


@pytest.mark.parametrize("name", CASES)
def test_residuals_leverages_and_the_covariance_of_combinations(name):
    at = problem(name)
    elimination = at.products().eliminate(at.roots)
    dense = ByColumns(elimination.gram, at.scales)
    white = np.vstack([at.plan.columns(at.values), at.columns]) * np.sqrt(at.weights)
    left, of_effects = elimination.row_by_row(np.repeat(white[None], 3, axis=0))
    residuals, leverages = dense.row_by_row(left)
    assert_allclose(residuals[1], at.y - at.x @ at.mean, atol=1e-9)
    assert_allclose((of_effects + leverages)[1], np.vecdot(at.x @ at.cov, at.x), atol=1e-9)
    assert_allclose(dense.covariance(np.eye(K))[1], at.cov[D - K : D, D - K : D], atol=1e-10)


def test_a_constraint_gives_the_posterior_within_its_subspace():
    at = Problem("tied levels")
    at.terms[1] = at.terms[1].constrained(np.ones((1, 9)))
    mean, root = mean_and_root(at.whitening(Plan.cheapest(at.terms, D, N), [1]))
    sums = np.hstack([np.zeros((2, D + 47)), np.tile(np.eye(2), 9)])
    gain = np.linalg.solve(sums @ at.cov @ sums.T, sums @ at.cov).T
    assert_allclose(mean, at.mean - gain @ sums @ at.mean, atol=1e-6)
    assert_allclose(root @ root.T, at.cov - gain @ sums @ at.cov, atol=1e-6)


@pytest.mark.parametrize("name", ["one", "slopes", "three tiers", "slots", "slots above", "crossed"])
@pytest.mark.parametrize("size", [1e-3, 1, 1e4])
def test_a_table_leaves_the_same_dense_system(name, size, monkeypatch):
    """In some clusters the slopes' columns are constant, which leaves their products singular."""
    monkeypatch.setattr(Plan, "cost", lambda plan: 1e9 * len(plan.tiers))
    at = Problem(name)
    at.values = [np.where(LOW[:, None] % 3, values, 1.0) for values in at.values]
    at.weights = np.ones(N)
    products, roots = at.products(), [size * root for root in at.roots]
    found, expected = Tabulated.of(products).eliminate(roots), products.eliminate(roots)
    lengths = np.sqrt(np.diagonal(expected.gram, axis1=1, axis2=2))
    assert_allclose((found.gram - expected.gram) / lengths[:, None] / lengths[..., None], 0, atol=1e-5)
    assert_allclose(found.log_det, expected.log_det, atol=1e-5)


def test_clusters_with_the_same_columns_are_of_one_kind():
    term = LatentTerm(np.arange(N) // 3, N // 3, 2)
    values = [np.tile([[1, 0], [1, 1], [1, 2.0]], (N // 3, 1))]
    columns = np.random.default_rng(4).normal(size=(D + 1, N))
    assert Tabulated.of(Products.weighted(Plan.cheapest([term], D, N), values, columns, np.ones(N))).counts == [N // 3]


@pytest.mark.parametrize("name", ["crossed", "slots", "flat"])
def test_sparse_products_have_the_marginal_likelihood_within_their_stated_error(name):
    at = problem(name)
    products = SparseProducts.weighted(at.terms, at.values, at.columns, at.weights)
    log_det, squares = marginal(at, products)
    correction = products.correction([root[1] for root in at.roots])
    assert squares == pytest.approx(at.squares, rel=1e-9)
    assert correction.error < 0.3
    assert log_det + products.log_det - correction.log == pytest.approx(at.log_det, abs=4 * correction.error)


def test_among_the_rows_as_among_the_columns():
    rng = np.random.default_rng(5)
    white, scales, loadings = rng.normal(size=(2 + 20 + 1, 8)), rng.gamma(1, size=(1, 20)), rng.normal(size=(3, 20))
    by_rows, by_columns = ByRows(white, scales), ByColumns(white @ white.T, scales)
    assert_allclose([by_rows.log_det, by_rows.squares], [by_columns.log_det, by_columns.squares])
    assert_allclose(by_rows.covariance(loadings), by_columns.covariance(loadings))
    moments = []
    for one in (by_rows, by_columns):
        drawn = one.at(np.eye(one.width + 1, one.width, k=-1), (np.zeros(one.width + 1, int),))
        moments.append(np.vstack([drawn[0], (drawn - drawn[0]).T @ (drawn - drawn[0])]))
    assert_allclose(*moments, atol=1e-10)


@pytest.mark.parametrize("moved_apart", [0, 5, 30])
def test_tries_that_share_a_wide_product_equal_separate_ones(moved_apart):
    rng = np.random.default_rng(1)
    white = rng.normal(size=(32, 8))
    log_scales = rng.normal(0, 3, (2, 30)) + rng.normal(size=(3, 2, 1))
    log_scales[..., :moved_apart] += rng.normal(size=(3, 2, moved_apart))
    together = ByRows(white, np.exp(log_scales))
    apart = ByRows(white, np.exp(log_scales).reshape(6, 30))
    assert together.log_det.ravel() == pytest.approx(apart.log_det, rel=1e-9)
    assert together.squares.ravel() == pytest.approx(apart.squares, rel=1e-7)


def test_the_planner_nests_what_it_can_and_keeps_series_whole():
    pupil = np.arange(40_000) // 4
    groupings = pupil // 100, pupil, np.arange(40_000) % 7, pupil // 10
    terms = [LatentTerm(codes, codes.max() + 1, 1) for codes in groupings]
    plan = Plan.cheapest(terms, D, 40_000)
    assert plan.nested_terms[0] == 1
    assert plan.cost() < 100 * 40_000
    by_class = Plan.cheapest(terms, D, 40_000, series=pupil // 10)
    assert by_class.tiers[0].clusters == 1000


@pytest.mark.parametrize("name", CASES)
def test_substitution_gives_the_same_map_as_the_inverse(name, monkeypatch):
    at = problem(name)
    inverted = at.whitening()
    monkeypatch.setattr("bayesformula.numerics.solver.whitening._MOST_INVERTED", 0)
    substituted = at.whitening()
    w = np.random.default_rng(3).normal(size=(len(at.scales), at.plan.size))
    assert substituted.at(w) == pytest.approx(inverted.at(w))
    assert substituted.pulled_back(w) == pytest.approx(inverted.pulled_back(w))
