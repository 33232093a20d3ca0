"""The distributions of linear functions of a sandwich's parameters, and of smooth ones through their gradients.

A prior multiplies the sandwich's multivariate t density, which is ∫ N(β; estimate, s²V)·p(s) ds with df/s² ~ χ²(df).
That is the likelihood of a small normal regression with s for σ and a residual sum of squares of df, so the closed
forms for normal errors apply.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from bayesformula.arrays import Floats
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.blocks.variances import Variances
from bayesformula.distributions.draws import Marginals
from bayesformula.distributions.marginals import Regrouped, StudentT, TMixture, as_student
from bayesformula.distributions.mixture import Mixture
from bayesformula.engines.sandwich.estimate import NO_SPREAD, Sandwich
from bayesformula.errors import BayesFormulaError
from bayesformula.normal.solution import Solution, Spectrum
from bayesformula.numerics.algebra import solve_upper
from bayesformula.numerics.sufficient import SufficientStatistics
from bayesformula.priors.scales import Jeffreys

_FEWEST_DF = 0.999  # is one degree of freedom, less round-off

_STEP = 0.01  # of the model's own sd: a central difference then has about five digits, even that of a slope
_DF_GRID = 1000  # under a prior 1/df is rounded to one part in this, which moves an interval by about 0.1% at most


class Product(NamedTuple):
    """Its evidence compares only with that of the same sandwich under the same flat directions."""

    mixture: Mixture
    log_evidence: float


class Split(NamedTuple):
    """With β = estimate + root @ u, a prior speaks of m directions of u, and is flat in the rest."""

    proper: Floats  # (k, m), orthonormal
    flat: Floats  # (k, k − m), orthonormal
    coordinates: Floats  # (m, k): from a change of β to the change of u along `proper`


def split(sandwich: Sandwich, flat: Floats) -> Split:
    """Split u for a prior that is `flat` in some directions of β, and in θ. Only the others need have any variance."""
    normals = sandwich.beside(flat)
    m = normals.shape[1]
    df = sandwich.clusters.df
    if m > df:
        raise BayesFormulaError(
            f"The clusters leave {df:g} degrees of freedom (df), too few for a test of, or a proper prior on, "
            f"{m} coefficients at once. Name at most {df:g}, as in bayes_factor(drop=...) for a smaller term."
        )
    axes, upper = np.linalg.qr(sandwich.spread.T @ normals, mode="complete")
    if m and linalg.svdvals(upper).min() < NO_SPREAD:
        raise BayesFormulaError(
            "The sandwich gives some combination of these coefficients no variance, as it does for dummies of the "
            "clusters, so they can have no test and no proper prior. Absorb such dummies, as in y ~ x | g."
        )
    return Split(axes[:, :m], axes[:, m:], solve_upper(upper[:m], normals.T @ sandwich.whitener, transposed=True))


def can_test(df: float, m: int) -> bool:
    """A default test of m coefficients needs a degree of freedom left for Hotelling's T²."""
    return df - m + 1 >= _FEWEST_DF


