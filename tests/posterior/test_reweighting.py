"""A sampled test needs a fit of its smaller model alone, and gives what two fits would."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bayesformula import blm, noise
from bayesformula.engines.choice import Chooser
from bayesformula.posterior.testing import partial

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")


def rows(n=160):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(50, 9, n), "f": np.resize(list("pqr"), n), "g": np.arange(n) // 8})
    data["y"] = 0.02 * data["x"] + 0.3 * (data["f"] == "q") + rng.normal(size=n)[data["g"]] + rng.normal(size=n)
    return data.assign(event=data["y"] > 1)


@pytest.fixture
def fits(monkeypatch):
    """The formula of each model that is fitted."""
    found = []
    right = Chooser.fit
    monkeypatch.setattr(Chooser, "fit", lambda self, model: found.append(model.spec.formula) or right(self, model))
    return found


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + f + (1 | g)", {"draws": 250}),
        ("y ~ x + f", {"noise": noise.StudentT(4), "draws": 250}),
    ],
)
def test_one_fit_gives_the_bayes_factor_of_two(formula, options, fits, monkeypatch):
    fit = blm(formula, rows(), **options)
    found = fit.bayes_factor(drop="f")
    assert len(fits) == 2
    monkeypatch.setattr(partial, "reweighted", lambda *arguments: None)
    expected = fit.bayes_factor(drop="f", prior="partialjzs")
    assert len(fits) == 4
    assert found.log == pytest.approx(expected.log, abs=4 * np.hypot(found.error, expected.error))


def test_a_prior_that_is_narrower_than_the_likelihood_gets_a_fit_of_its_own(fits):
    data = rows(48).assign(x=lambda frame: frame["g"] % 2, y=lambda frame: frame["y"] + 30 * np.sin(frame["g"] ** 2))
    blm("y ~ x + (1 | g)", data, draws=250).bayes_factor(drop="x")
    assert len(fits) == 3


SCRIPT = """
import numpy as np, pandas as pd
from bayesformula import blm, noise
from bayesformula.posterior.testing import base

print("started")
def twice(x):
    return 2 * x
data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("xzy"))
alone = blm("y ~ twice(x) + z", data, noise=noise.StudentT()).bayes_factors()
base._WORTH_PROCESSES = 1e-9
side_by_side = blm("y ~ twice(x) + z", data, noise=noise.StudentT()).bayes_factors()
print(np.allclose(alone, side_by_side, rtol=1e-9))
"""


def test_a_script_without_a_guard_gets_the_same_tests_from_several_processes(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["started", "True"]
