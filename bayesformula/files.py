"""The paths and open files that users pass, written so that a failure leaves what they held."""

import codecs
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, TypeAlias, cast

from bayesformula.errors import BayesFormulaError

PathOrBinaryFile: TypeAlias = str | os.PathLike[str] | IO[bytes] | io.BufferedIOBase


def installed_version(library: str) -> str:
    """Return a library's version, so that a file can say what wrote it."""
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:  # run from a source tree or a frozen application
        return "unknown"


def opened(path: Any) -> tuple[IO[bytes], str]:
    """Return the stored fit that a ``path`` argument stands for, in a file that may be closed, and its name."""
    if _is_open_file(path, "read", 0, "rb"):
        return io.BytesIO(path.read()), str(getattr(path, "name", type(path).__name__))
    if not (source := _named(path, "model.fit")).exists():
        raise BayesFormulaError(f"There is no file {str(source)!r}. Check the path.")
    return source.open("rb"), str(source)


def destination(path: Any, example: str, text: bool = False) -> Path | IO[Any]:
    """Return the place that a ``path`` argument stands for, once it is known to take bytes, or else `text`."""
    if _is_open_file(path, "write", "" if text else b"", "w" if text else "wb"):
        return cast(IO[Any], path)
    if not (target := _named(path, example)).parent.is_dir():
        raise BayesFormulaError(f"There is no folder {str(target.parent)!r} for {target.name!r}. Create it first.")
    return target


def _is_open_file(path: object, method: str, nothing: int | str | bytes, mode: str) -> bool:
    """Tell an open file from a path. To read or write `nothing` shows whether it is in the right mode."""
    if isinstance(path, os.PathLike) or not hasattr(path, method):
        return False
    with suppress(TypeError, ValueError):  # the wrong one of text and bytes; the wrong direction, or a closed file
        if not isinstance(getattr(path, method)(nothing), str):
            return True
    raise BayesFormulaError(
        f"The file is closed, or cannot {method} {'bytes' if 'b' in mode else 'text'}. Open it with mode {mode!r}, or "
        "pass its path."
    )


def _named(path: object, example: str) -> Path:
    """Return the file that a ``path`` argument names, which need not exist."""
    if not isinstance(path, str | os.PathLike):
        raise BayesFormulaError(
            f"path must name a file, such as {example!r}, or be an open one, not a {type(path).__name__}."
        )
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise BayesFormulaError(f"The path {str(path)!r} is not a file. Name one, such as {example!r}.")
    return target


def write_page(target: Path | IO[str], page: str) -> None:
    """Write HTML that declares UTF-8. A file in another encoding gets character references, which suit any."""
    if isinstance(target, Path):
        with replacing(target) as file:
            file.write(page.encode())
    else:
        in_utf_8 = codecs.lookup(getattr(target, "encoding", None) or "utf-8").name == "utf-8"
        target.write(page if in_utf_8 else page.encode("ascii", "xmlcharrefreplace").decode())


@contextmanager
def replacing(target: Path | IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield a draft. Once complete, it takes the place of a path's file, or is written to an open one."""
    if not isinstance(target, Path):
        yield (memory := io.BytesIO())
        target.write(memory.getvalue())
        return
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
