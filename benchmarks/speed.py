"""Time bayesformula beside whichever peers are installed, and print a Markdown table for each section.

Every figure is wall time, and the median over some seeds. Each seed gives other data, where the data are simulated.
docs/performance.md says what to install.
"""

import argparse
import compileall
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import after_fit
import interfaces
import pandas as pd
import real_models
from everyday import EVERYDAY
from real_models import BINOMIAL, MODELS, ROBUST
from timing import PEERS, checked_seconds, in_r, last_line, seconds
from workloads import WORKLOADS

import bayesformula
from bayesformula import blm, bma, noise

SAMPLERS = {"Bambi", "rstanarm"}  # which are compared by effective draws per second
LEAST_R_SECONDS = 0.1  # A real model's peer counts as taking at least so long, since nobody notices less.
MEMORY_LIMIT = 1.0  # GB, for an everyday fit


class Contest(NamedTuple):
    peer: str
    target: float  # times as fast
    options: dict[str, Any] = {}  # noqa: RUF012
    call: str = ""  # R code, in which {} stands for the formula


CONTESTS = {
    "small": Contest("statsmodels", 2),
    "large": Contest("pyfixest", 3),
    "absorbed": Contest("pyfixest", 1.5),
    "poisson_panel": Contest("pyfixest", 0.5, {"family": "poisson"}),
    "poisson_large": Contest("pyfixest", 0.5, {"family": "poisson"}),
    "poisson_clustered": Contest("pyfixest", 0.5, {"family": "poisson", "noise": noise.Clustered("firm")}),
    "subsets": Contest("BMS", 40, {}, "bms(rev(data), mcmc = 'enumerate', g = 'UIP', user.int = FALSE)"),
    "crossed": Contest("lme4", 2, {}, "lmer({}, data)"),
    "maximal": Contest("lme4", 1, {}, "lmer({}, data)"),
    "grouped": Contest("Bambi", 200),
    "robust": Contest("Bambi", 20, ROBUST),
    "horseshoe": Contest(
        "rstanarm", 30, {"prior": "horseshoe"}, "stan_glm({}, data = data, prior = hs(), seed = seed, cores = 2)"
    ),
    "wide": Contest("our `horseshoe`", 0.05, {"prior": "horseshoe"}),
    "smooth": Contest("mgcv", 1, {}, "gam({}, data = data, method = 'REML')"),
    "logistic": Contest("Bambi", 50, BINOMIAL),
    "logistic_large": Contest("statsmodels", 3, BINOMIAL),
    "glmm": Contest("lme4", 1, BINOMIAL, "glmer({}, data, binomial)"),
    "start-up": Contest("statsmodels", 1),
}


class Setting(NamedTuple):
    seeds: range
    folder: Path  # where the peers find their data
    python: str  # which has the Python peers
    nuts: bool  # whether to run the peers that sample


def shown(figure: float, unit: str = "s") -> str:
    return f"{figure:.3g} {unit}" if figure < 1000 else f"{figure:,.0f} {unit}"


def compared(
    ours: Sequence[tuple[float, bool]], peer: str, theirs: Sequence[float] | None, target: float, least: float = 0
) -> tuple[list[str], float | None]:
    """The cells of a row, and the median over the seeds of how many times as fast we are."""
    unit = "ESS/s" if peer in SAMPLERS else "s"
    figures, passed = zip(*ours, strict=True)
    own = shown(median(figures), unit) + ("" if all(passed) else ", diagnostics failed")
    if theirs is None:
        return [own, f"{peer}: not run", "", f"{target:g}"], None
    pairs = zip(figures, theirs, strict=True)
    ratio = median(a / b if peer in SAMPLERS else max(b, least) / a for a, b in pairs)
    verdict = f"{target:g}" + (", missed" if ratio < target else "")
    return [own, f"{peer}: {shown(median(theirs), unit)}", f"{ratio:.3g}", verdict], ratio


def for_r(frames: Iterable[pd.DataFrame], folder: Path) -> list[str]:
    """Write each frame, and return the R code that reads it."""
    code = []
    for number, data in enumerate(frames):
        data.to_csv(path := folder / f"{number}.csv", index=False)
        code.append(f"read.csv({str(path)!r}, stringsAsFactors = TRUE)")
    return code


