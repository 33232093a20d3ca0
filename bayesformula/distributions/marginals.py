"""Scalar distributions in closed form: t distributions, mixtures over K quadrature nodes, and a tabulated density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

from bayesformula.arrays import Booleans, Floats, Integers

_MOST_STEPS = 200  # bisection alone would exhaust the digits of any bracket in as many
_WIDEST_PROBIT = 38  # beyond it the normal density underflows
# A Newton step squares the error, but only a short one: where little mass lies, a small excess goes far.
_SMALL_EXCESS = 1e-5
_LAST_NEWTON_STEP = 1e-4
_LAST_STEP = 1e-11
_MANY_DF = 100
_COINCIDENT = 1e-7  # the variance between a mixture's parts over their own, below which it is a single t


def t_cdf(df: float, z: Floats) -> Floats:
    """Student's t distribution function; the normal's for infinite `df`.

    With many df it is the normal's at a transform of z (Hill, 1970), which takes a sixth of the time.
    """
    if not _MANY_DF <= df < np.inf or not np.all(np.abs(z) < np.sqrt(df)):
        return np.asarray(special.ndtr(z) if np.isinf(df) else special.stdtr(df, z))
    y, b = (df - 0.5) * np.log1p(np.square(z) / df), 48 * (df - 0.5) ** 2
    series = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y**2 + 100 + b) + y + 3
    return np.asarray(special.ndtr(np.copysign((series / b + 1) * np.sqrt(y), z)))


def t_quantile(df: float, probability: float) -> float:
    """The inverse of `t_cdf`."""
    return float(special.ndtri(probability) if np.isinf(df) else special.stdtrit(df, probability))


def t_log_constant(df: Floats | float) -> Floats:
    """The log density at zero, for finite `df`."""
    return np.asarray(-special.betaln(df / 2, 0.5) - np.log(df) / 2)


def t_log_density(df: float, z: Floats) -> Floats:
    """The log of the density that goes with `t_cdf`."""
    if np.isinf(df):
        return np.asarray(-0.5 * (z**2 + np.log(2 * np.pi)))
    return np.asarray(t_log_constant(df) - (df + 1) / 2 * np.log1p(z**2 / df))


def quantiles(
    distribution: Callable[[Floats, Booleans], tuple[Floats, Floats]],
    probability: Floats | float,
    start: Floats,
    bracket: tuple[Floats, Floats],
    unit: Floats,
    wanted: Booleans,
) -> Floats:
    """Return quantiles of m distributions, to about 1e-9 of their `unit`. Those not `wanted` keep their `start`.

    ``distribution(values, active)`` gives the distribution functions and densities of the active ones, which only
    ever become fewer. Newton's method works on the probit scale, where a mixture is nearly straight, so it takes
    about two evaluations where SciPy's `find_root`, which uses no derivative, takes four times as long.
    """
    value = start.copy()
    low, high = (end.copy() for end in bracket)
    active = wanted.copy()
    target = np.broadcast_to(special.ndtri(probability), value.shape)
    last_step = 2 * (high - low)
    for _ in range(_MOST_STEPS):
        if not active.any():
            break
        now = value[active]
        cdf, density = distribution(value, active)
        probit = special.ndtri(cdf.clip(0, 1)).clip(-_WIDEST_PROBIT, _WIDEST_PROBIT)
        excess = probit - target[active]
        low[active] = np.where(excess < 0, now, low[active])
        high[active] = np.where(excess < 0, high[active], now)
        # The slope of Φ⁻¹(F(x)) is f(x)/φ(Φ⁻¹(F(x))).
        with np.errstate(all="ignore"):
            newton = now - excess * np.exp(t_log_density(np.inf, probit)) / density
        # Between modes Newton's steps can cycle, so one that does not shrink gives way to bisection.
        good = (newton >= low[active]) & (newton <= high[active]) & (abs(newton - now) <= last_step[active] / 2)
        value[active] = np.where(good, newton, (low[active] + high[active]) / 2)
        step = np.abs(value[active] - now)
        last_step[active] = step
        tolerance = np.where(good & (np.abs(excess) < _SMALL_EXCESS), _LAST_NEWTON_STEP, _LAST_STEP)
        active[active.copy()] = step > tolerance * unit[active] + 4e-16 * np.abs(now)
    return value


@dataclass(frozen=True)
class TMixture:
    """m mixtures of t distributions with shared weights. A zero scale is a point mass."""

    weights: Floats  # (K,)
    location: Floats  # (K, m)
    scale: Floats  # (K, m)
    df: float
    moments: Floats | float  # (m,): moments exist below this order

    @cached_property
    def centre(self) -> Floats:
        return self.weights @ self.location

    @property
    def mean(self) -> Floats:
        return np.where(np.greater(self.moments, 1), self.centre, np.nan)

    @property
    def sd(self) -> Floats:
        inflation = 1 / (1 - 2 / self.df) if self.df > 2 else 1.0
        variance = self.weights @ (inflation * self.scale**2 + (self.location - self.centre) ** 2)
        return np.where(np.greater(self.moments, 2), np.sqrt(variance), np.inf)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        # Reflection keeps a small upper tail as accurate as a small lower one.
        return self._quantile(self.location, alpha / 2), 0.0 - self._quantile(-self.location, alpha / 2)

    def exceeds(self, value: Floats | float) -> Floats:
        return np.minimum(self.weights @ t_cdf(self.df, _ratio(self.location - value, self.scale)), 1.0)

    def density(self, value: Floats | float) -> Floats:
        """The density at `value`, point masses aside."""
        return self._density(_ratio(value - self.location, self.scale), self.scale)

    def _density(self, z: Floats, scale: Floats) -> Floats:
        return self.weights @ (np.exp(t_log_density(self.df, z)) / np.where(scale > 0, scale, 1.0))

    def _quantile(self, location: Floats, probability: float) -> Floats:
        """A mixture's quantile lies among its parts' own, near that of the t with its centre and spread."""
        standard = t_quantile(self.df, probability)
        each = location + standard * self.scale
        if len(self.weights) == 1:
            return np.asarray(each[0])
        low = each.min(axis=0)
        high = each.max(axis=0)
        centre = self.weights @ location
        typical = self.weights @ self.scale
        between = self.weights @ (location - centre) ** 2
        start = np.clip(centre + standard * np.sqrt(self.weights @ self.scale**2 + between), low, high)
        # Where the parts all but coincide, that start is already right to about a millionth of an sd.
        wanted = between + self.weights @ (self.scale - typical) ** 2 > _COINCIDENT * typical**2

        def distribution(value: Floats, active: Booleans) -> tuple[Floats, Floats]:
            scale = self.scale[:, active]
            z = _ratio(value[active] - location[:, active], scale)
            return self.weights @ t_cdf(self.df, z), self._density(z, scale)

        return quantiles(distribution, probability, start, (low, high), typical, wanted)


def _ratio(gap: Floats, scale: Floats) -> Floats:
    """Return gap / scale, where a point mass lies wholly on one side: below, for a gap of zero."""
    return np.asarray(np.divide(gap, scale, out=np.where(gap > 0, np.inf, -np.inf), where=scale > 0))


@dataclass(frozen=True)
class SigmaMixture:
    """The distribution of σ, where σ² is a mixture of scaled inverse χ² distributions: df·estimate²/σ² ~ χ²(df)."""

    weights: Floats  # (K,)
    estimate: Floats  # (K,)
    df: float

    @property
    def mean(self) -> Floats:
        # E[σ/estimate] = √(df/2)·Γ((df − 1)/2)/Γ(df/2)
        factor = np.sqrt(self.df / 2) * special.poch(self.df / 2, -0.5) if self.df > 1 else np.inf
        return np.array([factor * (self.weights @ self.estimate)])

    @property
    def sd(self) -> Floats:
        if self.df <= 2:
            return np.array([np.inf])
        return np.sqrt(self.weights @ self.estimate**2 / (1 - 2 / self.df) - self.mean**2)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        return self._exceeded_with(1 - alpha / 2), self._exceeded_with(alpha / 2)

    def exceeds(self, value: Floats | float) -> Floats:
        bound = float(np.squeeze(value))
        if bound <= 0:
            return np.ones(1)
        return np.array([self.weights @ special.chdtr(self.df, self.df * (self.estimate / bound) ** 2)])

    def _exceeded_with(self, probability: float) -> Floats:
        each = self.estimate * np.sqrt(self.df / 2 / special.gammaincinv(self.df / 2, probability))
        if len(each) == 1:
            return np.asarray(each)
        bracket = np.log([each.min(), each.max()]) + np.array([-1e-6, 1e-6])
        root = optimize.brentq(lambda u: self.exceeds(np.exp(u))[0] - probability, *bracket)
        return np.array([np.exp(root)])


@dataclass(frozen=True)
class Tabulated:
    """One scalar, as the probability of a small cell about each of many increasing values."""

    values: Floats
    mass: Floats
    moments: float = np.inf

    @cached_property
    def cdf(self) -> Floats:
        return np.cumsum(self.mass) - self.mass / 2

    @property
    def mean(self) -> Floats:
        return np.array([self.mass @ self.values if self.moments > 1 else np.inf])

    @property
    def sd(self) -> Floats:
        return np.array([np.sqrt(self.mass @ (self.values - self.mean) ** 2) if self.moments > 2 else np.inf])

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        ends = np.interp([alpha / 2, 1 - alpha / 2], self.cdf, self.values)
        return ends[:1], ends[1:]

    def exceeds(self, value: Floats | float) -> Floats:
        return np.asarray(1 - np.interp(np.atleast_1d(value), self.values, self.cdf, left=0, right=1))


@dataclass(frozen=True)
class StudentT:
    """m scalars are t. One whose df is NaN has an estimate, and no sd, interval or probability."""

    location: Floats
    scale: Floats
    df: Floats

    @property
    def mean(self) -> Floats:
        """This is the centre of symmetry, also where the tails leave no mean."""
        return self.location

    @property
    def sd(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(self.scale / np.sqrt(np.maximum(1 - 2 / self.df, 0) + (self.scale == 0)))

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        below = self.scale * special.stdtrit(self.df, alpha / 2) if alpha < 1 else 0.0
        return self.location + below, self.location - below

    def exceeds(self, value: Floats | float) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            z = np.where(self.location == value, np.where(self.scale, 0, -np.inf), (self.location - value) / self.scale)
        return np.asarray(special.stdtr(self.df, z))


@dataclass(frozen=True)
class Regrouped:
    """The scalars of several distributions are put back in their order."""

    parts: Sequence[TMixture | StudentT]
    places: Sequence[Integers]  # of each part's scalars

    def gathered(self, of_part: Callable[[TMixture | StudentT], Floats]) -> Floats:
        return self._in_order([of_part(part) for part in self.parts])

    @property
    def mean(self) -> Floats:
        return self.gathered(lambda part: part.mean)

    @property
    def sd(self) -> Floats:
        return self.gathered(lambda part: part.sd)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        lower, upper = self._in_order([np.array(part.interval(alpha)) for part in self.parts])
        return lower, upper

    def exceeds(self, value: Floats | float) -> Floats:
        values = np.broadcast_to(value, sum(map(len, self.places)))
        return self._in_order([part.exceeds(values[own]) for part, own in zip(self.parts, self.places, strict=True)])

    def _in_order(self, values: Sequence[Floats]) -> Floats:
        return np.concatenate(values, axis=-1)[..., np.argsort(np.concatenate(self.places))]


def as_student(scalars: TMixture | StudentT | Regrouped) -> StudentT:
    """A mixture becomes the t with its centre and spread."""
    if isinstance(scalars, Regrouped):
        return StudentT(*scalars.gathered(lambda part: np.array([*vars(as_student(part)).values()])))
    if isinstance(scalars, StudentT):
        return scalars
    variance = scalars.weights @ (scalars.scale**2 + (scalars.location - scalars.centre) ** 2)
    return StudentT(scalars.centre, np.sqrt(variance), np.full(len(variance), scalars.df))
