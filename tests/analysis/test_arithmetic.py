"""Arithmetic on estimates, against least squares, the delta method written out, and a fit's own draws."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, bma, impute, load, noise, priors
from bayesformula.analysis.effects import averaging
from bayesformula.engines.latent import run

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

COLUMNS = ["mean", "sd", "median", "lower", "upper"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(7)
    n = 400
    data = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, n),
            "a": rng.choice(list("pqr"), n, p=[0.5, 0.3, 0.2]),
            "b": rng.choice(list("uv"), n),
            "d": rng.integers(0, 2, n),
            "g": rng.integers(0, 40, n),
            "w": rng.uniform(1, 3, n),
        }
    )
    eta = 1.5 * data["x"] - 0.25 * data["x"] ** 2 + 0.5 * (data["a"] == "q") + rng.normal(0, 0.3, 40)[data["g"]]
    data["y"] = 3 + eta + 0.4 * data["d"] + rng.normal(0, 0.6, n)
    data["s"] = rng.binomial(1, special.expit(eta - 2))
    data["rank"] = pd.cut(data["y"], [-np.inf, 4.8, 5.6, np.inf], labels=["low", "mid", "top"])
    return data


@pytest.fixture(scope="module")
def fit(data):
    return blm("y ~ a * b + x + I(x**2) + d", data, priors.Reference())


def frame(estimates):
    return estimates.summary_frame()[COLUMNS]


def frame_of(fit, expression):
    return fit.derive(expression).summary_frame().iloc[0]


def assert_zero(estimates, within=1e-7):
    assert_allclose(frame(estimates), 0, atol=within)
    assert_allclose(estimates.sample(), 0, atol=within)


def test_linear_arithmetic_is_least_squares(data, fit):
    ols = smf.ols("y ~ a * b + x + I(x**2) + d", data).fit()
    wanted = ols.t_test("2 * x - 0.5 * d").conf_int()[0] + 1
    for answer in (fit.derive("2 * x - d / 2 + 1"), 2 * fit.derive("x") + (1 - fit.avg_comparisons("d") / 2)):
        assert_allclose(frame(answer)[["lower", "upper"]].iloc[0], wanted, rtol=1e-9)


def test_an_exact_row_stays_exact_beside_a_drawn_one(fit):
    both = fit.derive({"peak": "-x / (2 * I(x**2))", "slope": "x"})
    assert_allclose(frame(both["slope"]), frame(fit.derive("x")), rtol=1e-12)
    assert_allclose(frame(both[["slope", "peak"]]).iloc[::-1], frame(both), rtol=1e-12)
    draws = fit.sample()
    assert_allclose(both.sample()["peak"], -draws["x"] / (2 * draws["I(x ** 2)"]))


def test_quantiles_pass_exactly_through_the_exponential(fit):
    lower, upper = fit.conf_int().loc["d"]
    fall = 100 * (1 - np.exp(fit.derive("d")))
    assert_allclose(frame(fall)[["lower", "upper"]].iloc[0], 100 * (1 - np.exp([upper, lower])))
    assert fall.probability(below=100 * (1 - np.exp(upper))).item() == pytest.approx(0.025)
    assert frame(fall)["mean"].item() == pytest.approx(100 * (1 - np.exp(fit.sample()["d"]).mean()))
    assert "P(>0)" in str(fall)


def fits(data):
    gaps = data[["y", "x", "a", "b"]].assign(x=data["x"].mask(np.arange(len(data)) % 9 == 0))
    return {
        "sampled": lambda: blm("s ~ a + x", data, family="binomial"),
        "groups": lambda: blm("y ~ a + x + (1 | g)", data),
        "absorbed": lambda: blm("y ~ a + x | g", data),
        "averaged": lambda: bma("y ~ a + x + b", data),
        "imputed": lambda: blm("y ~ a + x", impute(gaps, m=3)),
        "clustered": lambda: blm("s ~ a + x", data, family="binomial", noise=noise.Clustered("g")),
        "survey": lambda: blm("s ~ a + x", data, family="binomial", noise=noise.Survey("w", "g")),
        "linear survey": lambda: blm("y ~ a + x", data, noise=noise.Survey("w", "g")),
    }


@pytest.mark.filterwarnings("ignore:With so much missing")
@pytest.mark.parametrize("kind", fits(pd.DataFrame(columns=list("yxab"))))
def test_every_kind_of_fit_agrees_with_its_own_comparisons(data, kind):
    fit = fits(data)[kind]()
    means, gaps = fit.avg_predictions("a"), fit.avg_comparisons("a")
    lifts = fit.avg_comparisons("a", comparison="lift")
    assert_zero(means.contrast("reference") - gaps)
    assert_zero(means["q"] / means["p"] - 1 - lifts["q / p"])
    assert_zero(fit.avg_comparisons()["a"] - gaps)
    assert_zero(np.log(np.exp(fit.derive("x"))) - fit.derive("x"))
    assert_allclose(frame(means.contrast("reference")), frame(gaps), atol=1e-7)
    assert_allclose(frame(means["q"] / means["p"] - 1), frame(lifts["q / p"]), atol=1e-7)
    assert_allclose(frame(fit.derive("x"))[["mean", "lower"]], fit.summary_frame().loc[["x"], ["mean", "lower"]])
    together = fit.avg_comparisons(comparison="ratio")
    assert_allclose(together.sample().median(), frame(together)["median"], atol=0.1 * frame(together)["sd"].max())
    assert_allclose(frame(pickle.loads(pickle.dumps(together * 2))), 2 * frame(together))


def test_under_a_sandwich_a_function_goes_by_its_gradient(data):
    fit = blm("y ~ x + I(x**2)", data, noise=noise.Survey("w", "g"))
    (_, b, c), cov = fit.params, fit.cov_params().to_numpy()
    gradient = np.array([0, -1 / (2 * c), b / (2 * c**2)])
    peak = frame(fit.derive("-x / (2 * I(x**2))")).iloc[0]
    assert_allclose(peak[["mean", "sd"]], [-b / (2 * c), np.sqrt(gradient @ cov @ gradient)], rtol=1e-5)
    odds = blm("s ~ x", data, family="binomial", noise=noise.Clustered("g"))
    ratio = frame(odds.derive("exp(x)"))[["median", "lower", "upper"]]
    assert_allclose(ratio, odds.summary_frame(exponentiate=True).loc[["x"]], rtol=1e-7)


def test_a_gradient_warns_where_the_function_turns(data):
    fit = blm("y ~ d + w", data, noise=noise.Clustered("g"))
    assert_zero(abs(fit.derive("d")) - fit.derive("d"))
    with pytest.warns(BayesFormulaWarning, match="turns"):
        fit.derive("abs(w)")


def test_separate_averages_of_a_survey_share_their_rows(data):
    """The mean of x errs alike in both averages, so that error cancels in their difference."""
    fit = blm("y ~ d + x", data, noise=noise.Survey("w", "g"))
    one, zero = (fit.avg_predictions(at={"d": value}) for value in (1, 0))
    assert_allclose(frame(one - zero)["sd"], fit.bse["d"], rtol=1e-6)
    assert_allclose(frame(one - fit.derive("d")), frame(zero), rtol=1e-6)


def test_draws_stay_paired_where_only_some_keep_their_group_effects(data, monkeypatch, tmp_path):
    monkeypatch.setattr(run, "MOST_EFFECTS", 10_000)
    fit = blm("y ~ x + (1 | g)", data, draws=1001)
    assert len(fit.posterior.draws.joint) < len(fit.posterior.draws.trace) / 4
    fit.save(tmp_path / "thinned.fit")
    for one in (fit, load(tmp_path / "thinned.fit")):
        here, there = (one.avg_predictions(at={"x": value}) for value in (0.0, 1.0))
        assert_zero(here + one.derive("log(exp(x))") - there)


def test_thinned_averages_of_completed_frames_stay_paired_beside_another_fit(data, monkeypatch):
    """The other fit has fewer draws still. Thinning moves the draws by a constant, which leaves almost no spread."""
    fit = blm("s ~ x", [data.assign(x=data["x"] + j / 10) for j in range(7)], family="binomial")
    whole = fit.avg_predictions()
    monkeypatch.setattr(averaging, "_QUICK", 0)
    monkeypatch.setattr(averaging, "_TOLERANCE", 0)
    thinned, other = fit.avg_predictions(), blm("s ~ x", data, family="binomial", draws=70).derive("exp(x)")
    assert frame((whole * other - thinned * other) / other)["sd"].item() < 0.1 * frame(whole)["sd"].item()


def test_a_sum_over_exact_fits_has_the_convolution_of_their_t_distributions(data):
    parts = [blm("y ~ x", rows, priors.Reference()) for rows in (data[:8], data[8:14])]
    gap = parts[0].derive("x") - parts[1].derive("x")
    first, second = (
        stats.t(one.df_resid, one.params["x"], one.bse["x"] * np.sqrt(1 - 2 / one.df_resid)) for one in parts
    )
    found = frame(gap).iloc[0]
    assert_allclose(found[["mean", "sd"]], [first.mean() - second.mean(), np.hypot(first.std(), second.std())])
    for end, tail in (("lower", 0.025), ("upper", 0.975)):
        below = second.expect(lambda value, end=end: first.cdf(found[end] + value))
        assert below == pytest.approx(tail, abs=4 * np.sqrt(0.025 * 0.975 / 100_000))
    assert "independent" not in str(gap)


def test_fits_with_the_same_draws_are_still_independent(data):
    one, other = (blm("s ~ x", data, family="binomial").derive("exp(x)") for _ in range(2))
    sd = np.log(one.sample()).std().item()
    assert frame(np.log(one / other))["sd"].item() == pytest.approx(np.sqrt(2) * sd, rel=0.05)
    assert_zero((one / other) * (other / one) - 1)
    assert "assumed to be independent" in " ".join(str(one / other).split())


def test_shared_rows_are_told_by_their_values(data):
    whole, first, second = (blm("y ~ x", rows.reset_index()).derive("x") for rows in (data, data[:200], data[200:]))
    assert "independent" in str(whole - second)
    assert "independent" not in str(first - second)
    assert "independent" in str(whole - blm("y ~ x", data.rename(index="id {}".format)).derive("x"))
    odd, even = (blm("d ~ a", data[j::2]).derive("Intercept") for j in (0, 1))
    assert "independent" not in str(odd - even)


def test_levels_pair_by_name_where_their_labels_are_alike(data):
    fit = blm("y ~ d * s", data)
    assert_zero(fit.avg_predictions(["d", "s"]) - fit.avg_predictions(["s", "d"]))


def test_a_point_mass_is_neither_above_nor_below_itself(data):
    fit = bma("y ~ x + w", data)
    slope, negative = fit.derive("w"), frame_of(fit, "-w")["p_positive"]
    assert negative == pytest.approx(np.mean(fit.sample(40_000)["w"] < 0), abs=4 * np.sqrt(0.25 / 40_000))
    assert slope.probability(below=0).item() == pytest.approx(negative)
    assert frame_of(fit, "100 * (1 - exp(w))")["p_positive"] == pytest.approx(negative)
    assert (100 * np.expm1(slope)).probability(-1e9, 0).item() == pytest.approx(negative)


def test_a_sandwich_takes_a_scale_on_the_log_scale(data):
    fit = blm("y ~ x", data[:15], family="gamma", noise=noise.Clustered("g"))
    ends = ["lower", "upper"]
    assert_allclose(frame_of(fit, "dispersion")[ends], fit.summary_frame().loc["dispersion", ends], rtol=0.03)


def test_a_parameter_joins_an_average_that_does_not_read_the_further_formula(data):
    fit = blm("y ~ x", data, noise=noise.Heteroscedastic("~ (1 | a)"), draws=50)
    assert_zero(fit.derive("x") - fit.avg_comparisons("x"))


def test_contrasts_keep_the_order_of_labels_that_the_first_subgroup_lacks(data):
    rows = data[(data["b"] == "v") | (data["a"] != "p")]
    cells = blm("y ~ a + b", rows).avg_predictions(by=["b", "a"])
    assert_zero(cells.contrast({"trend": [-1, 0, 1]}) - (cells["v", "r"] - cells["v", "p"]))
    assert frame(cells.contrast("sequential")).index.tolist() == [("u", "r - q"), ("v", "q - p"), ("v", "r - q")]


def test_contrasts_run_within_the_other_levels(data, fit):
    cells = fit.avg_predictions("a", by="b")
    assert frame(cells.contrast("reference")).index.equals(frame(fit.avg_comparisons("a", by="b")).index)
    assert_zero(cells.contrast("reference", reference="q") - fit.avg_comparisons("a", by="b", reference="q"))
    assert_zero(cells.contrast("pairwise", over="b")["v - u"] - (cells["v"] - cells["u"]))
    assert_zero(cells.contrast({"gap": {"r": 1, "p": -1}})["gap"] - (cells["r"] - cells["p"]))
    assert_zero(cells["v", "q"] - cells["q"]["v"])
    some = cells[[("u", "p"), ("u", "q"), ("v", "q"), ("v", "r")]].contrast("pairwise")
    assert frame(some).index.tolist() == [("u", "q - p"), ("v", "r - q")]
    each = fit.avg_comparisons(["x", "d"], by="b")
    assert_zero(each.contrast("pairwise")["v - u"] - (each["v"] - each["u"]))
    ranks = blm("rank ~ a + x", data, family="ordinal")
    wanted = frame(ranks.avg_comparisons("a"))
    pd.testing.assert_frame_equal(frame(ranks.avg_predictions("a").contrast("reference")), wanted, atol=1e-9)
    assert_allclose(frame(ranks.avg_comparisons()["a"]), wanted)


def test_every_predictor_leaves_out_offsets_groupings_and_dates(data):
    dated = data.assign(day=pd.date_range("2020-01-01", periods=len(data)))
    fit = blm("y ~ a + d + log(x) + day.dt.month + offset(w) + (1 | b)", dated)
    every = fit.avg_comparisons(step=2, by="b")
    assert frame(every).index.unique("variable").tolist() == ["a", "d", "x"]
    assert_zero(every["x"] - fit.avg_comparisons("x", step=2, by="b"))
    assert_zero(every["d"] - fit.avg_comparisons("d", by="b"))
    assert frame(fit.avg_slopes()).index.tolist() == ["d", "x"]
    held = fit.avg_comparisons(at={"a": ["p", "q"]})
    assert frame(held).index.tolist()[:3] == [("a", "", "q - p"), ("d", "p", "1 - 0"), ("d", "q", "1 - 0")]


def test_a_ratio_warns_where_its_denominator_may_change_sign(fit):
    with pytest.warns(BayesFormulaWarning, match="change its sign"):
        ratio = fit.derive("x / b[T.v]")
    assert "change its sign" in " ".join(str(2 * ratio).split())


def test_a_rows_name_beats_a_functions(data):
    fit = blm("y ~ x + log(x)", data)
    assert_allclose(frame(fit.derive("log(x)"))["mean"], fit.params["log(x)"])
    assert_zero(fit.derive("log((abs(x)))") - np.log(abs(fit.derive("x"))))
    assert_zero(fit.derive("-x^2") + fit.derive("x") ** 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, a: a - fit.avg_predictions("b"), "do not pair.*'p'"),
        (lambda fit, a: a * [1, 2, 3], "contrast"),
        (lambda fit, a: np.ones(3) * a, "contrast"),
        (lambda fit, a: pd.Series([1, 2, 3]) * a, "contrast"),
        (lambda fit, a: np.mean(a), "mean is not one"),
        (lambda fit, a: a + np.nan, "finite numbers"),
        (lambda fit, a: a / 0, "by zero"),
        (lambda fit, a: np.log(-a), "undefined in 100%"),
        (lambda fit, a: a[0], "No row.*'p', 'q', 'r'"),
        (lambda fit, a: a[[]], "empty"),
        (lambda fit, a: a[:2], "No row"),
        (lambda fit, a: a["p"].contrast("pairwise"), "no pair"),
        (lambda fit, a: a[["p", "p", "q"]].contrast("pairwise"), "same label"),
        (lambda fit, a: a.contrast([1, 0, -1]), "named weights"),
        (lambda fit, a: a.contrast({"t": {"z": 1}}), "'t' needs"),
        (lambda fit, a: a.contrast("pairwise", over="b"), "over names"),
        (lambda fit, a: a.contrast("pairwise", reference="q"), "goes with"),
        (lambda fit, a: fit.derive("2 + 3"), "names no row"),
        (lambda fit, a: fit.derive("x > 0"), "Cannot read"),
        (lambda fit, a: fit.derive("exp(x, d)"), "Cannot read"),
        (lambda fit, a: fit.derive("x d"), "Cannot read"),
        (lambda fit, a: fit.derive("x * log(0)"), "finite"),
        (lambda fit, a: fit.derive("x * 1e999"), "finite"),
        (lambda fit, a: fit.derive("sin(x)"), "NumPy"),
        (lambda fit, a: fit.derive(3), "string"),
        (lambda fit, a: fit.derive({}), "at least one"),
        (lambda fit, a: fit.avg_comparisons(["a", "a"]), "repeats"),
        (lambda fit, a: fit.avg_comparisons(reference="q"), "one factor"),
        (lambda fit, a: fit.avg_slopes(["x", "a"]), "no slope"),
    ],
)
def test_refusals(fit, call, message):
    with pytest.raises(BayesFormulaError, match=message):
        call(fit, fit.avg_predictions("a"))
