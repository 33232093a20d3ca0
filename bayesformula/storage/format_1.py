"""Files of format 1. Some defaults meant other models then, and a stored fit keeps the one that it was fitted under.

Each class here is such a default, made explicit. A fit that is saved again keeps it, under a name that says so.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from bayesformula import families, noise, priors
from bayesformula.arguments import made_with
from bayesformula.arrays import Floats
from bayesformula.blocks.prior import BoundPrior, PriorBlock, dense
from bayesformula.blocks.variances import Variances
from bayesformula.design import Design
from bayesformula.design.batches import Memory
from bayesformula.families.base import Family
from bayesformula.families.rowwise import RowwiseLikelihood
from bayesformula.model import Model
from bayesformula.model.groups import grouping_key
from bayesformula.numerics.algebra import triangle, unit_columns
from bayesformula.priors import scales
from bayesformula.priors.base import FLAT_INTERCEPT, Regressors, ends_of
from bayesformula.priors.choice import TermMapping
from bayesformula.priors.partial import orthonormal_complement

Record = Mapping[str, Any]

# The names of facts in a file without rows.
_ZEROS = "means and basis of the zeros' columns"
_SPREAD = "means and sds of the spread's columns"


@dataclass(frozen=True, repr=False)
class Weak(priors.Weak):
    """Centred slopes are N(0, scale²·n·(XᵀWX)⁻¹), times var(y) under normal errors."""

    def __repr__(self) -> str:
        return f"Normal(cov={self.scale:g}^2 n (X'WX)^-1)"

    def of_slopes(self, regressors: Regressors, directions: Floats, constant: Floats) -> PriorBlock:
        x = regressors.data.x[int(regressors.centred) :] @ directions
        unit = self.scale * regressors.response_sd() * np.sqrt(regressors.data.n / regressors.typical_variance)
        return PriorBlock(directions @ orthonormal_complement(x, constant) * unit, scaled=False)

    def widening(self, flat: int) -> Variances:
        return Variances()

    def when_shared(self) -> priors.Weak:
        """Tests use the present default, so that `compare` gives a stored fit and a new one the same prior."""
        return priors.Weak(self.scale, sigma=self.sigma)

    def describe(self) -> str:
        return (
            f"This was Weak() in version 0.2.0. {FLAT_INTERCEPT} The slopes are N(0, {self.scale:g}²·n·(XᵀWX)⁻¹) for "
            "the centred columns X, the weights W and n rows, on the scale of the link, or under the Gaussian family "
            "in units of sd(y)."
        )


@dataclass(frozen=True, repr=False, eq=False)
class PartialJZS(priors.PartialJZS):
    """The further columns are Cauchy in units of σ under every family, and each row counts alike."""

    def __repr__(self) -> str:
        return f"JZS(r={self.scale:g}/sqrt(k + 1))"

    def balancing(self, regressors: Regressors) -> None:
        return None

    def of_further(self, regressors: Regressors, basis: Floats) -> PriorBlock:
        return PriorBlock(basis, self.g_prior(regressors.data.n, basis.shape[1]))

    def describe(self) -> str:
        return (
            f"This was PartialJZS() in version 0.2.0. The k slopes have a JZS prior with r = {self.scale:g}/√(k + 1)."
        )


@dataclass(frozen=True, repr=False)
class Ridge(priors.Ridge):
    """A learned penalty^−½ is HalfCauchy(1) under every family."""

    def tail_df(self, regressors: Regressors) -> int:
        return 1

    def describe(self) -> str:
        return super().describe().replace(", or half-t where the errors are not normal", "")


@dataclass(frozen=True, repr=False)
class Group(priors.Group):
    """The default's scale is the recorded sd of a normal response, and else 2.5. Its origin lies nearest to zero."""

    near_zero = True

    def default_scale(self, likelihood: Any) -> float:
        if isinstance(likelihood, RowwiseLikelihood):
            return likelihood.distribution.typical_sd
        return float(likelihood.design.learned("sd less offsets", lambda: np.std(likelihood.target))) or 1.0


@dataclass(frozen=True, repr=False)
class _ZeroSlopes(Weak):
    """It has the very coordinates of version 0.2.0, signs included, since a sandwich's estimate is stored in them."""

    def of_slopes(self, regressors: Regressors, directions: Floats, constant: Floats) -> PriorBlock:
        basis = regressors.design.learned(_ZEROS, partial(self._means_and_basis, regressors.design))[1]
        return PriorBlock(np.vstack([np.zeros(len(basis)), basis]), scaled=False)

    def _means_and_basis(self, design: Design) -> tuple[Floats, Floats]:
        columns = design.x()[:, 1:]
        shares = design.weights / design.weights.sum()
        means = shares @ columns
        root, lengths = unit_columns(triangle((columns - means) * np.sqrt(shares)[:, None]))
        return means, self.scale * np.linalg.inv(root) / lengths[:, None]


@dataclass(frozen=True, repr=False)
class ZeroInflated(families.ZeroInflated):
    """The slopes of logit π are N(0, 2.5²·n·(XᵀWX)⁻¹) for the centred columns X."""

    zero_prior = _ZeroSlopes()


@dataclass(frozen=True, repr=False)
class _StandardNormal(priors.Prior):
    """Each slope times the sd of its column is N(0, 1)."""

    def __repr__(self) -> str:
        return "Normal(sd=1) per sd of each column"

    def bind(self, regressors: Regressors) -> BoundPrior:
        return self.independent(regressors, regressors.slopes, regressors.slope_scales(True), scaled=False)


