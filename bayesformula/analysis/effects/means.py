"""Contrasts, and means, differences and slopes over a reference grid. Each is exact where the fit is."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesformula.analysis.combinations import as_arrays, position_of, read_combination
from bayesformula.analysis.effects.balanced import Balanced
from bayesformula.analysis.effects.quantities import Drawn, Linear, Linearised, Quantities
from bayesformula.analysis.effects.reference_grid import (
    At,
    Axis,
    Names,
    ReferenceGrid,
    labels_of,
    operand,
    refuse_absorbed,
)
from bayesformula.analysis.effects.scenarios import Differencing, Scenario
from bayesformula.analysis.transforms import no_inverse, transformed
from bayesformula.arguments import flag, tail_probability
from bayesformula.arrays import Floats
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.families.links import IDENTITY
from bayesformula.model import Model
from bayesformula.posterior import Posterior
from bayesformula.posterior.pooled import stacked_model

_MOST_PAIRS = 500_000  # those of 1,000 levels


def marginal_means(
    posterior: Posterior,
    factor: Names,
    by: Names | None,
    alpha: float,
    at: At | None,
    back_transform: bool,
    weights: str,
) -> pd.DataFrame:
    """A row for each level, within each level of `by`."""
    balanced = _balanced(posterior, at, weights)
    grid = balanced.grid
    focal = grid.focal(by, grid.compared(factor))
    refuse_absorbed(posterior.model, [*focal, *grid.given.values()])
    loadings = balanced.means(focal)
    means = Linear.of(labels_of(focal), posterior, loadings.fixed, loadings.shift, *loadings.effects)
    if flag(back_transform, "back_transform"):
        table = _carried_back(means, alpha, ratios=False)
    elif posterior.model.family.implies_intercept:
        probes = posterior.probes
        draws = probes or posterior.draws.trace
        values = draws.linear(loadings.fixed, loadings.shift) - posterior.model.likelihood.latent_origin(draws)[:, None]
        latent = (
            Linearised(means.index, posterior, posterior.tangent(values))
            if probes
            else Drawn(means.index, posterior, values)
        )
        table = _on_link_scale(posterior.model, latent, alpha)
    else:
        table = _on_link_scale(posterior.model, means, alpha)
    return _noted(table, grid, focal, balanced.weighing(focal))


def pairwise(
    posterior: Posterior,
    factor: Names,
    by: Names | None,
    alpha: float,
    at: At | None,
    back_transform: bool,
    weights: str,
) -> pd.DataFrame:
    """A row ``"a - b"``, or ``"a / b"``, for each pair of levels, within each level of `by`."""
    balanced = _balanced(posterior, at, weights)
    grid = balanced.grid
    sign = "/" if flag(back_transform, "back_transform") else "-"
    compared = grid.compared(factor)
    refuse_absorbed(posterior.model, compared)
    focal = grid.focal(by, compared)
    name = ":".join(axis.name for axis in compared)
    if (count := math.prod(map(len, focal)) * (math.prod(map(len, compared)) - 1) // 2) > _MOST_PAIRS:
        raise BayesFormulaError(
            f"The pairs of {name!r} number {count:,}, too many: pairwise gives at most {_MOST_PAIRS:,}. "
            "Choose some levels with at=, or use marginal_means."
        )
    rows, offsets = (means := balanced.means(focal)).fixed, means.shift
    texts = [operand(level) for level in labels_of(compared)]
    if len(texts) < 2:
        raise BayesFormulaError(f"{name!r} has one value here, so there is no pair. List two or more in at=.")
    pairs = np.triu_indices(len(texts), 1)
    names = pd.Index([f"{texts[i]} {sign} {texts[j]}" for i, j in zip(*pairs, strict=True)], name=name)
    first, second = ((np.arange(0, len(rows), len(texts))[:, None] + side).ravel() for side in pairs)
    outer = [axis.labels for axis in focal if axis not in compared]
    each = sparse.eye_array(len(rows), format="csr")
    differences = (
        Linear.of(labels_of(focal), posterior, rows, offsets)
        .mapped(each[first] - each[second], np.zeros(len(first)))
        .labelled(pd.MultiIndex.from_product([*outer, names]) if outer else names)
    )
    table = (
        _carried_back(differences, alpha, ratios=True)
        if back_transform
        else _on_link_scale(posterior.model, differences, alpha)
    )
    return _noted(table, grid, focal, balanced.weighing(focal) if weights != "equal" else "")


def slopes(posterior: Posterior, variable: str, by: Names | None, alpha: float, at: At | None) -> pd.DataFrame:
    """The derivative in a data column, at its mean or at each of its values in `at`, within each level of `by`."""
    balanced = _balanced(posterior, at, "equal")
    grid = balanced.grid
    column = grid.numeric(variable, "pairwise")
    *outer, _ = focal = grid.focal(None if by == variable and column in grid.given else by, [grid.axes[column]])
    slope = balanced.means(focal, [Scenario(slope=Differencing.of(grid, column, at_a_point=True))])
    index = labels_of(focal) if column in grid.given else labels_of(outer) if outer else pd.Index([column])
    table = _on_link_scale(posterior.model, Linear.of(index, posterior, slope.fixed, slope.shift), alpha)
    return _noted(table, grid, focal)


def _balanced(posterior: Posterior, at: At | None, weights: str) -> Balanced:
    model = stacked_model(posterior)
    return Balanced(model, ReferenceGrid.of_mean(model.design).held(at), weights)


def _carried_back(linear: Linear, alpha: float, *, ratios: bool) -> pd.DataFrame:
    """Return quantiles on the response's scale. The exponential of a t variable has no mean to give."""
    model = linear.posterior.model
    inverse, header = _way_to_ratios(model) if ratios else _way_to_means(model)
    with np.errstate(over="ignore"):
        return linear.quantiles(tail_probability(alpha)).apply(inverse).rename_axis(columns=header)


