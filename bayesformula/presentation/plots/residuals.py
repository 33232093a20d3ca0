"""Four views of the standardised residuals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bayesformula.analysis.estimates import fitted_links, typical_draw
from bayesformula.arrays import Floats, Integers, varies
from bayesformula.model.fitted_rows import quantile_residuals
from bayesformula.posterior import Posterior
from bayesformula.presentation.plots import marks, style
from bayesformula.presentation.plots.selection import affordable_draws, shown_rows

_MOST_RANKS = 400
_TREND_BINS = 200
_FEW = 10
_LEAST_FOR_TREND = 20


@dataclass(frozen=True)
class ResidualRows:
    """Each array but `notable` has a value for every row."""

    fitted: Floats  # on the scale of η
    residual: Floats  # standardised
    leverage: Floats | None  # None also where it is the same in every row
    order: Floats  # from 1; in time order under autoregressive errors
    notable: Integers  # the rows that the others predict worst

    @property
    def root_size(self) -> Floats:
        """√|residual|, which is nearly symmetric."""
        return np.asarray(np.sqrt(np.abs(self.residual)))


def residual_rows(posterior: Posterior, notable: int, rng: np.random.Generator) -> ResidualRows:
    """With at most `notable` rows singled out, each at least 2 sds from its leave-one-out prediction."""
    model = posterior.model
    n = model.design.n
    leverage = posterior.leverage()
    order = np.empty(n)
    order[model.likelihood.sequence] = np.arange(1, n + 1)
    surprise = np.abs(posterior.outlyingness()) if notable else np.zeros(n)
    worst = np.flatnonzero(surprise >= 2)
    return ResidualRows(
        fitted_links(posterior),
        next(quantile_residuals(model, typical_draw(posterior), rng))[0],
        None if leverage is None or np.ptp(leverage) <= 1e-6 * leverage.max() else leverage,
        order,
        worst[np.argsort(-surprise[worst], kind="stable")[:notable]],
    )


@dataclass(frozen=True)
class Quantiles:
    """The sorted standardised errors at some ranks. Each has rows lower, median and upper."""

    expected: Floats  # for a replicate
    observed: Floats  # for the data, over the posterior


def residual_quantiles(posterior: Posterior, alpha: float, rng: np.random.Generator) -> Quantiles:
    """At every rank, or else at ranks evenly spaced on the normal scale, which keeps all of both tails."""
    n = posterior.model.design.n
    probabilities = np.array([alpha / 2, 0.5, 1 - alpha / 2])
    ranks = np.arange(n)
    if n > _MOST_RANKS:
        reach = -special.ndtri(0.5 / n)
        ranks = np.unique((n * special.ndtr(np.linspace(-reach, reach, _MOST_RANKS))).astype(int))
    draws = posterior.draw(affordable_draws(n), rng)
    ordered = np.vstack([np.sort(chunk)[:, ranks] for chunk in quantile_residuals(posterior.model, draws, rng)])
    expected = special.ndtri(special.betaincinv(ranks + 1, n - ranks, probabilities[:, None]))
    return Quantiles(expected, np.quantile(ordered, probabilities, axis=0))


def trend(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The local mean of y along x; empty where there are too few rows to show one."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    if len(x) < _LEAST_FOR_TREND or not varies(x):
        return np.zeros(0), np.zeros(0)
    # Rounding joins values that differ only by round-off, as the fitted values of one level do.
    share = np.round((x - x.min()) / np.ptp(x), 9)
    codes, counts = np.unique(share, return_inverse=True, return_counts=True)[1:]
    if len(counts) <= _FEW or counts.max() >= len(x) / 2:  # too many ties for a local line
        codes = codes if len(counts) <= _FEW else np.unique(share.round(1), return_inverse=True)[1]
        enough = np.bincount(codes) >= 3
        return _means(codes, x)[enough], _means(codes, y)[enough]
    if len(x) > 10 * _TREND_BINS:
        codes = np.unique(_TREND_BINS * (np.cumsum(counts) - 1) // len(x), return_inverse=True)[1][codes]
        x = _means(codes, x)
        y = _means(codes, y)
    with np.errstate(all="ignore"):
        curve = lowess(y, x, frac=0.8, it=0, delta=np.ptp(x) / 200)
    # Out at the last row or two, the line would only repeat them.
    return curve[2:-2, 0], curve[2:-2, 1]


def _means(codes: np.ndarray, values: Floats) -> Floats:
    return np.asarray(np.bincount(codes, values) / np.bincount(codes))


def residuals(posterior: Posterior, alpha: float, notable: int, rng: np.random.Generator) -> Figure:
    model = posterior.model
    rows = residual_rows(posterior.shown, notable, rng)
    last = rows.order if rows.leverage is None else rows.leverage
    shown = np.union1d(shown_rows(rows.residual, rows.fitted, last), rows.notable)
    names = style.labels(_row_names(posterior.shown.model.design.index[rows.notable]), 22)
    figure = style.new_figure(height=6.0)
    against_fitted, quantiles, scale, fourth = style.panels(figure, 4, 2, wspace=0.05, hspace=0.06)
    trends: list[Floats] = []

    def cloud(ax: Axes, x: Floats, y: Floats, title: str, x_label: str, y_label: str) -> None:
        ax.set_title(title, loc="left", fontsize="medium")
        ax.set(xlabel=x_label, ylabel=y_label)
        if ax is not scale:
            ax.axhline(0, color=style.GREY, linewidth=0.7)
        if x is not rows.leverage:
            along, mean = trend(x, y)
            ax.plot(along, mean, color=style.ink(), linewidth=1.2, zorder=3)
            trends.append(mean)
        _rows(ax, x, y, shown, rows.notable, names)

    fitted = f"Fitted {style.label(model.spec.response, 28)}"
    residual = "Standardised residual"
    if not model.likelihood.linear:
        fitted = f"Fitted, on the {model.family.scale.name} scale"
        residual = "Quantile residual"
    cloud(against_fitted, rows.fitted, rows.residual, "Residuals against fitted", fitted, residual)
    _quantiles(quantiles, residual_quantiles(posterior.shown, alpha, rng), alpha)
    cloud(scale, rows.fitted, rows.root_size, "Scale and location", fitted, f"√|{residual.lower()}|")
    if rows.leverage is None:
        place = "Place in the data" if np.all(np.diff(rows.order) > 0) else "Place in series and time"
        cloud(fourth, last, rows.residual, "Residuals in order", place, residual)
    else:
        cloud(fourth, last, rows.residual, "Residuals against leverage", "Leverage", residual)
    notes = []
    if any(len(line) > 1 for line in trends):
        notes.append("Curves are local means.")
    if names:
        notes.append("Labels mark the rows that the others predict worst.")
    notes += model.likelihood.residual_notes()
    if model.spec.groups:
        notes.append("Shrinkage of the groups can tilt the first panel upwards.")
    marks.note(figure, *notes, marks.sample_note(posterior, len(shown)))
    return style.finished(figure)


def _rows(ax: Axes, x: Floats, y: Floats, shown: Integers, notable: Integers, names: list[str]) -> None:
    marks.dots(ax, x[shown], y[shown], style.BLUE)
    ax.plot(x[notable], y[notable], "D", color=style.RED, markersize=4, zorder=5)
    ax.margins(y=0.08)
    marks.few_ticks(ax, 6)
    if not varies(x):
        ax.set_xlim(x[0] + (abs(x[0]) or 1.0) * np.array([-0.1, 0.1]))
    marks.label_points(ax, x[notable], y[notable], names)


def _quantiles(ax: Axes, quantiles: Quantiles, alpha: float) -> None:
    low, x, high = quantiles.expected
    lower, median, upper = quantiles.observed
    share = marks.coverage(alpha)
    ax.fill_between(x, low, high, color=style.LIGHT, linewidth=0, label=f"{share} of replicates")
    ax.fill_between(x, lower, upper, color=style.SKY, alpha=0.5, linewidth=0, label=f"{share} posterior band")
    ax.plot(x[[0, -1]], x[[0, -1]], color=style.GREY, linewidth=0.7)
    marks.dots(ax, x, median, style.BLUE, alpha=0.9)
    ax.set_title("Normal Q-Q", loc="left", fontsize="medium")
    ax.set(xlabel="Normal quantile", ylabel="Sorted residual")
    ax.legend(loc="upper left", frameon=False, fontsize=8, handlelength=1.2, borderaxespad=0.2)


def _row_names(index: pd.Index) -> list[str]:
    """Dates lose a time of midnight, and a MultiIndex its brackets."""
    parts = [index.get_level_values(j).astype(str) for j in range(index.nlevels)]
    return [", ".join(map(str, row)) for row in zip(*parts, strict=True)]
