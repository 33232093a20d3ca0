"""The default priors for analysis of variance of Rouder, Morey, Speckman and Province (2012)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial, reduce

import numpy as np
import pandas as pd
from scipy import linalg

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.blocks.variances import Variances
from bayesformula.design import Design, GroupTerm
from bayesformula.errors import BayesFormulaError
from bayesformula.numerics.algebra import triangle, unit_columns
from bayesformula.priors.base import Prior, Regressors, Shared, Sigma
from bayesformula.priors.scales import InverseGamma
from bayesformula.priors.zellner import jzs_log_density, whitening_basis


@dataclass(frozen=True, repr=False)
class Anova(Prior):
    """Effects ~ N(0, gσ²) with g ~ InvGamma(1/2, r²/2), as in R's ``anovaBF`` and ``lmBF``.

    Each term of factors has its own g, on orthonormal sum-to-zero contrasts (their products, for an
    interaction). Each ``(1 | g)`` has its own, on plain indicators. All columns that involve a number,
    which is centred first, share one `JZS` g. Estimates keep the formula's own coding. With weights or a
    known covariance, σ² here is the error variance of a row of average precision.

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
    _typical_variance: float = field(default=1.0, repr=False, compare=False)

    _positive = ("fixed", "random", "continuous")

    def resolved(self, regressors: Regressors) -> Prior:
        return replace(self, _typical_variance=regressors.typical_variance)

    def bind(self, regressors: Regressors) -> BoundPrior:
        design = regressors.design
        data = regressors.data
        regressors.require_independent(data.x, regressors.spec.names, "Anova()")
        if data.constant is None and not regressors.centred:
            raise BayesFormulaError(
                "Anova() needs a model with an intercept. Remove the '0 +' or '- 1', and absorb no factor."
            )
        spec = regressors.spec
        p = len(regressors.spec.names)
        # X beside each term's own coding, reduced to rows with the same cross-products.
        # Where cuts stand in for the intercept, a constant comes first, and its coefficient is dropped.
        first = int(regressors.centred)
        root, *codings = design.learned(f"Anova of {spec.formula}: {spec.names}", partial(_compressed, design, first))
        x, norms = unit_columns(root)
        width = first + p
        factors = list[Floats]()
        numbers = list[Floats]()
        for term, columns in zip(spec.terms, codings, strict=True):
            if np.linalg.norm(columns[width:]) > 1e-7 * np.linalg.norm(columns):
                raise _incomplete(term.name)
            basis = (linalg.solve_triangular(x[:width], columns[:width]) / norms[:, None])[first:]
            (numbers if any(spec.factors[one].levels is None for one in term.factors) else factors).append(basis)
        if sum(basis.shape[1] for basis in factors + numbers) != x.shape[1] - 1:
            raise _incomplete(regressors.spec.terms[-1].name)
        factors = [basis * np.sqrt(regressors.typical_variance) for basis in factors]
        r = [self.fixed] * len(factors)
        if numbers:
            joined = np.hstack(numbers)
            factors.append(
                joined @ whitening_basis(regressors.net_of_controls(centred=True) @ joined) * np.sqrt(data.n)
            )
            r.append(self.continuous)
        owners = np.repeat(np.arange(len(r)), [basis.shape[1] for basis in factors]).astype(int)
        block = PriorBlock(np.hstack([np.zeros((p, 0)), *factors]), _TermVariances(np.square(r) / 2, owners))
        return Shared.constant(regressors).flat(regressors.sigma, block)

    def describe(self) -> str:
        return (
            "Effects are N(0, gσ²), with g ~ InvGamma(1/2, r²/2). Each term of factors has its own g, on orthonormal "
            f"sum-to-zero contrasts, with r = {self.fixed:.3g}; so has each group term, with r = {self.random:.3g}. "
            f"Terms that involve a number share one JZS prior with r = {self.continuous:.3g}. The intercept is flat."
        )

    def group_scale(self, term: GroupTerm) -> ScalePrior:
        if term.coefficients != ("Intercept",):
            raise BayesFormulaError(
                f"Anova() has no prior for the group slopes in {term.name}. Write a within-subject factor a "
                "as (1 | id) + (1 | id:a), or use prior='jzs'."
            )
        return InverseGamma(0.5, self._typical_variance * self.random**2 / 2)


def _compressed(design: Design, constants: int) -> list[Floats]:
    numeric = [label for label in design.spec.layout.factors if design.spec.factors[label].levels is None]
    sums = design.combined(partial(_weighted_sums, numeric), _added) if numeric else {}
    means = {label: sums[label] / sums[""] for label in numeric}
    return design.combined(partial(_coded_terms, means, constants), _stacked)


def _weighted_sums(labels: Sequence[str], design: Design) -> dict[str, Floats]:
    """Return the weighted sum of each numeric factor, and under the empty label the sum of the weights."""
    return {label: design.weights @ design.factor(label) for label in labels} | {"": design.weights.sum()}


def _added(one: Mapping[str, Floats], other: Mapping[str, Floats]) -> dict[str, Floats]:
    return {label: one[label] + other[label] for label in one}


def _coded_terms(means: Mapping[str, Floats], constants: int, design: Design) -> list[Floats]:
    factors = {label: design.factor(label) for label in design.spec.layout.factors}
    width = 2 * len(design.spec.names)

    def of_chunk(rows: slice) -> list[Floats]:
        coded = {label: _coded(values[rows], means.get(label, 0.0)) for label, values in factors.items()}
        terms = (reduce(_row_products, map(coded.__getitem__, term.factors)) for term in design.spec.terms)
        return _triangular([np.pad(design.x(rows), [(0, 0), (constants, 0)], constant_values=1), *terms])

    return reduce(_stacked, map(of_chunk, chunks(design.n, width, at_least=2 * width)))


def _stacked(upper: Sequence[Floats], lower: Sequence[Floats]) -> list[Floats]:
    return _triangular([np.vstack(pair) for pair in zip(upper, lower, strict=True)])


def _triangular(parts: Sequence[Floats]) -> list[Floats]:
    """The triangular factor of matrices side by side, split as they were."""
    return np.split(triangle(np.hstack(parts)), np.cumsum([part.shape[1] for part in parts[:-1]], dtype=int), axis=1)


def _coded(values: Floats | pd.Categorical, mean: Floats | float) -> Floats:
    if isinstance(values, pd.Categorical):
        return np.asarray(linalg.helmert(len(values.categories)).T[values.codes])
    return np.asarray(values - mean)


def _row_products(left: Floats, right: Floats) -> Floats:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _incomplete(term: str) -> BayesFormulaError:
    return BayesFormulaError(
        f"Anova() needs every interaction to come with all the terms inside it, and {term!r} does not. "
        "Write it with '*', or use prior='jzs'."
    )


@dataclass(frozen=True)
class _TermVariances(Variances):
    """The unknowns θ are log g for each set of columns."""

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

    def log_density(self, theta: Floats, z: Floats) -> Floats:
        """The coefficients that share a g are multivariate Cauchy once that g is integrated out."""
        members = np.eye(self.size)[self.owners]
        return np.asarray(-np.log1p(z**2 @ members / (2 * self.scales)) @ (members.sum(axis=0) + 1) / 2)

    def sharing(self, k: int) -> Integers:
        return self.owners
