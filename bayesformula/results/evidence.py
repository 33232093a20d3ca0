"""The results of tests: Bayes factors against sub-models, and hypotheses about coefficients."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from bayesformula.analysis.combinations import as_arrays, read_comparisons
from bayesformula.analysis.comparison import evidence_of_y
from bayesformula.analysis.effects.derived import combined
from bayesformula.analysis.estimates import linear_rows, on_coefficients
from bayesformula.analysis.hypotheses import ContradictionError, flat_reason, log_bayes_factor, simplified
from bayesformula.blocks.base import unprefixed
from bayesformula.design import Term
from bayesformula.distributions.region import Region
from bayesformula.errors import BayesFormulaError, quoted, warn, warn_of
from bayesformula.model import submodels
from bayesformula.model.submodels import unnamed
from bayesformula.numerics.log_estimate import DOUBTFUL_ERROR, LogEstimate, notes_of
from bayesformula.posterior import Posterior
from bayesformula.posterior.testing import Tests, submodel_tests
from bayesformula.printing import exp_text, heading
from bayesformula.priors import Prior, PriorLike

_VISIBLE_ERROR = 0.005  # in a log that is printed to two decimals
_RELATIVE_ROUND_OFF = 1e-14  # of a log probability
_NOTABLE_ROUND_OFF = 1e-3  # which takes a bound millions of prior sds out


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
    prior: Prior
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
    if (absorbed := posterior.model.spec.absorbed) and not posterior.model.family.conditional:
        raise BayesFormulaError(
            f"There is no marginal likelihood beside the flat effects of the absorbed {quoted(absorbed)}. "
            "Use bayes_factor(), in which they cancel."
        )
    posterior.require_likelihood("A marginal likelihood")
    model = posterior.model
    if flat := [name for name in model.bound.flat_names if unprefixed(name, model.defaults)[1] != "Intercept"]:
        raise BayesFormulaError(
            f"There is no marginal likelihood while {quoted(flat)} have flat priors. Fit with a proper prior such "
            "as prior='jzs', or use bayes_factor(), which picks one."
        )
    warn_of(posterior.evidence.notes, posterior.warnings)
    return evidence_of_y(posterior)


def bayes_factor(fit: Posterior, tests: Tests, formula: str | None, drop: str | Sequence[str] | None) -> BayesFactor:
    """Test the model against the sub-model that a formula gives, or that lacks some terms."""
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
    lost = submodels.lost(model, design.spec).values()
    prior = tests.prior_of([term.predictor for term in lost if isinstance(term, Term)]).stated
    further = ", ".join(term.name for term in lost if term.predictor in model.defaults)
    against = f"{design.spec.formula}, without {further}" if further else design.spec.formula
    return BayesFactor(found.log, found.error, prior, model.spec.formula, against)


def bayes_factors(fit: Posterior, tests: Tests) -> pd.DataFrame:
    """Each testable term's. ``attrs["prior"]`` names the prior, and so does the header of the printed frame."""
    terms = tests.testable or tests.model.terms  # with none to test, the first gives the refusal
    found = tests.each(terms)
    warn_of(notes_of(found), fit.warnings)
    log, error = np.array([(one.log, one.error) for one in found]).reshape(-1, 2).T
    with np.errstate(over="ignore"):
        columns = {"bayes_factor": np.exp(log), "log_bayes_factor": log, "error": error}
    prior = tests.prior_of_all
    table = pd.DataFrame(columns, index=[term.name for term in terms]).rename_axis(columns=heading(prior))
    table.attrs["prior"] = str(prior)
    return table


