"""The posterior predictive checks, each with a plain reading."""

import math
from typing import NamedTuple

from bayesformula.analysis.checks import ONE_SIDED, predictive_checks
from bayesformula.errors import BayesFormulaError
from bayesformula.posterior import Posterior
from bayesformula.presentation.tables import Table, numbers

_PASSES = {
    "skewness": "The residuals are about as symmetric as the model expects.",
    "kurtosis": "Their tails are about as heavy as the model expects.",
    "outlier": "The most extreme row is about as far out as the model expects.",
    "heteroscedasticity": "Their spread shows no clear trend with the fitted values.",
    "autocorrelation": "Neighbouring rows show no clear likeness.",
    "curvature": "They show no clear curve against the fitted values or any numeric predictor.",
    "seasonality": "Rows further apart show no clear likeness at any one distance.",
    "autocorrelation_within": "Successive rows of one level show no clear likeness.",
    "level_spread": "Their spread is about the same in all levels of each factor.",
    "dispersion": "The counts vary about as much as the model expects.",
    "zeros": "There are about as many zeros as the model expects.",
}


class Reading(NamedTuple):
    statistic: str
    text: str
    failed: bool = False


class ChecksSection(NamedTuple):
    table: Table | None
    readings: list[Reading]
    refusal: str = ""


def section(posterior: Posterior) -> ChecksSection:
    """With the numbers of ``fit.ppc()``."""
    try:
        frame = predictive_checks(posterior, None, posterior.seeded(0)).frame()
    except BayesFormulaError as refusal:
        return ChecksSection(None, [], str(refusal))
    headings = {"observed": "data", "lower": "2.5%", "upper": "97.5%"}
    columns = {heading: [numbers.number(value) for value in frame[name]] for name, heading in headings.items()}
    # As few as 100 replicates cannot vouch for a third decimal.
    columns["p"] = [numbers.probability(p, decimals=2) for p in frame["p_value"]]
    readings = [_reading(*row) for row in frame[["p_value", "note"]].itertuples()]
    return ChecksSection(Table.of(frame.index, columns, "The data against 95% of the replicates"), readings)


def _reading(statistic: str, p: float, note: str) -> Reading:
    if note:
        return Reading(statistic, note, failed=True)
    if math.isnan(p):
        return Reading(statistic, "Not defined for this model.")
    if p < 0.025 or (p > 0.975 and statistic not in (*ONE_SIDED, "zeros")):  # zeros tie where there are none
        side = "Higher" if p < 0.5 else "Lower"
        return Reading(statistic, f"{side} than in most replicates, though not by enough to fail. See the plots.")
    return Reading(statistic, _PASSES[statistic])
