"""What any average over models has: the probabilities of models and terms, their words, and its record for a file."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import special

from bayesformula.arrays import Booleans, Floats
from bayesformula.blocks.prior import BoundPrior
from bayesformula.engines.averaging.candidates import Candidates
from bayesformula.engines.averaging.space import AveragedMoments, Diagnostics, Models, SearchResult
from bayesformula.errors import BayesFormulaError, ConvergenceWarning, Note, quoted
from bayesformula.model import Model
from bayesformula.numerics.diagnostics import ESS_LIMIT, R_HAT_LIMIT
from bayesformula.numerics.log_estimate import LogEstimate
from bayesformula.posterior import Fitter, Posterior
from bayesformula.posterior.base import BestModels, Inclusion
from bayesformula.printing import Part, exp_text
from bayesformula.priors.scales import Jeffreys
from bayesformula.priors.zellner import Zellner

_ONE_MODEL = "fit one model with blm(), such as the first formula of models()."
_MODEL_PRIORS: dict[str | float, str] = {
    "beta-binomial": "Beta-binomial: a model with k of the T optional terms has weight 1/C(T, k). Without "
    "interactions, that makes every size equally likely.",
    "uniform": "Uniform: every model is equally likely.",
}

Record = Mapping[str, Any]


class LargestModel(Model):
    """The model with every term. The average's prior is not its prior, for which the rows may even be too few."""

    @classmethod
    def like(cls, model: Model) -> "LargestModel":
        return cls(*(getattr(model, field.name) for field in fields(model)))

    @property
    def bound(self) -> BoundPrior:
        raise BayesFormulaError(f"This needs one prior, and a model average has one for each model. So {_ONE_MODEL}")


