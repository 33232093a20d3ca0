"""A formula for the dispersion: its posterior, its prior where the data say little, and the checks that point to it."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, families
from bayesformula.design import build_design
from bayesformula.families.logarithms import digamma, log_gamma, trigamma

OF_SPREAD = ["heteroscedasticity", "level_spread", "predictor_spread"]


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.normal(size=n), "w w": rng.uniform(-2, 2, n), "a": rng.choice(list("pqr"), n)}
    return pd.DataFrame(columns | {"g": np.arange(n) % 15}), rng


def drawn(family, eta, dispersion, rng):
    mean = np.exp(eta)
    if isinstance(family, families.Hurdle | families.ZeroInflated):
        return drawn(family.family, eta, dispersion, rng) * (rng.random(len(eta)) > 0.3)
    if isinstance(family, families.Gamma):
        return rng.gamma(1 / dispersion, dispersion * mean)
    if isinstance(family, families.Beta):
        return rng.beta(*(5 * special.expit([eta - 2, 2 - eta]) / np.asarray(dispersion)))
    return rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * mean))


def test_the_posterior_of_a_small_sample_is_that_of_a_grid():
    """The grid is in log dispersion, whose density follows from the half-t of its root."""
    y = np.array([1.1, 0.9, 1.3, 0.8, 1.0, 0.2, 2.9, 0.5, 1.9, 0.1, 1.2, 3.5])
    arm = np.repeat([0, 1], [5, 7])
    family = families.Gamma(dispersion="~ arm")
    frame = blm("y ~ 1", {"y": y, "arm": arm}, family=family, draws=8000).summary_frame()
    eta, level, slope = np.meshgrid(np.linspace(-1, 1.2, 70), np.linspace(-4, 2, 50), np.linspace(-3, 7, 50))
    dispersion = np.exp(level[..., None] + slope[..., None] * (arm - arm.mean()))
    log = stats.gamma.logpdf(y, 1 / dispersion, scale=dispersion * np.exp(eta)[..., None]).sum(axis=-1)
    log += stats.t.logpdf(np.exp(level / 2), 3) + level / 2 + stats.norm.logpdf(slope, 0, 2.5 / np.sqrt(1 + arm.var()))
    weights = special.softmax(log)
    for row, values in {"Intercept": eta, "dispersion": np.exp(level), "log_dispersion[arm]": slope}.items():
        mean = (weights * values).sum()
        sd = np.sqrt((weights * (values - mean) ** 2).sum())
        assert frame.at[row, "mean"] == pytest.approx(mean, abs=4 * sd / np.sqrt(2000))


def test_an_offset_of_the_dispersion_is_not_centred():
    """A mean of k gamma rows is gamma with 1/k of their dispersion."""
    rng = np.random.default_rng(1)
    k = rng.integers(5, 40, 2000)
    family = families.Gamma(dispersion="~ offset(-log(k))")
    row = blm("y ~ 1", {"y": rng.gamma(k / 0.8, 0.8 / k), "k": k}, family=family).summary_frame().loc["dispersion"]
    assert row["mean"] == pytest.approx(0.8, abs=4 * 0.8 * np.sqrt(2 / 2000))


def test_a_level_of_tied_rows_leaves_the_posterior_proper():
    """Each tied row beyond the first adds a half to the slope of the log likelihood in −log dispersion."""
    data = pd.DataFrame({"a": ["p"] * 40 + ["q"] * 3, "y": [*np.random.default_rng(2).gamma(4, size=40), 5, 5, 5]})
    row = blm("y ~ a", data, family=families.Gamma(dispersion="~ a")).summary_frame().loc["log_dispersion[a[T.q]]"]
    variance = 2.5**2 / (1 + (data["a"] == "q").var(ddof=0))
    assert (row["mean"], row["sd"]) == pytest.approx((-variance, np.sqrt(variance)), rel=0.15)


@pytest.mark.parametrize("family", [families.Gamma(dispersion="~ x"), families.Beta(dispersion="~ x")])
def test_round_off_makes_no_false_peak_where_a_row_is_fitted_exactly(family):
    """As the dispersion falls, such a row's log density grows only by half its logarithm."""
    design = build_design("y ~ 1", {"y": [0.3, 0.6], "x": [0, 1]}, further=family.formulas)
    logs = -np.linspace(0, 150, 3000)[:, None] * np.ones(2)
    eta = np.stack([family.link_function.of_mean(design.y) + 0 * logs, logs])
    assert np.all(family.distribution(design).log_density(np.zeros((3000, 1)), eta, slice(None)) < 2 - logs / 2)


