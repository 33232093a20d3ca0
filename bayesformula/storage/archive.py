"""The file: a zip of one JSON document and of the arrays that it refers to."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from bayesformula.errors import BayesFormulaError
from bayesformula.files import replacing
from bayesformula.storage.values import Decoder, Encoder

FORMAT = 2
MOST_BYTES = 2**32  # of all the arrays together, unpacked
MOST_TEXT = 2**28  # bytes of JSON, which takes several times as much memory

# As in OpenDocument, the first member names the file's type, so that even a file that is cut short can be recognised.
_MARK = "mimetype"
_TYPE = b"application/x-bayesformula-fit"
_ZIP = b"PK\x03\x04"
_NAME_AT = 30  # bytes into a zip file, where its first member's name and contents follow the header
_DOCUMENT = "fit.json"
_CHECKSUMS = "checksums.json"  # of the other members, which tells an archive that was edited and packed again
_OVERHEAD = 256  # bytes, more than an array's header or its checksum takes
# A file may stand for this many numbers. An array of booleans has one in a byte, and a few places may share an array.
_NUMBERS_A_BYTE = 4
_SPARE_NUMBERS = 2**20
_WORTH_PACKING = 2**20  # bytes; larger arrays of floats would take seconds, and shrink by a twentieth


class Declined(BayesFormulaError):
    """The file may be sound, but `load` needs more of its caller: a function, trust or an upgrade."""


def write(target: Path | IO[bytes], record: Mapping[str, Any]) -> None:
    encoder = Encoder()
    document = json.dumps({"format": FORMAT, **encoder.encode(record)}, allow_nan=False).encode()
    overhead = _OVERHEAD * (len(encoder.arrays) + 1)
    if excess := _excess(sum(array.nbytes for array in encoder.arrays.values()) + overhead, len(document) + overhead):
        raise BayesFormulaError(f"The fit has {excess}. Save it with rows=False, or refit with fewer draws.")
    with replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_member(_MARK, packed=False), _TYPE)
        archive.writestr(_member(_DOCUMENT, packed=True), document)
        for name, array in encoder.arrays.items():
            member = _member(name, packed=array.dtype.kind != "f" or array.nbytes < _WORTH_PACKING)
            member.file_size = array.nbytes  # from which zipfile decides whether it needs 64-bit sizes
            with archive.open(member, "w") as stream:
                npy.write_array(stream, array, version=(1, 0), allow_pickle=False)
        archive.writestr(_member(_CHECKSUMS, packed=True), json.dumps(_checksums(archive)))


def read(file: IO[bytes], source: str) -> dict[str, Any]:
    """Return the record in a file, which messages call `source`."""
    _require_ours_and_whole(file, source)
    with refusing_damage(source), zipfile.ZipFile(file) as archive:
        text = sum(member.file_size for member in archive.infolist() if member.filename.endswith(".json"))
        unpacked = sum(member.file_size for member in archive.infolist())
        if excess := _excess(unpacked - text, text):
            raise ValueError(f"it claims {excess}")
        document = _json(archive, _DOCUMENT)
        if document["format"] > FORMAT:
            raise Declined(
                f"{source!r} has format version {document['format']}, from a newer bayesformula. This one "
                f"reads up to version {FORMAT}. Upgrade bayesformula."
            )
        if _json(archive, _CHECKSUMS) != _checksums(archive):
            raise ValueError("it was changed after it was saved")
        decoder = Decoder(cache(partial(_array, archive)), _SPARE_NUMBERS + _NUMBERS_A_BYTE * unpacked)
        record: dict[str, Any] = decoder.decode(document)
        return record


@contextmanager
def refusing_damage(source: str) -> Iterator[None]:
    """What a file holds is input, so whatever goes wrong in making sense of it is a refusal."""
    try:
        yield
    except (Declined, Warning):  # a warning is raised where the caller has made it an error
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".") or type(error).__name__
        raise BayesFormulaError(
            f"The stored fit {source!r} is damaged: {cause}. Use another copy, or save the fit again."
        ) from error


def _member(name: str, packed: bool) -> zipfile.ZipInfo:
    """It has no date, so that one fit always gives the same bytes."""
    member = zipfile.ZipInfo(name)
    member.compress_type = zipfile.ZIP_DEFLATED if packed else zipfile.ZIP_STORED
    return member


def _excess(arrays: int, text: int) -> str | None:
    for what, size, most in (("arrays", arrays, MOST_BYTES), ("text", text, MOST_TEXT)):
        if size > most:
            return f"{size:,} bytes of {what}, over the limit of {most:,} for a file"
    return None


def _require_ours_and_whole(file: IO[bytes], source: str) -> None:
    mark = _MARK.encode() + _TYPE
    start = file.read(_NAME_AT + len(mark))
    if not (_ZIP.startswith(start[: len(_ZIP)]) and mark.startswith(start[_NAME_AT:])):
        hint = " It looks like a pickle, which load() never opens." if start.startswith(b"\x80") else ""
        raise BayesFormulaError(
            f"{source!r} is not a stored fit of bayesformula.{hint} load() reads what fit.save() has written."
        )
    if not zipfile.is_zipfile(file):
        raise BayesFormulaError(
            f"{source!r} is {'cut short' if start else 'empty'}, as a file is whose copying did not finish. "
            "Copy it again, or save the fit again. An open file is read from its position, so it may need seek(0)."
        )


def _checksums(archive: zipfile.ZipFile) -> dict[str, int]:
    """zipfile compares each with the member's contents as it reads them."""
    return {member.filename: member.CRC for member in archive.infolist() if member.filename != _CHECKSUMS}


def _json(archive: zipfile.ZipFile, name: str) -> Any:
    with _opened(archive, name) as stream:
        return json.loads(stream.read(archive.getinfo(name).file_size))


def _opened(archive: zipfile.ZipFile, name: str) -> Any:
    """Other methods of compression may unpack far more at a time than was asked for."""
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed by an unknown method")
    return archive.open(name)


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Its header must agree with the member's size, which has been checked, before anything is allocated."""
    with _opened(archive, name) as stream:
        if npy.read_magic(stream) != (1, 0):
            raise ValueError(f"{name} is not in version 1.0 of NumPy's format")
        shape, _, dtype = npy.read_array_header_1_0(stream)
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {dtype}, where only numbers may be")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - stream.tell():
            raise ValueError(f"{name} does not hold the {shape} numbers that it claims")
        if max(shape, default=0) > MOST_BYTES:  # an empty array may claim any length in its other axes
            raise ValueError(f"{name} claims the shape {shape}, which is over the limit")
        stream.seek(0)
        return np.asarray(npy.read_array(stream, allow_pickle=False))
