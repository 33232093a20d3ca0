"""Effects on the scale of the question. Each is a linear function of β, so it is exact where the fit is."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from bayesformula.analysis.combinations import as_arrays, read_combination
from bayesformula.analysis.effects.new_row import new_row
from bayesformula.analysis.effects.reference_grid import Axis, ReferenceGrid, labels_of
from bayesformula.analysis.estimates import describe
from bayesformula.analysis.prediction import COLUMNS
from bayesformula.arguments import tail_probability
from bayesformula.arrays import Floats, chunks
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model

By = str | Sequence[str] | None

_CURVE_POINTS = 101
_DEPTH = 1000  # about as many numbers as a posterior holds for one quantity


def contrast(model: Model, expression: str | Sequence[str], alpha: float) -> pd.DataFrame:
    """A row for each linear combination of coefficients."""
    texts, names = _listed(expression), model.spec.names
    if not texts:
        raise BayesFormulaError("contrast needs at least one expression, such as 'x1 - x2'.")
    rows, constants = as_arrays([read_combination(text, names) for text in texts], len(names))
    return _table(model, lambda part: (rows[part], constants[part]), pd.Index(texts), alpha)


def marginal_means(model: Model, factor: str, by: By, alpha: float) -> pd.DataFrame:
    """A row for each level, or for each (level of `by`, level)."""
    grid = ReferenceGrid.of_mean(model.design)
    focal = _within(grid, by, grid.factor(factor))
    rows, offsets = grid.rows(focal)
    return _table(model, lambda part: (rows[part], offsets[part]), labels_of(focal), alpha)


def pairwise(model: Model, factor: str, by: By, alpha: float) -> pd.DataFrame:
    """A row ``"a - b"`` for each pair of levels, or for each (level of `by`, pair)."""
    grid = ReferenceGrid.of_mean(model.design)
    *outer, levels = focal = _within(grid, by, grid.factor(factor))
    rows, offsets = grid.rows(focal)
    pairs, texts = np.triu_indices(len(levels), 1), [_operand(label) for label in levels.labels]
    names = pd.Index([f"{texts[i]} - {texts[j]}" for i, j in zip(*pairs, strict=True)], name=levels.name)
    first, second = ((np.arange(0, len(rows), len(levels))[:, None] + side).ravel() for side in pairs)

    def differences(part: slice) -> tuple[Floats, Floats]:
        return rows[first[part]] - rows[second[part]], offsets[first[part]] - offsets[second[part]]

    index = pd.MultiIndex.from_product([*(axis.labels for axis in outer), names]) if outer else names
    return _table(model, differences, index, alpha)


def slopes(model: Model, variable: str, by: By, alpha: float) -> pd.DataFrame:
    """The derivative in a data column at its mean: one row, or one for each level of `by`."""
    grid = ReferenceGrid.of_mean(model.design)
    column = grid.column(variable)
    if grid.axes[column].is_factor:
        raise BayesFormulaError(
            f"{column!r} enters the model as a factor, so it has no slope. Use pairwise({column!r})."
        )
    if grid.data[column].dtype.kind not in "iuf":
        raise BayesFormulaError(
            f"{column!r} holds dates, so its slope would have no unit. Convert it to a number, such as days."
        )
    values, rows = grid.data[column].astype(float), grid.outline.landmarks
    mean, sd = np.float64(grid.outline.centre(values)), grid.outline.sd(values)
    # A power of two makes the steps exact, and this size keeps them inside the data however skewed.
    reach = min(sd, mean - values.min(), values.max() - mean)
    step = 2.0 ** np.floor(np.log2(1e-4 * (reach if reach > 0 else abs(values[0]) or 1.0)))
    step = max(step, 4 * float(np.spacing(abs(mean))))
    stencil = Axis.of(pd.Series(mean + step * np.arange(-2, 3), name=column))
    *outer, _ = focal = _within(grid, by, stencil)
    near = np.column_stack(grid.rows(focal)).reshape(-1, len(stencil), len(model.spec.names) + 1)
    rises = np.diff(near, axis=1).swapaxes(0, 1) / step

    # The slopes from the left and from the right agree to second order, unless a term is not smooth here.
    left, right = (3 * rises[1] - rises[0]) / 2, (3 * rises[2] - rises[3]) / 2
    typical = np.append(model.geometry.sds / np.sqrt(rows.weights.mean()), rows.offset.std())
    slack = 1e-4 * (np.abs(left) + typical / (sd or 1.0)) + 1e-13 * np.abs(near[:, 2]) / step
    if np.any(np.abs(right - left) > slack):
        raise BayesFormulaError(
            f"The model has a corner or a jump at the mean of {column!r}, {mean:.6g}, so it has no "
            f"slope there. See plot.effect({column!r}), or use contrast() for the slope on each side."
        )
    slope = (7 * (rises[1] + rises[2]) - rises[0] - rises[3]) / 12
    index = labels_of(outer) if outer else pd.Index([column])
    return _table(model, lambda part: (slope[part, :-1], slope[part, -1]), index, alpha)


def effect_curve(model: Model, variable: str, by: By, alpha: float) -> pd.DataFrame:
    """The response along a numeric column's range or a factor's levels, within each level of `by`.

    The first column holds the variable and the next `by`, under the data's names for them. Those of
    ``get_prediction`` follow, with the other predictors as in `marginal_means` and the observation that of
    `new_row`.
    """
    alpha, grid = tail_probability(alpha), ReferenceGrid.of_mean(model.design)
    column = grid.column(variable)
    axis, values = grid.axes[column], grid.data[column]
    # A number that the formula cuts into bins is still drawn as a number, unless the bins are asked for.
    if not axis.is_factor or (axis.name != column and column == variable):
        if values.dtype.kind in "mM" and not model.design.in_memory:  # dates between the landmarks
            values = pd.concat([values, model.shown.design.frame[column]])
        axis = Axis.of(_spanning(values))
    focal = _within(grid, by, axis)
    rows, offsets = grid.rows(focal)
    observation, table = new_row(model, focal), np.empty((len(rows), len(COLUMNS)))
    for part in chunks(len(rows), _DEPTH):
        mean, one = model.posterior.linear(rows[part], offsets[part]), observation(rows, offsets, part)
        table[part] = np.column_stack([mean.mean, mean.sd, *mean.interval(alpha), *one.interval(alpha)])
    labels = labels_of(focal).to_frame(index=False).iloc[:, np.roll(np.arange(len(focal)), 1)]
    labels = labels.rename(columns={name: f"{name} (column)" for name in COLUMNS})
    return pd.concat([labels, pd.DataFrame(table, columns=COLUMNS)], axis=1)


def _listed(given: By) -> list[str]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]  # type: ignore[list-item]


def _within(grid: ReferenceGrid, by: By, inner: Axis) -> list[Axis]:
    """The axes of `by`, and then `inner`."""
    axes = [*(grid.factor(name) for name in ([] if by is None else _listed(by))), inner]
    columns = [column for axis in axes for column in axis.settings]
    if len(set(columns)) < len(columns):
        raise BayesFormulaError(f"by={by!r} repeats a predictor. Name another factor, or leave by out.")
    return axes


def _operand(level: object) -> str:
    """A level as one side of a difference, in parentheses where a sign in it would mislead."""
    text = str(level)
    return f"({text})" if " - " in text or text.startswith("-") else text


def _spanning(values: pd.Series) -> pd.Series:
    """Evenly spaced values from the least to the greatest; for dates, observed ones."""
    if values.dtype.kind in "iuf":
        return pd.Series(np.linspace(float(values.min()), float(values.max()), _CURVE_POINTS), name=values.name)
    distinct = values.drop_duplicates().sort_values()
    return distinct.iloc[np.unique(np.linspace(0, len(distinct) - 1, _CURVE_POINTS).astype(int))]


def _table(model: Model, rows: Callable[[slice], tuple[Floats, Floats]], index: pd.Index, alpha: float) -> pd.DataFrame:
    parts = chunks(len(index), _DEPTH + len(model.spec.names))
    return describe((model.posterior.linear(*rows(part)) for part in parts), index, alpha)
