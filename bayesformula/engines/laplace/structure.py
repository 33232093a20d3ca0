"""The curvature H of the log likelihood, laid out so that H + P can be factorised in time linear in the levels.

The group term with the most effects, and those that it is nested in, are eliminated level by level with no fill-in.
Other terms join the dense block while that stays small. Any that remain are `Wide`, and are treated approximately.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesformula.arrays import Floats, Integers
from bayesformula.engines.laplace.problem import Problem
from bayesformula.engines.laplace.rows import Effects, Rows
from bayesformula.engines.laplace.terms import Expansion

#: Crossed effects are factorised exactly up to this number, beyond which that costs more than the likelihood.
MOST_CROSSED = 64


class Nested(NamedTuple):
    """A term whose levels each lie in one level of the next."""

    term: int
    above: Integers  # (levels, A): the positions of the effects of the levels that contain it
    curvature: Floats  # (levels, q, q + A + D): with its own effects, those above, and the dense block
    order: Integers  # of its levels, by the level that contains them
    firsts: Integers  # where each containing level's run begins in that order

    def summed(self, values: Floats) -> Floats:
        """Over the levels (the second axis) within each level of the next term."""
        return np.add.reduceat(values[:, self.order], self.firsts, axis=1)


class Wide(NamedTuple):
    """A crossed term of many levels. Its marginal is taken from a model with it and the dense block alone."""

    term: int
    own: Floats  # (levels, q, q)
    with_dense: Floats  # (levels, q, D)
    dense: Floats  # (D, D)
    linear: Floats  # (size,): that model's b


@dataclass(frozen=True, eq=False)
class Structure:
    """The log likelihood as ``bᵀx − xᵀHx/2``, but for a constant."""

    problem: Problem
    expansion: Expansion
    linear: Floats  # b
    positions: Integers  # (D,): of the dense block in a point
    dense: Floats  # (D, D)
    crossed: tuple[int, ...] = ()  # the terms within the dense block
    nested: tuple[Nested, ...] = ()
    wide: tuple[Wide, ...] = ()
    coupling: sparse.csr_array | None = None  # H, in the rows of the wide terms only

    @classmethod
    def of(cls, problem: Problem, expansion: Expansion, typical: Floats) -> "Structure":
        """The `typical` scales only tune the treatment of wide terms."""
        positions = np.arange(problem.dense)
        if expansion.working is None:
            linear = expansion.gradient + expansion.curvature @ expansion.point
            return cls(problem, expansion, linear, positions, expansion.curvature)
        chain, crossed, wide = _roles(problem.effects)
        positions = np.concatenate([positions, *(problem.effects[term].positions.ravel() for term in crossed)])
        whole = _whole_curvature(problem, expansion, expansion.working.weights)
        is_wide = np.zeros(problem.size)
        for term in wide:
            is_wide[problem.effects[term].span] = 1
        return cls(
            problem,
            expansion,
            expansion.gradient + whole @ expansion.point,
            positions,
            whole[positions][:, positions].toarray(),
            tuple(crossed),
            tuple(_nested(problem.effects, chain[j:], whole, positions) for j in range(len(chain))),
            tuple(_wide(problem, expansion, typical, term, chain[0], positions) for term in wide),
            sparse.csr_array(sparse.diags_array(is_wide) @ whole) if wide else None,
        )

    @cached_property
    def coupling_transposed(self) -> sparse.csr_array:
        assert self.coupling is not None
        return sparse.csr_array(self.coupling.T)


def _roles(effects: tuple[Effects, ...]) -> tuple[list[int], list[int], list[int]]:
    """The nested terms from the finest up, the crossed ones of the dense block, and the wide ones."""
    largest = max(range(len(effects)), key=lambda term: effects[term].positions.size)
    by_levels = sorted(range(len(effects)), key=lambda term: -len(effects[term].positions))
    chain = [largest]
    others = []
    for term in by_levels:
        if term == largest:
            continue
        if _containing(effects[chain[-1]], effects[term]) is not None:
            chain.append(term)
        elif _containing(effects[term], effects[chain[0]]) is not None:
            chain.insert(0, term)
        else:
            others.append(term)
    others.sort(key=lambda term: effects[term].positions.size)
    count = int(np.sum(np.cumsum([effects[term].positions.size for term in others]) <= MOST_CROSSED))
    return chain, others[:count], others[count:]


def _containing(inner: Effects, outer: Effects) -> Integers | None:
    """For each inner level, the outer one that holds all its rows; None unless they are nested so."""
    containing = np.zeros(len(inner.positions), int)
    containing[inner.codes] = outer.codes
    nested = np.array_equal(containing[inner.codes], outer.codes)
    return containing if nested and len(np.unique(containing)) == len(outer.positions) else None


def _whole_curvature(problem: Problem, expansion: Expansion, weights: Floats) -> sparse.csr_array:
    """H, with these weights in place of the working ones."""
    rows = problem.likelihood[0]
    assert isinstance(rows, Rows)
    assert expansion.working is not None
    columns = expansion.working.columns
    dense = expansion.curvature + columns.T @ ((weights - expansion.working.weights)[:, None] * columns)
    z = rows.z_of(expansion.working.values)
    weighted = z.T @ sparse.diags_array(weights)
    cross = sparse.csr_array(weighted @ columns)
    return sparse.block_array([[sparse.csr_array(dense), cross.T], [cross, weighted @ z]], format="csr")


def _entries(whole: sparse.csr_array, rows: Integers, columns: Integers) -> Floats:
    """For each level, its block of H; shape (levels, rows, columns)."""
    i, j = np.broadcast_arrays(rows[:, :, None], columns[:, None, :])
    return np.asarray(whole[i.flatten(), j.flatten()]).reshape(i.shape)


def _with_dense(whole: sparse.csr_array, own: Effects, dense: Integers) -> Floats:
    return np.asarray(whole[own.span][:, dense].toarray().reshape(*own.positions.shape, len(dense)))


def _nested(effects: tuple[Effects, ...], chain: list[int], whole: sparse.csr_array, dense: Integers) -> Nested:
    """Of the first term of a chain."""
    own = effects[chain[0]]
    containing = [np.asarray(_containing(own, effects[term])) for term in chain[1:]]
    columns = np.hstack([own.positions, *(effects[t].positions[c] for t, c in zip(chain[1:], containing, strict=True))])
    curvature = np.concatenate([_entries(whole, own.positions, columns), _with_dense(whole, own, dense)], axis=2)
    parents = containing[0] if containing else np.zeros(0, int)
    order = np.argsort(parents, kind="stable")
    return Nested(chain[0], columns[:, own.q :], curvature, order, np.unique(parents[order], return_index=True)[1])


def _wide(problem: Problem, expansion: Expansion, typical: Floats, term: int, finest: int, dense: Integers) -> Wide:
    """Rows that share a level of the finest term too tell less, by the share of that level's precision they hold."""
    assert expansion.working is not None
    weights = expansion.working.weights
    own = problem.effects[term]
    inner = problem.effects[finest]
    prior = problem.at_sigma(problem.precision(typical[None]), expansion.point).blocks[finest][0, 0, 0]
    information = (weights * expansion.working.values[finest][:, 0] ** 2).reshape(-1, len(inner.codes)).sum(axis=0)
    cells = np.unique(inner.codes.astype(np.int64) * len(own.positions) + own.codes, return_inverse=True)[1]
    share = np.bincount(cells, information)[cells] / (np.bincount(inner.codes, information)[inner.codes] + prior)
    whole = _whole_curvature(problem, expansion, weights * np.resize(1 - share, len(weights)))
    present = np.zeros(problem.size)
    present[np.r_[own.span, dense]] = 1
    return Wide(
        term,
        _entries(whole, own.positions, own.positions),
        _with_dense(whole, own, dense),
        whole[dense][:, dense].toarray(),
        expansion.gradient + whole @ (present * expansion.point),
    )
