"""What the plots draw, read back from their artists and checked against independent answers."""

import gc
import io
import pickle
import weakref
from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

from bayesformula import BayesFormulaError, blm, noise, priors
from bayesformula.presentation.plots import densities, groups, marks, predictive, residuals, style
from bayesformula.presentation.plots.residuals import trend

mpl.use("Agg")
PROPER = priors.Normal(sd={"Intercept": 10, "*": 2}, sigma=priors.HalfNormal(2))


def table(n=60, seed=1):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 3, n), "g": np.resize(list("abcdef"), n)})
    return data.assign(y=1 + 2 * data.x - data.z + (data.g == "b") + rng.normal(size=n))


def wide(n, p):
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("predictor_")
    return data.assign(y=3 * data.iloc[:, -1] + rng.normal(size=n))


@pytest.fixture(scope="module")
def data():
    return table()


@pytest.fixture(scope="module")
def fit(data):
    return blm("y ~ x + z", data)


@pytest.fixture(scope="module")
def grouped(data):
    return blm("y ~ x + (1 + x | g)", data, chains=3)


def words(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def lines(ax, **properties):
    """The coordinates of the lines that have these properties."""
    found = (one for one in ax.lines if all(getattr(one, f"get_{k}")() == v for k, v in properties.items()))
    return [one.get_xydata() for one in found]


def text_boxes(figure):
    """Of every text that is really drawn."""
    drawn, original = {}, Text.draw

    def spy(text, renderer):
        original(text, renderer)
        if text.get_visible() and text.get_text():
            drawn[text] = Text.get_window_extent(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", spy)
        figure.canvas.draw()
    return [(text.get_text(), box) for text, box in drawn.items()]


def assert_legible(figure):
    boxes, page = text_boxes(figure), figure.bbox.padded(1)
    assert [text for text, box in boxes if not (page.contains(*box.min) and page.contains(*box.max))] == []
    assert [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)] == []


# Residuals


def test_residuals_are_those_of_weighted_least_squares(data):
    wls = smf.wls("y ~ x + z", data, weights=data.z**2).fit()
    first, _, scale, fourth = blm("y ~ x + z", data, weights=data.z**2).plot.residuals().axes
    (cloud,), (sizes,), (levers,) = (lines(ax, marker="o") for ax in (first, scale, fourth))
    assert_allclose(cloud[:, 0], wls.fittedvalues)
    # The plot divides by the median of 1,000 draws of σ, which is within about 1% of the usual estimate.
    assert_allclose(cloud[:, 1], wls.wresid / np.sqrt(wls.scale), rtol=0.03)
    assert_allclose(sizes[:, 1] ** 2, np.abs(cloud[:, 1]))
    assert_allclose(levers[:, 0], np.diag(wls.model.wexog @ np.linalg.pinv(wls.model.wexog)))


def test_a_row_that_hides_behind_its_leverage_is_labelled(data):
    dated = data.set_axis(pd.date_range("2020-01-01", periods=len(data)))
    dated.loc["2020-01-08", ["x", "y"]] = 200, 0
    ols = smf.ols("y ~ x + z", dated).fit()
    assert ols.resid.abs().idxmax() != pd.Timestamp("2020-01-08")
    assert np.abs(ols.get_influence().resid_studentized_external).argmax() == 7
    plots = blm("y ~ x + z", dated).plot
    assert [text.get_text() for text in plots.residuals(notable=1).axes[0].texts] == ["2020-01-08"]
    assert not plots.residuals(notable=0).axes[0].texts


def test_the_band_of_replicates_holds_sorted_normal_samples(fit):
    expected, _ = residuals.residual_quantiles(fit.posterior, 0.2, np.random.default_rng(0))
    ordered = np.sort(np.random.default_rng(1).normal(size=(20_000, fit.nobs)))
    for ends, share in zip(expected, [0.1, 0.5, 0.9], strict=True):
        assert_allclose((ordered < ends).mean(axis=0), share, atol=5 * np.sqrt(0.25 / 20_000))


def test_the_posterior_band_holds_the_sorted_errors(fit, data):
    _, observed = residuals.residual_quantiles(fit.posterior, 0.2, np.random.default_rng(0))
    draws = fit.sample(seed=5)
    fitted = draws[["Intercept", "x", "z"]].to_numpy() @ np.array([np.ones(len(data)), data.x, data.z])
    ordered = np.sort((data.y.to_numpy() - fitted) / draws[["sigma"]].to_numpy())
    for ends, share in zip(observed, [0.1, 0.5, 0.9], strict=True):
        assert_allclose((ordered < ends).mean(axis=0), share, atol=5 * np.sqrt(0.25 / 1000 + 0.25 / 4000))


def test_autoregressive_residuals_are_whitened_and_in_time_order():
    rng, errors = np.random.default_rng(3), np.zeros(300)
    for t in range(1, 300):
        errors[t] = 0.9 * errors[t - 1] + rng.normal()
    shuffled = pd.DataFrame({"y": errors, "t": range(300)}).sample(frac=1, random_state=0)
    (cloud,) = lines(blm("y ~ 1", shuffled, noise=noise.AR(time="t")).plot.residuals().axes[3], marker="o")
    assert_allclose(cloud[:, 0], shuffled.t + 1)
    in_time = cloud[np.argsort(cloud[:, 0]), 1]
    assert np.corrcoef(in_time[1:], errors[1:] - 0.9 * errors[:-1])[0, 1] > 0.98


def test_a_sample_of_many_rows_is_stated_and_keeps_the_extremes():
    many = table(30_000)
    many.loc[12_345, "y"] += 30
    large = blm("y ~ x + z", many)
    figure = large.plot.residuals()
    (cloud,) = lines(figure.axes[0], marker="o")
    assert len(cloud) < 5000
    assert f"{len(cloud):,} of 30,000 rows" in words(figure)
    assert_allclose(np.ptp(cloud[:, 0]), np.ptp(large.fittedvalues))
    assert lines(figure.axes[1], marker="o")[0][-1, 1] == pytest.approx(cloud[:, 1].max(), rel=0.02)
    assert "12345" in words(figure)
    assert lines(large.plot.effect("x").axes[0], marker="o")[0][:, 1].max() > 20


@pytest.mark.parametrize("x", [np.linspace(0, 1, 200), np.linspace(0, 1, 5000), np.arange(90) % 3 / 2])
def test_a_trend_recovers_a_line(x):
    along, mean = trend(x, 3 * x - 1)
    assert np.ptp(along) > 0.9
    assert_allclose(mean, 3 * along - 1, atol=1e-9)


def test_the_density_is_a_normal_kernel_estimate():
    values, grid = np.random.default_rng(0).exponential(size=500), np.linspace(0.5, 2, 200)
    expected = stats.norm.pdf(grid[:, None], values, 0.2).mean(axis=1)
    assert_allclose(densities.kernel_density(values, grid, 0.2), expected, rtol=0.02)


# Predictive checks


def test_ppc_shows_the_table_and_names_what_fails(data):
    skewed = blm("y ~ x", data.assign(y=np.exp(data.y)))
    checks, (_, *below) = skewed.ppc(), skewed.plot.ppc().axes
    assert checks["note"].any()
    for ax, (name, row) in zip(below, checks.iterrows(), strict=True):
        assert ax.get_title().startswith(name)
        assert marks.probability(row["p_value"]) in ax.get_title()
        assert ("fails" in ax.get_title()) == bool(row["note"])
        assert ax.lines[0].get_xdata()[0] == row["observed"]


def test_replicates_have_the_data_s_spread():
    # The line explains nothing, so all of the spread is the noise's.
    y = np.random.default_rng(4).normal(3, 2, 400)
    curves = predictive.replicate_densities(blm("y ~ 1", {"y": y}).posterior, np.random.default_rng(0))
    weights = curves.replicated / curves.replicated.sum(axis=1, keepdims=True)
    means = weights @ curves.grid
    variances = weights @ curves.grid**2 - means**2
    observed = np.cov(curves.grid, aweights=curves.observed, ddof=0)
    for replicated, wanted in [(means, y.mean()), (variances, observed)]:
        assert replicated.mean() == pytest.approx(wanted, abs=4.5 * stats.sem(replicated))


def test_one_wild_row_does_not_flatten_the_ppc(data):
    wild = data.assign(y=data.y.where(data.index != 3, 1e4))
    figure = blm("y ~ x + z", wild, noise=noise.StudentT(3)).plot.ppc()
    assert figure.axes[0].get_xlim()[1] < 100
    assert "Rows off the scale: 1." in words(figure)


def test_prior_replicates_follow_the_prior(data):
    known = blm("y ~ 1", data, priors.Normal(mean={"Intercept": 50}, sd={"Intercept": 3}, sigma=2))
    _, observed, replicated = predictive.prior_replicates(known.model, np.random.default_rng(0))
    assert_allclose(observed, [data.y.mean(), data.y.std(ddof=0), data.y.min(), data.y.max()])
    assert stats.kstest(replicated[:, 0], stats.norm(50, np.sqrt(9 + 4 / 60)).cdf).pvalue > 1e-3
    assert "from the prior" in words(known.plot.ppc(prior=True))


# Coefficients, priors and chains


def test_coefficients_are_least_squares_intervals(data):
    ols = smf.ols("y ~ x + C(g)", data).fit()
    (ax,) = blm("y ~ x + C(g)", data).plot.coefficients(["g", "Intercept"], alpha=0.2).axes
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == [*(f"C(g)[T.{level}]" for level in "bcdef"), "Intercept"]
    for drawn, alpha in zip(ax.collections, [0.2, 0.5], strict=True):
        assert_allclose(np.array(drawn.get_segments())[..., 0], ols.conf_int(alpha).loc[names])
    assert_allclose(lines(ax, marker="o")[0][:, 0], ols.params[names])


def test_standardized_coefficients_do_not_depend_on_the_unit_of_the_weights(fit, data):
    (ax,) = blm("y ~ x + z", data, weights=np.full(60, 100.0)).plot.coefficients(standardize=True).axes
    assert_allclose(lines(ax, marker="o")[0][:, 0], (fit.params * data[["x", "z"]].std(ddof=0)).dropna())


def test_standardizing_leaves_steps_as_they_are(data):
    stepped = data.assign(d=(data.z > 2).astype(float))
    fit, sd = blm("y ~ x * d + C(g, Sum) + x:z", stepped), stepped[["x", "z"]].std(ddof=0)
    units = pd.Series({"x": sd.x, "x:d": sd.x, "x:z": sd.prod()}).reindex(fit.params.index, fill_value=1)
    (ax,) = fit.plot.coefficients(standardize=True).axes
    assert_allclose(lines(ax, marker="o")[0][:, 0], (fit.params * units)[1:])


def test_a_basis_has_the_same_units_alone_and_in_an_interaction(data):
    fit = blm("y ~ poly(x, 2, raw=True) * d", data.assign(d=np.resize(["a", "b", "c"], 60)))
    sds = [data.x.std(ddof=0), (data.x**2).std(ddof=0)]
    (ax,) = fit.plot.coefficients(standardize=True).axes
    assert_allclose(lines(ax, marker="o")[0][:, 0], fit.params[1:] * [*sds, 1, 1, *sds, *sds])


def test_of_many_coefficients_the_clearest_are_shown():
    plots = blm("y ~ .", wide(150, 100)).plot
    assert "50 of 100" in words(plots.coefficients())
    assert "predictor_99" in words(plots.coefficients())
    assert "predictor_99" in words(plots.posterior())


@pytest.mark.parametrize(
    ("numbers", "text"),
    [((2.0004, 1.9985, 2.0023), "2.00040  [1.99850, 2.00230]"), ((-211.2, -364, -57.2), "−211  [−364, −57.2]")],
)
def test_an_estimate_shows_its_interval(numbers, text):
    assert marks.estimate(*numbers) == text


def test_posterior_densities_are_exact_and_a_flat_prior_is_named(fit, data):
    ols, figure = smf.ols("y ~ x + z", data).fit(), fit.plot.posterior(["x", "sigma"])
    (slope,), (sigma,) = (lines(ax) for ax in figure.axes)
    expected = stats.t.pdf(slope[:, 0], 57, ols.params["x"], ols.bse["x"])
    assert_allclose(slope[:, 1], expected, atol=1e-3 * expected.max())
    expected = stats.invgamma.pdf(sigma[:, 0] ** 2, 57 / 2, scale=ols.ssr / 2) * 2 * sigma[:, 0]
    assert_allclose(sigma[:, 1], expected, atol=1e-3 * expected.max())
    assert "flat prior" in words(figure)


def test_prior_densities(data):
    figure = blm("y ~ x + z", data, PROPER).plot.posterior(["z", "sigma"])
    (slope,), (sigma,) = (lines(ax, linestyle="--") for ax in figure.axes)
    assert_allclose(slope[:, 1], stats.norm.pdf(slope[:, 0], 0, 2), atol=0.01)
    assert_allclose(sigma[:, 1], stats.halfnorm.pdf(sigma[:, 0], 0, 2))
    assert "improper" not in words(figure)
    assert "drawn at sigma's posterior" in words(blm("y ~ x", data, "jzs").plot.posterior("x"))


def test_a_spike_has_the_height_of_its_probability(data):
    sparse = blm("y ~ x + I(x**2)", data, priors.SpikeSlab(inclusion=0.3))
    (ax,) = sparse.plot.posterior("I(x ** 2)").axes
    slab, _, before, after = lines(ax)
    inside = sparse.inclusion["posterior"].iloc[1]
    assert before[1] == pytest.approx([0, 0.7], abs=0.01)
    assert after[1] == pytest.approx([0, 1 - inside])
    assert np.trapezoid(slab[:, 1], slab[:, 0]) == pytest.approx(inside, rel=0.02)


def test_the_trace_has_each_chain(grouped):
    path, side = grouped.plot.trace("sd(x|g)").axes
    assert len(side.lines) == 3
    assert_allclose(np.concatenate([chain[:, 1] for chain in lines(path)]), grouped.sample()["sd(x|g)"])
    assert min(chain[0, 0] for chain in lines(side)) >= 0


# Groups, effects and sensitivity


def test_groups_are_set_against_separate_regressions(grouped, data):
    figure, effects = grouped.plot.groups("g", alpha=0.2), grouped.group_effects("g", alpha=0.2)
    levels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    separate = pd.DataFrame([smf.ols("y ~ x", data[data.g == level]).fit().params for level in levels])
    assert np.all(np.diff(lines(figure.axes[0], marker="o")[0][:, 0]) > 0)
    for ax, name in zip(figure.axes, ["Intercept", "x"], strict=True):
        pooled = effects.xs(name, level="coefficient").loc[levels]
        assert_allclose(lines(ax, marker="x")[0][:, 0], separate[name] - grouped.params[name])
        assert_allclose(lines(ax, marker="o")[0][:, 0], pooled["mean"])
        assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], pooled[["lower", "upper"]])


