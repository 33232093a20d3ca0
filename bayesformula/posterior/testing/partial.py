"""Tests under `PartialJZS`: the smaller model has a vague prior, and the larger adds a `JZS` one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design import Design, Term
from bayesformula.model import Model, submodels
from bayesformula.model.refusals import refusing_improper
from bayesformula.normal.solution import Spectrum, factorisation_seconds, nested_log_bayes_factor
from bayesformula.numerics.algebra import solve_upper, triangle
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.base import Cost
from bayesformula.posterior.testing.base import Tests
from bayesformula.posterior.testing.ratios import RatioTests
from bayesformula.posterior.testing.reweighting import Fitted, reweighted
from bayesformula.priors.base import Shared
from bayesformula.priors.defaults import Weak
from bayesformula.priors.partial import PartialJZS

_QUADRATURE_SECONDS = 1e-3


@dataclass(frozen=True, eq=False)
class PartialTests(RatioTests):
    """The larger model's evidence is `reweighted` from a fit of the same terms under the vague prior, if it can be."""

    multiple: float = 1.0
    # All multiples share these, since under one prior for all terms the smaller model's evidence is the same for each.
    _vague_fits: dict[Hashable, Fitted] = field(default_factory=dict)
    _of_larger: dict[Hashable, Fitted] = field(default_factory=dict)

    partial = True

    @property
    def _cost_of_main(self) -> Cost:
        one = self.fitter.cost(self.model)
        return Cost(2 * len(self.model.spec.terms) * one.seconds, one.sampled)

    def widened(self, multiple: float) -> Tests:
        return replace(self, multiple=self.multiple * multiple, further=self._further_widened(multiple))

    @cached_property
    def _widened(self) -> Model:
        return self.model if self.multiple == 1 else self.model.under(self.prior.widened(self.multiple))

    def _vague(self, design: Design) -> Model:
        """A sub-model in which nothing is tested."""
        part = in_unit_of(self.model, self._widened.submodel(design))
        prior = part.given_prior
        if isinstance(prior, PartialJZS) and prior.vague:
            return part.under(prior.vague)
        return part.under(prior.beside(Shared.everything(design.spec)))

    def _of_main(self, pairs: Sequence[tuple[Design, Design]]) -> list[LogEstimate]:
        """The smaller models come first, since one may be the larger of another test."""
        keys = [(larger.spec.structure, smaller.spec.structure, self.multiple) for larger, smaller in pairs]
        vague = {}
        waiting: dict[Hashable, Model] = {}
        for key, (larger, smaller) in zip(keys, pairs, strict=True):
            if key in self._of_larger or _are_alike(larger, smaller):
                continue
            whole = self._widened
            large = whole if larger.spec.structure == whole.spec.structure else whole.submodel(larger)
            waiting[key] = large.beside(submodels.shared_by_formula(large, smaller))
            # The vague part of the larger model's prior is the smaller model's, which then need not be built.
            if self._integrator and isinstance(self.prior, PartialJZS):
                known = self._vague_fits.get(self._vague_key(smaller))
                if fit := known or self._integrated(waiting[key], smaller.spec):
                    self._vague_fits[self._vague_key(smaller)] = fit
                    continue
            small = self._vague(smaller)
            self._require_same_improper_parts(waiting[key], small)
            if self._vague_key(smaller) not in self._vague_fits:
                vague[self._vague_key(smaller)] = small
        self._vague_fits.update(self._fits_of(vague))
        self._of_larger.update(self._fits_of(waiting))
        return [
            self._log_ratio(self._of_larger[key], self._vague_fits[self._vague_key(smaller)])
            if key in self._of_larger
            else LogEstimate(0.0)
            for key, (_, smaller) in zip(keys, pairs, strict=True)
        ]

    def _vague_key(self, design: Design) -> Hashable:
        return design.spec.structure, 1.0 if isinstance(self.prior, PartialJZS) else self.multiple

    def _reweighted(self, part: Model) -> Fitted | None:
        source = self.source
        if source and part.spec.structure == source.model.spec.structure:
            vague = source.model.given_prior.for_tests() is not source.model.given_prior
            return reweighted(Fitted.of(source, relative=True), source.model, part) if vague else None
        fit = self._vague_fits.get(self._vague_key(part.design))
        return reweighted(fit, self._vague(part.design), part) if fit else None


