"""A clip's `.npz` as the page reads it. This needs no NumPy, and unpickles nothing."""

from __future__ import annotations

import ast
import base64
import contextlib
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from torchrec_video.gallery import UsageError

_PLAIN_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248])")
_MAX_HEADER_BYTES = 10_000  # NumPy's own limit
_MAX_INLINE_BYTES = 2**16
_MAX_BYTES = 2**28  # more would strain a browser's tab


def describe(file: Path) -> list[dict[str, Any]]:
    """Each array's name and layout. A small one has its `bytes` too, and a bad one a `problem`."""
    arrays = []
    with _reading(file), zipfile.ZipFile(file) as archive:
        for number, member in enumerate(archive.infolist()):
            array: dict[str, Any] = {"number": number, "name": member.filename.removesuffix(".npy")}
            try:
                with _reading(file), archive.open(member) as stream:
                    layout, size = _layout(stream)
                    array |= layout
                    if size <= _MAX_INLINE_BYTES:
                        array["bytes"] = base64.b64encode(_values(stream, size)).decode()
            except UsageError as error:
                array["problem"] = str(error)
            arrays.append(array)
    return arrays


def read(file: Path, number: int) -> bytes:
    """The values of one of the arrays, as they are stored."""
    with (
        _reading(file),
        zipfile.ZipFile(file) as archive,
        archive.open(archive.infolist()[number]) as stream,
    ):
        return _values(stream, _layout(stream)[1])


def _layout(stream: IO[bytes]) -> tuple[dict[str, Any], int]:
    start = stream.read(8)
    length = int.from_bytes(stream.read(2 if start[6:7] == b"\x01" else 4), "little")
    if not start.startswith(b"\x93NUMPY") or length > _MAX_HEADER_BYTES:
        raise ValueError("an entry is no array")
    header = ast.literal_eval(stream.read(length).decode())
    dtype, shape = str(header["descr"]), [int(side) for side in header["shape"]]
    if not _PLAIN_DTYPE.fullmatch(dtype):
        raise UsageError("It holds no bools, integers or floats of up to 64 bits.")
    if min(shape, default=0) < 0:
        raise ValueError("an array has a negative size")
    size = math.prod(shape) * int(dtype[2])
    if size > _MAX_BYTES:
        raise UsageError(f"It has {size / 1e6:,.0f} MB, too many for a page. Use Clip.data().")
    return {"dtype": dtype, "shape": shape, "isFortran": bool(header["fortran_order"])}, size


def _values(stream: IO[bytes], size: int) -> bytes:
    values = stream.read(size + 1)  # the checksum is compared at the end
    if len(values) != size:
        raise ValueError("an array has the wrong length")
    return values


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {file.name}: {error.strerror}.") from error
    except Exception as error:  # the zip, its compression and the header each have their own
        raise UsageError(f"{file.name} is damaged. Copy it again if it was cut off.") from error
