"""The multivariate t density of a sandwich, times a prior.

That density is ∫ N(β; estimate, s²V)·p(s) ds with df/s² ~ χ²(df). So it is the likelihood of a small normal regression
with s for σ and a residual sum of squares of df, and the closed forms for normal errors apply.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.blocks.variances import Variances
from bayesformula.distributions.mixture import Mixture
from bayesformula.engines.sandwich.estimate import NO_SPREAD, Sandwich
from bayesformula.errors import BayesFormulaError
from bayesformula.normal.solution import Solution, Spectrum
from bayesformula.numerics.algebra import solve_upper
from bayesformula.numerics.sufficient import SufficientStatistics
from bayesformula.priors.scales import Jeffreys

_FEWEST_DF = 0.999  # is one degree of freedom, less round-off


class Product(NamedTuple):
    """Its evidence compares only with that of the same sandwich under the same flat directions."""

    mixture: Mixture
    log_evidence: float


class Split(NamedTuple):
    """With β = estimate + root @ u, the m directions of u that a prior speaks of, and the rest."""

    proper: Floats  # (k, m), orthonormal
    flat: Floats  # (k, k − m), orthonormal
    coordinates: Floats  # (m, k): from a change of β to the change of u along `proper`


def split(sandwich: Sandwich, flat: Floats) -> Split:
    """For a prior that is `flat` in some directions of β, and in θ. Only the others need have any variance."""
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
    """Under a normal `prior`, or None for a flat one.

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
