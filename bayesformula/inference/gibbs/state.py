"""Where the chains are."""

from dataclasses import dataclass

from bayesformula.arrays import Floats


@dataclass
class State:
    """Every array has the chains as its first axis. Steps change it in place."""

    theta: Floats
    local: Floats
    dense: Floats  # shared effects, flat and proper coordinates
    precisions: Floats | None = None  # ω, under heavy tails
    effects: tuple[Floats, ...] = ()  # under heavy tails; otherwise no step needs them

    def first_chain(self) -> "State":
        precisions = None if self.precisions is None else self.precisions[:1]
        effects = tuple(values[:1] for values in self.effects)
        return State(self.theta[:1], self.local[:1], self.dense[:1], precisions, effects)
