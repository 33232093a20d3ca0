"""The clocks of the speed benchmarks: one for our calls, and one for R's."""

import shutil
import statistics
import subprocess
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from bayesformula import ConvergenceWarning

PEERS = Path(__file__).parent / "peers"
NOT_INSTALLED = 3  # the status with which r_peers.R ends if it lacks a package


def seconds(call: Callable[[], object]) -> float:
    """The wall time of a call. One of under a second is made again, since its first run may load code."""

    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    first = once()
    return first if first >= 1 else statistics.median(once() for _ in range(15 if first < 0.02 else 1))


def checked_seconds(call: Callable[[], object]) -> tuple[float, bool]:
    """The wall time of a fit, and whether it passed its diagnostics."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        taken = seconds(call)
    return taken, not any(issubclass(warning.category, ConvergenceWarning) for warning in caught)


def last_line(command: Sequence[str | Path]) -> list[float] | None:
    """The figures that a peer's script prints last; None if the peer is not installed."""
    if not shutil.which(command[0]):
        return None
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    if done.returncode == NOT_INSTALLED:
        return None
    if done.returncode:
        raise RuntimeError(f"The peer failed: {command}\n{done.stderr}")
    return [float(figure) for figure in done.stdout.splitlines()[-1].split()]


def in_r(packages: str, call: str, data: Sequence[str]) -> list[float] | None:
    """R's figure for a call on each data set. Both are R code."""
    return last_line(["Rscript", PEERS / "r_peers.R", packages, call, *data])
