"""The normal distribution of a point given its scales, as a map from standard normal w.

With H + P = LLᵀ for the prior precision P, the map is x = L⁻ᵀ(w + L⁻¹b). Wide terms are treated approximately. That
serves samplers which correct for all that the map gets wrong, and need only that it is one to one with a known
Jacobian. It must never feed a marginal likelihood that is taken as exact.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dtrtrs

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.numerics.algebra import invert_lower, times
from bayesformula.numerics.solver.dense import ByColumns
from bayesformula.numerics.solver.nested import Products, as_parts, as_points, lower_solve
from bayesformula.numerics.solver.plan import Plan

_MOST_INVERTED = 60  # dense unknowns; with more, a few substitutions for each θ cost less than an inverse
_ANY_SQUARES = 1e300  # as the response's own cross-product, which no step uses but which must exceed what is explained


class Working(NamedTuple):
    """The weighted least-squares problem whose cross-products are a curvature, as in IRLS. It has m rows."""

    weights: Floats  # (m,)
    columns: Floats  # (m, D)
    values: Sequence[Floats]  # (m, q) for each latent term


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A log likelihood bᵀx − xᵀHx/2. Each wide term has the products of a model with it and the dense system alone."""

    products: Products
    wide: tuple[Products, ...] = ()
    coupling: sparse.csr_array | None = None  # H, in the rows of the wide terms only
    coupling_transposed: sparse.csr_array | None = None

    @classmethod
    def of(
        cls,
        plan: Plan,
        point: Floats,
        gradient: Floats,
        curvature: Floats,
        working: Working | None,
        roots: Sequence[Floats],
    ) -> "Quadratic":
        """Take the gradient at a point, the dense block of H, and the `working` rows that give the rest of H.

        The `roots`, of shape (q, q), need only be typical: they tune the treatment of wide terms.
        """
        if working is None:
            gram = _bordered(curvature, gradient + curvature @ point)
            return cls(Products(plan, [], [], gram, np.zeros(())))
        beyond_rows = curvature - working.columns.T @ (working.weights[:, None] * working.columns)
        z = [term.columns(values) for term, values in zip(plan.terms, working.values, strict=True)]
        fitted = [columns @ point[span] for columns, span in zip(z, plan.spans, strict=True)]

        def products(plan: Plan, weights: Floats, terms: Sequence[int]) -> Products:
            response = working.columns @ point[: plan.dense] + sum(fitted[term] for term in terms)
            found = Products.weighted(plan, working.values, np.vstack([working.columns.T, response]), weights)
            system, nested = as_parts(plan, gradient[None])
            for further, of_tier in zip(found.further, nested, strict=True):
                further[:, -1] += of_tier[0]
            gram, linear = found.dense[:-1, :-1], found.dense[:-1, -1] + system[0]
            gram[plan.crossed.width :, plan.crossed.width :] += beyond_rows
            linear[plan.crossed.width :] += beyond_rows @ point[: plan.dense]
            return replace(found, dense=_bordered(gram, linear))

        whole = products(plan, working.weights, range(len(plan.terms)))
        if not plan.wide:
            return cls(whole)
        crossed = [one.term for one in plan.crossed.placements]
        wide = (
            products(plan.of_wide[term], _less_shared(plan, term, working, roots), [term, *crossed])
            for term in plan.wide
        )
        columns = sparse.hstack([sparse.csr_array(working.columns), *z], format="csr")
        is_wide = np.zeros(plan.size)
        is_wide[np.r_[tuple(plan.spans[term] for term in plan.wide)]] = 1
        coupling = sparse.csr_array(columns.multiply(is_wide).T.multiply(working.weights).tocsr() @ columns)
        coupling.eliminate_zeros()
        return cls(whole, tuple(wide), coupling, sparse.csr_array(coupling.T))


def _bordered(gram: Floats, linear: Floats) -> Floats:
    found = np.full((len(gram) + 1,) * 2, _ANY_SQUARES)
    found[:-1, :-1] = gram
    found[-1, :-1] = found[:-1, -1] = linear
    return found


