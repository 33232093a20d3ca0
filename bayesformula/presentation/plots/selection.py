"""Which parameters and rows a plot shows."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design, Term
from bayesformula.design.columns import Column, clean
from bayesformula.errors import BayesFormulaError, suggestion
from bayesformula.model import Model
from bayesformula.posterior import Posterior
from bayesformula.presentation.listing import fixed_term, rows_of

Which: TypeAlias = str | Sequence[str] | None

_MOST_ROWS = 4000
_EXTREMES = 10  # kept at each end of each quantity


def named(which: str | Sequence[str], names: Sequence[str], model: Model | None = None) -> Integers:
    """The positions in `names` that `which` asks for. With a `model`, a term stands for its coefficients."""
    found: list[int] = []
    for name in _listed(which):
        own = [names.index(name)] if name in names else []
        if not own and model is not None and (term := fixed_term(model.spec, name)):
            own = np.flatnonzero(np.isin(names, list(rows_of(model.spec, term)))).tolist()
        if not own:
            raise BayesFormulaError(
                f"which names {name!r}, which this plot lacks. {suggestion(name, filter(None, names))}"
            )
        found += own
    return np.array(list(dict.fromkeys(found)))


def named_terms(which: str | Sequence[str], model: Model) -> list[Term]:
    """The fixed terms that `which` asks for, however they are spelled."""
    terms = model.terms
    names = [model.spec.term(name, model.defaults).name for name in _listed(which)]
    return [terms[j] for j in named(names, [term.name for term in terms])]


def _listed(which: str | Sequence[str]) -> list[str]:
    wanted = [which] if isinstance(which, str) or not np.iterable(which) else list(which)
    if not wanted:
        raise BayesFormulaError("which is empty. Name at least one, or leave it out.")
    return wanted


def column(design: Design, name: str, argument: str) -> Column:
    """Return the values that an argument names, which may be those of the weights."""
    frame = design.frame
    if design.weighted and design.spec.weights_column not in (None, *frame):
        frame[design.spec.weights_column] = design.weights
    if not isinstance(name, str) or name not in frame:
        raise BayesFormulaError(
            f"{argument} must be a column that the model reads, not {name!r}. {suggestion(name, frame)}"
        )
    return clean(name, frame[name])


def highest(scores: Floats, most: int) -> Integers:
    """The positions of the `most` highest scores, in their own order. NaN counts as lowest."""
    return np.sort(np.argsort(-scores, kind="stable")[:most])


def clearest(posterior: Posterior, among: Integers, most: int) -> Integers:
    """Choose at most `most` of some coefficients: those furthest from zero for their uncertainty."""
    if len(among) <= most:
        return among
    marginals = posterior.linear()
    spread = marginals.sd if np.isfinite(marginals.sd).all() else np.ptp(marginals.interval(0.5), axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return among[highest(np.abs(posterior.centre / spread)[posterior.model.listed[among]], most)]


def shown_rows(*quantities: Floats) -> Integers:
    """The rows that a plot draws: all, or else a random sample with the extremes of each quantity."""
    n = len(quantities[0])
    if n <= _MOST_ROWS:
        return np.arange(n)
    kept = [np.random.default_rng(0).choice(n, _MOST_ROWS, replace=False)]
    for values in quantities:
        ends = np.argpartition(values, [_EXTREMES, n - _EXTREMES])
        kept += [ends[:_EXTREMES], ends[-_EXTREMES:]]
    return np.unique(np.concatenate(kept))


def places(values: pd.Series) -> NDArray[Any]:
    """Return values as places along an axis: floats, or dates in local time. A duration becomes days."""
    if values.dtype.kind in "iufm":
        return np.asarray(values / pd.Timedelta(days=1) if values.dtype.kind == "m" else values, float)
    dates = values.dt.to_timestamp() if isinstance(values.dtype, pd.PeriodDtype) else pd.to_datetime(values)
    return np.asarray(dates.dt.tz_localize(None), "datetime64[us]")


def affordable_draws(n: int) -> int:
    """How many replicates of n rows a plot uses."""
    return int(np.clip(10_000_000 // n, 40, 1000))


def centres(table: pd.DataFrame) -> pd.Series:
    """Return the means of some predictions or, where tails are too heavy for a mean, their centre of symmetry."""
    return table["mean"].fillna((table["mean_ci_lower"] + table["mean_ci_upper"]) / 2)
