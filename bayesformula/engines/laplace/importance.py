"""Independent proposals from the Laplace approximation, corrected by their importance weights.

It serves models with no group terms, and at most one unknown prior variance. The weights give the evidence, and
drive an independence Metropolis chain (Tierney, 1994), whose diagnostics show any weight that is too large.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesformula.arrays import Floats, Integers, log_sum
from bayesformula.engines.laplace.mode import EXACT, climb, log_mass
from bayesformula.engines.laplace.normal import Normal
from bayesformula.engines.laplace.problem import Problem
from bayesformula.engines.laplace.rows import Rows, Streamed
from bayesformula.engines.laplace.run import Run
from bayesformula.numerics.independence_chain import independence_chains
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.settings import DEFAULT_DRAWS, Settings

_PILOT = 1000  # proposals, from whose weights the next are adapted
_ADAPTATIONS = 4
_GOOD = 0.7  # an efficiency, the effective share of the proposals, that needs no adaptation
_POOR = 0.15  # below which Hamiltonian steps cost less
_LONGEST_STAYS = (8, 25)  # kept draws that the heaviest proposal may be expected to fill, at a first and a last try
_MOST_REPEATS = 30  # of one point, or 1% of a long run; by bad luck there can be enough to decide an interval's end
_DRAWS_PER_UNKNOWN = 10  # effective ones, with which a weighted covariance counts as much as the old

# A share of the proposals have t tails, which keeps the weights bounded (Hesterberg, 1995).
_HEAVY_SHARE = 0.1
_HEAVY_DF = 3

_SCANNED = np.arange(-24.0, 25.0)  # about the start of a log variance
_NEGLIGIBLE = 12.0  # a fall in its log density, beyond which there are no more cells
_MOST_CELLS = 100
_MOST_WITH_CELLS = 100  # unknowns, as each cell has a factorisation of its own


@dataclass(frozen=True, eq=False)
class ImportanceRun(Run):
    log_evidence: LogEstimate
    even: bool  # whether the weights were good

    @property
    def evidence_from_chains(self) -> bool:  # type: ignore[override]
        return not self.even

    @property
    def method(self) -> str:
        first = self.problem.likelihood[0]
        return "importance" if isinstance(first, Rows | Streamed) else "laplace"

    def evidence(self) -> LogEstimate:
        return self.log_evidence


class _Weighted(NamedTuple):
    cells: Integers
    w: Floats
    scales: Floats
    points: Floats
    log_weights: Floats

    @property
    def shares(self) -> Floats:
        return np.asarray(special.softmax(self.log_weights))

    @property
    def efficiency(self) -> float:
        return float(np.nan_to_num(1 / np.square(self.shares).sum() / len(self.w)))


@dataclass(frozen=True)
class _Proposal:
    """The log variance is uniform within a cell. There x is that cell's approximation at ``w = shift + root @ t``."""

    normals: list[Normal]
    chances: Floats
    width: float
    shift: Floats
    root: Floats

    def weighted(self, size: int, rng: np.random.Generator) -> _Weighted:
        problem = self.normals[0].problem
        cells = rng.choice(len(self.normals), size, p=self.chances)
        t = rng.standard_normal((size, problem.size))
        heavy = rng.random(size) < _HEAVY_SHARE
        t[heavy] *= np.sqrt(_HEAVY_DF / rng.chisquare(_HEAVY_DF, (heavy.sum(), 1)))
        w = self.shift + t @ self.root.T
        points = np.empty(w.shape)
        for cell, normal in enumerate(self.normals):
            points[cells == cell] = normal.at(w[cells == cell])
        scales = np.vstack([normal.scales for normal in self.normals])[cells]
        scales += self.width * (rng.random(scales.shape) - 0.5)
        log_volumes = np.log(self.width / self.chances) + [normal.log_jacobian[0] for normal in self.normals]
        log_proposal = _log_standard(t) - np.log(np.diag(self.root)).sum() - log_volumes[cells]
        precision = problem.precision(scales if problem.thetas else scales[:1])
        return _Weighted(cells, w, scales, points, problem.log_density(points, precision) - log_proposal)

    def adapted(self, sample: _Weighted) -> "_Proposal":
        """Moved towards the weighted moments, as far as their effective number warrants."""
        shares = sample.shares
        effective = sample.efficiency * len(shares)
        mean = shares @ sample.w
        centred = sample.w - mean
        trust = effective / (effective + _DRAWS_PER_UNKNOWN * len(mean))
        cov = trust * (centred.T * shares) @ centred + (1 - trust) * self.root @ self.root.T
        shift = self.shift + (mean - self.shift) * effective / (effective + len(mean))
        chances = (self.chances + np.bincount(sample.cells, shares, len(self.chances))) / 2
        return replace(self, chances=chances / chances.sum(), shift=shift, root=np.linalg.cholesky(cov))


