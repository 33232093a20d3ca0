"""The default priors for analysis of variance of Rouder, Morey, Speckman and Province (2012)."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import reduce

import numpy as np
import pandas as pd
from scipy import linalg

from bayesformula.arguments import number
from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design, GroupTerm
from bayesformula.errors import BayesFormulaError
from bayesformula.inference.algebra import unit_columns
from bayesformula.inference.blocks import BoundPrior, ScalePrior, Variances
from bayesformula.priors.base import Layout, Prior, Sigma
from bayesformula.priors.scales import InverseGamma, scale_prior
from bayesformula.priors.zellner import jzs_log_density, whitening_basis


@dataclass(frozen=True, repr=False)
class Anova(Prior):
    """Effects ~ N(0, gσ²) with g ~ InvGamma(1/2, r²/2), as in R's ``anovaBF`` and ``lmBF``.

    Each term of factors has its own g, on orthonormal sum-to-zero contrasts (their products, for an
    interaction). Each ``(1 | g)`` has its own, on plain indicators. All columns that involve a number,
    which is centred first, share one `JZS` g. Estimates keep the formula's own coding.

    Parameters
    ----------
    fixed : float, default 0.5
        r for the terms of factors.
    random : float, default 1
        r for the group terms. Group slopes are refused.
    continuous : float, default √2/4
        r for the numbers.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    fixed: float = 0.5
    random: float = 1
    continuous: float = math.sqrt(2) / 4
    _: KW_ONLY
    sigma: Sigma = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("fixed", "random", "continuous"):
            number(getattr(self, name), f"Anova's {name}")

    def bind(self, layout: Layout) -> BoundPrior:
        design, geometry = layout.design, layout.geometry
        layout.require_independent(geometry.x, layout.spec.names, "Anova()")
        if geometry.constant is None:
            raise BayesFormulaError("Anova() needs a model with an intercept. Remove the '0 +' or '- 1'.")
        x, norms = unit_columns(design.x())
        orthonormal, upper = np.linalg.qr(x)
        factors, numbers = [], []
        for term in layout.spec.terms:
            parts = [design.factor(name) for name in term.factors]
            columns = reduce(_row_products, (_coded(part, design) for part in parts))
            inside = orthonormal.T @ columns
            if np.linalg.norm(columns - orthonormal @ inside) > 1e-7 * np.linalg.norm(columns):
                raise _incomplete(term.name)
            basis = linalg.solve_triangular(upper, inside) / norms[:, None]
            (factors if all(isinstance(part, pd.Categorical) for part in parts) else numbers).append(basis)
        if sum(basis.shape[1] for basis in factors + numbers) != x.shape[1] - 1:
            raise _incomplete(layout.spec.terms[-1].name)
        r = [self.fixed] * len(factors)
        if numbers:
            joined = np.hstack(numbers)
            factors.append(joined @ whitening_basis(geometry.x[1:] @ joined) * np.sqrt(geometry.n))
            r.append(self.continuous)
        owners = np.repeat(np.arange(len(r)), [basis.shape[1] for basis in factors]).astype(int)
        return BoundPrior(
            centre=np.zeros(x.shape[1]),
            flat=geometry.constant[:, None],
            basis=np.hstack([np.zeros((x.shape[1], 0)), *factors]),
            flat_names=("Intercept",),
            sigma=scale_prior(self.sigma, "sigma"),
            variances=_TermVariances(np.square(r) / 2, owners),
        )

    def group_scale(self, term: GroupTerm) -> ScalePrior:
        if term.coefficients != ("Intercept",):
            raise BayesFormulaError(
                f"Anova() has no prior for the group slopes in {term.name}. Write a within-subject factor a "
                "as (1 | id) + (1 | id:a), or use prior='jzs'."
            )
        return InverseGamma(0.5, self.random**2 / 2)


def _coded(values: Floats | pd.Categorical, design: Design) -> Floats:
    if isinstance(values, pd.Categorical):
        return np.asarray(linalg.helmert(len(values.categories)).T[values.codes])
    return np.asarray(values - np.average(values, axis=0, weights=design.weights))


def _row_products(left: Floats, right: Floats) -> Floats:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _incomplete(term: str) -> BayesFormulaError:
    return BayesFormulaError(
        f"Anova() needs every interaction to come with all the terms inside it, and {term!r} does not. "
        "Write it with '*', or use prior='jzs'."
    )


@dataclass(frozen=True)
class _TermVariances(Variances):
    """θ = log g for each set of columns."""

    scales: Floats
    owners: Integers  # the set of each coordinate

    @property
    def size(self) -> int:
        return len(self.scales)

    def start(self) -> Floats:
        return np.log(2 * self.scales)

    def log_prior(self, theta: Floats) -> Floats:
        return np.asarray(jzs_log_density(theta, self.scales).sum(axis=-1))

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return theta[..., self.owners]
