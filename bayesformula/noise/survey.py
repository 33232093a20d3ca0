"""A sample drawn with unequal probabilities, in clusters and strata."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design import Design
from bayesformula.design.levels import joint_codes
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.noise.columns import column_codes, require_column_name
from bayesformula.noise.sampling import Clusters, Partition, Sampling


@dataclass(frozen=True, repr=False, eq=False)
class Survey(Sampling):
    """The sandwich posterior about the weighted estimate, with the linearised variance of the design.

    The coefficients are multivariate t, with clusters less strata as degrees of freedom; a quantity that rests on very
    few of the clusters has their Satterthwaite df. Clusters are taken as drawn with replacement. Rows left out for a
    missing value or a weight of zero still count in the design, so give a subpopulation by setting the other rows'
    weights to zero. R's ``svyglm`` has the same variance under a canonical link, and one degree of freedom fewer for
    each slope.

    Parameters
    ----------
    weights : str or array
        The inverse of each row's probability of being sampled. A common factor changes nothing.
    cluster : str, optional
        The column of primary sampling units, whose labels may restart in each stratum. By default each row is one.
    strata : str, optional
        The column of strata. Each needs at least two clusters.
    """

    weights: Any
    cluster: str | None = None
    strata: str | None = None

    weighs = True

    def __post_init__(self) -> None:
        if np.ndim(self.weights) == 0:
            require_column_name(self.weights, "Survey's weights")
        for argument in ("cluster", "strata"):
            if getattr(self, argument) is not None:
                require_column_name(getattr(self, argument), f"Survey's {argument}")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.weights, self.cluster, self.strata) if isinstance(name, str))

    def design_weights(self, weights: Any, data: Any) -> Any:
        if super().design_weights(weights, data) is not None:
            raise BayesFormulaError(
                "weights= cannot go with noise.Survey, which has the sampling weights. Leave weights= out, and give "
                "a binomial response's trials by cbind(successes, failures)."
            )
        return self.weights

    def bind(self, design: Design, coefficients: int, copies: Floats | None = None) -> Clusters:
        """Stratum h, with m clusters, adds m/(m − 1)·Σ(u − ū)(u − ū)ᵀ = m/(m − 1)·(Σuuᵀ − ttᵀ/m), where t = Σu."""
        rows = len(design.rows.input_index)
        strata = np.zeros(rows, int) if self.strata is None else column_codes(design, self.strata)[1]
        labels = np.arange(rows) if self.cluster is None else column_codes(design, self.cluster)[1]
        sampled = (strata >= 0) & (labels >= 0)
        firsts = np.unique(joint_codes(strata[sampled], labels[sampled]), return_index=True)[1]
        sizes = np.bincount(strata[sampled][firsts])[strata[design.positions]]  # m, for each row used
        if (sizes < 2).any():
            raise self._lone_cluster(design, design.positions[sizes < 2])

        in_stratum = joint_codes(strata[design.positions])
        in_cluster = joint_codes(in_stratum, labels[design.positions])
        by_cluster = Partition(in_cluster, np.empty(in_cluster.max() + 1))
        by_stratum = Partition(in_stratum, np.empty(in_stratum.max() + 1))
        by_cluster.multipliers[in_cluster] = sizes / (sizes - 1)
        by_stratum.multipliers[in_stratum] = -1 / (sizes - 1)
        count = len(by_cluster.multipliers)
        df = count - len(by_stratum.multipliers)
        if df < 1:
            raise BayesFormulaError(
                f"The rows used lie in one cluster of each stratum of {self}, which leaves no degrees of freedom. "
                "Use more rows, or merge strata."
            )
        facts = {"Clusters": f"{self.cluster} ({count})" if self.cluster else "each row its own"}
        if self.strata:
            facts["Strata"] = f"{self.strata} ({count - df})"
        return Clusters([by_cluster, by_stratum], [in_cluster] if self.cluster else [], count, df, facts)

    def describe(self) -> str:
        drawn = f"Clusters of {self.cluster!r}" if self.cluster else "Rows"
        where = f" within each {self.strata!r}" if self.strata else ""
        return f"{drawn} were sampled independently{where}, and each row stands for its weight in the population."

    def without_rows(self) -> Sampling:
        return self if isinstance(self.weights, str) else replace(self, weights=np.zeros(0))

    def __repr__(self) -> str:
        return super().__repr__().replace("weights=[]", "weights=<not stored>")

    def _lone_cluster(self, design: Design, positions: np.ndarray) -> BayesFormulaError:
        if self.strata is None:
            return BayesFormulaError(
                f"The sample has one cluster of {self.cluster or 'rows'!r}, and the variance between clusters needs at "
                "least two. Name the primary sampling units as cluster=."
            )
        lone = design.column(self.strata).iloc[positions].unique().tolist()
        return BayesFormulaError(
            f"In {self.strata!r}, the stratum {quoted(lone)} has one cluster, which says nothing of the variance "
            "between clusters. Merge it with a similar stratum. For a subpopulation, keep all the rows and set the "
            "others' weights to zero."
        )
