"""Imputations follow the analyst's model. The answer to match is that of the data before any value was lost."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, families, impute, load, noise
from bayesformula.imputation.compatible import CompatibleChain

N = 1200
AGAIN = "drawn again under this model"
FOREIGN = "not as impute() returned them"


def lost(cause, seed=0):
    """Two fifths of the rows are lost, and more of those where the cause is high."""
    return np.random.default_rng(seed).random(len(cause)) < 0.1 + 0.6 * stats.rankdata(cause) / len(cause)


def said(fit):
    return " ".join(str(fit.summary()).split())


def assert_recovers(formula, full, data, names, **options):
    """The pooled variance is the full data's plus that of the difference between the two means, so it bounds that."""
    fit = blm(formula, impute(data, m=4), **options)
    wanted = blm(formula, full, **options).params
    assert ((fit.params - wanted) / fit.bse)[names].abs().max() < 3
    return fit


@pytest.fixture(scope="module")
def full():
    rng = np.random.default_rng(0)
    z, x, error = rng.normal(size=(3, N))
    x += 0.3 * z
    return pd.DataFrame({"x": x, "z": z, "y": x + z + x * z + error})


@pytest.fixture(scope="module")
def gappy(full):
    return full.assign(x=full["x"].mask(lost(full["y"]))).iloc[:300]


@pytest.fixture(scope="module")
def frames(gappy):
    return impute(gappy, m=3)


def responses():
    rng = np.random.default_rng(1)
    x, z, error = rng.normal(size=(3, N))
    g = np.arange(N) // 20
    eta = x + z / 2
    times, ends = np.exp(eta) * rng.weibull(1.5, N), rng.exponential(3, N)
    share = special.expit(eta)
    cases = {
        "square": ("y ~ poly(x, 2) + z", None, eta + x**2 + error),
        "smooth": ("y ~ s(x) + z", None, 2 * np.sin(2 * x) + z + error),
        "logged": ("log(y) ~ x + z", None, np.exp(eta + error)),
        "absorbed": ("y ~ x * z | g", None, eta + x * z + 2 * rng.normal(size=60)[g] + error),
        "slopes": ("y ~ x + z + (x | g)", None, eta + x * rng.normal(size=60)[g] + error),
        "censored": ("censored(y, lower=0) ~ x + z", None, (eta + error).clip(0)),
        "lognormal": ("y ~ x + z", "lognormal", np.exp(eta + error)),
        "binary": ("y ~ x * z", "binomial", rng.binomial(1, special.expit(eta + x * z))),
        "trials": ("cbind(y, 8 - y) ~ x + z", "binomial", rng.binomial(8, share)),
        "poisson": ("y ~ x + z + offset(log(end))", "poisson", rng.poisson(ends * np.exp(eta))),
        "negative": ("y ~ x + z", "negativebinomial", rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, N))),
        "inflated": (
            "y ~ x + z",
            families.ZeroInflated("poisson", "~ x"),
            rng.poisson(np.exp(eta)) * (error < 1 - x / 3),
        ),
        "gamma": ("y ~ x + z", "gamma", np.exp(eta) * rng.gamma(2, 0.5, N)),
        "beta": ("y ~ x + z", "beta", rng.beta(50 * share, 50 * (1 - share))),
        "ordinal": ("y ~ x + z", "ordinal", np.digitize(eta + rng.logistic(size=N), [-1, 0, 1.5])),
        "weibull": ("Surv(y, event) ~ x + z", "weibull", np.minimum(times, ends)),
    }
    columns = {"x": x, "z": z, "g": g, "end": ends, "event": times < ends}
    for name, (formula, family, y) in cases.items():
        read = {key: values for key, values in columns.items() if key in re.findall(r"\w+", formula)}
        yield pytest.param(formula, family, pd.DataFrame({**read, "y": y}), id=name)


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
@pytest.mark.parametrize(("formula", "family", "complete"), list(responses()))
def test_every_kind_of_model_is_recovered(formula, family, complete):
    data = complete.assign(x=complete["x"].mask(lost(complete["y"])))
    options = {"family": family, "draws": 100, "chains": 2}
    names = ["z"] if "s(x)" in formula or "poly" in formula else ["x", "z"]
    assert AGAIN in said(assert_recovers(formula, complete, data, names, **options))


