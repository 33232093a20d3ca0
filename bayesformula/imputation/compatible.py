"""Imputation that is compatible with the analyst's model (Bartlett, Seaman, White and Carpenter, 2015).

A gap in a predictor x is drawn, given the other predictors z, the response y and the auxiliary columns a, from

    p(x | z) · p(y | x, z) · p(a | x, z, y).

A regression for the first factor proposes candidates. One of those, or the current value, is then chosen in proportion
to the other two factors, which leaves that distribution unchanged. A skewed x is regressed on a transformed scale, and
errors that are plainly not normal get a density of their own. A gap in y is proposed by the model itself.
"""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import pandas as pd

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.design import Design
from bayesformula.design.columns import Column, InputTable
from bayesformula.errors import BayesFormulaError
from bayesformula.imputation.chain import Chain, draw_index, lent, nearest
from bayesformula.imputation.regression import Predictors
from bayesformula.imputation.skew import log_density, transformed, without_curve
from bayesformula.imputation.tables import Variable

_CANDIDATES = 16  # for each gap in each cycle, which one evaluation of the formula serves
_AFRESH = 8  # of a number's candidates come from its regression, and the others from a random walk
_STEPS = np.geomspace(0.02, 0.5, 20)  # the sizes of that walk's steps, in sds of the regression's errors
_BETWEEN = 1000  # even steps across a column's range, which a gap may take where the observed values are sparse
_FURTHER = np.expm1(np.linspace(0, 3, 301)[1:])  # the values past an end of a column's range, as shares of that range
_FIRST_CYCLES = 2  # after which a response has kept its value with a chance of 1 in 289
_TAIL = 1.0  # sds from the mean of a skewed predictor, beyond which a gap may belong much further out
_WALKING = 8  # cycles in which it can walk there
_CYCLES = 20  # of a chain from a frame's own values; more than without a model, since a gap may keep its value
_SETTLING = 5  # of those cycles, whose drift says nothing of the autocorrelation
_FEWEST_STARTS = 3  # chains from different frames, which disagree where some gaps seldom move
_LEFT = 0.1  # the autocorrelation between frames that share a chain, which understates their variance by 1%
_LAGS = (1, 2, 4)  # a slow part that is small shows only at the later ones
_SPACINGS = range(3, 9)  # cycles between such frames; a chain that needs more has slower parts than it shows
_LEAST_VARIANCE = 1e-6  # of a standardised column given others, below which it counts as determined


class Analysis(Protocol):
    """The analyst's model, at one draw of its parameters. A design may hold any rows."""

    #: What the latest rows gave for the parameters, with as little as may be of the noise of a draw.
    estimates: Floats
    normal: bool  # whether its errors are, with none censored

    def redraw(self, design: Design, rng: np.random.Generator) -> None:
        """Draw the parameters given all the completed rows."""

    def eta(self, design: Design) -> Floats:
        """Each row's linear predictor."""

    def log_densities(self, design: Design, eta: Floats) -> Floats:
        """The log density of each row's response."""

    def residuals(self, design: Design, eta: Floats) -> Floats:
        """Each row's error over its sd, if the model is `normal`."""

    def simulate(self, design: Design, count: int, rng: np.random.Generator) -> Floats:
        """Some responses for each row, shape (rows, count), in the units of ``design.y``."""

    def rough_eta(self, design: Design) -> Floats:
        """Each row's response on the scale of η."""


