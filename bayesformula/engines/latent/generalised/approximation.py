"""The normal approximation of x given the scales, its mode, and the refusal of a posterior that has none."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesformula.arrays import Booleans, Floats, chunks, spaced
from bayesformula.engines.latent.generalised.density import Density, Precision
from bayesformula.engines.latent.generalised.terms import Expansion
from bayesformula.engines.latent.target import Approximation, State
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError, quoted
from bayesformula.numerics.newton import MOST_STEPS, Step, ascend
from bayesformula.numerics.solver.whitening import PartlyDiagonal, Quadratic, Weak, Whitening

#: Lengths of a Newton step, in posterior sds, at which to stop. The approximation is centred at the step's end.
NEAR = 0.3
EXACT = 1e-4

_EXPANDED = (24, 96)  # the fewest and the most states over which an expansion is averaged
_EXPANDED_ROWS = 500_000  # in all of those
_WEAK = 1.0  # the variance of the log ratios that weak coordinates may add
_FEWEST_WEAK = 12  # that are worth setting apart
_HELD = 1e8  # times its curvature, which keeps an unknown where it is
#: Moves take |w|²/2 from a log ratio that holds it. Beyond this, round-off would decide whether they are accepted.
_FURTHEST = 1e13
_SIGMA_ROUNDS = 8  # at most, of climbing under a prior in units of the last round's σ
_SIGMA_SETTLED = 0.01  # in log σ

_FURTHER = 10.0  # posterior sds
_LEAST_FALL = 1e-3  # of the log density that far from a mode; for a normal it is 50
_UNFINISHED = 0.01  # the length of the next step, in posterior sds
_RUN_OFF = 12.0  # in the log of a scale, or in typical sds of η


@dataclass(frozen=True, eq=False)
class Expanded(Approximation):
    """The approximation from one expansion of the log likelihood."""

    density: Density
    expansion: Expansion
    quadratic: Quadratic
    weak: Weak | None  # the coordinates that the quadratic leaves out

    @classmethod
    def of(cls, density: Density, expansion: Expansion, typical: Precision, weak: Weak | None = None) -> "Expanded":
        """The `typical` prior only tunes the treatment of wide terms, so the latest result can serve again."""
        latest: Expanded | None = density.latest.get("approximation")
        if latest and latest.expansion is expansion:
            return latest
        kept = expansion.without(weak.in_point) if weak else expansion
        plan = density.plan(1 if kept.working is None else len(kept.working.weights), len(kept.curvature))
        roots = [root[0] for root in typical.roots]
        quadratic = Quadratic.of(plan, kept.point, kept.gradient, kept.curvature, kept.working, roots)
        density.latest["approximation"] = found = cls(density, expansion, quadratic, weak)
        return found

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.density.size

    @property
    def cells(self) -> int:
        """About how many numbers one factorisation holds."""
        plan, c = self.quadratic.products.plan, len(self.quadratic.products.dense)
        return 4 * (plan.size * c + self.width)

    def whitening(self, precision: Precision) -> Whitening:
        """Return the map from w to x under a prior whose σ has been put in."""
        parts = self.quadratic, precision.roots, precision.sds, self.density.dense - self.density.own.start
        return PartlyDiagonal(*parts, self.weak) if self.weak else Whitening(*parts)

    def given(self, theta: Floats, local: Floats) -> "GivenScales":
        precision = self.density.precision(theta, local)
        distinct = precision if theta.size or local.size else self.density.precision(theta[:1], local[:1])
        whitening = self.whitening(self.density.at_sigma(distinct, self.expansion.point))
        return GivenScales(self, theta.copy(), local.copy(), precision, whitening)

    def at(self, theta: Floats, local: Floats, w: Floats) -> tuple[Floats, Floats]:
        points, log_ratios = np.empty(w.shape), np.empty(len(w))
        for part, given in self._in_chunks(theta, local):
            points[part], log_ratios[part] = self._at(given, w[part])
        return points, log_ratios

    def _at(self, given: "GivenScales", w: Floats) -> tuple[Floats, Floats]:
        points = given.whitening.at(w, once=True)
        return points, given.log_ratios(w, points)

    def log_ratios(self, state: State) -> Floats:
        found = np.empty(len(state))
        for part, given in self._in_chunks(state.theta, state.local):
            found[part] = given.log_ratios(given.whitening.whitened(state.points[part]), state.points[part])
        return found

    def whitened(self, state: State) -> Floats:
        """Return the w of some states."""
        parts = self._in_chunks(state.theta, state.local)
        return np.vstack([given.whitening.whitened(state.points[part]) for part, given in parts])

    def log_marginal(self, theta: Floats, local: Floats) -> Floats:
        """Return Laplace's approximation of log p(y, θ, locals), for one value of the locals or one for each θ."""
        local = np.broadcast_to(local, (len(theta), local.shape[1]))
        return self.at(theta, local, np.zeros((len(theta), self.width)))[1]

    def _in_chunks(self, theta: Floats, local: Floats) -> Iterator[tuple[slice, "GivenScales"]]:
        if not theta.size and not local.size:  # one factorisation serves all
            yield slice(None), self.given(theta[:1], local[:1])
            return
        for part in chunks(len(theta), self.cells):
            yield part, self.given(theta[part], local[part])


