"""The one type of answer: what the averages and `derive` return, and what arithmetic on it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from bayesformula.analysis.effects.answer import Answer, computed
from bayesformula.analysis.effects.contrasts import contrasted, selected
from bayesformula.arguments import Seed, draw_count, number, tail_probability
from bayesformula.errors import BayesFormulaError
from bayesformula.presentation import answers
from bayesformula.presentation.tables import Summary
from bayesformula.presentation.tables.formats import Formatted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_Operator = Callable[["Estimates", "Estimates | float"], "Estimates"]


def _operators(function: np.ufunc) -> tuple[_Operator, _Operator]:
    """Return the methods for an operator with the estimates on its left, and on its right."""
    return lambda self, other: _of(function, self, other), lambda self, other: _of(function, other, self)


def _of(function: np.ufunc, *operands: object) -> "Estimates":
    def checked(one: object) -> Answer | float:
        if isinstance(one, Estimates):
            return one.answer
        if isinstance(one, Real):
            return float(one)
        raise BayesFormulaError(
            f"Estimates combine with other Estimates and with numbers, not with {one!r:.60}. For a weighted "
            "sum of the rows, use contrast({'name': weights})."
        )

    return Estimates(computed(function, *map(checked, operands)))


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Formatted):
    """The joint posterior of some labelled quantities. It prints as a table that says what they are.

    It takes ``+``, ``-``, ``*``, ``/`` and ``**`` with a number or with other `Estimates`, and NumPy's elementwise
    functions, such as ``np.exp``. Two sides pair by label, or one has a single row. ``a["label"]`` selects the rows
    of a label, which is sought from the outermost level of the index inwards, and drops that level if there are
    others. ``a[["p", "q"]]`` selects the rows of several labels.

    Notes
    -----
    Answers from one fit share its draws. Those from different fits are independent, and where the fits may share rows
    the table says that this is assumed. Intervals are equal-tailed, with probability 1 − `alpha`.

    A result is exact wherever the fit is exact and the quantity linear in the coefficients, and so are the quantiles
    of its exponential. A sum over several such fits has an exact mean and sd. Anything else rests on the fits' draws,
    except under ``noise.Clustered`` and ``noise.Survey``, where it goes by its gradient (the delta method). There a
    ratio of positive quantities is taken on the log scale.
    """

    answer: Answer

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __pow__, __rpow__ = _operators(np.power)
    __iter__ = None  # since Python would otherwise try the labels 0, 1, 2 and so on
    __pandas_priority__ = 5000  # so that a Series or a frame on the left defers to these operators

    def __neg__(self) -> "Estimates":
        return _of(np.negative, self)

    def __abs__(self) -> "Estimates":
        return _of(np.abs, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        real = "d" * ufunc.nin + "->d" in ufunc.types and ufunc.nin <= 2 and ufunc.signature is None
        return _of(ufunc, *inputs) if real and method == "__call__" and not kwargs else NotImplemented

    def __array_function__(self, function: Callable[..., Any], *_: object) -> NoReturn:
        raise BayesFormulaError(
            f"Estimates take only elementwise functions, and {function.__name__} is not one. For a sum or a mean of "
            "the rows use contrast({'name': weights}), and for anything else the draws of sample()."
        )

    def __getitem__(self, labels: Any) -> "Estimates":
        return Estimates(selected(self.answer, labels))

    def contrast(self, kind: str | Mapping[str, Any], *, over: str | None = None, reference: Any = None) -> "Estimates":
        """Differences between the rows, labelled ``"b - a"``, or weighted sums of them.

        Parameters
        ----------
        kind : {"pairwise", "reference", "sequential"} or mapping
            Each later row less each earlier one, less the first, or less the one before it. A mapping gives a row
            for each name, from weights in the order of the labels, as in ``{"trend": [-1, 0, 1]}``, or by label.
        over : str, optional
            The level of the index whose labels are compared, within each combination of the other levels. By default
            it is the innermost that varies within them, other than the categories of the response. A subgroup that
            lacks a label has no contrast that needs it.
        reference : optional
            For ``"reference"``, the label to use in place of the first.
        """
        return Estimates(contrasted(self.answer, kind, over, reference))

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
        return pd.DataFrame(quantities.sample(size, quantities.fits[0].settings.seeded(seed)), columns=quantities.index)

    def probability(self, above: float | None = None, below: float | None = None) -> pd.Series:
        """The posterior probability that each row lies `above` one value, `below` another, or between the two."""
        if above is None and below is None:
            raise BayesFormulaError("probability needs a range. Give above=, below= or both.")
        quantities = self.answer.quantities
        low = -np.inf if above is None or above == -np.inf else number(above, "above", -np.inf)
        high = np.inf if below is None or below == np.inf else number(below, "below", -np.inf)
        if low >= high:
            raise BayesFormulaError(f"No value is above {low:g} and below {high:g}. For both tails, add two calls.")
        least, most = np.sort([quantities.exceeds(low), quantities.scaled(-1.0).exceeds(-high)], axis=0)
        inside = least - (1 - most)
        return pd.Series(inside.clip(0, 1), quantities.index, name="probability")

    def summary(
        self,
        alpha: float = 0.05,
        *,
        title: str | None = None,
        rename: Mapping[Any, Any] | None = None,
        digits: int | None = None,
    ) -> Summary:
        """The table, with ``as_text``, ``as_html``, ``as_latex``, ``as_csv`` and ``as_markdown``.

        Parameters
        ----------
        alpha : float, default 0.05
        title : str, optional
        rename : mapping, optional
            New names for labels of the rows, such as ``"b - a"``, and for the headings over them.
        digits : int, optional
            Decimal places of the estimates, which then never have an exponent.
        """
        return answers.answer_summary(self.answer, tail_probability(alpha), title, rename, digits)

    def plot(
        self,
        *,
        alpha: float = 0.05,
        label: str | None = None,
        rename: Mapping[Any, Any] | None = None,
        width: float = 5.0,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Each row's estimate and intervals.

        Three or more values of a number or a time run along the x axis, as a curve in a band unless the model reads
        them as levels. So do their comparisons with one reference, which is drawn too, or with the value before.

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
                f"estimates[{heading!r}] has type {type(one).__name__}. Pass Estimates, as avg_comparisons "
                "and derive return."
            )
    return {str(heading): one.answer for heading, one in (estimates or {}).items()}
