"""The densities of parameters: the prior under the posterior, and the chains of a sampled fit."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import ndimage

from bayesformula.analysis.estimates import as_frame, row_names, summary_frame
from bayesformula.analysis.prior_predictive import prior_coefficients
from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import ScalePrior
from bayesformula.distributions.draws import Marginals
from bayesformula.distributions.sampled import Empirical
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.posterior import Posterior
from bayesformula.presentation.plots import marks, style
from bayesformula.presentation.plots.selection import Which, clearest, highest, named

_GRID = 301
_MOST_PANELS = 43  # of coefficients; with that of σ they fill eleven rows
_FEW_PANELS = 15  # shown where there are more coefficients than that
_TITLES = 92  # characters in a row of panels
_MOST_TRACES = 10


@dataclass(frozen=True)
class _Shape:
    """A distribution as it is drawn. The density leaves out the probability of being exactly zero."""

    density: Floats
    at_zero: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class _Densities:
    """One scalar before and after the data."""

    grid: Floats
    prior: _Shape | None  # None where it is improper
    posterior: _Shape


def prior_and_posterior(
    posterior: Posterior, which: Which, alpha: float, ax: Axes | None, rng: np.random.Generator
) -> Figure:
    model = posterior.model
    p = len(model.listed)
    names = row_names(posterior)
    parameters = list(posterior.parameters())
    chosen = _by_default(posterior, parameters) if which is None else named(which, names, model)
    unknown = summary_frame(posterior, alpha)["lower"].isna().to_numpy()[chosen]
    lacking = quoted([names[j] for j in chosen[unknown]], 4) if unknown.any() else ""
    if unknown.all() or (which is not None and lacking):
        raise BayesFormulaError(f"There is no interval or density of {lacking}, as summary() explains. Name others.")
    chosen = chosen[~unknown]
    whole, axes = _layout([names[j] for j in chosen], ax)
    places = {j: model.listed[j] if j < p else model.position(names[j]) for j in chosen}
    columns = {j: place for j, place in places.items() if place is not None}
    shapes = dict(zip(columns, _of_coefficients(posterior, list(columns.values()), alpha, rng), strict=True))
    others = {j: _of_parameter(posterior, parameters[j - p], alpha) for j in chosen if j not in shapes}
    priors = [one.prior for one in shapes.values() if one.prior]
    for panel, j in zip(axes, chosen, strict=True):
        if j in shapes:
            _draw_densities(panel, shapes[j], _about_prior(shapes[j], alpha) if posterior.has_one_prior else "")
        else:
            _draw_densities(panel, others[j], _about_scale(_scale_priors(posterior).get(parameters[j - p])))
    key: dict[str, marks.Handle] = {
        "Prior": Line2D([], [], color=style.RED, linestyle="--"),
        "Posterior": Line2D([], [], color=style.BLUE),
        f"{marks.coverage(alpha)} interval": Patch(color=style.SKY, alpha=0.45, linewidth=0),
    }
    if not priors and not any(one.prior for one in others.values()):
        del key["Prior"]
    marks.legend(whole, key)
    borrowed = bool(priors) and model.bound.scaled_coordinates.any() and not model.bound.sigma.proper
    spiked = any(shape.at_zero for one in shapes.values() for shape in (one.prior, one.posterior) if shape)
    notes = [f"Prior: {style.label(model.stated, 100)}."]
    if borrowed:
        notes.append("It scales with sigma, whose own prior is improper, so it is drawn at sigma's posterior.")
    if spiked:
        notes.append("A spike's height is the probability of exactly zero, on a scale of 0 to 1.")
    if which is None:
        notes.append(marks.selection_note(len(columns) + int(unknown.sum()), p, marks.CLEAREST))
    if lacking:
        notes.append(f"Left out for lack of an interval: {style.label(lacking, 100)}.")
    return marks.finished(whole, *notes)


def _by_default(posterior: Posterior, parameters: list[str]) -> Integers:
    """Positions among the summary's rows: the coefficients and σ or, without either, the other parameters."""
    p = len(posterior.model.listed)
    if not p and not parameters:
        raise BayesFormulaError("The model has no coefficients or other parameters to plot. Add a term to see one.")
    shown = clearest(posterior, np.arange(p), p if p <= _MOST_PANELS else _FEW_PANELS)
    if "sigma" in parameters:
        return np.append(shown, p + parameters.index("sigma"))
    return shown if p else np.arange(min(len(parameters), _MOST_PANELS))


