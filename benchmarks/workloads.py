"""The benchmark's data sets, each a function that returns a formula and a frame. Another seed gives other rows."""

from functools import partial

import numpy as np
import pandas as pd


def numeric(rng: np.random.Generator, n: int, p: int) -> pd.DataFrame:
    """Predictors x1..xp with pairwise correlation 0.3."""
    x = np.sqrt(0.7) * rng.normal(size=(n, p)) + np.sqrt(0.3) * rng.normal(size=(n, 1))
    return pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(p)])


def terms(p: int) -> str:
    return " + ".join(f"x{j + 1}" for j in range(p))


def factor_model(n: int, p: int, levels: int, seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([1, seed])
    data = numeric(rng, n, p)
    code = rng.integers(levels, size=n)
    signal = data.to_numpy() @ rng.normal(size=p) + rng.normal(size=levels)[code]
    data["y"] = signal + rng.normal(size=n)
    data["g"] = np.array([f"g{k:02d}" for k in range(levels)])[code]
    return f"y ~ {terms(p)} + g", data


def robust(n: int = 2000, seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([2, seed])
    data = numeric(rng, n, 10)
    data["y"] = data.to_numpy() @ rng.normal(size=10) + rng.standard_t(4, size=n)
    return f"y ~ {terms(10)}", data


def sparse(n: int, p: int, seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([3, seed])
    data = numeric(rng, n, p)
    data["y"] = data.to_numpy()[:, :5] @ [3, -2, 1.5, 1, -0.5] + rng.normal(size=n)
    return f"y ~ {terms(p)}", data


def grouped(seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([4, seed])
    data = numeric(rng, 5000, 3)
    code = rng.integers(100, size=5000)
    effect = rng.multivariate_normal([0, 0], [[1, 0.2], [0.2, 0.25]], size=100)[code]
    signal = data.to_numpy() @ [1, -1, 0.5] + effect[:, 0] + effect[:, 1] * data["x1"]
    data["y"] = signal + rng.normal(size=5000)
    data["g"] = [f"g{k:03d}" for k in code]
    return f"y ~ {terms(3)} + (1 + x1 | g)", data


def many_groups(n: int, groups: int, seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([5, seed])
    data, code = numeric(rng, n, 3), rng.integers(groups, size=n)
    effect = rng.normal(size=(groups, 2))[code] * [1, 0.5]
    data["y"] = data.to_numpy() @ [1, -1, 0.5] + effect[:, 0] + effect[:, 1] * data["x1"] + rng.normal(size=n)
    return f"y ~ {terms(3)} + (1 + x1 | g)", data.assign(g=code)


def repeated_measures(subjects: int, seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([6, seed])
    subject, a, b = (index.ravel() for index in np.indices((subjects, 2, 2)))
    by_a, by_b = rng.normal(0, 0.4, (2, subjects, 2))
    y = 0.1 * a + rng.normal(size=subjects)[subject] + by_a[subject, a] + by_b[subject, b] + rng.normal(size=len(a))
    data = pd.DataFrame({"id": subject, "a": pd.Categorical(a), "b": pd.Categorical(b), "y": y})
    return "y ~ a * b + (1 | id) + (1 | id:a) + (1 | id:b)", data


def logistic(n: int, p: int, seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([5, seed])
    data = numeric(rng, n, p)
    log_odds = data.to_numpy() @ rng.normal(0, 0.4, p) - 1
    return f"y ~ {terms(p)}", data.assign(y=1 * (rng.logistic(size=n) > -log_odds))


def experiment(subjects: int, items: int) -> pd.DataFrame:
    """One row for each subject and item, with the four cells of two factors dealt out as in a Latin square."""
    subject, item = (index.ravel() for index in np.indices((subjects, items)))
    cell = (subject + item) % 4
    return pd.DataFrame({"s": subject, "i": item, "a": cell % 2 - 0.5, "b": cell // 2 - 0.5})


def glmm(seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([6, seed])
    data = experiment(150, 40)
    log_odds = 0.8 * data["a"] + rng.normal(0, 1.2, 150)[data["s"]] + rng.normal(0, 0.7, 40)[data["i"]]
    data["y"] = 1 * (rng.logistic(size=len(data)) > -log_odds)
    return "y ~ a + b + (1 | s) + (1 | i)", data


def maximal(seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([7, seed])
    data = experiment(40, 24)
    by_subject, by_item = rng.normal(0, [0.8, 0.4, 0.3, 0.1], (2, 40, 4))
    intercept, of_a, of_b, of_both = (by_subject[data["s"]] + by_item[data["i"]]).T
    mean = intercept + (0.3 + of_a) * data["a"] + (0.2 + of_b) * data["b"] + of_both * data["a"] * data["b"]
    data["y"] = mean + rng.normal(size=len(data))
    return "y ~ a * b + (1 + a * b | s) + (1 + a * b | i)", data


def ratings(n: int, p: int, students: int, lecturers: int, seed: int = 0) -> pd.DataFrame:
    """Students rate lecturers at random, and some lecturers are rated far more often than others."""
    rng = np.random.default_rng([8, seed])
    data = numeric(rng, n, p)
    popularity = rng.gamma(1.5, size=lecturers)
    student = rng.integers(students, size=n)
    lecturer = rng.choice(lecturers, n, p=popularity / popularity.sum())
    mean = data.to_numpy() @ rng.normal(size=p)
    mean += rng.normal(0, 0.3, students)[student] + rng.normal(0, 0.5, lecturers)[lecturer]
    return data.assign(s=student, i=lecturer, y=mean + rng.normal(size=n))


def crossed(n: int = 73_000, seed: int = 0) -> tuple[str, pd.DataFrame]:
    """The levels grow in step with the rows."""
    return "y ~ x1 + x2 + (1 | s) + (1 | i)", ratings(n, 2, n * 3000 // 73_000, n * 1100 // 73_000, seed)


def nested(n: int, seed: int = 0) -> tuple[str, pd.DataFrame]:
    """About four rows to a pupil, ten pupils to a class and five classes to a school."""
    rng = np.random.default_rng([10, seed])
    data = numeric(rng, n, 2)
    data["c"] = rng.integers(n // 4, size=n)
    data["b"] = data["c"] // 10
    data["a"] = data["b"] // 5
    effects = sum(rng.normal(0, 0.5, n)[data[level]] for level in "abc")
    return "y ~ x1 + x2 + (1 | a/b/c)", data.assign(y=data["x1"] + effects + rng.normal(size=n))


def smooth(seed: int = 0) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng([9, seed])
    data = numeric(rng, 5000, 3)
    mean = np.sin(2 * data["x1"]) + (data["x2"] ** 2 + data["x3"]) / 2
    return "y ~ s(x1) + s(x2) + s(x3)", data.assign(y=mean + rng.normal(size=len(data)))


def absorbed(seed: int = 0) -> tuple[str, pd.DataFrame]:
    return f"y ~ {terms(5)} | s + i", ratings(1_000_000, 5, 50_000, 1000, seed)


def counts(n: int, p: int, firms: int, years: int, seed: int = 0) -> tuple[str, pd.DataFrame]:
    """Counts with an effect for each firm and year. A complete panel has text labels, and any other random cells."""
    rng = np.random.default_rng([11, seed])
    data = numeric(rng, n, p)
    complete = n == firms * years
    firm, year = np.divmod(np.arange(n), years) if complete else rng.integers([firms, years], size=(n, 2)).T
    eta = data.to_numpy() @ np.resize([0.3, -0.2], p) + rng.normal(size=firms)[firm] + rng.normal(0, 0.3, years)[year]
    data = data.assign(firm=firm, year=year, y=rng.poisson(np.exp(eta)))
    return f"y ~ {terms(p)} | firm + year", data.astype({"firm": str, "year": str}) if complete else data


WORKLOADS = {
    "small": partial(factor_model, 1000, 5, 8),
    "large": partial(factor_model, 1_000_000, 20, 50),
    "robust": robust,
    "horseshoe": partial(sparse, 200, 100),
    "grouped": grouped,
    "subsets": partial(sparse, 200, 15),
    "wide": partial(sparse, 100, 1000),
    "logistic": partial(logistic, 5000, 10),
    "logistic_large": partial(logistic, 1_000_000, 20),
    "glmm": glmm,
    "crossed": crossed,
    "maximal": maximal,
    "absorbed": absorbed,
    "poisson_panel": partial(counts, 20_000, 2, 500, 40),
    "poisson_large": partial(counts, 1_000_000, 5, 50_000, 1000),
    "poisson_clustered": partial(counts, 1_000_000, 5, 50_000, 1000),
    "smooth": smooth,
}
