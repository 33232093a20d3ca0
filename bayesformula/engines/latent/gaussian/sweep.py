"""The collapsed sweep, which serves every Gaussian model.

1. Locals that select terms, and coefficients with a density of their own, move with the others integrated out.
2. θ moves with the coefficients and effects integrated out, and those are then drawn given it. Among many
   coefficients, single ones then switch between shrunken and free.
3. Under heavy tails, σ and the noise's θ move with the rows' precisions integrated out, and those are then drawn.
   Before that, a level whose rows disagree may move its effect from some of them to the others.
4. The prior's local scales are drawn given the coefficients.

Each step that integrates something out redraws it before anything conditions on it (van Dyk and Park, 2008).
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks, spaced
from bayesformula.blocks.error_model import Chart
from bayesformula.engines.latent.gaussian.columns import Data, Whitened
from bayesformula.engines.latent.gaussian.density import Collapsed, Density
from bayesformula.engines.latent.gaussian.local_scales import refresh_locals, select_terms, switch_scales
from bayesformula.engines.latent.target import State, Sweep
from bayesformula.numerics.kernel import Kernel
from bayesformula.numerics.solver.plan import cluster_sums
from bayesformula.numerics.t_proposal import MANY_UNKNOWNS, LogDensity, TProposal

_NOISE_BLOCKS = ("sigma", "spread", "correlation", "tails")

_OVERDISPERSION = 2.0  # of the starts, in the mode's sds, so that r_hat has something to detect
_SHORT_WINDOWS = (3, 10)  # sweeps after which Laplace's method is used again, as latent unknowns have moved the mode
#: The windows of a warm-up with so many walks that they soon give enough draws to fit the proposals to.
SHORT_WARM_UP = (10, 15, 25)
_MANY_WALKS = 16
_LEAST_TIMES = 6.0  # autocorrelation times, in which a walk forgets its start
_CURVED_AT = 2  # the window after which the mean is roughly known
_COSTLY = 5000  # operations for one θ
_BETWEEN_JUMPS = 4  # sweeps of such a model, since a jump between modes weighs three values of θ and a sweep one
_UNREPORTED_TIME = 6.0  # the autocorrelation time left to such a θ, which makes over 600 effective draws of 4,000
_MOST_THINNING = 10
_THINNING_OPERATIONS = 300_000  # for one kept draw

# A call into NumPy costs as much as a few thousand operations, so small models weigh more proposals.
_FREE_OPERATIONS = 150_000
_PER_TRY = 1000  # operations for the priors and the proposal
_MOST_TRIES = 8
_MOST_TRIES_GIVEN_LATENTS = 3  # which then limit the mixing, however well θ moves
_MOST_NOISE_TRIES = 4
#: The log of a scale that may be near zero is very skewed. With fewer of those, a t proposal is accepted often enough.
MANY_SCALES = 5
_OPERATIONS_PER_ROW = 20  # in a t density

_DIFFERENCE = 1e-3  # in posterior sds, for the derivative of a chart
_CHANCE_FIT = 8  # draws times R², up to which a regression of autocorrelated draws counts as chance
_MANY_LOCALS = 30  # with fewer, switching them costs more than the sweeps that it saves
_SWITCHING_SHARE = 0.15  # of the locals, where the rows are more
_OUTLYING = 5.0  # a whitened error, about as far from which the level's effect may have a second mode
_DIVIDED_SHARE = 0.25  # of a level's rows that are so far out
_OVERRELAXATION = -0.4  # cancels the autocorrelation of the coefficients at about 4 degrees of freedom


def shorten_warm_up(sweep: Sweep, walks: int, density: Density) -> None:
    """Let many walks warm up for only as long as their mixing needs. Local scales settle slowly however many walk."""
    if walks >= _MANY_WALKS and not density.prior.variances.local_size:
        sweep.windows, sweep.least_times = SHORT_WARM_UP, _LEAST_TIMES


class CollapsedSweep(Sweep):
    """It has a kernel for each of steps 2 and 3 that has unknowns, named ``"collapsed"`` and ``"noise"``."""

    def __init__(self, density: Density, rng: np.random.Generator) -> None:
        self.density = density
        self.rng = rng
        self.kernels: dict[str, Kernel] = {}
        self.in_chart: _ChartKernel | None = None
        local_size = density.prior.variances.local_size
        # Moving θ carries the locals along their regression on it. A large slope's local scale then makes up
        # for the global one, instead of pinning it.
        self.local_slopes = np.zeros((len(density.start()), local_size))
        self.switching = np.full(local_size, density.columns.wide)
        self.divided: list[int] = []  # the terms with a level whose rows disagree

    @classmethod
    def started(cls, density: Density, state: State, rng: np.random.Generator) -> "CollapsedSweep":
        """Fit the kernels at the mode where all the chains are, and scatter those about it."""
        sweep = cls(density, rng)
        sweep._fit_by_laplace(state, ["collapsed"])
        for kernel in sweep.kernels.values():
            noise = np.clip(rng.standard_normal((len(state), len(kernel.positions))), -2, 2)
            state.theta[:, kernel.positions] = kernel.proposal.centre + _OVERDISPERSION * noise @ kernel.proposal.root.T
        for length in _SHORT_WINDOWS if state.local.size or state.precisions is not None else ():
            for _ in range(length):
                sweep(state, gain=1.0)
            sweep._fit_by_laplace(state, ["collapsed", "noise"])
        if "collapsed" not in sweep.kernels and not state.local.size:
            sweep.windows = sweep.windows[:-1]  # with nothing but σ and df to fit, the last would add nothing
        shorten_warm_up(sweep, len(state), density)
        return sweep

    def __call__(self, state: State, gain: float = 0.0) -> None:
        density = self.density
        variances = density.prior.variances
        if density.errors.tails.heavy and state.precisions is None:
            state.precisions = density.draw_precisions(state.theta, state.points, self.rng)
        data = _data_given(density, state)
        if variances.collapses:
            select_terms(density, state, data(state.theta), self.rng)
        if set(self.kernels) == {"noise"} and not density.columns.terms and not variances.collapses:
            self._overrelaxed_step(state, data(state.theta))
        else:
            self._collapsed_step(state, data, gain > 0)
        if variances.refreshes and self.switching.any():
            rows = data(state.theta) if density.columns.wide else Whitened(*density.columns.white)
            assert isinstance(rows, Whitened)
            switch_scales(density, state, rows, self.switching, self.rng)
        if density.errors.tails.heavy:
            for term in self.divided:
                _shift_levels(density, state, term, self.rng)
            if "noise" in self.kernels:
                state.theta = self.kernels["noise"].move(
                    state.theta, _noise_density(density, state), self.rng, gain > 0
                )[0]
            state.precisions = density.draw_precisions(state.theta, state.points, self.rng)
        if variances.refreshes:
            refresh_locals(density, state, state.points, self.rng)

    def refit(self, visited: State, autocorrelation_time: float) -> None:
        density = self.density
        for kernel in filter(None, [*self.kernels.values(), self.in_chart]):
            kernel.refit(visited.theta)
        if density.errors.tails.heavy and density.errors.correlation.series is None:
            self.divided = sorted({*self.divided, *_divided_terms(density, visited.take(spaced(len(visited), 8)))})
        positions = density.positions(["prior"])
        continuous = np.flatnonzero(~density.prior.variances.indicators)
        if len(continuous) and len(positions):
            theta, local = visited.theta[:, positions], visited.local[:, continuous]
            theta, local = theta - theta.mean(axis=0), local - local.mean(axis=0)
            slopes = np.linalg.lstsq(theta, local, rcond=None)[0]
            r_squared = np.square(theta @ slopes).sum(axis=0) / np.square(local).sum(axis=0)
            # James and Stein's shrinkage keeps chance slopes from adding noise.
            kept = np.fmax(0, 1 - _CHANCE_FIT / (len(theta) * r_squared))
            self.local_slopes[np.ix_(positions, continuous)] = slopes * kept
        plain = density.errors.fixed and not density.errors.tails.heavy and not density.columns.terms
        if plain and not density.columns.wide and len(self.switching) >= _MANY_LOCALS:
            # Those that are neither clearly shrunken nor clearly free mix slowest, and are among the largest.
            typical = visited.local.mean(axis=0)
            self.switching = typical >= np.quantile(typical, 1 - _SWITCHING_SHARE)

    def _fit_by_laplace(self, state: State, names: list[str]) -> None:
        """Fit some kernels to the mode of their densities, given the first chain's other unknowns."""
        density = self.density
        first = state.take(np.arange(1))
        # A wide model's tries share most of their work, and its global scale is what mixes slowest.
        shares_work = density.columns.wide and density.errors.fixed and density.prior.variances.refreshes
        fewest_tries = _MOST_TRIES_GIVEN_LATENTS if shares_work else 1

        def fit(name: str, positions: Integers, log_density: LogDensity, cost: float, most_tries: int) -> None:
            if len(positions):
                tries = int(np.clip(_FREE_OPERATIONS // (len(state) * (cost + _PER_TRY)), fewest_tries, most_tries))
                at = _of_positions(log_density, first.theta[0], positions, cost)
                proposal = TProposal.laplace(at, first.theta[0, positions])
                skewed = name == "collapsed" and (bool(density.groups) or density.prior.variances.size >= MANY_SCALES)
                self.kernels[name] = Kernel(positions, tries, proposal, skewed=skewed)

        collapsed = _CollapsedDensity(density, first, self.local_slopes, _data_given(density, first))
        most_tries = _MOST_TRIES_GIVEN_LATENTS if state.local.size or state.precisions is not None else _MOST_TRIES
        fit("collapsed", density.positions(density.collapsed_blocks), collapsed, density.columns.cost, most_tries)
        if chart := density.errors.correlation.chart:
            self.in_chart = _ChartKernel(chart, density.spans["correlation"], self.kernels["collapsed"], first.theta[0])
        if "noise" in names and state.precisions is not None:
            cost = _OPERATIONS_PER_ROW * density.columns.n
            fit("noise", density.positions(_NOISE_BLOCKS), _noise_density(density, first), cost, _MOST_NOISE_TRIES)

    def _collapsed_step(self, state: State, data: Callable[[Floats], Data], tune: bool) -> None:
        density = self.density
        if "collapsed" in self.kernels:
            for kernel in filter(None, [self.in_chart, self.kernels["collapsed"]]):
                log_density = _CollapsedDensity(density, state, self.local_slopes, data)
                theta, choice = kernel.move(state.theta, log_density, self.rng, tune)
                state.theta, state.local = theta, state.local + (theta - state.theta) @ self.local_slopes
            collapsed = log_density.last
        else:
            choice = np.zeros(len(state), int)
            collapsed = density.collapse(state.theta[None], state.local, data(state.theta))
        which = choice, np.arange(len(state))
        squares = collapsed.conditional.squares
        density.draw_sigma(state.theta, squares[which[2 - squares.ndim :]], self.rng)
        state.points = density.points(collapsed, density.noise(state.theta, self.rng), which)

    def _overrelaxed_step(self, state: State, data: Data) -> None:
        """Draw β′ = μ + α(β − μ) + √(1 − α²)·N(0, V), which leaves N(μ, V) alone (Adler, 1981).

        A negative α pushes away from the last draw by as much as the precisions pull towards it. That needs the last
        draw to be a valid one still, as it is where step 3 moves all of θ.
        """
        density = self.density
        collapsed = density.collapse(state.theta, state.local, data)
        mean = density.mean_points(state.theta, collapsed)
        fresh = density.points(collapsed, density.noise(state.theta, self.rng))
        state.points = mean + _OVERRELAXATION * (state.points - mean) + np.sqrt(1 - _OVERRELAXATION**2) * (fresh - mean)


class MarginalSweep(CollapsedSweep):
    """Without locals or heavy tails, θ is a Markov chain by itself, and x is drawn afterwards for the kept states.

    The density where the walks stand is then known from their last move, so only the tries are weighed. Where θ
    holds nothing that is reported, as in an additive model, a costly move that mixes well serves a few draws of x.
    """

    def __init__(self, density: Density, rng: np.random.Generator) -> None:
        super().__init__(density, rng)
        self.most_thinning = int(np.clip(_THINNING_OPERATIONS // density.cost, 1, _MOST_THINNING))
        self.between_jumps = _BETWEEN_JUMPS if density.cost > _COSTLY else 1
        self._positions = density.positions(density.collapsed_blocks)
        self._theta: Floats = np.zeros(0)  # at those positions, after the last move
        self._found: Floats = np.zeros(0)  # (2, points, walks): the log density and the squares
        self._refits, self._sweeps, self._sweeps_per_move = 0, 0, 1
        self._tuning = False

    def __call__(self, state: State, gain: float = 0.0) -> None:
        self._sweeps += 1
        self._tuning = gain > 0
        moves = bool(self.kernels) and (self._tuning or self._sweeps % self._sweeps_per_move == 0)
        if not moves and not np.array_equal(state.theta[:, self._positions], self._theta):
            self._log_density(state.theta[None])
        for kernel in filter(None, [self.in_chart, *self.kernels.values()] if moves else []):
            state.theta, choice = kernel.move(state.theta, self._log_density, self.rng, self._tuning)
            self._theta = state.theta[:, self._positions]
            self._found = self._found[:, choice[None], np.arange(len(state))]
        self.density.draw_sigma(state.theta, self._found[1, 0], self.rng)

    def refit(self, visited: State, autocorrelation_time: float) -> None:
        """In many dimensions the curvature at the mean, once that is roughly known, is the best guide to the spread."""
        super().refit(visited, autocorrelation_time)
        self._refits += 1
        density = self.density
        rows = density.prior.variances.report(visited.theta[:, density.spans["prior"]])
        reported = bool(rows or density.groups) or not (density.errors.fixed and density.sigma_is_conjugate)
        # A refit after the warm-up means that the draws have failed their diagnostics.
        may_share = self._tuning and density.cost > _COSTLY and not reported
        self._sweeps_per_move = max(int(_UNREPORTED_TIME / autocorrelation_time), 1) if may_share else 1
        kernel = self.kernels.get("collapsed")
        if kernel and self._refits == _CURVED_AT and len(self._positions) >= MANY_UNKNOWNS and not kernel.copula:
            log_density = _of_positions(self._log_density, visited.theta[0], self._positions, density.cost)
            kernel.proposal = kernel.proposal.curved_like(log_density)

    def _log_density(self, theta: Floats) -> Floats:
        known = np.array_equal(theta[0][:, self._positions], self._theta)
        new = theta[int(known) :]
        collapsed = self.density.collapse(new, new[..., :0], self.density.whitened(new, None))
        found = np.array(np.broadcast_arrays(self.density.log_collapsed(new, collapsed), collapsed.conditional.squares))
        self._found = np.concatenate([self._found, found], axis=1) if known else found
        self._theta = np.zeros(0)
        return np.asarray(self._found[0])


class _ChartKernel:
    """A second move of θ, in which the entries `span` have the coordinates of the errors' `Chart`.

    Those have edges, where the density may pile up. The ordinary kernel, which knows none, frees a chain there.
    """

    def __init__(self, chart: Chart, span: slice, like: Kernel, theta: Floats) -> None:
        """Carry another kernel's proposal over by the delta method."""
        self.chart, self.span = chart, span
        points = np.tile(theta, (len(like.positions) + 1, 1))
        points[:, like.positions] = like.proposal.centre
        points[1:, like.positions] += _DIFFERENCE * like.proposal.root.T
        points = self._forward(points)[:, like.positions]
        root = (points[1:] - points[0]).T / _DIFFERENCE
        self.kernel = Kernel(like.positions, like.tries, TProposal.of(points[0], root @ root.T))

    def move(
        self, theta: Floats, log_density: LogDensity, rng: np.random.Generator, tune: bool
    ) -> tuple[Floats, Integers]:
        def in_chart(points: Floats) -> Floats:
            candidates, log_jacobian = self._back(points)
            return log_density(candidates) + log_jacobian

        points, choice = self.kernel.move(self._forward(theta), in_chart, rng, tune)
        return np.where(choice[:, None] > 0, self._back(points)[0], theta), choice

    def refit(self, theta: Floats) -> None:
        self.kernel.refit(self._forward(theta))

    def _forward(self, theta: Floats) -> Floats:
        points = theta.copy()
        points[..., self.span] = self.chart.coordinates(theta[..., self.span])
        return points

    def _back(self, points: Floats) -> tuple[Floats, Floats]:
        """A point beyond the edge gets no weight, and a harmless θ."""
        own, log_jacobian = self.chart.theta(points[..., self.span])
        inside = np.isfinite(own).all(axis=-1) & np.isfinite(log_jacobian)
        theta = points.copy()
        theta[..., self.span] = np.where(inside[..., None], own, 0.0)
        return theta, np.where(inside, log_jacobian, -np.inf)


def _of_positions(log_density: LogDensity, theta: Floats, positions: Integers, cost: float) -> LogDensity:
    """Return the density of one chain as a function of some entries of its θ."""

    def at(points: Floats) -> Floats:
        whole = np.tile(theta, (len(points), 1, 1))
        whole[:, 0, positions] = points
        return np.concatenate([log_density(whole[part])[:, 0] for part in chunks(len(points), int(cost))])

    return at


def _data_given(density: Density, state: State) -> Callable[[Floats], Data]:
    """Return the rows under the chains' precisions as a function of θ, whitened only once where θ does not matter."""
    precisions = state.precisions
    if not density.errors.fixed:
        return lambda theta: density.whitened(theta, precisions)
    same_for_all = density.whitened(state.theta, precisions)
    return lambda theta: same_for_all


@dataclass
class _CollapsedDensity:
    """log p(y, θ, locals | ω) as a `LogDensity` of θ, which carries the locals along by `local_slopes`."""

    density: Density
    state: State
    local_slopes: Floats
    data: Callable[[Floats], Data]
    #: The factorisation at the points last weighed, from which the coefficients can then be drawn.
    last: Collapsed = field(init=False)

    def __call__(self, theta: Floats) -> Floats:
        density = self.density
        local = self.state.local + (theta - self.state.theta) @ self.local_slopes
        self.last = density.collapse(theta, local, self.data(theta))
        return density.log_collapsed(theta, self.last) + density.prior.variances.log_local_prior(local)


def _noise_density(density: Density, state: State) -> LogDensity:
    """Return the density of σ and the noise's θ given the coefficients and effects, with ω integrated out."""
    count, squares = scaled_by_sigma(density, state, range(len(density.groups)))
    residuals = density.columns.residuals(state.points)[:, None]

    def log_density(theta: Floats) -> Floats:
        thetas, sigma = density.split(theta), density.sigma(theta)
        white, log_det = density.errors.whiten(thetas, residuals)
        of_errors = density.errors.tails.log_density_sum(thetas["tails"], white[..., 0, :] * (1 / sigma[..., None]))
        of_scales = log_det - (density.columns.n + count) * np.log(sigma) - squares / (2 * sigma**2)
        return np.asarray(density.log_prior(theta, _NOISE_BLOCKS) + of_errors + of_scales)

    return log_density


def _divided_terms(density: Density, some: State) -> Iterator[int]:
    """Yield each latent term that has an intercept, and a level with enough outliers to give that a second mode."""
    outlying = np.abs(density.white_errors(some.theta, some.points)) > _OUTLYING
    for j, (term, values) in enumerate(zip(density.columns.terms, density.columns.values, strict=True)):
        sums = cluster_sums(term.codes, term.levels)
        if np.isin(values[:, 0], (0, 1)).all() and np.any(sums @ (outlying.T - _DIVIDED_SHARE) > 0):
            yield j


def _shift_levels(density: Density, state: State, j: int, rng: np.random.Generator) -> None:
    """Propose to shift each level's intercept by the difference of two of its residuals, with ω integrated out.

    The first of the two rows is then fitted as the second was. The shift leaves their difference as it is, so the
    proposal is symmetric. Given all else the levels are independent, and each accepts by itself.
    """
    term, on = density.columns.terms[j], density.columns.values[j][:, 0]
    thetas, sigma = density.split(state.theta), density.sigma(state.theta)
    sums = cluster_sums(term.codes, term.levels)
    residuals = density.columns.residuals(state.points)
    sizes = np.diff(sums.indptr)
    places = sums.indptr[:-1] + (rng.random((2, len(state), term.levels)) * sizes).astype(int)
    rows = np.take(sums.indices, places, mode="clip")
    first, second = np.take_along_axis(residuals[None], rows, axis=2)
    shifts = (first - second) * on[rows].prod(axis=0) * (sizes > 0)

    def log_density(effects: Floats, errors: Floats) -> Floats:
        white = density.errors.white_over_sigma(thetas, sigma, errors)
        total = (sums @ density.errors.tails.log_density(thetas["tails"], white).T).T
        if j < len(density.groups):
            root = density.root(state.theta, j) * sigma[:, None, None]
            total -= np.square(np.linalg.solve(root, effects.mT)).sum(axis=1) / 2
        return np.asarray(total)

    span = density.columns.plan.spans[j]
    effects = state.points[:, span].reshape(len(state), term.levels, term.q)
    moved = effects.copy()
    moved[..., 0] += shifts
    log_odds = log_density(moved, residuals - shifts[:, term.codes] * on) - log_density(effects, residuals)
    taken = log_odds > -rng.standard_exponential(log_odds.shape)
    state.points = state.points.copy()
    state.points[:, span] = np.where(taken[..., None], moved, effects).reshape(len(state), -1)


def scaled_by_sigma(density: Density, state: State, terms: Iterable[int]) -> tuple[Floats, Floats]:
    """Count the coefficients, and effects of some terms, whose prior is in units of σ, and sum their squares in those.

    They are evidence about σ too.
    """
    count, squares = np.zeros((2, len(state)))
    plan = density.columns.plan
    if (scaled := density.prior.scaled_coordinates).any():
        scales = density.scales(state.theta, state.local)[:, scaled]
        count += (scales > 0).sum(axis=1)
        z = state.points[:, plan.dense - len(scaled) : plan.dense][:, scaled]
        squares += np.square(z / np.where(scales > 0, scales, 1.0)).sum(axis=1)
    for term in terms:
        if term < len(density.groups) and density.groups[term].scaled:
            effects = state.points[:, plan.spans[term]].reshape(len(state), -1, plan.terms[term].q)
            count += plan.terms[term].size
            squares += np.square(np.linalg.solve(density.root(state.theta, term), effects.mT)).sum(axis=(1, 2))
    return count, squares
