"""The ridge prior."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from bayesformula.arguments import flag, number
from bayesformula.arrays import Floats
from bayesformula.blocks.prior import BoundPrior
from bayesformula.blocks.variances import Variances
from bayesformula.errors import BayesFormulaError, warn
from bayesformula.normal.solution import Solution, best_log_variance, unknown_scalars
from bayesformula.normal.spectrum import Spectrum
from bayesformula.numerics.divergence import DivergenceError
from bayesformula.priors.base import Prior, Sigma, on_slopes
from bayesformula.priors.regressors import Regressors
from bayesformula.priors.scales import half_t_log_density
from bayesformula.priors.weak import TAIL_DF


@dataclass(frozen=True, repr=False)
class Ridge(Prior):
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
        flag(self.standardize, "standardize")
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
        return 1 if regressors.normal_errors else TAIL_DF + max(regressors.cuts, 1)

    def describe(self) -> str:
        penalty = "learned, with 1/√penalty ~ HalfCauchy(1), or half-t where the errors are not normal"
        if self.penalty is not None:
            penalty = "that of the highest evidence" if isinstance(self.penalty, str) else f"{self.penalty:.3g}"
        return f"Slopes are N(0, σ²/penalty). The penalty is {penalty}. {on_slopes(self.standardize)}"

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
        if unknown_scalars(bound) > 1:
            raise BayesFormulaError("penalty='evidence' needs a known or conjugate sigma. Use penalty=None.")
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
    """θ = −log penalty, with no prior."""

    @property
    def size(self) -> int:
        return 1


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
