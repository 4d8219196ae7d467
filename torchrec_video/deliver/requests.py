"""Asking a running job for a clip: `touch videos/RECORD`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

_FILE_NAME = "RECORD"
_PERIOD_SECONDS = 0.5
_CLOCK_SKEW_SECONDS = 5  # of a file server


def request_clip(folder: Path) -> None:
    (folder / _FILE_NAME).touch()


class Requests:
    """The file is never removed, so that every process that writes to the folder sees it."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._earliest = int((time.time() - _CLOCK_SKEW_SECONDS) * 1e9)
        self._seen = self._touched()
        self._due = 0.0

    def is_due(self) -> bool:
        """Say whether it is time to look at the folders again."""
        return time.monotonic() >= self._due

    def poll(self) -> bool:
        """Say whether there is a new request."""
        if not self._due:  # a run that has no clip yet still needs a place for the file
            for folder in self._folders:
                with contextlib.suppress(OSError):
                    folder.mkdir(parents=True, exist_ok=True)
        self._due = time.monotonic() + _PERIOD_SECONDS
        seen, self._seen = self._seen, self._touched()
        return any(
            new != old and new > self._earliest for old, new in zip(seen, self._seen, strict=True)
        )

    def _touched(self) -> list[int]:
        times = [0] * len(self._folders)
        for index, folder in enumerate(self._folders):
            with contextlib.suppress(OSError):
                times[index] = (folder / _FILE_NAME).stat().st_mtime_ns
        return times
