"""What hurdles and zero-inflated counts share: a zero with a probability π, and else some other distribution."""

from abc import abstractmethod

import numpy as np
from scipy import special

from bayesformula.arrays import Floats
from bayesformula.families.distribution import Distribution
from bayesformula.families.likelihood import Rows
from bayesformula.families.support import TINY, bounded_exp


class WithZeros(Distribution):
    """P(y) = π·[y = 0] + (1 − π)·P_inner(y). Subclasses give the density of the observed rows."""

    @abstractmethod
    def split(self, theta: Floats, eta: Floats) -> tuple[Distribution, Floats, Floats, Floats]:
        """Return the inner distribution, its θ and its predictors, and logit π, which broadcasts to (S, rows)."""

    def of_part(self, name: str, theta: Floats, eta: Floats) -> tuple[Distribution | None, Floats, Floats]:
        inner, own, inner_eta, logit = self.split(theta, eta)
        if name == "zero":
            return None, theta, np.broadcast_to(special.expit(logit), eta.shape[-2:])
        return inner.of_part(name, own, inner_eta)

    def mean(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        inner, own, eta, logit = self.split(theta, eta)
        return kept_share(logit) * inner.mean(own, eta, rows)

    def variance(self, theta: Floats, eta: Floats, rows: Rows) -> Floats:
        inner, own, eta, logit = self.split(theta, eta)
        between = special.expit(logit) * inner.mean(own, eta, rows) ** 2
        return np.asarray(kept_share(logit) * (inner.variance(own, eta, rows) + between))

    def cdf(self, theta: Floats, eta: Floats, rows: Rows, value: Floats) -> Floats:
        inner, own, eta, logit = self.split(theta, eta)
        return np.asarray(special.expit(logit) * (value >= 0) + kept_share(logit) * inner.cdf(own, eta, rows, value))

    def quantile(self, theta: Floats, eta: Floats, rows: Rows, probability: Floats) -> Floats:
        inner, own, eta, logit = self.split(theta, eta)
        among_kept = 1 - (1 - probability) / kept_share(logit)
        return np.where(among_kept > 0, inner.quantile(own, eta, rows, np.maximum(among_kept, TINY)), 0.0)

    def simulate(self, theta: Floats, eta: Floats, rng: np.random.Generator) -> Floats:
        inner, own, eta, logit = self.split(theta, eta)
        return np.where(rng.random(eta.shape[-2:]) < special.expit(logit), 0.0, inner.simulate(own, eta, rng))


def kept_share(logit: Floats) -> Floats:
    """Return 1 − π, which is never quite 0."""
    return 1 / (1 + bounded_exp(logit))
