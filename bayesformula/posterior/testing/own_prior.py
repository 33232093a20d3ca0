"""Tests in which each sub-model has the marginal prior of the coefficients that it keeps."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from bayesformula.design import Design, Term
from bayesformula.model import Model, submodels
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.fitter import Cost
from bayesformula.posterior.testing.base import Tests
from bayesformula.priors.base import Shared

if TYPE_CHECKING:
    from bayesformula.posterior.base import Posterior


@dataclass(frozen=True, eq=False)
class OwnPriorTests(Tests):
    """Each Bayes factor is a ratio of two marginal likelihoods."""

    fitted: "Posterior | None" = None  # of the model, if there is one already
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

    def whole(self, shared: Shared | None) -> "Posterior":
        return self._whole

    @cached_property
    def _whole(self) -> "Posterior":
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
