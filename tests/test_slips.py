"""What people type out of habit gets the right answer or a pointer to it."""

import dense
import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, bma, families, noise, priors

DATA = dense.example()
PANEL = DATA.assign(unit=np.arange(len(DATA)) * 4 // len(DATA))
FIT = blm("y ~ a + b", DATA)


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda: priors.Normal(0, sigma=25), "sd="),
        (lambda: priors.StudentT(4), "noise.StudentT"),
        (lambda: blm("y ~ a", DATA, noise=noise.Heteroscedastic("~ 0 + b")), "keeps its intercept"),
        (lambda: blm("y ~ a", DATA[["y", "a", "b"]], noise=noise.Heteroscedastic("~ .")), "every other column"),
        (lambda: FIT.conf_int(0.95), "5% intervals.*0.05"),
        (lambda: blm("y ~ a + (1 | g)", DATA).predict(DATA.assign(g="P")), "case"),
        (lambda: blm("y ~ a + C(unit)", PANEL, noise=noise.AR()), "by='unit'"),
        (lambda: blm("y ~ a", DATA[:12]).update(DATA), "12 that were fitted"),
        (lambda: blm("y ~ a", DATA[:20], noise=noise.AR()).predict(DATA[20:]), "not a forecast.*time="),
    ],
)
def test_a_doubtful_call_warns(slip, words):
    with pytest.warns(BayesFormulaWarning, match=words):
        slip()


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda: blm("y ~ a + b", DATA, priors.Normal({"b": 2}, sd={"a": 1})), "'b' a mean but.*sd="),
        (lambda: blm("y ~ a", DATA, priors.StudentT(4, {"Intercept": 2}, 1)), "'Intercept' a mean but.*scale="),
        (lambda: blm("y ~ a", DATA, priors.Normal([5, 1], sd=1)), "'Intercept' a mean but"),
        (lambda: families.Quantile(tau=0.9), "q=0.9"),
        (lambda: families.Poisson(dispersion="~ a"), "NegativeBinomial"),
        (lambda: blm("y ~ a", PANEL, noise=noise.Clustered("g:unit")), r"groupby\(\['g', 'unit'\]\)"),
        (lambda: FIT.bayes_factor("a"), "drop="),
        (lambda: FIT.bayes_factor(FIT), "compare"),
        (lambda: FIT.update(". ~ . - a"), "call blm again"),
        (lambda: FIT.report("fit.pdf"), r"fit\.html"),
        (lambda: blm("y ~ a", DATA, noise.StudentT()), "noise="),
        (lambda: blm("y ~ a", DATA, noise=priors.StudentT(4, scale=1)), "prior="),
        (lambda: blm("y ~ a", DATA, priors.JZS), r"JZS\(\.\.\.\)"),
        (lambda: blm("y ~ a", DATA, noise=noise.AR), r"AR\(\.\.\.\)"),
        (lambda: priors.Reference(priors.HalfNormal), r"HalfNormal\(\.\.\.\)"),
        (lambda: bma("y ~ a", DATA).plot(), r"plot\.inclusion\(\)"),
        (lambda: FIT.group_effects(), r"no groupings.*\(1 \| g\)"),
    ],
)
def test_a_wrong_call_is_refused(slip, words):
    with pytest.raises(BayesFormulaError, match=words):
        slip()


def test_the_calls_beside_those_pass_in_silence():
    named = blm("y ~ a + b", DATA, priors.Normal({"*": 2, "a": 1}, sd={"a": 1}))
    assert named.bayes_factor(drop="a").error == 0
    assert blm("y ~ a + g", PANEL, noise=noise.AR()).nobs == len(DATA)
    assert blm("y ~ a", DATA[:12]).update(DATA[12:]).nobs == len(DATA)


def test_the_only_grouping_needs_no_name():
    fit = blm("y ~ a + (a || unit)", PANEL)
    assert fit.group_effects().equals(fit.group_effects("unit"))
    with pytest.raises(BayesFormulaError, match="'unit', 'g'"):
        blm("y ~ a + (1 | unit) + (1 | g)", PANEL).group_effects()


def test_a_statsmodels_name_points_to_its_counterpart():
    with pytest.raises(AttributeError, match=r"loo\(\)"):
        _ = FIT.aic


@pytest.mark.parametrize("obs", [False, True])
def test_a_prediction_has_statsmodels_members(obs):
    ours, theirs = (fit.get_prediction(DATA) for fit in (FIT, smf.ols("y ~ a + b", DATA).fit()))
    assert_allclose(ours.predicted_mean, theirs.predicted_mean)
    assert_allclose(ours.se_obs, theirs.se_obs * np.sqrt(FIT.df_resid / (FIT.df_resid - 2)))
    assert_allclose(ours.conf_int(obs=obs, alpha=0.1), theirs.conf_int(obs=obs, alpha=0.1))


def test_the_summary_says_which_column_cost_many_rows():
    data = DATA.assign(b=np.where(DATA.index < 8, np.nan, DATA["b"]))
    assert "8 in 'b'" in " ".join(str(blm("y ~ a + b", data).summary()).split())
