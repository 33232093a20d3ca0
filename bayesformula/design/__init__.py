"""Formula text and a table in; a `Design` and its replayable `Spec` out."""

from bayesformula.design.design import Design, build_design
from bayesformula.design.layout import Term
from bayesformula.design.scope import caller_scope
from bayesformula.design.spec import GroupTerm, Spec

__all__ = ["Design", "GroupTerm", "Spec", "Term", "build_design", "caller_scope"]
