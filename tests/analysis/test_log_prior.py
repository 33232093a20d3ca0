"""The log prior of ``to_arviz()``, against densities written out for the variables of its posterior group."""

import io

import numpy as np
import pytest
from scipy import integrate, special, stats
from stored_kinds import DATA, DRAWS, N, fitted

from bayesformula import blm, families, load, noise, priors

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")

FLAT = priors.Reference()
X = DATA[["x", "z"]].to_numpy()


def slopes(v):
    """Those of x and z, per sd of their columns."""
    return np.column_stack([v["x"], v["z"]]) * X.std(axis=0)


def half_t(value, df, scale=1.0):
    return stats.t.logpdf(value, df, scale=scale)


def jzs(v):
    g = v["shrinkage"] / (1 - v["shrinkage"])
    spread = g * v["sigma"] ** 2
    squares = np.var(X @ np.array([v["x"], v["z"]]), axis=0) * N
    of_g = stats.invgamma.logpdf(g, 0.5, scale=N / 16) + 2 * np.log1p(g)
    return -np.log(spread) - squares / spread / 2 + of_g - np.log(v["sigma"])


def lasso(v):
    penalty = np.exp(v["log_penalty"])
    of_slopes = stats.laplace.logpdf(slopes(v).T, scale=v["sigma"] / penalty).sum(axis=0)
    return of_slopes + half_t(penalty, 1) + np.log(penalty) - np.log(v["sigma"])


def horseshoe(v):
    tau = np.exp(v["log_global_scale"])
    local = np.exp(np.linspace(-25, 25, 501))[:, None, None]
    mixed = stats.norm.pdf(slopes(v).T, scale=local * tau * v["sigma"]) * stats.halfcauchy.pdf(local) * local
    return np.log(mixed.sum(axis=0)).sum(axis=0) + half_t(tau, 1, 0.3) + np.log(tau) - np.log(v["sigma"])


def weak(v):
    def density(slope):
        return integrate.quad(lambda s: stats.norm.pdf(slope, scale=2.5 * s) * s**-5, 1, np.inf, epsabs=0)[0]

    return np.log([density(slope * DATA["x"].std(ddof=0)) for slope in v["x"]])


def anova(v):
    effects = np.column_stack([0 * v["sigma"], v["f[T.b]"], v["f[T.c]"]])
    return -1.5 * np.log1p(3 * effects.var(axis=1) / (0.5 * v["sigma"]) ** 2) - 3 * np.log(v["sigma"])


def correlated_groups(v):
    first, second, rho = v["sd(Intercept|g)"], v["sd(w|g)"], v["cor(Intercept,w|g)"]
    a, b = v["Intercept|g"].T, v["w|g"].T
    given = stats.norm.logpdf(b, rho * second / first * a, second * np.sqrt(1 - rho**2))
    of_effects = (stats.norm.logpdf(a, scale=first) + given).sum(axis=0)
    return of_effects - (first**2 + second**2) / 2 + np.log(1 - rho**2) - np.log(v["sigma"])


def gaussian_process(v):
    length = stats.lognorm.logpdf(v["length(gp(x, k=3))"], 1, scale=0.3 * np.ptp(DATA["x"]))
    return half_t(v["sd(gp(x, k=3))"], 3, DATA["y"].std(ddof=0)) + length


def zero_inflated(v):
    z = DATA["z"].to_numpy()
    gaps = z - np.median(z)
    weights = 1 / np.maximum(1, np.abs(gaps) / min(gaps.max(), -gaps.min())) ** 2
    at_means = v["zero[Intercept]"] + v["zero[z]"] * np.average(z, weights=weights)
    sd = np.sqrt(np.cov(z, aweights=weights, ddof=0))
    of_dispersion = half_t(np.sqrt(v["dispersion"]), 3) - np.log(v["dispersion"]) / 2
    return stats.logistic.logpdf(at_means) + weak({"x": v["zero[z]"] * sd / X[:, 0].std()}) + of_dispersion


