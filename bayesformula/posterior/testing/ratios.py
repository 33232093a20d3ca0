"""Tests that are ratios of two marginal likelihoods, each of which comes by the cheapest way that passes its check."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pickle import PicklingError
from time import perf_counter

from bayesformula.design import Design, Spec, Term
from bayesformula.model import Model, submodels
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.base import Cost, Fitter, Integrator, Posterior
from bayesformula.posterior.testing.base import NeedsSamplingError, Tests
from bayesformula.posterior.testing.reweighting import Fitted, fitted, without_weak_terms
from bayesformula.priors.base import Prior, Shared
from bayesformula.priors.zellner import InverseGammaG

_WORTH_PROCESSES = 8.0  # seconds that the other fits would take, to judge by those so far; starting takes about two
_MOST_PROCESSES = 4  # each holds a fit of its own in memory

# A summary integrates a GLM's sub-models only while terms × (rows + overhead) × (1 + coefficients/30) is small.
_MOST_WORK = 120_000
_OVERHEAD_ROWS = 3000
_DOUBLING_COEFFICIENTS = 30


@dataclass(frozen=True, eq=False)
class RatioTests(Tests):
    """The evidence of each model comes from the `source` if it can, and otherwise from a fit of its own."""

    _: KW_ONLY
    source: Posterior | None = None  # a sampled fit of the same rows and terms, under any prior
    patient: bool = True  # whether a sampler may run

    @property
    @abstractmethod
    def _cost_of_main(self) -> Cost:
        """The cost of testing the main formula's terms."""

    @abstractmethod
    def _of_main(self, pairs: Sequence[tuple[Design, Design]]) -> list[LogEstimate]:
        """Test some pairs of models that have the same further formulas."""

    @property
    def cost(self) -> Cost:
        main = self._cost_of_main
        if not (further := len(self.model.terms) - len(self.model.spec.terms)):
            return main
        return Cost(main.seconds + 2 * further * self.fitter.cost(self.model).seconds, True)

    def between(self, larger: Design, smaller: Design) -> LogEstimate:
        test = self._of_further if submodels.changed(self.model, smaller.spec) else self._of_main
        return test([(larger, smaller)])[0]

    def each(self, terms: Sequence[Term]) -> list[LogEstimate]:
        if not (self.source or self.cost.sampled):  # then one at a time, which holds less in memory
            return super().each(terms)
        main, further = [one for one in terms if not one.predictor], [one for one in terms if one.predictor]
        found = self._of_main(list(map(self._type_two_pair, main)))
        found += self._of_further(list(map(self._type_two_pair, further)))
        return [found[(main + further).index(term)] for term in terms]

    def _of_further(self, pairs: Sequence[tuple[Design, Design]]) -> list[LogEstimate]:
        """Test some pairs that differ in a further formula, and perhaps in the main one too."""
        parts = []
        for larger, smaller in pairs:
            model = self.model.with_further({k: self.further[k] for k in submodels.changed(self.model, smaller.spec)})
            large, small = model.submodel(larger), model.submodel(smaller)
            shared = submodels.shared_by_formula(large, smaller)
            everything = {name: Shared.everything(smaller.spec.of_predictor(name)) for name in shared}
            parts += [large.beside(shared), small.beside(everything)]
            self._require_same_improper_parts(*parts[-2:])
        found: dict[Hashable, Fitted] = {j: fit for j, part in enumerate(parts) if (fit := self._integrated(part))}
        found |= self._sampled({j: part for j, part in enumerate(parts) if j not in found})
        return [found[j].evidence.minus(found[j + 1].evidence) for j in range(0, len(parts), 2)]

    def _further_widened(self, multiple: float) -> dict[str, Prior]:
        return {name: prior.widened(multiple) for name, prior in self.further.items()}

    @cached_property
    def quick(self) -> Tests | None:
        """The work on a sampled fit has a fixed bound, so a summary rests on no estimate of how long a run takes."""
        if self.source is None:
            return super().quick
        if not self._is_small or self.source.warnings:
            return None
        tests = type(self)(self.model, self.fitter, source=self.source, patient=False, further=self.further)
        return tests if tests._integrator else None

    @property
    def _is_small(self) -> bool:
        design = self.model.design
        work = len(self.model.terms) * (design.n + _OVERHEAD_ROWS) * (1 + self.model.width / _DOUBLING_COEFFICIENTS)
        return work <= _MOST_WORK and design.in_memory

    @cached_property
    def _integrator(self) -> Integrator | None:
        return self.fitter.integrator(self.source) if self.source else None

    def _integrated(self, part: Model, smaller: Spec | None = None) -> Fitted | None:
        """Return the evidence that needs only the source's likelihood. It is all that a summary waits for.

        Given a `smaller` model, it is that one's, whose prior is the `part`'s `PartialJZS` without the tested block.
        """
        found = None
        if self.source and self._integrator and (prior := submodels.prior_within(self.source.model, part)):
            if smaller:
                shared = (one for one in prior.blocks if one.predictor or not isinstance(one.variances, InverseGammaG))
                prior = replace(prior, blocks=tuple(shared))
            found = self._integrator.evidence(prior, self._fitter_of(smaller or part.spec).settings, self.patient)
        if not found and not self.patient:
            raise NeedsSamplingError
        return Fitted(found) if found else None

    def _sampled(self, parts: Mapping[Hashable, Model]) -> dict[Hashable, Fitted]:
        """Fit some sub-models. Each has a random stream of its own, so it does not matter where it runs."""
        jobs = [(self._fitter_of(part.spec), part) for part in parts.values()]
        found: list[Fitted] = []
        start, may_leave = perf_counter(), self.model.design.in_memory
        while rest := jobs[len(found) :]:
            expected = (perf_counter() - start) / len(found) * len(rest) if found else 0.0
            if may_leave and len(rest) > 1 and expected >= _WORTH_PROCESSES:
                found += _side_by_side(rest)
                may_leave = False
            else:
                found.append(fitted(*rest[0]))
        return dict(zip(parts, found, strict=True))

    def _fits_of(self, parts: Mapping[Hashable, Model]) -> dict[Hashable, Fitted]:
        """Find the evidence of some sub-models. Those that need a run may run side by side."""
        found = {key: fit for key, part in parts.items() if (fit := self._without_a_run(part))}
        return found | self._sampled({key: part for key, part in parts.items() if key not in found})

    def _without_a_run(self, part: Model) -> Fitted | None:
        """Reweighting reads no rows. A small GLM integrates first all the same, so as to agree with its summary."""
        first, second = (self._integrated, self._reweighted) if self._is_small else (self._reweighted, self._integrated)
        found = first(part) or second(part)
        return found or (without_weak_terms(self.source, part) if self.source else None)

    def _reweighted(self, part: Model) -> Fitted | None:
        """Return the evidence from the draws of a fit of the same terms under another prior, if one will serve."""
        return None

    def _log_ratio(self, larger: Fitted, smaller: Fitted) -> LogEstimate:
        """The source's own evidence, which can cost more than its fit, is needed only if just one is relative to it."""
        found = larger.evidence.minus(smaller.evidence)
        if self.source is None or larger.relative == smaller.relative:
            return found
        return found.minus(-self.source.evidence if larger.relative else self.source.evidence)

    def _fitter_of(self, part: Spec) -> Fitter:
        dropped = submodels.lost(self.model, part).keys()
        # A brief run could miss the long tails that have already defeated importance weights.
        skewed = self.source is not None and (self._integrator is not None or self.source.method == "hmc")
        return self.fitter.related(len(part.names), *dropped, brief=not skewed)


