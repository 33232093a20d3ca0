"""`impute`."""

import zlib
from numbers import Integral
from typing import Any

import numpy as np

from bayesformula import families
from bayesformula.api.compatible import Analyst
from bayesformula.arguments import MOST_CELLS, count, flag, generator
from bayesformula.arrays import Integers
from bayesformula.design import is_partitioned, not_on_partitions
from bayesformula.design.input_table import InputTable
from bayesformula.errors import BayesFormulaError, warn
from bayesformula.families.base import Family
from bayesformula.imputation.chain import Chain
from bayesformula.imputation.frames import Frames, Memory, checksum, filled, packed
from bayesformula.imputation.variables import Variable, piled_at_the_ends, usable
from bayesformula.numerics.threads import one_blas_thread
from bayesformula.printing import progress_bar

_MOST_FRAMES = 1000  # whose mean is within a thirtieth of an sd, however much is missing
_CYCLES = 10  # between frames; each leaves a share of the last frame that is about the missing information
_AT_THE_ENDS = 0.2  # the share of a measurement's gaps that may get its least or greatest value without a warning
_FEW_GAPS = 20  # may do so by chance, whatever their share


def impute(
    data: Any,
    formula: str | None = None,
    family: Family | str | Any = None,
    *,
    m: int = 20,
    seed: int | None = 0,
    progress: bool | None = None,
) -> list[Any]:
    """Complete a table `m` times by chained equations. `blm` takes the list, and mixes the frames' posteriors.

    Every column predicts every other, with penalties that are learned from the data, and values are taken to be
    missing at random. The frames remember their gaps, so `blm` can draw them again where its model has an
    interaction, a curve, groups or a link.

    Parameters
    ----------
    data : DataFrame
        Also a dict of columns, or a polars or Arrow table. It is not modified. It should hold the response.
    formula : str, optional
        The model that the frames must be compatible with, as `blm` takes it. It is worth giving if the frames go to
        other software, or to several fits. The columns that it does not read still inform the imputations. A response
        of several columns, such as ``Surv(time, event)``, keeps its gaps.
    family : Family or str, optional
        The family of that model.
    m : int, default 20
        The number of completed frames, at most 1,000.
    seed : int or None, default 0
        None draws fresh entropy.
    progress : bool, optional
        By default a bar shows once the work has lasted two seconds, in a terminal or notebook.

    Returns
    -------
    list
        Tables like `data`, with its index, dtypes and observed values. A dict gives pandas frames.
    """
    if isinstance(formula, Integral):  # as in impute(data, m, seed)
        return impute(data, m=int(formula), seed=seed if family is None else family, progress=progress)
    m = count(m, "m", at_least=2, at_most=_MOST_FRAMES)
    if progress is not None:
        flag(progress, "progress")
    if formula is None and family is not None:
        raise BayesFormulaError("A family describes the response of a formula. Give formula= too, or leave it out.")
    family = families.chosen(family)
    if is_partitioned(data):
        raise not_on_partitions("impute()")
    table = InputTable(data)
    if not len(table.index):
        raise BayesFormulaError("The data have no rows. Check any filter that made them.")
    if m * len(table.index) * len(table.names) > MOST_CELLS:
        raise BayesFormulaError(
            f"{m:,} completed copies of this table would hold over {MOST_CELLS:,} values. Ask for fewer with m=, or "
            "pass only the columns that the analysis needs."
        )
    variables = usable([Variable.of(column, column.missing) for column in map(table.column, table.names)])
    gaps = {one.name: one.gaps for one in variables if one.gaps.any()}
    # Tables with other gaps get other random numbers, so that two studies' imputations are independent.
    rng = generator(seed, tuple(zlib.crc32(one.tobytes()) for one in gaps.values()))
    sources = _chained(variables, m, rng, progress) if gaps else [{}] * m
    frames = [filled(data, rows) for rows in sources]
    known: list[str] = []
    if formula is not None:
        analyst = Analyst(formula, family)
        known = list(analyst.features(analyst.design(frames[0]).spec, list(table.names)))
        frames = analyst.redrawn(frames, list(table.names), gaps, rng, progress) if gaps else frames
    checksums = [checksum(one.column(name)) for one in map(InputTable, frames) for name in gaps]
    checksums += [checksum(InputTable(frames[0]).column(name)) for name in table.names if name not in gaps]
    flags = {name: packed(rows) for name, rows in gaps.items()}
    return Frames(frames).remembering(Memory(list(table.names), flags, checksums, known))


def _chained(
    variables: list[Variable], m: int, rng: np.random.Generator, progress: bool | None
) -> list[dict[str, Integers]]:
    """One chain gives the sources of every frame, after two stretches that are discarded."""
    chain = Chain(variables, rng)
    kept = []
    with one_blas_thread(), progress_bar(progress, "Imputing", "frames") as advance:
        for stretch in range(m + 2):
            for _ in range(_CYCLES):
                chain.cycle()
            if not stretch:
                chain.untie()
            kept.append({one.name: chain.sources[one].copy() for one in chain.incomplete})
            advance(int(stretch >= 2), m)
    for variable in chain.incomplete:
        _warn_of_range(variable, kept[-1][variable.name])
    return kept[2:]


def _warn_of_range(variable: Variable, sources: Integers) -> None:
    piled = piled_at_the_ends(variable.values[variable.observed], variable.values[sources[variable.gaps]])
    if not variable.levels and piled > max(_AT_THE_ENDS * variable.gaps.sum(), _FEW_GAPS):
        warn(
            f"Many gaps in {variable.name!r} seem to lie beyond its observed range, and were given the ends of that "
            "range. blm, or a formula here, draws them again beyond it, which leans on the model. If values are "
            "missing because they pass a limit, they are censored, and not missing at random."
        )
