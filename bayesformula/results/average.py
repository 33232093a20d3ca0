"""The object that `bma` returns."""

import pandas as pd

from bayesformula.analysis.estimates import best_models
from bayesformula.arguments import count, flag
from bayesformula.presentation.listing import Chosen, Listing, Renaming
from bayesformula.presentation.summary import TOP, fit_summary
from bayesformula.presentation.tables import Summary
from bayesformula.results.fit import Fit


class Average(Fit):
    """A `Fit` whose posterior is over a formula's sub-models too. Its `formula` is that of the largest.

    A coefficient is exactly zero in the models that lack its term, and every result includes that point mass.
    Intervals therefore hold at least 1 − alpha, and `summary_frame` adds ``p_nonzero``. Its Bayes factors are those of
    `inclusion` and `models`; other tests, and draws from the prior, are refused.
    """

    def __repr__(self) -> str:
        formula = self.formula if len(self.formula) <= 60 else f"{self.formula[:56]} ..."
        return f"<Average {formula!r}: {self.nobs} rows, {self.n_models:,} models, {self.prior}, {self.method}>"

    @property
    def n_models(self) -> int:
        """The models enumerated, or the distinct ones among a search's draws."""
        return best_models(self.posterior, 1).total

    def models(self, top: int = 10) -> pd.DataFrame:
        """The most probable models, best first.

        Returns
        -------
        DataFrame
            ``formula``, which `blm` takes; ``probability``, among all models; and ``log_bayes_factor``, against the
            intercept and any terms in ``always``. After a search the probabilities are in exact ratio, and their scale
            is estimated.
        """
        best = best_models(self.posterior, count(top, "top"))
        return pd.DataFrame(
            {"formula": best.formulas(), "probability": best.probability, "log_bayes_factor": best.log_bayes_factor}
        )

    def summary(
        self,
        alpha: float = 0.05,
        top: int = TOP,
        *,
        exponentiate: bool = False,
        keep: Chosen = None,
        drop: Chosen = None,
        rename: Renaming = None,
        digits: int | None = None,
    ) -> Summary:
        """The estimates, the terms' inclusion and the `top` models as tables, in the formats of any summary."""
        summary = fit_summary(self.posterior, alpha, flag(exponentiate, "exponentiate"), digits, count(top, "top"))
        return Listing.of([self.posterior], keep, drop, rename).applied(summary)
