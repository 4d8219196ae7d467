"""The file of a recorder's episodes, and of the steps and events that its rates come from.

It is a sequence of parts, so that a job can append to it. Each is its size in 8 bytes, and an
`.npz` with a JSON header and the columns of some rows. The last part's header counts.
"""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from torchrec_video.stored.rate import Rate
from torchrec_video.stored.recorder_files import Period

_FORMAT = "torchrec_video.episodes"
_VERSION = 1
_SIZE_BYTES = 8
EPISODE_STEP = "episode_step"  # the factor that every recorder has
FACTOR = "factor:"  # these begin the names of columns
COUNT = "count:"

Kind = Literal["number", "whole", "bool", "text"]
Table = dict[str, np.ndarray]  # columns of one length
_OWN_COLUMNS = {
    "episodes": {"step", "env", "episode", "length", "return", "outcome", "success", "weight"},
    "events": {"step", "env", "event", "weight"},
    "steps": {"step", "env", "weight"},
}


class Factor(NamedTuple):
    """Describes a factor, whose values are stored as floats."""

    name: str
    kind: Kind = "number"
    texts: Sequence[str] = ()  # what its values stand for, if it is text. A list may grow

    def plain(self, value: np.floating) -> str | float:
        """Return a stored value that is not NaN as Python's own."""
        if self.kind == "text":
            return self.texts[int(value)]
        if self.kind == "number" or not np.isfinite(value):
            return float(str(value))  # with the digits of its own dtype
        return bool(value) if self.kind == "bool" else int(value)


class Header(NamedTuple):
    """What holds for a whole file."""

    tag: str
    period: Period
    step_scale: int  # what a step is multiplied with, to count as its clips' steps do
    has_clips_steps: bool  # else `step=` gives those others, which only they know
    events: Sequence[str]  # the names that the column "event" numbers
    factors: Sequence[Factor]
    success: Rate | None  # of the episodes that got a clip, with `success=`
    rated: Sequence[str]  # how those episodes' ids begin


class Tables(NamedTuple):
    """Some rows of each table. A row's `weight` is how many it stands for."""

    episodes: Table
    events: Table
    steps: Table  # of single envs, whatever happened on them


class TableRows(NamedTuple):
    """What there is to save. Any thread may call the functions."""

    new: Callable[[], Tables]  # the rows since the last save
    all: Callable[[], Tables]
    thinnings: int  # if this has changed, rows of earlier saves were dropped


class EpisodesFile(NamedTuple):
    """All that can be read of a file."""

    header: Header
    tables: Tables


def length_of(table: Table) -> int:
    return len(table.get("step", ()))


def rows_of(table: Table, rows: np.ndarray) -> Table:
    return {name: column[rows] for name, column in table.items()}


def joined(tables: Sequence[Table]) -> Table:
    """Put tables one after another. Where one lacks a column, a count is 0 and a factor NaN."""
    samples = {name: column for table in tables for name, column in table.items()}
    whole = {}
    for name, sample in samples.items():
        gap = np.nan if name.startswith(FACTOR) else 0
        whole[name] = np.concatenate(
            [x[name] if name in x else np.full(length_of(x), gap, sample.dtype) for x in tables]
        )
    return whole


def part_bytes(header: Header, tables: Tables) -> bytes:
    """Return a part of a file."""
    described = header._asdict() | {"format": _FORMAT, "version": _VERSION}
    described["columns"] = [list(table) for table in tables]
    arrays = {"header": np.frombuffer(json.dumps(described).encode(), np.uint8)}
    for name, table in tables._asdict().items():
        arrays |= {f"{name}/{place}": column for place, column in enumerate(table.values())}
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array)
    return stream.tell().to_bytes(_SIZE_BYTES, "little") + stream.getvalue()


def read_file(file: Path, problems: list[str], tables: Collection[str]) -> EpisodesFile | None:
    """Read these `tables` of a file, as far as it is whole. Damage adds one of `problems`."""
    parts: list[EpisodesFile] = []
    try:
        for part in _parts_of(file):
            parts.append(_read_part(part, tables))
    except Exception as error:  # NumPy and zipfile have many kinds for a damaged file
        what = "the end of the episodes" if parts else "the episodes"
        reason = error if isinstance(error, OSError | _NewerFile) else "it is damaged."
        problems.append(f"Skipped {what} {file}: {reason}")
    if not parts:
        return None
    header = parts[-1].header
    # A factor that was given up has columns in the earlier parts.
    factors = {FACTOR + factor.name for factor in header.factors}
    whole = []
    for pieces in zip(*(part.tables for part in parts), strict=True):
        table = joined(pieces)
        whole.append({x: table[x] for x in table if x in factors or not x.startswith(FACTOR)})
    return EpisodesFile(header, Tables(*whole))


class _NewerFile(ValueError):
    """A later release has written it."""


def _parts_of(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        left = file.stat().st_size
        while True:
            size = int.from_bytes(stream.read(_SIZE_BYTES), "little")
            left -= _SIZE_BYTES + size
            if left < 0:
                raise ValueError
            yield stream.read(size)
            if not left:
                return


def _read_part(part: bytes, wanted: Collection[str]) -> EpisodesFile:
    with np.load(io.BytesIO(part)) as arrays:
        if arrays.zip.testzip():  # so that every reader stops at the same part
            raise ValueError
        described = json.loads(arrays["header"].tobytes())
        if (described["format"], described["version"]) != (_FORMAT, _VERSION):
            raise _NewerFile(f"it has version {described['version']!r}. Upgrade torchrec_video.")
        tables: list[Table] = []
        for name, columns in zip(Tables._fields, described["columns"], strict=True):
            table = {}
            if name in wanted:
                table = {column: arrays[f"{name}/{at}"] for at, column in enumerate(columns)}
            is_even = len({column.shape for column in table.values()}) == 1
            if table and not (is_even and _OWN_COLUMNS[name] <= table.keys()):
                raise ValueError
            tables.append(table)
    return EpisodesFile(_header_of(described), Tables(*tables))


def _header_of(described: Mapping[str, object]) -> Header:
    header = Header(*map(described.__getitem__, Header._fields))  # type: ignore[arg-type]
    return header._replace(
        period=Period(*header.period),
        factors=[Factor(*factor) for factor in header.factors],
        success=header.success and Rate(*header.success),
    )
