"""Models with several linear predictors, against grids, dense algebra and the truth of simulations."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from bayesformula import BayesFormulaError, blm, families, load, noise, priors
from bayesformula.analysis.effects.curve import effect_curve
from bayesformula.engines.latent.generalised.coordinates import Coordinates
from bayesformula.engines.latent.generalised.rows import Effects, Rows
from bayesformula.families.distribution import Distribution
from bayesformula.families.links import IDENTITY
from bayesformula.families.rowwise import RowwiseFamily
from bayesformula.linear_predictor import LinearPredictor

N = 600
RNG = np.random.default_rng(0)
SITE = np.arange(N) % 20
X, Z = RNG.normal(size=(2, N))
OF_MEAN, OF_ZERO, OF_SPREAD = RNG.normal(size=(3, 20)) * [[0.4], [1.2], [0.6]]
DATA = pd.DataFrame(
    {
        "x": X,
        "z": Z,
        "site": SITE,
        "count": RNG.poisson(np.exp(1.5 + 0.3 * X + OF_MEAN[SITE]))
        * (RNG.random(N) > special.expit(-0.5 + 0.8 * Z + OF_ZERO[SITE])),
        "size": 1 + X + np.exp(0.3 * Z + OF_SPREAD[SITE]) * RNG.normal(size=N),
        "wave": 1 + X + np.exp(0.8 * np.sin(2 * Z)) * RNG.normal(size=N),
    }
)
NEW = pd.DataFrame({"x": [0.5, 0.5], "z": [-1.0, 1.0], "site": [3, 99]})
ZEROS = families.ZeroInflated("poisson", zero="~ z + (1 | site)")
SPREAD = noise.Heteroscedastic("~ z + (1 | site)")


@pytest.fixture(scope="module")
def zeros():
    return blm("count ~ x + (1 | site)", DATA, family=ZEROS)


@pytest.fixture(scope="module")
def spread():
    return blm("size ~ x", DATA, noise=SPREAD)


def assert_like_grid(fit, log_density, rows):
    """The means and sds of some rows are those that a grid of the log posterior gives."""
    weights = special.softmax(log_density)
    frame = fit.summary_frame()
    for name, values in rows.items():
        mean = (weights * values).sum()
        sd = np.sqrt((weights * (values - mean) ** 2).sum())
        assert frame.loc[name, "mean"] == pytest.approx(mean, abs=4.5 * frame.loc[name, "mcse"]), name
        assert frame.loc[name, "sd"] == pytest.approx(sd, rel=0.1), name


def assert_evidence(fit, log_density, cell):
    found = fit.posterior.evidence
    assert found.log == pytest.approx(special.logsumexp(log_density) + np.log(cell), abs=4.5 * found.error + 0.01)


# Posteriors


def test_zeros_with_a_slope_and_an_offset_have_the_posterior_and_evidence_of_a_grid():
    data = DATA.head(60).assign(z=lambda d: d["z"] + 3, o=np.linspace(0, 1, 60))
    fit = blm("count ~ 1", data, family=families.ZeroInflated("poisson", "~ z + offset(o)"), draws=4000)
    axes = np.linspace(1, 2.2, 41), np.linspace(-3.5, 1, 61), np.linspace(-2, 3.5, 61)
    b, level, slope = np.meshgrid(*axes, indexing="ij")
    y, z = data["count"].to_numpy(), data["z"].to_numpy()
    zero = special.expit(level[..., None] + slope[..., None] * (z - z.mean()) + data["o"].to_numpy())
    log = np.log(zero * (y == 0) + (1 - zero) * stats.poisson.pmf(y, np.exp(axes[0][:, None, None, None]))).sum(axis=-1)
    widths = 2.5 / z.std() * stats.pareto(4).ppf((np.arange(2000) + 0.5) / 2000)
    log += stats.logistic.logpdf(level) + np.log(stats.norm.pdf(axes[2][:, None], 0, widths).mean(axis=1))
    assert_like_grid(fit, log, {"Intercept": b, "zero[z]": slope, "zero[Intercept]": level - slope * z.mean()})
    assert_evidence(fit, log, np.prod([axis[1] - axis[0] for axis in axes]))


def test_a_group_term_in_the_spread_has_the_posterior_and_evidence_of_a_grid():
    """Given the mean, σ and the group sd, each level's effect is integrated by itself."""
    data = DATA[DATA["site"] < 8].head(64)
    sigma = priors.HalfNormal(3)
    fit = blm("size ~ 1", data, priors.Reference(sigma=sigma), noise=noise.Heteroscedastic("~ (1 | site)"), draws=4000)
    axes = np.linspace(0, 2, 41), np.linspace(-1, 2, 46), np.linspace(-7, 1.5, 52)
    mean, log_sigma, log_sd = np.meshgrid(*axes, indexing="ij")
    standard = np.linspace(-6, 6, 161)
    log_sds = log_sigma[..., None] + np.exp(log_sd)[..., None] * standard
    log = (
        stats.halfnorm.logpdf(np.exp(log_sigma), scale=3)
        + log_sigma
        + np.log(2 * stats.t.pdf(np.exp(log_sd), 3))
        + log_sd
    )
    for _, y in data.groupby("site")["size"]:
        squares = np.square(y.to_numpy() - mean[..., None]).sum(axis=-1, keepdims=True)
        of_level = -len(y) * (log_sds + np.log(2 * np.pi) / 2) - squares * np.exp(-2 * log_sds) / 2
        log += special.logsumexp(of_level + stats.norm.logpdf(standard), axis=-1) + np.log(standard[1] - standard[0])
    rows = {"Intercept": mean, "sigma": np.exp(log_sigma), "log_sigma[sd(Intercept|site)]": np.exp(log_sd)}
    assert_like_grid(fit, log, rows)
    assert_evidence(fit, log, np.prod([axis[1] - axis[0] for axis in axes]))


