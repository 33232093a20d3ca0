"""Order and equality hypotheses on linear combinations of the coefficients."""

from bayesformula.analysis.hypotheses.testing import Hypothesis, hypothesis

__all__ = ["Hypothesis", "hypothesis"]
