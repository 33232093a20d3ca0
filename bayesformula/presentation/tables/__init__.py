"""One table type, its numbers, and the five formats that it is written in."""

from bayesformula.presentation.tables import numbers
from bayesformula.presentation.tables.formats import Summary
from bayesformula.presentation.tables.table import Cell, Number, Row, Table

__all__ = ["Cell", "Number", "Row", "Summary", "Table", "numbers"]