def test_censored_t_errors_have_the_posterior_and_evidence_of_a_grid():
    y = 1 + np.random.default_rng(1).standard_t(3, 50)
    fit = blm("censored(y, lower=0, upper=2.5) ~ 1", {"y": y}, noise=noise.StudentT(), draws=4000)
    axes = np.linspace(0, 2.2, 45), np.linspace(-1.2, 1.2, 41), np.linspace(-4, 5.5, 48)
    mean, log_sigma, log_df = np.meshgrid(*axes, indexing="ij")
    df = 1 + np.exp(log_df)
    errors = stats.t(df[..., None], mean[..., None], np.exp(log_sigma)[..., None])
    log = errors.logpdf(y[(y > 0) & (y < 2.5)]).sum(axis=-1)
    log += (np.sum(y <= 0) * errors.logcdf(0) + np.sum(y >= 2.5) * errors.logsf(2.5))[..., 0]
    of_df = stats.gamma(2, scale=10)
    log += of_df.logpdf(df) - of_df.logsf(1) + log_df + np.log(2)  # p(σ²) = 1/σ² gives log σ the density 2
    assert_like_grid(fit, log, {"Intercept": mean, "sigma": np.exp(log_sigma), "df": df})
    assert_evidence(fit, log, np.prod([axis[1] - axis[0] for axis in axes]))


@pytest.mark.filterwarnings("ignore:With t errors in log y", "ignore:Pareto k")
@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_row_by_row_is_the_same_model_as_with_the_coefficients_integrated_out(family):
    """A bound that no row reaches changes the method and nothing else."""
    data = DATA.head(80).assign(y=lambda d: np.exp(d["size"] / 4), w=np.linspace(0.5, 2, 80), o=np.linspace(-1, 0, 80))
    errors = [noise.StudentT(), noise.Heteroscedastic("~ z + offset(o)")]
    options = {"prior": priors.Reference(), "family": family, "noise": errors, "weights": "w", "draws": 2000}
    whole, by_row = (blm(f"{left} ~ x", data, **options) for left in ("y", "censored(y, upper=1000)"))
    assert whole.method == "gibbs" != by_row.method
    ours, theirs = by_row.summary_frame(), whole.summary_frame()
    assert set(ours.index) == set(theirs.index)
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * np.hypot(ours["mcse"], theirs["mcse"])).all()
    assert_allclose(*(one.get_prediction(data.head()).summary_frame() for one in (by_row, whole)), rtol=0.1, atol=0.1)
    assert_allclose(by_row.row_weights, whole.row_weights, atol=0.03)
    assert whole.loo().elpd == pytest.approx(by_row.loo().elpd, abs=0.5)


