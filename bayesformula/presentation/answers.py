"""The table of average predictions, comparisons or slopes."""

from collections.abc import Mapping

import pandas as pd

from bayesformula.analysis.effects.answer import Answer, label_text
from bayesformula.errors import BayesFormulaError, suggestion
from bayesformula.presentation.tables import Row, Summary, Table, numbers


def frame(answer: Answer, alpha: float) -> pd.DataFrame:
    """Return the table of ``Estimates.summary_frame``."""
    table = answer.quantities.table(alpha, diagnose=False)
    table.insert(2, "median", answer.quantities.quantiles(alpha)["median"].to_numpy())
    return table


def labels(answer: Answer, rename: Mapping[object, object] | None) -> pd.DataFrame:
    """The index as text, with a column for each of its levels. Both labels and headings are renamed."""
    index = answer.quantities.index
    texts = pd.DataFrame({j: list(map(label_text, index.get_level_values(j))) for j in range(index.nlevels)})
    headings = ["" if name is None else str(name) for name in index.names]
    names = _new_names(rename, [*texts.to_numpy().ravel(), *filter(None, headings)])
    return texts.map(lambda text: names.get(text, text)).set_axis([names.get(one, one) for one in headings], axis=1)


def _new_names(rename: Mapping[object, object] | None, known: list[str]) -> dict[str, str]:
    """``rename=`` as text, each of whose keys must be `known`."""
    if not isinstance(rename, Mapping | None):
        raise BayesFormulaError(f"rename must map labels to new ones, as in rename={{'x': 'Dose'}}, not {rename!r}.")
    names = {label_text(old): str(new) for old, new in (rename or {}).items()}
    for old in names:
        if old not in known:
            raise BayesFormulaError(f"rename names {old!r}, which the table lacks. {suggestion(old, known)}")
    return names


def answer_summary(answer: Answer, alpha: float, title: str | None, rename: Mapping[object, object] | None) -> Summary:
    """What was averaged and on which scale, over the table."""
    values = frame(answer, alpha)
    if answer.skewed:  # the draws' mean and sd may stand for moments that do not exist
        columns = numbers.median_columns(values, (values["upper"] - values["lower"]) / 4, alpha)
    else:
        columns = numbers.estimate_columns(values, alpha)
    if answer.neutral is not None:
        columns[f"P(>{answer.neutral:g})"] = list(map(numbers.probability, answer.quantities.exceeds(answer.neutral)))
    names = labels(answer, rename)
    rows = [
        Row(label[0], [*label[1:], *cells])
        for label, *cells in zip(names.to_numpy().tolist(), *columns.values(), strict=True)
    ]
    table = Table([*names.columns[1:], *columns], rows, corner=names.columns[0])
    return Summary(answer.title if title is None else str(title), list(answer.facts.items()), [table], answer.cautions)
