"""A region of coefficients between linear bounds, and its log probability under normal or t distributions.

One dimension has a closed form. More go by separation of variables (Genz, 1992), with each draw tilted
towards the point of the box nearest the centre, which keeps the relative error small far into the tails.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

from bayesformula.arrays import Booleans, Floats, Integers, chunks
from bayesformula.distributions.marginals import t_log_density
from bayesformula.distributions.mixture import Components, Mixture
from bayesformula.numerics.diagnostics import effective_size
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.quadrature import integrate

# Added to the diagonal of a correlation matrix, so that a bound implied by others needs no case of its own.
_JITTER = 1e-11
_UNDERFLOWING = 1e-200  # a tail below this is found in logs
_LAGUERRE_NODES = 12  # the integrand is all but constant so far out
_NARROW = 1e-4  # the change in log density over an interval, below which a difference of tails would lose digits
_SCRAMBLES = 8  # independent randomisations of Sobol' points, whose spread gives the error
_FEWEST_POINTS = 2**11  # in each; they are balanced only in powers of two
_MOST_POINTS = 2**16  # in two dimensions, and fewer in more, which bounds the time
_WANTED_ERROR = 1e-3  # in a log probability, which is printed to two decimals
_POINTS_FOR_DRAWS = 40_000  # ten for each draw of a default run, so that the draws' own error dominates
_LIKELY = 0.6  # above this probability a region's complement is the more accurate; 1/2 is common, so not there
_REFINEMENTS = 4  # of the half-space and the mode that it implies, each in turn
_SHARES_OF_GUESSES = (0.7, 0.3)  # any positive shares are unbiased; far boxes are the commoner difficulty
_FAR = 1e9  # standard deviations: where a bound lies when a point mass meets or misses it


@dataclass(frozen=True)
class Region:
    """The set ``lower < rows @ β < lower + width``. Every lower bound is finite; a width may be infinite."""

    rows: Floats  # (m, p)
    lower: Floats  # (m,)
    width: Floats  # (m,)
    closed: Booleans  # (m, 2): whether each end belongs, which matters only under a point mass

    def __len__(self) -> int:
        return len(self.rows)

    def holds(self, values: Floats) -> Booleans:
        """For values (..., m) of the rows, whether each lies within its bounds."""
        above = np.where(self.closed[:, 0], values >= self.lower, values > self.lower)
        upper = self.lower + self.width
        return np.asarray(above & np.where(self.closed[:, 1], values <= upper, values < upper))

    def outside(self) -> Iterator["Region"]:
        """The complement in disjoint parts: one bound is broken, and the rows before it hold."""
        for j in range(len(self)):
            yield self._breaking(j, -self.rows[j], -self.lower[j], not self.closed[j, 0])
            if np.isfinite(self.width[j]):
                yield self._breaking(j, self.rows[j], self.lower[j] + self.width[j], not self.closed[j, 1])

    def _breaking(self, j: int, row: Floats, lower: float, closed: bool) -> "Region":
        """Where ``row @ β > lower``, and the first j rows hold."""
        return Region(
            np.vstack([row, self.rows[:j]]),
            np.append(lower, self.lower[:j]),
            np.append(np.inf, self.width[:j]),
            np.vstack([[closed, False], self.closed[:j]]),
        )


def log_tail(df: float, z: Floats) -> Floats:
    """Return log P(T > z) for Student's t; the normal's for infinite `df`."""
    if np.isinf(df):
        return np.asarray(special.log_ndtr(-z))
    tail = special.stdtr(df, -z)
    found = np.log(np.maximum(tail, 1e-300))
    deep = (tail < _UNDERFLOWING) & np.isfinite(z)
    if deep.any():
        # With w the fall of (df/2)·log(1 + t²/df) from t = z, the tail is a Laguerre integral.
        nodes, weights = special.roots_laguerre(_LAGUERRE_NODES)
        start = np.logaddexp(0, 2 * np.log(z[deep]) - np.log(df))
        rest = (-df * np.expm1(-start[:, None] - 2 * nodes / df)) ** -0.5 @ weights
        found[deep] = t_log_density(df, np.zeros(1)) - df / 2 * start + np.log(rest)
    return np.where(z == np.inf, -np.inf, found)


def log_interval(df: float, lower: Floats, width: Floats) -> Floats:
    """Return log P(lower < T < lower + width), for a finite `lower`."""
    near = np.where(width < -2 * lower, -lower - width, lower)  # reflected, so that its middle is not below zero
    with np.errstate(all="ignore"):
        first = log_tail(df, near)
        middle = near + width / 2
        wide = first + np.log(-np.expm1(np.minimum(log_tail(df, near + width) - first, -1e-300)))
        steepness = 1 + middle if np.isinf(df) else (1 + df) * (1 + middle) / (df + middle**2)
        return np.where(width * steepness < _NARROW, t_log_density(df, middle) + np.log(width), wide)


@dataclass(frozen=True)
class Boxes:
    """K boxes, each for a t vector with centre 0 and scale 1 in all of its m dimensions."""

    lower: Floats  # (K, m), finite
    width: Floats  # (K, m)
    correlation: Floats  # (K, m, m)
    df: float

    @cached_property
    def log_sides(self) -> Floats:
        """The log probability of each dimension by itself, shape (K, m)."""
        return log_interval(self.df, self.lower, self.width)

    @cached_property
    def multipliers(self) -> Floats:
        """Lagrange's multipliers λ at each box's point nearest the centre, ``correlation @ λ``."""
        m = self.lower.shape[1]
        multipliers = np.zeros(self.lower.shape)
        bounds = np.hstack([self.lower, -self.lower - self.width])
        roots = self._roots(np.arange(m))
        target = np.eye(m + 1)[-1]
        for k in np.flatnonzero(bounds.max(axis=1) > 0):
            # Least-distance programming by non-negative least squares (Lawson and Hanson, 1974, chapter 23).
            unit = bounds[k].max()
            scaled = np.maximum(bounds[k] / unit, -1e6)
            dual = optimize.nnls(np.vstack([np.hstack([roots[k].T, -roots[k].T]), scaled]), target)[0]
            multipliers[k] = unit * (dual[:m] - dual[m:]) / max(1 - scaled @ dual, 1e-14)
        return multipliers

    @cached_property
    def distance(self) -> Floats:
        """The Mahalanobis distance from the centre to each box."""
        squares = np.einsum("ki,kij,kj->k", self.multipliers, self.correlation, self.multipliers)
        return np.asarray(np.sqrt(np.maximum(squares, 0)))

    @cached_property
    def log_ceiling(self) -> Floats:
        """An upper bound on each box's log probability."""
        beyond = np.where(self.distance > 0, log_tail(self.df, self.distance), 0.0)
        return np.asarray(np.minimum(self.log_sides.min(axis=1), beyond))

    def log_estimates(self, which: Integers, uniform: Floats, typical: int) -> Floats:
        """Logs of unbiased estimates for N picks of a box, each from a row of m + 1 `uniform` numbers.

        The dimensions are taken in the order that suits the box `typical`: the most binding first.
        Each independent normal is drawn from N(μ, 1), cut to the interval that the earlier ones leave it, and
        the weight gains that interval's probability times exp(μ²/2 − μz) (Botev, 2017).
        """
        m = self.lower.shape[1]
        if m == 1:
            return np.asarray(self.log_sides[which, 0])
        order = np.lexsort((self.log_sides[typical].round(9), self.multipliers[typical] == 0))
        roots = self._roots(order)
        tilts = np.einsum("ki,kij->kj", self.multipliers[:, order], np.tril(roots, -1))
        found = np.empty(len(which))
        for part in chunks(len(which), 4 * m):
            k = which[part]
            u = np.clip(uniform[part], 1e-15, 1 - 1e-15)
            stretch, total = self._stretch(k, u[:, 0])
            z = np.zeros((len(k), m))
            for j, side in enumerate(order):
                own = roots[k, j, j]
                tilt = stretch * tilts[k, j]
                lower = (stretch * self.lower[k, side] - np.einsum("ij,ij->i", roots[k, j], z)) / own - tilt
                drawn, log_mass = _truncated(lower, stretch * self.width[k, side] / own, u[:, j + 1])
                z[:, j] = tilt + drawn
                total += log_mass - tilt * (drawn + tilt / 2)
            found[part] = total
        return found

    def _roots(self, order: Integers) -> Floats:
        return np.linalg.cholesky(self.correlation[:, order[:, None], order] + _JITTER * np.eye(len(order)))

    def _stretch(self, k: Integers, uniform: Floats) -> tuple[Floats, Floats]:
        """The χ/√df that turns t into normal, drawn small where the box is far, and its log weight."""
        if np.isinf(self.df):
            return np.ones(len(k)), np.zeros(len(k))
        far = self.distance[k] ** 2
        square = 2 * special.gammaincinv(self.df / 2, uniform) / (self.df + far)
        return np.sqrt(np.maximum(square, 1e-300)), far * square / 2 - self.df / 2 * np.log1p(far / self.df)


