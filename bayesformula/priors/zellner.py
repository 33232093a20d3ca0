"""Zellner's g-prior and its mixtures: centred slopes ~ N(0, g·σ²(XᵀWX)⁻¹)."""

import math
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from scipy import special

from bayesformula.arguments import number
from bayesformula.arrays import Floats
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.blocks.variances import Variances
from bayesformula.numerics.algebra import solve_upper, triangle
from bayesformula.priors.base import FLAT_INTERCEPT, Prior, Regressors, Shared, Sigma

_GIVEN_G = (
    f"{FLAT_INTERCEPT} The slopes are N(0, gσ²(XᵀWX)⁻¹) for the weights W and the columns X, made orthogonal to "
    "the flat ones."
)
_SHRINKAGE = "Given g, the share g/(1 + g) of the least-squares slopes is kept; that is called the shrinkage."


def whitening_basis(centred: Floats) -> Floats:
    """A matrix B with BBᵀ = (XᵀX)⁻¹, for the columns X given."""
    return solve_upper(triangle(centred), np.eye(centred.shape[1]))


def jzs_log_density(log_g: Floats, scale: Floats | float, df: float = 1.0) -> Floats:
    """The log density of log g, for g ~ InvGamma(df/2, scale)."""
    u = np.log(scale) - log_g
    return np.asarray(df / 2 * u - np.exp(u) - math.lgamma(df / 2))


class Zellner(Prior):
    """What the g-priors share. They differ in the distribution of g."""

    spans_only = True

    def g_prior(self, n: int) -> tuple[float, Variances]:
        """Return g as a fixed multiple of a variance that may be unknown, for n rows."""
        raise NotImplementedError

    def bind(self, regressors: Regressors) -> BoundPrior:
        x = regressors.data.x
        regressors.require_independent(x, regressors.spec.names, "a g-prior")
        p = x.shape[1]
        constant = regressors.data.constant
        slopes = np.arange(p)
        if constant is not None:
            # Any column that helps to make up the constant can give way to it.
            slopes = np.delete(slopes, np.argmax(np.abs(constant) * np.linalg.norm(x, axis=0)))
        multiple, variances = self.g_prior(regressors.data.n)
        net = regressors.net_of_controls(centred=constant is not None)
        basis = np.zeros((p, len(slopes)))
        basis[slopes] = np.sqrt(multiple) * whitening_basis(net[:, slopes])
        return Shared.constant(regressors).flat(regressors.sigma, PriorBlock(basis, variances))


@dataclass(frozen=True, repr=False)
class GPrior(Zellner):
    """Zellner's prior: centred slopes ~ N(0, g·σ²(XᵀWX)⁻¹), and a flat intercept.

    Parameters
    ----------
    g : float, optional
        By default the number of rows, which makes the prior worth one of them.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    g: float | None = None
    _: KW_ONLY
    sigma: Sigma = None

    _positive = ("g",)

    def resolved(self, regressors: Regressors) -> Prior:
        return replace(self, g=self.g or regressors.data.n)

    def g_prior(self, n: int) -> tuple[float, Variances]:
        return self.g or n, Variances()

    def describe(self) -> str:
        return f"{_GIVEN_G} Here g is {'the number of rows' if self.g is None else f'{self.g:g}'}."


@dataclass(frozen=True, repr=False)
class JZS(Zellner):
    """The Jeffreys–Zellner–Siow prior: `GPrior` with g ~ InvGamma(1/2, n·r²/2).

    Standardised slopes then have Cauchy tails. The summary's ``shrinkage`` row is g/(1 + g).

    Parameters
    ----------
    r : float, default √2/4
        The default is that of R's ``regressionBF`` and of JASP; 1 is Zellner and Siow's.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    r: float = math.sqrt(2) / 4
    _: KW_ONLY
    sigma: Sigma = None

    _positive = ("r",)

    def g_prior(self, n: int) -> tuple[float, Variances]:
        return 1.0, InverseGammaG(n * self.r**2 / 2)

    def describe(self) -> str:
        return (
            f"{_GIVEN_G} For n rows, g ~ InvGamma(1/2, n·r²/2) with r = {self.r:.3g}, which makes standardised "
            f"slopes Cauchy with scale r. {_SHRINKAGE}"
        )


@dataclass(frozen=True, repr=False)
class HyperG(Zellner):
    """The hyper-g prior of Liang et al. (2008): `GPrior` with p(g) ∝ (1 + g)^(−a/2).

    The summary's ``shrinkage`` row is g/(1 + g).

    Parameters
    ----------
    a : float, default 3
        Above 2. At 4 the shrinkage is uniform.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    a: float = 3
    _: KW_ONLY
    sigma: Sigma = None

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.a, "HyperG's a", above=2)

    def g_prior(self, n: int) -> tuple[float, Variances]:
        return 1.0, _BetaPrimeG(self.a)

    def describe(self) -> str:
        return f"{_GIVEN_G} The density of g is proportional to (1 + g)^−{self.a / 2:g}. {_SHRINKAGE}"


class _UnknownG(Variances):
    """The slopes share an unknown g, and θ = log g."""

    size = 1

    def report(self, theta: Floats) -> dict[str, Floats]:
        # g itself often has no mean.
        return {"shrinkage": special.expit(theta[..., 0])}


@dataclass(frozen=True)
class InverseGammaG(_UnknownG):
    """g ~ InvGamma(df/2, scale), which makes the coordinates multivariate t with that df."""

    scale: float
    df: float = 1.0

    @property
    def decay(self) -> float:
        return self.df

    def start(self) -> Floats:
        return np.log([4 * self.scale / self.df])

    def log_prior(self, theta: Floats) -> Floats:
        return jzs_log_density(theta[..., 0], self.scale, self.df)


@dataclass(frozen=True)
class _BetaPrimeG(_UnknownG):
    a: float

    @property
    def decay(self) -> float:
        return self.a - 2

    def log_prior(self, theta: Floats) -> Floats:
        return np.asarray(np.log(self.a / 2 - 1) + theta[..., 0] - self.a / 2 * np.logaddexp(0, theta[..., 0]))
