"""A Gaussian model as the driver sees it.

Under normal errors its quadratic is exact. t errors are normal given the rows' precisions ω, so the quadratic at
typical precisions approximates them, and the sweep draws ω.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks, spaced
from bayesformula.blocks.error_model import ErrorModel
from bayesformula.blocks.prior import dense
from bayesformula.distributions.draws import Draws
from bayesformula.distributions.sampled import HeavyScale
from bayesformula.engines.base import normal_likelihood
from bayesformula.engines.latent.finite_moments import HIGHEST, heavy_group_scales
from bayesformula.engines.latent.gaussian.columns import Columns, Data
from bayesformula.engines.latent.gaussian.density import Density
from bayesformula.engines.latent.gaussian.local_scales import refresh_locals, select_terms
from bayesformula.engines.latent.gaussian.sweep import SHORT_WARM_UP, CollapsedSweep, MarginalSweep
from bayesformula.engines.latent.independence import MOST_SCALES
from bayesformula.engines.latent.modes import scattered_scales
from bayesformula.engines.latent.target import Approximation, State, Sweep, Target, quickest_walks
from bayesformula.model import Model
from bayesformula.model.absorbed import WithinStatistics
from bayesformula.numerics.algebra import cholesky, invert_lower
from bayesformula.numerics.divergence import ImproperScale, Unresolved
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.optimise import maximise
from bayesformula.numerics.solver.plan import LatentTerm
from bayesformula.numerics.t_proposal import LogDensity, TProposal

_MOST_OPERATIONS = 5000  # for one θ; beyond, sweeps save more by weighing fewer than they lose by their overhead
_MOST_LEVERAGE = 0.1  # under heavy tails, a coefficient that rests on fewer than ten rows has tails that they lack
_AVERAGED = 200  # states, over which the precisions of an approximation are averaged, and at least the effects
_VOTERS = 25  # among those, which give the median
_MEAN_OPERATIONS = 2e6  # for the mean of the effects: a few milliseconds
_MOST_AVERAGED = 1000  # states

_SWEEP_OVERHEAD = 200_000  # operations that take as long as a sweep's calls into NumPy
_BLOCKED_PER_ROW = 10  # operations in a blocked sweep
_SHORTEST_WALK = 100  # draws
_MOST_WALKS = 10  # in a chain

_FEWEST_STARTS = 8
_MOST_STARTS = 32
_SEARCH_OPERATIONS = 2e7  # element-wise, for all starts: about a tenth of the cheapest run
_LEFT_OUT = 1e-4  # the precision of a row outside a start's subset
_FOLLOWING_STEPS = 10  # each takes a coefficient about half the way to where the data put it
_EAGERNESS = 3.0  # in log σ
_SIGMA_STEPS = 2  # each brings σ to the sd of the residuals under the last


class GaussianTarget(Density, Target):
    """It serves any prior, noise model, group terms and absorbed factors."""

    def __init__(self, columns: Columns, log_det: float = 0.0, absorbed: WithinStatistics | None = None) -> None:
        super().__init__(columns, log_det)
        self.absorbed = absorbed

    @property
    def dense(self) -> int:
        return self.columns.plan.dense

    @property
    def terms(self) -> list[LatentTerm]:
        return self.columns.terms

    @classmethod
    def of(cls, model: Model, every_row: bool = False) -> "GaussianTarget":
        """Use the sufficient statistics where the model has them, unless `every_row` is needed by itself."""
        absorbed = model.absorbed
        projection = absorbed.projection if absorbed else None
        if model.normal and not every_row:
            data = model.regressors.data
            errors = ErrorModel(np.ones(len(data.y)))
            return cls(
                Columns(model.bound, errors, (), data.x, data.y, data.n, True, projection), data.log_det, absorbed
            )
        x, y, _ = map(np.concatenate, zip(*model.rows(), strict=True))
        errors = normal_likelihood(model).errors
        return cls(Columns(model.bound, errors, model.groups, x, y, len(y), False, projection), 0.0, absorbed)

    def approximation(self, state: State) -> Approximation:
        if not self.errors.tails.heavy:
            return _Exact(self)
        # Weights that give the right mean give too small a variance, by Fisher's information.
        information = self.errors.tails.information(state.theta[:, self.spans["tails"]])
        return _AtPrecisions(self, self.typical_precisions(state) * np.median(information))

    def typical_precisions(self, state: State) -> Floats:
        """Return the mean of each row's ω over some states, or its median if most of those make the row an outlier.

        Where two rows take turns as the outlier, their means would put the approximation between its two modes.
        """
        some = state.take(spaced(len(state), _AVERAGED))
        parts = (some.take(part) for part in chunks(len(some), self.columns.n))
        mean = np.sum([self.mean_precisions(one.theta, one.points).sum(0) for one in parts], 0) / len(some)
        few = some.take(spaced(len(some), _VOTERS))
        median = np.sort(self.mean_precisions(few.theta, few.points), axis=0)[len(few) // 2]
        return np.asarray(np.where(median < mean / 10, median, mean))

    def require_resolved(self, state: State) -> None:
        finite = np.isfinite(state.theta).all() and np.isfinite(state.points).all()
        if finite and self.is_resolved(np.median(state.theta, axis=0)):
            return
        # Heavy tails let σ sink without end once the model passes exactly through enough of the rows.
        if self.errors.tails.heavy and not self.prior.sigma.proper:
            raise ImproperScale("sigma")
        raise Unresolved

    def correction(self, theta: Floats) -> LogEstimate:
        return (
            self.columns.sparse_products.correction(self.roots(theta)) if self.columns.is_sparse else LogEstimate(0.0)
        )

    # The search for modes

    def starts(self, rng: np.random.Generator) -> State:
        """Return scattered scales, with precisions of the rows and a σ that suit them."""
        count = self._start_count()
        state = scattered_scales(self, count, self.prior.basis.shape[1] < self.df, rng)
        if self.errors.tails.heavy:
            robust = self.columns.robust_starts
            which = np.arange(count) % len(robust.theta)
            state.precisions = robust.precisions[which]
            state.theta[:, self.spans["tails"]] = robust.theta[which]
            later = slice(max(len(robust.theta), count // 2), count)
            state.precisions[later] = self._elemental_subsets(state.theta[later], rng)
        if self.prior.sigma.known is None:
            self._fit_sigma(state)
            # In every second start, `direct` coefficients move as if σ were smaller, so that they leave their prior.
            for _ in range(_FOLLOWING_STEPS if self.prior.variances.direct.any() else 0):
                state.theta[1::2, 0] -= _EAGERNESS
                select_terms(self, state, self.whitened(state.theta, state.precisions), rng)
                self._fit_sigma(state)
        return state

    def _start_count(self) -> int:
        """Return as many as are cheap. Where σ is conjugate and alone, only the precisions can make a difference."""
        if not len(self.positions(self.collapsed_blocks)) and not self.prior.variances.local_size:
            return len(self.columns.robust_starts.theta) if self.errors.tails.heavy else 1
        d = len(self.start())
        evaluations = (d + 4) * (15 + 2 * d)  # in an iteration of the optimiser, times a typical number of those
        return int(np.clip(_SEARCH_OPERATIONS / (evaluations * self.cost), _FEWEST_STARTS, _MOST_STARTS))

    def _elemental_subsets(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """Return precisions that keep p + 1 random rows, mostly of those that each θ gives a small sd.

        The robust starts know nothing of the prior or of unequal spread, under which other rows may be the outliers.
        """
        keys = rng.gumbel(size=(len(theta), self.columns.n)) - 2 * self.errors.log_sd(self.split(theta))
        rank = np.argsort(np.argsort(-keys, axis=1), axis=1)
        return np.where(rank <= self.columns.x.shape[1], 1.0, _LEFT_OUT)

    def _fit_sigma(self, state: State) -> None:
        """Suit σ to the rest of each start. Otherwise its gradient would swamp all the others."""
        for _ in range(_SIGMA_STEPS):
            data = self.whitened(state.theta, state.precisions)
            squares = self.collapse(state.theta, state.local, data).conditional.squares
            log_sigma = np.log(squares / max(self.df, 1)) / 2
            state.theta[:, 0] = np.where(np.isfinite(log_sigma), log_sigma, self.start()[0])

    @property
    def has_latents(self) -> bool:
        return bool(self.prior.variances.local_size) or self.errors.tails.heavy

    def update_latents(self, state: State, rng: np.random.Generator) -> None:
        """Make one step of EM for the precisions, and one of the Gibbs sampler for the locals."""
        data = self.whitened(state.theta, state.precisions)
        if self.prior.variances.collapses:
            select_terms(self, state, data, rng)
        collapsed = self.collapse(state.theta, state.local, data)
        if state.precisions is not None:
            state.precisions = self.mean_precisions(state.theta, self.mean_points(state.theta, collapsed))
        if self.prior.variances.refreshes:
            refresh_locals(self, state, self.points(collapsed, self.noise(state.theta, rng)), rng)

    def climb(self, state: State) -> None:
        state.theta = maximise(lambda theta, which: self._heights_at(state, theta, which), state.theta)
        if state.precisions is not None:
            collapsed = self.collapse(state.theta, state.local, self.whitened(state.theta, state.precisions))
            state.points = self.mean_points(state.theta, collapsed)

    def log_heights(self, state: State) -> Floats:
        return np.where(self.is_resolved(state.theta), self.log_marginal(state), -np.inf)

    def near(self, mode: State) -> LogDensity:
        return lambda theta: self._heights_at(mode, theta, np.zeros(len(theta), int))

    def _heights_at(self, state: State, theta: Floats, which: Integers) -> Floats:
        """Return the height at each θ, given the latent unknowns of the state that `which` names."""
        parts = chunks(len(theta), int(self.cost))
        return np.concatenate([self.log_heights(replace(state.take(which[part]), theta=theta[part])) for part in parts])

    # Sampling

    @cached_property
    def suits_independence(self) -> bool:
        if self.prior.variances.local_size or len(self.start()) > MOST_SCALES:
            return False
        if not self.errors.tails.heavy:
            return self.cost < _MOST_OPERATIONS
        if self.terms or not self.errors.fixed or not 0 < self.dense < _MOST_LEVERAGE * self.columns.n:
            return False
        columns = self.columns.white[0][:-1]
        units = invert_lower(cholesky(columns @ columns.T)) @ columns
        return bool(np.einsum("cn,cn->n", units, units).max(initial=0) < _MOST_LEVERAGE)

    def walks(self, draws: int, chains: int) -> int:
        """A prior's locals mix slowly, so their chains are not cut."""
        if self.prior.variances.local_size:
            return 1
        cost = _BLOCKED_PER_ROW * self.columns.n if self.columns.blocked else self.cost
        return quickest_walks(draws, chains, sum(SHORT_WARM_UP), _SWEEP_OVERHEAD / cost, _SHORTEST_WALK, _MOST_WALKS)

    def sweep(self, mode: State, proposal: TProposal, count: int, rng: np.random.Generator) -> tuple[Sweep, State]:
        state = mode.take(np.zeros(count, int))
        return (CollapsedSweep if self.has_latents else MarginalSweep).started(self, state, rng), state

    def completed(self, state: State, effects: bool, rng: np.random.Generator) -> Floats:
        points = state.points
        if not points.shape[1] and self.width:
            parts = (state.take(part) for part in chunks(len(state), int(self.cost)))
            points = np.vstack([self._drawn(part, rng) for part in parts])
        if not effects or points.shape[1] > self.dense:
            return points
        if self.columns.absorbed and self.columns.compressed:
            return np.hstack(
                [points, self.columns.absorbed.errors(len(points), rng) * self.sigma(state.theta)[:, None]]
            )
        if not self.terms:
            return points
        plan = self.columns.plan
        found = np.empty((len(points), plan.size))
        for part in chunks(len(points), int(max(plan.cost(), self.cost))):
            theta = state.theta[part]
            noise = self.sigma(theta)[:, None] * rng.standard_normal((len(theta), plan.slots))
            found[part] = self.with_effects(theta, points[part], noise)
        return found

    def _drawn(self, state: State, rng: np.random.Generator) -> Floats:
        """Draw x at each state. Those that follow a rejected move share one factorisation."""
        moved = np.append(True, np.diff(state.theta[:, self.positions(self.collapsed_blocks)], axis=0).any(axis=1))
        distinct = state.take(moved)
        collapsed = self.collapse(distinct.theta, distinct.local, self.whitened(distinct.theta, None))
        return self.points(collapsed, self.noise(state.theta, rng), (moved.cumsum() - 1,))

    def mean_effects(self, trace: State) -> tuple[Floats, ...]:
        """Under normal errors, average the effects' conditional means over as many states as are cheap.

        They are linear in the dense unknowns, so moving those to the mean of all states removes most of the noise.
        """
        cost = max(self.columns.plan.cost(), self.cost)
        some = trace.take(spaced(len(trace), int(np.clip(_MEAN_OPERATIONS / cost, _AVERAGED, _MOST_AVERAGED))))
        dense = some.points + trace.points.mean(axis=0) - some.points.mean(axis=0)
        total = np.zeros((1, self.columns.plan.size))
        for part in chunks(len(some), int(cost)):
            no_noise = np.zeros((len(dense[part]), self.columns.plan.slots))
            total += self.with_effects(some.theta[part], dense[part], no_noise).sum(axis=0)
        return self.effects(total / len(some))

    # What is reported

    @property
    def effect_count(self) -> int:
        """Drawing absorbed effects afterwards takes a pass over the rows, which counts in their place."""
        return self.columns.n // 2 if self.absorbed and self.columns.compressed else super().effect_count

    def draws(self, state: State) -> Draws:
        thetas = self.split(state.theta)
        sigma = self.sigma(state.theta)
        rows: dict[str, Floats] = {}
        for name, block in self.blocks.items():
            rows |= block.rows(thetas[name], sigma)
        return Draws(self.columns.coefficients(state.points), sigma, rows, thetas)

    def effects(self, points: Floats) -> tuple[Floats, ...]:
        if self.absorbed is None:
            return super().effects(points)
        identified = self.absorbed.projection.identified
        absorbed = points[:, -len(identified) :] * identified + self.absorbed.effects(self.columns.coefficients(points))
        return *super().effects(points), absorbed[..., None]

    def heavy_scales(self) -> Iterator[HeavyScale]:
        prior = self.prior
        flat_sds = sum(min(sd.decay, 0) for group in self.groups for sd in group.sds)
        order = self.df + prior.sigma.decay + flat_sds
        if order <= HIGHEST:
            scaled = [group.sd_name(name) for group in self.groups if group.scaled for name in group.names]
            moved = np.hstack([prior.flat, *(dense(block.basis) for block in prior.blocks if block.scaled)])
            yield HeavyScale(order, ("sigma", *scaled), np.eye(len(prior.centre)) if prior.scaled else moved)
        yield from heavy_group_scales(self.groups, prior.flat, lambda _: self.columns.x)


