"""Scalars that each have degrees of freedom of their own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers
from bayesformula.distributions.marginals import TMixture


@dataclass(frozen=True)
class StudentT:
    """m scalars are t. One whose df is NaN has an estimate, and no sd, interval or probability."""

    location: Floats
    scale: Floats
    df: Floats

    @property
    def mean(self) -> Floats:
        """This is the centre of symmetry, also where the tails leave no mean."""
        return self.location

    @property
    def sd(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(self.scale / np.sqrt(np.maximum(1 - 2 / self.df, 0) + (self.scale == 0)))

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        below = self.scale * special.stdtrit(self.df, alpha / 2) if alpha < 1 else 0.0
        return self.location + below, self.location - below

    def exceeds(self, value: Floats | float) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            z = np.where(self.location == value, np.where(self.scale, 0, -np.inf), (self.location - value) / self.scale)
        return np.asarray(special.stdtr(self.df, z))


@dataclass(frozen=True)
class Regrouped:
    """The scalars of several distributions are put back in their order."""

    parts: Sequence[TMixture | StudentT]
    places: Sequence[Integers]  # of each part's scalars

    def gathered(self, of_part: Callable[[TMixture | StudentT], Floats]) -> Floats:
        return self._in_order([of_part(part) for part in self.parts])

    @property
    def mean(self) -> Floats:
        return self.gathered(lambda part: part.mean)

    @property
    def sd(self) -> Floats:
        return self.gathered(lambda part: part.sd)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        lower, upper = self._in_order([np.array(part.interval(alpha)) for part in self.parts])
        return lower, upper

    def exceeds(self, value: Floats | float) -> Floats:
        values = np.broadcast_to(value, sum(map(len, self.places)))
        return self._in_order([part.exceeds(values[own]) for part, own in zip(self.parts, self.places, strict=True)])

    def _in_order(self, values: Sequence[Floats]) -> Floats:
        return np.concatenate(values, axis=-1)[..., np.argsort(np.concatenate(self.places))]


def as_student(scalars: TMixture | StudentT | Regrouped) -> StudentT:
    """A mixture becomes the t with its centre and spread."""
    if isinstance(scalars, Regrouped):
        return StudentT(*scalars.gathered(lambda part: np.array([*vars(as_student(part)).values()])))
    if isinstance(scalars, StudentT):
        return scalars
    variance = scalars.weights @ (scalars.scale**2 + (scalars.location - scalars.centre) ** 2)
    return StudentT(scalars.centre, np.sqrt(variance), np.full(len(variance), scalars.df))
