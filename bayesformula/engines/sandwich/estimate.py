"""An estimate with its sandwich variance H⁻¹·var(Σ scores)·H⁻¹, and the reasons to doubt it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesformula.arrays import Floats, placed
from bayesformula.distributions.marginals import SigmaMixture
from bayesformula.errors import BayesFormulaError, Note, quoted
from bayesformula.model import Model
from bayesformula.noise.sampling import Clusters
from bayesformula.numerics.algebra import solve_upper, triangle
from bayesformula.numerics.projection import indicators

#: A sandwich sd below this share of the model's own is zero but for round-off.
NO_SPREAD = 1e-6

_FEW_DF = 29  # under about thirty clusters the variance is noisy, and too small on average
_FEW_EFFECTIVE = 15  # clusters that inform one coefficient, if that is also under `_UNEVEN` of them all
_UNEVEN = 0.25  # a normal predictor that is constant within equal clusters gives a third


@dataclass(frozen=True, eq=False)
class Sandwich:
    """Of the coefficients, and after them any parameters θ of the family."""

    centre: Floats  # (k,)
    whitener: Floats  # (k, k): an upper triangular R, for which (RᵀR)⁻¹ is the model's own variance
    variance: Floats  # (k, k): the sandwich variance of R·centre, which is near I where the model holds
    clusters: Clusters
    sigma: SigmaMixture | None = None  # of normal errors
    notes: tuple[Note, ...] = ()

    def record(self) -> dict[str, Any]:
        return {
            "estimate": self.centre,
            "information_root": self.whitener,
            "relative_variance": self.variance,
            "clusters": self.clusters.count,
            "df": self.clusters.df,
            "sigma": self.sigma and {"estimate": self.sigma.estimate[0], "df": self.sigma.df},
        }

    @classmethod
    def restored(cls, record: Mapping[str, Any]) -> "Sandwich":
        """Without the rows' clusters, which serve only to make a sandwich and its notes."""
        clusters = Clusters((), (), record["clusters"], record["df"], {})
        scale = record["sigma"]
        sigma = scale and SigmaMixture(np.ones(1), np.array([scale["estimate"]]), scale["df"])
        return cls(record["estimate"], record["information_root"], record["relative_variance"], clusters, sigma)

    @cached_property
    def spread(self) -> Floats:
        """A root of `variance`. Two-way clustering can make eigenvalues negative, and those are taken as zero."""
        values, vectors = np.linalg.eigh(self.variance)
        return np.asarray(vectors * np.sqrt(np.where(values > NO_SPREAD**2 * values.max(initial=1), values, 0.0)))

    @cached_property
    def root(self) -> Floats:
        """Of the scale matrix of `centre`."""
        return solve_upper(self.whitener, self.spread)

    def warnings(self, model: Model) -> tuple[Note, ...]:
        """Of coefficients that are left no variance. It refuses if all are."""
        names = np.array(model.spec.names)
        own = np.linalg.norm(solve_upper(self.whitener, np.eye(len(self.centre))), axis=1)
        none = (np.linalg.norm(self.root, axis=1) <= NO_SPREAD * own)[: len(names)]
        if not none.any():
            return self.notes
        said = (
            f"{model.sampling} cannot estimate the variance of {quoted(names[none].tolist(), 4)}: the model fits "
            "each cluster that bears on it exactly, or the clusters are too few."
        )
        if none.all():
            raise BayesFormulaError(f"{said} Remove terms that single out clusters, or cluster by a finer column.")
        said += " Ignore those intervals."
        if model.likelihood.normal:
            said += " If they are the clusters' dummies, absorb them: y ~ x | g."
        return (*self.notes, Note(said))

    def cautions(self, model: Model) -> Iterator[str]:
        clusters = self.clusters
        if clusters.df < _FEW_DF:
            remedy = " Without noise=, a model of the errors needs fewer"
            remedy += ", such as one with a group term for the clusters." if clusters.ways else "."
            yield (
                f"The {clusters.count:g} {'clusters' if clusters.ways else 'rows'} are too few to trust the sandwich, "
                f"with {clusters.df:g} df: intervals tend to be too narrow, and evidence too strong."
                + ("" if model.design.sampling_weights is not None else remedy)  # a survey's design is given
            )
        effective = effective_clusters(model, clusters)
        uneven = effective < min(_FEW_EFFECTIVE, _UNEVEN * clusters.count)
        if uneven.any():
            yield (
                f"The {'clusters' if clusters.ways else 'rows'} are too uneven to trust the sandwich for "
                f"{quoted(np.array(model.spec.names)[uneven].tolist(), 4)}: in effect as few as "
                f"{effective.min():.1f} of the {clusters.count:g} bear on it, so its interval is probably too narrow."
            )
        if np.linalg.eigvalsh(self.variance).min(initial=0) < -NO_SPREAD:
            yield (
                "The two-way variance was negative in some direction, where it was set to zero. That happens with few "
                "clusters, or with dummies for them. Compare the intervals from clustering each way alone."
            )


def effective_clusters(model: Model, clusters: Clusters) -> Floats:
    """For each coefficient 1/Σsᵢ², where sᵢ is cluster i's share of the information on it.

    The shares are the partial leverages of MacKinnon, Nielsen and Webb (2023). Of two ways, the worse counts.
    """
    p = len(model.spec.names)
    inverse = solve_upper(triangle(model.statistics.x), np.eye(p))
    bread = inverse @ inverse.T
    totals = [np.zeros((codes.max() + 1, p)) for codes in clusters.ways]
    squares = np.zeros(p)  # for lone rows, whose multipliers are about one over their copies
    lone = clusters.partitions[0]
    for rows, (x, _, weights) in placed(model.rows()):
        shares = weights[:, None] * np.square(x @ bread) / np.diag(bread)
        squares += lone.multipliers[lone.codes[rows]] @ np.square(shares)
        for codes, total in zip(clusters.ways, totals, strict=True):
            total += indicators([codes[rows]], [len(total)]).T @ shares
    return np.asarray(1 / np.max([np.square(total).sum(axis=0) for total in totals] or [squares], axis=0))
