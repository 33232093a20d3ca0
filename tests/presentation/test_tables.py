"""Numbers stay legible and labels stay text, as judged by each format's own reader."""

import csv
import html
import io
import math
import re
import shutil
import subprocess
import unicodedata
from decimal import Decimal
from xml.etree import ElementTree

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bayesformula.presentation.tables import Summary, Table, numbers

LABELS = [
    "<b>R&D</b> &amp; <5",
    "a|b *up* _it_ __b__ `c` ~~d~~ snake_case",
    "[link](x) ![i](y) <http://z.invalid> www.z.invalid",
    r"5% #1 $a_b^c$ ~{ \input{x} \\",
    '"q" it\'s ?` --- ,, <<a>>',
    "[first]",
    "*first",
    "σ² Δλ ≥ 3 µg limón",
    "ends with \\",
]


def holding(labels):
    """With the labels wherever a user's text can stand."""
    cells = {labels[0]: [numbers.number(-1.5)] * len(labels), "text": labels}
    table = Table.of(labels, cells, f"Under {labels[0]}")
    return Summary("Title", [("Formula", label) for label in labels], [table], [f"See {x}" for x in labels])


def columns(line):
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in line)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=1, max_size=6))
def test_every_value_keeps_three_figures(values):
    for value, cell in zip(values, map(numbers.number, values), strict=True):
        assert float(cell.text) == pytest.approx(value, rel=5.001e-3, abs=0)
        assert not value or len(Decimal(cell.text).as_tuple().digits) >= 3
        assert len(cell.text) <= 11


def test_each_row_has_the_decimals_of_its_sd():
    rows = [[-38.41005, 8.45241, -54.99244, 0.01234], [0.11453, 0.005541, 0.10366, 0.12541], [0, 4321.9, -8e3, 3e-7]]
    frame = pd.DataFrame(rows, columns=["mean", "sd", "lower", "upper"]).assign(p_positive=0.5)
    table = Table.of("abc", numbers.estimate_columns(frame, 0.05))
    assert [[cell.text for cell in row.cells[:4]] for row in table.rows] == [
        ["-38.41", "8.45", "-54.99", "0.0123"],
        ["0.11453", "0.00554", "0.10366", "0.12541"],
        ["0", "4322", "-8000", "3.00e-07"],
    ]


def test_decimal_points_line_up():
    summary = Summary("", tables=[Table.of("abcd", {"x": map(numbers.number, [-120.5, 0.0312, 3e-7, 12.3])})])
    for text in (summary.as_text(), summary.as_markdown()):
        units = [found.end() for line in text.splitlines() if (found := re.search(r"\d+", line))]
        assert units == units[:1] * 4
    assert r"12.3\phantom{0e-07}" in summary.as_latex()
    assert '12.3<span data-gap="0e-07">' in summary.as_html()
    factors = Table.of("ab", {"BF": [numbers.bayes_factor(log) for log in (6, 60)]})
    assert "phantom" not in Summary("", tables=[factors]).as_latex()


@pytest.mark.parametrize(("mean", "sd"), [(1e12 + 0.4, 0.02), (6.02214076e23, 1e16), (1.23456789e-9, 1e-16)])
def test_a_huge_mean_is_resolved_to_its_sd(mean, sd):
    for value in (mean, mean + 2 * sd):
        assert float(numbers.number(value, sd).text) == pytest.approx(value, rel=0, abs=sd / 10)


def test_extremes_are_not_rounded_into_something_else():
    shown = [numbers.probability(p).text for p in (0, 0.0004, 0.25, 0.9996, 1)]
    assert shown == ["<0.001", "<0.001", "0.250", ">0.999", ">0.999"]
    assert numbers.probability(1, certain=True).text == "1.000"
    assert numbers.bayes_factor(4000 * math.log(10) + math.log(2.5)).text == "2.50e+4000"
    assert numbers.percent(1 - 1e-9) == "99.9999999%"
    assert [numbers.number(value).text for value in (math.nan, math.inf)] == ["n/a", "inf"]


