"""Posteriors that come from a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayesformula.arrays import Floats
from bayesformula.design.batches import not_stored
from bayesformula.distributions.region import Region
from bayesformula.distributions.sampled import Sampled
from bayesformula.errors import Note
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior.base import Posterior
from bayesformula.posterior.inclusion import Inclusion
from bayesformula.posterior.loo import LeftOut
from bayesformula.posterior.pooled import PooledPosterior
from bayesformula.posterior.records import restored_notes
from bayesformula.posterior.settings import Purpose
from bayesformula.posterior.testing import Tests
from bayesformula.priors import Prior

_ENOUGH_DRAWS = 200  # on the rarer side of a region, for counting them to do


@dataclass(frozen=True, eq=False, repr=False)
class Stored(Posterior):
    """Mixed into the class of each form. It says what the fit said, whichever engine made that."""

    words: Mapping[str, Any] = field(kw_only=True)
    found: Mapping[str, Any] = field(kw_only=True)

    @property
    def findings(self) -> Mapping[str, Any]:
        return self.found

    @property
    def method(self) -> str:
        return str(self.words["method"])

    @property
    def ran_chains(self) -> bool:
        return bool(self.words["ran_chains"])

    @property
    def computation(self) -> str:
        return str(self.words["computation"])

    def facts(self) -> dict[str, str]:
        return dict(self.words["facts"])

    @property
    def warnings(self) -> tuple[Note, ...]:
        return restored_notes(self.words["warnings"])

    def cautions(self) -> list[str]:
        return list(self.words["cautions"])

    def further_columns(self) -> dict[str, Floats]:
        return dict(self.words["further_columns"])

    @property
    def inclusion(self) -> Any:
        return self.words["inclusion"] and Inclusion(**self.words["inclusion"])

    def generator(self, purpose: Purpose) -> np.random.Generator:
        seed = self.words["seeds"].get(purpose.name.lower())
        if seed is None:
            return super().generator(purpose)
        return np.random.default_rng(np.random.SeedSequence(seed["entropy"], spawn_key=seed["spawn_key"]))

    @property
    def untestable(self) -> Any:
        return super().untestable or (str(not_stored("A Bayes factor of this model")) if self._lacks_rows else None)

    def tests(self, prior: Prior | None = None) -> Tests:
        if self._lacks_rows:
            return Posterior.tests(self, prior)  # which refuses
        return super().tests(prior)

    @property
    def _lacks_rows(self) -> bool:
        """For related models. Under independent normal errors their cross-products follow from this one's."""
        model = self.model
        if not model.design.rows_withheld:
            return False
        return not model.normal or model.sampling is not None or model.likelihood.correlated


@dataclass(frozen=True, eq=False, repr=False)
class StoredDraws(Stored):
    """What takes more than the draws runs the sampler again, from the fit's own seed."""

    sampled: Sampled
    known_evidence: LogEstimate | None

    @property
    def draws(self) -> Sampled:
        return self.sampled

    @property
    def evidence(self) -> LogEstimate:
        return self.known_evidence or self._again("The marginal likelihood").evidence

    @property
    def evidence_seconds(self) -> float:
        return 0.0 if self.known_evidence else np.inf

    def log_odds(self, region: Region) -> LogEstimate:
        counted = self.draws.log_odds(region).noting(self.warnings)
        rarer = len(self.draws.trace) / (1 + np.exp(min(abs(counted.log), 50)))
        return counted if rarer > _ENOUGH_DRAWS or self._lacks_rows else self._refitted.log_odds(region)

    def left_out(self) -> LeftOut:
        return self._again("loo()").left_out()

    def _again(self, what: str) -> Posterior:
        if self._lacks_rows:
            raise not_stored(what)
        return self._refitted

    @cached_property
    def _refitted(self) -> Posterior:
        return self.fitter.fit(self.model)


@dataclass(frozen=True, eq=False, repr=False)
class StoredPooled(Stored, PooledPosterior):
    pass
