"""Several models of the same data, by their evidence and by their left-out predictions."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesformula.analysis.bayes_factors import tested
from bayesformula.analysis.comparable import Names, matching_rows, unshared_improper_part
from bayesformula.analysis.loo import loo
from bayesformula.analysis.loo.score import standard_error
from bayesformula.arrays import Floats, Integers
from bayesformula.errors import BayesFormulaError, warn
from bayesformula.model import Model
from bayesformula.priors import Prior

_DOUBTFUL_ERROR = 0.5


def comparison(models: Mapping[Hashable, Model], prior: Prior | None) -> pd.DataFrame:
    """The table of ``compare``."""
    (first, reference), *_ = models.items()
    orders = {
        name: matching_rows(reference.design, model.design, Names(first, name))
        for name, model in models.items()
    }
    for_tests = {name: tested(model, prior) for name, model in models.items()}
    pointwise = np.array([loo(model).pointwise.to_numpy()[orders[name]] for name, model in models.items()])
    table = pd.DataFrame(_evidence(for_tests, orders) | _prediction(pointwise), index=list(models))
    named = ", ".join(dict.fromkeys(str(model.given_prior) for model in for_tests.values()))
    table.attrs["prior"] = named
    return table.rename_axis(columns=f"under {named}")


def stacking_weights(pointwise: Floats) -> Floats:
    """The mixture of M models with the highest summed log density, from log densities of shape (M, n)."""
    # Copies of a model share its weight equally.
    distinct: dict[bytes, int] = {}
    kinds = np.array([distinct.setdefault(row.tobytes(), len(distinct)) for row in pointwise])
    pointwise = pointwise[np.unique(kinds, return_index=True)[1]]
    densities = np.exp(pointwise - pointwise.max(axis=0))
    (m, n), least = densities.shape, 1e-3 / pointwise.shape[1]

    def loss(weights: Floats) -> tuple[float, Floats]:
        # With the sum of the weights as a penalty, the optimum sums to 1 without a constraint. There no row's
        # density is under 1/n, so continuing the logarithm below `least` as a line changes nothing.
        mixed = weights @ densities
        bounded = np.maximum(mixed, least)
        value = n * weights.sum() - np.sum(np.log(bounded) + (mixed - bounded) / least)
        return float(value), n - densities @ (1 / bounded)

    options = {"ftol": 1e-15, "gtol": 1e-9 * n, "maxcor": 30}
    found = optimize.minimize(
        loss, np.full(m, 1 / m), jac=True, method="L-BFGS-B", bounds=[(0, None)] * m, options=options
    ).x
    return np.asarray((found / found.sum() / np.bincount(kinds))[kinds])


def _evidence(models: Mapping[Hashable, Model], orders: Mapping[Hashable, Integers]) -> dict[str, Floats]:
    try:
        if cause := unshared_improper_part(models, orders):
            raise BayesFormulaError(cause)
        log, error = np.array([model.evidence for model in models.values()]).T
    except BayesFormulaError as refusal:
        warn(f"There are no Bayes factors, so log_bayes_factor and probability are NaN. {refusal}")
        return {name: np.full(len(models), np.nan) for name in ("log_bayes_factor", "probability")}
    best = int(np.argmax(log))
    columns = {"log_bayes_factor": log - log[best]}
    if any(model.method == "gibbs" for model in models.values()):
        columns["error"] = np.where(np.arange(len(log)) == best, 0.0, np.hypot(error, error[best]))
        if (largest := columns["error"].max()) > _DOUBTFUL_ERROR:
            warn(
                f"A log Bayes factor has a Monte Carlo error of at least {largest:.2g}. Refit with more draws."
            )
    return columns | {"probability": special.softmax(log)}


def _prediction(pointwise: Floats) -> dict[str, Floats]:
    """A model that cannot predict every row takes no part."""
    elpd, (difference, error, weights) = pointwise.sum(axis=1), np.full((3, len(pointwise)), np.nan)
    if (scored := ~np.isnan(elpd)).any():
        shortfalls = pointwise[scored] - pointwise[np.nanargmax(elpd)]
        difference[scored], error[scored] = (
            shortfalls.sum(axis=1),
            [standard_error(row) for row in shortfalls],
        )
        weights[scored] = stacking_weights(pointwise[scored])
    return {"elpd": elpd, "elpd_diff": difference, "se_diff": error, "stacking_weight": weights}
