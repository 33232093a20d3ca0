"""Draws always have a mean and an sd. The posterior may not."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesformula import blm, priors

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")


def rows(n, levels=2):
    rng = np.random.default_rng(0)
    g = np.arange(n) % levels
    return pd.DataFrame({"x": rng.normal(size=n), "g": g, "between": g**2, "y": rng.normal(size=n) + g})


@pytest.mark.parametrize("n", [3, 4, 5])
@pytest.mark.parametrize(
    "prior",
    [priors.Reference(), priors.Reference(priors.HalfCauchy(1)), priors.Normal(sd=1, sigma=priors.Flat()), "jzs"],
    ids=str,
)
def test_few_rows_lack_the_moments_that_the_closed_form_lacks(n, prior):
    closed, sampled = (blm("y ~ x", rows(n), prior, method=method, draws=50) for method in ("auto", "gibbs"))
    for result in (lambda fit: fit.summary_frame()[["mean", "sd"]], lambda fit: fit.cov_params()):
        assert np.isfinite(result(sampled)).equals(np.isfinite(result(closed)))


def decay_of_group_sd(data, columns):
    """Of the density of log sd, from the dense likelihood of what the flat columns leave."""
    x, same = data.assign(one=1)[columns].to_numpy(), data["g"].to_numpy()[:, None] == data["g"].to_numpy()
    contrasts = np.linalg.svd(x)[0][:, x.shape[1] :]
    near, far = (
        stats.multivariate_normal(cov=contrasts.T @ (np.eye(len(x)) + sd**2 * same) @ contrasts).logpdf(
            contrasts.T @ data["y"]
        )
        for sd in (1e3, 1e3 * np.e)
    )
    return round(near - far) - 1


@pytest.mark.parametrize(("levels", "terms"), [(3, ["x"]), (4, ["x"]), (5, ["x"]), (5, ["x", "between"])])
def test_few_groups_under_a_flat_prior(levels, terms):
    data = rows(30, levels)
    order = decay_of_group_sd(data, ["one", *terms])
    fit = blm(f"y ~ {' + '.join(terms)} + (1 | g)", data, group_prior=priors.Flat(), draws=50)
    frame = pd.concat([fit.summary_frame(), fit.group_effects(), fit.contrast("Intercept + x")])
    within = frame.index.isin(["x", "sigma"])
    assert list(np.isfinite(frame["mean"])) == list(within | (order > 1))
    assert list(np.isfinite(frame["sd"])) == list(within | (order > 2))
    assert np.isfinite(frame[["lower", "upper"]]).all(axis=None)
    assert np.isfinite(fit.fittedvalues).all()
    assert ("Read the intervals" in " ".join(str(fit.summary()).split())) == (order <= 2)


def test_the_default_group_prior_has_them_with_two_groups():
    assert np.isfinite(blm("y ~ x + (1 | g)", rows(30), draws=50).summary_frame()["sd"]).all()
