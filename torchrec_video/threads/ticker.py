"""Calling a method every few seconds, from a thread that keeps nothing alive."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

from torchrec_video.threads.worker import THREAD_PREFIX


class Ticker:
    """Calls a bound method until it is stopped, or the method's object is collected."""

    def __init__(self, name: str, seconds: float, method: Callable[[], None]) -> None:
        self._seconds = seconds
        self._stopped = stopped = threading.Event()
        self._method = weakref.WeakMethod(method, lambda _: stopped.set())
        self._thread = threading.Thread(target=self._run, name=THREAD_PREFIX + name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """End the thread, and wait for that. The method must not be waiting for the caller."""
        self._stopped.set()
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(self._seconds):
            if method := self._method():
                method()
            del method