def _side_by_side(jobs: Sequence[tuple[Fitter, Model]]) -> list[Fitted]:
    """Fit models in several processes, or none if a function, prior or family of the user's cannot get there."""
    # joblib's processes do not import the user's script, which therefore needs no __main__ guard.
    from joblib import Parallel, cpu_count, delayed

    with suppress(PicklingError, BrokenExecutor):
        processes = Parallel(min(len(jobs), cpu_count(), _MOST_PROCESSES), max_nbytes=None)
        return list(processes(delayed(fitted)(*job) for job in jobs))
    return []


@dataclass(frozen=True, eq=False)
class OwnPriorTests(RatioTests):
    """Each sub-model has its marginal prior."""

    fitted: Posterior | None = None  # of the model, if there is one already
    _by_structure: dict[Hashable, Fitted] = field(default_factory=dict, init=False)

    @property
    def _cost_of_main(self) -> Cost:
        spec = self.model.spec
        fits = sum(1 + bool(submodels.containing(spec, term)) for term in spec.terms)
        one = self.fitter.cost(self.model)
        if self.prior.spans_only and not one.sampled and not submodels.may_recode(self.model):
            return Cost(one.seconds + fits * submodels.seconds(self.model), False)  # by `evidence_without`
        return Cost((fits + 1) * (one.seconds + submodels.seconds(self.model)), one.sampled)

    def _of_main(self, pairs: Sequence[tuple[Design, Design]]) -> list[LogEstimate]:
        self._prepare(one for pair in pairs if pair[0].spec.structure != pair[1].spec.structure for one in pair)
        keys = ((larger.spec.structure, smaller.spec.structure) for larger, smaller in pairs)
        fits = self._by_structure
        return [LogEstimate(0.0) if a == b else self._log_ratio(fits[a], fits[b]) for a, b in keys]

    def widened(self, multiple: float) -> Tests:
        model = self.model.under(self.prior.widened(multiple))
        return OwnPriorTests(model, self.fitter.related(), source=self.source, further=self._further_widened(multiple))

    def whole(self, shared: Mapping[str, Shared]) -> Posterior:
        return super().whole(shared) if any(shared) else self._whole

    @cached_property
    def _whole(self) -> Posterior:
        return self.fitted or self.fitter.fit(self.model)

    def _prepare(self, designs: Iterable[Design]) -> None:
        """Find the evidence of those sub-models that are new."""
        parts: dict[Hashable, Model] = {}
        for design in designs:
            structure = design.spec.structure
            if structure in self._by_structure:
                continue
            if structure == self.model.spec.structure:
                own = self.source and self.fitted and Fitted(LogEstimate(0.0), relative=True)
                self._by_structure[structure] = self._integrated(self.model) or own or Fitted(self._whole.evidence)
            elif found := self._shortcut(design):
                self._by_structure[structure] = Fitted(found)
            else:
                parts[structure] = self.model.submodel(design)
                self._require_same_improper_parts(self.model, parts[structure])
        self._by_structure.update(self._fits_of(parts))

    def _shortcut(self, design: Design) -> LogEstimate | None:
        columns = self.model.columns_of(design.spec)
        if self.source or columns is None or design.spec.groups != self.model.spec.groups or not self.prior.spans_only:
            return None
        return self._whole.evidence_without(sorted(set(range(len(self.model.spec.names))).difference(columns)))
