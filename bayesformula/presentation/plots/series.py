"""Rows in time: a forecast after the rows that were observed, and the residuals' autocorrelation."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import special

from bayesformula.analysis.estimates import typical_draw
from bayesformula.analysis.transforms import no_inverse, transformed
from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design
from bayesformula.design.columns import clean
from bayesformula.design.design import response_of
from bayesformula.design.levels import codes_among, find_levels
from bayesformula.design.partitioned.partitions import header
from bayesformula.design.rows import Rows
from bayesformula.errors import BayesFormulaError
from bayesformula.model.responses import of_new_rows, quantile_residuals
from bayesformula.posterior import Posterior
from bayesformula.posterior.pooled import PooledResponses
from bayesformula.posterior.predictor import COLUMNS
from bayesformula.presentation.plots import marks, style
from bayesformula.presentation.plots.selection import centres, column, places

_MOST_SERIES = 24
_ACROSS = 3
_HISTORY = 10  # times the forecast's length, so that it is not lost at the edge
_LEAST_HISTORY = 100  # rows


def forecast(
    posterior: Posterior,
    new: Any,
    time: str | None,
    by: str | None,
    alpha: float,
    back_transform: bool,
    ax: Axes | None,
) -> Figure:
    """Draw a panel for each series that `new` has rows of."""
    model = posterior.model
    inverse, response = transformed(model.spec) if back_transform else (None, model.spec.response)
    if back_transform and inverse is None:
        raise no_inverse(model.spec, "")
    carried = np.positive if inverse is None else inverse.of_value
    rows, predicted = _predictions(posterior, new, alpha)
    name, past, future = _times(model.design, rows, time or model.likelihood.series.time)
    levels, before, after = _series(model.design, rows, by or model.likelihood.series.by)
    count = len(levels)
    if count > (most := _MOST_SERIES if ax is None else 1):
        raise BayesFormulaError(
            f"new has rows of {count} series, and this plot has room for {most}. Pass those of fewer."
        )
    titles = style.labels(levels, 26)
    height = 3.8 if count == 1 else 1 + 1.8 * math.ceil(count / _ACROSS)
    whole, axes = style.panel_each(ax, titles, min(count, _ACROSS), style.WIDTH, height)
    happened, unread = _observed(model.design, new, rows)
    notes = {"unread": unread}
    key: dict[str, marks.Handle] = {}
    for j, panel in enumerate(axes):
        old = _in_order(past, before == j)
        later = _in_order(future, after == j)
        if len(old) > (history := max(_LEAST_HISTORY, _HISTORY * len(later))):
            old = old[-history:]
            notes["history"] = "Only the latest of the observed rows are shown."
        (key["Observed"],) = panel.plot(past[old], carried(model.design.y[old]), color=style.GREY, linewidth=1)
        if len(known := later[np.isfinite(happened[later])]):
            values = carried(happened[known])
            key["Held out"] = marks.dots(panel, future[known], values, style.ink(), 20 * len(known), alpha=1, zorder=3)
        lower, upper, mean = carried(predicted[later].T)
        fill, width = (panel.fill_between, 0) if len(later) > 1 else (panel.vlines, 6)
        band = fill(future[later], lower, upper, color=style.BLUE, alpha=0.2, linewidth=width)
        (line,) = panel.plot(future[later], mean, color=style.BLUE, linewidth=1.8, marker="" if len(mean) > 1 else "o")
        marks.few_ticks(panel, dated=future.dtype.kind == "M")
        panel.set_xlabel(style.label(name, 26) if j + _ACROSS >= count else "", fontsize="small")
        panel.set_ylabel(style.label(response, 26) if j % _ACROSS == 0 else "", fontsize="small")
        if count > 1:
            panel.set_title(titles[j], fontsize="small")
    whole = axes[0] if count == 1 else whole
    centre = model.family.estimand.capitalize().replace("Mean", "Forecast" if inverse is None else "Median")
    interval = {} if model.likelihood.mean_only else {f"{marks.coverage(alpha)} interval": band}
    marks.legend(whole, {**key, centre: line, **interval})
    return marks.finished(whole, *notes.values())


def _predictions(posterior: Posterior, new: Any, alpha: float) -> tuple[Design, Floats]:
    """Return the new rows, and for each the ends of a new observation's interval and then the mean."""
    fitted = posterior.model.design
    if posterior.model.likelihood.categories is not None:
        raise BayesFormulaError(
            "plot.forecast needs a response with one mean. predict(new) gives each category's probability."
        )
    rows = fitted.for_new(new, fitted.default_weights)
    for design in (fitted, rows):
        design.require_in_memory("plot.forecast()", "get_prediction() gives the intervals lazily.")
    if not rows.n:
        raise BayesFormulaError("new has no complete row to forecast. Check any filter that made it.")
    responses = PooledResponses.of([of_new_rows(part.model, rows)(rows) for part in posterior.parts])
    table = pd.DataFrame(posterior.predictor().table(responses, alpha), columns=COLUMNS)
    return rows, np.column_stack([table["obs_ci_lower"], table["obs_ci_upper"], centres(table)])


