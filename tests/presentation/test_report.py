"""What the report holds, and how its file is written."""

import base64
import os
import re
import stat
from dataclasses import dataclass
from html.parser import HTMLParser
from importlib import metadata

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels import datasets

import bayesformula as bf
from bayesformula import noise, priors
from bayesformula.posterior.testing import submodel_tests
from bayesformula.presentation import report, summary
from bayesformula.presentation.plots.strands import partners

LABEL = "<script>$10_$20</script> & co"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self.pieces).split())
        self.pictures = [attributes["alt"] for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.pieces.append(" " * (tag in ("td", "th")))

    def handle_data(self, data):
        self.pieces.append(data)


@pytest.fixture(scope="module")
def stack():
    return datasets.stackloss.load_pandas().data.rename(columns=str.lower)


@pytest.fixture(scope="module")
def firms():
    data = datasets.grunfeld.load_pandas().data
    data = data[data["firm"].isin(["Chrysler", "Goodyear", "IBM", "Westinghouse"])]
    return data.assign(firm=data["firm"].replace({"Chrysler": "0", "IBM": LABEL}))


@pytest.fixture(scope="module")
def exact(firms, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "fit.html"
    data = firms.assign(value=firms["value"].mask(np.arange(80) < 2))
    bf.blm("invest ~ value * firm", data).report(path, title=LABEL)
    return Page(path)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing is most of a report's time."""
    monkeypatch.setattr(report, "picture", lambda *_, **__: report.Picture(refusal="Left out."))


def test_the_page_stands_alone_and_keeps_labels_as_text(exact):
    assert "script" not in dict(exact.tags)
    assert f"firm[T.{LABEL}]" in exact.text
    assert exact.text.startswith(LABEL)
    assert not re.search(r"@import|url\(", exact.text)
    targets = {f"#{attributes['id']}" for _, attributes in exact.tags if "id" in attributes}
    for _, attributes in exact.tags:
        assert attributes.get("href", "#model") in targets
        if "src" in attributes:
            assert base64.b64decode(attributes["src"].removeprefix("data:image/png;base64,"))[1:4] == b"PNG"


def test_the_page_holds_the_analysis(exact, firms):
    ols = smf.ols("invest ~ value * firm", firms[2:]).fit()
    assert float(re.search(r" value ([\d.]+)", exact.text)[1]) == pytest.approx(ols.params["value"], rel=5e-3)
    for words in [
        "y = Xβ + ε",
        "Of 80 rows, 78 were used. Dropped: 2 for a missing value (2 in 'value').",
        "under PartialJZS(scale=0.5)",
        "r = 0.5/√(k + 1)",
        "under the prior PartialJZS(scale=0.5), there is very strong evidence for the model with it",
        "Interactions that contain a term are left out of its test.",
        "Its intervals and Bayes factors may mislead.",
        "Autocorrelation fails.",
        f"numpy {metadata.version('numpy')}",
    ]:
        assert words in exact.text
    effects = ["Effect of value, by firm", "Effect of firm"]
    assert exact.pictures == ["Coefficients", "Sensitivity", *effects, "Residuals", "Predictive checks"]


def test_a_sampled_fit_shows_its_chains_and_its_warnings(firms, tmp_path):
    with pytest.warns(bf.ConvergenceWarning):
        fit = bf.blm("invest ~ value + (1 | firm)", firms, noise=noise.StudentT(), draws=40, seed=5)
    with pytest.warns(bf.BayesFormulaWarning):
        fit.report(tmp_path / "fit.html")
    report = Page(tmp_path / "fit.html")
    assert {"Levels of firm", "Chains"} <= set(report.pictures)
    for words in ["y = Xβ + Zu + ε", "4 chains of 40 draws, seed 5", "have not converged", "come with warnings"]:
        assert words in report.text
    assert "Gamma(shape 2, rate 0.1)" in report.text


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("stackloss ~ 1", {}, "no fixed term to test"),
        ("stackloss ~ airflow", {"prior": priors.Normal(sd=0.01)}, "conflicts with the data"),
        ("stackloss ~ airflow", {"prior": priors.Normal(sd={"Intercept": 50})}, "No Bayes factor for"),
        ("stackloss ~ airflow", {"prior": priors.Reference(sigma=3)}, "Known to be 3."),
        ("stackloss ~ airflow", {"weights": np.arange(21)}, "Dropped: 1 for a weight of zero."),
        ("stackloss ~ airflow + offset(watertemp)", {}, "y = Xβ + offset + ε"),
        ("stackloss ~ airflow", {"noise": noise.Covariance(np.eye(21) + 0.3)}, "a known matrix"),
    ],
)
def test_each_kind_of_fit_is_described(stack, tmp_path, undrawn, formula, options, words):
    bf.blm(formula, stack, **options).report(tmp_path / "fit.html")
    assert words in Page(tmp_path / "fit.html").text


def test_a_new_prior_describes_itself(stack, tmp_path, undrawn):
    @dataclass(frozen=True, repr=False)
    class Homemade(priors.Prior):
        def bind(self, regressors):
            return self.independent(regressors, regressors.slopes, regressors.slope_scales(False))

        def describe(self):
            return LABEL

    bf.blm("stackloss ~ airflow", stack, Homemade()).report(tmp_path / "fit.html")
    assert f"Homemade() {LABEL}" in Page(tmp_path / "fit.html").text


