"""The space of models: which sets of terms are models, their prior, and weighted lists of them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse, special

from bayesformula.arrays import Booleans, Floats, Integers

# For each term, its columns beyond the first and the positions of the terms that it needs.
_Shape: TypeAlias = tuple[tuple[int, tuple[int, ...]], ...]


@dataclass(frozen=True)
class ModelSpace:
    """The terms that come and go, whose columns follow each other."""

    widths: Integers  # (T,)
    needs: tuple[tuple[int, ...], ...]  # for each term, all those that it cannot do without; they precede it
    log_prior: Floats  # unnormalised, of one model, by its number of terms
    capacity: int  # the most columns that the rows can determine

    def __len__(self) -> int:
        return len(self.widths)

    @cached_property
    def starts(self) -> Integers:
        """Each term's first column."""
        return np.cumsum(self.widths) - self.widths

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        """Return `needs` as two arrays: a term, and one that it needs."""
        return _pairs(self.needs)

    def columns(self, included: Booleans) -> Booleans:
        """Return the columns of models given by their terms, shape (..., T)."""
        return included.repeat(self.widths, axis=-1)

    @cached_property
    def log_count(self) -> float:
        """Return the log of the number of models that keep their main effects and are within the capacity."""
        return self._log_total((), np.zeros(len(self) + 1))

    def prior_log_odds(self) -> Floats:
        """Return each term's prior log odds of being in one of the models that `log_count` counts."""
        total = self._log_total((), self.log_prior)
        related = set(np.concatenate(self.pairs).tolist())
        # Terms that stand alone differ only by their width.
        kinds = [term if term in related else -width for term, width in enumerate(self.widths.tolist())]
        inside = {
            kind: self._log_total((term, *self.needs[term]), self.log_prior) - total
            for kind, term in {kind: term for term, kind in enumerate(kinds)}.items()
        }
        log_probability = np.array([inside[kind] for kind in kinds])
        return np.asarray(log_probability - np.log(-np.expm1(log_probability)))

    def _log_total(self, held: tuple[int, ...], log_weights: Floats) -> float:
        """Return the sum of weights, given by number of terms, over the models that have the terms `held`."""
        counts = self._log_counts(_without(self._shape, held))
        terms, extra = np.indices(counts.shape)
        columns = self.widths[list(held)].sum() + terms + extra
        weighted = counts + log_weights[terms + len(held)]
        return float(special.logsumexp(weighted[columns <= self.capacity]))

    @cached_property
    def _shape(self) -> _Shape:
        tight = self.widths.sum() > self.capacity  # otherwise widths need not be tracked
        return tuple(zip(((self.widths - 1) * tight).tolist(), self.needs, strict=True))

    @cached_property
    def _counted(self) -> dict[_Shape, Floats]:
        return {}

    def _log_counts(self, shape: _Shape) -> Floats:
        """Count the models, in logs, by their number of terms and of further columns.

        Unrelated sets of terms multiply; within a set, the most needed term is either out or in.
        """
        if shape not in self._counted:
            parts = _unrelated(shape)
            if len(parts) == 1 and len(shape) > 1:
                key = Counter(other for _, needs in shape for other in needs).most_common(1)[0][0]
                key = min((key, *shape[key][1]))
                lost = [key, *(term for term, (_, needs) in enumerate(shape) if key in needs)]
                out, inside = (self._log_counts(_without(shape, gone)) for gone in (lost, [key]))
                counts = _added(out, inside, (1, shape[key][0]))
            else:
                alone = Counter(part[0][0] for part in parts if len(part) == 1)
                factors = [_choices(number, extra) for extra, number in alone.items()]
                factors += [self._log_counts(part) for part in parts if len(part) > 1]
                counts = reduce(self._product, factors, np.zeros((1, 1)))
            self._counted[shape] = counts
        return self._counted[shape]

    def _product(self, first: Floats, second: Floats) -> Floats:
        few, many = sorted((first, second), key=lambda counts: int(np.isfinite(counts).sum()))
        total = np.full(np.add(few.shape, many.shape) - 1, -np.inf)
        for i, j in np.argwhere(np.isfinite(few)):
            window = total[i : i + many.shape[0], j : j + many.shape[1]]
            np.logaddexp(window, many + few[i, j], out=window)
        return total[: self.capacity + 1, : self.capacity + 1]


def _choices(number: int, extra: int) -> Floats:
    """Return the log counts for `number` terms that stand alone."""
    taken = np.arange(number + 1)
    counts = np.full((number + 1, number * extra + 1), -np.inf)
    counts[taken, taken * extra] = -np.log(number + 1) - special.betaln(taken + 1, number - taken + 1)
    return counts


def _added(first: Floats, second: Floats, shift: tuple[int, int]) -> Floats:
    total = np.full(np.maximum(first.shape, np.add(second.shape, shift)), -np.inf)
    total[: first.shape[0], : first.shape[1]] = first
    window = total[shift[0] : shift[0] + second.shape[0], shift[1] : shift[1] + second.shape[1]]
    np.logaddexp(window, second, out=window)
    return total


