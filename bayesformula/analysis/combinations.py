"""Linear combinations of coefficients, and comparisons between them, read from text.

Names are looked up, never evaluated. Numbers are kept as fractions, so that what cancels does so exactly.
formulaic's tokenizer cannot serve here. It splits ``2e-3``, and fails on the levels of pd.cut, as in ``g[T.(0, 5]]``.
A level is free text, so only a match against the model's own names can tell where a name ends.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, NoReturn

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.errors import BayesFormulaError, suggestion

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.])")
_SYMBOL = re.compile(r"[<>=]=|&&|\*\*|[-−+*/^()<>=≤≥&,]|and\b")
_SPELLINGS = {"−": "-", "^": "**", "==": "=", "≤": "<=", "≥": ">=", "&&": "&", ",": "&", "and": "&"}
_RELATIONS = ("<", "<=", "=", ">=", ">")
_CARRIES_ON = re.compile(r"[\w.(\[]|\s*:")
_ENDS_A_NAME = "-−+*/)]<>=≤≥&,|!^"
_LARGEST = 1e150  # a number whose square is still finite
_ONLY_ABOVE = (
    "abs() can only be a whole side of a hypothesis that bounds it from above, as in 'abs(x) < 0.1'. For "
    "'abs(x) > 0.1' test that opposite: the two probabilities sum to one, and the Bayes factors are reciprocal"
)


@dataclass(frozen=True)
class Combination:
    """Σ weights[j]·βⱼ + constant. No weight is zero."""

    weights: Mapping[int, Fraction]
    constant: Fraction = Fraction(0)

    def __add__(self, other: "Combination") -> "Combination":
        sums = {j: self.weights.get(j, 0) + weight for j, weight in other.weights.items()}
        weights = {j: weight for j, weight in {**self.weights, **sums}.items() if weight}
        return Combination(weights, self.constant + other.constant)

    def __mul__(self, factor: Fraction | int) -> "Combination":
        weights = {j: weight * factor for j, weight in self.weights.items() if factor}
        return Combination(weights, self.constant * factor)

    def __sub__(self, other: "Combination") -> "Combination":
        return self + other * -1


class Comparison(NamedTuple):
    """``difference = 0``, ``difference > 0`` or ``difference >= 0``."""

    difference: Combination
    relation: str


def as_arrays(combinations: Sequence[Combination], p: int) -> tuple[Floats, Floats]:
    """A row of p weights for each combination, and their constants."""
    rows = np.zeros((len(combinations), p))
    for row, combination in zip(rows, combinations, strict=True):
        row[list(combination.weights)] = [float(weight) for weight in combination.weights.values()]
    return rows, np.array([float(combination.constant) for combination in combinations])


def read_combination(text: str, names: Sequence[str], parameters: Sequence[str] = ()) -> Combination:
    """One expression, such as ``"(a + b) / 2 - c"``. The model's other `parameters` are refused by name."""
    reader = _Reader(text, names, parameters)
    combination = reader.sum()
    if reader.next in (*_RELATIONS, "&"):
        reader.refuse("a contrast is one expression. Pass a list for several, or use hypothesis() to compare")
    reader.finish()
    if not combination.weights:
        reader.refuse("no coefficient is left in it. Name at least one, as in 'x1 - x2'")
    return combination


def read_comparisons(text: str, names: Sequence[str], parameters: Sequence[str] = ()) -> list[Comparison]:
    """Chains such as ``"a > b > 0"``, joined by ``&`` or commas, as their single links."""
    reader = _Reader(text, names, parameters)
    found: list[Comparison] = []
    while True:
        left = reader.side()
        if reader.next in ("", "&"):
            reader.refuse("each part must compare something, as in 'x > 0' or 'x1 = x2'")
        while relation := reader.take(*_RELATIONS):
            right = reader.side()
            if not left[0].weights and not right[0].weights:
                reader.refuse("it compares two numbers. Name a coefficient on one side")
            greater, lesser = (right, left) if "<" in relation else (left, right)
            if len(greater) > 1 or (relation == "=" and len(lesser) > 1):
                reader.refuse(_ONLY_ABOVE)
            found += [Comparison(greater[0] - part, relation.replace("<", ">")) for part in lesser]
            left = right
        if not reader.take("&"):
            reader.finish()
            return found


def position_of(name: str, names: Sequence[str], parameters: Sequence[str] = (), text: str = "") -> int:
    """Return the position of the coefficient that `name`, perhaps a part of `text`, spells."""
    found = _matches(name, names)
    if len(found) == 1 and names[found[0]]:
        return found[0]
    # A factor by itself, or its baseline, is a common slip, and the nearest name a misleading cure.
    stem = name.rpartition("[")[0] or name
    call = re.fullmatch(r"[\w.]+\((.+)\)", name)
    if other := _matches(name, parameters):
        remedy = f"Use derive({parameters[other[0]]!r}), whose result has probability()."
    elif own := [known for known in names if known.startswith((f"{stem}[", f"C({stem})["))]:
        remedy = f"{suggestion('', own)} A baseline level has none: its value is 0."
    elif call and _matches(call[1], [*names, *parameters]):
        remedy = f"derive() takes exp, log, sqrt and abs of {call[1]!r}, and its result takes NumPy's other functions."
    else:
        remedy = suggestion(name, filter(None, names))
    where = f" in {text!r}" if text.strip() not in ("", name) else ""
    raise BayesFormulaError(f"{name!r}{where} is not a coefficient of the model. {remedy}")


class Token(NamedTuple):
    text: str
    value: Combination | None = None  # None for a symbol


