"""CR2 and its degrees of freedom, against clubSandwich, dense algebra and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special, stats
from statsmodels.datasets import grunfeld

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, load, noise, priors
from bayesformula.engines.sandwich import leverage

BY_G = noise.Clustered("g")
ENDS = ["lower", "upper"]


def trial(seed=0, clusters=16, treated=4):
    rng = np.random.default_rng(seed)
    g = np.repeat(range(clusters), 6 + rng.lognormal(2, 0.8, clusters).astype(int))
    n = len(g)
    data = pd.DataFrame({"g": g, "t": np.arange(n) % 5, "d": 1.0 * (g < treated), "x": rng.normal(size=n)})
    y = data["x"] / 2 + 0.6 * rng.normal(size=clusters)[g] + rng.normal(size=n)
    return data.assign(
        y=y,
        late=data["d"] * (data["t"] > 2),
        w=rng.uniform(1, 4, n),
        hit=1 * (y > 0),
        count=rng.poisson(np.exp(y / 2)),
        grade=np.digitize(y, [-0.5, 0.5]),
    )


DATA = trial()
X = np.column_stack([np.ones(len(DATA)), DATA[["d", "x"]]])


def dense(x, residuals, clusters, contrasts):
    """The variance of some contrasts and its HTZ df come from the n × n hat matrix, as in Pustejovsky and Tipton."""
    inverse = np.linalg.pinv(x)
    left = np.eye(len(x)) - x @ inverse
    influence = np.atleast_2d(contrasts) @ inverse
    root = np.linalg.cholesky(influence @ influence.T)
    members = [np.asarray(clusters) == one for one in np.unique(clusters)]
    adjusted = []
    for own in members:
        values, vectors = np.linalg.eigh(left[np.ix_(own, own)])
        roots = np.where(values > 1e-9, values, np.inf) ** -0.5
        adjusted.append(np.linalg.solve(root, influence[:, own]) @ (vectors * roots) @ vectors.T @ left[own])
    totals = np.array(adjusted) @ np.asarray(residuals) @ root.T
    pairs = np.einsum("gsi,hti->ghst", adjusted, adjusted)
    total = np.einsum("ghst,ghts->", pairs, pairs) + np.square(np.einsum("ghss->gh", pairs)).sum()
    return totals.T @ totals, len(root) * (len(root) + 1) / total


def half_width(*arguments):
    variance, df = dense(*arguments)
    return stats.t.ppf(0.975, df) * np.sqrt(variance.item())


def halves(frame):
    return (frame["upper"] - frame["lower"]).to_numpy() / 2


@pytest.mark.parametrize(
    ("absorbed", "by", "weights", "wanted"),
    [
        ("", "firm", None, [0.05221639705, 0.176852329, 2.353484354]),
        ("", None, None, [0.1004433967, 0.1286253294, 31.80529076]),
        ("| firm + year", "firm", None, [0.03996303302, 0.1933992312, 2.353090675]),
        ("| firm + year", "firm", "w", [0.05726300078, 0.1848512043, 2.377540202]),
    ],
)
def test_grunfeld_matches_clubsandwich(absorbed, by, weights, wanted):
    """The figures are those of conf_int(lm(...), "CR2") in clubSandwich 0.5.8, with inverse_var=TRUE for weights."""
    firms = grunfeld.load_pandas().data
    firms["w"] = firms.groupby("firm")["capital"].transform("mean")
    fit = blm(f"invest ~ value + capital {absorbed}", firms, noise=noise.Clustered(by), weights=weights)
    assert_allclose(fit.summary_frame().loc["value", [*ENDS, "df"]], wanted, rtol=1e-8)


@pytest.mark.parametrize("quartic", [24, 0])
def test_contrasts_predictions_and_averages_have_their_own_df(monkeypatch, quartic):
    monkeypatch.setattr(leverage, "_MOST_IN_QUARTIC", quartic)
    fit = blm("y ~ d + x", DATA, noise=BY_G, weights="w")
    roots = np.sqrt(DATA["w"].to_numpy())
    rows = X * roots[:, None], fit.resid * roots, DATA["g"]
    assert_allclose(halves(fit.contrast("d + 2 * x")), half_width(*rows, [0, 1, 2]))
    assert_allclose(halves(fit.avg_predictions().summary_frame()), half_width(*rows, X.mean(axis=0)))
    frame = fit.get_prediction(pd.DataFrame({"d": [0, 1], "x": 0.5, "w": 1e4})).summary_frame()
    assert_allclose(frame["mean_ci_upper"] - frame["mean"], [half_width(*rows, [1, d, 0.5]) for d in (0, 1)])
    assert (frame["obs_ci_upper"] > frame["mean_ci_upper"]).all()
    assert "df" in str(fit.summary()).split()


@pytest.mark.parametrize("by", ["g", None])
def test_absorbed_factors_give_what_their_dummies_give(by):
    options = {"noise": noise.Clustered(by), "weights": "w"}
    absorbed = blm("y ~ late + x | g + t", DATA, **options)
    roots = np.sqrt(DATA["w"].to_numpy())
    x = np.column_stack([DATA[["late", "x"]], pd.get_dummies(DATA["g"]), pd.get_dummies(DATA["t"])]).astype(float)
    rows = x * roots[:, None], absorbed.resid * roots, DATA[by] if by else DATA.index
    wanted = [half_width(*rows, contrast) for contrast in np.eye(2, x.shape[1])]
    assert_allclose(halves(absorbed.summary_frame()[:2]), wanted)


def test_the_approximation_for_many_absorbed_levels_is_exact_in_a_balanced_panel(monkeypatch):
    panel = DATA.groupby("g").head(5)
    exact = blm("y ~ late | g + t", panel, noise=BY_G).summary_frame().iloc[0]
    monkeypatch.setattr(leverage, "_MOST_CELLS", 0)
    rough = blm("y ~ late | g + t", panel, noise=BY_G).summary_frame().iloc[0]
    scales = [(row["upper"] - row["mean"]) / stats.t.ppf(0.975, row["df"]) for row in (exact, rough)]
    assert scales[1] == pytest.approx(scales[0])
    assert rough["df"] == pytest.approx(exact["df"], rel=1 / 16)  # the error is of the order of a cell's leverage


@pytest.mark.parametrize("limit", ["_MOST_WORK", "_MOST_KEPT"])
def test_the_bounds_never_overstate_the_df(monkeypatch, limit):
    exact = blm("y ~ d + x + C(t)", DATA, noise=BY_G).summary_frame()["df"].dropna()
    monkeypatch.setattr(leverage, limit, 0)
    bound = blm("y ~ d + x + C(t)", DATA, noise=BY_G).summary_frame()["df"].dropna()
    assert (bound <= exact).all()
    assert (bound > exact / 3).all()


def test_two_ways_are_no_surer_than_either():
    both, *each = (
        blm("y ~ d + x", DATA, noise=noise.Clustered(by)).summary_frame()[:3] for by in (["g", "t"], "g", "t")
    )
    assert_allclose(both["df"], np.minimum(each[0]["df"], each[1]["df"]))
    assert all((halves(both) >= halves(one) - 1e-12).all() for one in each)


def test_a_link_uses_working_weights_and_gradients():
    fit = blm("hit ~ d + x", DATA, "reference", family="binomial", noise=BY_G)
    mean = fit.predict().to_numpy()
    roots = np.sqrt(mean * (1 - mean))
    rows = X * roots[:, None], (DATA["hit"] - mean) / roots, DATA["g"]
    assert_allclose(halves(fit.summary_frame()), [half_width(*rows, one) for one in np.eye(3)], rtol=1e-6)

    frame = fit.get_prediction(DATA[:1]).summary_frame()
    assert_allclose(special.logit(frame["mean_ci_upper"]) - X[0] @ fit.params, half_width(*rows, X[0]), rtol=1e-6)
    sides = [np.column_stack([X[:, 0], np.full(len(X), d), X[:, 2]]) for d in (1, 0)]
    means = [special.expit(x @ fit.params) for x in sides]
    one, other = (m.mean() for m in means)
    slopes = [m * (1 - m) @ x / len(x) for m, x in zip(means, sides, strict=True)]
    assert_allclose(halves(fit.avg_comparisons("d").summary_frame()), half_width(*rows, slopes[0] - slopes[1]), 1e-4)
    ratio = fit.avg_comparisons("d", comparison="ratio")
    assert_allclose(
        halves(np.log(ratio.summary_frame()[ENDS])), half_width(*rows, slopes[0] / one - slopes[1] / other), 1e-4
    )
    assert ratio.probability(above=ratio.summary_frame()["upper"].item()).item() == pytest.approx(0.025)
    assert ratio.probability(below=-1).item() == 0


def test_cuts_have_the_leverage_of_an_intercept():
    """An ordinal response with two categories is a binary one, whichever level is the reference."""
    data = DATA.assign(d=1 - DATA["d"])
    ordinal, binary = (blm("hit ~ d + x", data, "reference", family=one, noise=BY_G) for one in ("ordinal", "binomial"))
    # The cut's own weak prior has about a hundredth of its precision.
    assert_allclose(ordinal.summary_frame()["df"][:2], binary.summary_frame()["df"][1:], rtol=0.02)
    means = blm("grade ~ C(d) + x", data, family="ordinal", noise=BY_G).marginal_means("d")
    assert halves(means)[0] > halves(means)[1]


@pytest.mark.parametrize(
    ("family", "response"), [("binomial", "hit"), ("negativebinomial", "count"), ("ordinal", "grade")]
)
@pytest.mark.parametrize("by", ["g", None])
def test_counted_rows_give_what_written_rows_give(family, response, by):
    table = DATA.groupby(["g", "d", response]).size().rename("n").reset_index()
    options = {"family": family, "noise": noise.Clustered(by)}
    written = blm(f"{response} ~ d", DATA, **options).summary_frame()
    assert_allclose(
        blm(f"{response} ~ d", table, weights="n", **options).summary_frame(), written, rtol=1e-4, atol=1e-6
    )


def test_trials_give_what_written_rows_give():
    table = DATA.groupby(["g", "d", "t"])["hit"].agg(yes="sum", n="size").reset_index()
    counted = blm("cbind(yes, n - yes) ~ d + t", table, family="binomial", noise=BY_G)
    assert_allclose(counted.conf_int(), blm("hit ~ d + t", DATA, family="binomial", noise=BY_G).conf_int(), rtol=1e-6)


def test_order_coding_and_origin_change_nothing():
    other = DATA.assign(x=DATA["x"] + 2000, d=1 - DATA["d"]).sample(frac=1, random_state=0)
    one, two = (blm("count ~ d + x", data, "reference", family="poisson", noise=BY_G) for data in (DATA, other))
    assert_allclose(one.avg_predictions("d").summary_frame(), two.avg_predictions("d").summary_frame()[::-1], rtol=1e-5)


@pytest.mark.parametrize("prior", [None, priors.Normal(sd=1)])
def test_draws_match_each_marginal(prior):
    fit = blm("y ~ d + x", DATA, prior, noise=BY_G)
    size = 20_000
    effect = fit.avg_predictions("d")
    for draws, frame in [(fit.sample(size), fit.summary_frame()), (effect.sample(size), effect.summary_frame())]:
        outside = ((draws < frame["lower"]) | (draws > frame["upper"])).mean()
        assert_allclose(outside, 0.05, atol=4 * np.sqrt(0.05 * 0.95 / size))
    assert_allclose(np.sqrt(np.diag(fit.cov_params())), fit.bse)


def test_a_normal_prior_multiplies_the_coefficient_s_own_t():
    flat = blm("y ~ d + x", DATA, noise=BY_G)
    variance, df = dense(X, flat.resid, DATA["g"], [0, 1, 0])
    t = stats.t(df, flat.params["d"], np.sqrt(variance.item()))
    grid = np.linspace(-5, 5, 20_001)
    mass = integrate.cumulative_trapezoid(t.pdf(grid) * stats.norm.pdf(grid, 0, 0.5), grid, initial=0)
    fit = blm("y ~ d + x", DATA, priors.Normal(sd={"d": 0.5}), noise=BY_G)
    assert_allclose(fit.conf_int().loc["d"], np.interp([0.025, 0.975], mass / mass[-1], grid), atol=1e-3)
    assert fit.bayes_factor(drop="d").log == pytest.approx(np.log(mass[-1] / t.pdf(0)), abs=1e-5)
    wide = blm("y ~ d + x", DATA, priors.Normal(sd=1e4), noise=BY_G)
    assert_allclose(halves(wide.summary_frame()), halves(flat.summary_frame()), rtol=2e-3)  # df are rounded
    assert flat.hypothesis("Intercept + d > 0", prior="reference").probability == pytest.approx(
        flat.contrast("Intercept + d")["p_positive"].item()
    )


@pytest.mark.parametrize("names", [["d"], ["d", "x"]])
def test_the_default_bayes_factor_has_the_df_of_the_htz_test(names):
    fit = blm("y ~ d + x", DATA, noise=BY_G)
    k = len(names)
    variance, df = dense(X, fit.resid, DATA["g"], np.eye(3)[1 : 1 + k])
    wald = fit.params[names] @ linalg.solve(variance, fit.params[names])
    prior = stats.invgamma(0.5, scale=16 * 0.25 / (k + 1) / 2)

    def integrand(log_g):
        g = np.exp(log_g)
        return g * prior.pdf(g) * (1 + g) ** (-k / 2) * ((df + wald) / (df + wald / (1 + g))) ** ((df + 1) / 2)

    found = [fit.bayes_factor(drop=names).log, -fit.hypothesis(", ".join(f"{n} = 0" for n in names)).log_bayes_factor]
    assert_allclose(found, np.log(integrate.quad(integrand, -10, 40)[0]), rtol=1e-5)


def test_few_treated_clusters_keep_their_coverage_and_give_no_false_evidence():
    repeats = 150
    fits = [blm("y ~ d + x", trial(seed, 30, 3), noise=BY_G) for seed in range(repeats)]
    most = 0.05 + 3 * np.sqrt(0.05 * 0.95 / repeats)
    assert np.mean([fit.conf_int().loc["d"].prod() > 0 for fit in fits]) < most
    assert np.mean([fit.bayes_factor(drop="d").log > np.log(3) for fit in fits]) < most


@pytest.mark.parametrize(("formula", "family"), [("y ~ d + x", None), ("hit ~ d + x", "binomial")])
def test_one_treated_cluster_has_no_interval(formula, family):
    options = {"noise": BY_G} | ({"family": family} if family else {})
    with pytest.warns(BayesFormulaWarning, match="variance of 'd'.*only one is treated.*group term"):
        fit = blm(formula, trial(treated=1), **options)
    assert fit.conf_int().isna().all(axis=1).tolist() == [False, True, False]
    assert fit.sample(5).isna().all().tolist()[:3] == [False, True, False]
    assert np.isfinite(fit.params).all()
    assert fit.avg_predictions("d").summary_frame()["upper"].isna().tolist() == [False, True]
    frame = fit.get_prediction(pd.DataFrame({"d": [0, 1], "x": 0})).summary_frame()
    assert frame.isna().sum(axis=1).tolist() == [0, 5]
    assert "which hold" not in " ".join(str(fit.summary()).split())
    assert fit.bayes_factors().index.tolist() == ["x"]
    assert "No Bayes factor for 'd': too few clusters" in " ".join(str(fit.summary()).split())
    for call in (lambda: fit.bayes_factor(drop="d"), lambda: fit.hypothesis("d > 0"), lambda: fit.plot.posterior("d")):
        with pytest.raises(BayesFormulaError, match=r"cannot estimate|no interval"):
            call()


@pytest.mark.parametrize("cells", [1e9, 0])
def test_one_treated_cluster_in_a_panel_has_no_interval(monkeypatch, cells):
    monkeypatch.setattr(leverage, "_MOST_CELLS", cells)
    with pytest.warns(BayesFormulaWarning, match="variance of 'late'"):
        assert blm("y ~ late + x | g + t", trial(treated=1), noise=BY_G).bse.isna().tolist() == [True, False]


def test_a_term_with_more_coefficients_than_df_has_no_test():
    data = trial(clusters=30).assign(block=lambda d: d["g"] // 2)
    fit = blm("y ~ x + C(block)", data, noise=BY_G)
    assert fit.bayes_factors().index.tolist() == ["x"]
    with pytest.raises(BayesFormulaError, match="too few for a test of all at once"):
        fit.bayes_factor(drop="C(block)")


def test_an_unknown_kind_is_refused():
    with pytest.raises(BayesFormulaError, match=r"'CR2' or 'CR1'.*Clustered\(\['a', 'b'\]\)"):
        noise.Clustered("firm", "year")


@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize("by", ["g", None, ["g", "t"]])
def test_a_stored_fit_gives_the_same_numbers(tmp_path, rows, by):
    fit = blm("hit ~ d + x", DATA, priors.Normal(sd=2), family="binomial", noise=noise.Clustered(by))
    fit.save(tmp_path / "fit", rows=rows)
    calls = [
        lambda one: one.summary_frame(),
        lambda one: one.contrast("d + x"),
        lambda one: one.sample(3, seed=1),
        lambda one: one.get_prediction(DATA[:3]).summary_frame(),
    ]
    for call in calls + rows * [lambda one: one.bayes_factors()]:
        assert_allclose(call(load(tmp_path / "fit")), call(fit), rtol=1e-8)


def test_few_rows_leave_no_fourth_moments_in_a_file(tmp_path):
    """Coefficients then keep their df, and other contrasts get a lower bound."""
    fit = blm("y ~ x + t + w", DATA[:12], noise=noise.Clustered())
    (way,) = fit.posterior.record()["cr2"]["ways"]
    assert way.pop("stored_quartic") is None
    assert {matrix.shape for matrix in way.values()} == {(4, 4)}
    fit.save(tmp_path / "fit", rows=False)
    loaded = load(tmp_path / "fit")
    assert_allclose(loaded.summary_frame(), fit.summary_frame())
    assert halves(loaded.contrast("x + t")) > halves(fit.contrast("x + t"))
