"""What the families of counts share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import Block
from bayesformula.design import Design
from bayesformula.errors import ImproperPosteriorError
from bayesformula.families.distribution import Derivatives, Distribution
from bayesformula.families.likelihood import Failure, Rows
from bayesformula.families.links import LOG, Link
from bayesformula.families.rowwise import RowwiseFamily, RowwiseLikelihood
from bayesformula.families.support import TINY, is_whole, require_values

LARGEST_COUNT = 2.0**52  # beyond it a float cannot hold every whole number

_FEW = 48  # counts, past which adding them up is slower than a search
_STRIDE = 4  # counts between two sweeps that set the finished ones aside
_HOPELESS = 1e-9  # a probability so small that the rest of the way is better searched
_ONLY_ONE = 1e-10  # a P(y > 0) below which the cdf has lost its digits, and a truncated count is as good as 1


class CountFamily(RowwiseFamily):
    """Whole numbers from 0 up, with a log link."""

    #: Whether its estimate needs only the mean to be right, so that under a sandwich it takes any y ≥ 0.
    fits_any_mean = False

    @property
    def link_function(self) -> Link:
        return LOG

    @property
    def ratios(self) -> str:
        return "Rate ratios"

    def check_rows(self, design: Design) -> None:
        super().check_rows(design)
        name = type(self).__name__
        remedy = "Correct those rows, or make them NaN if they stand for missing values."
        require_values(design, design.y >= 0, f"{name} needs counts from 0 up", remedy)
        if self.fits_any_mean and design.spec.sampling:
            return
        amounts = "'gamma'" if design.y.all() else "families.Hurdle('gamma')"
        remedy = f"For a rate, model its count with offset(log(exposure)); for an amount, use family={amounts}."
        require_values(design, is_whole(design.y), f"{name} needs whole numbers", remedy)


class CountLikelihood(RowwiseLikelihood):
    """Its checks count zeros, and measure the dispersion."""

    picture = "rootogram"
    counts = True

    #: What to try for excess zeros.
    if_zeros = ""

    def require_proper(self, flat_intercept: bool) -> None:
        if flat_intercept and self.distinct_values() == {0}:
            raise ImproperPosteriorError(
                f"{self.design.spec.response!r} is 0 in every row, so a flat intercept falls without bound. Check the "
                "column, or give the intercept a proper prior, as in prior={'Intercept': priors.Normal(sd=5)}."
            )

    def note(self, statistic: str, failure: Failure) -> str:
        if statistic != "zeros":
            return super().note(statistic, failure)
        if failure.too_high:
            return f"There are excess zeros: more than the model expects. {self.if_zeros}"
        return (
            "There are fewer zeros than the model expects. Give them a formula of their own, as in "
            "family=families.Hurdle('poisson'). If a zero could not be recorded, model the count less 1."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Truncated(Distribution):
    """A count given that it is not zero: P(y) = P_count(y)/(1 − P₀).

    With q = P₀/(1 − P₀) and ℓ = log P₀, the term −log(1 − P₀) has the derivatives q·ℓ′ and q·ℓ″ + q(1 + q)·ℓ′².
    """

    count: Distribution

    discrete = True

    @property
    def unimodal(self) -> bool:  # type: ignore[override]
        return self.count.unimodal

    def on(self, design: Design) -> Self:
        return replace(self, design=design, count=self.count.on(design))

    @property
    def block(self) -> Block:
        return self.count.block

    def rough_eta(self) -> Floats:
        return self.count.rough_eta()

    def of_part(self, name: str, theta: Floats, eta: Floats) -> tuple[Distribution | None, Floats, Floats]:
        return (self, theta, eta) if name == "positive" else self.count.of_part(name, theta, eta)

    @cached_property
    def _at_zero(self) -> Distribution:
        """The count on a response of zeros, whose `log_density` and `derivatives` are those of log P₀."""
        return self.count.on(self.design.with_response(np.zeros(self.design.n)))

    def _reach(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        """Return 1 − P₀, with all its digits where the mean is tiny."""
        return np.maximum(-np.expm1(self._at_zero.log_density(theta, eta, rows)), TINY)

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.asarray(self.count.log_density(theta, eta, rows) - np.log(self._reach(theta, eta, rows)))

    def log_likelihood(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return self.count.log_likelihood(theta, eta, rows) - np.log(self._reach(theta, eta, rows)) @ self.copies[rows]

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        score, in_theta, bend = self.count.derivatives(theta, eta, rows, curvature)
        zero = self._at_zero.derivatives(theta, eta, rows, curvature)
        odds = 1 / self._reach(theta, eta, rows) - 1
        pull = odds * zero.score
        if bend is not None and zero.curvature is not None:
            bend = bend + odds * zero.curvature - (pull[:, None] if eta.ndim == 3 else pull) * (pull + zero.score)
        return Derivatives(score + pull, in_theta + odds[..., None] * zero.theta_scores, bend)

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.maximum(self.count.mean(theta, eta, rows) / self._reach(theta, eta, rows), 1)

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        reach = self._reach(theta, eta, rows)
        mean = self.count.mean(theta, eta, rows) / reach
        return np.maximum(self.count.variance(theta, eta, rows) / reach - mean * (1 - reach) * mean, 0)

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        reach = self._reach(theta, eta, rows)
        beyond = (1 - self.count.cdf(theta, eta, rows, value)) * (reach > _ONLY_ONE) / reach
        return np.where(value < 1, 0.0, np.maximum(1 - beyond, 0))

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        reach = self._reach(theta, eta, rows)
        of_count = np.where(reach > _ONLY_ONE, 1 - (1 - probability) * reach, 0.5)
        return np.maximum(self.count.quantile(theta, eta, rows, np.maximum(of_count, TINY)), 1)


def count_quantile(cdf: Callable[..., Floats], probability: Floats, guess: Floats, *parameters: Floats) -> Floats:
    """The least whole k from 0 up with ``cdf(k, *parameters) >= probability``. All arguments broadcast.

    Steps that double in length bracket it from the `guess`, and bisection closes in. A near guess costs two
    evaluations, where SciPy's own inverses cost dozens.
    """
    shape = np.broadcast_shapes(*map(np.shape, (probability, guess, *parameters)))
    wanted, trial, *given = (np.broadcast_to(each, shape).ravel() for each in (probability, guess, *parameters))
    trial = np.clip(np.nan_to_num(np.round(trial)), 0, LARGEST_COUNT)
    below = np.full(len(trial), -1.0)  # the greatest k that is known to fall short
    above = np.full(len(trial), LARGEST_COUNT)  # the least k that is known to reach it
    active = np.arange(len(trial))
    step = 1.0
    while len(active):
        reached = cdf(trial, *(each[active] for each in given)) >= wanted[active]
        above[active[reached]] = trial[reached]
        below[active[~reached]] = trial[~reached]
        unsettled = above[active] - below[active] > 1
        active = active[unsettled]
        middle = np.floor((below[active] + above[active]) / 2)
        lower = np.maximum(above[active] - step, middle)
        higher = np.minimum(below[active] + step, middle)
        trial = np.where(reached[unsettled], lower, higher)
        step *= 2
    return np.asarray(np.abs(above).reshape(shape))  # rounding a negative guess leaves −0


def small_count_quantile(probability: Floats, at_zero: Floats, a: Floats, b: Floats) -> Floats:
    """Add up P(k) = (a + b/k)·P(k − 1) from zero (Panjer, 1981). The quantile is NaN beyond the first few counts.

    A step costs a few multiplications, where one cdf costs hundreds. All arguments broadcast.
    """
    shape = np.broadcast_shapes(*map(np.shape, (probability, at_zero, a, b)))
    flat: list[Floats] = [np.broadcast_to(each, shape).ravel() for each in (probability - at_zero, at_zero, a, b)]
    left, mass, a, b = flat
    found = np.full(len(left), np.nan)
    active: Integers = np.arange(len(left))
    for first in range(0, _FEW, _STRIDE):
        counts = np.full(len(active), float(first))
        for k in range(first + 1, first + _STRIDE + 1):
            counts += left > 0
            mass = mass * (a + b / k)
            left = left - mass
        reached = left <= 0
        found[active[reached]] = counts[reached]
        further = ~reached & (mass > _HOPELESS)
        active = active[further]
        left, mass, a, b = (each[further] for each in (left, mass, a, b))
    return found.reshape(shape)


def count_cdf(
    value: Floats, at_zero: Floats, a: Floats, b: Floats, far: Callable[..., Floats], *parameters: Floats
) -> Floats:
    """Add up the same series to each row's `value`. Past the first few counts it is ``far(count, *parameters)``.

    The `value` and the other arguments broadcast to the shape of `at_zero`, (S, rows).
    """
    count = np.floor(np.maximum(value, 0))
    if count.shape != at_zero.shape[1:] or np.isnan(count).any():
        return np.where(value < 0, 0.0, far(count, *parameters))
    # In falling order of their counts, the rows that need another term always come first.
    order = np.argsort(-count)
    large, small = np.split(order, [int(np.sum(count > _FEW))])
    mass, a, b = (np.broadcast_to(each, at_zero.shape).T[small] for each in (at_zero, a, b))
    total = mass.copy()
    for k, rows in enumerate(np.searchsorted(-count[small], -np.arange(count[small].max(initial=0))), 1):
        mass[:rows] *= a[:rows] + b[:rows] / k
        total[:rows] += mass[:rows]
    found = np.empty(at_zero.shape)
    found[:, small] = np.minimum(total, 1).T
    found[:, large] = far(count[large], *(np.broadcast_to(each, found.shape)[:, large] for each in parameters))
    return np.where(value < 0, 0.0, found)


def quantile_guess(z: Floats, mean: Floats, variance: Floats) -> Floats:
    """Return the quantile at a normal score of the gamma with that mean and variance (Wilson and Hilferty, 1931)."""
    with np.errstate(all="ignore"):  # any guess will do
        spread = variance / (9 * mean**2)
        return np.asarray(mean * np.maximum(1 - spread + z * np.sqrt(spread), 0) ** 3)


def poisson_draws(mean: Floats, rng: np.random.Generator) -> Floats:
    """A vague prior can give means that NumPy refuses."""
    return np.asarray(rng.poisson(np.minimum(mean, LARGEST_COUNT)), float)
