"""A number that tells one fit from another, and so keeps their random streams apart under one seed."""

import re
import zlib

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design.design import Design, response_of
from bayesformula.model import Model

# Without a continuous predictor two samples may have equal totals, such as 30 successes in 100. The order of this many
# responses then tells them apart.
_LEADING = 1000
_RESOLUTION = 1e-5  # far above round-off, so that a model has one fingerprint on every machine
_OFF_TIES = 0.37  # keeps round numbers away from the edge between two steps of that resolution


def fingerprint(model: Model) -> int:
    """A checksum of what was asked and of the data. Round-off and the data's dtypes leave it unchanged.

    The data enter through their sufficient statistics, so rows that are counted give the draws of rows written out.
    """
    root = model.statistics.root[:, 1:]
    spreads = np.linalg.norm(root[1:], axis=0)
    sizes = np.linalg.norm(root, axis=0)
    spreads = np.where(spreads > 1e-7 * sizes, spreads, np.where(sizes > 0, sizes, 1.0))  # a constant has no spread
    standardised = root / spreads
    levels = np.arcsinh(standardised[0] * np.sign(model.statistics.root[0, 0]))
    correlations = standardised[1:].T @ standardised[1:, -1]
    design = model.design
    by_row = [_leading_responses(design)]
    if design.in_memory:  # the sufficient statistics say nothing of groups or censoring
        by_row += [design.group(term)[0].astype(float) for term in model.spec.groups]
        if model.spec.left.form == "censored":
            by_row.append(np.asarray(design.response.censoring))
    in_order = [np.arcsinh(values) @ np.cos(np.arange(len(values))) / max(len(values), 1) ** 0.5 for values in by_row]
    steps = np.floor(np.r_[np.log(spreads), levels, correlations, in_order] / _RESOLUTION + _OFF_TIES)
    groups = [len(term.coefficients) for term in model.spec.groups]
    sampling = model.sampling and (type(model.sampling).__name__, model.sampling.columns)
    asked = repr((groups, model.family, model.family.options(), model.given_prior.lines(), sampling))
    without_addresses = re.sub(r"0x[0-9a-fA-F]+", "", asked)
    return zlib.crc32(f"{without_addresses}{steps.tolist()}".encode())


def _leading_responses(design: Design) -> Floats:
    """Return the first responses if the predictors are all levels or whole numbers, and else none.

    The batches are not joined, and a Dask frame is not read.
    """
    parts = design.batches.held if design.in_memory else []
    if any(np.any(rows.values[label][:_LEADING] % 1) for rows in parts for label in design.spec.layout.factors):
        return np.zeros(0)
    leading = (response_of(design.spec, rows, slice(_LEADING)).values for rows in parts)
    return np.concatenate([np.zeros(0), *leading])[:_LEADING]
