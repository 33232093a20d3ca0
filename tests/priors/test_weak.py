"""`Weak` against its definition, worked out on the rows themselves."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

from bayesformula import blm, families, priors
from bayesformula.blocks.variances import Widening
from bayesformula.model import submodels

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

N = 120
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "skewed": RNG.lognormal(0, 2, N),
        "g": RNG.permutation(np.repeat(list("abcd"), [70, 30, 12, 8])),
        "sex": np.tile([1, 1, 2], N // 3),
        "dose": RNG.integers(1, 4, N) * (np.arange(N) % 8 == 0),
        "w": RNG.integers(1, 4, N),
        "y": RNG.integers(0, 2, N),
    }
)
DATA["rank"] = DATA["g"].map({"a": 0, "b": 1, "c": 2, "d": 3})


def fitted(side, data=DATA, **options):
    return blm(f"y ~ {side}", data, family="binomial", draws=16, **options)


def precision_of(block):
    """Return P, over the slopes."""
    basis = np.asarray(block.basis)[1:]
    return 2.5**2 * np.linalg.inv(basis @ basis.T)


def defined(side, count, cells=(), numbers=(), data=DATA):
    x = model_matrix(side, data).iloc[:, 1:]
    far = np.ones(len(data))
    for name in numbers:
        distances = (data[name] - data[name].median()).abs()
        far = np.maximum(far, distances / (9 * distances[distances > 0].median()))
    precision = count * np.atleast_2d(np.cov(x.T, aweights=far**-2.0, ddof=0))
    for names in cells:
        means = x.groupby([data[name] for name in names]).mean()
        precision += 2 * (means - means.mean()).T.to_numpy() @ (means - means.mean()).to_numpy()
    return precision


@pytest.mark.parametrize(
    ("side", "count", "cells", "numbers"),
    [
        ("x", 1, [], []),
        ("x + g", 2, [["g"]], []),
        ("x + sex + g + x:g", 6, [["g"], ["sex"]], []),
        ("sex * C(g, Sum)", 3, [["g"], ["sex"], ["g", "sex"]], []),
        ("x + skewed + g", 3, [["g"]], ["skewed"]),
        ("skewed + I(skewed**2)", 2, [], ["skewed"]),
    ],
)
def test_the_precision_is_that_of_the_definition(side, count, cells, numbers):
    (block,) = fitted(side).model.bound.blocks
    wanted = defined(side.replace("Sum", "contr.sum"), count, cells, numbers)
    assert_allclose(precision_of(block), wanted, rtol=1e-6, atol=1e-9)
    assert block.variances == Widening(4)


def test_a_rare_dose_is_bounded_as_a_level_is():
    share = (DATA["dose"] == 0).mean()
    effect = DATA.query("dose > 0")["dose"].mean()
    wanted = DATA["dose"].var(ddof=0) + (2 * share - 1) * effect**2
    assert precision_of(fitted("dose").model.bound.blocks[0]).item() == pytest.approx(wanted)


def test_a_baseline_is_found_in_many_rows_whatever_their_order():
    rng = np.random.default_rng(1)
    n = 60_000
    panel = pd.DataFrame({"dose": rng.gamma(2, size=n) * (np.arange(n) % 10 > 0) * (np.arange(n) % 10 < 3)})
    panel = panel.assign(y=rng.normal(size=n)).iloc[np.roll(np.arange(n), -1)]
    assert blm("y ~ dose", panel).model.statistics.ends["dose"].majority == pytest.approx((0, 0.8))


def test_counted_rows_and_partitions_give_the_same_prior():
    side = "skewed + dose + sex * g"
    written = DATA.loc[DATA.index.repeat(DATA["w"])].sort_values(["sex", "dose"], ignore_index=True)
    fits = fitted(side, weights="w"), fitted(side, written), fitted(side, dd.from_pandas(written, npartitions=4))
    first, *others = (precision_of(fit.model.bound.blocks[0]) for fit in fits)
    for other in others:
        assert_allclose(other, first, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("larger", "smaller"),
    [
        ("x + C(rank)", "x + rank"),
        ("x + g", "x + I(g == 'a')"),
        ("poly(skewed, 2) + sex", "skewed + sex"),
        ("sex * g", "g"),
        ("0 + g + x", "x"),
    ],
)
def test_in_a_test_the_shared_part_has_the_smaller_models_own_prior(larger, smaller):
    model = fitted(larger).model
    shared = submodels.shared_with(model, submodels.nested(model, f"y ~ {smaller}"))
    ours = model.design.x() @ priors.Weak().on_span(model.regressors, shared).basis
    own = fitted(smaller).model
    theirs = own.design.x() @ own.bound.basis
    assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-7)


@pytest.mark.parametrize(("k", "length"), [(1, 0.0), (1, 30.0), (5, 2.0), (400, 3.0), (400, 60.0)])
def test_the_closed_form_is_the_integral_over_the_scale(k, length):
    widening = Widening(4)
    z = np.full(k, length / np.sqrt(k))
    logs = np.linspace(0, 9, 200_001)  # of λ, which is exponential
    joint = stats.expon.logpdf(logs, scale=1 / 4) + k * stats.norm.logpdf(z[0], scale=np.exp(logs))
    wanted = joint.max() + np.log(integrate.simpson(np.exp(joint - joint.max()), x=logs))
    assert widening.log_marginal(z) == pytest.approx(wanted, abs=1e-6)
    assert_allclose(widening.score(z), optimize.approx_fprime(z, widening.log_marginal, 1e-6), atol=1e-5)


def test_the_sampled_scale_has_its_pareto_tail():
    widening = Widening(5)
    scales = np.exp(widening.log_variances(widening.draw_prior(5000, np.random.default_rng(1)), np.zeros(0)) / 2)
    assert stats.kstest(scales.ravel(), stats.pareto(5).cdf).pvalue > 1e-4


def test_each_cut_adds_a_degree_of_freedom():
    fit = blm("rank ~ x", DATA, family="ordinal", draws=16)
    assert fit.model.bound.variances == Widening(3 + 3)


@pytest.mark.parametrize("family", ["lognormal", "weibull"])
def test_under_censoring_the_unit_is_the_sigma_of_a_null_fit(family):
    data = DATA.assign(time=DATA["skewed"].clip(upper=0.3), event=DATA["skewed"] < 0.3)
    times = stats.CensoredData.right_censored(np.log(data["time"]), ~data["event"])
    wanted = (stats.norm if family == "lognormal" else stats.gumbel_l).fit(times)[1]
    model = blm("Surv(time, event) ~ x + (1 | g)", data, family=family, draws=16).model
    assert model.regressors.null_sd() == pytest.approx(wanted, rel=0.01)  # its slight pull is about 0.1/events
    assert model.groups[0].sds[0].scale == model.regressors.null_sd()


def test_a_small_level_of_the_zeros_is_bounded_too():
    data = DATA.assign(y=DATA["w"] * DATA["y"])
    model = blm("y ~ 1", data, family=families.ZeroInflated("poisson", "~ g"), draws=16).model
    basis = model.predictors["zero"].bound.basis[1:]
    assert_allclose(2.5**2 * np.linalg.inv(basis @ basis.T), defined("g", 1, [["g"]]))


def test_a_long_tail_neither_narrows_the_prior_of_the_zeros_nor_moves_its_centre():
    dose = np.random.default_rng(2).lognormal(size=101)
    data = DATA.head(101).assign(y=DATA["w"] * DATA["y"], dose=dose)
    zero = blm("y ~ 1", data, family=families.ZeroInflated("poisson", "~ dose"), draws=16).model.predictors["zero"]
    weights = np.minimum(1, np.square((np.median(dose) - dose.min()) / np.maximum(dose - np.median(dose), 1e-9)))
    intercept, slope = zero.bound.basis[:, 0]
    assert -intercept / slope == pytest.approx(np.average(dose, weights=weights))
    assert slope**2 * np.cov(dose, aweights=weights, ddof=0) == pytest.approx(2.5**2)


def test_a_level_without_events_has_the_posterior_of_a_grid():
    data = pd.DataFrame({"g": ["a", "b"], "yes": [500, 0], "no": [4500, 5]})
    slope = np.linspace(-60, 10, 7001)
    unit = 2.5 / np.sqrt(1 + 5 * 5000 / 5005**2)
    density = special.softmax(
        Widening(4).log_marginal(slope[:, None] / unit) + 5 * special.log_expit(np.log(9) - slope)
    )
    found = blm("cbind(yes, no) ~ g", data, family="binomial").summary_frame().loc["g[T.b]"]
    assert found["mean"] == pytest.approx(density @ slope, abs=4 * found["mcse"])