def test_the_weight_of_a_censored_row_is_the_mean_of_those_beyond_its_bound():
    y = np.append(np.random.default_rng(2).normal(size=200), 9)
    fit = blm(
        "censored(y, upper=3.5) ~ 0 + x",
        {"y": y, "x": np.ones(201)},
        priors.Normal(sd=1e-6, sigma=1),
        noise=noise.StudentT(4),
    )
    assert fit.row_weights.iloc[-1] == pytest.approx(
        stats.t(4).expect(lambda z: 5 / (4 + z**2), lb=3.5, conditional=True), rel=1e-4
    )


def test_each_formula_recovers_its_own_effects(zeros, spread):
    for fit, grouping, truth in [
        (zeros, "site", OF_MEAN),
        (zeros, "zero[site]", OF_ZERO),
        (spread, "log_sigma[site]", OF_SPREAD),
    ]:
        found = fit.group_effects(grouping)
        assert (abs(found["mean"] - (truth - truth.mean())) < 4 * found["sd"]).all()
        assert np.corrcoef(found["mean"], truth)[0, 1] > 0.8
    assert list(zeros.params.index) == ["Intercept", "x"]
    assert list(zeros.summary_frame().index[2:]) == [
        "zero[Intercept]",
        "zero[z]",
        "sd(Intercept|site)",
        "zero[sd(Intercept|site)]",
    ]
    assert {"Intercept|site", "zero[Intercept|site]"} <= set(zeros.to_arviz()["posterior"].data_vars)


@pytest.mark.parametrize("curve", ["s(z)", "gp(z)"])
def test_a_curve_in_the_spread_follows_the_truth(curve):
    fit = blm("wave ~ x", DATA, noise=noise.Heteroscedastic(f"~ {curve}"))
    z = np.linspace(-1.5, 1.5, 7)
    assert_allclose(fit.get_prediction({"x": 0 * z, "z": z}).se_obs, np.exp(0.8 * np.sin(2 * z)), rtol=0.3)
    assert 3 < fit.edf[f"log_sigma[{curve}]"] < 12
    assert ("log_sigma[sd(gp(z))]" in fit.summary_frame().index) == (curve == "gp(z)")


def test_the_spread_does_not_depend_on_the_unit_of_the_response(spread):
    ours, theirs = blm("I(1e4 * size) ~ x", DATA, noise=SPREAD).summary_frame()[3:], spread.summary_frame()[3:]
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * np.hypot(ours["mcse"], theirs["mcse"])).all()


# The derivatives that the engine gets


def rows_and_point(fit, groups):
    model = fit.model
    distribution = model.likelihood.distribution
    coordinates = Coordinates.of(model, distribution.location)
    size = coordinates.size + distribution.block.size
    effects = []
    for group in model.groups if groups else ():
        effects.append(Effects.of(group, size))
        size = effects[-1].span.stop
    return Rows.of(distribution, coordinates, tuple(effects)), np.random.default_rng(3).normal(0, 0.1, (1, size))


def test_the_gradient_and_the_curvature_are_those_of_the_log_likelihood(zeros, spread):
    for fit in (zeros, spread):
        rows, point = rows_and_point(fit, groups=True)
        steps = 1e-5 * np.eye(point.size)
        differences = (rows.log_density(point + steps) - rows.log_density(point - steps)) / 2e-5
        assert_allclose(rows.gradient(np.vstack([point, 0 * point]))[0], differences, rtol=1e-6, atol=1e-5)
        rows, point = rows_and_point(fit, groups=False)
        steps = 1e-5 * np.eye(point.size)
        differences = (rows.gradient(point - steps) - rows.gradient(point + steps)) / 2e-5
        assert_allclose(rows.expanded(point).curvature, differences, rtol=1e-5, atol=1e-3)


