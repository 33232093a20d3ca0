"""A posterior and the distribution of the response, put together into predictions for any rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.distributions.draws import Draws, Marginals
from bayesformula.distributions.sampled import Empirical, Sampled
from bayesformula.families.base import Rows
from bayesformula.linear_predictor import mean_linear_predictor
from bayesformula.model import Model
from bayesformula.model.absorbed import WithinStatistics, require_determined
from bayesformula.model.responses import Responses

COLUMNS = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]


def interval_table(mean: Marginals, observation: Marginals, alpha: float) -> Floats:
    """Return a table with a column for each of `COLUMNS`."""
    return np.column_stack([mean.mean, mean.sd, *mean.interval(alpha), *observation.interval(alpha)])


class Predictor(ABC):
    """Pairs of marginals are those of the mean response and of a new observation."""

    @abstractmethod
    def means(self, responses: Responses) -> Floats:
        """The posterior mean of each row's mean response."""

    @abstractmethod
    def marginals(self, responses: Responses) -> Iterator[tuple[Marginals, Marginals]]:
        """Yield the pair for a chunk of rows at a time."""

    @abstractmethod
    def at(self, x: Floats, offset: Floats, responses: Responses, rows: Integers) -> tuple[Marginals, Marginals]:
        """Return the pair at m points where the main η is ``x @ β + offset``. The mean is averaged over new groups.

        A new observation there is like one of some `rows` of the responses, shape (choices, m), each equally likely.
        """


@dataclass(frozen=True, eq=False)
class PredictorFromDraws(Predictor):
    """Each draw has evenly spaced probabilities that place a new observation and its unseen effects.

    All rows share them, so a row's interval does not depend on the rows sent with it, and a band is smooth.
    """

    draws: Draws
    chains: int
    centre: Floats  # of all the draws, also where only some keep their group effects
    observation: Floats  # (S, 1): a probability
    effect: Floats  # (S, 1): a standard normal value

    @classmethod
    def of(cls, sampled: Sampled, rng: np.random.Generator) -> "PredictorFromDraws":
        size = len(sampled.joint)
        observation, effect = ((rng.permutation(size)[:, None] + 0.5) / size for _ in range(2))
        return cls(sampled.joint, sampled.chains, sampled.centre, observation, special.ndtri(effect))

    def means(self, responses: Responses) -> Floats:
        if responses.outcomes.linear:
            return mean_linear_predictor(responses.design, self.centre, self.draws.effects)
        means = (responses.mean(self.draws, responses.eta(self.draws, rows), rows) for rows in self._chunks(responses))
        return np.concatenate([np.zeros(0), *(one.mean(axis=0) for one in means)])

    def marginals(self, responses: Responses) -> Iterator[tuple[Marginals, Marginals]]:
        for rows in self._chunks(responses):
            yield self.pair(responses, rows)

    def pair(self, responses: Responses, rows: slice) -> tuple[Marginals, Marginals]:
        """These are the `marginals` of one chunk."""
        outcomes = responses.outcomes
        eta = responses.eta(self.draws, rows)
        mean = responses.mean(self.draws, eta, rows)
        observed = self._observations(responses, slice(None), eta, rows)
        variance = mean.var(axis=0) + responses.variance(self.draws, eta, rows).mean(axis=0)
        if responses.fresh_effects:
            mean = outcomes.mean(self.draws, responses.predictors(self.draws, eta, rows, self.effect), rows)
        return (
            Empirical(mean, self.chains),
            _Observation(
                observed, self.chains, outcomes.moments(self.draws), variance=variance, discrete=outcomes.discrete
            ),
        )

    def at(self, x: Floats, offset: Floats, responses: Responses, rows: Integers) -> tuple[Marginals, Marginals]:
        eta = self.draws.linear(x, offset)
        mean, observed = np.empty((2, *eta.shape))
        for choice, like in enumerate(rows):
            some = slice(choice, None, len(rows))
            mean[some] = responses.mean(self.draws.take(some), eta[some], like)
            observed[some] = self._observations(responses, some, eta[some], like)
        if len(rows) > 1 and responses.outcomes.further:  # the means then differ between the rows
            mean = np.mean([responses.mean(self.draws, eta, like) for like in rows], axis=0)
        return Empirical(mean, self.chains), _Observation(observed, self.chains, discrete=responses.outcomes.discrete)

    def _observations(self, responses: Responses, some: slice, eta: Floats, rows: Rows) -> Floats:
        draws = self.draws.take(some)
        eta = responses.predictors(draws, eta, rows, self.effect[some])
        return responses.outcomes.quantile(draws, eta, rows, self.observation[some])

    def _chunks(self, responses: Responses) -> Iterator[slice]:
        return chunks(responses.design.n, len(self.draws) + len(self.centre))


@dataclass(frozen=True)
class _Observation(Empirical):
    """Its sd comes from the family's variance where there is one. Under heavy tails much lies beyond the draws."""

    variance: Floats | float = np.inf
    discrete: bool = False

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        if not self.discrete:
            return super().interval(alpha)
        lower, upper = np.quantile(self.values, [alpha / 2, 1 - alpha / 2], axis=0, method="inverted_cdf")
        return lower, upper

    @property
    def sd(self) -> Floats:
        return np.where(np.isfinite(self.variance), np.sqrt(self.variance), super().sd)


def beside_absorbed(plain: Predictor, model: Model, draws: Sampled) -> Predictor:
    """Return a predictor from draws that also knows of the model's absorbed factors, if it has any."""
    if model.absorbed is None:
        return plain
    return _AbsorbedFromDraws(
        plain, model.absorbed, (model.absorbed.typical_shares @ draws.joint.effects[-1][..., 0].T).T
    )


@dataclass(frozen=True, eq=False)
class _AbsorbedFromDraws(Predictor):
    plain: Predictor
    absorbed: WithinStatistics
    typical: Floats  # (S, 1): the absorbed effects, averaged over their levels

    def means(self, responses: Responses) -> Floats:
        require_determined(responses.design, self.absorbed)
        return self.plain.means(responses)

    def marginals(self, responses: Responses) -> Iterator[tuple[Marginals, Marginals]]:
        require_determined(responses.design, self.absorbed)
        return self.plain.marginals(responses)

    def at(self, x: Floats, offset: Floats, responses: Responses, rows: Integers) -> tuple[Marginals, Marginals]:
        return self.plain.at(x, offset + self.typical, responses, rows)
