"""A formula whose answer would mislead gets a warning, and a sound one gets none."""

import numpy as np
import pandas as pd
import pytest

from bayesformula import BayesFormulaWarning, blm

RNG = np.random.default_rng(0)
SCHOOLS = pd.DataFrame({"x": RNG.normal(size=120), "school": np.arange(120) % 12, "y": RNG.normal(size=120)})
SCHOOLS["district"] = SCHOOLS["school"] // 3


@pytest.mark.parametrize("terms", ["(1 | school) | school", "C(school) + (1 | school)", "(1 | district) | school"])
def test_a_random_intercept_that_fixed_effects_leave_no_data(terms):
    with pytest.warns(BayesFormulaWarning, match="rests on the prior alone"):
        blm(f"y ~ x + {terms}", SCHOOLS)


@pytest.mark.parametrize("terms", ["C(district) + (1 | school)", "(0 + x | school) | school"])
def test_finer_groups_and_random_slopes_keep_their_data(terms):
    assert not blm(f"y ~ x + {terms}", SCHOOLS).model.notes
