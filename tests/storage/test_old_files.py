"""Files that earlier versions wrote still open, and give their numbers. See README.md."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from stored_kinds import KINDS, fitted

from bayesformula import load
from bayesformula.analysis.estimates import fitted_links
from bayesformula.posterior.testing import submodel_tests
from bayesformula.storage.archive import FORMAT

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")

HERE = Path(__file__).parent
FOLDER = HERE / "format_1"
STORED = {path.stem: path.parent for path in sorted(HERE.glob("format_*/*.json"))}

# Beside a closed form, these take some results from 4,000 fresh draws, whose stream NumPy may change. The difference
# between two runs' 2.5% quantiles has a standard error of 0.06 sd, which is 1.5% of a 95% interval's width.
DRAWN_AFRESH = {"lognormal", "absorbed_lognormal", "survey", "zero_inflated_sandwich", "clustered_zeros"}
FRESH_ERROR = 4.5 * 0.015


def numbers(fit, new):
    """Tables by name. Those of the parameters and the predictions begin with the ends of an interval."""
    frame = fit.summary_frame()
    if fit.model.family.conditional:
        return {"coefficients": frame[["mean", "sd", "lower", "upper"]]}
    intervals = fit.get_prediction(new).summary_frame().drop(columns="mean_se")
    tables = {
        "coefficients": frame.loc[fit.params.index, ["mean", "sd", "lower", "upper"]],
        "link": pd.DataFrame(fit.predict(new, scale="link")),
        "parameters": frame.drop(fit.params.index)[["lower", "upper"]],
        "predictions": intervals[[*intervals.columns[-2:], *intervals.columns[:-2]]],
    }
    if fit.model.spec.groups:
        tables["group effects"] = fit.group_effects(fit.model.spec.groups[-1].label)[["mean", "sd"]]
    if hasattr(fit, "inclusion"):
        tables["inclusion"] = fit.inclusion[["posterior"]]
    return tables


def sum_of_links(fit):
    """A conditional fit has links only given each set's successes."""
    return np.sum(fitted_links(fit.posterior) if fit.model.family.conditional else fit.predict(scale="link").to_numpy())


def frame_of(columns):
    frame = pd.DataFrame(columns)
    return frame.assign(day=pd.to_datetime(frame["day"], utc=True))


def with_exact_links(known):
    """The survey's links were recorded as x times a mean of draws. A fit gives x times the recorded exact slope."""
    tables = known["tables"]
    correction = tables["coefficients"][0][0] * known["new"]["x"][0] / tables["link"][0][0]
    return known | {
        "tables": tables | {"link": correction * np.array(tables["link"])},
        "sum of fitted links": correction * known["sum of fitted links"],
    }


@pytest.mark.parametrize("suffix", [".fit", ".no-rows.fit"])
@pytest.mark.parametrize("name", STORED)
def test_a_file_gives_its_numbers(name, suffix):
    known = json.loads((STORED[name] / f"{name}.json").read_text())
    if name == "survey":
        known = with_exact_links(known)
    fit = load(STORED[name] / f"{name}{suffix}")
    assert list(fit.summary_frame().index) == known["rows"]
    assert (fit.method, fit.nobs) == (known["method"], known["nobs"])
    found = numbers(fit, frame_of(known["new"]))
    for table, values in known["tables"].items():
        wanted = np.array(values, float).reshape(found[table].shape)
        if name in DRAWN_AFRESH and table in ("parameters", "predictions"):
            assert (np.abs(found[table].to_numpy() - wanted) <= FRESH_ERROR * np.diff(wanted[:, :2])).all(), table
        elif (name, suffix, table) == ("quantile", ".no-rows.fit", "predictions"):
            # Rows near the quantile have so much leverage that the file keeps only a lower bound on the df.
            assert_allclose(found[table]["mean"], wanted[:, 2], rtol=1e-6)
            assert (found[table]["mean_ci_upper"] >= wanted[:, 4]).all()
        else:
            assert_allclose(found[table], wanted, rtol=1e-6, atol=1e-9, err_msg=table)
    if suffix == ".fit":
        assert_allclose(sum_of_links(fit), known["sum of fitted links"], rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    ["censored", "logistic", "binomial_groups", "zero_inflated", "gamma", "weibull", "ordinal", "meta_analysis", "gp"],
)
def test_a_file_keeps_the_model_whose_evidence_it_holds(name, tmp_path):
    """Each default that has changed is refitted as it was, also once the fit has been saved again."""
    load(FOLDER / f"{name}.fit").save(tmp_path / "again.fit")
    stored = load(tmp_path / "again.fit").posterior
    again = stored.fitter.related(1).fit(stored.model).evidence
    error = np.hypot(again.error, stored.known_evidence.error)
    assert again.log == pytest.approx(stored.known_evidence.log, abs=4.5 * error)


@pytest.mark.parametrize("name", ["clustered", "survey"])
def test_a_file_keeps_its_sandwich(name):
    stored = load(FOLDER / f"{name}.fit").posterior
    again = stored.fitter.fit(stored.model)
    assert_allclose(again.centre, stored.centre, rtol=1e-5)
    assert_allclose(again.cov(), stored.cov(), rtol=1e-5)


@pytest.mark.parametrize("name", STORED)
def test_a_file_without_rows_has_its_summary_and_can_be_saved_again(name, tmp_path):
    fit = load(STORED[name] / f"{name}.no-rows.fit")
    fit.save(tmp_path / "again.fit", rows=False)
    assert load(tmp_path / "again.fit").summary().as_text() == fit.summary().as_text()


def test_every_kind_has_its_files():
    assert set(KINDS) <= set(STORED)


def add_files(name):
    fit = fitted(name)
    new = KINDS[name][1][["x", "z", "f", "g", "t", "day", "step", "w", "trials", "wins"]]
    columns = new.assign(day=new["day"].astype(str)).to_dict("list")
    known = {
        "method": fit.method,
        "nobs": fit.nobs,
        "rows": list(fit.summary_frame().index),
        "new": columns,
        "tables": {table: values.to_numpy().tolist() for table, values in numbers(fit, frame_of(columns)).items()},
        "sum of fitted links": sum_of_links(fit),
    }
    folder = HERE / f"format_{FORMAT}"
    folder.mkdir(exist_ok=True)
    fit.save(folder / f"{name}.fit")
    fit.save(folder / f"{name}.no-rows.fit", rows=False)
    (folder / f"{name}.json").write_text(json.dumps(known) + "\n")


if __name__ == "__main__":
    for kind in KINDS.keys() - STORED.keys():
        add_files(kind)


def test_a_stored_fit_and_a_new_one_are_compared_under_one_prior():
    stored, new = load(FOLDER / "logistic.fit"), fitted("logistic")
    assert submodel_tests(stored.posterior).prior.vague == submodel_tests(new.posterior).prior.vague
