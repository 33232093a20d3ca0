"""The plots of a fit."""
