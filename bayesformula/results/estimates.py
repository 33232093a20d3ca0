"""The result of `avg_predictions`, `avg_comparisons` and `avg_slopes`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesformula.analysis.effects.averages import Answer
from bayesformula.arguments import Seed, draw_count, generator, number, tail_probability
from bayesformula.errors import BayesFormulaError
from bayesformula.presentation import answers
from bayesformula.presentation.tables import Summary
from bayesformula.presentation.tables.formats import Formatted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Formatted):
    """The joint posterior of some averages. It prints as a table that says what was averaged, and on which scale.

    It is exact wherever the fit is exact and the averages are linear in the coefficients, and else rests on the
    fit's draws. Intervals are equal-tailed, with probability 1 − `alpha`.
    """

    answer: Answer

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each row's ``mean``, ``sd``, ``median``, ``lower``, ``upper`` and ``p_positive``.

        For a ratio, and under a logarithm, the mean and sd describe the draws: the posterior's own may not exist.
        """
        return answers.frame(self.answer, tail_probability(alpha))

    def sample(self, size: int | None = None, seed: Seed = 0) -> pd.DataFrame:
        """Joint draws, with a column for each row of `summary_frame`.

        Parameters
        ----------
        size : int, optional
            By default 4,000, or all that a sampled fit has. Estimates that rest on draws repeat them when asked
            for more than there are.
        seed : int, Generator or None, default 0
            None draws fresh entropy.
        """
        quantities = self.answer.quantities
        if size is not None:
            size = draw_count(size, len(quantities.index))
        return pd.DataFrame(quantities.sample(size, generator(seed, self.answer.stream)), columns=quantities.index)

    def probability(self, above: float | None = None, below: float | None = None) -> pd.Series:
        """The posterior probability that each row lies `above` one value, `below` another, or between the two."""
        if above is None and below is None:
            raise BayesFormulaError("probability needs a range. Give above=, below= or both.")
        quantities = self.answer.quantities
        low = -np.inf if above is None or above == -np.inf else number(above, "above", -np.inf)
        high = np.inf if below is None or below == np.inf else number(below, "below", -np.inf)
        if low >= high:
            raise BayesFormulaError(f"No value is above {low:g} and below {high:g}. For both tails, add two calls.")
        inside = quantities.exceeds(low) - quantities.exceeds(high)
        return pd.Series(inside.clip(0, 1), quantities.index, name="probability")

    def summary(
        self, alpha: float = 0.05, *, title: str | None = None, rename: Mapping[Any, Any] | None = None
    ) -> Summary:
        """The table, with ``as_text``, ``as_html``, ``as_latex``, ``as_csv`` and ``as_markdown``.

        Parameters
        ----------
        alpha : float, default 0.05
        title : str, optional
        rename : mapping, optional
            New names for labels of the rows, such as ``"b - a"``, and for the headings over them.
        """
        return answers.answer_summary(self.answer, tail_probability(alpha), title, rename)

    def plot(
        self,
        *,
        alpha: float = 0.05,
        label: str | None = None,
        rename: Mapping[Any, Any] | None = None,
        width: float = 5.0,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Each row's estimate and intervals. Along three or more values of a number, they form a curve and a band.

        Parameters
        ----------
        alpha : float, default 0.05
        label : str, optional
            For the axis of the estimates.
        rename : mapping, optional
            As in `summary`.
        width : float, default 5
            In inches. A journal's column has about 3.4.
        ax : Axes, optional
        """
        from bayesformula.presentation.plots.intervals import answer_plot

        return answer_plot(self.answer, tail_probability(alpha), label, rename, number(width, "width", 1, 100), ax)

    def _summary(self) -> Summary:
        return self.summary()


def answers_of(estimates: Mapping[str, Estimates] | None) -> dict[str, Answer]:
    """The ``estimates=`` of a report, by heading."""
    if not isinstance(estimates, Mapping | None):
        raise BayesFormulaError("estimates must map headings to results, as in {'Effect': fit.avg_comparisons('x')}.")
    for heading, one in (estimates or {}).items():
        if not isinstance(one, Estimates):
            raise BayesFormulaError(
                f"estimates[{heading!r}] has type {type(one).__name__}. Pass results of avg_predictions, "
                "avg_comparisons or avg_slopes."
            )
    return {str(heading): one.answer for heading, one in (estimates or {}).items()}
