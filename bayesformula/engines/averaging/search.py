"""Markov chains over models, for spaces too large to list.

A chain runs in continuous time, in which each term changes at the rate min(1, posterior ratio), so no work
goes into rejected proposals. Between draws it also swaps terms for others, which carries it between
predictors that stand in for each other, and moves interactions together with their main effects.
An inclusion probability is the mean over the draws of the term's probability given all the others.
A greedy search for locally best models shows what lies beyond the reach of those small steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from bayesformula.arrays import CHUNK_CELLS, Booleans, Floats, Integers, chunks
from bayesformula.distributions.sampled import Empirical
from bayesformula.engines.averaging.problem import AveragingProblem
from bayesformula.engines.averaging.space import Diagnostics, Models, SearchResult
from bayesformula.numerics.diagnostics import ESS_LIMIT, R_HAT_LIMIT
from bayesformula.posterior.settings import MOST_DRAWS

_CHAINS = 4
_WARM_UP = 150
_MOST_MOVES = 250_000  # past these, the draws are not doubled again
_SWAPS = 3
_INTERACTION_MOVES = 2
_NEGLIGIBLE = 10.0  # a mode this far below another, in logs
_IN_DOUBT = 0.01  # terms with a probability nearer than this to 0 or 1 are not diagnosed


class Neighbourhood(NamedTuple):
    """A model, with the odds of those that differ from it by one term."""

    included: Booleans  # (T,)
    log_bayes_factor: float
    log_weight: float  # with the prior
    log_ratios: Floats  # (T,): of the model with that term changed over this one; −inf where there is none
    rates: Floats  # (T,): the running sum of the ratios, each cut at 1


@dataclass(frozen=True)
class Neighbourhoods:
    """The models of a problem, each factorised afresh so that no error builds up along a chain."""

    problem: AveragingProblem

    first_draws = 1000  # of each chain, before any doubling

    def at(self, included: Booleans) -> Neighbourhood:
        """The model must have independent columns."""
        key = included.tobytes()
        recent = self._recent
        if key not in recent:
            if len(recent) * (len(included) + 30) > CHUNK_CELLS:
                recent.clear()
            recent[key] = self._evaluate(included)
        return recent[key]

    def changed(self, current: Neighbourhood, term: int) -> Neighbourhood:
        """Return the neighbour with one term taken in or left out."""
        included = current.included.copy()
        included[term] = not included[term]
        return self.at(included)

    def with_term(self, current: Neighbourhood, term: int) -> Neighbourhood | None:
        """Return the model with a term and those that it needs taken in; None if its columns would be dependent."""
        for step in (*self.problem.space.needs[term], term):
            if not current.included[step]:
                if current.log_ratios[step] == -np.inf:
                    return None
                current = self.changed(current, step)
        return current

    def log_bayes_factors(self, included: Booleans, changed: Booleans, k: Integers, q: Floats) -> Floats:
        """Weigh a model, and then its neighbours with one term `changed`. They have k slopes and leave q."""
        return self.problem.evidence.log_bayes_factor(k, q)

    @property
    def empty(self) -> Neighbourhood:
        return self.at(np.zeros(len(self.problem.space), dtype=bool))

    @cached_property
    def _recent(self) -> dict[bytes, Neighbourhood]:
        return {}

    @cached_property
    def _by_width(self) -> list[tuple[Integers, Integers]]:
        """Group the terms of equal width, with their columns."""
        space = self.problem.space
        groups = [np.flatnonzero(space.widths == width) for width in np.unique(space.widths)]
        return [(terms, space.starts[terms, None] + np.arange(space.widths[terms[0]])) for terms in groups]

    def _evaluate(self, included: Booleans) -> Neighbourhood:
        space = self.problem.space
        change = 1 - 2 * included
        own = included.repeat(space.widths).nonzero()[0]
        q, flipped_q, able = self._fits(included, own)
        k = len(own)
        size = np.count_nonzero(included)
        flipped_k = k + change * space.widths
        able &= flipped_k <= space.capacity
        dependent, needed = space.pairs
        if len(needed):
            able[dependent[~included[needed]]] = able[needed[included[dependent]]] = False
        log_bayes_factors = self.log_bayes_factors(
            included, able, np.concatenate([[k], flipped_k[able]]), np.concatenate([[q], flipped_q[able]])
        )
        log_weight = log_bayes_factors[0] + space.log_prior[size]
        log_ratios = np.full(len(space), -np.inf)
        log_ratios[able] = log_bayes_factors[1:] + space.log_prior[size + change[able]] - log_weight
        rates = np.exp(np.minimum(log_ratios, 0)).cumsum()
        return Neighbourhood(included, float(log_bayes_factors[0]), float(log_weight), log_ratios, rates)

    def _fits(self, included: Booleans, own: Integers) -> tuple[float, Floats, Booleans]:
        """Return the model's q, that with each term changed, and whether the columns then stay independent."""
        directions, response = self._directions(own)
        residual = response.copy()
        residual[: len(own)] = 0.0
        q = float(residual @ residual)
        tolerance = self.problem.tolerance
        flipped = np.ones(len(included))
        able = included.copy()
        for terms, columns in self._by_width:
            if columns.shape[1] == 1:
                vectors = directions[columns[:, 0]]
                squares = np.einsum("tr,tr->t", vectors, vectors)
                moved = vectors * (vectors @ response / np.maximum(squares, 1e-300))[:, None]
                able[terms] |= squares > tolerance[columns[:, 0]] ** 2
            else:
                basis, upper = np.linalg.qr(directions[columns].swapaxes(1, 2))
                moved = np.einsum("trw,tw->tr", basis, response @ basis)
                able[terms] |= (np.abs(np.diagonal(upper, axis1=1, axis2=2)) > tolerance[columns]).all(axis=1)
            # What a leaving term gives up is orthogonal to the residual, so its sign does not matter.
            moved -= residual
            flipped[terms] = np.einsum("tr,tr->t", moved, moved)
        return q, flipped, able

    def _directions(self, own: Integers) -> tuple[Floats, Floats]:
        """Return a row per column, and the response, on axes of which the first span the model.

        The fit changes by the response's projection on a term's rows. For a column outside the model the row
        is its residual; for one inside, its dual vector, which is orthogonal to the model's other columns.
        """
        root = self.problem.root
        k = len(own)
        if not k:
            return root.T[:-1], root[:, -1]
        packed, reflectors, _, _ = lapack.dgeqrf(root[:, own])
        turned = lapack.dormqr("L", "T", packed, reflectors, root, 64 * root.shape[1])[0].T
        turned[:-1, :k] = turned[own] = 0.0
        turned[own, :k] = lapack.dtrtrs(packed[:k], np.eye(k))[0]
        return turned[:-1], turned[-1]


