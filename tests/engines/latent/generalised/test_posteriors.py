"""Posteriors, evidence, tails and LOO, against grids and closed forms."""

from functools import cache
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

from bayesformula import BayesFormulaError, ConvergenceWarning, blm, priors
from bayesformula.distributions.region import Region
from bayesformula.engines.latent import evidence, independence
from bayesformula.engines.latent.generalised import density as joint_density
from bayesformula.engines.latent.generalised.loo import integrated, with_integration
from bayesformula.engines.latent.generalised.sweep import HamiltonianSweep
from bayesformula.families.links import SmallestExtreme

X = np.linspace(-1.5, 1.5, 24)
MIXED = pd.DataFrame({"x": X, "y": 1 * (X + 1.5 * np.sin(7 * np.arange(24)) > 0.5)})
SEPARATED = pd.DataFrame({"x": X, "y": 1 * (X > 0.4)})


def log_likelihood(eta, y):
    return -np.logaddexp(0, (1 - 2 * np.asarray(y)) * eta).sum(axis=-1)


def agrees(fit, row, values, log_density):
    """Whether a row's mean is that of a density on a grid."""
    found = fit.summary_frame().loc[row]
    return abs(found["mean"] - np.sum(special.softmax(log_density) * values)) < 4 * found["mcse"]


def has_evidence(fit, log, most_error=0.05):
    """A grid's own error is allowed for too."""
    found = fit.posterior.evidence
    return found.error < most_error and abs(found.log - log) < 4 * found.error + 0.002


@pytest.mark.parametrize("method", ["importance", "hmc"])
@pytest.mark.parametrize(
    ("data", "prior", "density"),
    [
        (SEPARATED, priors.GPrior(6.25 * 24), stats.norm(0, 2.5 / X.std())),
        (MIXED, priors.JZS(r=0.5), stats.cauchy(0, 0.5 / X.std())),
    ],
)
def test_small_and_separated_samples_match_a_grid(data, prior, density, method):
    intercept, slope = np.meshgrid(np.arange(-16, 6, 0.1), np.arange(-3, 22, 0.1))
    joint = log_likelihood(intercept[..., None] + slope[..., None] * X, data["y"]) + density.logpdf(slope)
    fit = blm("y ~ x", data, prior, family="binomial", method=method)
    assert fit.method == method
    assert agrees(fit, "x", slope, joint)
    assert agrees(fit, "Intercept", intercept, joint)
    assert has_evidence(fit, special.logsumexp(joint) + np.log(0.01))


@pytest.mark.parametrize("method", ["auto", "hmc"])
def test_the_default_prior_widens_under_separation_as_on_a_grid(method):
    """The intercept is minus the slope times a threshold, which keeps the far tail on the grid."""
    log_slope, threshold = np.meshgrid(np.arange(-3, 8, 0.02), np.sinh(np.arange(-7, 7, 0.02)) / 100 + 0.39)
    slope = np.exp(log_slope)
    scales = 2.5 / X.std() * stats.pareto(4).ppf(-np.expm1(-np.arange(0.005, 40, 0.01)[:3500]))
    of_slope = special.logsumexp(
        stats.norm.logpdf(slope[0, :, None], scale=scales) - 4 * np.log(scales / scales[0]), axis=1
    )
    joint = (
        log_likelihood(slope[..., None] * (X - threshold[..., None]), SEPARATED["y"]) + of_slope + np.log(0.01) - 0.005
    )
    joint += 2 * log_slope + np.log(np.gradient(threshold, axis=0))
    fit = blm("y ~ x", SEPARATED, family="binomial", method=method)
    assert agrees(fit, "x", slope, joint)
    assert has_evidence(fit, special.logsumexp(joint) + np.log(0.02))
    upper = np.interp(0.975, special.softmax(joint).sum(axis=0).cumsum(), slope[0] * np.exp(0.01))
    error = np.sqrt(0.025 * 0.975 / fit.summary_frame().loc["x", "ess_tail"])
    assert (fit.sample()["x"] > upper).mean() == pytest.approx(0.025, abs=4 * error)


def test_inclusion_and_evidence_match_enumeration():
    data = MIXED.assign(z=np.cos(np.arange(24)))
    columns = (data[["x", "z"]] / data[["x", "z"]].std(ddof=0)).to_numpy()
    nodes, weights = special.roots_hermitenorm(30)
    slopes = np.array(list(product(nodes, nodes)))
    log_weights = np.log(np.outer(weights, weights).ravel() / (2 * np.pi))
    intercepts = np.arange(-6, 6, 0.2)[:, None, None]
    models = np.array(list(product([0, 1], [0, 1])))
    likelihoods = (log_likelihood(intercepts + (slopes * model) @ columns.T, data["y"]) for model in models)
    logs = np.array([special.logsumexp(one + log_weights) + np.log(0.2 / 4) for one in likelihoods])
    fit = blm("y ~ x + z", data, priors.SpikeSlab(0.5), family="binomial")
    assert fit.inclusion["posterior"].to_numpy() == pytest.approx(
        special.softmax(logs) @ models, abs=4 * 0.5 / 1000**0.5
    )
    assert (fit.sample()["z"] == 0).mean() == pytest.approx(1 - fit.inclusion.loc["z", "posterior"])
    assert has_evidence(fit, special.logsumexp(logs))


