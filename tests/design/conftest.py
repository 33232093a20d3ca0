import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def make_plots():
    """A function that gives a new, tidy table of 36 field plots. Every pair of factors is fully crossed."""

    def make():
        rng, i = np.random.default_rng(7), np.arange(36)
        return pd.DataFrame(
            {
                "y": rng.normal(20, 3, 36).round(3),
                "x": rng.uniform(1, 9, 36).round(3),
                "z": rng.normal(size=36).round(3),
                "k": i // 6 % 3 + 1,
                "g": np.array(["b", "a", "c"])[i % 3],
                "h": np.array(["u", "v"])[i // 3 % 2],
                "q": i >= 18,
            }
        )

    return make


@pytest.fixture
def plots(make_plots):
    return make_plots()
