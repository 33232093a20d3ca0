"""The proposal for the scales."""

import numpy as np
from scipy import stats

from bayesformula.numerics.copula import Copula


def test_the_proposal_covers_an_sd_that_is_only_just_distinct_from_zero():
    """A chain stays about as many sweeps as the posterior density is times the proposal's."""
    sd = stats.foldnorm(2.6)
    sds = sd.ppf(np.linspace(0.0005, 0.9995, 2000))
    logs = np.log(sds)[:, None]
    proposal = Copula.fitted(logs, len(logs), long_lower_tails=True)
    assert np.max(sd.pdf(sds) * sds / np.exp(proposal.log_density(logs))) < 4