def in_unit_of(other: Model, model: Model) -> Model:
    """Give a model's shared `Weak` prior the unit of the other's. That follows the offsets, and must cancel."""
    prior = model.given_prior
    if set(model.spec.offsets) == set(other.spec.offsets):
        return model
    if not isinstance(prior, PartialJZS) or not isinstance(prior.vague, Weak):
        return model
    scale = prior.vague.scale * other.regressors.null_sd() / model.regressors.null_sd()
    return model.under(prior.over(replace(prior.vague, scale=scale)))


def _are_alike(first: Design, second: Design) -> bool:
    """Whether one that contains the other has no more in it."""
    return len({(one.listed, one.names[one.listed :], one.groups) for one in (first.spec, second.spec)}) == 1


@dataclass(frozen=True, eq=False)
class NormalPartialTests(PartialTests):
    """Under normal errors a test needs only some sums of squares, and one factorisation gives those of all terms."""

    _by_term: dict[Term, tuple[float, Floats, Floats, int]] = field(default_factory=dict)

    @cached_property
    def testable(self) -> list[Term]:
        return list(self.model.spec.terms)

    @property
    def cost(self) -> Cost:
        terms = len(self.model.spec.terms)
        factorisation = factorisation_seconds(len(self.model.spec.names))
        each = 2 * (factorisation + submodels.seconds(self.model)) if self._recodes else 0.0
        return Cost(factorisation + terms * (_QUADRATURE_SECONDS + each), False)

    def type_two(self, term: Term) -> LogEstimate:
        if self._recodes:
            return super().type_two(term)
        if term not in self._by_term:
            left_out = [j for other in submodels.containing(self.model.spec, term) for j in other.columns]
            self._by_term[term] = self._sums_of_squares(left_out, list(term.columns))
        return self._closed_form(*self._by_term[term])

    def between(self, larger: Design, smaller: Design) -> LogEstimate:
        if len(larger.spec.names) == len(smaller.spec.names):
            return LogEstimate(0.0)
        self._require_full_rank()
        large = self.model.submodel(larger)
        large = large.beside(submodels.shared_by_formula(large, smaller))
        spectrum = Spectrum.of(large.regressors.data, large.bound)
        return self._closed_form(spectrum.rss, spectrum.signal**2, spectrum.singular**2, spectrum.df)

    def _closed_form(self, rss: float, extra: Floats, d: Floats, df: int) -> LogEstimate:
        prior = self._widened.given_prior
        assert isinstance(prior, PartialJZS)
        g = prior.g_prior(self.model.design.n, len(d))
        with refusing_improper(self.model):
            return LogEstimate(nested_log_bayes_factor(rss, extra, d, df, g, self.model.family.sigma_prior))

    def _sums_of_squares(self, left_out: list[int], tested: list[int]) -> tuple[float, Floats, Floats, int]:
        """Return what `nested_log_bayes_factor` needs to test some columns, in the model without some others.

        With X = QR, setting some coefficients to zero loses the part of Qᵀy along those rows of R⁻¹.
        """
        inverse, rotated, rss = self._factorisation
        normals, upper = np.linalg.qr(inverse[[*left_out, *tested]].T)
        before, signal = np.split(rotated @ normals, [len(left_out)])
        singular = np.ones(len(tested))
        if self._balancing is not None:
            root = upper[len(left_out) :, len(left_out) :].T  # of the tested estimates' variance
            of_prior = np.linalg.solve(self._balancing[np.ix_(tested, tested)], root)
            axes, singular, _ = np.linalg.svd(solve_upper(root.T, of_prior, transposed=True))
            signal = signal @ axes
        df = self.model.design.n - self.model.statistics.absorbed_rank - len(rotated) + len(upper)
        return rss + float(before @ before), signal**2, singular**2, df

    @cached_property
    def _balancing(self) -> Floats | None:
        assert isinstance(self.prior, PartialJZS)
        return self.prior.balancing(self.model.regressors)

    @cached_property
    def _factorisation(self) -> tuple[Floats, Floats, float]:
        """R⁻¹, Qᵀy and the residual sum of squares of the whole model."""
        self._require_full_rank()
        data = self.model.regressors.data
        p = data.x.shape[1]
        factor = triangle(np.column_stack([data.x, data.y]))
        return solve_upper(factor[:p, :p], np.eye(p)), factor[:p, p], float(np.square(factor[p:, p]).sum())

    def _require_full_rank(self) -> None:
        regressors = self.model.regressors
        regressors.require_independent(regressors.data.x, self.model.spec.names, "PartialJZS()")

    @cached_property
    def _recodes(self) -> bool:
        return submodels.may_recode(self.model)