@cache
def pairs(method):
    """Two binary rows in each level, where Laplace's approximation understates the sd. Also a grid's joint density."""
    counts = {(0, 0): 34, (0, 1): 20, (1, 1): 16}
    y = np.concatenate([np.tile(pair, count) for pair, count in counts.items()])
    intercept, sd = np.meshgrid(np.arange(-4, 2, 0.04), np.arange(0.02, 8, 0.04))
    nodes, weights = special.roots_hermitenorm(60)
    p = special.expit(intercept[..., None] + sd[..., None] * nodes)
    chances = {pair: (p ** sum(pair) * (1 - p) ** (2 - sum(pair))) @ weights / weights.sum() for pair in counts}
    joint = sum(count * np.log(chances[pair]) for pair, count in counts.items()) + stats.t.logpdf(sd, 3, scale=2.5)
    data = pd.DataFrame({"y": y, "g": np.arange(len(y)) // 2})
    fit = blm("y ~ 1 + (1 | g)", data, family="binomial", method=method)
    return fit, sd, joint + np.log(2 * 0.04**2)


@pytest.mark.parametrize("method", ["auto", "hmc"])
def test_binary_pairs_match_quadrature(method):
    fit, sd, joint = pairs(method)
    assert agrees(fit, "sd(Intercept|g)", sd, joint)
    assert has_evidence(fit, special.logsumexp(joint))


def test_annealed_evidence_matches_quadrature(monkeypatch):
    fit, _, joint = pairs("hmc")
    rungs = []
    move = HamiltonianSweep._hamiltonian
    monkeypatch.setattr(evidence, "_GOOD_ERROR", 1e-6)
    monkeypatch.setattr(evidence, "_ANNEALED_DRAWS", 1000)
    monkeypatch.setattr(HamiltonianSweep, "_hamiltonian", lambda *arguments: rungs.append(move(*arguments)))
    found = evidence.log_evidence(fit.posterior.run)
    assert rungs
    assert found.error < fit.log_marginal_likelihood_error
    assert found.log == pytest.approx(special.logsumexp(joint), abs=4 * found.error)


def test_a_level_of_one_row_is_left_out_with_its_effect():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.arange(30), "y": rng.poisson(np.exp(3 + rng.normal(size=30)))})
    fit = blm("y ~ 1 + (1 | g)", data, family="poisson", group_prior=1.0)
    intercepts = np.arange(1.5, 4.5, 0.02)
    eta = np.arange(-5, 10, 0.01)
    each = stats.norm.pdf(eta - intercepts[:, None]) @ stats.poisson.pmf(data["y"], np.exp(eta)[:, None]) * 0.01
    joint = np.log(each).sum(axis=1)
    expected = special.logsumexp(joint) - special.logsumexp(joint[:, None] - np.log(each), axis=0)
    assert np.asarray(fit.loo().pointwise) == pytest.approx(expected, abs=0.05)
    draws = fit.posterior.draws.joint.take(slice(3))
    exact = stats.norm.pdf(eta - draws.coefficients) @ stats.poisson.pmf(data["y"], np.exp(eta)[:, None]) * 0.01
    assert integrated(fit.model, draws) == pytest.approx(np.log(exact), abs=1e-3)


def test_loo_integrates_only_the_levels_with_a_doubtful_row():
    rng = np.random.default_rng(0)
    levels = np.concatenate([np.arange(5, 25), rng.integers(5, size=180)])
    data = pd.DataFrame({"g": levels, "y": rng.poisson(np.exp(2 + rng.normal(size=25)[levels]))})
    posterior = blm("y ~ (1 | g)", data, family="poisson").posterior
    plain, some = posterior.left_out_methods()
    every = with_integration(posterior, plain._replace(pareto_k=np.ones(200)))
    assert 0 < np.mean(some.elpd != plain.elpd) < 0.5
    assert some.elpd == pytest.approx(every.elpd, abs=0.05)


