"""Letting one of the user's threads at a time use a recording, with no call that can hang."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import current_problems, release_if_held

T = TypeVar("T")
_MAX_DEFERRED = 64


class Calls:
    """Gives out turns: a turn is one call, with the lock held. It queues work and never waits.

    Code that interrupts a turn (a signal handler, a trigger) or that a recording may be waiting for
    (`keep`, a logger) cannot have one. It defers its call to the end of the next turn.
    """

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self.was_interrupted = False  # a turn was left half done, as by Ctrl-C
        self._turn = threading.RLock()
        self._inside: set[int] = set()  # the threads that have the turn or are waiting for it
        self._catching_up: set[int] = set()  # the threads that are running deferred calls
        self._deferred: collections.deque[Callable[[], Any]] = collections.deque()

    @property
    def must_defer(self) -> bool:
        return threading.get_ident() in self._inside or current_problems() is not None

    def defer(self, function: Callable[..., Any], *args: Any) -> None:
        if len(self._deferred) < _MAX_DEFERRED:  # further ones would find nothing left to end
            self._deferred.append(functools.partial(function, *args))

    def run(self, function: Callable[..., T], *args: Any) -> T:
        thread = threading.get_ident()
        if thread in self._inside or current_problems() is self._problems:
            raise RuntimeError(
                "A Recorder cannot record from inside its own trigger, keep or logger, or from a "
                "signal handler that interrupted it. Set a flag there, and act on it in your loop."
            )
        # Not `with`: an interrupt just before it lets go would keep the turn for ever.
        try:
            self._inside.add(thread)
            self._turn.acquire()
            result = function(*args)
            self._turn.release()
            self._inside.discard(thread)
        except BaseException as error:
            self.was_interrupted |= not isinstance(error, Exception)
            release_if_held(self._turn)
            self._inside.discard(thread)
            raise
        finally:
            if self._deferred and thread not in self._catching_up:
                self._catch_up(thread)
        return result

    def _catch_up(self, thread: int) -> None:
        try:
            self._catching_up.add(thread)
            while True:
                try:
                    call = self._deferred.popleft()
                except IndexError:
                    return
                call()
        finally:
            self._catching_up.discard(thread)
