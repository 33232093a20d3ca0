"""Markov chains over models, for spaces too large to list.

A chain runs in continuous time, in which each term changes at the rate min(1, posterior ratio), so no work
goes into rejected proposals. Between draws it also trades terms for others, which carries it between
predictors that stand in for each other. An inclusion probability is the mean over the draws of the term's
probability given all the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, Integers, blocks
from bayesformula.inference.averaging.neighbours import Landscape, Place
from bayesformula.inference.averaging.problem import Diagnostics, Findings, Models, Problem
from bayesformula.posterior import Empirical
from bayesformula.posterior.sampled import ESS_LIMIT, R_HAT_LIMIT

_CHAINS = 4
_WARM_UP, _DRAWS, _MOST_DRAWS = 150, 1000, 8000  # per chain
_MOST_MOVES = 250_000  # past these, the draws are not doubled again
_TRADES = 3  # per draw
_IN_DOUBT = 0.01  # terms with a probability nearer than this to 0 or 1 are not diagnosed


@dataclass
class _Chain:
    landscape: Landscape
    rng: np.random.Generator
    place: Place
    moves: int = 0
    # For each draw: its packed terms, log Bayes factor and log weight, and each term's conditional log odds.
    draws: list[tuple[Integers, float, float, Floats]] = field(default_factory=list)

    def scatter(self, terms: int) -> None:
        """Take in up to so many terms, whatever the data say of them."""
        for _ in range(terms):
            if len(able := np.flatnonzero(np.isfinite(self.place.log_ratios) & ~self.place.included)):
                self.place = self.landscape.changed(self.place, self.rng.choice(able))

    def advance(self) -> None:
        """One unit of time, then the trades."""
        left = 1.0
        while (wait := self.rng.standard_exponential()) < left * (rates := self.place.rates)[-1]:
            left -= wait / rates[-1]
            self.place, self.moves = self.landscape.changed(self.place, self._pick(rates)), self.moves + 1
        for _ in range(min(_TRADES, int(np.count_nonzero(self.place.included)))):
            self._trade()

    def record(self) -> None:
        place = self.place
        log_odds = np.where(place.included, -place.log_ratios, place.log_ratios).astype(np.float32)
        packed = np.packbits(place.included, bitorder="little")
        self.draws.append((packed, place.log_bayes_factor, place.log_weight, log_odds))

    def _trade(self) -> None:
        """A Gibbs step: leave a random term out, then take one in, perhaps the same."""
        inside = self.place.included.nonzero()[0]
        term = inside[int(self.rng.random() * len(inside))]
        if self.place.log_ratios[term] > -np.inf:
            without = self.landscape.changed(self.place, term)
            log_ratios = np.where(without.included, -np.inf, without.log_ratios)
            log_ratios[term] = -self.place.log_ratios[term]
            chosen = self._pick(np.exp(log_ratios - log_ratios.max()).cumsum())
            if chosen != term:
                self.place = self.landscape.changed(without, chosen)

    def _pick(self, running_sum: Floats) -> int:
        return int(running_sum.searchsorted(self.rng.random() * running_sum[-1], side="right"))


def search_models(
    problem: Problem, draws: int | None, rng: np.random.Generator, progress: Callable[[int, int], None]
) -> Findings:
    """The posterior from four chains. Without `draws`, theirs are doubled while the diagnostics fail."""
    space, landscape = problem.space, Landscape(problem)
    empty = landscape.at(np.zeros(len(space), dtype=bool))
    chains = [_Chain(landscape, stream, empty) for stream in rng.spawn(_CHAINS)]
    for number, chain in enumerate(chains):
        chain.scatter(min(len(space), space.capacity // 2, 60) * number // (_CHAINS - 1))
    done, planned = -_WARM_UP, draws or _DRAWS
    while True:
        for step in range(done, planned):
            for chain in chains:
                chain.advance()
                if step >= 0:
                    chain.record()
            progress(1, _WARM_UP + planned)
        every = zip(*(draw for chain in chains for draw in chain.draws), strict=True)
        packed, log_bayes_factor, log_weight, conditional = map(np.array, every)
        r_hat, ess_bulk = _worst(np.bitwise_count(packed).sum(axis=1), log_weight, conditional)
        mixed = r_hat < R_HAT_LIMIT and ess_bulk >= ESS_LIMIT
        if mixed or draws or planned >= _MOST_DRAWS or sum(chain.moves for chain in chains) > _MOST_MOVES:
            break
        done, planned = planned, 2 * planned

    models = _visited(packed, log_bayes_factor, log_weight)
    log_odds, mcse, missed = _inclusion(landscape, models, conditional)
    diagnostics = Diagnostics(_CHAINS, planned, mcse, r_hat, ess_bulk, missed, mixed and not missed.any())
    return Findings(models, space.prior_log_odds(), log_odds, diagnostics=diagnostics)


def _worst(size: Floats, log_weight: Floats, conditional: Floats) -> tuple[float, float]:
    """The r_hat and ess_bulk, over the models' size and weight and the terms in doubt."""
    probability = special.expit(conditional)
    doubtful = np.abs(probability.mean(axis=0) - 0.5) < 0.5 - _IN_DOUBT
    # Rounding ties the models that differ by round-off alone.
    watched = Empirical(np.column_stack([size, log_weight, probability[:, doubtful]]).round(6), _CHAINS)
    return (
        float(np.fmax.reduce(watched.r_hat, initial=1.0)),
        float(np.fmin.reduce(watched.ess_bulk, initial=len(size))),
    )


