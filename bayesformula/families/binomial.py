"""Successes and failures."""

from dataclasses import dataclass
from functools import cached_property
from operator import or_

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.design import Design
from bayesformula.distributions.draws import Draws
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError, quoted
from bayesformula.families.base import Family
from bayesformula.families.conditional import Conditional
from bayesformula.families.counts import count_quantile, small_count_quantile
from bayesformula.families.distribution import Derivatives, Distribution, no_theta_scores
from bayesformula.families.likelihood import Rows
from bayesformula.families.links import OF_LINK, Latent, Link, of_probability, require_link
from bayesformula.families.logarithms import softplus, softplus_sum
from bayesformula.families.rowwise import RowwiseFamily, RowwiseLikelihood
from bayesformula.families.support import is_whole, require_form, require_values

_ROUNDED = 0.01  # how far from whole a proportion times its trials may be, as when a table gives it to four places
_RATIOS = {"logit": "Odds ratios", "cloglog": "Hazard ratios"}
_TITLES = {"logit": "logistic", "probit": "probit", "cloglog": "complementary log-log"}

_LARGEST_EXPONENT = 700.0


@dataclass(frozen=True, repr=False)
class Binomial(RowwiseFamily):
    """Each trial is a success with probability μ, and link(μ) = η.

    The response is 0 or 1, true or false, a factor of two levels whose second is the success,
    ``cbind(successes, failures)``, or a proportion with the trials as ``weights``. Residuals, predictions and
    simulations are of the proportion. Under ``noise.Clustered`` or ``noise.Survey`` it may be any share from 0 to 1, of
    which only the mean is modelled: the fractional logit.

    ``y ~ x | set`` has the exact conditional likelihood of matched sets, short panels and choices among alternatives.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}
        log(μ/(1 − μ)), Φ⁻¹(μ) or log(−log(1 − μ)).
    """

    link: str = "logit"

    def __post_init__(self) -> None:
        require_link("Binomial", self.link, list(_TITLES))

    @property
    def link_function(self) -> Link:
        return of_probability(self.link)

    @property
    def ratios(self) -> str | None:
        return _RATIOS.get(self.link)

    def for_response(self, design: Design) -> Family:
        if not design.spec.absorbed:
            return self
        name, *others = design.spec.absorbed
        if others:
            raise BayesFormulaError(
                f"Binomial can condition on the sets of one absorbed factor only. Keep '| {name}', and write "
                f"{' + '.join(f'C({other})' for other in others)} before the bar."
            )
        if self.link != "logit" or design.spec.groups:
            what = f"the group term {design.spec.groups[0].name}" if design.spec.groups else f"the {self.link} link"
            raise BayesFormulaError(
                f"The absorbed {name!r} gives the conditional logistic likelihood, which cannot go with {what}. Leave "
                f"that out, or write (1 | {name}) in place of '| {name}'. Sets that lie within clusters can take "
                "noise=noise.Clustered('cluster')."
            )
        return Conditional(self)

    def distribution(self, design: Design) -> Distribution:
        fractional = _is_fractional(design)
        aggregated = design.spec.left.form == "trials" or (
            design.weighted and design.learned("proportions", lambda: design.combined(_has_fractions, or_))
        )
        kind = _Logit if self.link == "logit" else _Binomial
        if self.link == "probit" and not (aggregated or fractional):
            kind = _BinaryProbit
        return kind(design, self.link, aggregated and not fractional, fractional)

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)

    def check_rows(self, design: Design) -> None:
        require_form(design, self, "numbers", "levels", "trials")
        response = design.response
        if response.levels is not None and len(response.levels) > 2:
            raise BayesFormulaError(
                f"Binomial needs two outcomes, but {design.spec.response!r} has {quoted(response.levels)}. Name the "
                "success, as in I(y == 'yes'), or use family='categorical', or 'ordinal' if they have an order."
            )
        if response.trials is not None:
            remedy = "Write cbind(successes, trials - successes), and check that no row has more successes than trials."
            for counts in (response.recorded, response.trials - response.recorded):
                require_values(design, (counts >= 0) & is_whole(counts), "cbind needs counts from 0 up", remedy, counts)
            return
        y = design.y
        remedy = (
            "Recode it, or name the success, as in I(y == 2). For a count out of trials write cbind(successes, "
            "failures), and for a proportion give its trials as weights. One with no trials needs family='beta', or "
            "noise=noise.Clustered() for a fractional logit."
        )
        if design.spec.sampling is not None:  # a sandwich needs only the mean to be right
            require_values(design, (y >= 0) & (y <= 1), "Binomial needs a response from 0 to 1", remedy)
            return
        if not design.weighted:
            require_values(design, (y == 0) | (y == 1), "Binomial needs 0 or 1", remedy)
            return
        require_values(design, (y >= 0) & (y <= 1), "Binomial needs 0, 1 or a proportion", remedy)
        need = "A proportion times its weight must be a whole number of successes"
        remedy = "Give the trials as weights and do not round the proportions, or write cbind(successes, failures)."
        require_values(design, _are_counted(design), need, remedy)


