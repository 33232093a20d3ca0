"""The Bayes factors and their sensitivity to the prior, as far as a budget of time allows."""

import math
import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from bayesformula.analysis import testing_cost
from bayesformula.analysis.sensitivity import sensitivity
from bayesformula.errors import BayesFormulaError, BayesFormulaWarning, warn
from bayesformula.inference.log_estimate import LogEstimate
from bayesformula.model import Model
from bayesformula.presentation import term_tests
from bayesformula.presentation.plots import Plots
from bayesformula.presentation.report.description import explained
from bayesformula.presentation.report.pictures import Picture, picture
from bayesformula.presentation.tables import Table, numbers

_BUDGET = 20.0  # seconds, as reckoned from sizes
_FEW_SCALES = (0.5, 1.0, 2.0)
_SCALES = (0.25, *_FEW_SCALES, 4.0)
_PLOTTED = tuple(2 ** (step / 2) for step in range(-4, 5))
_STRENGTHS = {100: "Very strong", 10: "Strong", 3: "Moderate"}


class Verdict(NamedTuple):
    verdict: str
    terms: list[str]


@dataclass
class EvidenceSection:
    """What there was time for, and notes on the rest."""

    table: Table | None = None
    readings: list[Verdict] = field(default_factory=list)
    sensitivity: Table | None = None
    fragile: list[str] = field(default_factory=list)
    picture: Picture | None = None
    notes: list[str] = field(default_factory=list)
    prior: list[str] = field(default_factory=list)  # in words, where it is not the fit's own
    warnings: list[str] = field(default_factory=list)


def section(model: Model) -> EvidenceSection:
    """Warnings about the sub-models reach both the caller and the page's reader."""
    made = EvidenceSection()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BayesFormulaWarning)
        try:
            _fill(made, model)
        except BayesFormulaError as refusal:
            made.notes.append(str(refusal))
    for message, category in {str(one.message): one.category for one in caught}.items():
        if issubclass(category, BayesFormulaWarning):
            made.warnings.append(message)
            warn(message, category)
        else:
            warnings.warn(message, category, stacklevel=1)
    return made


def _fill(made: EvidenceSection, model: Model) -> None:
    if not model.spec.terms:
        made.notes.append("The model has no fixed term to test.")
        return
    rounds = _BUDGET / testing_cost.expected_seconds(model)  # how often there is time to test every term
    if rounds < 1:
        made.notes.append(
            "Bayes factors take too long for a model of this size to be computed unasked. "
            "bayes_factors() and sensitivity() give them."
        )
        return
    tested = model.for_tests
    found = term_tests.evidence(tested)
    made.notes += term_tests.notes(model, found)
    if not found:
        return
    made.table, made.readings = term_tests.table(tested, found), _readings(found)
    made.prior = [] if tested.given_prior is model.given_prior else list(explained(tested.prior))
    if rounds < len(_FEW_SCALES):
        made.notes.append(
            "Their sensitivity to the prior takes too long to be computed unasked. sensitivity() gives it."
        )
        return
    plotted = not testing_cost.needs_sampling(model) and rounds >= len(_SCALES) + len(_PLOTTED)
    frame = sensitivity(tested, _SCALES if plotted else _FEW_SCALES)
    made.sensitivity = _sensitivity_table(frame)
    made.fragile = [str(term) for term, logs in frame.items() if len({_side(log) for log in logs}) > 1]
    made.picture = picture(Plots(tested).sensitivity, _PLOTTED) if plotted else None


def _side(log: float) -> int:
    """1 for keeping the term, −1 for dropping it, and 0 where the evidence is weak."""
    return int(math.copysign(1, log)) if abs(log) >= math.log(min(_STRENGTHS)) else 0


def _readings(found: dict[str, LogEstimate]) -> list[Verdict]:
    by_verdict: dict[str, list[str]] = {}
    for term, (log, _) in sorted(found.items(), key=lambda item: -item[1].log):
        strength = next((word for least, word in _STRENGTHS.items() if abs(log) >= math.log(least)), None)
        side = "keeping" if log > 0 else "dropping"
        verdict = f"{strength} evidence for {side}" if strength else "Little evidence either way on"
        by_verdict.setdefault(verdict, []).append(term)
    return [Verdict(*item) for item in by_verdict.items()]


def _sensitivity_table(frame: pd.DataFrame) -> Table:
    columns = {f"× {scale:g}": [numbers.bayes_factor(log) for log in logs] for scale, logs in frame.iterrows()}
    return Table.of(frame.columns, columns, "Bayes factors with the prior’s sd multiplied")
