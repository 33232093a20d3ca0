"""Rows in time: a forecast after the rows that were observed, and the residuals' autocorrelation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import special

from bayesformula.analysis.estimates import typical_draw
from bayesformula.analysis.transforms import Inverse, no_inverse, transformed
from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design
from bayesformula.design.columns import clean
from bayesformula.design.levels import codes_among, find_levels
from bayesformula.errors import BayesFormulaError, suggestion
from bayesformula.model.fitted_rows import quantile_residuals
from bayesformula.model.responses import of_new_rows
from bayesformula.posterior import Posterior
from bayesformula.posterior.pooled import PooledResponses
from bayesformula.posterior.predictor import COLUMNS, interval_table
from bayesformula.presentation.plots import marks, style
from bayesformula.presentation.plots.selection import places

_MOST_SERIES = 24
_ACROSS = 3
_HISTORY = 10  # times the forecast's length, so that it is not lost at the edge
_LEAST_HISTORY = 100  # rows


@dataclass(frozen=True)
class Forecast:
    """One series, in the order of time."""

    level: object
    past: NDArray[Any]
    observed: Floats
    future: NDArray[Any]
    table: pd.DataFrame  # the columns of get_prediction


def forecasts(
    posterior: Posterior, new: Any, time: str | None, by: str | None, alpha: float
) -> tuple[str, list[Forecast]]:
    """The name of the time axis, and each series that `new` has rows of."""
    model = posterior.model
    fitted = model.design
    if model.likelihood.categories is not None:
        raise BayesFormulaError(
            "plot.forecast needs a response with one mean. predict(new) gives each category's probability."
        )
    rows = fitted.for_new(new, fitted.default_weights)
    for design in (fitted, rows):
        design.require_in_memory("plot.forecast()", "get_prediction() gives the intervals lazily.")
    if not rows.n:
        raise BayesFormulaError("new has no complete row to forecast. Check any filter that made it.")
    responses = PooledResponses.of([of_new_rows(part.model, rows)(rows) for part in posterior.parts])
    pairs = posterior.predictor().marginals(responses)
    table = pd.DataFrame(np.vstack([interval_table(*pair, alpha) for pair in pairs]), columns=COLUMNS)
    # Tails too heavy for a mean still have a centre of symmetry.
    table["mean"] = table["mean"].fillna((table["mean_ci_lower"] + table["mean_ci_upper"]) / 2)
    own_time, own_by = model.likelihood.series
    name, past, future = _times(fitted, rows, time or own_time)
    levels, before, after = _series(fitted, rows, by or own_by)
    found = []
    for j, level in enumerate(levels):
        old = _in_order(past, before == j)
        later = _in_order(future, after == j)
        found.append(Forecast(level, past[old], fitted.y[old], future[later], table.iloc[later]))
    return name, found


def _in_order(times: NDArray[Any], chosen: NDArray[np.bool_]) -> Integers:
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(times[rows], kind="stable")]


def _column(design: Design, name: str, argument: str) -> pd.Series:
    frame = design.frame
    if name not in frame:
        raise BayesFormulaError(
            f"{argument} must be a column that the model reads, not {name!r}. {suggestion(name, frame)}"
        )
    return frame[name]


def _times(fitted: Design, rows: Design, time: str | None) -> tuple[str, NDArray[Any], NDArray[Any]]:
    """Without a named column: dates in the index, else a predictor whose new values all lie beyond, else position."""
    if time is not None:
        before = _column(fitted, time, "time")
        if clean(time, before).kind not in ("number", "time"):
            raise BayesFormulaError(f"time must hold numbers or dates, and {time!r} does not. Name another column.")
        return time, places(before), places(_column(rows, time, "time"))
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
    codes, levels = find_levels(clean(by, _column(rows, by, "by")))
    return levels.tolist(), codes_among(_column(fitted, by, "by"), levels), codes


def autocorrelations(
    posterior: Posterior, lags: int | None, by: str | None, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Of the standardised residuals at lags 1, 2, …, within series; and the sd of each were they independent."""
    model = posterior.model
    n = model.design.n
    order = np.arange(n)[model.likelihood.sequence]
    by = by or model.likelihood.series.by
    series = np.zeros(n, int) if by is None else pd.factorize(_column(model.design, by, "by"))[0]
    order = order[np.argsort(series[order], kind="stable")]
    series = series[order]
    residuals = next(quantile_residuals(model, typical_draw(posterior), rng))[0][order]
    residuals = residuals - residuals.mean()
    longest = int(np.bincount(series).max()) - 1
    if longest < 1 or not residuals.any():
        raise BayesFormulaError("The residuals have no autocorrelation to draw: no series has two rows that differ.")
    # By default as many as R's acf, which reach two seasons of monthly data from 250 rows on.
    lags = min(int(10 * np.log10(n)) if lags is None else lags, longest)
    sums = np.empty(lags)
    pairs = np.empty(lags)
    for lag in range(1, lags + 1):
        together = series[lag:] == series[:-lag]
        sums[lag - 1] = (residuals[lag:] * together) @ residuals[:-lag]
        pairs[lag - 1] = together.sum()
    return sums / (residuals @ residuals), np.sqrt(pairs) / n


