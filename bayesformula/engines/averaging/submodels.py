"""The evidence and posterior of each sub-model of a generalised linear model: approximately, and then exactly.

A model's coordinates are its flat ones and then its slopes, whitened so that the g-prior is N(0, g·I). Given g its
posterior is log-concave, so Newton's method finds the one mode. B counts the models, or the values of g, of a batch.

Laplace's method approximates many models at a time, and importance sampling corrects one. Its proposal picks a node of
g, and then draws from a t distribution that is fitted to the posterior at that g: by Laplace's method, or where that
fails, as under separation, by matching moments.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bayesformula.arrays import Booleans, Floats, Integers, chunks, log_sum
from bayesformula.engines.averaging.candidates import Candidates
from bayesformula.engines.averaging.search import Neighbourhoods
from bayesformula.errors import ImproperPosteriorError
from bayesformula.families.distribution import Distribution
from bayesformula.numerics.algebra import times
from bayesformula.numerics.newton import Step, ascend, dense_step

_SETTLED = 1e-3**0.5  # posterior sds: a shorter Newton step would add under 0.0005 to the log density
_UNSHRUNK = 25.0  # log(g/n) at which the prior no longer holds a fit back
_CERTAIN = 0.9  # a likelihood above this needs every row on its own side
_LOG_G = (-15.0, 40.0)  # the ends of the lattice; the upper one is beyond log n

_DEPTH = 10.0  # nodes of g this far below the best, in logs, are left out
_MARGIN = 3.0  # an end node that is higher than expected by this much shows that the tail of g is longer
_LEAST_DF = 4  # of the proposal, plus one for every two coordinates, as heavy tails cost more in many dimensions
_PILOT = 200  # draws
_UNEVEN = 1.5  # the relative variance of the pilot's weights, from which moments are matched
_MATCHING_DRAWS = 60  # for each coordinate, at each node
_FIRST_MATCHES = 3  # at the first node, which has no neighbour to start from


def log_likelihood(distribution: Distribution, eta: Floats) -> Floats:
    """Return the log likelihood of each of some linear predictors (S, n), or −∞ where it overflows."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        each = distribution.log_density(np.zeros((len(eta), 0)), eta, slice(None))
        return np.nan_to_num(each @ distribution.copies, nan=-np.inf, neginf=-np.inf)


class Expansions:
    """The log posteriors of B models, each to second order about a point, as iterates of Newton's method."""

    def __init__(self, distribution: Distribution, offset: Floats, columns: Floats, prior: Floats, point: Floats):
        self._distribution = distribution
        self._columns = columns  # (B, n, d), or (1, n, d) for one model at B values of g
        self._prior = prior  # (B, d): the precision of each coordinate
        self._eta = times(columns, point) + offset
        self.point = point  # (B, d)
        self.height = log_likelihood(distribution, self._eta) - np.sum(prior * point**2, axis=1) / 2

    @cached_property
    def precision(self) -> Floats:
        """Minus the Hessian has shape (B, d, d)."""
        curvature = self._derivatives[1]
        prior = self._prior[:, None] * np.eye(self.point.shape[1])
        return np.asarray((self._columns.mT * curvature[:, None]) @ self._columns + prior)

    @cached_property
    def step(self) -> Step:
        score = self._derivatives[0]
        return dense_step((score[:, None] @ self._columns)[:, 0] - self._prior * self.point, self.precision)

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats]:
        """Each row's score and curvature, times its copies."""
        distribution, theta = self._distribution, np.zeros((len(self._eta), 0))
        score, _, curvature = distribution.derivatives(theta, self._eta, slice(None), curvature=True)
        return score * distribution.copies, np.asarray(curvature) * distribution.copies


