"""What `summary` and `summary_table` say, against statsmodels and closed forms."""

import csv
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels import datasets
from statsmodels.iolib.summary2 import summary_col

import bayesformula as bf
from bayesformula import noise, priors
from bayesformula.design import Design
from bayesformula.posterior.testing import submodel_tests


@pytest.fixture(scope="module")
def firms():
    return datasets.grunfeld.load_pandas().data


@pytest.fixture(scope="module")
def stack():
    return datasets.stackloss.load_pandas().data.rename(columns=str.lower)


def cells(summary, caption=""):
    """The printed cells of the table whose caption starts so, by label."""
    table = next(table for table in summary.tables if table.caption.startswith(caption))
    return {row.label: [getattr(cell, "text", cell) for cell in row.cells] for row in table.rows}


def said(summary):
    return " ".join(summary.notes)


def widest(summary):
    return max(map(len, str(summary).splitlines()))


def test_the_printed_text_agrees_with_least_squares(firms):
    data = firms.assign(value=firms["value"].mask(firms.index < 3), w=np.where(firms.index < 5, 0, 2.0))
    summary = bf.blm("invest ~ value + C(firm)", data, weights="w").summary(alpha=0.1)
    wls = smf.wls("invest ~ value + C(firm)", data[5:], weights=data["w"][5:]).fit()
    text = str(summary)
    for name, (lower, upper) in wls.conf_int(0.1).iterrows():
        (line,) = [x for x in text.partition("Bayes factors")[0].splitlines() if x.startswith(f"{name} ")]
        wanted = [wls.params[name], wls.bse[name] * np.sqrt(203 / 201), lower, upper]
        assert_allclose([float(cell) for cell in line.split()[-5:-1]], wanted, rtol=5e-3)
    words = " ".join(text.split())
    for fact in ("Rows used: 215", "3 missing, 2 zero weight", "Residual df: 203", "Weights: w", "5% 95%"):
        assert fact in words
    assert f"R-squared: {wls.rsquared:.3f}" in words
    assert "under PartialJZS(scale=0.5)" in words
    assert widest(summary) <= 80
    assert text.isascii()
    assert repr(summary) == text


def test_bayes_factors_agree_with_the_g_prior_formula(stack):
    def log_evidence(right):
        ols = smf.ols(f"stackloss ~ {right}", stack).fit()
        return ols.df_resid / 2 * np.log(22) - 10 * np.log1p(21 * (1 - ols.rsquared))

    summary = bf.blm("stackloss ~ airflow + acidconc", stack, "gprior").summary()
    shown = cells(summary, "Bayes factors for each term, under GPrior(g=21)")
    for term, other in [("airflow", "acidconc"), ("acidconc", "airflow")]:
        wanted = np.exp(log_evidence("airflow + acidconc") - log_evidence(other))
        assert float(shown[term][0]) == pytest.approx(wanted, rel=5e-3)


def test_a_nearly_perfect_fit_is_not_shown_as_perfect():
    x = np.arange(2000.0)
    summary = bf.blm("y ~ x", {"x": x, "y": x + np.random.default_rng(0).normal(size=2000)}).summary()
    assert 0.99999 < float(dict(summary.header)["R-squared"].text) < 1
    assert cells(summary)["x"][-1] == ">0.999"
    assert int(cells(summary, "Bayes")["x"][0].partition("e")[2]) > 5000


def test_only_terms_with_a_proper_prior_are_tested(stack):
    summary = bf.blm("stackloss ~ airflow + acidconc", stack, priors.Normal(sd={"airflow": 1})).summary()
    assert list(cells(summary, "Bayes")) == ["airflow"]
    assert "No Bayes factor for 'acidconc'" in said(summary)
    assert "conflicts" not in said(summary)


@pytest.mark.parametrize(
    ("prior", "rows", "note"),
    [
        (priors.Normal(sd=0.01), slice(None), "conflicts with the data"),
        (priors.Ridge("evidence"), slice(None), "chosen to maximise the evidence"),
        (None, slice(2, 5), "does not exist"),
    ],
)
def test_cautions_appear_only_where_they_apply(stack, prior, rows, note):
    fit, usual = bf.blm("stackloss ~ airflow", stack[rows], prior), bf.blm("stackloss ~ airflow", stack)
    assert note in said(fit.summary())
    assert note in said(bf.summary_table([usual, fit]))
    assert note not in said(usual.summary())
    assert "nan" not in str(fit.summary())


