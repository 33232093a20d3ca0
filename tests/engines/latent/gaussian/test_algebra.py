"""The normal part of the model, given all its scales, against one dense covariance matrix."""

from dataclasses import replace
from functools import cache

import dense
import numpy as np
import pytest
from formulaic import model_matrix
from generative import Case, ar_covariance, predictors
from numpy.testing import assert_allclose
from scipy import linalg

from bayesformula import noise, priors

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

N = 30
T, SPREAD = noise.StudentT(4), noise.Heteroscedastic("~ z")
KNOWN = noise.Covariance(np.cov(np.random.default_rng(1).normal(size=(N, 3 * N))))
NORMAL = priors.Normal(0.3, sd={"a": 0.5, "f": 2}, sigma=priors.HalfNormal(2))  # b stays flat
INTERCEPTS, SLOPES, CROSSED = (("1", "g"),), (("1 + a", "g"),), (("1 + a", "g"), ("1 + b", "h"))
WIDE = Case(priors.Lasso(sigma=1.0), terms=" + ".join(f"x{j}" for j in range(12)), n=9)

CASES = {
    "compressed rows": Case(priors.Horseshoe(), weighted=True),
    "excluded terms": Case(priors.SpikeSlab(), groups=INTERCEPTS),
    "known covariance": Case(priors.Lasso(), (KNOWN,), weighted=True),
    "wide": WIDE,
    "wide, every noise": replace(WIDE, noise=(T, SPREAD, noise.AR(1, "t")), weighted=True),
    "wide, groups": replace(WIDE, groups=INTERCEPTS),
    "many equal groups": Case(priors.JZS(), terms="a", groups=INTERCEPTS, n=60),
    "three effects": Case(NORMAL, groups=(("1 + a + b", "g"),), weighted=True),
    "uncorrelated effects": Case(NORMAL, groups=(("1", "g"), ("0 + a", "g"))),
    "known sds": Case(priors.Reference(sigma=0.8), groups=SLOPES, group_prior=0.6),
    "nested": Case(priors.JZS(), groups=(("1 + a", "g"), ("1", "g:k"))),
    "crossed": Case(NORMAL, groups=CROSSED),
    "scaled groups": Case(priors.Anova(), terms="f * k", groups=(("1", "g"), ("1", "h"))),
    "a series per group": Case(NORMAL, (noise.AR(2, "t", "g"),), groups=SLOPES),
    "one series across groups": Case(priors.JZS(), (noise.AR(1, "t"),), groups=SLOPES),
    "groups, known covariance": Case(NORMAL, (KNOWN,), groups=SLOPES),
    "groups, heteroscedastic": Case(priors.Ridge(), (SPREAD,), groups=SLOPES, weighted=True),
    "groups, t noise": Case(priors.Horseshoe(), (T,), groups=CROSSED),
    "everything": Case(NORMAL, (T, SPREAD, noise.AR(2, "t", "h")), groups=CROSSED, weighted=True),
}


