"""What stands for the rows in a fit that was stored without them."""

from dataclasses import dataclass
from typing import Any, NoReturn

from bayesformula.design.rows import Counts, Rows
from bayesformula.errors import BayesFormulaError, asked


def not_stored(what: str | None = None) -> BayesFormulaError:
    """The refusal of something that needs the rows, which by default is what the user has called."""
    return BayesFormulaError(
        f"{what or asked()} needs the fitted rows, and this fit was saved with rows=False. Use the original fit, or a "
        "file saved with rows=True."
    )


@dataclass(frozen=True, eq=False)
class Memory:
    """Summaries of the fitted rows by name, such as some columns' means. Names and contents are part of the format."""

    facts: dict[str, Any]
    instead_of_rows: bool = False


@dataclass(frozen=True, eq=False)
class Withheld:
    """A `Source` that knows how many rows there were, and refuses to read them."""

    kinds: Rows  # the columns, without rows
    counts: Counts

    @property
    def weighted(self) -> bool:
        return self.kinds.weighted

    def holds_numbers(self, name: str) -> bool:
        return self.kinds.holds_numbers(name)

    def emptied(self) -> Rows:
        return self.kinds

    def reduced(self, *_: object) -> NoReturn:
        raise not_stored()

    def mapped(self, *_: object) -> NoReturn:
        raise not_stored()

    def take(self, *_: object) -> NoReturn:
        raise not_stored()
