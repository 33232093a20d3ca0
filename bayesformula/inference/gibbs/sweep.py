"""The sweep. Every array has the chains as its first axis.

1. Locals that select terms, with the coefficients integrated out.
2. θ, with the coefficients and group effects integrated out; then those given θ.
3. Under heavy tails: σ and the noise's θ with the rows' precisions integrated out; then those.
4. The prior's locals given the coefficients.

Each step that integrates something out redraws it before anything conditions on it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesformula.arrays import Floats, Integers, blocks
from bayesformula.inference.algebra import cholesky
from bayesformula.inference.gibbs.kernel import Ellipsoid, Kernel
from bayesformula.inference.gibbs.problem import Collapsed, Problem, Whitened
from bayesformula.inference.gibbs.products import Products

_NOISE_BLOCKS = ("sigma", "spread", "correlation", "tails")
# A call into NumPy costs as much as a few thousand operations, so small models weigh more proposals.
_FREE_OPERATIONS = 150_000
# Draws times R² up to which a regression of autocorrelated draws counts as chance.
_CHANCE_FIT = 8
_LEAN = -0.4  # cancels the autocorrelation of the coefficients at about 4 degrees of freedom
_PLAUSIBLE = 5  # chains start at every peak whose log mass is within this of the highest

LogDensity = Callable[[Floats], Floats]


@dataclass
class State:
    theta: Floats
    local: Floats
    dense: Floats  # shared effects, flat and proper coordinates
    precisions: Floats | None = None  # ω, under heavy tails
    effects: tuple[Floats, ...] = ()  # under heavy tails; otherwise no step needs them


class Sweep:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self.kernels: dict[str, Kernel] = {}
        self.tuning = True
        self.leap: tuple[Floats, Floats] | None = None  # in θ and the locals, from one peak to a second
        # Moving θ carries the locals along their regression on it. A large slope's local scale then makes up
        # for the global one, instead of pinning it.
        self.drift = np.zeros((len(problem.start()), problem.prior.variances.local_size))

    def scattered(self, chains: int) -> State:
        """Chains that start apart, at about twice the posterior's spread."""
        theta = np.tile(self.problem.start(), (chains, 1))
        state = State(theta, self.problem.prior.variances.start_local(chains, self.rng), np.zeros((chains, 0)))
        if self.problem.errors.tails.heavy:
            modes = self.problem.modes
            which = np.arange(chains) % np.sum(modes.log_mass > -_PLAUSIBLE)
            state.precisions, state.theta[:, self.problem.spans["tails"]] = (
                modes.precisions[which],
                modes.theta[which],
            )
        self.aim(state)
        for kernel in self.kernels.values():
            noise = np.clip(self.rng.standard_normal((chains, len(kernel.positions))), -2, 2)
            state.theta[:, kernel.positions] = kernel.shape.centre + 2 * noise @ kernel.shape.root.T
        return state

    def aim(self, state: State) -> None:
        """Fit each kernel to the mode of its target, given the first chain's other unknowns."""
        problem, chains, first = self.problem, len(state.theta), _first_chain(state)
        latent = state.local.size > 0 or problem.errors.tails.heavy
        collapsed = self._collapsed_density(first, self._data_given(first), [])
        self._aim("collapsed", problem.positions(problem.collapsed_blocks), collapsed, first, problem.cost)
        costs = {"collapsed": (problem.cost, 3 if latent else 8), "noise": (20.0 * problem.n, 4)}
        if state.precisions is not None and state.dense.size:
            self._aim("noise", problem.positions(_NOISE_BLOCKS), self._noise_density(first), first, problem.n)
        for name, kernel in self.kernels.items():
            cost, most = costs[name]
            kernel.proposals = int(np.clip(_FREE_OPERATIONS // (chains * cost), 1, most))

    def refit(self, theta: Floats, local: Floats) -> None:
        """Fit the kernels and the drift to some draws."""
        for kernel in self.kernels.values():
            kernel.shape = kernel.shape.refitted(theta[:, kernel.positions])
        positions = self.problem.positions(["prior"])
        if local.size and len(positions) and not self.problem.prior.variances.selects:
            centred, local = (theta[:, positions] - theta[:, positions].mean(axis=0), local - local.mean(axis=0))
            slopes = np.linalg.lstsq(centred, local, rcond=None)[0]
            explained = np.square(centred @ slopes).sum(axis=0) / np.square(local).sum(axis=0)
            self.drift[positions] = slopes * np.maximum(0, 1 - _CHANCE_FIT / (len(theta) * explained))

    def __call__(self, state: State) -> None:
        problem, variances, rng = self.problem, self.problem.prior.variances, self.rng
        data = self._data_given(state)
        if variances.selects:
            self._select(state, data(state.theta))
        if self.leap is not None:
            self._leap(state, data, *self.leap)
        if self._only_coefficients_move(state):
            self._overrelaxed_step(state, data(state.theta))
        else:
            self.collapsed_step(state, data)
        if problem.errors.tails.heavy:
            self._noise_step(state)
        if variances.local_size:
            span, z = problem.spans["prior"], state.dense[:, -problem.prior.basis.shape[1] :]
            z = z / problem.sigma(state.theta)[:, None] if problem.prior.scaled else z
            state.theta[:, span], state.local = variances.refresh(state.theta[:, span], state.local, z, rng)

    def _select(self, state: State, data: Products | Whitened) -> None:
        problem, sigma = self.problem, self.problem.sigma(state.theta)
        assert isinstance(data, Products)
        gram = data.eliminate(problem.partition, problem.roots(state.theta))[0]
        others = gram.shape[-1] - problem.prior.basis.shape[1] - 1
        explained = np.linalg.solve(cholesky(gram[..., :others, :others]), gram[..., :others, others:])
        gram = gram[..., others:, others:]
        negligible = 1e-12 * np.sqrt(gram[..., -1, -1].min())
        # Under plain noise the columns are orthogonal already, and a wide model saves a pass over its matrix.
        if np.abs(explained).max(initial=0) > negligible:
            gram = gram - explained.swapaxes(-1, -2) @ explained
        for chain, one in enumerate(np.broadcast_to(gram, (len(sigma), *gram.shape[-2:]))):
            state.local[chain] = problem.prior.variances.select(state.local[chain], one, sigma[chain], self.rng)

    def _leap(self, state: State, data: Callable[[Floats], Products | Whitened], theta: Floats, local: Floats) -> None:
        sign = self.rng.choice([-1.0, 1.0], (len(state.theta), 1))
        new = replace(state, theta=state.theta + sign * theta, local=state.local + sign * local)
        tails = self.problem.spans["tails"]
        new.theta[:, tails] = state.theta[:, tails]  # the collapsed density is given the precisions
        after, before = (self._collapsed_density(one, data, [])(one.theta) for one in (new, state))
        taken = np.log(self.rng.random(len(sign))) < after - before
        state.theta[taken], state.local[taken] = new.theta[taken], new.local[taken]

    def collapsed_step(self, state: State, data: Callable[[Floats], Products | Whitened]) -> None:
        problem, chains, weighed = self.problem, len(state.theta), list[Collapsed]()
        log_density, choice = self._collapsed_density(state, data, weighed), np.zeros(chains, int)
        if "collapsed" in self.kernels:
            before = state.theta
            choice = self._move("collapsed", state, log_density)
            state.local = state.local + (state.theta - before) @ self.drift
        else:
            weighed.append(problem.collapse(state.theta[None], state.local, data(state.theta)))
        factor, conjugate = weighed[0].factor, problem.prior.sigma.conjugate
        if conjugate and problem.sigma_is_conjugate:
            scale = conjugate.scale + factor.squares[choice, np.arange(chains)] / 2
            state.theta[:, 0] = np.log(scale / self.rng.standard_gamma(conjugate.shape + problem.df / 2, chains)) / 2
        state.dense = factor.draw(
            zip(choice.tolist(), range(chains), strict=True), problem.sigma(state.theta), self.rng
        )
        if problem.errors.tails.heavy and problem.groups:
            state.effects = problem.draw_effects(state.theta, state.dense, self.rng, data(state.theta))

    def _only_coefficients_move(self, state: State) -> bool:
        """Whether the noise step moves all of θ, so that the last coefficients are still a valid draw."""
        problem = self.problem
        fixed = "collapsed" not in self.kernels and not problem.groups and not problem.prior.variances.selects
        return fixed and "noise" in self.kernels and state.dense.size > 0

    def _overrelaxed_step(self, state: State, data: Products | Whitened) -> None:
        """Adler's (1981) draw, which leans away from the last one by as much as the precisions lean towards it."""
        factor, sigma = self.problem.collapse(state.theta, state.local, data).factor, self.problem.sigma(state.theta)
        mean, fresh = (factor.draw(np.ndindex(len(sigma)), scale, self.rng) for scale in (0 * sigma, sigma))
        state.dense = mean + _LEAN * (state.dense - mean) + np.sqrt(1 - _LEAN**2) * (fresh - mean)

    def _noise_step(self, state: State) -> None:
        problem = self.problem
        if len(problem.modes.sigma) > 1:
            self._jump(state)
        residuals = problem.residuals(state.dense, state.effects)
        if "noise" in self.kernels:
            self._move("noise", state, self._noise_density(state, residuals))
        thetas = problem.split(state.theta)
        white = problem.errors.whiten(thetas, residuals[:, None])[0][:, 0] / problem.sigma(state.theta)[:, None]
        state.precisions = problem.errors.tails.draw_precisions(thetas["tails"], white, self.rng)

    def _jump(self, state: State) -> None:
        """Propose the same place relative to another peak, stretched by the ratio of the two peaks' σ."""
        problem, modes, chains = self.problem, self.problem.modes, len(state.theta)
        source = self.rng.integers(len(modes.sigma), size=chains)
        target = (source + self.rng.integers(1, len(modes.sigma), chains)) % len(modes.sigma)
        peaks, stretch = problem.dense(modes.coefficients), modes.sigma[target] / modes.sigma[source]
        new = replace(state, theta=state.theta.copy(), dense=state.dense.copy())
        new.theta[:, problem.spans["sigma"]] += np.log(stretch)[:, None]
        new.theta[:, problem.spans["tails"]] += modes.theta[target] - modes.theta[source]
        fixed = new.dense[:, new.dense.shape[1] - peaks.shape[1] :]
        free = fixed != 0  # terms that are left out stay out
        fixed[:] = free * (peaks[target] + stretch[:, None] * (fixed - peaks[source]))
        after, before = (self._noise_density(one)(one.theta) for one in (new, state))
        taken = np.log(self.rng.random(chains)) < after - before + free.sum(axis=1) * np.log(stretch)
        state.theta[taken], state.dense[taken] = new.theta[taken], new.dense[taken]

    def _data_given(self, state: State) -> Callable[[Floats], Products | Whitened]:
        problem, precisions = self.problem, state.precisions
        if not problem.errors.fixed:
            return lambda theta: problem.whitened(theta, precisions)
        same_for_all = problem.whitened(state.theta, precisions)
        return lambda theta: same_for_all

    def _collapsed_density(
        self, state: State, data: Callable[[Floats], Products | Whitened], weighed: list[Collapsed]
    ) -> LogDensity:
        """Leaves its last factorisation in `weighed`."""
        problem = self.problem

        def log_density(theta: Floats) -> Floats:
            local = state.local + (theta - state.theta) @ self.drift
            weighed[:] = [problem.collapse(theta, local, data(theta))]
            return problem.log_collapsed(theta, weighed[0]) + problem.prior.variances.log_local_prior(local)

        return log_density

    def _noise_density(self, state: State, residuals: Floats | None = None) -> LogDensity:
        """Of σ, the noise's θ and the coefficients, with the precisions integrated out."""
        problem = self.problem
        if residuals is None:
            residuals = problem.residuals(state.dense, state.effects)
        # Coefficients and effects whose prior is scaled by σ are evidence about σ too.
        count, squares, unscaled = np.zeros((3, len(residuals)))
        if k := problem.prior.basis.shape[1]:
            scales = problem.scales(state.theta, state.local)
            standard = np.square(state.dense[:, -k:] / np.where(scales > 0, scales, 1.0)).sum(axis=1)
            if problem.prior.scaled:
                count, squares = count + (scales > 0).sum(axis=1), standard
            else:
                unscaled = -standard / (2 * problem.sigma(state.theta) ** 2)
        for group, root, effects in zip(problem.groups, problem.roots(state.theta), state.effects, strict=True):
            if group.scaled:
                count += effects[0].size
                squares += np.square(np.linalg.solve(root, effects.swapaxes(1, 2))).sum(axis=(1, 2))

        def log_density(theta: Floats) -> Floats:
            sigma = problem.sigma(theta)
            scaled = unscaled - count * np.log(sigma) - squares / (2 * sigma**2)
            return np.asarray(problem.log_prior(theta, _NOISE_BLOCKS) + problem.log_errors(theta, residuals) + scaled)

        return log_density

    def _move(self, name: str, state: State, log_density: LogDensity) -> Integers:
        state.theta, choice = self.kernels[name].move(state.theta, log_density, self.rng)
        if self.tuning:
            self.kernels[name].tune(choice)
        return choice

    def _aim(self, name: str, positions: Integers, log_density: LogDensity, first: State, cost: float) -> None:
        def at(points: Floats) -> Floats:
            theta = np.repeat(first.theta[None], len(points), axis=0)
            theta[:, 0, positions] = points
            return np.concatenate([log_density(theta[part])[:, 0] for part in blocks(len(points), int(cost))])

        if len(positions):
            self.kernels[name] = Kernel(positions, 1, Ellipsoid.at_mode(at, first.theta[0, positions]))


def _first_chain(state: State) -> State:
    precisions = None if state.precisions is None else state.precisions[:1]
    effects = tuple(values[:1] for values in state.effects)
    return State(state.theta[:1], state.local[:1], state.dense[:1], precisions, effects)