def summarised(workload: Any, data: pd.DataFrame, seed: int) -> tuple[float, bool]:
    return checked_seconds(lambda: str(workload.fit(data, seed).summary()))


def everyday_fits(name: str, seeds: range) -> tuple[list[tuple[float, bool]], float]:
    """Our figures, and the peak memory of this process in GB."""
    figures = [summarised(EVERYDAY[name], EVERYDAY[name].data(seed), seed) for seed in seeds]
    return figures, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # kB on Linux


def everyday_rows(names: Sequence[str], setting: Setting) -> Iterator[list[str]]:
    yield ["Workload", "bayesformula", "Peer", "Times as fast", "Target", "Peak memory"]
    for name in names:
        workload = EVERYDAY[name]
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            ours, peak = pool.submit(everyday_fits, name, setting.seeds).result()
        data = for_r(map(workload.data, setting.seeds), setting.folder)
        theirs = in_r(workload.packages, workload.call.format(workload.formula), data)
        cells, _ = compared(ours, workload.packages, theirs, workload.target)
        yield [f"`{name}`", *cells, f"{peak:.2f} GB" + (", missed" if peak > MEMORY_LIMIT else "")]


def real_rows(names: Sequence[str], setting: Setting) -> Iterator[list[str]]:
    yield ["Model", "bayesformula", "Peer", f"Times as fast, R's time being at least {LEAST_R_SECONDS} s", "Target"]
    if shutil.which("Rscript"):
        real_models.export(names, setting.folder)
    ratios = {}
    for name in names:
        if not (setting.folder / f"{name}.csv").exists():
            yield [f"`{name}`", "", f"{MODELS[name].source}: not installed", "", ""]
            continue
        model, data = MODELS[name], real_models.read(name, setting.folder)
        ours = [summarised(model, data, seed) for seed in setting.seeds]
        theirs = in_r(model.packages, model.call.format(model.formula), [model.data] * len(ours))
        cells, ratio = compared(ours, model.packages, theirs, 0.2, LEAST_R_SECONDS)
        if ratio is not None:
            ratios[name] = ratio
        yield [f"`{name}`", *cells]
    if ratios:
        middle, worst = median(ratios.values()), min(ratios, key=ratios.__getitem__)
        yield [f"**The median of {len(ratios)}**", "", "", f"{middle:.3g}", "1, missed" if middle < 1 else "1"]
        yield [f"**The worst**, `{worst}`", "", "", f"{ratios[worst]:.3g}", "0.2" + ", missed" * (ratios[worst] < 0.2)]


def our_figure(name: str, seed: int, rate: bool = False) -> tuple[float, bool]:
    """Time an exact fit or a panel with its printed summary, and any other with its table, which has the diagnostics.

    With `rate` the figure is the least bulk ESS per second.
    """
    formula, data = WORKLOADS[name](seed=seed)
    results = []

    def call() -> None:
        if name == "subsets":
            results.append(str(bma(formula, data, "gprior").summary()))
        else:
            fit = blm(formula, data, seed=seed, progress=False, **CONTESTS[name].options)
            printed = fit.method == "exact" or CONTESTS[name].peer == "pyfixest"
            results.append(str(fit.summary()) if printed else fit.summary_frame())

    taken, passed = checked_seconds(call)
    return results[-1]["ess_bulk"].min() / taken if rate else taken, passed


def statsmodels_seconds(name: str, seed: int) -> float:
    import statsmodels.api as sm

    formula, data = WORKLOADS[name](seed=seed)
    if name == "small":
        return seconds(lambda: str(sm.OLS.from_formula(formula, data).fit().summary()))
    # The summary of a GLM would fit a second model, without predictors.
    return seconds(lambda: sm.GLM.from_formula(formula, data, family=sm.families.Binomial()).fit().conf_int())