def _without(shape: _Shape, gone: Collection[int]) -> _Shape:
    return _only(shape, sorted(set(range(len(shape))).difference(gone)))


def _only(shape: _Shape, kept: list[int]) -> _Shape:
    """Keep some terms, in an order that lets symmetric cases, as in ``(a + b + c)^2``, be counted once."""
    needed = {other for term in kept for other in shape[term][1]}
    position = {term: j for j, term in enumerate(term for term in kept if term in needed)}

    def renamed(term: int) -> tuple[int, tuple[int, ...]]:
        return shape[term][0], tuple(position[other] for other in shape[term][1] if other in position)

    return (*map(renamed, position), *sorted(renamed(term) for term in kept if term not in needed))


def _unrelated(shape: _Shape) -> list[_Shape]:
    """Return the sets of terms that no need connects."""
    terms, others = _pairs([needs for _, needs in shape])
    graph = sparse.csr_array((np.ones(len(terms)), (terms, others)), (len(shape), len(shape)))
    count, labels = sparse.csgraph.connected_components(graph, directed=False)
    return [_only(shape, np.flatnonzero(labels == label).tolist()) for label in range(count)]


def _pairs(needs: Sequence[tuple[int, ...]]) -> tuple[Integers, Integers]:
    found = [(term, other) for term, own in enumerate(needs) for other in own]
    dependent, needed = np.array(found, dtype=int).reshape(-1, 2).T
    return dependent, needed


@dataclass(frozen=True)
class Models:
    """These are the K models that were weighed. Those with a positive `weight` make up the average."""

    packed: Integers  # (K, bytes): a bit for each term, lowest first
    log_bayes_factor: Floats  # against the model of the flat columns alone
    log_probability: Floats
    weight: Floats  # sums to one

    def __len__(self) -> int:
        return len(self.weight)

    def included(self, which: Integers, terms: int) -> Booleans:
        """Return the terms of some of the models."""
        bits = np.unpackbits(self.packed[which].view(np.uint8), axis=1, count=terms, bitorder="little")
        return bits.astype(bool)

    def best(self, number: int) -> Integers:
        """Return the positions of the most probable, in order."""
        number = min(number, len(self))
        chosen = np.sort(np.argpartition(-self.log_probability, number - 1)[:number])
        return chosen[np.argsort(-self.log_probability[chosen], kind="stable")]


@dataclass(frozen=True)
class AveragedMoments:
    """These are the moments of the standardised slopes and σ² under the averaged posterior."""

    mean: Floats  # (p,)
    cov: Floats  # (p, p)
    sigma_squared: float  # its mean


@dataclass(frozen=True)
class Diagnostics:
    """These say how well a search over models has mixed."""

    chains: int
    draws: int  # per chain
    mcse: Floats  # (T,): of the inclusion probabilities
    r_hat: float  # the largest
    ess_bulk: float  # the smallest
    missed: Booleans  # (T,): the chains never changed this term, though probable models differ in it
    converged: bool


@dataclass(frozen=True)
class SearchResult:
    """An enumeration has `moments`, and a search has `diagnostics`."""

    models: Models
    prior_log_odds: Floats  # (T,): of inclusion
    log_odds: Floats  # (T,)
    moments: AveragedMoments | None = None
    diagnostics: Diagnostics | None = None


class Thinned(NamedTuple):
    kept: Integers
    weight: Floats
    error: float  # the most that a probability's standard error could be, had each been drawn on its own


def thin(weight: Floats, most: int, least: float) -> Thinned:
    """Choose at most `most` weights that stand for all, by Fearnhead and Clifford's rule.

    Those above a threshold, which is `least` if there is room, stay as they are. The rest are laid end to end
    and read at even steps of that size.
    """
    threshold = least
    if np.minimum(weight, threshold).sum() > most * threshold:
        heaviest = np.sort(np.partition(weight, -most)[-most:])[::-1]
        candidates = (weight.sum() - heaviest.cumsum() + heaviest) / np.arange(most, 0, -1)
        threshold = max(candidates[np.argmax(heaviest <= candidates)], least)
    is_heavy = weight >= threshold
    light = np.where(is_heavy, 0.0, weight)
    running = light.cumsum()
    count = round(running[-1] / threshold)
    step = running[-1] / max(count, 1)
    read = running.searchsorted((np.arange(count) + 0.5) * step)
    kept, where = np.unique(np.concatenate([np.flatnonzero(is_heavy), read]), return_inverse=True)
    pooled = np.bincount(where, np.concatenate([weight[is_heavy], np.full(count, step)]))
    return Thinned(kept, pooled / pooled.sum(), float(np.sqrt(light @ (threshold - light)) / 2))


def raked(weight: Floats, included: Booleans, probability: Floats) -> Floats:
    """Return the weights of models, scaled so that the terms in doubt have their known `probability`."""
    doubtful = np.flatnonzero((np.abs(probability - 0.5) < 0.49) & included.any(axis=0) & ~included.all(axis=0))
    for term in np.tile(doubtful, 4):
        share = weight @ included[:, term]
        wanted = probability[term]
        weight = weight * np.where(included[:, term], wanted / share, (1 - wanted) / (1 - share))
    return weight
