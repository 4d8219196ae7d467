"""A clip's `.npz` as the page reads it. This needs no NumPy, and unpickles nothing."""

from __future__ import annotations

import ast
import base64
import contextlib
import io
import json
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from torchrec_video.gallery import UsageError
from torchrec_video.stored.clip import Labels, sidecar_of
from torchrec_video.stored.record import is_for_redraw
from torchrec_video.stored.sidecar import Sidecar

DAMAGED = "is damaged. Copy it again if it was cut off."
_PLAIN_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248])")
_MAX_HEADER_BYTES = 10_000  # NumPy's own limit
_MAX_INLINE_BYTES, _MAX_LIVE_BYTES = 2**16, 2**19
_MAX_BYTES = 2**28  # more would strain a browser's tab


def describe_clip(sidecar: Sidecar, file: Path) -> dict[str, Any]:
    """All that the player needs before it reads any array of the clip's `.npz`."""
    return {
        "arrays": describe(file),
        "envs": sidecar.envs,
        "grid": _grid_of(sidecar),
        "policyKeys": sidecar.policy_keys,
    }


def describe(file: Path) -> list[dict[str, Any]]:
    """Each array's name, layout and labels. A small one has `bytes`, and a bad one a `problem`."""
    return _describe(file, file, _labels(file), _MAX_INLINE_BYTES)


def describe_snapshot(numbers: bytes, labels: Labels) -> list[dict[str, Any]]:
    """Describe the arrays that Live plots, each with its `bytes`."""
    arrays = _describe(io.BytesIO(numbers), Path("Live"), labels, _MAX_LIVE_BYTES)
    return [x for x in arrays if "bytes" in x and x["name"].partition("/")[0] != "state"]


def _describe(
    source: Path | IO[bytes], file: Path, labels: Labels, most_inline_bytes: int
) -> list[dict[str, Any]]:
    arrays = []
    with _reading(file), zipfile.ZipFile(source) as archive:
        for number, member in enumerate(archive.infolist()):
            if is_for_redraw(member.filename):
                continue
            array: dict[str, Any] = {"number": number, "name": member.filename.removesuffix(".npy")}
            if array["name"] in labels:
                array["labels"] = labels[array["name"]]
            try:
                with _reading(file), archive.open(member) as stream:
                    layout, size = _layout(stream)
                    array |= layout
                    if size <= most_inline_bytes:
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


def _labels(file: Path) -> Labels:
    """Those of `Clip.labels()`. A sidecar that was edited badly costs only the labels."""
    try:
        labels = json.loads(sidecar_of(file).read_bytes())["labels"]
        return {key: list(map(str, names)) for key, names in labels.items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def _grid_of(sidecar: Sidecar) -> dict[str, int] | None:
    """Return a grid's layout. Of earlier releases' clips, only those of states tell it."""
    if sidecar.grid:
        return sidecar.grid._asdict()
    layout, count = (sidecar.replay or {}).get("layout"), len(sidecar.envs or ())
    square = math.ceil(math.sqrt(count))
    if isinstance(layout, dict):
        columns = layout.get("columns") or (None if layout.get("aspect_ratio") else square)
    else:
        columns = {"grid": square, "horizontal": count, "vertical": 1}.get(str(layout))
    return {"columns": columns, "gap": 0} if isinstance(columns, int) else None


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
        raise UsageError(f"{file.name} {DAMAGED}") from error
