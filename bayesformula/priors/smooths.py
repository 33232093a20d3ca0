"""The prior of a model with smooths: their penalised columns have blocks of their own, and all else is unchanged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from bayesformula.arrays import Integers
from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.prior import BoundPrior, PriorBlock
from bayesformula.blocks.variances import LOG_LENGTH_SD, TYPICAL_LENGTH, Process, Wiggliness
from bayesformula.design import GroupTerm, Spec, Term
from bayesformula.design.smooths.low_rank import wave_log_variances
from bayesformula.design.smooths.smooth import Smooth
from bayesformula.numerics.algebra import rank
from bayesformula.priors.base import Prior, Regressors, Shared, Vague, restricted
from bayesformula.priors.by_term import ByTerm, Share
from bayesformula.priors.scales import HalfStudentT


def beside_smooths(prior: Prior, spec: Spec, default: Prior) -> Prior:
    """A prior for any model's coefficients, from one that knows nothing of smooths and the family's `default`."""
    if prior.covers_smooths or not spec.smooths:
        return prior
    return WithSmooths(prior, _with_lines(prior, spec, default), spec, default)


@dataclass(frozen=True, repr=False, eq=False)
class WithSmooths(Prior):
    """The prior of a model with smooths. `straight` sees that model with every smooth cut down to its lines."""

    given: Prior
    straight: Prior
    spec: Spec  # of the whole model, of which this may serve a sub-model
    default: Prior
    multiple: float = 1.0  # of the sd of the penalised coefficients
    _shared: Shared | None = None  # in a test

    covers_smooths = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", self.straight.sigma)
        object.__setattr__(self, "partial", self.straight.partial)

    def __repr__(self) -> str:
        return repr(self.given)

    @property
    def stated(self) -> Prior:
        return self.given

    def bind(self, regressors: Regressors) -> BoundPrior:
        view, columns = straightened(regressors)
        prior = self.straight
        if self._shared is not None:
            prior = prior.beside(self._shared.among(columns, regressors.data.x, borrowed=False))
        bound = prior.bind(view).embedded(columns, len(regressors.spec.names))
        blocks = _penalised(regressors, in_test=self._shared is not None)
        penalised = (replace(block, basis=block.basis * self.multiple) for block in blocks)
        return replace(bound, blocks=(*bound.blocks, *penalised))

    def resolved(self, regressors: Regressors) -> Prior:
        straight = self.straight.resolved(straightened(regressors)[0])
        return replace(self, straight=straight, given=straight if self.given is self.straight else self.given)

    def of_rows(self, regressors: Regressors) -> list[tuple[str, BoundPrior]]:
        return self.straight.of_rows(regressors)

    def check(self, spec: Spec, bound: BoundPrior) -> None:
        self.straight.check(spec, bound)

    def marginal(self, full: Spec, part: Spec) -> Prior:
        """A term that takes a smooth's place, as ``x`` does that of ``s(x)``, takes the prior of its line."""
        straight = self.straight
        if isinstance(straight, ByTerm):
            known = {name for share in straight.shares for name in share.terms}
            smoothed = {name for term in full.smooths for name in full.read_by(term)}
            new = [term for term in part.terms if term.name not in known and smoothed.issuperset(part.read_by(term))]
            lines, *others = straight.shares
            lines = lines._replace(terms=(*lines.terms, *(term.name for term in new)))
            straight = replace(straight, shares=(lines, *others))
        return replace(self, straight=straight.marginal(full, part))

    def for_tests(self, asked: Prior | None = None) -> Prior:
        if asked is not None and asked.covers_smooths:
            return asked
        straight = self.straight.for_tests(asked)
        if straight is self.straight:
            return self
        given = straight = straight.placed(self.spec, self.default)
        if asked is not None:
            straight = _with_lines(given, self.spec, self.default)
            straight = straight if straight is given else straight.for_tests()
        return replace(self, given=given, straight=straight)

    def beside(self, shared: Shared) -> Prior:
        return replace(self, _shared=shared)

    def widened(self, multiple: float) -> Prior:
        return replace(self, straight=self.straight.widened(multiple), multiple=self.multiple * multiple)

    def group_scale(self, term: GroupTerm) -> ScalePrior | None:
        return self.straight.group_scale(term)

    def describe(self) -> str:
        return self.straight.describe()

    def lines(self) -> list[str]:
        return self.given.lines()

    def cautions(self) -> list[str]:
        return self.given.cautions()


