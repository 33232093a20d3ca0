"""The posterior of the exact and quadrature methods: K weighted normal or t distributions of β.

All parts share their axes, ``β = origin + directions @ ξ``, and given a node and σ the coordinates ξ
are independent normals. The exact method is the case K = 1.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesformula.arrays import Floats, chunks
from bayesformula.distributions.draws import Draws, Marginals, without_missing
from bayesformula.distributions.marginals import SigmaMixture, Tabulated, TMixture
from bayesformula.numerics.algebra import triangle

_CANCELLED = 1e-6  # of a squared length; a difference of squares below this has lost too many digits
_SPARSE = 0.02  # the share of non-zero entries below which a sparse product is the quicker
_CELLS_PER_NODE = 64  # so that linear interpolation gives quantiles to about four digits
_ROUND_OFF = 1e-10  # of the largest part of a combination
# What depends on the scalar u is smooth in it, so splines of this degree and spacing give it back to about ten digits.
_DEGREE = 7
_SPACING = 0.08


@dataclass(frozen=True)
class Unseen:
    """The part of β that the data say nothing about, held without the p × p matrix of its directions.

    It is B(I − VVᵀ)ζ, for k independent ζ of one variance. B is ``basis − flat @ shear``, and V is `seen`.
    """

    basis: sparse.csc_array | Floats  # (p, k)
    flat: Floats  # (p, f)
    shear: Floats  # (f, k)
    seen: Floats  # (k, rank), orthonormal

    def loadings(self, matrix: Floats) -> Floats:
        """Return the loadings of ``matrix @ β`` on ζ."""
        return self._projected(matrix @ self.basis - matrix @ self.flat @ self.shear)

    def lengths(self, matrix: Floats | None) -> Floats:
        """The norm of each row of `loadings`; without a matrix, for each coefficient."""
        if matrix is not None:
            parts = [self.loadings(matrix[rows]) for rows in chunks(len(matrix), len(self.seen))]
            return np.concatenate([np.zeros(0), *(np.linalg.norm(part, axis=1) for part in parts)])
        # |b|² − |Vᵀb|² for each row b of B, which needs no p × k matrix.
        own = (self.basis * self.basis).sum(axis=1) + np.vecdot(self.flat @ (self.shear @ self.shear.T), self.flat)
        seen = self.basis @ self.seen - self.flat @ (self.shear @ self.seen)
        squares = own - 2 * np.vecdot(self.basis @ self.shear.T, self.flat) - np.vecdot(seen, seen)
        for j in np.flatnonzero(squares < _CANCELLED * own):
            squares[j] = np.square(self.loadings(np.eye(1, len(squares), int(j)))).sum()
        return np.asarray(np.sqrt(squares))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw this part of β, shape (size, p), for ζ of variance 1."""
        z = self._projected(rng.standard_normal((size, len(self.seen))))
        return np.asarray(z @ self.basis.T - z @ self.shear.T @ self.flat.T)

    def _projected(self, rows: Floats) -> Floats:
        return rows - rows @ self.seen @ self.seen.T


@dataclass(frozen=True)
class Components:
    """At each of K nodes: ξ given σ is N(mean, σ²·variance), and df·sigma²/σ² ~ χ²(df)."""

    mean: Floats  # (K, p)
    variance: Floats  # (K, p)
    sigma: Floats  # (K,); σ itself where df is infinite


@dataclass(frozen=True)
class Scalar:
    """The one unknown that quadrature integrates over, as u = its logarithm."""

    nodes: Floats  # (K,), on a lattice
    step: float
    log_density: Callable[[Floats], Floats]  # unnormalised
    components: Callable[[Floats], Components]
    report: Callable[[Floats], dict[str, Floats]]  # monotone functions of u, by row name
    sigma_moments: float = np.inf  # where u is log σ: the order below which σ has moments

    @cached_property
    def tabulated(self) -> Tabulated:
        offsets = (np.arange(_CELLS_PER_NODE) + 0.5) / _CELLS_PER_NODE - 0.5
        values = (self.nodes[:, None] + self.step * offsets).ravel()
        log_mass = self.log_density(values)
        mass = np.exp(log_mass - log_mass.max())
        return Tabulated(values, mass / mass.sum())

    def marginals(self) -> dict[str, Marginals]:
        found: dict[str, Marginals] = {}
        for name, values in self.report(self.tabulated.values).items():
            order = slice(None, None, 1 if values[0] <= values[-1] else -1)
            found[name] = Tabulated(values[order], self.tabulated.mass[order], self.sigma_moments)
        return found

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        return np.asarray(np.interp(rng.random(size), self.tabulated.cdf, self.tabulated.values))


