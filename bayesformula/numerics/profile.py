"""The Poisson likelihood with log μ = Xβ + Dα + offset, maximised over the effects α of some factors.

A flat effect of one factor integrates out exactly. Given the rest, exp(α) is gamma with the level's count as its shape,
and what remains is multinomial, which is also the maximum over that effect. The other factors are maximised over too.
Integrating them would add −½·log|DᵀWD|, which doubles the bias of β where two factors both have small levels.

With W = diag(μ), the best effects follow β as −Γ, for Γ = (DᵀWD)⁻DᵀWX. So the profile has the gradient X̃ᵀ(y − μ) and
the curvature X̃ᵀWX̃, where X̃ = X − DΓ. S counts values of β, and lies along the last axis of the rows and the levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayesformula.arrays import Booleans, Floats, chunks
from bayesformula.numerics.newton import Step, ascend, uphill_step
from bayesformula.numerics.projection import Projection, indicators

_NEAR = 0.03  # posterior sds from the best effects. The gain that is left, under 0.0005, is predicted.
_EXACT = 1e-4  # posterior sds
_SHARED_STEPS = 20  # with one curvature for all values of β, after which each gets its own
_CACHED = 32  # times fewer rows at a time than in a usual chunk, so that they stay in the processor's cache
_FALLING = -0.5  # in η. Each Newton step takes 1 from rows whose mean is best at zero.
_SWEEPS = 2  # of Gibbs steps, which give the effects of sparse levels their skew


@dataclass(frozen=True, eq=False)
class Panel:
    """Counts with their columns. Each level must have a count above zero."""

    x: Floats
    y: Floats
    offset: Floats
    levels: Projection  # whose weights count the rows

    @cached_property
    def counts(self) -> Floats:
        return self.levels.weights * self.y

    @cached_property
    def adders(self) -> list[sparse.csc_array]:
        """The matrices that sum the rows by the levels of each factor."""
        return [indicators([codes], [size]).T for codes, size in zip(self.levels.codes, self.levels.sizes, strict=True)]

    @cached_property
    def totals(self) -> list[Floats]:
        return [adder @ self.counts[:, None] for adder in self.adders]

    def by_factor(self, effects: Floats) -> list[Floats]:
        return np.split(effects, np.cumsum(self.levels.sizes)[:-1])

    def rescale(self, means: Floats, effects: Floats, factor: int, totals: Floats) -> None:
        """Move one factor's effects, and the rows' weighted means, in place until its levels have some totals."""
        ratios = totals / (self.adders[factor] @ means)
        for rows in chunks(len(means), _CACHED * means.shape[1]):
            means[rows] *= ratios.take(self.levels.codes[factor][rows], axis=0)
        self.by_factor(effects)[factor] += np.log(ratios)

    def fitted(self, ridge: Floats) -> "Profile":
        """Climb from β = 0 to near the mode, under a prior with the diagonal precision `ridge`."""
        effects = np.zeros((sum(self.levels.sizes), 1))
        effects[: self.levels.sizes[0]] = -self.offset.max()
        means = (self.levels.weights * np.exp(self.offset - self.offset.max()))[:, None]
        for factor, totals in enumerate(self.totals):
            self.rescale(means, effects, factor, totals)
        return Profile(self, ridge, np.append(np.zeros(len(ridge)), effects)).climbed(_NEAR)


@dataclass(frozen=True, eq=False)
class Profile:
    """One iterate of Newton's method in β and α together. Near the mode, it gives the best effects for any other β."""

    panel: Panel
    ridge: Floats | None  # None holds β where it is
    point: Floats  # β and then α

    @property
    def coefficients(self) -> Floats:
        return self.point[: self.panel.x.shape[1]]

    @property
    def effects(self) -> Floats:
        return self.point[self.panel.x.shape[1] :]

    @cached_property
    def eta(self) -> Floats:
        panel = self.panel
        return np.asarray(panel.x @ self.coefficients + panel.offset + panel.levels.matrix @ self.effects)

    @cached_property
    def projection(self) -> Projection:
        """Its weights are the rows' weighted means."""
        return self.panel.levels.reweighted(self.panel.levels.weights * np.exp(self.eta))

    @cached_property
    def height(self) -> float:
        penalty = 0.0 if self.ridge is None else self.ridge @ self.coefficients**2 / 2
        return float(self.panel.counts @ self.eta - self.projection.weights.sum() - penalty)

    @cached_property
    def _solved(self) -> tuple[Floats, Floats, float]:
        """Γ, and the Newton step of the effects alone with its squared length."""
        panel, means = self.panel, self.projection.weights
        adder = panel.levels.matrix.T
        totals = np.column_stack([adder @ (means[:, None] * panel.x), adder @ (panel.counts - means)])
        solved = self.projection.solve(totals, once=True)
        return solved[:, :-1], solved[:, -1], abs(float(solved[:, -1] @ totals[:, -1]))

    @property
    def on_levels(self) -> Floats:
        """[Γ, a], for which the best effects near this β are a − Γβ."""
        slopes, step, _ = self._solved
        return np.column_stack([slopes, self.effects + step + slopes @ self.coefficients])

    @cached_property
    def within(self) -> Floats:
        """X̃. The iterates of a search do not keep it."""
        return self._within()

    def _within(self) -> Floats:
        fit = self.panel.levels.matrix @ self._solved[0]
        return np.asarray(np.subtract(self.panel.x, fit, out=fit))

    @cached_property
    def linear_part(self) -> tuple[float, Floats]:
        """Σ y·η − Σ y, which is the log likelihood wherever the means add up to the counts, and its slope along X̃."""
        counts = self.panel.counts
        return float(counts @ self.eta - counts.sum()), counts @ self.within

    @cached_property
    def step(self) -> Step:
        slopes, of_effects, square = self._solved
        change, length = Step(np.zeros(slopes.shape[1]), 0.0)
        if self.ridge is not None:
            means, within = self.projection.weights, self._within()
            gradient = (self.panel.counts - means) @ within - self.ridge * self.coefficients
            within *= np.sqrt(means)[:, None]
            curvature = within.T @ within + np.diag(self.ridge)
            units = np.sqrt(curvature.diagonal()) + np.finfo(float).eps * np.abs(slopes).max(axis=0, initial=1e-100)
            change, length = uphill_step(gradient / units, curvature / np.outer(units, units))
            change = change / units
        return Step(np.append(change, of_effects - slopes @ change), float(np.sqrt(square + length**2)))

    def climbed(self, tolerance: float) -> "Profile":
        with np.errstate(all="ignore"):
            return ascend(partial(Profile, self.panel, self.ridge), self, tolerance)

    def moved(self, coefficients: Floats) -> "Profile":
        """Return the iterate with the best effects for another β."""
        start = np.append(coefficients, self.on_levels @ np.append(-coefficients, 1))
        found = Profile(self.panel, None, start)
        return found.climbed(_EXACT) if np.isfinite(found.height) else found

    @cached_property
    def separated(self) -> tuple[Booleans, Floats]:
        """Mark the zeros whose mean is best at 0 without the ridge, and return the step of β that takes them there."""
        fit = replace(self, ridge=np.zeros(len(self.coefficients)))
        vars(fit).update(eta=self.eta, projection=self.projection, _solved=self._solved)
        if fit._falling.any():
            fit = fit.climbed(10 * _EXACT)
        return fit._falling, fit.step.change[: len(self.coefficients)]

    @property
    def _falling(self) -> Booleans:
        of_beta, of_effects = np.split(self.step.change, [len(self.coefficients)])
        change = self.panel.x @ of_beta + self.panel.levels.matrix @ of_effects
        return np.asarray((change < _FALLING) & (self.panel.y == 0))

    def given(self, coefficients: Floats) -> Iterator["Given"]:
        """Yield the best effects for some values of β, shape (S, p), a few at a time."""
        for part in chunks(len(coefficients), len(self.eta), at_least=4):
            changes = (coefficients[part] - self.coefficients).T
            evaluate = partial(Given, self, changes)
            with np.errstate(all="ignore"):
                start = evaluate(np.zeros((changes.shape[1], len(self.effects) - self.panel.levels.sizes[0])))
                found = ascend(evaluate, start, _NEAR, _SHARED_STEPS)
                if (unfinished := np.flatnonzero(found.step.length > _NEAR)).size:
                    points = found.point.copy()
                    for j in unfinished:
                        own = Profile(self.panel, None, np.append(coefficients[part][j], found.effects[:, j]))
                        points[j] += (own.climbed(_NEAR / 2).effects - own.effects)[self.panel.levels.sizes[0] :]
                    found = evaluate(points)
                yield found

    def draw_effects(self, coefficients: Floats, rng: np.random.Generator) -> Floats:
        """Draw α for each of many draws of β, shape (S, L).

        Several factors start from their normal approximation, and then take Gibbs steps. The last step is the first
        factor's, whose gamma variables are scaled to their exact means so that they add no noise to a posterior mean.
        """
        panel, drawn = self.panel, np.empty((len(coefficients), len(self.effects)))
        factors = list(range(len(panel.totals))) * _SWEEPS * (len(panel.totals) > 1)
        last = drawn[:, : panel.levels.sizes[0]]
        last[:] = rng.standard_gamma(panel.totals[0].T, last.shape)
        last *= panel.totals[0].T / last.mean(axis=0)
        done = 0
        for given in self.given(coefficients):
            means, effects, size = given.means, given.effects, len(given.point)
            if factors:
                errors = self.projection.errors(size, rng).T
                effects += errors
                means *= np.exp(panel.levels.matrix @ errors)
            for factor in factors:
                totals = panel.totals[factor]
                panel.rescale(means, effects, factor, rng.standard_gamma(totals, (len(totals), size)))
            panel.rescale(means, effects, 0, last[done : done + size].T)
            drawn[done : done + size] = effects.T
            done += size
        return drawn


