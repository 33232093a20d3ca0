"""The fitted means set against the data's own.

A mean that is carried back from a logarithm rests on the far tail of the errors. If they are not normal, it can miss by
orders of magnitude while every coefficient looks reasonable.
"""

from weakref import WeakKeyDictionary

import numpy as np

from bayesformula.analysis.effects.transforms import Inverse, transformed
from bayesformula.errors import Note
from bayesformula.families.links import LOG
from bayesformula.model.responses import of_fitted_rows
from bayesformula.posterior import Posterior

_REPLICATES = 400
_FEW = 8  # draws, at which the fitted mean is taken first
_MOST_ROWS = 20_000
_PLAIN_RATIO = 1.2  # a smaller disagreement is not worth a warning
_TAIL = 0.005  # of the replicates' means, within which the data's own does not lie by chance

_NOTES: "WeakKeyDictionary[Posterior, list[Note]]" = WeakKeyDictionary()


def mean_notes(posterior: Posterior, inverse: Inverse | None = None) -> list[Note]:
    """A warning where means under a log link, or carried back by an `inverse`, plainly miss the data's."""
    model = posterior.model
    if inverse is None and model.family.scale is not LOG:
        return []
    if model.design.rows_withheld:
        return list(map(Note, posterior.findings.get("missed_means", ())))
    if model.spec.left.form != "numbers" or model.likelihood.prediction_notes():
        return []
    if posterior not in _NOTES:
        _NOTES[posterior] = _compared(posterior.parts[0], inverse)
    return _NOTES[posterior]


def notes_to_store(posterior: Posterior) -> list[Note]:
    """The notes that a fit will have to give without its rows, under a log link or when it is carried back."""
    likelihood = posterior.model.likelihood
    if not likelihood.linear:
        return mean_notes(posterior)
    inverse = transformed(posterior.model.spec)[0]
    return mean_notes(posterior, inverse) if inverse else []


def _compared(posterior: Posterior, inverse: Inverse | None) -> list[Note]:
    model = posterior.model
    design = model.design
    if not design.in_memory or (design.n > _MOST_ROWS and not model.likelihood.correlated):
        design = design.sample(_MOST_ROWS)
    responses = of_fitted_rows(model)(design)
    undo = inverse.of_value if inverse else np.asarray
    counts = design.row_counts
    observed = np.average(undo(design.y), weights=counts)
    joint = posterior.draws.joint
    draws = joint.take(slice(None, None, max(len(joint) // _FEW, 1)))
    eta = responses.eta(draws)
    if inverse:
        means = inverse.of_normal(eta, responses.variance(draws, eta, slice(None)))
    else:
        means = responses.mean(draws, eta, slice(None))
    fitted = np.median(np.average(means, axis=1, weights=counts))
    if observed <= 0 or 1 / _PLAIN_RATIO < fitted / observed < _PLAIN_RATIO:
        return []
    draws = joint.take(slice(None, None, max(len(joint) // _REPLICATES, 1)))
    replicated = np.average(undo(responses.simulate(draws, posterior.seeded(0))), axis=1, weights=counts)
    if _TAIL < np.mean(replicated > observed) < 1 - _TAIL:
        return []
    name = transformed(model.spec)[1] if inverse else model.spec.response
    return [
        Note(
            f"The model's means of {name} average {fitted:,.4g} over the fitted rows, where the data average "
            f"{observed:,.4g}, so its means and their differences are not to be trusted. Fit {name} itself by a model "
            "that holds to its mean: under normal errors, or without group terms under family='poisson' with "
            "noise=noise.Clustered(), which takes any response from 0 up."
        )
    ]
