"""The densities of a Gaussian model, and the draws that have a closed form.

Given θ, the prior's locals and the rows' precisions ω, the point x integrates out. With A the whitened columns, scaled
so that every proper unknown has the prior N(0, σ²), and M = AᵀA + diag(1 for each of those),

    log p(y | θ, locals, ω) = log|W| + ½·Σ log ω − ½·log|M| − (n − f)/2·log(2πσ²) − squares/(2σ²).
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats, chunks
from bayesformula.blocks.base import Block, LogSigma
from bayesformula.blocks.groups import group_block
from bayesformula.engines.latent.gaussian.columns import Columns, Data, Whitened
from bayesformula.engines.latent.target import Layout, State
from bayesformula.numerics.solver.dense import ByColumns, ByRows, Conditional, column_less, response_less
from bayesformula.numerics.solver.diagonal import ByEigenvalues
from bayesformula.numerics.solver.nested import Elimination, Index, as_points

#: Round-off in the log density is about 1e-16 times the response's sum of squares over σ².
MOST_SIGNAL = 1e14
_CACHED_CELLS = 1 << 16  # residuals at a time, so that NumPy's temporary arrays stay in the processor's cache


class Collapsed(NamedTuple):
    """The likelihood with all coefficients and effects integrated out."""

    elimination: Elimination | None  # None in a wide model
    conditional: Conditional
    means: Floats | None  # of the proper coordinates' prior, which were taken from the response
    log_scale: Floats  # log p(y | θ, locals, ω) = log_scale − df·log σ − squares/(2σ²)


class Density(Layout):
    """θ holds log σ, the prior's θ, that of each stage of the errors, and that of each group term."""

    def __init__(self, columns: Columns, log_det: float = 0.0) -> None:
        self.columns = columns
        self.log_det = log_det  # of the whitening that compressed rows have had
        self.prior, self.errors, self.groups = columns.prior, columns.errors, columns.groups
        self.df = int(columns.n - self.prior.flat.shape[1] - (columns.absorbed.rank if columns.absorbed else 0))

    @cached_property
    def blocks(self) -> dict[str, Block]:
        sigma = LogSigma(self.prior.sigma, float(np.sqrt(self.columns.response_squares / self.columns.n)) or 1.0)
        blocks: dict[str, Block] = {"sigma": sigma, "prior": self.prior.variances, **self.errors.blocks}
        for term, group in enumerate(self.groups):
            unit = 1.0 if group.scaled else sigma.typical
            blocks[group_block(term)] = replace(group, typical=unit * group.typical)
        return blocks

    @cached_property
    def cost(self) -> float:
        """Roughly the element-wise operations in the marginal density of one θ, with any pass over the rows."""
        if not self.errors.tails.heavy:
            return self.columns.cost
        return self.columns.cost + self.columns.n * (10 + 2 * len(self.columns.unwhitened))

    # θ

    def sigma(self, theta: Floats) -> Floats:
        known = self.prior.sigma.known
        return np.full(theta.shape[:-1], float(known)) if known else np.exp(theta[..., 0])

    def log_prior(self, theta: Floats, names: Iterable[str]) -> Floats:
        """Return that of some blocks."""
        sigma = self.sigma(theta)
        unknown = (name for name in names if self.blocks[name].size)
        parts = (self.blocks[name].log_joint_prior(theta[..., self.spans[name]], sigma) for name in unknown)
        return sum(parts, np.zeros(theta.shape[:-1]))

    def scales(self, theta: Floats, local: Floats) -> Floats:
        """Return the prior sd of each proper coordinate over σ, in shape (..., k)."""
        return self.prior.relative_sds(theta[..., self.spans["prior"]], local, self.sigma(theta))

    def root(self, theta: Floats, term: int) -> Floats:
        """Return a term's Λ over σ. Flat effects have no scale, and take 1."""
        if term >= len(self.groups):
            return np.ones((*theta.shape[:-1], 1, 1))
        root = self.groups[term].root(theta[..., self.spans[group_block(term)]])
        return root if self.groups[term].scaled else root / self.sigma(theta)[..., None, None]

    def roots(self, theta: Floats) -> list[Floats]:
        return [self.root(theta, term) for term in range(len(self.columns.terms))]

    def is_resolved(self, theta: Floats) -> Booleans:
        """Return whether each θ leaves the errors, in the rows where they are smallest, above the round-off."""
        smallest = self.sigma(theta)
        if self.errors.spread.size:
            smallest = smallest * np.exp(self.errors.spread.log_sd(theta[..., self.spans["spread"]]).min(axis=-1))
        return np.asarray(self.columns.wide | (self.columns.response_squares < MOST_SIGNAL * smallest**2))

    @cached_property
    def sigma_is_conjugate(self) -> bool:
        """Whether σ, too, can be integrated out."""
        return bool(self.prior.sigma.conjugate and self.prior.scaled and all(group.scaled for group in self.groups))

    @cached_property
    def collapsed_blocks(self) -> list[str]:
        """The blocks that `log_collapsed` is a density of."""
        left_out = ["tails", "sigma"] if self.sigma_is_conjugate else ["tails"]
        return [name for name in self.blocks if name not in left_out]

    # The normal part given θ, the prior's locals and the rows' precisions ω

    def whitened(self, theta: Floats, precisions: Floats | None) -> Data:
        """Return the data as `collapse` takes them. θ matters only where the error model is not `fixed`."""
        return self.columns.whitened({} if self.errors.fixed else self.split(theta), precisions)

    def eliminated(self, theta: Floats, data: Data) -> Elimination:
        assert not isinstance(data, Whitened)
        return data if isinstance(data, Elimination) else data.eliminate(self.roots(theta))

    def collapse(self, theta: Floats, local: Floats, data: Data) -> Collapsed:
        """Integrate the coefficients and effects out. `log_scale` lacks ½·Σ log ω, which cancels in every use."""
        scales = self.scales(theta, local)
        means = self.prior.variances.means(local)
        conditional: Conditional
        if isinstance(data, Whitened):
            elimination, log_det = None, data.log_det
            conditional = ByRows(data.columns if means is None else column_less(data.columns, means), scales)
        else:
            elimination = self.eliminated(theta, data)
            log_det = elimination.log_det
            if means is not None:
                conditional = ByColumns(response_less(elimination.gram, means), scales)
            elif self.columns.diagonalised:
                conditional = ByEigenvalues(self.columns.diagonalised, scales)
            else:
                conditional = ByColumns(elimination.gram, scales)
        means = None if means is None else np.broadcast_to(means, scales.shape)
        return Collapsed(elimination, conditional, means, self._log_constant + log_det - conditional.log_det)

    def log_likelihood(self, theta: Floats, collapsed: Collapsed) -> Floats:
        """Return log p(y | θ, locals, ω)."""
        sigma = self.sigma(theta)
        return np.asarray(collapsed.log_scale - self.df * np.log(sigma) - collapsed.conditional.squares / 2 / sigma**2)

    def log_collapsed(self, theta: Floats, collapsed: Collapsed) -> Floats:
        """Return log p(y, θ | locals, ω) over the `collapsed_blocks`."""
        conjugate = self.prior.sigma.conjugate
        if not (conjugate and self.sigma_is_conjugate):
            return self.log_prior(theta, self.collapsed_blocks) + self.log_likelihood(theta, collapsed)
        # ∫ (σ²)^−(shape + 1)·exp(−scale/σ²) dσ² = Γ(shape)/scale^shape
        shape = conjugate.shape + self.df / 2
        scale = conjugate.scale + collapsed.conditional.squares / 2
        integrated = conjugate.log_constant + special.gammaln(shape) - shape * np.log(scale)
        return np.asarray(self.log_prior(theta, self.collapsed_blocks) + collapsed.log_scale + integrated)

    def draw_sigma(self, theta: Floats, squares: Floats, rng: np.random.Generator) -> None:
        """Where σ was integrated out, put a draw of σ² ~ InvGamma(shape + df/2, scale + squares/2) into each θ."""
        if self.sigma_is_conjugate and (conjugate := self.prior.sigma.conjugate):
            gamma = rng.standard_gamma(conjugate.shape + self.df / 2, len(theta))
            theta[:, 0] = np.log((conjugate.scale + squares / 2) / gamma) / 2

    @cached_property
    def _log_constant(self) -> float:
        return float(self.log_det - self.columns.flat_log_det - self.df / 2 * np.log(2 * np.pi))

    # Draws of x

    @cached_property
    def keeps_effects(self) -> bool:
        """Whether the effects are drawn with the coefficients. Otherwise that is left until they are needed."""
        return self.errors.tails.heavy and bool(self.columns.terms)

    @cached_property
    def width(self) -> int:
        """The number of standard normal values that make one draw."""
        plan = self.columns.plan
        of_effects = plan.slots if self.keeps_effects else plan.crossed.width
        return of_effects + plan.dense + (len(self.columns.y) if self.columns.wide else 0)

    def points(self, collapsed: Collapsed, noise: Floats, which: Index | None = None) -> Floats:
        """Turn standard normal values, times σ, into draws of x. Zeros give the mean."""
        elimination, conditional, means, _ = collapsed
        system = conditional.at(noise[:, : conditional.width], which)
        if means is not None:
            system[:, -means.shape[-1] :] += means if which is None else means[which]
        if elimination is None or not self.keeps_effects:
            return system[:, system.shape[1] - self.columns.plan.dense :]
        elimination = elimination if which is None else elimination.take(which)
        return _with_nested(elimination, system, noise[:, conditional.width :])

    def with_effects(self, theta: Floats, dense: Floats, noise: Floats) -> Floats:
        """Under normal errors, add effects to some dense unknowns. The noise has a value for each slot of the plan."""
        data = self.columns.every_cluster if self.errors.fixed else self.whitened(theta, None)
        elimination = self.eliminated(theta, data)
        if width := elimination.plan.crossed.width:
            own = np.r_[:width, -1]
            crossed = ByColumns(response_less(elimination.gram, dense)[:, own[:, None], own], np.zeros(0))
            dense = np.hstack([crossed.at(noise[:, :width]), dense])
        return _with_nested(elimination, dense, noise[:, width:])

    def mean_points(self, theta: Floats, collapsed: Collapsed) -> Floats:
        return self.points(collapsed, np.zeros((len(theta), self.width)))

    def mean_coordinates(self, theta: Floats, collapsed: Collapsed) -> Floats:
        """Return the mean of the proper coordinates alone, which needs no effects."""
        system = collapsed.conditional.at(np.zeros((len(theta), collapsed.conditional.width)))
        z = system[:, system.shape[1] - self.prior.basis.shape[1] :]
        return z if collapsed.means is None else z + collapsed.means

    def noise(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """Draw what `points` takes, for S values of θ."""
        return self.sigma(theta)[:, None] * rng.standard_normal((len(theta), self.width))

    # Heavy tails, at S points

    def white_errors(self, theta: Floats, points: Floats) -> Floats:
        """Return the errors on the scale that the tails describe, in shape (S, n)."""
        if self.errors.fixed and not self.columns.terms:
            loadings = np.column_stack([-points, np.ones(len(points))]) / self.sigma(theta)[:, None]
            return np.asarray(loadings @ self.columns.white[0])
        return self.errors.white_over_sigma(self.split(theta), self.sigma(theta), self.columns.residuals(points))

    def draw_precisions(self, theta: Floats, points: Floats, rng: np.random.Generator) -> Floats:
        """Draw ω, in shape (S, n)."""
        return self.errors.tails.draw_precisions(theta[:, self.spans["tails"]], self.white_errors(theta, points), rng)

    def mean_precisions(self, theta: Floats, points: Floats) -> Floats:
        """Return the mean of those draws."""
        return self.errors.tails.precision_moments(theta[:, self.spans["tails"]], self.white_errors(theta, points))[0]

    def log_tails_ratio(self, theta: Floats, points: Floats, precisions: Floats) -> Floats:
        """Return the errors' log density, less that under normal errors with given precisions but for Σ log ω."""
        total = np.full(len(theta), self.columns.n * np.log(2 * np.pi) / 2)
        step = max(_CACHED_CELLS // self.columns.n, 4)
        for part in (slice(start, start + step) for start in range(0, len(theta), step)):
            squares = np.square(white := self.white_errors(theta[part], points[part]), out=white)
            total[part] += np.vecdot(squares, precisions if precisions.ndim == 1 else precisions[part]) / 2
            total[part] += self.errors.tails.log_density_of_squares(theta[part, self.spans["tails"]], squares)
        return total

    def log_marginal(self, state: State) -> Floats:
        """Return log p(y, θ, locals) with x integrated out; under heavy tails by Laplace's method, given ω."""
        total = self.log_prior(state.theta, self.blocks) + self.prior.variances.log_local_prior(state.local)
        for part in chunks(len(state), int(self.cost)):
            here = state.take(part)
            collapsed = self.collapse(here.theta, here.local, self.whitened(here.theta, here.precisions))
            total[part] += self.log_likelihood(here.theta, collapsed)
            if here.precisions is not None:
                total[part] += self.log_tails_ratio(
                    here.theta, self.mean_points(here.theta, collapsed), here.precisions
                )
        return np.where(np.isfinite(total), total, -np.inf)


def _with_nested(elimination: Elimination, system: Floats, noise: Floats) -> Floats:
    """Return the points that have this dense system, with crossed effects as ũ, and nested effects from some noise."""
    system = elimination.crossed_times(elimination.roots, system[..., None])[..., 0]
    tiers = elimination.plan.tiers
    parts = np.split(noise, np.cumsum([tier.width * tier.clusters for tier in tiers]), axis=1)
    by_tier = [part.reshape(len(noise), tier.width, -1) for part, tier in zip(parts, tiers, strict=False)]
    return as_points(elimination.plan, system, elimination.effects(system, by_tier))
