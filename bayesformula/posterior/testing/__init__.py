"""Bayes factors between a model and its sub-models."""

from collections.abc import Collection
from typing import Protocol, runtime_checkable

from bayesformula.errors import BayesFormulaError
from bayesformula.posterior.base import Posterior
from bayesformula.posterior.testing.base import NeedsSamplingError, Tests
from bayesformula.posterior.testing.partial import NormalPartialTests, PartialTests
from bayesformula.posterior.testing.ratios import OwnPriorTests
from bayesformula.priors import PartialJZS, Prior, PriorLike, Reference, chosen
from bayesformula.priors.by_row import by_prefix

__all__ = ["NeedsSamplingError", "Tests", "choose_tests", "submodel_tests"]


@runtime_checkable
class _WithOwnTests(Protocol):
    """A posterior for which `choose_tests` will not do, such as one that has no likelihood."""

    def tests(self, prior: Prior | None) -> Tests: ...


def submodel_tests(posterior: Posterior, prior: PriorLike | None = None) -> Tests:
    """Return a fit's tests under `prior`, or by default under the one that the fit's own prior names."""
    asked = None if prior is None else chosen(prior)
    if posterior.untestable:
        raise BayesFormulaError(posterior.untestable)
    # The default tests keep the sub-models that they have fitted, so they stay on the posterior as a cached property.
    cache: dict[str, Tests] = vars(posterior) if asked is None else {}
    if "_tests" not in cache:
        if isinstance(posterior, _WithOwnTests):
            cache["_tests"] = posterior.tests(asked)
        else:
            cache["_tests"] = choose_tests(posterior, asked)
    return cache["_tests"]


def choose_tests(posterior: Posterior, prior: Prior | None) -> Tests:
    """Choose the way to test a fit's model under a prior, which may be its own."""
    model = posterior.model
    named = by_prefix(prior, model.spec, model.defaults) if prior is not None and model.defaults else {"": prior}
    prior = named.pop("", None)
    model = model.with_further({name: model.placed(name, one) for name, one in named.items() if one})
    further = {}
    for name in model.defaults:
        own = model.placed(name, model.prior_of(name))
        asked = own if name in named else prior if prior and _names_nothing(prior) else None
        further[name] = model.placed(name, own.for_tests(asked))
    given = model.given_prior
    prior = given.for_tests(given.for_tests() if prior is None else prior)
    model = model if prior is given else model.under(prior)
    fitter = posterior.fitter.related()
    prior = model.given_prior
    if model.normal and isinstance(prior, PartialJZS) and isinstance(prior.vague, Reference):
        return NormalPartialTests(model, fitter)
    source = posterior if posterior.ran_chains and not named else None
    if prior.partial:
        return PartialTests(model, fitter, source=source, further=further)
    fitted = posterior if model is posterior.model else None
    return OwnPriorTests(model, posterior.fitter if fitted else fitter, fitted, source=source, further=further)


def _names_nothing(prior: Prior) -> bool:
    """Tell whether a prior names no term or coefficient, so that it can serve whichever formula is tested."""
    return not any(isinstance(value, Collection) and not isinstance(value, str) for value in vars(prior).values())