def _truncated(lower: Floats, width: Floats, uniform: Floats) -> tuple[Floats, Floats]:
    """Quantiles of a standard normal cut to intervals, and the intervals' log probabilities."""
    log_mass = log_interval(np.inf, lower, width)
    flip = width < -2 * lower
    near = np.where(flip, -lower - width, lower)
    beyond = np.logaddexp(special.log_ndtr(-near - width), np.log(np.where(flip, 1 - uniform, uniform)) + log_mass)
    z = np.clip(-special.ndtri_exp(np.minimum(beyond, -1e-16)), near, near + width)
    return np.where(flip, -z, z), log_mass


def odds_of(parts: Iterable[LogEstimate]) -> LogEstimate:
    """The log odds of a union of disjoint parts, from their log probabilities."""
    possible = [(part.log, part.error) for part in parts if part.log > -np.inf]
    logs, errors = np.array(possible or [(-np.inf, np.inf)]).T
    total = float(special.logsumexp(logs))
    rest = -np.expm1(min(total, -1e-16))
    # The delta method: d log odds = Σ shareⱼ·d log pⱼ / (1 − p).
    error = np.linalg.norm(special.softmax(np.maximum(logs, -1e300)) * errors)
    return LogEstimate(float(total - np.log(rest)), float(error / rest))


