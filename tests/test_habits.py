"""The habits of Python: public names, generators as seeds, and open files."""

import gzip
import html
import io
import pickle
import tempfile
from importlib import metadata

import numpy as np
import pandas as pd
import pytest

import bayesformula as bf
from bayesformula import BayesFormulaError, blm, families, noise, priors

DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["y", "x", "z"])
FIT = blm("y ~ x", DATA)


@pytest.mark.parametrize("package", [bf, priors, families, noise])
def test_a_package_lists_its_public_names(package):
    assert {name for name in dir(package) if not name.startswith("__")} == set(package.__all__)
    assert bf.__version__ == metadata.version("bayesformula")


@pytest.mark.parametrize("package", [priors, families, noise])
def test_a_class_in_lower_case_points_to_the_class(package):
    for name in package.__all__:
        with pytest.raises(AttributeError, match=f"Did you mean '{name}'"):
            getattr(package, name.lower())
        assert pickle.loads(pickle.dumps(getattr(package, name))) is getattr(package, name)


def test_a_module_that_is_named_as_its_class_points_to_it_and_still_imports():
    from bayesformula.families import negative_binomial

    assert negative_binomial.NegativeBinomial is families.NegativeBinomial
    with pytest.raises(AttributeError, match="'NegativeBinomial'"):
        families.negative_binomial()


@pytest.mark.parametrize(
    "call",
    [
        lambda seed: blm("y ~ x", DATA, seed=seed).posterior.draws.joint.coefficients,
        lambda seed: bf.bma("y ~ x + z", DATA, seed=seed).posterior.draws.joint.coefficients,
        lambda seed: FIT.sample(3, seed),
        lambda seed: FIT.ppc(100, seed),
        lambda seed: bf.impute(DATA.mask(DATA > 1.5), m=2, seed=seed)[0],
    ],
)
def test_a_generator_repeats_from_one_state_and_moves_on(call):
    rng = np.random.default_rng(1)
    first, second = call(rng), call(rng)
    assert np.array_equal(first, call(np.random.default_rng(1)))
    assert not np.array_equal(first, second)


def test_the_seed_that_a_generator_drew_repeats_the_fit():
    frames = bf.impute(DATA.mask(DATA > 1.5), m=2)
    fit = blm("y ~ x * z", frames, seed=np.random.default_rng(1))  # the interaction draws the gaps again
    assert fit.params.equals(blm("y ~ x * z", frames, seed=fit.posterior.settings.seed).params)


def test_an_open_file_holds_what_a_path_does_from_its_position(tmp_path):
    FIT.save(tmp_path / "model.fit")
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"header")
        FIT.save(file)
        with pytest.raises(BayesFormulaError, match=r"seek\(0\)"):
            bf.load(file)
        file.seek(0)
        assert file.read() == b"header" + (tmp_path / "model.fit").read_bytes()
        file.seek(6)
        assert bf.load(file).params.equals(FIT.params)
    with gzip.open(tmp_path / "model.gz", "wb") as file:  # which cannot go back as it writes
        FIT.save(file)
    with gzip.open(tmp_path / "model.gz") as file:
        assert bf.load(file).params.equals(FIT.params)
        assert not file.closed


@pytest.mark.parametrize(("call", "wanted"), [(FIT.save, "wb"), (bf.load, "rb"), (FIT.report, "w")])
def test_a_file_in_the_wrong_mode_is_refused(call, wanted, tmp_path):
    path = tmp_path / "file"
    path.touch()
    for mode in {"r", "w", "rb", "wb"} - {wanted}:
        with path.open(mode) as file, pytest.raises(BayesFormulaError, match=f"mode '{wanted}'"):
            call(file)
    with pytest.raises(BayesFormulaError, match="closed"):
        call(file)
    assert not path.read_bytes()


def test_a_report_reads_the_same_in_any_encoding(tmp_path):
    FIT.report(page := io.StringIO(), "Größe")
    with (tmp_path / "fit.html").open("w", encoding="cp1252") as file:
        FIT.report(file, "Größe")
    assert "σ" in page.getvalue()
    assert html.unescape((tmp_path / "fit.html").read_text("utf-8")) == html.unescape(page.getvalue())
