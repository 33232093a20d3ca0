"""Writing a file so that a failure leaves an earlier one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from bayesformula.errors import BayesFormulaError


def file_path(path: object, example: str) -> Path:
    """The file that a ``path`` argument names, which need not exist."""
    if not isinstance(path, str | os.PathLike):
        raise BayesFormulaError(f"path must name a file, such as {example!r}, not be a {type(path).__name__}.")
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise BayesFormulaError(f"The path {str(path)!r} is not a file. Name one, such as {example!r}.")
    return target


def require_folder(target: Path, what: str) -> None:
    if not target.parent.is_dir():
        raise BayesFormulaError(f"There is no folder {str(target.parent)!r} for {what}. Create it first.")


def installed_version(library: str) -> str:
    """Return a library's version, so that a file can say what wrote it."""
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:  # run from a source tree or a frozen application
        return "unknown"


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the target's place once it is complete."""
    # A file in a folder of its own gets the usual permissions, which a temporary file would not.
    with TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
