"""Bayes factors from a sandwich. Both sides of a test explain the larger model's estimate, with its variance."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import linalg

from bayesformula.blocks.base import Known
from bayesformula.blocks.prior import BoundPrior, PriorBlock, at_narrowest
from bayesformula.design import Design, Term
from bayesformula.engines.sandwich.contrasts import can_test, product, split
from bayesformula.engines.sandwich.estimate import Sandwich
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model, submodels
from bayesformula.numerics.algebra import rank
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior import Cost, Fitter, Posterior
from bayesformula.posterior.settings import Settings
from bayesformula.posterior.testing import Tests
from bayesformula.priors import PartialJZS, Prior, Reference
from bayesformula.priors.base import Regressors, Shared, Vague
from bayesformula.priors.by_term import ByTerm

_QUADRATURE_SECONDS = 3e-3


class Fitted(Protocol):
    """The tests need only this much of a sandwich posterior."""

    @property
    def model(self) -> Model: ...

    @property
    def fitter(self) -> Fitter: ...

    @property
    def sandwich(self) -> Sandwich: ...

    def tested(self, sandwich: Sandwich, prior: BoundPrior, default_test: bool) -> Posterior: ...


def _of_main(model: Model) -> BoundPrior:
    """Return the prior of the main formula's coefficients. Those of further predictors have placed the mode."""
    columns = np.arange(model.width)
    own = replace(model.bound, blocks=tuple(one for one in model.bound.blocks if one.predictor not in model.further))
    return own.embedded(np.where(columns < model.main_width, columns, -1), model.main_width) if model.further else own


def _in_each_category(model: Model, shared: Shared) -> Shared:
    """Return what two models share in all the log odds for which the main formula is repeated."""
    copies = model.spec.log_odds
    directions = linalg.block_diag(*[shared.directions] * copies)
    return Shared(np.tile(shared.centre, copies), directions, shared.names * copies)


def _shared(model: Model, smaller: Design) -> Shared:
    return _in_each_category(model, submodels.shared_with(model, smaller))


def normal_prior(model: Model) -> BoundPrior | None:
    """Return the main formula's prior, which must be normal with a known variance; None if it is flat."""
    bound = at_narrowest(_of_main(model))
    if not bound.basis.shape[1]:
        return None
    if not bound.variances.fixed or (bound.scaled_coordinates.any() and not bound.sigma.known):
        raise BayesFormulaError(
            f"noise.{model.sampling} leaves no likelihood from which to learn a scale, so it takes only flat priors "
            f"and normal ones of known variance. Here the prior is {model.given_prior}. Use the default prior or "
            "priors.Normal."
        )
    return bound


def flattened(model: Model, chosen: Callable[[Prior], bool]) -> Model:
    """Return the model with flat priors in place of the `chosen` ones of its mapping."""
    prior = model.given_prior
    if not isinstance(prior, ByTerm):
        return model
    shares = (share._replace(prior=Reference()) if chosen(share.prior) else share for share in prior.shares)
    return model.under(ByTerm(tuple(shares)))


def sandwich_tests(fitted: Fitted, asked: Prior | None) -> Tests:
    """Return the tests under `PartialJZS`, a normal prior, or a mapping of both."""
    prior = fitted.model.given_prior.for_tests(asked)
    if prior.sigma is not None:
        raise BayesFormulaError(f"sigma= plays no part in a test under noise.{fitted.model.sampling}. Leave it out.")
    if isinstance(prior, PartialJZS):
        return _PartialTests(fitted.model.under(_SandwichJZS(prior.scale)), fitted.fitter, fitted)
    model = fitted.model.under(prior)
    if prior.partial and asked is None:
        own = _NormalTests(flattened(fitted.model, lambda prior: isinstance(prior, Vague)), fitted.fitter, fitted)
        return _ByTermTests(model, fitted.fitter, own, sandwich_tests(fitted, PartialJZS()))
    normal_prior(model)
    return _NormalTests(model, fitted.fitter, fitted)


@dataclass(frozen=True, eq=False)
class _SandwichTests(Tests):
    fitted: Fitted
    _by_structure: dict[object, Fitted] = field(default_factory=dict)  # all widths of the prior share it

    @property
    def cost(self) -> Cost:
        spec = self.model.spec
        refits = sum(bool(submodels.containing(spec, term)) for term in spec.terms)
        each = _QUADRATURE_SECONDS + 1e-8 * len(spec.names) ** 3
        return Cost(refits * self.fitter.cost(self.fitted.model).seconds + len(spec.terms) * each, False)

    def widened(self, multiple: float) -> Tests:
        return replace(self, model=self.model.under(self.prior.widened(multiple)))

    @cached_property
    def unsupported(self) -> list[Term]:
        terms = self.model.spec.terms if self.fitted.sandwich.leverages else ()
        return [term for term in terms if not self._supports(*self._type_two_pair(term))]

    def _supports(self, larger: Design, smaller: Design) -> bool:
        fitted = self._refitted(larger)
        shared = _shared(fitted.model, smaller)
        try:
            df = fitted.sandwich.jointly(shared.directions).df
        except BayesFormulaError:  # it rests on one cluster
            return False
        return not self.partial or can_test(df, fitted.model.main_width - shared.directions.shape[1])

    def _refitted(self, design: Design) -> Fitted:
        structure = design.spec.structure
        if structure == self.model.spec.structure:
            return self.fitted
        if structure not in self._by_structure:
            self._by_structure[structure] = self.fitter.fit(self.fitted.model.submodel(design))  # type: ignore[assignment]
        return self._by_structure[structure]

    def _whole(self, model: Model, shared: Shared | None) -> Posterior:
        return _SameSandwich.of(self.fitted, shared, self.partial).fit(model)


