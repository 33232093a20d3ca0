"""Labelled quantities with a joint posterior: linear functions of β, which stay exact, and any others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bayesformula.analysis.estimates import describe
from bayesformula.arrays import Floats, chunks
from bayesformula.distributions.draws import Joint, Marginals
from bayesformula.distributions.pooled import pooled
from bayesformula.distributions.sampled import Empirical, evenly
from bayesformula.errors import BayesFormulaError
from bayesformula.families.links import IDENTITY, Link, Linked
from bayesformula.posterior import Posterior
from bayesformula.posterior.base import DEFAULT_SIZE

DEPTH = 1000  # about as many numbers as a posterior holds for one quantity


@dataclass(frozen=True, eq=False)
class Quantities(ABC):
    """The joint posterior of some quantities, one for each label of `index`."""

    index: pd.Index

    @abstractmethod
    def marginals(self) -> Iterator[Marginals]:
        """Yield the marginals of a slice of the quantities at a time, since they may be very many."""

    @abstractmethod
    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        """Joint draws, shape (size, quantities)."""

    def table(self, alpha: float, diagnose: bool = True) -> pd.DataFrame:
        """The columns of a fit's ``summary_frame``."""
        return describe(self.marginals(), self.index, alpha, diagnose)

    def quantiles(self, alpha: float) -> pd.DataFrame:
        """The ``median``, and the interval from ``lower`` to ``upper``."""
        parts = [np.column_stack([part.interval(1.0)[0], *part.interval(alpha)]) for part in self.marginals()]
        return pd.DataFrame(np.vstack(parts), self.index, ["median", "lower", "upper"])

    def exceeds(self, value: float) -> Floats:
        """The probability that each is greater."""
        return np.concatenate([part.exceeds(value) for part in self.marginals()])


@dataclass(frozen=True, eq=False)
class Linear(Quantities):
    """The functions ``row @ β + shift``, whose `rows` and shifts are made a slice at a time."""

    posterior: Posterior
    rows: Callable[[slice], tuple[Floats, Floats]]
    levels: sparse.csr_array | None = None  # each one's shares of the absorbed effects, which it adds

    @classmethod
    def of(
        cls,
        index: pd.Index,
        posterior: Posterior,
        matrix: Floats,
        shift: Floats,
        levels: sparse.csr_array | None = None,
    ) -> "Linear":
        return cls(index, posterior, lambda part: (matrix[part], shift[part]), levels)

    def marginals(self) -> Iterator[Marginals]:
        for part in chunks(len(self.index), DEPTH + len(self.posterior.model.spec.names)):
            if self.levels is None:
                yield self.posterior.linear(*self.rows(part))
            else:
                yield self.posterior.at_levels(*self.rows(part), self.levels[part])

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        matrix, shift = self.rows(slice(None))
        if self.levels is None:
            return self.posterior.sample(size, rng).linear(matrix, shift)
        draws = self.posterior.draws.joint if size is None else self.posterior.draw(size, rng)
        return np.asarray(draws.coefficients @ matrix.T + shift + (self.levels @ draws.effects[-1][..., 0].T).T)


@dataclass(frozen=True, eq=False)
class Drawn(Quantities):
    """Draws of shape (S, quantities), one chain after another."""

    values: Floats
    chains: int

    def marginals(self) -> Iterator[Marginals]:
        yield Empirical(self.values, self.chains)

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        return self.values.copy() if size is None else self.values[evenly(len(self.values), size, rng)]


@dataclass(frozen=True, eq=False)
class Linearised(Quantities):
    """Smooth functions are known through their gradients, on the scale of a link."""

    joint: Joint
    link: Link = IDENTITY

    def marginals(self) -> Iterator[Marginals]:
        yield self._marginals

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        with np.errstate(over="ignore"):
            return self.link.inverse(self.joint.sample(size or DEFAULT_SIZE, rng))

    @cached_property
    def _marginals(self) -> Marginals:
        return self.joint.marginals() if self.link is IDENTITY else Linked(self.joint.marginals(), self.link)


@dataclass(frozen=True, eq=False)
class Pooled(Quantities):
    """The equal mixture of the same quantities in several completed frames."""

    parts: Sequence[Quantities]

    @classmethod
    def of(cls, parts: Sequence[Quantities]) -> Quantities:
        index = parts[0].index
        if not all(part.index.equals(index) for part in parts):
            raise BayesFormulaError(
                "A subgroup of by= has rows in only some of the completed frames. Merge its levels."
            )
        return cls(index, parts) if len(parts) > 1 else parts[0]

    def marginals(self) -> Iterator[Marginals]:
        return map(pooled, zip(*(part.marginals() for part in self.parts), strict=True))

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        size = size or DEFAULT_SIZE
        each = -(-size // len(self.parts))
        return rng.permutation(np.vstack([part.sample(each, rng) for part in self.parts]))[:size]