def _layout(names: list[str], ax: Axes | None) -> tuple[Axes | Figure, list[Axes]]:
    """Return what holds the key and the notes, and a titled panel for each name."""
    across = _panels_across(names)
    height = (1.6 if across < 3 else 1) + 1.45 * math.ceil(len(names) / across)
    whole, axes = style.panel_each(ax, names, across, min(style.WIDTH, 1.5 + 2.75 * across), height, wspace=0.1)
    for panel, title in zip(axes, style.labels(names, _TITLES // max(across, 2)), strict=True):
        panel.set_title(title, fontsize="small", pad=15)
    for panel in axes[::across]:
        panel.set_ylabel("Density", fontsize="small")
    return whole, axes


def _panels_across(names: list[str]) -> int:
    """Four panels make a square, and long titles leave room for one fewer in a row."""
    if len(names) == 4:
        return 2
    across = 3 if len(names) <= _FEW_PANELS else 4
    if across * max(map(len, names)) > _TITLES:
        across -= 1
    return min(across, len(names))


def _about_prior(one: _Densities, alpha: float) -> str:
    if one.prior is None or one.prior.interval is None:
        return "flat prior"
    if one.prior.at_zero:
        return f"P(0): {marks.probability(one.prior.at_zero)} → {marks.probability(one.posterior.at_zero)}"
    low, high = (marks.roughly(end) for end in one.prior.interval)
    return f"prior {marks.coverage(alpha)} ≈ {low} to {high}"


def _about_scale(prior: ScalePrior | None) -> str:
    if prior is None:
        return "prior not drawn"
    return style.label(prior, 36) if prior.proper else "improper prior"


def _draw_densities(ax: Axes, one: _Densities, about_prior: str) -> None:
    grid = one.grid
    after = one.posterior
    ax.plot(grid, after.density, color=style.BLUE, linewidth=1.3)
    if after.interval:
        inside = (grid >= after.interval[0]) & (grid <= after.interval[1])
        ax.fill_between(grid, after.density, where=inside, color=style.SKY, alpha=0.45, linewidth=0)
    top = after.density.max()
    if one.prior:
        ax.plot(grid, one.prior.density, "--", color=style.RED, linewidth=1.3, zorder=3)
        top = max(top, min(one.prior.density.max(), 3 * top or np.inf))
    spike: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "solid_capstyle": "butt", "zorder": 4}
    for shape, colour, marker, width in ((one.prior, style.RED, "", 3.5), (after, style.BLUE, "^", 1.5)):
        if shape and shape.at_zero and grid[0] <= 0 <= grid[-1]:
            (line,) = ax.plot([0, 0], [0, shape.at_zero], c=colour, lw=width, marker=marker, **spike)
            line.set(clip_on=False, markevery=[1], markersize=5)
    # Beside a spike, a slab that holds little of the probability must look small.
    ax.set(xlim=grid[[0, -1]], ylim=(0, 1.08 * (top or 1.0) / max(1 - after.at_zero, 0.25)))
    ax.annotate(about_prior, (0.5, 1), (0, 4), ax.transAxes, "offset points", ha="center", size=7.5, c=style.GREY)
    marks.few_ticks(ax, 5)
    marks.without_heights(ax)


def _of_coefficients(
    posterior: Posterior, columns: list[int], alpha: float, rng: np.random.Generator
) -> list[_Densities]:
    """Return the densities of some coefficients, on grids that span the posterior and reach towards the prior."""
    p = posterior.model.width
    found = []
    if not posterior.has_one_prior:
        for j in columns:
            draws = posterior.draws.linear(np.eye(1, p, j))
            grid = np.linspace(*_span(draws), _GRID)
            found.append(_Densities(grid, None, _shape(draws, grid, alpha, np.zeros(0))))
        return found
    bound = posterior.model.bound
    before = prior_coefficients(posterior, int(np.clip(4_000_000 // (p + 1), 2000, 50_000)), rng)
    for j in columns:
        after = posterior.linear(np.eye(1, p, j))
        proper = not np.isnan(before[:, j]).any()
        values = before[:, [j]]
        if not bound.of_densities[j]:  # a mixture of normals is symmetric, and so its picture should be
            values = np.r_[values, 2 * bound.centre[j] - values]
        prior = Empirical(values, 1) if proper else None
        low, high = _span(after if _slab(after) is not None or prior is None else prior)
        if prior is not None:
            wide = _span(prior)
            reach = 0.75 * (high - low)
            low = np.clip(wide[0], low - reach, low)
            high = np.clip(wide[1], high, high + reach)
        support = bound.support[:, j]
        grid = np.linspace(max(low, support[0]), min(high, support[1]), _GRID)
        drawn = None if prior is None else _shape(prior, grid, alpha, support)
        found.append(_Densities(grid, drawn, _shape(after, grid, alpha, support)))
    return found


def _scale_priors(posterior: Posterior) -> dict[str, ScalePrior]:
    """The priors of σ and of the group sds that are not scaled by it, by parameter."""
    if not posterior.has_one_prior:
        return {}
    model = posterior.model
    groups = [group for group in model.groups if not group.scaled]
    sds = {group.prior_subject(name): sd for group in groups for name, sd in zip(group.names, group.sds, strict=True)}
    # Where priors take σ as known, a row of that name is the family's own.
    return sds if model.bound.sigma.known else {"sigma": model.bound.sigma} | sds


def _of_parameter(posterior: Posterior, name: str, alpha: float) -> _Densities:
    """Return the densities of a parameter other than a coefficient. Only `_scale_priors` have a prior drawn."""
    marginal = posterior.parameters()[name]
    prior = _scale_priors(posterior).get(name)
    low, high = _span(marginal)
    least, most = np.ravel(marginal.interval(1e-9))
    grid = np.linspace(max(low, least), min(high, most), _GRID)
    before = _Shape(np.exp(prior.log_density(np.log(grid))) / grid, 0.0, None) if prior and prior.proper else None
    return _Densities(grid, before, _shape(marginal, grid, alpha, np.array([least, most])))


def _shape(scalar: Marginals, grid: Floats, alpha: float, bounds: Floats) -> _Shape:
    """Return one scalar's density on a grid. Reflecting draws keeps it up at a bound, as a group sd's is at zero."""
    low, high = np.ravel(scalar.interval(alpha))
    if not isinstance(scalar, Empirical):
        return _Shape(-np.gradient([scalar.exceeds(value)[0] for value in grid], grid[1] - grid[0]), 0.0, (low, high))
    values = scalar.values[:, 0]
    at_zero = float(np.mean(values == 0))
    if len(bounds := bounds[np.isfinite(bounds)]):
        mirrored = np.concatenate([values, *(2 * bound - values for bound in bounds)])
        density = (1 + len(bounds)) * kernel_density(mirrored, grid, bandwidth(values))
    elif _slab(scalar) is None:
        density = np.zeros(len(grid))
    else:
        density = (1 - at_zero) * kernel_density(values[values != 0], grid)
    return _Shape(density, at_zero, (low, high))


def _slab(scalar: Marginals) -> Marginals | None:
    """The distribution without any spike at zero; None if next to nothing is left."""
    if not isinstance(scalar, Empirical):
        return scalar
    rest = scalar.values[scalar.values[:, 0] != 0]
    return Empirical(rest, 1) if len(np.unique(rest[:100])) > 1 else None


def _span(scalar: Marginals) -> tuple[float, float]:
    """The range that holds the bulk, with heavy tails cut short."""
    slab = _slab(scalar)
    if slab is None:
        return -1.0, 1.0
    far_low, far_high = np.ravel(slab.interval(0.002))
    low, high = np.ravel(slab.interval(0.1))
    reach = high - low
    low = max(far_low, low - reach)
    high = min(far_high, high + reach)
    if isinstance(scalar, Empirical) and not scalar.values.all():
        low = min(low, 0.0)
        high = max(high, 0.0)
    return low - (high - low) / 10, high + (high - low) / 10


def trace(posterior: Posterior, which: Which) -> Figure:
    if not posterior.ran_chains:
        raise BayesFormulaError(
            f"There is no trace, as this fit ran no chains: its method is {posterior.method!r}. "
            + ("See plot.posterior()." if posterior.model.sampling else "See plot.posterior(), or pass method='gibbs'.")
        )
    draws = as_frame(posterior, posterior.draws.trace)
    names = list(draws)
    if not names:
        raise BayesFormulaError("The summary lists no coefficient or other parameter to trace. See plot.effect().")
    table = summary_frame(posterior, 0.05)
    r_hat = table["r_hat"].to_numpy()
    ess = table["ess_bulk"].to_numpy()
    fails = posterior.draws.failures()
    fails = np.append(fails[posterior.model.listed], fails[posterior.model.width :])
    chosen = highest(fails + 1 / ess, _MOST_TRACES) if which is None else named(which, names, posterior.model)
    figure = style.new_figure(height=1.0 + 1.05 * len(chosen))
    axes = style.panels(figure, 2 * len(chosen), 2, width_ratios=[3, 1])
    titles = style.labels([names[j] for j in chosen], 36)
    for j, title, path, side in zip(chosen, titles, axes[::2], axes[1::2], strict=True):
        _draw_chains(path, side, draws.iloc[:, j].to_numpy(), posterior.draws.chains)
        health = f"r_hat {r_hat[j]:.3f}, ess_bulk {ess[j]:,.0f}" if np.isfinite(ess[j]) else "never moves"
        colour = style.RED if fails[j] else style.GREY
        path.set_title(title, loc="left", fontsize="small")
        path.set_title(f"{health}, fails" if fails[j] else health, loc="right", fontsize=8, color=colour)
        path.tick_params(labelbottom=path is axes[-2])
    axes[-2].set_xlabel("Draw")
    axes[-1].set_xlabel("Value")
    lines = axes[1].lines[: len(style.PALETTE)]
    marks.legend(figure, {f"Chain {chain}": line for chain, line in enumerate(lines, 1)})
    selection = marks.selection_note(len(chosen), len(names), "that mix worst")
    return marks.finished(figure, selection if which is None else "")


def _draw_chains(path: Axes, side: Axes, draws: Floats, chains: int) -> None:
    """Draw the path of each chain of one parameter, and beside it the chain's density."""
    limits = np.array(_span(Empirical(draws[:, None], chains)))
    # Stopping at the last draw keeps an sd from seeming to go below zero.
    limits = limits.clip(draws.min(), draws.max()) if np.ptp(draws) else draws[0] + np.array([-1, 1])
    grid = np.linspace(limits[0], limits[1], _GRID)
    width = 1.3 * bandwidth(draws)  # for a chain's share of the draws
    for chain, values in enumerate(draws.reshape(chains, -1)):
        colour, _, dashes = style.look(chain)
        path.plot(np.arange(1, len(values) + 1), values, color=colour, linewidth=0.4, alpha=0.7, rasterized=True)
        side.plot(grid, kernel_density(values, grid, width), color=colour, linewidth=1, linestyle=dashes)
    path.margins(x=0)
    path.locator_params(axis="x", integer=True)
    side.set_ylim(bottom=0)
    marks.few_ticks(side, 3)
    marks.without_heights(side)


def bandwidth(values: Floats) -> float:
    """Silverman's rule, which outliers do not move."""
    lower, upper = np.quantile(values, [0.25, 0.75])
    spread = min(values.std(), (upper - lower) / 1.34) or values.std()
    return float(0.9 * spread * len(values) ** -0.2)


def kernel_density(values: Floats, grid: Floats, width: float | None = None) -> Floats:
    """A normal kernel's estimate on an even grid. Values beyond the grid count towards the total.

    arviz-stats' kde spreads its grid over the whole range, which loses the peak of a heavy-tailed sample.
    """
    width = max(bandwidth(values) if width is None else width, grid[1] - grid[0])
    low = grid[0] - 4 * width
    high = grid[-1] + 4 * width
    bins = int(6 * (high - low) / width)
    step = (high - low) / bins
    counts = np.histogram((values - low) / step, bins, (0, bins))[0]
    smooth = ndimage.gaussian_filter1d(counts / (len(values) * step), width / step, mode="constant")
    return np.asarray(np.interp(grid, low + step * (np.arange(bins) + 0.5), smooth))
