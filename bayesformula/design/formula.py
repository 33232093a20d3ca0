"""From the text of a formula to its response, terms, offsets and group terms.

formulaic splits the text into tokens and arranges them in a tree. The tree is expanded here, by R's rules and
within a limit on its size.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.algos.tokens_to_ast import tokens_to_ast
from formulaic.parser.types import ASTNode, Operator, OperatorResolver, Token

from bayesformula.design.expressions import LETTER, STRING, Expression, read_expression
from bayesformula.design.input_table import InputTable
from bayesformula.design.text import spelled
from bayesformula.errors import BayesFormulaError, warn

MAX_COEFFICIENTS = 20_000
Factors = tuple[str, ...]  # a term, by the labels of its factors
_Terms = dict[frozenset[str], Factors]  # an ordered set in which a:b is b:a

_HIDDEN = re.compile(rf"{STRING}|`[^`]*`|(?<=\w)\s+(?=\()", re.S)
_PRECEDENCE = {"|": 0, "||": 0, "+": 1, "-": 1, "*": 2, "/": 2, "%in%": 3, ":": 4, "^": 5, "**": 5}


class _Grammar(OperatorResolver):  # type: ignore[misc]
    @property
    def operators(self) -> list[Operator]:
        return [
            *(Operator(s, arity=2, precedence=p, associativity="left") for s, p in _PRECEDENCE.items()),
            *(Operator(s, arity=1, precedence=1, associativity="right", fixity="prefix") for s in "+-"),
        ]


_GRAMMAR = _Grammar()


@dataclass(frozen=True)
class Bar:
    """A group term as written, for one grouping."""

    terms: tuple[Factors, ...]
    intercept: bool
    grouping: Factors
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A formula's parts. Each names its expressions by label."""

    response: str | None
    terms: tuple[Factors, ...]
    intercept: bool
    offsets: tuple[str, ...]
    bars: tuple[Bar, ...]

    def factors(self) -> list[str]:
        """The factors that make columns, whether of fixed terms or of group terms."""
        terms = (*self.terms, *(term for bar in self.bars for term in bar.terms))
        return list(dict.fromkeys(label for term in terms for label in term))

    def right_side(self) -> list[str]:
        """All the expressions of the right side."""
        return [*self.factors(), *self.offsets, *(label for bar in self.bars for label in bar.grouping)]


@dataclass
class _Sum:
    terms: _Terms = field(default_factory=dict)
    intercept: bool | None = None  # None if not mentioned
    offsets: list[str] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)


