"""The remedies that suit a response, judged from its values and its name."""

import re
from typing import NamedTuple

import numpy as np

from bayesformula.arrays import Floats

_MANY_TIES = 0.2  # of the rows at one value; t errors would close in on it
_FEW_VALUES = 11  # as on a scale from 0 to 10
_SMALL_COUNT = 5  # whole numbers that all lie above this behave like any positive measurement
_SKEWED = 0.9  # an sd over the mean, above which a positive response piles up near zero
_FEWEST_ROWS = 10  # fewer do not show what kind the response is
_GLANCE = 100  # rows, which rule out most measurements at no cost
_RATING = "The response looks like a rating or a small count. Try family='ordinal' or family='poisson'."
_TRANSFORMED = re.compile(r"(?<![A-Za-z])(?i:log(1p|2|10|it)?|ln|sqrt|cbrt|box_?cox|a(rc)?sinh?)(?![a-z])")


class ResponseAdvice(NamedTuple):
    """What can be done about skew, or about a spread that grows with the mean."""

    rescale: str  # a sentence that offers a transform, or says why there is none
    tied: bool = False  # so much that t errors would mislead
    binary: bool = False


def response_advice(name: str, y: Floats) -> ResponseAdvice:
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= 2:
        return ResponseAdvice(
            "The response has only two values, so its errors cannot be normal, and no transform helps. Coefficients "
            "still estimate differences in its mean, but predictive intervals do not hold. "
            "Logistic regression suits it: try family='binomial'.",
            tied=True,
            binary=True,
        )
    tied = len(values) <= min(_FEW_VALUES, len(y) / 2) or counts.max() > max(_MANY_TIES * len(y), 2)
    return ResponseAdvice(_rescale(name, values, counts), bool(tied))


def better_family(y: Floats, portable: bool) -> list[str]:
    """A note for the summary, where the response is plainly binary, a rating or a count.

    Another family is offered only if the model is `portable`, having nothing that needs normal errors.
    """
    if len(y) < _FEWEST_ROWS:
        return []
    first = y[:_GLANCE]
    if len(np.unique(first)) > 2 and np.any(first != np.round(first)):
        return []
    values, counts = np.unique(y, return_counts=True)
    if len(values) == 2:
        remedy = " For logistic regression, try family='binomial'." if portable else ""
        return [f"The response has only two values, so predictive intervals under normal errors do not hold.{remedy}"]
    repeats = len(values) <= len(y) / 2
    if not portable or len(values) < 2 or np.any(values % 1) or not 0 <= values[0] <= _SMALL_COUNT * repeats:
        return []
    if values[0] > 0 and values[-1] < _FEW_VALUES:
        return [_RATING]
    if not _crowds_zero(values, counts):
        return []
    return [
        "The response looks like a count, which normal errors let fall below zero. If it counts events, try "
        "family='poisson' or 'negativebinomial'."
    ]


def _crowds_zero(values: Floats, counts: np.ndarray) -> bool:
    """Whether whole numbers are small or very skewed, as counts of events are and the totals of a questionnaire not."""
    mean = np.average(values, weights=counts)
    return bool(mean <= _SMALL_COUNT or np.average((values - mean) ** 2, weights=counts) > (_SKEWED * mean) ** 2)


def _rescale(name: str, values: Floats, counts: np.ndarray) -> str:
    least = values[0]
    whole = np.all(values == np.round(values))
    if _TRANSFORMED.search(name):
        return "The response is transformed already, so look for a missing term or a mix of populations."
    if least < 0:
        return "The response has negative values, which rule out the usual transforms. Look for a missing term."
    if whole and least > 0 and values[-1] < _FEW_VALUES:
        return _RATING
    if whole and least <= _SMALL_COUNT and _crowds_zero(values, counts):
        return "The response looks like a count. Try family='poisson' or 'negativebinomial', or its square root."
    if values[-1] <= 1:
        if least > 0 and values[-1] < 1:
            return "The response lies between 0 and 1. If it is a share, try family='beta'; if not, log(y)."
        return "The response looks like a share that reaches 0 or 1. Try family='binomial' on its counts."
    if least > 0:
        return "Try a log or square root of the response, or family='lognormal' or 'gamma'."
    if counts[0] > _MANY_TIES * counts.sum():
        return "The response is often zero. Model whether it is zero apart from how large it is otherwise."
    return "The response has zeros, so try its square root."