def _are_counted(design: Design) -> Booleans:
    """Whether each row is a whole number of successes, with its weight as the trials."""
    y = design.y
    successes = y * design.weights
    whole = is_whole(design.weights) & (np.abs(successes - np.round(successes)) <= _ROUNDED)
    return np.asarray((whole & design.weighted) | (y == 0) | (y == 1))


def _is_fractional(design: Design) -> bool:
    """Whether the response is a share that counts no trials, as it may be under a sandwich."""
    if design.spec.sampling is None or design.spec.left.form != "numbers":
        return False
    return design.learned("fractional", lambda: not _are_counted(design).all())


def _has_fractions(design: Design) -> bool:
    return bool(np.any((design.y > 0) & (design.y < 1)))


@dataclass(frozen=True, eq=False, repr=False)
class _Binomial(Distribution):
    """μ = F(η) for a latent error's cdf F. The response is the share of successes."""

    link: str
    aggregated: bool  # whether weights are trials; if not, they count copies of a 0 or a 1
    fractional: bool = False  # whether the response is a share that counts no trials

    discrete = True
    unimodal = True

    @property
    def latent(self) -> Latent:
        return OF_LINK[self.link]

    @cached_property
    def trials(self) -> Floats:
        if self.design.response.trials is not None:
            return self.design.response.trials
        return self.design.weights if self.aggregated else np.ones(self.design.n)

    @cached_property
    def copies(self) -> Floats:
        return self.design.weights / self.trials if self.aggregated else self.design.weights

    @property
    def counts(self) -> Floats:
        return self.design.weights

    @cached_property
    def _successes(self) -> Floats:
        return self.observed * self.trials if self.aggregated else self.observed

    @cached_property
    def _failures(self) -> Floats:
        return self.trials - self._successes

    @cached_property
    def _log_ways(self) -> Floats:
        """The logarithm of the binomial coefficient."""
        if not self.aggregated:
            return np.zeros(self.design.n)
        return np.asarray(-special.betaln(self._successes + 1, self._failures + 1) - np.log1p(self.trials))

    @property
    def ranks(self) -> int:
        return 2

    def outcome_ranks(self) -> tuple[Integers, Integers]:
        return 1 * (self.observed == 1), 1 * (self.observed > 0)

    def rough_eta(self) -> Floats:
        """A little is added to both counts, so that a lone success starts at a logit of 2."""
        return self.latent.quantile((self._successes + 0.15) / (self.trials + 0.3))

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        of_one_order = self._successes[rows] * self.latent.log_cdf(eta) + self._failures[rows] * self.latent.log_sf(eta)
        return of_one_order + self._log_ways[rows]

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        latent, successes, failures = self.latent, self._successes[rows], self._failures[rows]
        score = successes * latent.reverse_hazard(eta) - failures * latent.hazard(eta)
        bends = successes * latent.bend_below(eta) + failures * latent.bend_above(eta) if curvature else None
        return Derivatives(score, no_theta_scores(eta), bends)

    def cdf_bounds(self, theta: Floats, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        if not self.aggregated:
            failure = 1 - self.latent.cdf(eta)
            success = self.observed[rows]
            return failure * success, np.maximum(failure, success)
        count = np.round(self._successes[rows])
        given = self._whole_trials(rows), self.latent.cdf(eta)
        return _cdf(count - 1, *given), _cdf(count, *given)

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return self.latent.cdf(eta)

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return self.latent.cdf(eta) * np.exp(self.latent.log_sf(eta)) / self._whole_trials(rows)

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        trials = self._whole_trials(rows)
        return _cdf(np.floor(value * trials + 1e-7), trials, self.latent.cdf(eta))

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        mean = self.latent.cdf(eta)
        if not self.aggregated:
            return np.asarray(probability > 1 - mean, float)
        trials = self._whole_trials(rows)
        with np.errstate(all="ignore"):  # a series that fails gives NaN
            odds = mean / (1 - mean)
            found = small_count_quantile(probability, (1 - mean) ** trials, -odds, (trials + 1) * odds)
        large = ~(found <= trials)
        probability, each, mean = (np.broadcast_to(one, found.shape)[large] for one in (probability, trials, mean))
        z = special.ndtri(probability)
        guess = each * mean + z * np.sqrt(each * mean * (1 - mean)) + (z * z - 1) * (1 - 2 * mean) / 6
        found[large] = count_quantile(_cdf, probability, guess, each, mean)
        return found / trials

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        if not self.aggregated:
            return super().simulate(theta, eta, rng)
        trials = self._whole_trials(slice(None))
        return np.asarray(rng.binomial(trials.astype(np.int64), self.latent.cdf(eta)) / trials)

    def step(self, rows: Rows) -> Floats:
        return 1 / self._whole_trials(rows)

    def _whole_trials(self, rows: Rows) -> Floats:
        """New rows may have a median of the fitted weights."""
        return np.maximum(np.round(self.trials[rows]), 1)


class _Logit(_Binomial):
    """The log density is successes·η − trials·log(1 + exp η), and a constant."""

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        if not self.aggregated:
            return self._successes[rows] * eta - softplus(eta)
        return self._successes[rows] * eta - self.trials[rows] * softplus(eta) + self._log_ways[rows]

    def log_likelihood(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        copies = self.copies[rows]
        total = eta @ (copies * self._successes[rows]) - softplus_sum(eta, self.counts[rows])
        return total + copies @ self._log_ways[rows] if self.aggregated else total

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        odds = np.clip(eta, -np.inf, _LARGEST_EXPONENT)
        np.exp(odds, out=odds)
        total = odds + 1 if curvature else np.add(odds, 1, out=odds)
        score = self.trials[rows] / total  # the expected failures, so far
        bends = score * (odds / total) if curvature else None
        score -= self._failures[rows]
        return Derivatives(score, no_theta_scores(eta), bends)


class _BinaryProbit(_Binomial):
    """A row is one trial and F is symmetric, so its probability is F(η) for a success and F(−η) for a failure."""

    def log_density(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return self.latent.log_cdf((2 * self.observed[rows] - 1) * eta)

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        signs = 2 * self.observed[rows] - 1
        score = signs * self.latent.reverse_hazard(signs * eta)
        return Derivatives(score, no_theta_scores(eta), score * (score + eta) if curvature else None)


def _cdf(count: Floats, trials: Floats, probability: Floats) -> Floats:
    within = np.clip(count, 0, trials - 1)
    below = special.betainc(trials - within, within + 1, 1 - probability)
    return np.where(count < 0, 0.0, np.where(count < trials, below, 1.0))


@dataclass(frozen=True, eq=False, repr=False)
class _Likelihood(RowwiseLikelihood):
    distribution: _Binomial

    of_probabilities = True
    picture = "calibration"
    if_wider = "Look for a missing term, or let each row vary by itself: add (1 | row), for a column of row numbers."
    if_misshapen = "Look for a missing term, or try another link."

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Bayesian {_TITLES[self.distribution.link]} regression"

    @property
    def counts(self) -> bool:  # type: ignore[override]
        return self.distribution.aggregated

    @property
    def event(self) -> str:
        """The success, in words."""
        spec = self.design.spec
        if spec.left.levels is not None:
            return f"{spec.response} is {quoted(spec.left.levels[-1:])}"
        if spec.left.form == "trials":
            return "a success, which is the first count of cbind"
        if self.distribution.aggregated or self.distribution.fractional:
            return f"a success, whose share is {spec.response}"
        inputs = spec.left.recipe.inputs.values()
        is_boolean = all(column.kind == "boolean" for column in inputs)
        return f"{spec.response} is {'true' if is_boolean else '1'}"

    @property
    def trials(self) -> Floats | None:
        return self.distribution.trials if self.distribution.aggregated else None

    @property
    def mean_only(self) -> str | None:
        if not self.distribution.fractional:
            return None
        return (
            f"A fractional model of {self.design.spec.response} has only its mean. Use predict() and resid, or "
            "family='beta' for shares that are never 0 or 1."
        )

    def require_proper(self, flat_intercept: bool) -> None:
        levels = self.design.spec.left.levels
        name = self.design.spec.response
        if levels is not None and len(levels) < 2:
            raise ImproperPosteriorError(
                f"{name!r} is {quoted(levels)} in every row used, so it has no second level to be the success. "
                "Check the column, or add rows with the other outcome."
            )
        if flat_intercept and (values := self.distinct_values()) in ({0}, {1}):
            raise ImproperPosteriorError(
                f"{name!r} has no {'successes' if 0 in values else 'failures'} at all: it is {values.pop():g} in every "
                "row, so a flat intercept has no bound. Check the column, or give the intercept a proper prior, as in "
                "prior={'Intercept': priors.Normal(sd=2.5)}."
            )

    def residual_variance(self, draws: Draws) -> Floats:
        return np.full(len(draws), self.distribution.latent.variance)

    def facts(self) -> dict[str, str]:
        return super().facts() | {"Event": self.event}

    @property
    def words(self) -> str:  # type: ignore[override]
        return f"μ is the probability of the event: {self.event}."

    def weights_in_words(self) -> str:
        if self.distribution.aggregated and self.design.spec.left.form != "trials":
            return "A row’s weight is its number of trials."
        return super().weights_in_words()

    def equation(self, linear: str) -> str:
        response = "successes ~ Binomial(trials, μ)" if self.distribution.aggregated else "y ~ Bernoulli(μ)"
        return f"{response}, {self.distribution.link} μ = {linear}"
