"""The forest plot of a meta-analysis."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bayesformula.analysis import estimates
from bayesformula.arrays import Floats
from bayesformula.distributions.sampled import Empirical
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model
from bayesformula.model.responses import of_fitted_rows
from bayesformula.posterior import Posterior
from bayesformula.posterior.settings import Purpose
from bayesformula.presentation.plots import marks, style
from bayesformula.presentation.tables.numbers import fixed, with_true_minus

_MOST_STUDIES = 150
_APART = 0.17  # rows, between a study's two intervals and its line
_PLAIN = 1e4  # beyond this size, or below its inverse, exponents are shorter
_ROOM_FOR_NUMBERS = 4.5  # inches


@dataclass(frozen=True)
class Forest:
    """Each array has rows centre, lower and upper."""

    studies: list[str]
    own: Floats  # (3, k): from each study alone
    shrunken: Floats | None  # (3, k): the posterior of its true effect; None where all share one
    pooled: Floats  # (3,)
    new_study: Floats | None  # (3,): the true effect of another


def forest(
    posterior: Posterior, alpha: float, exponentiate: bool, label: str | None, width: float, ax: Axes | None
) -> Figure:
    model = posterior.model
    if model.design.n > _MOST_STUDIES:
        raise BayesFormulaError(
            f"A forest plot names at most {_MOST_STUDIES} rows, not {model.design.n:,}. See plot.groups()."
        )
    found = study_intervals(posterior, alpha)

    def shown(values: Floats) -> Floats:
        return np.exp(values) if exponentiate else values

    k = len(found.studies)
    names = [*style.labels(found.studies, int(5 * width)), "Pooled effect"]
    numbers = [*shown(found.own).T, shown(found.pooled)]
    numbered = ax is None and width >= _ROOM_FOR_NUMBERS
    ax = style.one_panel(ax, width, 1.9 + style.ROW * (k + 2))
    ax.axvline(1 if exponentiate else 0, color=style.GREY, linewidth=0.7)
    rows = np.arange(k) - (0 if found.shrunken is None else _APART)
    centre, lower, upper = shown(found.own)
    line = ax.hlines(rows, lower, upper, color=style.GREY, linewidth=1)
    areas = 6 + 30 * model.design.weights / model.design.weights.max()
    ax.scatter(centre, rows, areas, style.GREY, marker="s", linewidths=0)
    key: dict[str, marks.Handle] = {"Study alone": (line, ax.plot([], [], "s", color=style.GREY, markersize=4)[0])}
    if found.shrunken is not None:
        centre, lower, upper = shown(found.shrunken)
        line = ax.hlines(rows + 2 * _APART, lower, upper, color=style.BLUE, linewidth=1.4)
        key["Shrunken"] = (line, ax.plot(centre, rows + 2 * _APART, "o", color=style.BLUE, markersize=3.5)[0])
    ax.axhline(k - 0.45, color=style.LIGHT, linewidth=0.8)
    centre, lower, upper = shown(found.pooled)
    ax.fill([lower, centre, upper, centre], k + np.array([0, -0.3, 0, 0.3]), color=style.BLUE, linewidth=0)
    if found.new_study is not None:
        names.append("New study")
        numbers.append(shown(found.new_study))
        ax.hlines(k + 1, *numbers[-1][1:], color=style.RED, linewidth=3)
    size = marks.label_rows(ax, names)
    ax.spines["left"].set_visible(False)
    if exponentiate:
        _ratio_axis(ax)
    else:
        marks.few_ticks(ax)
    default = f"exp({model.spec.response})" if exponentiate else model.spec.response
    ax.set_xlabel(style.label(default if label is None else label, 70), fontsize="small")
    if numbered:
        marks.number_rows(ax, _in_words(np.array(numbers)), size)
    marks.legend(ax, key)
    notes = [f"{marks.coverage(alpha)} intervals."]
    if found.new_study is not None:
        notes.append("The last is the prediction interval of a new study's true effect.")
    if model.spec.terms:
        notes.append("Moderators are at their averages below the rule.")
    return marks.finished(ax, *notes)


def study_intervals(posterior: Posterior, alpha: float) -> Forest:
    """Return the plot's intervals. The pooled effect and the new study are at any moderators' averages."""
    model = posterior.model
    design = model.design
    variances = estimates.sampling_variances(model)
    if variances is None:
        raise BayesFormulaError(
            "plot.forest needs a meta-analysis, whose rows have known variances: blm('y ~ 1 + (1 | study)', data, "
            "priors.Reference(sigma=1), weights=1 / variances). For other grouped fits, see plot.groups()."
        )
    reach = -special.ndtri(alpha / 2) * np.sqrt(variances)
    own = np.array([design.y, design.y - reach, design.y + reach])
    x = design.x().mean(axis=0, keepdims=True)
    mean = posterior.linear(x, design.offset.mean())
    pooled = np.concatenate([mean.interval(1.0)[0], *mean.interval(alpha)])
    if not model.spec.groups:
        return Forest(list(map(str, design.index)), own, None, pooled, None)
    draws = posterior.draws.joint
    responses = of_fitted_rows(model)
    spread = responses(design.in_new_groups()).unseen_sd(draws, slice(1))
    normal = special.ndtri((posterior.generator(Purpose.PREDICTION).permutation(len(draws)) + 0.5) / len(draws))
    new = draws.linear(x, design.offset.mean()) + spread * normal[:, None]
    return Forest(_names(model), own, _summary(responses(design).eta(draws), alpha), pooled, _summary(new, alpha)[:, 0])


def _names(model: Model) -> list[str]:
    """Name the rows by the finest grouping. Several estimates from one study are numbered."""
    term = max(model.spec.groups, key=lambda term: len(term.levels))
    names = pd.Series(term.levels[model.design.group(term)[0]]).astype(str)
    numbers = names.groupby(names).cumcount() + 1
    return list(names.mask(names.duplicated(keep=False), names + " (" + numbers.astype(str) + ")"))


def _summary(draws: Floats, alpha: float) -> Floats:
    return np.array([np.median(draws, axis=0), *Empirical(draws, 1).interval(alpha)])


def _in_words(estimates: Floats) -> list[str]:
    """Write rows of centre, lower and upper. They share a scale, so all get the decimals that the narrowest needs."""
    narrowest = np.min(estimates[:, 2] - estimates[:, 1])
    if not 1 / _PLAIN < narrowest < _PLAIN:
        return [marks.estimate(*row) for row in estimates]
    decimals = max(1 - int(np.floor(np.log10(narrowest))), 0)
    texts = ([fixed(value, decimals).text for value in row] for row in estimates)
    return [with_true_minus("{}  [{}, {}]".format(*row)) for row in texts]


def _ratio_axis(ax: Axes) -> None:
    """Logarithmic, with plain numbers, and fewer of them the more decades there are."""
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    if decades < 0.7:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
