"""What the plots show of the parameters: which of them, their distributions, and the shrinkage of groups."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from bayesformula.analysis import estimates
from bayesformula.analysis.bayes_factors import is_testable, type_two
from bayesformula.analysis.plot_data import smoothing
from bayesformula.analysis.plot_data.rows import typical_draw
from bayesformula.analysis.prior_predictive import prior_coefficients
from bayesformula.analysis.regression import mean_location
from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.design import Term
from bayesformula.errors import BayesFormulaError, suggestion
from bayesformula.model import Model
from bayesformula.posterior import Empirical, Marginals, Sampled

Which: TypeAlias = str | Sequence[str] | None

_GRID = 301
_MOST_LEVELS = 400


def named(which: str | Sequence[str], names: Sequence[str], model: Model | None = None) -> Integers:
    """The positions in `names` that `which` asks for. With a `model`, a term stands for its coefficients."""
    found: list[int] = []
    for name in _listed(which):
        own = [names.index(name)] if name in names else []
        with suppress(BayesFormulaError):
            if not own and model is not None and isinstance(term := model.spec.term(name), Term):
                own = list(term.columns)
        if not own:
            raise BayesFormulaError(f"which names {name!r}, which this plot lacks. {suggestion(name, names)}")
        found += own
    return np.array(list(dict.fromkeys(found)))


def named_terms(which: str | Sequence[str], model: Model) -> list[Term]:
    """The fixed terms that `which` asks for, however they are spelled."""
    terms = model.spec.terms
    names = [model.spec.term(name).name for name in _listed(which)]
    return [terms[j] for j in named(names, [term.name for term in terms])]


def _listed(which: str | Sequence[str]) -> list[str]:
    wanted = [which] if isinstance(which, str) or not np.iterable(which) else list(which)
    if not wanted:
        raise BayesFormulaError("which is empty. Name at least one, or leave it out.")
    return wanted


def highest(scores: Floats, most: int) -> Integers:
    """The positions of the `most` highest scores, in their own order. NaN counts as lowest."""
    return np.sort(np.argsort(-scores, kind="stable")[:most])


def clearest(model: Model, among: Integers, most: int) -> Integers:
    """At most `most` of some coefficients: those furthest from zero for their uncertainty."""
    if len(among) <= most:
        return among
    marginals = model.posterior.linear()
    spread = marginals.sd if np.isfinite(marginals.sd).all() else np.ptp(marginals.interval(0.5), axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return among[highest(np.abs(model.posterior.centre / spread)[among], most)]


def coefficient_intervals(model: Model, alpha: float, standardize: bool) -> Floats:
    """Rows centre, lower, upper, lower quartile and upper quartile; a column for each coefficient."""
    marginals = model.posterior.linear()
    table = np.array([model.posterior.centre, *marginals.interval(alpha), *marginals.interval(0.5)])
    if not standardize:
        return table
    geometry = model.geometry
    sds = geometry.sds * np.sqrt(geometry.n) / abs(geometry.root[0, 0])  # over the sum of the weights, not n
    return table * np.where(sds > 0, sds, 1.0)


@dataclass(frozen=True)
class Shape:
    """A distribution as it is drawn. The density leaves out the probability of being exactly zero."""

    density: Floats
    at_zero: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Updating:
    """One scalar before and after the data."""

    grid: Floats
    prior: Shape | None  # None where it is improper
    posterior: Shape


def coefficient_updating(model: Model, columns: Integers, alpha: float, rng: np.random.Generator) -> list[Updating]:
    """For each of `columns`, on a grid that spans its posterior and reaches some way towards its prior."""
    p, found = len(model.spec.names), []
    before = prior_coefficients(model, int(np.clip(4_000_000 // (p + 1), 2000, 50_000)), rng)
    for j in columns:
        posterior, proper = model.posterior.linear(np.eye(1, p, j)), not np.isnan(before[:, j]).any()
        # Every prior is symmetric, so mirrored draws are as good, and give a symmetric picture.
        mirrored = np.r_[before[:, [j]], 2 * model.bound.centre[j] - before[:, [j]]]
        prior = Empirical(mirrored, 1) if proper else None
        low, high = _span(posterior if _slab(posterior) is not None or prior is None else prior)
        if prior is not None:
            wide, reach = _span(prior), 0.75 * (high - low)
            low, high = np.clip(wide[0], low - reach, low), np.clip(wide[1], high, high + reach)
        grid = np.linspace(low, high, _GRID)
        drawn = None if prior is None else _shape(prior, grid, alpha)
        found.append(Updating(grid, drawn, _shape(posterior, grid, alpha)))
    return found


def sigma_updating(model: Model, alpha: float) -> Updating:
    """Where σ is unknown."""
    posterior, prior = model.posterior.parameters()["sigma"], model.bound.sigma
    low, high = _span(posterior)
    grid = np.linspace(max(low, high / 1000), high, _GRID)
    before = Shape(np.exp(prior.log_density(np.log(grid))) / grid, 0.0, None) if prior.proper else None
    return Updating(grid, before, _shape(posterior, grid, alpha))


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
    (far_low, far_high), (low, high) = np.ravel(slab.interval(0.002)), np.ravel(slab.interval(0.1))
    low, high = max(far_low, low - (high - low)), min(far_high, high + (high - low))
    if isinstance(scalar, Empirical) and not scalar.values.all():
        low, high = min(low, 0.0), max(high, 0.0)
    return low - (high - low) / 10, high + (high - low) / 10


def _shape(scalar: Marginals, grid: Floats, alpha: float) -> Shape:
    low, high = np.ravel(scalar.interval(alpha))
    if not isinstance(scalar, Empirical):
        return Shape(-np.gradient([scalar.exceeds(value)[0] for value in grid], grid[1] - grid[0]), 0.0, (low, high))
    at_zero, slab = float(np.mean(scalar.values == 0)), _slab(scalar)
    if not isinstance(slab, Empirical):
        return Shape(np.zeros(len(grid)), at_zero, (low, high))
    return Shape((1 - at_zero) * smoothing.density(slab.values[:, 0], grid), at_zero, (low, high))


def chains(model: Model) -> dict[str, Empirical]:
    """The draws of each row of the summary."""
    posterior = model.posterior
    if not model.ran_chains or not isinstance(posterior, Sampled):
        raise BayesFormulaError(
            f"There is no trace, as this fit ran no chains: its method is {model.method!r}. "
            "See plot.posterior(), or fit with method='gibbs'."
        )
    draws = estimates.as_frame(model, posterior.trace).to_numpy()
    names = estimates.row_names(model)
    return {name: Empirical(draws[:, j : j + 1], posterior.chains) for j, name in enumerate(names)}


def chain_densities(draws: Empirical) -> tuple[Floats, Floats]:
    """A grid, and each chain's density on it."""
    values, limits = draws.values[:, 0], np.array(_span(draws))
    # Stopping at the last draw keeps an sd from seeming to go below zero.
    limits = limits.clip(values.min(), values.max()) if np.ptp(values) else values[0] + np.array([-1, 1])
    grid = np.linspace(limits[0], limits[1], _GRID)
    width = 1.3 * smoothing.bandwidth(values)  # for a chain's share of the draws
    return grid, np.array([smoothing.density(chain, grid, width) for chain in values.reshape(draws.chains, -1)])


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


