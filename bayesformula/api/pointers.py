"""Arguments that other packages take, with the spelling of each here."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from bayesformula.errors import BayesFormulaError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_SURVEY = "noise=noise.Survey('weight', cluster='psu', strata='stratum')"
_SPELLINGS = {
    "cluster clusters cluster_by cluster_entity cluster_time": "noise=noise.Clustered('firm')",
    "cov_type cov_kwds vcov vce se se_type robust": (
        "noise=noise.Clustered() for unequal variances (HC2), noise=noise.Clustered('firm') for clusters, or "
        "noise=noise.AR() for a series; for outliers, noise=noise.StudentT()"
    ),
    "groups group random re_formula vc_formula": (
        "a group term, as in 'y ~ x + (1 | g)', or noise=noise.Clustered('g') for clustered errors"
    ),
    "freq_weights fweights fweight": (
        "weights= under a family other than Gaussian and LogNormal, where they count rows. Under those two they are "
        "precisions, so repeat the rows instead: data.loc[data.index.repeat(data['count'])]"
    ),
    "var_weights aweights aweight": "weights=, which under normal errors are precisions",
    "weights_type sample_weight weight": f"weights= for precisions or counts, and {_SURVEY} for sampling weights",
    "pweights pweight survey_weights sampling_weights probs design psu ids": _SURVEY,
    "strata": f"{_SURVEY} for the strata of a survey, and else a term for them in the formula",
    "sigma": "prior=priors.Reference(sigma=1), or family=families.Gaussian(sigma=1) under any prior",
    "vi sei": "weights=1 / variances with prior=priors.Reference(sigma=1), for known standard errors",
    "trials n_trials": "'cbind(successes, trials - successes) ~ x' with family='binomial'",
    "cens censored censoring event status event_col": "'Surv(time, event) ~ x', or 'censored(y, lower=0) ~ x'",
    "link": "the family's own, as in family=families.Binomial(link='probit')",
    "priors": "prior=",
    "random_state random_seed": "seed=",
    "iter samples": "draws=, which counts the kept draws of each chain",
    "absorb fe fixef fixed_effects entity_effects time_effects": "absorbed factors, as in 'y ~ x | firm + year'",
    "offset": "an offset in the formula, as in 'y ~ x + offset(z)'",
    "exposure": "an offset in the formula, as in 'y ~ x + offset(log(exposure))'",
    "subset": "a filtered frame, as in data.query('age > 18')",
}
_INSTEAD = {name: spelling for names, spelling in _SPELLINGS.items() for name in names.split()}


def pointing(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """The function, refusing those arguments with a pointer in place of Python's TypeError."""

    @wraps(function)
    def checked(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        for name in options:
            if name in _INSTEAD:
                raise BayesFormulaError(f"{function.__name__}() has no argument {name}=. Use {_INSTEAD[name]}.")
        return function(*arguments, **options)

    return checked
