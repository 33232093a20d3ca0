"""Predictions for the fitted rows or new ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesformula.analysis.regression import location, mean_location
from bayesformula.arguments import tail_probability
from bayesformula.arrays import Floats, chunks
from bayesformula.design import Design
from bayesformula.errors import BayesFormulaError
from bayesformula.inference.error_model import Outlook, Spread, theta_of
from bayesformula.inference.gibbs.run import Purpose
from bayesformula.inference.groups import contribution, group_block
from bayesformula.model import Model
from bayesformula.model.detached import detached
from bayesformula.posterior import Draws, Empirical, Marginals, Mixture, Sampled

COLUMNS = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]
_MOST_SIMULATED = 500_000_000  # numbers, 4 GB


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The posterior of the mean response, and of a new observation, for each of some rows."""

    model: Model
    new: Design | None  # None for the fitted rows

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each row predicted, NaN where an input is missing. It is lazy for a Dask frame.

        Parameters
        ----------
        alpha : float, default 0.05
            The intervals are equal-tailed, with probability 1 − alpha.

        Returns
        -------
        DataFrame
            ``mean`` and ``mean_se``, the posterior mean and sd of the mean response; ``mean_ci_lower`` and
            ``mean_ci_upper``, its interval; ``obs_ci_lower`` and ``obs_ci_upper``, that of a new observation.
        """
        return self._by_row(partial(Prediction._intervals, alpha=tail_probability(alpha)))

    @property
    def predicted_mean(self) -> pd.Series:
        """The posterior mean of the mean response."""
        return self.point()

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """The interval of the mean response, or with ``obs=True`` of a new observation."""
        return self.summary_frame(alpha)[COLUMNS[4:] if obs else COLUMNS[2:4]]

    def _intervals(self, alpha: float) -> pd.DataFrame:
        table = np.empty((self.design.n, len(COLUMNS)))
        for rows in self.row_chunks():
            mean, observation = self.marginals(rows)
            table[rows] = np.column_stack([mean.mean, mean.sd, *mean.interval(alpha), *observation.interval(alpha)])
        return pd.DataFrame(self.in_place(table.T).T, self.index, COLUMNS)

    def __repr__(self) -> str:
        rows = f"{len(self.index)} rows" if self.design.in_memory else "a Dask frame"
        return f"<Prediction of {self.model.spec.response} for {rows}: see summary_frame()>"

    @property
    def design(self) -> Design:
        return self.model.design if self.new is None else self.new

    @property
    def index(self) -> pd.Index:
        return self.model.design.index if self.new is None else self.new.input_index

    def in_place(self, values: Floats) -> Floats:
        """Values for the usable rows (the last axis) spread over all rows, with NaN between."""
        if self.new is None or self.new.n == len(self.index):
            return values
        spread = np.full((*values.shape[:-1], len(self.index)), np.nan)
        spread[..., self.new.positions] = values
        return spread

    def row_chunks(self) -> list[slice]:
        """Chunks that `marginals` can hold."""
        posterior = self.model.posterior
        depth = len(posterior.weights) if isinstance(posterior, Mixture) else len(posterior.joint)
        return list(chunks(self.design.n, depth + len(self.model.spec.names)))

    def point(self) -> pd.Series:
        """The posterior mean of the mean response."""
        return self._by_row(Prediction._points)

    def residuals(self) -> pd.Series:
        """The response less `point`, for the fitted rows."""
        return self._by_row(Prediction._residuals)

    def means(self) -> Floats:
        """The posterior mean of the mean response, for the usable rows."""
        if self.model.noise and len(self._outlook.past):
            return np.concatenate([self.marginals(rows)[0].mean for rows in self.row_chunks()])
        return mean_location(self.model, self.design)

    def marginals(self, rows: slice) -> tuple[Marginals, Marginals]:
        """Of the mean response and of a new observation, for some usable rows."""
        posterior, design = self.model.posterior, self.design
        if isinstance(posterior, Mixture):
            sd = self._outlook.moments(np.zeros(0), np.zeros(0), rows)[1]
            x, offset = design.x(rows), design.offset[rows]
            return posterior.linear(x, offset), posterior.linear(x, offset, noise=sd**2 / design.weights[rows])
        draws = posterior.joint
        shift, sd = self._outlook.moments(theta_of(draws.thetas, "correlation"), self._joint_past, rows)
        own = self._own_sd(draws, rows)
        mean = location(design, draws.coefficients, draws.effects, rows) + own * shift
        unseen = np.zeros(mean.shape)
        for term, root in zip(design.spec.groups, self._roots(draws), strict=True):
            codes, values = (array[rows] for array in design.group(term))
            if np.any(new := codes >= len(term.levels)):
                unseen[:, new] += np.square(values[new] @ root).sum(axis=-1)
        error, effect = self._shared_noise
        observation = mean + draws.sigma[:, None] * own * sd * error + np.sqrt(unseen) * effect
        return Empirical(mean, posterior.chains), Empirical(observation, posterior.chains)

    def simulate(self, draws: Draws, rng: np.random.Generator) -> Floats:
        """A new response for every draw and usable row, shape (S, n)."""
        design = self.design
        if len(draws) * design.n > _MOST_SIMULATED:
            raise BayesFormulaError(
                f"{len(draws):,} draws of {design.n:,} rows would not fit in memory. "
                "Ask for a smaller size, or pass some of the rows as new."
            )
        simulated = location(design, draws.coefficients, draws.effects)
        for part in chunks(len(draws), design.n) if design.n else ():
            some = draws.take(part)
            white = self.model.tails.draw(theta_of(some.thetas, "tails", some.sigma.shape), design.n, rng)
            theta = theta_of(some.thetas, "correlation")
            errors = self._outlook.colour(theta, self._past_errors(some), some.sigma[:, None] * white)
            simulated[part] += self._own_sd(some, slice(None)) * errors
            for term, root in zip(design.spec.groups, self._roots(some), strict=True):
                codes, values = design.group(term)
                if np.any(new := codes >= len(term.levels)):
                    standard = rng.standard_normal((len(some), codes.max() + 1 - len(term.levels), values.shape[1]))
                    effects = standard @ root.swapaxes(1, 2)
                    simulated[part, new] += contribution(effects, codes[new] - len(term.levels), values[new])
        return simulated

    def _points(self) -> pd.Series:
        return pd.Series(self.in_place(self.means()), self.index)

    def _residuals(self) -> pd.Series:
        return pd.Series(self.in_place(self.design.y - self.means()), self.index)

    def _by_row(self, result: Callable[["Prediction"], Any]) -> Any:
        if self.design.in_memory:
            return result(self)
        light = replace(self, model=detached(self.model, self.design), new=None)
        noise = self._shared_noise if isinstance(vars(self.model).get("posterior"), Sampled) else None
        return self.design.by_row(partial(_of_partition, result, light, noise, self.new is None))

    @cached_property
    def _stages(self) -> dict[str, Any]:
        if self.new is None:
            return dict(self.model.errors.blocks)
        return {noise.stage: noise.bind_new(self.model.design, self.new) for noise in self.model.noise}

    @property
    def _outlook(self) -> Outlook:
        outlook: Outlook = self._stages.get("correlation", Outlook())
        return outlook

    def _own_sd(self, draws: Draws, rows: slice) -> Floats:
        """Each row's sd over σ, by the weights and any model of the spread."""
        log_sd = self._stages.get("spread", Spread()).log_sd(theta_of(draws.thetas, "spread"), rows)
        return np.asarray(np.exp(log_sd) / np.sqrt(self.design.weights[rows]))

    def _past_errors(self, draws: Draws) -> Floats:
        past, fitted = self._outlook.past, self.model.design
        if not len(past):
            return np.zeros((len(draws), 0))
        log_sd = self.model.errors.spread.log_sd(theta_of(draws.thetas, "spread"), past)
        errors = fitted.y[past] - location(fitted, draws.coefficients, draws.effects, past)
        return np.asarray(errors * np.exp(-log_sd) * np.sqrt(fitted.weights[past]))

    @cached_property
    def _joint_past(self) -> Floats:
        assert isinstance(self.model.posterior, Sampled)
        return self._past_errors(self.model.posterior.joint)

    def _roots(self, draws: Draws) -> list[Floats]:
        groups = enumerate(self.model.groups)
        return [group.root_in_units(draws.thetas[group_block(term)], draws.sigma) for term, group in groups]

    @cached_property
    def _shared_noise(self) -> tuple[Floats, Floats]:
        """A standard error and a standard normal per draw, at evenly spaced probabilities.

        All rows share them, so a row's interval does not depend on the rows sent with it.
        """
        draws, rng = self.model.run.posterior.joint, self.model.run.generator(Purpose.PREDICTION)
        first, second = ((rng.permutation(len(draws))[:, None] + 0.5) / len(draws) for _ in range(2))
        return self.model.tails.quantile(draws.thetas["tails"], first), special.ndtri(second)


def _of_partition(
    result: Callable[[Prediction], Any], light: Prediction, noise: Any, used_only: bool, rows: Design
) -> Any:
    prediction = replace(light, new=rows)
    vars(prediction)["_shared_noise"] = noise  # drawn once, by the run that stayed behind
    return result(prediction).iloc[rows.positions if used_only else slice(None)]
