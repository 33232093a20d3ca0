"""Formulas mean what they do in R, or are refused by name."""

import math
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from bayesformula.design import build_design
from bayesformula.design.revising import extended, rewritten
from bayesformula.errors import BayesFormulaError, BayesFormulaWarning

VALUES = {
    "I(k^2)": lambda d: d.k**2,
    "I(2*x^2)": lambda d: 2 * d.x**2,
    "I(-z^2)": lambda d: -(d.z**2),
    "I(k^-1)": lambda d: 1 / d.k,
    "log (x, 2)": lambda d: np.log2(d.x),
    "log(x, base=k + 1)": lambda d: np.log(d.x) / np.log(d.k + 1),
    "exp10(z)": lambda d: 10**d.z,
    "sqrt(abs(z))": lambda d: d.z.abs() ** 0.5,
    "I((x > 3) + (z > 0))": lambda d: (d.x > 3).astype(int) + (d.z > 0),
    "I(x > 3 & z < 0 | !q)": lambda d: ((d.x > 3) & (d.z < 0)) | ~d.q,
    "I((x > 3) & ~q)": lambda d: (d.x > 3) & ~d.q,
    "I(k %% 2)": lambda d: d.k % 2,
    "I((2*k) %/% 3)": lambda d: 2 * d.k // 3,
    "I(g %in% c('a', 'c'))": lambda d: d.g != "b",
    "I(g == ')^~' | h == 'u')": lambda d: d.h == "u",
    "I(g in {'a', 'c'} | q)": lambda d: (d.g != "b") | d.q,
    "I(k not in (1, 2))": lambda d: d.k == 3,
    "I(k %% 2 & !as.integer(z > 0))": lambda d: (d.k != 2) & (d.z <= 0),
    "as.integer(3*z)": lambda d: (3 * d.z).map(int),
    "exp(q)": lambda d: d.q.map({False: 1, True: math.e}),
    "np.sqrt(k.astype('int8'))": lambda d: d.k.map(math.sqrt),
    "I(x/var(x)/length(x))": lambda d: d.x / d.x.var() / 36,
    "cut(x, seq(0, 10, 2.5), labels=FALSE)": lambda d: np.ceil(d.x / 2.5),
    "cut(x, quantile(x), labels=FALSE, include.lowest=TRUE)": lambda d: np.ceil(d.x.rank() / 9),
    "I(k %in% (c(1, 3)*2))": lambda d: d.k == 2,
    "cut(x, c(0, 2, 5) + c(0, 3, 5))": lambda d: d.x > 5,
    "cut(log(x), log(c(0.5, 4, 10)))": lambda d: d.x > 4,
    "ifelse(q, x, 0)": lambda d: d.x * d.q,
    "pmax(x, 5)": lambda d: d.x.clip(lower=5),
    "as.numeric(q == TRUE)": lambda d: d.q,
    "sin(2*pi*x/12)": lambda d: np.sin(np.pi * d.x / 6),
    "scale(x)": lambda d: (d.x - d.x.mean()) / d.x.std(),
    "scale(x, scale=FALSE)": lambda d: d.x - d.x.mean(),
    "I(x - x.mean())": lambda d: d.x - d.x.mean(),
    "I((x - mean(x, na.rm=T))/sd(x))": lambda d: (d.x - d.x.mean()) / d.x.std(),
    "I(x/max(x) - np.median(z))": lambda d: d.x / d.x.max() - d.z.median(),
    "I(x > x.quantile(0.3))": lambda d: d.x > d.x.quantile(0.3),
    "np.clip(x, *np.quantile(x, [0.1, 0.9]))": lambda d: d.x.clip(*d.x.quantile([0.1, 0.9])),
    "x.apply(lambda v: max(v, 4.5))": lambda d: d.x.clip(lower=4.5),
    "g.map({'a': 1, 'b': 5, 'c': 2})": lambda d: 1 + 4 * (d.g == "b") + (d.g == "c"),
    "cut(k, c(0, 2, 3))": lambda d: d.k == 3,
    "cut(k, c(1, 2, 3), right=FALSE, include.lowest=TRUE)": lambda d: d.k >= 2,
    "relevel(factor(x > 5), ref=True)": lambda d: d.x <= 5,
}


