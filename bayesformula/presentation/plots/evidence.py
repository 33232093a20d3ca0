"""The evidence for terms: their Bayes factors as the prior widens, and their inclusion in an average's models."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bayesformula.analysis import estimates
from bayesformula.analysis.comparison import sensitivity
from bayesformula.arrays import Floats, Integers
from bayesformula.errors import BayesFormulaError, warn_of
from bayesformula.posterior import Posterior
from bayesformula.posterior.testing import Tests
from bayesformula.presentation.plots import marks, style
from bayesformula.presentation.plots.selection import Which, highest, named_terms
from bayesformula.presentation.summary import STRENGTHS
from bayesformula.presentation.tables import numbers

_MOST_TERMS = 2 * len(style.PALETTE)
_LEADING = "terms that are most probable"
_WEAK = np.log(min(STRENGTHS))
_LINEAR = 2.0  # the y axis is linear in the log Bayes factor up to about here, and logarithmic beyond


def prior_sensitivity(tests: Tests, scales: Sequence[float] | None, which: Which, ax: Axes | None) -> Figure:
    every = tests.model.terms
    if not every:
        raise BayesFormulaError("The model has no term whose Bayes factor could be plotted. Add a predictor.")
    terms = tests.testable if which is None else named_terms(which, tests.model)
    if which is None and len(terms) > _MOST_TERMS:  # those whose Bayes factor is nearest to 1
        terms = [terms[j] for j in highest(-np.abs([found.log for found in tests.each(terms)]), _MOST_TERMS)]
    table, said = sensitivity(tests, scales, terms or every)  # with none to test, this refuses
    warn_of(said)
    if 1 not in table.index:  # a line that only passes the scale in use would give a false value there
        table.loc[1.0] = sensitivity(tests, [1], terms)[0].iloc[0]
    table = table.sort_index()
    ax = style.one_panel(ax, height=4.4)
    ax.set_xscale("log")
    ax.set_yscale("asinh", linear_width=_LINEAR)
    ax.axhspan(-_WEAK, _WEAK, color=style.LIGHT, alpha=0.6, linewidth=0)
    ax.axhline(0, color=style.GREY, linewidth=0.7)
    ax.axvline(1, color=style.ink(), linewidth=0.7, linestyle=":")
    ax.text(1, 1.01, "in use", transform=ax.get_xaxis_transform(), ha="center", va="bottom", size="small")
    handles = []
    changes = []
    for j, (_, logs) in enumerate(table.items()):
        colour, marker, dashes = style.look(j)
        step = max(1, len(logs) // 6)
        handles += ax.plot(logs, color=colour, marker=marker, ls=dashes, lw=1.3, markersize=4, markevery=step)
        found = _side_changes(np.arcsinh(logs / _LINEAR))  # on the line as it is drawn
        changes += [*found]
        ax.plot(found, 0 * found, "o", color=colour, markerfacecolor="none", markersize=9, mew=1.2)
    _scales(ax, table.index.to_numpy(float))
    _bayes_factors(ax)
    names = style.labels(table.columns, 28)
    marks.side_legend(ax, handles, names)
    reason = "terms nearest to even" if len(names) == _MOST_TERMS else "terms that have a proper prior"
    notes = [f"Prior: {style.label(tests.prior_of_all, 100)}. Grey: little evidence either way."]
    if changes:
        notes.append("Rings mark where it changes side.")
    if which is None:
        notes.append(marks.selection_note(table.shape[1], len(every), reason))
    return marks.finished(ax, *notes)


def _side_changes(log_bayes_factors: pd.Series) -> Floats:
    """The scales at which a term's evidence changes side, interpolated on their logarithm."""
    u = np.log(log_bayes_factors.index.to_numpy(float))
    log = log_bayes_factors.to_numpy(float)
    j = np.flatnonzero(((log[:-1] > 0) != (log[1:] > 0)) & np.isfinite(log[:-1] + log[1:]))
    return np.asarray(np.exp(u[j] + (u[j + 1] - u[j]) * log[j] / (log[j] - log[j + 1])))


def _scales(ax: Axes, scales: np.ndarray) -> None:
    low = np.log2(min(scales.min(), 1))
    high = np.log2(max(scales.max(), 1))
    narrow = high - low <= 9
    base = 2.0 if narrow else 10.0
    step = 1 if narrow else int(np.ceil((high - low) / 20))
    powers = np.arange(np.floor(low / np.log2(base) / step), np.ceil(high / np.log2(base) / step) + 1) * step
    ax.set_xticks(base**powers, [f"{base**k:g}" if k >= 0 else f"1/{base**-k:g}" for k in powers])
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_xlabel("Multiple of the prior's sd")