@dataclass(frozen=True)
class Mixture:
    """The distribution of β and σ in closed form."""

    origin: Floats  # (p,)
    directions: Floats  # (p, p)
    weights: Floats  # (K,)
    parts: Components
    df: float
    moments: Floats  # (p,): each ξ has moments below this order
    scalar: Scalar | None = None
    unseen: Unseen | None = None  # many more ξ, which are like the last; that one's direction is then zero

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def centre(self) -> Floats:
        return self.origin + self.directions @ (self.weights @ self.parts.mean)

    def cov(self) -> Floats:
        """The mean of the parts' covariances, plus the covariance of their means."""
        if self.unseen:
            return self.image(np.eye(len(self.origin))).cov()
        inflation = 1 / (1 - 2 / self.df) if self.df > 2 else 1.0
        within = inflation * (self.weights * self.parts.sigma**2) @ self.parts.variance
        deviation = (self.parts.mean - self.weights @ self.parts.mean) @ self.directions.T
        cov = (self.directions * within) @ self.directions.T + (deviation.T * self.weights) @ deviation
        return without_missing(cov, self._moments_of(self.directions))

    def linear(
        self, matrix: Floats | None = None, shift: Floats | float = 0.0, noise: Floats | None = None
    ) -> TMixture:
        """Return the marginals of ``matrix @ β + shift``, plus independent normal errors of variance σ²·`noise`."""
        loadings = self.directions if matrix is None else _product(matrix, self.directions)
        if self.unseen:
            loadings = np.column_stack([loadings[:, :-1], self.unseen.lengths(matrix)])
        base = self.origin if matrix is None else matrix @ self.origin
        variance = self.parts.variance @ loadings.T**2
        moments = self._moments_of(loadings)
        if noise is not None:
            variance = variance + noise
            moments = np.minimum(moments, self.scalar.sigma_moments if self.scalar else np.inf)
        location = base + shift + self.parts.mean @ loadings.T
        return TMixture(self.weights, location, self.parts.sigma[:, None] * np.sqrt(variance), self.df, moments)

    def image(self, matrix: Floats) -> "Mixture":
        """The joint distribution of ``matrix @ β``, with nothing `unseen`."""
        image = replace(self, origin=matrix @ self.origin, directions=matrix @ self.directions, unseen=None)
        if not self.unseen:
            return image
        unseen = self.unseen.loadings(matrix)
        if len(unseen) < unseen.shape[1]:
            unseen = triangle(unseen.T).T
        last = self.directions.shape[1] - 1
        like = np.minimum(np.arange(last + unseen.shape[1]), last)

        def repeated(parts: Components) -> Components:
            return Components(parts.mean[:, like], parts.variance[:, like], parts.sigma)

        own = self.scalar
        scalar = replace(own, components=lambda u: repeated(own.components(u))) if own else None
        directions = np.hstack([image.directions[:, :-1], unseen])
        return replace(
            image, directions=directions, parts=repeated(self.parts), moments=self.moments[like], scalar=scalar
        )

    def parameters(self) -> dict[str, Marginals]:
        found: dict[str, Marginals] = {}
        if np.isfinite(self.df):
            found["sigma"] = SigmaMixture(self.weights, self.parts.sigma, self.df)
        return found | (self.scalar.marginals() if self.scalar else {})

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        u = self.scalar.draw(size, rng) if self.scalar else np.zeros(size)
        sigma = np.sqrt(self.df / rng.chisquare(self.df, size)) if np.isfinite(self.df) else np.ones(size)
        normal = rng.standard_normal((size, self.directions.shape[1]))
        coefficients = np.empty((size, len(self.origin)))
        for part in chunks(size, len(self.origin)):
            given = self.scalar.components(u[part]) if self.scalar else self.parts
            sigma[part] *= given.sigma
            xi = given.mean + sigma[part, None] * np.sqrt(given.variance) * normal[part]
            coefficients[part] = self.origin + xi @ self.directions.T
            if self.unseen:
                sds = sigma[part, None] * np.sqrt(given.variance[:, -1:])
                coefficients[part] += sds * self.unseen.draw(len(sds), rng)
        reported = self.scalar.report(u) if self.scalar else {}
        return Draws(coefficients, sigma, ({"sigma": sigma} if np.isfinite(self.df) else {}) | reported)

    def _moments_of(self, loadings: Floats) -> Floats:
        """A combination has the tails of the heaviest ξ that it involves beyond round-off."""
        if len(np.unique(self.moments)) <= 1:
            return np.full(len(loadings), self.moments.min(initial=np.inf))
        likeliest = int(np.argmax(self.weights))
        share = np.abs(loadings) * np.sqrt(self.parts.variance[likeliest])
        involved = share > _ROUND_OFF * share.max(axis=1, keepdims=True)
        return np.asarray(np.where(involved, self.moments, np.inf).min(axis=1))