def log_odds(log_mass: Callable[[Region], LogEstimate], region: Region) -> LogEstimate:
    """Return the log odds of a region against its complement, from whichever is the less probable."""
    inside = log_mass(region)
    return odds_of([inside]) if inside.log < np.log(_LIKELY) else -odds_of(map(log_mass, region.outside()))


def mixture_mass(mixture: Mixture, region: Region) -> LogEstimate:
    """Return a region's log probability under a mixture. It is exact for one row, and repeatable for more.

    The mixture's own nodes would not do, since a far tail comes from values of its scalar that are
    otherwise too improbable to keep.
    """
    mixture = mixture.image(region.rows)
    loadings = mixture.directions
    lower = region.lower - mixture.origin
    scalar = mixture.scalar
    df = mixture.df

    def boxes(parts: Components) -> tuple[Boxes, Floats]:
        cov = np.empty((len(parts.sigma), len(region), len(region)))
        for some in chunks(len(cov), loadings.size):
            cov[some] = (parts.variance[some, None] * loadings) @ loadings.T
        sd = np.sqrt(np.einsum("kii->ki", cov))
        unit = parts.sigma[:, None] * sd
        correlation = cov / sd[:, None] / sd[:, :, None]
        return Boxes((lower - parts.mean @ loadings.T) / unit, region.width / unit, correlation, df), unit

    if scalar is None:
        return _quasi_monte_carlo(boxes(mixture.parts)[0], np.zeros(1))
    mode = float(scalar.nodes[np.argmax(mixture.weights)])
    total = integrate(scalar.log_density, mode).log_integral
    if len(region) == 1:
        grid = integrate(lambda u: scalar.log_density(u) + boxes(scalar.components(u))[0].log_sides[:, 0], mode)
        return LogEstimate(grid.log_integral - total)

    # The nodes come from a half-space that holds the region and touches it where that matters most.
    for _ in range(_REFINEMENTS):
        box, unit = boxes(scalar.components(np.array([mode])))
        normal = box.multipliers[0] / unit[0]
        row = normal @ loadings
        edge = normal @ np.where(normal < 0, lower + region.width, lower)

        def log_bound(u: Floats, row: Floats = row, edge: Floats = edge) -> Floats:
            parts = scalar.components(u)
            sd = parts.sigma * np.sqrt(parts.variance @ row**2)
            return scalar.log_density(u) + (log_tail(df, (edge - parts.mean @ row) / sd) if row.any() else 0)

        grid = integrate(log_bound, mode)
        mode = float(grid.nodes[np.argmax(grid.weights)])
    nodes = np.concatenate([grid.nodes - grid.step / 4, grid.nodes + grid.step / 4])
    nodes.sort()
    log_weights = scalar.log_density(nodes) + np.log(grid.step / 2) - total
    return _quasi_monte_carlo(boxes(scalar.components(nodes))[0], log_weights)


