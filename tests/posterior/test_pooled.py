"""A fit to several completed frames, against the fits to each of them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from bayesformula import BayesFormulaError, BayesFormulaWarning, arrays, blm, bma, families, noise
from bayesformula.analysis.effects.curve import effect_curve

FORMULA = "y ~ x + g"
NEW = pd.DataFrame({"x": [-2.0, 3.0], "g": ["a", "c"]})


@pytest.fixture(scope="module")
def frames():
    """Three completions that disagree widely, in a predictor and in the response."""
    rng = np.random.default_rng(0)
    n = 60
    data = pd.DataFrame({"x": rng.normal(size=n), "g": np.resize(list("abc"), n), "id": np.arange(n) // 6})
    data["y"] = data["x"] + rng.normal(size=10).repeat(6) + rng.normal(size=n)
    return [
        data.assign(x=data["x"].mask(data.index < 20, rng.normal(j, 1 + j, n)), y=data["y"].mask(data.index > 50, j))
        for j in range(3)
    ]


@pytest.fixture(scope="module")
def fit(frames):
    return blm(FORMULA, frames)


def mixed(tables, mean="mean", sd="sd"):
    means = np.array([table[mean] for table in tables])
    return means.mean(axis=0), np.sqrt(np.mean([table[sd] ** 2 for table in tables], axis=0) + means.var(axis=0))


def test_quantiles_are_those_of_the_mixture_of_t_distributions(frames, fit):
    parts = [blm(FORMULA, frame) for frame in frames]
    t = stats.t(56, [part.params["x"] for part in parts], [part.bse["x"] * np.sqrt(54 / 56) for part in parts])
    ends = [optimize.brentq(lambda value, p=p: t.cdf(value).mean() - p, -9, 9) for p in (0.005, 0.995)]
    assert_allclose(fit.conf_int(0.01).loc["x"], ends, rtol=1e-7)
    assert fit.summary_frame().loc["x", "missing_information"] == pytest.approx(t.mean().var() / fit.bse["x"] ** 2)
    assert_allclose(np.sqrt(np.diag(fit.cov_params())), fit.bse)
    assert fit.hypothesis("x > 0.4").probability == pytest.approx(t.sf(0.4).mean())


@pytest.mark.parametrize("prior", [None, "jzs"])
def test_each_frame_speaks_of_its_own_rows(frames, prior, monkeypatch):
    fit = blm(FORMULA, frames, prior)
    parts = [blm(FORMULA, frame, prior) for frame in frames]
    assert_allclose(fit.resid, np.mean([part.resid for part in parts], axis=0))
    assert fit.rsquared == pytest.approx(np.mean([part.rsquared for part in parts]))
    averages = [part.avg_predictions(by="g").summary_frame() for part in parts]
    assert_allclose(fit.avg_predictions(by="g").summary_frame()[["mean", "sd"]].T, mixed(averages))
    table = fit.get_prediction().summary_frame()
    each = [part.get_prediction().summary_frame() for part in parts]
    assert_allclose(table[["mean", "mean_se"]].T, mixed(each, sd="mean_se"))
    below = (fit.simulate(size=6000) < table["obs_ci_upper"].to_numpy()).mean(axis=0)
    assert_allclose(below, 0.975, atol=4.5 * np.sqrt(0.025 / 6000))
    monkeypatch.setattr(arrays, "CHUNK_CELLS", 1000)
    assert_allclose(fit.get_prediction().summary_frame(), table, atol=1e-6)


def test_marginal_means_hold_a_predictor_at_its_mean_over_all_frames(frames, fit):
    at = pd.DataFrame({"x": pd.concat(frames)["x"].mean(), "g": list("abc")})
    assert_allclose(fit.marginal_means("g")["mean"], fit.predict(at))


def test_sampled_frames_are_diagnosed_one_by_one(frames):
    fit = blm("y ~ x + (1 | id)", frames)
    parts = fit.posterior.parts
    frame = fit.summary_frame()
    assert frame.loc["x", "missing_information"] > 0.5
    assert frame["r_hat"].max() < 1.01
    assert fit.group_effects()["r_hat"].max() < 1.01
    assert_allclose(
        fit.group_effects()["mean"], np.mean([part.draws.joint.effects[0].mean(axis=0)[:, 0] for part in parts], 0)
    )
    draws = fit.sample()["x"]
    for some in (draws, draws[::3]):  # thinning must not single a frame out
        assert some.std() == pytest.approx(frame.loc["x", "sd"], rel=0.1)
    assert "Imputations" in fit.summary().as_text()


def test_a_noise_model_predicts_with_what_each_frame_taught_it(frames):
    options = {"noise": noise.Heteroscedastic("~ x")}
    variances = []
    for frame in frames[::2]:
        prediction = blm("y ~ x", frame, **options).get_prediction(NEW)
        variances.append(pd.DataFrame({"mean": prediction.predicted_mean, "sd": prediction.se_obs}))
    assert_allclose(blm("y ~ x", frames[::2], **options).get_prediction(NEW).se_obs, mixed(variances)[1], rtol=0.04)


def test_another_family_keeps_its_scales_and_its_support(frames):
    fit = blm("y ~ x", [frame.assign(y=(frame["y"] > 0).astype(int)) for frame in frames], family="binomial")
    eta = fit.sample().to_numpy() @ [[1, 1], NEW["x"]]
    assert_allclose(fit.get_prediction(NEW).linear_predictor, eta.mean(axis=0), atol=0.02)
    assert_allclose(fit.predict(NEW), special.expit(eta).mean(axis=0), atol=0.005)
    assert fit.get_prediction(NEW).conf_int(obs=True).isin([0, 1]).all(axis=None)


@pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")
def test_differences_between_frames_use_up_no_degrees_of_freedom(frames):
    ends = [frame.assign(x=frames[0]["x"], y=frames[0]["y"] + 3 * j * frames[0]["x"]) for j, frame in enumerate(frames)]
    single = blm("y ~ s(x)", ends[0]).edf
    assert_allclose(blm("y ~ s(x)", ends).edf, single, rtol=0.25)


def test_the_sandwich_is_pooled_too(frames):
    options = {"noise": noise.Clustered("id")}
    fit = blm(FORMULA, frames, **options)
    each = [blm(FORMULA, frame, **options).summary_frame() for frame in frames]
    assert_allclose(fit.summary_frame()[["mean", "sd"]].T, mixed(each))
    with pytest.raises(BayesFormulaError, match="predictive check"):
        fit.ppc()


def test_checks_look_at_every_frame(frames):
    spoilt = frames[0].assign(y=frames[0]["y"].mask(frames[0].index == 55, 40))
    each = [blm(FORMULA, frame).ppc(400).loc["outlier", "observed"] for frame in (frames[0], spoilt)]
    assert blm(FORMULA, [frames[0], spoilt]).ppc(800).loc["outlier", "observed"] == pytest.approx(np.mean(each), 0.03)


def test_an_update_adds_rows_to_every_frame(frames, fit):
    rows = [frame[20:] for frame in frames]
    assert_allclose(blm(FORMULA, [frame[:20] for frame in frames]).update(rows).conf_int(), fit.conf_int())
    ends = [frame.drop(range(20, 50)) for frame in frames]
    assert_allclose(blm(FORMULA, ends).update(frames[0][20:50]).conf_int(), fit.conf_int())


def test_it_pickles_and_is_reported(fit, tmp_path):
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(NEW), fit.predict(NEW))
    fit.report(tmp_path / "fit.html")
    assert "mixed equally" in (tmp_path / "fit.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.bayes_factors(),
        lambda fit: fit.hypothesis("x = 0"),
        lambda fit: fit.log_marginal_likelihood,
        lambda fit: fit.loo(),
        lambda fit: fit.waic(),
        lambda fit: fit.as_prior(),
    ],
)
def test_what_has_no_meaning_is_refused(fit, ask):
    with pytest.raises(BayesFormulaError, match="completed frames"):
        ask(fit)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda frame: frame[1:], "number of rows, 60 and 59"),
        (lambda frame: frame[::-1], "order of their rows"),
        (lambda frame: frame.drop(columns="x"), r"data\[1\].*no column 'x'"),
        (lambda frame: frame.assign(x=frame["x"].mask(frame.index == 7)), "rows 7 have a missing value"),
        (lambda frame: frame.assign(g=frame.index % 3), "numbers in 'g'"),
        (lambda frame: frame.assign(g=frame["g"].replace("c", "b")), r"data\[1\].*g\[T.c\]"),
    ],
)
def test_frames_that_do_not_match_are_refused(frames, change, words):
    with pytest.raises(BayesFormulaError, match=words):
        blm(FORMULA, [frames[0], change(frames[1])])


def test_other_lists_are_told_apart(frames):
    with pytest.warns(BayesFormulaWarning, match="pandas.concat"):
        blm("y ~ x", [frames[0][:30], frames[0][30:]])
    assert_allclose(blm(FORMULA, frames[0].to_dict("records")).params, blm(FORMULA, frames[:1]).params)
    with pytest.raises(BayesFormulaError, match="one frame"):
        bma(FORMULA, frames)


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_a_curve_reads_each_frames_draws_by_its_own_family(frames):
    """The zeros' θ is centred at a frame's own mean of x."""
    counts = [frame.assign(y=frame["y"].clip(0).round()) for frame in frames]
    fit = blm("y ~ x", counts, family=families.ZeroInflated("poisson", "~ x"), draws=50)
    curve = effect_curve(fit.posterior, "x", None, 0.05, points=3)
    assert_allclose(curve["mean"], fit.predict(curve[["x"]]))


def test_frames_must_have_the_same_categories(frames):
    graded = frames[0].assign(y=np.arange(60) % 3)
    with pytest.raises(BayesFormulaError, match=r"data\[1\].*other categories"):
        blm("y ~ x", [graded, graded.assign(y=graded["y"].clip(0, 1))], family="ordinal")


def test_a_basis_grows_as_it_does_for_one_frame():
    x = np.linspace(0, 1, 300)
    data = pd.DataFrame({"x": x, "y": np.sin(70 * x) + np.random.default_rng(0).normal(0, 0.1, 300)})
    alone = blm("y ~ s(x)", data)
    assert "enlarged" in alone.summary().as_text()
    assert_allclose(blm("y ~ s(x)", [data, data]).fittedvalues, alone.fittedvalues, atol=0.01)


def test_missing_information_is_explained_only_beside_its_column(fit):
    assert "'missing' is the share" in fit.summary().as_text()
    assert "between" not in fit.avg_slopes("x").as_text()


def test_later_frames_get_shorter_runs_unless_the_draws_are_named():
    rng = np.random.default_rng(0)
    frames = [pd.DataFrame({"x": rng.normal(size=300), "y": np.arange(300) % 2}) for _ in range(8)]
    fit, whole = (blm("y ~ x", frames, family="binomial", draws=draws) for draws in (None, 1000))
    first, *others = (len(part.draws.trace) for part in fit.posterior.parts)
    assert np.median(others) < first / 2
    assert {len(part.draws.trace) for part in whole.posterior.parts} == {4000}
    table = fit.summary_frame()
    assert table["ess_bulk"].min() > 2 * 4000
    assert table["r_hat"].max() < 1.01
    assert ((fit.params - whole.params) / whole.bse).abs().max() < 4 / np.sqrt(8000)