def test_the_approximation_for_wide_crossed_terms_leaves_the_posterior_alone(monkeypatch):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"g": rng.integers(15, size=150), "h": rng.integers(10, size=150)})
    data["y"] = rng.poisson(np.exp(1 + rng.normal(0, 0.7, 15)[data["g"]] + rng.normal(0, 0.5, 10)[data["h"]]))
    exact = blm("y ~ 1 + (1 | g) + (1 | h)", data, family="poisson")
    monkeypatch.setattr(joint_density, "MOST_CROSSED", 0)
    wide = blm("y ~ 1 + (1 | g) + (1 | h)", data, family="poisson", seed=1)
    assert wide.posterior.target.plan(150, 1).wide
    first, second = exact.summary_frame(), wide.summary_frame()
    assert ((first["mean"] - second["mean"]).abs() < 4 * np.hypot(first["mcse"], second["mcse"])).all()
    error = np.hypot(exact.log_marginal_likelihood_error, wide.log_marginal_likelihood_error)
    assert exact.log_marginal_likelihood == pytest.approx(wide.log_marginal_likelihood, abs=4 * error)


@pytest.mark.parametrize(("low", "high"), [(3, 60), (2, 9), (400, 900)])
def test_odds_far_in_a_tail(low, high):
    """With flat log rates, the second arm's share of the two rates is Beta(its count, the other's)."""
    fit = blm("y ~ x", pd.DataFrame({"x": [0, 1], "y": [low, high]}), priors.Reference(), family="poisson")
    expected = stats.beta.logcdf(0.5, high, low) - stats.beta.logsf(0.5, high, low)
    for sign in (1, -1):
        region = Region(np.array([[0.0, -sign]]), np.zeros(1), np.full(1, np.inf), np.zeros((1, 2), bool))
        found = fit.posterior.log_odds(region)
        assert found.error < 0.1
        assert found.log == pytest.approx(sign * expected, abs=4 * found.error)


def many_counts(n):
    """Level c is rare, and has three events."""
    rng = np.random.default_rng(3)
    level = np.where(np.arange(n) % 500 == 7, "c", rng.choice(["a", "b"], n))
    y = rng.poisson(np.where(level == "a", 1.0, 2.0)) * (level != "c")
    y[[7, 507, 1007]] = 1
    return pd.DataFrame({"level": level, "y": y})


@pytest.mark.parametrize("partitioned", [False, True])
def test_many_rows_are_condensed_but_a_rare_level_keeps_its_skew(partitioned):
    """With a flat prior, each level's rate is Gamma(events, rows)."""
    data = many_counts(60_000)
    fit = blm("y ~ 0 + level", dd.from_pandas(data, 3) if partitioned else data, priors.Reference(), family="poisson")
    events, rows = data.groupby("level")["y"].agg(["sum", "size"]).to_numpy().T
    frame = fit.summary_frame()
    assert fit.method == "laplace"
    assert (np.abs(frame["mean"] - special.digamma(events) + np.log(rows)) < 4 * frame["mcse"]).all()
    log = np.sum(special.gammaln(events) - events * np.log(rows)) - special.gammaln(data["y"] + 1).sum()
    assert has_evidence(fit, log)


def test_a_series_agrees_with_exact_weights_and_with_maximum_likelihood():
    rng = np.random.default_rng(4)
    data = pd.DataFrame(rng.normal(size=(4000, 3)), columns=["a", "b", "c"])
    data["y"] = 1 * (data["a"] - 1 + rng.logistic(size=4000) > 0)
    series, exact = (blm("y ~ a + b + c", data, family="binomial", method=method) for method in ("auto", "importance"))
    assert series.method == "laplace"
    assert has_evidence(series, exact.log_marginal_likelihood)
    ml = sm.Logit(data["y"], sm.add_constant(data[["a", "b", "c"]])).fit(disp=False)
    assert series.bse.to_numpy() == pytest.approx(ml.bse.to_numpy(), rel=4 / (2 * 3000) ** 0.5)
    assert (np.abs(series.params - exact.params) < 4 * 2**0.5 * series.summary_frame()["mcse"]).all()


@pytest.mark.usefixtures("one_stream")
def test_the_origin_of_a_column_changes_no_ordinal_slope():
    data = MIXED.assign(y=np.digitize(X + np.sin(7 * np.arange(24)), [-0.7, 0.7]))
    near, far = (blm("y ~ x", data.assign(x=X + origin), family="ordinal") for origin in (0, 1e7))
    assert far.params["x"] == pytest.approx(near.params["x"], rel=1e-3)
    assert far.log_marginal_likelihood == pytest.approx(near.log_marginal_likelihood, abs=1e-3)


