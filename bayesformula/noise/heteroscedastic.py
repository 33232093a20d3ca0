"""Errors whose sd follows a formula of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.error_model import Spread
from bayesformula.blocks.prior import dense
from bayesformula.blocks.variances import Variances
from bayesformula.design import Design
from bayesformula.design.levels import joint_codes
from bayesformula.errors import BayesFormulaError
from bayesformula.linear_predictor import LinearPredictor, SummaryRows
from bayesformula.noise.base import ForNew, Noise
from bayesformula.priors.base import Prior
from bayesformula.priors.zellner import GPrior

#: The name of the linear predictor of each row's log sd.
LOG_SIGMA = "log_sigma"


@dataclass(frozen=True, repr=False)
class Heteroscedastic(Noise):
    """log sdᵢ = log σ + (zᵢ − mean z)ᵀγ, where γ ~ N(0, cov(z)⁻¹).

    So one sd of a column changes log sd by about 1, and no coding of the columns changes the prior.
    σ is the sd at the mean of z. The summary's ``log_sigma[...]`` rows are γ. The formula may also have smooths, group
    terms and offsets, which add to log sdᵢ. A group sd there is HalfStudentT(3, 1) by default. Smooths and group terms
    need independent rows, so they cannot go with `AR`, `Unstructured` or `Covariance`.

    Parameters
    ----------
    formula : str
        A right-hand side, such as ``"~ x"``, ``"~ group"`` for an sd per group, or ``"~ s(x) + (1 | site)"``.
    """

    formula: str
    stage = "spread"
    slope_prior: ClassVar[Prior] = GPrior()

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str) or not self.formula.strip().startswith("~"):
            raise BayesFormulaError(
                f"Heteroscedastic takes a formula without a response, such as '~ x', not {self.formula!r}."
            )
        if self.formula.strip("~ ") in ("", "0", "1"):
            raise BayesFormulaError(f"{self.formula!r} must be a right side with some terms, such as '~ x + g'.")

    @property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        return (LinearPredictor(LOG_SIGMA, self.formula, self.slope_prior, centred=True, typical_sd=1.0),)

    def bind(self, design: Design) -> Spread:
        spread: Spread = self.for_new(design)(design)
        return spread

    def for_new(self, design: Design) -> ForNew:
        predictor = self.predictors[0].bind(design)
        return partial(_PredictedSpread.on, dense(predictor.bound.basis), predictor.summary_rows)

    def describe(self) -> str:
        return (
            f"The log of a row's sd is linear in {self.formula.strip()[1:].strip()}, and σ is the sd at the columns' "
            "means. Under the prior, one sd of a column changes log sd by about 1."
        )


@dataclass(frozen=True, eq=False)
class _PredictedSpread(Spread):
    """A formula of plain terms as the first stage of the errors. Its coefficients are ``basis @ θ``; θ ~ N(0, I)."""

    basis: Floats
    summary_rows: SummaryRows
    matrix: Floats  # (size, n)
    shift: Floats | None  # (n,), where there are offsets

    @classmethod
    def on(cls, basis: Floats, summary_rows: SummaryRows, design: Design) -> Spread:
        own = design.further[LOG_SIGMA]
        return cls(basis, summary_rows, basis.T @ own.x().T, own.offset if own.offset.any() else None)

    @property
    def size(self) -> int:
        return len(self.matrix)

    def log_prior(self, theta: Floats) -> Floats:
        return Variances().log_marginal(theta)

    def draw_prior(self, size: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((size, self.size))

    def report(self, theta: Floats) -> dict[str, Floats]:
        return self.summary_rows.added({}, theta @ self.basis.T)

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        slopes = self.summary_rows.separated(rows, len(sigma))[1][:, 1:]
        return np.linalg.solve(self.basis[1:], slopes.T).T

    def log_sd(self, theta: Floats, rows: slice | Integers = slice(None)) -> Floats:
        log_sd = theta @ self.matrix[:, rows]
        return log_sd if self.shift is None else log_sd + self.shift[rows]

    @property
    def strata(self) -> Integers:
        columns = self.matrix if self.shift is None else np.vstack([self.matrix, self.shift])
        return joint_codes(*(np.unique(column, return_inverse=True)[1] for column in columns))