def _less_shared(plan: Plan, term: int, working: Working, roots: Sequence[Floats]) -> Floats:
    """Return weights for a wide term. Rows that share a finest level too tell less, by their share of its precision."""
    finest = plan.tiers[0].placements[0].term
    inner, own = plan.terms[finest].codes, plan.terms[term]
    information = working.weights * working.values[finest][:, 0] ** 2
    cells = np.unique(inner.astype(np.int64) * own.levels + own.codes, return_inverse=True)[1]
    prior = np.square(np.linalg.inv(roots[finest])[:, 0]).sum()
    share = np.bincount(cells, information)[cells] / (np.bincount(inner, information)[inner] + prior)
    return np.asarray(working.weights * (1 - share))


class Whitening:
    """It holds one map for each of S values of the scales. If there is only one, it serves any number of points.

    The `scales` (S, k) are the prior sds of the proper dense unknowns, which some others come `after`.
    """

    def __init__(self, quadratic: Quadratic, roots: Sequence[Floats], scales: Floats, after: int) -> None:
        self.quadratic = quadratic
        self.plan = quadratic.products.plan
        self._roots = roots
        self._exact = _Factor(quadratic.products, roots, scales, after)
        self._wide = [_Marginal.of(_Factor(products, roots, scales, after)) for products in quadratic.wide]
        #: log |∂x/∂w|.
        self.log_jacobian = self._exact.log_jacobian + sum(one.log_jacobian for one in self._wide)
        for term, root in zip(self.plan.terms, roots, strict=True):
            self.log_jacobian = self.log_jacobian + term.levels * np.log(root.diagonal(0, 1, 2)).sum(axis=1)

    def at(self, w: Floats, once: bool = False) -> Floats:
        """Return the points x. A map that serves only `once` is not worth inverting."""
        if not self._wide:
            return self._exact.backward(w, once=once)
        wide = np.zeros(w.shape)
        for one in self._wide:
            wide[:, one.positions] = one.at(w.take(one.positions, axis=1))
        return wide + self._exact.backward(w - self._taken_by(wide))

    @property
    def finest(self) -> Integers:
        """The positions in a point of the finest clusters' (b, J) effects. An empty slot has −1."""
        return self.plan.tier_positions[0]

    def along_first_effects(self) -> Floats:
        """Return the change (S, b, J) in those as w rises by 1 in each cluster's first. No other unknown moves."""
        elimination, tier = self._exact.elimination, self.plan.tiers[0]
        spherical = np.zeros((len(self.log_jacobian), tier.width, tier.clusters))
        spherical[:, 0] = 1 / elimination.factors[0][:, 0, 0]
        return tier.times(elimination.roots, spherical)

    def whitened(self, points: Floats) -> Floats:
        """Return the w that `at` turns into these points."""
        inverse_roots = [invert_lower(root) for root in self._roots]
        w = self._exact.whitened(points, inverse_roots)
        if self._wide:
            w += self._taken_by(points)
        for one in self._wide:
            w[:, one.positions] = one.whitened(points.take(one.positions, axis=1), inverse_roots)
        return w

    def pulled_back(self, gradient: Floats) -> Floats:
        """Turn a gradient in x into one in w."""
        pulled = self._exact.forward(gradient)
        if self.quadratic.coupling is not None:
            gradient = gradient - (self.quadratic.coupling @ self._exact.backward(pulled, response=0.0).T).T
            for one in self._wide:
                pulled[:, one.positions] = one.pulled_back(gradient.take(one.positions, axis=1))
        return pulled

    def adopt(self, other: "Whitening", which: Booleans) -> None:
        """Take over some of another's maps."""
        for mine, theirs in list(zip(self._arrays(), other._arrays(), strict=True)):  # all exist before any changes
            mine[which] = theirs[which]

    def _taken_by(self, points: Floats) -> Floats:
        """Return what the effects of the wide terms take from L⁻¹b."""
        assert self.quadratic.coupling_transposed is not None
        return self._exact.forward((self.quadratic.coupling_transposed @ points.T).T)

    def _arrays(self) -> Iterator[Floats]:
        yield from (self.log_jacobian, *self._roots, *self._exact.arrays())
        for one in self._wide:
            yield from (*one.factor.arrays(), one.mean, one.axes, one.stretches)