def applies(problem: Problem) -> bool:
    """Whether a model without group terms is of a kind that it serves."""
    variances = problem.model.bound.variances
    few = variances.size == 1 and problem.dense <= _MOST_WITH_CELLS
    return not problem.warp and not variances.local_size and (few or not variances.size)


def sample(mode: Normal, settings: Settings, rng: np.random.Generator, insist: bool) -> ImportanceRun | None:
    """None if the weights are poor, unless the caller has nothing better and will `insist`."""
    proposal = _first_proposal(mode)
    if proposal is None:
        return None
    kept = settings.chains * (settings.draws or DEFAULT_DRAWS)
    drawn = proposal.weighted(_PILOT, rng)
    for _ in range(_ADAPTATIONS):
        if not 0 < drawn.efficiency < _GOOD:
            break
        before = drawn.efficiency
        proposal = proposal.adapted(drawn)
        drawn = proposal.weighted(_PILOT, rng)
        if _POOR < drawn.efficiency < 1.2 * before:
            break
    for stay in _LONGEST_STAYS:
        if not drawn.efficiency or (drawn.efficiency < _POOR and not insist):
            return None
        # The chain's autocorrelation time is about 2/efficiency − 1.
        thinning = round(2 / max(drawn.efficiency, _POOR) - 1)
        drawn = proposal.weighted(max(thinning * kept, _PILOT), rng)
        if not drawn.efficiency:
            return None
        held = independence_chains(drawn.log_weights, 1, rng)[0, thinning - 1 :: thinning][:kept]
        even = drawn.efficiency > _POOR / 2 and drawn.shares.max() * len(drawn.w) < stay * thinning
        even = even and np.bincount(held).max() <= max(_MOST_REPEATS, kept / 100)
        if even or (insist and stay == _LONGEST_STAYS[-1]):
            points = drawn.points[held]
            states = drawn.scales[held], points, np.arange(kept), points, int(rng.integers(2**63))
            return ImportanceRun(mode.problem, settings.chains, *states, _evidence(drawn), bool(even))
        proposal = proposal.adapted(drawn)
    return None


def _evidence(drawn: _Weighted) -> LogEstimate:
    size = len(drawn.w)
    error = np.sqrt(max(1 / drawn.efficiency - 1, 0) / size)
    return LogEstimate(float(log_sum(drawn.log_weights) - np.log(size)), float(error))


def _log_standard(t: Floats) -> Floats:
    """The density of the mixture of a standard normal and a multivariate t."""
    d = t.shape[1]
    squares = np.vecdot(t, t)
    normal = -(squares + d * np.log(2 * np.pi)) / 2
    half = (_HEAVY_DF + d) / 2
    constant = special.gammaln(half) - special.gammaln(_HEAVY_DF / 2) - d / 2 * np.log(_HEAVY_DF * np.pi)
    heavy = constant - half * np.log1p(squares / _HEAVY_DF)
    return np.asarray(np.logaddexp(np.log1p(-_HEAVY_SHARE) + normal, np.log(_HEAVY_SHARE) + heavy))


def _first_proposal(mode: Normal) -> _Proposal | None:
    """Each cell has its own Laplace fit, since under separation the spread of x follows the prior's without end."""
    problem = mode.problem
    standard = np.zeros(problem.size), np.eye(problem.size)
    if not problem.thetas:
        return _Proposal([mode], np.ones(1), 1.0, *standard)
    # Across a cell the log prior of k coordinates then varies by about 0.3.
    width = min(1.0, 1.5 / np.sqrt(problem.proper.stop - problem.proper.start))
    scanned = mode.scales[0, 0] + _SCANNED
    rough = log_mass(Normal(mode.structure, scanned[:, None]))
    plausible = scanned[rough > rough.max() - _NEGLIGIBLE]
    normals = [climb(problem, mode.structure.expansion, scanned[[rough.argmax()]])]
    masses = [log_mass(normals[0])[0]]
    for step in (width, -width):
        normal = normals[0]
        mass = masses[0]
        while mass > max(masses) - _NEGLIGIBLE or plausible[0] < normal.scales[0, 0] < plausible[-1]:
            if len(normals) == _MOST_CELLS:
                return None
            normal = climb(problem, normal.structure.expansion, normal.scales[0] + step, EXACT, steps=1)
            mass = log_mass(normal)[0]
            normals.append(normal)
            masses.append(mass)
    # The power gives the tails more than their share, as the approximation is worst there.
    chances = special.softmax(0.75 * np.array(masses))
    return _Proposal(normals, chances, width, *standard)
