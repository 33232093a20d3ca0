"""Many rows reduced to a few that have the same cross-products."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats, Integers
from bayesformula.numerics.algebra import RANK_TOLERANCE, triangle, unit_columns

RowChunk = tuple[Floats, Floats, Floats]  # x, y and weights of some rows

# Cross-products square the condition number: past this one they would leave under ten digits.
_CROSS_PRODUCT_CONDITION = 1e3
# Below this many cells QR takes no noticeable time.
_CROSS_PRODUCT_CELLS = 50_000


class Ends(NamedTuple):
    """A variable's least and greatest values, and the weight of the rows at each and between them."""

    low: float
    high: float
    at_low: float
    at_high: float
    between: float

    @classmethod
    def of(cls, values: Floats, weights: Floats, between: float = 0.0) -> "Ends":
        low, high = values.min(), values.max()
        masks = values == low, (values == high) & (high > low), (values > low) & (values < high)
        at_low, at_high, inside = (float(weights @ mask) for mask in masks)
        return cls(float(low), float(high), at_low, at_high, between + inside)

    @property
    def majority(self) -> tuple[float, float] | None:
        """The value and share of an end that has over half of the weight, as the controls do of a dose."""
        weight, value = max((self.at_low, self.low), (self.at_high, self.high))
        share = weight / (self.at_low + self.at_high + self.between)
        return (value, share) if share > 0.5 and self.between else None

    def merged(self, other: "Ends") -> "Ends":
        both = np.array([self, other])
        return Ends.of(both[:, :2].ravel(), both[:, 2:4].ravel(), self.between + other.between)


@dataclass(frozen=True)
class SufficientStatistics:
    """At most p + 2 rows that stand for the n whitened rows of ``[1, X, y]`` in any least-squares sum.

    They are the R factor of its QR decomposition, so RᵀR holds the cross-products.
    The column of ones is zero below the first row, so the other rows hold the centred data.
    """

    root: Floats  # (m, p + 2)
    n: int
    log_det: float  # of the whitener: half the sum of the log weights
    ends: Mapping[str, Ends] = field(default_factory=dict, kw_only=True)  # of the numbers that may have ties, by label

    @property
    def x(self) -> Floats:
        return self.root[:, 1:-1]

    @property
    def y(self) -> Floats:
        return self.root[:, -1]

    @property
    def absorbed_rank(self) -> int:
        """The degrees of freedom that absorbed factors have used up."""
        return 0

    @property
    def unabsorbed(self) -> "SufficientStatistics":
        """The statistics of the rows as they were before any factors were absorbed."""
        return self

    @property
    def means(self) -> Floats:
        """The weighted mean of each column of X."""
        return np.asarray(self.x[0] / self.root[0, 0])

    @property
    def sds(self) -> Floats:
        """The root of each column's weighted, centred sum of squares over n; zero for a constant."""
        centred = np.linalg.norm(self.x[1:], axis=0)
        return np.where(centred > RANK_TOLERANCE * np.abs(self.x[0]), centred / np.sqrt(self.n), 0.0)

    @cached_property
    def constant(self) -> Floats | None:
        """Coefficients c with Xc = 1, or None where the columns span no constant."""
        p = self.x.shape[1]
        if p and np.array_equal(self.x[:, 0], self.root[:, 0]):
            return np.eye(1, p).ravel()
        scaled, norms = unit_columns(self.x)
        solution = np.linalg.lstsq(scaled, self.root[:, 0], rcond=RANK_TOLERANCE)[0]
        miss = np.linalg.norm(scaled @ solution - self.root[:, 0])
        return solution / norms if miss <= 100 * RANK_TOLERANCE * abs(self.root[0, 0]) else None

    @cached_property
    def derived(self) -> dict[Hashable, Any]:
        """What priors have worked out from these statistics, and each test of a model would work out again."""
        return {}

    def select(self, columns: Sequence[int] | Integers) -> "SufficientStatistics":
        """The same rows with only these columns of X."""
        return replace(self, root=self.root[:, [0, *(j + 1 for j in columns), -1]])

    def merged(self, other: "SufficientStatistics") -> "SufficientStatistics":
        """Both sets of rows together."""
        shift = _shift(self.root[0] / self.root[0, 0])
        stacked = np.vstack([self.root, other.root])
        root = triangle(stacked - np.outer(stacked[:, 0], shift))
        ends = {}
        for label in {**self.ends, **other.ends}:
            one, two = (self, other) if label in self.ends else (other, self)
            known = one.ends[label]
            without_ties = Ends(known.low, known.high, 0.0, 0.0, float(two.root[0, 0] ** 2))
            ends[label] = known.merged(two.ends.get(label, without_ties))
        return SufficientStatistics(_unshifted(root, shift), self.n + other.n, self.log_det + other.log_det, ends=ends)


