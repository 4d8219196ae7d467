"""A clip's numbers as an `.npz`, in memory that does not grow with the clip."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from torchrec_video.stored.record import ALWAYS_THERE, BEFORE_FRAME, FIELDS

_CHUNK_BYTES = 2**18
_CHUNK_ROWS = 512


class Saved(NamedTuple):
    """The key of a saved array among a frame's values, or of whether each env has it."""

    name: str
    is_presence: bool = False


class _Chunk(NamedTuple):
    """Some consecutive rows of one array."""

    first: int
    present: np.ndarray | None  # if it has gaps
    stored: np.ndarray | int  # or where it lies in the spool
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class NumbersWriter:
    """An array may first appear in any row, so the file is laid out only at the end."""

    def __init__(self, folder: Path, is_compressed: bool = False) -> None:
        self.rows, self._is_compressed = 0, is_compressed
        self._folder = folder  # for the spool, as the system's own may lie in memory
        self._waiting: list[dict[Saved, np.ndarray]] = []
        self._room = 0  # for rows that wait
        self._chunks: dict[str, list[_Chunk]] = {}
        self._spool: IO[bytes] | None = None
        self._failure: OSError | None = None
        self._episodes: np.ndarray | None = None  # of the newest row

    def add(self, values: Mapping[Any, np.ndarray], cell: int | None) -> None:
        """Take one frame's row, for one cell or for all. The arrays must never change."""
        if cell is None and len(values["env"]) == 1:
            cell = 0
        row = {Saved(name): values[field] for field, name in FIELDS.items() if field in values}
        row |= {key: array for key, array in values.items() if type(key) is Saved}
        if not self._lacks_reset_frame(values, cell):
            row = {key: x for key, x in row.items() if not key.name.startswith(BEFORE_FRAME)}
        if cell is not None:
            row = {key: array[cell] for key, array in row.items()}
        if not self._waiting:
            self._room = min(_CHUNK_ROWS, _CHUNK_BYTES // sum(x.nbytes for x in row.values()))
        self._waiting.append(row)
        self.rows += 1
        if len(self._waiting) > self._room:
            self.end_chunk()

    def end_chunk(self) -> None:
        """The next rows may have other shapes. Smaller ones are filled up with zeros."""
        try:
            self._stack(spools=self._failure is None)
        except OSError as error:
            self._failure = error
        if self._failure:
            self._chunks, self._waiting = {}, []

    def write(self, paths: Sequence[Path]) -> dict[Path, OSError]:
        """Each file appears whole or not at all. Returns what failed."""
        failures, written = {}, None
        for path in paths:
            draft = path.with_name(f".{path.name}.draft")
            try:
                if self._failure:
                    raise self._failure
                shutil.copyfile(written, draft) if written else self._write(draft)
                written = draft.replace(path)
            except OSError as error:
                failures[path] = error
                with contextlib.suppress(OSError):
                    draft.unlink()
        with contextlib.suppress(OSError):
            self._spool and self._spool.close()
        self._chunks = {}
        return failures

    def _lacks_reset_frame(self, values: Mapping[Any, np.ndarray], cell: int | None) -> bool:
        """Take in a row, and say whether an env's first step comes right after another episode."""
        cells = slice(None) if cell is None else slice(cell, cell + 1)
        before, self._episodes = self._episodes, values["episode"][cells]
        if before is None or before.shape != self._episodes.shape:
            return False
        return bool(((before != self._episodes) & (values["step"][cells] == 1)).any())

    def _stack(self, spools: bool) -> None:
        rows, self._waiting = self._waiting, []
        for key in dict.fromkeys(key for row in rows for key in row if not key.is_presence):
            blank = np.zeros_like(next(row[key] for row in rows if key in row))
            array, present = np.array([row.get(key, blank) for row in rows]), None
            if key.name not in ALWAYS_THERE:
                no_one = np.zeros_like(rows[0][Saved("terminated")])
                marks, all_ = Saved(key.name, True), ~no_one
                present = np.array([row.get(marks, all_ if key in row else no_one) for row in rows])
            stored: Any = array
            if spools:
                if self._spool is None:
                    self._folder.mkdir(parents=True, exist_ok=True)
                    self._spool = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                stored = self._spool.seek(0, os.SEEK_END)
                self._spool.write(array.tobytes())
            present = None if present is None or present.all() else present
            chunk = _Chunk(self.rows - len(rows), present, stored, array.dtype, array.shape)
            self._chunks.setdefault(key.name, []).append(chunk)

    def _write(self, path: Path) -> None:
        self._stack(spools=False)
        cells = self._chunks["terminated"][0].shape[1:]
        self._chunks.setdefault("reward", [_Chunk(0, None, 0, np.dtype("f4"), (0, *cells))])
        method = zipfile.ZIP_DEFLATED if self._is_compressed else zipfile.ZIP_STORED
        with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
            for name, chunks in self._chunks.items():
                dtype = np.result_type(*{chunk.dtype for chunk in chunks})
                gap = np.nan if dtype.kind == "f" and name not in ALWAYS_THERE else 0
                row = tuple(map(max, zip(*(chunk.shape[1:] for chunk in chunks), strict=True)))
                parts = self._values(chunks, row, dtype, gap)
                _write_array(archive, name, (self.rows, *row), dtype, parts)
                is_whole = sum(x.shape[0] for x in chunks if x.present is None) == self.rows
                if not (is_whole or name in ALWAYS_THERE):
                    parts = self._presence(chunks, cells)
                    _write_array(archive, f"{name}.present", (self.rows, *cells), bool, parts)

    def _values(
        self, chunks: list[_Chunk], row: tuple[int, ...], dtype: Any, gap: float
    ) -> Iterator[np.ndarray]:
        for missing, chunk in self._with_gaps(chunks):
            yield from _filled(missing, row, gap, dtype)
            if chunk and chunk.shape[0]:
                array = self._load(chunk).astype(dtype)
                if array.shape[1:] != row:
                    lacking = np.subtract((len(array), *row), array.shape)
                    array = np.pad(array, [(0, count) for count in lacking])
                if chunk.present is not None:
                    array[~chunk.present] = gap
                yield array

    def _presence(self, chunks: list[_Chunk], cells: tuple[int, ...]) -> Iterator[np.ndarray]:
        for missing, chunk in self._with_gaps(chunks):
            yield from _filled(missing, cells, False, bool)
            if chunk:
                yield (
                    np.ones((chunk.shape[0], *cells), bool)
                    if chunk.present is None
                    else chunk.present
                )

    def _with_gaps(self, chunks: list[_Chunk]) -> Iterator[tuple[int, _Chunk | None]]:
        """Each chunk with the number of rows that are missing before it, and then the last gap."""
        end = 0
        for chunk in chunks:
            yield chunk.first - end, chunk
            end = chunk.first + chunk.shape[0]
        yield self.rows - end, None

    def _load(self, chunk: _Chunk) -> np.ndarray:
        if isinstance(chunk.stored, np.ndarray):
            return chunk.stored
        assert self._spool is not None
        self._spool.seek(chunk.stored)
        data = self._spool.read(int(np.prod(chunk.shape)) * chunk.dtype.itemsize)
        return np.frombuffer(data, chunk.dtype).reshape(chunk.shape)


def _filled(rows: int, shape: tuple[int, ...], value: float, dtype: Any) -> Iterator[np.ndarray]:
    row = np.full(shape, value, dtype)
    return (row for _ in range(rows))


def _write_array(
    archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], dtype: Any, parts: Iterator[Any]
) -> None:
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for part in parts:
            file.write(part.tobytes())