def _way_to_means(model: Model) -> tuple[Callable[[Floats], Floats], str]:
    if model.likelihood.categories is not None:
        raise BayesFormulaError(
            "Ordered categories have no mean to carry back to. Leave back_transform out for the latent scale, or see "
            "avg_predictions() for each category's probability."
        )
    link = model.family.link_function
    if link is not IDENTITY:
        return link.inverse, f"{model.spec.response}, carried back from the {link.name} scale"
    inverse, column = transformed(model.spec)
    if inverse is None:
        raise no_inverse(model.spec, ", and apply any inverse to the columns lower and upper")
    return inverse.of_value, f"{'geometric' if inverse.logarithm else 'back-transformed'} mean of {column}"


def _way_to_ratios(model: Model) -> tuple[Callable[[Floats], Floats], str]:
    if model.family.ratios:
        return np.exp, model.family.ratios.lower()
    inverse, column = transformed(model.spec)
    if model.family.link_function is not IDENTITY or inverse is None or not inverse.logarithm:
        raise BayesFormulaError(
            "back_transform gives ratios only under a log or logit link, or where the response is log, log2 or log10 "
            f"of a column, and it is {model.spec.response!r}. Leave it out for differences, or see avg_comparisons()."
        )
    return inverse.of_value, f"ratio of {column}"


def _on_link_scale(model: Model, quantities: Quantities, alpha: float) -> pd.DataFrame:
    """The header names a scale that is not the response's."""
    link = model.family.link_function
    return quantities.table(alpha).rename_axis(columns=None if link is IDENTITY else f"{link.name} scale")


