"""What a family is: the distribution of the response given its linear predictors η.

A `Family` is what the user names. Bound to the fitted rows it is a `Likelihood`, which scores them, and for any rows it
gives `Outcomes`, which predict them. S counts draws, and `draws` bring the family's own parameters. `eta` has shape
(S, rows), or (K, S, rows) where the main predictor has `further` ones behind it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import ClassVar, Literal, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import pandas as pd

from bayesformula.arguments import refuse_foreign
from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.base import Block, Known, ScalePrior
from bayesformula.design import Design, Spec
from bayesformula.design.weights import Trials, Weighing
from bayesformula.distributions.draws import Draws
from bayesformula.errors import BayesFormulaError, Note
from bayesformula.families.links import IDENTITY, Link
from bayesformula.families.support import require_form
from bayesformula.linear_predictor import LinearPredictor, shifted
from bayesformula.noise.base import Noise, Series
from bayesformula.noise.sampling import Sampling
from bayesformula.numerics.sufficient import RowChunk, SufficientStatistics
from bayesformula.printing import Described, Part
from bayesformula.priors.base import Prior, Regressors, Sigma

Rows: TypeAlias = slice | Integers

#: How replicates of the response are best shown beside the data.
Picture: TypeAlias = Literal["density", "calibration", "rootogram", "categories", "survival"]

#: The key in ``draws.thetas`` under which a fit without its rows keeps its `Likelihood.last_errors`.
LAST_ERRORS = "last errors"

#: The place of a `Failure` that lies in no predictor.
FITTED = "the fitted values"

#: The predictive checks of uneven spread.
OF_SPREAD = ("heteroscedasticity", "level_spread", "predictor_spread")

_STEP = 1e-3  # of a second difference in η, in units of σ for the main predictor


class Failure(NamedTuple):
    """How a predictive check fails."""

    too_high: bool
    place: str  # the predictor, factor or lag where its statistic is highest


class RSquared(NamedTuple):
    """Shares of variance explained."""

    total: float
    fixed: float  # by the fixed terms alone


class Counting(NamedTuple):
    """What makes one row count for more than another in an average."""

    name: str  # such as "trials"
    of: Callable[[Design], Floats]  # for the fitted rows or a partition of them, so it must pickle
    source: str | Trials | None  # where other rows may hold theirs


class Reading(NamedTuple):
    """What predictions and averages are of: the response, or a part of its model that ``part=`` names."""

    name: str  # with {} for the response
    link: Link  # whose range holds its mean
    varies: bool = False  # whether it has a distribution given the parameters, and so a predictive interval
    observed: Callable[[Floats], Floats] | None = None  # takes responses to its values, or to NaN where they have none


class Dispersing(Protocol):
    """What checks and reports ask of a family whose dispersion may follow a formula."""

    def dispersion_in_words(self) -> str:
        """Describe the dispersion's formula and priors."""

    def if_uneven(self, spec: Spec, failures: Mapping[str, Failure]) -> str:
        """Say what to try where some checks of the spread fail."""


