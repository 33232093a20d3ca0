"""A caterpillar plot of how far each level of a grouping is pulled towards the others."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesformula.analysis.estimates import fitted_values, group_terms, typical_draw
from bayesformula.arrays import Floats
from bayesformula.posterior import Posterior
from bayesformula.presentation.plots import marks, style
from bayesformula.presentation.plots.selection import Which, named

_MOST_LEVELS = 400
_MOST_NAMED = 50
_ACROSS = 3


@dataclass(frozen=True)
class Shrinkage:
    """The deviations of some of a grouping's levels, each array of shape (levels, coefficients)."""

    grouping: str
    coefficients: list[str]
    levels: pd.Index  # in the order of the first coefficient's mean
    total: int  # how many levels there are
    mean: Floats
    lower: Floats
    upper: Floats
    unpooled: Floats  # NaN where a level's own rows cannot determine it


def shrinkage(posterior: Posterior, grouping: str | None, which: Which, alpha: float) -> Shrinkage:
    """Return the deviations of all levels, or of very many those at evenly spaced ranks from lowest to highest."""
    found = group_terms(posterior.model, grouping)
    terms = [posterior.model.spec.groups[j] for j in found]
    effects = posterior.draws.joint.effects
    names = [name for term in terms for name in term.coefficients]
    chosen = np.arange(len(names)) if which is None else named(which, names)
    means = np.hstack([effects[j].mean(axis=0) for j in found])
    ranks = np.unique(np.linspace(0, len(means) - 1, min(len(means), _MOST_LEVELS)).round().astype(int))
    kept = np.argsort(means[:, chosen[0]], kind="stable")[ranks]
    draws = np.concatenate([effects[j][:, kept] for j in found], axis=-1)[..., chosen]
    lower, upper = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0)
    mean, unpooled = np.array([means, means + _least_squares_by_level(posterior, found)])[:, kept][..., chosen]
    names = [names[j] for j in chosen]
    return Shrinkage(terms[0].label, names, terms[0].levels[kept], len(means), mean, lower, upper, unpooled)


def _least_squares_by_level(posterior: Posterior, terms: list[int]) -> Floats:
    """Each level's own weighted regression of its working residuals on the terms' columns."""
    groups = [posterior.model.groups[j] for j in terms]
    codes = groups[0].codes
    levels = groups[0].levels
    precisions, scores = _working_rows(posterior, groups[0].predictor)
    columns = np.vstack([group.values.T for group in groups])
    right = [*(precisions * columns), scores]
    products = np.array([[np.bincount(codes, a * b, levels) for a in columns] for b in right]).T
    gram = products[..., :-1]
    score = products[..., -1:]
    solved = np.full(score.shape, np.nan)
    lengths = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
    lengths = np.where(lengths > 0, lengths, 1.0)
    determined = np.linalg.eigvalsh(gram / lengths[:, None] / lengths[..., None])[:, 0] > 1e-12
    solved[determined] = np.linalg.solve(gram[determined], score[determined])
    return solved[..., 0]


def _working_rows(posterior: Posterior, predictor: str) -> tuple[Floats, Floats]:
    """Each row's precision, and its residual on the scale of η times that.

    Under a link or censoring they are the curvature and slope of its log density, which make one Newton step.
    """
    model = posterior.model
    likelihood = model.likelihood
    typical = typical_draw(posterior)
    if likelihood.linear and model.spec.left.form == "numbers" and not model.further:
        precisions = likelihood.precisions(typical)
        return precisions, precisions * (model.design.y - fitted_values(posterior))
    slope, curvature = likelihood.slope_and_curvature(
        typical, model.eta(typical), ["", *likelihood.further].index(predictor)
    )
    return np.maximum(curvature, 0), slope


