"""Choosing the rows of an answer by label, and contrasts between them."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesformula.analysis.effects.answer import Answer, label_text
from bayesformula.analysis.effects.reference_grid import operand
from bayesformula.arrays import Floats, Integers
from bayesformula.design.levels import locate
from bayesformula.errors import BayesFormulaError, quoted, suggestion

MOST_PAIRS = 500_000  # those of 1,000 levels
_KINDS = {"pairwise": "each earlier one", "reference": "the reference", "sequential": "the one before"}


def selected(answer: Answer, key: Any) -> Answer:
    """Return the rows of one label, without the level of the index that holds it, or the rows of several."""
    index = answer.quantities.index
    several = pd.api.types.is_list_like(key) and not isinstance(key, tuple)
    found = [_rows_of(index, one) for one in (key if several else [key])]
    if not found:
        raise BayesFormulaError("The list of labels is empty. Name at least one row.")
    quantities = answer.quantities.take(np.concatenate([rows for rows, _ in found]))
    levels = found[0][1]
    if several or len(levels) == index.nlevels:
        chosen = ", ".join(map(label_text, key if several else [key]))
        return answer._replace(quantities=quantities, expression=answer.expression and f"{answer.expression}[{chosen}]")
    chosen = ", ".join(f"{index.names[j]} = {label_text(quantities.index[0][j])}" for j in levels)
    rest = quantities.index.droplevel(levels)
    if index.names[0] == "variable" and 0 in levels and "contrast" in rest.names:
        rest = _as_alone(rest, quantities.index[0][0], answer)
    return answer._replace(
        quantities=quantities.labelled(rest),
        facts=answer.facts | {"Rows of": ", ".join(filter(None, [answer.facts.get("Rows of"), chosen]))},
        expression=f"{answer.expression}[{chosen}]",
    )


def _as_alone(index: pd.Index, variable: str, answer: Answer) -> pd.Index:
    """Label the comparisons of one predictor of several as they would be alone, where a number's has its name."""
    changes = index.unique("contrast")
    number = variable not in answer.factors and len(changes) == 1
    rows = pd.Series(0, index).rename({changes[0]: variable} if number else {}, level="contrast")
    return rows.rename_axis(index={"contrast": None if number else variable}).index


def _rows_of(index: pd.Index, key: Any) -> tuple[Integers, list[int]]:
    """Return the rows that have each part of a key, and the outermost levels that hold the parts."""
    rows = np.arange(len(index))
    levels: list[int] = []
    for part in key if isinstance(key, tuple) else [key]:
        free = {j: index[rows].get_level_values(j) for j in range(index.nlevels) if j not in levels}
        for level, labels in free.items():
            codes, distinct = labels.factorize()
            if (place := _place(part, distinct)) >= 0:
                rows = rows[codes == place]
                levels.append(level)
                break
        else:
            known = (label_text(label) for labels in free.values() for label in labels.unique())
            raise BayesFormulaError(f"No row has the label {key!r}. {suggestion(part, known)}")
    return rows, levels


def _place(label: Any, labels: pd.Index) -> int:
    """Return the position of a label, which may be given as it is printed; or else −1."""
    if not isinstance(label, pd.Interval) and not pd.api.types.is_scalar(label):
        return -1
    place = int(locate([label], labels)[0])
    return place if place >= 0 else int(locate([label_text(label)], labels.map(label_text))[0])


def contrasted(answer: Answer, kind: Any, over: object, reference: object) -> Answer:
    """Return contrasts along one level of the index, within each combination of the other levels."""
    index = answer.quantities.index
    level = _level(answer, over)
    outer, within = _combinations(index, range(level, index.nlevels)), _combinations(index, [level])
    codes, labels = _in_order(index.get_level_values(level), within)
    if reference is not None and kind != "reference":
        raise BayesFormulaError("reference= goes with contrast('reference'). Leave it out.")
    weights, names = _weighted(kind, labels) if isinstance(kind, Mapping) else _pairs(kind, labels, reference)
    # There is a cell for each label within each combination of the other levels, and a cell may lack its row.
    cells = within * len(labels) + codes
    if len(np.unique(cells)) < len(cells):
        raise BayesFormulaError("Some rows have the same label, so a contrast cannot tell them apart. List each once.")
    every = sparse.kron(sparse.eye_array(within.max() + 1), weights, format="csr")
    matrix = sparse.csr_array(every[:, cells])
    complete = np.flatnonzero(np.diff(matrix.indptr) == np.diff(every.indptr))
    if not len(complete):
        raise BayesFormulaError(f"No subgroup has all the rows that a contrast needs, among {quoted(labels)}.")
    groups, contrasts = np.divmod(complete, len(names))
    firsts = np.unique(within, return_index=True)[1][groups]
    order = np.lexsort([groups, contrasts, outer[firsts]])
    levels = [index.get_level_values(j)[firsts[order]] for j in range(index.nlevels)]
    levels[level] = pd.Index(names, name=index.names[level])[contrasts[order]]
    quantities = answer.quantities.mapped(matrix[complete[order]], np.zeros(len(order)))
    rows = f"level of {index.names[level]}" if index.names[level] else "row"
    words = f"a weighted sum of {quoted(labels)}" if isinstance(kind, Mapping) else f"each {rows} less {_KINDS[kind]}"
    return answer._replace(
        quantities=quantities.labelled(pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]),
        title=f"Contrasts of {answer.title[0].lower()}{answer.title[1:]}",
        measure=f"Contrast of {answer.measure[0].lower()}{answer.measure[1:]}",
        facts=answer.facts | {"Contrast": words},
        neutral=0.0,
        expression="",
        anchored=True,
    )


