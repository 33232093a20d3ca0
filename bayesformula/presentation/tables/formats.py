"""Tables of plain text and numbers, and the five formats in which a summary of them is written."""

import io
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from csv import writer
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple, Self

import wcwidth

from bayesformula.presentation.tables import escaping
from bayesformula.presentation.tables.numbers import Cell, Number

_UNITS = re.compile(r"\D*\d*")  # a number up to its decimal point
_PAGE = 78
_GAP = 2
_ROWS_OF_A_PAGE = 48  # LaTeX would let more run off its foot, so they are set in parts
_ROWS_OF_A_PART = 36  # even, so that an estimate stays over its sd
_ROOMY = 11  # a column and its gap, where the page has room

# Colours are inherited, so that it reads on a dark notebook too.
STYLE = """\
.bayesformula .scroll { overflow-x: auto; margin: 1em 0; }
.bayesformula table { border-collapse: collapse; margin: 0; font-variant-numeric: tabular-nums; }
.bayesformula caption { caption-side: top; text-align: left; font-weight: bold; padding: .3em 0; }
.bayesformula table tr, .bayesformula table tbody tr:nth-child(n) { background: none; }
.bayesformula table th, .bayesformula table td { padding: .2em .6em; text-align: left; vertical-align: top; }
.bayesformula table tbody th { font-weight: normal; }
.bayesformula table .number { text-align: right; white-space: nowrap; }
.bayesformula [data-gap]::after { content: attr(data-gap); visibility: hidden; }
.bayesformula .ruled { border-top: 1px solid #8888; }
.bayesformula .continues td { padding-top: 0; opacity: .75; }
.bayesformula .grid { min-width: min(100%, 28em); border-top: 2px solid; border-bottom: 2px solid; }
.bayesformula .grid thead { border-bottom: 1px solid; }
.bayesformula .facts tbody th { font-weight: bold; white-space: nowrap; padding-left: 0; }
.bayesformula .notes { font-size: .9em; max-width: 48em; padding-left: 1.5em; }"""

# The last two keep MathJax from reading the text between two dollar signs as mathematics.
_CLASSES = "bayesformula tex2jax_ignore mathjax_ignore"


class Row(NamedTuple):
    """A label and a cell for each column."""

    label: str
    cells: Sequence[Cell]
    ruled: bool = False  # starts a new section
    continues: bool = False  # belongs to the row above, so that only CSV needs its label
    parts: Sequence["Row"] = ()  # what CSV holds in its place, where a cell shows several numbers


@dataclass(frozen=True)
class Table:
    """Labelled rows under column headings."""

    columns: Sequence[str]
    rows: Sequence[Row]
    caption: str = ""
    corner: str = ""  # the heading over the labels

    @classmethod
    def of(
        cls,
        labels: Iterable[object],
        columns: Mapping[str, Iterable[Cell]],
        caption: str = "",
        rule_at: int | None = None,
    ) -> Self:
        """Make a table from columns of cells, of which short ones end in blanks. A section starts at row `rule_at`."""
        cells: Iterable[Sequence[Cell]] = zip_longest(map(str, labels), *columns.values(), fillvalue="")
        rows = [Row(str(label), own, ruled=0 < i == rule_at) for i, (label, *own) in enumerate(cells)]
        return cls(list(columns), rows, caption)

    @property
    def numeric(self) -> list[bool]:
        """Which columns, the labels' first, hold numbers and so align to the right."""
        columns = range(len(self.columns))
        return [False, *(any(isinstance(row.cells[j], Number) for row in self.rows) for j in columns)]

    def grid(self, written: Callable[[Cell], str], blank: Callable[[str], str]) -> list[list[str]]:
        """The headings and then each row as a reader sees it, with its label first.

        Decimal points line up, since each number is followed by a `blank` as wide as the characters that it lacks.
        """
        columns = [[written(self.corner), *(written("" if row.continues else row.label) for row in self.rows)]]
        for j, heading in enumerate(self.columns):
            cells = [heading, *(row.cells[j] for row in self.rows)]
            shown = zip(map(written, cells), _lacking(cells), strict=True)
            columns.append([text + blank(gap) if text and gap else text for text, gap in shown])
        return [list(row) for row in zip(*columns, strict=True)]


def _lacking(cells: Sequence[Cell]) -> list[str]:
    """What each cell of a column lacks of the longest fraction. One without a point ends over the third decimal."""
    fractions = [_UNITS.sub("", cell.text, 1) if isinstance(cell, Number) and cell.on_point else None for cell in cells]
    longest = max(filter(None, fractions), key=len, default="")
    return [longest[len(".000" if own is None else own) :] for own in fractions]


