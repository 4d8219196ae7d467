"""Letting one of the user's threads at a time use a recording, with no call that can hang."""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import current_problems

T = TypeVar("T")


class Calls:
    """Runs calls one at a time. They queue work and never wait for it, so each is short.

    Code that interrupts a call (a signal handler, a trigger) or that the recording is waiting for
    (`keep`, a logger) cannot have its turn. It defers its call to the end of the next one.
    """

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._turn = threading.Lock()
        self._inside: set[int] = set()  # the threads that have the turn or are waiting for it
        self._deferred: collections.deque[Callable[[], Any]] = collections.deque()

    @property
    def must_defer(self) -> bool:
        return threading.get_ident() in self._inside or current_problems() is self._problems

    def run(self, function: Callable[..., T], *args: Any) -> T:
        if self.must_defer:
            raise RuntimeError(
                "A Recorder cannot record from inside its own trigger, keep or logger, or from a "
                "signal handler that interrupted it. Set a flag there, and act on it in your loop."
            )
        thread = threading.get_ident()
        try:
            self._inside.add(thread)
            with self._turn:
                return function(*args)
        finally:
            self._inside.discard(thread)
            while self._deferred:
                call = None
                with contextlib.suppress(IndexError):  # another thread took it
                    call = self._deferred.popleft()
                if call is not None:
                    call()

    def now_or_later(self, function: Callable[..., Any], *args: Any) -> bool:
        """Call a `function` that uses `run`, and return False if it had to be deferred."""
        if self.must_defer:
            self._deferred.append(functools.partial(function, *args))
            return False
        function(*args)
        return True
