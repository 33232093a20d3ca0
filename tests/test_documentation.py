"""The examples, and every Python block of the README and the manual, run and print what is shown."""

import re
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import make_api
import make_pictures
import numpy as np
import pytest

from bayesformula.engines import choice
from bayesformula.model.fingerprint import fingerprint

ROOT = Path(__file__).parent.parent


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


NUMBER = re.compile(r"[<>]?(-?\d[\d,]*(?:\.(\d+))?(?:e[-+]?\d+)?)")
STREAMS = 8
MOST_SDS = 10  # of a figure over those streams, which a t with 7 df passes once in 50,000 times


def figures(text):
    """The numbers of a page, and the unit of each one's last digit."""
    found = NUMBER.findall(text)
    values = np.array([float(whole.replace(",", "")) for whole, _ in found])
    powers = [int(whole.partition("e")[2] or 0) - len(decimals) for whole, decimals in found]
    return values, 10.0 ** np.array(powers)


def shows_what_it_prints(text):
    """Whether the words are the same, and each figure is too, but for rounding and its own Monte Carlo error.

    Draws may differ between machines and library versions. So where a figure differs, the page runs again on other
    random streams, which measures that error. An exact figure has none.
    """
    printed = make_pictures.run(text)
    if printed.split() == text.split():
        return True
    if NUMBER.sub("0", printed).split() != NUMBER.sub("0", text).split():
        return False
    runs = []
    for stream in range(STREAMS):
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):  # as of a borderline k
            patch.setattr(choice, "fingerprint", lambda model, stream=stream: fingerprint(model) + stream)
            runs.append(figures(make_pictures.run(text))[0])
    shown, units = figures(text)
    alike = np.array([run for run in runs if len(run) == len(shown)])
    return bool(np.all(np.abs(shown - alike.mean(axis=0)) <= 1.001 * units + MOST_SDS * alike.std(axis=0, ddof=1)))


def test_a_wrong_figure_is_seen_beside_sampled_ones():
    page = make_pictures.run(
        "```python\nfrom bayesformula import blm\nfit = blm('y ~ 1', {'y': [1, 2, 4, 3, 5, 3]})\n"
        "print(f'{fit.params.item():.3f} {fit.sample().Intercept.median():.4f}')\n```\n\n```text\n```\n"
    )
    exact, sampled = page.split()[-3:-1]
    assert shows_what_it_prints(page.replace(sampled, f"{float(sampled) + 0.005:.4f}"))
    assert not shows_what_it_prints(page.replace(sampled, "3.9000"))
    assert not shows_what_it_prints(page.replace(f"{exact} ", "3.002 "))


@pytest.mark.parametrize("page", make_pictures.pages(), ids=lambda page: page.name)
def test_a_page_runs_and_shows_what_it_prints_and_draws(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    assert shows_what_it_prints(text), "Run docs/make_pictures.py on this page."
    for name in make_pictures.PICTURE.findall(text):
        assert (tmp_path / name).exists()
        assert (ROOT / "docs/images" / name).exists()


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_an_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed, re.IGNORECASE)


def test_the_api_reference_follows_the_docstrings():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.page(), "Run docs/make_api.py."


def test_the_recipe_adds_a_prior_by_one_file_and_one_export(tmp_path):
    folder = shutil.copytree(ROOT / "bayesformula", tmp_path / "bayesformula") / "priors"
    (folder / "cauchy.py").write_text(python_blocks(ROOT / "docs/extending.md")[0], encoding="utf-8")
    with (folder / "__init__.py").open("a", encoding="utf-8") as exports:
        exports.write("from bayesformula.priors.cauchy import Cauchy\n__all__.append('Cauchy')\n")
    script = """
import numpy as np
from bayesformula import blm, noise, priors

x, errors = np.random.default_rng(0).standard_normal((2, 30))
data = {"x": x, "y": 0.5 * x + errors, "g": np.arange(30) % 5}
named = blm("y ~ x + (1 | g)", data, "cauchy", noise=noise.StudentT(4))
assert named.prior == priors.Cauchy() and "Cauchy(scale=0.5)" in str(named.summary())
# With a known σ it is a prior that the package has already.
own, built_in = (
    blm("y ~ x", data, prior).bayes_factor(drop="x")
    for prior in (priors.Cauchy(sigma=1), priors.StudentT(1, scale=0.5 / x.std(), sigma=1))
)
assert abs(own.log - built_in.log) < 4 * np.hypot(own.error, built_in.error) < 0.1
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, check=True)
