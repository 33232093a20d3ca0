"""The ridge, the Bayesian lasso and the spike-and-slab prior, which shrink standardised slopes towards zero."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from bayesformula.arguments import number
from bayesformula.arrays import Floats
from bayesformula.blocks.inclusions import Inclusions
from bayesformula.blocks.prior import BoundPrior
from bayesformula.blocks.variances import Variances
from bayesformula.errors import BayesFormulaError, warn
from bayesformula.normal.solution import Solution, Spectrum, best_log_variance, unknown_scalars
from bayesformula.numerics.divergence import DivergenceError
from bayesformula.priors.base import Prior, Regressors, Shrinkage, Sigma
from bayesformula.priors.defaults import TAIL_DF
from bayesformula.priors.scales import half_t_log_density


@dataclass(frozen=True, repr=False)
class Ridge(Shrinkage):
    """Slopes ~ N(0, σ²/penalty), and a flat intercept.

    Parameters
    ----------
    penalty : float or "evidence", optional
        By default it is learned, with penalty^−½ ~ HalfCauchy(1), and the summary has a row ``log_penalty``. Where the
        errors are not normal, that is HalfStudentT(ν, 1), with ν = 4 or 3 more than the cuts, which separation leaves
        proper. ``"evidence"`` fixes it where the marginal likelihood is highest, under normal errors and without
        group terms.
    standardize : bool, default True
        Apply the prior to columns divided by their sd. Results are in the data's units either way.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    penalty: float | Literal["evidence"] | None = None
    standardize: bool = True
    _: KW_ONLY
    sigma: Sigma = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.penalty is not None and not (isinstance(self.penalty, str) and self.penalty == "evidence"):
            number(self.penalty, "Ridge's penalty, unless None or 'evidence',")

    def bind(self, regressors: Regressors) -> BoundPrior:
        scales = regressors.slope_scales(self.standardize)
        if isinstance(self.penalty, str):
            return self.independent(regressors, regressors.slopes, scales, _AnyVariance())
        if self.penalty is None:
            return self.independent(regressors, regressors.slopes, scales, _HalfTSd(self.tail_df(regressors)))
        return self.independent(regressors, regressors.slopes, scales / np.sqrt(self.penalty))

    def tail_df(self, regressors: Regressors) -> int:
        """Return the degrees of freedom of the prior of a learned penalty^−½."""
        return 1 if regressors.normal_errors else TAIL_DF + max(regressors.cuts, regressors.spec.log_odds)

    def describe(self) -> str:
        penalty = "learned, with 1/√penalty ~ HalfCauchy(1), or half-t where the errors are not normal"
        if self.penalty is not None:
            penalty = "that of the highest evidence" if isinstance(self.penalty, str) else f"{self.penalty:.3g}"
        return f"Slopes are N(0, σ²/penalty). The penalty is {penalty}. {self.closing_words}"

    def cautions(self) -> list[str]:
        if self.penalty != "evidence":
            return []
        return [
            "The penalty was chosen to maximise the evidence. Intervals and Bayes factors treat it as known; "
            "Ridge() averages over it."
        ]

    def resolved(self, regressors: Regressors) -> Prior:
        if self.penalty != "evidence" or not regressors.slopes.any():
            return self
        bound = self.bind(regressors)
        if unknown_scalars(bound) > 1 or regressors.spec.categories:
            need = "a numeric response" if regressors.spec.categories else "a known or conjugate sigma"
            raise BayesFormulaError(f"penalty='evidence' needs {need}. Use penalty=None.")
        spectrum = Spectrum.of(regressors.data, bound)
        try:
            log_variance = best_log_variance(Solution(spectrum))
        except DivergenceError:
            log_variance = np.inf
        if log_variance == np.inf:
            raise BayesFormulaError(
                "The model can fit y exactly, and the evidence only grows as the penalty falls to zero. "
                "Use penalty=None, which averages over it, or give a number."
            )
        if log_variance == -np.inf:
            warn(
                "The evidence is highest with every slope at zero, so penalty='evidence' leaves them no "
                "uncertainty. Use penalty=None, which averages over the penalty."
            )
            log_variance = np.log(1e-12 / max(spectrum.singular, default=1.0) ** 2)
        return replace(self, penalty=float(np.exp(-log_variance)))


class _AnyVariance(Variances):
    """The slopes share one variance, with θ = −log penalty and no prior on it."""

    size = 1


@dataclass(frozen=True)
class _HalfTSd(_AnyVariance):
    df: float

    @property
    def decay(self) -> float:
        return self.df

    def log_prior(self, theta: Floats) -> Floats:
        return np.asarray(half_t_log_density(theta[..., 0] / 2, self.df) - np.log(2))

    def report(self, theta: Floats) -> dict[str, Floats]:
        # The penalty itself has no posterior mean: the data never rule out that every slope is zero.
        return {"log_penalty": -theta[..., 0]}


