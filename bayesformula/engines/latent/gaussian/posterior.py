"""The posterior of a Gaussian model. Given the scales its coefficients are normal, which sharpens several results.

So P(region | s, y) is known for the scales s, however small. Far in a tail the values of s that matter are themselves
never drawn. They are then taken from a second run, of the model pinned to the region's edge, whose likelihood L′ and
evidence m′ give

    P(region | y) = (m′/m) · E′[P(region | s, y) · L(s)/L′(s)].
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks
from bayesformula.distributions.draws import Draws
from bayesformula.distributions.region import Boxes, Region, drawn_mass
from bayesformula.engines.conflict import Information, approximate_conflicts, conflicts
from bayesformula.engines.latent import chains, independence
from bayesformula.engines.latent.gaussian import guards
from bayesformula.engines.latent.gaussian.blocked import BlockedSweep
from bayesformula.engines.latent.gaussian.loo import Integrated
from bayesformula.engines.latent.gaussian.target import GaussianTarget
from bayesformula.engines.latent.modes import find_modes
from bayesformula.engines.latent.posterior import SampledPosterior, doubtful_rows
from bayesformula.engines.latent.run import Run
from bayesformula.engines.latent.target import State
from bayesformula.errors import ImproperPosteriorError
from bayesformula.model import Model
from bayesformula.model.submodels import involves_flat, pinned
from bayesformula.normal.solution import Spectrum
from bayesformula.numerics.divergence import DivergenceError
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.posterior import Fitter
from bayesformula.posterior.loo import ENOUGH_DRAWS, OPERATIONS, LeftOut, by_importance_sampling, thinned
from bayesformula.posterior.loo_levels import refitted
from bayesformula.posterior.settings import DEFAULT_DRAWS, Purpose, Settings

_GOOD_ERROR = 0.07  # of the log mass of a region
_BUDGET = 2e9  # element-wise operations for that, about two seconds
_FEWEST_SWEEPS = 100  # of each chain, whatever they cost
_REFITTING = 4  # times the usual work of leaving rows out, for refits
_BEARABLE = 40  # times the usual work of leaving rows out, where nothing less will do


def sample(target: GaussianTarget, settings: Settings) -> Run:
    """Try the samplers from the cheapest to the surest. Proposals far out in the tails overflow, and get no weight."""
    rng = settings.generator()
    with one_blas_thread(), np.errstate(all="ignore"):
        guards.require_proper(target)
        if target.columns.blocked:
            # With several modes, or if its chains fail, the collapsed sweep takes over where it can be waited for.
            sweep = BlockedSweep(target, rng)
            state, several_modes = sweep.search(
                settings.chains, target.walks(settings.draws or DEFAULT_DRAWS, settings.chains)
            )
            if not (several_modes and target.columns.bearable):
                blocked = chains.sample_from(target, sweep, state, settings, rng)
                if settings.draws or not target.columns.bearable or blocked.sampled.converged:
                    return blocked
        modes = find_modes(target, target.starts(rng), rng)
        run = independence.sample(modes, settings, rng) if target.suits_independence else None
        return run or chains.sample(modes, settings, rng)


class GaussianPosterior(SampledPosterior):
    @classmethod
    def of(cls, model: Model, fitter: Fitter) -> "GaussianPosterior":
        guards.require_residuals(model)
        guards.require_few_ties(model)
        try:
            return cls(model, fitter, sample(GaussianTarget.of(model), fitter.settings))
        except DivergenceError:
            if cause := guards.zero_spread(model):
                raise ImproperPosteriorError(cause) from None
            raise

    @property
    def method(self) -> str:
        return "gibbs"

    @property
    def target(self) -> GaussianTarget:
        assert isinstance(self.run.target, GaussianTarget)
        return self.run.target

    @cached_property
    def mean_effects(self) -> tuple[Floats, ...]:
        """Effects that the run did not draw need not be drawn for this."""
        if self.run.held or not self.target.terms:
            return super().mean_effects
        with one_blas_thread():
            return self.target.mean_effects(self.run.trace)

    def cause_of_failure(self) -> str | None:
        return guards.zero_spread(self.model)

    def cautions(self) -> list[str]:
        model = self.model
        if model.normal:
            return conflicts(model, lambda: Spectrum.of(model.regressors.data, model.bound))
        return [] if self.target.columns.wide else approximate_conflicts(model, model.bound, self._information, True)

    def _information(self) -> Information:
        """Integrate the effects out at typical scales, and under heavy tails at typical precisions."""
        target = self.target
        theta = np.median(self.run.trace.theta, axis=0)
        precisions = target.typical_precisions(self.run.states) if target.errors.tails.heavy else None
        gram = target.eliminated(theta, target.whitened(theta, precisions)).gram
        return Information(gram, target.df - target.prior.basis.shape[1], None)

    def given_scales(self, part: Model, which: Integers) -> tuple[Floats, Draws] | None:
        target, trace = self.target, self.run.trace
        if target.has_latents or target.columns.is_sparse or target.cost * len(which) > _BUDGET:
            return None
        if (other := GaussianTarget.of(part)).spans != target.spans:
            return None
        state = State(trace.theta[which], trace.local[which], np.zeros((len(which), 0)))
        with one_blas_thread(), np.errstate(all="ignore"):
            log_ratios = other.log_marginal(state) - target.log_marginal(state)
            state.points = other.completed(state, False, self.generator(Purpose.EVIDENCE))
        return log_ratios, other.draws(state)

    # Far tails

    def far_mass(self, region: Region, stream: int) -> LogEstimate | None:
        """Use the fit's own scales, or where they serve poorly those of a second run."""
        if involves_flat(self.model, region.rows).any():
            return None
        first = self._average(self, region)
        edge = self._nearest_edge(region) if first.error > _GOOD_ERROR else None
        if edge is None:
            return first
        second = self.fitter.related(0, 0, len(edge[0]), method="gibbs").fit(pinned(self.model, *edge))
        assert isinstance(second, GaussianPosterior)
        ratio, full, held = self._average(second, region), self.evidence, second.evidence
        error = float(np.linalg.norm([ratio.error, full.error, held.error]))
        return LogEstimate(ratio.log + held.log - full.log, error, held.notes)

    def _nearest_edge(self, region: Region) -> tuple[Floats, Floats] | None:
        """Return the bounds that keep the region from the posterior's centre, or None where nothing does."""
        values = self.draws.trace.coefficients @ region.rows.T
        centred = values - values.mean(axis=0)
        sd = np.where(centred.any(axis=0), centred.std(axis=0), 1.0)
        correlation = (centred / sd).T @ (centred / sd) / len(values)
        np.fill_diagonal(correlation, 1.0)
        lower = (region.lower - values.mean(axis=0)) / sd
        pull = Boxes(lower[None], (region.width / sd)[None], correlation[None], np.inf).multipliers[0]
        binding = np.abs(pull) > 1e-6 * np.abs(pull).max()
        bounds = np.where(pull < 0, region.lower + region.width, region.lower)
        return (region.rows[binding], bounds[binding]) if binding.any() else None

    def _average(self, source: "GaussianPosterior", region: Region) -> LogEstimate:
        """Return log E[P(region | s, y)·L(s)/L′(s)] over the scales s that `source` drew."""
        rng = source.generator(Purpose.HYPOTHESIS)
        target, other, rows = self.target, source.target, region.rows
        by_chain = np.arange(len(source.run.whole)).reshape(source.run.chains, -1)
        affordable = max(_FEWEST_SWEEPS, _BUDGET / (3 * target.cost) / len(by_chain))
        states = source.run.states.take(by_chain[:, :: max(1, int(by_chain.shape[1] / affordable))].ravel())
        loadings = rows @ target.prior.basis
        mean, cov = np.empty((len(states), len(rows))), np.empty((len(states), len(rows), len(rows)))
        log_ratio = np.zeros(len(states))
        for part in chunks(len(states), int(3 * target.cost)):
            theta, local, points = states.theta[part], states.local[part], states.points[part]
            precisions = other.draw_precisions(theta, points, rng) if target.errors.tails.heavy else None
            collapsed = target.collapse(theta, local, target.whitened(theta, precisions))
            z = target.mean_coordinates(theta, collapsed)
            mean[part] = rows @ target.prior.centre + z @ loadings.T
            cov[part] = collapsed.conditional.covariance(loadings) * target.sigma(theta)[:, None, None] ** 2
            if source is not self:
                of_other = other.log_likelihood(theta, other.collapse(theta, local, other.whitened(theta, precisions)))
                log_ratio[part] = target.log_likelihood(theta, collapsed) - of_other
        return drawn_mass(region, mean, cov, log_ratio, source.run.chains, rng)

    # Leaving rows out

    def left_out_methods(self) -> Iterator[LeftOut]:
        """Everything is integrated out at once where that is cheap, and otherwise only if nothing less will do."""
        errors = self.target.errors
        if errors.tails.heavy and errors.correlation.series is not None:
            yield by_importance_sampling(self)
            return
        target = GaussianTarget.of(self.model, every_row=True) if self.target.columns.compressed else self.target
        full, nested = Integrated(self.run, target, True), Integrated(self.run, target, False)
        effort = full.cost * ENOUGH_DRAWS / OPERATIONS
        if effort > 1 and nested.plan.tiers and not errors.tails.heavy and target is self.target:
            yield by_importance_sampling(self, nested.log_densities, nested.cost)
        elif effort > 1:
            yield by_importance_sampling(self)
        if effort > _BEARABLE:
            return
        yield (found := by_importance_sampling(self, full.log_densities, full.cost))
        # With more shrunken coefficients than rows, too many rows are in doubt to refit without each.
        if not errors.tails.heavy and self.model.bound.variances.local_size < self.model.design.n:
            assert found.pareto_k is not None
            passes = _REFITTING * OPERATIONS / full.cost / len(thinned(self, full.cost))  # a refit costs about one
            worst = doubtful_rows(found)[: int(passes)]
            for row, elpd in refitted(self, np.arange(self.model.design.n), worst):
                found.elpd[row], found.pareto_k[row] = elpd, -np.inf
            yield found
