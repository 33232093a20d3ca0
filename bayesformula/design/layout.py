"""How terms become the columns of a matrix: which coding each factor takes, the names, and the products."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import prefixed
from bayesformula.design.factors import Coding, Factor
from bayesformula.design.formula import MAX_COEFFICIENTS, Factors, too_wide

_Product = tuple[tuple[str, Coding], ...]  # coded factors to multiply, by label


@dataclass(frozen=True)
class Term:
    """A fixed term. The intercept is not one.

    Attributes
    ----------
    name
        As printed: ``"x"``, ``"C(g)"``, ``"income:type"``.
    factors
        The names of its factors.
    columns
        Its positions among its formula's coefficients.
    predictor
        The further formula that it is marked with, as in ``zero[x]``; empty for the main one.
    """

    name: str
    factors: tuple[str, ...]
    columns: range
    predictor: str = ""

    def within(self, predictor: str) -> "Term":
        """Return a formula's own term as the whole model names it."""
        return replace(self, name=prefixed(predictor, self.name), predictor=predictor)

    def contains(self, other: "Term") -> bool:
        """Whether this is an interaction of `other` with something more."""
        return set(other.factors) < set(self.factors)


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of one matrix."""

    intercept: bool
    terms: tuple[Term, ...]
    names: tuple[str, ...]
    products: tuple[tuple[slice, _Product], ...]
    implied_intercept: bool = False  # something else spans the constant, so terms are coded as beside an intercept
    implied_margins: tuple[Factors, ...] = ()  # likewise, the margins of interactions that absorbed factors span

    @classmethod
    def of(
        cls,
        terms: Iterable[Factors],
        intercept: bool,
        factors: Mapping[str, Factor],
        implied_intercept: bool = False,
        implied_margins: tuple[Factors, ...] = (),
    ) -> "Layout":
        """Code each term so that it adds what the terms before it do not span, as formulaic does."""
        intercept = intercept and not implied_intercept
        names = ["Intercept"] if intercept else []
        laid = []
        products = []
        spanned: set[frozenset[str]] = {frozenset()} if intercept or implied_intercept else set()
        spanned.update(map(frozenset, implied_margins))
        # Smooths come last, so that the coefficients which results list are the leading ones.
        for term in sorted(terms, key=lambda term: factors[term[0]].smooth is not None):
            name = ":".join(term)
            start = len(names)
            if (cells := math.prod(len(factors[label].full.names) for label in term)) > MAX_COEFFICIENTS:
                raise too_wide(name, f"needs {cells:,} coefficients")
            for product in _products(term, factors, spanned):
                before = len(names)
                # The first factor varies fastest.
                backwards = itertools.product(*(coding.names for _, coding in reversed(product)))
                names += [":".join(reversed(parts)) for parts in backwards]
                products.append((slice(before, len(names)), product))
            if len(names) > MAX_COEFFICIENTS:
                raise too_wide(name, f"brings the count to {len(names):,}")
            laid.append(Term(name, term, range(start, len(names))))
        return cls(intercept, tuple(laid), tuple(names), tuple(products), implied_intercept, implied_margins)

    @property
    def factors(self) -> list[str]:
        """The labels of the factors that the terms use."""
        return list(dict.fromkeys(label for term in self.terms for label in term.factors))

    def matrix(self, values: Mapping[str, NDArray[Any]], n: int, rows: slice | Integers = slice(None)) -> Floats:
        """Some rows of the matrix, in column-major order, from each factor's values on all `n` rows."""
        out = np.zeros((len(self.names), len(range(n)[rows] if isinstance(rows, slice) else rows)))
        out[: self.intercept] = 1
        for columns, product in self.products:
            target = out[columns]
            if len(product) == 1:
                product[0][1].write(values[product[0][0]][rows], target)
                continue
            grid = target.reshape(*(len(coding.names) for _, coding in reversed(product)), out.shape[1])
            grid[...] = 1
            for position, (label, coding) in enumerate(product):
                coded = np.zeros((len(coding.names), out.shape[1]))
                coding.write(values[label][rows], coded)
                grid *= coded.reshape(len(coded), *[1] * position, out.shape[1])
        return out.T


def _products(term: Factors, factors: Mapping[str, Factor], spanned: set[frozenset[str]]) -> list[_Product]:
    """The products of coded factors that make up a term. Adds what they span to `spanned`.

    A factor with levels is a constant plus its reduced coding, so the term falls into a piece for each choice
    between the two. Pieces already spanned are left out. Of the rest, two that differ by one reduced factor
    merge into one with that factor in full.
    """
    optional = [label for label in term if factors[label].reduced is not None]
    whole = frozenset(term)
    if not optional and whole not in spanned:  # numbers alone make one piece
        spanned.add(whole)
        return [tuple((label, factors[label].full) for label in term)]
    pieces = [
        whole.difference(itertools.compress(optional, omitted))
        for omitted in itertools.product((False, True), repeat=len(optional))
    ]
    kept: dict[tuple[frozenset[str], frozenset[str]], int] = {}  # (factors, those in full) -> age
    for age, piece in enumerate(sorted((piece for piece in pieces if piece not in spanned), key=len)):
        full: frozenset[str] = frozenset()
        while partners := [
            (kept[key], key, label)
            for label in optional
            if label in piece and label not in full and (key := (piece - {label}, full)) in kept
        ]:
            _, key, label = min(partners)
            del kept[key]
            full |= {label}
        kept[piece, full] = age
    spanned.update(pieces)

    def coding(label: str, full: frozenset[str]) -> Coding:
        return (None if label in full else factors[label].reduced) or factors[label].full

    return [tuple((label, coding(label, full)) for label in term if label in piece) for piece, full in kept]
