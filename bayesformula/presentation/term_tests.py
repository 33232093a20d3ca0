"""The Bayes factors that a summary or report shows unasked, and whether they are worth the wait."""

from collections.abc import Sequence

from bayesformula.analysis.bayes_factors import is_testable, type_two
from bayesformula.design import Term
from bayesformula.errors import quoted
from bayesformula.inference.log_estimate import LogEstimate
from bayesformula.model import Model
from bayesformula.presentation.tables import Table, numbers


def needs_sampling(model: Model) -> bool:
    """Whether the model's tests do."""
    return not model.gaussian or model.for_tests.sampled


def testable(tested: Model) -> list[Term]:
    return [term for term in tested.spec.terms if is_testable(tested, term)]


def submodel_count(tested: Model, terms: Sequence[Term]) -> int:
    """At most. A term that an interaction contains is tested between two sub-models."""
    interactions = [other for other in tested.spec.terms if len(other.factors) > 1]
    return sum(1 + any(other.contains(term) for other in interactions) for term in terms)


def expected_seconds(model: Model) -> float:
    """To test every term, on one ordinary core.

    It is reckoned from sizes, so that the same fit prints the same summary on every machine.
    """
    spec, n, p = model.spec, model.design.n, len(model.spec.names)
    submodels = submodel_count(model, spec.terms)
    if needs_sampling(model):
        cells = p * (p if model.gaussian else n)
        return (submodels + 1) * (1 + cells / 20_000) * (model.settings.draws or 1000) / 1000
    factorisation = 6e-10 * p**3
    each = 1e-3 + 2e-5 * len(spec.terms)
    if model.noise:  # a known covariance, which each sub-model factors again
        each += factorisation + 2e-11 * n**3 + 1e-10 * n**2 * p
    elif not model.for_tests.given_prior.spans_only:
        each += factorisation
    recoding = factorisation + n * p * (1e-8 + 1e-10 * p) if _may_recode(model) else 0.0
    first = 0.0 if model.for_tests is model else factorisation
    return first + (each + recoding) * submodels


def _may_recode(model: Model) -> bool:
    """Whether dropping a term can change how another is coded, so that columns are built from the rows."""
    spec = model.spec
    present = {frozenset(term.factors) for term in spec.terms} | ({frozenset[str]()} if spec.intercept else set())
    return any(
        frozenset(term.factors) - {name} not in present
        for term in spec.terms
        for name in term.factors
        if spec.factors[name].levels is not None
    ) or (not spec.intercept and model.geometry.constant is not None)


def evidence(tested: Model) -> dict[str, LogEstimate]:
    """The log Bayes factor of each testable term."""
    return {term.name: type_two(tested, term) for term in testable(tested)}


def table(tested: Model, found: dict[str, LogEstimate]) -> Table:
    columns = {
        "BF": [numbers.bayes_factor(one.log) for one in found.values()],
        "log BF": [numbers.fixed(one.log, 2) for one in found.values()],
    }
    if any(one.error for one in found.values()):
        columns["error"] = [numbers.fixed(one.error, 2) for one in found.values()]
    return Table.of(found, columns, f"Bayes factors for each term, under {tested.prior}")


def notes(model: Model, found: dict[str, LogEstimate]) -> list[str]:
    """How to read the table, and what it lacks."""
    said = []
    if found:
        said.append("A Bayes factor (BF) above 1 favours keeping the term; below 1, dropping it.")
        if submodel_count(model, model.spec.terms) > len(model.spec.terms):
            said[0] += " Interactions that contain a term are left out of its test."
        if model.for_tests.given_prior is not model.given_prior:
            said[0] += f" Estimates use {model.prior}; flat priors have no Bayes factors."
    if flat := [term.name for term in model.spec.terms if term.name not in found]:
        said.append(
            f"No Bayes factor for {quoted(flat, 4)}: the test would drop a coefficient whose prior is flat. "
            "bayes_factors(prior='jzs') tests every term."
        )
    return said
