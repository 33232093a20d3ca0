import os
import sys

import pytest

# The tests run in parallel processes, whose BLAS threads would only fight each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def one_stream(monkeypatch):
    """Lets the seed alone give a fit its random numbers, so that two spellings of one model agree draw by draw."""
    monkeypatch.setattr("bayesformula.engines.choice.Chooser.own", lambda self, model: self)
