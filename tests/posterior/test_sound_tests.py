"""What keeps the default Bayes factor steady: equal cells, the family's own unit, and the priors of tested terms."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesformula import blm, compare, load, priors

LOG_G = np.arange(-10, 35, 0.05)


def one_way(y, codes):
    """Return the log Bayes factor of Rouder and others (2012): level effects ~ N(0, gσ²), g ~ InvGamma(1/2, 1/8)."""
    counts = np.bincount(codes)
    means = np.bincount(codes, y) / counts
    within = np.square(y - means[codes]).sum()

    def log_evidence(g):
        weights = 1 / (g[:, None] + 1 / counts)
        centre = weights @ means / weights.sum(axis=1)
        squares = within + (weights * (means - centre[:, None]) ** 2).sum(axis=1)
        return (np.log(weights).sum(axis=1) - np.log(weights.sum(axis=1)) - (len(y) - 1) * np.log(squares)) / 2

    prior = stats.invgamma.logpdf(np.exp(LOG_G), 0.5, scale=1 / 8) + LOG_G + np.log(0.05)
    return special.logsumexp(log_evidence(np.exp(LOG_G)) + prior) - log_evidence(np.zeros(1))[0]


def levels(sizes, seed=0):
    rng = np.random.default_rng(seed)
    codes = np.repeat(range(len(sizes)), sizes)
    return pd.DataFrame({"g": codes, "x": rng.normal(size=len(codes)), "y": 0.4 * codes + rng.normal(size=len(codes))})


@pytest.mark.parametrize("sizes", [(8, 900), (5, 20, 100, 400)])
def test_one_factor_of_any_sizes_has_the_usual_bayes_factor(sizes):
    data = levels(sizes)
    wanted = pytest.approx(one_way(data["y"].to_numpy(), data["g"].to_numpy()), abs=1e-5)
    for side in ("C(g)", "C(g, Helmert)", "0 + C(g)"):
        fit = blm(f"y ~ {side}", data)
        assert fit.bayes_factors()["log_bayes_factor"].item() == wanted
        assert fit.bayes_factor(drop="g").log == wanted
    assert np.diff(compare({"none": blm("y ~ 1", data), "g": fit}).loc[["none", "g"], "log_bayes_factor"])[0] == wanted


def test_two_values_are_a_factor_also_without_the_rows(tmp_path):
    data = levels((8, 900)).assign(year=lambda d: 2020 - d["g"])
    blm("y ~ year", data).save(tmp_path / "fit", rows=False)
    wanted = one_way(data["y"].to_numpy(), data["g"].to_numpy())
    assert load(tmp_path / "fit").bayes_factor(drop="year").log == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(("side", "term"), [("dose", "dose"), ("x * g", "x:g"), ("x + g", "g")])
def test_more_controls_leave_a_bayes_factor_steady(side, term):
    treated = levels((30,), seed=1).assign(g=1, dose=np.tile([1, 2, 3], 10))
    treated["y"] += 0.3 * treated["dose"] + 0.5 * treated["x"]
    controls = levels((2000,)).assign(dose=0)
    few, many = (blm(f"y ~ {side}", pd.concat([treated, *[controls] * k])).bayes_factor(drop=term).log for k in (1, 50))
    assert many == pytest.approx(few, abs=0.2)  # with rows counted alike it would fall by log √50, which is 2


def test_a_gamma_test_is_t_in_units_of_the_root_dispersion():
    x = np.arange(16) % 2 - 0.5
    y = np.exp(0.05 * (x + stats.norm.ppf((np.arange(16) // 2 + 0.5) / 8)))
    level, slope, log_sd = np.ix_(
        np.linspace(-0.12, 0.12, 61), np.linspace(-0.2, 0.3, 201), np.linspace(-4.2, -1.5, 41)
    )

    def log_evidence(slope, of_slope):
        sd = np.exp(log_sd)[..., None]
        means = np.exp(level[..., None] + slope[..., None] * x)
        rows = stats.gamma.logpdf(y, sd**-2, scale=means * sd**2).sum(axis=-1)
        return special.logsumexp(rows + of_slope + stats.t.logpdf(np.exp(log_sd), 3) + log_sd)

    prior = stats.t.logpdf(slope, 3, scale=np.exp(log_sd) * 0.5 / np.sqrt(2) / x.std()) + np.log(0.0025)
    wanted = log_evidence(slope, prior) - log_evidence(np.zeros((1, 1, 1)), 0)
    fit = blm("y ~ x", {"x": x, "y": y}, family="gamma")
    found = fit.bayes_factor(drop="x")
    assert found.log == pytest.approx(wanted, abs=4 * found.error + 0.002)
    equal = fit.hypothesis("x = 0")
    assert equal.log_bayes_factor == pytest.approx(-wanted, abs=4 * equal.error + 0.002)


def test_separation_leaves_the_default_test_finite():
    """Each arm's probability is integrated over its intercept, for every difference in log odds."""
    gap, first = np.ix_(np.geomspace(1e-3, 3000, 3000), np.linspace(-30, 30, 601))
    kernel = (
        np.exp(10 * special.log_expit(-first) + 10 * special.log_expit(first + np.minimum(gap, 25))).sum(axis=1) / 10
    )
    other = np.exp(10 * special.log_expit(-first) + 10 * special.log_expit(first - gap)).sum(axis=1) / 10
    both = kernel + np.maximum(gap[:, 0] - 25, 0) + other
    wanted = np.log(np.trapezoid(both * stats.t.pdf(gap[:, 0], 3, scale=0.5**0.5), gap[:, 0]) / special.beta(10, 10))
    data = pd.DataFrame({"arm": ["a", "b"], "yes": [0, 10], "no": [10, 0]})
    found = blm("cbind(yes, no) ~ arm", data, family="binomial").bayes_factor(drop="arm")
    assert found.log == pytest.approx(wanted, abs=4 * found.error + 0.002)


