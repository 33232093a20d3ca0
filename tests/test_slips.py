"""What people type out of habit gets the right answer or a pointer to it."""

import dense
import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, noise, priors

DATA = dense.example()
FIT = blm("y ~ a + b", DATA)


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda: priors.Normal(0, sigma=25), "sd="),
        (lambda: priors.StudentT(4), "noise.StudentT"),
        (lambda: FIT.conf_int(0.95), "5% intervals.*0.05"),
        (lambda: blm("y ~ a + (1 | g)", DATA).predict(DATA.assign(g="P")), "case"),
    ],
)
def test_a_doubtful_call_warns(slip, words):
    with pytest.warns(BayesFormulaWarning, match=words):
        slip()


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda: FIT.bayes_factor("a"), "drop="),
        (lambda: FIT.bayes_factor(FIT), "compare"),
        (lambda: FIT.update(". ~ . - a"), "call blm again"),
        (lambda: FIT.report("fit.pdf"), r"fit\.html"),
        (lambda: blm("y ~ a", DATA, noise.StudentT()), "noise="),
        (lambda: blm("y ~ a", DATA, noise=priors.StudentT(4, scale=1)), "prior="),
    ],
)
def test_a_wrong_call_is_refused(slip, words):
    with pytest.raises(BayesFormulaError, match=words):
        slip()


def test_a_statsmodels_name_points_to_its_counterpart():
    with pytest.raises(AttributeError, match=r"loo\(\)"):
        _ = FIT.aic


@pytest.mark.parametrize("obs", [False, True])
def test_a_prediction_has_statsmodels_members(obs):
    ours, theirs = (fit.get_prediction(DATA) for fit in (FIT, smf.ols("y ~ a + b", DATA).fit()))
    assert_allclose(ours.predicted_mean, theirs.predicted_mean)
    assert_allclose(ours.conf_int(obs=obs, alpha=0.1), theirs.conf_int(obs=obs, alpha=0.1))


def test_the_summary_says_which_column_cost_many_rows():
    data = DATA.assign(b=np.where(DATA.index < 8, np.nan, DATA["b"]))
    assert "8 in 'b'" in " ".join(str(blm("y ~ a + b", data).summary()).split())