def _product(matrix: Floats, directions: Floats) -> Floats:
    """Return ``matrix @ directions``. A difference between two of many levels has a row of almost all zeros."""
    present = matrix != 0
    if np.count_nonzero(present) >= _SPARSE * matrix.size:
        return matrix @ directions
    places = np.unravel_index(np.flatnonzero(present), matrix.shape)
    return np.asarray(sparse.csr_array((matrix[places], places), matrix.shape) @ directions)


def mixture_record(mixture: Mixture) -> dict[str, Any]:
    scalar = mixture.scalar
    return {
        "origin": mixture.origin,
        "directions": mixture.directions,
        "df": mixture.df,
        "moments": mixture.moments,
        "weights": mixture.weights,
        "components": vars(mixture.parts),
        "scalar": scalar and _scalar_record(scalar),
        "unseen": mixture.unseen and _unseen_record(mixture.unseen),
    }


def restored_mixture(record: Mapping[str, Any]) -> Mixture:
    scalar = None
    if table := record["scalar"]:
        curves = _Curves(table)
        functions = curves.log_density, curves.components, curves.report
        scalar = Scalar(table["nodes"], table["step"], *functions, table["sigma_moments"])
    parts = Components(**record["components"])
    unseen = _restored_unseen(record["unseen"]) if record.get("unseen") else None
    axes = record["origin"], record["directions"]
    return Mixture(*axes, record["weights"], parts, record["df"], record["moments"], scalar, unseen)


def _unseen_record(unseen: Unseen) -> dict[str, Any]:
    basis = sparse.coo_array(unseen.basis)
    return vars(unseen) | {"basis": {"values": basis.data, "rows": basis.row, "columns": basis.col}}


def _restored_unseen(record: Mapping[str, Any]) -> Unseen:
    entries = record["basis"]
    shape = len(record["flat"]), len(record["seen"])
    basis = sparse.csc_array((entries["values"], (entries["rows"], entries["columns"])), shape=shape)
    return Unseen(basis, record["flat"], record["shear"], record["seen"])


def _scalar_record(scalar: Scalar) -> dict[str, Any]:
    """Tabulate the scalar's functions at points that cover every node's cell."""
    half = math.ceil(scalar.step / _SPACING / 2)
    spacing = scalar.step / (2 * half)
    places = np.rint((scalar.nodes - scalar.nodes[0]) / spacing)
    reach = max(half, _DEGREE // 2 + 1)
    u = scalar.nodes[0] + spacing * np.unique(places[:, None] + np.arange(-reach, reach + 1))
    log_density = scalar.log_density(u)
    return {
        "nodes": scalar.nodes,
        "step": scalar.step,
        "sigma_moments": scalar.sigma_moments,
        "points": u,
        "log_density": log_density - log_density.max(),
        "components": vars(scalar.components(u)),
        "parameters": scalar.report(u),
    }


@dataclass(frozen=True, eq=False)
class _Curves:
    """The functions of a `Scalar`, between the points of its record."""

    table: Mapping[str, Any]

    def log_density(self, u: Floats) -> Floats:
        return self._spline(self.table["log_density"])(u)

    def components(self, u: Floats) -> Components:
        mean, variance, sigma = (spline(u) for spline in self._components)
        return Components(mean, np.maximum(variance, 0), sigma)

    def report(self, u: Floats) -> dict[str, Floats]:
        return {name: self._spline(values)(u) for name, values in self.table["parameters"].items()}

    @cached_property
    def _components(self) -> list[Callable[[Floats], Floats]]:
        return [self._spline(self.table["components"][name]) for name in ("mean", "variance", "sigma")]

    def _spline(self, values: Floats) -> Callable[[Floats], Floats]:
        from scipy.interpolate import make_interp_spline

        spline: Callable[[Floats], Floats] = make_interp_spline(self.table["points"], values, _DEGREE)
        return spline
