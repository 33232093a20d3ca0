"""Errors that are correlated within clusters, in any way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design
from bayesformula.design.levels import is_constant_within, joint_codes
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.noise.columns import column_codes, require_column_name
from bayesformula.noise.sampling import Clusters, Partition, Sampling


@dataclass(frozen=True, repr=False)
class Clustered(Sampling):
    """The sandwich posterior (Müller, 2013): rows may have any variances, and any correlation within a cluster.

    Under a flat prior every coefficient, contrast and average is t about its estimate, which is that of least squares
    or, under another family, the posterior mode. A `priors.Normal` multiplies that density.

    Parameters
    ----------
    by : str or list of two str, optional
        The column that names each row's cluster. Two cluster both ways. None makes each row its own cluster.
    kind : {"CR2", "CR1"}, default "CR2"
        ``"CR2"`` corrects each cluster's residuals for its leverage, and gives each quantity its own Satterthwaite
        degrees of freedom, as R's clubSandwich does. Without clusters it is HC2. A quantity that rests on one
        cluster gets no interval.
        ``"CR1"`` matches fixest and Stata, and is too sure where the clusters are few or uneven. For G clusters it has
        G − 1 degrees of freedom and the factor G/(G − 1), times (n − 1)/(n − p) under normal errors. Of two ways, G is
        the smaller count. Without clusters it is HC1, with n − p degrees of freedom.
    """

    by: str | Sequence[str] | None = None
    kind: str = "CR2"

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or self.kind not in ("CR1", "CR2"):
            raise BayesFormulaError(
                f"Clustered's kind must be 'CR2' or 'CR1', which without clusters are HC2 and HC1, not {self.kind!r}. "
                "To cluster two ways, give both columns in one list: Clustered(['a', 'b'])."
            )
        if isinstance(self.by, list | tuple):
            object.__setattr__(self, "by", tuple(self.by))
        for name in self.columns:
            require_column_name(name, "Clustered's by")
        if self.by is not None and not 1 <= len(set(self.columns)) == len(self.columns) <= 2:
            raise BayesFormulaError(f"Clustered's by takes one column or two different ones, not {list(self.by)!r}.")

    @property
    def corrects_leverage(self) -> bool:
        return self.kind == "CR2"

    @property
    def columns(self) -> tuple[str, ...]:
        if self.by is None:
            return ()
        return self.by if isinstance(self.by, tuple) else (self.by,)

    def bind(self, design: Design, coefficients: int, copies: Floats | None = None) -> Clusters:
        if self.by is None:
            return _lone_rows(np.ones(design.n) if copies is None else copies, coefficients)
        named = {name: _codes(design, name) for name in self.columns}
        ways = sorted(named.values(), key=np.max)
        count = int(ways[0].max()) + 1
        signed = [(codes, 1) for codes in ways]
        if len(ways) == 2:  # rows that share both clusters have counted twice (Cameron, Gelbach and Miller, 2011)
            signed.append((joint_codes(*ways), -1))
        partitions = [Partition(codes, np.full(codes.max() + 1, sign * count / (count - 1))) for codes, sign in signed]
        counts = ", ".join(f"{name} ({codes.max() + 1})" for name, codes in named.items())
        return Clusters(partitions, ways, count, count - 1, {"Clusters": counts})

    def least_squares_factor(self, design: Design, clusters: Clusters, absorbed_rank: int) -> float:
        """(n − 1)/(n − p). As in fixest, p counts one level only of an absorbed factor that lies within clusters."""
        counted = absorbed_rank
        if absorbed_rank and clusters.ways:
            factors = zip(design.absorbed_codes(), design.spec.absorbed_sizes, strict=True)
            apart = [
                size for codes, size in factors if not any(is_constant_within(way, codes) for way in clusters.ways)
            ]
            counted = min(1 + sum(apart) - len(apart), absorbed_rank)
        return (design.n - 1) / (design.n - len(design.spec.names) - counted)

    def describe(self) -> str:
        if self.by is None:
            return "The rows are independent, with any variances."
        shared = " or ".join(map(repr, self.columns))
        return f"Rows may have any variances, and those that share their {shared} any correlation."


def _lone_rows(copies: Floats, coefficients: int) -> Clusters:
    count = float(copies.sum())
    if count <= max(coefficients, 1):
        raise BayesFormulaError(f"{count:g} rows are too few for noise.Clustered() beside {coefficients} coefficients.")
    # The score of a row is that of all its copies together.
    partition = Partition(np.arange(len(copies)), count / (count - 1) / copies)
    return Clusters([partition], [], count, count - coefficients, {"Clusters": "each row its own"})


def _codes(design: Design, name: str) -> Integers:
    levels, codes = column_codes(design, name)
    used = codes[design.positions]
    if used.min() == used.max():
        raise BayesFormulaError(
            f"The rows used are all in one cluster of {name!r}, {quoted(levels.labels()[used[:1]])}, and the variance "
            "between clusters needs at least two. Cluster by a finer column, or model the correlation with noise.AR."
        )
    return joint_codes(used)