class Reader:
    """Reads formulas against one table, and collects their expressions so that each has one label."""

    def __init__(self, table: InputTable, scope: Mapping[str, object], known: Iterable[Expression] = ()) -> None:
        self.table, self.scope = table, scope
        self.expressions = {expression.label: expression for expression in known}
        self._labels = {expression.key: label for label, expression in self.expressions.items()}
        self._parent: Formula | None = None
        self._in_response: set[str] = set()
        self._dot_was_used = False

    def read(self, text: str, *, response: str | None = None, parent: Formula | None = None) -> Formula:
        """Read a formula, in which `response` stands in for an empty left side.

        A ``.`` is every column outside the response, or the right side of `parent` if there is one.
        """
        if not isinstance(text, str):
            raise BayesFormulaError(f"The formula must be text, such as 'y ~ x', not {type(text).__name__}.")
        try:
            self._parent, self._dot_was_used = parent, False
            return self._read(text, response)
        except RecursionError:
            raise BayesFormulaError("The formula is nested too deeply. Write it as a sum of terms.") from None
        except BayesFormulaError as error:
            plain = _HIDDEN.sub(lambda match: match[0] if match[0].isspace() else "", text)
            for name in sorted(self.table.names, key=len, reverse=True):
                if spelled(name) != name == name.strip() and len(name) > 1 and name in plain:
                    raise BayesFormulaError(f"{error} Write the column {name!r} as {spelled(name)}.") from None
            raise

    def _read(self, text: str, response: str | None) -> Formula:
        # Quoted text is blanked out, since the tokenizer would read the brackets in it.
        masked = _HIDDEN.sub(lambda match: "_" * len(match[0]), text)
        tilde = _tilde(masked, text)
        if text[: max(tilde, 0)].strip() not in ("", "."):
            response = self._label(read_expression(text[:tilde], self.table, self.scope))
        self._in_response = in_response = self._columns(response) if response else set()
        right = self._sum(tokens_to_ast(_tokens(masked[tilde + 1 :], text[tilde + 1 :], text), _GRAMMAR))
        offsets, bars = tuple(dict.fromkeys(right.offsets)), tuple(dict.fromkeys(right.bars))
        formula = Formula(response, _by_degree(right.terms), right.intercept is not False, offsets, bars)
        for label in formula.right_side():
            if label == response or (len(in_response) == 1 and in_response <= self._columns(label)):
                raise BayesFormulaError(f"{label} reads the response, {response}. Take it off the right side.")
        if self._dot_was_used:
            self._check_dot(formula)
        return formula

    def _columns(self, label: str) -> set[str]:
        return set(self.expressions[label].columns.values())

    def _dot(self) -> _Sum:
        if parent := self._parent:
            intercept = None if parent.intercept else False
            return _Sum(_extend({}, parent.terms), intercept, list(parent.offsets), list(parent.bars))
        self._dot_was_used = True
        columns = (Expression.of_column(name) for name in self.table.names if name not in self._in_response)
        return _Sum(_extend({}, ((self._label(column),) for column in columns)))

    def _check_dot(self, formula: Formula) -> None:
        for bar in formula.bars:
            if bar.grouping in formula.terms:
                source = self.expressions[bar.grouping[0]].source
                raise BayesFormulaError(f"The '.' makes the grouping {source} a fixed term too. Write . - {source}.")
        if ("Unnamed: 0",) in formula.terms:
            warn("The '.' includes 'Unnamed: 0', which looks like saved row numbers. Read with index_col=0.")

    def _label(self, expression: Expression) -> str:
        label = self._labels.setdefault(expression.key, expression.label)
        if self.expressions.setdefault(label, expression).key != expression.key:
            raise BayesFormulaError(f"{label!r} is both a column's name and a term. Rename the column.")
        return label

    def _sum(self, node: Any) -> _Sum:
        signed = []
        while _symbol(node) in ("+", "-"):  # a loop, as a sum may have thousands of terms
            signed.append((_symbol(node) == "+", node.args[-1]))
            node = node.args[0] if len(node.args) == 2 else None
        total = _Sum() if node is None else self._summand(node)
        for added, operand in reversed(signed):
            part = self._sum(operand)
            if part.intercept is not None:
                total.intercept = part.intercept == added
            if added:
                _extend(total.terms, part.terms.values())
                total.offsets += part.offsets
                total.bars += part.bars
            else:
                self._subtract(total, part, operand)
        return total

    def _subtract(self, total: _Sum, part: _Sum, node: Any) -> None:
        if part.offsets:
            raise BayesFormulaError(f"{_show(node)} cannot be subtracted. Write offset(-x), or leave it out.")
        if not set(part.bars) <= set(total.bars):
            raise BayesFormulaError(f"There is no group term ({_show(node)}) to subtract. Leave it out.")
        total.bars = [bar for bar in total.bars if bar not in part.bars]
        removed = [total.terms.pop(key, None) for key in part.terms]
        # People subtract the response from '.', to be sure.
        if not any(removed) and any(set(term) - self._in_response for term in part.terms):
            warn(
                f"'- {_show(node)}' changes nothing, as no such term comes before it. For a difference, write I(a - b)."
            )

    def _summand(self, node: Any) -> _Sum:
        if _symbol(node) in ("|", "||"):
            effects, groupings = self._sum(node.args[0]), self._operand(node.args[1])
            if effects.offsets or effects.bars or not (effects.terms or effects.intercept is not False):
                raise BayesFormulaError(f"Cannot read ({_show(node)}). Write a group term as (1 + x | g).")
            terms, intercept = _by_degree(effects.terms), effects.intercept is not False
            return _Sum(bars=[Bar(terms, intercept, g, _symbol(node) == "|") for g in _by_degree(groupings)])
        if isinstance(node, ASTNode):
            return _Sum(self._product(node))
        text = node.token
        if text in ("0", "1"):
            return _Sum(intercept=text == "1")
        if text == ".":
            return self._dot()
        if re.fullmatch(r"[0-9.]+", text):
            raise BayesFormulaError(f"The number {text} is not a term. Put arithmetic in I(), as in I({text} * x).")
        label = self._label(read_expression(text, self.table, self.scope))
        return _Sum(offsets=[label]) if re.match(r"offset\s*\(", text) else _Sum({frozenset([label]): (label,)})

    def _operand(self, node: Any) -> _Terms:
        part = self._sum(node)
        if part.intercept is not None or part.offsets or part.bars or not part.terms:
            raise BayesFormulaError(
                f"{_show(node)!r} cannot be part of an interaction or a grouping. Add 0, 1, offsets and "
                "group terms on their own, and put arithmetic in I()."
            )
        return part.terms

    def _product(self, node: Any) -> _Terms:
        symbol, left = _symbol(node), self._operand(node.args[0])
        if symbol in ("^", "**"):
            return _power(left, node)
        right = self._operand(node.args[1])
        if len(left) == 1 and left.keys() == right.keys():
            raise BayesFormulaError(f"{_show(node)} is no interaction. For arithmetic, write I({_show(node)}).")
        if symbol == "/":
            return _extend(left, _crossed([_joined(left)], right.values()))
        if symbol == "%in%":
            return _extend({}, _crossed(left.values(), [_joined(right)]))
        crossed = _crossed(list(left.values()), right.values())
        return _extend(_extend(left, right.values()) if symbol == "*" else {}, crossed)


def too_wide(term: str, size: str) -> BayesFormulaError:
    """The refusal of a model past the limit."""
    return BayesFormulaError(
        f"{term} {size}, and a model may have at most {MAX_COEFFICIENTS:,} coefficients. Drop the term, use "
        "fewer interactions, or write a factor with many levels as a group term, (1 | g)."
    )


