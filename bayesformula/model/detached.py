"""A fitted model without its rows, light enough to travel with every task that predicts a partition."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bayesformula.design import Design, not_on_partitions
from bayesformula.model.model import Model
from bayesformula.noise.base import Noise
from bayesformula.posterior import Sampled


def detached(model: Model, new: Design) -> Model:
    """A model that can predict the rows of `new`, and do nothing else."""
    if model.noise and model.errors.correlation.size:
        raise not_on_partitions("A prediction under autocorrelated errors")
    known: dict[str, Any] = {"tails": model.tails}
    posterior = vars(model).get("posterior")  # an average over models has its own
    if isinstance(posterior, Sampled):
        known["posterior"] = replace(posterior, draw_joint=partial(replace, posterior.joint))
    elif posterior is not None:
        known["posterior"] = posterior
    known["groups"] = tuple(
        replace(group, codes=group.codes[:0].copy(), values=group.values[:0].copy()) for group in model.groups
    )
    noise = tuple(
        _Outlook(noise.bind_new(model.design, new)) if noise.stage == "correlation" else noise.resolved(model.design)
        for noise in model.noise
    )
    return replace(model, design=model.design.emptied(), noise=noise).knowing(known)


@dataclass(frozen=True, repr=False)
class _Outlook(Noise):
    """A known covariance, which says the same of every new row."""

    outlook: Any
    stage = "correlation"

    def bind(self, design: Design) -> Any:
        return self.outlook