CASES = {
    "flat": ("y ~ x", {}, lambda v: -np.log(v["sigma"])),
    "jzs": ("y ~ x + z", {"prior": "jzs"}, jzs),
    "lasso": ("y ~ x + z", {"prior": "lasso"}, lasso),
    "horseshoe": ("y ~ x + z", {"prior": priors.Horseshoe(0.3)}, horseshoe),
    "weak": ("event ~ x", {"family": "binomial"}, weak),
    "anova": ("y ~ f", {"prior": "anova"}, anova),
    "by term": (
        "y ~ x + z",
        {"prior": {"x": stats.gamma(2), "z": priors.StudentT(4, 1, 2, sigma=priors.Exponential(3))}},
        lambda v: stats.gamma.logpdf(v["x"], 2) + stats.t.logpdf(v["z"], 4, 1, 2) - 3 * v["sigma"],
    ),
    "groups": ("y ~ x + (1 + w | g)", {"group_prior": priors.Group(priors.HalfNormal(1), lkj=2)}, correlated_groups),
    "cuts": ("grade ~ x", {"family": "ordinal", "prior": FLAT}, lambda v: 0 * v["x"]),
    "censored t": (
        "censored(y, lower=0) ~ x",
        {"prior": FLAT, "noise": noise.StudentT()},
        lambda v: stats.gamma.logpdf(v["df"], 2, scale=10) - np.log(v["sigma"]),
    ),
    # Uniform partial autocorrelations give the density 1/(1 − φ₂).
    "ar": ("y ~ x", {"noise": noise.AR(2, time="step")}, lambda v: -np.log((1 - v["ar[2]"]) * v["sigma"])),
    "unstructured": (
        "y ~ x",
        {"noise": noise.Unstructured("t", "g"), "prior": priors.Reference(sigma=priors.HalfNormal(2))},
        lambda v: -sum(v[f"sigma[{visit}]"] ** 2 for visit in range(4)) / 8,
    ),
    "gp": ("y ~ gp(x, k=3)", {"prior": priors.Reference(sigma=1)}, gaussian_process),
    "splines": ("y ~ x + s(x, k=4) + s(x, by=f, k=4)", {}, lambda v: -np.log(v["sigma"])),
    "zeros": (
        "count ~ x",
        {"family": families.ZeroInflated("negativebinomial", zero="~ z"), "prior": FLAT},
        zero_inflated,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_log_prior_is_the_density_of_the_posterior_variables(name):
    formula, options, density = CASES[name]
    fit = blm(formula, DATA, draws=DRAWS, **options)
    fit.save(file := io.BytesIO())
    for container in (fit.to_arviz(), load(io.BytesIO(file.getvalue())).to_arviz()):
        variables = {key: one.to_numpy()[0, :DRAWS] for key, one in container["posterior"].data_vars.items()}
        found = sum(one.to_numpy()[0, :DRAWS] for one in container["log_prior"].data_vars.values())
        assert np.ptp(found - density(variables)) < 1e-5


def test_power_scaling_the_prior_gives_the_posterior_under_its_power():
    """Under N(0, s²), the power α is N(0, s²/α)."""
    container = blm("y ~ x", DATA, priors.Normal(sd=0.2, sigma=1)).to_arviz()
    weights = special.softmax(0.25 * container["log_prior"]["coefficients"].to_numpy())
    wanted = blm("y ~ x", DATA, priors.Normal(sd=0.2 / 1.25**0.5, sigma=1))
    error = wanted.bse["x"] * np.sqrt(np.sum(weights**2))
    assert np.sum(weights * container["posterior"]["x"].to_numpy()) == pytest.approx(wanted.params["x"], abs=4 * error)


@pytest.mark.parametrize("name", ["spike_slab", "average", "imputations"])
def test_a_prior_without_one_density_has_no_group(name):
    assert "log_prior" not in fitted(name).to_arviz()
