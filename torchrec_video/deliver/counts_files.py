"""Writing a recorder's counts and its table of episodes, as two files in each of its folders."""

from __future__ import annotations

import contextlib
import functools
import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchrec_video.deliver import names
from torchrec_video.deliver.folder import Folder
from torchrec_video.deliver.protocol import Destination
from torchrec_video.stored.counts import CountsLine, counts_text
from torchrec_video.stored.episodes import Header, TableRows, part_bytes
from torchrec_video.stored.recorder_files import COUNTS, EPISODES, FileName
from torchrec_video.threads.problems import Problems

_MAX_PARTS = 64  # of a table, as each takes a reader some time


class _Written(NamedTuple):
    """A table's file, as it was left."""

    size: int
    parts: int
    thinnings: int


class CountsFiles:
    """Writes the files. No other rank or restart has their names, so they need no lock."""

    def __init__(self, destinations: Sequence[Destination], problems: Problems) -> None:
        self._folders = [place for place in destinations if isinstance(place, Folder)]
        self._problems = problems
        self._tables: dict[Path, _Written] = {}

    def new_id(self) -> str:
        """Return what sets the names of two new files apart from all others."""
        rank = "" if names.rank() is None else f"rank{names.rank()}-"
        job = "".join(f"{folder.job}-" for folder in self._folders[:1] if folder.job)
        return rank + job + secrets.token_hex(4)

    def write_counts(self, id: str, lines: Sequence[CountsLine]) -> None:
        content = counts_text(lines).encode(errors="replace")
        for folder in self._folders:
            with self._reporting(folder):
                _replace(_file(folder, id, COUNTS), content)

    def write_table(self, id: str, header: Header, rows: TableRows) -> None:
        """Append the new rows, or write all if the file is no longer their beginning."""
        header = header._replace(period=header.period._replace(rank=names.rank()))
        whole: Callable[[], bytes] = functools.cache(lambda: part_bytes(header, rows.all()))
        for folder in self._folders:
            file = _file(folder, id, EPISODES)
            written = self._tables.pop(file, None)
            with self._reporting(folder):
                if written and _can_append(file, written, rows):
                    with file.open("ab") as stream:
                        size = written.size + stream.write(part_bytes(header, rows.new()))
                    self._tables[file] = _Written(size, written.parts + 1, rows.thinnings)
                else:
                    _replace(file, whole())
                    self._tables[file] = _Written(len(whole()), 1, rows.thinnings)

    @contextlib.contextmanager
    def _reporting(self, folder: Folder) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._problems.warn_once(
                f"Cannot save the counts of events in {folder}: {error}. They are kept, and "
                "saved once that works again.",
                key="the counts cannot be saved",
                cause=error,
            )


def _file(folder: Folder, id: str, ending: str) -> Path:
    return folder.prefix.with_name(str(FileName(folder.prefix.name, id, ending)))


def _can_append(file: Path, written: _Written, rows: TableRows) -> bool:
    is_due = written.parts >= _MAX_PARTS or written.thinnings != rows.thinnings
    return not is_due and file.exists() and file.stat().st_size == written.size


def _replace(file: Path, content: bytes) -> None:
    draft = file.with_name(f".{file.name}.draft")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(file)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