def _bayes_factors(ax: Axes) -> None:
    """Heights are natural logs, as in the table; the ticks name round Bayes factors that lie well apart."""
    limits = ax.get_ylim()
    low, high = np.arcsinh(np.array(limits) / _LINEAR)
    exponents = [digit * 10**power for power in range(12) for digit in (1, 2, 5)]
    rounds = {_WEAK: str(min(STRENGTHS))} | {k * np.log(10): str(10**k) if k < 3 else f"1e{k}" for k in exponents}
    ticks = {0.0: "1"}
    last = 0.0
    for log, text in rounds.items():
        if (height := np.arcsinh(log / _LINEAR)) - last > (high - low) / 14:
            ticks |= {log: text, -log: text.replace("e", "e−") if "e" in text else f"1/{text}"}
            last = height
    shown = sorted(log for log in ticks if limits[0] <= log <= limits[1])
    ax.set_yticks(shown, [ticks[log] for log in shown])
    ax.yaxis.set_minor_locator(ticker.NullLocator())
    ax.set_ylabel("Bayes factor for the term")


def inclusion(posterior: Posterior, terms: int, ax: Axes | None) -> Figure:
    shown = _most_probable(posterior, terms)
    frame = estimates.inclusion(posterior).iloc[shown]
    rows = np.arange(len(shown))
    probability = frame["posterior"].to_numpy()
    settled = frame["prior"].isin([0, 1]).to_numpy()
    ax = style.one_panel(ax, height=1.2 + style.ROW * len(shown))
    ax.barh(rows, probability, height=0.66, color=np.where(settled, style.LIGHT, style.SKY))
    size = marks.label_rows(ax, style.labels(frame.index, 36))
    (prior,) = ax.plot(frame["prior"].mask(settled), rows, "|", color="black", markersize=1.5 * size, mew=1.4)
    key: dict[str, marks.Handle] = {"Posterior": Patch(color=style.SKY), "Prior": prior}
    if "mcse" in frame:
        ends = np.clip(probability + np.outer([-2, 2], frame["mcse"]), 0, 1)
        key["± 2 Monte Carlo errors"] = ax.hlines(rows, *ends, color=style.BLUE, linewidth=1.6)
    texts = [numbers.probability(value).text for value in probability]
    marks.number_rows(ax, rows, np.where(settled, np.where(probability, "always", "never"), texts), size)
    ax.grid(axis="x", color=style.LIGHT, linewidth=0.5)
    ax.set(xlim=(0, 1), axisbelow=True, xlabel="Probability that the term is in the model")
    ax.xaxis.set_major_locator(ticker.MultipleLocator(0.25))
    ax.xaxis.set_major_formatter("{x:g}")
    marks.legend(ax, key)
    return marks.finished(ax, marks.selection_note(len(shown), len(posterior.model.terms), _LEADING))


def models(posterior: Posterior, top: int, terms: int, ax: Axes | None) -> Figure:
    shown = _most_probable(posterior, terms)
    best = estimates.best_models(posterior, top)
    signs = best.signs()
    if len(shown) < signs.shape[1] and signs[:, shown].any():
        shown = shown[signs[:, shown].any(axis=0)]  # among so many terms, empty rows tell nothing
    signs = signs[:, shown]
    edges = np.append(0, best.probability.cumsum())
    ax = style.one_panel(ax, height=1.4 + style.ROW * len(shown))
    key: dict[str, marks.Handle] = {}
    for name, colour, cells in (
        ("In, positive", style.BLUE, signs > 0),
        ("In, negative", style.ORANGE, signs < 0),
        ("In, several coefficients", style.GREY, np.isnan(signs)),
        ("Out", "#F0F0F0", signs == 0),
    ):
        if cells.any():
            model, row = np.nonzero(cells)
            x = edges[np.add.outer(model, [0, 1, 1, 0])]
            y = row[:, None] + [-0.44, -0.44, 0.44, 0.44]
            ax.add_collection(PolyCollection(list(np.stack([x, y], axis=-1)), facecolors=colour, lw=0))
            key[name] = Patch(color=colour)
    # Rules between very thin models would hide them.
    apart = edges[1:-1][np.diff(edges)[:-1] > edges[-1] / 150]
    ax.vlines(apart, -0.5, len(shown) - 0.5, color="white", linewidth=0.8)
    marks.label_rows(ax, style.labels([posterior.model.terms[j].name for j in shown], 36))
    ax.spines["left"].set_visible(False)
    ax.set(xlim=(0, edges[-1]), xlabel="Cumulative posterior probability")
    marks.few_ticks(ax, 6)
    marks.legend(ax, key)
    total = best.total
    which = f"All {total} models" if len(signs) == total else f"The {len(signs)} most probable models"
    selection = marks.selection_note(len(shown), len(posterior.model.terms), _LEADING)
    return marks.finished(ax, f"{which}, best first, each as wide as it is probable.", selection)


def _most_probable(posterior: Posterior, terms: int) -> Integers:
    if not posterior.model.terms:
        raise BayesFormulaError("The formula has no terms to plot. Add some to its right side.")
    ranked = estimates.inclusion(posterior).reset_index(drop=True)
    ranked = ranked.sort_values(
        ranked.columns.intersection(["posterior", "log_bayes_factor"]).tolist(), ascending=False, na_position="first"
    )
    return np.asarray(ranked.index[:terms])