def _visited(packed: Integers, log_bayes_factor: Floats, log_weight: Floats) -> Models:
    """The distinct models, weighted by their visits.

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


def _inclusion(landscape: Landscape, models: Models, conditional: Floats) -> tuple[Floats, Floats, Booleans]:
    """Each term's log odds, the error of its probability, and whether the chains missed its other side."""
    draws, terms = conditional.shape
    log_sides, mcse = np.empty((2, terms)), np.empty(terms)  # out, then in
    for part in blocks(terms, draws):
        log_odds = conditional[:, part].astype(float)
        log_sides[:, part] = [special.logsumexp(special.log_expit(s * log_odds), axis=0) for s in (-1, 1)]
        mcse[part] = np.nan_to_num(Empirical(special.expit(log_odds).round(12), _CHAINS).mcse)
    log_sides -= np.log(draws)

    # Where no draw lies on one side of a term, the best models there may be far from all the draws.
    peak, missed = _climb(landscape, models.included(models.best(1), terms)[0]), np.zeros(terms, dtype=bool)
    unseen = np.array([log_sides[0] < -np.log(draws), log_sides[1] == -np.inf])
    for side, term in np.argwhere(unseen):
        if (start := _forced(landscape, peak, term, bool(side))) is not None:
            other = _climb(landscape, start.included, held=term)
            estimate = _log_mass(other, term) - _log_mass(peak, term)
            missed[term] = estimate > np.log(5 * _IN_DOUBT)
            if estimate > log_sides[side, term] + 1:
                log_sides[side, term] = estimate
    return log_sides[1] - log_sides[0], mcse, missed


def _forced(landscape: Landscape, place: Place, term: int, inside: bool) -> Place | None:
    """A model near `place` with the term in or out; None if there is none."""
    space = landscape.problem.space
    if not inside:
        included, (dependent, needed) = place.included.copy(), space.pairs
        included[term] = included[dependent[needed == term]] = False
        return landscape.at(included)
    for start in (place, landscape.at(np.zeros_like(place.included))):
        for step in (*space.needs[term], term):
            if not start.included[step] and start.log_ratios[step] > -np.inf:
                start = landscape.changed(start, step)
        if start.included[term]:
            return start
    return None


def _climb(landscape: Landscape, included: Booleans, held: int = -1) -> Place:
    """The local peak reached by always making the best change, other than of the term `held`."""
    place, free = landscape.at(included), np.arange(len(included)) != held
    while (gains := np.where(free, place.log_ratios, -np.inf)).max() > 0:
        higher = landscape.changed(place, int(gains.argmax()))
        if higher.log_weight <= place.log_weight:
            break
        place = higher
    return place


def _log_mass(peak: Place, held: int) -> float:
    """Of the models about a peak, as if all terms but `held` changed independently."""
    return peak.log_weight + float(np.logaddexp(0, np.delete(peak.log_ratios, held)).sum())