class CompatibleChain(Chain):
    """A chain whose variables hold the rows of a design. The `columns` are those that it reads, as `widened`."""

    def __init__(
        self,
        variables: Sequence[Variable],
        columns: dict[str, Column],
        design: Design,
        analysis: Analysis,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(variables, rng)
        self.columns = columns
        self.design = design
        self.analysis = analysis
        right = design.spec.reads(response=False, noise=True)
        self.read = [one for one in variables if one.name in self.columns]
        self.right = [one for one in self.read if one.name in right]
        self._with_every_value: dict[Variable, Design] = {}
        self._scales: dict[Variable, Floats] = {}  # a predictor's values, as `transformed`
        self._trace: list[Floats] = []  # the model's estimates, cycle by cycle

    def advance(self, table: InputTable) -> None:
        """Reach the next frame: in a few more cycles if the chain mixes quickly, and else from a completed table."""
        if not (cycles := self._spacing()):
            self._restart(table)
            cycles = _CYCLES - _SETTLING
        for _ in range(cycles):
            self.cycle()
            self._trace.append(self.analysis.estimates)

    def _spacing(self) -> int | None:
        """Return the cycles after which the model's estimates are about independent, if those are known to be few.

        Their autocorrelation is taken to fall geometrically, at the slowest rate that any shows at any of a few lags.
        """
        if len(self._trace) < _FEWEST_STARTS * (_CYCLES - _SETTLING):
            return None
        trace = np.array(self._trace)
        trace = trace[:, np.ptp(trace, axis=0) > 0]
        jumps = np.array([np.square(trace[lag:] - trace[:-lag]).mean(axis=0) for lag in _LAGS])
        rate = np.max((1 - jumps / (2 * trace.var(axis=0))).max(axis=1, initial=0) ** (1 / np.array(_LAGS)))
        return next((cycles for cycles in _SPACINGS if rate**cycles <= _LEFT), None)

    def _restart(self, table: InputTable) -> None:
        """Go on from the values of a completed table, for long enough to leave them behind."""
        for variable in self.incomplete:
            values = table.column(variable.name).take(self.design.positions).series()
            firsts = values.iloc[variable.observed].drop_duplicates()
            found = pd.Index(firsts).get_indexer(values)
            known = variable.gaps & (found >= 0)
            self.sources[variable][known] = firsts.index[found[known]]
        changed = [self.columns[one.name].take(self.sources[one]) for one in self.read]
        self.design = self.design.with_columns(changed).recoded(self.design.spec)
        if not self._trace:
            self.untie(first=self.read)
        # The chain is slow to forget responses and tails that were held within their range, so its start ignores them.
        for one in self.read:
            if one not in self.right and one.gaps.any():
                for _ in range(_FIRST_CYCLES):
                    self.cycle(one.observed)
        skewed = [one for one in self.right if one.normal_scores is not None]
        if np.any(far := [one.gaps & (np.abs(one.values[self.sources[one]]) > _TAIL) for one in skewed]):
            for _ in range(_WALKING):
                self.cycle(np.flatnonzero(~np.any(far, axis=0)))
        for _ in range(_SETTLING):
            self.cycle()

    def cycle(self, fitted: Integers | None = None) -> None:
        """Draw the parameters given some `fitted` rows, or all, and then every gap."""
        self.analysis.redraw(self.design if fitted is None else self.design.take(fitted), self.rng)
        fitted = np.arange(self.n) if fitted is None else fitted
        for variable, rows, ignored in self.steps:
            if variable not in self.read:
                self.sources[variable][rows] = self.redrawn(variable, rows, ignored)
                continue
            self.sources[variable][rows] = self._chosen(variable, rows, ignored, fitted)
            self.design = self.design.with_columns([self.columns[variable.name].take(self.sources[variable])])
            if variable not in self.right:
                self.design = self.design.recoded(self.design.spec)  # which evaluates the response too

    def _chosen(self, variable: Variable, rows: Integers, ignored: frozenset[Variable], fitted: Integers) -> Integers:
        """The new sources of some gaps in a column that the model reads."""
        design, analysis, current = self.design, self.analysis, self.sources[variable]
        eta, rough, repeated = analysis.eta(design), analysis.rough_eta(design), rows.repeat(1 + _CANDIDATES)
        if variable in self.right:
            others = [one for one in self.right if one is not variable]
            scores = [one.normal_scores[self.sources[one]] for one in others if one.normal_scores is not None]
            predictors = self.predictors(others, scores)
            if variable.levels:
                chances = self.log_chances(variable, others, predictors, np.arange(self.n), rows)
                chances += self.exclusions(variable, rows, ignored)
                proposed = variable.nearest_donors(draw_index(chances[:, None].repeat(_CANDIDATES, axis=1), self.rng))
            else:
                proposed, log_priors = self._numbers(variable, predictors, rows)
            candidates = np.column_stack([current[rows], proposed])
            column = self.columns[variable.name].take(candidates.ravel())
            tried = design.take(repeated).with_columns([column])
            moved = analysis.eta(tried)
            log_weights = analysis.log_densities(tried, moved)
            if analysis.normal:  # then the errors' own density takes the place of the normal one
                errors = analysis.residuals(tried, moved)
                both = np.append(analysis.residuals(design, eta), errors)  # the rows, and then the candidates
                if (scale := self._scales.get(variable, variable.values)) is not variable.values:
                    sources, x = np.append(current, candidates), np.vstack([predictors.x, predictors.x[repeated]])
                    x = np.column_stack([x, variable.values[sources], np.append(eta, moved)])
                    both = without_curve(both, scale[sources], x, fitted, self.rng)
                log_weights += errors**2 / 2
                log_weights += log_density(both[self.n :], both[fitted], both[variable.observed], self.rng)
            moving, fixed = eta, rough
        else:
            simulated = analysis.simulate(design.take(rows), _CANDIDATES, self.rng)
            every = self._responses(variable)
            proposed = variable.donors[nearest(every.y[variable.donors], simulated)]
            candidates = np.column_stack([current[rows], proposed])
            moved = analysis.rough_eta(every)[candidates.ravel()]
            log_weights = np.zeros(len(moved))
            moving, fixed = rough, eta
        if auxiliary := [one for one in self.sources if one not in self.read and one not in ignored]:
            now = np.column_stack([variable.columns[current], moving])
            then = np.column_stack([variable.columns[candidates.ravel()], moved])
            log_weights += self._auxiliary(variable, auxiliary, fixed, now, then, repeated)
        log_weights = np.nan_to_num(log_weights, nan=-np.inf).reshape(candidates.shape)
        if variable.levels:
            log_weights += np.take_along_axis(self.exclusions(variable, rows, ignored), variable.values[candidates], 1)
        walks = variable in self.right and not variable.levels
        chosen = draw_index(log_weights[:, : 1 + _AFRESH] if walks else log_weights, self.rng)
        if walks:  # a gap far out in a tail is never drawn afresh, so one that stays takes a step of the walk
            log_weights[:, 1 : 1 + _AFRESH] = -np.inf
            chosen = np.where(chosen > 0, chosen, draw_index(log_weights + log_priors, self.rng))
        return np.asarray(candidates[np.arange(len(rows)), chosen])

    def _numbers(self, variable: Variable, predictors: Predictors, rows: Integers) -> tuple[Integers, Floats]:
        """Return new candidates for some gaps, and log p(x | z) at the current value and at each of those.

        The walk's candidates lie about a random centre as the current value does, so that all are exchangeable.
        """
        if variable not in self._scales:
            self._scales[variable] = transformed(variable.values, variable.observed, predictors.x)
        scale, regression = self._scales[variable], self.regression(variable, predictors)
        values = scale[self.sources[variable]]
        regression.draw_linear(predictors, values, self.rng)
        means = predictors.times(regression.drawn)
        residuals, widths = values - means, regression.sigma * self.rng.choice(_STEPS, (len(rows), 1))
        steps = widths * self.rng.standard_normal((len(rows), 1 + _CANDIDATES - _AFRESH))
        afresh = lent(means, values, means[rows], _AFRESH, self.rng, logged=scale is not variable.values)
        errors = np.column_stack([residuals[rows], afresh, residuals[rows, None] + steps[:, :1] + steps[:, 1:]])
        proposed = variable.donors[nearest(scale[variable.donors], means[rows, None] + errors[:, 1:])]
        return proposed, log_density(errors, residuals, residuals[variable.observed], self.rng)

    def _responses(self, variable: Variable) -> Design:
        """Return a design with a row for each value that the response's column may take."""
        if variable not in self._with_every_value:
            self._with_every_value[variable] = with_values(self.design, self.columns[variable.name])
        return self._with_every_value[variable]

    def _auxiliary(
        self, variable: Variable, auxiliary: list[Variable], fixed: Floats, now: Floats, then: Floats, rows: Integers
    ) -> Floats:
        """log p(a | u, w) for some candidates `then` of u, but for a constant in each of their `rows`.

        u is what changes with the variable: its own columns, and the side of the model that it is on, as `now`. w is
        the rest of the model, with its other side `fixed`. By Bayes' rule the density is p(u | w, a)/p(u | w), and
        both of those are taken as normal. So a wide table needs only a regression for each direction of u.
        """
        given = [one for one in self.read if one is not variable and not one.wide]
        further = [(fixed[:, None] - fixed.mean()) / (fixed.std() or 1)]
        w = self.predictors(given, further).x
        inverse = np.linalg.pinv(w.T @ w, _LEAST_VARIANCE**2, hermitian=True)

        def unexplained(values: Floats) -> Floats:
            return np.asarray(values - w @ (inverse @ (w.T @ values)))

        residuals = unexplained(now)
        whitening = _whitening(residuals, now.std(axis=0))
        scores = [one.normal_scores[self.sources[one]] for one in auxiliary if one.normal_scores is not None]
        predictors = self.predictors([*given, *auxiliary], [*further, *scores])
        u = residuals @ whitening
        means = np.zeros(u.shape)
        for j in range(u.shape[1]):
            regression = self.regression((variable, *auxiliary, "direction", j), predictors)
            regression.draw_linear(predictors, u[:, j], self.rng)
            means[:, j] = unexplained(predictors.times(regression.drawn))
        # A skewed auxiliary column, such as exp(x), would send a linear prediction far beyond all that was observed.
        means = means.clip(u[variable.observed].min(axis=0), u[variable.observed].max(axis=0))
        within = (u - means).T @ (u - means) / self.n + _LEAST_VARIANCE * np.eye(u.shape[1])
        total = within + means.T @ means / self.n
        tried = u[rows] + (then - now[rows]) @ whitening
        missed = tried - means[rows]
        return np.asarray(
            np.vecdot(tried @ np.linalg.inv(total), tried) / 2 - np.vecdot(missed @ np.linalg.inv(within), missed) / 2
        )


def with_values(design: Design, column: Column) -> Design:
    """Return the design's rows, over again as far as needed, with these values in one column."""
    return design.take(np.arange(len(column.values)) % design.n).with_columns([column]).recoded(design.spec)


def widened(design: Design, name: str, gaps: Booleans, check: Callable[[Design], None], counts: bool) -> Column:
    """Return a numeric column, followed by values beside those observed only once, and beyond the observed range.

    The most extreme values are often the missing ones, and holding them within the range biases the slopes. An end
    that several rows share is taken as a bound, except of `counts`. So are zero, and the first value that the formula
    cannot evaluate or that fails the family's `check`.
    """
    column = design.rows.columns[name]
    seen = column.values[~gaps]
    if column.kind != "number" or len(np.unique(seen)) <= 2:
        return column

    def is_refused(further: Floats) -> bool:
        try:
            check(with_values(design, replace(column, values=further)))
        except BayesFormulaError:
            return True
        return False

    low, high = float(seen.min()), float(seen.max())
    distinct, times = np.unique(seen, return_counts=True)
    between = np.linspace(low, high, _BETWEEN)[1:-1]
    between = between[np.minimum(times[:-1], times[1:])[distinct.searchsorted(between) - 1] == 1]
    between = (between if np.any(seen % 1) else pd.unique(between.round())).astype(seen.dtype)
    values = [column.values] if not len(between) or is_refused(between) else [column.values, between]
    for end, further in ((low, low - (high - low) * _FURTHER), (high, high + (high - low) * _FURTHER)):
        further = further if np.any(seen % 1) else pd.unique(further.round())
        limits = np.finfo(seen.dtype) if seen.dtype.kind == "f" else np.iinfo(seen.dtype)
        further = further[(further * end > 0) & (limits.min < further) & (further < limits.max)].astype(seen.dtype)
        if counts or np.sum(seen == end) == 1:
            stretches = [further[: size + 1] for size in range(len(further))]
            values.append(further[: bisect(stretches, False, key=is_refused)])
    return replace(column, values=np.concatenate(values))


def _whitening(residuals: Floats, sds: Floats) -> Floats:
    """Gram–Schmidt gives the matrix that makes some columns orthonormal, less those that follow from earlier ones."""
    covariance = residuals.T @ residuals / len(residuals)
    kept = np.zeros((len(sds), 0))
    for axis, sd in zip(np.eye(len(sds)), sds, strict=True):
        direction = axis - kept @ (kept.T @ covariance @ axis)
        if (variance := direction @ covariance @ direction) > _LEAST_VARIANCE * sd**2 > 0:
            kept = np.column_stack([kept, direction / np.sqrt(variance)])
    return kept
