"""Unknowns with a prior, which is what priors and noise models hand to the engines.

Given its unknown scales every model is ``whiten(y − Xβ − Zu) ~ N(0, σ²I)`` with normal β and u. A
block owns some of those scales, as `size` unconstrained numbers θ. Its methods work on many values of
θ at once: "..." in a shape stands for any leading axes, such as proposals and chains.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Floats


def quantiles(log_density: Callable[[Floats], Floats], probabilities: Floats) -> Floats:
    """Return those of a smooth density with one mode, from a grid whose cells are halved until each holds little."""
    nodes = np.sinh(np.linspace(-12, 12, 2401))
    for _ in range(60):
        with np.errstate(all="ignore"):
            height = np.nan_to_num(log_density(nodes), nan=-np.inf)
        height = np.exp(height - height.max())
        mass = np.diff(nodes) * (height[1:] + height[:-1])
        coarse = np.flatnonzero(mass > 1e-4 * mass.sum())
        if not len(coarse):
            break
        nodes = np.insert(nodes, coarse + 1, (nodes[coarse] + nodes[coarse + 1]) / 2)
    return np.asarray(np.interp(probabilities, np.cumsum(np.append(0, mass)) / mass.sum(), nodes))


def prefixed(predictor: str, name: str) -> str:
    """Return what a row or a term is called within a linear predictor: ``zero[x]``, or ``x`` in the main one."""
    return f"{predictor}[{name}]" if predictor else name


def unprefixed(row: str, predictors: Iterable[str]) -> tuple[str, str]:
    """Invert `prefixed`. A row that none of the `predictors` marks is the main formula's."""
    marked = (name for name in predictors if row.startswith(f"{name}[") and row.endswith("]"))
    return next(((name, row[len(name) + 1 : -1]) for name in marked), ("", row))


class Conjugate(NamedTuple):
    """p(σ²) = exp(log_constant)·(σ²)^−(shape+1)·exp(−scale/σ²)."""

    shape: float
    scale: float
    log_constant: float


class ScalePrior(ABC):
    """A prior on a standard deviation."""

    proper = True
    #: Whether σ only sums up the sds of a noise model. That one's block then holds its density, and it has no row.
    implied = False

    @property
    def known(self) -> float | None:
        """The value, where it is fixed."""
        return None

    @property
    def conjugate(self) -> Conjugate | None:
        """The inverse-gamma form, where the prior has one."""
        return None

    @property
    def decay(self) -> float:
        """Far out, the density of log(sd) falls like sd^−decay. It is inf for tails lighter than any power."""
        return 2 * self.conjugate.shape if self.conjugate else np.inf

    @abstractmethod
    def log_density(self, log_sd: Floats) -> Floats:
        """The log density of log(sd)."""

    def describe(self) -> str:
        """What it says of the sd, in a sentence for a report."""
        return ""

    def draw_log_sd(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw from a proper prior on an sd that is not known."""
        return quantiles(self.log_density, rng.random(size))


@dataclass(frozen=True)
class Known(ScalePrior):
    """An sd that is given as a number."""

    value: float

    @property
    def known(self) -> float:
        return self.value

    def describe(self) -> str:
        return f"Known to be {self.value:g}."

    def log_density(self, log_sd: Floats) -> Floats:
        return np.zeros_like(log_sd)


class Block:
    """Some unknowns with their prior. The base class has none."""

    @property
    def size(self) -> int:
        return 0

    def start(self) -> Floats:
        """A plausible θ, shape (size,)."""
        return np.zeros(self.size)

    def log_prior(self, theta: Floats) -> Floats:
        """The normalised log density of θ, shape (...)."""
        return np.zeros(theta.shape[:-1])

    def draw_prior(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw θ from `log_prior`, a row per draw. Override it unless the entries of θ are independent."""
        start = self.start()

        def entry(axis: Floats) -> Floats:
            return quantiles(lambda step: self.log_prior(start + step[:, None] * axis), rng.random(size))

        return start + np.reshape([entry(axis) for axis in np.eye(self.size)], (self.size, size)).T

    def report(self, theta: Floats) -> dict[str, Floats]:
        """Return its rows for the summary, each of shape (...)."""
        return {}

    # The same three, for a block that involves σ

    def log_joint_prior(self, theta: Floats, sigma: Floats) -> Floats:
        """Return `log_prior` plus the log density of log σ, if that is `implied` by this block."""
        return self.log_prior(theta)

    def draw_joint_prior(self, sigma: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw θ for some draws of σ, and return those again; or new ones, if σ is `implied` by this block."""
        return self.draw_prior(len(sigma), rng), sigma

    def rows(self, theta: Floats, sigma: Floats) -> dict[str, Floats]:
        return self.report(theta)

    # A file holds the rows of a family's, noise model's or group term's block, and not its θ

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        """The inverse of `rows`, shape (S, size), from the draws of all the rows."""
        if self.size:
            raise NotImplementedError
        return np.zeros((len(sigma), 0))

    def unlisted_rows(self, theta: Floats) -> dict[str, Floats]:
        """Any more that `from_rows` needs, where the summary's would lose digits."""
        return {}


@dataclass(frozen=True, eq=False)
class Concatenated(Block):
    """Independent blocks, with their θ end to end."""

    parts: tuple[Block, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def split(self, theta: Floats) -> Iterator[tuple[Block, Floats]]:
        """Yield each part with its own θ."""
        start = 0
        for part in self.parts:
            yield part, theta[..., start : start + part.size]
            start += part.size

    def start(self) -> Floats:
        return np.concatenate([part.start() for part in self.parts])

    def log_prior(self, theta: Floats) -> Floats:
        return sum((part.log_prior(own) for part, own in self.split(theta) if part.size), np.zeros(theta.shape[:-1]))

    def draw_prior(self, size: int, rng: np.random.Generator) -> Floats:
        return np.hstack([part.draw_prior(size, rng) for part in self.parts])

    def report(self, theta: Floats) -> dict[str, Floats]:
        return {name: values for part, own in self.split(theta) for name, values in part.report(own).items()}

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        return np.hstack([part.from_rows(rows, sigma) for part in self.parts])


@dataclass(frozen=True)
class LogSigma(Block):
    """θ = log σ, unless σ is known."""

    prior: ScalePrior
    typical: float

    @property
    def size(self) -> int:
        return int(self.prior.known is None)

    def start(self) -> Floats:
        return np.full(self.size, np.log(self.typical))

    def log_prior(self, theta: Floats) -> Floats:
        return np.asarray(self.prior.log_density(theta).sum(axis=-1))

    def report(self, theta: Floats) -> dict[str, Floats]:
        return {"sigma": np.exp(theta[..., 0])} if self.size and not self.prior.implied else {}

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        return np.log(rows["sigma"])[:, None] if self.size else super().from_rows(rows, sigma)