def groups(posterior: Posterior, grouping: str | None, which: Which, alpha: float, ax: Axes | None) -> Figure:
    found = shrinkage(posterior, grouping, which, alpha)
    count = len(found.coefficients)
    levels = len(found.levels)
    height = 0.6 + (0.85 * style.ROW * levels if levels <= _MOST_NAMED else 4.5)
    height = 0.9 + height * math.ceil(count / _ACROSS)
    whole, axes = style.panel_each(ax, found.coefficients, min(count, _ACROSS), style.WIDTH, height, wspace=0.05)
    beyond = False
    names = style.labels(found.coefficients, 48 // min(count, _ACROSS))
    for j, (panel, name) in enumerate(zip(axes, names, strict=True)):
        pooled, unpooled = _caterpillar(panel, found, j)
        beyond |= _cut_off(panel, found, j)
        panel.set_xlabel(f"{name} deviation", fontsize="medium" if count == 1 else "small")
        _levels(panel, found, j % _ACROSS == 0)
    marks.legend(whole, {f"Posterior mean, {marks.coverage(alpha)} interval": pooled, "Unpooled": unpooled})
    notes = ["An unpooled estimate is least squares on the level's own rows, with all else at its posterior mean."]
    if not posterior.model.likelihood.linear:
        notes = ["An unpooled estimate is one Newton step towards the level's own rows, with all else held."]
    if np.isnan(found.unpooled).any():
        notes.append("Some levels have too few distinct rows for one.")
    if beyond:
        notes.append("Arrows point to those off the scale.")
    if levels < found.total:
        notes.append(f"Shown are {levels} of {found.total:,} levels, at evenly spaced ranks.")
    return marks.finished(whole, *notes)


def _caterpillar(ax: Axes, found: Shrinkage, j: int) -> tuple[tuple[Artist, ...], Artist]:
    rows = np.arange(len(found.levels))
    few = len(found.levels) <= _MOST_NAMED
    mean = found.mean[:, j]
    unpooled = found.unpooled[:, j]
    size = 4.5 if few else 2.2
    ax.axvline(0, color=style.GREY, linewidth=0.7)
    colour = style.BLUE if few else style.SKY
    width = 1.2 if few else min(1.2, 200 / len(rows))
    interval = ax.hlines(rows, found.lower[:, j], found.upper[:, j], color=colour, linewidth=width)
    if few:  # a slanted tie, which the interval does not hide
        ax.plot([mean, unpooled], [rows, rows + 0.3], color=style.RED, linewidth=0.7)
    (alone,) = ax.plot(unpooled, rows + 0.3 * few, "x", color=style.RED, markersize=size, mew=1.2 if few else 0.6)
    return (interval, ax.plot(mean, rows, "o", color=style.BLUE, markersize=size)[0]), alone


def _cut_off(ax: Axes, found: Shrinkage, j: int) -> bool:
    """Set limits that a wild estimate cannot stretch, and point to it instead. Returns whether any is."""
    core = np.array([found.lower[:, j].min(), found.upper[:, j].max(), 0])
    unpooled = found.unpooled[:, j]
    reach = np.ptp(core)
    if np.isfinite(unpooled).any():
        reach = max(reach, 4 * np.nanmedian(np.abs(unpooled)))
    low, high = ends = marks.limits(core, unpooled, reach)
    marks.cut_off(ax, np.arange(len(unpooled)), unpooled, ends, style.RED, upright=False)
    marks.few_ticks(ax)
    return bool(np.any((unpooled < low) | (unpooled > high)))


def _levels(ax: Axes, found: Shrinkage, labelled: bool) -> None:
    count = len(found.levels)
    title = style.label(found.grouping, 30)
    if count <= _MOST_NAMED:
        marks.label_rows(ax, style.labels(found.levels, 24))
        ax.set_ylim(count - 0.3, -0.6)
        marks.rule_rows(ax)
    else:
        ax.set_yticks([0, count - 1], style.labels(found.levels[[0, -1]], 24))
        ax.set_ylim(1.02 * count - 1, -0.02 * count)
        title = f"{title}: {found.total:,} levels in order"
    ax.tick_params(labelleft=labelled)
    ax.set_ylabel(title if labelled else "")
