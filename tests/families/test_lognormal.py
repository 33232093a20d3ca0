"""LogNormal is the Gaussian family on log y, with results in the units of y."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesformula import BayesFormulaWarning, blm, compare, families, noise, priors

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=40), "z": RNG.normal(size=40), "g": np.arange(40) % 5})
DATA["y"] = np.exp(0.5 * DATA["x"] + RNG.normal(0, 0.6, 40))
NEW = pd.DataFrame({"x": [-1.0, 2.0], "z": 0.5, "g": [1, 7]})
ENDS = ["obs_ci_lower", "obs_ci_upper"]


def both(right="x + z", data=DATA, **options):
    return blm(f"y ~ {right}", data, family="lognormal", **options), blm(f"log(y) ~ {right}", data, **options)


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("x + z", {}),
        ("x + z", {"prior": "jzs", "weights": np.linspace(1, 2, 40)}),
        ("x + (1 | g)", {"draws": 400}),
        ("x", {"noise": [noise.AR(1), noise.Heteroscedastic("~ z")], "draws": 400}),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")
@pytest.mark.usefixtures("one_stream")
def test_it_is_the_fit_of_the_logarithm(right, options):
    ours, logged = both(right, **options)
    assert ours.method == logged.method
    assert_allclose(ours.summary_frame(), logged.summary_frame(), rtol=1e-9)
    assert_allclose(ours.loo().pointwise, logged.loo().pointwise - np.log(DATA["y"]), rtol=1e-9)
    assert_allclose(ours.waic().pointwise, logged.waic().pointwise - np.log(DATA["y"]), rtol=1e-9)
    assert_allclose(np.log(ours.simulate(NEW, 50)), logged.simulate(NEW, 50), atol=1e-9)
    assert_allclose(ours.predict(scale="link"), logged.fittedvalues, atol=1e-9)
    intervals = [fit.get_prediction(NEW).summary_frame()[ENDS] for fit in (ours, logged)]
    assert_allclose(intervals[0], np.exp(intervals[1]), rtol=1e-3)


def test_evidence_and_mean_against_the_closed_form():
    prior = priors.Normal(mean={"Intercept": 0, "x": 0}, sd={"Intercept": 1, "x": 1})
    fit = blm("y ~ x", DATA, prior, family=families.LogNormal(sigma=0.6))
    x = np.column_stack([np.ones(40), DATA["x"]])
    log_y = np.log(DATA["y"])
    wanted = stats.multivariate_normal(np.zeros(40), x @ x.T + 0.36 * np.eye(40)).logpdf(log_y) - log_y.sum()
    assert fit.log_marginal_likelihood == pytest.approx(wanted)
    row = np.array([1, 2.0])
    variance = row @ fit.cov_params() @ row
    mean = np.exp(row @ fit.params + (variance + 0.36) / 2)
    assert fit.predict(NEW).iloc[1] == pytest.approx(mean, rel=4.5 * np.sqrt(np.expm1(variance) / 4000))
    gaussian = blm("y ~ x", DATA, prior, family=families.Gaussian(sigma=1))
    gap = compare({"y": gaussian, "log y": fit})["log_bayes_factor"].diff().iloc[1]
    assert gap == pytest.approx(wanted - gaussian.log_marginal_likelihood)


def test_tests_updates_and_partitions():
    ours, logged = both(prior="jzs")
    assert_allclose(ours.bayes_factors(), logged.bayes_factors())
    assert ours.hypothesis("x = z").bayes_factor == pytest.approx(logged.hypothesis("x = z").bayes_factor)
    updated = blm("y ~ x + z", DATA.iloc[:20], "jzs", family="lognormal").update(DATA.iloc[20:])
    partitioned = blm("y ~ x + z", dd.from_pandas(DATA, npartitions=3), "jzs", family="lognormal")
    for other in (updated, partitioned):
        assert other.log_marginal_likelihood == pytest.approx(ours.log_marginal_likelihood)
    assert_allclose(partitioned.fittedvalues.compute(), ours.fittedvalues, rtol=0.02)
    assert_allclose(partitioned.ppc(100)["observed"], ours.ppc(100)["observed"], atol=0.1)


def test_flat_priors_on_y_and_on_its_logarithm_do_not_cancel():
    fits = {name: blm("y ~ x", DATA, family=name) for name in ("gaussian", "lognormal")}
    with pytest.warns(BayesFormulaWarning, match="different scales"):
        table = compare(fits)
    assert table["log_bayes_factor"].isna().all()
    assert table["elpd"].idxmax() == "lognormal"


@pytest.mark.usefixtures("one_stream")
def test_t_errors_leave_only_a_median():
    ours, logged = both("x", noise=noise.StudentT(4))
    with pytest.warns(BayesFormulaWarning, match="median"):
        assert_allclose(ours.predict(NEW), np.exp(logged.sample().to_numpy()[:, :2] @ [[1, 1], [-1, 2]]).mean(axis=0))


def test_ratios_are_exact_quantiles():
    for fit in both():
        frame = fit.summary_frame(exponentiate=True)
        assert_allclose(frame, np.exp(np.column_stack([fit.params, fit.conf_int()])))
        assert list(frame.columns) == ["median", "lower", "upper"]
