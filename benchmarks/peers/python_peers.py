"""Time Bambi or pyfixest on each data set, and print a line of figures: seconds, or ESS per second.

Usage: python python_peers.py WORKLOAD FORMULA DATA.parquet...
The status is 3 if the peer is not installed.
"""

import sys
import time
from importlib.util import find_spec

import pandas as pd

FAMILIES = {"robust": "t", "grouped": "gaussian", "logistic": "bernoulli"}


def pyfixest_seconds(formula: str, data: pd.DataFrame, workload: str) -> float:
    import pyfixest

    fit = pyfixest.fepois if workload.startswith("poisson") else pyfixest.feols
    vcov = {"CRV1": "firm"} if workload.endswith("clustered") else "iid"
    start = time.perf_counter()
    fit(formula.replace("+ g", "| g"), data, vcov=vcov).summary()
    return time.perf_counter() - start


def bambi_rate(formula: str, data: pd.DataFrame, family: str, seed: int) -> float:
    import arviz
    import bambi

    start = time.perf_counter()
    model = bambi.Model(formula, data, family=family)
    draws = model.fit(inference_method="nutpie", chains=4, cores=2, random_seed=seed, progressbar=False)
    seconds = time.perf_counter() - start
    headline = [name for name in draws.posterior.data_vars if "|" not in name or name.endswith("_sigma")]
    ess = arviz.ess(draws, var_names=headline)
    return min(float(ess[name].min()) for name in headline) / seconds


if __name__ == "__main__":
    workload, formula, *paths = sys.argv[1:]
    if not all(map(find_spec, ["bambi", "nutpie"] if workload in FAMILIES else ["pyfixest"])):
        sys.exit(3)
    figures = [
        bambi_rate(formula, data, FAMILIES[workload], seed)
        if workload in FAMILIES
        else pyfixest_seconds(formula, data, workload)
        for seed, data in enumerate(map(pd.read_parquet, [paths[0], *paths]))
    ]
    print(*figures[1:])  # the first run fills the compiler's cache
