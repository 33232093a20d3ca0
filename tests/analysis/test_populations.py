"""Averages over balanced grids and weighted cells, against sums over every cell and draw."""

import itertools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, families, impute, load, noise

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

SUMMARY = ["mean", "sd", "lower", "upper"]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(7), 300
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "a": rng.choice(list("pqr"), n, p=[0.6, 0.3, 0.1]),
            "b": rng.choice(list("uv"), n, p=[0.8, 0.2]),
            "g": rng.integers(0, 8, n),
            "h": rng.choice(list("ABCDE"), n),
            "w": rng.uniform(1, 4, n),
        }
    )
    eta = 0.5 * data["x"] + 0.6 * (data["a"] == "q") - (data["b"] == "v") + rng.normal(0, 0.7, 8)[data["g"]]
    return data.assign(
        y=np.exp(eta + rng.normal(0, 0.5, n)),
        hit=1 * (rng.logistic(size=n) < eta),
        grade=np.digitize(eta + rng.logistic(size=n), [-1, 1]),
        count=rng.poisson(np.exp(1 + eta)) * (rng.random(n) < 0.7),
    )


def grid(**values):
    return pd.DataFrame(itertools.product(*values.values()), columns=list(values))


def assert_same(one, other, **tolerance):
    one, other = (x if isinstance(x, pd.DataFrame) else x.summary_frame() for x in (one, other))
    assert_allclose(one[SUMMARY], other[SUMMARY], **{"rtol": 1e-6, **tolerance})


# Balanced grids


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("a * b * poly(x, 2) + offset(log(w))", {}),
        ("a * x + b", {"noise": noise.Clustered("g")}),
        ("a * x + b", {"noise": noise.Survey("w", "g")}),
        ("a * x + b | g + h", {}),
        ("a + b + s(x, k=5) + (1 + x | g)", {"draws": 100}),
    ],
)
def test_a_balanced_linear_average_is_a_marginal_mean(data, right, options):
    fit = blm(f"log(y) ~ {right}", data, **options)
    for weights in ("equal", "proportional"):
        found = fit.avg_predictions("a", at={"x": 1}, data="balanced", weights=weights)
        assert_same(found, fit.marginal_means("a", at={"x": 1}, weights=weights))
    assert_same(fit.avg_predictions("a", by="b", data="balanced"), fit.marginal_means("a", by="b"))
    assert_same(fit.avg_slopes("x", by="a", data="balanced"), fit.slopes("x", by="a"))
    assert_same(fit.avg_comparisons("b", by="a", reference="v", data="balanced"), fit.pairwise("b", by="a"))
    steps = {"x": data["x"].mean() + np.array([2, 0])}
    if "Survey" not in repr(options):  # whose mean is a weighted one
        assert_same(fit.avg_comparisons("x", step=2, data="balanced"), fit.pairwise("x", at=steps))


@pytest.mark.parametrize(
    ("formula", "options", "asked"),
    [
        ("hit ~ a * x + b", {"family": "binomial"}, {}),
        ("hit ~ a + x + b", {"family": "binomial", "noise": noise.Clustered("g")}, {}),
        ("grade ~ a + x + b", {"family": "ordinal", "draws": 100}, {}),
        ("count ~ a + x", {"family": families.ZeroInflated(families.Poisson(), zero="~ b"), "draws": 100}, {}),
        ("hit ~ a + x + b + (1 | g)", {"family": "binomial", "draws": 100}, {"groups": False}),
        ("log(y) ~ a + x", {"noise": noise.Heteroscedastic("~ b"), "draws": 100}, {"back_transform": True}),
        ("log(y) ~ a + x | b", {"weights": "w"}, {"back_transform": True}),
    ],
)
def test_any_other_balanced_average_is_that_of_the_whole_grid(data, formula, options, asked):
    fit, cells = blm(formula, data, **options), grid(a="pqr", b="uv", x=[data["x"].mean()])
    for method, variable, by in [("predictions", None, "a"), ("comparisons", "a", None), ("slopes", "x", "b")]:
        ask = getattr(fit, f"avg_{method}")
        assert_same(
            ask(variable, by=by, data="balanced", **asked), ask(variable, by=by, data=cells, **asked), atol=1e-7
        )