def test_a_summary_shows_cheap_bayes_factors_only():
    assert "call bayes_factors()" not in blm("y ~ x", MIXED, family="binomial").summary().as_text()
    with pytest.warns(ConvergenceWarning):
        grouped = blm("y ~ x + (1 | g)", MIXED.assign(g=np.arange(24) % 6), family="binomial", draws=50)
    assert "call bayes_factors()" in grouped.summary().as_text()


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ x", SEPARATED, {"prior": priors.Reference()}, "'x'.*separation"),
        ("y ~ x + z", MIXED.assign(z=MIXED["y"] * (X > 1)), {"prior": priors.Reference()}, "by 'z' .separation"),
        ("y ~ x", MIXED.assign(y=np.digitize(X, [-0.5, 0.5])), {"prior": "reference", "family": "ordinal"}, "by 'x'"),
        ("y ~ x", SEPARATED, {"prior": priors.JZS()}, "marginal likelihood is infinite"),
        ("y ~ x", MIXED.assign(y=np.exp(X)), {"family": "gamma"}, "fitted exactly"),
        ("y ~ x", MIXED, {"method": "laplace"}, "too few for a normal approximation"),
        ("y ~ x", MIXED, {"method": "gibbs"}, "does not apply"),
        ("y ~ x", MIXED, {"method": "importance", "prior": "horseshoe"}, "does not apply"),
        ("y ~ x", MIXED, {"method": "hmc", "family": "gaussian"}, "does not apply"),
    ],
)
def test_refusals(formula, data, options, message):
    with pytest.raises(BayesFormulaError, match=message):
        blm(formula, data, **{"family": "binomial"} | options)


def test_hmc_takes_a_model_with_no_unknowns():
    fit = blm("y ~ 0 + offset(x)", MIXED, family="binomial", method="hmc")
    assert fit.log_marginal_likelihood == pytest.approx(log_likelihood(X, MIXED["y"]))


def test_a_chain_that_sticks_at_one_proposal_is_not_kept(monkeypatch):
    right = independence._chains
    calls = []

    def stuck_at_first(*arguments):
        held = right(*arguments)
        if not calls:
            held[0, : held.size // 40] = 0
        calls.append(held)
        return held

    monkeypatch.setattr(independence, "_chains", stuck_at_first)
    draws = blm("y ~ x", MIXED, family="binomial").sample()
    assert draws["x"].value_counts().max() <= 40


def test_each_coefficient_chooses_by_itself_between_a_t_prior_and_the_data():
    y = np.resize([2, 3, 3, 4, 2, 3], 61)
    data = pd.DataFrame(np.kron(np.eye(2), np.ones((61, 1))), columns=["a", "b"]).assign(y=np.tile(y, 2))
    fit = blm("y ~ 0 + a + b", data, priors.StudentT(30, 0, 0.02), family="poisson")
    grid = np.linspace(-1, 3, 8001)
    large = special.softmax(y.sum() * grid - 61 * np.exp(grid) + stats.t.logpdf(grid, 30, 0, 0.02))[grid > 0.3].sum()
    just_one = np.mean((fit.sample() > 0.3).sum(axis=1) == 1)
    assert just_one == pytest.approx(2 * large * (1 - large), abs=2 / np.sqrt(fit.summary_frame()["ess_bulk"].min()))


def test_a_divergent_path_has_no_weight_for_round_off_to_accept():
    data = pd.DataFrame({"x": X, "y": np.exp(X + np.sin(7 * np.arange(24)))})
    run = blm("y ~ x", data, family="weibull", method="hmc", draws=1000).posterior.run
    given = run.sweep.approximation.given(run.trace.theta[:1], run.trace.local[:1])
    far = run.trace.points[:1].copy()
    far[0, -1] = 1e100  # log σ, in which the density falls only linearly
    assert given.log_ratios(given.whitening.whitened(far), far)[0] == -np.inf


def test_round_off_makes_no_peak_at_a_correlation_of_one():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.tile(X, 4), "g": np.arange(96) % 12, "y": rng.poisson(3, 96)})
    run = blm("y ~ x + (1 + x | g)", data, family="poisson", method="hmc").posterior.run
    theta = run.trace.theta[:200].copy()
    theta[:, -1] = np.linspace(10, 40, 200)  # the atanh of the correlation
    w = rng.standard_normal((200, run.target.size))
    with np.errstate(all="ignore"):
        far, near = (
            run.sweep.approximation.at(one, np.zeros((200, 0)), w)[1] for one in (theta, run.trace.theta[:200])
        )
    assert far.max() < near.max()


def test_the_extreme_value_density_stays_negligible_beyond_floating_point():
    assert np.all(SmallestExtreme().log_pdf(np.array([400.0, 1e135, 1e300])) < -1e100)


@pytest.mark.parametrize(("rows", "slope", "sampled"), [(100, 3.0, True), (600, 0.5, False)])
def test_many_slopes_have_their_widening_scale_sampled_only_where_its_tail_is_long(rows, slope, sampled, monkeypatch):
    monkeypatch.setattr(independence, "sample", lambda *arguments: None)
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 62))).add_prefix("x")
    data["y"] = 1 * (slope * data.iloc[:, :10].sum(axis=1) + rng.logistic(size=rows) > 0)
    assert bool(blm("y ~ .", data, family="binomial").posterior.run.trace.theta.size) == sampled
