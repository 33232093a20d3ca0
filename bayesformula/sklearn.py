"""scikit-learn estimators."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesformula import families, priors
from bayesformula.api.fitting import blm
from bayesformula.arrays import Floats
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError, UnavailableError
from bayesformula.noise.base import Noise, chosen
from bayesformula.noise.sampling import Sampling, sampling_in
from bayesformula.results.fit import Fit

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import multiclass, validation
except ImportError as cause:
    raise BayesFormulaError("bayesformula.sklearn needs scikit-learn. Install bayesformula[sklearn].") from cause

__all__ = ["BayesianClassifier", "BayesianRegressor"]

_MOST_REPEATED = 200_000_000  # cells


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What the regressor and the classifier share."""

    formula: str | None
    intercept_: Any
    random_state: int | np.random.RandomState | None

    @property
    def coef_(self) -> Floats:
        """The posterior mean coefficient of each feature, in the order of X's columns; 0 where no fixed term reads it.

        It exists only where every fixed term is one feature as it stands, so that ``X @ coef_ + intercept_`` is the
        linear predictor without any group effects. Otherwise see ``fit_.params``.
        """
        validation.check_is_fitted(self, "fit_")
        spec = self.fit_.model.spec
        slopes: dict[str, float] = {}
        misfits = list(spec.offsets)
        for term in spec.terms:
            expression = spec.factors[term.factors[0]].recipe.expression
            if len(term.factors) == len(term.columns) == 1 and expression.code is None:
                slopes[expression.reads[0]] = self.fit_.posterior.centre[term.columns[0]]
            else:
                misfits.append(term.name)
        if misfits:
            raise UnavailableError(
                f"coef_ holds one coefficient for each feature, which the term {misfits[0]!r} does not fit into. "
                "Read fit_.params, or build the columns earlier in the pipeline."
            )
        return np.array([slopes.get(name, 0.0) for name in self._features()])

    def _frame(self, X: Any, y: Any, reset: bool) -> pd.DataFrame:
        """X with the names that the formula uses."""
        if hasattr(X, "to_pandas"):
            X = X.to_pandas()
        if isinstance(X, pd.DataFrame) and X.size:
            validation.validate_data(self, X, y, reset=reset, skip_check_array=True)
        else:
            X = self._numbers(X, reset)
            validation.validate_data(self, X, y, reset=reset, skip_check_array=True)
        return pd.DataFrame(X).set_axis(self._features(), axis=1)

    def _features(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)]))

    def _numbers(self, X: Any, fitting: bool) -> Any:
        return validation.check_array(X, dtype=float, ensure_min_samples=1 + fitting, estimator=self, input_name="X")

    def _right_side(self, frame: pd.DataFrame, reserved: Iterable[str]) -> str:
        if self.formula is None:
            unused = set(reserved) | {name for name, column in frame.items() if _is_constant(column)}
            return "." + "".join(f" - `{name}`" for name in frame if name in unused)
        if not isinstance(self.formula, str) or "~" in self.formula.strip().removeprefix("~"):
            raise BayesFormulaError(
                f"formula must be a right-hand side such as 'x0 + x1', not {self.formula!r}. "
                "The response is the y that fit is given."
            )
        return self.formula.strip().removeprefix("~")

    def _with_response(self, frame: pd.DataFrame, y: Any, reserved: Iterable[str] = ()) -> tuple[str, pd.DataFrame]:
        """The whole formula and its data. The default formula leaves out the `reserved` columns."""
        response = "y"
        while response in frame.columns:
            response += "_"
        return f"{response} ~ {self._right_side(frame, reserved)}", frame.assign(**{response: y})

    def _blm(self, formula: str, data: pd.DataFrame, **options: Any) -> Callable[[Any], Fit]:
        """Return `blm` as a function of the prior alone, so that a second prior gets the same seed."""
        state = self.random_state
        seed = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
        return partial(blm, formula, data, group_prior=self.group_prior, draws=self.draws, seed=seed, **options)

    def _keep(self, fit: Fit) -> Self:
        _require_complete(fit.model.design.counts.missing)
        self.fit_ = fit
        self.prior_ = fit.prior
        self.intercept_ = float(fit.posterior.centre[0]) if fit.model.spec.intercept else 0.0
        return self


class BayesianRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """`blm` as a scikit-learn regressor.

    Parameters
    ----------
    formula : str, optional
        A right-hand side, such as ``"log(x) + g"``. The columns of an array are ``x0``, ``x1`` and so on.
        By default, every column that varies.
    prior : Prior or str, optional
        By default ``Reference()``, whose predictions are those of least squares. Where that has no posterior
        (collinear columns, too few rows or a perfect fit), the default is ``Ridge()`` with a vague proper
        prior on σ. A prior that you name is never replaced.
    noise : Noise or list of Noise, optional
        As in `blm`.
    group_prior, draws
        As in `blm`.
    random_state : int, RandomState or None, default 0
        The seed of a sampled fit.

    Attributes
    ----------
    fit_ : Fit
        The whole result, with ``summary()``, ``bayes_factors()`` and the rest.
    prior_ : Prior
        The prior that was used.
    intercept_ : float
        0 if the formula has none.
    n_features_in_, feature_names_in_
        As usual in scikit-learn.
    """

    def __init__(
        self,
        formula: str | None = None,
        prior: priors.Prior | str | None = None,
        noise: Noise | Sampling | Sequence[Noise] | None = None,
        *,
        group_prior: Any = None,
        draws: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.formula = formula
        self.prior = prior
        self.noise = noise
        self.group_prior = group_prior
        self.draws = draws
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, weights: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or table of shape (rows, features)
            A table may hold text and categories. Columns that the model reads may not have gaps.
        y : array of shape (rows,)
        sample_weight : array of whole numbers, optional
            How many times each row occurred, which is what the word means in scikit-learn.
        weights : array, optional
            Precision weights, as in `blm`: row i has variance σ²/wᵢ.

        Returns
        -------
        BayesianRegressor
            Itself.
        """
        frame = self._frame(X, y, reset=True)
        y = validation.check_array(y, ensure_2d=False, dtype=float, input_name="y")
        y = validation.column_or_1d(y, warn=True)
        validation.check_consistent_length(frame, y, weights)
        rows = self._repeated(frame, sample_weight)
        frame = frame.iloc[rows].reset_index(drop=True)
        y = y[rows]
        weights = None if weights is None else np.asarray(weights)[rows]
        sampling = sampling_in(self.noise)
        reserved = sampling.columns if sampling else [name for noise in chosen(self.noise) for name in noise.columns]
        fit = self._blm(*self._with_response(frame, y, reserved), noise=self.noise, weights=weights)
        try:
            result = fit(self.prior)
        except ImproperPosteriorError as refusal:
            if self.prior is not None:
                raise
            try:
                result = fit(priors.Ridge(sigma=priors.InverseGamma(1e-6, 1e-12 * (float(y.var()) or 1.0))))
            except BayesFormulaError:
                raise refusal from None
        return self._keep(result)

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The posterior mean response for each row.

        With `return_std`, also the sd of a new observation of weight 1, which includes the noise.
        """
        validation.check_is_fitted(self, "fit_")
        frame = self._frame(X, "no_validation", reset=False)
        prediction = self.fit_.get_prediction(frame, np.ones(len(frame)) if self.fit_.model.design.weighted else None)
        mean: Floats = prediction.predicted_mean.to_numpy(copy=True)
        _require_complete(int(np.isnan(mean).sum()))
        return (mean, prediction.se_obs.to_numpy(copy=True)) if return_std else mean

    def _repeated(self, frame: pd.DataFrame, sample_weight: Any) -> Any:
        """The rows, each as often as it occurred."""
        if sample_weight is None:
            return slice(None)
        counts = _counts(sample_weight, len(frame))
        errors = () if sampling_in(self.noise) else chosen(self.noise)
        cause = None
        if np.any((counts < 0) | (counts != np.round(counts))):
            cause = "it must hold whole numbers from 0 up"
        elif np.any(counts != 1) and any(noise.stage == "correlation" for noise in errors):
            cause = "it has no meaning under correlated errors"
        elif counts.max() > 1 and counts.sum() * frame.shape[1] > _MOST_REPEATED:
            cause = f"its {counts.sum():,.0f} rows would not fit in memory"
        if cause:
            raise BayesFormulaError(
                f"sample_weight counts repeats of a row, so {cause}. If rows differ in precision, as in "
                "weighted least squares, pass weights= in its place."
            )
        return np.repeat(np.arange(len(frame)), counts.astype(int))


class BayesianClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`blm` under the binomial family, as a scikit-learn classifier of two classes.

    Parameters
    ----------
    formula : str, optional
        As in `BayesianRegressor`.
    prior : Prior or str, optional
        By default ``Weak()``. Where that has no posterior (collinear columns or too few rows), the default is
        ``Ridge(penalty=1)``, as in ``LogisticRegression`` on standardised columns.
        A prior that you name is never replaced.
    link : {"logit", "probit", "cloglog"}
    group_prior, draws
        As in `blm`.
    random_state : int, RandomState or None, default 0

    Attributes
    ----------
    classes_ : array of shape (2,)
        In order. The model is of the second's probability.
    fit_, prior_, n_features_in_, feature_names_in_
        As in `BayesianRegressor`.
    intercept_ : array of shape (1,)
    """

    def __init__(
        self,
        formula: str | None = None,
        prior: priors.Prior | str | None = None,
        link: str = "logit",
        *,
        group_prior: Any = None,
        draws: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.formula = formula
        self.prior = prior
        self.link = link
        self.group_prior = group_prior
        self.draws = draws
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or table of shape (rows, features)
        y : array of shape (rows,)
            Labels of two classes.
        sample_weight : array, optional
            How many times each row counts.

        Returns
        -------
        BayesianClassifier
            Itself.
        """
        frame = self._frame(X, y, reset=True).reset_index(drop=True)
        y = validation.column_or_1d(validation.check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        validation.check_consistent_length(frame, y)
        multiclass.check_classification_targets(y)
        weights = None if sample_weight is None else _counts(sample_weight, len(frame))
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) > 2:
            raise BayesFormulaError(
                f"Only binary classification is supported, and y has {len(classes)} classes. Wrap the classifier in "
                "sklearn.multiclass.OneVsRestClassifier."
            )
        if weights is not None:  # so that a column which varies only in rows of weight zero counts as constant
            frame, codes, weights = frame[weights != 0], codes[weights != 0], weights[weights != 0]
        if len(np.unique(codes)) < 2:
            raise BayesFormulaError("y has only one class. Add rows of the other.")
        fit = self._blm(*self._with_response(frame, codes), family=families.Binomial(self.link), weights=weights)
        try:
            self._keep(fit(self.prior))
        except ImproperPosteriorError:
            if self.prior is not None:
                raise
            self._keep(fit(priors.Ridge(penalty=1)))
        self.intercept_ = np.array([self.intercept_])
        self.classes_ = classes
        return self

    @property
    def coef_(self) -> Floats:
        """As in `BayesianRegressor`, but of shape (1, features), as scikit-learn's classifiers have it."""
        return super().coef_[None]

    def predict_proba(self, X: Any) -> Floats:
        """The posterior mean probability of each of `classes_`, shape (rows, 2)."""
        validation.check_is_fitted(self, "fit_")
        second = self.fit_.predict(self._frame(X, "no_validation", reset=False)).to_numpy()
        _require_complete(int(np.isnan(second).sum()))
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> Any:
        """The more probable class of each row."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]


def _counts(sample_weight: Any, rows: int) -> Floats:
    counts = validation.check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if counts.shape != (rows,):
        raise BayesFormulaError(f"sample_weight has shape {counts.shape}, but X has {rows} rows. Give one per row.")
    if not counts.any():
        raise BayesFormulaError("Every sample_weight is zero, which leaves no rows. Give some a count.")
    return np.asarray(counts)


def _is_constant(column: pd.Series) -> bool:
    return bool(column.notna().all() and (column == column.iloc[0]).all())


def _require_complete(missing: int) -> None:
    if missing:
        raise BayesFormulaError(
            f"Input X contains NaN: {missing} of its rows lack a value that the model reads. Impute them "
            "earlier in the pipeline, or drop those rows."
        )
