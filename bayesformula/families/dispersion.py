"""The dispersion that the negative binomial, gamma and beta families learn."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.blocks.base import Block
from bayesformula.errors import ImproperPosteriorError
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.priors.scales import half_t_log_density

PRIOR_IN_WORDS = "The root of the dispersion is half-t with 3 df and scale 1."

_TYPICAL = 0.5  # a root of the dispersion, near its prior median
_FURTHEST = 100.0  # of θ from zero, so that 1/dispersion and its square stay within the range of a float


@dataclass(frozen=True)
class Dispersion(Block):
    """θ = log √dispersion, and √dispersion ~ HalfStudentT(3, 1)."""

    @property
    def size(self) -> int:
        return 1

    def start(self) -> Floats:
        return np.log([_TYPICAL])

    def log_prior(self, theta: Floats) -> Floats:
        return half_t_log_density(theta[..., 0], 3)

    def report(self, theta: Floats) -> dict[str, Floats]:
        return {"dispersion": np.exp(2 * theta[..., 0])}

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        return np.log(rows["dispersion"])[:, None] / 2


def precision(theta: Floats) -> Floats:
    """1/dispersion, shape (S, 1). Its derivative in θ is −2 times itself."""
    return np.exp(-2 * np.clip(theta[:, :1], -_FURTHEST, _FURTHEST))


def require_spread(likelihood: RowwiseLikelihood) -> None:
    """Refuse a continuous response that never varies, whose dispersion would fall to zero."""
    values = likelihood.distinct_values()
    if len(values) == 1 and likelihood.design.n > 1 and not likelihood.design.spec.offsets:
        raise ImproperPosteriorError(
            f"{likelihood.design.spec.response!r} is {values.pop():g} in every row, so {likelihood.family} has no "
            "spread to learn. Check the column, or add rows."
        )
