"""Prior variances of 0 or 1 that leave whole terms out or in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg.lapack import dpotrf, dtrtri

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.variances import Variances


@dataclass(frozen=True)
class Inclusions(Variances):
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
        inside = local.sum(axis=-1)
        outside = (1 - local).sum(axis=-1)
        if self.inclusion is None:
            return np.asarray(special.betaln(1 + inside, 1 + outside))
        return np.asarray(inside * np.log(self.inclusion) + outside * np.log1p(-self.inclusion))

    def draw_local_prior(self, size: int, rng: np.random.Generator) -> Floats:
        chance = self.inclusion or rng.random((size, 1))
        return (rng.random((size, len(self.sizes))) < chance).astype(float)

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        return np.where(local[..., self._term_of] > 0, 0.0, -np.inf)

    def sharing(self, k: int) -> Integers:
        return self._term_of

    def report_local(self, local: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        inside = local.sum(axis=-1)
        return {} if self.inclusion else {"inclusion": rng.beta(1 + inside, 1 + len(self.sizes) - inside)}

    def select(self, local: Floats, gram: Floats, sigma: float, rng: np.random.Generator) -> Floats:
        """A Gibbs scan over the terms. The odds of all are found at once, and again only after a change."""
        inside = local > 0
        terms = len(local)
        thresholds = rng.logistic(size=terms)
        position = 0
        while position < terms:
            wanted = self._log_bayes_factors(inside, gram, sigma) + self.log_prior_odds(inside) > thresholds
            changes = np.flatnonzero(wanted[position:] != inside[position:])
            if not len(changes):
                break
            position += changes[0] + 1
            inside[position - 1] ^= True
        return inside.astype(float)

    def log_prior_odds(self, inside: np.ndarray) -> Floats:
        """Return the log odds that each term is in, given which others are."""
        if self.inclusion:
            return np.full(len(inside), special.logit(self.inclusion))
        others = inside.sum() - inside
        return np.asarray(np.log((1 + others) / (len(inside) - others)))

    def _log_bayes_factors(self, inside: np.ndarray, gram: Floats, sigma: float) -> Floats:
        """Return the log Bayes factor for each term being in, with the others as they are."""
        active = np.flatnonzero(inside[self._term_of])
        # Row j of `parts` and `score[j]`: for a column that is out, its projection on the active ones and what
        # the residual holds of it; for one that is in, a root of its posterior covariance, and its mean.
        parts = np.zeros((len(gram) - 1, len(active)))
        score = gram[-1, :-1]
        if len(active):
            rows = gram[active]
            root = dtrtri(dpotrf(rows[:, active] + np.eye(len(active)), clean=True)[0])[0]
            projected = rows.T @ root
            parts = projected[:-1]
            score = score - parts @ projected[-1]
            parts[active] = root
            score[active] = root @ projected[-1]
        found = np.empty(len(inside))
        for terms, columns in self._by_size:
            sign = np.where(inside[terms], 1.0, -1.0)
            if columns.shape[1] == 1:
                j = columns[:, 0]
                spread = sign * np.square(parts[j]).sum(axis=1) + (sign < 0) * (gram[j, j] + 1)
                log_det = np.log(spread)
                squares = score[j] ** 2 / spread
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
