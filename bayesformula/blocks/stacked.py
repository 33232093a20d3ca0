"""The variances of several independent blocks, end to end, so that an engine sees only one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.base import prefixed
from bayesformula.blocks.variances import Variances


class Placed(NamedTuple):
    """One block's variances, and where its θ, locals and coordinates z lie among those of all blocks."""

    variances: Variances
    subject: str
    theta: slice
    local: slice
    z: slice
    predictor: str = ""

    @property
    def k(self) -> int:
        return int(self.z.stop - self.z.start)


@dataclass(frozen=True)
class Stacked(Variances):
    """Each method is that of the `parts`, side by side."""

    parts: tuple[Placed, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "selects", any(part.variances.selects for part in self.parts))

    @property
    def size(self) -> int:
        return int(self.parts[-1].theta.stop)

    @property
    def local_size(self) -> int:
        return int(self.parts[-1].local.stop)

    def log_variances(self, theta: Floats, local: Floats) -> Floats:
        found = np.empty((*np.broadcast_shapes(theta.shape[:-1], local.shape[:-1]), self.parts[-1].z.stop))
        for part in self.parts:
            found[..., part.z] = part.variances.log_variances(theta[..., part.theta], local[..., part.local])
        return found

    def means(self, local: Floats) -> Floats | None:
        found = None
        for part in self.parts:
            if (own := part.variances.means(local[..., part.local])) is not None:
                found = np.zeros((*local.shape[:-1], self.parts[-1].z.stop)) if found is None else found
                found[..., part.z] = own
        return found

    @property
    def direct(self) -> Booleans:
        return np.concatenate([part.variances.direct for part in self.parts])

    @property
    def common(self) -> bool:
        return self.fixed

    def sharing(self, k: int) -> Integers:
        return np.concatenate([part.z.start + part.variances.sharing(part.k) for part in self.parts])

    @property
    def indicators(self) -> Booleans:
        return np.concatenate([part.variances.indicators for part in self.parts])

    @property
    def refreshes(self) -> bool:
        return any(part.variances.refreshes for part in self.parts)

    def start(self) -> Floats:
        return np.concatenate([part.variances.start() for part in self.parts])

    def log_prior(self, theta: Floats) -> Floats:
        terms = (part.variances.log_prior(theta[..., part.theta]) for part in self.parts if part.variances.size)
        return sum(terms, np.zeros(theta.shape[:-1]))

    def draw_prior(self, size: int, rng: np.random.Generator) -> Floats:
        return np.hstack([part.variances.draw_prior(size, rng) for part in self.parts])

    def report(self, theta: Floats) -> dict[str, Floats]:
        return self._told_apart([part.variances.report(theta[..., part.theta]) for part in self.parts])

    def plain_local(self) -> Floats:
        return np.concatenate([part.variances.plain_local() for part in self.parts])

    def start_local(self, chains: int, rng: np.random.Generator) -> Floats:
        return np.hstack([part.variances.start_local(chains, rng) for part in self.parts])

    def log_local_prior(self, local: Floats) -> Floats:
        terms = (part.variances.log_local_prior(local[..., part.local]) for part in self.parts)
        return sum(terms, np.zeros(local.shape[:-1]))

    def draw_local_prior(self, size: int, rng: np.random.Generator) -> Floats:
        return np.hstack([part.variances.draw_local_prior(size, rng) for part in self.parts])

    def report_local(self, local: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        return self._told_apart([part.variances.report_local(local[..., part.local], rng) for part in self.parts])

    def refresh(self, theta: Floats, local: Floats, z: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        theta = theta.copy()
        local = local.copy()
        for part in self.parts:
            own = theta[:, part.theta], local[:, part.local], z[:, part.z]
            theta[:, part.theta], local[:, part.local] = part.variances.refresh(*own, rng)
        return theta, local

    def select(self, local: Floats, gram: Floats, sigma: float, rng: np.random.Generator) -> Floats:
        raise TypeError("One block selects given the scales of the others: call BoundPrior.select.")

    def _told_apart(self, reports: Sequence[dict[str, Floats]]) -> dict[str, Floats]:
        """A row that several blocks report is named with each one's subject, as in ``log_penalty[x, z]``."""
        pairs = list(zip(self.parts, reports, strict=True))
        counts = Counter((part.predictor, name) for part, report in pairs for name in report)
        return {
            prefixed(part.predictor, name if counts[part.predictor, name] == 1 else f"{name}[{part.subject}]"): values
            for part, report in pairs
            for name, values in report.items()
        }