@dataclass(frozen=True, repr=False)
class Lasso(Shrinkage):
    """Slopes ~ Laplace(0, σ/penalty), and a flat intercept (Park and Casella, 2008).

    Parameters
    ----------
    penalty : float, optional
        By default it is learned, with 1/penalty ~ HalfCauchy(1), and the summary has a row ``log_penalty``.
    standardize : bool, default True
        Apply the prior to columns divided by their sd. Results are in the data's units either way.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    penalty: float | None = None
    standardize: bool = True
    _: KW_ONLY
    sigma: Sigma = None

    _positive = ("penalty",)

    def bind(self, regressors: Regressors) -> BoundPrior:
        scales = regressors.slope_scales(self.standardize) / (self.penalty or 1.0)
        return self.independent(regressors, regressors.slopes, scales, _Laplace(len(scales), self.penalty is None))

    def describe(self) -> str:
        penalty = "learned, with 1/penalty ~ HalfCauchy(1)" if self.penalty is None else f"{self.penalty:.3g}"
        return f"Slopes are Laplace(0, σ/penalty). The penalty is {penalty}. {self.closing_words}"


@dataclass(frozen=True)
class _Laplace(Variances):
    """vⱼ = ℓⱼ/penalty² with ℓⱼ ~ Exponential(rate 1/2). The locals are log ℓ, and θ = log penalty."""

    k: int
    learned: bool

    @property
    def decay(self) -> float:
        return 1.0 if self.learned else np.inf

    @property
    def size(self) -> int:
        return int(self.learned)

    @property
    def local_size(self) -> int:
        return self.k

    def log_prior(self, theta: Floats) -> Floats:
        return half_t_log_density(theta[..., 0], df=1)  # the reciprocal of a half-Cauchy is half-Cauchy

    def log_local_prior(self, local: Floats) -> Floats:
        return np.asarray((local - np.log(2) - np.exp(local) / 2).sum(axis=-1))

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return local - 2 * theta if self.learned else local

    def report(self, theta: Floats) -> dict[str, Floats]:
        # The penalty itself has no posterior mean: the data never rule out that every slope is zero.
        return {"log_penalty": theta[..., 0]} if self.learned else {}

    def log_density(self, theta: Floats, z: Floats) -> Floats:
        log_penalty = theta if self.learned else 0.0
        return np.asarray((log_penalty - np.exp(log_penalty) * np.abs(z)).sum(axis=-1))

    def refresh(self, theta: Floats, local: Floats, z: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        size = np.abs(z)
        if self.learned:
            # With ℓ integrated out, the penalty is a gamma variable but for its prior, which Metropolis corrects.
            proposed = np.log(rng.standard_gamma(self.k, theta.shape) / size.sum(axis=1, keepdims=True))
            ratio = self.log_prior(proposed) - self.log_prior(theta)
            theta = np.where(np.log(rng.random(theta.shape)) < ratio[:, None], proposed, theta)
            size = size * np.exp(theta)
        # 1/ℓ is inverse Gaussian. This form of Michael, Schucany and Haas's method has no cancellation.
        square = rng.standard_normal(z.shape) ** 2
        root = size + square / 2 + np.sqrt(square * size + square**2 / 4)
        return theta, np.log(np.where(rng.random(z.shape) * (root + size) < root, root, size**2 / root))


@dataclass(frozen=True, repr=False)
class SpikeSlab(Shrinkage):
    """Each term is exactly zero, or has slopes ~ N(0, σ²·slab_scale²); the intercept is flat.

    Terms enter independently, so an interaction may be in without its main effects. ``fit.inclusion``
    has each term's posterior probability.

    Parameters
    ----------
    inclusion : float, optional
        Each term's prior probability of being in. By default it is learned, with a uniform prior, and
        the summary has a row ``inclusion``.
    slab_scale : float, default 1
    standardize : bool, default True
        Apply the prior to columns divided by their sd. Results are in the data's units either way.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    inclusion: float | None = None
    slab_scale: float = 1
    standardize: bool = True
    _: KW_ONLY
    sigma: Sigma = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inclusion is not None:
            number(self.inclusion, "SpikeSlab's inclusion", below=1)
        number(self.slab_scale, "SpikeSlab's slab_scale")

    def bind(self, regressors: Regressors) -> BoundPrior:
        sizes = np.array([len(term.columns) for term in regressors.spec.terms], int)
        scales = self.slab_scale * regressors.slope_scales(self.standardize)
        return self.independent(regressors, regressors.slopes, scales, Inclusions(sizes, self.inclusion))

    def describe(self) -> str:
        chance = "learned, with a uniform prior" if self.inclusion is None else f"{self.inclusion:.3g}"
        return (
            f"Each term is either left out, or has normal slopes with mean 0 and sd {self.slab_scale:.3g}·σ. The "
            f"probability that a term is in is {chance}. {self.closing_words}"
        )