def _power(base: _Terms, node: Any) -> _Terms:
    if len(base) == 1 and _show(node.args[0]) != ".":
        raise BayesFormulaError(f"In a formula, {_show(node)} is not a power. Write I({_show(node)}).")
    if not re.fullmatch(r"[1-9][0-9]{0,5}", order := _show(node.args[1])):
        raise BayesFormulaError(f"In {_show(node)}, the order of interaction must be a positive whole number.")
    terms = base
    for _ in range(min(int(order), len(base)) - 1):
        terms = _extend({}, _crossed(terms.values(), base.values()))
    return terms


def _joined(terms: _Terms) -> Factors:
    return tuple(label for term in terms.values() for label in term)


def _crossed(left: Iterable[Factors], right: Iterable[Factors]) -> Iterator[Factors]:
    return (one + other for one in left for other in right)


def _extend(terms: _Terms, more: Iterable[Factors]) -> _Terms:
    for term in more:
        if (key := frozenset(term)) not in terms:
            terms[key] = tuple(dict.fromkeys(term))
            if len(terms) > MAX_COEFFICIENTS:
                raise too_wide(":".join(terms[key]), f"is term number {len(terms):,}")
    return terms


def _by_degree(terms: _Terms) -> tuple[Factors, ...]:
    return tuple(sorted(terms.values(), key=len))


def _symbol(node: Any) -> str | None:
    return str(node.operator.symbol) if isinstance(node, ASTNode) else None


def _show(node: Any) -> str:
    if not isinstance(node, ASTNode):
        return str(node.token)
    parts = [f"({_show(arg)})" if _symbol(arg) in ("+", "-", "|", "||") else _show(arg) for arg in node.args]
    if len(parts) == 1:
        return f"{node.operator.symbol}{parts[0]}"
    symbol = node.operator.symbol
    return str(symbol if symbol in (":", "^", "**") else f" {symbol} ").join(parts)


def _tilde(masked: str, text: str) -> int:
    """The position of the ``~`` outside brackets, or -1."""
    depth, found = 0, []
    for match in re.finditer(r"[~(){}\[\]]", masked):
        depth += (match[0] in "({[") - (match[0] in ")}]")
        if depth < 0:
            break
        if match[0] == "~" and depth == 0:
            found.append(match.start())
    if depth or re.search("[`'\"]", masked):
        raise BayesFormulaError(f"The brackets or quotes in {text!r} do not pair up. Close each one.")
    if len(found) > 1:
        raise BayesFormulaError(f"{text!r} has more than one '~'. Write it as 'response ~ terms'.")
    return found[0] if found else -1


def _tokens(masked: str, text: str, formula: str) -> list[Token]:
    """The tokens of a right side, checked so that they are sure to make a tree."""
    tokens: list[Token] = []
    depth, wants_term = 0, True
    for word, kind in _words(masked, text, formula):
        opens, closes, sign = word == "(", word == ")", word in ("+", "-")
        if kind == "name" or opens:
            fits, wants_term = wants_term, opens
        elif closes or word in _PRECEDENCE:
            fits = not wants_term or (sign and (not tokens or tokens[-1].token in ("(", "+", "-", "|", "||")))
            if wants_term and sign and tokens and tokens[-1].token in ("+", "-"):  # x + -1 is x - 1
                word = "+" if tokens.pop().token == word else "-"
            wants_term = not closes
        else:
            fits = False
        depth += opens - closes
        if word in ("|", "||") and not depth:
            raise BayesFormulaError(f"The '{word}' in {formula!r} needs parentheses, as in y ~ x + (1 | g).")
        if not fits or depth < 0:
            raise BayesFormulaError(
                f"Cannot read {formula!r} at {word!r}. Join terms with + - * : / or ^, and put arithmetic in I()."
            )
        tokens.append(Token(word, kind=kind))
    if wants_term or depth:
        raise BayesFormulaError(f"{formula!r} ends too soon. Add a term; 'y ~ 1' is the intercept alone.")
    return tokens


def _words(masked: str, text: str, formula: str) -> Iterator[tuple[str, str]]:
    try:
        tokens = list(tokenize(masked, word_chars=re.compile(LETTER)))
    except Exception as error:
        raise BayesFormulaError(f"Cannot read {formula!r}. Check its brackets and any '%'.") from error
    for i in reversed(range(1, len(tokens))):  # the tokenizer cuts a chain of methods after each call
        before = tokens[i - 1]
        if before.kind.value == "python" and masked.startswith(").", before.source_end):
            before.source_end = tokens.pop(i).source_end
    for token in tokens:
        kind, start, end = token.kind.value, token.source_start, token.source_end + 1
        if kind == "context":
            yield token.token, kind
        elif masked[start] == "%":
            yield masked[start : end + 1], "operator"
        elif kind == "operator":
            yield from ((symbol, kind) for symbol in re.findall(r"\|\||\*\*|\S", token.token))
        else:
            yield text[start : end + (masked[start] == "{")], "name"
