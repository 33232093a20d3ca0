"""A posterior and the distribution of the response, put together into predictions for any rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from bayesformula.arrays import Floats, Integers, chunks, spaced
from bayesformula.distributions.draws import Draws, Marginals
from bayesformula.distributions.sampled import Empirical, Sampled
from bayesformula.families.base import Rows
from bayesformula.families.links import IDENTITY, Link
from bayesformula.families.support import TINY
from bayesformula.linear_predictor import mean_linear_predictor
from bayesformula.model import Model
from bayesformula.model.absorbed import WithinStatistics, require_determined
from bayesformula.model.responses import Responses
from bayesformula.posterior.expansion import Expansion

COLUMNS = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]


FEW_ROWS = 2000  # up to which every row gets every draw
# Rows share the interval of a new observation if they differ by less than these, which move its ends by 0.02 of its sd.
_STEP_OF_LOG_SD = 0.02
_STEP_IN_SDS = 0.1
_PROBES = 32  # rows that check this
_ERROR = (
    0.06  # of an end's distance from the mean; two runs of 4,000 draws differ by half that, or more if it is skewed
)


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

    @property
    def by_draws(self) -> "PredictorFromDraws | None":
        """The predictor behind its means, if they come from draws alone."""
        return None

    def of_mean(self, responses: Responses, alpha: float) -> Floats:
        """Return the first four of the `COLUMNS`, which are those of the mean response."""
        return self.table(responses, alpha)[:, :4]

    def table(self, responses: Responses, alpha: float) -> Floats:
        """Return all the `COLUMNS`."""
        parts = (interval_table(*pair, alpha) for pair in self.marginals(responses))
        return np.vstack([np.zeros((0, len(COLUMNS))), *parts])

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
    link: Link
    centre: Floats  # of all the draws, also where only some keep their group effects
    observation: Floats  # (S, 1): a probability
    effect: Floats  # (S, 1): a standard normal value

    @classmethod
    def of(cls, sampled: Sampled, link: Link, rng: np.random.Generator) -> "PredictorFromDraws":
        size = len(sampled.joint)
        observation, effect = ((rng.permutation(size)[:, None] + 0.5) / size for _ in range(2))
        return cls(sampled.joint, sampled.chains, link, sampled.centre, observation, special.ndtri(effect))

    @property
    def by_draws(self) -> "PredictorFromDraws":
        return self

    def means(self, responses: Responses) -> Floats:
        if responses.outcomes.linear:
            return mean_linear_predictor(responses.design, self.centre, self.draws.effects)
        responses = replace(responses, fresh_effects=False)
        means = self._expanded(responses, None)[:, 0]
        for rows in self._batches(np.flatnonzero(np.isnan(means))):
            means[rows] = self._mean(responses, rows).mean
        return means

    def of_mean(self, responses: Responses, alpha: float) -> Floats:
        table = self._expanded(responses, alpha)
        for rows in self._batches(np.flatnonzero(np.isnan(table[:, 0]))):
            table[rows] = self._by_every_draw(responses, alpha, rows)
        return table

    def table(self, responses: Responses, alpha: float) -> Floats:
        """Among many rows, one of each kind gives the others its interval of a new observation."""
        table = self.of_mean(responses, alpha)
        ends = self._shared_ends(responses, alpha, table) if len(table) > FEW_ROWS else None
        return np.hstack([table, self._ends(responses, alpha, np.arange(len(table))) if ends is None else ends])

    def _ends(self, responses: Responses, alpha: float, rows: Integers) -> Floats:
        """Return the interval of a new observation in some rows from every draw, shape (rows, 2)."""
        each = (
            self._observations(responses, slice(None), responses.eta(self.draws, some), some)
            for some in self._batches(rows)
        )
        ends = (_Observation(one, self.chains, discrete=responses.outcomes.discrete).interval(alpha) for one in each)
        return np.vstack([np.zeros((0, 2)), *map(np.transpose, ends)])

    def _shared_ends(self, responses: Responses, alpha: float, of_mean: Floats) -> Floats | None:
        """Give each row the interval of the first of its kind. Return None if a few rows show that to be too rough."""
        _, firsts, kinds = np.unique(self._kinds(responses, of_mean), return_index=True, return_inverse=True)
        ends = self._ends(responses, alpha, firsts)[kinds]
        others = np.flatnonzero(firsts[kinds] != np.arange(len(kinds)))
        mean, link = of_mean[:, :1], self._link(responses)
        if not responses.outcomes.discrete:
            shifts = link.of_mean(mean[others]) - link.of_mean(mean[firsts[kinds[others]]])
            with np.errstate(divide="ignore"):
                ends[others] = link.inverse(link.of_mean(ends[others]) + shifts)
        probes = others[spaced(len(others), _PROBES)]
        own = self._ends(responses, alpha, probes)
        # A discrete end may fall on either side of a step, which for a share is one trial.
        step = responses.outcomes.discrete / np.maximum(responses.design.weights[probes, None] * (ends.max() <= 1), 1)
        errors = np.maximum(np.abs(ends[probes] - own) - step, 0)
        reach = np.maximum(np.abs(own - mean[probes]), np.diff(own) / 2) + TINY
        return ends if np.sum(np.minimum(errors / reach, 1) ** 2) <= own.size * _ERROR**2 else None

    def _kinds(self, responses: Responses, of_mean: Floats) -> Integers:
        """Number the rows so that those of one kind have the same predictive distribution, to within the steps.

        They agree in its sd, in where the mean and the ends of its interval lie in units of that, in how uncertain
        the variance is, and in what unseen levels add. A continuous response may be shifted on the scale of the link.
        """
        draws, link, discrete = self.draws, self._link(responses), responses.outcomes.discrete
        mean, _, lower, upper = of_mean.T
        centre = draws.centre
        few = draws.take(spaced(len(draws), 16))
        every = slice(None)
        with np.errstate(all="ignore"):
            sd = np.sqrt(of_mean[:, 1] ** 2 + responses.variance(centre, responses.eta(centre), every)[0])
            logs = np.log(responses.outcomes.variance(few, responses.predictors(few, responses.eta(few), every), every))
            doubt = np.ma.masked_invalid(logs).var(axis=0).filled(np.nan)
            unit = 1.0 if discrete else link.slope(link.of_mean(mean))
            place = mean / sd if discrete else 0.0 if link is IDENTITY else 3 * sd / mean
            unseen = [np.log(responses.unseen_sd(centre, every, name)[0] + TINY) for name in responses.names]
            features = [np.log(sd / unit) / _STEP_OF_LOG_SD, responses.design.weights * discrete]
            ends = [np.hypot(1, (end - mean) / sd) for end in (lower, upper)]  # near ones count in squares
            features += [one / _STEP_IN_SDS for one in (place, *ends, doubt, *unseen)]
        rounded = pd.DataFrame(np.floor(np.broadcast_arrays(*features)).T)
        kinds = rounded.groupby(list(rounded), sort=False, dropna=False).ngroup().to_numpy()
        # A mean and an sd that are ruled by a few far draws say little about the rest.
        ruled = of_mean[:, 1] > np.maximum((upper - lower) / 2, sd / 5)
        return np.where(np.isfinite(rounded).all(axis=1) & ~ruled, kinds, -1 - np.arange(len(kinds)))

    def _expanded(self, responses: Responses, alpha: float | None) -> Floats:
        """Return the table of an `Expansion`, which has NaN in the rows that need every draw."""
        if responses.design.n <= FEW_ROWS:
            return np.full((responses.design.n, 4), np.nan)
        expansion = Expansion(
            self.draws, responses, self._link(responses), self.effect if responses.fresh_effects else None
        )
        return expansion.table(alpha, partial(self._by_every_draw, responses, alpha or 0.05))

    def _by_every_draw(self, responses: Responses, alpha: float, rows: Rows) -> Floats:
        mean = self._mean(responses, rows)
        return np.column_stack([mean.mean, mean.sd, *mean.interval(alpha)])

    def _link(self, responses: Responses) -> Link:
        return IDENTITY if responses.outcomes.linear else self.link

    def marginals(self, responses: Responses) -> Iterator[tuple[Marginals, Marginals]]:
        for rows in chunks(responses.design.n, len(self.draws) + len(self.centre)):
            yield self.pair(responses, rows)

    def pair(self, responses: Responses, rows: slice) -> tuple[Marginals, Marginals]:
        """These are the `marginals` of one chunk."""
        outcomes = responses.outcomes
        eta = responses.eta(self.draws, rows)
        mean = responses.mean(self.draws, eta, rows)
        observed = self._observations(responses, slice(None), eta, rows)
        variance = mean.var(axis=0) + responses.variance(self.draws, eta, rows).mean(axis=0)
        return (
            self._mean(responses, rows) if responses.fresh_effects else Empirical(mean, self.chains),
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

    def _mean(self, responses: Responses, rows: Rows) -> Empirical:
        eta = responses.eta(self.draws, rows)
        if not responses.fresh_effects:
            return Empirical(responses.mean(self.draws, eta, rows), self.chains)
        every = responses.predictors(self.draws, eta, rows, self.effect)
        return Empirical(responses.outcomes.mean(self.draws, every, rows), self.chains)

    def _observations(self, responses: Responses, some: slice, eta: Floats, rows: Rows) -> Floats:
        draws = self.draws.take(some)
        eta = responses.predictors(draws, eta, rows, self.effect[some])
        return responses.outcomes.quantile(draws, eta, rows, self.observation[some])

    def _batches(self, rows: Integers) -> Iterator[Integers]:
        """Yield so few rows at a time that their draws stay in the cache."""
        return (rows[some] for some in chunks(len(rows), 8 * len(self.draws), at_least=len(self.centre) // 4 + 1))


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

    def of_mean(self, responses: Responses, alpha: float) -> Floats:
        require_determined(responses.design, self.absorbed)
        return self.plain.of_mean(responses, alpha)

    def table(self, responses: Responses, alpha: float) -> Floats:
        require_determined(responses.design, self.absorbed)
        return self.plain.table(responses, alpha)

    def at(self, x: Floats, offset: Floats, responses: Responses, rows: Integers) -> tuple[Marginals, Marginals]:
        return self.plain.at(x, offset + self.typical, responses, rows)
