"""A hurdle is a logistic regression of the zeros beside a model of the positive rows, and each can be read alone."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayesformula import BayesFormulaError, blm, compare, families, impute, noise, priors
from bayesformula.design import build_design
from bayesformula.families import Hurdle
from bayesformula.families.counts import Truncated
from bayesformula.presentation.plots.strands import effect_and_rows

ALL = slice(None)


def simulated(n, seed=0):
    """The zeros follow x closely, so that the positive rows have other means and spreads than all the rows."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    g = np.arange(n) % 6
    on = rng.logistic(size=n) < 1.5 * x + 0.8 * np.sin(2 * g)
    amount = np.exp(1 + 0.5 * x + 0.4 * np.cos(2 * g)) * rng.gamma(3, 1 / 3, n)
    data = pd.DataFrame({"x": x, "z": z, "g": g, "f": rng.choice(["a", "b"], n), "w": rng.integers(1, 4, n)})
    return data.assign(y=on * amount, share=on * amount / (4 + amount), count=on * (1 + rng.poisson(amount)), off=~on)


SMALL, DATA = simulated(30), simulated(300)
NEW = pd.DataFrame({"x": [-1.0, 0.0, 1.5], "z": 0.0, "f": ["a", "b", "a"], "g": [0, 1, 99]})


@cache
def spending():
    return blm("y ~ x + f + (1 | g)", DATA, family=Hurdle("gamma"))


def agree(ours, theirs, name="{}"):
    """The quartiles of two runs differ by their Monte Carlo error, which is 1.36 sds over the root of the ESS."""
    ours, theirs = ours.summary_frame(0.5), theirs.summary_frame(0.5).rename(index=name.format)
    ours, ends = ours.loc[theirs.index], ["lower", "upper"]
    error = 1.36 * ours["sd"] * np.sqrt(1 / ours["ess_bulk"] + 1 / theirs.get("ess_bulk", np.inf))
    assert ((ours[ends] - theirs[ends]).abs().max(axis=1) < 4 * error).all(), pd.concat([ours, theirs])


@pytest.mark.parametrize(
    ("response", "terms", "family"),
    [
        ("y", "x + f", families.Gamma()),
        ("y", "x + (1 + x | g)", families.Gamma(dispersion="~ x")),
        ("y", "x + f + (1 | g)", families.LogNormal()),
        ("share", "x * f", families.Beta()),
    ],
)
def test_a_hurdle_is_its_two_parts_in_small_data(response, terms, family):
    fit = blm(f"{response} ~ {terms}", SMALL, family=Hurdle(family), draws=3000)
    agree(fit, blm(f"{response} ~ {terms}", SMALL[~SMALL["off"]], family=family, draws=3000))
    agree(fit, blm(f"off ~ {terms}", SMALL, family="binomial", draws=3000), "zero[{}]")


@pytest.mark.parametrize(("name", "prior"), [("gamma", None), ("lognormal", "jzs")])
def test_a_test_and_the_evidence_are_those_of_the_parts(name, prior):
    rest = SMALL[~SMALL["off"]]
    fit, positive = blm("y ~ x + f", SMALL, prior, family=Hurdle(name)), blm("y ~ x + f", rest, prior, family=name)
    ours, theirs = fit.bayes_factor(drop="x"), positive.bayes_factor(drop="x")
    assert ours.log == pytest.approx(theirs.log, abs=4 * np.hypot(ours.error, theirs.error))
    zeros = blm("off ~ x + f", SMALL, family="binomial")
    both = zeros.log_marginal_likelihood + positive.log_marginal_likelihood
    assert fit.log_marginal_likelihood == pytest.approx(both, abs=0.08)


def test_weights_count_rows_also_under_lognormal():
    family = Hurdle("lognormal")
    fit = blm("y ~ x", SMALL, family=family, weights="w", draws=3000)
    copies = blm("y ~ x", SMALL.loc[SMALL.index.repeat(SMALL["w"])], family=family, draws=3000)
    agree(fit, copies)
    assert_allclose(fit.predict(NEW.assign(w=3)), copies.predict(NEW), rtol=0.03)