@dataclass(frozen=True, eq=False)
class SubModels:
    """The candidates under a family that has no parameters of its own."""

    candidates: Candidates
    distribution: Distribution

    @cached_property
    def flat(self) -> int:
        """Return the number of flat coordinates."""
        return int(self.candidates.flat.shape[1])

    @cached_property
    def directions(self) -> Floats:
        """β's directions give orthonormal flat columns, then each slope's less its fit on those, of length 1."""
        scaled = self.candidates.standardized
        slopes = scaled.linear(np.eye(len(self.candidates.flat)))[0]
        return np.asarray(np.hstack([scaled.flat_root, slopes]) / scaled.lengths[-1])

    @cached_property
    def log_g(self) -> tuple[Floats, Floats]:
        """Return the nodes of a trapezoid rule, and the logs of their prior masses."""
        g, unknown = self.candidates.prior.g_prior(self._n)
        if not unknown.size:
            return np.log([g]), np.zeros(1)
        # With k slopes the posterior sd of log g is over √(2/(k + 4)), and a step of that is exact to 1e-8.
        scaled = self.candidates.standardized
        step = np.sqrt(2 / (min(len(scaled.columns), scaled.capacity, 100) + 4))
        nodes = np.arange(_LOG_G[0], np.log(self._n) + _LOG_G[1], step)
        return nodes, unknown.log_prior(nodes[:, None]) + np.log(step)

    def nodes(self, d: int) -> tuple[Floats, Floats]:
        """Return the nodes of log g, and the logs of their prior masses, for a model of d coordinates.

        Without slopes g drops out, so one node has all the mass. The lattice would lose a long tail of the prior.
        """
        return self.log_g if d > self.flat else (np.array([self._typical_log_g]), np.zeros(1))

    def require_proper(self) -> None:
        """Refuse terms that separate the outcomes completely, if the prior of g has too long a tail for that.

        The f flat coordinates then fit over a range that grows with the slopes, so that p(y | g) grows as g^(f/2).
        """
        nodes, log_prior = self.log_g
        if len(nodes) == 1 or (log_prior[-2] - log_prior[-1]) / (nodes[1] - nodes[0]) > self.flat / 2 + 1e-6:
            return
        unshrunk = self.modes(self._span[None], np.array([np.log(self._n) + _UNSHRUNK]), self._largest_mode[None])
        if unshrunk.height[0] > np.log(_CERTAIN) * self.distribution.copies.min():
            raise self.improper()

    def improper(self) -> ImproperPosteriorError:
        model = self.candidates.model
        return ImproperPosteriorError(
            f"Some terms together separate the outcomes of {model.spec.response} completely, and under {model.prior} "
            "their model has infinite evidence, so there is no average. Use prior='gprior', whose tails are light."
        )

    def coordinates(self, included: Booleans) -> tuple[Floats, Floats]:
        """Models (B, T) with equally many slopes get their directions of β, (B, p, d), and columns, (B, n, d)."""
        problem = self.candidates.problem
        own = problem.space.columns(included).nonzero()[1].reshape(len(included), -1)
        inverse = np.linalg.inv(np.linalg.qr(problem.root.T[own].mT, mode="r"))
        slopes = self.directions.T[self.flat + own].mT @ inverse
        flat = np.broadcast_to(self.directions[:, : self.flat], (*slopes.shape[:2], self.flat))
        directions = np.concatenate([flat, slopes], axis=2)
        return directions, self._x @ directions

    def log_likelihood(self, fitted: Floats) -> Floats:
        """Return the log likelihood of each of some values of Xβ, shape (S, n)."""
        return log_likelihood(self.distribution, fitted + self._offset)

    def modes(self, columns: Floats, log_g: Floats, start: Floats) -> Expansions:
        """Expand each posterior about its mode. The `columns` may be those of one model for all g."""
        prior = np.exp(-log_g[:, None]) * (np.arange(start.shape[1]) >= self.flat)
        expand = partial(Expansions, self.distribution, self._offset, columns, prior)
        return ascend(expand, expand(start), _SETTLED)

    def typical_modes(self, columns: Floats) -> Expansions:
        """Find the modes at the prior's own g, or else at g = n. Each starts from its fit to the largest model's η."""
        start = (self.distribution.counts * (self._span @ self._largest_mode)) @ columns
        return self.modes(columns, np.array([self._typical_log_g]), start)

    def log_terms(self, modes: Expansions) -> Floats:
        """Return log p(y, g) at each node, (B, nodes), were each log likelihood the quadratic at its typical mode.

        For c + hᵀb − bᵀHb/2 with H = V·diag(λ)·Vᵀ and z = Vᵀh, that is c + Σ[z²/(λ + 1/g) − log(1 + gλ)]/2.
        """
        f = self.flat
        h = modes.precision @ modes.point[..., None]
        c = modes.height - (modes.point[:, None] @ h)[:, 0, 0] / 2
        # First the flat coordinates are integrated out.
        root = np.linalg.cholesky(modes.precision[:, :f, :f])
        level = np.linalg.solve(root, h[:, :f])
        cross = np.linalg.solve(root, modes.precision[:, :f, f:])
        c += np.sum(level**2, axis=(1, 2)) / 2 - np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        values, vectors = np.linalg.eigh(modes.precision[:, f:, f:] - cross.mT @ cross)
        values = np.maximum(values - np.exp(-self._typical_log_g), np.finfo(float).eps * values)[..., None]
        z = vectors.mT @ (h[:, f:] - cross.mT @ level)
        nodes, log_prior = self.nodes(modes.point.shape[1])
        g = np.exp(nodes)
        return np.asarray(c[:, None] + np.sum(z**2 / (values + 1 / g) - np.log1p(g * values), axis=1) / 2 + log_prior)

    def log_evidence(self, included: Booleans) -> Floats:
        """Approximate the log evidence of any models (B, T), but for a constant that all share."""
        found = np.empty(len(included))
        sizes = included @ self.candidates.problem.space.widths
        for k in np.unique(sizes):
            members = np.flatnonzero(sizes == k)
            for part in chunks(len(members), 4 * (len(self._x) + len(self.log_g[0])) * (self.flat + k)):
                columns = self.coordinates(included[members[part]])[1]
                found[members[part]] = log_sum(self.log_terms(self.typical_modes(columns)), axis=1)
        return found

    @cached_property
    def _x(self) -> Floats:
        return self.candidates.model.design.x()

    @property
    def _offset(self) -> Floats:
        return self.candidates.model.design.offset

    @property
    def _n(self) -> int:
        """Count the rows, each by its trials or weight."""
        return self.candidates.model.regressors.data.n

    @cached_property
    def _typical_log_g(self) -> float:
        nodes = self.log_g[0]
        return float(nodes[0] if len(nodes) == 1 else np.log(self._n))

    @cached_property
    def _span(self) -> Floats:
        """These columns span every model, the flat ones first. Like a model's, they are orthonormal in the counts."""
        root = np.sqrt(self.distribution.counts)[:, None]
        columns = self._x @ self.directions * root
        return np.asarray(np.hstack([columns[:, : self.flat], linalg.orth(columns[:, self.flat :])]) / root)

    @cached_property
    def _largest_mode(self) -> Floats:
        """Find the mode in the `_span`, starting from the least-squares fit to a rough η."""
        start = (self.distribution.counts * (self.distribution.rough_eta() - self._offset)) @ self._span
        return np.asarray(self.modes(self._span[None], np.array([self._typical_log_g]), start[None]).point[0])


