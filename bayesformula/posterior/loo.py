"""Each row's density with and without itself, from any posterior's draws."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from bayesformula.arrays import Booleans, Floats, Integers, log_sum, spaced
from bayesformula.distributions.sampled import Sampled
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model
from bayesformula.model.responses import log_likelihoods, quantile_residuals
from bayesformula.numerics.pareto import FEWEST_DRAWS, k_limit, smoothed
from bayesformula.posterior.settings import Purpose, Settings
from bayesformula.printing import progress_bar

# Draws are thinned, though not below this many, to keep the work near a few seconds' worth of operations.
ENOUGH_DRAWS = 1000
OPERATIONS = 5e8
_PLAIN_COST = 20  # operations per row and draw

#: log p(yᵢ | the other rows, a draw) for some of the joint draws, in chunks of shape (draws, n).
LogDensities: TypeAlias = Callable[[Integers, np.random.Generator], Iterator[Floats]]


class LeftOut(NamedTuple):
    """log p(yᵢ | the other rows), with the prior held fixed; NaN where those leave the posterior improper."""

    method: str
    elpd: Floats
    lppd: Floats  # each row's log density under the whole posterior
    pareto_k: Floats | None = None  # an infinite one stands for no fit: −∞ where that is harmless, and +∞ where not
    k_limit: float = 0.7


class Within(NamedTuple):
    """What WAIC needs."""

    method: str
    lppd: Floats  # each row's log density under the whole posterior
    variance: Floats  # of its log likelihood


class WithDraws(Protocol):
    """What this module reads of a `Posterior`, which itself calls this module for its defaults."""

    @property
    def model(self) -> Model: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def draws(self) -> Sampled: ...
    def generator(self, purpose: Purpose) -> np.random.Generator: ...
    def leverage_one(self) -> Booleans: ...
    def within(self) -> Within: ...


def within(posterior: WithDraws) -> Within:
    n = posterior.model.design.n
    which = thinned(posterior, _PLAIN_COST * n)
    log_total = np.array(-np.inf)
    first = None
    sums = squares = np.zeros(1)
    for chunk in _plain(posterior, which, posterior.generator(Purpose.LOO)):
        log_total = np.logaddexp(log_total, log_sum(chunk))
        first = chunk[0].copy() if first is None else first
        chunk -= first
        sums, squares = sums + chunk.sum(axis=0), squares + np.square(chunk).sum(axis=0)
    variance = (squares - sums**2 / len(which)) / (len(which) - 1)
    return Within("WAIC from draws", log_total - np.log(len(which)), variance)


def by_importance_sampling(
    posterior: WithDraws, log_densities: LogDensities | None = None, cost: float = 0, kept: LeftOut | None = None
) -> LeftOut:
    """Pareto-smoothed (Vehtari, Gelman and Gabry, 2017).

    An engine that can integrate some parameters out gives its own `log_densities`, with their `cost` for one draw.
    Rows that have a value in `kept` keep it.
    """
    if len(posterior.draws.joint) < FEWEST_DRAWS:
        raise BayesFormulaError(f"loo() needs at least {FEWEST_DRAWS} draws. Refit with more draws.")
    n = posterior.model.design.n
    rng = posterior.generator(Purpose.LOO)
    which = thinned(posterior, cost or _PLAIN_COST * n)
    scored: Booleans = ~posterior.leverage_one()
    elpd, k = np.array([kept.elpd, kept.pareto_k]) if kept else np.full((2, n), np.nan)
    scored &= np.isnan(elpd)
    log_total = np.full(n, -np.inf)
    with progress_bar(posterior.settings.progress, "Leaving rows out", " rows") as advance:

        def counted(chunks: Iterable[Floats]) -> Iterator[Floats]:
            for chunk in chunks:
                np.logaddexp(log_total, log_sum(chunk), out=log_total)
                yield chunk if scored.all() else chunk[:, scored]
                advance(len(chunk) * n // len(which) // 2, n)

        values = counted(log_densities(which, rng) if log_densities else _plain(posterior, which, rng))
        elpd[scored], k[scored] = smoothed(values, len(which), int(scored.sum()), lambda rows: advance(rows // 2, n))
    lppd = (kept or posterior.within()).lppd if log_densities else log_total - np.log(len(which))
    return LeftOut("LOO by Pareto smoothing of draws", elpd, lppd, k, k_limit(len(which)))


def normal_scores(posterior: WithDraws) -> Floats:
    """Return each row's left-out residual as a standard normal score, or 0 if it has none.

    From draws it is rough: a residual's posterior variance is about its leverage h, and its mean has sd √(1 − h).
    """
    model = posterior.model
    joint = posterior.draws.joint
    draws = joint.take(spaced(len(joint), int(np.clip(2_000_000 // model.likelihood.work, 16, 400))))
    residuals = quantile_residuals(model, draws, posterior.generator(Purpose.LOO))
    sums = sum(np.array([z.sum(axis=0), (z**2).sum(axis=0)]) for z in residuals)
    mean, square = np.asarray(sums) / len(draws)
    scores = mean / np.sqrt(1 - np.clip(square - mean**2, 0, 0.8))
    return np.where(posterior.leverage_one() | np.isnan(scores), 0.0, scores)


def thinned(posterior: WithDraws, cost: float) -> Integers:
    """Return the positions of as many joint draws as can be afforded, at `cost` operations each."""
    return spaced(len(posterior.draws.joint), max(int(OPERATIONS / cost), ENOUGH_DRAWS))


def _plain(posterior: WithDraws, which: Integers, rng: np.random.Generator) -> Iterator[Floats]:
    joint = posterior.draws.joint
    return log_likelihoods(posterior.model, joint if len(which) == len(joint) else joint.take(which), rng)
