"""Data on which a sampler can pass its diagnostics and still be wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, noise, priors

N = 60
_x, _z, _e, _u = np.random.default_rng(N).normal(size=(4, N))
DATA = pd.DataFrame({"x": _x, "z": _z, "g": np.arange(N) % 8, "y": 1 + 2 * _x + _e})
GROUP_EFFECTS = _u[DATA["g"]]


def assert_same_row(fit, other, row, factor=1.0):
    ours = fit.summary_frame().loc[row]
    theirs = other.summary_frame().loc[row]
    error = np.hypot(ours["mcse"], factor * theirs.get("mcse", 0.0))
    assert ours["mean"] == pytest.approx(factor * theirs["mean"], abs=4 * error)


def assert_evidence(fit, expected, error=0.0):
    evidence = fit.posterior.evidence  # also where the slopes are flat
    assert evidence.log == pytest.approx(expected, abs=4 * np.hypot(evidence.error, error))


def robust_grid(data):
    """The slopes of a grid, their probabilities and the evidence, under t(4) errors and flat priors."""
    axes = np.linspace(-2, 4, 50), np.linspace(-1.5, 3, 226), np.linspace(-0.9, 1.7, 30)
    intercept, slope, log_sigma = np.meshgrid(*axes, indexing="ij", sparse=True)
    log_density = len(data) * (stats.t.logpdf(0, 4) - log_sigma) + sum(
        -2.5 * np.log1p(((y - intercept - slope * x) / np.exp(log_sigma)) ** 2 / 4)
        for x, y in zip(data["x"], data["y"], strict=True)
    )
    cell = 2 * np.prod([axis[1] - axis[0] for axis in axes])  # dσ²/σ² = 2·d log σ
    return (axes[1], special.softmax(log_density).sum(axis=(0, 2)), special.logsumexp(log_density) + np.log(cell))


def with_leverage_points(count):
    data = DATA.copy()
    data.loc[: count - 1, "x"] = 30 + _z[:count] / 10
    data.loc[: count - 1, "y"] = _e[:count] - 30
    return data


def with_outlier(value):
    return DATA.assign(y=np.where(DATA.index == 3, value, DATA["y"]))


@pytest.mark.parametrize("bad_rows", [3, 4])  # with four, the modes weigh about 1 to 3
def test_bad_leverage_points_give_two_modes_which_are_weighed(bad_rows):
    data = with_leverage_points(bad_rows)
    slopes, probabilities, log_evidence = robust_grid(data)
    fit = blm("y ~ x", data, noise=noise.StudentT(4))
    row = fit.summary_frame().loc["x"]
    assert row["mean"] == pytest.approx(probabilities @ slopes, abs=4 * row["mcse"])
    assert_evidence(fit, log_evidence)
    share = probabilities[slopes > 0.5].sum()
    error = np.sqrt(share * (1 - share) / row["ess_bulk"])
    assert (fit.sample()["x"] > 0.5).mean() == pytest.approx(share, abs=4.5 * error + 1e-3)


def test_group_effects_do_not_hide_the_higher_mode():
    data = with_leverage_points(3)
    data["y"] += 200 * GROUP_EFFECTS
    fit, fixed = (blm(f"y ~ x + {term}", data, noise=noise.StudentT(4)) for term in ("(1 | g)", "C(g)"))
    assert_same_row(fit, fixed, "x")


@pytest.mark.parametrize(("formula", "group_prior"), [("y ~ x", None), ("y ~ x + (1 | g)", priors.HalfNormal(2))])
def test_how_far_out_an_outlier_lies_changes_only_its_own_density(formula, group_prior):
    near, far = (
        blm(formula, with_outlier(value), noise=noise.StudentT(4), group_prior=group_prior) for value in (1e5, 1e12)
    )
    assert_same_row(far, near, "x")
    assert_same_row(far, near, "sigma")
    assert_evidence(far, near.posterior.evidence.log - 5 * np.log(1e7), near.posterior.evidence.error)


def test_the_variational_fit_starts_clear_of_bad_leverage_points():
    data = pd.concat([DATA] * 9 + [with_leverage_points(20)])
    assert blm("y ~ x", data, noise=noise.StudentT(4), method="variational").params["x"] > 1.5


def test_the_variational_fit_does_not_care_how_far_out_an_outlier_lies():
    near, far = (
        blm("y ~ x", pd.concat([with_outlier(value), DATA]), noise=noise.StudentT(4), method="variational")
        for value in (1e4, 1e12)
    )
    for row in ("Intercept", "x", "sigma"):
        assert_same_row(far, near, row)


def test_a_prior_that_contradicts_the_data_gives_sigma_two_modes():
    prior = priors.Normal(mean=30, sd=1.41)  # where they weigh about the same
    assert_same_row(blm("y ~ x", DATA, prior, method="gibbs"), blm("y ~ x", DATA, prior), "x")


@pytest.mark.parametrize("ties", [31, 33, 45])
def test_t_errors_are_refused_once_ties_make_the_posterior_improper(ties):
    data = pd.DataFrame({"y": np.concatenate([np.full(ties, 3.0), np.resize([1, 2, 4, 5], N - ties)])})
    with pytest.raises(BayesFormulaError, match="tied"):
        blm("y ~ 1", data, noise=noise.StudentT())


def test_huge_group_effects_act_as_fixed_ones():
    data = DATA.assign(y=DATA["y"] + 1e5 * GROUP_EFFECTS)
    fit, fixed = blm("y ~ x + (1 | g)", data), blm("y ~ x + C(g)", data)
    assert_same_row(fit, fixed, "x")
    assert_same_row(fit, fixed, "sigma")


def test_a_signal_too_large_to_resolve_the_noise_is_refused():
    with pytest.raises(BayesFormulaError, match="cannot resolve"):
        blm("y ~ x + z", DATA.assign(y=DATA["y"] + 1e9 * _x), priors.Horseshoe(sigma=priors.HalfNormal(5)))


def test_extreme_units_change_nothing():
    data, model = DATA.assign(y=DATA["y"] + GROUP_EFFECTS), {"prior": "lasso", "noise": noise.StudentT()}
    plain = blm("y ~ x + (1 | g)", data, **model)
    extreme = blm("y ~ x + (1 | g)", data.assign(y=1e-12 * data["y"], x=1e9 * data["x"]), **model)
    for row, factor in {"x": 1e-21, "sigma": 1e-12, "sd(Intercept|g)": 1e-12, "df": 1.0}.items():
        assert_same_row(extreme, plain, row, factor)