def climb(neighbourhoods: Neighbourhoods, current: Neighbourhood, held: int = -1) -> Neighbourhood:
    """Return the mode reached by always making the best change, other than of the term `held`."""
    free = np.arange(len(current.included)) != held
    while (gains := np.where(free, current.log_ratios, -np.inf)).max() > 0:
        higher = neighbourhoods.changed(current, int(gains.argmax()))
        if higher.log_weight <= current.log_weight:
            break
        current = higher
    return current


def mode_with(neighbourhoods: Neighbourhoods, near: Neighbourhood, term: int, inside: bool) -> Neighbourhood | None:
    """Return a mode among the models that have the term, or that lack it; None if there are none."""
    if inside:
        start = neighbourhoods.with_term(near, term) or neighbourhoods.with_term(neighbourhoods.empty, term)
        return start and climb(neighbourhoods, start, term)
    included = near.included.copy()
    dependent, needed = neighbourhoods.problem.space.pairs
    included[term] = included[dependent[needed == term]] = False
    return climb(neighbourhoods, neighbourhoods.at(included), term)


def greedy_search(neighbourhoods: Neighbourhoods, current: Neighbourhood) -> Neighbourhood:
    """Return the best mode found by forcing each term to change, which finds terms that help only in pairs."""
    best = climb(neighbourhoods, current)
    before = -np.inf
    while best.log_weight > before + 1:
        before = best.log_weight
        for term in range(len(best.included)):
            other = mode_with(neighbourhoods, best, term, not best.included[term])
            if other and other.log_weight > best.log_weight:
                best = climb(neighbourhoods, other)
    return best


def log_mass(mode: Neighbourhood, held: int = -1) -> float:
    """Return the log mass of the models about a mode, as if all terms but `held` changed independently."""
    free = np.arange(len(mode.included)) != held
    return mode.log_weight + float(np.logaddexp(0, mode.log_ratios[free]).sum())