def test_unpooled_estimates_use_the_weights_and_need_enough_rows(data):
    uneven = data.assign(g=data.g.where(data.index > 0, "lone"))
    weighted = blm("y ~ x + (1 + x || g)", uneven, weights="z")
    found = groups.shrinkage(weighted.posterior, "g", None, 0.05)
    rows, unpooled = uneven[uneven.g == "c"], pd.DataFrame(found.unpooled, found.levels)
    assert_allclose(unpooled.loc["c"], smf.wls("y ~ x", rows, weights=rows.z).fit().params - weighted.params)
    assert unpooled.loc["lone"].isna().all()
    assert "too few distinct rows" in words(weighted.plot.groups("g"))


def test_an_effect_is_drawn_over_partial_residuals(fit, data):
    ols, figure = smf.ols("y ~ x + z", data).fit(), fit.plot.effect("x", alpha=0.1)
    (cloud, curve), bands = lines(figure.axes[0]), figure.axes[0].collections
    assert_allclose(cloud[:, 1], data.y - ols.params["z"] * (data.z - data.z.mean()))
    expected = ols.get_prediction(pd.DataFrame({"x": curve[:, 0], "z": data.z.mean()})).summary_frame(0.1)
    assert_allclose(curve[:, 1], expected["mean"])
    for band, kind in zip(bands, ["obs", "mean"], strict=True):
        heights = band.get_paths()[0].vertices[:, 1]
        ends = expected[f"{kind}_ci_lower"].min(), expected[f"{kind}_ci_upper"].max()
        assert_allclose([heights.min(), heights.max()], ends)
    assert "Partial residuals" in words(figure)