@dataclass(frozen=True, repr=False)
class Heteroscedastic(noise.Heteroscedastic):
    """The slopes of log σ are independent."""

    slope_prior = _StandardNormal()


@dataclass(frozen=True, repr=False)
class Jeffreys(scales.Jeffreys):
    """p(σ²) ∝ 1/σ², also beside a ``gp()``."""


_FORMER: dict[Any, Any] = {
    kind.__base__: kind for kind in (Weak, PartialJZS, Ridge, Group, ZeroInflated, Heteroscedastic, Jeffreys)
}

#: By their names in a file.
CLASSES: dict[str, Any] = {f"format_1.{kind.__name__}": kind for kind in _FORMER.values()}


def explicit(said: Record, design: Design) -> Record:
    """Return what the user said of a model, with each default as format 1 meant it."""
    family: Family = said["family"]
    prior = priors.chosen(said["prior"])
    normal = isinstance(family, families.Gaussian)
    censored = design.spec.left.form == "censored"
    if isinstance(family, families.ZeroInflated):
        family = _former(family)
    if normal and design.spec.has_process and isinstance(family.sigma_prior, scales.Jeffreys):
        family = family.with_sigma(Jeffreys())
    groups = {grouping_key(name): one for name, one in said["group_prior"].items()}
    keys = (grouping_key(term.grouping) for term in design.spec.groups)
    return {
        "family": family,
        "noise": [_explicit_noise(one) for one in said["noise"]],
        "prior": _explicit_prior(prior, normal),
        "default_prior": Weak() if censored or not normal else None,
        "group_prior": {":".join(sorted(key)): _former(groups.get(key, priors.Group())) for key in keys},
    }


def _explicit_noise(one: Any) -> Any:
    if isinstance(one, noise.Clustered):
        return replace(one, kind="CR1")
    return _former(one) if type(one) in _FORMER else one


def _explicit_prior(prior: priors.Prior, normal: bool) -> priors.Prior:
    if isinstance(prior, TermMapping):
        return TermMapping(tuple((terms, _explicit_prior(one, normal)) for terms, one in prior.entries))
    unchanged = type(prior) not in _FORMER or (normal and isinstance(prior, priors.Ridge))
    return prior if unchanged else _former(prior)


def _former(value: Any) -> Any:
    return _FORMER[type(value)](**made_with(value))


def with_stacked_sandwich(record: Record, model: Model) -> Record:
    """Move the slopes of logit π into a sandwich's β, where the file has them at the end of θ.

    They were there in the coordinates of the prior that a fit without its rows has.
    """
    if record["form"] != "sandwich" or "stacked" in record or not model.further:
        return record
    zero = model.family.predictors[0].bind(replace(model.design, memory=model.design.memory or Memory({})))
    basis = dense(zero.bound.basis)[1:]
    k, p, m = len(record["estimate"]), model.main_width, len(basis)
    moved = linalg.block_diag(np.eye(k - m), basis)[np.r_[:p, k - m : k, p : k - m]]
    rotation, root = np.linalg.qr(record["information_root"] @ np.linalg.inv(moved))
    variance = rotation.T @ record["relative_variance"] @ rotation
    return {**record, "estimate": moved @ record["estimate"], "information_root": root, "relative_variance": variance}


def with_ends(data: Record, design: Design) -> Record:
    """Add the ends of the numbers, which format 1 lacks. Without the rows, none is known to have ties."""
    return {**data, "ends": ends_of(design) if design.in_memory else {}}


def with_named_formulas(record: Record) -> Record:
    """Give each further formula the name of its predictor. A file without rows gets the facts that it lacks."""
    said = record["model"]
    owners = [said["family"], *(one for one in said["noise"] if isinstance(one, noise.Noise))]
    terms = record["design"]["side_formulas"]
    further = {
        name: {"formula": text, "terms": terms[text], "group_terms": [], "offsets": []}
        for owner in owners
        for name, text in owner.formulas.items()
    }
    data = [
        {**one, "rows": {**one["rows"], "learned": _present_facts(one["rows"]["learned"], one["rows"]["used"])}}
        if "learned" in one["rows"]
        else one
        for one in record["data"]
    ]
    return {**record, "design": {**record["design"], "further": further}, "data": data}


def _present_facts(learned: Record, n: int) -> Record:
    """Rebuild a further predictor's statistics from the means and the prior basis that were kept in their place.

    No fractional response could be fitted then.
    """
    facts = {"fractional": False, **learned}
    if spread := learned.get(_SPREAD):
        facts["statistics of log_sigma"] = _statistics(spread[0], np.diag(spread[1]), n)
    if zeros := learned.get(_ZEROS):
        facts["statistics of zero"] = _statistics(zeros[0], Weak.scale * np.linalg.inv(zeros[1]), n)
    return facts


def _statistics(means: Floats, root: Floats, n: int) -> Record:
    """Return the record of the statistics of n rows whose slopes' columns have the covariance rootᵀ·root."""
    rows = np.zeros((len(means) + 1, len(means) + 3))
    rows[0, :-1] = 1, 1, *means
    rows[1:, 2:-1] = root
    return {"root": np.sqrt(n) * rows, "ends": {}}