@pytest.mark.parametrize("name", ["gamma", "lognormal", "beta"])
def test_the_point_mass_and_the_density_agree_with_each_other(name):
    """Moments are integrals of the quantiles, the density is the cdf's slope, and a zero's residual spans 0 to π."""
    distribution = blm("share ~ x", SMALL, family=Hurdle(name)).model.likelihood.distribution
    grid = (np.arange(20_000)[:, None] + 0.5) / 20_000
    theta, eta = np.array([[-1.0]]), np.array([[SMALL["z"] / 3 - 1], [SMALL["x"]]])
    many = theta.repeat(len(grid), 0), eta.repeat(len(grid), 1)
    y, zero, quantiles = SMALL["share"].to_numpy(), special.expit(eta[1, 0]), distribution.quantile(*many, ALL, grid)
    drawn = distribution.simulate(*many, np.random.default_rng(0))
    assert_allclose(distribution.mean(theta, eta, ALL)[0], quantiles.mean(axis=0), rtol=1e-3)
    assert_allclose(distribution.variance(theta, eta, ALL)[0], quantiles.var(axis=0), rtol=3e-3)
    lower, upper = np.array(distribution.cdf_bounds(theta, eta, ALL))[:, 0]
    assert_allclose(upper, (quantiles <= y).mean(axis=0), atol=1e-4)
    assert_allclose(upper, (drawn <= y).mean(axis=0), atol=4.5 * 0.5 / len(grid) ** 0.5)
    assert_allclose(lower, upper * (y > 0))
    slope = (distribution.cdf(theta, eta, ALL, y + 1e-6) - distribution.cdf(theta, eta, ALL, y - 1e-6))[0] / 2e-6
    density = np.exp(distribution.log_density(theta, eta, ALL)[0])
    assert_allclose(density, np.where(y > 0, slope, zero), rtol=1e-5, atol=1e-9)


def test_truncation_keeps_its_digits_at_tiny_and_huge_means():
    mean = np.array([[1e-200, 1e-17, 1e-7, 1e-7, 1e9]])
    design = build_design("y ~ 1", pd.DataFrame({"y": [2, 1, 1, 2, 1e9]}))
    count, at = Truncated(design, families.Poisson().distribution(design)), (np.zeros((1, 0)), np.log(mean), ALL)
    wanted = [np.log(5e-201), 0, -5e-8, np.log(5e-8) - 5e-8, stats.norm(0, 1e9**0.5).logpdf(0)]
    assert_allclose(count.log_density(*at)[0], wanted, rtol=1e-6, atol=1e-13)
    score, _, curvature = count.derivatives(*at, curvature=True)
    assert_allclose(count.mean(*at), 1 + np.where(mean < 1, mean / 2, mean - 1), rtol=1e-13)
    assert_allclose(score, design.y - count.mean(*at), atol=1e-5)
    for variance in (curvature, count.variance(*at)):
        assert_allclose(variance, np.where(mean < 1, mean / 2, mean), rtol=1e-6, atol=1e-14)
    assert_allclose(count.quantile(*at, np.array([[0.999]]))[0], [1, 1, 1, 1, stats.poisson(1e9).ppf(0.999)])
    assert_allclose(count.cdf(*at, np.ones(5))[0], [1, 1, 1 - 5e-8, 1 - 5e-8, 0], atol=1e-8)


@pytest.mark.parametrize("variance", ["quadratic", "linear"])
def test_log_series_counts_have_the_posterior_of_a_grid(variance):
    """They are the limit of a truncated negative binomial as its mean falls to zero."""
    counts = np.random.default_rng(1).logseries(0.8, 60)
    data = pd.DataFrame({"y": np.append(counts, np.zeros(30))})
    fit = blm("y ~ 1", data, family=Hurdle(families.NegativeBinomial(variance=variance)), draws=3000)
    eta, log_root = np.meshgrid(np.linspace(-16, 3, 500), np.linspace(-4, 9, 500), indexing="ij")
    shape = np.exp((variance == "linear") * eta - 2 * log_root)
    count = stats.nbinom(shape, shape / (shape + np.exp(eta)))
    log = sum(count.logpmf(y) for y in counts) - len(counts) * np.log(-np.expm1(count.logpmf(0)))
    log += stats.t(3).logpdf(np.exp(log_root)) + log_root
    log += (variance == "linear") * stats.norm(np.log(counts + 0.5).mean(), 2.5).logpdf(eta)
    below = special.softmax(np.nan_to_num(log, nan=-np.inf, posinf=-np.inf)).sum(axis=1).cumsum()
    shares = np.array([0.05, 0.5, 0.95])
    found = np.interp(fit.sample()["Intercept"].quantile(shares), eta[:, 0] + np.diff(eta[:2, 0]) / 2, below)
    error = np.sqrt(shares * (1 - shares) / fit.summary_frame().loc["Intercept", "ess_tail"])
    assert (np.abs(found - shares) < 4 * error).all()


