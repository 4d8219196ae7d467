"""Bounding queued work by its count, its bytes and the time that it will take."""

from __future__ import annotations

import collections
import functools
import math
import threading
import time
from collections.abc import Callable

_MIN_ITEMS = 2  # one to prepare while the other is worked on
_TIMED_ITEMS = 32


class Backlog:
    """Counts work from when it is queued until it is done. Queueing never blocks: `wait` does.

    With `seconds`, the limit is as many items as recently took that long. It starts at
    `first_items` and grows slowly, because a codec's first frames are deceptively cheap.
    """

    def __init__(
        self,
        max_items: int,
        max_bytes: float = math.inf,
        seconds: float | None = None,
        first_items: int = 0,
    ) -> None:
        self._max_items, self._max_bytes = max_items, max_bytes
        self._seconds, self._first_items = seconds, first_items
        self._limit: float = first_items or max_items
        self._added = self._added_bytes = self._newest_bytes = 0  # the queueing thread's
        self._done = self._done_bytes = 0
        self._done_lock = threading.Lock()
        self._durations: collections.deque[float] = collections.deque(maxlen=_TIMED_ITEMS)
        self._last_done_at = 0.0
        # A signal handler that interrupts the wait can deadlock an Event, and make a SimpleQueue
        # miss its timeout for ever. A bare lock has neither fault.
        self._wake_up = threading.Lock()

    def add(self, submit: Callable[[Callable[[], None]], None], size: int = 0) -> None:
        """Call `submit` with the function that the work must call when it is done."""
        submit(self.ticket(size))
        self.count(size)

    def ticket(self, size: int = 0) -> Callable[[], None]:
        return functools.partial(self._finish, size, time.monotonic())

    def count(self, size: int = 0) -> None:
        """Call this after queueing, so that Ctrl-C cannot leave work counted but never done."""
        self._added += 1
        self._added_bytes += size
        self._newest_bytes = size

    @property
    def is_full(self) -> bool:
        items = self._added - self._done
        return items >= _MIN_ITEMS and (
            items >= self._limit
            or self._added_bytes - self._done_bytes + self._newest_bytes > self._max_bytes
        )

    @property
    def room(self) -> float:
        """The bytes that may still be queued."""
        return self._max_bytes - (self._added_bytes - self._done_bytes)

    def wait(self) -> float:
        """Wait until there is room for one more item, and return the seconds that it took."""
        if not self.is_full:
            return 0.0
        began = time.monotonic()
        while self.is_full:
            self._wake_up.acquire(timeout=0.1)  # another waiter may take the wake-up
        return time.monotonic() - began

    def _finish(self, size: int, queued_at: float) -> None:
        with self._done_lock:
            if self._seconds is not None:
                now = time.monotonic()
                self._durations.append(now - max(queued_at, self._last_done_at))
                self._last_done_at = now
                fitting = self._seconds * len(self._durations) / (sum(self._durations) or 1e-9)
                self._limit = min(fitting, self._first_items + self._done // 2, self._max_items)
            self._done += 1
            self._done_bytes += size
            if self._wake_up.locked():
                self._wake_up.release()
