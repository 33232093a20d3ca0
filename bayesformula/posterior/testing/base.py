"""What a way of testing offers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from pickle import PicklingError
from typing import TYPE_CHECKING

from bayesformula.design import Design, Term
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model, submodels
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.fitter import Cost, Fitter
from bayesformula.posterior.testing.reweighting import Fitted, fitted
from bayesformula.priors import Prior
from bayesformula.priors.base import Shared

if TYPE_CHECKING:
    from bayesformula.posterior.base import Posterior

_WORTH_PROCESSES = 8.0  # seconds of sampling; starting them takes about two
_MOST_PROCESSES = 4  # each holds a fit of its own in memory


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
        """Of testing every term, so that a summary or report can decide whether to wait."""

    @abstractmethod
    def between(self, larger: Design, smaller: Design) -> LogEstimate:
        """Of one sub-model, or the model itself, over another that it contains."""

    @abstractmethod
    def widened(self, multiple: float) -> "Tests":
        """With the sd of the tested coefficients' prior multiplied."""

    def of_other(self, model: Model) -> "Tests":
        """Return the same kind of tests, of the model under other priors on σ or on its groups."""
        return self if model is self.model else type(self)(model, self.fitter.related())

    def beside(self, shared: Shared | None) -> Model:
        """The whole model, in a test against one that has the `shared` coefficients."""
        return self.model

    def whole(self, shared: Shared | None) -> "Posterior":
        """The posterior of the model `beside` that one."""
        return self.fitter.fit(self.beside(shared))

    def type_two(self, term: Term) -> LogEstimate:
        """For a term, with the terms that contain it left out of both models."""
        return self.between(*self._type_two_pair(term))

    def each(self, terms: Sequence[Term]) -> list[LogEstimate]:
        """`type_two` for several terms, whose fits can then run side by side."""
        return [self.type_two(term) for term in terms]

    def _type_two_pair(self, term: Term) -> tuple[Design, Design]:
        containing = submodels.containing(self.model.spec, term)
        with_it = [other for other in self.model.spec.terms if other not in containing]
        without_it = [other for other in with_it if other is not term]
        return submodels.keeping(self.model, with_it), submodels.keeping(self.model, without_it)

    def _fits_of(self, parts: Mapping[Hashable, Model]) -> dict[Hashable, Fitted]:
        """Of some sub-models. Each has a random stream of its own, so it does not matter where it runs."""
        jobs = [(self._fitter_of(part), part) for part in parts.values()]
        costs = [fitter.cost(part) for fitter, part in jobs] if len(jobs) > 1 else []
        if sum(cost.seconds for cost in costs if cost.sampled) >= _WORTH_PROCESSES and self.model.design.in_memory:
            # joblib's processes do not import the user's script, which therefore needs no __main__ guard.
            from joblib import Parallel, cpu_count, delayed

            side_by_side = Parallel(min(len(jobs), cpu_count(), _MOST_PROCESSES), max_nbytes=None)
            # A function, prior or family of the user's may not survive the way to another process.
            with suppress(PicklingError, BrokenExecutor):
                return dict(zip(parts, side_by_side(delayed(fitted)(*job) for job in jobs), strict=True))
        return dict(zip(parts, starmap(fitted, jobs), strict=True))

    def _fitter_of(self, part: Model) -> Fitter:
        spec = self.model.spec
        kept = [term.name for term in part.spec.terms] + [term.name for term in part.spec.groups]
        names = [term.name for term in spec.terms] + [term.name for term in spec.groups]
        dropped = [j for j, name in enumerate(names) if name not in kept]
        return self.fitter.related(len(part.spec.names), *dropped)

    def _require_same_improper_parts(self, larger: Model, smaller: Model) -> None:
        if flat := larger.improper_parts ^ smaller.improper_parts:
            raise BayesFormulaError(
                f"There is no Bayes factor for {quoted(sorted(flat))} under {self.prior}: a flat prior makes it "
                "arbitrary. Give each a proper prior, or test slopes with prior='partialjzs'."
            )
