"""What it means when a predictive check fails, and what to try that suits the response and is not fitted already."""

from collections.abc import Mapping

from bayesformula.blocks.error_model import ErrorModel
from bayesformula.design import Design
from bayesformula.families.base import FITTED, Failure
from bayesformula.families.gaussian.response_advice import response_advice


def check_notes(design: Design, errors: ErrorModel, failures: Mapping[str, Failure]) -> dict[str, str]:
    """A note for each failure."""
    if not failures:
        return {}
    notes = _Notes(design, errors, failures)
    return {name: _feasible(getattr(notes, name)(failure), design, errors) for name, failure in failures.items()}


def _feasible(note: str, design: Design, errors: ErrorModel) -> str:
    """The note, with what its remedy needs changed in the rest of the model."""
    if design.spec.absorbed and any(word in note for word in ("noise=", "family=", "(1 | ")):
        return f"{note} For that, write the absorbed factors as terms, such as C({design.spec.absorbed[0]})."
    modelled = errors.spread.size or errors.tails.heavy or errors.correlation.series is not None
    return f"{note} Another family may need noise= left out." if modelled and "family=" in note else note


class _Notes:
    """A method for each statistic."""

    def __init__(self, design: Design, errors: ErrorModel, failures: Mapping[str, Failure]) -> None:
        self._errors = errors
        self._grouped = bool(design.spec.groups)
        self._correlated = errors.correlation.series is not None
        self._response = response_advice("log(y)" if design.spec.left.logged else design.spec.response, design.y)
        self._failures = failures

    def skewness(self, failure: Failure) -> str:
        if failure.too_high or self._response.binary:
            remedy = self._response.rescale
        else:
            remedy = "Look for a ceiling, a missing term, or a transform that went too far."
        if self._errors.tails.heavy:
            remedy += " Under t errors, the fit does not estimate the mean of skewed data."
        return f"The residuals are skewed to the {'right' if failure.too_high else 'left'}. {remedy}"

    def kurtosis(self, failure: Failure) -> str:
        if failure.too_high:
            return f"The residuals have heavy tails. {self._for_tails()}"
        if self._response.binary:
            return f"The residuals have light tails. {self._response.rescale}"
        return "The residuals have light tails. Look for a missing factor, or a bounded or rounded response."

    def outlier(self, failure: Failure) -> str:
        if failure.too_high:
            return f"Some row lies further out than the model expects. Check it. {self._for_tails()}"
        return "No row lies as far out as the model expects. Look for a bounded response, or a sigma set too high."

    def heteroscedasticity(self, failure: Failure) -> str:
        finding = f"The spread {'grows' if failure.too_high else 'shrinks'} with the fitted values."
        remedy = "Try noise=noise.Heteroscedastic('~ x') with the predictor that it follows."
        if self._errors.spread.size:
            remedy = "Try other terms in the formula of noise.Heteroscedastic."
        if self._response.binary:
            return f"{finding} {self._response.rescale}"
        if failure.too_high:
            return f"{finding} {remedy} {self._response.rescale}"
        return f"{finding} {remedy}"

    def autocorrelation(self, failure: Failure) -> str:
        remedy = self._for_series("by= if there are several series")
        if failure.too_high and not self._grouped and not self._correlated:
            remedy += " For rows in groups, try (1 | group)."
        return f"Neighbouring rows have {_likeness(failure)} residuals. {remedy}"

    def curvature(self, failure: Failure) -> str:
        finding = f"The residuals curve against {failure.place}."
        if failure.place != FITTED:
            return f"{finding} Try a transform of it, or in its place a smooth, s(x), which learns the shape."
        return f"{finding} Try an interaction, a curve in a predictor or another scale. {self._response.rescale}"

    def seasonality(self, failure: Failure) -> str:
        finding = f"Rows {failure.place} apart have similar residuals."
        # Correlation between neighbours carries over to the next few lags.
        if "autocorrelation" in self._failures and int(failure.place) <= 3:
            return f"{finding} That may follow from the autocorrelation, so mend that first."
        return f"{finding} Add a factor for the season, or a group term for a unit that recurs at that interval."

    def autocorrelation_within(self, failure: Failure) -> str:
        remedy = self._for_series("by= naming the column of the series")
        return f"Successive rows of one level of {failure.place} have {_likeness(failure)} residuals. {remedy}"

    def level_spread(self, failure: Failure) -> str:
        remedy = f"Try noise=noise.Heteroscedastic({f'~ {failure.place}'!r})."
        if self._response.binary:
            remedy = self._response.rescale
        elif self._errors.spread.size:
            remedy = "Add it to the formula of noise.Heteroscedastic."
        return f"The spread differs between the levels of {failure.place}. {remedy}"

    def _for_tails(self) -> str:
        if self._response.binary:
            return self._response.rescale
        if self._errors.tails.heavy:
            return "The t errors do not cover it: lower a fixed df, or look for a missing term or unequal spread."
        if self._response.tied:
            return "Many responses are tied, so t errors would follow the ties and hide real effects."
        if "skewness" in self._failures:
            return (
                "If a few stray rows cause the skew, try noise=noise.StudentT(). If the whole response is skewed, "
                "mend that first: t errors would no longer estimate its mean."
            )
        return "Try noise=noise.StudentT()."

    def _for_series(self, by: str) -> str:
        if not self._correlated:
            return f"For rows in time order, try noise=noise.AR(), with {by}."
        return self._errors.correlation.advice


def _likeness(failure: Failure) -> str:
    return "similar" if failure.too_high else "opposite"
