"""The Bayes factors that a summary or report shows unasked."""

import math

from bayesformula.errors import quoted
from bayesformula.model import Model
from bayesformula.model.submodels import containing
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.testing.base import Tests
from bayesformula.presentation.tables import Table, numbers

#: The Bayes factor, or its inverse, from which each word applies.
STRENGTHS = {3: "moderate", 10: "strong", 100: "very strong"}
KEY = "A Bayes factor (BF) above 1 favours keeping a term; below 1, dropping it."


def evidence(tests: Tests) -> dict[str, LogEstimate]:
    """The log Bayes factor of each testable term."""
    terms = tests.testable
    return {term.name: found for term, found in zip(terms, tests.each(terms), strict=True)}


def verdict(log: float) -> str:
    """A term's log Bayes factor in words. It compares two models, and so says nothing of cause or size."""
    reached = [word for least, word in STRENGTHS.items() if abs(log) >= math.log(least)]
    side = "with" if log > 0 else "without"
    return f"{reached[-1]} evidence for the model {side} it" if reached else "little evidence either way"


def table(tests: Tests, found: dict[str, LogEstimate]) -> Table:
    columns = {
        "BF": [numbers.bayes_factor(one.log) for one in found.values()],
        "log BF": [numbers.fixed(one.log, 2) for one in found.values()],
    }
    if any(one.error for one in found.values()):
        columns["error"] = [numbers.fixed(one.error, 2) for one in found.values()]
    return Table.of(found, columns, f"Bayes factors for each term, under {tests.prior}")


def notes(model: Model, tests: Tests, found: dict[str, LogEstimate]) -> list[str]:
    """What the table compares, and what it lacks."""
    said = []
    if found and any(containing(model.spec, term) for term in model.spec.terms):
        said.append("Interactions that contain a term are left out of its test.")
    if found and type(tests.prior.stated) is not type(model.prior.stated):
        reason = "so wide a prior suits no test" if model.bound.blocks else "flat priors have no Bayes factors"
        said.append(f"Estimates use {model.prior}; {reason}.")
    if unsupported := [term.name for term in tests.unsupported]:
        said.append(f"No Bayes factor for {quoted(unsupported, 4)}: too few clusters bear on its coefficients.")
    if flat := [term.name for term in model.spec.terms if term.name not in {*found, *unsupported}]:
        said.append(
            f"No Bayes factor for {quoted(flat, 4)}: the test would drop a coefficient whose prior is flat. "
            "bayes_factors(prior='partialjzs') tests every term."
        )
    return said
