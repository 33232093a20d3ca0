"""One table type, its numbers, and the five formats that it is written in."""

from bayesformula.presentation.tables import numbers
from bayesformula.presentation.tables.formats import Row, Summary, Table
from bayesformula.presentation.tables.numbers import Cell, Number

__all__ = ["Cell", "Number", "Row", "Summary", "Table", "numbers"]