def product(sandwich: Sandwich, prior: BoundPrior | None, default_test: bool = False) -> Product:
    """Multiply the sandwich's density by a normal `prior`, or by a flat one for None.

    The prior of a `default_test` is scaled by s. For its m coefficients s keeps df − m + 1 degrees of freedom, as in
    Hotelling's T², since a whole matrix was estimated (Korn and Graubard, 1990).
    """
    k = len(sandwich.centre)
    df = sandwich.df
    if prior is None:
        prior = BoundPrior(np.zeros(k), np.eye(k), (), Jeffreys())
    p = len(prior.centre)
    parts = split(sandwich, prior.flat)
    m = parts.proper.shape[1]
    if default_test and not can_test(df, m):
        raise BayesFormulaError(
            f"So few clusters bear on these {m} coefficients that they share {df:.3g} degrees of freedom (df), too few "
            "for a test of all at once. Test fewer, as in hypothesis('x = 0'), or read their intervals."
        )
    to_u = parts.proper @ parts.coordinates[:, :p]
    block = PriorBlock(to_u @ prior.basis, prior.variances if default_test else Variances(), scaled=default_test)
    in_u = BoundPrior(to_u @ (prior.centre - sandwich.centre[:p]), parts.flat, (), Jeffreys(), (block,))
    rows = np.column_stack([np.zeros(k + 1), np.diag(np.append(np.ones(k), np.sqrt(df)))])
    spare = df - max(m - 1, 0) if default_test else df
    solution = Solution(Spectrum.of(SufficientStatistics(rows, k + spare, 0.0), in_u))  # type: ignore[arg-type]
    of_u = solution.posterior
    origin = sandwich.centre + sandwich.root @ of_u.origin
    return Product(replace(of_u, origin=origin, directions=sandwich.root @ of_u.directions), solution.log_evidence)


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Under CR2 each contrast is t with its own df, times any normal prior. Otherwise all share the `joint` one.

    A matrix has a column for each coefficient, and may have one for each of the family's parameters.
    """

    sandwich: Sandwich
    prior: BoundPrior | None
    joint: Mixture
    _by_df: dict[float, Mixture] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.joint)

    @property
    def centre(self) -> Floats:
        return self.joint.centre

    def linear(self, matrix: Floats, shift: Floats | float = 0.0) -> TMixture | StudentT | Regrouped:
        """The joint distribution sets every mean, so that means stay linear in the coefficients' own."""
        matrix = self.padded(matrix)
        if not self.sandwich.leverages:
            return self.joint.linear(matrix, shift)
        df = self.sandwich.df_of(matrix)
        flat = StudentT(matrix @ self.centre + shift, np.linalg.norm(matrix @ self.sandwich.root, axis=1), df)
        if self.prior is None or not len(matrix):
            return flat
        groups = self._groups(df)
        parts = [
            StudentT(flat.location[own], flat.scale[own], df[own])
            if mixture is None
            else mixture.linear(matrix[own], flat.location[own] - matrix[own] @ mixture.centre)
            for own, mixture in groups
        ]
        return Regrouped(parts, [own for own, _ in groups])

    def deviations(
        self, matrix: Floats, df: Floats, size: int, rng: np.random.Generator, rest: Floats | float = 0.0
    ) -> Floats:
        """Joint draws about the means share their normal part, and one quantile of χ². `rest` adds to the first."""
        if self.prior is None:
            normal = rng.standard_normal((size, len(self.centre))) @ (matrix @ self.sandwich.root).T
            distinct, which = np.unique(df, return_inverse=True)
            return np.asarray(
                (normal + rest) * np.sqrt(distinct / special.chdtri(distinct, rng.random((size, 1))))[:, which]
            )
        seed = rng.integers(2**63)
        drawn = np.full((size, len(matrix)), np.nan)
        for own, mixture in self._groups(df):
            if mixture is not None:
                coefficients = mixture.draw(size, np.random.default_rng(seed)).coefficients
                drawn[:, own] = (coefficients - mixture.centre) @ matrix[own].T
        return np.asarray(drawn + rest)

    def at_df(self, df: float) -> Mixture:
        """This is the joint distribution, were its df as given."""
        if df not in self._by_df:
            self._by_df[df] = product(replace(self.sandwich, df=df), self.prior).mixture
        return self._by_df[df]

    def padded(self, matrix: Floats) -> Floats:
        """The family's parameters get columns of zeros."""
        missing = len(self.centre) - matrix.shape[1]
        return np.pad(matrix, ((0, 0), (0, missing))) if missing else matrix

    def _groups(self, df: Floats) -> list[tuple[np.ndarray, Mixture | None]]:
        """Contrasts of about the same df share a quadrature. Those without a df have none."""
        steps = np.nan_to_num(np.maximum(np.round(_DF_GRID / df), 0.1))
        return [
            (np.flatnonzero(steps == one), self.at_df(float(_DF_GRID / one)) if one else None)
            for one in np.unique(steps)
        ]

    # Smooth functions

    @cached_property
    def probes(self) -> Floats:
        """The centre is followed by a step along each whitened axis, and then by the opposite steps.

        Under normal errors a last column and axis are log σ, in its sds from the estimate.
        """
        steps = solve_upper(self.sandwich.whitener, np.eye(len(self.centre))).T
        centre = self.centre
        if self.sandwich.sigma:
            steps = np.pad(steps, (0, 1))
            steps[-1, -1] = 1.0
            centre = np.append(centre, 0.0)
        return centre + _STEP * np.vstack([0 * centre, steps, -steps])

    def tangent(self, values: Floats) -> "Tangent":
        """m functions with these `values` at the `probes` are replaced by their tangents: the delta method."""
        ahead, behind = np.split(values[1:], 2)
        slopes = (ahead - behind) / (2 * _STEP)
        k = len(self.centre)
        of_sigma = slopes[k:]
        return Tangent(
            self, values[0], slopes[:k].T @ self.sandwich.whitener, sparse.csr_array(of_sigma), np.ones(len(of_sigma))
        )