@dataclass(frozen=True, eq=False, repr=False)
class AveragedPosterior(Posterior):
    """The mixture of the models' posteriors, in which a coefficient is zero where a model lacks its term."""

    candidates: Candidates
    result: SearchResult
    refit: Callable[[Candidates, Fitter], "AveragedPosterior"]

    @abstractmethod
    def centre_of(self, included: Booleans) -> Floats:
        """Return a central value of β in the model with these of the free terms."""

    def record(self) -> dict[str, Any]:
        return average_record(self.candidates, self.result)

    # Terms and models

    @property
    def inclusion(self) -> Inclusion:
        result = self.result
        return Inclusion(
            self._by_term(special.expit(result.prior_log_odds), 1.0, 0.0),
            self._by_term(special.expit(result.log_odds), 1.0, 0.0),
            self._by_term(result.log_odds - result.prior_log_odds, np.nan, np.nan),
            self._by_term(result.diagnostics.mcse, 0.0, 0.0) if result.diagnostics else None,
        )

    def best_models(self, top: int) -> BestModels:
        candidates = self.candidates
        models = self.result.models
        best = models.best(top)
        included = models.included(best, len(candidates.free))
        against = "the intercept alone" if candidates.flat.size else "no terms"
        return BestModels(
            lambda: [candidates.design(free).spec.formula for free in included],
            lambda: np.array([self._signs(free) for free in included]),
            np.exp(models.log_probability[best]),
            models.log_bayes_factor[best],
            "the terms in always= alone" if candidates.named else against,
            len(models),
        )

    def further_columns(self) -> dict[str, Floats]:
        # Only what is certain by construction is exactly 0 or 1.
        free = special.expit(self.result.log_odds).clip(np.finfo(float).tiny, np.nextafter(1, 0))
        nonzero = np.ones(len(self.model.spec.names) + len(self.parameters()))
        for term, probability in zip(self.model.spec.terms, self._by_term(free, 1.0, 0.0), strict=True):
            nonzero[term.columns] = probability
        nonzero[np.flatnonzero(self.candidates.flat.any(axis=1))] = 1.0
        return {"p_nonzero": nonzero}

    def _signs(self, included: Booleans) -> Floats:
        beta = self.centre_of(included)
        present = set(self.candidates.terms(included))
        signs = np.zeros(len(self.model.spec.terms))
        for j, term in enumerate(self.model.spec.terms):
            if term in present:
                signs[j] = np.nan if len(term.columns) > 1 else np.copysign(1, beta[term.columns.start])
        return signs

    def _by_term(self, free: Floats, always: float, impossible: float) -> Floats:
        found = dict(zip(self.candidates.free, free.tolist(), strict=True))
        found |= dict.fromkeys(self.candidates.always, always)
        return np.array([found.get(term, impossible) for term in self.model.spec.terms])

    # Related models

    @property
    def has_one_prior(self) -> bool:
        return False

    @property
    def untestable(self) -> str:
        return (
            "A model average has no Bayes factors but those of its terms, in inclusion, and of its models, in "
            f"models(). For other tests, {_ONE_MODEL}"
        )

    @property
    def evidence(self) -> LogEstimate:
        raise BayesFormulaError(self.untestable)

    def updated(self, rows: object, weights: object) -> Posterior:
        model = self.candidates.model.extended(rows, weights)
        named = {term.name for term in self.candidates.named}
        terms = tuple(term for term in model.spec.terms if term.name in named)
        return self.refit(replace(self.candidates, model=model, named=terms), self.fitter.own(model))

    @property
    def smallest(self) -> Model:
        return self.candidates.smallest

    # Words

    @property
    def method(self) -> str:
        return "enumeration" if self.result.diagnostics is None else "search"

    @property
    def title(self) -> str:
        return "Bayesian model average"

    @property
    def computation(self) -> str:
        if self.result.diagnostics is None:
            return "Every model was evaluated."
        return "The models were sampled, so probabilities have Monte Carlo error."

    def facts(self) -> dict[str, str]:
        search = self.result.diagnostics
        seen = f"{len(self.result.models):,}"
        if search:
            log_count = self.candidates.problem.space.log_count
            seen += f" of {np.exp(log_count):,.0f}" if log_count < np.log(1e9) else f" of {exp_text(log_count)}"
        facts = {
            "Model prior": self._model_prior,
            "Models": seen,
            "Terms": f"{self.inclusion.posterior.sum():.1f} of {len(self.model.spec.terms)} on average",
        }
        if search:
            facts["Sampler"] = f"{search.chains} chains of {search.draws} draws, seed {self.fitter.settings.seed}"
            facts["Diagnostics"] = f"largest r_hat {search.r_hat:#.4g}, least ess_bulk {search.ess_bulk:.0f}"
        return facts

    def describe(self) -> list[Part]:
        prior = self.model.prior
        words = [
            "Each model has some of the terms, each of them whole, and an interaction only with its main effects. It "
            "counts by its posterior probability, so the results allow for not knowing which terms belong.",
            _MODEL_PRIORS.get(self.candidates.model_prior, f"{self._model_prior.capitalize()}."),
        ]
        return [Part("Model prior", [], words), Part("Coefficients β", [str(prior)], [prior.describe()])]

    @property
    def _model_prior(self) -> str:
        given = self.candidates.model_prior
        return given if isinstance(given, str) else f"each term with probability {given:.3g}"

    @property
    def warnings(self) -> tuple[Note, ...]:
        return tuple(self._warnings())

    def _warnings(self) -> Iterator[Note]:
        search = self.result.diagnostics
        if search and not search.converged:
            cause = (
                f"the largest r_hat is {search.r_hat:#.4g} and the least ess_bulk {search.ess_bulk:.0f}, where "
                f"they should be under {R_HAT_LIMIT} and at least {ESS_LIMIT}"
            )
            if search.missed.any():
                missed = quoted(self.candidates.free[j].name for j in np.flatnonzero(search.missed))
                cause = f"it never reached some probable models that differ in {missed}"
            yield Note(
                f"The search over models has not converged: {cause}. Try draws={4 * search.draws}, fewer terms, "
                "or a model_prior that favours small models.",
                ConvergenceWarning,
            )
        if names := [term.name for term in self.candidates.impossible]:
            yield Note(
                f"No model can include {quoted(names)}: the rows cannot determine all of its coefficients, as with a "
                "constant column or an empty cell. The data say nothing for or against it. Remove it or merge levels."
            )

    def cautions(self) -> list[str]:
        said = []
        if names := [term.name for term in self.candidates.reinterpreted()]:
            said.append(
                f"The coefficients of {quoted(names)} mix models with and without an interaction, in which they mean "
                "different things unless numbers are centred and factors are coded as C(g, Sum). Predictions hold."
            )
        if names := [term.name for term in self.candidates.separate_functions()]:
            said.append(
                f"Functions of one column enter separately here: {quoted(names)}. To keep a power from entering "
                "alone, write one term such as poly(x, 2), or list the lower power in always=."
            )
        search = self.result.diagnostics
        if search and (np.abs(self.result.log_odds) > np.log(search.chains * search.draws)).any():
            said.append("The Bayes factor of a term that is in all draws, or in none, is only an order of magnitude.")
        if self.candidates.standardized.tolerance.any():
            said.append("Models whose columns are dependent, or outnumber the rows, are left out.")
        return said


