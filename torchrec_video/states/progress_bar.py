"""How far a long drawing is, on a terminal."""

from __future__ import annotations

import sys
import threading
import time

_WIDTH = 30
_QUIET_SECONDS = 0.5


class ProgressBar:
    """Any thread may move it."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._began = total, 0, time.monotonic()
        self._is_shown, self._lock = False, threading.Lock()

    def advance(self) -> None:
        with self._lock:
            self.show(self._done + 1)

    def show(self, done: int) -> None:
        self._done = done = min(done, self._total)
        if time.monotonic() > self._began + _QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
            self._is_shown, bar = True, "#" * (_WIDTH * done // max(1, self._total))
            sys.stderr.write(f"\rDrawing [{bar:{_WIDTH}}] {done:,} of {self._total:,} frames")

    def close(self) -> None:
        if self._is_shown:
            sys.stderr.write("\r\033[K")
