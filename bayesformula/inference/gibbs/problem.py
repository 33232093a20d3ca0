"""One model as the sampler sees it: a vector θ of all blocks' unknowns, and the normal part given them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from bayesformula.arrays import Floats, Integers, blocks
from bayesformula.inference.algebra import solve_upper
from bayesformula.inference.blocks import Block, BoundPrior, ScalePrior
from bayesformula.inference.error_model import ErrorModel, Thetas
from bayesformula.inference.gibbs.factors import ColumnFactor, Factor, RowFactor
from bayesformula.inference.gibbs.modes import Modes, find_modes, within_levels
from bayesformula.inference.gibbs.partition import Partition, Place
from bayesformula.inference.gibbs.products import Products, indicator
from bayesformula.inference.groups import Group, contribution
from bayesformula.posterior import Draws


@dataclass(frozen=True)
class _Sigma(Block):
    """θ = log σ, unless σ is known."""

    prior: ScalePrior
    typical: float

    @property
    def size(self) -> int:
        return int(self.prior.known is None)

    def start(self) -> Floats:
        return np.full(self.size, np.log(self.typical))

    def log_prior(self, theta: Floats) -> Floats:
        return self.prior.log_density(theta[..., 0])


class Whitened(NamedTuple):
    """Whitened columns (..., c, n), which a wide model uses in place of their `Products`."""

    columns: Floats
    log_det: Floats


class Collapsed(NamedTuple):
    """The likelihood with all coefficients and effects integrated out."""

    factor: Factor
    log_scale: Floats  # log p(y | θ, locals, ω) = log_scale − df·log σ − squares/(2σ²)


@dataclass(frozen=True)
class Problem:
    """`x` and `y` are the n rows, or with plain noise a few compressed ones with their `log_det`."""

    prior: BoundPrior
    errors: ErrorModel
    groups: Sequence[Group]
    x: Floats
    y: Floats
    n: int
    log_det: float = 0.0

    # θ and its parts

    @cached_property
    def blocks(self) -> dict[str, Block]:
        sigma = _Sigma(self.prior.sigma, float(np.sqrt(self.response_squares / self.n)) or 1.0)
        groups = {
            group_block(term): group if group.scaled else replace(group, typical=sigma.typical * group.typical)
            for term, group in enumerate(self.groups)
        }
        return {"sigma": sigma, "prior": self.prior.variances, **self.errors.blocks, **groups}

    @cached_property
    def spans(self) -> dict[str, slice]:
        ends = np.cumsum([block.size for block in self.blocks.values()]).tolist()
        return {
            name: slice(end - block.size, end) for (name, block), end in zip(self.blocks.items(), ends, strict=True)
        }

    def positions(self, names: Iterable[str]) -> Integers:
        """Where some blocks lie in θ."""
        return np.array([j for name in names for j in range(self.spans[name].start, self.spans[name].stop)], int)

    def start(self) -> Floats:
        return np.concatenate([block.start() for block in self.blocks.values()])

    def split(self, theta: Floats) -> Thetas:
        return {name: theta[..., span] for name, span in self.spans.items()}

    def sigma(self, theta: Floats) -> Floats:
        known = self.prior.sigma.known
        return np.full(theta.shape[:-1], float(known)) if known else np.exp(theta[..., 0])

    def log_prior(self, theta: Floats, names: Iterable[str]) -> Floats:
        parts = (self.blocks[name].log_prior(theta[..., self.spans[name]]) for name in names if self.blocks[name].size)
        return sum(parts, np.zeros(theta.shape[:-1]))

    @cached_property
    def sigma_is_conjugate(self) -> bool:
        """Whether σ, too, can be integrated out."""
        return bool(self.prior.sigma.conjugate and self.prior.scaled and all(group.scaled for group in self.groups))

    @cached_property
    def collapsed_blocks(self) -> list[str]:
        """The blocks that `log_collapsed` is a density of."""
        return [name for name in self.blocks if name != "tails" and not (name == "sigma" and self.sigma_is_conjugate)]

    # The normal part given θ, the prior's locals and the rows' precisions ω

    @property
    def df(self) -> int:
        return int(self.n - self.prior.flat.shape[1])

    def whitened(self, theta: Floats, precisions: Floats | None) -> Products | Whitened:
        """The data as `collapse` takes them. θ matters only where the error model is not `fixed`."""
        if self.errors.fixed and precisions is None:
            return self._constant
        white, log_det = self._white if self.errors.fixed else self.errors.whiten(self.split(theta), self._columns)
        if precisions is not None:
            white = white * np.sqrt(precisions)[..., None, :]
        if self.wide:
            return Whitened(white, log_det)
        return Products.of(white, log_det, self._local_width, self._indicator)

    def collapse(self, theta: Floats, local: Floats, data: Products | Whitened) -> Collapsed:
        """`log_scale` leaves out the determinant of the precisions, which no update needs."""
        scales = self.scales(theta, local)
        factor: Factor
        if isinstance(data, Whitened):
            factor, log_det = RowFactor(data.columns, scales), data.log_det
        else:
            gram, log_det = data.eliminate(self.partition, self.roots(theta))
            factor = ColumnFactor(gram, scales)
        return Collapsed(factor, self._log_constant + log_det - factor.log_det)

    def log_collapsed(self, theta: Floats, collapsed: Collapsed) -> Floats:
        """log p(y, θ | locals, ω) over the `collapsed_blocks`."""
        conjugate = self.prior.sigma.conjugate
        if not (conjugate and self.sigma_is_conjugate):
            return self.log_prior(theta, self.collapsed_blocks) + self.log_likelihood(theta, collapsed)
        shape, scale = conjugate.shape + self.df / 2, conjugate.scale + collapsed.factor.squares / 2
        integrated = conjugate.log_constant + special.gammaln(shape) - shape * np.log(scale)
        return np.asarray(self.log_prior(theta, self.collapsed_blocks) + collapsed.log_scale + integrated)

    def log_likelihood(self, theta: Floats, collapsed: Collapsed) -> Floats:
        """log p(y | θ, locals, ω)."""
        sigma = self.sigma(theta)
        return np.asarray(collapsed.log_scale - self.df * np.log(sigma) - collapsed.factor.squares / (2 * sigma**2))

    def least_squares(self, theta: Floats) -> float:
        """The residual sum of squares with no prior to speak of, under the noise of one θ, shape (1, size)."""
        data = self.whitened(theta, self.typical_precisions)
        assert isinstance(data, Products)
        gram = data.eliminate(self.partition, [1e3 * root / root.max() for root in self.roots(theta)])[0]
        lengths = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1).ravel()[-1 - self.prior.basis.shape[1] : -1])
        return float(ColumnFactor(gram, 1e5 / np.where(lengths > 0, lengths, 1.0)[None]).squares[0])

    def scales(self, theta: Floats, local: Floats) -> Floats:
        """The prior sd of each proper coordinate over σ, shape (..., k)."""
        sds = np.exp(self.prior.variances.log_variances(theta[..., self.spans["prior"]], local) / 2)
        unit = np.ones(theta.shape[:-1]) if self.prior.scaled else self.sigma(theta)
        return np.broadcast_to(sds / unit[..., None], (*theta.shape[:-1], self.prior.basis.shape[1]))

    def roots(self, theta: Floats) -> list[Floats]:
        """Each group term's Λ over σ."""
        roots = [group.root(theta[..., self.spans[group_block(term)]]) for term, group in enumerate(self.groups)]
        sigma = self.sigma(theta)[..., None, None]
        return [root if group.scaled else root / sigma for root, group in zip(roots, self.groups, strict=True)]

    @cached_property
    def cost(self) -> float:
        """Roughly the element-wise operations in `collapse` for one θ, whitening included."""
        c, rows = len(self._fixed_columns[0]), len(self.y)
        width = c + self._local_width + self.partition.width(self.partition.shared)
        whitening = 0 if self.errors.fixed else rows * width * (4 + 3 * self._local_width + width / 20)
        if self.wide:
            return whitening + rows * c * (2 + rows / 20)
        constant = self._constant if self.errors.fixed and not self.errors.tails.heavy else None
        cells = len(constant.repeats) if isinstance(constant, Products) else self.partition.cells
        return whitening + self.partition.cost(cells, c)

    # From a draw of the dense system to the model's own quantities

    def coefficients(self, dense: Floats) -> Floats:
        """β, from draws (S, c − 1) of the dense system."""
        _, upper, shear = self._fixed_columns
        first = self.partition.width(self.partition.shared)
        orthonormal, z = dense[:, first : first + len(upper)], dense[:, first + len(upper) :]
        flat = solve_upper(upper, (orthonormal + shear[:, -1] - z @ shear[:, :-1].T).T).T
        return self.prior.coefficients(np.hstack([flat, z]))

    def dense(self, coordinates: Floats) -> Floats:
        """The last f + k entries of the dense system, from the prior's coordinates (a, z)."""
        _, upper, shear = self._fixed_columns
        flat, z = coordinates[:, : len(upper)], coordinates[:, len(upper) :]
        return np.hstack([flat @ upper.T + z @ shear[:, :-1].T - shear[:, -1], z])

    def draw_effects(
        self, theta: Floats, dense: Floats, rng: np.random.Generator, data: Products | Whitened | None = None
    ) -> tuple[Floats, ...]:
        """Every group term's effects, (S, levels, q), that go with S draws of the dense system.

        Under heavy tails, `data` must be the `whitened` rows that those were drawn from.
        """
        if not self.groups:
            return ()
        roots, effects, dense = self.roots(theta), {}, dense.copy()

        def placed(place: Place, standard: Floats) -> Floats:
            spans = [standard[:, place.span(j)] for j in range(roots[place.term].shape[-1])]
            by_level = np.stack([span[:, place.slot, place.cell] for span in spans], axis=-1)
            return np.asarray(by_level @ roots[place.term].swapaxes(-1, -2))

        for place in self.partition.shared:
            effects[place.term] = placed(place, dense[:, :, None])
            for j in range(effects[place.term].shape[-1]):
                dense[:, place.span(j)] = effects[place.term][..., j]
        if self.partition.local:
            data = data or (self._every_cell if self.errors.fixed else self.whitened(theta, None))
            assert isinstance(data, Products)
            standard = data.draw_local(self.partition, roots, dense, self.sigma(theta), rng)
            effects |= {place.term: placed(place, standard) for place in self.partition.local}
        return tuple(effects[term] for term in range(len(self.groups)))

    def residuals(self, dense: Floats, effects: Sequence[Floats]) -> Floats:
        """y − Xβ − Zu, shape (S, n)."""
        columns = self._fixed_columns[0]
        residuals = columns[-1] - dense[:, dense.shape[1] + 1 - len(columns) :] @ columns[:-1]
        for group, drawn in zip(self.groups, effects, strict=True):
            residuals -= contribution(drawn, group.codes, group.values)
        return np.asarray(residuals)

    def log_errors(self, theta: Floats, residuals: Floats) -> Floats:
        """log p(y | θ, β, u), with the precisions integrated out."""
        thetas, sigma = self.split(theta), self.sigma(theta)
        white, log_det = self.errors.whiten(thetas, residuals[:, None])
        log_density = self.errors.tails.log_density_sum(thetas["tails"], white[..., 0, :] * (1 / sigma[..., None]))
        return np.asarray(log_density + log_det - self.n * np.log(sigma))

    def draws(self, theta: Floats, dense: Floats) -> Draws:
        """S states as the rest of the package sees them, without their group effects."""
        thetas, sigma, rows = self.split(theta), self.sigma(theta), dict[str, Floats]()
        for name, block in self.blocks.items():
            rows |= block.describe(thetas[name], sigma) if isinstance(block, Group) else block.report(thetas[name])
        return Draws(self.coefficients(dense), sigma, rows, thetas)

    # The columns

    @cached_property
    def partition(self) -> Partition:
        return Partition.cheapest(self.groups, self.errors.correlation.series, len(self.y), self.x.shape[1] + 1)

    @cached_property
    def modes(self) -> Modes:
        """Under heavy tails. Their coefficients are the prior's coordinates (a, z)."""
        columns = within_levels(self._raw_columns(), self.groups) * np.sqrt(self.errors.weights)[:, None]
        modes = find_modes(columns[:, :-1], columns[:, -1], self.errors.tails, self.prior.sigma.known)
        return modes._replace(unbounded=False) if self.groups else modes  # medians make ties of their own

    @cached_property
    def typical_precisions(self) -> Floats | None:
        """ω at the highest peak, under heavy tails; None too where the rows are compressed ones."""
        has_peaks = self.errors.tails.heavy and len(self.y) == self.n
        return np.maximum(self.modes.precisions[0], 1e-100) if has_peaks else None

    @cached_property
    def response_squares(self) -> float:
        """The response's entry in the cross-products, which sets the size of their round-off."""
        return float(self.typical_weights @ self._fixed_columns[0][-1] ** 2)

    @property
    def typical_weights(self) -> Floats:
        """With ω, lest one gross outlier drag the whole response away from the fit and cost its digits."""
        return self.errors.weights * (1.0 if self.typical_precisions is None else self.typical_precisions)

    def _raw_columns(self) -> Floats:
        return np.column_stack([self.prior.columns(self.x), self.y - self.x @ self.prior.centre])

    @cached_property
    def _fixed_columns(self) -> tuple[Floats, Floats, Floats]:
        """The flat columns made orthonormal, then the proper ones and the response made orthogonal to them.

        Cross-products of these lose no digits to large means. Also the two parts of the change of basis.
        """
        f, root = self.prior.flat.shape[1], np.sqrt(self.typical_weights)[:, None]
        columns = self._raw_columns() * root
        orthonormal, upper = np.linalg.qr(columns[:, :f])
        shear = orthonormal.T @ columns[:, f:]
        columns = np.hstack([orthonormal, columns[:, f:] - orthonormal @ shear]) / root
        return np.ascontiguousarray(columns.T), upper, shear

    @cached_property
    def _log_constant(self) -> float:
        flat = np.log(np.abs(np.diag(self._fixed_columns[1]))).sum()
        return float(self.log_det - flat - self.df / 2 * np.log(2 * np.pi))

    @cached_property
    def _local_width(self) -> int:
        return self.partition.width(self.partition.local)

    @cached_property
    def wide(self) -> bool:
        """Whether the coefficients are drawn in n-space."""
        return self.prior.basis.shape[1] > len(self.y) and not self.groups and not self.prior.variances.selects

    def _all_columns(self, rows: slice) -> Floats:
        effects = [self.partition.columns(places, rows) for places in (self.partition.local, self.partition.shared)]
        return np.vstack([*effects, self._fixed_columns[0][:, rows]])

    @cached_property
    def _columns(self) -> Floats:
        return self._all_columns(slice(None))

    @cached_property
    def _white(self) -> tuple[Floats, Floats]:
        return self.errors.whiten({}, self._all_columns(slice(None)))

    @cached_property
    def _indicator(self) -> sparse.csr_array:
        return indicator(self.partition.cell, self.partition.cells)

    @cached_property
    def _every_cell(self) -> Products:
        if self.errors.correlation.series is not None:
            return Products.of(*self._white, self._local_width, self._indicator)

        def products(rows: slice) -> Products:
            errors = replace(self.errors, weights=self.errors.weights[rows])
            cells = indicator(self.partition.cell[rows], self.partition.cells)
            return Products.of(*errors.whiten({}, self._all_columns(rows)), self._local_width, cells)

        # Block by block, so that the shared effects' columns are never all held.
        width = len(self._all_columns(slice(0)))
        return reduce(add, map(products, blocks(len(self.y), width, at_least=max(self.partition.cells, width))))

    @cached_property
    def _constant(self) -> Products | Whitened:
        return Whitened(*self._white) if self.wide else self._every_cell.compact()


def group_block(term: int) -> str:
    """The name of a group term's part of θ."""
    return f"group {term}"
