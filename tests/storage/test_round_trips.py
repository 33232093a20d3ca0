"""A loaded fit gives the numbers of the fit that was saved."""

import pickle
import zipfile
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from stored_kinds import DATA, DRAWS, KINDS, NEW, fitted

from bayesformula import BayesFormulaError, ConvergenceWarning, blm, bma, families, load, noise, priors
from bayesformula.engines.choice import Chooser
from bayesformula.engines.latent import run

pytestmark = pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")

close = partial(assert_allclose, rtol=1e-8, atol=1e-10)


@pytest.fixture
def again(tmp_path):
    def saved_and_loaded(fit, rows=True, **options):
        fit.save(tmp_path / "model.fit", rows=rows)
        return load(tmp_path / "model.fit", **options)

    return saved_and_loaded


def assert_same(loaded, fit, new):
    """What needs no rows."""
    assert type(loaded) is type(fit)
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.summary_frame(), fit.summary_frame(), rtol=1e-8, atol=1e-10)
    close(loaded.cov_params(), fit.cov_params())
    close(loaded.sample(9, seed=1), fit.sample(9, seed=1))
    if fit.model.family.conditional:
        return
    close(loaded.predict(new), fit.predict(new))
    if fit.model.family.sampling:  # it has no draws of y, and without rows a prediction's df may be a lower bound
        ours, theirs = (one.get_prediction(new).conf_int().diff(axis=1).iloc[:, 1] for one in (loaded, fit))
        assert (ours >= theirs * (1 - 1e-8)).all() if loaded.model.design.rows_withheld else np.allclose(ours, theirs)
    elif not (fit.model.sampling and fit.model.absorbed):
        close(loaded.simulate(new, 9), fit.simulate(new, 9))
        for groups in (True, False):
            close(*(one.get_prediction(new, groups=groups).summary_frame() for one in (loaded, fit)))


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_comes_back_without_a_refit(name, again, monkeypatch):
    fit = fitted(name)
    with_rows = again(fit)
    without = again(again(fit, rows=False), rows=False)
    assert with_rows.summary().as_text() == fit.summary().as_text()
    assert fit.params.index[-1] in without.summary().as_text()
    monkeypatch.delattr(Chooser, "fit")
    assert_same(with_rows, fit, KINDS[name][1])
    assert_same(without, fit, KINDS[name][1])
    if not fit.model.family.conditional:
        close(with_rows.fittedvalues, fit.fittedvalues)
    close(without.edf, fit.edf)


def test_survey_weights_that_were_passed_as_values_go_with_the_rows(again, tmp_path):
    fit = blm("y ~ x", DATA, noise=noise.Survey(DATA["w"], cluster="g"))
    loaded = again(fit, rows=False)
    with zipfile.ZipFile(tmp_path / "model.fit") as archive:
        held = b"".join(map(archive.read, archive.namelist()))
    assert b"row 1" not in held
    assert DATA["w"].to_numpy().tobytes() not in held
    assert repr(loaded.model.sampling) == "Survey(weights=<not stored>, cluster='g')"
    close(loaded.get_prediction(NEW).summary_frame(), fit.get_prediction(NEW).summary_frame())
    close(again(fit).bse, fit.bse)


def test_categories_that_name_rows_go_with_them(tmp_path):
    names = pd.CategoricalIndex(DATA.index)
    fit = blm("y ~ x", DATA.set_axis(names).assign(person=names), noise=noise.Clustered("person"))
    fit.save(tmp_path / "model.fit", rows=False)
    with zipfile.ZipFile(tmp_path / "model.fit") as archive:
        assert b"row 1" not in archive.read("fit.json")


def test_tests_without_rows_follow_from_the_cross_products_or_are_refused(again):
    fit = fitted("quadrature")
    loaded = again(fit, rows=False)
    close(loaded.bayes_factors(), fit.bayes_factors())
    close(loaded.hypothesis("x < -3").log_bayes_factor, fit.hypothesis("x < -3").log_bayes_factor)
    for name in ("groups", "covariance", "logistic", "clustered"):
        with pytest.raises(BayesFormulaError, match="rows=False"):
            again(fitted(name), rows=False).bayes_factor(drop="x")


def test_the_evidence_of_a_sampled_fit_is_in_the_file(again):
    fit = fitted("logistic")
    loaded = again(fit, rows=False)
    assert loaded.log_marginal_likelihood == fit.log_marginal_likelihood
    assert loaded.log_marginal_likelihood_error == fit.log_marginal_likelihood_error


def test_what_takes_more_than_draws_comes_from_the_same_seed(again):
    fit = blm("y ~ x + (1 | g)", DATA, draws=50, seed=None)
    close(again(fit).loo().pointwise, fit.loo().pointwise)


def test_a_missed_visit_needs_the_subjects_rows(again):
    fit = fitted("unstructured")
    missed = DATA.iloc[-1:]
    close(again(fit).predict(missed), fit.predict(missed))
    with pytest.raises(BayesFormulaError, match=r"missed.*rows=False"):
        again(fit, rows=False).predict(missed)