class Given:
    """Some values of β, with the effects that an `anchor` predicts plus a `point` for all factors but the first.

    The first factor's effects are the best ones. The others step by the anchor's curvature, whose diagonal is right for
    every β, as the levels' means always add up to their counts.
    """

    def __init__(self, anchor: Profile, changes: Floats, point: Floats) -> None:
        panel, first = anchor.panel, anchor.panel.levels.sizes[0]
        self.anchor, self.changes, self.point = anchor, changes, point
        self.moves = np.vstack([np.zeros((first, len(point))), point.T])
        self.means = np.empty((len(panel.y), len(point)))
        others = list(zip(panel.by_factor(self.moves), panel.levels.codes, strict=True))[1:] if point.any() else []
        for rows in chunks(len(panel.y), _CACHED * len(point)):
            means = np.matmul(anchor.within[rows], changes, out=self.means[rows])
            for moves, codes in others:
                means += moves.take(codes[rows], axis=0)
            np.exp(means, out=means)
            means *= anchor.projection.weights[rows, None]
        panel.rescale(self.means, self.moves, 0, panel.totals[0])
        at_anchor, slope = anchor.linear_part
        self.height = at_anchor + slope @ changes + np.vstack(panel.totals)[:, 0] @ self.moves
        self.height[~np.isfinite(self.height)] = -np.inf

    @property
    def effects(self) -> Floats:
        return np.asarray(self.anchor.effects[:, None] - self.anchor.on_levels[:, :-1] @ self.changes + self.moves)

    @cached_property
    def step(self) -> Step:
        panel, first = self.anchor.panel, self.anchor.panel.levels.sizes[0]
        if not self.point.size:
            return Step(self.point, np.zeros(len(self.point)))
        misses = [totals - adder @ self.means for totals, adder in zip(panel.totals[1:], panel.adders[1:], strict=True)]
        gradient = np.nan_to_num(np.vstack([np.zeros((first, len(self.point))), *misses]), posinf=0, neginf=0)
        change = self.anchor.projection.solve(gradient)
        return Step(change[first:].T, np.sqrt(np.abs(np.vecdot(change.T, gradient.T))))

    @property
    def gradient(self) -> Floats:
        """That of the profile, shape (S, p)."""
        return np.asarray(self.anchor.linear_part[1] - self.means.T @ self.anchor.within)

    @property
    def curvature(self) -> Floats:
        """Its sum over the values of β. It keeps the anchor's Γ for all factors but the first, so it is a bound."""
        panel, total = self.anchor.panel, np.zeros((len(self.changes),) * 2)
        for means in self.means.T[..., None]:
            centres = panel.adders[0] @ (means * self.anchor.within) / panel.totals[0]
            columns = self.anchor.within - centres.take(panel.levels.codes[0], axis=0)
            total += columns.T @ (means * columns)
        return total

    @property
    def log_likelihood(self) -> Floats:
        """It lacks the counts' factorials, and includes what the next step would gain."""
        return np.asarray(self.height + np.minimum(self.step.length, _NEAR) ** 2 / 2)


