"""Groups, prediction, sub-models and updates, each against a plain build or pandas."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesformula.design import build_design
from bayesformula.design.revising import extended, rewritten
from bayesformula.errors import BayesFormulaError


def assert_same(design, wanted):
    assert (design.spec.names, design.spec.groups) == (wanted.spec.names, wanted.spec.groups)
    for name in ("y", "offset", "weights", "positions"):
        assert_allclose(getattr(design, name), getattr(wanted, name))
    assert (design.counts.missing, design.counts.zero_weight) == (wanted.counts.missing, wanted.counts.zero_weight)
    assert design.index.equals(wanted.index)
    assert_allclose(design.x(), wanted.x(), atol=1e-12)
    for ours, theirs in zip(design.spec.groups, wanted.spec.groups, strict=True):
        assert ours.levels.tolist() == theirs.levels.tolist()
        assert_allclose(np.column_stack(design.group(ours)), np.column_stack(wanted.group(theirs)))


@pytest.mark.parametrize(
    ("written", "names"),
    [
        ("(x | g)", ["(1 + x | g)"]),
        ("(x - 1 | g) + (1 | h)", ["(0 + x | g)", "(1 | h)"]),
        ("(x || g)", ["(1 | g)", "(0 + x | g)"]),
        ("(h || g)", ["(1 | g)", "(0 + h[T.v] | g)"]),
        ("(1 | g/h/k)", ["(1 | g)", "(1 | g:h)", "(1 | g:h:k)"]),
    ],
)
def test_group_terms_are_split(plots, written, names):
    assert [term.name for term in build_design(f"y ~ {written}", plots).spec.groups] == names


def test_a_group_term_gives_codes_and_values(plots):
    design = build_design("y ~ (x + h | g:k)", plots)
    (term,) = design.spec.groups
    codes, values = design.group(term)
    assert term.coefficients == ("Intercept", "x", "h[T.v]")
    assert term.levels[codes].tolist() == (plots.g + ":" + plots.k.astype(str)).tolist()
    assert_array_equal(values, np.c_[np.ones(36), plots.x, plots.h == "v"])
    new = design.for_new({"x": 1.0, "h": "u", "g": ["d", "a", "d", "a"], "k": [1.0, 2.0, 1.0, 7.0]})
    assert new.group(term)[0].tolist() == [10, 1, 10, 9]


def test_variables_and_factors(plots):
    design = build_design("y ~ log(x) + k + C(k) + q + I(g == 'a') + offset(z) + (1 | h)", plots)
    levels = {name: None if found is None else list(found) for name, found in design.spec.variables.items()}
    assert levels == {"x": None, "k": [1, 2, 3], "q": [False, True], "g": [*"abc"], "z": None, "h": [*"uv"]}
    assert list(design.factor("C(k)")) == list(plots.k)
    assert_allclose(design.factor("log(x)"), np.log(plots[["x"]]))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("g", "C(g)"),
        ("factor(g)", "C(g)"),
        ("g : x", "x:C(g)"),
        ("I(z**2)", "I(z^2)"),
        ("k", "k"),
        ("`a b`", "a b"),
        ("(x|h)", "(1 + x | h)"),
        ("h", "(1 + x | h)"),
        ("1 | q:h", "(1 | h:q)"),
    ],
)
def test_terms_are_found_leniently(plots, text, name):
    formula = "y ~ x*C(g) + I(z^2) + k + C(k) + `a b` + (x | h) + (1 | h:q)"
    assert build_design(formula, plots.assign(**{"a b": plots.z})).spec.term(text).name == name


@pytest.mark.parametrize(("text", "message"), [("g", "may mean"), ("log(xx)", "Did you mean"), ("x", "no term")])
def test_an_unclear_term_is_refused(plots, text, message):
    with pytest.raises(BayesFormulaError, match=message):
        build_design("y ~ log(x) + C(g) + C(g, Sum)", plots).spec.term(text)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"g": "d"}, "not 'd'"),
        ({"k": 2.5}, "not 2.5"),
        ({"x": "4,5"}, "'4,5'"),
        ({"x": np.inf}, "'x' is infinite"),
        ({"x": -1}, "undefined"),
        ({"z": "high"}, "'z' holds text"),
        ({"h": 1}, "'h' holds numbers"),
    ],
)
def test_faulty_new_rows_are_refused(plots, new, message):
    with pytest.raises(BayesFormulaError, match=message):
        build_design("y ~ log(x) + z + g + C(k) + I(h == 'u')", plots).for_new(plots[:2].assign(**new))


@pytest.mark.parametrize("sent", [3, 3.0, "3", pd.Categorical([3], [3, 9])])
def test_a_level_is_matched_by_value(plots, sent):
    assert_array_equal(build_design("y ~ k", plots.astype({"k": "category"})).for_new({"k": sent}).x(), [[1, 0, 1]])


def test_new_rows_may_all_be_missing(plots):
    design = build_design("y ~ g*poly(x, 2) + offset(z) + (x | h)", plots)
    new = design.for_new(plots[:2].assign(x=None))
    assert (new.n, new.counts.missing, new.x().shape, new.y.shape, new.offset.shape) == (0, 2, (0, 9), (0,), (0,))
    assert new.group(design.spec.groups[0])[1].shape == (0, 2)


@pytest.mark.parametrize("intercept", [True, False])
def test_every_sub_model_is_coded_as_its_own_formula(plots, intercept):
    data = plots.rename(columns={"x": "x 1"})
    design = build_design("log(y) ~ C(g, Sum)*q + `x 1`:q + {z^2} + offset(z) + (z || h)", data, weights="k")
    parent = dict(zip(design.spec.names, design.x().T, strict=True))
    for keep in itertools.product([False, True], repeat=5):
        terms, groups = itertools.compress(design.spec.terms, keep), design.spec.groups[keep[0] :]
        sub = design.restricted(terms, intercept=intercept, groups=groups)
        assert_same(sub, build_design(sub.spec.formula, data, weights="k"))
        assert_same(sub, rewritten(design, sub.spec.formula))
        for name, column in zip(sub.spec.names, sub.x().T, strict=True):
            assert_array_equal(column, parent.get(name, column))


def test_a_rewritten_model_keeps_the_rows_the_state_and_the_names(plots):
    plots.loc[3, "z"] = np.nan
    design = build_design("y ~ scale(x)*g + I(z*unit)", plots, scope={"unit": 2})
    other = rewritten(design, "~ g:scale( x ) + I(z * unit) + log(x)")
    wanted = build_design("y ~ scale(x):g + I(z*unit) + log(x)", plots, scope={"unit": 2})
    assert_same(other, wanted)
    assert other.spec.formula.startswith("y ~ ")
    assert rewritten(design, "y ~ x").for_new({"x": [1.0]}).n == 1


@pytest.mark.parametrize(("formula", "message"), [("y ~ z", "'z'"), ("log(y) ~ x", "response"), (3, "text")])
def test_a_rewritten_model_cannot_reach_further(plots, formula, message):
    with pytest.raises(BayesFormulaError, match=message):
        rewritten(build_design("y ~ x", plots), formula)


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("cuts", [(1, 2), (2, 9), (9, 20), (20, 20), (20, 30)])
def test_extending_equals_one_build(plots, cuts, categorical):
    plots = plots.iloc[np.r_[0, 8, np.setdiff1d(range(36), [0, 8])]].assign(w=np.arange(1.0, 37) % 7)
    plots.loc[25, "x"] = np.nan
    if categorical:
        plots["g"] = pd.Categorical(plots.g, ["c", "a", "b"])
    formula, (first, second) = "y ~ log(x)*g + offset(z) + (x | k) + (1 | g:h)", (cut + 1 for cut in cuts)
    options = {"weights": "w", "columns": ["x", "q"], "further": {"zero": "~ C(k)"}}
    design = extended(build_design(formula, plots[:first], **options), plots[first:second])
    design, wanted = extended(design, plots[second:]), build_design(formula, plots, **options)
    assert_same(design, wanted)
    assert_allclose(np.vstack([x for x, *_ in design.chunks()]), wanted.x())
    assert_allclose(design.further["zero"].x(), wanted.further["zero"].x())
    pd.testing.assert_frame_equal(design.frame, wanted.frame)
    pd.testing.assert_series_equal(design.column("x"), wanted.column("x"))


@pytest.mark.parametrize("level", ["a", "new"])
def test_extending_keeps_the_first_state(plots, level):
    design = build_design("y ~ center(x) + I(z - z.mean()) + g", plots[:9])
    longer = extended(design, plots[9:].assign(g=level))
    assert_allclose(longer.x()[:, 1:3], plots[["x", "z"]] - plots[["x", "z"]][:9].mean())
    assert (longer.spec is design.spec) == (level == "a")


def test_extending_refuses_what_one_build_would(plots):
    design = build_design("y ~ g + C(k)", plots, weights=plots.x.to_numpy())
    with pytest.raises(BayesFormulaError, match="weights="):
        extended(design, plots)
    with pytest.raises(BayesFormulaError, match="spaces"):
        extended(design, plots.assign(g=" a"), plots.x)
    with pytest.raises(BayesFormulaError, match="'k' holds text"):
        extended(design, plots.astype({"k": str}), plots.x)


def test_a_spec_holds_no_rows(plots):
    formula = "y ~ scale(x)*g + ns(z, 3) + I(x - x.mean()) + C(k, contr.sum) + (1 | h)"
    few, many = (len(pickle.dumps(build_design(formula, pd.concat([plots] * n)).spec)) for n in (1, 200))
    assert many < few + 100


@pytest.mark.parametrize(
    ("change", "formula"),
    [(". ~ . - g", "y ~ 0 + log(x) + offset(z) + (1 | h)"), ("~ . - (1|h) + 1", "y ~ log(x) + g + offset(z)")],
)
def test_in_a_rewritten_model_the_dot_is_the_model(plots, change, formula):
    design = rewritten(build_design("y ~ 0 + log(x) + g + offset(z) + (1 | h)", plots), change)
    assert design.spec.formula == formula
    assert_same(design, build_design(formula, plots))


def test_rows_in_new_groups_need_no_grouping(plots):
    design = build_design("y ~ x + offset(k) + (x | g:h)", plots).in_new_groups()
    new = design.for_new({"x": [2.0, 3.0], "k": [5, 6], "g": [None, "a"]})
    assert_array_equal(np.c_[new.x(), new.offset], [[1, 2, 5], [1, 3, 6]])
    (term,) = new.spec.groups
    assert_array_equal(new.group(term)[0] - len(term.levels), [0, 1])


@pytest.mark.parametrize(
    ("column", "remedy"),
    [("x", "the formula"), ("g", "groups=False"), ("z", "the formula"), ("k", "noise model"), ("h", "noise model")],
)
def test_new_rows_are_told_what_needs_a_column_that_they_lack(plots, column, remedy):
    design = build_design("y ~ x + (x + z | g)", plots, columns=["k"], further={"zero": "~ h"})
    with pytest.raises(BayesFormulaError, match=f"no column '{column}'.*{remedy}"):
        design.for_new(plots.drop(columns=column))


def test_an_update_cannot_do_without_the_groups(plots):
    with pytest.raises(BayesFormulaError, match=r"no column 'g'.*group terms\.$"):
        extended(build_design("y ~ x + (1 | g)", plots), plots.drop(columns="g"))