@dataclass(frozen=True, eq=False)
class _PartialTests(_SandwichTests):
    partial = True

    def between(self, larger: Design, smaller: Design) -> LogEstimate:
        if len(larger.spec.names) == len(smaller.spec.names):
            return LogEstimate(0.0)
        fitted = self._refitted(larger)
        shared = _shared(fitted.model, smaller)
        prior = self._bound(fitted, shared)
        return _SameSandwich.of(fitted, shared, True).between(prior, replace(prior, blocks=()))

    def whole(self, shared: Shared | None) -> Posterior:
        assert shared is not None
        assert isinstance(self.prior, _SandwichJZS)
        shared = _in_each_category(self.model, shared)
        return self._whole(self.model.under(replace(self.prior, _bound=self._bound(self.fitted, shared))), shared)

    def _bound(self, fitted: Fitted, shared: Shared) -> BoundPrior:
        """The prior is flat on what is shared, and N(0, g·V) on the m further coefficients, of sandwich variance V."""
        assert isinstance(self.prior, PartialJZS)
        sandwich = fitted.sandwich
        basis = (sandwich.root @ split(sandwich, shared.directions).proper)[: len(shared.centre)]
        count = sandwich.clusters.count
        if sandwich.leverages:
            # A few treated clusters among many controls tell as much as four times so many in halves.
            count = min(count, 4 * (sandwich.jointly(shared.directions).df + 1))
        g = self.prior.g_prior(round(count), basis.shape[1])
        return BoundPrior(shared.centre, shared.directions, shared.names, Known(1.0), (PriorBlock(basis, g),))


@dataclass(frozen=True, eq=False)
class _NormalTests(_SandwichTests):
    def between(self, larger: Design, smaller: Design) -> LogEstimate:
        fitted = self._refitted(larger)
        large = self.model.submodel(fitted.model.design)
        small = self.model.submodel(smaller)
        self._require_same_improper_parts(large, small)
        shared, prior, within = _shared(large, smaller), _of_main(large), _of_main(small)
        block = PriorBlock(shared.directions @ within.basis, scaled=False)
        null = replace(prior, centre=shared.centre + shared.directions @ within.centre, blocks=(block,))
        return _SameSandwich.of(fitted, shared, False).between(prior, null)

    def whole(self, shared: Shared | None) -> Posterior:
        return self._whole(self.model, shared and _in_each_category(self.model, shared))


@dataclass(frozen=True, eq=False)
class _ByTermTests(Tests):
    """Coefficients that all have normal priors are tested under them, and others by default, with the rest flat."""

    own: Tests
    default: Tests

    partial = True

    @property
    def cost(self) -> Cost:
        return self.own.cost

    @property
    def unsupported(self) -> list[Term]:
        return self.default.unsupported

    def between(self, larger: Design, smaller: Design) -> LogEstimate:
        dropped = set(larger.spec.names) - set(smaller.spec.names)
        tests = self.own if dropped.isdisjoint(self.own.model.bound.flat_names) else self.default
        return tests.between(larger, smaller)

    def widened(self, multiple: float) -> Tests:
        return replace(self, own=self.own.widened(multiple), default=self.default.widened(multiple))

    def whole(self, shared: Shared | None) -> Posterior:
        assert shared is not None
        directions = _in_each_category(self.model, shared).directions
        shares_flat = rank(np.hstack([directions, _of_main(self.own.model).flat])) == directions.shape[1]
        return (self.own if shares_flat else self.default).whole(shared)


@dataclass(frozen=True)
class _SameSandwich(Fitter):
    """The `Fitter` of models that differ from a fitted one in their prior alone."""

    fitted: Fitted
    sandwich: Sandwich
    default_test: bool

    @classmethod
    def of(cls, fitted: Fitted, shared: Shared | None, default_test: bool) -> "_SameSandwich":
        """Both sides of a test take one t density, with the df of the coefficients that they do not share."""
        sandwich = fitted.sandwich if shared is None else fitted.sandwich.jointly(shared.directions)
        return cls(fitted, replace(sandwich, leverages=()), default_test)

    def between(self, prior: BoundPrior, null: BoundPrior) -> LogEstimate:
        first, second = (product(self.sandwich, one, self.default_test).log_evidence for one in (prior, null))
        return LogEstimate(first - second)

    @property
    def settings(self) -> Settings:
        return self.fitted.fitter.settings

    def fit(self, model: Model) -> Posterior:
        return replace(self.fitted.tested(self.sandwich, _of_main(model), self.default_test), model=model, fitter=self)

    def own(self, model: Model) -> Fitter:
        return self

    def related(self, *stream: int, method: str = "auto", brief: bool = False, draws: int | None = None) -> Fitter:
        return self

    def cost(self, model: Model) -> Cost:
        return Cost(_QUADRATURE_SECONDS, False)


@dataclass(frozen=True, repr=False, eq=False)
class _SandwichJZS(PartialJZS):
    """`PartialJZS` with the sandwich in place of σ²(XᵀWX)⁻¹, and clusters in place of rows."""

    _bound: BoundPrior | None = field(default=None, repr=False, kw_only=True)

    def __repr__(self) -> str:
        return repr(PartialJZS(self.scale))

    def bind(self, regressors: Regressors) -> BoundPrior:
        return self._bound or super().bind(regressors)

    def describe(self) -> str:
        return (
            "What both models contain is flat. The k further coefficients are N(0, gV), where V is their sandwich "
            f"variance. For G clusters, g ~ InvGamma(1/2, G·r²/2) with r = {self.scale:.3g}/√(k + 1). Under CR2, "
            "G is at most 4·(df + 1), so that more controls do not widen the prior."
        )