def test_a_negative_r_squared_is_explained(stack):
    wild = stack.assign(stackloss=stack["stackloss"].mask(stack.index == 15, 500))
    summary = bf.blm("stackloss ~ airflow", wild, noise=noise.StudentT(2)).summary()
    assert dict(summary.header)["R-squared"].value < 0
    assert "R-squared is below zero" in said(summary)


def test_a_refused_bayes_factor_becomes_a_note(stack, monkeypatch):
    def refuse(*_):
        raise bf.BayesFormulaError("The cause.")

    monkeypatch.setattr("bayesformula.presentation.summary.term_bayes_factors", refuse)
    summary = bf.blm("stackloss ~ airflow", stack).summary()
    assert "bayes_factors() refuses this model. The cause." in said(summary)


@pytest.mark.parametrize(("p", "prior", "shown"), [(60, "ridge", True), (300, "ridge", False)])
def test_slow_bayes_factors_are_left_for_the_asking(p, prior, shown, monkeypatch):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, p + 1))).add_prefix("x")
    fit = bf.blm("x0 ~ .", data, prior)
    if not shown:
        monkeypatch.setattr(
            type(submodel_tests(fit.posterior)), "between", lambda *_: pytest.fail("A term was tested.")
        )
    assert ("bayes_factors()" not in said(fit.summary())) == shown


@pytest.mark.parametrize("prior", [None, "ridge", priors.Normal(sd=100)])
def test_the_summary_reads_no_rows(firms, prior, monkeypatch):
    fit = bf.blm("invest ~ value * capital + firm", firms, prior)
    monkeypatch.setattr(Design, "rows", property(lambda _: pytest.fail("The rows were read.")))
    monkeypatch.setattr(Design, "chunks", lambda *_: pytest.fail("The rows were read."))
    assert list(cells(fit.summary(), "Bayes")) == [term.name for term in fit.model.spec.terms]