def fitted_exactly(levels: Projection, positive: Booleans) -> Booleans:
    """Mark some zeros that the effects alone can fit exactly; none only if there are none (Correia and others, 2019).

    Of two factors, let each row lead from its first level to its second, and back too if its count is positive. A zero
    is fitted exactly if no path leads back. Three factors can do more together than in pairs, which a fit shows.
    """
    found = np.any([(np.bincount(codes, positive) == 0)[codes] for codes in levels.codes], axis=0)
    for first, second in combinations(levels.codes, 2):
        if found.any() or positive.all():
            return np.asarray(found)
        second = second + first.max() + 1
        ends = np.append(first, second[positive]), np.append(second, first[positive])
        graph = sparse.csr_array((np.ones(len(ends[0]), bool), ends), shape=(second.max() + 1,) * 2)
        components = csgraph.connected_components(graph, connection="strong")[1]
        found = components[first] != components[second]
    if len(levels.codes) < 3 or found.any():
        return np.asarray(found)
    of_positive = Projection([codes[positive] for codes in levels.codes], levels.sizes, levels.weights[positive])
    if of_positive.determines(levels.matrix).all():
        return np.asarray(found)
    panel = Panel(np.zeros((len(positive), 0)), positive * 1.0, np.zeros(len(positive)), levels)
    return panel.fitted(np.zeros(0)).separated[0]
