"""Group terms bound to their rows and priors."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from bayesformula import priors
from bayesformula.arrays import Floats
from bayesformula.blocks.base import ScalePrior, prefixed
from bayesformula.blocks.groups import Group
from bayesformula.design import Design, GroupTerm, Spec
from bayesformula.errors import BayesFormulaError, quoted, suggestion
from bayesformula.families.base import Counting
from bayesformula.numerics.algebra import RANK_TOLERANCE
from bayesformula.priors import HalfStudentT
from bayesformula.priors.base import Regressors
from bayesformula.priors.scales import scale_prior

GroupPrior: TypeAlias = float | ScalePrior | priors.Group | Mapping[str, float | ScalePrior | priors.Group] | None

FAR = 3.5  # sds between zero and a predictor's anchor, which is the width of its range if that is evenly filled
_HUGE = 100  # times the default scale; up to this sd at zero, the ridge between intercept and slope can be sampled
_RULED_OUT = -50  # a prior log density of log(sd) below which that sd counts as impossible
_EVEN_STEPS = 1e-4  # the relative spread of steps that are equal but for round-off, also in single precision


def grouping_key(grouping: str) -> frozenset[str]:
    """Return what is equal for all spellings of one grouping, such as ``a:b`` and ``b : a``, or ``zero[a:b]``."""
    further = re.fullmatch(r"(\w+)\[([^][]*)\]", str(grouping).strip())
    predictor, parts = further.groups() if further else ("", str(grouping))
    return frozenset(prefixed(predictor, part.strip().strip("`")) for part in parts.split(":"))


def group_priors(given: GroupPrior, spec: Spec) -> dict[frozenset[str], priors.Group]:
    """Return the priors that a ``group_prior=`` argument names, by `grouping_key`.

    One that names no grouping is in the units of the main formula, so it leaves the other formulas' terms alone.
    """
    if given is None:
        return {}
    named = [(term.label, term) for term in spec.groups]
    named += [(term.grouping, term) for term in spec.groups if term.category]  # which then speaks of every category
    groupings = {grouping_key(name): name for name, _ in named}
    if not groupings:
        raise BayesFormulaError("group_prior was given, but the formula has no group term such as (1 | g).")
    if not isinstance(given, Mapping):
        if not (main := [term for term in spec.groups if not term.predictor]):
            raise BayesFormulaError(
                "group_prior was given, but the main formula has no group term. Name the grouping, as in "
                f"group_prior={{{spec.groups[0].label!r}: ...}}."
            )
        return dict.fromkeys((grouping_key(term.grouping) for term in main), _checked(given, main))
    found = {}
    for name, one in given.items():
        key = grouping_key(name)
        if key not in groupings:
            raise BayesFormulaError(
                f"group_prior names {name!r}, which is not a grouping. {suggestion(name, groupings.values())}"
            )
        if one is not None:
            found[key] = _checked(one, [term for label, term in named if grouping_key(label) == key])
    return found


def _checked(given: object, terms: Sequence[GroupTerm]) -> priors.Group:
    if not isinstance(given, priors.Group):
        return priors.Group(scale_prior(given, "group_prior"))
    effects = [name for term in terms for name in (*term.coefficients, *(one.name for one in term.layout.terms))]
    for name in given.sd if isinstance(given.sd, Mapping) else ():
        if name not in (*effects, "*"):
            raise BayesFormulaError(
                f"Group's sd names {name!r}, which is no effect in {quoted([term.name for term in terms])}. "
                f"{suggestion(name, dict.fromkeys(effects))}"
            )
    return given


def bind_group(
    term: GroupTerm,
    design: Design,
    regressors: Regressors,
    scale: float,
    own: ScalePrior | None,
    asked: priors.Group,
    counting: Counting | None,
    tested: bool,
) -> Group:
    """Give each sd the prior that was `asked` for, or the coefficients' prior's `own`, or HalfStudentT(3, s/sd(x)).

    sd(x) is 1 for an intercept. s is the predictor's typical `scale`, which grows with any strong term. That would hide
    the term from a test, so in one that is `tested` s is the scale of a row's error, or 1 where there is none. The
    default speaks of the intercept at the slopes' `_anchors`, and in a test at their means. Both move with the slopes'
    origins.
    """
    codes, values = (design.emptied() if design.rows_withheld else design).group(term)
    spreads, anchors = sds_and_origin(term, regressors.design, counting, asked.near_zero)
    relative = tested and own is None and asked.sd is None
    if relative:
        scale = regressors.per_spread() if regressors.per_spread else float(np.sqrt(regressors.typical_variance))
    chosen = asked.of_effects(term)
    sds = tuple(one or own or HalfStudentT(3, float(scale / x)) for one, x in zip(chosen, spreads, strict=True))
    origin = np.zeros(len(sds))
    if len(sds) > 1 and term.coefficients[0] == "Intercept" and all(sd.known is None for sd in sds):
        rows = regressors.design
        origin[1:] = (_means(rows.group(term)[1], counting and counting.of(rows)) if relative else anchors)[1:]
    prior_at_origin = chosen[0] is None and own is None
    if origin.any() and not prior_at_origin:
        # Seen from another origin, a prior on the sd at zero has a spike that chains miss. So θ leaves zero only
        # for a slope that is far from it, and under a prior that allows the huge sd which that can imply.
        allows_huge = sds[0].decay < np.inf or sds[0].log_density(np.log(_HUGE * scale)) > _RULED_OUT
        origin[(np.abs(origin) <= FAR * spreads) | (not allows_huge)] = 0
    return Group(
        term.grouping,
        term.coefficients,
        len(term.levels),
        codes,
        values,
        sds,
        typical=0.5 / spreads,
        origin=origin,
        prior_at_origin=prior_at_origin,
        scaled=chosen[0] is None and (own is not None or relative) and not term.prefix,
        lkj=asked.lkj,
        dispersed=relative and regressors.per_spread is not None,
        predictor=term.predictor,
        prefix=term.prefix,
    )


def differing_groupings(specs: Sequence[Spec]) -> frozenset[frozenset[str]]:
    """Return the keys of the groupings whose effects are not the same in all of some models."""
    effects = [{(grouping_key(term.label), term.coefficients) for term in spec.groups} for spec in specs]
    return frozenset(key for key, _ in set.union(*effects) - set.intersection(*effects))


def sds_and_origin(
    term: GroupTerm, design: Design, counting: Counting | None, near_zero: bool = False
) -> tuple[Floats, Floats]:
    """Return the sd of each column of a group term, and its anchor, or the point of its range that is `near_zero`."""

    def of_rows() -> tuple[Floats, Floats]:
        values, counts = design.group(term)[1], counting and counting.of(design)
        origin = np.clip(0, values.min(axis=0), values.max(axis=0)) if near_zero else _anchors(values, counts)
        return _sds(term, values, counts), origin

    return design.learned(f"sds and origin of {term.name}", of_rows)


def _sds(term: GroupTerm, values: Floats, counts: Floats | None) -> Floats:
    variances = np.average((values - np.average(values, 0, counts)) ** 2, 0, counts)
    spreads = np.where(np.array(term.coefficients) == "Intercept", 1.0, np.sqrt(variances))
    spreads[spreads <= RANK_TOLERANCE * np.abs(values).max(axis=0)] = 0
    if not spreads.all():
        raise BayesFormulaError(
            f"In {term.name}, {term.coefficients[int(spreads.argmin())]!r} is the same in every row, so it "
            "cannot have a slope. Remove it from the group term."
        )
    return spreads


def _anchors(values: Floats, counts: Floats | None) -> Floats:
    """Return the first value of each column that takes even steps, as days or visits do, and else its mean."""
    anchors = _means(values, counts)
    for j, column in enumerate(values.T):
        steps = np.diff(np.unique(column))
        if len(steps) > 1 and np.ptp(steps) < _EVEN_STEPS * steps[0]:
            anchors[j] = column.min()
    return anchors


def _means(values: Floats, counts: Floats | None) -> Floats:
    """Return the columns' means, with exactly zero for those that are centred."""
    means = np.average(values, 0, counts)
    return np.where(np.abs(means) > RANK_TOLERANCE * np.abs(values).max(axis=0), means, 0.0)