@pytest.mark.parametrize("term", VALUES)
def test_a_term_has_its_value_in_training_and_row_by_row(plots, term):
    design, wanted = build_design(f"y ~ {term}", plots), VALUES[term](plots).to_numpy(dtype=float)
    assert_allclose(design.x()[:, 1], wanted, atol=1e-12)
    for row in (4, 29):
        assert_allclose(design.for_new(plots.iloc[row].to_frame().T).x()[0, 1], wanted[row], atol=1e-12)


@pytest.mark.parametrize("response", ["y - x", "1/y", "y^2", "-y", "y/x", "y + x", "log(y)", "y > 20"])
def test_the_response_is_arithmetic(plots, response):
    assert_allclose(build_design(f"{response} ~ z", plots).y, plots.eval(response.replace("^", "**")) * 1.0)


@pytest.mark.parametrize(
    ("formula", "terms", "intercept"),
    [
        ("y ~ x + (g - 1)", ["x", "g"], False),
        ("y ~ 0 + x + 1", ["x"], True),
        ("y ~ g + x %in% g", ["g", "x:g"], True),
        ("y ~ x %in% (g + h)", ["x:g:h"], True),
        ("y ~ (x + z + g)^2 - z:x", ["x", "z", "g", "x:g", "z:g"], True),
        ("log(y/x) ~ . - g - h - y", ["z", "k", "q"], True),
        ("y ~ I(x^2) + I(x ** 2) + `z` + z", ["I(x^2)", "z"], True),
        ("y - x ~\n  x +\n  z", ["x", "z"], True),
    ],
)
def test_terms(plots, formula, terms, intercept):
    spec = build_design(formula, plots).spec
    assert ([term.name for term in spec.terms], spec.intercept) == (terms, intercept)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ X", "'X'. Did you mean 'x'"),
        ("y ~ x - zz", "no column 'zz'"),
        ("y ~ lg(x)", "no function 'lg'.*'log'"),
        ("y ~ scale", "no column 'scale'"),
        ("y ~ pi", "no column 'pi'"),
        ("y ~ I(2)", "reads no column"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x*x", r"I\(x \* x\)"),
        ("y ~ 2:x", "number 2"),
        ("y ~ (x + z)^0", "whole number"),
        ("y ~ (x - 1):g", "x - 1"),
        ("y ~ g:offset(x)", r"offset\(x\)"),
        ("y ~ z - offset(x)", r"offset\(-x\)"),
        ("y ~ offset(g)", r"offset\(g\).*numbers"),
        ("y ~ x + 1 | g", "parentheses"),
        ("y ~ x z", "at 'z'"),
        ("y ~ x +", "ends too soon"),
        ("y ~ (x", "pair up"),
        ("y ~ x ~ z", "more than one"),
        ("y ~ x %o% z", "%o%"),
        ("x + z", "no response"),
        ("y ~ log(x +)", r"log\(x \+\)"),
        ("y ~ x + log(y)", "reads the response"),
        ("poly(y, 2) ~ x", "2 columns"),
        ("y ~ poly(k, 3)", "only 3 distinct"),
        ("y ~ bs(x, knots=c(3, 20))", "within the range"),
        ("y ~ log(k - 1)", "12 of 36 rows.*'k' is 1"),
        ("y ~ sqrt(z)", "undefined"),
        ("y ~ cut(x, c(0, 5))", "undefined"),
        ("y ~ I(2*k %% 3)", "parentheses"),
        ("y ~ I(k == '1')", "text with numbers"),
        ("y ~ I(k & 1)", "true or false"),
        ("y ~ as.numeric(g)", "as.numeric"),
        ("y ~ relevel(factor(g), ref='d')", "'d' is not a level"),
        ("y ~ relevel(factor(k + 1), ref=2)", "level or a position"),
        ("y ~ C(g, levels=['a', 'b'])", "level 'c'"),
        ("y ~ C(g, Treatment('d'))", "'a', 'b', 'c'"),
        ("y ~ C(k, contr.treatment(3))", "number of levels"),
        ("y ~ I(x > quantile(x)[2])", "count from 1"),
        ("y ~ I(x - c(1, 5)[1])", "count from 1"),
        ("y ~ cut(x, seq(10, 0, 2))", "leads to its end"),
        ("y ~ x.1", "no column 'x.1'"),
        ("y ~ lag(x)", "shift"),
        ("y ~ x.rank()", "own row"),
        ("y ~ scale(x, center=z)", "own row"),
        ("y ~ np.cumsum(x)", "own row"),
        ("y ~ pd.qcut(x, 3)", "own row"),
        ("y ~ I(x/(x @ x))", "own row"),
        ("y ~ I(x - x[1])", "own row"),
        ("y ~ x.groupby(g).transform('mean')", "own row"),
        ("y ~ x.sort_values()", "reorders"),
        ("y ~ (1 | g) + (x | g)", "both let Intercept vary"),
        ("y ~ (0 | g)", "group term"),
        ("y ~ x*(1 | g)", "interaction"),
        ("y ~ . + (1 | g)", r"\. - g"),
    ],
)
def test_refusals(plots, formula, message):
    with pytest.raises(BayesFormulaError, match=message):
        build_design(formula, plots)


