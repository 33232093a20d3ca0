"""Posterior draws of a linear or logistic regression in which each predictor has a penalty of its own.

The coefficients of predictor b are N(0, σ²v_b). Each v_b is learned by MacKay's (1992) rule, v_b = Σβ²/(σ²Σγ), where
γ = 1 − var(β)/(σ²v_b) is the share of a coefficient that the data determine. So an idle column drops out, a strong one
is left alone, and a level without an observed row gets an effect like those of the other levels.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats, Integers
from bayesformula.numerics.newton import Step, ascend

_STEPS = 2  # of the penalties and of Newton's method in each draw, which starts where the last one ended
_INTERCEPT_VARIANCE = 100.0  # which is flat for standardised values, and keeps a logit finite
_LEAST_ERROR_VARIANCE = 1e-6  # which keeps the algebra stable where a column is an exact function of others
_MOST_LOGIT_VARIANCE = 25.0  # which keeps the coefficient of a separated level finite
_CROWDING = 3.0  # a column needs t² > 1 + this·predictors/rows, lest many idle ones fit the errors between them
_LONGEST_STEP = 3.0  # in any row's logit, since Newton's method overshoots from further away
_MOST_LOGIT = 100.0  # beyond which a chance is 1, and log(1 + odds) is the logit itself
_TINY = 1e-12  # stands for a variance of zero


@dataclass(frozen=True, eq=False)
class Predictors:
    """The columns of a regression. One wide factor is kept apart, since its cross-products are diagonal."""

    x: Floats  # (n, p), of which the first is a column of ones
    z: Any  # (n, levels): that factor's sparse indicators, or no columns
    owners: Integers  # (p + levels,): the number of the predictor to which each column belongs

    def take(self, rows: Integers) -> "Predictors":
        return Predictors(self.x.take(rows, axis=0), self.z[rows], self.owners)

    def times(self, coefficients: Floats) -> Floats:
        p = self.x.shape[1]
        fitted = self.x @ coefficients[:p]
        return np.asarray(fitted + self.z @ coefficients[p:] if len(coefficients) > p else fitted)


class Regression:
    """One regression, whose rows change a little between draws. `drawn` and `sigma` hold the latest draw."""

    def __init__(self, owners: Integers) -> None:
        self.drawn = np.zeros(len(owners))
        self.sigma = 1.0
        self.mode: Floats = np.zeros(len(owners))
        self._widths = np.bincount(owners).clip(min=1)
        self._variances = np.where(owners == 0, _INTERCEPT_VARIANCE, 1.0)

    def draw_linear(self, predictors: Predictors, values: Floats, rng: np.random.Generator) -> None:
        """σ and the coefficients come from their conjugate posterior."""
        df = max(len(values) - 1, 1)
        sums = _CrossProducts(predictors, None, values)
        for _ in range(_STEPS):
            normal = _Coefficients(sums, self._variances)
            squares = max(values @ values - normal.mean @ sums.with_target, df * _LEAST_ERROR_VARIANCE)
            self._learn(predictors.owners, normal, squares / df, np.inf, df)
        self.sigma = np.sqrt(squares / rng.chisquare(df))
        self.drawn = normal.mean + self.sigma * normal.deviation(rng)

    def draw_logistic(self, predictors: Predictors, events: Floats, offset: Floats, rng: np.random.Generator) -> None:
        """The coefficients come from Laplace's approximation, with σ = 1."""
        reached = _Logistic.at(predictors, events, offset, self._variances, self.mode)
        for _ in range(_STEPS):
            start = replace(reached, variances=self._variances)
            reached = ascend(partial(_Logistic.at, predictors, events, offset, self._variances), start, 0.0, steps=1)
            self._learn(predictors.owners, start.normal, 1.0, _MOST_LOGIT_VARIANCE, len(events))
        self.mode = reached.point
        self.drawn = self.mode + start.normal.deviation(rng)

    def _learn(self, owners: Integers, normal: "_Coefficients", error_variance: float, most: float, n: int) -> None:
        """No prior sd falls below one over the number of predictors, so a few predictors are hardly shrunk."""
        determined = np.maximum(np.bincount(owners, 1 - normal.variances / self._variances), _TINY)
        determined *= 1 + _CROWDING * len(determined) / (n * self._widths)
        learned = np.bincount(owners, normal.mean**2) / (error_variance * determined)
        learned = np.minimum(np.maximum(learned, len(learned) ** -2.0), most)
        learned[0] = _INTERCEPT_VARIANCE
        self._variances = learned[owners]


