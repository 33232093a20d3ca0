"""The Poisson likelihood beside absorbed factors, as a function of the coefficients alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, chunks
from bayesformula.distributions.draws import Draws
from bayesformula.engines.latent.generalised.coordinates import Coordinates
from bayesformula.engines.latent.generalised.terms import Expansion, Term
from bayesformula.model import Model
from bayesformula.numerics.profile import Given, Profile


@dataclass(frozen=True, eq=False)
class Profiled(Term):
    """Every row, with the best effects for each point."""

    profile: Profile
    coordinates: Coordinates

    @property
    def rows(self) -> int:
        return len(self.profile.eta)

    def log_density(self, points: Floats) -> Floats:
        return np.concatenate([given.log_likelihood for given in self._given(points)]) - self._log_factorials

    def gradient(self, points: Floats) -> Floats:
        return np.vstack([given.gradient for given in self._given(points)]) @ self.coordinates.matrix

    def expanded(self, points: Floats) -> Expansion:
        each = [(one.log_likelihood.sum(), one.gradient.sum(axis=0), one.curvature) for one in self._given(points)]
        value, gradient, curvature = (sum(part) / len(points) for part in zip(*each, strict=True))
        matrix = self.coordinates.matrix
        value -= self._log_factorials
        return Expansion(points.mean(axis=0), value, gradient @ matrix, matrix.T @ curvature @ matrix)

    def curvature(self, points: Floats) -> tuple[Floats, None]:
        return self.expanded(points).curvature, None

    def _given(self, points: Floats) -> Iterator[Given]:
        return self.profile.given(self.coordinates.coefficients(points))

    @cached_property
    def _log_factorials(self) -> float:
        panel = self.profile.panel
        return float(panel.levels.weights @ special.gammaln(panel.y + 1))


def integrated_densities(model: Model, draws: Draws) -> Iterator[Floats]:
    """Yield chunks of log p(yᵢ | the other rows, a draw), with the effect of the largest factor integrated out.

    A row with the share π of the means in a level of count Y is negative binomial: C(Y − 1, y)·πʸ(1 − π)^(Y − y).
    """
    assert model.profile is not None
    panel = model.profile.panel
    codes, y = panel.levels.codes[0], panel.counts
    rest = panel.totals[0][codes, 0] - y
    for part in chunks(len(draws), len(y)):
        means = panel.levels.weights * np.exp(model.eta(draws.take(part)))
        shares = means / (panel.adders[0] @ means.T).T[:, codes]
        with np.errstate(all="ignore"):  # in rows that hold all of a level's count, which are not scored
            ways = special.gammaln(y + rest) - special.gammaln(rest)
            ways += y * -np.log(panel.levels.weights) - panel.levels.weights * special.gammaln(panel.y + 1)
            found = ways + special.xlogy(y, shares) + rest * np.log1p(-shares)
        yield np.where(rest > 0, found, 0.0)
