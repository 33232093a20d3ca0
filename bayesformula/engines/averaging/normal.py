"""The average under normal errors, whose posterior is a mixture of t distributions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesformula.arrays import CHUNK_CELLS, Booleans, Floats, chunks
from bayesformula.design import Term
from bayesformula.distributions.draws import Draws, Marginals, without_missing
from bayesformula.engines.averaging.mixture import ModelMixture, SpikedMixture
from bayesformula.engines.averaging.posterior import AveragedPosterior
from bayesformula.engines.averaging.problem import AveragingProblem, Standardized
from bayesformula.engines.averaging.space import AveragedMoments, SearchResult
from bayesformula.engines.conjugate.posterior import ClosedFormPosterior

_MOST_INFLATION = 1e8  # a covariance loses as many digits as the variance inflation has
_DOMINANT = 3  # times the sum of squares of the residuals and all other terms
_WORTH_SAYING = 1e-4  # of an error in a probability


@dataclass(frozen=True)
class AveragedCoefficients:
    """The distribution of β and σ in the data's units. It holds none of the rows."""

    standardized: Standardized
    problem: AveragingProblem
    result: SearchResult

    @cached_property
    def of_models(self) -> ModelMixture:
        return ModelMixture.of(self.problem, self.result)

    def __len__(self) -> int:
        """Return the number of parts."""
        return len(self.of_models)

    @cached_property
    def mean_slopes(self) -> Floats:
        """The slopes' means are in standardised units."""
        if self.result.moments:
            return self.result.moments.mean
        p = len(self.standardized.columns)
        return np.concatenate([part.centre for part in _Marginals(self, np.eye(p), np.zeros(p), np.zeros(p)).parts()])

    @cached_property
    def centre(self) -> Floats:
        """Return the mean of β; where tails leave it no mean, the average of the models' centres."""
        return self.standardized.coefficients(self.mean_slopes)

    @property
    def moments(self) -> AveragedMoments | None:
        """An enumeration gives the moments, where they exist and have kept their digits."""
        moments = self.result.moments
        if moments is None or self.problem.evidence.df <= 2:
            return None
        return moments if np.diag(moments.cov).max(initial=0) <= _MOST_INFLATION * moments.sigma_squared else None

    def cov(self) -> Floats:
        moments = self.moments or self.of_models.moments(self.mean_slopes)
        loadings = self.standardized.linear(np.eye(len(self.centre)))[0]
        flat = self.standardized.flat_root
        cov = loadings @ moments.cov @ loadings.T + moments.sigma_squared * flat @ flat.T
        return without_missing(cov, np.where(np.diag(cov) > 0, self.problem.evidence.df, np.inf))

    def linear(self, matrix: Floats | None, shift: Floats | float, noise: Floats | None = None) -> Marginals:
        """Return the distributions of ``matrix @ β + shift``, plus independent errors of variance σ²·`noise`."""
        loadings, level, variance = self.standardized.linear(np.eye(len(self.centre)) if matrix is None else matrix)
        if noise is not None:
            variance = variance + noise
        return _Marginals(self, loadings, level + shift, variance * self.standardized.lengths[-1] ** 2)

    def parameters(self) -> dict[str, Marginals]:
        return {"sigma": self._sigma}

    @cached_property
    def _sigma(self) -> Marginals:
        sigma = self.of_models.sigma()
        return replace(sigma, estimate=sigma.estimate * self.standardized.lengths[-1])

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        slopes, sigma = self.of_models.draw(size, rng)
        flat = self.standardized.flat_root
        noise = sigma[:, None] * rng.standard_normal((size, flat.shape[1])) @ flat.T
        sigma = sigma * self.standardized.lengths[-1]
        return Draws(self.standardized.coefficients(slopes) + noise, sigma, {"sigma": sigma})