def test_an_average_keeps_its_models_and_can_be_updated(again):
    for name in ("searched_average", "logistic_average"):
        fit = fitted(name)
        loaded = again(fit, rows=False)
        pd.testing.assert_frame_equal(loaded.models(), fit.models())
        pd.testing.assert_frame_equal(loaded.inclusion, fit.inclusion)
        close(loaded.posterior.best_models(4).signs(), fit.posterior.best_models(4).signs())
    close(again(fitted("average")).update(NEW).params, fitted("average").update(NEW).params)


def test_a_warning_is_given_again(again):
    with pytest.warns(ConvergenceWarning, match="not converged"):
        again(fitted("horseshoe"))


GAPS = DATA.drop(index=DATA.index[[2, 45, 46]])
VARIANTS = {
    "no coefficients": partial(blm, "y ~ 0", DATA),
    "known sigma": partial(blm, "y ~ x", DATA, priors.Reference(sigma=2)),
    "chosen penalty": partial(blm, "y ~ x + z", DATA, priors.Ridge("evidence")),
    "heavy tails": partial(blm, "y ~ x + z + w + step", DATA[:4], "ridge"),
    "another fit's posterior": lambda: blm("y ~ x", DATA, blm("y ~ x", DATA[:9]).as_prior()),
    "another fit's mapping": lambda: blm("y ~ x + z", DATA, blm("y ~ x + z", DATA, {"x": "jzs"}).prior),
    "mapping beside a smooth": partial(blm, "y ~ z + s(x, k=4)", DATA, {"z": priors.Normal(sd=1)}),
    "new levels": lambda: blm("y ~ center(x) * f", DATA[DATA["f"] != "c"]).update(DATA[DATA["f"] == "c"]),
    "dot": partial(blm, "y ~ .", DATA[["y", "x", "f"]]),
    "dependent models": partial(bma, "y ~ x * f + I(2 * x)", DATA),
    "one model": partial(bma, "y ~ x", DATA, always="x"),
    "absorbed and clustered": partial(blm, "y ~ x | t", DATA.assign(t=DATA["step"] % 6), noise=noise.Clustered("g")),
    "survey": partial(blm, "y ~ x", DATA, noise=noise.Survey("w", cluster="g")),
    "proportions": partial(blm, "wins / trials ~ x", DATA, family="binomial", weights="trials", draws=DRAWS),
    "known censored sigma": partial(
        blm, "censored(positive, upper=3) ~ x", DATA, family=families.LogNormal(sigma=1), draws=DRAWS
    ),
    "scaled and known sds": partial(
        blm, "y ~ f + (1 | t) + (1 | g:f)", DATA, "anova", group_prior={"g:f": 0.5}, draws=DRAWS
    ),
    "uncorrelated effects": partial(blm, "y ~ (1 + f || g)", DATA, draws=DRAWS),
    "far origin and gaps": partial(
        blm,
        "y ~ I(t + 2000) + (1 + I(t + 2000) | g)",
        GAPS,
        noise=[noise.AR(2, time="t", by="g"), noise.Heteroscedastic("~ x")],
        weights="w",
        draws=DRAWS,
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants(name, again):
    fit = VARIANTS[name]()
    for rows in (True, False):
        assert_same(again(fit, rows), fit, NEW)


def test_effects_that_only_some_draws_keep(again, monkeypatch):
    monkeypatch.setattr(run, "MOST_EFFECTS", 1)
    monkeypatch.setattr(run, "_FEWEST_WITH_EFFECTS", 20)
    fit = blm("y ~ x + (1 | g)", DATA, draws=32)
    assert len(fit.posterior.draws.joint) < 4 * 32
    loaded = again(fit)
    assert_same(loaded, fit, NEW)
    close(loaded.group_effects(), fit.group_effects())


@pytest.mark.parametrize(
    "fitter",
    [
        partial(blm, "y ~ scale(x) + f", weights="w"),
        partial(blm, "cbind(wins, trials - wins) ~ x", family="binomial", draws=DRAWS),
        partial(bma, "y ~ x + z"),
    ],
)
def test_a_fit_to_a_dask_frame_is_stored_without_its_rows(fitter, again):
    fit = fitter(dd.from_pandas(DATA.reset_index(drop=True), npartitions=2))
    with pytest.raises(BayesFormulaError, match="Pass rows=False"):
        again(fit)
    loaded = again(fit, rows=False)
    assert_same(loaded, fit, NEW)
    close(loaded.predict(dd.from_pandas(NEW, npartitions=1)).compute(), fit.predict(NEW))


def test_a_loaded_fit_pickles(again):
    for name in ("quadrature", "ar"):
        loaded = again(fitted(name), rows=False)
        assert_same(pickle.loads(pickle.dumps(loaded)), fitted(name), NEW)


def test_what_would_need_code_is_not_saved(tmp_path):
    class Mine(priors.Ridge):
        pass

    histogram = stats.rv_histogram((np.ones(2), np.array([-5.0, 0, 5])), density=False)()
    for prior in (Mine(), {"x": histogram}):
        with pytest.raises(BayesFormulaError, match="without code"):
            blm("y ~ x", DATA, prior, draws=DRAWS).save(tmp_path / "model.fit")
    assert not list(tmp_path.iterdir())