def forecast(
    posterior: Posterior,
    new: Any,
    time: str | None,
    by: str | None,
    alpha: float,
    back_transform: bool,
    ax: Axes | None,
) -> Figure:
    spec = posterior.model.spec
    inverse, response = transformed(spec) if back_transform else (None, spec.response)
    if back_transform and inverse is None:
        raise no_inverse(spec, "")
    name, series = forecasts(posterior, new, time, by, alpha)
    count = len(series)
    if count > (most := _MOST_SERIES if ax is None else 1):
        raise BayesFormulaError(
            f"new has rows of {count} series, and this plot has room for {most}. Pass those of fewer."
        )
    whole: Axes | Figure
    if count == 1:
        whole = style.one_panel(ax, height=3.8)
        axes = [whole]
    else:
        whole = style.new_figure(height=1 + 1.8 * math.ceil(count / _ACROSS))
        axes = style.panels(whole, count, min(count, _ACROSS))
    titles = style.labels([one.level for one in series], 26)
    for j, (panel, one, title) in enumerate(zip(axes, series, titles, strict=True)):
        key = _draw_series(panel, one, inverse, marks.coverage(alpha))
        panel.set_xlabel(style.label(name, 26) if j + _ACROSS >= count else "", fontsize="small")
        panel.set_ylabel(style.label(response, 26) if j % _ACROSS == 0 else "", fontsize="small")
        if count > 1:
            panel.set_title(title, fontsize="small")
    marks.legend(whole, key)
    if any(len(one.past) > _history(one) for one in series):
        marks.note(whole, "Only the latest of the observed rows are shown.")
    return style.finished(whole)


def _history(series: Forecast) -> int:
    return max(_LEAST_HISTORY, _HISTORY * len(series.future))


def _draw_series(ax: Axes, series: Forecast, inverse: Inverse | None, coverage: str) -> dict[str, marks.Handle]:
    """Returns the legend's entries."""
    carried = np.positive if inverse is None else inverse.of_value
    recent = slice(-_history(series), None)
    (observed,) = ax.plot(series.past[recent], carried(series.observed[recent]), color=style.GREY, linewidth=1)
    lower, upper, mean = carried(series.table[["obs_ci_lower", "obs_ci_upper", "mean"]].to_numpy().T)
    band: marks.Handle
    if len(mean) > 1:
        band = ax.fill_between(series.future, lower, upper, color=style.BLUE, alpha=0.2, linewidth=0)
    else:
        band = ax.vlines(series.future, lower, upper, color=style.BLUE, alpha=0.2, linewidth=6)
    (line,) = ax.plot(series.future, mean, color=style.BLUE, linewidth=1.8, marker="" if len(mean) > 1 else "o")
    marks.few_ticks(ax, dated=series.future.dtype.kind == "M")
    return {"Observed": observed, "Forecast" if inverse is None else "Median": line, f"{coverage} interval": band}


def autocorrelation(
    posterior: Posterior, lags: int | None, by: str | None, alpha: float, rng: np.random.Generator, ax: Axes | None
) -> Figure:
    posterior.model.design.require_in_memory("plot.autocorrelation()", "ppc() checks it in a sample.")
    values, sds = autocorrelations(posterior, lags, by, rng)
    places = np.arange(1, len(values) + 1)
    reach = -special.ndtri(alpha / 2) * sds
    ax = style.one_panel(ax, height=3.2)
    band = ax.bar(places, 2 * reach, 1, -reach, color=style.LIGHT, linewidth=0)
    ax.axhline(0, color=style.GREY, linewidth=0.7)
    ax.vlines(places, 0, values, color=style.BLUE, linewidth=1.4)
    ax.plot(places, values, "o", color=style.BLUE, markersize=3.5)
    ax.use_sticky_edges = False
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.set(xlabel="Lag, in rows", ylabel="Residual autocorrelation")
    marks.legend(ax, {f"{marks.coverage(alpha)} range if independent": band[0]})
    marks.note(ax, *posterior.model.likelihood.residual_notes())
    return style.finished(ax)
