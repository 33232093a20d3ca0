"""What every engine returns, and all that the layers above it see."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesformula.arguments import generator
from bayesformula.arrays import Booleans, Floats
from bayesformula.design import Term
from bayesformula.design.revising import enlarged
from bayesformula.distributions.draws import Draws, Joint, Marginals
from bayesformula.distributions.region import Region
from bayesformula.distributions.sampled import Empirical, Sampled, evenly
from bayesformula.errors import BayesFormulaError, Note, quoted
from bayesformula.model import Model
from bayesformula.model.rows_apart import leverage_one
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior import loo
from bayesformula.posterior.fitter import Fitter
from bayesformula.posterior.inclusion import BestModels, Inclusion
from bayesformula.posterior.predictor import Predictor, PredictorFromDraws
from bayesformula.posterior.records import draws_record
from bayesformula.posterior.settings import Purpose
from bayesformula.posterior.testing import Tests, choose_tests
from bayesformula.printing import Part
from bayesformula.priors import Prior

DEFAULT_SIZE = 4000  # of a sample


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(ABC):
    """The posterior of a `model`. An engine supplies `method`, `draws` and `evidence`; all else has a default."""

    model: Model
    fitter: Fitter

    # What an engine supplies

    @property
    @abstractmethod
    def method(self) -> str:
        """The name of what ran."""

    @property
    @abstractmethod
    def draws(self) -> Sampled:
        """Joint draws, always the same ones."""

    @property
    @abstractmethod
    def evidence(self) -> LogEstimate:
        """log p(y), with the `warnings` of whatever ran for it. Flat parts of the prior count with density 1."""

    # How it was computed, as data

    @property
    def warnings(self) -> tuple[Note, ...]:
        """What must be said as soon as the fit is made, such as that it has not converged."""
        return ()

    def cautions(self) -> list[str]:
        """What a summary must say besides."""
        return []

    @property
    def title(self) -> str:
        """The heading of a summary."""
        return self.model.likelihood.title

    def facts(self) -> dict[str, str]:
        """What the header of a summary, and a report, must show besides."""
        return {}

    def describe(self) -> list[Part]:
        """For a report: the prior of the coefficients."""
        model = self.model
        flat = model.bound.flat_names
        words = [model.prior.describe()]
        if 0 < len(flat) < len(model.spec.names):
            words.append(f"Here the prior is flat for {quoted(flat, 12)}.")
        return [Part("Coefficients β", model.prior.lines(), words)]

    def further_columns(self) -> dict[str, Floats]:
        """Of ``summary_frame``: a value for each coefficient and then for each of the `parameters`."""
        return {}

    @property
    def ran_chains(self) -> bool:
        """Whether the draws have a trace and diagnostics to show."""
        return False

    @property
    def computation(self) -> str:
        """A sentence for a report, on how a posterior without chains was found."""
        return "The posterior is summarised through random draws from it."

    def generator(self, purpose: Purpose) -> np.random.Generator:
        """For what is drawn after the fit."""
        return self.fitter.settings.generator(purpose)

    def seeded(self, seed: object) -> np.random.Generator:
        """The random numbers that the ``seed=`` of a call stands for. They are this fit's own."""
        return generator(seed, self.fitter.settings.stream)

    # The parameters

    @property
    def centre(self) -> Floats:
        """The mean of β; where tails leave it no mean, its centre of symmetry."""
        return self.draws.centre

    def cov(self) -> Floats:
        """The covariance of β."""
        return self.draws.cov()

    def linear(self, matrix: Floats | None = None, shift: Floats | float = 0.0) -> Marginals:
        """The distributions of ``matrix @ β + shift``; of β itself without a matrix."""
        return self.draws.linear(matrix, shift)

    def probes(self, population: bool = False) -> Draws | None:
        """Where functions of the parameters go by their gradients, these are the points at which to evaluate them.

        The first is the centre. None means that they go by the `draws`. An average may be that of a `population`.
        """
        return None

    def tangent(self, values: Floats, deviations: sparse.csr_array | None = None) -> Joint:
        """This is the distribution of m functions that have these `values` at the `probes`.

        For averages of a population, `deviations` of shape (n, m) say what each fitted row adds to their errors.
        """
        raise NotImplementedError

    def at_levels(self, x: Floats, offset: Floats, shares: sparse.csr_array) -> Marginals:
        """The distributions of ``x @ β + offset + shares @ α``, for the absorbed effects α."""
        self.require_levels(shares)
        draws = self.draws.joint
        values = draws.coefficients @ x.T + offset + (shares @ draws.effects[-1][..., 0].T).T
        return Empirical(values, self.draws.chains)

    def require_levels(self, shares: sparse.csr_array) -> None:
        """Refuse if it does not determine those sums of the absorbed effects."""
        return

    def parameters(self) -> dict[str, Marginals]:
        """The reported scalars other than β, such as ``sigma``."""
        return self.draws.parameters()

    @property
    def effects(self) -> tuple[Floats, ...]:
        """The draws of each group term's effects, shape (S, levels, q)."""
        return self.draws.joint.effects if self.model.spec.groups else ()

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        """Joint draws with their effects, in no particular order."""
        return self.draws.draw(size, rng)

    def sample(self, size: int | None, rng: np.random.Generator) -> Draws:
        """Joint draws that need have no effects; by default all that there are, one chain after another."""
        trace = self.draws.trace
        return trace if size is None else trace.take(evenly(len(trace), size, rng))

    def log_odds(self, region: Region) -> LogEstimate:
        """Of β lying in a region, from the share of draws inside, which may be none or all."""
        return self.draws.log_odds(region)

    @property
    def inclusion(self) -> Inclusion | None:
        """Where the prior can leave terms out."""
        return None

    def best_models(self, top: int) -> BestModels | None:
        """Where it is an average over models."""
        return None

    @property
    def has_one_prior(self) -> bool:
        """Whether ``model.bound`` is the prior that it came from."""
        return True

    def as_prior(self) -> Prior:
        """The posterior as the prior of another study."""
        raise BayesFormulaError(
            f"as_prior() needs an exact fit: a posterior by {self.method} is in no family of priors. "
            "Use update(rows), which adds rows to any fit."
        )

    # The rows

    @property
    def parts(self) -> tuple["Posterior", ...]:
        """Those of which it is the equal mixture, each with rows of its own. What reads the rows goes through them."""
        return (self,)

    @property
    def stacked(self) -> Model:
        """The model with the rows of all `parts`, for what is typical of the predictors."""
        return self.model

    def predictor(self) -> Predictor:
        """What predicts any rows. It holds none of the fitted ones, so it can be sent to each partition."""
        return PredictorFromDraws.of(self.draws, self.generator(Purpose.PREDICTION))

    def require_likelihood(self, what: str) -> None:
        """Refuse `what` if the rows have no joint distribution."""
        return

    def left_out(self) -> loo.LeftOut:
        """Each row's log density given all the others."""
        return loo.by_importance_sampling(self)

    def within(self) -> loo.Within:
        """Each row's log density under the whole posterior."""
        return loo.within(self)

    def outlyingness(self) -> Floats:
        """Each row's left-out residual as a standard normal score, or 0 if it has none; rough from draws."""
        return loo.normal_scores(self)

    def leverage(self) -> Floats | None:
        """How much each row's fitted value follows its own response, where that is known."""
        return None

    def leverage_one(self) -> Booleans:
        """The rows without which the posterior would be improper."""
        return leverage_one(self.model)

    @cached_property
    def shown(self) -> "Posterior":
        """For checks and plots: itself, or beside a sample of a Dask frame's rows, or the copies that weights count."""
        if self.model.design.in_memory and self.model.likelihood.copies is None:
            return self
        return replace(self, model=self.model.excerpt())

    # In a file

    def record(self) -> dict[str, Any]:
        """The distribution in one of the format's forms, which hold nothing that belongs to an engine."""
        return draws_record(self)

    @property
    def evidence_seconds(self) -> float:
        """About how long the `evidence` takes."""
        return self.fitter.cost(self.model).seconds

    @property
    def findings(self) -> Mapping[str, Any]:
        """What a summary would read from the rows, where a file has kept it; by the names in `storage.fits`."""
        return {}

    # Related models

    @property
    def untestable(self) -> str | None:
        """Why it has no `tests` and no `evidence`, with the remedy; None if it has them."""
        return None

    def tests(self, prior: Prior | None = None) -> Tests:
        """Against sub-models: under `prior`, or by default under the one that the fit's own prior names."""
        if self.untestable:
            raise BayesFormulaError(self.untestable)
        return self._default_tests if prior is None else choose_tests(self, prior)

    def evidence_without(self, columns: list[int]) -> LogEstimate | None:
        """Of the sub-model that lacks some columns, where that follows from this fit; else None."""
        return None

    def enlarged(self, smooths: Sequence[Term]) -> "Posterior":
        """With twice the basis for some smooths."""
        return self.fitter.fit(self.model.recoded(enlarged(self.model.design, smooths)))

    def updated(self, rows: object, weights: object) -> "Posterior":
        """With more rows."""
        model = self.model.extended(rows, weights)
        return self.fitter.own(model).fit(model)

    @cached_property
    def _default_tests(self) -> Tests:
        return choose_tests(self, self.model.given_prior.for_tests())
