"""The scikit-learn classifier."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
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


@pytest.mark.parametrize(("y", "message"), [(np.arange(80) % 3, "link='logit'"), (np.ones(80), "one class")])
def test_a_probit_needs_two_classes(y, message):
    with pytest.raises(BayesFormulaError, match=message):
        BayesianClassifier(link="probit").fit(X, y)


def test_several_classes_agree_with_maximum_likelihood():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2000, 2))
    y = np.array(["c", "a", "b"])[(x @ [[0, 1, -1], [0, 0.5, 0.5]] + [0, 1, 0] + rng.gumbel(size=(2000, 3))).argmax(1)]
    ours, theirs = BayesianClassifier().fit(sparse.coo_array(x), y), LogisticRegression(C=1e9).fit(x, y)
    quarter_sd = ours.fit_.summary_frame()["sd"].min() / 4
    assert_allclose(ours.coef_, theirs.coef_, atol=quarter_sd)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=quarter_sd)
    assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=quarter_sd)
    assert_allclose(special.softmax(ours.decision_function(x), axis=1), ours.predict_proba(x))


def test_a_class_without_weight_keeps_its_column():
    y = np.arange(80) % 4
    classifier = BayesianClassifier().fit(X, y, sample_weight=y != 1)
    without = BayesianClassifier().fit(X[y != 1], y[y != 1])
    assert_allclose(classifier.predict_proba(X), np.insert(without.predict_proba(X), 1, 0, axis=1), atol=0.02)


def test_decision_values_are_log_odds_that_stay_finite():
    classifier = BayesianClassifier().fit(X, LABELS)
    assert_allclose(special.expit(classifier.decision_function(X)), classifier.predict_proba(X)[:, 1])
    assert np.isfinite(classifier.decision_function(X * 1e6)).all()


def test_a_weight_of_zero_leaves_a_row_out_though_a_column_then_stops_varying():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=80), np.arange(80) < 2])
    y = rng.logistic(size=80) < x[:, 0]
    weighted = BayesianClassifier().fit(x, y, sample_weight=1 - x[:, 1])
    np.testing.assert_allclose(weighted.predict_proba(x), BayesianClassifier().fit(x[2:], y[2:]).predict_proba(x))


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_many_coefficients_for_few_rows_take_a_ridge_by_default():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(120, 51)), np.arange(120) % 5
    assert BayesianClassifier(draws=20).fit(x, y).prior_ == priors.Ridge(1)
    assert BayesianClassifier(draws=20).fit(x[:, :3], y).prior_ == priors.Weak()
