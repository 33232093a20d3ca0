"""The table of average predictions, comparisons or slopes."""

import pandas as pd

from bayesformula.analysis.effects.answer import Answer, label_text
from bayesformula.presentation.listing import Renaming, new_names
from bayesformula.presentation.tables import Row, Summary, Table, numbers


def frame(answer: Answer, alpha: float) -> pd.DataFrame:
    """Return the table of ``Estimates.summary_frame``."""
    table = answer.quantities.table(alpha, diagnose=False)
    table.insert(2, "median", answer.quantities.quantiles(alpha)["median"].to_numpy())
    return table


def labels(answer: Answer, rename: Renaming) -> pd.DataFrame:
    """The index as text, with a column for each of its levels. Both labels and headings are renamed."""
    index = answer.quantities.index
    texts = pd.DataFrame({j: list(map(label_text, index.get_level_values(j))) for j in range(index.nlevels)})
    headings = ["" if name is None else str(name) for name in index.names]
    names = new_names(rename, [*texts.to_numpy().ravel(), *filter(None, headings)])
    return texts.map(lambda text: names.get(text, text)).set_axis([names.get(one, one) for one in headings], axis=1)


def answer_summary(answer: Answer, alpha: float, title: str | None, rename: Renaming, digits: int | None) -> Summary:
    """Return the table, under a header that says what was averaged and on which scale."""
    # Under a skew, the draws' mean and sd may stand for moments that do not exist.
    columns = numbers.estimate_columns(frame(answer, alpha), alpha, digits, median=answer.skewed)
    if answer.neutral is not None:
        columns[f"P(>{answer.neutral:g})"] = list(map(numbers.probability, answer.quantities.exceeds(answer.neutral)))
    names = labels(answer, rename)
    rows = [
        Row(label[0], [*label[1:], *cells])
        for label, *cells in zip(names.to_numpy().tolist(), *columns.values(), strict=True)
    ]
    table = Table([*names.columns[1:], *columns], rows, corner=names.columns[0])
    return Summary(answer.title if title is None else str(title), list(answer.facts.items()), [table], answer.cautions)