def _with_lines(prior: Prior, spec: Spec, default: Prior) -> Prior:
    """A prior that no units can change covers the smooths' lines too. Beside any other they keep the `default`."""
    if isinstance(prior, Vague) or prior.spans_only:
        return prior
    smooths = tuple(term.name for term in spec.smooths)
    others = tuple(term.name for term in spec.terms if term.name not in smooths)
    shares = prior.shares if isinstance(prior, ByTerm) else (Share(others, prior, "other terms", whole=True),)
    rest = [share._replace(terms=tuple(name for name in share.terms if name not in smooths)) for share in shares]
    # They join any terms that have the default already, so that a test treats them all alike.
    lines = next((share for share in rest if share.prior == default), Share((), default, "the lines in smooths"))
    rest = [share for share in rest if share is not lines]
    return ByTerm((lines._replace(terms=(*lines.terms, *smooths)), *rest))


def straightened(regressors: Regressors) -> tuple[Regressors, Integers]:
    """Return the regressors without the smooths' penalised columns, and where the remaining columns lie.

    A line that other terms in the same variables span already, as in ``s(x) + s(x, by=g)``, is left out too.
    """
    spec = regressors.spec
    x = regressors.data.x
    kept = [term for term in spec.terms if term not in spec.smooths]
    for term, smooth in spec.smooths.items():
        reads = set(spec.read_by(term))
        for line in (line for curve in smooth.lines(term.columns) for line in curve):
            related = [other for other in kept if not reads.isdisjoint(spec.read_by(other))]
            before = restricted(spec, related, spec.intercept)[1]
            if rank(x[:, [*before, line]]) > (rank(x[:, before]) if len(before) else 0):
                kept.append(Term(term.name, term.factors, range(line, line + 1)))
    return regressors.only(kept, spec.intercept)


def _penalised(regressors: Regressors, in_test: bool) -> Iterator[PriorBlock]:
    """Yield a block for each curve. In a test its size is in units of the errors, which no strong predictor changes."""
    spec = regressors.spec
    every = sparse.eye_array(len(spec.names), format="csc")
    dispersed = in_test and regressors.per_spread is not None
    unit = regressors.per_spread() if dispersed and regressors.per_spread else np.sqrt(regressors.typical_variance)
    for term, smooth in spec.smooths.items():
        for name, columns in zip(smooth.curves(term.name), smooth.penalised(term.columns), strict=True):
            basis = every[:, columns.start : columns.stop]
            if smooth.kernel is None:
                yield PriorBlock(basis * unit, Wiggliness(_wiggliness(regressors)), True, name, dispersed)
                continue
            process = _process(regressors, smooth, name)
            if in_test and smooth.state["sd"] is None:
                yield PriorBlock(basis * unit, process, True, name, dispersed)
            else:
                yield PriorBlock(basis * process.sd_unit, process, False, name)


def _wiggliness(regressors: Regressors) -> ScalePrior:
    """A curve may be any number of times the noise. On a link's scale a huge one is absurd, and may fit perfectly."""
    return HalfStudentT(3 if regressors.sigma.known else 1, 1.0)


def _process(regressors: Regressors, smooth: Smooth, name: str) -> Process:
    state = smooth.state
    spectrum = None
    if state["length"] is None:
        assert smooth.kernel is not None
        spectrum = partial(
            wave_log_variances, frequencies=state["knots"], weights=state["weights"], kernel=smooth.kernel
        )
    if state["sd"] is not None:
        return Process(name, None, spectrum, state["sd"] * state["by_size"], smooth.unit)
    return Process(name, HalfStudentT(3, 1.0), spectrum, regressors.response_sd(), smooth.unit)


def described(regressors: Regressors) -> Iterator[str]:
    """Each smooth's prior, in sentences for a report."""
    for term, smooth in regressors.spec.smooths.items():
        if smooth.kernel is None:
            yield (
                f"{term.name} is a penalised spline with k = {smooth.k}. Its penalised part is normal, with a typical "
                f"size of τ times the error sd, or τ on the scale of a link, and τ ~ {_wiggliness(regressors)}."
            )
            continue
        sd = f"sd ~ {HalfStudentT(3, float(f'{regressors.response_sd():.3g}'))}"
        if smooth.state["sd"] is not None:
            sd = f"sd = {smooth.state['sd']:g}"
        length = f"log length ~ N(log {TYPICAL_LENGTH * smooth.unit:.3g}, {LOG_LENGTH_SD:g})"
        if smooth.state["length"] is not None:
            length = f"length = {smooth.state['length']:g}"
        yield f"{term.name} is a Gaussian process with the {smooth.kernel.title} kernel, {sd} and {length}."
