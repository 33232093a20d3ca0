"""t errors on many rows, in a few passes over them.

The mean-field updates reweight each row by its expected precision E[ω], and would report the
covariance of that weighted fit, which is too narrow. Its linear response (Giordano, Broderick and
Jordan, 2015) weights rows by E[ω] − Var[ω]·z² instead. That matrix also turns the update into Newton's.
The result is a normal likelihood for β, which any prior then meets, and a distribution for σ and df.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats, chunks
from bayesformula.blocks.base import Known, ScalePrior
from bayesformula.blocks.error_model import ErrorModel, Tails
from bayesformula.blocks.prior import BoundPrior
from bayesformula.engines.latent.gaussian.columns import Columns
from bayesformula.engines.latent.gaussian.target import GaussianTarget
from bayesformula.engines.latent.run import Run
from bayesformula.errors import ConvergenceWarning, Note
from bayesformula.numerics.algebra import solve_upper, triangle
from bayesformula.numerics.divergence import ImproperScale
from bayesformula.numerics.sufficient import SufficientStatistics
from bayesformula.numerics.t_proposal import TProposal

_MOST_PASSES = 60
# The sizes of the residuals over σ are counted in bins of their logarithm, which is all that σ and df need.
_BINS_PER_UNIT = 128
_REACH = 30
_HIGH_LEVERAGE = 2.5  # times the mean leverage
_LEAST_RESPONSE = 0.2  # of the mean-field information in any direction, for Newton's step to be trusted
_FLAT_RESPONSE = 0.05  # below this, a mode is too flat for its curvature to describe the posterior
_SETTLED_STEP = 0.1  # of the coefficients, in posterior sds
_SETTLED_SCALES = 0.2  # of σ and df, likewise


@dataclass(frozen=True)
class Sums:
    """What one pass learns. β is in coordinates that make the columns orthonormal, and in units of σ."""

    score: Floats
    mean_field: Floats  # Σ E[ω]·xxᵀ
    response: Floats  # Σ (E[ω] − Var[ω]·z²)·xxᵀ
    bins: Floats  # (2, bins): the count, and the sum of log |z|

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


class Total(Protocol):
    def __call__(self, of_chunk: Callable[[Floats, Floats, Floats], Sums]) -> Sums:
        """The sum of a function of x, y and the weights over all chunks of rows."""


@dataclass(frozen=True)
class _Point:
    """The current estimate, which as a function of a chunk of rows is one pass's work on it."""

    upper: Floats  # the triangular factor of X
    coefficients: Floats
    sigma: float
    theta: Floats
    tails: Tails
    most_leverage: float = np.inf  # rows beyond it all but drop out

    def __call__(self, x: Floats, y: Floats, weights: Floats) -> Sums:
        root = np.sqrt(weights)
        z = (y - x @ self.coefficients) * root / self.sigma
        columns = solve_upper(self.upper, x.T * root, transposed=True)
        mean, variance = self.tails.precision_moments(self.theta, z)
        if self.most_leverage < np.inf:
            mean = mean * np.where(np.square(columns).sum(axis=0) > self.most_leverage, 1e-6, 1.0)
            variance = 0 * variance
        log_size = np.log(np.clip(np.abs(z), np.exp(-_REACH), np.exp(_REACH)))
        bins = ((log_size + _REACH) * _BINS_PER_UNIT).astype(int)
        length = 2 * _REACH * _BINS_PER_UNIT + 1
        counts = np.array([np.bincount(bins, minlength=length), np.bincount(bins, log_size, length)], float)
        mean_field = (columns * mean) @ columns.T
        response = (columns * (mean - variance * z**2)) @ columns.T
        return Sums(columns @ (mean * z), mean_field, response, counts)


