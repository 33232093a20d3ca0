"""How a posterior gets related models fitted, without knowing of any engine."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from bayesformula.model import Model
from bayesformula.posterior.settings import Settings

if TYPE_CHECKING:
    from bayesformula.posterior.base import Posterior


class Cost(NamedTuple):
    """Of a fit with its evidence. It is reckoned from sizes, so that a summary is the same on every machine."""

    seconds: float  # on one ordinary core
    sampled: bool  # whether the evidence has Monte Carlo error


class Fitter(Protocol):
    """The choice of an engine, under some settings."""

    @property
    def settings(self) -> Settings: ...

    def fit(self, model: Model) -> "Posterior":
        """By the method that the settings name."""

    def own(self, model: Model) -> "Fitter":
        """The fitter of a model that a user will hold, with a random stream that no other such model shares."""

    def related(self, *stream: int, method: str = "auto") -> "Fitter":
        """For another model. Fits with different streams have independent Monte Carlo errors."""

    def cost(self, model: Model) -> Cost:
        """Of `fit`."""
