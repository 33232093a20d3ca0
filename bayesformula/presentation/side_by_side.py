"""Several fits in one table, a column each."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from bayesformula.analysis import smooths
from bayesformula.analysis.estimates import ratio_frame, ratio_name, summary_frame
from bayesformula.blocks.base import prefixed
from bayesformula.design.layout import Layout
from bayesformula.families.base import Likelihood
from bayesformula.model import Model
from bayesformula.model.groups import grouping_key
from bayesformula.posterior import Posterior
from bayesformula.presentation import summary
from bayesformula.presentation.listing import Listing
from bayesformula.presentation.summary import absorbed_in_words
from bayesformula.presentation.tables import Cell, Number, Row, Summary, Table, numbers


class _Entry(NamedTuple):
    """One parameter of one fit."""

    name: str
    mean: Cell = ""
    spread: Cell = ""
    lower: Cell = ""
    upper: Cell = ""


def side_by_side(fits: Mapping[str, Posterior], alpha: float | None, listing: Listing, exponentiate: bool) -> Summary:
    """Each mean over its sd or, given `alpha`, over its interval. Exponentials, which need `alpha`, give medians."""
    level = 0.05 if alpha is None else alpha
    frames = [summary_frame(fit, level) for fit in fits.values()]
    spread = "sd" if alpha is None else f"{numbers.percent(1 - alpha)} interval"
    # A coefficient named like another model's parameter still gets a row of its own.
    coefficients = []
    others = []
    for fit, frame in zip(fits.values(), frames, strict=True):
        model = fit.model
        entries = list(_entries(frame, alpha))
        p = len(model.listed)
        if exponentiate:
            entries[:p] = _ratio_entries(ratio_frame(fit, level))
        coefficients.append(dict(zip(_coefficient_keys(model.spec.layout)[:p], entries[:p], strict=True)))
        keys = _group_keys(model)
        others.append({keys.get(entry.name, entry.name): entry for entry in entries[p:]})
    sections = [*(listing.rows(_rows(part, spread, alpha)) for part in (coefficients, others)), list(_facts(fits))]
    first, *later = filter(None, sections)
    rows = first + [row._replace(ruled=i == 0) for section in later for i, row in enumerate(section)]
    key = [f"Posterior means, each over its {spread}."]
    if exponentiate:
        key = [*_ratio_key(fits, spread)]
        if any(others):
            key.append("The other parameters are posterior means, and are not exponentiated.")
    notes = [*key, *listing.notes, *_priors(fits)]
    for (name, fit), frame in zip(fits.items(), frames, strict=True):
        notes += [f"In {name}: {caution}" for caution in summary.cautions(fit, frame)]
    titles = {fit.model.likelihood.title for fit in fits.values()}
    title = titles.pop() if len(titles) == 1 else Likelihood.title
    return Summary(f"{title}s", (), [Table(list(fits), rows)], notes)


def _coefficient_keys(layout: Layout) -> list[Hashable]:
    """The parts of each coefficient's name as a set, so that ``x:z`` and ``z:x`` share a row."""
    keys: list[Hashable] = ["Intercept"] if layout.intercept else []
    for _, product in layout.products:
        keys += map(frozenset, itertools.product(*(coding.names for _, coding in reversed(product))))
    return keys


def _group_keys(model: Model) -> dict[str, Hashable]:
    """Return a key for each sd and correlation of the group terms, which ignores the order within its name."""
    keys: dict[str, Hashable] = {}
    for term in model.spec.groups:
        grouping = grouping_key(term.label)
        by_name = dict(zip(term.layout.names, _coefficient_keys(term.layout), strict=True))
        for name, key in by_name.items():
            keys[prefixed(term.prefix, f"sd({name}|{term.grouping})")] = (key, grouping)
        for one, other in itertools.permutations(by_name, 2):
            keys[prefixed(term.prefix, f"cor({one},{other}|{term.grouping})")] = (
                frozenset([by_name[one], by_name[other]]),
                grouping,
                "cor",
            )
    return keys


