"""An answer is some quantities with the words for them. Arithmetic pairs answers by label, and rewrites the words."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesformula.analysis.effects.arithmetic import MAY_DIVIDE_BY_ZERO, SURELY, applied
from bayesformula.analysis.effects.quantities import Quantities, fits_of
from bayesformula.design.columns import as_text
from bayesformula.errors import BayesFormulaError, quoted, warn
from bayesformula.posterior import Posterior

_SHARED_ROWS = (
    "The fits may share rows, but their answers are assumed to be independent. If they do share rows, the interval "
    "can be too wide or too narrow: take both answers from one fit. Two quantiles of the same rows tend to err "
    "together, which leaves the interval of their difference too wide."
)
_SIGNS: dict[np.ufunc, str] = {np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/", np.power: "**"}
_MIDNIGHT = re.compile(r"(?<=-\d\d-\d\d) 00:00:00(?= [-/] |$)")
_LONGEST = 120  # characters of an expression in a header


class Answer(NamedTuple):
    """Quantities, and what a table or a plot must say of them."""

    quantities: Quantities
    title: str
    measure: str  # for an axis
    facts: dict[str, str]
    neutral: float | None  # the value that means no effect
    skewed: bool  # whether the median should lead
    cautions: list[str]
    factors: frozenset[str]  # the columns that the model reads as levels
    expression: str = ""  # how it was computed from other answers, if it was
    anchored: bool = True  # whether a row that compared the reference with itself would be at `neutral`


def computed(function: np.ufunc, *operands: Answer | float) -> Answer:
    """Return an elementwise function of answers and numbers."""
    answers = [one for one in operands if isinstance(one, Answer)]
    expression = _written(function, list(map(_name, operands)))
    if not all(isinstance(one, Answer) or np.isfinite(one) for one in operands):
        raise BayesFormulaError(f"Cannot compute {expression}: it takes finite numbers only.")
    index, sides = _paired(function, [one.quantities for one in answers])
    paired = iter(sides)
    arguments = [next(paired) if isinstance(one, Answer) else one for one in operands]
    try:
        quantities = applied(function, *arguments).labelled(index)
    except BayesFormulaError as cause:
        raise BayesFormulaError(f"Cannot compute {expression}: {cause}") from None
    cautions = [text for one in answers for text in one.cautions]
    divides = function is np.divide and isinstance(operands[1], Answer)
    if divides and np.any(np.abs(answers[-1].quantities.exceeds(0.0) - 0.5) < SURELY - 0.5):
        warn(MAY_DIVIDE_BY_ZERO)
        cautions.append(MAY_DIVIDE_BY_ZERO)
    new = itertools.product(*(one.quantities.fits for one in answers)) if len(answers) == 2 else ()
    if _SHARED_ROWS not in cautions and any(one is not other and _may_share_rows(one, other) for one, other in new):
        cautions.append(_SHARED_ROWS)
    linear = function in (np.add, np.subtract, np.negative, np.positive) or (
        function in (np.multiply, np.divide) and len(answers) == 1 and not divides
    )
    return Answer(
        quantities,
        "Computed estimates",
        expression,
        {"Computed": expression, **common_facts(answers)},
        _neutral(function, operands),
        not linear or any(one.skewed for one in answers),
        list(dict.fromkeys(cautions)),
        frozenset().union(*(one.factors for one in answers)),
        expression,
        all(one.anchored and len(one.quantities) == len(index) for one in answers),
    )


def common_facts(answers: Sequence[Answer], separator: str = " | ") -> dict[str, str]:
    """Return what the answers say of their rows and scales. Where they differ, each has its say."""
    said: dict[str, dict[str, None]] = {}
    for one in answers:
        for name, text in one.facts.items():
            said.setdefault(name, {}).update(dict.fromkeys(text.split(separator)))
    said.pop("Computed", None)
    if len(fits := fits_of([one.quantities for one in answers])) > 1:
        said["Fits"] = {str(len(fits)): None}
    return {name: separator.join(texts) for name, texts in said.items()}


def label_text(label: object) -> str:
    """Return a row's label as a table prints it. A computed value loses its round-off, and a date its midnight."""
    if isinstance(label, tuple):
        return ", ".join(map(label_text, label))
    return _MIDNIGHT.sub("", as_text(float(f"{label:.12g}") if isinstance(label, float) else label))


