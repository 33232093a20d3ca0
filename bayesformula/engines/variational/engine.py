"""The approximation as an engine. It gives no evidence that could be trusted, so tests run the sampler."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import starmap
from operator import add

from bayesformula.arrays import Floats
from bayesformula.design import Design
from bayesformula.engines.base import Engine, normal_likelihood
from bayesformula.engines.latent.gaussian.guards import require_few_ties, require_residuals
from bayesformula.engines.latent.gaussian.posterior import sample
from bayesformula.engines.latent.posterior import RunPosterior
from bayesformula.engines.variational.robust import Sums, approximate
from bayesformula.errors import BayesFormulaError, Note
from bayesformula.families.base import Family
from bayesformula.families.gaussian.likelihood import NormalLikelihood
from bayesformula.model import Model
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior import Cost, Fitter, Posterior
from bayesformula.posterior.convergence import convergence_notes
from bayesformula.posterior.loo import LeftOut, Within
from bayesformula.posterior.testing import Tests, choose_tests
from bayesformula.priors import Prior

_ROWS_PER_COEFFICIENT = 20  # below which a normal approximation under t errors is doubtful


class VariationalEngine(Engine):
    """It serves ``noise.StudentT`` alone, without group terms."""

    methods = ("variational",)

    def applies(self, model: Model) -> str | None:
        likelihood = model.likelihood
        if model.spec.groups or not isinstance(likelihood, NormalLikelihood):
            return None
        return "variational" if [noise.stage for noise in likelihood.noise] == ["tails"] else None

    def fit(self, model: Model, fitter: Fitter) -> Posterior:
        require_residuals(model)
        require_few_ties(model)
        n = model.design.n
        p = len(model.spec.names)
        if n <= p or not p:
            raise BayesFormulaError("method='variational' needs coefficients, and more rows than those. Use 'gibbs'.")
        model.regressors.require_independent(model.statistics.x, model.spec.names, "method='variational'")
        run, notes = approximate(
            lambda of_chunk: model.design.combined(partial(_total, model.family, of_chunk), add),
            model.statistics,
            model.bound,
            normal_likelihood(model).tails,
            partial(sample, settings=fitter.settings),
            fitter.settings.generator().spawn(1)[0],
        )
        if n < _ROWS_PER_COEFFICIENT * (p + 2):
            few = f"{n} rows are few for method='variational', whose intervals may then be off. Use method='gibbs'."
            notes = (Note(few), *notes)
        return VariationalPosterior(model, fitter, run, notes)

    def cost(self, model: Model, fitter: Fitter) -> Cost:
        return fitter.related().cost(model)


def _total(family: Family, of_chunk: Callable[[Floats, Floats, Floats], Sums], design: Design) -> Sums:
    return reduce(add, starmap(of_chunk, family.rows(design)))


@dataclass(frozen=True, eq=False, repr=False)
class VariationalPosterior(RunPosterior):
    notes: tuple[Note, ...]

    @property
    def method(self) -> str:
        return "variational"

    @property
    def evidence(self) -> LogEstimate:
        return self._sampled.evidence

    @property
    def warnings(self) -> tuple[Note, ...]:
        return *self.notes, *convergence_notes(self.model, self.draws)

    def cautions(self) -> list[str]:
        return ["The variational method is approximate. Check what matters with method='gibbs'."]

    @property
    def computation(self) -> str:
        return "The posterior is a variational approximation, summarised through random draws from it."

    def left_out(self) -> LeftOut:
        found = super().left_out()
        return found._replace(method=f"{found.method} of an approximate posterior")

    def within(self) -> Within:
        found = super().within()
        return found._replace(method=f"{found.method} of an approximate posterior")

    def tests(self, prior: Prior | None) -> Tests:
        """A copy of the fit's own prior makes the tests fit the model again, by the sampler."""
        own = self.model.given_prior
        return choose_tests(self, copy(own) if prior is None and own.for_tests() is own else prior)

    @cached_property
    def _sampled(self) -> Posterior:
        return self.fitter.related().fit(self.model)