def test_each_level_of_by_gets_its_own_rows_and_line(data):
    figure = blm("y ~ x * C(g, levels=['f', 'e', 'd', 'c', 'b', 'a'])", data).plot.effect("x", by="g")
    assert [ax.get_title() for ax in figure.axes] == list("fedcba")
    assert "one level of g" in words(figure)
    assert "Partial" not in words(figure)
    for ax in figure.axes:
        (cloud, curve), rows = lines(ax), data[data.g == ax.get_title()]
        assert_allclose(cloud, rows[["x", "y"]])
        assert_allclose(curve[:, 1], np.polyval(np.polyfit(rows.x, rows.y, 1), curve[:, 0]))


def test_a_factor_s_partial_residuals_centre_on_its_means(data):
    cloud, means = lines(blm("y ~ x + g", data).plot.effect("g").axes[0])
    slope = smf.ols("y ~ x + g", data).fit().params["x"]
    expected = (data.y - slope * (data.x - data.x.mean())).groupby(data.g).mean()
    assert_allclose(means[:, 1], expected)
    assert_allclose(pd.Series(cloud[:, 1]).groupby(cloud[:, 0].round()).mean(), expected)


@pytest.mark.parametrize("dtype", [int, "float32", "Int64"])
def test_a_number_with_two_values_is_drawn_as_two_points(data, dtype):
    stepped = data.assign(d=(data.z > 2).astype(dtype), odd=data.index % 2)
    plots, cells = blm("y ~ d * odd", stepped).plot, data.y.groupby([data.index % 2, data.z > 2]).mean()
    (ax,) = plots.effect("d", by="odd").axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1"]
    assert_allclose(np.vstack(lines(ax, markerfacecolor="white"))[:, 1], cells)
    assert not lines(ax, linestyle="-")


