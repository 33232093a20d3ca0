"""The Bayes factors that a summary or report shows unasked."""

from bayesformula.analysis.bayes_factors import is_testable, type_two
from bayesformula.analysis.testing_cost import submodel_count
from bayesformula.design import Term
from bayesformula.errors import quoted
from bayesformula.inference.log_estimate import LogEstimate
from bayesformula.model import Model
from bayesformula.presentation.tables import Table, numbers


def testable(tested: Model) -> list[Term]:
    return [term for term in tested.spec.terms if is_testable(tested, term)]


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
