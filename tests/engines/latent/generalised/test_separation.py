"""Completely separated outcomes have no evidence under heavy tails, by any method, but do under the defaults."""

import numpy as np
import pandas as pd
import pytest

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, compare, priors
from bayesformula.engines.latent.generalised.separation import _gaps

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

X = np.linspace(-1.5, 1.5, 24)
DATA = pd.DataFrame({"x": X, "y": 1 * (X > 0.4), "g": np.arange(24) % 3, "grade": np.digitize(X, [-0.5, 0.5])})
INFINITE = "marginal likelihood is infinite"


def fitted(formula, data=DATA, family="binomial", **options):
    return blm(formula, data, family=family, draws=50, **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (1 | g)", {}),
        ("grade ~ x", {"family": "ordinal"}),
        ("grade ~ I(x > 0.5)", {"family": "ordinal"}),  # which opens only the upper cut
        ("cbind(3 * y, 3 - 3 * y) ~ x", {}),
        ("y ~ x", {"prior": "horseshoe"}),
        ("y ~ x", {"prior": priors.StudentT(1, scale={"x": 2.5})}),
    ],
)
def test_a_fit_has_a_summary_but_no_bayes_factor_under_cauchy_tails(formula, options):
    fit = fitted(formula, **options)
    assert ("can separate the outcomes" in " ".join(fit.summary().as_text().split())) == ("prior" in options)
    with pytest.raises(BayesFormulaError, match=INFINITE):
        fit.bayes_factors(None if "prior" in options else "jzs")
    if "prior" not in options:
        assert 2 < fit.bayes_factors()["log_bayes_factor"].item() < 50


@pytest.mark.parametrize("prior", ["jzs", "hyperg"])
def test_one_heavy_scale_is_refused_by_every_method(prior):
    with pytest.raises(BayesFormulaError, match=INFINITE):
        fitted("y ~ x", prior=prior, method="hmc")


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_the_other_tests_say_why_they_have_no_bayes_factor(tmp_path):
    fit = fitted("y ~ x", prior="horseshoe")
    with pytest.warns(BayesFormulaWarning, match=INFINITE):
        assert compare([fit, fitted("y ~ 1")])["log_bayes_factor"].isna().all()
    fit.report(tmp_path / "fit.html")
    assert INFINITE in (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert fit.bayes_factor(drop="x", prior=priors.Weak()).value > 100


LONG = pd.DataFrame({"x": np.linspace(-1, 1, 500)}).assign(y=lambda d: (d["x"] > 0) ^ (d.index == 301))


@pytest.mark.parametrize(
    ("data", "prior"),
    [
        (DATA, priors.HyperG(4)),
        (DATA, "ridge"),
        (DATA, {"Intercept": priors.Normal(sd=3), "x": priors.JZS()}),
        (DATA.assign(x=X.round()), "jzs"),  # one value of x has both outcomes, which holds the intercept
        (LONG, "jzs"),  # the one stray row is not among the first that are tried
    ],
)
def test_lighter_tails_or_any_overlap_leave_it_finite(data, prior):
    assert np.isfinite(fitted("y ~ x", data, prior=prior).log_marginal_likelihood)


def test_round_off_in_a_constant_separates_nothing():
    nearly_constant = 1 + 1e-15 * DATA[["y"]].to_numpy()
    assert _gaps(nearly_constant, DATA["y"].to_numpy(), DATA["y"].to_numpy(), 1) == 0