def _entries(frame: pd.DataFrame, alpha: float | None) -> Iterator[_Entry]:
    for name, *values in frame[["mean", "sd", "lower", "upper"]].itertuples():
        mean, sd, lower, upper = numbers.aligned(values, numbers.spread(*values[1:]))
        if alpha is None:  # CSV gets the bare value, since a spreadsheet reads (0.5) as −0.5
            yield _Entry(name, mean, Number(f"({sd.text})", sd.value))
        else:
            yield _Entry(name, mean, Number(f"[{lower.text}, {upper.text}]", on_point=False), lower, upper)


def _ratio_entries(ratios: pd.DataFrame) -> Iterator[_Entry]:
    for name, median, lower, upper in ratios.itertuples():
        centre, *ends = numbers.aligned([median, lower, upper], min(upper - lower, median))
        yield _Entry(name, centre, Number(f"[{ends[0].text}, {ends[1].text}]", on_point=False), *ends)


def _ratio_key(fits: Mapping[str, Posterior], spread: str) -> Iterator[str]:
    """What the exponentials are, which may differ between fits."""
    sharing: dict[str, list[str]] = {}
    for name, fit in fits.items():
        sharing.setdefault(ratio_name(fit.model), []).append(name)
    for kind, names in sharing.items():
        where = f" in {', '.join(names)}" if len(sharing) > 1 else ""
        yield f"{kind}{where}: posterior medians, each over its {spread}."
    if any(fit.model.spec.intercept for fit in fits.values()):
        yield "The intercept is the ratios' baseline."


def _rows(columns: Sequence[Mapping[Hashable, _Entry]], spread: str, alpha: float | None) -> Iterator[Row]:
    keys = dict.fromkeys(key for column in columns for key in column)
    for key in sorted(keys, key=lambda key: key != "Intercept"):
        name = next(column[key].name for column in columns if key in column)
        _, means, spreads, lowers, uppers = zip(*(column.get(key, _Entry(name)) for column in columns), strict=True)
        ends = []
        if alpha is not None:
            ends.append(Row(f"{name} ({numbers.percent(alpha / 2)})", lowers))
            ends.append(Row(f"{name} ({numbers.percent(1 - alpha / 2)})", uppers))
        yield Row(name, means)
        yield Row(f"{name} ({spread})", spreads, continues=True, parts=ends)


def _facts(fits: Mapping[str, Posterior]) -> Iterator[Row]:
    yield Row("Response", [fit.model.spec.response for fit in fits.values()])
    yield Row("Rows used", [numbers.whole(fit.model.design.n) for fit in fits.values()])
    shares = [summary.r_squared(fit) for fit in fits.values()]
    fixed = [share.get(summary.FIXED) or share.get(summary.R_SQUARED, "") for share in shares]
    if any(fit.model.spec.groups for fit in fits.values()):
        yield Row(summary.FIXED, fixed)
        yield Row(summary.WITH_GROUPS, [share.get(summary.WITH_GROUPS, "") for share in shares])
    elif any(shares):
        yield Row(summary.R_SQUARED, fixed)
    edfs = [smooths.effective_df(fit) for fit in fits.values()]
    for name in dict.fromkeys(name for edf in edfs for name in edf.index):
        yield Row(f"edf of {name}", [numbers.fixed(edf[name], 1) if name in edf else "" for edf in edfs])
    yield Row("Route", [fit.method for fit in fits.values()])


def _priors(fits: Mapping[str, Posterior]) -> Iterator[str]:
    """Describe the priors in notes, since they would make the columns too wide."""
    sharing: dict[str, list[str]] = {}
    for name, fit in fits.items():
        model = fit.model
        parts = [str(model.prior)]
        parts += model.family.options()
        if model.sampling is not None:
            parts.append(f"noise {model.sampling}")
        if model.spec.absorbed:
            parts.append(f"absorbed {absorbed_in_words(model)}")
        if model.design.weighted:
            parts.append("weighted rows")
        if model.spec.groups:
            parts.append(f"groups {summary.groupings(model)}")
        sharing.setdefault("; ".join(parts), []).append(name)
    return (f"Prior of {', '.join(names)}: {text}." for text, names in sharing.items())
