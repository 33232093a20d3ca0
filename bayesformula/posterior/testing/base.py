"""What any way of testing offers, and the tests in which each sub-model has its marginal prior."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap
from pickle import PicklingError

from bayesformula.design import Design, Term
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model, submodels
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.base import Cost, Fitter, Posterior
from bayesformula.posterior.testing.reweighting import Fitted, fitted
from bayesformula.priors import Prior
from bayesformula.priors.base import Shared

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
        """The cost of testing every term, so that a summary or report can decide whether to wait."""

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

    def _type_two_pair(self, term: Term) -> tuple[Design, Design]:
        containing = submodels.containing(self.model.spec, term)
        with_it = [other for other in self.model.spec.terms if other not in containing]
        without_it = [other for other in with_it if other is not term]
        return submodels.keeping(self.model, with_it), submodels.keeping(self.model, without_it)

    def _fits_of(self, parts: Mapping[Hashable, Model]) -> dict[Hashable, Fitted]:
        """Fit some sub-models. Each has a random stream of its own, so it does not matter where it runs."""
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


@dataclass(frozen=True, eq=False)
class OwnPriorTests(Tests):
    """Each Bayes factor is a ratio of two marginal likelihoods."""

    fitted: Posterior | None = None  # of the model, if there is one already
    _by_structure: dict[Hashable, LogEstimate] = field(default_factory=dict, init=False)

    @property
    def cost(self) -> Cost:
        spec = self.model.spec
        fits = sum(1 + bool(submodels.containing(spec, term)) for term in spec.terms)
        one = self.fitter.cost(self.model)
        if self.prior.spans_only and not one.sampled and not submodels.may_recode(self.model):
            return Cost(one.seconds + fits * submodels.seconds(self.model), False)  # by `evidence_without`
        return Cost((fits + 1) * (one.seconds + submodels.seconds(self.model)), one.sampled)

    def between(self, larger: Design, smaller: Design) -> LogEstimate:
        if larger.spec.structure == smaller.spec.structure:
            return LogEstimate(0.0)
        return self._evidence(larger).minus(self._evidence(smaller))

    def each(self, terms: Sequence[Term]) -> list[LogEstimate]:
        if self.cost.sampled:
            self._prepare(design for term in terms for design in self._type_two_pair(term))
        return super().each(terms)

    def widened(self, multiple: float) -> Tests:
        return OwnPriorTests(self.model.under(self.prior.widened(multiple)), self.fitter.related())

    def whole(self, shared: Shared | None) -> Posterior:
        return self._whole

    @cached_property
    def _whole(self) -> Posterior:
        return self.fitted or self.fitter.fit(self.model)

    def _evidence(self, design: Design) -> LogEstimate:
        if design.spec.structure == self.model.spec.structure:
            return self._whole.evidence
        self._prepare([design])
        return self._by_structure[design.spec.structure]

    def _prepare(self, designs: Iterable[Design]) -> None:
        """Find the evidence of those sub-models that are new."""
        parts: dict[Hashable, Model] = {}
        for design in designs:
            structure = design.spec.structure
            if structure == self.model.spec.structure or structure in self._by_structure:
                continue
            if found := self._shortcut(design):
                self._by_structure[structure] = found
            else:
                parts[structure] = self.model.submodel(design)
                self._require_same_improper_parts(self.model, parts[structure])
        self._by_structure.update({structure: fit.evidence for structure, fit in self._fits_of(parts).items()})

    def _shortcut(self, design: Design) -> LogEstimate | None:
        columns = self.model.columns_of(design.spec)
        if columns is None or design.spec.groups != self.model.spec.groups or not self.prior.spans_only:
            return None
        return self._whole.evidence_without(sorted(set(range(len(self.model.spec.names))).difference(columns)))
