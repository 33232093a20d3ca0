"""Repeated measures with a free covariance matrix Σ of K visits, in unknowns whose posterior is nearly normal.

Σ = σ²·AU⁻¹D²U⁻ᵀAᵀ is the modified Cholesky decomposition (Pourahmadi, 1999). U is lower triangular with a unit
diagonal, and holds the regression of each visit on the earlier ones. σD holds the sds that those leave. A is a rough
estimate of the Cholesky factor, which only sets the origin and the units of θ. With |A| = |D| = 1, σ is |Σ|^(1/2K).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import linalg, special

from bayesformula.arrays import Floats, Integers
from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.error_model import Forecast
from bayesformula.blocks.groups import correlation_root
from bayesformula.design import Design
from bayesformula.design.batches import not_stored
from bayesformula.design.columns import as_text
from bayesformula.design.formula import spelled
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError, quoted
from bayesformula.noise.band import Band
from bayesformula.noise.base import ForNew, Noise, Series, require_column_name
from bayesformula.noise.serial import Continuation, SerialCorrelation, Times, Unrelated, gaps
from bayesformula.noise.timeline import Timeline
from bayesformula.numerics.algebra import invert_lower, rank, unit_columns

_MOST_VISITS = 20  # which have 210 unknowns

_FEW_ROWS = 5  # at a visit; two arms and a few covariates take as many


@dataclass(frozen=True)
class VisitCovariance(SerialCorrelation):
    """θ holds K − 1 contrasts of log D, and then the entries below the diagonal of D⁻¹U, all over `unit`.

    D⁻¹U is a root of the precision matrix, whose entries are independent and normal under an inverse Wishart posterior
    (Bartlett's decomposition). Those of U itself would spread with D.

    A row's time is the number of its visit. Adding K to that sorts it after the subject's other rows.
    """

    names: tuple[str, ...]
    rough_root: Floats  # A
    unit: float
    sd_prior: ScalePrior | None = None  # of each visit; the family supplies it

    has_sds = True
    advice = "Look for a missing term, or for clusters of subjects, which a group term describes."

    @property
    def size(self) -> int:
        return len(self.names) * (len(self.names) + 1) // 2 - 1

    def with_sd_prior(self, prior: ScalePrior) -> "VisitCovariance":
        return replace(self, sd_prior=prior)

    @property
    def sigma_prior(self) -> ScalePrior:
        assert self.sd_prior is not None
        return _ImpliedSigma(self.sd_prior, len(self.names))

    def log_joint_prior(self, theta: Floats, sigma: Floats) -> Floats:
        """Independent sds s and a uniform correlation matrix R (Barnard, McCulloch and Meng, 2000).

        With d = σD, and visits counted from 1, dΣ = 2ᴷ·∏ sⱼ^(K + 1)·d(log s) dR = 2ᴷ·∏ dⱼ^(2(K − j + 1))·d(log d) dU.
        Each of the j − 1 entries in row j of U is Dⱼ times that of D⁻¹U.
        """
        assert self.sd_prior is not None
        k = len(self.names)
        log_sigma = np.log(sigma)[..., None]
        log_sds = log_sigma + np.log(np.linalg.norm(self._root(theta), axis=-1))
        of_sds = (self.sd_prior.log_density(log_sds) - (k + 1) * log_sds).sum(axis=-1)
        log_d = self._log_d(theta)
        log_jacobian = (log_sigma + log_d) @ (2.0 * np.arange(k, 0, -1)) + log_d @ np.arange(k)
        return np.asarray(of_sds + log_jacobian + self._log_constant)

    def draw_joint_prior(self, sigma: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        assert self.sd_prior is not None
        return self._theta_and_sigma(_draw_roots(self.sd_prior, len(self.names), len(sigma), rng))

    def from_rows(self, rows: Mapping[str, Floats], sigma: Floats) -> Floats:
        correlations = np.tile(np.eye(len(self.names)), (len(sigma), 1, 1))
        for (i, first), (j, second) in combinations(enumerate(self.names), 2):
            correlations[:, i, j] = correlations[:, j, i] = rows[f"cor({first},{second})"]
        root = np.linalg.qr(correlation_root(correlations).mT).R.mT
        root *= np.sign(np.diagonal(root, axis1=1, axis2=2))[:, None]
        sds = np.column_stack([rows[f"sigma[{name}]"] for name in self.names])
        return self._theta_and_sigma(sds[:, :, None] * root)[0]

    def _theta_and_sigma(self, roots: Floats) -> tuple[Floats, Floats]:
        """Return θ and σ from Cholesky factors of Σ."""
        inverse = invert_lower(roots) @ self.rough_root
        d = 1 / np.diagonal(inverse, axis1=1, axis2=2)
        sigma = np.exp(np.log(d).mean(axis=1))
        return np.hstack([np.log(d) @ self._contrasts.T, sigma[:, None] * inverse[:, *self._below]]) / self.unit, sigma

    def rows(self, theta: Floats, sigma: Floats) -> dict[str, Floats]:
        root = self._root(theta)
        sds = np.linalg.norm(root, axis=-1)
        rows = {f"sigma[{name}]": sigma * sds[..., j] for j, name in enumerate(self.names)}
        for i, j in combinations(range(len(self.names)), 2):
            covariance = np.vecdot(root[..., i, :], root[..., j, :])
            rows[f"cor({self.names[i]},{self.names[j]})"] = covariance / (sds[..., i] * sds[..., j])
        return rows

    def band(self, series: Integers, times: Times) -> Band:
        """Each subject's rows come first in an order of all K visits. Those who drop out share the natural order."""
        k = len(self.names)
        _, first, subject = np.unique(series, return_index=True, return_inverse=True)
        last = times[np.append(first[1:], len(times)) - 1] % k
        visits = np.arange(k)
        # Of the missing visits, those after a subject's last come next, as they do for subjects who stayed.
        places = visits + np.where(visits > last[:, None], 2 * k, 3 * k)
        places[subject, times % k] = times
        orders, pattern = np.unique(np.argsort(places, axis=1), axis=0, return_inverse=True)
        depth = np.arange(len(times)) - first[subject]
        diagonal = pattern.ravel()[subject] * k**2 + depth * (k + 1)
        return Band.of_factors(self._flattened, [k * orders[:, :, None] + orders[:, None, :]], diagonal, depth)

    def covariances(self, theta: Floats, first: Times, second: Times) -> Floats:
        k = len(self.names)
        return np.asarray(self._flattened(theta)[..., k * (first % k) + second % k])

    def _flattened(self, theta: Floats) -> Floats:
        root = self._root(theta)
        return (root @ root.mT).reshape(*theta.shape[:-1], len(self.names) ** 2)

    def _root(self, theta: Floats) -> Floats:
        """The Cholesky factor of Σ/σ²."""
        k = len(self.names)
        inverse = np.eye(k) * np.exp(-self._log_d(theta))[..., None]
        inverse[..., *self._below] = self.unit * theta[..., k - 1 :]
        return np.asarray(self.rough_root @ invert_lower(inverse))

    def _log_d(self, theta: Floats) -> Floats:
        return self.unit * theta[..., : len(self.names) - 1] @ self._contrasts

    @cached_property
    def _contrasts(self) -> Floats:
        return np.asarray(linalg.helmert(len(self.names)))

    @cached_property
    def _below(self) -> tuple[Integers, Integers]:
        rows, columns = np.tril_indices(len(self.names), -1)
        return rows, columns

    @cached_property
    def _log_constant(self) -> float:
        """The Jacobian of (log σ, θ), less the log volume of all correlation matrices (Joe, 2006)."""
        k = len(self.names)
        others = np.arange(1, k)
        log_volume = others @ (others * np.log(2) + special.betaln((others + 1) / 2, (others + 1) / 2))
        return float(np.log(k) / 2 + self.size * np.log(self.unit) - log_volume)


def rough_root(residuals: Floats) -> Floats:
    """A Cholesky factor with determinant 1, from residuals (subjects, K) that have NaN for the missing ones.

    Each visit is regressed on the innovations of the earlier ones, with one more subject's worth of independence.
    """
    k = residuals.shape[1]
    root = np.zeros((k, k))
    innovations = np.zeros_like(residuals)
    for j in range(k):
        seen = ~np.isnan(residuals[:, j])
        earlier = innovations[seen, :j]
        own = residuals[seen, j]
        root[j, :j] = np.linalg.solve(earlier.T @ earlier + np.eye(j), earlier.T @ own)
        rest = own - earlier @ root[j, :j]
        # The formula may fit a visit with few rows exactly, which says nothing of its sd.
        typical = np.mean(own**2) if len(own) > _FEW_ROWS else np.nanmean(residuals**2)
        root[j, j] = np.sqrt((rest @ rest + typical) / (len(own) + 1))
        innovations[seen, j] = rest / root[j, j]
    return np.asarray(root / np.exp(np.log(np.diag(root)).mean()))


def _draw_roots(sd_prior: ScalePrior, k: int, size: int, rng: np.random.Generator) -> Floats:
    """Cholesky factors of Σ. The correlations of a Wishart matrix with K + 1 degrees of freedom are uniform."""
    normal = rng.standard_normal((size, k, k + 1))
    root = np.linalg.cholesky(normal @ normal.mT)
    sds = np.exp(sd_prior.draw_log_sd(size * k, rng)).reshape(size, k, 1)
    return np.asarray(sds * root / np.linalg.norm(root, axis=-1, keepdims=True))


@dataclass(frozen=True, repr=False)
class _ImpliedSigma(ScalePrior):
    """What the prior of Σ says of σ."""

    sd_prior: ScalePrior
    visits: int

    implied = True

    def __repr__(self) -> str:
        return f"{self.sd_prior} at each visit"

    def log_density(self, log_sd: Floats) -> Floats:
        return np.zeros_like(log_sd)

    def draw_log_sd(self, size: int, rng: np.random.Generator) -> Floats:
        roots = _draw_roots(self.sd_prior, self.visits, size, rng)
        return np.asarray(np.log(np.diagonal(roots, axis1=1, axis2=2)).mean(axis=1))

    def describe(self) -> str:
        return (
            f"The sd of each visit has the prior {self.sd_prior}. Where another prior speaks of σ, that is the "
            "geometric mean of the visits’ sds, each given the earlier visits."
        )


@dataclass(frozen=True, repr=False)
class Unstructured(Noise):
    """Repeated measures: each visit has its own sd, and the visits of one subject correlate freely.

    This is the mixed model for repeated measures (MMRM) of clinical trials. Each sd is HalfStudentT(3, sd(y)), or has
    the scale prior that ``sigma=`` names. The correlation matrix is LKJ(1). Any visit may be missing, and results hold
    if that depends only on what was observed. The summary has rows ``sigma[v1]`` and ``cor(v1,v2)``, and no ``sigma``.

    A visit that a fitted subject missed is predicted from that subject's other residuals. All other rows, and all rows
    with ``groups=False``, get the regression line and their visit's sd.

    Parameters
    ----------
    time : str
        The column that names the visit, with at most 20 levels.
    by : str
        The column that names the subject.
    """

    time: str
    by: str
    stage = "correlation"

    def __post_init__(self) -> None:
        require_column_name(self.time, "Unstructured's time")
        require_column_name(self.by, "Unstructured's by")
        if self.time == self.by:
            raise BayesFormulaError(f"time and by are both {self.by!r}. Name the visit in time, and the subject in by.")

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.by,)

    @property
    def formulas(self) -> dict[str, str | None]:
        """Visits are a factor, so that new rows and effects match them as they do any levels."""
        return {"visits": f"~ C({spelled(self.time)})"}

    @property
    def series(self) -> Series:
        return Series(self.time, self.by)

    def bind(self, design: Design) -> VisitCovariance:
        if design.rows_withheld:
            names = tuple(map(as_text, self._visits(design.emptied()).categories.tolist()))
            return VisitCovariance(np.zeros(0, int), np.zeros(0, int), names, np.eye(len(names)), 1.0)
        visits = self._visits(design)
        subjects = Timeline.of(design, None, self.by).placed(design)[0]
        self._require_visits(design, subjects, visits)
        root = np.sqrt(design.weights)
        x = unit_columns(design.x() * root[:, None])[0]
        y = (design.y - design.offset) * root
        residuals = y - x @ np.linalg.lstsq(x, y)[0] if x.shape[1] < design.n / 2 else y - y.mean()
        # A regression on m subjects has an sd near 1/√m, so the posterior sds of θ are at most about a half.
        unit = min(1.0, 2 / np.sqrt(visits.value_counts().min()))
        codes = visits.codes.astype(int)
        names = tuple(map(as_text, visits.categories.tolist()))
        return VisitCovariance(subjects, codes, names, rough_root(_wide(subjects, codes, residuals)), unit)

    def for_new(self, design: Design) -> ForNew:
        timeline = Timeline.of(design, None, self.by)
        fitted = self.bind(design)
        return partial(self._forecast, timeline, fitted, design.learned("missed visits", lambda: _missed(fitted)))

    def for_unrelated(self, design: Design) -> ForNew:
        return partial(self._unrelated, self.bind(design))

    def check(self, design: Design) -> None:
        fitted = self.bind(design)
        for term in design.spec.groups:
            levels = design.group(term)[0]
            pairs = len(np.unique(np.column_stack([levels, fitted.codes]), axis=0))
            if "Intercept" in term.coefficients and pairs == len(np.unique(levels)) == len(np.unique(fitted.codes)):
                raise BayesFormulaError(
                    f"{self} already lets the rows of one {self.by!r} correlate in any way, so the data cannot tell "
                    f"{term.name} apart from it. Leave that term out."
                )
        self._require_spread(_wide(fitted.codes, fitted.times, design.y - design.offset), fitted.names)

    def describe(self) -> str:
        return (
            f"Normal. Each level of {self.time!r} has its own sd, and the rows of one level of {self.by!r} correlate "
            "freely, with every correlation matrix equally likely (LKJ(1)). Missing visits are taken to be missing "
            "at random."
        )

    def _visits(self, design: Design) -> pd.Categorical:
        (label,) = design.spec.further["visits"].layout.factors
        return pd.Categorical(design.factor(label))

    def _forecast(self, timeline: Timeline, fitted: VisitCovariance, unseen: Integers, new: Design) -> Forecast:
        k = len(fitted.names)
        subjects = timeline.placed(new)[0]
        visits = self._visits(new).codes.astype(int)
        missed = np.isin(subjects * k + visits, unseen)
        if missed.any() and not len(fitted.codes):
            raise not_stored("Unless groups=False, the prediction of a visit that a fitted subject missed")
        return Continuation(fitted, subjects, np.where(missed, visits + k, visits), continues=True)

    def _unrelated(self, fitted: VisitCovariance, new: Design) -> Forecast:
        return Unrelated(fitted, self._visits(new).codes.astype(int))

    def _require_visits(self, design: Design, subjects: Integers, visits: pd.Categorical) -> None:
        if len(visits.categories) > _MOST_VISITS:
            raise BayesFormulaError(
                f"{self.time!r} has {len(visits.categories):,} distinct values, and noise.Unstructured takes at most "
                f"{_MOST_VISITS} visits. Check that time comes first and by second. For times of measurement, use "
                f"noise.AR(1, time={self.time!r}, by={self.by!r}, continuous=True), or round them to planned visits."
            )
        if len(empty := visits.categories[visits.value_counts() == 0]):
            raise BayesFormulaError(
                f"No row is left at {self.time} = {quoted(empty)}, whose sd and correlations are its own. Leave out "
                f"whole subjects, with by={self.by!r}."
            )
        distances, rows = gaps(subjects, visits.codes.astype(int))
        if not len(distances):
            raise BayesFormulaError(
                f"No level of {self.by!r} has two rows, so there is no correlation to learn. Name the subject in by, "
                "and give each visit a row of its own."
            )
        repeated = rows[distances == 0]
        if len(repeated):
            subject = design.column(self.by).iloc[design.positions[repeated[:1]]]
            raise BayesFormulaError(
                f"A visit is repeated: {self.by!r} {quoted(subject)} has more than one row where {self.time!r} is "
                f"{quoted(visits[repeated[:1]])} ({len(repeated):,} extra row(s) in all). Keep or average one row for "
                "each visit. If subjects are numbered within centres or arms, give them unique labels."
            )

    def _require_spread(self, responses: Floats, names: tuple[str, ...]) -> None:
        """A visit that is constant, or follows from the earlier ones, would have an sd of zero."""
        for j, name in enumerate(names):
            for first in (j, 0):
                complete = pd.DataFrame(responses[:, first : j + 1]).dropna().to_numpy()
                centred = complete - complete[:1]
                if len(complete) > j - first + 1 and rank(centred) == rank(centred[:, :-1]):
                    cause = "is the same for all subjects" if first == j else "follows exactly from the earlier visits"
                    raise ImproperPosteriorError(
                        f"Where {self.time!r} is {name!r} the response {cause}, so its sd would fall to zero. That "
                        "happens to a change from baseline at the baseline, and to values carried forward. Leave "
                        "those rows out; a baseline belongs among the predictors."
                    )


def _missed(fitted: VisitCovariance) -> Integers:
    """K·subject + visit, for each of the K visits that a fitted subject lacks."""
    k = len(fitted.names)
    return np.setdiff1d(np.unique(fitted.codes)[:, None] * k + np.arange(k), fitted.codes * k + fitted.times)


def _wide(subjects: Integers, visits: Integers, values: Floats) -> Floats:
    """A row for each subject and a column for each visit, with NaN where it is missing."""
    table = np.full((subjects.max() + 1, visits.max() + 1), np.nan)
    table[subjects, visits] = values
    return table
