"""Spot text that was not meant as the levels of a factor: numbers, dates, and labels typed two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from bayesformula.design.columns import Column, as_text
from bayesformula.design.formula import spelled
from bayesformula.errors import BayesFormulaError, quoted, warn

_SAMPLE = 2000  # labels enough to judge a column by
_DIGITS = r"(?:\d[\d.,'’\s]*|[.,]\d+)(?:e[-+]?\d+)?"
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩]|円)?"
_NUMBER = re.compile(rf"['(]?[-+−–]?{_CURRENCY}\s*[-−]?{_DIGITS}\s*[%‰％]?{_CURRENCY}[-)]?|[-+]?inf", re.I)
_QUANTITY = re.compile(rf"(?:[<>≤≥~≈$€£]|[A-Z]{{3}}\s)?\s*[-+−]?{_DIGITS}\s*[^\d\s]{{0,8}}[23]?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"""(?:[a-z]{{3,9}},?\s)?
    (?: \d{{4}}[-/.年]\d{{1,2}}[-/.月]\d{{1,2}}日? | \d{{1,2}}[-/.]\d{{1,2}}[-/.](?:\d{{4}}|\d\d)
      | \d{{4}}[-/](?:0[1-9]|1[0-2]) | \d{{1,2}}/\d{{4}} | \d{{4}}年\d{{1,2}}月
      | {_DAY}[-\s/]?{_MONTH}[-\s/,]*\d{{2,4}} | {_MONTH}[-\s]{_DAY},?[-\s]\d{{2,4}} | {_MONTH}[-\s]\d{{4}}
    )(?:[T\s,].*)?
    | (?:-?\d+\sdays?,?\s)?\+?\d{{1,3}}:\d\d(?::\d\d)?(?:\.\d+)?(?:\s?[ap]m)?""",
    re.I | re.X,
)
_NO_VALUE = re.compile(r"\W+|#.*|n\.?/?[ad]\.?|nan|nat|<na>|null|none|nil|missing|unknown", re.I)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # which a terminal does not show
_NO_BREAK = re.compile("[\u00a0\u2007\u202f]")
_FEW_DOSES = 20  # "5 mg", "10 mg" are a fair factor; more such labels than this are measurements


def refuse_misread(column: Column, *, factor_allowed: bool = True) -> None:
    """Refuse dates and durations, and text that is mostly numbers or dates."""
    name = column.name
    as_factor = f" If each value is a level of a factor, write C({spelled(name)})." if factor_allowed else ""
    with_unit = (
        "Give them a unit in a new column, such as (dates - dates.min()).dt.days or "
        f"durations.dt.total_seconds().{as_factor}"
    )
    if column.kind == "time":
        raise BayesFormulaError(f"{name!r} holds {column.describe()}. {with_unit}")
    if column.kind != "text":
        return
    labels = column.observed()[:_SAMPLE].tolist()
    values = [label for label in labels if not _NO_VALUE.fullmatch(label.strip())]

    def mostly(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(len(v) < 60 and bool(pattern.fullmatch(v.strip())) for v in values) > len(values)

    if mostly(_DATE):
        raise BayesFormulaError(
            f"{name!r} holds dates or times as text ({quoted(values[:3])}). Convert them with "
            f"pandas.to_datetime or pandas.to_timedelta. {with_unit}"
        )
    if mostly(_NUMBER) or (len(values) > _FEW_DOSES and mostly(_QUANTITY)):
        # The value that spoilt the column may be in a row that was left out.
        offenders = [label for label in column.labels.tolist() if not _is_plain_number(label)]
        example = f"because of {quoted(offenders, 4)}" if offenders else f"such as {quoted(labels, 4)}"
        raise BayesFormulaError(
            f"{name!r} holds numbers as text, {example}. Convert it with "
            f"pandas.to_numeric, or read it with read_csv's na_values=, decimal= or thousands=.{as_factor}"
        )


def refuse_new_text(old: Column, new: Column) -> None:
    """Refuse rows that would turn a column of numbers, booleans or dates into one of text."""
    if old.kind not in ("text", "category") and len(new.values) and new.plain().kind == "text":
        raise BayesFormulaError(
            f"In the new rows {new.name!r} holds {new.describe()}, but so far it held {old.contents}. Convert it."
        )


def refuse_stray_spaces(name: str, labels: Sequence[object]) -> None:
    """Refuse labels that differ only by surrounding spaces, or by no-break ones."""
    if twins := _twins(labels, str.strip):
        raise BayesFormulaError(
            f"{name!r} has levels that differ only by surrounding spaces: {quoted(twins)}. "
            "Merge them with the column's str.strip()."
        )
    if twins := _twins(labels, lambda text: _NO_BREAK.sub(" ", text)):
        raise BayesFormulaError(
            f"{name!r} has levels that differ only by no-break spaces: {quoted(twins)}. "
            "Merge them with the column's str.normalize('NFKC')."
        )


def check_spelling(name: str, labels: Sequence[object]) -> None:
    """Refuse stray spaces. Labels that differ only in how they were typed get a warning, as genotypes may do so."""
    refuse_stray_spaces(name, labels)
    if twins := _twins(labels, _folded):
        warn(
            f"{name!r} has levels that differ only by case, spacing, look-alike characters or a final stop: "
            f"{quoted(twins)}. They are kept apart; to merge them, use str.lower() or replace()."
        )


def warn_of_padding(name: str, unseen: Iterable[object], levels: Iterable[object]) -> None:
    """Warn of new groups that are known ones but for their zeros, as when "007" has been read as a number."""
    known = {_unpadded(level): level for level in levels}
    if twins := [value for value in unseen if _unpadded(value) in known]:
        warn(
            f"{name!r} has the new groups {quoted(twins)}, which look like the fitted "
            f"{quoted(known[_unpadded(value)] for value in twins)}. They are kept apart; to match them, read the "
            "column as it was read for the fit, as with read_csv's dtype=."
        )


def _unpadded(level: object) -> str:
    return re.sub(r"^0+(?=\d)|(?<=\d)\.0+$", "", as_text(level))


def _twins(labels: Iterable[object], fold: Callable[[str], str]) -> list[str]:
    texts = [label for label in labels if isinstance(label, str)]
    if len(set(map(fold, texts))) == len(texts):
        return []
    families = defaultdict(list)
    for text in texts:
        families[fold(text)].append(text)
    return [text for family in families.values() if len(family) > 1 for text in sorted(family)]


def _folded(text: str) -> str:
    folded = " ".join(unicodedata.normalize("NFKC", _COLOUR.sub("", text)).casefold().split())
    visible = folded if folded.isprintable() else "".join(filter(str.isprintable, folded))
    return visible.rstrip(".,;")


def _is_plain_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text) is not None