@dataclass(frozen=True)
class _Scales:
    """The density of log σ, unless it is known, and the tails' θ, given the residuals."""

    prior: ScalePrior
    tails: Tails
    counts: Floats
    sizes: Floats
    flat: int  # coefficients that use up a degree of freedom

    def split(self, points: Floats) -> tuple[Floats, Floats]:
        if self.prior.known:
            return np.full(len(points), np.log(self.prior.known)), points
        return points[:, 0], points[:, 1:]

    def log_density(self, points: Floats) -> Floats:
        log_sigma, theta = self.split(points)
        total = self.prior.log_density(log_sigma) - (self.counts.sum() - self.flat) * log_sigma
        for part in chunks(len(points), len(self.sizes)):
            total[part] += self.tails.log_density(theta[part], self.sizes / np.exp(log_sigma[part, None])) @ self.counts
        return np.asarray(total + (self.tails.log_prior(theta) if self.tails.size else 0.0))

    def draw(self, size: int, near: TProposal, rng: np.random.Generator) -> Floats:
        """By importance resampling."""
        points = near.draw(4 * size, rng)
        log_weights = np.nan_to_num(self.log_density(points) - near.log_density(points), nan=-np.inf)
        weights = np.exp(log_weights - log_weights.max())
        return np.asarray(rng.choice(points, size, p=weights / weights.sum()))


def approximate(
    total: Total,
    data: SufficientStatistics,
    prior: BoundPrior,
    tails: Tails,
    sample: Callable[[GaussianTarget], Run],
    rng: np.random.Generator,
) -> tuple[Run, tuple[Note, ...]]:
    """X must have full rank, and 0 < p < n. `sample` runs on the normal likelihood's p rows."""
    p = data.x.shape[1]
    factor = triangle(np.column_stack([data.x, data.y]))
    upper = factor[:p, :p]
    sigma = prior.sigma.known or np.linalg.norm(factor[p:, p]) / np.sqrt(data.n - p) or 1.0
    point = _Point(upper, solve_upper(upper, factor[:p, p]), float(sigma), tails.start(), tails)
    notes: tuple[Note, ...] = ()
    with np.errstate(all="ignore"):
        # From least squares, a cluster of bad leverage points would hold the fit. Start without them.
        sums = total(replace(point, most_leverage=_HIGH_LEVERAGE * p / data.n))
        step = point.sigma * solve_upper(upper, np.linalg.solve(sums.mean_field, sums.score))
        point = replace(point, coefficients=point.coefficients + step)
        for _ in range(_MOST_PASSES):
            before = point
            sums = total(point)
            used = sums.bins[0] > 0
            counts, log_sizes = sums.bins[:, used]
            scales = _Scales(prior.sigma, tails, counts, point.sigma * np.exp(log_sizes / counts), p)
            unknown = np.append([] if prior.sigma.known else np.log(point.sigma), point.theta)
            near = TProposal.laplace(scales.log_density, unknown) if len(unknown) else None
            # Far from the mode the response matrix may be near singular; the mean-field step is always uphill.
            least = linalg.eigvalsh(sums.response, sums.mean_field)[0]
            curvature = sums.response if least > _FLAT_RESPONSE else sums.mean_field
            newton = np.linalg.solve(curvature, sums.score)
            step = newton if least > _LEAST_RESPONSE else np.linalg.solve(sums.mean_field, sums.score)
            point = replace(point, coefficients=point.coefficients + point.sigma * solve_upper(upper, step))
            if near is not None:
                log_sigma, theta = scales.split(near.centre[None])
                point = replace(point, sigma=float(np.exp(log_sigma[0])), theta=theta[0])
            floor = 1e-12 * np.linalg.norm(upper @ point.coefficients) / np.sqrt(data.n) + 1e-25 * sigma
            if not point.sigma > floor and not prior.sigma.proper:
                raise ImproperScale("sigma")
            scales_settled = near is None or np.abs(near.standardised(unknown)).max() < _SETTLED_SCALES
            if least > _FLAT_RESPONSE and newton @ sums.score < _SETTLED_STEP**2 and scales_settled:
                break
        else:
            unsettled = f"The variational fit has not settled in {_MOST_PASSES} passes. Use method='gibbs'."
            notes = (Note(unsettled, ConvergenceWarning),)
        x = np.linalg.cholesky(curvature).T @ upper
        errors = ErrorModel(np.ones(p))
        columns = Columns(
            replace(prior, sigma=Known(before.sigma)), errors, (), x, x @ point.coefficients, data.n, True
        )
        run = sample(GaussianTarget(columns))
        drawn = np.zeros((len(run.trace), 0)) if near is None else scales.draw(len(run.trace), near, rng)
    learned = int(prior.sigma.known is None)
    trace = replace(run.trace, theta=np.hstack([drawn[:, :learned], run.trace.theta, drawn[:, learned:]]))
    target = GaussianTarget(replace(columns, prior=prior, errors=replace(errors, tails=tails)))
    return replace(run, target=target, trace=trace), notes
