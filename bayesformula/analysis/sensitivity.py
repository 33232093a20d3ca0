"""How each term's Bayes factor depends on the width of the prior."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesformula.arguments import number
from bayesformula.design import Term
from bayesformula.errors import BayesFormulaError, Note, quoted
from bayesformula.numerics.log_estimate import notes_of
from bayesformula.posterior.testing import Tests
from bayesformula.printing import heading, progress_bar

_FINE = 2 ** (np.arange(-12, 13) / 4)  # from 1/8 to 8, closely enough to plot as a curve
_FEW = np.array([0.25, 0.5, 1, 2, 4])  # each costs a run of the sampler per term


def sensitivity(
    tests: Tests, scales: Iterable[float] | None = None, terms: Iterable[Term] | None = None
) -> tuple[pd.DataFrame, list[Note]]:
    """The type II log Bayes factor of each term that has one, as the prior's sd is multiplied.

    Parameters
    ----------
    tests : Tests
        Only the coefficients' prior changes, not those of σ or group sds.
    scales : sequence of float, optional
        The multiples. By default 25 from 1/8 to 8, or five from 1/4 to 4 where the model is sampled.
    terms : sequence of Term, optional
        By default all the fixed terms.

    Returns
    -------
    DataFrame
        A row per multiple and a column per term. ``attrs["prior"]`` names the prior, and so does the printed
        header. ``attrs["error"][term][multiple]`` is the Monte Carlo error.
    list of Note
        Of the fits behind it.
    """
    model = tests.model
    multiples = list(_FEW if tests.cost.sampled else _FINE) if scales is None else _checked(scales)
    asked = list(model.spec.terms if terms is None else terms)
    testable = set(tests.testable)
    terms = [term for term in asked if term in testable] or [term for term in asked if term in tests.unsupported]
    if asked and not terms:
        raise BayesFormulaError(
            f"There is no Bayes factor to vary: under {model.prior}, {quoted(model.bound.flat_names)} have "
            "flat priors. Give the slopes a spread, or pass prior='partialjzs'."
        )
    found = []
    with progress_bar(tests.fitter.settings.progress, "Varying the prior", " tests") as advance:
        for multiple in multiples:
            widened = tests if multiple == 1 else tests.widened(float(multiple))
            found += widened.each(terms)
            advance(len(terms), len(multiples) * len(terms))
    index = pd.Index(multiples, dtype=float, name="scale")
    columns = pd.Index([term.name for term in terms], name=heading(model.prior))
    values = np.reshape([(one.log, one.error) for one in found], (len(multiples), len(terms), 2))
    table, errors = (pd.DataFrame(values[..., part], index, columns) for part in range(2))
    table.attrs = {"prior": str(model.prior), "error": errors.to_dict()}
    return table, notes_of(found)


def _checked(scales: Iterable[float]) -> list[float]:
    values = list(scales) if np.iterable(scales) and not isinstance(scales, str) else [scales]
    if not values:
        raise BayesFormulaError("scales is empty. Give multiples of the prior's sd, such as [0.5, 1, 2].")
    return [number(value, "Each of scales") for value in values]
