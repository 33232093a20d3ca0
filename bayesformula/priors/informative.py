"""Priors that the user states in the data's units: normal, t, or any ``scipy.stats`` distribution."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, cast

import numpy as np
from scipy import special

from bayesformula.arguments import covariance_root, number
from bayesformula.arrays import Floats
from bayesformula.blocks.densities import Densities, Density
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.blocks.variances import Variances
from bayesformula.design import Spec
from bayesformula.errors import BayesFormulaError, warn
from bayesformula.printing import scipy_call
from bayesformula.priors import addressing
from bayesformula.priors.addressing import Values, spelled
from bayesformula.priors.base import Prior, Regressors, Sigma
from bayesformula.priors.from_scipy import require_density
from bayesformula.priors.scales import InverseGamma


class _ByCoefficient(Prior):
    """A prior whose `mean` and spread address coefficients as `Normal` describes."""

    mean: Values
    #: The name of the argument that holds the spread.
    _spread = "cov"
    needs_intercept = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "mean", addressing.checked(self.mean, "mean"))
        if (given := getattr(self, self._spread)) is not None:
            checked = addressing.checked(given, self._spread, spread=True, matrix=self._spread == "cov")
            object.__setattr__(self, self._spread, checked)

    def check(self, spec: Spec, bound: BoundPrior) -> None:
        addressing.refuse_idle_means(self.mean, spec, bound.flat_names, self._spread)

    def marginal(self, full: Spec, part: Spec) -> Prior:
        this: Any = self
        mean = addressing.kept(self.mean, full, part, "mean", 0.0)
        spread = addressing.kept(getattr(self, self._spread), full, part, self._spread, np.inf)
        return cast(Prior, replace(this, mean=mean, **{self._spread: spread}))


@dataclass(frozen=True, repr=False, eq=False)
class Normal(_ByCoefficient):
    """β ~ N(mean, cov), independent of σ.

    `mean`, `sd` and `cov` each take a number, which speaks of every coefficient but the intercept; a
    mapping by coefficient or term name, where ``"*"`` stands for the remaining slopes; or a value for
    every coefficient, labelled or in the order of ``params``. A coefficient given no spread is flat.

    Parameters
    ----------
    mean : float, mapping or vector, default 0
    sd : float, mapping or vector, optional
        Standard deviations of independent coefficients, in the data's units.
    cov : float, mapping, vector or matrix, optional
        Variances or a covariance matrix, in place of `sd`.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    mean: Values = 0
    sd: Values | None = None
    cov: Values | None = None
    sigma: Sigma = None
    _origin: Spec | None = field(default=None, repr=False, kw_only=True)  # set by as_prior()

    def __post_init__(self) -> None:
        if self.sd is not None and self.cov is not None:
            raise BayesFormulaError("Normal takes sd or cov, not both. Remove one.")
        object.__setattr__(self, "_spread", "sd" if self.cov is None else "cov")
        super().__post_init__()
        if self.sd is None and self.cov is None:
            warn("Normal has no sd= or cov=, so every coefficient is flat. Its sigma= is the sd of the errors.")

    def bind(self, regressors: Regressors) -> BoundPrior:
        spec = regressors.spec
        root = None
        if self._origin is not None:
            addressing.require_same_meaning(self._origin, spec)
        if self.cov is None:
            sd = addressing.vector(self.sd, spec, "sd", np.inf)
        elif np.ndim(self.cov) < 2:  # type: ignore[arg-type]
            sd = np.sqrt(addressing.vector(self.cov, spec, "cov", np.inf))
        else:
            cov = addressing.matrix(self.cov, spec, "cov")
            sd = np.sqrt(np.diag(cov))
            root = covariance_root(cov[np.ix_(np.isfinite(sd), np.isfinite(sd))], "cov")
        proper = np.isfinite(sd)
        bound = self.independent(regressors, proper, sd[proper], scaled=False)
        if root is not None:
            bound = replace(bound, blocks=(PriorBlock(np.eye(len(sd))[:, proper] @ root, scaled=False),))
        centre = np.where(proper, addressing.vector(self.mean, spec, "mean", 0.0), 0.0)
        return replace(bound, centre=centre, blocks=tuple(replace(one, by_coefficient=True) for one in bound.blocks))

    def describe(self) -> str:
        name, spread = ("Sd", self.sd) if self.cov is None else ("Variance", self.cov)
        if spread is None:
            return "Flat."
        return f"Normal, and independent of σ. Mean: {spelled(self.mean)}. {name}: {spelled(spread)}."


