"""Why a posterior is improper, in words that a user can act on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from bayesformula.blocks.groups import Group, group_block
from bayesformula.blocks.prior import BoundPrior
from bayesformula.errors import BayesFormulaError, ImproperPosteriorError
from bayesformula.model import Model
from bayesformula.numerics.divergence import DivergenceError, ImproperScale, TiedResponse, Unresolved


@contextmanager
def refusing_improper(model: Model) -> Iterator[None]:
    """Turn an integral that diverges into a refusal."""
    try:
        yield
    except DivergenceError as cause:
        raise _refusal(cause, model.design.n - model.statistics.absorbed_rank, model.bound, model.groups) from None


def _one_effect_a_row(group: Group) -> bool:
    return bool(np.bincount(group.codes).max() <= len(group.names))


def _refusal(cause: DivergenceError, n: int, prior: BoundPrior, groups: Sequence[Group]) -> BayesFormulaError:
    if isinstance(cause, TiedResponse):
        return BayesFormulaError(
            "Most responses are tied, as with a 0/1 response, a rating or a count of mostly zeros. t errors would fit "
            "those exactly and treat all the others as outliers, whatever the prior on sigma. Leave out "
            "noise.StudentT; noise.Heteroscedastic allows for unequal spread."
        )
    if isinstance(cause, Unresolved):
        return BayesFormulaError(
            "The errors are about a million times smaller than the response's spread, which the sampler cannot "
            "resolve. Take the dominant term out with offset(), or use a prior and noise that need no sampling."
        )
    for term, group in enumerate(groups):
        if isinstance(cause, ImproperScale) and cause.block == group_block(term):
            return ImproperPosteriorError(
                f"The {group.levels} levels of {group.grouping!r} are too few to bound their sd under a flat "
                "group_prior. Leave group_prior out, or give a proper one such as priors.HalfNormal(scale)."
            )
        if len(group.names) > 1 and not group.predictor and _one_effect_a_row(group):
            return ImproperPosteriorError(
                f"Each level of {group.grouping!r} has an effect for each of its rows, so the model fits the response "
                "perfectly, and leaves sigma nothing to measure. For repeated measures with a free covariance, leave "
                f"that group term out and pass noise=noise.Unstructured(time, by={group.grouping!r}), where time names "
                "the column of the visits."
            )
    flat = len(prior.flat_names)
    conjugate = prior.sigma.conjugate
    if conjugate and n - flat + 2 * conjugate.shape <= 0:
        return ImproperPosteriorError(
            f"{n} row(s) are too few to learn sigma beside {flat} flat coefficient(s). Add rows, remove terms, "
            "or give the prior a sigma=, such as priors.Reference(sigma=priors.HalfNormal(scale))."
        )
    through = " or with one row per group" if groups else ""
    return ImproperPosteriorError(
        "The model fits the response perfectly, or too nearly to tell, so the posterior of sigma is improper. "
        f"That happens when a predictor is computed from the response, with as many coefficients as rows{through}, "
        "and under t errors when most rows fit exactly. Remove the cause, or give the prior a sigma=, "
        "such as a known value or priors.InverseGamma(shape, scale)."
    )