def _noted(table: pd.DataFrame, grid: ReferenceGrid, focal: Sequence[Axis], weighing: str = "") -> pd.DataFrame:
    """Add a header for what the rows do not show: where interacting numbers are held, and what is averaged over."""
    merged = dict.fromkeys(axis.name for axis in grid.given.values() if len(axis) > 1 and axis not in focal)
    held = [f"{name} = {value:.4g}" for name, value in _held_partners(grid, focal).items()]
    notes = [table.columns.name, held and f"at {', '.join(held)}", merged and f"averaged over {', '.join(merged)}"]
    return table.rename_axis(columns=", ".join(note for note in (*notes, weighing) if note) or None)


def _held_partners(grid: ReferenceGrid, focal: Sequence[Axis]) -> dict[str, float]:
    """The numbers that interact with the `focal` columns, and that the user left at their means."""
    spec = grid.design.spec
    own = {column for axis in focal for column in axis.settings}
    reads = (spec.read_by(term) for term in spec.terms)
    partners = (name for names in reads if own.intersection(names) for name in names)
    values = {name: grid.axes[name].settings[name] for name in partners if name not in {*own, *grid.given}}
    return {name: float(one.iloc[0]) for name, one in values.items() if len(one) == 1 and one.dtype.kind == "f"}


def contrast(posterior: Posterior, given: Any, alpha: float) -> pd.DataFrame:
    """A row for each combination. Weights are written out as its label, which shows how they were read."""
    names = posterior.model.exog_names
    parameters = list(posterior.parameters())
    items = _items(given)
    if not items:
        raise BayesFormulaError("contrast needs at least one expression, such as 'x1 - x2'.")
    rows = np.zeros((len(items), len(names)))
    constants = np.zeros(len(items))
    labels = []
    for j, item in enumerate(items):
        if isinstance(item, str):
            (rows[j],), (constants[j],) = as_arrays([read_combination(item, names, parameters)], len(names))
        else:
            rows[j] = _weights(item, names, parameters)
        labels.append(item if isinstance(item, str) else _written(rows[j], names))
    index = given.index if isinstance(given, pd.DataFrame) else pd.Index(labels)
    weights = np.zeros((len(rows), posterior.model.spec.log_odds * len(posterior.model.spec.names)))
    weights[:, posterior.model.listed] = rows
    return Linear.of(index, posterior, weights, constants).table(alpha)


def _items(given: Any) -> list[Any]:
    """Split the argument of ``contrast`` into one item for each combination."""
    if isinstance(given, pd.DataFrame):
        return [row for _, row in given.iterrows()]
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return [given]
    items = list(np.atleast_1d(np.asarray(given)) if isinstance(given, np.ndarray) else given)
    if items and all(isinstance(item, Real | np.bool_) for item in items):
        return [given if isinstance(given, pd.Series) else items]
    return items


def _weights(given: Any, names: Sequence[str], parameters: Sequence[str]) -> Floats:
    """Return a weight for each coefficient, from a vector or from a mapping by name."""
    positions = list(range(len(names)))
    values = given
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex)):
        positions = [position_of(str(name), names, parameters) for name, _ in given.items()]
        values = [value for _, value in given.items()]
    try:
        weights = np.asarray(values, float)
    except (TypeError, ValueError):
        weights = np.array(np.nan)
    if weights.shape != (len(positions),) or not np.isfinite(weights).all() or not weights.any():
        raise BayesFormulaError(
            "A contrast is an expression such as 'x1 - x2', or finite weights that are not all zero: a mapping by "
            f"name, or {len(names)} numbers in the order {quoted(names)}. This is neither: {given!r}."
        )
    return np.bincount(positions, weights, len(names)).astype(float)


def _written(weights: Floats, names: Sequence[str]) -> str:
    sizes = {j: "" if abs(weights[j]) == 1 else f"{abs(weights[j]):g} * " for j in map(int, weights.nonzero()[0])}
    text = " ".join(f"{'-' if weights[j] < 0 else '+'} {size}{names[j]}" for j, size in sizes.items())
    return f"-{text[2:]}" if text.startswith("-") else text[2:]
