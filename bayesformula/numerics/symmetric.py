"""Independent trials with log odds η, given the number of successes in each of their sets.

A set with m successes has the probability exp(Σ yη)/Eₘ, where Eᵣ is the elementary symmetric polynomial of degree r in
its odds w = exp η. A further trial takes Eᵣ to Eᵣ + w·Eᵣ₋₁ (Gail, Lubin and Rubinstein, 1981). That recursion is run on
the ratios Rᵣ = Eᵣ/Eᵣ₋₁, which cannot overflow and need no subtraction:

    Rᵣ ← (Rᵣ + w)·Rᵣ₋₁/(Rᵣ₋₁ + w).

If a trial and the later ones hold r successes, it is one of them with probability q = w/(w + Rᵣ of the later ones).
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, Integers, chunks, log_sum

_FAR = 340.0  # log odds beyond which a trial is certain; a ratio of two such odds is still within floating point
_CLASSES = 3  # of size in each doubling, so that padding adds at most a quarter


class _Block(NamedTuple):
    """B sets of like size and like total, each padded with trials that are sure to fail."""

    sets: Integers  # (B,)
    totals: Integers  # (B,)
    rows: Integers  # (size, B): the row of each trial, which is −1 for padding
    outcomes: Booleans  # (size, B)

    def odds(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return odds on a safe scale, shape (size, S, B), and what that scale takes from log Eₘ."""
        z = eta.take(self.rows, axis=1).swapaxes(0, 1)
        if np.ptp(eta[:, :-1]) < _FAR / 2:
            return np.exp((z - eta[:, :1]).clip(-_FAR), order="C"), self.totals * eta[:, :1]
        pivot = np.take_along_axis(np.sort(z, axis=0), -self.totals[None, None], 0)[0]  # the m-th largest
        z -= pivot
        return np.exp(z.clip(-_FAR, _FAR), order="C"), self.totals * pivot + (z - _FAR).clip(0).sum(axis=0)

    def ratios(self, odds: Floats) -> Iterator[Floats]:
        """Yield R₁ to Rₘ, shape (m, S, B), for no trials, then for the last one, the last two, and so on."""
        yield (ratios := np.zeros((self.totals.max(), *odds.shape[1:])))
        for one in odds[::-1]:
            later, ratios = ratios, ratios + one
            ratios[1:] *= later[:-1] / ratios[:-1]
            yield ratios

    def log_normalisers(self, eta: Floats) -> Floats:
        """Return log Eₘ, shape (S, B)."""
        if self.totals.max() == 1:
            return log_sum(eta.take(self.rows, axis=1), 1)
        odds, scale = self.odds(eta)
        ratios = next(islice(self.ratios(odds), len(odds), None))
        wanted = np.arange(len(ratios))[:, None, None] < self.totals
        return np.asarray(scale + np.log(ratios).sum(axis=0, where=wanted))

    def chances(self, eta: Floats) -> Floats:
        """Return each trial's probability of success, shape (S, size, B)."""
        if self.totals.max() == 1:
            return np.asarray(special.softmax(eta.take(self.rows, axis=1), axis=1))
        return np.stack([(left * success).sum(axis=0) for success, _, left in self.steps(eta)], axis=1)

    def steps(self, eta: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield q, 1 − q and the probability that r successes are left, for each trial in turn; shape (m, S, B)."""
        odds = self.odds(eta)[0]
        left = 1.0 * (np.arange(1, self.totals.max() + 1)[:, None, None] == self.totals)
        for one, later in zip(odds, list(self.ratios(odds[1:]))[::-1], strict=True):
            total = later + one
            success, failure = one / total, later / total
            yield success, failure, left
            moved, left = (left * success)[1:], left * failure
            left[:-1] += moved


class Sets:
    """Rows of counted trials, in sets that each have both outcomes. `eta` has shape (S, rows).

    A set with more successes than failures is worked out from its failures, with the sign of η turned.
    """

    def __init__(self, codes: Integers, trials: Integers, successes: Integers) -> None:
        sizes, totals = (np.bincount(codes, one).astype(int) for one in (trials, successes))
        self.signs = np.where(2 * totals > sizes, -1, 1)[codes]
        self.counted = np.where(self.signs < 0, trials - successes, successes)
        totals = np.minimum(totals, sizes - totals)
        self.count = len(sizes)
        # The trials of a set come in a random order, as that of the data often gives their outcomes away.
        rows = np.repeat(np.arange(len(codes)), trials)
        outcomes = np.arange(len(rows)) - (trials.cumsum() - trials)[rows] < self.counted[rows]
        order = np.argsort(codes[rows] + np.random.default_rng(0).random(len(rows)) / 2)
        rows, outcomes = np.append(rows[order], -1), np.append(outcomes[order], False)
        used = np.flatnonzero(totals)
        classes = np.ceil(_CLASSES * np.log2([sizes[used], totals[used]])).T @ [1000, 1]
        self.blocks = []
        for sets in (used[classes == one] for one in np.unique(classes)):
            place = np.arange(sizes[sets].max())[:, None]
            places = np.where(place < sizes[sets], (sizes.cumsum() - sizes)[sets] + place, -1)
            self.blocks.append(_Block(sets, totals[sets], rows[places], outcomes[places]))

    def log_normalisers(self, eta: Floats) -> Floats:
        """Return what each set's log probability lacks of Σ signs·counted·η, shape (S, sets)."""
        found = np.zeros((len(eta), self.count))
        for block, some, part in self._parts(eta, 0):
            found[some, block.sets] = block.log_normalisers(part)
        return found

    def scores(self, eta: Floats) -> Floats:
        """Return each row's successes less their expectation."""
        expected = np.zeros((len(eta), eta.shape[1] + 1))
        for block, some, part in self._parts(eta, 1):
            places = np.arange(len(part))[:, None, None] * part.shape[1] + block.rows % part.shape[1]
            expected[some] += np.bincount(places.ravel(), block.chances(part).ravel(), part.size).reshape(part.shape)
        return np.asarray(self.signs * (self.counted - expected[:, :-1]))

    def information(self, eta: Floats, x: Floats) -> Floats:
        """Return var(Σ yx), summed over the draws.

        A trial that succeeds raises the expectation of Σ yx by some d over one that fails. These steps of a martingale
        are uncorrelated, so the variance is the sum of q·(1 − q)·ddᵀ over the trials and the successes left.
        """
        x, total = self.signs[:, None] * x, np.zeros((x.shape[1],) * 2)
        for block, _, part in self._parts(eta, x.shape[1]):
            later = np.zeros((block.totals.max() + 1, len(part), len(block.sets), x.shape[1]))
            for rows, (success, failure, left) in list(zip(block.rows, block.steps(part), strict=True))[::-1]:
                d = x[rows] + later[:-1] - later[1:]
                later[1:] += success[..., None] * d
                d *= np.sqrt(left * success * failure)[..., None]
                d = d.reshape(success.size, len(total))
                total += d.T @ d
        return total

    def in_turn(self, eta: Floats, rng: np.random.Generator | None = None) -> tuple[Floats, Booleans, Floats]:
        """Go through the trials as they were observed, or draw them.

        One trial of each row gives its probability given the earlier ones, and its outcome. The rows' successes follow.
        """
        chances, outcomes, counts = np.zeros((3, len(eta), eta.shape[1] + 1))
        for block, some, part in self._parts(eta, 1):
            left = np.tile(block.totals, (1, len(part), 1))
            for rows, seen, (success, _, _) in zip(block.rows, block.outcomes, block.steps(part), strict=True):
                chance = (np.take_along_axis(success, left - 1, 0) * (left > 0))[0]
                outcome = seen if rng is None else rng.random(chance.shape) < chance
                chances[some, rows], outcomes[some, rows] = chance, outcome
                counts[some, rows] += outcome
                left -= outcome
        turned = self.signs < 0
        return np.abs(turned - chances[:, :-1]), turned != outcomes[:, :-1], self.signs * counts[:, :-1]

    def _parts(self, eta: Floats, width: int) -> Iterator[tuple[_Block, slice, Floats]]:
        """Yield each block with some draws of the signed η, so few that `width` numbers for each of its cells fit."""
        eta = np.column_stack([self.signs * eta, np.full(len(eta), -np.inf)])
        for block in self.blocks:
            cells = block.totals.max() * len(block.sets) * max(width * len(block.rows), 32)
            yield from ((block, some, eta[some]) for some in chunks(len(eta), cells))