@dataclass(frozen=True, repr=False, eq=False)
class NormalInverseGamma(_ByCoefficient):
    """The conjugate prior: β given σ² ~ N(mean, σ²·cov), and σ² ~ InvGamma(shape, scale).

    `mean` and `cov` address coefficients as in `Normal`.

    Parameters
    ----------
    mean : float, mapping or vector, default 0
    cov : float, mapping, vector or matrix
        Variances or a covariance matrix, in units of σ².
    shape, scale : float
        σ² has density ∝ (σ²)^−(shape+1)·exp(−scale/σ²).
    """

    mean: Values = 0
    _: KW_ONLY
    cov: Values
    shape: float
    scale: float
    _origin: Spec | None = field(default=None, repr=False)
    _given_sigma: Normal = field(init=False, repr=False)

    def __post_init__(self) -> None:
        sigma = InverseGamma(number(self.shape, "shape"), number(self.scale, "scale"))
        normal = Normal(self.mean, cov=self.cov, sigma=sigma, _origin=self._origin)
        for name, value in {"mean": normal.mean, "cov": normal.cov, "sigma": sigma, "_given_sigma": normal}.items():
            object.__setattr__(self, name, value)

    def bind(self, regressors: Regressors) -> BoundPrior:
        bound = self._given_sigma.bind(regressors)
        return replace(bound, blocks=tuple(replace(block, scaled=True) for block in bound.blocks))

    def describe(self) -> str:
        return f"Normal given σ. Mean: {spelled(self.mean)}. Variance over σ²: {spelled(self.cov)}."


@dataclass(frozen=True, repr=False, eq=False)
class StudentT(_ByCoefficient):
    """Each (βⱼ − meanⱼ)/scaleⱼ has a t distribution, independent of the others and of σ.

    Unlike a normal prior it gives way when the data contradict it. `mean` and `scale` address
    coefficients as in `Normal`, and a coefficient given no scale is flat.

    Parameters
    ----------
    df : float
        Degrees of freedom; 1 is the Cauchy.
    mean : float, mapping or vector, default 0
    scale : float, mapping or vector, optional
        In the data's units.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    df: float
    mean: Values = 0
    scale: Values | None = None
    sigma: Sigma = None

    _spread = "scale"

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.df, "The prior's df")
        if self.scale is None:
            warn("The StudentT prior has no scale=, so every coefficient is flat. For t errors, use noise.StudentT.")

    def bind(self, regressors: Regressors) -> BoundPrior:
        scales = addressing.vector(self.scale, regressors.spec, "scale", np.inf)
        bound = Normal(self.mean, scales, sigma=self.sigma).bind(regressors)
        blocks = tuple(replace(block, variances=_InverseGammas(block.k, self.df)) for block in bound.blocks)
        return replace(bound, blocks=blocks)

    def describe(self) -> str:
        if self.scale is None:
            return "Flat."
        return (
            f"t with {self.df:g} degrees of freedom, independent of each other and of σ. "
            f"Centre: {spelled(self.mean)}. Scale: {spelled(self.scale)}."
        )


@dataclass(frozen=True)
class _InverseGammas(Variances):
    """vⱼ ~ InvGamma(df/2, df/2). The locals are log v."""

    k: int
    df: float

    @property
    def decay(self) -> float:
        return self.df

    @property
    def local_size(self) -> int:
        return self.k

    def log_local_prior(self, local: Floats) -> Floats:
        half = self.df / 2
        return np.asarray((half * (np.log(half) - local - np.exp(-local)) - special.gammaln(half)).sum(axis=-1))

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return local

    def log_density(self, theta: Floats, z: Floats) -> Floats:
        return np.asarray(-(self.df + 1) / 2 * np.log1p(z**2 / self.df).sum(axis=-1))

    def refresh(self, theta: Floats, local: Floats, z: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return theta, np.log((self.df + z**2) / rng.chisquare(self.df + 1, z.shape))


@dataclass(frozen=True, repr=False, eq=False)
class Distribution(Prior):
    """Each slope has the density, in the data's units, independently of the others and of σ."""

    distribution: Any

    needs_intercept = False

    def __post_init__(self) -> None:
        require_density(self.distribution)

    def __repr__(self) -> str:
        return scipy_call(self.distribution)

    def bind(self, regressors: Regressors) -> BoundPrior:
        slopes = regressors.slopes
        density = Density(self.distribution, int(slopes.sum()))
        bound = self.independent(regressors, slopes, np.ones(density.k), Densities((density,)), scaled=False)
        return replace(bound, centre=np.where(slopes, density.anchor, 0.0))

    def describe(self) -> str:
        lower, upper = self.distribution.support()
        low, high = Density(self.distribution, 1).quantile([0.025, 0.975])
        return (
            f"Each coefficient has the density of {self}, on ({lower:g}, {upper:g}), independently of the others. "
            f"Its central 95% lie between {low:.3g} and {high:.3g}."
        )