class Point:
    """One state of the sampler, with the model's matrices there."""

    def __init__(self, case):
        rng = np.random.default_rng(2)
        self.case, self.data = case, predictors(case.n, rng)[: case.n]
        self.y = 50 + self.data["a"].to_numpy() + rng.standard_normal(case.n)
        run = case.fit(self.data.assign(y=self.y), chains=1, draws=16).posterior.run
        self.target, self.theta, self.local = run.target, run.trace.theta[-1:], run.trace.local[-1:]
        if self.target.prior.variances.selects:
            self.local = np.array([[1.0, 0.0, 1.0]])
        self.precisions = rng.gamma(2, 0.5, (1, case.n)) if T in case.noise else None
        reported = self.target.draws(run.trace.take(slice(-1, None)))
        self.sigma, self.rows = reported.sigma[0], {k: v[0] for k, v in reported.parameters.items()}

    def collapse(self):
        return self.target.collapse(self.theta, self.local, self.target.whitened(self.theta, self.precisions))

    def error_covariance(self):
        data, n = self.data, self.case.n
        sd, matrix = self.sigma / np.sqrt(data["w"] if self.case.weighted else np.ones(n)), np.eye(n)
        for model in self.case.noise:
            if model is SPREAD:
                sd = sd * np.exp(self.rows["log_sigma[z]"] * (data["z"] - data["z"].mean()))
            elif model is KNOWN:
                matrix = KNOWN.matrix
            elif model is not T:
                coefficients = np.array([[self.rows[f"ar[{j + 1}]"] for j in range(model.order)]])
                series = data[model.by].to_numpy() if model.by else np.zeros(n)
                matrix = ar_covariance(coefficients, data["t"].to_numpy())[0] * (series[:, None] == series)
        root = np.asarray(sd)[:, None] * np.linalg.cholesky(matrix)
        return root / (1 if self.precisions is None else self.precisions) @ root.T

    def effects(self):
        """Z and the covariance of the effects, a level at a time, for each group term."""
        for left, grouping in self.case.groups:
            values = model_matrix(left, self.data)
            levels = self.data.groupby(grouping.split(":")).ngroup().to_numpy()
            z = linalg.khatri_rao(np.eye(levels.max() + 1)[levels].T, values.to_numpy().T).T
            sds = [self.rows.get(f"sd({name}|{grouping})", self.case.group_prior) for name in values]
            upper = np.array([[self.rows.get(f"cor({i},{j}|{grouping})", 0) for j in values] for i in values])
            yield (z, np.kron(np.eye(levels.max() + 1), (np.eye(len(sds)) + upper + upper.T) * np.outer(sds, sds)))

    def matrices(self):
        """The columns of (β, u), and the prior's mean, covariance and flat directions."""
        prior, effects = self.target.prior, list(self.effects())
        theta = self.target.split(self.theta)["prior"]
        sds = np.exp(prior.variances.log_variances(theta, self.local) / 2) * (self.sigma if prior.scaled else 1)
        root = prior.basis @ np.eye(prior.basis.shape[1]) * sds
        columns = np.hstack([model_matrix(self.case.terms, self.data), *(z for z, _ in effects)])
        cov = linalg.block_diag(root @ root.T, *(cov for _, cov in effects))
        padding = (0, len(cov) - len(root))
        return columns, np.pad(prior.centre, padding), cov, np.pad(prior.flat, (padding, (0, 0)))


@cache
def point(name):
    return Point(CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_the_collapsed_likelihood(name):
    at = point(name)
    columns, mean, cov, flat = at.matrices()
    marginal = at.error_covariance() + columns @ cov @ columns.T
    expected = dense.log_normal_flat(at.y - columns @ mean, marginal, columns @ flat)
    if at.precisions is not None:  # the sampler leaves out their determinant
        expected -= np.log(at.precisions).sum() / 2
    assert at.target.log_likelihood(at.theta, at.collapse())[0] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_the_mean_and_covariance_of_the_conditional_draws(name):
    """A normal draw is linear in its noise, so no noise and each unit vector give its mean and covariance exactly."""
    at = point(name)
    target, collapsed = at.target, at.collapse()
    later = target.columns.plan.slots if target.terms and not target.keeps_effects else 0
    width = target.width + later
    units, which = at.sigma * np.eye(width + 1, width, k=-1), np.zeros(width + 1, int)
    points = target.points(collapsed, units[:, : target.width], (which,))
    if later:
        points = target.with_effects(at.theta[which], points, units[:, target.width :])
    effects = (values.reshape(len(points), -1) for values in target.effects(points))
    found = np.hstack([target.columns.coefficients(points), *effects])

    # Universal kriging: the flat part by generalised least squares, and the rest given it.
    columns, mean, cov, flat = at.matrices()
    precision = np.linalg.inv(at.error_covariance() + columns @ cov @ columns.T)
    gain, seen = cov @ columns.T @ precision, columns @ flat
    flat_cov, left = np.linalg.inv(seen.T @ precision @ seen), flat - gain @ seen
    expected_mean = mean + (gain + left @ flat_cov @ seen.T @ precision) @ (at.y - columns @ mean)
    expected_cov = cov - gain @ columns @ cov + left @ flat_cov @ left.T
    assert_allclose(found[0], expected_mean, atol=1e-7)
    assert_allclose((found - found[0]).T @ (found - found[0]), expected_cov, atol=1e-7)