def test_the_working_problem_keeps_the_information_about_each_effect_in_the_spread(spread):
    rows, point = rows_and_point(spread, groups=True)
    working = rows.expanded(point).working
    steps = 1e-5 * np.eye(point.size)
    wanted = np.diag(rows.gradient(point - steps) - rows.gradient(point + steps))[-20:] / 2e-5
    assert_allclose(np.bincount(np.tile(SITE, 2), working.weights * working.values[0][:, 0] ** 2), wanted, rtol=1e-6)


# Predictions


def predictors_by_hand(fit, row, rng):
    """Return the log mean and logit π of a row of `NEW` for each draw, with 200 fresh effects where its site is new."""
    joint = fit.posterior.draws.joint
    draws = pd.DataFrame(joint.parameters)
    effects = [
        one[:, [row.site], 0] if row.site < 20 else draws[[name]].to_numpy() * rng.normal(size=(len(draws), 200))
        for one, name in zip(joint.effects, ["sd(Intercept|site)", "zero[sd(Intercept|site)]"], strict=True)
    ]
    logit = (draws["zero[Intercept]"] + draws["zero[z]"] * row.z).to_numpy()
    return joint.coefficients[:, :2] @ [[1], [row.x]] + effects[0], logit[:, None] + effects[1]


def test_predictions_go_through_both_formulas_for_seen_and_unseen_levels(zeros):
    rng = np.random.default_rng(4)
    prediction = zeros.get_prediction(NEW)
    simulated = np.asarray(zeros.simulate(NEW, size=20_000), float)
    for j, row in enumerate(NEW.itertuples()):
        log_mean, logit = predictors_by_hand(zeros, row, rng)
        means = special.expit(-logit) * np.exp(log_mean)
        counts = rng.poisson(np.exp(log_mean)) * (rng.random(logit.shape) > special.expit(logit))
        assert prediction.predicted_mean[j] == pytest.approx(means.mean(), rel=0.01)
        assert prediction.se_obs[j] == pytest.approx(counts.std(), rel=0.04)
        assert np.mean(simulated[:, j] == 0) == pytest.approx(np.mean(counts == 0), abs=0.035)
    population = zeros.predict(NEW.drop(columns="site"), groups=False)
    assert population[1] == pytest.approx(prediction.predicted_mean[1])
    one_site = zeros.get_prediction(NEW, groups="new").summary_frame(0.2).loc[1]
    assert_allclose(one_site[["mean_ci_lower", "mean_ci_upper"]], np.quantile(means, [0.1, 0.9]), rtol=0.1)


def test_averages_go_through_both_formulas(zeros):
    for groups in (True, False):
        low, high = (zeros.predict(DATA.head(40).assign(z=z), groups=groups).mean() for z in (0, 1))
        found = zeros.avg_predictions(at={"z": [0, 1]}, data=DATA.head(40), groups=groups).summary_frame()["mean"]
        assert_allclose(found, [low, high])
        assert high < low


def test_an_effect_curve_follows_a_column_that_only_a_further_formula_reads():
    """The mean is averaged over the levels of the formula's other factor in each draw."""
    data = DATA.assign(f=np.where(OF_ZERO[SITE] > 0, "a", "b"))
    fit = blm("count ~ x", data, family=replace(ZEROS, zero="~ s(z) + f"))
    curve = effect_curve(fit.posterior, "z", None, 0.05, points=5)
    wanted = fit.avg_predictions(at={"z": list(curve["z"]), "x": X.mean()}, data=data.drop_duplicates("f"))
    columns = ["mean", "mean_ci_lower", "mean_ci_upper"]
    assert_allclose(curve[columns], wanted.summary_frame()[["mean", "lower", "upper"]], rtol=1e-6)


