"""A cell in each format. Whatever a label holds, it stays text."""

import re
import unicodedata
from html import escape

from bayesformula.presentation.tables.numbers import Cell, Number, with_true_minus

# Controls, line separators, lone surrogates, marks of no width, and those that reverse what follows.
_INVISIBLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)

_LIGATURE = re.compile(r"([-,])(?=\1)")
_LATEX = {
    **{mark: "\\" + mark for mark in "{}$&#%_"},
    # Braces keep these from a preceding \\.
    **{mark: "{" + mark + "}" for mark in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"$\sim$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",  # the one straight quote that every engine has
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
}

# A user's text never starts a line, so only inline markup matters.
_MARKDOWN_ACTIVE = re.compile(
    r"""
    [\\`*<|&~$^@]
    | (?<![^\W_])_ | _(?![^\W_])    # inside a word, an underscore is only that
    | \](?=[(\[{])                  # brackets alone make no link
    | :(?=//) | (?<=www)\.          # addresses become links unasked
    """,
    re.VERBOSE,
)
# Roman type has these only in the T1 encoding. The engines that read Unicode define \Umathchar, and need no switch.
_T1_ONLY = "ÐðÞþĐđŊŋĄąĘęĮįŲųǪǫ«»‹›‚„˛"
_IN_T1 = r"{\ifdefined\Umathchar\else\fontencoding{T1}\selectfont\fi "

_MATHEMATICS = r"""
    −- ≤\le ≥\ge ⩽\le ⩾\ge ≦\le ≧\ge ≠\neq ≈\approx ≃\simeq ≅\cong ≡\equiv ∼\sim ∝\propto ≪\ll ≫\gg ≺\prec ≻\succ
    ≮\not< ≯\not> ≰\not\le ≱\not\ge ≢\not\equiv ∓\mp ∗\ast ∘\circ ∙\bullet ⋅\cdot ⋯\cdots ∕/ ∶: ∣\mid ∥\parallel
    ∞\infty √\surd ∂\partial ∇\nabla ∆\Delta ∑\Sigma ∏\Pi ∫\int ∅\emptyset ⌀\emptyset ∀\forall ∃\exists ∠\angle ⊥\perp
    ∈\in ∉\notin ∋\ni ⊂\subset ⊃\supset ⊆\subseteq ⊇\supseteq ∩\cap ∪\cup ∖\setminus ∧\wedge ∨\vee ⊕\oplus ⊗\otimes
    ⊖\ominus ⊙\odot ↔\leftrightarrow ↕\updownarrow ⇒\Rightarrow ⇐\Leftarrow ⇔\Leftrightarrow ⇑\Uparrow ⇓\Downarrow
    ↗\nearrow ↘\searrow ↙\swarrow ↖\nwarrow ↦\mapsto ⇌\rightleftharpoons ′{}' ″{}'' ‴{}''' ℓ\ell ℏ\hbar ℵ\aleph
    ⌊\lfloor ⌋\rfloor ⌈\lceil ⌉\rceil ★\star ⋆\star ●\bullet ○\circ △\triangle ◇\diamond ✓\surd ✗\times
    ♠\spadesuit ♥\heartsuit ♦\diamondsuit ♣\clubsuit ♭\flat ♯\sharp
    ς\varsigma ϑ\vartheta ϕ\phi ϵ\epsilon ϱ\varrho ϖ\varpi
"""
_SYMBOLS = {entry[0]: f"${entry[1:]}$" for entry in _MATHEMATICS.split()}
_SYMBOLS |= {letter: _IN_T1 + letter + "}" for letter in _T1_ONLY}
_SYMBOLS |= {"⁄": "/", "ʼ": "’", "ʻ": "‘"}

# Plain Greek is mathematics too, but for the letters that look Latin.
_GREEK = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)) | {
    letter: f"$\\{name.title() if letter.isupper() else name}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_ACCENTED_GREEK = re.compile(r"[\u0386-\u0390\u03aa-\u03b0\u03ca-\u03ce\u1f00-\u1fff]")

_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0331",
        "`'^~=u.\"rHvdcb",
        strict=True,
    )
)
_RAISED = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
_VARIANTS = ("<compat>", "<font>", "<wide>", "<fraction>", "<noBreak>", "<square>", "<small>")


def text(cell: Cell) -> str:
    """Write a cell on one line, with what a terminal would act on spelled out."""
    if isinstance(cell, Number):
        return cell.text
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], cell)


def html(cell: Cell) -> str:
    return escape(_typeset(cell))


def latex(cell: Cell) -> str:
    return _LIGATURE.sub(r"\1{}", _with_commands(_typeset(cell)))


def markdown(cell: Cell) -> str:
    return cell.text if isinstance(cell, Number) else _MARKDOWN_ACTIVE.sub(r"\\\g<0>", text(cell))


def csv(cell: Cell) -> str:
    """A number in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(cell, Number):
        return cell.text if cell.value is None else repr(cell.value).removesuffix(".0")
    plain = text(cell)
    runs = unicodedata.normalize("NFKC", plain).lstrip().startswith(("=", "+", "-", "@"))
    return "'" + plain if runs else plain


def _typeset(cell: Cell) -> str:
    return with_true_minus(cell.text) if isinstance(cell, Number) else text(cell)


def _with_commands(text: str) -> str:
    """Write active characters and symbols as LaTeX's commands. Other scripts are left to the document's font."""
    if text.isascii():
        return text.translate(str.maketrans(_LATEX))
    table = _SYMBOLS | _GREEK | _LATEX
    if _ACCENTED_GREEK.search(text):  # it is prose, which needs a Greek font anyway
        table = {character: command for character, command in table.items() if character not in (*_GREEK, "ς")}
    # TeX has no combining accents, which is how some systems store é.
    return _written(unicodedata.normalize("NFC", text), table)


def _written(text: str, table: dict[str, str]) -> str:
    pieces: list[str] = []
    for character in text:
        if character in _ACCENTS and pieces:  # as in x̄, which has no character of its own
            pieces[-1] = f"\\{_ACCENTS[character]}{{{pieces[-1]}}}"
        else:
            pieces.append(table.get(character) or _from_parts(character, table))
    return "".join(pieces)


def _from_parts(character: str, table: dict[str, str]) -> str:
    """Write a character by Unicode's decomposition: ₂ is a lowered 2, ⅓ is 1/3, and ệ is e with two accents."""
    if character < "\u0100":  # Latin-1, which LaTeX knows
        return character
    kind = unicodedata.decomposition(character).partition(" ")[0]
    plain = unicodedata.normalize("NFKC", character)
    if kind in _RAISED:
        return f"{_RAISED[kind]}{{{_written(plain, table)}}}"
    if kind in _VARIANTS:
        return _written(plain, table)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if character >= "\u0180" and letter.isascii() and accents and set(accents) <= _ACCENTS.keys():
        return _written(letter + "".join(accents), table)
    return character
