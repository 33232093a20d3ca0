"""Large averages and checks take shortcuts, which must agree with the full computation."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesformula import blm, impute
from bayesformula.analysis import checks
from bayesformula.analysis.effects import averaging

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")


def table(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, n))
    g, arm = rng.integers(20, size=n), rng.choice(["a", "b"], n)
    eta = 0.6 * x - 0.4 * z + 0.4 * (arm == "b") + 0.6 * rng.normal(size=20)[g]
    latent = eta + rng.logistic(size=n)
    columns = {"x": x, "z": z, "g": g, "arm": arm, "y": eta + rng.normal(size=n), "count": rng.poisson(np.exp(eta))}
    return pd.DataFrame(
        columns | {"event": 1 * (latent > 0), "rating": np.digitize(latent, [-1, 1]), "cut": 1 * (x > 0)}
    )


@pytest.fixture
def passes(monkeypatch):
    """The number of scenarios and the share of the rows in each pass."""
    made = []
    original = averaging.sums_of_mean

    def recorded(members, scenarios, share, **others):
        made.append((len(scenarios), share))
        return original(members, scenarios, share=share, **others)

    monkeypatch.setattr(averaging, "sums_of_mean", recorded)
    return made


def both_ways(monkeypatch, question):
    monkeypatch.setattr(averaging, "_QUICK", np.inf)
    full = question()
    monkeypatch.setattr(averaging, "_QUICK", 0)
    return full, question()


def assert_same_draws(full, short):
    full, short = full.sample().to_numpy(), short.sample().to_numpy()
    assert np.all(np.sqrt(np.mean((short - full) ** 2, axis=0)) <= 0.04 * full.std(axis=0))


@pytest.mark.parametrize(
    ("formula", "family", "groups"),
    [
        ("event ~ x + z + arm + (1 | g)", "binomial", False),
        ("rating ~ x + z + arm", "ordinal", None),
        ("count ~ x + z + arm", "poisson", None),
    ],
)
def test_a_sample_of_the_rows_gives_the_comparison_in_each_draw(formula, family, groups, monkeypatch, passes):
    fit = blm(formula, table(1200), family=family)
    assert_same_draws(*both_ways(monkeypatch, lambda: fit.avg_comparisons("arm", groups=groups)))
    assert passes[-1][1] < 1


@pytest.mark.parametrize("formula", ["event ~ x + z", "event ~ x * arm + z + (1 | g)"])
def test_a_few_points_give_the_whole_curve(formula, monkeypatch, passes):
    fit = blm(formula, table(500), family="binomial")
    assert_same_draws(*both_ways(monkeypatch, lambda: fit.avg_predictions("x", at={"x": np.linspace(-2, 2, 30)})))
    assert passes[-1][0] < 15


def test_under_separation_every_row_is_summed(monkeypatch, passes):
    fit = blm("cut ~ x + z", table(200), family="binomial")
    assert_same_draws(*both_ways(monkeypatch, lambda: fit.avg_comparisons("z")))
    assert passes[-1] == (2, 1)


def test_points_that_say_nothing_of_each_other_are_all_summed(monkeypatch, passes):
    data = table(900).assign(site=np.arange(900) % 30)
    fit = blm("event ~ x + C(site)", data, family="binomial")
    assert_same_draws(*both_ways(monkeypatch, lambda: fit.avg_predictions("site")))
    assert passes[-1][0] == 30


def test_completed_frames_share_their_draws(monkeypatch):
    data = table(400)[["event", "x", "arm"]]
    data.loc[::5, "x"] = np.nan
    fit = blm("event ~ x + arm", impute(data, m=6), family="binomial")
    full, short = (one.summary_frame().iloc[0] for one in both_ways(monkeypatch, lambda: fit.avg_comparisons("arm")))
    assert abs(short["mean"] - full["mean"]) < 0.01 * full["sd"]
    assert np.all(np.abs(short - full)[["sd", "lower", "upper"]] < 0.12 * full["sd"])


def test_completed_frames_share_the_points_of_a_curve(monkeypatch, passes):
    data = table(300)[["event", "x", "z"]]
    data.loc[::5, "z"] = np.nan
    fit = blm("event ~ x + z", impute(data, m=2), family="binomial")
    assert_same_draws(*both_ways(monkeypatch, lambda: fit.avg_predictions("x", at={"x": np.linspace(-2, 2, 30)})))
    assert passes.count((30, 0)) == 1


def test_the_limits_are_the_distributions_of_the_replicates(monkeypatch):
    data = table(6000)
    data.loc[::7, "x"] = np.nan  # which leaves gaps between the lags
    posterior = blm("y ~ x + z + arm + C(g)", data).posterior
    monkeypatch.setattr(checks, "_MANY_ROWS", 0)
    simulated, limit = (checks.predictive_checks(posterior, size, np.random.default_rng(0)) for size in (1000, None))
    assert limit.observed["skewness"].nunique() < len(limit.observed) / 4
    assert len(limit.replicated.columns) == 9
    for name, values in limit.replicated.items():
        assert special.ndtri(stats.ks_2samp(values, simulated.replicated[name]).pvalue) > -3.2, name


def test_residuals_that_outliers_rule_are_still_shuffled(monkeypatch):
    data = table(3000)
    data.loc[[100, 150], "y"] += 100
    monkeypatch.setattr(checks, "_MANY_ROWS", 0)
    found = checks.predictive_checks(blm("y ~ x + z", data).posterior, None, np.random.default_rng(0))
    assert found.observed["skewness"].is_unique
