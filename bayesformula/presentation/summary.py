"""The summary of one fit, in parts that the report shows too."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bayesformula.analysis import estimates, goodness, smooths
from bayesformula.analysis.count_checks import overdispersion
from bayesformula.analysis.meta_analysis import typical_variance
from bayesformula.analysis.ratios import ratio_frame, ratio_name
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.model import Model
from bayesformula.posterior import Posterior
from bayesformula.presentation import inclusion, term_tests
from bayesformula.presentation.study_design import absorbed_in_words, weight_cautions
from bayesformula.presentation.tables import Cell, Number, Summary, Table, numbers
from bayesformula.priors import InverseGamma

R_SQUARED = "R-squared"
FIXED = "R-squared, fixed terms"
WITHIN = "R-squared, within"
WITH_GROUPS = "R-squared, with groups"

TOP = 5  # models of an average

_MANY_MISSING = 0.1  # of the rows used
_PATIENCE = 1.0  # seconds that a summary may spend on Bayes factors


def fit_summary(posterior: Posterior, alpha: float, *, top: int = TOP, exponentiate: bool = False) -> Summary:
    """The header, estimates, diagnostics and, where they come quickly, Bayes factors."""
    frame = estimates.summary_frame(posterior, alpha)
    tests, test_notes = _evidence(posterior, top)
    tables = [*estimate_tables(posterior, frame, alpha), *tests]
    if exponentiate:
        tables[:1] = ratio_tables(posterior, frame, alpha)
    if posterior.ran_chains:
        tables.append(diagnostics(frame))
    return Summary(posterior.title, _header(posterior), tables, [*cautions(posterior, frame), *test_notes])


def _header(posterior: Posterior) -> list[tuple[str, Cell]]:
    """What was fitted, to which rows, and how."""
    model = posterior.model
    spec = model.spec
    design = model.design
    facts: list[tuple[str, Cell]] = [
        ("Response", spec.response),
        ("Route", posterior.method),
        ("Rows used", numbers.whole(design.n)),
        ("Rows dropped", _dropped(model)),
        *r_squared(posterior).items(),
    ]
    # Group effects and smooths use up an unknown share of the rows.
    if not spec.groups and not spec.smooths and model.sampling is None:
        facts.append(("Residual df", numbers.whole(goodness.residual_df(model))))
    facts += [
        ("Formula", formula(model)),
        *(("Prior", line) for line in model.prior.lines()),
        *model.likelihood.facts().items(),
    ]
    if design.n_missing:
        facts.append(("Missing", design.gaps))
    if spec.absorbed:
        facts.append(("Absorbed", absorbed_in_words(model)))
    if design.weighted:
        facts.append(("Weights", spec.weights_column or "given as an array"))
    if spec.groups:
        facts += [("Groups", groupings(model)), *(("Group prior", line) for line in group_priors(model))]
    if posterior.ran_chains:
        facts.append(("Sampler", sampler(posterior)))
    own = posterior.facts()
    return [*(fact for fact in facts if fact[0] not in own), *own.items()]


def formula(model: Model) -> str:
    """On one line."""
    return " ".join(line.strip() for line in model.spec.formula.strip().splitlines())


def _dropped(model: Model) -> str:
    counts = {"missing": model.design.n_missing, "zero weight": model.design.n_zero_weight}
    return ", ".join(f"{count} {reason}" for reason, count in counts.items() if count) or "0"


def r_squared(posterior: Posterior) -> dict[str, Number]:
    """By label. Group effects can explain nearly everything, so the fixed terms' share stands beside theirs."""
    shares = goodness.r_squared(posterior)
    if shares is None:
        return {}
    if posterior.model.spec.absorbed:
        return {R_SQUARED: _share(shares.total), WITHIN: _share(shares.fixed)}
    if not posterior.model.spec.groups:
        return {R_SQUARED: _share(shares.total)}
    return {FIXED: _share(shares.fixed), WITH_GROUPS: _share(shares.total)}


def _share(value: float) -> Number:
    return numbers.number(value, 10 * max(1 - value, 1e-9))  # so that 0.9996 is not shown as 1.00