class Weak(NamedTuple):
    """Some proper unknowns of which the likelihood says so little that H may be taken as diagonal in them."""

    among_proper: Booleans
    in_point: Booleans
    curvature: Floats
    linear: Floats


class PartlyDiagonal(Whitening):
    """The `quadratic` leaves out the `weak` unknowns, such as a smooth's quickest waves, and so is far smaller."""

    def __init__(self, quadratic: Quadratic, roots: Sequence[Floats], scales: Floats, after: int, weak: Weak) -> None:
        super().__init__(quadratic, roots, scales[:, ~weak.among_proper], after)
        self._weak, self._others = np.flatnonzero(weak.in_point), np.flatnonzero(~weak.in_point)
        scales = scales[:, weak.among_proper]
        self._sds = scales / np.sqrt(1 + scales**2 * weak.curvature)
        self._means = self._sds**2 * weak.linear
        self.log_jacobian = self.log_jacobian + np.log(self._sds).sum(axis=1)

    def at(self, w: Floats, once: bool = False) -> Floats:
        return self._joined(super().at(w[:, self._others], once), self._means + self._sds * w[:, self._weak])

    @property
    def finest(self) -> Integers:
        return np.append(self._others, -1)[super().finest]

    def whitened(self, points: Floats) -> Floats:
        of_weak = (points[:, self._weak] - self._means) / self._sds
        return self._joined(super().whitened(points[:, self._others]), of_weak)

    def pulled_back(self, gradient: Floats) -> Floats:
        return self._joined(super().pulled_back(gradient[:, self._others]), self._sds * gradient[:, self._weak])

    def _joined(self, of_others: Floats, of_weak: Floats) -> Floats:
        found = np.empty((len(of_weak), len(self._weak) + len(self._others)))
        found[:, self._others], found[:, self._weak] = of_others, of_weak
        return found

    def _arrays(self) -> Iterator[Floats]:
        yield from (*super()._arrays(), self._sds, self._means)


class _Factor:
    """The exact map of the nested effects and the dense system, whose unknowns are ``root @ (w + shift)``."""

    def __init__(self, products: Products, roots: Sequence[Floats], scales: Floats, after: int) -> None:
        self.elimination = products.eliminate(roots)
        self._roots = roots
        gram = self.elimination.gram
        dense = ByColumns(gram if gram.ndim > 2 or scales.size else np.tile(gram, (len(scales), 1, 1)), scales, after)
        self._dense = dense
        self.lower, self.shift, self.scales = dense.lower[:, :-1, :-1], dense.lower[:, -1, :-1], dense.scales[:, :-1]
        self._large = len(self.lower) > 1 and self.lower.shape[-1] > _MOST_INVERTED
        #: It lacks that of the terms' roots.
        self.log_jacobian = self.elimination.log_det - dense.log_det + np.log(self.scales).sum(axis=1)

    @cached_property
    def root(self) -> Floats:
        return self.elimination.crossed_times(self._roots, self.scales[..., None] * invert_lower(self.lower).mT)

    def backward(self, w: Floats, response: float = 1.0, once: bool = False) -> Floats:
        """Return L⁻ᵀ(w + response·L⁻¹b). It comes by substitution if L is large, or serves only `once`."""
        system, noise = as_parts(self.elimination.plan, w)
        if (once or self._large) and system.size:
            system = self._dense.at(system if response else system - self.shift)
            system = self.elimination.crossed_times(self._roots, system[..., None])[..., 0]
        else:
            system = _rotated(self.root, system + self.shift if response else system)
        return as_points(self.elimination.plan, system, self.elimination.effects(system, noise, response))

    def forward(self, gradient: Floats) -> Floats:
        """Return L⁻¹·gradient."""
        system, nested = as_parts(self.elimination.plan, gradient)
        nested, system = self.elimination.forward(nested, system)
        if not self._large:
            return as_points(self.elimination.plan, _rotated(self.root.mT, system), nested)
        system = self.elimination.crossed_times([root.mT for root in self._roots], system[..., None])[..., 0]
        pairs = zip(self._dense.lower, np.pad(self.scales * system, [(0, 0), (0, 1)]), strict=True)
        system = np.array([dtrtrs(lower.T, right, trans=1)[0][:-1] for lower, right in pairs])
        return as_points(self.elimination.plan, system, nested)

    def whitened(self, points: Floats, inverse_roots: Sequence[Floats]) -> Floats:
        system, effects = as_parts(self.elimination.plan, points)
        spherical = self.elimination.crossed_times(inverse_roots, system[..., None])[..., 0] / self.scales
        noise = self.elimination.noise(system, effects, inverse_roots)
        return as_points(self.elimination.plan, _rotated(self.lower.mT, spherical) - self.shift, noise)

    def arrays(self) -> Iterator[Floats]:
        yield from (self._dense.lower, self.scales, *self.elimination.factors)
        if not self._large:
            yield self.root