@dataclass(frozen=True)
class LaplaceNeighbourhoods(Neighbourhoods):
    """A search may go by approximate evidence. The linear problem then only says which columns are independent."""

    models: SubModels
    _known: dict[bytes, float] = field(default_factory=dict)

    first_draws = 250  # each costs Newton steps, so the diagnostics decide sooner whether more are needed

    def log_bayes_factors(self, included: Booleans, changed: Booleans, k: Integers, q: Floats) -> Floats:
        every = np.vstack([included, included ^ np.eye(len(included), dtype=bool)[changed]])
        keys = [row.tobytes() for row in np.packbits(every, axis=1)]
        new = [j for j, key in enumerate(keys) if key not in self._known]
        self._known.update(zip([keys[j] for j in new], self.models.log_evidence(every[new]), strict=True))
        return np.array([self._known[key] for key in keys])


class _NodeProposal(NamedTuple):
    """A t distribution at one node of g."""

    node: int
    centre: Floats
    root: Floats  # lower triangular, of its scale matrix
    log_mass: float  # about log p(y, g)


@dataclass(eq=False)
class ImportanceSample:
    """A weighted sample of one model grows on demand. Its log evidence lacks `SubModels.log_evidence`'s constant."""

    models: SubModels
    included: Booleans
    proposals: list[_NodeProposal] = field(default_factory=list)
    points: list[Floats] = field(default_factory=list)
    log_weights: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def pilot(cls, models: SubModels, included: Booleans, rng: np.random.Generator) -> "ImportanceSample":
        """Fit the proposals, and take the first few draws."""
        columns = models.coordinates(included[None])[1][0]
        proposals = _by_laplace(models, columns)
        if not _tail_is_open(models, proposals, _DEPTH - _MARGIN):
            sample = cls(models, included, proposals)
            sample.extend(_PILOT, rng)
            if sample.relative_variance < _UNEVEN:
                return sample
        sample = cls(models, included, _by_moments(models, columns, proposals[0], rng))
        sample.extend(_PILOT, rng)
        return sample

    def __len__(self) -> int:
        return len(self.log_weights)

    @property
    def log_evidence(self) -> float:
        return float(log_sum(self.log_weights) - np.log(len(self)))

    @property
    def relative_variance(self) -> float:
        """This is the relative variance of one weight. Over the number of draws, it is that of the evidence."""
        return float(np.var(np.exp(self.log_weights - self.log_evidence)))

    def extend(self, size: int, rng: np.random.Generator) -> None:
        """Add `size` more draws."""
        columns = self.models.coordinates(self.included[None])[1][0]
        nodes, centres, roots, log_masses = map(np.array, zip(*self.proposals, strict=True))
        log_shares = log_masses - log_sum(log_masses)
        for part in chunks(size, roots[0].size):
            which = systematic(np.exp(log_shares), part.stop - part.start, rng)
            points, log_weights = _weighted(self.models, columns, nodes[which], centres[which], roots[which], rng)
            self.points.append(points)
            self.log_weights = np.concatenate([self.log_weights, log_weights - log_shares[which]])

    def coefficients(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw β by resampling."""
        chosen = systematic(special.softmax(self.log_weights), size, rng)
        return np.asarray(np.vstack(self.points)[chosen] @ self.models.coordinates(self.included[None])[0][0].T)


def systematic(probability: Floats, size: int, rng: np.random.Generator) -> Integers:
    """Pick positions at even steps of the running total, which spreads them better than chance does."""
    return probability.cumsum()[:-1].searchsorted((np.arange(size) + rng.random()) / size)


def _weighted(
    models: SubModels, columns: Floats, nodes: Integers, centres: Floats, roots: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return a point from each of some t distributions, and log p(y, point, g) less its log density."""
    size = len(nodes)
    f = models.flat
    d = columns.shape[1]
    df = _LEAST_DF + d / 2
    white = rng.standard_normal((size, d)) * np.sqrt(df / rng.chisquare(df, (size, 1)))
    points = centres + (roots @ white[..., None])[..., 0]
    # Both densities lack (2π)^(−d/2).
    log_constant = special.gammaln((df + d) / 2) - special.gammaln(df / 2) - d * np.log(df / 2) / 2
    log_proposal = log_constant - (df + d) / 2 * np.log1p(np.sum(white**2, axis=1) / df)
    log_proposal -= np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1)
    log_g, log_prior = (values[nodes] for values in models.nodes(d))
    log_joint = log_prior - (np.sum(points[:, f:] ** 2, axis=1) / np.exp(log_g) + (d - f) * log_g) / 2
    for part in chunks(size, 16 * len(columns)):  # so short that the steps between stay in the cache
        log_joint[part] += models.log_likelihood(points[part] @ columns.T)
    return points, log_joint - log_proposal


