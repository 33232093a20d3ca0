"""A quick slice of benchmarks/calibration_families.py, with a fault that it must notice."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize(("slope_sd", "calibrated"), [(0.6, True), (0.05, False)])
def test_only_the_prior_that_made_the_data_is_calibrated(monkeypatch, slope_sd, calibrated):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    calibration = importlib.import_module("calibration_families")
    row = calibration.check(calibration.CASES["Poisson"], False, 20, calibration.generator("Poisson"), slope_sd)
    assert (not row.failures) == calibrated, row
