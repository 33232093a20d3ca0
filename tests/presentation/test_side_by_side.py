"""Tables for a paper: their decimals, the rows under the estimates, their notes, and answers as columns."""

import csv
import io
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from bayesformula import BayesFormulaError, blm, bma, impute, load, noise, priors, summary_table
from bayesformula.presentation import report
from bayesformula.presentation.footnotes import in_words
from bayesformula.presentation.tables import numbers

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")

RNG = np.random.default_rng(4)
ROWS = np.arange(120)
DATA = pd.DataFrame({"firm": ROWS // 4, "year": ROWS % 4, "region": ROWS // 24, "income": RNG.normal(0, 1e6, 120)})
DATA["arm"] = RNG.choice(["<5", ">9"], 120)
DATA["trials"] = RNG.integers(12, 40, 120)
DATA["cured"] = RNG.binomial(DATA["trials"], 0.4)
DATA["y"] = 5 + 8e-6 * DATA["income"] + (DATA["arm"] == ">9") + RNG.normal(size=120)
PYTHON = re.compile(r"\w\(\)|\w=|\w\(['\"]|\b(priors|noise|stats|fit)\.[A-Za-z]")


def cells(summary):
    return {row.label: [getattr(cell, "text", cell) for cell in row.cells] for row in summary.tables[0].rows}


def values(summary):
    """The CSV's first row with each label."""
    return {row[0]: row[1:] for row in reversed(list(csv.reader(io.StringIO(summary.as_csv()))))}


@pytest.fixture(scope="module")
def fit():
    return blm("y ~ income + arm", DATA)


@pytest.mark.parametrize("digits", [0, 2, 9])
def test_digits_are_decimal_places_and_csv_keeps_every_one(fit, digits):
    wanted = smf.ols("y ~ income + arm", DATA).fit().params["income"]
    tables = [fit.summary, fit.avg_slopes("income").summary, lambda digits: summary_table([fit], digits=digits)]
    for table in (make(digits=digits) for make in tables):
        assert cells(table)["income"][0] == f"{wanted:.{digits}f}"
        assert float(values(table)["income"][0]) == pytest.approx(wanted, rel=1e-6)
    assert re.fullmatch(rf"\d+\.?\d{{{digits}}}", cells(bma("y ~ income", DATA).summary(digits=digits))["sigma"][0])


@pytest.mark.parametrize("digits", [-1, 1.5, True, "3", 1000])
def test_other_digits_are_refused(fit, digits):
    with pytest.raises(BayesFormulaError, match="digits"):
        summary_table([fit], digits=digits)


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [(8.23e-6, 2e-6, "0.00000823"), (1.234e8, 3e7, "123400000"), (-3e-17, 0.3, "0.000"), (2e-40, 1e-40, "2.00e-40")],
)
def test_a_table_for_a_paper_writes_its_numbers_out(value, spread, text):
    assert numbers.without_exponent(value, spread, None).text == text


def test_fixed_effects_clusters_and_groups_have_rows(tmp_path):
    blm("y ~ income | firm + year", DATA, noise=noise.Clustered(["region", "year"])).save(tmp_path / "f", rows=False)
    fits = {
        "A": load(tmp_path / "f"),
        "B": blm("y ~ income + year | C(firm)", DATA, noise=noise.Clustered("region", "CR1")),
        "C": blm("y ~ income + C(year) + (1 | firm)", DATA),
    }
    table = summary_table(fits, drop=["year", "R-squared"], rename={"firm": "Firm", "y": "Output"})
    rows = cells(table)
    assert rows["Response"] == ["Output"] * 3
    assert rows["Fixed effects: Firm"] == ["Yes", "Yes", "No"]
    assert rows["Fixed effects: year"] == ["Yes", "No", "Dummies"]
    assert (rows["Clusters: region"], rows["Clusters: year"]) == (["5", "5", ""], ["4", "", ""])
    assert rows["Groups: Firm"] == ["", "", "30"]
    assert "R-squared" not in rows
    assert all(map(any, rows.values()))
    assert "Errors: cluster-robust (CR2) for A; cluster-robust (CR1) for B; normal, independent for C." in table.notes
    assert not re.search(r"\de[-+]", table.as_text())


def test_notes_say_each_thing_once_and_without_python():
    options = [
        {"prior": priors.Ridge("evidence"), "weights": "trials"},
        {"prior": priors.Normal(sd={"income": 1e-9})},
        {"prior": {"arm": stats.halfnorm(scale=2)}, "draws": 40},
        {"noise": noise.StudentT(), "method": "variational"},
        {"noise": noise.StudentT(4), "method": "variational"},
        {"noise": noise.Survey("trials", cluster="firm", strata="region")},
    ]
    table = summary_table([blm("y ~ income + arm", DATA, **own) for own in options])
    notes = " ".join(table.notes)
    assert not PYTHON.search(notes)
    assert "halfnorm (scale = 2)" in notes
    assert "In Model 4, Model 5: The variational method is approximate." in table.notes
    assert (cells(table)["Clusters: firm"][-1], cells(table)["Strata: region"][-1]) == ("30", "5")
    assert in_words("arm = <5 with >9, it's I(x == 1)") == "arm = <5 with >9, it's I(x == 1)"


def test_answers_share_rows_by_their_labels_and_headings(fit):
    raw = blm("y ~ arm + C(region)", DATA)
    answers = {"Raw": raw.avg_comparisons("arm"), "Fit": fit, "Slope": fit.avg_slopes("income")}
    answers |= {"Both": fit.avg_comparisons("arm") - answers["Raw"], "Cells": raw.avg_predictions(["arm", "region"])}
    table = summary_table(answers, title="")
    rows = values(table)
    assert float(rows["arm: >9 - <5"][0]) == pytest.approx(smf.ols(raw.formula, DATA).fit().params["arm[T.>9]"])
    assert float(rows["income"][2]) == pytest.approx(float(rows["income"][1]))
    assert rows["arm: <5, region: 3"][4]
    assert rows["Observations"] == ["120", "120", "120", "120", "120"]
    assert "textbf" not in table.as_latex()
    chosen = summary_table(answers, keep="region", drop="<5", rename={"region": "Region"})
    assert next(iter(cells(chosen))) == "arm: >9, Region: 0"
    with pytest.raises(BayesFormulaError, match=r"np\.exp"):
        summary_table([answers["Raw"]], exponentiate=True)


def test_every_predictor_at_once_shares_the_rows_of_each_alone(fit):
    answers = [fit.avg_comparisons(), fit.avg_comparisons("arm"), fit.avg_slopes(), fit.avg_slopes("income")]
    rows = cells(summary_table(answers))
    assert list(map(bool, rows["arm: >9 - <5"])) == [True, True, False, False]
    assert list(map(bool, rows["income"])) == [True, False, True, True]


def test_every_predictor_says_its_step_and_alone_has_its_own_labels():
    data = DATA.assign(big=(DATA["trials"] > 25) * 1, day=pd.Timestamp("2020-01-01") + pd.to_timedelta(ROWS % 2, "D"))
    fit = blm("y ~ trials + big + C(day)", data)
    every = fit.avg_comparisons(step=5, comparison="ratio")
    assert [row.cells[0] for row in every.summary().tables[0].rows] == ["+5", "1 / 0", "2020-01-02 / 2020-01-01"]
    rows = cells(summary_table([every, fit]))
    assert (all(rows["trials: +5"]), all(rows["big"])) == (False, True)
    for name in ("trials", "big", "day"):
        chosen = fit.avg_comparisons(by="day")[name]
        pd.testing.assert_frame_equal(chosen.summary_frame(), fit.avg_comparisons(name, by="day").summary_frame())


def test_every_predictor_shares_the_rows_of_each_category():
    fit = blm("rank ~ trials + arm", DATA.assign(rank=DATA["cured"] % 3), family="ordinal", draws=200)
    rows = cells(summary_table([fit.avg_comparisons(), fit.avg_slopes(), fit.avg_slopes("trials")]))
    assert all(rows["trials, rank: 2"])


def test_an_answer_of_several_fits_lists_their_samples():
    first = blm("y ~ arm | year", DATA[:48], noise=noise.Clustered("firm")).avg_comparisons("arm")
    second = blm("y ~ arm", DATA[48:]).avg_comparisons("arm")
    table = summary_table({"A | B": first - second, "A": first}, rename={"y": "Yield"})
    rows = cells(table)
    assert (rows["Response"], rows["Observations"]) == (["Yield", "Yield"], ["48; 72", "48"])
    assert (rows["Fixed effects: year"], rows["Clusters: firm"]) == (["Yes; No", "Yes"], ["12; none", "12"])
    assert "Errors: cluster-robust (CR2), and normal, independent for A | B;" in table.notes[2]
    assert "Computed" not in table.notes[1]


def test_a_meta_analysis_has_ratios_and_heterogeneity():
    studies = DATA[::4].assign(precision=DATA["trials"], y=DATA["y"] / 10)
    fit = blm("y ~ 1 + (1 | firm)", studies, priors.Reference(sigma=1), weights="precision")
    table = summary_table([fit], exponentiate=True)
    rows = values(table)
    assert float(rows["Intercept"][0]) == pytest.approx(np.exp(fit.sample()["Intercept"].median()), rel=0.01)
    assert float(rows["I-squared"][0]) == pytest.approx(float(values(fit.summary())["firm"][0]))
    assert not any("R-squared" in label for label in rows)
    assert "Prior on the coefficients: flat. Prior on sigma: known to be 1." in table.notes[2]
    common = blm("y ~ 1", studies, priors.Reference(sigma=1), noise=noise.Covariance(np.diag(1 / studies["precision"])))
    table = summary_table([common], exponentiate=True)
    pooled = np.average(studies["y"], weights=studies["precision"])
    assert float(values(table)["Intercept"][0]) == pytest.approx(np.exp(pooled))
    assert table.notes[1] == "Errors: known covariance (30x30 matrix)."


def test_one_new_name_puts_the_estimates_of_different_columns_in_one_row(fit):
    answers = [fit.avg_comparisons("arm", comparison=kind) for kind in ("difference", "ratio")]
    names = dict.fromkeys(["arm: >9 - <5", "arm: >9 / <5", "arm[T.>9]", "income"], "Effect")
    table = summary_table([*answers, fit], rename=names, drop="income")
    wanted = [answer.summary_frame()["median"].iloc[0] for answer in (*answers, answers[0])]
    assert_allclose(np.array(values(table)["Effect"], float), wanted)
    rows = summary_table([*answers, fit], rename=names).tables[0].rows
    assert sum(bool(cell) for row in rows if row.label == "Effect" for cell in row.cells) == 4


def test_what_is_left_out_goes_by_its_new_name(fit):
    assert summary_table([fit], drop="arm", rename={"arm": "Dose"}).notes[1] == "Estimated but not shown: Dose."


def test_latex_sets_a_long_table_in_parts_that_fit_a_page():
    parts = summary_table([blm("y ~ C(firm)", DATA)]).as_latex().split(r"\begin{tabular}")[1:]
    assert [part.count("C(firm)") for part in parts] == [17, 12]
    assert all("Model 1" in part and part.split("\\midrule\n")[1][0] != " " for part in parts)


def test_a_ratio_has_its_median_and_brings_intervals(fit):
    ratio = fit.avg_comparisons("arm", comparison="ratio")
    table = summary_table({"Ratio": ratio, "Fit": fit})
    shown = [float(values(table)[f"arm: >9 / <5{end}"][0]) for end in ("", " (2.5%)", " (97.5%)")]
    assert_allclose(shown, ratio.summary_frame()[["median", "lower", "upper"]].iloc[0])
    assert table.notes[0] == "Posterior medians for Ratio; means for Fit, with 95% credible intervals in brackets."


def test_an_answer_of_an_imputed_fit_names_its_frames():
    pooled = blm("y ~ income", impute(DATA[["y", "income"]].mask(ROWS[:, None] == [0, 1]), m=2))
    assert cells(summary_table([pooled]))["Imputations"] == ["2"]
    table = summary_table([pooled.avg_slopes("income")])
    assert "Imputations: 2." in table.notes[1]
    assert "R-squared" not in cells(table)


@pytest.mark.parametrize("kind", ["memory", "dask", "stored", "survey"])
def test_a_summary_counts_the_trials(kind, tmp_path):
    data = dd.from_pandas(DATA, npartitions=2) if kind == "dask" else DATA
    design = noise.Survey("trials") if kind == "survey" else None
    fit = blm("cbind(cured, trials - cured) ~ income", data, family="binomial", noise=design)
    if kind == "stored":
        fit.save(tmp_path / "f", rows=False)
        fit = load(tmp_path / "f")
    assert dict(fit.summary().header)["Trials"].text == str(DATA["trials"].sum())
    assert cells(summary_table([fit]))["Trials"] == [str(DATA["trials"].sum())]


def test_a_summary_counts_weights_that_are_copies_and_the_subjects_of_repeated_measures():
    counted = blm("cured ~ 1", DATA, family="poisson", weights="trials")
    assert dict(counted.summary().header)["Sum of weights"].value == DATA["trials"].sum()
    assert "Sum of weights" not in dict(blm("y ~ 1", DATA, weights="trials").summary().header)
    gaps = DATA.assign(y=DATA["y"].mask(ROWS < 6))
    assert (
        dict(blm("y ~ 1", gaps, noise=noise.Unstructured("year", "firm"), draws=40).summary().header)["Subjects"].value
        == 29
    )


def test_a_report_says_each_caution_once(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "picture", lambda *_, **__: report.Picture(refusal="Left out."))
    fit = blm("cured ~ arm", DATA.assign(cured=DATA["cured"] ** 2), family="poisson")
    other = blm("y ~ arm", DATA, priors.Normal(sd=1e-3, mean=50))
    asked = {"A": other.avg_comparisons("arm"), "B": other.avg_predictions("arm"), "C": fit.avg_comparisons("arm")}
    fit.report(tmp_path / "fit.html", estimates=asked)
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert page.count("The counts are overdispersed") == page.count("may mislead") == 1
    assert page.count("In A, B: The prior conflicts") == page.count("The prior conflicts") == 1


def test_a_notebook_exports_latex(fit):
    for table in (fit.summary(), fit.avg_slopes("income")):
        assert table._repr_latex_() == table.as_latex()