@pytest.mark.parametrize("term", ["(1 | g)", "s(x)"])
def test_a_more_precise_response_hides_no_term(term):
    data = levels((6,) * 8).assign(y=lambda d: d["y"] + np.sin(2 * d["x"]))
    fits = (blm(f"y ~ {term}", data.assign(y=np.exp(sd * data["y"])), family="gamma") for sd in (0.02, 0.0002))
    first, second = (fit.bayes_factor(drop=term) for fit in fits)
    assert second.log == pytest.approx(first.log, abs=4.5 * np.hypot(first.error, second.error) + 0.1)  # skew differs


def test_compare_weighs_a_group_term_as_its_own_test_does():
    data = levels((6,) * 8).assign(y=lambda d: d["y"] + 50 * d["x"])
    fit = blm("y ~ x + (1 | g)", data)
    found = fit.bayes_factor(drop="(1 | g)")
    table = compare({"groups": fit, "none": blm("y ~ x", data)})
    assert found.log > 3
    assert -table.loc["none", "log_bayes_factor"] == pytest.approx(found.log, abs=6 * found.error)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_a_process_compares_with_a_line_although_its_sigma_is_proper():
    x = np.linspace(0, 1, 25)
    data = pd.DataFrame({"x": x, "z": np.cos(40 * x), "y": np.sin(8 * x) + 0.3 * levels((25,))["y"]})
    fit = blm("y ~ z + gp(x)", data)
    residual_sd = np.std(data["y"] - np.polyval(np.polyfit(data["z"], data["y"], 1), data["z"]))
    assert fit.model.bound.sigma.scale == pytest.approx(residual_sd)
    found = fit.bayes_factor(drop="gp(x)")
    table = compare({"curve": fit, "none": blm("y ~ z", data)})
    assert -table.loc["none", "log_bayes_factor"] == pytest.approx(found.log, abs=6 * found.error)


def test_studies_that_agree_have_a_prior_as_wide_as_their_errors():
    data = pd.DataFrame({"y": [0.30, 0.31, 0.32], "se": [0.1, 0.2, 0.4], "study": range(3)})
    fit = blm("y ~ (1 | study)", data, priors.Reference(sigma=1), weights=data["se"] ** -2)
    assert fit.model.groups[0].sds[0].scale == pytest.approx(np.sqrt(np.mean(data["se"] ** 2)))


def test_a_random_slope_s_test_is_the_same_whichever_way_time_runs():
    rng = np.random.default_rng(0)
    g, t = np.divmod(np.arange(140), 7)
    data = pd.DataFrame({"g": g, "y": rng.normal(size=20)[g] * (1 + 0.1 * t) + rng.normal(size=140)})
    first, *others = (
        blm("y ~ t + (t | g)", data.assign(t=time)).bayes_factor("y ~ t + (1 | g)")
        for time in (t, 6 - t, t + 0.01 * (t == 6))
    )
    for other in others:
        assert other.log == pytest.approx(first.log, abs=4.5 * np.hypot(first.error, other.error))