def test_two_incomplete_predictors_and_an_incomplete_response(full):
    data = full.mask(np.random.default_rng(2).random(full.shape) < 0.25)
    assert assert_recovers("y ~ x * z", full, data, ["x", "z", "x:z"]).nobs == N


def test_an_incomplete_factor_keeps_its_interaction(full):
    kind = np.random.default_rng(3).choice(["a", "b", "c"], N)
    complete = full.assign(kind=kind, y=2 * (kind == "b") * full["z"] + full["x"])[["kind", "z", "y"]]
    data = complete.assign(kind=complete["kind"].mask(lost(complete["y"])))
    assert_recovers("y ~ kind * z", complete, data, ["kind[T.b]:z", "kind[T.c]:z"])


@pytest.mark.parametrize("column", ["x", "y"])
def test_gaps_that_depend_on_an_auxiliary_column(full, column):
    """The column measures the errors, so the complete rows have too low an intercept."""
    errors = full.eval("y - x - z - x * z")
    complete = full.assign(hint=errors + np.random.default_rng(4).normal(0, 0.3, N))
    data = complete.assign(**{column: complete[column].mask(lost(complete["hint"]))})
    fit = assert_recovers("y ~ x * z", complete, data, ["Intercept", "x", "x:z"])
    assert (fit.params - blm("y ~ x * z", data).params)["Intercept"] > 4 * fit.bse["Intercept"]


def test_the_pooled_sd_is_that_of_the_exact_posterior():
    """Where only the response has gaps, and nothing else predicts it, the complete rows give that posterior."""
    rng = np.random.default_rng(5)
    x, z, error = rng.normal(size=(3, 300))
    data = pd.DataFrame({"x": x, "z": z, "y": np.where(rng.random(300) < 0.5, np.nan, x * z / 2 + error)})
    ratios = blm("y ~ x * z", impute(data, m=60)).bse / blm("y ~ x * z", data).bse
    # Half of the variance lies between the frames, and its estimate has a relative sd of √(2/m).
    assert ratios.to_numpy() == pytest.approx(1, abs=4 * np.sqrt(2 / 60) / 4)


def test_a_gap_may_lie_beyond_the_range_but_not_outside_the_formula():
    rng = np.random.default_rng(6)
    x = 2 + rng.exponential(size=300)
    x[0] = 1.5 * x.max()
    data = pd.DataFrame({"x": x, "y": 3 * np.log(x - 2) + rng.normal(0, 0.3, 300)})
    data.loc[[x.argmin(), x.argmax()], "x"] = np.nan
    filled = impute(data, "y ~ log(x - 2)", m=2)[0]["x"]
    assert filled.min() > 2
    assert filled.max() > data["x"].max()


def test_a_skewed_copy_of_the_predictor_does_not_throw_its_gaps_far_out(full):
    data = full.assign(copy=np.exp(full["x"]), x=full["x"].mask(lost(full["z"])))
    assert max(frame["x"].max() for frame in impute(data, "y ~ x * z", m=4)) < full["x"].max() + 1


@pytest.mark.parametrize("sampling", [None, noise.Clustered()])
def test_missing_counts_may_lie_beyond_all_that_were_seen(full, sampling):
    counts = full.assign(y=np.random.default_rng(2).poisson(np.exp(1 + full["x"])))
    data = counts.assign(y=counts["y"].mask(counts["x"] > 1))
    assert_recovers("y ~ x", counts, data, ["x"], family="poisson", noise=sampling)
    assert impute(data, "y ~ x", "poisson", m=2)[0]["y"].max() > 2 * data["y"].max()


@pytest.mark.filterwarnings("ignore:Many gaps")
def test_gaps_that_were_held_within_the_range_are_drawn_again(full):
    line = full.assign(y=full["y"] - full["x"] * full["z"] + 2 * full["x"])
    fit = assert_recovers("y ~ x + z", line, line.assign(y=line["y"].mask(line["x"] > 0.5)), ["x"])
    assert "beyond the observed range of y" in said(fit)


