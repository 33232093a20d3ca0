"""Bayes factors of a model against its sub-models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesformula import priors
from bayesformula.analysis.comparison import evidence_of_y
from bayesformula.errors import BayesFormulaError, quoted, warn_of
from bayesformula.model import submodels
from bayesformula.numerics.log_estimate import LogEstimate, notes_of
from bayesformula.posterior import Posterior
from bayesformula.posterior.testing import Tests
from bayesformula.printing import exp_text, heading


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """How much better one model predicted the data than a sub-model did.

    Attributes
    ----------
    log : float
        The natural logarithm, which is finite also where `value` overflows.
    error : float
        The Monte Carlo standard error of `log`; 0 where nothing was sampled.
    prior : Prior
        The prior that both models were given.
    formula, against : str
        The model and the sub-model.
    """

    log: float
    error: float
    prior: priors.Prior
    formula: str
    against: str

    @property
    def value(self) -> float:
        """The Bayes factor itself. Above 1 it favours the larger model."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))

    def __repr__(self) -> str:
        error = f" ± {self.error:.2g}" if self.error else ""
        return (
            f"Bayes factor {exp_text(self.log)} (log {self.log:.2f}{error}) under {self.prior}\n"
            f"  for      {self.formula}\n  against  {self.against}"
        )


def marginal_evidence(posterior: Posterior) -> LogEstimate:
    """log p(y), where it does not rest on flat slopes."""
    if not posterior.has_one_prior:
        raise BayesFormulaError(posterior.untestable)
    if absorbed := posterior.model.spec.absorbed:
        raise BayesFormulaError(
            f"There is no marginal likelihood beside the flat effects of the absorbed {quoted(absorbed)}. "
            "Use bayes_factor(), in which they cancel."
        )
    posterior.require_likelihood("A marginal likelihood")
    if flat := [name for name in posterior.model.bound.flat_names if name != "Intercept"]:
        raise BayesFormulaError(
            f"There is no marginal likelihood while {quoted(flat)} have flat priors. Fit with a proper prior such "
            "as prior='jzs', or use bayes_factor(), which picks one."
        )
    warn_of(posterior.evidence.notes, posterior.warnings)
    return evidence_of_y(posterior)


def bayes_factor(fit: Posterior, tests: Tests, formula: str | None, drop: str | Sequence[str] | None) -> BayesFactor:
    """Against the sub-model that a formula gives, or that lacks some terms."""
    if (formula is None) == (drop is None):
        raise BayesFormulaError("Name the sub-model either by a formula, such as 'y ~ x1', or by drop='x2'.")
    if drop is None and not (isinstance(formula, str) and "~" in formula):
        raise BayesFormulaError(
            f"The sub-model must be a formula with a '~', not {formula!r}. To test a term, name it in drop=; "
            "for two fits, use compare()."
        )
    model = tests.model
    design = (
        submodels.without(model, () if drop is None else drop) if formula is None else submodels.nested(model, formula)
    )
    found = tests.of_other(model.against([replace(model, design=design)])).between(model.design, design)
    warn_of(notes_of([found]), fit.warnings)
    return BayesFactor(found.log, found.error, tests.prior.stated, model.spec.formula, design.spec.formula)


def bayes_factors(fit: Posterior, tests: Tests) -> pd.DataFrame:
    """Each testable term's. ``attrs["prior"]`` names the prior, and so does the header of the printed frame."""
    terms = tests.testable or tests.model.spec.terms  # with none to test, the first gives the refusal
    found = tests.each(terms)
    warn_of(notes_of(found), fit.warnings)
    log, error = np.array([(one.log, one.error) for one in found]).reshape(-1, 2).T
    with np.errstate(over="ignore"):
        columns = {"bayes_factor": np.exp(log), "log_bayes_factor": log, "error": error}
    table = pd.DataFrame(columns, index=[term.name for term in terms]).rename_axis(columns=heading(tests.prior))
    table.attrs["prior"] = str(tests.prior)
    return table
