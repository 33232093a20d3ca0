"""Posterior predictive checks of the standardised residuals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesformula.analysis.regression import mean_location
from bayesformula.analysis.residuals import standardised
from bayesformula.arrays import Floats
from bayesformula.model import Model

FAILS_BELOW = 0.01  # in either tail

_TAILS = "Try noise=noise.StudentT()."
_SPREAD = "Try noise=noise.Heteroscedastic('~ x') with the predictor that it follows"
_SERIAL = "For rows in time order, try noise=noise.AR(), with by= if there are several series"
# What it means for each statistic to be too large, and too small.
_READINGS = {
    "skewness": (
        "The residuals are skewed to the right. Try a log or square root of the response.",
        "The residuals are skewed to the left. Look for a ceiling, or transform the response.",
    ),
    "kurtosis": (
        f"The residuals have heavy tails. {_TAILS}",
        "The residuals have light tails. Look for a missing factor, or a bounded or rounded response.",
    ),
    "outlier": (
        f"Some row lies further out than the model expects. Check it. {_TAILS}",
        "No row lies as far out as the model expects. Look for a bounded response, or a sigma set too high.",
    ),
    "heteroscedasticity": (
        f"The spread grows with the fitted values. {_SPREAD}, or a log response.",
        f"The spread shrinks with the fitted values. {_SPREAD}.",
    ),
    "autocorrelation": (
        f"Neighbouring rows have similar residuals. {_SERIAL}. For rows in groups, try (1 | group).",
        f"Neighbouring rows have opposite residuals. {_SERIAL}.",
    ),
}
STATISTICS = tuple(_READINGS)


@dataclass(frozen=True)
class Checks:
    """Each statistic for S posterior draws, shape (S, statistics): of the data, and of a replicate."""

    observed: Floats
    replicated: Floats

    def frame(self) -> pd.DataFrame:
        """NaN where a statistic is undefined, as is a trend in the spread when the fitted values are equal."""
        defined = np.isfinite(self.observed).all(axis=0)
        p_values = np.where(defined, (self.replicated >= self.observed).mean(axis=0), np.nan)
        lower, upper = np.quantile(self.replicated, [0.025, 0.975], axis=0)
        notes = [
            high if p < FAILS_BELOW else low if p > 1 - FAILS_BELOW else ""
            for p, (high, low) in zip(p_values, _READINGS.values(), strict=True)
        ]
        columns = {"observed": self.observed.mean(axis=0), "lower": lower, "upper": upper, "p_value": p_values}
        return pd.DataFrame(columns | {"note": notes}, index=list(STATISTICS))


def predictive_checks(model: Model, size: int | None, rng: np.random.Generator) -> Checks:
    """A replicate's standardised residuals are independent standard normals under every noise model."""
    model = model.shown
    size = size or int(np.clip(10_000_000 // model.design.n, 100, 4000))
    sequence = model.errors.correlation.sequence
    fitted = mean_location(model, model.design)[sequence]
    trend = fitted - fitted.mean()
    trend = trend / np.linalg.norm(trend) if np.ptp(fitted) > 1e-12 * np.abs(fitted).max() else trend * np.nan
    observed, replicated = [], []
    for residuals in standardised(model, model.posterior.draw(size, rng)):
        observed.append(_statistics(residuals[:, sequence], trend))
        replicated.append(_statistics(rng.standard_normal(residuals.shape), trend))
    return Checks(np.vstack(observed), np.vstack(replicated))


def _statistics(residuals: Floats, trend: Floats) -> Floats:
    """`trend` is the fitted values, centred and of length 1."""
    n, sizes = residuals.shape[1], np.abs(residuals)
    largest = sizes.max(axis=1)
    sizes -= sizes.mean(axis=1, keepdims=True)
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    squares = np.square(centred)
    variance = squares.mean(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        skewness = np.vecdot(squares, centred) / n / variance**1.5
        excess_kurtosis = np.vecdot(squares, squares) / n / variance**2 - 3
        spread = sizes @ trend / np.sqrt(np.vecdot(sizes, sizes))
        serial = np.vecdot(centred[:, 1:], centred[:, :-1]) / n / variance
    return np.column_stack([skewness, excess_kurtosis, largest, spread, serial])
