"""Average predictions, comparisons and slopes: from the user's question to its answer, with the words for it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesformula.analysis.effects.answer import Answer
from bayesformula.analysis.effects.averaging import COMPARISONS, DIFFERENCE, Averaging, Comparison
from bayesformula.analysis.effects.population import Census, counting_in, in_sample, split_by
from bayesformula.analysis.effects.quantities import Pooled, Quantities
from bayesformula.analysis.effects.reference_grid import At, Axis, Names, ReferenceGrid, listed, operand
from bayesformula.analysis.effects.scenarios import Differencing, Scenario
from bayesformula.analysis.effects.sums import MeanResponse
from bayesformula.analysis.estimates import pools_studies
from bayesformula.analysis.transforms import Inverse, mean_name, mean_notes, no_inverse, transformed
from bayesformula.arguments import flag
from bayesformula.arrays import Integers
from bayesformula.design import Design
from bayesformula.design.columns import as_text
from bayesformula.design.levels import locate
from bayesformula.errors import BayesFormulaError, quoted, suggestion, warn_of
from bayesformula.families.base import Counting, Outcomes
from bayesformula.families.links import LOG
from bayesformula.model.responses import of_fitted_rows, of_new_rows
from bayesformula.posterior import Posterior

_MOST_SCENARIOS = 50_000  # each takes a pass over the rows, and 4,000 draws of them all take 1.6 GB


@dataclass(frozen=True, eq=False)
class Question:
    """The arguments that the three averages share."""

    posterior: Posterior
    by: Names | None
    at: At | None
    data: Any
    back_transform: bool
    groups: bool | None
    named: Names | None  # the predictors that are set, compared or differentiated

    def predictions(self, variable: Names | None) -> Answer:
        axes = [] if variable is None else [self._values_of(name) for name in listed(variable)]
        if len({axis.name for axis in axes}) < len(axes):
            raise BayesFormulaError(f"The call repeats a name in {variable!r}. Name each predictor once.")
        scenarios, labels = self._scenarios(axes)
        facts = {"Set in every row": " and ".join(axis.name for axis in axes)} if axes else {}
        averaging = self._averaging(scenarios, labels)
        return self._answer(averaging, axes, "Average predictions", f"Average {self._scale}", facts, None)

    def comparisons(self, variable: str, comparison: str, reference: object, step: object) -> Answer:
        if not isinstance(comparison, str) or comparison not in COMPARISONS:
            raise BayesFormulaError(f"comparison cannot be {comparison!r}. {suggestion(comparison, COMPARISONS)}")
        kind = COMPARISONS[comparison]
        column = self._grid.column(variable)
        if self._grid.names_levels(variable) or (self._is_indicator(column) and step == 1):
            averaging, axes, words = self._between_levels(variable, kind, reference, step)
        else:
            averaging, axes, words = self._over_a_step(column, kind, reference, step)
        facts = {"Compared": words}
        if kind is not DIFFERENCE:
            facts["Comparison"] = f"the {kind.title} of the two averages"
        if comparison == "lift":
            facts["Comparison"] = "the ratio of the two averages, less 1"
        measure = f"{kind.title.capitalize()} {'in' if kind.neutral == 0 else 'of'} {self._scale}"
        if comparison == "odds_ratio":
            measure = "Odds ratio"
        return self._answer(averaging, axes, f"Average comparisons: {kind.title}", measure, facts, kind.neutral)

    def slopes(self, variable: str) -> Answer:
        grid = self._grid
        column = grid.numeric(variable, "avg_comparisons")
        scenarios, labels = self._scenarios([])
        slope = Differencing.of(grid, column)
        averaging = self._averaging([replace(one, slope=slope) for one in scenarios], [*labels, pd.Index([column])])
        facts = {"Slope": f"per unit of {column}"}
        return self._answer(
            averaging, [], "Average slopes", f"Change in {self._scale} per unit of {column}", facts, 0.0
        )

    # What is compared

    def _between_levels(
        self, variable: str, kind: Comparison, reference: object, step: object
    ) -> tuple[Averaging, list[Axis], str]:
        axis = self._grid.factor(variable)
        if step != 1:
            raise BayesFormulaError(f"step moves a number, and {axis.name!r} is a factor. Leave step out.")
        if len(axis) < 2:
            raise BayesFormulaError(f"{axis.name!r} has one value here, so there is no pair. List two or more in at=.")
        base = 0
        if reference is not None:
            base = int(locate([reference], axis.labels)[0]) if pd.api.types.is_scalar(reference) else -1
        if base < 0:
            remedy = suggestion(reference, axis.labels)
            raise BayesFormulaError(f"reference is {reference!r}, which is no level of {axis.name!r}. {remedy}")
        others = np.delete(np.arange(len(axis)), base)
        texts = [operand(level) for level in axis.labels]
        names = pd.Index([f"{texts[j]} {kind.sign} {texts[base]}" for j in others], name=axis.name)
        words = f"each level of {axis.name} with {as_text(axis.labels[base])}, set in every row"
        if len(axis) == 2:
            words = (
                f"{axis.name} = {as_text(axis.labels[others[0]])} with {as_text(axis.labels[base])}, set in every row"
            )
        if not axis.is_factor and len(axis) == 2:
            names = pd.Index([axis.name])
        scenarios, labels = self._scenarios([axis])
        pairs = _within_each(len(scenarios), len(axis), others, base)
        return self._averaging(scenarios, [*labels[:-1], names], kind, pairs), [axis], words

    def _over_a_step(
        self, column: str, kind: Comparison, reference: object, step: Any
    ) -> tuple[Averaging, list[Axis], str]:
        if reference is not None:
            raise BayesFormulaError(
                f"reference names a level, and {column!r} is a number. Start from a value with "
                f"at={{{column!r}: ...}}, and give the distance as step=."
            )
        if self._grid.data[column].dtype.kind not in "iuf":
            if not isinstance(step, timedelta | np.timedelta64):
                raise BayesFormulaError(
                    f"{column!r} holds times. Give step a duration, such as pandas.Timedelta(days=7)."
                )
            size = pd.Timedelta(step)
        elif isinstance(step, Real) and not isinstance(step, bool) and 0 < abs(float(step)) < np.inf:
            size = float(step)
        else:
            raise BayesFormulaError(f"step must be a finite number other than zero, not {step!r}.")
        starts, labels = self._scenarios([])
        scenarios = [one for start in starts for one in (start, replace(start, step=(column, size)))]
        pairs = _within_each(len(scenarios), 2, np.array([1]), 0)
        words = f"{column} + {operand(as_text(size))} with {column}, in every row"
        return self._averaging(scenarios, [*labels, pd.Index([column])], kind, pairs), [], words

    def _is_indicator(self, column: str) -> bool:
        values = self._grid.data[column]
        return values.dtype.kind in "iuf" and bool(values.isin([0, 1]).all())

    def _values_of(self, name: str) -> Axis:
        grid = self._grid
        column = grid.column(name)
        if not grid.axes[column].is_factor and column not in grid.given and grid.data[column].nunique() > 2:
            raise BayesFormulaError(
                f"{column!r} enters the model as a number, so it has no levels. Give its values with "
                f"at={{{column!r}: [...]}}, or use avg_slopes({column!r})."
            )
        return grid.factor(name)

    def _scenarios(self, inner: Sequence[Axis]) -> tuple[list[Scenario], list[pd.Index]]:
        """Every combination of ``at=`` and the `inner` axes, and the labels of those that a table tells apart."""
        outer = self._held(inner)
        axes = [*outer, *inner]
        if (size := math.prod(map(len, axes))) > _MOST_SCENARIOS:
            raise BayesFormulaError(
                f"The combinations of {quoted(axis.name for axis in axes)} number {size:,}, too many: an average may "
                f"have {_MOST_SCENARIOS:,}. Choose fewer with at=, or pass a grid of rows to predict()."
            )
        scenarios = Scenario.crossing(axes)
        shown = [axis for axis in outer if len(axis) > 1 or axis in self._set_by.values()]
        return scenarios, [axis.labels for axis in (*shown, *inner)]

    def _held(self, inner: Sequence[Axis]) -> list[Axis]:
        """The other axes of ``at=``, first those that `by` names."""
        return [
            axis for axis in dict.fromkeys([*self._set_by.values(), *self._grid.given.values()]) if axis not in inner
        ]

    # Over which rows

    @cached_property
    def _grid(self) -> ReferenceGrid:
        return ReferenceGrid.of_everything(self._fitted).held(self.at)

    @cached_property
    def _by(self) -> list[str]:
        names = [] if self.by is None else listed(self.by)
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise BayesFormulaError(
                "by must be a column's name, or a list of different names. Put other groupings in data=."
            )
        return names

    @cached_property
    def _set_by(self) -> dict[str, Axis]:
        """The names in `by` that ``at=`` gives values to."""
        return {name: self._grid.given[name] for name in self._by if name in self._grid.given}

    @cached_property
    def _own_groups(self) -> bool:
        """Whether rows keep their group effects. Studies stand for others, unless the call asks about them by name."""
        if self.groups is not None:
            return flag(self.groups, "groups")
        model = self.posterior.model
        if not pools_studies(model):
            return True
        spec = model.spec
        only_groupings = set(spec.variables) - set(spec.in_new_groups().variables)
        held = list(self.at) if isinstance(self.at, Mapping) else []
        return not only_groupings.isdisjoint(map(str, [*listed(self.named), *self._by, *held]))

    @cached_property
    def _fitted(self) -> Design:
        """The fitted rows, without what the averages do not read."""
        design = self.posterior.model.design
        if not self._own_groups:
            design = design.in_new_groups()
        if self._linear and design.spec.further:
            design = replace(design, spec=replace(design.spec, further={}))
        return design

    @cached_property
    def _rows(self) -> Design:
        fitted = self._fitted
        if self.data is None:
            return fitted
        if self._linear:
            fitted = replace(fitted, spec=replace(fitted.spec, noise_columns=()))
        rows = fitted.for_new(self.data, fitted.default_weights)
        if not rows.n:
            raise BayesFormulaError("data has no complete row to average over. Check any filter that made it.")
        return rows

    @cached_property
    def _counting(self) -> Counting | None:
        model = self.posterior.model
        fitted = model.counting
        return fitted if self.data is None else counting_in(self.data, self._rows, fitted)

    def _averaging(
        self,
        scenarios: Sequence[Scenario],
        labels: Sequence[pd.Index],
        kind: Comparison | None = None,
        pairs: Integers | None = None,
    ) -> Averaging:
        model = self.posterior.model
        rows = self._rows
        splits = [split_by(name, self._grid, rows, self.data) for name in self._by if name not in self._set_by]
        mean = None
        if not self._linear:
            link = LOG if self._inverse and self._inverse.logarithm else model.family.link_function
            responses = of_new_rows(model, rows, unrelated=True)
            unseen = bool(model.spec.groups) and not self._own_groups
            mean = MeanResponse(responses, self._inverse, model.likelihood.categories, link, unseen)
        census = Census(self._counting, splits)
        return Averaging(self.posterior.parts[0], rows, census, mean, scenarios, labels, kind, pairs, self._sampled)

    @cached_property
    def _sampled(self) -> sparse.csr_array | None:
        """A survey's own rows stand for a population. Other rows are fixed."""
        model = self.posterior.model
        if model.sampling is None or not model.sampling.weighs:
            return None
        return in_sample(self.data, self._rows, model.design)

    # On which scale

    @cached_property
    def _outcomes(self) -> Outcomes:
        model = self.posterior.model
        return of_fitted_rows(model)(model.design if model.design.in_memory else model.design.emptied()).outcomes

    @cached_property
    def _inverse(self) -> Inverse | None:
        spec = self.posterior.model.spec
        if not flag(self.back_transform, "back_transform"):
            return None
        inverse, _ = transformed(spec)
        if inverse is None and not self._outcomes.linear:
            return None  # μ is in the response's units already
        if inverse is None:
            raise no_inverse(spec, "")
        if not self._outcomes.linear or np.isfinite(self._outcomes.moments(self.posterior.draws.joint)):
            raise BayesFormulaError(
                f"back_transform needs normal errors about {spec.response}; under others its inverse may have no mean. "
                "Leave it out, or see marginal_means(back_transform=True) for medians."
            )
        return inverse

    @property
    def _linear(self) -> bool:
        return self._outcomes.linear and self._inverse is None

    @property
    def _scale(self) -> str:
        """What is averaged, for an axis."""
        model = self.posterior.model
        return transformed(model.spec)[1] if self._inverse else mean_name(model)

    # Words

    def _answer(
        self,
        averaging: Averaging,
        inner: list[Axis],
        title: str,
        measure: str,
        facts: dict[str, str],
        neutral: float | None,
    ) -> Answer:
        posterior = self.posterior
        model = posterior.model
        scale = f"the mean of {self._scale}"
        if model.likelihood.categories is not None:
            scale = f"the probability of each category of {model.spec.response}"
        elif model.likelihood.of_probabilities:
            scale = f"the probability {self._scale}"
        elif self._inverse:
            scale += f", carried back from {model.spec.response}"
        facts = {"Scale": scale, **facts}
        held = [f"{axis.name} = {', '.join(map(as_text, axis.labels[:12]))}" for axis in self._held(inner)]
        if held:
            facts["Held in every row"] = "; ".join(held)
        facts["Averaged over"] = self._rows_in_words()
        if model.spec.groups:
            facts["Group effects"] = "each row's own" if self._own_groups else "averaged over new groups"
        skewed = not self._linear or averaging.comparison not in (None, DIFFERENCE)
        warn_of(notes := [*model.likelihood.prediction_notes(), *mean_notes(posterior, self._inverse)])
        cautions = [*(note.text for note in (*posterior.warnings, *notes)), *posterior.cautions()]
        factors = frozenset(model.spec.column_levels)
        return Answer(self._in_each_part(averaging), title, measure, facts, neutral, skewed, cautions, factors)

    def _in_each_part(self, first: Averaging) -> Quantities:
        """Each completed frame is averaged over its own rows, under its own posterior."""
        others = (replace(self, posterior=part) for part in self.posterior.parts[1:])
        rest = (one._averaging(first.scenarios, first.labels, first.comparison, first.pairs) for one in others)
        each = (replace(one, frames=len(self.posterior.parts), learned=first.learned) for one in (first, *rest))
        return Pooled.of([one.quantities() for one in each])

    def _rows_in_words(self) -> str:
        rows = self._rows
        words = f"the {rows.n:,} fitted rows" if self.data is None else f"{rows.n:,} given rows"
        if self.data is not None and rows.counts.missing:
            words += f" ({rows.counts.missing:,} more have a missing value)"
        words += f", counted by their {self._counting.name}" if self._counting else ", counted equally"
        if within := [name for name in self._by if name not in self._set_by]:
            words += f", within each level of {' and '.join(within)}"
        return words + ("" if self._sampled is None else "; intervals are those of the population")


def _within_each(scenarios: int, run: int, others: Integers, base: int) -> Integers:
    """The pairs of `others` with `base`, in each `run` of the scenarios."""
    starts = np.arange(0, scenarios, run)[:, None]
    return np.array([(starts + others).ravel(), np.repeat(starts + base, len(others))])