@dataclass(frozen=True)
class _Exact(Approximation):
    density: Density
    width = 0

    def at(self, theta: Floats, local: Floats, w: Floats) -> tuple[Floats, Floats]:
        return w, self.log_ratios(State(theta, local, w))

    def log_ratios(self, state: State) -> Floats:
        return self.density.log_marginal(state)


@dataclass(frozen=True, eq=False)
class _AtPrecisions(Approximation):
    """q is the posterior under normal errors with fixed precisions ω, so that the ratio is

    p(θ, locals) · p_normal(y | θ, locals, ω) · p(y | θ, x) / p_normal(y | θ, x, ω).
    """

    density: Density
    precisions: Floats

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.density.width

    def at(self, theta: Floats, local: Floats, w: Floats) -> tuple[Floats, Floats]:
        return self._weighed(State(theta, local, w * self.density.sigma(theta)[:, None]), from_noise=True)

    def log_ratios(self, state: State) -> Floats:
        return self._weighed(state, from_noise=False)[1]

    def _weighed(self, state: State, from_noise: bool) -> tuple[Floats, Floats]:
        density = self.density
        total = density.log_prior(state.theta, density.blocks) + density.prior.variances.log_local_prior(state.local)
        points = []
        for part in chunks(len(state), int(density.columns.cost)):
            here = state.take(part)
            collapsed = density.collapse(
                here.theta, here.local, self._fixed or density.whitened(here.theta, self.precisions)
            )
            points.append(density.points(collapsed, here.points) if from_noise else here.points)
            total[part] += density.log_likelihood(here.theta, collapsed)
            total[part] += density.log_tails_ratio(here.theta, points[-1], self.precisions)
        return np.vstack(points), np.where(np.isfinite(total), total, -np.inf)

    @cached_property
    def _fixed(self) -> Data | None:
        return self.density.columns.whitened({}, self.precisions) if self.density.errors.fixed else None