def test_weights_are_new_to_the_imputations(gappy):
    assert "no account of the weights" in said(
        blm("y ~ x + z", impute(gappy.assign(w=gappy["z"] ** 2), m=2), weights="w")
    )


def test_a_poisson_sandwich_of_amounts_is_followed_too(gappy):
    frames = impute(gappy.assign(y=np.exp(gappy["y"] / 3)), m=2)
    assert AGAIN in said(blm("y ~ x + z", frames, family="poisson", noise=noise.Clustered()))


def test_a_model_that_only_shrinkage_can_fit_is_followed(gappy):
    assert AGAIN in said(blm("y ~ x * z + twice", impute(gappy.assign(twice=2 * gappy["z"]), m=2), "ridge"))


def test_a_response_of_two_columns_keeps_its_gaps(gappy):
    data = gappy.assign(time=np.exp(gappy["y"] / 3).mask(gappy.index < 9), event=True).drop(columns="y")
    polars = pytest.importorskip("polars")
    assert impute(polars.from_pandas(data), "Surv(time, event) ~ x", "weibull", m=2)[0]["time"].null_count() == 9
    assert blm("Surv(time, event) ~ x", impute(data, m=2), family="weibull").nobs == len(data) - 9


# What the frames remember


def test_frames_are_drawn_again_only_for_what_they_did_not_know(full, gappy, frames):
    few = full.iloc[:300].assign(x=full["x"].mask(full.index < 10))  # more gaps may pile up at an end of the range
    assert AGAIN not in said(blm("y ~ x + z", impute(few, m=3)))
    assert AGAIN not in said(blm("y ~ poly(z, 2)", frames))
    knowing = impute(gappy, "y ~ x * z", m=3)
    fit = blm("y ~ x * z", knowing)
    assert AGAIN not in said(fit)
    each = [blm("y ~ x * z", frame).params for frame in knowing]
    assert fit.params.to_numpy() == pytest.approx(np.mean(each, axis=0))
    assert "no account of I(x**2)." in said(blm("y ~ x * z + I(x**2)", knowing)).replace(" ** ", "**")


def test_continuing_is_repeatable_and_leaves_the_frames_alone(frames):
    before = [frame.copy() for frame in frames]
    first, again, other = (blm("y ~ x * z", frames, seed=seed).params for seed in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)
    assert all(frame.equals(copy) for frame, copy in zip(frames, before, strict=True))


def test_the_memory_survives_ordinary_handling(gappy, frames):
    wanted = blm("y ~ x * z", frames).params
    for handled in (pickle.loads(pickle.dumps(frames)), tuple(frames), [one.assign(w=1) for one in frames]):
        assert blm("y ~ x * z", handled).params.equals(wanted)
    assert AGAIN in said(blm("y ~ x * z", [*frames[1:], *impute(gappy, m=2, seed=1)]))
    assert AGAIN in said(blm("y ~ x + square", [one.assign(square=one["z"] ** 2) for one in frames]))


def test_every_kind_of_table_gives_one_fit(gappy, frames):
    polars = pytest.importorskip("polars").from_pandas(gappy)
    wanted = blm("y ~ x * z", frames[:2]).params
    for data in (polars, polars.to_arrow(), gappy.to_dict("list")):
        kept = pickle.loads(pickle.dumps(impute(data, m=3)))[:2]
        assert blm("y ~ x * z", kept).params.to_numpy() == pytest.approx(wanted)


@pytest.mark.parametrize(
    "edit",
    [
        lambda one: pd.DataFrame(one.to_dict()),
        lambda one: one.assign(x=one["x"] + 1),
        lambda one: one.iloc[::-1],
        lambda one: one.query("z > 0"),
    ],
)
def test_edited_frames_are_fitted_as_they_are_with_a_note(frames, edit):
    edited = [edit(one) for one in frames]
    fit = blm("y ~ x * z", edited)
    assert FOREIGN in said(fit)
    assert fit.params.to_numpy() == pytest.approx(np.mean([blm("y ~ x * z", one).params for one in edited], axis=0))


