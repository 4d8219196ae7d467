"""Finishing clips when nobody calls close: at exit and on collection, but never in a fork."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import multiprocessing.util
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any

from torchrec_video.threads.worker import THREAD_PREFIX

_COLLECTION_PATIENCE_SECONDS = 10
_forkables: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()  # oldest first
_encoders: weakref.WeakSet[Any] = weakref.WeakSet()


class ExitHook:
    """Calls `close` when this process ends, unless cancelled. The exit code stays as it was."""

    def __init__(self, close: Callable[[], None]) -> None:
        self._close = close
        # Hooks run newest first, so this one precedes that of a logger made earlier.
        atexit.register(self._run)
        # multiprocessing's children skip atexit.
        self._finalizer = multiprocessing.util.Finalize(None, self._run, exitpriority=100)

    def cancel(self) -> None:
        atexit.unregister(self._run)
        self._finalizer.cancel()

    def _run(self) -> None:
        _print_errors(self._close)


class CrashWatch:
    """Tells whether an exception is on its way out of the program, or has just left it."""

    def __init__(self) -> None:
        self._earlier = getattr(sys, "last_value", None)

    def is_crashing(self) -> bool:
        error = sys.exc_info()[1]
        # Python keeps an uncaught exception here, but at a prompt the program lives on.
        if error is None and not hasattr(sys, "ps1") and not threading.main_thread().is_alive():
            error = getattr(sys, "last_value", None)
        ordinary = GeneratorExit | StopIteration | None
        if isinstance(error, SystemExit):  # as from a handler for SIGTERM
            return error.code not in (None, 0)
        return error is not self._earlier and not isinstance(error, ordinary)


def close_from_finalizer(close: Callable[[], None], may_wait: bool) -> None:
    """Call `close` for a finalizer, which can interrupt any thread while it holds any lock."""
    helper = threading.Thread(target=_print_errors, name=f"{THREAD_PREFIX}close", args=(close,))
    with contextlib.suppress(RuntimeError):  # Python is shutting down, so the exit hook has run
        helper.start()
        # `close` may need this very thread if it is a daemon: a worker, or one that is starting.
        if may_wait and not threading.current_thread().daemon:
            helper.join(_COLLECTION_PATIENCE_SECONDS)


def watch_forks(forkable: Any) -> None:
    """Have its `after_fork` called in each forked child."""
    _forkables[forkable] = None


def never_free_in_a_fork(encoder: object) -> None:
    """Freeing it there would wait for threads that only the parent has, and crash."""
    _encoders.add(encoder)


def abandon(inherited: object) -> None:
    """Leak what a fork inherited. Freeing an encoder would flush it into the parent's file."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _print_errors(close: Callable[[], None]) -> None:
    try:
        close()
    except Exception:
        traceback.print_exc()


def _after_fork() -> None:
    abandon(list(_encoders))
    for forkable in list(_forkables):
        forkable.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
