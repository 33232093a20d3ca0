"""An unseen level of a grouping takes one fresh effect in each draw, which all its rows share.

The level joins the fitted ones in the rows' spec, and its effects join theirs in the draws. All else treats them alike.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayesformula.analysis.effects.scenarios import UNCHANGED, Scenario
from bayesformula.blocks.groups import group_block
from bayesformula.design import Design, Spec
from bayesformula.design.columns import Column, as_text
from bayesformula.distributions.draws import Draws
from bayesformula.errors import BayesFormulaError
from bayesformula.posterior import Posterior
from bayesformula.posterior.settings import MOST_EFFECTS, Purpose


def with_unseen_levels(rows: Design, scenarios: Sequence[Scenario]) -> Design:
    """Return the rows under a spec that knows all their levels, also those that setting ``a`` makes of ``a:b``."""
    spec = rows.spec
    groupings = {term.grouping: spec.groupings[term.grouping] for term in spec.groups}
    joined = {name for one in groupings.values() if len(one.parts) > 1 for part in one.parts for name in part.inputs}
    moving = [one for one in scenarios if joined & one.columns and not one.slope]
    if not groupings or not (rows.predicting or moving):
        return rows
    if not (found := rows.combined(partial(_unseen, list(groupings), [*UNCHANGED, *moving]), operator.add)):
        return rows
    for name, columns in found:
        groupings[name] = groupings[name].including(columns)
    terms = tuple(replace(term, levels=groupings[term.grouping].levels) for term in spec.groups)
    spec = replace(spec, groups=terms, groupings={**spec.groupings, **groupings})
    return Design.of(spec, rows.rows, rows.predicting) if rows.in_memory else replace(rows, spec=spec)


def _unseen(groupings: Sequence[str], scenarios: Sequence[Scenario], design: Design) -> list[tuple[str, list[Column]]]:
    """Return the groupings that meet unseen levels, each with its columns at one row of each such level."""
    found = []
    for rows in (scenario.parts(design)[0][0].rows for scenario in scenarios):
        for name in groupings:
            grouping = design.spec.groupings[name]
            codes, firsts = np.unique(rows.codes[name], return_index=True)
            if len(firsts := firsts[codes >= len(grouping.levels)]):
                found.append((name, [column.take(firsts) for column in grouping.columns(rows)]))
    return found


def draws_for(posterior: Posterior, spec: Spec) -> Draws:
    """Return the joint draws with the effects of the group terms and levels that `spec` has.

    A fresh effect depends only on the fit, the term and the level's label, so all the answers of a fit share it.
    """
    draws, groups, settings = posterior.draws.joint, posterior.model.groups, posterior.settings
    effects = list(draws.effects[: len(spec.groups)])
    for j, term in enumerate(spec.groups):
        labels, shape = term.levels[groups[j].levels :], (len(draws), len(term.coefficients))
        if len(labels) * np.prod(shape) > 2 * MOST_EFFECTS:
            raise BayesFormulaError(
                f"The effects of {len(labels):,} unseen levels of {term.grouping!r} would not fit in memory. Among so "
                "many they all but cancel, so pass those rows with groups=False, which averages over them."
            )
        streams = (replace(settings, stream=(*settings.stream, j, *as_text(label).encode())) for label in labels)
        normals = [stream.generator(Purpose.UNSEEN_LEVELS).standard_normal(shape) for stream in streams]
        if normals:
            root = groups[j].root_in_units(draws.thetas[group_block(j)], draws.unit)
            effects[j] = np.hstack([effects[j], np.stack(normals, axis=1) @ root.mT])
    return replace(draws, effects=(*effects, *draws.effects[len(groups) :])) if groups else draws
