"""Independent priors on different terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesformula.blocks.base import ScalePrior
from bayesformula.blocks.prior import BoundPrior, joined
from bayesformula.design import GroupTerm, Spec, Term
from bayesformula.errors import BayesFormulaError, quoted
from bayesformula.priors.base import FLAT_INTERCEPT, INTERCEPT, Prior, Regressors, Shared, Vague, restricted
from bayesformula.priors.partial import PartialJZS


class Share(NamedTuple):
    """Some terms, by name, and their prior."""

    terms: tuple[str, ...]  # with "Intercept" where the prior is to treat that as one more slope
    prior: Prior
    label: str
    whole: bool = False  # whether the intercept is the prior's too, as it would be in a model of these terms alone
    replaces: str = ""  # the one category, or the further formula, in which it takes the place of the other shares
    column: str = ""  # the one coefficient that it then speaks of, if not of all

    def present(self, spec: Spec) -> list[Term]:
        """Return those of the share's terms that a model or sub-model has."""
        names = set(self.terms)
        every = [INTERCEPT, *spec.terms] if spec.intercept else spec.terms
        return [term for term in every if term.name in names]

    def sees_intercept(self, spec: Spec) -> bool:
        """Whether the prior meets the intercept as such. Unless `whole`, it only centres the slopes by it."""
        return spec.intercept and INTERCEPT.name not in self.terms and (self.whole or self.prior.needs_intercept)

    def view(self, spec: Spec) -> Spec:
        """The model as the prior sees it."""
        return restricted(spec, self.present(spec), self.sees_intercept(spec))[0]