class _Marginal(NamedTuple):
    """A wide term's effects are ``mean + ΛU⁻¹·T·w``, as in a model with it and the dense system alone.

    Given the dense system T would be I. That one's uncertainty makes it (I + GGᵀ)^½. With the columns of G rotated to
    orthogonal `axes`, and s² = 1 + their squared lengths, T = I + G·diag(1/(1 + s))·Gᵀ.
    """

    factor: _Factor
    mean: Floats  # (S, q, levels)
    axes: Floats  # (S, q·levels, c − 1)
    stretches: Floats  # s

    @classmethod
    def of(cls, factor: _Factor) -> "_Marginal":
        (rows,) = factor.elimination.factors
        count, q, _, levels = rows.shape
        axes = rows[:, :, q:-1].mT.reshape(count, q * levels, -1) @ factor.root
        squares, rotation = np.linalg.eigh(np.nan_to_num(axes.mT @ axes))
        (mean,) = factor.elimination.effects(times(factor.root, factor.shift), [np.zeros((count, q, levels))])
        return cls(factor, mean, axes @ rotation, np.sqrt(1 + np.maximum(squares, 0)))

    @property
    def positions(self) -> Integers:
        return self.factor.elimination.plan.tier_positions[0]

    @property
    def log_jacobian(self) -> Floats:
        return np.asarray(self.factor.elimination.log_det + np.log(self.stretches).sum(axis=1))

    def at(self, w: Floats) -> Floats:
        stretched = self._plus_along_axes(w, 1 / (1 + self.stretches))
        return self.mean + self.factor.elimination.effects(self._no_system, [stretched], response=0.0)[0]

    def whitened(self, effects: Floats, inverse_roots: Sequence[Floats]) -> Floats:
        elimination = self.factor.elimination
        of_effects, of_mean = (
            elimination.noise(self._no_system, [one], inverse_roots)[0] for one in (effects, self.mean)
        )
        return self._plus_along_axes(of_effects - of_mean, -1 / (self.stretches * (1 + self.stretches)))

    def pulled_back(self, gradient: Floats) -> Floats:
        elimination = self.factor.elimination
        spherical = elimination.plan.tiers[0].times(
            {term: root.mT for term, root in elimination.roots.items()}, gradient
        )
        return self._plus_along_axes(lower_solve(elimination.factors[0], spherical), 1 / (1 + self.stretches))

    @property
    def _no_system(self) -> Floats:
        return np.zeros(self.stretches.shape)

    def _plus_along_axes(self, values: Floats, multiples: Floats) -> Floats:
        along = times(self.axes.mT, values.reshape(len(values), -1)) * multiples
        return values + times(self.axes, along).reshape(values.shape)


def _rotated(matrices: Floats, vectors: Floats) -> Floats:
    return vectors @ matrices[0].T if len(matrices) == 1 else times(matrices, vectors)
