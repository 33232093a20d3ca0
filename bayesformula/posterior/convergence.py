"""Why chains fail their diagnostics, in words that a user can act on."""

from collections.abc import Callable

import numpy as np

from bayesformula.blocks.base import prefixed
from bayesformula.distributions.sampled import Sampled
from bayesformula.errors import ConvergenceWarning, Note, quoted
from bayesformula.model import Model
from bayesformula.numerics.diagnostics import ESS_LIMIT, R_HAT_LIMIT


def convergence_notes(model: Model, draws: Sampled, cause: Callable[[], str | None] = lambda: None) -> tuple[Note, ...]:
    """Empty if all is well. An engine may know of a `cause` that more draws would not mend."""
    names = []
    for name in ("", *model.further):
        spec = model.spec.of_predictor(name)
        own = [*spec.names[: spec.listed], *(term.name for term in spec.smooths for _ in term.columns)]
        names += spec.rows_of([prefixed(name, one) for one in own])
    failed = list(dict.fromkeys(np.array([*names, *draws.parameters()])[draws.failures()].tolist()))
    if not failed:
        return ()
    advice = cause() or (
        f"Refit with draws={max(4 * len(draws.trace) // draws.chains, 1000)}; if that is not enough, look at "
        "plot.trace() and simplify the model or tighten its priors."
    )
    text = (
        f"The sampler has not converged for {quoted(failed, 4)} in {model.spec.formula!r}: r_hat is "
        f"{R_HAT_LIMIT} or more, or ess_bulk or ess_tail under {ESS_LIMIT}. {advice}"
    )
    return (Note(text, ConvergenceWarning),)