@dataclass
class _Chain:
    neighbourhoods: Neighbourhoods
    rng: np.random.Generator
    current: Neighbourhood
    moves: int = 0
    # For each draw: its packed terms, log Bayes factor and log weight, and each term's conditional log odds.
    draws: list[tuple[Integers, float, float, Floats]] = field(default_factory=list)

    def scatter(self, terms: int) -> None:
        """Take in up to so many terms, whatever the data say of them."""
        for _ in range(terms):
            if len(able := np.flatnonzero(np.isfinite(self.current.log_ratios) & ~self.current.included)):
                self.current = self.neighbourhoods.changed(self.current, self.rng.choice(able))

    def advance(self) -> None:
        """Run for one unit of time, and then make the swaps and the moves of interactions."""
        left = 1.0
        while (wait := self.rng.standard_exponential()) < left * (rates := self.current.rates)[-1]:
            left -= wait / rates[-1]
            self.current = self.neighbourhoods.changed(self.current, self._pick(rates))
            self.moves += 1
        for _ in range(min(_SWAPS, int(np.count_nonzero(self.current.included)))):
            self._swap()
        if len(interactions := self.neighbourhoods.problem.space.pairs[0]):
            for _ in range(_INTERACTION_MOVES):
                self._move_interaction(int(interactions[int(self.rng.random() * len(interactions))]))

    def record(self) -> None:
        current = self.current
        log_odds = np.where(current.included, -current.log_ratios, current.log_ratios).astype(np.float32)
        packed = np.packbits(current.included, bitorder="little")
        self.draws.append((packed, current.log_bayes_factor, current.log_weight, log_odds))

    def _swap(self) -> None:
        """A Gibbs step: leave a random term out, then take one in, perhaps the same."""
        inside = self.current.included.nonzero()[0]
        term = inside[int(self.rng.random() * len(inside))]
        if self.current.log_ratios[term] > -np.inf:
            without = self.neighbourhoods.changed(self.current, term)
            log_ratios = np.where(without.included, -np.inf, without.log_ratios)
            log_ratios[term] = -self.current.log_ratios[term]
            chosen = self._pick(np.exp(log_ratios - log_ratios.max()).cumsum())
            if chosen != term:
                self.current = self.neighbourhoods.changed(without, chosen)

    def _move_interaction(self, term: int) -> None:
        """A Metropolis step: an interaction enters with all it needs, or leaves with a random part of it."""
        space = self.neighbourhoods.problem.space
        current = self.current
        needs = np.array(space.needs[term])
        log_choices = len(needs) * np.log(2)
        proposed = None
        if current.included[term]:
            included = current.included.copy()
            dependent, needed = space.pairs
            included[term] = included[needs[self.rng.random(len(needs)) < 0.5]] = False
            if included[needed[included[dependent]]].all():
                proposed = self.neighbourhoods.at(included)
        else:
            log_choices = -log_choices
            proposed = self.neighbourhoods.with_term(current, term)
        if proposed and proposed.log_weight - current.log_weight + log_choices > -self.rng.standard_exponential():
            self.current = proposed

    def _pick(self, running_sum: Floats) -> int:
        return int(running_sum.searchsorted(self.rng.random() * running_sum[-1], side="right"))