def averaged(density: Density, state: State) -> Expanded:
    """Return the approximation from the mean of the expansions about some states."""
    typical = density.precision(np.median(state.theta, axis=0, keepdims=True), state.local[:1])
    some = state.take(spaced(len(state), int(np.clip(_EXPANDED_ROWS / max(density.rows, 1), *_EXPANDED))))
    expansion = density.expanded(some.points)
    weak = _weak(density, expansion, some) if len(some) > 1 and some.theta.size and not some.local.size else None
    return Expanded.of(density, expansion, density.at_sigma(typical, expansion.point), weak)


def _weak(density: Density, expansion: Expansion, state: State) -> Weak | None:
    """Choose the coordinates with the least s²·Hⱼⱼ, for the prior sd s.

    The sum of those bounds the variance that the loss of their other entries of H adds to the log ratios.
    """
    sds = density.at_sigma(density.precision(state.theta, state.local), expansion.point).sds
    diagonal = expansion.curvature.diagonal()[density.proper]
    information = np.square(sds).mean(axis=0) * diagonal
    order = np.argsort(information)
    among_proper = (np.cumsum(information[order]) < _WEAK)[np.argsort(order)]
    if among_proper.sum() < _FEWEST_WEAK:
        return None
    in_point = np.zeros(density.size, bool)
    in_point[density.proper] = among_proper
    diagonal = diagonal[among_proper]
    return Weak(among_proper, in_point, diagonal, expansion.gradient[in_point] + diagonal * expansion.point[in_point])


@dataclass(frozen=True, eq=False)
class GivenScales:
    """An approximation at S values of the scales. If there is only one, it serves any number of points."""

    approximation: Expanded
    theta: Floats
    local: Floats
    precision: Precision
    whitening: Whitening

    def log_ratios(self, w: Floats, points: Floats, log_likelihood: Floats | None = None) -> Floats:
        """Return those of some points, which the `whitening` gives at w. Their `log_likelihood` may be known."""
        log_normal = -(np.vecdot(w, w) + w.shape[1] * np.log(2 * np.pi)) / 2
        total = self.approximation.density.log_density(points, self.precision, log_likelihood)
        total = total + self.whitening.log_jacobian - log_normal
        return np.where((total < np.inf) & (log_normal > -_FURTHEST), total, -np.inf)

    def adopt(self, other: "GivenScales", which: Booleans) -> None:
        """Take over some of another's values."""
        for mine, theirs in zip(self._arrays(), other._arrays(), strict=True):
            mine[which] = theirs[which]
        self.whitening.adopt(other.whitening, which)

    def _arrays(self) -> list[Floats]:
        sds, roots, blocks, log_constant = self.precision
        return [self.theta, self.local, sds, *roots, *blocks, log_constant]


