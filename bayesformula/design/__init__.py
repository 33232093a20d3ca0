"""Formula text and a table in; a `Design` and its replayable `Spec` out."""

from bayesformula.design.batches import not_on_partitions
from bayesformula.design.design import Design, build_design
from bayesformula.design.layout import Term
from bayesformula.design.partitioned.partitions import is_partitioned
from bayesformula.design.scope import caller_scope
from bayesformula.design.spec import GroupTerm, Spec

__all__ = ["Design", "GroupTerm", "Spec", "Term", "build_design", "caller_scope", "is_partitioned", "not_on_partitions"]