def test_r_squared_is_that_of_the_main_formula(spread):
    residuals = DATA["size"] - spread.predict()
    assert spread.rsquared == pytest.approx(1 - np.mean(residuals**2) / DATA["size"].var(ddof=0))


def test_effects_in_the_spread_leave_the_mean_alone_and_widen_a_new_site(spread):
    assert_allclose(spread.predict(NEW), spread.params @ [1, 0.5])
    assert spread.avg_predictions().summary_frame()["mean"].item() == pytest.approx(spread.params @ [1, X.mean()])
    draws = spread.sample()
    log_sd = np.log(draws["sigma"]) + draws["log_sigma[z]"] * (1 - Z.mean())
    variance = np.exp(2 * log_sd + 2 * draws["log_sigma[sd(Intercept|site)]"] ** 2).mean()
    assert spread.get_prediction(NEW).se_obs[1] == pytest.approx(np.sqrt(variance), rel=0.01)


def test_a_lognormal_mean_takes_the_spread_of_a_new_site_as_typical():
    fit = blm("y ~ x", DATA.assign(y=np.exp(DATA["size"] / 3)), family="lognormal", noise=SPREAD)
    draws = fit.sample()
    sd = draws["sigma"] * np.exp(draws["log_sigma[z]"] * (1 - Z.mean()))
    assert fit.predict(NEW)[1] == pytest.approx(np.exp(draws["Intercept"] + 0.5 * draws["x"] + sd**2 / 2).mean())
    assert any("no finite mean" in note for note in fit.summary().notes)


def test_loo_is_that_of_refitting_where_levels_of_the_spread_are_small():
    data = DATA.head(60)
    options = {"noise": noise.Heteroscedastic("~ (1 | site)"), "draws": 2000}
    found = blm("size ~ x", data, **options).loo().pointwise
    for i in np.argsort(np.asarray(found))[[0, 30]]:
        joint = blm("size ~ x", data.drop(index=i), **options).posterior.draws.joint
        sd = joint.sigma * np.exp(joint.effects[0][:, SITE[i], 0])
        wanted = np.log(stats.norm.pdf(data["size"][i], joint.coefficients[:, :2] @ [1, X[i]], sd).mean())
        assert found[i] == pytest.approx(wanted, abs=0.25)


# Priors and related models


def test_a_group_prior_names_its_formula():
    data = DATA.head(200)
    fit = blm("count ~ x + (1 | site)", data, family=ZEROS, group_prior={"zero[site]": 0.01})
    assert "zero[sd(Intercept|site)]" not in fit.summary_frame().index
    assert fit.group_effects("zero[site]")["mean"].abs().max() < 0.01 < fit.group_effects("site")["mean"].abs().max()
    bare = blm("count ~ x + (1 | site)", data, family=ZEROS, group_prior=0.3)
    assert [group.sds[0].known for group in bare.model.groups] == [0.3, None]


def test_a_bounded_prior_holds_beside_a_further_formula():
    fit = blm("size ~ x + z", DATA.head(200), {"z": stats.halfnorm()}, noise=SPREAD)
    assert fit.sample()["z"].min() > 0


def test_the_prior_predictive_draws_every_formula_from_its_prior():
    prior = priors.Normal(sd={"Intercept": 1e-6, "*": 1e-6}, sigma=2)
    fit = blm("size ~ x", DATA.head(100), prior, noise=SPREAD)
    simulated = np.asarray(fit.simulate(NEW, size=8000, prior=True), float)
    rng, z = np.random.default_rng(5), Z[:100]
    log_sd = rng.normal(size=8000) * (1 - z.mean()) / z.std() + rng.standard_t(3, 8000) * rng.normal(size=8000)
    assert stats.ks_2samp(simulated[:, 1], 2 * np.exp(log_sd) * rng.normal(size=8000)).pvalue > 1e-4