def test_the_summary_needs_no_heavy_import():
    code = (
        "import sys, bayesformula as bf\n"
        "str(bf.blm('y ~ x', {'x': [1, 2, 3, 4, 5], 'y': [1, 3, 2, 5, 4]}).summary())\n"
        "assert not {'matplotlib', 'statsmodels', 'scipy.stats', 'jinja2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_grouped_fit(firms):
    fit = bf.blm("invest ~ value + (1 | firm)", firms, seed=7)
    summary, draws = fit.summary(), fit.sample()
    facts = dict(summary.header)
    assert "Residual df" not in facts
    assert facts["Groups"] == "firm (11 levels)"
    assert facts["Sampler"] == f"4 chains of {len(draws) // 4} draws, seed 7"
    assert f"scale={firms['invest'].std(ddof=0):.0f}" in facts["Group prior"]
    share = 1 / (1 + (draws["sigma"] / draws["sd(Intercept|firm)"]) ** 2)
    assert float(cells(summary, "Intraclass")["firm"][0]) == pytest.approx(share.mean(), abs=1e-3)
    assert list(cells(summary, "Sampler")) == list(draws)
    assert "bayes_factors()" in said(summary)
    assert "converged" not in said(summary)
    assert widest(summary) <= 80


def test_inclusion_and_a_failed_sampler(stack):
    with pytest.warns(bf.ConvergenceWarning):
        fit = bf.blm("stackloss ~ airflow + acidconc", stack, priors.SpikeSlab(0.2), draws=50)
    summary = fit.summary()
    prior, posterior = map(float, cells(summary, "Inclusion")["acidconc"])
    assert (prior, posterior) == pytest.approx((0.2, (fit.sample()["acidconc"] != 0).mean()), abs=1e-3)
    assert "has not converged" in summary.notes[0]


def test_an_approximate_route_says_so(firms):
    summary = bf.blm("invest ~ value + capital", firms, noise=bf.noise.StudentT(), method="variational").summary()
    assert "approximate" in said(summary)
    assert "r_hat" not in str(summary)


def test_fits_side_by_side(stack):
    formulas = {"small": "stackloss ~ 0 + watertemp", "large": "stackloss ~ airflow + watertemp"}
    fits = {name: bf.blm(formula, stack) for name, formula in formulas.items()}
    small, large = (smf.ols(formula, stack).fit() for formula in formulas.values())
    rows = {row[0]: row[1:] for row in csv.reader(io.StringIO(bf.summary_table(fits).as_csv())) if any(row[1:])}
    assert rows[""] == ["small", "large"]
    assert list(rows)[1] == "Intercept"
    assert rows["airflow"][0] == ""
    assert_allclose(np.array(rows["watertemp"], float), [ols.params["watertemp"] for ols in (small, large)])
    assert float(rows["airflow (sd)"][1]) == pytest.approx(large.bse["airflow"] * np.sqrt(18 / 16))
    interval = cells(bf.summary_table(fits, alpha=0.1))["airflow (90% interval)"][1]
    assert_allclose(np.array(interval[1:-1].split(","), float), large.conf_int(0.1).loc["airflow"], rtol=5e-3)


def test_summary_table_refuses_what_is_not_a_fit(stack):
    fit = bf.blm("stackloss ~ airflow", stack)
    for fits, cause in [({}, "one or more"), (fit, "dict or list"), ({"b": 3}, "'b'"), ({1: fit, "1": fit}, "alike")]:
        with pytest.raises(bf.BayesFormulaError, match=cause):
            bf.summary_table(fits)
    with pytest.raises(bf.BayesFormulaError, match="alpha"):
        bf.summary_table([fit], alpha=95)


def test_statsmodels_sets_our_fits_beside_its_own(stack):
    ols = smf.ols("stackloss ~ airflow", stack).fit()
    table = summary_col([bf.blm("stackloss ~ airflow", stack), ols], stars=True).tables[0]
    assert list(table.loc["airflow"]) == [f"{ols.params['airflow']:.4f}{stars}" for stars in ("", "***")]


def two_ways():
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(96, 3)), columns=["y", "x", "z"])
    return data.assign(a=np.resize(["1:2", "1:4", "0"], 96), b=np.resize(["3:2", "3:4", "0", "0"], 96))


def test_csv_is_a_rectangle_with_exact_intervals():
    fit = bf.blm("y ~ x", two_ways())
    assert len({len(row) for row in csv.reader(io.StringIO(fit.summary().as_csv()))}) == 1
    table = pd.read_csv(io.StringIO(bf.summary_table([fit], alpha=0.1).as_csv()), header=None, index_col=0)
    assert list(table.loc[["x (5%)", "x (95%)"], 1].astype(float)) == list(fit.conf_int(0.1).loc["x"])


def test_an_interaction_has_one_row_in_either_order():
    fits = [bf.blm(formula, two_ways()) for formula in ("y ~ a * b + x:z", "y ~ z:x + b * a")]
    rows = [row for row in csv.reader(io.StringIO(bf.summary_table(fits).as_csv())) if row[0] in fits[0].params]
    assert len(rows) == len(fits[0].params)
    assert_allclose([[float(cell) for cell in row[1:]] for row in rows], np.tile(fits[0].params, (2, 1)).T)


def test_a_grouped_fit_shows_the_fixed_terms_share():
    data = two_ways().assign(g=np.arange(96) % 8, w=np.linspace(1, 3, 96)).eval("y = y + x + 2 * g")
    fit = bf.blm("y ~ x + (1 | g)", data, weights="w")
    fitted = fit.predict(data, groups=False)
    explained, left = (np.cov(part, aweights=data["w"]) for part in (fitted, data["y"] - fitted))
    assert fit.rsquared_fixed == pytest.approx(explained / (explained + left))
    for shown in (fit.summary(), bf.summary_table([fit])):
        rows = {row[0]: row[1] for row in csv.reader(io.StringIO(shown.as_csv()))}
        assert float(rows["R-squared, fixed terms"]) == fit.rsquared_fixed
        assert float(rows["R-squared, with groups"]) == fit.rsquared


def test_t_errors_say_what_they_estimate():
    assert "no longer estimates the mean" in " ".join(
        bf.blm("y ~ x", two_ways(), noise=bf.noise.StudentT(4)).summary().notes
    )
