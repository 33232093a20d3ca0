"""Whether the data are surprising under a prior of fixed scale (Box, 1980).

Under normal errors the check is exact. Otherwise it takes the log likelihood as quadratic about its maximum.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.densities import Densities
from bayesformula.blocks.prior import BoundPrior, PriorBlock, dense
from bayesformula.model import Model
from bayesformula.normal.solution import Spectrum
from bayesformula.numerics.algebra import rank
from bayesformula.numerics.quadrature import integrate
from bayesformula.priors.scales import Jeffreys

_SURPRISING = 0.001  # a prior predictive tail probability, small enough that a sound prior is seldom blamed
_VAGUE_SHAPE = 0.1  # an inverse gamma with less is too vague to contradict
_ROUND_OFF = 1e-10  # of a coordinate's information, once the others have taken theirs


class Information(NamedTuple):
    """What the data alone say of a prior's k proper coordinates, as the cross-products of a least-squares problem."""

    gram: Floats  # of some flat unknowns, those k, and last the response; in units of σ
    df: float  # that are left for σ, or for the variance of the estimates
    sigma: float | None  # its estimate, unless the residuals give that


def conflicts(model: Model, of_model: Callable[[], Spectrum]) -> list[str]:
    """Return a sentence for the coefficients and one for σ, each only where prior and data disagree."""
    if not _is_stated(model.bound):
        return []
    return _notes(model, [of_model()] if len(model.bound.blocks) <= 1 else _of_each_block(model))


def approximate_conflicts(
    model: Model, bound: BoundPrior, information: Callable[[], Information], of_sigma: bool
) -> list[str]:
    """Do as `conflicts` where the errors are not plain normal ones. Each block is judged with the others flat."""
    bound = bound if of_sigma else replace(bound, sigma=Jeffreys())
    if not _is_stated(bound):
        return []
    with np.errstate(all="ignore"):
        gram, df, sigma = information()
    if not np.isfinite(gram).all() or df < 1:
        return []
    first = len(gram) - 1 - bound.basis.shape[1]
    pairs = zip(bound.blocks, bound.placed, strict=True)
    of_main: list[tuple[tuple[PriorBlock, ...], slice]] = [
        ((block,), part.z) for block, part in pairs if not abs(block.basis[model.main_width :]).sum()
    ]
    spectra = []
    for blocks, z in of_main or [((), slice(0, 0))]:
        net = _net_of_the_rest(gram, np.r_[first + z.start : first + z.stop, len(gram) - 1])
        values, rotation = np.linalg.eigh(net[:-1, :-1])
        informed = values > _ROUND_OFF * gram.diagonal()[first:-1][z].max(initial=0)
        singular, rotation = np.sqrt(values[informed]), rotation[:, informed]
        signal = net[-1, :-1] @ rotation / singular
        rss = max(net[-1, -1] - signal @ signal, 0.0) if sigma is None else int(df) * sigma**2
        prior = replace(bound, blocks=blocks)
        spectra.append(Spectrum(prior, np.zeros((0, 0)), rotation, singular, signal, rss, int(df) + len(signal), 0.0))
    return _notes(model, spectra)


def _net_of_the_rest(gram: Floats, kept: Integers) -> Floats:
    """Return the cross-products of some columns, less their fit on all the others."""
    others = np.delete(np.arange(len(gram)), kept)
    norms = np.sqrt(np.abs(gram.diagonal()[others])) + 1e-150
    cross = gram[np.ix_(others, kept)] / norms[:, None]
    among = gram[np.ix_(others, others)] / np.outer(norms, norms)
    return np.asarray(gram[np.ix_(kept, kept)] - cross.T @ np.linalg.lstsq(among, cross, _ROUND_OFF)[0])


def _is_stated(bound: BoundPrior) -> bool:
    """Return whether the prior says anything that the data could contradict."""
    fixed = any(block.variances.fixed or isinstance(block.variances, Densities) for block in bound.blocks)
    return fixed or bound.sigma.proper


def _notes(model: Model, spectra: list[Spectrum]) -> list[str]:
    spectra = [spectrum for spectrum in spectra if spectrum.df > len(spectrum.signal) and spectrum.rss]
    notes = [_of_coefficients(model, spectrum) for spectrum in spectra]
    notes += [_of_densities(model, spectrum) for spectrum in spectra]
    notes += [_of_sigma(spectrum) for spectrum in spectra[:1]]
    return list(dict.fromkeys(filter(None, notes)))


