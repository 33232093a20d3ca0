"""What imputation needs where values are far from normal: a scale that makes them nearly so, and their density."""

from itertools import product

import numpy as np
from scipy import linalg, special

from bayesformula.arrays import Floats, Integers

_POWERS = (0.0, 0.2, 0.4, 0.6)  # 0 suits a log-normal tail, and about a third an exponential one
_UNITS = (0.03, 0.2, 0.6)  # quantiles of the distances from a centre, within which the scale is about linear
_WORTHWHILE = 5.0  # the gain in log likelihood that a transformation must bring
_CURVED = 3.0  # the t statistic past which residuals plainly follow a curve
_NOT_NORMAL = 15.0  # Jarque and Bera's statistic, which normal errors seldom pass
_EDGES = special.ndtr(np.linspace(-2.5, 2.5, 15))  # the quantiles between a histogram's bins
_NARROWEST = 0.1  # bin, in sds, so that equal residuals make no spike
_TINY = 1e-6  # is added to variances, so that an exact fit does not break the algebra


def transformed(values: Floats | Integers, observed: Integers, x: Floats) -> Floats:
    """Return the values on the scale where a regression of the `observed` ones on `x` is likeliest to be normal.

    The scales are Box–Cox powers of 1 plus the signed distance from the least, the median or the greatest value.
    """
    seen, basis = values[observed].astype(float), linalg.orth(x[observed])

    def log_likelihood(scaled: Floats, log_slopes: Floats | float) -> float:
        missed = scaled - basis @ (scaled @ basis)
        return float(np.sum(log_slopes) - len(seen) * np.log(missed.var() + _TINY * scaled.var()) / 2)

    best, highest = values, log_likelihood(seen, 0.0) + _WORTHWHILE
    for centre, power in product(np.quantile(seen, [0, 0.5, 1]), _POWERS):
        for unit in np.quantile(np.abs(seen - centre)[seen != centre], _UNITS):
            distances = np.abs(values - centre) / unit
            scaled = np.sign(values - centre) * unit * special.boxcox1p(distances, power)
            if (height := log_likelihood(scaled[observed], (power - 1) * np.log1p(distances[observed]))) > highest:
                best, highest = (scaled - scaled[observed].mean()) / scaled[observed].std(), height
    return np.asarray(best)


def without_curve(errors: Floats, scaled: Floats, x: Floats, fitted: Integers, rng: np.random.Generator) -> Floats:
    """Take from standardised errors their regression on a `scaled` predictor, given x, if the `fitted` rows show one.

    A straight line that should be such a curve would put the gaps in the tail far from their true values.
    """
    curve = scaled - x @ np.linalg.lstsq(x[fitted], scaled[fitted])[0]
    length = np.sqrt(curve[fitted] @ curve[fitted] + _TINY)
    t = curve[fitted] @ errors[fitted] / length
    return np.asarray(errors - (t + rng.standard_normal()) / length * curve if abs(t) > _CURVED else errors)


def log_density(errors: Floats, residuals: Floats, seen: Floats, rng: np.random.Generator) -> Floats:
    """Return the log density of some errors, less a constant, as learned from the residuals of all the rows.

    It is normal unless the residuals that were `seen` plainly are not, and is then a draw of a histogram with
    exponential tails. Those alone shape the bins and the tails, as a poorly imputed row would make room for itself.
    """
    sd = residuals.std() or 1.0
    z = (seen - seen.mean()) / (seen.std() or 1)
    squares = z * z
    if (z @ squares) ** 2 / 6 + (squares @ squares - 3 * len(z)) ** 2 / 24 < _NOT_NORMAL * len(z):
        return np.asarray(-((errors / sd) ** 2) / 2)
    edges = np.unique(np.round(np.quantile(seen, _EDGES) / (_NARROWEST * sd))) * _NARROWEST * sd
    below, above = (edges[0] - seen)[seen < edges[0]], (seen - edges[-1])[seen > edges[-1]]
    tails = [np.append(beyond, _NARROWEST * sd).mean() for beyond in (below, above)]
    widths = np.concatenate([tails[:1], np.diff(edges), tails[1:]])
    heights = rng.gamma(np.bincount(edges.searchsorted(residuals), minlength=len(widths)) + 0.5) / widths
    bins = edges.searchsorted(errors)
    return np.asarray(np.log(heights)[bins] - np.abs(errors - errors.clip(edges[0], edges[-1])) / widths[bins])
