"""The averaged posterior of the coefficients, in the data's units."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.inference.algebra import RANK_TOLERANCE, rank, triangle, unit_columns
from bayesformula.inference.averaging.mixture import ModelMixture
from bayesformula.inference.averaging.problem import AveragingProblem, Findings
from bayesformula.inference.averaging.spiked import Spiked
from bayesformula.inference.compressed import Compressed

# Among dependent columns a pivot is round-off, but magnified by how uneven the dependence is.
_LEAST_PIVOT = 1e-9
# A covariance loses as many digits as the variance inflation has.
_MOST_INFLATION = 1e8


@dataclass(frozen=True)
class Standardized:
    """Some columns and the response, centred if there is a constant, and of length 1."""

    data: Compressed
    constant: Floats | None  # coefficients c with Xc = 1, whose multiple is flat
    slopes: Integers  # the columns
    prior_squares: float  # what the prior of σ adds to every residual sum of squares

    @property
    def capacity(self) -> int:
        """The most slopes that the rows can determine."""
        return self.data.n - self._first_row

    @cached_property
    def lengths(self) -> Floats:
        """What the columns, and last the response, were divided by."""
        return unit_columns(self._rows)[1]

    @cached_property
    def root(self) -> Floats:
        """Their triangular factor, with a row for the residual of even the largest model."""
        upper = triangle(self._rows / self.lengths)
        missing = min(len(self.slopes), self.capacity) + 1 - len(upper)
        return np.asfortranarray(np.pad(upper, [(0, max(missing, 0)), (0, 0)]))

    @cached_property
    def tolerance(self) -> Floats:
        """For each column, the pivot at which it counts as dependent on others."""
        x = self.data.x[:, self.slopes]
        together = np.column_stack([self.data.root[:, : self._first_row], x])
        if rank(together) == together.shape[1]:
            return np.zeros(len(self.slopes))
        round_off: Floats = RANK_TOLERANCE * np.linalg.norm(x, axis=0) / self.lengths[:-1]
        return round_off.clip(min=_LEAST_PIVOT)

    def independent(self, columns: Integers) -> bool:
        """Whether these of the slopes can be in one model."""
        return len(columns) <= self.capacity and bool(
            np.all(np.abs(np.diag(triangle(self.root[:, columns]))) > self.tolerance[columns])
        )

    def combinations(self, matrix: Floats) -> tuple[Floats, Floats, Floats]:
        """``matrix @ β`` as loadings on the standardised slopes, a shift, and a variance over σ².

        The last two belong to the level at the columns' means, which is independent of the slopes.
        """
        loadings, level = matrix[:, self.slopes], np.zeros(len(matrix))
        if self.constant is not None:
            level = matrix @ self.constant / self.data.root[0, 0]
            loadings = loadings - np.outer(level, self.data.x[0, self.slopes])
        return loadings * (self.lengths[-1] / self.lengths[:-1]), level * self.data.y[0], level**2

    @property
    def _first_row(self) -> int:
        return int(self.constant is not None)

    @cached_property
    def _rows(self) -> Floats:
        rows = self.data.select(self.slopes).root[self._first_row :, 1:]
        return np.vstack([rows, np.append(np.zeros(len(self.slopes)), np.sqrt(self.prior_squares))])


@dataclass(frozen=True)
class Combinations:
    """`Marginals` of ``matrix @ β + shift``. Moments come from every model, the rest from the mixture."""

    posterior: "AveragedPosterior"
    loadings: Floats
    shift: Floats
    variance: Floats  # over σ², beside that of the slopes

    @property
    def mean(self) -> Floats:
        exists = self.posterior.problem.evidence.df > 1
        return self.shift + self.loadings @ self.posterior.slopes + (0.0 if exists else np.nan)

    @property
    def sd(self) -> Floats:
        moments = self.posterior.findings.moments
        if (
            moments is None
            or self.posterior.problem.evidence.df <= 2
            or np.diag(moments.cov).max(initial=0) > _MOST_INFLATION * moments.sigma_squared
        ):
            return self._mixture.sd
        between = np.einsum("mi,mi->m", self.loadings @ moments.cov, self.loadings)
        return np.asarray(np.sqrt(between + self.variance * moments.sigma_squared))

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        return self._mixture.interval(alpha)

    def exceeds(self, value: Floats | float) -> Floats:
        return self._mixture.exceeds(value)

    @cached_property
    def _mixture(self) -> Spiked:
        return self.posterior.mixture.linear(self.loadings, self.shift, self.variance)


@dataclass(frozen=True)
class AveragedPosterior:
    standardized: Standardized
    problem: AveragingProblem
    findings: Findings

    @cached_property
    def mixture(self) -> ModelMixture:
        return ModelMixture.of(self.problem, self.findings)

    @cached_property
    def slopes(self) -> Floats:
        """The mean of the standardised slopes."""
        if self.findings.moments:
            return self.findings.moments.mean
        rows = self.unit_rows(len(self.standardized.slopes))
        return np.concatenate([self.mixture.linear(some, *np.zeros((2, len(some)))).centre for some in rows])

    def unit_rows(self, p: int) -> Iterator[Floats]:
        """The identity matrix, in chunks that the mixture has room for."""
        for part in chunks(p, p + len(self.mixture)):
            yield np.eye(part.stop - part.start, p, part.start)

    @cached_property
    def centre(self) -> Floats:
        """The mean of β; where tails leave it no mean, the average of the models' centres."""
        scaled, data = self.standardized, self.standardized.data
        centre = np.zeros(data.x.shape[1])
        centre[scaled.slopes] = self.slopes * scaled.lengths[-1] / scaled.lengths[:-1]
        if scaled.constant is not None:
            centre += scaled.constant * (data.y[0] - data.x[0] @ centre) / data.root[0, 0]
        return centre

    def linear(self, matrix: Floats, shift: Floats | float = 0.0, noise: Floats | float = 0.0) -> Combinations:
        """``matrix @ β + shift``, plus independent normal errors of variance σ²·`noise`."""
        loadings, level, variance = self.standardized.combinations(matrix)
        return Combinations(self, loadings, level + shift, (variance + noise) * self.standardized.lengths[-1] ** 2)