class _Reader:
    """Recursive descent over sums, products and parentheses."""

    def __init__(self, text: str, names: Sequence[str], parameters: Sequence[str]) -> None:
        self.text = text
        self.tokens = [Token(""), *reversed(list(scan(text, names, parameters)))]

    def refuse(self, why: str) -> NoReturn:
        raise _unreadable(self.text, why)

    @property
    def next(self) -> str | None:
        """The coming symbol; empty at the end, and None before a name or a number."""
        return self.tokens[-1].text if self.tokens[-1].value is None else None

    def take(self, *symbols: str) -> str | None:
        return self.tokens.pop().text if self.next in symbols else None

    def finish(self) -> None:
        if self.next != "":
            self.refuse(f"{self.tokens[-1].text!r} is out of place. Join the parts with +, - or *, as in 2 * x")

    def side(self) -> list[Combination]:
        """One side of a comparison, as the combinations of which it is the greatest."""
        if not self.take("abs"):
            return [self.sum()]
        inside = self._atom()
        if self.next in ("+", "-", "*", "/"):
            self.refuse(_ONLY_ABOVE)
        return [inside, inside * -1]

    def sum(self) -> Combination:
        total = self._product()
        while sign := self.take("+", "-"):
            total = total + self._product() if sign == "+" else total - self._product()
        if any(abs(number) > _LARGEST for number in (total.constant, *total.weights.values())):
            self.refuse("its numbers are too large. For a one-sided bound, leave the other side out")
        return total

    def _product(self) -> Combination:
        total = self._atom()
        while symbol := self.take("*", "/", "**"):
            other = self._atom()
            if symbol == "**" or (other.weights and (total.weights or symbol == "/")):
                self.refuse(
                    "it is not linear, since coefficients may be multiplied or divided by numbers only. "
                    "An interaction is written a:b; for a product, ratio or power, use derive()"
                )
            if symbol == "/" and not other.constant:
                self.refuse("it divides by zero")
            if other.weights:
                total = other * total.constant
            elif symbol == "*":
                total = total * other.constant
            else:
                total = total * (1 / other.constant)
        return total

    def _atom(self) -> Combination:
        if sign := self.take("+", "-"):
            return self._atom() * (1 if sign == "+" else -1)
        if self.take("("):
            inside = self.sum()
            if not self.take(")"):
                self.refuse("a parenthesis is not closed. Put parentheses around sums only")
            return inside
        if self.next == "abs":
            self.refuse(_ONLY_ABOVE)
        text, value = self.tokens[-1]
        if value is None:
            self.refuse(f"a coefficient or a number is missing {f'before {text!r}' if text else 'at the end'}")
        self.tokens.pop()
        return value


def scan(
    text: str, names: Sequence[str], parameters: Sequence[str] = (), functions: Collection[str] = ("abs",)
) -> Iterator[Token]:
    """Yield the names, numbers, symbols and `functions` of an expression. The longest name as printed comes first."""
    if not isinstance(text, str):
        raise BayesFormulaError(f"Write coefficients by name in a string, such as 'x1 - x2', not {text!r}.")

    def first(rest: str) -> tuple[Token, int]:
        printed = (n for n in names if rest.startswith(n) and not _CARRIES_ON.match(rest, len(n)))
        name = max(printed, key=len, default="")
        number = _NUMBER.match(rest)
        if number and number[0] == name:
            raise _unreadable(text, f"{name} is a number and a coefficient. Write `{name}` in backticks, or 0{name}")
        if number and number.end() > len(name):
            value = float(number[0])
            exact = Fraction(repr(value)) if math.isfinite(value) else Fraction(10**400)
            return Token(number[0], Combination({}, exact)), number.end()
        if not name and (symbol := _SYMBOL.match(rest)):
            return Token(_SPELLINGS.get(symbol[0], symbol[0])), symbol.end()
        if not name and rest[0] in _ENDS_A_NAME:
            raise _unreadable(
                text,
                f"{rest[0]!r} has no meaning here. Use + - * /, < = > and abs(); a hypothesis is always "
                "weighed against its opposite, so for 'or' and 'not equal', state the opposite",
            )
        name = name or rest[: _extent(rest)]
        if (function := name.partition("(")[0]) in functions and not _matches(name, names):
            return Token(function), len(function)
        return Token(name, Combination({position_of(name, names, parameters, text): Fraction(1)})), len(name)

    rest = text.strip()
    while rest:
        token, length = first(rest)
        yield token
        rest = rest[length:].lstrip()


def _unreadable(text: str, why: str) -> BayesFormulaError:
    return BayesFormulaError(f"Cannot read {text!r}: {why}.")


def _matches(name: str, names: Sequence[str]) -> list[int]:
    """The position of `name` as it is printed, or else those of its other spellings."""
    for spelling in (name, name.replace("`", "")):
        if spelling in names:
            return [names.index(spelling)]
    return [j for j, other in enumerate(names) if _respelled(other) == _respelled(name)]


def _extent(text: str) -> int:
    """The length of the name at the start of `text`, with its brackets and backticks."""
    depth = 0
    in_backticks = False
    for position, character in enumerate(text):
        if character == "`":
            in_backticks = not in_backticks
        elif in_backticks:
            continue
        elif character in "([{":
            depth += 1
        elif depth:
            if character in ")]}":
                depth -= 1
        elif character in _ENDS_A_NAME or (character.isspace() and not _beside_colon(text, position)):
            return position
    return len(text)


def _beside_colon(text: str, position: int) -> bool:
    """Whether a space lies within an interaction, as in ``a : b``."""
    return text[:position].rstrip().endswith(":") or text[position:].lstrip().startswith(":")


def _respelled(name: str) -> list[str]:
    """Return a key that ignores spacing, quotes, the sign for a power and the order of an interaction."""
    tight = re.sub(r"[\s`]", "", name).replace('"', "'").replace("**", "^")
    return sorted(re.split(r":(?![^\[]*\])", tight))
