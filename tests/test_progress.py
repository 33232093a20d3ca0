"""The progress bar."""

import io
import subprocess
import sys
import time

import pytest

from bayesformula import printing


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("kind", "wanted", "shown"),
    [(Notebook, None, True), (io.StringIO, None, False), (io.StringIO, True, True), (Notebook, False, False)],
)
def test_where_it_shows(monkeypatch, kind, wanted, shown):
    stream = kind()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(printing, "_QUIET_SECONDS", 0.01)
    with printing.progress_bar(wanted, "Work", " steps") as advance:
        time.sleep(0.11)  # tqdm redraws ten times a second
        advance(1, 4)
    assert ("25%" in stream.getvalue()) == shown


def test_it_needs_no_standard_error_and_leaves_multiprocessing_alone():
    program = """
import multiprocessing, sys
from bayesformula.printing import progress_bar
for sys.stderr in (sys.stderr, None):
    with progress_bar(True, "Work", " steps") as advance:
        advance(1, 4)
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", program], check=True)
