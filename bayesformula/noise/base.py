"""What a noise model is, and the data columns that one may name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from bayesformula.arguments import require_instance
from bayesformula.arrays import Integers
from bayesformula.blocks.base import Block
from bayesformula.blocks.error_model import ErrorModel
from bayesformula.design import Design
from bayesformula.design.columns import clean
from bayesformula.design.levels import GroupLevels
from bayesformula.errors import BayesFormulaError
from bayesformula.linear_predictor import LinearPredictor
from bayesformula.printing import Described

#: Gives a stage for new rows, with a `Forecast` in place of a `Correlation`. It must pickle, and should be small.
ForNew = Callable[[Design], Any]


class Series(NamedTuple):
    """The columns that order the rows in time and part them into series, where any do."""

    time: str | None = None
    by: str | None = None


class Noise(Described, ABC):
    """A frozen dataclass that takes over one stage of the `ErrorModel`."""

    stage: ClassVar[Literal["spread", "correlation", "tails"]]

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads as they are."""
        return ()

    @property
    def predictors(self) -> tuple[LinearPredictor, ...]:
        """The further linear predictors that it takes."""
        return ()

    @property
    def formulas(self) -> dict[str, str | None]:
        """The further formulas whose columns it reads, by name."""
        return {one.name: one.formula for one in self.predictors}

    @property
    def series(self) -> Series:
        """The columns that plots along time go by."""
        return Series()

    @abstractmethod
    def bind(self, design: Design) -> Block:
        """Return its stage, for the fitted rows."""

    def for_new(self, design: Design) -> ForNew:
        """Override it if the stage learns anything from the fitted rows, or is a `Correlation`."""
        return self.bind

    def for_unrelated(self, design: Design) -> ForNew:
        """Return its stage for new rows that continue no series and form none. They may lack its `columns`."""
        return self.for_new(design)

    def check(self, design: Design) -> None:
        """Warn if it is probably not what the user meant for these rows."""

    def describe(self) -> str:
        """What it says of the errors, with the priors of its unknowns, in sentences for a report."""
        return ""

    def require_updatable(self) -> None:
        """Refuse if it cannot describe rows that are added later."""

    # In a fit that is stored without its rows, where `bind` gets a design that has none

    def without_rows(self) -> "Noise":
        """Return it less any argument that has a value for each row."""
        return self

    def remember(self, design: Design) -> None:
        """Ask `Design.learned` for whatever only such a fit will need."""

    def last_rows(self, design: Design) -> Integers:
        """Return the rows whose errors such a fit keeps for its forecasts, in the order of its stage."""
        return np.zeros(0, int)


def chosen(noise: object) -> tuple[Noise, ...]:
    """The noise models that a ``noise=`` argument stands for."""
    if noise is None:
        return ()
    models = noise if isinstance(noise, list | tuple) else [noise]
    by_stage: dict[str, Noise] = {}
    for model in models:
        require_instance(model, "noise")
        if not isinstance(model, Noise):
            raise BayesFormulaError(
                f"noise must come from bayesformula.noise, as noise.StudentT() and noise.AR() do, not be {model!r}. "
                "What comes from bayesformula.priors goes in prior=."
            )
        if model.stage in by_stage:
            raise BayesFormulaError(
                f"noise has both {by_stage[model.stage]} and {model}, which each describe the errors' "
                f"{model.stage}. Keep one."
            )
        by_stage[model.stage] = model
    return tuple(by_stage.values())


def error_model(noise: Sequence[Noise], design: Design) -> ErrorModel:
    """The noise models bound to the fitted rows."""
    stages: dict[str, Any] = {model.stage: model.bind(design) for model in noise}
    return ErrorModel(design.weights, **stages)


def require_column_name(value: object, argument: str) -> None:
    """Refuse values that were passed in place of their column's name."""
    if not isinstance(value, str):
        raise BayesFormulaError(
            f"{argument} must be the name of one column, not {type(value).__name__}. Add the values to the data first."
        )


def column_codes(design: Design, name: str) -> tuple[GroupLevels, Integers]:
    """A column's levels, and the code of each input row, which is −1 where the value is missing."""
    return GroupLevels.learn([clean(name, design.column(name))])
