"""Average predictions, comparisons and slopes, against sums over rows and draws that are written out in full."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, bma, noise, priors

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")


def simulated(n):
    rng = np.random.default_rng(4)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 5, n),
            "a": rng.choice(list("pqr"), n, p=[0.6, 0.3, 0.1]),
            "b": rng.choice(list("uv"), n),
            "d": rng.integers(0, 2, n),
            "g": rng.integers(0, 8, n),
            "w": rng.integers(1, 6, n),
        }
    )
    eta = 0.5 * data["x"] + 0.4 * (data["a"] == "q") - 0.3 * data["d"] + rng.normal(0, 0.4, 8)[data["g"]]
    data["y"] = np.exp(eta + rng.normal(0, 0.5, n))
    data["s"] = rng.binomial(data["w"], special.expit(eta))
    return data


@pytest.fixture(scope="module")
def data():
    return simulated(240)


@pytest.fixture(scope="module")
def fit(data):
    return blm("y ~ a * poly(x, 2) + b * log(z) + d + offset(z / 9)", data)


def means(estimates):
    return estimates.summary_frame()["mean"]


def test_linear_averages_are_the_t_distributions_of_least_squares(data):
    ols = smf.ols("y ~ a * x + b", data).fit()
    frame = blm("y ~ a * x + b", data).avg_comparisons("a", by="b").summary_frame(alpha=0.1)
    for (b, pair), row in frame.iterrows():
        weights = pd.Series({f"a[T.{pair[0]}]": 1, f"a[T.{pair[0]}]:x": data["x"][data["b"] == b].mean()})
        test = ols.t_test(weights.reindex(ols.params.index, fill_value=0).to_numpy())
        assert_allclose(row[["lower", "upper"]], test.conf_int(0.1)[0], rtol=1e-8)
    assert frame.index.tolist() == [("u", "q - p"), ("u", "r - p"), ("v", "q - p"), ("v", "r - p")]


def test_every_row_is_changed_and_predicted(fit, data):
    def average(**changes):
        return fit.predict(data.assign(**changes)).mean()

    found = means(fit.avg_predictions(["a", "b"], at={"z": [2, 7]}))
    assert_allclose(found, [average(z=z, a=a, b=b) for z, a, b in found.index])
    assert_allclose(means(fit.avg_comparisons("z", step=-0.5)), average(z=data["z"] - 0.5) - average())
    assert_allclose(means(fit.avg_comparisons("x", at={"x": 1}, step=2)), average(x=3) - average(x=1))
    assert_allclose(means(fit.avg_comparisons("d")), average(d=1) - average(d=0))
    slope = (average(z=data["z"] + 1e-6) - average(z=data["z"] - 1e-6)) / 2e-6
    assert_allclose(means(fit.avg_slopes("z")), slope, rtol=1e-6)
    # The effect among the treated: the subgroups are those before the change.
    treated = data.query("b == 'v'")
    effect = (fit.predict(treated) - fit.predict(treated.assign(b="u"))).mean()
    assert_allclose(means(fit.avg_comparisons("b", by="b"))["v"], effect)


def test_other_rows_are_split_by_any_column_and_their_gaps_are_told(fit, data):
    rows = data.drop(columns="y").assign(site=["north", "south", None] * 80, x=data["x"].mask(data.index < 6))
    found = fit.avg_predictions(by=["site", "a"], data=rows.query("site != 'north' or a != 'r'"))
    wanted = fit.predict(rows).groupby([rows["site"], rows["a"]]).mean().drop(("north", "r"))
    pd.testing.assert_series_equal(means(found), wanted, check_names=False, check_index_type=False)
    assert "more have a missing value" in " ".join(found.as_text().split())


def test_a_computed_factor_can_be_set_and_keeps_its_level_in_a_slope(data):
    rows = data.assign(t=data["g"])
    fit = blm("y ~ t + C(t %% 2) + x * I(x > 0)", rows)
    assert_allclose(means(fit.avg_slopes("t")), fit.params["t"], rtol=1e-8)
    assert_allclose(means(fit.avg_comparisons("C(t %% 2)")), fit.params.filter(like="C(t"))
    assert_allclose(means(fit.avg_slopes("x")), fit.params["x"] + fit.params.iloc[-1] * (rows["x"] > 0).mean())
    with pytest.raises(BayesFormulaError, match=r"jumps.* where 't' is"):
        blm("y ~ floor(t / 2)", rows).avg_slopes("t")


def test_group_effects_are_each_rows_own_or_left_out(data):
    fit = blm("y ~ x + d + (1 + x | g)", data, draws=200)
    slopes = fit.group_effects().xs("x", level=1)["mean"]
    assert_allclose(means(fit.avg_slopes("x")), fit.params["x"] + slopes[data["g"]].mean(), rtol=1e-6)
    assert_allclose(means(fit.avg_slopes("x", groups=False)), fit.params["x"], rtol=1e-6)
    assert_allclose(means(fit.avg_predictions("g"))[3], fit.predict(data.assign(g=3)).mean())
    unseen = data.assign(g=data["g"] + 4)
    found = fit.avg_predictions(data=unseen).summary_frame().iloc[0]
    assert found["mean"] == pytest.approx(fit.predict(unseen).mean(), abs=4 * found["sd"] / np.sqrt(800))


def test_a_row_stays_in_its_group_when_a_predictor_in_the_grouping_is_set(data):
    fit = blm("y ~ b + (1 | g:b)", data, draws=200)
    assert_allclose(fit.avg_comparisons("b").sample()["v - u"], fit.sample()["b[T.v]"])


def test_probabilities_are_averaged_in_each_draw_by_trials(data):
    fit = blm("cbind(s, w - s) ~ x + d", data, family="binomial")
    beta = fit.sample().to_numpy()

    def risk(rows, d, counts):
        return (
            special.expit(beta[:, :1] + beta[:, [1]] * rows["x"].to_numpy() + beta[:, [2]] * d) @ counts / sum(counts)
        )

    one = risk(data, 1, data["w"])
    other = risk(data, 0, data["w"])
    odds = one / (1 - one) / (other / (1 - other))
    for comparison, wanted in {"difference": one - other, "lift": one / other - 1, "odds_ratio": odds}.items():
        assert_allclose(fit.avg_comparisons("d", comparison=comparison).sample()["d"], wanted, rtol=1e-8)
    some = data[:50]
    assert_allclose(fit.avg_predictions("d", data=some).sample()[1], risk(some, 1, some["w"]))
    plain = fit.avg_predictions("d", data=some[["x", "d"]])
    assert_allclose(plain.sample()[1], risk(some, 1, np.ones(50)))
    assert "counted equally" in plain.as_text()
    assert "counted by their trials" in fit.avg_slopes("x").as_text()


def test_an_ordinal_response_has_a_row_for_each_category(data):
    rows = data.assign(o=pd.qcut(data["y"], 3, ["low", "mid", "high"]))
    fit = blm("o ~ x + b", rows, family="ordinal", draws=200)
    found = means(fit.avg_predictions("b"))
    assert found.index.tolist() == [(b, o) for b in "uv" for o in ("low", "mid", "high")]
    assert_allclose(found["v"], fit.predict(rows.assign(b="v")).mean())
    assert_allclose(fit.avg_slopes("x").sample().sum(axis=1), 0, atol=1e-8)


@pytest.mark.parametrize(
    ("response", "mean"),
    [
        ("log(y)", lambda eta, variance: np.exp(eta + variance / 2)),
        ("log10(y)", lambda eta, variance: 10 ** (eta + np.log(10) * variance / 2)),
        ("log1p(y)", lambda eta, variance: np.exp(eta + variance / 2) - 1),
        ("sqrt(y)", lambda eta, variance: eta**2 + variance),
    ],
)
def test_back_transformed_averages_are_means_of_the_column(data, response, mean):
    fit = blm(f"{response} ~ x", data, weights="w")
    draws = fit.posterior.draws.joint
    eta = draws.coefficients @ [np.ones(len(data)), data["x"]]
    wanted = mean(eta, draws.sigma[:, None] ** 2 / data["w"].to_numpy()).mean(axis=1)
    assert_allclose(fit.avg_predictions(back_transform=True).sample().iloc[:, 0], wanted)


def test_a_column_that_shapes_only_the_spread_moves_the_mean_of_a_logarithm(data):
    fit = blm("log(y) ~ x", data, noise=noise.Heteroscedastic("~ d"), draws=200)
    draws = fit.sample()
    variances = (
        np.exp(2 * np.outer(draws["log_sigma[d]"], np.array([0, 1]) - data["d"].mean()))
        * draws[["sigma"]].to_numpy() ** 2
    )
    found = fit.avg_comparisons("d", comparison="ratio", back_transform=True).sample()["d"]
    assert_allclose(found, np.exp((variances[:, 1] - variances[:, 0]) / 2))
    assert_allclose(means(fit.avg_slopes("x", data=data[["x"]])), fit.params["x"])


def test_many_rows_in_memory_or_in_partitions_give_the_sums_over_all_of_them():
    rows = simulated(9000)
    rows.loc[:2, ["a", "y"]] = "rare", 300.0  # three rows that a sample would miss, and that weigh on the mean
    fit = blm("log(y) ~ a + x + d", rows)
    draws = fit.posterior.draws.joint
    x = fit.model.design.x()
    x[:, fit.params.index.get_loc("d")] = 0
    means_at_zero = np.exp(draws.coefficients[:300] @ x.T + draws.sigma[:300, None] ** 2 / 2)
    wanted = means_at_zero[:, rows["b"] == "u"].mean(axis=1)
    found = fit.avg_predictions("d", by="b", data=rows, back_transform=True).sample()["u", 0][:300]
    assert np.std(found - wanted) < 0.04 * np.std(wanted)  # twice what the check at eight draws allows

    lazy = blm("log(y) ~ a + x + d", dd.from_pandas(rows, npartitions=2))
    for options in ({}, {"back_transform": True}):
        pair = [one.avg_slopes("x", by="d", **options).summary_frame() for one in (fit, lazy)]
        # Their draws differ, which leaves an error of sd · √(2/4000) between two means.
        assert_allclose(pair[0]["mean"], pair[1]["mean"], atol=pair[0]["sd"].min() * (0.1 if options else 1e-6))
    assert_allclose(lazy.marginal_means("d", weights="proportional"), fit.marginal_means("d", weights="proportional"))
    with pytest.raises(BayesFormulaError, match="Dask"):
        lazy.avg_predictions(by="x")


def test_an_average_over_models_has_averages(data):
    average = bma("y ~ x + z + d", data)
    assert_allclose(means(average.avg_comparisons("d")), average.params["d"])


def test_proportional_means_count_cells_as_the_rows_have_them(data):
    fit = blm("y ~ a * b * C(d) + x", data)
    table = fit.marginal_means("b", weights="proportional")
    assert_allclose(table["mean"], [fit.predict(data.assign(b=b, x=data["x"].mean())).mean() for b in "uv"])
    assert table.columns.name == "proportional weights on a, d"
    assert fit.marginal_means("b").columns.name == "equal weights on a, d"


def test_estimates_give_probabilities_draws_and_words(fit):
    found = fit.avg_comparisons("a", reference="q")
    frame = found.summary_frame(alpha=0.2)
    lower, upper = frame.iloc[0][["lower", "upper"]]
    assert found.probability(above=lower, below=upper)["p - q"] == pytest.approx(0.8)
    assert_allclose(found.sample(10_000).mean(), frame["mean"], atol=0.04 * frame["sd"].max())
    text = found.summary(title="Arms", rename={"p - q": "P less Q", "a": "Arm"}).as_markdown()
    for words in ("Arms", "P less Q", "| Arm ", "the mean of y", "the 240 fitted rows, counted equally"):
        assert words in text
    ratio = fit.avg_comparisons("b", comparison="ratio").as_text()
    assert "median" in ratio
    assert "P(>1)" in ratio


def test_a_ratio_over_an_average_near_zero_warns(data):
    with pytest.warns(BayesFormulaWarning, match="zero or negative"):
        blm("x ~ b", data).avg_comparisons("b", comparison="ratio")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.avg_predictions("x"), "no levels"),
        (lambda fit: fit.avg_slopes("a"), "avg_comparisons"),
        (lambda fit: fit.avg_comparisons("a", step=2), "is a factor"),
        (lambda fit: fit.avg_comparisons("x", step=0), "other than zero"),
        (lambda fit: fit.avg_comparisons("x", reference=1), "is a number"),
        (lambda fit: fit.avg_comparisons("z", step=-3), "cannot be evaluated once 'z'"),
        (lambda fit: fit.avg_comparisons("b", comparison="odds_ratio"), "between 0 and 1"),
        (lambda fit: fit.avg_predictions(by="x"), "is a number with 240 values"),
        (lambda fit: fit.avg_predictions(by="w"), "Pass data="),
        (lambda fit: fit.avg_predictions(back_transform=True), "back_transform undoes"),
        (lambda fit: fit.avg_predictions().probability(), "needs a range"),
        (lambda fit: fit.avg_predictions().probability(above=1, below=0), "No value"),
        (lambda fit: fit.avg_predictions("a").summary(rename={"s": "S"}), "rename names 's'"),
        (lambda fit: fit.marginal_means("a", weights="cells"), "'equal' or 'proportional'"),
    ],
)
def test_a_question_without_an_answer_is_refused(fit, call, words):
    with pytest.raises(BayesFormulaError, match=words):
        call(fit)


AMOUNTS = pd.DataFrame({"u": np.r_[np.zeros(20), np.geomspace(500, 90_000, 80).round()]})
AMOUNTS["y"] = np.log1p(AMOUNTS["u"]) + np.random.default_rng(0).normal(size=100)


@pytest.mark.parametrize(
    ("term", "derivative"),
    [
        ("asinh(u)", lambda u: 1 / np.hypot(u, 1)),
        ("log(u + 0.01)", lambda u: 1 / (u + 0.01)),
        ("asinh(u - 500)", lambda u: 1 / np.hypot(u - 500, 1)),
        ("I(u^2.5)", lambda u: 2.5 * u**1.5),
        ("pmax(u, 0)", np.ones_like),
    ],
)
def test_the_average_slope_where_a_term_bends_sharply_or_ends(term, derivative):
    fit = blm(f"y ~ {term}", AMOUNTS)
    wanted = fit.params.iloc[1] * derivative(AMOUNTS["u"]).mean()
    assert fit.avg_slopes("u").summary_frame()["mean"].item() == pytest.approx(wanted, rel=1e-4)


def test_a_slope_at_zero_is_found_unless_it_is_infinite():
    fit = blm("y ~ log1p(u)", AMOUNTS)
    assert fit.slopes("u", at={"u": 0})["mean"].item() == pytest.approx(fit.params.iloc[1], rel=1e-4)
    with pytest.raises(BayesFormulaError, match="infinitely steep, where 'u' is 0"):
        blm("y ~ sqrt(u)", AMOUNTS).avg_slopes("u")


def test_a_meta_analysis_averages_over_new_studies_unless_they_are_named():
    data = pd.DataFrame({"study": range(12), "w": 400.0, "y": np.random.default_rng(0).normal(0.3, 0.4, 12)})
    for known in ({"weights": "w"}, {"noise": noise.Covariance(np.diag(1 / data["w"]))}):
        fit = blm("y ~ 1 + (1 | study)", data, priors.Reference(sigma=1), **known)
        assert_allclose(fit.avg_predictions().summary_frame()[["lower", "upper"]], fit.conf_int())
        assert_allclose(fit.avg_predictions(by="study").summary_frame()["mean"], fit.fittedvalues)
        assert fit.avg_predictions(groups=True).summary_frame()["sd"].item() < fit.bse.item() / 3


def test_ordinal_marginal_means_are_measured_from_the_mean_of_the_cuts():
    data = pd.DataFrame({"g": np.tile(list("abc"), 60), "y": np.random.default_rng(0).integers(1, 5, 180)})
    fit = blm("y ~ g", data, family="ordinal")
    draws = fit.sample()
    latent = draws[["g[T.b]", "g[T.c]"]].assign(a=0).sub(draws.filter(like="cut").mean(axis=1), axis=0)
    means = fit.marginal_means("g").loc[["b", "c", "a"]]
    assert_allclose(means["mean"], latent.mean())
    assert_allclose(means["sd"], latent.std(), rtol=1e-3)
