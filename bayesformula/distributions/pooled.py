"""Equal mixtures of distributions, whatever their form."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
from scipy.optimize.elementwise import find_root

from bayesformula.arrays import Floats, Integers, spaced
from bayesformula.distributions.draws import Draws, Marginals
from bayesformula.distributions.marginals import TMixture
from bayesformula.distributions.sampled import Empirical, Sampled

_TOLERANCE = 1e-10  # of a quantile, as a share of the range of the parts' own
_JOINT_PARTS = 4  # group effects take as much memory as those of so many parts
_FEWEST_JOINT = 16  # draws of each part in each chain


def pooled(parts: Sequence[Marginals]) -> Marginals:
    """The equal mixture. It is exact where the parts are, and is draws where they are."""
    if len(parts) == 1:
        return parts[0]
    exact = [part for part in parts if isinstance(part, TMixture)]
    if len(exact) == len(parts) and len({part.df for part in exact}) == 1:
        weights = np.concatenate([part.weights for part in exact]) / len(exact)
        location, scale = np.vstack([part.location for part in exact]), np.vstack([part.scale for part in exact])
        return TMixture(weights, location, scale, exact[0].df, reduce(np.minimum, (part.moments for part in exact)))
    drawn = [part for part in parts if isinstance(part, Empirical)]
    if len(drawn) < len(parts):
        return _Mixed(parts)
    size = min(len(part.values) for part in drawn)
    values = np.vstack([part.values[spaced(len(part.values), size)] for part in drawn])
    return _MixedDraws(values, drawn[0].chains, parts=drawn)


def share_between(parts: Sequence[Marginals]) -> Floats:
    """The variance between the parts' means over that of their mixture; NaN where there is no variance."""
    between = np.var([part.mean for part in parts], axis=0)
    total = _Mixed(parts).sd ** 2
    return np.where(np.isfinite(total), between / np.maximum(total, np.finfo(float).tiny), np.nan)


@dataclass(frozen=True)
class _Mixed:
    parts: Sequence[Marginals]

    @property
    def mean(self) -> Floats:
        return np.asarray(np.mean([part.mean for part in self.parts], axis=0))

    @property
    def sd(self) -> Floats:
        """The sd follows from the law of total variance."""
        within = np.mean([part.sd**2 for part in self.parts], axis=0)
        means = np.where(np.isfinite(within), [part.mean for part in self.parts], 0.0)
        return np.asarray(np.sqrt(within + means.var(axis=0)))

    def exceeds(self, value: Floats | float) -> Floats:
        return np.asarray(np.mean([part.exceeds(value) for part in self.parts], axis=0))

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        lower, upper = np.swapaxes([part.interval(alpha) for part in self.parts], 0, 1)
        return self._exceeded_with(1 - alpha / 2, lower), self._exceeded_with(alpha / 2, upper)

    def _exceeded_with(self, probability: float, each: Floats) -> Floats:
        """A mixture's quantile lies among those of its parts, `each`."""
        low = each.min(axis=0)
        span = np.ptp(each, axis=0)

        def excess(share: Floats, which: Integers) -> Floats:
            value = low.copy()
            value[which] += share * span[which]
            return np.asarray(self.exceeds(value)[which] - probability)

        found = find_root(excess, (0.0, 1.0), args=(np.arange(len(low)),), tolerances={"xatol": _TOLERANCE})
        # Without a change of sign the quantile is at an end: on a point mass, or among parts that all but coincide.
        at_end = found.f_bracket[0] > 0
        return np.asarray(low + span * np.where(found.success, found.x, at_end))


@dataclass(frozen=True)
class _MixedDraws(Empirical):
    """Chains of different parts are not meant to agree, so each part is diagnosed by itself."""

    parts: Sequence[Empirical] = field(kw_only=True)

    @property
    def mean(self) -> Floats:
        return _Mixed(self.parts).mean

    @property
    def sd(self) -> Floats:
        return _Mixed(self.parts).sd

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """Return the interval by the parts' own rule, which may keep the ends whole numbers."""
        return replace(self.parts[0], values=self.values).interval(alpha)

    @property
    def r_hat(self) -> Floats:
        return np.asarray(np.fmax.reduce([part.r_hat for part in self.parts]))

    @property
    def ess_bulk(self) -> Floats:
        return np.asarray(np.sum([part.ess_bulk for part in self.parts], axis=0))

    @cached_property
    def ess_tail(self) -> Floats:
        return np.asarray(np.sum([part.ess_tail for part in self.parts], axis=0))

    @cached_property
    def mcse(self) -> Floats:
        return np.asarray(np.linalg.norm([part.mcse for part in self.parts], axis=0) / len(self.parts))


def joined(parts: Sequence[Draws]) -> Draws:
    """Return the draws of several parts, end to end."""
    first = parts[0]
    return Draws(
        np.concatenate([part.coefficients for part in parts]),
        None if first.error_scale is None else np.concatenate([part.sigma for part in parts]),
        {name: np.concatenate([part.parameters[name] for part in parts]) for name in first.parameters},
        {name: np.concatenate([part.thetas[name] for part in parts]) for name in first.thetas},
        tuple(np.concatenate(effects) for effects in zip(*(part.effects for part in parts), strict=True)),
    )


@dataclass(frozen=True)
class PooledDraws(Sampled):
    """Each chain takes a draw from that chain of every part, then the next from every part, and so on."""

    parts: Sequence[Sampled] = field(kw_only=True)

    @classmethod
    def of(cls, parts: Sequence[Sampled]) -> "PooledDraws":
        chains = parts[0].chains
        length = min(len(part.trace) for part in parts) // chains
        heavy = tuple(scale for part in parts for scale in part.heavy)
        return cls(_in_turns([part.trace for part in parts], chains, length), chains, heavy=heavy, parts=parts)

    @cached_property
    def joint(self) -> Draws:
        length = min(len(part.joint) for part in self.parts) // self.chains
        length = min(length, max(length * _JOINT_PARTS // len(self.parts), _FEWEST_JOINT))
        return _in_turns([part.joint for part in self.parts], self.chains, length)

    @property
    def converged(self) -> bool:
        return all(part.converged for part in self.parts)


def _in_turns(parts: Sequence[Draws], chains: int, length: int) -> Draws:
    """Interleave `length` draws of each part in each chain, in random turns so that thinning misses no part."""
    size = chains * length
    order = np.random.default_rng(0).permuted(np.arange(len(parts) * size).reshape(-1, size), axis=0)
    return joined([part.take(spaced(len(part), size)) for part in parts]).take(order.T.ravel())
