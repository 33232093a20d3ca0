"""A known error covariance."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesformula.arguments import covariance_root
from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.error_model import Correlation, Forecast, Influence
from bayesformula.design import Design
from bayesformula.errors import BayesFormulaError
from bayesformula.noise.base import ForNew, Noise
from bayesformula.numerics.algebra import solve_upper


@dataclass(frozen=True, repr=False, eq=False)
class Covariance(Noise):
    """The errors have covariance σ²·matrix, as in generalised least squares.

    New rows are predicted as independent of the fitted ones. Their variance is σ² times the mean of the
    diagonal, over their weight. If the fit had no weights and they are given some, it is σ²/weight.

    Parameters
    ----------
    matrix : array or DataFrame of shape (rows, rows)
        Symmetric and positive definite, for all rows of the data: those that are dropped leave the
        matrix too. A frame labelled with the data's index is matched by label.
    """

    matrix: ArrayLike
    stage = "correlation"

    def __post_init__(self) -> None:
        try:
            matrix = np.array(self.matrix, dtype=float)
        except (TypeError, ValueError):
            raise BayesFormulaError("The Covariance matrix must be a square array of numbers.") from None
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise BayesFormulaError(
                f"The Covariance matrix must be square, but its shape is {matrix.shape}. "
                "For unequal variances alone, pass their reciprocals as weights."
            )
        object.__setattr__(self, "matrix", self.matrix.copy() if isinstance(self.matrix, pd.DataFrame) else matrix)

    def bind(self, design: Design) -> "_KnownCorrelation":
        if design.rows_withheld:
            return _KnownCorrelation(np.zeros((0, 0)))
        return _KnownCorrelation(covariance_root(self._used(design), "The Covariance matrix"))

    def for_new(self, design: Design) -> ForNew:
        variance = design.learned("mean known variance", lambda: float(np.diag(self._used(design)).mean()))
        return partial(_independent, design.weighted, float(np.sqrt(variance)))

    def without_rows(self) -> Noise:
        return Covariance(np.zeros((0, 0)))

    def __repr__(self) -> str:
        return super().__repr__() if np.size(self.matrix) else "Covariance(matrix=<not stored>)"

    def describe(self) -> str:
        return "The errors' covariance is σ² times a known matrix."

    def require_updatable(self) -> None:
        raise BayesFormulaError(
            "update() cannot tell how the new rows covary with the old under noise.Covariance. "
            "Call blm on all the rows, with the matrix for all of them."
        )

    def _used(self, design: Design) -> Floats:
        matrix = self.matrix
        index = design.rows.input_index
        if np.shape(matrix)[0] != len(index):
            raise BayesFormulaError(
                f"The Covariance matrix has {np.shape(matrix)[0]} rows and the data have {len(index)}. "
                "Give one row and column for each row of the data, those with missing values included."
            )
        if isinstance(matrix, pd.DataFrame) and not matrix.index.equals(index):
            if not (index.is_unique and index.isin(matrix.index).all() and index.isin(matrix.columns).all()):
                raise BayesFormulaError(
                    "The Covariance matrix is labelled differently from the data's rows. "
                    "Label both axes with the data's index, or pass an array to match by position."
                )
            matrix = matrix.loc[index, index]
        elif isinstance(matrix, pd.DataFrame) and index.is_unique and index.isin(matrix.columns).all():
            matrix = matrix[index]
        return np.asarray(matrix, float).take(design.positions, axis=0).take(design.positions, axis=1)


@dataclass(frozen=True)
class _KnownCorrelation(Correlation):
    root: Floats  # lower Cholesky factor

    @property
    def series(self) -> Integers:
        return np.zeros(len(self.root), int)

    def whiten(self, theta: Floats, values: Floats) -> tuple[Floats, Floats]:
        white = solve_upper(self.root.T, values.reshape(-1, len(self.root)).T, transposed=True)
        return white.T.reshape(values.shape), -np.log(np.diag(self.root)).sum()

    def moments(self, theta: Floats, past_errors: Floats, rows: slice | Integers) -> tuple[Floats, Floats]:
        return np.zeros(1), np.linalg.norm(self.root[rows], axis=1)

    def unwhiten(self, theta: Floats, past_errors: Floats, white: Floats) -> Floats:
        return white @ self.root.T

    def influence(self, theta: Floats, white: Floats, precisions: Floats) -> Influence:
        precisions = np.broadcast_to(precisions, white.shape)
        return Influence(1 / np.diag(self.root), precisions @ self._below**2, (precisions * white) @ self._below)

    @cached_property
    def _below(self) -> Floats:
        return np.tril(solve_upper(self.root.T, np.eye(len(self.root)), transposed=True), -1)


def _independent(fit_is_weighted: bool, typical_sd: float, new: Design) -> Forecast:
    """Weights mean what they did in the fit. If it had none, they stand in for the matrix."""
    return _Independent(1.0 if new.weighted and not fit_is_weighted else typical_sd)


@dataclass(frozen=True)
class _Independent(Forecast):
    sd: float

    def moments(self, theta: Floats, past_errors: Floats, rows: slice | Integers) -> tuple[Floats, Floats]:
        return np.zeros(1), np.full(1, self.sd)

    def unwhiten(self, theta: Floats, past_errors: Floats, white: Floats) -> Floats:
        return self.sd * white