# Each part alone


def test_the_parts_multiply_to_the_mean_in_every_draw():
    fit, row = spending(), NEW.iloc[[1]]
    zero, positive = (fit.avg_predictions(data=row, part=part) for part in ("zero", "positive"))
    gap = (1 - zero) * positive - fit.avg_predictions(data=row)
    assert_allclose(gap.sample(), 0, atol=1e-12)
    assert "P(y = 0)" in zero.summary().as_text()
    assert "y above zero" in positive.summary().as_text()


@pytest.mark.parametrize("part", ["zero", "positive"])
def test_a_part_answers_as_its_own_fit_does(part):
    fit, terms = spending(), "x + f + (1 | g)"
    rest = DATA[~DATA["off"]]
    own = (
        blm(f"off ~ {terms}", DATA, family="binomial") if part == "zero" else blm(f"y ~ {terms}", rest, family="gamma")
    )
    ours, theirs = fit.get_prediction(NEW, part=part).summary_frame(0.5), own.get_prediction(NEW).summary_frame(0.5)
    assert_allclose(ours.iloc[:, 2:4], theirs.iloc[:, 2:4], rtol=0.03)
    assert_allclose(ours.iloc[:, 4:], theirs.iloc[:, 4:] * (1 if part == "positive" else np.nan), rtol=0.05)
    assert_allclose(fit.predict(NEW, part=part), ours["mean"])
    for method, variable in (("avg_slopes", "x"), ("avg_comparisons", "f"), ("avg_predictions", "f")):
        ours = getattr(fit, method)(variable, part=part).summary_frame()
        theirs = getattr(own, method)(variable, data=DATA).summary_frame()
        assert (abs(ours["mean"] - theirs["mean"]) < 0.15 * theirs["sd"]).all()
    (ours,) = effect_and_rows(fit.posterior, "f", None, 0.5, part=part).strands
    (theirs,) = effect_and_rows(own.posterior, "f", None, 0.5).strands
    assert len(ours.y) == len(theirs.y)
    if part == "zero":  # the positive rows alone hold x at another mean
        assert_allclose(ours.curve["mean"], theirs.curve["mean"], atol=0.01)
        assert_allclose(ours.y, theirs.y, atol=0.01)


def test_the_parts_of_a_zero_inflated_count_with_a_dispersion_formula():
    family = families.ZeroInflated(families.NegativeBinomial(dispersion="~ z"), zero="~ x")
    fit, x, z = blm("count ~ x", DATA, family=family), NEW["x"].to_numpy()[:, None], 1.0
    draws = {name: values.to_numpy() for name, values in fit.sample().items()}
    wanted = {
        "zero": special.expit(draws["zero[Intercept]"] + draws["zero[x]"] * x),
        "count": np.exp(draws["Intercept"] + draws["x"] * x),
        "dispersion": draws["dispersion"] * np.exp(draws["log_dispersion[z]"] * (z - DATA["z"].mean() + 0 * x)),
    }
    for part, values in wanted.items():
        assert_allclose(fit.predict(NEW.assign(z=z), part=part), values.mean(axis=1))


def test_parts_under_a_sandwich_and_on_many_rows():
    fit = blm("count ~ x + f", DATA, family=Hurdle("poisson"), noise=noise.Clustered())
    own = blm("off ~ x + f", DATA, family="binomial", noise=noise.Clustered())
    ours, theirs = fit.avg_slopes("x", part="zero").summary_frame(), own.avg_slopes("x").summary_frame()
    assert_allclose(ours[["mean", "sd"]], theirs[["mean", "sd"]], rtol=0.01)
    assert_allclose(fit.predict(NEW, part="zero"), own.predict(NEW), rtol=1e-5)
    many = simulated(5000, 1)
    for part in ("zero", "positive"):
        ours = spending().get_prediction(many, part=part).summary_frame().head(50)
        assert_allclose(ours, spending().get_prediction(many.head(50), part=part).summary_frame(), rtol=0.06)