def test_a_linear_model_of_other_frames_needs_no_note(frames):
    assert FOREIGN not in said(blm("y ~ x + z", [pd.DataFrame(one.to_dict()) for one in frames]))
    assert FOREIGN not in said(blm("y ~ x + z", [one.query("z > 0") for one in frames]))


def test_a_response_that_was_replaced_is_new_to_the_imputations(frames):
    assert AGAIN in said(blm("y ~ x + z", [one.assign(y=np.arcsinh(one["y"])) for one in frames]))


def test_a_column_computed_from_imputed_values_gets_the_note(frames):
    assert FOREIGN in said(blm("y ~ x + z + both", [one.assign(both=one["x"] * one["z"]) for one in frames]))


def test_the_note_is_stored(frames, tmp_path):
    fit = blm("y ~ x * z", frames)
    fit.save(tmp_path / "fit")
    assert said(load(tmp_path / "fit")) == said(fit)


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")
def test_noise_models_and_weights_go_with_it(gappy):
    frames = impute(gappy.assign(w=np.arange(300) % 3, g=np.arange(300) // 5), m=2)
    for options in ({"weights": "w"}, {"noise": noise.Clustered("g")}, {"noise": noise.StudentT(), "draws": 100}):
        assert AGAIN in said(blm("y ~ x * z", frames, **options))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("y ~ w",), "no column 'w'"), (("y ~ x", "poisson"), "Poisson"), ((None, "poisson"), "Give formula=")],
)
def test_refusals(gappy, arguments, words):
    with pytest.raises(BayesFormulaError, match=words):
        impute(gappy, *arguments, m=2)


@pytest.mark.parametrize(("share", "starts"), [(0.05, range(3, 10)), (0.8, [20])])
def test_frames_share_a_chain_only_where_it_mixes_quickly(full, monkeypatch, share, starts):
    restart, tables = CompatibleChain._restart, []
    monkeypatch.setattr(CompatibleChain, "_restart", lambda chain, table: tables.append(restart(chain, table)))
    x = full["x"].iloc[:400]
    data = pd.DataFrame({"x": x.mask(x.index < 400 * share), "y": x**2 + full["z"].iloc[:400] / 3})
    impute(data, "y ~ x + I(x**2)")
    assert len(tables) in starts


# Skew


def skewed(response, seed):
    rng = np.random.default_rng(seed)
    z, u, error = rng.normal(size=(3, 600))
    full = pd.DataFrame({"x": np.exp(0.4 * z + 0.9 * u), "z": z, "error": error, "wait": rng.exponential(size=600)})
    full = full.assign(u=u, y=lambda rows: rows.eval(response))
    return full, full.assign(x=full["x"].mask(lost(full["y"], seed)), u=full["u"].mask(lost(full["y"], seed)))


@pytest.mark.parametrize(
    ("formula", "response"),
    [
        ("y ~ x + z", "x + z + error"),
        ("y ~ x * z", "x + z + x * z / 2 + error"),
        ("y ~ x * z", "2 * log(x) + z + error"),
        ("y ~ u * z", "u + z + u * z / 2 + wait"),
    ],
)
def test_skew_biases_neither_slopes_nor_sigma(formula, response):
    """A difference from the full data has an sd of about one posterior sd, so the mean of six has one of 0.4."""
    distances = []
    for seed in range(6):
        full, data = skewed(response, seed)
        frames = impute(data[re.findall(r"\w+", formula)], m=4)
        fit, wanted = (blm(formula, one).summary_frame() for one in (frames, full))
        distances.append((fit["mean"] - wanted["mean"]) / fit["sd"])
    assert np.abs(np.mean(distances, axis=0)).max() < 1.2


def test_a_gap_in_a_long_tail_lies_where_its_response_puts_it():
    full, data = skewed("x + z + error", 0)
    for row, x in enumerate([3 * full["x"].max(), 2.5 * full["x"].max(), 1.7 * full["x"].max()]):
        data.loc[row] = {"x": x if row == 0 else np.nan, "z": 0.0, "y": x}
    frames = impute(data[["x", "z", "y"]], "y ~ x + z", m=4)
    assert np.abs([frame["x"][1:3] - frame["y"][1:3] for frame in frames]).max() < 4.5
    assert AGAIN not in said(blm("y ~ x + z", frames))
