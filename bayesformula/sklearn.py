"""scikit-learn estimators."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, overload

import numpy as np
import pandas as pd
from scipy import sparse

from bayesformula import families, priors
from bayesformula.api.fitting import blm
from bayesformula.arguments import Seed, made_with, whole_seed
from bayesformula.arrays import Floats
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError, UnavailableError, suggestion
from bayesformula.noise.base import Noise, chosen
from bayesformula.noise.sampling import Sampling, sampling_in
from bayesformula.results.fit import Fit

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import multiclass, validation
except ImportError as cause:
    raise BayesFormulaError("bayesformula.sklearn needs scikit-learn. Install bayesformula[sklearn].") from cause

__all__ = ["BayesianClassifier", "BayesianRegressor"]

_MOST_CELLS = 200_000_000  # once rows are repeated, or sparse features are filled in
_MANY_COEFFICIENTS = 200  # beyond which the sampler takes many minutes to follow Weak() as separation widens it


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What the regressor and the classifier share."""

    formula: str | None
    intercept_: Any
    _means: Floats  # of the coefficients; a classifier has a row for each of its intercepts
    random_state: Seed | np.random.RandomState

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The estimator's arguments, and if `deep` those of its prior, family and noise, such as ``prior__penalty``."""
        own: dict[str, Any] = super().get_params(deep=False)
        return own | {f"{name}__{key}": one for name in own if deep for key, one in made_with(own[name]).items()}

    def set_params(self, **params: Any) -> Self:
        """Set arguments. One such as ``prior__penalty`` goes into a copy of the prior, which may be given by name."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for (name, *path), value in ((key.split("__"), value) for key, value in params.items() if "__" in key):
            if isinstance(held := getattr(self, name, None), str) and name in ("prior", "family"):
                held = priors.chosen(held) if name == "prior" else families.chosen(held)
            setattr(self, name, _changed(held, name, path, value))
        return self

    @property
    def coef_(self) -> Floats:
        """The posterior mean coefficient of each feature, in the order of X's columns; 0 where no fixed term reads it.

        It exists only where every fixed term is one feature as it stands, so that ``X @ coef_ + intercept_`` is the
        linear predictor without any group effects. Otherwise see ``fit_.params``.
        """
        validation.check_is_fitted(self, "fit_")
        spec = self.fit_.model.spec
        columns: dict[str, int] = {}
        misfits = list(spec.offsets)
        for term in spec.terms:
            expression = spec.factors[term.factors[0]].recipe.expression
            if len(term.factors) == len(term.columns) == 1 and expression.code is None:
                columns[expression.reads[0]] = term.columns[0]
            else:
                misfits.append(term.name)
        if misfits:
            raise UnavailableError(
                f"coef_ holds one coefficient for each feature, which the term {misfits[0]!r} does not fit into. "
                "Read fit_.params, or build the columns earlier in the pipeline."
            )
        return np.insert(self._means, 0, 0.0, axis=-1)[..., [columns.get(name, -1) + 1 for name in self._features()]]

    def _frame(self, X: Any, y: Any, reset: bool) -> pd.DataFrame:
        """X with the names that the formula uses."""
        if hasattr(X, "to_pandas"):
            X = X.to_pandas()
        if not (isinstance(X, pd.DataFrame) and X.size):
            X = self._numbers(X, reset)
        validation.validate_data(self, X, y, reset=reset, skip_check_array=True)
        return pd.DataFrame(X).set_axis(self._features(), axis=1)

    def _features(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)]))

    def _numbers(self, X: Any, fitting: bool) -> Any:
        if sparse.issparse(X) and np.prod(X.shape, dtype=float) > _MOST_CELLS:
            raise BayesFormulaError(
                f"Sparse features are filled in, and those of shape {X.shape} would pass {_MOST_CELLS:,} cells. Select "
                "some earlier in the pipeline, or pass a factor as one column of a table."
            )
        X = X.toarray() if sparse.issparse(X) else X
        return validation.check_array(X, dtype=float, ensure_min_samples=1 + fitting, estimator=self, input_name="X")

    def _right_side(self, frame: pd.DataFrame, reserved: Iterable[str]) -> str:
        """Return the formula's right side. The default leaves out the `reserved` columns."""
        if self.formula is None:
            unused = set(reserved) | {name for name, column in frame.items() if _is_constant(column)}
            return "." + "".join(f" - `{name}`" for name in frame if name in unused)
        if not isinstance(self.formula, str) or "~" in self.formula.strip().removeprefix("~"):
            raise BayesFormulaError(
                f"formula must be a right-hand side such as 'x0 + x1', not {self.formula!r}. "
                "The response is the y that fit is given."
            )
        return self.formula.strip().removeprefix("~")

    def _fit(self, frame: pd.DataFrame, y: Any, fallback: priors.Prior, reserved: Iterable[str], **options: Any) -> Fit:
        """Fit the model, under the `fallback` where the default prior has no posterior."""
        response = "y"
        while response in frame.columns:
            response += "_"
        model = f"{response} ~ {self._right_side(frame, reserved)}", frame.assign(**{response: y})
        state = self.random_state
        seed = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else whole_seed(state)
        options |= {"group_prior": self.group_prior, "draws": self.draws, "seed": seed}
        try:
            fit = blm(*model, fallback if self.prior is None and self._is_wide(frame, y) else self.prior, **options)
        except ImproperPosteriorError as refusal:
            if self.prior is not None:
                raise
            try:
                fit = blm(*model, fallback, **options)
            except BayesFormulaError:
                raise refusal from None
        _require_complete(fit.model.design.counts.missing)
        self.fit_ = fit
        self.prior_ = fit.prior
        return fit

    def _is_wide(self, frame: pd.DataFrame, y: Any) -> bool:
        """Tell whether three or more classes have so many coefficients that those are likely to separate them."""
        log_odds = len(y.categories) - 1 if isinstance(y, pd.Categorical) and self.formula is None else 0
        return log_odds > 1 and log_odds * frame.shape[1] > max(_MANY_COEFFICIENTS, len(frame) / 10)


class BayesianRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """`blm` as a scikit-learn regressor.

    Parameters
    ----------
    formula : str, optional
        A right-hand side, such as ``"log(x) + g"``. The columns of an array are ``x0``, ``x1`` and so on.
        By default, every column that varies.
    prior : Prior, str or mapping, optional
        By default ``Reference()``, whose predictions are those of least squares. Where that has no posterior
        (collinear columns, too few rows or a perfect fit), the default is ``Ridge()`` with a vague proper
        prior on σ. Where the errors are not normal, it is as in `BayesianClassifier`. A prior that you name is never
        replaced.
    noise, family, group_prior, draws
        As in `blm`.
    random_state : int, Generator, RandomState or None, default 0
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
        prior: priors.PriorLike | None = None,
        noise: Noise | Sampling | Sequence[Noise] | None = None,
        *,
        family: families.Family | str | Any = None,
        group_prior: Any = None,
        draws: int | None = None,
        random_state: Seed | np.random.RandomState = 0,
    ) -> None:
        self.formula = formula
        self.prior = prior
        self.noise = noise
        self.family = family
        self.group_prior = group_prior
        self.draws = draws
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, weights: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, features)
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
        if isinstance(family := families.chosen(self.family), families.Ordinal | families.Categorical):
            raise BayesFormulaError(f"{family} predicts categories, not a mean. Use BayesianClassifier, or blm.")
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
        fallback = priors.Ridge(penalty=1)
        if isinstance(family, families.Gaussian | families.LogNormal) and family.sigma is None:
            fallback = priors.Ridge(sigma=priors.InverseGamma(1e-6, 1e-12 * (float(y.var()) or 1.0)))
        fit = self._fit(frame, y, fallback, reserved, family=family, noise=self.noise, weights=weights)
        self._means = fit.posterior.centre
        self.intercept_ = float(self._means[0]) if fit.model.spec.intercept else 0.0
        return self

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Floats: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Floats, Floats]: ...
    @overload
    def predict(self, X: Any, return_std: bool) -> Floats | tuple[Floats, Floats]: ...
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
        elif counts.max() > 1 and counts.sum() * frame.shape[1] > _MOST_CELLS:
            cause = f"its {counts.sum():,.0f} rows would not fit in memory"
        if cause:
            raise BayesFormulaError(
                f"sample_weight counts repeats of a row, so {cause}. If rows differ in precision, as in "
                "weighted least squares, pass weights= in its place."
            )
        return np.repeat(np.arange(len(frame)), counts.astype(int))


class BayesianClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`blm` as a scikit-learn classifier: under the binomial family for two classes, and the categorical for more.

    Parameters
    ----------
    formula : str, optional
        As in `BayesianRegressor`.
    prior : Prior, str or mapping, optional
        By default ``Weak()``. Where that has no posterior (collinear columns or too few rows), the default is
        ``Ridge(penalty=1)``, as in ``LogisticRegression`` on standardised columns. So it is with no `formula` where
        three or more classes have over 200 coefficients, and under ten rows for each.
        A prior that you name is never replaced.
    link : {"logit", "probit", "cloglog"}
        More than two classes need the logit.
    group_prior, draws
        As in `blm`.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    classes_ : array of shape (classes,)
        In order. Of two, the model is of the second's probability.
    fit_, prior_, n_features_in_, feature_names_in_
        As in `BayesianRegressor`.
    intercept_ : array of shape (1,) or (classes,)
        Of more than two classes each has an intercept and a row of `coef_`, which sum to zero over the classes.
    """

    def __init__(
        self,
        formula: str | None = None,
        prior: priors.PriorLike | None = None,
        link: str = "logit",
        *,
        group_prior: Any = None,
        draws: int | None = None,
        random_state: Seed | np.random.RandomState = 0,
    ) -> None:
        self.formula = formula
        self.prior = prior
        self.link = link
        self.group_prior = group_prior
        self.draws = draws
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, features)
        y : array of shape (rows,)
            Labels of two or more classes.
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
        if weights is not None:  # so that a column which varies only in rows of weight zero counts as constant
            frame, codes, weights = frame[weights != 0], codes[weights != 0], weights[weights != 0]
        if len(np.unique(codes)) < 2:
            raise BayesFormulaError("y has only one class. Add rows of another.")
        family: families.Family = families.Binomial(self.link)
        if len(classes) > 2:
            if self.link != "logit":
                raise BayesFormulaError(f"y has {len(classes)} classes, which need link='logit', not {self.link!r}.")
            family, y = families.Categorical(), pd.Categorical.from_codes(codes, classes)
        fit = self._fit(frame, y if len(classes) > 2 else codes, priors.Ridge(1), (), family=family, weights=weights)
        self.classes_ = classes
        self._seen = np.unique(codes)
        self._means = fit.posterior.centre.reshape(len(self._seen) - 1, -1)  # of the log odds against the first class
        if len(classes) > 2:
            against_first = np.insert(self._means, 0, 0.0, axis=0)
            self._means = np.zeros((len(classes), against_first.shape[1]))
            self._means[self._seen] = against_first - against_first.mean(axis=0)
        self.intercept_ = self._means[:, 0] if fit.model.spec.intercept else np.zeros(len(self._means))
        return self

    def predict_proba(self, X: Any) -> Floats:
        """The posterior mean probability of each of `classes_`, shape (rows, classes)."""
        validation.check_is_fitted(self, "fit_")
        found = self.fit_.predict(self._frame(X, "no_validation", reset=False)).to_numpy()
        shares = np.zeros((len(found), len(self.classes_)))
        shares[:, self._seen] = np.column_stack([1 - found, found]) if found.ndim == 1 else found
        _require_complete(int(np.isnan(shares).any(axis=1).sum()))
        return shares

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`. It stays finite where that rounds to zero."""
        return np.asarray(np.log(self.predict_proba(X).clip(min=np.finfo(float).tiny)))

    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second of two classes in `predict_proba`, shape (rows,); of more, `predict_log_proba`."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs

    def predict(self, X: Any) -> Any:
        """The most probable class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


def _changed(held: Any, name: str, path: Sequence[str], value: Any) -> Any:
    """Return a copy of what `name` holds, with the argument at the end of a `path` set to the value."""
    if not path:
        return value
    if path[0] not in (arguments := made_with(held)):
        remedy = suggestion(path[0], arguments) if arguments else "Give an object first, as in prior=priors.Ridge()."
        raise BayesFormulaError(f"{name}={held!r} has no parameter {path[0]!r}. {remedy}")
    return replace(held, **{path[0]: _changed(arguments[path[0]], path[0], path[1:], value)})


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