class Outcomes(ABC):
    """The distribution of the response in the rows of one design. Results broadcast to (S, rows)."""

    #: Whether the mean is the main η itself, so that its posterior follows from the coefficients' alone.
    linear = False
    #: Whether E[y] and E[y²] are each a function of the last predictor times one of the others.
    separable = False
    #: The names of the linear predictors that it takes after the main one.
    further: tuple[str, ...] = ()
    #: Those among them in which μ takes an unseen level's effect as zero, and does not average over it.
    unaveraged: tuple[str, ...] = ()

    @property
    def discrete(self) -> bool:
        """Whether a quantile must be one of the values drawn, and not lie between two."""
        return False

    def step(self, rows: Rows) -> Floats | float:
        """Return the gap between the values of a `discrete` response."""
        return 1.0

    @abstractmethod
    def mean(self, draws: Draws, eta: Floats, rows: Rows) -> Floats:
        """Return μ."""

    @abstractmethod
    def variance(self, draws: Draws, eta: Floats, rows: Rows) -> Floats:
        """Return that of each row by itself, or inf where it has none."""

    @abstractmethod
    def quantile(self, draws: Draws, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        """Return that of each row by itself, at one probability for each draw, shape (S, 1)."""

    @abstractmethod
    def simulate(self, draws: Draws, eta: Floats, rng: np.random.Generator) -> Floats:
        """Joint draws of all the rows."""

    def moments(self, draws: Draws) -> float:
        """The order below which the response may have moments."""
        return np.inf

    def mean_over(self, eta: Floats, shifts: Floats) -> Floats | None:
        """Return μ averaged over M `shifts` of the predictors, shape (S, M, K), if that has a quick form."""
        return None

    def afresh(self) -> "Outcomes":
        """The same rows as if no fitted row had been observed."""
        return self

    def of_category(self, position: int) -> "Outcomes":
        """Whether the response is one of the likelihood's `categories`, so that the mean is its probability."""
        raise NotImplementedError

    def of_part(self, name: str) -> "Outcomes":
        """Return those of one of the family's `readings`."""
        raise NotImplementedError


#: It is sent to each partition of a Dask frame, so it must pickle and should hold no fitted row.
OutcomesOf: TypeAlias = Callable[[Design], Outcomes]


@dataclass(frozen=True, eq=False, repr=False)
class Scoring(ABC):
    """The first part of a likelihood is the density of the fitted rows, which priors and engines need."""

    design: Design

    #: Whether the response has probabilities, which do not compare with densities.
    discrete = False
    #: Whether a zero has a probability, though all other responses have densities.
    mass_at_zero = False
    #: Whether it has a σ that is the unit of priors such as ``Ridge``.
    has_sigma = False

    @property
    def further(self) -> tuple[str, ...]:
        """The names of the linear predictors that it takes after the main one, and whose coefficients are in β."""
        return ()

    @property
    def work(self) -> int:
        """How many rows of a plain regression take as long to evaluate."""
        return self.design.n

    def require_proper(self, flat_intercept: bool) -> None:  # noqa: B027
        """Refuse a response that leaves the intercept, or a parameter of the family, without bound."""

    @property
    def blocks(self) -> Mapping[str, Block]:
        """The family's own unknowns, by their name in ``draws.thetas``. Under normal errors σ is not among them."""
        return {}

    @property
    def improper_parts(self) -> frozenset[str]:
        """The names of the unknowns that have no proper prior."""
        return frozenset()

    def draw_blocks(self, sigma: Floats, rng: np.random.Generator) -> tuple[dict[str, Floats], Floats]:
        """Draw the θ of its `blocks` from their prior for some draws of σ, and return the σ that goes with them."""
        thetas = {}
        for name, block in self.blocks.items():
            thetas[name], sigma = block.draw_joint_prior(sigma, rng)
        return thetas, sigma

    @property
    def normal(self) -> bool:
        """Whether the errors are normal, with a covariance that is known but for σ."""
        return False

    @property
    def correlated(self) -> bool:
        """Whether the rows depend on each other even given η."""
        return False

    @property
    @abstractmethod
    def typical_sd(self) -> float:
        """A wide sd on the scale of the main η, which sets the default prior of its group sds."""

    @abstractmethod
    def regressors(self, statistics: SufficientStatistics) -> Regressors:
        """Return what a prior may know, from the statistics of `Family.rows`."""

    def spread(self, draws: Draws) -> Floats:
        """Return the unit of the priors that are `dispersed`, in each draw: see `Regressors.per_spread`."""
        return np.ones(len(draws))

    @abstractmethod
    def log_densities(self, draws: Draws, eta: Floats, rng: np.random.Generator) -> Floats:
        """Return log p(yᵢ | the other rows, a draw), shape (S, n). Under a conditional family, sum it by set."""

    @property
    def log_jacobians(self) -> Floats | float:
        """Where it scores a transform of y, this is what each row's log density needs added to be that of y.

        Engines leave it out of their `evidence`, `left_out` and `within`, as `log_densities` does.
        """
        return 0.0

    @property
    def log_jacobian(self) -> float:
        """The sum of `log_jacobians`."""
        return 0.0

    @property
    def copies(self) -> Floats | None:
        """How many equal rows each stands for, where weights count them; None if each stands for itself."""
        return None

    def precisions(self, typical: Draws) -> Floats:
        """Return how much each row counts in a least-squares summary, at one draw."""
        return self.design.weights

    def slope_and_curvature(self, typical: Draws, eta: Floats, position: int = 0) -> tuple[Floats, Floats]:
        """Return ∂/∂η and −∂²/∂η² of each row's log density at one draw, for the predictor at some position."""
        step = _STEP * (1.0 if position else typical.unit[0])
        below, at, above = (
            self.log_densities(typical, shifted(eta, position, side * step), np.random.default_rng(0))[0]
            for side in (-1, 0, 1)
        )
        return (above - below) / (2 * step), (2 * at - below - above) / step**2

    def information(self, typical: Draws, eta: Floats, values: Floats, position: int = 0) -> tuple[Floats, Floats]:
        """Return V and w for which ``V·diag(w)·Vᵀ = values·H·valuesᵀ``, H being the information about one predictor.

        By default the rows are independent, so that H is diagonal.
        """
        return values, self.slope_and_curvature(typical, eta, position)[1]


class Predicting(ABC):
    """The second part of a likelihood gives the distribution of the response in any rows."""

    #: Whether the response is the main η plus an error.
    linear = False
    #: Whether μ is a probability, or there is one for each category.
    of_probabilities = False

    @abstractmethod
    def replicates(self) -> OutcomesOf:
        """Return the outcomes of the fitted rows over again."""

    @abstractmethod
    def outcomes(self, new: Design, unrelated: bool) -> OutcomesOf:
        """Return those of `new` rows and their partitions. `unrelated` rows continue no series, and form none."""

    @property
    def categories(self) -> pd.Index | None:
        """Where there is no single μ, these each have a probability: see `Outcomes.of_category`."""
        return None

    def latent_origin(self, draws: Draws) -> Floats:
        """Return the zero of η's scale in each draw, which moves where parameters take the intercept's place."""
        return np.zeros(len(draws))

    def coded(self, values: Floats) -> Floats:
        """Return some responses in the codes that the user's data have."""
        return values

    @property
    def trials(self) -> Floats | None:
        """Each fitted row's trials, where the response is a share of them."""
        return None

    @property
    def mean_only(self) -> str | None:
        """Where it models only the mean of the response, this says why. New responses are then not predicted."""
        return None

    def prediction_notes(self) -> list[Note]:
        """Return what must be said with every prediction."""
        return []

    def last_errors(self, draws: Draws) -> Floats | None:
        """Return the errors of the rows that a forecast continues, each over its own sd; shape (S, rows)."""
        return None


class Reporting(ABC):
    """The third part of a likelihood is what summaries, checks and reports say about it."""

    #: The heading of a summary.
    title = "Bayesian regression"
    #: Whether the response counts events, so that its dispersion and zeros can be checked.
    counts = False
    picture: ClassVar[Picture] = "density"

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """Return its lines in the header of a summary."""

    @abstractmethod
    def describe(self) -> list[Part]:
        """Return the distribution of the response and the priors of its parameters, for a report."""

    def equation(self, linear: str) -> str:
        """Return the model in symbols, given the terms of η."""
        return f"η = {linear}"

    def cautions(self, r_squared: RSquared | None) -> list[str]:
        """Return what a summary must say about results under this family."""
        return []

    def r_squared(self, regressors: Regressors, centre: Floats, effects: Sequence[Floats]) -> RSquared | None:
        """Return it at the posterior mean, or None where the family has no such measure."""
        return None

    def residual_variance(self, draws: Draws) -> Floats | None:
        """Return it on the scale of η, shape (S,), or None unless all rows have the same and are independent."""
        return None

    def row_weights(self, draws: Draws, eta: Floats) -> Floats:
        """Return each row's latent precision given a draw, shape (S, n)."""
        raise BayesFormulaError("row_weights are learned only under heavy tails. Fit with noise=noise.StudentT().")

    @abstractmethod
    def residuals(self, draws: Draws, eta: Floats, rng: np.random.Generator) -> Floats:
        """Return quantile residuals, which are independent standard normals if the model holds; shape (S, n)."""

    def residual_notes(self) -> list[str]:
        """Return what a plot of the `residuals` must say about them."""
        return []

    @property
    def sequence(self) -> Rows:
        """The rows in their natural order, which is that of time where the family knows of one."""
        return slice(None)

    @property
    def series(self) -> Series:
        """The columns behind the `sequence`."""
        return Series()

    @abstractmethod
    def advice(self, failures: Mapping[str, Failure]) -> dict[str, str]:
        """Say what each check that fails means, and what to try."""


@dataclass(frozen=True, eq=False, repr=False)
class Likelihood(Scoring, Predicting, Reporting):
    """A family on the fitted rows. On a Dask frame, only what needs a value per row may read them."""

    def on(self, design: Design) -> "Likelihood":
        """Return it on some of the fitted rows, with parameters that keep their meaning."""
        return replace(self, design=design)

    def remember(self) -> None:
        """Ask `Design.learned` for all that it needs in a fit that is stored without its rows."""
        _ = self.blocks, self.log_jacobian, self.facts(), self.outcomes(self.design.emptied(), unrelated=False)


class Family(Described, ABC):
    """The distribution of the response given the linear predictor. Subclasses are frozen dataclasses."""

    #: Whether its own parameters take the place of an intercept.
    implies_intercept = False
    #: Whether its likelihood is conditional on the sets of an absorbed factor, whose effects then have no posterior.
    conditional = False
    #: What its ``weights=`` mean. Precisions say nothing of how many observations a row stands for.
    weighing: ClassVar[Weighing] = "copies"
    #: The models of its errors, if it has errors: see `with_noise`.
    noise: tuple[Noise, ...] = ()
    #: A family that has no likelihood is fitted by a sandwich, under this design unless ``noise=`` names another.
    sampling: ClassVar[Sampling | None] = None

    def __new__(cls, *_: object, **options: object) -> Self:
        refuse_foreign(cls.__name__, options.keys() - getattr(cls, "__dataclass_fields__", options))
        return super().__new__(cls)

    @property
    def estimand(self) -> str:
        """What μ is of the response, in words."""
        return "mean"

    def sandwich_name(self, sampling: Sampling | None) -> str:
        """Return the argument that called for a sandwich under this design, for a message."""
        return str(self) if self.sampling else f"noise.{sampling}"

    @property
    def stated(self) -> "Family":
        """The family as the user named it, before `for_response`."""
        return self

    def for_prior(self, prior: Prior) -> "Family":
        """Return itself, or the variant in which a parameter of its own gives way to a row that the prior names."""
        return self

    def for_response(self, design: Design) -> "Family":
        """Return itself, or the variant that this form of response needs."""
        return self

    def laid_out(self, design: Design) -> Design:
        """Return the design with those of its predictors that repeat the main formula."""
        repeated = [name for name, text in self.formulas.items() if text is None and name not in design.spec.further]
        return replace(design, spec=design.spec.repeated(repeated)) if repeated else design

    def uninformative(self, design: Design) -> Booleans | None:
        """Mark the rows that absorbed effects fit exactly, and which so say nothing about the coefficients.

        They are left out before the fit, until it marks no more. None means that no row can be of that kind.
        """
        return None

    def informing(self, design: Design, predictor: str = "") -> Design:
        """Return the rows whose density depends on a predictor. Its default priors are learned from those alone."""
        return design

    @property
    def link_function(self) -> Link:
        """The link, which gives the scale of η. Its inverse is what ``back_transform`` applies."""
        return IDENTITY

    @property
    def ratios(self) -> str | None:
        """What the exponentials of the coefficients are, such as odds ratios; None if they mean nothing."""
        return None

    @property
    def main_part(self) -> str:
        """Words to follow a quantity, such as " above zero", where the main η describes only a part of the model."""
        return ""

    @property
    def readings(self) -> dict[str, Reading]:
        """The parts of the model that can be predicted and averaged alone, by the name that ``part=`` takes."""
        return {}

    @abstractmethod
    def bind(self, design: Design) -> Likelihood:
        """The family on the fitted rows."""

    @abstractmethod
    def rows(self, design: Design) -> Iterator[RowChunk]:
        """Chunks of X, of a response on the scale of Xβ, and of the weights, for the sufficient statistics."""

    @property
    @abstractmethod
    def default_prior(self) -> Prior:
        """The default prior of the main formula's coefficients."""

    @property
    def sigma_prior(self) -> ScalePrior:
        """The prior of σ, which is the unit of priors such as ``Ridge``. That unit is 1 where the family has no σ."""
        return Known(1.0)

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads as they are."""
        return ()

    @property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        """The linear predictors that it takes after the main formula's."""
        return ()

    @property
    def dispersed(self) -> Dispersing | None:
        """The family that takes a formula for the dispersion, which is itself or one that it wraps; else None."""
        return None

    @property
    def formulas(self) -> dict[str, str | None]:
        """The further formulas whose columns it reads, by name."""
        return {one.name: one.formula for one in self.predictors}

    def counting(self, design: Design) -> Counting | None:
        """How rows count in an average: by their trials, and by weights that are copies. None if equally."""
        if self.weighing == "precisions":
            return None
        if design.spec.trials is not None:
            return Counting("trials", attrgetter("weights"), design.spec.trials)
        return Counting("weights", attrgetter("weights"), design.spec.weights_column) if design.weighted else None

    def cautions(self) -> list[str]:
        """What a summary must say about the choice of this family."""
        return []

    def options(self) -> list[str]:
        """How it differs from the default family, in phrases."""
        return [f"family {self}"]

    def with_sigma(self, sigma: Sigma) -> "Family":
        """Return it with the prior on σ that a prior's ``sigma=`` names."""
        raise BayesFormulaError(f"The prior has sigma={sigma}, but {self} takes none. Leave sigma out.")

    def stacked(self, design: Design) -> "Family":
        """Return it in the form that has all its predictors' coefficients in β, as their priors and tests need."""
        return self

    def with_noise(self, noise: Sequence[Noise]) -> "Family":
        """Return it with the noise models of ``noise=``."""
        raise BayesFormulaError(f"noise={noise[0]} describes normal errors, which {self} does not have. Leave it out.")

    def check(self, design: Design) -> None:
        """Refuse rows that it cannot describe, and warn if it is probably not what the user meant."""

    def check_rows(self, design: Design) -> None:
        """Refuse a response outside its support, in some rows that are in memory."""
        require_form(design, self, "numbers")

    def require_partitionable(self) -> None:
        """Refuse if it cannot describe the rows of a Dask frame."""

    def require_updatable(self) -> None:
        """Refuse if it cannot describe rows that are added later."""
