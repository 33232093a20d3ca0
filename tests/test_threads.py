"""Fits in threads give the same results, and leave the process as they found it."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import dense
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bayesformula import blm
from bayesformula.numerics.threads import one_blas_thread

DATA = dense.example()


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_warnings_stay_on(eager_switching):
    sampled = blm("y ~ a + b", DATA, "lasso")

    def work(_):
        return [*blm("y ~ I(a^2) + I(a * b)", DATA).params, *sampled.contrast("a - b").iloc[0]]

    serial, filters = work(0), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [serial] * 40
    assert warnings.filters == filters


def threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_overlapping_fits_give_the_blas_threads_back():
    with threadpool_limits(2):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() <= {1}
        second.__exit__(None, None, None)
        assert threads() == before


def test_so_do_fits_in_two_threads_of_which_the_first_ends_first():
    """It runs in a process of its own, where no thread has set a limit yet."""
    script = """
from concurrent.futures import ThreadPoolExecutor
from test_threads import one_blas_thread, threads

before, first, second = threads(), one_blas_thread(), one_blas_thread()
with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
    one.submit(first.__enter__).result()
    other.submit(second.__enter__).result()
    one.submit(first.__exit__, None, None, None).result()
    assert threads() == {1}
    other.submit(second.__exit__, None, None, None).result()
    assert threads() == before
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment, check=True)


def test_tests_that_cannot_go_to_other_processes_run_in_this_one(monkeypatch):
    lock = Lock()

    def doubled(values):
        with lock:
            return 2 * values

    wanted = blm("y ~ doubled(a) + b", DATA, "lasso").bayes_factors()
    monkeypatch.setattr("bayesformula.posterior.testing.ratios._WORTH_PROCESSES", 1e-9)
    assert blm("y ~ doubled(a) + b", DATA, "lasso").bayes_factors().equals(wanted)
