"""Bayesian regression from an R-style formula."""

from bayesformula import families, noise, priors
from bayesformula.api.averaging import bma
from bayesformula.api.fits import compare, load, summary_table
from bayesformula.api.fitting import blm
from bayesformula.api.imputation import impute
from bayesformula.errors import BayesFormulaError, BayesFormulaWarning, ConvergenceWarning
from bayesformula.files import installed_version
from bayesformula.namespace import show_public_names
from bayesformula.presentation.tables import Summary
from bayesformula.results.average import Average
from bayesformula.results.estimates import Estimates
from bayesformula.results.evidence import BayesFactor, Hypothesis
from bayesformula.results.fit import Fit
from bayesformula.results.prediction import Prediction
from bayesformula.results.score import Score

__all__ = [
    "Average",
    "BayesFactor",
    "BayesFormulaError",
    "BayesFormulaWarning",
    "ConvergenceWarning",
    "Estimates",
    "Fit",
    "Hypothesis",
    "Prediction",
    "Score",
    "Summary",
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
__version__ = installed_version("bayesformula")
show_public_names(__name__)