def average_record(candidates: Candidates, result: SearchResult) -> dict[str, Any]:
    models = result.models
    terms = [term.name for term in candidates.free]
    return {
        "form": "average",
        "model_prior": candidates.model_prior,
        "always": [term.name for term in candidates.named],
        "method": candidates.method,
        "terms": terms,
        "models": np.ascontiguousarray(models.packed).view(np.uint8)[:, : (len(terms) + 7) // 8],
        "log_bayes_factor": models.log_bayes_factor,
        "log_probability": models.log_probability,
        "weight": models.weight,
        "prior_log_odds": result.prior_log_odds,
        "log_odds": result.log_odds,
        "moments": result.moments and _moments_record(result.moments, candidates),
        "search": result.diagnostics and vars(result.diagnostics),
    }


def restored_candidates(record: Record, model: Model) -> Candidates:
    prior = model.stated_prior
    sigma = model.family.sigma_prior.conjugate or Jeffreys().conjugate
    if not isinstance(prior, Zellner) or sigma is None:
        raise ValueError("its average has no g-prior")
    by_name = {term.name: term for term in model.spec.terms}
    named = tuple(by_name[name] for name in record["always"])
    return Candidates(model, prior, sigma, record["model_prior"], named, record["method"])


def restored_result(record: Record, candidates: Candidates) -> SearchResult:
    """Read a search result, with its terms in the candidates' present order."""
    order = [record["terms"].index(term.name) for term in candidates.free]
    included = np.unpackbits(record["models"], axis=1, bitorder="little")[:, order]
    packed: Any = np.ascontiguousarray(np.packbits(included, axis=1, bitorder="little"))
    models = Models(packed, record["log_bayes_factor"], record["log_probability"], record["weight"])
    search = record["search"]
    return SearchResult(
        models,
        record["prior_log_odds"][order],
        record["log_odds"][order],
        record["moments"] and _moments(record["moments"], candidates),
        search and Diagnostics(**search | {name: search[name][order] for name in ("mcse", "missed")}),
    )


def _units(candidates: Candidates) -> tuple[list[str], Floats, float]:
    """Return the names of the slopes that come and go, what a standardised one of 1 is, and likewise σ."""
    scaled = candidates.standardized
    names = [candidates.model.spec.names[j] for j in scaled.columns]
    return names, scaled.lengths[-1] / scaled.lengths[:-1], float(scaled.lengths[-1])


def _moments_record(moments: AveragedMoments, candidates: Candidates) -> Record:
    names, units, of_sigma = _units(candidates)
    return {
        "coefficients": names,
        "mean": moments.mean * units,
        "cov": moments.cov * np.outer(units, units),
        "sigma_squared": moments.sigma_squared * of_sigma**2,
    }


def _moments(record: Record, candidates: Candidates) -> AveragedMoments:
    names, units, of_sigma = _units(candidates)
    order = np.array([record["coefficients"].index(name) for name in names], int)
    cov = record["cov"][np.ix_(order, order)] / np.outer(units, units)
    return AveragedMoments(record["mean"][order] / units, cov, record["sigma_squared"] / of_sigma**2)
