"""Exponentiated coefficients side by side, and the figure of an effect by a numbered factor."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from bayesformula import BayesFormulaError, blm, summary_table

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=60), "diet": np.arange(60) % 3 + 1})
DATA["y"] = np.exp(0.5 * DATA["x"] + RNG.normal(size=60))


def test_ratios_are_the_exponentials_of_the_quantiles():
    fit = blm("log(y) ~ x", DATA)
    table = summary_table([fit, blm("y ~ x", DATA, family="lognormal")], exponentiate=True)
    rows = {row[0]: row[1:3] for row in csv.reader(io.StringIO(table.as_csv()))}
    ols = smf.ols("np.log(y) ~ x", DATA).fit()
    wanted = np.exp([ols.params["x"], *ols.conf_int().loc["x"]])
    assert_allclose(np.array([rows["x"], rows["x (2.5%)"], rows["x (97.5%)"]], float).T, [wanted, wanted])
    assert float(rows["sigma"][0]) == pytest.approx(fit.summary_frame().loc["sigma", "mean"])
    assert "ratios of the geometric mean of y and their baseline for Model 1" in table.notes[0]


def test_a_fit_without_ratios_is_refused():
    with pytest.raises(BayesFormulaError, match="exponentiate"):
        summary_table([blm("log(y) ~ x", DATA), blm("y ~ x", DATA)], exponentiate=True)


@pytest.mark.parametrize(("term", "is_curve"), [("C(diet)", False), ("diet", True)])
def test_no_line_is_drawn_through_the_codes_of_a_factor(term, is_curve):
    figure = blm(f"y ~ x * {term}", DATA).avg_slopes("x", by="diet").plot()
    assert (figure.axes[0].lines[0].get_linestyle() != "None") is is_curve
