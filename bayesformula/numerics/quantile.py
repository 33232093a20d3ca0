"""The estimate of a quantile regression, and the density of the response at it in each row.

The columns `u` are orthonormal under the `weights`, and a weight acts exactly as that many copies of its row would.
"""

import numpy as np
from scipy import linalg

from bayesformula.arrays import Floats, spaced, weighted_median

_GAP = 1e-12  # of the typical residual: the duality gap per row at which the search ends
_ON_THE_FIT = 1e-8  # of the typical residual, below which one counts as zero
_ROUND_OFF = 1e-14  # of the typical response
_RIDGE = 1e-12  # of the trace, which keeps round-off from moving b along a direction in which the loss is flat
_INSIDE = 0.9  # of the way to the nearest bound is the longest step; longer ones crawl in a heavy tail
_MOST_STEPS = 1000  # most searches take 15 to 80
_LEAST_SAVING = 3  # times fewer rows, for which merging the far ones pays

# These two gave the best coverage for their width in simulations; docs/models.md has the formulas.
_BANDWIDTH = 0.4
_DRAWN_IN = 0.3
_LEAST_HEIGHT = 1e-5  # of the kernel, so that a level whose rows all lie on the fit leaves H invertible
_SETTLED = 0.05  # the change in every log bandwidth at which their iteration ends
_ROUNDS = 40
_WIDEST = 1e6  # times its start, to which a bandwidth may grow


def check_loss_minimum(u: Floats, y: Floats, weights: Floats, q: float) -> tuple[Floats, Floats, Floats]:
    """Return the b that minimises Σ w·r·(q − [r < 0]) for r = y − u·b, those residuals, and each row's score.

    Rows that lie far above a subsample's fit are merged into their mean, and so are those far below (Portnoy and
    Koenker, 1997). The minimum for the fewer rows is that for all, if no merged row has changed sides.
    """
    n, size = len(y), int(np.cbrt(u.size) ** 2)
    if _LEAST_SAVING * size >= n or not y[some := spaced(n, size)].any():
        return _interior_point(u, y, weights, q)
    pilot = y - u @ _interior_point(u[some], y[some], weights[some] * n / size, q)[0]
    order = np.argsort(np.abs(pilot) / (np.linalg.norm(u, axis=1) + np.finfo(float).eps))
    sides = np.where(pilot > 0, 1, -1)
    while _LEAST_SAVING * size < n:
        sides[order[:size]] = 0
        near, merged = sides == 0, np.array([weights * (sides == side) for side in (1, -1) if side in sides])
        totals = merged.sum(axis=1)
        means = merged / totals[:, None]
        fewer = np.vstack([u[near], means @ u]), np.append(y[near], means @ y), np.append(weights[near], totals)
        b, of_fewer, scores_of_fewer = _interior_point(*fewer, q)
        r = y - u @ b
        if np.all(near | (sides * r > _ON_THE_FIT * np.median(np.abs(r)))):
            scores = q - (r < 0)
            r[near], scores[near] = of_fewer[: -len(totals)], scores_of_fewer[: -len(totals)]
            return b, r, scores
        size *= 2
    return _interior_point(u, y, weights, q)


def _interior_point(u: Floats, y: Floats, weights: Floats, q: float) -> tuple[Floats, Floats, Floats]:
    """Find that minimum by the Frisch–Newton method of the same authors. Where many b tie, it ends amid them.

    Its dual unknowns are the shares of each row that lie `above` and `below` the fit, and r = `rise` − `fall`.
    """
    b = u.T @ (weights * y)
    r = y - u @ b
    shares = weights / weights.sum()
    above, below = np.full(len(y), 1 - q), np.full(len(y), q)
    rise = np.maximum(r, 0) + shares @ np.abs(r)
    fall = rise - r
    noise = _ROUND_OFF * np.median(np.abs(y[y != 0]))
    for _ in range(_MOST_STEPS):
        gap, typical = shares @ (rise * below + fall * above), np.median(np.abs(r))
        if gap < max(_GAP * typical, noise / 1000):
            break
        d = 1 / (rise / below + fall / above)
        gram = (u.T * (weights * d)) @ u
        factor = linalg.cho_factor(gram + _RIDGE * np.trace(gram) * np.eye(len(b)))
        rise_aim = fall_aim = 0.0
        for _ in range(2):  # Mehrotra's predictor aims at no gap, and sets the aims of his corrector
            pull = r - rise_aim / below + fall_aim / above
            of_b = linalg.cho_solve(factor, u.T @ (weights * (d * pull + q - below)))
            of_above = d * (pull - u @ of_b)
            of_rise = (rise_aim + rise * of_above) / below - rise
            of_fall = (fall_aim - fall * of_above) / above - fall
            dual = _INSIDE / max(_INSIDE, -np.min(of_above / above), np.max(of_above / below))
            primal = _INSIDE / max(_INSIDE, -np.min(of_rise / rise), -np.min(of_fall / fall))
            moved = above + dual * of_above, below - dual * of_above, rise + primal * of_rise, fall + primal * of_fall
            aim = (shares @ (moved[2] * moved[1] + moved[3] * moved[0])) ** 3 / gap**2 / 2
            rise_aim, fall_aim = aim + of_above * of_rise, aim - of_above * of_fall
        above, below, rise, fall = moved
        b = b + primal * of_b
        r = y - u @ b
    return b, np.where(np.abs(r) > max(_ON_THE_FIT * typical, noise), r, 0.0), q - below


def densities(u: Floats, r: Floats, weights: Floats, leverages: Floats, q: float) -> tuple[Floats, float]:
    """Return kernel weights f for which H = Σ w·f·u·uᵀ (Powell, 1991), and a typical row's 1/density.

    Each row's normal kernel has a width in probability that grows with its leverage, as that of Hall and Sheather
    (1988) does with 1/n. The row's own 1/density, which H implies, turns that into the response's units. Rows on the
    fit are left out, so that a heap of ties widens the kernel until it reaches the next values.
    """
    widths = _BANDWIDTH * np.sqrt(4 * q * (1 - q)) * np.cbrt(leverages)
    lengths = np.linalg.norm(u, axis=1)
    h = widths * weighted_median(np.abs(r), weights * (r != 0)) / np.sqrt(q * (1 - q))
    widest, damping, last = np.minimum(_WIDEST * h, np.abs(r).max()), np.ones(len(r)), 0.0
    for _ in range(_ROUNDS):
        t = np.clip(r / h, -8, 8)  # the kernel is at its least height well before
        f = np.maximum(np.exp(-(t**2) / 2) * (r != 0), _LEAST_HEIGHT * widths) / (h * np.sqrt(2 * np.pi))
        sparsity = np.linalg.norm(u @ np.linalg.inv((u.T * (weights * f)) @ u), axis=1) / lengths
        change = np.log(np.minimum(widths * sparsity, widest) / h)
        if np.abs(change).max() < _SETTLED:
            break
        damping[change * last < -(_SETTLED**2)] /= 2  # lest it swing to and fro across a gap
        h, last = h * np.exp(damping * np.minimum(change, 1)), change
    # A kernel overstates a density that falls exponentially, by a factor that its mean tells (Hjort and Jones, 1996).
    tilt = np.average(t, weights=weights * f * h * leverages / widths)
    # The fit has drawn in some near rows, which the kernel then misses.
    f *= np.exp(-(tilt**2) / 2) * (1 + _DRAWN_IN * leverages / widths)
    return f, weighted_median(sparsity, weights)
