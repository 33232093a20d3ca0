"""The averaged posterior under normal errors as an explicit mixture, with a t part for each model and value of g."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesformula.arrays import CHUNK_CELLS, Booleans, Floats, Integers, chunks
from bayesformula.distributions.marginals import SigmaMixture, quantiles, t_cdf, t_log_density, t_quantile
from bayesformula.engines.averaging.problem import PERFECT, AveragingProblem
from bayesformula.engines.averaging.space import AveragedMoments, SearchResult, raked, thin
from bayesformula.numerics.algebra import invert_lower, solve_upper, triangle

_CELLS = 2048

_MOST_MODELS = 1 << 15
_LIGHT = 1e-7  # models below this weight are thinned even where there is room
# By the weight that a model stays under, the order of its Gauss rule over g. Heavier ones keep every node.
_ORDERS = {1e-4: 2, 1e-3: 4, 2e-2: 8}
_FEW_RESIDUALS = 20  # below these degrees of freedom g is so uncertain that the order is doubled
_SIGMA_BIN = 0.01  # in sds of log σ within a part; it changes that variance by 1e-5 of itself
_WIDE = 16  # columns of a term that is worth factorising once for all the models that share it


@dataclass(frozen=True)
class SpikedMixture:
    """The t parts of m mixtures are held in one list. The weight that a mixture lacks lies at its `spike`."""

    spike: Floats  # (m,)
    owner: Integers  # which mixture each part belongs to
    weight: Floats
    location: Floats  # relative to the spike
    scale: Floats
    df: float

    @property
    def centre(self) -> Floats:
        """Return the mean, where there is one."""
        return self.spike + self._sum(self.location)

    @property
    def sd(self) -> Floats:
        if self.df <= 2:
            return np.where(self._mass > 0, np.inf, 0.0)
        centre = self._sum(self.location)
        squares = self.scale**2 / (1 - 2 / self.df) + (self.location - centre[self.owner]) ** 2
        return np.sqrt(self._sum(squares) + self._spike_mass * centre**2)

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """Return the quantiles at alpha/2 and 1 − alpha/2, exactly on the spike where they fall within it."""
        # Reflection keeps a small upper tail as accurate as a small lower one.
        reflected = replace(self, location=-self.location)
        above = self.exceeds(self.spike)
        return (
            self.spike + self._quantile(alpha / 2, self._mass - above),
            self.spike - reflected._quantile(alpha / 2, above),
        )

    def exceeds(self, value: Floats | float) -> Floats:
        gap = self.spike - value
        above = self._sum(_t_functions(self.df, (self.location + gap[self.owner]) / self.scale)[0])
        return np.clip(above + self._spike_mass * (gap > 0), 0.0, 1.0)

    def _sum(self, values: Floats | float) -> Floats:
        return np.bincount(self.owner, self.weight * values, len(self.spike)).astype(float, copy=False)

    @cached_property
    def _mass(self) -> Floats:
        return self._sum(1.0)

    @property
    def _spike_mass(self) -> Floats:
        return np.where(self._mass < 1 - 1e-11, 1 - self._mass, 0.0)

    def _only(self, wanted: Booleans) -> "SpikedMixture":
        if (kept := wanted[self.owner]).all():
            return self
        return SpikedMixture(
            self.spike, self.owner[kept], self.weight[kept], self.location[kept], self.scale[kept], self.df
        )

    def _quantile(self, probability: float, below: Floats) -> Floats:
        """Return the quantile less the spike, given the mass `below` that. Off the spike, only the parts count."""
        past = probability > below + self._spike_mass
        active = past | (probability < below)
        mass = np.maximum(self._mass, 1e-300)
        share = np.where(active, (probability - past * self._spike_mass) / mass, 0.5).clip(1e-300, 1 - 1e-15)
        parts = self._only(active)
        standard = special.stdtrit(self.df, share)
        # The quantile lies among the parts' own.
        each = parts.location + standard[parts.owner] * parts.scale
        low = np.where(active, np.inf, 0.0)
        high = np.where(active, -np.inf, 0.0)
        np.minimum.at(low, parts.owner, each)
        np.maximum.at(high, parts.owner, each)
        centre = parts._sum(parts.location) / mass
        spread = np.sqrt(parts._sum(parts.scale**2 + (parts.location - centre[parts.owner]) ** 2) / mass)
        start = np.clip(centre + standard * spread, low, high)
        unit = parts._sum(parts.scale) / mass

        def distribution(value: Floats, active: Booleans) -> tuple[Floats, Floats]:
            nonlocal parts
            parts = parts._only(active)
            cdf, density = _t_functions(self.df, (value[parts.owner] - parts.location) / parts.scale)
            return (parts._sum(cdf) / mass)[active], (parts._sum(density / parts.scale) / mass)[active]

        return quantiles(distribution, share, start, (low, high), unit, active)


def _t_functions(df: float, z: Floats) -> tuple[Floats, Floats]:
    """Return the t distribution function and density, several times as fast as SciPy's and good to 1e-9."""
    limit, cubics = _t_table(df)
    cdf = np.empty(len(z))
    density = np.empty(len(z))
    per_unit = _CELLS / 2 / limit
    for part in chunks(len(z), 128):  # so short that the steps between stay in the cache
        position = (np.arcsinh(z[part]).clip(-limit, limit) + limit) * per_unit
        cell = position.astype(np.intp)
        t = position - cell
        a, b, c, d = (row.take(cell) for row in cubics)
        d *= t
        c += d
        cdf[part] = a + t * (b + t * c)
        density[part] = (b + t * (2 * c + d)) * per_unit / np.sqrt(1 + z[part] ** 2)
    return cdf, density


