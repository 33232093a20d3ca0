"""Hamiltonian Monte Carlo, preconditioned by the normal approximation. It serves every model.

On small data NumPy's overhead outweighs the arithmetic, so a chain is made of several short walks that run side by
side and are then put end to end. Walks that disagree show as autocorrelation in their chain.
"""

from dataclasses import dataclass

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.distributions.sampled import Empirical
from bayesformula.engines.laplace import warm_up
from bayesformula.engines.laplace.evidence import log_evidence
from bayesformula.engines.laplace.problem import Problem
from bayesformula.engines.laplace.run import Run
from bayesformula.engines.laplace.structure import Structure
from bayesformula.numerics.diagnostics import ESS_LIMIT
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.posterior.settings import DEFAULT_DRAWS, MOST_DRAWS, MOST_EFFECTS, Settings
from bayesformula.printing import progress_bar

_MOST_WALKERS = 32
_SHORTEST_WALK = 50
#: Rows that cost one walker as much as a sweep's overhead does. Each walker adds a warm-up, and shortens the walks.
_OVERHEAD_ROWS = 8000


@dataclass(frozen=True, eq=False)
class HamiltonianRun(Run):
    structure: Structure
    step: float
    steps: int

    @property
    def method(self) -> str:
        return "hmc"

    def evidence(self) -> LogEstimate:
        with one_blas_thread(), np.errstate(all="ignore"):
            return log_evidence(self, self.structure, self.step, self.steps)


def sample(problem: Problem, start: Floats, settings: Settings, rng: np.random.Generator) -> HamiltonianRun:
    """Unless the settings name a number of draws, that doubles until the chains pass or reach the limit."""
    draws = settings.draws or DEFAULT_DRAWS
    walks = _walks(problem, draws, settings.chains)
    count = walks * settings.chains
    with progress_bar(settings.progress, "Sampling", " sweeps") as bar:
        kernel, walkers = warm_up.warmed_up(problem, start, count, rng, lambda: bar(1, warm_up.SWEEPS + draws // walks))
        scales: list[Floats] = []
        dense: list[Floats] = []
        points: list[Floats] = []
        stride = -(-draws * settings.chains * problem.size // MOST_EFFECTS)
        while True:
            while len(scales) < draws // walks:
                for _ in range(kernel.thinning):
                    walkers = kernel.sweep(walkers, rng)
                if len(scales) % stride == 0:
                    points.append(walkers.points.copy())
                scales.append(walkers.normal.scales.copy())
                dense.append(walkers.points[:, : problem.dense].copy())
                bar(1, warm_up.SWEEPS + draws // walks)
            whole = np.arange(count * len(scales)).reshape(count, -1)[:, ::stride].ravel()
            states = _end_to_end(scales), _end_to_end(dense), whole, _end_to_end(points), int(rng.integers(2**63))
            tuning = walkers.normal.structure, kernel.step_used, kernel.steps
            run = HamiltonianRun(problem, settings.chains, *states, *tuning)
            if settings.draws or 2 * draws > MOST_DRAWS or run.sampled.converged or _far_too_slow(run, draws):
                return run
            draws *= 2
            if 2 * run.points.size > MOST_EFFECTS:
                points = points[::2]
                stride *= 2


def _far_too_slow(run: Run, draws: int) -> bool:
    """Whether even the longest run would have far too few effective draws."""
    every = [run.sampled.linear(), *run.sampled.parameters().values()]
    sizes = np.concatenate([one.ess_bulk for one in every if isinstance(one, Empirical)])
    return bool((sizes * MOST_DRAWS / draws < ESS_LIMIT / 2).any())


def _walks(problem: Problem, draws: int, chains: int) -> int:
    """In each chain. With W walkers the time is about (warm-up + draws/W)·(overhead + W·rows)."""
    rows = sum(term.rows for term in problem.likelihood) + problem.size + problem.dense**2
    best = min(np.sqrt(draws * chains / warm_up.SWEEPS * _OVERHEAD_ROWS / rows), _MOST_WALKERS)
    most = max(min(round(best / chains), draws // _SHORTEST_WALK), 1)
    return max(walks for walks in range(1, most + 1) if draws % walks == 0)


def _end_to_end(sweeps: list[Floats]) -> Floats:
    return np.concatenate(np.stack(sweeps, axis=1))
