"""The true evidence and posterior of one generalised linear sub-model, by importance sampling.

The proposal picks a node of g, and then draws from a t distribution that is fitted to the posterior at that g: by
Laplace's method, or where that fails, as under separation, by matching moments.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, Integers, chunks, log_sum
from bayesformula.engines.averaging.laplace import SubModels

_DEPTH = 10.0  # nodes of g this far below the best, in logs, are left out
_MARGIN = 3.0  # an end node that is higher than expected by this much shows that the tail of g is longer
_LEAST_DF = 4  # of the proposal, plus one for every two coordinates, as heavy tails cost more in many dimensions
_PILOT = 200  # draws
_UNEVEN = 1.5  # the relative variance of the pilot's weights, from which moments are matched
_MATCHING_DRAWS = 60  # for each coordinate, at each node
_FIRST_MATCHES = 3  # at the first node, which has no neighbour to start from


class _Proposal(NamedTuple):
    """A t distribution at one node of g."""

    node: int
    centre: Floats
    root: Floats  # lower triangular, of its scale matrix
    log_mass: float  # about log p(y, g)


@dataclass(eq=False)
class ImportanceSample:
    """It grows on demand. Its log evidence lacks the same constant as `SubModels.log_evidence`."""

    models: SubModels
    included: Booleans
    proposals: list[_Proposal] = field(default_factory=list)
    points: list[Floats] = field(default_factory=list)
    log_weights: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def pilot(cls, models: SubModels, included: Booleans, rng: np.random.Generator) -> "ImportanceSample":
        """With its first few draws."""
        columns = models.coordinates(included[None])[1][0]
        proposals = _by_laplace(models, columns)
        if not _tail_is_open(models, proposals, _DEPTH - _MARGIN):
            sample = cls(models, included, proposals)
            sample.extend(_PILOT, rng)
            if sample.relative_variance < _UNEVEN:
                return sample
        sample = cls(models, included, _by_moments(models, columns, proposals[0], rng))
        sample.extend(_PILOT, rng)
        return sample

    def __len__(self) -> int:
        return len(self.log_weights)

    @property
    def log_evidence(self) -> float:
        return float(log_sum(self.log_weights) - np.log(len(self)))

    @property
    def relative_variance(self) -> float:
        """Of one weight. Over the number of draws, it is the squared error of `log_evidence`."""
        return float(np.var(np.exp(self.log_weights - self.log_evidence)))

    def extend(self, size: int, rng: np.random.Generator) -> None:
        """With `size` more draws."""
        columns = self.models.coordinates(self.included[None])[1][0]
        nodes, centres, roots, log_masses = map(np.array, zip(*self.proposals, strict=True))
        log_shares = log_masses - log_sum(log_masses)
        for part in chunks(size, roots[0].size):
            which = systematic(np.exp(log_shares), part.stop - part.start, rng)
            points, log_weights = _weighted(self.models, columns, nodes[which], centres[which], roots[which], rng)
            self.points.append(points)
            self.log_weights = np.concatenate([self.log_weights, log_weights - log_shares[which]])

    def coefficients(self, size: int, rng: np.random.Generator) -> Floats:
        """Draws of β, by resampling."""
        chosen = systematic(special.softmax(self.log_weights), size, rng)
        return np.asarray(np.vstack(self.points)[chosen] @ self.models.coordinates(self.included[None])[0][0].T)


def systematic(probability: Floats, size: int, rng: np.random.Generator) -> Integers:
    """Positions at even steps of the running total, which spreads them better than chance does."""
    return probability.cumsum()[:-1].searchsorted((np.arange(size) + rng.random()) / size)


def _weighted(
    models: SubModels, columns: Floats, nodes: Integers, centres: Floats, roots: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """A point from each of some t distributions, and log p(y, point, g) less its log density."""
    size = len(nodes)
    f = models.flat
    d = columns.shape[1]
    df = _LEAST_DF + d / 2
    white = rng.standard_normal((size, d)) * np.sqrt(df / rng.chisquare(df, (size, 1)))
    points = centres + (roots @ white[..., None])[..., 0]
    # Both densities lack (2π)^(−d/2).
    log_constant = special.gammaln((df + d) / 2) - special.gammaln(df / 2) - d * np.log(df / 2) / 2
    log_proposal = log_constant - (df + d) / 2 * np.log1p(np.sum(white**2, axis=1) / df)
    log_proposal -= np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1)
    log_g, log_prior = (values[nodes] for values in models.nodes(d))
    log_joint = log_prior - (np.sum(points[:, f:] ** 2, axis=1) / np.exp(log_g) + (d - f) * log_g) / 2
    for part in chunks(size, 16 * len(columns)):  # so short that the steps between stay in the cache
        log_joint[part] += models.log_likelihood(points[part] @ columns.T)
    return points, log_joint - log_proposal


def _by_laplace(models: SubModels, columns: Floats) -> list[_Proposal]:
    """At the nodes that one quadratic approximation finds probable."""
    typical = models.typical_modes(columns[None])
    rough = models.log_terms(typical)[0]
    high = np.flatnonzero(rough > rough.max() - _DEPTH)
    nodes = np.arange(high[0], high[-1] + 1)
    proposals: list[_Proposal] = []
    for part in chunks(len(nodes), columns.size):
        log_g, log_prior = (values[nodes[part]] for values in models.nodes(columns.shape[1]))
        modes = models.modes(columns[None], log_g, np.tile(typical.point, (len(log_g), 1)))
        roots = np.linalg.cholesky(np.linalg.inv(modes.precision))
        log_volume = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        log_masses = modes.height + log_volume - (columns.shape[1] - models.flat) * log_g / 2 + log_prior
        proposals += map(_Proposal, nodes[part], modes.point, roots, log_masses)
    return proposals


def _by_moments(models: SubModels, columns: Floats, first: _Proposal, rng: np.random.Generator) -> list[_Proposal]:
    """Node after node, each from the last. Under separation the posterior is a cone, which grows as √g."""
    for _ in range(_FIRST_MATCHES):
        first = _matched(models, columns, first, rng)
    proposals = [first]
    log_g = models.nodes(columns.shape[1])[0]
    growth = 1.0
    while _tail_is_open(models, proposals, _DEPTH):
        last = proposals[-1]
        guess = _Proposal(last.node + 1, last.centre * growth, last.root * growth, last.log_mass)
        proposals.append(_matched(models, columns, guess, rng))
        before, after = (np.linalg.norm(one.centre[models.flat :]) for one in proposals[-2:])
        growth = float(np.clip(np.sqrt(growth * after / before), 1, np.exp((log_g[1] - log_g[0]) / 2)))
    if len(log_g) > 1 and proposals[-1].log_mass > max(one.log_mass for one in proposals) - _MARGIN:
        raise models.improper()
    return proposals


def _matched(models: SubModels, columns: Floats, guess: _Proposal, rng: np.random.Generator) -> _Proposal:
    """With the moments of a weighted sample, to which the guess adds as much as two draws for each coordinate."""
    d = columns.shape[1]
    size = _MATCHING_DRAWS * (d + 2)
    points, log_weights = _weighted(models, columns, np.full(size, guess.node), guess.centre, guess.root, rng)
    log_total = log_sum(log_weights)
    weights = np.exp(log_weights - log_total)
    trust = 1 / (1 + 2 * d * (weights @ weights))
    centre = trust * weights @ points + (1 - trust) * guess.centre
    gaps = points - centre
    cov = trust * (gaps.T * weights) @ gaps + (1 - trust) * guess.root @ guess.root.T
    return _Proposal(guess.node, centre, np.linalg.cholesky(cov), float(log_total - np.log(size)))


def _tail_is_open(models: SubModels, proposals: list[_Proposal], depth: float) -> bool:
    """Whether there are further nodes, and the last is still within `depth` of the best."""
    last = proposals[-1]
    nodes = models.nodes(len(last.centre))[0]
    return last.node + 1 < len(nodes) and last.log_mass > max(one.log_mass for one in proposals) - depth