def _by_laplace(models: SubModels, columns: Floats) -> list[_NodeProposal]:
    """Fit proposals by Laplace's method, at the nodes that one quadratic approximation finds probable."""
    typical = models.typical_modes(columns[None])
    rough = models.log_terms(typical)[0]
    high = np.flatnonzero(rough > rough.max() - _DEPTH)
    nodes = np.arange(high[0], high[-1] + 1)
    proposals: list[_NodeProposal] = []
    for part in chunks(len(nodes), columns.size):
        log_g, log_prior = (values[nodes[part]] for values in models.nodes(columns.shape[1]))
        modes = models.modes(columns[None], log_g, np.tile(typical.point, (len(log_g), 1)))
        roots = np.linalg.cholesky(np.linalg.inv(modes.precision))
        log_volume = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        log_masses = modes.height + log_volume - (columns.shape[1] - models.flat) * log_g / 2 + log_prior
        proposals += map(_NodeProposal, nodes[part], modes.point, roots, log_masses)
    return proposals


def _by_moments(
    models: SubModels, columns: Floats, first: _NodeProposal, rng: np.random.Generator
) -> list[_NodeProposal]:
    """Match moments at each node, from the last. Under separation the posterior is a cone, which grows as √g."""
    for _ in range(_FIRST_MATCHES):
        first = _matched(models, columns, first, rng)
    proposals = [first]
    log_g = models.nodes(columns.shape[1])[0]
    growth = 1.0
    while _tail_is_open(models, proposals, _DEPTH):
        last = proposals[-1]
        guess = _NodeProposal(last.node + 1, last.centre * growth, last.root * growth, last.log_mass)
        proposals.append(_matched(models, columns, guess, rng))
        before, after = (np.linalg.norm(one.centre[models.flat :]) for one in proposals[-2:])
        growth = float(np.clip(np.sqrt(growth * after / before), 1, np.exp((log_g[1] - log_g[0]) / 2)))
    if len(log_g) > 1 and proposals[-1].log_mass > max(one.log_mass for one in proposals) - _MARGIN:
        raise models.improper()
    return proposals


def _matched(models: SubModels, columns: Floats, guess: _NodeProposal, rng: np.random.Generator) -> _NodeProposal:
    """Match the moments of a weighted sample, to which the guess adds as much as two draws for each coordinate."""
    d = columns.shape[1]
    size = _MATCHING_DRAWS * (d + 2)
    points, log_weights = _weighted(models, columns, np.full(size, guess.node), guess.centre, guess.root, rng)
    log_total = log_sum(log_weights)
    weights = np.exp(log_weights - log_total)
    trust = 1 / (1 + 2 * d * (weights @ weights))
    centre = trust * weights @ points + (1 - trust) * guess.centre
    gaps = points - centre
    cov = trust * (gaps.T * weights) @ gaps + (1 - trust) * guess.root @ guess.root.T
    return _NodeProposal(guess.node, centre, np.linalg.cholesky(cov), float(log_total - np.log(size)))


def _tail_is_open(models: SubModels, proposals: list[_NodeProposal], depth: float) -> bool:
    """Tell whether there are further nodes, and the last is still within `depth` of the best."""
    last = proposals[-1]
    nodes = models.nodes(len(last.centre))[0]
    return last.node + 1 < len(nodes) and last.log_mass > max(one.log_mass for one in proposals) - depth
