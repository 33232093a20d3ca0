"""Effects, against statsmodels and against averages of predictions over a whole grid."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from bayesformula import BayesFormulaError, blm, noise
from bayesformula.analysis.combinations import as_arrays, read_combination
from bayesformula.analysis.effects.curve import effect_curve

SUMMARY = ["mean", "sd", "lower", "upper", "p_positive"]
NAMES = [
    *("Intercept", "x", "x1", "x10", "x:x1", "C(s)[T.a]", "C(s)[T.a - b]", "I(x ^ 2)", "poly(x, 2)[1]"),
    *("my var", "g[T.>=65, (old]", "2020", "Leaf.Area", "android", "x:g[T.b:c]"),
]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 120
    frame = pd.DataFrame(
        {
            "x": rng.normal(1, 1, n),
            "z": rng.lognormal(size=n),
            "a": rng.choice(["p", "q", "r"], n, p=[0.5, 0.3, 0.2]),
            "b": rng.choice(["u", "v"], n, p=[0.7, 0.3]),
            "flag": rng.random(n) < 0.3,
            "dose": rng.choice([1, 2, 5], n),
            "w": rng.uniform(1, 9, n),
            "g": np.arange(n) % 10,
            "t": np.arange(n),
        }
    )
    return frame.assign(y=frame["x"] * (frame["a"] == "q") + rng.normal(size=10)[frame["g"]] + rng.normal(size=n))


def whole_grid(data, **fixed):
    values = {name: sorted(set(data[name])) for name in ("a", "b", "flag", "dose")}
    values |= {"x": [data["x"].mean()], "z": [data["z"].mean()]} | {k: [v] for k, v in fixed.items()}
    return pd.DataFrame(itertools.product(*values.values()), columns=list(values))


def t_summary(ols, rows, shift=0.0):
    rows = np.array(rows)
    scale = np.sqrt(np.einsum("ij,jk,ik->i", rows, ols.cov_params(), rows))
    t = stats.t(ols.df_resid, rows @ ols.params + shift, scale)
    return np.transpose([t.mean(), t.std(), *t.interval(0.9), t.sf(0)])


@pytest.mark.parametrize(
    ("text", "weights", "constant"),
    [
        ("x10 - x1-x", {"x10": 1, "x1": -1, "x": -1}, 0),
        ("-(x + x1)/4 + 2e-1*x*3 − .5", {"x": 0.35, "x1": -0.25}, -0.5),
        ("C(s)[T.a - b] - C(s)[T.a]", {"C(s)[T.a - b]": 1, "C(s)[T.a]": -1}, 0),
        ("I(x ^ 2) + I(x**2) + poly(x,2)[1]", {"I(x ^ 2)": 2, "poly(x, 2)[1]": 1}, 0),
        ("x:x1 + x1 : x - g[T.b:c]:x", {"x:x1": 2, "x:g[T.b:c]": -1}, 0),
        ("my var + `my var` - g[T.>=65, (old]", {"my var": 2, "g[T.>=65, (old]": -1}, 0),
        ("`2020` + 2020.0 + Leaf.Area + android", {"2020": 1, "Leaf.Area": 1, "android": 1}, 2020),
        ("0.1*x + 0.2*x - 0.3*x + x1", {"x1": 1}, 0),
    ],
)
def test_names_are_read_as_they_are_printed(text, weights, constant):
    rows, constants = as_arrays([read_combination(text, NAMES)], len(NAMES))
    assert rows[0].tolist() == [weights.get(name, 0) for name in NAMES]
    assert constants[0] == constant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "not linear") for text in ("x * x1", "1 / x", "x ** 2", "x^2")),
        *((text, "missing") for text in ("", "x +")),
        *((text, "one expression") for text in ("x = x1", "x, x1")),
        *((text, "no coefficient") for text in ("x - x", "3")),
        ("x2", "'x2'.*not a coefficient"),
        ("__import__('os').getcwd()", "not a coefficient"),
        ("C(s)[T.base]", "baseline"),
        ("x / 0", "by zero"),
        ("(x + x1", "not closed"),
        ("2 x", "out of place"),
        ("x | 2", "no meaning"),
        ("x - 2020", "backticks"),
        ("1e999999999 * x", "too large"),
        ([1, 0], "in a string"),
    ],
)
def test_unreadable_combinations(text, message):
    with pytest.raises(BayesFormulaError, match=message):
        read_combination(text, NAMES)


def test_contrasts_equal_t_intervals(data):
    fit, ols = blm("y ~ x + z", data), smf.ols("y ~ x + z", data).fit()
    table = fit.contrast(["x - 2 * z", "Intercept + x - 1"], alpha=0.1)
    assert list(table.index) == ["x - 2 * z", "Intercept + x - 1"]
    assert_allclose(table[SUMMARY], t_summary(ols, [[0, 1, -2], [1, 1, 0]], [0, -1]), rtol=1e-8)


def test_contrasts_as_weights(data):
    fit, ols = blm("y ~ x + z", data), smf.ols("y ~ x + z", data).fit()
    matrix = np.array([[0, 1, -2], [-1, 0, 0.5]])
    by_name = [{"z": -2, "x": 1}, pd.Series({"z": 0.5, "Intercept": -1})]
    for given in (matrix, matrix.tolist(), by_name, ["x - 2 * z", matrix[1]]):
        table = fit.contrast(given, alpha=0.1)
        assert list(table.index) == ["x - 2 * z", "-Intercept + 0.5 * z"]
        assert_allclose(table, t_summary(ols, matrix), rtol=1e-8)
    for one in (matrix[1], by_name[1], pd.Series(matrix[1])):
        pd.testing.assert_frame_equal(fit.contrast(one, alpha=0.1), table[1:])
    labelled = pd.DataFrame(matrix, ["one", "two"], ["Intercept", "x", "z"])[["z", "Intercept", "x"]]
    pd.testing.assert_frame_equal(fit.contrast(labelled, alpha=0.1), table.set_axis(["one", "two"]))


def test_effects_within_another_factor_equal_weighted_least_squares(data):
    formula = "y ~ a * b + x * a + x:flag + np.log(z):b + C(dose)"
    fit, ols = blm(formula, data, weights="w"), smf.wls(formula, data, weights=data["w"]).fit()

    def averaged(**fixed):
        # Joined to the data, the grid is coded as they are.
        grid = whole_grid(data, **fixed)
        both = pd.concat([data, grid.assign(y=0.0)], ignore_index=True)
        return smf.ols(formula, both).exog[len(data) :].mean(axis=0)

    means = {(b, a): averaged(a=a, b=b) for b in "uv" for a in "pqr"}
    table = fit.marginal_means("a", by="b", alpha=0.1)
    assert list(table.index) == list(means)
    assert_allclose(table, t_summary(ols, list(means.values())), rtol=1e-8)

    pairs = {(b, f"{i} - {j}"): means[b, i] - means[b, j] for b in "uv" for i, j in ("pq", "pr", "qr")}
    table = fit.pairwise("a", by="b", alpha=0.1)
    assert list(table.index) == list(pairs)
    assert_allclose(table, t_summary(ols, list(pairs.values())), rtol=1e-8)

    slopes = [averaged(a=a, x=1) - averaged(a=a, x=0) for a in "pqr"]
    assert_allclose(fit.slopes("x", by="a", alpha=0.1), t_summary(ols, slopes), rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "factor"),
    [
        ("y ~ a * flag + offset(log(z)) + offset(2 * (b == 'u'))", "flag"),
        ("y ~ a + C(dose) + x:dose", "a"),
        ("y ~ a + C(dose) + x:dose", "dose"),
        ("y ~ 0 + a:b + poly(x, 2) + I(x * (a == 'p') * flag)", "b"),
        ("y ~ C(a, Sum) * scale(z) + I(b == 'u')", "b"),
    ],
)
def test_marginal_means_average_the_whole_grid(data, formula, factor):
    fit, grid = blm(formula, data, "jzs"), whole_grid(data)
    wanted = fit.predict(grid).groupby(grid[factor]).mean()
    table = fit.marginal_means(factor)
    assert list(table.index) == list(wanted.index)
    assert_allclose(table["mean"], wanted, rtol=1e-9)
    assert_allclose(fit.pairwise(factor)["mean"].iloc[0], wanted.iloc[0] - wanted.iloc[1], rtol=1e-9)


def test_chosen_values_are_told_apart_or_averaged_over(data):
    fit = blm("y ~ a * b * poly(x, 2) + C(dose) * log(z) + offset(x / 3)", data, "jzs")
    at = {"x": [2.5, -1], "dose": [5, 1], "z": 7}
    grid = pd.DataFrame(itertools.product("pqr", "uv", at["x"], at["dose"], [7]), columns=["a", "b", *at])
    grid["mean"] = fit.predict(grid)
    for factor, by, order, header in [
        ("a", None, ["a"], "averaged over x, dose, equal weights on b"),
        (["b", "a"], "x", ["x", "b", "a"], "averaged over dose"),
        ("x", ["C(dose)"], ["dose", "x"], "equal weights on a, b"),
    ]:
        table = fit.marginal_means(factor, by, at=at)
        assert (table.index.names, table.columns.name) == (order, header)
        assert_allclose(table["mean"], grid.groupby(order)["mean"].mean().loc[table.index], rtol=1e-9)
    cells, pairs = grid.groupby(["x", "a", "b"])["mean"].mean(), fit.pairwise(["a", "b"], "x", at=at)["mean"]
    assert len(pairs) == 2 * 15
    assert pairs[-1, "p:v - r:u"] == pytest.approx(cells[-1, "p", "v"] - cells[-1, "r", "u"])


def test_one_chosen_input_of_a_computed_factor_leaves_the_other_at_its_mean(data):
    fit = blm("y ~ a + I(x > z)", data)
    rows = pd.DataFrame({"a": list("pqr"), "x": 2.0, "z": data["z"].mean()})
    assert_allclose(fit.marginal_means("a", at={"x": 2.0})["mean"], fit.predict(rows))
    assert_allclose(fit.marginal_means("a", at={"I(x > z)": False})["mean"], fit.predict(rows.assign(x=-9)))


def test_slopes_at_chosen_values(data):
    formula = "y ~ x * z + np.log(z) + I(z ** 2)"
    fit, ols, places = blm(formula, data), smf.ols(formula, data).fit(), [1e-3, data["z"].min(), 1.0, 500.0]
    table = fit.slopes("z", by="x", alpha=0.1, at={"z": places, "x": [0, 3]})
    assert list(table.index) == list(itertools.product([0, 3], places))
    derivatives = [{"z": 1, "x:z": x, "np.log(z)": 1 / z, "I(z ** 2)": 2 * z} for x, z in table.index]
    assert_allclose(table, t_summary(ols, pd.DataFrame(derivatives, columns=ols.params.index).fillna(0)), rtol=1e-8)


@pytest.mark.parametrize(
    ("response", "inverse"),
    [
        ("log(z)", np.exp),
        ("np.log10(z)", lambda value: 10**value),
        ("log1p(z)", lambda value: np.exp(value) - 1),
        ("sqrt(z)", lambda value: np.maximum(value, 0) ** 2),
    ],
)
def test_back_transformed_means_are_quantiles(data, response, inverse):
    ols = smf.ols(f"np.{response.removeprefix('np.')} ~ a + x", data).fit()
    table = blm(f"{response} ~ a + x", data).marginal_means("a", "x", 0.1, at={"x": [0, 40]}, back_transform=True)
    wanted = ols.get_prediction(table.index.to_frame()).summary_frame(0.1)[["mean", "mean_ci_lower", "mean_ci_upper"]]
    assert list(table) == ["median", "lower", "upper"]
    assert_allclose(table, inverse(wanted), rtol=1e-8)


def test_ratios_are_the_same_in_any_base(data):
    ols = smf.ols("np.log(z) ~ a + x", data).fit()
    for response in ("log(z)", "log2(z)"):
        table = blm(f"{response} ~ a + x", data).pairwise("a", back_transform=True)
        assert table.columns.name == "ratio of z"
        assert_allclose(1 / table.loc["p / q"], np.exp([ols.params["a[T.q]"], *ols.conf_int().loc["a[T.q]"][::-1]]))


def test_only_known_transforms_are_undone(data):
    def log(values):
        return np.log10(values)

    for response in ("z", "log(z)", "np.log(z + 1)", "2 * np.log(z)", "np.log(z / w)", "np.log(np.sqrt(z))"):
        with pytest.raises(BayesFormulaError, match="apply any inverse"):
            blm(f"{response} ~ a", data).marginal_means("a", back_transform=True)
    with pytest.raises(BayesFormulaError, match="ratios only"):
        blm("sqrt(z) ~ a", data).pairwise("a", back_transform=True)


def test_levels_keep_the_order_of_the_model(data):
    ordered = data.assign(a=pd.Categorical(data["a"], ["r", "unused", "p", "q"]), dose=data["dose"] - 2)
    assert list(blm("y ~ a", ordered).pairwise("a").index) == ["r - p", "r - q", "p - q"]
    assert list(blm("y ~ relevel(a, 'q')", data).marginal_means("a").index) == ["q", "p", "r"]
    assert list(blm("y ~ C(dose)", ordered).pairwise("C(dose)").index) == ["(-1) - 0", "(-1) - 3", "0 - 3"]


def test_a_number_cut_into_bins_is_a_factor(data):
    binned = blm("y ~ a * cut(z, c(0, 1, 99))", data)
    plain = blm("y ~ a * high", data.assign(high=data["z"] > 1))
    assert_allclose(binned.marginal_means("a"), plain.marginal_means("a"))
    assert_allclose(binned.pairwise("z"), plain.pairwise("high"))


def test_a_number_with_two_values_has_levels_only_when_asked(data):
    coded = data.assign(flag=data["flag"].astype(int))
    fit = blm("y ~ a + flag", coded)
    assert_allclose(fit.pairwise("flag")["mean"], -fit.params["flag"])
    assert_allclose(fit.marginal_means("a")["mean"]["p"], fit.params @ np.array([1, 0, 0, coded["flag"].mean()]))


def test_forty_factors_need_no_grid_of_all_their_combinations():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({f"f{j}": rng.choice(list("abc"), 200) for j in range(40)})
    fit = blm("y ~ .", frame.assign(y=rng.normal(size=200)))
    wanted = fit.params["Intercept"] + fit.params.iloc[3:].sum() / 3
    assert_allclose(fit.marginal_means("f0")["mean"]["a"], wanted)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e4, 1.7e9)])
def test_slopes_are_derivatives_in_any_units(data, scale, shift):
    frame = data.assign(z=data["z"] * scale, x=data["x"] * scale + shift)
    fit, z = blm("y ~ log(z) + I(z^3) + x + offset(2 * log(z))", frame), frame["z"].mean()
    wanted = fit.params.iloc[1] / z + 3 * z**2 * fit.params.iloc[2] + 2 / z
    assert_allclose(fit.slopes("z")["mean"], wanted, rtol=1e-9)
    assert_allclose(fit.slopes("x").iloc[0], fit.summary_frame().loc["x"], rtol=1e-12)


def test_no_slope_at_a_corner_or_jump():
    x = np.linspace(-2, 2, 41)
    frame = pd.DataFrame({"x": x, "y": np.cos(7 * x)})
    for term in ("abs(x)", "I(x > 0)"):
        with pytest.raises(BayesFormulaError, match="corner or a jump"):
            blm(f"y ~ x + {term}", frame).slopes("x")
    bent = blm("y ~ x + abs(x - 1)", frame)
    assert_allclose(bent.slopes("x", at={"x": [0, 2]})["mean"], [[0, 1, -1], [0, 1, 1]] @ bent.params.to_numpy())
    with pytest.raises(BayesFormulaError, match="where 'x' is 1,"):
        bent.slopes("x", at={"x": [0, 1]})
    smooth = blm("y ~ x + I(x^2) + I(x^4) + I(x > 1)", frame)
    assert_allclose(smooth.slopes("x")["mean"], smooth.params["x"], rtol=1e-9)


def test_an_exact_curve_is_the_prediction_for_a_row_of_median_weight(data):
    fit = blm("y ~ a * poly(x, 2) + offset(z)", data, "jzs", weights="w")
    curve = effect_curve(fit.posterior, "x", "a", 0.2)
    assert list(curve.columns[:2]) == ["x", "a"]
    assert (curve["x"].min(), curve["x"].max()) == (data["x"].min(), data["x"].max())
    rows = curve[["x", "a"]].assign(z=data["z"].mean(), w=data["w"].median())
    pd.testing.assert_frame_equal(curve.iloc[:, 2:], fit.get_prediction(rows, "w").summary_frame(0.2))


def test_a_known_covariance_gives_the_band_of_its_mean_variance(data):
    fit = blm("y ~ a", data, noise=noise.Covariance(np.diag(data["w"]) + 0.5))
    curve = effect_curve(fit.posterior, "a", None, 0.05)
    assert_allclose(curve.iloc[:, 1:], fit.get_prediction(curve[["a"]]).summary_frame())


@pytest.fixture(scope="module")
def sampled(data):
    spread = np.where(data["b"] == "u", 0.5, 3) * np.exp(data["t"] / 100)
    frame = data.assign(y=data["y"] + spread * np.random.default_rng(2).normal(size=len(data)))
    models = [noise.AR(time="t"), noise.Heteroscedastic("~ t + b")]
    return blm("y ~ t + a + (1 | g)", frame, noise=models)


def test_a_sampled_band_holds_a_stationary_row_from_a_new_group(sampled, data):
    curve, draws = effect_curve(sampled.posterior, "t", None, 0.1), sampled.sample()
    for _, point in curve.iloc[[0, 33, -1]].iterrows():
        mean = draws["Intercept"] + point["t"] * draws["t"] + (draws["a[T.q]"] + draws["a[T.r]"]) / 3
        log_sd = draws["log_sigma[t]"] * (point["t"] - data["t"].mean())
        levels = np.outer(np.array([0, 1]) - (data["b"] == "v").mean(), draws["log_sigma[b[T.v]]"])
        error = np.exp(levels + log_sd.to_numpy()) * (draws["sigma"] / np.sqrt(1 - draws["ar[1]"] ** 2)).to_numpy()
        row = stats.norm(mean, np.hypot(error, draws["sd(Intercept|g)"].to_numpy()))
        assert point["mean"] == pytest.approx(mean.mean())
        tails = [row.cdf(point["obs_ci_lower"]).mean(), row.sf(point["obs_ci_upper"]).mean()]
        assert_allclose(tails, 0.05, atol=4 * np.sqrt(0.05 * 0.95 / len(draws)))


def test_sampled_effects_carry_their_diagnostics(sampled):
    assert_allclose(sampled.slopes("t").iloc[0], sampled.summary_frame().loc["t"], rtol=1e-6)
    assert sampled.pairwise("a")["mean"]["p - q"] == pytest.approx(-sampled.params["a[T.q]"])
    with pytest.raises(BayesFormulaError, match="group_effects"):
        sampled.marginal_means("g")


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("marginal_means", ["b"], "do not use a column 'b'"),
        ("marginal_means", ["x"], "no levels"),
        ("pairwise", ["a", "x"], "no levels"),
        ("pairwise", ["a", "a"], "repeats"),
        ("slopes", ["dose"], "as a factor"),
        ("slopes", ["log(z)"], "computed from 'z'"),
        ("slopes", ["y"], "do not use"),
        ("contrast", [[]], "at least one"),
        ("contrast", ["x", 95], "alpha"),
        ("contrast", ["sigma"], r"derive\('sigma'\)"),
        ("contrast", [{"xx": 1}], "Did you mean 'x'"),
        *(("contrast", [weights], "7 numbers") for weights in ([1, -1], [0] * 7, {"x": np.nan}, {"x": "a"}, 3, None)),
        ("marginal_means", ["a * dose"], r"\['a', 'dose'\]"),
        ("marginal_means", [[]], "at least one"),
    ],
)
def test_refusals(data, method, arguments, message):
    with pytest.raises(BayesFormulaError, match=message):
        getattr(blm("y ~ x + log(z) + a + C(dose)", data), method)(*arguments)


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ([1, 2], "must map"),
        ({"w": 1}, "do not use"),
        ({"log(z)": 1}, "computed from"),
        *(({"x": values}, "none missing") for values in ([], None, [1, np.nan], [[1, 2]])),
        *(({"x": values}, "finite numbers") for values in ("1", np.inf, True)),
        ({"z": -1}, "cannot be evaluated"),
        ({"dose": 3}, "no level 3"),
        ({"dose": 1, "C(dose)": 2}, "twice"),
        ({"a": "p"}, "no pair"),
    ],
)
def test_refused_values(data, at, message):
    with pytest.raises(BayesFormulaError, match=message):
        blm("y ~ x + log(z) + a + C(dose)", data).pairwise("a", at=at)


def test_the_header_says_where_an_interacting_number_is_held():
    data = pd.DataFrame({"x": np.arange(12.0), "z": np.arange(12.0) ** 2, "g": list("ab") * 6, "y": np.sin(range(12))})
    fit = blm("y ~ x * g + z", data)
    assert fit.marginal_means("g").columns.name == fit.pairwise("g").columns.name == "at x = 5.5"
    assert fit.slopes("x", by="g").columns.name is fit.pairwise("g", at={"x": 3}).columns.name is None
    assert list(fit.pairwise("g", at={"g": ["b", "a"]}).index) == ["b - a"]


def test_the_curve_of_a_binary_mixed_model_is_that_of_the_population():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(400) // 8, "x": rng.uniform(size=400)})
    data["y"] = rng.logistic(size=400) < -2 - data["x"] + rng.normal(0, 2, 50)[data["id"]]
    fit = blm("y ~ x + (1 | id)", data, family="binomial")
    curve = effect_curve(fit.posterior, "x", None, 0.05, points=5)
    assert_allclose(curve["mean"], fit.predict(curve[["x"]], groups=False))
