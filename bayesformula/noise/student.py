"""Errors with heavy tails."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesformula.arguments import number
from bayesformula.arrays import Floats
from bayesformula.blocks.error_model import Tails
from bayesformula.design import Design
from bayesformula.distributions.marginals import t_log_constant
from bayesformula.noise.base import Noise

_RATE = 0.1  # of the prior on df, whose mode is then 10 (Juárez and Steel, 2010)
_NODES = 48  # of the trapezoid rule over log ω
_FACTORS = 8  # that share one logarithm, which costs as much as ten multiplications
_FEWEST_TERMS = 4000  # in all, for that to repay its further calls into NumPy
_REACH = 7  # of that rule, in prior sds of log ω


@dataclass(frozen=True, repr=False)
class StudentT(Noise):
    """The errors over σ have a t distribution, so that outliers count for less.

    σ is the scale, not the sd. ``fit.row_weights`` shows how much each row counted.

    Parameters
    ----------
    df : float, optional
        Degrees of freedom. By default they are learned: Gamma(shape 2, rate 0.1), cut below at 1.
    """

    df: float | None = None
    stage = "tails"

    def __post_init__(self) -> None:
        if self.df is not None:
            number(self.df, "The noise's df")

    def bind(self, design: Design) -> Tails:
        return _StudentTails(self.df)

    def describe(self) -> str:
        df = f"learned, with a Gamma(shape 2, rate {_RATE}) prior cut below at 1" if self.df is None else f"{self.df:g}"
        return f"A t distribution with scale σ, so that outliers count for less. Its degrees of freedom are {df}."


@dataclass(frozen=True)
class _StudentTails(Tails):
    """ω ~ Gamma(df/2, rate df/2), and θ = log(df − 1) unless df is fixed."""

    fixed: float | None
    heavy = True

    @property
    def size(self) -> int:
        return int(self.fixed is None)

    @property
    def lowest_df(self) -> float:
        return self.fixed or 1.0

    def start(self) -> Floats:
        return np.full(self.size, np.log(5))

    def log_prior(self, theta: Floats) -> Floats:
        if self.fixed:
            return super().log_prior(theta)
        # The gamma density, over its mass (1 + rate)·exp(−rate) above 1, times the Jacobian exp θ.
        df = self.df(theta)[..., 0]
        return np.asarray(np.log(_RATE**2 * df / (1 + _RATE)) - _RATE * (df - 1) + theta[..., 0])

    def report(self, theta: Floats) -> dict[str, Floats]:
        return {} if self.fixed else {"df": self.df(theta)[..., 0]}

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        return super().from_rows(rows, sigma) if self.fixed else np.log(rows["df"] - 1)[:, None]

    def df(self, theta: Floats) -> Floats:
        return np.full((*theta.shape[:-1], 1), self.fixed) if self.fixed else 1 + np.exp(theta)

    def log_density(self, theta: Floats, white: Floats) -> Floats:
        df = self.df(theta)
        return np.asarray(t_log_constant(df) - (df + 1) / 2 * np.log1p(white**2 / df))

    def log_density_of_squares(self, theta: Floats, squares: Floats) -> Floats:
        # The sampler spends much of its time here, so this makes few passes over the rows.
        df = self.df(theta)
        squares += df
        n = squares.shape[-1]
        total = _log_product(squares)[..., None]
        return np.asarray(n * t_log_constant(df) - (df + 1) / 2 * (total - n * np.log(df)))[..., 0]

    def log_convolved(self, theta: Floats, gap: Floats, variance: Floats) -> Floats:
        """∫ N(gap; 0, 1/ω + variance)·p(ω) dω, over log ω from where a large gap puts it to the end of its prior."""
        half = self.df(theta) / 2
        width = np.sqrt(special.polygamma(1, half))
        low = -np.log1p(gap**2 / (2 * half)) - _REACH * width
        high = np.minimum(_REACH * width, np.log(2 + 18 / half))  # the prior has fallen by about e⁻¹⁸ there
        total = np.array(-np.inf)
        for share in (np.arange(_NODES) + 0.5) / _NODES:
            u = low + share * (high - low)
            spread = np.exp(-u) + variance
            total = np.logaddexp(total, half * (u - np.exp(u)) - (np.log(2 * np.pi * spread) + gap**2 / spread) / 2)
        return np.asarray(total + half * np.log(half) - special.gammaln(half) + np.log((high - low) / _NODES))

    def quantile(self, theta: Floats, probability: Floats) -> Floats:
        return np.asarray(special.stdtrit(self.df(theta), probability))

    def normal_scores(self, theta: Floats, white: Floats) -> Floats:
        tail = np.maximum(special.stdtr(self.df(theta), -np.abs(white)), 1e-300)
        return np.asarray(-np.sign(white) * special.ndtri(tail))

    def draw(self, theta: Floats, n: int, rng: np.random.Generator) -> Floats:
        return rng.standard_t(self.df(theta), (*theta.shape[:-1], n))

    def draw_precisions(self, theta: Floats, white: Floats, rng: np.random.Generator) -> Floats:
        """ω given an error w is Gamma((df + 1)/2, rate (df + w²)/2)."""
        df = self.df(theta)
        return np.asarray(rng.standard_gamma((df + 1) / 2, white.shape) * 2 / (df + white**2))

    def precision_moments(self, theta: Floats, white: Floats) -> tuple[Floats, Floats]:
        df = self.df(theta)
        mean = (df + 1) / (df + white**2)
        return mean, 2 * mean**2 / (df + 1)

    def information(self, theta: Floats) -> Floats:
        df = self.df(theta)[..., 0]
        return (df + 1) / (df + 3)


def _log_product(terms: Floats) -> Floats:
    """Σ log(terms) over the last axis."""
    if terms.size >= _FEWEST_TERMS:
        whole = terms.shape[-1] // _FACTORS * _FACTORS
        with np.errstate(all="ignore"):
            products = terms[..., :whole].reshape(*terms.shape[:-1], _FACTORS, whole // _FACTORS).prod(axis=-2)
            total = np.log(products).sum(axis=-1) + np.log(terms[..., whole:]).sum(axis=-1)
        if np.isfinite(total).all():  # a product of gross outliers can overflow
            return np.asarray(total)
    return np.asarray(np.log(terms).sum(axis=-1))
