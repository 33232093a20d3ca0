"""Bayesian linear regression from an R-style formula."""

from importlib import import_module
from typing import Any

from bayesformula import noise, priors
from bayesformula.api.fitting import blm
from bayesformula.errors import BayesFormulaError, BayesFormulaWarning, ConvergenceWarning
from bayesformula.results.fit import Fit

__all__ = ["BayesFormulaError", "BayesFormulaWarning", "ConvergenceWarning", "Fit", "blm", "noise", "priors"]


def __getattr__(name: str) -> Any:
    homes = {"bma": "averaging", "compare": "comparison", "summary_table": "tables"}
    if name not in homes:
        raise AttributeError(name)
    return getattr(import_module(f"bayesformula.api.{homes[name]}"), name)
