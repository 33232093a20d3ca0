"""The evidence of a GLM's sub-models, and of the GLM under other priors, without a run of the sampler.

Each is an integral of the fit's own likelihood over a subspace. A few Newton steps from the fit's mean give a quadratic
Q for the log likelihood there. Under Q the posterior is normal at each node of a grid over one prior variance, so that
mixture is the proposal, and importance sampling corrects for all that Q gets wrong.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bayesformula.arrays import Booleans, Floats
from bayesformula.blocks.prior import BoundPrior, Placed, dense
from bayesformula.blocks.variances import Variances, Widening
from bayesformula.engines.latent.generalised import separation
from bayesformula.engines.latent.generalised.density import Density
from bayesformula.engines.latent.generalised.terms import Expansion, OwnPrior, absolute
from bayesformula.families.rowwise import OWN, RowwiseLikelihood
from bayesformula.numerics.algebra import cholesky, invert_lower
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.newton import Step, ascend, dense_step
from bayesformula.numerics.t_proposal import TProposal
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.posterior import Posterior
from bayesformula.posterior.settings import TEST_ERROR, Purpose, Settings

_NEAR = 0.5  # posterior sds from the mode, for the point of the quadratic
_MOST_STEPS = 15
_MOST_HELD = 30_000_000  # cells of the design matrix, beyond which each pass builds it afresh
_FEWEST_DF = 2  # of a t proposal, which has one more for each unknown, as heavy tails waste more in many dimensions
_REACH = 30.0  # of the trapezoid rule over a variance's θ, either way
_NO_BLOCK = Placed(Variances(), "", slice(0, 0), slice(0, 0), slice(0, 0))
#: Each batch has twice the pairs of proposals that the last one showed to be needed, up to a number of rows times
#: pairs, and within the fewest and the most pairs. Only a patient caller waits for the last.
_BATCHES = ((1e4, 16, 100), (1e5, 50, 250), (3e5, 100, 600), (1e7, 200, 5000))
_HOPELESS = 50  # times as many pairs as a batch may have, which no adaptation would save
_WORTH_ADAPTING = 300  # pairs that are needed; with fewer, or from a third as many, the moments' noise costs more
_DRAWS_PER_UNKNOWN = 3  # effective ones, with which the weighted moments count as much as the last proposal's
#: Few proposals can miss a skewed posterior's tail. So the error must be under this with no credit for their pairing.
#: Half of that error is added to the one reported, which would be too small whenever the tail is missed.
_UNPAIRED_ERROR = 0.04
#: The weights' variance over their squared mean may be this much, which leaves 30% of the proposals effective. Less
#: even weights have a tail that a large batch can miss as well, with half of the evidence.
_MOST_VARIANCE = 2.3
#: The skewness of a family's θ from which it has a plateau that proposals miss, as that of nearly Poisson counts has.
_MOST_SKEWNESS = 1.5
#: A coefficient that is this skewed, as that of a level with no events is, has the prior's own tail on one side. Most
#: batches miss that tail, and their weights do not show it, so its typical mass is added to the error.
_ONE_SIDED = 0.8
_MISSED_TAIL = 0.06


@dataclass(frozen=True, eq=False)
class Restricted:
    """The likelihood of a fit, with its quadratic about the posterior mean."""

    density: Density
    expansion: Expansion
    inverse: Floats  # takes β less its centre to the coordinates of a point
    has_plateau: bool
    one_sided: Booleans  # for each coefficient

    @classmethod
    def of(cls, posterior: Posterior) -> "Restricted | None":
        """Return None unless it is a GLM whose likelihood has no second mode, which the steps could miss."""
        model, likelihood = posterior.model, posterior.model.likelihood
        if model.spec.groups or model.spec.smooths or not isinstance(likelihood, RowwiseLikelihood):
            return None
        density = Density.of(model)
        coordinates, trace = density.coordinates, posterior.draws.trace
        if density.warp or coordinates.size != model.width or not density.distribution.unimodal:
            return None
        mean, inverse = trace.coefficients.mean(axis=0), np.linalg.inv(coordinates.matrix)
        thetas = trace.thetas[OWN]
        own = thetas.mean(axis=0) - mean @ coordinates.means * coordinates.location
        held = model.design.n * model.width <= _MOST_HELD
        density = density.with_every_row() if held else density.given(density.streamed)
        with one_blas_thread(), np.errstate(all="ignore"):
            expansion = density.expanded(np.append(inverse @ (mean - coordinates.centre), own)[None])
            has_plateau = bool(np.any(_skewness(thetas) > _MOST_SKEWNESS))
            return cls(density, expansion, inverse, has_plateau, _skewness(trace.coefficients) > _ONE_SIDED)

    def evidence(self, prior: BoundPrior, settings: Settings, patient: bool) -> LogEstimate | None:
        """Return log p(y) under a prior on some subspace of β, or None where the weights fail their checks."""
        density = self.density
        # All variances but one must integrate out in closed form.
        *others, gridded = sorted(prior.placed, key=_rank) or [_NO_BLOCK]
        if any(_rank(part) > 1 for part in others) or _rank(gridded) > 2 or prior.sigma != density.prior.sigma:
            return None
        # A prior with normal tails that conflicts with the data has a mode of its own, at a large dispersion.
        if density.distribution.block.size and any(part.variances.fixed for part in prior.placed):
            return None
        if self.has_plateau or separation.has_infinite_evidence(density.model, density.distribution, prior.blocks):
            return None
        rng = settings.generator(Purpose.EVIDENCE)
        with one_blas_thread(), np.errstate(all="ignore"):
            integral = _Integral(self, prior, gridded, others)
            try:
                mixture = integral.proposal()
            except np.linalg.LinAlgError:
                return None
            needed, d = np.inf, len(mixture.root)
            standard = TProposal(np.zeros(d), np.eye(d), np.eye(d), _FEWEST_DF + d)
            centre, root = standard.centre, standard.root
            for cells, fewest, most in _BATCHES if patient else _BATCHES[:-1]:
                limit = settings.effort * np.clip(cells / density.distribution.design.n, fewest, most)
                if _HOPELESS * limit < needed < np.inf:
                    continue
                t = standard.draw(int(np.clip(2 * needed, fewest, limit)), rng)
                scores = centre + np.vstack([t, -t]) @ root.T
                log_proposal = standard.log_density(t)
                logs = integral.log_ratios(mixture, scores, rng) + np.log(root.diagonal()).sum() - log_proposal
                found, unpaired = _mean_weight(logs, np.exp(Variances().log_marginal(t) - log_proposal))
                needed = len(t) * settings.effort * np.max([found.error / TEST_ERROR, unpaired / _UNPAIRED_ERROR]) ** 2
                if not np.isfinite(needed + found.log):
                    break
                if needed < len(t) and unpaired**2 * logs.size < _MOST_VARIANCE:
                    missed = _MISSED_TAIL * dense(prior.basis)[self.one_sided].any()
                    return LogEstimate(found.log, float(np.linalg.norm([found.error, unpaired / 2, missed])))
                if needed > _WORTH_ADAPTING * settings.effort and len(t) >= _WORTH_ADAPTING / 3:
                    centre, root = _adapted(centre, root, scores, special.softmax(logs.ravel()))
        return None


def _skewness(draws: Floats) -> Floats:
    """Return the size of each column's skewness."""
    scores = (draws - draws.mean(axis=0)) / draws.std(axis=0)
    return np.asarray(np.abs(np.mean(scores * scores**2, axis=0)))


