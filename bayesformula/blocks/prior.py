"""A prior on the coefficients of one design: some flat directions, and a tuple of independent blocks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.base import ScalePrior, prefixed
from bayesformula.blocks.densities import Densities
from bayesformula.blocks.variances import Variances, Widening
from bayesformula.numerics.algebra import cholesky
from bayesformula.numerics.solver.dense import response_less

#: Sparse where each coordinate is one coefficient.
Basis: TypeAlias = sparse.csc_array | Floats


class Placed(NamedTuple):
    """One block's variances, and where its θ, locals and coordinates z lie among those of all blocks."""

    variances: Variances
    subject: str
    theta: slice
    local: slice
    z: slice
    predictor: str = ""

    @property
    def k(self) -> int:
        return int(self.z.stop - self.z.start)


@dataclass(frozen=True)
class Stacked(Variances):
    """The variances of several independent blocks lie end to end, so that an engine sees only one."""

    parts: tuple[Placed, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "selects", any(part.variances.selects for part in self.parts))

    @property
    def size(self) -> int:
        return int(self.parts[-1].theta.stop)

    @property
    def local_size(self) -> int:
        return int(self.parts[-1].local.stop)

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        found = np.empty((*np.broadcast_shapes(theta.shape[:-1], local.shape[:-1]), self.parts[-1].z.stop))
        for part in self.parts:
            found[..., part.z] = part.variances.log_variances(theta[..., part.theta], local[..., part.local])
        return found

    def means(self, local: Floats) -> Floats | None:
        found = None
        for part in self.parts:
            if (own := part.variances.means(local[..., part.local])) is not None:
                found = np.zeros((*local.shape[:-1], self.parts[-1].z.stop)) if found is None else found
                found[..., part.z] = own
        return found

    @property
    def direct(self) -> Booleans:
        return np.concatenate([part.variances.direct for part in self.parts])

    @property
    def common(self) -> bool:
        return self.fixed

    def sharing(self, k: int) -> Integers:
        return np.concatenate([part.z.start + part.variances.sharing(part.k) for part in self.parts])

    @property
    def indicators(self) -> Booleans:
        return np.concatenate([part.variances.indicators for part in self.parts])

    @property
    def refreshes(self) -> bool:
        return any(part.variances.refreshes for part in self.parts)

    def start(self) -> Floats:
        return np.concatenate([part.variances.start() for part in self.parts])

    def log_prior(self, theta: Floats) -> Floats:
        terms = (part.variances.log_prior(theta[..., part.theta]) for part in self.parts if part.variances.size)
        return sum(terms, np.zeros(theta.shape[:-1]))

    def draw_prior(self, size: int, rng: np.random.Generator) -> Floats:
        return np.hstack([part.variances.draw_prior(size, rng) for part in self.parts])

    def report(self, theta: Floats) -> dict[str, Floats]:
        return self._told_apart([part.variances.report(theta[..., part.theta]) for part in self.parts])

    def plain_local(self) -> Floats:
        return np.concatenate([part.variances.plain_local() for part in self.parts])

    def start_local(self, chains: int, rng: np.random.Generator) -> Floats:
        return np.hstack([part.variances.start_local(chains, rng) for part in self.parts])

    def log_local_prior(self, local: Floats) -> Floats:
        terms = (part.variances.log_local_prior(local[..., part.local]) for part in self.parts)
        return sum(terms, np.zeros(local.shape[:-1]))

    def draw_local_prior(self, size: int, rng: np.random.Generator) -> Floats:
        return np.hstack([part.variances.draw_local_prior(size, rng) for part in self.parts])

    def report_local(self, local: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        return self._told_apart([part.variances.report_local(local[..., part.local], rng) for part in self.parts])

    def refresh(self, theta: Floats, local: Floats, z: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        theta = theta.copy()
        local = local.copy()
        for part in self.parts:
            own = theta[:, part.theta], local[:, part.local], z[:, part.z]
            theta[:, part.theta], local[:, part.local] = part.variances.refresh(*own, rng)
        return theta, local

    def select(self, local: Floats, gram: Floats, sigma: float, rng: np.random.Generator) -> Floats:
        raise TypeError("One block selects given the scales of the others: call BoundPrior.select.")

    def _told_apart(self, reports: Sequence[dict[str, Floats]]) -> dict[str, Floats]:
        """A row that several blocks report is named with each one's subject, as in ``log_penalty[x, z]``."""
        pairs = list(zip(self.parts, reports, strict=True))
        counts = Counter((part.predictor, name) for part, report in pairs for name in report)
        return {
            prefixed(part.predictor, name if counts[part.predictor, name] == 1 else f"{name}[{part.subject}]"): values
            for part, report in pairs
            for name, values in report.items()
        }


@dataclass(frozen=True)
class PriorBlock:
    """It adds ``basis @ z`` to β. The z are independent N(0, v) given `variances`, or N(0, σ²v) where `scaled`."""

    basis: Basis  # (p, k)
    variances: Variances = field(default_factory=Variances)
    scaled: bool = True
    subject: str = ""  # what it is for, such as its terms; it tells apart the summary rows of like blocks
    dispersed: bool = False  # whether its unit is the family's own spread, such as the root of a gamma's dispersion
    predictor: str = ""  # the further linear predictor whose name its summary rows carry
    by_coefficient: bool = False  # whether it states each coefficient's own prior, in the data's units

    @property
    def k(self) -> int:
        return int(self.basis.shape[1])


@dataclass(frozen=True)
class BoundPrior:
    """``β = centre + flat @ a + basis @ z``. The f coordinates a have density 1, and the k in z follow the `blocks`.

    Engines use the stacked views, and need not know how many blocks there are. θ and the locals are those of
    `variances`. A block without coordinates is left out. Those of `Densities` become one, the last, so that they
    move together.
    """

    centre: Floats  # (p,)
    flat: Floats  # (p, f)
    flat_names: tuple[str, ...]
    sigma: ScalePrior
    blocks: tuple[PriorBlock, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", _densities_merged([block for block in self.blocks if block.k]))

    # The stacked views

    @cached_property
    def basis(self) -> Basis:
        """The blocks' bases side by side have shape (p, k)."""
        return _side_by_side([block.basis for block in self.blocks] or [sparse.csc_array((len(self.centre), 0))])

    @cached_property
    def variances(self) -> Variances:
        if len(self.blocks) > 1 or any(block.predictor for block in self.blocks):
            return Stacked(self.placed)
        return self.blocks[0].variances if self.blocks else Variances()

    @cached_property
    def placed(self) -> tuple[Placed, ...]:
        """Where each block lies in the stacked views."""
        found = []
        starts = np.zeros(3, int)
        for block in self.blocks:
            stops = starts + np.array([block.variances.size, block.variances.local_size, block.k])
            theta, local, z = map(slice, starts.tolist(), stops.tolist())
            found.append(Placed(block.variances, block.subject, theta, local, z, block.predictor))
            starts = stops
        return tuple(found)

    @cached_property
    def scaled_coordinates(self) -> Booleans:
        """Which of z have a prior in units of σ."""
        return np.array([block.scaled for block in self.blocks], bool).repeat([block.k for block in self.blocks])

    @cached_property
    def dispersed_coordinates(self) -> Booleans:
        """Which of z have a prior in units of the family's own spread."""
        return np.array([block.dispersed for block in self.blocks], bool).repeat([block.k for block in self.blocks])

    @property
    def scaled(self) -> bool:
        """Whether all have."""
        return all(block.scaled for block in self.blocks)

    def units(self, sigma: Floats) -> Floats:
        """Return the unit of each coordinate's prior for each σ, which is σ or 1; shape (..., k)."""
        return np.where(self.scaled_coordinates, sigma[..., None], 1.0)

    def relative_sds(self, theta: Floats, local: Floats, sigma: Floats) -> Floats:
        """The prior sd of each of z over σ, shape (..., k)."""
        sds = np.exp(self.variances.log_variances(theta, local) / 2)
        return np.asarray(sds / np.where(self.scaled_coordinates, 1.0, sigma[..., None]))

    def columns(self, x: Floats) -> Floats:
        """The design of the coordinates (a, z)."""
        return np.hstack([x @ self.flat, x @ self.basis])

    def coefficients(self, coordinates: Floats) -> Floats:
        """β for each row (a, z) of `coordinates`."""
        f = self.flat.shape[1]
        return np.asarray(self.centre + coordinates[..., :f] @ self.flat.T + coordinates[..., f:] @ self.basis.T)

    def select(self, theta: Floats, local: Floats, gram: Floats, sigma: Floats, rng: np.random.Generator) -> Floats:
        """Draw the indicators and `direct` locals of C chains, with the normal coordinates integrated out.

        The likelihood of z is exp(−[z, −1]ᵀ·gram·[z, −1]/2σ²), and `gram` broadcasts to (C, k + 1, k + 1).
        """
        local = local.copy()
        for part in self.placed:
            if not part.variances.collapses:
                continue
            own = gram
            if len(self.blocks) > 1:
                if (means := self.variances.means(local)) is not None:
                    means[:, part.z] = 0.0
                    own = response_less(gram, means)
                own = _net_of_others(own, self.relative_sds(theta, local, sigma), part.z)
            local[:, part.local] = given_likelihood(part.variances, local[:, part.local], own, sigma, rng)
        return local

    @cached_property
    def of_densities(self) -> Booleans:
        """Which coefficients have a density of their own. The others are symmetric about the centre."""
        found = np.zeros(len(self.centre), bool)
        for block in self.blocks:
            if isinstance(block.variances, Densities):
                found[block.basis.nonzero()[0]] = True
        return found

    @cached_property
    def support(self) -> Floats:
        """The least and the greatest value of each coefficient, shape (2, p)."""
        found = np.repeat([[-np.inf], [np.inf]], len(self.centre), axis=1)
        for block in self.blocks:
            if isinstance(block.variances, Densities):
                rows, z = block.basis.nonzero()
                found[:, rows] = self.centre[rows] + dense(block.basis)[rows, z] * block.variances.bounds[:, z]
        return found

    # Related priors

    def widened(self, multiple: float) -> "BoundPrior":
        """Return it with every proper coordinate's sd multiplied."""
        return replace(self, blocks=tuple(replace(block, basis=block.basis * multiple) for block in self.blocks))

    def embedded(self, columns: Integers, p: int) -> "BoundPrior":
        """Return it with its coefficients at `columns` among p, and the others zero. One at −1 is left out."""
        kept = np.flatnonzero(columns >= 0)
        moved = sparse.csc_array((np.ones(len(kept)), (columns[kept], kept)), shape=(p, len(columns)))
        flat = moved @ self.flat
        remains = flat.any(axis=0)
        names = tuple(name for name, stays in zip(self.flat_names, remains, strict=True) if stays)
        blocks = tuple(replace(block, basis=moved @ block.basis) for block in self.blocks)
        return BoundPrior(moved @ self.centre, flat[:, remains], names, self.sigma, blocks)

    def overridden(self, other: "BoundPrior") -> "BoundPrior":
        """Return it with another prior for the coefficients which that one speaks of. The rest keep their margin."""
        p, named = len(self.centre), other.flat.any(axis=1) | dense(other.basis).any(axis=1)
        rest = self.embedded(np.where(named, -1, np.arange(p)), p)
        return joined([replace(rest, blocks=tuple(block for block in rest.blocks if abs(block.basis).sum())), other])


def joined(priors: Sequence[BoundPrior]) -> BoundPrior:
    """The prior of a sum of independent parts, such as priors on different columns that have been `embedded`."""
    return BoundPrior(
        np.sum([prior.centre for prior in priors], axis=0),
        np.hstack([prior.flat for prior in priors]),
        tuple(name for prior in priors for name in prior.flat_names),
        priors[0].sigma,
        tuple(block for prior in priors for block in prior.blocks),
    )


def at_narrowest(bound: BoundPrior) -> BoundPrior:
    """Return the prior with λ = 1 in each of its widening blocks."""
    blocks = (
        replace(one, variances=Variances()) if isinstance(one.variances, Widening) else one for one in bound.blocks
    )
    return replace(bound, blocks=tuple(blocks))


def given_likelihood(
    variances: Variances, local: Floats, gram: Floats, sigma: Floats, rng: np.random.Generator
) -> Floats:
    """`BoundPrior.select` for one block, from the cross-products of its own columns and the response."""
    gram = np.broadcast_to(gram, (len(sigma), *gram.shape[-2:]))
    if isinstance(variances, Densities):
        gram = gram / sigma[:, None, None] ** 2
        return variances.slide(local, gram[:, :-1, :-1], gram[:, :-1, -1], rng)
    return np.array([variances.select(*chain, rng) for chain in zip(local, gram, sigma, strict=True)])


def dense(basis: Basis) -> Floats:
    """A copy as an array."""
    return np.array(basis if isinstance(basis, np.ndarray) else basis.toarray())


def _side_by_side(bases: Sequence[Basis]) -> Basis:
    if len(bases) == 1:
        return bases[0]
    if all(sparse.issparse(basis) for basis in bases):
        return sparse.csc_array(sparse.hstack(bases))
    return np.hstack([dense(basis) for basis in bases])


def _densities_merged(blocks: Sequence[PriorBlock]) -> tuple[PriorBlock, ...]:
    densities = [one for block in blocks if isinstance(block.variances, Densities) for one in block.variances.densities]
    bases = [block.basis for block in blocks if isinstance(block.variances, Densities)]
    if not bases:
        return tuple(blocks)
    others = [block for block in blocks if not isinstance(block.variances, Densities)]
    return *others, PriorBlock(_side_by_side(bases), Densities(tuple(densities)), scaled=False, by_coefficient=True)


def _net_of_others(gram: Floats, sds: Floats, own: slice) -> Floats:
    """The cross-products of some coordinates and the response, with the others integrated out.

    With S the others' `sds` over σ, that is the Schur complement G₁₁ − G₁₂S(SG₂₂S + I)⁻¹SG₂₁.
    """
    k = sds.shape[-1]
    kept = np.r_[own, k]
    others = np.delete(np.arange(k), own)
    scales = sds[..., others, None]
    lower = cholesky(gram[..., others[:, None], others] * scales * scales.mT + np.eye(len(others)))
    explained = np.linalg.solve(lower, gram[..., others[:, None], kept] * scales)
    return np.asarray(gram[..., kept[:, None], kept] - explained.mT @ explained)
