"""Labelled quantities with a joint posterior. Each kind keeps its closed form under the arithmetic that allows it.

Sums and linear maps are here, and `arithmetic` has the other functions. Shapes count S draws and m quantities.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesformula.analysis.estimates import describe
from bayesformula.arrays import Floats, chunks, padded, spaced
from bayesformula.distributions.draws import Draws, Joint, Marginals
from bayesformula.distributions.pooled import pooled
from bayesformula.distributions.sampled import Empirical, evenly
from bayesformula.errors import BayesFormulaError
from bayesformula.posterior import Posterior
from bayesformula.posterior.base import DEFAULT_SIZE
from bayesformula.posterior.settings import DEFAULT_DRAWS

DEPTH = 1000  # about as many numbers as a posterior holds for one quantity
MOST_NUMBERS = 200_000_000  # in the draws of one answer, which take 1.6 GB
_FRAMES_WORTH = 2  # of draws, which many completed frames share in a costly average
_FEWEST_DRAWS = 48  # of each chain of each of those frames
_SUM_DRAWS = 100_000  # for the quantiles of a sum over fits, which are then within 0.01 sds
_SUM_NUMBERS = 4_000_000  # in those draws, unless that leaves fewer than the usual number


class Pairing(NamedTuple):
    """How the draws of some fits are set side by side. Each fit gives `size` of them."""

    fits: tuple[Posterior, ...]
    size: int

    def shuffled(self, values: Floats, fit: Posterior) -> Floats:
        """Put each further fit's draws in an order of its own, since two fits may have the same random stream."""
        number = self.fits.index(fit)
        return values[np.random.default_rng(number).permutation(self.size)] if number else values


@dataclass(frozen=True, eq=False)
class Quantities(ABC):
    """The joint posterior of some quantities, one for each label of `index`."""

    index: pd.Index

    @property
    @abstractmethod
    def fits(self) -> tuple[Posterior, ...]:
        """The independent posteriors that the quantities come from."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of the fits' own draws at which the quantities are known."""

    @abstractmethod
    def at(self, pairing: Pairing) -> Floats:
        """Return the values at the fits' own draws, which every other answer of those fits shares."""

    def marginals(self) -> Iterator[Marginals]:
        """Yield the marginals of a slice of the quantities at a time, since they may be very many."""
        yield self._marginals

    @cached_property
    def _marginals(self) -> Marginals:
        return Empirical(self.draws, self.fits[0].draws.chains)

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        """Return joint draws, of shape (size, m)."""
        return self.draws.copy() if size is None else self.draws[evenly(len(self.draws), size, rng)]

    def mapped(self, matrix: sparse.csr_array, shift: Floats) -> "Quantities":
        """Return ``matrix @ these + shift``."""
        return Computed.of(partial(_mapped, matrix, shift), [self], len(shift))

    def plus(self, other: Self) -> "Quantities":
        """Add quantities of the same kind and the same fit."""
        return Computed.of(np.add, [self, other], len(self))

    @property
    def terms(self) -> Sequence["Quantities"]:
        """The simplest quantities whose sum these are."""
        return [self]

    def __len__(self) -> int:
        return len(self.index)

    def __add__(self, other: "Quantities") -> "Quantities":
        terms = [*self.terms, *other.terms]
        if any(len(term.fits) > 1 for term in terms):
            return Computed.of(np.add, [self, other], len(self))
        sums = [reduce(_plus, (term for term in terms if fit in term.fits)) for fit in fits_of(terms)]
        return sums[0] if len(sums) == 1 else Sum(self.index, sums)

    def take(self, positions: Sequence[int] | np.ndarray) -> "Quantities":
        """Return some of the quantities, with their labels."""
        chosen = sparse.eye_array(len(self), format="csr")[positions]
        return self.mapped(chosen, np.zeros(len(positions))).labelled(self.index[positions])

    def scaled(self, factor: Floats | float, shift: Floats | float = 0.0) -> "Quantities":
        """Return ``factor * these + shift``."""
        places = np.arange(len(self) + 1)
        matrix = sparse.csr_array((np.full(len(self), factor, float), places[:-1], places))
        return self.mapped(matrix, np.full(len(self), shift, float))

    def labelled(self, index: pd.Index) -> Self:
        return replace(self, index=index)

    @cached_property
    def draws(self) -> Floats:
        """The values at as many of the fits' own draws as there are."""
        return self.at(Pairing(self.fits, self.size))

    @property
    def by_gradients(self) -> bool:
        """Whether functions of the quantities go by the delta method, as those of a sandwich do."""
        return any(fit.probes is not None for fit in self.fits)

    def table(self, alpha: float, diagnose: bool = True) -> pd.DataFrame:
        """Return the columns of a fit's ``summary_frame``."""
        return describe(self.marginals(), self.index, alpha, diagnose)

    def quantiles(self, alpha: float) -> pd.DataFrame:
        """Return the ``median``, and the interval from ``lower`` to ``upper``."""
        parts = [np.column_stack([part.interval(1.0)[0], *part.interval(alpha)]) for part in self.marginals()]
        return pd.DataFrame(np.vstack(parts), self.index, ["median", "lower", "upper"])

    def exceeds(self, value: float) -> Floats:
        """Return the probability that each is greater than `value`."""
        return np.concatenate([part.exceeds(value) for part in self.marginals()])


