"""The coefficients as intervals, as prior and posterior, and as chains."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesformula.analysis import estimates
from bayesformula.analysis import plot_parameters as data
from bayesformula.analysis.plot_parameters import Which
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model
from bayesformula.posterior.sampled import ESS_LIMIT, R_HAT_LIMIT
from bayesformula.presentation.plots import marks, style

_MOST_ROWS, _MOST_PANELS, _MOST_TRACES = 50, 43, 10


def coefficients(model: Model, which: Which, alpha: float, standardize: bool, ax: Axes | None) -> Figure:
    names = model.spec.names
    if not names:
        raise BayesFormulaError("The model has no coefficients to plot. See plot.posterior() for sigma.")
    every = np.arange(int(model.spec.intercept and len(names) > 1), len(names))
    chosen = data.clearest(model, every, _MOST_ROWS) if which is None else data.named(which, names, model)
    centre, lower, upper, low, high = data.coefficient_intervals(model, alpha, standardize)[:, chosen]
    middle = "mean" if np.isfinite(model.posterior.linear().mean).all() else "centre"
    own, rows = ax is None, np.arange(len(chosen))
    ax = style.one_panel(ax, height=1.25 + style.ROW * len(chosen))
    ax.axvline(0, color=style.GREY, linewidth=0.7)
    ax.hlines(rows, lower, upper, color=style.BLUE, linewidth=1.2)
    if alpha < 0.5:
        ax.hlines(rows, low, high, color=style.BLUE, linewidth=3.2)
    ax.plot(centre, rows, "o", color=style.BLUE, markerfacecolor="white", markersize=4.5, markeredgewidth=1.2)
    size = marks.label_rows(ax, style.labels([names[j] for j in chosen], 36))
    marks.few_ticks(ax, 7)
    ax.grid(axis="y", color=style.LIGHT, linewidth=0.5)
    ax.set(axisbelow=True, xlabel="Coefficient × sd of its column" if standardize else "Coefficient")
    if own:
        ax.spines["left"].set_visible(False)
        # Coefficients differ in their units, so some intervals are too short to read off the axis.
        for row, values in enumerate(zip(centre, lower, upper, strict=True)):
            text = "{}  [{}, {}]".format(*map(marks.figures, values))
            ax.text(
                1.02,
                row,
                text,
                transform=ax.get_yaxis_transform(),
                va="center",
                size=size - 0.5,
                color=style.GREY,
            )
    marks.note(
        ax,
        f"Posterior {middle}, {'50% and ' * (alpha < 0.5)}{marks.percent(alpha)} interval{'s' * (alpha < 0.5)}.",
        _selection(which, len(chosen), len(every), "furthest from zero for their uncertainty"),
    )
    return style.finished(ax)


def posterior(model: Model, which: Which, alpha: float, ax: Axes | None, rng: np.random.Generator) -> Figure:
    p, bound = len(model.spec.names), model.bound
    names = estimates.row_names(model)[: p + (not bound.sigma.known)]
    chosen = np.r_[data.clearest(model, np.arange(p), p if p <= _MOST_PANELS else 15), p : len(names)].astype(
        int
    )
    chosen = chosen if which is None else data.named(which, names, model)
    if ax is not None and len(chosen) != 1:
        raise BayesFormulaError(f"ax holds one panel, and this plot has {len(chosen)}. Pick one with which=.")
    columns = chosen[chosen < p]
    shapes = dict(zip(columns, data.coefficient_updating(model, columns, alpha, rng), strict=True))
    borrowed = bound.scaled and not bound.sigma.proper and any(one.prior for one in shapes.values())
    if p in chosen:
        shapes[p] = data.sigma_updating(model, alpha)
    if not len(chosen):
        raise BayesFormulaError("The model has no coefficients and sigma is known. Add a term to see one.")
    across = min(len(chosen), 2 if len(chosen) == 4 else 3 if len(chosen) <= 15 else 4)
    if ax is None:
        figure = style.new_figure(
            min(style.WIDTH, 1.5 + 2.75 * across), 1 + 1.45 * -(-len(chosen) // across) + (across < 3) * 0.6
        )
        axes = style.panels(figure, len(chosen), across, wspace=0.1)
    else:
        axes = [style.one_panel(ax)]
    for panel, j, name in zip(
        axes, chosen, style.labels([names[j] for j in chosen], 92 // max(across, 2)), strict=True
    ):
        about = str(bound.sigma) if bound.sigma.proper else "improper prior"
        _updating(panel, shapes[j], name, _about_prior(shapes[j], alpha) if j < p else about)
    for panel in axes[::across]:
        panel.set_ylabel("Density", fontsize="small")
    whole = figure if ax is None else ax
    marks.legend(whole, _posterior_key([shapes[j] for j in chosen], alpha))
    marks.note(
        whole,
        f"Prior: {style.label(model.prior, 100)}.",
        "It scales with sigma, whose own prior is improper, so it is drawn at sigma's posterior." * borrowed,
        "A spike's height is the probability of exactly zero, on a scale of 0 to 1."
        * any(one.prior.at_zero > 0 for one in shapes.values() if one.prior),
        _selection(which, len(columns), p, "furthest from zero for their uncertainty"),
    )
    return style.finished(whole)


def _about_prior(one: data.Updating, alpha: float) -> str:
    if one.prior is None or one.prior.interval is None:
        return "flat prior"
    if one.prior.at_zero:
        return f"P(0): {marks.probability(one.prior.at_zero)} → {marks.probability(one.posterior.at_zero)}"
    return "prior {}: {} to {}".format(
        marks.percent(alpha), *(marks.figures(end, 2) for end in one.prior.interval)
    )


def _updating(ax: Axes, one: data.Updating, name: str, about_prior: str) -> None:
    grid, after = one.grid, one.posterior
    ax.plot(grid, after.density, color=style.BLUE, linewidth=1.3)
    if after.interval:
        inside = (grid >= after.interval[0]) & (grid <= after.interval[1])
        ax.fill_between(grid, after.density, where=inside, color=style.SKY, alpha=0.45, linewidth=0)
    top = after.density.max()
    if one.prior:
        ax.plot(grid, one.prior.density, "--", color=style.RED, linewidth=1.3, zorder=3)
        top = max(top, min(one.prior.density.max(), 3 * top or np.inf))
    for shape, colour, marker, width in ((one.prior, style.RED, "_", 3.5), (after, style.BLUE, "^", 1.5)):
        if shape and shape.at_zero and grid[0] <= 0 <= grid[-1]:
            ax.plot(
                [0, 0],
                [0, shape.at_zero],
                color=colour,
                linewidth=width,
                solid_capstyle="butt",
                marker=marker,
                markevery=[1],
                markersize=5,
                transform=ax.get_xaxis_transform(),
                clip_on=False,
                zorder=4,
            )
    # Beside a spike, a slab that holds little of the probability must look small.
    ax.set(xlim=grid[[0, -1]], ylim=(0, 1.08 * (top or 1.0) / max(1 - after.at_zero, 0.25)))
    ax.set_title(name, fontsize="small", pad=15)
    ax.annotate(
        about_prior,
        (0.5, 1),
        (0, 4),
        "axes fraction",
        "offset points",
        ha="center",
        size=7.5,
        color=style.GREY,
    )
    marks.few_ticks(ax, 5)
    marks.without_heights(ax)


def _posterior_key(shapes: list[data.Updating], alpha: float) -> dict[str, marks.Handle]:
    prior = {"Prior": Line2D([], [], color=style.RED, linestyle="--")} if any(s.prior for s in shapes) else {}
    return {
        **prior,
        "Posterior": Line2D([], [], color=style.BLUE),
        f"{marks.percent(alpha)} interval": Patch(color=style.SKY, alpha=0.45, linewidth=0),
    }


def trace(model: Model, which: Which) -> Figure:
    draws = data.chains(model)
    names, table = list(draws), estimates.summary_frame(model, 0.05)
    r_hat, ess = table["r_hat"].to_numpy(), table["ess_bulk"].to_numpy()
    slowness = (r_hat >= R_HAT_LIMIT) + 1 / ess
    chosen = data.highest(slowness, _MOST_TRACES) if which is None else data.named(which, names, model)
    figure = style.new_figure(height=1.0 + 1.05 * len(chosen))
    axes = style.panels(figure, 2 * len(chosen), 2, width_ratios=[3, 1])
    for j, name, path, side in zip(
        chosen, style.labels([names[j] for j in chosen], 36), axes[::2], axes[1::2], strict=True
    ):
        one = draws[names[j]]
        grid, densities = data.chain_densities(one)
        for chain, values in enumerate(one.values.reshape(one.chains, -1)):
            colour = style.PALETTE[chain % len(style.PALETTE)]
            path.plot(
                np.arange(1, len(values) + 1), values, color=colour, linewidth=0.4, alpha=0.7, rasterized=True
            )
            side.plot(grid, densities[chain], color=colour, linewidth=1, linestyle=style.DASHES[chain % 4])
        fails = bool(r_hat[j] >= R_HAT_LIMIT or ess[j] < ESS_LIMIT)
        health = (
            f"r_hat {r_hat[j]:.3f}, ess_bulk {ess[j]:,.0f}{', fails' * fails}"
            if np.isfinite(ess[j])
            else "constant"
        )
        path.set_title(name, loc="left", fontsize="small")
        path.set_title(health, loc="right", fontsize=8, color=style.RED if fails else style.GREY)
        path.margins(x=0)
        path.tick_params(labelbottom=path is axes[-2])
        side.set_ylim(bottom=0)
        marks.few_ticks(side, 3)
        marks.without_heights(side)
    axes[-2].set_xlabel("Draw")
    axes[-1].set_xlabel("Value")
    marks.legend(
        figure, {f"Chain {c + 1}": line for c, line in enumerate(axes[1].lines[: len(style.PALETTE)])}
    )
    marks.note(figure, _selection(which, len(chosen), len(names), "that mix worst"))
    return style.finished(figure)


def _selection(which: Which, shown: int, total: int, reason: str) -> str:
    return f"Shown are the {shown} of {total:,} {reason}." if which is None and shown < total else ""
