"""What an engine is."""

from abc import ABC, abstractmethod

from bayesformula.families.gaussian.likelihood import NormalLikelihood
from bayesformula.model import Model
from bayesformula.posterior import Cost, Fitter, Posterior


class Engine(ABC):
    """One way to a posterior."""

    #: The values of ``method=`` that it answers to.
    methods: tuple[str, ...]

    def takes(self, model: Model) -> bool:
        """Whether it knows of the model's absorbed factors and sampling design. By default it knows of neither."""
        return not model.spec.absorbed and model.sampling is None

    @abstractmethod
    def applies(self, model: Model) -> str | None:
        """The method by which it would fit a model; None if it cannot."""

    @abstractmethod
    def fit(self, model: Model, fitter: Fitter) -> Posterior:
        """Under the fitter's settings. It raises `DivergenceError` where the posterior is improper."""

    @abstractmethod
    def cost(self, model: Model, fitter: Fitter) -> Cost:
        """Of a fit with its evidence."""


def normal_likelihood(model: Model) -> NormalLikelihood:
    """For an engine that takes no other kind."""
    assert isinstance(model.likelihood, NormalLikelihood)
    return model.likelihood