def test_an_unseen_level_of_the_dispersion_widens_intervals_and_leaves_the_mean():
    data, rng = table(600)
    own = rng.normal(0, 1.2, 15)
    data["y"] = drawn(families.Gamma(), 1 + 0 * data["x"], 0.1 * np.exp(own[data["g"]]), rng)
    fit = blm("y ~ 1", data, family=families.Gamma(dispersion="~ (1 | g)"))
    frame = fit.get_prediction(pd.DataFrame({"g": [own.argmin(), 99, own.argmax()]})).summary_frame()
    assert_allclose(frame["mean"], frame["mean"].iloc[0], rtol=1e-9)
    assert (frame["obs_ci_upper"] - frame["obs_ci_lower"]).is_monotonic_increasing


def test_a_predictor_of_the_dispersion_alone_does_not_move_the_mean():
    data, rng = table(100)
    data["y"] = drawn(families.Gamma(), data["x"], 0.2, rng)
    fit = blm("y ~ x", data, family=families.Gamma(dispersion="~ x + a"))
    assert not fit.avg_comparisons("a").sample(20).any(axis=None)
    assert "Only the dispersion follows a" in fit.avg_comparisons("a").summary().as_text()
    assert "Only the dispersion" not in fit.avg_slopes("x").summary().as_text()


@pytest.mark.parametrize(
    ("family", "fault", "remedy"),
    [
        (families.NegativeBinomial(), "number", "dispersion='~ `w w`'"),
        (families.NegativeBinomial(), "linear", "variance='linear'"),
        (families.ZeroInflated(families.NegativeBinomial()), "factor", "dispersion='~ a'"),
        (families.Gamma(), "bend", "dispersion='~ s(`w w`)'"),
        (families.Gamma(), "group", "dispersion='~ (1 | g)'"),
        (families.Hurdle(families.Gamma()), "number", "dispersion='~ `w w`'"),
        (families.Beta(), "factor", "dispersion='~ a'"),
    ],
)
def test_uneven_spread_is_traced_to_a_remedy_that_works(family, fault, remedy):
    data, rng = table(900)
    eta, w = 2 + 0.6 * data["x"], data["w w"]
    logs = {"number": 0.7 * w, "bend": 0.6 * w**2, "factor": 1.5 * (data["a"] == "q"), "linear": 3.5 - eta}
    logs["group"] = rng.normal(size=15)[data["g"]]
    data["y"] = drawn(family, eta, 0.2 * np.exp(logs[fault]), rng)
    formula = "y ~ x + `w w` + a" + " + (1 | g)" * (fault == "group")
    notes = " ".join(blm(formula, data, family=family).ppc(300)["note"][OF_SPREAD]) + " "
    (call,) = {one for one in re.findall(r"(families\.\w+\(.*?\))\. ", notes) if remedy in one}
    mended = eval(call)
    if family.dispersed is not family:
        mended = type(family)(mended)
    assert not blm(formula, data, family=mended).ppc(300)["note"][OF_SPREAD].any()


def test_even_spread_passes_where_rows_differ_in_what_they_say_of_it():
    """Small counts say little of the dispersion, so their scores vary less than the others'."""
    rejected = 0
    for seed in range(40):
        data, rng = table(120, seed)
        data["y"] = drawn(families.NegativeBinomial(), 0.5 + data["x"] + 1.5 * (data["a"] == "q"), 0.5, rng)
        rejected += blm("y ~ x + a", data, family="negativebinomial").ppc(100)["p_value"][OF_SPREAD] < 0.1
    assert rejected.max() <= stats.binom.ppf(0.999, 40, 0.1)


def test_the_note_keeps_the_formula_that_is_fitted():
    data, rng = table(600)
    data["y"] = drawn(families.Gamma(), data["x"], 0.1 * np.exp(0.5 * data["x"] + 1.5 * (data["a"] == "q")), rng)
    note = blm("y ~ x + a", data, family=families.Gamma(dispersion="~ x")).ppc(200).at["level_spread", "note"]
    assert "families.Gamma(dispersion='~ x + a')" in note


def test_a_family_prints_only_what_was_asked():
    plain = families.NegativeBinomial(dispersion="~1")
    assert plain == families.NegativeBinomial()
    assert repr(pickle.loads(pickle.dumps(plain))) == "NegativeBinomial()"
    both = families.NegativeBinomial(dispersion="~ x", variance="linear")
    assert repr(both) == "NegativeBinomial(dispersion='~ x', variance='linear')"


@pytest.mark.parametrize("options", [{"dispersion": 0.5}, {"dispersion": "y ~ x"}, {"variance": "cubic"}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(BayesFormulaError, match=next(iter(options))):
        families.NegativeBinomial(**options)


def test_the_quick_gamma_functions_are_scipys():
    x = np.geomspace(1e-200, 1e40, 20_000)
    assert_allclose(log_gamma(x), special.gammaln(x), rtol=1e-13, atol=1e-10)
    assert_allclose(digamma(x), special.digamma(x), rtol=1e-13, atol=2e-10)
    assert_allclose(trigamma(x), special.polygamma(1, x + 1), rtol=2e-8)
    assert_allclose(log_gamma(x * 1e40), special.gammaln(x * 1e40))