def fits_of(quantities: Sequence[Quantities]) -> tuple[Posterior, ...]:
    """Return the fits that any of the quantities come from, each once."""
    return tuple(dict.fromkeys(fit for one in quantities for fit in one.fits))


def one_in_each_row(matrix: sparse.csr_array) -> bool:
    """Whether a linear map only selects and scales."""
    return bool(np.all(np.diff(matrix.indptr) == 1))


def _plus(one: Quantities, other: Quantities) -> Quantities:
    return one.plus(other) if type(one) is type(other) else Quantities.plus(one, other)


def _mapped(matrix: sparse.csr_array, shift: Floats, values: Floats) -> Floats:
    if one_in_each_row(matrix):  # which is several times as quick as the product
        mapped = values.take(matrix.indices, axis=1)
        mapped *= matrix.data
    else:
        mapped = values @ matrix.T
    mapped += shift
    return np.asarray(mapped)


@dataclass(frozen=True, eq=False)
class _OfOneFit(Quantities):
    posterior: Posterior

    @property
    def fits(self) -> tuple[Posterior, ...]:
        return (self.posterior,)


@dataclass(frozen=True, eq=False)
class Drawn(_OfOneFit):
    """The `values` at a fit's draws: at all of them, at its joint ones, or at an evenly spaced part of those."""

    values: Floats

    @property
    def size(self) -> int:
        return len(self.values)

    def at(self, pairing: Pairing) -> Floats:
        values, sampled = self.values, self.posterior.draws
        if pairing.size < len(values) and pairing.size <= len(sampled.joint) < len(values):
            values = values[sampled.places_of_joint]
        if pairing.size < len(values):
            values = values[spaced(len(values), pairing.size)]
        return pairing.shuffled(values, self.posterior)


