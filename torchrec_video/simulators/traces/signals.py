"""Keeping the process's signal handlers, as the system sees them.

`pygame.init()` lets SDL take SIGTERM, behind the back of Python's `signal` module.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator

_SIGACTION_BYTES = 256  # more than any system's `struct sigaction`, whose handler comes first
_libc = ctypes.PyDLL(None) if os.name == "posix" else None
_NAMES = "HUP INT QUIT ILL ABRT BUS FPE USR1 SEGV USR2 PIPE ALRM TERM CHLD".split()  # noqa: SIM905
_NUMBERS = [int(getattr(signal, f"SIG{name}")) for name in _NAMES] if _libc else []
_Action = ctypes.c_void_p * (_SIGACTION_BYTES // ctypes.sizeof(ctypes.c_void_p))


@contextlib.contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Put back each handler that the block changes, in Python and in the system."""
    before = [(number, _action_of(number), signal.getsignal(number)) for number in _NUMBERS]
    try:
        yield
    finally:
        for number, action, handler in before:
            if signal.getsignal(number) is not handler:
                try:
                    signal.signal(number, handler)
                except (TypeError, ValueError):  # not the main thread, so the job has changed it
                    continue
            if _libc and _action_of(number)[0] != action[0]:
                _libc.sigaction(number, action, None)


def _action_of(number: int) -> ctypes.Array[ctypes.c_void_p]:
    """Return the system's `struct sigaction` for this signal."""
    assert _libc is not None
    action = _Action()
    _libc.sigaction(number, None, action)
    return action