class Formatted(ABC):
    """A result that prints as text, shows as HTML in a notebook, and can be written in three more formats."""

    @abstractmethod
    def _summary(self) -> "Summary":
        """Return what is to be written."""

    def as_text(self) -> str:
        """Return text for a terminal, 78 columns wide unless a table needs more."""
        return _text(self._summary())

    def as_html(self) -> str:
        """Return a fragment for a page, with its own style."""
        return _html(self._summary())

    def as_latex(self) -> str:
        """Return a fragment for a document that loads ``booktabs``."""
        return _latex(self._summary())

    def as_csv(self) -> str:
        """Return one rectangle, with numbers in full precision and a row of empty cells between tables."""
        return _csv(self._summary())

    def as_markdown(self) -> str:
        """Return Markdown with pipe tables, as GitHub, Jupyter and pandoc read them."""
        return _markdown(self._summary())

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _repr_latex_(self) -> str:
        """A notebook prefers the HTML on screen. Its export to PDF takes this, and loads ``booktabs``."""
        return self.as_latex()


@dataclass(frozen=True, repr=False)
class Summary(Formatted):
    """Results for reading. It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    title : str
    header : sequence of (str, str)
        Named facts about the model, such as its response.
    tables : sequence of Table
    notes : sequence of str

    Notes
    -----
    Column names and levels stay text in every format, and control characters are spelled out. In CSV, text that
    starts with ``=``, ``+``, ``-`` or ``@`` gets a leading apostrophe, so that a spreadsheet does not run it.
    """

    title: str
    header: Sequence[tuple[str, Cell]] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()

    def _summary(self) -> "Summary":
        return self