def groupings(model: Model) -> str:
    levels = {term.grouping: len(term.levels) for term in model.spec.groups}
    return ", ".join(f"{name} ({count} levels)" for name, count in levels.items())


def group_priors(model: Model) -> Iterator[str]:
    for group in model.groups:
        for name, prior in zip(group.names, group.sds, strict=True):
            sd = group.prior_subject(name)
            if group.scaled:
                sd += " / sigma"
            if isinstance(prior, InverseGamma):
                sd = f"({sd})^2"
            yield f"{sd} = {prior.known:g}" if prior.known else f"{sd} ~ {prior}"
        if len(group.names) > 1:
            yield f"correlations within {group.grouping} ~ LKJ({group.lkj:g})"


def sampler(posterior: Posterior) -> str:
    draws = posterior.draws
    chains = "1 chain" if draws.chains == 1 else f"{draws.chains} chains"
    return f"{chains} of {len(draws.trace) // draws.chains} draws, seed {posterior.fitter.settings.seed}"


def estimate_tables(posterior: Posterior, frame: pd.DataFrame, alpha: float) -> list[Table]:
    """The coefficients with the other parameters below them, then what only some models have."""
    p = posterior.model.spec.listed
    columns = numbers.estimate_columns(frame, alpha)
    # Most other parameters are positive by definition.
    signs: list[Cell] = [*columns["P(>0)"][:p], *[""] * (len(frame) - p)]
    further = _further_columns(frame, p)
    caption = "Pooled estimates; 'missing' is the share of variance between the frames" if "missing" in further else ""
    tables = [Table.of(frame.index.tolist(), {**columns, "P(>0)": signs, **further}, caption, rule_at=p)]
    if curves := list(smooths.curves(posterior)):
        columns = {
            "edf": [numbers.fixed(value, 1) for value in smooths.effective_df(posterior)],
            "k": [numbers.whole(curve.smooth.k) for curve in curves],
        }
        caption = "Smooths: effective degrees of freedom (edf; a line has 1), and basis size"
        tables.append(Table.of([curve.name for curve in curves], columns, caption))
    if shares := estimates.intraclass_correlations(posterior):
        columns = numbers.estimate_columns(estimates.describe(shares.values(), shares, alpha, diagnose=False), alpha)
        del columns["P(>0)"]
        caption = "Intraclass correlation (ICC): each grouping's share of variance"
        if not posterior.model.likelihood.linear:
            caption += " on the latent scale"
        if typical_variance(posterior.model) is not None:
            caption = "I-squared: the share of a typical estimate's variance that is between studies"
        tables.append(Table.of(shares, columns, caption))
    return [*tables, *inclusion.term_table(posterior)]


def ratio_tables(posterior: Posterior, frame: pd.DataFrame, alpha: float) -> list[Table]:
    """The coefficients' exponentials, then the other parameters as they are."""
    ratios = ratio_frame(posterior, alpha)
    p = len(ratios)
    spreads = np.minimum(ratios["upper"] - ratios["lower"], ratios["median"])
    columns: dict[str, Sequence[Cell]] = {**numbers.median_columns(ratios, spreads, alpha)}
    columns["P(>1)"] = list(map(numbers.probability, frame["p_positive"].iloc[:p]))
    further = _further_columns(frame.iloc[:p], p)
    columns |= {heading.replace("=0", "=1"): cells for heading, cells in further.items()}
    caption = ratio_name(posterior.model)
    if posterior.model.spec.intercept:
        caption += "; the intercept is their baseline"
    tables = [Table.of(ratios.index, columns, caption)] if p else []
    if len(frame) > p:
        others = numbers.estimate_columns(frame.iloc[p:], alpha)
        del others["P(>0)"]
        tables.append(Table.of(frame.index[p:], others, "Other parameters, not exponentiated"))
    return tables


