"""Different fits have independent random numbers under one seed, and each fit can be repeated."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayesformula import blm, bma, impute, load, noise

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")


def study(seed, n=120):
    rng = np.random.default_rng(seed)
    x = np.random.default_rng(99).normal(size=n)  # the studies share a design
    return pd.DataFrame({"x": x, "g": np.arange(n) % 8, "y": rng.normal(size=n), "event": rng.random(n) < 0.4})


FITS = {
    "exact": lambda data: blm("y ~ x", data),
    "groups": lambda data: blm("y ~ x + (1 | g)", data),
    "logistic": lambda data: blm("event ~ x", data, family="binomial"),
    "sandwich": lambda data: blm("y ~ x", data, noise=noise.Clustered()),
    "average": lambda data: bma("y ~ x + g", data, always="x"),
    "updated": lambda data: blm("y ~ x", study(0)).update(data),
    "imputed": lambda data: blm("y ~ x", impute(data.mask(data["y"] > 1.5, data.assign(y=np.nan), axis=0), m=4)),
}


def assert_independent(first, second):
    assert abs(np.corrcoef(first, second)[0, 1]) < 5 / np.sqrt(len(first))


@pytest.mark.parametrize("name", FITS)
def test_two_studies_have_independent_draws(name):
    fits = [FITS[name](study(seed)) for seed in (1, 2)]
    assert_independent(*(fit.sample()["x"] for fit in fits))
    assert_independent(*(fit.avg_slopes("x").sample().iloc[:, 0] for fit in fits))
    assert_independent(*(fit.simulate(study(0)[:1], 4000)[:, 0] for fit in fits))
    assert fits[0].sample().equals(FITS[name](study(1)).sample())


def test_so_do_two_arms_with_equal_totals_and_two_models_of_one_table():
    arms = [{"y": np.random.default_rng(seed).permutation(100) < 30} for seed in (1, 2)]
    assert_independent(*(blm("y ~ 1", arm, family="binomial").sample()["Intercept"] for arm in arms))
    assert_independent(*(blm(formula, study(1)).sample()["x"] for formula in ("y ~ x", "event ~ x")))
    assert_independent(*(blm("y ~ x", study(1), prior).sample()["x"] for prior in ("gprior", "reference")))


def test_the_stream_ignores_the_kind_of_table_and_round_off():
    data = study(1)
    wanted = blm("y ~ x", data).sample()
    for other in (pl.from_pandas(data), data.assign(x=data["x"] * (1 + 1e-13))):
        np.testing.assert_allclose(blm("y ~ x", other).sample(), wanted, atol=1e-9)


def test_exact_fits_from_files_of_version_0_2_are_independent_too(request):
    folder = request.config.rootpath / "tests/storage/format_1"
    assert_independent(*(load(folder / f"{name}.fit").sample()["sigma"] for name in ("lognormal", "covariance")))


def test_so_do_fits_that_differ_only_in_censoring_groups_or_clusters():
    data = study(1).assign(time=lambda rows: np.exp(rows["y"]), h=np.arange(120) // 15)
    pairs = [
        [blm(f"Surv(time, {event}) ~ x", data, family="weibull") for event in ("event", "!event")],
        [blm(f"y ~ x + (1 | {name})", data) for name in "gh"],
        [blm("y ~ x", data, noise=noise.Clustered(name)) for name in "gh"],
    ]
    for fits in pairs:
        assert_independent(*(fit.sample()["x"] for fit in fits))
