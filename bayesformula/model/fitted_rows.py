"""The likelihood's results for the fitted rows, a few draws at a time. Each chunk has shape (draws, n)."""

from collections.abc import Iterator

import numpy as np

from bayesformula.arrays import Floats, chunks
from bayesformula.distributions.draws import Draws
from bayesformula.model.model import Model


def linear_predictors(model: Model, draws: Draws) -> Iterator[tuple[Draws, Floats]]:
    """Yield some draws, with their linear predictors."""
    for part in chunks(len(draws), model.design.n, at_least=8):
        some = draws.take(part)
        yield some, model.eta(some)


def quantile_residuals(model: Model, draws: Draws, rng: np.random.Generator) -> Iterator[Floats]:
    """They are independent standard normals if the model holds."""
    for some, eta in linear_predictors(model, draws):
        yield model.likelihood.residuals(some, eta, rng)


def log_likelihoods(model: Model, draws: Draws, rng: np.random.Generator) -> Iterator[Floats]:
    """log p(yᵢ | the other rows, a draw)."""
    for some, eta in linear_predictors(model, draws):
        yield model.likelihood.log_densities(some, eta, rng)