def start_up_seconds(module: str, function: str, then: str, folder: Path) -> float:
    """Time a new process that imports, fits `small` and prints its summary."""
    formula, data = WORKLOADS["small"]()
    data.to_csv(path := folder / "small.csv", index=False)
    call = f"{function}({formula!r}, pandas.read_csv({str(path)!r})){then}.summary()"
    command = [sys.executable, "-c", f"import pandas; from {module} import {function}; print({call})"]
    return seconds(partial(subprocess.run, command, check=True, capture_output=True))


def peer_figures(name: str, setting: Setting) -> list[float] | None:
    """The peer's figure for each seed; None if it is not installed, or not wanted."""
    peer, _, _, call = CONTESTS[name]
    if name == "start-up":
        return [start_up_seconds("statsmodels.formula.api", "ols", ".fit()", setting.folder) for _ in setting.seeds]
    if name == "wide":
        return [our_figure("horseshoe", seed)[0] for seed in setting.seeds]
    if peer == "statsmodels":
        return [statsmodels_seconds(name, seed) for seed in setting.seeds]
    if peer in SAMPLERS and not setting.nuts:
        return None
    formulas, frames = zip(*(WORKLOADS[name](seed=seed) for seed in setting.seeds), strict=True)
    if call:
        return in_r(peer, call.format(formulas[0]), for_r(frames, setting.folder))
    paths = [setting.folder / f"{seed}.parquet" for seed in setting.seeds]
    for data, path in zip(frames, paths, strict=True):
        data.to_parquet(path)
    return last_line([setting.python, PEERS / "python_peers.py", name, formulas[0], *paths])


def workload_rows(names: Sequence[str], setting: Setting) -> Iterator[list[str]]:
    yield ["Workload", "bayesformula", "Peer", "Times as fast", "Target"]
    for name in names:
        peer, target, _, _ = CONTESTS[name]
        if name == "start-up":
            compileall.compile_dir(Path(bayesformula.__file__).parent, quiet=2)  # as pip has done for the peer
            ours = [(start_up_seconds("bayesformula", "blm", "", setting.folder), True) for _ in setting.seeds]
        else:
            ours = [our_figure(name, seed, rate=peer in SAMPLERS) for seed in setting.seeds]
        yield [f"`{name}`", *compared(ours, peer, peer_figures(name, setting), target)[0]]


def after_rows(names: Sequence[str], setting: Setting) -> Iterator[list[str]]:
    yield ["Call", "bayesformula", "Target"]
    for label, taken, target in after_fit.rows():
        yield [label, shown(taken), shown(target) + (", missed" if taken > target else "")]


def interface_rows(names: Sequence[str], setting: Setting) -> Iterator[list[str]]:
    yield ["Interface", "Call", *(f"{n:,} rows" for n in interfaces.SIZES)]
    yield from interfaces.rows(names)


#: Each section's rows, and the names that select some of them. A new process inherits the peak memory of this one, so
#: the section that reports it comes first.
SECTIONS = {
    "everyday": (everyday_rows, list(EVERYDAY)),
    "real": (real_rows, list(MODELS)),
    "workloads": (workload_rows, list(CONTESTS)),
    "after": (after_rows, []),
    "interfaces": (interface_rows, list(interfaces.INTERFACES)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SECTIONS), help=f"{', '.join(SECTIONS)}, or rows of those")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has bambi, nutpie and pyfixest")
    parser.add_argument("--seeds", type=int, default=3, help="how many to take the median over")
    parser.add_argument("--no-nuts", action="store_true", help="leave out Bambi and rstanarm, which take the longest")
    chosen = parser.parse_args()
    if unknown := set(chosen.names).difference(SECTIONS, *(names for _, names in SECTIONS.values())):
        parser.error(f"there is no section or row {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(range(chosen.seeds), Path(scratch), chosen.peers, not chosen.no_nuts)
        for section, (rows, names) in SECTIONS.items():
            wanted = names if section in chosen.names else [name for name in names if name in chosen.names]
            if wanted or section in chosen.names:
                print(f"\n## {section}\n")
                for number, cells in enumerate(rows(wanted, setting)):
                    print(f"| {' | '.join(cells)} |" + (f"\n{'|---' * len(cells)}|" if number == 0 else ""), flush=True)
