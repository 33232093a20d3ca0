"""A row's density given the others and a draw of the scales, with coefficients and effects integrated out.

Importance sampling fails when a row has much say in what is conditioned on, such as the effect of its own small group.
Given the scales those are normal, so only the scales need be reweighted.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.engines.latent.gaussian.target import GaussianTarget
from bayesformula.engines.latent.run import Run
from bayesformula.engines.latent.target import State
from bayesformula.numerics.solver.dense import ByColumns, ByRows, column_less
from bayesformula.numerics.solver.nested import Products
from bayesformula.numerics.solver.plan import Plan


@dataclass(frozen=True)
class Integrated:
    """A row's density has the nested effects integrated out, or with `everything` all coefficients and effects.

    Heavy tails are normal given the other rows' precisions, but only if errors are uncorrelated.
    """

    run: Run
    target: GaussianTarget  # with all n rows, also where the run saw compressed ones
    everything: bool

    @cached_property
    def plan(self) -> Plan:
        plan = self.target.columns.plan
        return plan if self.everything else replace(plan, dense=0, crossed=replace(plan.crossed, placements=()))

    @cached_property
    def cost(self) -> float:
        """Roughly the element-wise operations for one draw; BLAS does about 20 in the time of one."""
        errors, n = self.target.errors, self.target.columns.n
        b, c = self.plan.nested_width, self._system_width
        if errors.correlation.series is None:
            whitening = 4.0
        elif errors.correlation.size:  # a banded filter
            whitening = 30.0
        else:  # a dense matrix
            whitening = n / 4
        by_rows = n * (c + 3 * n) / 20 + n * whitening
        by_columns = (b + c) * (3 * b + c / 8) + c**3 / n / 10
        density = 500 if errors.tails.heavy else 20
        return n * ((b + c) * whitening + (by_rows if self._wide else by_columns) + density)

    def log_densities(self, which: Integers, rng: np.random.Generator) -> Iterator[Floats]:
        """Yield them for some of the run's joint draws, in chunks of shape (draws, n)."""
        heavy = self.target.errors.tails.heavy
        states = self.run.states if self.everything and not heavy else self.run.joint
        for part in self._chunks(len(which)):
            state = states.take(which[part])
            if heavy:
                state.precisions = self.target.draw_precisions(state.theta, state.points, rng)
            yield self._log_density(state)

    @property
    def _system_width(self) -> int:
        return self.plan.crossed.width + self.plan.dense + 1

    @property
    def _wide(self) -> bool:
        return not self.plan.terms and self._system_width > self.target.columns.n

    def _chunks(self, draws: int) -> Iterator[slice]:
        b, c = self.plan.nested_width, self._system_width
        return chunks(draws, self.target.columns.n * (b + c) * (2 + b) + (0 if self._wide else c**2))

    def _log_density(self, state: State) -> Floats:
        """A row with residual e and leverage h misses its prediction by e/(1 − h), itself unsure by σ²h/(1 − h)."""
        errors = self.target.errors
        thetas = self.target.split(state.theta)
        sigma = self.target.sigma(state.theta)[:, None]
        precisions = np.ones((1, 1)) if state.precisions is None else state.precisions
        white = errors.whiten(thetas, self._columns(state))[0] * np.sqrt(precisions)[:, None]
        solve = self._by_rows if self._wide else self._by_columns
        residual, unexplained, log_root = solve(state, thetas["correlation"], white)
        unexplained = np.clip(unexplained, 1e-14, 1.0)
        gap = residual / (unexplained * sigma * np.sqrt(precisions))
        log_density = errors.tails.log_convolved(thetas["tails"], gap, (1 / unexplained - 1) / precisions)
        return np.asarray(log_density + log_root - np.log(sigma) - errors.log_sd(thetas))

    def _columns(self, state: State) -> Floats:
        """Return those of the plan and then the response, less all that is not integrated out."""
        columns = np.repeat(self._unwhitened[None], len(state), axis=0)
        if not self.everything:
            columns[:, -1] = self.target.columns.residuals(state.points, but=self.plan.nested_terms)
        elif (means := self.target.prior.variances.means(state.local)) is not None:
            columns = column_less(columns, means)
        return columns

    @cached_property
    def _unwhitened(self) -> Floats:
        columns = self.target.columns
        return columns.unwhitened if self.everything else np.vstack([self.plan.columns(columns.values), columns.y])

    # Two ways to each row's residual, 1 − leverage and log Jacobian, all given the other rows' errors

    def _by_columns(self, state: State, correlation: Floats, white: Floats) -> tuple[Floats, Floats, Floats]:
        rows, log_root = self.target.errors.correlation.given_others(correlation, white)
        elimination = Products.of(self.plan, white, np.zeros(())).eliminate(self.target.roots(state.theta))
        rows, of_nested = elimination.row_by_row(rows)
        if not self.everything:
            return rows[:, -1], 1 - of_nested, log_root
        residual, of_dense = ByColumns(elimination.gram, self.target.scales(state.theta, state.local)).row_by_row(rows)
        return residual, 1 - of_nested - of_dense, log_root

    def _by_rows(self, state: State, correlation: Floats, white: Floats) -> tuple[Floats, Floats, Floats]:
        root = ByRows(white, self.target.scales(state.theta, state.local)).precision_root()
        units, log_root = self.target.errors.correlation.given_others(correlation, root)
        return (white[:, -1:] @ root.mT @ units)[:, 0], np.einsum("scn,scn->sn", units, units), log_root