@dataclass(frozen=True, eq=False)
class NewtonPoint:
    """One iterate of the search for the mode of x, under a prior whose σ has been put in."""

    density: Density
    precision: Precision
    held: slice  # of the dense unknowns, which a step leaves where they are
    expansion: Expansion

    @classmethod
    def at(cls, density: Density, precision: Precision, held: slice, point: Floats) -> "NewtonPoint":
        return cls(density, precision, held, density.expanded(point[None]))

    @property
    def point(self) -> Floats:
        return self.expansion.point

    @property
    def height(self) -> float:
        finite = np.isfinite(self.expansion.curvature).all()
        return float(self.expansion.value - self.pull @ self.point / 2) if finite else np.nan

    @cached_property
    def approximation(self) -> Expanded:
        stiff = np.zeros(self.density.dense)
        if not stiff[self.held].size:
            return Expanded.of(self.density, self.expansion, self.precision)
        stiff[self.held] = _HELD * (1 + self.expansion.curvature.diagonal()[self.held])
        expansion = replace(self.expansion, curvature=self.expansion.curvature + np.diag(stiff))
        return Expanded.of(self.density, expansion, self.precision)

    @cached_property
    def whitening(self) -> Whitening:
        return self.approximation.whitening(self.precision)

    @cached_property
    def step(self) -> Step:
        change = self.whitening.at(np.zeros((1, self.density.size)))[0] - self.point
        return Step(change, float(np.sqrt(abs(change @ (self.expansion.gradient - self.pull)))))

    @cached_property
    def pull(self) -> Floats:
        """Px, which is minus the gradient of the normal prior."""
        return np.asarray(self.density.times(self.precision, self.point[None])[0])


def conditional_mode(
    density: Density,
    precision: Precision,
    point: Floats,
    tolerance: float = NEAR,
    steps: int = MOST_STEPS,
    held: slice = slice(0),
) -> NewtonPoint:
    """Climb from a point to the mode of x under one prior precision. Each trial costs one pass over the rows.

    A prior in units of an unknown σ takes that as given, since their joint mode would shrink σ and x together.
    """
    for _ in range(_SIGMA_ROUNDS):
        evaluate = partial(NewtonPoint.at, density, density.at_sigma(precision, point), held)
        found = ascend(evaluate, evaluate(point), tolerance, steps)
        moved, point = found.point - point, found.point
        if not density.followers or not abs(moved[density.own.start]) > _SIGMA_SETTLED:
            break
    return found


def proper_mode(density: Density, start: Floats | None = None) -> Floats:
    """Return the mode of a density without group terms, at its first scales, or refuse the model.

    Under separation Newton's steps never shorten, but the curvature along them vanishes. So a step of many sds in
    their direction, which at a mode would lower the density, leaves it as high.
    """
    first = density.first_point()
    mode = conditional_mode(
        density, density.precision(*density.first_scales()), first if start is None else start, EXACT
    )
    change, length = mode.step
    if not np.isfinite(change).all():
        raise BayesFormulaError(
            f"The likelihood of {density.model.spec.response!r} is beyond floating point. Look for extreme values in "
            "the response and the offset, which is on the scale of the link, as in offset(log(exposure))."
        )
    # The search may have ended with the density still rising, as it does along a curve for separated categories.
    travelled = (mode.point - first) * (length > _UNFINISHED)
    if np.linalg.norm(travelled[: density.coordinates.flat]) > _RUN_OFF * density.distribution.typical_sd:
        raise _unbounded(density, travelled)
    if np.abs(travelled[density.own]).max(initial=0) > _RUN_OFF:
        raise _no_spread(density)
    if (w := mode.whitening.whitened(mode.point[None])).any():
        further = mode.whitening.at(w - _FURTHER * w / np.linalg.norm(w))[0]
        fall = mode.expansion.value - density.log_terms(further[None])[0]
        fall += (density.times(mode.precision, further[None])[0] @ further - mode.pull @ mode.point) / 2
        if fall < _LEAST_FALL:
            raise _unbounded(density, further - mode.point)
    return mode.point


def _unbounded(density: Density, direction: Floats) -> BayesFormulaError:
    model = density.model
    moved = np.abs(density.coordinates.matrix @ direction[: density.coordinates.size]) * model.stacked_statistics.sds
    if moved.max(initial=0) > 1e-3 * np.abs(direction).max():
        names = quoted(np.array(model.names)[moved > 0.01 * moved.max()], 4)
        return ImproperPosteriorError(
            f"{model.spec.response!r} is predicted perfectly in some rows by {names} (separation), as when a level "
            f"has no events. The likelihood keeps rising as a coefficient grows, so {model.prior} leaves the posterior "
            "improper. Use the default prior, priors.Weak(), or another that is proper for those coefficients."
        )
    return _no_spread(density)


def _no_spread(density: Density) -> BayesFormulaError:
    model = density.model
    return ImproperPosteriorError(
        f"The values of {model.spec.response!r} do not bound the intercept or a parameter of {model.family}, so the "
        "posterior is improper. That happens when they are all alike, all censored or fitted exactly. Add rows, or "
        "choose another family."
    )
