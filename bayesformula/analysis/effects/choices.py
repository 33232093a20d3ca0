"""The probability of each alternative given that one of its set is chosen, in which the set's own effect cancels."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesformula.analysis.effects.answer import Answer
from bayesformula.analysis.effects.population import split_by
from bayesformula.analysis.effects.quantities import MOST_NUMBERS, Drawn, Pooled
from bayesformula.analysis.effects.reference_grid import ReferenceGrid
from bayesformula.arrays import Integers, chunks
from bayesformula.design import Design
from bayesformula.design.batches import Batches
from bayesformula.errors import BayesFormulaError
from bayesformula.linear_predictor import linear_predictor
from bayesformula.numerics.projection import indicators
from bayesformula.posterior import Posterior


def choice_probabilities(posterior: Posterior, new: Any, by: str | None) -> Answer:
    """Return each row's probability, or the share of the sets whose choice falls in each level of `by`."""
    spec = posterior.model.spec
    if not posterior.model.family.conditional:
        raise BayesFormulaError("This needs a fit of 'chosen ~ x | set' under family='binomial'. Else use predict().")
    facts = {"Scale": f"the probability of being the one choice in a level of {spec.absorbed[0]}"}
    if by is not None:
        facts["Averaged over"] = f"the {'fitted' if new is None else 'given'} sets, counted equally"
    cautions = [*(note.text for note in posterior.warnings), *posterior.cautions()]
    quantities = Pooled.of([_in_each_draw(part, new, by) for part in posterior.parts])
    factors = frozenset([*spec.column_levels, *filter(None, [by])])
    return Answer(quantities, "Choice probabilities", "Probability of choice", facts, None, True, cautions, factors)


def _in_each_draw(posterior: Posterior, new: Any, by: str | None) -> Drawn:
    fitted, draws = posterior.model.design, posterior.draws.trace
    spec = fitted.spec
    given = fitted.batches if new is None else Batches((spec.select(new, None, response=False, noise=False),))
    if new is not None and (given.counts.missing or not given.counts.n):
        raise BayesFormulaError("new must have rows, and no gaps, as a gap would change its set. Fill or drop those.")
    sets = np.unique(spec.groupings[spec.absorbed[0]].apply(given.whole), return_inverse=True)[1]
    rows = Design.of(replace(spec, absorbed=()), given.whole, predicting=True)
    codes: Integers = np.arange(rows.n)
    index, total = rows.index, 1
    if by is not None:
        split = split_by(by, ReferenceGrid.of_everything(fitted), fitted if new is None else rows, new)
        index, codes, total = split.labels, split.codes(rows), sets.max() + 1
    if len(draws) * len(index) > MOST_NUMBERS:
        raise BayesFormulaError(f"The draws of {len(index):,} rows would not fit in memory. Pass by=, or fewer sets.")
    order = np.argsort(sets, kind="stable")
    starts, sets = np.flatnonzero(np.diff(sets[order], prepend=-1)), sets[order]
    adder, values = indicators([codes[order] + 1], [len(index) + 1])[:, 1:], []  # a row in no level has the code −1
    for some in chunks(len(draws), rows.n):
        eta = linear_predictor(rows, draws.coefficients[some], ())[:, order]
        odds = np.exp(eta - np.maximum.reduceat(eta, starts, axis=1)[:, sets])
        values.append(odds / np.add.reduceat(odds, starts, axis=1)[:, sets] @ adder / total)
    return Drawn(index, posterior, np.vstack(values))
