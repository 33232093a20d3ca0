"""Priors that are not normal given θ. The rest of the engine sees a wide normal stand-in, and a term that exchanges it.

A widening prior has its scale integrated out, which leaves independent proposals one scale fewer to follow. A
coefficient with a density of its own, bounded or not, is held as a local u that ranges over the real line, and the
likelihood sees its value z(u).
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.blocks.densities import Densities
from bayesformula.blocks.prior import BoundPrior, dense
from bayesformula.blocks.variances import Variances, Widening
from bayesformula.engines.latent.generalised.coordinates import Coordinates
from bayesformula.engines.latent.generalised.terms import STEP, Expansion, Term
from bayesformula.errors import BayesFormulaError
from bayesformula.model import Model

_NEARLY_FLAT = 60.0  # the log variance of the stand-in for a widening prior, which is then flat to round-off
_LOG_VARIANCE = 5.0  # of the stand-in for a local, wide enough for any
_WIDE_STEP = 0.1  # of the differences for a curvature, so that a kink in a density makes no spike
_LEAST_CURVATURE = 0.25  # lest Newton's step run off along an exponential tail
_FIRST_ETA = 0.1  # about the most that a coefficient adds to η at the start, so that no link overflows


@dataclass(frozen=True)
class _StandIn(Variances):
    log_variance: float

    @property
    def common(self) -> bool:
        return False

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return np.full(1, self.log_variance)


@dataclass(frozen=True, eq=False)
class Warp:
    """The map from a point to the one that the likelihood sees."""

    densities: Densities
    span: slice  # of the locals, in a point
    start: Floats

    def __call__(self, points: Floats) -> Floats:
        warped = points.copy()
        warped[:, self.span] = self.densities.means(points[:, self.span])
        return warped


def unwarped(model: Model, coordinates: Coordinates) -> tuple[BoundPrior, Warp | None]:
    """Return the prior with normal stand-ins for any densities, and the map that goes with it."""
    bound = model.bound
    if not bound.variances.direct.any():
        return bound, None
    *others, block = bound.blocks
    assert isinstance(block.variances, Densities)
    if any(density.has_gap for density in block.variances.densities):
        raise BayesFormulaError(
            f"A density in {model.prior} has a gap between two peaks, which the sampler of {model.family} cannot "
            "cross. Mix in a wide component that bridges the gap, or fit each peak by itself and use compare()."
        )
    # Each starts as near to a coefficient of zero as its bounds allow.
    norms = np.linalg.norm(model.stacked_statistics.x @ block.basis, axis=0) / abs(model.statistics.root[0, 0])
    lengths = np.square(dense(block.basis)).sum(axis=0)
    zero = -(bound.centre @ block.basis) / np.where(lengths > 0, lengths, 1.0)
    start = block.variances.near(zero, _FIRST_ETA / np.where(norms > 0, norms, 1.0))
    warp = Warp(block.variances, slice(coordinates.size - block.k, coordinates.size), start)
    return replace(bound, blocks=(*others, replace(block, variances=_StandIn(_LOG_VARIANCE)))), warp


@dataclass(frozen=True, eq=False)
class Warped(Term):
    """Some `terms` at the warped point, and the prior of the locals over its stand-in."""

    terms: tuple[Term, ...]
    warp: Warp

    def log_density(self, points: Floats) -> Floats:
        warped = self.warp(points)
        total = self._log_ratios(points[:, self.warp.span]).sum(axis=1)
        return np.asarray(total + sum(term.log_density(warped) for term in self.terms))

    def gradient(self, points: Floats) -> Floats:
        gradient = self._inner_gradient(points)
        around = points[:, self.warp.span] + STEP * np.array([1.0, -1.0])[:, None, None]
        above, below = self._along(around, gradient)
        gradient[:, self.warp.span] = (above - below) / (2 * STEP)
        return gradient

    def expanded(self, points: Floats) -> Expansion:
        """By the chain rule H becomes JHJ for J = dz/du. The curvatures of z(u) and the prior add to its diagonal."""
        span = self.warp.span
        warped = self.warp(points)
        inner = reduce(Expansion.plus, (term.expanded(warped) for term in self.terms))
        around = points[:, span] + _WIDE_STEP * np.array([1.0, 0.0, -1.0])[:, None, None]
        values = self.warp.densities.means(around)
        slopes = np.ones(len(inner.curvature))
        slopes[span] = (values[0] - values[2]).mean(axis=0) / (2 * _WIDE_STEP)
        above, here, below = self._along(around, self._inner_gradient(points))
        of_warp = np.zeros(len(slopes))
        of_warp[span] = np.fmax((2 * here - above - below).mean(axis=0) / _WIDE_STEP**2, _LEAST_CURVATURE)
        return Expansion(
            points.mean(axis=0),
            float(self.log_density(points).mean()),
            self.gradient(points).mean(axis=0),
            inner.curvature * np.outer(slopes, slopes) + np.diag(np.nan_to_num(of_warp, posinf=1.0)),
            inner.working and inner.working._replace(columns=inner.working.columns * slopes),
        )

    def _inner_gradient(self, points: Floats) -> Floats:
        warped = self.warp(points)
        return np.asarray(sum(term.gradient(warped) for term in self.terms))

    def _along(self, local: Floats, gradient: Floats) -> Floats:
        """The log density along each local, with the `terms` taken as linear in z."""
        return self._log_ratios(local) + gradient[:, self.warp.span] * self.warp.densities.means(local)

    def _log_ratios(self, local: Floats) -> Floats:
        of_stand_in = -(local**2 * np.exp(-_LOG_VARIANCE) + _LOG_VARIANCE + np.log(2 * np.pi)) / 2
        return np.asarray(self.warp.densities.log_local_densities(local) - of_stand_in)


def integrated(prior: BoundPrior, first: int, dense: int) -> tuple[BoundPrior, tuple[Term, ...]]:
    """Return the prior with stand-ins for its widening blocks, and their densities. Its z begin at `first`."""
    blocks = list(prior.blocks)
    terms = []
    for j, part in enumerate(prior.placed):
        if isinstance(part.variances, Widening):
            blocks[j] = replace(blocks[j], variances=_StandIn(_NEARLY_FLAT))
            terms.append(_Marginal(part.variances, slice(first + part.z.start, first + part.z.stop), dense))
    return replace(prior, blocks=tuple(blocks)), tuple(terms)


@dataclass(frozen=True, eq=False)
class _Marginal(Term):
    """The density of one block's coordinates, over that of their stand-in."""

    widening: Widening
    span: slice
    dense: int

    def log_density(self, points: Floats) -> Floats:
        z = points[:, self.span]
        return np.asarray(self.widening.log_marginal(z) + z.shape[1] * (_NEARLY_FLAT + np.log(2 * np.pi)) / 2)

    def gradient(self, points: Floats) -> Floats:
        gradient = np.zeros(points.shape)
        gradient[:, self.span] = self.widening.score(points[:, self.span])
        return gradient

    def expanded(self, points: Floats) -> Expansion:
        point = points.mean(axis=0)
        curvature = np.zeros((self.dense, self.dense))
        curvature[self.span, self.span] = self.widening.curvature(point[self.span])
        return Expansion(point, float(self.log_density(points).mean()), self.gradient(points).mean(axis=0), curvature)