def test_headers_name_the_part_and_the_zeros_have_odds_ratios():
    fit = spending()
    assert fit.marginal_means("f").columns.name == "log scale above zero"
    assert "y above zero" in fit.marginal_means("f", back_transform=True).columns.name
    ratios = fit.summary_frame(exponentiate=True)
    assert_allclose(ratios.loc["zero[x]", "median"], np.exp(fit.sample()["zero[x]"].median()), rtol=1e-3)
    assert "zero[sd(Intercept|g)]" not in ratios.index
    assert "marked zero are odds ratios" in " ".join(fit.summary(exponentiate=True).as_text().split())


# Checks and comparisons


def test_checks_pass_and_the_picture_sets_the_zeros_apart():
    assert not spending().ppc().drop(["autocorrelation", "seasonality"])["note"].any()
    figure = spending().plot.ppc()
    assert f"zeros: {DATA['off'].mean():.0%} of the data" in " ".join(one.get_text() for one in figure.texts)
    plt.close(figure)


@pytest.mark.filterwarnings("ignore:Pareto k", "ignore:There are no Bayes factors")
def test_scores_compare_only_where_zeros_are_scored_alike():
    gamma, lognormal = (blm("y ~ x", DATA, family=Hurdle(name)) for name in ("gamma", "lognormal"))
    assert len(compare({"gamma": gamma, "lognormal": lognormal, "tobit": blm("censored(y, lower=0) ~ x", DATA)})) == 3
    counts = {name: blm("count ~ x", DATA, family=one) for name, one in enumerate([Hurdle("poisson"), "poisson"])}
    assert compare(counts).index[0] == 0
    with pytest.raises(BayesFormulaError, match="gives a zero a probability"):
        compare({"normal": blm("y ~ x", DATA), "gamma": gamma})
    with pytest.raises(BayesFormulaError, match="different units"):
        compare({"counts": counts[0], "gamma": blm("count ~ x", DATA, family=Hurdle("gamma"))})


def test_checks_of_other_families_name_the_hurdle():
    assert "Hurdle('gamma')" in blm("y ~ x", DATA).ppc().loc["skewness", "note"]
    rng = np.random.default_rng(0)
    few = pd.DataFrame({"y": np.append(1 + rng.poisson(0.8, 400), np.zeros(5))})
    assert "Hurdle" in blm("y ~ 1", few, family="poisson").ppc().loc["zeros", "note"]


def test_levels_and_updates_with_only_zeros():
    data = DATA.assign(y=DATA["y"] * (DATA["g"] != 2), h=pd.Categorical(DATA["g"]))
    with pytest.raises(BayesFormulaError, match=r"'y' is above zero.*h\[T.2\].*\(1 \| g\)"):
        blm("y ~ x + h", data, family=Hurdle("gamma"))
    fit = blm("y ~ x + (1 | h)", data, family=Hurdle("gamma", zero="~ x + h"))
    assert fit.predict(data[data["g"] == 2], part="zero").mean() > 0.9
    first, zeros = DATA.iloc[:200], DATA.iloc[200:].query("y == 0")
    family = Hurdle("lognormal")
    agree(blm("y ~ x", first, family=family).update(zeros), blm("y ~ x", pd.concat([first, zeros]), family=family))


@pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")  # the run is short
def test_an_effect_for_each_positive_row_leaves_a_dispersion():
    """The joint mode of such effects and the dispersion has none, however many zeros there are beside them."""
    data = pd.DataFrame({"y": np.append(DATA["y"][DATA["y"] > 0][:12], np.zeros(36)), "x": DATA["x"][:48]})
    data["g"] = np.arange(48) % 12
    fit = blm("y ~ x + (1 | g)", data, family=Hurdle("gamma", "~ 1"), draws=100)
    run = fit.posterior.run
    assert all(mode.state.points[0, run.target.own] > np.log(0.01) for mode in run.modes.each)