def test_effects_of_bins_and_of_dates(data):
    binned = blm("y ~ cut(z, [1, 2, 3])", data).plot
    assert_allclose(lines(binned.effect("z").axes[0])[0], data[["z", "y"]])
    means = lines(binned.effect("cut(z, [1, 2, 3])").axes[0])[1][:, 1]
    assert_allclose(means, data.y.groupby(data.z > 2).mean())
    dated = data.assign(day=pd.date_range("2021-01-01", periods=60, tz="Asia/Tokyo"))
    assert "Feb" in dict(text_boxes(blm("y ~ I(day.dt.day_of_year)", dated).plot.effect("day")))


def test_named_groups_have_the_curves_of_predict(data):
    counts = data.assign(k=np.random.default_rng(0).poisson(np.exp(data.y / 4)), h=data.index // 15)
    fit = blm("k ~ x + (1 | g) + (1 | h)", counts, family="poisson", group_prior=0.5)
    (ax,) = fit.plot.effect("x", at={"g": "b"}).axes
    cloud, curve = lines(ax)
    assert_allclose(cloud, counts.loc[counts.g == "b", ["x", "k"]])
    assert_allclose(curve[:, 1], fit.predict({"x": curve[:, 0], "g": "b", "h": 99}))
    thin = lines(fit.plot.effect("x", at={"g": "b"}, groups=True).axes[0], linewidth=0.5)
    assert_allclose([one[:, 1] for one in thin], [fit.predict({"x": curve[:, 0], "g": "b", "h": h}) for h in range(4)])
    (ax,) = fit.plot.effect("x", groups="new").axes
    assert_allclose(lines(ax)[1][:, 1], fit.predict({"x": curve[:, 0]}, groups=False))
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    ends = fit.get_prediction({"x": curve[:, 0]}, groups="new").conf_int().to_numpy()
    assert_allclose([band.min(), band.max()], [ends.min(), ends.max()])
    with pytest.raises(BayesFormulaError, match="names the grouping 'g'"):
        fit.plot.effect("x", by="g", groups=False)


def test_points_are_moved_to_the_values_of_a_numeric_by(fit, data):
    cloud = np.vstack(lines(fit.plot.effect("x", by="z", at={"z": [1, 3]}).axes[0], linestyle="None"))
    moved = data.y - fit.params["z"] * (data.z - np.where(data.z < 2, 1, 3))
    assert_allclose(np.sort(cloud[:, 1]), np.sort(moved))


def test_far_points_become_arrows_and_are_counted(data):
    wild = data.assign(y=data.y.mask(data.index < 2, [900, -400] * 30))
    plots = blm("y ~ x", wild, noise=noise.StudentT(4), draws=200).plot
    (ax,) = plots.effect("x").axes
    low, high = ax.get_ylim()
    assert -20 < low < wild.y[2:].min() < wild.y[2:].max() < high < 20
    assert_allclose(lines(ax, marker="^")[0], [[data.x[0], high]])
    assert_allclose(lines(ax, marker="v")[0], [[data.x[1], low]])
    assert "2 off the scale, as far as 900" in words(ax)


def test_each_category_has_a_panel_with_a_curve_for_each_level_of_by(data):
    graded = data.assign(grade=pd.qcut(data.y, 3, ["low", "mid", "top"]), arm=np.where(data.z > 2, "u", "v"))
    fit = blm("grade ~ x + arm", graded, family="ordinal")
    figure = fit.plot.effect("x", by="arm")
    assert [ax.get_title() for ax in figure.axes] == ["low", "mid", "top"]
    for ax in figure.axes:
        for arm, curve in zip("uv", filter(len, lines(ax)), strict=True):
            assert_allclose(curve[:, 1], fit.predict({"x": curve[:, 0], "arm": arm})[ax.get_title()], atol=1e-9)
    assert_legible(figure)


def test_a_surface_stops_where_the_data_do():
    x, z = np.random.default_rng(0).uniform(size=(2, 600))
    plots = blm("y ~ x + z", pd.DataFrame({"x": x, "z": 50 * z, "y": np.sin(9 * x) + z})[x + z < 1]).plot
    corners = np.vstack([path.vertices for path in plots.effect(["x", "z"]).axes[0].collections[0].get_paths()])
    assert 1.03 < (corners @ [1, 1 / 50]).max() < 1 + 0.1 * np.sqrt(2)
    with pytest.raises(BayesFormulaError, match="range of both"):
        plots.effect(["x", "z"], at={"x": [5, 6]})


def test_sensitivity_rings_the_scale_at_which_the_evidence_is_even(data):
    def tested(g):
        return blm("y ~ I(g == 'b') + x", data.assign(y=data.y + data.z), priors.GPrior(g))

    figure = tested(60).plot.sensitivity(2.0 ** np.arange(-2, 14, 0.5), which="I(g == 'b')")
    ((scale, _),) = lines(figure.axes[0], markersize=9)[0]
    assert tested(60 * scale**2).bayes_factors()["log_bayes_factor"].iloc[0] == pytest.approx(0, abs=1e-3)
    assert "GPrior(g=60)" in words(figure)
    assert "in use" in words(figure)


def test_sensitivity_always_passes_through_the_scale_in_use(fit):
    (curve,) = lines(fit.plot.sensitivity([100, 0.01], which="z").axes[0], markersize=4)
    assert_allclose(curve[:, 0], [0.01, 1, 100])
    assert curve[1, 1] == pytest.approx(fit.bayes_factor(drop="z").log)


def test_of_many_terms_sensitivity_shows_those_nearest_to_even():
    many = blm("y ~ .", wide(60, 20), "gprior")
    shown = [text.get_text() for text in many.plot.sensitivity([1, 2]).axes[0].get_legend().texts]
    assert set(shown) == set(many.bayes_factors()["log_bayes_factor"].abs().nsmallest(14).index)


def test_sensitivity_ticks_name_the_bayes_factor_at_their_height(fit):
    (ax,) = fit.plot.sensitivity([0.5, 1, 2]).axes
    assert "JZS" in words(ax)
    for height, label in zip(ax.get_yticks(), ax.get_yticklabels(), strict=True):
        top, _, bottom = label.get_text().replace("−", "-").partition("/")
        assert height == pytest.approx(np.log(float(top) / float(bottom or 1)))


# Every plot


@pytest.mark.parametrize(
    ("formula", "rows", "options"),
    [
        ("y ~ 1", 2, {}),
        ("y ~ x + z", 4, {}),
        ("y ~ x * g + offset(z)", 8, {"prior": "ridge"}),
        ("y ~ 0 + x", 30, {"noise": noise.Covariance(np.eye(30) + 0.5)}),
    ],
)
def test_edge_cases_draw_finite_things(data, formula, rows, options):
    plots = blm(formula, data[:rows], **options).plot
    figures = [plots.residuals(), plots.ppc(), plots.coefficients(), plots.posterior()]
    for figure in figures + ([plots.effect("x")] if "x" in formula else []):
        for ax in figure.axes:
            assert ax.has_data()
            assert all(np.isfinite(line).all() for line in lines(ax))


@pytest.mark.parametrize("kind", ["coefficients", "posterior"])
def test_thirty_coefficients_are_all_named_and_legible(kind):
    figure = getattr(blm("y ~ .", wide(80, 30), "gprior").plot, kind)()
    assert {f"predictor_{j}" for j in range(30)} <= set(words(figure).split())
    assert_legible(figure)


def test_the_other_plots_are_legible(fit, grouped):
    for figure in (fit.plot.residuals(notable=5), fit.plot.ppc(), grouped.plot.groups("g")):
        assert_legible(figure)


def test_users_labels_stay_text(data):
    levels = {"a": "$10_$20", "b": "$2_^$", "c": "_hidden", "d": "砂\U000f0000", "e": "x" * 300, "f": "\0\n\x1b"}
    awkward = data.replace({"g": levels}).rename(columns={"y": "$y_^$"})
    plots, ax = blm("`$y_^$` ~ x + g", awkward).plot, Figure(layout="constrained").subplots()
    plots.effect("x", by="g", ax=ax).savefig(io.BytesIO())
    assert all(name in words(ax).replace(r"\$", "$") for name in ["$y_^$", "$2_^$", "_hidden", r"\x00\n\x1b"])
    for figure in (plots.effect("g"), plots.coefficients()):
        assert_legible(figure)


def test_long_labels_stay_distinct():
    shown = style.labels([f"{'start ' * 20}{middle}{' end' * 20}" for middle in ("one", "two", "twelve")], 30)
    assert len(set(shown)) == 3
    assert max(map(len, shown)) <= 30


def test_a_long_coefficient_keeps_its_level():
    assert style.label("party_identification[T.Independent, leaning]", 36).endswith("…[T.Independent, leaning]")


def test_one_panel_goes_on_the_users_axes(fit, grouped):
    figure = Figure()
    axes = figure.subfigures(1, 2)[0].subplots(5)
    assert fit.plot.coefficients(ax=axes[0]) is figure
    assert fit.plot.posterior("x", ax=axes[1]) is figure
    assert fit.plot.effect("x", ax=axes[2]) is figure
    assert fit.plot.sensitivity([1, 2], ax=axes[3]) is figure
    assert grouped.plot.groups("g", "x", ax=axes[4]) is figure
    assert [ax.has_data() for ax in figure.axes] == [True] * 5


def test_pyplot_holds_a_figure_until_it_is_closed(fit):
    settings = dict(mpl.rcParams)
    figure = fit.plot.coefficients()
    assert plt.gcf() is figure
    assert figure._repr_png_().startswith(b"\x89PNG")
    plt.close()
    pickle.loads(pickle.dumps(figure)).savefig(io.BytesIO())
    assert (dict(mpl.rcParams), plt.get_fignums()) == (settings, [])
    figure = weakref.ref(figure)
    gc.collect()
    assert figure() is None


@pytest.mark.parametrize(("backend", "left_open"), [("module://matplotlib_inline.backend_inline", 0), ("agg", 1)])
def test_a_figure_that_a_notebook_has_shown_is_not_shown_again(fit, monkeypatch, backend, left_open):
    figure = fit.plot.coefficients()
    monkeypatch.setattr(mpl, "get_backend", lambda: backend)
    figure._repr_mimebundle_(include=None, exclude=None)
    assert len(plt.get_fignums()) == left_open


def test_a_report_leaves_pyplot_as_it_was(tmp_path):
    own = plt.figure()
    blm("y ~ 1", {"y": [1.0, 3, 2, 5, 4]}).report(tmp_path / "fit.html")
    assert plt.get_fignums() == [own.number]


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda plots: plots(), r"plot\.residuals\(\), .*plot\.sensitivity\(\)\.$"),
        (lambda plots: plots.trace(), "method='gibbs'"),
        (lambda plots: plots.groups("g"), r"Add \(1 \| g\)"),
        (lambda plots: plots.coefficients("Intercep"), "Did you mean 'Intercept'"),
        (lambda plots: plots.coefficients([]), "Name at least one"),
        (lambda plots: plots.coefficients(alpha=95), "alpha"),
        (lambda plots: plots.coefficients(ax=Figure().subplots(2)), "Pass one panel"),
        (lambda plots: plots.posterior(ax=Figure().subplots()), "which="),
        (lambda plots: plots.ppc(prior=True), "proper"),
        (lambda plots: plots.effect("x", by=["z"]), "one factor"),
    ],
)
def test_refusals_name_the_remedy(fit, call, remedy):
    with pytest.raises(BayesFormulaError, match=remedy):
        call(fit.plot)


