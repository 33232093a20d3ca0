"""Quantile regression, against linear programmes, the variance in theory, and the laws."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, bma, impute, noise, priors
from bayesformula.families import Quantile
from bayesformula.numerics.quantile import check_loss_minimum

N = 400
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.uniform(0, 2, N), "f": RNG.choice(list("abc"), N), "w": RNG.integers(1, 4, N), "g": np.arange(N) % 40}
).assign(y=lambda d: d["x"] + (1 + d["x"]) * RNG.normal(size=N))
UPPER = Quantile(0.8)


def figures(data, formula="y ~ x + f", family=UPPER, **options):
    return blm(formula, data, family=family, **options).summary_frame()[["mean", "sd", "df"]].to_numpy()


@pytest.mark.filterwarnings("ignore:Many rows are tied", "ignore:Too few rows")
@pytest.mark.parametrize("q", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("response", ["y", "np.round(y)", "np.maximum(y, 1)", "np.tan(9 * y)", "np.exp(3 * y)"])
def test_the_estimate_has_the_least_loss(response, q):
    fit = blm(f"{response} ~ x + f", DATA, family=Quantile(q), weights="w")
    x, y, w = fit.model.design.x(), fit.model.design.y, DATA["w"].to_numpy()
    dual = optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(4), bounds=np.outer(w, [q - 1, q]))
    assert w @ (fit.resid * (q - (fit.resid < 0))) == pytest.approx(-dual.fun, rel=1e-9)


@pytest.mark.parametrize("q", [0.5, 0.97])
@pytest.mark.parametrize("heaped", [False, True])
def test_merging_the_far_rows_keeps_the_least_loss(q, heaped):
    rng = np.random.default_rng(1)
    n = 6000
    x = np.column_stack([np.ones(n), rng.lognormal(size=n), np.arange(n) % 997 == 1])
    y, w = x[:, 1] * (1 + rng.standard_t(2, n)), rng.integers(1, 4, n).astype(float)
    y = y.round() if heaped else y
    u = x @ np.linalg.inv(np.linalg.qr(x * np.sqrt(w)[:, None], "r"))
    b, r, scores = check_loss_minimum(u, y, w, q)
    dual = optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(3), bounds=np.outer(w, [q - 1, q]))
    assert_allclose(r, y - u @ b, atol=1e-7)
    assert w @ (r * (q - (r < 0))) == pytest.approx(-dual.fun, rel=1e-9)
    assert_allclose(u.T @ (w * scores), 0, atol=1e-7)


def test_the_sds_are_those_of_theory_in_a_large_sample():
    """The density comes from about `df` rows, so the relative error of an sd is about 1/√df."""
    rng, q = np.random.default_rng(1), 0.9
    x = np.column_stack([np.ones(20_000), rng.uniform(0, 2, 20_000)])
    spread = x @ [1, 2]
    fitted = figures({"x": x[:, 1], "y": spread * rng.exponential(size=len(x))}, "y ~ x", Quantile(q))
    bread = np.linalg.inv(x.T * (1 - q) / spread @ x)
    sds = np.sqrt(q * (1 - q) * np.diag(bread @ x.T @ x @ bread))
    assert (np.abs(np.log(fitted[:, 1] / sds)) < 3 / np.sqrt(fitted[:, 2])).all()


@pytest.mark.filterwarnings("ignore:Too few rows")
@pytest.mark.parametrize("design", [None, noise.Clustered("g"), noise.Survey("w")])
def test_intervals_cover_in_a_small_sample(design):
    rng, rows, sets = np.random.default_rng(2), DATA[:120].assign(g=np.arange(120) // 10), 100
    truth = np.array([1, 1]) * stats.norm.ppf(0.9)
    shared = 0.6 * isinstance(design, noise.Clustered)
    covered = []
    for _ in range(sets):
        errors = shared * rng.normal(size=12)[rows["g"]] + np.sqrt(1 - shared**2) * rng.normal(size=120)
        fit = blm("y ~ x", rows.assign(y=(1 + rows["x"]) * errors), family=Quantile(0.9), noise=design)
        lower, upper = fit.conf_int().to_numpy().T
        covered.append((lower < truth) & (truth < upper))
    assert (np.mean(covered, axis=0) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / sets)).all()


@pytest.mark.parametrize("formula", ["y ~ x + f", "y ~ f"])
@pytest.mark.parametrize("design", [None, noise.Clustered("g")])
def test_sign_units_origin_and_copies(formula, design):
    """Many estimates tie under y ~ f."""
    plain = figures(DATA, formula, noise=design)
    turned = figures(DATA.assign(y=1e66 - 1e60 * DATA["y"]), formula, Quantile(0.2), noise=design)
    turned[0, 0] -= 1e66
    assert_allclose(turned / [-1e60, 1e60, 1], plain, rtol=1e-5)
    written = DATA.loc[DATA.index.repeat(DATA["w"])]
    assert_allclose(figures(DATA, formula, weights="w", noise=design), figures(written, formula, noise=design), 1e-5)


def test_a_far_value_counts_as_any_other_on_its_side():
    assert_allclose(*(figures(DATA.assign(y=DATA["y"].mask(DATA["y"] > 7, far))) for far in (1e3, 1e30)), rtol=1e-3)


def test_each_level_has_its_own_unit():
    units = np.array([1e-4, 1, 1e4])
    scaled = figures(DATA.assign(y=DATA["y"] * DATA["f"].map(dict(zip("abc", units, strict=True)))), "y ~ 0 + f")
    assert_allclose(scaled[:, 1] / units, figures(DATA, "y ~ 0 + f")[:, 1], rtol=0.1)  # bandwidths settle within 5%


def test_an_offset_is_taken_from_the_response_and_a_test_is_free_of_units():
    assert_allclose(figures(DATA, "y ~ x + offset(w)"), figures(DATA, "I(y - w) ~ x"))
    small, large = (blm(f"I({unit} * y) ~ x + f", DATA, family=UPPER).bayes_factors() for unit in (1e-3, 1e5))
    assert_allclose(small["log_bayes_factor"], large["log_bayes_factor"], atol=1e-6)


def test_a_normal_prior_multiplies_the_sandwich():
    centre, sd, df = figures(DATA, "y ~ x")[1]
    grid = np.linspace(-3, 6, 9001)
    density = stats.t.pdf(grid, df, centre, sd * np.sqrt(1 - 2 / df)) * stats.norm.pdf(grid, 1, 0.3)
    fit = blm("y ~ x", DATA, {"x": priors.Normal(1, 0.3)}, family=UPPER)
    assert fit.params["x"] == pytest.approx(np.average(grid, weights=density), rel=1e-3)


@pytest.mark.parametrize(("call", "inverse"), [("log", np.exp), ("np.sqrt", np.square), ("np.log1p", np.expm1)])
def test_a_quantile_is_carried_back_exactly(call, inverse):
    fit = blm(f"{call}(y) ~ x", DATA.assign(y=np.exp(DATA["y"] / 3)), family=UPPER)
    plain, back = (fit.get_prediction(DATA[:5], back_transform=flag).summary_frame() for flag in (False, True))
    assert_allclose(back.iloc[:, [0, 2, 3]], inverse(plain.iloc[:, [0, 2, 3]]), rtol=1e-6)
    assert back.iloc[:, 4:].isna().all(axis=None)
    average = fit.avg_predictions(back_transform=True)
    assert average.summary_frame()["mean"].item() == pytest.approx(inverse(fit.fittedvalues).mean())
    assert "each row's 0.8 quantile of y" in average.summary().as_text()


def test_two_quantiles_of_the_same_rows_are_said_to_be_taken_as_independent():
    upper, median = (blm("y ~ x", DATA, family=family).avg_slopes("x") for family in (UPPER, "quantile"))
    assert "assumed to be independent" in " ".join((upper - median).summary().as_text().split())


@pytest.mark.parametrize("size", [1, 5])
def test_a_rare_level_is_named_and_spoils_no_other_interval(size):
    with pytest.warns(BayesFormulaWarning, match="Too few rows lie beyond the 0.8 quantile of y to estimate 'rare'"):
        found = figures(DATA.assign(rare=1 * (DATA.index < size)), "y ~ x + rare")
    assert np.isnan(found[2, 1]) == (size == 1)
    assert_allclose(found[:2, 1], figures(DATA[size:], "y ~ x")[:, 1], rtol=0.1)


@pytest.mark.parametrize("y", [DATA["y"].clip(lower=4), DATA["y"] > 2, DATA["y"] * (DATA["f"] != "a"), DATA["w"]])
def test_ties_at_the_quantile_are_warned_of(y):
    with pytest.warns(BayesFormulaWarning, match="tied at or near the median|Too few") as caught:
        blm("y ~ f", DATA.assign(y=1.0 * y), family="quantile")
    assert any("tied" in str(one.message) for one in caught)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: Quantile(90), "between 0 and 1"),
        (lambda: blm("y ~ x", DATA[:4], family=UPPER), "nearer to 0.5"),
        (lambda: blm("y ~ 0", DATA, family=UPPER), "y ~ 1"),
        (lambda: blm("y ~ x", DATA.assign(y=3 * DATA["x"]), family=UPPER), "perfectly"),
        (lambda: blm("y ~ x", DATA.assign(y=0.0), family=UPPER), "perfectly"),
        (lambda: blm("y ~ x + (1 | g)", DATA, family=UPPER), r"Clustered\('g'\)"),
        (lambda: blm("y ~ s(x)", DATA, family=UPPER), r"Quantile.*ns\("),
        (lambda: blm("y ~ x | f", DATA, family=UPPER), r"C\(f\)"),
        (lambda: blm("censored(y, lower=0) ~ x", DATA, family=UPPER), "gaussian"),
        (lambda: blm("y ~ x", DATA, priors.Ridge(1), family=UPPER), "priors.Normal"),
        (lambda: bma("y ~ x", DATA, family=UPPER), "bayes_factors"),
        (lambda: impute(DATA, "y ~ x", UPPER), "Leave family out"),
    ],
)
def test_refusals(call, remedy):
    with pytest.raises(BayesFormulaError, match=remedy):
        call()


def test_more_controls_hardly_move_a_bayes_factor():
    def log_bayes_factor(controls):
        y = np.append(
            stats.norm.ppf((np.arange(controls) + 0.5) / controls), 0.7 + stats.norm.ppf(np.arange(1, 41) / 41)
        )
        return blm("y ~ d", {"y": y, "d": 1 * (np.arange(len(y)) >= controls)}, family=UPPER).bayes_factor(drop="d").log

    assert log_bayes_factor(2000) == pytest.approx(log_bayes_factor(60_000), abs=0.2)


def test_no_words_speak_of_what_a_quantile_lacks(tmp_path):
    fit = blm("y ~ x", DATA, family=UPPER)
    fit.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "Clustered(" not in page
    assert page.count("no joint distribution") == 1
    with pytest.raises(BayesFormulaError, match=r"plot\.posterior\(\)\.$"):
        fit.plot.trace()


def test_ratios_of_a_logged_response_are_those_of_its_quantile():
    fit = blm("log(v) ~ f", DATA.assign(v=np.exp(DATA["y"])), family=UPPER)
    assert "Ratios of the 0.8 quantile of v" in str(fit.summary(exponentiate=True))
    assert "mean" not in str(fit.pairwise("f", back_transform=True))