@cache
def _t_table(df: float) -> tuple[float, Floats]:
    """Return Hermite cubics in asinh(z), out to where 1e-16 is left."""
    limit = float(np.arcsinh(-t_quantile(df, 1e-16)))
    step = 2 * limit / _CELLS
    nodes = np.arange(_CELLS + 2) * step - limit
    value = t_cdf(df, np.sinh(nodes))
    slope = np.exp(t_log_density(df, np.sinh(nodes))) * np.cosh(nodes) * step
    rise = np.diff(value)
    left = slope[:-1]
    right = slope[1:]
    return limit, np.array([value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise])


class _Group(NamedTuple):
    """A group is K models of one branch, with k narrow columns each."""

    members: Integers  # (K,)
    columns: Integers  # (K, k): among the narrow ones
    inverse: Floats  # (K, k, k): of their triangular factors, net of the common columns
    response: Floats  # (K, k + 1): the response's column of those


class _Branch(NamedTuple):
    """The models of a branch have the same `common` columns: those of all models, and those of some wide terms."""

    common: Integers
    top: Floats  # its rows of the triangular factor of the common columns, the narrow columns and the response
    groups: Iterable[_Group]


class _Parts(NamedTuple):
    model: Integers
    weight: Floats
    kappa: Floats  # 1/(1 + g)
    squares: Floats  # these over σ² are χ²(df)