def _paired(function: np.ufunc, sides: list[Quantities]) -> tuple[pd.Index, list[Quantities]]:
    """Return the labels of the result, and the sides with a row for each."""
    own, other = sides[0].index, sides[-1].index
    if isinstance(other, pd.MultiIndex) and len({*other.names}) == other.nlevels and {*other.names} == {*own.names}:
        other = other.reorder_levels(own.names)
    if own.equals(other):
        return own, sides
    if len(own) == len(other) == 1:
        label = _written(function, [label_text(own[0]), label_text(other[0])])
        return pd.Index([label], name=own.name if own.name == other.name else None), sides
    if len(own) == 1 or len(other) == 1:
        index = max(own, other, key=len)
        return index, [side if len(side) > 1 else side.take([0] * len(index)) for side in sides]
    ours, theirs = (pd.Index(list(map(label_text, index))) for index in (own, other))
    if ours.is_unique and theirs.is_unique and set(ours) == set(theirs):
        return own, [sides[0], sides[1].take(theirs.get_indexer(ours))]
    lone = ours.symmetric_difference(theirs, sort=False)
    cause = f"only one side has {quoted(lone)}" if len(lone) else "some are repeated"
    raise BayesFormulaError(
        f"The two sides' labels do not pair: {cause}. Both need the same labels, or one a single row. Choose rows "
        "first, as in a[['p', 'q']], or a['p'], which also drops that level of the index."
    )


def _name(operand: Answer | float) -> str:
    """An answer is known by how it was computed, by the label of its only row, or else by what it measures."""
    if not isinstance(operand, Answer):
        return f"{operand:.6g}"
    index = operand.quantities.index
    return operand.expression or (label_text(index[0]) if len(index) == 1 else f"[{operand.measure}]")


def _written(function: np.ufunc, names: list[str]) -> str:
    if function not in _SIGNS and function is not np.negative:
        text = f"{function.__name__}({', '.join(names)})"
    else:
        names = [f"({name})" if _is_compound(name) else name for name in names]
        text = f"-{names[0]}" if function is np.negative else f" {_SIGNS[function]} ".join(names)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def _is_compound(name: str) -> bool:
    """Whether a name has a sign or a comma outside all its brackets."""
    count = 1
    while count:
        name, count = re.subn(r"\([^()]*\)|\[[^][]*\]", "", name)
    return bool(re.search(r"^-|, | [-+*/]+ ", name))


def _neutral(function: np.ufunc, operands: Sequence[Answer | float]) -> float | None:
    """No effect is the function's value where each answer shows none, or where two averages are equal."""
    values = [one.neutral if isinstance(one, Answer) else one for one in operands]
    if values == [None, None] and function in (np.subtract, np.divide):
        values = [1.0, 1.0]
    if None in values:
        return None
    with np.errstate(all="ignore"):
        neutral = float(function(*np.array(values))) + 0.0
    return neutral if np.isfinite(neutral) else None


def _may_share_rows(first: Posterior, second: Posterior) -> bool:
    """Rows are told by their values in the columns that both fits read, and by whether any row label is in both."""
    designs = first.model.design, second.model.design
    if not all(design.in_memory for design in designs):
        return True
    one, other = (design.frame for design in designs)
    labelled = bool(one.index.isin(other.index).any())
    if not (common := [name for name in one if name in other]):
        return labelled
    ours, theirs = (pd.util.hash_pandas_object(frame[common], index=False) for frame in (one, other))
    if labelled:
        return bool(ours.isin(theirs).any())
    # Rows can be equal by chance, but not most of a fit's rows if each of them occurs once.
    same = ours.drop_duplicates(keep=False).isin(theirs.drop_duplicates(keep=False))
    return bool(2 * same.sum() > min(len(one), len(other)))
