"""Predictions under a sandwich, whose mean responses are t on the scale of their link."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.design import Spec
from bayesformula.distributions.draws import Draws, Marginals
from bayesformula.distributions.marginals import StudentT, as_student
from bayesformula.engines.conjugate.prediction import ClosedFormPredictor
from bayesformula.engines.sandwich.contrasts import Contrasts
from bayesformula.engines.sandwich.estimate import Sandwich
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.families.gaussian.outcomes import NormalOutcomes
from bayesformula.families.likelihood import Rows
from bayesformula.families.links import Link, Linked
from bayesformula.families.rowwise import RowwiseOutcomes
from bayesformula.model.absorbed import WithinStatistics, require_determined
from bayesformula.model.responses import Responses
from bayesformula.posterior.predictor import Predictor, PredictorFromDraws, at_points, mean_columns

_SAME = 1e-12  # the relative gap between two ways of computing one mean


def no_levels(spec: Spec) -> BayesFormulaError:
    """Return the refusal of whatever needs the uncertainty of absorbed effects."""
    return BayesFormulaError(
        f"The sandwich gives the effects of the absorbed {quoted(spec.absorbed)} no variance, so the level of the "
        "response has no interval and no draws. predict() gives means, and avg_comparisons(), pairwise() and slopes() "
        "give differences with their intervals. Under Poisson avg_comparisons() needs comparison='ratio', and a ratio "
        "that is the same in all the rows of an average. For levels with intervals, write the factors as C(g)."
    )


@dataclass(frozen=True, eq=False)
class NormalSandwichPredictor(ClosedFormPredictor):
    """A new observation is the mean response plus an independent error of sd σ/√weight."""

    mixture: Contrasts  # type: ignore[assignment]
    sandwich: Sandwich

    def _pair(self, x: Floats, offset: Floats, responses: Responses, rows: Rows) -> tuple[Marginals, Marginals]:
        """The sum of two t variables is taken as t, with Satterthwaite's (1946) degrees of freedom."""
        sigma = self.sandwich.sigma
        assert sigma is not None
        assert isinstance(responses.outcomes, NormalOutcomes)
        mean = self.mixture.linear(x, offset)
        t = as_student(mean)
        of_error = sigma.estimate**2 * responses.outcomes.relative_variance(rows)
        df = (t.scale**2 + of_error) ** 2 / (t.scale**4 / t.df + of_error**2 / sigma.df)
        scale = np.sqrt(t.scale**2 + of_error)
        if self.sandwich.leverages:
            # With few df that t could be narrower than the mean's, so 95% half-widths add in squares.
            of_mean, own, both = (special.stdtrit(one, 0.975) for one in (t.df, sigma.df, df))
            scale = np.sqrt((of_mean * t.scale) ** 2 + own**2 * of_error) / both
        return mean, StudentT(t.location, scale, df)


@dataclass(frozen=True, eq=False)
class MeansOnly(Predictor):
    """Beside absorbed factors a mean is taken at the estimate, and has no interval."""

    estimate: Draws
    absorbed: WithinStatistics
    spec: Spec

    def means(self, responses: Responses) -> Floats:
        require_determined(responses.design, self.absorbed)
        return np.asarray(responses.mean(self.estimate, responses.eta(self.estimate), slice(None))[0])

    def marginals(self, responses: Responses) -> NoReturn:
        raise no_levels(self.spec)

    def at(self, x: Floats, offset: Floats, responses: Responses, rows: Integers) -> NoReturn:
        raise no_levels(self.spec)


@dataclass(frozen=True, eq=False)
class TangentPredictor(Predictor):
    """Under CR2 a mean response is t on the link's scale, with its own df. A new observation comes from draws."""

    drawn: PredictorFromDraws
    contrasts: Contrasts
    probes: Draws
    link: Link
    ordered: bool  # whether the response is a category, whose mean has no link though its probabilities have

    def means(self, responses: Responses) -> Floats:
        """They are taken at the estimate. With few df the tails would rule an average over draws."""
        return replace(self.drawn, draws=self.probes.take(slice(1))).means(responses)

    def of_mean(self, responses: Responses, alpha: float) -> Floats:
        design = responses.design
        each = (
            self._mean(design.x(rows), design.offset[rows], responses, [rows])
            for rows in chunks(design.n, len(self.probes))
        )
        return np.vstack([np.zeros((0, 4)), *(mean_columns(mean, alpha) for mean in each)])

    def table(self, responses: Responses, alpha: float) -> Floats:
        of_mean = self.of_mean(responses, alpha)
        with np.errstate(all="ignore"):
            ends = self.drawn.of_observation(responses, alpha, of_mean)
        return np.hstack([of_mean, np.where(np.isnan(of_mean[:, [1]]), np.nan, ends)])

    def observation_sds(self, responses: Responses) -> Floats:
        with np.errstate(all="ignore"):
            sds = self.drawn.observation_sds(responses)
        return np.where(np.isnan(self.of_mean(responses, 0.05)[:, 1]), np.nan, sds)

    def marginals(self, responses: Responses) -> Iterator[tuple[Marginals, Marginals]]:
        design = responses.design
        for rows in chunks(design.n, len(self.drawn.draws) + len(self.probes)):
            mean = self._mean(design.x(rows), design.offset[rows], responses, [rows])
            with np.errstate(all="ignore"):  # with few df some draws overflow, far beyond any interval
                observation = self.drawn.pair(responses, rows)[1]
            yield mean, _Beside(observation, mean)

    def at(self, x: Floats, offset: Floats, responses: Responses, rows: Integers) -> tuple[Marginals, Marginals]:
        mean = self._mean(x, offset, responses, list(rows))
        with np.errstate(all="ignore"):
            return mean, _Beside(self.drawn.at(x, offset, responses, rows)[1], mean)

    def _mean(self, x: Floats, offset: Floats, responses: Responses, choices: Sequence[Rows]) -> Marginals:
        eta = at_points(self.probes, x, offset, responses)
        means = np.mean([responses.mean(self.probes, eta, rows) for rows in choices], axis=0)
        if responses.outcomes.linear or (self.ordered and isinstance(responses.outcomes, RowwiseOutcomes)):
            return self.contrasts.tangent(means).marginals()
        with np.errstate(all="ignore"):  # where the link gives η back, η itself keeps the digits of an extreme mean
            eta = eta if eta.ndim == 2 else eta[0]
            plain = np.isclose(self.link.inverse(eta), means, rtol=_SAME, atol=0).all(axis=0)
            values = np.where(plain, eta, self.link.of_mean(means))
            return Linked(self.contrasts.tangent(values).marginals(), self.link)


@dataclass(frozen=True)
class _Beside:
    """New observations have no interval where their means have none."""

    drawn: Marginals
    of_mean: Marginals

    @property
    def mean(self) -> Floats:
        return self.of_mean.mean

    @property
    def sd(self) -> Floats:
        return self._known(self.drawn.sd)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        lower, upper = self._known(np.array(self.drawn.interval(alpha)))
        return lower, upper

    def exceeds(self, value: Floats | float) -> Floats:
        return self._known(self.drawn.exceeds(value))

    def _known(self, values: Floats) -> Floats:
        return np.where(np.isnan(self.of_mean.sd), np.nan, values)
