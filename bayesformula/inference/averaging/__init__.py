"""Averaging over the sub-models of a regression under a g-prior. T counts the terms that may leave."""
