"""A fitted model without its rows, light enough to travel with every task that predicts a partition."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from bayesformula.arrays import Floats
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
    noise = tuple(_detached_noise(noise, model.design, new) for noise in model.noise)
    return replace(model, design=model.design.emptied(), noise=noise).knowing(known)


def _detached_noise(noise: Noise, design: Design, new: Design) -> Noise:
    if noise.stage == "correlation":
        return _Outlook(noise.bind_new(design, new))
    if noise.stage == "spread":
        return _Spread(noise, {side: _two_rows(*design.side(side)) for side in noise.side_formulas})
    return noise


def _two_rows(names: tuple[str, ...], columns: Floats) -> tuple[tuple[str, ...], Floats]:
    return names, columns.mean(axis=0) + np.outer([-1, 1], columns.std(axis=0))


@dataclass(frozen=True, repr=False)
class _Outlook(Noise):
    """A known covariance, which says the same of every new row."""

    outlook: Any
    stage = "correlation"

    def bind(self, design: Design) -> Any:
        return self.outlook


@dataclass(frozen=True, repr=False)
class _Spread(Noise):
    """A model of the spread, for which two rows with the same means and sds stand in for the fitted ones."""

    noise: Noise
    sides: dict[str, tuple[tuple[str, ...], Floats]]
    stage = "spread"

    def side(self, formula: str) -> tuple[tuple[str, ...], Floats]:
        return self.sides[formula]

    def bind(self, design: Design) -> Any:
        return self.noise.bind_new(cast(Design, self), design)

    def bind_new(self, design: Design, new: Design) -> Any:
        return self.bind(new)