def _text(summary: Summary) -> str:
    grids = [table.grid(escaping.text, spaces) for table in summary.tables]
    needs = [column_widths(grid) for grid in grids]
    page = max([_PAGE, *(sum(need) + _GAP * (len(need) - 1) for need in needs)])
    # Tables share their first column where they can, so that their numbers stand below each other.
    first = _spread(needs[0], 0, page)[0] if needs else 0
    lines = [" " * ((page - width(line)) // 2) + line for line in _wrapped(summary.title, page)]
    lines.append("=" * page)
    if summary.header:
        lines += [*_header(summary.header, page), "=" * page]
    for table, grid, need in zip(summary.tables, grids, needs, strict=True):
        widths = _spread(need, first, page, fill=table is summary.tables[0])
        numeric = table.numeric
        headings, *body = ((" " * _GAP).join(map(padded, row, widths, numeric)).rstrip() for row in grid)
        lines += [*_wrapped(table.caption, page), headings, "-" * page]
        for row, line in zip(table.rows, body, strict=True):
            lines += ["-" * page, line] if row.ruled else [line]
        lines.append("=" * page)
    for position, note in enumerate(summary.notes, 1):
        lines += _wrapped(note, page, f"[{position}] ")
    return "\n".join(lines)


def width(line: str) -> int:
    return len(line) if line.isascii() else int(wcwidth.wcswidth(line))


def spaces(like: str) -> str:
    return " " * len(like)


def column_widths(grid: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(width, column)) for column in zip(*grid, strict=True)]


def padded(cell: str, room: int, right: bool = False) -> str:
    space = " " * (room - width(cell))
    return space + cell if right else cell + space


def _spread(needs: list[int], first: int, page: int, fill: bool = True) -> list[int]:
    """Widen the columns as the page allows, then the labels: to `first`, or to `fill` the page."""
    room = page - _GAP * (len(needs) - 1)
    for least in range(_ROOMY - _GAP, -1, -1):
        others = [max(need, least) for need in needs[1:]]
        if needs[0] + sum(others) <= room:
            break
    left = room - sum(others)
    return [max(needs[0], min(left, max(first, 23) if fill else first)), *others]


def _header(header: Sequence[tuple[str, Cell]], page: int) -> Iterator[str]:
    """Yield the header's lines, with two facts on a line where both are short."""
    keys = [escaping.text(key) + ":" for key, _ in header]
    indent = max(map(width, keys)) + 1
    half = page // 2 + 1
    waiting = ""
    for key, (_, value) in zip(keys, header, strict=True):
        lead = padded(key, indent)
        entry = lead + escaping.text(value)
        if waiting and half + width(entry) <= page:
            yield padded(waiting, half) + entry
            waiting = ""
            continue
        if waiting:
            yield waiting
        waiting = entry if width(entry) <= half - _GAP else ""
        if not waiting:
            yield from _wrapped(value, page, lead)
    if waiting:
        yield waiting


def _wrapped(cell: Cell, page: int, lead: str = "") -> list[str]:
    """Wrap a cell, with later lines hanging under the first, after its `lead`."""
    line = escaping.text(cell)
    room = page - width(lead)
    if width(line) <= room:
        return [lead + line] if line else []
    # textwrap counts characters, so each wide one is given a second, which no escaped text holds.
    counted = line if line.isascii() else "".join(c + "\0" if width(c) == 2 else c for c in line)
    first, *rest = [part.replace("\0", "") for part in textwrap.wrap(counted, room, break_on_hyphens=False)] or [""]
    return [lead + first, *(" " * width(lead) + part for part in rest)]


def _html(summary: Summary) -> str:
    html = escaping.html
    parts = [f'<div class="{_CLASSES}">', f"<style>\n{STYLE}\n</style>"]
    if summary.title:
        parts.append(f"<p><strong>{html(summary.title)}</strong></p>")
    if summary.header:
        rows = (f'<tr><th scope="row">{html(key)}</th><td>{html(value)}</td></tr>' for key, value in summary.header)
        parts += ['<table class="facts"><tbody>', *rows, "</tbody></table>"]
    parts += map(html_table, summary.tables)
    if summary.notes:
        parts += ['<ol class="notes">', *(f"<li>{html(note)}</li>" for note in summary.notes), "</ol>"]
    return "\n".join([*parts, "</div>"])


def html_table(table: Table) -> str:
    classes = [' class="number"' if numeric else "" for numeric in table.numeric]
    names, *body = table.grid(escaping.html, lambda gap: f'<span data-gap="{gap}"></span>')
    headings = "".join(f'<th scope="col"{kind}>{name}</th>' for name, kind in zip(names, classes, strict=True))
    lines = ['<div class="scroll"><table class="grid">']
    if table.caption:
        lines.append(f"<caption>{escaping.html(table.caption)}</caption>")
    lines += [f"<thead><tr>{headings}</tr></thead>", "<tbody>"]
    for row, (label, *cells) in zip(table.rows, body, strict=True):
        data = "".join(f"<td{kind}>{cell}</td>" for cell, kind in zip(cells, classes[1:], strict=True))
        start = '<tr class="ruled">' if row.ruled else '<tr class="continues">' if row.continues else "<tr>"
        lines.append(f'{start}<th scope="row">{label}</th>{data}</tr>')
    return "\n".join([*lines, "</tbody></table></div>"])


def _latex(summary: Summary) -> str:
    parts = [rf"\textbf{{{escaping.latex(summary.title)}}}\par\nopagebreak"] if summary.title else []
    if summary.header:
        rows = [
            rf"{escaping.latex(key)} & \raggedright {escaping.latex(value)} \tabularnewline"
            for key, value in summary.header
        ]
        parts.append("\n".join([r"\begin{tabular}{@{}lp{0.7\linewidth}@{}}", *rows, r"\end{tabular}"]))
    parts += map(_latex_table, summary.tables)
    if summary.notes:
        parts.append("\n".join(rf"{{\footnotesize {escaping.latex(note)}\par}}" for note in summary.notes))
    return "\n".join([r"\begin{flushleft}\small", "\n\n\\medskip\n".join(parts), r"\end{flushleft}"])


def _latex_table(table: Table) -> str:
    centred = any(row.continues for row in table.rows)  # as journals set estimates over their errors
    grid = table.grid(escaping.latex, lambda gap: "" if centred else rf"\phantom{{{gap}}}")
    headings, *body = (" & ".join(row) + r" \\" for row in grid)
    lines = [rf"{escaping.latex(table.caption)}\par\nopagebreak\smallskip"] if table.caption else []
    alignment = "".join(("c" if centred else "r") if numeric else "l" for numeric in table.numeric)
    head = [rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", headings, r"\midrule"]
    for i, (row, line) in enumerate(zip(table.rows, body, strict=True)):
        if not i or (len(body) > _ROWS_OF_A_PAGE and not i % _ROWS_OF_A_PART):
            lines += [r"\bottomrule", r"\end{tabular}\par\medskip", *head] if i else head
        lines += [r"\midrule", line] if row.ruled else [line]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _markdown(summary: Summary) -> str:
    parts = [summary.title and f"**{escaping.markdown(summary.title)}**"]
    parts.append("\n".join(f"- {escaping.markdown(key)}: {escaping.markdown(value)}" for key, value in summary.header))
    for table in summary.tables:
        parts += [escaping.markdown(table.caption), _markdown_table(table)]
    parts.append("\n".join(f"{i}. {escaping.markdown(note)}" for i, note in enumerate(summary.notes, 1)))
    return "\n\n".join(filter(None, parts))


def _markdown_table(table: Table) -> str:
    headings, *body = grid = table.grid(escaping.markdown, spaces)
    widths = [max(width, 3) for width in column_widths(grid)]
    numeric = table.numeric
    rule = [":".rjust(n, "-") if right else ":".ljust(n, "-") for n, right in zip(widths, numeric, strict=True)]
    return "\n".join(f"| {' | '.join(map(padded, row, widths, numeric))} |" for row in (headings, rule, *body))


def _csv(summary: Summary) -> str:
    rows: list[Sequence[Cell]] = [[summary.title], *summary.header]
    for table in summary.tables:
        rows.append([])
        if table.caption:
            rows.append([table.caption])
        rows.append([table.corner, *table.columns])
        rows += [[part.label, *part.cells] for row in table.rows for part in row.parts or [row]]
    if summary.notes:
        rows += [[], *([note] for note in summary.notes)]
    out = io.StringIO()
    width = max(map(len, rows))  # readers take the number of fields from the first line
    filled = ([*row, *[""] * (width - len(row))] for row in rows)
    writer(out, lineterminator="\n").writerows(map(escaping.csv, row) for row in filled)
    return out.getvalue()
