"""What a stored formula may run."""

import math

import numpy
import numpy as np
import pytest
from formulaic.transforms.contrasts import TreatmentContrasts
from numpy import hypot as distance  # noqa: F401
from numpy.testing import assert_allclose
from scipy import special
from stored_kinds import DATA, DRAWS, NEW

from bayesformula import BayesFormulaError, BayesFormulaWarning, blm, families, load, noise

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.ConvergenceWarning")

KNOTS = np.array([-0.5, 0.5])
LEVELS = ["c", "a", "b"]
BASELINE = TreatmentContrasts("b")
MATRIX = {"b against a": [-1, 1, 0], "c against a": [-1, 0, 1]}
MODULES = math, numpy  # which formulas name


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fit"


@pytest.mark.parametrize(
    "term",
    [
        "np.where(x > 0, np.log1p(w), -np.clip(z, -1, 1))",
        "distance(x, z) + numpy.cbrt(x) + I(z * math.pi)",
        "bs(x, knots=KNOTS) + cr(z, df=3) + standardize(w)",
        "C(f, levels=LEVELS) + I((x - mean(x))^2)",
        "C(f, BASELINE):x",
        "C(f, MATRIX)",
        "C(f, contr.helmert) + cut(z, c(-Inf, quantile(z, 0.5), Inf))",
        "I(f %in% c('a', 'b') & !(x > 1)) + poly(z, 2)[:, 1]",
        "I(x - x.mean().round(1)) + z.clip(0) + I(w / np.std(w))",
        "I((day - day.min()).dt.seconds) + I((day.dt.minute > 10).astype(int))",
        "I(f.str.upper() == 'A') + f.map({'a': 1, 'b': 4, 'c': 2}) + x.between(-1, 1)",
    ],
)
def test_our_functions_numpys_and_the_usual_methods_just_load(term, path):
    fit = blm(f"y ~ {term}", DATA)
    fit.save(path)
    assert_allclose(load(path).predict(NEW), fit.predict(NEW))
    assert_allclose(load(path).resid, fit.resid)


def test_a_constant_is_stored_by_value(path):
    power = 2
    fit = blm("y ~ I(x^power)", DATA)
    fit.save(path)
    power += 1
    assert_allclose(load(path).predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize(
    "term",
    ["x.rsub(0)", "I(x - x.mean().item())", "I((lambda v: v)(x))", "I([v for v in x])", "I(x + np.ones_like(x))"],
)
def test_other_python_needs_trust(term, path):
    fit = blm(f"y ~ z + {term}", DATA)
    fit.save(path)
    with pytest.raises(BayesFormulaError, match="trusted=True"):
        load(path)
    assert_allclose(load(path, trusted=True).predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y.rsub(0) ~ x", {}),
        ("y ~ x + offset(z.rsub(0))", {}),
        ("y ~ x + (1 | g.rsub(3))", {}),
        ("y ~ x + (0 + z.rsub(0) | g)", {}),
        ("y ~ x | g.rsub(3)", {}),
        ("y ~ x", {"noise": noise.Heteroscedastic("~ z.rsub(0)")}),
        ("count ~ x", {"family": families.ZeroInflated(families.Poisson(), zero="~ z.rsub(0)")}),
    ],
)
def test_every_part_of_a_model_is_judged(formula, options, path):
    blm(formula, DATA, draws=DRAWS, **options).save(path, rows=False)
    with pytest.raises(BayesFormulaError, match=r"rsub.*trusted=True"):
        load(path)


def test_nothing_runs_before_the_whole_formula_is_judged(path):
    calls = []

    def noted(values):
        calls.append(len(values))
        return values

    blm("y ~ noted(x) + z.rsub(0)", DATA).save(path)
    calls.clear()
    with pytest.raises(BayesFormulaError, match="trusted"):
        load(path, functions={"noted": noted})
    assert not calls


def test_functions_go_by_the_names_in_the_formula(path):
    def log(values):
        return values**3

    fit = blm("y ~ log(w) + special.expit(x) + sqrt(positive)", DATA)
    fit.save(path)
    with pytest.raises(BayesFormulaError, match="'log'"):
        load(path, {"special.expit": special.expit}, trusted=True)
    loaded = load(path, {"log": log, "special.expit": special.expit, "sqrt": log})
    assert_allclose(loaded.predict(NEW), fit.predict(NEW))


def test_a_function_that_has_changed_is_noticed(path):
    def bend(values):
        return values**2

    blm("y ~ bend(x)", DATA).save(path)
    for changed in (lambda values: values**2 + 0.01, lambda values: 1.001 * values**2, lambda values: values[:2]):
        with pytest.raises(BayesFormulaError, match="as they were"):
            load(path, {"bend": changed})
    with pytest.raises(BayesFormulaError, match="map names to functions"):
        load(path, [bend])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"noise": noise.Heteroscedastic("~ bend(z)")}),
        ("count ~ x", {"family": families.ZeroInflated(families.Poisson(), zero="~ bend(z)")}),
        ("y ~ x + (0 + bend(z) | g)", {}),
        ("y ~ x + (1 | I(bend(z) > 0.5))", {}),
        ("y ~ x + offset(bend(z))", {}),
    ],
)
def test_a_changed_function_is_noticed_in_every_part(formula, options, path):
    def bend(values):
        return values**2

    fit = blm(formula, DATA, draws=DRAWS, **options)
    fit.save(path)
    assert_allclose(load(path, {"bend": bend}).predict(NEW), fit.predict(NEW))
    with pytest.raises(BayesFormulaError, match="as they were"):
        load(path, {"bend": lambda values: values**3})


@pytest.mark.parametrize("term", ["I(x + 9^9^9)", "I(x + sum(seq(1, 1e12)))", "I(x + len([0] * 10^12))"])
def test_a_term_that_would_never_end_is_refused(term):
    with pytest.raises(BayesFormulaError, match=r"too large|at most 100,000"):
        blm(f"y ~ {term}", DATA)


def test_a_subtracted_term_needs_nothing(path):
    power = 2  # noqa: F841
    with pytest.warns(BayesFormulaWarning, match="changes nothing"):
        fit = blm("y ~ x + z - I(z^power)", DATA)
    fit.save(path)
    assert load(path).formula == "y ~ x + z"
    assert_allclose(blm(load(path).formula, DATA).params, fit.params)
