"""The prior of the default test: vague on what two models share, and JZS on the rest."""

from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.design import Spec
from bayesformula.numerics.algebra import solve_upper, triangle, unit_columns
from bayesformula.priors.base import Prior, Regressors, Shared, Sigma, Vague
from bayesformula.priors.cells import balancing
from bayesformula.priors.zellner import InverseGammaG


@dataclass(frozen=True, repr=False, eq=False)
class PartialJZS(Prior):
    """The default prior of a test: vague on what both models contain, and `JZS` on the k further columns.

    The shared columns keep `Weak` in a fit under that, and else the family's default, which is flat for the Gaussian.
    The further ones are made orthonormal given those, so a strong covariate hides no effect. Every cell of their
    factors and two-valued columns counts equally in that, so more controls do not widen the prior. Likewise, rows that
    share one end of a number count for at most half.

    Under normal errors their coefficients are Cauchy with the scale r·σ, for r = scale/√(k + 1). That is JASP's
    default for one predictor, and for two groups or one factor of any sizes.

    Under other families they are multivariate t with the scale r·u, and with 3 degrees of freedom, or for `Ordinal` 2
    more than its cuts, and for `Categorical` 1 more than its levels.
    The evidence is then finite under separation. u is σ for `Weibull`, √dispersion for `Gamma`,
    √(dispersion/(ȳ(1 − ȳ))) for `Beta`, and else 1.

    As the prior of a fit, it leaves the intercept flat and treats all slopes as further columns.

    Parameters
    ----------
    scale : float, default 0.5
    sigma : float or scale prior, optional
        A known σ, or its prior. By default the fit's, or p(σ²) ∝ 1/σ².
    """

    scale: float = 0.5
    _: KW_ONLY
    sigma: Sigma = None
    _shared: Shared | None = field(default=None, repr=False)
    vague: Vague | None = field(default=None, repr=False)  # the prior of what is shared; set by the model

    _positive = ("scale",)
    spans_only = True  # but for the cells, which no coding changes
    partial = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartialJZS) and (self.scale, self.sigma) == (other.scale, other.sigma)

    def __hash__(self) -> int:
        return hash((self.scale, self.sigma))

    def over(self, vague: Vague) -> "PartialJZS":
        """Return this prior with `vague` on what both models contain."""
        return replace(self, vague=vague.when_shared())

    def placed(self, spec: Spec, default: Prior) -> Prior:
        return self.over(default) if self.vague is None and isinstance(default, Vague) else self

    def beside(self, shared: Shared) -> "PartialJZS":
        return replace(self, _shared=shared)

    def widened(self, multiple: float) -> Prior:
        return replace(self, scale=self.scale * multiple)

    def g_prior(self, n: int, k: int, df: float = 1.0) -> InverseGammaG:
        """Return the prior of g for k further columns on n rows."""
        return InverseGammaG(df * n * self.scale**2 / (k + 1) / 2, df)

    def balancing(self, regressors: Regressors) -> Floats | None:
        """Return the matrix that gives the cells equal weight, or None if they have it."""
        return balancing(regressors)

    def bind(self, regressors: Regressors) -> BoundPrior:
        regressors.require_independent(regressors.data.x, regressors.spec.names, "PartialJZS()")
        shared = self._shared or Shared.constant(regressors)
        assert self.vague is not None
        smaller = self.vague.on_span(regressors, shared)
        x = regressors.net_of_controls()
        balanced = self.balancing(regressors)
        basis = orthonormal_complement(x if balanced is None else x @ balanced, shared.directions)
        return replace(smaller, blocks=(*smaller.blocks, self.of_further(regressors, basis)))

    def of_further(self, regressors: Regressors, basis: Floats) -> PriorBlock:
        """Return the block of the further columns, which `basis` makes orthonormal."""
        df = 1 if regressors.normal_errors else 2 + max(regressors.cuts, regressors.spec.log_odds)
        g = self.g_prior(regressors.data.n, basis.shape[1], df)
        if regressors.per_spread:
            return PriorBlock(basis * regressors.per_spread(), g, scaled=False, dispersed=True)
        return PriorBlock(basis, g)

    def describe(self) -> str:
        return (
            f"What both models contain keeps {self.vague or 'the default prior'}. The k further columns are made "
            "orthonormal given that, with the cells of their factors counted equally. Their coefficients have the "
            f"scale r = {self.scale:.3g}/√(k + 1), in units of the family's error scale if it has one. They are Cauchy "
            "under normal errors, and else t with at least 3 degrees of freedom."
        )


def orthonormal_complement(x: Floats, shared: Floats) -> Floats:
    """Coefficients B for which XB is orthonormal, and spans what X does beyond ``X @ shared``."""
    p, f = shared.shape
    if f == p:
        return np.zeros((p, 0))
    # The columns that weigh most in the shared directions give way to them.
    weighed = unit_columns(shared * np.linalg.norm(x, axis=0)[:, None])[0]
    pivots = linalg.qr(weighed.T, mode="r", pivoting=True)[1][:f] if f else np.zeros(0, int)
    coordinates = np.hstack([shared, np.delete(np.eye(p), pivots, axis=1)])
    return coordinates @ solve_upper(triangle(x @ coordinates), np.eye(p)[:, f:])