def shrinkage(model: Model, grouping: str, which: Which, alpha: float) -> Shrinkage:
    """Of very many levels it keeps some at evenly spaced ranks, the lowest and highest among them."""
    found = estimates.group_terms(model, grouping)
    terms, effects = [model.spec.groups[j] for j in found], model.run.posterior.joint.effects
    names = [name for term in terms for name in term.coefficients]
    chosen = np.arange(len(names)) if which is None else named(which, names)
    means = np.hstack([effects[j].mean(axis=0) for j in found])
    ranks = np.unique(np.linspace(0, len(means) - 1, min(len(means), _MOST_LEVELS)).round().astype(int))
    kept = np.argsort(means[:, chosen[0]], kind="stable")[ranks]
    draws = np.concatenate([effects[j][:, kept] for j in found], axis=-1)[..., chosen]
    lower, upper = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0)
    unpooled = means + _least_squares_by_level(model, found)
    return Shrinkage(
        terms[0].grouping,
        [names[j] for j in chosen],
        terms[0].levels[kept],
        len(means),
        means[kept][:, chosen],
        lower,
        upper,
        unpooled[kept][:, chosen],
    )


def _least_squares_by_level(model: Model, terms: list[int]) -> Floats:
    """Each level's own weighted regression of its residuals on the terms' columns."""
    groups, design = [model.groups[j] for j in terms], model.design
    codes, levels = groups[0].codes, groups[0].levels
    columns = np.vstack([*(group.values.T for group in groups), design.y - mean_location(model, design)])
    columns *= np.exp(-model.errors.log_sd(typical_draw(model).thetas)).ravel()
    products = np.array([[np.bincount(codes, a * b, levels) for a in columns[:-1]] for b in columns]).T
    gram, score = products[..., :-1], products[..., -1:]
    solved, determined = np.full(score.shape, np.nan), _well_conditioned(gram)
    solved[determined] = np.linalg.solve(gram[determined], score[determined])
    return solved[..., 0]


def _well_conditioned(gram: Floats) -> Booleans:
    lengths = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
    lengths = np.where(lengths > 0, lengths, 1.0)
    return np.asarray(np.linalg.eigvalsh(gram / lengths[:, None] / lengths[..., None])[:, 0] > 1e-12)


def nearest_to_even(model: Model, most: int) -> list[Term]:
    """At most `most` of the terms that can be tested: those whose Bayes factor is nearest to 1."""
    terms = [term for term in model.spec.terms if is_testable(model, term)]
    if len(terms) <= most:
        return terms
    return [terms[j] for j in highest(-np.abs([type_two(model, term).log for term in terms]), most)]


def side_changes(log_bayes_factors: pd.Series) -> Floats:
    """The scales at which a term's evidence changes side, interpolated on their logarithm."""
    u, log = np.log(log_bayes_factors.index.to_numpy(float)), log_bayes_factors.to_numpy(float)
    j = np.flatnonzero(((log[:-1] > 0) != (log[1:] > 0)) & np.isfinite(log[:-1] + log[1:]))
    return np.asarray(np.exp(u[j] + (u[j + 1] - u[j]) * log[j] / (log[j] - log[j + 1])))
