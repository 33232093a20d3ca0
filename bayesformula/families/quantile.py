"""Quantile regression, which models one quantile of the response and leaves its distribution open."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np

from bayesformula.arguments import number
from bayesformula.arrays import Floats
from bayesformula.design import Design, not_on_partitions
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError
from bayesformula.families.distribution import Derivatives, Distribution, no_theta_scores
from bayesformula.families.likelihood import Rows
from bayesformula.families.links import IDENTITY
from bayesformula.families.rowwise import RowwiseFamily, RowwiseLikelihood
from bayesformula.noise.sampling import Clustered
from bayesformula.numerics.algebra import solve_upper, triangle
from bayesformula.numerics.quantile import check_loss_minimum, densities
from bayesformula.priors import Reference


@dataclass(frozen=True, repr=False)
class Quantile(RowwiseFamily):
    """The q-quantile of a continuous response is η, and nothing else is assumed.

    The posterior is a sandwich about the estimate of R's ``quantreg::rq``, so its intervals hold where the spread
    varies. It takes ``noise.Clustered`` and ``noise.Survey``. Predictions and averages are of the quantile. What needs
    a whole distribution, such as ``loo`` and ``simulate``, is refused.

    Parameters
    ----------
    q : float, default 0.5
        The share of responses that lie below η.
    """

    q: float = 0.5

    link_function = IDENTITY
    default_prior = Reference()
    sampling = Clustered()

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", number(self.q, "Quantile's q", below=1))

    @property
    def estimand(self) -> str:
        return "median" if self.q == 0.5 else f"{self.q:g} quantile"

    def distribution(self, design: Design) -> "CheckLoss":
        return CheckLoss(design, self.q)

    def bind(self, design: Design) -> RowwiseLikelihood:
        return _Likelihood.of(self, design)

    def require_partitionable(self) -> None:
        raise not_on_partitions(str(self))


class _Likelihood(RowwiseLikelihood):
    family: Quantile
    linear = True
    symbols = "P(y ≤ η) = q, η = {}"

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Bayesian regression of the {self.family.estimand}"

    @property
    def mean_only(self) -> str:
        return (
            f"Only the {self.family.estimand} is modelled. plot.effect() and resid show its fit, fits at q=0.025 and "
            "q=0.975 bound a new response, and family='gaussian' with noise.Heteroscedastic has a whole distribution."
        )

    def require_proper(self, flat_intercept: bool) -> None:
        q, name = self.family.q, self.design.spec.response
        if not self.design.spec.names:
            raise BayesFormulaError(f"The formula leaves {self.family} nothing to estimate. Write {name} ~ 1.")
        if (rows := self.distribution.copies.sum()) * min(q, 1 - q) < 1 - 1e-9:
            raise BayesFormulaError(
                f"Of {rows:g} rows, less than one is expected beyond the {self.family.estimand} of {name}, so they "
                "cannot place it. Choose a q nearer to 0.5, or a family that describes the tail, such as 'lognormal'."
            )


class Minimum(NamedTuple):
    """The estimate, and what each row adds to its sandwich."""

    coefficients: Floats
    residuals: Floats  # exactly zero for the rows on the fit
    scores: Floats  # q above the fit, q − 1 below it, and between those on it
    densities: Floats
    unit: float  # the σ under which the loss over σ would be as curved as its scores vary, were all rows typical


@dataclass(frozen=True, eq=False, repr=False)
class CheckLoss(Distribution):
    """The check loss stands in for a log density. A new response has no spread, so an inverse carries η back as is."""

    q: float

    linear = True

    @cached_property
    def minimum(self) -> Minimum:
        design, q = self.design, self.q
        x, y = design.x(), design.y - design.offset
        weights = self.copies if design.row_counts is None else design.row_counts
        root = triangle(x * np.sqrt(weights)[:, None])
        u = solve_upper(root, x.T, transposed=True).T
        b, residuals, scores = check_loss_minimum(u, y, weights, q) if y.any() else (y, y, y)
        if not residuals.any():
            raise ImproperPosteriorError(
                f"The model fits {design.spec.response} perfectly, which leaves no residuals. Remove terms or add rows."
            )
        # A row of zeros bears on no coefficient. Sampling weights count twice in the variance of a fitted value.
        used = u.any(axis=1)
        leverages = np.vecdot(u @ ((u.T * (weights**2 / self.copies)) @ u), u)
        f = np.zeros(design.n)
        f[used], sparsity = densities(u[used], residuals[used], weights[used], leverages[used], q)
        return Minimum(solve_upper(root, b), residuals, scores, f, q * (1 - q) * sparsity)

    def derivatives(self, theta: Floats, eta: Floats, rows: Rows, curvature: bool = False) -> Derivatives:
        """Return those at the `minimum`, whatever η is. The loss has no curvature, so its expectation serves."""
        found = self.minimum
        score, density = (one[None, rows] / found.unit for one in (found.scores, found.densities))
        return Derivatives(score, no_theta_scores(eta), density)

    def null_sd(self) -> float:
        rows = self.design
        return rows.learned("sd", lambda: float(np.cov(rows.y - rows.offset, aweights=rows.row_counts, ddof=0) ** 0.5))

    def rough_eta(self) -> Floats:
        return self.observed

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return eta

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        return np.zeros_like(eta)

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        return eta

    def log_density(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError

    cdf = log_density
