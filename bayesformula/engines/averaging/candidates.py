"""The sub-models of a formula: which terms may leave, and the arrays that an average over them needs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats
from bayesformula.blocks.base import Conjugate
from bayesformula.design import Design, Term
from bayesformula.engines.averaging.problem import AveragingProblem, FixedG, GPriorEvidence, Standardized, UnknownG
from bayesformula.engines.averaging.space import ModelSpace
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model
from bayesformula.numerics.algebra import rank
from bayesformula.priors import Reference
from bayesformula.priors.zellner import Zellner


@dataclass(frozen=True, eq=False)
class Candidates:
    """The sub-models of `model`, as sets of its terms and of its columns."""

    model: Model
    prior: Zellner
    sigma: Conjugate
    model_prior: str | float
    named: tuple[Term, ...]  # by ``always=``
    method: str

    @cached_property
    def always(self) -> list[Term]:
        """Every model has the terms named, their main effects, and a constant column that stands for the intercept."""
        alone = [term for term in self._constant[1] if len(term.columns) == 1]
        return self._with_margins([*self.named, *alone])

    @cached_property
    def impossible(self) -> list[Term]:
        """Return the terms whose columns are dependent even in the smallest model that has them."""
        everything = self._standardized(self._optional)
        if not everything.tolerance.any():
            return []
        return [term for term in self._optional if not everything.independent(self._slopes(self._smallest(term)))]

    @cached_property
    def free(self) -> list[Term]:
        """Return the terms that come and go: wide ones first, which enumeration then meets least often."""
        possible = set(self._optional).difference(self.impossible)
        widest = sorted((term for term in self._optional if term in possible), key=lambda t: -len(t.columns))
        ordered = (other for term in widest for other in (*self._margins[term], term))
        return [term for term in dict.fromkeys(ordered) if term in possible]

    @cached_property
    def flat(self) -> Floats:
        """Every model has these directions of β: the constant, and the columns of the terms that are always in."""
        statistics = self.model.statistics
        names = self.model.spec.names
        held = [*range(self.model.spec.intercept), *(j for term in self.always for j in term.columns)]
        self.model.regressors.require_independent(
            statistics.x[:, held], tuple(names[j] for j in held), "the flat prior of always="
        )
        own = self._slopes(self.always)
        directions = np.zeros((len(names), len(own)))
        directions[own, range(len(own))] = 1.0
        return directions if self._constant[0] is None else np.column_stack([self._constant[0], directions])

    @cached_property
    def standardized(self) -> Standardized:
        return self._standardized(self.free)

    @cached_property
    def problem(self) -> AveragingProblem:
        self._require_whole_terms()
        scaled = self.standardized
        position = {term: j for j, term in enumerate(self.free)}
        df = scaled.capacity + 2 * self.sigma.shape
        self._require_information(df)
        space = ModelSpace(
            np.array([len(self._slopes([term])) for term in self.free], dtype=int),
            tuple(tuple(position[t] for t in self._margins[term] if t in position) for term in self.free),
            self._log_prior(),
            scaled.capacity,
        )
        g, unknown = self.prior.g_prior(self.model.statistics.n)
        evidence: GPriorEvidence = FixedG(df, g)
        if unknown.size:
            most = min(len(scaled.columns), scaled.capacity)
            evidence = UnknownG(df, unknown, most, float(scaled.root[most, -1] ** 2 * (most < scaled.capacity)))
        return AveragingProblem(scaled.root, scaled.tolerance, space, evidence)

    @cached_property
    def smallest(self) -> Model:
        """Return the model of the flat coefficients alone."""
        return self.model.submodel(self._restricted(self.always)).under(Reference())

    def terms(self, included: Booleans) -> list[Term]:
        """Return all the terms of the model that has these of the free ones."""
        return [*self.always, *(self.free[j] for j in np.flatnonzero(included))]

    def design(self, included: Booleans) -> Design:
        """Return the design of the model that has these of the free terms."""
        return self._restricted(self.terms(included))

    def reinterpreted(self) -> list[Term]:
        """Return the terms whose coefficients mean something else in the models that have their interactions."""
        margins = {other for term in self.free for other in self._margins[term]}
        return [term for term in self.model.spec.terms if term in margins]

    def separate_functions(self) -> list[Term]:
        """Return the numeric terms of one and the same column, as x and I(x^2) are, that can each enter alone."""
        by_column = defaultdict(list)
        for term in self.free:
            first, *others = (self.model.spec.factors[label] for label in term.factors)
            if not others and first.levels is None and len(first.recipe.inputs) == 1:
                by_column[tuple(first.recipe.inputs)].append(term)
        return [term for terms in by_column.values() if len(terms) > 1 for term in terms]

    def _restricted(self, terms: Sequence[Term]) -> Design:
        # Dropping g from `0 + g` must not take the constant away.
        intercept = self.model.spec.intercept or not set(self._constant[1]).issubset(terms)
        return self.model.design.restricted(terms, intercept=intercept, groups=())

    @cached_property
    def _optional(self) -> list[Term]:
        return [term for term in self.model.spec.terms if term not in self.always]

    @cached_property
    def _margins(self) -> dict[Term, list[Term]]:
        """Return the terms that each one contains, lowest order first."""
        terms = sorted(self.model.spec.terms, key=lambda term: len(term.factors))
        return {term: list(filter(term.contains, terms)) if term.factors[1:] else [] for term in terms}

    def _with_margins(self, terms: Iterable[Term]) -> list[Term]:
        wanted = {other for term in terms for other in (term, *self._margins[term])}
        return sorted(wanted, key=lambda term: term.columns.start)

    def _smallest(self, term: Term) -> list[Term]:
        return self._with_margins([*self.always, term])

    @cached_property
    def _constant(self) -> tuple[Floats | None, list[Term]]:
        """Return the coefficients c with Xc = 1, and the terms that make it up in place of an intercept."""
        statistics = self.model.statistics
        spec = self.model.spec
        if spec.intercept or statistics.constant is None:
            return statistics.constant, []
        for terms in (self._with_margins(self.named), *([term] for term in spec.terms)):
            columns = [j for term in terms for j in term.columns]
            if columns and (found := statistics.select(columns).constant) is not None:
                return np.bincount(columns, found, len(spec.names)).astype(float), terms
        if rank(statistics.x) == statistics.n:
            return None, []  # so many columns span anything
        share = np.abs(statistics.constant) * np.linalg.norm(statistics.x, axis=0)
        names = [term.name for term in spec.terms if share[term.columns].max() > 1e-7 * share.max()]
        raise BayesFormulaError(
            f"The terms {quoted(names)} add up to a constant, which acts as an intercept that only some "
            "models would have. Put an intercept in place of one of them, or list them in always=."
        )

    @cached_property
    def _giving_way(self) -> int | None:
        """Return the column whose place the constant takes."""
        constant = self._constant[0]
        x = self.model.statistics.x
        return None if constant is None else int(np.argmax(np.abs(constant) * np.linalg.norm(x, axis=0)))

    def _slopes(self, terms: Iterable[Term]) -> list[int]:
        return [j for term in terms for j in term.columns if j != self._giving_way]

    def _standardized(self, terms: Iterable[Term]) -> Standardized:
        slopes = np.array(self._slopes(terms), dtype=int)
        return Standardized(self.model.statistics, self.flat, slopes, 2 * self.sigma.scale)

    def _log_prior(self) -> Floats:
        total = len(self._optional)
        size = np.arange(total + 1)
        if self.model_prior == "beta-binomial":
            return np.asarray(special.betaln(size + 1, total - size + 1))
        return np.asarray(size * special.logit(0.5 if self.model_prior == "uniform" else self.model_prior))

    def _require_whole_terms(self) -> None:
        """A sub-model's formula must give the columns that its terms have in the full one."""
        terms = self.model.spec.terms
        for term in (term for term in terms if term.factors[1:]):
            kept = self._smallest(term)
            expected = len(self._slopes(kept)) + (self._giving_way is not None)
            if len(self._restricted(kept).spec.names) != expected:
                shared = (
                    (other.name, [name for name in term.factors if name in other.factors])
                    for other in terms
                    if other.factors[1:] and other not in kept
                )
                other, margin = next((pair for pair in shared if pair[1]), ("another term", term.factors[:1]))
                raise BayesFormulaError(
                    f"{term.name!r} and {other!r} both stand in for a term that the formula lacks, so "
                    f"neither can leave whole. Add {':'.join(margin)!r}, which keeps the full model as it is."
                )

    def _require_information(self, df: float) -> None:
        statistics = self.model.statistics
        spec = self.model.spec
        if df <= 0:
            raise BayesFormulaError(f"{statistics.n} row(s) are too few to learn sigma. Add rows.")
        squares = np.sum(statistics.y[int(self._giving_way is not None) :] ** 2) + self.sigma.scale
        if squares <= 1e-30 * np.sum(statistics.y**2):
            raise BayesFormulaError(
                f"The response {spec.response!r} is the same in every row, so there is nothing to explain. "
                "Check the column, and any offset."
            )
        if self.standardized.lengths[-1] ** 2 <= 1e-26 * squares:
            raise BayesFormulaError(
                f"The terms in always= fit {spec.response!r} perfectly, so there is nothing left to explain. "
                "Check whether one of them is computed from the response."
            )
