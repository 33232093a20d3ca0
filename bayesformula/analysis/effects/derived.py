"""Arithmetic of a fit's parameters, read from text. Python's parser gives the tree, and nothing is run as code."""

import ast
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesformula.analysis.combinations import scan
from bayesformula.analysis.effects.answer import Answer, computed
from bayesformula.analysis.effects.arithmetic import joined, through
from bayesformula.analysis.effects.quantities import Drawn, Linear, Linearised, Pooled, Quantities
from bayesformula.analysis.effects.reference_grid import listed
from bayesformula.analysis.estimates import as_frame, on_coefficients, row_names
from bayesformula.arrays import Floats
from bayesformula.errors import BayesFormulaError
from bayesformula.families.links import LOG
from bayesformula.posterior import Posterior

_FUNCTIONS = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "abs": np.abs}
_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_GRAMMAR = "Join rows of summary_frame() and numbers with + - * / **, parentheses, exp, log, sqrt and abs"


def derive(posterior: Posterior, given: Any) -> Answer:
    """Return a row for each expression, under its name or its own text."""
    named = list(given.items()) if isinstance(given, Mapping) else [(text, text) for text in listed(given)]
    if not named:
        raise BayesFormulaError("derive needs at least one expression, such as 'x1 / x2'.")
    rows = [_read(posterior, text) for _, text in named]
    index = pd.Index([str(name) for name, _ in named])
    neutrals = {row.neutral for row in rows}
    facts = {str(name): text for name, text in named if name != text}
    cautions = [*(note.text for note in posterior.warnings), *posterior.cautions()]
    return Answer(
        joined([row.quantities for row in rows]).labelled(index),
        "Functions of the parameters",
        index[0] if len(rows) == 1 else "Value",
        facts,
        neutrals.pop() if len(neutrals) == 1 else None,
        any(row.skewed for row in rows),
        list(dict.fromkeys([*cautions, *(text for row in rows for text in row.cautions)])),
        frozenset(),
    )


def _read(posterior: Posterior, text: str) -> Answer:
    tokens = list(scan(text, row_names(posterior), functions=_FUNCTIONS))
    # Python sees a placeholder for each row and each number, since a row's name may be any text.
    source = " ".join(token.text if token.value is None else f"_{j}" for j, token in enumerate(tokens))
    parameter = cache(partial(_parameter, posterior))

    def value(node: ast.expr) -> Answer | float:
        match node:
            case ast.Name(name) if name.startswith("_") and (read := tokens[int(name[1:])].value):
                return parameter(*read.weights) if read.weights else float(tokens[int(name[1:])].text)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _of(_OPERATORS[type(sign)], value(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _of(_OPERATORS[type(sign)], value(left), value(right))
            case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
                return _of(_FUNCTIONS[name], value(operand))
        raise SyntaxError

    try:
        answer = value(ast.parse(source, mode="eval").body)
    except (SyntaxError, RecursionError):
        raise BayesFormulaError(f"Cannot read {text!r}. {_GRAMMAR}.") from None
    if not isinstance(answer, Answer):
        raise BayesFormulaError(f"{text!r} names no row of summary_frame(). Name at least one, as in 'x1 / x2'.")
    # No effect has a value only where coefficients alone enter, and they can all be zero.
    others = (j for token in tokens if token.value for j in token.value.weights if j >= len(posterior.model.listed))
    return answer if next(others, None) is None else answer._replace(neutral=None)


def _of(function: np.ufunc, *operands: Answer | float) -> Answer | float:
    if any(isinstance(one, Answer) for one in operands):
        return computed(function, *operands)
    with np.errstate(all="ignore"):
        return float(function(*np.array(operands)))


def _parameter(posterior: Posterior, position: int) -> Answer:
    names = row_names(posterior)
    index, weights = pd.Index([names[position]]), np.eye(1, len(names), position)
    coefficient = position < len(posterior.model.listed)

    def of(part: Posterior) -> Quantities:
        if part.probes is None or coefficient or "[" in index[0]:
            return _combined(part, index, weights, np.zeros(1))
        logs = np.log(as_frame(part, part.probes).to_numpy()[:, [position]])
        return through(Linearised(index, part, part.tangent(logs)), LOG)  # a scale, such as σ

    quantities = Pooled.of([of(part) for part in posterior.parts])
    return Answer(quantities, "", "", {}, 0.0 if coefficient else None, not coefficient, [], frozenset())


def combined(posterior: Posterior, index: pd.Index, weights: Floats, shift: Floats) -> Quantities:
    """Return linear combinations of the summary's rows, with a column of `weights` for each of those."""
    return Pooled.of([_combined(part, index, weights, shift) for part in posterior.parts])


def _combined(part: Posterior, index: pd.Index, weights: Floats, shift: Floats) -> Quantities:
    used = np.flatnonzero(weights.any(axis=0))
    if part.probes is None and np.all(used < len(part.model.listed)):
        return Linear.of(index, part, on_coefficients(part, part.model, weights), shift)
    draws = part.draws.trace if part.probes is None else part.probes
    values = as_frame(part, draws).to_numpy()[:, used] @ weights[:, used].T + shift
    return Drawn(index, part, values) if part.probes is None else Linearised(index, part, part.tangent(values))
