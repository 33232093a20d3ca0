"""Four views of the standardised residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bayesformula.analysis.effects.answer import label_text
from bayesformula.analysis.estimates import fitted_links, typical_draw
from bayesformula.arrays import Floats, varies
from bayesformula.model.responses import quantile_residuals
from bayesformula.posterior import Posterior
from bayesformula.presentation.plots import marks, style
from bayesformula.presentation.plots.selection import affordable_draws, shown_rows

_MOST_RANKS = 400
_TREND_BINS = 200
_FEW = 10
_LEAST_FOR_TREND = 20


def residuals(posterior: Posterior, alpha: float, notable: int, rng: np.random.Generator) -> Figure:
    """Draw the four panels. At most `notable` rows are named, each 2 sds or more from its left-out prediction."""
    model = posterior.shown.model
    n = model.design.n
    fitted = fitted_links(posterior.shown)
    residual = next(quantile_residuals(model, typical_draw(posterior.shown), rng))[0]
    order = np.empty(n)
    order[model.likelihood.sequence] = np.arange(1, n + 1)
    leverage = posterior.shown.leverage()
    last = order if leverage is None or np.ptp(leverage) <= 1e-6 * leverage.max() else leverage
    surprise = np.abs(posterior.shown.outlyingness()) if notable else np.zeros(n)
    worst = np.flatnonzero(surprise >= 2)
    worst = worst[np.argsort(-surprise[worst], kind="stable")[:notable]]
    shown = np.union1d(shown_rows(residual, fitted, last), worst)
    names = style.labels(map(label_text, model.design.index[worst]), 22)
    figure = style.new_figure(height=6.0)
    against_fitted, quantiles, scale, fourth = style.panels(figure, 4, 2, wspace=0.05, hspace=0.06)
    trends: list[Floats] = []

    def cloud(ax: Axes, x: Floats, y: Floats, title: str, x_label: str, y_label: str) -> None:
        ax.set_title(title, loc="left", fontsize="medium")
        ax.set(xlabel=x_label, ylabel=y_label)
        if ax is not scale:
            ax.axhline(0, color=style.GREY, linewidth=0.7)
        if x is not leverage:
            along, mean = trend(x, y)
            ax.plot(along, mean, color=style.ink(), linewidth=1.2, zorder=3)
            trends.append(mean)
        marks.dots(ax, x[shown], y[shown], style.BLUE)
        ax.plot(x[worst], y[worst], "D", color=style.RED, markersize=4, zorder=5)
        ax.margins(y=0.08)
        marks.few_ticks(ax, 6)
        if not varies(x):
            ax.set_xlim(x[0] + (abs(x[0]) or 1.0) * np.array([-0.1, 0.1]))
        marks.label_points(ax, x[worst], y[worst], names)

    across = f"Fitted {style.label(model.spec.response, 28)}"
    up = "Standardised residual"
    if not model.likelihood.linear:
        across = f"Fitted, on the {model.family.link_function.name} scale"
        up = "Quantile residual"
    cloud(against_fitted, fitted, residual, "Residuals against fitted", across, up)
    _quantiles(quantiles, *residual_quantiles(posterior.shown, alpha, rng), alpha)
    cloud(scale, fitted, np.sqrt(np.abs(residual)), "Scale and location", across, f"√|{up.lower()}|")
    if last is order:
        place = "Place in the data" if np.all(np.diff(order) > 0) else "Place in series and time"
        cloud(fourth, last, residual, "Residuals in order", place, up)
    else:
        cloud(fourth, last, residual, "Residuals against leverage", "Leverage", up)
    notes = []
    if any(len(line) > 1 for line in trends):
        notes.append("Curves are local means.")
    if names:
        notes.append("Labels mark the rows that the others predict worst.")
    notes += posterior.model.likelihood.residual_notes()
    if model.spec.groups:
        notes.append("Shrinkage of the groups can tilt the first panel upwards.")
    return marks.finished(figure, *notes, marks.sample_note(posterior, len(shown)))


def _quantiles(ax: Axes, expected: Floats, observed: Floats, alpha: float) -> None:
    low, x, high = expected
    lower, median, upper = observed
    share = marks.coverage(alpha)
    ax.fill_between(x, low, high, color=style.LIGHT, linewidth=0, label=f"{share} of replicates")
    ax.fill_between(x, lower, upper, color=style.SKY, alpha=0.5, linewidth=0, label=f"{share} posterior band")
    ax.plot(x[[0, -1]], x[[0, -1]], color=style.GREY, linewidth=0.7)
    marks.dots(ax, x, median, style.BLUE, alpha=0.9)
    ax.set_title("Normal Q-Q", loc="left", fontsize="medium")
    ax.set(xlabel="Normal quantile", ylabel="Sorted residual")
    ax.legend(loc="upper left", frameon=False, fontsize=8, handlelength=1.2, borderaxespad=0.2)


def residual_quantiles(posterior: Posterior, alpha: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the sorted standardised errors of a replicate and of the data, each in rows lower, median and upper.

    With many rows the ranks are evenly spaced on the normal scale, which keeps all of both tails.
    """
    n = posterior.model.design.n
    probabilities = np.array([alpha / 2, 0.5, 1 - alpha / 2])
    ranks = np.arange(n)
    if n > _MOST_RANKS:
        reach = -special.ndtri(0.5 / n)
        ranks = np.unique((n * special.ndtr(np.linspace(-reach, reach, _MOST_RANKS))).astype(int))
    draws = posterior.draw(affordable_draws(5 * posterior.model.likelihood.work), rng)  # each costs several replicates
    ordered = np.vstack([np.sort(chunk)[:, ranks] for chunk in quantile_residuals(posterior.model, draws, rng)])
    expected = special.ndtri(special.betaincinv(ranks + 1, n - ranks, probabilities[:, None]))
    return expected, np.quantile(ordered, probabilities, axis=0)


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