def _adapted(centre: Floats, root: Floats, scores: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Move a proposal towards the moments of its weighted draws, as far as their effective number warrants."""
    trust = 1 / (1 + _DRAWS_PER_UNKNOWN * len(centre) * shares @ shares)
    misses = scores - centre
    cov = trust * (misses.T * shares) @ misses + (1 - trust) * root @ root.T
    return centre + trust * shares @ misses, cholesky(cov)


def _mean_weight(log_weights: Floats, controls: Floats) -> tuple[LogEstimate, float]:
    """Return the mean weight, and the error that it would have if its proposals were not opposite pairs.

    Skewness cancels within a pair. The `controls` are the weights that a normal posterior would give. Their true mean
    is 1, so a regression on them takes out the noise that comes from the proposals' t tails.
    """
    top = log_weights.max()
    weights, centred = np.exp(log_weights - top), controls - controls.mean()
    slope = weights.mean(axis=0) @ centred / (centred @ centred or 1.0)
    adjusted = weights - slope * (controls - 1)
    mean = adjusted.mean()
    error = adjusted.mean(axis=0).std(ddof=2) / mean / np.sqrt(len(controls))
    return LogEstimate(float(top + np.log(mean)), float(error)), float(adjusted.std() / mean / np.sqrt(adjusted.size))


def _rank(part: Placed) -> int:
    """Rank a block's variances: 0 if known, 1 if they integrate out, 2 if a grid can cover them, and otherwise 3."""
    variances = part.variances
    return 0 if variances.fixed else 1 if isinstance(variances, Widening) else 2 if variances.common else 3


class _Mixture(NamedTuple):
    """At node j, which has the share ``shares[j]``, u = root @ (means[j] + sds[j]·n) for standard normal n."""

    root: Floats
    means: Floats
    sds: Floats
    shares: Floats

    @property
    def mean(self) -> Floats:
        return np.asarray(self.root @ (self.shares @ self.means))


class _Integral:
    """The unknowns u are the prior's flat and proper coordinates, and then the family's own θ."""

    def __init__(self, whole: Restricted, prior: BoundPrior, gridded: Placed, others: list[Placed]) -> None:
        self.whole, self.prior, self.gridded, self.others = whole, prior, gridded, others
        density = whole.density
        own = density.distribution.block.size
        self.matrix = linalg.block_diag(whole.inverse @ np.hstack([prior.flat, dense(prior.basis)]), np.eye(own))
        self.shift = np.append(whole.inverse @ (prior.centre - density.coordinates.centre), np.zeros(own))
        self.proper = np.arange(prior.flat.shape[1], self.matrix.shape[1] - own)
        variances, step = gridded.variances, 1 / np.sqrt(gridded.k + 8)  # the integrand is no narrower than √(2/k)
        self.log_masses: Floats = np.zeros(1)
        self.log_variances: Floats = np.zeros(1)
        if variances.size:
            theta = variances.start() + np.arange(-_REACH, _REACH, step)[:, None]
            self.log_masses = variances.log_prior(theta) + np.log(step)
            self.log_variances = variances.log_variances(theta, theta[:, :0])[:, 0]

    def expanded(self, u: Floats) -> Expansion:
        """Expand the log likelihood about u. Off the subspace its curvature may be negative, and must stay so."""
        density, points = self.whole.density, u[None] @ self.matrix.T + self.shift
        found, block = density.likelihood[0].expanded(points), density.distribution.block
        return found.plus(OwnPrior(block, density.own).expanded(points)) if block.size else found

    def curvature(self, expansion: Expansion, precision: Floats) -> Floats:
        """Return that of the log posterior in u, under a normal prior with a diagonal `precision`."""
        found = self.matrix.T @ expansion.curvature @ self.matrix + np.diag(precision)
        return found if np.isfinite(cholesky(found)).all() else absolute(found)

    def units(self, points: Floats) -> Floats:
        """Return the unit of each proper coordinate's prior at some points, which may be the family's spread."""
        prior, density = self.prior, self.whole.density
        units: Floats = prior.units(density.sigma(points))
        if prior.dispersed_coordinates.any():
            units[:, prior.dispersed_coordinates] *= np.exp(points[:, [density.own.start]])
        return units

    def proposal(self) -> _Mixture:
        """Climb under the normal prior that the fit's own quadratic suggests, unless that quadratic is near enough."""
        expansion = self.whole.expansion
        mixture = self._mixture(expansion, self.log_variances[self.log_masses.argmax()])
        away = self.matrix @ mixture.mean + self.shift - expansion.point
        if away @ expansion.curvature @ away < _NEAR**2:
            return mixture
        typical = -float(np.log(mixture.shares @ np.exp(-self.log_variances)))
        evaluate = partial(_Iterate, self, self._precision(expansion, typical))
        return self._mixture(ascend(evaluate, evaluate(mixture.mean), _NEAR, _MOST_STEPS).expansion, typical)

    def _precision(self, expansion: Expansion, log_variance: float) -> Floats:
        """Return the diagonal of a normal prior's precision, in which the gridded block has some variance."""
        precision = np.zeros(self.matrix.shape[1])
        precision[self.proper] = self.units(expansion.point[None])[0] ** -2
        precision[self.proper[self.gridded.z]] *= np.exp(-log_variance)
        return precision

    def _mixture(self, expansion: Expansion, typical: float) -> _Mixture:
        """Find axes along which the posterior is independent at every node, and standard at the `typical` variance."""
        precision, block = self._precision(expansion, typical), self.proper[self.gridded.z]
        root = invert_lower(cholesky(self.curvature(expansion, precision))).T
        of_prior, axes = np.linalg.eigh(root[block].T * precision[block] @ root[block])
        root, of_prior = root @ axes, of_prior.clip(0, 1)
        of_prior[: len(root) - len(block)] = 0.0  # as it is but for round-off
        slopes = (expansion.gradient + expansion.curvature @ (expansion.point - self.shift)) @ self.matrix @ root
        variances = 1 / (1 - of_prior + np.outer(np.exp(typical - self.log_variances), of_prior))
        # Each exponent is taken relative to that at the typical variance, since the slopes can be very large.
        heights = ((variances - 1) * slopes**2 + np.log(variances)).sum(axis=1) - len(block) * self.log_variances
        shares = special.softmax(self.log_masses + heights / 2)
        if not np.isfinite(shares).all():
            raise np.linalg.LinAlgError
        return _Mixture(root, variances * slopes, np.sqrt(variances), shares)

    def log_ratios(self, mixture: _Mixture, scores: Floats, rng: np.random.Generator) -> Floats:
        """Draw a node for each pair of standard scores, and return the joint density of those over the node's share.

        The scores' second half pairs with their first, and the logs have the shape (2, pairs).
        """
        nodes = np.tile(rng.choice(len(mixture.shares), len(scores) // 2, p=mixture.shares), 2)
        u = (mixture.means[nodes] + mixture.sds[nodes] * scores) @ mixture.root.T
        total = (self.log_masses - np.log(mixture.shares) + np.log(mixture.sds).sum(axis=1))[nodes]
        points = u @ self.matrix.T + self.shift
        total += self.whole.density.log_terms(points) + np.linalg.slogdet(mixture.root)[1]
        units = self.units(points)
        units[:, self.gridded.z] *= np.exp(self.log_variances[nodes, None] / 2)
        z = u[:, self.proper] / units
        total += Variances().log_marginal(z[:, self.gridded.z]) - np.log(units).sum(axis=1)
        total += sum(part.variances.log_marginal(z[:, part.z]) for part in self.others)
        return np.where(total < np.inf, total, -np.inf).reshape(2, -1)


@dataclass(frozen=True, eq=False)
class _Iterate:
    """One point u of the climb, under a normal prior with a diagonal `precision`."""

    integral: _Integral
    precision: Floats
    point: Floats

    @cached_property
    def expansion(self) -> Expansion:
        return self.integral.expanded(self.point)

    @property
    def height(self) -> float:
        return float(self.expansion.value - self.precision @ self.point**2 / 2)

    @cached_property
    def step(self) -> Step:
        gradient = self.expansion.gradient @ self.integral.matrix - self.precision * self.point
        return dense_step(gradient, self.integral.curvature(self.expansion, self.precision))
