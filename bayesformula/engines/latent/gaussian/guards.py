"""The refusal of Gaussian models that have no posterior, or none that floating point can resolve."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsmr, norm

from bayesformula.arrays import Booleans, Floats
from bayesformula.blocks.groups import group_block
from bayesformula.design import not_on_partitions
from bayesformula.engines.base import normal_likelihood
from bayesformula.engines.latent.gaussian.columns import Columns
from bayesformula.engines.latent.gaussian.density import MOST_SIGNAL, Density
from bayesformula.families.base import Family
from bayesformula.families.gaussian.family import Gaussian
from bayesformula.model import Model
from bayesformula.normal.solution import Spectrum
from bayesformula.numerics.divergence import DivergenceError, ImproperScale, TiedResponse

_FAR_OUT = 10.0  # in the log of a scale, where its density has reached its limiting slope
_LEAST_FALL = 0.3  # of the log density in one unit out there; an integrable one falls by 1 or more
_ROUND_OFF = 1e-7  # of the response's sd: cross-products lose a residual below this
_SOLVED = 1e-6  # of the response, in a residual that is found by iteration


def require_few_ties(model: Model) -> None:
    """Heavy tails follow the majority, so a response that is mostly one value would show no effect of anything."""
    likelihood = normal_likelihood(model)
    if not likelihood.tails.heavy or model.bound.sigma.known or not model.design.in_memory:
        return
    commonest = np.unique(likelihood.target, return_counts=True)[1].max()
    if commonest > max(model.design.n / 2, 1):
        raise TiedResponse


def require_residuals(model: Model) -> None:
    """The sampler works from cross-products, in which a nearly perfect fit is a perfect one."""
    bound = model.bound
    if bound.sigma.proper or model.design.n < len(model.spec.names):
        return
    spectrum = Spectrum.of(model.regressors.data, bound)
    holds_sigma_up = any(block.scaled and not block.variances.size for block in spectrum.prior.blocks)
    explained = float(spectrum.signal @ spectrum.signal)
    if spectrum.df <= 0 or spectrum.rss + explained == 0:
        raise DivergenceError
    if spectrum.df > len(spectrum.signal) and spectrum.rss <= 1e-12 * explained and not holds_sigma_up:
        raise DivergenceError


def require_normal_tails(family: Family) -> None:
    """Refuse t errors on a Dask frame, whose rows the sampler cannot reweight."""
    if isinstance(family, Gaussian) and any(noise.stage == "tails" for noise in family.noise):
        raise not_on_partitions(
            "Sampling under noise.StudentT, as a Bayes factor or marginal likelihood needs too,",
            "For estimates, pass method='variational'.",
        )


def require_proper(density: Density) -> None:
    """Follow each scale with an improper prior far out, where the density of its log must fall."""
    columns, sigma = density.columns, density.prior.sigma
    if columns.is_sparse:
        _require_some_error(columns)
        return
    if columns.typical_precisions is not None and columns.robust_starts.unbounded:
        # A proper prior would hold σ up, but ties would still decide the fit.
        if not sigma.known and 2 * len(np.unique(columns.y)) < columns.n:
            raise TiedResponse
        if not sigma.proper:
            raise ImproperScale("sigma")
    if not sigma.proper:
        _require_fall(density, "sigma", 0, -np.log(MOST_SIGNAL / columns.n) / 2)
        _require_fall(density, "sigma", 0, _FAR_OUT)
    for term, group in enumerate(density.groups):
        for position, j in enumerate(group.unknown, density.spans[group_block(term)].start):
            if not group.sds[j].proper:
                _require_fall(density, group_block(term), position, _FAR_OUT)


def _require_fall(density: Density, block: str, position: int, distance: float) -> None:
    theta = np.tile(density.start(), (2, 1))
    theta[:, position] += [distance - np.sign(distance), distance]
    local = density.prior.variances.plain_local()
    collapsed = density.collapse(theta, local, density.whitened(theta, density.columns.typical_precisions))
    inner, outer = density.log_likelihood(theta, collapsed) + density.log_prior(theta, [block])
    if outer > inner - _LEAST_FALL:
        raise ImproperScale(block)


def _require_some_error(columns: Columns) -> None:
    """Iterative algebra fails at a tiny σ, so there the question is whether any fit passes through every row."""
    prior = columns.prior
    free = np.append(np.ones(prior.flat.shape[1], bool), ~prior.scaled_coordinates)
    scaled = [term for term, group in enumerate(columns.groups) if group.scaled]
    parts = [term.columns(columns.values[j]) for j, term in enumerate(columns.terms) if j not in scaled]
    every = sparse.hstack([sparse.csr_array(prior.columns(columns.x)[:, free]), *parts], format="csr")
    if prior.sigma.proper or every.shape[1] < columns.n:
        return
    y = columns.y - columns.x @ prior.centre
    unit = every / np.maximum(norm(every, axis=0), 1e-300)
    residual = lsmr(unit.tocsr(), y, atol=_SOLVED**2, btol=_SOLVED**2, conlim=0, maxiter=columns.n)[3]
    if residual < _SOLVED * np.linalg.norm(y - y.mean()):
        raise ImproperScale("sigma")


def zero_spread(model: Model) -> str | None:
    """Say which rows leave an sd nothing to measure, which no number of draws would mend; None if there are none."""
    if not model.design.in_memory or model.normal:
        return None
    design = model.design
    y = normal_likelihood(model).target
    x = design.x()
    tolerance = _ROUND_OFF * y.std()
    for label, rows in _levels_of_spread(model):
        if _fits_exactly(model, rows, x[rows], y[rows], tolerance):
            return (
                f"The {rows.sum()} responses where {label} are all equal, or are fitted exactly, so their spread is "
                "zero and noise.Heteroscedastic drives their sd towards it. More draws will not help. Leave those "
                "rows out, merge that level with another, or do without Heteroscedastic."
            )
    if model.groups and not model.bound.sigma.known and _fits_exactly(model, np.ones(len(y), bool), x, y, tolerance):
        return (
            "Within each group the responses are all equal, or are fitted exactly, so their spread is zero and sigma "
            "falls towards it. More draws will not help. Fit one row for each group, without its group term."
        )
    return None


def _levels_of_spread(model: Model) -> Iterator[tuple[str, Booleans]]:
    """The rows of each level, or cell, that the noise gives an sd of its own."""
    for term in (term for one in model.family.predictors for term in model.spec.further[one.name].layout.terms):
        columns = {name: model.design.factor(name) for name in term.factors}
        table = pd.DataFrame({name: _one_column(values) for name, values in columns.items()})
        for cell, positions in table.groupby(list(table), observed=True).indices.items():
            if len(positions) > 1:
                values = cell if len(columns) > 1 else [cell]
                label = " and ".join(f"{name} is {value}" for name, value in zip(columns, values, strict=True))
                yield label, np.isin(np.arange(len(table)), positions)


def _one_column(values: Floats | pd.Categorical) -> Floats | pd.Categorical:
    """A numeric predictor with several columns, such as a spline, is told by its first."""
    return values if isinstance(values, pd.Categorical) else values.reshape(len(values), -1)[:, 0]


def _fits_exactly(model: Model, rows: Booleans, x: Floats, y: Floats, tolerance: float) -> bool:
    """Whether the fixed terms, alone or with one grouping's intercepts, leave residual df but no residual."""
    columns = pd.DataFrame(np.column_stack([x, y]))
    choices = [(columns.to_numpy(), 0)]
    for group in model.groups:
        if group.names[0] == "Intercept":
            levels = columns.groupby(group.codes[rows])
            choices.append(((columns - levels.transform("mean")).to_numpy(), levels.ngroups))
    for within, used in choices:
        coefficients, _, rank, _ = np.linalg.lstsq(within[:, :-1], within[:, -1], rcond=None)
        residuals = within[:, -1] - within[:, :-1] @ coefficients
        if len(y) > rank + used and np.abs(residuals).max() <= tolerance:
            return True
    return False
