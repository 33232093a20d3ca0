"""Averaging over the sub-models of a regression under a g-prior. T counts the terms that may leave.

The `candidates` make up a model `space` and a normal regression `problem`. Either `enumeration` or a `search` weighs
the models. The `normal` posterior then takes its intervals from a `mixture`. Under other families the `generalised`
posterior corrects Laplace approximations of the `submodels` by importance sampling. `posterior` holds what any average
has, and `engine` is the way in.
"""
