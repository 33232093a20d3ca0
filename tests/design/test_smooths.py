"""The bases of s() and gp() against their definitions, and how a formula reads them."""

import json

import numpy as np
import pandas as pd
import pytest
from generative_curves import Spline
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from bayesformula import BayesFormulaError
from bayesformula.design import build_design
from bayesformula.design.smooths import low_rank

RNG = np.random.default_rng(0)
N = 30
DATA = pd.DataFrame(RNG.normal(size=(N, 4)), columns=["y", "x", "z", "w"]).assign(
    g=np.resize(["a", "b", "c"], N), dose=np.arange(N) % 3
)


def bends(term, data=DATA):
    design = build_design(f"y ~ {term}", data)
    ((term, smooth),) = design.spec.smooths.items()
    return design, smooth.penalised(term.columns)[0]


@pytest.mark.parametrize("spline", [Spline(("x",)), Spline(("x",), period=7), Spline(("x", "z"))], ids=str)
def test_a_full_basis_has_the_covariance_of_the_smoothing_spline(spline):
    fitted = N - 8
    design, columns = bends(spline.term, DATA[:fitted])
    x = design.for_new(DATA).x()[:, columns]
    assert_allclose(x @ x[:fitted].T, spline.covariance(DATA, fitted)[:, :fitted], atol=1e-6)
    assert_allclose(design.x()[:, 1:].mean(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("levels", [["1", "2", "3"], pd.date_range("2020-01-01", periods=3)], ids=["text", "dates"])
def test_by_takes_any_column_that_is_declared_a_factor(levels):
    data = DATA.assign(wave=np.resize(levels, N))
    assert_allclose(bends("s(x, by=C(wave))", data)[0].x(), bends("s(x, by=g)")[0].x())


@pytest.mark.parametrize("kernel", low_rank.KERNELS.values(), ids=low_rank.KERNELS)
@pytest.mark.parametrize(("d", "k", "lengths"), [(1, 40, [0.04, 0.2, 1.5]), (2, 60, [0.15, 0.4, 1.5])])
def test_waves_add_up_to_the_kernel(kernel, d, k, lengths):
    points = RNG.uniform(-0.5, 0.5, (60, d))
    frequencies, weights = low_rank.choose_frequencies(k, d)
    waves = low_rank.waves(np.vstack([points, np.full(d, 6.0)]), frequencies)
    for length in lengths:
        variances = np.exp(low_rank.wave_log_variances(np.log([length]), frequencies, weights, kernel))
        covariance = waves * variances @ waves.T
        assert_allclose(covariance[:-1, :-1], kernel.correlation(cdist(points, points) / length), atol=0.03)
        assert_allclose(covariance[-1], np.eye(61)[-1], atol=1e-6)


@pytest.mark.parametrize("term", ["s(x, k=9)", "s(x, bs='cc', by=g)", "s(x, z, k=6)", "s(x, by=z)", "gp(x)"])
def test_units_change_no_bend(term):
    design, columns = bends(term)
    moved = bends(term, DATA.assign(x=1.7e9 + 86400 * DATA["x"], z=DATA["z"] / 1e6))[0]
    ours, theirs = design.x()[:, columns], moved.x()[:, columns]
    assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-5)


def test_a_date_counts_in_days():
    dated = DATA.assign(x=pd.Timestamp("1970-01-01", tz="UTC") + pd.to_timedelta(DATA["x"], "D"))
    assert_allclose(bends("s(x, period=3)", dated)[0].x(), bends("s(x, period=3)")[0].x(), atol=1e-6)


@pytest.mark.parametrize("term", ["s(x, by=g)", "s(x, period=c(0, 2))", "s(x, z)", "gp(x)", "gp(x, z, length=1)"])
def test_the_state_is_plain_and_replays(term):
    design = bends(term)[0]
    json.dumps(design.spec.factors[design.spec.terms[0].name].recipe.state, default=np.ndarray.tolist)
    assert_allclose(design.for_new(DATA.iloc[[7, 2]]).x(), design.x()[[7, 2]], atol=1e-8)


def test_a_users_own_s_and_gp_come_first():
    for scope in ({"s": np.square}, {"s": lambda x: x**2}):
        assert_allclose(build_design("y ~ s(x)", DATA, scope=scope).x()[:, 1], DATA["x"] ** 2)
    assert_allclose(build_design("y ~ I(gp * x)", DATA, scope={"gp": 2}).x()[:, 1], 2 * DATA["x"])
    spec = build_design("y ~ s(s) + s + gp", DATA.rename(columns={"x": "s", "z": "gp"}), scope={"s": "text"}).spec
    assert spec.names[: spec.listed] == ("Intercept", "s", "gp")


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("s(g)", "this is a factor.*'g' holds text"),
        ("gp(C(dose))", "this is a factor"),
        ("s(dose)", r"s\(dose\).*only 3 distinct values"),
        ("s(x):g", "term of its own"),
        ("(s(x) | g)", "term of its own"),
        ("log(s(x))", "term of its own"),
        ("s(x, z, w)", "one or two inputs"),
        ("gp(x, z, w)", "Give length="),
        ("s(x, 10)", "k=20"),
        ("s(x, k=2)", "whole number from 3"),
        ("s(x, bs='re')", "no basis"),
        ("s(x, z, bs='cc')", "one input"),
        ("s(x, period=-1)", "positive"),
        ("s(x, by='g')", "without quotes"),
        ("s(log(x))", "infinite or undefined"),
        ("gp(x, kernel='rbf')", "no kernel"),
    ],
)
def test_refusals_name_the_cause(term, cause):
    with pytest.raises(BayesFormulaError, match=cause):
        build_design(f"y ~ {term}", DATA)


def test_an_unseen_level_has_no_curve():
    with pytest.raises(BayesFormulaError, match="'d'"):
        bends("s(x, by=g)")[0].for_new(DATA.assign(g="d"))
