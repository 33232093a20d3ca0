"""The spike-and-slab prior on whole terms."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg.lapack import dpotrf, dtrtri

from bayesformula.arguments import flag, number
from bayesformula.arrays import Floats, Integers
from bayesformula.inference.blocks import BoundPrior, Variances
from bayesformula.priors.base import Layout, Prior, Sigma


@dataclass(frozen=True, repr=False)
class SpikeSlab(Prior):
    """Each term is exactly zero, or has slopes ~ N(0, σ²·slab_scale²); the intercept is flat.

    Terms enter independently, so an interaction may be in without its main effects. ``fit.inclusion``
    has each term's posterior probability.

    Parameters
    ----------
    inclusion : float, optional
        Each term's prior probability of being in. By default it is learned, with a uniform prior, and
        the summary has a row ``inclusion``.
    slab_scale : float, default 1
    standardize : bool, default True
        Apply the prior to columns divided by their sd. Results are in the data's units either way.
    sigma : float or scale prior, optional
        A known σ, or its prior. By default p(σ²) ∝ 1/σ².
    """

    inclusion: float | None = None
    slab_scale: float = 1
    standardize: bool = True
    _: KW_ONLY
    sigma: Sigma = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inclusion is not None:
            number(self.inclusion, "SpikeSlab's inclusion", below=1)
        number(self.slab_scale, "SpikeSlab's slab_scale")
        flag(self.standardize, "standardize")

    def bind(self, layout: Layout) -> BoundPrior:
        sizes = np.array([len(term.columns) for term in layout.spec.terms], int)
        scales = self.slab_scale * layout.slope_scales(self.standardize)
        return self.independent(layout, layout.slopes, scales, Indicators(sizes, self.inclusion))


@dataclass(frozen=True)
class Indicators(Variances):
    """A local per term: 1 where it is in. A learned inclusion probability is integrated out."""

    sizes: Integers  # columns per term
    inclusion: float | None
    selects = True

    @property
    def local_size(self) -> int:
        return len(self.sizes)

    def start_local(self, chains: int, rng: np.random.Generator) -> Floats:
        return (rng.random((chains, len(self.sizes))) < min(0.5, 10 / len(self.sizes))).astype(float)

    def log_local_prior(self, local: Floats) -> Floats:
        inside, outside = local.sum(axis=-1), (1 - local).sum(axis=-1)
        if self.inclusion is None:
            return np.asarray(special.betaln(1 + inside, 1 + outside))
        return np.asarray(inside * np.log(self.inclusion) + outside * np.log1p(-self.inclusion))

    def draw_local_prior(self, size: int, rng: np.random.Generator) -> Floats:
        chance = self.inclusion or rng.random((size, 1))
        return (rng.random((size, len(self.sizes))) < chance).astype(float)

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return np.where(local[..., self._term_of] > 0, 0.0, -np.inf)

    def report_local(self, local: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        inside = local.sum(axis=-1)
        return {} if self.inclusion else {"inclusion": rng.beta(1 + inside, 1 + len(self.sizes) - inside)}

    def select(self, local: Floats, gram: Floats, sigma: float, rng: np.random.Generator) -> Floats:
        """A Gibbs scan over the terms. The odds of all are found at once, and again only after a change."""
        inside, terms = local > 0, len(local)
        thresholds, position = rng.logistic(size=terms), 0
        while position < terms:
            others = inside.sum() - inside
            prior = (
                special.logit(self.inclusion) if self.inclusion else np.log((1 + others) / (terms - others))
            )
            wanted = self._log_bayes_factors(inside, gram, sigma) + prior > thresholds
            changes = np.flatnonzero(wanted[position:] != inside[position:])
            if not len(changes):
                break
            position += changes[0] + 1
            inside[position - 1] ^= True
        return inside.astype(float)

    def _log_bayes_factors(self, inside: np.ndarray, gram: Floats, sigma: float) -> Floats:
        """For each term being in, with the others as they are."""
        active = np.flatnonzero(inside[self._term_of])
        # Row j of `parts` and `score[j]`: for a column that is out, its projection on the active ones and what
        # the residual holds of it; for one that is in, a root of its posterior covariance, and its mean.
        parts, score = np.zeros((len(gram) - 1, len(active))), gram[-1, :-1]
        if len(active):
            rows = gram[active]
            root = dtrtri(dpotrf(rows[:, active] + np.eye(len(active)), clean=True)[0])[0]
            projected = rows.T @ root
            parts = projected[:-1]
            score = score - parts @ projected[-1]
            parts[active], score[active] = root, root @ projected[-1]
        found = np.empty(len(inside))
        for terms, columns in self._by_size:
            sign = np.where(inside[terms], 1.0, -1.0)
            if columns.shape[1] == 1:
                j = columns[:, 0]
                spread = sign * np.square(parts[j]).sum(axis=1) + (sign < 0) * (gram[j, j] + 1)
                log_det, squares = np.log(spread), score[j] ** 2 / spread
            else:
                own = gram[columns[:, :, None], columns[:, None, :]] + np.eye(columns.shape[1])
                spread = parts[columns] @ parts[columns].swapaxes(1, 2)
                spread = np.where(inside[terms, None, None], spread, own - spread)
                log_det = np.linalg.slogdet(spread)[1]
                squares = (score[columns] * np.linalg.solve(spread, score[columns, None])[..., 0]).sum(axis=1)
            found[terms] = (sign * log_det + squares / sigma**2) / 2
        return found

    @cached_property
    def _term_of(self) -> Integers:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def _by_size(self) -> list[tuple[Integers, Integers]]:
        """Terms with the same number of columns, and those columns."""
        starts = np.cumsum(self.sizes) - self.sizes
        alike = [np.flatnonzero(self.sizes == size) for size in np.unique(self.sizes)]
        return [(terms, starts[terms, None] + np.arange(self.sizes[terms[0]])) for terms in alike]
