"""The closed forms beside absorbed factors.

Given β and σ their effects are N(fit of y − Xβ on D, σ²(DᵀWD)⁻). So a sum of them is linear in β, plus an independent
error that is a multiple of σ, just as a new observation's is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesformula.arrays import Floats, Integers
from bayesformula.design import Design
from bayesformula.distributions.draws import Draws, Marginals
from bayesformula.distributions.sampled import Sampled
from bayesformula.engines.conjugate.engine import ConjugateEngine
from bayesformula.engines.conjugate.log_scale import ExactOnLogScale
from bayesformula.engines.conjugate.posterior import CHAINS, ClosedFormPredictor, ConjugatePosterior
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.families.base import Rows
from bayesformula.families.gaussian.outcomes import NormalOutcomes
from bayesformula.linear_predictor import mean_linear_predictor
from bayesformula.model import Model
from bayesformula.model.absorbed import WithinStatistics
from bayesformula.model.responses import Responses
from bayesformula.normal.solution import Solution, Spectrum
from bayesformula.posterior import Fitter, Posterior
from bayesformula.posterior.predictor import Predictor
from bayesformula.posterior.settings import Purpose

_MOST_CELLS = 50_000_000  # draws by rows, over which the draws that have effects are thinned
_FEWEST_DRAWS = 25  # of each chain


class AbsorbedEngine(ConjugateEngine):
    """`ConjugateEngine` on the rows less their fit on the absorbed factors."""

    def takes(self, model: Model) -> bool:
        return model.absorbed is not None and model.sampling is None

    def fit(self, model: Model, fitter: Fitter) -> Posterior:
        solution = Solution(Spectrum.of(model.regressors.data, model.bound))
        return AbsorbedPosterior(model, fitter, solution, solution.log_evidence)


@dataclass(frozen=True, eq=False, repr=False)
class AbsorbedPosterior(ConjugatePosterior):
    """The absorbed effects are drawn only for what needs them."""

    @property
    def _absorbed(self) -> WithinStatistics:
        assert self.model.absorbed is not None
        return self.model.absorbed

    @cached_property
    def draws(self) -> Sampled:
        return Sampled(self.sample(None, self.fitter.settings.generator()), CHAINS, self._joint)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        return self._with_effects(self.mixture.draw(size, rng), rng)

    def cautions(self) -> list[str]:
        said = super().cautions()
        if not self._absorbed.projection.rank_is_exact:
            said.append(
                "The rank of three or more absorbed factors this large is counted pair by pair. It may be too high, "
                "which would make the intervals a little too wide."
            )
        return said

    def at_levels(self, x: Floats, offset: Floats, shares: sparse.csr_array) -> Marginals:
        self.require_levels(shares)
        variances = self._absorbed.projection.variances(shares)
        return self.mixture.linear(*self._absorbed.with_levels(x, offset, shares), variances)

    def require_levels(self, shares: sparse.csr_array) -> None:
        if not self._absorbed.projection.determines(shares).all():
            raise _disconnected("Some of these rows", self.model.design)

    def predictor(self) -> Predictor:
        return on_own_scale(self, _AbsorbedPredictor(self.mixture, self._absorbed))

    def leverage(self) -> Floats | None:
        of_slopes = super().leverage()
        return None if of_slopes is None else of_slopes + self._absorbed.projection.leverages

    def _joint(self) -> Draws:
        draws = thinned_for_effects(self.model, self.draws)
        return self._with_effects(draws, self.generator(Purpose.EFFECTS))

    def _with_effects(self, draws: Draws, rng: np.random.Generator) -> Draws:
        effects = self._absorbed.projection.errors(len(draws), rng)
        effects *= draws.sigma[:, None]
        effects += self._absorbed.effects(draws.coefficients)
        return replace(draws, effects=(effects[..., None],))


def thinned_for_effects(model: Model, draws: Sampled) -> Draws:
    """As many independent draws as can each be given the absorbed effects."""
    length = max(_MOST_CELLS // (model.design.n * draws.chains), _FEWEST_DRAWS)
    return draws.trace.take(slice(length * draws.chains))


def on_own_scale(posterior: Posterior, exact: Predictor, from_draws: Predictor | None = None) -> Predictor:
    """The predictor of the response, given that of η with its normal errors."""
    if posterior.model.likelihood.linear:
        return exact
    from_draws = from_draws or Posterior.predictor(posterior)
    if (absorbed := posterior.model.absorbed) is not None:
        typical = (absorbed.typical_shares @ posterior.draws.joint.effects[-1][..., 0].T).T
        from_draws = _AbsorbedFromDraws(from_draws, absorbed, typical)
    return ExactOnLogScale(exact, from_draws)


def absorbed_means(design: Design, absorbed: WithinStatistics, centre: Floats) -> Floats:
    """The posterior mean of η, absorbed effects included."""
    require_determined(design, absorbed)
    return mean_linear_predictor(design, centre, [absorbed.effects(centre[None])[..., None]])


def require_determined(design: Design, absorbed: WithinStatistics, rows: Rows = slice(None)) -> None:
    """Refuse rows that join levels which the fitted rows do not connect."""
    codes = design.absorbed_codes()
    if len(codes) > 1 and codes[0] is not absorbed.projection.codes[0]:
        determined = absorbed.projection.determines(design.absorbed_indicators(rows))
        if not determined.all():
            raise _disconnected(f"Rows {quoted(design.index[rows][~determined])}", design)


def _disconnected(rows: str, design: Design) -> BayesFormulaError:
    return BayesFormulaError(
        f"{rows} join levels of the absorbed {quoted(design.spec.absorbed)} that no chain of fitted rows connects, "
        "so their sum is not determined. Leave those rows out."
    )


@dataclass(frozen=True, eq=False)
class _AbsorbedPredictor(ClosedFormPredictor):
    absorbed: WithinStatistics

    def means(self, responses: Responses) -> Floats:
        return absorbed_means(responses.design, self.absorbed, self.mixture.centre)

    def _pair(self, x: Floats, offset: Floats, responses: Responses, rows: Rows) -> tuple[Marginals, Marginals]:
        """At the rows' own levels; averaged over the levels for rows that have none."""
        design = responses.design
        if design.spec.absorbed:
            require_determined(design, self.absorbed, rows)
            shares = design.absorbed_indicators(rows)
            variances = self.absorbed.projection.row_variances([codes[rows] for codes in design.absorbed_codes()])
        else:
            shares = self.absorbed.typical_shares
            variances = self.absorbed.projection.variances(shares)
        x, offset = self.absorbed.with_levels(x, offset, shares)
        assert isinstance(responses.outcomes, NormalOutcomes)
        noise = responses.outcomes.relative_variance(rows)
        return self.mixture.linear(x, offset, variances), self.mixture.linear(x, offset, variances + noise)


@dataclass(frozen=True, eq=False)
class _AbsorbedFromDraws(Predictor):
    plain: Predictor
    absorbed: WithinStatistics
    typical: Floats  # (S, 1): the absorbed effects, averaged over their levels

    def means(self, responses: Responses) -> Floats:
        require_determined(responses.design, self.absorbed)
        return self.plain.means(responses)

    def marginals(self, responses: Responses) -> Iterator[tuple[Marginals, Marginals]]:
        return self.plain.marginals(responses)

    def at(self, x: Floats, offset: Floats, responses: Responses, rows: Integers) -> tuple[Marginals, Marginals]:
        return self.plain.at(x, offset + self.typical, responses, rows)