def _observed(fitted: Design, new: Any, rows: Design) -> tuple[Floats, str]:
    """Return the response of each of the new `rows`, NaN where it is missing or censored, and any note on it."""
    spec = fitted.spec
    values = np.full(len(rows.rows.input_index), np.nan)
    note = ""
    if set(spec.left.recipe.inputs) <= set(header(new).names):
        try:
            known = spec.select(new, None, response=True, noise=False)
            assert isinstance(known, Rows)
            response = response_of(spec, spec.apply(known, response=True, noise=False))
            bounds = False if response.censoring is None else response.censoring != 0
            values[known.positions] = np.where(bounds, np.nan, response.values)
            note = "Held-out values that are censored are not shown." if np.any(bounds) else ""
        except BayesFormulaError as cause:  # a forecast needs no response, so a placeholder must not stop it
            note = f"The response in new is not shown. {style.label(cause, 200)}"
    return values[rows.positions], note


def _in_order(times: NDArray[Any], chosen: NDArray[np.bool_]) -> Integers:
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(times[rows], kind="stable")]


def _times(fitted: Design, rows: Design, time: str | None) -> tuple[str, NDArray[Any], NDArray[Any]]:
    """Return the time axis' name, and the old and new rows' places on it. See ``plot.forecast`` for the default."""
    if time is not None:
        before = column(fitted, time, "time")
        if before.kind not in ("number", "time"):
            raise BayesFormulaError(f"time must hold numbers or dates, and {time!r} does not. Name another column.")
        return time, places(before.series()), places(column(rows, time, "time").series())
    if all(isinstance(design.index, pd.DatetimeIndex | pd.PeriodIndex) for design in (fitted, rows)):
        return str(fitted.index.name or "Date"), places(fitted.index.to_series()), places(rows.index.to_series())
    old = fitted.frame
    for name, values in rows.frame.items():
        if clean(str(name), values).kind in ("number", "time") and places(values).min() > places(old[name]).max():
            return str(name), places(old[name]), places(values)
    return "Row", fitted.positions + 1, len(fitted.rows.input_index) + rows.positions + 1


def _series(fitted: Design, rows: Design, by: str | None) -> tuple[list[object], Integers, Integers]:
    """The series of the new rows, and the number of each old and each new row's among them."""
    if by is None:
        return [None], np.zeros(fitted.n, int), np.zeros(rows.n, int)
    codes, levels = find_levels(column(rows, by, "by"))
    return levels.tolist(), codes_among(column(fitted, by, "by").series(), levels), codes


def autocorrelation(
    posterior: Posterior, lags: int | None, by: str | None, alpha: float, rng: np.random.Generator, ax: Axes | None
) -> Figure:
    """Draw the autocorrelation of the standardised residuals within series, over its range were they independent."""
    model = posterior.model
    model.design.require_in_memory("plot.autocorrelation()", "ppc() checks it in a sample.")
    n = model.design.n
    order = np.arange(n)[model.likelihood.sequence]
    by = by or model.likelihood.series.by
    series = np.zeros(n, int) if by is None else find_levels(column(model.design, by, "by"))[0]
    order = order[np.argsort(series[order], kind="stable")]
    series = series[order]
    residuals = next(quantile_residuals(model, typical_draw(posterior), rng))[0][order]
    residuals = residuals - residuals.mean()
    longest = int(np.bincount(series).max()) - 1
    if longest < 1 or not residuals.any():
        raise BayesFormulaError("The residuals have no autocorrelation to draw: no series has two rows that differ.")
    # By default as many as R's acf, which reach two seasons of monthly data from 250 rows on.
    drawn = np.arange(1, min(int(10 * np.log10(n)) if lags is None else lags, longest) + 1)
    values, pairs = np.empty((2, len(drawn)))
    for lag in drawn:
        together = series[lag:] == series[:-lag]
        values[lag - 1] = (residuals[lag:] * together) @ residuals[:-lag] / (residuals @ residuals)
        pairs[lag - 1] = together.sum()
    reach = -special.ndtri(alpha / 2) * np.sqrt(pairs) / n
    ax = style.one_panel(ax, height=3.2)
    band = ax.bar(drawn, 2 * reach, 1, -reach, color=style.LIGHT, linewidth=0)
    ax.axhline(0, color=style.GREY, linewidth=0.7)
    ax.vlines(drawn, 0, values, color=style.BLUE, linewidth=1.4)
    ax.plot(drawn, values, "o", color=style.BLUE, markersize=3.5)
    ax.use_sticky_edges = False
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.set(xlabel="Lag, in rows", ylabel="Residual autocorrelation")
    marks.legend(ax, {f"{marks.coverage(alpha)} range if independent": band[0]})
    return marks.finished(ax, *model.likelihood.residual_notes())
