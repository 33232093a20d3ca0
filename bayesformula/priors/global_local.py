"""Global-local shrinkage priors: the horseshoe, and R2D2 (Zhang, Naughton, Bondell and Reich, 2022)."""

from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
from scipy import special

from bayesformula.arguments import number
from bayesformula.arrays import Floats, log_sum
from bayesformula.blocks.prior import BoundPrior
from bayesformula.blocks.variances import Variances
from bayesformula.design import Spec
from bayesformula.numerics.slice_step import slice_step
from bayesformula.priors.base import Prior, Regressors, Shrinkage, Sigma
from bayesformula.priors.scales import half_t_log_density

_FRESH_DRAWS = 7  # in ordered overrelaxation; more push a local scale further from where it was
_EXPONENTIAL = 30.0  # a rate beyond which the proposal of a local scale no longer changes shape
_WIDTH = 32.0  # of the widest slice, in the log of a variance
_HALVINGS = 10


@dataclass(frozen=True, repr=False)
class Horseshoe(Shrinkage):
    """Slope j ~ N(0, σ²τ²λⱼ²), λⱼ ~ HalfCauchy(1), τ ~ HalfCauchy(global_scale); a flat intercept.

    It pulls small slopes hard towards zero and leaves large ones nearly alone. The summary's
    ``log_global_scale`` row is log τ.

    Parameters
    ----------
    global_scale : float, optional
        The prior median of τ. By default p₀/((p − p₀)·√n) for p slopes and n rows, which expects about p₀ of them to
        matter (Piironen and Vehtari, 2017). Here p₀ = min(p/2, √n). Without `standardize` that is divided by the root
        mean square of the columns' sds.
    standardize : bool, default True
        Apply the prior to columns divided by their sd. Results are in the data's units either way.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    global_scale: float | None = None
    standardize: bool = True
    _: KW_ONLY
    sigma: Sigma = None

    _positive = ("global_scale",)

    def resolved(self, regressors: Regressors) -> Prior:
        return replace(self, global_scale=self._global_scale(regressors)) if regressors.slopes.any() else self

    def _global_scale(self, regressors: Regressors) -> float:
        p = int(regressors.slopes.sum())
        if self.global_scale or not p:
            return self.global_scale or 1.0
        n = regressors.data.n
        expected = min(p / 2, np.sqrt(n))
        sds = regressors.data.sds[regressors.slopes] * regressors.slope_scales(self.standardize)
        return float(expected / (p - expected) / np.sqrt(n * (np.mean(sds**2) or 1.0)))

    def bind(self, regressors: Regressors) -> BoundPrior:
        scales = regressors.slope_scales(self.standardize)
        variances = _Horseshoe(len(scales), self._global_scale(regressors))
        return self.independent(regressors, regressors.slopes, scales, variances)

    def describe(self) -> str:
        scale = f"{self.global_scale:.3g}" if self.global_scale else "a scale set by the numbers of rows and slopes"
        return (
            "Slope j is N(0, σ²τ²λⱼ²), with a local scale λⱼ ~ HalfCauchy(1) and the global scale "
            f"τ ~ HalfCauchy({scale}). Small slopes are pulled hard towards zero, and large ones "
            f"hardly at all. {self.closing_words}"
        )


@dataclass(frozen=True)
class _Horseshoe(Variances):
    """The horseshoe's variances: θ = log τ, and the locals are log λ."""

    k: int
    global_scale: float

    decay = 1.0
    size = 1

    @property
    def local_size(self) -> int:
        return self.k

    def start(self) -> Floats:
        return np.log([self.global_scale])

    def log_prior(self, theta: Floats) -> Floats:
        return half_t_log_density(theta[..., 0], 1, self.global_scale)

    def log_local_prior(self, local: Floats) -> Floats:
        return np.asarray(half_t_log_density(local, df=1).sum(axis=-1))

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return 2 * (theta + local)

    def report(self, theta: Floats) -> dict[str, Floats]:
        # τ itself has no posterior mean where the model can pass through every row.
        return {"log_global_scale": theta[..., 0]}

    def log_density(self, theta: Floats, z: Floats) -> Floats:
        """It is ∝ eˣE₁(x)/τ for x = z²/2τ² (Carvalho, Polson and Scott, 2010), and far out eˣE₁(x) is 1/(1 + x)."""
        x = (z * np.exp(-theta)) ** 2 / 2
        return np.asarray((np.where(x < 700, x + np.log(special.exp1(x)), -np.log1p(x)) - theta).sum(axis=-1))

    def refresh(self, theta: Floats, local: Floats, z: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Update λ given z, and then τ given the products τλ, which complements the sampler's move given λ."""
        local = -np.log(_moved_precisions(np.exp(-2 * local), (z * np.exp(-theta)) ** 2 / 2, rng)) / 2
        # Each log λ has information 1/2 about log τ. A grid of random offset and symmetric extent is a
        # valid Gibbs step that crosses that width at once.
        points = 12
        offsets = np.arange(points)[:, None, None] - rng.integers(points, size=theta.shape)
        shifts = offsets * rng.uniform(0.5, 1.2, theta.shape) / np.sqrt(self.k / 2 + 0.5)
        of_locals = self.k * shifts[..., 0] - np.log(np.exp(2 * local) + np.exp(2 * shifts)).sum(axis=-1)
        log_density = self.log_prior(theta + shifts) + of_locals
        shift = shifts[np.argmax(log_density + rng.gumbel(size=log_density.shape), axis=0), np.arange(len(theta))]
        return theta + shift, local - shift

    def switch(
        self, theta: Floats, local: Floats, log_threshold: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """1/λ is half-Cauchy too, so on either side of the threshold λ or 1/λ is the tangent of a uniform angle."""
        cut = log_threshold / 2 - theta
        side = np.where(local > cut, 1.0, -1.0)  # of λ, and so the sign that turns the other side into a lower tail
        angle = np.arctan(np.exp(side * cut))
        proposed = side * np.log(np.tan(angle * rng.random(local.shape)))
        return proposed, np.log(angle / np.arctan(np.exp(-side * cut)))


def _moved_precisions(precisions: Floats, rate: Floats, rng: np.random.Generator) -> Floats:
    """A Metropolis step for each η = 1/λ², whose density is ∝ exp(−rate·η)/(1 + η).

    For x = rate·(1 + η) that is e⁻ˣ/x, which 1/(eˣ − 1) follows closely. The latter has the upper tail
    S(x) = log(1 + 1/(eˣ − 1)), and S is its own inverse. The proposal is ordered overrelaxation (Neal, 1998) under it:
    of the current tail probability and some fresh ones, take the one opposite in rank. That hurries a borderline slope
    between the spike and the tail.
    """
    rate = np.maximum(rate, 1e-300)
    least = np.minimum(rate, _EXPONENTIAL)

    def tail(x: Floats) -> Floats:
        return np.log1p(1 / np.expm1(x))

    def weight(excess: Floats) -> Floats:
        return -np.expm1(-least - excess) / (rate + excess)

    before = rate * precisions
    whole = tail(least)
    now = tail(least + before) / whole
    fresh = rng.random((*rate.shape, _FRESH_DRAWS))
    ordered = np.sort(np.concatenate([now[..., None], fresh], axis=-1))
    rank = (fresh > now[..., None]).sum(axis=-1, keepdims=True)
    after = tail(whole * np.take_along_axis(ordered, rank, axis=-1)[..., 0]) - least
    taken = (after > 0) & (rng.random(rate.shape) * weight(before) < weight(after))
    return np.where(taken, after / rate, precisions)


@dataclass(frozen=True, repr=False)
class R2D2(Shrinkage):
    """Standardised slope j ~ N(0, σ²·φⱼ·R²/(1 − R²)), and a flat intercept.

    R² ~ Beta(mean·precision, (1 − mean)·precision) says how much the slopes explain together, and
    φ ~ Dirichlet(concentration) shares that out. The summary has a row ``R2``.

    Parameters
    ----------
    mean : float, default 0.5
        The prior mean of R².
    precision : float, default 2
        With the default mean, R² is uniform.
    concentration : float, default 0.5
        The smaller it is, the fewer slopes take most of R².
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    mean: float = 0.5
    precision: float = 2
    concentration: float = 0.5
    _: KW_ONLY
    sigma: Sigma = None
    _dropped: int = field(default=0, repr=False)  # slopes that a sub-model lacks, which keep their share of R²

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.mean, "R2D2's mean", below=1)
        number(self.precision, "R2D2's precision")
        number(self.concentration, "R2D2's concentration")

    def bind(self, regressors: Regressors) -> BoundPrior:
        scales = regressors.slope_scales(standardize=True)
        counts = np.ones(len(scales))
        if self._dropped:
            counts = np.append(counts, self._dropped)
        a = self.mean * self.precision
        shares = _Shares(len(scales), a, self.precision - a, self.concentration * counts)
        return self.independent(regressors, regressors.slopes, scales, shares)

    def marginal(self, full: Spec, part: Spec) -> Prior:
        lost = (len(full.names) - full.intercept) - (len(part.names) - part.intercept)
        return replace(self, _dropped=max(self._dropped + lost, 0))

    def describe(self) -> str:
        a = self.mean * self.precision
        return (
            f"Slope j is N(0, σ²·φⱼ·R²/(1 − R²)). The share explained, R², is Beta({a:.3g}, {self.precision - a:.3g}), "
            f"and its division φ among the slopes is Dirichlet({self.concentration:.3g}). {self.closing_words}"
        )


@dataclass(frozen=True)
class _Shares(Variances):
    """θ = log ω for ω = R²/(1 − R²). The locals are log ψ, with ψⱼ ~ Gamma(shapesⱼ), φ = ψ/Σψ and v = ωφ."""

    k: int
    a: float
    b: float
    shapes: Floats  # one for each slope, and one for any that were dropped

    size = 1

    @property
    def local_size(self) -> int:
        return len(self.shapes)

    @property
    def decay(self) -> float:
        return 2 * self.b

    def start(self) -> Floats:
        return np.log([self.a / self.b])

    def log_prior(self, theta: Floats) -> Floats:
        logit = theta[..., 0]
        return np.asarray(self.a * logit - (self.a + self.b) * np.logaddexp(0, logit) - special.betaln(self.a, self.b))

    def log_local_prior(self, local: Floats) -> Floats:
        return np.asarray((self.shapes * local - np.exp(local) - special.gammaln(self.shapes)).sum(axis=-1))

    def draw_local_prior(self, size: int, rng: np.random.Generator) -> Floats:
        return _log_gamma(np.broadcast_to(self.shapes, (size, self.local_size)), rng)

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return np.asarray(theta + local[..., : self.k] - log_sum(local, axis=-1)[..., None])

    def report(self, theta: Floats) -> dict[str, Floats]:
        return {"R2": special.expit(theta[..., 0])}

    def refresh(self, theta: Floats, local: Floats, z: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The variances have density ∝ ω^(a − Σshapes)·(1 + ω)^−(a + b)·∏ vⱼ^(shapeⱼ − 1), where ω = Σv.

        Each negative power is an integral over a gamma variable, and a positive one is a sum over multinomial counts.
        Given those, the variances are independent.
        """
        log_shares = local - log_sum(local, axis=-1)[:, None]
        power = self.a - self.shapes.sum()
        whole = int(max(np.ceil(power), 0))
        rate = rng.standard_gamma(self.a + self.b, theta.shape) * special.expit(-theta)
        rate += rng.standard_gamma(whole - power, theta.shape) * np.exp(-theta)
        shapes = self.shapes + rng.multinomial(whole, np.nan_to_num(np.exp(log_shares)) * (1 - 1e-12))
        shapes[:, : self.k] -= 0.5
        squares = np.pad(z**2, [(0, 0), (0, self.local_size - self.k)])

        def log_density(log_v: Floats) -> Floats:
            return np.asarray(shapes * log_v - rate * np.exp(log_v) - squares * np.exp(-log_v) / 2)

        log_v = slice_step(log_density, theta + log_shares, _WIDTH, _HALVINGS, rng)
        theta = log_sum(log_v, axis=-1)[:, None]
        # Σψ is independent of all else.
        return theta, log_v - theta + _log_gamma(np.full(theta.shape, self.shapes.sum()), rng)


def _log_gamma(shapes: Floats, rng: np.random.Generator) -> Floats:
    """Logs of gamma variables, by G(a) = G(a + 1)·U^(1/a), which does not underflow at small shapes."""
    return np.asarray(np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes)