@dataclass(frozen=True)
class _Marginals:
    """The moments of ``loadings @ slopes + shift`` come from every model, and all else from the mixture."""

    coefficients: AveragedCoefficients
    loadings: Floats
    shift: Floats
    variance: Floats  # over σ², beside that of the slopes

    @property
    def mean(self) -> Floats:
        if self.coefficients.problem.evidence.df <= 1:
            return np.full(len(self.shift), np.nan)
        return self.shift + self.loadings @ self.coefficients.mean_slopes

    @property
    def sd(self) -> Floats:
        moments = self.coefficients.moments
        if moments is None:
            return np.concatenate([part.sd for part in self.parts()])
        between = np.einsum("mi,mi->m", self.loadings @ moments.cov, self.loadings)
        return np.asarray(np.sqrt(between + self.variance * moments.sigma_squared))

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        lower, upper = np.hstack([part.interval(alpha) for part in self.parts()])
        return lower, upper

    def exceeds(self, value: Floats | float) -> Floats:
        values = np.broadcast_to(value, self.shift.shape)
        return np.concatenate([part.exceeds(values[rows]) for rows, part in zip(self._rows, self.parts(), strict=True)])

    def parts(self) -> Iterator[SpikedMixture]:
        """The scalars come a few at a time, as each may have very many parts."""
        return iter(self._kept) if self._kept else map(self._part, self._rows)

    def _part(self, rows: slice) -> SpikedMixture:
        return self.coefficients.of_models.linear(self.loadings[rows], self.shift[rows], self.variance[rows])

    @cached_property
    def _rows(self) -> list[slice]:
        return list(chunks(len(self.shift), self.loadings.shape[1] + len(self.coefficients))) or [slice(0)]

    @cached_property
    def _kept(self) -> list[SpikedMixture]:
        small = len(self.shift) * len(self.coefficients) <= 4 * CHUNK_CELLS
        return list(map(self._part, self._rows)) if small else []


class NormalAverage(AveragedPosterior, ClosedFormPosterior):
    """After an enumeration, nothing here but `draws` and fresh samples depends on a seed."""

    @cached_property
    def mixture(self) -> AveragedCoefficients:
        return AveragedCoefficients(self.candidates.standardized, self.candidates.problem, self.result)

    def centre_of(self, included: Booleans) -> Floats:
        problem = self.candidates.problem
        own = problem.space.columns(included)
        slopes = np.zeros(len(own))
        slopes[own] = problem.least_squares(own).estimate
        return self.candidates.standardized.coefficients(slopes)

    def cautions(self) -> list[str]:
        said = super().cautions()
        if strong := self._dominant():
            said.insert(
                0,
                f"{strong.name!r} dominates the fit, and all terms share one prior scale, so the others are judged "
                "against effects of its size and may look absent. List it in always=, which makes its prior flat.",
            )
        error = self.mixture.of_models.error
        if error > _WORTH_SAYING and self.result.diagnostics is None:
            said.append(f"Intervals and P(>0) pool improbable models, which may move a probability by {error:.1g}.")
        return said

    def _dominant(self) -> Term | None:
        """Return a term of the best model that is so strong that it sets the scale on which the others are judged."""
        problem = self.candidates.problem
        models = self.result.models
        best = models.included(models.best(1), len(problem.space))[0]
        own = problem.space.columns(best)
        if len(best) < 2 or not own.any():
            return None
        fit = problem.least_squares(own)
        owners = np.repeat(np.arange(len(best)), problem.space.widths)[own]
        # Leaving a term out loses the part of Qᵀy along its rows of R⁻¹.
        extra = {j: np.square(fit.rotated @ np.linalg.qr(fit.inverse[owners == j].T)[0]).sum() for j in set(owners)}
        strongest = max(extra, key=extra.__getitem__)
        others = sum(extra.values()) - extra[strongest]
        return self.candidates.free[strongest] if extra[strongest] > _DOMINANT * (others + fit.rss) else None
