"""A posterior in closed form: a mixture of normal or t distributions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayesformula import priors
from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.distributions.draws import Draws, Marginals
from bayesformula.distributions.mixture import Mixture, mixture_record
from bayesformula.distributions.region import Region, log_odds, mixture_mass
from bayesformula.distributions.sampled import Sampled
from bayesformula.engines.base import normal_likelihood
from bayesformula.engines.conflict import conflicts
from bayesformula.engines.conjugate import loo
from bayesformula.engines.conjugate.log_scale import ExactOnLogScale
from bayesformula.families.base import Rows
from bayesformula.families.gaussian.outcomes import NormalOutcomes
from bayesformula.linear_predictor import mean_linear_predictor
from bayesformula.model.refusals import refusing_improper
from bayesformula.model.responses import Responses
from bayesformula.normal.solution import Solution, Spectrum
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.base import DEFAULT_SIZE, Posterior
from bayesformula.posterior.loo import LeftOut, Within
from bayesformula.posterior.predictor import Predictor

CHAINS = 4  # into which independent draws are split, for libraries that expect some


@dataclass(frozen=True, eq=False, repr=False)
class ConjugatePosterior(Posterior):
    """Nothing here but `draws` and fresh samples depends on a seed."""

    solved: Solution | Mixture  # a file keeps the mixture alone
    log_evidence: float

    @property
    def mixture(self) -> Mixture:
        return self.solved if isinstance(self.solved, Mixture) else self.solved.posterior

    @cached_property
    def solution(self) -> Solution:
        if isinstance(self.solved, Solution):
            return self.solved
        return Solution(Spectrum.of(self.model.regressors.data, self.model.bound))

    def record(self) -> dict[str, Any]:
        return {"form": "mixture", **mixture_record(self.mixture), "log_evidence": self.log_evidence}

    @property
    def method(self) -> str:
        return "exact" if self.mixture.scalar is None else "quadrature"

    @cached_property
    def draws(self) -> Sampled:
        return Sampled(self.mixture.draw(DEFAULT_SIZE, self.fitter.settings.generator()), CHAINS)

    @property
    def evidence(self) -> LogEstimate:
        return LogEstimate(self.log_evidence)

    def cautions(self) -> list[str]:
        return conflicts(self.model, lambda: self.solution.spectrum)

    @property
    def computation(self) -> str:
        means = "exact algebra" if self.mixture.scalar is None else "numerical integration"
        return (
            f"The posterior was found by {means}, so the estimates have no Monte Carlo error and do not depend on "
            "the seed."
        )

    @property
    def centre(self) -> Floats:
        return self.mixture.centre

    def cov(self) -> Floats:
        return self.mixture.cov()

    def linear(self, matrix: Floats | None = None, shift: Floats | float = 0.0) -> Marginals:
        return self.mixture.linear(matrix, shift)

    def parameters(self) -> dict[str, Marginals]:
        return self.mixture.parameters()

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        return self.mixture.draw(size, rng)

    def sample(self, size: int | None, rng: np.random.Generator) -> Draws:
        return self.mixture.draw(size or DEFAULT_SIZE, rng)

    def log_odds(self, region: Region) -> LogEstimate:
        # Far in a tail, values of the scalar matter that a stored mixture does not cover.
        mixture = self.mixture if self.mixture.scalar is None else self.solution.posterior
        return log_odds(lambda part: mixture_mass(mixture, part), region)

    def as_prior(self) -> priors.Prior:
        mixture = self.mixture
        if mixture.scalar is not None:
            return super().as_prior()
        spec = self.model.regressors.spec
        if mixture.unseen:
            mixture = mixture.image(np.eye(len(spec.names)))
        root = mixture.directions * np.sqrt(mixture.parts.variance[0])
        sigma = float(mixture.parts.sigma[0])
        mean = pd.Series(mixture.centre, list(spec.names))
        cov = pd.DataFrame(root @ root.T, mean.index, mean.index)
        if np.isinf(mixture.df):
            return priors.Normal(mean, cov=sigma**2 * cov, sigma=sigma, _origin=spec)
        shape = mixture.df / 2
        return priors.NormalInverseGamma(mean, cov=cov, shape=shape, scale=shape * sigma**2, _origin=spec)

    def predictor(self) -> Predictor:
        exact = ClosedFormPredictor(self.mixture)
        return exact if self.model.likelihood.linear else ExactOnLogScale(exact, super().predictor())

    def left_out(self) -> LeftOut:
        lppd = loo.within(self.model, self.solution, variance=False)[0]
        return LeftOut("exact LOO", loo.left_out(self.model, self.solution), lppd)

    def within(self) -> Within:
        return Within("exact WAIC", *loo.within(self.model, self.solution))

    def outlyingness(self) -> Floats:
        return loo.normal_scores(self.model, self.solution)

    def leverage(self) -> Floats | None:
        if normal_likelihood(self.model).correlated:
            return None
        variance = self.mixture.weights @ self.mixture.parts.variance
        rows = self.model.rows()
        return np.concatenate([weights * ((x @ self.mixture.directions) ** 2 @ variance) for x, _, weights in rows])

    def evidence_without(self, columns: list[int]) -> LogEstimate | None:
        """A g-prior's sub-models are subspaces of the model's own coordinates."""
        bound = self.model.bound
        if not self.model.prior.spans_only or len(bound.blocks) > 1 or not bound.scaled or bound.flat[columns].any():
            return None
        with refusing_improper(self.model):
            return LogEstimate(Solution(self.solution.spectrum.constrained(bound.basis[columns])).log_evidence)


class ClosedForm(Protocol):
    """A mixture of normal or t distributions of β. Its length is the number of its parts."""

    def __len__(self) -> int: ...

    @property
    def centre(self) -> Floats: ...

    def linear(self, matrix: Floats | None, shift: Floats | float, noise: Floats | None = None) -> Marginals: ...


@dataclass(frozen=True, eq=False)
class ClosedFormPredictor(Predictor):
    """Under normal errors."""

    mixture: ClosedForm

    def means(self, responses: Responses) -> Floats:
        return mean_linear_predictor(responses.design, self.mixture.centre)

    def marginals(self, responses: Responses) -> Iterator[tuple[Marginals, Marginals]]:
        design = responses.design
        for rows in chunks(design.n, len(self.mixture) + len(design.spec.names)):
            yield self._pair(design.x(rows), design.offset[rows], responses, rows)

    def at(self, x: Floats, offset: Floats, responses: Responses, rows: Integers) -> tuple[Marginals, Marginals]:
        return self._pair(x, offset, responses, rows[0])  # no column shapes the spread, so all choices are alike

    def _pair(self, x: Floats, offset: Floats, responses: Responses, rows: Rows) -> tuple[Marginals, Marginals]:
        assert isinstance(responses.outcomes, NormalOutcomes)
        noise = responses.outcomes.relative_variance(rows)
        return self.mixture.linear(x, offset), self.mixture.linear(x, offset, noise=noise)