def test_tests_keep_the_further_formulas_and_can_drop_their_group_terms(zeros):
    without = blm("count ~ x + (1 | site)", DATA, family=replace(ZEROS, zero="~ z"))
    found = zeros.bayes_factor(drop="zero[site]")
    assert found.log > 10
    assert found.log == pytest.approx(zeros.posterior.evidence.log - without.posterior.evidence.log, abs=2)
    assert zeros.bayes_factor(drop="zero[(1|site)]").log == found.log
    prior = priors.Normal(sd=1)
    data = DATA.head(150)
    full, small = (blm(f"count ~ {terms}", data, prior, family=ZEROS) for terms in ("x", "1"))
    wanted = full.posterior.evidence.minus(small.posterior.evidence)
    for found in (full.bayes_factor(drop="x").log, -np.log(full.hypothesis("x = 0").bayes_factor)):
        assert found == pytest.approx(wanted.log, abs=0.05 + 6 * wanted.error)


def test_an_update_learns_the_new_levels_of_a_further_formula(spread):
    first = DATA["site"] < 15
    fit = blm("size ~ x", DATA[first], noise=SPREAD).update(DATA[~first])
    ours, theirs = fit.summary_frame(), spread.summary_frame()
    assert len(fit.group_effects()) == 20
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * np.hypot(ours["mcse"], theirs["mcse"])).all()


def test_the_sandwich_agrees_with_the_posterior_where_the_model_holds(tmp_path):
    """The skewed predictor has far rows, which the prior of a fit without its rows knows nothing of."""
    rng = np.random.default_rng(6)
    z, o = rng.lognormal(size=4000), rng.uniform(size=4000)
    data = pd.DataFrame({"z": z, "o": o, "y": rng.poisson(4, 4000) * (rng.random(4000) > special.expit(o - 0.4 * z))})
    family = families.ZeroInflated("poisson", "~ z + offset(o)")
    fit = blm("y ~ 1", data, family=family, noise=noise.Clustered())
    ours, theirs = fit.summary_frame(), blm("y ~ 1", data, family=family).summary_frame()
    assert (abs(ours["mean"] - theirs["mean"]) < 0.2 * theirs["sd"]).all()
    assert_allclose(ours["sd"], theirs["sd"], rtol=0.15)
    fit.save(tmp_path / "fit", rows=False)
    assert_allclose(load(tmp_path / "fit").predict(data.head()), fit.predict(data.head()))


def test_a_gap_that_only_a_further_formula_reads_leaves_its_row_out():
    fit = blm("size ~ x", DATA.head(100).assign(site=lambda d: d["site"].mask(d.index < 7)), noise=SPREAD)
    assert fit.nobs == 93


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("size ~ x", {"noise": [SPREAD, noise.AR()]}, "group terms or an offset alone in noise.Heteroscedastic"),
        ("size ~ x", {"noise": [noise.Heteroscedastic("~ offset(z)"), noise.AR()]}, "an offset alone"),
        ("size ~ x | site", {"noise": noise.Heteroscedastic("~ s(z)")}, "or smooths, group terms"),
        ("size ~ x", {"noise": noise.Heteroscedastic("~ z | site")}, "Only the main formula can absorb"),
        ("size ~ x", {"noise": noise.Heteroscedastic("~ x:s(z)")}, "a fixed term of its own"),
        ("size ~ x", {"noise": SPREAD, "group_prior": 1}, r"log_sigma\[site\]"),
        ("size ~ x", {"noise": SPREAD, "group_prior": {"site": 1}}, r"log_sigma\[site\]"),
        ("count ~ x", {"family": ZEROS, "noise": noise.Clustered()}, r"zero\[\(1 \| site\)\]"),
        ("count ~ x", {"family": replace(ZEROS, zero="~ s(z)"), "noise": noise.Clustered()}, r"no s\(\)"),
        ("count ~ x", {"family": ZEROS, "prior": {"zero[x]": priors.Normal(sd=1)}}, r"zero\[x\]"),
        ("censored(1.0 * (size > 3), lower=-1) ~ x", {"noise": noise.StudentT()}, "tied"),
    ],
)
def test_what_cannot_be_fitted_is_refused(formula, options, message):
    with pytest.raises(BayesFormulaError, match=message):
        blm(formula, DATA, **options)


