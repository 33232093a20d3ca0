"""The plots of a fit."""

from bayesformula.presentation.plots.fit_plots import Plots

__all__ = ["Plots"]