def test_rounding_is_rs():
    """The answers are those of R 4."""
    data = {"y": np.arange(7.0), "x": [0.15, 0.25, 0.35, 0.45, 0.65, -1.05, 2.5]}
    x = build_design("y ~ 0 + round(x, 1) + round(x) + round(100*x, -1)", data).x()
    assert_allclose(x.T, [[0.1, 0.2, 0.3, 0.4, 0.7, -1, 2.5], [0, 0, 0, 0, 1, -1, 2], [20, 20, 40, 40, 60, -100, 250]])


@pytest.mark.parametrize(
    ("arguments", "values"),
    [
        ("3, 1", [3, 2, 1]),
        ("0, 0.3, 0.1", [0, 0.1, 0.2, 0.3]),
        ("0, 5, by=2", [0, 2, 4]),
        ("1, 4, length.out=3", [1, 2.5, 4]),
    ],
)
def test_sequences_are_rs(arguments, values):
    data = {"y": 0.0, "x": [*values, 5, 6]}
    assert build_design(f"y ~ I(x %in% seq({arguments}))", data).x()[:, 1].tolist() == [1] * len(values) + [0, 0]


def filled(values):
    return values.fillna(0)


@pytest.mark.parametrize(
    "term",
    ["x.fillna(0)", "np.where(np.isnan(x), z, x)", "x.replace(np.nan, 0)", "x.add(z, fill_value=0)", "filled(x)"],
)
def test_a_term_that_would_fill_gaps_is_refused_wherever_it_meets_one(plots, term):
    design = build_design(f"y ~ {term}", plots)
    gaps = plots.assign(x=plots.x.mask(plots.q))
    for use in (lambda rows: build_design(f"y ~ {term}", rows), design.for_new, lambda rows: extended(design, rows)):
        with pytest.raises(BayesFormulaError, match="missing values in 'x'"):
            use(gaps)


@pytest.mark.parametrize("term", ["x.shift(1)", "x.diff()", "g.shift(-1)", "x.rolling(3).mean()", "log(x.shift())"])
def test_a_lag_is_refused_for_reading_other_rows(plots, term):
    with pytest.raises(BayesFormulaError, match="more than its own row"):
        build_design(f"y ~ {term}", plots)


def test_an_undefined_value_is_not_taken_for_a_lag(plots):
    with pytest.raises(BayesFormulaError, match="undefined"):
        build_design("y ~ log(x.clip(-1, 0))", plots)


@pytest.mark.parametrize("character", ["\n", "\r", "\t", "\0", "\x1b", "\u2028"])
def test_control_characters_in_names_and_levels_are_kept(plots, character):
    number, factor, level = (f"{letter}{character}1" for letter in "xgc")
    data = plots.assign(**{number: plots.x, factor: plots.g.replace("c", level)})
    design = build_design(f"y ~ I(`{number}`^2) + `{factor}`", data)
    assert design.spec.names[1:] == (f"I(`{number}`^2)", f"{factor}[T.b]", f"{factor}[T.{level}]")
    assert design.spec.term(factor) is design.spec.terms[1]
    assert_allclose(
        rewritten(design, ". ~ .").for_new(data).x()[:, 1:], np.c_[plots.x**2, plots.g == "b", plots.g == "c"]
    )


def test_a_column_called_in_leaves_the_operator_alone(plots):
    assert_allclose(build_design("y ~ I(k %in% c(1))", plots.assign(**{"in": plots.x})).x()[:, 1], plots.k == 1)


def test_subtracting_an_absent_term_warns(plots):
    with pytest.warns(BayesFormulaWarning, match="- z"):
        build_design("y ~ x - z", plots)


