"""The average of generalised linear models.

Laplace approximations weigh every model, or guide a search. Importance sampling then corrects the probable models one
by one, and the improbable ones through a few that stand for them all. Its draws, pooled, are the posterior's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, Integers, chunks, log_sum
from bayesformula.distributions.draws import Draws
from bayesformula.distributions.sampled import Sampled
from bayesformula.engines.averaging.posterior import AveragedPosterior
from bayesformula.engines.averaging.space import Models, SearchResult, raked, thin
from bayesformula.engines.averaging.submodels import ImportanceSample, SubModels, systematic
from bayesformula.errors import ConvergenceWarning, Note
from bayesformula.families.rowwise import OWN
from bayesformula.posterior.base import Inclusion

_MOST_MODELS = 600  # that stand for all, beside those that are corrected for their own sake
_LIGHT = 1e-5  # models below this weight are thinned even where there is room
_BEST = 256  # models corrected for their own sake, falling to ten as the rows grow and the approximation improves
_BEST_ROWS = 200  # from which they fall
_ROUNDS = 3  # of extending the samples, each by what the last says of their weights
_SURPLUS = 2  # the effective size of the pooled sample over that of the draws which are kept
_LOG_ERROR = 0.02  # wanted in the log evidence of a model that is corrected for its own sake
_MOST_EFFORT = 50  # times the draws that even weights would need
_STORED_CENTRES = 20  # of the best models, which is as many as plot.models() shows
_LEAST_SIZE = 1000  # effective, under which the result gets a warning


@dataclass(frozen=True)
class Correction:
    """Importance sampling makes this of a search result that rests on approximate evidence."""

    result: SearchResult
    mcse: Floats  # (T,): of the inclusion probabilities, from the correction alone
    effective_size: float
    coefficients: Floats  # (S, p): draws in random order


def reweighed(result: SearchResult, models: SubModels, advance: Callable[[int, int], None]) -> SearchResult:
    """Return an enumeration's list of models, with their approximate evidence."""
    space = models.candidates.problem.space
    included = result.models.included(np.arange(len(result.models)), len(space))
    log_evidence = np.empty(len(included))
    for part in chunks(len(included), models.candidates.model.design.n):
        log_evidence[part] = models.log_evidence(included[part])
        advance(part.stop - part.start, len(included))
    log_probability = special.log_softmax(log_evidence + space.log_prior[included.sum(axis=1)])
    listed = Models(result.models.packed, log_evidence, log_probability, np.exp(log_probability))
    return SearchResult(listed, result.prior_log_odds, _log_odds(log_probability, included))


def corrected(result: SearchResult, models: SubModels, size: int, rng: np.random.Generator) -> Correction:
    """Correct the evidence, and take `size` draws. The given log Bayes factors may lack any common constant."""
    listed = result.models
    included = listed.included(np.arange(len(listed)), len(result.log_odds))
    standing, weight, _ = thin(listed.weight, _MOST_MODELS, _LIGHT)
    own = _for_their_own_sake(listed, included, models.candidates.model.design.n)
    chosen = np.union1d(standing, own)
    share = np.bincount(standing, weight, len(listed))[chosen]
    log_weight = np.log(listed.weight, out=listed.log_probability.copy(), where=listed.weight > 0)[chosen]
    # A model that stands for none still counts as itself, which decides a term whose one side is improbable.
    log_share = np.log(share, out=log_weight.copy(), where=share > 0)

    samples = [ImportanceSample.pilot(models, included[j], rng) for j in chosen]
    log_shift = log_share - listed.log_bayes_factor[chosen]
    _sample_enough(samples, log_shift, np.isin(chosen, own), _SURPLUS * size, rng)
    log_ratio = np.array([sample.log_evidence for sample in samples]) - listed.log_bayes_factor[chosen]
    log_mean_ratio = log_sum(log_share + log_ratio) - log_sum(log_share)
    log_ratios = np.full(len(listed), log_mean_ratio)
    log_ratios[chosen] = log_ratio

    # A term's odds change by the mean ratio of true to approximate evidence with it, over that without it.
    with np.errstate(invalid="ignore"):
        change = _log_odds(log_share + log_ratio, included[chosen]) - _log_odds(log_share, included[chosen])
    log_odds = result.log_odds + np.nan_to_num(change)
    smallest = ImportanceSample.pilot(models, np.zeros(included.shape[1], bool), rng)
    _sample_enough([smallest], np.zeros(1), np.ones(1, bool), size, rng)
    log_bayes_factor = listed.log_bayes_factor + log_ratios
    is_smallest = ~included.any(axis=1)
    log_bayes_factor -= log_bayes_factor[is_smallest][0] if is_smallest.any() else smallest.log_evidence
    log_probability = listed.log_probability + log_ratios - log_sum(listed.log_probability + log_ratios)
    log_probability += log_sum(listed.log_probability)
    weights = special.softmax(log_ratios, axis=0) * listed.weight
    true = Models(listed.packed, log_bayes_factor, log_probability, weights / weights.sum())

    probability = special.softmax(log_share + log_ratio)
    variance = np.array([sample.relative_variance for sample in samples])
    sizes = np.array([len(sample) for sample in samples])
    stands_for_others = log_share > log_weight + 0.01
    squared_error = variance / sizes + stands_for_others * np.expm1(log_mean_ratio - log_ratio) ** 2
    mcse = np.sqrt((probability**2 * squared_error) @ (included[chosen] - special.expit(log_odds)) ** 2)
    effective_size = float(1 / np.sum(probability**2 * (1 + variance) / sizes))

    shares = raked(probability + np.finfo(float).tiny, included[chosen], special.expit(log_odds))
    counts = np.bincount(systematic(shares, size, rng))
    draws = np.vstack([samples[j].coefficients(counts[j], rng) for j in np.flatnonzero(counts)])
    return Correction(replace(result, models=true, log_odds=log_odds), mcse, effective_size, rng.permutation(draws))


