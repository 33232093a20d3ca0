"""What a ``prior=`` argument stands for: a prior, its name, or a mapping from terms to priors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from bayesformula.arguments import require_instance
from bayesformula.blocks.prior import BoundPrior
from bayesformula.design import Spec, Term
from bayesformula.errors import BayesFormulaError, quoted, suggestion
from bayesformula.printing import is_from_scipy
from bayesformula.priors.base import INTERCEPT, Prior, Regressors
from bayesformula.priors.by_term import ByTerm, Share
from bayesformula.priors.defaults import Reference
from bayesformula.priors.informative import Distribution, NormalInverseGamma
from bayesformula.priors.scales import scale_prior
from bayesformula.priors.shrinkage import Ridge

#: A prior, its name, or a mapping from terms to those or to ``scipy.stats`` distributions.
PriorLike: TypeAlias = Prior | str | Mapping[Any, Any]
_OTHERS = "*"
_MOST_NAMED = 4  # terms in the label of a share


def read_prior(given: object, by_name: Mapping[str, type[Prior]]) -> Prior:
    """Return the prior that an argument stands for. `by_name` holds the public priors, in lower case."""
    if not isinstance(given, Mapping):
        return _one(given, by_name)
    entries = []
    for key, value in given.items():
        try:
            entries.append((key if isinstance(key, tuple) else (key,), _one(value, by_name)))
        except BayesFormulaError as refusal:
            raise BayesFormulaError(f"Under the key {key!r}: {refusal}") from None
    return TermMapping(tuple(entries))


def _one(given: object, by_name: Mapping[str, type[Prior]]) -> Prior:
    if isinstance(given, Prior):
        return given
    if is_from_scipy(given):
        return Distribution(given)
    require_instance(given, "prior")
    if not isinstance(given, str):
        raise BayesFormulaError(
            f"prior must be one prior on the coefficients, such as priors.JZS() or 'jzs', or a mapping from terms to "
            f"priors, not {given!r}. A noise model goes in noise=, and a scale prior in sigma=, as in "
            "priors.Reference(sigma=priors.HalfNormal(1)). To fix a slope's sign, use scipy's stats.halfnorm(scale=1)."
        )
    if given.lower() not in by_name:
        raise BayesFormulaError(f"There is no prior called {given!r}. {suggestion(given, by_name)}")
    kind = by_name[given.lower()]
    try:
        return kind()
    except TypeError:
        raise BayesFormulaError(f"prior={given!r} has no defaults. Pass priors.{kind.__name__}(...).") from None


@dataclass(frozen=True, repr=False, eq=False)
class TermMapping(Prior):
    """A mapping as the user writes it. It becomes a `ByTerm` once it is `placed` in a model."""

    entries: tuple[tuple[tuple[str, ...], Prior], ...]

    in_brief = "each formula's prior"  # as only the tests of several formulas print a mapping

    def __post_init__(self) -> None:
        for names, prior in self.entries:
            if not names or not all(isinstance(name, str) for name in names):
                raise BayesFormulaError(
                    f"A key of prior must be a term's name, a tuple of names, 'Intercept' or '*', not {names!r}."
                )
            if isinstance(prior, NormalInverseGamma):
                raise BayesFormulaError(
                    f"NormalInverseGamma is a joint prior of all coefficients and sigma, so it cannot be the prior of "
                    f"{quoted(names)} alone. Pass it as prior= itself, or use priors.Normal."
                )
        sigmas = [prior.sigma for _, prior in self.entries if prior.sigma is not None]
        if others := [one for one in sigmas if scale_prior(one, "sigma") != scale_prior(sigmas[0], "sigma")]:
            raise BayesFormulaError(
                f"The priors give sigma={sigmas[0]} and sigma={others[0]}, but a model has one sigma. Give it once."
            )
        object.__setattr__(self, "sigma", sigmas[0] if sigmas else None)

    def __repr__(self) -> str:
        return "{" + "; ".join(f"{', '.join(names)} ~ {prior}" for names, prior in self.entries) + "}"

    def bind(self, regressors: Regressors) -> BoundPrior:
        raise TypeError("A mapping is placed in a model before it is bound.")

    def placed(self, spec: Spec, default: Prior) -> Prior:
        entries = [([term_name(name, spec) for name in names], prior) for names, prior in self.entries]
        named = [name for names, _ in entries for name in names]
        if twice := sorted({name for name in named if named.count(name) > 1}):
            raise BayesFormulaError(f"prior names {quoted(twice)} twice. Give each term one prior.")
        if _OTHERS not in named:
            entries.append(([_OTHERS], default))
        if len(entries) == 1 and INTERCEPT.name not in named:
            return entries[0][1].placed(spec, default)
        others = [term.name for term in spec.terms if term.name not in named and term not in spec.smooths]
        if spec.smooths:
            entries.append(([term.name for term in spec.smooths], default))

        # Whatever is flat forms one share, which tests treat together. It also holds an intercept that has no prior.
        flat: list[str] = []
        flat_prior = Reference()
        shares = []
        for names, prior in entries:
            terms = [term for name in names for term in (others if name == _OTHERS else [name])]
            if isinstance(prior, Reference):
                flat += [term for term in terms if term != INTERCEPT.name]
                flat_prior = flat_prior if prior.sigma is None else prior
            elif terms or prior.sigma is not None:
                require_separable(prior)
                shares.append(Share(tuple(terms), prior.placed(spec, default), _label(terms)))
        whole = not any(INTERCEPT.name in share.terms for share in shares)
        return ByTerm((Share(tuple(flat), flat_prior, _label(flat), whole), *shares))


def term_name(name: str, spec: Spec, predictors: Collection[str] = ()) -> str:
    """Return the name of the term that a key means, as the model spells it. A term's only column stands for it."""
    if name == _OTHERS or (name == INTERCEPT.name and spec.intercept):
        return name
    alone = (term.name for term in spec.terms if spec.names[term.columns.start : term.columns.stop] == (name,))
    try:
        term = spec.term(next(alone, name), predictors)
    except BayesFormulaError as unknown:
        advice = " The prior of a group sd goes in group_prior=." * ("sd(" in name)
        if name in spec.names:
            advice = " It is one coefficient of a term, which priors.Normal(sd={...}) can name."
        raise BayesFormulaError(f"prior names {name!r}. {unknown}{advice}") from None
    if not isinstance(term, Term):
        raise BayesFormulaError(f"prior names the group term {term.name}. Its prior goes in group_prior=.")
    if spec.factors[term.factors[0]].smooth:
        raise BayesFormulaError(f"prior names {term.name}, but a smooth has a prior of its own. Leave that key out.")
    return term.name


def require_separable(prior: Prior) -> None:
    """Refuse a prior that can serve only a whole model."""
    if isinstance(prior, Ridge) and prior.penalty == "evidence":
        raise BayesFormulaError(
            "Ridge('evidence') chooses a penalty for a whole model, so it cannot be the prior of some terms. "
            "Use Ridge(), which learns the penalty."
        )


def _label(terms: list[str]) -> str:
    if len(terms) <= _MOST_NAMED:
        return ", ".join(terms)
    return f"{terms[0]}, {terms[1]} and {len(terms) - 2} more"