@dataclass(frozen=True, eq=False)
class Linear(_OfOneFit):
    """The functions ``mix @ (matrix @ β + levels @ α) + shift`` of the coefficients β and the absorbed effects α.

    They are exact where the fit is. The sparse `mix` keeps very many contrasts of a few rows small.
    """

    matrix: Floats
    shift: Floats
    levels: sparse.csr_array | None
    mix: sparse.csr_array

    @classmethod
    def of(
        cls,
        index: pd.Index,
        posterior: Posterior,
        matrix: Floats,
        shift: Floats,
        levels: sparse.csr_array | None = None,
    ) -> "Linear":
        return cls(index, posterior, matrix, shift, levels, sparse.eye_array(len(matrix), format="csr"))

    @property
    def size(self) -> int:
        return len(self.posterior.draws.trace if self.levels is None else self.posterior.draws.joint)

    def at(self, pairing: Pairing) -> Floats:
        return self._drawn.at(pairing)

    def marginals(self) -> Iterator[Marginals]:
        for part in chunks(len(self), DEPTH + self.matrix.shape[1]):
            rows, shift = self.mix[part] @ self.matrix, self.shift[part]
            if self.levels is None:
                yield self.posterior.linear(rows, shift)
            else:
                yield self.posterior.at_levels(rows, shift, self.mix[part] @ self.levels)

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        if self.levels is None:
            return self._values(self.posterior.sample(size, rng))
        return self._values(self.posterior.draws.joint if size is None else self.posterior.draw(size, rng))

    def mapped(self, matrix: sparse.csr_array, shift: Floats) -> "Linear":
        return replace(self, index=pd.RangeIndex(len(shift)), shift=matrix @ self.shift + shift, mix=matrix @ self.mix)

    def plus(self, other: "Linear") -> "Linear":
        matrix = np.add(*(padded(one.mix @ one.matrix, self.posterior.model.width) for one in (self, other)))
        shares = [one.mix @ one.levels for one in (self, other) if one.levels is not None]
        levels = reduce(operator.add, shares) if shares else None
        return Linear.of(self.index, self.posterior, matrix, self.shift + other.shift, levels)

    @cached_property
    def _drawn(self) -> Drawn:
        _require_memory(self.size, len(self))
        draws = self.posterior.draws
        return Drawn(self.index, self.posterior, self._values(draws.trace if self.levels is None else draws.joint))

    def _values(self, draws: Draws) -> Floats:
        values = draws.linear(self.mix @ self.matrix, self.shift)
        return values if self.levels is None else values + draws.effects[-1][..., 0] @ (self.mix @ self.levels).T


@dataclass(frozen=True, eq=False)
class Linearised(_OfOneFit):
    """Smooth functions of a sandwich's parameters, which are known through their gradients."""

    joint: Joint

    size = DEFAULT_SIZE

    def at(self, pairing: Pairing) -> Floats:
        return pairing.shuffled(self.sample(pairing.size, self.posterior.settings.generator()), self.posterior)

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        return self.joint.sample(size or DEFAULT_SIZE, rng)

    def mapped(self, matrix: sparse.csr_array, shift: Floats) -> "Linearised":
        return Linearised(pd.RangeIndex(len(shift)), self.posterior, self.joint.mapped(matrix, shift))

    def plus(self, other: "Linearised") -> "Linearised":
        return replace(self, joint=self.joint.plus(other.joint))

    @cached_property
    def _marginals(self) -> Marginals:
        return self.joint.marginals()


@dataclass(frozen=True, eq=False)
class OfParts(Quantities):
    """Quantities that are made of other ones."""

    parts: Sequence[Quantities]

    @cached_property
    def fits(self) -> tuple[Posterior, ...]:
        return fits_of(self.parts)

    @cached_property
    def size(self) -> int:
        return min(part.size for part in self.parts)


@dataclass(frozen=True, eq=False)
class Computed(OfParts):
    """A `function` of the parts, draw by draw. It is computed again if other answers need the draws paired anew."""

    function: Callable[..., Floats]
    found: dict[Pairing, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, function: Callable[..., Floats], parts: Sequence[Quantities], rows: int) -> "Computed":
        computed = cls(pd.RangeIndex(rows), parts, function)
        _require_memory(computed.size, rows)
        computed.found[Pairing(computed.fits, computed.size)] = computed.draws
        return computed

    def at(self, pairing: Pairing) -> Floats:
        if pairing in self.found:
            return self.found[pairing]
        with np.errstate(all="ignore"):
            return self.function(*(part.at(pairing) for part in self.parts))