def test_gaps_are_drawn_under_both_parts():
    """x is missing mostly where y is zero, so the complete rows alone have far too few zeros."""
    lost = np.random.default_rng(0).random(len(DATA)) < np.where(DATA["off"], 0.5, 0.1)
    frames = impute(DATA[["x", "y"]].assign(x=DATA["x"].mask(lost)), m=8)
    ours, whole = (blm("y ~ x", rows, family=Hurdle("gamma")).summary_frame() for rows in (frames, DATA))
    assert (abs(ours["mean"] - whole["mean"]) < 2 * ours["sd"]).all()


@pytest.mark.parametrize(
    ("response", "family", "prior", "pattern"),
    [
        ("I(y - 1)", Hurdle("gamma"), None, r"from 0 up, but 'I\(y - 1\)' holds"),
        ("I(y + 1)", Hurdle("gamma"), None, r"no zeros.*family=families.Gamma\(\)"),
        ("I(0 * y)", Hurdle("lognormal"), None, "above 0 in no row"),
        ("I(1 * (y > 0))", Hurdle("beta"), None, "below 1.*model 1 − y"),
        ("I(1 * (y > 0))", Hurdle("negativebinomial"), None, "family='binomial'"),
        ("I(3 * (y > 0))", Hurdle("gamma"), None, "above zero. Among those.*no spread"),
        ("y", Hurdle("poisson"), None, r"whole numbers, but 'y'.*Hurdle\('gamma'\)"),
        ("f", Hurdle("gamma"), None, "'f' is a factor"),
        ("count", Hurdle(families.NegativeBinomial(variance="linear")), priors.Weak(), "flat intercept"),
        ("y", "gamma", None, r"families.Hurdle\('gamma'\)"),
        ("y", "lognormal", None, r"families.Hurdle\('lognormal'\)"),
        ("share", "beta", None, r"families.Hurdle\('beta'\)"),
        ("log(y)", None, None, r"families.Hurdle\('lognormal'\)"),
    ],
)
def test_refusals(response, family, prior, pattern):
    with pytest.raises(BayesFormulaError, match=pattern):
        blm(f"{response} ~ x", SMALL, prior, family=family)


def test_a_part_must_exist_and_have_what_is_asked():
    with pytest.raises(BayesFormulaError, match="'positive'"):
        spending().avg_slopes("x", part="count")
    with pytest.raises(BayesFormulaError, match="Leave it out"):
        blm("y ~ x", SMALL).avg_slopes("x", part="zero")
    with pytest.raises(BayesFormulaError, match="without part="):
        spending().predict(scale="link", part="zero")
    with pytest.raises(BayesFormulaError, match="is a parameter"):
        spending().get_prediction(part="zero").conf_int(obs=True)


def test_an_unseen_level_in_all_three_formulas_has_the_mean_of_a_fine_grid():
    rng = np.random.default_rng(0)
    g, effects = np.arange(300) % 30, rng.normal(size=(3, 30))
    phi = np.exp(effects[1][g] - 1)
    counts = rng.poisson(rng.gamma(1 / phi, np.exp(1.5 + 1.5 * effects[0][g]) * phi))
    data = pd.DataFrame({"g": g, "y": counts * (rng.logistic(size=300) > effects[2][g] - 1)})
    fit = blm("y ~ (1 | g)", data, family=Hurdle(families.NegativeBinomial(dispersion="~ (1 | g)")))
    draws = {name: column.to_numpy()[:, None, None] for name, column in fit.sample().items()}
    nodes, weights = special.roots_hermitenorm(40)
    weights /= weights.sum()
    mu = np.exp(draws["Intercept"] + draws["sd(Intercept|g)"] * nodes[:, None])
    phi = draws["dispersion"] * np.exp(draws["log_dispersion[sd(Intercept|g)]"] * nodes)
    above_zero = mu / -np.expm1(-np.log1p(mu * phi) / phi) @ weights @ weights
    kept = special.expit(-draws["zero[Intercept]"] - draws["zero[sd(Intercept|g)]"] * nodes)[:, 0] @ weights
    assert fit.predict(pd.DataFrame({"g": [99]})).item() == pytest.approx(np.mean(kept * above_zero), rel=1e-3)