@dataclass(frozen=True)
class ModelMixture:
    """Given a model and s = g/(1 + g), the slopes are t about s times their least-squares values."""

    problem: AveragingProblem
    present: Booleans  # (models, p)
    weight: Floats
    error: float  # of `thin`

    @classmethod
    def of(cls, problem: AveragingProblem, result: SearchResult) -> "ModelMixture":
        kept, weight, error = thin(result.models.weight, _MOST_MODELS, _LIGHT)
        included = result.models.included(kept, len(problem.space))
        weight = raked(weight, included, special.expit(result.log_odds))
        return cls(problem, problem.space.columns(included), weight, error)

    def __len__(self) -> int:
        """Return the number of parts."""
        return len(self._parts.weight)

    def linear(self, matrix: Floats, shift: Floats, noise: Floats) -> SpikedMixture:
        """Return the distributions of ``matrix @ slopes + shift``, plus independent errors of variance σ²·`noise`."""
        centre, leverage = np.empty((2, len(self.weight), len(matrix)))
        for common, top, groups in self._kept or self._branches():
            shared = solve_upper(top[:, : len(common)], matrix.T[common], transposed=True)
            loadings = matrix.T[self._narrow] - top[:, len(common) : -1].T @ shared
            for members, columns, inverse, response in groups:
                own = inverse.swapaxes(1, 2) @ loadings[columns]  # (K, k, m)
                centre[members] = top[:, -1] @ shared + np.einsum("ak,akm->am", response[:, :-1], own)
                leverage[members] = np.sum(shared**2, axis=0) + np.einsum("akm,akm->am", own, own)
        model, weight, kappa, squares = self._parts
        part, owner = np.nonzero(((leverage > 0) | (noise > 0))[model])
        cell = model[part] * len(matrix) + owner
        shrinkage = 1 - kappa[part]
        df = self.problem.evidence.df
        scale = np.sqrt(squares[part] / df * (shrinkage * leverage.take(cell) + noise[owner]))
        return SpikedMixture(shift, owner, weight[part], shrinkage * centre.take(cell), scale, df)

    def sigma(self) -> SigmaMixture:
        """Parts with nearly the same estimate of σ are merged."""
        df = self.problem.evidence.df
        parts = self._parts
        log_estimate = np.log(np.maximum(parts.squares, PERFECT) / df) / 2
        bins = ((log_estimate - log_estimate.min()) * np.sqrt(2 * df) / _SIGMA_BIN).astype(int)
        weight = np.bincount(bins, parts.weight).astype(float)
        squares = np.bincount(bins, parts.weight * parts.squares)
        filled = weight > 0
        return SigmaMixture(weight[filled], np.sqrt(squares[filled] / weight[filled] / df), df)

    def moments(self, centre: Floats) -> AveragedMoments:
        """The law of total variance gives moments about the slopes' mean. If σ² has no mean, they are only finite."""
        parts = self._parts
        p = self.present.shape[1]
        shrinkage = 1 - parts.kappa
        variance = parts.squares / max(self.problem.evidence.df - 2, np.finfo(float).eps)
        cov = np.zeros((p, p))
        for members in _alike(parts.model[:, None]):
            own = self.present[parts.model[members[0]]]
            fit = self.problem.least_squares(own)
            weight = parts.weight[members]
            gaps = np.tile(-centre, (len(members), 1))
            gaps[:, own] += np.outer(shrinkage[members], fit.estimate)
            cov += (gaps.T * weight) @ gaps
            cov[np.ix_(own, own)] += weight @ (shrinkage[members] * variance[members]) * fit.inverse @ fit.inverse.T
        return AveragedMoments(centre, cov, float(parts.weight @ variance))

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return the slopes and σ. Given a part and σ, the slopes are N(s·estimate, s·σ²(XᵀX)⁻¹)."""
        chosen = rng.choice(len(self), size, p=self._parts.weight)
        model, _, kappa, squares = _Parts._make(values[chosen] for values in self._parts)
        sigma = np.sqrt(squares / rng.chisquare(self.problem.evidence.df, size))
        slopes = np.zeros((size, self.present.shape[1]))
        for draws in _alike(model[:, None]):
            own = self.present[model[draws[0]]]
            fit = self.problem.least_squares(own)
            shrinkage = 1 - kappa[draws, None]
            noise = sigma[draws, None] * np.sqrt(shrinkage) * rng.standard_normal((len(draws), len(fit.rotated)))
            slopes[np.ix_(draws, own)] = (shrinkage * fit.rotated + noise) @ fit.inverse.T
        return slopes, sigma

    @cached_property
    def _parts(self) -> _Parts:
        q = np.empty(len(self.weight))
        sizes = self.present.sum(axis=1)
        for branch in self._kept or self._branches():
            for group in branch.groups:
                q[group.members] = group.response[:, -1] ** 2
        found = []
        orders = np.array([*_ORDERS.values(), 0])[np.searchsorted(list(_ORDERS), self.weight)]
        orders[self.problem.evidence.df - sizes < _FEW_RESIDUALS] *= 2
        for members in _alike(np.column_stack([sizes, orders])):
            log_g, given = self.problem.evidence.nodes(int(sizes[members[0]]), q[members])
            kappa = special.expit(-log_g).clip(max=1 - 1e-15)
            if 0 < orders[members[0]] < len(kappa):
                # A part's scale goes with √s, so the rule is in 1 − √s.
                short, given = gauss_rules(kappa / (1 + np.sqrt(1 - kappa)), given, orders[members[0]])
                kappa = (short * (2 - short)).clip(max=1 - 1e-15)
            row, node = np.nonzero((joint := given * self.weight[members, None]) > 1e-13)
            found.append((members[row], joint[row, node], np.broadcast_to(kappa, joint.shape)[row, node]))
        model, weight, kappa = map(np.concatenate, zip(*found, strict=True))
        return _Parts(model, weight / weight.sum(), kappa, q[model] + kappa * (1 - q[model]))

    @cached_property
    def _narrow(self) -> Booleans:
        space = self.problem.space
        return space.columns(space.widths < _WIDE)

    @cached_property
    def _members(self) -> list[Integers]:
        """Return the members of each branch."""
        space = self.problem.space
        return _alike(self.present[:, space.starts[space.widths >= _WIDE]])

    @cached_property
    def _kept(self) -> list[_Branch]:
        """Return the factors, unless they are so large that they must be made again for each use."""
        sizes = self.present[:, self._narrow].sum(axis=1)
        wide = np.count_nonzero(~self._narrow)
        if sizes @ sizes + len(self._members) * wide * len(self._narrow) > 16 * CHUNK_CELLS:
            return []
        return [branch._replace(groups=list(branch.groups)) for branch in self._branches()]

    def _branches(self) -> Iterator[_Branch]:
        for members in self._members:
            common = np.flatnonzero(self.present[members[0]] & ~self._narrow)
            upper = triangle(self.problem.root[:, [*common, *np.flatnonzero(self._narrow), -1]])
            yield _Branch(common, upper[: len(common)], self._groups(members, upper[len(common) :, len(common) :]))

    def _groups(self, members: Integers, rest: Floats) -> Iterator[_Group]:
        present = self.present[members][:, self._narrow]
        for alike in _alike(present.sum(axis=1, keepdims=True)):
            k = int(present[alike[0]].sum())
            for chunk in chunks(len(alike), len(rest) * (k + 1)):
                some = alike[chunk]
                columns = present[some].nonzero()[1].reshape(len(some), k)
                with_response = np.column_stack([columns, np.full(len(some), -1)])
                upper = np.asarray(np.linalg.qr(rest.T[with_response].swapaxes(1, 2), mode="r"))
                yield _Group(members[some], columns, invert_lower(upper[:, :k, :k].mT).mT, upper[:, :, k].copy())


def _alike(keys: Integers | Booleans) -> list[Integers]:
    """Return the positions of the rows that are equal, for each distinct row."""
    order = np.lexsort([np.arange(len(keys)), *keys.T])
    return np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1)


def gauss_rules(nodes: Floats, weights: Floats, order: int) -> tuple[Floats, Floats]:
    """Each row of weights on shared nodes gives `order` nodes and weights with the same 2·order − 1 moments.

    They are the eigenvalues and vectors of the recurrence of its orthogonal polynomials (Golub and Welsch).
    """
    recurrence = np.zeros((len(weights), order, order))
    current = np.sqrt(weights)
    previous = np.zeros_like(current)
    for j in range(order):
        recurrence[:, j, j] = centre = current**2 @ nodes
        if j + 1 < order:
            following = (nodes - centre[:, None]) * current - previous
            recurrence[:, j + 1, j] = length = np.linalg.norm(following, axis=1)
            previous = length[:, None] * current
            current = following / length[:, None]
    values, vectors = np.linalg.eigh(recurrence)
    return values.clip(nodes.min(), nodes.max()), vectors[:, 0] ** 2