@dataclass(frozen=True, repr=False)
class Hypothesis:
    """What the data say about a statement, against its complement.

    Attributes
    ----------
    statement : str
    prior : Prior
        The prior under which both the probability and the Bayes factor hold.
    prior_probability : float
        What that prior gives the statement; 1/2 by convention if it has an equality, and NaN if it speaks
        of a flat coefficient.
    error : float
        The numerical standard error of `log_bayes_factor`: 0 where it is exact, and NaN where there is none.
    notes : tuple of str
        What else the numbers rest on.
    """

    statement: str
    prior: Prior
    prior_probability: float
    error: float
    notes: tuple[str, ...]
    _log_odds: float
    _log_bayes_factor: float | None = None

    @property
    def probability(self) -> float:
        """The posterior probability that the statement is true."""
        return float(special.expit(self._log_odds))

    @property
    def log_bayes_factor(self) -> float:
        """The natural log of posterior over prior odds. It is refused for a flat coefficient."""
        if self._log_bayes_factor is None:
            raise BayesFormulaError(self.notes[0])
        return self._log_bayes_factor

    @property
    def bayes_factor(self) -> float:
        """Above 1 it favours the statement. Unlike its logarithm it may overflow."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bayes_factor))

    def __repr__(self) -> str:
        lines = [f"Posterior probability  {_probability_text(self._log_odds)}"]
        if self._log_bayes_factor is not None:
            log = self._log_bayes_factor
            error = f" ± {self.error:.2g}" if self.error >= _VISIBLE_ERROR else ""
            lines.append(f"Prior probability      {_probability_text(self._log_odds - log)}")
            lines.append(f"Bayes factor           {exp_text(log)} (log {log:.2f}{error}) against its complement")
        lines += [line for note in self.notes for line in textwrap.wrap(note, 88)]
        return "\n  ".join([f"Hypothesis {self.statement} under {self.prior}", *lines])


def hypothesis(fit: Posterior, test_prior: PriorLike | None, statement: str) -> Hypothesis:
    """Weigh a statement under a prior, or that of the fit's tests. Its other parameters are refused by name."""
    names = linear_rows(fit)
    try:
        zeros, stated = simplified(read_comparisons(statement, names, list(fit.parameters())), len(names))
    except ContradictionError:
        raise BayesFormulaError(
            f"The parts of {statement!r} contradict each other, or leave only a boundary. Check the "
            "directions of its signs, and write an equality with '='."
        ) from None
    if not zeros and not len(stated):
        raise BayesFormulaError(f"{statement!r} holds whatever the coefficients are. Check its names.")
    equalities, constants = as_arrays(zeros, len(names))
    named = [names[j] for j in np.flatnonzero(np.vstack([equalities, stated.rows]).any(axis=0))]
    formulas = list(dict.fromkeys(unprefixed(name, fit.model.defaults)[0] for name in named))
    try:
        tests = submodel_tests(fit, test_prior)
        model = tests.model.with_further({name: one for name, one in tests.further.items() if name in formulas})
        equalities, rows = (on_coefficients(fit, model, one) for one in (equalities, stated.rows))
        whole = tests.whole({name: unnamed(model, equalities, -constants, rows, name) for name in ("", *formulas)})
    except BayesFormulaError as refusal:
        if zeros or test_prior is not None:
            raise
        note = fit.untestable or f"There is no Bayes factor. {refusal}"
        return Hypothesis(statement, fit.model.stated, np.nan, np.nan, (note,), _log_odds(fit, stated))
    model, region = whole.model, replace(stated, rows=rows)
    prior = tests.prior_of(formulas) if any(formulas) else model.prior
    flat = flat_reason(model, np.vstack([equalities, rows]))
    if flat and zeros:
        raise BayesFormulaError(flat)
    if flat:
        return Hypothesis(statement, prior, np.nan, np.nan, (flat,), whole.log_odds(region).log)

    factor, prior_log_odds, notes = log_bayes_factor(whole, statement, equalities, -constants, region)
    warn_of(factor.notes, fit.warnings)
    if not np.isfinite(factor.log):
        raise BayesFormulaError(
            f"{statement!r}, or its complement, has no probability that draws under {prior} can find. "
            "Test it under a prior without point masses or bounds, such as prior='jzs'."
        )
    round_off = _RELATIVE_ROUND_OFF * abs(prior_log_odds)
    if round_off > _NOTABLE_ROUND_OFF:
        factor = LogEstimate(factor.log, factor.error + round_off)
    if factor.error > DOUBTFUL_ERROR:
        warn(
            f"The log Bayes factor of {statement!r} has a numerical error of at least {factor.error:.2g}. "
            "Leave out any bound far beyond what the prior allows; a sampled fit may need more draws."
        )
    chance = float(special.expit(prior_log_odds))
    return Hypothesis(statement, prior, chance, factor.error, notes, prior_log_odds + factor.log, factor.log)


def _log_odds(fit: Posterior, region: Region) -> float:
    """Return the log odds of a region of the summary's rows, by the share of draws where some are not in β."""
    try:
        rows = on_coefficients(fit, fit.model, region.rows)
    except BayesFormulaError:
        values = combined(fit, pd.RangeIndex(len(region)), region.rows, np.zeros(len(region))).draws
        return float(special.logit(region.holds(values).all(axis=1).mean()))
    return fit.log_odds(replace(region, rows=rows)).log


def _probability_text(log_odds: float) -> str:
    """Write a probability, by its distance from 0 or 1 where rounding would hide that."""
    if log_odds > np.log(9999) and np.isfinite(log_odds):
        return f"1 - {exp_text(float(special.log_expit(-log_odds)))}"
    return f"{special.expit(log_odds):.4f}" if log_odds > -3 else exp_text(float(special.log_expit(log_odds)))