def _further_columns(frame: pd.DataFrame, p: int) -> dict[str, list[Cell]]:
    """Those that only some posteriors have. The first p rows are coefficients."""
    columns: dict[str, list[Cell]] = {}
    if "p_nonzero" in frame:
        # Without the mass at zero beside it, a small P(>0) would read as evidence of a negative coefficient.
        zero = [numbers.probability(1 - value, certain=value in (0, 1)) for value in frame["p_nonzero"].iloc[:p]]
        columns["P(=0)"] = [*zero, *[""] * (len(frame) - p)]
    if "df" in frame:
        columns["df"] = [
            *(numbers.fixed(value, int(value < 100)) for value in frame["df"].iloc[:p]),
            *[""] * (len(frame) - p),
        ]
    if "missing_information" in frame:
        columns["missing"] = [numbers.fixed(value, 2) for value in frame["missing_information"]]
    return columns


def diagnostics(frame: pd.DataFrame) -> Table:
    """Of a sampled fit's ``summary_frame``."""
    columns = {
        "mcse": [numbers.number(value) for value in frame["mcse"]],
        "ess_bulk": [numbers.whole(value) for value in frame["ess_bulk"]],
        "ess_tail": [numbers.whole(value) for value in frame["ess_tail"]],
        "r_hat": [numbers.fixed(value, 3) for value in frame["r_hat"]],
    }
    return Table.of(frame.index, columns, "Sampler diagnostics")


def cautions(posterior: Posterior, frame: pd.DataFrame) -> list[str]:
    """What a reader must know before trusting the estimates, the gravest first."""
    if posterior.findings:
        return list(posterior.findings["cautions"])
    model = posterior.model
    said = [*(note.text for note in posterior.warnings), *posterior.cautions(), *smooths.cautions(posterior)]
    said += [note.text for note in model.notes]
    if heavy := frame.index[~np.isfinite(frame["sd"]) & frame["lower"].notna()].tolist():
        said.append(
            f"The posterior of {quoted(heavy, 4)} has tails so heavy that a moment shown as inf or n/a does "
            "not exist. Read the intervals, which hold."
        )
    said += model.family.cautions()
    said += model.likelihood.cautions(goodness.r_squared(posterior))
    return [
        *said,
        *overdispersion(posterior),
        *weight_cautions(model),
        *_many_dropped(model),
        *model.given_prior.cautions(),
    ]


def _many_dropped(model: Model) -> list[str]:
    """A note, where missing values cost many rows. A model of repeated measures allows for missed visits itself."""
    design = model.design
    response = {repr(name) for name in model.spec.left.recipe.inputs}
    only_responses = all(name in response for name, count in design.counts.gaps.items() if count)
    repeated = bool(model.spec.groups) or model.likelihood.series.by is not None
    if design.n_missing <= _MANY_MISSING * design.n or (only_responses and repeated):
        return []
    return [f"Many rows were dropped. Missing values: {design.gaps}."]


def _evidence(posterior: Posterior, top: int) -> tuple[list[Table], list[str]]:
    """An average's best models, or else the tests of the terms; with notes."""
    if posterior.best_models(1):
        table, notes = inclusion.model_table(posterior, top)
        return [table], notes
    return ([], [posterior.untestable]) if posterior.untestable else _bayes_factors(posterior)


def _bayes_factors(posterior: Posterior) -> tuple[list[Table], list[str]]:
    """A table if there is one to show, and notes."""
    if not posterior.model.spec.terms:
        return [], []
    try:
        tests = posterior.tests()
        if tests.cost.sampled and (tests.cost.seconds > _PATIENCE or posterior.warnings):
            return [], ["Bayes factors need more sampling here: call bayes_factors()."]
        if tests.cost.seconds > _PATIENCE:
            return [], ["Bayes factors take a while for a model of this size: call bayes_factors()."]
        found = term_tests.evidence(tests)
    except BayesFormulaError as refusal:
        return [], [f"No Bayes factors are shown, because bayes_factors() refuses this model. {refusal}"]
    notes = term_tests.notes(posterior.model, tests, found)
    return ([term_tests.table(tests, found)], [term_tests.KEY, *notes]) if found else ([], notes)