def test_wide_and_combining_characters_line_up():
    labels = ["年間降水量", "ｆｕｌｌ", "e\u0301te\u0301", "plain"]
    table = Table.of(labels, {"平均": [numbers.number(value) for value in (1, -2, 3, 4)]})
    lines = Summary("題", [("式", "雨 + " * 40)], [table], ["雨" * 100]).as_text().splitlines()
    rows = [line for line in lines if line.startswith(tuple(labels)) or line.endswith("平均")]
    assert len(rows) == 5
    assert len({columns(row) for row in rows}) == 1
    assert max(map(columns, lines)) <= 80
    assert "".join(lines).count("雨") == 140


@pytest.mark.parametrize("form", ["text", "html", "latex", "csv", "markdown"])
def test_control_characters_are_spelled_out(form):
    plain, odd = (getattr(holding([x]), f"as_{form}")() for x in ("ab", "a\r\n\x1b[2J\u202e\ud800\ufeff\u200b\x00\tb"))
    assert len(odd.splitlines()) == len(plain.splitlines())
    assert odd.replace("\n", "").isprintable()


def test_html_reads_back():
    page = ElementTree.fromstring(holding(LABELS).as_html())
    rows = [[cell.text for cell in row] for row in page.findall(".//div/table/tbody/tr")]
    assert rows == [[label, "−1.50", label] for label in LABELS]
    assert [note.text for note in page.iter("li")] == [f"See {label}" for label in LABELS]
    assert page.find(".//caption").text == f"Under {LABELS[0]}"
    assert page.find(".//b") is None


def test_markdown_reads_back():
    page = MarkdownIt().enable(["table", "strikethrough"]).render(holding(LABELS).as_markdown())
    cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*>(.*)</td>", page)]
    assert cells == [cell for label in LABELS for cell in (label, "-1.50", label)]
    items = [html.unescape(item) for item in re.findall(r"<li>(.*)</li>", page)]
    assert items == [lead + label for lead in ("Formula: ", "See ") for label in LABELS]
    assert not re.search(r"<(a|b|em|img|code|s)\b", page)


def test_csv_reads_back_and_runs_nothing():
    formulas = ["=SUM(1, 2)", "+1", "-A1", "@x", " =1", "＝1"]
    rows = list(csv.reader(io.StringIO(holding([*formulas, *LABELS]).as_csv())))
    assert all([label, "-1.5", label] in rows for label in LABELS)
    assert all([f"'{label}", "-1.5", f"'{label}"] in rows for label in formulas)
    assert not {cell for row in rows for cell in row} & set(formulas)


def test_csv_has_every_digit():
    table = Table.of(["a"], {"x": [numbers.number(math.pi)], "p": [numbers.probability(1e-20)]})
    *_, row = csv.reader(io.StringIO(Summary("", tables=[table]).as_csv()))
    assert list(map(float, row[1:])) == [math.pi, 1e-20]


def test_latex_has_no_active_character_of_a_label():
    plain, odd = holding(["a"] * len(LABELS)).as_latex(), holding(LABELS).as_latex()
    bare = re.sub(r"\\[{}$&#%_]", "", odd)
    assert [bare.count(mark) for mark in "%&#_^~<>|"] == [plain.count(mark) for mark in "%&#_^~<>|"]
    assert bare.count("{") == bare.count("}")
    assert odd.count("\\\\") == plain.count("\\\\")
    assert r"\input" not in odd
    assert not re.search(r"^[\[*]", odd, re.MULTILINE)  # which the \\ before them would take as an option


def test_latex_leaves_greek_prose_to_the_font():
    assert "ύψος σε m" in holding(["ύψος σε m"]).as_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    greek = "".join(chr(c) for c in range(ord("Α"), ord("ω") + 1) if len(unicodedata.normalize("NFD", chr(c))) == 1)
    body = holding(
        [*LABELS, greek.replace("\u03a2", ""), "e\u0301", "ðÞ«ą»≠₂⁴⅓≈∞ệx̄Ⅳ（％）", "\ufeffa\x00\n\u200b"]
    ).as_latex()
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "t.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert run.returncode == 0, run.stdout[-600:]