def test_a_group_sd_keeps_its_density_at_zero():
    """With σ known and levels of equal size and mean, the likelihood of the sd is (1 + 4·sd²)^−5/2."""
    data = {"y": np.tile([-1.0, 1.0], 12), "g": np.arange(24) // 4}
    fit = blm("y ~ (1 | g)", data, priors.Reference(sigma=1), group_prior=priors.HalfNormal(1), draws=4000)
    posterior, prior = fit.plot.posterior("sd(Intercept|g)").axes[0].lines[:2]
    grid = np.linspace(0, 8, 4001)
    height = stats.halfnorm.pdf(grid) * (1 + 4 * grid**2) ** -2.5
    wanted = np.interp(posterior.get_xdata(), grid, height / np.trapezoid(height, grid))
    # A kernel of width h = 0.03 over an ESS of 8,000 has variance f/(2√π·h·ESS), and twice that at the bound.
    assert np.abs(posterior.get_ydata() - wanted).max() < 4 * np.sqrt(wanted.max() / (np.sqrt(np.pi) * 0.03 * 8000))
    assert_allclose(prior.get_ydata(), stats.halfnorm.pdf(prior.get_xdata()))


@pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")
def test_the_posterior_plot_says_which_coefficient_has_no_interval():
    rng = np.random.default_rng(0)
    g = np.arange(120) % 12
    data = pd.DataFrame({"g": g, "treated": 1 * (g == 0), "x": rng.normal(size=120), "y": rng.normal(size=120)})
    figure = blm("y ~ x + treated", data, noise=noise.Clustered("g")).plot.posterior()
    words = " ".join(" ".join(text.get_text().split()) for text in figure.findobj(Text))
    assert "lack of an interval: 'treated'" in words
    assert "furthest from zero" not in words
