"""Locks between the processes that draw one folder. They leave no file, and a kill frees them."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_FOLDER_SECONDS = 2.0  # it is held for a few renames, so a longer wait is for a stopped process


@contextlib.contextmanager
def lock(path: Path) -> Iterator[bool]:
    """Gives False if another has it. Where files cannot be locked, nobody has."""
    with contextlib.ExitStack() as held:
        try:
            if sys.platform != "win32":
                import fcntl

                handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)  # as NFS needs
                held.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # a fork may share the handle
            is_ours = True
        except OSError as error:
            is_ours = not isinstance(error, BlockingIOError)
        yield is_ours


@contextlib.contextmanager
def waited_lock(path: Path, seconds: float, is_late: Callable[[], bool]) -> Iterator[None]:
    """After so many `seconds`, or once it is late, it goes on without the lock."""
    deadline = time.monotonic() + seconds
    while True:
        with lock(path) as is_ours:
            if is_ours or time.monotonic() > deadline or is_late():
                yield
                return
        time.sleep(0.01)


def folder_lock(folder: Path) -> contextlib.AbstractContextManager[None]:
    """For renaming and deleting a clip's files."""
    return waited_lock(folder, _FOLDER_SECONDS, lambda: False)