def test_group_effects_are_zero_on_a_balanced_grid(data):
    fit = blm("hit ~ b + x + (1 + w | g)", data, family="binomial", draws=100)
    draws, found = fit.sample(), fit.avg_predictions(data="balanced")
    eta = draws["Intercept"] + draws["x"] * data["x"].mean()
    assert_allclose(found.sample()["hit"], (special.expit(eta) + special.expit(eta + draws["b[T.v]"])) / 2)
    assert "a balanced grid, with equal weights on b" in found.as_text()
    for wrong, words in [({"by": "g"}, "only in group terms"), ({"groups": True}, "no group"), ({"by": "x"}, "levels")]:
        with pytest.raises(BayesFormulaError, match=words):
            fit.avg_predictions(data="balanced", **wrong)


def test_completed_frames_share_one_grid(data):
    fit = blm("y ~ a * x", impute(data[["y", "a", "x"]].assign(x=data["x"].mask(data.index % 4 == 0)), m=3))
    assert_same(fit.avg_predictions("a", data="balanced"), fit.marginal_means("a"))


def test_only_a_link_needs_every_cell():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({f"f{j}": rng.choice(list("abc"), 300) for j in range(20)}).assign(y=rng.normal(size=300))
    fit = blm("y ~ .", frame)
    assert_same(fit.avg_predictions("f0", data="balanced"), fit.marginal_means("f0"))
    assert_same(blm("y ~ 1", frame).avg_predictions(data="balanced"), blm("y ~ 1", frame).contrast("Intercept"))
    with pytest.raises(BayesFormulaError, match=r"too many.*at="):
        blm("y ~ .", frame.assign(y=np.exp(frame["y"])), family="lognormal").avg_predictions("f0", data="balanced")


# Weights


@pytest.fixture(scope="module")
def fit(data):
    return blm("y ~ a * x + b", data.assign(x=data["x"].mask(data.index == 5)), weights="w")


CELLS = grid(a="pqr", b="uv", x=[0.0, 2.0]).assign(N=np.arange(12))


def test_weights_count_like_copies_of_the_rows(fit, data):
    copies = CELLS.loc[CELLS.index.repeat(CELLS["N"])]
    gap = CELLS.assign(x=CELLS["x"].mask(CELLS["N"] == 0))
    for weights in ("N", CELLS["N"][::-1], CELLS["N"].tolist(), 1e307 * CELLS["N"].to_numpy()):
        assert_same(fit.avg_predictions(by="b", data=gap, weights=weights), fit.avg_predictions(by="b", data=copies))
    used = data.drop(5)
    for weights in ("w", data["w"], data["w"].mask(data.index == 5).to_numpy(), used["w"].to_numpy()):
        assert_same(fit.avg_predictions("a", weights=weights), fit.avg_predictions("a", data=used, weights="w"))


def test_a_surveys_rows_add_their_variance_unless_they_are_given_with_weights(data):
    fit = blm("y ~ x", data, noise=noise.Survey("w", "g"))
    assert_same(fit.avg_predictions(weights="w"), fit.avg_predictions())
    row = {"Intercept": 1, "x": np.average(data["x"], weights=data["w"])}
    assert_same(fit.avg_predictions(data=data, weights="w"), fit.contrast(row))


@pytest.mark.parametrize(
    ("rows", "weights", "words"),
    [
        (CELLS, "n", "no column 'n'"),
        (CELLS, "a", "hold text"),
        (CELLS, 1 - CELLS["N"], "hold -1"),
        (CELLS, np.full(12, np.inf), "hold inf"),
        (CELLS, CELLS["N"].mask(CELLS["N"] == 3), "missing in rows 3"),
        (CELLS, np.zeros(12), "all zero"),
        (CELLS, np.ones(5), "12 rows"),
        (CELLS, CELLS["N"].set_axis(range(1, 13)), "index does not match"),
        (CELLS.assign(x=CELLS["x"].mask(CELLS["N"] == 11)), "N", "Rows 11 of data have 16.67% of the weight.*'x'"),
        (dd.from_pandas(CELLS, npartitions=2), "N", "Dask"),
        (None, "g", "does not read"),
        (None, np.ones(5), "300 rows"),
        ("balanced", "N", "'equal' or 'proportional'"),
        ("balance", None, "'balanced'"),
    ],
)
def test_weights_that_define_no_population_are_refused(fit, rows, weights, words):
    with pytest.raises(BayesFormulaError, match=words):
        fit.avg_predictions(data=rows, weights=weights)


