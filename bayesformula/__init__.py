"""Bayesian regression from an R-style formula."""

from bayesformula import families, noise, priors
from bayesformula.api.averaging import bma
from bayesformula.api.fits import compare, load, summary_table
from bayesformula.api.fitting import blm
from bayesformula.api.imputation import impute
from bayesformula.errors import BayesFormulaError, BayesFormulaWarning, ConvergenceWarning
from bayesformula.results.average import Average
from bayesformula.results.estimates import Estimates
from bayesformula.results.fit import Fit

__all__ = [
    "Average",
    "BayesFormulaError",
    "BayesFormulaWarning",
    "ConvergenceWarning",
    "Estimates",
    "Fit",
    "blm",
    "bma",
    "compare",
    "families",
    "impute",
    "load",
    "noise",
    "priors",
    "summary_table",
]
