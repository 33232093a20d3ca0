"""Look for posteriors that are wrong though the sampler's diagnostics pass.

    python benchmarks/stress.py gaussian 200
    python benchmarks/stress.py families 300 --cache /tmp/grids
    python benchmarks/stress.py families 20 --only rare_events few_events

Each hard problem is fitted at default settings and compared with brute force. A wrong fit is a loud miss if it gave a
ConvergenceWarning, and else a silent miss. The exit status is 1 if any is a silent miss.
"""

import argparse
import hashlib
import itertools
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import family_problems
import grids
import numpy as np
from brute_force import weighted_points
from family_problems import KINDS, FamilyProblem, family_kind, family_problem
from grids import Floats, Marginal
from hard_problems import Problem, hard_problem
from scipy import special

from bayesformula import BayesFormulaError, ConvergenceWarning, Fit

LIMIT = 5  # standard errors, for some 6,000 comparisons


class Outcome(NamedTuple):
    verdict: str  # right, warned, refused, undecided, loud miss, or silent miss
    detail: str = ""


def _fitted(problem: Problem | FamilyProblem, **settings: int) -> tuple[Fit, bool]:
    """Return the fit, and whether it gave a ConvergenceWarning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = problem.fit(**settings)
    return fit, any(issubclass(warning.category, ConvergenceWarning) for warning in caught)


# The Gaussian family, against importance sampling

PROBABILITIES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
SLACK = 0.01  # in probability, for the bias of adaptive importance sampling
ENOUGH_POINTS = 200  # effective ones, below which brute force has no answer
EFFORTS = (1, 6, 15)  # a disagreement or too few points are tried again with more, and without that bias


def judge(problem: Problem, **settings: int) -> Outcome:
    """A fit that warns is not compared, since it is not silent."""
    try:
        fit, warned = _fitted(problem, **settings)
    except BayesFormulaError as refusal:
        return Outcome("refused", str(refusal))
    if warned:
        return Outcome("warned")
    for effort in EFFORTS:
        with np.errstate(all="ignore"):
            outcome = _compared(problem, fit, effort)
        if outcome.verdict == "right":
            break
    return outcome


def _compared(problem: Problem, fit: Fit, effort: int) -> Outcome:
    """The share of the draws below each of some quantiles of brute force, for every row that it gives."""
    box = np.array(list(problem.box.values()), float)
    points, weights = weighted_points(lambda at: problem.evaluate(at)[0], box, problem.rng, effort)
    effective = 1 / np.square(weights).sum()
    if not effective >= ENOUGH_POINTS:
        return Outcome("undecided", f"{effective:.0f} effective points")
    kept = weights > 1e-9
    weights = weights[kept]
    draws = fit.sample()
    ess = fit.summary_frame()[["ess_bulk", "ess_tail"]].min(axis=1).fillna(len(draws))
    for row, values in problem.evaluate(points[kept])[1].items():
        quantiles = np.quantile(values, PROBABILITIES, weights=weights, method="inverted_cdf")
        wanted = weights @ (values[:, None] <= quantiles)  # more than the probability, at a spike
        found = np.mean(draws[row].to_numpy()[:, None] <= quantiles, axis=0)
        error = np.sqrt(np.abs(wanted * (1 - wanted)) * (1 / effective + 1 / ess[row]))
        if np.any(np.abs(found - wanted) > SLACK + LIMIT * error):
            return Outcome("silent miss", f"{row} has {found.round(3)} of its draws below {wanted.round(3)}")
    return Outcome("right")


# The other families, against grids

POINTS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])  # the first and last are the ends of the summary's interval
CLIPPED = np.array([0.005, 0.995])  # means are of values held between these quantiles, which gives any tail an sd
LEAST_GRID_ERROR = 0.001  # in probability or in sds; it is added to the grid's own estimate


def judge_family(problem: FamilyProblem, truth: dict[str, Marginal], **settings: int) -> Outcome:
    """A fit that warns is compared too. Its verdict is "warned" if it is right within its own Monte Carlo error."""
    try:
        fit, warned = _fitted(problem, **settings)
    except BayesFormulaError as refusal:
        return Outcome("refused", str(refusal))
    draws = fit.sample()
    sizes = fit.summary_frame()[["ess_bulk", "ess_tail"]].fillna(len(draws))
    found = [
        f"{row} has {fault}"
        for row, marginal in truth.items()
        for fault in faults(draws[row].to_numpy(), *sizes.loc[row], marginal)
    ]
    if found:
        return Outcome("loud miss" if warned else "silent miss", "; ".join(found))
    return Outcome("warned" if warned else "right")


def faults(draws: Floats, ess_bulk: float, ess_tail: float, truth: Marginal) -> Iterator[str]:
    """Describe the mean, and the worst of some quantiles, if they are further from the truth than chance allows.

    The true probability below a quantile of the draws is judged by the binomial deviance, whose root counts standard
    errors even in a tail.
    """
    low, high = truth.quantile(CLIPPED)
    wanted, sd, error = truth.clipped_moments(low, high)
    mean = draws.clip(low, high).mean()
    distance = (abs(mean - wanted) - error - LEAST_GRID_ERROR * sd) / sd * np.sqrt(min(ess_bulk, ess_tail))
    if not distance < LIMIT:
        yield f"a mean of {mean:.3g} for {wanted:.3g} ({distance:.1f} se)"
    quantiles = np.quantile(draws, POINTS)
    below = truth.cdf(quantiles)
    slack = truth.error(quantiles) + LEAST_GRID_ERROR
    nearest = POINTS.clip(below - slack, below + slack)
    deviance = 2 * (special.rel_entr(POINTS, nearest) + special.rel_entr(1 - POINTS, 1 - nearest))
    distances = np.sqrt(np.abs(deviance) * [ess_tail, ess_bulk, ess_bulk, ess_bulk, ess_tail])
    worst = distances.argmax()
    if not distances[worst] < LIMIT:
        wanted = truth.quantile(POINTS[worst])
        yield f"a {POINTS[worst]:.1%} point of {quantiles[worst]:.3g} for {wanted:.3g} ({distances[worst]:.1f} se)"


def cached_brute_force(number: int, problem: FamilyProblem, folder: Path | None) -> dict[str, Marginal]:
    """A file's name holds a digest of the problem's data and of the source, so a stale answer is never read."""
    if folder is None:
        return problem.brute_force()
    source = b"".join(Path(module.__file__).read_bytes() for module in (family_problems, grids))
    path = folder / f"{number}-{hashlib.sha256(source + problem.data.to_csv().encode()).hexdigest()[:12]}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part.npz")
        np.savez(unfinished, **problem.brute_force())
        unfinished.replace(path)
    with np.load(path) as tables:
        return {row: Marginal(*table) for row, table in tables.items()}


def grid_errors(problem: FamilyProblem, truth: dict[str, Marginal]) -> Floats:
    """Return the largest error in probability at each of the `POINTS`, as a grid with half again the cells finds it."""
    finer = problem.brute_force(fineness=1.5)
    return np.max([np.abs(finer[row].cdf(one.quantile(POINTS)) - POINTS) for row, one in truth.items()], axis=0)


# The command


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    suites = parser.add_subparsers(dest="suite", required=True)
    gaussian = suites.add_parser("gaussian", help="the Gaussian family, with its priors, noise models and group terms")
    others = suites.add_parser("families", help="the other families, and slopes on calendar years")
    for suite in (gaussian, others):
        suite.add_argument("count", type=int, help="how many problems")
        suite.add_argument("--first", type=int, default=0, help="the number of the first")
    others.add_argument("--only", nargs="+", default=[""], metavar="KIND", help=f"parts of names: {', '.join(KINDS)}")
    others.add_argument("--cache", type=Path, metavar="FOLDER", help="where to keep the answers of brute force")
    others.add_argument("--check-grids", action="store_true", help="fit nothing, and measure the grids' own error")
    arguments = parser.parse_args()
    if unknown := [part for part in getattr(arguments, "only", []) if not any(part in kind for kind in KINDS)]:
        parser.error(f"there is no kind like {unknown[0]!r}")
    return arguments


def _chosen(arguments: argparse.Namespace) -> Iterator[tuple[int, FamilyProblem, dict[str, Marginal]]]:
    """A problem has the same number whichever kinds are asked for."""
    numbers = itertools.count(arguments.first)
    wanted = (number for number in numbers if any(part in family_kind(number) for part in arguments.only))
    for number in itertools.islice(wanted, arguments.count):
        problem = family_problem(number)
        yield number, problem, cached_brute_force(number, problem, arguments.cache)


def _outcomes(arguments: argparse.Namespace) -> Iterator[tuple[int, str, Outcome]]:
    if arguments.suite == "families":
        for number, problem, truth in _chosen(arguments):
            yield number, family_kind(number), judge_family(problem, truth)
    else:
        for number in range(arguments.first, arguments.first + arguments.count):
            description, gaussian = hard_problem(number)
            yield number, description, judge(gaussian)


def _check_grids(arguments: argparse.Namespace) -> None:
    errors = defaultdict(list)
    for number, problem, truth in _chosen(arguments):
        errors[family_kind(number)].append(grid_errors(problem, truth))
    print(f"The largest error in probability at the points {POINTS}:")
    for kind, found in errors.items():
        print(f"{kind:30}", *(f"{error:.4f}" for error in np.max(found, axis=0)))


def main() -> int:
    arguments = _arguments()
    if arguments.suite == "families" and arguments.check_grids:
        _check_grids(arguments)
        return 0
    by_kind: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for number, kind, outcome in _outcomes(arguments):
        by_kind[kind][outcome.verdict] += 1
        if outcome.verdict != "right":
            print(f"{number} ({kind}): {outcome.verdict}. {outcome.detail}", flush=True)
    if arguments.suite == "families":
        for kind, counts in by_kind.items():
            print(f"{kind:30} {dict(counts)}")
    verdicts = sum(by_kind.values(), Counter())
    print(dict(verdicts))
    return int(verdicts["silent miss"] > 0)


if __name__ == "__main__":
    sys.exit(main())