def _level(answer: Answer, over: object) -> int:
    """Return the level to compare: by default the innermost that varies within the others, categories last."""
    index = answer.quantities.index
    if over is not None:
        if over not in index.names:
            remedy = suggestion(over, filter(None, index.names))
            raise BayesFormulaError(f"over names {over!r}, which is no level of the index. {remedy}")
        return list(index.names).index(over)
    responses = {fit.model.spec.response for fit in answer.quantities.fits}
    varying = [j for j in range(index.nlevels) if _combinations(index, [j]).max() + 1 < len(index)]
    return max(varying or [0], key=lambda j: (index.names[j] not in responses, j))


def _combinations(index: pd.Index, without: Container[int]) -> Integers:
    """Number the combinations of an index's levels, but for some, in the order in which they first appear."""
    kept = (index.get_level_values(j) for j in range(index.nlevels) if j not in without)
    return np.asarray(pd.MultiIndex.from_arrays([np.zeros(len(index)), *kept]).factorize()[0])


def _in_order(labels: pd.Index, within: Integers) -> tuple[Integers, pd.Index]:
    """Number the labels in an order that every subgroup keeps, if there is one. The first may lack some of them."""
    codes, distinct = labels.factorize()
    sorter = TopologicalSorter[int]()
    for code, before in zip(codes.tolist(), pd.Series(codes).groupby(within).shift(fill_value=-1), strict=True):
        sorter.add(code, before)
    with suppress(CycleError):
        order = list(sorter.static_order())[1:]  # after the −1 that stands before each subgroup
        codes, distinct = np.argsort(order)[codes], distinct[order]
    return codes, distinct


def _pairs(kind: Any, labels: pd.Index, reference: object = None) -> tuple[sparse.csr_array, list[str]]:
    """Return the weights and the names of the differences of later labels less earlier ones."""
    if not isinstance(kind, str) or kind not in _KINDS:
        raise BayesFormulaError(
            f"A contrast is {quoted(_KINDS)}, or named weights such as {{'trend': [-1, 0, 1]}}. It cannot be {kind!r}."
        )
    count = len(labels)
    if count < 2:
        raise BayesFormulaError(f"There is only {quoted(labels)} here, so there is no pair. Ask for two or more rows.")
    if kind == "pairwise":
        if count * (count - 1) // 2 > MOST_PAIRS:
            raise BayesFormulaError(f"The pairs of {count:,} rows pass the limit of {MOST_PAIRS:,}. Choose some rows.")
        earlier, later = np.triu_indices(count, 1)
    elif kind == "sequential":
        earlier, later = np.arange(count - 1), np.arange(1, count)
    else:
        base = 0 if reference is None else _place(reference, labels)
        if base < 0:
            raise BayesFormulaError(f"reference is {reference!r}, which is no row. {suggestion(reference, labels)}")
        earlier, later = np.full(count - 1, base), np.delete(np.arange(count), base)
    texts = list(map(operand, labels))
    each = sparse.eye_array(count, format="csr")
    return each[later] - each[earlier], [f"{texts[j]} - {texts[i]}" for i, j in zip(earlier, later, strict=True)]


def _weighted(given: Mapping[Any, Any], labels: pd.Index) -> tuple[sparse.csr_array, Sequence[str]]:
    if not given:
        raise BayesFormulaError("The mapping of contrasts is empty. Give one, as in {'trend': [-1, 0, 1]}.")
    rows = {name: weight_vector(one, len(labels), lambda label: _place(label, labels)) for name, one in given.items()}
    if bad := [name for name, weights in rows.items() if weights is None]:
        raise BayesFormulaError(
            f"The contrast {bad[0]!r} needs finite weights that are not all zero: {len(labels)} of them, in the order "
            f"{quoted(labels)}, or a mapping from some of those labels. It has {given[bad[0]]!r}."
        )
    return sparse.csr_array(list(rows.values())), list(map(str, given))


def weight_vector(given: Any, size: int, place: Callable[[Any], int]) -> Floats | None:
    """Read weights that come in order, or by labels that have a `place`. Return None if they make no contrast."""
    places = np.arange(size)
    values = given
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex)):
        places = np.array([place(label) for label, _ in given.items()])
        values = [value for _, value in given.items()]
    try:
        weights = np.asarray(values, float)
    except (TypeError, ValueError):
        return None
    if weights.shape != places.shape or not np.isfinite(weights).all() or not weights.any() or places.min() < 0:
        return None
    return np.bincount(places, weights, size).astype(float)
