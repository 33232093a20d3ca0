"""The engine for normal errors with at most one unknown scale, whose posterior is a normal or t mixture.

Given β and σ, the effects of absorbed factors are N(fit of y − Xβ on D, σ²(DᵀWD)⁻). So a sum of them is linear in β,
plus an independent error that is a multiple of σ, just as a new observation's is.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesformula import priors
from bayesformula.arrays import Floats
from bayesformula.distributions.draws import Draws, Marginals
from bayesformula.distributions.mixture import Mixture, mixture_record
from bayesformula.distributions.region import Region, log_odds, mixture_mass
from bayesformula.distributions.sampled import Sampled
from bayesformula.engines.base import Engine, normal_likelihood
from bayesformula.engines.conflict import conflicts
from bayesformula.engines.conjugate import loo
from bayesformula.engines.conjugate.prediction import (
    AbsorbedPredictor,
    ClosedForm,
    ClosedFormPredictor,
    on_own_scale,
)
from bayesformula.families.gaussian.likelihood import NormalLikelihood
from bayesformula.families.links import Link
from bayesformula.model import Model
from bayesformula.model.absorbed import WithinStatistics
from bayesformula.model.refusals import refusing_improper
from bayesformula.normal.solution import Solution, Spectrum, factorisation_seconds, unknown_scalars
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior import Cost, Fitter, Posterior
from bayesformula.posterior.base import DEFAULT_SIZE
from bayesformula.posterior.loo import LeftOut, Within
from bayesformula.posterior.predictor import Predictor
from bayesformula.posterior.settings import Purpose

CHAINS = 4  # into which independent draws are split, for libraries that expect some

_MOST_CELLS = 50_000_000  # draws by rows, over which the draws that have effects are thinned
_FEWEST_DRAWS = 25  # of each chain


class ConjugateEngine(Engine):
    """This engine uses exact algebra, with quadrature over one unknown scalar if there is one."""

    methods = ("exact", "quadrature")

    def takes(self, model: Model) -> bool:
        """Beside absorbed factors it works on the rows less their fit on those."""
        return model.sampling is None

    def applies(self, model: Model) -> str | None:
        scalars = unknown_scalars(model.bound) if model.normal else np.inf
        return self.methods[int(scalars)] if scalars < len(self.methods) else None

    def fit(self, model: Model, fitter: Fitter) -> Posterior:
        solution = Solution(Spectrum.of(model.regressors.data, model.bound))
        kind = AbsorbedPosterior if model.absorbed else ConjugatePosterior
        return kind(model, fitter, solution, solution.log_evidence)

    def cost(self, model: Model, fitter: Fitter) -> Cost:
        n = model.design.n
        p = len(model.spec.names)
        seconds = factorisation_seconds(p)
        if isinstance(model.likelihood, NormalLikelihood) and model.likelihood.correlated:
            seconds += 2e-11 * n**3 + 1e-10 * n**2 * p  # to factor the covariance and whiten the columns
        return Cost(seconds, False)


class ClosedFormPosterior(Posterior):
    """A posterior that takes all it says of the parameters from a `mixture`. Only its draws depend on a seed."""

    @property
    @abstractmethod
    def mixture(self) -> ClosedForm:
        """This is the distribution of β and σ. It holds none of the rows."""

    @cached_property
    def draws(self) -> Sampled:
        return Sampled(self.sample(None, self.settings.generator()), CHAINS)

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

    def predictor(self, link: Link | None = None) -> Predictor:
        return on_own_scale(self, ClosedFormPredictor(self.mixture), link)


@dataclass(frozen=True, eq=False, repr=False)
class ConjugatePosterior(ClosedFormPosterior):
    """The posterior of one model, with its evidence and LOO in closed form too."""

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


@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedPosterior(ConjugatePosterior):
    """The absorbed effects are drawn only for what needs them."""

    @property
    def _absorbed(self) -> WithinStatistics:
        assert self.model.absorbed is not None
        return self.model.absorbed

    @cached_property
    def draws(self) -> Sampled:
        return Sampled(self.sample(None, self.fitter.settings.generator()), CHAINS, self._joint)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        return self._with_effects(self.mixture.draw(size, rng), rng)

    def cautions(self) -> list[str]:
        said = super().cautions()
        if not self._absorbed.projection.rank_is_exact:
            said.append(
                "The rank of three or more absorbed factors this large is counted pair by pair. It may be too high, "
                "which would make the intervals a little too wide."
            )
        return said

    def at_levels(self, x: Floats, offset: Floats, shares: sparse.csr_array) -> Marginals:
        self.require_levels(shares)
        variances = self._absorbed.projection.variances(shares)
        return self.mixture.linear(*self._absorbed.with_levels(x, offset, shares), variances)

    def predictor(self, link: Link | None = None) -> Predictor:
        return on_own_scale(self, AbsorbedPredictor(self.mixture, self._absorbed), link)

    def leverage(self) -> Floats | None:
        of_slopes = super().leverage()
        return None if of_slopes is None else of_slopes + self._absorbed.projection.leverages

    def _joint(self) -> Draws:
        draws = thinned_for_effects(self.model, self.draws)
        return self._with_effects(draws, self.generator(Purpose.EFFECTS))

    def _with_effects(self, draws: Draws, rng: np.random.Generator) -> Draws:
        effects = self._absorbed.projection.errors(len(draws), rng)
        effects *= draws.sigma[:, None]
        effects += self._absorbed.effects(draws.coefficients)
        return replace(draws, effects=(effects[..., None],))


def thinned_for_effects(model: Model, draws: Sampled) -> Draws:
    """Keep as many independent draws as can each be given the absorbed effects."""
    length = max(_MOST_CELLS // (model.design.n * draws.chains), _FEWEST_DRAWS)
    return draws.trace.take(slice(length * draws.chains))
