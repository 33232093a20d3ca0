"""Write docs/api.md from the docstrings, as Markdown that needs no build. Run ``python docs/make_api.py``."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import bayesformula as bf
import bayesformula.sklearn
from bayesformula.presentation.plots import Plots
from bayesformula.presentation.tables import Summary
from bayesformula.results.evidence import BayesFactor, Hypothesis
from bayesformula.results.prediction import Prediction
from bayesformula.results.score import Score

PAGE = Path(__file__).with_name("api.md")
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*)\n((?:(?: .*)?\n)*)", re.MULTILINE)
WIDTH = 100  # of a signature on one line

# Their other members serve the package itself.
ONLY = {
    Prediction: ["summary_frame", "predicted_mean", "linear_predictor", "se_obs", "conf_int"],
    Score: ["elpd", "se", "p_eff"],
    Summary: ["as_text", "as_html", "as_latex", "as_markdown", "as_csv"],
    bf.Average: ["n_models", "models", "summary"],
    bf.sklearn.BayesianRegressor: ["fit", "predict"],
    bf.sklearn.BayesianClassifier: ["fit", "predict", "predict_proba"],
}


def markdown(docstring: str) -> str:
    """A numpydoc docstring, with its parameters as a list."""
    text = re.sub(r"``(.+?)``", r"`\1`", docstring, flags=re.DOTALL) + "\n"
    opening, *sections = SECTION.split(text)
    parts = [opening.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        parts += [f"**{title}**", body.strip() if title == "Notes" else "\n".join(entries(body))]
    return "\n\n".join(parts)


def entries(section: str) -> Iterator[str]:
    for head, body in ENTRY.findall(section):
        name, _, kind = head.partition(" : ")
        item = f"- `{name}` (*{kind}*)" if kind else f"- `{name}`"
        yield f"{item}:\n{body.rstrip()}" if body.strip() else item


def signature(name: str, target: Any) -> str:
    """Without annotations, since the docstring gives the types in words."""
    # blm sets these two for a family.
    hidden = ("noise", "advice") if name.startswith("families.") else ("self",)
    parameters = inspect.signature(target).parameters.values()
    plain = [one.replace(annotation=one.empty) for one in parameters if one.name not in hidden]
    call = textwrap.fill(f"{name}{inspect.Signature(plain)}", WIDTH, subsequent_indent="    ")
    return f"```text\n{call}\n```"


def described(name: str, target: Any, *, called: bool = True) -> str:
    call = [signature(name, target)] if called else []
    return "\n\n".join([f"### {name}", *call, markdown(inspect.getdoc(target) or "")])


def members(owner: type) -> Iterator[str]:
    public = [name for base in owner.__mro__ for name in vars(base) if not name.startswith("_")]
    for name in ONLY.get(owner, dict.fromkeys(public)):
        member = inspect.getattr_static(owner, name)
        if inspect.isfunction(member) or isinstance(member, property | cached_property):
            yield described(f"{owner.__name__}.{name}", member, called=inspect.isfunction(member))


def classes(module: ModuleType, contract: str) -> Iterator[str]:
    prefix = module.__name__.rpartition(".")[2]
    for name in module.__all__:
        if name[0].isupper() and name != contract and inspect.isclass(target := getattr(module, name)):
            yield described(f"{prefix}.{name}", target)


def page() -> str:
    functions = [bf.blm, bf.bma, bf.compare, bf.summary_table, bf.impute, bf.load]
    sections = {"Functions": [described(function.__name__, function) for function in functions]}
    for result in (bf.Fit, Plots, bf.Average, bf.Estimates, Prediction, BayesFactor, Hypothesis, Score, Summary):
        sections[result.__name__] = [markdown(inspect.getdoc(result)), *members(result)]
    sections["Families"] = list(classes(bf.families, "Family"))
    sections["Priors"] = list(classes(bf.priors, "Prior"))
    sections["Noise"] = list(classes(bf.noise, "Noise"))
    sections["scikit-learn"] = []
    for estimator in (bf.sklearn.BayesianRegressor, bf.sklearn.BayesianClassifier):
        sections["scikit-learn"] += [described(estimator.__name__, estimator), *members(estimator)]
    errors = [bf.BayesFormulaError, bf.BayesFormulaWarning, bf.ConvergenceWarning]
    sections["Errors"] = [described(error.__name__, error, called=False) for error in errors]

    parts = ["# API reference", "<!-- Written by docs/make_api.py. Edit the docstrings, and run it again. -->"]
    parts.append(" · ".join(f"[{title}](#{title.lower()})" for title in sections))
    for title, texts in sections.items():
        parts += [f"## {title}", *texts]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
