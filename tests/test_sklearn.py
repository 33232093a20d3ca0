"""`BayesianRegressor`."""

import importlib
import sys

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from dense import example, matrix
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import base, linear_model, model_selection
from sklearn.utils import estimator_checks

from bayesformula import BayesFormulaError, blm, noise, priors
from bayesformula.sklearn import BayesianRegressor


@estimator_checks.parametrize_with_checks([BayesianRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_feature_names_are_checked():
    estimator_checks.check_dataframe_column_names_consistency("BayesianRegressor", BayesianRegressor())


@pytest.mark.parametrize("argument", ["sample_weight", "weights"])
def test_the_default_is_least_squares(argument):
    data = example()
    x, counts = matrix(data), np.arange(24) % 4  # the first column is constant
    ours = BayesianRegressor().fit(x, data["y"], **{argument: counts})
    theirs = linear_model.LinearRegression().fit(x, data["y"], counts)
    assert_allclose([ours.intercept_, *ours.coef_], [theirs.intercept_, *theirs.coef_], atol=1e-10)
    assert ours.fit_.nobs == (36 if argument == "sample_weight" else 18)
    assert ours.prior_ == priors.Reference()


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
@pytest.mark.parametrize(("formula", "same"), [(None, "a + b + g"), ("~ log(y) * g", "np.log(a) * g")])
def test_tables_factors_and_the_predictive_sd(convert, formula, same):
    data = example()
    x = convert(data[["a", "b", "g"]].rename(columns={"a": "y"})[::-1])
    mean, sd = BayesianRegressor(formula).fit(x, data["y"][::-1]).predict(x, return_std=True)
    ols = smf.ols(f"y ~ {same}", data[::-1]).fit()
    assert_allclose(mean, ols.fittedvalues)
    assert_allclose(sd, ols.get_prediction().se_obs / np.sqrt(1 - 2 / ols.df_resid))


def test_only_the_default_prior_gives_way_to_ridge():
    data = example()
    x = np.column_stack([matrix(data), data["g"] == "p"])
    model = BayesianRegressor().fit(x, data["y"])
    ridge = BayesianRegressor(prior="ridge").fit(x, data["y"])
    assert isinstance(model.prior_, priors.Ridge)
    assert_allclose(model.predict(x), ridge.predict(x), rtol=1e-6)
    with pytest.raises(BayesFormulaError, match="linear combination"):
        BayesianRegressor(prior="reference").fit(x, data["y"])
    assert_allclose(BayesianRegressor().fit(x[:, 1:3], 2 * x[:, 1]).coef_, [2, 0], atol=1e-9)


def test_a_sampled_model_equals_blm():
    data = example().assign(t=np.arange(24))
    errors, x = noise.AR(time="t"), data[["a", "t"]]
    model = base.clone(BayesianRegressor(noise=errors, random_state=3)).fit(x[:20], data["y"][:20])
    assert_allclose(model.predict(x[20:]), blm("y ~ a", data[:20], noise=errors, seed=3).predict(data[20:]))
    assert model.coef_[1] == 0


def test_a_search_over_formulas_and_priors():
    data = example(60)
    grid = {"formula": ["b", "a + g"], "prior": ["jzs", priors.Normal(sd=1e-4)]}
    search = model_selection.GridSearchCV(BayesianRegressor(), grid, cv=3, error_score="raise")
    assert search.fit(data.drop(columns="y"), data["y"]).best_params_ == {"formula": "a + g", "prior": "jzs"}


def test_a_search_reaches_into_a_prior_and_leaves_it_alone():
    data, prior = example(), priors.Ridge(1, sigma=priors.HalfNormal(1))
    model = BayesianRegressor(prior=prior, noise=noise.StudentT(4))
    assert model.get_params()["prior__penalty"] == 1
    model.set_params(prior__penalty=3, prior__sigma__scale=2, noise__df=5)
    assert (model.prior, model.noise) == (priors.Ridge(3, sigma=priors.HalfNormal(2)), noise.StudentT(5))
    assert prior == priors.Ridge(1, sigma=priors.HalfNormal(1))
    grid = {"prior": ["ridge"], "prior__penalty": [1e-3, 1e6]}
    search = model_selection.GridSearchCV(BayesianRegressor(), grid, cv=2).fit(data[["a"]], data["a"] + data["b"] / 9)
    assert search.best_estimator_.prior_ == priors.Ridge(1e-3)
    for given, message in [(None, "Give an object"), (prior, "Did you mean 'penalty'")]:
        with pytest.raises(BayesFormulaError, match=message):
            BayesianRegressor(prior=given).set_params(prior__penalti=1)


def test_a_family_on_sparse_features_equals_blm():
    data = example().assign(y=np.arange(24) % 5)
    x = sparse.csr_array(data[["a", "b"]])
    fit = blm("y ~ a + b", data, family="poisson")
    assert_allclose(BayesianRegressor(family="poisson").fit(x, data["y"]).predict(x), fit.predict())
    assert BayesianRegressor(family="poisson").fit(sparse.hstack([x, x]), data["y"]).prior_ == priors.Ridge(1)
    with pytest.raises(BayesFormulaError, match="BayesianClassifier"):
        BayesianRegressor(family="ordinal").fit(x, data["y"])
    with pytest.raises(BayesFormulaError, match="filled in"):
        BayesianRegressor().fit(sparse.coo_array((24, 10**8)), data["y"])


def test_refusals():
    data = example()
    x, y = data[["a", "b"]], data["y"]
    gaps = x.assign(b=x["b"].mask(x.index == 2))
    with pytest.raises(BayesFormulaError, match="right-hand side"):
        BayesianRegressor("y ~ a").fit(x, y)
    with pytest.raises(BayesFormulaError, match=r"whole numbers.*weights="):
        BayesianRegressor().fit(x, y, data["w"])
    with pytest.raises(BayesFormulaError, match="correlated"):
        BayesianRegressor(noise=noise.AR()).fit(x, y, np.full(24, 2))
    with pytest.raises(BayesFormulaError, match="NaN"):
        BayesianRegressor().fit(gaps, y)
    with pytest.raises(BayesFormulaError, match="NaN"):
        BayesianRegressor().fit(x, y).predict(gaps)
    assert BayesianRegressor("a").fit(gaps, y).fit_.nobs == 24


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "bayesformula.sklearn")
    with pytest.raises(BayesFormulaError, match=r"bayesformula\[sklearn\]"):
        importlib.import_module("bayesformula.sklearn")


def test_coefficients_follow_the_features():
    data = example()
    x = data[["a", "w", "b", "g"]]
    wanted = smf.ols("y ~ b + w", data).fit().params
    assert_allclose(BayesianRegressor("b + w").fit(x, data["y"]).coef_, [0, wanted["w"], wanted["b"], 0])
    for formula in ("a * b", "g", "a + I(a**2)", "scale(a)", "b + log(w)", "a + offset(b)"):
        assert not hasattr(BayesianRegressor(formula).fit(x, data["y"]), "coef_")


def test_the_sd_of_a_new_observation_is_that_of_weight_one():
    data = example()
    weights = 100 * data["w"]
    sd = BayesianRegressor().fit(data[["a"]], data["y"], weights=weights).predict(data[["a"]], return_std=True)[1]
    wls = smf.wls("y ~ a", data, weights=weights).fit()
    assert_allclose(sd, wls.get_prediction(data, weights=1.0).se_obs * np.sqrt(wls.df_resid / (wls.df_resid - 2)))


def test_other_refusals_are_not_refitted(monkeypatch):
    calls = []
    monkeypatch.setattr(
        "bayesformula.sklearn.blm", lambda *args, **options: calls.append(args) or blm(*args, **options)
    )
    with pytest.raises(BayesFormulaError, match="absent"):
        BayesianRegressor("absent").fit(example()[["a"]], example()["y"])
    assert len(calls) == 1
