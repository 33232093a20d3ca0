"""The benchmark's data sets, each a function that returns a formula and a frame."""

import numpy as np
import pandas as pd


def numeric(rng: np.random.Generator, n: int, p: int) -> pd.DataFrame:
    """Predictors x1..xp with pairwise correlation 0.3."""
    x = np.sqrt(0.7) * rng.normal(size=(n, p)) + np.sqrt(0.3) * rng.normal(size=(n, 1))
    return pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(p)])


def terms(p: int) -> str:
    return " + ".join(f"x{j + 1}" for j in range(p))


def factor_model(n: int, p: int, levels: int) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng(1)
    data = numeric(rng, n, p)
    code = rng.integers(levels, size=n)
    signal = data.to_numpy() @ rng.normal(size=p) + rng.normal(size=levels)[code]
    data["y"] = signal + rng.normal(size=n)
    data["g"] = np.array([f"g{k:02d}" for k in range(levels)])[code]
    return f"y ~ {terms(p)} + g", data


def robust() -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng(2)
    data = numeric(rng, 2000, 10)
    data["y"] = data.to_numpy() @ rng.normal(size=10) + rng.standard_t(4, size=2000)
    return f"y ~ {terms(10)}", data


def sparse(n: int, p: int) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng(3)
    data = numeric(rng, n, p)
    data["y"] = data.to_numpy()[:, :5] @ [3, -2, 1.5, 1, -0.5] + rng.normal(size=n)
    return f"y ~ {terms(p)}", data


def grouped() -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng(4)
    data = numeric(rng, 5000, 3)
    code = rng.integers(100, size=5000)
    effect = rng.multivariate_normal([0, 0], [[1, 0.2], [0.2, 0.25]], size=100)[code]
    signal = data.to_numpy() @ [1, -1, 0.5] + effect[:, 0] + effect[:, 1] * data["x1"]
    data["y"] = signal + rng.normal(size=5000)
    data["g"] = [f"g{k:03d}" for k in code]
    return f"y ~ {terms(3)} + (1 + x1 | g)", data


def many_groups(n: int, groups: int) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng(5)
    data, code = numeric(rng, n, 3), rng.integers(groups, size=n)
    effect = rng.normal(size=(groups, 2))[code] * [1, 0.5]
    data["y"] = data.to_numpy() @ [1, -1, 0.5] + effect[:, 0] + effect[:, 1] * data["x1"] + rng.normal(size=n)
    return f"y ~ {terms(3)} + (1 + x1 | g)", data.assign(g=code)


def repeated_measures(subjects: int) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng(6)
    subject, a, b = (index.ravel() for index in np.indices((subjects, 2, 2)))
    by_a, by_b = rng.normal(0, 0.4, (2, subjects, 2))
    y = 0.1 * a + rng.normal(size=subjects)[subject] + by_a[subject, a] + by_b[subject, b] + rng.normal(size=len(a))
    data = pd.DataFrame({"id": subject, "a": pd.Categorical(a), "b": pd.Categorical(b), "y": y})
    return "y ~ a * b + (1 | id) + (1 | id:a) + (1 | id:b)", data


WORKLOADS = {
    "small": lambda: factor_model(1000, 5, 8),
    "large": lambda: factor_model(1_000_000, 20, 50),
    "robust": robust,
    "horseshoe": lambda: sparse(200, 100),
    "grouped": grouped,
    "subsets": lambda: sparse(200, 15),
}
