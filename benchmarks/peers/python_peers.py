"""Time Bambi or pyfixest on one data set. The last line printed is seconds, or effective draws per second.

Usage: python python_peers.py WORKLOAD DATA.parquet FORMULA
"""

import statistics
import sys
import time

import pandas as pd


def pyfixest_seconds(formula: str, data: pd.DataFrame) -> float:
    import pyfixest

    absorbed, seconds = formula.replace("+ g", "| g"), []
    for _ in range(6):
        start = time.perf_counter()
        pyfixest.feols(absorbed, data, vcov="iid").summary()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def bambi_rate(formula: str, data: pd.DataFrame, family: str) -> float:
    import arviz
    import bambi

    start = time.perf_counter()
    model = bambi.Model(formula, data, family=family)
    draws = model.fit(inference_method="nutpie", chains=4, cores=2, random_seed=1, progressbar=False)
    seconds = time.perf_counter() - start
    headline = [name for name in draws.posterior.data_vars if "|" not in name or name.endswith("_sigma")]
    ess = arviz.ess(draws, var_names=headline)
    return min(float(ess[name].min()) for name in headline) / seconds


if __name__ == "__main__":
    workload, path, formula = sys.argv[1:]
    data = pd.read_parquet(path)
    if workload == "large":
        print(pyfixest_seconds(formula, data))
    else:
        print(bambi_rate(formula, data, "t" if workload == "robust" else "gaussian"))
