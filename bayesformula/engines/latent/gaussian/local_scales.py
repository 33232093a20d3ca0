"""The updates of the prior's locals, which the sweeps and the search for modes share."""

import numpy as np

from bayesformula.arrays import Booleans, Floats, Integers
from bayesformula.blocks.prior import given_likelihood
from bayesformula.engines.latent.gaussian.columns import Data, Whitened
from bayesformula.engines.latent.gaussian.density import Density
from bayesformula.engines.latent.target import State
from bayesformula.numerics.algebra import cholesky

_ROUND_OFF = 1e-12  # beside the length of the response
_AHEAD = 150  # switches that are weighed at once; about one in fifty is taken


def select_terms(density: Density, state: State, data: Data, rng: np.random.Generator) -> None:
    """Update the indicators and the `direct` locals given θ, with the normal coefficients integrated out."""
    if isinstance(data, Whitened):
        _update_direct_when_wide(density, state, data, rng)
        return
    gram = density.eliminated(state.theta, data).gram
    # The prior sees its own columns and the response, net of the crossed effects and the flat columns.
    others = gram.shape[-1] - density.prior.basis.shape[1] - 1
    explained = np.linalg.solve(cholesky(gram[..., :others, :others]), gram[..., :others, others:])
    gram = gram[..., others:, others:]
    # Under plain noise the columns are orthogonal already, and a wide model saves a pass over its matrix.
    if not np.abs(explained).max(initial=0) <= _ROUND_OFF * np.sqrt(gram[..., -1, -1].min()):
        gram = gram - explained.mT @ explained
    theta = state.theta[:, density.spans["prior"]]
    state.local = density.prior.select(theta, state.local, gram, density.sigma(state.theta), rng)


def _update_direct_when_wide(density: Density, state: State, data: Whitened, rng: np.random.Generator) -> None:
    """A wide model has no indicators. With Φ the scaled columns, the rows have covariance σ²(ΦΦᵀ + I)."""
    part = next(part for part in density.prior.placed if part.variances.collapses)
    scales = density.scales(state.theta, state.local)
    f = density.prior.flat.shape[1]
    proper = data.columns[..., f:-1, :] * scales[..., None]
    lower = cholesky(proper.mT @ proper + np.eye(proper.shape[-1]))
    kept = np.r_[:f, f + part.z.start : f + part.z.stop, -1]
    white = np.linalg.solve(lower, data.columns[..., kept, :].mT)
    upper = np.asarray(np.linalg.qr(white, mode="r"))[:, f:, f:]  # net of the flat columns
    sigma = density.sigma(state.theta)
    moved = given_likelihood(part.variances, state.local[:, part.local], upper.mT @ upper, sigma, rng)
    state.local[:, part.local] = moved


def refresh_locals(density: Density, state: State, points: Floats, rng: np.random.Generator) -> None:
    """Draw the local scales, and perhaps the prior's θ, given the coefficients at some points."""
    z = points[:, density.prior.flat.shape[1] : density.columns.plan.dense] / density.prior.units(
        density.sigma(state.theta)
    )
    span = density.spans["prior"]
    state.theta[:, span], state.local = density.prior.variances.refresh(state.theta[:, span], state.local, z, rng)


def switch_scales(density: Density, state: State, data: Whitened, chosen: Booleans, rng: np.random.Generator) -> None:
    """Move each `chosen` local scale in turn between shrunken and free, where its block can propose that.

    A local scale that is drawn given its coefficient stays small while that is small, and the reverse. Here the prior
    proposes a scale s on the other side of a threshold, and the coefficient is drawn afresh with it. For a column x and
    the residual r of all other columns, the coefficient integrates out to the likelihood

        (1 + s²xᵀx)^−½ · exp(s²(xᵀr)² / 2σ²(1 + s²xᵀx)).
    """
    state.points = state.points.copy()
    theta = state.theta[:, density.spans["prior"]]
    for part in density.prior.placed:
        among = np.flatnonzero(chosen[part.local])
        locals_ = part.local.start + among
        if part.variances.local_size != part.k or not len(among):
            continue
        z = part.z.start + among
        thresholds = density.columns.log_thresholds[z]
        if found := part.variances.switch(theta[:, part.theta], state.local[:, locals_], thresholds, rng):
            _in_turn(density, state, data, locals_, z, *found, rng)


def _in_turn(
    density: Density,
    state: State,
    data: Whitened,
    locals_: Integers,
    z: Integers,
    proposed: Floats,
    log_odds: Floats,
    rng: np.random.Generator,
) -> None:
    """Most proposals are refused and change nothing, so many are weighed at once, and again after one is taken."""
    places = z + density.prior.flat.shape[1]
    columns = data.columns[..., places, :]
    squares = np.vecdot(columns, columns)
    sigma = density.sigma(state.theta)[:, None]
    moved = state.local.copy()
    moved[:, locals_] = proposed

    # The posterior variance of a coefficient over σ², now and after its switch, is 1/(xᵀx + 1/s²).
    now, after = np.square(density.scales(state.theta, np.stack([state.local, moved]))[..., z])
    variances = after / (1 + after * squares)
    gains = (variances - now / (1 + now * squares)) / (2 * sigma**2)
    hurdles = np.log((1 + after * squares) / (1 + now * squares)) / 2 - log_odds - rng.standard_exponential(now.shape)
    noise = sigma * np.sqrt(variances) * rng.standard_normal(now.shape)
    own = squares * state.points[:, places]
    residuals = data.columns[..., -1, :] - (state.points[:, None] @ data.columns[..., :-1, :])[:, 0]
    each = np.broadcast_to(columns, (len(now), *columns.shape[-2:]))
    for chain, (x, residual, dense) in enumerate(zip(each, residuals, state.points, strict=True)):
        first = 0
        while first < len(places):
            ahead = slice(first, first + _AHEAD)
            scores = x[ahead] @ residual + own[chain, ahead]
            taken = gains[chain, ahead] * scores**2 > hurdles[chain, ahead]
            step = int(taken.argmax())
            if not taken[step]:
                first += _AHEAD
                continue
            j = first + step
            drawn = variances[chain, j] * scores[step] + noise[chain, j]
            residual -= (drawn - dense[places[j]]) * x[j]
            dense[places[j]] = drawn
            state.local[chain, locals_[j]] = proposed[chain, j]
            first = j + 1
