"""The Gaussian family on the logarithm of the response."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design import Design
from bayesformula.distributions.draws import Draws
from bayesformula.errors import Note
from bayesformula.families.advice import NO_MEAN
from bayesformula.families.base import Likelihood, Outcomes, OutcomesOf, Rows, RSquared
from bayesformula.families.gaussian.family import Gaussian
from bayesformula.families.gaussian.likelihood import NormalLikelihood
from bayesformula.families.links import LOG, Link
from bayesformula.families.support import bounded_exp, require_positive
from bayesformula.numerics.sufficient import RowChunk


@dataclass(frozen=True, repr=False)
class LogNormal(Gaussian):
    """log y = η + an error, which is N(0, σ²/weight) unless ``noise=`` says otherwise.

    Densities, predictions and means are those of y, so μ = exp(η + σ²/2). The response may be censored.

    Parameters
    ----------
    sigma : float or scale prior, optional
        A known σ of log y, or its prior. By default p(σ²) ∝ 1/σ².
    """

    @property
    def scale(self) -> Link:
        return LOG

    @property
    def ratios(self) -> str:
        return "Ratios of medians"

    def bind(self, design: Design) -> NormalLikelihood:
        return LogNormalLikelihood(_logged(design), self.sigma_prior, self.noise)

    def rows(self, design: Design) -> Iterator[RowChunk]:
        return super().rows(_logged(design))

    def options(self) -> list[str]:
        return ["family LogNormal()", *super().options()]

    def check_rows(self, design: Design) -> None:
        super().check_rows(design)
        require_positive(design, "LogNormal")


class LogNormalLikelihood(NormalLikelihood):
    """The response of its `design` is log y."""

    title = "Bayesian log-normal regression"
    linear = False

    def on(self, design: Design) -> Likelihood:
        return super().on(_logged(design))

    @property
    def log_jacobians(self) -> Floats:
        return -self.design.y

    @cached_property
    def log_jacobian(self) -> float:
        return -float(self.design.learned("sum of log responses", lambda: self.design.combined(_total, add)))

    def replicates(self) -> OutcomesOf:
        return partial(_exponentiated, super().replicates())

    def outcomes(self, new: Design, unrelated: bool) -> OutcomesOf:
        return partial(_exponentiated, super().outcomes(new, unrelated))

    def prediction_notes(self) -> list[Note]:
        return [Note(NO_MEAN)] if self.tails.heavy else []

    def facts(self) -> dict[str, str]:
        return {"Family": "LogNormal(); R-squared is of log y", **super().facts()}

    def equation(self, linear: str) -> str:
        return f"log {super().equation(linear)}"

    def cautions(self, r_squared: RSquared | None) -> list[str]:
        return [*super().cautions(r_squared), *(note.text for note in self.prediction_notes())]

    def residual_notes(self) -> list[str]:
        return ["Residuals are of the logarithm.", *super().residual_notes()]


@dataclass(frozen=True, eq=False)
class Exponentiated(Outcomes):
    """y, where log y is normal or t."""

    of_log: Outcomes

    def mean(self, draws: Draws, eta: Floats, rows: Rows) -> Floats:
        centre = self.of_log.mean(draws, eta, rows)
        if np.isfinite(self.of_log.moments(draws)):
            return np.exp(centre)
        return bounded_exp(centre + self.of_log.variance(draws, eta, rows) / 2)

    def variance(self, draws: Draws, eta: Floats, rows: Rows) -> Floats:
        if np.isfinite(self.of_log.moments(draws)):
            return np.full(eta.shape, np.inf)
        return np.asarray(np.expm1(self.of_log.variance(draws, eta, rows)) * self.mean(draws, eta, rows) ** 2)

    def quantile(self, draws: Draws, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        return bounded_exp(self.of_log.quantile(draws, eta, rows, probability))

    def simulate(self, draws: Draws, eta: Floats, rng: np.random.Generator) -> Floats:
        return bounded_exp(self.of_log.simulate(draws, eta, rng))

    def moments(self, draws: Draws) -> float:
        return 0.0 if np.isfinite(self.of_log.moments(draws)) else np.inf

    def afresh(self) -> Outcomes:
        return Exponentiated(self.of_log.afresh())


def _exponentiated(of_log: OutcomesOf, design: Design) -> Outcomes:
    return Exponentiated(of_log(design))


def _total(design: Design) -> float:
    return float(design.y.sum())


def _logged(design: Design) -> Design:
    """Return the rows with the logarithm of the response in its place."""
    spec = design.spec
    return design.with_spec(numbers={**spec.numbers, spec.response: replace(spec.left, logged=True)})
