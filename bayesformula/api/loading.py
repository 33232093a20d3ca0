"""`load`."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

from bayesformula.arguments import flag
from bayesformula.engines.stored import restored
from bayesformula.errors import BayesFormulaError
from bayesformula.files import file_path
from bayesformula.results.average import Average
from bayesformula.results.fit import Fit
from bayesformula.storage import archive, fits
from bayesformula.storage.expressions import Permission


def load(
    path: str | PathLike[str], functions: Mapping[str, Callable[..., Any]] | None = None, trusted: bool = False
) -> Fit:
    """Read a fit that `Fit.save` has written. It gives the same numbers, and no code from the file is run.

    Parameters
    ----------
    path : str or path
    functions : mapping, optional
        Your own functions that the formula calls, or a noise model's or family's formula, by the names written there:
        ``{"braking": braking, "special.expit": special.expit}``. The package's own, NumPy's elementwise ones and a
        column's usual methods, such as ``x.mean()``, are not needed. Your constants are in the file.
    trusted : bool, default False
        Let a formula run any other Python, such as ``x.apply(f)`` or a lambda. That could do anything, so allow it
        only for a file whose source you trust.

    Returns
    -------
    Fit
        An `Average`, if that was saved.

    Raises
    ------
    BayesFormulaError
        If the file is cut short, damaged, not a stored fit, or of a newer format; if it holds more than 4 GiB of
        arrays; or if its formula needs `functions` or `trusted`.
    """
    functions = {} if functions is None else functions
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise BayesFormulaError(f"functions must map names to functions, as in {{'f': f}}, not be {functions!r}.")
    permission = Permission(functions, flag(trusted, "trusted"))
    source = file_path(path, "model.fit")
    record = archive.read(source)
    with archive.refusing_damage(source):
        posterior = fits.restored(record, permission, restored)
        return (Average if posterior.best_models(1) else Fit)(posterior)
