"""Responses with so little spread that an sd collapses to zero, which no number of draws would mend."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesformula.arrays import Booleans, Floats
from bayesformula.engines.base import normal_likelihood
from bayesformula.model import Model

_ROUND_OFF = 1e-7  # of the response's sd: cross-products lose a residual below this


def zero_spread(model: Model) -> str | None:
    """Which rows leave an sd nothing to measure, and what to do; None if there are none."""
    if not model.design.in_memory or model.normal:
        return None
    design = model.design
    y = normal_likelihood(model).target
    x = design.x()
    tolerance = _ROUND_OFF * y.std()
    for label, rows in _levels_of_spread(model):
        if _fits_exactly(model, rows, x[rows], y[rows], tolerance):
            return (
                f"The {rows.sum()} responses where {label} are all equal, or are fitted exactly, so their spread is "
                "zero and noise.Heteroscedastic drives their sd towards it. More draws will not help. Leave those "
                "rows out, merge that level with another, or do without Heteroscedastic."
            )
    if model.groups and not model.bound.sigma.known and _fits_exactly(model, np.ones(len(y), bool), x, y, tolerance):
        return (
            "Within each group the responses are all equal, or are fitted exactly, so their spread is zero and sigma "
            "falls towards it. More draws will not help. Fit one row for each group, without its group term."
        )
    return None


def _levels_of_spread(model: Model) -> Iterator[tuple[str, Booleans]]:
    """The rows of each level, or cell, that the noise gives an sd of its own."""
    for term in (term for one in model.family.predictors for term in model.spec.further[one.name].layout.terms):
        columns = {name: model.design.factor(name) for name in term.factors}
        table = pd.DataFrame({name: _one_column(values) for name, values in columns.items()})
        for cell, positions in table.groupby(list(table), observed=True).indices.items():
            if len(positions) > 1:
                values = cell if len(columns) > 1 else [cell]
                label = " and ".join(f"{name} is {value}" for name, value in zip(columns, values, strict=True))
                yield label, np.isin(np.arange(len(table)), positions)


def _one_column(values: Floats | pd.Categorical) -> Floats | pd.Categorical:
    """A numeric predictor with several columns, such as a spline, is told by its first."""
    return values if isinstance(values, pd.Categorical) else values.reshape(len(values), -1)[:, 0]


def _fits_exactly(model: Model, rows: Booleans, x: Floats, y: Floats, tolerance: float) -> bool:
    """Whether the fixed terms, alone or with one grouping's intercepts, leave residual df but no residual."""
    columns = pd.DataFrame(np.column_stack([x, y]))
    choices = [(columns.to_numpy(), 0)]
    for group in model.groups:
        if group.names[0] == "Intercept":
            levels = columns.groupby(group.codes[rows])
            choices.append(((columns - levels.transform("mean")).to_numpy(), levels.ngroups))
    for within, used in choices:
        coefficients, _, rank, _ = np.linalg.lstsq(within[:, :-1], within[:, -1], rcond=None)
        residuals = within[:, -1] - within[:, :-1] @ coefficients
        if len(y) > rank + used and np.abs(residuals).max() <= tolerance:
            return True
    return False
