"""How a model is to be fitted."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from bayesformula.arguments import count, flag, generator

DEFAULT_DRAWS = 1000  # per chain
MOST_DRAWS = 8000  # per chain, when the default is extended
MOST_EFFECTS = 25_000_000  # numbers held; beyond this only some of the draws keep their group effects
MOST_CHAINS = 100
MOST_KEPT = 4_000_000  # draws over all chains, which is a thousand times the usual number
TEST_ERROR = 0.03  # at most, in the log evidence of each model of a test that has no full run, at an `effort` of 1


class Purpose(IntEnum):
    """What is drawn after a fit. Each has a random stream of its own, so the order of calls does not matter."""

    LOCAL_ROWS = 0
    EFFECTS = 1
    EVIDENCE = 2
    PREDICTION = 3
    HYPOTHESIS = 4
    ROW_WEIGHTS = 5
    ARVIZ = 6
    LOO = 11
    UNSEEN_LEVELS = 20


@dataclass(frozen=True)
class Settings:
    """The arguments of `blm` that leave the model itself alone."""

    method: str = "auto"
    draws: int | None = None
    chains: int = 4
    seed: int = 0
    progress: bool | None = None
    stream: tuple[int, ...] = ()  # the model's fingerprint, and then what tells its related models apart
    brief: bool = False  # whether only the evidence is wanted, so that a sampler may stop once it has that

    def __post_init__(self) -> None:
        chains = count(self.chains, "chains", at_most=MOST_CHAINS)
        if self.draws is not None:
            count(self.draws, f"draws (for each of {chains} chains)", at_least=16, at_most=MOST_KEPT // chains)
        count(self.seed, "seed", at_least=0)
        if self.progress is not None:
            flag(self.progress, "progress")

    @property
    def effort(self) -> float:
        """How many times the default number of draws were asked for, and at least 1."""
        return max((self.draws or DEFAULT_DRAWS) / DEFAULT_DRAWS, 1)

    def generator(self, purpose: Purpose | None = None) -> np.random.Generator:
        """Return the random stream of the fit itself, or of something that is drawn after it."""
        entropy = self.seed if purpose is None else [self.seed, 1 + purpose]
        return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=self.stream))

    def seeded(self, seed: object) -> np.random.Generator:
        """Return the random numbers that the ``seed=`` of a call stands for. They are this fit's own."""
        return generator(seed, self.stream)