# Unseen levels


def test_poststratification_sums_every_cell_with_one_effect_for_each_unseen_level(data, tmp_path):
    """A fresh effect is read off the answer for one cell, in which the other terms are known."""
    fit = blm("hit ~ x + (1 | g) + (1 | h)", data, family="binomial", draws=250)
    draws, joint = fit.sample(), fit.posterior.draws.joint
    of_g, of_h = (
        dict(zip(term.levels, effects[..., 0].T, strict=True))
        for term, effects in zip(fit.model.spec.groups, joint.effects, strict=True)
    )

    def eta(g, h):
        found = fit.avg_predictions(data={"x": [0], "g": [g], "h": [h]}).sample()["hit"]
        return (special.logit(found) - draws["Intercept"]).to_numpy()

    of_g |= {g: eta(g, "A") - of_h["A"] for g in (8, 9)}
    of_h |= {"9": eta(0, "9") - of_g[0]}
    scores = np.array([of_g[8], of_g[9], of_h["9"]]) / draws[[f"sd(Intercept|{name})" for name in "ggh"]].T.to_numpy()
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.001
    assert_allclose(np.corrcoef(scores), np.eye(3), atol=4 / np.sqrt(len(draws)))

    cells = grid(x=[-1, 1], g=[9, 3, 8, 0], h="9AC").assign(N=np.arange(24))
    each = [draws["Intercept"] + x * draws["x"] + of_g[g] + of_h[h] for x, g, h, _ in cells.to_numpy()]
    wanted = np.average(special.expit(each), axis=0, weights=cells["N"])
    fit.save(tmp_path / "model.fit", rows=True)
    for one, rows in [(fit, cells), (load(tmp_path / "model.fit"), cells[::-1].astype({"g": str}))]:
        found = one.avg_predictions(data=rows, weights="N")
        assert_allclose(found.sample()["hit"], wanted)
    assert "2 of g, 1 of h" in " ".join(found.as_text().split())
    lazy = fit.avg_predictions(data=dd.from_pandas(cells, npartitions=3))
    assert_allclose(lazy.sample()["hit"], special.expit(each).mean(axis=0))


def test_an_unseen_level_has_correlated_slopes_and_nested_effects(data):
    fit = blm("log(y) ~ x + (1 + x | g) + (1 | g:h)", data, draws=250)
    draws = fit.sample()
    found = fit.avg_predictions(by=["h", "x"], data=grid(g=[99], h="AB", x=[0, 1])).sample()
    slope = found["A", 1] - found["A", 0] - draws["x"]
    assert_allclose(found["B", 1] - found["B", 0] - draws["x"], slope, atol=1e-10)
    outer, inner = draws["sd(Intercept|g)"], draws["sd(Intercept|g:h)"]
    level = found["A", 0] - draws["Intercept"]
    shared = draws.filter(like="cor").iloc[:, 0] * outer * slope / draws["sd(x|g)"]
    rest = np.sqrt(outer**2 * (1 - draws.filter(like="cor").iloc[:, 0] ** 2) + inner**2)
    for scores in (slope / draws["sd(x|g)"], (level - shared) / rest, (found["A", 0] - found["B", 0]) / inner / 2**0.5):
        assert stats.kstest(scores, "norm").pvalue > 0.001
    # Setting h makes a level of g:h that neither the fit nor the rows have.
    assert_allclose(fit.avg_predictions("h", data=grid(g=[99], h="A", x=[0])).sample()["B"], found["B", 0])


def test_an_unseen_level_takes_an_effect_in_a_further_formula(data):
    fit = blm("count ~ 1", data, family=families.ZeroInflated(families.Poisson(), zero="~ (1 | g)"), draws=250)
    draws = fit.sample()
    kept = fit.avg_predictions(data={"g": [99] * 5}).sample()["count"] / np.exp(draws["Intercept"])
    scores = (-special.logit(kept) - draws["zero[Intercept]"]) / draws["zero[sd(Intercept|g)]"]
    assert stats.kstest(scores, "norm").pvalue > 0.001