def test_a_spread_without_terms_is_refused():
    with pytest.raises(BayesFormulaError, match="some terms"):
        noise.Heteroscedastic("~ 1")


# A family from outside the package, with a predictor for each level but the first two


@dataclass(frozen=True, repr=False)
class Choice(RowwiseFamily):
    levels: int = 0
    link_function = IDENTITY

    def for_response(self, design):
        return Choice(int(design.y.max()) + 1)

    @property
    def predictors(self):
        return tuple(LinearPredictor(f"level{k}", None) for k in range(2, self.levels))

    def distribution(self, design):
        return _Choice(design)


class _Choice(Distribution):
    discrete = True

    def _log_probabilities(self, eta):
        return special.log_softmax(np.concatenate([0 * eta[:1], eta]), axis=0)

    def rough_eta(self):
        return np.zeros(self.design.n)

    def log_density(self, theta, eta, rows):
        return np.choose(self.observed[rows].astype(int), self._log_probabilities(eta))

    def mean(self, theta, eta, rows):
        return np.tensordot(np.arange(len(eta) + 1), np.exp(self._log_probabilities(eta)), 1)

    variance = cdf = quantile = None


def test_three_predictors_with_the_main_formulas_terms_match_the_multinomial_logit():
    from statsmodels.api import MNLogit

    utilities = np.outer(X, [0, 0.5, -0.5, 1]) + np.random.default_rng(7).gumbel(size=(N, 4))
    data = DATA.assign(y=utilities.argmax(axis=1))
    wanted = MNLogit(data["y"].to_numpy(), np.column_stack([np.ones(N), X])).fit(disp=0)
    frame = blm("y ~ x", data, family=Choice()).summary_frame()
    assert list(frame.index) == ["Intercept", "x", "level2[Intercept]", "level2[x]", "level3[Intercept]", "level3[x]"]
    assert (abs(frame["mean"] - wanted.params.T.ravel()) < 0.25 * frame["sd"]).all()
    assert_allclose(frame["sd"], wanted.bse.T.ravel(), rtol=0.1)
    grouped = blm("y ~ x + (1 | site)", data, family=Choice()).summary_frame()
    assert (abs(grouped["mean"][:6] - frame["mean"]) < 0.5 * frame["sd"]).all()
    assert grouped.loc["level3[sd(Intercept|site)]", "mean"] < 0.5


def test_draws_have_a_sigma_only_where_the_family_has_one(zeros, spread):
    assert zeros.posterior.draws.joint.error_scale is None
    assert_allclose(zeros.posterior.draws.joint.unit, 1)
    assert_allclose(spread.posterior.draws.trace.unit, spread.sample()["sigma"])


@dataclass(frozen=True, repr=False)
class Maxima(RowwiseFamily):
    """A Gumbel response, whose log density is not concave in its location and log scale together."""

    scale: str = "z"
    link_function = IDENTITY

    @property
    def predictors(self):
        return (LinearPredictor("log_scale", self.scale),)

    def distribution(self, design):
        return _Maxima(design)


class _Maxima(Distribution):
    def rough_eta(self):
        return self.observed

    def log_density(self, theta, eta, rows):
        return stats.gumbel_r.logpdf(self.observed[rows], eta[0], np.exp(eta[1]))

    mean = variance = cdf = quantile = None


def test_a_family_that_starts_where_its_curvature_is_indefinite():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 2000))
    data = pd.DataFrame({"x": x, "z": z, "y": rng.gumbel(10 + 2 * x, np.exp(0.3 + 0.4 * z))})
    table = blm("y ~ x", data, family=Maxima()).summary_frame()
    best = optimize.minimize(
        lambda b: -stats.gumbel_r.logpdf(data["y"], b[0] + b[1] * x, np.exp(b[2] + b[3] * z)).sum(), [10, 2, 0.3, 0.4]
    )
    assert np.all(np.abs(table["mean"] - best.x) < 0.2 * table["sd"])