@dataclass(frozen=True, repr=False, eq=False)
class ByTerm(Prior):
    """Each share's prior treats its terms as it would a model's only slopes. Every column is in one share."""

    shares: tuple[Share, ...]
    _shared: Shared | None = None  # in a test

    def __post_init__(self) -> None:
        sigmas = [share.prior.sigma for share in self.shares if share.prior.sigma is not None]
        object.__setattr__(self, "sigma", sigmas[0] if sigmas else None)
        object.__setattr__(self, "partial", any(share.prior.partial for share in self.shares))

    def __repr__(self) -> str:
        return "{" + "; ".join(self.lines()) + "}"

    def bind(self, regressors: Regressors) -> BoundPrior:
        x = regressors.data.x
        parts: dict[int, BoundPrior] = {}
        # Priors that depend on spans are made orthogonal to the flat columns of the others, so they come last.
        for position, share in sorted(enumerate(self.shares), key=lambda pair: pair[1].prior.spans_only):
            if share.replaces:
                continue
            part = parts[position] = self._bound(share, regressors)
            is_slope = [name != INTERCEPT.name or not regressors.spec.intercept for name in part.flat_names]
            if any(is_slope):
                before = x[:, :0] if regressors.controls is None else regressors.controls
                regressors = replace(regressors, controls=np.hstack([before, x @ part.flat[:, is_slope]]))
        return joined([parts[position] for position in sorted(parts)])

    def of_rows(self, regressors: Regressors) -> list[tuple[str, BoundPrior]]:
        found = []
        for share in (share for share in self.shares if share.replaces):
            columns = [j if share.column in ("", name) else -1 for j, name in enumerate(regressors.spec.names)]
            found.append((share.replaces, self._bound(share, regressors).embedded(np.array(columns), len(columns))))
            share.prior.check(share.view(regressors.spec), found[-1][1])
        return found

    def _bound(self, share: Share, regressors: Regressors) -> BoundPrior:
        """One share's prior, in terms of all the coefficients."""
        spec = regressors.spec
        own, columns = regressors.only(share.present(spec), share.sees_intercept(spec))
        borrowed = own.spec.intercept and not share.whole
        prior = share.prior
        if self._shared is not None:
            prior = prior.beside(self._shared.among(columns, regressors.data.x, borrowed))
        bound = prior.bind(own)
        if borrowed:
            if INTERCEPT.name not in bound.flat_names:
                raise BayesFormulaError(
                    f"The prior on {share.label} speaks of the intercept too. Give that a key of its own, as in "
                    "prior={'Intercept': priors.Normal(sd=10), ...}."
                )
            columns[0] = -1
        bound = replace(bound, blocks=tuple(replace(one, subject=one.subject or share.label) for one in bound.blocks))
        return bound.embedded(columns, len(spec.names))

    def resolved(self, regressors: Regressors) -> Prior:
        spec = regressors.spec
        views = (regressors.only(share.present(spec), share.sees_intercept(spec))[0] for share in self.shares)
        return self._with([share.prior.resolved(view) for share, view in zip(self.shares, views, strict=True)])

    def check(self, spec: Spec, bound: BoundPrior) -> None:
        for share in (share for share in self.shares if not share.replaces):
            view = share.view(spec)
            flat = tuple(name for name in bound.flat_names if name in view.names[view.intercept and not share.whole :])
            share.prior.check(view, replace(bound, flat_names=flat))
            if INTERCEPT.name in share.terms and INTERCEPT.name in flat:
                raise BayesFormulaError(
                    f"{share.prior} leaves an intercept flat, so it cannot be the prior of 'Intercept'. Use one in "
                    "the data's units, such as priors.Normal(sd=10), or leave the key out."
                )

    def marginal(self, full: Spec, part: Spec) -> Prior:
        covered = {name for share in self.shares for name in share.terms}
        shares = list(self.shares)
        if new := [term.name for term in part.terms if term.name not in covered]:
            # A term such as I(x + z) takes the prior of those that it stands in for.
            lost = {term.name for term in full.terms} - {term.name for term in part.terms}
            losing = [j for j, share in enumerate(shares) if lost.intersection(share.terms)]
            if len(losing) != 1:
                raise BayesFormulaError(
                    f"The sub-model has {quoted(new)} in place of terms with different priors, so its own prior is "
                    "unclear. Test under one prior for all terms, such as prior='partialjzs', or use compare()."
                )
            shares[losing[0]] = shares[losing[0]]._replace(terms=(*shares[losing[0]].terms, *new))
        margins = [share.prior.marginal(share.view(full), share.view(part)) for share in shares]
        return replace(self, shares=tuple(shares))._with(margins)

    def placed(self, spec: Spec, default: Prior) -> Prior:
        covered = {name for share in self.shares for name in share.terms}
        if new := [term.name for term in spec.terms if term.name not in covered]:
            raise BayesFormulaError(f"The prior comes from a model without {quoted(new)}. Give the mapping itself.")
        return self._with([share.prior.placed(spec, default) for share in self.shares])

    def for_tests(self, asked: Prior | None = None) -> Prior:
        vague = [share.prior for share in self.shares if share.terms and isinstance(share.prior, Vague)]
        if asked or not vague:
            return asked or self
        return self._with([PartialJZS().over(one) if isinstance(one, Vague) else one for one in self._priors])

    def beside(self, shared: Shared) -> Prior:
        return replace(self, _shared=shared)

    def widened(self, multiple: float) -> Prior:
        return self._with([prior.widened(multiple) for prior in self._priors])

    def group_scale(self, term: GroupTerm) -> ScalePrior | None:
        return next(filter(None, (prior.group_scale(term) for prior in self._priors)), None)

    def lines(self) -> list[str]:
        return [f"{share.label} ~ {share.prior}" for share in self.shares if share.terms] or [str(self._priors[0])]

    def describe(self) -> str:
        sentences = ["The priors of different terms are independent."]
        for share in self.shares:
            if share.terms:
                sentences.append(f"For {share.label}: {share.prior.describe().replace(FLAT_INTERCEPT, '').strip()}")
        return " ".join(sentences)

    def cautions(self) -> list[str]:
        return list(dict.fromkeys(caution for prior in self._priors for caution in prior.cautions()))

    @property
    def _priors(self) -> list[Prior]:
        return [share.prior for share in self.shares]

    def _with(self, priors: Sequence[Prior]) -> "ByTerm":
        if all(new is old for new, old in zip(priors, self._priors, strict=True)):
            return self
        shares = tuple(share._replace(prior=prior) for share, prior in zip(self.shares, priors, strict=True))
        return replace(self, shares=shares)