@pytest.mark.parametrize(("ref", "first"), [("'2'", 2), ("3", 3)])
def test_relevel_names_or_counts_a_level(plots, ref, first):
    assert build_design(f"y ~ relevel(as.factor(k), ref={ref})", plots).spec.variables["k"][0] == first


def test_natural_splines_span_the_natural_interpolants_and_go_on_straight(plots):
    design = build_design("y ~ ns(x, df=3)", plots)
    knots = plots.x.quantile([0, 1 / 3, 2 / 3, 1]).to_numpy()
    curve = CubicSpline(knots, [1, 4, 2, 3], bc_type="natural")
    beta = np.linalg.lstsq(design.x(), curve(plots.x))[0]
    wanted = [curve(5), curve(knots[-1]) + (20 - knots[-1]) * curve(knots[-1], 1)]
    assert_allclose(design.for_new({"x": [5, 20]}).x() @ beta, wanted)


def test_b_splines_carry_their_end_pieces_on(plots):
    design = build_design("y ~ bs(x, df=5)", plots)
    beta = np.linalg.lstsq(design.x(), plots.x**3)[0]
    assert_allclose(design.for_new({"x": [-2, 12]}).x() @ beta, [-8, 1728])


def test_the_callers_constants_are_snapshots_that_pickle(plots):
    power, knots, settings = 2, [3.0, 6.0], SimpleNamespace(shift=1.5)  # noqa: F841
    design = build_design("y ~ I(np.sqrt(x)**power + settings.shift) + bs(x, knots=knots)", plots)
    knots[0], settings.shift = 4.0, 0
    assert_allclose(design.x()[:, 1], plots.x + 1.5)
    assert_allclose(pickle.loads(pickle.dumps(design)).for_new(plots).x(), design.x())


def test_the_callers_own_function_wins_but_an_import_or_a_number_does_not(plots):
    scope = {"sqrt": lambda x: x / 2, "log": math.log, "I": 3, "C": plots}
    design = build_design("y ~ 0 + sqrt(x) + log(x) + I(z) + C(h)", plots, scope=scope)
    assert_allclose(design.x()[:, :3], np.c_[plots.x / 2, np.log(plots.x), plots.z])


@pytest.mark.parametrize("term", ["w", "log(w)", "I(x + w)", "frame.z"])
@pytest.mark.parametrize("container", [pd.Series, np.array, list])
def test_columns_never_come_from_the_callers_variables(plots, term, container):
    with pytest.raises(BayesFormulaError, match=r"w|frame"):
        build_design(f"y ~ {term}", plots, scope={"w": container(plots.x), "frame": plots})


@pytest.mark.parametrize(
    "name", ["Leaf.Area", "class", "C", "I", "np", "log", "T", "ｘ", "µg", "ｶﾅ", "वर्षा", "_call", ".hidden"]
)
def test_a_name_needs_no_backticks(plots, name):
    design = build_design(f"y ~ {name} + np.log({name}) + I(log({name})*x)", plots.assign(**{name: plots.k}))
    assert design.spec.names[1:3] == (name, f"np.log({name})")
    assert_allclose(design.x()[:, 1:], np.c_[plots.k, np.log(plots.k), np.log(plots.k) * plots.x])


def test_names_and_levels_are_never_run(plots, tmp_path):
    code = f"open({str(tmp_path / 'written')!r}, 'w')"
    data = plots[["y", "x"]].assign(**{code: plots.g.replace("a", "{0.__class__}" + code), "`": plots.z})
    design = build_design("y ~ .", data)
    written = design.restricted(design.spec.terms, intercept=True, groups=()).spec.formula
    assert build_design(written, data).x().shape == (36, 5)
    assert not list(tmp_path.iterdir())


def test_a_column_called_intercept_does_not_collide(plots):
    assert build_design("y ~ Intercept", plots.assign(Intercept=plots.x)).spec.names[1] == "`Intercept`"


@pytest.mark.parametrize("name", ["g[T.b]", "log(x)", "x:z"])
def test_a_column_named_like_another_coefficient_is_refused(plots, name):
    with pytest.raises(BayesFormulaError, match="Rename"):
        build_design(f"y ~ g + log(x) + x:z + `{name}`", plots.assign(**{name: plots.k}))


def test_a_name_that_needs_backticks_is_pointed_out(plots):
    with pytest.raises(BayesFormulaError, match="`rain mm`"):
        build_design("y ~ rain mm", plots.assign(**{"rain mm": plots.x}))
