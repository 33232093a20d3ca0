"""Predictions of y where those of log y have a closed form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.distributions.draws import Marginals
from bayesformula.families.lognormal import Exponentiated
from bayesformula.model.responses import Responses
from bayesformula.posterior.predictor import Predictor


@dataclass(frozen=True, eq=False)
class ExactOnLogScale(Predictor):
    """Quantiles pass through exp, so those of a new observation are exact. Moments come from the draws."""

    of_log: Predictor
    from_draws: Predictor

    def means(self, responses: Responses) -> Floats:
        return (self.of_log if responses.outcomes.linear else self.from_draws).means(responses)

    def marginals(self, responses: Responses) -> Iterator[tuple[Marginals, Marginals]]:
        design = responses.design
        first = 0
        for mean, observation in self.from_draws.marginals(responses):
            rows = np.arange(first, first + len(observation.mean))
            part = slice(first, first + len(rows))
            exact = self.of_log.at(design.x(part), design.offset[part], _logged(responses), rows[None])[1]
            yield mean, _Exponential(exact, observation)
            first = part.stop

    def at(self, x: Floats, offset: Floats, responses: Responses, rows: Integers) -> tuple[Marginals, Marginals]:
        exact = self.of_log.at(x, offset, _logged(responses), rows)[1]  # first, since it may refuse
        mean, observation = self.from_draws.at(x, offset, responses, rows)
        return mean, _Exponential(exact, observation)


def _logged(responses: Responses) -> Responses:
    assert isinstance(responses.outcomes, Exponentiated)
    return replace(responses, outcomes=responses.outcomes.of_log)


@dataclass(frozen=True)
class _Exponential:
    of_log: Marginals
    drawn: Marginals

    @property
    def mean(self) -> Floats:
        return self.drawn.mean

    @property
    def sd(self) -> Floats:
        return self.drawn.sd

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        lower, upper = self.of_log.interval(alpha)
        return np.exp(lower), np.exp(upper)

    def exceeds(self, value: Floats | float) -> Floats:
        return self.of_log.exceeds(np.log(np.maximum(value, np.finfo(float).tiny)))