@dataclass(eq=False)
class _Logistic:
    """The log posterior of a logistic regression at some coefficients, as an iterate of Newton's method."""

    predictors: Predictors
    events: Floats
    variances: Floats  # of the coefficients' priors
    point: Floats
    fitted: Floats  # the logits without their offset
    chances: Floats
    log_likelihood: float

    @classmethod
    def at(cls, predictors: Predictors, events: Floats, offset: Floats, variances: Floats, point: Floats) -> Self:
        fitted = predictors.times(point)
        logits = fitted + offset
        odds = np.exp(np.minimum(logits, _MOST_LOGIT))
        log_likelihood = events @ logits - np.maximum(np.log(1 + odds), logits).sum()
        return cls(predictors, events, variances, point, fitted, odds / (1 + odds), log_likelihood)

    @property
    def height(self) -> float:
        return float(self.log_likelihood - self.point @ (self.point / self.variances) / 2)

    @cached_property
    def normal(self) -> "_Coefficients":
        """This is Laplace's approximation, whose mean is the end of the full Newton step."""
        weights = self.chances * (1 - self.chances)
        target = weights * self.fitted + self.events - self.chances
        return _Coefficients(_CrossProducts(self.predictors, weights, target), self.variances)

    @cached_property
    def step(self) -> Step:
        change = self.normal.mean - self.point
        moved = self.predictors.times(change)
        slope = moved @ (self.events - self.chances) - change @ (self.point / self.variances)
        return Step(change / max(np.abs(moved).max() / _LONGEST_STEP, 1), abs(slope) ** 0.5)


class _CrossProducts:
    """XᵀWX, ZᵀWX, the diagonal of ZᵀWZ, and [X Z]ᵀt for a target t that already holds the weights."""

    def __init__(self, predictors: Predictors, weights: Floats | None, target: Floats) -> None:
        weighted = predictors.x if weights is None else weights[:, None] * predictors.x
        transposed = predictors.z.T
        self.xx = predictors.x.T @ weighted
        self.zx = transposed @ weighted
        self.zz = self.zx[:, 0]
        self.with_target = np.concatenate([target @ predictors.x, transposed @ target])


class _Coefficients:
    """Their normal posterior for σ = 1. The wide factor's effects are eliminated first, one level at a time."""

    def __init__(self, sums: _CrossProducts, prior_variances: Floats) -> None:
        p = len(sums.xx)
        self._precisions = sums.zz + 1 / prior_variances[p:]
        slopes = sums.zx / self._precisions[:, None]
        lower = np.linalg.cholesky(sums.xx + np.diag(1 / prior_variances[:p]) - sums.zx.T @ slopes)
        root = linalg.lapack.dtrtri(lower.T)[0]
        # The covariance is root·rootᵀ, plus 1/precision on the diagonal for each level.
        self._root = np.concatenate([root, -slopes @ root])
        self.mean = self._root @ (sums.with_target @ self._root)
        self.mean[p:] += sums.with_target[p:] / self._precisions
        self.variances = np.vecdot(self._root, self._root)
        self.variances[p:] += 1 / self._precisions

    def deviation(self, rng: np.random.Generator) -> Floats:
        p = self._root.shape[1]
        alone = rng.standard_normal(len(self._precisions)) / np.sqrt(self._precisions)
        deviation: Floats = self._root @ rng.standard_normal(p)
        deviation[p:] += alone
        return deviation
