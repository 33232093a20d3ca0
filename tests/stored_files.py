"""Stored fits as bytes, to be taken apart and put together again."""

import io
import json
import zipfile
import zlib
from functools import cache

from stored_kinds import fitted

from bayesformula import load


@cache
def saved(name, rows=True):
    fitted(name).save(file := io.BytesIO(), rows)
    return file.getvalue()


def opened(raw):
    return load(io.BytesIO(raw))


def members(raw):
    with zipfile.ZipFile(io.BytesIO(raw)) as packed:
        return {name: packed.read(name) for name in packed.namelist()}


def zipped(contents, checksums=True):
    """With fresh `checksums`, as another program that writes the format would make it."""
    if checksums:
        sums = {name: zlib.crc32(raw) for name, raw in contents.items() if name != "checksums.json"}
        contents = contents | {"checksums.json": json.dumps(sums)}
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as packed:
        for name, raw in contents.items():
            packed.writestr(name, raw)
    return stream.getvalue()