@dataclass(frozen=True, eq=False)
class Sum(OfParts):
    """The sum of parts from different fits, which are independent."""

    @property
    def terms(self) -> Sequence[Quantities]:
        return self.parts

    def at(self, pairing: Pairing) -> Floats:
        return np.asarray(sum(part.at(pairing) for part in self.parts))

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        return np.asarray(sum(part.sample(size or DEFAULT_SIZE, rng) for part in self.parts))

    def mapped(self, matrix: sparse.csr_array, shift: Floats) -> "Sum":
        first, *others = self.parts
        parts = [first.mapped(matrix, shift), *(part.mapped(matrix, np.zeros(len(shift))) for part in others)]
        return Sum(pd.RangeIndex(len(shift)), parts)

    @cached_property
    def _marginals(self) -> Marginals:
        """Means and variances add exactly. Quantiles come from many draws."""
        means, sds = np.array([part.table(0.05, diagnose=False)[["mean", "sd"]] for part in self.parts]).T
        width = len(self) + max(fit.model.width for fit in self.fits)
        size = int(np.clip(_SUM_NUMBERS // width, DEFAULT_SIZE, _SUM_DRAWS))
        values = self.sample(size, self.fits[0].settings.generator())
        return Scaled(Empirical(values, 1), 1.0, 0.0, means.sum(axis=1), np.linalg.norm(sds, axis=1))


@dataclass(frozen=True)
class Scaled:
    """The marginals of ``factor * inner + shift``, with a mean and an sd that are found in another way."""

    inner: Marginals
    factor: Floats | float
    shift: Floats | float
    mean: Floats
    sd: Floats

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        lower, upper = np.sort(self.factor * np.array(self.inner.interval(alpha)) + self.shift, axis=0)
        return lower, upper

    def exceeds(self, value: Floats | float) -> Floats:
        """Under a negative factor the bound moves down by one float, so that a point mass on it does not count."""
        bound = (value - self.shift) / self.factor
        above = self.inner.exceeds(np.where(self.factor > 0, bound, np.nextafter(bound, -np.inf)))
        return np.where(self.factor > 0, above, 1 - above)


@dataclass(frozen=True, eq=False)
class Pooled(OfParts):
    """The equal mixture of the same quantities in several completed frames. The first frame stands for the fit."""

    @classmethod
    def of(cls, parts: Sequence[Quantities]) -> Quantities:
        index = parts[0].index
        if not all(part.index.equals(index) for part in parts):
            raise BayesFormulaError(
                "A subgroup of by= has rows in only some of the completed frames. Merge its levels."
            )
        return cls(index, parts) if len(parts) > 1 else parts[0]

    @cached_property
    def fits(self) -> tuple[Posterior, ...]:
        return self.parts[0].fits

    def at(self, pairing: Pairing) -> Floats:
        """The frames take turns. Every answer is thinned by way of the draws that a costly average keeps."""
        values = np.empty((pairing.size, len(self)))
        for turn, part in enumerate(self.parts):
            own = slice(turn, None, len(self.parts))
            kept = max(pairing.size, draws_per_frame(part.fits[0], len(self.parts)))
            values[own] = part.at(Pairing(part.fits, kept))[spaced(kept, pairing.size)[own]]
        return pairing.shuffled(values, self.fits[0])

    def marginals(self) -> Iterator[Marginals]:
        return map(pooled, zip(*(part.marginals() for part in self.parts), strict=True))

    def sample(self, size: int | None, rng: np.random.Generator) -> Floats:
        size = size or DEFAULT_SIZE
        each = -(-size // len(self.parts))
        return rng.permutation(np.vstack([part.sample(each, rng) for part in self.parts]))[:size]

    def mapped(self, matrix: sparse.csr_array, shift: Floats) -> "Pooled":
        return Pooled(pd.RangeIndex(len(shift)), [part.mapped(matrix, shift) for part in self.parts])

    def plus(self, other: "Pooled") -> "Pooled":
        return Pooled(self.index, list(map(operator.add, self.parts, other.parts)))


def draws_per_frame(posterior: Posterior, frames: int) -> int:
    """Return how many of its joint draws one of several completed frames gives to a costly average."""
    length = max((posterior.settings.draws or DEFAULT_DRAWS) * _FRAMES_WORTH // frames, _FEWEST_DRAWS)
    joint = len(posterior.draws.joint)
    return min(length * posterior.draws.chains, joint) if frames > _FRAMES_WORTH else joint


def _require_memory(size: int, rows: int) -> None:
    if size * rows > MOST_NUMBERS:
        raise BayesFormulaError(f"The draws of {rows:,} estimates would not fit in memory. Select some rows first.")
