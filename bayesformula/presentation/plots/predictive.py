"""Replicated data beside the real data."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesformula.analysis.checks import STATISTICS, predictive_checks
from bayesformula.analysis.plot_data import rows as plot_rows
from bayesformula.arrays import Floats
from bayesformula.model import Model
from bayesformula.presentation.plots import marks, style


def posterior_checks(model: Model, rng: np.random.Generator) -> Figure:
    checks = predictive_checks(model, None, rng)  # first, so that its p-values are those of `fit.ppc()`
    table, curves = checks.frame().dropna(subset="p_value"), plot_rows.replicate_densities(model.shown, rng)
    figure, top, below = _layout(model, len(table), "Density")
    replicate = top.plot(curves.grid, curves.replicated.T, color=style.SKY, alpha=0.45, linewidth=0.7)[0]
    data = top.plot(curves.grid, curves.observed, color=style.ink(), linewidth=1.6)[0]
    top.set(xlim=curves.grid[[0, -1]], ylim=(0, None), yticks=[])
    _key(figure, data, replicate, "Replicates from the posterior")
    spans = plot_rows.observed_spans(checks)
    for ax, (name, row) in zip(below, table.iterrows(), strict=True):
        j = STATISTICS.index(name)
        _histogram(ax, checks.replicated[:, j], row["observed"], spans[:, j])
        fails = bool(row["note"])
        p_value = marks.probability(row["p_value"])
        title = f"{name}\np{'=' * p_value[0].isdigit()}{p_value}{', fails' * fails}"
        ax.set_title(title, fontsize="small", color=style.RED if fails else style.ink())
    marks.note(
        figure,
        f"Rows off the scale: {curves.beyond:,}." * bool(curves.beyond),
        "Below: statistics of the standardised residuals. The line and grey band are the posterior mean",
        "and 95% interval for the data.",
        "p is the probability that a replicate's is at least as large.",
        marks.sample_note(model),
    )
    return style.finished(figure)


def prior_checks(model: Model, rng: np.random.Generator) -> Figure:
    # A prior's replicates may be a thousand times as wide as the data, which densities could not show.
    curves, observed, replicated = plot_rows.prior_replicates(model.shown, rng)
    figure, top, below = _layout(model, len(observed), "Share of rows below")
    replicate = top.plot(curves.replicated.T, curves.grid, color=style.SKY, alpha=0.6, linewidth=0.8)[0]
    data = top.plot(curves.observed, curves.grid, color=style.ink(), linewidth=1.6)[0]
    top.set(xlim=_window(curves.replicated[:, 10:-10].ravel(), curves.observed), ylim=(0, 1.01))
    _key(figure, data, replicate, "Replicates from the prior")
    for j, (ax, name) in enumerate(zip(below, plot_rows.RESPONSE_STATISTICS, strict=True)):
        _histogram(ax, replicated[:, j], observed[j])
        ax.set_title(name, fontsize="small")
    marks.note(
        figure,
        f"Prior: {style.label(model.prior, 100)}.",
        f"Below: statistics of the response in {len(replicated):,} replicates. Far tails are cut off.",
        marks.sample_note(model),
    )
    return style.finished(figure)


def _layout(model: Model, statistics: int, heights: str) -> tuple[Figure, Axes, list[Axes]]:
    figure = style.new_figure(height=5.2)
    grid = figure.add_gridspec(2, statistics, height_ratios=[2.2, 1], hspace=0.08, wspace=0.08)
    top, *below = (
        style.plain(figure.add_subplot(cell)) for cell in [grid[0, :], *(grid[1, j] for j in range(statistics))]
    )
    marks.few_ticks(top)
    top.set(xlabel=style.label(model.spec.response, 70), ylabel=heights)
    below[0].set_ylabel("Replicates")
    return figure, top, below


def _key(figure: Figure, data: Artist, replicate: Artist, replicates: str) -> None:
    marks.legend(figure, {"Data": data, replicates: replicate})


def _histogram(ax: Axes, replicated: Floats, observed: float, span: Floats | None = None) -> None:
    low, high = _window(replicated, np.append(observed, [] if span is None else span))
    counts, edges = np.histogram(replicated, 30, (low, high))
    ax.stairs(counts, edges, fill=True, color=style.SKY, alpha=0.7)
    if span is not None:
        ax.axvspan(*span, color=style.GREY, alpha=0.25, linewidth=0)
    ax.axvline(observed, color=style.ink(), linewidth=1.6)
    marks.few_ticks(ax, 4)
    marks.without_heights(ax)


def _window(replicated: Floats, observed: Floats) -> tuple[float, float]:
    """Limits that hold the data and the replicates, but for the far tails of those."""
    finite = replicated[np.isfinite(replicated)]
    least, low, high, most = np.quantile(finite if len(finite) else observed, [0, 0.1, 0.9, 1])
    low, high = max(least, 2 * low - high), min(most, 2 * high - low)
    low, high = min(low, observed.min()), max(high, observed.max())
    margin = 0.03 * (high - low) if high - low > 1e-9 * max(abs(low), abs(high), 1e-290) else abs(high) / 2 or 0.5
    return low - margin, high + margin
