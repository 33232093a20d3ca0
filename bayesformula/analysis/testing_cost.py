"""What it would take to test every term, so that a summary or report can decide whether to wait."""

from collections.abc import Sequence

from bayesformula.design import Term
from bayesformula.model import Model


def needs_sampling(model: Model) -> bool:
    """Whether the model's tests do."""
    return not model.gaussian or model.for_tests.sampled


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
