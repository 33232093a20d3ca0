"""Absorbed factors under `Poisson`: their fit, and the checks for separation and for overdispersion."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design import Design
from bayesformula.errors import Note, quoted
from bayesformula.model.absorbed import WithinStatistics
from bayesformula.numerics.profile import Panel, Profile

_WIDE = 10.0  # the sd of a column's share of η, under a prior that only keeps the search finite
_MOST_PAIRS = 1.5  # of levels, over n^1.5. The bias in sds grows with that, and is then about a half.
_OVERDISPERSED = 1.25  # times the Poisson variance, at which 95% intervals cover 92%
_SURE = 3.0  # sds of the statistic for that
_SPARSE = 10  # the count of a level below which the draws of its effect would inflate the Pearson residuals


def profile_of(design: Design, statistics: WithinStatistics) -> Profile:
    """Fit the coefficients and the effects, to near their maximum likelihood."""
    levels, y = statistics.projection, design.y
    variances = np.square(statistics.x).sum(axis=0) / levels.weights.sum()
    if design.spec.sampling:  # an amount in a small unit would pass for few events, and so end the search early
        levels = levels.reweighted(levels.weights / min(y.mean(), 1.0))
    return Panel(design.x(), y, design.offset, levels).fitted(variances / _WIDE**2)


def separation(profile: Profile, design: Design, directions: Floats) -> str | None:
    """Say which rows some `directions` of β fit exactly together with the effects, if they fit any."""
    if not directions.size or not profile.separated[0].any():
        return None
    panel = profile.panel
    rows, step = replace(panel, x=panel.x @ directions).fitted(np.zeros(directions.shape[1])).separated
    if not rows.any():
        return None
    moved = np.abs(directions @ step) * np.ptp(panel.x, axis=0)
    names = quoted(np.array(design.spec.names)[moved > 0.01 * moved.max()], 4)
    return (
        f"Beside the absorbed factors, {names} can predict the zeros of rows {quoted(design.index[rows])} perfectly "
        "(separation), so the likelihood keeps rising as a coefficient grows."
    )


def panel_notes(profile: Profile, design: Design) -> Iterator[Note]:
    """Warn of separation, and of two factors that both have many small levels."""
    spec = design.spec
    if cause := separation(profile, design, np.eye(len(spec.names), spec.listed)):
        yield Note(f"{cause} Only the prior bounds its size. Leave out that term and those rows.")
    first, *others = spec.absorbed_sizes
    if spec.names and first * sum(others) > _MOST_PAIRS * design.weights.sum() ** 1.5:
        yield Note(
            f"Two of the absorbed {quoted(spec.absorbed)} both have many small levels. That can bias the slopes by a "
            "standard deviation or more, as it does maximum likelihood. Merge small levels, or absorb only one factor."
        )


def overdispersion(profile: Profile) -> list[str]:
    """Return a note if Σ (y − μ)²/(μ + 1) is plainly too large. Pearson's own statistic is ruled by the tiniest means.

    A residual has the variance μ·(1 − h), and in each factor its leverage h is about its share of the level's count.
    """
    panel, means = profile.panel, np.exp(profile.eta)
    weights, pairs = panel.levels.weights, zip(panel.totals, panel.levels.codes, strict=True)
    df = weights.sum() - panel.levels.rank - panel.x.shape[1]
    left = np.prod([np.maximum(1 - means / totals[codes, 0], 0) for totals, codes in pairs], axis=0)
    if df < 1 or not left.any():
        return []
    expected = weights @ (left * means / (means + 1)) * df / (weights @ left)
    sd = np.sqrt(weights @ (left * (2 * means + 1) * means / (means + 1) ** 2))
    ratio = weights @ ((panel.y - means) ** 2 / (means + 1)) / expected
    if ratio < max(_OVERDISPERSED, 1 + _SURE * sd / expected):
        return []
    return [
        f"The counts vary {ratio:,.1f} times as much as Poisson allows (overdispersion), so the intervals are too "
        "narrow and the Bayes factors too strong. Pass noise=noise.Clustered(by), where by names the panel's units."
    ]


def given_totals(design: Design, means: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the means and multinomial replicates, shape (S, n), given the count in each level of the largest factor.

    Free replicates would have too many zeros, since the levels that had only zeros were left out. Rows in sparse
    levels of the other factors keep their counts.
    """
    codes, *others = design.absorbed_codes()
    for own in others:
        codes = np.where(np.bincount(own, design.y)[own] < _SPARSE, codes.max() + 1 + np.arange(design.n), codes)
    order = np.argsort(codes, kind="stable")
    sizes = np.bincount(codes)[codes[order]]
    expected, replicates = np.empty((2, *means.shape))
    for size in np.unique(sizes):
        rows = order[sizes == size].reshape(-1, size)
        shares, totals = means[:, rows] / means[:, rows].sum(axis=-1, keepdims=True), design.y[rows].sum(axis=-1)
        expected[:, rows] = shares * totals[:, None]
        replicates[:, rows] = rng.multinomial(totals.round().astype(np.int64), shares)
    return expected, replicates
