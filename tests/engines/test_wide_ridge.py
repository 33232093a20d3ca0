"""With coefficients far more than rows, the thin factorisation gives what the square one does."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from bayesformula import blm, load, priors
from bayesformula.normal import solution


def wide(n, p, units=1.0):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(3, 1, (n + 4, p)) * units).add_prefix("x")
    return f"y ~ {' + '.join(data)}", data.assign(y=data["x0"] + rng.normal(size=n + 4))


@pytest.mark.parametrize(
    ("prior", "units"),
    [(priors.Ridge(), 1.0), (priors.Ridge(5, standardize=False), np.append([1.0, 1e8], np.ones(118)))],
)
def test_every_result_is_that_of_the_square_rotation(prior, units, monkeypatch, tmp_path):
    formula, data = wide(12, 120, units)
    thin = blm(formula, data[:12], prior)
    assert thin.posterior.mixture.unseen is not None
    thin.save(tmp_path / "fit")
    monkeypatch.setattr(solution, "_FEW_COORDINATES", 1000)
    square = blm(formula, data[:12], prior)
    for fit in (thin, load(tmp_path / "fit")):
        assert_frame_equal(fit.summary_frame(), square.summary_frame(), rtol=1e-5, atol=1e-12)
        assert_frame_equal(
            fit.get_prediction(data).summary_frame(), square.get_prediction(data).summary_frame(), rtol=1e-5
        )
    assert_allclose(thin.posterior.cov(), square.posterior.cov(), rtol=1e-5, atol=1e-12)
    assert_allclose(thin.posterior.left_out().elpd, square.posterior.left_out().elpd, rtol=1e-5)
    tested = [fit.hypothesis("x0 > x2").probability for fit in (thin, square)]
    assert tested[0] == pytest.approx(tested[1], rel=1e-5)

    draws = thin.sample(20_000)[["Intercept", "x0", "x1", "x7"]]
    bounds = square.summary_frame().loc[draws.columns]
    inside = ((draws > bounds["lower"]) & (draws < bounds["upper"])).mean()
    assert_allclose(inside, 0.95, atol=4 * np.sqrt(0.05 * 0.95 / len(draws)))


def test_no_matrix_of_all_pairs_of_coefficients_is_held():
    formula, data = wide(10, 1500)
    tracemalloc.start()
    blm(formula, data, priors.Ridge(1)).summary_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1500**2