def search_models(
    neighbourhoods: Neighbourhoods, draws: int | None, rng: np.random.Generator, progress: Callable[[int, int], None]
) -> SearchResult:
    """Return the posterior from four chains. Without `draws`, theirs are doubled while the diagnostics fail."""
    space = neighbourhoods.problem.space
    chains = [_Chain(neighbourhoods, stream, neighbourhoods.empty) for stream in rng.spawn(_CHAINS)]
    for number, chain in enumerate(chains):
        chain.scatter(min(len(space), space.capacity // 2, 60) * number // (_CHAINS - 1))
    done = -_WARM_UP
    planned = draws or neighbourhoods.first_draws
    while True:
        for step in range(done, planned):
            if step == -_WARM_UP // 2:
                _rescue(neighbourhoods, chains)
            for chain in chains:
                chain.advance()
                if step >= 0:
                    chain.record()
            progress(1, _WARM_UP + planned)
        every = zip(*(draw for chain in chains for draw in chain.draws), strict=True)
        packed, log_bayes_factor, log_weight, conditional = map(np.array, every)
        r_hat, ess_bulk = _worst(np.bitwise_count(packed).sum(axis=1), log_weight, conditional)
        mixed = r_hat < R_HAT_LIMIT and ess_bulk >= ESS_LIMIT
        if mixed or draws or planned >= MOST_DRAWS or sum(chain.moves for chain in chains) > _MOST_MOVES:
            break
        done = planned
        planned = 2 * planned

    models = _visited(packed, log_bayes_factor, log_weight)
    log_odds, mcse, missed = _inclusion(neighbourhoods, models, conditional)
    diagnostics = Diagnostics(_CHAINS, planned, mcse, r_hat, ess_bulk, missed, mixed and not missed.any())
    return SearchResult(models, space.prior_log_odds(), log_odds, diagnostics=diagnostics)


def _rescue(neighbourhoods: Neighbourhoods, chains: list[_Chain]) -> None:
    """Move any chain that is caught at a negligible mode to the best one that a greedy search finds."""
    modes = [climb(neighbourhoods, chain.current) for chain in chains]
    best = greedy_search(neighbourhoods, max(modes, key=lambda mode: mode.log_weight))
    for chain, mode in zip(chains, modes, strict=True):
        if log_mass(mode) < log_mass(best) - _NEGLIGIBLE:
            chain.current = best


def _worst(size: Floats, log_weight: Floats, conditional: Floats) -> tuple[float, float]:
    """Return the r_hat and ess_bulk, over the models' size and weight and the terms in doubt."""
    probability = special.expit(conditional)
    doubtful = np.abs(probability.mean(axis=0) - 0.5) < 0.5 - _IN_DOUBT
    # Rounding ties the models that differ by round-off alone.
    watched = Empirical(np.column_stack([size, log_weight, probability[:, doubtful]]).round(6), _CHAINS)
    return (
        float(np.fmax.reduce(watched.r_hat, initial=1.0)),
        float(np.fmin.reduce(watched.ess_bulk, initial=len(size))),
    )


def _visited(packed: Integers, log_bayes_factor: Floats, log_weight: Floats) -> Models:
    """Return the distinct models, weighted by their visits.

    Their probabilities are in exact ratio. The scale comes from how often each chain is in a model that the
    others have seen, since the weight of those models is known.
    """
    distinct, first, which = np.unique(packed, axis=0, return_index=True, return_inverse=True)
    visits = np.array([np.bincount(own, minlength=len(first)) for own in which.reshape(_CHAINS, -1)])
    relative = log_weight[first] - special.logsumexp(log_weight[first])
    elsewhere = visits.sum(axis=0) > visits
    expected = (elsewhere @ np.exp(relative)).sum() * len(packed) / _CHAINS
    seen = min(max(visits[elsewhere].sum(), 1) / expected, 1.0)
    weight = visits.sum(axis=0) / len(packed)
    return Models(distinct.view(np.uint8), log_bayes_factor[first], relative + np.log(seen), weight)


def _inclusion(neighbourhoods: Neighbourhoods, models: Models, conditional: Floats) -> tuple[Floats, Floats, Booleans]:
    """Each term's log odds, the error of its probability, and whether the chains missed its other side."""
    draws, terms = conditional.shape
    log_sides = np.empty((2, terms))
    mcse = np.empty(terms)
    for part in chunks(terms, draws):
        log_odds = conditional[:, part].astype(float)
        log_sides[:, part] = [special.logsumexp(special.log_expit(s * log_odds), axis=0) for s in (-1, 1)]
        mcse[part] = np.nan_to_num(Empirical(special.expit(log_odds).round(12), _CHAINS).mcse)
    log_sides -= np.log(draws)

    # Where the draws hardly touch one side of a term, the best models there may be far from all of them.
    mode = climb(neighbourhoods, neighbourhoods.at(models.included(models.best(1), terms)[0]))
    missed = np.zeros(terms, dtype=bool)
    for side, term in np.argwhere(log_sides < np.log(_IN_DOUBT)):
        if other := mode_with(neighbourhoods, mode, term, bool(side)):
            home = mode_with(neighbourhoods, mode, term, not side) or mode
            estimate = log_mass(other, term) - log_mass(home, term)
            missed[term] = estimate > -1
            if log_sides[side, term] < min(-np.log(draws), estimate - 1):
                log_sides[side, term] = estimate
    return log_sides[1] - log_sides[0], mcse, missed
