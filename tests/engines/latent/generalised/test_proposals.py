"""Independent proposals of group effects and penalised coefficients, against quadrature and dense algebra."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesformula import blm, families
from bayesformula.engines.latent.generalised.proposals import OnLattice, Skewed
from bayesformula.engines.latent.generalised.target import GeneralisedTarget

NODES = np.linspace(-6, 6, 241)
WEIGHTS = stats.norm.pdf(NODES)


def binary_levels(levels, rows, intercept, sd, seed=0):
    rng = np.random.default_rng(seed)
    g = np.arange(levels * rows) // rows
    eta = intercept + sd * rng.normal(size=levels)[g]
    return pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "y": 1 * (eta + rng.logistic(size=len(g)) > 0)})


def on_a_grid(data, intercepts, sds):
    """Return the joint density of the intercept and the sd under the default prior, times the area of a cell."""
    events, rows = data.groupby("g")["y"].sum().value_counts(), len(data) // data["g"].nunique()
    eta = intercepts[:, None, None] + sds[:, None] * NODES
    each = (np.exp(k * eta - rows * np.logaddexp(0, eta)) @ WEIGHTS / WEIGHTS.sum() for k in events.index)
    joint = sum(count * np.log(one) for count, one in zip(events, each, strict=True))
    return joint + stats.t.logpdf(sds, 3, scale=2.5) + np.log(2 * np.diff(intercepts)[0] * np.diff(sds)[0])


@pytest.mark.parametrize(("levels", "rows", "sd", "kind"), [(100, 40, 0.7, Skewed), (300, 6, 3.0, OnLattice)])
def test_many_levels_match_quadrature(levels, rows, sd, kind):
    data = binary_levels(levels, rows, -1, sd)
    fit = blm("y ~ 1 + (1 | g)", data, family="binomial")
    assert fit.method == "importance"
    assert isinstance(fit.posterior.run.modes.each[0].approximation, kind)
    intercepts, sds = np.arange(-3, 1, 0.02), sd * np.arange(0.4, 1.8, 0.01)
    joint = on_a_grid(data, intercepts, sds)
    table = fit.summary_frame()
    for row, values in [("Intercept", intercepts[:, None]), ("sd(Intercept|g)", sds)]:
        assert table.loc[row, "mean"] == pytest.approx(
            np.sum(special.softmax(joint) * values), abs=4 * table.loc[row, "mcse"]
        )
    assert fit.log_marginal_likelihood == pytest.approx(
        special.logsumexp(joint), abs=4 * fit.log_marginal_likelihood_error
    )

    # The effects of the levels with no event are the most skewed.
    none = (data.groupby("g")["y"].sum() == data.groupby("g")["y"].sum().min()).to_numpy()
    k = data.groupby("g")["y"].sum().min()
    effects = sds[:, None] * NODES
    eta = intercepts[:, None, None] + effects
    given = special.softmax(k * eta - rows * np.logaddexp(0, eta) + np.log(WEIGHTS), axis=-1)
    drawn = fit.posterior.draws.joint.effects[0][:, none, 0]
    for power in (1, 2):
        means = (drawn**power).mean(axis=1)
        expected = np.sum(special.softmax(joint) * (given * effects**power).sum(axis=-1))
        assert means.mean() == pytest.approx(expected, abs=4 * means.std() / np.sqrt(table["ess_bulk"].min()))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("n ~ x + (1 + x | g)", "poisson"),
        ("n ~ x + (1 | g) + (1 | h)", "negativebinomial"),
        ("n ~ x + (1 | g) + (1 | pair)", "poisson"),
        ("n ~ x", families.ZeroInflated(families.Poisson(), zero="~ 1 + (1 | g)")),
        ("censored(z, lower=0) ~ s(x) + (1 | g)", "gaussian"),
    ],
)
def test_every_proposal_weighs_the_same_mass(formula, family):
    """Given θ and the dense unknowns, each one's mean weight is the same integral over the effects."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": rng.integers(40, size=320), "h": np.arange(320) % 4, "x": rng.normal(size=320)})
    eta = 1 + 0.3 * data["x"] + 0.3 * rng.normal(size=40)[data["g"]]
    data = data.assign(pair=data["g"] // 2, z=np.maximum(eta + rng.normal(size=320), 0))
    data["n"] = rng.poisson(np.exp(eta + 0.2 * rng.normal(size=320))) * (rng.random(320) < 0.85)
    run = blm(formula, data, family=family).posterior.run
    plain, theta = run.target.approximation(run.states), np.median(run.trace.theta, axis=0, keepdims=True)
    lattice = OnLattice(plain.density, plain.expansion, plain.quadratic, plain.weak, 3, rng)
    found = []
    for one in (plain, Skewed.about(plain, theta), lattice, replace(lattice, nodes=6)):
        w = rng.standard_normal((3000, plain.width)) * (np.arange(plain.width) >= run.target.dense)
        logs = one.at(theta.repeat(3000, axis=0), np.zeros((3000, 0)), w)[1]
        weights = np.exp(logs - logs.max())
        found.append((logs.max() + np.log(weights.mean()), weights.std() / weights.mean() / 3000**0.5))
    means, errors = np.transpose(found)
    assert errors.max() < 0.1
    assert (np.abs(means - means[-1]) <= 4 * np.hypot(errors, errors[-1])).all()


def test_the_long_tail_of_an_sd_under_rare_events_is_kept():
    data = binary_levels(25, 8, -5, 4.0, seed=3)
    intercepts, sds = np.arange(-40, 2, 0.2), np.arange(0.05, 40, 0.1)
    joint = special.softmax(on_a_grid(data, intercepts, sds))
    fit = blm("y ~ 1 + (1 | g)", data, family="binomial")
    upper = np.interp(0.95, joint.sum(axis=0).cumsum(), sds + 0.05)
    error = np.sqrt(0.05 * 0.95 / fit.summary_frame().loc["sd(Intercept|g)", "ess_tail"])
    assert fit.method == "hmc"
    assert (fit.sample()["sd(Intercept|g)"] > upper).mean() == pytest.approx(0.05, abs=4 * error)


def test_the_map_without_weak_coordinates_has_the_jacobian_and_gradient_that_it_states():
    data = binary_levels(12, 10, 0, 0.5)
    run = blm("y ~ s(x, k=30) + (1 | g)", data, family="binomial").posterior.run
    approximation, rng = run.target.approximation(run.states), np.random.default_rng(0)
    assert approximation.weak
    whitening = approximation.given(run.trace.theta[:1], run.trace.local[:1]).whitening
    w, gradient = rng.standard_normal((2, 1, approximation.width))
    matrix = whitening.at(w + np.eye(approximation.width)) - whitening.at(w)
    assert whitening.log_jacobian[0] == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert whitening.pulled_back(gradient)[0] == pytest.approx(matrix @ gradient[0])
    assert whitening.whitened(whitening.at(w, once=True)) == pytest.approx(w)


@pytest.mark.parametrize("family", ["binomial", "ordinal"])
def test_sparse_dummies_give_the_same_density_and_gradient(family):
    data = binary_levels(70, 30, 0, 0.5)
    data["y"] += (data["x"] > 1) * (family == "ordinal")
    model = blm("y ~ x + C(g)", data, family=family).model
    (rows,) = GeneralisedTarget.of(model).with_every_row().likelihood
    points = 0.1 * np.random.default_rng(0).standard_normal((3, rows.own.stop))
    assert rows.columns[0].dummies
    dense = replace(rows, columns=(rows.columns[0]._replace(dummies=None),))
    assert rows.log_density(points) == pytest.approx(dense.log_density(points))
    assert rows.gradient(points) == pytest.approx(dense.gradient(points))
