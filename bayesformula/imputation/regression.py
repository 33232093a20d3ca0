"""Posterior draws of a linear or logistic regression in which each predictor has a penalty of its own.

The coefficients of predictor b are N(0, σ²v_b). Each v_b is learned by MacKay's (1992) rule, v_b = Σβ²/(σ²Σγ), where
γ = 1 − var(β)/(σ²v_b) is the share of a coefficient that the data determine. So an idle column drops out, a strong one
is left alone, and a level without an observed row gets an effect like those of the other levels.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers

_STEPS = 2  # of the penalties and of Newton's method in each draw, which starts where the last one ended
_INTERCEPT_VARIANCE = 100.0  # which is flat for standardised values, and keeps a logit finite
_LEAST_ERROR_VARIANCE = 1e-6  # which keeps the algebra stable where a column is an exact function of others
_MOST_LOGIT_VARIANCE = 25.0  # which keeps the coefficient of a separated level finite
_CROWDING = 3.0  # a column needs t² > 1 + this·predictors/rows, lest many idle ones fit the errors between them
_LONGEST_STEP = 3.0  # in any row's logit, since Newton's method overshoots from further away
_TINY = 1e-12  # stands for a variance of zero


@dataclass(frozen=True, eq=False)
class Predictors:
    """The columns of a regression. One wide factor is kept apart, since its cross-products are diagonal."""

    x: Floats  # (n, p), of which the first is a column of ones
    z: Any  # (n, levels): that factor's sparse indicators, or no columns
    owners: Integers  # (p + levels,): the number of the predictor to which each column belongs

    def take(self, rows: Integers) -> "Predictors":
        return Predictors(self.x[rows], self.z[rows], self.owners)

    def times(self, coefficients: Floats) -> Floats:
        p = self.x.shape[1]
        return np.asarray(self.x @ coefficients[:p] + self.z @ coefficients[p:])


class Regression:
    """One regression, whose rows change a little between draws. `drawn` holds the latest coefficients."""

    def __init__(self, owners: Integers) -> None:
        self.drawn = np.zeros(len(owners))
        self._mode = np.zeros(len(owners))
        self._variances = np.where(owners == 0, _INTERCEPT_VARIANCE, 1.0)

    def draw_linear(self, predictors: Predictors, values: Floats, rng: np.random.Generator) -> None:
        """σ and the coefficients come from their conjugate posterior."""
        df = max(len(values) - 1, 1)
        sums = _CrossProducts(predictors, np.ones(len(values)), values)
        for _ in range(_STEPS):
            normal = _Coefficients(sums, self._variances)
            squares = max(values @ values - normal.mean @ sums.with_target, df * _LEAST_ERROR_VARIANCE)
            self._learn(predictors.owners, normal, squares / df, np.inf, df)
        self.drawn = normal.mean + np.sqrt(squares / rng.chisquare(df)) * normal.deviation(rng)

    def draw_logistic(self, predictors: Predictors, events: Floats, offset: Floats, rng: np.random.Generator) -> None:
        """The coefficients come from Laplace's approximation, with σ = 1."""
        for _ in range(_STEPS):
            eta = predictors.times(self._mode)
            chances = special.expit(eta + offset)
            weights = chances * (1 - chances)
            sums = _CrossProducts(predictors, weights, weights * eta + events - chances)
            normal = _Coefficients(sums, self._variances)
            step = normal.mean - self._mode
            self._mode += step / max(np.abs(predictors.times(step)).max() / _LONGEST_STEP, 1)
            self._learn(predictors.owners, normal, 1.0, _MOST_LOGIT_VARIANCE, len(events))
        self.drawn = self._mode + normal.deviation(rng)

    def _learn(self, owners: Integers, normal: "_Coefficients", error_variance: float, most: float, n: int) -> None:
        """No prior sd falls below one over the number of predictors, so a few predictors are hardly shrunk."""
        determined = np.bincount(owners, 1 - normal.variances / self._variances).clip(min=_TINY)
        determined *= 1 + _CROWDING * len(determined) / (n * np.bincount(owners).clip(min=1))
        learned = np.bincount(owners, normal.mean**2) / (error_variance * determined)
        self._variances = np.where(owners == 0, _INTERCEPT_VARIANCE, learned.clip(len(learned) ** -2.0, most)[owners])


class _CrossProducts:
    """XᵀWX, ZᵀWX, the diagonal of ZᵀWZ, and [X Z]ᵀt for a target t that already holds the weights."""

    def __init__(self, predictors: Predictors, weights: Floats, target: Floats) -> None:
        weighted = weights[:, None] * predictors.x
        self.xx = predictors.x.T @ weighted
        self.zx = predictors.z.T @ weighted
        self.zz = self.zx[:, 0]
        self.with_target = np.concatenate([target @ predictors.x, predictors.z.T @ target])


class _Coefficients:
    """Their normal posterior for σ = 1. The wide factor's effects are eliminated first, one level at a time."""

    def __init__(self, sums: _CrossProducts, prior_variances: Floats) -> None:
        p = len(sums.xx)
        self._precisions = sums.zz + 1 / prior_variances[p:]
        slopes = sums.zx / self._precisions[:, None]
        lower = np.linalg.cholesky(sums.xx + np.diag(1 / prior_variances[:p]) - sums.zx.T @ slopes)
        root = np.linalg.inv(lower).T
        # The covariance is root·rootᵀ, plus 1/precision on the diagonal for each level.
        self._root = np.vstack([root, -slopes @ root])
        alone = np.append(np.zeros(p), 1 / self._precisions)
        self.mean = self._root @ (sums.with_target @ self._root) + alone * sums.with_target
        self.variances = np.sum(self._root**2, axis=1) + alone

    def deviation(self, rng: np.random.Generator) -> Floats:
        p = self._root.shape[1]
        alone = rng.standard_normal(len(self._precisions)) / np.sqrt(self._precisions)
        return np.asarray(self._root @ rng.standard_normal(p) + np.append(np.zeros(p), alone))
