"""What any way of testing offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from bayesformula.design import Design, Term
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model, submodels
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.base import Cost, Fitter, Posterior
from bayesformula.priors import Prior
from bayesformula.priors.base import Shared

_PATIENCE = 1.0  # seconds of closed-form algebra that a summary may spend on Bayes factors


class NeedsSamplingError(Exception):
    """One of the `quick` tests has failed its check."""


@dataclass(frozen=True, eq=False)
class Tests(ABC):
    """Log Bayes factors among the sub-models of a `model`, which has the prior of the tests."""

    model: Model
    fitter: Fitter

    #: Whether the prior of the larger model depends on what it shares with the smaller.
    partial = False

    @property
    def prior(self) -> Prior:
        return self.model.prior

    @property
    def testable(self) -> list[Term]:
        """The terms that have a Bayes factor: those that are supported, and whose test drops no flat coefficient."""
        spec = self.model.spec
        flat = set(self.model.bound.flat_names)
        blocked = {term for term in spec.terms if any(spec.names[j] in flat for j in term.columns)}
        proper = [term for term in spec.terms if blocked.isdisjoint([term, *submodels.containing(spec, term)])]
        return [term for term in proper if term not in self.unsupported]

    @property
    def unsupported(self) -> list[Term]:
        """Too few clusters bear on these terms for a test, whatever the prior."""
        return []

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """The cost of testing every term, so that a report can decide whether to wait."""

    @abstractmethod
    def between(self, larger: Design, smaller: Design) -> LogEstimate:
        """Return the log Bayes factor of a sub-model, or of the model itself, over another that it contains."""

    @abstractmethod
    def widened(self, multiple: float) -> "Tests":
        """Return these tests with the sd of the tested coefficients' prior multiplied."""

    def of_other(self, model: Model) -> "Tests":
        """Return the same kind of tests, of the model under other priors on σ or on its groups."""
        return self if model is self.model else type(self)(model, self.fitter.related())

    def beside(self, shared: Shared | None) -> Model:
        """The whole model, in a test against one that has the `shared` coefficients."""
        return self.model

    def whole(self, shared: Shared | None) -> Posterior:
        """The posterior of the model `beside` that one."""
        return self.fitter.fit(self.beside(shared))

    def type_two(self, term: Term) -> LogEstimate:
        """Return a term's log Bayes factor, with the terms that contain it left out of both models."""
        return self.between(*self._type_two_pair(term))

    def each(self, terms: Sequence[Term]) -> list[LogEstimate]:
        """`type_two` for several terms, whose fits can then run side by side."""
        return [self.type_two(term) for term in terms]

    @property
    def quick(self) -> "Tests | None":
        """These tests as a summary may make them, with no run of a sampler; None if even that is too much work."""
        return self if not self.cost.sampled and self.cost.seconds <= _PATIENCE else None

    def _type_two_pair(self, term: Term) -> tuple[Design, Design]:
        containing = submodels.containing(self.model.spec, term)
        with_it = [other for other in self.model.spec.terms if other not in containing]
        without_it = [other for other in with_it if other is not term]
        return submodels.keeping(self.model, with_it), submodels.keeping(self.model, without_it)

    def _require_same_improper_parts(self, larger: Model, smaller: Model) -> None:
        if flat := larger.improper_parts ^ smaller.improper_parts:
            raise BayesFormulaError(
                f"There is no Bayes factor for {quoted(sorted(flat))} under {self.prior}: a flat prior makes it "
                "arbitrary. Give each a proper prior, or test slopes with prior='partialjzs'."
            )
