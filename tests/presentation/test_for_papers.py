"""Tables that list only some rows, the figures of effects and series, and a report that opens with estimates."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import ConciseDateFormatter
from numpy.testing import assert_allclose
from statsmodels.tsa.stattools import acf

from bayesformula import BayesFormulaError, blm, noise, summary_table
from bayesformula.presentation import report
from bayesformula.presentation.plots.selection import places
from bayesformula.presentation.plots.strands import effect_and_rows

LABEL = r"<b>50% $a_^$ \x"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    n = 360
    rows = pd.DataFrame({"t": np.arange(n) % 120, "x": rng.normal(size=n), "state": np.arange(n) % 60})
    rows["arm"] = rng.choice(["a", "b"], n)
    rows["site"] = np.repeat(["u", "v", "w"], 120)
    rows["y"] = np.exp(0.3 * rows["x"] + 0.01 * rows["state"] + rng.normal(0, 0.3, n))
    return rows


@pytest.fixture(scope="module")
def fit(data):
    return blm("log(y) ~ arm * x + C(state)", data)


def labels(table):
    return [row.label for row in table.rows]


def test_dropped_terms_leave_every_table_and_are_named(fit):
    summary = fit.summary(drop=["state", "Intercept"], rename={"arm": "Arm", "x": "Dose"})
    assert labels(summary.tables[0]) == ["Arm[T.b]", "Dose", "Arm[T.b]:Dose", "sigma"]
    assert labels(summary.tables[1]) == ["Arm", "Dose", "Arm:Dose"]
    assert summary.notes[0] == "Estimated but not shown: Intercept, C(state)."
    assert labels(fit.summary(keep="x:arm").tables[0]) == ["arm[T.b]:x", "sigma"]
    for options in ({"keep": ["dose"]}, {"drop": "dose"}, {"rename": {"dose": "Dose"}}):
        with pytest.raises(BayesFormulaError, match="names 'dose'"):
            fit.summary(**options)


def test_fits_side_by_side_keep_what_any_of_them_has(fit, data):
    table = summary_table([blm("log(y) ~ t", data), fit], 0.05, keep=["t", "x"], drop="sigma", rename={"x": "Dose"})
    assert labels(table.tables[0])[:5] == ["t", "t (95% interval)", "Dose", "Dose (95% interval)", "Response"]
    assert "Dose (2.5%)" in table.as_csv()


def test_the_summary_names_the_columns_that_cost_rows(data):
    summary = blm("y ~ x + t", data.assign(x=data["x"].mask(data.index < 3))).summary()
    assert dict(summary.header)["Missing"] == "3 in 'x'"


def test_a_wide_factor_gives_way_to_the_treatment(fit):
    names = [text.get_text() for text in fit.plot.coefficients().axes[0].get_yticklabels()]
    assert names == ["arm[T.b]", "x", "arm[T.b]:x"]


def test_an_effect_is_held_and_carried_back(fit):
    at = {"x": [-1, 1], "state": 7}
    strand = effect_and_rows(fit.posterior, "x", "arm", 0.05, at, back_transform=True).strands[1]
    wanted = fit.get_prediction({"x": strand.grid, "arm": "b", "state": 7}).summary_frame()
    assert_allclose(strand.curve[["mean", "obs_ci_upper"]], np.exp(wanted[["mean", "obs_ci_upper"]]))
    assert np.abs(strand.x).max() <= 1 == strand.grid.max()
    assert all(
        line.get_linestyle() != "None" or not len(line.get_xdata())
        for line in fit.plot.effect("x", points=False).axes[0].lines
    )


def test_absorbed_effects_are_taken_out_of_the_points(fit, data):
    absorbed = blm("log(y) ~ arm * x | state", data)
    one, other = (effect_and_rows(each.posterior, "x", "arm", 0.05).strands[0] for each in (fit, absorbed))
    assert_allclose(other.y, one.y, atol=0.01)  # the effects' means are from 4,000 draws with an sd of 0.13


def test_the_points_of_a_probability_are_shares(data):
    rows = data.assign(high=data["y"] > 1.3)
    found = effect_and_rows(blm("high ~ arm", rows, family="binomial").posterior, "arm", None, 0.05)
    assert_allclose(found.strands[0].y, rows.groupby("arm")["high"].mean())


def test_estimates_are_drawn_as_rows_or_as_curves(fit):
    rows = fit.avg_slopes("x", by="arm")
    ax = rows.plot(label=LABEL, rename={"a": LABEL}, width=3.4).axes[0]
    assert_allclose(ax.lines[0].get_xdata(), rows.summary_frame()["mean"])
    ax.figure.savefig(io.BytesIO(), dpi=30)
    curves = fit.avg_predictions("arm", at={"x": [1, -1, 0]}, back_transform=True)
    line = curves.plot().axes[0].lines[1]
    assert_allclose(line.get_xydata(), curves.summary_frame()["median"].xs("b", level=1).sort_index().reset_index())


@pytest.mark.parametrize(
    "periods",
    [
        pd.Index([-2, -1, 0, 3]),
        pd.Index([-0.5, 1e-7, 0.25, 2.5]),
        pd.date_range("2020-01-01", periods=4, freq="QS"),
        pd.date_range("2020-01-01", periods=4, freq="QS", tz="Europe/Paris"),
        pd.period_range("2020Q1", periods=4, freq="Q"),
        pd.to_timedelta([-1, 0, 1, 5], "D"),
    ],
)
def test_comparisons_of_periods_run_along_the_x_axis(data, periods):
    fit = blm("y ~ C(period)", data.assign(period=periods[data["t"] % 4]))
    x = places(pd.Series(periods))
    ratios = fit.avg_comparisons("period", reference=periods[1], comparison="ratio")
    for answer, neutral in [(ratios, 1), (100 * (ratios - 1), 0)]:
        drawn, reference, _ = answer.plot().axes[0].lines
        assert list(drawn.get_xdata()) == list(x[[0, 2, 3]])
        assert_allclose(drawn.get_ydata(), answer.summary_frame()["median"])
        assert (reference.get_xdata()[0], reference.get_ydata()[0]) == (x[1], neutral)
    means = fit.avg_predictions("period")
    assert list(means.plot().axes[0].lines[0].get_xdata()) == list(x)
    assert list(means.contrast("sequential").plot().axes[0].lines[0].get_xdata()) == list(x[1:])
    assert len(means.contrast("pairwise").plot().axes[0].get_yticks()) == 6  # which have no one place


def test_comparisons_of_different_variables_share_no_axis(data):
    fit = blm("y ~ C(dose) + C(wave) + x", data.assign(dose=data["t"] % 3, wave=data["t"] // 30))
    (ax,) = fit.avg_comparisons(["dose", "wave"]).plot().axes
    assert ax.get_yticklabels()[0].get_text() == "dose, 1 - 0"
    every = fit.avg_comparisons()
    assert "x, +1" in [text.get_text() for text in every.plot().axes[0].get_yticklabels()]
    assert list(every["wave"].plot().axes[0].lines[0].get_xdata()) == [1, 2, 3]
    assert (
        every["wave"].plot().axes[0].get_xlabel() == fit.avg_comparisons(["wave"]).plot().axes[0].get_xlabel() == "wave"
    )


def test_a_plot_of_estimates_says_what_its_rows_and_series_are(data):
    fit = blm("y ~ x + arm * site + member", data.assign(member=np.where(data["t"] % 2, "yes", "no")))
    (ax,) = fit.avg_comparisons("arm", by="member").contrast("pairwise").plot().axes
    assert ax.get_yticklabels()[0].get_text() == "yes - no, b - a"
    (ax,) = fit.avg_comparisons("arm", by="member", comparison="ratio").plot().axes
    assert (ax.get_yticklabels()[0].get_text(), ax.get_xscale()) == ("member = no", "log")
    (ax,) = fit.avg_predictions("x", at={"x": [0, 1, 2]}, by="site").plot().axes
    assert ax.get_legend().get_title().get_text() == "site"


def test_each_series_is_forecast_in_its_panel(data):
    fit = blm("y ~ 1", data, noise=noise.AR(time="t", by="site"))
    new = pd.DataFrame({"t": [122, 120, 121, 120], "site": list("wwwu")})
    first, second = fit.plot.forecast(new).axes
    assert (first.get_title(), second.get_title()) == ("u", "w")
    assert_allclose(second.lines[0].get_ydata(), data["y"][-100:])
    assert_allclose(second.lines[1].get_ydata(), fit.predict(new)[[1, 2, 0]])


def test_a_forecast_shows_the_responses_that_its_rows_hold(data):
    plots = blm("log(y) ~ t", data[:100]).plot
    new = data[100:106].assign(t=[100, np.nan, 102, 103, 104, 105], y=[1, 2, 3, np.nan, 5, 6])[::-1]
    held_out = plots.forecast(new, back_transform=True).axes[0].lines[1]
    assert_allclose(held_out.get_xydata(), [[100, 1], [102, 3], [104, 5], [105, 6]])
    for without in (new.drop(columns="y"), new.assign(y=None), new.assign(y=0)):
        (ax,) = plots.forecast(without).axes
        assert len(ax.lines) == 2
    assert "not shown" in ax.texts[0].get_text()


def test_residual_autocorrelation_is_that_of_statsmodels(fit):
    assert_allclose(fit.plot.autocorrelation(8).axes[0].lines[1].get_ydata(), acf(fit.resid, nlags=8)[1:])


def test_estimates_at_dates_have_a_calendar_only_where_the_dates_lie_along_the_axis(data):
    rows = data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(data["t"], "D"), ward=data["state"] % 8)
    fit = blm("y ~ I((day - day.min()).dt.days) + arm + C(ward)", rows)
    for by, dated in (("arm", True), ("ward", False)):  # eight curves are too many, so each estimate gets a row
        ax = fit.avg_predictions("day", at={"day": list(rows["day"][[0, 50, 100]])}, by=by).plot().axes[0]
        assert isinstance(ax.xaxis.get_major_formatter(), ConciseDateFormatter) is dated


def test_an_ordinal_model_without_coefficients_shows_its_cuts(data):
    fit = blm("grade ~ 1", data.assign(grade=data["t"] % 3), family="ordinal")
    assert [ax.get_title() for ax in fit.plot.posterior().axes] == ["cut[0|1]", "cut[1|2]"]


@pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")
def test_a_trace_with_nothing_listed_is_refused(data):
    fit = blm("k ~ 0 + s(x, k=4)", data.assign(k=data["t"] % 3), family="poisson", draws=100)
    with pytest.raises(BayesFormulaError, match="to trace"):
        fit.plot.trace()


@pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")
@pytest.mark.parametrize(("formula", "family"), [("k ~ s(x, k=4)", "ordinal"), ("k ~ 0 + s(x, k=4)", "poisson")])
def test_a_report_of_smooths_alone_has_no_ratios(formula, family, data, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "picture", lambda *_, **__: report.Picture(refusal="Left out."))
    blm(formula, data.assign(k=data["t"] % 3), family=family, draws=100).report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "exponentials" not in page
    assert "Prior and posterior" not in page


def test_a_report_opens_with_the_estimates(data, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "picture", lambda *_, **__: report.Picture(refusal="Left out."))
    fit = blm("y ~ arm + x", data)
    fit.report(tmp_path / "fit.html", estimates={LABEL: fit.avg_comparisons("arm")})
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert page.index("<h2>&lt;b&gt;50%") < page.index("b - a") < page.index("<h2>Model and priors")
    assert page.count("Its absence does not show") == 1
    with pytest.raises(BayesFormulaError, match="has type DataFrame"):
        fit.report(tmp_path / "fit.html", estimates={"Means": fit.marginal_means("arm")})