def _of_each_block(model: Model) -> list[Spectrum]:
    """With the other blocks flat, where the data allow that."""
    bound = model.bound
    data = model.regressors.data
    found = []
    for block in bound.blocks:
        flat = np.hstack([bound.flat, *(dense(other.basis) for other in bound.blocks if other is not block)])
        if rank(data.x @ flat) == flat.shape[1]:
            found.append(Spectrum.of(data, replace(bound, flat=flat, blocks=(block,))))
    return found


def _of_coefficients(model: Model, spectrum: Spectrum) -> str | None:
    bound = spectrum.prior
    residual_df = spectrum.df - len(spectrum.signal)
    informed = len(spectrum.signal)
    if not bound.variances.fixed or not informed:
        return None
    variance = spectrum.rss / residual_df
    # Under the prior each signal is normal about zero with this variance, so their mean square is an F statistic.
    spread = variance + spectrum.singular**2 * (variance if bound.scaled else 1.0)
    overall = special.fdtrc(informed, residual_df, np.mean(spectrum.signal**2 / spread))
    culprit = "the coefficients"
    alone = 1.0
    if sparse.issparse(bound.basis):  # each coordinate is one coefficient
        loadings = spectrum.rotation[:, :informed] * spectrum.singular
        z = np.abs(loadings @ (spectrum.signal / spread)) / np.sqrt(loadings**2 @ (1 / spread) + 1e-300)
        alone = 2 * len(z) * special.stdtr(residual_df, -z.max())  # Bonferroni's bound
        if alone < _SURPRISING:
            culprit = _name(model, bound, int(z.argmax()))
    return _far_outside(culprit) if min(overall, alone) < _SURPRISING else None


def _of_densities(model: Model, spectrum: Spectrum) -> str | None:
    """Whether least squares puts a coefficient clearly beyond a bound of its prior, or beyond its far tail."""
    bound = spectrum.prior
    k = len(spectrum.signal)
    if not isinstance(bound.variances, Densities) or k < bound.basis.shape[1]:
        return None
    spare = spectrum.df - k
    estimates = spectrum.rotation @ (spectrum.signal / spectrum.singular)
    errors = np.linalg.norm(spectrum.rotation / spectrum.singular, axis=1) * np.sqrt(spectrum.rss / spare)
    lower, upper = bound.variances.reach(_SURPRISING)
    beyond = np.maximum(lower - estimates, estimates - upper) / errors
    if k * special.stdtr(spare, -beyond.max()) >= _SURPRISING:
        return None
    return _far_outside(_name(model, bound, int(beyond.argmax())))


def _name(model: Model, bound: BoundPrior, coordinate: int) -> str:
    return repr(model.names[int(abs(bound.basis[:, [coordinate]]).argmax())])


def _far_outside(culprit: str) -> str:
    return (
        f"The prior conflicts with the data, which put {culprit} far outside it. The estimates are a "
        "compromise that neither supports. Check the prior's units, or widen it."
    )


def _of_sigma(spectrum: Spectrum) -> str | None:
    """From P(RSS is larger) = E[P(χ² > RSS/σ²)] over the prior of σ."""
    prior = spectrum.prior.sigma
    rss = spectrum.rss
    residual_df = spectrum.df - len(spectrum.signal)
    if not prior.proper or prior.implied or (prior.conjugate and prior.conjugate.shape < _VAGUE_SHAPE):
        return None
    if prior.known:
        log_sigma: Floats = np.log([prior.known])
        weights: Floats = np.ones(1)
    else:
        grid = integrate(prior.log_density, np.log(rss / residual_df) / 2)
        log_sigma = grid.nodes
        weights = grid.weights
    larger = weights @ special.chdtrc(residual_df, rss * np.exp(-2 * log_sigma))
    # A prior that only bounds σ from above is not contradicted by a small σ.
    too_small = 1 - larger < _SURPRISING and bool(prior.known or prior.conjugate)
    if larger >= _SURPRISING and not too_small:
        return None
    return (
        f"The prior conflicts with the data: the residual sd is {np.sqrt(rss / residual_df):.3g}, far "
        f"{'below' if too_small else 'above'} what sigma={prior.known or prior} allows. Check its units, or widen it."
    )
