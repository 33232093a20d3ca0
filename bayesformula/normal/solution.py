"""The exact and quadrature methods, for models that are conjugate given at most one scalar."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, optimize, special

from bayesformula.arrays import Floats, chunks, log_sum
from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.prior import BoundPrior, PriorBlock, dense
from bayesformula.blocks.variances import Variances
from bayesformula.distributions.mixture import Components, Mixture, Scalar, Unseen
from bayesformula.numerics.algebra import rank, solve_upper, triangle
from bayesformula.numerics.divergence import DivergenceError
from bayesformula.numerics.quadrature import Grid, integrate
from bayesformula.numerics.sufficient import SufficientStatistics

_FEW_COORDINATES = 100  # up to which a square rotation costs nothing
_FINE_STEP = 0.25  # in log g, at which the first scan usually settles the integral


@dataclass(frozen=True)
class Spectrum:
    """With the flat coordinates integrated out, what is left of the model is

        signalⱼ ~ N(singularⱼ·ξⱼ, σ²),    ξⱼ ~ N(0, σ²t),    rss ~ σ²·χ²(df − len(signal)),

    so that everything is a short sum for any ratio t of prior to noise variance. Its `prior` is `folded`.
    """

    prior: BoundPrior
    top: Floats  # (f, f + k + 1): the flat coordinates' rows of the triangular factor
    rotation: Floats  # (k, k): z = rotation @ ξ. Where most are `unseen` it is (k, rank + 1), and ends in zeros.
    singular: Floats  # (rank,); the data say nothing about the other k − rank of the ξ
    signal: Floats  # (rank,)
    rss: float  # exactly zero for a perfect fit
    df: int  # the rows and pseudo-rows, less f
    log_constant: float  # the part of the log likelihood that involves neither t nor σ
    repeats: int = 1  # how many coordinates each singular value stands for

    @classmethod
    def of(cls, data: SufficientStatistics, prior: BoundPrior) -> "Spectrum":
        """The flat columns must be independent."""
        given = prior.flat.shape[1]
        prior = folded(prior)
        f = prior.flat.shape[1]
        rows = np.column_stack([prior.columns(data.x), data.y - data.x @ prior.centre])
        rows = np.vstack([rows, np.eye(f - given, rows.shape[1], given)])  # the pseudo-rows
        columns = rows[:, :-1]
        factor = triangle(rows)
        top = factor[:f]
        proper = factor[f:, f:-1]
        rest = factor[f:, -1]
        left, singular, rotation = _svd(proper, rank(columns) - f)
        signal = left.T @ rest
        rss = float(np.sum((rest - left @ signal) ** 2))
        z = rotation[:, : len(signal)] @ (signal / singular)
        a = solve_upper(top[:, :f], top[:, -1] - top[:, f:-1] @ z)
        terms = np.linalg.norm(data.y) + np.abs(np.concatenate([a, z])) @ np.linalg.norm(columns, axis=0)
        round_off = 4 * np.finfo(float).eps * terms + 1e-13 * np.linalg.norm(data.y[1:])
        if np.linalg.norm(rest) <= round_off:  # the flat columns alone fit perfectly
            signal = np.zeros_like(signal)
        df = data.n - data.absorbed_rank - given
        log_constant = data.log_det - np.log(np.abs(np.diag(top))).sum() - df / 2 * np.log(2 * np.pi)
        return cls(prior, top, rotation, singular, signal, rss if rss > round_off**2 else 0.0, df, log_constant)

    @cached_property
    def axes(self) -> tuple[Floats, Floats]:
        """An origin and directions with ``β = origin + directions @ ξ``, the f flat ξ first."""
        f = len(self.top)
        flat = solve_upper(self.top[:, :f], self.prior.flat.T, transposed=True).T
        proper = self.prior.basis @ self.rotation - flat @ (self.top[:, f:-1] @ self.rotation)
        origin = self.prior.centre + self.prior.flat @ solve_upper(self.top[:, :f], self.top[:, -1])
        return origin, np.hstack([flat, proper])

    @cached_property
    def unseen(self) -> Unseen | None:
        """The directions about which the data say nothing, where coordinates far outnumber rows."""
        k, held = self.rotation.shape
        if held == k:
            return None
        f = len(self.top)
        return Unseen(self.prior.basis, self.axes[1][:, :f], self.top[:, f:-1], self.rotation[:, :-1])

    def constrained(self, rows: Floats) -> "Spectrum":
        """The model in which ``rows @ z = 0``, good for its evidence alone.

        All singular values must be equal, as under a g-prior: then a subspace needs no new factor.
        """
        estimate = self.rotation @ self.signal
        normals = np.linalg.qr(rows.T)[0]
        lost = normals.T @ estimate
        kept = np.array([np.linalg.norm(estimate - normals @ lost)])
        rss = self.rss + float(lost @ lost)
        repeats = len(estimate) - len(rows)
        prior = self.prior if repeats else replace(self.prior, blocks=(PriorBlock(self.prior.basis),))
        return replace(self, prior=prior, singular=self.singular[:1], signal=kept, rss=rss, repeats=repeats)

    def sums(self, log_ratio: Floats) -> tuple[Floats, Floats]:
        """L and Q at each log t, where log p(y | t, σ) = L − df·log σ − Q/(2σ²)."""
        log_scale = np.empty(len(log_ratio))
        squares = np.empty(len(log_ratio))
        for part in chunks(len(log_ratio), len(self.singular)):
            inflation = 1 + np.exp(log_ratio[part, None] + 2 * np.log(self.singular))
            log_scale[part] = self.log_constant - self.repeats * np.log(inflation).sum(axis=1) / 2
            squares[part] = self.rss + (1 / inflation) @ self.signal**2
        return log_scale, squares

    def moments(self, log_ratio: Floats) -> tuple[Floats, Floats]:
        """The posterior mean of ξ, and its variance over σ², at each log t; both (K, f + k)."""
        f = len(self.top)
        informed = slice(len(self.top), len(self.top) + len(self.singular))
        ratio = np.exp(log_ratio)[:, None]
        variance = np.repeat(ratio, f + self.rotation.shape[1], axis=1)
        variance[:, :f] = 1.0
        variance[:, informed] = 1 / (1 / ratio + self.singular**2)
        mean = np.zeros_like(variance)
        mean[:, informed] = variance[:, informed] * self.singular * self.signal
        return mean, variance


def folded(prior: BoundPrior) -> BoundPrior:
    """Count the blocks of known ratio to σ among the flat coordinates, if any other blocks remain.

    z ~ N(0, σ²) is a flat z and a pseudo-row 0 = z + error, constant and all (Theil and Goldberger, 1961).
    """
    blocks = prior.blocks
    if len(blocks) > 1 and (known := prior.sigma.known):
        blocks = tuple(one if one.scaled else replace(one, basis=one.basis / known, scaled=True) for one in blocks)
    others = tuple(block for block in blocks if not (block.scaled and block.variances.fixed))
    if len(others) in (0, len(blocks)):
        return prior if len(blocks) <= 1 else replace(prior, blocks=blocks)
    bases = [dense(block.basis) for block in blocks if block.scaled and block.variances.fixed]
    return replace(prior, flat=np.hstack([prior.flat, *bases]), blocks=others)


def _svd(matrix: Floats, known_rank: int) -> tuple[Floats, Floats, Floats]:
    """The first `known_rank` left vectors and singular values, and the `rotation` of right vectors."""
    m, k = matrix.shape
    if not matrix.size:
        return np.zeros((m, 0)), np.zeros(0), np.eye(k)
    wide = k > max(2 * m, _FEW_COORDINATES)
    left, singular, right = np.linalg.svd(matrix, full_matrices=not wide)
    right = right.T
    # With columns in very different units, only Jacobi's method keeps the small singular values.
    graded = known_rank and singular[known_rank - 1] < 1e-6 * singular[0]
    if graded and wide:
        singular, right, left, work, _, _ = linalg.lapack.dgejsv(matrix.T, joba=2, jobr=0)
        singular = singular * work[0] / work[1]
    elif graded:
        padded = np.vstack([matrix, np.zeros((max(k - m, 0), k))])
        singular, left, right, work, _, _ = linalg.lapack.dgejsv(padded, joba=0, jobr=0)
        singular = singular * work[0] / work[1]
        left = left[:m]
    if wide:
        right = np.column_stack([right[:, :known_rank], np.zeros(k)])
    return left[:, :known_rank], singular[:known_rank], right


def unknown_scalars(prior: BoundPrior) -> float:
    """How many scalars are left once the coefficients, and a conjugate σ, are integrated out.

    It is inf where the blocks that cannot be folded in have no one variance.
    """
    prior = folded(prior)
    if not prior.variances.common:
        return np.inf
    return prior.variances.size + _sigma_is_unknown_scalar(prior)


def _sigma_is_unknown_scalar(prior: BoundPrior) -> bool:
    return prior.sigma.known is None and not (prior.scaled and prior.sigma.conjugate)


@dataclass(frozen=True)
class Solution:
    """A model as a function of its one scalar u: log σ, the log of the prior variance, or a dummy.

    `log_evidence` and `posterior` raise `DivergenceError` where the posterior is improper.
    """

    spectrum: Spectrum

    @property
    def prior(self) -> BoundPrior:
        return self.spectrum.prior

    @property
    def df(self) -> float:
        """The degrees of freedom of the t distributions given u."""
        conjugate = self.prior.sigma.conjugate if self.prior.scaled else None
        return self.spectrum.df + 2 * conjugate.shape if conjugate else np.inf

    def log_joint(self, u: Floats) -> Floats:
        """Return log p(y, u)."""
        log_sigma, log_ratio = self.scales(u)
        total, squares = self.spectrum.sums(log_ratio)
        total += self.prior.variances.log_prior(u[:, None][:, : self.prior.variances.size])
        if _sigma_is_unknown_scalar(self.prior):
            total += self.prior.sigma.log_density(log_sigma)
        if np.isinf(self.df):
            return np.asarray(total - self.spectrum.df * log_sigma - squares * np.exp(-2 * log_sigma) / 2)
        conjugate = self.prior.sigma.conjugate
        assert conjugate is not None
        scale = conjugate.scale + squares / 2
        if self.df <= 0 or not np.all(scale > 0):
            raise DivergenceError
        return np.asarray(total + conjugate.log_constant + special.gammaln(self.df / 2) - self.df / 2 * np.log(scale))

    def scales(self, u: Floats) -> tuple[Floats, Floats]:
        """Return log σ, which is unused where σ is integrated out, and log t."""
        log_sigma = u if _sigma_is_unknown_scalar(self.prior) else np.full(len(u), np.log(self.prior.sigma.known or 1))
        log_variance = u if self.prior.variances.size else np.zeros(len(u))
        return log_sigma, log_variance if self.prior.scaled else log_variance - 2 * log_sigma

    def components(self, u: Floats) -> Components:
        log_sigma, log_ratio = self.scales(u)
        conjugate = self.prior.sigma.conjugate
        if conjugate and np.isfinite(self.df):
            sigma = np.sqrt((2 * conjugate.scale + self.spectrum.sums(log_ratio)[1]) / self.df)
        else:
            sigma = np.exp(log_sigma)
        return Components(*self.spectrum.moments(log_ratio), sigma)

    def report(self, u: Floats) -> dict[str, Floats]:
        return {"sigma": np.exp(u)} if _sigma_is_unknown_scalar(self.prior) else self.prior.variances.report(u[:, None])

    @cached_property
    def growth(self) -> Floats:
        """For large u the variance of each ξ grows like exp(growth·u)."""
        f = len(self.spectrum.top)
        informed = len(self.spectrum.singular)
        growth = np.zeros(f + self.spectrum.rotation.shape[1])
        if _sigma_is_unknown_scalar(self.prior):
            growth[: len(growth) if self.prior.scaled else f] = 2
        elif self.prior.variances.size and (self.spectrum.rss > 0 or self.prior.sigma.proper):
            growth[f + informed :] = 1  # otherwise σ² shrinks as fast as t grows
        return growth

    @cached_property
    def grid(self) -> Grid:
        if not unknown_scalars(self.prior):
            return Grid(np.zeros(1), 1.0, np.ones(1), float(self.log_joint(np.zeros(1))[0]), np.inf)
        if not _sigma_is_unknown_scalar(self.prior):
            return integrate(self.log_joint, float(self.prior.variances.start()[0]), self.growth.max(initial=0))
        squares = self.spectrum.rss + float(np.sum(self.spectrum.signal**2))
        return integrate(self.log_joint, np.log(squares / self.spectrum.df) / 2 if squares else 0.0, growth=2)

    @property
    def log_evidence(self) -> float:
        return self.grid.log_integral

    @cached_property
    def posterior(self) -> Mixture:
        grid = self.grid
        scalar = None
        if unknown_scalars(self.prior):
            sigma_moments = grid.decay if _sigma_is_unknown_scalar(self.prior) else np.inf
            scalar = Scalar(grid.nodes, grid.step, self.log_joint, self.components, self.report, sigma_moments)
        with np.errstate(divide="ignore"):
            moments = np.minimum(self.df, 2 * grid.decay / self.growth)
        parts = self.components(grid.nodes)
        return Mixture(*self.spectrum.axes, grid.weights, parts, self.df, moments, scalar, self.spectrum.unseen)


def log_evidence_of(data: SufficientStatistics, prior: BoundPrior) -> float:
    """Return that of some rows, or NaN if they leave the posterior improper."""
    try:
        return (
            Solution(Spectrum.of(data, prior)).log_evidence
            if rank(data.x @ prior.flat) == len(prior.flat.T)
            else np.nan
        )
    except DivergenceError:
        return np.nan


def best_log_variance(solution: Solution) -> float:
    """The u at which ``log_joint`` is highest; ±inf where it only rises towards one end."""
    singular = solution.spectrum.singular
    if not len(singular):
        return -np.inf
    nodes = np.arange(-2 * np.log(singular[0]) - 20, -2 * np.log(singular[-1]) + 40, 0.25)
    values = solution.log_joint(nodes)
    best = int(np.argmax(values))
    for end, limit in ((0, -np.inf), (-1, np.inf)):
        if values[end] > values[best] - 1e-8:
            return limit
    found = optimize.minimize_scalar(
        lambda u: -solution.log_joint(np.array([u]))[0], bounds=nodes[[best - 1, best + 1]], options={"xatol": 1e-9}
    )
    return float(found.x)


def nested_log_bayes_factor(rss: float, extra: Floats, d: Floats, df: int, g: Variances, sigma: ScalePrior) -> float:
    """Return the log Bayes factor of k further columns under a g-prior, beside flat ones. `g` is the prior of log g.

    It needs only the residual sum of squares `rss` of the larger model, and the `extra` that the smaller adds along
    each of k axes. Along axis j the prior's variance is g·dⱼ times that of the estimate; dⱼ is 1 for balanced cells:

        p(y | g, σ) ∝ ∏(1 + g·dⱼ)^(−1/2) · σ^−df · exp(−(rss + Σ extraⱼ/(1 + g·dⱼ)) / 2σ²),

    where df is the smaller model's residual degrees of freedom, and g = 0 gives that model.
    """
    log_likelihood = _over_sigma(sigma, df, rss, float(extra.sum()))

    def log_joint(log_g: Floats) -> Floats:
        log_inflations = np.logaddexp(0, log_g[:, None] + np.log(d))
        unexplained = np.exp(-log_inflations) @ extra
        return np.asarray(g.log_prior(log_g[:, None]) - log_inflations.sum(axis=1) / 2 + log_likelihood(unexplained))

    grid = integrate(log_joint, float(g.start()[0]), step=_FINE_STEP if sigma.known or sigma.conjugate else 1.0)
    return grid.log_integral - float(log_likelihood(extra.sum(keepdims=True))[0])


def factorisation_seconds(p: int) -> float:
    """Return about how long it takes to factorise p columns on one ordinary core."""
    return 6e-10 * p**3


def _over_sigma(prior: ScalePrior, df: int, rss: float, extra: float) -> Callable[[Floats], Floats]:
    """log ∫ σ^−df·exp(−(rss + added)/2σ²)·p(σ) dσ but for a constant, as a function of `added` ≤ `extra`."""
    if known := prior.known:
        return lambda added: -added / (2 * known**2)
    if conjugate := prior.conjugate:
        least = rss + 2 * conjugate.scale
        if least <= 0 or df + 2 * conjugate.shape <= 0:
            raise DivergenceError
        return lambda added: -(df / 2 + conjugate.shape) * np.log1p(added / least)

    def log_terms(log_sigma: Floats, squares: Floats | float) -> Floats:
        return np.asarray(prior.log_density(log_sigma) - df * log_sigma - squares * np.exp(-2 * log_sigma) / 2)

    # The posterior of σ moves steadily with the sum of squares, so one lattice between the extremes serves all.
    low = integrate(lambda u: log_terms(u, rss), np.log(rss / df) / 2 if rss else 0.0)
    high = integrate(lambda u: log_terms(u, rss + extra), np.log((rss + extra) / df) / 2)
    step = min(low.step, high.step)
    lattice = np.arange(low.nodes[0], high.nodes[-1] + step, step)

    def log_integral(added: Floats) -> Floats:
        parts = chunks(len(added), len(lattice))
        return np.concatenate([log_sum(log_terms(lattice, rss + added[part, None]), axis=1) for part in parts])

    return log_integral