@dataclass(frozen=True, eq=False)
class Tangent:
    """m quantities are linear in the parameters, plus errors with the covariance restᵀ·diag(multipliers)·rest."""

    contrasts: Contrasts
    value: Floats  # (m,)
    gradient: Floats  # (m, k)
    rest: sparse.csr_array  # (r, m)
    multipliers: Floats  # (r,)

    def with_rows(self, totals: sparse.csr_array, scores: Floats, multipliers: Floats) -> "Tangent":
        """An average over a sample errs by the total of its rows' deviations too (Graubard and Korn, 1999).

        Those and the whitened scores come as `totals` of the design's sets. The part of that error which the scores
        predict joins the gradient, so that the variance is that of the sum, and a prior acts on it too.
        """
        sandwich = self.contrasts.sandwich
        standardising = np.linalg.pinv(sandwich.spread)
        shared = (totals.T @ (multipliers[:, None] * scores)) @ standardising.T
        further = shared @ standardising @ sandwich.whitener
        return Tangent(
            self.contrasts,
            self.value + further @ (self.contrasts.centre - sandwich.centre),
            self.gradient + further,
            sparse.vstack([self.rest, totals, sparse.csr_array(shared.T)], format="csr"),
            np.concatenate([self.multipliers, multipliers, -np.ones(shared.shape[1])]),
        )

    def mapped(self, matrix: sparse.csr_array, shift: Floats) -> "Tangent":
        rest = sparse.csr_array(self.rest @ matrix.T)
        return Tangent(self.contrasts, matrix @ self.value + shift, matrix @ self.gradient, rest, self.multipliers)

    def plus(self, other: "Tangent") -> "Tangent":
        """The errors of one fit's tangents are in one order. Those of the rows come last, and may be absent."""
        short, long = sorted([self, other], key=lambda one: len(one.multipliers))
        rest = short.rest.copy()
        rest.resize(long.rest.shape)
        return replace(
            long, value=self.value + other.value, gradient=self.gradient + other.gradient, rest=rest + long.rest
        )

    def marginals(self) -> Marginals:
        linear = self.contrasts.linear(self.gradient, self.value - self.gradient @ self.contrasts.centre)
        if not self.rest.count_nonzero():
            return linear
        t = as_student(linear)
        return replace(t, scale=np.sqrt(t.scale**2 + (self.rest.power(2).T @ self.multipliers).clip(min=0)))

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        rest: Floats | float = 0.0
        if self.rest.count_nonzero():
            values, vectors = np.linalg.eigh((self.rest.T.multiply(self.multipliers) @ self.rest).toarray())
            rest = rng.spawn(1)[0].standard_normal((size, len(values))) @ (vectors * np.sqrt(values.clip(min=0))).T
        df = self.contrasts.sandwich.df_of(self.gradient)
        return self.value + self.contrasts.deviations(self.gradient, df, size, rng, rest)
