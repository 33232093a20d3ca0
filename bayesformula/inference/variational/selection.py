"""Spike and slab on thousands of columns, by mean field over the terms (Carbonetto and Stephens, 2012).

Only the inclusion probabilities are taken from it. Given terms drawn with those, σ and the coefficients
are drawn exactly, which restores the correlations that mean field leaves out.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.errors import ConvergenceWarning, warn
from bayesformula.inference.gibbs.problem import Problem
from bayesformula.inference.gibbs.products import Products
from bayesformula.inference.gibbs.run import Run
from bayesformula.inference.gibbs.state import State
from bayesformula.inference.gibbs.sweep import Sweep
from bayesformula.inference.inclusions import Inclusions

_SETTLED = 0.01  # the largest change of the fit, in units of σ, that one more update would make


def approximate(problem: Problem, inclusions: Inclusions, draws: int, chains: int, rng: np.random.Generator) -> Run:
    """The noise must be normal, and σ known or conjugate."""
    data = problem.whitened(problem.start(), None)
    assert isinstance(data, Products)
    flat, size = problem.prior.flat.shape[1], draws * chains
    probabilities = _inclusion_probabilities(problem, data.dense[flat:, flat:], inclusions)
    local = (rng.random((size, len(probabilities))) < probabilities).astype(float)
    theta, dense = np.tile(problem.start(), (size, 1)), np.empty((size, len(data.dense) - 1))
    sweep = Sweep(problem, rng)
    for part in chunks(size, 1 << 17):  # few at a time, since a batch factorises every column that any of it uses
        state = State(theta[part], local[part], dense[part])
        sweep.collapsed_step(state, lambda _: data)
        dense[part] = state.dense
    shape = chains, draws, -1
    states = theta.reshape(shape), local.reshape(shape), dense.reshape(shape)
    return Run(problem, *states, (), np.arange(draws), None, int(rng.integers(2**63)))


def _inclusion_probabilities(problem: Problem, gram: Floats, inclusions: Inclusions) -> Floats:
    """Coordinate ascent that always updates the term with most to gain, so idle terms cost nothing."""
    alike, terms, sigma = inclusions.by_size, inclusions.local_size, problem.prior.sigma
    own = [gram[columns[:, :, None], columns[:, None, :]] for _, columns in alike]
    precisions = [block + np.eye(block.shape[-1]) for block in own]
    covariances = [np.linalg.solve(block, np.eye(block.shape[-1])[None]) for block in precisions]
    log_dets = _by_term(alike, [np.linalg.slogdet(block)[1] for block in precisions])
    shape, scale, _ = sigma.conjugate or (0.0, 0.0, 0.0)

    mean, score = np.zeros(len(gram) - 1), gram[-1, :-1].copy()  # E[z], and the columns times the residual
    inside, spread = (np.zeros(terms), np.zeros(terms))  # spread: a term's share of E[rss + |z|²] beyond the mean's
    for _ in range(200 + 20 * terms):
        squares = gram[-1, -1] - mean @ (gram[-1, :-1] + score) + spread.sum()
        variance = sigma.known**2 if sigma.known else (2 * scale + squares) / (2 * shape + problem.df)
        pulls = [score[columns] + _times(block, mean[columns]) for (_, columns), block in zip(alike, own, strict=True)]
        slabs = [_times(cov, pull) for cov, pull in zip(covariances, pulls, strict=True)]
        gains = _by_term(alike, [np.vecdot(slab, pull) for slab, pull in zip(slabs, pulls, strict=True)])
        best = special.expit(inclusions.log_prior_odds(inside) + (gains / variance - log_dets) / 2)
        wanted, change = np.empty_like(mean), np.empty(terms)
        for (members, columns), slab, block in zip(alike, slabs, precisions, strict=True):
            wanted[columns] = best[members, None] * slab
            gap = wanted[columns] - mean[columns]
            change[members] = np.vecdot(gap, _times(block, gap))
        term = int(change.argmax())
        if change[term] < _SETTLED**2 * variance:
            return np.asarray(best)
        span = inclusions.columns(term)
        score -= (wanted[span] - mean[span]) @ gram[span, :-1]
        mean[span], inside[term] = wanted[span], best[term]
        spread[term] = best[term] * gains[term] - mean[span] @ gram[span, span] @ mean[span]
    warn("The variational fit has not settled. Use method='gibbs'.", ConvergenceWarning)
    return np.asarray(best)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("tij,tj->ti", matrices, vectors))


def _by_term(alike: Sequence[tuple[Integers, Integers]], values: Sequence[Floats]) -> Floats:
    found = np.empty(sum(map(len, values)))
    for (members, _), some in zip(alike, values, strict=True):
        found[members] = some
    return found
