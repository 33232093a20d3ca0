"""What the driver knows of a model.

The unknowns are θ, which holds the few global scales; the prior's locals; and a point x of coefficients and effects.
Given θ and the locals, x has a normal prior, and a quadratic log likelihood would leave it normal too:

    x = mean(θ) + root(θ)·w        log p(y, θ, w) = log ratio(θ, w) + log N(w; 0, I)

Where the quadratic is exact, the ratio is the marginal density of θ, whatever w is. Elsewhere it also holds all that
the quadratic gets wrong, so a poor approximation costs time and leaves the posterior as it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.base import Block
from bayesformula.blocks.groups import Group
from bayesformula.blocks.prior import BoundPrior
from bayesformula.distributions.draws import Draws
from bayesformula.distributions.sampled import HeavyScale
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.solver.plan import LatentTerm
from bayesformula.numerics.t_proposal import LogDensity, TProposal


@dataclass
class State:
    """Some values of the unknowns, such as one for each chain, along the first axis. Moves change it in place."""

    theta: Floats
    local: Floats  # the prior's local scales, or its indicators of inclusion
    points: Floats  # the dense unknowns and then the effects; an exact target may leave out the effects, or both
    precisions: Floats | None = None  # ω, which make heavy-tailed errors normal

    def __len__(self) -> int:
        return len(self.theta)

    def take(self, which: Integers | Booleans | slice) -> "State":
        """Return some of the values. They are copies unless `which` is a slice."""
        precisions = None if self.precisions is None else self.precisions[which]
        return State(self.theta[which], self.local[which], self.points[which], precisions)

    def copy(self) -> "State":
        """Return a copy without the precisions."""
        return State(self.theta.copy(), self.local.copy(), self.points.copy())

    @classmethod
    def joined(cls, states: Iterable["State"]) -> "State":
        """Put some states end to end, without their precisions."""
        return cls(*map(np.concatenate, zip(*((one.theta, one.local, one.points) for one in states), strict=True)))


class Approximation(ABC):
    """The normal distribution q of x given θ and the locals, under one quadratic log likelihood."""

    #: The length of w; zero where the quadratic is exact, so that x need not be drawn to weigh θ.
    width: int

    @abstractmethod
    def at(self, theta: Floats, local: Floats, w: Floats) -> tuple[Floats, Floats]:
        """Return the points at S values of w, and their `log_ratios`."""

    @abstractmethod
    def log_ratios(self, state: State) -> Floats:
        """Return log p(y, θ, locals, x) − log q(x), which is −inf where that is beyond floating point."""


class Sweep(ABC):
    """One round of all the moves that a target needs, with their tuning."""

    #: The sweeps in each window of the warm-up. The last is repeated until the chains have settled.
    windows: tuple[int, ...] = (40, 60, 100)
    #: The warm-up also goes on until it has lasted this many autocorrelation times.
    least_times = 0.0
    #: The sweeps from one move between modes to the next.
    between_jumps = 1
    #: The most sweeps that may make one kept draw.
    most_thinning = 1
    #: Whether the warm-up has found a tail so long that a run which only just passes may not have reached it.
    has_long_tail = False
    #: Whether it has paths that are `annealed`.
    anneals = False

    @abstractmethod
    def __call__(self, state: State, gain: float = 0.0) -> None:
        """Move every chain once. With a `gain`, steps adapt towards their rates of acceptance."""

    @abstractmethod
    def refit(self, visited: State, autocorrelation_time: float) -> None:
        """Fit the proposals to some draws."""

    def annealed(self, approximation: Approximation, state: State, powers: Floats, rng: np.random.Generator) -> Floats:
        """Return the mean log ratio along a path from each state, through the densities q·ratio^power."""
        raise NotImplementedError


def quickest_walks(draws: int, chains: int, warm_up: int, overhead: float, shortest: int, most: int) -> int:
    """Return the number of equal walks for each chain that takes least time, up to `most`, of the `shortest` length.

    W walks in all take about (warm-up + draws·chains/W)·(overhead + W), in units of one walk's cost in a sweep.
    """
    best = np.sqrt(draws * chains / warm_up * overhead)
    most = max(min(round(best / chains), draws // shortest, most), 1)
    return max(walks for walks in range(1, most + 1) if draws % walks == 0)


class Layout(ABC):
    """Where each block's unknowns lie in θ."""

    prior: BoundPrior
    groups: Sequence[Group]

    @property
    @abstractmethod
    def blocks(self) -> dict[str, Block]:
        """The owners of θ, in order. They include ``"prior"``, and a `group_block` for each group term."""

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each block lies in θ."""
        ends = np.cumsum([0, *(block.size for block in self.blocks.values())]).tolist()
        return dict(zip(self.blocks, map(slice, ends[:-1], ends[1:]), strict=True))

    def positions(self, names: Iterable[str]) -> Integers:
        """Return where some blocks lie in θ."""
        return np.array([j for name in names for j in range(self.spans[name].start, self.spans[name].stop)], int)

    def start(self) -> Floats:
        """Return a plausible θ."""
        return np.concatenate([block.start() for block in self.blocks.values()])

    def split(self, theta: Floats) -> dict[str, Floats]:
        return {name: theta[..., span] for name, span in self.spans.items()}


class Target(Layout):
    """The joint density of one model's unknowns."""

    # The point x

    @property
    @abstractmethod
    def dense(self) -> int:
        """The number of unknowns that come before the effects."""

    @property
    @abstractmethod
    def terms(self) -> Sequence[LatentTerm]:
        """The terms whose effects follow, level by level, with each intercept at its group's origin."""

    @property
    def effect_count(self) -> int:
        """The number of effects in one draw."""
        return sum(term.size for term in self.terms)

    def by_term(self, points: Floats) -> list[Floats]:
        """Return each term's effects, of shape (S, levels, q)."""
        parts = np.split(points, np.cumsum([self.dense, *(term.size for term in self.terms)]), axis=1)[1:-1]
        return [part.reshape(len(points), -1, term.q) for part, term in zip(parts, self.terms, strict=True)]

    # The density

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the element-wise operations in one log ratio."""

    @abstractmethod
    def approximation(self, state: State) -> Approximation:
        """Return the approximation whose quadratic suits some states on average."""

    def is_resolved(self, theta: Floats) -> Booleans:
        """Return whether floating point can be trusted at each θ. Beyond, round-off makes peaks of its own."""
        return np.ones(theta.shape[:-1], bool)

    def require_resolved(self, state: State) -> None:
        """Refuse the model if the chains have run off to where floating point cannot be trusted."""

    def correction(self, theta: Floats) -> LogEstimate:
        """Return what the log ratios lack near one θ, where a determinant is too large to be found exactly."""
        return LogEstimate(0.0)

    # The search for modes

    @property
    @abstractmethod
    def has_latents(self) -> bool:
        """Whether some unknowns must be sampled, or updated by EM, in turn with the optimisation of θ."""

    @abstractmethod
    def update_latents(self, state: State, rng: np.random.Generator) -> None:
        """Make one such update."""

    @abstractmethod
    def climb(self, state: State) -> None:
        """Move θ, and any point that its density depends on, to the nearest mode."""

    @abstractmethod
    def log_heights(self, state: State) -> Floats:
        """Return log p(y, θ, locals) with x integrated out, if need be by Laplace's method about each state."""

    @abstractmethod
    def near(self, mode: State) -> LogDensity:
        """Return the `log_heights` of other values of θ near one state."""

    def distances(self, mode: State, others: State) -> Floats:
        """Return how many posterior sds other states lie from a mode in unknowns that can have modes, apart from θ."""
        return np.zeros(len(others))

    # Sampling

    @property
    @abstractmethod
    def suits_independence(self) -> bool:
        """Whether one fixed proposal might follow the whole posterior, and is cheap to weigh."""

    def walks(self, draws: int, chains: int) -> int:
        """Return into how many walks, which run side by side, each chain is best cut."""
        return 1

    @abstractmethod
    def sweep(self, mode: State, proposal: TProposal, count: int, rng: np.random.Generator) -> tuple[Sweep, State]:
        """Return the moves for a mode, and `count` chains that are scattered about it."""

    def completed(self, state: State, effects: bool, rng: np.random.Generator) -> Floats:
        """Return the points, with a draw of whatever an exact target has left out; of the `effects` only if asked."""
        return state.points

    # What is reported

    @abstractmethod
    def draws(self, state: State) -> Draws:
        """Return some states as the rest of the package sees them, without their effects."""

    def effects(self, points: Floats) -> tuple[Floats, ...]:
        """Return the effects as `Draws` holds them."""
        pairs = zip(self.groups, self.by_term(points), strict=False)
        return tuple(effects @ group.to_formula.T if group.origin.any() else effects for group, effects in pairs)

    @abstractmethod
    def heavy_scales(self) -> Iterator[HeavyScale]:
        """Yield the scales that lack a variance."""
