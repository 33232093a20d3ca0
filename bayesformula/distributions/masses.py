"""The log probability of a region of coefficients, under a mixture of normal or t distributions."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, chunks
from bayesformula.distributions.mixture import Components, Mixture
from bayesformula.distributions.region import Boxes, Region, log_tail
from bayesformula.numerics.diagnostics import effective_size
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.quadrature import integrate

_SCRAMBLES = 8  # independent randomisations of Sobol' points, whose spread gives the error
_FEWEST_POINTS = 2**11  # in each; they are balanced only in powers of two
_MOST_POINTS = 2**16  # in two dimensions, and fewer in more, which bounds the time
_WANTED_ERROR = 1e-3  # in a log probability, which is printed to two decimals
_POINTS_FOR_DRAWS = 40_000  # ten for each draw of a default run, so that the draws' own error dominates
_LIKELY = 0.6  # above this probability a region's complement is the more accurate; 1/2 is common, so not there
_REFINEMENTS = 4  # of the half-space and the mode that it implies, each in turn
_SHARES_OF_GUESSES = (0.7, 0.3)  # any positive shares are unbiased; far boxes are the commoner difficulty
_FAR = 1e9  # standard deviations: where a bound lies when a point mass meets or misses it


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
    """Of a region against its complement, from whichever is the less probable."""
    inside = log_mass(region)
    return odds_of([inside]) if inside.log < np.log(_LIKELY) else -odds_of(map(log_mass, region.outside()))


def mixture_mass(mixture: Mixture, region: Region) -> LogEstimate:
    """Under a distribution in closed form; exact for one row, and the same on every call for more.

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
    """log Σ weight·P(box), on fixed Sobol' points, whose number grows until the error is small."""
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
