"""Writing the same bytes to several paths, each of which may fail on its own."""

from __future__ import annotations

import contextlib
import errno
import io
import os
from collections.abc import Sequence
from pathlib import Path

_HEAD_BYTES = 8192


class Tee:
    """A file-like object for encoders, which never raises.

    An encoder that sees a failed write can abort the process, and would take the other paths with
    it. So failures are put in `failures`. Bytes reach the disk at `commit`, in one piece, so a kill
    or a full disk leaves whole fragments only.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.failures: dict[Path, OSError] = {}
        self.head = bytearray()  # the first bytes that were written
        self._paths = paths
        self._files: dict[Path, io.FileIO] = {}
        self._pieces: list[tuple[int, bytearray]] = []
        self._position = self._size = self._committed = 0

    def write(self, data: bytes) -> int:
        if self._position <= len(self.head) < _HEAD_BYTES:
            kept = data[: _HEAD_BYTES - self._position]
            self.head[self._position : self._position + len(kept)] = kept
        if self._pieces and self._pieces[-1][0] + len(self._pieces[-1][1]) == self._position:
            self._pieces[-1][1].extend(data)
        else:
            self._pieces.append((self._position, bytearray(data)))
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    @property
    def size(self) -> int:
        return self._size

    def commit(self) -> None:
        if not self._pieces:
            return
        pieces, self._pieces = self._pieces, []
        for path in self._working():
            try:
                self._put(path, pieces)
            except OSError as error:
                self.failures[path] = error
                if file := self._files.get(path):
                    with contextlib.suppress(OSError):
                        file.truncate(self._committed)
        self._committed = self._size

    def add_file(self, name: str, data: bytes) -> None:
        """Write a file inside each path, for formats that are a folder."""
        for path in self._working():
            hidden = path / f".{name}.tmp"
            try:
                hidden.write_bytes(data)
                hidden.replace(path / name)
            except OSError as error:
                self.failures[path] = error
                with contextlib.suppress(OSError):
                    hidden.unlink()

    def close(self) -> None:
        self.commit()
        for path, file in self._files.items():
            try:
                file.close()
            except OSError as error:
                self.failures.setdefault(path, error)

    def _working(self) -> list[Path]:
        return [path for path in self._paths if path not in self.failures]

    def _put(self, path: Path, pieces: list[tuple[int, bytearray]]) -> None:
        if path not in self._files:
            self._files[path] = io.FileIO(path, "w")
        file = self._files[path]
        # Writes to a deleted file succeed, and would do so for days.
        if os.fstat(file.fileno()).st_nlink == 0 and not path.exists():
            raise FileNotFoundError(errno.ENOENT, "The file or its folder was deleted")
        for position, data in pieces:
            file.seek(position)
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
