"""What a table holds. Every string is plain text, which each format escapes in its own way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias


class Number(NamedTuple):
    """A number as it is shown, and the value that CSV holds in its place, if there is one."""

    text: str
    value: float | None = None


Cell: TypeAlias = str | Number


class Row(NamedTuple):
    """A label and a cell for each column."""

    label: str
    cells: Sequence[Cell]
    ruled: bool = False  # starts a new section
    continues: bool = False  # belongs to the row above, so that only CSV needs its label


@dataclass(frozen=True)
class Table:
    """Labelled rows under column headings. `stub` is the heading of the labels."""

    columns: Sequence[str]
    rows: Sequence[Row]
    caption: str = ""
    stub: str = ""

    @classmethod
    def of(
        cls,
        labels: Iterable[object],
        columns: Mapping[str, Iterable[Cell]],
        caption: str = "",
        stub: str = "",
        rule_at: int | None = None,
    ) -> Self:
        """From the cells of each column, with a new section from row `rule_at` on."""
        rows = [
            Row(str(label), cells, ruled=0 < i == rule_at)
            for i, (label, *cells) in enumerate(zip(labels, *columns.values(), strict=True))
        ]
        return cls(list(columns), rows, caption, stub)

    @property
    def numeric(self) -> list[bool]:
        """Which columns, the labels' first, hold numbers and so align to the right."""
        columns = range(len(self.columns))
        return [False, *(any(isinstance(row.cells[j], Number) for row in self.rows) for j in columns)]

    def grid(self, written: Callable[[Cell], str]) -> list[list[str]]:
        """The headings and then each row as a reader sees it, with its label first."""
        body: list[list[Cell]] = [["" if row.continues else row.label, *row.cells] for row in self.rows]
        return [[written(cell) for cell in (self.stub, *self.columns)], *(list(map(written, row)) for row in body)]