def drawn_mass(
    region: Region, mean: Floats, cov: Floats, log_weights: Floats, chains: int, rng: np.random.Generator
) -> LogEstimate:
    """The weighted average over S normal distributions of the rows, one chain after another.

    `mean` is (S, m) and `cov` (S, m, m). A variance of zero is a point mass.
    """
    size, m = mean.shape
    sd = np.sqrt(np.maximum(np.einsum("kii->ki", cov), 0))
    point = sd == 0
    sd[point] = 1.0
    correlation = np.clip(cov / sd[:, None] / sd[:, :, None], -1, 1)
    correlation[:, range(m), range(m)] = 1.0
    lower = np.where(point, -_FAR, (region.lower - mean) / sd)
    boxes = Boxes(lower, np.where(point, np.inf, region.width / sd), correlation, np.inf)
    log_weights = np.where((point & ~region.holds(mean)).any(axis=1), -np.inf, log_weights)
    if np.all(log_weights == -np.inf):
        return LogEstimate(-np.inf, np.inf)
    repeats = 1 if m == 1 else max(1, _POINTS_FOR_DRAWS // size)
    typical = 0 if m == 1 else int(np.argmax(log_weights + boxes.log_ceiling))
    which = np.repeat(np.arange(size), repeats)
    logs = log_weights[which] + boxes.log_estimates(which, rng.random((len(which), m + 1)), typical)
    terms = np.exp(logs - logs.max()).reshape(chains, -1, repeats).mean(axis=-1)
    error = terms.std() / terms.mean() / np.sqrt(effective_size(terms))
    return LogEstimate(float(logs.max() + np.log(terms.mean())), float(error))


def _quasi_monte_carlo(boxes: Boxes, log_weights: Floats) -> LogEstimate:
    """Estimate log Σ weight·P(box) on fixed Sobol' points, whose number grows until the error is small."""
    m = boxes.lower.shape[1]
    if m == 1:
        return LogEstimate(float(special.logsumexp(log_weights + boxes.log_sides[:, 0])))
    from scipy.stats import qmc

    # Boxes are picked by two guesses at their share: one suits a far box, and the other a narrow one.
    guesses = log_weights + np.array([boxes.log_ceiling, boxes.log_sides.sum(axis=1)])
    chances = special.softmax(guesses, axis=1).T @ _SHARES_OF_GUESSES
    typical = int(np.argmax(guesses[0]))
    edges = np.cumsum(chances) / chances.sum()
    streams = [qmc.Sobol(m + 2, seed=scramble) for scramble in range(_SCRAMBLES)]
    sums = np.full(_SCRAMBLES, -np.inf)
    used = 0
    while True:
        more = used or _FEWEST_POINTS
        uniform = np.vstack([stream.random(more) for stream in streams])
        which = np.searchsorted(edges, uniform[:, 0], side="right")
        logs = boxes.log_estimates(which, uniform[:, 1:], typical) + log_weights[which] - np.log(chances[which])
        sums = np.logaddexp(sums, special.logsumexp(logs.reshape(_SCRAMBLES, -1), axis=1))
        used += more
        shares = special.softmax(sums) * _SCRAMBLES
        error = float(shares.std(ddof=1) / np.sqrt(_SCRAMBLES))
        if error < _WANTED_ERROR or used * m >= 2 * _MOST_POINTS:
            return LogEstimate(float(special.logsumexp(sums) - np.log(used * _SCRAMBLES)), error)
