"""Averaging over the sub-models of a formula."""

from bayesformula.analysis.averaging.averaged import Averaged, AveragedPrediction, average, impossible_note
from bayesformula.analysis.averaging.candidates import Candidates

__all__ = ["Averaged", "AveragedPrediction", "Candidates", "average", "impossible_note"]