def _for_their_own_sake(listed: Models, included: Booleans, n: int) -> Integers:
    """Return the best models, and the best with and without each term."""
    best = listed.best(int(np.clip(_BEST * _BEST_ROWS / n, 10, _BEST)))
    sides = [np.where(side, listed.log_probability, -np.inf).argmax() for side in np.hstack([included, ~included]).T]
    return np.union1d(best, np.array(sides, int))


def _sample_enough(
    samples: list[ImportanceSample], log_shift: Floats, own: Booleans, wanted: int, rng: np.random.Generator
) -> None:
    """Extend the samples to a `wanted` effective size, with each model's probability ∝ its evidence × exp(shift).

    That is so when a model with probability p and relative variance v has wanted·p·(1 + v) draws.
    """
    for _ in range(_ROUNDS):
        probability = special.softmax(log_shift + [sample.log_evidence for sample in samples])
        for sample, share, alone in zip(samples, probability, own, strict=True):
            variance = min(sample.relative_variance, _MOST_EFFORT)
            needed = max(wanted * share * (1 + variance), min(variance, 2) / _LOG_ERROR**2 if alone else 0)
            if needed > 1.1 * len(sample):
                sample.extend(int(np.ceil(needed)) - len(sample), rng)


def _log_odds(log_weight: Floats, included: Booleans) -> Floats:
    """Return the log odds that each term is in a model."""
    sides = [special.logsumexp(np.where(side.T, log_weight, -np.inf), axis=1) for side in (included, ~included)]
    return np.asarray(sides[0] - sides[1])


@dataclass(frozen=True, eq=False, repr=False)
class GeneralisedAverage(AveragedPosterior):
    """Its coefficients are known through draws."""

    models: SubModels
    correction: Correction

    @cached_property
    def draws(self) -> Sampled:
        beta = self.correction.coefficients
        draws = Draws(beta, None, thetas={OWN: np.zeros((len(beta), 0))})
        return Sampled(draws, self.fitter.settings.chains)

    @property
    def inclusion(self) -> Inclusion:
        found = super().inclusion
        mcse = self._by_term(self.correction.mcse, 0.0, 0.0)
        return found._replace(mcse=mcse if found.mcse is None else np.hypot(mcse, found.mcse))

    def record(self) -> dict[str, Any]:
        models = self.result.models
        best = models.included(models.best(_STORED_CENTRES), len(self.candidates.free))
        return super().record() | {
            "coefficients": self.correction.coefficients,
            "mcse": self.correction.mcse,
            "effective_size": self.correction.effective_size,
            "centres": np.array([self.centre_of(included) for included in best]),
        }

    def centre_of(self, included: Booleans) -> Floats:
        directions, columns = self.models.coordinates(included[None])
        return np.asarray(directions[0] @ self.models.typical_modes(columns).point[0])

    @property
    def computation(self) -> str:
        return (
            f"{super().computation} Laplace approximations were corrected by importance sampling, with an effective "
            f"sample size of {self.correction.effective_size:,.0f}."
        )

    def _warnings(self) -> Iterator[Note]:
        yield from super()._warnings()
        if self.correction.effective_size < min(_LEAST_SIZE, len(self.correction.coefficients)):
            yield Note(
                f"The importance weights are so uneven that their effective sample size is only "
                f"{self.correction.effective_size:.0f}, as happens where terms separate the outcomes. Raise draws=, "
                "use a narrower prior such as priors.GPrior(), or use blm(..., prior='spikeslab').",
                ConvergenceWarning,
            )
