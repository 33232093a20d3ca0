"""Every model, by a walk over the tree whose levels leave out or take in one term each.

A node holds the triangular factor of the columns still to be decided and the response, net of those
taken in. Factors shrink as nodes double, so a model costs O(1), and no cross-products are formed. On the
way back each node gets the posterior moments of the coefficients below it, given the choices above it.
In all arrays the last axis runs over B nodes of one level.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.engines.averaging.problem import AveragingProblem
from bayesformula.engines.averaging.space import AveragedMoments, Models, SearchResult

MOST_TERMS = 62  # a model is the bits of one integer
_BATCH_CELLS = 1 << 17  # small enough to stay in the cache


class _Nodes(NamedTuple):
    factor: Floats  # (m, m, B)
    terms: Integers  # the bits of those taken in
    k: Integers  # the number of their columns


class _Below(NamedTuple):
    """These are the posterior moments of z = (remaining coefficients, −s) below some nodes, where s = g/(1 + g)."""

    log_weight: Floats
    mean: Floats  # (m, B)
    cov: Floats  # (m, m, B)
    noise: Floats  # (2, B): the means of s·σ² and of σ²


def enumerate_models(problem: AveragingProblem) -> SearchResult:
    """Return the exact posterior. Models whose columns are dependent are left out, of the prior too."""
    space = problem.space
    size = problem.root.shape[1]
    factor = np.zeros((size, size, 1))
    factor[: len(problem.root), :, 0] = problem.root
    walk = _Walk(problem, np.full((len(space), 2), -np.inf))
    top = _Nodes(factor, np.zeros(1, dtype=np.int64), np.zeros(1, dtype=int))
    whole = walk.below(top, 0)

    terms, log_bayes_factor = (np.concatenate(parts) for parts in zip(*walk.leaves, strict=True))
    walk.leaves.clear()
    log_prior = space.log_prior[np.bitwise_count(terms)]
    prior_log_odds = _log_odds(terms, np.exp(log_prior - log_prior.max()), len(space))
    log_probability = log_prior + log_bayes_factor - whole.log_weight
    packed = terms.astype("<i8", copy=False)[:, None].view(np.uint8)
    return SearchResult(
        Models(packed, log_bayes_factor, log_probability, np.exp(log_probability)),
        prior_log_odds,
        walk.log_mass[:, 1] - walk.log_mass[:, 0],
        AveragedMoments(whole.mean[:-1, 0], whole.cov[:-1, :-1, 0], float(whole.noise[1, 0])),
    )


@dataclass(frozen=True)
class _Walk:
    problem: AveragingProblem
    log_mass: Floats  # (T, 2): without and with each term, each in logs of its own
    leaves: list[tuple[Integers, Floats]] = field(default_factory=list)

    def below(self, nodes: _Nodes, level: int) -> _Below:
        space = self.problem.space
        count = len(nodes.terms)
        if level == len(space):
            return self._at_leaves(nodes)
        if count > 1 and nodes.factor.size > _BATCH_CELLS:
            halves = (slice(count // 2), slice(count // 2, None))
            found = [self.below(_Nodes._make(part[..., half] for part in nodes), level) for half in halves]
            return _Below._make(np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))

        width = int(space.widths[level])
        able = self._able(nodes, level)
        children = _Nodes(
            np.concatenate([_left_out(nodes.factor, width), nodes.factor[width:, width:, able]], axis=-1),
            np.concatenate([nodes.terms, nodes.terms[able] | 1 << level]),
            np.concatenate([nodes.k, nodes.k[able] + width]),
        )
        both = self.below(children, level + 1)
        out = _Below._make(part[..., :count] for part in both)
        inside = _taken_in(_Below._make(part[..., count:] for part in both), nodes.factor[:width, :, able])
        sums = [_log_sum(side.log_weight) for side in (out, inside)]
        self.log_mass[level] = np.logaddexp(self.log_mass[level], sums)
        return _mixed(_padded(out, width), inside, able)

    def _able(self, nodes: _Nodes, level: int) -> slice | Integers:
        """Return the nodes that can take the term in."""
        space = self.problem.space
        width = space.widths[level]
        needs = sum(1 << other for other in space.needs[level])
        pivots = np.abs(np.diagonal(nodes.factor)[:, :width])
        able = (pivots > self.problem.tolerance[space.starts[level] :][:width]).all(axis=1)
        able &= (nodes.terms & needs == needs) & (nodes.k + width <= space.capacity)
        return slice(None) if able.all() else np.flatnonzero(able)

    def _at_leaves(self, nodes: _Nodes) -> _Below:
        evidence = self.problem.evidence
        q = nodes.factor[0, 0] ** 2
        log_bayes_factor = evidence.log_bayes_factor(nodes.k, q)
        self.leaves.append((nodes.terms, log_bayes_factor))
        kappa, variance = evidence.kappa(nodes.k, q)
        squares = q + kappa * (1 - q)  # given g, these over σ² are χ²(df)
        noise = np.array([(1 - kappa) * squares - variance * (1 - q), squares])
        return _Below(
            log_bayes_factor + self.problem.space.log_prior[np.bitwise_count(nodes.terms)],
            (kappa - 1)[None],
            variance[None, None],
            noise / (evidence.df - 2 if evidence.df > 2 else 1),
        )


def _left_out(factor: Floats, width: int) -> Floats:
    """Return the factor without its first columns: Householder reflections fold their rows into the others."""
    spare = factor[:width, width:].copy()
    rest = factor[width:, width:].copy()
    for j in range(len(rest)):
        column = spare[:, j]
        length = np.copysign(np.sqrt(rest[j, j] ** 2 + (column**2).sum(axis=0)), rest[j, j])
        if j + 1 < len(rest):
            head = rest[j, j] + length
            row = rest[j, j + 1 :]
            others = spare[:, j + 1 :]
            along = (head * row + np.einsum("ib,ijb->jb", column, others)) / np.maximum(head * length, 1e-300)
            row -= head * along
            others -= column[:, None] * along
        rest[j, j] = -length
    return rest


def _padded(below: _Below, width: int) -> _Below:
    """Put further coefficients in front, all zero."""
    size = len(below.mean) + width
    count = len(below.log_weight)
    mean = np.zeros((size, count))
    cov = np.zeros((size, size, count))
    mean[width:] = below.mean
    cov[width:, width:] = below.cov
    return below._replace(mean=mean, cov=cov)


def _taken_in(below: _Below, rows: Floats) -> _Below:
    """Put the coefficients of some rows of the factor in front. Each row times z is N(0, s·σ²)."""
    wider = _padded(below, len(rows))
    for j in reversed(range(len(rows))):
        later = slice(j + 1, None)
        slope = rows[j, later] / -rows[j, j]
        wider.mean[j] = np.einsum("ib,ib->b", slope, wider.mean[later])
        wider.cov[j, later] = wider.cov[later, j] = np.einsum("ib,ijb->jb", slope, wider.cov[later, later])
        wider.cov[j, j] = np.einsum("ib,ib->b", slope, wider.cov[j, later]) + below.noise[0] / rows[j, j] ** 2
    return wider


def _mixed(out: _Below, inside: _Below, able: slice | Integers) -> _Below:
    """Mix `inside` into the nodes `able` of `out`, without differences of large squares. Both are overwritten."""
    odds = inside.log_weight - out.log_weight[able]
    lesser = np.exp(-np.minimum(np.abs(odds), 200))  # subnormal numbers are slow
    lesser[lesser < 1e-80] = 0.0
    share = np.where(odds > 0, 1.0, lesser) / (1 + lesser)
    rest = np.where(odds > 0, lesser, 1.0) / (1 + lesser)
    gap = (inside.mean - out.mean[:, able]) * np.sqrt(share * rest)
    out.log_weight[able] = np.maximum(inside.log_weight, out.log_weight[able]) + np.log1p(lesser)
    for total, part in zip(out[1:], inside[1:], strict=True):
        part *= share
        total[..., able] *= rest
        total[..., able] += part
    out.cov[..., able] += gap[:, None] * gap
    return out


def _log_sum(values: Floats) -> float:
    if not len(values):
        return -np.inf
    peak = values.max()
    return float(peak + np.log(np.exp(np.maximum(values - peak, -100)).sum()))


def _log_odds(terms: Integers, weights: Floats, count: int) -> Floats:
    """Return the log odds that each bit is set, from one histogram per byte."""
    bits = np.arange(256)[:, None] >> np.arange(8) & 1
    totals = [np.bincount(terms >> first & 255, weights, 256) for first in range(0, count, 8)]
    by_byte = np.reshape(totals, (-1, 256))
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(by_byte @ bits) - np.log(by_byte @ (1 - bits))).ravel()[:count]
