"""The scikit-learn classifier."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks

from bayesformula import BayesFormulaError, blm, priors
from bayesformula.sklearn import BayesianClassifier

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(80, 2)), columns=["a", "y"])
LABELS = np.where(2 * X["a"] + RNG.logistic(size=80) > 0, "yes", "no")


def test_it_is_the_binomial_fit_of_the_second_class():
    counts = np.arange(80) % 3
    classifier = BayesianClassifier().fit(X, LABELS, sample_weight=counts)
    fit = blm("label ~ a + y", X.assign(label=LABELS), family="binomial", weights=counts)
    assert_array_equal(classifier.classes_, ["no", "yes"])
    assert_allclose(classifier.predict_proba(X), np.column_stack([1 - fit.predict(X), fit.predict(X)]))
    assert_array_equal(classifier.predict(X) == "yes", fit.predict(X) > 0.5)
    assert_allclose(classifier.coef_, [fit.params.iloc[1:]])
    assert_allclose(classifier.intercept_, fit.params.iloc[:1])


@estimator_checks.parametrize_with_checks([BayesianClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_works_in_cross_validation():
    assert (
        cross_val_score(clone(BayesianClassifier("a", link="probit")), X, LABELS, cv=2, scoring="roc_auc").min() > 0.7
    )


def test_collinear_columns_fall_back_only_from_the_default():
    doubled = X.assign(b=2 * X["a"])
    assert isinstance(BayesianClassifier().fit(doubled, LABELS).prior_, priors.Ridge)
    with pytest.raises(BayesFormulaError, match="linear combination"):
        BayesianClassifier(prior="weak").fit(doubled, LABELS)


@pytest.mark.parametrize(("y", "message"), [(np.arange(80) % 3, "Only binary"), (np.ones(80), "one class")])
def test_it_needs_two_classes(y, message):
    with pytest.raises(BayesFormulaError, match=message):
        BayesianClassifier().fit(X, y)


def test_a_weight_of_zero_leaves_a_row_out_though_a_column_then_stops_varying():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=80), np.arange(80) < 2])
    y = rng.logistic(size=80) < x[:, 0]
    weighted = BayesianClassifier().fit(x, y, sample_weight=1 - x[:, 1])
    np.testing.assert_allclose(weighted.predict_proba(x), BayesianClassifier().fit(x[2:], y[2:]).predict_proba(x))
