"""What a smooth has learned, and its columns on any rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.design.bases import Basis, TransformState
from bayesformula.design.smooths import low_rank

_SPLINES = {"natural": low_rank.natural, "cyclic": low_rank.cyclic, "plate": low_rank.plate}


@dataclass(frozen=True, eq=False)
class Smooth:
    """A view of the state of ``s()`` or ``gp()``, which holds only text, numbers and arrays.

    A smooth has one curve, or one for each level of `by`. Its columns are the penalised basis of each curve, and
    then the *lines* of each, which are not penalised. Stored fits call a penalised column a "bend".
    """

    state: TransformState

    @classmethod
    def among(cls, states: Mapping[int, Any]) -> "Smooth | None":
        """Return the smooth among the states that an expression's calls have learned, if there is one."""
        return next((cls(state) for state in states.values() if isinstance(state, dict) and "smooth" in state), None)

    @property
    def levels(self) -> list[Any] | None:
        """The levels of a factor in ``by=``, or None."""
        levels: list[Any] | None = self.state["levels"]
        return levels

    @property
    def dimensions(self) -> int:
        """The number of inputs."""
        return len(self.state["mean"])

    @property
    def kernel(self) -> low_rank.Kernel | None:
        """The kernel of a Gaussian process, or None for a spline."""
        return low_rank.KERNELS.get(self.state.get("kernel", ""))

    @property
    def k(self) -> int:
        """The size of the basis, as ``k=`` counts it."""
        return int(self.state["k"])

    @property
    def given_k(self) -> bool:
        """Whether the formula fixes `k`."""
        return bool(self.state["given_k"])

    @property
    def grown(self) -> bool:
        """Whether `k` is above the default, which proved too small."""
        return "grown" in self.state

    @property
    def complete(self) -> bool:
        """Whether a larger basis would fit the rows that it was learned from no better."""
        return bool(self.state["complete"])

    @property
    def unit(self) -> float:
        """The widest range of an input of a Gaussian process."""
        return float(self.state["unit"])

    @property
    def width(self) -> int:
        """The number of its columns."""
        return len(self.curves("")) * int(self.state["bends"] + self.state["lines"])

    def curves(self, label: str) -> list[str]:
        """Name each curve, given the term's label."""
        return [label] if self.levels is None else [f"{label}[{level}]" for level in self.levels]

    def penalised(self, columns: range) -> list[range]:
        """Return each curve's penalised columns, among those of the term."""
        return _split(columns, self.state["bends"], len(self.curves("")))

    def lines(self, columns: range) -> list[range]:
        """Return each curve's unpenalised, straight columns, among those of the term."""
        count = len(self.curves(""))
        return _split(columns[count * self.state["bends"] :], self.state["lines"], count)

    def beyond(self, points: Floats) -> float:
        """How far some inputs reach past those that it was learned from, as a share of their range."""
        low, high = self.state["range"]
        if self.state["smooth"] == "cyclic":
            return 0.0
        return float((np.maximum(low - points, points - high) / (high - low)).max(initial=0))

    def standardised(self, points: Floats) -> Floats:
        return np.asarray((points - self.state["origin"]) / self.state["unit"])

    def shapes(self, inputs: Floats) -> Floats:
        """Return one curve's penalised basis at `standardised` inputs, before it is centred."""
        state = self.state
        if self.kernel is None:
            return _SPLINES[state["smooth"]](inputs, state["knots"], state["weights"])
        if state["length"] is None:
            return low_rank.waves(inputs, state["knots"])
        return low_rank.anchored(inputs, state["knots"], state["weights"], self.kernel, state["length"] / self.unit)

    def columns(self, points: Floats, curve: Integers, multiplier: Floats) -> "SmoothBasis":
        """Return the smooth's columns for rows that each lie on one `curve`."""
        state = self.state
        count = len(self.curves(""))
        widths = state["bends"], state["lines"]
        values = np.zeros((len(points), self.width))
        for rows in chunks(len(points), len(state["knots"])):
            inputs = self.standardised(points[rows])
            plane = np.column_stack([np.ones(len(inputs)), inputs - state["mean"]])
            penalised = self.shapes(inputs) - plane @ state["trend"]
            lines = plane[:, state["first_line"] :][:, : widths[1]]
            for start, part in ((0, penalised), (count * widths[0], lines)):
                by_curve = values[rows, start : start + count * part.shape[1]].reshape(len(part), count, part.shape[1])
                by_curve[np.arange(len(part)), curve[rows]] = part * multiplier[rows, None]
        prefixes = [""] if self.levels is None else [f"{level}: " for level in self.levels]
        labels = [
            f"{prefix}{kind} {j + 1}"
            for kind, width in zip(("bend", "line"), widths, strict=True)
            for prefix in prefixes
            for j in range(width)
        ]
        return SmoothBasis(values, tuple(labels), points=points, curve=curve, multiplier=multiplier)


@dataclass(frozen=True, eq=False)
class SmoothBasis(Basis):
    """A smooth's columns and their inputs. Any function of them would lose the penalty, and is refused."""

    points: Floats = field(kw_only=True)  # (n, d)
    curve: Integers = field(kw_only=True)
    multiplier: Floats = field(kw_only=True)  # a number in ``by=``, over its size; else ones

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise ValueError("a smooth must be a term of its own; transform its input instead, as in s(log(x))")

    def __getitem__(self, key: Any) -> NoReturn:
        self.__array__()


def _split(columns: range, width: int, count: int) -> list[range]:
    return [columns[j * width : (j + 1) * width] for j in range(count)]
