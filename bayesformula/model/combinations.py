"""What absorbed factors and sampling designs cannot go with."""

from collections.abc import Sequence

from bayesformula.design import Design
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.families.base import Family
from bayesformula.model.doubts import are_small_sets, remedy_for_sets
from bayesformula.noise.sampling import Sampling


def refuse_combinations(design: Design, family: Family, sampling: Sampling | None) -> None:
    """Refuse what cannot go with a sampling design or absorbed factors, before any work."""
    if sampling is not None and design.spec.groups:
        raise BayesFormulaError(
            f"noise.{sampling} cannot go with the group term {design.spec.groups[0].name}: one leaves the errors' "
            "correlation open, and the other models it. Keep one."
        )
    if sampling is not None and any(one.spec.smooths for one in (design, *design.further.values())):
        raise BayesFormulaError(
            f"noise.{sampling} leaves no likelihood with which to weigh the prior of a curve, so it takes no s() or "
            "gp(). Write a spline of fixed size, such as ns(x, df=4)."
        )
    if design.spec.absorbed and design.spec.groups:
        raise not_absorbable(design.spec.absorbed, f"the group term {design.spec.groups[0].name}")
    if design.spec.absorbed:
        likelihood = family.bind(design)
        if not likelihood.normal or likelihood.correlated:
            what = " with ".join(family.options()) or "a censored response"
            raise not_absorbable(design.spec.absorbed, what, _instead(design, family, sampling))


def _instead(design: Design, family: Family, sampling: Sampling | None) -> str:
    """What can take the place of the largest absorbed factor."""
    name = design.spec.absorbed[0]
    size = design.weights.sum() / design.spec.absorbed_sizes[0]
    if are_small_sets(family, design.spec.absorbed_sizes[0], size):
        return remedy_for_sets(design, name)
    return f"Write C({name}) instead." if sampling else ""


def not_absorbable(absorbed: Sequence[str], what: str, remedy: str = "") -> BayesFormulaError:
    remedy = remedy or f"Write C({absorbed[0]}) or (1 | {absorbed[0]}) instead."
    return BayesFormulaError(
        f"The absorbed {quoted(absorbed)} cannot go with {what}. Absorbing needs the exact or quadrature route with "
        f"independent normal errors, or their sandwich. {remedy}"
    )
