"""What a sampling design is: which rows were drawn independently of which, whatever the family."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design, is_partitioned, not_on_partitions
from bayesformula.errors import BayesFormulaError
from bayesformula.numerics.projection import indicators
from bayesformula.printing import Described


class Partition(NamedTuple):
    """Rows in sets. Each set adds multiplier·uuᵀ to a variance, where u is the total of its rows' scores."""

    codes: Integers  # (n,)
    multipliers: Floats  # (sets,)


@dataclass(frozen=True, eq=False)
class Clusters:
    """A sampling design on the fitted rows."""

    partitions: Sequence[Partition]
    ways: Sequence[Integers]  # each row's cluster in each way of clustering, the fewest first; none for lone rows
    count: float  # of independent units
    df: float
    facts: dict[str, str]  # for the header of a summary

    def variance(self, scores: Iterable[tuple[slice, Floats]], size: int) -> Floats:
        """Of the total of the scores, which come as chunks of shape (rows, size). It is the sandwich's meat."""
        variance = np.zeros((size, size))
        lone = [one for one in self.partitions if len(one.multipliers) == len(one.codes)]  # these need no totals
        shared = [one for one in self.partitions if len(one.multipliers) != len(one.codes)]
        totals = [np.zeros((len(one.multipliers), size)) for one in shared]
        for rows, chunk in scores:
            for one in lone:
                variance += (chunk.T * one.multipliers[one.codes[rows]]) @ chunk
            for one, total in zip(shared, totals, strict=True):
                total += indicators([one.codes[rows]], [len(total)]).T @ chunk
        for one, total in zip(shared, totals, strict=True):
            variance += (total.T * one.multipliers) @ total
        return variance

    def totals(self, values: Any) -> tuple[sparse.csr_array, Floats]:
        """Some columns, dense or sparse, are summed over each set of every partition, which has its multiplier."""
        sums = [sparse.csr_array(indicators([codes], [len(own)]).T @ values) for codes, own in self.partitions]
        return sparse.vstack(sums, format="csr"), np.concatenate([own for _, own in self.partitions])


class Sampling(Described, ABC):
    """A frozen dataclass for ``noise=`` that calls for the sandwich posterior."""

    #: Whether it has sampling weights.
    weighs = False

    @property
    def corrects_leverage(self) -> bool:
        """It is true of CR2, under which each contrast has degrees of freedom of its own."""
        return False

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads. New rows need none of them."""

    def design_weights(self, weights: Any, data: Any) -> Any:
        """The weights with which to read the data, given those of ``weights=``."""
        if is_partitioned(data):
            raise not_on_partitions(f"noise.{self}")
        return weights

    @abstractmethod
    def bind(self, design: Design, coefficients: int, copies: Floats | None = None) -> Clusters:
        """On the fitted rows, for so many coefficients. A row stands for `copies` of itself where they are given."""

    def least_squares_factor(self, design: Design, clusters: Clusters, absorbed_rank: int) -> float:
        """What the variance is multiplied by because least squares' residuals are smaller than the errors."""
        return 1.0

    @abstractmethod
    def describe(self) -> str:
        """What it says of the rows, in sentences for a report."""

    def without_rows(self) -> "Sampling":
        """Less any argument that has a value for each row, for a fit that is stored without them."""
        return self


def sampling_in(noise: object) -> Sampling | None:
    """The sampling design that a ``noise=`` argument stands for, which goes with no other noise model."""
    models = list(noise) if isinstance(noise, list | tuple) else [noise]
    found = [model for model in models if isinstance(model, Sampling)]
    if found and len(models) > 1:
        other = models[1] if models[0] is found[0] else models[0]
        raise BayesFormulaError(
            f"noise has both {found[0]} and {other}, but a sandwich takes the place of any model of the errors. Keep "
            "one; Clustered(['a', 'b']) clusters two ways, and Survey takes cluster=."
        )
    return found[0] if found else None
