"""Time bayesformula beside its peers, and print a Markdown table. docs/performance.md says what to install."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import statsmodels.formula.api as smf
from workloads import WORKLOADS

from bayesformula import blm, bma, noise

PEERS = Path(__file__).parent / "peers"
SAMPLED: dict[str, tuple[dict[str, Any], str, int]] = {
    "robust": ({"noise": noise.StudentT()}, "Bambi with nutpie", 5),
    "horseshoe": ({"prior": "horseshoe"}, "rstanarm", 30),
    "grouped": ({}, "Bambi with nutpie", 50),
}


class Row(NamedTuple):
    ours: float
    peer: str
    theirs: float
    target: int
    unit: str = "s"
    remark: str = ""

    def cells(self) -> str:
        ratio = self.theirs / self.ours if self.unit == "s" else self.ours / self.theirs
        ours, theirs = (f"{value:.3g}" if value < 1000 else f"{value:,.0f}" for value in (self.ours, self.theirs))
        verdict = "" if ratio >= self.target else ", missed"
        return (
            f"{ours} {self.unit}{self.remark} | {self.peer}: {theirs} {self.unit} | {ratio:.1f} | "
            f"{self.target}{verdict}"
        )


def median_seconds(calls: list[Callable[[], object]], repeats: int) -> list[float]:
    """Of each call, taken in turns after one round that is not timed."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats + 1):
        for call, taken in zip(calls, seconds, strict=True):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in seconds]


def peer_figure(workload: str, folder: Path, python: str) -> float:
    formula, data = WORKLOADS[workload]()
    if workload in ("subsets", "horseshoe"):
        data.to_csv(path := folder / "data.csv", index=False)
        command, runs = ["Rscript", str(PEERS / "r_peers.R")], 1
    else:
        data.to_parquet(path := folder / "data.parquet")
        # Bambi's first run fills its compiler's cache.
        command, runs = [python, str(PEERS / "python_peers.py")], 1 if workload == "large" else 2
    for _ in range(runs):
        output = subprocess.run([*command, workload, str(path), formula], check=True, capture_output=True, text=True)
    return float(output.stdout.split()[-1])


def measure(workload: str, folder: Path, python: str) -> Row:
    formula, data = WORKLOADS["small" if workload == "start-up" else workload]()

    def fit_and_print() -> str:
        return str(blm(formula, data).summary())

    if workload == "small":
        ours, theirs = median_seconds([fit_and_print, lambda: str(smf.ols(formula, data).fit().summary())], 50)
        return Row(ours, "statsmodels", theirs, 1)
    if workload == "start-up":
        data.to_csv(path := folder / "data.csv", index=False)
        arguments = f"{formula!r}, __import__('pandas').read_csv({str(path)!r})"
        scripts = [
            f"from bayesformula import blm; print(blm({arguments}).summary())",
            f"from statsmodels.formula.api import ols; print(ols({arguments}).fit().summary())",
        ]
        calls = [
            lambda s=s: subprocess.run([sys.executable, "-c", s], check=True, capture_output=True) for s in scripts
        ]
        ours, theirs = median_seconds(calls, 7)
        return Row(ours, "statsmodels", theirs, 1)
    if workload == "large":
        (ours,) = median_seconds([fit_and_print], 5)
        tracemalloc.start()
        fit_and_print()
        share = tracemalloc.get_traced_memory()[1] / data.memory_usage(deep=True).sum()
        tracemalloc.stop()
        remark = f", {share:.1f} times the frame's memory"
        return Row(ours, "pyfixest", peer_figure(workload, folder, python), 2, remark=remark)
    if workload == "subsets":
        (ours,) = median_seconds([lambda: str(bma(formula, data, "gprior").summary())], 9)
        return Row(ours, "BMS", peer_figure(workload, folder, python), 20)
    (options, peer, target), rates = SAMPLED[workload], []
    for seed in range(6):
        start = time.perf_counter()
        ess = blm(formula, data, seed=seed, **options).summary_frame()["ess_bulk"].min()
        rates.append(ess / (time.perf_counter() - start))
    return Row(statistics.median(rates[1:]), peer, peer_figure(workload, folder, python), target, "ESS/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["small", "large", "subsets", *SAMPLED, "start-up"])
    parser.add_argument("--peers", default=sys.executable, help="a Python that has bambi, nutpie and pyfixest")
    chosen = parser.parse_args()
    print("| Workload | bayesformula | Peer | Times as fast | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen.workloads:
            print(f"| `{name}` | {measure(name, Path(scratch), chosen.peers).cells()} |", flush=True)
