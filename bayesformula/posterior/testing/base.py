"""What any way of testing offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from bayesformula.blocks.base import prefixed
from bayesformula.design import Design, Term
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model, submodels
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.base import Cost, Fitter, Posterior
from bayesformula.priors import Prior
from bayesformula.priors.base import Shared
from bayesformula.priors.choice import TermMapping

_PATIENCE = 1.0  # seconds of closed-form algebra that a summary may spend on Bayes factors


class NeedsSamplingError(Exception):
    """One of the `quick` tests has failed its check."""


@dataclass(frozen=True, eq=False)
class Tests(ABC):
    """Log Bayes factors among the sub-models of a `model`, which has the prior of the tests."""

    model: Model
    fitter: Fitter
    #: The prior of each further formula in a test that changes it. In any other test it keeps the `model`'s.
    further: Mapping[str, Prior] = field(default_factory=dict, kw_only=True)

    #: Whether the prior of the larger model depends on what it shares with the smaller.
    partial = False

    @property
    def prior(self) -> Prior:
        return self.model.prior

    def prior_of(self, predictors: Collection[str]) -> Prior:
        """Return the prior of a test that changes some formulas, as a result names it."""
        priors = {name: self.further.get(name, self.prior) for name in predictors or [""]}
        first, *others = priors.values()
        if not any(priors) or (all(str(one) == str(first) for one in others) and len(first.lines()) == 1):
            return first
        return TermMapping(tuple(((prefixed(name, "*"),), prior) for name, prior in priors.items()))

    @property
    def prior_of_all(self) -> Prior:
        """The prior that a table of all the terms names."""
        return self.prior_of([term.predictor for term in self.testable]) if self.further else self.prior

    @cached_property
    def testable(self) -> list[Term]:
        """The terms that have a Bayes factor: those that are supported, and whose test drops no flat coefficient."""
        model, spec = self.model, self.model.spec
        with suppress(BayesFormulaError):  # where the family can test the main formula alone
            model = model.with_further(self.further)
        flat = set(model.bound.flat_names)
        terms = [term for term in model.terms if term.predictor in model.predictors]
        blocked = {one for one in terms if flat.intersection(spec.columns_named(one))}
        proper = [term for term in terms if blocked.isdisjoint([term, *submodels.containing(spec, term)])]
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
        return self if model is self.model else type(self)(model, self.fitter.related(), further=self.further)

    def beside(self, shared: Mapping[str, Shared]) -> Model:
        """Return the whole model, in a test of some formulas against one that has their `shared` coefficients."""
        return self.model.with_further({name: one for name, one in self.further.items() if name in shared}).beside(
            shared
        )

    def whole(self, shared: Mapping[str, Shared]) -> Posterior:
        """Return the posterior of the model `beside` that one."""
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
        return submodels.lacking(self.model, containing), submodels.lacking(self.model, [*containing, term])

    def _require_same_improper_parts(self, larger: Model, smaller: Model) -> None:
        if flat := larger.improper_parts ^ smaller.improper_parts:
            raise BayesFormulaError(
                f"There is no Bayes factor for {quoted(sorted(flat))} under {self.prior}: a flat prior makes it "
                "arbitrary. Give each a proper prior, or test slopes with prior='partialjzs'."
            )