def sufficient_statistics(
    chunks: Callable[[], Iterable[RowChunk]], whiten: Callable[[Floats], Floats] | None = None
) -> SufficientStatistics:
    """Compress the rows that ``chunks()`` yields, holding one chunk at a time.

    Large, well-conditioned data go by cross-products, all else by QR. `whiten` is applied to each
    weighted chunk, so rows that it mixes must come in one chunk.
    """
    x, y, _ = next(iter(chunks()))
    # Moving the origin into the data keeps the digits of columns such as years and timestamps.
    shift = _shift(np.concatenate([[1.0], x.mean(axis=0), [y.mean()]]))
    tall = x.size > _CROSS_PRODUCT_CELLS and len(x) >= 2 * x.shape[1]

    def shifted(x: Floats, y: Floats, weights: Floats) -> Floats:
        rows = np.empty((len(y), len(shift)), order="F")
        rows[:, 0] = 1.0
        rows[:, -1] = y - shift[-1]
        np.subtract(x, shift[1:-1], out=rows[:, 1:-1])
        if not np.all(weights == 1):
            rows *= np.sqrt(weights)[:, None]
        return whiten(rows) if whiten else rows

    def reduce(start: Floats, add: Callable[[Floats, Floats], Floats]) -> tuple[Floats, int, float]:
        total = start
        n = 0
        log_det = 0.0
        for x, y, weights in chunks():
            total = add(total, shifted(x, y, weights))
            n += len(y)
            log_det += float(np.log(weights[weights > 0]).sum()) / 2
        return total, n, log_det

    root = None
    if tall:
        gram, n, log_det = reduce(np.zeros((len(shift),) * 2), lambda total, rows: total + rows.T @ rows)
        root = _safe_cholesky(gram)
    if root is None:
        root, n, log_det = reduce(np.empty((0, len(shift))), lambda top, rows: triangle(np.vstack([top, rows])))
    return SufficientStatistics(_unshifted(root, shift), n, log_det)


def _shift(means: Floats) -> Floats:
    return np.concatenate([[0.0], means[1:]])


def _unshifted(root: Floats, shift: Floats) -> Floats:
    # A shift adds a multiple of the ones to a column, and the ones have only a first row.
    return np.vstack([root[:1] + root[0, 0] * shift, root[1:]])


def _safe_cholesky(gram: Floats) -> Floats | None:
    """The Cholesky factor, or None where forming the cross-products has cost too many digits."""
    used = np.flatnonzero(np.diag(gram))  # the shifted intercept is a column of zeros
    norms = np.sqrt(np.diag(gram)[used])
    upper, failed = linalg.lapack.dpotrf(gram[np.ix_(used, used)] / np.outer(norms, norms))
    if failed or linalg.lapack.dtrcon(upper)[0] * len(used) ** 0.5 < 1 / _CROSS_PRODUCT_CONDITION:
        return None
    root = np.zeros((len(used), len(gram)))
    root[:, used] = upper * norms
    return root