def test_a_reading_that_rests_on_the_prior_is_named(stack, undrawn):
    # acidconc adds next to nothing, so its Bayes factor is near 1/√(1 + g): about 1/2 to 1/30 for g from 4 to 1,024.
    section = report.evidence_section(bf.blm("stackloss ~ airflow + acidconc", stack, priors.GPrior(64)).posterior)
    assert section.fragile == {("strong evidence for the model without it", "little evidence either way"): ["acidconc"]}


@pytest.mark.parametrize(
    ("factor", "words"),
    [(2.9, "little"), (3.1, "moderate"), (1 / 11, "strong evidence for the model without it"), (101, "very")],
)
def test_verdicts_follow_the_stated_thresholds(factor, words):
    assert summary.verdict(np.log(factor)).startswith(words)


def test_a_binary_number_splits_the_effect_that_it_interacts_with(stack):
    posterior = bf.blm("stackloss ~ airflow * warm", stack.assign(warm=(stack["watertemp"] > 20) * 1)).posterior
    assert partners(posterior, 6) == {"airflow": "warm", "warm": None}


def test_the_report_of_an_average(firms, tmp_path):
    averaged = bf.bma("invest ~ value + year + firm", firms)
    averaged.report(tmp_path / "average.html")
    report = Page(tmp_path / "average.html")
    assert {"Inclusion", "Models", "Residuals"} <= set(report.pictures)
    assert "script" not in dict(report.tags)
    shown = re.search(rf"{re.escape(f'firm[T.{LABEL}]')} (\S+)", report.text)[1].replace("−", "-")
    assert float(shown) == pytest.approx(averaged.params[f"firm[T.{LABEL}]"], rel=5e-3)
    assert "The most probable models" in report.text


@pytest.mark.parametrize(("formula", "rows"), [("stackloss ~ 1", slice(None)), ("stackloss ~ .", slice(2, 20, 6))])
def test_an_average_of_no_terms_or_too_many_has_a_report(stack, tmp_path, undrawn, formula, rows):
    bf.bma(formula, stack[rows]).report(tmp_path / "average.html")
    assert "Every model was evaluated." in Page(tmp_path / "average.html").text


def test_sampling_for_bayes_factors_is_bounded(monkeypatch):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 26))).add_prefix("x")
    posterior = bf.blm("x0 ~ .", data, priors.Ridge(1.0), method="gibbs").posterior
    monkeypatch.setattr(type(submodel_tests(posterior)), "between", lambda *_: pytest.fail("A term was tested."))
    section = report.evidence_section(posterior)
    assert section.table is None
    assert "bayes_factors()" in section.notes[0]


@pytest.mark.parametrize("step", [(report, "evidence_section"), (os, "fsync"), (os, "replace")])
def test_a_failed_write_leaves_the_old_report(stack, tmp_path, undrawn, monkeypatch, step):
    def fail(*_):
        raise OSError("No space left")

    path, fit = tmp_path / "fit.html", bf.blm("stackloss ~ 1", stack)
    path.write_text("old")
    monkeypatch.setattr(*step, fail)
    with pytest.raises(OSError, match="No space"):
        fit.report(path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_the_file_is_written_as_open_would_write_it(stack, tmp_path, undrawn):
    fit, (new, usual, private, link) = bf.blm("stackloss ~ 1", stack), (tmp_path / name for name in "abcd")
    usual.touch()
    private.touch(0o600)
    link.symlink_to(private)
    fit.report(str(new))
    fit.report(link)
    assert new.stat().st_mode == usual.stat().st_mode
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    assert private.read_bytes() == new.read_bytes()


def test_a_path_that_cannot_be_a_file_is_refused(stack, tmp_path):
    fit = bf.blm("stackloss ~ 1", stack)
    for path, cause in [(tmp_path, "not a file"), (tmp_path / "no" / "fit.html", "no folder"), (3, "name a file")]:
        with pytest.raises(bf.BayesFormulaError, match=cause):
            fit.report(path)


@pytest.mark.filterwarnings("ignore::bayesformula.BayesFormulaWarning")
def test_a_second_report_has_the_same_warnings(stack, tmp_path, undrawn):
    fit, pages = bf.blm("stackloss ~ airflow", stack, noise=[bf.noise.StudentT(4), bf.noise.AR()], draws=20), []
    for name in ("first.html", "second.html"):
        fit.report(tmp_path / name)
        pages.append((tmp_path / name).read_text(encoding="utf-8"))
    assert pages[0].count("has not converged for") == 2  # the fit's own warning, and one for all of its sub-models
    assert pages[0] == pages[1]


@pytest.mark.parametrize(("prior", "said"), [("jzs", True), (None, False), (bf.priors.Normal(sd=1), False)])
def test_a_shared_scale_is_explained_where_it_drops_a_term(stack, tmp_path, undrawn, prior, said):
    bf.blm("stackloss ~ .", stack, prior).report(tmp_path / "fit.html")
    assert ("small beside theirs" in (tmp_path / "fit.html").read_text(encoding="utf-8")) == said
