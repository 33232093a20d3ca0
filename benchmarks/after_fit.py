"""Time the calls that follow a fit, and print a Markdown table beside their targets.

Every figure is wall time, and the median over three seeds.
"""

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from workloads import WORKLOADS, numeric

from bayesformula import blm, families, impute

SEEDS = (0, 1, 2)
FIXED = "y ~ x1 + x2 + x3 + arm"
GROUPED = f"{FIXED} + (1 | g)"
_LEVELS = 60


def table(family: str, n: int, seed: int = 0, group_sd: float = 0.6) -> pd.DataFrame:
    """Three numbers, a factor and a grouping, with a response from a family. The groups' effects ignore the seed."""
    rng = np.random.default_rng(seed)
    data = numeric(rng, n, 3)
    arm, level = rng.integers(2, size=n), rng.integers(_LEVELS, size=n)
    effects = group_sd * np.random.default_rng(99).normal(size=(2, _LEVELS))[:, level]
    eta = data.to_numpy() @ [0.5, -0.3, 0.2] + 0.4 * arm + effects[0]
    counts = rng.poisson(rng.gamma(1.5, np.exp(1 + eta) / 1.5))
    y = {
        "gaussian": eta + rng.normal(size=n),
        "lognormal": np.exp(eta + 0.7 * rng.normal(size=n)),
        "binomial": 1 * (eta + rng.logistic(size=n) > 0.5),
        "poisson": rng.poisson(np.exp(1 + eta)),
        "negativebinomial": counts,
        "zeroinflated": counts * (rng.logistic(size=n) > 0.6 * data["x1"] - 1 + effects[1]),
        "gamma": rng.gamma(3, np.exp(eta) / 3),
        "beta": rng.beta(20 * special.expit(eta), 20 * special.expit(-eta)).clip(1e-6, 1 - 1e-6),
        "weibull": np.exp(eta) * rng.weibull(1.3, n),
        "ordinal": 1 + np.digitize(eta + rng.logistic(size=n), [-1.5, -0.4, 0.5, 1.7]),
    }[family]
    return data.assign(arm=np.array(["a", "b"])[arm], g=level, y=y)


def fitted(family: str, grouped: bool, n: int, seed: int = 0, imputations: int = 0) -> Any:
    """A fit to `table`. With `imputations`, a tenth of x2 is missing and the fit is pooled over so many frames."""
    data: Any = table(family, n, seed, 0.6 * grouped)
    if imputations:
        data.loc[::10, "x2"] = np.nan
        data = impute(data, m=imputations, seed=seed)
    inflated = families.ZeroInflated(families.NegativeBinomial(), zero="~ x1 + (1 | g)" if grouped else "~ x1")
    chosen = inflated if family == "zeroinflated" else family
    return blm(GROUPED if grouped else FIXED, data, family=chosen, seed=seed, progress=False)


def _seconds(call: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def _summary_frame(fit: Any, new: pd.DataFrame, groups: bool) -> None:
    fit.get_prediction(new, groups=groups).summary_frame()


def _gappy_factors(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    data = numeric(rng, 1000, 3)
    data["few"] = [f"f{k:02d}" for k in rng.integers(30, size=1000)]
    data["many"] = [f"m{k:03d}" for k in rng.integers(190, size=1000)]
    return data.mask(rng.random(data.shape) < 0.05)


def _surface_of_counts(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, 100))
    y = rng.poisson(np.exp(1.5 + np.sin(4 * x) * np.cos(3 * z) + 0.3 * rng.normal(size=100)))
    return pd.DataFrame({"x": x, "z": z, "id": np.arange(100), "y": y})


def _timings(seed: int) -> Iterator[tuple[str, float, float]]:
    """Yield each case's label, seconds and target for one seed."""
    new = table("gaussian", 100_000, seed + 10)
    fits = {
        "logistic with groups": fitted("binomial", True, 3000, seed),
        "negative binomial": fitted("negativebinomial", False, 4400, seed),
        "ordinal": fitted("ordinal", False, 3000, seed),
        "20 imputations": fitted("binomial", False, 3000, seed, imputations=20),
    }
    cases = [(name, fit, True) for name, fit in fits.items()] + [("groups=False", fits["logistic with groups"], False)]
    for name, fit, groups in cases:
        yield f"`predict`, 100,000 rows: {name}", _seconds(fit.predict, new, groups=groups), 1
        yield f"`get_prediction`, 100,000 rows: {name}", _seconds(_summary_frame, fit, new, groups), 3
    for name, fit, groups in cases[2:]:
        yield f"`avg_comparisons`, 3,000 rows: {name}", _seconds(fit.avg_comparisons, "arm", groups=groups), 1
    curve = fitted("binomial", False, 5000, seed).avg_predictions
    yield "`avg_predictions`, 100 points on 5,000 rows", _seconds(curve, "x1", at={"x1": np.linspace(-2, 2, 100)}), 0.5
    counts = fits["negative binomial"]
    yield "`ppc`, negative binomial on 4,400 rows", _seconds(counts.ppc), 1
    yield "`loo`, the same", _seconds(counts.loo), 1
    with tempfile.TemporaryDirectory() as folder:
        yield "`report`, the same", _seconds(counts.report, Path(folder) / "fit.html"), 5
    yield "`ppc` of `large`", _seconds(blm(*WORKLOADS["large"](), seed=seed).ppc), 3
    yield "`impute`, 1,000 rows, factors of 30 and 190 levels", _seconds(impute, _gappy_factors(seed), seed=seed), 20
    surface = "y ~ gp(x, z) + (1 | id)", _surface_of_counts(seed)
    yield "Poisson `gp(x, z) + (1 \\| id)`, 100 rows", _seconds(blm, *surface, family="poisson", seed=seed), 3


def rows() -> Iterator[tuple[str, float, float]]:
    """Yield each case's label, its median seconds, and its target in seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        by_seed = [list(_timings(seed)) for seed in SEEDS]
    for case in zip(*by_seed, strict=True):
        label, _, target = case[0]
        yield label, statistics.median(seconds for _, seconds, _ in case), target


if __name__ == "__main__":
    print("| Call | Seconds | Target |\n|---|---|---|")
    for label, seconds, target in rows():
        print(f"| {label} | {seconds:.2f} | {target:g} |")
