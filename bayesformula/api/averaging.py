"""`bma`."""

from collections.abc import Iterable
from typing import Any

from bayesformula import families, priors
from bayesformula.arguments import Seed, number, pointing, whole_seed
from bayesformula.design import Spec, Term, build_design
from bayesformula.design.revising import are_frames
from bayesformula.engines.averaging.candidates import Candidates
from bayesformula.engines.averaging.engine import average
from bayesformula.engines.choice import Chooser
from bayesformula.errors import BayesFormulaError, quoted, suggestion
from bayesformula.families.gaussian.family import Gaussian
from bayesformula.model import Model
from bayesformula.posterior.settings import Settings
from bayesformula.priors.scales import scale_prior
from bayesformula.priors.zellner import Zellner
from bayesformula.results.average import Average

_METHODS = ("auto", "enumeration", "search")
_FAMILIES = (Gaussian, families.Binomial, families.Poisson)
_JZS = priors.JZS()


@pointing
def bma(
    formula: str,
    data: Any,
    prior: priors.Prior | str | None = _JZS,
    *,
    family: families.Family | str | None = None,
    model_prior: str | float = "beta-binomial",
    always: str | Iterable[str] = (),
    weights: Any = None,
    method: str = "auto",
    draws: int | None = None,
    seed: Seed = 0,
    progress: bool | None = None,
) -> Average:
    """Average over the sub-models of a linear, binomial or Poisson regression.

    Terms enter and leave whole, and an interaction is only in models that have the terms it contains.
    Every model has the intercept and the offsets, and uses the rows that are complete for the whole formula.
    A model whose columns are dependent has probability zero. ``I(x^2)`` can enter without ``x``: write
    ``poly(x, 2)``, which is one term, or put ``x`` in `always`.

    Parameters
    ----------
    formula : str
        The largest model, as for `blm` but without group terms. It may have more columns than rows.
    data : DataFrame
        As for `blm`.
    prior : GPrior, JZS, HyperG or str, default JZS()
        Within each model. Its ``sigma`` may be left out, ``InverseGamma`` or ``Flat``.
    family : Gaussian, Binomial, Poisson or str, optional
        As for `blm`. Under the last two, the prior takes σ as 1, weights count rows, and results are sampled.
    model_prior : {"beta-binomial", "uniform"} or float
        The weight of a model with k of the T terms that are not in `always`: 1/C(T, k), which makes all sizes
        equally likely; 1; or πᵏ(1 − π)^(T − k) for a number π. Weights are renormalised over the models that
        keep their main effects.
    always : str or list of str, optional
        Terms that every model has. Their prior is flat, and the g-prior is on what they leave of the others.
        An interaction brings the terms that it contains.
    weights : str or array, optional
        Precision weights: row i has variance σ²/wᵢ. A weight of zero leaves the row out.
    method : {"auto", "enumeration", "search"}
        ``"auto"`` enumerates up to 2²² models (2¹⁵ unless ``Gaussian``), and beyond that searches by four Markov
        chains.
    draws : int, optional
        Kept draws per chain of a search. By default 1,000, doubled up to 8,000 while the diagnostics fail.
    seed : int, Generator or None, default 0
        None draws fresh entropy. A ``Gaussian`` enumeration does not depend on it.
    progress : bool, optional
        By default a bar shows once a search has lasted two seconds, in a terminal or notebook.

    Returns
    -------
    Average
        A `Fit`, with the table of `Average.models` besides.

    Warns
    -----
    ConvergenceWarning
        If a search, or importance sampling, fails its diagnostics.

    Notes
    -----
    In ``0 + g`` the constant stays when ``g`` leaves. Without an intercept and with no more rows than columns, a
    constant that only several terms together make up is not treated as one. A term that fits in no model gets a
    warning and no Bayes factor. Refused are interactions that share a margin which the formula lacks (``a:g + a:h``
    without ``a``), several terms that add up to a constant without an intercept, and a perfect fit that makes the
    posterior improper. Renormalising can move a term's prior probability from ½ or π. A search renormalises for main
    effects and for the number of rows, but not for other dependence among columns.

    **Enumeration** keeps 32 bytes a model, and its time does not depend on the rows once they are read. Inclusion,
    means, sds and `Fit.predict` take in every model. Integrals over g are interpolated, to 1e-5 in a log Bayes
    factor. Intervals and ``p_positive`` are those of a mixture of t distributions, as are sds where variance
    inflation passes 1e8. They cost time in proportion to rows times models, so two shortcuts, neither random, keep
    the mixture small:

    - Models lighter than a threshold are pooled, by reading them at even steps of their running total, and weights
      are scaled to restore the inclusion probabilities. The threshold is 1e-7, or as much higher as leaves 32,768
      models. A probability errs by the order of the pooled weight at the very most. Independent draws would have a
      standard error under ½·√(pooled weight × threshold), which never passes 0.003; the summary gives that figure
      above 1e-4. So avoid an alpha below 0.001 where very many models share the probability.
    - A model with a probability under 2% takes a Gauss rule of 2 to 16 nodes over g. That errs by about 1e-5, or 2e-4
      with nearly as many columns as rows.

    **A search** averages exactly within each drawn model, so only the models' shares are random. It needs r_hat under
    1.01 and a bulk ESS of 400 for the models' size, their probability, and each term between 1% and 99%, within a
    bound on the work. It also warns of a probable model that no chain reached, which it looks for by forcing each
    seemingly settled term to change and climbing from there. For a term in all draws or in none, the Bayes factor is
    only an order of magnitude.

    **Binomial and Poisson** models need their rows in memory. Aggregated and expanded rows give one average. Laplace
    approximations weigh the models, or guide a search whose chains start with 250 draws. Importance sampling then
    corrects up to 256 best models, and the best with and without each term, each to about 0.02 in its log Bayes
    factor. The rest get an average correction from at most 600 that stand for them. Coefficients and predictions come
    from 4,000 of those draws, or four times `draws`. Under complete separation a model has infinite evidence under
    ``JZS`` and ``HyperG``, since the range of intercepts that fit grows with the slopes as fast as their prior falls.
    """
    prior = _JZS if prior is None else priors.chosen(prior)
    if not isinstance(prior, Zellner):
        raise BayesFormulaError(
            f"bma needs a g-prior, not {prior}. Use prior='jzs', 'gprior' or 'hyperg', or select terms under "
            "independent normal slopes with blm(..., prior='spikeslab')."
        )
    family = families.chosen(family)
    if family.sampling:
        raise BayesFormulaError(f"bma needs a likelihood, and {family} has none. Use blm(...).bayes_factors().")
    if type(family) not in _FAMILIES:
        raise BayesFormulaError(
            f"bma takes the families Gaussian, Binomial and Poisson, not {family}. Select terms under it with "
            "blm(..., prior='spikeslab'), or for LogNormal put log(y) in the formula."
        )
    given_sigma = family.sigma if isinstance(family, Gaussian) and prior.sigma is None else prior.sigma
    if (sigma := scale_prior(given_sigma, "sigma").conjugate) is None:
        raise BayesFormulaError(
            f"bma integrates sigma out in closed form, which sigma={given_sigma} does not allow. Leave "
            "sigma out, or use priors.InverseGamma(shape, scale), where a large shape all but fixes the "
            "variance at scale/shape."
        )
    if not isinstance(method, str) or method not in _METHODS:
        raise BayesFormulaError(f"bma has no method {method!r}. {suggestion(method, _METHODS)}")
    settings = Settings(draws=draws, seed=whole_seed(seed), progress=progress)
    model_prior = _model_prior(model_prior)
    if are_frames(data):
        raise BayesFormulaError("bma takes one frame. For a list of completed ones, use blm(..., prior='spikeslab').")
    design = build_design(formula, data, weights=weights, weighing=family.weighing)
    if groups := [term.name for term in design.spec.groups]:
        raise BayesFormulaError(
            f"bma takes no group terms, and the formula has {quoted(groups)}. Make the grouping a factor "
            "and list it in always=, or use blm(..., prior='spikeslab'), which takes them."
        )
    if design.spec.absorbed:
        raise BayesFormulaError(
            f"bma takes no absorbed factors. Write C({design.spec.absorbed[0]}) as a term, and list it in always=, "
            "or use blm(..., prior='spikeslab'), which takes them."
        )
    if smooths := [term.name for term in design.spec.smooths]:
        raise BayesFormulaError(
            f"bma takes no smooths, and the formula has {quoted(smooths)}. Write a spline of fixed size, such as "
            "ns(x, df=4), or use blm(..., prior='spikeslab'), which selects among the other terms."
        )
    if design.spec.left.form == "censored":
        raise BayesFormulaError(
            f"bma takes no censored response, such as {design.spec.response}. Select terms with blm(..., "
            "family='weibull', prior='spikeslab'), or under 'lognormal' or 'gaussian'."
        )
    if not design.spec.names:
        raise BayesFormulaError(f"{formula!r} has no terms to average over. Add some to its right side.")
    named = _always(always, design.spec)
    family = family.for_response(design)
    family.check(design)
    model = Model.of(design, family, prior, {})
    return Average(average(Candidates(model, prior, sigma, model_prior, named, method), Chooser(settings).own(model)))


def _model_prior(given: object) -> str | float:
    if not isinstance(given, str):
        return number(given, "model_prior, as the probability that a term is included,", below=1)
    if given not in ("beta-binomial", "uniform"):
        raise BayesFormulaError(
            f"There is no model_prior {given!r}. Use 'beta-binomial', 'uniform', or the probability that "
            "a term is included, such as 0.2."
        )
    return given


def _always(given: object, spec: Spec) -> tuple[Term, ...]:
    if not isinstance(given, Iterable | None):
        raise BayesFormulaError(f"always must be a list of terms, such as ['x1', 'g'], not {given!r}.")
    names = [given] if isinstance(given, str) else [] if given is None else [str(name) for name in given]
    terms = (spec.term(name) for name in names if not (spec.intercept and name in ("Intercept", "1")))
    return tuple(term for term in terms if isinstance(term, Term))
