"""A quick slice of benchmarks/calibration.py, with faults that each of its checks must notice."""

import importlib
from dataclasses import replace
from pathlib import Path

import pytest

from bayesformula import Fit, priors


@pytest.fixture
def calibration(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("calibration")


@pytest.mark.parametrize(
    ("name", "size"), [("JZS, weights", 60), ("Normal", 40), ("Lasso, t noise, weights", 15), ("(1 + a | g)", 15)]
)
def test_posteriors_are_calibrated(calibration, name, size):
    row = calibration.check_posterior(calibration.POSTERIORS[name], size, calibration.generator(name))
    assert not row.failures, row


def test_a_wrong_sigma_is_noticed(calibration, monkeypatch):
    case, fit = calibration.Case(priors.Reference(sigma=1.0)), calibration.Case.fit
    wrong = replace(case, prior=priors.Reference(sigma=0.5))
    monkeypatch.setattr(calibration.Case, "fit", lambda self, data, **settings: fit(wrong, data, **settings))
    row = calibration.check_posterior(case, 40, calibration.generator("wrong"))
    assert row.failures == ["ranks", "credible", "predictive"]


def distort_bayes_factors(monkeypatch, change):
    right = Fit.bayes_factor
    monkeypatch.setattr(Fit, "bayes_factor", lambda *arguments: change(right(*arguments)))


@pytest.mark.parametrize(("bias", "failures"), [(0, []), (1, ["mean"])])
def test_posterior_model_probabilities_average_to_the_prior(calibration, monkeypatch, bias, failures):
    distort_bayes_factors(monkeypatch, lambda found: replace(found, log=found.log + bias))
    row = calibration.check_bayes_factor(calibration.PAIRS["JZS"], 120, calibration.generator("JZS"))
    assert row.failures == failures, row


@pytest.mark.parametrize(("factor", "failures"), [(1, []), (0.1, ["spread"])])
def test_a_bayes_factor_varies_by_its_error(calibration, monkeypatch, factor, failures):
    distort_bayes_factors(monkeypatch, lambda found: replace(found, error=found.error * factor))
    row = calibration.check_error(calibration.PAIRS["A group term"], 6, calibration.generator("groups"))
    assert row.failures == failures, row


def test_the_command_prints_markdown(calibration, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["calibration.py", "20", "--only", "HyperG"])
    assert calibration.main() == 0
    assert "| HyperG | quadrature |" in capsys.readouterr().out
