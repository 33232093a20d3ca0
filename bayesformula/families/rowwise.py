"""The base of families whose rows are independent given η.

An author writes a `Distribution`, and a `RowwiseFamily` that names it. The rest follows from those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers, placed
from bayesformula.blocks.base import Block, ScalePrior
from bayesformula.design import Design
from bayesformula.distributions.draws import Draws
from bayesformula.families.base import Failure, Family, Likelihood, Outcomes, OutcomesOf, Rows
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics
from bayesformula.printing import Part
from bayesformula.priors import Prior, Reference
from bayesformula.priors.base import Regressors

#: The name of a distribution's own θ in ``draws.thetas``.
OWN = "family"

_STEP = 1e-5  # of a central difference, which then keeps about ten digits
_FURTHEST = 1e-15  # a probability nearer to 0 or 1 is lost in round-off; its normal score is 8


@dataclass(frozen=True, eq=False, repr=False)
class Distribution(ABC):
    """Of the response in each row of a design. Subclasses are frozen dataclasses.

    What is learned from the fitted rows, such as the categories, is a field. What has a value per row is a cached
    property, as the design may be a Dask frame or new rows with no response.

    `theta` holds the unconstrained values of `block`, shape (S, size). `eta` has shape (S, rows), as results do.
    """

    design: Design

    #: Whether the response is a whole number, so that densities are probabilities.
    discrete = False
    #: Whether the mean is η itself.
    linear = False

    def on(self, design: Design) -> Self:
        """The same distribution for other rows."""
        return replace(self, design=design)

    # Its parameters

    @property
    def block(self) -> Block:
        """Its own unknowns with their prior, which may be flat; `Block.start` is where the search for the mode begins.

        If the family's `sigma_prior` is not a known value, θ begins with log σ, and the block's prior includes σ's.
        """
        return Block()

    @property
    def improper_parts(self) -> frozenset[str]:
        """The names of those with no proper prior, apart from a σ that is the family's `sigma_prior`."""
        return frozenset()

    @property
    def location(self) -> Floats:
        """The change in θ that undoes a rise of 1 in every η, where θ takes an intercept's place; else zeros."""
        return np.zeros(self.block.size)

    @property
    def typical_sd(self) -> float:
        """A wide sd on the scale of η, which sets the default prior of group sds."""
        return 2.5

    @property
    def per_spread(self) -> Callable[[], float] | None:
        """Where θ begins with the log of a spread that is not σ, this times it is about the sd of an error in η.

        Tests then measure effects in that unit.
        """
        return None

    # The observed rows

    @property
    def observed(self) -> Floats:
        """The response, in the units of `cdf` and `quantile`."""
        return self.design.y

    @property
    def copies(self) -> Floats:
        """How many times each row's density counts."""
        return self.design.weights

    @property
    def counts(self) -> Floats:
        """How many rows each stands for in a prior: its copies, times its trials if it has any."""
        return self.copies

    @property
    def ranks(self) -> int:
        """How many outcomes there are, if they follow each other along η as ordered categories do; else 0."""
        return 0

    def outcome_ranks(self) -> tuple[Integers, Integers]:
        """Where there are `ranks`: the lowest and the highest that each row holds, from 0 up."""
        raise NotImplementedError

    @abstractmethod
    def rough_eta(self) -> Floats:
        """A finite η that about fits each row, such as log(y + 1/2). The search for the mode starts from these."""

    @abstractmethod
    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        """Of one copy of each row as observed, with all constants; for a censored row, the log of its probability."""

    @abstractmethod
    def score(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        """∂ log density/∂η. This and `log_density` take most of a fit's time."""

    def log_likelihood(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        """The sum over the rows and their copies, shape (S,). Override it only if the sum has a quicker form."""
        return self.log_density(theta, eta, rows) @ self.copies[rows]

    def curvature(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        """−∂² log density/∂η², which may be negative. By default from differences of the `score`."""
        step = _STEP * self.typical_sd
        return (self.score(theta, eta - step, rows) - self.score(theta, eta + step, rows)) / (2 * step)

    def theta_scores(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        """∂ log density/∂θ, shape (S, rows, size). By default from differences, at two densities for each entry."""
        scores = np.empty((*eta.shape, theta.shape[1]))
        for j, step in enumerate(_STEP * np.eye(theta.shape[1])):
            scores[..., j] = self.log_density(theta + step, eta, rows) - self.log_density(theta - step, eta, rows)
        return scores / (2 * _STEP)

    def cdf_bounds(self, theta: Floats, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """The cdf just below what was observed, and at it. A censored row spans all that it might have been."""
        upper = self.cdf(theta, eta, rows, self.observed[rows])
        if not self.discrete:
            return upper, upper
        return self.cdf(theta, eta, rows, self.observed[rows] - 1), upper

    # Any rows

    @abstractmethod
    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        """μ."""

    @abstractmethod
    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        """Of the response; inf where it has none."""

    @abstractmethod
    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        """P(response ≤ value), also for a value below the support."""

    @abstractmethod
    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        """The inverse of `cdf`, at probabilities that broadcast to (S, rows)."""

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        """A response for all the rows. By default from `quantile`."""
        return self.quantile(theta, eta, slice(None), rng.random(eta.shape))


class RowwiseFamily(Family):
    """A family that is no more than its `Distribution`."""

    @abstractmethod
    def distribution(self, design: Design) -> Distribution:
        """On the fitted rows, or on one partition of them."""

    @property
    def default_prior(self) -> Prior:
        return Reference()

    def bind(self, design: Design) -> "RowwiseLikelihood":
        return RowwiseLikelihood(design, self.distribution(design), self.sigma_prior, str(self))

    def rows(self, design: Design) -> Iterator[RowChunk]:
        distribution = self.distribution(design)
        rough = distribution.rough_eta()
        counts = distribution.counts
        for rows, (x, _, offset, _) in placed(design.chunks()):
            yield x, rough[rows] - offset, counts[rows]


@dataclass(frozen=True, eq=False, repr=False)
class RowwiseLikelihood(Likelihood):
    """A `Distribution` on the fitted rows. A family with more to say in words or checks binds to a subclass."""

    distribution: Distribution
    sigma: ScalePrior  # that priors speak of
    name: str

    @property
    def blocks(self) -> Mapping[str, Block]:
        return {OWN: self.distribution.block}

    @property
    def improper_parts(self) -> frozenset[str]:
        return self.distribution.improper_parts

    @property
    def typical_sd(self) -> float:
        return self.distribution.typical_sd

    def regressors(self, statistics: SufficientStatistics) -> Regressors:
        """With n the total count, so that aggregated and expanded rows give one prior."""
        total = float(statistics.root[0, 0] ** 2)
        n = round(total) if np.isclose(total, round(total), rtol=1e-12, atol=0) else total
        data = replace(statistics, n=n, log_det=0.0)  # type: ignore[arg-type]
        return Regressors(self.design, data, self.sigma, normal_errors=False, per_spread=self.distribution.per_spread)

    def spread(self, draws: Draws) -> Floats:
        return np.exp(draws.thetas[OWN][:, 0]) if self.distribution.per_spread else super().spread(draws)

    def log_densities(self, draws: Draws, eta: Floats, rng: np.random.Generator) -> Floats:
        return self.distribution.copies * self.distribution.log_density(draws.thetas[OWN], eta, slice(None))

    def residuals(self, draws: Draws, eta: Floats, rng: np.random.Generator) -> Floats:
        """Randomised where the response is discrete or censored (Dunn and Smyth, 1996)."""
        lower, upper = self.distribution.cdf_bounds(draws.thetas[OWN], eta, slice(None))
        uniform = lower + (upper - lower) * rng.random(eta.shape)
        return np.asarray(special.ndtri(np.clip(uniform, _FURTHEST, 1 - _FURTHEST)))

    def precisions(self, typical: Draws) -> Floats:
        return self.distribution.copies

    def replicates(self) -> OutcomesOf:
        return partial(_on_rows, self.distribution.on(self.design.emptied()))

    def outcomes(self, new: Design, unrelated: bool) -> OutcomesOf:
        return self.replicates()

    def facts(self) -> dict[str, str]:
        return {"Family": self.name}

    def describe(self) -> list[Part]:
        return [Part("Response", [self.name], ["The rows are independent given the linear predictor η."])]

    def advice(self, failures: Mapping[str, Failure]) -> dict[str, str]:
        return dict.fromkeys(failures, f"The data are unlike what {self.name} predicts. Try other terms or families.")


@dataclass(frozen=True, eq=False)
class RowwiseOutcomes(Outcomes):
    """A `Distribution` on rows to be predicted."""

    distribution: Distribution

    @property
    def linear(self) -> bool:  # type: ignore[override]
        return self.distribution.linear

    @property
    def discrete(self) -> bool:
        return self.distribution.discrete

    def mean(self, draws: Draws, eta: Floats, rows: Rows) -> Floats:
        return self.distribution.mean(draws.thetas[OWN], eta, rows)

    def variance(self, draws: Draws, eta: Floats, rows: Rows) -> Floats:
        return self.distribution.variance(draws.thetas[OWN], eta, rows)

    def quantile(self, draws: Draws, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        return self.distribution.quantile(draws.thetas[OWN], eta, rows, probability)

    def simulate(self, draws: Draws, eta: Floats, rng: np.random.Generator) -> Floats:
        return self.distribution.simulate(draws.thetas[OWN], eta, rng)


def _on_rows(distribution: Distribution, design: Design) -> Outcomes:
    return RowwiseOutcomes(distribution.on(design))
