"""Linear predictors ηₖ = Xₖβₖ + Zₖuₖ + offset: the main formula's, and the further ones that a family names.

The coefficients of all are stacked in one β, the main formula's first. The main predictor's name is the empty string.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesformula.arrays import Floats, Integers, chunks, placed
from bayesformula.blocks.base import Known, prefixed
from bayesformula.blocks.groups import contribution
from bayesformula.blocks.prior import BoundPrior, dense
from bayesformula.design import Design
from bayesformula.distributions.draws import Draws
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError
from bayesformula.numerics.algebra import first_dependency
from bayesformula.numerics.sufficient import Ends, SufficientStatistics, sufficient_statistics
from bayesformula.priors import Prior, Weak
from bayesformula.priors.base import Regressors, Vague, ends_of, shared_ends
from bayesformula.priors.choice import require_separable
from bayesformula.priors.defaults import damped_statistics
from bayesformula.priors.smooths import beside_smooths

# Their values


def linear_predictor(
    design: Design,
    coefficients: Floats,
    effects: Sequence[Floats],
    rows: slice | Integers = slice(None),
    predictor: str = "",
) -> Floats:
    """Return one predictor for S draws of the stacked β, shape (S, rows). An unseen level contributes nothing."""
    own = design.of_predictor(predictor)
    coefficients = coefficients[:, design.spec.span(predictor)]
    first, stop, _ = rows.indices(design.n) if isinstance(rows, slice) else (0, len(rows), 1)
    # Chosen rows come a few at a time, and NumPy's loops are quickest along a long contiguous axis.
    total = np.empty((len(coefficients), stop - first), order="C" if isinstance(rows, slice) else "F")
    for part in chunks(stop - first, coefficients.shape[1]):
        some = slice(first + part.start, first + part.stop) if isinstance(rows, slice) else rows[part]
        np.matmul(coefficients, own.x(some).T, out=total[:, part])
    total += own.offset[rows]
    if len(effects) > len(design.spec.groups):  # the absorbed effects follow those of the group terms
        *effects, absorbed = effects
        if not predictor:
            total += (design.absorbed_indicators(rows) @ absorbed[..., 0].T).T
    for term, drawn in zip(design.spec.groups, effects, strict=True):
        if term.predictor == predictor:
            codes, values = design.group(term, rows)
            if (seen := codes < len(term.levels)).any():
                total += contribution(drawn, codes * seen, values * seen[:, None])
    return total


def mean_linear_predictor(
    design: Design, centre: Floats, effects: Sequence[Floats] = (), predictor: str = ""
) -> Floats:
    """Return one predictor at one vector of coefficients, and at the mean of each group term's `effects`."""
    means = [drawn.mean(axis=0, keepdims=True) for drawn in effects]
    return np.asarray(linear_predictor(design, centre[None], means, predictor=predictor)[0])


def with_further(
    eta: Floats, design: Design, further: Sequence[str], draws: Draws, rows: slice | Integers = slice(None)
) -> Floats:
    """Return the main predictor `eta` as a family takes it: by itself, or above the `further` ones, (K, S, rows)."""
    if not further or eta.ndim == 3:  # which then holds them all
        return eta
    return np.stack([eta, *(linear_predictor(design, draws.coefficients, draws.effects, rows, k) for k in further)])


def shifted(eta: Floats, position: int, shift: Floats | float) -> Floats:
    """Return all the predictors, with `shift` added to the one at some position."""
    if eta.ndim == 2:
        return eta + shift
    eta = eta.copy()
    eta[position] += shift
    return eta


# Their priors


