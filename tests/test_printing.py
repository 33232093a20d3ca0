import numpy as np
import pytest

from bayesformula import noise, priors
from bayesformula.printing import exp_text


@pytest.mark.parametrize(
    ("log10", "text"),
    [
        (0, "1.00"),
        (np.log10(0.0123), "0.0123"),
        (np.log10(4321.4), "4321"),
        (4000, "1.00e+4000"),
        (np.log10(3e-7), "3.00e-07"),
        (6.99999, "1.00e+07"),
    ],
)
def test_bayes_factors_print_to_three_figures(log10, text):
    assert exp_text(log10 * np.log(10)) == text


@pytest.mark.parametrize(
    ("described", "text"),
    [
        (priors.JZS(), "JZS(r=0.354)"),
        (priors.Ridge(2, standardize=False), "Ridge(penalty=2, standardize=False)"),
        (
            priors.Normal(sd={"x": 2}, sigma=priors.HalfNormal(3)),
            "Normal(mean=0, sd={'x': 2}, sigma=HalfNormal(scale=3))",
        ),
        (priors.Reference(priors.InverseGamma(3, 2)), "Reference(sigma=InverseGamma(shape=3, scale=2))"),
        (noise.Covariance(np.eye(9)), "Covariance(matrix=<9x9 matrix>)"),
    ],
)
def test_priors_and_noise_print_as_their_calls(described, text):
    assert repr(described) == text