@dataclass(frozen=True)
class LinearPredictor:
    """A further linear predictor, as a family declares it.

    Parameters
    ----------
    name
        What its rows are called by, as in ``zero[x]``.
    formula
        A right side with the whole grammar. None stands for the main formula's, less its offsets.
    prior
        The default prior of its coefficients. Smooths and group terms have their own.
    centred
        Whether its columns are centred, so that its level is left to a parameter of the family, such as σ. If that
        parameter's row is ``name[Intercept]``, the summary gives it where the columns are zero.
    typical_sd
        A wide sd on its scale, which sets the default prior of its group sds.
    proper
        Whether a flat intercept would leave the posterior improper.
    """

    name: str
    formula: str | None
    prior: Prior = field(default_factory=Weak)
    centred: bool = False
    typical_sd: float = 2.5
    proper: bool = False

    def bind(self, design: Design, prior: Prior | None = None) -> "BoundPredictor":
        """Return it on the fitted rows of a model, under its default prior or another."""
        prior = prior or self.prior
        own = design.further[self.name]
        facts = design.learned(f"statistics of {self.name}", partial(_statistics, own, self.centred))
        ends = {label: Ends(*one) for label, one in facts["ends"].items()}
        data = SufficientStatistics(facts["root"], facts["root"][0, 0] ** 2, 0.0, ends=ends)
        self._require_varying(own.spec.names[: own.spec.listed], data, isinstance(prior, Vague))
        regressors = Regressors(own, data, Known(1.0), normal_errors=False)
        require_separable(prior.stated)
        prior = beside_smooths(prior, own.spec, self.prior).resolved(regressors)
        bound = prior.bind(regressors)
        prior.check(own.spec, bound)
        for _, of_columns in prior.of_rows(regressors):
            bound = bound.overridden(of_columns)
        self._require_fitting_level("Intercept" in bound.flat_names, design)
        centre = self._centre(regressors, design.spec.sampling is not None) if self.centred else None
        if centre is not None:
            bound = _centred(bound, centre)
        # The σ of the main formula is no unit for them.
        blocks = tuple(replace(block, scaled=False, predictor=self.name) for block in bound.blocks)
        bound = replace(bound, blocks=blocks, flat_names=tuple(prefixed(self.name, one) for one in bound.flat_names))
        return BoundPredictor(self.name, regressors, prior, bound, self.typical_sd, centre)

    def _centre(self, regressors: Regressors, sandwich: bool) -> Floats:
        """Return the columns' means, in which a long tail counts for less if it does in the prior.

        A sandwich keeps the plain means, since its stored estimate must mean the same without the rows.
        """
        if isinstance(self.prior, Weak) and self.prior.trims_skew and not sandwich:
            return damped_statistics(regressors, regressors.spec.terms, trims_skew=True).means
        return regressors.data.means

    def _require_fitting_level(self, flat: bool, design: Design) -> None:
        row = prefixed(self.name, "Intercept")
        if self.centred and not flat:
            raise BayesFormulaError(
                f"The prior speaks of {row}, but the level of {self.name} is a parameter of the family. Name the "
                "slopes alone. A prior of σ goes in sigma=, and one of extra zeros in the fit's key 'zero[Intercept]'."
            )
        if self.proper and flat and design.spec.sampling is None:
            raise BayesFormulaError(
                f"{row} cannot be flat. Name it in this prior too, as in {{{row!r}: stats.norm()}}."
            )

    def _require_varying(self, names: Sequence[str], data: SufficientStatistics, vague: bool) -> None:
        faulty = [j for j in range(1, len(names)) if not data.sds[j]]
        if vague and (found := first_dependency(data.x[:, : len(names)])):
            faulty.append(found[0])
        if faulty:
            raise ImproperPosteriorError(
                f"In {self.formula or 'the main formula'!r}, the formula of {self.name}, {names[faulty[0]]!r} is the "
                "same in every row or follows from the other columns. Remove it."
            )


def _statistics(design: Design, centred: bool) -> dict[str, Any]:
    """Compress the columns, in a form that a file can hold. A centre is at the sample's means, not the population's."""
    counts = np.ones(design.n) if design.spec.weighing == "precisions" else design.weights
    if design.sampling_weights is not None and not centred:
        counts = counts * design.sampling_weights
    data = sufficient_statistics(lambda: ((x, 0 * w, counts[rows]) for rows, (x, _, _, w) in placed(design.chunks())))
    return {"root": data.root, "ends": {label: list(one) for label, one in shared_ends(ends_of(design)).items()}}


def _centred(bound: BoundPrior, means: Floats) -> BoundPrior:
    """Replace the flat intercept by the one that makes Xβ zero at the columns' means."""
    centring = np.eye(len(means))
    centring[0] -= means
    slopes = [j for j, name in enumerate(bound.flat_names) if name != "Intercept"]
    blocks = tuple(replace(block, basis=centring @ dense(block.basis)) for block in bound.blocks)
    names = tuple(bound.flat_names[j] for j in slopes)
    return BoundPrior(centring @ bound.centre, centring @ bound.flat[:, slopes], names, bound.sigma, blocks)


@dataclass(frozen=True, eq=False)
class BoundPredictor:
    """A linear predictor's columns on the fitted rows, with the prior of its own coefficients."""

    name: str
    regressors: Regressors
    prior: Prior
    bound: BoundPrior
    typical_sd: float = 2.5
    centre: Floats | None = None  # the row of the columns where it is zero, if it is centred

    @property
    def centred(self) -> bool:
        return self.centre is not None

    @cached_property
    def summary_rows(self) -> "SummaryRows":
        spec = self.regressors.spec
        names = tuple(prefixed(self.name, name) for name in spec.names)
        return SummaryRows(names, spec.listed, self.centre)


@dataclass(frozen=True, eq=False)
class SummaryRows:
    """How a further predictor's coefficients join the rows of the family's own parameters, and are read back."""

    names: tuple[str, ...]
    listed: int  # the others are those of smooths
    means: Floats | None  # of the columns, if they are centred

    def added(self, rows: Mapping[str, Floats], coefficients: Floats) -> dict[str, Floats]:
        """Return the family's `rows` followed by the listed coefficients."""
        own = dict(zip(self.names[: self.listed], np.moveaxis(coefficients, -1, 0), strict=False))
        if self.means is not None:
            intercept = own.pop(self.names[0])
            if self.names[0] in rows:
                own = {self.names[0]: rows[self.names[0]] + intercept, **own}
        return {name: drawn for name, drawn in rows.items() if name not in own} | own

    def unlisted(self, coefficients: Floats) -> dict[str, Floats]:
        """Return the coefficients of smooths, which a file must keep too."""
        return dict(zip(self.names[self.listed :], coefficients.T[self.listed :], strict=True))

    def separated(self, rows: Mapping[str, Floats], draws: int) -> tuple[dict[str, Floats], Floats]:
        """Return the family's rows and the coefficients, from the rows that were `added` and the `unlisted` ones."""
        if self.means is None:
            return dict(rows), np.column_stack([rows[name] for name in self.names])
        slopes = np.reshape([rows[name] for name in self.names[1:]], (-1, draws)).T
        intercept = -slopes @ self.means[1:]
        level = {self.names[0]: rows[self.names[0]] - intercept} if self.names[0] in rows else {}
        return {**rows, **level}, np.column_stack([intercept, slopes])
